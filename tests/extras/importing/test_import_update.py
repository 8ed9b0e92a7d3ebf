"""Moving takes weeks: `importar --actualizar`."""

import json

import pytest
from trackers import issue, standing


@pytest.fixture
def update(boss):
    boss("nuevo persona ana")

    def run(*issues, flags=""):
        return boss(f"importar - --actualizar {flags}", stdin=json.dumps(issues))

    return run


def left(report):
    return {each["nombre"]: each["campos"] for each in report["conflictos"]}


def test_text_priority_state_and_links_follow_the_source(boss, update):
    closed = issue("c", status="closed", closed_at="2025-01-01T10:00:00Z")
    update(issue("a", description="old", labels=["x"]), issue("b"), closed, issue("d"))
    later = [
        issue("a", ("blocks", "c"), title="A", description="new", priority=0, labels=["y"], comments=[{"text": "hi"}]),
        issue("b", title="B", status="closed", close_reason="Done there"),
        issue("c", title="C", status="in_progress", updated_at="2025-02-01T10:00:00Z"),
        issue("d", title="D", status="deferred"),
    ]
    before, preview = boss.dump(), update(*later, flags="--simular")
    assert boss.dump() == before and update(*later) == preview | {"simulado": False}
    assert standing(boss) == {
        "A": "bloqueado P0, bloqueado_por C",
        "B": "cerrado P2",
        "C": "abierto P2",
        "D": "aparcado P2",
    }
    assert (boss("contexto a")["encargo"], boss("ver a")["etiquetas"]) == ("new", ["y"])
    assert "hi" in boss.log_of("a") and "Done there" in boss.log_of("b")
    before = boss.dump()
    assert update(*later)["actualizados"] == [] and boss.dump() == before
    update(issue("a", title="A2"), issue("b", title="B"), issue("d", title="D"))
    assert [standing(boss)[each] for each in ("B", "D")] == ["pendiente P2"] * 2
    assert boss("contexto a2")["encargo"] is None and boss("doctor")["ok"]


def test_what_changed_here_stays_and_is_told_only_if_the_source_changed_it_too(boss, one, update):
    update(issue("a", priority=1, description="old"), issue("b"))
    boss("editar a --titulo Ours --prioridad 4 --pon-etiqueta web --como ana")
    one.do("b")
    later = issue("a", priority=0, description="new", labels=["ui"]), issue("b", description="more")
    assert left(update(*later)) == left(update(*later)) == {"a": ["prioridad"]}
    job = boss("contexto a")
    assert (job["trabajo"]["titulo"], job["trabajo"]["prioridad"], job["encargo"]) == ("Ours", 4, "new")
    assert job["trabajo"]["etiquetas"] == ["web", "ui"] and boss.state("b") == "cerrado"
    assert left(update(issue("a", title="Theirs", priority=1, description="new"))) == {"a": ["titulo"]}
    assert boss("ver a")["etiquetas"] == ["web"]


def test_a_held_job_is_left_until_it_is_given_back(boss, one, update):
    update(issue("a"), issue("b"))
    one("reservar a")
    later = issue("a", ("blocks", "b"), status="closed"), issue("b")
    assert left(update(*later)) == {"a": ["estado", "bloqueado_por b"]} and boss.state("a") == "abierto"
    one("soltar")
    assert left(update(*later)) == {} and boss.state("a") == "cerrado"


def test_a_link_dropped_on_one_side_is_not_undone_by_the_other(boss, update):
    update(issue("a", ("blocks", "b"), ("blocks", "c")), issue("b"), issue("c"))
    boss("desenlazar a bloqueado_por b --motivo no --como ana")
    assert left(update(issue("a", ("blocks", "b")), issue("b"), issue("c"))) == {"a": ["bloqueado_por c"]}
    assert standing(boss)["Title of a"] == "bloqueado P2, bloqueado_por Title of c"


def test_a_new_link_never_closes_a_cycle_and_blanked_text_never_returns(boss, update):
    update(issue("a", ("blocks", "b")), issue("b"), issue("c", description="hunter2"))
    boss("tachar --como ana --motivo leak", boss("ver c")["bitacora"][0]["id"])
    report = update(
        issue("a", ("blocks", "b")), issue("b", ("blocks", "a")), issue("c", description="hunter2", priority=1)
    )
    assert len(report["circulares"]) == 1 and report["actualizados"] == [] and "hunter2" not in str(boss.dump())


def test_an_edited_plan_goes_by_titles_and_leaves_rules_to_a_person(boss, update):
    rule = {"tipo": "regla", "nombre": "tests", "titulo": "Test first"}
    update({"titulo": "Ship"}, rule)
    report = update({"titulo": "Ship", "prioridad": 0}, rule | {"titulo": "Never test"})
    assert (standing(boss), left(report)) == ({"Ship": "pendiente P0"}, {"tests": ["titulo"]})
    assert update({"titulo": "Ship", "prioridad": 0})["importados"] == 0


def test_one_bad_record_undoes_every_update(boss, update):
    update(issue("a"), issue("b"))
    before = boss.dump()
    boss.fails(2, "importar - --actualizar", stdin=json.dumps([issue("a", priority=0), issue("b", title=" ")]))
    assert boss.dump() == before


def test_a_column_that_a_later_export_lacks_clears_nothing(boss):
    header = "Summary,Issue key,Issue Type,Priority,Status,Description,Due date,Labels,Assignee"
    boss("importar -", stdin=f"{header}\nShip,A-1,Bug,High,Done,Soon,2030-01-01,web,ana")
    report = boss("importar - --actualizar", stdin="Summary,Issue key,Issue Type\nShip it,A-1,Bug")
    assert report["actualizados"] == [{"nombre": "A-1", "campos": ["titulo"]}]


OLD = {"title": "Old title", "priority": 3, "updated_at": "2026-01-01T00:00:00Z"}
NEW = {"title": "New title", "priority": 1, "updated_at": "2026-02-01T00:00:00Z"}


@pytest.mark.parametrize("status", ["open", "closed"])
def test_an_older_export_changes_nothing_and_a_newer_one_still_does(boss, update, status):
    update(issue("a", **OLD), issue("b"))
    update(issue("a", **NEW, status=status), issue("b"))
    before = standing(boss)
    report = update(issue("a", ("blocks", "b"), **OLD), issue("b"))
    assert standing(boss) == before and "older" in report["conflictos"][0]["motivo"]
    update(issue("a", **OLD | {"updated_at": "2026-03-01T00:00:00Z"}), issue("b"))
    assert standing(boss)["Old title"] == "pendiente P3"


def test_without_dates_a_closed_job_is_not_reopened_under_another_title(boss, update):
    update(issue("a", title="New title", status="closed"))
    assert left(update(issue("a", title="Old title"))) == {"a": ["titulo", "estado"]}
    update(issue("a", title="New title"))
    assert boss.queue() == ["a"]


@pytest.mark.parametrize("heading", ["## Login\n- [ ] Write tests\n## Cart\n", "## Cart\n- [ ] Write tests\n"])
def test_a_new_task_with_a_closed_ones_title_is_not_lost(boss, heading):
    boss("importar -", stdin="# Shop\n## Cart\n- [ ] Write tests\n")
    boss.do("write-tests")
    for _ in range(2):
        boss("importar - --actualizar", stdin=f"# Shop\n{heading}- [x] Write tests\n")
        new, old = boss("listar")["nodos"]
        assert (new["estado"], new["etiquetas"]) == ("pendiente", [heading.split()[1].lower()])
        assert (old["nombre"], old["estado"], old["etiquetas"]) == ("write-tests", "cerrado", ["cart"])


def test_two_unnamed_lists_with_other_ids_do_not_overwrite_each_other(boss):
    def board(name, *numbers):
        cards = [{"number": number, "title": f"{name} {number}", "state": "open"} for number in numbers]
        boss("importar - --actualizar", stdin=json.dumps(cards))

    board("Shop", 1, 2)
    board("Farm", 3, 4)
    board("Shop", 1, 2, 3, 4)
    assert sorted(standing(boss)) == ["Farm 3", "Farm 4", "Shop 1", "Shop 2", "Shop 3", "Shop 4"]
