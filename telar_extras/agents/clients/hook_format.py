"""The JSON that Claude Code and Codex send to a hook, and the replies that both understand.

The other clients speak dialects of it, so their modules build on this. Nothing here knows a
client's permissions, so a reply from here never grants one or rewrites a command.
"""

import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Literal

from telar import SHELLS, BadInput, Row, as_text, token
from telar_extras.agents.events import AgentEvent, HookReply, Reaction
from telar_extras.agents.shell import powershell

REFUSAL = 2  # the exit status that stops a tool, or the end of a turn. Any other lets it go on.
AFTER_TOOL = ("PostToolUse", "PostToolUseFailure")
MOMENTS: dict[str, Literal["start", "compacted", "turn_end", "end"]] = {
    "SessionStart": "start",
    "SubagentStart": "start",
    "PostCompact": "compacted",
    "Stop": "turn_end",
    "SubagentStop": "turn_end",
    "SessionEnd": "end",
}
# By the `source` of a start, or the `reason` for an end.
CONVERSATIONS: dict[str, Literal["fresh", "resumed", "cleared", "forked"]] = {
    "resume": "resumed",
    "clear": "cleared",
    "fork": "forked",
}

SHELL_TOOLS = ("Bash", "Shell", "PowerShell", "Monitor")
# A tool that is not known to only read is taken to act. Some of these start other agents or turns,
# whose own calls are guarded.
READING_TOOLS = (
    "Agent", "AskUserQuestion", "BashOutput", "CronCreate", "CronDelete", "CronList",
    "EnterPlanMode", "ExitPlanMode", "Glob", "Grep", "LS", "ListAgents", "NotebookRead", "Read",
    "ReportFindings", "ScheduleWakeup", "SendMessage", "Skill", "Task", "TaskOutput", "TaskStop",
    "TodoRead", "TodoWrite", "ToolSearch", "WebFetch", "WebSearch", "Workflow", "update_plan",
)  # fmt: skip
TELAR_TOOLS = "mcp__telar__"  # how the names of telar's own start; they have their own guard

PATH_FIELDS = ("file_path", "notebook_path", "path")
PATCH_ACTION = "(?:Add|Update|Delete) File|Move to"
PATCHED_FILE = rf"^\*\*\* (?:{PATCH_ACTION}): (.*\S)"  # *** Add File: src/app.py
MAX_PATCHED_FILES = 50
EXIT_CODE_LINE = r"\AExit code \d+\n?"  # what Claude Code puts before a failed command's output


# Reading an event


def read_event(payload: Row) -> AgentEvent | None:
    """The event in a payload; None for a tool that only reads, or for an unknown event."""
    name = event_name(payload)
    if name == "PreToolUse":
        return _before_tool(payload)
    if name in AFTER_TOOL:
        return _after_tool(payload)
    if name not in MOMENTS:
        return None
    cause = payload.get("source" if MOMENTS[name] == "start" else "reason")
    return _event_of_agent(payload)._replace(
        moment=MOMENTS[name],
        conversation=CONVERSATIONS.get(as_text(cause), "fresh"),
        last_message=as_text(payload.get("last_assistant_message")),
        was_made_to_go_on=bool(payload.get("stop_hook_active")),
    )


def event_name(payload: Row) -> str:
    """An event with no name is taken to come before a tool, so that the guard still applies."""
    name = as_text(payload.get("hook_event_name"))
    return "PreToolUse" if token(name) in ("pretooluse", "") else name


def object_at(payload: Row, key: str) -> Row:
    """The object under a key, or an empty one if something else is there."""
    found = payload.get(key)
    return found if isinstance(found, dict) else {}


def _event_of_agent(payload: Row) -> AgentEvent:
    """What every event says: to whom it happens, and where."""
    return AgentEvent(
        moment="before_tool",
        agent=as_text(payload.get("session_id")),
        helper=as_text(payload.get("agent_id")),
        folder=as_text(payload.get("cwd")),
    )


def _before_tool(payload: Row) -> AgentEvent | None:
    if _changes_nothing(payload):
        return None
    event = _event_of_agent(payload)
    if payload.get("tool_name") in SHELL_TOOLS:
        return event._replace(command=_bash_line(payload))
    details = json.dumps(payload.get("tool_input"))
    return event._replace(paths=_edited_paths(payload), details=details)


def _changes_nothing(payload: Row) -> bool:
    tool = as_text(payload.get("tool_name"))
    given = object_at(payload, "tool_input")
    if tool == "Monitor":  # in place of running a command, it may listen to a WebSocket
        return "ws" in given and not given.get("command")
    if tool == "ExitWorktree":
        return given.get("action") == "keep"
    return tool in READING_TOOLS or tool.startswith(TELAR_TOOLS)


def shell_line(payload: Row) -> str:
    """What a shell tool runs, whether it was given a line or a list of words."""
    command = object_at(payload, "tool_input").get("command")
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


def _bash_line(payload: Row) -> str:
    line = shell_line(payload)
    return powershell.as_bash(line) if payload["tool_name"] == "PowerShell" else line


def _edited_paths(payload: Row) -> list[str]:
    given = object_at(payload, "tool_input")
    paths = [given.get(field) for field in PATH_FIELDS]
    if payload.get("tool_name") == "apply_patch":
        patch = as_text(given.get("command"))
        paths += re.findall(PATCHED_FILE, patch, re.MULTILINE)[:MAX_PATCHED_FILES]
    return [path for path in paths if isinstance(path, str)]


def _after_tool(payload: Row) -> AgentEvent | None:
    """The event that follows a tool, if that was a shell command and ran to its end."""
    if payload.get("tool_name") not in SHELL_TOOLS or _is_unfinished(payload):
        return None
    event = _event_of_agent(payload)._replace(moment="after_tool")
    if "tool_input" in payload:
        event = event._replace(command=_bash_line(payload))
    if event_name(payload) == "PostToolUseFailure":
        output = re.sub(EXIT_CODE_LINE, "", as_text(payload.get("error")))
        return event._replace(output=output, failed=True)
    response = payload.get("tool_response")
    if not isinstance(response, dict):  # Codex gives the output, and no exit code
        return event._replace(output=as_text(response), failed=None)
    streams = [as_text(response.get("stdout")), as_text(response.get("stderr"))]
    return event._replace(output="\n".join(filter(None, streams)), failed=False)


def _is_unfinished(payload: Row) -> bool:
    """Whether the user interrupted a command, or it goes on in the background."""
    response = object_at(payload, "tool_response")
    if payload.get("is_interrupt") or response.get("interrupted"):
        return True
    return payload["tool_name"] == "Monitor" or bool(response.get("backgroundTaskId"))


# Replying


def reply(payload: Row, reaction: Reaction) -> HookReply:
    return reply_with(payload, reaction, {})


def reply_with(payload: Row, reaction: Reaction, extras: Row) -> HookReply:
    """The reply, with the fields that only one client understands. A refusal has none of them."""
    name = event_name(payload)
    if reaction.stop and name not in AFTER_TOOL:
        return HookReply(err=reaction.stop, status=REFUSAL)
    if name == "SessionStart":  # only here does plain text reach the model
        return HookReply(out=reaction.tell)
    fields = dict(extras)
    if reaction.tell:
        fields["additionalContext"] = reaction.tell
    if not fields:
        return HookReply()
    return json_reply({"hookSpecificOutput": {"hookEventName": name, **fields}})


def json_reply(fields: Row) -> HookReply:
    if not fields:
        return HookReply()
    text = json.dumps(fields, ensure_ascii=False)
    # A command may hold half of a surrogate pair, which can be written only as an escape.
    return HookReply(out=text.encode(errors="backslashreplace").decode() + "\n")


def exports(variables: Mapping[str, str]) -> str:
    """What to put before a bash line, so that it runs with these variables."""
    return "".join(f"export {name}={shlex.quote(text)}; " for name, text in variables.items())
