"""Ben's telar is joined to Ana's."""

import json
import random
from pathlib import Path

import pytest
from checkouts import Checkout
from harness import ROOT, names
from releases import KEY

import telar
from telar_extras.importing.joining import join, translation

US = "Deploy with REGION=us"
EU = "Deploy with REGION=eu"


@pytest.fixture
def ana(boss):
    boss("nuevo persona Ana")
    return boss.named("ana")


@pytest.fixture
def ben(blank):
    blank("init")
    blank("nuevo persona Ben")
    return blank.named("ben")


def joined(ana, ben, flags=""):
    report = ana(f"importar - --unir --como ana {flags}", stdin=ben.text("exportar"))
    assert ana("doctor")["ok"]
    return report


def refused(ana, ben, flags="", code=4):
    before = ana.dump()
    refusal = ana.fails(code, f"importar - --unir --como ana {flags}", stdin=ben.text("exportar"))
    assert ana.dump() == before
    return refusal


def lessons(agent):
    return sorted(lesson["texto"] for lesson in agent("listar leccion --todo")["lecciones"])


def test_all_that_ben_had_comes_over_once(ana, ben):
    ana.jobs("paint")
    ben("nuevo recurso Database --nombre db1 --acceso 'ssh db1' --alias 'the base'")
    ben("nuevo procedimiento Restart --paso stop --comprobacion up --usa db1")
    ben.jobs("index --sigue restart", "report --bloqueado-por index", "old")
    ben("aviso nuevo db1 2040-01-01 'Renew it'")
    ben.do("old", "log decision 'InnoDB, for its locks'", close="--leccion 'Vacuum at night'")
    ben("reservar index")
    before = ana.dump()
    simulated = joined(ana, ben, "--simular")
    assert ana.dump() == before
    report = joined(ana, ben)
    assert report == simulated | {"simulado": False}
    assert report["por_tipo"] == {"persona": 1, "recurso": 1, "procedimiento": 1, "trabajo": 3, "leccion": 1}
    assert ana.queue() == ["index", "paint"] and ana.state("report") == "bloqueado"
    assert ana("cola")["reservados"] == [] and ana("cola --usa db1")["total"] == 1
    assert ana.log_of("old") == ben.log_of("old") and ana("ver 'the base'")["avisos"][0]["texto"] == "Renew it"
    assert [hit["nodo"]["nombre"] for hit in ana("buscar innodb")["resultados"]] == ["old"]
    briefing = ana.text("reservar index")
    assert "ssh db1" in briefing and "Vacuum at night" in briefing

    before = ana.dump()
    assert joined(ana, ben)["importados"] == 0 and ana.dump() == before
    indexed = ana.text("contexto"), ana("buscar vacuum")
    ana("doctor --reindexar")
    assert (ana.text("contexto").count("Vacuum"), ana("buscar vacuum")) == (1, indexed[1])


def test_it_is_a_persons_act_even_if_only_the_export_knows_them(ana, ben):
    export = ben.text("exportar")
    assert "--unir" in ana.fails(4, "importar -", stdin=export)
    assert "--como ben" in ana.fails(3, "importar - --unir", stdin=export)
    ana("importar - --unir --como ben", stdin=export)
    assert ana.sql("SELECT nombre FROM nodo n JOIN cambio c ON c.persona = n.id WHERE orden = 'unir'") == [("ben",)]


def test_jobs_and_rules_are_renamed_and_a_person_settles_every_other_name(ana, ben):
    for agent, state in ((ana, "Debian 12"), (ben, "Debian 13")):
        agent("nuevo recurso web1 --estado", state)
        agent("nuevo recurso db1 --acceso", agent.env["TELAR_SESION"])
        agent("nuevo procedimiento Deploy --comprobacion up --paso", agent.env["TELAR_SESION"])
        agent("nuevo regla Tested --medida", f"ok=make {agent.env['TELAR_SESION']}")
        agent("nuevo trabajo Release --usa web1 --usa db1")
        agent("boveda guardar root", stdin=f"sesame-of-{agent.env['TELAR_SESION']}")
    ben("nuevo persona Ana")
    refusal = refused(ana, ben)
    assert all(f"- {name}: a " in refusal for name in ("web1", "db1", "deploy", "ana", "root"))
    settled = "--mismo web1 --mismo deploy --mismo ana --mismo root"
    assert "db1" in refused(ana, ben, settled) and "taken" in refused(ana, ben, f"{settled} --renombra db1=tested")
    assert "nothing" in refused(ana, ben, "--mismo nothing", code=2)

    report = joined(ana, ben, f"{settled} --renombra db1=bens-db")
    renamed = {each["origen"]: each["nombre"] for each in report["renombrados"]}
    assert renamed == {"db1": "bens-db", "tested": "tested-2", "release": "release-2"}
    assert [measure["orden"] for measure in report["medidas"]] == ["make ben"]
    assert names(report["reglas_generales"]) == ["tested-2"]
    assert names(ana("contexto release-2")["recursos"]) == ["web1", "bens-db"]
    assert ana("dato web1 estado")["estado"] == telar.CONTRADICTED
    assert ana("ver deploy")["pasos"] == ["ana"] and '["ben"]' in ana.text("ver deploy --historia")
    assert ana("boveda leer root --como ana")["valor"] == "sesame-of-ana"


def test_numbers_in_texts_still_mean_the_same_record(ana, ben):
    ana.do(ana("nuevo trabajo paint")["id"], "leccion 'Paint is wet'", "leccion 'Vacuum at night'")
    ben("reservar --nuevo Index")
    lesson = ben("leccion 'Vacuum at night'")["id"]
    line = ben("log decision InnoDB")["id"]
    untouched = f"PR #{lesson}, app.py#L{line}, #900 and the L1 cache"
    ben("log accion", f"Followed #{lesson} and L{line}; see {untouched}")
    assert joined(ana, ben)["textos_renumerados"] == 1
    _, new_lesson, _, new_line, rest = ana.log_of("index")[-1].split(" ", 4)
    assert ana("ver", new_lesson)["valor"] == "Vacuum at night" and new_lesson == "#2"
    assert ana("ver", new_line.rstrip(";"))["texto"] == "InnoDB" and rest == f"see {untouched}"


def test_a_job_that_both_imported_is_one_and_has_what_either_did(ana, ben):
    issues = [
        {
            "id": f"shop-{n}",
            "title": f"Job {n}",
            "status": "open",
            "description": "Do it",
            "issue_type": "task",
            "priority": 2,
        }
        for n in (1, 2, 3)
    ]
    issues[1]["dependencies"] = [{"issue_id": "shop-2", "depends_on_id": "shop-1", "type": "blocks"}]
    for agent in (ana, ben):
        agent("importar -", stdin="\n".join(map(json.dumps, issues)))
    ben.do("shop-1", "log decision 'By hand'")
    ben("editar shop-3 --titulo 'The third' --como ben")
    ana("reservar shop-1")
    assert "held by ana" in refused(ana, ben)
    ana("soltar")
    report = joined(ana, ben)
    assert sorted(report["mismos"]) == ["shop-1", "shop-2", "shop-3"] and report["renombrados"] == []
    assert ana.queue() == ["shop-2", "shop-3"] and ana("ver shop-3")["titulo"] == "The third"
    assert ana.log_of("shop-1").count("Do it") == 1 and "By hand" in ana.log_of("shop-1")


def test_clones_of_one_repository_share_it_and_projects_from_one_starter_do_not(ana, ben, tmp_path):
    starter = Checkout.new(tmp_path / "starter")
    clones = {name: starter.clone(tmp_path / name) for name in ("anas-shop", "bens-blog", "bens-shop")}
    for name, clone in clones.items():
        clone.git("remote", "set-url", "origin", f"https://example.com/team/{name.partition('-')[2]}.git")
    ana.at(clones["anas-shop"].path).jobs("cart")
    ana.at(clones["anas-shop"].path)("repo shop")
    ben.at(clones["bens-blog"].path).jobs("post")
    ben.at(clones["bens-shop"].path).jobs("tax")
    ben.at(clones["bens-shop"].path)("repo store")
    assert joined(ana, ben)["mismos"] == ["shop"]
    queues = {name: ana.at(clone.path).queue() for name, clone in clones.items()}
    assert queues == {"anas-shop": ["cart", "tax"], "bens-blog": ["post"], "bens-shop": ["cart", "tax"]}


def test_the_same_lesson_is_one_and_a_correction_in_either_holds_in_both(ana, ben):
    for agent in (ana, ben):
        agent("reservar --nuevo Work")
        for text in (US, "Mail is slow", "Tax is rounded", "Caches are cold"):
            agent("leccion", text)
    ana("leccion 'Ovens are hot' --como ana")
    ben("leccion 'Ovens are hot'")
    ben("leccion --reemplaza 1", EU)
    ana("retractar 2 --motivo 'It is quick now'")
    ben("retractar 4 5 --motivo wrong")
    ana("leccion 'Caches are cold'")
    assert joined(ana, ben)["lecciones_mismas"] == 5
    assert lessons(ana) == ["Caches are cold", EU, "Ovens are hot", "Tax is rounded"]
    assert ana("ver '#1'")["sucesora"]["texto"] == EU and ana("ver '#3'")["leccion"]["confirmaciones"] == 1
    assert [remark["clase"] for remark in ana("ver '#5'")["leccion"]["reparos"]] == ["objetada"]


def test_secrets_are_left_until_their_key_is_given(ana, ben):
    ana("boveda guardar mine", stdin="quartz-lantern")
    ben("nuevo recurso db1 --uso 'It opens with quartz-lantern'")
    ben("boveda guardar root --recurso db1", stdin="first-value")
    ben("boveda guardar root --reemplaza --como ben", stdin="second-value")
    ben("boveda leer root --como ben")
    report = joined(ana, ben)
    assert (report["secretos_sin_clave"], report["textos_tachados"]) == (["root"], 1)
    assert "--clave" in report["remedios"][0]
    assert "quartz" not in ana.text("ver db1") and names(ana("boveda listar")["secretos"]) == ["mine"]
    our_key, their_key = (Path(agent.env["TELAR_HOME"], "clave") for agent in (ana, ben))
    assert "not the key" in refused(ana, ben, f"--clave {our_key}", code=1)
    report = joined(ana, ben, f"--clave {their_key}")
    assert (report["secretos"], report["por_tipo"]) == (["root"], {})
    assert ana("boveda accesos root")["total"] == 1 and ana("ver db1")["secretos"] == ["root"]
    assert ana("boveda leer root --como ana")["valor"] == "second-value"


def test_a_live_lease_outlasts_the_leases_of_a_session_with_its_name(ana, ben):
    ana("reservar --nuevo Mine")
    ben.named("ana")("reservar --nuevo Theirs")
    joined(ana, ben)
    assert ana("guardia")["nombre"] == "mine"


def test_a_later_export_adds_only_what_happened_since(ana, ben):
    ben.jobs("first", "second --bloqueado-por first")
    ben("leccion --como ben", US)
    joined(ana, ben)
    ana.jobs("mine")
    ben.do("first")
    ben("leccion --como ben --reemplaza 1", EU)
    ben.jobs("third")
    assert joined(ana, ben)["por_tipo"] == {"trabajo": 1, "leccion": 1}
    assert ana.queue() == ["second", "mine", "third"] and lessons(ana) == [EU]


def test_a_telar_that_was_restored_from_this_one_brings_only_its_own(ana, blank):
    ana.jobs("first")
    blank("init")
    blank("importar -", stdin=ana.text("exportar"))
    assert joined(ana, blank)["importados"] == 0
    ana.jobs("mine")
    blank.jobs("theirs")
    blank.do("first")
    joined(ana, blank)
    assert ana.queue() == ["mine", "theirs"]


def test_what_came_by_way_of_another_telar_is_not_doubled(ana, ben):
    joined(ana, ben)
    assert "doubled" in ben.fails(4, "importar - --unir --como ben", stdin=ana.text("exportar"))


def test_a_cycle_refuses_the_whole_join(ana, ben):
    for agent, (part, whole) in ((ana, "ab"), (ben, "ba")):
        agent("nuevo recurso", whole)
        agent("nuevo recurso", part, "--parte-de", whole)
    assert "cycle" in refused(ana, ben, "--mismo a --mismo b")


@pytest.mark.parametrize("path", sorted((ROOT / "tests/exports").glob("*.jsonl")), ids=lambda path: path.name)
def test_an_export_of_every_released_schema_joins(ana, path):
    ana.do(ana("nuevo trabajo Release")["id"], "leccion learned")
    ana = ana.with_env(TELAR_CLAVE=KEY)
    ana("importar --unir --mismo ana --como ana", path)
    assert ana("doctor")["ok"] and ana("ver 'la web'")["titulo"] == "Señal 🧵"
    assert ana.state("release-2") == "cerrado" and lessons(ana) == ["learned"]
    assert ana("boveda leer root --como ana")["base64"] == "AP9iaW5hcnk="
    assert ana("importar --unir --mismo ana --como ana", path)["importados"] == 0


def test_every_table_and_every_column_that_holds_an_id_is_translated():
    assert {*join.PLAIN_TABLES, *join.UNIQUE, "cambio", "nodo", "secreto", "consulta", "llave", "empalme"} == {
        *telar.TABLES
    }
    for table in telar.TABLES:
        ids = {column for column, kind in telar.schema()[table].items() if kind == "BIGINT"}
        assert ids <= {"id", "ref", *translation.IN_ANY_TABLE, *translation.REFERENCES.get(table, ())}


@pytest.mark.parametrize("seed", range(3))
def test_whatever_each_did_to_a_shared_plan_the_join_is_sound(ana, ben, seed):
    chance = random.Random(seed)
    issues = [
        {"id": f"j-{n}", "title": f"Job {n}", "status": "open", "issue_type": "task", "priority": 2} for n in range(5)
    ]
    acts = [
        *("reservar {job}", "soltar", "cerrar --resultado done", "log decision why", "poda --aplicar --dias 0"),
        *("descartar {job} --motivo no --como {who}", "reabrir {job} --motivo again", "pedir may --a {who}"),
        *("editar {job} --encargo more --como {who}", "nuevo trabajo extra --bloqueado-por {job}"),
        *("leccion 'Mind {job}'", "retractar {n} --motivo no", "leccion 'Mind {job}' --reemplaza {n}"),
        *("bloquear --por {who} --motivo why", "aprobar {job} --como {who}"),
    ]

    def work(agent):
        for act in chance.choices(acts, k=25):
            agent.run(act.format(job=f"j-{chance.randrange(5)}", n=chance.randint(1, 3), who=agent.env["TELAR_SESION"]))

    for agent in (ana, ben):
        agent("importar -", stdin="\n".join(map(json.dumps, issues)))
    for _ in range(2):
        work(ana)
        work(ben)
        ana.run("soltar")
        joined(ana, ben)
        assert joined(ana, ben)["importados"] == 0
    decisions = "SELECT COUNT(*) FROM linea WHERE tipo = 'decision' AND sesion = 'ben'"
    assert ana.sql(decisions) == ben.sql(decisions) and len(lessons(ana)) == len(set(lessons(ana)))


def test_secrets_wait_for_this_vaults_key_too_and_say_so(ana, ben):
    ana("boveda guardar mine", stdin="quartz-lantern")
    ben("boveda guardar root", stdin="first-value")
    moved = ben.with_env(TELAR_URL=ana.env["TELAR_URL"])
    [remedy] = moved("importar - --unir --como ben", stdin=ben.text("exportar"))["remedios"]
    assert "boveda clave importar" in remedy and "--clave" not in remedy
    moved("boveda clave importar", stdin=ana("boveda clave exportar --como ana")["clave"])
    assert moved("importar - --unir --como ben", stdin=ben.text("exportar"))["secretos"] == ["root"]
