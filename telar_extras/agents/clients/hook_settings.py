"""The JSON in which the clients list their hooks: editing it, and checking it.

Each event has groups of hooks, and a group may be only for the tools that its matcher names:

    {"hooks": {"PreToolUse": [{"matcher": "Bash|Edit", "hooks": [{"command": "lint"}]}]}}
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from telar import Row, TelarError, read_text, spoken, spoken_verb
from telar_extras.agents.events import client_module
from telar_extras.agents.strangers import unless_stranger, welcome

SHELL = ("/bin/sh", "-c")  # a client may run a hook in the user's own shell, which may be fish
FIRST_INDENT = r"\n([ \t]+)\S"
JSON_STRING = r'"(?:[^"\\]|\\.)*+"'  # "https://example.com"
COMMENT = r"//[^\n]*|/\*.*?\*/"


class InstalledHook(NamedTuple):
    """One of telar's hooks, as it stands in a file."""

    path: str
    event: str
    place: str  # that of its group in the event, and its own in the group, as in 1:0
    group: Row
    entry: Row

    @property
    def command(self) -> str:
        return str(self.entry["command"])

    def covers(self, tools: Iterable[str]) -> bool:
        matcher = self.group.get("matcher")
        return matcher in (None, "", "*") or set(tools) <= set(str(matcher).split("|"))


class Hooks(NamedTuple):
    """Those that telar needs in one client."""

    client: str  # as --cliente names it
    timeouts: Mapping[str, int]  # for each event; in seconds, for most clients
    tools: Mapping[str, Sequence[str]]  # for the events around a tool, those that matter to telar
    guard: str = "PreToolUse"  # the event that comes before a tool, and so can block it
    allows_comments: bool = False  # in its settings; telar reads such a file, but cannot edit it

    def edit(self, text: str, install: bool) -> str:
        """The Editor of a settings file. Any `telar gancho` hook in it is replaced or removed."""
        if not install and not has_telar_hook(text):
            return text
        settings = parse_settings(text)
        events = _without_telar(settings.get("hooks", {}))
        if install:
            for event in self.timeouts:
                events.setdefault(event, []).append(self._group_for(event))
        edited = settings | {"hooks": events}
        if not events:
            del edited["hooks"]
        return text if edited == settings else _written_like(text, edited)

    def _command_for(self, event: str) -> str:
        program = shlex.quote(telar_program())
        calling = f"{program} {spoken_verb('gancho --cliente')} {self.client}"
        to_strangers = ""
        if event == self.guard:  # any other status lets the tool run, even if telar is missing
            calling += " || exit 2"
            to_strangers = "{}"  # Cursor may take silence for a broken hook
        elif event in ("SessionStart", "SubagentStart"):
            to_strangers = (
                client_module(self.client).reply({"hook_event_name": event}, welcome()).out
            )
        return shlex.join([*SHELL, f"{unless_stranger(program, to_strangers)}; {calling}"])

    def _group_for(self, event: str) -> Row:
        command = self._command_for(event)
        group: Row = {}
        if tools := self.tools.get(event):
            group["matcher"] = "|".join(tools)
        group["hooks"] = [{"type": "command", "command": command, "timeout": self.timeouts[event]}]
        return group

    def installed_in(self, paths: Iterable[str]) -> list[InstalledHook]:
        """telar's hooks in these files. One that does not name this client does not count."""
        read = read_commented if self.allows_comments else read_settings
        hooks: list[InstalledHook] = []
        for path in paths:
            hooks += _telar_hooks_in(path, read(path))
        return [hook for hook in hooks if self._is_named_in(hook.command)]

    def _is_named_in(self, command: str) -> bool:
        return bool(re.search(rf"--cliente?[ =]+{self.client}\b", command))

    def guards_among(self, installed: Iterable[InstalledHook]) -> list[InstalledHook]:
        return [hook for hook in installed if hook.event == self.guard]

    def why_lacking(self, installed: Sequence[InstalledHook]) -> str | None:
        """Why these hooks would not guard an agent, and what to do."""
        guards = self.guards_among(installed)
        if not guards:
            return self.install_again("it would find none of telar's hooks here")
        if not _can_start(guards[-1]):
            cause = "its hooks name a telar that is not there, so they block every tool"
            return self.install_again(cause)
        for event in self.timeouts:
            tools = self.tools.get(event, ())
            if not any(hook.event == event and hook.covers(tools) for hook in installed):
                return self.install_again(f"its {event} hook is missing, or leaves out some tools")
        return None

    def install_again(self, cause: str) -> str:
        return (
            f"{cause}; run `{spoken('telar ganchos instalar')} {self.client}` at the project's top"
        )


def has_telar_hook(text: str) -> bool:
    """Whether the text of a settings file may have one, in either language."""
    return bool(re.search(r"telar\W+(?:gancho|hook)\b", text))


def telar_program() -> str:
    """How a client is to start telar: by name if it can, so that the settings can be shared."""
    import shutil

    return "telar" if shutil.which("telar") else os.path.abspath(sys.argv[0])


# Reading


def parse_settings(text: str) -> Row:
    """Raises ValueError for what could not be written back whole."""
    if not text.strip():
        return {}
    settings = json.loads(text, object_pairs_hook=_object_without_repeats)
    if not isinstance(settings, dict) or not _is_table_of_events(settings.get("hooks", {})):
        raise ValueError("it does not have the shape of agent settings")
    return settings


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> Row:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("a key is given twice")
    return found


def _is_table_of_events(events: object) -> bool:
    return isinstance(events, dict) and all(map(_is_list_of_groups, events.values()))


def _is_list_of_groups(groups: object) -> bool:
    return isinstance(groups, list) and all(map(_is_group, groups))


def _is_group(group: object) -> bool:
    return isinstance(group, dict) and isinstance(group.get("hooks", []), list)


def read_settings(path: str, parse: Callable[[str], Row] = parse_settings) -> Row:
    """The settings in a file. Those that a client could not read count as none."""
    try:
        return parse(read_text(path))
    except (ValueError, OSError, TelarError, RecursionError):
        return {}


def read_commented(path: str) -> Row:
    """Copilot CLI and Gemini CLI allow comments in their JSON."""
    return read_settings(path, lambda text: parse_settings(_without_comments(text)))


def _without_comments(text: str) -> str:
    return re.sub(f"({JSON_STRING})|{COMMENT}", r"\1", text, flags=re.DOTALL)


def _telar_in(command: str) -> str | None:
    """The telar that a hook runs, if it is `telar gancho`, or a line that `_command_for` made."""
    try:
        words = shlex.split(command)
        if tuple(words[:2]) == SHELL:
            words = shlex.split(words[-1].rpartition("esac; ")[2])
    except ValueError:  # a quote is not closed
        return None
    is_hook = words[1:2] in (["gancho"], ["hook"])
    return words[0] if is_hook and os.path.basename(words[0]) == "telar" else None


def _is_telar_hook(entry: object) -> bool:
    return isinstance(entry, dict) and bool(_telar_in(str(entry.get("command"))))


# Editing


def _without_telar(events: Row) -> Row:
    """These events without telar's hooks, nor any group or event that is then left empty."""
    kept: Row = {}
    for event, groups in events.items():
        for group in groups:
            entries = group.get("hooks", [])
            others = [entry for entry in entries if not _is_telar_hook(entry)]
            if others:
                kept.setdefault(event, []).append(group | {"hooks": others})
            elif not entries:
                kept.setdefault(event, []).append(group)
    return kept


def _written_like(original: str, settings: Row) -> str:
    """Settings as text, indented like the original. None make no text, so that the file can go."""
    if not settings:
        return ""
    found = re.search(FIRST_INDENT, original)
    indent = found[1] if found else "  "
    return json.dumps(settings, ensure_ascii=False, indent=indent) + "\n"


# Checking


def _telar_hooks_in(path: str, settings: Row) -> Iterator[InstalledHook]:
    for event, groups in settings.get("hooks", {}).items():
        for group_at, group in enumerate(groups):
            for entry_at, entry in enumerate(group.get("hooks", [])):
                if _is_telar_hook(entry):
                    yield InstalledHook(path, event, f"{group_at}:{entry_at}", group, entry)


def _can_start(hook: InstalledHook) -> bool:
    import shutil

    return bool(shutil.which(_telar_in(hook.command) or ""))
