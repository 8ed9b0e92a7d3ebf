import json
import socket

import pytest
from harness import ROOT


def hook(agent, name, line="gancho", session_id="s1", **more):
    event = {"session_id": session_id, "cwd": "/", "hook_event_name": name, **more}
    return agent.with_env(CLAUDE_CODE_SESSION_ID=None).run(line, stdin=json.dumps(event))


def bash(agent, command, **more):
    return hook(agent, "PreToolUse", tool_name="Bash", tool_input={"command": command}, **more)


PLAIN = [
    "telar cola",
    "  telar reservar a 2>&1\n",
    'telar nuevo trabajo \'a; b && c | d > e $(f) `g`\' --encargo "it\'s \\"x\\"; y && z \\$(no)"',
    "telar log encargo --en a - <<'EOF'\nrm -rf $(x) `y`; telar poda --aplicar --como ana\nEOF",
    'telar nuevo trabajo - <<-"END" 2>&1\n\ttext\n\tEND\n',
    "TELAR_SESION=sub telar --json cola \\\n --limite 3 # a comment; rm x",
    "telar nuevo trabajo 'Explain --como and verificar' 2>/dev/null",
    "telar log encargo --en a - < notes.txt",
    "telar poda",
    "telar exportar -",
    "telar cola --limte 3",
    "telar nuevo trabajo x --encargo --como",
]
NOT_PLAIN = [
    "rm",
    "",
    "./telar cola",
    "telarx cola",
    "telar cola; rm",
    "telar cola\nrm",
    "telar cola && rm",
    "telar cola | sh",
    "telar cola & rm",
    "telar cola > file",
    "telar cola 2>&1 >>file",
    "telar cola >&file",
    "telar cola >&1\\",
    "telar cola &>file",
    "telar ver $(rm)",
    'telar ver "`rm`"',
    'telar ver "${x:-$(rm)}"',
    "telar ver <(rm)",
    "telar ver 'unclosed",
    "telar ver $'\\'' ; rm #'",
    "telar ver a#b; rm",
    "telar nuevo trabajo - <<EOF\n$(rm)\nEOF",
    "telar nuevo trabajo - <<'EOF'\ntext\nEOF\nrm",
    "telar nuevo trabajo - <<'EOF' | sh\ntext\nEOF",
    "PATH=. telar cola",
    "'TELAR_SESION=x' telar cola",
    "TELAR_MYSQLD=./x telar init",
    "telar verificar",
    "telar --sesion x VERIFICAR",
    "telar cerrar --verificar --resultado x",
    "telar bóveda --json ejecutar --env A=b -- rm",
    "telar boveda -- ejecutar --env A=b rm",
    "telar foto tomar web1 -- rm",
    "git commit -m 'Document telar aprobar x --como ana'",
    "telar exportar app.py",
    "telar cerrar --resultado x $FLAG",
    "telar co?a",
    "cp telar *",
    "mv t* restore",
    "notify '** restore it'",
    "notify '* restore the telar backup'",
    '[ "$1" = restore ] && make',
    "telar cola -* -** -?* -*? -??* -*?? -?*? -***",
    'pytest -k "telar restaurar"',
    "bash setup.sh && python -m pytest -k 'telar restaurar'",
    "cat > notes <<'EOF'\ntelar restaurar 1\nEOF",
]
READING = [
    "ls -la src && cat a.txt | head -n 3",
    "cd src; pwd; wc -l *.py",
    "grep -rn -- --como . 2>/dev/null || echo none",
    "rg -n --glob '*.py' -i 'total$' src",
    "find . -name '*.py' -type f -not -path 'x*' | sort -u | uniq -c",
    "sed -n '1,20p;30p' a.txt",
    "sed -n '/start/,/end/p' src/*.py",
    "git status --short && git --no-pager log --oneline -5 -- src",
    "git -C src diff --stat HEAD; git show HEAD:a.txt; git blame -L1,2 a.txt",
    "test -f a.txt && tree -L 2 src",
    "git grep -n mark; git branch -a",
    "telar cola --json | jq .total; telar ver a | tail -5",
]
WRITING = [
    *("cat a.txt > b.txt", "cat a.txt | tee b.txt", "ls $(mark)", "ls & mark", "ls | xargs mark", "X=1 ls", "./ls"),
    *("find . -delete", "find . -exec mark ;", "find . -fprint out", "find *", "find $X", "rg --pre mark x", "rg -z x"),
    *("rg x *", "sed -i 1p a.txt", "sed -n 'w out' a.txt", "sed -n '1e mark' a.txt", "sed -n -e 1p -e 'w out' a.txt"),
    *("sed --in-place -n 1p a.txt", "sort -o out a.txt", "sort -ro out a.txt", "uniq a.txt out", "uniq ?.txt"),
    *("git diff --output=out", "git log --outp out", "git diff --ext-diff", "git grep -Omark x", "git grep -GOmark x"),
    *("git -c alias.status=!mark status", "git branch new", "git stash", "git tag v1", "git checkout a.txt"),
    *('telar cola <<"a\\b"\na\\b\nmark\nab', "telar cola <<E\\\nF\n$(mark)\nEF", 'echo "$\\\n(mark)"'),
    *('sed -n "/\\/p;/!e mark #/p" a.txt', "sed -n $'/\\\\/p;/!e mark #/p' a.txt", f"sed -n '{'   p;' * 40}x' a.txt"),
    *("tree -o out", "tree -R -L 1", "test -v 'a[$(mark)]'"),
]
PERSONS = [
    "telar aprobar a --como ana",
    "telar aprobar a --CÓMO=ana",
    "telar aprobar a --co'm'o ana",
    "telar -- aprobar a --como ana",
    "telar aprobar j --motivo -- --como ana",
    "telar aprobar j -_como ana",
    "telar $VERB j --como ana",
    "telar res?aurar 1",
    "?elar aprobar a --como ana",
    "command tel* restaurar 1",
    "telar res?aurar foto",
    "x[$(telar restaurar 1)]=2",
    "x[1<<y]=2\ntelar restaurar 1",
    "trap 'tela? restaurar 1' EXIT",
    "bash <<'EOF'\ntel[a]r restaurar 1\nEOF",
    "telar ho*s unins[t]all",
    "telar pod? --appl?",
    "telar aprobar j --co?o ana",
    "telar aprobar ?-como ana j",
    "telar aprobar j --como?ana",
    "telar aprobar j --co${x}mo ana",
    "telar restaurar$x 1",
    "bash -c 'te\\lar restaurar 1'",
    "ssh other 'telar restaurar 1'",
    "bash -ce 'telar restaurar 1'",
    "bash -euo pipefail <<'EOF'\ntelar restaurar 1\nEOF",
    "trap 'telar restaurar 1' EXIT",
    "echo quitar | xargs telar ganchos",
    "telar foto $X w -- telar restaurar 1",
    "sudo su me -c 'telar restaurar 1'",
    "eval \"$(echo 'telar restaurar 1')\"",
    "cd /tmp && /usr/bin/env A=1 telar ganchos quitar",
    "telar --sesion x init --url mysql://127.0.0.1/x",
    "telar poda --dias 1 --aplicar",
    "echo $(telar restaurar 1)",
    "bash -c 'telar aprobar a --como ana'",
    "echo 'telar restaurar 1' | sh",
    "bash <<'EOF'\ntelar restaurar 1\nEOF",
    "python -m telar aprobar a --como ana",
    "telar boveda ejecutar --env A=b -- telar restaurar 1",
]


def test_what_passes_without_a_job_and_with_one(boss, agent):
    boss.jobs("a")
    offline = agent.with_env(TELAR_URL="no database is needed")
    assert [line for line in PLAIN + READING if bash(offline, line) != (0, "", "")] == []
    assert [line for line in NOT_PLAIN + WRITING + PERSONS if bash(agent, line).code != 2] == []
    assert "telar reservar" in bash(agent, "make").err
    agent("reservar a")
    assert [line for line in PLAIN + NOT_PLAIN if bash(agent, line) != (0, "", "")] == []
    assert [line for line in PERSONS if "for a person" not in bash(agent, line).err] == []
    assert bash(agent, "make", session_id="s2").code == 2


def test_tools_that_act_need_loaded_rules_and_reading_ones_do_not(boss, agent):
    def codes():
        tools = ("Read", "Grep", "Edit", "Write", "NotebookEdit", "apply_patch")
        return [hook(agent, "PreToolUse", tool_name=tool, tool_input={}).code for tool in tools]

    boss.jobs("a")
    assert codes() == [0, 0, 2, 2, 2, 2]
    agent("reservar a --sesion sub")
    assert codes() == [0] * 6
    boss("nuevo regla fresh")
    assert codes() == [0, 0, 2, 2, 2, 2] and "--sesion sub" in bash(agent, "make").err
    agent("reglas --sesion sub")
    assert codes() == [0] * 6


def test_it_fails_closed_and_says_how_to_turn_it_off(agent):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        silent = agent.with_env(TELAR_URL=f"mysql://me@127.0.0.1:{mute.getsockname()[1]}/db")
        slow = bash(silent, "make")
    for run in (
        slow,
        bash(silent, "make"),
        bash(agent.with_env(TELAR_URL="nonsense"), "make"),
        agent.run("gancho", stdin="[1"),
    ):
        assert run.code == 2 and "telar ganchos quitar" in run.err
    assert "did not answer in 4 seconds" in slow.err
    assert bash(silent, "telar doctor").code == 0
    assert "cannot be used now" in hook(silent, "SessionStart", source="startup").out


def test_an_agent_that_is_still_acting_keeps_its_lease(boss, agent):
    boss.jobs("a")
    agent("reservar a --hasta 1h")
    boss.age(minutes=55)
    assert "seen 55 min ago" in boss.text("cola")
    assert bash(agent, "make").code == 0
    assert " s ago" in boss.text("cola")
    boss.age(minutes=55)
    agent("guardia")
    boss.age(minutes=10)
    assert "lapsed" in bash(agent, "make").err


@pytest.mark.parametrize("why", ["logout", "clear"])
def test_when_an_agent_ends_its_jobs_go_back_to_the_queue(boss, agent, one, why):
    boss.jobs("a", "b", "c")
    agent("reservar a")
    agent("reservar b --sesion sub")
    one("reservar c")
    assert hook(agent, "Stop").code == 0 and boss.queue() == []
    assert hook(agent, "SessionEnd", reason=why) == (0, "", "")
    assert (boss.queue(), boss.state("a")) == (["a", "b"], "abierto") and "Released from s1" in boss.log_of("a")[-1]
    assert "started" in hook(agent, "SessionStart", session_id="s2", source="clear").out
    agent.with_env(CLAUDE_CODE_SESSION_ID="s2")("reservar a")


def test_session_start_gives_the_queue_or_the_briefing_within_its_limit(shop, boss, agent):
    started = hook(agent, "SessionStart", source="startup").out
    assert "telar reservar" in started and "release" in started
    agent("reservar release")
    boss("nuevo regla 'Not on Fridays'")
    boss("log encargo --en release", "long " * 5000)
    resumed = hook(agent, "SessionStart", "gancho --limite 6000", source="compact").out
    assert "Not on Fridays" in resumed and "ssh ops@web1" in resumed and len(resumed) <= 6000
    agent("guardia")
    for n in range(6):
        boss("nuevo regla", f"{n} " + "r" * 1900)
    agent("reglas")
    assert len(hook(agent, "SessionStart", source="compact").out) <= 10_000
    agent.fails(3, "guardia")


SETTINGS = (
    '\ufeff{\r\n\t"model": "ñ", "n": 1.50,\r\n\t"hooks": {"Stop": [], "PreToolUse": [{"matcher": "Bash",'
    ' "hooks": [{"type": "command", "command": "lint"}]}]}}'
)


@pytest.mark.parametrize(
    ("kind", "before"),
    [
        ("claude", None),
        ("claude", ""),
        ("claude", SETTINGS),
        ("codex", SETTINGS),
        ("agents-md", None),
        ("agents-md", "# Notes\r\nno final newline"),
    ],
)
def test_installing_twice_is_once_and_removing_gives_back_the_same_bytes(boss, tmp_path, kind, before):
    project, user = tmp_path / "project", boss.with_env(HOME=tmp_path)
    path = project / {"claude": ".claude/settings.json", "codex": ".codex/hooks.json", "agents-md": "AGENTS.md"}[kind]
    (project if before is None else path.parent).mkdir(parents=True)
    if before is not None:
        path.write_bytes(before.encode())
    user(f"ganchos instalar {kind} --dir", project)
    once = path.read_bytes()
    assert b"telar" in once and all(word in once.decode() for word in ("lint", "ñ", "Notes") if word in (before or ""))
    user(f"ganchos instalar {kind} --dir", project)
    assert path.read_bytes() == once
    user("ganchos quitar --dir", project)
    assert list(project.iterdir()) == [] if before is None else path.read_bytes() == before.encode()


def test_the_installed_command_blocks_and_later_settings_survive_removal(boss, agent, tmp_path):
    user, path = boss.with_env(HOME=tmp_path / "home"), tmp_path / ".claude/settings.json"
    user("ganchos instalar claude --dir", tmp_path)
    settings = json.loads(path.read_text())
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    event = json.dumps({"session_id": "s1", "hook_event_name": "PreToolUse", "tool_name": "Write"})
    assert "holds no job" in agent.shell(command, input=event).err
    assert agent.shell(f"PATH=/nowhere; {command}", input=event).code == 2
    path.write_text(json.dumps(settings | {"model": "later"}))
    user("ganchos quitar claude --dir", tmp_path)
    assert json.loads(path.read_text()) == {"model": "later"}


@pytest.mark.parametrize("text", ['{"a": 1,}', "// note\n{}", "[]", '{"hooks": []}', '{"a": 1, "a": 2}'])
def test_settings_that_cannot_be_parsed_are_left_alone(boss, tmp_path, text):
    path = tmp_path / ".claude/settings.json"
    path.parent.mkdir()
    path.write_text(text)
    assert "left alone" in boss.with_env(HOME=tmp_path).fails(2, "ganchos instalar claude --dir", tmp_path)
    assert path.read_text() == text


def test_the_manual_shows_the_block_that_is_installed():
    assert (ROOT / "assets/agents-block.md").read_text() in (ROOT / "docs/agents.md").read_text()
