"""Gemini CLI: its names for the common format's events and tools, and where it looks for hooks.

It gives its shells no id. But one process starts both them and its hooks, so telar knows an agent
by that process. A reply never grants a permission.
"""

import os
import re

from telar import Checkout, Row, as_list, as_text
from telar_extras.agents.clients import hook_format, own_notes, setup
from telar_extras.agents.clients.hook_format import json_reply, object_at
from telar_extras.agents.clients.hook_settings import Hooks, read_commented
from telar_extras.agents.events import AgentEvent, HookReply, Reaction
from telar_extras.agents.installing import Editor

ALWAYS_DIAGNOSED = False
ROOM = 10_000
ADVICE = ""  # its agents reach telar through the shell
size = len

SHELL_TOOL = "run_shell_command"
HOOKS = Hooks(
    client="gemini",
    timeouts={  # in milliseconds
        "SessionStart": 10_000,
        "BeforeTool": 10_000,
        "AfterTool": 10_000,
        "AfterAgent": 10_000,
        "SessionEnd": 10_000,
    },
    tools={"BeforeTool": (SHELL_TOOL, "write_file", "replace"), "AfterTool": (SHELL_TOOL,)},
    guard="BeforeTool",
    allows_comments=True,
)
SETTINGS = ".gemini/settings.json"  # read only from the folder in which it starts
OWN_NOTES = "tmp/[^/]+/[^/]+/plans/.+|tmp/[^/]+/memory/[^/]+"  # in its own folder

COMMON_EVENTS = {"BeforeTool": "PreToolUse", "AfterTool": "PostToolUse", "AfterAgent": "Stop"}
# A tool that is not known to only read is taken to act.
READING_TOOLS = (
    "activate_skill", "ask_user", "complete_task", "enter_plan_mode", "exit_plan_mode",
    "get_internal_docs", "glob", "google_web_search", "grep_search", "invoke_agent",
    "list_background_processes", "list_directory", "list_mcp_resources", "read_background_output",
    "read_file", "read_many_files", "read_mcp_resource", "update_topic", "web_fetch", "write_todos",
)  # fmt: skip
TELAR_TOOLS = "mcp_telar_"  # how the names of telar's own start; they have their own guard

# How it reports a command that has ended. Only a failure has an exit code or a signal.
WRAPPER = r"\A<untrusted_context[^>]*>\n|\n</untrusted_context>\Z"
RESULT = re.compile(
    r"Output: (?P<output>.*?)"
    r"(?P<failure>(?:\nExit Code: -?\d+)?(?:\nSignal: \w+)?)"
    r"(?:\nBackground PIDs: [\d, ]+)?"
    r"(?:\nProcess Group PGID: \d+)?",
    re.DOTALL,
)
NO_OUTPUT = "(empty)"

NEXT_STEP = "Gemini CLI: open it here, and trust the folder. It is not guarded in a subfolder."


def _home() -> str:
    return os.path.join(os.environ.get("GEMINI_CLI_HOME") or os.path.expanduser("~"), ".gemini")


# Reading its events


def recognises(payload: Row) -> bool:
    """A start and an end have the common names, so those are known by its hooks' variable."""
    if as_text(payload.get("hook_event_name")) in COMMON_EVENTS:
        return True
    return as_text(payload.get("session_id")) == os.environ.get("GEMINI_SESSION_ID")


def read_event(payload: Row) -> AgentEvent | None:
    tool = as_text(payload.get("tool_name"))
    if tool in READING_TOOLS or tool.startswith(TELAR_TOOLS):
        return None
    event = hook_format.read_event(_in_common_format(payload))
    path = own_notes.sole_markdown_file(event)
    if event is None or (path and own_notes.is_in_home(path, _home(), OWN_NOTES)):
        return None
    event = event._replace(known_by="program", takes_notes=False)
    return _with_result(event, payload) if event.moment == "after_tool" else event


def _in_common_format(payload: Row) -> Row:
    name = as_text(payload.get("hook_event_name"))
    common = payload | {
        "hook_event_name": COMMON_EVENTS.get(name, name),
        "last_assistant_message": payload.get("prompt_response"),
    }
    if payload.get("tool_name") == SHELL_TOOL:
        common["tool_name"] = "Bash"
    return common


def _with_result(event: AgentEvent, payload: Row) -> AgentEvent | None:
    """The event with its command's result; None if that was cancelled, or is in the background."""
    text = as_text(object_at(payload, "tool_response").get("llmContent"))
    result = RESULT.fullmatch(re.sub(WRAPPER, "", text))
    if not result:
        return None
    output = "" if result["output"] == NO_OUTPUT else result["output"]
    return event._replace(output=output, failed=bool(result["failure"]))


# Replying


def reply(payload: Row, reaction: Reaction) -> HookReply:
    name = as_text(payload.get("hook_event_name"))
    if reaction.stop and name != "AfterTool":
        return HookReply(err=reaction.stop + _plan_hint(payload), status=hook_format.REFUSAL)
    if not reaction.tell:
        return HookReply()
    if name == "BeforeTool":  # from here only a refusal reaches the model, so the person is told
        return json_reply({"systemMessage": reaction.tell})
    fields = {"hookEventName": name, "additionalContext": reaction.tell}
    return json_reply({"hookSpecificOutput": fields})


def _plan_hint(payload: Row) -> str:
    """In plan mode a relative path is a plan's, but an event does not say which mode it is in."""
    path = as_text(object_at(payload, "tool_input").get("file_path"))
    plans = os.environ.get("GEMINI_PLANS_DIR", "")
    if os.path.isabs(path) or not path.endswith(".md") or not plans.startswith(_home()):
        return ""
    return f"A plan needs no job, if you give its full path, in {plans}.\n"


# Installing its hooks


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    if setup.is_home(folder):
        return {f"{_home()}/settings.json": HOOKS.edit}
    return {os.path.join(folder, SETTINGS): HOOKS.edit}


def is_found(folder: str) -> bool:
    return setup.shows_signs("gemini", [_home(), f"{folder}/.gemini", f"{folder}/GEMINI.md"])


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    step = "Gemini CLI: start it again." if setup.is_home(folder) else NEXT_STEP
    return setup.steps_left(step, SETTINGS, folder, checkout)


# Checking them


def why_unguarded(folder: str, checkout: Checkout | None) -> str | None:
    users = f"{_home()}/settings.json"
    paths = [users, f"{folder}/{SETTINGS}"]
    hooks = HOOKS.installed_in(paths)
    if not hooks and checkout and HOOKS.installed_in([f"{checkout.folder}/{SETTINGS}"]):
        return f"it reads only the settings of the folder where it starts; use {checkout.folder}"
    if cause := HOOKS.why_lacking(hooks):
        return cause
    for path in paths:
        switches = object_at(read_commented(path), "hooksConfig")
        disabled = as_list(switches.get("disabled"))
        if switches.get("enabled") is False or any(hook.command in disabled for hook in hooks):
            return f"hooksConfig in {path} turns telar's hooks off"
    if not _trusts(folder, read_commented(users)):
        return "it does not trust this folder yet; open it here, and say yes"
    return None


def _trusts(folder: str, settings: Row) -> bool:
    """Whether Gemini trusts a folder. Of the rules that cover it, the longest path counts."""
    asks = object_at(object_at(settings, "security"), "folderTrust").get("enabled", True)
    if not asks or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return True
    rules = read_commented(f"{_home()}/trustedFolders.json")
    for path in sorted(rules, key=len, reverse=True):
        covered = os.path.dirname(path) if rules[path] == "TRUST_PARENT" else path
        if setup.is_within(folder, covered):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
