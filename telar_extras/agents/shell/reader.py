"""The shell's language: what is in a command line that an agent is about to run.

Nothing is run, and nothing is decided: telar judges the ShellCall that `read` gives it.

    grammar     splits the line into commands and words
    looking     knows the commands that only look
    disguises   finds telar behind wrappers, quotes, variables and patterns
"""

import itertools
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from telar import SHELLS, BadInput, CommandLine, all_invocations
from telar_extras.agents.shell.calls import ShellCall, ShellCommand
from telar_extras.agents.shell.disguises import Suspicions
from telar_extras.agents.shell.grammar import HARMLESS_VARIABLES, ShellLine
from telar_extras.agents.shell.looking import only_looks

# Bounds on what is reported for lessons and clashes. The guard itself sees every command.
MAX_COMMANDS = 50
MAX_WORDS = 20
MAX_SCRIPT_DEPTH = 3

# What some programs may do to the files that are their operands.
OVERWRITING = ("sed", "tee", "mv", "truncate", "git mv")
REMOVING = ("rm", "unlink", "git rm")
BEFORE_A_FOLDER = ("cd", "-C")  # cd src, make -C src
AMOUNT = r" -[nc] ?\d+| -\d+"  # -n 5, -c80 or -5
CUTS_OUTPUT = rf"(head|tail)({AMOUNT})?"  # head -5, with no file to read
TELAR_BY_NAME = r"(?<![\w.-])telar(?![\w./-])"  # bin/telar, but not telar.py or telar/docs


def read(text: str, folder: str | None) -> ShellCall:
    """What a line is about to do, if it is run in this folder."""
    line = ShellLine(text)
    suspicions = Suspicions(line)
    runs = list(_acting_commands(line))
    changes = _changed_files(line, runs)
    return ShellCall(
        commands=list(_simple_commands(line, folder)),
        is_plain=line.is_plain,
        expandable=line.expandable,
        reads_file=line.reads_file,
        runs=runs,
        overwrites=changes.overwritten,
        removes=changes.removed,
        appends=changes.appended,
        folders=_entered_folders(line),
        may_run_telar=_may_run_telar(line),
        may_ask=suspicions.may_ask,
        may_set=suspicions.may_set,
    )


def _simple_commands(line: ShellLine, folder: str | None) -> Iterator[ShellCommand]:
    for at, words in enumerate(line.commands):
        # After one cd, there is no telling where another would start from.
        is_incidental = _cuts_output(words) or (at == 0 and _enters_subfolder(words, folder))
        yield ShellCommand(
            words=words,
            telar=_telar_line(words),
            only_looks=only_looks(words, line.expandable),
            is_incidental=is_incidental,
        )


def _telar_line(words: Sequence[str]) -> CommandLine | None:
    """What a simple command asks of this very telar, if that is all that it does."""
    settings = tuple(f"{name}=" for name in HARMLESS_VARIABLES)
    command = list(itertools.dropwhile(lambda word: word.startswith(settings), words))
    if command and _is_this_telar(command[0]):
        return CommandLine(command[1:])
    return None


def _is_this_telar(program: str) -> bool:
    if not os.path.isabs(program):
        return program == "telar"
    try:
        return os.path.realpath(program) == os.path.realpath(sys.argv[0])
    except ValueError:  # such as for a NUL
        message = "A program's path has a character that no path can have."
        raise BadInput(message, "Take it out.") from None


def _cuts_output(words: Sequence[str]) -> bool:
    return " " not in words[0] and bool(re.fullmatch(CUTS_OUTPUT, " ".join(words)))


def _enters_subfolder(words: Sequence[str], folder: str | None) -> bool:
    """Whether a command is a `cd` that stays within this folder."""
    if not folder or len(words) != 2 or words[0] != "cd":
        return False
    target = words[1]
    if not target or target.startswith(("-", "~")) or not target.isprintable():
        return False
    reached = os.path.realpath(os.path.join(folder, target))
    return f"{reached}/".startswith(f"{folder}/")


def _acting_commands(line: ShellLine, depth: int = 0) -> Iterator[list[str]]:
    """The commands that a line runs, also through a shell or ssh.

    Those that only ask telar, or only look, are left out.
    """
    for words in line.commands[:MAX_COMMANDS]:
        only_asks_telar = os.path.basename(words[0]) == "telar" and "--" not in words
        if only_asks_telar or only_looks(words, line.expandable):
            continue
        yield words
        if depth < MAX_SCRIPT_DEPTH and _starts_shell(words):
            for text in (*words, *line.documents):
                if len(text.split()) > 1:
                    yield from _acting_commands(ShellLine(text), depth + 1)


def _starts_shell(words: Sequence[str]) -> bool:
    return any(os.path.basename(word) in (*SHELLS, "ssh") for word in words[:3])


class Changes(NamedTuple):
    overwritten: list[str]
    removed: list[str]
    appended: list[str]


def _changed_files(line: ShellLine, commands: Sequence[Sequence[str]]) -> Changes:
    """The words that may be files which a line changes, by what it does to them."""
    changes = Changes(line.overwritten[:MAX_WORDS], [], line.appended[:MAX_WORDS])
    for words in all_invocations(commands):
        length = 2 if words[0] == "git" else 1
        program = " ".join(words[:length])
        arguments = words[length:MAX_WORDS]
        operands = [word for word in arguments if word and not word.startswith("-")]
        if program == "tee" and not {"-a", "--append"}.isdisjoint(arguments):
            changes.appended.extend(operands)
        elif program in OVERWRITING:
            changes.overwritten.extend(operands)
        elif program in REMOVING:
            changes.removed.extend(operands)
        elif program == "cp":
            changes.overwritten.extend(operands[-1:])
    return changes


def _entered_folders(line: ShellLine) -> list[str]:
    folders = []
    for words in line.commands[:MAX_COMMANDS]:
        for word, following in itertools.pairwise(words[:3]):
            if word in BEFORE_A_FOLDER:
                folders.append(following)
    return folders


def _may_run_telar(line: ShellLine) -> bool:
    """Whether telar is named in a command that does more than look, or in what that may be fed."""
    acting = [words for words in line.commands if not only_looks(words)]
    if not acting:
        return False
    texts = itertools.chain(*acting, line.documents)
    return any(re.search(TELAR_BY_NAME, text) for text in texts)
