import json
import subprocess

import pytest
from checkouts import Checkout
from harness import ROOT
from releases import KEY

import telar
from telar_extras.upkeep.export import export_line

RELEASED = sorted((ROOT / "tests/exports").glob("*.jsonl"))


def a_telar_of_one_change():
    change = {"id": 1, "fecha": "2026-01-01T00:00:00.000000+00:00", "sesion": "eva", "orden": "log"}
    return "\n".join(['{"telar": 1, "esquema": 7}', export_line("cambio", change, ""), '{"fin": 1}'])


def fill(boss, folder):
    """Put a row in every table. tests/exports/ holds exports of this, one for each released schema."""
    shop = Checkout.new(folder / "shop")
    boss = boss.with_env(TELAR_CLAVE=KEY).at(shop.path)
    one = boss.named("one")
    boss("nuevo recurso 'Señal 🧵' --nombre web1 --alias 'la web' --acceso 'ssh ops@web1' --estado up")
    boss("nuevo persona Ana")
    boss("nuevo trabajo Release --usa web1 --vence 2030-01-01 --encargo", 'it\'s "odd"\r\n\\ \u2028 \x9b text ')
    boss("boveda guardar root --recurso web1", stdin=b"\x00\xffbinary")
    boss("aviso nuevo web1 2030-01-31 check --cada mes")
    boss("nuevo regla Checked --medida ok=true --aprueba ana --exige foto")
    one("repo")
    shop.git("checkout", "-b", "release")
    one("claim release")
    shop.commit("Work", "cart.py")
    boss("aprobar release --como ana")
    one("foto tomar web1 --ruta /dev/null")
    one("foto comprobar web1")
    one("verificar")
    one("boveda leer root")
    one("anotar web1 estado down --reemplaza 2")
    first = one("log decision why")["id"]
    one(f"log decision 'why not' --reemplaza L{first}")
    one("vocabulario tarifa")
    one("fuente price-list --autoridad web --fichero -", stdin="It costs 40 a month.")
    one("anotar web1 tarifa 40 --fuente price-list --cita '40 a month'")
    one("cerrar --resultado done --leccion learned --cuando deploy")
    boss("poda --aplicar --dias 0")
    boss("exportar LESSONS.md --lecciones")
    boss("importar - --unir --como ana", stdin=a_telar_of_one_change())


def test_the_round_trip_is_byte_identical(boss, blank, tmp_path):
    fill(boss, tmp_path)
    boss("exportar", tmp_path / "first")
    blank("init")
    blank("importar --simular", tmp_path / "first")
    assert blank("listar recurso")["total"] == 0
    restored = blank.run("importar", tmp_path / "first")
    assert "need the key" in restored.err and "checked, ok: true" in restored.out
    assert blank.text("exportar").encode() == (tmp_path / "first").read_bytes()
    assert blank.dump() == boss.dump() and all(boss.dump().values())
    assert blank("buscar señal") == boss("buscar señal") != boss("buscar nothing")
    assert blank("importar", tmp_path / "first")["importados"] == 0
    blank.jobs("more")
    assert "empty telar" in blank.fails(4, "importar", tmp_path / "first")


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.name)
def test_every_released_export_opens_whole(boss, path):
    """These were written on MySQL, so the run on MariaDB also shows that an export crosses over."""
    agent = boss.with_env(TELAR_CLAVE=KEY)
    agent("importar", path)
    agent("doctor")
    if json.loads(path.read_text().partition("\n")[0])["esquema"] == telar.SCHEMA_VERSION:
        assert agent.text("exportar").encode() == path.read_bytes()
    assert agent("ver 'la web'")["titulo"] == "Señal 🧵"
    assert agent("boveda leer root --como ana")["base64"] == "AP9iaW5hcnk="


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda lines: lines[:20], 20),
        (lambda lines: [*lines[:20], lines[20][:40]], 21),
        (lambda lines: lines[:5] + lines[6:], 6),
        (lambda lines: [*lines[:2], lines[2].replace("boss", "bass"), *lines[3:]], 3),
        (lambda lines: [*lines[:2], "garbage", *lines[2:]], 3),
        (lambda lines: ['{"telar":1,"esquema":999}', *lines[1:]], 1),
    ],
)
def test_a_damaged_export_is_refused_whole_with_the_line(boss, blank, tmp_path, damage, line):
    fill(boss, tmp_path)
    blank("init")
    assert f"line {line}:" in blank.fails(2, "importar -", stdin="\n".join(damage(boss.text("exportar").splitlines())))
    assert blank.sql("SELECT COUNT(*) FROM cambio") == [(0,)]


def test_a_failed_export_leaves_the_earlier_file(boss, blank, tmp_path):
    fill(boss, tmp_path)
    folder = tmp_path / "backups"
    folder.mkdir()
    (folder / "copy").write_text("earlier")
    blank.fails(6, "exportar", folder / "copy")
    run = boss.shell("ulimit -f 1; telar exportar copy", cwd=folder)
    assert run.code == 1 and "File too large" in run.err
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("copy", "earlier")]


def test_an_export_is_one_snapshot_while_others_write(boss):
    for n in range(4):
        boss(f"nuevo trabajo j{n} --encargo", "x" * 100_000)
    before = boss.text("exportar")
    process = boss.spawn("exportar", stdin=subprocess.DEVNULL)
    first = process.stdout.read(10)  # it now waits for its pipe
    boss("nuevo recurso late --acceso ssh")
    assert (first + process.stdout.read()).decode() == before and process.wait() == 0
