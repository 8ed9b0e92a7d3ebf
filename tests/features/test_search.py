import json

import pytest

LINES = {
    "facturacion": ("Revisada la FACTURACIÓN", "la factura"),
    "servidores": ("un servidor caído", "servicio"),
    "policy": ("two policies", "police"),
    "10.0.0.12": ("ping 10.0.0.12.", "10.0.0.120 and 10-0-0-12"),
    "ana@ejemplo.com": ("mail <ana@ejemplo.com>", "ana, ejemplo com; susana@ejemplo.com"),
    "pre-commit": ("the pre-commit hook", "pre commit"),
    "c++": ("written in C++17", "plan c"),
    "--force": ("git push --force", "brute force"),
    "db": ("the db", "dbs2"),
    "100%": ("at 100% now", "100 times"),
    '"disco lleno"': ("discos llenos", "lleno el disco"),
    "数据库": ("备份数据库了", "数 库"),
    "🧵": ("a 🧵 here", "a 🎉 here"),
}


def found(agent, line, *more):
    return [hit["texto"] for hit in agent(f"buscar {line}", *more)["resultados"]]


def test_each_query_finds_its_line_and_not_the_near_miss(boss):
    boss.jobs("job")
    for texts in LINES.values():
        for text in texts:
            boss("log encargo --en job", text)
    assert {query: found(boss, "", query) for query in LINES} == {query: [texts[0]] for query, texts in LINES.items()}
    assert found(boss, "disco lleno") == ["discos llenos", "lleno el disco"]
    boss.fails(2, "buscar ...")


def test_it_covers_every_kind_of_text_and_filters(shop, boss, one):
    boss("nuevo regla 'Mind the zebra'")
    boss("nuevo procedimiento Feed --paso 'call the zebra' --comprobacion ok")
    boss("nuevo recurso pen --alias 'zebra house' --uso 'holds zebras'")
    boss.jobs("old")
    one.do("old", "log accion 'zebra fed'")
    boss.age(days=10)
    boss.jobs("new")
    one.do("new", "log decision 'no zebra today'")
    everything = ["zebra house", "call the zebra", "Mind the zebra", "holds zebras", "no zebra today", "zebra fed"]
    assert found(boss, "zebra") == everything
    assert found(boss, "zebra --tipo recurso") == ["zebra house", "holds zebras"]
    assert found(boss, "zebra --linea decisión") == found(boss, "zebra --desde 2d") == ["no zebra today"]
    assert found(boss, "zebra --tipo trabajo --hasta 2d") == ["zebra fed"]
    assert (found(boss, "zebra --limite 2"), boss("buscar zebra --limite 2")["hay_mas"]) == (
        ["zebra house", "no zebra today"],
        True,
    )
    assert "trabajo old [cerrado]" in boss.text("buscar fed")


def test_automatic_lines_are_found_only_when_they_give_a_reason(shop, one):
    one("reservar release")
    one("soltar --motivo 'out of time'")
    assert found(one, "one") == ["Released by one: out of time"]
    one("doctor --reindexar")
    assert found(one, "one") == ["Released by one: out of time"]


def test_what_is_shown_comes_from_the_records(shop, boss):
    boss("editar web1 --titulo 'Shop front' --como ana")
    boss("anotar web1 estado 'Debian 13' --reemplaza 2 --como ana")
    boss("retractar 1 --motivo x --como ana")
    boss("log encargo --en release", "filler " * 500 + "the needle is here " + "filler " * 500)
    assert found(boss, "web server") == found(boss, "ssh") == []
    assert [(hit["texto"], hit["estado"]) for hit in boss("buscar debian")["resultados"]] == [
        ("Debian 13", "resuelto"),
        ("Debian 12", "no_vigente"),
    ]
    (snippet,) = found(boss, "needle")
    assert "the needle is here" in snippet and len(snippet) <= 202
    queries = ("shop", "debian", "needle", "shop --modo global")
    before = [boss(f"buscar {query}") for query in queries]
    boss.sql("DELETE FROM indice")
    boss("doctor --reindexar")
    assert [boss(f"buscar {query}") for query in queries] == before


@pytest.mark.parametrize(
    ("mode", "reached"), [("precisa", []), ("saltos", ["deploy", "web1"]), ("global", ["deploy", "web1", "ana"])]
)
def test_the_other_modes_add_a_walk_of_the_graph(shop, boss, mode, reached):
    assert [hit["nodo"]["nombre"] for hit in boss("buscar ship --modo", mode)["resultados"]] == ["release", *reached]


def test_hits_come_newest_first_across_blocks_of_the_index(boss):
    comments = [{"text": f"line {n}" + " marker" * (n % 2000 == 0)} for n in range(9000)]
    boss("importar -", stdin=json.dumps({"id": "a", "title": "t", "comments": comments}))
    assert found(boss, "marker") == [f"line {n} marker" for n in (8000, 6000, 4000, 2000, 0)]
    assert found(boss, "line --limite 2") == ["line 8999", "line 8998"]
    assert len(found(boss, "line --limite 0")) == 9000


def test_only_a_words_singular_or_plural_is_a_full_hit(boss):
    titles = ["stress", "stresses", "str", "plane", "plan", "cities", "luces", "servidores"]
    boss.jobs(*titles)
    found = {
        word: sorted(hit["nodo"]["titulo"] for hit in boss("buscar", word)["resultados"])
        for word in ("str", "stress", "plans", "city", "luz", "servidor")
    }
    assert found == {
        "str": ["str"],
        "stress": ["stress", "stresses"],
        "plans": ["plan"],
        "city": ["cities"],
        "luz": ["luces"],
        "servidor": ["servidores"],
    }
