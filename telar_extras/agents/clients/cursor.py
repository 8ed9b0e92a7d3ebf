"""Cursor: its dialect of the common format. It runs the hooks in Claude Code's settings.

This follows its documentation, since it cannot be run without an account. That promises its shells
no id, so an agent names its session in each command. A reply never grants a permission.
"""

import json

from telar import Row, as_list, as_text, compact
from telar_extras.agents.clients import hook_format
from telar_extras.agents.clients.hook_format import json_reply
from telar_extras.agents.events import AgentEvent, HookReply, Reaction

# Its sub-agents' events are left out: a tool call does not say that a sub-agent makes it.
COMMON_EVENTS = {
    "sessionStart": "SessionStart",
    "preToolUse": "PreToolUse",
    "postToolUse": "PostToolUse",
    "postToolUseFailure": "PostToolUseFailure",
    "stop": "Stop",
    "sessionEnd": "SessionEnd",
}
TOOL_MOMENTS = ("before_tool", "after_tool")
# Cursor may take silence for a broken hook, and block the call. This is valid after any event, and
# unlike {"permission": "allow"} it cannot stand in for the user's own approval.
NO_OPINION = HookReply(out="{}\n")


def recognises(payload: Row) -> bool:
    return "cursor_version" in payload or "conversation_id" in payload


def read_event(payload: Row) -> AgentEvent | None:
    if payload.get("failure_type") == "permission_denied":
        return None
    event = hook_format.read_event(_in_common_format(payload))
    if event is None:
        return None
    event = event._replace(known_by="flag", takes_notes=False)
    # It runs the hooks of every settings file. With no id, a call and its repeat would look alike.
    if payload.get("tool_use_id" if event.moment in TOOL_MOMENTS else "generation_id"):
        event = event._replace(stamp=compact(payload))
    if _common_name(payload) == "PostToolUse":
        return _with_result(event, as_text(payload.get("tool_output")))
    return event


def _common_name(payload: Row) -> str:
    name = hook_format.event_name(payload)
    return COMMON_EVENTS.get(name, name)


def _in_common_format(payload: Row) -> Row:
    roots = as_list(payload.get("workspace_roots")) or [""]
    return payload | {
        "hook_event_name": _common_name(payload),
        "session_id": payload.get("conversation_id") or payload.get("session_id"),
        "cwd": payload.get("cwd") or roots[0],
        "error": payload.get("error_message"),
        "stop_hook_active": bool(payload.get("loop_count")),
    }


def _with_result(event: AgentEvent, text: str) -> AgentEvent:
    """The result is a JSON object in a text. Older versions give only what was printed."""
    try:
        result = json.loads(text)
    except ValueError:
        result = None
    if not isinstance(result, dict) or "exitCode" not in result:
        return event._replace(output=text, failed=None)
    streams = [as_text(result.get(name)) for name in ("output", "stdout", "stderr")]
    return event._replace(output="\n".join(filter(None, streams)), failed=result["exitCode"] != 0)


def reply(payload: Row, reaction: Reaction) -> HookReply:
    name = _common_name(payload)
    if reaction.stop and name == "PreToolUse":
        denial = {
            "permission": "deny",
            "user_message": reaction.stop,
            "agent_message": reaction.stop,
        }
        return json_reply(denial)._replace(err=reaction.stop, status=hook_format.REFUSAL)
    if reaction.stop and name == "Stop":
        return json_reply({"followup_message": reaction.stop})
    if reaction.tell and name != "PreToolUse":  # there, only a refusal reaches the model
        return json_reply({"additional_context": reaction.tell})
    return NO_OPINION
