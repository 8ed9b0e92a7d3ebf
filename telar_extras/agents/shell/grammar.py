"""The shell's grammar: enough of it to split a line into simple commands, and those into words.

A line is *plain* if its commands at most follow or feed each other, with nothing substituted,
written to a file or left running. Whatever is not understood here makes a line not plain.
"""

import re
from typing import NamedTuple

from telar import BadInput

# Setting one of these before `telar` changes neither what runs nor which database it reaches.
HARMLESS_VARIABLES = ("TELAR_SESION", "TELAR_ETIQUETA", "TELAR_ZONA", "NO_COLOR", "COLUMNS")
MAX_NESTING = 40

# Between words.
BLANKS = r"(?:[ \t]|\\\n)+"  # also a backslash that continues the line
COMMENT = r"#[^\n]*"
DESCRIPTOR = r"(?:[0-9]*|&)"  # the 2 of 2>, or the & of &>
ARROW = r"(?:<<<|<<-?|[<>]&|<>|>>|>\||[<>])"
REDIRECTION = rf"{DESCRIPTOR}{ARROW}(?!\()"  # 2>&, but not the start of <(ls)
SUBSHELL = r"[<>]?\("  # the start of (ls) or <(ls)
SEPARATOR = r"&&|\|\||[;&|)\n]"
PLAIN_SEPARATORS = (";", "\n", "|", "&&", "||")
WORD_ENDS = " \t\n;&|<>()"

# Within a word.
ESCAPE = r"\\.?"  # \$
ESCAPABLE_IN_QUOTES = '$`"\\\n'
SINGLE_QUOTED = r"'[^']*'"  # 'a b'
DOLLAR_QUOTED = r"\$'(?:[^'\\]|\\[nt'\\])*'"  # $'a\tb', with no escapes but these
DOLLAR_ESCAPES = {"n": "\n", "t": "\t", "'": "'", "\\": "\\"}
SUBSTITUTION = r"\$\(|`"  # the start of $(ls) or `ls`
BRACED_VARIABLE = r"\$\{\w+\}"  # ${HOME}
DOLLAR = r"\$[{\[]?"  # the start of $HOME, ${HOME:-x} or $[1+2]
DOLLAR_AND_QUOTE = r"""\$['"]"""  # the start of $"a", or of a $'\x41' with other escapes
ORDINARY_TEXT = r"""[^\s"'\\$`;&|<>(){]+|."""  # src/*.py, or else any one character
SUBSCRIPTED = r"""[A-Za-z_]\w*\[[^\]'"\\]{0,200}+\]"""  # list[1]
UNREAD_EXPANSIONS = ("${", "$[", "$'", '$"')
UNREAD_OUTSIDE_QUOTES = ("'", "{")  # a quote that is never closed, and {a,b}

# Here-documents.
SIMPLE_DELIMITER = r"""\\?[\w-]+|'[\w -]+'|"[\w -]+\""""  # EOF, \EOF, 'EOF' or "EOF"
QUOTING = r"""['"\\]"""
EXPANDED_IN_DOCUMENTS = r"[$`\\]"
LINE = r"[^\n]*\n?"


def is_pattern(word: str) -> bool:
    return not set(word).isdisjoint("*?[")


class Cursor:
    """A place in a text, which moves on as the text is taken."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0

    def peek(self) -> str:
        """The next character, or nothing at the end."""
        return self.text[self.at : self.at + 1]

    def take(self, pattern: str) -> str:
        """What matches here, or nothing."""
        found = re.compile(pattern, re.DOTALL).match(self.text, self.at)
        if not found:
            return ""
        self.at = found.end()
        return found[0]

    def since(self, start: int) -> str:
        return self.text[start : self.at]


class Word:
    """A word, as far as it has been read."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.in_quotes = False  # double ones
        self.may_expand = False


class HereDocument(NamedTuple):
    """One that has been announced, and whose text starts on the next line."""

    delimiter: str
    is_literal: bool  # its delimiter was quoted, so nothing in it is expanded
    indent: str  # what may stand before the delimiter: tabs, after <<-


class ShellLine:
    """A line, or a whole script, as its simple commands, however those are nested."""

    def __init__(self, text: str) -> None:
        self.commands: list[list[str]] = []  # each as its words, without their quotes
        self.documents: list[str] = []  # the texts of its here-documents and here-strings
        self.expandable: set[str] = set()  # the words that the shell may yet turn into others
        self.overwritten: list[str] = []  # the files after >
        self.appended: list[str] = []  # and after >>
        self.is_plain = "\0" not in text
        self.reads_file = False
        self._cursor = Cursor(text)
        self._nesting = 0
        self._announced: list[HereDocument] = []
        self._read_commands(closer="")
        if self._announced:
            self.is_plain = False

    # Commands

    def _read_commands(self, closer: str) -> None:
        """Up to the character that closes a subshell or a substitution, or else to the end."""
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise BadInput("The command is nested too deeply to check.", "Put it in a script.")
        while self._is_before(closer):
            self._read_command(closer)
        self._cursor.take(re.escape(closer))
        self._nesting -= 1

    def _is_before(self, closer: str) -> bool:
        return self._cursor.peek() not in ("", closer)

    def _read_command(self, closer: str) -> None:
        """One simple command, and the operator that ends it."""
        words: list[str] = []
        operator = ""
        while not operator and self._is_before(closer):
            if self._cursor.take(f"{BLANKS}|{COMMENT}"):
                continue
            if redirection := self._cursor.take(REDIRECTION):
                self._read_redirection(redirection, closer)
                continue
            operator = self._cursor.take(f"{SUBSHELL}|{SEPARATOR}")
            if not operator:
                self._add_word(words, closer)
        if words:
            self.commands.append(words)
        if operator:
            self._follow(operator)

    def _follow(self, operator: str) -> None:
        if operator not in PLAIN_SEPARATORS:
            self.is_plain = False
        if operator == "\n":
            for document in self._announced:
                self._read_document(document)
            self._announced = []
        elif operator.endswith("("):
            self._read_commands(closer=")")

    def _add_word(self, words: list[str], closer: str) -> None:
        start = self._cursor.at
        subscripted = "" if words else self._read_subscripted()
        word = subscripted + self._read_word(closer)
        name = word.partition("=")[0]
        if name in HARMLESS_VARIABLES and "telar" not in words:
            # In quotes, 'NO_COLOR=1' is no assignment, but the name of a program.
            self.is_plain &= self._cursor.since(start).startswith(f"{name}=")
        words.append(word)

    def _read_subscripted(self) -> str:
        """To bash, a leading name[…] is one word. To other shells, it may hold commands."""
        taken = self._cursor.take(SUBSCRIPTED)
        if taken:
            self.is_plain = False
            self.commands += ShellLine(taken.removesuffix("]")).commands
        return taken

    # Redirections

    def _read_redirection(self, operator: str, closer: str) -> None:
        self._cursor.take(r"[ \t]*")
        start = self._cursor.at
        target = self._read_word(closer)
        arrow = operator.lstrip("0123456789&")
        if arrow in ("<<", "<<-"):
            self._announce_document(arrow, target, as_typed=self._cursor.since(start))
        elif arrow == "<<<":
            self.documents.append(target)
        elif target != "/dev/null":
            self._note_file(arrow, target)

    def _note_file(self, arrow: str, target: str) -> None:
        if arrow == "<":
            self.reads_file = True
            may_be_device = target.startswith("/dev/") or target in self.expandable
            self.is_plain &= not may_be_device  # bash opens a connection for /dev/tcp/…
        else:
            self.is_plain &= arrow.endswith("&") and target in ("1", "2")  # as in 2>&1
        if arrow in (">", ">|"):
            self.overwritten.append(target)
        elif arrow == ">>":
            self.appended.append(target)

    def _announce_document(self, arrow: str, delimiter: str, as_typed: str) -> None:
        if not re.fullmatch(SIMPLE_DELIMITER, as_typed):
            self.is_plain = False
        is_literal = bool(re.search(QUOTING, as_typed))
        indent = "\t" if arrow == "<<-" else ""
        self._announced.append(HereDocument(delimiter, is_literal, indent))

    def _read_document(self, document: HereDocument) -> None:
        lines = []
        while line := self._cursor.take(LINE):
            if line.removesuffix("\n").lstrip(document.indent) == document.delimiter:
                break
            lines.append(line)
        else:
            self.is_plain = False  # it never ends
        text = "".join(lines)
        if not document.is_literal and re.search(EXPANDED_IN_DOCUMENTS, text):
            self.is_plain = False
        self.documents.append(text)

    # Words

    def _read_word(self, closer: str) -> str:
        word = Word()
        while char := self._cursor.peek():
            if not word.in_quotes and char in WORD_ENDS + closer:
                break
            if self._cursor.take('"'):
                word.in_quotes = not word.in_quotes
            else:
                word.pieces.append(self._read_piece(word))
        if word.in_quotes:
            self.is_plain = False
        text = "".join(word.pieces)
        if word.may_expand:
            self.expandable.add(text)
        return text

    def _read_piece(self, word: Word) -> str:
        """The text that the next piece of a word stands for. A substitution's is just `$`."""
        if escape := self._cursor.take(ESCAPE):
            return self._unescaped(escape, word)
        if not word.in_quotes:
            if quoted := self._cursor.take(SINGLE_QUOTED):
                return quoted[1:-1]
            if quoted := self._cursor.take(DOLLAR_QUOTED):
                return re.sub(r"\\(.)", lambda found: DOLLAR_ESCAPES[found[1]], quoted[2:-1])
        if opener := self._cursor.take(SUBSTITUTION):
            self.is_plain = False
            self._read_commands(closer=")" if opener == "$(" else "`")
            return "$"
        if self._cursor.peek() == "$":
            return self._read_dollar(word)
        return self._read_text(word)

    def _unescaped(self, escape: str, word: Word) -> str:
        char = escape[-1]
        if char == "\n":
            if word.pieces and word.pieces[-1].endswith("$"):
                self.is_plain = False  # the joined lines may spell $(
            return ""
        if word.in_quotes and char not in ESCAPABLE_IN_QUOTES:
            return escape
        return char

    def _read_dollar(self, word: Word) -> str:
        piece = "" if word.in_quotes else self._cursor.take(DOLLAR_AND_QUOTE)
        piece = piece or self._cursor.take(f"{BRACED_VARIABLE}|{DOLLAR}")
        if piece in UNREAD_EXPANSIONS:
            self.is_plain = False
        is_only_a_sign = piece == "$" and self._cursor.peek() in ('"', " ")  # as in "total$"
        if not is_only_a_sign:
            word.may_expand = True
        return piece

    def _read_text(self, word: Word) -> str:
        piece = self._cursor.take(ORDINARY_TEXT)
        if not word.in_quotes:
            self.is_plain &= piece not in UNREAD_OUTSIDE_QUOTES
            word.may_expand |= is_pattern(piece)
        return piece
