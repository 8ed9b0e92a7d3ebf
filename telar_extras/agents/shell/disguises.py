"""The shell's roundabout ways to run telar: wrappers, scripts in quotes, variables and patterns.

`sudo telar …`, `bash -c 'telar …'`, `$T …` and `tel?r rest*` may all run it. This finds what they
may ask of it, and errs on the side of finding too much.
"""

import fnmatch
import os
import re
from collections.abc import Sequence

from telar import SHELLS, CommandLine, fold
from telar_extras.agents.shell.grammar import ShellLine, is_pattern

MAX_DEPTH = 5  # of scripts within scripts, and commands within commands
SCRIPT_RUNNERS = (*SHELLS, "ssh", "eval")
# To these programs a mention of telar is only text. Any other may run it.
QUOTING_PROGRAMS = (
    "apply_patch", "cat", "echo", "egrep", "gh", "git", "grep", "ls", "printf", "rg", "sed", "tee",
)  # fmt: skip
# And so it is after these options, as in `pytest -k "telar restaurar"`.
SHORT_QUOTING_OPTION = "-[kmg]|-run"
LONG_QUOTING_OPTION = r"--(grep|filter|match|message|title|body|name|description|test[\w-]*)"

ASSIGNMENT = r"(\w+)="  # NO_COLOR=1
VARIABLE_NAME = r"\{[^}$]*\}|\d|\w*"  # {HOME}, 1 or HOME
VARIABLE = rf"(?<!=)\$(?:{VARIABLE_NAME})"  # $HOME, but not the value in --como=$WHO
QUOTING = r"""\\\n|[\\'"]"""  # what the shell takes out of te\lar or 'tel'ar
BETWEEN_WORDS = r"[\s;&|<>()`]+"
FLAG_WITH_HIDDEN_DASH = r"[*?][-_]\S+"  # ?-como
FLAG_TAIL = r"(?<=\w)[*?\[].*|=.*"  # the ?ana of --como?ana, or the =ana of --c*=ana


class Suspicions:
    """All that a line may ask of any telar, and the variables that it may set on the way."""

    def __init__(self, line: ShellLine) -> None:
        self.may_ask: list[CommandLine] = []
        self.may_set: list[str] = []
        self._search_line(line, depth=0)

    def _search_line(self, line: ShellLine, depth: int) -> None:
        if depth > MAX_DEPTH:
            return
        # With a shell about, even what is only printed may be run: echo 'telar …' | sh
        feeds_shell = any(map(_runs_scripts, line.commands))
        for words in line.commands:
            self._search_command(words, feeds_shell, depth)
        if feeds_shell:
            for document in filter(_names_telar, line.documents):
                self._search_line(ShellLine(document), depth + 1)

    def _search_command(self, typed: Sequence[str], feeds_shell: bool, depth: int) -> None:
        words = [_as_expanded(word, leads=at == 0) for at, word in enumerate(typed)]
        program = _program_of(words)
        if depth > MAX_DEPTH or (program in QUOTING_PROGRAMS and not feeds_shell):
            return
        for at, word in enumerate(words):
            assignment = re.match(ASSIGNMENT, word)
            if assignment and "telar" not in words[:at]:
                self.may_set.append(assignment[1])
            if _may_be_telar(word, leads=at == 0):
                arguments = words[at + 1 :]
                asked = CommandLine(arguments)
                self.may_ask.append(asked)
                if os.path.basename(word) == program:  # so the other words are telar's own
                    for command in _commands_within(arguments, asked):
                        self._search_command(command, feeds_shell, depth + 1)
                    return
            if _may_be_script(word, after=words[at - 1]):
                self._search_line(ShellLine(word), depth + 1)


def _runs_scripts(words: Sequence[str]) -> bool:
    return any(os.path.basename(word) in SCRIPT_RUNNERS for word in words[:2])


def _program_of(words: Sequence[str]) -> str:
    for word in words:
        if not re.match(ASSIGNMENT, word):
            return os.path.basename(word)
    return ""


def _may_be_telar(word: str, *, leads: bool) -> bool:
    return os.path.basename(word) in ("telar", "telar.py") or (leads and word.startswith("$"))


def _may_be_script(word: str, after: str) -> bool:
    if len(word.split()) < 2 or not _names_telar(word):
        return False
    return not re.fullmatch(f"{SHORT_QUOTING_OPTION}|{LONG_QUOTING_OPTION}", after)


def _names_telar(text: str) -> bool:
    """Whether a text is worth reading as a script."""
    words = re.split(BETWEEN_WORDS, re.sub(QUOTING, "", text))
    return any("telar" in word or "telar" in _as_expanded(word, leads=True) for word in words)


def _as_expanded(word: str, *, leads: bool) -> str:
    """A word as the shell may hand it over: its variables are empty, and its pattern finds telar.

    A variable that leads a command is kept, since it may be telar itself.
    """
    is_leading_variable = leads and word.startswith("$")
    if "$" in word and len(word.split()) == 1 and not is_leading_variable:
        word = re.sub(VARIABLE, "", word) or word
    return "telar" if _finds_telar(word, leads=leads) else word


def _finds_telar(word: str, *, leads: bool) -> bool:
    """Whether a word is a pattern that is likely to be meant for telar."""
    name = os.path.basename(word)
    if not name.startswith(("t", "*", "?", "[")) or not is_pattern(name):
        return False
    if leads and not name.strip("*"):
        return False  # stars alone are more likely the bullet of a list
    if not leads and sum(map(str.isalpha, name)) < 2:
        return False  # a short pattern is more likely an operand, as in `mv t* restore`
    return fnmatch.fnmatch("telar", name)


def _commands_within(arguments: Sequence[str], asked: CommandLine) -> list[Sequence[str]]:
    """The command that telar may be told to run, and those that its own line may turn into."""
    # If telar's command is hidden, as in `telar foto $X -- …`, any of its words may start one.
    inner = () if asked.is_command else arguments
    return [asked.params.get("comando", inner), *_expansions(arguments, asked)]


def _expansions(arguments: Sequence[str], asked: CommandLine) -> list[list[str]]:
    """What telar is asked if a pattern, such as `rest*`, finds a file named as one of its words."""
    patterns = [
        word
        for word in filter(is_pattern, arguments)
        if word in asked.strays or re.fullmatch(FLAG_WITH_HIDDEN_DASH, word)
    ]
    if not patterns:
        return []
    at = arguments.index(patterns[0])
    so_far = CommandLine(arguments[:at])
    if so_far.is_command:  # one flag is enough to judge a line by, so they are never combined
        flags = _flags_found(patterns, so_far.next_words())
        return [["telar", *so_far.name.split(), flag, "VALUE"] for flag in flags]
    found = fnmatch.filter(so_far.next_words(), fold(patterns[0]))
    return [["telar", *arguments[:at], word, *arguments[at + 1 :]] for word in found]


def _flags_found(patterns: Sequence[str], flags: Sequence[str]) -> list[str]:
    """The flags that any of the patterns may find, alone or with a value joined on."""
    found = set()
    for pattern in patterns:
        head = re.sub(FLAG_TAIL, "*", pattern)
        found.update(fnmatch.filter(flags, fold(head).replace("_", "-")))
    return sorted(found)
