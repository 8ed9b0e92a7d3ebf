"""Copilot CLI: its dialect of the common format, and where it looks for hooks.

It also runs the hooks in a project's Claude Code settings, each file's in turn, so one event may
reach telar three times. A reply never grants a permission.
"""

import os
import re

from telar import Checkout, Row, as_list, as_text, compact
from telar_extras.agents.clients import hook_format, own_notes, setup
from telar_extras.agents.clients.copilot_transcript import last_message
from telar_extras.agents.clients.hook_format import json_reply, object_at
from telar_extras.agents.clients.hook_settings import Hooks, read_commented
from telar_extras.agents.events import AgentEvent, HookReply, Reaction
from telar_extras.agents.installing import Editor

ALWAYS_DIAGNOSED = False
ROOM = 10_000
ADVICE = ""  # its agents reach telar through the shell
size = len

HOOKS = Hooks(
    client="copilot",
    timeouts={
        "SessionStart": 10,
        "PreToolUse": 10,
        "PostToolUse": 10,
        "Stop": 10,
        "SubagentStart": 10,
        "SubagentStop": 10,
        "SessionEnd": 10,
    },
    # It knows its own tools by these names too. A command that fails is still a PostToolUse.
    tools={"PreToolUse": ("Bash", "Edit", "Write"), "PostToolUse": ("Bash",)},
    allows_comments=True,
)
# Not .github/hooks/, which its cloud agent reads too: with no telar there, it could do nothing.
PROJECT_SETTINGS = ".github/copilot/settings.json"
LOCAL_SETTINGS = ".github/copilot/settings.local.json"
CLAUDE_SETTINGS = (".claude/settings.json", ".claude/settings.local.json")
OWN_NOTES = r"session-state/[^/]+/plan\.md"  # in its own folder

NEXT_STEP = "Copilot CLI: open it here, and trust the folder."
EXIT_CODE_LINE = r"\n?<shellId: \S+ completed with exit code (-?\d+)>\Z"  # after the output


def _home() -> str:
    return os.environ.get("COPILOT_HOME") or os.path.expanduser("~/.copilot")


# Reading its events


def recognises(payload: Row) -> bool:
    """The variable alone would not do: a client that one of its hooks starts inherits it."""
    return "timestamp" in payload and "COPILOT_PROJECT_DIR" in os.environ


def read_event(payload: Row) -> AgentEvent | None:
    common = _in_common_format(payload)
    name = hook_format.event_name(common)
    if name == "Stop" and "agent_id" in payload:  # a SubagentStop follows
        return None
    event = hook_format.read_event(common)
    path = own_notes.sole_markdown_file(event)
    if event is None or (path and own_notes.is_in_home(path, _home(), OWN_NOTES)):
        return None
    if "timestamp" in payload:
        event = event._replace(stamp=compact(common))
    if name == "PostToolUse":
        return _with_result(event, payload)
    if name == "Stop":
        transcript = as_text(payload.get("transcript_path"))
        ended = as_text(payload.get("timestamp"))
        return event._replace(last_message=last_message(transcript, ended))
    return event


def _in_common_format(payload: Row) -> Row:
    common = dict(payload)
    if "agentName" in payload:  # the one event that comes with no name
        common["hook_event_name"] = "SubagentStart"
    if "parent_agent_id" in payload:
        common["session_id"] = payload["parent_agent_id"]
    given = payload.get("tool_input")
    if payload.get("tool_name") == "Edit" and isinstance(given, str):
        common["tool_name"] = "apply_patch"
        common["tool_input"] = {"command": given}
    elif isinstance(given, dict) and isinstance(given.get("command"), str):
        # An earlier copy of the hook may have put these there.
        line = given["command"].removeprefix(_helpers_exports(payload))
        common["tool_input"] = given | {"command": line}
    return common


def _helpers_exports(payload: Row) -> str:
    """A sub-agent's shell has an id that no hook is told, so it is given those that hooks get."""
    parent = as_text(payload.get("parent_agent_id"))
    helper = as_text(payload.get("agent_id"))
    variables = {"COPILOT_AGENT_SESSION_ID": parent, "TELAR_SUBAGENTE": f"{parent}/{helper}"}
    return hook_format.exports(variables) if parent else ""


def _with_result(event: AgentEvent, payload: Row) -> AgentEvent | None:
    """The event with its command's result; or None, if that is still running."""
    text = as_text(object_at(payload, "tool_result").get("text_result_for_llm"))
    ending = re.search(EXIT_CODE_LINE, text)
    if not ending:
        return None
    return event._replace(output=text[: ending.start()], failed=ending[1] != "0")


# Replying


def reply(payload: Row, reaction: Reaction) -> HookReply:
    """Always as JSON: the agent is shown neither plain text nor stderr."""
    common = _in_common_format(payload)
    name = hook_format.event_name(common)
    if reaction.stop and name == "PreToolUse":
        return json_reply({"permissionDecision": "deny", "permissionDecisionReason": reaction.stop})
    if reaction.stop and name in ("Stop", "SubagentStop"):
        return json_reply({"decision": "block", "reason": reaction.stop})
    fields: Row = {}
    if reaction.tell:
        fields["additionalContext"] = reaction.tell
    if reaction.variables:
        line = _helpers_exports(payload) + hook_format.shell_line(common)
        fields["modifiedArgs"] = common["tool_input"] | {"command": line}
    return json_reply(fields)


# Installing its hooks


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    if setup.is_home(folder):
        return {f"{_home()}/settings.json": HOOKS.edit}
    return {os.path.join(folder, PROJECT_SETTINGS): HOOKS.edit}


def is_found(folder: str) -> bool:
    return setup.shows_signs("copilot", [_home(), f"{folder}/{PROJECT_SETTINGS}"])


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    if setup.is_home(folder):
        return setup.steps_left("Copilot CLI: start it again.", "", folder, checkout)
    steps = setup.steps_left(NEXT_STEP, PROJECT_SETTINGS, folder, checkout)
    if checkout and checkout.folder != folder:
        steps.append(f"Copilot CLI reads only the settings at {checkout.folder}; install there.")
    return steps


# Checking them


def why_unguarded(folder: str, checkout: Checkout | None) -> str | None:
    top = checkout.folder if checkout else folder
    users = f"{_home()}/settings.json"
    paths = [users, f"{top}/{PROJECT_SETTINGS}", f"{top}/{LOCAL_SETTINGS}"]
    hooks = HOOKS.installed_in(paths)
    borrowed = [f"{top}/{name}" for name in CLAUDE_SETTINGS]
    hooks += HOOKS._replace(client="claude").installed_in(borrowed)
    if cause := HOOKS.why_lacking(hooks):
        return cause
    for path in paths:
        if read_commented(path).get("disableAllHooks"):
            return f"{path} has disableAllHooks"
    if not any(hook.path == users for hook in hooks) and not _trusts(folder):
        return "it skips the hooks of a folder that it does not trust; open it here, and say yes"
    return None


def _trusts(folder: str) -> bool:
    trusted = as_list(read_commented(f"{_home()}/config.json").get("trustedFolders"))
    return any(setup.is_within(folder, path) for path in trusted)
