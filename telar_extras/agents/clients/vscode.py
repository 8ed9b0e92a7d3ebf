"""VS Code's own agent: its names for the common format's tools. It can run Claude Code's hooks.

This follows its documentation and its source, and has not been run. It ignores a hook's matcher, so
every tool comes here. It gives its terminals no id, so an agent names its session in each command.
A reply never grants a permission.
"""

import json
import re

from telar import Row, as_text, compact
from telar_extras.agents.clients import hook_format
from telar_extras.agents.clients.hook_format import json_reply, object_at
from telar_extras.agents.events import AgentEvent, HookReply, Reaction

# Its sub-agents' events are left out: a tool call does not say that a sub-agent makes it.
EVENTS = ("SessionStart", "PreToolUse", "PostToolUse", "Stop")
TRANSCRIPTS = "/github.copilot-chat/transcripts/"

SHELL_TOOLS = ("run_in_terminal", "send_to_terminal")
EDITING_TOOLS = (
    "apply_patch", "create_file", "edit_notebook_file", "insert_edit_into_file",
    "multi_replace_string_in_file", "replace_string_in_file",
)  # fmt: skip
# A tool that is not known to only read is taken to act. Some of these start other agents, whose own
# calls are guarded; `memory` keeps the agent's plans and notes, outside the project.
READING_TOOLS = (
    "await_terminal", "copilot_getNotebookSummary", "execution_subagent", "explore_subagent",
    "fetch_webpage", "file_search", "get_changed_files", "get_errors", "get_search_view_results",
    "get_task_output", "get_terminal_output", "get_vscode_api", "github_repo", "github_text_search",
    "grep_search", "list_code_usages", "list_dir", "manage_todo_list", "memory", "read_file",
    "read_notebook_cell_output", "read_page", "read_project_structure", "resolve_memory_file_uri",
    "runSubagent", "screenshot_page", "search_subagent", "search_workspace_symbols",
    "semantic_search", "skill", "switch_agent", "task_complete", "terminal_last_command",
    "terminal_selection", "testFailure", "test_failure", "test_search", "tool_search", "view_image",
    "vscode_askQuestions", "vscode_get_confirmation", "vscode_get_confirmation_with_options",
    "vscode_get_terminal_confirmation", "vscode_listCodeUsages", "vscode_reviewPlan",
)  # fmt: skip
TOOL_GROUPS = "activate_"  # how the names start of those that only show the model more tools
TELAR_TOOLS = "mcp_telar_"  # and of telar's own, which have their own guard

# How it reports a command that has failed.
SIMPLIFIED = r"Note: The tool simplified the command to .*? instead:\n"  # it dropped a needless cd
FAILURE = re.compile(rf"(?:{SIMPLIFIED})?(?P<output>.*)\nCommand exited with code \d+", re.DOTALL)
EDITED_BY_USER = "Note: The user manually edited the command"


# Reading its events


def recognises(payload: Row) -> bool:
    """No field names it, and a window with no folder keeps no transcript.

    Claude Code and Codex send no timestamp. The other clients that do are asked first.
    """
    if "timestamp" not in payload:
        return False
    if TRANSCRIPTS in as_text(payload.get("transcript_path")).lower():
        return True
    own_tools = (*SHELL_TOOLS, *EDITING_TOOLS, *READING_TOOLS)
    return payload.get("source") == "new" or payload.get("tool_name") in own_tools


def read_event(payload: Row) -> AgentEvent | None:
    tool = as_text(payload.get("tool_name"))
    if tool in READING_TOOLS or tool.startswith((TOOL_GROUPS, TELAR_TOOLS)):
        return None
    if hook_format.event_name(payload) not in EVENTS:
        return None
    event = hook_format.read_event(_in_common_format(payload))
    if event is None:
        return None
    # It runs the hooks of every settings file, and gives them all the same timestamp.
    event = event._replace(known_by="flag", stamp=compact(payload))
    if event.moment == "after_tool":
        return _with_failure(event)
    if tool in EDITING_TOOLS:
        given = object_at(payload, "tool_input")
        return event._replace(paths=[*event.paths, *_named_files(given)], details=json.dumps(given))
    return event


def _in_common_format(payload: Row) -> Row:
    if payload.get("tool_name") in SHELL_TOOLS:
        return payload | {"tool_name": "Bash"}
    if payload.get("tool_name") == "apply_patch":
        patch = object_at(payload, "tool_input").get("input")
        return payload | {"tool_input": {"command": patch}}
    return payload


def _named_files(given: Row) -> list[str]:
    """An editing tool names one file, or one in each of its replacements."""
    replacements = given.get("replacements")
    edits = replacements if isinstance(replacements, list) else [given]
    paths = [edit.get("filePath") for edit in edits if isinstance(edit, dict)]
    return list(dict.fromkeys(path for path in paths if isinstance(path, str)))


def _with_failure(event: AgentEvent) -> AgentEvent | None:
    """The event with what its command printed, if that failed.

    Only a failure has an exit code. Without one, the command may as well be still running, or
    have been skipped.
    """
    failure = FAILURE.match(event.output)
    if not failure or event.output.startswith(EDITED_BY_USER):
        return None
    return event._replace(output=failure["output"].strip(), failed=True)


# Replying


def reply(payload: Row, reaction: Reaction) -> HookReply:
    name = hook_format.event_name(payload)
    if name == "Stop" and reaction.stop:
        fields = {"decision": "block", "reason": reaction.stop}
    elif name == "SessionStart" and reaction.tell:  # it ignores plain text
        fields = {"additionalContext": reaction.tell}
    else:
        return hook_format.reply(payload, reaction)
    return json_reply({"hookSpecificOutput": {"hookEventName": name, **fields}})
