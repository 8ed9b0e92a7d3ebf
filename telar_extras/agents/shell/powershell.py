"""PowerShell, as far as the reader of bash lines can stand in for a reader of its own."""

import re
from collections.abc import Mapping

# What both shells split into the same words and commands.
OTHER_QUOTES = "‘’‚‛“”„"  # to PowerShell, these open and close a text too
BARE = r"[\w \n./:=*|;-]|&&|2>&1"  # git log -5 | sort
SINGLE_QUOTED = rf"'[^'{OTHER_QUOTES}]*'"  # 'a b'
DOUBLE_QUOTED = rf'"[^"$`\\{OTHER_QUOTES}]*"'  # "a b", with nothing to expand or escape
SAME_IN_BASH = f"(?:{BARE}|{SINGLE_QUOTED}|{DOUBLE_QUOTED})*+"

ASSIGNMENT = r"(?i)\$env:(\w+)\s*=\s*"  # $env:NO_COLOR = 1


def as_bash(line: str) -> str:
    """A bash line with the same commands.

    One that bash might read otherwise is put in a subshell, so that it never counts as only
    looking. What it may ask of telar is still found there.
    """
    if re.fullmatch(SAME_IN_BASH, line):
        return line
    unescaped = line.replace("`\n", " ").replace("`", "")
    assigned = re.sub(ASSIGNMENT, r"\1=", unescaped)
    return f"({assigned}\n)"


def exports(variables: Mapping[str, str]) -> str:
    """What to put before a line, so that it runs with these variables."""
    return "".join(f"$env:{name} = {_quoted(text)}; " for name, text in variables.items())


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
