import itertools

import pytest
from harness import names

ALLOWED = {
    "usa": {"trabajo recurso", "procedimiento recurso", "recurso recurso"},
    "sigue": {"trabajo procedimiento"},
    "bloqueado_por": {"trabajo trabajo", "trabajo persona"},
    "rige": {"regla trabajo", "regla recurso", "regla procedimiento"},
    "opera": {"persona recurso"},
    "parte_de": {"trabajo trabajo", "recurso recurso"},
    "nace_de": {"trabajo trabajo", "recurso trabajo", "procedimiento trabajo", "regla trabajo", "persona trabajo"},
}
TYPES = ("trabajo", "recurso", "procedimiento", "regla", "persona")


@pytest.mark.parametrize("relation", ALLOWED)
def test_only_the_listed_pairings_link(boss, relation):
    boss("nuevo persona Ana")
    for kind, side in itertools.product(TYPES, "ab"):
        boss(f"nuevo {kind} {kind}-{side}" + " --paso x --comprobacion y" * (kind == "procedimiento"))
    for one, other in itertools.product(TYPES, TYPES):
        code = boss.run(f"enlazar {one}-a {relation} {other}-b --como ana").code
        assert code == (0 if f"{one} {other}" in ALLOWED[relation] else 2), (one, other)


def test_a_node_is_found_by_number_name_alias_or_whole_title(boss):
    node = boss("nuevo recurso 'Servidor de Facturación' --alias 'la caja'")
    assert node["nombre"] == "servidor-de-facturacion"
    for name in (node["id"], "SERVIDOR-DE-FACTURACIÓN", "La Caja", "servidor de facturacion"):
        assert boss("ver", name)["id"] == node["id"]
    assert "Near names: servidor-de-facturacion" in boss.fails(5, "ver servidor-de-fact")


def test_names_are_unique_and_never_numbers(boss):
    boss("nuevo trabajo Same")
    assert boss("nuevo trabajo Same")["nombre"] == "same-2"
    assert boss("nuevo trabajo 2026")["nombre"] == "2026-3"
    assert boss("nuevo trabajo 🎉")["nombre"] == "trabajo-4"
    boss.fails(4, "nuevo recurso x --nombre SAME")
    boss.fails(2, "nuevo recurso x --nombre 123")
    assert boss("nuevo recurso x --nombre año")["id"] != boss("nuevo recurso x --nombre ano")["id"]
    assert "could be any of: año, ano" in boss.fails(5, "ver x")


@pytest.mark.parametrize(
    ("name", "code"), [("", 2), (" ", 2), ("null", 5), ("deplo", 5), ("%", 5), ("0", 5), ("1 OR 1", 5)]
)
def test_an_empty_null_or_partial_name_changes_nothing(boss, one, name, code):
    boss.jobs("deploy", "other", "null")
    one("reservar other")
    before = boss.dump()
    boss.fails(code, "reservar", name)
    for line in ("soltar", "descartar --motivo x", "log accion x --en", "reabrir --motivo x", "editar --titulo x"):
        one.fails(code, line, name)
    assert boss.dump() == before


def test_a_bad_flag_or_link_makes_no_node(boss):
    boss.fails(2, "nuevo trabajo x --acceso ssh")
    boss.fails(2, "nuevo procedimiento x --paso only")
    boss.fails(2, "nuevo trabajo x --vence someday")
    boss.fails(2, "nuevo trabajo x --prioridad 5")
    boss.fails(5, "nuevo trabajo x --usa nowhere")
    assert boss.sql("SELECT COUNT(*) FROM cambio") == [(0,)]


def test_editing_keeps_every_version(shop, boss):
    boss("editar deploy --cambia-paso 2 'reload' --si-version 1 --como ana --motivo 'no downtime'")
    assert "at version 2" in boss.fails(4, "editar deploy --resumen late --si-version 1 --como ana")
    boss("editar deploy --inserta-paso 1 backup --como ana")
    boss("editar deploy --quita-paso 2 --como ana")
    boss.fails(2, "editar deploy --cambia-paso 3 x --como ana")
    versions = [entry for entry in boss("ver deploy --historia")["historia"] if entry["registro"] == "version"]
    assert [entry["contenido"]["pasos"] for entry in versions] == [
        ["git pull", "restart"],
        ["git pull", "reload"],
        ["backup", "git pull", "reload"],
        ["backup", "reload"],
    ]
    assert "editar [ana]: no downtime" in boss.text("ver deploy --historia")


def test_a_new_encargo_replaces_the_old_in_the_briefing_but_not_in_the_log(shop, boss):
    boss("editar release --encargo 'Ship version 3'")
    assert boss("contexto release")["encargo"] == "Ship version 3"
    assert boss.log_of("release") == ["Ship version 2", "Ship version 3"]


def test_unlinking_and_retiring_close_records_with_a_reason(shop, boss):
    boss("desenlazar deploy usa web1 --motivo moved --como ana")
    boss.fails(5, "desenlazar deploy usa web1 --motivo again --como ana")
    boss("retirar web1 --motivo sold --como ana")
    history = boss.text("ver web1 --historia")
    assert "moved\n    unlinked: deploy usa this" in history and "sold\n    retired" in history
    assert boss("listar recurso")["nodos"] == []
    assert "--deshacer" in boss.fails(4, "enlazar release usa web1")
    boss("retirar web1 --deshacer --motivo back --como ana")
    assert names(boss("listar recurso")["nodos"]) == ["web1"]


def test_what_is_made_during_a_job_is_born_of_it(shop, one):
    one("reservar release")
    one("nuevo recurso cache")
    assert [(link["relacion"], link["nodo"]["nombre"]) for link in one("ver cache")["relaciones"]] == [
        ("nace_de", "release")
    ]


def test_porque_follows_procedures_and_parts(shop, boss, one):
    boss.jobs("direct --usa web1", "step --parte-de release", "unrelated")
    for job in ("direct", "step", "unrelated"):
        one.do(job, f"log decision 'by {job}'")
    assert [line["texto"] for line in boss("porque web1")["decisiones"]] == ["by direct", "by step"]
    assert "in step [cerrado]" in boss.text("porque deploy")


def test_a_chain_past_the_servers_recursion_default_is_walked_whole(boss, tmp_path):
    issues = [
        f'{{"id":"j{n}","title":"t","dependencies":[{{"depends_on_id":"j{n + 1}","type":"blocks"}}]}}'
        for n in range(1200)
    ]
    (tmp_path / "chain").write_text("\n".join(issues))
    boss("importar", tmp_path / "chain")
    assert "cycle" in boss.fails(4, "enlazar j1199 bloqueado_por j0")


def test_porque_never_puts_a_parents_decision_under_its_part(boss, one):
    boss.jobs("parent", "part --parte-de parent")
    one.do("part", "log decision first")
    one.do("parent", "log decision second")
    headings = [line.split()[1] for line in boss.text("porque parent").splitlines() if line.startswith("  in ")]
    assert headings == ["part", "parent"]


def test_a_node_that_could_not_be_made_is_not_suggested(boss):
    boss("nuevo recurso kafka-1")
    refusal = boss.fails(5, "nuevo trabajo 'Rotate kafka logs' --usa kafka")
    assert "kafka-1" in refusal and "rotate" not in refusal
