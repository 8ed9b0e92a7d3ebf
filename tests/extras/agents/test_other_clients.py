"""Cursor, VS Code, Copilot CLI and Gemini CLI, by the events that they send.

tests/clients runs the last two. The events of the first two are from their documentation, and VS Code's source.
"""

import json
import re
import threading
import time
import uuid
from datetime import datetime

import pytest
from checkouts import Checkout
from harness import finish

import telar
from telar_extras.agents.events import client_module

CLAUDE = "gancho --cliente claude"


@pytest.fixture
def shell(boss):
    """One that its client has given no id."""
    return boss.named(None)


def cursor_event(name, **more):
    common = {"conversation_id": "c1", "generation_id": "g1", "cursor_version": "2.4.0", "workspace_roots": ["/"]}
    return json.dumps({**common, "session_id": "c1", "hook_event_name": name, **more})


def cursor_call(tool, **given):
    return {"tool_name": tool, "tool_input": given, "tool_use_id": uuid.uuid4().hex, "cwd": ""}


def in_cursor(shell, name, **more):
    run = shell.run(CLAUDE, stdin=cursor_event(name, **more))
    return run.code, json.loads(run.out)


def test_in_cursor_the_refusals_own_remedy_lets_an_agent_work(boss, shell, tmp_path):
    boss.jobs("a")
    repo = Checkout.new(tmp_path / "repo")
    assert "--sesion c1" in in_cursor(shell, "sessionStart")[1]["additional_context"]
    code, refusal = in_cursor(shell, "preToolUse", **cursor_call("Shell", command="make"))
    assert (code, refusal["permission"]) == (2, "deny")

    remedy = re.search(r"`(telar reservar TRABAJO[^`]*)`", refusal["agent_message"])[1].replace("TRABAJO", "a")
    assert in_cursor(shell, "preToolUse", **cursor_call("Shell", command=remedy)) == (0, {})  # nothing is granted
    shell(remedy.removeprefix("telar "))
    writing = cursor_call("Write", file_path="app.py")
    assert in_cursor(shell, "preToolUse", workspace_roots=[str(repo.path)], **writing) == (0, {})
    assert boss("ver a")["ficheros"] == ["app.py"]

    assert "logged nothing since" in in_cursor(shell, "stop", loop_count=0)[1]["followup_message"]
    assert in_cursor(shell, "stop", loop_count=1) == in_cursor(shell, "sessionEnd", reason="user_close") == (0, {})
    assert boss.queue() == ["a"]


def test_in_cursor_a_job_that_was_taken_without_the_flag_can_be_taken_again(boss, shell):
    boss.jobs("a")
    shell("reservar a")
    assert "plain `telar soltar`" in in_cursor(shell, "preToolUse", **cursor_call("Delete"))[1]["agent_message"]
    shell("soltar")
    shell("reservar a --sesion c1")
    assert in_cursor(shell, "preToolUse", **cursor_call("Delete")) == (0, {})


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("preToolUse", cursor_call("Read", file_path="app.py")),
        ("preToolUse", cursor_call("Shell", command="git status")),
        ("postToolUse", cursor_call("Write", file_path="app.py")),
        ("postToolUseFailure", {"failure_type": "permission_denied"}),
        ("subagentStart", {}),
    ],
)
def test_cursor_gets_json_that_grants_nothing_even_when_there_is_nothing_to_say(shell, name, more):
    assert in_cursor(shell, name, **more) == (0, {})


@pytest.mark.parametrize("client", ["claude", "codex", "copilot", "gemini"])
@pytest.mark.parametrize(
    "event",
    [
        {"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_input": None},
        {"hook_event_name": "Notification", "tool_name": ["Bash"], "tool_input": 7},
    ],
)
def test_the_other_clients_get_silence_for_what_is_nothing_to_telar(shell, client, event):
    assert shell.run(f"gancho --cliente {client}", stdin=json.dumps(event)) == (0, "", "")


def vscode_event(name, **more):
    transcript = "/home/ana/.config/Code/User/workspaceStorage/5f/GitHub.copilot-chat/transcripts/v1.jsonl"
    common = {"timestamp": datetime.now().isoformat(), "session_id": "v1", "transcript_path": transcript, "cwd": "/"}
    return json.dumps({**common, "hook_event_name": name, **more})


def in_vscode(shell, tool, **given):
    return shell.run(CLAUDE, stdin=vscode_event("PreToolUse", tool_name=tool, tool_input=given))


def vscodes_reply(shell, name, **more):
    return json.loads(shell.text(CLAUDE, stdin=vscode_event(name, **more)))["hookSpecificOutput"]


PASSES = (0, "", "")  # and nothing is granted


def test_in_vscode_reading_is_free_and_the_refusals_own_remedy_lets_an_agent_work(boss, shell):
    boss.jobs("a")
    assert "--sesion v1" in vscodes_reply(shell, "SessionStart", source="new")["additionalContext"]
    for tool in ("read_file", "grep_search", "memory", "runSubagent", "activate_notebook_tools"):
        assert in_vscode(shell, tool) == PASSES
    assert in_vscode(shell, "run_in_terminal", command="git log | head") == PASSES
    assert [in_vscode(shell, tool).code for tool in ("create_file", "run_task", "mcp_db_drop")] == [2, 2, 2]
    refusal = in_vscode(shell, "run_in_terminal", command="make")
    assert refusal.code == 2

    remedy = re.search(r"`(telar reservar TRABAJO[^`]*)`", refusal.err)[1].replace("TRABAJO", "a")
    assert in_vscode(shell, "run_in_terminal", command=remedy) == PASSES
    shell(remedy.removeprefix("telar "))
    assert in_vscode(shell, "run_in_terminal", command="make") == PASSES
    assert "for a person" in in_vscode(shell, "send_to_terminal", command="telar ganchos quitar").err

    assert shell.run(CLAUDE, stdin=vscode_event("SubagentStop", agent_id="h1")) == PASSES
    reminder = vscodes_reply(shell, "Stop", stop_hook_active=False)
    assert reminder["decision"] == "block" and "logged nothing since" in reminder["reason"]
    assert shell.run(CLAUDE, stdin=vscode_event("Stop", stop_hook_active=True)) == PASSES


def test_in_vscode_each_editing_tool_is_known_by_its_paths(boss, shell, tmp_path):
    boss.jobs("a")
    top = Checkout.new(tmp_path / "repo").path
    shell("reservar a --sesion v1")
    in_vscode(shell, "create_file", filePath=f"{top}/a.py", content="")
    in_vscode(shell, "replace_string_in_file", filePath=f"{top}/b.py", oldString="1", newString="2")
    replacements = [{"filePath": f"{top}/{name}"} for name in ("c.py", "d.py")]
    in_vscode(shell, "multi_replace_string_in_file", replacements=replacements)
    in_vscode(shell, "apply_patch", input=f"*** Begin Patch\n*** Update File: {top}/e.py\n*** End Patch")
    in_vscode(shell, "read_file", filePath=f"{top}/README.md")
    assert sorted(boss("ver a")["ficheros"]) == ["a.py", "b.py", "c.py", "d.py", "e.py"]


def test_in_vscode_a_message_stops_both_copies_of_the_hook_and_the_repeat_passes(boss, shell):
    def codes():
        event = vscode_event("PreToolUse", tool_name="run_in_terminal", tool_input={"command": "make"})
        return [shell.run(CLAUDE, stdin=event).code for _ in range(2)]

    boss.jobs("a")
    shell("reservar a --sesion v1")
    boss("log encargo --en a 'Keep the old colours'")
    assert [codes(), codes()] == [[2, 2], [0, 0]]


def test_vscode_is_known_in_a_window_that_keeps_no_transcript(shell):
    opening = vscodes_reply(shell, "SessionStart", source="new", transcript_path=None)
    assert "--sesion v1" in opening["additionalContext"]
    assert shell.run(CLAUDE, stdin=vscode_event("PreToolUse", tool_name="list_dir", transcript_path=None)) == PASSES


def test_copies_of_the_hook_that_run_side_by_side_judge_a_call_once(boss, shell):
    def codes():
        event = cursor_event("preToolUse", **cursor_call("Shell", command="make")).encode()
        hooks = [shell.spawn(CLAUDE) for _ in range(3)]
        for process in hooks:
            process.stdin.write(event)
            process.stdin.close()
            process.stdin = None
        return [finish(process, None).code for process in hooks]

    boss.jobs("a")
    shell("reservar a --sesion c1")
    boss("log encargo --en a 'Keep the old colours'")
    assert [codes(), codes()] == [[2, 2, 2], [0, 0, 0]]


def test_in_copilot_twin_calls_are_both_refused_and_nothing_is_granted(boss, shell):
    def answer(command):
        call = {"tool_name": "Bash", "tool_input": {"command": command}, "timestamp": "2026-12-29T14:25:21.667Z"}
        event = json.dumps({"hook_event_name": "PreToolUse", "session_id": "p1", **call})
        return shell.with_env(COPILOT_PROJECT_DIR="/").text(CLAUDE, stdin=event)

    assert [json.loads(answer("make"))["permissionDecision"] for _ in range(2)] == ["deny", "deny"]
    assert answer("telar cola") == ""


def test_copilots_last_message_is_waited_for_since_its_transcript_lags(tmp_path):
    def said(text):
        return f'{{"type":"assistant.message","data":{{"content":"{text}"}}}}\n'

    transcript = tmp_path / "events.jsonl"
    transcript.write_text(said("Starting"))
    stop = {"hook_event_name": "Stop", "timestamp": "2026-12-29T14:22:17.408Z", "transcript_path": str(transcript)}
    assert client_module("copilot").read_event(stop).last_message == ""
    late = said("The tests are left") + '{"type":"hook.start","data":{"input":{"timestamp":1798554137408}}}\n'
    threading.Timer(0.2, Checkout(tmp_path).write, [transcript], {"text": late}).start()
    assert client_module("copilot").read_event(stop).last_message == "The tests are left"


def gemini_event(name, **more):
    return json.dumps({"session_id": "g1", "cwd": "/", "hook_event_name": name, "timestamp": "2026", **more})


@pytest.mark.parametrize("line", ["gancho", CLAUDE, "gancho --cliente gemini"])
def test_geminis_tools_need_a_job_whichever_client_the_hook_names(boss, shell, line):
    def answer(tool, **given):
        return shell.run(line, stdin=gemini_event("BeforeTool", tool_name=tool, tool_input=given))

    def acts():
        return [answer("run_shell_command", command="make"), answer("replace"), answer("mcp_db_drop")]

    boss.jobs("a")
    assert [run.code for run in acts()] == [2, 2, 2]
    assert answer("read_file") == answer("run_shell_command", command="telar reservar a") == (0, "", "")
    shell("reservar a")
    assert acts() == [(0, "", "")] * 3


def test_geminis_job_goes_back_though_the_lock_is_held_as_it_ends(boss, shell):
    boss.jobs("a")
    shell.process("reservar a")
    with telar.Database(boss.env["TELAR_URL"]).connect() as connection:
        telar.Tx(connection, telar.Call("", telar.Caller("import")), writing=True).begin(idle=60)
        shell.process("gancho --cliente gemini", stdin=gemini_event("SessionEnd", reason="exit").encode())
        assert boss.queue() == []
    for _ in range(100):
        if boss.queue():
            break
        time.sleep(0.1)
    assert boss.queue() == ["a"]
