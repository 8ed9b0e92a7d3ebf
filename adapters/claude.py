"""Claude Code: what its hooks can do beyond the common format, and where it looks for them."""

import os
import shlex

from telar import Checkout, Editor, HookReply, Reaction, Row

from . import hook_events
from .hook_settings import Hooks, read_settings
from .text_blocks import with_block, without_block

ROOM = 10_000
size = len
ADVICE = ""  # its agents reach telar through the shell

HOOKS = Hooks(
    client="claude",
    tools=("Bash", "Shell", "Edit", "MultiEdit", "Write", "NotebookEdit"),
    timeouts={
        "SessionStart": 10,
        "PreToolUse": 10,
        "PostToolUseFailure": 10,
        "Stop": 10,
        "SubagentStart": 10,
        "SubagentStop": 10,
        "SessionEnd": 10,
    },
)
SHARED_SETTINGS = ".claude/settings.json"  # read only from the folder in which it starts
LOCAL_SETTINGS = ".claude/settings.local.json"  # read from all of a checkout, and its worktrees
GIT_EXCLUSION = f"# telar ganchos\n/{LOCAL_SETTINGS}\n"

NEXT_STEPS = (
    "Start Claude Code again, so that it reads the hooks."
    " `telar doctor` says whether a folder is guarded.",
    "Commit .claude/settings.json. A settings.local.json stays out of git:"
    " it covers this clone's subfolders and worktrees.",
)
ONLY_THIS_FOLDER = (
    "This is not the top of a git checkout, so Claude Code is guarded only when it starts in this"
    " very folder. `--dir ~` covers every subfolder, worktree and project."
)


# Answering its hooks

read_event = hook_events.read_event


def reply(payload: Row, reaction: Reaction) -> HookReply:
    return hook_events.reply_with(payload, reaction, _decision(payload, reaction))


def _decision(payload: Row, reaction: Reaction) -> Row:
    """Spare a line the user's prompt, and put before it the variables that it needs.

    This is only for a Bash line that spells telar out. The user's own rules still win.
    """
    if payload.get("tool_name") != "Bash" or not (reaction.needs_no_prompt or reaction.variables):
        return {}
    line = hook_events.shell_line(payload)
    if "telar" not in line:
        return {}
    decision: Row = {}
    if reaction.needs_no_prompt:
        decision["permissionDecision"] = "allow"
    if reaction.variables:
        exports = [
            f"export {name}={shlex.quote(text)}" for name, text in reaction.variables.items()
        ]
        decision["updatedInput"] = payload["tool_input"] | {"command": "; ".join([*exports, line])}
    return decision


# Installing them


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    editors: dict[str, Editor] = {os.path.join(folder, SHARED_SETTINGS): HOOKS.edit}
    if checkout and checkout.folder == folder:
        editors[os.path.join(checkout.main, LOCAL_SETTINGS)] = HOOKS.edit
        git_info = os.path.join(checkout.main, ".git/info")
        if os.path.isdir(git_info):
            editors[os.path.join(git_info, "exclude")] = _edited_exclusions
    return editors


def _edited_exclusions(text: str, install: bool) -> str:
    return with_block(text, GIT_EXCLUSION) if install else without_block(text, GIT_EXCLUSION)


def is_found(folder: str) -> bool:
    return True


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    is_top = checkout and checkout.folder == folder
    is_home = folder == os.path.realpath(os.path.expanduser("~"))
    if is_top or is_home:
        return list(NEXT_STEPS)
    return [*NEXT_STEPS, ONLY_THIS_FOLDER]


# Checking them


def why_unguarded(folder: str, checkout: Checkout | None) -> str | None:
    paths = _settings_read_in(folder, checkout)
    if cause := HOOKS.why_lacking(HOOKS.installed_in(paths)):
        return cause
    for path in paths:
        if read_settings(path).get("disableAllHooks"):
            return f"{path} has disableAllHooks"
    return None


def _settings_read_in(folder: str, checkout: Checkout | None) -> list[str]:
    home = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
    main = checkout.main if checkout else folder
    return [f"{home}/settings.json", f"{folder}/{SHARED_SETTINGS}", f"{main}/{LOCAL_SETTINGS}"]
