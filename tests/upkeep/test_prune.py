import pytest
from harness import names, race


@pytest.fixture
def year(boss, one):
    """A year on, with one idle corner and several things that only look idle."""
    for name in ("idle", "rack", "used", "inherited", "watched"):
        boss("nuevo recurso", name)
    boss("enlazar idle parte_de rack")
    boss("nuevo procedimiento backup --paso copy --comprobacion ok --usa used")
    boss("nuevo regla careful --rige idle")
    boss("boveda guardar unread", stdin="never read")
    boss.jobs(
        "old --usa idle --encargo asked",
        "parent --usa inherited",
        "blocker",
        "open --sigue backup --bloqueado-por blocker",
    )
    for job in ("old", "parent", "blocker"):
        one.do(job, "log accion routine", "log decision why", "log verificacion seen", close="--leccion learned")
    boss.jobs("part --parte-de parent")
    boss("aviso hecho", boss("aviso nuevo idle hoy finished")["id"])
    boss("aviso nuevo watched 900d ahead")
    boss.age(days=365)
    boss.jobs("recent")
    one.do("recent", "log accion routine")


def everything(boss):
    shown = [boss("ver", number) for (number,) in boss.sql("SELECT id FROM nodo")]
    return [node | {"ahora": None} for node in shown]


def test_the_preview_is_what_is_applied(year, boss):
    before, preview = boss.dump(), boss("poda")
    assert boss.dump() == before and boss("cola")["poda_pendiente"] and "prune is due" in boss.text("cola")
    assert [(job["nombre"], job["lineas"]) for job in preview["acciones"]] == [("old", 2)]
    assert (names(preview["nodos"]), [each["texto"] for each in preview["avisos"]]) == (["idle", "rack"], ["finished"])
    assert (names(preview["reglas_ociosas"]), names(preview["trabajos_callados"])) == (["careful"], ["open", "part"])
    assert preview["secretos_sin_leer"] == ["unread"] and "old: 2 lines" in boss.text("poda")
    assert boss("poda --aplicar") == preview | {"id": 1}
    assert not boss("cola")["poda_pendiente"]
    assert [boss("poda")[key] for key in ("acciones", "avisos", "nodos")] == [[], [], []]
    boss("doctor")


def test_only_routine_is_hidden_and_archivo_shows_it(year, boss):
    boss("poda --aplicar")
    assert boss.log_of("old") == ["asked", "why", "seen", "done"]
    assert "routine" in boss.text("ver old --archivo")
    assert [len(boss(f"buscar routine {flag}")["resultados"]) for flag in ("", "--archivo")] == [3, 4]
    assert all("routine" in boss.log_of(job) for job in ("parent", "blocker", "recent"))
    assert names(boss("listar recurso")["nodos"]) == ["used", "inherited", "watched"]
    assert boss("listar recurso --archivo")["total"] == 5
    assert [fact["valor"] for fact in boss("ver idle")["datos"]] == ["learned"]
    assert boss("porque idle")["decisiones"][0]["texto"] == "why"


def test_restoring_leaves_every_node_as_it_was(year, boss):
    before = everything(boss)
    number = boss("poda --aplicar")["id"]
    assert everything(boss) != before
    boss("restaurar", number)
    assert everything(boss) == before
    boss.fails(4, "restaurar", number)
    boss.fails(5, "restaurar 99")


@pytest.mark.parametrize(
    "line", ["nuevo trabajo new --usa idle", "reabrir old --motivo again", "nuevo trabajo new --parte-de old"]
)
def test_using_an_archived_node_brings_it_back(year, boss, line):
    boss("poda --aplicar")
    assert "Brought back from the archive: idle, rack" in boss.run(line).err
    assert boss.state("idle") == boss.state("rack") == "vigente"
    boss("doctor")


def test_a_command_that_fails_does_not_claim_to_have_brought_anything_back(year, boss):
    boss("poda --aplicar")
    assert "Brought back" not in boss.run("nuevo trabajo new --usa idle --sigue nothing").err
    assert boss.state("idle") == "archivado"


def test_a_prune_beside_working_agents_loses_none_of_their_writes(year, boss, one):
    one("reservar open")
    lines = [f"log accion line-{n}" for n in range(6)] + ["log decision late --en old"]
    runs = race(
        [(boss, "poda --aplicar --dias 0 --dias-sin-uso 0")] * 2
        + [(one, line) for line in lines]
        + [(boss, "nuevo trabajo new --usa idle")]
    )
    assert {run.code for run in runs} == {0}
    assert {f"line-{n}" for n in range(6)} <= set(boss.log_of("open")) and "late" in boss.log_of("old")
    assert boss.state("idle") == "vigente"
