"""What each client says after a shell command, and what its adapter makes of that.

The payloads are as the real clients send them, but for Cursor's and VS Code's, which are from their documentation and
VS Code's source.
"""

import json

import pytest

from telar_extras.agents.events import client_module

PRINTED = "out\nExit code 7 is what it prints\nerr"


def claude(name, **more):
    return "claude", {"hook_event_name": name, "tool_name": "Bash", **more}


def copilot(text):
    result = {"result_type": "success", "text_result_for_llm": text}
    return "copilot", {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_result": result}


def gemini(text):
    response = {"llmContent": f"<untrusted_context>\n{text}\n</untrusted_context>"}
    return "gemini", {"hook_event_name": "AfterTool", "tool_name": "run_shell_command", "tool_response": response}


def cursor(name, **more):
    return "claude", {"hook_event_name": name, "conversation_id": "s1", "tool_name": "Shell", **more}


def vscode(text):
    call = {"tool_name": "run_in_terminal", "tool_response": text}
    return "claude", {"hook_event_name": "PostToolUse", "timestamp": "2026", **call}


FAILED = f"{PRINTED}\n\nCommand exited with code 3"
OTHER_COMMAND = "the command to `make`, and this is the output of running that command instead:\n"
CODEX = "codex", {"hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_response": PRINTED}
ENDED = [
    (claude("PostToolUseFailure", error=f"Exit code 3\n{PRINTED}", is_interrupt=False), PRINTED, True),
    (claude("PostToolUse", tool_response={"stdout": "out", "stderr": "err", "interrupted": False}), "out\nerr", False),
    (CODEX, PRINTED, None),
    (copilot(f"{PRINTED}\n<shellId: 1 completed with exit code 3>"), PRINTED, True),
    (copilot("<shellId: 0 completed with exit code 0>"), "", False),
    (gemini(f"Output: {PRINTED}\nExit Code: 3\nProcess Group PGID: 18320"), PRINTED, True),
    (gemini("Output: out\nSignal: 9\nProcess Group PGID: 18320"), "out", True),
    (gemini("Output: (empty)\nProcess Group PGID: 18320"), "", False),
    (cursor("postToolUse", tool_output=json.dumps({"exitCode": 0, "stdout": PRINTED})), PRINTED, False),
    (cursor("postToolUse", tool_output=PRINTED), PRINTED, None),
    (cursor("postToolUseFailure", error_message=PRINTED, failure_type="error"), PRINTED, True),
    (vscode(FAILED), PRINTED, True),
    (vscode(f"Note: The tool simplified {OTHER_COMMAND}{FAILED}"), PRINTED, True),
    (vscode(f"{FAILED}\n\n<PreToolUse-context>\nA warning\n</PreToolUse-context>"), PRINTED, True),
]
NOT_ENDED = [
    vscode("Command is running in terminal with ID=7"),
    vscode(f"Note: The user manually edited {OTHER_COMMAND}{FAILED}"),
    claude("PostToolUseFailure", error="Interrupted", is_interrupt=True),
    claude("PostToolUse", tool_response={"stdout": "", "backgroundTaskId": "b3w28ytz2"}),
    claude("PostToolUseFailure", tool_name="Edit", error="No such file"),
    copilot("out\n<command with shellId: 1 is still running>"),
    gemini("Command was cancelled by user before it could complete."),
    cursor("postToolUseFailure", error_message="telar blocked this tool.", failure_type="permission_denied"),
]


def read(client, payload):
    return client_module(client).read_event({"session_id": "s1", "tool_input": {"command": "make"}, **payload})


@pytest.mark.parametrize(("sent", "output", "failed"), ENDED)
def test_a_command_that_ended_has_its_own_output_and_no_more(sent, output, failed):
    event = read(*sent)
    assert (event.moment, event.command, event.output, event.failed) == ("after_tool", "make", output, failed)


@pytest.mark.parametrize("sent", NOT_ENDED)
def test_anything_else_is_nothing_to_telar(sent):
    assert read(*sent) is None


def test_the_reply_never_blocks_even_to_an_event_that_cannot_be_read(agent):
    for (client, payload), _, _ in ENDED:
        damaged = {"session_id": "s1", "tool_input": {"command": 7}, **payload}
        nothing = "{}\n" if "conversation_id" in payload else ""  # Cursor is always sent JSON
        assert agent.run(f"gancho --cliente {client}", stdin=json.dumps(damaged)) == (0, nothing, "")
