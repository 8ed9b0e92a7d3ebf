"""Secrets in disguise, text that cannot be seen, and the acts that are a person's."""

import base64
import html
import json
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

SECRET = "p@ss w/ñ'rd\"$&+~1"
X = "a1B2c3D4e5"
TOKENS = [
    *(f"github_pat_{X * 3}", f"gho_{X * 4}", f"glpat-{X * 2}", f"sk_live_{X * 3}", f"AIza{X * 4}", f"npm_{X * 4}"),
    *("ASIA" + "AB12" * 4, f"pypi-AgE{X * 4}", f"hf_{X * 4}", f"Bearer eyJ{X}.eyJ{X}.{X}", "DB_PASS=hunter22"),
    *("mysql -u app -phunter2 shop", "curl -su app:hunter2 localhost", "sshpass -p hunter2 ssh a", "redis://:pw1@db"),
]
INNOCENT = [
    *("mysql -u app -p shop", "mysql -h db -P3306", 'mysql -p"$PW"', "curl -u app:$TOKEN x", "DB_PASS=$SECRET"),
    *("npm_config_cache is set", "Bearer tokens expire", "mkdir -p mysql", "sshpass -p $PW ssh a", "bypass=always"),
]


def disguises():
    data = SECRET.encode()
    yield from (quote(SECRET), quote(SECRET, safe=""), quote_plus(SECRET), shlex.quote(SECRET))
    yield from (json.dumps(SECRET), json.dumps(SECRET, ensure_ascii=False))
    yield from (repr(SECRET), repr(data), html.escape(SECRET), json.dumps(json.dumps(SECRET))[3:-3])
    yield base64.encodebytes(b"x" * 50 + data).decode()[66:]
    yield subprocess.check_output(["bash", "-c", 'printf %q "$0"', SECRET], env={"LC_ALL": "C.UTF-8"}).decode()
    for before in (b"", b"a:", b"app:"):
        yield from (encode(before + data + b"!").decode() for encode in (base64.b64encode, base64.urlsafe_b64encode))


def test_an_encoded_secret_is_refused_and_masked(boss):
    boss.jobs("a")
    boss("reservar a")
    boss("boveda guardar root", stdin=SECRET)
    for text in disguises():
        assert "secret root" in boss.fails(2, "log accion", f"sent {text}"), text
        run = boss("boveda ejecutar --env P=root --", sys.executable, "-c", "import sys; print(sys.argv[1])", text)
        assert "[root]" in run["salida"] and len(run["salida"]) < 20


def test_what_looks_like_a_token_gets_a_warning(boss):
    boss.jobs("a")
    boss("reservar a")
    assert [text for text in TOKENS + INNOCENT if "password" in boss.run("log accion", text).err] == TOKENS


@pytest.mark.parametrize("damage", [b"", b"garbage\n", b"A" * 43 + b"=\n"])
def test_a_damaged_key_file_is_told_of_and_can_be_mended(boss, damage):
    boss("boveda guardar root", stdin="correct-horse")
    path = Path(boss.env["TELAR_HOME"], "clave")
    key = path.read_bytes()
    path.write_bytes(damage)
    assert "leak check is off" in boss.run("nuevo trabajo a --encargo correct-horse").err
    assert "tachar --secreto root" in boss.run("boveda clave importar", stdin=key).err
    boss.fails(2, "nuevo trabajo correct-horse")


def test_approval_comes_before_a_resources_secret(shop, boss, one):
    boss("nuevo recurso db1")
    boss("nuevo regla Careful --rige db1 --aprueba ana")
    for resource in ("web1", "db1"):
        boss(f"boveda guardar {resource}-root --recurso {resource}", stdin=f"secret of {resource}")
    boss("enlazar release usa db1")
    one("reservar release")
    one("boveda leer web1-root")
    for line in ("boveda leer db1-root", "boveda ejecutar --env A=db1-root -- true"):
        assert "telar pedir" in one.fails(3, line)
    boss("aprobar release --como ana")
    one("boveda leer db1-root")


@pytest.mark.parametrize("blanked", ["wait for the approval", "approved", "Use"])
def test_blanking_reaches_the_copies_in_an_approval(boss, one, blanked):
    boss("nuevo persona Ana")
    boss("nuevo regla Careful --aprueba ana")
    asks = blanked != "Use"
    boss("nuevo trabajo a --encargo", "Go" if asks else "Use  swordfish\nto log in")
    if asks:
        one("reservar a")
        one("pedir", "Log in\nwith swordfish")
    boss("aprobar a --como ana")
    line = next(each["id"] for each in boss("ver a")["bitacora"] if blanked in each["texto"])
    boss(f"tachar {line} --motivo leak --como ana")
    assert "swordfish" not in boss.text("exportar")


def test_only_a_person_removes_a_confirmed_fact_or_anothers_side(shop, boss, one, two):
    boss.jobs("a", "b")
    one("reservar a")
    two("reservar b")
    confirmed, disputed = (one(f"anotar web1 estado up --aspecto {aspect}")["id"] for aspect in ("salud", "version"))
    two(f"confirmar {confirmed}")
    two(f"anotar web1 estado down --contradice {disputed}")
    for agent, fact in ((one, confirmed), (two, confirmed), (two, disputed)):
        for line in (f"retractar {fact} --motivo x", f"tachar --dato {fact} --motivo x"):
            assert "--como" in agent.fails(3, line)
    boss(f"tachar --dato {confirmed} --motivo x --como ana")


def test_replacing_shows_what_was_replaced(shop, boss):
    fact = boss("anotar web1 estado 'nginx 1.22' --aspecto version --como ana")["id"]
    run = boss.run(f"anotar web1 estado up --aspecto salud --reemplaza {fact} --como ana")
    assert "estado/version: nginx 1.22" in run.out and "another aspect" in run.err


def test_invisible_text_is_spelled_out_and_emoji_are_left_whole(boss):
    hidden = [
        "\U000e0041",
        "\u200b",
        "a\u200db",
        "\u2060",
        "\u3164",
        "a\ufe0f",
        "😀\U000e0100",
        "🏴\U000e0041\U000e007f",
    ]
    scotland = "🏴" + "".join(chr(0xE0000 + ord(char)) for char in "gbsct\x7f")
    whole = ["👩\u200d👩\u200d👧", "❤\ufe0f\u200d🔥", "1\ufe0f\u20e3", "👍🏽", scotland, "می\u200cخواهم"]
    task = " ".join(hidden + whole)
    boss("nuevo trabajo a --encargo", task)
    shown = boss.text("contexto a")
    assert [each for each in hidden + whole if each in shown] == whole and "\\U000e0041" in shown
    assert boss("contexto a")["encargo"] == task and hidden[0] not in boss.text("contexto a --json")
    assert task in [json.loads(line).get("fila", {}).get("texto") for line in boss.text("exportar").splitlines()]
    assert "blank" in boss.fails(2, "nuevo trabajo", "\u200b \U000e0041\u3164")


def test_blanking_leaves_an_unrelated_approval_alone(boss, one):
    boss("nuevo persona Ana")
    boss.jobs("a")
    one("reservar a")
    one("pedir ok --a ana")
    boss("aprobar a --como ana")
    one("reservar a")
    one("soltar --motivo 'a token leaked'")
    boss(f"tachar {boss('ver a')['bitacora'][-1]['id']} --motivo leak --como ana")
    assert 'ana approved "ok"' in boss.log_of("a")
