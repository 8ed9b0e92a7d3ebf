import base64
import os
import random
import stat
import sys

import pytest
from harness import Agent, finish

import telar

VALUE = 'c0rrect-h"orse\\ñ'


@pytest.fixture
def vault(shop, boss):
    boss("boveda guardar root --recurso web1", stdin=VALUE)


@pytest.mark.parametrize("value", [bytes(range(256)), b"two\r\nlines\n\n", b"x"])
def test_a_value_comes_back_exact(shop, boss, value):
    boss("boveda guardar s", stdin=value)
    assert boss.process("boveda leer s --como ana").out.encode(errors="surrogateescape") == value
    assert base64.b64decode(boss("boveda leer s --como ana")["base64"]) == value


def test_storing_replacing_and_retiring(vault, boss, one):
    assert stat.S_IMODE(os.stat(boss.env["TELAR_HOME"] + "/clave").st_mode) == 0o600
    boss.fails(4, "boveda guardar root", stdin="other")
    boss.fails(2, "boveda guardar empty", stdin="\n")
    assert "hunter2" not in boss.fails(2, "boveda guardar new hunter2")
    one.fails(3, "boveda guardar root --reemplaza", stdin="other")
    stored = boss("boveda guardar root --reemplaza --linea --como ana", stdin="second\n")
    assert (stored["version"], stored["recurso"]["nombre"]) == (2, "web1")
    assert boss.text("boveda leer root --como ana") == "second"
    boss("boveda retirar root --como ana")
    assert "retired" in boss.fails(5, "boveda leer root --como ana")


def test_a_typo_in_a_secret_can_be_mended_until_another_reads_it(vault, boss, one):
    boss("boveda guardar root --reemplaza", stdin="mended")
    one("reservar release")
    assert one.text("boveda leer root") == "mended"
    boss.fails(3, "boveda retirar root")


def test_a_secret_is_for_jobs_that_use_its_resource_and_every_request_is_recorded(vault, boss, one, two):
    boss.jobs("other")
    one.fails(3, "boveda leer root")
    two("reservar other")
    assert "telar enlazar other usa web1" in two.fails(3, "boveda ejecutar --env P=root -- true")
    assert "secreto root: use it with `telar boveda ejecutar --env VAR=root -- COMMAND`" in one.text("reservar release")
    assert one("boveda leer root")["valor"] == VALUE
    boss("nuevo regla fresh")
    one.fails(3, "boveda leer root")
    seen = [(each["sesion"], each["concedida"]) for each in boss("boveda accesos root")["accesos"]]
    assert seen == [("one", False), ("two", False), ("one", True), ("one", False)]
    assert boss.text("boveda accesos").count("refused") == 3


@pytest.mark.parametrize(
    "line",
    [
        "log accion",
        "log",
        "nuevo trabajo",
        "nuevo trabajo t --encargo",
        "nuevo trabajo t --etiqueta",
        "nuevo recurso r --acceso",
        "nuevo recurso r --alias",
        "nuevo procedimiento p --comprobacion c --paso",
        "editar web1 --resumen",
        "anotar web1 uso",
        "aviso nuevo web1 hoy",
        "soltar --motivo",
        "alias web1",
        "pedir --a ana",
        "nuevo regla r --medida m=true --motivo",
        "foto tomar web1 -- echo",
        "cerrar --resultado r --leccion",
    ],
)
def test_text_that_holds_a_secret_is_refused_wherever_it_would_be_stored(vault, one, line):
    one("reservar release")
    one("log verificacion ok")
    before = one.dump()
    run = one.run(line, f"use {VALUE} here")
    assert run.code == 2 and "c0rrect" not in run.out + run.err
    assert one.dump() == before


def test_no_table_export_error_or_output_has_the_plaintext(vault, boss, one, two):
    one("reservar release")
    shown = [str(boss.dump()), boss.text("exportar")]
    for line in ("contexto", "ver web1 --historia", "boveda listar", "boveda accesos", "doctor", "poda"):
        shown += [one.text(line), one.text(line + " --json")]
    for line in ("log accion", "log --json accion", "ver", "soltar release --motivo", "cola --limite"):
        refused = two.run(line, VALUE)
        assert refused.code
        shown.append(refused.err)
    shown.append(one.text("boveda ejecutar --json --env P=root -- sh -c 'printf %s \"$P\"'"))
    assert [text for text in shown if "c0rrect" in text or base64.b64encode(VALUE.encode()).decode() in text] == []


@pytest.mark.parametrize("field, named", [("custom", "b"), ("id", "[root]")])
def test_an_import_that_holds_a_secret_is_refused_by_line(vault, boss, field, named):
    line = telar.compact({"id": "b", "title": "t", field: VALUE})
    refusal = boss.fails(2, "importar -", stdin='{"id":"a","title":"t"}\n' + line)
    assert f"line 2: in '{named}': That text holds the secret root" in refusal and "c0rrect" not in refusal


def test_tampering_and_a_wrong_key_fail_clearly(vault, boss):
    boss("boveda guardar other", stdin="something else")
    ((sealed,),) = boss.sql("SELECT cifrado FROM secreto WHERE nombre = 'root'")
    wrong = boss.with_env(TELAR_CLAVE=base64.b64encode(bytes(32)).decode())
    assert "TELAR_CLAVE is another key" in wrong.fails(1, "boveda leer root --como ana")
    boss.sql("UPDATE secreto SET cifrado = %s WHERE nombre = 'other'", sealed)
    boss.sql("UPDATE secreto SET cifrado = %s WHERE nombre = 'root'", sealed[:-1] + bytes([sealed[-1] ^ 1]))
    for name in ("root", "other"):
        assert "altered, or moved" in boss.fails(1, f"boveda leer {name} --como ana")
    assert [each["casos"] for each in boss.report(4, "doctor")["problemas"]] == [["root"], ["other"]]


def test_a_second_machine_is_told_to_fetch_the_key(vault, boss, tmp_path):
    other = boss.with_env(TELAR_HOME=tmp_path / "second")
    assert "clave importar" in other.fails(1, "boveda guardar new", stdin="value")
    assert not (tmp_path / "second" / "clave").exists()
    boss.fails(3, "boveda clave exportar")
    key = boss.text("boveda clave exportar --como ana")
    assert other.with_env(TELAR_CLAVE=key).text("boveda leer root --como ana") == VALUE
    other.fails(1, "boveda clave importar", stdin="A" * 43 + "=")
    other("boveda clave importar", stdin=key.replace("\n", "\r\n").encode("utf-16"))
    assert other.text("boveda leer root --como ana") == VALUE
    assert "Other machines" in boss.text("boveda rotar --como ana")
    other.fails(1, "boveda leer root --como ana")


def test_a_lost_key_can_be_given_up_by_a_person(vault, boss):
    boss.fails(4, "boveda rotar --perdida --como ana")
    os.unlink(boss.env["TELAR_HOME"] + "/clave")
    boss.fails(1, "boveda rotar --como ana")
    assert "must be stored again: root" in boss.run("boveda rotar --perdida --como ana").err
    boss("boveda guardar root", stdin="the new one")
    assert boss.text("boveda leer root --como ana") == "the new one"
    boss("doctor")


def test_ejecutar_streams_masks_across_writes_and_keeps_the_key(vault, boss):
    child = (
        "import os, sys, time\nsecret = os.environ['P']\nprint('key' if 'TELAR_CLAVE' in os.environ else 'no"
        " key', flush=True)\n"
        "sys.stdin.readline()\nfor stream in sys.stdout, sys.stderr:\n"
        "    for part in '<' + secret[:5], secret[5:] + '>':\n        stream.write(part); stream.flush();"
        " time.sleep(0.1)\n"
        "sys.exit(7)"
    )
    agent = boss.with_env(TELAR_CLAVE=boss("boveda clave exportar --como ana")["clave"])
    process = agent.spawn("boveda ejecutar --como ana --env P=root --", sys.executable, "-c", child, bufsize=0)
    assert process.stdout.readline() == b"no key\n"  # while the child still waits
    assert finish(process, b"\n") == (7, "<[root]>", "<[root]>")


def test_masking_does_not_depend_on_how_the_output_is_split():
    rng, secrets = random.Random(1), {"s": b"abab", "t": b"bac"}
    for _ in range(500):
        data = bytes(rng.choices(b"abc-", [4, 4, 1, 1], k=30))
        hidden = {
            at + n
            for each in secrets.values()
            for at in range(30)
            if data.startswith(each, at)
            for n in range(len(each))
        }
        cuts = sorted(rng.sample(range(1, 30), 8))
        masker = telar.Masker({each: name for name, value in secrets.items() for each in telar.spellings(value)})
        shown = b"".join(masker.feed(data[a:b]) for a, b in zip([0, *cuts, 30], [*cuts, 30, 30], strict=True))
        assert shown.replace(b"[s]", b"").replace(b"[t]", b"") == bytes(
            c for at, c in enumerate(data) if at not in hidden
        )


def test_rotation_killed_at_any_step_leaves_every_secret_readable(vault, boss):
    boss("boveda guardar other", stdin="something else")
    dying = """
import os, sys, telar
left = int(os.environ["STEPS"])
def fatal(step):
    def counted(*args):
        global left
        for after in (False, True):
            result = step(*args) if after else None
            if (left := left - 1) < 0:
                os.kill(os.getpid(), 9)
        return result
    return counted
telar.Tx._send, os.replace, os.fsync = map(fatal, (telar.Tx._send, os.replace, os.fsync))
telar.run()
"""
    for steps in range(100):
        code = (
            Agent(boss.env | {"STEPS": str(steps)}, (sys.executable, "-c", dying))
            .process("boveda rotar --como ana")
            .code
        )
        assert [boss.text(f"boveda leer {name} --como ana") for name in ("root", "other")] == [VALUE, "something else"]
        if code != -9:
            break
    assert code == 0 and steps > 10


def test_tachar_blanks_a_line_with_its_copies_and_is_recorded(shop, boss, one):
    one("reservar release")
    one("bloquear --por ana --motivo 'try tr0ub4dor'")
    leaked = next(line["id"] for line in boss("ver release")["bitacora"] if "tr0ub4dor" in line["texto"])
    boss.fails(3, f"tachar {leaked} --motivo leak")
    boss(f"tachar L{leaked} --motivo leak --como ana")
    assert "tr0ub4dor" not in str(boss.dump())
    assert boss.log_of("release")[-3:] == ["[tachado]", "Released by one", f"Blanked L{leaked}: leak"]
    boss("doctor")


def test_tachar_takes_a_secret_out_of_all_that_was_written_before(shop, boss, one):
    boss("nuevo procedimiento Tr0ub4dor-x --paso 'type Tr0ub4dor-x' --comprobacion ok")
    one.do("release", "log verificacion 'with Tr0ub4dor-x'", close="--leccion 'it is Tr0ub4dor-x'")
    boss("tachar --dato 4 --motivo leak --como ana")
    assert [fact["predicado"] for fact in boss("ver web1")["datos"]] == ["acceso", "estado"]
    assert "already written in nodo 5" in boss.run("boveda guardar root", stdin="Tr0ub4dor-x").err
    boss("tachar --secreto root --motivo leak --como ana")
    assert "tr0ub4dor" not in str(boss.dump()).lower()
    entry = telar.term("tr0ub4dor")
    assert not any(telar.places(data, entry) for (data,) in boss.sql("SELECT claves FROM indice"))
    assert "with [tachado]" in boss.log_of("release")
    boss("doctor")


def test_a_secret_and_a_node_agree_on_what_is_safe_in_a_shell(boss):
    for name in ("a.b-c", "@scope/pkg", "/srv"):
        boss("nuevo recurso x --nombre", name)
        assert boss("boveda guardar", name, stdin="value")["nombre"] == name
        assert f"telar ver {name}" in boss.fails(4, f"retirar {name} --deshacer --motivo x")
    boss.fails(2, "boveda guardar 'a;b'", stdin="value")
