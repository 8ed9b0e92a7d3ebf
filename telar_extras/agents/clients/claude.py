"""Claude Code: what its hooks can do beyond the common format, and where it looks for them."""

import functools
import os
import re
import sys

from telar import Checkout, Row, as_list, as_text, git, spoken
from telar_extras.agents.clients import hook_format, own_notes, setup
from telar_extras.agents.clients.hook_events import sender_of
from telar_extras.agents.clients.hook_format import object_at
from telar_extras.agents.clients.hook_settings import Hooks, read_settings
from telar_extras.agents.clients.text_blocks import with_block, without_block
from telar_extras.agents.events import AgentEvent, HookReply, Reaction
from telar_extras.agents.installing import Editor
from telar_extras.agents.shell import powershell

ALWAYS_DIAGNOSED = True
ROOM = 10_000
ADVICE = ""  # its agents reach telar through the shell
size = len

# Shell and Delete are tools of Cursor, which runs these hooks too.
SHELL_TOOLS = ("Bash", "PowerShell", "Shell")
EDITING_TOOLS = ("Edit", "MultiEdit", "Write", "NotebookEdit", "Delete")
HOOKS = Hooks(
    client="claude",
    timeouts={
        "SessionStart": 10,
        "PreToolUse": 10,
        "PostToolUse": 10,
        "PostToolUseFailure": 10,
        "Stop": 10,
        "SubagentStart": 10,
        "SubagentStop": 10,
        "SessionEnd": 10,
    },
    tools={
        "PreToolUse": (*SHELL_TOOLS, "Monitor", *EDITING_TOOLS, "EnterWorktree", "ExitWorktree"),
        "PostToolUse": SHELL_TOOLS,
        "PostToolUseFailure": SHELL_TOOLS,
    },
)
SHARED_SETTINGS = ".claude/settings.json"  # read only from the folder in which it starts
LOCAL_SETTINGS = ".claude/settings.local.json"  # read from all of a checkout, and its worktrees
GIT_EXCLUSION = f"# telar ganchos\n/{LOCAL_SETTINGS}\n"
OWN_NOTES = "plans/[^/]+|projects/[^/]+/memory/.+"  # in its own folder

NEXT_STEP = "Claude Code: start it again."
ONLY_THIS_FOLDER = (
    "This is not the top of a git checkout, so Claude Code is guarded only when it starts in this"
    " very folder."
)
ONLY_THE_TOP = (
    "in a worktree of a bare repository, it finds the project's hooks only when it starts at the"
    " top; start it there, or guard every folder with `telar ganchos instalar claude --dir ~`"
)
TELAR_EXCLUDED = ("telar *", "telar:*")  # a bare "telar" matches no line with arguments
SHUT_IN = (
    'its sandbox keeps its agents from the database; add "telar *" to sandbox.excludedCommands'
    " in its settings, which also lets what `telar verificar` runs out of the sandbox"
)


def _home() -> str:
    return os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")


def _settings_read_in(folder: str, main: str) -> list[str]:
    """The later ones override the earlier. `main` is the folder's main checkout."""
    return [f"{_home()}/settings.json", f"{folder}/{SHARED_SETTINGS}", f"{main}/{LOCAL_SETTINGS}"]


def _settings_for(folder: str, checkout: Checkout | None) -> list[str]:
    if checkout is None or setup.lacks_main_checkout(checkout):
        return _settings_read_in(folder, folder)
    return _settings_read_in(folder, checkout.main)


# Answering its hooks


def read_event(payload: Row) -> AgentEvent | None:
    if other := sender_of(payload):
        return other.read_event(payload)
    event = hook_format.read_event(payload)
    path = own_notes.sole_markdown_file(event)
    if event is None or (path and _is_own_note(path, payload)):
        return None
    return event._replace(is_followed=not event.helper)  # a sub-agent's compaction has no event


def _is_own_note(path: str, payload: Row) -> bool:
    if own_notes.is_in_home(path, _home(), OWN_NOTES):
        return True
    if payload.get("permission_mode") != "plan":
        return False
    project = os.environ.get("CLAUDE_PROJECT_DIR") or as_text(payload.get("cwd"))
    plans = ""
    for settings in map(read_settings, _settings_read_in(project, project)):
        plans = as_text(settings.get("plansDirectory", plans))
    return own_notes.is_plan_in_project(path, project, plans)


def reply(payload: Row, reaction: Reaction) -> HookReply:
    if other := sender_of(payload):
        return other.reply(payload, reaction)
    return hook_format.reply_with(payload, reaction, _decision(payload, reaction))


def _decision(payload: Row, reaction: Reaction) -> Row:
    """Spare a line the user's prompt, and put before it the variables that it needs.

    This is only for a line that spells telar out. The user's own rules still win.
    """
    if not (reaction.needs_no_prompt or reaction.variables):
        return {}
    line = hook_format.shell_line(payload)
    if "telar" not in line:
        return {}
    tool = payload["tool_name"]
    given = payload["tool_input"]
    decision: Row = {}
    # Only the user may let a command out of the sandbox.
    if reaction.needs_no_prompt and tool == "Bash" and not given.get("dangerouslyDisableSandbox"):
        decision["permissionDecision"] = "allow"
    if reaction.variables:
        exports = powershell.exports if tool == "PowerShell" else hook_format.exports
        decision["updatedInput"] = given | {"command": exports(reaction.variables) + line}
    return decision


# Installing them


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    editors: dict[str, Editor] = {os.path.join(folder, SHARED_SETTINGS): HOOKS.edit}
    if checkout and checkout.folder == folder:
        editors[os.path.join(checkout.main, LOCAL_SETTINGS)] = HOOKS.edit
        if exclusions := setup.git_path(folder, "--git-path", "info/exclude"):
            editors[exclusions] = functools.partial(_edited_exclusions, checkout)
    return editors


def _edited_exclusions(checkout: Checkout, text: str, install: bool) -> str:
    if install:
        return with_block(text, GIT_EXCLUSION)
    return text if _has_sibling_with_hooks(checkout) else without_block(text, GIT_EXCLUSION)


def _has_sibling_with_hooks(checkout: Checkout) -> bool:
    """A bare repository's worktrees each have their own local settings, but share exclusions."""
    listing = git(checkout.folder, "worktree", "list", "--porcelain") or ""
    worktrees = map(os.path.realpath, re.findall("^worktree (.+)", listing, re.MULTILINE))
    others = [f"{top}/{LOCAL_SETTINGS}" for top in worktrees if top != checkout.main]
    return bool(HOOKS.installed_in(others))


def is_found(folder: str) -> bool:
    return setup.shows_signs("claude", [_home(), f"{folder}/.claude", f"{folder}/CLAUDE.md"])


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    steps = setup.steps_left(NEXT_STEP, SHARED_SETTINGS, folder, checkout)
    if not (setup.is_top(folder, checkout) or setup.is_home(folder)):
        steps.append(ONLY_THIS_FOLDER)
    elif checkout and setup.lacks_main_checkout(checkout):
        steps.append(f"Claude Code: {spoken(ONLY_THE_TOP)}.")
    if _is_shut_in(_settings_for(folder, checkout)):
        steps.append(f"Claude Code: {spoken(SHUT_IN)}.")
    return steps


# Checking them


def why_unguarded(folder: str, checkout: Checkout | None) -> str | None:
    paths = _settings_for(folder, checkout)
    hooks = HOOKS.installed_in(paths)
    if not hooks and checkout and HOOKS.installed_in([f"{checkout.main}/{LOCAL_SETTINGS}"]):
        return spoken(ONLY_THE_TOP)
    if cause := HOOKS.why_lacking(hooks):
        return cause
    for path in paths:
        if read_settings(path).get("disableAllHooks"):
            return f"{path} has disableAllHooks"
    return spoken(SHUT_IN) if _is_shut_in(paths) else None


def _is_shut_in(paths: list[str]) -> bool:
    """Whether these settings turn the sandbox on, and leave telar no way to its database."""
    is_enabled = False
    for path in paths:
        sandbox = object_at(read_settings(path), "sandbox")
        if _lets_telar_through(sandbox):
            return False
        is_enabled = bool(sandbox.get("enabled", is_enabled))
    return is_enabled


def _lets_telar_through(sandbox: Row) -> bool:
    network = object_at(sandbox, "network")
    if network.get("allowAllUnixSockets"):
        return True
    if sys.platform == "darwin" and network.get("allowUnixSockets"):  # Linux ignores this list
        return True
    return any(rule in TELAR_EXCLUDED for rule in as_list(sandbox.get("excludedCommands")))
