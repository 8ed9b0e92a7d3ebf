"""Finding the error in a command's output, and what calls of one kind share."""

import itertools
import os
import re

from telar import GROUPING, Argv, digest, first_of, present, program_of, squeeze
from telar_extras import table_beside

FAILURE_TEXT = 200  # characters that are kept of an error, and of a command


def failure_pattern(name: str) -> str:
    return "|".join(table_beside(__file__, "errors")[name])


def error_in(output: str, has_failed: bool) -> str | None:
    """The line of an output that says what went wrong, without the place that opens it.

    There is none in a test's or a linter's report. If the call is not known to have failed, only a
    line that is surely an error counts.
    """
    lines = present(line.strip()[:1000] for line in output[-4000:].splitlines())[-15:]
    if any(re.search(failure_pattern("reports"), line) for line in lines):
        return None
    lines = [line for line in lines if not re.search(failure_pattern("wrapping"), line)]
    if has_failed:
        errors = [line for line in lines if re.search(failure_pattern("likely"), line)]
        if not errors and len(lines) <= 2:  # it said nothing else, so that is its error
            errors = lines
    else:
        errors = [line for line in lines[-3:] if re.search(failure_pattern("sure"), line)]
    if not errors:
        return None
    error = re.sub(failure_pattern("places"), "", errors[-1])
    return error if len(error) >= 12 else None


def error_key(error: str) -> str:
    return digest(re.sub(r"\d+", "0", squeeze(error))[:FAILURE_TEXT])


def command_form(argv: Argv) -> str:
    """What calls of one kind share: `pytest`, `python -m pytest`, `npm run lint` or `bin/test`."""
    words = list(itertools.dropwhile(lambda word: re.match(r"\w+=", word), argv)) or [""]
    program = program_of(words) if os.path.isabs(words[0]) else words[0].removeprefix("./")
    if words[1:2] == ["-m"]:
        return " ".join([program, *words[1:3]])
    subcommand = list(itertools.takewhile(re.compile(r"[a-z][\w:-]*$").match, words[1:3]))
    length = 2 if first_of(subcommand) in GROUPING else 1
    return " ".join([program, *subcommand[:length]])
