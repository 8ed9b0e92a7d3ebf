import re
import shutil
import subprocess
import xml.etree.ElementTree as ElementTree

import pytest

ODD = 'a"] --> <b>x</b> `y` \\N &amp; #35; {z}'


@pytest.fixture
def work(shop, boss, one):
    boss.jobs("css --parte-de release", "js --parte-de release --bloqueado-por css", "done", "asks --bloqueado-por ana")
    one.do("done")
    one("reservar css")


def test_the_tree_shows_parts_holders_and_blockers(work, boss):
    assert boss.text("mapa").splitlines() == [
        "release [pendiente] Release",
        "├─ css [abierto, held by one]",
        "└─ js [bloqueado]",
        "     waits for css",
        "asks [bloqueado]",
        "  waits for ana",
    ]
    assert boss.text("mapa web1").splitlines() == [
        "web1 [recurso] Web server",
        "├─ opera ← ana [persona] Ana",
        "│  └─ bloqueado_por ← asks [bloqueado]",
        "│       waits for ana",
        "└─ usa ← deploy [procedimiento] Deploy",
        "   └─ sigue ← release [pendiente] Release",
    ]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_titles_as_text(work, boss):
    boss("nuevo trabajo", ODD)
    svg = subprocess.run(
        ["dot", "-Tsvg"], input=boss.text("mapa --formato dot"), capture_output=True, text=True, check=True
    )
    texts = [each.text for each in ElementTree.fromstring(svg.stdout).iter("{http://www.w3.org/2000/svg}text")]
    assert {ODD, "abierto, held by one", "bloqueado por"} <= set(texts)


def test_mermaid_gets_every_sign_of_a_title_as_an_entity(work, boss):
    boss("nuevo trabajo --nombre odd", ODD)
    diagram = boss.text("mapa --formato mermaid")
    label = re.search(r'n9\["(.*)<br>odd<br>pendiente"\]', diagram)[1]
    assert (
        re.fullmatch(r"(#\d+;|[\w -])+", label) and re.sub(r"#(\d+);", lambda found: chr(int(found[1])), label) == ODD
    )
    assert "n6 ==>|bloqueado por| n5" in diagram
    boss("nuevo trabajo '$$x$$ in direction TB'")
    assert not re.search("#36;#36;|direction TB", boss.text("mapa --formato mermaid"))


@pytest.mark.parametrize("form", ["texto", "mermaid", "dot"])
def test_a_large_telar_is_bounded_and_says_so(work, boss, form):
    assert "2 more not drawn" in boss.text("mapa --limite 2 --formato", form)
