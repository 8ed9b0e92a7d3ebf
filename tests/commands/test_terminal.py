import contextlib
import json
import os
import pty
import subprocess
import sys

import pytest
from wcwidth import wcswidth

import telar


def on_a_terminal(agent, line, *more, typed=None):
    ours, theirs = pty.openpty()
    process = agent.with_env(TERM="xterm").spawn(
        line, *more, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    )
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            shown += data
            if typed and shown.endswith(b": "):
                os.write(ours, typed)
    os.close(ours)
    assert process.wait() == 0, shown
    return shown.decode()


def test_colour_is_for_terminals_that_want_it(shop, boss):
    assert "\x1b[1mCOLA" in on_a_terminal(boss, "cola")
    assert (
        "\x1b"
        not in on_a_terminal(boss.with_env(NO_COLOR=1), "cola")
        + on_a_terminal(boss, "cola --json")
        + boss.process("cola").out
    )


def test_long_jobs_show_a_bar_on_a_terminal_only(shop, boss, tmp_path):
    (tmp_path / "jobs.csv").write_text("titulo,encargo\na,b\n")
    for line, path in (("importar", tmp_path / "jobs.csv"), ("exportar", tmp_path / "copy")):
        assert "100%" in on_a_terminal(boss, line, path)
        assert boss.process(line, path).err == ""


def test_a_secret_typed_at_the_prompt_is_not_shown(shop, boss):
    assert "tr0ub4dor" not in on_a_terminal(boss, "boveda guardar root", typed=b"tr0ub4dor\n")
    assert boss.text("boveda leer root --como ana") == "tr0ub4dor"


def test_lists_fit_80_columns_with_wide_characters(boss):
    boss("nuevo trabajo --vence hoy", "数据库迁移 🧵 ❤️ " * 12)
    boss("nuevo trabajo --nombre", "n" * 150, "é" * 150)
    boss("boveda guardar", "s" * 150, stdin="x")
    for line in ("cola", "listar trabajo", "mapa", "boveda listar", "vocabulario", "--help"):
        assert max(map(wcswidth, boss.text(line).splitlines())) <= 80, line


def test_no_traceback_when_the_reader_leaves_or_the_locale_is_c(boss):
    boss("nuevo trabajo Señal --encargo -", stdin="long line\n" * 50_000)
    for line in ("ver senal", "ver senal --json", "exportar"):
        assert boss.shell(f"telar {line} | head -c 10").err == ""
    bare = boss.with_env(LC_ALL="C", LANG="C", PYTHONCOERCECLOCALE=0, PYTHONUTF8=0)
    assert "Made job 2 nandu: ñandú" in bare.process("nuevo trabajo ñandú").out
    assert "→" in bare.process("enlazar --help").out
    full = boss.shell("telar cola > /dev/full")
    assert full.code == 1 and "No space left" in full.err and "Traceback" not in full.err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("reserbar", "reservar"), ("boveda lee", "leer"), ("cola --limte 1", "--limite"), ("clsoe", "close")],
)
def test_a_mistyped_command_gets_a_suggestion(boss, typed, meant):
    assert meant in boss.fails(2, typed).partition("Did you mean")[2]


def test_bad_usage_shows_an_example(boss):
    assert "For example: `telar cerrar --resultado" in boss.fails(2, "cerrar it is done")


def test_bash_completes_commands_words_and_node_names(shop, boss):
    def completions(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}"
        return boss.shell(
            f'eval "$(telar completar bash)"; {words}; _telar_completion telar; echo "${{COMPREPLY[@]}}"'
        ).out.split()

    assert completions("telar reser") == ["reservar"]
    assert completions("telar log dec") == ["decision"]
    assert completions("telar ver w") == completions("telar nuevo trabajo x --usa w") == ["web1"]
    assert completions("telar reservar ''") == ["release"]


def test_version_and_json_work_without_a_database(blank):
    assert blank.text("--version") == f"telar {telar.__version__}\n"
    assert json.loads(blank.run("cola --bogus --json").err)["error"]["codigo"] == 2


def test_the_common_commands_load_no_costly_module(shop, one):
    lines = [["cola"], ["reservar"], ["log", "verificacion", "x"], ["guardia"], ["cerrar", "--resultado", "x"]]
    script = f"import sys, telar; assert not any(map(telar.main, {lines})); print(*sys.modules, file=sys.stderr)"
    run = subprocess.run([sys.executable, "-c", script], env=one.env, capture_output=True, text=True, check=True)
    loaded = set(run.stderr.split())
    assert "pymysql" in loaded and not {"click", "tabulate", "rattler", "difflib", "csv", "asyncio"} & loaded
