"""What is in a shell line, and what that needs.

reader.py reads a line and says what is in it. What that needs is decided here.
"""

from collections.abc import Collection
from typing import NamedTuple

from telar import AS_PERSON, CommandLine, Effect, command_named, listed, option_named, subcommands


class ShellCommand(NamedTuple):
    """One simple command of a line."""

    words: list[str]
    telar: CommandLine | None  # what it asks of this very telar, if that is all that it does
    only_looks: bool  # it is known to write nothing and to run nothing
    is_incidental: bool  # it only cuts output short, or first enters a folder of the project


class ShellCall(NamedTuple):
    """What a shell line is about to do, as far as reading it can tell."""

    commands: list[ShellCommand]
    is_plain: bool  # nothing is substituted, written to a file or left running
    expandable: Collection[str]  # the words that the shell may yet turn into others
    reads_file: bool  # through a redirection
    runs: list[list[str]]  # the commands that act, also through a shell or ssh, but for telar's own
    overwrites: list[str]  # the words that may be files which the line rewrites or moves
    removes: list[str]  # or deletes, which may also be folders and patterns
    appends: list[str]  # or adds to
    folders: list[str]  # those that it enters
    may_run_telar: bool  # it names telar anywhere but in a command that only looks
    may_ask: list[CommandLine]  # all that it may ask of any telar, however wrapped or disguised
    may_set: list[str]  # the variables that it may set, likewise


def effects_of(line: CommandLine) -> dict[Effect, str]:
    """What a telar line would do beyond the database, each with the words that bring it about."""
    effects: dict[Effect, str] = {}
    if line.is_command:
        effects = command_named(line.name).effects_with(line.params)
    elif family := list(map(command_named, subcommands(line.name).values())):
        for effect in family[0].does:  # whichever of them follows, it does what they all do
            if all(effect in member.does for member in family):
                effects[effect] = line.name
    # A variable may hide the command that takes a stray --como.
    if any(option_named(word, {"--como": ("como", AS_PERSON)}) for word in line.strays):
        effects["is a person's"] = "--como"
    return effects


def persons_act(shell: ShellCall) -> str | None:
    """What the line does that only a person may."""
    if "TELAR_PERSONA" in shell.may_set:
        return "TELAR_PERSONA"
    for line in shell.may_ask:
        if act := effects_of(line).get("is a person's"):
            return act
    return None


def needs_no_job(shell: ShellCall) -> bool:
    """Whether a line only looks, or asks telar for what runs no program and writes no file."""

    def is_harmless(step: ShellCommand) -> bool:
        if step.telar is None:
            return step.only_looks
        could_be_flags = list(step.telar.strays)
        if step.telar.name == "cerrar":  # a variable in the job's place could be --verificar
            could_be_flags += listed(step.telar.params.get("trabajo"))
        if any(word in shell.expandable for word in could_be_flags):
            return False
        return effects_of(step.telar).keys().isdisjoint({"runs programs", "writes files"})

    return shell.is_plain and bool(shell.commands) and all(map(is_harmless, shell.commands))


def needs_no_permission(shell: ShellCall) -> bool:
    """Whether a line only asks telar for what stays in its database, and so needs no prompt."""

    def is_harmless(step: ShellCommand) -> bool:
        return not effects_of(step.telar) if step.telar else step.is_incidental

    is_literal = shell.is_plain and not shell.expandable and not shell.reads_file
    asks_telar = any(step.telar for step in shell.commands)
    return is_literal and asks_telar and all(map(is_harmless, shell.commands))
