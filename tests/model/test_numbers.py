"""In every command #N is a fact and LN a log line; and a person goes by their name."""

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "editar '#1' --titulo x",
        "retirar '#3' --motivo x",
        "editar L1 --titulo x",
        "descartar '#4' --motivo x",
        "enlazar release usa '#1'",
        "retractar L1 --motivo x",
        "anotar web1 estado x --reemplaza L2",
        "aviso hecho '#1'",
        "restaurar '#1'",
        "nuevo recurso x --nombre L2",
    ],
)
def test_a_facts_or_a_lines_number_is_taken_for_nothing_else(shop, boss, line):
    boss("aviso nuevo web1 7d check")
    before = boss.dump()
    boss.fails(2, f"{line} --como ana")
    assert boss.dump() == before


def test_ver_shows_a_fact_with_what_befell_it_and_a_line(shop, boss):
    boss("anotar web1 estado 'Debian 13' --reemplaza '#2' --como ana")
    fact, line, node = boss("ver '#2' L1 1")["nodos"]
    assert (fact["valor"], fact["estado"], fact["nodo"]["nombre"]) == ("Debian 12", "no_vigente", "web1")
    assert [(each["clase"], each["por"], each["como"]) for each in fact["juicios"]] == [("reemplazado", 4, "ana")]
    assert (line["texto"], line["nodo"]["nombre"], node["nombre"]) == ("Ship version 2", "release", "web1")
    assert "replaced by #4" in boss.text("ver '#2'") and "Ship version 2" in boss.text("ver L1")
    boss.fails(5, "ver '#99'")
    boss.fails(5, "ver L99")


def test_tachar_takes_either(shop, boss):
    boss("tachar '#1' --motivo leaked --como ana")
    assert (boss("ver '#1'")["valor"], boss("ver L1")["texto"]) == ("[tachado]", "Ship version 2")


def test_a_node_titled_like_a_line_goes_by_its_name(boss):
    assert boss("nuevo recurso L2")["nombre"] == boss("ver l2")["nombre"] == "l2"


def test_what_a_person_did_shows_their_name_and_not_their_session(shop, boss):
    shell = boss.named("bash@laptop:4242")
    for line in (
        "nuevo trabajo mine --usa web1",
        "reservar mine",
        "log decision 'by hand' --en mine",
        "anotar web1 leccion 'Warm the cache'",
    ):
        shell(f"{line} --como ana")
    seen = [boss.text(line) for line in ("ver mine --historia", "contexto mine", "contexto release", "cola")]
    shell("cerrar mine --resultado done --como ana")
    seen += [boss.text(line) for line in ("contexto release", "porque web1", "ver '#4'", "cambios")]
    assert [text for text in seen if "4242" in text or "ana" not in text] == []
    assert "4242" not in boss.text("tablero --html -")
