"""The JSON that Claude Code and Codex send to a hook, and the replies that both understand.

It also serves any other client that speaks it, when `gancho` is given no --cliente. Nothing is
known of such a client's permissions, so a reply from here never grants one or rewrites a command.
"""

import json
import os
import re
import shlex
from typing import Literal

from telar import SHELLS, AgentEvent, BadInput, HookReply, Reaction, Row, as_text, token

ROOM = 10_000
ADVICE = ""
size = len

REFUSAL = 2  # the exit status that stops a tool, or the end of a turn. Any other lets it go on.
MOMENTS: dict[str, Literal["start", "after_tool", "compacted", "turn_end", "end"]] = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "PostToolUse": "after_tool",
    "PostToolUseFailure": "after_tool",
    "PostCompact": "compacted",
    "Stop": "turn_end",
    "SubagentStop": "turn_end",
    "SessionEnd": "end",
}
# By the `source` of a start, or the `reason` for an end.
CONVERSATIONS: dict[str, Literal["fresh", "resumed", "cleared"]] = {
    "resume": "resumed",
    "clear": "cleared",
}

SHELL_TOOLS = ("Bash", "Shell")
# A tool that is not known to only read is taken to act.
READING_TOOLS = (
    "Agent", "AskUserQuestion", "BashOutput", "ExitPlanMode", "Glob", "Grep", "LS", "NotebookRead",
    "Read", "Skill", "Task", "TaskOutput", "TodoRead", "TodoWrite", "ToolSearch", "WebFetch",
    "WebSearch", "update_plan",
)  # fmt: skip
TELAR_TOOLS = "mcp__telar__"  # how the names of telar's own start; they have their own guard

PATCH_ACTION = "(?:Add|Update|Delete) File|Move to"
PATCHED_FILE = rf"^\*\*\* (?:{PATCH_ACTION}): (.*\S)"  # *** Add File: src/app.py
MAX_PATCHED_FILES = 50


def read_event(payload: Row) -> AgentEvent | None:
    """None for what is nothing to telar: a tool that only reads, or an unknown event."""
    name = _event_name(payload)
    if name == "PreToolUse":
        return _tool_call(payload)
    if name not in MOMENTS:
        return None
    cause = payload.get("source" if MOMENTS[name] == "start" else "reason")
    return _event_of_agent(payload)._replace(
        moment=MOMENTS[name],
        conversation=CONVERSATIONS.get(as_text(cause), "fresh"),
        output=as_text(payload.get("error")),
        failed=name == "PostToolUseFailure",
        last_message=as_text(payload.get("last_assistant_message")),
        was_made_to_go_on=bool(payload.get("stop_hook_active")),
    )


def _event_name(payload: Row) -> str:
    """An event with no name is taken to come before a tool, so that the guard still applies."""
    name = as_text(payload.get("hook_event_name"))
    return "PreToolUse" if token(name) in ("pretooluse", "") else name


def _event_of_agent(payload: Row) -> AgentEvent:
    """What every event says: to whom it happens, and where."""
    session = payload.get("session_id")
    return AgentEvent(
        moment="before_tool",
        agent=as_text(session or payload.get("conversation_id")),
        helper=as_text(payload.get("agent_id")),
        folder=as_text(payload.get("cwd")),
        known_by="id" if session else "program",  # Cursor gives its shells no id
    )


def _tool_call(payload: Row) -> AgentEvent | None:
    tool = as_text(payload.get("tool_name"))
    if tool in READING_TOOLS or tool.startswith(TELAR_TOOLS):
        return None
    command = shell_line(payload) if tool in SHELL_TOOLS else None
    return _event_of_agent(payload)._replace(command=command, paths=_edited_paths(payload))


def _tool_input(payload: Row) -> Row:
    given = payload.get("tool_input")
    return given if isinstance(given, dict) else {}


def shell_line(payload: Row) -> str:
    """What a shell tool is about to run, whether it was given a line or a list of words."""
    command = _tool_input(payload).get("command")
    if isinstance(command, str):
        return command
    if not isinstance(command, list):
        message = "The event names a shell tool, but no command."
        raise BadInput(message, "Check the hook's settings.")
    words = list(map(str, command))
    match words:
        case [shell, "-c" | "-lc", script] if os.path.basename(shell) in SHELLS:
            return script
    return shlex.join(words)


def _edited_paths(payload: Row) -> list[str]:
    given = _tool_input(payload)
    paths = [given.get("file_path"), given.get("notebook_path")]
    if payload.get("tool_name") == "apply_patch":
        patch = as_text(given.get("command"))
        paths += re.findall(PATCHED_FILE, patch, re.MULTILINE)[:MAX_PATCHED_FILES]
    return [path for path in paths if isinstance(path, str)]


def reply(payload: Row, reaction: Reaction) -> HookReply:
    return reply_with(payload, reaction, {})


def reply_with(payload: Row, reaction: Reaction, extras: Row) -> HookReply:
    """The reply, with the fields that only one client understands. A refusal has none of them."""
    if reaction.stop:
        return HookReply(err=reaction.stop, status=REFUSAL)
    name = _event_name(payload)
    if name == "SessionStart":  # only here does plain text reach the model
        return HookReply(out=reaction.tell)
    fields = dict(extras)
    if reaction.tell:
        fields["additionalContext"] = reaction.tell
    if not fields:
        return HookReply()
    text = json.dumps({"hookSpecificOutput": {"hookEventName": name, **fields}}, ensure_ascii=False)
    # A command may hold half of a surrogate pair, which can be written only as an escape.
    return HookReply(out=text.encode(errors="backslashreplace").decode() + "\n")
