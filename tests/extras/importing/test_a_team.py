"""Three people and one remote: first a file of lessons, and then one server."""

import contextlib

import pytest
from checkouts import Checkout
from harness import Agent, clean_environment, scratch_database

US = "Deploy with REGION=us"
EU = "Deploy with REGION=eu"
MAIL = "Mail goes out in batches"
TAX = "Tax is rounded once"


@pytest.fixture
def new_telar(server_url, tmp_path):
    def make(name, clone):
        url = stack.enter_context(scratch_database(server_url))
        person = Agent(clean_environment(tmp_path / f"{name}-home", TELAR_URL=url, TELAR_SESION=name)).at(clone.path)
        person("init")
        person("nuevo persona", name)
        return person

    with contextlib.ExitStack() as stack:
        yield make


def merge_request(remote, clone, branch):
    clone.git("checkout", "-qb", branch)
    clone.commit(branch)
    clone.git("push", "-q", "origin", branch)
    remote.git("merge", "-q", "--squash", branch)
    remote.commit(f"Merge {branch}")


def briefed(person):
    return sorted(told["texto"] for told in person("contexto")["antecedentes"] if told["tipo"] == "leccion")


def test_nothing_is_lost_or_doubled(new_telar, blank, tmp_path):
    remote = Checkout.new(tmp_path / "shop")
    clones = {name: remote.clone(tmp_path / name) for name in ("ana", "ben", "eva")}
    ana, ben = (new_telar(name, clones[name]) for name in ("ana", "ben"))
    ana("reservar --nuevo Publish")
    ana("leccion --cuando 'shopctl publish'", US)
    ana("leccion", MAIL)
    ana("exportar LESSONS.md --lecciones")
    merge_request(remote, clones["ana"], "lessons")

    clones["ben"].git("pull", "-q")
    ben("importar LESSONS.md")
    ben("reservar --nuevo Publish")
    ben("leccion --reemplaza 1", EU)
    ben("exportar LESSONS.md --lecciones")
    merge_request(remote, clones["ben"], "moved")

    clones["eva"].git("pull", "-q")  # she has no telar yet
    clones["eva"].write("LESSONS.md", text=f"\n- {TAX}\n")
    merge_request(remote, clones["eva"], "tax")
    clones["ana"].git("fetch", "-q")
    assert briefed(ana) == [EU, MAIL, TAX] and briefed(ben) == [EU, MAIL]

    eva = new_telar("eva", clones["eva"])
    eva("importar LESSONS.md")
    eva("reservar --nuevo Audit")
    blank("init")
    blank("importar -", stdin=ben.text("exportar"))
    for name, person in (("ana", ana), ("eva", eva)):
        blank(f"importar - --unir --como {name}", stdin=person.text("exportar"))

    for name, clone in clones.items():
        clone.git("fetch", "-q")
        together = blank.named(f"{name}-later").at(clone.path)
        together("reservar --nuevo", f"Next for {name}")
        assert briefed(together) == [EU, MAIL, TAX] and together("doctor")["ok"]
    assert [lesson["texto"] for lesson in blank("listar leccion --estado retirado")["lecciones"]] == [US]
    learned = {lesson["texto"]: lesson["de_trabajo"] for lesson in blank("listar leccion")["lecciones"]}
    assert learned == {MAIL: "publish-2", EU: "publish", TAX: None}
    assert {"publish", "publish-2", "audit"} < set(blank.text("listar --nombres").split())
    together("exportar LESSONS.md --lecciones")
    assert clone.git("status", "--porcelain") == ""
    assert together("bandeja")["atrasados"] == []
