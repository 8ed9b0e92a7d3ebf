"""What may be kept of a failed command."""

import itertools
import os
import re
from collections.abc import Sequence

from telar import Argv, clip, invocations
from telar_extras.agents.failures.errors import FAILURE_TEXT

DROPPED = "…"
PLAIN_WORD = r"[a-z]{1,20}(?:[-_:.][a-z]{1,20})?"  # install, test-unit, or lint:fix
PLAIN_PATH = r"[a-z_.-]*(?:/[a-z_.-]*)+(?<![^/])[a-z_-]*\.?[a-z]{0,4}"  # tests/test_cart.py
PROGRAM = r"(?:[a-z\d_.~/-]*/)?[a-z][a-z\d_.+-]{0,30}"  # python3.11, or /usr/bin/g++
# After such an option, even a plain word may be a password.
SECRET_OPTION = r"-[paw]|(?i:.*(?:pass|pw|secret|token|key|auth).*)"


class Redaction:
    """What may be kept of a shell line that nobody typed for telar.

    Any program may take a password, in any place. So only these are kept: the program, the names of
    its options, paths in the checkout, and plain lower-case words.
    """

    def __init__(self, folders: Sequence[str] = ()) -> None:
        """`folders` are those that a path may start from."""
        self.folders = folders
        self.dropped: set[str] = set()

    def _is_path(self, word: str) -> bool:
        if not word.isprintable() or not word.strip("./"):
            return word.isprintable()
        for folder in self.folders:
            path = os.path.normpath(os.path.join(folder, word))
            if path.startswith(f"{self.folders[0]}/") and os.path.lexists(path):
                return True
        return False

    def _drop(self, value: str) -> str:
        self.dropped.add(value)
        return DROPPED

    def _value(self, word: str, option: str) -> str:
        """A word that is no option, as it is kept. `option` is any that comes just before it."""
        path, in_test, _ = word.partition("::")  # tests/test_cart.py::test_total
        if self._is_path(path):
            return path + in_test + DROPPED if in_test else word
        is_plain = re.fullmatch(f"{PLAIN_WORD}|{PLAIN_PATH}|-+", word)
        return word if is_plain and not re.fullmatch(SECRET_OPTION, option) else self._drop(word)

    def _word(self, word: str, before: str) -> str:
        option = before if re.fullmatch(r"-[^=]+", before) else ""
        if setting := re.fullmatch(r"(?s)(--[a-z][a-z\d-]*|[A-Z][A-Z\d_]*)=(.*)", word):
            return f"{setting[1]}={self._value(setting[2], setting[1])}"
        if re.fullmatch(r"--[a-z][a-z\d-]*|-[A-Za-z]{1,3}", word):  # --online, -x, or -rf
            return word
        if re.match(r"-[A-Za-z]", word):
            self._drop(word)
            return word[:2] + self._drop(word[2:])
        return self._value(word, option)

    def line(self, argv: Argv) -> str:
        """A command, with … for what is dropped."""
        programs = {words[0] for words in invocations(argv)}
        programs.update(itertools.islice((word for word in argv if "=" not in word), 1))
        kept: list[str] = []
        for before, word in itertools.pairwise(["", *argv[:40]]):
            is_program = word in programs and re.fullmatch(PROGRAM, word)
            is_own_option = re.fullmatch(SECRET_OPTION, before) and before.startswith("-")
            shown = word if is_program and not is_own_option else self._word(word, before)
            if [shown] != kept[-1:] or shown != DROPPED:
                kept.append(shown)
        return clip(" ".join(kept), FAILURE_TEXT)

    def masked(self, error: str) -> str:
        """An error without what was dropped from its commands, or any odd piece of that."""
        hidden = {value for value in self.dropped if len(value) >= 4}
        for value in self.dropped:
            for piece in re.split(r"[\s'\"(),;:@=/]+", value):
                if len(piece) >= 4 and not re.fullmatch(r"[A-Z]?[a-z_.-]+|[A-Z_]+", piece):
                    hidden.add(piece)
        for value in sorted(hidden, key=len, reverse=True):
            error = error.replace(value, DROPPED)
        return error
