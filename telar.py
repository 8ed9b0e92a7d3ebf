"""telar: the shared memory of a team of AI agents, over plain MySQL.

The chapters and their sections, in order. Each uses only those above it.

1. Values              Vocabulary · Text and names · Words · Credentials in a text ·
                       Lists and graphs · Dates · Files · What ships with telar
2. The store           Settings · Git · Who is calling · The private server · Connections ·
                       The tables · Keys and ciphers · The leak check · Running other programs ·
                       Writing the search index · Transactions · Writing an export ·
                       Daily copies · Migrations · Running a transaction
3. Declaring commands  Lines of output · Parameters · Commands · Reading telar's own command line
4. The model           The graph · History · The log · Blockers and parts · Rules ·
                       Leases and the guard · Files, commits and repositories · Links · Sources ·
                       Facts
5. Features            Search · Identity · Recall · Making and changing nodes ·
                       Where a job's work is · Extraction · Doubts · The vault · Reminders ·
                       Approval · Measures · Snapshots
6. The day             Whose work · The queue · The briefing ·
                       Taking a job, working it and giving it back ·
                       Closing, discarding and retiring · Looking back · The map ·
                       An agent's shell line · An agent's tool call · An agent's conversation ·
                       The inbox · The report · The board
7. Upkeep              Setting up · Setting agents up · Blanking what leaked · The prune ·
                       The doctor · Export, and restoring one · Importing
8. The command line    The terminal · Help, completion and mistakes ·
                       Commands as an agent's tools · The entry point

What speaks another program's language is in adapters/, and is loaded only when it is used.

Start-up is most of the cost of a command, so anything that only some commands need is imported,
compiled or built where it is used.
"""

from __future__ import annotations

import binascii
import bisect
import contextlib
import errno
import functools
import gc
import importlib
import io
import itertools
import json
import os
import re
import sys
import time
import typing
import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import (
    Callable,
    Collection,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextvars import ContextVar
from datetime import UTC, date, datetime, timedelta, tzinfo
from datetime import time as clock
from enum import IntEnum
from types import ModuleType
from typing import (
    IO,
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    NamedTuple,
    NotRequired,
    ParamSpec,
    Protocol,
    TypedDict,
    TypeVar,
    cast,
)
from urllib.parse import quote, unquote, unquote_to_bytes

if TYPE_CHECKING:
    import hashlib
    import ssl
    import subprocess

    import click
    from charset_normalizer import CharsetMatch
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from pymysql.connections import Connection
    from pymysql.cursors import Cursor

__version__ = "0.1.0"

# All that an adapter may use. docs/adapters.md says what each is for.
__all__ = [
    # Errors and plain values
    "BadInput", "Refused", "TelarError", "Row", "NodeType", "DAY_END", "DAY_START", "NO_VALUE",
    # Text and lists
    "as_list", "as_text", "clip", "compact", "digest", "echo", "fold", "meaning", "name_key",
    "plain_word", "plural", "slug", "some", "squeeze", "token", "words_of", "depth_first",
    "grouped",
    # For a reader
    "Item", "Reading", "InputFile", "DateOrder", "LINE_TYPES", "PREDICATES", "RELATIONS",
    "MIN_LEAK", "FoundLesson", "choose", "decoded", "english",
    # For an agent client
    "AgentEvent", "Reaction", "HookReply", "Checkout", "Editor", "read_text",
    # For the shell reader, MCP and the board
    "CommandLine", "ShellCall", "ShellCommand", "SHELLS", "AgentTools", "Tool", "ToolReply",
    "BoardData", "Chart", "Drawn",
]  # fmt: skip


# === 1. Values ===
# Words, errors, text, dates and files. Nothing here knows of a database.


# --- Vocabulary ---

Row = dict[str, Any]  # a raw row of a query, or another program's JSON
Progress = Callable[[int, int], None]  # told how much is done, of how much
T = TypeVar("T")
R = TypeVar("R", covariant=True)
P = ParamSpec("P")
Word = TypeVar("Word", bound=str)
Vertex = TypeVar("Vertex", bound=Hashable)
Page = tuple[list[T], int]  # the first of a list, and how long all of it is

NodeType = Literal["trabajo", "recurso", "procedimiento", "regla", "persona"]
LineType = Literal["encargo", "accion", "resultado", "decision", "verificacion"]
State = Literal[
    "pendiente", "abierto", "bloqueado", "cerrado", "vigente", "retirado", "archivado", "fusionado"
]
Evidence = Literal["no_verificada", "sin_comprobar", "citada", "confirmada"]  # weakest first
Certainty = Literal["resuelto", "desconocido", "no_vigente", "UNKNOWN_CONTRADICTED"]
NODE_TYPES: tuple[NodeType, ...] = typing.get_args(NodeType)
LINE_TYPES: tuple[LineType, ...] = typing.get_args(LineType)
ROUTINE_LINES = ("accion", "verificacion")  # those that no later job is matched by
OUTCOME_LINES = ("decision", "resultado")  # those that later jobs are told of
JOB_STATES = ("pendiente", "abierto", "bloqueado", "cerrado")
RELATIONS: dict[str, list[tuple[NodeType, NodeType]]] = {
    "usa": [("trabajo", "recurso"), ("procedimiento", "recurso"), ("recurso", "recurso")],
    "sigue": [("trabajo", "procedimiento")],
    "bloqueado_por": [("trabajo", "trabajo"), ("trabajo", "persona")],
    "rige": [("regla", "trabajo"), ("regla", "recurso"), ("regla", "procedimiento")],
    "opera": [("persona", "recurso")],
    "parte_de": [("trabajo", "trabajo"), ("recurso", "recurso")],
    "nace_de": [(tipo, "trabajo") for tipo in NODE_TYPES],
}
SCOPE = ("parte_de", "sigue", "usa")  # what a job reaches through these is what it works with
PERIODS = ("dia", "semana", "mes", "año")  # stored as tokens, without the tilde
DEMANDS = ("decision", "leccion", "foto")
ALIAS_SCOPES = ("exacto", "amplio", "restringido", "relacionado")

# The flags of `nuevo` and `editar` that each type takes, beside those that all take.
COMMON_FIELDS = (
    "titulo",
    "nombre",
    "resumen",
    "etiqueta",
    "pon_etiqueta",
    "quita_etiqueta",
    "alias",
)
FIELDS = {
    "trabajo": (
        "encargo",
        "prioridad",
        "urgente",
        "vence",
        "no_antes",
        "aparcar",
        "desaparcar",
        "fichero",
    ),
    "recurso": ("acceso", "uso", "estado"),
    "procedimiento": ("paso", "comprobacion", "cambia_paso", "inserta_paso", "quita_paso"),
    "regla": ("motivo", "medida", "minimo", "maximo", "exige", "aprueba"),
    "persona": ("contacto",),
}

PREDICATES = {
    "acceso": ("ssh", "web", "api"),
    "uso": (),
    "estado": ("version", "salud", "ubicacion"),
    "contacto": (),
    "leccion": (),
}
ACCUMULATING = ("acceso", "uso", "contacto", "leccion")  # when they have no aspect
AUTHORITIES = ("web", "entrevista", "observacion", "decision")  # weakest first
EVIDENCE: tuple[Evidence, ...] = typing.get_args(Evidence)
CONTRADICTED: Certainty = "UNKNOWN_CONTRADICTED"

MIB = 1 << 20
MAX_TEXT = MIB  # bytes
MAX_RECORD = 4 * MIB  # bytes; escaped, it still fits MariaDB's default packet
MAX_IMPORT = 1024 * MIB  # bytes
MAX_TITLE = 2000  # characters
MAX_NAME = 200  # characters
BRIEFING_SIZE = 9000  # characters
DEFAULT_PRIORITY = 2
NEVER = datetime(9999, 12, 31)  # as a due date, none; as the day on which a job may start, parked
NON_NAMES = ("null", "none", "undefined")  # what a script passes when its own lookup failed


class Measure(TypedDict):
    nombre: str
    orden: str
    minimo: NotRequired[float]
    maximo: NotRequired[float]
    regla: NotRequired[str]  # once it is taken out of its rule


class Contents(TypedDict, total=False):
    """What a version of a node says, that results show as it is stored."""

    resumen: str | None
    pasos: list[str]
    comprobacion: str
    general: bool
    motivo: str | None
    medidas: list[Measure]
    exige: list[str]


class Body(Contents, total=False):
    """All that a version says, beside its name and title."""

    etiquetas: list[str]
    prioridad: int
    vence: str
    no_antes: str
    encargo_desde: int  # the line from which its encargo counts
    aprueba: list[int]


class TelarError(Exception):
    """An expected failure: what was refused and why, and what mends it."""

    exit_code = 1

    def __init__(
        self, message: str, remedy: str, causes: Sequence[str] = (), **details: Any
    ) -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy
        self.causes = list(causes)  # if there are several, to be listed under the message
        self.details = details  # more keys for its JSON


class BadInput(TelarError):
    exit_code = 2


class Refused(TelarError):
    exit_code = 3


class Conflict(TelarError):
    exit_code = 4


class NotFound(TelarError):
    exit_code = 5


class Unavailable(TelarError):
    exit_code = 6


class Unreachable(Unavailable):
    """The server does not answer."""


class Busy(Unavailable):
    """Another holds the write lock. The database can still be read."""


class NoJob(Refused):
    """The guard's refusal of a caller that holds no job."""


class UnreadRules(Refused):
    """The guard's refusal of a holder that has not been shown its job's rules as they are now."""


class NeedsPerson(Refused):
    """An act that is a person's. `execute` completes its remedy."""


def as_error(error: Exception) -> TelarError:
    """Any failure, as one that can be reported."""
    if isinstance(error, TelarError):
        return error
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        remedy = "Check the path, its permissions and the free space."
        return TelarError(f"{error.strerror or error}{place}.", remedy)
    if isinstance(error, ModuleNotFoundError):
        message = f"This needs the Python library {error.name}, which is not installed."
        return TelarError(message, "Install telar whole, with `make install`.")
    if os.environ.get("TELAR_DEPURAR"):
        raise error
    remedy = "Set TELAR_DEPURAR=1 for a traceback, and report it."
    return TelarError(f"Unexpected {type(error).__name__}.", remedy)


# --- Text and names ---


def normal(form: Literal["NFC", "NFD"], text: str) -> str:
    """Normalising a run of combining marks takes quadratic time, so a long run goes in pieces."""
    pieces = [text]
    if len(text) > 1000 and not text.isascii():
        pieces = re.split(r"([^\w\x00-\x7f]{200})", text)
    return "".join(unicodedata.normalize(form, piece) for piece in pieces)


def fold(text: str, keep_enye: bool = False) -> str:
    """Lower case, without accents."""
    if text.isascii():
        return text.lower()
    letters = normal("NFD", text.casefold())
    if keep_enye:
        letters = letters.replace("n\u0303", "ñ")
    return normal("NFC", re.sub("[\u0300-\u036f]", "", letters))


def squeeze(text: str) -> str:
    """One spelling for texts that differ only in spacing or Unicode composition."""
    return " ".join(normal("NFC", text).split())


def sha256(data: bytes = b"") -> hashlib._Hash:
    import hashlib

    return hashlib.sha256(data)


def digest(text: str) -> str:
    import hashlib

    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def name_key(text: str) -> str:
    """What makes two names the same. Año and ano are different words."""
    return digest(fold(squeeze(text), keep_enye=True))


def token(text: str) -> str:
    """A domain word as it is stored: `Bloqueado-Por` is `bloqueado_por`."""
    return fold(squeeze(text)).replace("-", "_").replace(" ", "_")


def english_for(word: str, *tables: str) -> list[str]:
    """The English for one of telar's words, the usual one first, from assets/english.toml."""
    words = []
    for table in tables or ("types", "relations", "states", "values"):
        words += word_tables("english")[table].get(word, [])
    return words


def english(word: str) -> str:
    """A type or a state, for prose."""
    return first_of(english_for(word)) or word


def choose(text: str, words: Collection[Word], what: str) -> Word:
    """The one of `words` that `text` spells, in Spanish or English, singular or plural."""
    typed = token(text)
    endings = ("", "s", "es")
    for ending, word in itertools.product(endings, words):
        if typed == token(word) + ending:
            return word
    for ending, word in itertools.product(endings, words):
        if any(typed == token(translation) + ending for translation in english_for(token(word))):
            return word
    choices = ", ".join(words) or "(there are none)"
    raise BadInput(f"{echo(text)} is not {what}.", f"Use one of: {choices}.")


def slug(title: str) -> str:
    """A short name made from a title, cut between words."""
    name = "-".join(re.findall(r"[^\W_]+", fold(title)))
    return name if len(name) <= 32 else name[:33].rsplit("-", 1)[0][:32]


# A bare number is a node's, unless a command asks for a fact or a line. These two never are.
FACT_NUMBER = r"#[0-9]{1,18}"  # #7
LINE_NUMBER = r"L[0-9]{1,18}"  # L7


class Reference(NamedTuple):
    """A fact or a log line, by its number."""

    table: Literal["dato", "linea"]
    id: int

    def __str__(self) -> str:
        return f"#{self.id}" if self.table == "dato" else f"L{self.id}"

    @property
    def noun(self) -> str:
        return "fact" if self.table == "dato" else "log line"


def reference_in(text: str) -> Reference | None:
    text = text.strip()
    if re.fullmatch(FACT_NUMBER, text):
        return Reference("dato", int(text[1:]))
    if re.fullmatch(LINE_NUMBER, text):
        return Reference("linea", int(text[1:]))
    return None


def name_fault(name: str) -> str | None:
    """Why `name` cannot be a node's name, if it cannot."""
    if not 0 < len(name) <= MAX_NAME:
        return f"it must have 1 to {MAX_NAME} characters"
    if name.lstrip("#").isdigit():
        return "it would be taken for a number"
    if re.fullmatch(LINE_NUMBER, name):
        return "it would be taken for the number of a log line"
    if name.startswith("-") or not name.isprintable():
        return "it starts with a dash or holds a control character"
    if name.lower() in NON_NAMES:
        return "it is what a script prints when it found nothing"
    return None


def is_shell_safe(name: str) -> bool:
    """Whether a name can go into a command as it is."""
    return bool(re.fullmatch(r"[\w.@:+/][\w.@:+/-]*", name))


def valid_name(text: str) -> str:
    name = squeeze(text)
    if fault := name_fault(name):
        raise BadInput(f"{echo(name)} cannot be a name: {fault}.", "Choose another, such as web1.")
    return name


def valid_text(text: str, what: str = "The text", limit: int = MAX_TEXT) -> str:
    if not text.strip():
        raise BadInput(f"{what} is blank.", "Write something that a later reader can use.")
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        remedy = "Send it as UTF-8, or through stdin with -."
        raise BadInput(f"{what} is not valid UTF-8.", remedy) from None
    if size > limit:
        raise too_long(what, limit)
    return text


def too_long(what: str, limit: int) -> BadInput:
    message = f"{what} is over the limit of {limit // MIB} MiB."
    return BadInput(message, "Keep it in a file, and note where.")


def visible_text(text: str, what: str) -> str:
    """The text, trimmed. One that has only invisible characters is refused as blank."""
    return valid_text("" if is_blank(text) else text, what).strip()


def valid_title(text: str) -> str:
    title = visible_text(text, "The title")
    if len(title) > MAX_TITLE:
        message = f"The title is over the limit of {MAX_TITLE} characters."
        raise BadInput(message, "Move the rest to --resumen.")
    return title


def valid_argument(text: str) -> str:
    """Any text that is UTF-8, even a blank one."""
    valid_text(text + ".", "An argument", MAX_IMPORT)
    return text


def valid_path(text: str) -> str:
    if len(valid_text(text, "A path")) > 4096:
        raise BadInput("A path is over the limit of 4096 characters.", "Check the path.")
    return text


def width(text: str) -> int:
    """How many columns of a terminal a text takes."""
    if text.replace("…", "").isascii():
        return len(text)
    try:
        import wcwidth
    except ModuleNotFoundError:  # telar.py must work without it, as tabulate does
        return len(text)
    return max(0, int(wcwidth.wcswidth(text)))


# Characters that a model reads and a person does not see: Unicode's "default ignorables".
# Python takes the fillers for printable.
FILLERS = frozenset("\u034f\u115f\u1160\u17b4\u17b5\u180b\u180c\u180d\u180f\u3164")
INVISIBLE = "".join(sorted(FILLERS)) + (
    "\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff"
EMOJI = "\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u2bff\u3030\u303d\u3297\u3299\U0001f000-\U0001faff"
# Where an invisible character shapes what is seen, and so is left alone.
SHAPING = (
    f"(?<=[{EMOJI}])[\ufe0e\ufe0f]?\u200d(?=[{EMOJI}])",  # joined emoji, such as a family
    f"(?<=[{EMOJI}])[\ufe0e\ufe0f]",  # an emoji's style
    "(?<=[0-9#*])\ufe0f(?=\u20e3)",  # a keycap
    "\U0001f3f4\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f",  # England's flag
    "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",  # Scotland's
    "\U0001f3f4\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f",  # Wales's
    "(?<=[\u0620-\u0dff])[\u200c\u200d](?=[\u0620-\u0dff])",  # joiners in Arabic and Indic scripts
)


def is_blank(text: str) -> bool:
    if text.isascii():
        return not text.strip()
    return not re.search(f"[^\\s\u2800{INVISIBLE}]", text)


def inert(text: str, in_json: bool = False) -> str:
    """Spell out the characters that move a terminal's cursor, reorder its text, or show nothing."""

    def spelled(found: re.Match[str]) -> str:
        if found["shaping"]:
            return found[0]
        code = ord(found[0])
        if code <= 0xFFFF:
            return f"\\u{code:04x}"
        return json.dumps(found[0])[1:-1] if in_json else f"\\U{code:08x}"

    is_ordinary = text.isascii() or (max(text) < "\ufe00" and FILLERS.isdisjoint(text))
    if is_ordinary and text.replace("\n", "").isprintable():
        return text
    return re.sub(f"(?P<shaping>{'|'.join(SHAPING)})|[{CONTROLS}{INVISIBLE}]", spelled, text)


def clip(text: str, columns: int) -> str:
    """`text` on one line of at most `columns`."""
    enough = columns * 20  # characters, however many of them are spaces or marks
    line = inert(" ".join(text[:enough].split()))
    if width(line) <= columns and len(text) <= enough:
        return line
    fitting = bisect.bisect_left(range(len(line)), columns, key=lambda at: width(line[: at + 1]))
    return line[:fitting].rstrip() + "…"


def echo(text: str) -> str:
    """What someone typed, for a message. It is never cut: half a secret could not be masked."""
    return f"'{text}'" if len(text) <= 120 else f"a text of {len(text)} characters"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def some(names: Iterable[object], most: int = 8) -> str:
    """A list for a message, saying how many it left out."""
    texts = list(map(str, names))
    shown = ", ".join(texts[:most])
    return f"{shown} and {len(texts) - most} more" if len(texts) > most else shown


def near(text: str, choices: Iterable[str]) -> list[str]:
    """The few of `choices` that `text` may have been a slip for."""
    import difflib

    folded = {fold(choice): choice for choice in choices}
    typed = fold(text[:MAX_NAME])
    containing = [name for name in folded if typed in name]
    found = distinct(containing[:5] + difflib.get_close_matches(typed, folded, 5))
    return [folded[name] for name in found[:5]]


def near_hint(names: Sequence[str]) -> str:
    return f"Near names: {', '.join(names)}. " if names else ""


COMPACT = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":"))


def compact(value: object) -> str:
    """JSON with one spelling."""
    return COMPACT.encode(value)


def as_text(value: object) -> str:
    """A field that should be text, whatever it is. Blank becomes empty."""
    if value is None:
        return ""
    text = value if isinstance(value, str) else compact(value)
    return text if text.strip() else ""


def as_list(value: object) -> list[Any]:
    """A field that should be a list. A text is split at its commas."""
    if isinstance(value, str):
        return present(part.strip() for part in value.split(","))
    return listed(value)


def json_object(data: bytes, what: str, remedy: str) -> Row:
    with contextlib.suppress(ValueError, RecursionError):
        found = json.loads(data)
        if isinstance(found, dict):
            return found
    raise BadInput(f"{what} is not a JSON object.", remedy)


def listed(value: object) -> list[Any]:
    """None, one value or several, as a list."""
    if isinstance(value, list | tuple):
        return list(value)
    return [] if value is None else [value]


# --- Words ---

STOP_WORDS = """a al an and are as at be by con de del e el en es for from in is it la las lo los no
    not o of on or para por que se sin su that the this to un una with y"""
STOPS = frozenset(STOP_WORDS.split())


def words_of(text: str) -> list[str]:
    """Folded words. An emoji, or a character of a script without spaces, is a word of its own."""
    folded = fold(text)
    if folded.isascii():
        return re.findall(r"[a-z0-9]+", folded)
    words = []
    for run_of_letters in re.findall(r"[^\W_]+|[^\x00-\u25ff]", folded):
        words += re.findall(r"[\x00-\u25ff]+|.", run_of_letters)
    return words


def stem(word: str) -> str:
    """One form for singular and plural, in Spanish and English."""
    if not word.isalpha():
        return word
    root = word[: max(3, len(word.rstrip("es")))]
    return root[:-1] + {"y": "i", "z": "c"}.get(root[-1], root[-1])


def keywords(text: str) -> frozenset[str]:
    """The stems that say what a text is about."""
    return frozenset(map(stem, set(words_of(text[:5000])) - STOPS))


class Likeness(NamedTuple):
    """How alike two texts are, by the keywords that they share."""

    shared: int
    of_all: float  # as a share of all the words that either has
    of_shorter: float  # and of those of the one that has fewer


def likeness(one: frozenset[str], other: frozenset[str]) -> Likeness:
    shared = len(one & other)
    if not shared:
        return Likeness(0, 0, 0)
    return Likeness(shared, shared / len(one | other), shared / min(len(one), len(other)))


# --- Credentials in a text ---
# Those that can be told by their look. The ones in the vault are for "The leak check".

BLANK_NAME = "tachado"
BLANK = f"[{BLANK_NAME}]"  # what stands where a text was blanked

# Whatever matches is a credential. Each pattern is tried only if the text has one of its hints.
TOKEN_SHAPES = {
    # AWS
    "akia asia": r"\b(?-i:A[KS]IA[0-9A-Z]{16})\b",
    # GitHub, npm and Hugging Face
    "ghp_ gho_ ghu_ ghs_ ghr_ npm_ hf_": r"(?<![a-z0-9])(?:gh[pousr]|npm|hf)_[a-z0-9]{30,}",
    "github_pat_": r"github_pat_\w{22,}",
    # OpenAI and Anthropic; but not sk-learn-style-estimators-in-a-pipeline
    "sk-": r"(?<![a-z0-9-])sk-(?=[\w-]{0,200}?[a-z0-9]{16})[\w-]{30,}",
    # Google
    "aiza": r"\b(?-i:AIza)[\w-]{30,}",
    # GitLab, PyPI and Slack
    "glpat- pypi- xox": r"\b(?:glpat-|pypi-age|xox[abprs]-(?=\d))[\w-]{20,}",
    "hooks.slack.com": r"(?<=hooks\.slack\.com/services/)\w+/\w+/\w{16,}",
    # Stripe and DigitalOcean
    "k_live_ k_test_ whsec_ dop_v1_": r"\b(?:[sr]k_(?:live|test)|whsec|dop_v1)_[a-z0-9]{16,}",
    # SendGrid
    "sg.": r"\b(?-i:SG)\.[\w-]{20,24}\.[\w-]{20,}",
    # A JWT
    "eyj": r"\beyj[\w-]{8,999}\.eyj[\w.-]{8,}",
}

KEY_HEADER = r"-{4,5} ?BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY[A-Z ]{0,10}-{4,5}"
KEY_GAP = r"(?:[\s>|\"',+]|\\[nr])*+"  # between its lines, even when it is quoted or inside JSON
KEY_FIELD = r"[A-Z][\w-]{3,20}: [^\n\\]{0,200}"  # Proc-Type: 4,ENCRYPTED
KEY_LINES = rf"[\w+/]{{16,}}=*+(?:{KEY_GAP}(?:[\w+/]{{16,}}=*|[\w+/=]+(?={KEY_GAP}-----)))*+"
KEY_END = rf"(?:{KEY_GAP}-{{4,5}} ?END [A-Z0-9 ]{{0,60}}-{{4,5}})?"
PRIVATE_KEY = rf"{KEY_HEADER}(?:{KEY_GAP}{KEY_FIELD}){{0,4}}{KEY_GAP}{KEY_LINES}{KEY_END}"

# What a value is said to be. "Token" and "key" also mean other things, so after those a value must
# look more like chance. In a URL, hardly anything but a password can stand.
Said = Literal["password", "token", "url"]

PASSWORD_WORD = r"(?:password|passwd|passphrase|contrase[ñn]a|(?<![a-z])pwd|(?<=[_-])(?:pass|pw))"
KEY_WORD = r"(?:api|access|secret|private|signing|encryption|master|account)[_ -]?key"
TOKEN_WORD = rf"(?:secret|token|{KEY_WORD}|(?<![a-z])(?:clave|pass(?==)|(?-i:[Pp]ass)))"
STAGE = r"(?:_(?:base|prod|production|staging|dev|test|[0-9]+))?(?![\w-])"  # DB_PASSWORD_PROD
MARKUP = r"[*_`\"'\\]{0,4}+"  # round a word or a value: bold, code or quotes
WHOSE = r"(?: (?:for|of|on|del?|para) [^\s:=]{1,40}(?: [^\s:=]{1,40}){0,4}?| \([^()\n]{1,40}\))??"
EQUALS = r"[ \t]{0,30}+(?:=>|:=|[:=|→—–](?![:=]))"
IS = r" (?:is|was|es|era|(?:(?:is|was|has been) )?(?:re)?(?:set|changed) to|to)(?: now| still)?:?"
SECRET_VALUE = r"(?P<value>[^\s|`\"'][^\s|`\"]{2,199}+)"
# password: X, **Password:** `X`, | password | X |, the password for ana is X, --password X
STATED = rf"{STAGE}{MARKUP}(?P<verb>{WHOSE}(?:{EQUALS}|{IS}(?=\s))|(?= )){MARKUP}[ \t]{{0,30}}+"
SAID_BY: dict[str, tuple[Said, str]] = {
    "pass pwd _pw -pw contrase": ("password", rf"{PASSWORD_WORD}{STATED}{MARKUP}{SECRET_VALUE}"),
    "secret token key clave pass": ("token", rf"{TOKEN_WORD}{STATED}{MARKUP}{SECRET_VALUE}"),
    # Authorization: Bearer X
    "bearer authorization": ("token", rf"(?:\bbearer|authorization: ?basic) {SECRET_VALUE}"),
    # postgres://ana:X@db1
    "://": ("url", r"://(?P<user>[^\s:/@]{0,99}):(?P<value>[^\s/]{2,99})@(?=[\w\[$<{])"),
    # mysql -u ana -pX
    "mysql mariadb": (
        "password",
        rf"\b(?:mysql|mariadb)[\w-]{{0,12}}(?: [^\n|;&]{{0,200}}?)? (?-i:-p){MARKUP}{SECRET_VALUE}",
    ),
    # curl -u ana:X
    "curl": (
        "password",
        rf"\bcurl\b[^\n|;&]{{0,300}}? (?:-[a-z]{{0,5}}u ?|--user[ =])[^\s:]{{1,99}}:{SECRET_VALUE}",
    ),
    # sshpass -p X
    "sshpass": ("password", rf"\bsshpass +-p ?{MARKUP}{SECRET_VALUE}"),
}

# What follows a password word and is no secret.
NO_SECRET = (
    r"\$[\w./:-]+|\$[{(].*|%[\w(]+[%)s].*",  # $TOKEN, ${TOKEN}, %TOKEN%
    r"[<{\[(\\].*|#\d+",  # <token>, {{ token }}, [db-root], or a fact
    r"(?i:.*(?:\*{3}|x{4}|\.\.\.|…|•|your|placeholder|redacted|change_?me).*)",
    r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+|[a-z][a-z0-9]*(?:_[a-z]+)+",  # DB_PASSWORD, db_password
    r"[A-Za-z_][\w.:>-]*[(\[].*|[A-Za-z_]+(?:(?:\.|::|->)[A-Za-z_]+)+",  # getpass(), cfg.password
    r"(?:\.{0,2}|~)/[\w./-]*|[a-z+]+://.*|[\w./-]+\.[a-z]{1,4}(?::\d+)?",  # a path, URL or file
    r"[a-z_-]+(?:/[a-z_-]+)+|-.*|[a-z_]+=.*",  # reset/change, an option, or the next setting
    r"v?\d+(?:\.\d+)+.*|\d{4}-\d\d-\d\d.*|\d+(?:[-+]\d*)?-?[a-z]{0,10}",  # 1.2.3, a date, 12-char
    r"[A-Z]{2,8}(?:-\d+)+|L\d+",  # CVE-2024-1234, or a log line
    r"(?i:(?:sha|md|aes|rsa|utf|base|argon|pbkdf|oauth|ipv|int|uint|hs|rs|rfc|ntlmv|tls)-?\d.*)",
)
# Plain words that stand where a password would, and are none.
STAND_INS = """password passwd pass pwd passphrase secret token key value string str text none null
    nil true false empty required optional unset hidden same unchanged default example test foo bar
    user username contraseña clave yes 1password correct incorrect invalid secure insecure strong
    unknown different elsewhere plaintext"""


class Credential(NamedTuple):
    """Where in a text one is."""

    start: int
    end: int
    is_sure: bool  # else it is a plain word, where a password would stand


def _looks_made_up(value: str, said: Said, is_stated: bool) -> bool:
    """Whether a value is no ordinary word. It `is_stated` if more than a space leads to it."""
    changes_of_case = len(re.findall(r"[a-z](?=[A-Z])", value))
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/]{40,}=*", value)
    if (is_base64 and changes_of_case) or (len(value) >= 16 and changes_of_case > len(value) / 6):
        return True
    meetings = len(re.findall(r"\d(?=[^\W\d_])|[^\W\d_](?=\d)", value))  # of a letter and a digit
    if said == "token":
        runs = re.findall(r"[^\W_]{8,}", value)
        has_mixed_run = any(not part.isalpha() and not part.isdigit() for part in runs)
        return len(value) >= (8 if is_stated else 20) and (has_mixed_run or meetings > 2)
    has_both = re.search(r"\d", value) and re.search(r"[^\W\d_]", value)
    has_sign = re.search(r"[!@#$%^&*+~?]", value)
    is_phrase = re.fullmatch(r"[a-z]{18,}|[a-z]+(?:-[a-z]+){3,}", value)
    return len(value) >= 6 and bool(has_both or (is_stated and (has_sign or is_phrase)))


def _stands_apart(text: str, start: int, end: int, verb: str) -> bool:
    """Whether a plain word is given as a value: it is assigned or quoted, or nothing follows it."""
    if verb.endswith("=") or text[start - 1 : start] in tuple("`'\"*"):
        return True
    is_last = re.match(r"[^\w\n]{0,10}(?:\n|$)|[.;] ", text[end : end + 12])
    describes = re.search(r"(?:ed|ing|ble|ly|d[oa])$", text[start:end])  # expired, caducada
    return bool(is_last and not describes)


def _judged(text: str, start: int, end: int, said: Said, verb: str = "=") -> Credential | None:
    """What the value at that place is, given what it was said to be and by what `verb`."""
    value = text[start:end]
    if said != "url":
        punctuation = r"(?<!\.\.)[.,;:)}\]?]?(?:\*{1,2}|['_\\])?[.,;:)}\]]*$|\)\]\(.*"
        value = re.sub(punctuation, "", value, count=1)
        end = start + len(value)
    is_stated_password = said == "password" and bool(verb) and len(value) >= 6
    if is_stated_password and value.isdigit():
        return Credential(start, end, is_sure=True)
    if value.lower() in STAND_INS.split() or any(re.fullmatch(form, value) for form in NO_SECRET):
        return None
    if said == "url" or _looks_made_up(value, said, is_stated=bool(verb)):
        return Credential(start, end, is_sure=True)
    if is_stated_password and _stands_apart(text, start, end, verb):
        return Credential(start, end, is_sure=False)
    return None


def _stated_credentials(text: str, said: Said, pattern: str) -> Iterator[Credential | None]:
    compiled = re.compile(pattern, re.IGNORECASE)
    position = 0
    while found := compiled.search(text, position):
        position = found.start("value")  # which may itself be a password word
        parts = found.groupdict()
        verb = parts.get("verb", "=")
        is_option_or_code = text.endswith("--", 0, found.start()) or text[position - 1] == "`"
        if not verb and said == "password" and is_option_or_code:
            verb = " "
        if parts.get("user") != found["value"]:  # guest:guest is everyone's
            yield _judged(text, *found.span("value"), said, verb)


def _secret_columns(headings: str) -> dict[int, Said]:
    columns: dict[int, Said] = {}
    for column, heading in enumerate(headings.split("|")[:50]):
        if re.search(rf"(?i){PASSWORD_WORD}\W*$", heading.strip()[-50:]):
            columns[column] = "password"
        elif re.search(rf"(?i){TOKEN_WORD}\W*$", heading.strip()[-50:]):
            columns[column] = "token"
    return columns


def _tabled_credentials(text: str) -> Iterator[Credential | None]:
    """Those in a Markdown table, under a heading such as Password."""
    lone_value = rf"\s*+{MARKUP}{SECRET_VALUE}{MARKUP}\s*"
    columns: dict[int, Said] = {}
    start = 0
    for above, line in itertools.pairwise(["", *text.split("\n")]):
        if "|" not in line:
            columns = {}
        elif "-" in line and not line.strip(" \r|:-"):  # the rule under the headings
            columns = _secret_columns(above)
        for column, cell in enumerate(line.split("|") if columns else [line]):
            if column in columns and (alone := re.fullmatch(lone_value, cell)):
                first, last = alone.span("value")
                yield _judged(text, start + first, start + last, columns[column], "=")
            start += len(cell) + 1


def credentials_in(text: str) -> list[Credential]:
    """In order. To compile every pattern would cost more than all else, hence the hints."""

    def has_any(hints: str) -> bool:
        return any(hint in lower for hint in hints.split())

    lower = text.lower()
    found: list[Credential | None] = []
    shapes = [f"(?i){shape}" for hints, shape in TOKEN_SHAPES.items() if has_any(hints)]
    if "PRIVATE KEY" in text:
        shapes.append(PRIVATE_KEY)
    for shape in shapes:
        for match in re.finditer(shape, text):
            if not re.search(r"(?i)x{12}|your", match[0][:50]):  # ghp_xxxxxxxxxxxx…
                found.append(Credential(*match.span(), is_sure=True))
    for hints, (said, pattern) in SAID_BY.items():
        if has_any(hints):
            found += _stated_credentials(text, said, pattern)
    if "|" in text and has_any("pass pw contrase secret token key clave"):
        found += _tabled_credentials(text)
    return sorted(present(found))


def with_blanks(text: str, credentials: Iterable[Credential]) -> str:
    pieces = []
    position = 0
    for credential in credentials:
        if credential.start >= position:
            pieces += [text[position : credential.start], BLANK]
        position = max(position, credential.end)
    return "".join([*pieces, text[position:]])


# --- Lists and graphs ---


def first_of(items: Iterable[T]) -> T | None:
    return next(iter(items), None)


def present(items: Iterable[T | None]) -> list[T]:
    """Those that are neither None nor empty."""
    return [item for item in items if item]


def distinct(items: Iterable[Vertex]) -> list[Vertex]:
    """Each item once, in the order of their first appearance."""
    return list(dict.fromkeys(items))


def up_to(limit: int, items: list[T]) -> list[T]:
    """The first `limit` of them; 0 means all."""
    return items[: limit or None]


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    while chunk := list(itertools.islice(source, size)):
        yield chunk


def grouped(items: Iterable[T], key: Callable[[T], Vertex]) -> defaultdict[Vertex, list[T]]:
    groups: defaultdict[Vertex, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class Traversal(NamedTuple, Generic[Vertex]):
    order: list[Vertex]  # all that was reached, each after those that it leads to
    cycles: list[list[Vertex]]  # the first thousand that were met


def depth_first(
    starts: Iterable[Vertex], step: Callable[[Vertex], Iterable[Vertex]]
) -> Traversal[Vertex]:
    """Walk a graph without recursion, since a chain of jobs may be longer than Python's stack."""
    order: list[Vertex] = []
    cycles: list[list[Vertex]] = []
    path: list[Vertex] = []
    depth: dict[Vertex, int] = {}  # its place in the path, or -1 once it is finished
    pending = [iter(starts)]
    while pending:
        vertex = next(pending[-1], None)
        if vertex is None:
            pending.pop()
            if path:
                depth[path[-1]] = -1
                order.append(path.pop())
        elif vertex not in depth:
            depth[vertex] = len(path)
            path.append(vertex)
            pending.append(iter(step(vertex)))
        elif depth[vertex] >= 0 and len(cycles) < 1000:
            cycles.append([*path[depth[vertex] :], vertex])
    return Traversal(order, cycles)


def texts_in(value: object) -> Iterator[str]:
    """Each text in a value, however deep in its lists and in the values of its dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from texts_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from texts_in(part)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a value, with each of those texts changed."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {name: with_texts(part, change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        rebuild = getattr(value, "_make", list)  # a named tuple stays one
        return rebuild([with_texts(part, change) for part in value])
    return value


# --- Dates ---
# Inside telar a time is a naive datetime in UTC. Only reading and showing know about zones.


EPOCH = datetime(1970, 1, 1)
DAY_START = clock.min
DAY_END = clock(23, 59, 59)
SPANS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
MONTHS = (
    "enero january",
    "febrero february",
    "marzo march",
    "abril april",
    "mayo may",
    "junio june",
    "julio july",
    "agosto august",
    "septiembre september setiembre",
    "octubre october",
    "noviembre november",
    "diciembre december",
)
NAMED_DAYS = {"ayer": -1, "hoy": 0, "manana": 1, "yesterday": -1, "today": 0, "tomorrow": 1}


def zone() -> tzinfo | None:
    """TELAR_ZONA, or None for the machine's zone."""
    name = os.environ.get("TELAR_ZONA")
    if not name:
        return None
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput(
            f"TELAR_ZONA={name!r} is not a time zone.", "Use one such as Europe/Madrid."
        ) from None


def to_local(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC).astimezone(zone())


def to_utc(moment: datetime) -> datetime:
    """From a time with an offset, or without one in the user's zone."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=zone())
    return aware.astimezone(UTC).replace(tzinfo=None)


def today_at(now: datetime, hour: clock) -> datetime:
    return to_utc(datetime.combine(to_local(now).date(), hour))


DAY_FIRST = r"(?P<day>\d{1,2})([/.-])(?P<month>\d{1,2})\2(?P<year>\d{4})"  # 25/12/2026
YEAR_FIRST = r"(?P<year>\d{4})([/-])(?P<month>\d{1,2})\2(?P<day>\d{1,2})"  # 2026-12-25
WITH_TIME = (
    r"(?:(?P<day>.+?)(?:,? |t))?"  # 2026-12-25t, or "dec 25, 2026, ", or nothing
    r"(?P<hour>\d{1,2}:\d\d|(?<=t)\d{4})"  # 17:00, or 1700 after a t
    r"(?P<seconds>[\d:.,]*)"  # :30.5
    r" ?(?P<half>[ap]m)?"
    r" ?(?P<offset>z|utc|[+-][\d:]+)?"
)


def _month_number(name: str) -> int:
    for number, names in enumerate(MONTHS, 1):
        if len(name) >= 3 and any(full.startswith(name) for full in names.split()):
            return number
    raise ValueError("unknown form")


def _day(text: str, now: datetime) -> date:
    if text in NAMED_DAYS:
        return to_local(now).date() + timedelta(days=NAMED_DAYS[text])
    numeric = re.fullmatch(DAY_FIRST, text) or re.fullmatch(YEAR_FIRST, text)
    if numeric:
        return date(int(numeric["year"]), int(numeric["month"]), int(numeric["day"]))
    if re.fullmatch(r"\d{8}", text):
        return date.fromisoformat(text)
    # 25 de diciembre de 2026, 25-dic-2026, or Dec 25, 2026
    parts = [part for part in re.findall(r"[a-z]+|[0-9]+", text) if part not in ("de", "del")]
    if len(parts) != 3 or len(parts[2]) != 4:
        raise ValueError("unknown form")
    day, month = sorted(parts[:2])  # digits sort before letters
    number = _month_number(month)
    return date(int(parts[2]), number, int(day))


def _moment(text: str, now: datetime, edge: clock, back: bool) -> datetime:
    if text in ("ahora", "now"):
        return now
    if found := re.fullmatch(r"(\d+) ?(s|min|m|h|d|w)", text):
        span = timedelta(**{SPANS[found[2]]: int(found[1])})
        return now - span if back else now + span
    found = re.fullmatch(WITH_TIME, text)
    if not found:
        return to_utc(datetime.combine(_day(text, now), edge))
    part = found.groupdict("")
    hour = part["hour"].zfill(5) if ":" in part["hour"] else part["hour"]
    at = clock.fromisoformat(hour + part["seconds"] + part["offset"].upper().replace("UTC", "Z"))
    if part["half"]:
        at = at.replace(hour=at.hour % 12 + {"am": 0, "pm": 12}[part["half"]])
    return to_utc(datetime.combine(_day(part["day"] or "hoy", now), at))


def parse_moment(text: str, now: datetime, edge: clock = DAY_END, back: bool = False) -> datetime:
    """A typed time. A day alone means its `edge`; a span counts ahead of `now`, or `back`."""
    try:
        moment = _moment(fold(squeeze(text[:100])), now, edge, back)
        if not 1900 <= moment.year <= 9000:
            raise ValueError("the year must be between 1900 and 9000")
    except (ValueError, OverflowError, OSError) as error:
        remedy = (
            "Write 2026-12-25, 25/12/2026 (day first), today, tomorrow, 17:00,"
            " or a span such as 30m, 2h or 7d."
        )
        raise BadInput(f"{echo(text)} is not a date ({error}).", remedy) from None
    return moment


def maybe_moment(
    text: str | None, now: datetime, edge: clock = DAY_END, back: bool = False
) -> datetime | None:
    return None if text is None else parse_moment(text, now, edge, back)


def means_never(text: str) -> bool:
    """Other tools write "some day" as a date in the year 9999."""
    year_first = r"^9999(?:[-/]|\d{4})"  # 9999-12-31, or 99991231T
    year_last = r"[/ .-]9999\b"  # 31/12/9999
    in_words = r"^(?:nunca|never|someday)$"
    return bool(re.search(f"{year_first}|{year_last}|{in_words}", fold(text.strip())))


def parse_span(text: str) -> float:
    """Seconds, from a span such as 90s or 5m, or from a bare number."""
    found = re.fullmatch(r"([0-9]{1,6}) ?(s|min|m|h|d)?", text.strip().lower())
    if not found or not int(found[1]):
        raise BadInput(f"{echo(text)} is not a length of time.", "Write one such as 90s, 5m or 2h.")
    return timedelta(**{SPANS[found[2] or "s"]: int(found[1])}).total_seconds()


def when(moment: datetime, zoned: bool = False) -> str:
    """A time for people. Text that is stored names its zone, since its reader may be in another."""
    local = to_local(moment)
    if zoned:
        return f"{local:%Y-%m-%d %H:%M %Z}"
    is_whole_day = local.time() == DAY_START or local.time() >= DAY_END
    return f"{local:%Y-%m-%d}" if is_whole_day else f"{local:%Y-%m-%d %H:%M}"


def ago(moment: datetime, now: datetime) -> str:
    seconds = max(0, int((now - moment).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size} {unit} ago"
    return f"{seconds} s ago"


def lease_end(text: str | None, now: datetime) -> datetime:
    """As asked; else 17:00, or four hours from now if that is under an hour away or past."""
    if text is None:
        five = today_at(now, clock(17))
        return five if five - now >= timedelta(hours=1) else now + timedelta(hours=4)
    until = parse_moment(text, now)
    if until <= now:
        raise BadInput(
            f"{when(until)} is not in the future.", "Give a later time, such as --hasta 2h."
        )
    return until


def _months_later(start: datetime, months: int) -> datetime:
    """On the same day of the month, or on the last of a shorter one."""
    import calendar

    year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
    _, last_day = calendar.monthrange(year, month + 1)
    return start.replace(year=year, month=month + 1, day=min(start.day, last_day))


def next_occurrence(anchor: datetime, period: str, after: datetime) -> datetime:
    """The first repeat of `anchor` past `after`, at the same hour of the local clock."""
    start = to_local(anchor).replace(tzinfo=None)
    most_days = {"dia": 1, "semana": 7, "mes": 31, "ano": 366}[period]
    months = {"mes": 1, "ano": 12}.get(period)
    count = max(1, (after - anchor).days // most_days)
    while True:
        if months:
            local = _months_later(start, count * months)
        else:
            local = start + timedelta(days=count * most_days)
        if to_utc(local) > after:
            return to_utc(local)
        count += 1


# --- Files ---

# A comment, or the code fence that an agent leaves round its output.
REMARK = r"(?:```|//|#)[^\n]*+"
ENCODINGS = ["utf_8", "cp1252", "utf_16", "utf_16_le", "utf_16_be"]  # the likeliest first


def decoded(data: bytes, what: str) -> CharsetMatch:
    """Bytes as text: `str` of the result is the text, and it also has `encoding` and `bom`.

    Of the encodings that the bytes can be, the one that gives the plainest text is taken. The
    library's own favourite garbles valid UTF-8 that has an arrow or a few signs in it.
    """
    import charset_normalizer

    def oddness(reading: CharsetMatch) -> tuple[bool, int, int]:
        unusual = len(re.findall(r"[^ -~\s]", str(reading)[:MIB]))
        return not reading.bom, unusual, ENCODINGS.index(reading.encoding)

    readings = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    if not readings:
        raise BadInput(f"{what} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    return min(readings, key=oddness)


def read_bytes(path: str) -> bytes | None:
    """A file's content, or None if there is no such file."""
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_text(path: str) -> str:
    """A file's text, however it was saved, with LF for line ends. A missing file is empty."""
    return str(decoded(read_bytes(path) or b"", path)).replace("\r\n", "\n")


Position = int | str  # where in an input something is: a line's number, or a file's path


class Input:
    """A file or a folder that a user hands in, and the errors that point into it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def fault(self, at: Position, cause: str, remedy: str = "Mend that line.") -> BadInput:
        ending = f"{cause.rstrip('.')}. Nothing was stored."
        if isinstance(at, str):
            return BadInput(f"{at}: {ending}", remedy)
        return BadInput(f"{self.name}, line {at}: {ending}", remedy, linea=at)

    @contextlib.contextmanager
    def blame(self, at: Position) -> Iterator[None]:
        """Add this position to any bad input that is found inside the block."""
        try:
            yield
        except (BadInput, NotFound) as error:
            raise self.fault(at, error.message, error.remedy) from None


class InputFile(Input):
    """A file, or stdin for `-`. It can be read many times, however it was saved."""

    def __init__(
        self, path: str, stdin: Callable[[], IO[bytes]] = io.BytesIO, limit: int = MAX_IMPORT
    ) -> None:
        super().__init__("stdin" if path == "-" else path)
        try:
            self.stream = stdin() if path == "-" else open(path, "rb")  # noqa: SIM115
            if path == "-" or not os.path.isfile(path):  # a pipe can be read only once
                self.stream = self._copy_of(self.stream, limit)
        except OSError as error:
            message = f"Cannot read {self.name}: {error.strerror}."
            raise BadInput(message, "Check the path.") from None
        self.size = self.stream.seek(0, os.SEEK_END)
        if self.size > limit:
            message = f"{self.name} is over the limit of {limit // MIB} MiB."
            raise BadInput(message, "Split it into smaller files.")

    @staticmethod
    def _copy_of(source: IO[bytes], limit: int) -> IO[bytes]:
        import tempfile

        copy = tempfile.TemporaryFile()  # noqa: SIM115
        while copy.tell() <= limit and (block := source.read(MIB)):
            copy.write(block)
        return copy

    def close(self) -> None:
        self.stream.close()

    def first_bytes(self, count: int) -> bytes:
        self.stream.seek(0)
        return self.stream.read(count)

    @functools.cached_property
    def encoding(self) -> str:
        return decoded(self.first_bytes(self.size), self.name).encoding

    def lines(self) -> Iterator[str]:
        """Each line, with LF for any line end."""
        text = io.TextIOWrapper(self.stream, self.encoding)
        text.seek(0)
        try:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise self.fault(number, "it is not text in UTF-8, UTF-16 or Windows-1252")
                yield line.lstrip("\ufeff")
        finally:
            if not text.closed:
                text.detach()

    def text(self, most: int) -> str:
        """All of it, or whole lines up to somewhat more than `most` characters."""
        return take_lines(self.lines(), most)

    def objects(self) -> Iterator[tuple[int, Row]]:
        """Each JSON object and its line, from JSON Lines or an array, pretty-printed or not."""
        return iter(JsonObjects(self))


def take_lines(lines: Iterator[str], size: int) -> str:
    """The next lines, until they have more than `size` characters."""
    taken = []
    for line in lines:
        taken.append(line)
        size -= len(line)
        if size < 0:
            break
    return "".join(taken)


class JsonObjects:
    """Reads a file's JSON objects one at a time, so that a large file is never held whole."""

    BETWEEN = rf"(?:[\s,\[\]]|{REMARK})*"  # what may stand between two objects

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.lines = file.lines()
        self.decoder = json.JSONDecoder()
        self.between = re.compile(self.BETWEEN)
        self.buffer = ""
        self.at = 0  # how much of the buffer has been read
        self.line = 1
        self.open_arrays = 0

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        while True:
            self._skip_separators()
            try:
                found, end = self.decoder.raw_decode(self.buffer, self.at)
            except json.JSONDecodeError as error:
                if not self.buffer[error.pos :].strip() and self._read_more():
                    continue
                if self.at == len(self.buffer) and not self.open_arrays:
                    return
                cause = f"it is cut off or is not JSON ({error.msg.removesuffix(' at')})"
                raise self.file.fault(self.line, cause) from None
            except (RecursionError, ValueError):
                cause = "its JSON is nested too deeply, or holds an endless number"
                raise self.file.fault(self.line, cause) from None
            if not isinstance(found, dict):
                raise self.file.fault(self.line, "it is not a JSON object")
            line = self.line
            yield line, self._mended(found, self._advance_to(end))

    def _advance_to(self, end: int) -> str:
        passed = self.buffer[self.at : end]
        self.line += passed.count("\n")
        self.at = end
        return passed

    def _skip_separators(self) -> None:
        gap = self.between.match(self.buffer, self.at)
        assert gap is not None
        brackets = re.sub(REMARK, "", self._advance_to(gap.end()))
        self.open_arrays += brackets.count("[") - brackets.count("]")

    def _read_more(self) -> bool:
        """Double what is unread, so that a long object is parsed only a few times."""
        more = take_lines(self.lines, len(self.buffer) - self.at)
        if more:
            self.buffer = self.buffer[self.at :] + more
            self.at = 0
        return bool(more)

    @staticmethod
    def _mended(found: Row, source: str) -> Row:
        """A tool that cut an emoji in two left half a surrogate pair, which is no character."""
        if not re.search(r"\\u[dD][89a-fA-F]", source):
            return found
        text = re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(found, ensure_ascii=False))
        return dict(json.loads(text))


@contextlib.contextmanager
def replacing(path: str, mode: int = 0o600) -> Iterator[IO[bytes]]:
    """Write a file whole and durably, or leave the earlier one as it was."""
    import tempfile

    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    handle, draft = tempfile.mkstemp(dir=folder, prefix=f".{os.path.basename(path)}.")
    try:
        with open(handle, "wb") as stream:
            os.fchmod(handle, mode)
            yield stream
            stream.flush()
            os.fsync(handle)
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
    entry = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(entry)
    finally:
        os.close(entry)


def write_bytes(path: str, data: bytes, mode: int = 0o600) -> None:
    with replacing(path, mode) as stream:
        stream.write(data)


@contextlib.contextmanager
def file_lock(path: str) -> Iterator[None]:
    import fcntl

    with open(path, "ab") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


# --- What ships with telar ---
# Its SQL, its word tables and its adapters: beside this file in a checkout, and in telar_data/
# once it is installed.

HERE = os.path.dirname(os.path.realpath(__file__))
IS_INSTALLED = os.path.isdir(os.path.join(HERE, "telar_data"))


def packaged(*names: str) -> str:
    folder = os.path.join(HERE, "telar_data") if IS_INSTALLED else HERE
    return os.path.join(folder, *names)


def packaged_text(*names: str) -> str:
    with open(packaged(*names), encoding="utf-8") as stream:
        return stream.read()


@functools.cache
def word_tables(name: str) -> Row:
    import tomllib

    return tomllib.loads(packaged_text("assets", f"{name}.toml"))


def meaning(word: str, meanings: Mapping[str, Sequence[str]]) -> str | None:
    """The key under which a word table lists `word`."""
    for key, words in meanings.items():
        if word in words:
            return key
    return None


def adapter(name: str) -> Any:
    """Load adapters/NAME.py. Whoever asks says, with a Protocol, what that module has."""
    if not os.path.exists(packaged("adapters", f"{name}.py")):
        message = f"This needs the adapter adapters/{name}.py, which is missing."
        raise TelarError(message, f"Put it in {packaged('adapters')}, or run `make install`.")
    package = "telar_data.adapters" if IS_INSTALLED else "adapters"
    return importlib.import_module(f"{package}.{name}")


# === 2. The store ===
# Where the data is and how it is reached: settings, servers, tables, transactions and migrations.


# --- Settings ---

TLS_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
URL_OPTIONS = ("socket", "unix_socket", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key")


def user_folder(variable: str, linux: str, mac: str) -> str:
    """telar's folder under one of the XDG variables, or under this system's default for it."""
    chosen = os.environ.get(variable, "")
    if os.path.isabs(chosen):  # XDG says to ignore a relative one
        return os.path.join(chosen, "telar")
    default = f"~/Library/{mac}" if sys.platform == "darwin" else f"~/{linux}"
    return os.path.join(os.path.expanduser(default), "telar")


def home_path(*names: str) -> str:
    usual = user_folder("XDG_DATA_HOME", ".local/share", "Application Support")
    folder = os.environ.get("TELAR_HOME") or usual
    return os.path.join(os.path.abspath(os.path.expanduser(folder)), *names)


def machine_name() -> str:
    """A Mac's host name follows its network, so there the first one seen is kept."""
    name = os.uname().nodename
    if sys.platform == "darwin":
        with contextlib.suppress(OSError, TelarError):
            if kept := read_bytes(home_path("maquina")):
                return kept.decode(errors="replace").strip()
            write_bytes(os.path.join(make_home(), "maquina"), name.encode())
    return name


def private_folder(path: str) -> str:
    """Make sure that `path` is a folder that only this user can enter."""
    os.makedirs(path, mode=0o700, exist_ok=True)
    if {os.lstat(path).st_uid, os.stat(path).st_uid} != {os.getuid()}:
        remedy = "Remove it, or set TELAR_HOME to a folder of your own."
        raise Unavailable(f"{path} belongs to another user.", remedy)
    if os.stat(path).st_mode & 0o777 != 0o700:
        os.chmod(path, 0o700)
    return path


def make_home() -> str:
    """A folder that already holds other things keeps its mode; telar's own files are private."""
    in_use = os.path.isdir(home_path()) and os.listdir(home_path())
    return home_path() if in_use else private_folder(home_path())


def configured_url() -> str | None:
    """TELAR_URL, else what `init --url` saved. None means the private server."""
    if url := os.environ.get("TELAR_URL"):
        return url
    path = home_path("ajustes.json")
    saved = read_bytes(path)
    if saved is None:
        return None
    try:
        return str(json.loads(saved)["url"])
    except (ValueError, KeyError, TypeError):
        raise BadInput(
            f"{path} is damaged.", "Write it again with `telar init --url URL`."
        ) from None


def save_url(url: str) -> None:
    make_home()
    write_bytes(home_path("ajustes.json"), compact({"url": url}).encode() + b"\n")


def patience() -> float:
    """Seconds to keep trying a server that is busy, restarting or failing over."""
    text = os.environ.get("TELAR_ESPERA") or "30"
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", text):
        raise BadInput(
            f"TELAR_ESPERA={text!r} is not a number of seconds.", "Set it to one, such as 30."
        )
    return float(text)


class Address(NamedTuple):
    """Where the database is. As text it never shows the password."""

    user: str
    password: bytes
    hosts: list[tuple[str, int]]
    database: str
    options: dict[str, str]

    def __repr__(self) -> str:
        hosts = ",".join(f"{host}:{port}" for host, port in self.hosts)
        return f"database {self.database} at {self.options.get('socket') or hosts}"


def _url_host(text: str) -> tuple[str, int]:
    ipv6 = r"\[(?P<ipv6>[0-9a-fA-F:.]+)\]"  # [::1]
    name = r"(?P<name>[\w.-]{0,253})"  # db.example.com, 10.0.0.12, or nothing
    found = re.fullmatch(rf"(?:{ipv6}|{name})(?::(?P<port>[0-9]{{1,5}}))?", text, re.ASCII)
    if not found or not 0 < int(found["port"] or 3306) < 65536:
        raise ValueError("a host or its port is malformed")
    return found["ipv6"] or found["name"] or "localhost", int(found["port"] or 3306)


def _url_options(query: str) -> dict[str, str]:
    options = {}
    for pair in present(query.split("&")):
        name, _, escaped = pair.partition("=")
        value = os.fsdecode(unquote_to_bytes(os.fsencode(escaped)))
        if token(name) not in URL_OPTIONS or not value or "\0" in value:
            raise ValueError(f"its options can only be {', '.join(URL_OPTIONS)}, each with a value")
        options[token(name).removeprefix("unix_")] = value
    usual_mode = "verify_identity" if "ssl_ca" in options else "preferred"
    options["ssl_mode"] = token(options.get("ssl_mode", usual_mode))
    if options["ssl_mode"] not in TLS_MODES:
        raise ValueError(f"ssl_mode can only be {', '.join(TLS_MODES)}")
    if "ssl_ca" in options and not options["ssl_mode"].startswith("verify"):
        raise ValueError("ssl_ca would go unused without ssl_mode verify_ca or verify_identity")
    return options


def _address(credentials: str, location: str) -> Address:
    found = re.fullmatch(r"([^/@?#]*)/([^/@?#\s]+)(?:\?(.*))?", location)
    if not found:
        raise ValueError("it needs a host and a database name")
    hosts, database, query = found.groups("")
    user, _, password = credentials.partition(":")
    return Address(
        user=unquote(user),
        password=unquote_to_bytes(os.fsencode(password)),
        hosts=list(map(_url_host, hosts.split(","))),
        database=unquote(database),
        options=_url_options(query),
    )


def parse_url(url: str) -> Address:
    """Read mysql://user:password@host:port/database?options. A password need not be escaped."""
    scheme, _, rest = url.strip().partition("://")
    cause = "it must start with mysql://"
    if scheme.lower() in ("mysql", "mariadb", "mysql+pymysql"):
        # A password may hold an @, and so may a socket's path. The first that a location follows
        # is the one that ends the credentials.
        pieces = rest.split("@")
        for cut in range(len(pieces)):
            try:
                return _address("@".join(pieces[:cut]), "@".join(pieces[cut:]))
            except ValueError as error:
                cause = str(error)
    remedy = (
        "Write it as mysql://USER:PASSWORD@HOST:3306/DATABASE,"
        " in TELAR_URL or with `telar init --url URL`."
    )
    raise BadInput(f"The database URL cannot be read: {cause}.", remedy)


# --- Git ---
# Through the real `git`, and never inside a transaction. If it is missing, broken or slow, there
# is no checkout.

MOST_FILES = 500  # that are recorded of one job
# A checkout's settings can name programs for git to run, and the hooks and the MCP server run
# outside an agent's sandbox. These turn such programs off.
GIT_FLAGS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "log.showSignature=false")


def run_git(
    folder: str, words: Sequence[str], seconds: float = 3
) -> subprocess.CompletedProcess[bytes] | None:
    """None if it cannot be run, or takes too long."""
    import subprocess

    withheld = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "TELAR_CLAVE")
    environment = {name: value for name, value in os.environ.items() if name not in withheld}
    # A partial clone would fetch what it lacks, through whatever program its settings name.
    environment["GIT_ALLOW_PROTOCOL"] = ""
    try:
        return subprocess.run(
            ["git", "-C", folder, *GIT_FLAGS, *words],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=seconds,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def git(folder: str, *words: str, seconds: float = 3, partly: bool = False) -> str | None:
    """What it prints, or None if it fails. With `partly`, also what it printed before failing."""
    done = run_git(folder, words, seconds)
    if done is None or (done.returncode and not partly):
        return None
    return done.stdout.decode(errors="replace")


class Checkout(NamedTuple):
    folder: str
    branch: str | None
    head: str | None
    main: str  # the checkout that a worktree belongs to; else its own folder
    # What its repository is known by, the surest first: its first commit, its remote, its folder.
    identifiers: tuple[str, ...]

    @property
    def address(self) -> str:
        """The surest of those that a person can read."""
        return next(name for name in self.identifiers if not re.fullmatch("[0-9a-f]{40,}", name))


class File(NamedTuple):
    checkout: Checkout | None
    path: str  # from the top of its checkout


class Commit(NamedTuple):
    sha: str
    time: int
    author: str
    message: str
    files: list[str]


# https://user:token@host:443/team/shop.git
REMOTE_URL = r"(?!file:)\w[\w+]*://(?:.*@)?(?P<host>[\w.-]*)(?::\d+)?/*(?P<path>[^?#]*).*"
REMOTE_SCP = r"(?:[^/]*@)?(?P<host>[\w.-]+):/?(?P<path>[\w~][^\s@]*)"  # git@host:team/shop.git


def remote_identifier(url: str, folder: str) -> str:
    """One spelling for a repository's address, without any user, password or token."""
    remote = re.fullmatch(REMOTE_URL, url) or re.fullmatch(REMOTE_SCP, url)
    if remote:
        path = remote["path"].rstrip("/").removesuffix(".git")
        return f"{remote['host'].lower()}/{path}".rstrip("/")
    if re.match(r"[\w+.-]+::", url):  # it is handed to a helper, and may hold anything
        return f"remote-{digest(url)}"
    path = os.path.realpath(os.path.join(folder, url.removeprefix("file://")))
    return f"{machine_name()}:{path.removesuffix('/.git')}"


def _main_remote(folder: str) -> str | None:
    settings = git(folder, "config", "--get-regexp", r"^remote\.") or ""
    urls: dict[str, str] = dict(re.findall(r"remote\.(.*?)\.url (.*)", settings))
    return urls.get("origin") or first_of(urls.values())


def _identifiers(folder: str, store: str, has_root: bool) -> tuple[str, ...]:
    """Finding the first commit reads all history, so they are kept until its config changes."""
    settings = os.stat(os.path.join(store, "config"))
    state = [settings.st_ino, settings.st_ctime_ns, has_root]
    kept = home_path("repos", digest(store))
    with contextlib.suppress(OSError, ValueError, TypeError):
        kept_state, identifiers = json.loads(read_bytes(kept) or b"")
        if kept_state == state:
            return tuple(identifiers)
    roots: str | None = ""
    if has_root:
        roots = git(
            folder, "rev-list", "--max-parents=0", "--first-parent", "HEAD", "--", seconds=60
        )
    identifiers = (roots or "").split()[:1]
    identifiers += [
        remote_identifier(url, folder) for url in present([_main_remote(folder), store])
    ]
    if roots is not None:
        with contextlib.suppress(OSError, TelarError):
            private_folder(os.path.join(make_home(), "repos"))
            write_bytes(kept, compact([state, identifiers]).encode())
    return tuple(identifiers)


def read_checkout(top: str) -> Checkout | None:
    of_repository = ("--show-toplevel", "--git-common-dir", "--is-shallow-repository")
    of_head = ("HEAD", "--abbrev-ref", "HEAD")  # which fail before the first commit
    answers = git(top, "rev-parse", *of_repository, *of_head, partly=True) or ""
    try:
        folder, store, is_shallow, *rest = answers.splitlines()
        head, branch = rest if len(rest) == 2 else (None, None)
        store = os.path.realpath(os.path.join(top, store))
        identifiers = _identifiers(top, store, has_root=is_shallow == "false" and bool(head))
    except (OSError, ValueError):
        return None
    main_folder = store.removesuffix("/.git") if store.endswith("/.git") else folder
    return Checkout(folder, None if branch == "HEAD" else branch, head, main_folder, identifiers)


def _without_filters(folder: str, *words: str) -> str | None:
    """For a git command that reads the files of a checkout, whose filters would run programs."""
    filters = git(folder, "config", "-z", "--name-only", "--get-regexp", r"^filter\.") or ""
    if "=" in filters:  # such a name could not be turned off
        return None
    settings = []
    for setting in present(filters.split("\0")):
        settings += ["-c", f"{setting}="]
    return git(folder, *settings, *words)


def uncommitted(checkout: Checkout) -> dict[str, str] | None:
    """The files that differ from its last commit, each with git's two letters for how.

    Untracked ones come last. It is None if git cannot tell.
    """
    flags = (
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=all",
        "--ignore-submodules=all",
    )
    status = _without_filters(checkout.folder, "status", *flags)
    if status is None:
        return None
    entries = sorted(present(status.split("\0")), key=lambda entry: entry[:2] == "??")
    # One that ends in a slash is another repository.
    return {entry[3:]: entry[:2] for entry in entries if not entry.endswith("/")}


def differing_files(folder: str, *revisions: str) -> set[str] | None:
    """Between two revisions, or between one and the tracked files as they are now."""
    flags = ("--name-only", "-z", "--no-renames", "--no-ext-diff", "--ignore-submodules=all")
    only_reading = ("-c", "diff.autoRefreshIndex=false")
    names = _without_filters(folder, *only_reading, "diff", *flags, *revisions, "--")
    return None if names is None else set(present(names.split("\0")))


def read_commits(folder: str, *which: str, seconds: float = 3) -> list[Commit] | None:
    """Newest first, without merges. Which files the first of a shallow clone changed is unknown."""
    form = "--format=%x00%x00%H%x00%ct %P%x00%an%x00%B"
    flags = ("--no-merges", "--no-renames", "--name-only", "--root", "-z", "--encoding=UTF-8")
    text = git(folder, "log", form, *flags, *which, "--", seconds=seconds)
    if text is None:
        return None
    commits = []
    for sha, rest in chunks(re.split(r"\0\0([0-9a-f]{40,64})\0", text)[1:], 2):
        time_and_parents, author, message, *paths = rest.split("\0")
        made, *parents = time_and_parents.split()
        files = [path.lstrip("\n") for path in paths if path.strip()]
        if not parents and _has_parent(folder, sha):
            files = []
        commits.append(Commit(sha, int(made), author, message, files))
    return commits


def _has_parent(folder: str, sha: str) -> bool:
    """By the commit's own text, which names even a parent that a shallow clone lacks."""
    return "\nparent " in (git(folder, "cat-file", "commit", sha) or "").partition("\n\n")[0]


def submodules(checkout: Checkout) -> list[str]:
    """The folders of those that are checked out."""
    if not os.path.isfile(os.path.join(checkout.folder, ".gitmodules")):
        return []
    ask = ("config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$")
    folders = []
    for setting in present((git(checkout.folder, *ask) or "").split("\0")):
        folder = os.path.realpath(os.path.join(checkout.folder, setting.partition("\n")[2]))
        if folder.startswith(f"{checkout.folder}/") and os.path.exists(f"{folder}/.git"):
            folders.append(folder)
    return folders


class Surroundings:
    """The caller's folder, and the checkouts that one command has looked at."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder and os.path.realpath(folder)
        self._read = functools.cache(read_checkout)

    def _joined(self, typed: str) -> str:
        return os.path.join(self.folder or "", typed.replace("\0", ""))

    def top(self, path: str = ".") -> str | None:
        """The folder of the checkout that a path is in, found without asking git."""
        if self.folder is None and not os.path.isabs(path):
            return None
        folder = os.path.realpath(self._joined(path))
        while not os.path.exists(os.path.join(folder, ".git")):
            if folder == os.path.dirname(folder):
                return None
            folder = os.path.dirname(folder)
        return folder

    def checkout(self, path: str = ".") -> Checkout | None:
        top = self.top(path)
        return self._read(top) if top else None

    def git_fault(self, path: str = ".") -> str | None:
        """Why git does not read the checkout that a path is in, if it does not."""
        top = self.top(path)
        if top is None or self.checkout(path):
            return None
        loss = (
            "telar records no files or commits there, and hooks cover only the folder they are in"
        )
        done = run_git(top, ["rev-parse", "--git-dir"])
        if not done or b"safe.directory" not in done.stderr:
            return f"git cannot read {top}, so {loss}. `git status` says why."
        refusal = f"git refuses {top}, which another user owns"
        trusting = f"git config --global --add safe.directory {shell_word(top)}"
        return f"{refusal}, so {loss}. If you trust it: `{trusting}`."

    def _absolute(self, typed: str) -> str:
        """With links followed, but for the last part: a link is a file of its own to git."""
        parent, name = os.path.split(os.path.normpath(self._joined(typed)))
        return os.path.join(os.path.realpath(parent) if os.path.isabs(parent) else parent, name)

    def relative(self, typed: str, checkout: Checkout | None) -> str:
        """A typed path, from the top of its checkout or, outside any, from the caller's folder."""
        top = checkout.folder if checkout else self.folder
        return self._absolute(typed).removeprefix(f"{top}/")

    def file(self, typed: str) -> File:
        path = self._absolute(typed)
        checkout = self.checkout(os.path.dirname(path) if os.path.islink(path) else path)
        return File(checkout, self.relative(typed, checkout))


# --- Who is calling ---


class Launcher(NamedTuple):
    """A program that starts another."""

    valued: str = ""  # the letters of its options that take a value
    operands: int = 0  # how many come before the command that it starts
    shows_command: bool = True  # whether that command is on its command line at all
    is_transparent: bool = True  # whether telar, run by it, is really called by its parent


SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh")
# These start unrelated programs, so the caller is their child on the way here, never they.
SUPERVISORS = ("init", "systemd", "launchd", "tini", "docker-init", "dumb-init", "tmux", "screen")


# This tells which ancestor is telar's caller, and which command a lesson could be about.
LAUNCHERS = {
    **dict.fromkeys(SHELLS, Launcher()),
    **dict.fromkeys(("if", "then", "else", "do", "while", "until", "!"), Launcher()),
    **dict.fromkeys(("exec", "command", "time", "nohup", "setsid", "uvx"), Launcher()),
    **dict.fromkeys(("uv run", "poetry run", "pipx run", "bundle exec"), Launcher()),
    **dict.fromkeys(("sudo", "doas", "env", "nice", "xargs"), Launcher("ugnIP")),
    **dict.fromkeys(("docker exec", "docker run", "kubectl exec"), Launcher("uewvpnc", 1)),
    "timeout": Launcher("sk", 1),
    "ssh": Launcher("ipolFJLR", 1, is_transparent=False),
    **dict.fromkeys(
        ("python", "python3", "node", "ruby", "perl", "php", "npx"), Launcher(is_transparent=False)
    ),
    **dict.fromkeys(
        ("su", "runuser", "ionice", "stdbuf", "flock", "faketime", "strace", "bwrap"),
        Launcher(shows_command=False),
    ),
    **dict.fromkeys(("make", "uv", "pipx", "poetry", "telar"), Launcher(shows_command=False)),
}


class Process(NamedTuple):
    pid: int
    parent: int
    started: str
    argv: list[str]
    on_terminal: bool

    @property
    def program(self) -> str:
        """Its bare name. A login shell is `-bash`, and a process may retitle itself `sshd: ana`."""
        if not self.argv:
            return "?"
        return os.path.basename(self.argv[0].split(" ")[0]).strip("-:")

    def passes_through(self) -> bool:
        """Whether it only starts telar for another: a wrapper, or a shell that nobody sits at."""
        if self.program not in SHELLS:
            return self.program in LAUNCHERS and LAUNCHERS[self.program].is_transparent
        is_interactive = self.on_terminal
        words = iter(self.argv[1:])
        for word in words:
            if word in ("--rcfile", "--init-file", "-o", "+o", "-O", "+O"):
                next(words, None)
            elif word and word[0] not in "-+":  # a script, or the text after -c
                return True
            elif re.fullmatch(r"-\w*i\w*", word):
                is_interactive = True
        return not is_interactive


def has_proc() -> bool:
    return os.path.exists("/proc/self/stat")


def inspect_process(pid: int) -> Process | None:
    if not has_proc():
        return _ask_ps(pid)
    try:
        # After the program's name, in brackets, proc(5) numbers these fields from 3.
        fields = (read_bytes(f"/proc/{pid}/stat") or b"").rpartition(b")")[2].decode().split()
        status = dict(enumerate(fields, 3))
        argv = (read_bytes(f"/proc/{pid}/cmdline") or b"").decode(errors="replace")
        on_terminal = status[7] != "0"
        with contextlib.suppress(OSError):
            on_terminal = os.readlink(f"/proc/{pid}/fd/0").startswith(("/dev/pts", "/dev/tty"))
        return Process(
            pid,
            parent=int(status[4]),
            started=status[22],
            argv=argv.rstrip("\0").split("\0"),
            on_terminal=on_terminal,
        )
    except (OSError, KeyError):
        return None


def _ask_ps(pid: int) -> Process | None:
    import subprocess

    ask = ["ps", "-o", "ppid=,tty=,lstart=,command=", "-p", str(pid)]
    fixed = {**os.environ, "LC_ALL": "C", "TZ": "UTC"}  # or the start would follow the user's zone
    words = subprocess.run(ask, capture_output=True, text=True, env=fixed).stdout.split()
    if len(words) < 8:
        return None
    parent, terminal, *rest = words
    started = " ".join(rest[:5])  # such as Tue Dec 29 11:44:37 2026
    return Process(pid, int(parent), digest(started)[:8], rest[5:], "?" not in terminal)


def ancestors() -> Iterator[Process]:
    """This process, then its parent, and so on up."""
    process = inspect_process(os.getpid())
    while process:
        yield process
        process = inspect_process(process.parent) if process.parent else None


def calling_program() -> str:
    """The nearest ancestor that outlives one command, by host, pid and start time."""
    line = ancestors()
    found = next(line, None)
    if found is None:
        remedy = "Name it with --sesion or TELAR_SESION."
        raise BadInput("Cannot tell which program is calling.", remedy)
    for parent in line:
        if parent.program in SUPERVISORS:
            break
        found = parent
        if not parent.passes_through():
            break
    return f"{slug(found.program)}@{machine_name()}:{found.pid}.{found.started}"


def valid_session(text: str) -> str:
    name = squeeze(text)
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        message = f"A session's name needs 1 to {MAX_NAME} printable characters."
        raise BadInput(message, "Check --sesion and TELAR_SESION.")
    return name


class Console:
    """The streams that a command may use. These are in memory; `Terminal` has the process's own."""

    raw = False  # whether a secret or a program's output goes to the streams, and not in the result
    person: str | None = None  # who is known to sit at them, and so need not give --como

    def __init__(self, stdin: bytes = b"") -> None:
        self.input: IO[bytes] = io.BytesIO(stdin)
        self.out: IO[bytes] = io.BytesIO()
        self.err: IO[bytes] = io.BytesIO()

    def stdin(self) -> IO[bytes]:
        return self.input

    def hidden(self, prompt: str) -> bytes:
        """Input that must not show as it is typed."""
        return self.stdin().read(MAX_TEXT + 1)

    def say(self, message: str) -> None:
        """Tell of something slow, as it happens."""

    @contextlib.contextmanager
    def progress(self, label: str, hidden: bool = False) -> Iterator[Progress]:
        yield lambda done, total: None


class Caller(NamedTuple):
    """Who runs a command. A front end works this out; nothing below asks the process again."""

    session: str
    agent: str | None = None  # the id that its client gave it
    url: str | None = None  # None for the configured database
    console: Console | None = None
    folder: str | None = None  # where it works; None for nowhere, and so for no checkout
    named: bool = False  # it gave --sesion, which the commands in a remedy must repeat
    parent: str | None = (
        None  # a sub-agent's: the sesion under whose job it works while it has none
    )
    tags: Sequence[str] = ()  # those of the jobs that it takes, unless it says otherwise


def agent_caller(agent: str, helper: str | None) -> Caller:
    """An agent, or one of its sub-agents, by the ids that its client gives."""
    agent = valid_session(agent)
    session = valid_session(os.environ.get("TELAR_SESION") or agent)
    if helper and helper != agent:
        return Caller(valid_session(f"{agent}/{helper}"), agent, parent=session)
    return Caller(session, agent)


class ClientVariables(NamedTuple):
    """The environment variables that an agent client sets in the shells of its agents."""

    agent: str  # the id of the agent, or the sub-agent, whose shell it is
    main_agent: str = ""  # the main agent's id, if `agent` may be a sub-agent's
    pid: str = ""  # the client's process, if that cannot be known by its name
    sandboxed: str = ""  # set where the shell can reach no socket


# The agent clients. Each has an adapter of its name, for its hooks.
CLIENTS = {
    "claude": ClientVariables("CLAUDE_CODE_SESSION_ID", pid="CLAUDE_PID"),
    "codex": ClientVariables(
        "CODEX_THREAD_ID", "CODEX_SESSION_ID", sandboxed="CODEX_SANDBOX_NETWORK_DISABLED"
    ),
    "copilot": ClientVariables("COPILOT_AGENT_SESSION_ID"),
    "gemini": ClientVariables(""),  # it gives its shells no id
}
HELPER_VARIABLE = "TELAR_SUBAGENTE"  # AGENT/HELPER, set by the hook where a client gives no id


def is_sandboxed() -> bool:
    return any(os.environ.get(client.sandboxed) for client in CLIENTS.values())


def sandboxed() -> Unavailable:
    """The refusal inside a client's sandbox, with that client's way out."""
    remedies = word_tables("agents")["sandboxed"]
    names = [name for name, client in CLIENTS.items() if os.environ.get(client.sandboxed)]
    name = running_client() or first_of(names)
    message = "This shell is in a sandbox that does not let it reach telar's database."
    return Unavailable(message, squeeze(remedies.get(name, remedies["other"])))


def _is_client(process: Process, name: str) -> bool:
    if CLIENTS[name].pid:
        return str(process.pid) == os.environ.get(CLIENTS[name].pid)
    return process.program.startswith(name)


def running_client() -> str | None:
    """The client whose shell this is, if any.

    A client that another one started passes on the variables of both. The nearer ancestor counts.
    """
    names = [name for name, client in CLIENTS.items() if os.environ.get(client.agent)]
    if len(names) > 1:
        for process in ancestors():
            for name in reversed(names):  # in a sandbox, a pid may be another process's
                if _is_client(process, name):
                    return name
    return first_of(reversed(names))


def process_caller(session: str | None = None) -> Caller:
    """The caller of this process: by its agent's ids, its own word, or the program that ran it."""
    name = running_client()
    if name is None:
        return Caller(valid_session(session or os.environ.get("TELAR_SESION") or calling_program()))
    client = CLIENTS[name]
    own_id = os.environ[client.agent]
    if client.main_agent:
        return agent_caller(os.environ.get(client.main_agent) or own_id, own_id)
    parent, _, helper = os.environ.get(HELPER_VARIABLE, "").rpartition("/")
    return agent_caller(own_id, helper if parent == own_id else None)


def default_tags() -> list[str]:
    return as_list(os.environ.get("TELAR_ETIQUETA"))


def calling_from(caller: Caller, console: Console, session: str | None) -> Caller:
    """`caller` in this process's folder, with these streams, and under any --sesion it gave."""
    if session is not None:
        is_kin = session in (caller.parent, caller.agent) or session.startswith(f"{caller.agent}/")
        if caller.parent and is_kin and session != caller.session:
            remedy = "Leave --sesion out: you have your own."
            raise Refused(f"A sub-agent cannot act as {echo(session)}.", remedy)
        caller = caller._replace(session=valid_session(session), named=True, parent=None)
    with contextlib.suppress(OSError):  # a worktree may have been removed under it
        caller = caller._replace(folder=os.getcwd())
    return caller._replace(console=console, tags=default_tags())


class HeldJob(NamedTuple):
    """The job that the server last said a caller holds."""

    name: str
    until: datetime  # by the database's clock
    seconds_left: float


class Call:
    """One run of a command, and what its caller is to be told beside the result."""

    appends = False  # whether it writes without having begun with the lock
    patient = False  # whether it can wait for an upgrade; a hook or a completion cannot

    def __init__(self, verb: str, caller: Caller) -> None:
        self.verb = verb
        self.caller = caller
        self.console = caller.console or Console()
        self.around = Surroundings(caller.folder)
        self.warnings: list[str] = []
        self.receipt = 0  # the id of what a write stored, if only the server could know it
        # What others have changed, by the change that it follows, so that a retry repeats none.
        self.news: dict[int, list[str]] = {}
        self.was_admitted = False  # whether the server has said which job it holds, if any
        self.held: HeldJob | None = None

    def flags_for(self, name: str, arguments: Sequence[object], flags: Row) -> Row:
        """The flags that this caller must add to another command, such as its --sesion."""
        return {}


CURRENT_CALL: ContextVar[Call | None] = ContextVar("call", default=None)


def shell_word(value: object) -> str:
    """A value as one word of a command. `...` stands for words that the reader is to write."""
    import shlex

    if value is ...:
        return '"…"'
    return str(value) if is_shell_safe(str(value)) else shlex.quote(str(value))


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def command_line(name: str, *arguments: object, **flags: object) -> str:
    """A command to paste. A flag that is True has no value."""
    words = ["telar", name, *map(shell_word, arguments)]
    for flag, value in flags.items():
        words.append(flag_of(flag))
        if value is not True:
            words.append(shell_word(value))
    return " ".join(words)


def suggest(name: str, *arguments: object, **flags: object) -> str:
    """A command for a remedy or a warning, in backticks, as the present caller must run it.

    For ana, `suggest("retirar", "db0", motivo=...)` is `telar retirar db0 --motivo "…" --como ana`.
    """
    call = CURRENT_CALL.get()
    if call:
        flags |= call.flags_for(name, arguments, flags)
    return f"`{command_line(name, *arguments, **flags)}`"


# --- The private server ---

SERVER_PACKAGE = "mysql-server 8.4.*"
SERVER_FLAGS = ("--skip-log-bin", "--innodb-buffer-pool-size=256M", "--innodb-log-buffer-size=8M")
MYSQL_FLAGS = ("--mysqlx=OFF", "--performance-schema=OFF", "--innodb-redo-log-capacity=128M")
FETCHED_SERIES = "MySQL 8.4"


def _download(package: str, prefix: str, say: Callable[[str], None]) -> None:
    import asyncio
    import pathlib
    import tempfile

    import rattler

    async def fetch(scratch: pathlib.Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [package],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        size = sum(record.size or 0 for record in records)
        say(f"Downloading {len(records)} packages, {size // MIB} MB…")
        await rattler.install(
            records, prefix, cache_dir=scratch / "packages", show_progress=sys.stderr.isatty()
        )

    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(prefix)) as scratch:
            asyncio.run(asyncio.wait_for(fetch(pathlib.Path(scratch)), 1800))
    except Exception as error:  # rattler's errors have no common base
        cause = clip(str(error), 200) or "it timed out"
        if "builder error" in str(error):
            cause = "SSL_CERT_FILE names no readable certificates"
        remedy = "Go online, install MySQL or MariaDB, or set TELAR_MYSQLD; then run `telar init`."
        raise Unavailable(f"Could not fetch MySQL from conda-forge: {cause}.", remedy) from None


def fetch_mysql(say: Callable[[str], None] | None, package: str = SERVER_PACKAGE) -> str:
    """The path of conda-forge's mysqld. It is downloaded the first time, if that can be said."""
    import shutil

    cache = user_folder("XDG_CACHE_HOME", ".cache", "Caches")
    prefix = os.path.join(cache, slug(package))
    program = os.path.join(prefix, "bin", "mysqld")
    complete = os.path.join(prefix, ".complete")
    os.makedirs(cache, exist_ok=True)
    with file_lock(prefix + ".lock"):
        if os.path.exists(complete) and os.path.exists(program):
            return program
        if say is None:
            message = "MySQL is not in the cache, and a hook downloads nothing."
            raise Unavailable(message, "Run `telar init`.")
        say(f"Fetching {package} from conda-forge into {prefix}, this once.")
        shutil.rmtree(prefix, ignore_errors=True)
        _download(package, prefix, say)
        write_bytes(complete, b"")
    return program


def installed_server(name: str) -> str | None:
    """The full path of a server's program. Debian keeps them off a user's PATH."""
    import shutil

    found = shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin")
    return found and os.path.abspath(found)


def find_server_program(say: Callable[[str], None]) -> str:
    """For a new private server: TELAR_MYSQLD, else conda-forge's MySQL, else an installed one."""
    if chosen := os.environ.get("TELAR_MYSQLD"):
        program = installed_server(chosen)
        if not program:
            message = f"TELAR_MYSQLD={chosen} is not a program."
            raise Unavailable(message, "Point it at mysqld or mariadbd.")
        return program
    try:
        return fetch_mysql(say)
    except Unavailable as error:
        program = installed_server("mysqld") or installed_server("mariadbd")
        if not program:
            raise
        say(f"{error.message} Using {program} instead.")
        return program


def server_series(banner: str) -> str | None:
    """Such as "MySQL 8.4", from the last version that a server's --version or its log gives."""
    found = re.findall(r"(?:Ver |Version: '|\(mysqld )(\d+\.\d+)(\S*)", banner)
    if not found:
        return None
    series, rest = found[-1]
    return f"MariaDB {series}" if "MariaDB" in rest else f"MySQL {series}"


def series_of(program: str) -> str | None:
    import subprocess

    done = subprocess.run([program, "--version"], capture_output=True, stdin=subprocess.DEVNULL)
    return server_series(done.stdout.decode(errors="replace"))


class ServerProgram(TypedDict):
    programa: str
    mariadb: bool
    serie: str | None  # of the server that its data belongs to


class ServerStatus(TypedDict):
    estado: Literal["activo", "parado"]
    pid: int | None
    socket: str
    url: str
    datos: str


class PrivateServer:
    """A real MySQL for this user alone, on a socket in a private folder."""

    PATIENCE = 120  # seconds to start or to stop; recovery after a crash can be slow

    def __init__(self, folder: str | None = None) -> None:
        # By its real path, so that it has one socket however it is reached.
        self.folder = os.path.realpath(folder or home_path("servidor"))
        self.data = self.path("datos")
        self.log = self.path("error.log")
        self.socket = self.path("mysql.sock")
        if len(os.fsencode(self.socket)) > 100:  # the kernel allows 104 to 108 bytes
            self.socket = self._elsewhere("sock")

    def _elsewhere(self, ending: str) -> str:
        """A short and plain path, for what cannot be in its own folder."""
        folder = private_folder(f"/tmp/telar-{os.getuid()}")
        return os.path.join(folder, f"{digest(self.folder)}.{ending}")

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def exists(self) -> bool:
        return os.path.isdir(self.data)

    def require(self) -> None:
        if not self.exists():
            remedy = "Run `telar init`, or `telar init --url URL` for a shared server."
            raise Unavailable(f"There is no private server in {home_path()}.", remedy)

    @property
    def url(self) -> str:
        return f"mysql://root@localhost/telar?socket={quote(os.fsencode(self.socket))}"

    def _command(self, settings: ServerProgram, data: str) -> list[str]:
        argv = [settings["programa"], "--no-defaults", f"--datadir={data}"]
        argv += [f"--log-error={self.log}", *SERVER_FLAGS]
        if not settings["mariadb"]:
            argv += MYSQL_FLAGS
        if os.getuid() == 0:
            argv.append("--user=root")
        return argv

    def _environment(self) -> dict[str, str]:
        """It gets a TMPDIR of its own: a server that starts deletes any temporary table there."""
        inherited = {name: os.environ[name] for name in os.environ if not name.startswith("TELAR_")}
        # To a server, a:b is two folders.
        scratch = self._elsewhere("tmp") if ":" in self.folder else self.path("tmp")
        return inherited | {"TMPDIR": private_folder(scratch)}

    def _logged(self) -> str:
        return (read_bytes(self.log) or b"").decode(errors="replace")

    def _failure(self, what: str) -> Unavailable:
        lines = self._logged().splitlines()
        errors = [line.rpartition("] ")[2] for line in lines[-30:] if "ERROR" in line]
        cause = clip(" ".join(errors[:2] or lines[-1:]), 400) or "it gave no reason"
        remedy = f"Read {self.log}, mend the cause and run `telar init`."
        return Unavailable(f"The private server {what}: {cause}", remedy)

    def _initialiser(self, settings: ServerProgram, data: str) -> list[str]:
        """The command that makes an empty data folder, to be run inside it."""
        import shutil

        if not settings["mariadb"]:
            return [*self._command(settings, data), "--initialize-insecure"]
        base = os.path.dirname(os.path.dirname(os.path.realpath(settings["programa"])))
        script = shutil.which("mariadb-install-db", path=f"{base}/bin:{base}/scripts")
        return [
            script or "mariadb-install-db",
            "--no-defaults",
            f"--basedir={base}",
            "--datadir=./",
            "--skip-test-db",
            "--auth-root-authentication-method=normal",
        ]

    def create(self, say: Callable[[str], None], program: str | None = None) -> None:
        """Initialise aside and rename, so that a killed first run leaves no broken data."""
        import shutil
        import subprocess
        import tempfile

        with file_lock(os.path.join(private_folder(self.folder), "control.lock")):
            if self.exists():
                return
            program = program or find_server_program(say)
            series = series_of(program)
            is_mariadb = (series or "").startswith("MariaDB")
            settings = ServerProgram(programa=program, mariadb=is_mariadb, serie=series)
            say(f"Setting up a private server in {self.folder}…")
            for name in os.listdir(self.folder):
                if name.startswith("nuevo"):
                    shutil.rmtree(self.path(name), ignore_errors=True)
            draft = tempfile.mkdtemp(prefix="nuevo", dir=self.folder)
            with open(self.log, "ab") as log:
                done = subprocess.run(
                    self._initialiser(settings, draft),
                    cwd=draft,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            if done.returncode:
                raise self._failure("could not be set up")
            write_bytes(self.path("programa.json"), compact(settings).encode())
            os.rename(draft, self.data)

    def _pid(self) -> int | None:
        """The server inherits a lock on its pid file, which is thus held exactly while it lives."""
        import fcntl

        with open(self.path("vivo.pid"), "a+b") as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                stream.seek(0)
                return int(stream.read() or read_bytes(self.path("mysqld.pid")) or -1)
        return None

    def _answers(self) -> bool:
        import socket

        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
            probe.settimeout(2)
            probe.connect(self.socket)
            return bool(probe.recv(1))
        return False

    def _saved_program(self) -> ServerProgram:
        """What programa.json says. If it lacks the series, the log or the program may tell."""
        path = self.path("programa.json")
        try:
            saved = json.loads(read_bytes(path) or b'{"programa": "", "mariadb": false}')
            program = os.fspath(saved["programa"])
            is_mariadb = bool(saved["mariadb"])
        except (ValueError, KeyError, TypeError):
            raise Unavailable(
                f"{path}, which names the private server's program, is damaged.",
                'Write {"programa": "PATH OF mysqld", "mariadb": false} in it,'
                " or delete it to use MySQL 8.4.",
            ) from None
        series = as_text(saved.get("serie")) or server_series(self._logged())
        if not series and os.path.isfile(program):
            series = series_of(program)
        if not series:
            series = "MariaDB" if is_mariadb else FETCHED_SERIES
        return {"programa": program, "mariadb": is_mariadb, "serie": series}

    def _program(self, say: Callable[[str], None] | None) -> ServerProgram:
        """Only a server of the data's own series will do: a newer one would upgrade it for good."""

        def programs() -> Iterator[str]:
            yield from present([saved["programa"], os.environ.get("TELAR_MYSQLD")])
            if series == FETCHED_SERIES:
                try:
                    yield fetch_mysql(say)
                except Unavailable as error:
                    causes.append(error.message)
            yield from ("mysqld", "mariadbd")

        saved = self._saved_program()
        series = saved["serie"]
        path = self.path("programa.json")
        causes: list[str] = []
        for program in filter(None, map(installed_server, programs())):
            found = series_of(program)
            if f"{found} ".startswith(f"{series} "):
                chosen: ServerProgram = {**saved, "programa": program, "serie": found}
                write_bytes(path, compact(chosen).encode())
                return chosen
            causes.append(f"{program} is {found or 'no server'}.")
        message = f"The private server's data is {series}'s, and no other may open it."
        raise Unavailable(
            " ".join([message, *distinct(causes)]),
            f"Go online or set TELAR_MYSQLD to a {series}, and run `telar init`."
            f" To upgrade for good, copy {self.data} and change serie in {path}.",
        )

    def _launch(self, flags: Sequence[str], say: Callable[[str], None] | None) -> None:
        import fcntl
        import subprocess

        settings = self._program(say)
        for stale in (self.socket, self.socket + ".lock", self.path("mysqld.pid")):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(stale)
        argv = [*self._command(settings, self.data), f"--socket={self.socket}", *flags]
        argv.append(f"--pid-file={self.path('mysqld.pid')}")
        with open(self.path("vivo.pid"), "wb") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            server = subprocess.Popen(
                argv,
                cwd=self.folder,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=[alive.fileno()],
            )
            alive.write(str(server.pid).encode())

    def start(
        self,
        flags: Sequence[str] = ("--skip-networking",),
        say: Callable[[str], None] | None = None,
    ) -> None:
        """Without `say` to tell of it, a missing server is not downloaded."""
        if is_sandboxed():  # it would die with the command, if it started at all
            raise sandboxed()
        self.require()
        with file_lock(self.path("control.lock")):
            if os.path.exists(self.path("mysqld.pid")) and not os.path.exists(self.socket):
                self._terminate()  # its socket was removed, and only a restart makes another
            was_launched = False
            deadline = time.monotonic() + self.PATIENCE
            while not self._answers():
                if self._pid() is None:
                    if was_launched:
                        raise self._failure("did not start")
                    self._launch(flags, say)
                    was_launched = True
                    deadline = time.monotonic() + self.PATIENCE
                if time.monotonic() > deadline:
                    raise self._failure("does not answer")
                time.sleep(0.05)

    def _terminate(self) -> None:
        import signal

        pid = self._pid()
        if pid and pid > 0:
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + self.PATIENCE
        while self._pid():
            if time.monotonic() > deadline:
                raise self._failure("has not stopped")
            time.sleep(0.05)

    def stop(self) -> None:
        self.require()
        with file_lock(self.path("control.lock")):
            self._terminate()

    def status(self) -> ServerStatus:
        self.require()
        with file_lock(self.path("control.lock")):
            pid = self._pid()
        return {
            "estado": "activo" if pid else "parado",
            "pid": pid,
            "socket": self.socket,
            "url": self.url,
            "datos": self.data,
        }


# --- Connections ---

GREETING_TIMEOUT = 5  # seconds for a server to accept us
LOCK_WAIT = 5  # seconds in one wait for the write lock; the transaction then tries again


LOCK_TIMEOUT = 1205
NULL_IN_COLUMN = 1048
# The connection failed, or the server went away.
LOST = (1053, 1927, 2002, 2003, 2006, 2013, 2014, 4031)
BUSY = (1020, 1040, 1203, LOCK_TIMEOUT, 1213, 1226)  # worth another try as it is
# The server takes no writes, or is a cluster's member that has lost its place.
READ_ONLY = (1036, 1123, 1290, 1792, 1836, 1874, 3098, 3100, 3101, 3796)
GROUP_NAME = "SHOW GLOBAL VARIABLES LIKE 'group\\_replication\\_group\\_name'"
# This needs no grant, and fails with error 1123 on a member that is outside the majority.
IN_ITS_GROUP = "SELECT group_replication_get_communication_protocol()"


def names_a_group(rows: Iterable[Sequence[object]]) -> bool:
    """Whether the answer to GROUP_NAME shows a member of a cluster."""
    return any(name for _, name in rows)


def error_number(error: BaseException) -> int:
    """MySQL's number for an error. PyMySQL gives none when the stream itself broke."""
    number = first_of(error.args)
    return number if isinstance(number, int) and number else 2013


def explain(error: BaseException, address: Address) -> TelarError:
    """A MySQL error as one of telar's, with its remedy from assets/mysql-errors.toml."""
    number = error_number(error)
    said = clip(str(getattr(error, "original_exception", None) or error.args[-1]), 200)
    known = word_tables("mysql-errors")
    read_only = known["READ_ONLY"] | {"numbers": READ_ONLY}
    lost = known["LOST"] | {"numbers": LOST}
    for fault in (*known["faults"], read_only, lost):
        if number in fault["numbers"]:
            kind = Unreachable if number in LOST else Unavailable
            return kind(f"The {address} {fault['what']} ({said}).", fault["remedy"])
    # The server's own words may quote the statement, and so the user's text.
    words = f" ({said})" if os.environ.get("TELAR_DEPURAR") else ""
    message = f"The {address} answered with MySQL error {number}{words}."
    return TelarError(message, "Run `telar doctor`; TELAR_DEPURAR=1 shows more.")


def tls_context(options: Mapping[str, str]) -> ssl.SSLContext:
    import ssl

    mode = options["ssl_mode"]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif "ssl_ca" in options:
            context.load_verify_locations(options["ssl_ca"])
        else:
            context.load_default_certs()
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), password="")
    except OSError as error:
        message = (
            f"A certificate or key named in the database URL cannot be read: {error.strerror}."
        )
        raise BadInput(message, "Check ssl_ca, ssl_cert and ssl_key.") from None
    return context


def set_inside(connection: Connection[Cursor], name: str, value: object) -> None:
    """Set an attribute that PyMySQL does not promise. Were it gone, that would do nothing."""
    if name not in vars(connection):
        message = f"This PyMySQL has no Connection.{name}, which telar relies on."
        raise TelarError(message, "Install PyMySQL 1.2.4, and report this.")
    setattr(connection, name, value)


def _connect(connection: Connection[Cursor]) -> None:
    """Connect, and give each way of failing the number of a MySQL error, for `explain`."""
    import pymysql

    try:
        connection.connect()
    except pymysql.MySQLError as error:
        cause = getattr(error, "original_exception", None)
        if flaw := getattr(cause, "verify_message", None):
            raise pymysql.OperationalError(2026, f"its certificate is refused: {flaw}") from None
        is_from_tls = hasattr(cause, "library")  # which numbers its errors in its own way
        if getattr(cause, "errno", None) == errno.EPERM and not is_from_tls:
            raise sandboxed() from None
        raise
    except RuntimeError as error:  # PyMySQL lacks a package for this account's way of logging in
        raise pymysql.OperationalError(2059, str(error)) from None
    except Exception as error:  # whatever answered does not speak MySQL, or the host is no name
        raise pymysql.OperationalError(2003, f"no MySQL greeting: {type(error).__name__}") from None


def dial(address: Address, host: tuple[str, int], select: bool) -> Connection[Cursor]:
    """A connection to one host. With `select`, to the telar's database on it."""
    import pymysql
    from pymysql.constants import CLIENT, FIELD_TYPE

    options = address.options
    mode = options["ssl_mode"]
    is_plain = mode == "disabled" or (mode == "preferred" and "socket" in options)
    connection = pymysql.connect(
        host=host[0],
        port=host[1],
        unix_socket=options.get("socket"),
        user=address.user or None,
        password=address.password,
        database=address.database if select else None,
        charset="utf8mb4",
        collation="utf8mb4_bin",
        autocommit=None,
        conv={**pymysql.converters.conversions, FIELD_TYPE.DATETIME: datetime.fromisoformat},
        client_flag=CLIENT.MULTI_STATEMENTS,
        connect_timeout=GREETING_TIMEOUT,
        read_timeout=GREETING_TIMEOUT,
        write_timeout=60,
        ssl_disabled=is_plain,
        ssl=None if is_plain else tls_context(options),
        defer_connect=True,
    )
    # PyMySQL's own "TLS if offered" loads every system certificate, 40 ms, only to check none.
    if mode == "preferred" and not is_plain and "ssl_cert" not in options:
        set_inside(connection, "_ssl_required", False)
        set_inside(connection, "client_flag", vars(connection)["client_flag"] & ~CLIENT.SSL)
    _connect(connection)
    return connection


def set_reply_timeout(connection: Connection[Cursor], seconds: float) -> None:
    """PyMySQL has one timeout, but a statement may rightly take longer than a greeting."""
    set_inside(connection, "_read_timeout", seconds)


class Writer(NamedTuple):
    """A host that takes writes."""

    identity: str  # two of a URL's hosts may be one server
    connection: Connection[Cursor]


class Database:
    """The configured database, and how to get a connection to its server that takes writes."""

    def __init__(
        self, url: str | None = None, wake: bool = True, say: Callable[[str], None] | None = None
    ) -> None:
        """`wake` is whether to start a private server that has stopped."""
        url = url or configured_url()
        self.private = None if url else PrivateServer()
        self.address = parse_url(self.private.url if self.private else str(url))
        self.wake = wake
        self.say = say

    def connect(self, select: bool = True, writing: bool = False) -> Connection[Cursor]:
        import pymysql

        hosts = self.address.hosts
        if len(hosts) > 1:
            return self._find_primary(select, writing)
        try:
            return dial(self.address, hosts[0], select)
        except pymysql.MySQLError as error:
            if not (self.private and self.wake) or error_number(error) not in LOST:
                raise
        self.private.start(say=self.say)
        return dial(self.address, hosts[0], select)

    def _probe(self, host: tuple[str, int], select: bool) -> Writer:
        """It fails unless the host takes writes and, in a cluster, is still with the majority."""
        import pymysql

        with contextlib.ExitStack() as unless_good:
            connection = unless_good.enter_context(dial(self.address, host, select))
            cursor = connection.cursor()
            # Aurora marks a reader only by innodb_read_only.
            cursor.execute(f"""SELECT CONCAT(@@hostname, @@port, @@datadir),
                @@global.read_only, @@global.innodb_read_only LIMIT 1; {GROUP_NAME}""")
            identity, *switches = cursor.fetchall()[0]
            if any(switch not in (0, "OFF") for switch in switches):
                raise pymysql.OperationalError(1290, "no listed host takes writes")
            cursor.nextset()
            if names_a_group(cursor.fetchall()):
                cursor.execute(IN_ITS_GROUP)
            unless_good.pop_all()
            return Writer(identity, connection)

    def _probe_all(self, select: bool) -> list[Writer | Exception]:
        """All at once, in the URL's order. Once one takes writes, a silent one gets little time."""
        import threading
        from queue import Empty, SimpleQueue

        def probe(place: int, host: tuple[str, int]) -> None:
            try:
                replies.put((place, self._probe(host, select)))
            except Exception as error:
                replies.put((place, error))

        replies: SimpleQueue[tuple[int, Writer | Exception]] = SimpleQueue()
        start = time.monotonic()
        for place, host in enumerate(self.address.hosts):
            threading.Thread(target=probe, args=(place, host), daemon=True).start()
        found: dict[int, Writer | Exception] = {}
        grace = None
        with contextlib.suppress(Empty):
            while len(found) < len(self.address.hosts):
                place, reply = replies.get(timeout=grace)
                found[place] = reply
                if grace is None and isinstance(reply, Writer):
                    grace = 0.5 + time.monotonic() - start
        return [found[place] for place in sorted(found)]

    def _find_primary(self, select: bool, writing: bool) -> Connection[Cursor]:
        """Reads go there too, since a secondary may be behind and give stale answers."""

        def vagueness(failure: Exception) -> tuple[bool, bool]:
            return error_number(failure) in LOST, error_number(failure) not in READ_ONLY

        replies = self._probe_all(select)
        writers = [reply for reply in replies if isinstance(reply, Writer)]
        if not writers:
            raise min((reply for reply in replies if isinstance(reply, Exception)), key=vagueness)
        first, *others = writers
        for other in others:
            other.connection.close()
        if writing and any(other.identity != first.identity for other in others):
            first.connection.close()
            raise Unavailable(
                f"More than one host of the {self.address} takes writes,"
                " so a job could get two holders.",
                "On all but the true primary, run SET GLOBAL super_read_only = ON.",
            )
        return first.connection


# --- The tables ---

SCHEMA_VERSION = 7


class Record(NamedTuple):
    """How a table's rows read as history, in SQL over a row r."""

    kind: str
    text: str = "NULL"
    other: str = "NULL"  # another node that it names
    columns: tuple[str, ...] = ("alta", "baja")  # those that name a change
    owner: str = "nodo"
    name: str | None = None  # if it is not the table's


class Table(NamedTuple):
    """A table of records. Each of its text columns is either screened or exempt."""

    # What someone typed: `Tx.insert` checks it for leaks, and `tachar` cleans it.
    screened: tuple[str, ...] = ()
    exempt: str = ""  # telar's own words, digests and JSON, and names of sessions and of secrets
    history: tuple[Record, ...] = ()
    quotes: bool = False  # it may hold a copy of a line or a fact that the same command stored


OPENS = ("alta",)  # a record that never closes
OTHER_END = "IF(r.clase IN ('fusionado', 'distinto', 'descartado'), r.ref, NULL)"
RULING = """CONCAT_WS('', '#', r.dato, CONCAT(' for #', r.por), ': ',
    (SELECT valor FROM dato WHERE id = r.dato))"""
SLOT = "CONCAT_WS('/', r.predicado, NULLIF(r.aspecto, ''))"
LINK_OUT = Record("r.relacion", other="r.destino", owner="origen")
LINK_IN = Record("r.relacion", other="r.origen", owner="destino", name="enlazado")
LINE = Record("IF(r.auto, 'auto', r.tipo)", "r.texto", columns=OPENS)
APPROVAL = Record("IF(r.concedida, 'concedida', 'pedida')", "r.texto", "r.persona")
# Each comes after those that it refers to, which is the order of writes and of an export.
TABLES = {
    "cambio": Table(("motivo",), "sesion orden", quotes=True),
    "nodo": Table(("nombre",), "tipo clave clave_titulo estado autor origen origen_huella rasgos"),
    "version": Table(
        ("nombre", "titulo", "cuerpo"), "", (Record("CONCAT(r.numero)", "r.titulo", columns=OPENS),)
    ),
    "enlace": Table((), "relacion", (LINK_OUT, LINK_IN)),
    "marca": Table((), "clase", (Record("r.clase", other=OTHER_END),)),
    "linea": Table(("texto",), "tipo sesion", (LINE,), quotes=True),
    "reserva": Table((), "sesion agente reglas"),
    "aviso": Table(("texto",), "cada", (Record("COALESCE(r.cada, '')", "r.texto"),), quotes=True),
    "alias": Table(("texto",), "clave alcance", (Record("r.alcance", "r.texto"),)),
    "fuente": Table(("nombre", "texto"), "clave autoridad huella"),
    "dato": Table(
        ("valor", "cita"), "predicado aspecto evidencia", (Record(SLOT, "r.valor"),), quotes=True
    ),
    "juicio": Table((), "clase", (Record("r.clase", RULING, columns=OPENS),)),
    "vocablo": Table(("predicado", "aspecto")),
    "llave": Table((), "huella"),
    "secreto": Table((), "nombre clave", (Record("CONCAT('version ', r.version)", "r.nombre"),)),
    "consulta": Table(),
    "poda": Table(),
    "medicion": Table(),
    "aprobacion": Table(("texto",), "", (APPROVAL,), quotes=True),
    "foto": Table(("cuerpo",), "huella", quotes=True),
    "repositorio": Table((), "signo repo"),
    "lugar": Table(("cuerpo",), "clase repo"),
    "rastro": Table(("valor",), "clase repo"),
}


def _records_by_name() -> dict[str, tuple[str, Record]]:
    records = {}
    for name, table in TABLES.items():
        for record in table.history:
            records[record.name or name] = (name, record)
    return records


RECORDS = _records_by_name()  # each with its table
# What is worked out from the records, and never exported. The feature that owns each adds here how
# to rebuild it: whole tables, and columns of `nodo`.
DERIVED: dict[str, Callable[[Tx], None]] = {}
DERIVED_COLUMNS: dict[str, Callable[[Tx], None]] = {}
# And how to bring it up to date with one transaction's change.
AT_COMMIT: list[Callable[[Tx], None]] = []


def rebuild_derived(tx: Tx) -> None:
    for rebuild in distinct((DERIVED | DERIVED_COLUMNS).values()):
        rebuild(tx)


def sql_statements(*names: str) -> list[str]:
    text = re.sub(r"--.*", "", packaged_text(*names))
    return present(statement.strip() for statement in text.split(";"))


@functools.cache
def packaged_query(folder: str, name: str) -> str:
    """A query that is too long to read among the code, from assets/FOLDER/NAME.sql."""
    [query] = sql_statements("assets", folder, f"{name}.sql")
    return query


def table_definitions() -> dict[str, str]:
    """Each table's CREATE statement, in the order of schema.sql."""
    creating = [each for each in sql_statements("schema.sql") if each.startswith("CREATE TABLE")]
    return {statement.split()[2]: statement for statement in creating}


def column_names(tables: Mapping[str, Iterable[str]]) -> set[str]:
    """Each as `table.column`."""
    names: set[str] = set()
    for table, columns in tables.items():
        names.update(f"{table}.{column}" for column in columns)
    return names


def schema() -> dict[str, dict[str, str]]:
    """The type of each column of each table, as schema.sql declares them."""
    return {
        table: dict(re.findall(r"(?m)^ +([a-z_]+) ([A-Z]+)", definition))
        for table, definition in table_definitions().items()
    }


# --- Keys and ciphers ---


KEY_REMEDY = (
    "On a machine that has it, a person runs `telar boveda clave exportar --como PERSONA`;"
    " give that, or your copy of the key file, to `telar boveda clave importar` here,"
    " or set TELAR_CLAVE."
)


def key_id(key: bytes) -> str:
    return sha256(b"telar key id" + key).hexdigest()[:16]


def key_text(key: bytes) -> str:
    import base64

    return base64.b64encode(key).decode()


def parse_key(text: str, where: str) -> bytes:
    import base64

    text = text.strip()
    if re.fullmatch(r"[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text)
    if re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", text):
        return base64.urlsafe_b64decode(text[:43] + "=")
    raise TelarError(
        f"{where} does not hold a vault key, which is 32 bytes in base64 or hex.", KEY_REMEDY
    )


class KeyFile(NamedTuple):
    keys: list[bytes]  # all that this machine has had, oldest first: old exports need them
    is_damaged: bool  # whether any line is no key


def read_key_file() -> KeyFile:
    lines = (read_bytes(home_path("clave")) or b"").decode("utf-8-sig", "replace").split()
    keys = []
    for line in lines:
        with contextlib.suppress(TelarError):
            keys.append(parse_key(line, ""))
    return KeyFile(keys, is_damaged=len(keys) < len(lines))


def keyring() -> dict[str, bytes]:
    """The keys at hand, by id.

    TELAR_CLAVE alone counts, unless the key file has it too, and so may have its successors.
    """
    if not os.environ.get("TELAR_CLAVE"):
        return {key_id(key): key for key in read_key_file().keys}
    given = parse_key(os.environ["TELAR_CLAVE"], "TELAR_CLAVE")
    keys = [given]
    with contextlib.suppress(TelarError, OSError):
        saved = read_key_file().keys
        if given in saved:
            keys = saved + keys
    return {key_id(key): key for key in keys}


def key_at_hand(wanted: str) -> bytes | None:
    try:
        return keyring().get(wanted)
    except (TelarError, OSError):
        return None


def has_key(wanted: str) -> bool:
    return key_at_hand(wanted) is not None


def why_no_key() -> str:
    """Why the vault's key is not at hand, when it is not."""
    path = home_path("clave")
    if os.environ.get("TELAR_CLAVE"):
        return "TELAR_CLAVE is another key"
    if os.path.lexists(path):
        return f"{path} is damaged, or is not this vault's key"
    return f"this machine does not have it, in {path}"


def save_keys(*keys: bytes) -> None:
    path = home_path("clave")
    with file_lock(os.path.join(make_home(), "clave.lock")):
        saved = read_key_file()
        if saved.is_damaged:  # a person may still get an old key out of it
            write_bytes(f"{path}.damaged-{time.time_ns()}", read_bytes(path) or b"")
        lines = [key_text(key) + "\n" for key in distinct([*saved.keys, *keys])]
        write_bytes(path, "".join(lines).encode())


def cipher(key: bytes) -> AESGCM:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


NONCE_SIZE = 12


def _binding(secret: Row) -> bytes:
    """What a sealed value is tied to, so that it cannot be moved to another name or version."""
    return f"telar:{name_key(secret['nombre'])}:{secret['version']}".encode()


def seal(box: AESGCM, secret: Row, value: bytes) -> bytes:
    nonce = os.urandom(NONCE_SIZE)
    return nonce + box.encrypt(nonce, value, _binding(secret))


def unseal(box: AESGCM, secret: Row) -> bytes:
    from cryptography.exceptions import InvalidTag

    sealed = secret["cifrado"]
    try:
        return box.decrypt(sealed[:NONCE_SIZE], sealed[NONCE_SIZE:], _binding(secret))
    except (InvalidTag, ValueError):
        raise TelarError(
            f"Version {secret['version']} of the secret {secret['nombre']} cannot be decrypted:"
            " it was altered, or moved from another name or version.",
            f"Store it again with {suggest('boveda guardar', secret['nombre'], reemplaza=True)}.",
        ) from None


# --- The leak check ---


MIN_LEAK = 8  # characters; shorter secrets would match ordinary words
VAULT_ID = "SELECT huella FROM llave WHERE baja IS NULL"


@functools.cache
def escapings() -> list[dict[int, str]]:
    """How URLs, shells and HTML write the bytes that are special to them, for `str.translate`."""
    import string

    def percent(form: str, kept: str) -> dict[int, str]:
        plain = string.ascii_letters + string.digits + "-._" + kept
        return {code: form % code for code in range(256) if chr(code) not in plain}

    def backslashed(special: str) -> dict[int, str]:
        return {ord(char): f"\\{char}" for char in special}

    html = {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
    return [
        percent("%%%02X", "~"),  # URLs: libraries differ in which signs they leave alone
        percent("%%%02X", "~/"),
        percent("%%%02X", "~!*'()"),
        percent("%%%02X", "~!$&'()*+,;="),
        percent("%%%02x", "~"),
        percent("%%%02X", "~") | {ord(" "): "+"},  # forms
        percent("%%%02X", "") | {ord(" "): "+"},
        backslashed('\\"$`'),  # a shell, inside double quotes
        backslashed("\\\"$`' !&()*,;<>?[]^{|}"),  # outside any
        {ord("'"): "'\\''"},  # and inside single ones
        {ord("'"): "'\"'\"'"},
        str.maketrans(html | {"'": "&#x27;"}),
        str.maketrans(html | {"'": "&#39;"}),
    ]


def inside_base64(value: bytes) -> Iterator[bytes]:
    """The part of its base64 that is the same whatever surrounds it, in each of three phases."""
    for before, skipped in enumerate((0, 2, 3)):
        end = (before + len(value)) * 4 // 3
        coded = binascii.b2a_base64(bytes(before) + value)[skipped:end]
        yield coded
        yield coded.replace(b"+", b"-").replace(b"/", b"_")


def wrapped_base64(value: bytes) -> Iterator[bytes]:
    """The same, with its lines broken anywhere, at the lengths that openssl and base64 use."""
    if not MIN_LEAK <= len(value) < 9000:
        return
    for coded, length in itertools.product(set(inside_base64(value)), (64, 76)):
        for first in range(1, min(len(coded), length + 1)):
            rest = [coded[at : at + length] for at in range(first, len(coded), length)]
            yield b"\n".join([coded[:first], *rest])


def _inside_json(text: str) -> Iterator[str]:
    for only_ascii in (False, True):
        escaped = json.dumps(text, ensure_ascii=only_ascii)[1:-1]
        yield escaped
        yield escaped.replace("/", "\\/")  # as PHP writes it
        yield escaped.replace("&", "\\u0026").replace("<", "\\u003c").replace(">", "\\u003e")  # Go
        yield json.dumps(escaped, ensure_ascii=False)[1:-1]  # JSON inside JSON


def encodings(value: bytes) -> Iterator[bytes]:
    """As it looks in a URL, HTML, a shell's quotes, JSON, a Python traceback, and base64."""
    if not value.isalnum():
        for table in escapings():
            yield value.decode("latin-1").translate(table).encode("latin-1")
        text = value.decode(errors="replace")
        for form in (*_inside_json(text), repr(text)[1:-1], repr(value)[2:-1]):
            yield form.encode()
    yield binascii.b2a_base64(value, newline=False)
    yield from inside_base64(value)


def spellings(value: bytes) -> list[bytes]:
    """A secret as it may turn up: with or without its final newline, with CRLF, or encoded."""
    bare = value.strip()
    forms = [value, bare, bare.replace(b"\n", b"\r\n")]
    if len(bare) >= MIN_LEAK:
        forms += encodings(bare)
    return distinct(present(forms))


def once(read: Callable[Concatenate[Tx, P], T]) -> Callable[Concatenate[Tx, P], T]:
    """Remember the answer of `read` until its transaction ends."""

    def remembered(tx: Tx, /, *args: P.args, **names: P.kwargs) -> T:
        key = (read, *args, *names.items())
        if key not in tx.memo:
            tx.memo[key] = read(tx, *args, **names)
        return cast(T, tx.memo[key])

    return remembered


@once
def secret_values(tx: Tx) -> dict[bytes, str]:
    """The values that must not be stored or echoed, each with its secret's name.

    They are all the versions of each secret that is not retired.
    """
    secrets = tx.rows(f"""SELECT nombre, version, cifrado, ({VAULT_ID} LIMIT 1) AS llave
        FROM secreto
        WHERE clave IN (SELECT clave FROM secreto WHERE baja IS NULL)""")
    if not secrets:
        return {}
    key = key_at_hand(secrets[0]["llave"])
    if key is None:
        tx.warn(f"The leak check is off for want of the vault's key: {why_no_key()}. {KEY_REMEDY}")
        return {}
    box = cipher(key)
    values = {}
    for secret in secrets:
        with contextlib.suppress(TelarError):
            values[unseal(box, secret)] = secret["nombre"]
    return values


def spelled_as_text(value: bytes) -> list[str]:
    """Those of a secret's spellings that are text, and long enough to look for."""
    texts = (form.decode(errors="replace") for form in spellings(value))
    return [text for text in texts if len(text) >= MIN_LEAK and "\ufffd" not in text]


@once
def known_secrets(tx: Tx) -> dict[str, str]:
    """Every spelling of every secret, each with that secret's name."""
    known: dict[str, str] = {}
    for value, name in secret_values(tx).items():
        known |= dict.fromkeys(spelled_as_text(value), name)
    return known


def with_slugs(secrets: Mapping[str, str]) -> dict[str, str]:
    """These, and what each becomes in a name that was made from a title."""
    slugs = {slug(text): name for text, name in secrets.items()}
    return {text: name for text, name in slugs.items() if len(text) >= MIN_LEAK} | dict(secrets)


@once
def secret_clues(tx: Tx) -> dict[bytes, list[bytes]]:
    """For each value, pieces of which any spelling has one. They spare working those out."""
    clues = {}
    for value in secret_values(tx):
        longest_run = max(re.findall(rb"[A-Za-z0-9]*", value), key=len)
        clues[value] = [longest_run, *inside_base64(value.strip())]
    return clues


def stored_secret_in(tx: Tx, text: str) -> str | None:
    """The name of one of the vault's secrets that a text holds, in any spelling."""
    if "\n" in text:  # base64 is often wrapped
        text += text.replace("\n", "")
    data = text.encode(errors="replace")
    for value, clues in secret_clues(tx).items():
        may_be_there = any(clue in data for clue in clues)
        if may_be_there and any(form in text for form in spelled_as_text(value)):
            return secret_values(tx)[value]
    return None


@once
def _secret_name_keys(tx: Tx) -> set[str]:
    return set(tx.column("SELECT DISTINCT clave FROM secreto"))


def unvaulted(tx: Tx, text: str, sure: bool = True) -> list[Credential]:
    """The credentials in a text; with `sure`, only those that surely are.

    A secret's name is none: "the password is web1-root" is how an agent should write it.
    """
    return [
        found
        for found in credentials_in(text)
        if (found.is_sure or not sure)
        and name_key(text[found.start : found.end]) not in _secret_name_keys(tx)
    ]


def _refusal_of(text: str, credentials: list[Credential]) -> BadInput:
    """It says where the credential is, and never repeats it."""
    sure = next(found for found in credentials if found.is_sure)
    lead = with_blanks(text[: sure.start], (found for found in credentials if found < sure))
    where = f'"{clip(lead[-40:] + BLANK, 60)}"'
    what = "a private key" if text[sure.start] == "-" else "a password or a token"
    return BadInput(
        f"That text holds {what}, at {where}. Nothing was stored.",
        "Keep it with `telar boveda guardar NOMBRE`, which reads stdin, and write that name in its"
        " place. For an example, write a placeholder such as <token> or $TOKEN.",
    )


def screen(tx: Tx, value: object) -> bool:
    """Refuse any text in `value` that holds a secret, before it reaches the server or its logs.

    Returns whether one may hold a password, though not surely.
    """
    is_suspect = False
    for text in texts_in(value):
        if name := stored_secret_in(tx, text):
            remedy = f"Write its name, {name}, in place of its value."
            raise BadInput(f"That text holds the secret {name}.", remedy)
        credentials = unvaulted(tx, text, sure=False)
        if any(found.is_sure for found in credentials):
            raise _refusal_of(text, credentials)
        is_suspect |= bool(credentials)
    return is_suspect


def warn_of_password(tx: Tx, table: str, number: int) -> None:
    keeping = suggest("boveda guardar", "NOMBRE")
    if table in ("linea", "dato"):
        record = Reference("linea" if table == "linea" else "dato", number)
        remedy = (
            f"blank it ({suggest('tachar', str(record), motivo=...)}), and keep it with {keeping}"
        )
        tx.warn(f"{record} may hold a password. If so, {remedy}.")
    else:
        blanking = suggest("tachar", secreto="NOMBRE", motivo=...)
        tx.warn(f"That text may hold a password. If so, keep it with {keeping}; then {blanking}.")


class Masker:
    """Replaces each secret by its name in brackets, in a whole value or in a stream."""

    def __init__(self, names: Mapping[bytes, str]) -> None:
        self.names = names
        self.held = b""  # the end of the stream so far, which could be the start of a secret
        self.covered = 0  # how much of `held` a mask has already stood for

    @classmethod
    def of_texts(cls, names: Mapping[str, str]) -> Masker:
        return cls({text.encode(errors="replace"): name for text, name in names.items()})

    def _undecided(self, data: bytes) -> int:
        """Where the earliest ending starts that more output could make into a secret."""
        earliest = len(data)
        for secret in self.names:
            at = data.find(secret[:1], max(0, len(data) - len(secret) + 1))
            while 0 <= at < earliest and not secret.startswith(data[at:]):
                at = data.find(secret[:1], at + 1)
            if at >= 0:
                earliest = min(earliest, at)
        return earliest

    def _hide(self, data: bytes, stop: int) -> bytes:
        """`data` up to `stop`, with the secrets that start there hidden. The rest is held."""
        found = []
        for secret, name in self.names.items():
            at = data.find(secret)
            while 0 <= at < stop:
                found.append((at, len(secret), name))
                at = data.find(secret, at + 1)
        shown = []
        position = self.covered
        for at, size, name in sorted(found):  # by position, so that those that overlap all go
            if at >= position:
                shown += [data[position:at], f"[{name}]".encode()]
            position = max(position, at + size)
        self.held = data[stop:]
        self.covered = max(0, position - stop)
        return b"".join([*shown, data[position:stop]])

    def feed(self, more: bytes) -> bytes:
        """What can be shown now of a stream. Feed nothing at its end, for the rest."""
        data = self.held + more
        return self._hide(data, self._undecided(data) if more else len(data))

    def mask(self, value: T) -> T:
        """`value` with each secret hidden, however deep it is."""

        def hidden(text: str) -> str:
            data = text.encode(errors="replace")
            return Masker(inside)._hide(data, len(data)).decode()

        if not self.names:
            return value
        everything = "\0".join(texts_in(value)).encode(errors="replace")
        inside = {secret: name for secret, name in self.names.items() if secret in everything}
        return cast(T, with_texts(value, hidden)) if inside else value


def masked(tx: Tx, value: T) -> T:
    """For what is pasted or left on a screen: a secret may be older than its place in the vault."""
    return Masker.of_texts(with_slugs(known_secrets(tx))).mask(value)


def without_credentials(tx: Tx, value: T, sure: bool = True) -> T:
    """For what nobody typed for telar, and so cannot be refused: a file's text, or an output."""

    def blanked(text: str) -> str:
        while found := unvaulted(tx, text, sure):  # a blank may bring a word and a value together
            text = with_blanks(text, found)
        return text

    return cast(T, with_texts(value, blanked))


def storable(tx: Tx, value: T) -> T:
    """What git or a program said, made fit to store: a secret or an odd byte must fail nothing."""
    readable: T = with_texts(value, lambda text: text.encode(errors="replace").decode())
    return without_credentials(tx, Masker.of_texts(known_secrets(tx)).mask(readable))


def captured(tx: Tx, text: str) -> str:
    """An agent's last words. Nobody would hear a warning, so what may be a password goes too."""
    return without_credentials(tx, storable(tx, text), sure=False)


# --- Running other programs ---
# Never inside a transaction, which would keep every other writer waiting.

OUTPUT_KEPT = 2000  # bytes from the end of what a measure prints


def launch(
    argv: Sequence[str], variables: Mapping[str, str], **settings: Any
) -> subprocess.Popen[bytes]:
    import subprocess

    environment = {name: value for name, value in os.environ.items() if name != "TELAR_CLAVE"}
    environment.update(variables)
    try:
        return subprocess.Popen(
            argv, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **settings
        )
    except (OSError, ValueError) as error:
        message = f"Cannot run {echo(argv[0])}: {getattr(error, 'strerror', None) or error}."
        raise BadInput(message, "Check the command and its folder.") from None


@contextlib.contextmanager
def on_stop_signals(handler: Callable[[int], object]) -> Iterator[None]:
    import signal

    earlier = {}
    with contextlib.suppress(ValueError):  # only the main thread gets signals
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            earlier[number] = signal.signal(number, lambda number, _: handler(number))
    try:
        yield
    finally:
        for number, each in earlier.items():
            signal.signal(number, each)


STDOUT = 0  # a place in any pair of things that are kept for a program's two streams
STDERR = 1


def output_of(
    child: subprocess.Popen[bytes], deadline: float = float("inf")
) -> Iterator[tuple[int, bytes]]:
    """What it writes to each stream, as it comes; and then an empty piece for each.

    It ends when the child does, even if that leaves a daemon behind which holds the pipes open.
    """
    import selectors

    with selectors.DefaultSelector() as pipes:
        for stream, pipe in ((STDOUT, child.stdout), (STDERR, child.stderr)):
            assert pipe
            pipes.register(pipe, selectors.EVENT_READ, stream)
        while time.monotonic() < deadline:
            has_ended = child.poll() is not None
            ready = pipes.select(0.2 if pipes.get_map() else 0.005)
            if has_ended and not ready:
                break
            for key, _ in ready:
                if data := os.read(key.fd, 1 << 16):
                    yield key.data, data
                else:
                    pipes.unregister(key.fileobj)
    yield STDOUT, b""
    yield STDERR, b""


def run_masked(
    argv: Sequence[str],
    variables: Mapping[str, str],
    values: Mapping[str, bytes],
    outputs: Sequence[IO[bytes]],
) -> int:
    """Run a program with each variable set to the secret that it names. Returns its exit status."""
    names: dict[bytes, str] = {}
    for name, value in values.items():
        if b"\0" in value or len(value) > 100_000:
            message = f"The secret {name} is binary or too long for a variable."
            raise BadInput(message, f"Pipe it: {suggest('boveda leer', name)}.")
        names |= dict.fromkeys([*spellings(value), *wrapped_base64(value.strip())], name)
    maskers = [Masker(names), Masker(names)]
    settings = {variable: os.fsdecode(values[name]) for variable, name in variables.items()}
    child = launch(argv, settings)
    with child, on_stop_signals(child.send_signal):
        for stream, data in output_of(child):
            outputs[stream].write(maskers[stream].feed(data))
            outputs[stream].flush()
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def run_apart(
    words: Sequence[str], variables: Mapping[str, str], errors: IO[bytes] | None = None
) -> None:
    """Start another telar, which outlives this one."""
    import subprocess

    subprocess.Popen(
        [sys.executable, os.path.realpath(__file__), *words],
        env={**os.environ, "TELAR_HOME": home_path(), **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=errors or subprocess.DEVNULL,
        start_new_session=True,
    )


def kill_family(leader: int) -> None:
    """End the process session that `leader` began, and its descendants that have left it."""
    import signal

    children = defaultdict(list)
    members = []
    entries = os.listdir("/proc") if has_proc() else []
    for pid in map(int, filter(str.isdigit, entries)):
        with contextlib.suppress(OSError):
            if os.getsid(pid) == leader:
                members.append(pid)
            if process := inspect_process(pid):
                children[process.parent].append(pid)
    for pid in [*depth_first(members, children.__getitem__).order, -leader]:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


class Ran(NamedTuple):
    status: int | None  # None if it was stopped for taking too long
    out: str  # the end of each stream
    err: str
    digest: str  # of all its stdout


def run_limited(
    argv: Sequence[str], seconds: float, secrets: Mapping[str, str], folder: str | None = None
) -> Ran:
    """Run a program for at most `seconds`, and leave none of its children behind."""
    import subprocess

    maskers = [Masker.of_texts(secrets), Masker.of_texts(secrets)]
    ends = [b"", b""]
    whole = sha256()
    child = launch(argv, {}, stdin=subprocess.DEVNULL, cwd=folder, start_new_session=True)
    with child, on_stop_signals(lambda number: sys.exit(128 + number)):
        try:
            for stream, data in output_of(child, time.monotonic() + seconds):
                ends[stream] = (ends[stream] + maskers[stream].feed(data))[-OUTPUT_KEPT:]
                if stream == STDOUT:
                    whole.update(data)
            status = child.poll()
        finally:
            kill_family(child.pid)
    out, err = (end.decode(errors="replace") for end in ends)
    return Ran(status, out, err, whole.hexdigest())


# --- Writing the search index ---
# MySQL's FULLTEXT misses 10.0.0.12 and c++, and is slow on common words; LIKE is slow on rare ones.
# Here each word, and each pair of neighbours, is hashed, so a phrase is as quick as a word.
# The index only yields candidates: every hit is checked against its record.


# A row of table `indice` has the entries of one bucket of terms, for one block of records of one
# class. An entry is a term's hash, with its low bits replaced by the record's place in the block.
ENTRY_BYTES = 4
BUCKETS = 1024
BLOCK = 4096
# What a briefing ranks by has a bucket for nearly every term, so that a bucket's size tells how
# common its term is.
RECALL_BUCKETS = 1 << 15
RECALL_BLOCK = 1 << 14
SEARCHED = (*NODE_TYPES, "dato", "linea")
INDEXED = (*SEARCHED, "legado", "leccion")  # a class's number is its place here
TELLING = ": "  # only an automatic line with a reason or a quote after this is worth finding


def stem_term(root: str) -> int:
    return binascii.crc32(root.encode(errors="replace"))


@functools.lru_cache(maxsize=1 << 16)
def term(word: str) -> int:
    return stem_term(stem(word))


def pair_terms(terms: Sequence[int]) -> list[int]:
    """A term for each two neighbours. The multiplier only mixes the bits."""
    return [
        ((one * 0x9E3779B1 >> 7) + other) & 0xFFFFFFFF for one, other in itertools.pairwise(terms)
    ]


def signed_words(text: str) -> list[str]:
    """Words such as --force and c++, whose signs set them apart from a common word."""
    found = []
    if "--" in text:
        found += re.findall(r"--[a-z0-9]+", fold(text))
    if "+" in text or "#" in text:
        found += re.findall(r"\b[a-z0-9]{1,9}[+#]+", fold(text))
    return found


POST = """INSERT INTO indice VALUES {}
    ON DUPLICATE KEY UPDATE claves = CONCAT(claves, VALUES(claves))"""


def search_terms(text: str, line_type: str | None) -> set[int]:
    words = list(map(term, words_of(text)))
    terms = {*words, *pair_terms(words), *map(term, signed_words(text))}
    if line_type:
        terms.add(term(f":{line_type}"))
    return terms


def line_postings(text: str, line_type: str) -> str:
    """SQL that indexes the line whose id is @line, as `Postings` would if it knew that id."""
    rows = []
    for hashed in search_terms(text, line_type):
        entry = f"{hashed & -BLOCK} + MOD(@line, {BLOCK})"
        little_endian = f"REVERSE(UNHEX(LPAD(HEX({entry}),8,'0')))"
        rows.append(
            f"({hashed % BUCKETS},{INDEXED.index('linea')},@line DIV {BLOCK},{little_endian})"
        )
    return POST.format(",".join(rows))


def entries_of(data: bytes) -> array[int]:
    entries = array("I", data)
    if sys.byteorder == "big":
        entries.byteswap()
    return entries


class Postings:
    """The index entries of what a transaction stores, until they are sent."""

    def __init__(self) -> None:
        # By the key of table `indice`: bucket, class and block.
        self.entries: defaultdict[tuple[int, int, int], array[int]] = defaultdict(
            lambda: array("I")
        )
        self.size = 0

    def add(self, kind: str, record: int, text: str, line_type: str | None = None) -> None:
        self.post(kind, record, search_terms(text, line_type), BUCKETS, BLOCK)

    def post(
        self, kind: str, record: int, terms: Collection[int], buckets: int, block_size: int
    ) -> None:
        kind_number = INDEXED.index(kind)
        block, place = divmod(record, block_size)
        for hashed in terms:
            self.entries[hashed % buckets, kind_number, block].append(hashed & -block_size | place)
        self.size += len(terms)

    def statements(self) -> Iterator[str]:
        """Empty it, as SQL. Rows go in the order of the table's key, about a packet at a time."""
        pending = sorted(self.entries.items())
        self.entries.clear()
        self.size = 0
        rows: list[str] = []
        size = 0
        for (bucket, kind, block), entries in pending:
            little_endian = entries_of(entries.tobytes()).tobytes()
            rows.append(f"({bucket},{kind},{block},X'{little_endian.hex()}')")
            size += len(rows[-1])
            if size > MIB // 2:
                yield POST.format(",".join(rows))
                rows = []
                size = 0
        if rows:
            yield POST.format(",".join(rows))


def node_texts(name: str, title: str, body: Body) -> list[str]:
    """What search covers of a node's version."""
    return [
        title,
        *present([body.get("resumen"), body.get("motivo"), body.get("comprobacion")]),
        *body.get("pasos", ()),
        *(measure["orden"] for measure in body.get("medidas", ())),
        *body.get("etiquetas", ()),
        name,
    ]


# --- Transactions ---
# Every write holds one lock, the row of table `telar`, from before its first read until it commits.
# Writes are therefore serial: a check and the write that it allows cannot be separated, and ids
# follow the order of commits. Reads take no lock and see one snapshot.


def session_settings(connection: Connection[Cursor], idle: int) -> str:
    """SQL that sets all that a server's defaults could change.

    After `idle` seconds of silence the server drops the client, so a stalled one loses the lock.
    """
    own = "max_execution_time = 0, cte_max_recursion_depth = 4294967295"
    if "mariadb" in connection.get_server_info().lower():
        own = "max_statement_time = 0, max_recursive_iterations = 4294967295"
    return f"""SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00',
        autocommit = 0, completion_type = 'NO_CHAIN', foreign_key_checks = 1, unique_checks = 1,
        sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_big_selects = 1,
        sql_auto_is_null = 0, max_sort_length = 1024,
        lock_wait_timeout = {LOCK_WAIT}, innodb_lock_wait_timeout = {LOCK_WAIT},
        wait_timeout = {idle}, net_write_timeout = {idle}, {own}"""


def check_version(found: int) -> None:
    has = f"The database has schema version {found}"
    if found > SCHEMA_VERSION:
        message = f"{has}, and this telar only knows {SCHEMA_VERSION}."
        raise Unavailable(message, "Install a newer telar on this machine.")
    if found < SCHEMA_VERSION:
        raise Unavailable(f"{has}, and this telar needs {SCHEMA_VERSION}.", "Run `telar migrar`.")


def at_most(limit: int) -> str:
    """SQL that bounds a query; 0 means all."""
    return f" LIMIT {limit:d}" if limit else ""


def id_list(ids: Iterable[int]) -> str:
    """SQL for a list of ids, which may be empty."""
    return f"({', '.join(map(str, [0, *ids]))})"


def like(text: str) -> str:
    """`text` as a literal inside a LIKE pattern."""
    return re.sub(r"([\\%_])", r"\\\1", text)


HIGHEST_IDS = "SELECT " + ", ".join(
    f"(SELECT COALESCE(MAX(id), 0) FROM {name}) AS {name}" for name in TABLES
)


class NeedsLock(Exception):
    """What began without the write lock cannot end so. It is run again, with it."""


class Later(NamedTuple):
    read: Callable[[Tx], Any]


def later(read: Callable[[Tx], T]) -> T:
    """For a write to return, if its result can be read after the commit, without the lock.

    `transact` then calls `read`, and returns what that gives.
    """
    return cast(T, Later(read))


FULL_BUFFER = MIB // 2  # characters of writes after which they are sent without waiting for a read
FULL_POSTINGS = 2_000_000  # index entries, likewise
# The tables that hold what a later job may be matched by.
RECALLED_TABLES = ("version", "linea", "dato", "rastro")


def _bindable(value: object) -> object:
    """A collection becomes a list for IN, and an empty one must match nothing.

    That is '-1' because NULL would break NOT IN, and a number would keep a text column from using
    its index.
    """
    if isinstance(value, set | frozenset | list | tuple | dict):
        return tuple(value) or ("-1",)
    return value


class Tx:
    """One transaction. Writes wait in a buffer, and travel with the next read or the commit."""

    def __init__(self, connection: Connection[Cursor], call: Call, writing: bool) -> None:
        self.connection = connection
        self.call = call
        self.writing = writing
        self.dry = False  # it drops what it is given to write
        self.session = call.caller.session
        self.agent = call.caller.agent
        self.parent = call.caller.parent
        # Read when it begins:
        self.now = NEVER  # by the database's clock
        self.schema = 0
        self.last_change = 0
        self._packet_limit = 1 << 30
        # Its change, and what that is recorded under:
        self.change_id: int | None = None
        self.job: int | None = None
        self.person: int | None = None
        self.reason: str | None = None
        self.receipt: str | None = None  # a query that finds a row only if it was saved
        # What it has stored, for the index:
        self.postings = Postings()
        self.touched: set[int] = set()  # the nodes on which it stored something to be recalled
        self.stored: set[str] = set()  # the tables that it added rows to
        self.memo: dict[object, object] = {}  # see `once`
        self._highest_ids: Row = {}
        # What waits to be sent:
        self._statements: list[str] = []
        self._inserts: dict[tuple[str, str], list[str]] = {}  # rows, by table and columns
        self._buffered = 0
        self._notes: list[str] = []
        # As the holder of the write lock:
        self._is_named = False
        self._last_heartbeat: float | None = None  # only a bulk command shows that it is alive

    # Beginning

    def begin(self, idle: int) -> None:
        """Take the lock, if it writes; and only then, after any wait, read the clock."""
        level = "READ COMMITTED" if self.writing else "REPEATABLE READ"
        lock = "FOR UPDATE" if self.writing else ""
        is_remote = not vars(self.connection)["unix_socket"]
        cursor = self.connection.cursor()
        cursor.execute(f"""{session_settings(self.connection, idle)};
            SET SESSION TRANSACTION ISOLATION LEVEL {level};
            {GROUP_NAME if is_remote else "DO 0"};
            SELECT esquema FROM telar WHERE id = 1 {lock};
            SELECT NOW(6), COALESCE(MAX(id), 0), @@max_allowed_packet /*!80000 , @@gtid_mode */
            FROM cambio""")
        replies = []
        while cursor.nextset():
            replies.append(list(cursor.fetchall()))
        _, group, version, [state] = replies
        self.schema = version[0][0] if version else 0
        self.now, self.last_change, self._packet_limit, *gtid_mode = state
        # Asking for the group is slow, and a local server without GTIDs cannot be in one.
        if gtid_mode == ["ON"] and not is_remote:
            group = self.tuples(GROUP_NAME)
        if names_a_group(group):
            self._statements.append(IN_ITS_GROUP)

    def name_holder(self, bulk: bool) -> None:
        """Tell those who wait who has the lock. They read it uncommitted; the commit clears it."""
        self.write("UPDATE telar SET titular = %s", f"`{self.call.verb}` by {self.session}")
        self._is_named = True
        if bulk:
            self._last_heartbeat = 0

    # Sending

    def _bind(self, sql: str, values: Sequence[object], names: Mapping[str, object]) -> str:
        """Fill each %s with one of `values`, or each %(name)s from `names`."""
        by_name = {name: _bindable(value) for name, value in names.items()}
        arguments = by_name or list(map(_bindable, values)) or None
        return str(self.connection.cursor().mogrify(sql, arguments))

    def _seal_inserts(self) -> None:
        """Turn the buffered rows into statements, each table after those that it refers to."""
        order = list(TABLES)
        for table, columns in sorted(self._inserts, key=lambda key: order.index(key[0])):
            rows = ",".join(self._inserts[table, columns])
            self._statements.append(f"INSERT INTO {table} ({columns}) VALUES {rows}")
        self._inserts.clear()

    def _refuse_oversized(self, text: str) -> None:
        size = len(text.encode(errors="replace")) + 2
        if size > self._packet_limit:
            limit = f"the server's max_allowed_packet is {self._packet_limit}"
            message = f"This must send {size} bytes at once, and {limit}."
            raise Unavailable(message, "Send less text, or raise max_allowed_packet to 16M.")

    def _send(self, last: str, cursor: Cursor | None = None) -> Cursor:
        """Send the buffer and then `last`, in one round trip. The cursor has the last's answer."""
        self._seal_inserts()
        statements = self._statements
        self._statements = []
        self._buffered = 0
        if self._last_heartbeat is not None and time.monotonic() - self._last_heartbeat > 1:
            statements.insert(0, "UPDATE telar SET latido = NOW(6)")
            self._last_heartbeat = time.monotonic()
        text = ";".join([*statements, last])
        self._refuse_oversized(text)
        cursor = cursor or self.connection.cursor()
        cursor.execute(text)
        for _ in statements:
            cursor.nextset()
        return cursor

    def _count_buffered(self, text: str) -> None:
        self._buffered += len(text)
        if self._buffered > FULL_BUFFER:
            self._send("DO 0")

    # Reading

    def tuples(self, sql: str, *values: object, **names: object) -> list[Any]:
        """Each row as a tuple, to be unpacked beside its query."""
        return list(self._send(self._bind(sql, values, names)).fetchall())

    def rows(self, sql: str, *values: object, **names: object) -> list[Any]:
        """Each row as a dict. Whoever asks says what type that is, by the query's columns."""
        cursor = self._send(self._bind(sql, values, names))
        columns = [column[0] for column in cursor.description]
        return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]

    def select(
        self, kind: Callable[..., T], sql: str, /, *values: object, **names: object
    ) -> list[T]:
        """Each row as a named tuple, whose fields are named as the query's columns."""
        return [kind(**row) for row in self.rows(sql, *values, **names)]

    def row(self, sql: str, *values: object) -> Row | None:
        return first_of(self.rows(sql, *values))

    def column(self, sql: str, *values: object, **names: object) -> list[Any]:
        return [row[0] for row in self.tuples(sql, *values, **names)]

    def value(self, sql: str, *values: object, **names: object) -> Any:
        return first_of(self.column(sql, *values, **names))

    def stream(self, sql: str, *values: object) -> Iterator[Any]:
        """Rows one at a time. No other statement can be sent until the last has been read."""
        from pymysql.cursors import SSCursor

        with self.connection.cursor(SSCursor) as cursor:
            yield from self._send(self._bind(sql, values, {}), cursor)

    def page(
        self, select: str, source: str, order: str, limit: int, /, *values: object, **names: object
    ) -> Page[Any]:
        """The first `limit` rows (0 for all), and how many there are in all."""
        ask = f"SELECT {select} {source} ORDER BY {order}{at_most(limit)}"
        found = self.rows(ask, *values, **names)
        if not limit or len(found) < limit:
            return found, len(found)
        return found, self.value(f"SELECT COUNT(*) {source}", *values, **names)

    def stored_columns(self) -> dict[str, dict[str, str]]:
        """What `schema` gives, but as the database has it."""
        ask = """SELECT table_name, column_name, UPPER(CAST(data_type AS CHAR))
            FROM information_schema.columns
            WHERE table_schema = DATABASE() ORDER BY ordinal_position"""
        tables: dict[str, dict[str, str]] = {}
        for table, column, kind in self.tuples(ask):
            tables.setdefault(table, {})[column] = kind
        return tables

    # Writing

    def write(self, sql: str, *values: object) -> None:
        if self.dry:
            return
        self._seal_inserts()
        statement = self._bind(sql, values, {})
        self._statements.append(statement)
        self._count_buffered(statement)

    def note(self, sql: str, *values: object) -> None:
        """Bookkeeping that a read may do too: it takes no lock, and the read stands without it."""
        if self.writing:
            self.write(sql, *values)
        else:
            self._notes.append(self._bind(sql, values, {}))

    def next_id(self, table: str) -> int:
        """The id that the next row of `table` will get."""
        if not self._highest_ids:
            self._highest_ids = self.rows(HIGHEST_IDS)[0]
        return int(self._highest_ids[table]) + 1

    def put(self, table: str, row: Mapping[str, object]) -> None:
        """Buffer a row exactly as given."""
        if self.dry:
            return
        literal = f"({','.join(map(self.connection.escape, row.values()))})"
        self._inserts.setdefault((table, ",".join(row)), []).append(literal)
        self._count_buffered(literal)

    def insert(self, table: str, **row: Any) -> int:
        """Screen a new row for secrets, buffer it, index it and return its id."""
        screened = TABLES[table].screened
        is_automatic = row.get("auto")  # such a line quotes only names, and its change's reason
        number = self.next_id(table)
        if not is_automatic and screen(self, [row.get(column) for column in screened]):
            warn_of_password(self, table, number)
        self._highest_ids[table] = number
        as_json_text = {name: compact(value) for name, value in row.items() if type(value) is dict}
        self.put(table, {"id": number, **row, **as_json_text})
        self.stored.add(table)
        if table in SEARCHED and (not is_automatic or TELLING in row["texto"]):
            self.index(table, number, row[screened[0]], row.get("tipo"))
        if table in RECALLED_TABLES and row.get("tipo") not in ROUTINE_LINES:
            self.touched.add(row["nodo"])
        return number

    def index(self, kind: str, record: int, text: str, line_type: str | None = None) -> None:
        if not self.dry:
            self.postings.add(kind, record, text, line_type)
        if self.postings.size > FULL_POSTINGS:
            self.send_index()

    def send_index(self) -> None:
        for statement in self.postings.statements():
            self.write(statement)

    @property
    def change(self) -> int:
        """This transaction's change, recorded when it first opens or closes a record."""
        if self.change_id is not None:
            return self.change_id
        if not (self.writing or self.dry):
            raise NeedsLock
        self.change_id = self.insert(
            "cambio",
            fecha=self.now,
            orden=self.call.verb,
            motivo=self.reason,
            sesion=self.session,
            trabajo=self.job,
            persona=self.person,
        )
        if not self.dry:
            saved = "SELECT id FROM cambio WHERE id = %s AND fecha = %s"
            self.set_receipt(saved, self.change_id, self.now)
        return self.change_id

    def open(self, table: str, **row: Any) -> int:
        """Open a record under this transaction's change."""
        return self.insert(table, alta=self.change, **row)

    def close(self, table: str, where: str, *values: object) -> None:
        """Close the open records that match, under this transaction's change."""
        update = f"UPDATE {table} SET baja = %s WHERE baja IS NULL AND {where}"
        self.write(update, self.change, *values)

    def set_receipt(self, sql: str, *values: object) -> None:
        self.receipt = self._bind(sql, values, {})

    def warn(self, message: str) -> None:
        if message not in self.call.warnings:
            self.call.warnings.append(message)

    # Ending

    def lock_at_commit(self, still: str, *values: object) -> None:
        """Turn a read into a write that locks, checks `still` and commits, in one round trip.

        From here on it can read nothing. The writes that follow have its change's id and time as
        @change and @now. If `still` is false, @change is NULL, and `commit` raises NeedsLock.
        """
        self._statements += ["COMMIT", "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"]
        self.write("SELECT esquema INTO @schema FROM telar WHERE id = 1 FOR UPDATE")
        self.write("SET @now = NOW(6)")
        numbering = f"""SELECT IF(@schema = {self.schema} AND {still},
            (SELECT COALESCE(MAX(id), 0) + 1 FROM cambio), NULL) INTO @change"""
        self.write(numbering, *values)
        recording = """INSERT INTO cambio (id, fecha, orden, sesion, trabajo, persona)
            VALUES (@change, @now, %s, %s, %s, %s)"""
        self.write(recording, self.call.verb, self.session, self.job, self.person)
        self._statements += self._notes

    def send_notes(self) -> bool:
        """End a read, and say whether its bookkeeping was stored."""
        import pymysql

        notes = self._notes
        self._notes = []
        if not notes or self.dry:
            return True
        self._statements = ["COMMIT", *notes]
        try:
            self._send("COMMIT")
        except pymysql.MySQLError:
            return False
        return True

    def _commit_late_lock(self) -> None:
        """See `lock_at_commit`. The id of what it stored comes back with the commit."""
        import pymysql

        self._statements += [f"SELECT ({self.receipt}) INTO @receipt", "COMMIT"]
        try:
            self.call.receipt = self.value("SELECT @receipt")
        except pymysql.MySQLError as error:
            if error_number(error) in (NULL_IN_COLUMN, LOCK_TIMEOUT):
                raise NeedsLock from None
            raise

    def commit(self) -> None:
        """After it, the transaction can go on as a read."""
        if not (self.writing or self.receipt):
            self.send_notes()
            return
        if self.change_id and self.touched:
            for update in AT_COMMIT:
                update(self)
        self.send_index()
        if self._is_named:
            self.write("UPDATE telar SET titular = NULL, latido = NULL")
        if self.writing:
            self.write("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            self._send("COMMIT")
        else:
            self._commit_late_lock()
        self.writing = False
        self.receipt = None
        self._last_heartbeat = None


# --- Writing an export ---
# A header, every row of every table in order, and a count.

EXPORT_FORMAT = 1


def row_check(table: str, body: str, previous: str) -> str:
    """Covers which row came before, so that a lost line is found where it was lost."""
    return f"{binascii.crc32(f'{previous} {table} {body}'.encode(errors='replace')):08x}"


def _exported(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds") + "+00:00"
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    return value


def export_line(table: str, row: Row, previous: str) -> str:
    body = compact(row)
    return f'{{"crc":"{row_check(table, body, previous)}","fila":{body},"tabla":"{table}"}}'


def export_lines(tx: Tx, progress: Progress) -> Iterator[str]:
    # Just before an upgrade, the database has older tables than schema.sql.
    known = schema() if tx.schema == SCHEMA_VERSION else tx.stored_columns()
    tables = [table for table in TABLES if table in known]
    counts = " + ".join(f"(SELECT COUNT(*) FROM {table})" for table in tables)
    total = int(tx.value(f"SELECT {counts}"))
    count = 0
    previous = ""
    yield compact({"telar": EXPORT_FORMAT, "esquema": tx.schema})
    for table in tables:
        columns = [column for column in known[table] if column not in DERIVED_COLUMNS]
        for values in tx.stream(f"SELECT {', '.join(columns)} FROM {table} ORDER BY id"):
            row = dict(zip(columns, map(_exported, values), strict=True))
            yield export_line(table, row, previous)
            previous = f"{table} {row['id']}"
            count += 1
            progress(count, total)
    if count != total:
        message = f"The server sent {count} of its {total} rows, so the export is not whole."
        remedy = "Look for a proxy or a setting that limits results, and export again."
        raise Unavailable(message, remedy)
    yield compact({"fin": count})


def export(tx: Tx, stream: IO[bytes], progress: Progress) -> int:
    count = -2  # the header and the last line are no rows
    for line in export_lines(tx, progress):
        stream.write(inert(line, in_json=True).encode() + b"\n")
        count += 1
    stream.flush()
    return count


# --- Daily copies ---
# The private server holds everything, so it keeps its own exports. The first command of a day
# starts a process that makes one, and does not wait for it.

DAILY_COPIES = 7
COPY_RETRY = 600  # seconds after which one that did not finish is tried again


class Copy(TypedDict):
    ruta: str
    fecha: datetime


def copies_in_home(prefix: str = "") -> list[str]:
    """The exports that telar itself has made, by name."""
    folder = home_path("copias")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    own = [name for name in names if name.startswith(prefix) and name.endswith(".jsonl")]
    return [os.path.join(folder, name) for name in sorted(own)]


def latest_copy() -> Copy | None:
    path = max(copies_in_home("diaria-"), key=os.path.getmtime, default=None)
    if path is None:
        return None
    return {"ruta": path, "fecha": EPOCH + timedelta(seconds=int(os.path.getmtime(path)))}


def todays_copy() -> str:
    return home_path("copias", f"diaria-{date.today()}.jsonl")


def copy_attempt() -> str:
    """A file that is there while a copy is being made, and that keeps the error if it fails."""
    return home_path("copias", "intento")


def copies_lock() -> contextlib.AbstractContextManager[None]:
    return file_lock(os.path.join(private_folder(home_path("copias")), "lock"))


def start_daily_copy() -> None:
    """If one is due. Whatever goes wrong here must fail no command."""
    attempt = copy_attempt()
    with contextlib.suppress(OSError, TelarError):
        is_recent = os.path.exists(attempt) and time.time() - os.path.getmtime(attempt) < COPY_RETRY
        if not is_recent and not os.path.exists(todays_copy()):
            private_folder(os.path.dirname(attempt))
            with open(attempt, "wb") as errors:
                run_apart(["servidor", "copiar", "--sesion", "copia"], {}, errors)


def make_daily_copy(tx: Tx) -> None:
    with replacing(todays_copy()) as stream:
        export(tx, stream, lambda done, total: None)
    for old in copies_in_home("diaria-")[:-DAILY_COPIES]:
        os.unlink(old)
    for name in os.listdir(home_path("copias")):
        if name.startswith(".") or name == "intento":  # the first, if a copy was killed
            os.unlink(home_path("copias", name))


# --- Migrations ---
# DDL commits by itself, so a migration that was killed is run again from its first step. A step
# whose outcome is already there is skipped; any other must succeed. No error is taken for success.


def migrations() -> dict[int, list[str]]:
    names = sorted(name for name in os.listdir(packaged("migrations")) if name.endswith(".sql"))
    return {int(name[:4]): sql_statements("migrations", name) for name in names}


class Migrated(TypedDict):
    base: str
    esquema: int
    aplicadas: list[int]


VERSION_ROW = "the version"  # in `structure`, the one row of table `telar`


def outcomes(step: str) -> dict[str, bool]:
    """What a step makes (True) or drops, named as `structure` names it.

    A step for which this gives nothing is always run, so it must be harmless the second time.
    """
    if found := re.match(r"(CREATE|DROP) TABLE (\w+)", step):
        return {found[2]: found[1] == "CREATE"}
    if step.startswith("INSERT INTO telar "):
        return {VERSION_ROW: True}
    changes = {}
    if altered := re.match(r"ALTER TABLE (\w+)", step):
        clause = r"(ADD|DROP) (?:UNIQUE |FOREIGN )?(COLUMN|KEY|INDEX|CONSTRAINT) (\w+)"
        for verb, kind, name in re.findall(clause, step):
            separator = "." if kind == "COLUMN" else " "
            thing = f"{altered[1]}{separator}{name}"
            if thing in changes:  # dropped and added again, so its name cannot tell
                return {}
            changes[thing] = verb == "ADD"
    return changes


def structure(tx: Tx) -> set[str]:
    """Each `table`, `table.column` and `table key` that the database has."""
    tables = tx.stored_columns()
    keys = tx.tuples("""SELECT table_name, index_name FROM information_schema.statistics
        WHERE table_schema = DATABASE()""")
    keys += tx.tuples("""SELECT table_name, constraint_name
        FROM information_schema.table_constraints WHERE table_schema = DATABASE()""")
    found = {*tables, *column_names(tables), *map(" ".join, keys)}
    if "telar" in tables and tx.value("SELECT 1 FROM telar"):
        found.add(VERSION_ROW)
    return found


def _is_done(tx: Tx, step: str) -> bool:
    wanted = outcomes(step)
    if not wanted:
        return False
    existing = structure(tx)
    return all((name in existing) == is_made for name, is_made in wanted.items())


def _apply(tx: Tx, number: int, step: str, address: Address) -> None:
    import pymysql

    if _is_done(tx, step):
        return
    try:
        tx.write(step)
        tx.value("SELECT 1")
    except pymysql.MySQLError as error:
        failure = explain(error, address)
        failure.message = f"Migration {number} stopped at `{clip(step, 100)}`. {failure.message}"
        failure.remedy = (
            "Mend the cause, which TELAR_DEPURAR=1 spells out, and run `telar migrar` to go on."
        )
        raise failure from None


def _finish_upgrade(tx: Tx) -> None:
    """Rebuild all that is derived and set the last version, in one transaction.

    So a version under the last is the record that this is still owed, however often an upgrade was
    killed, and whatever older clients wrote meanwhile.
    """
    missing = sorted(column_names(schema()) - structure(tx))
    if missing:
        remedy = f"Make the tables match {packaged('schema.sql')}, and run `telar migrar`."
        raise Conflict(f"After its migrations the database still lacks {some(missing)}.", remedy)
    tx.begin(idle=3600)
    rebuild_derived(tx)
    tx.write("UPDATE telar SET esquema = %s", SCHEMA_VERSION)
    tx.commit()


def _save_before_upgrade(tx: Tx) -> None:
    tx.begin(idle=3600)
    name = f"esquema-{tx.schema}-cambio-{tx.last_change}.jsonl"
    path = home_path("copias", name)
    if not os.path.exists(path):
        with copies_lock(), replacing(path) as stream:
            export(tx, stream, lambda done, total: None)
    tx.write("SET autocommit = 1")
    tx.warn(
        f"The private server's data had schema version {tx.schema}."
        f" Before its upgrade it was exported to {path}."
    )


def _open_for_migration(tx: Tx, address: Address) -> int:
    """Wait for any other migration, create the database if need be, and return its version."""
    tx.write(session_settings(tx.connection, 3600) + ", autocommit = 1, lock_wait_timeout = 600")
    if names_a_group(tx.tuples(GROUP_NAME)):
        tx.write(IN_ITS_GROUP)
    if not tx.value("SELECT GET_LOCK(%s, 3000)", f"telar.{digest(address.database)}"):
        raise Unavailable("Another migration has not finished.", "Run `telar migrar` when it has.")
    name = f"`{address.database.replace('`', '``')}`"
    exists = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
    if not tx.value(exists, address.database):
        tx.write(f"CREATE DATABASE IF NOT EXISTS {name}")
    tx.write(f"USE {name}")
    tables = set(tx.column("SHOW TABLES"))
    if "telar" in tables:
        return int(tx.value("SELECT COALESCE(MAX(esquema), 0) FROM telar"))
    if taken := sorted(tables & set(schema())):
        message = f"The {address} already has tables that are not telar's: {some(taken)}."
        raise Conflict(message, "Give telar a database of its own.")
    return 0


def _upgrade(tx: Tx, database: Database) -> list[int]:
    version = _open_for_migration(tx, database.address)
    if version > SCHEMA_VERSION:
        check_version(version)
    pending = {number: steps for number, steps in migrations().items() if number > version}
    if pending and version and database.private:
        _save_before_upgrade(tx)
    for number, steps in pending.items():
        for step in steps:
            _apply(tx, number, step, database.address)
        if number < SCHEMA_VERSION:
            tx.write("UPDATE telar SET esquema = %s", number)
        else:
            _finish_upgrade(tx)
    return list(pending)


def migrate(database: Database, call: Call) -> Migrated:
    """Apply the migrations that the database lacks. The private server's data is exported first."""
    import pymysql

    try:
        with database.connect(select=False, writing=True) as connection:
            set_reply_timeout(connection, 3600)
            applied = _upgrade(Tx(connection, call, writing=True), database)
    except pymysql.MySQLError as error:
        raise explain(error, database.address) from None
    return {"base": str(database.address), "esquema": SCHEMA_VERSION, "aplicadas": applied}


# --- Running a transaction ---


def _lock_holder(database: Database) -> tuple[str, bool]:
    """Who holds the write lock, and whether it is a bulk command that is still at work."""
    import pymysql

    with contextlib.suppress(pymysql.MySQLError), database.connect() as connection:
        cursor = connection.cursor()
        cursor.execute("""SET time_zone = '+00:00';
            SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED""")
        cursor.execute("SELECT titular, latido > NOW(6) - INTERVAL 20 SECOND FROM telar LIMIT 1")
        for holder, is_working in cursor.fetchall():
            if holder:
                return holder, bool(is_working)
    return "another client", False


class Attempts(Generic[T]):
    """One transaction, tried again if the server was busy, restarted or failed over.

    When the connection breaks during COMMIT, the next attempt takes the lock, which waits for the
    old transaction to end, and looks for its receipt. So nothing is done twice or falsely denied.
    """

    def __init__(
        self, call: Call, work: Callable[[Tx], T], writing: bool, bulk: bool, wake: bool
    ) -> None:
        self.call = call
        self.work = work
        self.writing = writing
        self.bulk = bulk
        self.database = Database(call.caller.url, wake, call.console.say if call.patient else None)
        self.patience = patience()
        self.deadline = time.monotonic() + self.patience
        self.earlier_warnings = len(call.warnings)
        self.has_connected = False
        self.holder: str | None = None  # of the write lock, when this last waited for it
        # After a commit that may or may not have been saved: its receipt, and its result.
        self.unsure: tuple[str, T] | None = None

    def _drop_warnings(self) -> None:
        """Those of an attempt that is undone."""
        del self.call.warnings[self.earlier_warnings :]

    def _result(self, tx: Tx) -> T:
        if self.unsure:
            receipt, result = self.unsure
            if saved := tx.value(receipt):
                self.call.receipt = saved
                return result
        self.unsure = None
        self._drop_warnings()
        try:
            result = self.work(tx)
        except TelarError:
            self._drop_warnings()
            raise
        if tx.receipt:
            self.unsure = (tx.receipt, result)
            self.deadline = max(self.deadline, time.monotonic() + self.patience)
        return result

    def _once(self) -> T:
        writing = self.writing or bool(self.unsure)
        with self.database.connect(writing=writing or self.call.appends) as connection:
            self.has_connected = True
            set_reply_timeout(connection, 3600 if self.bulk else LOCK_WAIT + self.patience / 3 + 1)
            tx = Tx(connection, self.call, writing)
            tx.begin(idle=600 if self.bulk else 20)
            if tx.schema < SCHEMA_VERSION and self.database.private and self.call.patient:
                connection.rollback()
                migrate(self.database, self.call)
                self.earlier_warnings = len(self.call.warnings)
                return self._once()
            check_version(tx.schema)
            if writing:
                tx.name_holder(self.bulk)
            result = self._result(tx)
            tx.commit()
            if isinstance(result, Later):
                result = cast(T, result.read(tx))
                tx.commit()
        if self.database.private and self.database.wake and (tx.last_change or tx.change_id):
            start_daily_copy()
        return result

    def _note_holder(self) -> None:
        """Say who holds the lock. While a bulk command is at work, the deadline keeps moving."""
        holder, is_working = _lock_holder(self.database)
        if is_working and self.patience:
            self.deadline = time.monotonic() + self.patience
        if holder != self.holder and self.call.console.raw and time.monotonic() < self.deadline:
            self.call.console.say(f"Waiting for {holder}, which holds the write lock…")
        self.holder = holder

    def _may_pass(self, number: int) -> bool:
        """Whether an error may be gone at the next try."""
        has_other_hosts = len(self.database.address.hosts) > 1
        has_restarted = number in LOST and self.has_connected
        return number in BUSY or has_restarted or (number in READ_ONLY and has_other_hosts)

    def _failure(self, error: Exception) -> TelarError:
        address = self.database.address
        failure = explain(error, address)
        if self.unsure and self._may_pass(error_number(error)):
            failure.message += " It is not known whether this change was saved."
            failure.remedy = (
                "When the server is back, look with `telar ver NODO` before you repeat the command."
            )
            failure.details["incierto"] = True
        elif error_number(error) == LOCK_TIMEOUT:
            message = f"The {address} is busy: {self.holder} holds its write lock."
            return Busy(message, failure.remedy)
        return failure

    def run(self, retry: bool) -> T:
        import pymysql

        while True:
            try:
                return self._once()
            except NeedsLock:
                self.writing = True
                self.unsure = None
            except pymysql.MySQLError as error:
                if error_number(error) == LOCK_TIMEOUT:
                    self._note_holder()
                is_worth_it = retry and self._may_pass(error_number(error))
                if not is_worth_it or time.monotonic() >= self.deadline:
                    raise self._failure(error) from None
                time.sleep(0.05 + os.urandom(1)[0] / 1000)  # so that rivals do not keep in step


def transact(
    call: Call,
    work: Callable[[Tx], T],
    writing: bool,
    bulk: bool = False,
    retry: bool = True,
    wake: bool = True,
) -> T:
    return Attempts(call, work, writing, bulk, wake).run(retry)


# === 3. Declaring commands ===
# What every feature needs to be a command: parameters as data, lines of output, and `execute`.


# --- Lines of output ---
# A view turns a result into lines. Only `render` turns lines into output, so stored text can never
# start a line of its own or reach the terminal as an escape.

View = Callable[[T], Iterable[str]]


class Heading(str):
    style = "1"


class Alert(str):
    style = "33"


class Aside(str):
    style = "2"


def plain_line(line: str) -> str:
    return inert(line.replace("\r\n", "\n")).rstrip("\n").replace("\n", "\n      | ")


def render(lines: Iterable[str], colour: bool = False) -> str:
    output = []
    for line in lines:
        text = plain_line(line)
        if colour and isinstance(line, Heading | Alert | Aside):
            text = f"\x1b[{line.style}m{text}\x1b[0m"
        output.append(f"{text}\n")
    return "".join(output)


def jsonable(value: object) -> object:
    if hasattr(value, "card"):  # a node
        value = value.card()
    if isinstance(value, dict):
        return {name: jsonable(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(part) for part in value]
    if isinstance(value, datetime):
        return to_local(value).isoformat()
    return value


def as_json(value: object) -> str:
    return inert(json.dumps(jsonable(value), ensure_ascii=False), in_json=True) + "\n"


def screen_width() -> int:
    with contextlib.suppress(KeyError, ValueError):
        return max(40, int(os.environ["COLUMNS"]))
    with contextlib.suppress(OSError, ValueError):
        return max(40, os.get_terminal_size(sys.stdout.fileno()).columns or 80)
    return 80


def pad(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


def in_columns(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Columns that fit the screen. The last gives way first, then whichever is widest."""
    from tabulate import tabulate

    def cell(value: object) -> str:
        return "" if value is None else clip(str(value), 200)

    cells = [list(map(cell, row)) for row in rows]
    sizes = [len(header) + 2 for header in headers]
    for row in cells:
        sizes = [max(size, width(text)) for size, text in zip(sizes, row, strict=True)]
    room = screen_width() - 2 * (len(sizes) - 1)
    while sum(sizes) > room:
        narrowed = -1 if sizes[-1] > 24 else sizes.index(max(sizes))
        sizes[narrowed] -= 1
    clipped = [list(map(clip, row, sizes)) for row in cells]
    first, *rest = tabulate(clipped, headers, "plain", disable_numparse=True).split("\n")
    return [Heading(first), *rest]


def left_out(count: int, indent: str = "") -> list[str]:
    return [Aside(f"{indent}… and {count} more; --limite 0 shows all.")] if count > 0 else []


def section(heading: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return ["", Heading(heading), *body] if body else []


def rendered_size(line: str) -> int:
    return len(plain_line(line)) + 1


def shortened(line: str, size: int) -> str:
    """`line`, cut so that it takes at most `size` characters once rendered."""
    mark_of_cut = " […]"
    if len(line) < size and rendered_size(line) <= size:
        return line
    kept = line[:size]
    while kept and rendered_size(kept) + len(mark_of_cut) > size:
        excess = rendered_size(kept) + len(mark_of_cut) - size
        kept = kept[: -max(1, excess // 9)]  # one character may render as nine
    return type(line)(kept.rstrip() + mark_of_cut)


CUT_NOTICE = 45  # characters of the line that tells of a cut, beside its note
LEAST_LINE = 200  # characters of each line that are kept before whole lines are dropped


def shares(sizes: Sequence[int], weights: Sequence[int], budget: int) -> list[int]:
    """Split `budget` by weight. What one does not need goes to the others."""
    given = [0] * len(sizes)
    weight_left = sum(weights)
    for at in sorted(range(len(sizes)), key=lambda at: sizes[at] / weights[at]):
        given[at] = min(sizes[at], budget * weights[at] // weight_left)
        budget -= given[at]
        weight_left -= weights[at]
    return given


def fitted(lines: Sequence[str], budget: int, note: str, keep_end: bool = False) -> list[str]:
    """These lines in `budget` characters: long ones are shortened, and then some are dropped.

    The first line and the alerts are the last to go. The rest go from the end or, with `keep_end`,
    from the middle. A line in their place says so, with `note` on how to read them.
    """

    def worth(at: int) -> tuple[bool, bool, int]:
        from_an_end = min(at, len(lines) - at) if keep_end else at
        return at > 0, not isinstance(lines[at], Alert), from_an_end

    sizes = [rendered_size(line[: budget + 1]) for line in lines]
    if sum(sizes) <= budget:
        return list(lines)
    budget -= len(note) + CUT_NOTICE
    kept = []
    needed = 0
    for at in sorted(range(len(lines)), key=worth):
        needed += min(sizes[at], LEAST_LINE)
        if needed > budget:
            break
        kept.append(at)
    kept.sort()
    allowed = shares([sizes[at] for at in kept], [1] * len(kept), budget)
    shown = [shortened(lines[at], size) for at, size in zip(kept, allowed, strict=True)]
    dropped = len(lines) - len(kept)
    how = f"cut to fit, {plural(dropped, 'line')} left out" if dropped else "cut to fit"
    first_gap = next((place for place, at in enumerate(kept) if place != at), len(kept))
    shown.insert(first_gap, Aside(f"  ({how}; {note})"))
    return shown


TEXT_SIZE = 15_000  # characters that a result may print
NOTICE_SIZE = 3000  # and an error, or the warnings


def bounded(lines: Iterable[str], size: int, note: str = "--json has all") -> list[str]:
    """Any output in `size` characters. Each section is `fitted` to its share."""
    sections: list[list[str]] = [[]]
    for line in lines:
        if isinstance(line, Heading) and len(sections) < 20:
            sections.append([])
        sections[-1].append(line)
    needs = [sum(rendered_size(line[:size]) for line in part) for part in sections]
    shown = []
    for part, room in zip(sections, shares(needs, [1] * len(needs), size), strict=True):
        shown += fitted(part, room, note, keep_end=True)
    return shown


def brief_list(heading: str, lines: Sequence[str], most: int = 20) -> list[str]:
    shown = [f"  {line}" for line in lines[:most]]
    if len(lines) > most:
        shown.append(Aside(f"  … and {len(lines) - most} more; --json lists all."))
    return section(heading, shown)


def says(template: str) -> View[object]:
    """A view of one line, from a format string over the result's keys."""

    def view(result: object) -> list[str]:
        fields = dict(cast("Mapping[str, object]", result))
        for name, value in fields.items():
            if isinstance(value, datetime):
                fields[name] = when(value)
        return [template.format_map(fields)]

    return view


def headed(template: str, view: View[T]) -> View[T]:
    return lambda result: [*says(template)(result), *view(result)]


@contextlib.contextmanager
def output_file(call: Call, path: str) -> Iterator[IO[bytes]]:
    """A file that is written whole or not at all; - is stdout."""
    if path == "-":
        yield call.console.out
        return
    folder = os.path.dirname(os.path.abspath(path))
    if not path or os.path.isdir(path) or not os.path.isdir(folder):
        raise BadInput(f"Cannot write a file at {path!r}.", "Name a file in a folder that exists.")
    is_special = os.path.exists(path) and not os.path.isfile(path)  # a pipe must stay one
    with open(path, "wb") if is_special else replacing(path) as stream:
        yield stream


def failure_lines(error: TelarError) -> list[str]:
    lines: list[str] = [Alert(f"error: {error.message}")]
    lines += [f"  - {cause}" for cause in error.causes]
    lines.append(f"  {error.remedy}")
    lines += [f"  Not stored: {text}" for text in error.details.get("textos", ())]
    return bounded(lines, NOTICE_SIZE)


def failure_json(error: TelarError, notices: Sequence[str]) -> str:
    message = "\n- ".join([error.message, *error.causes])
    report = {"codigo": error.exit_code, "mensaje": message, "remedio": error.remedy}
    report |= error.details
    if notices:
        report["advertencias"] = notices
    return as_json({"error": report})


# --- Parameters ---
# A command declares each parameter once, in its signature:
#
#     limite: int = opt("Rows to show.", NUMBER, default=20)
#
# The annotation says how many it takes: one that is required, `| None`, a `tuple` of any number,
# or a `bool` flag.

# What a command may do beyond the database, and so what a hook or a sandbox must know of it.
Effect = Literal[
    "runs programs",
    "reads files",
    "writes files",
    "reveals a secret",
    "is a person's",
    "sets telar up",
]


class Need(NamedTuple):
    """What a command needs of its caller. The usual ones are in "Leases and the guard"."""

    writes: bool = True
    takes_person: bool = False  # it accepts --como
    admit: Callable[[Tx, GuardedCall], None] | None = None
    guarded: bool = False  # without --como, it is refused to whoever holds no job


NOTHING = Need()  # setting up and upkeep, which must work with no telar or a damaged one
# It starts a server or writes telar's own files, and needs no job.
SETS_UP: tuple[Effect, ...] = ("sets telar up",)


Form = Literal[
    "word",  # taken as it is typed
    "text",  # `-` reads it from stdin, and it cannot be blank
    "erasable",  # a text that may be blank, to clear a field
    "reason",  # a text that is also recorded on the command's change
    "names",  # `-` reads them from stdin, one a line
    "path",
    "input",  # a file to read, which the command gets as an InputFile
    "tracked",  # a file that is only named, which it gets as a File
]


class Kind(NamedTuple):
    """What a parameter holds: how help shows it, how it is checked, and what it completes to."""

    metavar: str
    read: Callable[[str], object] = str  # raises BadInput or ValueError
    words: Sequence[str] = ()
    nodes: Sequence[str] = ()  # the names of nodes of these types
    form: Form = "word"
    parts: tuple[Kind, ...] = ()  # for an option that takes several values


class Param(NamedTuple):
    kind: Kind | None  # None for a flag
    help: str | None = None  # None for an argument
    default: object = None
    required: bool = False
    many: bool = False
    needs: Need | None = None  # what the command needs instead, when this is given
    does: tuple[Effect, ...] = ()  # and what it then does


def arg(kind: Kind, **more: Any) -> Any:
    return Param(kind, **more)


def opt(text: str, kind: Kind | None = None, **more: Any) -> Any:
    return Param(kind, text, **more)


def rows_shown(default: int) -> int:
    return cast(int, opt("Rows to show; 0 for all.", ROWS, default=default))


def whole_number(text: str, low: int = 0, high: int | None = None) -> int:
    if record := reference_in(text):
        raise ValueError(f"{record} is a {record.noun}, which is not what this takes.")
    if not re.fullmatch(r"\+?[0-9]{1,18}", text.strip()):
        raise ValueError(f"{echo(text)} is not a whole number.")
    number = int(text)
    if high is not None and not low <= number <= high:
        raise ValueError(f"{number} is not in the range {low} to {high}.")
    if number < low:
        raise ValueError(f"{number} is under {low}.")
    return number


def one_of(metavar: str, words: Collection[str], what: str) -> Kind:
    return Kind(metavar, lambda text: choose(text, words, what), list(words))


def given_values(values: Mapping[str, object]) -> Row:
    """Of the values of some parameters, those that were really given."""
    return {name: value for name, value in values.items() if value is not False and listed(value)}


def label_of(name: str, param: Param) -> str:
    """How a parameter is written on a command line."""
    return name.upper() if param.help is None else flag_of(name)


def english_flags(name: str) -> list[str]:
    return [f"--{word}" for word in english_for(name, "flags", "relations") if word != name]


TEXT = Kind("TEXT", form="text")
ERASABLE = Kind("TEXT", form="erasable")
REASON = Kind("TEXT", form="reason")
PATH = Kind("PATH", form="path")
INPUT_FILE = Kind("FILE", form="input")
TRACKED = Kind("PATH", form="tracked")
FILE_OR_FOLDER = Kind("PATH", form="input")
WORD = Kind("TEXT")
NAME = Kind("NOMBRE")
DATE = Kind("DATE")
NUMBER = Kind("N", whole_number)
FACT = Kind("N", lambda text: whole_number(text.strip().removeprefix("#")))  # 7, or #7
ROWS = Kind("N", whole_number)  # how many to show, which also sets how much text may be printed
DAYS = Kind("N", lambda text: whole_number(text, high=36500))
A_TYPE = one_of("TIPO", NODE_TYPES, "a type of node")
A_LINE_TYPE = one_of("TIPO", LINE_TYPES, "a type of log line")
ANY_NODE = Kind("NODO", nodes=NODE_TYPES)
JOB = Kind("TRABAJO", nodes=["trabajo"])
NODES = ANY_NODE._replace(form="names")
JOBS = JOB._replace(form="names")
RESOURCE = Kind("RECURSO", nodes=["recurso"])
A_PERSON = Kind("PERSONA", nodes=["persona"])
AS_PERSON = Param(
    A_PERSON, "Act as this person, in place of holding a job.", does=("is a person's",)
)


# --- Commands ---

# The groups in which --help lists the commands.
DAY = "A working day"
DESK = "A person's desk"
WAITING = "Waiting, dropping and reminders"
GRAPH = "Building the graph"
LOOKING = "Looking things up"
CHECKS = "Checks and approval"
RECORD = "Facts and names"
VAULT = "Secrets"
ADMIN = "Setting up and upkeep"
GROUPS = (DAY, DESK, WAITING, GRAPH, LOOKING, CHECKS, RECORD, VAULT, ADMIN)


class Outcome(NamedTuple, Generic[R]):
    """How a command ended. A command returns one itself to give both a result and a failure."""

    result: R | None = None
    error: TelarError | None = None
    status: int = 0  # the exit code, when there is no error
    notices: Sequence[str] = ()


def always(result: object) -> bool:
    return True


class Command(NamedTuple):
    """A declared command.

    If its function's first parameter is `tx`, it runs in one guarded transaction. If it has work to
    do outside one, that is `call`, and it opens each with `call.transact`.
    """

    name: str
    group: str
    need: Need
    view: View[Any]
    function: Callable[..., object]
    does: tuple[Effect, ...] = ()
    # Given a transaction and the parameters: whether this call is let through without a job.
    unless: Callable[..., object] | None = None
    bulk: bool = False  # it may rightly take minutes
    whole: Callable[[Any], object] = lambda result: False  # whether its text must never be cut
    more: Mapping[str, Param] = {}  # parameters that the function takes as **options

    def params(self) -> dict[str, Param]:
        """Read from its function's signature: see "Parameters"."""
        code = self.function.__code__
        names = code.co_varnames[1 : code.co_argcount]
        params = {}
        for name, param in zip(names, self.function.__defaults__ or (), strict=True):
            hint = self.function.__annotations__[name]
            is_many = hint.startswith("tuple")
            is_optional = is_many or hint == "bool" or hint.endswith("| None")
            is_required = param.required or (not is_optional and param.default is None)
            params[name] = param._replace(many=is_many, required=is_required)
        params |= self.more
        needs = present([self.need, *(param.needs for param in params.values())])
        if any(need.takes_person for need in needs):
            params["como"] = AS_PERSON
        return params

    def _given(self, given: Mapping[str, object]) -> dict[str, Param]:
        """The parameters that have a value."""
        names = given_values(given)
        return {name: param for name, param in self.params().items() if name in names}

    def need_with(self, given: Mapping[str, object]) -> Need:
        needs = present(param.needs for param in self._given(given).values())
        return first_of(needs) or self.need

    def effects_with(self, given: Mapping[str, object]) -> dict[Effect, str]:
        """What it does with these parameters, each with the words that bring that about."""
        effects = dict.fromkeys(self.does, self.name)
        for name, param in self._given(given).items():
            form = param.kind.form if param.kind else None
            if given[name] == "-" and form in ("input", "path"):  # a stream, and so no file
                continue
            does: tuple[Effect, ...] = ("reads files",) if form == "input" else param.does
            effects |= dict.fromkeys(does, f"{self.name} {label_of(name, param)}")
        return effects

    def line(self, given: Mapping[str, object]) -> str:
        """The shell command that gives it these parameters."""
        import shlex

        params = self._given(given)
        arguments: list[str] = []
        options: list[str] = []
        for name in filter(params.__contains__, given):
            param = params[name]
            values = list(map(str, listed(given[name])))
            if param.help is None:
                arguments += values
            elif param.kind is None:
                options.append(label_of(name, param))
            elif param.many:
                for value in values:
                    options += [label_of(name, param), value]
            else:
                options += [label_of(name, param), *values]
        words = arguments + options
        if any(word.startswith("-") and word != "-" for word in arguments):
            words = [*options, "--", *arguments]
        return shlex.join(["telar", *self.name.split(), *words])

    def shown(self, result: object, given: Mapping[str, object]) -> list[str]:
        """Its text. Whoever asks for a number of rows gets room for them, and 0 has no bound."""
        lines = self.view(result)
        if self.whole(result):
            return list(lines)
        limit = self.params().get("limite")
        if limit is None or limit.kind is not ROWS:
            return bounded(lines, TEXT_SIZE)
        size = TEXT_SIZE
        if given.get("limite") is not None:
            rows = whole_number(str(given["limite"]))
            if not rows:
                return list(lines)
            size = 3000 + 500 * rows
        return bounded(lines, size, "--limite 0 shows all")

    def help(self) -> tuple[str, list[str]]:
        """Its docstring, and the examples in it: the lines that start with $."""
        docstring = (self.function.__doc__ or "").replace("\n    ", "\n").strip()
        text, *examples = docstring.split("\n$ ")
        return text, examples

    def usage_error(self, message: str) -> BadInput:
        _, examples = self.help()
        return BadInput(message, f"For example: `{examples[0]}`. See `telar {self.name} --help`.")


COMMANDS: dict[str, Command] = {}


def command(
    name: str, group: str, need: Need, view: View[T], **more: Any
) -> Callable[[Callable[..., T | Outcome[T]]], None]:
    """Declare a command. `more` are the other fields of a Command."""

    def register(function: Callable[..., T | Outcome[T]]) -> None:
        COMMANDS[name] = Command(name, group, need, view, function, **more)

    return register


SOMEONE = "PERSONA"  # after --como in a remedy, when telar cannot tell who will run it


class GuardedCall(Call):
    """A call with its parameters checked. Each of its transactions begins with the guard."""

    patient = True

    def __init__(self, declared: Command, caller: Caller, given: Mapping[str, object]) -> None:
        super().__init__(declared.name, caller)
        self.command = declared
        self.given = given  # as they were typed
        self.values: dict[str, object] = {}  # once they are checked
        self.need = declared.need_with(given)
        self.person: str | None = None  # as --como gave it
        self.reason: str | None = None
        self.files = contextlib.ExitStack()
        self._has_read_stdin = False

    def _from_stdin(self, label: str) -> str:
        if self._has_read_stdin:
            raise BadInput("Only one text can be read from stdin.", "Give the others as arguments.")
        self._has_read_stdin = True
        most = MAX_TEXT + 3  # with a BOM
        data = self.console.stdin().read(most + 1)
        if len(data) > most:
            raise too_long(label, MAX_TEXT)
        return str(decoded(data, "stdin"))

    def _names(self, given: object) -> list[object]:
        words = listed(given)
        if "-" not in words:
            return words
        lines = self._from_stdin("The list of names").splitlines()
        names = present(line.strip().strip('"') for line in lines)
        if not names:
            raise BadInput("stdin holds no names, so nothing was done.", "Give one on each line.")
        return [*(word for word in words if word != "-"), *names]

    def _text(self, label: str, form: Form, typed: str) -> str:
        text = self._from_stdin(label) if typed == "-" else typed
        if text == "…":
            self.warnings.append(
                f'The "…" of {label} was for your own words, and was taken as it is.'
            )
        if form == "reason":
            self.reason = text
        if form == "erasable" and not text.strip():
            return text
        return valid_text(text, label)

    def _value(self, label: str, kind: Kind, given: object) -> object:
        """Files and stdin are read here, so that a slow pipe keeps no transaction waiting."""
        if kind.parts:
            pairs = zip(kind.parts, listed(given), strict=True)
            return tuple(self._value(label, part, value) for part, value in pairs)
        if type(given) not in (str, int):
            raise ValueError("it is not text.")
        text = str(given)
        if kind is FILE_OR_FOLDER and text != "-" and os.path.isdir(text):
            return Input(text)
        if kind.form == "input":
            return self.files.enter_context(contextlib.closing(InputFile(text, self.console.stdin)))
        if kind.form == "tracked":
            return self.around.file(valid_path(text))
        if kind.form in ("text", "erasable", "reason"):
            return self._text(label, kind.form, text)
        return kind.read(valid_argument(text))

    def _read(self, name: str, param: Param) -> object:
        label = label_of(name, param)
        given = self.given.get(name)
        if given is None:
            given = param.default
        if param.required and not listed(given):
            what = "argument" if param.help is None else "option"
            raise self.command.usage_error(f"Missing {what} '{label}'.")
        try:
            if param.kind is None:
                if not isinstance(given, bool | None):
                    raise ValueError("it is a flag, and so true or false.")
                return bool(given)
            if param.many:
                values = self._names(given) if param.kind.form == "names" else listed(given)
                return tuple(self._value(label, param.kind, value) for value in values)
            return None if given is None else self._value(label, param.kind, given)
        except ValueError as error:
            raise self.command.usage_error(f"Invalid value for '{label}': {error}") from None

    def admit(self, tx: Tx) -> None:
        tx.reason = self.reason
        if self.need.admit:
            self.need.admit(tx, self)

    def transact(
        self, work: Callable[[Tx], T], writing: bool | None = None, retry: bool = True
    ) -> T:
        def guarded(tx: Tx) -> T:
            self.admit(tx)
            return work(tx)

        if writing is None:
            writing = self.need.writes
        return transact(self, guarded, writing, self.command.bulk, retry)

    def perform(self) -> object:
        params = self.command.params()
        for name in self.given:
            if name not in params:
                message = f"{self.verb} takes no {echo(name)}. It takes: {', '.join(params)}."
                raise self.command.usage_error(message)
        zone()  # a bad TELAR_ZONA must stop the command before it writes, not after
        self.values = {name: self._read(name, param) for name, param in params.items()}
        self.person = cast("str | None", self.values.pop("como", None))
        function = self.command.function
        if function.__code__.co_varnames[0] == "call":
            return function(self, **self.values)
        return self.transact(lambda tx: function(tx, **self.values))

    def flags_for(self, name: str, arguments: Sequence[object], flags: Row) -> Row:
        """A person holds no job, so a guarded command needs their --como too."""
        declared = COMMANDS[name]
        positional = [key for key, param in declared.params().items() if param.help is None]
        given = dict(zip(positional, arguments, strict=False)) | flags
        added = {}
        if self.person and "como" not in flags and declared.need_with(given).guarded:
            added["como"] = self.person
        if self.caller.named:
            added["sesion"] = self.caller.session
        return added

    def complete(self, error: TelarError) -> None:
        """Add what only the call knows: the line for a person to run, or the text to keep."""
        if isinstance(error, NeedsPerson):
            known = error.details["personas"]
            line = self.command.line(
                {**self.given, "como": known[0] if len(known) == 1 else SOMEONE}
            )
            who = 'to add themselves with `telar nuevo persona "Their name"`, and'
            if known:
                who = f"({some(known, 5)})"
            error.remedy = f"Ask a person {who} to run `{line}`."
        elif isinstance(error, Refused | Busy):  # an agent may not have kept what it meant to store
            texts = []
            for name in ("texto", "valor", "resultado", "leccion"):
                texts += listed(self.values.get(name))
            if unsaved := distinct(present([*texts, self.reason])):
                error.details["textos"] = unsaved


def _hide_in_error(error: TelarError, secrets: Mapping[str, str]) -> None:
    masker = Masker.of_texts(secrets)
    error.message = masker.mask(error.message)
    error.remedy = masker.mask(error.remedy)
    error.causes = masker.mask(error.causes)
    error.details = masker.mask(error.details)


def hide_secrets(error: TelarError, typed: Iterable[object], url: str | None = None) -> TelarError:
    """Mask an error, which may quote a secret that was typed by mistake.

    No server is started to find that out. While it cannot be asked, whatever was typed and is long
    enough to be a secret is left out of the message.
    """
    try:
        if type(error) not in (Unavailable, Unreachable) and keyring():
            call = Call("", Caller("-", url=url))
            secrets = transact(call, known_secrets, writing=False, retry=False, wake=False)
            _hide_in_error(error, secrets)
    except Unavailable:
        suspects = [word for word in map(str, typed) if len(word) >= MIN_LEAK and word[:2] != "--"]
        message = Masker.of_texts(dict.fromkeys(suspects, "…")).mask(error.message)
        if message != error.message:
            why = "with the server down, it cannot be told from a secret"
            error.message = f"{message} ([…] is what you typed: {why}.)"
    except (TelarError, OSError):
        pass
    return error


def held_path(call: Call) -> str | None:
    """None for the private server, which any command can start."""
    url = call.caller.url or configured_url()
    return home_path("reservas", digest(f"{url} {call.caller.session}")) if url else None


def keep_held(call: Call) -> None:
    """Keep the server's last word on the caller's job, for when it cannot be reached."""
    with contextlib.suppress(OSError, TelarError):
        path = held_path(call) if call.was_admitted else None
        if path and not call.held:
            os.unlink(path)
        elif path and call.held:
            lease = f"{call.held.until} {call.held.name}\n".encode()
            if read_bytes(path) != lease:
                private_folder(os.path.join(make_home(), "reservas"))
                write_bytes(path, lease)
                ends = time.time() + call.held.seconds_left
                os.utime(path, (ends, ends))  # its date is the lease's end, by this machine's clock


def _outcome_of(call: GuardedCall) -> Outcome[object]:
    earlier = CURRENT_CALL.set(call)
    try:
        with call.files:
            result = call.perform()
        return result if isinstance(result, Outcome) else Outcome(result)
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        return Outcome()
    except Exception as error:
        return Outcome(error=as_error(error))
    finally:
        CURRENT_CALL.reset(earlier)


def execute(name: str, params: Mapping[str, object], caller: Caller) -> Outcome[object]:
    """Run a command, for any front end. `params` are as they were typed, by their names."""
    if name not in COMMANDS:
        return Outcome(error=BadInput(f"No such command {echo(name)}.", "See `telar --help`."))
    call = GuardedCall(COMMANDS[name], caller, params)
    outcome = _outcome_of(call)
    if not (outcome.error and call.held):  # else what it says of its job may have been undone
        keep_held(call)
    if outcome.error:
        call.complete(outcome.error)
        typed = itertools.chain.from_iterable(map(listed, params.values()))
        hide_secrets(outcome.error, typed, caller.url)
    notices = list(itertools.chain.from_iterable(call.news.values()))
    notices += [Alert(f"warning: {warning}") for warning in call.warnings]
    return outcome._replace(notices=notices)


# --- Reading telar's own command line ---
# The shell and the hook both read a line here, so that the hook sees what would really run.

EVERYWHERE = {
    "json": Param(None, "Print one JSON object."),
    "sesion": Param(Kind("NAME"), "Who is calling, when that cannot be told otherwise."),
}


def normalise_word(text: str) -> str:
    return fold(text).replace("_", "-")


def subcommands(path: str) -> dict[str, Command]:
    """The words that can follow these, each with a command that it leads to."""
    prefix = f"{path} ".lstrip()
    return {
        name.removeprefix(prefix).split()[0]: declared
        for name, declared in COMMANDS.items()
        if name.startswith(prefix)
    }


def next_word(path: str, typed: str) -> str | None:
    """Which of the words that can follow these was typed, in Spanish or English."""
    words = subcommands(path)
    if fold(typed) in words:
        return fold(typed)
    return first_of(word for word in words if fold(typed) in english_for(word, "commands"))


Options = Mapping[str, tuple[str, Param]]  # by its flag, each option's name and declaration


def options_of(name: str) -> Options:
    """Those that can follow these words."""
    params = EVERYWHERE | COMMANDS[name].params() if name in COMMANDS else EVERYWHERE
    return {label_of(key, param): (key, param) for key, param in params.items() if param.help}


def option_named(word: str, options: Options) -> tuple[str, Param] | None:
    """The one of `options` that a word gives, in Spanish or English."""
    flag = normalise_word(word.partition("=")[0])
    if flag in options:
        return options[flag]
    for name, param in options.values():
        if flag in english_flags(name):
            return name, param
    return None


def is_option(word: str, name: str, options: Options) -> bool:
    """Text such as "- first point" is no option. Nor, for `buscar`, is any that it lacks."""
    if not word.startswith("-") or word == "-":
        return False
    flag = normalise_word(word.partition("=")[0])
    if flag in ("--", "-h", "--help") or (name != "buscar" and len(flag.split()) == 1):
        return True
    return option_named(word, options) is not None


class CommandLine:
    """The command that some words name, as far as they do, and what they give it."""

    def __init__(self, words: Iterable[str]) -> None:
        self.name = ""
        self.params: dict[str, Any] = {}
        self.strays: list[str] = []  # what no declaration accounts for: --help, or a mistake
        self._place_arguments(self._read(iter(words)))
        self.json: bool = self.params.pop("json", False)
        self.session: str | None = self.params.pop("sesion", None)

    def _read(self, words: Iterator[str]) -> list[str]:
        """Take the command's name and its options, and return its arguments."""
        arguments = []
        options = options_of("")
        after_dashes = False
        for word in words:
            if word == "--" and not after_dashes:
                after_dashes = True
            elif not after_dashes and is_option(word, self.name, options):
                self._take_option(word, words, options)
            elif self.is_command:
                arguments.append(word)
            elif known := next_word(self.name, word):
                self.name = f"{self.name} {known}".strip()
                options = options_of(self.name)
                after_dashes = False
            else:
                self.strays.append(word)
        return arguments

    def _take_option(self, word: str, rest: Iterator[str], options: Options) -> None:
        option = option_named(word, options)
        if option is None:
            self.strays.append(word)
            return
        name, param = option
        wanted = len(param.kind.parts or [param.kind]) if param.kind else 0
        values = word.split("=", 1)[1:]
        values += itertools.islice(rest, max(0, wanted - len(values)))
        if len(values) != wanted:
            self.strays.append(word)
        elif param.many:
            self.params.setdefault(name, []).append(values[0])
        elif not wanted:
            self.params[name] = True
        else:
            self.params[name] = values if wanted > 1 else values[0]

    def _place_arguments(self, arguments: list[str]) -> None:
        params = COMMANDS[self.name].params() if self.is_command else {}
        for name, param in params.items():
            if param.help is not None or not arguments:
                continue
            if param.many:
                self.params[name] = arguments
                return
            self.params[name] = arguments.pop(0)
        self.strays += arguments

    @property
    def is_command(self) -> bool:
        """Whether it names a command, and not only a family such as `boveda`, or nothing."""
        return self.name in COMMANDS

    @property
    def whole(self) -> bool:
        return self.is_command and not self.strays

    def next_words(self) -> list[str]:
        """What may follow its name, in both languages: its flags, or its family's commands."""
        words = []
        if self.is_command:
            for flag, (name, _) in options_of(self.name).items():
                words += [flag, *english_flags(name)]
        else:
            for word in subcommands(self.name):
                words += [word, *english_for(word, "commands")]
        return words


# === 4. The model ===
# The records that every feature shares, and the guard over them.


# --- The graph ---
# A merged node points at the one that it joined (raiz). Its records stay where they were written,
# and every read follows the pointer.


class Card(TypedDict):
    """A node as every result shows it."""

    id: int
    nombre: str
    tipo: NodeType
    titulo: str
    estado: State
    etiquetas: list[str]
    prioridad: NotRequired[int | None]  # these five are a job's
    vence: NotRequired[datetime | None]
    no_antes: NotRequired[datetime | None]
    aparcado: NotRequired[bool]
    descartado: NotRequired[bool]
    general: NotRequired[bool]  # a rule's, where it matters


class Detailed(Card, Contents, total=False):
    version: int
    aprueba: list[Node]


class Node(NamedTuple):
    id: int
    tipo: NodeType
    nombre: str
    titulo: str
    estado: State
    version: int
    raiz: int  # itself, or the node that it was merged into
    prioridad: int | None
    plazo: datetime | None  # a job's due date, or NEVER
    no_antes: datetime | None
    sin_empezar: bool
    libre: bool  # a job that nothing blocks and that has no open part
    descartado: bool
    creado: datetime
    autor: str
    cerrado: datetime | None
    alta: int  # the change that made it
    rasgos: str  # see `joined_traits`
    partes_abiertas: bool | None  # None if it has no parts
    cuerpo: Body

    @property
    def ref(self) -> str:
        """How to name it in a command that will be pasted into a shell."""
        is_usable = is_shell_safe(self.nombre) and not reference_in(self.nombre)
        return self.nombre if is_usable else str(self.id)

    @property
    def vence(self) -> datetime | None:
        return None if self.plazo == NEVER else self.plazo

    def card(self) -> Card:
        card: Card = {
            "id": self.id,
            "nombre": self.nombre,
            "tipo": self.tipo,
            "titulo": self.titulo,
            "estado": self.estado,
            "etiquetas": self.cuerpo.get("etiquetas", []),
        }
        if self.tipo == "trabajo":
            card["prioridad"] = self.prioridad
            card["vence"] = self.vence
            card["descartado"] = bool(self.descartado)
            card["no_antes"] = self.no_antes
            card["aparcado"] = self.no_antes == NEVER
        return card


class Link(NamedTuple):
    origin: int
    relation: str
    target: int
    id: int = 0


def ends_of(edges: Iterable[Link]) -> set[int]:
    ends: set[int] = set()
    for edge in edges:
        ends.update((edge.origin, edge.target))
    return ends


NODE_COLUMNS = ", ".join(
    f"v.{name}" if name in ("titulo", "cuerpo") else f"n.{name}" for name in Node._fields
)
WITH_VERSION = "STRAIGHT_JOIN version v ON v.nodo = n.id AND v.numero = n.version"
ALL_JOBS = "SELECT id FROM nodo WHERE tipo = 'trabajo'"
NOT_CLOSED = "n.estado IN ('pendiente', 'abierto', 'bloqueado')"
UNUSED_STATES = ("retirado", "archivado", "fusionado")
USUAL_STATES = f"n.estado NOT IN {UNUSED_STATES}"


def as_node(row: Row) -> Node:
    """From a row that has NODE_COLUMNS, and perhaps others."""
    fields = {name: row[name] for name in Node._fields}
    fields["cuerpo"] = json.loads(row["cuerpo"])
    return Node(**fields)


def select_nodes(tx: Tx, where: str, *values: object, **names: object) -> list[Node]:
    ask = f"SELECT {NODE_COLUMNS} FROM nodo n {WITH_VERSION} WHERE {where}"
    return [as_node(row) for row in tx.rows(ask, *values, **names)]


def load(tx: Tx, ids: Iterable[int | None]) -> dict[int, Node]:
    nodes = {}
    for part in chunks(sorted(set(present(ids))), 5000):
        for node in select_nodes(tx, "n.id IN %s ORDER BY n.id", part):
            nodes[node.id] = node
    return nodes


def load_roots(tx: Tx, ids: Iterable[int]) -> dict[int, Node]:
    """For each id, its node or the one that it was merged into."""
    written = load(tx, ids)
    nodes = written | load(tx, (node.raiz for node in written.values() if node.raiz not in written))
    return {number: nodes[node.raiz] for number, node in written.items()}


def get(tx: Tx, node_id: int) -> Node:
    return load(tx, [node_id])[node_id]


class Naming(IntEnum):
    """How a text can name a node, the surest first."""

    NAME = 0  # or its number
    ALIAS = 1
    TITLE = 2


class NameMatch(NamedTuple):
    naming: Naming
    node: Node


MOST_NAMESAKES = 20  # of the nodes of one type and title; more add nothing to "it is ambiguous"


class Names:
    """The one way from a text to nodes: by number, else name, else exact alias, else whole title.

    `read` asks for many texts at once. `add` tells it of what this transaction has made since,
    which in a dry run never reaches the database.
    """

    def __init__(self, tx: Tx, follow: bool = True, numbers: bool = True) -> None:
        self.tx = tx
        self.follow = follow  # whether a merged node gives the one that it joined
        self.numbers = numbers
        self._asked: set[str] = set()
        self._matches: defaultdict[str, list[NameMatch]] = defaultdict(list)

    def _key(self, text: str) -> str:
        is_number = self.numbers and re.fullmatch(r"[0-9]{1,18}", text.strip())
        return f"#{int(text)}" if is_number else name_key(text)

    def read(self, texts: Iterable[str]) -> Names:
        ask = f"""SELECT k.id AS numero, k.buscada, k.grado, {NODE_COLUMNS} FROM (
                SELECT clave AS buscada, {Naming.NAME} AS grado, id FROM nodo
                    WHERE clave IN %(keys)s
                UNION ALL SELECT NULL, {Naming.NAME}, id FROM nodo WHERE id IN %(numbers)s
                UNION ALL SELECT clave, {Naming.ALIAS}, nodo FROM alias
                    WHERE clave IN %(keys)s AND alcance = 'exacto' AND baja IS NULL
                UNION ALL SELECT clave_titulo, {Naming.TITLE}, id FROM (
                    SELECT clave_titulo, id,
                        ROW_NUMBER() OVER (PARTITION BY clave_titulo, tipo ORDER BY id) AS puesto
                    FROM nodo FORCE INDEX (por_titulo) WHERE clave_titulo IN %(keys)s
                ) t WHERE puesto <= {MOST_NAMESAKES}
            ) k STRAIGHT_JOIN nodo m ON m.id = k.id
            STRAIGHT_JOIN nodo n ON n.id = m.{"raiz" if self.follow else "id"} {WITH_VERSION}
            ORDER BY n.id"""
        for keys in chunks(set(map(self._key, texts)) - self._asked, 2000):
            numbers = [int(key[1:]) for key in keys if key.startswith("#")]
            for row in self.tx.rows(ask, keys=keys, numbers=numbers):
                match = NameMatch(Naming(row["grado"]), as_node(row))
                self._matches[row["buscada"] or f"#{row['numero']}"].append(match)
            self._asked.update(keys)
        return self

    def add(self, node: Node, naming: Naming, text: str) -> None:
        self._matches[name_key(text)].append(NameMatch(naming, node))

    def add_new(self, node: Node) -> None:
        self.add(node, Naming.NAME, node.nombre)
        self.add(node, Naming.TITLE, node.titulo)

    def matches(self, text: str) -> list[NameMatch]:
        """Every way in which the text names a node, sure or not."""
        if self.numbers and reference_in(text):
            return []
        key = self._key(text)
        if key not in self._asked:
            self.read([text])
        return self._matches[key]

    def best(self, text: str) -> list[Node]:
        """The nodes that the text names in the surest way that it names any."""
        matches = self.matches(text)
        surest = min((match.naming for match in matches), default=None)
        return distinct_nodes(match.node for match in matches if match.naming == surest)

    def one(self, text: str, *types: NodeType) -> Node:
        """The one node that the text names. Never a prefix or a guess."""
        if record := reference_in(text):
            showing = suggest("ver", str(record))
            remedy = f"{showing} shows it. A node goes by its name, or by a number with no sign."
            raise BadInput(f"{record} is a {record.noun}, not a node.", remedy)
        found = [] if text.strip().lower() in ("", *NON_NAMES) else self.best(text)
        if len(found) > 1:
            message = f"{echo(text)} could be any of: {names_of(found)}."
            raise NotFound(message, "Use its name or number.")
        if found and (not types or found[0].tipo in types):
            return found[0]
        listing = suggest("listar", types[0] if types else "TIPO")
        if found:
            wanted = " or ".join(map(english, types))
            message = f"{found[0].nombre} is a {english(found[0].tipo)}, not a {wanted}."
            raise BadInput(message, f"See {listing}.")
        if not text.strip():
            raise BadInput("A node's name is empty.", f"Give its name or number; see {listing}.")
        names = near_names(self.tx, text)
        remedy = f"{near_hint(names)}See {listing}."
        if "persona" in types:
            remedy += f" A person is added with {suggest('nuevo', 'persona', 'NAME')}."
        raise NotFound(f"No node is called {echo(text)}.", remedy, cercanos=names)


def distinct_nodes(nodes: Iterable[Node]) -> list[Node]:
    """Each node once, in the order given."""
    return list({node.id: node for node in nodes}.values())


def ids_of(nodes: Iterable[Node]) -> list[int]:
    return [node.id for node in nodes]


def names_of(nodes: Iterable[Node], most: int = 8) -> str:
    """Their names, for a message."""
    return some((node.nombre for node in nodes), most)


def near_names(tx: Tx, text: str) -> list[str]:
    """The names that a mistyped one may have meant. Jobs are many, so only likely ones are read."""
    typed = slug(text) or text[:MAX_NAME]
    name = "nombre COLLATE utf8mb4_unicode_520_ci"
    ask = f"""SELECT nombre FROM nodo WHERE tipo <> 'trabajo'
        OR {name} LIKE %(whole)s OR {name} LIKE %(start)s OR {name} LIKE %(end)s
        ORDER BY {name} LIKE %(whole)s DESC, id DESC LIMIT 2000"""
    likely = tx.column(
        ask, whole=f"%{like(typed)}%", start=f"{like(typed[:3])}%", end=f"%{like(typed[-3:])}"
    )
    return near(typed, likely)


def lookup(tx: Tx, text: str) -> list[Node]:
    return Names(tx).best(text)


def find(tx: Tx, text: str, *types: NodeType, follow: bool = True) -> Node:
    return Names(tx, follow).one(text, *types)


def maybe_find(tx: Tx, text: str | None, *types: NodeType) -> Node | None:
    """For an option that may not have been given."""
    return None if text is None else find(tx, text, *types)


def find_all(tx: Tx, texts: Sequence[str], *types: NodeType) -> list[Node]:
    names = Names(tx).read(texts)
    return distinct_nodes(names.one(text, *types) for text in texts)


def hop(start: str, relations: Sequence[str], back: bool = False, far: bool = True) -> str:
    """SQL that joins the open links `e` from node `start`, and with `far`, their far ends `there`.

    `here` is `start` or a node merged into it. The order of the joins is forced: just after an
    import, the server's statistics would choose full scans.
    """
    index, here, there = ("llega", "destino", "origen") if back else ("sale", "origen", "destino")
    names = ", ".join(f"'{relation}'" for relation in relations)
    joins = f"""STRAIGHT_JOIN nodo here FORCE INDEX (por_raiz) ON here.raiz = {start}
        STRAIGHT_JOIN enlace e FORCE INDEX ({index}) ON e.{here} = here.id
        AND e.relacion IN ({names}) AND e.baja IS NULL"""
    if far:
        joins += f" STRAIGHT_JOIN nodo there ON there.id = e.{there}"
    return joins


def reach(
    out: Sequence[str] = (), back: Sequence[str] = (), apart: bool = False, only: str = "TRUE"
) -> str:
    """SQL for table `w`: the nodes given in one parameter, and all that they reach.

    It follows the relations in `out` forwards and those in `back` backwards, where `only` holds of
    the link. With `apart`, w.semilla tells from which of the given nodes each was reached.
    """
    selects = [f"SELECT {'id' if apart else '0'}, id FROM nodo WHERE id IN %s"]
    for relations, is_back in ((out, False), (back, True)):
        if relations:
            step = hop("w.id", relations, is_back)
            selects.append(f"SELECT w.semilla, there.raiz FROM w {step} WHERE {only}")
    return f"WITH RECURSIVE w (semilla, id) AS ({' UNION '.join(selects)}) "


def walk(
    tx: Tx, ids: Collection[int], out: Sequence[str] = (), back: Sequence[str] = ()
) -> set[int]:
    return set(tx.column(reach(out, back) + "SELECT id FROM w", set(ids))) if ids else set()


def links(
    tx: Tx,
    ids: Collection[int],
    relations: Sequence[str],
    back: bool = False,
    via: str | None = None,
) -> list[Link]:
    """The open links out of these nodes, or into them. `via` first widens them with a `reach`."""
    if not ids:
        return []
    origin, target = ("there", "here") if back else ("here", "there")
    ask = f"""{via or reach()}
        SELECT {origin}.raiz AS origin, e.relacion AS relation, {target}.raiz AS target, e.id
        FROM w {hop("w.id", relations, back)} WHERE here.raiz <> there.raiz ORDER BY e.id"""
    return tx.select(Link, ask, set(ids))


def origins(edges: Iterable[Link]) -> list[int]:
    return [edge.origin for edge in edges]


def targets(edges: Iterable[Link]) -> list[int]:
    return [edge.target for edge in edges]


def close_links(tx: Tx, edges: Iterable[Link]) -> None:
    tx.close("enlace", "id IN %s", [edge.id for edge in edges])


def linked_to(
    tx: Tx, ids: Collection[int], relation: str, only: str = "TRUE"
) -> dict[int, list[Node]]:
    """For each of these nodes, the nodes `n` that have that link to it, where `only` holds."""
    ask = f"""{reach()} SELECT w.id AS de, {NODE_COLUMNS}
        FROM w {hop("w.id", [relation], back=True)}
        STRAIGHT_JOIN nodo n ON n.id = there.raiz {WITH_VERSION} WHERE {only} ORDER BY e.id"""
    rows = grouped(tx.rows(ask, set(ids)) if ids else [], lambda row: int(row["de"]))
    return {node: distinct_nodes(map(as_node, rows[node])) for node in ids}


def owned(table: str) -> str:
    """SQL for the records `r` of `table` that belong to the nodes given in one parameter."""
    return f"""FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN {table} r ON r.nodo = n.id
        WHERE n.raiz IN %s"""


def mark(tx: Tx, node: int, kind: str, ref: int | None = None) -> None:
    tx.open("marca", nodo=node, clase=kind, ref=ref)


def update_node(tx: Tx, ids: Collection[int], **columns: object) -> None:
    assignments = ", ".join(f"{name} = %s" for name in columns)
    for part in chunks(ids, 5000):
        tx.write(f"UPDATE nodo SET {assignments} WHERE id IN %s", *columns.values(), part)


def unarchive(tx: Tx, *nodes: int) -> None:
    """Bring back from the archive all that these nodes work with."""
    ask = f"""{reach(out=SCOPE)} SELECT n.id, n.nombre FROM w STRAIGHT_JOIN nodo n ON n.id = w.id
        WHERE n.estado = 'archivado'"""
    archived = dict(tx.tuples(ask, nodes))
    if archived:
        tx.close("marca", "clase = 'archivado' AND nodo IN %s", archived)
        update_node(tx, archived, estado="vigente")
        tx.warn(f"Brought back from the archive: {some(archived.values())}.")


def usable(tx: Tx, node: Node) -> Node:
    """Refuse to build on a retired node, and bring back an archived one."""
    if node.estado == "retirado":
        undoing = suggest("retirar", node.ref, deshacer=True, motivo=...)
        raise Conflict(f"{node.nombre} is retired.", f"Use another, or {undoing}.")
    if node.estado == "archivado":
        unarchive(tx, node.id)
        return node._replace(estado="vigente")
    return node


def require_open(job: Node) -> None:
    if job.cerrado:
        fate = "discarded" if job.descartado else "closed"
        message = f"{job.nombre} was {fate} on {when(job.cerrado)}."
        raise Conflict(message, f"{suggest('reabrir', job.ref, motivo=...)} reopens it.")


def with_nodes(tx: Tx, rows: Sequence[Any], *keys: str) -> list[Any]:
    """These rows, with the ids under `keys` replaced by their nodes, in one query."""
    nodes = load(tx, (row[key] for row, key in itertools.product(rows, keys)))
    return [row | {key: nodes.get(row[key]) for key in keys} for row in rows]


def people_names(tx: Tx) -> list[str]:
    return tx.column("""SELECT nombre FROM nodo
        WHERE tipo = 'persona' AND estado = 'vigente' ORDER BY id LIMIT 6""")


@once
def someone(tx: Tx) -> str:
    """Whom to name after --como in a command for a person: the caller, or the only one there is."""
    if tx.person:
        return get(tx, tx.person).nombre
    if tx.call.console.person:
        return tx.call.console.person
    known = people_names(tx)
    return known[0] if len(known) == 1 else SOMEONE


def as_whom(tx: Tx) -> str:
    return f"--como {shell_word(someone(tx))}"


def require_person(tx: Tx, act: str) -> int:
    if tx.person is None:
        raise NeedsPerson(f"{act} is a person's act.", "", personas=people_names(tx))
    return tx.person


def as_body(fields: Mapping[str, object]) -> Body:
    return cast(
        Body, {name: value for name, value in fields.items() if value not in (None, "", [])}
    )


MOST_TRAITS = 600  # characters
UNLISTED = "*"  # in place of a job's traits, when they are too many


def tag_trait(tag: str) -> str:
    """A tag in 13 characters, whatever its length, case or signs."""
    data = squeeze(tag).lower().encode()
    return f"t{binascii.crc32(data):08x}{binascii.crc32(data[::-1]) & 0xFFFF:04x}"


def joined_traits(own: Iterable[object], inherited: Collection[str] = ()) -> str:
    """What column nodo.rasgos holds, such as ",12,t5d41402abc4b,".

    A job's traits are its tags and the ids of what it uses, follows or is part of, and those of its
    parents. They make a filter one read of an index, however deep the plan is.
    """
    traits = set(map(str, own))
    for text in inherited:
        traits.update(present(text.split(",")))
    text = ",".join(["", *sorted(traits), ""])
    return UNLISTED if UNLISTED in traits or len(text) > MOST_TRAITS else text


def store_node(tx: Tx, kind: str, name: str, title: str, body: Body, **columns: Any) -> int:
    """A node's row and first version. A job starts as a free one; `settle` corrects that."""
    number = tx.next_id("nodo")
    row: Row = {"estado": "vigente", "creado": tx.now, "autor": tx.session}
    if kind == "trabajo":
        row |= {
            "estado": "pendiente",
            "libre": True,
            "prioridad": body.get("prioridad", DEFAULT_PRIORITY),
            "plazo": body.get("vence", NEVER),
            "no_antes": body.get("no_antes"),
            "rasgos": joined_traits(map(tag_trait, body.get("etiquetas", ()))),
        }
    tx.open("nodo", tipo=kind, raiz=number, version=1, **_head(name, title, body), **row | columns)
    tx.open("version", nodo=number, numero=1, nombre=name, titulo=title, cuerpo=body)
    tx.index(kind, number, "\n".join(node_texts(name, title, body)))
    return number


def sketch(number: int, kind: NodeType, name: str, title: str) -> Node:
    """A node that was just stored, as far as it is known without reading it back."""
    fields: Row = dict.fromkeys(Node._fields)
    fields.update(id=number, raiz=number, tipo=kind, nombre=name, titulo=title)
    fields.update(estado="vigente", cuerpo={})
    return Node(**fields)


def _head(name: str, title: str, body: Body) -> Row:
    """The columns of `nodo` that copy its present version."""
    valid_text(compact(body), "The node, as a whole,", MAX_RECORD)
    return {
        "nombre": name,
        "clave": name_key(name),
        "clave_titulo": name_key(title),
        "general": body.get("general", False),
    }


def save_version(tx: Tx, node: Node, name: str, title: str, body: Body) -> None:
    tx.close("version", "nodo = %s", node.id)
    tx.open(
        "version", nodo=node.id, numero=node.version + 1, nombre=name, titulo=title, cuerpo=body
    )
    tx.index(node.tipo, node.id, "\n".join(node_texts(name, title, body)))
    update_node(tx, [node.id], version=node.version + 1, **_head(name, title, body))


def state_of(card: Card) -> str:
    return "descartado" if card.get("descartado") else card["estado"]


def named(node: Node | Card) -> str:
    """Name and title, with its state when that is no longer the ordinary one."""
    card = node.card() if isinstance(node, Node) else node
    text = card["nombre"]
    if card["estado"] not in ("vigente", "pendiente", "abierto"):
        text += f" [{state_of(card)}]"
    if card["titulo"] != card["nombre"]:
        text += f": {card['titulo']}"
    return text


def job_lines(label: str, jobs: Iterable[Node]) -> list[str]:
    return [f"  {label}: {clip(named(job), 200)}" for job in jobs]


# --- History ---
# One reading of the records and their changes serves `ver --historia`, `cambios`, the notices
# to a holder, and every question of the kind "has someone else touched this since?".


def person_behind(change: str) -> str:
    """SQL for column `como`: the name of the person who made a change, if one did.

    Whoever runs an import is not the author of what it brings.
    """
    return f"""(SELECT pn.nombre FROM cambio pc JOIN nodo pn ON pn.id = pc.persona
        WHERE pc.id = {change} AND pc.orden <> 'importar') AS como"""


class Change(TypedDict):
    fecha: datetime
    sesion: str
    trabajo: Node | None
    persona: Node | None
    orden: str
    motivo: str | None


class Event(Change):
    """The opening or the closing of one record."""

    registro: str
    id: int
    nodo: Node
    clase: str
    texto: str | None
    otro: Node | None
    cierra: bool
    cambio: int
    contenido: NotRequired[dict[str, object]]  # all that a version said


def _events_sql(name: str, column: str, place: int, of_nodes: bool, only: Sequence[str]) -> str:
    """SQL for the openings (`alta`) or closings (`baja`) of one kind of record."""
    table, record = RECORDS[name]
    source = f"{table} r STRAIGHT_JOIN nodo n"
    conditions = [f"r.{column} > %(after)s", *only]
    if of_nodes:
        source = f"nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN {table} r"
        conditions.append("n.raiz IN %(nodes)s")
    return f"""SELECT '{name}' AS registro, {place} AS lugar, r.id, n.raiz AS nodo,
            {record.kind} AS clase, {record.text} AS texto, {record.other} AS otro,
            {column == "baja"} AS cierra, c.id AS cambio,
            c.fecha, c.sesion, c.trabajo, c.persona, c.orden, c.motivo
        FROM {source} ON n.id = r.{record.owner} STRAIGHT_JOIN cambio c ON c.id = r.{column}
        WHERE {" AND ".join(conditions)}"""


def history(
    tx: Tx,
    nodes: Collection[int] | None,
    kinds: Collection[str] = RECORDS,
    after: int = 0,
    others: bool = False,
    limit: int = 0,
    lines: Sequence[str] = (),
    without: Collection[int] = (),
) -> Page[Event]:
    """The last `limit` openings and closings past change `after`, oldest first, and their total.

    `others` leaves out the caller's own. `lines` keeps only log lines of those types. `without` are
    changes to leave out.
    """
    selects: list[str] = []
    for name in kinds:
        only = []
        if others:
            only.append("c.sesion <> %(session)s")
        if without:
            only.append("c.id NOT IN %(without)s")
        if lines and name == "linea":
            only.append("r.tipo IN %(lines)s AND NOT r.auto")
        _, record = RECORDS[name]
        for column in record.columns:
            selects.append(_events_sql(name, column, len(selects), bool(nodes), only))
    found, total = tx.page(
        "*",
        f"FROM ({' UNION ALL '.join(selects)}) h",
        "cambio DESC, lugar DESC, id DESC",
        limit,
        after=after,
        session=tx.session,
        nodes=set(nodes or ()),
        lines=lines,
        without=without,
    )
    for row in found:
        del row["lugar"]
        row["cierra"] = bool(row["cierra"])
    return with_nodes(tx, found[::-1], "nodo", "otro", "trabajo", "persona"), total


def event_text(event: Event) -> str:
    """What one opening or closing of a record did, in the words of assets/history.toml."""
    phrases = word_tables("history")
    kind = event["clase"]
    other = event["otro"].nombre if event["otro"] else ""
    which = -1 if event["cierra"] else 0  # each has a phrase for its opening, and one for its end
    if event["registro"] == "marca":
        verb = phrases["marks"].get(kind, [kind, f"no longer {kind}"])[which]
        return f"{verb} {other}".strip()
    usual = ["{what}: {text}", "ended {what}: {text}"]
    phrase: str = phrases["records"].get(event["registro"], usual)[which]
    what = f"{event['registro']} {kind}".strip()
    return phrase.format(what=what, kind=kind, text=event["texto"], other=other, id=event["id"])


def changer_of(change: Change) -> str:
    return change["persona"].nombre if change["persona"] else change["sesion"]


def history_lines(events: Iterable[Event], name_nodes: bool = False) -> Iterator[str]:
    for change in grouped(events, lambda event: event["cambio"]).values():
        first = change[0]
        during = f", during {first['trabajo'].nombre}" if first["trabajo"] else ""
        reason = f": {first['motivo']}" if first["motivo"] else ""
        yield f"  {when(first['fecha'])} {first['orden']} [{changer_of(first)}{during}]{reason}"
        for event in change:
            subject = f"{event['nodo'].nombre} " if name_nodes else ""
            yield f"    {subject}{event_text(event)}"
            for field, value in event.get("contenido", {}).items():
                yield f"      {field}: {as_text(value)}"


def news_lines(job: str, events: list[Event], total: int) -> Iterator[str]:
    if events:
        changed = f"others have changed what {job} relies on"
        yield Alert(f"warning: {changed}; `telar contexto` shows it as it is now.")
    for event in events:
        yield f"  {changer_of(event)} on {event['nodo'].nombre}: {clip(event_text(event), 200)}"
    if total > len(events):
        yield f"  … and {total - len(events)} earlier"


# --- The log ---

LINE_COLUMNS = f"r.id, r.tipo, r.texto, r.fecha, r.sesion, r.auto, {person_behind('r.alta')}"


class Written(TypedDict):
    id: int
    texto: str
    fecha: datetime
    sesion: str
    como: NotRequired[str | None]  # the person who wrote it


class Line(Written):
    tipo: LineType
    auto: bool
    nodo: NotRequired[int]
    de: NotRequired[str | None]  # the parent whose encargo it is


def date_links(tx: Tx, jobs: Collection[int]) -> None:
    """Copy each job's `legado` to its links, so that a resource's latest users are one read."""
    copy = """UPDATE enlace e FORCE INDEX (sale)
        SET legado = (SELECT legado FROM nodo WHERE id = e.origen)
        WHERE origen IN %s AND relacion IN ('usa', 'sigue') AND de_trabajo"""
    tx.write(copy, jobs)


def note_outcome(tx: Tx, jobs: Collection[int]) -> None:
    """Record, in `legado`, that these jobs have just left a decision or a result for later ones."""
    update_node(tx, jobs, legado=tx.now)
    date_links(tx, jobs)


def add_line(tx: Tx, node: int, kind: LineType, text: str, auto: bool = False) -> int:
    if kind in OUTCOME_LINES:
        note_outcome(tx, [node])
    return tx.open(
        "linea", nodo=node, tipo=kind, auto=auto, texto=text, fecha=tx.now, sesion=tx.session
    )


def add_note(tx: Tx, node: int, text: str) -> int:
    """A line that telar writes itself, with the reason that the command was given."""
    return add_line(tx, node, "accion", f"{text}: {tx.reason}" if tx.reason else text, auto=True)


def as_line(row: Line) -> Line:
    return {**row, "auto": bool(row["auto"])}


def read_log(tx: Tx, node: Node, limit: int, archived_up_to: int) -> Page[Line]:
    """A node's last lines, oldest first, and their total, without the actions up to that line."""

    source = f"{owned('linea')} AND (r.tipo <> 'accion' OR r.id > %s)"
    found, total = tx.page(LINE_COLUMNS, source, "r.id DESC", limit, [node.id], archived_up_to)
    return [as_line(row) for row in reversed(found)], total


def task_texts(tx: Tx, job: Node) -> list[str]:
    """What is asked of a job now."""
    ask = "SELECT texto FROM linea WHERE nodo = %s AND tipo = 'encargo' AND id >= %s ORDER BY id"
    return tx.column(ask, job.id, job.cuerpo.get("encargo_desde", 0))


def archived_actions(node: str) -> str:
    """SQL for the last line of `node` that a prune archived, or 0."""
    marks = f"marca WHERE nodo = {node} AND clase = 'acciones_archivadas' AND baja IS NULL"
    return f"(SELECT COALESCE(MAX(ref), 0) FROM {marks})"


def writer_of(record: Mapping[str, Any]) -> str:
    """Who is behind a line, a fact or a lease: the person, or else the session."""
    return str(record.get("como") or record["sesion"])


def log_line(line: Line) -> str:
    who = "auto" if line["auto"] and not line.get("como") else writer_of(line)
    text = f"  L{line['id']} {when(line['fecha'])} {line['tipo']} [{who}]: {line['texto']}"
    return Aside(text) if line["auto"] else text


# --- Blockers and parts ---

WAITS = ("bloqueado_por", "parte_de")


class Freed(TypedDict):
    liberados: list[Node]


class JobChange(Freed):
    trabajo: Node


class Waits:
    """Who waits for whom.

    A job waits for its blockers and its parts. A part also waits for whatever blocks its parents
    from outside.
    """

    def __init__(self, edges: Iterable[Link]) -> None:
        self.blockers: defaultdict[int, list[int]] = defaultdict(list)
        self.parents: defaultdict[int, list[int]] = defaultdict(list)
        self.parts: defaultdict[int, list[int]] = defaultdict(list)
        for edge in distinct(edge._replace(id=0) for edge in edges):
            if edge.relation == "parte_de":
                self.parents[edge.origin].append(edge.target)
                self.parts[edge.target].append(edge.origin)
            else:
                self.blockers[edge.origin].append(edge.target)

    def lineage(self, *jobs: int) -> list[int]:
        """The jobs and all that they are part of, parents first."""
        return depth_first(jobs, lambda job: self.parents.get(job, ())).order

    def outside(self, job: int) -> list[int]:
        """The blockers that its parts inherit: those that are not themselves its parts."""
        blockers = self.blockers.get(job, ())
        return [blocker for blocker in blockers if job not in self.lineage(blocker)]

    def _step(self, vertex: int) -> list[int]:
        # Vertex -N stands for "what the parts of N inherit", which keeps the graph linear in size.
        inherited = [-parent for parent in self.parents.get(abs(vertex), ())]
        if vertex < 0:
            return self.outside(-vertex) + inherited
        return self.blockers.get(vertex, []) + self.parts.get(vertex, []) + inherited

    def _link_between(self, one: int, other: int) -> Link:
        if other < 0:
            return Link(abs(one), "parte_de", -other)
        if other in self.blockers.get(abs(one), ()):
            return Link(abs(one), "bloqueado_por", other)
        return Link(other, "parte_de", one)

    def cycles(self) -> list[list[Link]]:
        """Each cycle as the links that make it."""
        found = depth_first([*self.blockers, *self.parents], self._step).cycles
        return [list(map(self._link_between, cycle, cycle[1:])) for cycle in found]


def waits_around(tx: Tx, ids: Collection[int]) -> list[Link]:
    """Every link that a cycle through these nodes could use. Closed jobs count: they can reopen."""
    return links(tx, ids, WAITS, via=reach(out=WAITS, back=["parte_de"]))


def refuse_cycles(tx: Tx, ids: Collection[int]) -> None:
    cycle = first_of(Waits(waits_around(tx, ids)).cycles())
    if cycle is None:
        return
    nodes = load(tx, ends_of(cycle))
    path = [
        f"{nodes[edge.origin].nombre} {edge.relation} {nodes[edge.target].nombre}" for edge in cycle
    ]
    message = f"That would make a cycle, in which each waits on the next: {some(path, 30)}."
    dropping = suggest("desenlazar", "A", "RELACION", "B", motivo=...)
    raise Conflict(message, f"Drop one of those links first, with {dropping}.", camino=path)


def as_heir(job: Node, parents: Sequence[Node], scope: Iterable[int]) -> Node:
    """A job with what it takes from its parents.

    That is their priority and due date, unless it has its own; and their deferral and traits.
    """
    body = job.cuerpo
    priority = min((parent.prioridad or 0 for parent in parents), default=DEFAULT_PRIORITY)
    due = min((parent.plazo or NEVER for parent in parents), default=NEVER)
    if "vence" in body:
        due = datetime.fromisoformat(body["vence"])
    starts = present(parent.no_antes for parent in parents if not parent.cerrado)
    if "no_antes" in body:
        starts.append(datetime.fromisoformat(body["no_antes"]))
    own_traits = [*scope, *map(tag_trait, body.get("etiquetas", ()))]
    return job._replace(
        prioridad=body.get("prioridad", priority),
        plazo=due,
        no_antes=max(starts, default=None),
        rasgos=joined_traits(own_traits, [parent.rasgos for parent in parents]),
    )


class Standing:
    """What the links say about some jobs: who blocks each, and what it takes from its parents."""

    def __init__(self, tx: Tx, jobs: Collection[int]) -> None:
        with_parents = reach(out=["parte_de"])
        edges = links(tx, jobs, (*WAITS, "usa", "sigue"), via=with_parents)
        blockers = {edge.target for edge in edges if edge.relation == "bloqueado_por"}
        waits = [edge for edge in edges if edge.relation in WAITS]
        self.waits = Waits(waits + links(tx, blockers, ["parte_de"], via=with_parents))
        lineage = self.waits.lineage(*jobs)
        self.nodes = load(tx, [*lineage, *blockers])
        self.handed_down: dict[int, set[int]] = {}  # the blockers that each passes to its parts
        self.heirs: dict[int, Node] = {}  # each job, with what it takes from its parents
        scopes = grouped(
            (edge for edge in edges if edge.relation in SCOPE), lambda edge: edge.origin
        )
        for job in lineage:
            if not self.nodes[job].cerrado:
                self.handed_down[job] = self._open(self.waits.outside(job)) | self._inherited(job)
            parents = present(map(self.heirs.get, self.waits.parents.get(job, ())))
            self.heirs[job] = as_heir(self.nodes[job], parents, targets(scopes[job]))

    def _open(self, blockers: Iterable[int]) -> set[int]:
        return {blocker for blocker in blockers if not self.nodes[blocker].cerrado}

    def _inherited(self, job: int) -> set[int]:
        blockers: set[int] = set()
        for parent in self.waits.parents.get(job, ()):
            blockers.update(self.handed_down.get(parent, ()))
        return blockers

    def blockers(self, job: int) -> list[Node]:
        found = self._open(self.waits.blockers.get(job, ())) | self._inherited(job)
        return [self.nodes[blocker] for blocker in sorted(found)]

    def settled(self, job: int, has_open_parts: bool | None) -> Node:
        """The job as it should stand."""
        node = self.heirs[job]._replace(partes_abiertas=has_open_parts)
        if node.cerrado:
            return node._replace(estado="cerrado", libre=False)
        if self.blockers(job):
            return node._replace(estado="bloqueado", libre=False)
        state: State = "pendiente" if node.sin_empezar else "abierto"
        return node._replace(estado=state, libre=not has_open_parts)


def blockers_of(tx: Tx, job: Node) -> list[Node]:
    return Standing(tx, [job.id]).blockers(job.id) if job.estado == "bloqueado" else []


def open_parts(tx: Tx, job: int) -> list[Node]:
    return linked_to(tx, [job], "parte_de", "n.cerrado IS NULL")[job]


class StateChange(NamedTuple):
    """A job whose stored state is not the one that its links give."""

    before: Node
    after: Node
    blockers: list[Node]

    @property
    def blocks(self) -> bool:
        return self.after.estado == "bloqueado" and self.before.estado != "bloqueado"

    @property
    def unblocks(self) -> bool:
        return self.before.estado == "bloqueado" and self.after.estado != "bloqueado"


def unsettled(tx: Tx, jobs: Collection[int]) -> Iterator[StateChange]:
    having_parts = f"""{reach()} SELECT w.id, MAX(there.cerrado IS NULL)
        FROM w {hop("w.id", ["parte_de"], back=True)} GROUP BY w.id"""
    for part in chunks(sorted(jobs), 5000):
        standing = Standing(tx, part)
        has_open_parts = dict(tx.tuples(having_parts, part))
        for job in part:
            after = standing.settled(job, has_open_parts.get(job))
            if after != standing.nodes[job]:
                yield StateChange(standing.nodes[job], after, standing.blockers(job))


def store_states(tx: Tx, nodes: Iterable[Node]) -> None:
    """Those that end up alike share one UPDATE."""
    columns = ("estado", "libre", "prioridad", "plazo", "no_antes", "rasgos", "partes_abiertas")

    def state(node: Node) -> tuple[object, ...]:
        return tuple(getattr(node, column) for column in columns)

    for values, same in grouped(nodes, state).items():
        update_node(tx, ids_of(same), **dict(zip(columns, values, strict=True)))


def settle_all(tx: Tx) -> None:
    store_states(tx, [change.after for change in unsettled(tx, tx.column(ALL_JOBS))])


DERIVED_COLUMNS.update(rasgos=settle_all, partes_abiertas=settle_all)


def settle(
    tx: Tx, jobs: Collection[int], cause: str = "", parents: Collection[int] = ()
) -> list[StateChange]:
    """Bring up to date these jobs, their parts and these parents. `cause` is why any is freed."""
    changes = list(unsettled(tx, walk(tx, jobs, back=["parte_de"]) | set(parents)))
    store_states(tx, (change.after for change in changes))
    for change in changes:
        if change.blocks:
            add_note(tx, change.after.id, f"Blocked by {names_of(change.blockers)}")
        elif change.unblocks and not change.after.cerrado:
            add_note(tx, change.after.id, f"Unblocked ({cause})")
    unblocked = [change.after.id for change in changes if change.unblocks]
    if unblocked:
        tx.close("aviso", "de_bloqueo AND nodo IN %s", unblocked)
    return changes


def freed_jobs(changes: Iterable[StateChange]) -> list[Node]:
    return [change.after for change in changes if change.unblocks and not change.after.cerrado]


def show_freed(result: Freed) -> list[str]:
    return job_lines("Freed", result["liberados"])


# --- Rules ---


class Rule(Detailed):
    por: list[str]  # the nodes that bring it to a job


def governing() -> str:
    """SQL for table `g`: each rule over the jobs in one parameter, and the node that brings it."""
    return f"""{reach(out=SCOPE, apart=True)}, g AS (
        SELECT w.semilla, there.raiz AS regla, w.id AS por FROM w {hop("w.id", ["rige"], back=True)}
        WHERE there.estado <> 'retirado'
        UNION ALL SELECT NULL, id, NULL FROM nodo
        WHERE tipo = 'regla' AND estado = 'vigente' AND general = 1) """


@once
def rule_versions(tx: Tx, job: int) -> dict[str, int]:
    """The version of each of a job's rules, as a lease keeps those that it has read."""
    ask = f"""{governing()} SELECT n.id, n.version FROM g STRAIGHT_JOIN nodo n ON n.id = g.regla
        WHERE n.estado = 'vigente'"""
    return {str(rule): version for rule, version in tx.tuples(ask, [job])}


@once
def _people(tx: Tx, ids: tuple[int, ...]) -> list[Node]:
    return list(load_roots(tx, ids).values())


def contents(tx: Tx, card: Card, body: Body) -> Detailed:
    """A node with what its version says. Those who must approve are nodes, following merges."""
    on_the_card = ("prioridad", "vence", "no_antes", "encargo_desde")
    shown = {name: value for name, value in body.items() if name not in on_the_card}
    if "aprueba" in body:
        shown["aprueba"] = _people(tx, tuple(body["aprueba"]))
    return cast(Detailed, {**card, **shown})


RULE_COLUMNS = "n.id, n.nombre, n.version, v.titulo, v.cuerpo"
IS_ENFORCED = "JSON_CONTAINS_PATH(v.cuerpo, 'one', '$.medidas', '$.exige', '$.aprueba')"


def _rules(tx: Tx, rows: list[Row]) -> list[Rule]:
    """From RULE_COLUMNS and `por`, in a row for each node that brings one. General ones first."""
    rules: list[Rule] = []
    for same in grouped(rows, lambda row: int(row["id"])).values():
        row = same[0]
        card: Card = {
            "id": row["id"],
            "nombre": row["nombre"],
            "tipo": "regla",
            "titulo": row["titulo"],
            "estado": "vigente",
            "etiquetas": [],
        }
        said = contents(tx, card, json.loads(row["cuerpo"]))
        through = sorted(set(present(row["por"] for row in same)))
        rules.append({"motivo": None, **said, "version": row["version"], "por": through})
    return sorted(rules, key=lambda rule: (not rule["general"], rule["id"]))


def rules_of(tx: Tx, job: int | None) -> list[Rule]:
    """A job's rules. There may be hundreds, so they are not read as whole nodes."""
    ask = f"""{governing()} SELECT {RULE_COLUMNS}, p.nombre AS por
        FROM g STRAIGHT_JOIN nodo n ON n.id = g.regla {WITH_VERSION}
        LEFT JOIN nodo p ON p.id = g.por WHERE n.estado = 'vigente'"""
    return _rules(tx, tx.rows(ask, present([job])))


def enforced_rules(tx: Tx, job: int) -> list[Rule]:
    """Those of a job's rules that telar itself checks: with a measure, a demand or an approver."""
    ids = list(map(int, rule_versions(tx, job)))
    if not ids:
        return []
    ask = f"""SELECT {RULE_COLUMNS}, NULL AS por FROM nodo n {WITH_VERSION}
        WHERE n.id IN %s AND {IS_ENFORCED}"""
    return _rules(tx, tx.rows(ask, ids))


def rules_on_started_jobs(tx: Tx, jobs: Collection[int]) -> set[tuple[str, str]]:
    """The name of each of these jobs, with that of each of its rules that is not general."""
    ask = f"""{governing()} SELECT j.nombre, n.nombre
        FROM g STRAIGHT_JOIN nodo j ON j.id = g.semilla
        STRAIGHT_JOIN nodo n ON n.id = g.regla WHERE n.estado = 'vigente' AND NOT n.general"""
    return set(tx.tuples(ask, set(jobs)))


def bounds(measure: Measure) -> str:
    limits = []
    if "minimo" in measure:
        limits.append(f"≥ {measure['minimo']:.15g}")
    if "maximo" in measure:
        limits.append(f"≤ {measure['maximo']:.15g}")
    return " and ".join(limits) or "exit 0"


def rule_lines(rules: Iterable[Rule]) -> Iterator[str]:
    for rule in rules:
        through = f", through {some(rule['por'])}" if rule["por"] else ""
        yield f"  - {rule['titulo']} [{rule['nombre']}{through}]"
        yield from rule_details(rule)


def rule_details(node: Detailed, indent: str = "    ") -> Iterator[str]:
    for field in ("resumen", "motivo"):
        if node.get(field):
            yield f"{indent}{field}: {node.get(field)}"
    for measure in node.get("medidas", ()):
        yield f"{indent}medida {measure['nombre']} (needs {bounds(measure)}): {measure['orden']}"
    for demand in node.get("exige", ()):
        yield f"{indent}exige: {demand}, before it can be closed"
    for person in node.get("aprueba", ()):
        yield f"{indent}aprueba: {person.nombre}, before you act"


# --- Leases and the guard ---


class Lease(NamedTuple):
    id: int
    nodo: int
    nombre: str  # the job's
    sesion: str
    agente: str | None
    hasta: datetime
    visto: datetime  # when its holder was last heard from
    avisado: int  # the change up to which its holder has been told what others did
    alta: int
    baja: int | None
    como: str | None = None  # the person who took it, if one did
    reglas: str = ""  # as JSON, the version of each rule that its holder was shown

    @property
    def holder(self) -> str:
        return self.como or self.sesion

    def live(self, now: datetime) -> bool:
        return self.baja is None and self.hasta > now


class Holding(TypedDict):
    trabajo: Node
    sesion: str
    hasta: NotRequired[datetime]
    nombre: NotRequired[str]  # the job's
    personas: NotRequired[str]  # those whom it now waits for
    ordenes: NotRequired[list[str]]  # and what each of them runs


LEASE_COLUMNS = f"""r.id, r.nodo, n.nombre, r.sesion, r.agente, r.hasta, r.visto, r.avisado,
    r.alta, r.baja, {person_behind("r.alta")}"""


def select_leases(tx: Tx, where: str, *values: object) -> list[Lease]:
    ask = f"""SELECT {LEASE_COLUMNS}, r.reglas
        FROM reserva r STRAIGHT_JOIN nodo n ON n.id = r.nodo WHERE {where}"""
    return tx.select(Lease, ask, *values)


def latest_lease(tx: Tx, column: str, value: object) -> Lease | None:
    """The last lease of a `sesion` or on a `nodo`, live or not. No earlier one can be live."""
    last = f"(SELECT MAX(id) FROM reserva WHERE {column} = %s)"
    return first_of(select_leases(tx, f"r.id = {last}", value))


@once
def own_lease(tx: Tx) -> Lease | None:
    """This sesion's last lease, as it was when first asked for."""
    return latest_lease(tx, "sesion", tx.session)


@once
def working_lease(tx: Tx) -> Lease | None:
    """The lease that the caller works under: its own or, if a sub-agent has none, its parent's."""
    lease = own_lease(tx)
    if tx.parent and (lease is None or lease.baja):
        lent = latest_lease(tx, "sesion", tx.parent)
        if lent and lent.live(tx.now):
            return lent
    return lease


@once
def holders(tx: Tx) -> dict[int, Lease]:
    """By job, the leases that were live when this was first asked, without their `reglas`."""
    ask = f"""SELECT {LEASE_COLUMNS}
        FROM reserva r FORCE INDEX (abiertas) STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.baja IS NULL AND r.hasta > %s ORDER BY r.id"""
    return {lease.nodo: lease for lease in tx.select(Lease, ask, tx.now)}


def held_error(tx: Tx, job: Node, lease: Lease) -> Conflict:
    held = f"{job.nombre} is held by {lease.holder} until {when(lease.hasta)}"
    if lease.sesion == tx.session:
        remedy = (
            f"If that is you, go on with {suggest('contexto')}."
            " Agents that share an id each need their own --sesion NAME."
        )
    elif tx.person:
        remedy = f"Take it back first: {suggest('soltar', job.ref, motivo=..., como=someone(tx))}."
    else:
        remedy = f"Pick another from {suggest('cola')}. Only a person can take it from its holder."
    message = f"{held}, last seen {ago(lease.visto, tx.now)}."
    return Conflict(message, remedy, sesion=lease.sesion, hasta=lease.hasta)


class Ending(NamedTuple):
    """The change that ended a lease."""

    sesion: str
    orden: str
    persona: str | None
    motivo: str | None


def ending_of(tx: Tx, lease: Lease) -> Ending | None:
    if lease.baja is None:
        return None
    ask = """SELECT c.sesion, c.orden, p.nombre AS persona, c.motivo
        FROM cambio c LEFT JOIN nodo p ON p.id = c.persona WHERE c.id = %s"""
    return tx.select(Ending, ask, lease.baja)[0]


def _how_it_was_lost(tx: Tx, lease: Lease, ending: Ending) -> str:
    how = f"was ended by {ending.persona or ending.sesion}"
    if lease.hasta <= tx.now:
        how = f"lapsed at {when(lease.hasta)}, and {how}"
    if ending.persona and ending.motivo:
        how += f': "{clip(ending.motivo, 300)}"'
    story = f" Its lease on {lease.nombre} {how}."
    latest = latest_lease(tx, "nodo", lease.nodo)
    if latest and latest.live(tx.now):
        story += f" {latest.holder} holds it now."
    return story


def active_lease(tx: Tx) -> Lease:
    """The live lease that the caller works under, or a refusal that tells of its last one."""
    lease = working_lease(tx)
    if lease and lease.live(tx.now):
        return lease
    message = f"Session {tx.session} holds no job."
    remedy = (
        f"Make one and take it with {suggest('reservar', nuevo=...)},"
        f" or take one of {suggest('cola')} with {suggest('reservar', 'TRABAJO')}."
    )
    if lease:
        ending = ending_of(tx, lease)
        if ending is None:
            message += f" Its lease on {lease.nombre} lapsed at {when(lease.hasta)}."
            remedy = f"Nobody has taken it since: {suggest('reservar', get(tx, lease.nodo).ref)}."
        elif ending.sesion != tx.session:
            message += _how_it_was_lost(tx, lease, ending)
    raise NoJob(message, remedy)


def held_lease(tx: Tx) -> Lease:
    """The active lease, for a command that ends it."""
    lease = active_lease(tx)
    if lease.sesion != tx.session:
        raise Refused(
            f"{lease.nombre} is your parent's job,"
            " and a sub-agent cannot close it or give it back.",
            f"Note what you did with {suggest('log', 'accion', ...)}, and tell your parent.",
        )
    return lease


# How something was told: in a briefing, by stopping a call, or beside one. The last two are marks,
# for "the agent lost its context here" and "it acted".
Telling = Literal["briefing", "parada", "nota", "olvido", "acto"]


class Told:
    """What the agent under a lease has been told since it last lost its context.

    Each thing goes by a key: a lesson's text, or a few words such as "message 12".
    """

    FORGOT = ""  # the key that marks a loss of context

    def __init__(self, tx: Tx, lease: Lease, apart: bool = True) -> None:
        """A sub-agent under its parent's lease has a context of its own, so it is told `apart`."""
        self.tx = tx
        self.lease = lease
        self.prefix = f"{tx.session} " if apart and lease.sesion == tx.parent else ""

    def _stored(self, key: str) -> str:
        return digest(self.prefix + key)

    @functools.cached_property
    def _known(self) -> set[str]:
        ask = """SELECT clave FROM mostrado WHERE reserva = %(lease)s AND fecha >= (
            SELECT COALESCE(MAX(fecha), '1000-01-01') FROM mostrado
            WHERE reserva = %(lease)s AND clave = %(forgot)s)"""
        return set(self.tx.column(ask, lease=self.lease.id, forgot=self._stored(self.FORGOT)))

    def __contains__(self, key: str) -> bool:
        return self._stored(key) in self._known

    def note(self, how: Telling, things: Mapping[str, int | None]) -> None:
        """Record these keys as told, each with its fact if it was a lesson."""
        for part in chunks(things.items(), 500):
            rows = [
                (self.lease.id, self.tx.now, self._stored(key), how, fact) for key, fact in part
            ]
            self.tx.note(
                "INSERT IGNORE INTO mostrado VALUES " + ", ".join(["%s"] * len(rows)), *rows
            )

    def news(self, how: Telling, things: Mapping[str, list[str]]) -> list[str]:
        """The lines of those that have not been told, which from now on have."""
        fresh = [key for key in things if key not in self]
        self.note(how, dict.fromkeys(fresh))
        return list(itertools.chain.from_iterable(things[key] for key in fresh))

    def forget(self) -> None:
        self.note("olvido", {self.FORGOT: None})


def check_rules_loaded(tx: Tx, lease: Lease) -> None:
    loaded = json.loads(lease.reglas)
    told = Told(tx, lease)
    unread = []
    for rule, version in rule_versions(tx, lease.nodo).items():
        if loaded.get(rule) == version:
            continue
        if lease.sesion != tx.parent or f"{rule} v{version}" not in told:
            unread.append(int(rule))
    if not unread:
        return
    rules = list(load(tx, unread).values())
    titles = some(f'{rule.nombre} "{clip(rule.titulo, 100)}"' for rule in rules)
    message = f"{lease.nombre} has rules that are new or changed since they were last shown"
    reading = suggest("reglas", nuevas=True) if len(loaded) > 20 else suggest("reglas")
    remedy = f"Read them with {reading}, then try again."
    raise UnreadRules(f"{message}: {titles}.", remedy, reglas=rules)


def guard(tx: Tx) -> Lease:
    """Demand a live lease whose rules are loaded."""
    lease = active_lease(tx)
    check_rules_loaded(tx, lease)
    return lease


def versions_of(rules: Iterable[Rule]) -> dict[str, int]:
    return {str(rule["id"]): rule["version"] for rule in rules}


def load_rules(tx: Tx, lease: Lease, rules: list[Rule]) -> None:
    """Note that the caller has been shown these rules. A sub-agent does not read for its parent."""
    versions = versions_of(rules)
    if lease.sesion == tx.parent:
        keys = [f"{rule} v{version}" for rule, version in versions.items()]
        Told(tx, lease).note("briefing", dict.fromkeys(keys))
    else:
        update = "UPDATE reserva SET reglas = %s, visto = %s WHERE id = %s"
        tx.note(update, compact(versions), tx.now, lease.id)


def _gather_news(tx: Tx, lease: Lease) -> bool:
    """Keep, for the holder, what others have changed under its job. Says whether there was any."""
    ask = f"""{reach(out=SCOPE)} SELECT id FROM w
        WHERE EXISTS (SELECT 1 FROM cambio WHERE id > %s AND sesion <> %s LIMIT 1)"""
    scope = tx.column(ask, [lease.nodo], lease.avisado, tx.session)
    if not scope:
        return False
    kinds = ("version", "enlace", "marca", "linea", "dato", "juicio", "aprobacion")
    news, total = history(tx, scope, kinds, lease.avisado, others=True, limit=20, lines=["encargo"])
    tx.call.news[lease.avisado] = list(news_lines(lease.nombre, news, total))
    return bool(news)


def note_held(tx: Tx, lease: Lease | None) -> None:
    """See `keep_held`."""
    tx.call.was_admitted = True
    tx.call.held = None
    if lease and lease.live(tx.now):
        tx.call.held = HeldJob(lease.nombre, lease.hasta, (lease.hasta - tx.now).total_seconds())


def close_leases(tx: Tx, where: str, *values: object) -> None:
    tx.close("reserva", where, *values)
    note_held(tx, None)  # the caller's own may be among them


def attend(tx: Tx) -> None:
    """Note that a holder is alive, and tell it what others have changed under its job."""
    lease = working_lease(tx)
    note_held(tx, lease)
    if not lease or not lease.live(tx.now):
        return
    tx.job = lease.nodo
    if lease.sesion != tx.session:  # a sub-agent leaves the news for its parent
        return
    has_news = _gather_news(tx, lease)
    if has_news or tx.writing or tx.call.appends or tx.now - lease.visto > timedelta(minutes=1):
        update = "UPDATE reserva SET visto = %s, avisado = %s WHERE id = %s"
        tx.note(update, tx.now, tx.last_change, lease.id)


def end_lease(tx: Tx, lease: Lease, note: str) -> Holding:
    close_leases(tx, "id = %s", lease.id)
    add_note(tx, lease.nodo, note)
    return {"trabajo": get(tx, lease.nodo), "sesion": lease.sesion}


# A quick job is one that `reservar --nuevo` made. Its title may mean nothing to anyone else, so it
# is in no queue until its maker, or a person, hands it over.
QUICK_JOBS = "SELECT nodo FROM marca FORCE INDEX (abiertas) WHERE clase = 'propio' AND baja IS NULL"


def share_quick_jobs(tx: Tx, jobs: Collection[int]) -> None:
    tx.close("marca", "clase = 'propio' AND nodo IN %s", jobs)


@once
def not_on_offer(tx: Tx) -> set[int]:
    """The jobs that are held, and the quick ones that their agents have left."""
    return {*holders(tx), *tx.column(QUICK_JOBS)}


def just_made(tx: Tx, change: int) -> bool:
    """Whether this sesion made `change` in the last hour."""
    mine = "SELECT 1 FROM cambio WHERE id = %s AND sesion = %s AND fecha > %s"
    return bool(tx.value(mine, change, tx.session, tx.now - timedelta(hours=1)))


def may_correct(tx: Tx, node: int, change: int) -> bool:
    """Whether the caller may correct a change to a node without holding a job.

    It may if it made that change in the last hour, and no other session has used the node since.
    """
    if not just_made(tx, change):
        return False
    _, changes_by_others = history(tx, [node], after=change, others=True, limit=1)
    briefed = f"""{reach(back=SCOPE)} SELECT 1 FROM w STRAIGHT_JOIN reserva r ON r.nodo = w.id
        WHERE r.sesion <> %s AND r.avisado >= %s LIMIT 1"""
    return not changes_by_others and not tx.value(briefed, [node], tx.session, change)


def identify(tx: Tx, call: GuardedCall) -> None:
    """Work out which person is acting, if any.

    With --como, a person acts apart from any job. One who is known only by TELAR_PERSONA keeps the
    job that their session holds.
    """
    seated = call.console.person if "como" in call.command.params() else None
    if call.person is not None:
        name = seated if seated and call.person == SOMEONE else call.person
        tx.person = usable(tx, find(tx, name, "persona")).id
        tx.job = None
    elif seated and (call.need.guarded or lookup(tx, seated)):  # they may be adding themselves
        tx.person = usable(tx, find(tx, seated, "persona")).id


def persons_way(tx: Tx, call: GuardedCall) -> str:
    """How a person runs what the guard has just refused."""
    names_job = call.given.get("en") or call.given.get("trabajo")
    if call.verb in ("log", "cerrar", "descartar") and not names_job:
        return f"A person names the job and adds {as_whom(tx)} instead."
    line = call.command.line(call.given)
    if len(line) > 300 or re.search(" --?( |$)|`", line):  # too long, or no flag can follow it
        return f"A person adds {as_whom(tx)} instead."
    return f"A person runs `{line} {as_whom(tx)}` instead."


def admit(tx: Tx, call: GuardedCall) -> None:
    """The guard, for every command: who may run it."""
    attend(tx)
    identify(tx, call)
    if call.need is PERSON:
        require_person(tx, f"`{call.verb}`")
    if call.need is ACTIVE or (call.need is GUARDED and not tx.person):
        try:
            guard(tx)
        except Refused as refusal:
            if call.command.unless and call.command.unless(tx, **call.values):
                return
            if call.need is GUARDED and not tx.job and not tx.agent:
                refusal.remedy += " " + persons_way(tx, call)
            raise


READ = Need(writes=False, admit=admit)
FREE = Need(takes_person=True, admit=admit)  # it only adds
# A live lease with its rules loaded, or --como.
GUARDED = Need(takes_person=True, admit=admit, guarded=True)
ACTIVE = Need(admit=admit)  # it acts on that job, so nothing else will do
PERSON = Need(takes_person=True, admit=admit, guarded=True)


def own_new_node(tx: Tx, nodo: str, **_: object) -> bool:
    node = find(tx, nodo)
    return may_correct(tx, node.id, node.alta)


def own_new_record(tx: Tx, table: str, number: int | None) -> bool:
    ask = f"SELECT n.raiz, r.alta FROM {table} r JOIN nodo n ON n.id = r.nodo WHERE r.id = %s"
    record = tx.row(ask, number)
    return record is not None and may_correct(tx, record["raiz"], record["alta"])


# --- Files, commits and repositories ---
# They are things recorded about a job or a lesson, not nodes.

TraceType = Literal["fichero", "previsto", "commit", "sobre", "cuando"]


class Trace(NamedTuple):
    clase: TraceType
    repo: str  # empty outside a checkout, and then it stands for any repository
    valor: str
    dudoso: bool = False

    @property
    def brief(self) -> str:
        return self.valor[:10] if self.clase == "commit" else self.valor


class Traces(TypedDict):
    ficheros: list[str]
    previstos: list[str]
    commits: list[str]
    dudosos: list[str]  # those of its files and commits that may be another job's


class KnownRepository(NamedTuple):
    key: str  # empty outside a checkout
    resource: int | None  # the node that `telar repo` made for it


@once
def repository(tx: Tx, checkout: Checkout | None) -> KnownRepository:
    """The repository that a checkout is of. A write also records any new identifier of it.

    Its key is the surest identifier that it had when first seen. One that was first seen shallow
    or empty keeps that weaker key when a whole clone turns up.
    """
    if checkout is None:
        return KnownRepository("", None)
    ask = """SELECT r.signo, r.repo, n.raiz AS recurso, n.estado
        FROM repositorio r LEFT JOIN nodo n ON n.id = r.nodo
        WHERE r.repo IN (SELECT repo FROM repositorio WHERE signo IN %s) ORDER BY r.id"""
    identifiers = distinct(map(digest, checkout.identifiers))
    rows = tx.rows(ask, identifiers)
    key_of = {row["signo"]: row["repo"] for row in rows}
    keys_themselves = [each for each in identifiers if key_of.get(each) == each]
    key = key_of.get(identifiers[0]) or [*keys_themselves, identifiers[0]][0]
    for identifier in identifiers:
        if tx.writing and key_of.get(identifier) != key:
            tx.open("repositorio", signo=identifier, repo=key, nodo=None)
    resource = None
    for row in rows:
        if row["recurso"] and row["repo"] == key and row["estado"] != "retirado":
            resource = row["recurso"]
    return KnownRepository(key, resource)


def file_traces(tx: Tx, kind: TraceType, files: Iterable[File]) -> list[Trace]:
    return [Trace(kind, repository(tx, file.checkout).key, file.path) for file in files]


def store_traces(tx: Tx, node: int, traces: Iterable[Trace], fact: int | None = None) -> None:
    for trace in distinct(traces):
        tx.open("rastro", nodo=node, dato=fact, **trace._asdict())


def traces_of(tx: Tx, job: int) -> list[Trace]:
    ask = """SELECT clase, repo, valor, dudoso FROM rastro
        WHERE nodo = %s AND dato IS NULL ORDER BY id"""
    return tx.select(Trace, ask, job)


def shown_traces(traces: Sequence[Trace]) -> Traces:
    def values(*kinds: TraceType) -> list[str]:
        return distinct(trace.valor for trace in traces if trace.clase in kinds)

    done = [trace for trace in traces if trace.clase in ("fichero", "commit")]
    certain = {trace.valor for trace in done if not trace.dudoso}
    return {
        "ficheros": values("fichero"),
        "previstos": values("previsto"),
        "commits": values("commit"),
        "dudosos": [value for value in values("fichero", "commit") if value not in certain],
    }


def trace_lines(result: Traces) -> Iterator[str]:
    def marked(value: str, shown: str) -> str:
        return f"{shown} (?)" if value in result["dudosos"] else shown

    if result["previstos"]:
        yield f"  Likely to touch: {some(result['previstos'])}"
    if result["ficheros"]:
        yield f"  Changed: {some(marked(path, path) for path in result['ficheros'])}"
    if result["commits"]:
        yield f"  Commits: {some(marked(sha, sha[:10]) for sha in result['commits'])}"
    if result["dudosos"]:
        yield Aside("  (?) telar cannot tell whether that change is this job's, or another's.")


# --- Links ---


class Linking(TypedDict):
    origen: Node
    relacion: str
    destino: Node
    nuevo: NotRequired[bool]


class Unlinking(Linking, Freed):
    pass


def check_pairing(origin: Node, relation: str, target: Node) -> None:
    if (origin.tipo, target.tipo) not in RELATIONS[relation]:
        allowed = "; ".join(f"{one} {relation} {other}" for one, other in RELATIONS[relation])
        message = f"There is no link {origin.tipo} {relation} {target.tipo}."
        raise BadInput(message, f"These are: {allowed}.")
    if origin.id == target.id:
        error = Conflict if relation in WAITS else BadInput
        message = f"{origin.nombre} {relation} {origin.nombre} would be a cycle."
        raise error(message, "Name two different nodes.")


def open_link(tx: Tx, origin: int, relation: str, target: int, from_job: bool) -> None:
    tx.open("enlace", origen=origin, de_trabajo=from_job, relacion=relation, destino=target)


def link_ids(tx: Tx, origin: Node, relation: str, target: Node) -> list[int]:
    """More than one, if merged nodes each had the link."""
    return [edge.id for edge in links(tx, [origin.id], [relation]) if edge.target == target.id]


def _settle_link(tx: Tx, origin: Node, relation: str, target: Node) -> list[Node]:
    """After a link is made or closed: refuse any cycle, and return the jobs that it frees."""
    if relation in WAITS:
        refuse_cycles(tx, [origin.id, target.id])
    if origin.tipo != "trabajo" or relation not in (*WAITS, *SCOPE):
        return []
    cause = f"no longer {relation} {target.nombre}"
    if relation != "parte_de":
        return freed_jobs(settle(tx, [origin.id], cause))
    # A move can turn a parent's blocker into one of its parts, or back, for all its other parts.
    above = links(tx, [target.id], ["bloqueado_por"], via=reach(out=["parte_de"]))
    return freed_jobs(settle(tx, [origin.id, *origins(above)], cause, parents=[target.id]))


def link(tx: Tx, origin: Node, relation: str, target: Node) -> Linking:
    check_pairing(origin, relation, target)
    origin = usable(tx, origin)
    target = usable(tx, target)
    if link_ids(tx, origin, relation, target):
        return {"origen": origin, "relacion": relation, "destino": target, "nuevo": False}
    if relation == "rige" and origin.cuerpo.get("general"):
        narrowing = f"{origin.nombre} governs every job, and this link would narrow it."
        require_person(tx, f"{narrowing} Narrowing a rule")
        save_version(tx, origin, origin.nombre, origin.titulo, {**origin.cuerpo, "general": False})
    open_link(tx, origin.id, relation, target.id, from_job=origin.tipo == "trabajo")
    date_links(tx, [origin.id])
    if relation == "parte_de" and target.cerrado:
        unarchive(tx, target.id)
    _settle_link(tx, origin, relation, target)
    return {"origen": origin, "relacion": relation, "destino": target, "nuevo": True}


def refuse_if_asked(tx: Tx, job: Node, people: Collection[int]) -> None:
    """A wait for an approval ends only with the person's answer."""
    ask = """SELECT n.raiz FROM aprobacion a JOIN nodo n ON n.id = a.persona
        WHERE a.nodo = %s AND a.baja IS NULL AND NOT a.concedida"""
    for person in load(tx, set(people) & set(tx.column(ask, job.id))).values():
        approving = suggest("aprobar", job.ref, como=person.ref)
        remedy = f'They answer with {approving}, or with rechazar and --motivo "…".'
        raise Refused(f"{job.nombre} waits for the approval of {person.nombre}.", remedy)


def unlink(tx: Tx, origin: Node, relation: str, target: Node) -> Unlinking:
    check_pairing(origin, relation, target)
    ids = link_ids(tx, origin, relation, target)
    if not ids:
        message = f"There is no link {origin.nombre} {relation} {target.nombre}."
        raise NotFound(message, f"See {suggest('ver', origin.ref)}.")
    if relation == "rige":
        require_person(tx, "Narrowing a rule")
    if relation == "bloqueado_por":
        refuse_if_asked(tx, origin, [target.id])
    ask = f"""{reach(back=SCOPE)} SELECT n.id FROM w STRAIGHT_JOIN nodo n ON n.id = w.id
        WHERE n.tipo = 'trabajo' AND NOT n.sin_empezar AND n.cerrado IS NULL"""
    started = tx.column(ask, [origin.id])
    before = rules_on_started_jobs(tx, started)
    tx.close("enlace", "id IN %s", ids)
    if lost := before - rules_on_started_jobs(tx, started):
        job, rule = min(lost)
        require_person(tx, f"Taking the rule {rule} off {job}, a job already started,")
    freed = _settle_link(tx, origin, relation, target)
    return {"origen": origin, "relacion": relation, "destino": target, "liberados": freed}


A_RELATION = one_of("RELACION", RELATIONS, "a relation")

show_unlinking = headed("Unlinked: {origen.nombre} {relacion} {destino.nombre}.", show_freed)


def own_new_link(tx: Tx, a: str, relacion: str, b: str, **_: object) -> bool:
    """A rule's link passes too, since `unlink` then makes the stricter demand for a person."""
    origin = find(tx, a)
    ids = link_ids(tx, origin, relacion, find(tx, b))
    made = tx.column("SELECT alta FROM enlace WHERE id IN %s", ids)
    is_correction = bool(made) and all(may_correct(tx, origin.id, change) for change in made)
    return relacion == "rige" or is_correction


@command("enlazar", GRAPH, FREE, says("{origen.nombre} {relacion} {destino.nombre}."))
def cmd_enlazar(
    tx: Tx, a: str = arg(ANY_NODE), relacion: str = arg(A_RELATION), b: str = arg(ANY_NODE)
) -> Linking:
    """Link two nodes.

    \b
    usa            trabajo, procedimiento, recurso → recurso
    sigue          trabajo → procedimiento
    bloqueado_por  trabajo → trabajo, persona
    rige           regla → trabajo, recurso, procedimiento
    opera          persona → recurso
    parte_de       trabajo → trabajo; recurso → recurso
    nace_de        any → trabajo

    $ telar enlazar desplegar-tienda bloqueado_por renovar-certificado
    """
    return link(tx, find(tx, a), relacion, find(tx, b))


@command("desenlazar", GRAPH, GUARDED, show_unlinking, unless=own_new_link)
def cmd_desenlazar(
    tx: Tx,
    a: str = arg(ANY_NODE),
    relacion: str = arg(A_RELATION),
    b: str = arg(ANY_NODE),
    motivo: str = opt("Why the link no longer holds.", REASON),
) -> Unlinking:
    """Close a link. Its history stays.

    $ telar desenlazar desplegar-tienda usa web0 --motivo "Moved to web1"
    """
    return unlink(tx, find(tx, a), relacion, find(tx, b))


# --- Sources ---


@typing.final
class Source(TypedDict):
    id: int
    nombre: str
    autoridad: str
    cuenta_como: str | None  # the first of its family
    fecha: datetime
    texto: NotRequired[str]


@typing.final
class Sources(TypedDict):
    fuentes: list[Source]
    total: int


SOURCE_COLUMNS = """f.id, f.nombre, f.autoridad,
    IF(f.familia = f.id, NULL, o.nombre) AS cuenta_como, c.fecha"""
SOURCES = "FROM fuente f JOIN fuente o ON o.id = f.familia JOIN cambio c ON c.id = f.alta"


def find_source(tx: Tx, name: str) -> Source:
    found = tx.row(f"SELECT {SOURCE_COLUMNS}, f.texto {SOURCES} WHERE f.clave = %s", name_key(name))
    if found:
        return cast(Source, found)
    names = near(name, tx.column("SELECT nombre FROM fuente"))
    storing = suggest("fuente", "NOMBRE", fichero="FILE", autoridad="KIND")
    remedy = f"{near_hint(names)}Store it first, with {storing}."
    raise NotFound(f"No source is called {echo(name)}.", remedy)


def store_source(tx: Tx, name: str, text: str, authority: str, original: str | None) -> None:
    """A copy, declared or identical, joins its original's family, whose members count as one.

    A source that is declared a copy of one and is identical to another joins their two families.
    """
    name = valid_name(name)
    fingerprint = digest(squeeze(text).casefold())
    copied = None if original is None else find_source(tx, original)["id"]
    row = {"autoridad": authority, "huella": fingerprint, "copia_de": copied}
    same = tx.row("SELECT autoridad, huella, copia_de FROM fuente WHERE clave = %s", name_key(name))
    if same == row:
        return
    if same:
        message = f"There is already another source called {name}."
        raise Conflict(message, "A source never changes; give this one a new name.")
    ask = "SELECT familia FROM fuente WHERE huella = %s OR id = %s"
    families = tx.column(ask, fingerprint, copied)
    family = min(families, default=tx.next_id("fuente"))
    tx.open("fuente", nombre=name, clave=name_key(name), familia=family, texto=text, **row)
    tx.write("UPDATE fuente SET familia = %s WHERE familia IN %s", family, families)


def list_sources(tx: Tx, limit: int) -> Sources:
    found, total = tx.page(SOURCE_COLUMNS, SOURCES, "f.id", limit)
    return {"fuentes": found, "total": total}


def source_line(source: Source) -> str:
    family = f", counts as one with {source['cuenta_como']}" if source["cuenta_como"] else ""
    return f"fuente {source['nombre']} ({source['autoridad']}, {when(source['fecha'])}){family}"


def show_sources(result: Sources | Source) -> Iterator[str]:
    if "fuentes" not in result:
        yield source_line(result)
        if "texto" in result:
            yield f"  texto: {result['texto']}"
        return
    yield from map(source_line, result["fuentes"])
    yield from left_out(result["total"] - len(result["fuentes"]))
    if not result["total"]:
        yield "There are no sources."


AN_AUTHORITY = one_of("KIND", AUTHORITIES, "an authority")


@command("fuente", RECORD, READ, show_sources)
def cmd_fuente(
    call: GuardedCall,
    nombre: str | None = arg(NAME),
    fichero: InputFile | None = opt("Its text.", INPUT_FILE, needs=FREE),
    autoridad: str | None = opt(
        "decision, observacion, entrevista or web, strongest first.", AN_AUTHORITY
    ),
    copia_de: str | None = opt("The source that it repeats, so that the two count once.", NAME),
    limite: int = rows_shown(200),
) -> Sources | Source:
    """Store a source's text, to check quotes against.

    With a name alone, show that source. With nothing, list them.

    $ telar fuente yard-interview --fichero interview.txt --autoridad entrevista
    """
    if not (fichero or autoridad or copia_de):
        return call.transact(
            lambda tx: list_sources(tx, limite) if nombre is None else find_source(tx, nombre)
        )
    if not (nombre and fichero and autoridad):
        raise BadInput(
            "A source needs a name, --fichero and --autoridad.", "See `telar fuente --help`."
        )
    text = valid_text(fichero.text(MAX_RECORD), fichero.name, MAX_RECORD)

    def work(tx: Tx) -> Source:
        blanked = without_credentials(tx, text)
        if blanked != text:
            tx.warn(f"Its passwords and tokens were replaced by {BLANK}.")
        store_source(tx, nombre, blanked, autoridad, copia_de)
        stored = find_source(tx, nombre)
        del stored["texto"]
        return stored

    return call.transact(work)


# --- Facts: the resolver ---
# Pure functions. Every value that telar shows comes from `resolve`.


Slot = tuple[int, str, str]  # a node, a predicate, and an aspect or none
Span = tuple[datetime, datetime]  # from, and up to but not including
ALWAYS: Span = (datetime.min, datetime.max)


class Slotted(TypedDict):
    predicado: str
    aspecto: str | None


class Value(Slotted):
    """What one or more assertions say, shown through the best of them."""

    id: int
    nodo: int
    estado: Certainty
    valor: str
    evidencia: Evidence
    fuentes_independientes: int
    fuente: str | None
    cita: str | None
    autoridad: str
    registrado: datetime
    sesion: str
    como: str | None  # the person who noted it, if one did
    trabajo: int | None
    desde: datetime | None
    hasta: datetime | None
    apoyos: list[int]


class Ruling(NamedTuple):
    """Something learned later about an assertion: `confirmado`, `reemplazado` or `descartado`."""

    clase: str
    fecha: datetime
    desde: datetime | None = None
    hasta: datetime | None = None
    por: int | None = None


class Fact(NamedTuple):
    id: int
    nodo: int
    predicado: str
    aspecto: str
    valor: str
    registrado: datetime
    desde: datetime | None = None
    hasta: datetime | None = None
    retirado: datetime | None = None
    sesion: str = ""
    como: str | None = None
    trabajo: int | None = None
    evidencia: Evidence = "sin_comprobar"
    fuente: str | None = None
    cita: str | None = None
    autoridad: str | None = None
    familia: int | None = None
    rival: str | None = None  # the value that it was declared to contradict
    juicios: tuple[Ruling, ...] = ()

    @property
    def slot(self) -> Slot:
        return self.nodo, self.predicado, self.aspecto

    @property
    def accumulates(self) -> bool:
        return self.predicado in ACCUMULATING and not self.aspecto

    @property
    def says(self) -> str:
        return squeeze(self.valor)

    @property
    def rank(self) -> int:
        """Its authority. A source that does not hold the quote lends none."""
        if self.evidencia == "no_verificada":
            return -1
        return AUTHORITIES.index(self.autoridad or "observacion")

    def agrees_with(self, other: Fact) -> bool:
        return self.slot == other.slot and self.says == other.says

    def evidence(self, known: datetime = NEVER) -> Evidence:
        for ruling in self.juicios:
            if ruling.clase == "confirmado" and ruling.fecha <= known:
                return "confirmada"
        return self.evidencia

    def spans(self, known: datetime = NEVER) -> list[Span]:
        """When it holds, by what telar knew at `known`.

        With no `desde` it holds from when it was recorded: telar knows nothing of before. But if
        it is said to have ended by then, it held earlier, since a time unknown.
        """
        if self.registrado > known or (self.retirado and self.retirado <= known):
            return []
        cuts = [cut for cut in self.juicios if cut.clase != "confirmado" and cut.fecha <= known]
        ends = [self.hasta, *(cut.desde for cut in cuts if cut.clase == "reemplazado")]
        ended_before = any(end and end <= self.registrado for end in ends)
        start = self.desde or (datetime.min if ended_before else self.registrado)
        spans = [(start, self.hasta or datetime.max)]
        for cut in cuts:
            before = (datetime.min, cut.desde or datetime.min)
            after = (cut.hasta or datetime.max, datetime.max)
            spans = overlap(spans, [before, after])
        return spans


class Held(NamedTuple):
    """A fact, and one stretch of time in which it holds."""

    fact: Fact
    start: datetime
    end: datetime


class Rivalries:
    """Which of some facts contradict which, by what was known at `known`.

    Two facts contradict each other while both hold, if they give different values for one slot.
    In a slot that accumulates, they do so only if one was declared to contradict the other's value.
    """

    def __init__(self, facts: Iterable[Fact], known: datetime = NEVER) -> None:
        self.known = known
        self.by_slot: defaultdict[Slot, dict[str, list[Held]]] = defaultdict(dict)  # and by value
        self.declared_against: defaultdict[tuple[Slot, str], list[Held]] = defaultdict(list)
        for fact in facts:
            periods = [Held(fact, start, end) for start, end in fact.spans(known)]
            self.by_slot[fact.slot].setdefault(fact.says, []).extend(periods)
            if fact.rival and squeeze(fact.rival) != fact.says:
                self.declared_against[fact.slot, squeeze(fact.rival)] += periods

    def _opposed(self, fact: Fact) -> Iterator[Held]:
        """Those that could not hold at the same time as this one."""
        own = fact.says
        by_value = self.by_slot[fact.slot]
        if fact.accumulates:
            yield from self.declared_against.get((fact.slot, own), ())
            if fact.rival and squeeze(fact.rival) != own:
                yield from by_value.get(squeeze(fact.rival), ())
            return
        for value, periods in by_value.items():
            if value != own:
                yield from periods

    def during(self, fact: Fact, span: Span) -> Iterator[Held]:
        start, end = span
        return (held for held in self._opposed(fact) if held.start < end and start < held.end)

    def at(self, fact: Fact, moment: datetime) -> bool:
        """Whether another fact contradicts this one at that moment."""
        return any(held.start <= moment < held.end for held in self._opposed(fact))

    def of(self, fact: Fact) -> list[Fact]:
        """The facts that contradict this one at some moment, oldest first."""
        found: dict[int, Fact] = {}
        for span in fact.spans(self.known):
            found |= {held.fact.id: held.fact for held in self.during(fact, span)}
        return [found[number] for number in sorted(found)]


def overlap(these: Iterable[Span], those: Sequence[Span]) -> list[Span]:
    """The stretches of time that are in both."""
    shared = []
    for (start, end), (other_start, other_end) in itertools.product(these, those):
        if max(start, other_start) < min(end, other_end):
            shared.append((max(start, other_start), min(end, other_end)))
    return shared


def resolve(facts: Iterable[Fact], at: datetime, known: datetime = NEVER) -> list[Value]:
    """The values that held at `at`, by what was known at `known`: one for each different value.

    Nothing wins a contradiction. All its values are returned, marked.
    """
    holding = []
    for fact in facts:
        holding += [Held(fact, start, end) for start, end in fact.spans(known) if start <= at < end]
    rivalries = Rivalries((held.fact for held in holding), known)
    values = []
    for slot in grouped(holding, lambda held: held.fact.slot).values():
        for support in grouped(slot, lambda held: held.fact.says).values():
            is_disputed = any(rivalries.at(held.fact, at) for held in support)
            values.append(_value(support, is_disputed, known))
    return values


def _value(support: list[Held], is_disputed: bool, known: datetime) -> Value:
    """One value, shown through the fact with the best evidence, and of those the newest."""

    def strength(held: Held) -> tuple[int, int]:
        return EVIDENCE.index(held.fact.evidence(known)), held.fact.id

    fact, start, end = max(support, key=strength)
    # Sources of one family count as one, and so do all the facts that have no source.
    families = {
        held.fact.familia for held in support if held.fact.evidence(known) != "no_verificada"
    }
    return {
        "id": fact.id,
        "nodo": fact.nodo,
        "predicado": fact.predicado,
        "aspecto": fact.aspecto or None,
        "estado": CONTRADICTED if is_disputed else "resuelto",
        "valor": fact.valor,
        "evidencia": fact.evidence(known),
        "fuentes_independientes": len(families),
        "fuente": fact.fuente,
        "cita": fact.cita,
        "autoridad": fact.autoridad or "observacion",
        "registrado": fact.registrado,
        "sesion": fact.sesion,
        "como": fact.como,
        "trabajo": fact.trabajo,
        "desde": None if start == datetime.min else start,
        "hasta": None if end == datetime.max else end,
        "apoyos": [held.fact.id for held in support],
    }


# --- Facts: reading ---

# SQL over a fact r. It spares the resolver what was withdrawn, or replaced for good; the resolver
# still decides about the rest.
MAY_HOLD = """r.baja IS NULL AND NOT EXISTS (
    SELECT 1 FROM juicio j
    WHERE j.dato = r.id AND j.clase = 'reemplazado' AND j.desde < NOW(6) - INTERVAL 1 DAY)"""


def load_facts(tx: Tx, ids: str, *values: object) -> list[Fact]:
    """The facts whose ids the query `ids` selects, each with its rulings."""
    ask = f"""SELECT d.id, n.raiz AS nodo, d.predicado, d.aspecto, d.valor, a.fecha AS registrado,
            d.desde, d.hasta, b.fecha AS retirado, a.sesion, a.trabajo, d.evidencia,
            f.nombre AS fuente, d.cita, f.autoridad, f.familia, rival.valor AS rival,
            j.clase AS j_clase, c.fecha AS j_fecha, j.desde AS j_desde, j.hasta AS j_hasta,
            j.por AS j_por, {person_behind("d.alta")}
        FROM ({ids}) k STRAIGHT_JOIN dato d ON d.id = k.id STRAIGHT_JOIN nodo n ON n.id = d.nodo
        STRAIGHT_JOIN cambio a ON a.id = d.alta LEFT JOIN cambio b ON b.id = d.baja
        LEFT JOIN fuente f ON f.id = d.fuente LEFT JOIN dato rival ON rival.id = d.contradice
        LEFT JOIN juicio j ON j.dato = d.id LEFT JOIN cambio c ON c.id = j.alta
        ORDER BY d.id, j.id"""
    facts: dict[int, Fact] = {}
    for row in tx.rows(ask, *values):
        ruling = Ruling(**{field: row.pop(f"j_{field}") for field in Ruling._fields})
        fact = facts.setdefault(row["id"], Fact(**row))
        if ruling.clase:
            facts[fact.id] = fact._replace(juicios=(*fact.juicios, ruling))
    return list(facts.values())


def facts_about(tx: Tx, node: int, predicate: str) -> list[Fact]:
    return load_facts(tx, f"SELECT r.id {owned('dato')} AND r.predicado = %s", [node], predicate)


def get_fact(tx: Tx, number: int) -> Fact:
    found = load_facts(tx, "SELECT id FROM dato WHERE id = %s", number)
    if not found:
        remedy = f"{suggest('ver', 'NODO')} shows a node's facts with their numbers."
        raise NotFound(f"There is no fact #{number}.", remedy)
    return found[0]


def values_with(tx: Tx, nodes: Collection[int], lessons: Collection[int]) -> list[Value]:
    """What holds now of these nodes. They may have thousands of lessons, so of those it reads only
    the ones given, and their rivals."""
    ids = f"""SELECT r.id {owned("dato")} AND r.predicado <> 'leccion' AND {MAY_HOLD}
        UNION SELECT id FROM dato WHERE id IN %s OR contradice IN %s
        UNION SELECT contradice FROM dato WHERE id IN %s"""
    return resolve(load_facts(tx, ids, nodes, lessons, lessons, lessons), tx.now)


def present_values(tx: Tx, nodes: Collection[int], lessons: int = 0) -> tuple[list[Value], bool]:
    """What holds now of these nodes, with the newest `lessons` (0: all); and if there are more."""
    ask = f"""SELECT r.id {owned("dato")} AND r.predicado = 'leccion' AND {MAY_HOLD}
        ORDER BY r.id DESC{at_most(lessons and lessons + 1)}"""
    newest = tx.column(ask, nodes)
    return values_with(tx, nodes, up_to(lessons, newest)), 0 < lessons < len(newest)


def by_support(values: Iterable[Value]) -> dict[int, Value]:
    """Each value, by the number of every fact that supports it."""
    supported: dict[int, Value] = {}
    for value in values:
        supported |= dict.fromkeys(value["apoyos"], value)
    return supported


def fact_states(tx: Tx, facts: Mapping[int, int]) -> dict[int, Certainty]:
    """How each of these facts, given with its node, stands now, if it holds at all."""
    if not facts:
        return {}
    values = by_support(values_with(tx, list(facts.values()), facts))
    return {number: value["estado"] for number, value in values.items()}


class Answer(Slotted):
    estado: Certainty
    valores: list[Value]
    otros: list[Value]
    nodo: Node
    en: datetime
    sabido_en: datetime
    ahora: datetime


class Vocabulary(TypedDict):
    predicados: dict[str, list[str]]


def answer(tx: Tx, node: Node, slot: tuple[str, str], at: datetime, known: datetime) -> Answer:
    """One slot at one time, as known at another. The predicate's other aspects come along too."""
    predicate, aspect = slot
    found = resolve(facts_about(tx, node.id, predicate), at, known)
    values = [value for value in found if (value["aspecto"] or "") == aspect]
    state: Certainty = "resuelto" if values else "desconocido"
    if any(value["estado"] == CONTRADICTED for value in values):
        state = CONTRADICTED
    return {
        "estado": state,
        "valores": values,
        "otros": [value for value in found if value not in values],
        "nodo": node,
        "en": at,
        "sabido_en": known,
        "ahora": tx.now,
        "predicado": predicate,
        "aspecto": aspect or None,
    }


def vocabulary(tx: Tx) -> dict[str, list[str]]:
    """Each predicate, with its aspects."""
    words = {predicate: list(aspects) for predicate, aspects in PREDICATES.items()}
    for predicate, aspect in tx.tuples("SELECT predicado, aspecto FROM vocablo ORDER BY id"):
        words.setdefault(predicate, []).extend(present([aspect]))
    return words


def extend_vocabulary(tx: Tx, predicate: str, aspect: str | None) -> None:
    for word in (predicate, aspect):
        if word is not None and not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", token(word)):
            message = f"{echo(word)} cannot be a word of the vocabulary."
            raise BadInput(message, "Use up to 40 letters, digits and _.")
    words = vocabulary(tx)
    predicate = token(predicate)
    if predicate not in words:
        tx.open("vocablo", predicado=predicate, aspecto="")
    if aspect and token(aspect) not in words.get(predicate, ()):
        tx.open("vocablo", predicado=predicate, aspecto=token(aspect))


def slot_words(
    words: Mapping[str, list[str]], predicate: str, aspect: str | None
) -> tuple[str, str]:
    """A predicate and an aspect as they were typed, in the vocabulary's own words."""
    try:
        predicate = choose(predicate, words, "a predicate")
        if not aspect:
            return predicate, ""
        return predicate, choose(aspect, words[predicate], f"an aspect of {predicate}")
    except BadInput as error:
        error.remedy += f" Or add it: {suggest('vocabulario', 'PREDICADO')}, with any --aspecto A."
        raise


def slot_name(value: Slotted) -> str:
    return "/".join(present([value["predicado"], value["aspecto"]]))


def provenance(value: Value, now: datetime) -> str:
    notes = [value["evidencia"], ago(value["registrado"], now)]
    if value["fuente"]:
        notes.append(f"{value['autoridad']} {value['fuente']}")
    if value["fuentes_independientes"] > 1:
        notes.append(f"{value['fuentes_independientes']} independent sources")
    if value["desde"] and value["desde"] != value["registrado"]:
        notes.append(f"from {when(value['desde'])}")
    if value["hasta"]:
        notes.append(f"until {when(value['hasta'])}")
    return ", ".join(notes)


def value_lines(values: Iterable[Value], now: datetime, indent: str = "  ") -> Iterator[str]:
    """Evidence comes before a value, and a contradiction before its values: no cut hides them."""
    by_slot = grouped(values, lambda value: (slot_name(value), value["estado"]))
    for (slot, state), same in sorted(by_slot.items()):
        if state == CONTRADICTED:
            rivals = f"{len(same)} competing values; rely on none"
            yield Alert(f"{indent}{slot}: {CONTRADICTED}, {rivals}")
        for value in same:
            label = f"  #{value['id']}" if state == CONTRADICTED else f"#{value['id']} {slot}"
            yield f"{indent}{label} [{provenance(value, now)}]: {value['valor']}"


def show_answer(result: Answer) -> Iterator[str]:
    now = result["ahora"]
    asked = f"{result['nodo'].nombre} {slot_name(result)}"
    if result["en"] != now:
        asked += f" on {when(result['en'])}"
    if result["sabido_en"] != now:
        asked += f" as known on {when(result['sabido_en'])}"
    yield Heading(f"{asked}: {result['estado']}")
    yield from value_lines(result["valores"], now)
    for value in result["valores"]:
        if value["cita"]:
            yield f'  quote of #{value["id"]}: "{value["cita"]}"'
    yield from section("Under other aspects", value_lines(result["otros"], now))


def show_vocabulary(result: Vocabulary) -> Iterator[str]:
    rows = []
    for predicate, aspects in result["predicados"].items():
        rows.append((predicate, "many" if predicate in ACCUMULATING else "one", ", ".join(aspects)))
    yield from in_columns(["PREDICADO", "VALUES", "ASPECTOS"], rows)
    yield Aside("With an aspect, any predicate holds one value at a time.")


ASPECT = opt("Which side of the predicate, such as ssh or version.", Kind("A"))


@command("dato", RECORD, READ, show_answer)
def cmd_dato(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    predicado: str = arg(WORD),
    aspecto: str | None = ASPECT,
    en: str | None = opt("The time in the world to ask about.  [default: now]", DATE),
    sabido_en: str | None = opt("Answer by what telar knew then.  [default: now]", DATE),
) -> Answer:
    """Ask for one fact, at any time, as known at any.

    The answer is resuelto, desconocido, or UNKNOWN_CONTRADICTED with every competing value.

    $ telar dato web1 estado --aspecto version --en 15/01/2026 --sabido-en 01/02/2026
    """
    at = maybe_moment(en, tx.now, back=True) or tx.now
    if at == today_at(tx.now, DAY_END):  # "today" asks about the present
        at = tx.now
    known = maybe_moment(sabido_en, tx.now, clock.max, back=True) or tx.now
    node = find(tx, nodo)
    return answer(tx, node, slot_words(vocabulary(tx), predicado, aspecto), at, known)


@command("vocabulario", RECORD, READ, show_vocabulary)
def cmd_vocabulario(
    tx: Tx,
    predicado: str | None = arg(WORD, needs=GUARDED),
    aspecto: str | None = opt("Add this aspect to it.", Kind("A")),
) -> Vocabulary:
    """Show or extend the predicates and their aspects.

    Adding needs a job, or --como.

    $ telar vocabulario tarifa --aspecto mensual
    """
    if predicado is not None:
        extend_vocabulary(tx, predicado, aspecto)
    elif aspecto is not None:
        raise BadInput(
            "An aspect belongs to a predicate.",
            "Name it: `telar vocabulario PREDICADO --aspecto A`.",
        )
    return {"predicados": vocabulary(tx)}


# --- Facts: asserting and withdrawing ---


FEW_FILES = 4  # a lesson from a job that changed no more is about each of them


@functools.lru_cache(maxsize=8)
def as_quoted(text: str) -> str:
    """Remembered, since a reading checks many quotes against one source."""
    return squeeze(text).casefold().translate(str.maketrans("“”«»‘’–—", '""""\'\'--'))


class Claim(NamedTuple):
    """What someone says of a node, before it is stored."""

    predicado: str
    valor: str
    aspecto: str = ""
    desde: datetime | None = None
    hasta: datetime | None = None
    fuente: Source | None = None
    cita: str | None = None

    def evidence(self) -> Evidence:
        """Whether the source has the quote, in whole words. Case, spacing and typography aside."""
        if not (self.fuente and self.cita):
            return "sin_comprobar"
        words = as_quoted(self.cita)
        source = as_quoted(self.fuente["texto"])
        start = source.find(words)
        while start >= 0:
            end = start + len(words)
            if not re.search(r"\w", source[start - 1 : start] + source[end : end + 1]):
                return "citada"
            start = source.find(words, start + 1)
        return "no_verificada"


class Replaced(Slotted):
    id: int
    valor: str


class Assertion(Slotted):
    id: int
    nodo: Node
    evidencia: Evidence
    estado: Certainty
    reemplaza: list[int]
    reemplazados: list[Replaced]
    contradice: list[int]
    hermanos: list[Value]  # what it stands beside, in a slot that accumulates
    linea: NotRequired[int]  # of the file that proposed it


class Judgement(TypedDict, total=False):
    """What withdrawing, confirming or picking an assertion came to."""

    id: int
    nodo: Node
    valor: str
    evidencia: Evidence
    valores: list[Value]  # those that still stand
    descartados: list[int]


def fact_period(
    tx: Tx, start: str | None, end: str | None
) -> tuple[datetime | None, datetime | None]:
    """Both days are included, whole."""
    return maybe_moment(start, tx.now, DAY_START, back=True), maybe_moment(end, tx.now, clock.max)


def store_claim(tx: Tx, node: int, claim: Claim, against: int | None = None) -> int:
    source = claim.fuente["id"] if claim.fuente else None
    row = claim._asdict() | {"valor": claim.valor.strip(), "fuente": source}
    if claim.predicado == "leccion" and tx.job:
        tx.touched.add(tx.job)
    return tx.open("dato", nodo=node, evidencia=claim.evidence(), contradice=against, **row)


def triggers(
    tx: Tx, commands: Sequence[str], files: Sequence[File], is_lesson: bool
) -> list[Trace]:
    """What --cuando and --fichero say that a lesson is about."""
    if (commands or files) and not is_lesson:
        message = "--cuando and --fichero say what a lesson is about."
        raise BadInput(message, "Give the lesson too, or leave them out.")
    return [Trace("cuando", "", text) for text in commands] + file_traces(tx, "sobre", files)


def about_its_files(traces: Iterable[Trace]) -> list[Trace]:
    """What a job's lessons are about, going by the files that it surely changed."""
    changed = distinct(trace for trace in traces if trace.clase == "fichero" and not trace.dudoso)
    if len(changed) > FEW_FILES:
        return []
    return [trace._replace(clase="sobre") for trace in changed]


def rule_on(tx: Tx, fact: Fact, kind: str, winner: int | None = None, span: Span = ALWAYS) -> None:
    """Record a ruling on a fact, for a stretch of time. An open end is stored as NULL."""
    start, end = (None if edge in ALWAYS else edge for edge in span)
    tx.open("juicio", nodo=fact.nodo, dato=fact.id, clase=kind, por=winner, desde=start, hasta=end)


def quoted(fact: Fact) -> str:
    return f'#{fact.id} "{clip(fact.valor, 200)}"'


def _draft(tx: Tx, node: Node, claim: Claim) -> Fact:
    """The fact that `claim` would become."""
    if claim.predicado != "leccion" and node.tipo not in ("recurso", "persona"):
        message = f"A {english(node.tipo)} takes lessons, not {claim.predicado}."
        raise BadInput(message, "Put it on a resource or a person, or in the log.")
    if claim.cita and not claim.fuente:
        raise BadInput("A quote needs the source that it comes from.", "Add --fuente NOMBRE.")
    if claim.desde and claim.hasta and claim.hasta <= claim.desde:
        raise BadInput("The fact would end before it begins.", "Check desde and hasta.")
    return Fact(
        id=0,
        nodo=node.id,
        predicado=claim.predicado,
        aspecto=claim.aspecto,
        valor=claim.valor,
        registrado=tx.now,
        desde=claim.desde,
        hasta=claim.hasta,
        evidencia=claim.evidence(),
        autoridad=claim.fuente["autoridad"] if claim.fuente else None,
    )


def _protection(tx: Tx, new: Fact, outgoing: list[Fact], rivalries: Rivalries) -> str | None:
    """Why only a person may replace these facts, if so."""
    if tx.person:
        return None
    for fact in outgoing:
        if fact.says == new.says:
            continue
        if fact.evidence() == "confirmada":
            return f"#{fact.id} is confirmed"
        if fact.rank > new.rank:
            return f"#{fact.id} has more authority ({fact.autoridad or 'observacion'})"
        if fact.sesion != tx.session and rivalries.of(fact):
            return f"#{fact.id} is another's side of a contradiction"
    return None


def _replaced_by(new: Fact, old: Fact, facts: list[Fact]) -> list[Fact]:
    """The facts that give way: `old`, and all that say the same in its slot."""
    ahead = [(new.desde or new.registrado, datetime.max)]
    successors = present(ruling.por for ruling in old.juicios)
    if old.retirado or (successors and not overlap(old.spans(), ahead)):
        fate = "withdrawn" if old.retirado else f"already replaced by #{successors[-1]}"
        remedy = f"See what stands now with {suggest('ver', old.nodo)}."
        raise Conflict(f"{quoted(old)} was {fate}.", remedy)
    same = filter(old.agrees_with, facts)
    return [fact for fact in same if fact.id == old.id or overlap(fact.spans(), ahead)]


def _refuse_collision(node: Node, new: Fact, outgoing: list[Fact], facts: list[Fact]) -> None:
    """A rival of the value that the new fact supports or replaces is no new collision."""
    rivalries = Rivalries(facts)
    same = [fact for fact in facts if fact.says == new.says and overlap(fact.spans(), new.spans())]
    expected = set(outgoing)
    for ally in outgoing + same:
        expected.update(rivalries.of(ally))
    standing = [fact for fact in rivalries.of(new) if fact not in expected]
    if standing:
        number = standing[-1].id
        raise Conflict(
            f"{node.nombre} already has another {new.predicado} for that time:"
            f" {some(map(quoted, standing))}.",
            f"If it changed, repeat with --reemplaza {number}."
            f" If you cannot tell which is true, with --contradice {number}.",
        )


def noted_fact(tx: Tx, node: Node, fact: Fact, against: list[int]) -> Assertion:
    if fact.evidencia == "no_verificada":
        tx.warn(f"The quote of #{fact.id} is not in its source, so its evidence is no_verificada.")
    return {
        "id": fact.id,
        "nodo": node,
        "predicado": fact.predicado,
        "aspecto": fact.aspecto or None,
        "evidencia": fact.evidencia,
        "estado": CONTRADICTED if against else "resuelto",
        "reemplaza": [],
        "reemplazados": [],
        "contradice": against,
        "hermanos": [],
    }


def _replace(tx: Tx, outgoing: list[Fact], new: Fact) -> list[Replaced]:
    replaced = []
    for fact in outgoing:
        rule_on(tx, fact, "reemplazado", new.id, (new.desde or tx.now, datetime.max))
        aspect = fact.aspecto or None
        replaced.append(
            Replaced(id=fact.id, predicado=fact.predicado, aspecto=aspect, valor=fact.valor)
        )
    if outgoing and outgoing[0].aspecto != new.aspecto:
        old = outgoing[0]
        tx.warn(
            f"{quoted(old)} was of another aspect, {old.aspecto or 'none'}, and no longer holds."
        )
    return replaced


def assert_fact(
    tx: Tx,
    node: Node,
    claim: Claim,
    replaces: Fact | None = None,
    contradicts: Fact | None = None,
) -> Assertion:
    """Store a claim. Another value in its slot is a conflict, unless it is told how they relate."""
    old = replaces or contradicts
    if old and (old.nodo, old.predicado) != (node.id, claim.predicado):
        message = f"{quoted(old)} is not a line of {claim.predicado} of {node.nombre}."
        raise BadInput(message, f"{suggest('ver', node.ref)} shows its facts with their numbers.")
    if replaces and not claim.desde:
        claim = claim._replace(desde=tx.now)
    new = _draft(tx, usable(tx, node), claim)
    facts = facts_about(tx, node.id, claim.predicado)
    outgoing = _replaced_by(new, replaces, facts) if replaces else []
    if outgoing and (shield := _protection(tx, new, outgoing, Rivalries(facts))):
        tx.warn(
            f"Not replaced, because {shield}."
            " Both stand, as a contradiction, until a person runs `telar resolver`."
        )
        outgoing = []
        contradicts = replaces
    if contradicts:
        new = new._replace(rival=contradicts.valor)
        if not Rivalries([contradicts]).of(new):
            cause = "the value is the same, or the aspect or period is not"
            remedy = (
                "Give it the same aspect and an overlapping period, or ask a person to replace it."
            )
            raise BadInput(f"That would not contradict {quoted(contradicts)}: {cause}.", remedy)
    else:
        _refuse_collision(node, new, outgoing, facts)

    new = new._replace(id=store_claim(tx, node.id, claim, contradicts.id if contradicts else None))
    others = [fact for fact in facts if fact.slot == new.slot and fact not in outgoing]
    replaced = _replace(tx, outgoing, new)
    noted = noted_fact(tx, node, new, [fact.id for fact in Rivalries(others).of(new)])
    noted["reemplaza"] = [fact.id for fact in outgoing]
    noted["reemplazados"] = replaced
    if new.accumulates and not old:
        standing = resolve(others, tx.now)
        noted["hermanos"] = [value for value in standing if squeeze(value["valor"]) != new.says]
    return noted


def require_may_withdraw(tx: Tx, fact: Fact, facts: Iterable[Fact]) -> None:
    if fact.evidence() == "confirmada" and fact.spans():
        require_person(tx, "Withdrawing a confirmed fact")
    if fact.sesion != tx.session and Rivalries(facts).of(fact):
        require_person(tx, "Withdrawing another's side of a contradiction")


def retract(tx: Tx, number: int) -> Judgement:
    """Withdraw a fact. What it had replaced does not come back."""
    fact = get_fact(tx, number)
    if fact.retirado:
        remedy = f"See what stands with {suggest('ver', fact.nodo)}."
        raise Conflict(f"{quoted(fact)} was already withdrawn.", remedy)
    facts = facts_about(tx, fact.nodo, fact.predicado)
    require_may_withdraw(tx, fact, facts)
    tx.close("dato", "id = %s", number)
    rest = [other for other in facts if other.slot == fact.slot and other.id != number]
    return {"id": number, "nodo": get(tx, fact.nodo), "valores": resolve(rest, tx.now)}


def confirm(tx: Tx, number: int) -> Judgement:
    fact = get_fact(tx, number)
    if not fact.spans():
        remedy = f"See what stands with {suggest('ver', fact.nodo)}."
        raise Conflict(f"{quoted(fact)} was withdrawn or overruled.", remedy)
    if fact.sesion == tx.session and not tx.person:
        message = f"{quoted(fact)} is this session's own."
        raise Refused(message, "Another session, or a person with --como, must confirm it.")
    rule_on(tx, fact, "confirmado")
    return {"id": number, "evidencia": "confirmada"}


def pick(tx: Tx, number: int) -> Judgement:
    """End a contradiction. The other values lose only the time in which they disputed this one."""
    winner = get_fact(tx, number)
    facts = facts_about(tx, winner.nodo, winner.predicado)
    rivalries = Rivalries(facts)
    spans: list[Span] = []  # in which the winning value holds
    opposed: set[str] = set()
    for fact in filter(winner.agrees_with, facts):
        spans += fact.spans()
        opposed.update(rival.says for rival in rivalries.of(fact))
    losers = [
        fact
        for fact in facts
        if fact.slot == winner.slot and fact.says in opposed and overlap(fact.spans(), spans)
    ]
    if not (losers and winner.spans()):
        remedy = f"{suggest('dudas')} lists those that there are."
        raise Conflict(f"{quoted(winner)} is in no contradiction.", remedy)
    for loser, span in itertools.product(losers, spans):
        if overlap(loser.spans(), [span]):
            rule_on(tx, loser, "descartado", number, span)
    return {
        "id": number,
        "valor": winner.valor,
        "nodo": get(tx, winner.nodo),
        "descartados": [fact.id for fact in losers],
    }


def fact_numbers(ids: Iterable[int]) -> str:
    return some(f"#{number}" for number in ids)


def show_assertion(result: Assertion) -> Iterator[str]:
    node = result["nodo"]
    noted = f"Noted #{result['id']}, {slot_name(result)} of {node.nombre} ({result['evidencia']})"
    if result["reemplaza"]:
        noted += f", replacing {fact_numbers(result['reemplaza'])}"
    yield f"{noted}."
    for old in result["reemplazados"]:
        yield f"  was #{old['id']} {slot_name(old)}: {clip(old['valor'], 200)}"
    if result["contradice"]:
        rivals = fact_numbers(result["contradice"])
        yield Alert(f"It contradicts {rivals}: the slot answers {CONTRADICTED}.")
    siblings = result["hermanos"]
    if siblings:
        yield "It stands beside:"
        for value in siblings[-10:]:
            yield f"  #{value['id']} {clip(value['valor'], 200)}"
        if len(siblings) > 10:
            yield f"  … and {len(siblings) - 10} earlier"
        newest = siblings[-1]["id"]
        again = command_line("anotar", node.ref, result["predicado"], ..., reemplaza=newest)
        yield f"If it supersedes one, say so: `{again}`."


def show_retraction(result: Judgement) -> Iterator[str]:
    yield f"Withdrew #{result['id']} from {result['nodo'].nombre}."
    for value in result["valores"][-10:]:
        yield f"  still stands: #{value['id']} {clip(value['valor'], 200)}"


WHEN = opt(
    "The lesson is about this command: agents get it before they run it. Repeatable.",
    Kind("COMMAND", valid_title),
)
ABOUT = opt(
    "The lesson is about this file: agents get it before they edit it. Repeatable.", TRACKED
)


def own_new_fact(tx: Tx, nodo: str, reemplaza: int | None, **_: object) -> bool:
    return own_new_node(tx, nodo) if reemplaza is None else own_new_record(tx, "dato", reemplaza)


@command("anotar", RECORD, GUARDED, show_assertion, unless=own_new_fact)
def cmd_anotar(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    predicado: str = arg(WORD),
    valor: str = arg(TEXT),
    aspecto: str | None = ASPECT,
    desde: str | None = opt("From when it holds.  [default: now]", DATE),
    hasta: str | None = opt("Until when it holds.", DATE),
    fuente: str | None = opt("The stored source that says so.", NAME),
    cita: str | None = opt("Its words there, which telar checks.", TEXT),
    reemplaza: int | None = opt("It supersedes this fact.", FACT),
    contradice: int | None = opt(
        "It disagrees with this fact, and you cannot tell which is true.", FACT
    ),
    cuando: tuple[str, ...] = WHEN,
    fichero: tuple[File, ...] = ABOUT,
) -> Assertion:
    """Note a lesson, or a fact about something.

    PREDICADO is acceso, uso, estado, contacto, leccion, or one that the team added. A different
    value for a slot that already has one is exit 4, unless you say how the two relate.

    $ telar anotar web1 acceso "ssh -p 2222 ops@web1" --reemplaza 7
    """
    if reemplaza is not None and contradice is not None:
        raise BadInput("--reemplaza and --contradice were both given.", "Give one of the two.")
    replaced = None if reemplaza is None else get_fact(tx, reemplaza)
    contradicted = None if contradice is None else get_fact(tx, contradice)
    old = replaced or contradicted
    predicate, aspect = slot_words(vocabulary(tx), predicado, aspecto)
    if old and aspecto is None:
        aspect = old.aspecto
    start, end = fact_period(tx, desde, hasta)
    source = None if fuente is None else find_source(tx, fuente)
    claim = Claim(predicate, valor, aspect, start, end, source, cita)
    noted = assert_fact(tx, find(tx, nodo), claim, replaced, contradicted)
    about = triggers(tx, cuando, fichero, is_lesson=predicate == "leccion")
    if replaced and not about:  # a lesson that is reworded is still about the same things
        ask = "SELECT clase, repo, valor FROM rastro WHERE dato = %s ORDER BY id"
        about = tx.select(Trace, ask, replaced.id)
    store_traces(tx, noted["nodo"].id, about, noted["id"])
    return noted


def own_new_assertion(tx: Tx, n: int, **_: object) -> bool:
    return own_new_record(tx, "dato", n)


@command("retractar", RECORD, GUARDED, show_retraction, unless=own_new_assertion)
def cmd_retractar(
    tx: Tx, n: int = arg(FACT), motivo: str = opt("Why it was wrong.", REASON)
) -> Judgement:
    """Withdraw a fact. What it had replaced does not come back.

    $ telar retractar 7 --motivo "That was the staging server"
    """
    return retract(tx, n)


@command("confirmar", RECORD, GUARDED, says("#{id} is confirmed."))
def cmd_confirmar(
    tx: Tx, n: int = arg(FACT), motivo: str | None = opt("How you know.", REASON)
) -> Judgement:
    """Vouch for another's fact, which protects it.

    $ telar confirmar 7 --motivo "Logged in with it just now"
    """
    return confirm(tx, n)


@command("resolver", RECORD, PERSON, says("#{id} stands for {nodo.nombre}: {valor}"))
def cmd_resolver(
    tx: Tx, n: int = arg(FACT), motivo: str = opt("Why that one.", REASON)
) -> Judgement:
    """Pick the true side of a contradiction. A person's act.

    $ telar resolver 7 --como ana --motivo "I changed the port myself"
    """
    return pick(tx, n)


# === 5. Features ===
# Each is whole in one section: its types, its logic, its views, and then its commands.


# --- Search ---

SEARCHED_LINES = f"(NOT auto OR INSTR(texto, '{TELLING}'))"


Indexed = tuple[str, int]  # a record in the index: its class and its id
ENTRY_BUDGET = 30_000  # index entries that are read in search of records that are only alike
FEW_HITS = 5


class Hit(TypedDict):
    registro: Literal["nodo", "dato", "linea"]
    id: int
    nodo: Node
    clase: str
    fecha: datetime
    texto: str
    estado: NotRequired[Certainty]  # a fact's
    via: NotRequired[str]  # the hit that it is linked to


class Hits(TypedDict):
    resultados: list[Hit]
    hay_mas: bool
    parecidos: list[Hit]  # when few have every word: those that have the rarer ones, best first


class Match(NamedTuple):
    """A record that the index yielded, with the texts in which to look."""

    registro: Literal["nodo", "dato", "linea"]
    id: int
    nodo: int
    clase: str
    fecha: datetime
    texts: list[str]

    def shown(self, node: Node, text: str) -> Hit:
        return {
            "registro": self.registro,
            "id": self.id,
            "nodo": node,
            "clase": self.clase,
            "fecha": self.fecha,
            "texto": text,
        }


Buckets = dict[int, bytes]  # within one class and block, the entries of each bucket


def postings(
    tx: Tx, terms: Collection[int], kinds: Sequence[str]
) -> dict[tuple[str, int], Buckets]:
    """For each class and block, the buckets that these terms fall in."""
    found: defaultdict[tuple[str, int], Buckets] = defaultdict(dict)
    ask = "SELECT clase, bloque, cubo, claves FROM indice WHERE cubo IN %s AND clase IN %s"
    buckets = {hashed % BUCKETS for hashed in terms}
    for kind, block, bucket, data in tx.tuples(ask, buckets, list(map(INDEXED.index, kinds))):
        found[INDEXED[kind], block][bucket] = data
    return found


def places(data: bytes, wanted: int) -> set[int]:
    """Where in its block each record with that term is."""
    low = wanted & -BLOCK
    high = low + BLOCK
    return {entry - low for entry in entries_of(data) if low <= entry < high}


def places_with_all(buckets: Buckets, terms: Collection[int]) -> set[int]:
    """Where in a block the records are that may have all these terms. The rarest is read first."""
    common: set[int] | None = None
    for hashed in sorted(terms, key=lambda hashed: len(buckets.get(hashed % BUCKETS, b""))):
        having = places(buckets.get(hashed % BUCKETS, b""), hashed)
        common = having if common is None else common & having
        if not common:
            break
    return common or set()


def candidates(tx: Tx, terms: Collection[int], kinds: Sequence[str]) -> Iterator[Indexed]:
    """The records that may have all these terms: by class, newest first, and only as asked for."""
    found = postings(tx, terms, kinds)
    for kind in kinds:
        for block in sorted((block for of_kind, block in found if of_kind == kind), reverse=True):
            for place in sorted(places_with_all(found[kind, block], terms), reverse=True):
                yield kind, block * BLOCK + place


def _block_postings(tx: Tx, table: str, block: int) -> Postings:
    """The index entries of one block of nodes, facts or lines, worked out from the records."""
    built = Postings()
    ids = f"BETWEEN {block * BLOCK} AND {(block + 1) * BLOCK - 1}"
    if table == "dato":
        for number, text in tx.stream(f"SELECT id, valor FROM dato WHERE id {ids}"):
            built.add("dato", number, text)
    elif table == "linea":
        lines = f"SELECT id, texto, tipo FROM linea WHERE id {ids} AND {SEARCHED_LINES}"
        for number, text, line_type in tx.stream(lines):
            built.add("linea", number, text, line_type)
    else:
        nodes = f"SELECT n.id, tipo, v.nombre, titulo, cuerpo FROM nodo n {WITH_VERSION}"
        for number, kind, name, title, body in tx.stream(f"{nodes} WHERE n.id {ids}"):
            built.add(kind, number, "\n".join(node_texts(name, title, json.loads(body))))
        aliases = "SELECT n.id, n.tipo, r.texto FROM alias r JOIN nodo n ON n.id = r.nodo"
        for number, kind, text in tx.tuples(f"{aliases} WHERE r.nodo {ids}"):
            built.add(kind, number, text)
    return built


def reindex(tx: Tx, table: str, records: Iterable[int]) -> None:
    """Rebuild the blocks of the search index that hold these records of one table."""
    kinds = list(map(INDEXED.index, NODE_TYPES if table == "nodo" else [table]))
    stale = "DELETE FROM indice WHERE cubo IN %s AND clase IN %s AND bloque = %s"
    tx.send_index()
    for block in sorted({record // BLOCK for record in records}):
        built = _block_postings(tx, table, block)
        tx.write(stale, list(range(BUCKETS)), kinds, block)
        for statement in built.statements():
            tx.write(statement)


class IndexSlice:
    """The part of the search index that has some terms, for some classes of record."""

    def __init__(self, tx: Tx, kinds: Sequence[str], queries: Sequence[Collection[int]]) -> None:
        """Each query is a set of terms. Of each, only the rarer ones are read."""
        ask = """SELECT cubo, SUM(LENGTH(claves)) FROM indice
            WHERE cubo IN %s AND clase IN %s GROUP BY cubo"""
        buckets = {each % BUCKETS for each in itertools.chain.from_iterable(queries)}
        self.sizes = dict(tx.tuples(ask, buckets, list(map(INDEXED.index, kinds))))
        wanted = set(itertools.chain.from_iterable(map(self._affordable, queries)))
        self.blocks = postings(tx, wanted, kinds)
        self.records = functools.cache(self._records)

    def _size(self, wanted: int) -> int:
        return int(self.sizes.get(wanted % BUCKETS, 0))

    def _affordable(self, terms: Collection[int]) -> list[int]:
        """The rarest of these terms, and as many more as the budget allows."""
        rarest = sorted(terms, key=lambda wanted: (self._size(wanted), wanted))
        totals = itertools.accumulate(map(self._size, rarest))
        count = sum(total <= ENTRY_BYTES * ENTRY_BUDGET for total in totals)
        return rarest[: max(1, count)]

    def _records(self, wanted: int) -> list[Indexed]:
        found: list[Indexed] = []
        for kind, block in sorted(self.blocks, key=lambda key: -key[1]):
            if len(found) >= ENTRY_BUDGET // 2:
                break
            data = self.blocks[kind, block].get(wanted % BUCKETS, b"")
            found += [(kind, block * BLOCK + place) for place in places(data, wanted)]
        return found

    def rarest_first(self, terms: Collection[int]) -> dict[int, list[Indexed]]:
        """For the rarer terms of one of the queries, the newest records that may have each."""
        return {wanted: self.records(wanted) for wanted in self._affordable(terms)}


MAX_QUERY_WORDS = 32
RRF_K = 60  # the usual constant of reciprocal rank fusion
WALKS = {"precisa": 0, "saltos": 2, "global": 6}  # links followed from the direct hits
WALK_WIDTH = 300  # links read at each step


def _standing_alone(literal: str) -> str:
    """A pattern for a word with signs, such that 10.0.0.1 is not found inside 10.0.0.12."""
    pattern = re.escape(literal)
    if literal.isascii() and literal[0].isalnum():
        pattern = "(?<![a-z0-9])" + pattern
    if literal.isascii() and literal[-1].isalnum():
        pattern += "(?![a-z0-9])"
    return pattern


# The ending of a singular, and that of its plural: job, box or servidor, city, luz.
PLURAL_ENDINGS = (("", "s"), ("", "es"), ("y", "ies"), ("z", "ces"))


def inflections(word: str) -> list[str]:
    """A word in the singular and the plural. Its stem is looser: "stress" has the stem "str"."""
    forms = {word}
    for singular, plural_ending in PLURAL_ENDINGS:
        if word.endswith(singular):
            forms.add(word.removesuffix(singular) + plural_ending)
        if word.endswith(plural_ending) and not word.endswith("ss"):
            forms.add(word.removesuffix(plural_ending) + singular)
    if word.endswith("s"):
        forms.discard(f"{word}s")
    return [re.escape(form) for form in forms if form and stem(form) == stem(word)]


class Clause:
    """Words that must come together. One with signs, as 10.0.0.12 or c++, must be as typed."""

    def __init__(self, text: str, literal: bool = True) -> None:
        self.words = words_of(text)
        self.pattern = " " + "".join(f"(?:{'|'.join(inflections(word))}) " for word in self.words)
        self.literals: list[str] = []
        for typed in fold(text).split() if literal else ():
            bare = typed.lstrip("(¿¡'").rstrip(".,;:!?)'")
            if words_of(bare) not in ([], [bare]):
                self.literals.append(bare)
        single = list(map(term, self.words))
        self.terms = set(pair_terms(single) or single)
        for bare in self.literals:
            self.terms.update(map(term, signed_words(bare)))

    def matches(self, folded: str, spaced_words: str) -> bool:
        if not re.search(self.pattern, spaced_words):
            return False
        return all(re.search(_standing_alone(literal), folded) for literal in self.literals)


class Filters(NamedTuple):
    tipo: NodeType | None = None
    linea: LineType | None = None
    desde: datetime | None = None
    hasta: datetime | None = None
    archivo: bool = False
    lecciones: bool = False

    def node_and_fact_classes(self) -> list[str]:
        """Those of the index that can pass, in the order in which their hits are shown."""
        if self.lecciones:
            return ["dato"]
        if self.linea:
            return []
        in_order = ("recurso", "procedimiento", "regla", "persona", "dato", "trabajo")
        return [kind for kind in in_order if kind == "dato" or self.tipo in (None, kind)]

    def line_classes(self) -> list[str]:
        return [] if self.lecciones else ["linea"]


def _records(tx: Tx, kind: str, ids: list[int], filters: Filters) -> list[Match]:
    """Those of these records of one class that pass the filters, newest first."""

    def passing(moment: str) -> str:
        return f"""n.tipo IN %(types)s AND {moment} BETWEEN %(start)s AND %(end)s
            AND (%(archive)s OR n.estado <> 'archivado')"""

    values: Row = {
        "ids": ids,
        "types": listed(filters.tipo) or NODE_TYPES,
        "lines": listed(filters.linea) or LINE_TYPES,
        "start": filters.desde or datetime(1000, 1, 1),
        "end": filters.hasta or NEVER,
        "archive": filters.archivo,
    }
    matches = []
    if kind == "linea":
        ask = f"""SELECT r.id, n.raiz, r.tipo, r.fecha, r.texto
            FROM linea r STRAIGHT_JOIN nodo n ON n.id = r.nodo
            WHERE r.id IN %(ids)s AND {passing("r.fecha")} AND r.tipo IN %(lines)s
            AND (%(archive)s OR r.tipo <> 'accion' OR r.id > {archived_actions("r.nodo")})
            ORDER BY r.id DESC"""
        for number, root, line_type, moment, text in tx.tuples(ask, **values):
            matches.append(Match("linea", number, root, line_type, moment, [text]))
    elif kind == "dato":
        ask = f"""SELECT r.id, n.raiz, r.predicado, c.fecha, r.valor
            FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo
            STRAIGHT_JOIN cambio c ON c.id = r.alta
            WHERE r.id IN %(ids)s AND r.baja IS NULL AND {passing("c.fecha")}
            AND (r.predicado = 'leccion' OR NOT {filters.lecciones}) ORDER BY r.id DESC"""
        for number, root, predicate, moment, text in tx.tuples(ask, **values):
            matches.append(Match("dato", number, root, predicate, moment, [text]))
    else:
        where = f"n.id IN %(ids)s AND {passing('n.creado')} ORDER BY n.id DESC"
        aliases = aliases_of(tx, ids)
        for node in select_nodes(tx, where, **values):
            texts = [*node_texts(node.nombre, node.titulo, node.cuerpo), *aliases[node.id]]
            matches.append(Match("nodo", node.id, node.raiz, node.tipo, node.creado, texts))
    return matches


def aliases_of(tx: Tx, nodes: Collection[int]) -> defaultdict[int, dict[str, str]]:
    """Each node's own aliases, with the scope of each."""
    found: defaultdict[int, dict[str, str]] = defaultdict(dict)
    ask = "SELECT nodo, texto, alcance FROM alias WHERE nodo IN %s AND baja IS NULL"
    for node, text, scope in tx.tuples(ask, nodes):
        found[node][text] = scope
    return found


def _needed_terms(clauses: Sequence[Clause], line_type: str | None) -> set[int]:
    """A lone word that a phrase also has adds nothing, and a common one costs much to read."""
    in_phrases: set[str] = set()
    for clause in clauses:
        if len(clause.words) > 1:
            in_phrases.update(clause.words)
    terms = {term(f":{line_type}")} if line_type else set()
    for clause in clauses:
        if len(clause.words) > 1 or clause.literals or clause.words[0] not in in_phrases:
            terms |= clause.terms
    return terms


def matching(
    tx: Tx, clauses: Sequence[Clause], kinds: Sequence[str], filters: Filters
) -> Iterator[Match]:
    """The records that have all these clauses. They are read in batches that grow as it goes on."""
    if not kinds:
        return
    found = candidates(tx, _needed_terms(clauses, filters.linea), kinds)
    for kind, of_kind in itertools.groupby(found, lambda candidate: candidate[0]):
        ids = (record for _, record in of_kind)
        size = 30
        while batch := list(itertools.islice(ids, size)):
            size = min(4 * size, 2000)
            for record in _records(tx, kind, batch, filters):
                folded = fold("\n".join(record.texts))
                spaced_words = f" {' '.join(words_of(folded))} "
                if all(clause.matches(folded, spaced_words) for clause in clauses):
                    yield record


SNIPPET_SIZE = 200  # characters


def _first_found(text: str, roots: Sequence[str]) -> int:
    """Where a text has these roots together, or else the longest of them; 0 if nowhere."""
    folded = text.lower()
    if not text.isascii():  # one character for each, so that positions hold
        folded = "".join(fold(char)[:1] or " " for char in text)
    together = re.search(r"\w*\W+".join(map(re.escape, roots)), folded)
    if together:
        return together.start()
    return max(0, folded.find(max(roots, key=len)))


def snippet(texts: Sequence[str], words: Sequence[str]) -> str:
    """A stretch around the first word found, from the text that has the most of the words."""
    # A stem's last letter may not be in the word: "city" has the stem "citi".
    roots = [root[: max(3, len(root) - 1)] for root in map(stem, words)]
    best = max(texts, key=lambda text: sum(root in fold(text) for root in roots))
    text = " ".join(best.split())
    start = 0
    if len(text) > SNIPPET_SIZE:
        found = _first_found(text, roots)
        start = max(text.rfind(" ", 0, max(0, found - 60)) + 1, found - 90)
    shown = text[start : start + SNIPPET_SIZE]
    if start:
        shown = "…" + shown
    if start + SNIPPET_SIZE < len(text):
        shown += "…"
    return shown


def as_hits(tx: Tx, matches: Sequence[Match], words: Sequence[str]) -> list[Hit]:
    states = fact_states(
        tx, {match.id: match.nodo for match in matches if match.registro == "dato"}
    )
    nodes = load(tx, (match.nodo for match in matches))
    hits = [match.shown(nodes[match.nodo], snippet(match.texts, words)) for match in matches]
    for hit in hits:
        if hit["registro"] == "dato":
            hit["estado"] = states.get(hit["id"], "no_vigente")
    return hits


def _best_matches(
    tx: Tx, attempts: Sequence[Sequence[Clause]], kinds: list[str], filters: Filters, limit: int
) -> list[Match]:
    """What each attempt finds in turn, up to one more than `limit`."""
    found: dict[tuple[str, int], Match] = {}
    for clauses in attempts:
        for match in matching(tx, clauses, kinds, filters):
            found.setdefault((match.registro, match.id), match)
            if 0 < limit < len(found):
                return list(found.values())
    return list(found.values())


def _direct_hits(tx: Tx, query: str, filters: Filters, limit: int) -> tuple[list[Hit], bool]:
    """Nodes and facts, then log lines; and whether there are more.

    In each group, those that have the words together come first.
    """
    phrase = Clause(query, literal=False)
    if not 0 < len(phrase.words) <= MAX_QUERY_WORDS:
        remedy = 'For example: `telar buscar "disk full"`.'
        raise BadInput(f"A search needs 1 to {MAX_QUERY_WORDS} words.", remedy)
    typed = [in_quotes or alone for in_quotes, alone in re.findall(r'"([^"]*)"|([^\s"]+)', query)]
    clauses = [Clause(text) for text in typed if words_of(text)]
    attempts = [clauses] if len(clauses) == 1 else [[phrase, *clauses], clauses]
    things = _best_matches(tx, attempts, filters.node_and_fact_classes(), filters, limit)
    lines = _best_matches(tx, attempts, filters.line_classes(), filters, limit)
    page = things + lines
    if limit:  # each group is sure of half the page
        for_things = max((limit + 1) // 2, limit - len(lines))
        page = (things[:for_things] + lines)[:limit]
    return as_hits(tx, page, phrase.words), len(page) < len(things) + len(lines)


def partial_hits(tx: Tx, query: str, filters: Filters, whole: Sequence[Hit]) -> list[Hit]:
    """The texts that have the most of the query's rarer words, though not all."""
    import math

    words = {term(word): word for word in words_of(query) if word not in STOPS}
    if len(whole) >= FEW_HITS or len(words_of(query)) < 2 or not words:
        return []
    kinds = filters.node_and_fact_classes() + filters.line_classes()
    having = IndexSlice(tx, kinds, [words]).rarest_first(words)
    rarity = dict.fromkeys(words, 1 / math.log(ENTRY_BUDGET))  # for those too common to be read
    scores: defaultdict[Indexed, float] = defaultdict(float)
    for hashed, records in having.items():
        rarity[hashed] = 1 / math.log(2 + len(records))
        for record in records:
            scores[record] += rarity[hashed]
    best = sorted(scores, key=lambda record: (scores[record], record[1]), reverse=True)[:200]

    def score(match: Match) -> float:
        shared = words.keys() & map(term, words_of("\n".join(match.texts)))
        return sum(rarity[hashed] for hashed in shared)

    already_shown = {(hit["registro"], hit["id"]) for hit in whole}
    matches = []
    for kind, records in grouped(best, lambda record: record[0]).items():
        for match in _records(tx, kind, [number for _, number in records], filters):
            if score(match) and (match.registro, match.id) not in already_shown:
                matches.append(match)
    matches.sort(key=lambda match: (score(match), match.fecha), reverse=True)
    one_of_each = [copies[0] for copies in grouped(matches, lambda match: match.texts[0]).values()]
    return as_hits(tx, one_of_each[:FEW_HITS], list(words.values()))


def latest_lessons(tx: Tx, filters: Filters, limit: int) -> Hits:
    ask = f"SELECT r.id FROM dato r WHERE predicado = 'leccion' AND {MAY_HOLD} ORDER BY r.id DESC"
    found: list[Match] = []
    for part in chunks(tx.column(ask), 500):
        found += _records(tx, "dato", part, filters)
        if 0 < limit < len(found):
            break
    hits = as_hits(tx, up_to(limit, found), [])
    return {"resultados": hits, "hay_mas": len(hits) < len(found), "parecidos": []}


def _next_to(tx: Tx, nodes: Sequence[int]) -> list[tuple[int, int]]:
    """Each of these nodes, in their order, with each that it is linked to in either direction."""
    selects = [
        f"""(SELECT w.id, there.raiz FROM w {hop("w.id", list(RELATIONS), back)}
            ORDER BY e.de_trabajo, e.id DESC LIMIT {WALK_WIDTH})"""
        for back in (False, True)
    ]
    place = {node: at for at, node in enumerate(nodes)}
    pairs = tx.tuples(reach() + " UNION ALL ".join(selects), nodes)
    return sorted(pairs, key=lambda pair: (place[pair[0]], pair[1]))


def neighbourhood(tx: Tx, seeds: Sequence[int], steps: int) -> dict[int, int]:
    """The nodes within `steps` links, nearest and best connected first, each with the way to it."""
    reached: dict[int, int] = {}
    frontier = list(seeds)
    for _ in range(steps):
        ways: defaultdict[int, list[int]] = defaultdict(list)
        for way, node in _next_to(tx, frontier):
            if node not in reached:
                ways[node].append(way)
        for node in sorted(ways, key=lambda node: -len(ways[node])):
            reached[node] = ways[node][0]
        frontier = [node for node in ways if node not in seeds]
        if not frontier:
            break
    return reached


def _with_neighbours(tx: Tx, hits: list[Hit], steps: int, filters: Filters) -> list[Hit]:
    """These hits and the nodes near them, ranked by fusing the two orders."""
    seeds = distinct(hit["nodo"].id for hit in hits)
    ways = neighbourhood(tx, seeds, steps)
    nodes = load(tx, [*ways, *seeds])
    nearness = {node: 1 / (RRF_K + rank) for rank, node in enumerate(ways, 1)}
    scored = []
    for rank, hit in enumerate(hits, 1):
        scored.append((1 / (RRF_K + rank) + nearness.get(hit["nodo"].id, 0), hit))
    for kind, reached in grouped(set(ways) - set(seeds), lambda node: nodes[node].tipo).items():
        for match in _records(tx, kind, reached, filters):
            hit = match.shown(nodes[match.nodo], match.texts[0])
            hit["via"] = nodes[ways[match.id]].nombre
            scored.append((nearness.get(match.nodo, 0), hit))
    return [hit for _, hit in sorted(scored, key=lambda pair: -pair[0])]


def search(tx: Tx, query: str, mode: str, filters: Filters, limit: int) -> Hits:
    hits, has_more = _direct_hits(tx, query, filters, limit)
    alike = [] if has_more else partial_hits(tx, query, filters, hits)
    if WALKS[mode] and hits:
        hits = _with_neighbours(tx, hits, WALKS[mode], filters)
    shown = up_to(limit, hits)
    return {"resultados": shown, "hay_mas": has_more or len(shown) < len(hits), "parecidos": alike}


def written_in(tx: Tx, text: str) -> list[str]:
    """Where this very text stands, as far as the index can tell."""
    clause = Clause(" ".join(words_of(text)[:8]))
    if not clause.words:
        return []
    found = []
    for match in itertools.islice(matching(tx, [clause], SEARCHED, Filters(archivo=True)), 200):
        if any(text in stored for stored in match.texts):
            found.append(f"{match.registro} {match.id}")
    return found


def hit_line(hit: Hit) -> str:
    start = f"  {when(hit['fecha'])}"
    text = hit["texto"]
    if "via" in hit:
        return f"{start} linked to {hit['via']}"
    if hit["registro"] == "nodo":
        is_in_heading = text == hit["nodo"].titulo and width(text) < 40
        return f"{start} made" if is_in_heading else f"{start} made: {text}"
    number = f"L{hit['id']}" if hit["registro"] == "linea" else f"#{hit['id']}"
    state = "" if hit.get("estado", "resuelto") == "resuelto" else f" [{hit['estado']}]"
    return f"{start} {number} {hit['clase']}{state}: {text}"


def hit_lines(hits: Iterable[Hit]) -> Iterator[str]:
    for node, same in itertools.groupby(hits, lambda hit: hit["nodo"]):
        yield Heading(clip(f"{node.tipo} {named(node)}", screen_width()))
        yield from map(hit_line, same)


def show_hits(result: Hits) -> Iterator[str]:
    yield from hit_lines(result["resultados"])
    if result["hay_mas"]:
        yield Aside("… and more; narrow the search, or use --limite 0.")
    if not result["resultados"]:
        yield "Nothing has all those words. --archivo looks in what was archived too."
    yield from section(
        "PARECIDOS (only some of the words; best first)", hit_lines(result["parecidos"])
    )


ARCHIVE = opt("Include what a prune archived.")
A_MODE = one_of("MODE", WALKS, "a mode")


@command("buscar", LOOKING, READ, show_hits)
def cmd_buscar(
    tx: Tx,
    texto: tuple[str, ...] = arg(TEXT),
    modo: str = opt(
        "precisa; or saltos or global, which add nodes up to 2 or 6 links away.",
        A_MODE,
        default="precisa",
    ),
    tipo: NodeType | None = opt("Only on nodes of this type.", A_TYPE),
    linea: LineType | None = opt("Only log lines of this type.", A_LINE_TYPE),
    lecciones: bool = opt("Only lessons. With no words, the newest."),
    desde: str | None = opt("Only from this date.", DATE),
    hasta: str | None = opt("Only up to this date.", DATE),
    limite: int = rows_shown(20),
    archivo: bool = ARCHIVE,
) -> Hits:
    """Search titles, aliases, steps, rules, facts and logs.

    A hit has all the words, whatever their case, accents or number. Words in double quotes must
    come together, and one with signs, such as 10.0.0.12 or --force, must be there as typed.
    When few have them all, `parecidos` adds the best partial matches.

    $ telar buscar certificate nginx --linea decision --desde 90d
    """
    start = maybe_moment(desde, tx.now, DAY_START, back=True)
    end = maybe_moment(hasta, tx.now, clock.max, back=True)
    filters = Filters(tipo, linea, start, end, archivo, lecciones)
    if lecciones and linea:
        raise BadInput("A lesson is no log line.", "Give --lecciones or --linea.")
    if lecciones and not texto:
        return latest_lessons(tx, filters, limite)
    return search(tx, " ".join(texto), modo, filters, limite)


# --- Identity: aliases, duplicates and merges ---

# An older job with the same title is the same chore come round again.
RECENTLY_CLOSED = timedelta(days=7)


class Twin(Card):
    por: str  # why it may be the same


class Alias(TypedDict):
    id: int
    nodo: Node
    alias: str
    alcance: str
    posibles_duplicados: NotRequired[list[Twin]]


class Merge(TypedDict):
    nodo: Node
    en: Node
    contradicciones: list[Value]
    ahora: datetime
    deshacer: str


class Coverage(TypedDict):
    esperados: int
    presentes: int
    faltan: list[str]


class Profile(NamedTuple):
    """What a node is compared by."""

    node: Node
    names: frozenset[str]  # keys of its name and title
    aliases: frozenset[str]  # keys of its exact aliases
    labels: list[frozenset[str]]  # keywords of its title, and of each alias
    summary: frozenset[str]

    def all_marks(self) -> frozenset[str]:
        return self.names.union(self.aliases, self.summary, *self.labels)


def profiles(tx: Tx, nodes: Collection[Node]) -> dict[int, Profile]:
    aliases = aliases_of(tx, ids_of(nodes))
    found = {}
    for node in nodes:
        exact = [text for text, scope in aliases[node.id].items() if scope == "exacto"]
        found[node.id] = Profile(
            node,
            names=frozenset([name_key(node.nombre), name_key(node.titulo)]),
            aliases=frozenset(map(name_key, exact)),
            labels=list(map(keywords, [node.titulo, *aliases[node.id]])),
            summary=keywords(node.cuerpo.get("resumen") or ""),
        )
    return found


def _overlapping(mine: frozenset[str], theirs: frozenset[str]) -> bool:
    """Whether two summaries share enough. With only two words in common, it takes more."""
    alike = likeness(mine, theirs)
    if alike.shared == 2:
        return alike.of_all >= 0.5
    return alike.shared > 2 and alike.of_shorter >= 0.5


def resemblance(one: Profile, other: Profile) -> str | None:
    """Why the two may be one thing, if they may."""
    if one.aliases & (other.names | other.aliases) or other.aliases & one.names:
        return "an exact alias"
    if one.node.tipo != other.node.tipo:
        return None
    if one.names & other.names:
        return "the same title"
    for mine, theirs in itertools.product(one.labels, other.labels):
        if likeness(mine, theirs).of_all >= 0.7:
            return "nearly the same name"
    if not (one.summary or other.summary):
        return None
    with_titles = _overlapping(one.summary | one.labels[0], other.summary | other.labels[0])
    if with_titles or _overlapping(one.summary, other.summary):
        return "overlapping summaries"
    return None


def declared_distinct(tx: Tx) -> set[frozenset[int]]:
    ask = """SELECT a.raiz, b.raiz FROM marca m
        JOIN nodo a ON a.id = m.nodo JOIN nodo b ON b.id = m.ref
        WHERE m.clase = 'distinto' AND m.baja IS NULL"""
    return set(map(frozenset, tx.tuples(ask)))


def _profile_terms(profile: Profile) -> set[int]:
    return set(map(stem_term, profile.summary.union(*profile.labels)))


def _sharing_words(tx: Tx, subjects: Collection[Profile]) -> dict[int, list[int]]:
    """For each, the hundred nodes of its type that share the most of its rarer words."""
    alike = {}
    for kind, same_type in grouped(subjects, lambda profile: profile.node.tipo).items():
        index = IndexSlice(tx, [kind], list(map(_profile_terms, same_type)))
        for profile in same_type:
            having = index.rarest_first(_profile_terms(profile)).values()
            shared = Counter(itertools.chain.from_iterable(having))
            alike[profile.node.id] = [node for (_, node), _ in shared.most_common(100)]
    return alike


def _suspects(tx: Tx, subjects: Collection[Profile]) -> dict[int, list[int]]:
    """For each, the few nodes that are worth comparing it with: by a name, or by its words."""
    alike = _sharing_words(tx, subjects)
    current = "estado <> 'retirado' AND (cerrado IS NULL OR cerrado > %(recent)s)"
    ask = f"""SELECT 'alias', clave, nodo FROM alias WHERE clave IN %(keys)s AND baja IS NULL
        UNION ALL SELECT 'name', clave, id FROM nodo WHERE clave IN %(keys)s
        UNION ALL SELECT 'title', clave_titulo, id FROM nodo FORCE INDEX (por_titulo)
            WHERE clave_titulo IN %(keys)s AND {current}
        UNION ALL SELECT 'current', NULL, id FROM nodo FORCE INDEX (PRIMARY)
            WHERE id IN %(alike)s AND {current}"""
    rows = tx.tuples(
        ask,
        keys=set().union(*(profile.names | profile.aliases for profile in subjects)),
        alike=set().union(*alike.values()),
        recent=tx.now - RECENTLY_CLOSED,
    )
    having: defaultdict[tuple[str, str | None], set[int]] = defaultdict(set)
    for how, key, node in rows:
        having[how, key].add(node)

    def by(how: str, keys: Iterable[str]) -> list[int]:
        return sorted(set().union(*(having[how, key] for key in keys)), reverse=True)

    suspects = {}
    for profile in subjects:
        keys = profile.names | profile.aliases
        by_words = [node for node in alike[profile.node.id] if node in having["current", None]]
        by_name = by("alias", keys) + by("name", profile.aliases) + by("title", keys)[:6]
        suspects[profile.node.id] = distinct(by_name + by_words[:20])
    return suspects


def possible_duplicates(tx: Tx, nodes: Collection[Node]) -> dict[int, list[Twin]]:
    """For each of these nodes, up to five that may be the same thing. Each is also a warning."""
    subjects = profiles(tx, nodes)
    suspects = _suspects(tx, subjects.values())
    others = profiles(tx, load(tx, itertools.chain.from_iterable(suspects.values())).values())
    reasons: dict[int, dict[int, str]] = {}  # by node, and then by the root of its twin
    for node in nodes:
        reasons[node.id] = {}
        for other in map(others.__getitem__, suspects[node.id]):
            why = resemblance(subjects[node.id], other)
            if why and other.node.raiz != node.id:
                reasons[node.id][other.node.raiz] = why
    roots = load(tx, itertools.chain.from_iterable(reasons.values()))
    answered = declared_distinct(tx) if roots else set()
    twins: dict[int, list[Twin]] = {}
    for node in nodes:
        shown = [root for root in reasons[node.id] if frozenset((root, node.id)) not in answered]
        twins[node.id] = [
            {**roots[root].card(), "por": reasons[node.id][root]} for root in sorted(shown[:5])
        ]
        for twin in twins[node.id]:
            remedy = duplicate_remedy(tx, node, twin["id"])
            tx.warn(f"{node.nombre} may be the same as {twin['nombre']} ({twin['por']}). {remedy}")
    return twins


def duplicate_commands(tx: Tx, node: Node, other: int) -> list[str]:
    """For a person: the answer "they are one", and the answer "they are two"."""
    person = someone(tx)
    same = command_line("fusionar", node.ref, other, como=person)
    if node.tipo == "trabajo":
        same = command_line("descartar", node.ref, duplicado_de=other, motivo=..., como=person)
    return [same, command_line("distintos", node.ref, other, como=person)]


def duplicate_remedy(tx: Tx, node: Node, other: int) -> str:
    if node.tipo == "trabajo":
        return f"If so: {suggest('descartar', node.ref, duplicado_de=other, motivo=...)}."
    merging = suggest("fusionar", node.ref, other, como=someone(tx))
    return f"A person answers with {merging}, or with distintos."


def _repoint(tx: Tx, root: int, other: int) -> None:
    """Work out again where each node of these two families points, from the merges that stand."""
    family = tx.column("SELECT id FROM nodo WHERE raiz IN %s", [root, other])
    merges = "SELECT nodo, ref FROM marca WHERE nodo IN %s AND clase = 'fusionado' AND baja IS NULL"
    into = dict(tx.tuples(merges, family))
    for member in family:
        last_of_chain = depth_first([member], lambda node: listed(into.get(node))).order[0]
        update_node(tx, [member], raiz=last_of_chain)
    update_node(tx, into, estado="fusionado")
    users = """SELECT origen FROM enlace
        WHERE destino IN %s AND relacion IN ('usa', 'sigue') AND de_trabajo"""
    settle(tx, tx.column(users, family))


def _refuse_merge(tx: Tx, node: Node, into: Node) -> None:
    if node.raiz != node.id or node.id == into.id:
        message = f"{node.nombre} is already one with {get(tx, node.raiz).nombre}."
        raise Conflict(message, f"{suggest('separar', node.ref, como=someone(tx))} undoes a merge.")
    if node.tipo != into.tipo or node.cuerpo.get("general") != into.cuerpo.get("general"):
        message = f"{node.nombre} and {into.nombre} are not of one kind."
        raise BadInput(message, "Merge two of one type; of rules, two general or two not.")
    if node.tipo == "trabajo":
        raise BadInput("Jobs are not merged.", duplicate_remedy(tx, node, into.id))


def merge(tx: Tx, node: Node, into: Node) -> Merge:
    _refuse_merge(tx, node, into)
    node = usable(tx, node)
    into = usable(tx, into)
    mark(tx, node.id, "fusionado", into.id)
    _repoint(tx, node.id, into.id)
    if node.tipo == "recurso":
        refuse_cycles(tx, [into.id])
    if node.tipo in ("procedimiento", "regla"):
        tx.warn(
            f"Only the text of {into.nombre} applies from now on;"
            f" that of {node.nombre} stays in its history."
        )
    values, _ = present_values(tx, [into.id])
    return {
        "nodo": get(tx, node.id),
        "en": into,
        "contradicciones": [value for value in values if value["estado"] == CONTRADICTED],
        "ahora": tx.now,
        "deshacer": command_line("separar", node.ref, como=someone(tx)),
    }


def unmerge(tx: Tx, node: Node) -> dict[str, Node]:
    """What it brought goes back with it. What was written during the merge stays on the other."""
    if node.raiz == node.id:
        message = f"{node.nombre} is not merged into another node."
        raise Conflict(message, "Name the one that was merged: A, of `fusionar A B`.")
    tx.close("marca", "nodo = %s AND clase = 'fusionado'", node.id)
    update_node(tx, [node.id], estado="vigente")
    _repoint(tx, node.raiz, node.id)
    return {"nodo": get(tx, node.id), "de": get(tx, node.raiz)}


def declare_distinct(tx: Tx, one: Node, other: Node) -> dict[str, Node]:
    if one.id == other.id:
        raise Conflict(
            f"Both names lead to {one.nombre}.",
            "If they were merged by mistake, use separar first.",
        )
    if frozenset((one.id, other.id)) not in declared_distinct(tx):
        mark(tx, one.id, "distinto", other.id)
    return {"a": one, "b": other}


def add_alias(
    tx: Tx, node: Node, text: str, scope: str = "exacto", same: list[Row] | None = None
) -> Alias:
    """`same` are its aliases of that spelling, if the caller knows them."""
    alias = valid_title(text)
    key = name_key(text)
    if same is None:
        ask = f"SELECT r.id, r.alcance {owned('alias')} AND r.clave = %s AND r.baja IS NULL"
        same = tx.rows(ask, [node.id], key)
    if any(row["alcance"] == scope for row in same):
        return {"id": same[0]["id"], "nodo": node, "alias": alias, "alcance": scope}
    if same:
        tx.close("alias", "id IN %s", [row["id"] for row in same])
    number = tx.open("alias", nodo=node.id, texto=alias, clave=key, alcance=scope)
    tx.index(node.tipo, node.id, alias)
    return {"id": number, "nodo": node, "alias": alias, "alcance": scope}


def drop_alias(tx: Tx, node: Node, text: str) -> Alias:
    ask = f"SELECT r.id {owned('alias')} AND r.clave = %s AND r.baja IS NULL"
    ids = tx.column(ask, [node.id], name_key(text))
    if not ids:
        message = f"{node.nombre} has no alias {echo(text)}."
        raise NotFound(message, f"See {suggest('ver', node.ref)}.")
    tx.close("alias", "id IN %s", ids)
    return {"id": ids[0], "nodo": node, "alias": text, "alcance": "quitado"}


def inventory_names(file: InputFile) -> list[str]:
    """One from each line, without bullets, quotes, comments or a spreadsheet's header."""
    by_key = {}
    for line in file.lines():
        name = re.sub(r"^[-*•] +", "", line.strip(" \t\n;,\xa0")).strip('"')
        if name.strip() and not name.startswith(("#", "```")):
            by_key[name_key(name)] = name
    names = list(by_key.values())
    if names and token(names[0]) in ("nombre", "name", "titulo", "title", "hostname"):
        del names[0]
    if not names:
        raise BadInput(f"{file.name} holds no names.", "Write one on each line.")
    return names


def coverage(tx: Tx, file: InputFile, kind: str | None) -> Outcome[Coverage]:
    """Which names of an inventory telar knows. A job named after a thing is no record of it."""

    def counts(node: Node) -> bool:
        is_of_type = node.tipo == kind if kind else node.tipo != "trabajo"
        return is_of_type and node.estado != "retirado"

    expected = inventory_names(file)
    names = Names(tx, numbers=False).read(expected)
    missing = []
    for name in expected:
        if not any(counts(match.node) for match in names.matches(name)):
            missing.append(name)
    result = Coverage(
        esperados=len(expected), presentes=len(expected) - len(missing), faltan=missing
    )
    if not missing:
        return Outcome(result)
    message = f"Missing, of {len(expected)} expected: {some(missing)}."
    remedy = "Add each with nuevo, or as an alias of a node that exists."
    return Outcome(result, Conflict(message, remedy))


def show_merge(result: Merge) -> Iterator[str]:
    merged = f"{result['nodo'].nombre} is now one with {result['en'].nombre}"
    yield f"{merged}; `{result['deshacer']}` undoes it."
    yield from value_lines(result["contradicciones"], result["ahora"])


def show_coverage(result: Coverage) -> Iterator[str]:
    yield f"telar knows {result['presentes']} of {result['esperados']} names."
    yield from brief_list("FALTAN", result["faltan"], 200)


@command("cobertura", RECORD, READ, show_coverage)
def cmd_cobertura(
    tx: Tx,
    fichero: InputFile = arg(INPUT_FILE),
    tipo: str | None = opt("Count only nodes of this type.  [default: any but trabajo]", A_TYPE),
) -> Outcome[Coverage]:
    """Say which names of an inventory are missing.

    FICHERO has one name on each line. Exit 4 if any is missing.

    $ telar cobertura inventory.txt --tipo recurso
    """
    return coverage(tx, fichero, tipo)


SCOPES = one_of("SCOPE", ALIAS_SCOPES, "an alias's scope")


@command(
    "alias", RECORD, GUARDED, says("{nodo.nombre}: alias {alias} ({alcance})."), unless=own_new_node
)
def cmd_alias(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    texto: str = arg(TEXT),
    alcance: str = opt(
        "exacto, which also names the node; or amplio, restringido or relacionado.",
        SCOPES,
        default="exacto",
    ),
    quitar: bool = opt("Close this alias."),
) -> Alias:
    """Give a node another name.

    $ telar alias yard-reader "the arch"
    """
    node = usable(tx, find(tx, nodo))
    if quitar:
        return drop_alias(tx, node, texto)
    return {
        **add_alias(tx, node, texto, alcance),
        "posibles_duplicados": possible_duplicates(tx, [node])[node.id],
    }


@command("fusionar", RECORD, PERSON, show_merge)
def cmd_fusionar(
    tx: Tx,
    a: str = arg(ANY_NODE),
    b: str = arg(ANY_NODE),
    motivo: str | None = opt("Why they are one.", REASON),
) -> Merge:
    """Merge A into B. A person's act.

    Its links, facts, rules and secrets follow, and facts that collide become contradictions.

    $ telar fusionar gate-reader yard-reader --como ana
    """
    return merge(tx, find(tx, a, follow=False), find(tx, b))


@command("separar", RECORD, PERSON, says("{nodo.nombre} stands apart from {de.nombre} again."))
def cmd_separar(
    tx: Tx, a: str = arg(ANY_NODE), motivo: str | None = opt("Why they are two.", REASON)
) -> dict[str, Node]:
    """Undo the merge of A. A person's act.

    $ telar separar gate-reader --como ana
    """
    return unmerge(tx, find(tx, a, follow=False))


@command("distintos", RECORD, PERSON, says("{a.nombre} and {b.nombre} are different things."))
def cmd_distintos(
    tx: Tx,
    a: str = arg(ANY_NODE),
    b: str = arg(ANY_NODE),
    motivo: str | None = opt("How they differ.", REASON),
) -> dict[str, Node]:
    """Say that two look-alikes are not one. A person's act.

    $ telar distintos north-gate south-gate --como ana
    """
    return declare_distinct(tx, find(tx, a), find(tx, b))


# --- Recall: what is alike ---
# Jobs and lessons are matched by the words and files that they share. A rarer one counts for more,
# and so does a later job. The constants were chosen on several projects' histories, and
# docs/recall.md has the figures.

# These say that something was done, not what.
TASK_WORDS = """add fix update remove use make change create improve new set up check review write
    anadir agregar arreglar corregir actualizar quitar eliminar usar hacer cambiar crear mejorar
    nuevo revisar"""
ANY = "*"  # a term that every job and lesson has, and so counts them
TEAM = "*team"  # a term that the whole team's lessons have
# SQL: node n is one of Beads' memories, a resource that an import made only to carry a lesson.
IS_MEMORY = "(n.tipo = 'recurso' AND n.origen IS NOT NULL AND n.autor = 'beads')"
MOST_GUESSES = 5
POSTINGS_READ = 600  # of a common term, only the newest count
AGE_WEIGHT = -0.15  # the power of the number of jobs since


@functools.lru_cache(maxsize=1 << 16)
def root_of(word: str) -> str:
    """Its stem, without an English verb's ending."""
    return stem(re.sub(r"(?<=...)(ing|ed)$", "", word))


@functools.cache
def task_roots() -> frozenset[str]:
    return frozenset(map(root_of, TASK_WORDS.split()))


def roots_of(text: str) -> dict[str, str]:
    """The roots that say what a text is about, in order, each with the word that it came from.

    An identifier counts whole and in its parts: `retry_count`, `utf8` and `parseDate`.
    """
    text = text[:2000].replace("'s ", " ").replace("’s ", " ")
    words = words_of(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", text))
    for word in list(words):
        if not word.isalpha():
            words += re.findall(r"[a-z]{2,}|\d{2,}", word)
    if "_" in text:
        words += re.findall(r"\b[a-z0-9]+(?:_[a-z0-9]+)+", text.lower())
    roots: dict[str, str] = {}
    for word in words:
        if word not in STOPS and root_of(word) not in task_roots():
            roots.setdefault(root_of(word), word)
    return roots


def terms_of(kind: str, text: str) -> list[str]:
    """What one text of a job or lesson is matched by. A file comes as REPO:PATH."""
    if kind == "fichero":
        file_name = re.split("[:/]", text)[-1]
        return [f"f:{text}", *roots_of(file_name.rsplit(".", 1)[0])]
    roots = list(roots_of(text))
    if kind == "titulo":  # a word that two titles share counts twice
        return roots + [f"t:{root}" for root in roots]
    return roots[:80] if kind == "leccion" else roots[:40]


def _post(tx: Tx, kind: str, record: int, terms: Iterable[str]) -> None:
    tx.postings.post(kind, record, set(map(stem_term, terms)), RECALL_BUCKETS, RECALL_BLOCK)


class JobText(NamedTuple):
    """A title, line, lesson or file of a job, and the change that stored it."""

    nodo: int
    clase: str
    id: int
    texto: str
    alta: int


JOB_TEXTS = """WITH j AS (SELECT id FROM nodo WHERE id IN %s AND tipo = 'trabajo')
    SELECT nodo, 'titulo' AS clase, r.id, titulo AS texto, alta
        FROM j STRAIGHT_JOIN version r ON r.nodo = j.id
    UNION ALL SELECT nodo, tipo, r.id, LEFT(texto, 2000), alta
        FROM j STRAIGHT_JOIN linea r FORCE INDEX (por_nodo)
        ON r.nodo = j.id AND r.tipo IN ('encargo', 'decision', 'resultado')
    UNION ALL SELECT nodo, 'leccion', r.id, LEFT(valor, 2000), alta
        FROM j STRAIGHT_JOIN dato r ON r.nodo = j.id
    UNION ALL SELECT j.id, 'leccion', r.id, LEFT(valor, 2000), alta
        FROM j STRAIGHT_JOIN cambio c FORCE INDEX (por_trabajo) ON c.trabajo = j.id
        STRAIGHT_JOIN dato r ON r.alta = c.id AND r.predicado = 'leccion'
    UNION ALL SELECT nodo, 'fichero', r.id, CONCAT(repo, ':', valor), alta
        FROM j STRAIGHT_JOIN rastro r IGNORE INDEX (por_valor)
        ON r.nodo = j.id AND r.clase IN ('fichero', 'previsto')"""


def job_terms(texts: Sequence[JobText]) -> set[str]:
    """A job has none until it has left a result, a decision or a lesson."""
    if not any(text.clase in (*OUTCOME_LINES, "leccion") for text in texts):
        return set()
    files = [text for text in texts if text.clase == "fichero"]
    others = [text for text in texts if text.clase != "fichero"]
    terms = {ANY}
    for text in others + files[:50]:
        terms.update(terms_of(text.clase, text.texto))
    return terms


def remember_jobs(
    tx: Tx, jobs: Iterable[int], since: int = 0, unsent: Sequence[JobText] = ()
) -> None:
    """Index these jobs by the terms that they have gained from change `since` on."""
    for part in chunks(sorted(jobs), 2000):
        found = sorted([*tx.select(JobText, JOB_TEXTS, part), *unsent])
        for job, texts in grouped(found, lambda text: text.nodo).items():
            earlier = [text for text in texts if text.alta < since]
            _post(tx, "legado", job, job_terms(texts) - job_terms(earlier))
        if tx.postings.size > FULL_POSTINGS:
            tx.send_index()


def remember_lessons(tx: Tx, where: str, *values: object) -> None:
    """Index the lessons `r` of which `where` holds.

    One is the whole team's if it is on a job that works with nothing, or is a memory from Beads.
    """
    works_with_nothing = """NOT EXISTS (SELECT 1 FROM enlace
        WHERE origen = n.id AND relacion IN ('usa', 'sigue')
        AND alta <= r.alta AND (baja IS NULL OR baja > r.alta))"""

    ask = f"""SELECT r.id, LEFT(r.valor, 2000) AS texto, CONCAT(t.repo, ':', t.valor) AS fichero,
            IF(n.tipo = 'trabajo', {works_with_nothing}, {IS_MEMORY}) AS del_equipo
        FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo
        LEFT JOIN rastro t ON t.dato = r.id AND t.clase = 'sobre'
        WHERE r.predicado = 'leccion' AND {where} ORDER BY r.id"""
    for lesson, rows in grouped(tx.rows(ask, *values), lambda row: int(row["id"])).items():
        terms = [ANY, *terms_of("leccion", rows[0]["texto"])]
        terms += [f"f:{row['fichero']}" for row in rows if row["fichero"]]
        if rows[0]["del_equipo"]:
            terms.append(TEAM)
        _post(tx, "leccion", lesson, terms)


def remember_change(tx: Tx) -> None:
    remember_jobs(tx, tx.touched, tx.change)
    if "dato" in tx.stored:
        remember_lessons(tx, "r.alta = %s", tx.change)


RECALL_CLASSES = (INDEXED.index("legado"), INDEXED.index("leccion"))


def remember_all(tx: Tx) -> None:
    tx.write("DELETE FROM indice WHERE clase IN %s", RECALL_CLASSES)
    remember_jobs(tx, tx.column(ALL_JOBS))
    remember_lessons(tx, "TRUE")


def rebuild_index(tx: Tx) -> None:
    tx.send_index()
    tx.write("DELETE FROM indice")
    for table in ("nodo", "dato", "linea"):
        last = tx.value(f"SELECT COALESCE(MAX(id), 0) FROM {table}")
        reindex(tx, table, range(0, last + 1, BLOCK))
    remember_all(tx)


DERIVED["indice"] = rebuild_index
AT_COMMIT.append(remember_change)


class Query:
    """What a job is about: each term with its weight, and with what to call it in a reason."""

    def __init__(self, title: str, task: str, files: Sequence[Trace]) -> None:
        of_title = dict(list(roots_of(title).items())[:12])
        others = [(root, word) for root, word in roots_of(task).items() if root not in of_title]
        of_task = dict(others[:16])
        self.of_title = set(of_title)
        self.words = of_title | of_task  # by root
        self.files: dict[str, str] = {}  # paths, by term
        paths = distinct((file.repo, file.valor) for file in files)[:8]
        for repo, path in paths:
            self.files[f"f:{repo}:{path}"] = path
            self.files[f"f::{path}"] = path  # as it was recorded outside any checkout
        self.weights = dict.fromkeys(of_title, 1.0)
        self.weights |= dict.fromkeys(of_task, 0.5)
        self.weights |= {f"t:{root}": 0.5 for root in of_title}
        self.weights |= {file: 2 / len(paths) ** 0.5 for file in self.files}

    def reason(self, shared: Collection[str]) -> str:
        """Why something that has these terms is shown."""
        files = distinct(path for file, path in self.files.items() if file in shared)
        words = [word for root, word in self.words.items() if root in shared]
        reasons = []
        if files:
            reasons.append(f"also touched {some(files, 2)}")
        if words:
            reasons.append(f"shares the words {', '.join(words[:4])}")
        return "; ".join(reasons)


class Bearers(NamedTuple):
    """The jobs, or the lessons, that have one term."""

    total: int
    newest: set[int]


class Ranking:
    """How well the jobs, or the lessons, fit a query. It reads nothing."""

    def __init__(self, query: Query, bearers: Mapping[str, Bearers], ageing: float) -> None:
        import heapq
        import math

        self.query = query
        self.ageing = ageing
        self.total = bearers[ANY].total
        self.newest = max(bearers[ANY].newest, default=0)
        self.having = {wanted: bearers[wanted].newest for wanted in query.weights}
        self.rarity: dict[str, float] = {}
        self.scores: defaultdict[int, float] = defaultdict(float)
        for wanted, weight in query.weights.items():
            self.rarity[wanted] = math.log((self.total + 10) / (bearers[wanted].total or 1))
            for record in self.having[wanted]:
                self.scores[record] += weight * self.rarity[wanted]
        # A score that speaks for itself, even under a vague title.
        self.high_score = 2.5 * math.log(self.total + 10)
        self.best = heapq.nlargest(100, self.scores, key=lambda record: (self.fit(record), record))

    def freshness(self, record: int) -> float:
        """1 for the newest, and less the more have come since."""
        if record >= self.newest:
            return 1
        density = self.total / self.newest  # ids also go to nodes that left nothing
        return float(((self.newest - record) * density + 1) ** self.ageing)

    def fit(self, record: int) -> float:
        return self.scores.get(record, 0) * self.freshness(record)

    def closeness(self, record: int) -> float:
        """Its fit, unless all that it shares is a word that says little."""
        if record in self.scores and (len(self.shared(record)) > 1 or self.is_alike(record)):
            return self.fit(record)
        return 0

    def shared(self, record: int) -> set[str]:
        return {wanted for wanted, records in self.having.items() if record in records}

    def reason(self, record: int) -> str:
        return self.query.reason(self.shared(record))

    def _shares_file(self, record: int) -> bool:
        return not self.shared(record).isdisjoint(self.query.files)

    def _worth(self, roots: Iterable[str]) -> float:
        return sum(self.rarity[root] for root in roots)

    def is_alike(self, record: int) -> bool:
        """Whether it has a file in common, or scores high, or has enough of what the title says."""
        shared = self.shared(record)
        if self._shares_file(record):
            return True
        if len(shared) > 1 and self.scores[record] >= self.high_score:
            return True
        words = shared & self.query.of_title
        share = self._worth(words) / (self._worth(self.query.of_title) or 1)
        return (share >= 1 / 3 and len(words) > 1) or share * self.freshness(record) >= 0.2

    def guesses(self, known: Collection[int]) -> list[int]:
        """The best few jobs beside the `known` ones; or none, unless one is really alike."""
        unknown = [job for job in self.best if job not in known]
        best = [
            job
            for job in unknown[:MOST_GUESSES]
            if len(self.shared(job)) > 1 or self._shares_file(job)
        ]
        return best if any(map(self.is_alike, best)) else []


class BucketEnd(NamedTuple):
    """The newest entries of one row of the index, and how many bytes the whole row has."""

    clase: int
    cubo: int
    bloque: int
    size: int
    entries: bytes


def bearers_of(hashed: int, newest_first: Iterable[BucketEnd]) -> Bearers:
    """From the rows of a term's bucket. What is not read is counted by its size."""
    low = hashed & -RECALL_BLOCK
    total = 0
    records: set[int] = set()
    for row in newest_first:
        if len(records) >= POSTINGS_READ:
            total += row.size // ENTRY_BYTES
            continue
        own = [entry for entry in entries_of(row.entries) if low <= entry < low + RECALL_BLOCK]
        total += len(own) * row.size // len(row.entries)
        records.update(row.bloque * RECALL_BLOCK + entry - low for entry in own)
    return Bearers(total, records)


class Rankings(NamedTuple):
    jobs: Ranking
    lessons: Ranking
    of_team: list[int]  # the newest of the whole team's lessons


def rankings(tx: Tx, query: Query) -> Rankings:
    """All from one read of the index."""

    def bearers(kind: str) -> dict[str, Bearers]:
        return {
            wanted: bearers_of(hashed, by_bucket[INDEXED.index(kind), hashed % RECALL_BUCKETS])
            for wanted, hashed in hashes.items()
        }

    hashes = {wanted: stem_term(wanted) for wanted in (*query.weights, ANY, TEAM)}
    buckets = {hashed % RECALL_BUCKETS for hashed in hashes.values()}
    ask = """SELECT clase, cubo, bloque, LENGTH(claves) AS size, RIGHT(claves, %s) AS entries
        FROM indice WHERE cubo IN %s AND clase IN %s"""
    rows = tx.select(BucketEnd, ask, ENTRY_BYTES * POSTINGS_READ, buckets, RECALL_CLASSES)
    by_bucket = grouped(sorted(rows, reverse=True), lambda row: (row.clase, row.cubo))
    lessons = bearers("leccion")
    return Rankings(
        jobs=Ranking(query, bearers("legado"), AGE_WEIGHT),
        lessons=Ranking(query, lessons, ageing=0),
        of_team=sorted(lessons[TEAM].newest),
    )


# --- Recall: what a text names ---

NAME_LIKE = r"[\w@](?:[\w.@:+/-]*\w)?"  # web1, ops@web1.example.com, or bd-a3f8.1


class Mention(Card):
    """A resource that a job names but does not use."""

    reglas: list[Rule]
    remedio: str


def named_by(tx: Tx, identifiers: Iterable[str], phrases: Collection[str] = ()) -> list[Node]:
    """The jobs and resources that these name, newest first.

    An identifier counts only as a name. A phrase also counts as an alias, or a resource's title.
    """

    def counts(text: str, match: NameMatch) -> bool:
        node = match.node
        if node.estado == "retirado" or (match.naming != Naming.NAME and text not in phrases):
            return False
        if node.tipo == "trabajo":
            return match.naming != Naming.TITLE
        return node.tipo == "recurso"

    texts = {*identifiers, *phrases}
    names = Names(tx, numbers=False).read(texts)
    found = []
    for text in texts:
        found += [match.node for match in names.matches(text) if counts(text, match)]
    return sorted(distinct_nodes(found), key=lambda node: -node.id)


def identifiers_in(words: Iterable[str]) -> list[str]:
    """Those words, and parts of words, that are no ordinary word or number."""
    found = []
    for word in words:
        for part in (word, *re.split("[@:/]", word)):
            if part and not part.isalpha() and not part.isdigit():
                found.append(part)
    return distinct(found)


def named_in(tx: Tx, task: str, log: str = "") -> list[Node]:
    """The jobs and resources that a job's own text names. In its log, only identifiers count."""

    def is_meant(node: Node) -> bool:
        """A job titled Release is not named by every text that speaks of a release."""
        is_ordinary_word = node.nombre.isalpha() and node.nombre == slug(node.titulo)
        return node.tipo == "recurso" or not is_ordinary_word

    words = re.findall(NAME_LIKE, task[:20_000])
    identifiers = identifiers_in(words + re.findall(NAME_LIKE, log))[:300]
    phrases = set(identifiers[:20])
    for start, length in itertools.product(range(min(len(words), 80)), (1, 2, 3)):
        phrase = words[start : start + length]
        if phrase[-1].lower() not in STOPS:
            phrases.add(" ".join(phrase))
    found = list(filter(is_meant, named_by(tx, identifiers, phrases)))
    resources = ids_of(of_type("recurso", found))
    ask = f"SELECT id FROM nodo n WHERE id IN %s AND {IS_MEMORY}"
    memories = tx.column(ask, resources) if resources else []
    return [node for node in found if node.id not in memories]


def of_type(kind: NodeType, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.tipo == kind]


def mentions(tx: Tx, job: Node, resources: Sequence[Node], known: Collection[int]) -> list[Mention]:
    """The first of these resources, each with the rules that it would add to the `known` ones."""
    found: list[Mention] = []
    for node in resources[:3]:
        own_rules = [rule for rule in rules_of(tx, node.id) if not rule["general"]]
        rules = [rule for rule in own_rules if rule["id"] not in known]
        linking = command_line("enlazar", job.ref, "usa", node.ref)
        found.append({**node.card(), "reglas": rules, "remedio": linking})
    return found


def mention_lines(found: Iterable[Mention]) -> Iterator[str]:
    for mention in found:
        resource = clip(named(mention), 100)
        yield Alert(f"  recurso {resource}. If this job works on it: `{mention['remedio']}`")
        yield from rule_lines(mention["reglas"])


# --- Recall: a lesson before the mistake ---

# These need the next word to mean something, as in `npm run build`.
GROUPING = {
    "run", "compose", "exec", "get", "pr", "issue", "stash", "remote", "pip", "tool", "mod", "s3",
    "manage.py",
}  # fmt: skip
# These mean only what their operand does, so their name alone quotes nothing.
FILE_TOOLS = {
    "rm", "cp", "mv", "mkdir", "touch", "chmod", "chown", "ln", "tar", "curl", "wget", "sed", "tee",
    "kill",
}  # fmt: skip
# In a lesson these are plain English: always, or when they open a sentence.
SHELL_WORDS = {"set", "unset", "export", "source", "exit", "wait", "timeout"}
ENGLISH_VERBS = {"make", "go", "date", "test", "find", "sleep"}


def _started_by(launcher: Launcher, words: Sequence[str]) -> Sequence[str]:
    """The command among the words that follow a launcher's name."""
    at = 0
    operands = launcher.operands
    while at < len(words):
        word = words[at]
        if word.startswith("-"):
            takes_value = len(word) == 2 and word[1] in launcher.valued
            at += 2 if takes_value else 1
        elif operands:
            operands -= 1
            at += 1
        else:
            break
    return words[at:]


def invocations(words: Sequence[str]) -> Iterator[list[str]]:
    """A command, from its program's bare name on; and then any command that it starts.

    `sudo -u ops /usr/bin/make test` gives only `make test`. A launcher is itself worth a lesson
    only if it has an operand: `ssh web1 uptime` gives that, and `uptime`.
    """
    words = list(itertools.dropwhile(lambda word: re.match(r"\w+=|$", word), words[:200]))
    if not words:
        return
    program = os.path.basename(words[0])
    rest = words[1:]
    with_verb = " ".join([program, *rest[:1]])
    name = with_verb if with_verb in LAUNCHERS else program
    launcher = LAUNCHERS.get(name)
    if launcher and not launcher.shows_command:
        launcher = None
    if launcher is None or launcher.operands:
        yield [program, *rest]
    marks = [at for at, word in enumerate(rest) if word in ("--", "-exec")]
    if marks and (launcher or program in ("find", "telar")):
        yield from invocations(rest[marks[0] + 1 :])
    elif launcher:
        yield from invocations(_started_by(launcher, words[len(name.split()) :]))


class Quotation(NamedTuple):
    """One way in which a lesson may quote a command."""

    words: str  # those that it must have, by which the index finds it
    pattern: str
    argv: Sequence[str]  # the command itself


def _program_pattern(program: str) -> str:
    """Its name as a word of its own, which may open a sentence: `make` or `Make`."""
    return rf"(?<![\w.-])(?i:{re.escape(program[:1])}){re.escape(program[1:])}"


def _with_subcommand(argv: Sequence[str], operands: Sequence[str]) -> Quotation:
    """`git push`, also as `git -C shop push`; or `npm run build`."""
    some_options = r"(?: +-\S+(?: +[^\s-]\S*)?){0,3}"
    end_of_word = r"(?![\w/-]|\.\w)"
    subcommand = operands[:2] if operands[0] in GROUPING else operands[:1]
    pattern = _program_pattern(argv[0])
    for word in subcommand:
        pattern += rf"{some_options} +(?:\./)?{re.escape(word.removeprefix('./')[:200])}"
    return Quotation(" ".join([argv[0], *subcommand])[:200], pattern + end_of_word, argv)


def _with_option(argv: Sequence[str], option: str) -> Quotation:
    """`ruff --fix`, or "ruff with --fix"."""
    pattern = rf"{_program_pattern(argv[0])}(?: with| con)? +{re.escape(option)}(?![\w-])"
    return Quotation(f"{argv[0]} {option}", pattern, argv)


def _by_name_alone(argv: Sequence[str], operands: Sequence[str]) -> Quotation | None:
    """A script, such as deploy.sh; or a program that has no subcommand to be told by."""
    program = argv[0]
    name = _program_pattern(program)
    if re.search(r"\w\.\w", program) and program not in GROUPING:
        return Quotation(program, rf"{name}(?![\w-]|\.\w)", argv)
    has_subcommand = operands and re.fullmatch(r"[a-z][\w:-]*", operands[0])
    if has_subcommand or program in FILE_TOOLS | SHELL_WORDS:
        return None
    forms = [
        f"{name}`",  # `pytest`
        f"{name} +--?[a-z]",  # pytest -x
        rf"{name} +[A-Z]{{2,}}\b",  # pytest FILE
    ]
    if program not in ENGLISH_VERBS:
        forms.append(f"^{name} ")  # Pytest needs the server up
    return Quotation(program, "|".join(forms), argv)


def quotations(argv: Sequence[str]) -> list[Quotation]:
    """All the ways in which a lesson may quote a command."""
    rest = argv[1:]
    operands = [word for word in rest if word and not word.startswith("-")]
    found = []
    if operands:
        found.append(_with_subcommand(argv, operands))
    if len(operands) > 1 and rest[0].startswith("-"):  # the first may be that option's value
        found.append(_with_subcommand(argv, operands[1:]))
    for word in rest[:20]:
        if re.match(r"--\w", word):
            found.append(_with_option(argv, word.partition("=")[0]))
    return found + present([_by_name_alone(argv, operands)])


FORBIDDING = r"(?i)\b(never|not|don.t|avoid|nunca|no|evita)\b[^.;,]{0,20}$"


def has_option(argv: Sequence[str], option: str) -> bool:
    """Whether a command has it in full, or by its first letter: `-uf` has --force."""
    letters = "".join(word[1:] for word in argv if re.fullmatch(r"-\w+", word))
    return option.lstrip("-")[0] in letters or any(word.startswith(option) for word in argv)


def quotes_command(lesson: str, quotation: Quotation) -> bool:
    """A lesson that forbids an option, as "never git push --force", is about its use alone."""
    for found in re.finditer(quotation.pattern, lesson):
        is_forbidden = re.search(FORBIDDING, lesson[: found.start()][-40:])
        option = re.match(r" +(--?\w[\w-]*)", lesson[found.end() :])
        if not (is_forbidden and option) or has_option(quotation.argv, option[1]):
            return True
    return False


PLACEHOLDER = r"[A-Z_]{2,}|<.*>|[*…]|\.\.\."  # FILE, <file>, * or …


def is_triggered(trigger: str, argv: Sequence[str]) -> bool:
    """Whether a command has the words of a --cuando, in their order."""
    from fnmatch import fnmatchcase

    last_command = re.split(r"&&|;", trigger)[-1].partition("|")[0]
    typed = [
        word.strip("'\"") for word in last_command.split() if not re.fullmatch(PLACEHOLDER, word)
    ]
    program, *wanted = [typed or [""], *invocations(typed)][-1]
    if program != argv[0]:
        return False
    unread = itertools.chain.from_iterable(re.split("[= ]", word) for word in argv[1:])
    for part in itertools.chain.from_iterable(word.split("=") for word in wanted):
        if not any(word == part or fnmatchcase(word, part) for word in unread):
            return False
    return True


def names_file(text: str, path: str) -> bool:
    """Whether a text has the path, or its end, or a folder that it is in."""
    for word in re.findall(r"[\w.@+/-]*[\w/]", text):
        ending = "/" + word.removeprefix("./")
        is_its_folder = len(word) > 1 and word.endswith("/") and ending in f"/{path}"
        is_absolute = word.startswith("/") and word.endswith(f"/{path}")
        looks_like_file = re.search("[./A-Z]", word)  # app.py, src/app or Makefile
        if is_its_folder or is_absolute or (looks_like_file and f"/{path}".endswith(ending)):
            return True
    return False


def error_marks(error: str) -> Iterator[list[str]]:
    """The runs of words by which an error can be known: its codes, or any four in a row."""
    numbered = r"(?!SHA|ISO|RFC|AES)[A-Z]+\d{3,}"  # TS2304
    exception = r"[A-Z][a-z]+[A-Z]\w+(?:Error|Exception)"  # ModuleNotFoundError, but not KeyError
    codes = re.findall(rf"\b(?:{numbered}|{exception})\b", error)
    codes += set(re.findall(r"\w+", error)).intersection(errno.errorcode.values())  # ECONNRESET
    yield from map(words_of, codes)
    words = words_of(error)
    for word, number in itertools.pairwise(words):  # ERROR 1205
        if word.isalpha() and word not in STOPS and re.fullmatch(r"\d{3,}", number):
            yield [word, number]
    for start in range(len(words) - 3):
        if len(set(words[start : start + 4]) - STOPS) > 2:
            yield words[start : start + 4]


def quotes_error(lesson: str, error: str) -> bool:
    said = f" {' '.join(words_of(lesson))} "
    return any(f" {' '.join(words)} " in said for words in error_marks(error))


def lessons_with(
    tx: Tx, wanted: Sequence[Collection[int]], also: Collection[int] = ()
) -> list[Value]:
    """The lessons that hold now and may have all the terms of one of `wanted`, newest first.

    Those numbered in `also` come too.
    """
    ids = set(also)
    all_terms = set(itertools.chain.from_iterable(wanted))
    for (_, block), buckets in postings(tx, all_terms, ["dato"]).items():
        for terms in wanted:
            ids.update(block * BLOCK + place for place in places_with_all(buckets, terms))
    if not ids:
        return []
    live = f"""SELECT r.id FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.id IN %s AND r.predicado = 'leccion' AND {MAY_HOLD} AND n.estado <> 'retirado'"""
    lessons = resolve(load_facts(tx, live, sorted(ids)[-1000:]), tx.now)
    return sorted(lessons, key=lambda lesson: -lesson["id"])


def _declared_about(tx: Tx, commands: Sequence[Sequence[str]], files: Sequence[Trace]) -> set[int]:
    """The lessons that were recorded as about one of these commands or files, or their folders."""
    paths: list[str] = []
    for file in files:
        paths += itertools.accumulate(file.valor.split("/"), "{}/{}".format)
    programs = {re.sub(r"\W", ".", argv[0][:60]) for argv in commands}
    select = "SELECT dato, clase, repo, valor FROM rastro"
    ask = f"""{select} WHERE clase = 'sobre' AND valor IN %s
        UNION ALL {select} WHERE clase = 'cuando' AND valor REGEXP %s"""
    declared = set()
    for lesson, kind, repo, value in tx.tuples(ask, paths, "|".join(programs) or "^$"):
        if kind == "cuando":
            applies = any(is_triggered(value, argv) for argv in commands)
        else:
            applies = any(repo in ("", file.repo) for file in files)
        if applies:
            declared.add(lesson)
    return declared


def _naming_files(tx: Tx, lessons: Iterable[Value], files: Sequence[Trace]) -> list[Value]:
    """Those that name one of these files, unless they were learned in another repository."""
    naming = []
    for lesson in lessons:
        if any(names_file(lesson["valor"], file.valor) for file in files):
            naming.append(lesson)
    if not naming:
        return []
    ask = "SELECT nodo, repo FROM lugar WHERE nodo IN %s AND repo <> ''"
    worked_in = tx.tuples(ask, present(lesson["trabajo"] for lesson in naming))
    repos = {file.repo for file in files}
    elsewhere = {job for job, _ in worked_in} - {job for job, repo in worked_in if repo in repos}
    return [lesson for lesson in naming if lesson["trabajo"] not in elsewhere]


def lessons_about(tx: Tx, commands: Sequence[Sequence[str]], files: Sequence[Trace]) -> list[Value]:
    """The lessons that quote one of these commands, name one of these files, or are about one."""
    calls = list(itertools.chain.from_iterable(map(invocations, commands)))
    ways = list(itertools.chain.from_iterable(map(quotations, calls)))
    declared = _declared_about(tx, calls, files)
    phrases = [way.words for way in ways]
    for file in files:
        phrases += file.valor.split("/")
    found = lessons_with(tx, [set(map(term, words_of(phrase))) for phrase in phrases], declared)
    quoting = []
    for lesson in found:
        if any(quotes_command(lesson["valor"], way) for way in ways):
            quoting.append(lesson)
    about = [lesson for lesson in found if declared.intersection(lesson["apoyos"])]
    return quoting + _naming_files(tx, found, files) + about


def lessons_quoting(tx: Tx, error: str) -> list[Value]:
    if len(error) >= 1500:
        error = f"{error[:500]}\n{error[-1000:]}"
    words = words_of(error)
    terms = set(pair_terms(list(map(term, words))))
    terms.update(term(word) for word in words if len(word) > 4)
    found = lessons_with(tx, [[hashed] for hashed in terms])
    return [lesson for lesson in found if quotes_error(lesson["valor"], error)]


LESSONS_IN_A_STOP = 3


def untold_lessons(tx: Tx, told: Told, how: Telling, lessons: Iterable[Value]) -> list[str]:
    """Lines for the first few that the agent has not had. All count as told, so a repeat passes."""
    fresh = {}
    for lesson in lessons:
        # One that was told beside an error can still stop a call, so it has another key.
        key = f"nota {lesson['valor']}" if how == "nota" else lesson["valor"]
        if key not in told:
            fresh[key] = lesson
    told.note(how, {key: lesson["id"] for key, lesson in fresh.items()})
    lines = []
    for lesson in list(fresh.values())[:LESSONS_IN_A_STOP]:
        lines += [shortened(line, 700) for line in value_lines([lesson], tx.now)]
    more = len(fresh) - LESSONS_IN_A_STOP
    if more > 0:
        lines.append(f"  … and {more} more: `telar buscar --lecciones WORDS`.")
    return lines


# --- Making and changing nodes ---


class Created(Card):
    posibles_duplicados: list[Twin]
    mencionados: list[Mention]


class Alteration(TypedDict):
    campo: str
    antes: object
    despues: object


@typing.final
class Edited(Card):
    version: int
    datos: list[Assertion]
    cambios: list[Alteration]


@typing.final
class Edits(TypedDict):
    nodos: list[Edited]


def made_name(title: str, kind: str, number: int, taken: Callable[[str], object]) -> str:
    """A name from the title. The node's number is added if that alone is taken or will not do."""
    base = name = slug(title)
    while name_fault(name) or taken(name):
        name = f"{base or kind}-{number}"
        number += 1
    return name


def claim_name(tx: Tx, text: str, owner: int | None = None) -> str:
    """A name that the user chose, if no node but its `owner` has it."""
    name = valid_name(text)
    for other in select_nodes(tx, "n.clave = %s", name_key(name)):
        if other.id != owner:
            holder = f'{english(other.tipo)} {other.id}, "{clip(other.titulo, 80)}"'
            remedy = f"Choose another, or look at that one with {suggest('ver', other.id)}."
            raise Conflict(f"The name {name} is taken by {holder}.", remedy)
    return name


def given_fields(kind: str, options: Row, whose: str = "") -> Row:
    """The flags that were given, refusing those of other types."""
    given = given_values(options)
    for name in given:
        if name not in (*COMMON_FIELDS, *FIELDS[kind], *RELATIONS):
            own = [flag_of(field) for field in FIELDS[kind] if not field.endswith("_paso")]
            subject = f"{whose} is a {english(kind)}, which" if whose else f"A {english(kind)}"
            remedy = f"Its own flags are {', '.join(own)}."
            raise BadInput(f"{subject} has no {flag_of(name)}.", remedy)
    if given.pop("urgente", False):
        if given.get("prioridad"):
            raise BadInput("--urgente means --prioridad 0.", "Give only one of the two.")
        given["prioridad"] = 0
    if len(given.keys() & {"no_antes", "aparcar", "desaparcar"}) > 1:
        message = "--no-antes, --aparcar and --desaparcar each say when it may start."
        raise BadInput(message, "Give only one.")
    return given


def _edited_steps(old: list[str], given: Row) -> list[str]:
    def place_of_step(number: int, last: int) -> int:
        if not 1 <= number <= last:
            remedy = f"The procedure has {plural(len(old), 'step')}."
            raise BadInput(f"There is no step {number}.", remedy)
        return number - 1

    if len(given.keys() & {"paso", "cambia_paso", "inserta_paso", "quita_paso"}) > 1:
        message = "Steps are renumbered by each change."
        raise BadInput(message, "Make one change to them per command.")
    steps = list(given.get("paso", old))
    if "cambia_paso" in given:
        number, text = given["cambia_paso"]
        steps[place_of_step(number, len(old))] = text
    elif "inserta_paso" in given:
        number, text = given["inserta_paso"]
        steps.insert(place_of_step(number, len(old) + 1), text)
    elif "quita_paso" in given:
        del steps[place_of_step(given["quita_paso"], len(old))]
    return steps


def _named_values(flag: str, texts: Iterable[str]) -> dict[str, str]:
    values = {}
    for text in present(texts):
        pair = re.fullmatch(r"\s*([\w.-]{1,60})\s*=(.*\S.*)", text, re.DOTALL)
        if not pair or fold(pair[1]) in values:
            remedy = 'For example: --medida "visits=./count.sh" --minimo visits=100.'
            raise BadInput(f"--{flag} takes NAME=VALUE, once for each name.", remedy)
        values[fold(pair[1])] = pair[2].strip()
    return values


def _edited_measures(old: list[Measure], given: Row) -> list[Measure]:
    """New commands replace the list. A measure that keeps its name keeps its bounds."""
    measures = {measure["nombre"]: measure.copy() for measure in old}
    if "medida" in given:
        earlier = measures
        measures = {}
        for name, text in _named_values("medida", given["medida"]).items():
            new = Measure(nombre=name, orden=text)
            measures[name] = {**earlier.get(name, new), **new}
    for bound in ("minimo", "maximo"):
        for name, text in _named_values(bound, given.get(bound, ())).items():
            if name not in measures:
                remedy = f'Add --medida "{name}=COMMAND".'
                raise BadInput(f"--{bound} names {name}, which is no measure of this rule.", remedy)
            if not re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]+)?", text):
                remedy = "Write it with a decimal point, as in 0.5."
                raise BadInput(f"--{bound} {name} is not a number.", remedy)
            measures[name][bound] = float(text)
    for name, measure in measures.items():
        if measure.get("minimo", float("-inf")) > measure.get("maximo", float("inf")):
            remedy = "Its --minimo is above its --maximo."
            raise BadInput(f"The measure {name} could never pass.", remedy)
    return list(measures.values())


def _edited_requirements(tx: Tx, body: Body, given: Row, names: Names) -> Body:
    """What a rule asks before a job can close: its measures, its demands and its approvers."""
    requirements: Body = {"medidas": _edited_measures(body.get("medidas", []), given)}
    if "exige" in given:
        what = "something that a rule can demand"
        demands = {choose(word, DEMANDS, what) for word in given["exige"] if word}
        requirements["exige"] = sorted(demands)
    if "aprueba" in given:
        # An empty value clears the approvers. With none to clear, it is a script's failed lookup.
        typed = [name for name in given["aprueba"] if name or not body.get("aprueba")]
        people = {usable(tx, names.one(name, "persona")).id for name in typed}
        requirements["aprueba"] = sorted(people)
    return requirements


def _edited_tags(old: Sequence[str], given: Row) -> list[str]:
    """Of tags that differ only in case, the first stays."""
    tags: dict[str, str] = {}
    for tag in present(map(squeeze, [*given.get("etiqueta", old), *given.get("pon_etiqueta", ())])):
        tags.setdefault(tag_trait(tag), tag)
    for tag in given.get("quita_etiqueta", ()):
        tags.pop(tag_trait(tag), None)
    return list(tags.values())


def first_body(kind: NodeType, given: Row) -> Body:
    """What a new node says before its flags: a rule that governs no node is general."""
    return {"general": "rige" not in given} if kind == "regla" else {}


def _edited_dates(now: datetime, given: Row) -> Row:
    dates = {}
    if "vence" in given:
        due = given["vence"]
        is_never = "9999" in due and means_never(due)
        dates["vence"] = None if not due or is_never else parse_moment(due, now).isoformat()
    start = given.get("no_antes", "")
    if "aparcar" in given or means_never(start):
        dates["no_antes"] = NEVER.isoformat()
    elif start:
        dates["no_antes"] = parse_moment(start, now, DAY_START).isoformat()
    elif "no_antes" in given or "desaparcar" in given:
        dates["no_antes"] = None
    return dates


def edited_body(tx: Tx, kind: NodeType, old: Body, given: Row, names: Names | None = None) -> Body:
    """`old` with the given flags. An empty value takes an optional field away."""
    body = dict(old) | _edited_dates(tx.now, given)
    for field in given.keys() & {"resumen", "prioridad", "comprobacion", "motivo"}:
        body[field] = given[field]
    if given.keys() & {"etiqueta", "pon_etiqueta", "quita_etiqueta"}:
        body["etiquetas"] = _edited_tags(old.get("etiquetas", ()), given)
        if any("," in tag for tag in (*given.get("etiqueta", ()), *given.get("pon_etiqueta", ()))):
            tx.warn("A tag with a comma is one tag. For several, repeat the flag.")
    if kind == "regla":
        body.update(_edited_requirements(tx, old, given, names or Names(tx)))
    if kind == "procedimiento":
        body["pasos"] = _edited_steps(old.get("pasos", []), given)
        if not body["pasos"] or not body.get("comprobacion"):
            remedy = 'Give --paso "…" and --comprobacion "…".'
            raise BadInput("A procedure needs its steps and a final check.", remedy)
    return as_body(body)


def link_targets(tx: Tx, given: Row) -> list[tuple[str, Node]]:
    """The links that the flags ask for: each relation, and the node at its other end."""
    wanted = []
    for relation in RELATIONS:
        wanted += [(relation, find(tx, name)) for name in given.get(relation, ())]
    return wanted


def _attach(
    tx: Tx, node: Node, given: Row, wanted_links: Iterable[tuple[str, Node]]
) -> list[Alteration]:
    """Store the aliases, links and files that the flags of `nuevo` or `editar` give."""
    added = []
    for alias in given.get("alias", ()):
        added.append(("alias", add_alias(tx, node, alias)["alias"]))
    for relation, target in wanted_links:
        if link(tx, get(tx, node.id), relation, target)["nuevo"]:
            added.append((relation, target.nombre))
    files = file_traces(tx, "previsto", given.get("fichero", ()))
    store_traces(tx, node.id, files)
    added += [("fichero", file.valor) for file in files]
    return [{"campo": field, "antes": [], "despues": [value]} for field, value in added]


def taken_names(tx: Tx, names: Iterable[str]) -> set[str]:
    """The keys of those that a node has as its name, or as an alias of any scope."""
    ask = """SELECT clave FROM nodo WHERE clave IN %(keys)s
        UNION SELECT clave FROM alias WHERE clave IN %(keys)s AND baja IS NULL"""
    return set(tx.column(ask, keys=set(map(name_key, names))))


def name_taken(tx: Tx, name: str) -> bool:
    return bool(taken_names(tx, [name]))


def _assert_given(tx: Tx, node: Node, given: Row) -> list[Assertion]:
    """Store the facts that those flags give. --estado replaces the one that stands."""
    noted = []
    for predicate in ("acceso", "uso", "contacto"):
        for value in given.get(predicate, ()):
            noted.append(assert_fact(tx, node, Claim(predicate, value)))
    if "estado" in given:
        values = resolve(facts_about(tx, node.id, "estado"), tx.now)
        standing = [value for value in values if not value["aspecto"]]
        replaced = get_fact(tx, standing[0]["id"]) if len(standing) == 1 else None
        noted.append(assert_fact(tx, node, Claim("estado", given["estado"]), replaced))
    return noted


def create_node(tx: Tx, kind: NodeType, title: str, options: Row) -> Node:
    title = valid_title(title)
    given = given_fields(kind, options)
    if "nombre" in given:
        name = claim_name(tx, given["nombre"])
    else:
        name = made_name(title, kind, tx.next_id("nodo"), lambda name: name_taken(tx, name))
    body = edited_body(tx, kind, first_body(kind, given), given)
    wanted_links = link_targets(tx, given)  # first, or a missing one's near name could be this node
    node = get(tx, store_node(tx, kind, name, title, body))
    if "encargo" in given:
        add_line(tx, node.id, "encargo", given["encargo"])
    if tx.job:
        open_link(tx, node.id, "nace_de", tx.job, from_job=kind == "trabajo")
    _attach(tx, node, given, wanted_links)
    _assert_given(tx, node, given)
    return get(tx, node.id)


def use_repository(tx: Tx, job: Node, checkout: Checkout | None) -> None:
    """A job that is made or reserved inside a repository that `telar repo` registered uses it."""
    resource = repository(tx, checkout).resource
    if resource and resource not in walk(tx, [job.id], out=SCOPE):
        link(tx, job, "usa", get(tx, resource))


def describe_new(tx: Tx, node: Node, task: str | None) -> Created:
    twins = possible_duplicates(tx, [node])[node.id]
    created: Created = {**node.card(), "posibles_duplicados": twins, "mencionados": []}
    if node.tipo == "regla":
        created["general"] = node.cuerpo["general"]
    if node.tipo == "trabajo":
        resources = of_type("recurso", named_in(tx, f"{node.titulo}\n{task or ''}"))
        used = walk(tx, [node.id], out=SCOPE) if resources else set()
        unused = [resource for resource in resources if resource.id not in used]
        created["mencionados"] = mentions(tx, node, unused, known=())
    return created


def alterations(
    tx: Tx, node: Node, name: str, title: str, body: Body, given: Row
) -> list[Alteration]:
    """How a node would differ. An encargo counts by its text, and people by their names."""

    def fields(of: Body) -> Row:
        people = _people(tx, tuple(of.get("aprueba", ())))
        return {**of, "aprueba": [person.nombre for person in people], "encargo_desde": None}

    before: Row = {"nombre": node.nombre, "titulo": node.titulo, **fields(node.cuerpo)}
    after: Row = {"nombre": name, "titulo": title, **fields(body)}
    if "encargo" in given:
        before["encargo"] = "\n".join(task_texts(tx, node)) or None
        after["encargo"] = given["encargo"]
    if node.tipo == "trabajo" and "prioridad" in after:
        before.setdefault("prioridad", node.prioridad)
    return [
        {"campo": field, "antes": before.get(field), "despues": after.get(field)}
        for field in before | after
        if before.get(field) != after.get(field)
    ]


def require_version(node: Node, expected: int | None) -> None:
    if expected not in (None, node.version):
        message = f"{node.nombre} is at version {node.version}, not {expected}"
        reading = suggest("ver", node.ref, historia=True)
        remedy = f"Read it again with {reading}, then edit with --si-version {node.version}."
        raise Conflict(f"{message}: someone got there first.", remedy)


def edit_node(
    tx: Tx, node: Node, options: Row, if_version: int | None
) -> tuple[list[Assertion], list[Alteration]]:
    """Returns the facts that it noted, and what else changed."""
    if node.tipo == "regla":
        require_person(tx, "Editing a rule")
    node = usable(tx, node)
    require_version(node, if_version)
    given = given_fields(node.tipo, options, node.nombre)
    if not given:
        raise BadInput("Nothing to change was given.", "See `telar editar --help`.")
    name = claim_name(tx, given["nombre"], node.id) if "nombre" in given else node.nombre
    title = valid_title(given.get("titulo", node.titulo))
    body = edited_body(tx, node.tipo, node.cuerpo, given)
    altered = alterations(tx, node, name, title, body, given)
    if "encargo" in given:  # the log keeps the earlier ones; the briefing starts from this
        body["encargo_desde"] = add_line(tx, node.id, "encargo", given["encargo"])
    altered += _attach(tx, node, given, link_targets(tx, given))
    noted = _assert_given(tx, node, given)
    if noted or (name, title, body) != (node.nombre, node.titulo, node.cuerpo):
        if node.tipo == "regla":  # a first `rige` has just narrowed it, in a version of its own
            node = get(tx, node.id)
            body["general"] = node.cuerpo["general"]
        save_version(tx, node, name, title, body)
    return noted, altered


def _warn_if_still_deferred(tx: Tx, jobs: Iterable[Node]) -> None:
    for job in jobs:
        above = load(tx, walk(tx, [job.id], out=["parte_de"])).values() if job.no_antes else ()
        causes = [parent.ref for parent in above if "no_antes" in parent.cuerpo]
        if causes:
            ending = suggest("editar", *causes, desaparcar=True)
            tx.warn(f"Some parts stay deferred with their parent: {ending} ends that.")


def edit_nodes(tx: Tx, nodes: Sequence[Node], options: Row, if_version: int | None) -> list[Edited]:
    if len(nodes) > 1 and (options["nombre"] or options["alias"] or if_version is not None):
        message = "--nombre, --alias and --si-version are for one node."
        raise BadInput(message, "Edit each in a command of its own.")
    if any(node.tipo != "regla" for node in nodes):
        tx.reason = options.pop("motivo")
    done = {node.id: edit_node(tx, node, options, if_version) for node in nodes}
    if options["quita_etiqueta"] and not any(altered for _, altered in done.values()):
        tx.warn(
            f"No such tag of its own: {some(options['quita_etiqueta'])}."
            " One that a part takes from its parent is taken off there."
        )
    settle(tx, ids_of(of_type("trabajo", nodes)))
    edited = load(tx, done)
    if options["desaparcar"]:
        _warn_if_still_deferred(tx, edited.values())
    results: list[Edited] = []
    for number, (noted, altered) in done.items():
        node = edited[number]
        results.append({**node.card(), "version": node.version, "datos": noted, "cambios": altered})
    return results


def show_created(result: Created) -> Iterator[str]:
    yield f"Made {english(result['tipo'])} {result['id']} {named(result)}"
    for mention in result["mencionados"]:
        resource = mention["nombre"]
        if mention["reglas"]:
            resource += f", which brings {plural(len(mention['reglas']), 'rule')}"
        yield Alert(
            f"  It names {resource}, but does not use it. If it does: `{mention['remedio']}`"
        )
    if result.get("general"):
        yield Aside(
            "  It governs every job."
            " One made with --rige NODO governs only the jobs that use that node."
        )


def alteration_text(change: Alteration) -> str:
    def shown(value: object) -> str:
        if value and field in ("vence", "no_antes"):
            moment = datetime.fromisoformat(str(value))
            return "parked" if moment == NEVER else when(moment)
        return clip(as_text(value), 120) or "none"

    field = change["campo"]
    before = change["antes"]
    after = change["despues"]
    if not isinstance(before or after, list):
        return f"{field}: {shown(before)} → {shown(after)}"
    added = [shown(item) for item in listed(after) if item not in listed(before)]
    dropped = [shown(item) for item in listed(before) if item not in listed(after)]
    told = []
    if added:
        told.append(f"added {some(added)}")
    if dropped:
        told.append(f"dropped {some(dropped)}")
    return f"{field}: {'; '.join(told) or 'reordered'}"


def show_edit(result: Edited | Edits) -> Iterator[str]:
    if "nodos" in result:
        changed = [node for node in result["nodos"] if node["cambios"] or node["datos"]]
        yield f"Changed {len(changed)} of {plural(len(result['nodos']), 'node')}."
        for node in result["nodos"]:
            yield from show_edit(node)
        return
    unchanged = "" if result["cambios"] or result["datos"] else "; nothing changed"
    yield f"{result['nombre']} is at version {result['version']}{unchanged}."
    for change in result["cambios"]:
        yield f"  {alteration_text(change)}"
    for noted in result["datos"]:
        yield from show_assertion(noted)


def own_new_nodes(tx: Tx, nodo: str | Sequence[str], **_: Any) -> bool:
    """A session may correct what it made in the last hour, without holding a job.

    A rule passes too, since changing one then makes the stricter demand for a person.
    """
    nodes = find_all(tx, listed(nodo))
    return all(node.tipo == "regla" or may_correct(tx, node.id, node.alta) for node in nodes)


PRIORITY = Kind("N", lambda text: whole_number(text, high=4))
NODE_FLAGS = {
    "nombre": opt("Its unique name.  [default: made from the title]", Kind("NAME")),
    "resumen": opt("A short summary.", ERASABLE),
    "etiqueta": opt("A tag. Repeatable.", ERASABLE, many=True),
    "alias": opt("Another exact name for it. Repeatable.", TEXT, many=True),
    "encargo": opt("trabajo: what is asked.", TEXT),
    "prioridad": opt(
        "trabajo: 0, which comes first, to 4.  [default: its parent's, or 2]", PRIORITY
    ),
    "urgente": opt("trabajo: priority 0."),
    "vence": opt("trabajo: when it is due.", DATE),
    "no_antes": opt("trabajo: keep it and its parts out of the queue until then.", DATE),
    "aparcar": opt("trabajo: keep it and its parts out of the queue, with no date."),
    "fichero": opt("trabajo: a file that it is likely to touch. Repeatable.", TRACKED, many=True),
    "acceso": opt("recurso: how to reach it. Repeatable.", TEXT, many=True),
    "uso": opt("recurso: how it is used. Repeatable.", TEXT, many=True),
    "estado": opt("recurso: how it stands now.", TEXT),
    "paso": opt("procedimiento: each step, in order.", TEXT, many=True),
    "comprobacion": opt("procedimiento: the final check.", TEXT),
    "motivo": opt("regla: why it holds.", TEXT),
    "medida": opt(
        "regla: a command that must pass before closing. Repeatable.",
        Kind("NAME=COMMAND"),
        many=True,
    ),
    "minimo": opt("regla: the least that this measure may print.", Kind("NAME=N"), many=True),
    "maximo": opt("regla: the most that this measure may print.", Kind("NAME=N"), many=True),
    "exige": opt(
        "regla: closing needs a decision, leccion or foto. Repeatable.", Kind("WHAT"), many=True
    ),
    "aprueba": opt("regla: this person must approve first. Repeatable.", A_PERSON, many=True),
    "contacto": opt("persona: how to reach them. Repeatable.", TEXT, many=True),
    **{
        relation: opt(f"Link it: {relation} this node. Repeatable.", ANY_NODE, many=True)
        for relation in RELATIONS
    },
}
EDIT_FLAGS = {
    "titulo": opt("A new title.", TEXT),
    **NODE_FLAGS,
    "pon_etiqueta": opt("Add this tag, and keep the others. Repeatable.", TEXT, many=True),
    "quita_etiqueta": opt("Take this tag off. Repeatable.", TEXT, many=True),
    "desaparcar": opt("trabajo: end its parking or its deferral."),
    "cambia_paso": opt("procedimiento: rewrite step N.", Kind("N TEXT", parts=(NUMBER, TEXT))),
    "inserta_paso": opt(
        "procedimiento: add a step that becomes step N.", Kind("N TEXT", parts=(NUMBER, TEXT))
    ),
    "quita_paso": opt("procedimiento: take step N out.", NUMBER),
}


@command("nuevo", GRAPH, FREE, show_created, more=NODE_FLAGS)
def cmd_nuevo(
    call: GuardedCall, tipo: NodeType = arg(A_TYPE), titulo: str = arg(TEXT), **options: Any
) -> Created:
    """Make a job, resource, procedure, rule or person.

    TIPO is trabajo, recurso, procedimiento, regla or persona. A rule governs every job, unless
    it is made with --rige. A procedure needs --paso and --comprobacion. What is made during a job
    is linked to that job with nace_de.

    $ telar nuevo recurso "Web server" --nombre web1 --acceso "ssh ops@web1"
    $ telar nuevo regla "No restarts before 18:00" --rige web1 --motivo "Shop hours"
    $ telar nuevo trabajo "Renew the certificate" --usa web1 --vence 7d
    """
    checkout = call.around.checkout() if tipo == "trabajo" else None

    def work(tx: Tx) -> Created:
        node = create_node(tx, tipo, titulo, options)
        use_repository(tx, node, checkout)
        return describe_new(tx, node, options["encargo"])

    return call.transact(work)


@command("editar", GRAPH, GUARDED, show_edit, unless=own_new_nodes, more=EDIT_FLAGS)
def cmd_editar(
    tx: Tx,
    nodo: tuple[str, ...] = arg(NODES, required=True),
    si_version: int | None = opt("Exit 4 unless the node is still at this version.", NUMBER),
    **options: Any,
) -> Edited | Edits:
    """Change one node or several. Earlier versions are kept.

    It changes all or none; - reads their names from stdin. --etiqueta, --paso, --encargo and
    --estado replace what was there; --acceso, --uso, --contacto and the links add to it. A rule's
    --medida, --exige and --aprueba replace too. An empty value clears what is optional. On anything
    but a rule, --motivo is the reason for the edit.

    $ telar editar desplegar --cambia-paso 2 "Migrate before the restart" --si-version 3
    $ telar listar --parte-de checkout --nombres | telar editar - --pon-etiqueta web
    """
    edited = edit_nodes(tx, find_all(tx, nodo), dict(options), si_version)
    return edited[0] if len(nodo) == 1 else Edits(nodos=edited)


# --- Where a job's work is ---

# A lease's place is noted when it starts, when it enters another checkout, where it left changes,
# where its measures ran, and when it ends.
PlaceType = Literal["inicio", "paso", "cambios", "medida", "fin"]
MOST_STAMPS = 5000  # of the uncommitted files that are noted when a lease begins
MOST_SUBMODULES = 20


class Place(TypedDict):
    maquina: str
    carpeta: str
    repositorio: str | None
    rama: str | None
    commit: str | None
    # These say how it was, only to work out later what changed:
    desde: NotRequired[float]  # by that machine's clock, which is the one that git goes by
    pendientes: NotRequired[dict[str, str]]  # the `stamp` of each uncommitted file
    incompleto: NotRequired[bool]  # there may have been more of those
    movimientos: NotRequired[int]  # how many entries its reflog had
    principal: NotRequired[str]  # the main checkout, if this is a worktree of it
    submodulos: NotRequired[list[Place]]


class Visit(NamedTuple):
    reserva: int
    clase: PlaceType
    place: Place


class Work(NamedTuple):
    """What git shows that was done in one checkout during a lease."""

    checkout: Checkout
    place: Place
    commits: list[Commit]
    files: list[str]  # changed, and not committed
    doubtful: Collection[str] = ()  # those commits and files that git cannot tell to be its own


class Repository(Card):
    nuevo: bool


def stamp(path: str, with_content: bool = True) -> str:
    """A file's size, its date and, if it is small, a checksum. A stash changes only the date."""
    import stat

    try:
        found = os.lstat(path)
        text = f"{found.st_size} {found.st_mtime_ns}"
        if with_content and stat.S_ISREG(found.st_mode) and found.st_size < MIB:
            text += f" {binascii.crc32(read_bytes(path) or b'')}"
    except OSError:
        return "gone"
    return text


def place_of(checkout: Checkout | None, folder: str) -> Place:
    place = Place(maquina=machine_name(), carpeta=folder, repositorio=None, rama=None, commit=None)
    if checkout:
        place["carpeta"] = checkout.folder
        place["repositorio"] = checkout.address
        place["rama"] = checkout.branch
        place["commit"] = checkout.head
    return place


def starting_place(checkout: Checkout | None, folder: str) -> Place:
    """A place, with all that is needed to tell later what was done in it since now."""
    place = place_of(checkout, folder)
    place["desde"] = time.time()
    place["pendientes"] = {}
    if checkout is None:
        return place
    files = uncommitted(checkout)
    for count, path in enumerate(itertools.islice(files or (), MOST_STAMPS)):
        whole_path = os.path.join(checkout.folder, path)
        place["pendientes"][path] = stamp(whole_path, with_content=count < MOST_FILES)
    place["incompleto"] = files is None or len(files) > MOST_STAMPS
    place["principal"] = checkout.main
    moves = git(checkout.folder, "rev-list", "--walk-reflogs", "--count", "HEAD", "--")
    if moves or not checkout.head:
        place["movimientos"] = int(moves or 0)
    inner = submodules(checkout)[:MOST_SUBMODULES]
    place["submodulos"] = [
        starting_place(found, found.folder) for found in present(map(read_checkout, inner))
    ]
    return place


def store_place(
    tx: Tx, lease: Lease, kind: PlaceType, checkout: Checkout | None, place: Place
) -> None:
    repo = repository(tx, checkout).key
    body = storable(tx, place)
    tx.open("lugar", nodo=lease.nodo, reserva=lease.id, clase=kind, repo=repo, cuerpo=body)


def visits_of(tx: Tx, job: int) -> list[Visit]:
    ask = "SELECT reserva, clase, cuerpo FROM lugar WHERE nodo = %s ORDER BY id"
    return [Visit(lease, kind, json.loads(place)) for lease, kind, place in tx.tuples(ask, job)]


def folder_of(place: Place) -> tuple[str, str]:
    return place["maquina"], place["carpeta"]


def spot(place: Place) -> tuple[str, str, str | None]:
    """What makes two places the same: machine, folder and branch."""
    return *folder_of(place), place["rama"]


def work_places(visits: Sequence[Visit], current: int | None = None) -> list[Place]:
    """Where a job's changes are, latest last.

    If the lease before the `current` one ended with no word, also where it was last seen.
    """
    found = {spot(visit.place): visit.place for visit in visits if visit.clase == "cambios"}
    earlier = [visit for visit in visits if visit.reserva != current and visit.clase != "medida"]
    if earlier and earlier[-1].clase in ("inicio", "paso"):
        found.setdefault(spot(earlier[-1].place), earlier[-1].place)
    return list(found.values())


def public(place: Place) -> Place:
    """Without what is kept only to work out later what changed."""
    shown = ("maquina", "carpeta", "repositorio", "rama", "commit")
    return cast(Place, {key: value for key, value in place.items() if key in shown})


def place_text(place: Place) -> str:
    text = place["carpeta"]
    if place["maquina"] != machine_name():
        text += f" on {place['maquina']}"
    if place["rama"]:
        text += f", branch {place['rama']}"
    if place["commit"]:
        text += f", at {place['commit'][:10]}"
    return text


# --- Where a job's work is: what git shows ---
# A commit is a job's if it can be reached now, and was made in one of its checkouts since it began.
# An uncommitted file is if its content is not what it was then. What git cannot tell is doubtful.

# Entries of git's reflog:
MAKES_A_COMMIT = r"commit|cherry-pick|revert|am\b"
REPLAYS_ONE = r"(?:rebase|pull).*\((?:pick|reword|squash|fixup|continue)\)"
MOST_MOVES = 5000


class HeadMove(NamedTuple):
    """An entry of git's reflog."""

    sha: str
    time: int
    act: str  # such as "commit (amend)"
    subject: str


def head_moves(folder: str) -> list[HeadMove]:
    """A checkout's latest, oldest first."""
    flags = ("--walk-reflogs", f"-n{MOST_MOVES}", "--date=unix", "--format=%H %gd %gs")
    log = git(folder, "log", *flags, "HEAD", "--") or ""
    moves = []
    for sha, moment, what in re.findall(r"^(\w+) \S*\{(\d+)\} (.*)", log, re.MULTILINE):
        act, _, subject = what.partition(": ")
        moves.append(HeadMove(sha, int(moment), act, subject))
    return moves[::-1]


class Inspection:
    """Works out what was done in a checkout since a lease `began`, there or elsewhere."""

    def __init__(self, checkout: Checkout, began: Place, gone: Collection[str]) -> None:
        """`gone` are the branches of the lease's worktrees of it that have since been removed."""
        self.checkout = checkout
        self.folder = checkout.folder
        self.began = began
        self.gone = gone
        self.began_here = began["carpeta"] == checkout.folder
        self.start = began["commit"] if self.began_here else None
        self.moves = head_moves(checkout.folder)
        self.doubtful: set[str] = set()

    def _shas(self, *which: str) -> list[str]:
        return (git(self.folder, "rev-list", "--ignore-missing", *which, "--") or "").split()

    @functools.cached_property
    def _first_move(self) -> int:
        """How many of its moves came before the lease: by their count, or else by the clock."""
        count = self.began.get("movimientos") if self.began_here else None
        if count == 0:
            return 0
        is_whole = len(self.moves) < MOST_MOVES
        if (
            count
            and is_whole
            and count <= len(self.moves)
            and self.moves[count - 1].sha == self.start
        ):
            return count
        second = int(self.began["desde"])
        earlier = [move for move in self.moves if move.time < second]
        if earlier:  # so it was in use before, and that very second could be either side
            for move in self.moves:
                if move.time == second and re.match(MAKES_A_COMMIT, move.act):
                    self.doubtful.add(move.sha)
        return len(earlier)

    def _made_here(self) -> list[str]:
        """What a rebase replays counts only if the lease had made it first."""
        made: list[HeadMove] = []
        for move in self.moves[self._first_move :]:
            is_ours = any(move.subject == earlier.subject for earlier in made)
            if re.match(MAKES_A_COMMIT, move.act) or (is_ours and re.match(REPLAYS_ONE, move.act)):
                made.append(move)
        return [move.sha for move in made]

    def _merged_branches(self) -> Iterator[tuple[str, str]]:
        """Each local branch that it has merged since, with the range of commits that came."""
        for before, move in itertools.pairwise(self.moves[max(0, self._first_move - 1) :]):
            if move.act.startswith("merge "):
                name = move.act.removeprefix("merge ").removeprefix("refs/heads/")
                remotes = (git(self.folder, "remote") or "").split()
                if name.partition("/")[0] not in (*remotes, "FETCH_HEAD", "refs", "@{u}"):
                    yield name, f"{before.sha}..{move.sha}"

    def _made_in_live_checkouts(self) -> set[str]:
        listing = git(self.folder, "worktree", "list", "--porcelain") or ""
        made: set[str] = set()
        for folder in re.findall(r"(?m)^worktree (.*)", listing):
            making = f"{MAKES_A_COMMIT}|{REPLAYS_ONE}"
            made.update(move.sha for move in head_moves(folder) if re.match(making, move.act))
        return made

    def _made_in_removed_worktrees(self) -> list[str]:
        """A worktree's reflog goes with it, so these are the new commits that no other explains.

        They are sure only if the lease was seen on their branch, and no remote has them.
        """
        ranges = [*self._merged_branches(), *((name, f"refs/heads/{name}") for name in self.gone)]
        if not ranges:
            return []
        since = (f"--max-age={int(self.began['desde'])}", f"^{self.began['commit'] or 'HEAD'}")
        explained = self._made_in_live_checkouts()
        found = []
        for branch, commits in ranges:
            new = [sha for sha in self._shas("--reverse", commits, *since) if sha not in explained]
            local = self._shas(commits, *since, "--not", "--remotes") if branch in self.gone else []
            self.doubtful.update(set(new) - set(local))
            found += new
        return found

    def _commits(self, shas: Iterable[str]) -> list[Commit]:
        """Those of these that can be reached now, and could not when the lease began."""
        made = distinct(shas)[-MOST_FILES:]
        if not made:
            return []
        lost = self._shas(*made, "--not", "HEAD", "--branches", "--tags", "--remotes")
        first = self.began["commit"]
        old = set(made) - set(self._shas(*made, f"^{first}")) if first else set()
        kept = [sha for sha in made if sha not in lost and sha not in old]
        commits = (read_commits(self.folder, "--no-walk=unsorted", *kept) or []) if kept else []
        if commits and self.start and self._shas("-n1", self.start, f"^{commits[-1].sha}"):
            return list(map(self._without_older_work, commits))
        return commits

    def _without_older_work(self, commit: Commit) -> Commit:
        """One that amends or squashes earlier commits has their files too."""
        differing = differing_files(self.folder, str(self.start), commit.sha)
        files = [path for path in commit.files if differing is None or path in differing]
        return commit._replace(files=files)

    def _has_changed(self, path: str) -> bool:
        """Whether a file that is uncommitted now is not as it was. If that is unknown, its date."""
        before = self.began["pendientes"].get(path) if self.began_here else None
        if before is None and self.began_here and not self.began.get("incompleto"):
            return True
        now = stamp(os.path.join(self.folder, path), with_content=before is not None).split()
        if before is not None:
            size_and_date, content = before.split()[:2], before.split()[2:]
            return now[:2] != size_and_date and not (content and now[2:] == content)
        if self.began_here:
            self.doubtful.add(path)
        return now == ["gone"] or int(now[1]) >= self.began["desde"] * 10**9

    def _files(self, states: Mapping[str, str]) -> list[str]:
        """Of the uncommitted ones, with git's letters for each."""
        tracked = [path for path, state in states.items() if state != "??"]
        others = set()
        if tracked:
            # In a merge that is not finished, those that the other side changed are its work.
            others = differing_files(self.folder, "HEAD...MERGE_HEAD") or set()
            contested = {path for path in others & set(tracked) if states[path][1] != " "}
            self.doubtful |= contested
            others -= contested
        if tracked and self.start and self.start != self.checkout.head:  # after a `reset --soft`
            differing = differing_files(self.folder, self.start)
            others |= set() if differing is None else set(tracked) - differing
        return [path for path in states if path not in others and self._has_changed(path)]

    def work_of_removed_worktrees(self) -> Work:
        place: Place = {**place_of(self.checkout, self.folder), "pendientes": {}}
        commits = self._commits(self._made_in_removed_worktrees())
        return Work(self.checkout, place, commits, [], self.doubtful)

    def work(self) -> Iterator[Work]:
        """Commits on a branch that the checkout has left are given apart."""
        states = uncommitted(self.checkout)
        files = self._files(states or {})
        place = place_of(self.checkout, self.folder)
        place["pendientes"] = dict.fromkeys(files[:1], "")  # it only matters whether there are any
        place["incompleto"] = states is None
        commits = self._commits([*self._made_in_removed_worktrees(), *self._made_here()])
        if commits and commits[-1].sha != self.checkout.head:
            last = commits[-1].sha
            ask = ("for-each-ref", "--format=%(refname:short)", "--contains", last, "refs/heads")
            branches = (git(self.folder, *ask) or "").split()
            if branches and self.checkout.branch not in branches:
                left: Place = {**place, "rama": branches[0], "commit": last, "pendientes": {}}
                yield Work(self.checkout, left, commits, [], self.doubtful)
                commits = []
        yield Work(self.checkout, place, commits, files, self.doubtful)


def _with_submodules(starts: Iterable[Place]) -> Iterator[Place]:
    for place in starts:
        yield place
        yield from _with_submodules(place.get("submodulos", ()))


def survey(around: Surroundings, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
    """Ask git about this machine's checkouts that a lease has been in, and last the caller's."""
    seen = [visit.place for visit in visits if visit.reserva == lease.id]
    here = [place for place in seen if place["maquina"] == machine_name()]
    if not here or "desde" not in here[0]:
        return []
    entered = distinct(place["carpeta"] for place in here if place["repositorio"])[:5]
    starts: dict[str, Place] = {}
    gone: defaultdict[str, list[str]] = defaultdict(list)  # branches, by their main checkout
    for place in _with_submodules(place for place in here if place["carpeta"] in entered):
        if "principal" in place and not os.path.exists(os.path.join(place["carpeta"], ".git")):
            gone[place["principal"]] += present([place["rama"]])
        elif "desde" in place:
            starts.setdefault(place["carpeta"], place)
    own = around.checkout()
    others = present(map(around.checkout, [*entered, *starts, *gone]))
    found: list[Work] = []
    for checkout in distinct([*(other for other in others if other != own), *present([own])]):
        began = starts.get(checkout.folder, here[0])
        inspection = Inspection(checkout, began, gone[checkout.folder])
        if checkout == own or checkout.folder in (*entered, *starts):
            found += inspection.work()
        else:  # it has only received the work of a worktree
            found.append(inspection.work_of_removed_worktrees())
    return found


# --- Where a job's work is: recording it ---


def _sharers(tx: Tx, lease: Lease, place: Place) -> dict[int, str]:
    """The name of each other job that was held in that folder during this lease."""
    ask = """SELECT r.nodo, n.nombre, l.cuerpo FROM reserva r FORCE INDEX (abiertas)
        STRAIGHT_JOIN lugar l ON l.reserva = r.id STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE (r.baja IS NULL OR r.baja > %(began)s) AND r.nodo <> %(job)s
        AND r.hasta > (SELECT fecha FROM cambio WHERE id = %(began)s)"""
    return {
        job: name
        for job, name, theirs in tx.tuples(ask, began=lease.alta, job=lease.nodo)
        if folder_of(json.loads(theirs)) == folder_of(place)
    }


def attributed(
    work: Work, repo: str, mine: set[str], theirs: set[str], is_shared: bool
) -> Iterator[Trace]:
    """A checkout's changes, as this job's traces.

    `mine` and `theirs` are the files and commits known to be this job's, and other jobs'. The
    smallest changes come first, so that one huge commit cannot crowd the rest out.
    """
    changes = [
        [Trace("fichero", repo, path, is_shared or path in work.doubtful) for path in work.files]
    ]
    for commit in work.commits:
        has_mine = not mine.isdisjoint(commit.files)
        has_theirs = not theirs.isdisjoint(commit.files)
        if commit.sha in theirs or (has_theirs and not has_mine):
            continue
        is_unclear = is_shared or commit.sha in work.doubtful
        is_doubtful = is_unclear and (has_theirs or not has_mine)
        yield Trace("commit", repo, commit.sha, is_doubtful)
        changes.append([Trace("fichero", repo, path, is_doubtful) for path in commit.files])
    for files in sorted(changes, key=len):
        yield from (file for file in files if file.valor not in theirs)


def _record_changes(tx: Tx, lease: Lease, work: Work) -> None:
    known = set(traces_of(tx, lease.nodo))
    sharers = _sharers(tx, lease, work.place)
    claimed = """SELECT valor FROM rastro WHERE nodo IN %s AND clase = 'fichero' AND NOT dudoso
        UNION SELECT valor FROM rastro WHERE clase = 'commit' AND valor IN %s AND NOT dudoso"""
    theirs = set(tx.column(claimed, sharers, [commit.sha for commit in work.commits]))
    mine = {trace.valor for trace in known if trace.clase == "fichero" and not trace.dudoso}
    repo = repository(tx, work.checkout).key
    traces = distinct(attributed(work, repo, mine, theirs, bool(sharers)))
    new = [trace for trace in traces if known.isdisjoint({trace, trace._replace(dudoso=False)})]
    commit_count = sum(trace.clase == "commit" for trace in new)
    del new[commit_count + MOST_FILES :]
    store_traces(tx, lease.nodo, storable(tx, new))
    if traces or mine.intersection(work.files):
        store_place(tx, lease, "cambios", work.checkout, work.place)
    doubtful = some(trace.brief for trace in new if trace.dudoso)
    if doubtful and sharers:
        tx.warn(
            f"{some(sharers.values())} shared the checkout {work.checkout.folder}, so telar cannot"
            f" tell whose these are: {doubtful}. A worktree each avoids that."
        )
    elif doubtful:
        tx.warn(f"git cannot tell whether these are this job's, so they are doubtful: {doubtful}.")


def record_work(tx: Tx, lease: Lease, found: Sequence[Work]) -> None:
    if found:
        store_place(tx, lease, "fin", found[-1].checkout, public(found[-1].place))
    for work in found:
        if work.place.get("incompleto"):
            folder = work.checkout.folder
            tx.warn(f"`git status` failed or was slow in {folder}, so only commits were recorded.")
        if work.commits or work.files:
            _record_changes(tx, lease, work)


def own_visits(tx: Tx) -> tuple[Lease | None, list[Visit]]:
    lease = own_lease(tx)
    if lease is None or lease.baja:
        return None, []
    return lease, visits_of(tx, lease.nodo)


def _contains(place: Place, other: Place) -> bool:
    """Whether the commit of one place has that of another in its history."""
    commits = (other["commit"] or "HEAD", place["commit"] or "HEAD")
    return git(place["carpeta"], "merge-base", "--is-ancestor", *commits) is not None


def misplaced_measures(visits: Sequence[Visit], found: Sequence[Work], lease: int) -> Iterator[str]:
    """Warnings, if the measures last ran somewhere that does not have the job's work."""
    measured = first_of(visit.place for visit in reversed(visits) if visit.clase == "medida")
    if measured is None:
        return
    latest = [Visit(lease, "cambios", work.place) for work in found if work.commits or work.files]
    visits = [*visits, *latest]
    changed = [visit.place for visit in visits if visit.clase == "cambios"]
    for place in work_places(visits, lease):
        is_committed = place in changed and place.get("pendientes") == {}
        if spot(place) == spot(measured) or (is_committed and _contains(measured, place)):
            continue
        yield (
            f"The measures ran in {place_text(measured)}, but the job's work is in"
            f" {place_text(place)}. They may not have tested it."
        )


def leaving(
    call: GuardedCall, work: Callable[[Tx], T], checks: Callable[[Tx], object] | None = None
) -> T:
    """Run `work`, which ends the caller's lease, after recording what git shows of that lease.

    git runs between a read and the write, never inside a transaction. `checks` are a closing's,
    and come before anything is recorded.
    """

    def still_holds(tx: Tx, lease: Lease) -> bool:
        current = own_lease(tx)
        is_open = current is not None and current.id == lease.id and current.baja is None
        return is_open and tx.job in (None, lease.nodo)  # a person may be closing another job

    def recorded(tx: Tx) -> T:
        if checks:
            checks(tx)
        if lease and still_holds(tx, lease):
            record_work(tx, lease, found)
            for warning in warnings:
                add_note(tx, lease.nodo, f"Warning: {warning}")
                reopening = suggest("reabrir", lease.nodo, motivo=...)
                tx.warn(f"{warning} If it fails there: {reopening}.")
        return work(tx)

    lease, visits = transact(call, own_visits, writing=False)
    found = survey(call.around, lease, visits) if lease else []
    warnings = list(misplaced_measures(visits, found, lease.id)) if checks and lease else []
    return call.transact(recorded)


def register_repository(tx: Tx, checkout: Checkout, name: str | None) -> Repository:
    known = repository(tx, checkout)
    asked = first_of(lookup(tx, name)) if name else None
    if known.resource:
        node = get(tx, known.resource)
        if name is None or (asked and asked.id == node.id):
            return {**node.card(), "nuevo": False}
        remedy = f"Rename it with {suggest('editar', node.ref, nombre='NAME')}."
        raise Conflict(f"This repository is already {node.nombre}.", remedy)
    if asked:
        node = usable(tx, find(tx, str(asked.id), "recurso"))
    else:
        address = storable(tx, checkout.address)
        title = name or os.path.basename(address) or "repository"
        summary = f"The git repository {address}"
        options = {"nombre": name, "resumen": summary, "etiqueta": ["repositorio"]}
        node = create_node(tx, "recurso", title, options)
    tx.open("repositorio", signo=digest(checkout.identifiers[0]), repo=known.key, nodo=node.id)
    return {**node.card(), "nuevo": True}


def show_repository(result: Repository) -> Iterator[str]:
    since = "now" if result["nuevo"] else "already"
    yield f"This repository is {since} the resource {result['nombre']}."
    yield Aside(
        "  Jobs made or reserved in any checkout of it use it, and so get its rules and lessons."
    )


def required_checkout(around: Surroundings, path: str = ".") -> Checkout:
    if checkout := around.checkout(path):
        return checkout
    where = "This folder" if path == "." else path
    remedy = around.git_fault(path) or "Check it with `git status`."
    raise BadInput(f"{where} is in no git checkout that `git` can read.", remedy)


@command("repo", GRAPH, FREE, show_repository)
def cmd_repo(call: GuardedCall, nombre: str | None = arg(RESOURCE)) -> Repository:
    """Make this checkout's repository a resource.

    From then on, jobs made or reserved inside it use it. NOMBRE may be a resource that exists.

    $ telar repo shop
    """
    checkout = required_checkout(call.around)
    return call.transact(lambda tx: register_repository(tx, checkout, nombre))


# --- Extraction: an agent's reading of a source ---

PROPOSAL_FIELDS = (
    "sujeto",
    "tipo",
    "predicado",
    "valor",
    "aspecto",
    "alias",
    "desde",
    "hasta",
    "cita",
)
MAX_PROPOSALS = 2000
Disparity = Literal["reformulado", "dividido", "omitido", "dos_nombres"]


class Proposal(NamedTuple):
    line: int
    subject: str
    kind: NodeType
    aliases: list[str]
    claim: Claim


class Lookalike(TypedDict):
    nodo: Node
    con: list[Twin]


class Extraction(TypedDict):
    creados: list[Node]
    datos: list[Assertion]
    repetidos: int
    posibles_duplicados: list[Lookalike]


class Proposed(Slotted):
    linea: int
    sujeto: str
    valor: str
    desde: datetime | None
    hasta: datetime | None
    cita: str | None


class Difference(TypedDict):
    tipo: Disparity
    a: list[Proposed]
    b: list[Proposed]
    nombres: NotRequired[list[str]]


class Convergence(TypedDict):
    a: str
    b: str
    coinciden: int
    diferencias: list[Difference]


def _proposal_fields(record: Row) -> tuple[dict[str, str], list[str]]:
    """Its texts by name, and its aliases."""
    fields = {token(name): value for name, value in record.items() if value not in (None, "")}
    expected = f"It takes {', '.join(PROPOSAL_FIELDS)}; the first four are required."
    unknown = sorted(set(map(token, record)) - set(PROPOSAL_FIELDS))
    if unknown:
        raise BadInput(f"it has an unknown field, {some(unknown)}", expected)
    lacking = [name for name in PROPOSAL_FIELDS[:4] if name not in fields]
    if lacking:
        raise BadInput(f"it has no {some(lacking)}", expected)
    aliases = listed(fields.pop("alias", None))
    if type(fields["valor"]) in (int, float):
        fields["valor"] = str(fields["valor"])
    for value in (*fields.values(), *aliases):
        if not isinstance(value, str):
            raise BadInput("a field of it is not text", expected)
        valid_text(value, "A field")
    return fields, aliases


def _proposal(tx: Tx, line: int, record: Row, words: Mapping[str, list[str]]) -> Proposal:
    fields, aliases = _proposal_fields(record)
    predicate, aspect = slot_words(words, fields["predicado"], fields.get("aspecto"))
    start, end = fact_period(tx, fields.get("desde"), fields.get("hasta"))
    claim = Claim(predicate, fields["valor"], aspect, start, end, cita=fields.get("cita"))
    subject = valid_title(fields["sujeto"])
    kind = choose(fields["tipo"], NODE_TYPES, "a type of node")
    return Proposal(line, subject, kind, aliases, claim)


def read_proposals(tx: Tx, file: InputFile) -> list[Proposal]:
    words = vocabulary(tx)
    proposals: list[Proposal] = []
    for line, record in file.objects():
        if len(proposals) == MAX_PROPOSALS:
            cause = f"a reading may have at most {MAX_PROPOSALS} assertions"
            raise file.fault(line, cause, "Split it.")
        with file.blame(line):
            proposals.append(_proposal(tx, line, record, words))
    return proposals


class Subjects:
    """The nodes that a reading speaks of. They are looked up at once, and made if they are new."""

    def __init__(self, tx: Tx, proposals: Sequence[Proposal]) -> None:
        self.tx = tx
        texts = distinct(proposal.subject for proposal in proposals)
        self.names = Names(tx, numbers=False).read(texts)
        self.nodes: dict[int, Node] = {}
        for text in texts:
            self.nodes |= {node.id: node for node in self.names.best(text)}
        self.made: list[Node] = []
        self.given_aliases: list[Node] = []
        # Whether a name is taken, for those that a new node would first ask for.
        slugs = list(map(slug, texts))
        self.taken = dict.fromkeys(map(name_key, slugs), False)
        self.taken |= dict.fromkeys(taken_names(tx, slugs), True)
        self.aliases: defaultdict[tuple[int, str], list[Row]] = defaultdict(list)
        ask = f"SELECT n.raiz, r.clave, r.id, r.alcance {owned('alias')} AND r.baja IS NULL"
        for row in tx.rows(ask, self.nodes):
            self.aliases[row["raiz"], row["clave"]].append(row)

    def _is_taken(self, name: str) -> bool:
        known = self.taken.get(name_key(name))
        return name_taken(self.tx, name) if known is None else known

    def _make(self, kind: NodeType, title: str) -> Node:
        if kind not in ("recurso", "persona"):
            cause = f"there is no {english(kind)} called {echo(title)}"
            raise BadInput(cause, "A reading makes only resources and people.")
        tx = self.tx
        name = made_name(title, kind, tx.next_id("nodo"), self._is_taken)
        node = sketch(store_node(tx, kind, name, title, {}), kind, name, title)
        if tx.job:
            open_link(tx, node.id, "nace_de", tx.job, from_job=False)
        self.names.add_new(node)
        self.taken[name_key(name)] = True
        self.made.append(node)
        return node

    def _add_alias(self, node: Node, alias: str) -> None:
        key = name_key(alias)
        stored = add_alias(self.tx, node, alias, same=self.aliases[node.id, key])
        self.aliases[node.id, key] = [dict(stored)]
        self.names.add(node, Naming.ALIAS, alias)
        self.taken[key] = True
        self.given_aliases.append(node)

    def of(self, proposal: Proposal) -> Node:
        found = [node for node in self.names.best(proposal.subject) if node.tipo == proposal.kind]
        if len(found) > 1:
            cause = f"{echo(proposal.subject)} could be any of: {names_of(found)}"
            raise BadInput(cause, "Use its name.")
        if found:
            node = usable(self.tx, self.nodes.get(found[0].id, found[0]))
        else:
            node = self._make(proposal.kind, proposal.subject)
        self.nodes[node.id] = node
        for alias in proposal.aliases:
            self._add_alias(node, alias)
        return node


def _statement(fact: Fact) -> tuple[object, ...]:
    """All that makes a proposed fact the same as one that its source has already given."""
    return fact.slot, fact.says, fact.desde, fact.hasta, fact.cita


def propose(tx: Tx, file: InputFile, source: Source) -> Extraction:
    """Store a reading. A collision becomes a contradiction, and a second run adds nothing."""

    def report(tx: Tx) -> Extraction:
        nodes = load(tx, subjects.nodes)
        rivalries = Rivalries([*facts, *(fact for _, fact in stored)])
        noted = []
        for line, fact in stored:
            earlier = [rival.id for rival in rivalries.of(fact) if rival.id < fact.id]
            noted.append(noted_fact(tx, nodes[fact.nodo], fact, earlier))
            noted[-1]["linea"] = line
        newly_named = distinct(ids_of(subjects.made + subjects.given_aliases))
        twins = possible_duplicates(tx, [nodes[node] for node in newly_named])
        return {
            "creados": [nodes[node.id] for node in subjects.made],
            "datos": noted,
            "repetidos": len(proposals) - len(stored),
            "posibles_duplicados": [
                Lookalike(nodo=nodes[node], con=twins[node]) for node in twins if twins[node]
            ],
        }

    proposals = read_proposals(tx, file)
    if not proposals:
        raise BadInput(f"{file.name} holds no assertions.", "Write one JSON object on each line.")
    subjects = Subjects(tx, proposals)
    facts = load_facts(tx, f"SELECT r.id {owned('dato')}", subjects.nodes)
    known = {_statement(fact) for fact in facts if fact.fuente == source["nombre"]}
    stored: list[tuple[int, Fact]] = []  # each with its line
    for proposal in proposals:
        with file.blame(proposal.line):
            node = subjects.of(proposal)
            claim = proposal.claim._replace(fuente=source)
            new = _draft(tx, node, claim)._replace(cita=claim.cita)
            if _statement(new) not in known:
                known.add(_statement(new))
                stored.append((proposal.line, new._replace(id=store_claim(tx, node.id, claim))))
    return later(report)


def _as_proposed(proposal: Proposal) -> Proposed:
    claim = proposal.claim
    return {
        "linea": proposal.line,
        "sujeto": proposal.subject,
        "predicado": claim.predicado,
        "aspecto": claim.aspecto or None,
        "valor": claim.valor,
        "desde": claim.desde,
        "hasta": claim.hasta,
        "cita": claim.cita,
    }


class Comparison:
    """How two readings, A and B, differ. Each step takes out what it can account for."""

    def __init__(self, a: list[Proposal], b: list[Proposal]) -> None:
        self.keywords = functools.cache(keywords)
        self.key = functools.cache(name_key)
        # What is not yet accounted for, by line:
        self.a = {proposal.line: proposal for proposal in a}
        self.b = {proposal.line: proposal for proposal in b}
        self.subjects_of_a = {self.key(proposal.subject) for proposal in a}
        self.subjects_of_b = {self.key(proposal.subject) for proposal in b}
        self.synonyms: set[frozenset[str]] = set()
        for proposal in a + b:
            for alias in proposal.aliases:
                self.synonyms.add(frozenset((self.key(proposal.subject), self.key(alias))))
        self.agreed = 0
        self.differences: list[Difference] = []
        self.other_names: defaultdict[str, list[str]] = defaultdict(list)

    def run(self) -> Comparison:
        """The surest steps come first, and all of them first among subjects with the same name."""
        for same_name in (True, False):
            self._pair(same_name, self._identity, None)
            self._find_splits(same_name)
            self._pair(same_name, self._similarity, "reformulado")
        for proposal in list(self.a.values()):
            self._account("omitido", [proposal], [])
        for proposal in list(self.b.values()):
            self._account("omitido", [], [proposal])
        reported: set[str] = set()
        for name in list(self.other_names):
            if name not in reported:
                names = depth_first([name], self.other_names.__getitem__).order[::-1]
                reported.update(names)
                self.differences.append({"tipo": "dos_nombres", "nombres": names, "a": [], "b": []})
        return self

    def _related(self, same_name: bool, a: Proposal, b: Proposal) -> bool:
        """Two names that both readings use are two things, unless one is the other's alias."""
        one = self.key(a.subject)
        other = self.key(b.subject)
        if same_name or one == other:
            return one == other
        is_unshared = one not in self.subjects_of_b or other not in self.subjects_of_a
        return a.kind == b.kind and (is_unshared or frozenset((one, other)) in self.synonyms)

    @staticmethod
    def _identity(a: Proposal, b: Proposal) -> float:
        def statement(claim: Claim) -> Claim:
            return claim._replace(valor=squeeze(claim.valor), cita=None)

        return float(a.kind == b.kind and statement(a.claim) == statement(b.claim))

    def _likeness(self, one: str | None, other: str | None) -> Likeness:
        return likeness(self.keywords(one or ""), self.keywords(other or ""))

    def _similarity(self, a: Proposal, b: Proposal) -> float:
        """How likely one is to reword the other; 0 if it does not."""
        values = self._likeness(a.claim.valor, b.claim.valor).of_all
        quotes = self._likeness(a.claim.cita, b.claim.cita).of_all
        if a.claim.predicado != b.claim.predicado:
            return values if values >= 0.6 else 0
        if self.key(a.subject) != self.key(b.subject):
            return values + quotes if max(values, quotes) >= 0.5 else 0
        holds_one_value = a.claim.aspecto or a.claim.predicado not in ACCUMULATING
        in_one_slot = a.claim.aspecto == b.claim.aspecto and holds_one_value
        if in_one_slot or values >= 0.25 or quotes >= 0.5:
            return 0.01 + values + quotes
        return 0

    def _account(self, kind: Disparity | None, a: list[Proposal], b: list[Proposal]) -> None:
        """Take these out, as a difference of this kind, or with none as an agreement."""
        for proposal in a:
            del self.a[proposal.line]
        for proposal in b:
            del self.b[proposal.line]
        for one, other in itertools.product(a, b):
            if self.key(one.subject) != self.key(other.subject):
                self.other_names[one.subject].append(other.subject)
                self.other_names[other.subject].append(one.subject)
        if kind is None:
            self.agreed += 1
        else:
            self.differences.append(
                {"tipo": kind, "a": list(map(_as_proposed, a)), "b": list(map(_as_proposed, b))}
            )

    def _pair(
        self, same_name: bool, score: Callable[[Proposal, Proposal], float], kind: Disparity | None
    ) -> None:
        scored = []
        for a, b in itertools.product(self.a.values(), self.b.values()):
            if self._related(same_name, a, b) and (points := score(a, b)):
                scored.append((-points, a.line, b.line))
        for _, line_a, line_b in sorted(scored):
            if line_a in self.a and line_b in self.b:
                self._account(kind, [self.a[line_a]], [self.b[line_b]])

    def _is_part(self, part: Proposal, whole: Proposal) -> bool:
        mine = self.keywords(part.claim.valor)
        theirs = self.keywords(whole.claim.valor)
        return len(mine) < len(theirs) and likeness(mine, theirs).of_shorter >= 0.6

    def _find_splits(self, same_name: bool) -> None:
        """What one reading says in one line, and the other in several."""
        for whole in list(self.a.values()):
            related = (b for b in self.b.values() if self._related(same_name, whole, b))
            parts = [b for b in related if self._is_part(b, whole)]
            if len(parts) > 1:
                self._account("dividido", [whole], parts)
        for whole in list(self.b.values()):
            related = (a for a in self.a.values() if self._related(same_name, a, whole))
            parts = [a for a in related if self._is_part(a, whole)]
            if len(parts) > 1:
                self._account("dividido", parts, [whole])


def converge(tx: Tx, one: InputFile, other: InputFile) -> Outcome[Convergence]:
    found = Comparison(read_proposals(tx, one), read_proposals(tx, other)).run()
    result = Convergence(
        a=one.name, b=other.name, coinciden=found.agreed, diferencias=found.differences
    )
    if not found.differences:
        return Outcome(result)
    message = f"The readings have {plural(len(found.differences), 'difference')}."
    return Outcome(result, Conflict(message, "Ask a person, or the source, which is right."))


def show_proposal(result: Extraction) -> Iterator[str]:
    by_evidence = Counter(fact["evidencia"] for fact in result["datos"])
    counts = some(f"{count} {evidence}" for evidence, count in by_evidence.items())
    stored = f"Stored {plural(len(result['datos']), 'fact')}"
    yield ": ".join(present([stored, counts])) + "."
    if result["repetidos"]:
        yield f"  {result['repetidos']} were already known from this source."
    for node in result["creados"]:
        yield f"  Made {english(node.tipo)} {named(node)}"
    for fact in result["datos"]:
        if fact["contradice"]:
            what = f"#{fact['id']}, {slot_name(fact)} of {fact['nodo'].nombre}"
            rivals = fact_numbers(fact["contradice"])
            yield Alert(f"  Line {fact['linea']}: {what}, contradicts {rivals}")


def _proposed_line(side: str, proposed: Proposed) -> str:
    subject = f"{proposed['sujeto']}, {slot_name(proposed)}"
    if proposed["desde"]:
        subject += f" desde {when(proposed['desde'])}"
    if proposed["hasta"]:
        subject += f" hasta {when(proposed['hasta'])}"
    return f"  {side} line {proposed['linea']}: {subject}: {clip(proposed['valor'], 300)}"


def show_comparison(result: Convergence) -> Iterator[str]:
    agreed = plural(result["coinciden"], "assertion")
    yield f"A is {result['a']}, and B is {result['b']}. They agree on {agreed}."
    for difference in result["diferencias"]:
        heading: str = difference["tipo"]
        if heading == "omitido":
            heading += " by B" if difference["a"] else " by A"
        yield Heading(heading)
        if "nombres" in difference:
            yield f"  one thing, it seems: {some(map(echo, difference['nombres']))}"
        yield from (_proposed_line("A", proposed) for proposed in difference["a"])
        yield from (_proposed_line("B", proposed) for proposed in difference["b"])


@command("proponer", RECORD, GUARDED, show_proposal, bulk=True)
def cmd_proponer(
    tx: Tx,
    fichero: InputFile = arg(INPUT_FILE),
    fuente: str = opt("The stored source that was read.", NAME),
) -> Extraction:
    """Store a reading of a source, checking its quotes.

    FICHERO has a JSON object on each line: sujeto, tipo, predicado and valor, and optionally
    aspecto, alias, desde, hasta and cita. A collision becomes a contradiction.

    $ telar proponer reading.jsonl --fuente yard-interview
    """
    return propose(tx, fichero, find_source(tx, fuente))


@command("converger", RECORD, READ, show_comparison, bulk=True)
def cmd_converger(
    tx: Tx, a: InputFile = arg(INPUT_FILE), b: InputFile = arg(INPUT_FILE)
) -> Outcome[Convergence]:
    """Report how two readings differ; exit 4 if they do.

    It stores nothing, and never chooses.

    $ telar converger first.jsonl second.jsonl
    """
    return converge(tx, a, b)


# --- Doubts: what a person should be asked ---

EXPECTED = {"recurso": ("acceso", "uso", "estado"), "persona": ("contacto",)}
COMPARED_VALUES = 60  # the newest of each predicate are compared with each other
COMMON_WORD = 50  # a word that more nodes than this have says nothing of which are duplicates
STALE_DAYS = 180

# The worst first.
DoubtType = Literal[
    "contradiccion", "casi_iguales", "duplicado", "no_verificada", "antigua", "vacio"
]


class Doubt(TypedDict):
    tipo: DoubtType
    nodo: Node
    pregunta: str
    remedio: str
    ordenes: list[str]  # one for each answer
    valores: list[Value]
    otro: NotRequired[Node]


class Doubts(TypedDict):
    dudas: list[Doubt]
    total: int
    sin_comprobar: int
    ahora: datetime


def _doubt(
    kind: DoubtType, node: Node, question: str, commands: list[str], *values: Value
) -> Doubt:
    remedy = ", or ".join(commands)
    return Doubt(
        tipo=kind,
        nodo=node,
        pregunta=question,
        remedio=remedy,
        ordenes=commands,
        valores=list(values),
    )


def _verdicts(values: Iterable[Value], person: str) -> list[str]:
    """The commands with which a person says that each value is true, or is not."""
    commands = []
    for value in values:
        commands.append(command_line("confirmar", value["id"], como=person))
        commands.append(command_line("retractar", value["id"], motivo=..., como=person))
    return commands


def _contradiction_starts(facts: list[Fact]) -> list[datetime]:
    """The moments at which one of these facts begins to hold against another."""
    rivalries = Rivalries(facts)
    starts: set[datetime] = set()
    for fact in facts:
        starts.update(start for start, _ in fact.spans() if rivalries.at(fact, start))
    return sorted(starts)


def _contradictions(node: Node, facts: list[Fact], now: datetime, person: str) -> Iterator[Doubt]:
    """Those of now, and then those of other times that bring in another value."""
    for (_, predicate, aspect), slot in grouped(facts, lambda fact: fact.slot).items():
        starts = _contradiction_starts(slot)
        asked_about: set[str] = set()
        for moment in [now, *starts] if starts else ():
            values = [value for value in resolve(slot, moment) if value["estado"] == CONTRADICTED]
            if asked_about.issuperset(value["valor"] for value in values):
                continue
            asked_about.update(value["valor"] for value in values)
            question = f"Which {english(aspect or predicate)} is true"
            if moment == datetime.min:
                question += " at another time"
            elif moment != now:
                question += f" on {when(moment)}"
            picks = [
                command_line("resolver", value["id"], motivo=..., como=person) for value in values
            ]
            yield _doubt("contradiccion", node, f"{question}?", picks, *values)


def _nearly_agree(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether two values share most of their words, or differ only in a number."""
    alike = likeness(one, other)
    differ_in_words = any(word.isalpha() for word in one ^ other)
    return alike.of_all >= 0.6 or (alike.of_all >= 0.25 and not differ_in_words)


def _lookalikes(node: Node, values: list[Value], person: str) -> Iterator[Doubt]:
    """Values that nearly agree, yet never collide: their aspects differ, or they accumulate."""
    words = {value["id"]: keywords(value["valor"]) for value in values}
    for predicate, same in grouped(values, lambda value: value["predicado"]).items():
        for one, other in itertools.combinations(same[-COMPARED_VALUES:], 2):
            if not _nearly_agree(words[one["id"]], words[other["id"]]):
                continue
            are_equal = squeeze(one["valor"]) == squeeze(other["valor"])
            are_confirmed = one["evidencia"] == other["evidencia"] == "confirmada"
            are_disputed = one["estado"] == other["estado"] == CONTRADICTED
            if are_equal or are_confirmed or (are_disputed and one["aspecto"] == other["aspecto"]):
                continue
            question = f"These lines of {english(predicate)} nearly agree. Are both right?"
            yield _doubt(
                "casi_iguales", node, question, _verdicts([one, other], person), one, other
            )


def _weak_values(
    node: Node, facts: list[Fact], values: list[Value], stale_before: datetime, person: str
) -> Iterator[Doubt]:
    """Values whose quote is not in their source or that are old, and slots that have none."""
    last_heard = {}
    for fact in facts:
        confirmations = [ruling.fecha for ruling in fact.juicios if ruling.clase == "confirmado"]
        last_heard[fact.id] = max([fact.registrado, *confirmations])
    for value in values:
        is_stale = max(last_heard[fact] for fact in value["apoyos"]) < stale_before
        if value["evidencia"] == "no_verificada":
            question = "Its quote is not in its source. Is it true?"
            yield _doubt("no_verificada", node, question, _verdicts([value], person), value)
        elif is_stale and value["predicado"] != "leccion":
            question = "Nobody has vouched for this lately. Is it still true?"
            yield _doubt("antigua", node, question, _verdicts([value], person), value)
    known = {value["predicado"] for value in values}
    empty = [predicate for predicate in EXPECTED.get(node.tipo, ()) if predicate not in known]
    if empty:
        commands = [command_line("anotar", node.ref, slot, ..., como=person) for slot in empty]
        yield _doubt(
            "vacio", node, f"Nothing is known of its {some(map(english, empty))}.", commands
        )


def _likeliest_twins(mine: Profile, earlier: Mapping[str, list[int]]) -> list[int]:
    """Of the earlier nodes, listed by name and by word, the ten that share most with this one."""
    shared: Counter[int] = Counter()
    for key in sorted(mine.all_marks()):
        if len(earlier[key]) <= COMMON_WORD:
            shared.update(earlier[key])
    for key in sorted(mine.names | mine.aliases):  # however common a name is, its first bearer
        shared.update(earlier[key][:1])
    return [node for node, _ in shared.most_common(10)]


def _duplicate_pairs(tx: Tx, only: Node | None) -> Iterator[Doubt]:
    """Each node against the earlier ones that share a name or an uncommon word with it."""
    nodes = select_nodes(tx, "n.estado NOT IN ('cerrado', 'retirado', 'archivado') ORDER BY n.id")
    known = profiles(tx, nodes)
    earlier: defaultdict[str, list[int]] = defaultdict(list)
    answered = declared_distinct(tx)
    for mine in known.values():
        twins = _likeliest_twins(mine, earlier)
        for key in mine.all_marks():
            earlier[key].append(mine.node.id)
        for other in map(known.__getitem__, twins):
            pair = frozenset((mine.node.raiz, other.node.raiz))
            if len(pair) < 2 or pair in answered or (only and only.id not in pair):
                continue
            why = resemblance(mine, other)
            if not why:
                continue
            answered.add(pair)
            node = known.get(mine.node.raiz, mine).node
            twin = known.get(other.node.raiz, other).node
            question = f"Is it the same as {twin.nombre} ({why})?"
            doubt = _doubt("duplicado", node, question, duplicate_commands(tx, node, twin.id))
            yield {**doubt, "otro": twin}
            if node.tipo == "trabajo":  # of many jobs with one title, each is asked about once
                break


def _worst_first(tx: Tx, found: list[Doubt], limit: int) -> list[Doubt]:
    """Of the likenesses that seldom matter, a limited list has only five."""
    imports = set(tx.column("SELECT DISTINCT alta FROM nodo WHERE origen IS NOT NULL"))

    def is_routine_job(node: Node) -> bool:
        return node.tipo == "trabajo" and (node.cerrado is not None or node.alta in imports)

    def seldom_matters(doubt: Doubt) -> bool:
        is_likeness = doubt["tipo"] in ("duplicado", "casi_iguales")
        other = doubt.get("otro", doubt["nodo"])
        return is_likeness and is_routine_job(doubt["nodo"]) and is_routine_job(other)

    def rank(doubt: Doubt) -> tuple[bool, bool, int]:
        is_lesser_on_job = doubt["tipo"] != "contradiccion" and doubt["nodo"].tipo == "trabajo"
        kind = typing.get_args(DoubtType).index(doubt["tipo"])
        return seldom_matters(doubt), is_lesser_on_job, kind

    ranked = sorted(found, key=rank)
    mattering = sum(not seldom_matters(doubt) for doubt in ranked)
    return ranked[: min(limit, mattering + 5)] if limit else ranked


def doubts(tx: Tx, only: Node | None, days: int, limit: int) -> Doubts:
    has_facts = f"{USUAL_STATES} AND (n.tipo <> 'trabajo' OR n.id IN (SELECT nodo FROM dato))"
    subjects = [only] if only else select_nodes(tx, f"{has_facts} ORDER BY n.id")
    person = someone(tx)
    found = list(_duplicate_pairs(tx, only))
    unchecked = 0
    for nodes in chunks(subjects, 1000):
        all_facts = load_facts(tx, f"SELECT r.id {owned('dato')}", ids_of(nodes))
        facts = grouped(all_facts, lambda fact: fact.nodo)
        for node in nodes:
            values = resolve(facts[node.id], tx.now)
            unchecked += sum(value["evidencia"] == "sin_comprobar" for value in values)
            found += _contradictions(node, facts[node.id], tx.now, person)
            found += _lookalikes(node, values, person)
            found += _weak_values(node, facts[node.id], values, tx.now - timedelta(days), person)
    return {
        "dudas": _worst_first(tx, found, limit),
        "total": len(found),
        "sin_comprobar": unchecked,
        "ahora": tx.now,
    }


def show_doubts(result: Doubts) -> Iterator[str]:
    for doubt in result["dudas"]:
        yield Heading(f"{doubt['tipo']} · {doubt['nodo'].nombre}: {doubt['pregunta']}")
        for line in value_lines(doubt["valores"], result["ahora"]):
            yield shortened(line, 400)
        for line in doubt["ordenes"]:
            yield Aside(f"  {line}")
    yield from left_out(result["total"] - len(result["dudas"]))
    if not result["total"]:
        yield "No doubts about what was entered. `telar cobertura FILE` looks for what was not."
    if result["sin_comprobar"]:
        unchecked = plural(result["sin_comprobar"], "value")
        yield Aside(f"Not listed: {unchecked} with no quote or confirmation.")


@command("dudas", RECORD, READ, show_doubts, bulk=True)
def cmd_dudas(
    tx: Tx,
    nodo: str | None = arg(ANY_NODE),
    dias: int = opt("A fact is stale after this long.", DAYS, default=STALE_DAYS),
    limite: int = rows_shown(50),
) -> Doubts:
    """List what a person should be asked.

    Contradictions, values that nearly agree, possible duplicates, quotes that are not in their
    source, stale facts and empty slots.

    $ telar dudas web1
    """
    return doubts(tx, maybe_find(tx, nodo), dias, limite)


# --- The vault ---


class Secret(TypedDict):
    nombre: str
    version: int
    recurso: NotRequired[Node | None]
    fecha: NotRequired[datetime]  # in a list: when it was stored, and last read
    leido: NotRequired[datetime | None]


class Secrets(TypedDict):
    secretos: list[Secret]
    total: int


class Request(Change):
    nombre: str
    version: int
    concedida: bool


class Requests(TypedDict):
    accesos: list[Request]
    total: int


class Key(TypedDict, total=False):
    clave_id: str
    fichero: str
    cifrados: int  # after a rotation
    otras_maquinas: str
    clave: str  # when it is exported
    cambio: int


class Revealed(TypedDict):
    nombre: str
    valor: str | None  # None if it is not text
    base64: str


class Executed(TypedDict):
    codigo: int
    salida: str
    errores: str


def secret_names(tx: Tx, resources: Collection[int]) -> defaultdict[int, list[str]]:
    ask = f"SELECT n.raiz, r.nombre {owned('secreto')} AND r.baja IS NULL ORDER BY r.nombre"
    names = defaultdict(list)
    for node, name in tx.tuples(ask, resources):
        names[node].append(name)
    return names


def vault_id(tx: Tx) -> str | None:
    found: str | None = tx.value(VAULT_ID)
    return found


def _first_key(tx: Tx) -> bytes:
    """The one in TELAR_CLAVE, or else a new one."""
    if os.environ.get("TELAR_CLAVE"):
        key = list(keyring().values())[-1]
    else:
        key = os.urandom(32)
        save_keys(key)
        tx.warn(
            f"Made the vault's key, in {home_path('clave')}."
            " Keep a copy elsewhere: without it no secret can be read."
        )
    tx.open("llave", huella=key_id(key))
    return key


def vault_key(tx: Tx, create: bool = False) -> bytes:
    """The key that the database names. Only a vault with none yet may get a new one."""
    wanted = vault_id(tx)
    keys = keyring()
    if wanted in keys:
        return keys[wanted]
    if wanted:
        cause = f"it needs the key with id {wanted}, and {why_no_key()}"
        raise TelarError(f"The vault cannot decrypt: {cause}.", KEY_REMEDY)
    if not create:
        remedy = f"It gets one with the first {suggest('boveda guardar', 'NOMBRE')}."
        raise NotFound("The vault has no key yet.", remedy)
    return _first_key(tx)


def latest_secret(tx: Tx, name: str) -> Row | None:
    ask = """SELECT s.*, n.raiz AS recurso FROM secreto s LEFT JOIN nodo n ON n.id = s.nodo
        WHERE s.clave = %s ORDER BY s.version DESC LIMIT 1"""
    return tx.row(ask, name_key(name))


def find_secret(tx: Tx, name: str, retired: bool = False) -> Row:
    secret = latest_secret(tx, name)
    if secret and (retired or not secret["baja"]):
        return secret
    names = near(name, tx.column("SELECT nombre FROM secreto WHERE baja IS NULL"))
    fate = "was retired" if secret else "does not exist"
    remedy = f"{near_hint(names)}See {suggest('boveda listar')}."
    raise NotFound(f"The secret {echo(name)} {fate}.", remedy)


def require_use(tx: Tx, secret: Row) -> None:
    """A resource's secret is for a person, or for a job that uses it and has its approvals.

    Such a job has read the resource's rules. Approval comes first, since to use a secret is to act.
    """
    if tx.person or not secret["recurso"]:
        return
    lease = active_lease(tx)
    if secret["recurso"] not in walk(tx, [lease.nodo], out=SCOPE):
        job = get(tx, lease.nodo)
        resource = get(tx, secret["recurso"])
        belongs = f"The secret {secret['nombre']} belongs to {resource.nombre}"
        linking = suggest("enlazar", job.ref, "usa", resource.ref)
        remedy = f"If it does, say so with {linking}, then read {suggest('reglas')}."
        raise Refused(f"{belongs}, which {job.nombre} does not use.", remedy)
    missing = missing_approvals(tx, lease.nodo, rules_of(tx, secret["recurso"]))
    if missing:
        causes = some(refusal.message for refusal in missing)
        message = f"{lease.nombre} cannot use the secret {secret['nombre']}: {causes}."
        raise Refused(message, missing[0].remedy)


@once
def _is_new_secret(tx: Tx, name: str) -> bool:
    secret = latest_secret(tx, name)
    if secret is None or not just_made(tx, secret["alta"]):
        return False
    read_by_another = """SELECT 1 FROM consulta q JOIN cambio c ON c.id = q.alta
        WHERE q.secreto = %s AND q.concedida AND c.sesion <> %s"""
    return not tx.value(read_by_another, secret["id"], tx.session)


def own_new_secret(tx: Tx, nombre: str, **_: object) -> bool:
    """A session may correct a secret that it stored in the last hour, if no other has read it."""
    return _is_new_secret(tx, nombre)


def warn_if_written(tx: Tx, name: str, text: str) -> None:
    found = written_in(tx, text) if len(text) >= MIN_LEAK else []
    if found:
        remedy = f"Blank it with {suggest('tachar', secreto=name, motivo=...)}."
        tx.warn(f"The value of {name} is already written in {some(found)}. {remedy}")


def store_secret(tx: Tx, name: str, value: bytes, resource: Node | None, replace: bool) -> Secret:
    name = valid_name(name)
    if not is_shell_safe(name):
        remedy = "Use letters, digits and . _ - only, as in web1-root."
        raise BadInput("A secret's name goes into commands.", remedy)
    screen(tx, name)
    old = find_secret(tx, name) if replace else latest_secret(tx, name)
    if old and not old["baja"] and not replace:
        message = f"There is already a secret called {old['nombre']}."
        raise Conflict(message, "To change its value, add --reemplaza.")
    tied_to = None
    if old and replace:
        if not own_new_secret(tx, name):
            require_use(tx, old)
        tied_to = old["nodo"]
    box = cipher(vault_key(tx, create=True))
    if resource:
        tied_to = usable(tx, resource).id
    row: Row = {"nombre": name, "version": 1}
    if old:
        row = {"nombre": old["nombre"], "version": old["version"] + 1}
    tx.close("secreto", "clave = %s", name_key(name))
    tx.open("secreto", clave=name_key(name), nodo=tied_to, cifrado=seal(box, row, value), **row)
    warn_if_written(tx, name, value.strip().decode(errors="replace"))
    if value.endswith(b"\n") and value.count(b"\n") == 1:
        remedy = "If `echo` added it, store it again with --linea --reemplaza."
        tx.warn(f"The value ends in a newline, which was kept. {remedy}")
    resource = get(tx, tied_to) if tied_to else None
    return {"nombre": row["nombre"], "version": row["version"], "recurso": resource}


def retire_secret(tx: Tx, name: str) -> Secret:
    secret = find_secret(tx, name)
    if not own_new_secret(tx, name):
        require_use(tx, secret)
    tx.close("secreto", "id = %s", secret["id"])
    return {"nombre": secret["nombre"], "version": secret["version"]}


def reveal(tx: Tx, names: Iterable[str]) -> dict[str, bytes]:
    secrets = {name: find_secret(tx, name) for name in names}
    for secret in secrets.values():
        require_use(tx, secret)
        tx.open("consulta", secreto=secret["id"], concedida=True)
    box = cipher(vault_key(tx))
    return {name: unseal(box, secret) for name, secret in secrets.items()}


def list_secrets(tx: Tx, limit: int) -> Secrets:
    last_read = """SELECT MAX(k.fecha) FROM secreto v
        JOIN consulta q ON q.secreto = v.id JOIN cambio k ON k.id = q.alta
        WHERE v.clave = s.clave AND q.concedida"""
    select = f"s.nombre, s.version, n.raiz AS recurso, c.fecha, ({last_read}) AS leido"
    source = """FROM secreto s JOIN cambio c ON c.id = s.alta LEFT JOIN nodo n ON n.id = s.nodo
        WHERE s.baja IS NULL"""
    found, total = tx.page(select, source, "s.nombre", limit)
    return {"secretos": with_nodes(tx, found, "recurso"), "total": total}


def secret_requests(tx: Tx, name: str | None, limit: int) -> Requests:
    select = """s.nombre, s.version, q.concedida,
        c.fecha, c.sesion, c.trabajo, c.persona, c.orden, c.motivo"""
    source = "FROM consulta q JOIN secreto s ON s.id = q.secreto JOIN cambio c ON c.id = q.alta"
    key = None
    if name is not None:
        key = find_secret(tx, name, retired=True)["clave"]
        source += " WHERE s.clave = %(key)s"
    found, total = tx.page(select, source, "q.id DESC", limit, key=key)
    found = [row | {"concedida": bool(row["concedida"])} for row in reversed(found)]
    return {"accesos": with_nodes(tx, found, "trabajo", "persona"), "total": total}


def abandon_key(tx: Tx) -> Key:
    """Start again when the key is lost. The old values stay, retired, in case it turns up."""
    require_person(tx, "Giving up the vault's key")
    wanted = vault_id(tx)
    if not wanted or has_key(wanted):
        raise Conflict("The vault's key is not lost.", "To change it, leave --perdida out.")
    names = tx.column("SELECT nombre FROM secreto WHERE baja IS NULL ORDER BY nombre")
    tx.close("secreto", "TRUE")
    tx.warn(f"These secrets were retired, and must be stored again: {some(names, 50)}.")
    return _switch_key(tx, [os.urandom(32)], 0)


def _switch_key(tx: Tx, keys: Sequence[bytes], count: int) -> Key:
    save_keys(*keys)
    tx.close("llave", "TRUE")
    tx.open("llave", huella=key_id(keys[-1]))
    return Key(
        clave_id=key_id(keys[-1]),
        cifrados=count,
        fichero=home_path("clave"),
        otras_maquinas=KEY_REMEDY,
    )


def rotate_key(tx: Tx) -> Key:
    """The new key is on disk, beside the old, before the one commit that starts to use it."""
    old = vault_key(tx)
    new = os.urandom(32)
    count = 0
    for ids in chunks(tx.column("SELECT id FROM secreto"), 20):
        for secret in tx.rows("SELECT * FROM secreto WHERE id IN %s", ids):
            try:
                sealed = seal(cipher(new), secret, unseal(cipher(old), secret))
            except TelarError as damage:  # it must not keep the others under a stolen key
                if not secret["baja"]:
                    tx.warn(damage.message)
                continue
            tx.write("UPDATE secreto SET cifrado = %s WHERE id = %s", sealed, secret["id"])
            count += 1
    return _switch_key(tx, [old, new], count)


def import_key(tx: Tx, text: str) -> Key:
    try:
        keys = [parse_key(line, "The input") for line in text.split() or [""]]
    except TelarError as error:
        raise BadInput(error.message, error.remedy) from None
    wanted = vault_id(tx)
    if wanted and wanted not in map(key_id, keys):
        raise TelarError(f"That is not this vault's key, which has the id {wanted}.", KEY_REMEDY)
    save_keys(*keys)
    for value, name in secret_values(tx).items():  # without the key, nothing kept them out
        warn_if_written(tx, name, value.strip().decode(errors="replace"))
    return {"clave_id": wanted or key_id(keys[-1]), "fichero": home_path("clave")}


def secret_lines(names: Iterable[str], indent: str) -> Iterator[str]:
    for name in names:
        using = f"telar boveda ejecutar --env VAR={name} -- COMMAND"
        yield f"{indent}secreto {name}: use it with `{using}`"


def show_secrets(result: Secrets) -> list[str]:
    rows = []
    for secret in result["secretos"]:
        read = secret["leido"] and when(secret["leido"])
        resource = secret["recurso"] and secret["recurso"].nombre
        rows.append((secret["nombre"], secret["version"], read, resource))
    if not rows:
        return ["The vault is empty. Add to it with `telar boveda guardar NOMBRE`."]
    table = in_columns(["NOMBRE", "VERSIÓN", "LEÍDO", "RECURSO"], rows)
    return table + left_out(result["total"] - len(rows))


def show_requests(result: Requests) -> Iterator[str]:
    yield from left_out(result["total"] - len(result["accesos"]))
    for request in result["accesos"]:
        nodes = present([request["persona"], request["trabajo"]])
        who = some([request["sesion"], *(node.nombre for node in nodes)])
        secret = f"{request['nombre']} v{request['version']}"
        line = f"{when(request['fecha'])} {secret} {request['orden'].split()[-1]} [{who}]"
        if request["concedida"]:
            yield f"{line}: revealed"
        else:
            yield Alert(f"{line}: refused. {request['motivo']}")
    if not result["accesos"]:
        yield "No secret has been asked for."


def show_rotation(result: Key) -> Iterator[str]:
    count = plural(result["cifrados"], "stored value")
    yield f"Encrypted {count} with the new key {result['clave_id']}, now in {result['fichero']}."
    yield (
        "Back that file up."
        " Other machines cannot read or screen secrets until they have the new key."
    )
    yield result["otras_maquinas"]


def refuse_argument(text: str) -> None:
    message = "A secret is never an argument, which others can see."
    raise BadInput(message, "Send it on stdin, or type it at the prompt.")


NO_ARGUMENTS = arg(Kind("", refuse_argument))


def revealed(call: GuardedCall, names: Collection[str]) -> dict[str, bytes]:
    """The values of these secrets. A refusal undoes its transaction, so another records it."""

    def record(tx: Tx, refusal: TelarError) -> None:
        with contextlib.suppress(TelarError):  # only to know who asked
            call.admit(tx)
        tx.reason = masked(tx, refusal.message)
        for name in distinct(names):
            tx.open("consulta", secreto=find_secret(tx, name)["id"], concedida=False)

    try:
        return call.transact(lambda tx: reveal(tx, names))
    except TelarError as refusal:
        if not isinstance(refusal, Unavailable):
            transact(call, functools.partial(record, refusal=refusal), writing=True)
            call.warnings.clear()  # a secret's name, in the refusal, may look like a password
        raise


@command(
    "boveda guardar",
    VAULT,
    FREE,
    says("Stored version {version} of the secret {nombre}."),
    unless=own_new_secret,
)
def cmd_boveda_guardar(
    call: GuardedCall,
    nombre: str = arg(NAME),
    _: tuple[None, ...] = NO_ARGUMENTS,
    recurso: str | None = opt("Reveal it only to jobs that use this resource.", RESOURCE),
    reemplaza: bool = opt("Replace its value. This needs a job, or --como.", needs=GUARDED),
    linea: bool = opt("Drop one final newline."),
) -> Secret:
    """Store a secret, from stdin or a hidden prompt.

    The value is bytes, and comes back exactly as it was stored.

    $ printf %s "$PASSWORD" | telar boveda guardar web1-root --recurso web1
    """
    value = call.console.hidden(f"Value of {inert(nombre)}: ")
    if not value.strip(b"\r\n") or len(value) > MAX_TEXT:
        remedy = "Send it on stdin, or type it at the prompt."
        raise BadInput("A secret's value must have 1 byte to 1 MiB.", remedy)
    if linea:
        value = re.sub(rb"\r?\n\Z", b"", value)

    def work(tx: Tx) -> Secret:
        return store_secret(tx, nombre, value, maybe_find(tx, recurso, "recurso"), reemplaza)

    return call.transact(work)


@command("boveda leer", VAULT, GUARDED, says("{valor}"), does=("reveals a secret",))
def cmd_boveda_leer(call: GuardedCall, nombre: str = arg(NAME)) -> Revealed | Outcome[Revealed]:
    """Print a secret. Prefer `ejecutar`, which hides it.

    It needs a job that uses the secret's resource, or --como. The request is recorded.

    $ telar boveda leer web1-root --como ana
    """
    import base64

    value = revealed(call, [nombre])[nombre]
    if call.console.raw:
        call.console.out.write(value + b"\n" if call.console.out.isatty() else value)
        return Outcome()
    text = None
    with contextlib.suppress(UnicodeDecodeError):
        text = value.decode()
    return {"nombre": nombre, "valor": text, "base64": base64.b64encode(value).decode()}


@command(
    "boveda ejecutar",
    VAULT,
    GUARDED,
    says("{salida}{errores}"),
    does=("runs programs", "reveals a secret"),
)
def cmd_boveda_ejecutar(
    call: GuardedCall,
    env: tuple[str, ...] = opt(
        "Set VAR to this secret. Repeatable.", Kind("VAR=NOMBRE"), required=True
    ),
    comando: tuple[str, ...] = arg(WORD, required=True),
) -> Outcome[Executed]:
    """Run a command with secrets, masked in its output.

    Put -- before the command. Its exit status is returned.

    $ telar boveda ejecutar --env PGPASSWORD=db-root -- psql -h db1 -c "SELECT 1"
    """
    variables = {}
    for setting in env:
        pair = re.fullmatch(r"([A-Za-z_][A-Za-z0-9_]*)=(.+)", setting)
        if not pair or pair[1] in variables:
            message = "--env takes VAR=NOMBRE, once for each variable."
            raise BadInput(message, "See `telar boveda ejecutar --help`.")
        variables[pair[1]] = pair[2]
    values = revealed(call, variables.values())
    if call.console.raw:
        streams = (call.console.out, call.console.err)
        return Outcome(status=run_masked(comando, variables, values, streams))
    outputs = (io.BytesIO(), io.BytesIO())
    code = run_masked(comando, variables, values, outputs)
    out, err = (output.getvalue().decode(errors="replace") for output in outputs)
    return Outcome({"codigo": code, "salida": out, "errores": err}, status=code)


@command("boveda listar", VAULT, READ, show_secrets)
def cmd_boveda_listar(tx: Tx, limite: int = rows_shown(200)) -> Secrets:
    """List the secrets' names, never their values.

    $ telar boveda listar
    """
    return list_secrets(tx, limite)


@command("boveda accesos", VAULT, READ, show_requests)
def cmd_boveda_accesos(
    tx: Tx, nombre: str | None = arg(NAME), limite: int = rows_shown(50)
) -> Requests:
    """Show who asked for a secret, and who was refused.

    $ telar boveda accesos web1-root
    """
    return secret_requests(tx, nombre, limite)


@command(
    "boveda retirar", VAULT, GUARDED, says("Retired the secret {nombre}."), unless=own_new_secret
)
def cmd_boveda_retirar(
    tx: Tx, nombre: str = arg(NAME), motivo: str | None = opt("Why.", REASON)
) -> Secret:
    """Stop revealing a secret.

    $ telar boveda retirar web0-root --motivo "Decommissioned"
    """
    return retire_secret(tx, nombre)


@command("boveda rotar", VAULT, GUARDED, show_rotation, does=SETS_UP, bulk=True)
def cmd_boveda_rotar(
    tx: Tx, perdida: bool = opt("The key is lost everywhere: retire every secret, and start again.")
) -> Key:
    """Encrypt every secret again, with a new key.

    $ telar boveda rotar --como ana
    """
    return abandon_key(tx) if perdida else rotate_key(tx)


@command("boveda clave exportar", VAULT, PERSON, says("{clave}"), does=("reveals a secret",))
def cmd_boveda_clave_exportar(tx: Tx) -> Key:
    """Print the vault's key. A person's act, and recorded.

    $ telar boveda clave exportar --como ana | ssh other telar boveda clave importar
    """
    key = vault_key(tx)
    return {"clave": key_text(key), "clave_id": key_id(key), "cambio": tx.change}


@command(
    "boveda clave importar",
    VAULT,
    NOTHING,
    says("The key {clave_id} is now in {fichero}."),
    does=SETS_UP,
)
def cmd_boveda_clave_importar(call: GuardedCall, _: tuple[None, ...] = NO_ARGUMENTS) -> Key:
    """Take the vault's key, from stdin or a hidden prompt.

    $ telar boveda clave importar < key.txt
    """
    text = str(decoded(call.console.hidden("Key: "), "The key"))
    return call.transact(lambda tx: import_key(tx, text), writing=False)


# --- Reminders ---

REMINDER_COLUMNS = "r.id, r.nodo, r.texto, r.fecha, r.cada"
ARCHIVED_REMINDERS = "SELECT ref FROM marca WHERE clase = 'aviso_archivado' AND baja IS NULL"


class Reminder(TypedDict):
    id: int
    nodo: Node | int  # a number under the node itself
    texto: str
    fecha: datetime
    cada: str | None


class Reminders(TypedDict):
    avisos: list[Reminder]
    total: int


class Occurrence(TypedDict):
    id: int
    fecha: datetime


class Finished(TypedDict):
    id: int
    texto: str
    siguiente: Occurrence | None


def add_reminder(
    tx: Tx, node: Node, due: datetime, text: str, every: str | None = None, chase: bool = False
) -> Reminder:
    """One that is to `chase` a blocker ends by itself when its job is unblocked."""
    node_id = usable(tx, node).id
    number = tx.open(
        "aviso", nodo=node_id, texto=text, fecha=due, cada=every, ancla=due, de_bloqueo=chase
    )
    return {"id": number, "nodo": node, "texto": text, "fecha": due, "cada": every}


def reminders(tx: Tx, until: datetime, limit: int, jobs: str = "TRUE") -> Reminders:
    """Of those on a job n, only the ones where the condition `jobs` holds."""
    source = f"""FROM aviso r STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.baja IS NULL AND r.fecha <= %s AND (n.tipo <> 'trabajo' OR {jobs})"""
    found, total = tx.page(REMINDER_COLUMNS, source, "r.fecha, r.id", limit, until)
    return {"avisos": with_nodes(tx, found, "nodo"), "total": total}


def open_reminder(tx: Tx, number: int) -> Row:
    ask = "SELECT r.*, c.sesion FROM aviso r LEFT JOIN cambio c ON c.id = r.baja WHERE r.id = %s"
    reminder = tx.row(ask, number)
    remedy = f"See {suggest('aviso listar')}."
    if not reminder:
        raise NotFound(f"There is no reminder {number}.", remedy)
    if reminder["baja"]:
        ask = """SELECT n.nombre FROM marca m JOIN nodo n ON n.id = m.nodo
            WHERE m.clase = 'de_aviso' AND m.ref = %s"""
        job = tx.value(ask, number)
        fate = f"made it into the job {job}" if job else "finished it"
        raise Conflict(f"Reminder {number} is over: {reminder['sesion']} {fate}.", remedy)
    return reminder | {"texto": storable(tx, reminder["texto"])}  # it is about to be copied


def finish_reminder(tx: Tx, reminder: Row, repeat: bool = True) -> Finished:
    """End this occurrence. The next gets its own number, so that two agents cannot skip one."""
    tx.close("aviso", "id = %s", reminder["id"])
    following: Occurrence | None = None
    if repeat and reminder["cada"]:
        after = max(reminder["fecha"], today_at(tx.now, clock.max))
        row = {name: reminder[name] for name in ("nodo", "texto", "cada", "ancla", "de_bloqueo")}
        due = next_occurrence(reminder["ancla"], reminder["cada"], after)
        following = {"id": tx.open("aviso", fecha=due, **row), "fecha": due}
    return {"id": reminder["id"], "texto": reminder["texto"], "siguiente": following}


def job_from_reminder(tx: Tx, number: int) -> Node:
    reminder = open_reminder(tx, number)
    about = find(tx, str(reminder["nodo"]))
    task = f"{reminder['texto']}\n(Aviso {number}, on {about.tipo} {about.nombre}.)"
    options: Row = {"encargo": task, "vence": reminder["fecha"].isoformat() + "Z"}
    relation = {"recurso": "usa", "procedimiento": "sigue", "trabajo": "nace_de"}.get(about.tipo)
    if relation and about.estado != "retirado":
        options[relation] = [str(about.id)]
    job = create_node(tx, "trabajo", clip(reminder["texto"], 200), options)
    if about.tipo == "regla" and about.estado == "vigente" and not about.cuerpo["general"]:
        link(tx, about, "rige", job)
    mark(tx, job.id, "de_aviso", number)
    finish_reminder(tx, reminder)
    return job


def reminder_line(reminder: Reminder) -> str:
    head = f"aviso {reminder['id']}  {when(reminder['fecha'])}"
    if reminder["cada"]:
        head += f" (every {english(reminder['cada'])})"
    if isinstance(reminder["nodo"], Node):
        head += f" {reminder['nodo'].nombre}"
    return f"  {head}: {clip(reminder['texto'], 300)}"


def show_reminders(result: Reminders) -> list[str]:
    lines = list(map(reminder_line, result["avisos"]))
    lines += left_out(result["total"] - len(lines))
    return lines or ["There are no reminders."]


def show_finished_reminder(result: Finished) -> list[str]:
    text = f"Reminder {result['id']} is over."
    following = result["siguiente"]
    if following:
        text += f" The next is reminder {following['id']}, on {when(following['fecha'])}."
    return [text]


PERIOD = opt("Repeat it: dia, semana, mes or año.", one_of("PERIOD", PERIODS, "a period"))


@command("aviso nuevo", WAITING, FREE, says("Reminder {id} on {nodo.nombre} is due {fecha}."))
def cmd_aviso_nuevo(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    fecha: str = arg(DATE),
    texto: str = arg(TEXT),
    cada: str | None = PERIOD,
) -> Reminder:
    """Set a reminder, which `cola` shows from its day on.

    $ telar aviso nuevo web1 01/03/2027 "Renew the certificate" --cada año
    """
    node = find(tx, nodo)
    return add_reminder(tx, node, parse_moment(fecha, tx.now), texto, cada and token(cada))


@command("aviso hecho", WAITING, FREE, show_finished_reminder)
def cmd_aviso_hecho(
    tx: Tx, n: int = arg(NUMBER), fin: bool = opt("Do not repeat it any more.")
) -> Finished:
    """Finish a reminder. A repeating one moves to its next date.

    $ telar aviso hecho 3
    """
    return finish_reminder(tx, open_reminder(tx, n), repeat=not fin)


@command("aviso listar", WAITING, READ, show_reminders)
def cmd_aviso_listar(tx: Tx, limite: int = rows_shown(50)) -> Reminders:
    """List the reminders to come, soonest first.

    $ telar aviso listar
    """
    return reminders(tx, NEVER, limite)


# --- Approval ---


class Approval(TypedDict):
    persona: Node
    id: NotRequired[int]  # of the request, or of the approval
    estado: Literal["sin_pedir", "pedido", "aprobado"]
    texto: str | None
    fecha: datetime | None


class Answered(JobChange):
    persona: Node
    texto: str  # what was asked for


class Consent(NamedTuple):
    """A request to one person that waits, or their approval that stands."""

    id: int
    persona: int
    concedida: bool
    texto: str
    fecha: datetime


def approvals(tx: Tx, job: int) -> list[Consent]:
    ask = """SELECT a.id, n.raiz AS persona, a.concedida, a.texto, c.fecha
        FROM aprobacion a JOIN nodo n ON n.id = a.persona JOIN cambio c ON c.id = a.alta
        WHERE a.nodo = %s AND a.baja IS NULL ORDER BY a.id"""
    return tx.select(Consent, ask, job)


def approval_quote(text: str) -> str:
    """What was asked, as the line that records its answer quotes it."""
    return f'"{clip(text, 500)}"'


def approvers(rules: Iterable[Rule]) -> dict[int, Node]:
    people: dict[int, Node] = {}
    for rule in rules:
        people |= {person.id: person for person in rule.get("aprueba", ())}
    return people


def approval_status(tx: Tx, job: int, rules: Iterable[Rule]) -> list[Approval]:
    """One for each person whose approval the rules demand, or who was asked."""
    latest = {consent.persona: consent for consent in approvals(tx, job)}
    people = approvers(rules)
    people |= load(tx, latest.keys() - people.keys())
    found = []
    for person in people.values():
        approval = Approval(persona=person, estado="sin_pedir", texto=None, fecha=None)
        consent = latest.get(person.id)
        if consent:
            approval |= {"id": consent.id, "texto": consent.texto, "fecha": consent.fecha}
            approval["estado"] = "aprobado" if consent.concedida else "pedido"
        found.append(approval)
    return found


def awaited_approvers(status: Iterable[Approval]) -> list[Node]:
    return [approval["persona"] for approval in status if approval["estado"] != "aprobado"]


def missing_approvals(tx: Tx, job: int, rules: Iterable[Rule]) -> list[Refused]:
    missing = []
    for person in awaited_approvers(approval_status(tx, job, rules)):
        remedy = f"Ask before you act, with {suggest('pedir', 'what I will do')}."
        if tx.person:
            remedy = f"{person.nombre} runs `{command_line('aprobar', job, como=person.ref)}`."
        missing.append(Refused(f"it is not yet approved by {person.nombre}", remedy))
    return missing


def ungranted_requests(tx: Tx, job: int) -> list[Refused]:
    """A refusal for each person who was last asked, and whose approval does not stand now."""
    ask = """SELECT n.raiz FROM aprobacion a JOIN nodo n ON n.id = a.persona WHERE a.nodo = %(job)s
        AND a.alta = (SELECT MAX(alta) FROM aprobacion WHERE nodo = %(job)s AND NOT concedida)"""
    granted = {consent.persona for consent in approvals(tx, job) if consent.concedida}
    people = load(tx, set(tx.column(ask, job=job)) - granted).values()
    remedy = f"Read why with {suggest('contexto')}. To ask again: {suggest('pedir', ...)}."
    return [Refused(f"{person.nombre} has not granted what it asked", remedy) for person in people]


def ask_approval(tx: Tx, lease: Lease, text: str, asked: Sequence[Node]) -> Holding:
    """Park the job until they answer. Whatever was approved before no longer counts."""
    job = get(tx, lease.nodo)
    people = distinct_nodes([*approvers(rules_of(tx, job.id)).values(), *asked])
    if not people:
        message = f"No rule of {job.nombre} names anyone to approve it."
        raise BadInput(message, "Say whom to ask, with --a PERSONA.")
    tx.close("aprobacion", "nodo = %s", job.id)
    share_quick_jobs(tx, [job.id])
    commands = []
    for person in people:
        request = tx.open("aprobacion", nodo=job.id, persona=person.id, concedida=False, texto=text)
        link(tx, job, "bloqueado_por", person)
        commands.append(command_line("aprobar", job.ref, como=person.ref, peticion=request))
    note = f"Released by {lease.holder}, to wait for the approval of {names_of(people)}"
    return {**end_lease(tx, lease, note), "personas": names_of(people), "ordenes": commands}


def _end_requests(tx: Tx, job: Node, requests: list[Consent], cause: str) -> JobChange:
    people = {request.persona for request in requests}
    tx.close("aprobacion", "id IN %s", [request.id for request in requests])
    waits = links(tx, [job.id], ["bloqueado_por"])
    close_links(tx, (edge for edge in waits if edge.target in people))
    return {"liberados": freed_jobs(settle(tx, [job.id], cause)), "trabajo": get(tx, job.id)}


def require_current(job: Node, request: int | None, standing: Collection[int], done: str) -> None:
    """For --peticion: an answer must land on what the person read, or on nothing."""
    if request is not None and request not in standing:
        message = f"Request {request} of {job.nombre} no longer stands, so nothing was {done}."
        raise Conflict(message, f"{suggest('bandeja')} shows what is asked now.")


def _refuse_approver(tx: Tx, job: Node, person: Node, was_asked: bool) -> None:
    demanded = approvers(rules_of(tx, job.id))
    if not was_asked and person.id not in demanded:
        message = f"{person.nombre} was not asked to approve {job.nombre}, and no rule names them."
        raise Refused(message, f"Its rules name: {names_of(demanded.values()) or 'nobody'}.")
    lease = latest_lease(tx, "nodo", job.id)
    if lease and (lease.sesion == tx.session or (lease.agente and lease.agente == tx.agent)):
        message = f"{job.nombre} cannot be approved from the session that works on it."
        remedy = f"{person.nombre} must run the same command in a terminal of their own."
        raise Refused(message, remedy)


def approve(tx: Tx, job: Node, person: Node, request: int | None) -> Answered:
    """Approve what was asked of this person or, if nothing was, the job as it stands."""
    require_open(job)
    theirs = [consent for consent in approvals(tx, job.id) if consent.persona == person.id]
    require_current(job, request, [consent.id for consent in theirs], "approved")
    _refuse_approver(tx, job, person, was_asked=bool(theirs))
    if theirs and theirs[-1].concedida:
        remedy = f"{suggest('contexto', job.ref)} shows what."
        raise Conflict(f"{person.nombre} has already approved {job.nombre}.", remedy)
    as_it_stands = "\n".join([job.titulo, *task_texts(tx, job)])
    text = storable(tx, theirs[-1].texto if theirs else as_it_stands[: MAX_TEXT // 4])
    tx.open("aprobacion", nodo=job.id, persona=person.id, concedida=True, texto=text)
    add_note(tx, job.id, f"{person.nombre} approved {approval_quote(text)}")
    change = _end_requests(tx, job, theirs, f"approved by {person.nombre}")
    return {**change, "persona": person, "texto": text}


def reject(tx: Tx, job: Node, person: Node, request: int | None) -> Answered:
    """One refusal ends every request and approval. Whoever holds the job gets it as a message."""
    standing = approvals(tx, job.id)
    theirs = [consent for consent in standing if consent.persona == person.id]
    require_current(job, request, [consent.id for consent in theirs], "rejected")
    if not theirs:
        remedy = f"{suggest('cola')} shows who is being waited for."
        raise Conflict(f"{job.nombre} asks nothing of {person.nombre}.", remedy)
    text = theirs[-1].texto
    add_note(tx, job.id, f"{person.nombre} rejected {approval_quote(text)}")
    change = _end_requests(tx, job, standing, f"rejected by {person.nombre}")
    return {**change, "persona": person, "texto": text}


def show_request(result: Holding) -> Iterator[str]:
    job = result["trabajo"]
    yield f"{job.nombre} waits for the approval of {result['personas']}, and is no longer yours."
    commands = " and ".join(f"`{line}`" for line in result["ordenes"])
    yield f"  They run {commands}. Then take it again: `{command_line('reservar', job.ref)}`."


REQUEST = opt("Exit 4 unless this is still what it asks. `bandeja` gives the number.", NUMBER)


@command("pedir", CHECKS, ACTIVE, show_request)
def cmd_pedir(
    call: GuardedCall,
    texto: str = arg(REASON),
    a: tuple[str, ...] = opt("Ask this person, beside those whom its rules name.", A_PERSON),
) -> Holding:
    """Ask for approval, and park the job until the answer.

    TEXTO says what you will do. A new request voids an earlier approval.

    $ telar pedir "Drop the table orders_old on db1"
    """

    def work(tx: Tx) -> Holding:
        return ask_approval(tx, held_lease(tx), texto, find_all(tx, a, "persona"))

    return leaving(call, work)


@command(
    "aprobar",
    CHECKS,
    PERSON,
    headed("{persona.nombre} approved, for {trabajo.nombre}: {texto}", show_freed),
)
def cmd_aprobar(
    tx: Tx,
    trabajo: str = arg(JOB),
    motivo: str | None = opt("A remark for whoever does it.", REASON),
    peticion: int | None = REQUEST,
) -> Answered:
    """Approve what a job asked to do. A person's act.

    It must come from a session other than the one that works on the job.

    $ telar aprobar clean-up-orders --como ana
    """
    job = find(tx, trabajo, "trabajo")
    return approve(tx, job, get(tx, require_person(tx, "Approving")), peticion)


@command(
    "rechazar",
    CHECKS,
    PERSON,
    headed("{persona.nombre} rejected what {trabajo.nombre} asked to do.", show_freed),
)
def cmd_rechazar(
    tx: Tx,
    trabajo: str = arg(JOB),
    motivo: str = opt("Why not.", REASON),
    peticion: int | None = REQUEST,
) -> Answered:
    """Refuse what a job asked to do. A person's act.

    It also withdraws an approval, and the hooks then stop the job's holder at its next call.
    $ telar rechazar clean-up-orders --como ana --motivo "Back it up first"
    """
    job = find(tx, trabajo, "trabajo")
    return reject(tx, job, get(tx, require_person(tx, "Rejecting")), peticion)


# --- Measures ---


class MeasureKey(NamedTuple):
    rule: int
    version: int  # of that rule
    place: int  # among its measures


class Measured(Measure):
    pasa: bool
    valor: str
    salida: str


class Verification(TypedDict):
    medidas: list[Measured]
    pasa: bool


class Failure(Written):
    lugar: Place | None


def measures_of(rules: Iterable[Rule]) -> dict[MeasureKey, Measure]:
    measures: dict[MeasureKey, Measure] = {}
    for rule in rules:
        for place, measure in enumerate(rule.get("medidas", ())):
            key = MeasureKey(rule["id"], rule["version"], place)
            measures[key] = {**measure, "regla": rule["nombre"]}
    return measures


PRINTED_NUMBER = r"(?<![\w.,-])[-+]?[.,]?[0-9](?:[0-9.,]*[0-9])?(?:[eE][-+]?[0-9]+)?"
# 1200, 1.5 or 1,5; but not 1,200, whose comma may be for thousands.
PLAIN_NUMBER = r"[^.,]*(\.[^.,]+|,([0-9]{1,2}|[0-9]{4,}))?"


def judge(measure: Measure, ran: Ran) -> tuple[bool, str]:
    """Whether a run passes, and what it showed."""
    if ran.status is None:
        return False, "it was stopped for taking too long"
    if ran.status < 0:
        return False, f"killed by signal {-ran.status}"
    if "minimo" not in measure and "maximo" not in measure:
        return ran.status == 0, f"exit {ran.status}"
    last_line = "".join(ran.out.strip().splitlines()[-1:]).strip()
    numbers = re.findall(PRINTED_NUMBER, last_line)
    # `grep -c` exits 1 with its 0, so a bare number counts. "error 404" from a failure does not.
    if len(numbers) != 1 or (ran.status and last_line != numbers[0]):
        return False, f"its last line does not give one number (exit {ran.status})"
    if not re.fullmatch(PLAIN_NUMBER, numbers[0]):
        return False, f"{numbers[0]} is ambiguous; print it without thousands separators"
    value = float(numbers[0].replace(",", "."))
    return measure.get("minimo", value) <= value <= measure.get("maximo", value), f"{value:.15g}"


def run_measure(
    measure: Measure, seconds: float, secrets: Mapping[str, str], folder: str | None
) -> Measured:
    ran = run_limited(["/bin/sh", "-c", measure["orden"]], seconds, secrets, folder)
    passed, shown = judge(measure, ran)
    output = "\n".join(present([ran.out.strip(), ran.err.strip()]))
    if passed or output == shown or "PRIVATE KEY" in output:  # its header may have been cut off
        output = ""
    return {**measure, "pasa": passed, "valor": shown, "salida": output}


def measure_text(measured: Measured) -> str:
    name = f"Measure {measured['nombre']} of {measured['regla']}"
    verdict = "passed" if measured["pasa"] else "FAILED"
    summary = f"{name} {verdict}: {measured['valor']} (needs {bounds(measured)})"
    return "\n".join(present([summary, measured["salida"]]))


def record_measures(tx: Tx, job: int, runs: Mapping[MeasureKey, Measured], after: int) -> None:
    """`after` is the last change before they began."""
    for key, measured in runs.items():
        line = add_line(tx, job, "verificacion", measure_text(measured))
        which = {"regla": key.rule, "version": key.version, "puesto": key.place}
        tx.open("medicion", nodo=job, linea=line, pasa=measured["pasa"], tras=after, **which)


def missing_measures(tx: Tx, job: int, rules: Iterable[Rule]) -> Iterator[Refused]:
    """A refusal for each measure that has not passed since the job's last action."""
    measures = measures_of(rules)
    if not measures:
        return
    ask = """SELECT COALESCE(MAX(alta), 0) FROM linea
        WHERE nodo = %s AND tipo = 'accion' AND auto = 0"""
    last_action = tx.value(ask, job)
    ask = """SELECT regla, version, puesto, pasa, tras FROM medicion
        WHERE nodo = %s AND baja IS NULL ORDER BY id"""
    faults: dict[MeasureKey, str | None] = dict.fromkeys(measures, "has not been run")
    for rule, version, place, passed, after in tx.tuples(ask, job):
        staleness = "ran before the last action" if after < last_action else None
        faults[MeasureKey(rule, version, place)] = staleness if passed else "failed"
    remedy = f"Run {suggest('verificar')} until all pass."
    if tx.person:
        remedy = "Add --verificar, which runs them."
    for key, measure in measures.items():
        if faults[key]:
            name = f"the measure {measure['nombre']} of {measure['regla']}"
            yield Refused(f"{name} {faults[key]}", remedy)


def failed_measures(tx: Tx, job: int) -> list[Failure]:
    """Those whose last run failed."""
    ask = f"""SELECT m.regla, m.puesto, m.pasa, r.id, r.texto, r.fecha, r.sesion, l.cuerpo,
            {person_behind("r.alta")}
        FROM medicion m JOIN linea r ON r.id = m.linea
        LEFT JOIN lugar l ON l.alta = m.alta AND l.clase = 'medida'
        WHERE m.nodo = %s AND m.baja IS NULL ORDER BY m.id"""
    latest: dict[tuple[int, int], Failure | None] = {}
    for rule, position, passed, line, text, moment, session, body, who in tx.tuples(ask, job):
        place = body and json.loads(body)
        failure = Failure(id=line, texto=text, fecha=moment, sesion=session, como=who, lugar=place)
        latest[rule, position] = None if passed else failure
    return present(latest.values())


class MeasurePlan(NamedTuple):
    """What is read before a job's measures run."""

    job: int
    lease: Lease | None  # the caller's, if it holds that job
    measures: dict[MeasureKey, Measure]
    last_change: int
    secrets: dict[str, str]


def verify(
    call: GuardedCall, seconds: float, whose: Callable[[Tx], int]
) -> tuple[Verification, list[str]]:
    """Run the measures of the job that `whose` gives, outside any transaction, and record them.

    Also returns a warning for each place that has the job's work, and in which they did not run.
    """

    def lease_on_job(tx: Tx) -> Lease | None:
        job = whose(tx)
        lease = working_lease(tx)
        return lease if lease and lease.nodo == job and lease.live(tx.now) else None

    def read(tx: Tx) -> MeasurePlan:
        job = whose(tx)
        measures = measures_of(enforced_rules(tx, job))
        return MeasurePlan(job, lease_on_job(tx), measures, tx.last_change, known_secrets(tx))

    def record(tx: Tx) -> list[Visit]:
        lease = lease_on_job(tx)
        if plan.lease and (lease is None or lease.id != plan.lease.id):
            message = f"{plan.lease.nombre} was given back while its measures ran."
            raise Refused(message, f"Run {suggest('verificar')} again.")
        runs.update(storable(tx, runs))
        record_measures(tx, plan.job, runs, plan.last_change)
        if runs and folder and plan.lease:
            store_place(tx, plan.lease, "medida", checkout, place_of(checkout, folder))
        return visits_of(tx, plan.job)

    plan = call.transact(read, writing=False)
    folder = call.around.folder
    checkout = call.around.checkout()
    runs: dict[MeasureKey, Measured] = {}
    for key, measure in plan.measures.items():
        runs[key] = run_measure(measure, seconds, plan.secrets, folder)
    visits = call.transact(record)
    warnings = list(misplaced_measures(visits, [], plan.lease.id)) if runs and plan.lease else []
    passes = all(measured["pasa"] for measured in runs.values())
    return {"medidas": list(runs.values()), "pasa": passes}, warnings


def failures_in(result: Verification) -> list[Measured]:
    return [measured for measured in result["medidas"] if not measured["pasa"]]


def show_measures(result: Verification) -> Iterator[str]:
    for measured in result["medidas"]:
        text = measure_text(measured)
        yield text if measured["pasa"] else Alert(text)
    if not result["medidas"]:
        yield "The rules of this job have no measures."


TIME_LIMIT = opt("Stop a command that takes longer.", Kind("SPAN", parse_span), default="5m")


@command("verificar", CHECKS, ACTIVE, show_measures, does=("runs programs",))
def cmd_verificar(call: GuardedCall, tiempo: float = TIME_LIMIT) -> Outcome[Verification]:
    """Run the active job's measures, and log each one.

    They run in the current folder. Exit 3 if any fails.

    $ telar verificar --tiempo 10m
    """
    result, warnings = verify(call, tiempo, lambda tx: active_lease(tx).nodo)
    call.warnings += warnings
    if result["pasa"]:
        return Outcome(result)
    failed = some(measured["nombre"] for measured in failures_in(result))
    remedy = f"Mend the cause, and run {suggest('verificar')} again."
    return Outcome(result, Refused(f"These measures failed: {failed}.", remedy))


# --- Snapshots ---


class Look(TypedDict, total=False):
    """How a resource is looked at: a path, or a command and its folder."""

    ruta: str
    orden: list[str]
    carpeta: str


class Snapshot(TypedDict, total=False):
    id: int
    recurso: Node
    huella: str | None
    igual: bool


def path_digest(path: str) -> str:
    """Of a file's content and mode, or of all in a folder. Links inside it are not followed."""
    import hashlib
    import stat

    whole = sha256()
    pending = [os.path.realpath(path)]
    for entry in pending:
        mode = os.lstat(entry).st_mode
        content = os.fsencode(os.readlink(entry)) if stat.S_ISLNK(mode) else b""
        if stat.S_ISDIR(mode):
            pending += [os.path.join(entry, name) for name in sorted(os.listdir(entry))]
        elif stat.S_ISREG(mode):
            with open(entry, "rb") as stream:
                content = hashlib.file_digest(stream, "sha256").digest()
        whole.update(repr((entry, mode, content)).encode())
    return whole.hexdigest()


def take_digest(how: Look, seconds: float, secrets: Mapping[str, str]) -> str:
    if "ruta" in how:
        try:
            return path_digest(how["ruta"])
        except OSError as error:
            message = f"Cannot read {error.filename}: {error.strerror}."
            raise BadInput(message, "Check the path.") from None
    ran = run_limited(how["orden"], seconds, secrets, how["carpeta"])
    if ran.status != 0:
        fate = "took too long" if ran.status is None else f"exited with {ran.status}"
        message = f"The command {fate}, so what it printed shows nothing. {clip(ran.err, 200)}"
        raise BadInput(message.strip(), "Mend it.")
    return ran.digest


def last_snapshot(tx: Tx, resource: Node) -> Row:
    """Only what this sesion saw during this job counts, so no command of another's is ever run."""
    ask = f"""SELECT r.* {owned("foto")} AND r.trabajo <=> %s AND r.pasa IS NULL AND r.baja IS NULL
        AND (SELECT sesion FROM cambio WHERE id = r.alta) = %s ORDER BY r.id DESC LIMIT 1"""
    snapshot = tx.row(ask, [resource.id], tx.job, tx.session)
    if not snapshot:
        message = f"You have taken no snapshot of {resource.nombre} in this job."
        remedy = f"Take one with {suggest('foto tomar', resource.ref, ruta='PATH')}."
        raise NotFound(message, remedy)
    return snapshot | {"cuerpo": json.loads(snapshot["cuerpo"])}


def record_snapshot(tx: Tx, resource: Node, how: Look, seen: str, after: int) -> Snapshot:
    number = tx.open(
        "foto", nodo=usable(tx, resource).id, trabajo=tx.job, cuerpo=how, huella=seen, tras=after
    )
    add_note(tx, tx.job or resource.id, f"Took a snapshot of {resource.nombre} ({seen[:12]})")
    return {"id": number, "recurso": resource, "huella": seen}


def record_check(
    tx: Tx, resource: Node, snapshot: Row, seen: str | None, trouble: str
) -> Outcome[Snapshot]:
    """A failure is returned and not raised, so that its record is committed too."""
    events, _ = history(tx, [resource.id], ("dato", "juicio"), snapshot["tras"], others=True)
    changers = sorted({event["sesion"] for event in events if event["clase"] != "confirmado"})
    faults = []
    if seen is None:
        faults.append(f"it cannot be looked at again ({storable(tx, trouble)})")
    elif seen != snapshot["huella"]:
        faults.append("its content differs")
    if changers:
        faults.append(f"{some(changers)} changed its facts")
    taken = {"cuerpo": snapshot["cuerpo"], "tras": snapshot["tras"]}
    tx.open("foto", nodo=resource.id, trabajo=tx.job, huella=seen, pasa=not faults, **taken)
    if not faults:
        add_note(tx, tx.job or resource.id, f"{resource.nombre} is as in its snapshot")
        return Outcome({"recurso": resource, "huella": seen, "igual": True})
    verdict = f"{resource.nombre} is not what you looked at: {'; '.join(faults)}"
    add_note(tx, tx.job or resource.id, verdict)
    reading = suggest("ver", resource.ref)
    remedy = f"Do not go on. Read {reading}, look at it again, and take a new snapshot."
    return Outcome(error=Conflict(f"{verdict}.", remedy))


def snapshots_pass(tx: Tx, job: int, resources: Collection[int]) -> bool:
    """Whether the job has snapshots of these resources, and the last check of each passed.

    For a job that uses no resource, a snapshot of any counts.
    """
    ask = """SELECT n.raiz, f.pasa FROM foto f JOIN nodo n ON n.id = f.nodo
        WHERE f.trabajo = %s AND f.baja IS NULL ORDER BY f.id"""
    passed = dict(tx.tuples(ask, job))
    relevant = [resource for resource in passed if resource in resources or not resources]
    return bool(relevant) and all(map(passed.get, relevant))


TOOK_A_FOTO = (
    "Took a snapshot of {recurso.nombre}."
    " Just before you change it: `telar foto comprobar {recurso.ref}`."
)
FOTO_EFFECTS = ("runs programs", "reads files")


@command("foto tomar", CHECKS, GUARDED, says(TOOK_A_FOTO), does=FOTO_EFFECTS)
def cmd_foto_tomar(
    call: GuardedCall,
    recurso: str = arg(RESOURCE),
    comando: tuple[str, ...] = arg(WORD),
    ruta: str | None = opt("A file or folder to digest, in place of a command's output.", PATH),
    tiempo: float = TIME_LIMIT,
) -> Snapshot:
    """Record a digest of a resource as it is now.

    $ telar foto tomar web1 --ruta /etc/nginx
    $ telar foto tomar web1 -- ssh web1 cat /etc/nginx/nginx.conf
    """

    def read(tx: Tx) -> tuple[Node, int, dict[str, str]]:
        return find(tx, recurso, "recurso"), tx.last_change, known_secrets(tx)

    if bool(ruta) == bool(comando):
        message = "A snapshot is of a path or of a command's output."
        raise BadInput(message, "Give --ruta PATH, or -- COMMAND.")
    if ruta:
        how = Look(ruta=os.path.abspath(ruta))
    else:
        how = Look(orden=list(comando), carpeta=os.getcwd())
    resource, after, secrets = call.transact(read, writing=False)
    seen = take_digest(how, tiempo, secrets)
    return call.transact(lambda tx: record_snapshot(tx, resource, how, seen, after))


@command(
    "foto comprobar",
    CHECKS,
    GUARDED,
    says("{recurso.nombre} is still what you looked at."),
    does=FOTO_EFFECTS,
)
def cmd_foto_comprobar(
    call: GuardedCall, recurso: str = arg(RESOURCE), tiempo: float = TIME_LIMIT
) -> Outcome[Snapshot]:
    """Take the snapshot again, and exit 4 if anything changed.

    That includes a change to the resource's facts by another session.

    $ telar foto comprobar web1 && ./deploy.sh
    """

    def read(tx: Tx) -> tuple[Node, Row, dict[str, str]]:
        resource = find(tx, recurso, "recurso")
        return resource, last_snapshot(tx, resource), known_secrets(tx)

    resource, snapshot, secrets = call.transact(read, writing=False)
    seen = None
    trouble = ""
    try:
        seen = take_digest(snapshot["cuerpo"], tiempo, secrets)
    except BadInput as error:
        trouble = error.message.rstrip(".")
    return call.transact(lambda tx: record_check(tx, resource, snapshot, seen, trouble))


# === 6. The day ===
# What an agent does, from the queue to closing a job; looking back; and what needs a person.


# --- Whose work ---

FILTERS = {
    "etiqueta": opt(
        "Only those with this tag. Repeatable.  [default: TELAR_ETIQUETA]", WORD, many=True
    ),
    "sin_etiqueta": opt("Only those without this tag. Repeatable.", WORD, many=True),
    "usa": opt("Only those that use this resource. Repeatable.", RESOURCE, many=True),
    "parte_de": opt("Only the parts of this, at any depth.", ANY_NODE, many=True),
    "prioridad": opt("Only those of this priority, or more urgent.", PRIORITY),
    "todo": opt("Ignore TELAR_ETIQUETA, and this repository."),
}

# Ids of no node, to add to a list of ids. Asked about one row alone, the server would first make
# every walk of a filter, needed or not.
PADDING = (0, -1)


def has_trait(traits: Iterable[object], walked: str) -> str:
    """SQL: node n has one of these traits. If it has too many to list, the query `walked` tells."""
    listing = " OR ".join(f"INSTR(n.rasgos, ',{trait},')" for trait in traits) or "FALSE"
    return f"({listing} OR (n.rasgos = '{UNLISTED}' AND n.id IN ({walked})))"


def has_tag(tag: str) -> str:
    text = f"CONVERT(X'{compact(squeeze(tag)).encode().hex()}' USING utf8mb4) COLLATE utf8mb4_bin"
    tagged = f"""(SELECT n.id FROM nodo n {WITH_VERSION}
        WHERE JSON_CONTAINS(LOWER(v.cuerpo), LOWER({text}), '$.etiquetas'))"""
    return has_trait([tag_trait(tag)], reach(back=["parte_de"]) % tagged + "SELECT id FROM w")


def leads_to(routes: Mapping[int, Iterable[int]], relations: Sequence[str] = SCOPE) -> str:
    """SQL: node n reaches, along these links, one of the nodes whose `routes_to` are given."""
    ids = id_list(routes)
    walked = reach(back=relations) % ids + f"SELECT id FROM w WHERE id NOT IN {ids}"
    return has_trait(itertools.chain.from_iterable(routes.values()), walked)


def routes_to(tx: Tx, resources: str) -> dict[int, list[int]]:
    """For each resource that the SQL gives: itself, and all but jobs that lead to it.

    A job uses the resource if it uses or follows any of those.
    """
    walk_back = reach(back=SCOPE, apart=True, only="e.de_trabajo = 0") % resources
    routes: dict[int, list[int]] = {}
    for resource, through in tx.tuples(walk_back + "SELECT semilla, id FROM w"):
        routes.setdefault(resource, []).append(through)
    return routes


class Selection:
    """What some filters keep, as SQL over a node n. A part has its parents' tags and resources."""

    def __init__(
        self, tx: Tx, options: Row, checkout: Checkout | None = None, of_jobs: bool = True
    ) -> None:
        """With a checkout of a registered repository, other repositories' jobs are not kept."""
        given = {name: listed(options.get(name)) for name in FILTERS if name != "todo"}
        self.is_asked = any(given.values())
        takes_default = of_jobs and not given["etiqueta"] and not options.get("todo")
        self.default_tags = tx.call.caller.tags if takes_default else ()
        self._conditions: dict[str, str] = {}  # each filter's SQL, by what it keeps in words
        self._add_tags(given["etiqueta"], given["sin_etiqueta"])
        used = find_all(tx, list(map(str, given["usa"])), "recurso")
        routes = routes_to(tx, id_list(ids_of(used))) if used else {}
        for node in used:
            self._conditions[f"using {node.nombre}"] = leads_to({node.id: routes[node.id]})
        parent_type: NodeType = "trabajo" if of_jobs else "recurso"
        for node in find_all(tx, list(map(str, given["parte_de"])), parent_type):
            is_part = leads_to({node.id: [node.id]}, ["parte_de"])
            self._conditions[f"part of {node.nombre}"] = is_part
        for priority in given["prioridad"]:
            words = f"of priority {priority} or more urgent"
            self._conditions[words] = f"n.prioridad <= {priority}"
        self.words = ", ".join(self._conditions) or None
        self.asked = " AND ".join(self._conditions.values()) or "TRUE"
        self.here = "TRUE" if options.get("todo") else self._of_this_repository(tx, checkout, used)
        self.kept = self.asked if self.here == "TRUE" else f"{self.asked} AND {self.here}"

    def _add_tags(self, wanted: Sequence[object], unwanted: Sequence[object]) -> None:
        for tag in self.default_tags:
            self._conditions[f"tagged {tag} (TELAR_ETIQUETA)"] = has_tag(valid_text(tag, "A tag"))
        for tag in map(str, wanted):
            self._conditions[f"tagged {tag}"] = has_tag(valid_text(tag, "A tag"))
        for tag in map(str, unwanted):
            self._conditions[f"not tagged {tag}"] = f"NOT {has_tag(valid_text(tag, 'A tag'))}"

    @staticmethod
    def _of_this_repository(tx: Tx, checkout: Checkout | None, used: Iterable[Node]) -> str:
        """SQL that is false of the jobs that use only other repositories."""
        own = repository(tx, checkout).resource
        if not own:
            return "TRUE"
        others = routes_to(tx, "(SELECT n.raiz FROM repositorio r JOIN nodo n ON n.id = r.nodo)")
        ours = {own: others.pop(own, [own])}
        if not others or any(node.id in others for node in used):
            return "TRUE"
        return f"(NOT {leads_to(others)} OR {leads_to(ours)})"

    def among(self, tx: Tx, nodes: Collection[int]) -> set[int]:
        """Those of these nodes that it keeps."""
        if self.kept == "TRUE" or not nodes:
            return set(nodes)
        ask = f"SELECT id FROM nodo n FORCE INDEX (PRIMARY) WHERE id IN %s AND {self.kept}"
        return set(tx.column(ask, {*nodes, *PADDING}))


def elsewhere_note(count: int) -> str:
    return f"Left out: {plural(count, 'free job')} of other repositories; --todo shows all."


# --- The queue ---

QUEUE_ORDER = "n.prioridad, n.plazo, n.sin_empezar, n.creado, n.id"
PRUNE_EVERY = timedelta(days=30)
SIDE_LIST = 50  # the least that the lists under the queue show, whatever its own limit


class Queued(Card):
    caducada: str | None  # whose lease on it lapsed


class Taken(Card):
    sesion: str
    como: str | None
    hasta: datetime
    visto: datetime


class Wait(TypedDict):
    persona: Node
    trabajo: Node
    desde: datetime
    motivo: str | None


class Queue(TypedDict):
    trabajos: list[Queued]
    total: int
    bloqueados: int
    aplazados: int
    filtro: str | None  # in words
    otros_repositorios: int  # the free jobs that were left out as theirs
    avisos: list[Reminder]
    reservados: list[Taken]
    esperas: list[Wait]
    poda_pendiente: bool
    omitidos: dict[Literal["trabajos", "avisos", "reservados", "esperas"], int]
    sesion: str
    ahora: datetime


def offered(condition: str) -> str:
    """SQL for the free jobs n that meet a condition. It takes the time, and the jobs now held."""
    return f"""FROM nodo n FORCE INDEX (turno) WHERE n.libre = 1 AND {condition}
        AND (n.no_antes IS NULL OR n.no_antes <= %s) AND n.id NOT IN %s"""


def free_jobs(tx: Tx, held: Collection[int], limit: int, chosen: Selection) -> list[Node]:
    """The page is found in the index alone, and only then read."""
    first = f"SELECT n.id {offered(chosen.kept)} ORDER BY {QUEUE_ORDER}{at_most(limit)}"
    ask = f"""SELECT {NODE_COLUMNS} FROM ({first}) k STRAIGHT_JOIN nodo n ON n.id = k.id
        {WITH_VERSION} ORDER BY {QUEUE_ORDER}"""
    return [as_node(row) for row in tx.rows(ask, tx.now, held)]


def count_free(tx: Tx, held: Collection[int], condition: str) -> int:
    """To count them all and take off the few exceptions costs a third of leaving those out."""
    count = "SELECT COUNT(*) FROM nodo n FORCE INDEX"
    free = f"WHERE libre = 1 AND {condition}"
    ask = f"""{count} (turno) {free}
        UNION ALL {count} (diferidos) {free} AND no_antes > %(now)s AND id NOT IN %(held)s
        UNION ALL {count} (PRIMARY) {free} AND id IN %(held)s"""
    whole, deferred, taken = tx.column(ask, now=tx.now, held={*held, *PADDING})
    return int(whole - deferred - taken)


def count_elsewhere(tx: Tx, chosen: Selection) -> int:
    """The free jobs that the filters keep, but are another repository's."""
    if chosen.here == "TRUE":
        return 0
    ask = f"SELECT COUNT(*) {offered(f'NOT {chosen.here} AND {chosen.asked}')}"
    return int(tx.value(ask, tx.now, not_on_offer(tx)))


class QueueCounts(NamedTuple):
    blocked: int
    deferred: int
    pruned: datetime | None  # when the last prune was, or else the first change


def queue_counts(tx: Tx, chosen: Selection) -> QueueCounts:
    ask = f"""SELECT
        (SELECT COUNT(*) FROM nodo n FORCE INDEX (estados)
            WHERE tipo = 'trabajo' AND estado = 'bloqueado' AND {chosen.kept}) AS blocked,
        (SELECT COUNT(*) FROM nodo n FORCE INDEX (diferidos)
            WHERE no_antes > %s AND cerrado IS NULL AND {chosen.kept}) AS deferred,
        (SELECT fecha FROM cambio WHERE id = COALESCE((SELECT MAX(alta) FROM poda), 1)) AS pruned"""
    return tx.select(QueueCounts, ask, tx.now)[0]


def awaited_people(tx: Tx, limit: int, jobs: str) -> Page[Wait]:
    """The waits on a person, of the jobs n where the condition `jobs` holds."""
    select = "p.id AS persona, n.id AS trabajo, c.fecha AS desde, c.motivo"
    source = f"""FROM nodo p FORCE INDEX (estados)
        {hop("p.id", ["bloqueado_por"], back=True, far=False)}
        STRAIGHT_JOIN nodo n ON n.id = e.origen STRAIGHT_JOIN cambio c ON c.id = e.alta
        WHERE p.tipo = 'persona' AND n.cerrado IS NULL AND {jobs}"""
    found, total = tx.page(select, source, "e.id", limit)
    return with_nodes(tx, found, "persona", "trabajo"), total


def taken_jobs(tx: Tx, limit: int, chosen: Selection) -> Page[Taken]:
    """The held jobs that the filters keep, and the caller's own in any case."""
    kept = chosen.among(tx, holders(tx))
    leases = [
        lease for lease in holders(tx).values() if lease.nodo in kept or lease.sesion == tx.session
    ]
    nodes = load(tx, (lease.nodo for lease in up_to(limit, leases)))
    taken: list[Taken] = []
    for lease in up_to(limit, leases):
        taken.append(
            {
                **nodes[lease.nodo].card(),
                "sesion": lease.sesion,
                "como": lease.como,
                "hasta": lease.hasta,
                "visto": lease.visto,
            }
        )
    return taken, len(leases)


def queue(tx: Tx, limit: int, chosen: Selection) -> Queue:
    side_limit = limit and max(limit, SIDE_LIST)
    jobs = free_jobs(tx, not_on_offer(tx), limit, chosen)
    elsewhere = count_elsewhere(tx, chosen)
    total = len(jobs)
    if total == limit:
        total = count_free(tx, not_on_offer(tx), chosen.asked) - elsewhere
    counts = queue_counts(tx, chosen)
    still_open = "SELECT nodo, sesion FROM reserva WHERE baja IS NULL AND nodo IN %s"
    lapsed = dict(tx.tuples(still_open, ids_of(jobs)))
    due = reminders(tx, today_at(tx.now, clock.max), side_limit, chosen.kept)
    waits, waits_total = awaited_people(tx, side_limit, chosen.kept)
    taken, taken_total = taken_jobs(tx, side_limit, chosen)
    return {
        "trabajos": [{**job.card(), "caducada": lapsed.get(job.id)} for job in jobs],
        "total": total,
        "bloqueados": counts.blocked,
        "aplazados": counts.deferred,
        "filtro": chosen.words,
        "otros_repositorios": elsewhere,
        "avisos": due["avisos"],
        "reservados": taken,
        "esperas": waits,
        "poda_pendiente": bool(counts.pruned and tx.now - counts.pruned > PRUNE_EVERY),
        "omitidos": {
            "trabajos": total - len(jobs),
            "avisos": due["total"] - len(due["avisos"]),
            "reservados": taken_total - len(taken),
            "esperas": waits_total - len(waits),
        },
        "sesion": tx.session,
        "ahora": tx.now,
    }


def _queue_notes(job: Queued, now: datetime) -> str:
    notes = []
    if job["vence"]:
        state = "overdue since" if job["vence"] < now else "due"
        notes.append(f"{state} {when(job['vence'])}")
    if job["estado"] == "abierto":
        notes.append(f"lease lapsed ({job['caducada']})" if job["caducada"] else "started")
    return " · ".join(notes)


def _held_line(job: Taken, result: Queue) -> str:
    holder = writer_of(job)
    if job["sesion"] == result["sesion"]:
        holder += " (you)"
    seen = ago(job["visto"], result["ahora"])
    return f"  {job['nombre']}: {holder} until {when(job['hasta'])}, seen {seen}"


def _wait_line(wait: Wait) -> str:
    line = f"  {wait['trabajo'].nombre} waits for {wait['persona'].nombre}"
    line += f" since {when(wait['desde'])}"
    return f"{line}: {clip(wait['motivo'], 200)}" if wait["motivo"] else line


def _free_job_lines(jobs: Sequence[Queued], now: datetime) -> Iterator[str]:
    room = screen_width()
    id_width = max((len(str(job["id"])) for job in jobs), default=0)
    name_width = min(room // 2 - 4, max((width(job["nombre"]) for job in jobs), default=0))
    for job in jobs:
        name = pad(clip(job["nombre"], name_width), name_width)
        start = f"  {job['id']:>{id_width}}  P{job['prioridad']}  {name}  "
        yield start + clip(job["titulo"], room - width(start))
        notes = _queue_notes(job, now)
        if notes:
            yield Alert(" " * (id_width + 8) + clip(notes, room - id_width - 8))


def show_queue(result: Queue) -> Iterator[str]:
    omitted = result["omitidos"]
    summary = ", ".join(present([f"{result['total']} free", result["filtro"]]))
    yield Heading(f"COLA ({summary})")
    yield from _free_job_lines(result["trabajos"], result["ahora"])
    yield from left_out(omitted["trabajos"], "  ")
    if not result["trabajos"] and result["filtro"]:
        yield "  No such job is free to take. `telar cola --todo` shows all."
    elif not result["trabajos"]:
        yield '  Nothing is free to take. Add a job with `telar nuevo trabajo "…"`.'
    if result["otros_repositorios"]:
        yield Aside(f"  {elsewhere_note(result['otros_repositorios'])}")
    due = list(map(reminder_line, result["avisos"]))
    yield from section("AVISOS", due + left_out(omitted["avisos"], "  "))
    held = [_held_line(job, result) for job in result["reservados"]]
    yield from section("RESERVADOS", held + left_out(omitted["reservados"], "  "))
    waits = list(map(_wait_line, result["esperas"]))
    yield from section("ESPERAS", waits + left_out(omitted["esperas"], "  "))
    others = []
    if result["bloqueados"]:
        others.append(f"{result['bloqueados']} blocked (`telar mapa`)")
    if result["aplazados"]:
        others.append(f"{result['aplazados']} put off (`telar listar --aplazados`)")
    if others:
        yield from ("", Aside(f"Also: {some(others)}."))
    if result["poda_pendiente"]:
        yield from ("", Alert("The monthly prune is due; `telar poda` shows what it would do."))


@command("cola", DAY, READ, show_queue, more=FILTERS)
def cmd_cola(call: GuardedCall, limite: int = rows_shown(20), **filters: Any) -> Queue:
    """Show the jobs that are free to take.

    They come by priority, due date, started before new, and oldest first; then what is due, held
    or waiting. In a registered repository, others' are left out.

    $ telar cola --etiqueta ops --prioridad 1
    """
    checkout = call.around.checkout()
    return call.transact(lambda tx: queue(tx, limite, Selection(tx, filters, checkout)))


# --- The briefing ---

EARLIER_JOBS = 12
MOST_SHARED = 200  # resources and procedures whose earlier jobs are looked for
LINES_PER_EARLIER_JOB = 4
FEW_LESSONS = 12  # a briefing has all the linked lessons, or the team's, if they are no more
BEST_LESSONS = 8  # else it has this many of the linked ones
GUESSED_LESSONS = 3

# How something from an earlier job came into a briefing. A lesson may be kept on a node that the
# job works with or names, on one of its operators, or be the whole team's. A lesson or a job's line
# may come through a link between jobs, or by likeness alone.
Route = Literal["nodo", "operador", "equipo", "enlace", "parecido"]


class Reached(Detailed):
    por: str | None  # the node through which the job reaches it


class Operator(Card):
    datos: list[Value]


class Resource(Reached):
    datos: list[Value]
    secretos: list[str]
    operadores: list[Operator]


class Sharer(TypedDict):
    trabajo: str
    sesion: str
    como: str | None
    hasta: datetime
    recursos: list[str]


class Precedent(Written):
    """A lesson, which also has the keys of a Value; or an earlier job's result or decision."""

    tipo: Literal["leccion", "resultado", "decision"]
    trabajo: Node | None
    via: Route
    por: str  # the same, in words
    supuesto: bool  # a guess from likeness, where the rest come from links and names
    sobre: NotRequired[list[str]]  # a lesson's nodes, and its copy on each
    datos: NotRequired[list[int]]


class OwnLog(TypedDict):
    encargo: str | None
    encargos: list[Line]
    ultima_accion: Line | None
    decisiones: list[Line]
    resultados: list[Line]
    relevos: list[Line]  # why it was last given back, blocked, freed or reopened


class Briefing(OwnLog, Traces):
    trabajo: Detailed
    sesion: str | None
    como: str | None
    hasta: datetime | None
    parte_de: list[Node]
    bloqueado_por: list[Node]
    partes_abiertas: list[Node]
    reglas: list[Rule]
    aprobaciones: list[Approval]
    procedimientos: list[Reached]
    recursos: list[Resource]
    lugares: list[Place]  # where its work is, if it was started
    medidas_fallidas: list[Failure]
    mencionados: list[Mention]
    compartidos: list[Sharer]
    antecedentes: list[Precedent]
    mas_antecedentes: bool
    ahora: datetime
    completo: bool  # its text is not to be cut
    otros_repositorios: int  # the free jobs that a bare `reservar` passed over as theirs


class Rules(TypedDict):
    trabajo: Node | None
    reglas: list[Rule]


class Why(NamedTuple):
    """Why something is in a briefing."""

    route: Route
    text: str

    @property
    def is_guess(self) -> bool:
        return self.route == "parecido"

    def as_fields(self) -> Row:
        """Those that it gives a Precedent."""
        return {"via": self.route, "por": self.text, "supuesto": self.is_guess}


class Scope:
    """A job and what it works with: its parents, and the procedures and resources of them all."""

    def __init__(self, tx: Tx, job: int) -> None:
        self.job = job
        edges = links(tx, [job], (*SCOPE, "bloqueado_por", "nace_de"), via=reach(out=SCOPE))
        self.nodes = load(tx, [job, *targets(edges)])
        self.edges = grouped(edges, lambda edge: edge.origin)
        # Nearest first, each with the node through which it was reached.
        self.through: dict[int, int | None] = {job: None}
        pending = [job]
        for current in pending:
            for node in self.linked(current, *SCOPE):
                if node.id not in self.through:
                    self.through[node.id] = current
                    pending.append(node.id)

    def linked(self, node: int, *relations: str) -> list[Node]:
        """Those that a node has these links to."""
        return [self.nodes[edge.target] for edge in self.edges[node] if edge.relation in relations]

    def of(self, *types: NodeType) -> list[Node]:
        return [self.nodes[node] for node in self.through if self.nodes[node].tipo in types]

    def via(self, node: Node) -> str | None:
        """The name of the node through which it is reached, unless that is the job itself."""
        source = self.through[node.id]
        return None if source is None or source == self.job else self.nodes[source].nombre

    def direct(self) -> list[Node]:
        """Its procedures and resources, without those that a resource merely rests on."""
        found = []
        for user in self.of("trabajo", "procedimiento"):
            found += self.linked(user.id, "sigue", "usa")
        return distinct_nodes(found)


def _log_for_briefing(tx: Tx, scope: Scope) -> list[Line]:
    """What it and its parents ask, its outcomes, its latest steps, and why it was given back."""
    select = f"SELECT r.nodo, {LINE_COLUMNS} FROM linea r"
    ask = f"""{select} WHERE r.nodo IN %(jobs)s AND r.tipo = 'encargo'
        UNION ALL {select} WHERE r.nodo = %(job)s AND r.tipo IN {OUTCOME_LINES}
        UNION ALL ({select} WHERE r.nodo = %(job)s AND r.tipo IN {ROUTINE_LINES} AND r.auto = 0
            ORDER BY r.tipo, r.id DESC LIMIT 30)
        UNION ALL ({select} STRAIGHT_JOIN cambio c ON c.id = r.alta
            WHERE r.nodo = %(job)s AND r.tipo = 'accion' AND r.auto = 1 AND c.motivo IS NOT NULL
            ORDER BY r.id DESC LIMIT 3)
        ORDER BY id"""
    return list(map(as_line, tx.rows(ask, jobs=ids_of(scope.of("trabajo")), job=scope.job)))


def _own_log(scope: Scope, lines: Sequence[Line]) -> OwnLog:
    by_type = grouped((line for line in lines if not line["auto"]), lambda line: line["tipo"])
    tasks: list[Line] = []
    texts = []
    for job in scope.of("trabajo"):
        parent = None if job.id == scope.job else job.nombre
        for line in by_type["encargo"]:
            if line["nodo"] == job.id and line["id"] >= job.cuerpo.get("encargo_desde", 0):
                tasks.append({**line, "de": parent})
                texts.append(f"(De {parent}) {line['texto']}" if parent else line["texto"])
    return {
        "encargo": "\n\n".join(texts) or None,
        "encargos": tasks,
        "ultima_accion": first_of(reversed(by_type["accion"])),
        "decisiones": by_type["decision"],
        "resultados": by_type["resultado"],
        "relevos": [line for line in lines if line["auto"]],
    }


def summarised(tx: Tx, node: Node) -> Detailed:
    return contents(tx, node.card(), {"resumen": node.cuerpo.get("resumen")})


def _procedures(tx: Tx, scope: Scope) -> Iterator[Reached]:
    for node in scope.of("procedimiento"):
        said = contents(tx, node.card(), node.cuerpo)
        yield {**said, "version": node.version, "por": scope.via(node)}


def _resources(
    tx: Tx, scope: Scope, operators: Mapping[int, list[Node]], values: list[Value]
) -> Iterator[Resource]:
    secrets = secret_names(tx, ids_of(scope.of("recurso")))
    not_lessons = (value for value in values if value["predicado"] != "leccion")
    facts = grouped(not_lessons, lambda value: value["nodo"])
    for node in scope.of("recurso"):
        yield {
            **summarised(tx, node),
            "por": scope.via(node),
            "datos": facts[node.id],
            "secretos": secrets[node.id],
            "operadores": [{**who.card(), "datos": facts[who.id]} for who in operators[node.id]],
        }


def _sharing(tx: Tx, scope: Scope) -> Iterator[Sharer]:
    """Other live jobs that use one of these resources."""
    resources = ids_of(scope.of("recurso"))
    others = holders(tx).keys() - {scope.job} if resources else set()
    if not others:
        return
    ask = f"""{reach(out=SCOPE, apart=True)}
        SELECT semilla, id FROM w WHERE id IN %s ORDER BY semilla, id"""
    shared = defaultdict(list)
    for job, resource in tx.tuples(ask, others, resources):
        shared[job].append(scope.nodes[resource].nombre)
    for job, names in shared.items():
        lease = holders(tx)[job]
        yield {
            "trabajo": lease.nombre,
            "sesion": lease.sesion,
            "como": lease.como,
            "hasta": lease.hasta,
            "recursos": names,
        }


# --- The briefing: choosing earlier jobs ---


class Approach(NamedTuple):
    """A node that other jobs may use or follow, and so share one of this job's."""

    shared: int
    node: int  # the shared one, or a procedure or resource that leads to it
    tipo: NodeType


class Use(NamedTuple):
    """An earlier job's link to such a node."""

    job: int
    node: int
    legado: datetime | None  # when that job last left a result or a decision


def _approaches(tx: Tx, scope: Scope, direct: Collection[int]) -> list[Approach]:
    """The most direct first. A repository is left out, since every job in it shares it."""
    used = ids_of(scope.of("recurso", "procedimiento"))
    if not used:
        return []
    ask = f"""{reach(back=SCOPE, apart=True, only="e.de_trabajo = 0")}
        SELECT w.semilla AS shared, n.id AS node, n.tipo
        FROM w STRAIGHT_JOIN nodo n FORCE INDEX (por_raiz) ON n.raiz = w.id
        WHERE NOT EXISTS (SELECT 1 FROM repositorio WHERE nodo IN (n.id, w.semilla))"""
    found = tx.select(Approach, ask, used)
    found.sort(key=lambda way: (way.shared not in direct, way.shared != way.node))
    return found[:MOST_SHARED]


def _uses(tx: Tx, approaches: Sequence[Approach], fitting: Collection[int]) -> list[Use]:
    """Those by the `fitting` jobs, and the latest of each node.

    One short read for each node keeps a resource with thousands of users as cheap as any other.
    """
    select = "SELECT origen AS job, destino AS node, legado FROM enlace"
    selects = [
        f"""{select} FORCE INDEX (sale) WHERE origen IN %s AND relacion IN ('usa', 'sigue')
            AND baja IS NULL AND destino + 0 IN %s"""
    ]
    for way in approaches:
        relation = "usa" if way.tipo == "recurso" else "sigue"
        selects.append(f"""({select} FORCE INDEX (llega)
            WHERE destino = {way.node} AND relacion = '{relation}' AND baja IS NULL
            AND de_trabajo = 1 AND legado IS NOT NULL
            ORDER BY legado DESC LIMIT {EARLIER_JOBS + 2})""")
    return tx.select(Use, " UNION ALL ".join(selects), fitting, {way.node for way in approaches})


def _fellow_users(tx: Tx, scope: Scope, ranking: Ranking) -> dict[int, str]:
    """The jobs that left something about what this one works with, each with why.

    Those that fit come first; then those that share what it works on, before what that rests on;
    then the latest.
    """

    def relevance(use: Use) -> tuple[float, bool, datetime]:
        return ranking.closeness(use.job), shared[use.node] in direct, use.legado or tx.now

    direct = set(ids_of(scope.direct()))
    approaches = _approaches(tx, scope, direct)
    if not approaches:
        return {}
    shared = {way.node: way.shared for way in reversed(approaches)}
    reasons: dict[int, str] = {}
    for use in sorted(_uses(tx, approaches, ranking.best), key=relevance, reverse=True):
        reasons.setdefault(use.job, f"shared {scope.nodes[shared[use.node]].nombre}")
    return reasons


def _related_jobs(scope: Scope, cited: Sequence[Node], ranking: Ranking) -> dict[int, str]:
    """Its parents, blockers and origins, and the jobs that it names; the closest first."""
    own = scope.of("trabajo")
    reasons = {parent.id: "this is part of it" for parent in own[1:]}
    for job in own:
        for blocker in of_type("trabajo", scope.linked(job.id, "bloqueado_por")):
            reasons[blocker.id] = "blocked this one"
        for origin in scope.linked(job.id, "nace_de"):
            reasons[origin.id] = "gave rise to this one"
    for job in sorted(of_type("trabajo", cited), key=lambda job: not job.cerrado):
        reasons.setdefault(job.id, "this job names it")
    return {job: reasons[job] for job in sorted(reasons, key=ranking.closeness, reverse=True)}


def _parts_of(tx: Tx, scope: Scope, jobs: list[int], ranking: Ranking) -> list[tuple[int, str]]:
    """The parts of these jobs and of this one that left something, each with why; closest first."""
    ask = f"""{reach(back=["parte_de"], apart=True)} SELECT w.id, CONCAT('part of ', p.nombre)
        FROM w STRAIGHT_JOIN nodo n ON n.id = w.id STRAIGHT_JOIN nodo p ON p.id = w.semilla
        WHERE w.id <> w.semilla AND n.legado IS NOT NULL AND w.id NOT IN %s
        ORDER BY n.legado DESC LIMIT {10 * EARLIER_JOBS}"""
    parts = tx.tuples(ask, [*jobs, scope.job], ids_of(scope.of("trabajo")) + jobs)
    return sorted(parts, key=lambda part: -ranking.closeness(part[0]))


def earlier_jobs(
    tx: Tx, scope: Scope, cited: Sequence[Node], ranking: Ranking
) -> tuple[dict[int, Why], bool]:
    """Those that a briefing tells of, linked ones before guesses; and whether more are linked."""
    reasons = _related_jobs(scope, cited, ranking)
    for job, reason in _fellow_users(tx, scope, ranking).items():
        reasons.setdefault(job, reason)
    reasons.pop(scope.job, None)
    linked = dict(list(reasons.items())[:EARLIER_JOBS])
    parts = _parts_of(tx, scope, list(linked), ranking)
    linked.update(parts[:EARLIER_JOBS])
    chosen = {job: Why("enlace", reason) for job, reason in linked.items()}
    for job in ranking.guesses({*linked, *scope.through}):
        chosen[job] = Why("parecido", ranking.reason(job))
    return chosen, max(len(reasons), len(parts)) > EARLIER_JOBS


def _job_entries(
    tx: Tx, jobs: Mapping[int, Why], nodes: Mapping[int, Node]
) -> tuple[list[Precedent], bool]:
    """Each job's last result and decisions; and whether a linked one has more decisions."""
    ask = f"""SELECT * FROM (
        SELECT r.id, r.nodo AS trabajo, r.tipo, r.texto, r.fecha, r.sesion,
            {person_behind("r.alta")},
            ROW_NUMBER() OVER (PARTITION BY r.nodo, r.tipo ORDER BY r.id DESC) AS puesto
        FROM linea r WHERE r.nodo IN %s AND r.tipo IN {OUTCOME_LINES}
    ) x WHERE puesto <= IF(tipo = 'decision', {LINES_PER_EARLIER_JOB + 1}, 1)
    ORDER BY tipo = 'decision', id"""
    lines = grouped(tx.rows(ask, jobs) if jobs else [], lambda line: int(line["trabajo"]))
    entries: list[Precedent] = []
    has_more = False
    for job, why in jobs.items():
        most = 1 if why.is_guess else LINES_PER_EARLIER_JOB
        for line in lines[job]:
            if line.pop("puesto") <= most:
                entries.append(line | {"trabajo": nodes[job]} | why.as_fields())
            elif not why.is_guess:
                has_more = True
    return entries, has_more


# --- The briefing: choosing lessons ---


class Outline(NamedTuple):
    """What is read of a lesson to choose it, which is not yet its text."""

    id: int
    node: int
    job: int | None  # in which it was learned
    text_mark: str  # the same for its copies on other nodes


class Candidate(NamedTuple):
    """A lesson that may go into a briefing."""

    why: Why
    fit: float
    ids: list[int]  # of its copies


def _outlines(
    tx: Tx, nodes: Collection[int], jobs: Collection[int], ids: Collection[int]
) -> list[Outline]:
    """Of the latest lessons on these nodes, those from these jobs, and these; newest first."""
    on_nodes = f"""SELECT r.id, r.nodo, CRC32(r.valor) AS huella {owned("dato")}
        AND r.predicado = 'leccion' AND r.baja IS NULL ORDER BY r.id DESC LIMIT 2000"""
    wanted = f"""(SELECT MAX(id) AS id FROM ({on_nodes}) x GROUP BY nodo, huella
            ORDER BY 1 DESC LIMIT {20 * len(nodes)})
        UNION SELECT r.id FROM cambio c FORCE INDEX (por_trabajo)
            STRAIGHT_JOIN dato r ON r.alta = c.id WHERE c.trabajo IN %s
        UNION SELECT id FROM dato WHERE id IN %s"""
    ask = f"""SELECT r.id, n.raiz AS node, IF(n.tipo = 'trabajo', n.id, c.trabajo) AS job,
            CONCAT(CRC32(r.valor), ' ', LENGTH(r.valor)) AS text_mark
        FROM ({wanted}) k STRAIGHT_JOIN dato r ON r.id = k.id
        STRAIGHT_JOIN nodo n ON n.id = r.nodo STRAIGHT_JOIN cambio c ON c.id = r.alta
        WHERE r.predicado = 'leccion' AND r.baja IS NULL
        AND (n.estado <> 'retirado' OR n.raiz IN %s)
        AND NOT EXISTS (SELECT 1 FROM juicio j
            WHERE j.dato = r.id AND j.clase = 'reemplazado' AND j.desde <= %s)
        ORDER BY r.id DESC"""
    return tx.select(Outline, ask, [*nodes, *jobs], jobs, ids, nodes, tx.now)


class LessonChoice:
    """Which lessons a briefing has: the linked ones, then a few guesses, then the team's."""

    def __init__(
        self, tx: Tx, near_nodes: Mapping[int, Why], jobs: Mapping[int, Why], ranked: Rankings
    ) -> None:
        """Lessons on `near_nodes` are linked, and those from `jobs` are as sure as their job."""
        self.near_nodes = near_nodes
        self.jobs = jobs
        self.ranking = ranked.lessons
        # Copies and withdrawn ones count too, so a long list may still be of few lessons.
        self.knows_team = len(ranked.of_team) <= 200
        of_team = set(ranked.of_team) if self.knows_team else set()
        self.linked: list[Candidate] = []
        self.guessed: list[Candidate] = []
        self.of_team: list[Candidate] = []
        outlines = _outlines(tx, near_nodes, jobs, {*self.ranking.best, *of_team})
        for copies in grouped(outlines, lambda outline: outline.text_mark).values():
            self._consider(copies, is_of_team=any(copy.id in of_team for copy in copies))
        for candidates_of_a_kind in (self.linked, self.guessed, self.of_team):
            candidates_of_a_kind.sort(key=lambda candidate: -candidate.fit)

    def _why(self, copies: Sequence[Outline], fittest: int) -> Why | None:
        """The surest reason to show a lesson, if there is any."""
        for copy in copies:
            if copy.node in self.near_nodes:
                return self.near_nodes[copy.node]
        its_job = first_of(present(self.jobs.get(copy.job or 0) for copy in copies))
        if its_job and not its_job.is_guess:
            return Why("enlace", f"its job: {its_job.text}")
        if self.ranking.fit(fittest) and self.ranking.is_alike(fittest):
            return Why("parecido", self.ranking.reason(fittest))
        return its_job and Why("parecido", f"its job {its_job.text}")

    def _consider(self, copies: Sequence[Outline], is_of_team: bool) -> None:
        fittest = max((copy.id for copy in copies), key=self.ranking.fit)
        fit = self.ranking.fit(fittest)
        kept_near = [copy for copy in copies if copy.node in self.near_nodes]
        ids = [copy.id for copy in kept_near or copies][:20]
        why = self._why(copies, fittest)
        if why:
            group = self.guessed if why.is_guess else self.linked
            group.append(Candidate(why, fit, ids))
        if is_of_team:
            self.of_team.append(Candidate(Why("equipo", "the whole team's"), fit, ids))

    def chosen(self) -> tuple[dict[int, Why], bool]:
        """The facts to show, best first; and whether any linked one, or the team's, is left out."""
        linked = self.linked if len(self.linked) <= FEW_LESSONS else self.linked[:BEST_LESSONS]
        of_team = self.of_team if len(self.of_team) <= FEW_LESSONS else []
        chosen: dict[int, Why] = {}
        for candidate in linked + self.guessed[:GUESSED_LESSONS] + of_team:
            for fact in candidate.ids:
                chosen.setdefault(fact, candidate.why)
        has_team = self.knows_team and all(lesson.ids[0] in chosen for lesson in self.of_team)
        return chosen, len(linked) < len(self.linked) or not has_team


def _near_nodes(scope: Scope, cited: Iterable[Node], people: Iterable[int]) -> dict[int, Why]:
    """The nodes whose lessons are linked to a job."""
    near_nodes = {}
    for node in of_type("recurso", cited):
        near_nodes[node.id] = Why("nodo", f"on {node.nombre}, which this job names")
    for number in scope.through:
        near_nodes[number] = Why("nodo", f"on {scope.nodes[number].nombre}")
    return near_nodes | dict.fromkeys(people, Why("operador", "an operator's"))


def _lesson_entries(
    lessons: list[Value], chosen: Mapping[int, Why], nodes: Mapping[int, Node]
) -> Iterator[Precedent]:
    """In the order chosen, with the copies of each together. The rival of any comes too."""

    def rank(lesson: Value) -> int:
        return min(order.get(fact, len(order)) for fact in lesson["apoyos"])

    order = {fact: at for at, fact in enumerate(chosen)}
    in_order = sorted(lessons, key=rank)
    for copies in grouped(in_order, lambda lesson: (lesson["valor"], lesson["estado"])).values():
        lesson = copies[0]
        reasons = present(map(chosen.get, lesson["apoyos"]))
        why = first_of(reasons) or Why("enlace", "it contradicts another lesson")
        sources = [nodes[node] for node in present([lesson["trabajo"], lesson["nodo"]])]
        entry = {
            **lesson,
            **why.as_fields(),
            "tipo": "leccion",
            "texto": lesson["valor"],
            "fecha": lesson["registrado"],
            "trabajo": first_of(of_type("trabajo", sources)),
            "sobre": [nodes[copy["nodo"]].nombre for copy in copies],
            "datos": [copy["id"] for copy in copies],
        }
        yield cast(Precedent, entry)


# --- The briefing: putting it together ---


class Background(NamedTuple):
    entries: list[Precedent]  # links come before guesses
    has_more: bool
    values: list[Value]  # the facts of the job's resources and operators, read with the lessons


def _background(
    tx: Tx, scope: Scope, cited: list[Node], query: Query, people: Collection[int]
) -> Background:
    ranked = rankings(tx, query)
    jobs, has_more_jobs = earlier_jobs(tx, scope, cited, ranked.jobs)
    with_this_one = jobs | {scope.job: Why("enlace", "this one")}
    choice = LessonChoice(tx, _near_nodes(scope, cited, people), with_this_one, ranked)
    chosen, has_more_lessons = choice.chosen()
    values = values_with(tx, [*scope.through, *people], chosen)
    lessons = [value for value in values if value["predicado"] == "leccion"]
    wanted: list[int | None] = list(jobs)
    for lesson in lessons:
        wanted += [lesson["trabajo"], lesson["nodo"]]
    nodes = scope.nodes | load(tx, wanted)
    lines, has_more_lines = _job_entries(tx, jobs, nodes)
    entries = [*_lesson_entries(lessons, chosen, nodes), *lines]
    entries.sort(key=lambda entry: entry["via"] in ("parecido", "equipo"))
    return Background(entries, has_more_jobs or has_more_lessons or has_more_lines, values)


def _cited_by(tx: Tx, scope: Scope, task: str, log: Sequence[Line]) -> list[Node]:
    """What the job's text and latest lines name, and it is not linked to."""
    latest = [line["texto"][:5000] for line in log[:-60:-1] if line["nodo"] == scope.job]
    found = named_in(tx, f"{scope.nodes[scope.job].titulo}\n{task}", "\n".join(latest))
    return [node for node in found if node.id not in scope.through]


def briefing(tx: Tx, job: int, lease: Lease | None, rules: list[Rule]) -> Briefing:
    """All that whoever works on `job` needs, in a number of queries that does not grow with it."""
    scope = Scope(tx, job)
    node = scope.nodes[job]
    log = _log_for_briefing(tx, scope)
    own = _own_log(scope, log)
    traces = traces_of(tx, job)
    task = "\n".join(present([node.cuerpo.get("resumen"), own["encargo"]]))
    cited = _cited_by(tx, scope, task, log)
    query = Query(node.titulo, task, [trace for trace in traces if trace.clase != "commit"])
    operators = linked_to(tx, ids_of(scope.of("recurso")), "opera")
    people = ids_of(itertools.chain.from_iterable(operators.values()))
    background = _background(tx, scope, cited, query, people)
    known_rules = {rule["id"] for rule in rules}
    places_worked = work_places(visits_of(tx, job), lease.id if lease else None)
    return {
        "trabajo": {**summarised(tx, node), "version": node.version},
        "sesion": lease.sesion if lease else None,
        "como": lease.como if lease else None,
        "hasta": lease.hasta if lease else None,
        "parte_de": scope.linked(job, "parte_de"),
        "bloqueado_por": blockers_of(tx, node),
        "partes_abiertas": [] if node.libre else open_parts(tx, job),
        "reglas": rules,
        "aprobaciones": approval_status(tx, job, rules),
        **own,
        **shown_traces(traces),
        "lugares": list(map(public, places_worked)),
        "medidas_fallidas": failed_measures(tx, job) if measures_of(rules) else [],
        "procedimientos": list(_procedures(tx, scope)),
        "recursos": list(_resources(tx, scope, operators, background.values)),
        "mencionados": mentions(tx, node, of_type("recurso", cited), known_rules),
        "compartidos": list(_sharing(tx, scope)),
        "antecedentes": background.entries,
        "mas_antecedentes": background.has_more,
        "ahora": tx.now,
        "completo": False,
        "otros_repositorios": 0,
    }


def job_and_rules(tx: Tx, name: str | None) -> tuple[int, Lease | None, list[Rule]]:
    """The named or active job, its live lease and its rules, which its holder has now loaded."""
    lease: Lease | None
    if name is None:
        lease = active_lease(tx)
        job = lease.nodo
    else:
        job = find(tx, name, "trabajo").id
        lease = latest_lease(tx, "nodo", job)
    rules = rules_of(tx, job)
    if not lease or not lease.live(tx.now):
        return job, None, rules
    if lease.sesion in (tx.session, tx.parent):
        load_rules(tx, lease, rules)
    if lease.sesion == tx.session:
        tx.note("UPDATE reserva SET avisado = %s WHERE id = %s", tx.last_change, lease.id)
    return job, lease, rules


# --- The briefing: its text ---


def deferral(card: Card, now: datetime) -> str:
    """Until when a job is kept out of the queue, if it is."""
    start = card.get("no_antes")
    if not start or start <= now or card["estado"] == "cerrado":
        return ""
    return "parked" if card["aparcado"] else f"not before {when(start)}"


def job_status(card: Card, now: datetime) -> str:
    notes = [state_of(card), f"prioridad {card['prioridad']}", deferral(card, now)]
    due = card["vence"]
    if due:
        is_overdue = due < now and card["estado"] != "cerrado"
        notes.append(f"vence {when(due)} (overdue)" if is_overdue else f"vence {when(due)}")
    return " · ".join(present(notes))


def step_lines(procedure: Detailed, indent: str) -> Iterator[str]:
    for number, step in enumerate(procedure["pasos"], 1):
        yield f"{indent}{number}. {step}"
    yield f"{indent}comprobación: {procedure['comprobacion']}"


BACKGROUND_SIZE = 2900  # characters


def _briefing_head(result: Briefing) -> Iterator[str]:
    job = result["trabajo"]
    awaited = awaited_approvers(result["aprobaciones"])
    if awaited:
        yield Alert(
            f"This job is not yet approved by {names_of(awaited)}."
            ' Before you act: `telar pedir "what I will do"`.'
        )
    yield Heading(f"TRABAJO {job['id']} {named(job)}")
    yield f"  {job_status(job, result['ahora'])}"
    if result["hasta"]:
        yield f"  Held by {writer_of(result)} until {when(result['hasta'], zoned=True)}."
    else:
        yield "  Nobody holds it."
    related = {
        "Part of": result["parte_de"],
        "Blocked by": result["bloqueado_por"],
        "Open parts:": result["partes_abiertas"],
    }
    for label, nodes in related.items():
        if nodes:
            yield f"  {label} {some((clip(named(node), 100) for node in nodes), 4)}"


def _dated(line: Written, now: datetime, label: str = "") -> str:
    return f"  L{line['id']} {label}[{writer_of(line)}, {ago(line['fecha'], now)}]: {line['texto']}"


def _task_lines(result: Briefing) -> list[str]:
    lines = []
    for approval in result["aprobaciones"]:
        if approval["texto"]:
            person = approval["persona"].nombre
            lines.append(f"  {approval['estado']} [{person}]: {approval['texto']}")
    if result["trabajo"]["resumen"]:
        lines.append(f"  resumen: {result['trabajo']['resumen']}")
    for line in result["encargos"]:
        label = f"from {line['de']} " if line["de"] else ""
        lines.append(_dated(line, result["ahora"], label))
    return lines or ["  None was written; the title is all there is."]


def _reached_line(node: Reached, how: str) -> str:
    line = f"  {node['tipo']} {named(node)}"
    return f"{line} ({how} {node['por']})" if node["por"] else line


def _procedure_lines(result: Briefing) -> Iterator[str]:
    for procedure in result["procedimientos"]:
        yield _reached_line(procedure, "followed by")
        yield from rule_details(procedure)
        yield from step_lines(procedure, "    ")


def _resource_lines(result: Briefing) -> Iterator[str]:
    for resource in result["recursos"]:
        yield _reached_line(resource, "through")
        yield from rule_details(resource)
        yield from value_lines(resource["datos"], result["ahora"], "    ")
        yield from secret_lines(resource["secretos"], "    ")
        for person in resource["operadores"]:
            yield f"    operated by {named(person)}"
            yield from value_lines(person["datos"], result["ahora"], "      ")


def _sharing_lines(result: Briefing) -> Iterator[str]:
    for other in result["compartidos"]:
        holder = f"held by {writer_of(other)} until {when(other['hasta'])}"
        yield Alert(f"  Also using {some(other['recursos'])} now: {other['trabajo']}, {holder}.")


def _handover_lines(result: Briefing) -> Iterator[str]:
    now = result["ahora"]
    for place in result["lugares"]:
        yield Alert(f"  Its work is in {place_text(place)}.")
    for failure in result["medidas_fallidas"]:
        where = f"in {place_text(failure['lugar'])} " if failure["lugar"] else ""
        verdict, _, output = failure["texto"].partition("\n")  # the end of an output says the most
        short: Failure = {**failure, "texto": f"{verdict}\n{output[-400:]}"}
        yield Alert(_dated(short, now, where))
    for line in present([result["ultima_accion"], *reversed(result["relevos"])]):
        yield _dated(line, now)
    if result["resultados"]:
        yield _dated(result["resultados"][-1], now, "resultado ")


def _lesson_line(entry: Precedent, now: datetime) -> str:
    value = cast(Value, entry)
    job = entry["trabajo"]
    notes = []
    if entry["supuesto"]:
        notes.append(f"a guess: {entry['por']}")
    elif entry["via"] != "nodo":
        notes.append(entry["por"])
    if not job or entry["sobre"] != [job.nombre]:
        notes.append(f"on {some(entry['sobre'], 3)}")
    if job:
        notes.append(f"from {job.nombre}")
    notes.append(provenance(value, now))
    numbers = " ".join(f"#{fact}" for fact in entry["datos"])
    kind = f"lección {CONTRADICTED}" if value["estado"] == CONTRADICTED else "lección"
    return f"  {numbers} {kind} [{', '.join(notes)}]: {entry['texto']}"


def _guessed_job_lines(job: Node, entries: Sequence[Precedent], now: datetime) -> list[str]:
    room = 240 // len(entries)
    said = " · ".join(f"{entry['tipo']}: {clip(entry['texto'], room)}" for entry in entries)
    return [
        f"  trabajo {clip(named(job), 120)} (a guess: {entries[0]['por']})",
        f"    {ago(entries[0]['fecha'], now)}, {said}",
    ]


def _linked_job_lines(job: Node, entries: Sequence[Precedent], result: Briefing) -> list[str]:
    lines = [f"  trabajo {clip(named(job), 120)} ({entries[0]['por']})"]
    for entry in entries:
        line = "  " + _dated(entry, result["ahora"], f"{entry['tipo']} ")
        lines.append(line if result["completo"] else shortened(line, 400))
    return lines


def _background_lines(result: Briefing) -> Iterator[str]:
    """Every lesson and guess; and of the linked jobs, as many as keep a usual briefing short."""
    lessons = []
    of_jobs = []
    for entry in result["antecedentes"]:
        if entry["tipo"] == "leccion":
            lessons.append(_lesson_line(entry, result["ahora"]))
        else:
            of_jobs.append(entry)
    linked = []
    guesses = []
    for job, of_one_job in itertools.groupby(of_jobs, lambda entry: entry["trabajo"]):
        assert job
        entries = list(of_one_job)
        if entries[0]["supuesto"]:
            guesses += _guessed_job_lines(job, entries, result["ahora"])
        else:
            linked.append(_linked_job_lines(job, entries, result))
    yield from lessons
    room = BACKGROUND_SIZE - len(render(lessons + guesses))
    for count, lines in enumerate(linked):
        room -= len(render(lines))
        if room < 0 and count >= 3 and not result["completo"]:
            more = plural(len(linked) - count, "more linked job")
            yield Aside(f"  … and {more}; {cut_note(result)}.")
            break
        yield from lines
    yield from guesses


def cut_note(result: Briefing) -> str:
    job = "" if result["sesion"] else f" {result['trabajo']['id']}"
    return f"`telar contexto{job} --completo` shows all"


class Part(NamedTuple):
    """A section of a briefing that may be cut."""

    heading: str
    weight: int  # its share of the room, when not all fits
    lines: list[str]


def _briefing_parts(result: Briefing) -> list[Part]:
    decisions = [_dated(line, result["ahora"]) for line in reversed(result["decisiones"])]
    parts = [
        Part("ENCARGO", 4, _task_lines(result)),
        Part("ÚLTIMA ACCIÓN", 2, list(_handover_lines(result))),
        Part("FICHEROS", 1, list(trace_lines(result))),
        Part("DECISIONES", 2, decisions),
        Part("PROCEDIMIENTOS", 4, list(_procedure_lines(result))),
        Part("RECURSOS", 4, list(_resource_lines(result))),
        Part("MENCIONADOS (named, but not linked)", 2, list(mention_lines(result["mencionados"]))),
        Part("ATENCIÓN", 1, list(_sharing_lines(result))),
        Part("ANTECEDENTES", 4, list(_background_lines(result))),
    ]
    return [part for part in parts if part.lines]


def _briefing_foot(result: Briefing) -> Iterator[str]:
    if result["mas_antecedentes"]:
        yield Aside(
            "  There is more:"
            " `telar buscar --lecciones WORDS`, `telar porque NODO`, `telar ver NODO`."
        )
    if result["otros_repositorios"]:
        yield from ("", Aside(elsewhere_note(result["otros_repositorios"])))
    if result["sesion"]:
        yield from ("", Aside('Note as you go: `telar log accion|decision|verificacion "…"`.'))
        yield Aside('End with `telar cerrar --resultado "…" [--leccion "…"]`.')


def _least_room(part: Part, note: str) -> int:
    """Enough for all of it, or to say that it was cut."""
    return min(len(render(part.lines)), len(note) + CUT_NOTICE)


def _cut_parts(parts: Sequence[Part], budget: int, note: str) -> Iterator[Part]:
    least = [_least_room(part, note) for part in parts]
    wanted = [len(render(part.lines)) - _least_room(part, note) for part in parts]
    extra = shares(wanted, [part.weight for part in parts], budget - sum(least))
    for part, room, more in zip(parts, least, extra, strict=True):
        yield part._replace(lines=fitted(part.lines, room + more, note))


def briefing_lines(result: Briefing, size: int | None = BRIEFING_SIZE) -> list[str]:
    """The briefing in at most `size` characters, unless its rules leave no room for the rest."""
    rules = list(rule_lines(result["reglas"])) or ["  None."]
    lines = [*_briefing_head(result), *section("REGLAS", rules)]
    parts = _briefing_parts(result)
    foot = list(_briefing_foot(result))
    if size is not None:
        note = cut_note(result)
        headings = sum(len(render(["", part.heading])) for part in parts)
        budget = size - len(render(lines + foot)) - headings
        if budget < sum(_least_room(part, note) for part in parts):
            budget = size // 2
            foot.append(Aside(f"The rules are never cut, so this is over {size} characters."))
        parts = list(_cut_parts(parts, budget, note))
    for part in parts:
        lines += section(part.heading, part.lines)
    return lines + foot


def show_briefing(result: Briefing) -> list[str]:
    return briefing_lines(result, None if result.get("completo") else BRIEFING_SIZE)


def note_lessons_shown(
    tx: Tx, lease: Lease | None, result: Briefing, lines: Sequence[str] | None = None
) -> Briefing:
    """A lesson that its holder has just read whole need not stop a call later."""
    lessons = [entry for entry in result["antecedentes"] if entry["tipo"] == "leccion"]
    if lessons and lease and lease.sesion in (tx.session, tx.parent):
        text = "\n".join(show_briefing(result) if lines is None else lines)
        whole = {lesson["texto"]: lesson["id"] for lesson in lessons if lesson["texto"] in text}
        Told(tx, lease).note("briefing", whole)
    return result


def show_rules(result: Rules) -> list[str]:
    job = result["trabajo"]
    whose = job.nombre if job else "the general ones, since you hold no job"
    return [Heading(f"REGLAS: {whose}"), *(list(rule_lines(result["reglas"])) or ["  None."])]


@command("contexto", DAY, READ, show_briefing, whole=always)
def cmd_contexto(
    tx: Tx,
    trabajo: str | None = arg(JOB),
    completo: bool = opt("Do not cut it to 9,000 characters."),
) -> Briefing:
    """Show the briefing again, which loads its rules.

    Name a job to read its briefing without taking it.

    $ telar contexto
    """
    job, lease, rules = job_and_rules(tx, trabajo)
    result = briefing(tx, job, lease, rules)
    result["completo"] = completo
    return note_lessons_shown(tx, lease, result)


@command("reglas", DAY, READ, show_rules, whole=always)
def cmd_reglas(
    tx: Tx,
    trabajo: str | None = arg(JOB),
    nuevas: bool = opt("Only those that are new or changed since you read them."),
) -> Rules:
    """Show the active job's rules, which loads them.

    With no job held or named, show the general rules.

    $ telar reglas
    """
    if trabajo is None and tx.job is None:
        return {"trabajo": None, "reglas": rules_of(tx, None)}
    job, lease, rules = job_and_rules(tx, trabajo)
    if nuevas and lease and lease.sesion in (tx.session, tx.parent):
        read = json.loads(lease.reglas)
        rules = [rule for rule in rules if read.get(str(rule["id"])) != rule["version"]]
    return {"trabajo": get(tx, job), "reglas": rules}


# --- Taking a job, working it and giving it back ---


class Logged(TypedDict):
    id: int
    tipo: LineType
    nodo: int
    nombre: str


class Blocked(TypedDict):
    trabajo: Node
    por: Node | None  # with neither of these, it waits until its `no_antes`
    aviso: Reminder | None


class Kept(TypedDict):
    id: int
    nodo: Node


def refuse_second_job(tx: Tx, wanted: Node | None) -> None:
    held = own_lease(tx)
    if not held or not held.live(tx.now):
        return
    if wanted and wanted.id == held.nodo:
        raise held_error(tx, wanted, held)
    message = f"Session {tx.session} already holds {held.nombre}, and may hold only one job."
    remedy = (
        f"Go on with {suggest('contexto')}, or give it back with {suggest('soltar')}."
        " A sub-agent that telar cannot tell apart needs its own --sesion NAME."
    )
    raise Conflict(message, remedy)


def _choose_job(tx: Tx, name: str | None, reminder: int | None, chosen: Selection) -> Node:
    """The job that was named, one made from a reminder, or else the head of the queue."""
    if name is not None and reminder is not None:
        raise BadInput("A job and --aviso were both given.", "Give one of the two.")
    job = None if name is None else find(tx, name, "trabajo")
    refuse_second_job(tx, job)
    if reminder is not None:
        job = job_from_reminder(tx, reminder)
    if job:
        if chosen.is_asked and not chosen.among(tx, [job.id]):
            remedy = "Name a job or give filters, not both."
            raise Conflict(f"{job.nombre} is not {chosen.words}.", remedy)
        return job
    free = free_jobs(tx, not_on_offer(tx), 1, chosen)
    if free:
        return free[0]
    message = "There is nothing to reserve."
    if chosen.words:
        message = f"There is nothing to reserve that is {chosen.words}."
    others = count_elsewhere(tx, chosen)
    if others:
        message += f" {elsewhere_note(others)}"
    adding = suggest("nuevo", "trabajo", ...)
    remedy = f"{suggest('cola')} shows what is held or waiting; {adding} adds a job."
    raise NotFound(message, remedy, otros_repositorios=others)


def _refuse_unless_free(tx: Tx, job: Node, previous: Lease | None) -> None:
    if previous and previous.live(tx.now):
        raise held_error(tx, job, previous)
    blockers = blockers_of(tx, job)
    if blockers:
        remedy = f"See {suggest('ver', blockers[0].ref)}, or pick another from {suggest('cola')}."
        raise Conflict(f"{job.nombre} is blocked by {names_of(blockers)}.", remedy)


def _end_lapsed_lease(tx: Tx, lease: Lease) -> None:
    close_leases(tx, "id = %s", lease.id)
    note = f"The lease of {lease.holder} lapsed at {when(lease.hasta, zoned=True)}"
    add_note(tx, lease.nodo, note)
    lapse = f"its lease lapsed at {when(lease.hasta)}"
    tx.warn(f"{lease.holder} held this job until {lapse}; its work may be half done.")


def reserve(
    tx: Tx, job: Node, end: datetime, checkout: Checkout | None, place: Place | None
) -> tuple[Lease, list[Rule]]:
    """Take a job. Its rules count as loaded, so the caller must show them."""
    require_open(job)
    previous = None if job.sin_empezar else latest_lease(tx, "nodo", job.id)
    _refuse_unless_free(tx, job, previous)
    if job.no_antes == NEVER:
        tx.warn(f"{job.nombre} is parked: it was not meant to start yet.")
    elif job.no_antes and job.no_antes > tx.now:
        tx.warn(f"{job.nombre} was not to start before {when(job.no_antes)}.")
    tx.job = job.id
    use_repository(tx, job, checkout)
    rules = rules_of(tx, job.id)
    if previous and previous.baja is None:
        _end_lapsed_lease(tx, previous)
    row: Row = {
        "nodo": job.id,
        "sesion": tx.session,
        "agente": tx.agent,
        "hasta": end,
        "visto": tx.now,
        "reglas": compact(versions_of(rules)),
        "avisado": tx.change,
    }
    lease = Lease(id=tx.open("reserva", **row), nombre=job.nombre, alta=tx.change, baja=None, **row)
    if tx.person:
        lease = lease._replace(como=someone(tx))
    note_held(tx, lease)
    if previous and previous.sesion != tx.session:
        share_quick_jobs(tx, [job.id])
    update_node(tx, [job.id], estado="abierto", sin_empezar=False)
    add_note(tx, job.id, f"Reserved by {lease.holder} until {when(end, zoned=True)}")
    if place:
        store_place(tx, lease, "inicio", checkout, place)
    return lease, rules


def renew(tx: Tx, lease: Lease, until: datetime) -> Holding:
    tx.write("UPDATE reserva SET hasta = %s WHERE id = %s", until, lease.id)
    if lease.nodo == tx.job:
        note_held(tx, lease._replace(hasta=until))
    add_note(tx, lease.nodo, f"Renewed by {lease.holder} until {when(until, zoned=True)}")
    return {"trabajo": get(tx, lease.nodo), "sesion": lease.sesion, "hasta": until}


def keep_lessons(
    tx: Tx, scope: Scope, lessons: Sequence[str], about: Sequence[Trace]
) -> list[Kept]:
    """On each procedure and resource that the job works with or, if there is none, on the job."""
    keepers = [node for node in scope.direct() if node.estado != "retirado"]
    kept: list[Kept] = []
    for lesson, node in itertools.product(lessons, keepers or [scope.nodes[scope.job]]):
        fact = store_claim(tx, node.id, Claim("leccion", lesson))
        store_traces(tx, node.id, about, fact)
        kept.append({"id": fact, "nodo": node})
    return kept


def _lease_to_release(tx: Tx, name: str | None) -> Lease:
    """The one on the named job, or else the caller's own. Either may have lapsed."""
    if name is None:
        lease = own_lease(tx)
        return lease if lease and lease.baja is None else held_lease(tx)
    job = find(tx, name, "trabajo")
    lease = latest_lease(tx, "nodo", job.id)
    if not lease or (lease.baja and job.id not in not_on_offer(tx)):
        raise Conflict(f"Nobody holds {job.nombre}.", f"{suggest('cola')} shows who holds what.")
    return lease


def release(tx: Tx, name: str | None, reason: str | None, meant: int | None) -> Holding:
    """Give a job back. This never asks for loaded rules, so that nobody is trapped in a job."""
    lease = _lease_to_release(tx, name)
    if meant not in (None, lease.id):
        message = f"{lease.sesion} has taken {lease.nombre} since then."
        raise Conflict(message, f"{suggest('cola')} shows who holds what.")
    share_quick_jobs(tx, [lease.nodo])
    if lease.sesion == tx.session:
        return end_lease(tx, lease, f"Released by {lease.holder}")
    person = get(tx, require_person(tx, f"Taking {lease.nombre} from {lease.sesion}"))
    if not reason:
        raise BadInput("Taking a job from its holder needs a reason.", 'Add --motivo "…".')
    return end_lease(tx, lease, f"Taken from {lease.holder} by {person.nombre}")


def block_job(tx: Tx, lease: Lease, blocker: Node, reason: str, review: datetime | None) -> Blocked:
    job = get(tx, lease.nodo)
    if blocker.cerrado:
        message = f"{blocker.nombre} is already closed, so it blocks nothing."
        raise Conflict(message, f"See {suggest('ver', blocker.ref)}.")
    link(tx, job, "bloqueado_por", blocker)
    share_quick_jobs(tx, [job.id])
    close_leases(tx, "id = %s", lease.id)
    if job.estado == "bloqueado":  # so the link wrote no line with the reason
        add_note(tx, job.id, f"Also blocked by {blocker.nombre}")
    add_line(tx, job.id, "accion", f"Released by {lease.holder}", auto=True)
    review = review or today_at(tx.now + timedelta(days=3), DAY_END)
    reminder = add_reminder(tx, job, review, f"Chase {blocker.nombre}: {reason}", chase=True)
    return {"trabajo": get(tx, job.id), "por": blocker, "aviso": reminder}


def _set_start(tx: Tx, job: Node, start: datetime | None) -> Node:
    body = as_body({**job.cuerpo, "no_antes": start and start.isoformat()})
    save_version(tx, job, job.nombre, job.titulo, body)
    settle(tx, [job.id])
    return get(tx, job.id)


def wait_outside(tx: Tx, lease: Lease, until: datetime) -> Blocked:
    """Give a job back until then. It waits for nobody, so nobody is asked or chased."""
    mark(tx, lease.nodo, "espera")
    share_quick_jobs(tx, [lease.nodo])
    end_lease(tx, lease, f"Released by {lease.holder}, to wait until {when(until, zoned=True)}")
    return {"trabajo": _set_start(tx, get(tx, lease.nodo), until), "por": None, "aviso": None}


def _waits_outside(tx: Tx, job: Node) -> bool:
    """Whether `bloquear --hasta` has put it off, and nobody has changed that date since."""
    ask = """SELECT JSON_UNQUOTE(JSON_EXTRACT(v.cuerpo, '$.no_antes'))
        FROM marca m JOIN version v ON v.nodo = m.nodo AND v.alta = m.alta
        WHERE m.nodo = %s AND m.clase = 'espera' AND m.baja IS NULL"""
    is_deferred = job.no_antes and job.no_antes > tx.now
    return bool(is_deferred) and job.cuerpo.get("no_antes") in tx.column(ask, job.id)


def unblock(tx: Tx, job: Node, person: Node | None, request: int | None) -> JobChange:
    """End a job's wait on one person, or on all. A question goes by the number of its link."""
    if not person and request is None and _waits_outside(tx, job):
        tx.close("marca", "clase = 'espera' AND nodo = %s", job.id)
        add_note(tx, job.id, "Its wait ended")
        job = _set_start(tx, job, None)
        return {"trabajo": job, "liberados": [job] if job.libre else []}
    waits = links(tx, [job.id], ["bloqueado_por"])
    require_current(job, request, [edge.id for edge in waits], "answered")
    waits = [edge for edge in waits if request in (None, edge.id)]
    people = of_type("persona", load(tx, targets(waits)).values())
    if person:
        people = [awaited for awaited in people if awaited.id == person.id]
    if not people:
        whom = person.nombre if person else "a person"
        remedy = "A wait on a job ends when that job closes, or with desenlazar"
        remedy += f"; see {suggest('ver', job.ref)}."
        raise Conflict(f"{job.nombre} does not wait for {whom}.", remedy)
    refuse_if_asked(tx, job, ids_of(people))
    close_links(tx, (edge for edge in waits if edge.target in ids_of(people)))
    cause = f"no longer waiting for {names_of(people)}"
    freed = freed_jobs(settle(tx, [job.id], cause))
    if job.id not in ids_of(freed):
        add_note(tx, job.id, f"Still blocked, but {cause}")
    return {"trabajo": get(tx, job.id), "liberados": freed}


def show_block(result: Blocked) -> Iterator[str]:
    job = result["trabajo"]
    if result["por"] and result["aviso"]:
        yield f"{job.nombre} waits for {result['por'].nombre}, and is no longer yours."
        yield reminder_line(result["aviso"])
    elif job.no_antes:
        yield f"{job.nombre} waits until {when(job.no_antes)}, and is no longer yours."
        yield Aside(
            f"  To end the wait sooner: `{command_line('desbloquear', job.ref, motivo=...)}`."
        )


def show_unblock(result: JobChange) -> list[str]:
    job = result["trabajo"]
    state = "still" if job.estado == "bloqueado" else "no longer"
    return [f"{job.nombre} is {state} blocked.", *show_freed(result)]


UNTIL = opt("When the lease ends.  [default: 17:00, or 4h if that is near or past]", DATE)
LESSON = opt("What a later job should know. Quote the command or file. Repeatable.", TEXT)


def quick_job(tx: Tx, title: str, options: Row) -> Node:
    refuse_second_job(tx, None)
    job = create_node(tx, "trabajo", title, options)
    mark(tx, job.id, "propio")
    return job


# The flags of `nuevo` that are no filter of the queue, and so mean something only with --nuevo.
QUICK_FLAGS = {
    name: NODE_FLAGS[name]._replace(help=f"With --nuevo: {text}")
    for name, text in {
        "nombre": "its name.",
        "encargo": "what is asked.",
        "resumen": "a short summary.",
        "alias": "another name. Repeatable.",
        "urgente": "priority 0.",
        "vence": "when it is due.",
        "fichero": "a file that it is likely to touch. Repeatable.",
        "sigue": "a procedure that it follows. Repeatable.",
        "nace_de": "the job that it came out of. Repeatable.",
    }.items()
}


def _refuse_mixed_flags(call: GuardedCall) -> None:
    given = given_values(call.values)
    unfit = given.keys() & QUICK_FLAGS.keys()
    cause = "describes a new job, so it needs --nuevo"
    if "nuevo" in given:
        unfit = given.keys() & {"trabajo", "aviso", "sin_etiqueta", "todo"}
        cause = "picks a job that exists, and --nuevo makes one"
    for name in sorted(unfit):
        raise call.command.usage_error(f"{label_of(name, call.command.params()[name])} {cause}.")


@command("reservar", DAY, FREE, show_briefing, whole=always, more=FILTERS | QUICK_FLAGS)
def cmd_reservar(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    nuevo: str | None = opt("Make a job with this title, and take that.", TEXT),
    hasta: str | None = UNTIL,
    aviso: int | None = opt("Make a job of this reminder, and take that.", NUMBER),
    **options: Any,
) -> Briefing:
    """Take a job and get its briefing.

    With no job named, take the head of the queue, as `cola` shows it with the same filters. With
    --nuevo, the flags describe the new job, as in `nuevo`.

    $ telar reservar renovar-certificado --hasta 2h
    $ telar reservar --etiqueta ops
    $ telar reservar --nuevo "Fix the typo in the footer"
    """

    def work(tx: Tx) -> Briefing:
        def briefed(tx: Tx) -> Briefing:
            result = briefing(tx, lease.nodo, lease, rules)
            result["otros_repositorios"] = count_elsewhere(tx, chosen)
            return note_lessons_shown(tx, lease, result)

        end = lease_end(hasta, tx.now)
        if nuevo is None:
            is_bare = trabajo is None and aviso is None
            chosen = Selection(tx, options if is_bare else options | {"todo": True}, checkout)
            job = _choose_job(tx, trabajo, aviso, chosen)
        else:
            chosen = Selection(tx, {"todo": True})
            job = quick_job(tx, nuevo, options)
        lease, rules = reserve(tx, job, end, checkout, place)
        return later(briefed)

    _refuse_mixed_flags(call)
    checkout = call.around.checkout()
    place = starting_place(checkout, call.around.folder) if call.around.folder else None
    return call.transact(work)


# These change nothing that the guard or the leak check of another's line has read, unless they
# make a rule.
NO_BAR_TO_A_LINE = {
    "log", "reservar", "renovar", "soltar", "cerrar", "verificar", "gancho", "anotar", "nuevo",
}  # fmt: skip


def _still_allowed(tx: Tx, node: int) -> str:
    """SQL: nothing has happened since this transaction read that could change its outcome."""
    seen = tx.last_change
    conditions = [
        f"""NOT EXISTS (SELECT 1 FROM cambio
            WHERE id > {seen} AND orden NOT IN {tuple(NO_BAR_TO_A_LINE)})""",
        f"""NOT EXISTS (SELECT 1 FROM version v STRAIGHT_JOIN nodo n ON n.id = v.nodo
            WHERE v.alta > {seen} AND n.tipo = 'regla')""",
        f"NOT EXISTS (SELECT 1 FROM linea WHERE nodo = {node} AND alta > {seen})",
    ]
    lease = working_lease(tx)
    if lease and tx.job:
        is_live = f"id = {lease.id} AND baja IS NULL AND hasta > @now"
        conditions.append(f"EXISTS (SELECT 1 FROM reserva WHERE {is_live})")
    return " AND ".join(conditions)


def append_line(tx: Tx, node: int, kind: LineType, text: str) -> None:
    """`add_line` for a transaction that has only read.

    It locks, writes and commits in one round trip, so no other writer waits for a slow network.
    """
    # A long one's index would not fit one round trip, and a warning needs the line's number.
    if screen(tx, text) or len(text) > 4000:
        raise NeedsLock
    if kind not in ROUTINE_LINES:
        change = tx.last_change + 1
        remember_jobs(tx, [node], change, unsent=[JobText(node, kind, 0, text[:2000], change)])
    tx.lock_at_commit(_still_allowed(tx, node))
    tx.write("SELECT COALESCE(MAX(id), 0) + 1 INTO @line FROM linea")
    values = (node, kind, text, tx.session)
    insert = """INSERT INTO linea (id, alta, fecha, auto, nodo, tipo, texto, sesion)
        VALUES (@line, @change, @now, 0, %s, %s, %s, %s)"""
    tx.write(insert, *values)
    tx.write(line_postings(text, kind))
    if kind in OUTCOME_LINES:
        note_outcome(tx, [node])
    mine = f"alta > {tx.last_change} AND nodo = %s AND tipo = %s AND texto = %s AND sesion = %s"
    tx.set_receipt(f"SELECT MAX(id) FROM linea WHERE {mine}", *values)


def is_a_message(tx: Tx, tipo: str, en: str | None, **_: object) -> bool:
    return tipo == "encargo" and en is not None


@command("log", DAY, GUARDED, says("Logged L{id} ({tipo}) on {nombre}."), unless=is_a_message)
def cmd_log(
    call: GuardedCall,
    tipo: LineType = arg(A_LINE_TYPE),
    texto: str = arg(TEXT),
    en: str | None = opt("Write on this node, not on the active job.", ANY_NODE),
) -> Logged:
    """Add a typed line to the active job's log.

    TIPO is encargo (what was asked), accion (what you did), decision (what you chose, and why),
    verificacion (what you checked) or resultado. A TEXTO of - is read from stdin. A line of type
    encargo with --en JOB is a message. It needs no job, and the hooks show it to that job's holder
    before its next act.

    $ telar log decision "certbot, because it renews by itself"
    """

    def work(tx: Tx) -> Logged:
        if en is None and tx.person and not tx.job:
            raise BadInput("A person has no active job.", "Name the node with --en NODO.")
        if en is None:
            lease = active_lease(tx)
            logged = Logged(id=0, tipo=tipo, nodo=lease.nodo, nombre=lease.nombre)
        else:
            node = usable(tx, find(tx, en))
            if tipo == "encargo":  # nobody would ever read it
                require_open(node)
            logged = Logged(id=0, tipo=tipo, nodo=node.id, nombre=node.nombre)
        if tx.writing:
            logged["id"] = add_line(tx, logged["nodo"], tipo, texto)
        else:  # its id comes with the commit
            append_line(tx, logged["nodo"], tipo, texto)
        return logged

    call.appends = True
    logged = call.transact(work, writing=False)
    return {**logged, "id": logged["id"] or call.receipt}


@command("renovar", DAY, ACTIVE, says("{trabajo.nombre} is yours until {hasta}."))
def cmd_renovar(tx: Tx, hasta: str | None = UNTIL) -> Holding:
    """Extend the lease on the active job.

    $ telar renovar --hasta 3h
    """
    end = lease_end(hasta, tx.now)
    lease = active_lease(tx)
    may_shorten = hasta and lease.sesion == tx.session
    return renew(tx, lease, end if may_shorten else max(end, lease.hasta))


@command("soltar", DAY, FREE, says("{trabajo.nombre} was given back."))
def cmd_soltar(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    motivo: str | None = opt("Why, for whoever takes it next.", REASON),
    leccion: tuple[str, ...] = LESSON,
    reserva: int | None = opt("Exit 4 unless this is still its lease.", NUMBER),
) -> Holding:
    """Give the active job back, still open.

    A person can take a job from another holder by naming it, with --como and --motivo.

    $ telar soltar --motivo "Step 3 needs a maintenance window"
    """

    def work(tx: Tx) -> Holding:
        released = release(tx, trabajo, motivo, reserva)
        if leccion:
            keep_lessons(tx, Scope(tx, released["trabajo"].id), leccion, ())
        return released

    return leaving(call, work)


@command(
    "guardia", DAY, READ, says("{sesion} holds {nombre} until {hasta}, with its rules loaded.")
)
def cmd_guardia(
    tx: Tx, aprobado: bool = opt("Also demand every approval that the job needs, or asked for.")
) -> Holding:
    """Exit 0 if you hold a job and know its rules.

    Otherwise it exits 3.

    $ telar guardia && ./deploy.sh
    """
    lease = guard(tx)
    missing = []
    if aprobado:
        missing = missing_approvals(tx, lease.nodo, enforced_rules(tx, lease.nodo))
        missing += ungranted_requests(tx, lease.nodo)
    if missing:
        raise Refused(f"{lease.nombre} cannot go ahead: {missing[0].message}.", missing[0].remedy)
    return {
        "trabajo": get(tx, lease.nodo),
        "nombre": lease.nombre,
        "sesion": lease.sesion,
        "hasta": lease.hasta,
    }


@command("bloquear", WAITING, ACTIVE, show_block)
def cmd_bloquear(
    call: GuardedCall,
    por: str | None = opt(
        "The job or person that it waits for.", Kind("NODO", nodes=["trabajo", "persona"])
    ),
    hasta: str | None = opt("Or wait for something outside, at most until then.", DATE),
    motivo: str = opt("What is being waited for.", REASON),
    revisar: str | None = opt("With --por: when to chase it.  [default: in 3 days]", DATE),
) -> Blocked:
    """Give the active job back, to wait for something.

    With --por it is blocked, and has a reminder. With --hasta it is back in the queue at that time,
    or when anyone runs `desbloquear`.

    $ telar bloquear --por ana --motivo "Needs the DNS record" --revisar mañana
    $ telar bloquear --hasta 30m --motivo "CI is running"
    """

    def work(tx: Tx) -> Blocked:
        lease = held_lease(tx)
        if por is None:
            return wait_outside(tx, lease, lease_end(hasta, tx.now))
        blocker = find(tx, por, "trabajo", "persona")
        return block_job(tx, lease, blocker, motivo, maybe_moment(revisar, tx.now))

    if (por is None) == (hasta is None) or (hasta and revisar):
        raise call.command.usage_error("Give either --por, with any --revisar, or --hasta.")
    return leaving(call, work)


@command("desbloquear", WAITING, FREE, show_unblock)
def cmd_desbloquear(
    tx: Tx,
    trabajo: str = arg(JOB),
    motivo: str = opt("What the person answered, or what happened.", REASON),
    por: str | None = opt("End only the wait on this person.", A_PERSON),
    peticion: int | None = REQUEST,
) -> JobChange:
    """End a job's wait on a person, or on something outside.

    $ telar desbloquear renovar-certificado --motivo "Ana added the record"
    """
    return unblock(tx, find(tx, trabajo, "trabajo"), maybe_find(tx, por, "persona"), peticion)


# --- Closing, discarding and retiring ---


class Closing(JobChange):
    sin_partes: list[Node]
    lecciones: NotRequired[list[Kept]]


class Discarding(Closing):
    trabajos: list[Node]  # all that were discarded; `trabajo` is the first
    partes_abiertas: list[Node]  # of theirs, at any depth


class Reopening(TypedDict):
    trabajo: Node
    trabajos: list[Node]
    bloqueados: list[Node]


def log_command(tx: Tx, kind: LineType) -> str:
    """The command that adds a line to the job that is being closed."""
    return suggest("log", kind, ..., en=tx.job) if tx.person else suggest("log", kind, ...)


class ClosingChecks:
    """What stands between a job and its closing."""

    def __init__(self, tx: Tx, job: int, result: str | None, lessons: Sequence[str]) -> None:
        self.tx = tx
        self.scope = Scope(tx, job)
        self.job = self.scope.nodes[job]
        self.result = result or ""
        self.lessons = lessons
        ask = """SELECT DISTINCT tipo FROM linea l WHERE nodo = %(job)s
            AND NOT EXISTS (SELECT 1 FROM medicion m WHERE m.linea = l.id AND NOT m.pasa)
            UNION SELECT IF(d.predicado = 'leccion', 'leccion', 'dato')
            FROM cambio c FORCE INDEX (por_trabajo) STRAIGHT_JOIN dato d ON d.alta = c.id
            WHERE c.trabajo = %(job)s AND d.baja IS NULL"""
        # The types of line that it has; and `leccion` or `dato`, if it leaves any.
        self.written: set[str] = set(tx.column(ask, job=job))
        if lessons:
            self.written.add("leccion")

    def _open_waits(self) -> Iterator[TelarError]:
        blockers = blockers_of(self.tx, self.job)
        if blockers:
            remedy = f"Give it back with {suggest('soltar')} until that ends."
            if self.tx.person:
                remedy = f"See {suggest('ver', blockers[0].ref)}."
            yield Conflict(f"it is blocked by {names_of(blockers)}", remedy)
        parts = [] if self.job.libre else open_parts(self.tx, self.job.id)
        if parts:
            yield Conflict(f"it has open parts: {names_of(parts)}", "Close or discard them first.")

    def _unverified_procedures(self) -> Iterator[Refused]:
        if "verificacion" in self.written:
            return
        noting = log_command(self.tx, "verificacion")
        for procedure in self.scope.linked(self.job.id, "sigue"):
            check = clip(procedure.cuerpo["comprobacion"], 200)
            cause = f'it follows {procedure.nombre} and has no verification of "{check}"'
            yield Refused(cause, f"Do the check, and note what you saw with {noting}.")

    def _unmet(self, demand: str) -> tuple[str, str] | None:
        """What is lacking of a rule's demand, and the remedy."""
        tx = self.tx
        if demand == "decision" and demand not in self.written:
            return "a decision", f"Log one with {log_command(tx, 'decision')}."
        if demand == "leccion" and demand not in self.written:
            return "a lesson", 'Add --leccion "…".'
        resources = ids_of(self.scope.of("recurso"))
        if demand == "foto" and not snapshots_pass(tx, self.job.id, resources):
            taking = suggest("foto tomar", "RECURSO", ruta="PATH")
            checking = suggest("foto comprobar", "RECURSO")
            remedy = f"Use {taking} as you look, and {checking} before you act."
            if tx.person:
                remedy = f"Take the job, with {suggest('reservar', self.job.id)}. {remedy}"
            return "a snapshot whose check passed", remedy
        return None

    def _unmet_demands(self, rules: Iterable[Rule]) -> Iterator[Refused]:
        demanded: dict[str, Rule] = {}
        for rule in rules:
            demanded |= dict.fromkeys(rule.get("exige", ()), rule)
        for demand, rule in demanded.items():
            if unmet := self._unmet(demand):
                lacking, remedy = unmet
                yield Refused(f"the rule {rule['nombre']} demands {lacking}", remedy)

    def _missing(self) -> Iterator[TelarError]:
        if not self.result.strip():
            yield BadInput("it has no result", 'Say what came of it, with --resultado "…".')
        yield from self._open_waits()
        yield from self.unmet_requirements()

    def unmet_requirements(self) -> Iterator[Refused]:
        """What its procedures and rules ask, and it lacks."""
        yield from self._unverified_procedures()
        rules = enforced_rules(self.tx, self.job.id)
        yield from missing_approvals(self.tx, self.job.id, rules)
        yield from missing_measures(self.tx, self.job.id, rules)
        yield from self._unmet_demands(rules)

    def passed(self) -> ClosingChecks:
        """Refuse with all that is missing at once. The first cause gives the exit code."""
        missing = list(self._missing())
        if not missing:
            return self
        causes = [error.message for error in missing]
        remedy = " ".join(distinct(error.remedy for error in missing))
        failure = type(missing[0])
        raise failure(f"{self.job.nombre} cannot be closed:", remedy, causes, faltan=causes)


def jobs_with_requirements(tx: Tx, jobs: Collection[int]) -> set[int]:
    """Those of these that follow a procedure, or that a rule asks something of."""
    ask = f"""{governing()} SELECT g.semilla
        FROM g STRAIGHT_JOIN nodo n ON n.id = g.regla {WITH_VERSION} WHERE {IS_ENFORCED}"""
    governed = set(tx.column(ask, jobs))
    if None in governed:  # a general rule
        return set(jobs)
    return governed | set(origins(links(tx, jobs, ["sigue"])))


def _settle_around(
    tx: Tx, jobs: Collection[int], cause: str, also: Collection[int] = ()
) -> list[StateChange]:
    """After jobs close or reopen, settle them, their parts and parents, and what waits for them."""
    waiting = origins(links(tx, jobs, ["bloqueado_por"], back=True))
    parents = targets(links(tx, jobs, ["parte_de"]))
    return settle(tx, [*jobs, *waiting, *also], cause, parents)


def _shut(
    tx: Tx,
    jobs: Sequence[int],
    cause: str,
    discarded: bool,
    original: int | None = None,
    also: Collection[int] = (),
) -> Closing:
    """Mark jobs as closed, or as discarded, perhaps as duplicates of an `original`."""
    for job in jobs:
        mark(tx, job, "descartado" if discarded else "cerrado", original)
    update_node(tx, jobs, cerrado=tx.now, descartado=discarded)
    note_outcome(tx, walk(tx, jobs, out=["parte_de"]))
    close_leases(tx, "nodo IN %s", jobs)
    share_quick_jobs(tx, jobs)
    changes = _settle_around(tx, jobs, cause, also)
    first = next(change.after for change in changes if change.after.id == jobs[0])
    emptied = [
        change.after
        for change in changes
        if change.after.libre and not change.before.libre and not change.unblocks
    ]
    return {"trabajo": first, "liberados": freed_jobs(changes), "sin_partes": emptied}


def job_to_close(tx: Tx, name: str | None) -> int:
    """The caller's own job; or, for a person, one that nobody else holds."""
    job = maybe_find(tx, name, "trabajo")
    if job and tx.person:
        require_open(job)
        lease = latest_lease(tx, "nodo", job.id)
        if lease and lease.live(tx.now) and lease.sesion != tx.session:
            raise held_error(tx, job, lease)
        tx.job = job.id
        return job.id
    if tx.person and not tx.job:
        remedy = f"Name the one to close: {suggest('cerrar', 'TRABAJO', resultado=...)}."
        raise BadInput("A person has no active job.", remedy)
    own = held_lease(tx)
    if job and job.id != own.nodo:
        raise Refused(
            f"You hold {own.nombre}, not {job.nombre}.",
            f"To close {own.nombre}, name that or no job."
            " A job that nobody holds is a person's to close.",
        )
    return own.nodo


def _tie_lessons_to_files(tx: Tx, job: int, declared: Collection[Trace]) -> None:
    """All that a job learned is also about the files that it changed, if they are few."""
    files = [file for file in about_its_files(traces_of(tx, job)) if file not in declared]
    if not files:
        return
    learned = """SELECT d.id, d.nodo
        FROM cambio c FORCE INDEX (por_trabajo) STRAIGHT_JOIN dato d ON d.alta = c.id
        WHERE c.trabajo = %s AND d.predicado = 'leccion' AND d.baja IS NULL"""
    for fact, node in tx.tuples(learned, job):
        store_traces(tx, node, files, fact)


def close_job(tx: Tx, checked: ClosingChecks, about: Sequence[Trace]) -> Closing:
    job = checked.job
    if checked.written.isdisjoint({"decision", "leccion", "dato"}):
        tx.warn(
            f"{job.nombre} leaves no decision, lesson or fact behind;"
            " later jobs will learn only its result."
        )
    add_line(tx, job.id, "resultado", checked.result)
    kept = keep_lessons(tx, checked.scope, checked.lessons, about)
    if "leccion" in checked.written:
        _tie_lessons_to_files(tx, job.id, about)
    return {**_shut(tx, [job.id], f"{job.nombre} was closed", discarded=False), "lecciones": kept}


def _redirect_waits(tx: Tx, jobs: Collection[int], original: Node, cause: str) -> set[int]:
    """What waited for a duplicate waits for the original. Returns those jobs."""
    waits = links(tx, jobs, ["bloqueado_por"], back=True)
    waiters = set(origins(waits))
    if waits:
        close_links(tx, waits)
        already = origins(links(tx, [original.id], ["bloqueado_por"], back=True))
        for waiter in sorted(waiters - {original.id, *already, *jobs}):
            open_link(tx, waiter, "bloqueado_por", original.id, from_job=True)
            add_note(tx, waiter, f"Now waits for {original.nombre}, since {cause}")
        refuse_cycles(tx, [original.id])
    return waiters


def discard(
    tx: Tx, jobs: Sequence[Node], reason: str, original: Node | None = None, whole: bool = False
) -> Discarding:
    """Close jobs as not done; with `whole`, their open parts too."""
    for job in jobs:
        require_open(job)
    asked = ids_of(jobs)
    below = load(tx, walk(tx, asked, back=["parte_de"]) - set(asked))
    parts = [part for part in below.values() if not part.cerrado]
    going = {job.id: job for job in ([*jobs, *parts] if whole else jobs)}
    staying = [part for part in parts if part.id not in going]
    for lease in holders(tx).values():
        if lease.nodo in going and lease.sesion != tx.session:
            raise held_error(tx, going[lease.nodo], lease)
    if original and original.id in going:
        message = f"{original.nombre} cannot be a duplicate of itself."
        raise BadInput(message, "Name the job that stays.")
    fate = f"discarded as a duplicate of {original.nombre}" if original else "discarded, not done"
    for job in going.values():
        add_line(tx, job.id, "resultado", f"{job.nombre} was {fate}: {reason}")
    cause = f"{names_of(jobs, 3)} {'was' if len(jobs) == 1 else 'were'} {fate}"
    waiters = _redirect_waits(tx, asked, original, cause) if original else set()
    if staying and any(job.no_antes and job.no_antes > tx.now for job in jobs):
        tx.warn("Its open parts are no longer deferred with it, and may now be handed out.")
    original_id = original.id if original else None
    closing = _shut(tx, list(going), cause, discarded=True, original=original_id, also=waiters)
    discarded = load(tx, going)
    return {**closing, "trabajos": [discarded[job] for job in going], "partes_abiertas": staying}


def reopen(tx: Tx, jobs: Sequence[Node]) -> Reopening:
    """What let them close, such as an approval or a measure's run, no longer counts."""
    for job in jobs:
        if not job.cerrado:
            raise Conflict(f"{job.nombre} is not closed.", f"See {suggest('ver', job.ref)}.")
        add_note(tx, job.id, "Reopened")
    ids = ids_of(jobs)
    marks = ("cerrado", "descartado", "acciones_archivadas")
    tx.close("marca", "nodo IN %s AND clase IN %s", ids, marks)
    unarchive(tx, *ids)
    tx.close("aprobacion", "nodo IN %s", ids)
    tx.close("medicion", "nodo IN %s", ids)
    tx.close("foto", "trabajo IN %s", ids)
    update_node(tx, ids, cerrado=None, descartado=False)
    blocked = [change.after for change in _settle_around(tx, ids, "") if change.blocks]
    reopened = load(tx, ids)
    return {
        "trabajo": reopened[ids[0]],
        "trabajos": [reopened[job] for job in ids],
        "bloqueados": [job for job in blocked if job.id not in reopened],
    }


def _warn_of_users(tx: Tx, node: Node) -> None:
    users = load(tx, origins(links(tx, [node.id], ("bloqueado_por", *SCOPE), back=True)))
    active = [user for user in users.values() if user.estado not in ("cerrado", "retirado")]
    if active:
        tx.warn(f"Still linked to {node.nombre}, and will show it as retired: {names_of(active)}.")


def retire(tx: Tx, node: Node, undo: bool) -> Card:
    """A retired node stays linked, and so still brings its rules: retiring is no way round them."""
    if node.tipo == "regla":
        require_person(tx, "Retiring a rule, or bringing one back,")
    if undo != (node.estado == "retirado"):
        state = "not retired" if undo else "already retired"
        raise Conflict(f"{node.nombre} is {state}.", f"See {suggest('ver', node.ref)}.")
    tx.close("marca", "nodo = %s AND clase IN ('retirado', 'archivado')", node.id)
    if undo:
        update_node(tx, [node.id], estado="vigente")
    else:
        mark(tx, node.id, "retirado")
        update_node(tx, [node.id], estado="retirado")
        _warn_of_users(tx, node)
    return get(tx, node.id).card()


def show_closing(result: Closing) -> list[str]:
    lines = show_freed(result) + job_lines("No open part left in", result["sin_partes"])
    copies = [f"{kept['nodo'].nombre} (#{kept['id']})" for kept in result.get("lecciones", ())]
    if copies:
        lines.append(f"  Lesson kept on {some(copies)}")
    return lines


def show_discard(result: Discarding) -> Iterator[str]:
    jobs = result["trabajos"]
    parts = result["partes_abiertas"]
    count = f"{len(jobs)} jobs: " if len(jobs) > 1 else ""
    yield f"Discarded {count}{names_of(jobs)}; closed as not done."
    yield from show_closing(result)
    if parts:
        yield Alert(f"  {plural(len(parts), 'part')} still open: {names_of(parts)}.")
        listing = command_line("listar", parte_de=jobs[0].ref)
        yield f"  Name them to discard them too; `{listing}` lists them."


def show_reopening(result: Reopening) -> list[str]:
    lines = [f"Reopened {job.nombre}; it is {english(job.estado)}." for job in result["trabajos"]]
    return lines + job_lines("Blocked again", result["bloqueados"])


def show_retirement(result: Card) -> list[str]:
    return [f"{result['nombre']} is now {english(state_of(result))}."]


def own_new_jobs(tx: Tx, trabajo: Sequence[str], con_partes: bool, **_: object) -> bool:
    jobs = find_all(tx, trabajo)
    if con_partes:
        jobs = list(load(tx, walk(tx, ids_of(jobs), back=["parte_de"])).values())
    return bool(jobs) and all(job.sin_empezar and may_correct(tx, job.id, job.alta) for job in jobs)


@command("cerrar", DAY, GUARDED, headed("Closed {trabajo.nombre}.", show_closing))
def cmd_cerrar(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    resultado: str | None = opt("What came of it.  [required]", ERASABLE),
    leccion: tuple[str, ...] = LESSON,
    cuando: tuple[str, ...] = WHEN,
    fichero: tuple[File, ...] = ABOUT,
    verificar: bool = opt("Run its measures first.", does=("runs programs",)),
    tiempo: float = TIME_LIMIT,
) -> Closing:
    """Close the active job, and name those it frees.

    It needs a result, no open blocker or part, a line of type verificacion if it follows a
    procedure, and whatever its rules demand. A person can name a job that nobody holds; the same
    checks apply.

    $ telar cerrar --resultado "Valid until March" --leccion "Reload nginx after certbot renew"
    $ telar cerrar buy-the-domain --resultado "Bought" --como ana
    """
    if verificar:
        measured, _ = verify(call, tiempo, lambda tx: job_to_close(tx, trabajo))
        call.warnings += map(measure_text, failures_in(measured))

    @once
    def checks(tx: Tx) -> ClosingChecks:
        return ClosingChecks(tx, job_to_close(tx, trabajo), resultado, leccion).passed()

    def work(tx: Tx) -> Closing:
        return close_job(tx, checks(tx), triggers(tx, cuando, fichero, is_lesson=bool(leccion)))

    return leaving(call, work, checks)


@command("descartar", WAITING, GUARDED, show_discard, unless=own_new_jobs)
def cmd_descartar(
    tx: Tx,
    trabajo: tuple[str, ...] = arg(JOBS),
    motivo: str = opt("Why it will not be done.", REASON),
    duplicado_de: str | None = opt("What waited for it will wait for this job.", JOB),
    con_partes: bool = opt("Discard its open parts too, at any depth."),
) -> Discarding:
    """Close jobs as not done, without the closing checks.

    With none named, the active job; - reads their names from stdin. It discards all or none.

    $ telar descartar --motivo "The client cancelled"
    $ telar descartar gift-cards loyalty --con-partes --motivo "Not this year"
    """
    if not trabajo:
        guard(tx)
    jobs = find_all(tx, trabajo, "trabajo") or [get(tx, held_lease(tx).nodo)]
    return discard(tx, jobs, motivo, maybe_find(tx, duplicado_de, "trabajo"), con_partes)


@command("reabrir", WAITING, FREE, show_reopening)
def cmd_reabrir(
    tx: Tx,
    trabajo: tuple[str, ...] = arg(JOBS, required=True),
    motivo: str = opt("Why it is not done after all.", REASON),
) -> Reopening:
    """Reopen closed jobs. What they blocked is blocked again.

    It reopens all or none; - reads their names from stdin.

    $ telar reabrir renovar-certificado --motivo "The chain is incomplete"
    """
    return reopen(tx, find_all(tx, trabajo, "trabajo"))


@command("retirar", GRAPH, GUARDED, show_retirement, unless=own_new_nodes)
def cmd_retirar(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    motivo: str = opt("Why.", REASON),
    deshacer: bool = opt("Bring a retired node back."),
) -> Card:
    """Retire a node that no longer applies. Its history stays.

    $ telar retirar web0 --motivo "Decommissioned"
    """
    node = find(tx, nodo)
    if node.tipo != "trabajo":
        return retire(tx, node, deshacer)
    if node.sin_empezar and not deshacer and may_correct(tx, node.id, node.alta):
        return discard(tx, [node], motivo)["trabajo"].card()
    remedy = f"Use {suggest('descartar', node.ref, motivo=...)}."
    raise BadInput("A job is not retired, but closed or discarded.", remedy)


# --- Looking back ---


class Relation(TypedDict):
    id: int
    relacion: str
    nodo: Node
    sentido: Literal["sale", "llega"]


class Holder(TypedDict):
    id: int
    sesion: str
    como: str | None
    hasta: datetime
    viva: bool


class Particulars(TypedDict, total=False):
    historia: list[Event]
    cerrado: datetime | None  # this and the rest are a job's
    reserva: Holder | None
    bloqueado_por: list[Node]
    lugares: list[Place]


@typing.final
class Description(Detailed, Particulars, Traces):
    creado: datetime
    autor: str
    como: str | None  # the person who made it, if one did
    alias: list[Row]  # id, texto and alcance
    fusionados: list[str]
    relaciones: list[Relation]
    datos: list[Value]
    avisos: list[Reminder]
    avisos_hechos: list[Reminder]
    secretos: list[str]
    con_archivo: bool
    bitacora: list[Line]
    omitidos: dict[Literal["bitacora", "relaciones", "historia"], int]
    mas_lecciones: bool
    ahora: datetime


class Verdict(TypedDict):
    """Something that later befell a fact."""

    clase: Literal["confirmado", "reemplazado", "descartado", "retirado"]
    por: int | None  # the fact that took its place
    fecha: datetime
    sesion: str
    como: str | None
    motivo: str | None


@typing.final
class FactStory(Slotted):
    registro: Literal["dato"]
    id: int
    nodo: Node
    valor: str
    estado: Certainty
    evidencia: Evidence
    fuente: str | None
    cita: str | None
    registrado: datetime
    sesion: str
    como: str | None
    trabajo: Node | None
    juicios: list[Verdict]


@typing.final
class LineStory(Written):
    registro: Literal["linea"]
    nodo: Node
    tipo: LineType
    auto: bool


Seen = Description | FactStory | LineStory


@typing.final
class Descriptions(TypedDict):
    nodos: list[Seen]


class Parts(TypedDict):
    total: int
    cerradas: int


class Entry(Card):
    partes: Parts | None


class Listing(TypedDict):
    tipo: NodeType
    nodos: list[Entry]
    total: int
    filtro: str | None
    solo_nombres: bool
    ahora: datetime


class Import(TypedDict):
    id: int
    fecha: datetime
    sesion: str
    nodos: int


class Changes(TypedDict):
    desde: datetime
    cambios: list[Event]
    total: int
    importaciones: list[Import]
    # When there are imports: the last of all else, and its total.
    sin_importar: NotRequired[list[Event]]
    total_sin_importar: NotRequired[int]


class Decision(Written):
    nodo: Node


@typing.final
class Reasons(TypedDict):
    nodo: Node
    motivo: str | None
    decisiones: list[Decision]
    total: int


class Author(Card):
    """A job that changed a file or made a commit."""

    cerrado: datetime | None
    resultado: str | None
    dudoso: bool


@typing.final
class Origins(TypedDict):
    nodo: None
    fichero: str | None
    commit: str | None
    trabajos: list[Author]
    decisiones: list[Decision]
    lecciones: list[Value]
    total: int  # of the jobs
    ahora: datetime


def relations_of(tx: Tx, node: Node, limit: int) -> tuple[list[Relation], int]:
    """Its links, those that leave it first; and how many, of older jobs, were left out."""
    found: list[Any] = []
    omitted = 0
    for direction, other_end in (("sale", "destino"), ("llega", "origen")):
        select = f"e.id, e.relacion, e.{other_end} AS nodo, '{direction}' AS sentido"
        joins = hop("n.id", list(RELATIONS), back=direction == "llega", far=False)
        source = f"FROM nodo n {joins} WHERE n.id = %s"
        rows, total = tx.page(select, source, "e.de_trabajo, e.id DESC", limit, node.id)
        found += sorted(rows, key=lambda row: row["id"])
        omitted += total - len(rows)
    ends = load_roots(tx, (row["nodo"] for row in found))
    relations: dict[tuple[str, str, int], Relation] = {}  # merged nodes may have had the same link
    for row in found:
        other = ends[row["nodo"]]
        if other.id != node.id:
            relations[row["sentido"], row["relacion"], other.id] = row | {"nodo": other}
    return list(relations.values()), omitted


def _past(tx: Tx, node: Node, limit: int) -> tuple[list[Event], int]:
    """Its history, with all that each version said, and how much was left out."""
    kinds = [kind for kind in RECORDS if kind != "linea"]
    events, total = history(tx, [node.id], kinds, limit=limit)
    versions = {event["id"]: event for event in events if event["registro"] == "version"}
    ask = "SELECT id, nombre, cuerpo FROM version WHERE id IN %s"
    for number, name, body in tx.tuples(ask, versions):
        versions[number]["contenido"] = {"nombre": name, **json.loads(body)}
    return events, total - len(events)


def _particulars(tx: Tx, job: Node) -> Particulars:
    holder = None
    lease = latest_lease(tx, "nodo", job.id)
    if lease and not lease.baja:
        holder = Holder(
            id=lease.id,
            sesion=lease.sesion,
            como=lease.como,
            hasta=lease.hasta,
            viva=lease.live(tx.now),
        )
    visits = visits_of(tx, job.id)
    seen_in = []
    if visits:
        seen_in = work_places(visits, visits[-1].reserva) or [visits[-1].place]
    return {
        "cerrado": job.cerrado,
        "reserva": holder,
        "bloqueado_por": blockers_of(tx, job),
        "lugares": list(map(public, seen_in)),
    }


def _reminders_on(
    tx: Tx, node: Node, limit: int, archive: bool
) -> tuple[list[Reminder], list[Reminder]]:
    """Those to come, and the latest that are over."""
    coming = f"SELECT {REMINDER_COLUMNS} {owned('aviso')} AND r.baja IS NULL ORDER BY r.fecha"
    over = f"{owned('aviso')} AND r.baja IS NOT NULL"
    if not archive:
        over += f" AND r.id NOT IN ({ARCHIVED_REMINDERS})"
    finished, _ = tx.page(REMINDER_COLUMNS, over, "r.id DESC", limit, [node.id])
    return tx.rows(coming, [node.id]), finished


def describe(tx: Tx, node: Node, limit: int, past: bool, archive: bool) -> Description:
    archived = 0 if archive else tx.value(f"SELECT {archived_actions('%s')}", node.id)
    lines, line_total = read_log(tx, node, limit, archived)
    aliases = f"SELECT r.id, r.texto, r.alcance {owned('alias')} AND r.baja IS NULL ORDER BY r.id"
    merged = "SELECT nombre FROM nodo WHERE raiz = %s AND id <> raiz ORDER BY id"
    relations, more_relations = relations_of(tx, node, limit)
    values, more_lessons = present_values(tx, [node.id], limit)
    coming, finished = _reminders_on(tx, node, limit, archive)
    result: Description = {
        **contents(tx, node.card(), {"resumen": None, **node.cuerpo}),
        **(_particulars(tx, node) if node.tipo == "trabajo" else Particulars()),
        **shown_traces(traces_of(tx, node.id)),
        "version": node.version,
        "creado": node.creado,
        "autor": node.autor,
        "como": tx.value(f"SELECT {person_behind('%s')}", node.alta),
        "alias": tx.rows(aliases, [node.id]),
        "fusionados": tx.column(merged, node.id),
        "relaciones": relations,
        "datos": values,
        "avisos": coming,
        "avisos_hechos": finished,
        "secretos": secret_names(tx, [node.id])[node.id],
        "con_archivo": bool(archived),
        "bitacora": lines,
        "omitidos": {"bitacora": line_total - len(lines), "relaciones": more_relations},
        "mas_lecciones": more_lessons,
        "ahora": tx.now,
    }
    if past:
        result["historia"], result["omitidos"]["historia"] = _past(tx, node, limit)
    return result


def fact_story(tx: Tx, number: int) -> FactStory:
    fact = get_fact(tx, number)
    who = f"c.fecha, c.sesion, {person_behind('c.id')}, c.motivo"
    verdicts = f"""SELECT j.clase, j.por, {who} FROM juicio j JOIN cambio c ON c.id = j.alta
            WHERE j.dato = %(fact)s
        UNION SELECT 'retirado', NULL, {who} FROM dato d JOIN cambio c ON c.id = d.baja
            WHERE d.id = %(fact)s
        ORDER BY fecha"""
    return {
        "registro": "dato",
        "id": fact.id,
        "nodo": get(tx, fact.nodo),
        "predicado": fact.predicado,
        "aspecto": fact.aspecto or None,
        "valor": fact.valor,
        "estado": fact_states(tx, {fact.id: fact.nodo}).get(fact.id, "no_vigente"),
        "evidencia": fact.evidence(),
        "fuente": fact.fuente,
        "cita": fact.cita,
        "registrado": fact.registrado,
        "sesion": fact.sesion,
        "como": fact.como,
        "trabajo": get(tx, fact.trabajo) if fact.trabajo else None,
        "juicios": tx.rows(verdicts, fact=fact.id),
    }


def line_story(tx: Tx, number: int) -> LineStory:
    ask = f"""SELECT 'linea' AS registro, n.raiz AS nodo, {LINE_COLUMNS}
        FROM linea r JOIN nodo n ON n.id = r.nodo WHERE r.id = %s"""
    lines: list[LineStory] = with_nodes(tx, list(map(as_line, tx.rows(ask, number))), "nodo")
    if not lines:
        remedy = f"{suggest('ver', 'NODO')} shows a node's log, with the number of each line."
        raise NotFound(f"There is no log line L{number}.", remedy)
    return lines[0]


def look_at(tx: Tx, texts: Sequence[str], limit: int, past: bool, archive: bool) -> list[Seen]:
    """Each node, fact or line that these name, once."""
    names = Names(tx).read(texts)
    found: dict[Reference | int, Seen] = {}
    for text in texts:
        record = reference_in(text)
        if record is None:
            node = names.one(text)
            found[node.id] = describe(tx, node, limit, past, archive)
        elif record.table == "dato":
            found[record] = fact_story(tx, record.id)
        else:
            found[record] = line_story(tx, record.id)
    return list(found.values())


def progress_of(tx: Tx, jobs: Collection[int]) -> dict[int, Parts]:
    """For those that have parts of their own, how many are closed."""
    ask = f"""{reach()} SELECT w.id, COUNT(*), COUNT(there.cerrado)
        FROM w {hop("w.id", ["parte_de"], back=True)} GROUP BY w.id"""
    found = {}
    for some_jobs in chunks(jobs, 5000):
        for job, total, closed in tx.tuples(ask, some_jobs):
            found[job] = Parts(total=total, cerradas=closed)
    return found


def entries_for(tx: Tx, ids: Sequence[int]) -> list[Entry]:
    nodes = load(tx, ids)
    parts = progress_of(tx, ids_of(of_type("trabajo", nodes.values())))
    entries = []
    for number in ids:
        entry: Entry = {**nodes[number].card(), "partes": parts.get(number)}
        if entry["tipo"] == "regla":
            entry["general"] = nodes[number].cuerpo["general"]
        entries.append(entry)
    return entries


def in_state(kind: NodeType, state: str | None, archive: bool) -> str:
    """SQL over a node n, for --estado and --archivo."""
    if state is None and archive and kind != "trabajo":
        return "n.estado IN ('vigente', 'archivado')"
    if state is None:
        return USUAL_STATES
    states = JOB_STATES if kind == "trabajo" else ("vigente", *UNUSED_STATES)
    conditions = {name: f"n.estado = '{name}'" for name in states}
    if kind == "trabajo":
        conditions |= {"descartado": "n.descartado", "sin_cerrar": NOT_CLOSED}
    return conditions[choose(state, conditions, f"a state of a {english(kind)}")]


def list_nodes(
    tx: Tx, kind: NodeType, where: str, limit: int, since: datetime | None, deferred: bool
) -> Page[Entry]:
    """Those that are not closed, oldest first, and then the closed ones, latest first."""
    source = f"FROM nodo n WHERE n.tipo = %(kind)s AND {where}"
    if since:
        source += " AND COALESCE(n.cerrado, n.creado) >= %(since)s"
    if deferred:
        source += " AND n.no_antes > %(now)s AND n.cerrado IS NULL"
    order = "n.no_antes, n.id" if deferred else "n.cerrado IS NOT NULL, n.cerrado DESC, n.id"
    found, total = tx.page("n.id", source, order, limit, kind=kind, since=since, now=tx.now)
    return entries_for(tx, [row["id"] for row in found]), total


def change_before(tx: Tx, since: datetime) -> int:
    ask = "SELECT COALESCE(MIN(id) - 1, %s) FROM cambio WHERE fecha >= %s"
    return int(tx.value(ask, tx.last_change, since))


def imports_after(tx: Tx, change: int) -> list[Import]:
    ask = """SELECT id, fecha, sesion, (SELECT COUNT(*) FROM nodo WHERE alta = c.id) AS nodos
        FROM cambio c WHERE id > %s AND orden = 'importar' ORDER BY id"""
    return tx.rows(ask, change)


def changes_since(tx: Tx, since: datetime, limit: int) -> Changes:
    def events_without(changes: Collection[int]) -> Page[Event]:
        kinds = [kind for kind in RECORDS if kind != "enlazado"]
        lines = ("encargo", *OUTCOME_LINES)
        return history(tx, None, kinds, after, limit=limit, lines=lines, without=changes)

    after = change_before(tx, since)
    events, total = events_without(())
    imports = imports_after(tx, after)
    result: Changes = {"desde": since, "cambios": events, "total": total, "importaciones": imports}
    if imports:
        events, total = events_without([made["id"] for made in imports])
        result |= {"sin_importar": events, "total_sin_importar": total}
    return result


def reasons_for(tx: Tx, node: Node, limit: int) -> Reasons:
    """The decisions on a node, and those of every job that worked with it or under it."""
    seeds = [node.id, *targets(links(tx, [node.id], ["rige"]))]
    source = f"""FROM ({reach(back=SCOPE)} SELECT id FROM w) k
        STRAIGHT_JOIN nodo n FORCE INDEX (por_raiz) ON n.raiz = k.id
        STRAIGHT_JOIN linea r FORCE INDEX (por_nodo) ON r.nodo = n.id AND r.tipo = 'decision'"""
    select = f"r.id, r.texto, r.fecha, r.sesion, n.raiz AS nodo, {person_behind('r.alta')}"
    found, total = tx.page(select, source, "r.fecha DESC, r.id DESC", limit, seeds)
    decisions = with_nodes(tx, found[::-1], "nodo")
    return Reasons(nodo=node, motivo=node.cuerpo.get("motivo"), decisiones=decisions, total=total)


class Authorship(NamedTuple):
    """That a job changed a file or made a commit."""

    job: int
    value: str
    is_doubtful: bool


def _authors(tx: Tx, kind: TraceType, pattern: str, repo: str) -> list[Authorship]:
    """Of each job with such a trace, the latest first."""
    ask = """SELECT t.nodo AS job, MIN(t.valor) AS value, MIN(t.dudoso) AS is_doubtful
        FROM rastro t FORCE INDEX (por_valor) JOIN nodo n ON n.id = t.nodo
        WHERE t.clase = %(kind)s AND t.valor LIKE %(pattern)s
        AND (t.repo IN (%(repo)s, '') OR %(repo)s = '')
        GROUP BY t.nodo, n.cerrado ORDER BY n.cerrado IS NULL DESC, n.cerrado DESC, t.nodo DESC"""
    return tx.select(Authorship, ask, kind=kind, pattern=pattern, repo=repo)


def _commit_authors(tx: Tx, text: str) -> list[Authorship]:
    if not re.fullmatch(r"[0-9a-fA-F]{7,64}", text):
        return []
    authors = _authors(tx, "commit", text.lower() + "%", "")
    commits = {author.value for author in authors}
    if len(commits) > 1:
        message = f"{echo(text)} could be any of: {some(sorted(commits))}."
        raise NotFound(message, "Give more of it.")
    return authors


def _file_authors(tx: Tx, files: Sequence[Trace]) -> tuple[Trace, list[Authorship]]:
    """The first of these that any job changed, and those jobs. A folder stands for all in it."""
    for file in files:
        for pattern in (like(file.valor), f"{like(file.valor)}/%"):
            if authors := _authors(tx, "fichero", pattern, file.repo):
                return file, authors
    return files[0], []


def _lessons_learned_in(tx: Tx, jobs: Collection[int]) -> list[Value]:
    ask = """SELECT id FROM dato WHERE nodo IN %(jobs)s UNION SELECT d.id
        FROM cambio c FORCE INDEX (por_trabajo) STRAIGHT_JOIN dato d ON d.alta = c.id
        WHERE c.trabajo IN %(jobs)s"""
    return lessons_with(tx, [], tx.column(ask, jobs=jobs))


def _as_authors(tx: Tx, authors: Sequence[Authorship]) -> Iterator[Author]:
    nodes = load(tx, (author.job for author in authors))
    ask = "SELECT nodo, texto FROM linea WHERE nodo IN %s AND tipo = 'resultado' ORDER BY id"
    results = dict(tx.tuples(ask, nodes))
    for author in authors:
        job = nodes[author.job]
        yield {
            **job.card(),
            "cerrado": job.cerrado,
            "resultado": results.get(job.id),
            "dudoso": bool(author.is_doubtful),
        }


def origins_of(tx: Tx, text: str, files: Sequence[File], limit: int) -> Origins | None:
    """The jobs behind the commit that `text` names, or else behind one of `files`."""
    file = None
    authors = _commit_authors(tx, text)
    if not authors:
        file, authors = _file_authors(tx, file_traces(tx, "sobre", files))
    jobs = [author.job for author in up_to(limit, authors)]
    lessons = lessons_about(tx, [], present([file])) + _lessons_learned_in(tx, jobs)
    if not (authors or lessons):
        return None
    decisions = """SELECT id, texto, fecha, sesion, nodo FROM linea
        WHERE nodo IN %s AND tipo = 'decision' ORDER BY id"""
    by_text = {lesson["valor"]: lesson for lesson in lessons}
    return {
        "nodo": None,
        "fichero": file.valor if file else None,
        "commit": None if file else authors[0].value,
        "trabajos": list(_as_authors(tx, up_to(limit, authors))),
        "decisiones": with_nodes(tx, tx.rows(decisions, jobs), "nodo"),
        "lecciones": up_to(limit, list(by_text.values())),
        "total": len(authors),
        "ahora": tx.now,
    }


def unknown_origin(tx: Tx, text: str) -> NotFound:
    names = near_names(tx, text)
    return NotFound(
        f"No node is called {echo(text)}, and no job is known to be behind such a file or commit.",
        f"{near_hint(names)}{suggest('importar', '.')} brings in a checkout's past commits.",
        cercanos=names,
    )


def _job_head(job: Description) -> Iterator[str]:
    yield f"  {job_status(job, job['ahora'])}"
    lease = job["reserva"]
    if lease:
        how = "Held by" if lease["viva"] else "Lapsed lease of"
        yield f"  {how} {writer_of(lease)} until {when(lease['hasta'])}."
    for blocker in job["bloqueado_por"]:
        yield Alert(f"  Blocked by {named(blocker)}")


def _node_head(node: Description) -> Iterator[str]:
    yield Heading(f"{node['tipo'].upper()} {node['id']} {named(node)}")
    if node["tipo"] == "trabajo":
        yield from _job_head(node)
    maker = node["como"] or node["autor"]
    yield f"  version {node['version']} · made {when(node['creado'])} by {maker}"
    if node.get("general"):
        yield "  general: it governs every job"
    yield from rule_details(node, "  ")
    lists = {
        "etiquetas": node["etiquetas"],
        "alias": [f"{alias['texto']} ({alias['alcance']})" for alias in node["alias"]],
        "merged here": node["fusionados"],
    }
    for label, items in lists.items():
        if items:
            yield f"  {label}: {', '.join(items)}"


def _relation_line(relation: Relation) -> str:
    arrow = {"sale": "→", "llega": "←"}[relation["sentido"]]
    return f"  {relation['relacion']} {arrow} {clip(named(relation['nodo']), 200)}"


def show_node(node: Description) -> Iterator[str]:
    omitted = node["omitidos"]
    yield from _node_head(node)
    where = [f"  In {place_text(place)}" for place in node.get("lugares", ())]
    yield from section("FICHEROS", [*where, *trace_lines(node)])
    if "pasos" in node:
        yield from section("PASOS", step_lines(node, "  "))
    facts = list(value_lines(node["datos"], node["ahora"]))
    if node["mas_lecciones"]:
        facts.append(Aside("  … and older lessons; --limite 0 shows all."))
    yield from section("DATOS", facts)
    related = list(map(_relation_line, node["relaciones"]))
    yield from section("RELACIONES", related + left_out(omitted["relaciones"], "  "))
    yield from section("SECRETOS", secret_lines(node["secretos"], "  "))
    over = [Aside(f"{reminder_line(reminder)} (over)") for reminder in node["avisos_hechos"]]
    yield from section("AVISOS", [*map(reminder_line, node["avisos"]), *over])
    log = list(map(log_line, node["bitacora"]))
    yield from section("BITÁCORA", left_out(omitted["bitacora"], "  ") + log)
    if node["con_archivo"]:
        yield Aside("  Its routine actions are archived; --archivo shows them.")
    if "historia" in node:
        events = list(history_lines(node["historia"]))
        yield from section("HISTORIA", left_out(omitted["historia"], "  ") + events)


def _verdict_line(verdict: Verdict) -> str:
    what = word_tables("history")["verdicts"][verdict["clase"]].format(other=verdict["por"])
    line = f"  {what} [{writer_of(verdict)}, {when(verdict['fecha'])}]"
    return f"{line}: {verdict['motivo']}" if verdict["motivo"] else line


def show_fact(fact: FactStory) -> Iterator[str]:
    node = fact["nodo"]
    yield Heading(f"#{fact['id']} {slot_name(fact)} of {node.tipo} {named(node)}")
    yield f"  {fact['valor']}"
    noted = f"noted by {writer_of(fact)} on {when(fact['registrado'])}"
    if fact["trabajo"]:
        noted += f", during {fact['trabajo'].nombre}"
    yield f"  {fact['estado']} · {fact['evidencia']} · {noted}"
    if fact["fuente"]:
        yield ": ".join(present([f"  fuente {fact['fuente']}", fact["cita"]]))
    yield from map(_verdict_line, fact["juicios"])


def show_seen(seen: Seen) -> Iterator[str]:
    if "registro" not in seen:
        yield from show_node(seen)
    elif seen["registro"] == "dato":
        yield from show_fact(seen)
    else:
        node = seen["nodo"]
        yield Heading(f"L{seen['id']} {seen['tipo']} of {node.tipo} {named(node)}")
        yield f"  {when(seen['fecha'])} [{writer_of(seen)}]: {seen['texto']}"


def show_nodes(result: Seen | Descriptions) -> Iterator[str]:
    if "nodos" not in result:
        yield from show_seen(result)
        return
    for position, seen in enumerate(cast(Descriptions, result)["nodos"]):
        if position:
            yield ""
        yield from show_seen(seen)


def _listed_state(node: Entry, now: datetime) -> str:
    if node["estado"] == "vigente" and node.get("general"):
        return "general"
    if node["tipo"] != "trabajo":
        return node["estado"]
    notes = [f"{state_of(node)} P{node['prioridad']}"]
    if node["partes"]:
        notes.append(f"{node['partes']['cerradas']}/{node['partes']['total']} closed")
    return ", ".join(present([*notes, deferral(node, now)]))


def show_list(result: Listing) -> Iterator[str]:
    nodes = result["nodos"]
    if result["solo_nombres"]:
        yield from (node["nombre"] for node in nodes)
        return
    if result["filtro"]:
        yield Aside(f"Only those {result['filtro']}.")
    if not nodes:
        making = command_line("nuevo", result["tipo"], ...)
        yield f"No such {english(result['tipo'])}. `{making}` makes one."
        return
    rows = [
        (node["id"], node["nombre"], _listed_state(node, result["ahora"]), node["titulo"])
        for node in nodes
    ]
    yield from in_columns(["N", "NOMBRE", "ESTADO", "TÍTULO"], rows)
    yield from left_out(result["total"] - len(rows))


def show_origins(result: Origins) -> Iterator[str]:
    yield Heading(f"POR QUÉ {result['fichero'] or result['commit']}")
    yield from value_lines(result["lecciones"], result["ahora"])
    decisions = grouped(result["decisiones"], lambda line: line["nodo"].id)
    for job in result["trabajos"]:
        head = f"  trabajo {clip(named(job), 200)}"
        if job["cerrado"]:
            head += f", {when(job['cerrado'])}"
        if job["dudoso"]:
            head += " (doubtful: this may be another's change)"
        yield head
        for line in decisions[job["id"]]:
            yield f"    L{line['id']} decision: {clip(line['texto'], 400)}"
        if job["resultado"]:
            yield f"    resultado: {clip(job['resultado'], 400)}"
    yield from left_out(result["total"] - len(result["trabajos"]), "  ")


def show_reasons(result: Reasons | Origins) -> Iterator[str]:
    if "fichero" in result:
        yield from show_origins(result)
        return
    yield Heading(f"POR QUÉ {named(result['nodo'])}")
    if result["motivo"]:
        yield f"  motivo: {result['motivo']}"
    yield from left_out(result["total"] - len(result["decisiones"]), "  ")
    are_all_its_own = all(line["nodo"].id == result["nodo"].id for line in result["decisiones"])
    for node, lines in itertools.groupby(result["decisiones"], lambda line: line["nodo"]):
        if not are_all_its_own:
            yield f"  in {clip(named(node), 200)}"
        for line in lines:
            yield f"    L{line['id']} {when(line['fecha'])} [{writer_of(line)}]: {line['texto']}"
    if not result["decisiones"]:
        yield "  No decision has been logged on it, or by a job that worked with it."


def show_changes(result: Changes) -> Iterator[str]:
    yield Heading(f"CAMBIOS since {when(result['desde'])}")
    events = result.get("sin_importar", result["cambios"])
    yield from left_out(result.get("total_sin_importar", result["total"]) - len(events), "  ")
    told = {}
    for change, its_events in grouped(events, lambda event: event["cambio"]).items():
        told[change] = list(history_lines(its_events, name_nodes=True))
    for made in result["importaciones"]:
        count = plural(made["nodos"], "node")
        told[made["id"]] = [f"  {when(made['fecha'])} importar [{made['sesion']}]: {count}"]
    for change in sorted(told):
        yield from (shortened(line, 500) for line in told[change])
    if not result["total"]:
        yield "  None."


@command("ver", LOOKING, READ, show_nodes)
def cmd_ver(
    tx: Tx,
    nodo: tuple[str, ...] = arg(NODES, required=True),
    historia: bool = opt("Add every version and change."),
    limite: int = rows_shown(200),
    archivo: bool = ARCHIVE,
) -> Seen | Descriptions:
    """Show nodes, with their facts, links and log.

    A node is named by its number, its name, an exact alias or its whole title; - reads names from
    stdin. '#7', in quotes, shows that fact, and L7 that log line.

    $ telar ver web1 --historia
    $ telar ver '#7' L42
    """
    found = look_at(tx, nodo, limite, historia, archivo)
    return found[0] if len(nodo) == 1 else Descriptions(nodos=found)


STATES_HELP = (
    f"{', '.join(JOB_STATES)}, descartado or sin_cerrar;"
    " for other types, vigente, retirado, archivado or fusionado."
)


@command(
    "listar", LOOKING, READ, show_list, whole=lambda result: result["solo_nombres"], more=FILTERS
)
def cmd_listar(
    tx: Tx,
    tipo: NodeType = arg(A_TYPE, default="trabajo"),
    estado: str | None = opt(STATES_HELP, Kind("STATE")),
    desde: str | None = opt("Only those made or closed since then.", DATE),
    aplazados: bool = opt("Only the jobs that are deferred or parked."),
    nombres: bool = opt("Print only their names, all of them, for a command that reads - ."),
    limite: int | None = opt("Rows to show; 0 for all.  [default: 50]", ROWS),
    archivo: bool = ARCHIVE,
    **filters: Any,
) -> Listing:
    """List the jobs, or the nodes of another type.

    $ telar listar trabajos --estado bloqueado
    $ telar listar --parte-de checkout --estado cerrado --desde 7d
    """
    if tipo != "trabajo" and (aplazados or filters["prioridad"] is not None):
        message = f"A {english(tipo)} has no priority, and is not deferred."
        raise BadInput(message, "Those filters are for jobs.")
    chosen = Selection(tx, filters, of_jobs=tipo == "trabajo")
    since = maybe_moment(desde, tx.now, DAY_START, back=True)
    where = f"{in_state(tipo, estado, archivo)} AND {chosen.kept}"
    if limite is None:
        limite = 0 if nombres else 50
    if nombres and chosen.default_tags:
        tx.warn(f"Only those {chosen.words}; --todo lists all.")
    found, total = list_nodes(tx, tipo, where, limite, since, aplazados)
    return Listing(
        tipo=tipo, nodos=found, total=total, filtro=chosen.words, solo_nombres=nombres, ahora=tx.now
    )


@command("porque", LOOKING, READ, show_reasons)
def cmd_porque(
    call: GuardedCall, nodo: str = arg(ANY_NODE), limite: int = rows_shown(50)
) -> Reasons | Origins:
    """Show the decisions behind a node, a file or a commit.

    NODO may also be a path or a commit's SHA, if no node has that name.

    $ telar porque web1
    $ telar porque src/app.py
    """
    here = call.around.file(valid_path(nodo)) if nodo.strip() else File(None, "")
    from_top = here._replace(path=os.path.normpath(nodo))

    def work(tx: Tx) -> Reasons | Origins:
        if nodo.strip() and not lookup(tx, nodo):
            if found := origins_of(tx, nodo, distinct([here, from_top]), limite):
                return found
            if "/" in nodo or "." in nodo or re.fullmatch(r"[0-9a-f]{7,64}", nodo):
                raise unknown_origin(tx, nodo)
        return reasons_for(tx, find(tx, nodo), limite)

    return call.transact(work)


@command("cambios", LOOKING, READ, show_changes, bulk=True)
def cmd_cambios(
    tx: Tx, desde: str = opt("Since when.", DATE, default="24h"), limite: int = rows_shown(200)
) -> Changes:
    """Tell what was learned, withdrawn and closed.

    $ telar cambios --desde 7d
    """
    return changes_since(tx, parse_moment(desde, tx.now, DAY_START, back=True), limite)


# --- The map ---


class Drawn(Card):
    sesion: str | None
    como: str | None
    hasta: datetime | None
    por: int | None  # the node that led to it from the centre


class Edge(TypedDict):
    origen: int
    relacion: str
    destino: int


class Chart(TypedDict):
    centro: Node | None
    nodos: list[Drawn]
    enlaces: list[Edge]
    omitidos: int
    formato: str
    filtro: str | None
    ahora: datetime


def _open_work(tx: Tx, chosen: Selection, limit: int) -> Page[int]:
    """The held jobs, then the most urgent, each followed by its open blockers and parents."""
    source = f"FROM nodo n WHERE n.tipo = 'trabajo' AND {NOT_CLOSED} AND {chosen.kept}"
    deferred_last = f"(n.no_antes > NOW()) IS TRUE, {QUEUE_ORDER}"
    found, total = tx.page("n.id", source, deferred_last, limit)
    held = chosen.among(tx, holders(tx))
    jobs = [job for job in holders(tx) if job in held] + [row["id"] for row in found]
    waits = links(tx, jobs, WAITS)
    awaited = load(tx, targets(waits))
    by_job = grouped(waits, lambda edge: edge.origin)
    ids = []
    for job in jobs:
        ids += [job, *(node for node in targets(by_job[job]) if not awaited[node].cerrado)]
    return distinct(ids), total


def _surroundings(tx: Tx, centre: Node, chosen: Selection) -> dict[int, int]:
    """What is within two links, each with the node that led to it; and then what blocks those jobs.

    Of the jobs that the filters reject, only those on the way to another stay.
    """
    through = neighbourhood(tx, [centre.id], 2)
    through.pop(centre.id, None)
    kept = chosen.among(tx, through)
    kept |= {node.id for node in load(tx, through).values() if node.tipo != "trabajo"}
    kept |= {through[node] for node in kept}
    through = {node: way for node, way in through.items() if node in kept}
    waits = links(tx, through, ["bloqueado_por"])
    blockers = load(tx, targets(waits))
    for edge in waits:
        if edge.target != centre.id and not blockers[edge.target].cerrado:
            through.setdefault(edge.target, edge.origin)
    return through


def _drawn(node: Node, lease: Lease | None, way: int | None) -> Drawn:
    card: Drawn = {**node.card(), "sesion": None, "como": None, "hasta": None, "por": way}
    if lease:
        card |= {"sesion": lease.sesion, "como": lease.como, "hasta": lease.hasta}
    return card


def _edges_among(tx: Tx, nodes: Collection[int], relations: Sequence[str]) -> Iterator[Edge]:
    for edge in distinct(edge._replace(id=0) for edge in links(tx, nodes, relations)):
        if edge.target in nodes:
            yield Edge(origen=edge.origin, relacion=edge.relation, destino=edge.target)


def chart(tx: Tx, centre: Node | None, limit: int, form: str, chosen: Selection) -> Chart:
    """The open work, or all within two links of one node, with the links between what is shown."""
    through = {}
    if centre:
        through = _surroundings(tx, centre, chosen)
        ids = distinct([centre.id, *through])
        total = len(ids)
    else:
        ids, total = _open_work(tx, chosen, limit)
    ids = up_to(limit, ids)
    nodes = load(tx, ids)
    counted = ids if centre else chosen.among(tx, ids_of(of_type("trabajo", nodes.values())))
    return {
        "centro": centre,
        "nodos": [_drawn(nodes[node], holders(tx).get(node), through.get(node)) for node in ids],
        "enlaces": list(_edges_among(tx, nodes, list(RELATIONS) if centre else WAITS)),
        "omitidos": total - len(counted),
        "formato": form,
        "filtro": chosen.words,
        "ahora": tx.now,
    }


def map_status(card: Drawn, now: datetime) -> str:
    if card["sesion"]:
        return f"{state_of(card)}, held by {clip(writer_of(card), 24)}"
    if card["tipo"] == "trabajo":
        return ", ".join(present([state_of(card), deferral(card, now)]))
    return card["tipo"] if card["estado"] == "vigente" else f"{card['tipo']}, {card['estado']}"


def map_fill(card: Drawn) -> str:
    """The name of its colour, in assets/map.toml."""
    if card["sesion"]:
        return "held"
    if card["estado"] in ("bloqueado", "abierto", "pendiente"):
        return card["estado"]
    return "other" if card["estado"] == "vigente" else "over"


def map_labels(card: Drawn, now: datetime) -> list[str]:
    return distinct([clip(card["titulo"], 44), clip(card["nombre"], 44), map_status(card, now)])


def map_note(result: Chart) -> str:
    """What it says of the nodes that it left out, if any."""
    if result["omitidos"] <= 0:
        return ""
    count = f"At least {result['omitidos']}" if result["centro"] else result["omitidos"]
    return f"{count} more not drawn; name a node, or raise --limite."


def mermaid_text(label: str) -> str:
    """Mermaid reads HTML, Markdown, icons and formulas in a label, so signs go as entities."""
    sign = r"[!-+./:-@\[-`{-~]"
    list_dash = r"^-|(?<= )-"
    keyword = r"(?<=direction) "
    label = label.replace("$$", "$\u200b$\u200b")  # a formula's marks count even as entities
    return re.sub(f"{sign}|{list_dash}|{keyword}", lambda found: f"#{ord(found[0])};", label)


def mermaid_lines(result: Chart) -> Iterator[str]:
    style = word_tables("map")
    yield "flowchart RL"
    for card in result["nodos"]:
        label = "<br>".join(map(mermaid_text, map_labels(card, result["ahora"])))
        yield f"  n{card['id']}{style['mermaid'][card['tipo']].format(label)}:::{map_fill(card)}"
    for edge in result["enlaces"]:
        arrow = "==>" if edge["relacion"] == "bloqueado_por" else "-.->"
        label = edge["relacion"].replace("_", " ")
        yield f"  n{edge['origen']} {arrow}|{label}| n{edge['destino']}"
    if note := map_note(result):
        yield f'  more["{mermaid_text(note)}"]:::over'
    for name, fill in style["fills"].items():
        yield f"  classDef {name} fill:{fill},stroke:#555,color:#000"


def dot_text(label: str) -> str:
    return label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def dot_lines(result: Chart) -> Iterator[str]:
    style = word_tables("map")
    yield "digraph telar {"
    yield '  rankdir=RL; node [style=filled, fontname="sans-serif", fontsize=11];'
    yield '  edge [fontname="sans-serif", fontsize=9];'
    for card in result["nodos"]:
        label = "\\n".join(map(dot_text, map_labels(card, result["ahora"])))
        shape = style["dot"][card["tipo"]]
        fill = style["fills"][map_fill(card)]
        yield f'  n{card["id"]} [label="{label}", shape={shape}, fillcolor="{fill}"];'
    for edge in result["enlaces"]:
        label = edge["relacion"].replace("_", " ")
        is_wait = edge["relacion"] == "bloqueado_por"
        stroke = 'color="#b91c1c", penwidth=1.6' if is_wait else "style=dashed"
        yield f'  n{edge["origen"]} -> n{edge["destino"]} [label="{label}", {stroke}];'
    if note := map_note(result):
        yield f'  label="{dot_text(note)}";'
    yield "}"


class Tree:
    """A chart as text. Parts hang from their parents; around one node, each from its way there."""

    def __init__(self, result: Chart) -> None:
        self.chart = result
        self.cards = {card["id"]: card for card in result["nodos"]}
        self.edges = grouped(result["enlaces"], lambda edge: edge["origen"])
        drawn = [card for card in result["nodos"] if result["centro"] or card["tipo"] == "trabajo"]
        self.below = grouped(drawn, self._above)

    def _linked(self, card: Drawn, relation: str) -> list[Drawn]:
        edges = self.edges[card["id"]]
        return [self.cards[edge["destino"]] for edge in edges if edge["relacion"] == relation]

    def _above(self, card: Drawn) -> int | None:
        if self.chart["centro"]:
            return card["por"]
        return first_of(parent["id"] for parent in self._linked(card, "parte_de"))

    def _joint(self, card: Drawn) -> str:
        """Around one node: the link by which a node hangs from the one above it."""
        above = card["por"] or 0
        for edge in self.edges[above]:
            if edge["destino"] == card["id"]:
                return f"{edge['relacion']} → "
        for edge in self.edges[card["id"]]:
            if edge["destino"] == above:
                return f"{edge['relacion']} ← "
        return ""

    def _card_lines(self, card: Drawn, branch: str, trunk: str) -> Iterator[str]:
        def fitting(start: str, text: str) -> str:
            return start + clip(text, screen_width() - width(start))

        text = f"{card['nombre']} [{map_status(card, self.chart['ahora'])}]"
        if card["titulo"] != card["nombre"]:
            text += f" {card['titulo']}"
        line = fitting(branch + self._joint(card), text)
        yield Heading(line) if card["sesion"] else line
        blockers = self._linked(card, "bloqueado_por")
        names = [blocker["nombre"] for blocker in blockers if blocker["estado"] != "cerrado"]
        if names:
            start = trunk + ("│ " if self.below[card["id"]] else "  ")
            yield Alert(fitting(start, f"waits for {some(names, 4)}"))

    def lines(self) -> Iterator[str]:
        # Each with what goes before its own line, and before the lines under it.
        pending = [(card, "", "") for card in reversed(self.below[None])]
        while pending:
            card, branch, trunk = pending.pop()
            yield from self._card_lines(card, branch, trunk)
            trunk = trunk[-18:]  # very deep branches stop indenting
            children = self.below[card["id"]]
            for child in reversed(children):
                if child is children[-1]:
                    pending.append((child, f"{trunk}└─ ", f"{trunk}   "))
                else:
                    pending.append((child, f"{trunk}├─ ", f"{trunk}│  "))


def tree_lines(result: Chart) -> Iterator[str]:
    yield from Tree(result).lines()
    if note := map_note(result):
        yield Aside(note)
    if result["nodos"] and result["filtro"]:
        yield Aside(f"Only the jobs {result['filtro']}, and what they lead to.")
    elif result["filtro"]:
        yield f"There is no open work that is {result['filtro']}."
    elif not result["nodos"]:
        yield "There is no open work."


MAP_FORMATS: dict[str, View[Chart]] = {
    "texto": tree_lines,
    "mermaid": mermaid_lines,
    "dot": dot_lines,
}


def show_map(result: Chart) -> Iterable[str]:
    return MAP_FORMATS[result["formato"]](result)


@command(
    "mapa", LOOKING, READ, show_map, whole=lambda result: result["formato"] != "texto", more=FILTERS
)
def cmd_mapa(
    tx: Tx,
    nodo: str | None = arg(ANY_NODE),
    formato: str = opt(
        "texto, mermaid or dot.", one_of("FORMAT", MAP_FORMATS, "a format"), default="texto"
    ),
    limite: int = rows_shown(50),
    **filters: Any,
) -> Chart:
    """Draw the open work, or one node's surroundings.

    $ telar mapa --formato dot | dot -Tsvg > map.svg
    """
    return chart(tx, maybe_find(tx, nodo), limite, formato, Selection(tx, filters))


# --- An agent's shell line ---
# adapters/shell.py reads a line and says what is in it. What that needs is decided here.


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
    changes: list[str]  # the words that may be files which those change
    folders: list[str]  # those that it enters
    may_run_telar: bool  # it names telar anywhere but in a command that only looks
    may_ask: list[CommandLine]  # all that it may ask of any telar, however wrapped or disguised
    may_set: list[str]  # the variables that it may set, likewise


class ShellReader(Protocol):
    def read(self, text: str, folder: str | None) -> ShellCall: ...


def effects_of(line: CommandLine) -> dict[Effect, str]:
    """What a telar line would do beyond the database, each with the words that bring it about."""
    effects: dict[Effect, str] = {}
    if line.is_command:
        effects = COMMANDS[line.name].effects_with(line.params)
    elif family := list(subcommands(line.name).values()):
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


# --- An agent's tool call ---
# A client's adapter turns each hook event into an AgentEvent, and the Reaction into its reply.

Moment = Literal["start", "before_tool", "after_tool", "compacted", "turn_end", "end"]

HOOK_DEADLINE = 4  # seconds; the client's own limit is 10, and past that it lets the tool run
RENEW_WITHIN = timedelta(minutes=30)  # a lease that ends sooner is renewed when its agent acts
RENEW_FOR = timedelta(hours=1)
HOOK_OFF = (
    "A person can check it with `telar doctor`, or turn this hook off with `telar ganchos quitar`."
)
ONCE_ONLY = (
    "telar stopped this call once, so that you read this first."
    " Repeat it, mended if need be, to go on."
)
# Their operands are targets and branches, which may be named as a resource is by chance.
BUILD_TOOLS = ("make", "cargo", "go", "npm", "yarn", "pnpm", "git")


class AgentEvent(NamedTuple):
    """Something that happens to an agent, whatever its client."""

    moment: Moment
    agent: str  # the id that the client gives the conversation
    helper: str = ""  # and the sub-agent, if it happens to one
    folder: str = ""
    # How telar, run from its shell, can tell who is calling: by the id that the client puts there,
    # by the program that started the shell, or only by a --sesion on every command.
    known_by: Literal["id", "program", "flag"] = "id"
    conversation: Literal["fresh", "resumed", "cleared", "forked"] = "fresh"  # at a start or an end
    command: str | None = None  # before or after a tool: the shell line that it runs
    paths: Sequence[str] = ()  # or the files that it edits
    output: str = ""  # after a tool: what it printed
    failed: bool | None = None  # and whether it failed, if the client says
    last_message: str = ""  # at the end of a turn
    was_made_to_go_on: bool = False  # a hook has already refused to let this turn end


class Reaction(NamedTuple):
    """What telar makes of an event."""

    stop: str = ""  # refuse the call, or the end of the turn, and say this
    tell: str = ""  # or let it be, and add this to the agent's context
    needs_no_prompt: bool = False  # the client need not ask its user about this shell line
    variables: Mapping[str, str] = {}  # that it needs, where a sub-agent's shell has no id


class HookReply(NamedTuple):
    """A reaction as the hook's process gives it to a client."""

    out: str = ""
    err: str = ""
    status: int = 0


class Client(Protocol):
    """An adapter for one client's hooks."""

    ROOM: int  # how much it lets a hook add to an agent's context
    ADVICE: str  # how its agents reach telar, if not through the shell

    def size(self, text: str) -> int:
        """How much of ROOM a text takes: its characters, or its bytes."""

    def read_event(self, payload: Row) -> AgentEvent | None:
        """None for what is nothing to telar, such as a tool that only reads."""

    def reply(self, payload: Row, reaction: Reaction) -> HookReply: ...


def stopping(*lines: str) -> Reaction:
    return Reaction(stop=render(bounded(lines, 2 * NOTICE_SIZE, "`telar contexto` has all")))


def telling(*lines: str) -> Reaction:
    return Reaction(tell=render(lines))


def agent_text(name: str, **values: str) -> str:
    """One of the texts in assets/agents.toml."""
    return squeeze(word_tables("agents")[name].format(**values))


class OutOfTime(BaseException):
    """Not an Exception, so that nothing on the way takes it for a failure to retry."""


@contextlib.contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raise Unreachable if the block takes longer."""
    import signal

    def interrupt(number: int, frame: object) -> None:
        raise OutOfTime

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except OutOfTime:
        raise Unreachable(f"The database did not answer in {seconds:g} seconds.", "") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)


class HookCall(Call):
    """One event, as a call by the agent that it happens to."""

    def __init__(self, event: AgentEvent, url: str | None, client: Client, room: int = 0) -> None:
        caller = agent_caller(event.agent, event.helper)
        if event.known_by == "program":
            session = os.environ.get("TELAR_SESION") or calling_program()
            caller = caller._replace(session=valid_session(session))
        if event.folder and event.folder.isprintable():
            caller = caller._replace(folder=event.folder)
        super().__init__("gancho", caller._replace(url=url, tags=default_tags()))
        self.event = event
        self.client = client
        self.room = room or client.ROOM

    def flags_for(self, name: str, arguments: Sequence[object], flags: Row) -> Row:
        return {"sesion": self.caller.session} if self.event.known_by == "flag" else {}

    def read(self, work: Callable[[Tx], T]) -> T:
        with within(HOOK_DEADLINE):
            return transact(self, work, writing=False, retry=False)

    def advice(self) -> list[str]:
        """How its agent reaches telar, if not by the plain command."""
        lines = present([self.client.ADVICE])
        if self.event.known_by == "flag":
            lines.append(agent_text("flag", session=shell_word(self.caller.session)))
        return lines

    def opening(self, name: str, **values: str) -> list[str]:
        """A text that opens an agent's context."""
        return [agent_text(name, **values), *self.advice()]

    def size(self, lines: Iterable[str]) -> int:
        return self.client.size(render(lines))

    def within_room(self, lines_in: Callable[[int], list[str]], room: int) -> list[str]:
        """The most that fits in `room`, of what `lines_in` cuts to a number of characters."""
        lines = lines_in(room)
        for characters in (room * 3 // 4, room // 2, room // 3, room // 4):  # of up to 4 bytes
            if self.size(lines) > room:
                lines = lines_in(characters)
        return lines


def agent_leases(tx: Tx) -> list[Lease]:
    """The live leases of an agent and of all its sub-agents."""
    theirs = "r.baja IS NULL AND r.hasta > %s AND (r.agente = %s OR r.sesion IN %s) ORDER BY r.id"
    sessions = [tx.session, tx.parent or tx.session, tx.agent]
    return select_leases(tx, theirs, tx.now, tx.agent, sessions)


def usable_leases(tx: Tx, leases: Sequence[Lease]) -> list[Lease]:
    """Those of an agent's leases under which the caller may act, the likeliest first.

    That is its own. Failing that, it is its parent's, or one taken under a --sesion, which may be
    anyone's. It is never another sub-agent's.
    """
    own = [lease for lease in leases if lease.sesion == tx.session]
    others = [lease for lease in leases if not lease.sesion.startswith(f"{tx.agent}/")]
    return own or sorted(others, key=lambda lease: lease.sesion != tx.parent)


def admitting_lease(tx: Tx, leases: Sequence[Lease]) -> Lease:
    """The guard, for a tool: one of these leases that the caller may use, with its rules loaded."""
    *likelier, last = usable_leases(tx, leases) or [active_lease(tx)]
    for lease in likelier:
        with contextlib.suppress(UnreadRules):
            check_rules_loaded(tx, lease)
            return lease
    try:
        check_rules_loaded(tx, last)
    except UnreadRules as refusal:
        if last.sesion not in (tx.session, tx.parent):
            refusal.remedy += f" That job is held under --sesion {last.sesion}."
        raise
    return last


class Act(NamedTuple):
    """What a tool call is about to do."""

    commands: list[list[str]]
    edits: list[File]
    operands: list[File]  # files that its commands may change
    checkouts: set[str]  # the folders of those that it works in


def act_of(call: HookCall, shell: ShellCall | None) -> Act:
    around = call.around
    paths = [path for path in call.event.paths if 0 < len(path) < 4096 and path.isprintable()]
    folders = paths + shell.folders if shell else paths
    checkouts = set(present(map(around.top, folders or ["."])))
    act = Act(shell.runs if shell else [], [], [], checkouts)
    operands = []
    for word in shell.changes if shell else ():
        if os.path.isfile(os.path.join(around.folder or "", word)):
            operands.append(word)
    with contextlib.suppress(Unavailable), within(1.5):  # this asks git, which may be slow
        edits = list(map(around.file, paths))
        act = act._replace(edits=edits, operands=list(map(around.file, operands)))
    return act


def possible_resource_names(commands: Iterable[Sequence[str]]) -> set[str]:
    """The words of these commands, and the hosts in them: ops@web1.example.com:/srv names web1."""
    names = set()
    for words in commands:
        if words[0] in BUILD_TOOLS:
            continue
        for word in words[:40]:
            if not word.isprintable() or len(word.split()) != 1:
                continue
            names.add(word)
            names.update(re.findall(r"://([\w-]+)/", word))
            for part in re.split(r"://|[@:=,]", word[:300]):
                names.add(part)
                host = re.match(r"([\w-]+)\.([\w.-]+)(?=/|$)", part)
                if host:
                    names.add(host[0])
                if host and "." in host[2]:
                    names.add(host[1])
    return names


def unlinked_resources(tx: Tx, lease: Lease, commands: Iterable[Sequence[str]]) -> list[Mention]:
    """The resources that these commands name, and that have rules which the job lacks."""
    nodes = named_by(tx, (), possible_resource_names(commands))
    resources = [node for node in nodes if node.tipo == "recurso"]
    if not resources:
        return []
    known_rules = set(map(int, rule_versions(tx, lease.nodo)))
    found = mentions(tx, get(tx, lease.nodo), resources, known_rules)
    return [mention for mention in found if mention["reglas"]]


def editors_of(tx: Tx, files: Sequence[Trace]) -> list[tuple[Lease, Trace]]:
    """The live leases whose jobs have changed any of these files, each with the file."""
    if not files:
        return []
    ask = """SELECT nodo, repo, valor FROM rastro IGNORE INDEX (por_valor)
        WHERE nodo IN %s AND clase = 'fichero' AND valor IN %s AND NOT dudoso"""
    found = []
    for job, repo, path in tx.tuples(ask, holders(tx), [file.valor for file in files]):
        if Trace("fichero", repo, path) in files:
            found.append((holders(tx)[job], Trace("fichero", repo, path)))
    return found


def clash_warning(other: Lease, file: Trace) -> str:
    clash = f"the job {other.nombre}, held by {other.sesion}, has also changed {file.valor}"
    return f'telar: {clash}. To tell it something: `telar log encargo --en {other.nodo} "…"`.'


def unlogged_work(tx: Tx, lease: Lease) -> tuple[str, bool]:
    """The mark that means "acted since the job's last line", and whether this lease has it."""
    ask = """SELECT COALESCE(MAX(id), 0) FROM linea
        WHERE nodo = %s AND NOT auto AND tipo <> 'encargo'"""
    since = f"acted after line {tx.value(ask, lease.nodo)}"
    marked = "SELECT 1 FROM mostrado WHERE reserva = %s AND clave = %s"
    return since, bool(tx.value(marked, lease.id, digest(since)))


def messages_for(tx: Tx, lease: Lease) -> dict[str, list[str]]:
    """What others have asked of the holder during this lease, or withdrawn their approval of.

    Each goes by the key under which it is told.
    """
    lines = f"SELECT {LINE_COLUMNS} FROM linea r WHERE nodo = %(job)s AND alta > %(began)s"
    ask = f"""{lines} AND tipo = 'encargo' AND sesion NOT IN %(own)s
        UNION ALL {lines} AND tipo = 'accion' AND auto = 1
            AND (SELECT orden FROM cambio WHERE id = r.alta) = 'rechazar'
        ORDER BY id DESC LIMIT 10"""
    found = tx.rows(ask, job=lease.nodo, began=lease.alta, own=[lease.sesion, tx.session])
    messages = {}
    for line in reversed(found):
        text = f"  A message for {lease.nombre}, from {writer_of(line)}: {line['texto']}"
        if line["auto"]:
            text = f"  {lease.nombre} is no longer approved. Do not go ahead. {line['texto']}"
        messages[f"message {line['id']}"] = [shortened(text, 1500)]
    return messages


def unread_messages(tx: Tx) -> list[str]:
    """What a holder must read before it closes its job or ends its turn. It now counts as read."""
    lease = own_lease(tx)
    if not lease or not lease.live(tx.now):
        return []
    lines = Told(tx, lease).news("parada", messages_for(tx, lease))
    return lines if tx.send_notes() else []


class FollowUp(NamedTuple):
    """What a call that passes leaves to be written, which needs the lock."""

    lease: Lease
    edits: list[File]
    entered: list[str]  # checkouts in which its lease has not been before
    lapsing: bool  # whether any of its agent's leases is about to end


def reasons_to_stop(tx: Tx, told: Told, act: Act, files: Sequence[Trace]) -> list[str]:
    """The messages, rules and lessons that bear on an act, and that the agent has not had."""
    lease = told.lease
    reasons = messages_for(tx, lease)
    for mention in unlinked_resources(tx, lease, act.commands):
        heading = "  It names a resource with rules that you lack:"
        reasons[f"recurso {mention['id']}"] = [heading, *mention_lines([mention])]
    lessons = [
        lesson
        for lesson in lessons_about(tx, act.commands, files)
        if (lesson["sesion"], lesson["trabajo"]) != (tx.session, lease.nodo)
    ]
    return told.news("parada", reasons) + untold_lessons(tx, told, "parada", lessons)


def judge_act(tx: Tx, act: Act) -> tuple[Reaction, FollowUp | None]:
    """Refuse a call that acts, stop it once, or let it pass."""
    leases = agent_leases(tx)
    note_held(tx, first_of(usable_leases(tx, leases)))
    lease = admitting_lease(tx, leases)
    unseen = [each.id for each in leases if tx.now - each.visto > timedelta(seconds=5)]
    if unseen:
        tx.note("UPDATE reserva SET visto = %s WHERE id IN %s", tx.now, unseen)

    told = Told(tx, lease)
    files = file_traces(tx, "fichero", [*act.edits, *act.operands])
    clashes = {}
    recorded = set()
    for editor, file in editors_of(tx, files):
        if editor.nodo == lease.nodo:
            recorded.add(file)
        else:
            clashes[f"{editor.nodo} {file.repo} {file.valor}"] = [clash_warning(editor, file)]
    warnings = told.news("nota", clashes)
    reasons = reasons_to_stop(tx, told, act, files)
    since, has_acted = unlogged_work(tx, lease)
    if not (reasons or has_acted):
        Told(tx, lease, apart=False).note("acto", {since: None})
    visited = {
        visit.place["carpeta"] for visit in visits_of(tx, lease.nodo) if visit.reserva == lease.id
    }
    if tx.send_notes() and reasons:  # if they could not be noted, the repeat would be stopped too
        return stopping(ONCE_ONLY, *reasons, *warnings), None

    new_edits = [
        edit
        for edit, file in zip(act.edits, files, strict=False)
        if file not in recorded and not os.path.isabs(edit.path)
    ]
    lapsing = any(each.hasta - tx.now < RENEW_WITHIN for each in leases)
    return telling(*warnings), FollowUp(
        lease, new_edits, sorted(act.checkouts - visited)[:3], lapsing
    )


def follow_up(call: HookCall, due: FollowUp) -> None:
    """Renew the agent's leases, and record where it works. The call passes even if this fails."""

    def work(tx: Tx) -> None:
        tx.job = due.lease.nodo
        for lease in agent_leases(tx):
            if lease.hasta - tx.now < RENEW_WITHIN:
                renew(tx, lease, tx.now + RENEW_FOR)
        files = [File(edit.checkout, storable(tx, edit.path)) for edit in due.edits]
        store_traces(tx, due.lease.nodo, file_traces(tx, "fichero", files))
        for checkout, place in entered:
            store_place(tx, due.lease, "paso", checkout, place)

    with contextlib.suppress(TelarError), within(2.5):
        checkouts = present(map(call.around.checkout, due.entered))
        entered = [(checkout, starting_place(checkout, checkout.folder)) for checkout in checkouts]
        if entered or due.edits or due.lapsing:
            transact(call, work, writing=True)
            keep_held(call)


def while_unreachable(call: HookCall, failure: Unreachable) -> Reaction:
    """An agent works on for as long as the lease that the server last spoke of."""
    path = held_path(call)
    kept = read_bytes(path) if path else None
    if not path or not kept or os.path.getmtime(path) < time.time():
        raise failure
    if kept.endswith(b"told"):
        return Reaction()
    ends = os.path.getmtime(path)
    write_bytes(path, kept + b"told")
    os.utime(path, (ends, ends))
    until = when(EPOCH + timedelta(seconds=ends), zoned=True)
    return telling(agent_text("unreachable", until=until))


def guard_tool(call: HookCall, shell: ShellCall | None) -> Reaction:
    act = act_of(call, shell)
    try:
        reaction, due = call.read(lambda tx: judge_act(tx, act))
    except Unreachable as failure:
        return while_unreachable(call, failure)
    finally:
        keep_held(call)
    if due:
        follow_up(call, due)
    return reaction


def read_shell(call: HookCall, text: str) -> ShellCall:
    reader: ShellReader = adapter("shell")
    try:
        with within(HOOK_DEADLINE):
            return reader.read(text, call.around.folder)
    except Unreachable:
        remedy = "Write it to a script with your editing tool, and run that; or split it."
        raise Refused("The command is too long for telar to read in time.", remedy) from None


def guard_shell(call: HookCall, text: str) -> Reaction:
    shell = read_shell(call, text)
    if act := persons_act(shell):
        remedy = "Ask a person to run that command in their own terminal."
        raise Refused(f"`{act}` is for a person, not for an agent.", remedy)
    if any(step.telar and step.telar.name == "cerrar" for step in shell.commands):
        with contextlib.suppress(Unavailable):  # the command itself will say so
            if messages := call.read(unread_messages):
                return stopping(ONCE_ONLY, *messages)
    try:
        reaction = Reaction() if needs_no_job(shell) else guard_tool(call, shell)
    except NoJob as refusal:
        refusal.remedy += " " + agent_text("reading")
        raise
    if call.caller.parent and shell.may_run_telar:
        reaction = reaction._replace(variables={HELPER_VARIABLE: call.caller.session})
    return reaction._replace(needs_no_prompt=needs_no_permission(shell))


def before_tool(call: HookCall) -> Reaction:
    if call.event.command is None:
        return guard_tool(call, None)
    return guard_shell(call, call.event.command)


def after_failure(call: HookCall) -> Reaction:
    """Tell the agent the lessons that quote the error which it has just met."""

    def work(tx: Tx) -> list[str]:
        leases = usable_leases(tx, agent_leases(tx))
        if not leases:
            return []
        lessons = lessons_quoting(tx, call.event.output)
        return untold_lessons(tx, Told(tx, leases[0]), "nota", lessons)

    lines = call.read(work) if call.event.failed else []
    if not lines:
        return Reaction()
    return telling("telar: an earlier job met that error, and left this:", *lines)


# --- An agent's conversation ---

WAITER_VARIABLE = "_TELAR_WAITER"  # set for the process that `on_end` leaves waiting for the lock


def forget(tx: Tx) -> None:
    """The agent has lost its context, so it must be told everything anew."""
    for lease in usable_leases(tx, agent_leases(tx)):
        Told(tx, lease).forget()


def after_compaction(call: HookCall) -> Reaction:
    """A main agent then gets a new start, which tells it all again. A sub-agent may get none."""
    if call.caller.parent:
        call.read(forget)
    return Reaction()


def lost_lease(tx: Tx) -> tuple[Lease, str | None] | None:
    """The caller's last lease, if it did not end that itself; and the person who did, if any."""
    lease = own_lease(tx)
    if not lease or lease.live(tx.now):
        return None
    ending = ending_of(tx, lease)
    if ending is None:
        return lease, None
    if ending.sesion == tx.session and ending.orden != "gancho":
        return None
    return lease, ending.persona


def take_back(call: HookCall) -> list[str]:
    """For a resumed conversation: take its job again, or say what became of it."""

    def work(tx: Tx) -> None:
        job = get(tx, lease.nodo)
        refuse_second_job(tx, job)
        reserve(tx, job, lease_end(None, tx.now), checkout, place)

    lost = call.read(lost_lease)
    if lost is None:
        return []
    lease, person = lost
    held = f"This conversation held the job {lease.nombre}"
    if person:
        return [f"{held} until {person} took it; `telar ver {lease.nodo}` says why."]
    checkout = call.around.checkout()
    place = starting_place(checkout, call.around.folder) if call.around.folder else None
    try:
        with within(2):
            transact(call, work, writing=True)
    except TelarError as error:
        return [f"{held}, and cannot take it back now. {error.message}"]
    return [f"This conversation has taken back its job, {lease.nombre}."]


def opening_without_job(tx: Tx, call: HookCall, room: int, checkout: Checkout | None) -> list[str]:
    if tx.parent:
        lines = call.opening("helper_without_job")
        lines += section("REGLAS", rule_lines(rules_of(tx, None)))
        note = "`telar reglas` shows all"
    else:
        lines = call.opening("start", session=tx.session)
        if call.event.conversation in ("cleared", "forked"):
            lines.append(agent_text(call.event.conversation))
        lines += ["", *show_queue(queue(tx, 10, Selection(tx, {}, checkout)))]
        note = "`telar cola` shows all"
    return call.within_room(lambda characters: fitted(lines, characters, note), room)


def opening_with_job(tx: Tx, call: HookCall, room: int, lease: Lease) -> list[str]:
    """The briefing; for a sub-agent, only the rules. These count as loaded only if all fit."""
    rules = rules_of(tx, lease.nodo)
    result = None
    if lease.sesion == tx.parent:
        lines = call.opening("helper", job=lease.nombre) + section("REGLAS", rule_lines(rules))
    else:
        result = briefing(tx, lease.nodo, lease, rules)
        lines = call.opening("holder")
        left = room - call.size(lines)
        lines += call.within_room(
            lambda size: briefing_lines(result, min(size, BRIEFING_SIZE)), left
        )
    if call.size(lines) > room:
        load_rules(tx, lease, [])
        return call.opening("too_many_rules", job=lease.nombre)
    load_rules(tx, lease, rules)
    if result:
        note_lessons_shown(tx, lease, result, lines)
    return lines


def on_start(call: HookCall) -> Reaction:
    """Open an agent's context with the briefing of its job, or else with the queue."""

    def opening(tx: Tx) -> list[str]:
        lease = working_lease(tx)
        if not is_resumed:
            forget(tx)
        if lease and lease.live(tx.now):
            return opening_with_job(tx, call, room, lease)
        return opening_without_job(tx, call, room, checkout)

    is_resumed = call.event.conversation == "resumed"
    taken_back = take_back(call) if is_resumed else []
    room = call.room - call.size(taken_back)
    checkout = None
    with contextlib.suppress(Unavailable), within(1.5):
        checkout = call.around.checkout()
    return telling(*taken_back, *call.read(opening))


def last_words_path(call: HookCall, lease: Lease) -> str:
    """Where an agent's last message is kept, since the event that ends its session lacks it."""
    return home_path("despedidas", digest(f"{call.caller.agent} {lease.id}"))


def keep_last_words(call: HookCall, lease: Lease, words: str) -> None:
    path = last_words_path(call, lease)
    messages = [shortened(words, 2000).strip().encode()]
    if call.event.was_made_to_go_on:  # so the one before this may be the one that matters
        messages.insert(0, (read_bytes(path) or b"")[-4000:])
    make_home()
    private_folder(os.path.dirname(path))
    write_bytes(path, b"\n".join(present(messages)))


def on_turn_end(call: HookCall) -> Reaction:
    """Keep the last message. Remind an agent, once, if it has acted and logged nothing since."""

    def work(tx: Tx) -> tuple[Lease, str, list[str]] | None:
        leases = usable_leases(tx, agent_leases(tx))
        if not leases or (tx.parent and leases[0].sesion != tx.session):
            return None
        lease = leases[0]
        since, has_acted = unlogged_work(tx, lease)
        reminder = []
        if has_acted and may_stop:
            text = agent_text("reminder", job=lease.nombre)
            reminder = Told(tx, lease).news("parada", {f"reminded: {since}": [text]})
        words = captured(tx, call.event.last_message)
        return lease, words, reminder if tx.send_notes() else []

    may_stop = not call.event.was_made_to_go_on
    if may_stop and (messages := call.read(unread_messages)):
        return stopping("telar: before you end, read this.", *messages)
    found = call.read(work)
    if found is None:
        return Reaction()
    lease, words, reminder = found
    keep_last_words(call, lease, words)
    if reminder:
        return stopping(*reminder)
    return on_end(call) if call.caller.parent else Reaction()  # a sub-agent has only one turn


def ending_leases(tx: Tx) -> list[Lease]:
    """Those that end with the caller. Another agent's, under a shared TELAR_SESION, stays."""
    leases = agent_leases(tx)
    if tx.parent:
        return [lease for lease in leases if lease.sesion == tx.session]
    return [
        lease for lease in leases if lease.agente in (None, tx.agent) or lease.sesion == tx.agent
    ]


def give_back(call: HookCall) -> None:
    """Release the jobs of an agent that has ended, each with its last message."""

    def held(tx: Tx) -> dict[Lease, list[Visit]]:
        return {lease: visits_of(tx, lease.nodo) for lease in ending_leases(tx)}

    def work(tx: Tx, lease: Lease, found: list[Work]) -> None:
        if lease not in ending_leases(tx):  # it has changed, so its agent came back meanwhile
            return
        words = (read_bytes(last_words_path(call, lease)) or b"").decode(errors="ignore")
        if words:
            tx.reason = f'its last message was "{captured(tx, words)}"'
        record_work(tx, lease, found)
        end_lease(tx, lease, f"Released from {lease.sesion}, still open, because {cause}")

    was_cleared = call.event.conversation == "cleared"
    cause = "its conversation was cleared" if was_cleared else "its agent's session ended"
    for lease, visits in transact(call, held, writing=False).items():
        found = survey(call.around, lease, visits)
        transact(call, functools.partial(work, lease=lease, found=found), writing=True)
        keep_held(call)
        with contextlib.suppress(OSError):
            os.unlink(last_words_path(call, lease))


def leave_waiting(event: AgentEvent) -> None:
    """Hand the end of a conversation to a process that outlives this one, and can wait an hour."""
    ending = AgentEvent(
        "end", event.agent, event.helper, event.folder, event.known_by, event.conversation
    )
    run_apart(["gancho"], {"TELAR_ESPERA": "3600", WAITER_VARIABLE: json.dumps(ending._asdict())})


def on_end(call: HookCall) -> Reaction:
    """A client may allow this as little as 3 seconds, and the write lock may be held for longer."""
    try:
        with within(1.5):
            give_back(call)
    except Unavailable:
        leave_waiting(call.event)
    return Reaction()


REACTIONS: dict[Moment, Callable[[HookCall], Reaction]] = {
    "start": on_start,
    "before_tool": before_tool,
    "after_tool": after_failure,
    "compacted": after_compaction,
    "turn_end": on_turn_end,
    "end": on_end,
}


def hook_failure(moment: Moment, error: Exception) -> Reaction:
    """A failure before a tool blocks it. At a start it is told; at any other time, dropped."""
    cause = f"The hook is faulty ({type(error).__name__})."
    if isinstance(error, TelarError):
        cause = f"{error.message} {error.remedy}".strip()
    if moment == "before_tool":
        return stopping(f"telar blocked this tool. It cannot check for a job. {cause}", HOOK_OFF)
    if moment == "start":
        unusable = "telar cannot be used now, and tools that act are blocked until it can."
        return telling(f"{unusable} {cause} {HOOK_OFF}")
    return Reaction()


def answer_hook(client: Client, data: bytes, url: str | None, room: int) -> HookReply:
    """An event that cannot be read is taken to come before a tool, and so blocks it."""
    moment: Moment = "before_tool"
    payload: Row = {}
    advice: list[str] = []
    try:
        payload = json_object(data, "The event", "Check the hook's settings.")
        event = client.read_event(payload)
        if event is None:
            return HookReply()
        moment = event.moment
        call = HookCall(event, url, client, room)
        CURRENT_CALL.set(call)
        advice = call.advice()
        reaction = REACTIONS[moment](call)
    except Refused as refusal:
        reaction = stopping(f"telar blocked this tool. {refusal.message}", refusal.remedy, *advice)
    except Exception as error:
        reaction = hook_failure(moment, error)
    return client.reply(payload, reaction)


A_CLIENT = one_of("CLIENT", CLIENTS, "a client")
ROOM = Kind("N", lambda text: whole_number(text, low=1000))


@command("gancho", ADMIN, NOTHING, says(""), does=SETS_UP)
def cmd_gancho(
    call: GuardedCall,
    cliente: str | None = opt(f"Who sends it: {', '.join(CLIENTS)}.", A_CLIENT),
    limite: int | None = opt("The most characters to print.", ROOM),
) -> Outcome[None]:
    """Answer an agent's hook event, read from stdin.

    Agents call this; `ganchos instalar` sets that up. Exit 2 blocks the tool, whatever went wrong.

    $ telar gancho < event.json
    """
    client: Client = adapter(cliente or "hook_events")
    if ending := os.environ.get(WAITER_VARIABLE):
        give_back(HookCall(AgentEvent(**json.loads(ending)), call.caller.url, client))
        return Outcome()
    reply = answer_hook(client, call.console.stdin().read(), call.caller.url, limite or 0)
    call.console.out.write(reply.out.encode())
    call.console.err.write(reply.err.encode())
    return Outcome(status=reply.status)


# --- The inbox ---

MatterType = Literal[
    "aprobacion",
    "pregunta",
    "contradiccion",
    "caducada",
    "callada",
    "medida",
    "devuelto",
    "dejado",
    "completo",
    "aviso",
]
QUIET = timedelta(minutes=45)  # after which a holder that has not been heard from may be stuck
OFTEN = 3  # times that a job is given back, or that a lesson stops a call, before a person is told
MOST_COMPARED = 1500  # nodes and facts among which the inbox has time to look for look-alikes


class Pending(NamedTuple):
    tipo: MatterType
    nodo: int
    id: int
    desde: datetime
    texto: str | None = None
    persona: int | None = None
    sesion: str | None = None
    veces: int | None = None

    @property
    def key(self) -> str:
        return f"{self.tipo} {self.nodo} {self.id}"


class Matter(TypedDict):
    tipo: MatterType
    id: int
    nodo: Node
    resumen: str
    texto: str | None
    desde: datetime
    persona: Node | None  # whom it is for, if not anyone
    sesion: str | None
    retiene: int  # the open jobs that wait on it, its own among them
    ultima: Line | None  # the last thing logged under a lease
    valores: list[Value]  # a contradiction's
    ordenes: list[str]


class Inbox(TypedDict):
    asuntos: list[Matter]
    total: int
    dudas: int  # the lesser ones
    dudas_exactas: bool  # else that is the least that there are
    ahora: datetime


def last_lines(tx: Tx, jobs: Collection[int]) -> dict[int, Line]:
    """The last thing that was logged of the work on each."""
    if not jobs:
        return {}
    last = """SELECT MAX(id) AS id FROM linea
        WHERE nodo IN %s AND NOT auto AND tipo <> 'encargo' GROUP BY nodo"""
    ask = f"SELECT r.nodo, {LINE_COLUMNS} FROM ({last}) k STRAIGHT_JOIN linea r ON r.id = k.id"
    return {row["nodo"]: as_line(row) for row in tx.rows(ask, jobs)}


def _pending_contradictions(tx: Tx, person: Node | None) -> dict[Pending, Doubt]:
    disputed = load_facts(tx, packaged_query("inbox", "disputed"), ACCUMULATING)
    facts = grouped(disputed, lambda fact: fact.nodo)
    found = {}
    for node in load(tx, facts).values():
        if node.estado in UNUSED_STATES:
            continue
        who = person.ref if person else someone(tx)
        for doubt in _contradictions(node, facts[node.id], tx.now, who):
            newest = max(doubt["valores"], key=lambda value: value["id"])
            since = newest["registrado"]
            found[Pending("contradiccion", node.id, newest["id"], since, doubt["pregunta"])] = doubt
    return found


def pending_matters(tx: Tx, person: Node | None) -> dict[Pending, Doubt | None]:
    """All that is this person's or anyone's; a contradiction with its doubt."""
    ask = packaged_query("inbox", "matters")
    found: dict[Pending, Doubt | None] = {}
    for matter in tx.select(Pending, ask, now=tx.now, quiet=tx.now - QUIET, often=OFTEN):
        if not person or matter.persona in (None, person.id):
            found[matter] = None
    return found | _pending_contradictions(tx, person)


def lesser_doubts(tx: Tx, contradictions: int) -> tuple[int, bool]:
    """How many there are, and whether that is all. In a large telar, only some can be counted."""
    nodes = "SELECT 1 FROM nodo n FORCE INDEX (estados)"
    size = f"""SELECT COUNT(*) FROM (
        ({nodes} WHERE tipo = 'trabajo' AND {NOT_CLOSED} LIMIT {MOST_COMPARED})
        UNION ALL ({nodes} WHERE tipo <> 'trabajo' LIMIT {MOST_COMPARED})
        UNION ALL (SELECT 1 FROM dato LIMIT {MOST_COMPARED})) k"""
    if tx.value(size) < MOST_COMPARED:
        return doubts(tx, None, STALE_DAYS, 1)["total"] - contradictions, True
    return tx.value(packaged_query("inbox", "lesser_doubts")), False


def _worded(tx: Tx, pending: Pending, nodes: Mapping[int, Node], reader: Node | None) -> Matter:
    """A matter in the words of assets/desk.toml, with the commands that settle it."""
    node = nodes[pending.nodo]
    addressee = nodes.get(pending.persona or 0)
    actor = addressee or reader
    fields = pending._asdict() | {
        "ref": node.ref,
        "persona": addressee and addressee.ref,
        "who": f"--como {actor.ref}" if actor else as_whom(tx),
    }
    words = word_tables("desk")["matters"][pending.tipo]
    return {
        "tipo": pending.tipo,
        "id": pending.id,
        "nodo": node,
        "resumen": words["says"].format_map(fields),
        "texto": pending.texto,
        "desde": pending.desde,
        "persona": addressee,
        "sesion": pending.sesion,
        "retiene": 0,
        "ultima": None,
        "valores": [],
        "ordenes": [f"telar {line.format_map(fields)}" for line in words.get("commands", ())],
    }


def inbox(tx: Tx, person: Node | None, limit: int, seen: Collection[str] = ()) -> Inbox:
    """Most costly first, without the matters whose keys were `seen`."""

    def cost(pending: Pending) -> int:
        return 0 if pending.tipo == "aviso" else held_up.get(pending.nodo, 0)

    def urgency(pending: Pending) -> tuple[int, int, datetime, int]:
        kind = typing.get_args(MatterType).index(pending.tipo)
        return -cost(pending), kind, pending.desde, pending.id

    found = pending_matters(tx, person)
    fresh = [pending for pending in found if pending.key not in seen]
    costly = {pending.nodo for pending in fresh if pending.tipo != "aviso"}
    held_up: dict[int, int] = dict(tx.tuples(packaged_query("inbox", "held_up"), costly))
    shown = up_to(limit, sorted(fresh, key=urgency))
    subjects = [pending.nodo for pending in shown]
    nodes = load(tx, [*subjects, *(pending.persona for pending in shown)])
    logged = last_lines(tx, subjects)
    matters = []
    for pending in shown:
        matter = _worded(tx, pending, nodes, person)
        matter["retiene"] = cost(pending)
        if pending.tipo in ("caducada", "callada", "devuelto", "dejado"):
            matter["ultima"] = logged.get(pending.nodo)
        if doubt := found[pending]:
            matter |= {"texto": None, "valores": doubt["valores"], "ordenes": doubt["ordenes"]}
        matters.append(matter)
    lesser, is_all = lesser_doubts(tx, len(present(found.values())))
    return {
        "asuntos": masked(tx, matters),
        "total": len(fresh),
        "dudas": lesser,
        "dudas_exactas": is_all,
        "ahora": tx.now,
    }


def await_matters(call: GuardedCall, name: str | None, limit: int, seconds: float | None) -> Inbox:
    """Wait for something new.

    What was last seen is kept for ten minutes, so that a loop misses nothing between two runs.
    """

    def look(tx: Tx) -> tuple[list[str], Inbox | None]:
        person = maybe_find(tx, name, "persona")
        keys = [pending.key for pending in pending_matters(tx, person)]
        if seen is None or set(seen).issuperset(keys):
            return keys, None
        return keys, inbox(tx, person, limit, set(seen))

    listener = digest(f"{Database(call.caller.url).address} {call.caller.session} {name}")
    path = os.path.join(private_folder(os.path.join(make_home(), "bandeja")), listener)
    is_recent = os.path.exists(path) and time.time() - os.path.getmtime(path) < 600
    seen = (read_bytes(path) or b"").decode().splitlines() if is_recent else None
    deadline = time.monotonic() + (seconds or float("inf"))
    seen, result = call.transact(look)
    while not result and time.monotonic() < deadline:
        time.sleep(1)
        with contextlib.suppress(Unavailable):  # it outlasts a restart of the server
            seen, result = call.transact(look, retry=False)
    write_bytes(path, "\n".join(seen).encode())
    if not result:
        remedy = f"{suggest('bandeja')} shows what was already there."
        raise NotFound("Nothing new came in that time.", remedy)
    return result


def doubts_note(result: Inbox) -> str:
    count = plural(result["dudas"], "lesser doubt")
    if result["dudas_exactas"]:
        return f"{count} can wait" if result["dudas"] else ""
    return f"At least {count} can wait" if result["dudas"] else "Lesser doubts can wait"


def _matter_lines(matter: Matter, now: datetime) -> Iterator[str]:
    node = matter["nodo"]
    label = word_tables("desk")["matters"][matter["tipo"]]["label"]
    yield Alert(f"{label} · {clip(named(node), 200)}")
    notes = [ago(matter["desde"], now)]
    itself = 1 if node.tipo == "trabajo" else 0
    if matter["retiene"] > itself:
        notes.append(f"it holds up {plural(matter['retiene'], 'job')}")
    yield f"  {matter['resumen']} ({'; '.join(notes)})"
    if matter["texto"]:
        yield shortened(f"  {matter['texto']}", 2000 if matter["tipo"] == "aprobacion" else 500)
    if matter["ultima"]:
        yield shortened(_dated(matter["ultima"], now, "last logged "), 400)
    for line in value_lines(matter["valores"], now):
        yield shortened(line, 400)
    for line in matter["ordenes"]:
        yield Aside(f"    {line}")


def show_inbox(result: Inbox) -> Iterator[str]:
    yield Heading(f"BANDEJA ({result['total']})") if result["total"] else "Nothing needs a person."
    for matter in result["asuntos"]:
        yield ""
        yield from _matter_lines(matter, result["ahora"])
    yield from left_out(result["total"] - len(result["asuntos"]))
    if note := doubts_note(result):
        yield from ("", Aside(f"{note}: `telar dudas`."))


@command("bandeja", DESK, READ, show_inbox)
def cmd_bandeja(
    call: GuardedCall,
    para: str | None = opt("Leave out what is asked of other people.", A_PERSON),
    esperar: bool = opt("Wait until there is something new, and show only that.", does=SETS_UP),
    tiempo: float | None = opt("With --esperar, exit 5 after this long.", Kind("SPAN", parse_span)),
    limite: int = rows_shown(20),
) -> Inbox:
    """Show what needs a person, most costly first.

    Approvals, questions, contradictions, leases that lapsed or went quiet, jobs that keep coming
    back or fail a measure, parents whose parts are all closed, and overdue reminders.

    $ telar bandeja --para ana
    $ telar bandeja --esperar | mail -s telar ana@example.com
    """
    if esperar:
        return await_matters(call, para, limite, tiempo)
    return call.transact(lambda tx: inbox(tx, maybe_find(tx, para, "persona"), limite))


# --- The report ---


class Happening(TypedDict):
    trabajo: Node | None
    fecha: datetime
    quien: str
    texto: str | None
    clase: str  # how a job closed, or what went wrong


class Doer(TypedDict):
    quien: str
    reservados: int
    cerrados: int
    decisiones: int
    lecciones: int


class Recalled(TypedDict):
    """A lesson that was put in front of agents."""

    id: int
    texto: str
    vigente: bool
    veces: int
    paradas: int  # those in which it stopped a call
    regla: str | None  # the command that would make a rule of it


class Report(TypedDict):
    desde: datetime
    ahora: datetime
    filtro: str | None
    cerrados: list[Happening]
    decisiones: list[Happening]
    lecciones: list[Happening]
    tropiezos: list[Happening]
    respuestas: list[Happening]  # what people approved, answered and resolved
    padres: list[Entry]
    personas: list[Doer]
    recordadas: list[Recalled]
    veces_recordadas: int
    importaciones: list[Import]
    totales: dict[str, int]  # of each list, before it was cut


def parents_in(tx: Tx, chosen: Selection, limit: int, since: datetime = NEVER) -> Page[Entry]:
    """The open jobs that have parts, and those closed since then; those that last moved first."""
    source = f"""FROM nodo n FORCE INDEX (padres) WHERE n.partes_abiertas IN (0, 1)
        AND (n.cerrado IS NULL OR n.cerrado >= %s) AND {chosen.kept}"""
    order = "n.no_antes IS NOT NULL, n.legado DESC, n.prioridad, n.id"
    found, total = tx.page("n.id", source, order, limit, since)
    return entries_for(tx, [row["id"] for row in found]), total


class Showing(NamedTuple):
    """How many times a lesson was shown in one way."""

    id: int
    nodo: int
    texto: str
    clase: Telling
    veces: int
    vigente: bool


def _as_rule(tx: Tx, copies: Sequence[Showing]) -> str | None:
    """The command that would make a rule of a lesson, unless there is one already."""
    title = clip(copies[0].texto, MAX_TITLE)
    if of_type("regla", lookup(tx, title)):
        return None
    keepers = load(tx, (copy.nodo for copy in copies)).values()
    governed = [node.ref for node in keepers if node.tipo in ("recurso", "procedimiento")]
    reason = f"Lesson {copies[0].id} kept stopping calls"
    given = {"tipo": "regla", "titulo": title.lstrip("- "), "rige": governed, "motivo": reason}
    return COMMANDS["nuevo"].line(given)


def recalled_lessons(tx: Tx, showings: Iterable[Showing]) -> list[Recalled]:
    """The copies of one lesson count together."""
    found = []
    for text, copies in grouped(showings, lambda showing: showing.texto).items():
        lesson: Recalled = {
            "id": copies[0].id,
            "texto": text,
            "vigente": any(copy.vigente for copy in copies),
            "veces": sum(copy.veces for copy in copies),
            "paradas": sum(copy.veces for copy in copies if copy.clase == "parada"),
            "regla": None,
        }
        if lesson["vigente"] and lesson["paradas"] >= OFTEN:
            lesson["regla"] = _as_rule(tx, copies)
        found.append(lesson)
    return sorted(found, key=lambda lesson: (not lesson["regla"], -lesson["veces"], lesson["id"]))


def report_query(name: str, chosen: Selection) -> str:
    """One of assets/report/.

    In those, {changes} are the period's changes c, without imports; {who} is whose one was; and
    {kept} is what the filters ask of a job n.
    """
    return packaged_query("report", name).format(
        changes="(SELECT * FROM cambio WHERE id > %(after)s AND orden <> 'importar') c",
        who="COALESCE((SELECT nombre FROM nodo WHERE id = c.persona), c.sesion)",
        kept=chosen.kept,
    )


def report_since(tx: Tx, since: datetime, chosen: Selection, limit: int) -> Report:
    def latest(name: str) -> list[Happening]:
        source = f"FROM ({report_query(name, chosen)}) h"
        found, totals[name] = tx.page("*", source, "fecha DESC, trabajo, texto", limit, **period)
        return with_nodes(tx, found[::-1], "trabajo")

    def cut(name: str, found: list[T]) -> list[T]:
        totals[name] = len(found)
        return up_to(limit, found)

    totals: dict[str, int] = {}
    after = change_before(tx, since)
    period = {"after": after, "since": since, "now": tx.now}
    showings = tx.select(Showing, report_query("recordadas", chosen), **period)
    recalled = recalled_lessons(tx, showings)
    parents, totals["padres"] = parents_in(tx, chosen, limit, since)
    return {
        "desde": since,
        "ahora": tx.now,
        "filtro": chosen.words,
        "cerrados": latest("cerrados"),
        "decisiones": latest("decisiones"),
        "lecciones": latest("lecciones"),
        "tropiezos": latest("tropiezos"),
        "respuestas": latest("respuestas"),
        "padres": parents,
        "personas": cut("personas", tx.rows(report_query("personas", chosen), **period)),
        "recordadas": cut("recordadas", recalled),
        "veces_recordadas": sum(lesson["veces"] for lesson in recalled),
        "importaciones": cut("importaciones", imports_after(tx, after)),
        "totales": totals,
    }


def as_markdown(text: str, columns: int = 400) -> str:
    """Stored text on one line, where it can be no markup or mention."""
    line = clip(text, columns).replace("&", "&amp;").replace("<", "&lt;")
    anywhere = r"[\\`*\[\]|~$]"
    at_an_edge = r"(?<![^\W_])_|_(?![^\W_])|(?<!\w)@"  # _this_ or @ana, but not retry_count
    opening_a_block = r"^[-+#>=]|(?<=^\d)[.)]|(?<=^\d\d)[.)]"  # a list, a heading or a quote
    return re.sub(f"{anywhere}|{at_an_edge}|{opening_a_block}", r"\\\g<0>", line)


def _job_label(job: Card) -> str:
    label = f"**{as_markdown(job['titulo'], 120)}**"
    if job["nombre"] not in (job["titulo"], slug(job["titulo"])):
        label += f" ({as_markdown(job['nombre'], 60)})"
    return label


def _happening_lines(happenings: Iterable[Happening]) -> Iterator[str]:
    for happening in happenings:
        job = happening["trabajo"]
        what = word_tables("desk")["happenings"].get(happening["clase"])
        subject = " ".join(present([job and _job_label(job.card()), what]))
        told = ": ".join(present([subject, as_markdown(happening["texto"] or "")]))
        who = as_markdown(happening["quien"], 60)
        yield f"- {told} — {who}, {to_local(happening['fecha']):%a %d %b}"


def _recall_lines(result: Report) -> Iterator[str]:
    lessons = plural(result["totales"]["recordadas"], "lesson")
    yield f"{lessons} came before an agent, {plural(result['veces_recordadas'], 'time')} in all."
    yield ""
    for lesson in result["recordadas"]:
        story = f"Lesson {lesson['id']}"
        if not lesson["vigente"]:
            story += " (since withdrawn or replaced)"
        story += f", shown {plural(lesson['veces'], 'time')}"
        if lesson["paradas"]:
            story += f", and stopped {plural(lesson['paradas'], 'call')}"
        yield f"- {story}: {as_markdown(lesson['texto'])}"
        if lesson["regla"]:
            yield from ("", "  It keeps stopping calls. To make it a rule:", "")
            yield from (f"      {lesson['regla']}", "")


def _progress_lines(parents: Iterable[Entry]) -> Iterator[str]:
    for job in parents:
        parts = job["partes"] or Parts(total=0, cerradas=0)
        closed = f"{parts['cerradas']} of {plural(parts['total'], 'part')} closed"
        if job["estado"] in ("cerrado", "bloqueado"):
            closed += f"; {english(state_of(job))}"
        yield f"- {_job_label(job)}: {closed}"


def _doer_lines(doers: Iterable[Doer]) -> Iterator[str]:
    yield "| Who | Took | Closed | Decisions | Lessons |"
    yield "|---|--:|--:|--:|--:|"
    for doer in doers:
        counts = (doer["reservados"], doer["cerrados"], doer["decisiones"], doer["lecciones"])
        yield f"| {as_markdown(doer['quien'], 60)} | {' | '.join(map(str, counts))} |"


def _import_lines(imports: Iterable[Import]) -> Iterator[str]:
    for made in imports:
        who = as_markdown(made["sesion"], 60)
        yield f"- {who} imported {plural(made['nodos'], 'node')} on {when(made['fecha'])}."


def _report_summary(result: Report) -> str:
    totals = result["totales"]
    counts = [
        f"{plural(totals['cerrados'], 'job')} closed",
        plural(totals["decisiones"], "decision"),
        plural(totals["lecciones"], "lesson"),
        plural(totals["tropiezos"], "setback"),
    ]
    if result["filtro"]:
        counts.append(f"of the jobs {as_markdown(result['filtro'])}")
    return ", ".join(counts) + "."


def show_report(result: Report) -> Iterator[str]:
    sections = {
        "cerrados": ("Closed", _happening_lines(result["cerrados"])),
        "decisiones": ("Decisions", _happening_lines(result["decisiones"])),
        "lecciones": ("Lessons", _happening_lines(result["lecciones"])),
        "tropiezos": ("What went wrong", _happening_lines(result["tropiezos"])),
        "respuestas": ("What people settled", _happening_lines(result["respuestas"])),
        "recordadas": ("Lessons put to use", _recall_lines(result)),
        "padres": ("Progress", _progress_lines(result["padres"])),
        "personas": ("Who did what", _doer_lines(result["personas"])),
        "importaciones": ("Imports", _import_lines(result["importaciones"])),
    }
    yield Heading(f"# Report from {when(result['desde'])} to {when(result['ahora'])}")
    yield from ("", _report_summary(result))
    for key, (heading, lines) in sections.items():
        shown = len(cast("Mapping[str, list[object]]", result)[key])
        if shown:
            yield from ("", Heading(f"## {heading}"), "", *lines)
        if result["totales"][key] > shown:
            yield from ("", f"And {result['totales'][key] - shown} more; `--limite 0` shows all.")


@command("informe", DESK, READ, show_report, whole=always, bulk=True, more=FILTERS)
def cmd_informe(
    tx: Tx,
    desde: str = opt("Since when.", DATE, default="7d"),
    limite: int = rows_shown(30),
    **filters: Any,
) -> Report:
    """Write what happened, as a page of Markdown.

    What closed, decisions, lessons and their use, what went wrong, each parent's progress, and who
    did what.

    $ telar informe --desde 24h --etiqueta ops > today.md
    """
    since = parse_moment(desde, tx.now, DAY_START, back=True)
    return masked(tx, report_since(tx, since, Selection(tx, filters), limite))


# --- The board ---
# adapters/board.py serves it. Each page is one read, made here.


class PageRequest(NamedTuple):
    """The fields in a page's address."""

    fields: Mapping[str, str]

    def limit(self, usual: int) -> int:
        text = self.fields.get("limite", "")
        return min(int(text), 1000) if re.fullmatch(r"[1-9][0-9]{0,8}", text) else usual

    def selection(self, tx: Tx) -> Selection:
        lists = ("etiqueta", "sin_etiqueta", "usa", "parte_de")
        options: Row = {name: as_list(self.fields.get(name)) for name in lists}
        if priority := self.fields.get("prioridad"):
            options["prioridad"] = choose(priority, list("01234"), "a priority")
        return Selection(tx, options)


def desk_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    held = holders(tx)
    jobs = load(tx, held)
    logged = last_lines(tx, held)
    return {
        "inbox": inbox(tx, None, asked.limit(30)),
        "working": [(jobs[job], lease, logged.get(job)) for job, lease in held.items()],
        "is_empty": tx.next_id("nodo") == 1,
    }


def board_columns(tx: Tx, chosen: Selection, limit: int) -> dict[str, Page[Entry]]:
    held = holders(tx)
    taken = sorted(chosen.among(tx, held))
    idle = f"n.id NOT IN {id_list(held)} AND {chosen.kept}"
    blocked = f"n.estado = 'bloqueado' AND (n.no_antes IS NULL OR n.no_antes <= %(now)s) AND {idle}"
    closed = f"FROM nodo n FORCE INDEX (diferidos) WHERE n.cerrado IS NOT NULL AND {chosen.kept}"
    latest, closed_total = tx.page("n.id", closed, "n.cerrado DESC, n.id", limit)
    free = free_jobs(tx, held, limit, chosen)
    return {
        "ready": (entries_for(tx, ids_of(free)), count_free(tx, held, chosen.kept)),
        "held": (entries_for(tx, taken[:limit]), len(taken)),
        "blocked": list_nodes(tx, "trabajo", blocked, limit, None, deferred=False),
        "deferred": list_nodes(tx, "trabajo", idle, limit, None, deferred=True),
        "closed": (entries_for(tx, [row["id"] for row in latest]), closed_total),
    }


def board_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    chosen = asked.selection(tx)
    limit = asked.limit(25)
    columns = board_columns(tx, chosen, limit)
    blocked, _ = columns["blocked"]
    standing = Standing(tx, [job["id"] for job in blocked])
    blockers = {}
    for job in blocked:
        blockers[job["id"]] = [node.nombre for node in standing.blockers(job["id"])]
    return {
        "columns": columns,
        "parents": parents_in(tx, chosen, max(1, limit // 3)),
        "held": holders(tx),
        "blockers": blockers,
        "limit": limit,
    }


def node_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    node = find(tx, asked.fields.get("nodo", ""))
    limit = asked.limit(60)
    description = describe(tx, node, limit, past=False, archive=False)
    page: dict[str, object] = {"node": description, "limit": limit}
    rules = [] if node.tipo in ("regla", "persona") else rules_of(tx, node.id)
    if node.tipo != "trabajo":
        return page | {"rules": [rule for rule in rules if not rule["general"]]}
    brief = briefing(tx, node.id, holders(tx).get(node.id), rules)
    brief["completo"] = True
    return page | {"brief": brief, "parts": progress_of(tx, [node.id]).get(node.id)}


def graph_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    chosen = asked.selection(tx)
    limit = asked.limit(60)
    centre = None
    if asked.fields.get("nodo"):
        centre = find(tx, asked.fields["nodo"])
    else:  # a job with no arrow would only take up room
        chosen.kept += """ AND (n.estado = 'bloqueado' OR EXISTS (
            SELECT 1 FROM enlace WHERE origen = n.id AND relacion = 'parte_de' AND baja IS NULL))"""
    return {"chart": chart(tx, centre, limit, "", chosen), "limit": limit}


def search_page(tx: Tx, asked: PageRequest) -> dict[str, object]:
    query = asked.fields.get("q", "")
    limit = asked.limit(30)
    if not words_of(query):
        return {"hits": None, "limit": limit}
    hits = search(tx, query, "precisa", Filters(), limit)
    for hit in hits["resultados"] + hits["parecidos"]:
        # A word that the snippet has cut may be half a secret, which could not be masked.
        hit["texto"] = re.sub(r"^…\S*|(?<!\S)\S*…$", "…", hit["texto"])
    return {"hits": hits, "limit": limit}


PAGES = {
    "desk": desk_page,
    "board": board_page,
    "node": node_page,
    "graph": graph_page,
    "search": search_page,
}


def briefing_text(result: Briefing) -> str:
    return render(show_briefing(result))


class BoardData:
    """telar as the board sees it. It reads as nobody, and acts only as `person`."""

    pages: Collection[str] = PAGES

    def __init__(self, caller: Caller, person: str | None) -> None:
        self.caller = Caller(f"tablero:{caller.session}"[:MAX_NAME], caller.agent, caller.url)
        self.person = person

    @staticmethod
    def phrases() -> dict[str, object]:
        """For templates: the functions and the words with which the commands say things."""
        of_text = (ago, when, clip, some, plural, english, inert)
        of_results = (deferral, state_of, place_text, doubts_note, map_fill, briefing_text)
        of_records = (writer_of,)
        functions = {
            function.__name__: function for function in (*of_text, *of_results, *of_records)
        }
        return {**functions, "words": word_tables("desk")}

    def read(self, page: str, fields: Mapping[str, str]) -> dict[str, object]:
        """A page's data, with secrets masked. It raises only TelarError, masked too."""

        def work(tx: Tx) -> dict[str, object]:
            return masked(tx, PAGES[page](tx, PageRequest(fields)) | {"now": tx.now})

        call = Call("tablero", self.caller)
        try:  # a page that refreshes by itself must not start a server that someone stopped
            return transact(call, work, writing=False, retry=False, wake=False)
        except Exception as failure:
            error = hide_secrets(as_error(failure), fields.values(), self.caller.url)
        if isinstance(error, Unreachable) and not (self.caller.url or configured_url()):
            error.remedy += (
                " If the private server is stopped, `telar servidor arrancar` starts it."
            )
        raise error

    def act(self, name: str, params: Mapping[str, str]) -> tuple[Sequence[str], TelarError | None]:
        """Run a command as the person. Returns its warnings, and its failure if it failed."""
        if not self.person:
            remedy = "To act, start it with `telar tablero --como PERSONA`."
            return [], Refused("This board only reads.", remedy)
        outcome = execute(name, {**params, "como": self.person}, self.caller)
        return outcome.notices, outcome.error


class BoardServer(Protocol):
    url: str

    def run(self, open_browser: bool) -> None:
        """Serve until the process ends."""


class BoardAdapter(Protocol):
    def listen(self, data: BoardData, port: int) -> BoardServer:
        """It raises OSError if the port cannot be had."""

    def snapshot(self, page: Mapping[str, object]) -> str:
        """The data of the desk and of the board, as one file of HTML that needs no other."""


def write_snapshot(call: GuardedCall, board: BoardAdapter, path: str) -> None:
    def work(tx: Tx) -> dict[str, object]:
        asked = PageRequest({})
        return masked(tx, desk_page(tx, asked) | board_page(tx, asked) | {"now": tx.now})

    call.caller = call.caller._replace(tags=())  # it has every job, as the served board does
    page = board.snapshot(call.transact(work))
    with output_file(call, path) as stream:
        stream.write(page.encode())


def serve_board(call: GuardedCall, board: BoardAdapter, port: int) -> None:
    person = call.transact(lambda tx: get(tx, tx.person).nombre if tx.person else None)
    try:
        server = board.listen(BoardData(call.caller, person), port)
    except OSError as error:
        message = f"Cannot listen on port {port}: {error.strerror}."
        raise Conflict(message, "Leave --puerto out.") from None
    rights = f"acts as {person}" if person else "only reads; --como PERSONA lets it act"
    about = f"The board {rights}. Whoever has that address can use it. Ctrl-C ends it."
    text = render([server.url, about]) if call.console.raw else as_json({"url": server.url})
    call.console.out.write(text.encode())
    call.console.out.flush()
    with on_stop_signals(lambda number: sys.exit()):
        server.run(open_browser=call.console.raw)


class Saved(TypedDict):
    fichero: str


PORT = Kind("N", lambda text: whole_number(text, high=65535))
READS_AS_PERSON = READ._replace(takes_person=True)


@command("tablero", DESK, READS_AS_PERSON, says("Wrote {fichero}."), does=SETS_UP, bulk=True)
def cmd_tablero(
    call: GuardedCall,
    html: str | None = opt(
        "Write the inbox and the board to this file, and end.", PATH, does=("writes files",)
    ),
    puerto: int = opt("Listen on this port; 0 for a free one.", PORT, default=0),
) -> Saved | Outcome[Saved]:
    """Open the inbox and the board in a browser.

    It serves this machine alone, until Ctrl-C. With --como it can approve, answer and change
    things; without, it only reads. --json prints {"url": …}, opens no browser, and goes on serving.

    $ telar tablero --como ana
    $ telar tablero --html board.html
    """
    board: BoardAdapter = adapter("board")
    if html is None:
        serve_board(call, board, puerto)
        return Outcome()
    write_snapshot(call, board, html)
    return Outcome() if html == "-" else Saved(fichero=html)


# === 7. Upkeep ===
# Setting a telar up, keeping it sound, and moving data in and out.


# --- Setting up ---


def initialise(url: str | None, call: Call) -> Migrated:
    """Make a telar ready. A URL is saved only once it has worked."""
    if url is not None:
        parse_url(url)
    database = Database(url or call.caller.url, say=call.console.say)
    if database.private:
        make_home()
        database.private.create(call.console.say)
    result = migrate(database, call)
    if url:
        save_url(url)
        if os.environ.get("TELAR_URL", url) not in (url, ""):
            call.console.say(
                "TELAR_URL is set, and wins over the URL just saved until you unset it."
            )
    return result


def show_server(result: ServerStatus) -> list[str]:
    state = english(result["estado"])
    if result["pid"] is None:
        state += "; any command starts it"
    return [f"The private server is {state}. Its URL is {result['url']}"]


@command("init", ADMIN, NOTHING, says("Ready: {base}. Next: `telar cola`."), does=SETS_UP)
def cmd_init(
    call: GuardedCall,
    url: str | None = opt(
        "Use this server from now on, not a private one.",
        Kind("URL", form="text"),
        does=("is a person's",),
    ),
) -> Migrated:
    """Set a telar up. Running it again does no harm.

    With no URL, this fetches and starts a private MySQL for you alone. A URL of - is read from
    stdin, which keeps its password out of your shell's history.

    $ telar init
    $ telar init --url mysql://telar:PASSWORD@db.example.com/telar
    """
    return initialise(url and url.strip(), call)


@command("migrar", ADMIN, NOTHING, says("The {base} is at schema version {esquema}."), does=SETS_UP)
def cmd_migrar(call: GuardedCall) -> Migrated:
    """Bring the database up to this telar's schema.

    $ telar migrar
    """
    return migrate(Database(call.caller.url, say=call.console.say), call)


@command("servidor estado", ADMIN, NOTHING, show_server)
def cmd_servidor_estado(call: GuardedCall) -> ServerStatus:
    """Say whether the private server runs, and where.

    $ telar servidor estado --json
    """
    return PrivateServer().status()


@command("servidor arrancar", ADMIN, NOTHING, show_server, does=SETS_UP)
def cmd_servidor_arrancar(call: GuardedCall) -> ServerStatus:
    """Start the private server, as any command would.

    $ telar servidor arrancar
    """
    PrivateServer().start(say=call.console.say)
    return PrivateServer().status()


@command("servidor copiar", ADMIN, NOTHING, says("Saved {ruta}."), does=SETS_UP, bulk=True)
def cmd_servidor_copiar(call: GuardedCall) -> Copy:
    """Make today's copy of the private server's data now.

    The first command of each day does this by itself, and the last seven are kept.

    $ telar servidor copiar
    """
    server = PrivateServer()
    if not server.status()["pid"]:
        raise Unavailable("The private server is stopped.", "Run `telar servidor arrancar`.")
    call.caller = call.caller._replace(url=server.url)
    with copies_lock():
        transact(call, make_daily_copy, writing=False, bulk=True, retry=False)
    return {"ruta": todays_copy(), "fecha": datetime.now(UTC).replace(tzinfo=None)}


@command("servidor parar", ADMIN, NOTHING, show_server, does=SETS_UP)
def cmd_servidor_parar(call: GuardedCall) -> ServerStatus:
    """Stop the private server.

    $ telar servidor parar
    """
    PrivateServer().stop()
    return PrivateServer().status()


# --- Setting agents up ---
# An adapter says which of a project's files its client reads, and how to edit each one's text.
# Here they are edited all or none, in the encoding that they had, and can be given back exactly.

# Given a file's text and whether to install: that text with telar's part, or without it.
# It raises ValueError for a text that it cannot parse.
Editor = Callable[[str, bool], str]


class Installer(Protocol):
    """An adapter that `ganchos instalar` can name."""

    def files(self, folder: str, checkout: Checkout | None) -> dict[str, Editor]:
        """The files to edit so that agents that start in this folder use telar."""

    def next_steps(self, folder: str, checkout: Checkout | None) -> list[str]:
        """What is then left for the person to do."""

    def is_found(self, folder: str) -> bool:
        """Whether this machine or this project shows signs of it."""


class InstalledClient(Installer, Protocol):
    def why_unguarded(self, folder: str, checkout: Checkout | None) -> str | None:
        """Why an agent that starts in this folder would not be guarded, and what to do."""


INSTALLERS = {**{name: name for name in CLIENTS}, "agents-md": "agents_md"}  # and their adapters


class HookFile(TypedDict):
    fichero: str
    cambiado: bool


class HookFiles(TypedDict):
    accion: str
    ficheros: list[HookFile]
    pendiente: list[str]  # what is left for the person to do


class Protection(TypedDict):
    cliente: str
    protegido: bool
    detalle: str


class ProjectFile:
    """One of a client's files, as it was before this command."""

    def __init__(self, path: str, editor: Editor) -> None:
        self.path = os.path.realpath(path)
        self.editor = editor
        self.data = read_bytes(self.path)
        self.text = read_text(self.path)
        self.backup = home_path("ganchos", digest(self.path))  # the file before telar's part

    def edited(self, text: str, install: bool) -> str:
        try:
            return self.editor(text, install)
        except (ValueError, RecursionError) as error:
            message = f"{self.path} cannot be parsed ({error}), so it was left alone."
            raise BadInput(message, "Mend it, and try again.") from None

    def _encoded(self, text: str) -> bytes:
        """In the encoding and with the line ends that the file had."""
        data = self.data or b""
        saved = decoded(data, self.path)
        encoding = "utf_8_sig" if saved.encoding == "utf_8" and saved.bom else saved.encoding
        if b"\r" in data:
            text = text.replace("\n", "\r\n")
        return text.encode(encoding, "backslashreplace")

    def _write(self, data: bytes) -> None:
        mode = 0o644 if self.data is None else os.stat(self.path).st_mode & 0o777
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        write_bytes(self.path, data, mode)

    def install(self, text: str) -> None:
        lacked_our_part = self.edited(self.text, install=False) == self.text
        if self.data is not None and lacked_our_part:
            make_home()
            private_folder(os.path.dirname(self.backup))
            write_bytes(self.backup, self.data)
        self._write(self._encoded(text))

    def uninstall(self, text: str) -> None:
        """Give back the very bytes that it first had, unless someone has edited it since."""
        original = read_bytes(self.backup)
        if original is not None:
            is_untouched = self.edited(read_text(self.backup), install=True) == self.text
            os.unlink(self.backup)
            self._write(original if is_untouched else self._encoded(text))
        elif text:
            self._write(self._encoded(text))
        else:
            os.unlink(self.path)
            folder = os.path.dirname(self.path)
            if os.path.basename(folder).startswith(".") and not os.listdir(folder):
                os.rmdir(folder)


def edit_project_files(editors: Mapping[str, Editor], install: bool) -> list[HookFile]:
    """None is touched unless all can be."""
    files = [ProjectFile(path, editor) for path, editor in editors.items()]
    texts = [file.edited(file.text, install) for file in files]
    report: list[HookFile] = []
    for file, text in zip(files, texts, strict=True):
        report.append({"fichero": file.path, "cambiado": text != file.text})
        if text == file.text:
            continue
        if install:
            file.install(text)
        else:
            file.uninstall(text)
    return report


def protections(around: Surroundings) -> list[Protection]:
    """Whether each client is guarded when it starts in the caller's folder."""
    found: list[Protection] = []
    if around.folder is None:
        return found
    for name in CLIENTS:
        try:
            client: InstalledClient = adapter(name)
            cause = client.why_unguarded(around.folder, around.checkout())
        except (TelarError, ModuleNotFoundError) as error:
            cause = as_error(error).message.rstrip(".")
        found.append({"cliente": name, "protegido": not cause, "detalle": cause or "guarded"})
    return found


def show_hook_files(result: HookFiles) -> Iterator[str]:
    changed = [file["fichero"] for file in result["ficheros"] if file["cambiado"]]
    for path in changed:
        yield f"{result['accion']} {path}."
    if not changed:
        yield "Nothing had to change."
    yield from brief_list("LEFT FOR YOU", result["pendiente"])


def existing_folder(path: str) -> str:
    if not os.path.isdir(path):
        raise ValueError(f"{echo(path)} is not a folder.")
    return os.path.realpath(path)


A_FOLDER = Kind("DIRECTORY", existing_folder, form="path")
PROJECT_FOLDER = opt("The project's folder.", A_FOLDER, default=".")
AN_INSTALLER = one_of("AGENTE", INSTALLERS, "an agent that telar knows")
EDITS_SETTINGS: tuple[Effect, ...] = ("is a person's", "writes files")


@command("ganchos instalar", ADMIN, NOTHING, show_hook_files, does=EDITS_SETTINGS)
def cmd_ganchos_instalar(
    call: GuardedCall, agente: str | None = arg(AN_INSTALLER), dir: str = PROJECT_FOLDER
) -> HookFiles:
    """Install the hooks, and the AGENTS.md block.

    With no AGENTE, it does so for each client that it finds. AGENTE is claude, codex, copilot,
    gemini or agents-md. Codex also gets the MCP server. Other settings and hooks are kept. Run it
    again to bring telar's own up to date.

    $ telar ganchos instalar
    $ telar ganchos instalar claude
    """
    installers: dict[str, Installer] = {
        name: adapter(INSTALLERS[name]) for name in ([agente] if agente else INSTALLERS)
    }
    chosen = [name for name, installer in installers.items() if agente or installer.is_found(dir)]
    checkout = call.around.checkout(dir)
    editors: dict[str, Editor] = {}
    for name in chosen:
        editors |= installers[name].files(dir, checkout)
    files = edit_project_files(editors, install=True)
    left = []
    for name in chosen:
        left += installers[name].next_steps(dir, checkout)
    if fault := call.around.git_fault(dir):
        left = [fault, "Then run this again."]
    if missing := [name for name in installers if name not in chosen]:
        left.append(f"Not found here: {some(missing)}. To set one up all the same, name it.")
    return {"accion": "Installed in", "ficheros": files, "pendiente": distinct(left)}


@command("ganchos quitar", ADMIN, NOTHING, show_hook_files, does=EDITS_SETTINGS)
def cmd_ganchos_quitar(
    call: GuardedCall, agente: str | None = arg(AN_INSTALLER), dir: str = PROJECT_FOLDER
) -> HookFiles:
    """Remove what `instalar` added, for one agent or for all.

    $ telar ganchos quitar
    """
    editors: dict[str, Editor] = {}
    for name in [agente] if agente else INSTALLERS:
        installer: Installer = adapter(INSTALLERS[name])
        editors |= installer.files(dir, call.around.checkout(dir))
    files = edit_project_files(editors, install=False)
    left = present([call.around.git_fault(dir)])
    if any(file["cambiado"] and not file["fichero"].startswith(f"{dir}/") for file in files):
        shared = "The main checkout and its other worktrees shared those hooks"
        left.append(f"{shared}; run `telar doctor` there.")
    return {"accion": "Removed from", "ficheros": files, "pendiente": left}


# --- Blanking what leaked ---


class Blanked(TypedDict):
    tachados: int
    nodos: list[Node]


Touched = defaultdict[str, set[int]]  # the rows that were blanked, by table


def screened_texts(tx: Tx, name: str, where: str = "TRUE") -> Iterator[tuple[int, str, object]]:
    """Of each row of a table: its id, and each column that someone typed, with its value."""
    columns = TABLES[name].screened
    for rows in _in_batches(tx, name, ", ".join(columns), where) if columns else ():
        for number, *values in rows:
            for column, value in zip(columns, values, strict=True):
                if value is not None:
                    yield number, column, json.loads(value) if column == "cuerpo" else value


def _in_batches(tx: Tx, table: str, columns: str, where: str) -> Iterator[list[Any]]:
    """A table's rows, each with its id first. Other statements can be sent between batches."""
    ask = f"SELECT id, {columns} FROM {table} WHERE id > %s AND {where} ORDER BY id LIMIT 2000"
    last = 0
    while rows := tx.tuples(ask, last):
        yield rows
        last = rows[-1][0]


def _clean_everywhere(
    tx: Tx, clean: Callable[[Any], Any], touched: Touched, change: int | None = None
) -> None:
    """Pass every text through `clean`, or one change's. The server never sees what is sought."""
    for name, table in TABLES.items():
        if change and not table.quotes:
            continue
        where = f"{'id' if name == 'cambio' else 'alta'} = {change:d}" if change else "TRUE"
        for number, column, value in screened_texts(tx, name, where):
            cleaned = clean(value)
            if cleaned != value:
                text = compact(cleaned) if column == "cuerpo" else cleaned
                tx.write(f"UPDATE {name} SET {column} = %s WHERE id = %s", text, number)
                touched[name].add(number)


def _blank_everywhere(
    tx: Tx, texts: Collection[str], touched: Touched, change: int | None = None
) -> None:
    _clean_everywhere(tx, Masker.of_texts(dict.fromkeys(texts, BLANK_NAME)).mask, touched, change)


def _after_blanking(tx: Tx, touched: Touched) -> Blanked:
    """Record it on each node, and rebuild what was derived from the text."""
    nodes = set(touched["nodo"])
    for table in ("version", "linea", "aviso", "alias", "dato"):
        nodes.update(tx.column(f"SELECT nodo FROM {table} WHERE id IN %s", touched[table]))
    for node in load(tx, nodes).values():
        mark(tx, node.id, "tachado")
        update_node(tx, [node.id], clave=name_key(node.nombre), clave_titulo=name_key(node.titulo))
    settle(tx, tx.column(f"{ALL_JOBS} AND id IN %s", nodes))
    for table, column in (("alias", "texto"), ("fuente", "nombre")):
        ask = f"SELECT id, {column} FROM {table} WHERE id IN %s"
        for number, text in tx.tuples(ask, touched[table]):
            tx.write(f"UPDATE {table} SET clave = %s WHERE id = %s", name_key(text), number)
    reindex(tx, "nodo", nodes)
    reindex(tx, "dato", touched["dato"])
    reindex(tx, "linea", touched["linea"])
    remember_all(tx)
    tx.warn(
        "Your own exports and backups, and the server's logs, may still hold it:"
        " change the secret itself too."
    )
    return {"tachados": sum(map(len, touched.values())), "nodos": list(load(tx, nodes).values())}


def _blank_in_approvals(tx: Tx, line: Row, touched: Touched) -> None:
    """An approval copies the request or the task that it answers, and its own line quotes that."""
    rows = tx.rows("SELECT texto, alta, baja FROM aprobacion WHERE nodo = %s", line["nodo"])
    leaked = []
    for approval in rows:
        is_its_line = line["alta"] in (approval["alta"], approval["baja"])
        if is_its_line and approval_quote(approval["texto"]) in line["texto"]:
            leaked.append(approval["texto"])
    if line["orden"] == "pedir":
        leaked.append(line["motivo"])
    elif line["tipo"] == "encargo":
        leaked.append(line["texto"])
    for approval in rows:
        copied = [text for text in leaked if f"\n{text}\n" in f"\n{approval['texto']}\n"]
        if copied:
            copied.append(approval_quote(approval["texto"])[1:-1])
            for change in present([approval["alta"], approval["baja"]]):
                _blank_everywhere(tx, copied, touched, change)


def blank_record(tx: Tx, record: Reference) -> Blanked:
    """Blank a log line or a fact, and the copies that the same command made of it."""
    table = record.table
    columns = TABLES[table].screened
    ask = f"""SELECT r.*, r.{columns[0]} AS dicho, c.motivo, c.orden
        FROM {table} r JOIN cambio c ON c.id = r.alta WHERE r.id = %s"""
    row = tx.row(ask, record.id)
    if not row:
        remedy = f"{suggest('ver', 'NODO')} shows lines as L7 and facts as #7."
        raise NotFound(f"There is no {record.noun} {record}.", remedy)
    touched: Touched = defaultdict(set)
    if table == "linea":
        _blank_in_approvals(tx, row, touched)
    if row["motivo"] and row["motivo"] in row["dicho"]:
        _blank_everywhere(tx, [row["motivo"]], touched, row["alta"])
    copies = {record.id}
    if row["orden"] in ("cerrar", "soltar"):  # which keep a lesson on each resource
        siblings = tx.tuples(f"SELECT id, {columns[0]} FROM {table} WHERE alta = %s", row["alta"])
        copies.update(other for other, text in siblings if text == row["dicho"])
    if table == "dato":
        for fact in load_facts(tx, "SELECT id FROM dato WHERE id IN %s", copies):
            require_may_withdraw(tx, fact, facts_about(tx, fact.nodo, fact.predicado))
        tx.close("dato", "id IN %s", copies)
    blanks = ", ".join(f"{column} = IF({column} IS NULL, NULL, '{BLANK}')" for column in columns)
    tx.write(f"UPDATE {table} SET {blanks} WHERE id IN %s", copies)
    add_note(tx, row["nodo"], f"Blanked {record}")
    touched[table] |= copies
    return _after_blanking(tx, touched)


def blank_secret(tx: Tx, name: str) -> Blanked:
    """Take a stored secret out of all that was written while the leak check could not know it."""
    name = find_secret(tx, name)["nombre"]
    vault_key(tx)  # or else there would be nothing to look for
    forms = {text: owner for text, owner in known_secrets(tx).items() if owner == name}
    if not forms:
        message = f"The secret {name} is binary or too short to search for."
        raise BadInput(message, "Blank each line by its number.")
    for value, owner in secret_values(tx).items():
        if owner == name:
            forms |= {form.decode(): name for form in wrapped_base64(value.strip())}
    touched: Touched = defaultdict(set)
    _blank_everywhere(tx, with_slugs(forms), touched)
    return _after_blanking(tx, touched)


def _blank_in_names(tx: Tx, touched: Touched) -> None:
    """A name that was made from a title has that title's credentials, in another spelling."""
    for node, title in tx.tuples("SELECT nodo, titulo FROM version"):
        for found in unvaulted(tx, title):
            spelled = slug(title[found.start : found.end])
            for table, owner in (("nodo", "id"), ("version", "nodo")):
                ask = f"SELECT id, nombre FROM {table} WHERE {owner} = %s"
                for number, name in tx.tuples(ask, node):
                    if len(spelled) > 3 and spelled in name:
                        new = name.replace(spelled, f"{BLANK}-{node}")
                        tx.write(f"UPDATE {table} SET nombre = %s WHERE id = %s", new, number)
                        touched[table].add(number)


def blank_credentials(tx: Tx) -> Blanked:
    """Take out all that surely is a password or a token, and leave the text round each."""
    touched: Touched = defaultdict(set)
    _blank_in_names(tx, touched)
    _clean_everywhere(tx, functools.partial(without_credentials, tx), touched)
    return _after_blanking(tx, touched)


class BlankedRow(NamedTuple):
    made: str  # when its change was, as an export writes that: with its id, this tells it apart
    texts: Row


def blanked_rows(tx: Tx) -> dict[tuple[str, int], BlankedRow]:
    """Every row that has a blank in it, by its table and id."""
    found = {}
    for name, table in TABLES.items():
        if not table.screened or name == "nodo":  # which follows its versions
            continue
        columns = ", ".join(f"r.{column}" for column in table.screened)
        change = "r.id" if name == "cambio" else "r.alta"
        ask = f"""SELECT r.id, c.fecha, {columns} FROM {name} r JOIN cambio c ON c.id = {change}
            WHERE INSTR(CONCAT_WS('', {columns}), %s)"""
        for row in tx.rows(ask, BLANK):
            key = (name, row.pop("id"))
            found[key] = BlankedRow(str(_exported(row.pop("fecha"))), row)
    return found


def _exported_rows(path: str) -> Iterator[tuple[str | None, Row]]:
    """Each line of an export: a table and its row, or else the first or last line as it is."""
    with open(path, "rb") as stream:
        for record in map(json.loads, stream):
            yield record.get("tabla"), record.get("fila", record)


def _edits_to_copy(
    path: str, blanked: Mapping[tuple[str, int], BlankedRow]
) -> dict[tuple[str, int], Row]:
    """The new columns of each row of a copy that has since been blanked, with its keys."""
    dates = {}
    edits = {}
    for table, row in _exported_rows(path):
        if table == "cambio":
            dates[row["id"]] = row["fecha"]
        if table is None or (table, row["id"]) not in blanked:
            continue
        made, texts = blanked[table, row["id"]]
        is_same_row = made == dates.get(row.get("alta", row["id"]))
        if not is_same_row or texts.items() <= row.items():
            continue
        edits[table, row["id"]] = dict(texts)
        if table in ("alias", "fuente"):
            edits[table, row["id"]]["clave"] = name_key(texts.get("nombre") or texts["texto"])
        if table == "version" and not row["baja"]:
            body = json.loads(texts["cuerpo"])
            edits["nodo", row["nodo"]] = _head(texts["nombre"], texts["titulo"], body)
    return edits


def blank_in_copy(path: str, blanked: Mapping[tuple[str, int], BlankedRow]) -> None:
    """Bring one of telar's own exports into line. It keeps its date, and can still be restored."""
    edits = _edits_to_copy(path, blanked)
    if not edits:
        return
    made = os.path.getmtime(path)
    previous = ""
    with replacing(path) as stream:
        for table, row in _exported_rows(path):
            line = compact(row)
            if table:
                line = export_line(table, row | edits.get((table, row["id"]), {}), previous)
                previous = f"{table} {row['id']}"
            stream.write(inert(line, in_json=True).encode() + b"\n")
    os.utime(path, (made, made))


def blank_in_copies(call: GuardedCall) -> None:
    """Of all that was ever blanked, so a run that was killed is made good by the next."""
    if not os.path.isdir(home_path("copias")):
        return
    blanked = transact(call, blanked_rows, writing=False, bulk=True)
    with copies_lock():  # which waits for one that is being made
        for path in copies_in_home():
            try:
                blank_in_copy(path, blanked)
            except (OSError, ValueError, KeyError, AttributeError):
                call.warnings.append(
                    f"{path} cannot be rewritten, and may still hold it. Delete it."
                )


LINE_OR_FACT = Kind("N", lambda text: reference_in(text) or Reference("linea", whole_number(text)))


def own_new_text(tx: Tx, linea: Reference | None, dato: int | None, **_: object) -> bool:
    return own_new_record(tx, *linea) if linea else own_new_record(tx, "dato", dato)


@command(
    "tachar",
    VAULT,
    GUARDED,
    says("Blanked {tachados} stored text(s)."),
    unless=own_new_text,
    bulk=True,
)
def cmd_tachar(
    call: GuardedCall,
    linea: Reference | None = arg(LINE_OR_FACT),
    dato: int | None = opt("Blank and withdraw this fact instead.", FACT),
    secreto: str | None = opt("Blank this stored secret wherever it was written.", NAME),
    credenciales: bool = opt("Blank all that surely is a password or a token, wherever it is."),
    motivo: str = opt("Why.", REASON),
) -> Blanked:
    """Blank a log line, or a fact, that leaked a secret.

    LINEA is L42 for that line, or '#7' for that fact. The private server's daily copies are blanked
    too. This is the one thing that telar cannot undo. It is itself recorded.

    $ telar tachar L42 --motivo "It held the database password"
    """

    def work(tx: Tx) -> Blanked:
        if secreto is not None:
            return blank_secret(tx, secreto)
        if credenciales:
            return blank_credentials(tx)
        return blank_record(tx, linea or Reference("dato", dato or 0))

    if [linea, dato, secreto, credenciales or None].count(None) != 3:
        remedy = "Give L42 or '#7', --secreto NOMBRE or --credenciales."
        raise BadInput("Name one thing to blank.", remedy)
    result = call.transact(work)
    blank_in_copies(call)
    return result


# --- The prune ---

WORKS_WITH = "('recurso', 'procedimiento')"


class RoutineLog(TypedDict):
    """A closed job's actions that are not yet archived."""

    id: int
    nombre: str
    cerrado: datetime
    lineas: int
    hasta_linea: int


class SpentReminder(TypedDict):
    id: int
    nodo: int
    texto: str


class Prune(TypedDict):
    id: NotRequired[int]  # once it is applied
    dias: int
    dias_sin_uso: int
    acciones: list[RoutineLog]
    avisos: list[SpentReminder]
    nodos: list[Node]
    reglas_ociosas: list[Node]
    trabajos_callados: list[Node]
    secretos_sin_leer: list[str]


class Unpruned(TypedDict):
    id: int
    restaurados: int


def _needed_jobs(tx: Tx) -> set[int]:
    """The jobs not yet closed, and their parents, parts, blockers and origins."""
    live = tx.column(f"{ALL_JOBS} AND cerrado IS NULL")
    with_parents = walk(tx, live, out=["parte_de"])
    causes = targets(links(tx, with_parents, ("bloqueado_por", "nace_de")))
    return with_parents | walk(tx, live, back=["parte_de"]) | set(causes)


def _in_use(tx: Tx, needed: set[int], since: datetime) -> set[int]:
    """What a needed or recent job works with; and what has a reminder, or was touched since."""
    before = change_before(tx, since)
    touched = [
        "SELECT nodo FROM aviso WHERE baja IS NULL",
        f"SELECT s.nodo FROM consulta q JOIN secreto s ON s.id = q.secreto WHERE q.alta > {before}",
    ]
    for table, record in RECORDS.values():
        for column in record.columns:
            touched.append(f"SELECT r.{record.owner} FROM {table} r WHERE r.{column} > {before}")
    ask = f"""SELECT n.raiz FROM ({" UNION ".join(touched)}) k JOIN nodo n ON n.id = k.nodo
        WHERE n.tipo IN {WORKS_WITH}
        UNION SELECT id FROM nodo WHERE cerrado >= %s"""
    return walk(tx, needed | set(tx.column(ask, since)), out=SCOPE)


def _routine_logs(tx: Tx, closed_before: datetime) -> list[RoutineLog]:
    ask = f"""SELECT n.id, n.nombre, n.cerrado, COUNT(*) AS lineas, MAX(r.id) AS hasta_linea
        FROM nodo n STRAIGHT_JOIN linea r
        ON r.nodo = n.id AND r.tipo = 'accion' AND r.id > {archived_actions("n.id")}
        WHERE n.cerrado < %s GROUP BY n.id, n.nombre, n.cerrado ORDER BY n.id"""
    return tx.rows(ask, closed_before)


def _spent_reminders(tx: Tx) -> list[SpentReminder]:
    return tx.rows(f"""SELECT id, nodo, texto FROM aviso
        WHERE baja IS NOT NULL AND id NOT IN ({ARCHIVED_REMINDERS}) ORDER BY id""")


def _idle_rules(tx: Tx, in_use: set[int], made_before: datetime) -> list[Node]:
    """Those that govern nothing that is in use."""
    narrow = "n.tipo = 'regla' AND n.estado = 'vigente' AND NOT n.general"
    rules = select_nodes(tx, f"{narrow} AND n.creado < %s ORDER BY n.id", made_before)
    active = {edge.origin for edge in links(tx, ids_of(rules), ["rige"]) if edge.target in in_use}
    return [rule for rule in rules if rule.id not in active]


def _quiet_jobs(tx: Tx, since: datetime) -> list[Node]:
    last_line = "COALESCE((SELECT MAX(fecha) FROM linea WHERE nodo = n.id AND NOT auto), n.creado)"
    where = f"n.tipo = 'trabajo' AND n.cerrado IS NULL AND {last_line} < %s ORDER BY n.id"
    return select_nodes(tx, where, since)


def _idle_secrets(tx: Tx, since: datetime) -> list[str]:
    return [
        secret["nombre"]
        for secret in list_secrets(tx, 0)["secretos"]
        if max(secret["fecha"], secret["leido"] or datetime.min) < since
    ]


def prune_plan(tx: Tx, days: int, idle_days: int) -> Prune:
    """What a prune would archive, and what only a person should judge."""
    old = tx.now - timedelta(days)
    idle = tx.now - timedelta(idle_days)
    needed = _needed_jobs(tx)
    in_use = _in_use(tx, needed, idle)
    things = select_nodes(tx, f"n.tipo IN {WORKS_WITH} AND n.estado = 'vigente' ORDER BY n.id")
    return {
        "dias": days,
        "dias_sin_uso": idle_days,
        "acciones": [job for job in _routine_logs(tx, old) if job["id"] not in needed],
        "avisos": [spent for spent in _spent_reminders(tx) if spent["nodo"] not in needed],
        "nodos": [node for node in things if node.id not in in_use],
        "reglas_ociosas": _idle_rules(tx, in_use, idle),
        "trabajos_callados": _quiet_jobs(tx, old),
        "secretos_sin_leer": _idle_secrets(tx, idle),
    }


def apply_prune(tx: Tx, plan: Prune) -> Prune:
    """Archive by marking. No line, fact or link is touched."""
    for job in plan["acciones"]:
        mark(tx, job["id"], "acciones_archivadas", job["hasta_linea"])
    for reminder in plan["avisos"]:
        mark(tx, reminder["nodo"], "aviso_archivado", reminder["id"])
    for node in plan["nodos"]:
        mark(tx, node.id, "archivado")
    update_node(tx, ids_of(plan["nodos"]), estado="archivado")
    return {**plan, "id": tx.open("poda")}


def undo_prune(tx: Tx, number: int) -> Unpruned:
    prune = tx.row("SELECT * FROM poda WHERE id = %s", number)
    if not prune:
        known = tx.column("SELECT id FROM poda WHERE baja IS NULL ORDER BY id DESC")
        remedy = f"These can be undone: {some(known) or 'none'}."
        raise NotFound(f"There is no prune {number}.", remedy)
    if prune["baja"]:
        remedy = f"{suggest('poda')} shows what a new one would do."
        raise Conflict(f"Prune {number} was already undone.", remedy)
    ask = "SELECT clase, nodo FROM marca WHERE alta = %s AND baja IS NULL"
    marks = tx.tuples(ask, prune["alta"])
    tx.close("poda", "id = %s", number)
    tx.close("marca", "alta = %s", prune["alta"])
    update_node(tx, [node for kind, node in marks if kind == "archivado"], estado="vigente")
    return {"id": number, "restaurados": len(marks)}


def show_prune(plan: Prune) -> Iterator[str]:
    def node_list(heading: str, nodes: Iterable[Node]) -> list[str]:
        return brief_list(heading, [clip(named(node), 76) for node in nodes])

    count = plural(len(plan["acciones"]) + len(plan["avisos"]) + len(plan["nodos"]), "item")
    if "id" in plan:
        yield f"Prune {plan['id']} archived {count}; `telar restaurar {plan['id']}` undoes it."
    else:
        yield f"A prune would archive {count}; add --aplicar to do just this."
    old = f"{plan['dias']} days"
    idle = f"{plan['dias_sin_uso']} days"
    actions = [
        f"{job['nombre']}: {plural(job['lineas'], 'line')}, closed {when(job['cerrado'])}"
        for job in plan["acciones"]
    ]
    finished = [f"aviso {spent['id']}: {clip(spent['texto'], 60)}" for spent in plan["avisos"]]
    yield from brief_list(f"Routine actions of jobs closed over {old} ago", actions)
    yield from brief_list("Finished reminders", finished)
    yield from node_list(f"Not used or changed in {idle}", plan["nodos"])
    left = "Left alone, for a person:"
    idle_rules = plan["reglas_ociosas"]
    yield from node_list(f"{left} rules over nothing that was used in {idle}", idle_rules)
    yield from node_list(f"{left} jobs with no line in {old}", plan["trabajos_callados"])
    yield from brief_list(f"{left} secrets not read in {idle}", plan["secretos_sin_leer"])


@command("poda", ADMIN, READ, show_prune, bulk=True)
def cmd_poda(
    tx: Tx,
    aplicar: bool = opt("Do it.", needs=FREE, does=("is a person's",)),
    dias: int = opt("Archive the actions of jobs closed longer ago than this.", DAYS, default=90),
    dias_sin_uso: int = opt("Archive what nothing has used for this long.", DAYS, default=180),
) -> Prune:
    """Show what a prune would archive, or archive it.

    Nothing is destroyed, and no request, decision, result, check or lesson is touched.

    $ telar poda --aplicar
    """
    plan = prune_plan(tx, dias, dias_sin_uso)
    return apply_prune(tx, plan) if aplicar else plan


RESTORED = "Undid prune {id}, bringing back {restaurados} item(s)."


@command("restaurar", ADMIN, FREE, says(RESTORED), does=("is a person's",), bulk=True)
def cmd_restaurar(tx: Tx, n: int = arg(NUMBER)) -> Unpruned:
    """Undo a prune.

    $ telar restaurar 3
    """
    return undo_prune(tx, n)


# --- The doctor ---


def refresh_statistics(call: Call) -> None:
    """After a bulk load the server may still take a table for empty, and plan its joins badly."""
    import pymysql

    def work(tx: Tx) -> None:
        if tx.next_id("nodo") > 300:
            with contextlib.suppress(pymysql.MySQLError):  # one that takes no writes may refuse
                tx.tuples(f"ANALYZE NO_WRITE_TO_BINLOG TABLE {', '.join([*TABLES, *DERIVED])}")

    with contextlib.suppress(TelarError):
        transact(call, work, writing=False, bulk=True, retry=False)


Mend = Literal["repair", "backup", "by_hand"]
MENDING: dict[Mend, str] = {
    "repair": "Run `telar doctor --reparar`.",
    "backup": "Put the rows back from a backup, or restore an export into a new telar.",
    "by_hand": "Set it back in SQL; `telar ver NODO --historia` shows what it should be.",
}


class Problem(TypedDict):
    problema: str
    total: int
    casos: list[str]
    remedio: str


class Diagnosis(TypedDict):
    ok: bool
    problemas: list[Problem]
    servidor: str
    esquema: int
    ganchos: list[Protection]  # of the caller's folder; not being guarded is no fault of the telar
    git: str | None  # why git cannot read that folder, if it is a checkout and cannot
    copia: Copy | None  # the private server's latest


class Invariant(NamedTuple):
    """Something that always holds. assets/invariants.toml explains the fields."""

    broken: str
    table: str
    mend: Mend
    where: str
    remedy: str = ""

    def breaches(self, tx: Tx) -> list[int]:
        return tx.column(f"SELECT r.id FROM {self.table} r WHERE {self.where} ORDER BY r.id")


def invariants() -> Iterator[Invariant]:
    pairings = []
    for relation, pairs in RELATIONS.items():
        pairings += [f"{origin} {relation} {target}" for origin, target in pairs]
    slots = []
    for predicate, aspects in PREDICATES.items():
        slots += [f"{predicate}/{aspect}" for aspect in ("", *aspects)]
    for entry in word_tables("invariants")["invariant"]:
        where = entry["where"].format(
            node_types=NODE_TYPES,
            line_types=LINE_TYPES,
            evidence=EVIDENCE,
            pairings=tuple(pairings),
            slots=tuple(slots),
        )
        yield Invariant(**entry | {"where": where})


class Checkup:
    """Looks for problems in stages. Each runs only if what it rests on is sound."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.problems: list[Problem] = []
        self.has_lost_rows = False

    def run(self) -> list[Problem]:
        self._check_schema()
        if self.problems:
            return self.problems
        self._check_invariants()
        self._check_references()
        if not self.has_lost_rows:
            self._check_graph()
            self._check_derived()
        self._check_vault()
        if not self.has_lost_rows:
            self._check_leaks()
        return self.problems

    def _report(
        self, what: str, cases: Iterable[str], mend: Mend = "by_hand", remedy: str = ""
    ) -> None:
        """Record a problem, if it has any cases."""
        found = list(cases)
        if found:
            remedy = remedy or MENDING[mend]
            problem = Problem(problema=what, total=len(found), casos=found[:20], remedio=remedy)
            self.problems.append(problem)
            self.has_lost_rows |= mend == "backup"

    def _check_schema(self) -> None:
        declared = schema()
        stored = self.tx.stored_columns()
        there = column_names({table: stored.get(table, {}) for table in declared})
        remedy = f"Make the tables match {packaged('schema.sql')}."
        self._report("a missing column", sorted(column_names(declared) - there), remedy=remedy)
        foreign = sorted(there - column_names(declared))
        self._report("a column that is not telar's, and is not exported", foreign, remedy=remedy)

    def _check_invariants(self) -> None:
        for rule in invariants():
            cases = (f"{rule.table} {row}" for row in rule.breaches(self.tx))
            self._report(rule.broken, cases, rule.mend, rule.remedy)

    def _check_references(self) -> None:
        has_gaps = "SELECT COUNT(*) <> COALESCE(MAX(id), 0) FROM {}"
        gapped = [table for table in TABLES if self.tx.value(has_gaps.format(table))]
        self._report("a table with deleted rows", gapped, "backup")
        for table, definition in table_definitions().items():
            for column, parent in re.findall(r"FOREIGN KEY \((\w+)\) REFERENCES (\w+)", definition):
                ask = f"""SELECT CONCAT('{table} ', r.id)
                    FROM {table} r LEFT JOIN {parent} p ON p.id = r.{column}
                    WHERE p.id IS NULL AND r.{column} IS NOT NULL"""
                self._report(f"a row whose {column} does not exist", self.tx.column(ask), "backup")

    def _check_graph(self) -> None:
        tx = self.tx
        waiting = tx.column("SELECT DISTINCT origen FROM enlace WHERE relacion IN %s", WAITS)
        cycles = []
        for cycle in Waits(links(tx, waiting, WAITS)).cycles():
            cycles.append(
                ", ".join(f"{edge.origin} {edge.relation} {edge.target}" for edge in cycle)
            )
        dropping = suggest("desenlazar", "A", "RELACION", "B", motivo=..., como=someone(tx))
        self._report("a cycle", cycles, remedy=f"Drop one link with {dropping}.")

    def _check_derived(self) -> None:
        tx = self.tx
        wrong = (change.before.nombre for change in unsettled(tx, tx.column(ALL_JOBS)))
        self._report("a job whose state is not what its links give", wrong, "repair")
        remedy = "Run `telar doctor --reindexar`."
        self._report("a record that search cannot find", _unindexed(tx), remedy=remedy)
        stale = (f"nodo {node}" for node in _stale_heads(tx))
        self._report("a node whose keys do not match its version", stale, "repair")

    def _check_leaks(self) -> None:
        """What got in before the leak check knew of it, or while it was off."""
        tx = self.tx
        credentials = []
        secrets = defaultdict(list)
        for table in TABLES:
            for number, _, value in screened_texts(tx, table):
                for text in texts_in(value):
                    if name := stored_secret_in(tx, text):
                        secrets[name].append(_row_label(table, number))
                    elif unvaulted(tx, text):
                        credentials.append(_row_label(table, number))
        for name, rows in secrets.items():
            blanking = suggest("tachar", secreto=name, motivo=..., como=someone(tx))
            remedy = f"Blank it with {blanking}, and then change it."
            self._report(f"the secret {name}, in plain text", distinct(rows), remedy=remedy)
        if credentials:
            blanking = suggest("tachar", credenciales=True, motivo=..., como=someone(tx))
            remedy = f"Blank them with {blanking}, and then change them."
            self._report(
                "a password or a token, in plain text", distinct(credentials), remedy=remedy
            )

    def _check_vault(self) -> None:
        path = home_path("clave")
        if os.path.exists(path) and os.stat(path).st_mode & 0o077:
            remedy = f"Run `chmod 600 {shell_word(path)}`."
            self._report("a key file that others can read", [path], remedy=remedy)
        if not self.tx.value("SELECT 1 FROM secreto LIMIT 1"):
            return
        try:
            box = cipher(vault_key(self.tx))
        except TelarError as error:
            self._report("no key for the vault", [error.message], remedy=KEY_REMEDY)
            return
        for secret in self.tx.rows("SELECT * FROM secreto WHERE baja IS NULL"):
            try:
                unseal(box, secret)
            except TelarError as error:
                what = "a secret that cannot be decrypted"
                self._report(what, [secret["nombre"]], remedy=error.remedy)


def _row_label(table: str, number: int) -> str:
    return {"linea": f"L{number}", "dato": f"#{number}"}.get(table, f"{table} {number}")


def _stale_heads(tx: Tx) -> dict[int, Row]:
    """The nodes whose keys do not match their present version, with what they should be."""
    stale = {}
    ask = f"""SELECT n.id, v.nombre, v.titulo, v.cuerpo, n.clave, n.clave_titulo, n.general
        FROM nodo n {WITH_VERSION}"""
    for number, name, title, body, key, title_key, general in tx.stream(ask):
        head = _head(name, title, json.loads(body))
        if head != {"nombre": name, "clave": key, "clave_titulo": title_key, "general": general}:
            stale[number] = head
    return stale


def _unindexed(tx: Tx) -> Iterator[str]:
    """Of some 20 records of each table, spread over it, those that the index does not yield."""
    samples = {
        "nodo": f"SELECT n.id, n.tipo, v.titulo FROM nodo n {WITH_VERSION} WHERE n.id IN %s",
        "dato": "SELECT id, 'dato', valor FROM dato WHERE id IN %s",
        "linea": f"SELECT id, 'linea', texto FROM linea WHERE id IN %s AND {SEARCHED_LINES}",
    }
    for table, ask in samples.items():
        last = tx.next_id(table) - 1
        for number, kind, text in tx.tuples(ask, list(range(last, 0, -(last // 20 + 1)))):
            terms = Clause(" ".join(words_of(text)[:4])).terms
            if terms and kind in SEARCHED and (kind, number) not in candidates(tx, terms, [kind]):
                yield f"{table} {number}"


def _check_copies(call: Call) -> Copy | None:
    """The latest daily copy, with a warning if the last try at one failed."""
    if call.caller.url or configured_url():
        return None
    error = (read_bytes(copy_attempt()) or b"").decode(errors="replace")
    if error:
        again = "`telar servidor copiar` tries again."
        call.warnings.append(f"The last daily copy failed ({clip(error, 300)}). {again}")
    return latest_copy()


def diagnose(tx: Tx, guarded: list[Protection], git_fault: str | None) -> Outcome[Diagnosis]:
    problems = Checkup(tx).run()
    result: Diagnosis = {
        "ok": not problems,
        "problemas": problems,
        "servidor": tx.value("SELECT VERSION()"),
        "esquema": SCHEMA_VERSION,
        "ganchos": guarded,
        "git": git_fault,
        "copia": _check_copies(tx.call),
    }
    if not problems:
        return Outcome(result)
    message = f"The doctor found {plural(len(problems), 'problem')}."
    return Outcome(result, Conflict(message, "The report gives the remedy for each."))


def repair(tx: Tx) -> None:
    """Close the records that cannot stand, and work out again what is derived. None is deleted."""
    for rule in invariants():
        breaches = rule.breaches(tx) if rule.mend == "repair" else []
        if breaches:
            tx.close(rule.table, "id IN %s", breaches)
    for number, head in _stale_heads(tx).items():
        update_node(tx, [number], **head)
    settle_all(tx)


def show_diagnosis(result: Diagnosis) -> Iterator[str]:
    verdict = " All is well with the data." if result["ok"] else ""
    yield f"Connected to {result['servidor']}, schema version {result['esquema']}.{verdict}"
    if result["copia"]:
        yield f"The latest copy is {result['copia']['ruta']}, of {when(result['copia']['fecha'])}."
    if result["git"]:
        yield Alert(result["git"])
    for client in result["ganchos"]:
        state = "guarded" if client["protegido"] else f"not guarded: {client['detalle']}"
        yield f"In this folder, {client['cliente']} is {state}."
    for problem in result["problemas"]:
        yield Alert(f"- {problem['problema']} ({problem['total']}): {some(problem['casos'], 5)}")
        yield f"  {problem['remedio']}"


@command("doctor", ADMIN, NOTHING, show_diagnosis, bulk=True)
def cmd_doctor(
    call: GuardedCall,
    reparar: bool = opt("First mend what can be worked out again."),
    reindexar: bool = opt("First rebuild the search index from the records."),
) -> Outcome[Diagnosis]:
    """Check the schema, the key and every invariant.

    It also looks for passwords and secrets in what is stored. Exit 0 if all is well, else 4 with a
    remedy for each problem. It says too whether Claude Code and Codex are guarded when they start
    in this folder, and where the private server's latest copy is.

    $ telar doctor
    """
    refresh_statistics(call)
    if reparar:
        call.transact(repair)
    if reindexar:
        call.transact(rebuild_index)
    guarded = protections(call.around)
    git_fault = call.around.git_fault()
    return call.transact(lambda tx: diagnose(tx, guarded, git_fault), writing=False)


# --- Export, and restoring one ---


class Exported(TypedDict):
    fichero: str
    filas: int


class Restored(TypedDict):
    formato: str
    importados: int
    existentes: int
    simulado: NotRequired[bool]
    medidas: NotRequired[list[Measure]]  # the commands that an export brings


class ExportSummary(NamedTuple):
    rows: int
    digest: str  # of their checks


def _is_intact(record: Row, previous: str, tables: Mapping[str, Mapping[str, str]]) -> bool:
    """Whether a line of an export is a row of a known table, as it was written after `previous`."""
    table = record.get("tabla")
    row = record.get("fila")
    if table not in list(TABLES) or not isinstance(row, dict) or "id" not in row:
        return False
    has_known_columns = row.keys() <= tables[str(table)].keys()
    return has_known_columns and record.get("crc") == row_check(str(table), compact(row), previous)


def check_export(file: InputFile, progress: Progress) -> ExportSummary:
    """Read an export through, before anything is stored. That is a third of the work."""
    records = file.objects()
    line, header = next(records)
    is_known_schema = header.get("esquema") in range(1, SCHEMA_VERSION + 1)
    if header.get("telar") != EXPORT_FORMAT or not is_known_schema:
        cause = "this export is from a newer telar, or its header is damaged"
        raise file.fault(line, cause, "Install a newer telar.")
    remedy = "Use another copy, or export again."
    tables = schema()
    previous = ""
    checks = sha256()
    for count, (line, record) in enumerate(records):
        if "fin" in record:
            if record["fin"] != count or next(records, None):
                cause = "the export's end does not match the rows before it, or more follows it"
                raise file.fault(line, cause, remedy)
            return ExportSummary(count, checks.hexdigest())
        if not _is_intact(record, previous, tables):
            raise file.fault(line, "the line was altered, or the one before it is missing", remedy)
        checks.update(record["crc"].encode())
        previous = f"{record['tabla']} {record['fila']['id']}"
        progress(file.stream.tell(), 3 * file.size)
    raise file.fault(line, "the export is cut off after this line", remedy)


def _equals_export(tx: Tx, summary: ExportSummary) -> bool:
    checks = sha256()
    for line in export_lines(tx, lambda done, total: None):
        checks.update(json.loads(line).get("crc", "").encode())
    return checks.hexdigest() == summary.digest


def _unexported(value: Any, column_type: str) -> object:
    """The reverse of `_exported`."""
    if value and column_type == "DATETIME":
        return value.removesuffix("+00:00")
    if value and column_type == "MEDIUMBLOB":
        return binascii.a2b_base64(value)
    return value


class Baggage:
    """What an export brings that its reader should know of: commands, and the need for a key."""

    def __init__(self) -> None:
        self.measures: dict[int, list[Measure]] = {}  # of each rule in force
        self.key_id: str | None = None

    def notice(self, table: str, row: Row) -> None:
        if table == "nodo" and row["tipo"] == "regla" and row["estado"] == "vigente":
            self.measures[row["id"]] = []
        elif table == "version" and row["nodo"] in self.measures and not row["baja"]:
            for measure in json.loads(row["cuerpo"]).get("medidas", ()):
                self.measures[row["nodo"]].append(measure | {"regla": row["nombre"]})
        elif table == "llave" and not row["baja"]:
            self.key_id = row["huella"]


def restore(tx: Tx, file: InputFile, summary: ExportSummary, progress: Progress) -> Restored:
    """Rebuild a checked export in an empty telar. A column that it lacks takes its default."""
    if tx.last_change and _equals_export(tx, summary):
        return {"formato": "telar", "importados": 0, "existentes": summary.rows, "medidas": []}
    if tx.last_change:
        message = "An export is restored only into an empty telar, and this one is not."
        raise Conflict(message, "Make one with `telar init --url URL`, or a new TELAR_HOME.")
    types = schema()
    baggage = Baggage()
    for _, record in file.objects():
        if "fila" not in record:
            continue
        table = record["tabla"]
        row = record["fila"]
        baggage.notice(table, row)
        tx.put(table, {name: _unexported(row[name], types[table][name]) for name in row})
        progress(file.size + 2 * file.stream.tell(), 3 * file.size)
    rebuild_derived(tx)
    if baggage.key_id and not has_key(baggage.key_id):
        needs = f"Its secrets need the key with id {baggage.key_id}, which is not on this machine."
        tx.warn(f"{needs} {KEY_REMEDY}")
    measures = list(itertools.chain.from_iterable(baggage.measures.values()))
    return {"formato": "telar", "importados": summary.rows, "existentes": 0, "medidas": measures}


@command("exportar", ADMIN, NOTHING, says("Exported {filas} rows to {fichero}."), bulk=True)
def cmd_exportar(
    call: GuardedCall, fichero: str | None = arg(PATH, does=("writes files",))
) -> Exported | Outcome[Exported]:
    """Write the whole telar as JSON Lines.

    It is one snapshot. Secrets stay encrypted, and the key is not included. With no file, it goes
    to stdout.

    $ telar exportar backup.jsonl
    """
    path = "-" if fichero is None else fichero
    with (
        output_file(call, path) as stream,
        call.console.progress("Exporting", hidden=stream.isatty()) as progress,
    ):
        count = call.transact(lambda tx: export(tx, stream, progress), writing=False, retry=False)
    return Outcome() if path == "-" else Exported(fichero=path, filas=count)


# --- Importing: what a reader gives ---
# A reader is an adapter that turns another program's file into items. It stores nothing.

NO_VALUE = ("", "-", "—", "n/a", "#n/a", "na", "n/d", "null", "none")  # ways to leave a field blank
DateOrder = Literal["dia", "mes"]  # which comes first in 03/04/2027
# How far a source's ids reach: they are unique everywhere, or only within one project, or they are
# mere places in a list, which change when it is edited.
IdScope = Literal["global", "local", "places"]


@functools.lru_cache(maxsize=1000)
def plain_word(text: str) -> str:
    """A word as the word tables write it: `Won't Do ✋` is `wont_do`."""
    letters = re.sub("['’]", "", fold(text[:100]))
    return "_".join(re.findall(r"[^\W_]+", letters)) or text.strip()[:100]


class ItemLine(NamedTuple):
    """A line for an item's log."""

    kind: str
    text: str
    at: datetime | None
    author: str | None


class Item:
    """One node of another tool's file, in telar's terms."""

    def __init__(
        self, at: Position, key: str, title: str, source: object, kind: NodeType = "trabajo"
    ) -> None:
        """`key` is its id in the file, and `source` is all that the file says of it, as JSON."""
        self.at = at
        self.key = key
        self.title = title
        self.kind = kind
        self.fingerprint = digest(compact(source))  # tells a later import whether it has changed
        self.name: str | None = None  # the name that it would like
        self.body: Row = {}  # the fields of a Body; dates may be datetimes
        self.tags: list[object] = []
        self.created: datetime | None = None
        self.updated: datetime | None = None  # when its source last changed it
        self.author: str | None = None
        self.started = False
        self.closed: datetime | None = None
        self.discarded = False
        self.withheld: str | None = None  # why its source does not offer it as work
        self.lines: list[ItemLine] = []
        self.claims: list[Claim] = []
        self.aliases: list[str] = []
        self.traces: list[Trace] = []
        self.secrets: dict[str, str] = {}  # for the vault, by the name of their column
        self.same_as: str | None = None  # a node of its type with this name is this item
        # A relation, `bloquea`, or `reemplaza` for its decisions; and another item's key.
        self.links: list[tuple[str, str]] = []
        self.unsaid: tuple[str, ...] = ()  # prefixes of the fields that its file cannot speak of
        self.extras: Row = {}  # what has no place in telar, and is kept in its log

    @classmethod
    def of_record(cls, at: Position, record: Row, key: str, title: str) -> Item:
        """From a JSON object, given the names of its id and its title.

        Every other field starts among the extras, so that one that nobody takes is still kept.
        """
        item = cls(at, as_text(record.get(key)), as_text(record.get(title)), record)
        item.name = item.key
        item.extras = {name: value for name, value in record.items() if name not in (key, title)}
        return item

    def take(self, field: str) -> object:
        """Take a field out of the extras, to put it in its place."""
        return self.extras.pop(field, None)

    def depends_on(self, text: str) -> None:
        """Count a change in this text, which is outside its own record, as a change to the item."""
        self.fingerprint = digest(self.fingerprint + text)

    def say(
        self,
        kind: str,
        text: object,
        at: datetime | None = None,
        author: object = None,
        label: str = "",
    ) -> None:
        """Add a line to its log, unless the text is blank."""
        if as_text(text):
            self.lines.append(ItemLine(kind, label + as_text(text), at, as_text(author) or None))

    def claim(self, predicate: str, value: str) -> None:
        """Add a fact or a lesson."""
        self.claims.append(Claim(predicate, value))

    def assign(self, people: Iterable[object]) -> None:
        """Tag it para:NAME for each of these people."""
        for person in people:
            without_address = re.sub(r"(?<=\S) *<.*>", "", as_text(person)[:300])
            name = without_address.strip().lstrip("@")
            if name.lower() not in (*NO_VALUE, "unassigned", "sin asignar"):
                self.tags.append(f"para:{name}")

    def withhold(self, reason: str) -> None:
        """Park it, and tag it with the reason."""
        self.withheld = self.withheld or reason
        self.tags.append(reason)
        self.depends_on(reason)  # it can come from other records, or from today's date

    def defer(self, start: datetime | None) -> None:
        if start == NEVER:
            self.withhold("someday")
        else:
            self.body["no_antes"] = start

    def rewrite(self, change: Callable[[Any], Any]) -> bool:
        """Pass all its texts through `change`, and say whether that altered any."""
        fields = ("title", "name", "author", "body", "tags", "lines", "claims", "aliases", "extras")
        before = {field: getattr(self, field) for field in fields}
        after = change(before)
        vars(self).update(after)
        return list(texts_in(before)) != list(texts_in(after))

    def version(self) -> tuple[str, Body]:
        """Its title and body, as they are stored."""
        if is_blank(self.title):
            raise BadInput("The title is blank.", "Give that record a title, or take it out.")
        title = visible_text(self.title, "The title")
        if len(title) > MAX_TITLE:
            self.extras["titulo"] = title
            title = title[: MAX_TITLE - 1] + "…"
        body = {name: value for name, value in self.body.items() if value != NEVER}
        if self.withheld and not self.closed:
            body["no_antes"] = NEVER
        for name, value in body.items():
            if isinstance(value, datetime):
                body[name] = value.isoformat()
        tags = (squeeze(as_text(tag)) for tag in self.tags)
        body["etiquetas"] = distinct(tag for tag in tags if tag)
        return title, as_body(body)


class Reading:
    """One source as it is read: what the user asked, what a reader learns, and what to report."""

    def __init__(self, handed: Input, now: datetime, kind: NodeType | None = None) -> None:
        # What the user gave:
        self.input = handed
        self.now = now
        self.kind = kind  # --tipo
        self.asked_columns: Sequence[str] = ()  # each --columna, as typed
        self.order: DateOrder | None = None  # --fechas; in the end, the order that any date needed
        self.list_name: str | None = None  # --lista
        self.sample: Row = {}  # in JSON, the record by which to recognise the format
        # What a reader may set, at any time before its last item:
        self.source = ""  # the format's name, which stored ids depend on
        self.tool = ""  # and its name for people, if that differs
        self.ids: IdScope = "global"
        self.project = ""  # what the source calls its project, where ids are not global
        self.words: Row = {}  # its own `states` and `priorities`, as in assets/import.toml
        self.nicknames: dict[str, str | None] = {}  # an item's key by `name_key`; None if several
        self.links_are_lists = False  # a link's target may be several, as in a sheet's cell
        self.links_go_by_name = False  # a link may also name a node that is not in the file
        self.columns: dict[str, str] = {}  # by header, the field that it became
        self.deleted = 0  # how many records the source has deleted
        self.update_note = ""  # told only if an update finds some nodes here, and adds others
        # For the report:
        self.notes: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.unknown: Counter[tuple[str, str]] = Counter()  # statuses and priorities

    @property
    def file(self) -> InputFile:
        """The input, for a reader of files."""
        assert isinstance(self.input, InputFile)
        return self.input

    def note(self, text: str) -> None:
        self.notes[text] = None

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def understood(self, table: str, word: str) -> str | None:
        """What a `plain_word` means among the `states` or the `priorities`."""
        own = meaning(word, self.words.get(table, {}))
        return own or meaning(word, word_tables("import")[table])

    def limit(self, value: object, edge: clock = DAY_START) -> datetime | None:
        """A due or start date, which may be NEVER. A day alone means its `edge`."""
        text = as_text(value).strip()
        if not text or text.startswith("0001-01-01"):  # Go's way of writing no date
            return None
        if "T" in text and text.startswith("20"):
            with contextlib.suppress(ValueError):
                return to_utc(datetime.fromisoformat(text))
        if re.fullmatch(r"[0-9]{10}([0-9]{3})?", text):  # seconds or milliseconds since 1970
            return EPOCH + timedelta(seconds=int(text[:10]))
        if means_never(text):
            return NEVER
        return parse_moment(text, self.now, edge)

    def moment(self, value: object) -> datetime | None:
        """When something happened."""
        found = self.limit(value)
        return None if found == NEVER else found

    def set_priority(self, item: Item, value: object) -> None:
        text = as_text(value).strip()
        if text.lower() in NO_VALUE:
            return
        with contextlib.suppress(ValueError):  # 1.0, or 1,00
            text = f"{float(text.replace(',', '.')):g}"
        word = plain_word(text)
        if word in word_tables("import")["no_priority"]:
            return
        numbered = re.fullmatch(r"(p\d)_\w+|\d_([a-z]\w*)", word)  # P1 - Soon, or 2 - High
        if numbered:
            word = numbered[1] or numbered[2]
        found = self.understood("priorities", word)
        if found is None or text.startswith("-"):
            item.extras["priority"] = text
            self.unknown["priority", clip(text, 40)] += 1
        elif found.isdigit():
            item.body["prioridad"] = int(found)

    def set_status(
        self, item: Item, status: object, ended: datetime | None = None, state: str | None = None
    ) -> None:
        """Start, close or park an item by its source's word. An unknown word becomes a tag.

        `state` is one of the `states`, for a reader that knows better than the word does.
        """
        word = token(as_text(status))
        state = state or self.understood("states", plain_word(word))
        item.started = item.started or state == "abierto"
        item.discarded = state == "descartado"
        if state in ("cerrado", "descartado"):
            item.closed = ended or item.created or self.now
        elif state == "aparcado":
            item.withhold(word)
        elif word and state is None:
            item.tags.append(word)
            self.unknown["status", word] += 1


class FoundLesson(NamedTuple):
    """An entry of one of the files in which a team keeps what it has learned."""

    text: str  # whole, with what matters most first
    path: str  # of its file, as the user would type it
    line: int  # where it starts there
    date: datetime | None = None
    files: Sequence[str] = ()  # the paths or globs that it says it is about, from the project's top


class LessonReader(Protocol):
    def read(self, reading: Reading) -> Iterator[FoundLesson]:
        """Of a file or a folder. What it leaves out goes in the reading's notes."""

    def sightings(self, folder: str, paths: Sequence[str]) -> dict[str, str]:
        """Of a checkout's files, those files and folders that are worth importing.

        Each comes with its --tipo, which is empty if it needs none.
        """


class Reader(Protocol):
    """An adapter for one format."""

    FORMAT: str  # its name in reports and in stored ids, so it must never change
    KINDS: Sequence[NodeType]  # what --tipo may say of it

    def recognises(self, reading: Reading) -> bool:
        """Whether the input is in this format. It may raise BadInput, to refuse it by name."""

    def read(self, reading: Reading) -> Iterator[Item]: ...


InputShape = Literal["json", "text", "folder"]
# Each reader's adapter, and the shapes of input that it is asked about. The first to recognise an
# input reads it, so those that go by loose signs come last.
READERS: dict[str, list[InputShape]] = {
    "unread_json": ["json"],
    "github": ["json"],
    "taskwarrior": ["json"],
    "taskmaster": ["json"],
    "beads": ["json"],
    "backlog": ["folder", "text"],
    "markdown": ["text"],
    "sheets": ["text"],
}


# --- Importing: what a later export changed ---
# An update is a three-way merge. No copy of the source is kept: what it last said of a field is
# what an import last wrote there.

TAG_FIELD = "etiqueta "  # followed by a tag, since each tag is merged as a field of its own
OLDER_FILE = "the file is older than one that was imported before"


class Update(TypedDict):
    nombre: str
    campos: list[str]
    motivo: NotRequired[str]  # why they were left alone


def flat_fields(title: str, body: Body) -> Row:
    fields: Row = {"titulo": title, **body, "etiquetas": None}
    for tag in body.get("etiquetas", ()):
        fields[TAG_FIELD + tag] = tag
    return fields


class Revision(NamedTuple):
    """What an update makes of one node."""

    fields: Row  # changed only in the source, with their new values
    clashing: list[str]  # changed on both sides
    lines: list[ItemLine]
    starts: bool

    @property
    def reopens(self) -> bool:
        return "estado" in self.fields and not self.fields["estado"]

    def without_closing(self) -> Revision:
        fields = {field: value for field, value in self.fields.items() if field != "estado"}
        lines = [line for line in self.lines if line.kind != "resultado"]
        return self._replace(fields=fields, lines=lines)

    def names(self) -> list[str]:
        """What it changes, for the report."""
        names = []
        for field, value in self.fields.items():
            is_dropped_tag = field.startswith(TAG_FIELD) and not value
            names.append(f"sin {field}" if is_dropped_tag else field)
        if self.lines:
            names.append("bitacora")
        if self.starts:
            names.append("empezado")
        return names


class MergeSides:
    """A node's fields as they are `here`, and as its source last had them: the `base`."""

    def __init__(self) -> None:
        self.base: Row = {"encargo": []}
        self.here: Row = {}
        self.written: set[tuple[str, str]] = set()  # the type and text of each line of its log
        self.was_blanked = False

    @classmethod
    def of(cls, tx: Tx, nodes: Collection[int]) -> dict[int, MergeSides]:
        """Replay the versions, lines and marks of these nodes, noting which an import wrote."""
        sides = {node: cls() for node in nodes}
        changes = "r JOIN cambio c ON c.id = r.alta"
        versions = f"""SELECT nodo, titulo, cuerpo, c.orden = 'importar' FROM version {changes}
            WHERE nodo IN %s ORDER BY r.id"""
        for node, title, body, imported in tx.tuples(versions, nodes):
            sides[node]._add_version(flat_fields(title, json.loads(body)), imported)
        lines = f"""SELECT nodo, r.id, tipo, texto, c.orden = 'importar' FROM linea {changes}
            WHERE nodo IN %s AND NOT auto ORDER BY r.id"""
        for node, number, kind, text, imported in tx.tuples(lines, nodes):
            sides[node]._add_line(number, kind, text, imported)
        marks = f"""SELECT nodo, clase, r.baja IS NULL, c.orden = 'importar', e.orden = 'importar'
            FROM marca {changes} LEFT JOIN cambio e ON e.id = r.baja
            WHERE nodo IN %s AND clase IN ('cerrado', 'descartado', 'tachado') ORDER BY r.id"""
        for node, kind, stands, made_by_import, ended_by_import in tx.tuples(marks, nodes):
            sides[node]._add_mark(kind, stands, made_by_import, ended_by_import)
        return sides

    def _add_version(self, fields: Row, imported: bool) -> None:
        fields["encargo"] = []
        if imported:
            for field in self.here | fields:
                if self.here.get(field) != fields.get(field) and field != "encargo":
                    self.base[field] = fields.get(field)
        self.here = fields

    def _add_line(self, number: int, kind: str, text: str, imported: bool) -> None:
        self.written.add((kind, text))
        for side in (self.here, self.base) if imported else (self.here,):
            if kind == "encargo" and number >= (side.get("encargo_desde") or 0):
                side["encargo"].append(text)

    def _add_mark(
        self, kind: str, stands: bool, made_by_import: bool, ended_by_import: bool
    ) -> None:
        if kind == "tachado":
            self.was_blanked = True
            return
        self.here["estado"] = kind if stands else None
        if ended_by_import:
            self.base["estado"] = None
        elif made_by_import:
            self.base["estado"] = kind

    def _changed_in_source(self, item: Item, theirs: Row) -> list[str]:
        changed = []
        for field in distinct([*theirs, *self.base]):
            value = theirs.get(field)
            if field == "encargo_desde" or (not value and field.startswith(item.unsaid)):
                continue
            if value not in (self.base.get(field), self.here.get(field)):
                changed.append(field)
        return changed

    def revision(self, node: Node, item: Item) -> Revision:
        theirs = flat_fields(*item.version())
        theirs["estado"] = "cerrado" if item.closed else None
        if item.discarded:
            theirs["estado"] = "descartado"
        theirs["encargo"] = [line.text for line in item.lines if line.kind == "encargo"]
        changed = self._changed_in_source(item, theirs)
        if "titulo" in changed and node.cerrado and not self.base.get("estado"):
            return Revision({}, changed, [], False)  # its id may now be that of other work
        clashing = [field for field in changed if self.here.get(field) != self.base.get(field)]
        fields = {field: theirs.get(field) for field in changed if field not in clashing}
        skipped = ["encargo", "resultado"] if "estado" in clashing else ["encargo"]
        lines = [
            line
            for line in item.lines
            if line.kind not in skipped and (line.kind, line.text) not in self.written
        ]
        starts = item.started and node.sin_empezar and not node.cerrado and not theirs["estado"]
        return Revision(fields, clashing, lines, starts)


def store_imported_line(
    tx: Tx, node: int, kind: str, text: str, at: datetime, author: str, auto: bool = False
) -> None:
    text = without_credentials(tx, valid_text(text, f"A line of type {kind}"))
    if auto:  # these quote the file, unlike other automatic lines
        screen(tx, text)
    tx.open(
        "linea", nodo=node, tipo=kind, auto=auto, texto=text, fecha=at, sesion=author[:MAX_NAME]
    )


class Updater:
    """Applies to the nodes that are here what changed in their source, and only there."""

    def __init__(self, tx: Tx, reading: Reading) -> None:
        self.tx = tx
        self.reading = reading
        self.pending: dict[int, Item] = {}
        self.applied: defaultdict[str, list[str]] = defaultdict(list)  # fields, by node's name
        self.left: dict[tuple[str, str], list[str]] = {}  # fields, by node's name and reason
        self.jobs: set[int] = set()  # those whose state must be worked out again
        self.behind: set[int] = set()  # those of which something was left alone
        self.outdated: set[int] = set()  # those of which the file has an older copy
        asking = tx.column("SELECT nodo FROM aprobacion WHERE baja IS NULL AND NOT concedida")
        self.busy = dict.fromkeys(asking, "it waits for an approval here")
        for job, lease in holders(tx).items():
            self.busy[job] = f"{lease.sesion} holds it"

    def add(self, node: int, item: Item) -> None:
        self.pending[node] = item
        if len(self.pending) >= 1000:
            self.flush()

    def _why_locked(self, node: Node) -> str | None:
        """Why nothing of a node may be changed, if so."""
        if node.tipo == "regla":
            return "only a person edits a rule"
        if node.estado in ("retirado", "archivado"):
            return f"it is {english(node.estado)}"
        if node.id in self.outdated:
            return OLDER_FILE
        return self.busy.get(node.id)

    def _leave(self, node: Node, reason: str, fields: list[str]) -> None:
        """Report these fields as left alone."""
        if fields:
            self.left.setdefault((node.nombre, reason), []).extend(fields)
            self.behind.add(node.id)

    @staticmethod
    def _why_not_reopened(node: Node, item: Item, revision: Revision) -> str | None:
        """Why a job that is open in the file may be so only because the file is old."""
        if not revision.reopens or not node.cerrado:
            return None
        if item.updated and item.updated != node.cerrado:
            return OLDER_FILE if item.updated < node.cerrado else None
        if "titulo" in revision.fields:
            return "open under another title, so the file may be older; if not, `telar reabrir`"
        return None

    def _why_unclosable(self, node: Node) -> str | None:
        """Without a person, an import closes only what `cerrar` would not hold to a rule."""
        if self.tx.person:
            return None
        checks = ClosingChecks(self.tx, node.id, result=None, lessons=())
        causes = [refusal.message for refusal in checks.unmet_requirements()]
        return f"{some(causes, 3)}; only a person, with --como, closes it so" if causes else None

    def _update(self, node: Node, sides: MergeSides, has_requirements: bool) -> Revision | None:
        """Apply what can be applied to one node, and return that."""
        item = self.pending[node.id]
        revision = sides.revision(node, item)
        locked = self._why_locked(node) or self._why_not_reopened(node, item, revision)
        is_of_another_day = item.created and item.created != node.creado
        if self.reading.ids == "local" and is_of_another_day and "titulo" in revision.fields:
            locked = "another title and date, so it may be another list's; --lista keeps them apart"
        if sides.was_blanked:
            locked = "some of its text was blanked here"
        if locked:
            self._leave(node, locked, revision.names() + revision.clashing)
            return None
        self._leave(node, "changed here too", revision.clashing)
        is_ruled_closing = has_requirements and revision.fields.get("estado")
        if is_ruled_closing and (reason := self._why_unclosable(node)):
            self._leave(node, reason, ["estado"])
            revision = revision.without_closing()
        if revision.names():
            self._apply(node, sides, revision)
        if item.updated:
            update_node(self.tx, [node.id], origen_fecha=item.updated)
        return revision

    def flush(self) -> None:
        tx = self.tx
        sides = MergeSides.of(tx, self.pending)
        facts = set(tx.tuples("SELECT nodo, valor FROM dato WHERE nodo IN %s", self.pending))
        dates = dict(tx.tuples("SELECT id, origen_fecha FROM nodo WHERE id IN %s", self.pending))
        ruled = jobs_with_requirements(tx, self.pending)
        by_new_state: defaultdict[str | None, list[Node]] = defaultdict(list)
        for node in load(tx, self.pending).values():
            item = self.pending[node.id]
            if item.updated and dates[node.id] and item.updated < dates[node.id]:
                self.outdated.add(node.id)
            with self.reading.input.blame(item.at):
                revision = self._update(node, sides[node.id], node.id in ruled)
            if revision and "estado" in revision.fields:
                by_new_state[revision.fields["estado"]].append(node)
            if any((node.id, claim.valor.strip()) not in facts for claim in item.claims):
                self._leave(node, "a fact is changed with `telar anotar`", ["datos"])
            is_level = node.id not in self.behind and node.id not in self.outdated
            if is_level:  # or else it is looked at again next time
                update_node(tx, [node.id], origen_huella=item.fingerprint)
        if not tx.dry:
            self._set_states(by_new_state)
        self.pending = {}

    def _apply(self, node: Node, sides: MergeSides, revision: Revision) -> None:
        tx = self.tx
        source = self.reading.source
        merged = sides.here | revision.fields
        title = merged.pop("titulo")
        task = merged.pop("encargo")
        tags = [merged.pop(field) for field in list(merged) if field.startswith(TAG_FIELD)]
        merged["etiquetas"] = [tag for tag in tags if tag]
        if "encargo" in revision.fields:
            merged["encargo_desde"] = tx.next_id("linea")
            for text in task:
                store_imported_line(tx, node.id, "encargo", text, tx.now, source)
        if revision.fields.keys() - {"estado"}:
            save_version(tx, node, node.nombre, title, as_body(merged | {"estado": None}))
        for line in revision.lines:
            author = line.author or source
            store_imported_line(tx, node.id, line.kind, line.text, line.at or tx.now, author)
        if revision.starts:
            update_node(tx, [node.id], sin_empezar=False)
        if node.tipo == "trabajo":
            self.jobs.add(node.id)
        add_note(tx, node.id, f"Updated from {source} ({some(revision.names())})")
        self.applied[node.nombre] += revision.names()

    def _set_states(self, by_new_state: Mapping[str | None, list[Node]]) -> None:
        """Close, discard or reopen jobs. To go from closed to discarded, one is reopened first."""
        changing = itertools.chain.from_iterable(by_new_state.values())
        closed_here = [job for job in changing if job.cerrado]
        if closed_here:
            reopen(self.tx, closed_here)
        for state, jobs in by_new_state.items():
            if state:
                cause = f"closed in {self.reading.source}"
                _shut(self.tx, ids_of(jobs), cause, discarded=state == "descartado")
            for job in jobs:
                ended = self.pending[job.id].closed
                if ended and ended > job.creado:
                    update_node(self.tx, [job.id], cerrado=ended)

    def new_links(
        self, wanted: Collection[Link], here: Collection[int]
    ) -> dict[Link, tuple[str, str]]:
        """Of the links wanted between nodes that were here, those that were never made before.

        Each comes with its node's name and its own, for the report. A wait that the source has
        dropped is only reported.
        """
        ask = """SELECT e.origen, e.relacion, n.raiz, e.baja IS NULL AND c.orden = 'importar'
            FROM enlace e JOIN nodo n ON n.id = e.destino JOIN cambio c ON c.id = e.alta
            WHERE e.origen IN %s"""
        had: dict[Link, bool] = {}  # each with whether it stands as an import made it
        for part in chunks({*here, *(edge.origin for edge in wanted)}, 5000):
            for origin, relation, target, stands in self.tx.tuples(ask, part):
                had[Link(origin, relation, target)] = stands
        dropped = [
            edge
            for edge, stands in had.items()
            if stands and edge.relation in WAITS and edge not in wanted and edge.target in here
        ]
        fresh = [edge for edge in wanted if edge not in had]
        nodes = load(self.tx, ends_of(dropped + fresh))
        made = {}
        for edge in dropped + fresh:
            node = nodes[edge.origin]
            field = f"{edge.relation} {nodes[edge.target].nombre}"
            if edge in had:
                self._leave(node, "gone from the source; `telar desenlazar` drops it", [field])
            elif locked := self._why_locked(node):
                self._leave(node, locked, [field])
            else:
                made[edge] = (node.nombre, field)
        return made


# --- Importing: which list a file is ---
# Two projects may both have an issue 7. Where ids are not global, the stored id of a node (column
# `nodo.origen`) starts with the id of its list: four digits each for the format, the project's
# name, and a number that tells apart lists with the same name.

LIST_ID_SIZE = 12


class Known(NamedTuple):
    """A node that an import brought."""

    id: int
    kind: NodeType
    fingerprint: str = ""
    title_key: str = ""
    created: datetime | None = None


def key_in_list(key: str) -> str:
    return digest(key)[:20]


class Traits(NamedTuple):
    """What tells an item of a list from the others, when its id is only its place."""

    title: str
    tags: frozenset[str]  # a checklist's heading is one
    is_closed: bool

    def only(self, fields: Iterable[str]) -> tuple[object, ...]:
        return tuple(getattr(self, field) for field in fields)


def _imported_traits(tx: Tx, nodes: Mapping[str, Known]) -> dict[str, Traits]:
    """By key, with the tags that its source last gave each."""
    ids = [node.id for node in nodes.values()]
    sides = MergeSides.of(tx, ids)
    here = load(tx, ids)
    traits = {}
    for key, node in nodes.items():
        base = sides[node.id].base
        tags = present(base[field] for field in base if field.startswith(TAG_FIELD))
        traits[key] = Traits(node.title_key, frozenset(tags), bool(here[node.id].cerrado))
    return traits


class ListFinder:
    """Works out which of the lists that are here a file is a later copy of, if any."""

    def __init__(self, reading: Reading, known: Mapping[str, Known], items: Iterable[Item]) -> None:
        self.reading = reading
        format_id = digest(f"{reading.source} {reading.kind or 'trabajo'}")[:4]
        self.project_id = format_id + digest(reading.list_name or reading.project)[:4]
        self.lists: defaultdict[str, dict[str, Known]] = defaultdict(dict)
        for stored_id, node in known.items():
            if stored_id.startswith(format_id):
                self.lists[stored_id[:LIST_ID_SIZE]][stored_id[LIST_ID_SIZE:]] = node
        # Of the file's items, by `key_in_list`:
        self.items: dict[str, Traits] = {}
        self.created: dict[str, datetime | None] = {}
        for item in items if self.lists else ():
            tags = frozenset(present(squeeze(as_text(tag)) for tag in item.tags))
            self.items[key_in_list(item.key)] = Traits(
                name_key(item.title), tags, bool(item.closed)
            )
            self.created[key_in_list(item.key)] = item.created

    def _namesakes(self, list_id: str) -> Iterator[tuple[list[str], list[str]]]:
        """For each title in the file, the keys of its items and those of the list's nodes."""
        nodes = self.lists[list_id]
        ours = grouped(nodes, lambda key: nodes[key].title_key)
        for title, keys in grouped(self.items, lambda key: self.items[key].title).items():
            yield keys, ours[title]

    def _is_same_item(self, key: str, node: Known) -> bool:
        if self.created[key]:
            return node.created == self.created[key]
        return node.title_key == self.items[key].title

    def _agreement(self, list_id: str) -> float:
        """The share of the ids in both the file and the list that stand for the same item."""
        nodes = self.lists[list_id]
        shared = self.items.keys() & nodes.keys()
        same = sum(self._is_same_item(key, nodes[key]) for key in shared)
        if self.reading.ids == "places":  # it may have been renumbered, so titles count too
            in_both = [min(len(keys), len(ours)) for keys, ours in self._namesakes(list_id)]
            same = max(same, sum(in_both))
            return same / (min(len(nodes), len(self.items)) or 1)
        return same / (len(shared) or 1)

    def _may_be(self, list_id: str, is_update: bool) -> bool:
        if not list_id.startswith(self.project_id):  # the project may have been renamed
            return self._agreement(list_id) >= 3 / 4
        shared = self.items.keys() & self.lists[list_id].keys()
        is_dated = all(self.created.values())
        if not shared:
            # It may be the next page of the same list. That is taken on trust only if a mistake
            # would show later: by the project's name, an item's date, or its title in its key.
            return bool(self.reading.project) or is_dated or self.reading.ids == "places"
        is_one_retitled_item = is_update and len(self.items) == 1 and not is_dated
        return is_one_retitled_item or self._agreement(list_id) >= 1 / 2

    def list_id(self, is_update: bool) -> str:
        """That of the list that the file is, or a new one."""

        def fit(list_id: str) -> tuple[float, bool]:
            return self._agreement(list_id), list_id.startswith(self.project_id)

        if self.reading.list_name:
            return self.project_id + "ffff"
        possible = [list_id for list_id in self.lists if self._may_be(list_id, is_update)]
        if possible:
            return max(possible, key=fit)
        if any(self.items.keys() & nodes.keys() for nodes in self.lists.values()):
            self.reading.note(
                "Its ids are here already, for other things, so it came in as another list."
            )
        numbered = (f"{self.project_id}{number:04x}" for number in itertools.count())
        return next(list_id for list_id in numbered if list_id not in self.lists)

    def _pair_namesakes(self, keys: list[str], nodes: dict[str, Traits]) -> dict[str, str]:
        """The key that each of some nodes with one title has among the items with that title.

        Their tags tell them apart; after one was added or taken out, their state does too. Those
        that are still alike keep their order.
        """
        marks = [("tags",), ()]
        if len(keys) != len(nodes):
            marks.insert(0, ("tags", "is_closed"))
        pairs: dict[str, str] = {}
        for fields in marks:
            waiting = defaultdict(list)
            for old, traits in nodes.items():
                if old not in pairs:
                    waiting[traits.only(fields)].append(old)
            paired = set(pairs.values())
            for new in keys:
                alike = waiting[self.items[new].only(fields)]
                if alike and new not in paired:
                    old = new if new in alike else alike[0]
                    alike.remove(old)
                    pairs[old] = new
        return pairs

    def moves(self, tx: Tx, list_id: str) -> dict[str, str]:
        """The new key of each node whose place in a list has changed, by its old one."""
        nodes = self.lists[list_id]
        moves = {}
        for keys, ours in self._namesakes(list_id):
            if len(keys) == len(ours) == 1:
                moves[ours[0]] = keys[0]
            elif ours:
                traits = _imported_traits(tx, {key: nodes[key] for key in ours})
                moves |= self._pair_namesakes(keys, traits)
        for taken in list(moves.values()):
            if taken in nodes and taken not in moves:  # what had that place has left the file
                moves[taken] = key_in_list(f"gone {nodes[taken].id}")
        return {old: new for old, new in moves.items() if old != new}


# --- Importing: the one way in ---

Unmade = Literal["colgantes", "circulares", "sin_relacion"]
WHY_UNMADE: dict[Unmade, str] = {
    "colgantes": "its other end is missing",
    "circulares": "it would close a cycle",
    "sin_relacion": "telar has no such link",
}
PLAN = "jsonl"  # the format of a plan that was written for telar


class Imported(Restored):
    herramienta: str  # the format's name for people
    borrados: int
    enlaces: int
    lineas: int
    por_tipo: dict[NodeType, int]
    abiertos: int  # these four count the jobs that are new; the parked are among the open
    cerrados: int
    descartados: int
    aparcados: int
    columnas: dict[str, str]
    fechas: DateOrder | None  # how a date such as 03/04/2027 was read, if there was one
    otros_campos: dict[str, int]
    cambiados: list[str]
    actualizados: list[Update]
    conflictos: list[Update]
    renombrados: list[dict[str, str]]
    colgantes: list[dict[str, str]]
    circulares: list[dict[str, str]]
    sin_relacion: list[dict[str, str]]
    secretos: list[str]
    notas: list[str]
    advertencias: list[str]


class WantedLink(NamedTuple):
    """A link as an item asks for it, before its other end is looked for."""

    origin: Known
    word: str  # a relation, `bloquea`, or the source's word for a link that telar lacks
    key: str
    at: Position


class Tally:
    """What an import has done so far, for its report."""

    def __init__(self) -> None:
        self.made: Counter[NodeType] = Counter()
        self.jobs: Counter[str] = Counter()  # the new ones: abiertos, cerrados and descartados
        self.parked: Counter[str] = Counter()  # by the tag that says why
        self.extras: Counter[str] = Counter()
        self.existing = 0
        self.lines = 0
        self.changed: list[int] = []  # the nodes of which the file now says something else
        self.renamed: list[dict[str, str]] = []
        self.secrets: list[str] = []
        self.blanked: list[str] = []  # the items that held a credential
        self.unmade: defaultdict[Unmade, list[dict[str, str]]] = defaultdict(list)


class Importer:
    """Stores the items of any format, then their links, and reports all that did not fit."""

    def __init__(self, tx: Tx, reading: Reading, update: bool = False) -> None:
        self.tx = tx
        self.reading = reading
        self.source = reading.source
        self.is_plan = self.source == PLAN  # so whatever does not fit is a mistake, and refuses it
        self.updater = Updater(tx, reading) if update else None
        self.tally = Tally()
        self.list_id = ""
        self.first_new = tx.next_id("nodo")
        self.names = Names(tx, numbers=self.is_plan)  # for links that go by name
        self.labels: dict[int, str] = {}  # what the report calls each of the file's nodes
        self.closed: set[int] = set()  # the new jobs whose state no blocker can change
        self.wanted: list[WantedLink] = []
        # All that is here already:
        self.by_name: dict[str, Known] = {}
        self.known: dict[str, Known] = {}  # by stored id
        self.stored_ids_by_title: defaultdict[str, list[str | None]] = defaultdict(list)
        ask = "SELECT raiz, tipo, clave, origen, origen_huella, clave_titulo, creado FROM nodo"
        for number, kind, key, stored_id, fingerprint, title_key, created in tx.tuples(ask):
            node = Known(number, kind, fingerprint, title_key, created)
            self.by_name[key] = node
            self.stored_ids_by_title[title_key].append(stored_id)
            if stored_id:
                self.known[stored_id] = node

    def is_new(self, node: int) -> bool:
        return node >= self.first_new

    def stored_id(self, key: str) -> str:
        """What column nodo.origen holds for an item's key."""
        if self.list_id:
            return self.list_id + key_in_list(key)
        return digest(f"{self.source}:{key}")

    def find_list(self, items: Iterable[Item]) -> None:
        """Settle which list the file is; and follow the nodes that have moved within it."""
        finder = ListFinder(self.reading, self.known, items)
        self.list_id = finder.list_id(is_update=bool(self.updater))
        if self.reading.ids != "places":
            return
        nodes = finder.lists[self.list_id]
        moves = finder.moves(self.tx, self.list_id)
        moving = [self.known.pop(self.list_id + old).id for old in moves]
        update_node(self.tx, moving, origen=None)  # first, since the column is unique
        for old, new in moves.items():
            self.known[self.list_id + new] = nodes[old]
            update_node(self.tx, [nodes[old].id], origen=self.list_id + new)
        if self.updater:
            gone = [key for key in nodes if moves.get(key, key) not in finder.items]
            self._warn_of_missing([nodes[key].id for key in gone])

    def _warn_of_missing(self, gone: Collection[int]) -> None:
        nodes = load(self.tx, gone).values()
        standing = [node for node in nodes if not node.cerrado and node.estado != "retirado"]
        if standing:
            fate = "in force" if self.reading.kind == "regla" else "open"
            self.reading.warn(
                f"No longer in the file, and still {fate} here: {names_of(standing)}."
            )

    def recognise(self, item: Item) -> Known | None:
        """The node that an item is, if it is here already."""
        stored_id = self.stored_id(item.key)
        namesake = self.by_name.get(name_key(item.same_as)) if item.same_as else None
        if namesake and not self.is_new(namesake.id) and namesake.kind == item.kind:
            self.known.setdefault(stored_id, Known(namesake.id, namesake.kind))
        if stored_id not in self.known and self.updater and self.is_plan and not item.name:
            self._recognise_by_title(item, stored_id)
        return self.known.get(stored_id)

    def _recognise_by_title(self, item: Item, stored_id: str) -> None:
        """A plan's line with no name is known by all that it says, which an edit changes."""
        same_title = self.stored_ids_by_title[name_key(item.title)]
        earlier = [old_id for old_id in same_title if old_id and old_id in self.known]
        if len(earlier) != 1:
            return
        node = self.known[earlier[0]]
        if node.kind == item.kind and node.id not in self.labels:
            self.known[stored_id] = self.known.pop(earlier[0])
            update_node(self.tx, [node.id], origen=stored_id)

    def add(self, item: Item) -> None:
        node = self.recognise(item)
        is_news = node is None or node.fingerprint != item.fingerprint
        if is_news and item.rewrite(functools.partial(without_credentials, self.tx)):
            self.tally.blanked.append(item.name or clip(item.title, 40))
        if node is None:
            with self.reading.input.blame(item.at):
                node = Known(self._store(item), item.kind, item.fingerprint)
            self.known[self.stored_id(item.key)] = node
        else:
            self._meet_again(node, item)
        self.labels[node.id] = item.name or clip(item.title, 40)
        for word, key in distinct(item.links):
            self.wanted.append(WantedLink(node, word, key, item.at))

    def _meet_again(self, node: Known, item: Item) -> None:
        self.tally.existing += 1
        if node.id in self.labels:
            label = clip(self.labels[node.id], 60)
            self.reading.note(f"{label} is in the file twice; the first was taken.")
        elif node.fingerprint == item.fingerprint:
            return
        elif self.updater:
            self.updater.add(node.id, item)
        else:
            if self.is_plan:
                self._refuse_reused_name(get(self.tx, node.id), item)
            self.tally.changed.append(node.id)

    def _refuse_reused_name(self, node: Node, item: Item) -> None:
        if node.cerrado and node.titulo != item.title:
            cause = f"{node.nombre} is the name of a closed job"
            raise self.reading.input.fault(item.at, cause, "Choose another.")

    def _claim_name(self, item: Item, title: str) -> str:
        """The name that the item asks for, or one made for it if that will not do."""

        def is_taken(name: str) -> bool:
            return name_key(name) in self.by_name

        number = self.tx.next_id("nodo")
        name = wanted = squeeze(item.name or "")
        if self.is_plan and wanted and is_taken(valid_name(wanted)):
            raise BadInput(f"the name {wanted} is taken", "Choose another, or leave nombre out.")
        if name_fault(wanted) or is_taken(wanted):
            base = f"{self.source} {wanted}" if wanted.isdigit() else wanted or title
            name = made_name(base, item.kind, number, is_taken)
            if wanted:
                self.tally.renamed.append({"origen": wanted, "nombre": name})
                item.extras["id"] = wanted
        self.by_name[name_key(name)] = Known(number, item.kind)
        return name

    def _store(self, item: Item) -> int:
        tx = self.tx
        title, body = item.version()
        created = item.created or min(item.closed or tx.now, tx.now)
        author = clip(item.author or self.source, MAX_NAME)
        columns: Row = {
            "creado": created,
            "autor": author,
            "origen": self.stored_id(item.key),
            "origen_huella": item.fingerprint,
            "origen_fecha": item.updated,
        }
        if item.kind == "trabajo":
            columns |= self._job_columns(item, created)
        name = self._claim_name(item, title)
        node = sketch(
            store_node(tx, item.kind, name, title, body, **columns), item.kind, name, title
        )
        self._store_secrets(node, item)
        for line in sorted(item.lines, key=lambda line: line.at or created):
            at = line.at or created
            store_imported_line(tx, node.id, line.kind, line.text, at, line.author or author)
        self.tally.lines += len(item.lines)
        self._store_names(node, item)
        store_traces(tx, node.id, item.traces)
        for claim in item.claims:
            fact = store_claim(tx, node.id, claim._replace(valor=valid_text(claim.valor)))
            store_traces(tx, node.id, about_its_files(item.traces), fact)
        if item.closed:
            mark(tx, node.id, "descartado" if item.discarded else "cerrado")
            self.closed.add(node.id)
        elif item.withheld:
            self.tally.parked[item.withheld] += 1
        self._store_extras(node, item)
        self.tally.made[item.kind] += 1
        return node.id

    def _job_columns(self, item: Item, created: datetime) -> Row:
        if item.closed:
            state = "cerrado"
            self.tally.jobs["descartados" if item.discarded else "cerrados"] += 1
        else:
            state = "abierto" if item.started else "pendiente"
            self.tally.jobs["abiertos"] += 1
        told = [line for line in item.lines if line.kind in OUTCOME_LINES]
        return {
            "estado": state,
            "libre": not item.closed,
            "sin_empezar": state == "pendiente",
            "cerrado": item.closed,
            "descartado": item.discarded,
            "legado": max((line.at or created for line in told), default=None),
        }

    def _store_secrets(self, node: Node, item: Item) -> None:
        for column, value in item.secrets.items():
            name = f"{slug(node.nombre) or node.id}-{slug(column)}"
            self.tally.secrets.append(name)
            if not self.tx.dry:  # a dry run must not even make a key
                store_secret(self.tx, name, value.encode(), get(self.tx, node.id), replace=False)

    def _store_names(self, node: Node, item: Item) -> None:
        if self.is_plan or self.reading.links_go_by_name:
            self.names.add_new(node)
        for alias in {name_key(alias): alias for alias in item.aliases}.values():
            add_alias(self.tx, node, alias, same=[])
            self.names.add(node, Naming.ALIAS, alias)

    def _store_extras(self, node: Node, item: Item) -> None:
        lines = []
        for field, value in item.extras.items():
            if value not in (None, "", [], {}):
                lines.append(f"{field}: {as_text(value)}")
                self.tally.extras[field] += 1
        if lines:
            heading = f"Imported from {self.source}, with these other fields:"
            self.keep_in_log(node.id, "\n".join([heading, *lines]))

    def keep_in_log(self, node: int, text: str) -> None:
        tx = self.tx
        store_imported_line(tx, node, "accion", text, tx.now, tx.session, auto=True)
        self.tally.lines += 1

    def _notes(self) -> Iterator[str]:
        for tag, count in self.tally.parked.most_common():
            listing = command_line("listar", aplazados=True, etiqueta=tag, nombres=True)
            editing = command_line("editar", "-", desaparcar=True, como=someone(self.tx))
            yield (
                f"{plural(count, 'job')} parked and tagged {tag}, since the source does not offer"
                f" such work. To release: `{listing} | {editing}`"
            )
        if self.tally.blanked:
            where = some(self.tally.blanked)
            yield f"A password or a token was replaced by {BLANK} in {where}. Change it."
        if self.updater and self.tally.existing and self.tally.made and self.reading.update_note:
            yield self.reading.update_note
        for (what, word), count in self.reading.unknown.items():
            fate = f"not closed, and tagged {word}" if what == "status" else "left at the default"
            yield f"{plural(count, 'job')} with {what} {word}, which telar does not know: {fate}."
        yield from self.reading.notes

    def finish(self) -> Imported:
        """Apply the last updates, make the links, and report."""
        if self.updater:
            self.updater.flush()
        link_count = Linker(self).make_links()
        tally = self.tally
        applied = self.updater.applied if self.updater else {}
        left = self.updater.left if self.updater else {}
        changed = [node.nombre for node in load(self.tx, tally.changed).values()]
        return {
            "formato": self.source,
            "herramienta": self.reading.tool or self.source,
            "importados": tally.made.total(),
            "existentes": tally.existing,
            "borrados": self.reading.deleted,
            "enlaces": link_count,
            "lineas": tally.lines,
            "por_tipo": dict(tally.made),
            "abiertos": tally.jobs["abiertos"],
            "cerrados": tally.jobs["cerrados"],
            "descartados": tally.jobs["descartados"],
            "aparcados": tally.parked.total(),
            "columnas": self.reading.columns,
            "fechas": self.reading.order,
            "otros_campos": dict(tally.extras),
            "cambiados": changed + distinct(name for name, _ in left),
            "actualizados": [Update(nombre=name, campos=applied[name]) for name in applied],
            "conflictos": [
                Update(nombre=name, campos=fields, motivo=reason)
                for (name, reason), fields in left.items()
            ],
            "renombrados": tally.renamed,
            "colgantes": tally.unmade["colgantes"],
            "circulares": tally.unmade["circulares"],
            "sin_relacion": tally.unmade["sin_relacion"],
            "secretos": tally.secrets,
            "notas": list(self._notes()),
            "advertencias": list(self.reading.warnings),
        }


class Linker:
    """Makes the links that an import's items ask for, once all of them are stored."""

    SEPARATOR = r"[,;|\n]"  # between the names in a sheet's cell

    def __init__(self, importer: Importer) -> None:
        self.importer = importer
        self.tx = importer.tx
        self.reading = importer.reading
        self.from_job: dict[Link, bool] = {}  # the links to make, and whether each leaves a job

    def _names_in(self, cell: str) -> Iterator[str]:
        """The names in a list. A title may hold a comma, so the longest run that is one wins."""
        pieces = re.split(f"({self.SEPARATOR})", cell)  # names, with a separator between each two
        start = 0
        while start < len(pieces):
            end = min(len(pieces), start + 21)
            while end > start + 1 and not self._is_a_title("".join(pieces[start:end])):
                end -= 2
            name = "".join(pieces[start:end]).strip()
            if name.lower() not in NO_VALUE:
                yield name
            start = end + 1

    def _is_a_title(self, text: str) -> bool:
        key = name_key(text)
        return key in self.reading.nicknames or key in self.importer.stored_ids_by_title

    def _target(self, key: str) -> Known | None:
        """The node that a link names."""
        importer = self.importer
        by_name = self.reading.links_go_by_name
        if importer.is_plan:
            node = usable(self.tx, importer.names.one(key))
            return Known(node.id, node.tipo)
        if by_name and name_key(key) not in self.reading.nicknames:
            found = importer.names.best(key)
            return Known(usable(self.tx, found[0]).id, found[0].tipo) if len(found) == 1 else None
        item_key = self.reading.nicknames.get(name_key(key), key)
        if item_key is None and by_name:
            remedy = "Give those rows a nombre, and link by that."
            raise BadInput(f"{echo(key)} could be more than one row", remedy)
        return importer.known.get(importer.stored_id(item_key or key))

    def _label(self, node: int) -> str:
        return self.importer.labels.get(node, f"node {node}")

    def _set_aside(self, reason: Unmade, origin: int, relation: str, target: str) -> None:
        """Report a link that cannot be made, and keep it in the log."""
        importer = self.importer
        cause = WHY_UNMADE[reason]
        if importer.is_plan:
            at = next(wanted.at for wanted in importer.wanted if wanted.origin.id == origin)
            raise self.reading.input.fault(at, f"{relation} {target} cannot be, because {cause}")
        entry = {"origen": self._label(origin), "relacion": relation, "destino": target}
        importer.tally.unmade[reason].append(entry)
        if importer.is_new(origin):
            text = f"Imported link not made, because {cause}: {relation} {target}"
            importer.keep_in_log(origin, text)

    def _consider(self, wanted: WantedLink) -> None:
        with self.reading.input.blame(wanted.at):
            target = self._target(wanted.key)
        if target is None:
            self._set_aside("colgantes", wanted.origin.id, wanted.word, wanted.key)
            return
        origin = wanted.origin
        relation = wanted.word
        if relation == "bloquea":
            origin, target = target, origin
            relation = "bloqueado_por"
        is_allowed = (origin.kind, target.kind) in RELATIONS.get(relation, ())
        if is_allowed and origin.id != target.id:
            self.from_job[Link(origin.id, relation, target.id)] = origin.kind == "trabajo"
        elif self.importer.is_new(max(origin.id, target.id)):
            reason: Unmade = "circulares" if is_allowed else "sin_relacion"
            self._set_aside(reason, wanted.origin.id, wanted.word, wanted.key)

    def _one_by_one(self) -> Iterator[WantedLink]:
        for wanted in self.importer.wanted:
            if self.reading.links_are_lists:
                yield from (wanted._replace(key=name) for name in self._names_in(wanted.key))
            else:
                yield wanted

    def _drop_cycles(self) -> None:
        """Break each cycle at one of the new links: a blocker if it can, rather than a part."""
        new = self.from_job
        old_ends = {node for node in ends_of(new) if not self.importer.is_new(node)}
        old = waits_around(self.tx, old_ends)
        while cycles := Waits(old + [edge for edge in new if edge.relation in WAITS]).cycles():
            dropped: set[Link] = set()
            for cycle in cycles:
                ours = [edge for edge in reversed(cycle) if edge in new]
                if ours and dropped.isdisjoint(cycle):
                    edge = min(ours, key=lambda edge: edge.relation == "parte_de")
                    dropped.add(edge)
                    del new[edge]
                    target = self._label(edge.target)
                    self._set_aside("circulares", edge.origin, edge.relation, target)
            if not dropped:
                refuse_cycles(self.tx, old_ends)
                return

    def _settle(self) -> None:
        """Work out the state of each job that the new links, or an update, bear on."""
        importer = self.importer
        jobs = set(importer.updater.jobs) if importer.updater else set()
        for edge, from_job in self.from_job.items():
            blocks = edge.relation == "bloqueado_por" and edge.origin not in importer.closed
            if from_job and (blocks or edge.relation in SCOPE):
                jobs.add(edge.origin)
            if from_job and edge.relation == "parte_de":
                jobs.add(edge.target)
        new_jobs = set(filter(importer.is_new, jobs))
        store_states(self.tx, [change.after for change in unsettled(self.tx, new_jobs)])
        settle(self.tx, jobs - new_jobs, "import")

    def make_links(self) -> int:
        """Links between two nodes that were here before are made only by an update."""
        importer = self.importer
        all_wanted = list(self._one_by_one())
        if importer.is_plan or self.reading.links_go_by_name:
            importer.names.read(wanted.key for wanted in all_wanted)
        for wanted in all_wanted:
            self._consider(wanted)
        among_old = {
            edge: self.from_job.pop(edge)
            for edge in list(self.from_job)
            if not importer.is_new(max(edge.origin, edge.target))
        }
        updates = {}
        if importer.updater:
            old_nodes = {node for node in importer.labels if not importer.is_new(node)}
            updates = importer.updater.new_links(among_old, old_nodes)
            self.from_job |= {edge: among_old[edge] for edge in updates}
        self._drop_cycles()
        for edge, from_job in self.from_job.items():
            open_link(self.tx, edge.origin, edge.relation, edge.target, from_job)
            if importer.updater and edge in updates:
                name, field = updates[edge]
                importer.updater.applied[name].append(field)
        users = {edge.origin for edge in self.from_job if edge.relation in ("usa", "sigue")}
        for part in chunks(users, 5000):
            date_links(self.tx, part)
        if not self.tx.dry:
            self._settle()
        return len(self.from_job)


# --- Importing: a plan in JSON Lines ---

PAST_KEYS = ("ficheros", "creado", "cerrado", "resultado", "leccion")  # for work already done


def _plan_value(name: str, value: object) -> object:
    """One key's value, checked as the flag of that name is."""
    param = NODE_FLAGS.get(name, Param(TEXT, many=name in ("ficheros", "leccion")))
    if param.kind is None or (name == "cerrado" and isinstance(value, bool)):
        if not isinstance(value, bool):
            raise BadInput(f"its {name} is not true or false", "Mend that line.")
        return value
    if any(type(part) not in (str, int) for part in listed(value)):
        raise BadInput(f"its {name} is not text", "Give a text, or a list of texts.")
    texts = [valid_text(str(part), f"Its {name}") for part in listed(value)]
    try:
        values = tuple(map(param.kind.read, texts))
    except ValueError as error:
        raise BadInput(f"its {name}: {error}", "Mend that line.") from None
    if param.many:
        return values
    if len(values) > 1:
        raise BadInput(f"it has {len(values)} values of {name}", "Give one.")
    return values[0]


def _plan_fields(record: Row) -> Row:
    known = ("titulo", "tipo", *NODE_FLAGS, *PAST_KEYS)
    for key in record:
        if token(key) not in known:
            keys = f"The keys are titulo, tipo, the flags of nuevo, and {some(PAST_KEYS)}."
            remedy = near_hint(near(key, known)) + keys
            raise BadInput(f"it has an unknown key, {echo(key)}", remedy)
    return {
        token(key): _plan_value(token(key), value)
        for key, value in record.items()
        if value not in (None, "", [])
    }


def _plan_item(importer: Importer, line: int, record: Row, checkout: Checkout | None) -> Item:
    def traces(kind: TraceType, paths: Iterable[str]) -> list[Trace]:
        relative = (tx.call.around.relative(valid_path(path), checkout) for path in paths)
        return file_traces(tx, kind, (File(checkout, path) for path in relative))

    tx = importer.tx
    reading = importer.reading
    fields = _plan_fields(record)
    kind = choose(fields.pop("tipo", reading.kind or "trabajo"), NODE_TYPES, "a type of node")
    item = Item(line, "", valid_title(fields.pop("titulo", "")), record, kind)
    past = {key: fields.pop(key) for key in PAST_KEYS if key in fields}
    only_for_jobs = sorted(past.keys() - {"creado", "leccion"})
    if kind != "trabajo" and only_for_jobs:
        raise BadInput(f"a {english(kind)} has no {some(only_for_jobs)}", "Only a job has.")
    given = given_fields(kind, fields)
    item.name = given.get("nombre")
    item.author = tx.session
    item.aliases = list(given.get("alias", ()))
    item.tags = list(given.get("etiqueta", ()))
    item.body = dict(edited_body(tx, kind, first_body(kind, given), given, importer.names))
    item.created = reading.moment(past.get("creado"))
    if past.get("cerrado"):
        item.closed = tx.now if past["cerrado"] is True else reading.moment(past["cerrado"])
        item.created = item.created or item.closed
    item.say("encargo", given.get("encargo"))
    item.say("resultado", past.get("resultado"), item.closed)
    for predicate in PREDICATES:
        for value in listed((given | past).get(predicate)):
            item.claim(predicate, str(value))
    for relation in RELATIONS:
        item.links += [(relation, name) for name in given.get(relation, ())]
    item.traces = traces("previsto", given.get("fichero", ()))
    item.traces += traces("fichero" if item.closed else "previsto", past.get("ficheros", ()))
    return item


def _people_first(file: InputFile) -> Iterator[tuple[int, Row]]:
    """A plan's lines. A rule needs the people who approve it to be there already."""
    for people in (True, False):
        for line, record in file.objects():
            if people == (token(as_text(record.get("tipo"))) == "persona"):
                yield line, record


def read_plan(importer: Importer, checkout: Checkout | None) -> Iterator[Item]:
    """Each line as an item. New work is linked as `nuevo` would link it."""
    tx = importer.tx
    file = importer.reading.file
    lease = working_lease(tx)
    resource = repository(tx, checkout).resource
    seen: Counter[str] = Counter()
    for line, record in _people_first(file):
        with file.blame(line):
            item = _plan_item(importer, line, record, checkout)
            key = name_key(item.name) if item.name else item.fingerprint
            seen[key] += 1
            if item.name and seen[key] > 1:
                cause = f"an earlier line has the name {echo(item.name)} too"
                raise BadInput(cause, "Give each its own.")
        item.key = f"{key}:{seen[key]}"
        if not item.closed and not importer.recognise(item):
            if lease and lease.live(tx.now):
                item.links.append(("nace_de", str(lease.nodo)))
            if resource and item.kind == "trabajo":
                item.links.append(("usa", str(resource)))
        yield item


# --- Importing: a checkout's commits ---

USUAL_COMMITS = 2000


def _commit_item(tx: Tx, repo: str, commit: Commit) -> Item:
    message = Masker.of_texts(known_secrets(tx)).mask(commit.message[:100_000])
    without_trailers = re.sub(r"(?im)^[\w-]+-by: .*\n?", "", message)  # such as Signed-off-by:
    subject, _, body = without_trailers.strip().partition("\n")
    item = Item(0, commit.sha, subject.strip() or commit.sha, commit.sha)
    item.name = f"commit-{commit.sha[:7]}"
    item.author = commit.author
    item.created = min(EPOCH + timedelta(seconds=commit.time % 10**10), tx.now)
    item.closed = item.created
    item.say("resultado", body.strip() or f"Commit {commit.sha[:7]}.")
    item.traces = [Trace("commit", repo, commit.sha)]
    for path in storable(tx, commit.files[:MOST_FILES]):
        item.traces.append(Trace("fichero", repo, path))
    return item


def read_history(
    importer: Importer, checkout: Checkout, commits: Sequence[Commit]
) -> Iterator[Item]:
    """Each commit as a closed job, oldest first, but for those that a job is known to have made."""
    tx = importer.tx
    repo = repository(tx, checkout).key
    ask = "SELECT valor FROM rastro WHERE clase = 'commit' AND valor IN %s"
    known: set[str] = set()
    for part in chunks(commits, 2000):
        known.update(tx.column(ask, [commit.sha for commit in part]))
    importer.tally.existing += len(known)
    for commit in reversed(commits):
        if commit.sha not in known:
            yield _commit_item(tx, repo, commit)


# --- Importing: the command ---

# Gives the items of an import. It is called again for each pass over them.
ItemSource = Callable[[Importer], Iterator[Item]]
ZIP_AND_XLS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how a workbook starts
# How JSON starts, after any comment: an object, an array of objects or an empty one, or nothing.
JSON_START = rf"(?:\s|{REMARK})*+(\{{|\[[\[\s]*(\{{|\]\s*$|$)|$)"


def _ask_readers(reading: Reading, shape: InputShape) -> Reader | None:
    for name, shapes in READERS.items():
        if shape in shapes:
            reader: Reader = adapter(name)
            if reader.recognises(reading):
                reading.source = reader.FORMAT
                return reader
    return None


def _own_format(record: Row) -> str | None:
    """Whether a record is from a plan or from telar's own export."""
    if {"titulo", "nombre"} & set(map(token, record)) and "title" not in record:
        return PLAN
    keys = {key.lower().replace("_", "") for key in record}
    return "telar" if keys & {"telar", "tabla"} and "_type" not in record else None


def _recognise_json(reading: Reading) -> Reader | None:
    file = reading.file
    for line, record in itertools.islice(file.objects(), 5):
        reading.sample = record
        reading.source = _own_format(record) or ""
        if reading.source:
            return None
        if reader := _ask_readers(reading, "json"):
            return reader
        if not any(key.startswith("_") for key in record):  # else it may be only a header
            cause = "it is JSON, but its first record is of no format that telar reads"
            raise file.fault(line, cause, "See `telar importar --help`.")
    raise BadInput(f"{file.name} holds no records.", "Check that the export finished.")


def recognise_format(reading: Reading) -> Reader | None:
    """Set the reading's `source`, and return its reader; None for what telar reads by itself."""
    if not isinstance(reading.input, InputFile):
        reading.source = "git"
        is_checkout = os.path.exists(os.path.join(reading.input.name, ".git"))
        return None if is_checkout else _ask_readers(reading, "folder")
    file = reading.file
    if file.first_bytes(4) in ZIP_AND_XLS:
        message = f"{file.name} is a workbook or an archive."
        raise BadInput(message, "Save the sheet as CSV, and import that.")
    if re.match(JSON_START, file.text(1000)):
        return _recognise_json(reading)
    return _ask_readers(reading, "text")


def refuse_unfit_options(
    reading: Reading, reader: Reader | None, update: bool, limit: int | None
) -> None:
    def refuse(cause: str, remedy: str) -> BadInput:
        return BadInput(f"{reading.input.name} was read as {reading.source}, {cause}.", remedy)

    comes_whole = reading.source in ("git", "telar")
    if (limit is not None and reading.source != "git") or (comes_whole and update):
        raise refuse("which does not take that option", "See `telar importar --help`.")
    kinds: Sequence[NodeType] = ["trabajo"] if comes_whole else NODE_TYPES
    if reading.kind and reading.kind not in (reader.KINDS if reader else kinds):
        raise refuse(f"which cannot hold a {english(reading.kind)}", "Leave --tipo out.")
    if reading.source != "csv" and (reading.asked_columns or reading.order):
        raise refuse("and --columna and --fechas are for a sheet", "Leave them out.")


def items_of(call: GuardedCall, reading: Reading, reader: Reader) -> ItemSource:
    """Read another tool's file once, before any transaction, and keep its items on disk."""
    import pickle
    import tempfile

    def replay(importer: Importer) -> Iterator[Item]:
        store.seek(0)
        while store.tell() < size:
            yield from pickle.load(store)

    store = call.files.enter_context(tempfile.SpooledTemporaryFile(16 * MIB))  # noqa: SIM115
    for part in chunks(reader.read(reading), 200):
        pickle.dump(part, store)
    size = store.tell()
    if reading.list_name and reading.ids == "global":
        raise BadInput(f"The ids of {reading.source} need no --lista.", "Leave it out.")
    return replay


def commits_of(call: GuardedCall, reading: Reading, limit: int) -> ItemSource:
    folder = reading.input.name
    checkout = required_checkout(call.around, os.path.abspath(folder))
    commits: list[Commit] | None = []
    if checkout.head:
        commits = read_commits(checkout.folder, f"--max-count={limit or -1}", "HEAD", seconds=600)
    if commits is None:
        raise BadInput(f"git could not read the history of {folder}.", "Check it with `git log`.")
    tasks = os.path.join(folder, "backlog")
    if os.path.isdir(tasks):
        reading.note(
            f"These are its commits. {suggest('importar', tasks)} brings its Backlog.md tasks."
        )
    return functools.partial(read_history, checkout=checkout, commits=commits)


def store_items(
    call: GuardedCall, reading: Reading, items: ItemSource, update: bool, simulate: bool
) -> Imported:
    """First a dry run, without the lock: a file that will be refused keeps nobody waiting."""

    def work(tx: Tx, total: int) -> Imported:
        tx.dry = not tx.writing
        importer = Importer(tx, reading, update)
        if reading.ids != "global":
            importer.find_list(items(importer))
        with call.console.progress("Checking" if tx.dry else "Importing") as progress:
            for done, item in enumerate(items(importer)):
                importer.add(item)
                progress(done, total or done + 1000)
        return {**importer.finish(), "simulado": simulate}

    earlier_warnings = len(call.warnings)
    report = call.transact(lambda tx: work(tx, total=0), writing=False)
    if simulate:
        return report
    del call.warnings[earlier_warnings:]
    return call.transact(lambda tx: work(tx, total=report["importados"] + report["existentes"]))


def import_export(call: GuardedCall, file: InputFile, simulate: bool) -> Restored:
    def work(tx: Tx) -> Restored:
        tx.dry = simulate
        return {**restore(tx, file, summary, progress), "simulado": simulate}

    with call.console.progress("Importing") as progress:
        summary = check_export(file, progress)
        return call.transact(work, writing=not simulate)


def show_restored(result: Restored) -> Iterator[str]:
    if result["existentes"]:
        yield "This telar already equals that export."
    else:
        verb = "Would restore" if result["simulado"] else "Restored"
        yield f"{verb} {result['importados']} rows."
    commands = [
        f"  {measure['regla']}, {measure['nombre']}: {measure['orden']}"
        for measure in result["medidas"]
    ]
    yield from section("It brings these commands, which `telar verificar` will run", commands)


def update_line(update: Update) -> str:
    line = f"{update['nombre']}: {some(update['campos'])}"
    return f"{line} ({update['motivo']})" if "motivo" in update else line


def _import_summary(result: Imported) -> Iterator[str]:
    verb = "Would import" if result["simulado"] else "Imported"
    nodes = ", ".join(plural(count, english(kind)) for kind, count in result["por_tipo"].items())
    others = f"{plural(result['enlaces'], 'link')}, {plural(result['lineas'], 'log line')}"
    yield f"{verb} from {result['herramienta']}: {nodes or 'nothing new'}; {others}."
    if "trabajo" in result["por_tipo"]:
        parked = f" ({result['aparcados']} parked)" if result["aparcados"] else ""
        over = f"{result['cerrados']} closed, {result['descartados']} discarded"
        yield f"  {result['abiertos']} open{parked}, {over}."
    if result["existentes"]:
        updated = len(result["actualizados"]) or "none"
        yield f"  {result['existentes']} already here; {updated} updated."
    if result["cambiados"] and not result["conflictos"]:
        changed = some(result["cambiados"])
        yield f"  The file may say something else about {changed}; --actualizar applies it."
    if result["borrados"]:
        yield f"  {result['borrados']} deleted in the source, and so not imported."
    if result["fechas"]:
        other = {"dia": "mes", "mes": "dia"}[result["fechas"]]
        order = f"{english(result['fechas'])} first"
        yield (
            f"  Dates such as 03/04/2027 were read {order};"
            f" --fechas {other} reads them the other way."
        )
    if result["otros_campos"]:
        fields = some(result["otros_campos"], 20)
        yield f"  Fields with no place here, kept in each node's log: {fields}."
    for warning in result["advertencias"]:
        yield Alert(f"  warning: {warning}")


def show_imported(result: Imported) -> Iterator[str]:
    def arrows(entries: Iterable[Mapping[str, str]]) -> list[str]:
        return [" → ".join(entry.values()) for entry in entries]

    yield from _import_summary(result)
    columns = [f"{header} → {field}" for header, field in result["columnas"].items()]
    yield from brief_list("COLUMNAS", columns, 60)
    yield from brief_list("ACTUALIZADOS", list(map(update_line, result["actualizados"])), 40)
    conflicts = list(map(update_line, result["conflictos"]))
    yield from brief_list("CONFLICTOS (changed in the source, and left alone)", conflicts, 40)
    for unmade, what in (
        (result["colgantes"], "dangling, to something that is not in the file"),
        (result["circulares"], "circular"),
        (result["sin_relacion"], "of a kind that telar does not have"),
    ):
        heading = f"{plural(len(unmade), 'link')} {what} (not made; kept in the log)"
        yield from brief_list(heading, arrows(unmade), 40)
    yield from brief_list("RENOMBRADOS", arrows(result["renombrados"]), 40)
    yield from brief_list("SECRETOS", result["secretos"], 40)
    yield from brief_list("NOTAS", result["notas"], 40)


def show_import(result: Restored) -> Iterator[str]:
    if result["formato"] == "telar":
        return show_restored(result)
    return show_imported(cast(Imported, result))


AN_ORDER = one_of("ORDER", typing.get_args(DateOrder), "what a date starts with")


MAY_BE_A_PERSON = Need(takes_person=True, admit=identify)


@command("importar", ADMIN, MAY_BE_A_PERSON, show_import, bulk=True)
def cmd_importar(
    call: GuardedCall,
    fichero: Input = arg(FILE_OR_FOLDER),
    tipo: NodeType | None = opt(
        "A sheet: trabajo, recurso or persona. Markdown: regla or procedimiento.", A_TYPE
    ),
    columna: tuple[str, ...] = opt(
        "A sheet: this column is that field; with no header, none is. Repeatable.",
        Kind("FIELD=HEADER"),
    ),
    fechas: DateOrder | None = opt(
        "A sheet: whether 03/04/2027 starts with its dia or its mes.", AN_ORDER
    ),
    actualizar: bool = opt(
        "Also apply what changed in the source, unless it changed or is held here."
    ),
    lista: str | None = opt(
        "Name the file's list, to keep it apart from others with the same ids.", NAME
    ),
    limite: int | None = opt(
        f"How many of a checkout's latest commits; 0 for all.  [default: {USUAL_COMMITS}]", NUMBER
    ),
    simular: bool = opt("Report what it would do, and store nothing."),
) -> Restored:
    """Import a backlog, a plan or a checkout's past.

    FICHERO is an export of Beads, GitHub, Jira, Linear, Asana, Azure DevOps, Redmine, Taskwarrior
    or telar; Task Master's tasks.json, a Backlog.md folder or a Markdown checklist; any CSV with a
    header row; or JSON Lines with titulo and the flags of nuevo as keys. - is stdin. A git
    checkout's folder brings its commits as closed jobs. It is all or nothing, and a second run adds
    nothing. An update closes a job whose rules are not met only with --como.

    $ telar importar jira.csv --simular
    $ telar importar plan.csv --columna titulo=What --columna estado=Stage --fechas mes
    $ telar importar specs/001-cart/tasks.md --actualizar
    $ telar importar CLAUDE.md --tipo regla
    $ telar importar . --limite 500
    $ echo '{"titulo": "Ship it", "bloqueado_por": "tests"}' | telar importar -
    """
    reading = Reading(fichero, call.transact(lambda tx: tx.now, writing=False), tipo)
    reading.asked_columns = columna
    reading.order = fechas
    reading.list_name = lista
    reader = recognise_format(reading)
    refuse_unfit_options(reading, reader, actualizar, limite)
    if reading.source == "telar":
        report = import_export(call, reading.file, simular)
    else:
        if reader:
            items = items_of(call, reading, reader)
        elif reading.source == PLAN:
            items = functools.partial(read_plan, checkout=call.around.checkout())
        else:
            items = commits_of(call, reading, USUAL_COMMITS if limite is None else limite)
        report = store_items(call, reading, items, actualizar, simular)
    if report["importados"] > 300 and not simular:
        refresh_statistics(call)
    return report


# === 8. The command line ===
# Only this chapter touches the process's arguments and streams.


# --- The terminal ---


def emit(lines: Iterable[str], stream: IO[str]) -> None:
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    stream.write(render(lines, colour))
    stream.flush()


class Terminal(Console):
    """The streams of this process."""

    def __init__(self, raw: bool, by_agent: bool) -> None:
        self.raw = raw
        self.out = getattr(sys.stdout, "buffer", io.BytesIO())
        self.err = getattr(sys.stderr, "buffer", io.BytesIO())
        # A person may pipe one stream, and a program that captures the output may still pass their
        # keyboard on. So it takes two terminals to show that a person is there.
        streams = (sys.stdin, sys.stdout, sys.stderr)
        terminals = [stream for stream in streams if stream and stream.isatty()]
        if len(terminals) >= 2 and not by_agent:
            self.person = os.environ.get("TELAR_PERSONA", "").strip() or None

    def stdin(self) -> IO[bytes]:
        return sys.stdin.buffer if sys.stdin else io.BytesIO()

    def hidden(self, prompt: str) -> bytes:
        import getpass

        if sys.stdin.isatty():
            return getpass.getpass(prompt).encode()
        return super().hidden(prompt)

    def say(self, message: str) -> None:
        emit([message], sys.stderr)

    @contextlib.contextmanager
    def progress(self, label: str, hidden: bool = False) -> Iterator[Progress]:
        import click

        def advance(done: int, total: int) -> None:
            position = min(999, 1000 * done // max(total, 1))
            if position > bar.pos:
                bar.update(position - bar.pos)

        hidden = hidden or not sys.stderr.isatty()
        with click.progressbar(length=1000, label=label, file=sys.stderr, hidden=hidden) as bar:
            yield advance
            bar.update(1000 - bar.pos)


def report_failure(error: TelarError, notices: Sequence[str], in_json: bool) -> int:
    if in_json:
        sys.stderr.write(failure_json(error, notices))
    else:
        emit([*bounded(notices, NOTICE_SIZE), *failure_lines(error)], sys.stderr)
    return error.exit_code


def run_command(line: CommandLine) -> int:
    """Execute a command for this process's caller, show how it ended, and return its exit code."""
    declared = COMMANDS[line.name]
    if declared.bulk:
        gc.set_threshold(100_000)
        gc.enable()
    caller = process_caller(line.session)
    terminal = Terminal(raw=not line.json, by_agent=bool(caller.agent))
    outcome = execute(line.name, line.params, calling_from(caller, terminal, line.session))
    if outcome.result is not None and line.json:
        sys.stdout.write(as_json(outcome.result))
    elif outcome.result is not None:
        emit(declared.shown(outcome.result, line.params), sys.stdout)
    sys.stdout.flush()
    if outcome.error:
        return report_failure(outcome.error, outcome.notices, line.json)
    emit(bounded(outcome.notices, NOTICE_SIZE, "there were more warnings"), sys.stderr)
    return outcome.status


# --- Help, completion and mistakes ---
# click does these, from the same declarations. It never runs a command.

# For click, this marks a text such as "- first point" as no option. No real argument can hold it.
NOT_AN_OPTION = "\0"
CLICK_SETTINGS: Row = {
    "token_normalize_func": normalise_word,
    "help_option_names": ["-h", "--help"],
}


def completions(kind: Kind, typed: str) -> list[str]:
    ask = """SELECT nombre FROM nodo
        WHERE tipo IN %s AND nombre COLLATE utf8mb4_unicode_520_ci LIKE %s AND estado <> 'fusionado'
        ORDER BY cerrado IS NOT NULL, nombre LIMIT 100"""

    def names(tx: Tx) -> list[str]:
        return tx.column(ask, kind.nodes, like(typed) + "%")

    if kind.nodes:
        with contextlib.suppress(TelarError):
            return transact(Call("", Caller("-")), names, writing=False, retry=False)
    return [word for word in kind.words if word.startswith(typed)]


def click_parameter(name: str, param: Param) -> click.Parameter:
    import click

    kind = param.kind
    flags = [label_of(name, param), *english_flags(name), name]
    if kind is None:
        return click.Option(flags, help=param.help, is_flag=True)
    settings: Row = {"required": param.required}
    if kind.form in ("path", "input", "tracked"):
        settings["shell_complete"] = click.Path().shell_complete
    else:
        settings["shell_complete"] = lambda context, parameter, typed: completions(kind, typed)
    if param.help is None:
        settings["nargs"] = -1 if param.many else 1
        return click.Argument([name], metavar=None if kind.metavar else "", **settings)
    settings["help"] = param.help
    if param.default is not None:
        settings["help"] += f"  [default: {param.default}]"
    count = len(kind.parts) or 1
    return click.Option(flags, metavar=kind.metavar, multiple=param.many, nargs=count, **settings)


def click_parameters(params: Mapping[str, Param]) -> list[click.Parameter]:
    return [click_parameter(name, param) for name, param in params.items()]


def english_command(word: str) -> str:
    return english_for(word, "commands")[0]


def click_command(name: str) -> click.Command:
    import click

    class Verb(click.Command):
        def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
            options = options_of(name)
            marked = []
            for word in args:
                is_dashed_text = word.startswith("-") and not is_option(word, name, options)
                marked.append(NOT_AN_OPTION + word if is_dashed_text else word)
            return super().parse_args(ctx, marked)

        def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
            with formatter.section("Example"):
                formatter.write("".join(f"  {example}\n" for example in examples))

    text, examples = COMMANDS[name].help()
    translation = " ".join(map(english_command, name.split()))
    if translation != name:
        text += f"\n\nIn English: telar {translation}"
    params = click_parameters(COMMANDS[name].params() | EVERYWHERE)
    return Verb(name.split()[-1], params=params, help=text)


def click_group(path: str = "", in_json: bool = False) -> click.Group:
    """telar itself, or a family of its commands such as `aviso`."""
    import click

    group_of = {word: declared.group for word, declared in subcommands(path).items()}

    def enter(version: bool = False, **_: object) -> None:
        context = click.get_current_context()
        if version:
            text = as_json({"version": __version__}) if in_json else f"telar {__version__}"
            click.echo(text.strip())
            context.exit()
        if context.invoked_subcommand is None:
            if path or in_json:
                raise click.UsageError(f"Name a command: {some(group_of, 12)}.", context)
            click.echo(context.get_help())
            context.exit()

    class Verbs(click.Group):
        def list_commands(self, ctx: click.Context) -> list[str]:
            return list(group_of)

        def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
            word = next_word(path, cmd_name)
            if word:
                name = f"{path} {word}".strip()
                return click_command(name) if name in COMMANDS else click_group(name, in_json)
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            message = f"No such command {echo(cmd_name)}."
            guesses = near(cmd_name, [*group_of, *map(english_command, group_of)])
            if guesses:
                message += f" Did you mean {' or '.join(guesses[:3])}?"
            raise click.UsageError(message, ctx)

        def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
            words = distinct([*word_tables("help")["first"], *group_of])
            for group in GROUPS:
                rows = [self._row(ctx, word) for word in words if group_of.get(word) == group]
                if rows:
                    with formatter.section("Commands" if path else group):
                        formatter.write_dl(rows)

        def _row(self, ctx: click.Context, word: str) -> tuple[str, str]:
            spellings_of_it = ", ".join(distinct([word, english_command(word)]))
            built = self.get_command(ctx, word)
            assert built
            return spellings_of_it.ljust(21), built.get_short_help_str(64)

    options = EVERYWHERE if path else EVERYWHERE | {"version": Param(None, "Show the version.")}
    return Verbs(
        path.rpartition(" ")[2] or "telar",
        params=click_parameters(options),
        help=word_tables("help")[path],
        callback=enter,
        invoke_without_command=True,
        subcommand_metavar="COMMAND [ARGS]...",
    )


def explain_line(argv: Sequence[str], line: CommandLine) -> None:
    """For a line that is no whole command: print the help that it asks for, or its mistake."""
    import click

    try:
        if os.environ.get("_TELAR_COMPLETE"):
            click_group().main([], "telar", **CLICK_SETTINGS)
        top = click_group("", line.json)
        with top.make_context("telar", list(argv), **CLICK_SETTINGS) as context:
            top.invoke(context)
    except click.exceptions.Exit:
        return
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else f"telar {line.name}"
        message = error.format_message().replace(NOT_AN_OPTION, "")
        reached = CommandLine(path.split()[1:])
        if reached.is_command:
            raise COMMANDS[reached.name].usage_error(message) from None
        raise BadInput(message, f"See `{path.strip()} --help`.") from None
    raise BadInput(
        f"Unexpected {some(map(echo, line.strays))}.", f"See `telar {line.name} --help`."
    )


class Script(TypedDict):
    script: str


def show_script(result: Script) -> list[str]:
    return result["script"].splitlines()


A_SHELL = one_of("SHELL", ("bash", "zsh", "fish"), "a shell")


@command("completar", ADMIN, NOTHING, show_script, whole=always)
def cmd_completar(call: GuardedCall, shell: str = arg(A_SHELL)) -> Script:
    """Print the script for a shell's completion.

    $ eval "$(telar completar bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    return {"script": completer(click_group(), {}, "telar", "_TELAR_COMPLETE").source()}


# --- Commands as an agent's tools ---
# adapters/mcp.py serves these. That server runs outside its client's sandbox and permission
# prompts, so nothing that reaches beyond the database is done for it.

TOOL_COMMANDS = ("cola", "reservar", "contexto", "log", "cerrar", "buscar")


class ToolField(NamedTuple):
    name: str
    holds: type[str | int | bool]
    words: Sequence[str]  # all that it may be, if they are few
    many: bool
    required: bool
    help: str | None


class Tool(NamedTuple):
    name: str
    about: str
    only_reads: bool  # else it adds records, and overwrites none
    fields: list[ToolField]


class ToolReply(NamedTuple):
    text: str
    failed: bool = False


def tool_of(declared: Command) -> Tool:
    fields = []
    for name, param in declared.params().items():
        if param.does or name == "tiempo":  # which bounds a program, and none is run
            continue
        holds: type[str | int | bool] = bool if param.kind is None else str
        if param.kind in (NUMBER, ROWS, PRIORITY):
            holds = int
        words = param.kind.words if param.kind else ()
        is_list = param.many and param.help is not None  # an argument's words go as one text
        about = param.help and squeeze(param.help.replace("Repeatable.", ""))
        fields.append(ToolField(name, holds, words, is_list, param.required, about))
    text, _ = declared.help()
    return Tool(declared.name, squeeze(text), not declared.need.writes, fields)


def execute_as_tool(line: CommandLine, caller: Caller) -> Outcome[object]:
    effects = effects_of(line)
    if effects:
        effect = min(effects)
        remedy = "Run it in the shell, where your client's permissions and sandbox apply."
        if effect == "is a person's":
            remedy = "Ask a person to run it in their own terminal."
        raise Refused(f"`{effects[effect]}` {effect}, which is not done through MCP.", remedy)
    if line.name == "cerrar":  # no hook sees this call
        messages = transact(Call(line.name, caller), unread_messages, writing=False)
        if messages:
            causes = [message.strip() for message in messages]
            raise Refused("The job has an unread message.", ONCE_ONLY, causes)
    return execute(line.name, line.params, caller)


class AgentTools:
    """telar as a server of tools sees it.

    A client may say with each call which `agent` makes it, and which of its sub-agents (`helper`).
    """

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.version = __version__
        self.tools = [tool_of(COMMANDS[name]) for name in TOOL_COMMANDS]

    def call(
        self, tool: str, arguments: Mapping[str, object], agent: str = "", helper: str = ""
    ) -> ToolReply:
        """Run one of `tools`."""
        line = CommandLine([tool])
        line.params = dict(arguments)
        return self._run(line, Console(), agent, helper)

    def call_line(
        self, words: Sequence[str], stdin: str = "", agent: str = "", helper: str = ""
    ) -> ToolReply:
        """Run any command line, without its leading `telar`."""
        line = CommandLine(words)
        if line.whole:
            return self._run(line, Console(stdin.encode(errors="replace")), agent, helper)
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                explain_line(words, line)
        except TelarError as error:
            return self.refusal(error)
        return ToolReply(printed.getvalue())

    def refusal(self, error: TelarError) -> ToolReply:
        return ToolReply(render(failure_lines(hide_secrets(error, ()))), failed=True)

    def _run(self, line: CommandLine, console: Console, agent: str, helper: str) -> ToolReply:
        try:
            caller = self.caller
            if agent and not caller.named:
                caller = agent_caller(agent, helper)
            outcome = execute_as_tool(line, calling_from(caller, console, line.session))
        except TelarError as error:
            outcome = Outcome(error=hide_secrets(error, ()))
        text = cast(io.BytesIO, console.out).getvalue().decode(errors="replace")
        if outcome.result is not None and line.json:
            text += as_json(outcome.result)
        elif outcome.result is not None:
            text += render(COMMANDS[line.name].shown(outcome.result, line.params))
        if outcome.error and line.json:
            return ToolReply(text + failure_json(outcome.error, outcome.notices), failed=True)
        text += render(bounded(outcome.notices, NOTICE_SIZE))
        if outcome.error:
            text += render(failure_lines(outcome.error))
        return ToolReply(text, failed=bool(outcome.error))


class ToolServer(Protocol):
    def serve(self, tools: AgentTools) -> None:
        """Answer a client on stdin and stdout, until it goes."""


@command("mcp", ADMIN, NOTHING, says(""), does=SETS_UP, bulk=True)
def cmd_mcp(call: GuardedCall) -> Outcome[None]:
    """Serve telar's tools to an MCP client, over stdio.

    It lives as long as the client that started it. It runs no program, reads and writes no file,
    reveals no secret, and does none of a person's acts.

    $ telar mcp
    """
    server: ToolServer = adapter("mcp")
    gc.freeze()  # all that is loaded by now stays, and need never be looked through again
    server.serve(AgentTools(call.caller))
    return Outcome()


# --- The entry point ---


def main(argv: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    line = CommandLine(argv)
    try:
        for word in argv:
            valid_argument(word)
        if line.whole:
            return run_command(line)
        explain_line(argv, line)
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has all that it wants
        return 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        return report_failure(hide_secrets(as_error(error), line.strays), [], line.json)


# PyMySQL imports these, which is a third of a command's time. It needs them only for TLS, to send
# a password without TLS, or to tell why it could not connect.
POSTPONED = (
    "ssl",
    "traceback",
    "cryptography.hazmat.primitives.serialization",
    "cryptography.hazmat.primitives.hashes",
    "cryptography.hazmat.primitives.asymmetric.padding",
)


def postpone_import(name: str) -> None:
    """Put a stand-in in a module's place, which imports the real one when it is first used."""

    def attribute(wanted: str) -> object:
        if sys.modules.get(name) is stand_in:
            sys.modules.pop(name, None)
        return getattr(importlib.import_module(name), wanted)

    stand_in = ModuleType(name)
    vars(stand_in)["__getattr__"] = attribute
    sys.modules.setdefault(name, stand_in)


def run() -> None:
    gc.disable()  # most commands end before a collection could pay for itself; bulk ones turn it on
    for name in POSTPONED:
        postpone_import(name)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Whatever the locale claims, arguments are UTF-8.
    code = main([os.fsencode(word).decode(errors="surrogateescape") for word in sys.argv[1:]])
    try:
        sys.stdout.flush()
    except OSError:  # already reported; stop Python from trying again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()
    sys.exit(code)


if __name__ == "__main__":
    sys.modules["telar"] = sys.modules[__name__]  # so that an adapter imports this very copy
    run()
