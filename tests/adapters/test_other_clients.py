"""Cursor, Copilot CLI and Gemini CLI, by the events that they send.

tests/clients runs the last two. Cursor needs an account, so its events here are from its documentation.
"""

import json
import re
import threading
import time
import uuid

import pytest
from checkouts import Checkout
from harness import finish

import telar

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
    return run.code, json.loads(run.out or "{}")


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
    assert telar.adapter("copilot").read_event(stop).last_message == ""
    late = said("The tests are left") + '{"type":"hook.start","data":{"input":{"timestamp":1798554137408}}}\n'
    threading.Timer(0.2, Checkout(tmp_path).write, [transcript], {"text": late}).start()
    assert telar.adapter("copilot").read_event(stop).last_message == "The tests are left"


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
