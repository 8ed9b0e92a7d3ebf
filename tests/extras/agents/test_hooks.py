import json
import socket

import pytest
from hook_events import bash, hook
from shell_lines import NOT_PLAIN, PERSONS, PLAIN, READING, WRITING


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


def test_looking_at_a_remote_needs_no_job(agent):
    looking = [
        *("git fetch", "git -C src fetch --all -p && git log origin/main", "git fetch -q origin feature/x-1"),
        *("gh pr view 12 --comments", "gh pr list -L5 --state=open --json title -q '.[]'", "gh pr checks --watch"),
        *("gh pr diff 3 | head", "gh issue view 4 -R ana/shop", "gh issue list", "gh run view 9 --log-failed"),
        "gh run list --workflow ci.yml",
    ]
    acting = [
        *("git fetch --upload-pack=mark origin", "git fetch --upload-p mark .", "git fetch origin main:main"),
        *("git fetch origin +main", "git fetch 'ext::mark'", "git fetch --refmap=x origin", "git fetch -u origin"),
        *("git fetch --set-upstream origin x", "git fetch --stdin", "git fetch -P", "git fetch origin $X", "git pull"),
        *("gh pr view --web", "gh pr view -w", "gh issue view 4 -cw", "gh pr view $X", "gh pr checkout 3", "gh pr"),
        *("gh pr merge 3", "gh issue close 4", "gh run rerun 9", "gh run download 9", "gh api user", "gh pr diff >f"),
    ]
    assert [line for line in looking if bash(agent, line) != (0, "", "")] == []
    assert [line for line in acting if "holds no job" not in bash(agent, line).err] == []


def test_a_line_that_is_too_long_to_read_is_refused_with_a_way_on(boss, agent, monkeypatch):
    boss.jobs("a")
    agent("reservar a")
    monkeypatch.setattr("telar_extras.agents.events.HOOK_DEADLINE", 0.2)
    refused = bash(agent, "echo " + "word " * 500_000)
    assert refused.code == 2 and "too long" in refused.err and "Write it to a script" in refused.err
    assert "database" not in refused.err and "ganchos quitar" not in refused.err


def test_in_codex_rules_in_chinese_are_whole_or_count_as_not_loaded(boss, agent):
    def opening():
        text = hook(agent, "SessionStart", "gancho --cliente codex", source="compact").out
        assert len(text.encode()) <= 6000
        return text

    boss.jobs("a")
    rules = [f"{number}{'不要在周五部署' * 70}" for number in range(5)]  # 1,471 bytes each
    boss("log encargo --en a", "把门漆成红色" * 900)
    for rule in rules[:2]:
        boss("nuevo regla", rule)
    agent("reservar a")
    assert all(rule in opening() for rule in rules[:2]) and bash(agent, "make").code == 0
    for rule in rules[2:]:
        boss("nuevo regla", rule)
    agent("reglas")
    assert "not loaded" in opening() and bash(agent, "make").code == 2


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


INSTALLED_IN = {
    "claude": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "copilot": ".github/copilot/settings.json",
    "gemini": ".gemini/settings.json",
    "agents-md": "AGENTS.md",
}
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
        ("copilot", SETTINGS),
        ("gemini", None),
        ("gemini", SETTINGS),
        ("agents-md", None),
        ("agents-md", "# Notes\r\nno final newline"),
    ],
)
def test_installing_twice_is_once_and_removing_gives_back_the_same_bytes(boss, tmp_path, kind, before):
    project, user = tmp_path / "project", boss.with_env(HOME=tmp_path)
    path = project / INSTALLED_IN[kind]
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
