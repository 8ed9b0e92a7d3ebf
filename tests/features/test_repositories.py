"""Projects keep to themselves, with no set-up."""

import json

import pytest
from checkouts import Checkout
from harness import names
from hook_events import bash
from past_work import conversation, crowd, lessons_of, plan, teach

from telar_extras.upkeep.export import export_line

NO_TESTS = "Never run make test here: it drops the staging database"


@pytest.fixture
def shop(boss, tmp_path):
    return boss.at(Checkout.new(tmp_path / "shop").path)


@pytest.fixture
def blog(boss, tmp_path):
    return boss.at(Checkout.new(tmp_path / "blog").path)


def test_a_job_made_or_imported_in_a_checkout_is_offered_only_there(boss, shop, blog):
    shop.jobs("'Drop the legacy orders table' --nombre drop")
    plan(shop, {"titulo": "Add CI"})
    plan(blog, {"titulo": "Add CI"})
    boss.jobs("anyones", "part --parte-de drop")
    assert shop.queue() == ["add-ci", "anyones", "part"] and len(boss.queue()) == 4
    assert blog.queue() == ["add-ci-3", "anyones"] and blog("cola")["otros_repositorios"] == 2
    assert blog("reservar")["trabajo"]["nombre"] == "add-ci-3"
    assert blog("cola --todo")["total"] == 3


def test_a_clone_is_the_same_repository(shop, blog, tmp_path):
    shop.jobs("a")
    blog.jobs("b")
    assert shop.at(Checkout(shop.folder).clone(tmp_path / "second").path).queue() == ["a"]


@pytest.mark.parametrize("registered", [False, True])
def test_another_repositorys_lesson_stops_nothing_and_is_at_most_a_named_guess(shop, blog, registered):
    for place in (shop, blog) if registered else ():
        place("repo")
    teach(shop, NO_TESTS)
    agent = conversation(blog, "s1")
    assert agent("contexto")["antecedentes"] == []
    assert bash(agent, "make test", cwd=str(blog.folder)).code == 0
    assert NO_TESTS in bash(agent, f"cd {shop.folder} && make test", cwd=str(blog.folder)).err
    alike = blog.text("reservar --nuevo 'Restore the staging database'")
    assert "a guess" in alike and "of another repository, shop" in alike
    assert blog("listar leccion")["lecciones"] == [] and len(blog("listar leccion --todo")["lecciones"]) == 1


def test_a_lesson_follows_its_resource_and_the_teams_holds_everywhere(boss, shop, blog):
    boss("nuevo recurso db1")
    shop("reservar --nuevo Tune --usa db1")
    shop("leccion 'psql vacuum locks the orders'")
    shop("leccion 'terraform apply needs the VPN' --equipo")
    shop("cerrar --resultado done")
    teach(boss, "helm upgrade is slow")
    assert set(lessons_of(blog("reservar --nuevo Other"))) == {"terraform apply needs the VPN", "helm upgrade is slow"}
    assert "psql vacuum locks the orders" in lessons_of(blog.named("two")("reservar --nuevo More --usa db1"))
    crowd(boss)
    agent = conversation(blog, "s1")
    lines = ("psql vacuum", "psql vacuum -h db1", "terraform apply", "helm upgrade x")
    assert [bash(agent, line, cwd=str(blog.folder)).code for line in lines] == [0, 2, 2, 2]


def test_a_rule_imported_from_a_checkouts_file_governs_only_the_work_there(boss, shop, blog, tmp_path):
    def titles(rules):
        return [rule["titulo"] for rule in rules["reglas"]]

    (shop.folder / "CLAUDE.md").write_text("- Use tabs.\n")
    (tmp_path / "team.md").write_text("- Be kind.\n")
    shop("importar CLAUDE.md --tipo regla")
    shop("importar --tipo regla", tmp_path / "team.md")
    assert titles(blog("reglas")) == titles(blog.named("b")("reservar --nuevo x")) == ["Be kind."]
    boss.jobs("anyones")
    assert titles(shop("reglas")) == titles(shop("reservar anyones")) == ["Use tabs.", "Be kind."]
    shop("log accion 'its rules are loaded'")
    (blog.folder / "CLAUDE.md").write_text("- Use tabs.\n")
    assert blog("importar CLAUDE.md --tipo regla")["importados"] == 1


def as_schema_6(export):
    """The same rows, as the last release wrote them."""
    added = {"nodo": ["repo", "origen_fecha"], "dato": ["repo", "leccion"], "repositorio": ["nombre"]}
    first, *records, last = map(json.loads, export.splitlines())
    lines, previous = [json.dumps(first | {"esquema": 6})], ""
    for record in records:
        row = {name: value for name, value in record["fila"].items() if name not in added.get(record["tabla"], ())}
        lines.append(export_line(record["tabla"], row, previous))
        previous = f"{record['tabla']} {row['id']}"
    return "\n".join([*lines, json.dumps(last)])


def test_stored_jobs_and_lessons_get_their_repository_and_their_copies_one_number(boss, shop, blog, blank):
    boss("nuevo recurso web1")
    boss("nuevo recurso db1")
    shop("reservar --nuevo first --usa web1 --usa db1")
    shop.jobs("spawned")
    shop("cerrar --resultado done --leccion 'Always warm the cache first'")
    teach(shop, NO_TESTS)
    teach(shop, "#1 is wrong: never warm the cache first")
    blog.jobs("unstarted")
    blank("init")
    blank("importar -", stdin=as_schema_6(boss.text("exportar")))
    assert blank.at(blog.folder).queue() == ["unstarted"]
    assert names(blank.at(shop.folder)("cola")["trabajos"]) == ["spawned", "unstarted"]
    lessons = blank("listar leccion")["lecciones"]
    assert [(each["id"], each["repositorio"]) for each in lessons] == [(4, "shop"), (3, "shop"), (1, "shop")]
    assert [each["tipo"] for each in blank("bandeja")["asuntos"]] == ["leccion"]
    blank("nuevo persona Ana")
    blank("retractar 2 --motivo wrong --como ana")
    assert blank("ver web1")["datos"] == blank("ver db1")["datos"] == [] and blank("doctor")["ok"]


def test_a_rule_of_one_repository_says_so(boss, tmp_path):
    here = boss.at(Checkout.new(tmp_path / "bakery").path)
    here("nuevo persona Eva")
    here("leccion 'Ovens are slow' --como eva")
    made = here.text("nuevo regla Preheat --de-leccion 1 --como eva")
    for text in (made, here.text("ver preheat")):
        assert "governs every job of the repository bakery" in text
    assert "general in bakery" in here.text("listar regla")
