"""Deferring, parking, and changing several nodes at once."""

import pytest
from harness import names


@pytest.fixture
def ana(boss):
    boss("nuevo persona ana")
    boss("nuevo trabajo epic --etiqueta web --etiqueta q1 --encargo 'The first plan'")
    boss("nuevo trabajo part --parte-de epic")
    boss("nuevo trabajo leaf --parte-de part")
    boss("nuevo trabajo other --parte-de epic --bloqueado-por leaf")
    boss("nuevo trabajo after --bloqueado-por epic")
    return boss.named("desk")


def test_deferring_a_parent_defers_its_parts(ana):
    ana("editar epic --no-antes 7d --como ana")
    ana("nuevo trabajo late --parte-de part")
    assert ana.queue() == [] and ana("cola")["aplazados"] == 5
    assert names(ana("listar --aplazados")["nodos"]) == ["epic", "part", "leaf", "other", "late"]
    assert "telar editar epic --desaparcar" in ana.run("editar leaf --desaparcar --como ana").err
    ana("desenlazar late parte_de part --motivo x --como ana")
    assert ana.queue() == ["late"]
    ana("editar epic --no-antes '' --como ana")
    assert ana.queue() == ["leaf", "late"] and ana("doctor")["ok"]


@pytest.mark.parametrize("flag", ["--aparcar", "--no-antes nunca", "--no-antes 9999-12-31"])
def test_a_parked_job_waits_for_no_date(ana, flag):
    ana = ana.with_env(TELAR_ZONA="Pacific/Kiritimati")
    assert ana(f"editar epic {flag} --como ana")["aparcado"]
    ana.age(days=4000)
    assert ana.queue() == [] and "parked" in ana.text("listar --aplazados") and "parked" in ana.text("ver leaf")
    ana.fails(5, "reservar")
    assert "parked → none" in ana.text("editar epic --desaparcar --como ana")
    assert ana.queue() == ["leaf"]


def test_editar_says_what_it_changed_and_dropped(ana):
    assert "etiquetas: added ops\n" in ana.text("editar epic --pon-etiqueta ops --pon-etiqueta WEB --como ana")
    assert ana("editar epic --quita-etiqueta Q1 --como ana")["etiquetas"] == ["web", "ops"]
    told = ana.text("editar epic --etiqueta new --prioridad 0 --encargo Second --como ana")
    assert "added new; dropped web, ops" in told and "prioridad: 2 → 0" in told and "The first plan → Second" in told
    assert ana("editar epic --quita-etiqueta absent --como ana")["cambios"] == []


def test_several_nodes_change_all_or_not_at_all(ana, one):
    edited = ana("editar - after --prioridad 1 --como ana", stdin=b"\xef\xbb\xbfleaf\r\n\r\n other \r\nleaf\r\n")
    assert [(node["nombre"], node["prioridad"]) for node in edited["nodos"]] == [
        ("after", 1),
        ("leaf", 1),
        ("other", 1),
    ]
    assert names(ana("ver leaf epic")["nodos"]) == ["leaf", "epic"] and ana("ver -", stdin="leaf")["nombre"] == "leaf"
    one("reservar leaf")
    before = ana.dump()
    for code, line in (
        (5, "editar epic missing --prioridad 4"),
        (2, "editar epic ana --prioridad 4"),
        (2, "editar epic part --nombre same"),
        (4, "descartar after leaf --motivo no"),
        (4, "descartar epic --con-partes --motivo no"),
        (4, "reabrir epic after --motivo no"),
    ):
        ana.fails(code, f"{line} --como ana")
    assert "no names" in one.fails(2, "descartar - --motivo 'not the active job'", stdin="\n")
    assert ana.dump() == before


def test_the_exception_for_typos_covers_no_job_of_another(ana, one):
    one("nuevo trabajo mine")
    one.fails(3, "editar mine epic --prioridad 0")
    one.fails(3, "descartar mine epic --motivo no")
    one("descartar mine --motivo typo")


def test_a_tree_is_discarded_whole_only_when_asked(ana):
    assert "3 parts still open: part, leaf, other" in ana.text("descartar epic --motivo no --como ana")
    ana("reabrir epic --motivo again")
    result = ana("descartar epic --con-partes --motivo no --como ana")
    assert names(result["trabajos"]) == ["epic", "part", "leaf", "other"] and names(result["liberados"]) == ["after"]
    reopened = ana("reabrir - --motivo again", stdin=ana.text("listar --estado descartado --nombres"))
    assert len(reopened["trabajos"]) == 4 and names(reopened["bloqueados"]) == ["after"]
    assert ana.queue() == ["leaf"] and ana("doctor")["ok"]


def test_the_map_of_a_node_shows_what_blocks_its_parts(ana):
    ana("nuevo trabajo far")
    ana("enlazar leaf bloqueado_por far")
    drawn = ana.text("mapa epic")
    assert "waits for leaf" in drawn and "waits for far" in drawn
