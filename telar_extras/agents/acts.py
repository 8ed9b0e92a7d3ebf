"""What a tool call is about to do."""

import contextlib
import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from telar import (
    Argv,
    Checkout,
    File,
    Refused,
    Surroundings,
    Unavailable,
    Unreachable,
    all_invocations,
    compact,
    digest,
    git,
    present,
)
from telar_extras.agents.events import HOOK_DEADLINE, HookCall, within
from telar_extras.agents.shell.calls import ShellCall
from telar_extras.git.departures import with_former_names


class Act(NamedTuple):
    """What a tool call is about to do."""

    commands: list[list[str]]
    edits: list[File]
    operands: list[File]  # files that its commands may change
    folders: set[str]  # of the checkouts that it works in
    fingerprint: str  # the same for a call that is repeated unchanged
    checkouts: Sequence[Checkout] = ()
    former_names: Sequence[File] = ()  # of those files
    former_commands: Sequence[list[str]] = ()  # its commands, by the former names of their scripts
    at_risk: Collection[str] = ()  # the paths of the files about which a lesson may stop it
    places: Sequence[str] = ()  # the paths in a checkout on which its commands work


def _former_commands(around: Surroundings, commands: Iterable[Argv]) -> Iterator[list[str]]:
    for program, *rest in all_invocations(commands)[:5]:
        script = around.file(program) if "/" in program and not os.path.isabs(program) else None
        for former in with_former_names(present([script]), seconds=1)[1:]:
            yield [os.path.join(".", former.path), *rest]


def _files_removed(around: Surroundings, words: Sequence[str]) -> Iterator[str]:
    """The files that deleting these would delete. Of a folder or a pattern, those that git has."""
    for word in words[:20]:
        path = os.path.join(around.folder or "", word)
        if os.path.isfile(path):
            yield word
        elif (os.path.isdir(path) or "*" in word) and (top := around.top(word)):
            tracked = git(top, "ls-files", "-z", "--", os.path.normpath(path), seconds=1) or ""
            yield from (os.path.join(top, name) for name in present(tracked.split("\0"))[:200])


def _places_of(around: Surroundings, shell: ShellCall) -> list[str]:
    words = itertools.chain.from_iterable(shell.runs)
    paths = [word for word in words if os.path.lexists(os.path.join(around.folder or "", word))]
    return [around.file(word).path for word in (".", *shell.folders, *paths[:20])]


def _with_files(call: HookCall, act: Act, paths: Sequence[str], shell: ShellCall | None) -> Act:
    """An act with the files that it changes, by their present and their former names."""

    def existing(words: Iterable[str]) -> list[str]:
        return [word for word in words if os.path.isfile(os.path.join(around.folder or "", word))]

    def former(files: Sequence[File]) -> list[File]:
        return [file for file in with_former_names(files[:20], seconds=1) if file not in files]

    around = call.around
    edits = list(map(around.file, paths))
    lost = []
    extended = []
    if shell:
        words = [*existing(shell.overwrites), *_files_removed(around, shell.removes)]
        lost = list(map(around.file, words))
        extended = list(map(around.file, existing(shell.appends)))
    at_risk = lost if call.event.takes_notes else [*edits, *lost, *extended]
    return act._replace(
        edits=edits,
        operands=lost + extended,
        checkouts=present(map(around.checkout, sorted(act.folders)[:3])),
        former_names=former([*edits, *lost, *extended]),
        former_commands=list(_former_commands(around, act.commands)),
        at_risk={file.path for file in at_risk + former(at_risk)},
        places=_places_of(around, shell) if shell else [],
    )


def act_of(call: HookCall, shell: ShellCall | None) -> Act:
    paths = [path for path in call.event.paths if 0 < len(path) < 4096 and path.isprintable()]
    commands = shell.runs if shell else []
    written = [*shell.overwrites, *shell.appends] if shell else []
    entered = paths + (shell.folders if shell else [])
    folders = set(present(map(call.around.top, entered or ["."])))
    fingerprint = digest(compact([commands, paths, written, call.event.details]))
    act = Act(commands, [], [], folders, fingerprint)
    with contextlib.suppress(Unavailable), within(2):  # this asks git, which may be slow
        act = _with_files(call, act, paths, shell)
    return act


def read_shell(call: HookCall, text: str) -> ShellCall:
    from telar_extras.agents.shell import reader

    try:
        with within(HOOK_DEADLINE):
            return reader.read(text, call.around.folder)
    except Unreachable:
        remedy = "Write it to a script with your editing tool, and run that; or split it."
        raise Refused("The command is too long for telar to read in time.", remedy) from None
