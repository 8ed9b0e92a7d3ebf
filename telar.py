"""telar: the shared memory of a team of AI agents, over plain MySQL.

The chapters and their sections, in order. Each uses only those above it.

1. Values              Vocabulary · English twins · Text and names · Speaking English ·
                       Words · Credentials in a text · Lists and graphs · Dates · Files ·
                       What ships with telar
2. The store           Settings · Git · Who is calling · Connections · The tables ·
                       Keys and ciphers · The leak check · Running other programs ·
                       Writing the search index · Transactions · Migrations · Running a transaction
3. Declaring commands  Lines of output · Parameters · Commands · Reading telar's own command line
4. The model           The graph · History · The log · Blockers and parts · Rules ·
                       Leases and the guard · Files, commits and repositories · Links · Sources ·
                       Facts
5. Features            Search · Recall · Lessons · Making and changing nodes ·
                       Where a job's work is · What the code shows · The vault · Reminders ·
                       Approval · Measures · Snapshots
6. The day             Whose work · The queue · The briefing ·
                       Taking a job, working it and giving it back ·
                       Closing, discarding and retiring · Looking back
7. Upkeep              Setting up · Mending records · The prune
8. The command line    The terminal · Help, completion and mistakes · The entry point

With schema.sql and migrations/, this file is a whole telar. All that is added to it is in
telar_extras/, which it asks for little, and does without: search for HAS_EXTRAS.

Start-up is most of the cost of a command, so anything that only some commands need is imported,
compiled or built where it is used. For the same reason annotations are not postponed: Python would
compile each field of each record from its text.
"""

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
    TypedDict,
    TypeVar,
    cast,
    overload,
)

if TYPE_CHECKING:
    import hashlib
    import ssl
    import subprocess

    import click
    from charset_normalizer import CharsetMatch
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM
    from pymysql.connections import Connection
    from pymysql.cursors import Cursor

    from telar_extras.git.departures import Departures
    from telar_extras.upkeep.private_server import PrivateServer

__version__ = "0.1.0"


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
# A lesson's.
Situation = Literal["vigente", "en_duda", "futura", "reemplazada", "retirada", "archivada"]
IN_FORCE = ("vigente", "en_duda")  # in any other situation, it is shown only when asked for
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


class Outdated(Unavailable):
    """The private server's data needs an upgrade, which this call cannot wait for."""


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


# --- English twins ---
# Each is accepted wherever its Spanish is. The first is the one that telar itself says.

ENGLISH = {
    # A word that follows another, as in `boveda guardar`, is looked up alone.
    "commands": {
        "accesos": ["requests"],
        "alias": ["alias"],
        "anotar": ["note"],
        "aprobar": ["approve"],
        "arrancar": ["start"],
        "aviso": ["reminder"],
        "bandeja": ["inbox"],
        "bloquear": ["block"],
        "boveda": ["vault"],
        "buscar": ["search", "find"],
        "cambios": ["changes"],
        "cerrar": ["close", "done", "finish"],
        "clave": ["key"],
        "cobertura": ["coverage"],
        "cola": ["ready", "queue", "next", "status"],
        "completar": ["completion"],
        "comprobar": ["check"],
        "confirmar": ["confirm"],
        "copiar": ["backup"],
        "contexto": ["context", "briefing"],
        "converger": ["compare"],
        "dato": ["fact"],
        "desbloquear": ["unblock", "answer"],
        "descartar": ["discard"],
        "desenlazar": ["unlink"],
        "distintos": ["distinct"],
        "doctor": ["doctor"],
        "dudas": ["doubts"],
        "editar": ["edit", "update"],
        "ejecutar": ["run", "exec"],
        "enlazar": ["link", "dep"],
        "estado": ["status"],
        "exportar": ["export"],
        "fallo": ["failure"],
        "foto": ["snapshot"],
        "fuente": ["source"],
        "fusionar": ["merge"],
        "gancho": ["hook"],
        "ganchos": ["hooks"],
        "guardar": ["store", "set"],
        "guardia": ["guard"],
        "hecho": ["done"],
        "importar": ["import"],
        "informe": ["report"],
        "init": ["init"],
        "instalar": ["install"],
        "leccion": ["lesson", "learn", "remember"],
        "leer": ["read", "get"],
        "listar": ["list", "ls"],
        "log": ["log"],
        "mapa": ["map"],
        "mcp": ["mcp"],
        "migrar": ["migrate"],
        "nuevo": ["create", "add", "new"],
        "parar": ["stop"],
        "pedir": ["ask"],
        "poda": ["prune"],
        "porque": ["why"],
        "proponer": ["propose"],
        "quitar": ["remove", "uninstall"],
        "reabrir": ["reopen"],
        "rechazar": ["reject"],
        "reglas": ["rules"],
        "renovar": ["renew"],
        "repo": ["repo"],
        "reservar": ["claim", "take", "start", "reserve"],
        "resolver": ["resolve"],
        "restaurar": ["restore"],
        "retirar": ["retire"],
        "retractar": ["withdraw", "retract"],
        "rotar": ["rotate"],
        "separar": ["unmerge"],
        "servidor": ["server"],
        "soltar": ["release"],
        "tablero": ["board"],
        "tachar": ["redact"],
        "tomar": ["take"],
        "turno": ["shift"],
        "ver": ["show", "get"],
        "verificar": ["verify"],
        "vocabulario": ["vocabulary"],
    },
    # A relation is a flag too.
    "flags": {
        "a": ["to"],
        "acceso": ["access"],
        "actualizar": ["update"],
        "agentes": ["agents"],
        "alcance": ["scope"],
        "alias": ["alias"],
        "aparte": ["apart"],
        "aparcar": ["park"],
        "aplazados": ["deferred"],
        "aplicar": ["apply"],
        "aprobado": ["approved"],
        "aprueba": ["approver"],
        "archivo": ["archived"],
        "aspecto": ["aspect"],
        "autoridad": ["authority"],
        "aviso": ["reminder"],
        "cada": ["every"],
        "cambia_paso": ["change-step"],
        "cita": ["quote"],
        "clave": ["key"],
        "cliente": ["client"],
        "columna": ["column"],
        "como": ["as"],
        "completo": ["full"],
        "comprobacion": ["check"],
        "con_partes": ["with-parts"],
        "confirma": ["confirms"],
        "contacto": ["contact"],
        "contradice": ["contradicts"],
        "copia_de": ["copy-of"],
        "credenciales": ["credentials"],
        "cuando": ["when"],
        "dato": ["fact"],
        "de_leccion": ["from-lesson"],
        "desaparcar": ["unpark"],
        "desde": ["since", "from"],
        "deshacer": ["undo"],
        "dias": ["days"],
        "dias_sin_uso": ["unused-days"],
        "dir": ["dir"],
        "duplicado_de": ["duplicate-of"],
        "en": ["on", "at"],
        "encargo": ["request", "description"],
        "env": ["env"],
        "equipo": ["team"],
        "esperar": ["wait"],
        "estado": ["state", "status"],
        "etiqueta": ["tag", "label"],
        "exige": ["demands"],
        "fechas": ["dates"],
        "fichero": ["file"],
        "fin": ["end"],
        "formato": ["format"],
        "fuente": ["source"],
        "hasta": ["until"],
        "historia": ["history"],
        "html": ["html"],
        "ingles": ["english"],
        "inserta_paso": ["insert-step"],
        "json": ["json"],
        "leccion": ["lesson"],
        "lecciones": ["lessons"],
        "limite": ["limit"],
        "linea": ["line"],
        "lista": ["list"],
        "maximo": ["max"],
        "medida": ["measure"],
        "minimo": ["min"],
        "mismo": ["same"],
        "modo": ["mode"],
        "motivo": ["reason"],
        "no_antes": ["not-before", "defer"],
        "nombre": ["name"],
        "nombres": ["names"],
        "nuevas": ["new"],
        "nuevo": ["new"],
        "para": ["for"],
        "paso": ["step"],
        "perdida": ["lost"],
        "peticion": ["request-id"],
        "pon_etiqueta": ["add-tag"],
        "por": ["by"],
        "prioridad": ["priority"],
        "puerto": ["port"],
        "quita_etiqueta": ["remove-tag"],
        "quita_paso": ["remove-step"],
        "quitar": ["remove"],
        "recurso": ["resource"],
        "reemplaza": ["replaces", "replace"],
        "reindexar": ["reindex"],
        "renombra": ["rename"],
        "reparar": ["repair"],
        "reserva": ["lease"],
        "resultado": ["result"],
        "resumen": ["summary"],
        "retracta": ["withdraws"],
        "revisar": ["review"],
        "ruta": ["path"],
        "sabido_en": ["known-at"],
        "secreto": ["secret"],
        "sesion": ["session"],
        "si_version": ["if-version"],
        "simular": ["dry-run"],
        "sin_etiqueta": ["without-tag"],
        "tiempo": ["timeout"],
        "tipo": ["type"],
        "titulo": ["title"],
        "todo": ["all"],
        "unir": ["join"],
        "urgente": ["urgent"],
        "url": ["url"],
        "uso": ["usage"],
        "vence": ["due"],
        "verificar": ["verify"],
    },
    "relations": {
        "bloqueado_por": ["blocked-by"],
        "nace_de": ["born-of", "discovered-from"],
        "opera": ["operates"],
        "parte_de": ["part-of", "parent"],
        "rige": ["governs"],
        "sigue": ["follows"],
        "usa": ["uses"],
    },
    # Types of node and of log line.
    "types": {
        "accion": ["action"],
        "decision": ["decision"],
        "encargo": ["request", "message"],
        "persona": ["person", "people"],
        "procedimiento": ["procedure"],
        "recurso": ["resource"],
        "regla": ["rule"],
        "resultado": ["result"],
        "trabajo": ["job", "task", "issue"],
        "verificacion": ["verification", "check"],
    },
    "states": {
        "abierto": ["started", "in-progress"],
        "activo": ["running"],
        "archivado": ["archived"],
        "bloqueado": ["blocked"],
        "cerrado": ["closed", "done"],
        "descartado": ["discarded"],
        "en_revision": ["in review", "in-review"],
        "fusionado": ["merged"],
        "parado": ["stopped"],
        "pendiente": ["pending"],
        "retirado": ["retired"],
        "revertido": ["reverted"],
        "sin_cerrar": ["open"],
        "vigente": ["in force", "current"],
    },
    # What else an argument or a flag can be given.
    "values": {
        "acceso": ["access"],
        "amplio": ["broader"],
        "ano": ["year"],
        "contacto": ["contact"],
        "dia": ["day"],
        "entrevista": ["interview"],
        "estado": ["state", "status"],
        "exacto": ["exact"],
        "foto": ["snapshot"],
        "leccion": ["lesson"],
        "mes": ["month"],
        "observacion": ["observation"],
        "precisa": ["precise"],
        "relacionado": ["related"],
        "restringido": ["narrower"],
        "saltos": ["hops"],
        "salud": ["health"],
        "semana": ["week"],
        "texto": ["text"],
        "ubicacion": ["location"],
        "uso": ["usage"],
    },
    # Words that are only read, in output and in JSON.
    "output": {
        "actualizados": ["updated"],
        "antecedentes": ["background"],
        "antigua": ["old"],
        "aparcado": ["parked"],
        "aprobacion": ["approval"],
        "archivada": ["archived"],
        "atascado": ["stuck"],
        "atencion": ["attention"],
        "autor": ["author"],
        "aviso": ["reminder"],
        "bitacora": ["log"],
        "bloquea": ["blocks"],
        "casi_iguales": ["nearly the same"],
        "citada": ["quoted from its source"],
        "cola": ["queue"],
        "columnas": ["columns"],
        "comando": ["command"],
        "comentario": ["comment"],
        "concedida": ["granted"],
        "confirmada": ["confirmed"],
        "confirmado": ["confirmed"],
        "conflictos": ["conflicts"],
        "contradiccion": ["contradiction"],
        "creado": ["created"],
        "desconocido": ["unknown"],
        "descripcion": ["description"],
        "destino": ["target"],
        "duplicado": ["duplicate"],
        "en_duda": ["in doubt"],
        "esperas": ["waits"],
        "fallos_repetidos": ["repeated failures"],
        "faltan": ["missing"],
        "futura": ["not yet in force"],
        "indicaciones": ["instructions"],
        "leido": ["last read"],
        "liberados": ["freed"],
        "mencionados": ["mentioned"],
        "no_verificada": ["its quote is not in its source"],
        "no_vigente": ["not in force"],
        "nodo": ["node"],
        "notas": ["notes"],
        "objetado": ["disputed"],
        "omitidos": ["left out"],
        "origen": ["origin"],
        "parecidos": ["alike"],
        "pedida": ["asked for"],
        "por_que": ["why"],
        "predicado": ["predicate"],
        "reemplazada": ["replaced"],
        "reemplazado": ["replaced"],
        "relacion": ["relation"],
        "renombrados": ["renamed"],
        "reservados": ["held"],
        "responsable": ["assignee"],
        "resuelto": ["settled"],
        "retirada": ["withdrawn"],
        "revertida": ["reverted"],
        "seguir": ["follow"],
        "sin_comprobar": ["unchecked"],
        "supuesto": ["guessed"],
        "ultima_accion": ["last action"],
        "vacio": ["empty"],
        "valor": ["value"],
        "version": ["version"],
    },
}


# --- Text and names ---


def normal(form: Literal["NFC", "NFD"], text: str) -> str:
    """A text in one of Unicode's normal forms.

    Normalising a run of combining marks takes quadratic time, so a long run goes in pieces.
    """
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


def sha256(data: bytes = b"") -> "hashlib._Hash":
    import hashlib

    return hashlib.sha256(data)


def digest(text: str) -> str:
    import hashlib

    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).hexdigest()


def name_key(text: str) -> str:
    """A digest that is equal for two spellings of one name. Año and ano are different words."""
    return digest(fold(squeeze(text), keep_enye=True))


def token(text: str) -> str:
    """A domain word as it is stored: `Bloqueado-Por` is `bloqueado_por`."""
    return fold(squeeze(text)).replace("-", "_").replace(" ", "_")


def english_for(word: str, *tables: str) -> list[str]:
    """The English for one of telar's words, the usual one first."""
    words = []
    for table in tables or ("types", "relations", "states", "values"):
        words += ENGLISH[table].get(word, [])
    return words


def english(word: str) -> str:
    """A type or a state, for prose."""
    return first_of(english_for(word)) or word


def word_spelt(text: str, words: Collection[Word]) -> Word | None:
    """The one of `words` that `text` spells, in Spanish or English, singular or plural."""
    typed = token(text)
    endings = ("", "s", "es")
    for ending, word in itertools.product(endings, words):
        if typed == token(word) + ending:
            return word
    for ending, word in itertools.product(endings, words):
        if any(typed == token(translation) + ending for translation in english_for(token(word))):
            return word
    return None


def choose(text: str, words: Collection[Word], what: str) -> Word:
    """The one of `words` that `text` spells. If none, the error says that it is not `what`."""
    word = word_spelt(text, words)
    if word is None:
        choices = ", ".join(map(spoken, words)) or "(there are none)"
        raise BadInput(f"{echo(text)} is not {what}.", f"Use one of: {choices}.")
    return word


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
        raise BadInput(message, spoken("Move the rest to --resumen."))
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


def truncated(text: str, room: int, measure: Callable[[str], int], sign: str) -> str:
    """The longest start of `text` that, with a `sign` of the cut after it, fits in `room`."""

    def size_up_to(last: int) -> int:
        return measure(text[: last + 1] + sign)

    fitting = bisect.bisect_right(range(len(text)), room, key=size_up_to)
    return text[:fitting].rstrip() + sign


def clip(text: str, columns: int) -> str:
    """`text` on one line of at most `columns`."""
    enough = columns * 20  # characters, however many of them are spaces or marks
    line = inert(" ".join(text[:enough].split()))
    if width(line) <= columns and len(text) <= enough:
        return line
    return truncated(line, columns, width, "…")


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


# --- Speaking English ---
# telar answers in the words that it was asked in. A view or a remedy marks telar's own words by
# passing them through `spoken`. Stored text never goes through it, nor does what is to be stored.


class Speech:
    """In which words the present command was asked."""

    def __init__(self, is_english: bool, is_open: bool = False, is_json: bool = False) -> None:
        self.is_english = is_english
        self.is_open = is_open  # its name is the same in both, so the caller's lease may decide
        self.is_json = is_json  # which is always Spanish


SPEECH: ContextVar[Speech | None] = ContextVar("speech", default=None)


@contextlib.contextmanager
def speaking(speech: Speech) -> Iterator[None]:
    earlier = SPEECH.set(speech)
    try:
        yield
    finally:
        SPEECH.reset(earlier)


def was_asked_in_english() -> bool:
    speech = SPEECH.get()
    return bool(speech and speech.is_english)


def answers_in_english() -> bool:
    speech = SPEECH.get()
    return bool(speech and speech.is_english and not speech.is_json)


def english_command(word: str) -> str:
    return first_of(english_for(word, "commands")) or word


def _english_word(word: str) -> str:
    """The English for a word, in its number and its case; or the word, if it is none of telar's."""
    tables = ("output", "types", "relations", "states", "values", "flags", "commands")
    key = token(word)
    for singular, ending in (
        (key, ""),
        (key.removesuffix("s"), "s"),
        (key.removesuffix("es"), "s"),
    ):
        twins = english_for(singular, *tables) if len(singular) > 2 else []
        if twins:
            twin = word if twins[0] == singular and word.isascii() else twins[0] + ending
            return twin.upper() if word.isupper() else twin
    return word


def _english_piece(found: re.Match[str]) -> str:
    if found["command"]:
        family = found["command"].split()
        is_family = family[0] in FAMILIES
        words = [
            english_command(word) if at == 0 or is_family else _english_word(word)
            for at, word in enumerate(family)
        ]
        return " ".join(["telar", *words])
    if found["flag"]:
        twin = first_of(english_for(token(found["flag"]), "flags", "relations"))
        return f"--{twin or found['flag']}"
    return _english_word(found["word"]) if found["word"] else found[0]


# The words that only group commands, each with its help.
FAMILIES = {
    "aviso": "Dated reminders, on any node.",
    "servidor": "The private server.",
    "boveda": "The encrypted vault.",
    "boveda clave": "Carry the vault's key to another machine.",
    "foto": "Check that a resource is still what you looked at.",
    "fallo": "Errors that job after job has met.",
    "ganchos": "Put the guard in an agent's way.",
}
SPOKEN_PIECES = (
    r"\{[\w.]*\}",  # a blank in a template, which is left alone: {nodo.nombre}
    r"\btelar (?P<command>[a-z]+(?: [a-z]+){0,2})\b(?![-.]\w)",  # telar boveda leer
    r"--(?P<flag>[a-z][a-z-]*)",  # --no-antes
    r"(?P<word>ÚLTIMA ACCIÓN|FALLOS REPETIDOS|POR QUÉ|\w[\w/.-]*\w)",  # ENCARGO, but not plan.csv
)


def spoken(text: Word) -> Word:
    """A text of telar's own, with its Spanish words in English if that is how it was asked."""
    if not answers_in_english():
        return text
    return type(text)(re.sub("|".join(SPOKEN_PIECES), _english_piece, text))


def spoken_verb(name: str) -> str:
    """The same for a command's name alone, or with a flag."""
    return spoken(f"telar {name}").removeprefix("telar ")


def spoken_slot(slot: str) -> str:
    """The same for a predicate and its aspect, as in estado/salud. A team's own words stay."""
    predicate, slash, aspect = slot.partition("/")
    if predicate not in PREDICATES:
        return slot
    return (
        spoken(predicate) + slash + (spoken(aspect) if aspect in PREDICATES[predicate] else aspect)
    )


# --- Words ---

STOP_WORDS = """a al an and are as at be by con de del e el en es for from in is it la las lo los no
    not o of on or para por que se sin su that the this to un una with y"""
STOPS = frozenset(STOP_WORDS.split())
# Nor are these ever what a text is about. They may rank two matches, but never make one.
LIGHT_WORDS = """about after again all also always another any because been before being both but
    can could did do does each every had has have here how i if into its just may might most much
    must never nor once onto other others our over same should since so some still such than their
    them then there these they those too unless until very was we were what when where whether
    which while who why will without would yet you your
    antes como cuando despues donde era esa ese eso esta este esto fue ha han hay le mas muy ni
    nunca otra otras otro otros pero porque ser si siempre sobre sus tambien ya"""
FUNCTION_WORDS = STOPS | frozenset(LIGHT_WORDS.split())


def words_of(text: str) -> list[str]:
    """Folded words. An emoji, or a character of a script without spaces, is a word of its own."""
    folded = fold(text)
    if folded.isascii():
        return re.findall(r"[a-z0-9]+", folded)
    words = []
    for run_of_letters in re.findall(r"[^\W_]+|[^\x00-\u25ff]", folded):
        words += re.findall(r"[\x00-\u25ff]+|.", run_of_letters)
    return words


@functools.lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """One form for singular and plural, in Spanish and English."""
    if not word.isalpha():
        return word
    root = word[: max(3, len(word.rstrip("es")))]
    return root[:-1] + {"y": "i", "z": "c"}.get(root[-1], root[-1])


def keywords(text: str) -> frozenset[str]:
    """The stems that say what a text is about."""
    return frozenset(map(stem, set(words_of(text[:5000])) - FUNCTION_WORDS))


class Likeness:
    """How alike two texts are, by the keywords that they share."""

    def __init__(self, shared: int, of_all: float, of_shorter: float) -> None:
        self.shared = shared
        self.of_all = of_all  # as a share of all the words that either has
        self.of_shorter = of_shorter  # and of those of the one that has fewer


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
# always look like chance.
Said = Literal["password", "token"]
PASSWORD_WORD = r"(?:password|passwd|passphrase|contrase[ñn]a|(?<![a-z])pwd|(?<=[_-])(?:pass|pw))"
KEY_WORD = r"(?:api|access|secret|private|signing|encryption|master|account)[_ -]?key"
TOKEN_WORD = rf"(?:secret|token|{KEY_WORD}|(?<![a-z])(?:clave|pass(?==)|(?-i:[Pp]ass)))"
STAGE = r"(?:_(?:base|prod|production|staging|dev|test|[0-9]+))?(?!-|_*[^\W_])"  # DB_PASSWORD_PROD
MARKUP = r"[*_`\"'\\]{0,4}+"  # round a word or a value: bold, code or quotes
PASSWORD_HINTS = "pass pwd _pw -pw contrase"

# Where the syntax says that a value is a password, any literal is one.
# A password may hold its own quote. So the last one in a word ends it, or one before another field.
LAST_QUOTE = r"(?:(?!(?P=quote))\S){0,300}+(?:\s|$)"
NEXT_FIELD = r"[\])}]*[,;&][{\[]*(?:\w+=)?(?P=quote)|/?><|\\n"  # ,"user" or ;user=" or /><
QUOTED = (
    r"(?P<quote>\\?[\"'`])(?P<quoted>[^\n]{0,300}?)(?P=quote)"
    rf"(?={LAST_QUOTE}|{NEXT_FIELD})"
)
BARE = r"(?P<bare>[^\s]{1,300}+)"
LITERAL = rf"(?:{QUOTED}|{BARE})"
PASSWORD_NAME = rf"{PASSWORD_WORD}{STAGE}"
LITERAL_FORMS = {
    PASSWORD_HINTS: (
        # DB_PASSWORD=X; but not password==given
        rf"{PASSWORD_NAME}=(?![=>](?:[\s\"'=]|[A-Za-z_.]+\b(?![^\s:,)]))){LITERAL}",
        # "password": "X", password = 'X', or __Password__: "X"
        rf"{PASSWORD_NAME}{MARKUP}\]? {{0,30}}+(?:=>|:=|[:=])[*_]{{0,2}} {{0,30}}+{QUOTED}",
        # A whole line of YAML. A name that is one word with a capital opens a sentence.
        rf"(?m)^[ \t-]{{0,40}}+(?-i:(?![A-Z][a-z]+:))[\w.-]{{0,60}}?{PASSWORD_NAME}: +{BARE}"
        r"(?=[ \t]*+(?:#[^\n]*)?\r?$)",
        # <password>X</password>
        rf"{PASSWORD_NAME}>(?:<!\[CDATA\[)?(?P<quoted>[^\n]{{0,300}}?)(?:\]\]>)?"
        rf"</[\w.:-]{{0,60}}?{PASSWORD_NAME}>",
        # <add key="Password" value="X"/>
        rf"{PASSWORD_NAME}[\"'] +value={QUOTED}",
        # CREATE ROLE ana WITH PASSWORD 'X'
        rf"\b(?:(?:create|alter) (?:user|role) \S+|with|login|encrypted) password +(?='){QUOTED}",
    ),
    # CREATE USER ana IDENTIFIED BY 'X'
    "identified": (rf"\bidentified (?:with \w+ )?by +{QUOTED}",),
    # postgres://ana:X@db1; but not http://localhost:8080/@scope, or docker://shop:2@sha256:…
    "://": (
        r"://(?P<user>[^\s:/@\[]{0,99}):(?!\d{2,5}[/?#])(?P<quoted>\S{1,200})@(?!sha256:)[\w\[$<{]",
    ),
    # mysql -u ana -pX
    "mysql mariadb": (
        rf"\b(?:mysql|mariadb)[\w-]{{0,12}}(?: [^\n|;&]{{0,200}}?)? '?(?-i:-p){LITERAL}",
    ),
    # curl -u ana:X
    "curl": (
        rf"\bcurl\b[^\n|;&]{{0,300}}? (?:-[a-z]{{0,5}}u ?|--user[ =])[^\s:]{{1,99}}:{LITERAL}",
    ),
    # sshpass -p X, or docker login -p X
    "sshpass login": (rf"\b(?:sshpass|docker login[^\n|;&]{{0,200}}?) +(?-i:-p) ?{LITERAL}",),
    # redis-cli -a X
    "redis-cli": (rf"\bredis-cli\b[^\n|;&]{{0,200}}? -a {LITERAL}",),
}
# What stands for a password, even between quotes. Each is narrow, since chance must not match it.
PLACEHOLDERS = (
    r"\$(?:[A-Z_\d]+|[a-z_][a-z\d_]*|[A-Za-z_]+(?:[.:][A-Za-z_]+)*)",  # $TOKEN, or $env:Token
    r"[$#]\{.*\}|\$\(.*\)|\{\{.*\}\}",  # ${TOKEN}, $(pass db), or {{ token }}
    r"%[A-Z_\d]+%|%(?:\(\w+\))?s|[:@][a-z_]+|\{[\w.\[\]'\"]*\}",  # %TOKEN%, %(pw)s, :pw, or {pw}
    r"<[\w .-]+>|\[[\w .@:+/-]+\]",  # <your token>, or [db-root]
    r"(?i:.*(?:\*{3}|x{4}|\.\.\.|…|•|your|placeholder|redacted|change_?me).*|x+)",
    r"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+",  # DB_PASSWORD
    r"(?i:(?=.* ).*\b(?:password|contraseña)\b.*)",  # a message, such as "Enter your password"
)
# And what does, where nothing quotes it.
EXPRESSIONS = (
    r"(?:\$\{|\$\(|\{\{|<)[a-z{]*|[!*][a-z_]+",  # the start of a placeholder; YAML's !vault or *pw
    r"[a-z][a-z0-9]*(?:_[a-z]+)+|[a-z]{2,}(?:[A-Z][a-z]{2,})+",  # db_password, or dbPassword
    r"[A-Za-z_]{2,}(?:(?:\.|::|->)[A-Za-z_]{2,})+(?:[(\[].*)?",  # cfg.password, or os.getenv("PW")
    r"(?:[a-z_]{3,}|(?:[A-Z][a-z]{2,})+)[(\[].*",  # getpass(), or Optional[str]
    r"(?:\.{0,2}|~)/[a-z.][a-z\d._-]*(?:/[\w.-]*)*|--?[a-z-]+",  # a path, or an option
)

# In prose, only a value that looks like chance is a credential.
WHOSE = r"(?: (?:for|of|on|del?|para) [^\s:=]{1,40}(?: [^\s:=]{1,40}){0,4}?| \([^()\n]{1,40}\))??"
EQUALS = r"[ \t]{0,30}+(?:=>|:=|[:=|→—–](?![:=]))"
IS = r" (?:is|was|es|era|(?:(?:is|was|has been) )?(?:re)?(?:set|changed) to)(?: now| still)?:?"
SECRET_VALUE = r"(?P<value>[^\s|`\"'][^\s|`\"]{2,199}+)"
# password: X, **Password:** `X`, | password | X |, the password for ana is X, --password X
VERB = rf"(?P<verb>{WHOSE}(?:{EQUALS}|{IS}(?=\s))|(?= ))(?: to(?= ))?"
STATED = rf"{STAGE}{MARKUP}{VERB}{MARKUP}[ \t]{{0,30}}+"
SAID_BY: dict[str, tuple[Said, str]] = {
    PASSWORD_HINTS: ("password", rf"{PASSWORD_WORD}{STATED}{MARKUP}{SECRET_VALUE}"),
    "secret token key clave pass": ("token", rf"{TOKEN_WORD}{STATED}{MARKUP}{SECRET_VALUE}"),
    # Authorization: Bearer X
    "bearer authorization": ("token", rf"(?:\bbearer|authorization: ?basic) {SECRET_VALUE}"),
}
# What follows a password word in prose, and is no secret.
NO_SECRET = (
    *PLACEHOLDERS,
    *EXPRESSIONS,
    r"\$[\w./:-]+|\$[{(].*|%[\w(]+[%)s].*|[<{\[(\\].*|#\d+",  # part of a placeholder, or a fact
    r"[A-Za-z_][\w.:>-]*[(\[].*",  # decode64(x)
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


def _is_any_of(forms: Iterable[str], value: str) -> bool:
    """Whether a value is a stand-in, or has one of these forms."""
    return value.lower() in STAND_INS.split() or any(re.fullmatch(form, value) for form in forms)


def _value_group(found: re.Match[str]) -> str:
    return "bare" if found.groupdict().get("quoted") is None else "quoted"


def _literal(found: re.Match[str]) -> Credential | None:
    """The password in a match of one of the LITERAL_FORMS, unless it only stands for one."""
    group = _value_group(found)
    start = found.start(group)
    value = found[group]
    if group == "bare":
        next_setting = r"[;&][A-Za-z_]{3,}=.*"  # Password=X;Database=shop
        whole = re.sub(next_setting, "", value)
        value = re.sub(r"[.,;:`'\"]+$", "", whole)
        unbracketed = re.sub(r"[.,;:`'\")\]]+$", "", whole)
        is_argument = unbracketed.isalpha() and whole.endswith((",", ")"))  # connect(password=pw)
        if is_argument or _is_any_of(EXPRESSIONS + PLACEHOLDERS, unbracketed):
            return None
    is_everyones = value == found.groupdict().get("user")  # guest:guest
    if len(value) < 3 or is_everyones or _is_any_of(PLACEHOLDERS, value):
        return None
    is_other_pass = re.search(r"_pass\b", found[0]) and value.isalpha() and value.islower()
    return Credential(start, start + len(value), is_sure=not is_other_pass)  # first_pass="lexer"


def _looks_made_up(value: str, said: Said, verb: str, is_last: bool) -> bool:
    """Whether a value is no ordinary word or name. The plainer its `verb`, the less that takes."""
    changes_of_case = len(re.findall(r"[a-z](?=[A-Z])", value))
    is_base64 = re.fullmatch(r"[A-Za-z0-9+/]{40,}=*", value)
    if (is_base64 and changes_of_case) or (len(value) >= 16 and changes_of_case > len(value) / 6):
        return True
    meetings = len(re.findall(r"\d(?=[^\W\d_])|[^\W\d_](?=\d)", value))  # of a letter and a digit
    has_inner_sign = bool(re.search(r"\w[!@#$%^&*+~?]+\w", value))
    if said == "token":
        runs = re.findall(r"[^\W_]{8,}", value)
        has_mixed_run = any(not part.isalpha() and not part.isdigit() for part in runs)
        is_numbered_name = re.fullmatch(r"[A-Za-z]+\d{1,4}", value) and not verb.endswith("=")
        is_jumbled = has_inner_sign and meetings + changes_of_case > 1
        is_odd = (has_mixed_run and not is_numbered_name) or meetings > 2 or is_jumbled
        return len(value) >= (8 if verb else 20) and is_odd
    digits = len(re.findall(r"\d", value))
    has_both = digits and re.search(r"[^\W\d_]", value)
    is_mixed = has_both and (digits > 1 or meetings > 1 or (verb and is_last))
    is_phrase = re.fullmatch(r"[a-z]{18,}|[a-z]+(?:-[a-z]+){3,}", value)
    return len(value) >= 6 and bool(
        is_mixed or ((verb or is_last) and (has_inner_sign or is_phrase))
    )


def _stands_apart(text: str, start: int, end: int) -> bool:
    """Whether a word is given as a value: it is quoted, or nothing follows it in its sentence."""
    is_quoted = text[start - 1 : start] in tuple("`'\"*")
    return is_quoted or bool(re.match(r"[^\w\n]{0,10}(?:\n|$)|[.,;] ", text[end : end + 12]))


def _judged(text: str, start: int, end: int, said: Said, verb: str = "=") -> Credential | None:
    """What the value at that place is, given what prose said it to be and by what `verb`."""
    punctuation = r"(?<!\.\.)[.,;:)}\]?]?(?:\*{1,2}|['_\\])?[.,;:)}\]]*$|\)\]\(.*"
    value = re.sub(punctuation, "", text[start:end], count=1)
    end = start + len(value)
    is_stated_password = said == "password" and bool(verb) and len(value) >= 6
    if is_stated_password and value.isdigit():
        return Credential(start, end, is_sure=True)
    if _is_any_of(NO_SECRET, value):
        return None
    is_apart = _stands_apart(text, start, end)
    if _looks_made_up(value, said, verb, is_apart):
        return Credential(start, end, is_sure=True)
    describes = re.search(r"(?:ed|ing|ble|ly|d[oa]|!)$", value)  # expired, caducada, or wrong!
    if is_stated_password and is_apart and not describes:
        return Credential(start, end, is_sure=False)
    return None


def _stated_credentials(text: str, said: Said, pattern: str) -> Iterator[Credential | None]:
    compiled = re.compile(pattern, re.IGNORECASE)
    position = 0
    while found := compiled.search(text, position):
        position = found.start("value")  # which may itself be a password word
        verb = found.groupdict().get("verb", "=")
        is_option_or_code = text.endswith("--", 0, found.start()) or text[position - 1] == "`"
        if not verb and said == "password" and is_option_or_code:
            verb = " "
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
    """The credentials in a Markdown table, under a heading such as Password."""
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


TABLE_HINTS = "pass pw contrase secret token key clave"  # "key" is a private key's too
ALL_HINTS = " ".join([*TOKEN_SHAPES, *LITERAL_FORMS, *SAID_BY, TABLE_HINTS]).split()


def credentials_in(text: str) -> list[Credential]:
    """Where a text has passwords, tokens or keys, in order.

    To compile every pattern would cost more than all else, so each is tried only if its hints are
    there.
    """

    def has_any(hints: str) -> bool:
        return any(hint in lower for hint in hints.split())

    lower = text.lower()
    if not any(map(lower.__contains__, ALL_HINTS)):
        return []
    found: list[Credential | None] = []
    shapes = [f"(?i){shape}" for hints, shape in TOKEN_SHAPES.items() if has_any(hints)]
    if "PRIVATE KEY" in text:
        shapes.append(PRIVATE_KEY)
    for shape in shapes:
        for match in re.finditer(shape, text):
            if not re.search(r"(?i)x{12}|your", match[0][:50]):  # ghp_xxxxxxxxxxxx…
                found.append(Credential(*match.span(), is_sure=True))
    literals: list[re.Match[str]] = []
    for hints, forms in LITERAL_FORMS.items():
        for form in forms if has_any(hints) else ():
            literals += re.finditer(form, text, re.IGNORECASE)
    found += map(_literal, literals)
    judged = {literal.start(_value_group(literal)) for literal in literals}
    for hints, (said, pattern) in SAID_BY.items():
        if has_any(hints):
            stated = present(_stated_credentials(text, said, pattern))
            found += [credential for credential in stated if credential.start not in judged]
    if "|" in text and has_any(TABLE_HINTS):
        found += _tabled_credentials(text)
    return sorted(set(present(found)))


def with_blanks(text: str, credentials: Iterable[Credential]) -> str:
    pieces = []
    position = 0
    for credential in credentials:
        if credential.start >= position:
            pieces += [text[position : credential.start], BLANK]
        position = max(position, credential.end)
    return "".join([*pieces, text[position:]])


# --- Lists and graphs ---


def always(anything: object) -> bool:
    return True


def first_of(items: Iterable[T]) -> T | None:
    return next(iter(items), None)


def present(items: Iterable[T | None]) -> list[T]:
    """The items that are neither None nor empty."""
    return [item for item in items if item]


def distinct(items: Iterable[Vertex]) -> list[Vertex]:
    """Each item once, in the order of their first appearance."""
    return list(dict.fromkeys(items))


def up_to(limit: int, items: list[T]) -> list[T]:
    """The first `limit` items; 0 means all."""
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
    """A copy of a value, with each text in it passed through `change`."""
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
    """Whether a date is in the year 9999, which is how other tools write "some day"."""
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


def duration(seconds: float) -> str:
    """A length of time, such as 45s, 12m or 1h05m."""
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m" if minutes else f"{rest}s"


def lease_end(text: str | None, now: datetime) -> datetime:
    """When a lease ends.

    That is as asked; else at 17:00, or in four hours if 17:00 is under an hour away or past.
    """
    if text is None:
        five = today_at(now, clock(17))
        return five if five - now >= timedelta(hours=1) else now + timedelta(hours=4)
    until = parse_moment(text, now)
    if until <= now:
        raise BadInput(
            f"{when(until)} is not in the future.", spoken("Give a later time, such as --hasta 2h.")
        )
    return until


def _months_later(start: datetime, months: int) -> datetime:
    """Some months after `start`: on the same day, or on the last of a shorter month."""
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


def decoded(data: bytes, what: str) -> "CharsetMatch":
    """Bytes as text: `str` of the result is the text, and it also has `encoding` and `bom`.

    Of the encodings that the bytes can be, the one that gives the plainest text is taken. The
    library's own favourite garbles valid UTF-8 that has an arrow or a few signs in it.
    """
    import charset_normalizer

    def oddness(reading: "CharsetMatch") -> tuple[bool, int, int]:
        unusual = len(re.findall(r"[^ -~\s]", str(reading)[:MIB]))
        return not reading.bom, unusual, ENCODINGS.index(reading.encoding)

    readings = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )
    if not readings:
        raise BadInput(f"{what} is not text in UTF-8, UTF-16 or Windows-1252.", "Save it as UTF-8.")
    return min(readings, key=oddness)


def encoding_note(reading: "CharsetMatch", what: str) -> str | None:
    """How some bytes were read, if that was not as UTF-8. One stray byte is enough for that."""
    if reading.encoding == "utf_8":
        return None
    if reading.encoding != "cp1252":
        return f"{what} is not UTF-8, and was read as UTF-16."
    before_fault = reading.raw.decode(errors="replace").partition("\ufffd")[0]
    line = before_fault.count("\n") + 1
    return (
        f"{what} is not UTF-8 (see its line {line}), so all of it was read as Windows-1252."
        " Check its accents."
    )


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
    def blame(self, at: Position, name: str | None = None) -> Iterator[None]:
        """Add this position to any bad input that is found inside the block.

        `name` says which record is meant, since many may start on one line.
        """
        try:
            yield
        except (BadInput, NotFound) as error:
            cause = f"in {echo(name)}: {error.message}" if name else error.message
            raise self.fault(at, cause, error.remedy) from None


class InputFile(Input):
    """A file, or stdin for `-`. It can be read many times, however it was saved."""

    def __init__(
        self,
        path: str,
        stdin: Callable[[], IO[bytes]] = io.BytesIO,
        limit: int = MAX_IMPORT,
        on_odd_encoding: Callable[[str], None] = lambda note: None,
    ) -> None:
        """`on_odd_encoding` is given the `encoding_note` of a file that is not UTF-8."""
        super().__init__("stdin" if path == "-" else path)
        self.on_odd_encoding = on_odd_encoding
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
        reading = decoded(self.first_bytes(self.size), self.name)
        if note := encoding_note(reading, self.name):
            self.on_odd_encoding(note)
        return reading.encoding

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
        """The object, with U+FFFD for each half of an emoji that another tool cut in two."""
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
# Its SQL is beside this file in a checkout, and in telar_data/ once it is installed. The extras
# are beside it in both, unless someone runs this file alone.

HERE = os.path.dirname(os.path.realpath(__file__))
IS_INSTALLED = os.path.isdir(os.path.join(HERE, "telar_data"))
HAS_EXTRAS = os.path.isdir(os.path.join(HERE, "telar_extras"))


def packaged(*names: str) -> str:
    folder = os.path.join(HERE, "telar_data") if IS_INSTALLED else HERE
    return os.path.join(folder, *names)


def packaged_text(*names: str) -> str:
    with open(packaged(*names), encoding="utf-8") as stream:
        return stream.read()


def lacking_extras(what: str, otherwise: str = "") -> TelarError:
    message = f"{what} needs the folder telar_extras, which is missing from {HERE}."
    return TelarError(message, f"Put it there, or run `make install`. {otherwise}".strip())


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


def reached_path() -> str:
    """The file that says that this user has reached a telar, and so means to be guarded.

    It does not move with TELAR_HOME, since a hook must find it with no setting and no telar.
    """
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(state, "telar", "reached")


def note_reached() -> None:
    if not os.path.exists(reached_path()):
        with contextlib.suppress(OSError):  # a sandbox may forbid it
            os.makedirs(os.path.dirname(reached_path()), exist_ok=True)
            write_bytes(reached_path(), b"")


def machine_name() -> str:
    """This machine's name. A Mac's follows its network, so there the first one seen is kept."""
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
    """Make telar's home folder if need be, and return its path.

    A folder that already holds other things keeps its mode; telar's own files are private.
    """
    in_use = os.path.isdir(home_path()) and os.listdir(home_path())
    return home_path() if in_use else private_folder(home_path())


def write_scratch(path: str, data: bytes) -> None:
    """Write a file in a folder of telar's home, without waiting for the disk.

    Whoever reads it must expect to find it missing, or cut short.
    """
    make_home()
    private_folder(os.path.dirname(path))
    with open(path, "wb", opener=functools.partial(os.open, mode=0o600)) as stream:
        stream.write(data)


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
    from urllib.parse import unquote_to_bytes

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
    from urllib.parse import unquote, unquote_to_bytes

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


class GitRun:
    """A git command that is started at once. Another can be run before its end is waited for."""

    def __init__(self, folder: str, *words: str, feed: bytes | None = None) -> None:
        """`feed` is for its standard input."""
        import subprocess

        withheld = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "TELAR_CLAVE")
        environment = {name: value for name, value in os.environ.items() if name not in withheld}
        # A partial clone would fetch what it lacks, through whatever program its settings name.
        environment["GIT_ALLOW_PROTOCOL"] = ""
        self.complaint = b""  # its standard error, once it has ended
        self._feed = feed
        self._process = None
        with contextlib.suppress(OSError, ValueError):
            self._process = subprocess.Popen(
                ["git", "-C", folder, *GIT_FLAGS, *words],
                env=environment,
                stdin=subprocess.DEVNULL if feed is None else subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )

    def output(self, seconds: float = 3, partly: bool = False) -> str | None:
        """Its `data`, as text."""
        printed = self.data(seconds, partly)
        return None if printed is None else printed.decode(errors="replace")

    def data(self, seconds: float = 3, partly: bool = False) -> bytes | None:
        """What it prints, or None if it fails or is slow. With `partly`, a failure's output too."""
        import subprocess

        if self._process is None:
            return None
        with self._process as process:
            try:
                printed, self.complaint = process.communicate(self._feed, seconds)
            except subprocess.TimeoutExpired:
                return None
            finally:
                if process.returncode is None:  # it is slow, or telar has been interrupted
                    process.kill()
        return printed if partly or not process.returncode else None


def git(folder: str, *words: str, seconds: float = 3, partly: bool = False) -> str | None:
    """Run a git command to its end, and give its `GitRun.output`."""
    return GitRun(folder, *words).output(seconds, partly)


class Signs(NamedTuple):
    """What a clone is known by. `repository` says how they are weighed."""

    clone: str  # see `clone_stamp`
    roots: tuple[str, ...]  # its first commits, the oldest first; none if it is empty or shallow
    remote: str | None
    folder: str

    @property
    def address(self) -> str:
        """How a person would name its repository."""
        return self.remote or self.folder


class Checkout(NamedTuple):
    folder: str
    branch: str | None
    head: str | None
    main: str  # the checkout that a worktree belongs to; else its own folder
    signs: Signs
    is_merging: bool  # a merge was begun in it, and is not finished

    def has(self, path: str) -> bool:
        return os.path.lexists(os.path.join(self.folder, path))


class File(NamedTuple):
    checkout: Checkout | None
    path: str  # from the top of its checkout


class Commit(NamedTuple):
    sha: str
    time: int
    author: str
    message: str
    files: list[str]
    parent: str | None
    authored: int  # the author's date, which a rebase keeps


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


def clone_stamp(store: str) -> str:
    """What tells a clone from any other, even from an earlier one in the same folder.

    It is the inode of git's folder, and when git made the file `description` there, which it never
    writes again. Both outlast a move, and any change of branch, history or remote. It is empty for
    a clone that was made without that file.
    """
    try:
        return f"{os.stat(store).st_ino} {os.stat(os.path.join(store, 'description')).st_mtime_ns}"
    except FileNotFoundError:
        return ""


def _first_commits(folder: str) -> list[str] | None:
    """Those of the present branch and of the main one, which differ on an orphan branch."""
    branches = ("HEAD", "refs/remotes/origin/HEAD", "refs/heads/main", "refs/heads/master")
    flags = ("--max-parents=0", "--first-parent", "--reverse", "--ignore-missing")
    roots = git(folder, "rev-list", *flags, *branches, "--", seconds=60)
    return None if roots is None else roots.split()


class KeptSigns(NamedTuple):
    """What a file under repos/, in telar's home, keeps of a clone."""

    state: str  # of the clone, when its signs were read
    store: str  # git's folder
    signs: Signs


def read_kept_signs(path: str) -> KeptSigns | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        state, store, (clone, roots, remote, folder) = json.loads(read_bytes(path) or b"")
        return KeptSigns(state, store, Signs(clone, tuple(roots), remote, folder))
    return None


def _signs(folder: str, store: str, has_root: bool) -> Signs:
    """Finding the first commits reads all history, so they are kept until the config changes."""
    settings = os.stat(os.path.join(store, "config"))
    state = f"{settings.st_ino} {settings.st_ctime_ns} {has_root}"
    path = home_path("repos", digest(store))
    kept = read_kept_signs(path)
    if kept and kept.state == state:
        return kept.signs
    roots = _first_commits(folder) if has_root else []
    remote = _main_remote(folder)
    signs = Signs(
        clone=clone_stamp(store),
        roots=tuple(roots or ()),
        remote=remote and remote_identifier(remote, folder),
        folder=remote_identifier(store, folder),
    )
    if roots is not None:
        with contextlib.suppress(OSError, TelarError):
            write_scratch(path, compact(KeptSigns(state, store, signs)).encode())
    return signs


def read_checkout(top: str) -> Checkout | None:
    of_repository = ("--show-toplevel", "--git-common-dir", "--is-shallow-repository")
    of_merge = ("--git-path", "MERGE_HEAD")
    of_head = ("HEAD", "--abbrev-ref", "HEAD")  # which fail before the first commit
    answers = git(top, "rev-parse", *of_repository, *of_merge, *of_head, partly=True) or ""
    try:
        folder, store, is_shallow, merge_head, *rest = answers.splitlines()
        head, branch = rest if len(rest) == 2 else (None, None)
        store = os.path.realpath(os.path.join(top, store))
        signs = _signs(top, store, has_root=is_shallow == "false" and bool(head))
    except (OSError, ValueError):
        return None
    return Checkout(
        folder=folder,
        branch=None if branch == "HEAD" else branch,
        head=head,
        main=store.removesuffix("/.git") if store.endswith("/.git") else folder,
        signs=signs,
        is_merging=os.path.exists(os.path.join(top, merge_head)),
    )


def with_folders(paths: Iterable[str]) -> set[str]:
    """These paths, and each folder above them."""
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


class Surroundings:
    """The caller's folder, and the checkouts that one command has looked at."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder and os.path.realpath(folder)
        self._read = functools.cache(read_checkout)
        self.departures: dict[Checkout, Departures] = {}  # those that the git extra has read
        self.repository_keys: dict[Checkout, str] = {}  # those that a transaction has found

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
        asking = GitRun(top, "rev-parse", "--git-dir")
        asking.output()
        if b"safe.directory" not in asking.complaint:
            return f"git cannot read {top}, so {loss}. `git status` says why."
        refusal = f"git refuses {top}, which another user owns"
        trusting = f"git config --global --add safe.directory {shell_word(top)}"
        return f"{refusal}, so {loss}. If you trust it: `{trusting}`."

    def _absolute(self, typed: str) -> str:
        """A typed path made absolute, with the links in its folders followed.

        The last part is not followed: a link is a file of its own to git.
        """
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
    try:
        words = subprocess.run(ask, capture_output=True, text=True, env=fixed).stdout.split()
    except OSError:  # a sandbox may forbid it
        return None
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
    """The nearest ancestor that outlives one command, by host, pid and start time.

    Where processes cannot be looked at, it is the leader of this process's session.
    """
    line = ancestors()
    found = next(line, None)
    if found is None:
        return f"terminal@{machine_name()}:{os.getsid(0)}"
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
        raise BadInput(message, spoken("Check --sesion and TELAR_SESION."))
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
    parent: str | None = None  # a sub-agent works under this sesion's job while it has none
    tags: Sequence[str] = ()  # those of the jobs that it takes, unless it says otherwise
    may_be_helper: bool = False  # its client's sub-agents call in just the same way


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


# The agent clients. Each has a module of its name in telar_extras/agents/clients/.
CLIENTS = {
    "claude": ClientVariables(
        "CLAUDE_CODE_SESSION_ID", pid="CLAUDE_PID", sandboxed="SANDBOX_RUNTIME"
    ),
    "codex": ClientVariables(
        "CODEX_THREAD_ID", "CODEX_SESSION_ID", sandboxed="CODEX_SANDBOX_NETWORK_DISABLED"
    ),
    "copilot": ClientVariables("COPILOT_AGENT_SESSION_ID"),
    "gemini": ClientVariables(""),  # it gives its shells no id
}
# All the processes of an agent that a shift started have its sesion in this, and end with it.
SHIFT_VARIABLE = "TELAR_TURNO"
HELPER_VARIABLE = "TELAR_SUBAGENTE"  # AGENT/HELPER, set by the hook where a client gives no id


def is_sandboxed() -> bool:
    return any(os.environ.get(client.sandboxed) for client in CLIENTS.values())


# The way out of each client's sandbox.
SANDBOX_REMEDIES = {
    "claude": (
        'A person can add "telar *" to sandbox.excludedCommands in Claude Code\'s'
        " settings. That lets out a line that is one telar command and nothing else: no"
        " cd, pipe or here-document. Until then, ask for their approval to run this"
        " outside the sandbox."
    ),
    "codex": (
        "Use the tools of the MCP server `telar`, whose tool `telar` takes any line. If there are"
        " none, a person runs `telar ganchos instalar codex`. A command that runs a program, such"
        " as verificar, needs their approval to run outside the sandbox."
    ),
}


def sandboxed() -> Unavailable:
    """The refusal inside a client's sandbox, with that client's way out."""
    names = [name for name, client in CLIENTS.items() if os.environ.get(client.sandboxed)]
    name = running_client() or first_of(names)
    message = "This shell is in a sandbox that does not let it reach telar's database."
    remedy = (
        "A person can let `telar` run outside the sandbox, or let the sandbox reach its database."
    )
    return Unavailable(message, spoken(SANDBOX_REMEDIES.get(name or "", remedy)))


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
            remedy = spoken("Leave --sesion out: you have your own.")
            raise Refused(f"A sub-agent cannot act as {echo(session)}.", remedy)
        caller = caller._replace(session=valid_session(session), named=True, parent=None)
    with contextlib.suppress(OSError):  # a worktree may have been removed under it
        caller = caller._replace(folder=os.getcwd())
    return caller._replace(console=console, tags=default_tags())


class HeldJob(NamedTuple):
    """The job that the server last said a caller holds."""

    lease: int
    name: str
    until: str  # by the database's clock
    ends: float  # and by this machine's, in seconds since 1970
    has_unread_rules: bool = False
    knows_of_outage: bool = False


class SpareConnection:
    """A connection that one transaction leaves for the next, if that follows soon."""

    FRESH = 2  # seconds; far less than a server lets one be idle

    def __init__(self) -> None:
        self._connection: Connection[Cursor] | None = None
        self._left_at = 0.0

    def leave(self, connection: "Connection[Cursor]") -> None:
        self.close()
        self._connection = connection
        self._left_at = time.monotonic()

    def take(self) -> "Connection[Cursor] | None":
        if time.monotonic() - self._left_at > self.FRESH:
            self.close()
        connection = self._connection
        self._connection = None
        return connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None


class Call:
    """One run of a command, and what its caller is to be told beside the result."""

    appends = False  # whether it writes without having begun with the lock
    patient = False  # whether it can wait for an upgrade; a hook or a completion cannot
    needs_present_schema = True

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
        self.has_unread_rules: bool | None = None  # of that job; None unless that was looked at
        self.spare: SpareConnection | None = None  # see `one_connection`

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
    words = ["telar", spoken_verb(name), *map(shell_word, arguments)]
    for flag, value in flags.items():
        words.append(spoken(flag_of(flag)))
        if value is not True:
            words.append(shell_word(value))
    return " ".join(words)


def suggested_line(name: str, *arguments: object, **flags: object) -> str:
    """A command as the present caller must run it.

    For ana, `retirar db0` with `motivo=...` is `telar retirar db0 --motivo "…" --como ana`.
    """
    call = CURRENT_CALL.get()
    if call:
        flags |= call.flags_for(name, arguments, flags)
    return command_line(name, *arguments, **flags)


def suggest(name: str, *arguments: object, **flags: object) -> str:
    """The same in backticks, for a remedy or a warning."""
    return f"`{suggested_line(name, *arguments, **flags)}`"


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


class ServerFault(NamedTuple):
    """What some of MySQL's error numbers mean to a user."""

    numbers: Collection[int]
    what: str  # follows "The database …"
    remedy: str


SERVER_FAULTS = [
    ServerFault(
        [1044, 1045, 1130, 1698, 3159],
        "refused this user or password",
        "Check the URL and the user's grants.",
    ),
    ServerFault(
        [1142, 1143, 1227],
        "denied a permission",
        "Use an account that has it; docs/shared-server.md lists them.",
    ),
    ServerFault([1049, 1146], "holds no telar, or an incomplete one", "Run `telar init`."),
    ServerFault(
        [1040, 1203, 1226],
        "has too many connections",
        "Try again, or raise the server's max_connections.",
    ),
    ServerFault(
        [1205, 1213],
        "is busy with another command, such as an import",
        "Try again, or raise TELAR_ESPERA.",
    ),
    ServerFault(
        [3, 28, 1021, 1026, 1030, 1114, 1180],
        "cannot write, and its disk may be full",
        "Free space and try again.",
    ),
    ServerFault(
        [2026],
        "cannot give the TLS that the URL demands",
        ("Connect by a host name that its certificate has, and check ssl_ca and ssl_mode."),
    ),
    ServerFault(
        [1820, 1862],
        "says that this account's password has expired",
        "Set a new one with ALTER USER, and put it in the URL.",
    ),
    ServerFault(
        [3118, 3955, 4150, 4151],
        "says that this account is locked",
        "Ask its administrator for ALTER USER … ACCOUNT UNLOCK.",
    ),
    ServerFault(
        [1251, 2059, 2061],
        "wants a way of logging in that telar lacks, such as ed25519",
        "Use an account with caching_sha2_password or mysql_native_password.",
    ),
    ServerFault(
        [3032],
        "is in offline_mode",
        "Wait for its maintenance to end, or SET GLOBAL offline_mode = OFF.",
    ),
    ServerFault(
        [1665],
        "has binlog_format=STATEMENT, which cannot log telar's writes",
        "Set binlog_format to ROW on the server.",
    ),
    ServerFault(
        [1153, 1301],
        "takes no packet this large",
        "Send less text, or raise max_allowed_packet to 16M.",
    ),
    ServerFault(
        [1123],
        "is on a member that is outside its replication group, and may be out of date",
        ("List every member in the URL, or rejoin this one with START GROUP_REPLICATION."),
    ),
    ServerFault(
        READ_ONLY,
        "is read-only",
        "Point the URL at the server that takes writes, or list them all.",
    ),
    ServerFault(
        LOST, "cannot be reached", "Check that the server is running and that the URL is right."
    ),
]


def explain(error: BaseException, address: Address) -> TelarError:
    """A MySQL error as one of telar's, with its remedy."""
    number = error_number(error)
    said = clip(str(getattr(error, "original_exception", None) or error.args[-1]), 200)
    if re.search(r"cte_max_recursion_depth|\bVT\d{5}\b", str(error.args[-1])):  # Vitess's codes
        message = f"The {address} is not supported: it cannot follow long chains of links ({said})."
        remedy = "Use MySQL 8.0 or later, or MariaDB 10.11. Vitess and PlanetScale will not do."
        return Unavailable(message, remedy)
    for fault in SERVER_FAULTS:
        if number in fault.numbers:
            kind = Unreachable if number in LOST else Unavailable
            return kind(f"The {address} {fault.what} ({said}).", fault.remedy)
    # The server's own words may quote the statement, and so the user's text.
    words = f" ({said})" if os.environ.get("TELAR_DEPURAR") else ""
    message = f"The {address} answered with MySQL error {number}{words}."
    return TelarError(message, "Run `telar doctor`; TELAR_DEPURAR=1 shows more.")


def tls_context(options: Mapping[str, str]) -> "ssl.SSLContext":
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


def set_inside(connection: "Connection[Cursor]", name: str, value: object) -> None:
    """Set a private attribute of PyMySQL's connection, and fail loudly if it is gone."""
    if name not in vars(connection):
        message = f"This PyMySQL has no Connection.{name}, which telar relies on."
        raise TelarError(message, "Install PyMySQL 1.2.4, and report this.")
    setattr(connection, name, value)


def _connect(connection: "Connection[Cursor]") -> None:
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
        if isinstance(cause, OSError) and is_sandboxed() and not connection.unix_socket:
            raise sandboxed() from None  # a sandbox with a network of its own just finds no host
        raise
    except RuntimeError as error:  # PyMySQL lacks a package for this account's way of logging in
        raise pymysql.OperationalError(2059, str(error)) from None
    except Exception as error:  # whatever answered does not speak MySQL, or the host is no name
        raise pymysql.OperationalError(2003, f"no MySQL greeting: {type(error).__name__}") from None


def dial(address: Address, host: tuple[str, int], select: bool) -> "Connection[Cursor]":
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


def set_reply_timeout(connection: "Connection[Cursor]", seconds: float) -> None:
    """Set how long to wait for a statement, which may rightly take longer than a greeting."""
    set_inside(connection, "_read_timeout", seconds)


class Writer:
    """A host that takes writes."""

    def __init__(self, identity: str, connection: "Connection[Cursor]") -> None:
        self.identity = identity  # two of a URL's hosts may be one server
        self.connection = connection


def private_server() -> "PrivateServer":
    if not HAS_EXTRAS:
        raise lacking_extras("The private server", "Or name another: `telar init --url URL`.")
    from telar_extras.upkeep.private_server import PrivateServer

    return PrivateServer()


class Database:
    """The configured database, and how to get a connection to its server that takes writes."""

    def __init__(
        self, url: str | None = None, wake: bool = True, say: Callable[[str], None] | None = None
    ) -> None:
        """`wake` is whether to start a private server that has stopped."""
        url = url or configured_url()
        self.private = None if url else private_server()
        self.address = parse_url(self.private.url if self.private else str(url))
        self.wake = wake
        self.say = say

    def connect(self, select: bool = True, writing: bool = False) -> "Connection[Cursor]":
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
        """Connect to a host, if it takes writes and, in a cluster, is still with the majority."""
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
        """Probe all the hosts at once, and give each one's answer in the URL's order.

        Once one takes writes, a silent one gets little time.
        """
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

    def _find_primary(self, select: bool, writing: bool) -> "Connection[Cursor]":
        """Connect to the one host that takes writes.

        Reads go there too, since a secondary may be behind and give stale answers.
        """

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

SCHEMA_VERSION = 8


class Record(NamedTuple):
    """How a table's rows read as history, in SQL over a row r."""

    kind: str
    text: str = "NULL"
    other: str = "NULL"  # another node that it names
    columns: tuple[str, ...] = ("alta", "baja")  # those that name a change
    owner: str = "nodo"
    name: str | None = None  # if it is not the table's
    number: str = "r.id"  # by which it is shown


class Table(NamedTuple):
    """A table of records. Each of its text columns is either screened or exempt."""

    # What someone typed: `Tx.insert` checks it for leaks, and `tachar` cleans it.
    screened: tuple[str, ...] = ()
    exempt: str = ""  # telar's own words, digests and JSON, and names of sessions and of secrets
    history: tuple[Record, ...] = ()
    quotes: bool = False  # it may hold a copy of a line or a fact that the same command stored
    # Whether a new row may change what its node is recalled by.
    is_recalled: Callable[[Row], bool] = lambda row: False


OPENS = ("alta",)  # a record that never closes
OTHER_END = "IF(r.clase IN ('fusionado', 'distinto', 'descartado'), r.ref, NULL)"
RULING = """(SELECT CONCAT_WS('', '#', COALESCE(leccion, id), CONCAT(' for #', r.por), ': ', valor)
    FROM dato WHERE id = r.dato)"""
SLOT = "CONCAT_WS('/', r.predicado, NULLIF(r.aspecto, ''))"
ASSERTION = Record(SLOT, "r.valor", number="COALESCE(r.leccion, r.id)")
LINK_OUT = Record("r.relacion", other="r.destino", owner="origen")
LINK_IN = Record("r.relacion", other="r.origen", owner="destino", name="enlazado")
LINE = Record("IF(r.auto, 'auto', r.tipo)", "r.texto", columns=OPENS)
APPROVAL = Record("IF(r.concedida, 'concedida', 'pedida')", "r.texto", "r.persona")
# Each comes after those that it refers to, which is the order of writes and of an export.
TABLES = {
    "cambio": Table(("motivo",), "sesion orden", quotes=True),
    "nodo": Table(
        ("nombre",), "tipo clave clave_titulo estado autor origen origen_huella rasgos repo"
    ),
    "version": Table(
        ("nombre", "titulo", "cuerpo"),
        "",
        (Record("CONCAT(r.numero)", "r.titulo", columns=OPENS),),
        is_recalled=always,
    ),
    "enlace": Table((), "relacion", (LINK_OUT, LINK_IN)),
    "marca": Table((), "clase", (Record("r.clase", other=OTHER_END),)),
    "linea": Table(
        ("texto",),
        "tipo sesion",
        (LINE,),
        quotes=True,
        is_recalled=lambda row: row["tipo"] not in ROUTINE_LINES,
    ),
    "reserva": Table((), "sesion agente reglas"),
    "aviso": Table(("texto",), "cada", (Record("COALESCE(r.cada, '')", "r.texto"),), quotes=True),
    "alias": Table(("texto",), "clave alcance", (Record("r.alcance", "r.texto"),)),
    "fuente": Table(("nombre", "texto"), "clave autoridad huella"),
    "dato": Table(
        ("valor", "cita"),
        "predicado aspecto evidencia repo esencia",
        (ASSERTION,),
        quotes=True,
        is_recalled=always,
    ),
    "juicio": Table(("texto",), "clase", (Record("r.clase", RULING, columns=OPENS),)),
    "vocablo": Table(("predicado", "aspecto")),
    "llave": Table((), "huella"),
    "secreto": Table((), "nombre clave", (Record("CONCAT('version ', r.version)", "r.nombre"),)),
    "consulta": Table(),
    "poda": Table(),
    "medicion": Table(),
    "aprobacion": Table(("texto",), "", (APPROVAL,), quotes=True),
    "foto": Table(("cuerpo",), "huella", quotes=True),
    "repositorio": Table(("nombre",), "clase signo repo"),
    "lugar": Table(("cuerpo",), "clase repo"),
    "rastro": Table(("valor",), "clase repo", is_recalled=lambda row: not row["dato"]),
    "lectura": Table(("ruta",), "repo clase cuerpo entradas huella"),
    "empalme": Table((), "huella cuerpo"),
}


def _records_by_name() -> dict[str, tuple[str, Record]]:
    records = {}
    for name, table in TABLES.items():
        for record in table.history:
            records[record.name or name] = (name, record)
    return records


RECORDS = _records_by_name()  # each with its table
# What is worked out from the records, and never exported. The feature that owns each adds here how
# to rebuild it: whole tables, and columns.
DERIVED: "dict[str, Callable[[Tx], None]]" = {}
DERIVED_COLUMNS: "dict[str, Callable[[Tx], None]]" = {}
# And how to bring it up to date with one transaction's change.
AT_COMMIT: "list[Callable[[Tx], None]]" = []
# These fill in what the records of an earlier release lack, after an upgrade or a restore.
COMPLETIONS: "list[Callable[[Tx], None]]" = []
# The tables that are neither records nor derived. Reads write them, and no export has them.
BOOKKEEPING = ("mostrado", "parada", "fallo")


def rebuild_derived(tx: "Tx") -> None:
    for rebuild in distinct([*COMPLETIONS, *DERIVED_COLUMNS.values(), *DERIVED.values()]):
        rebuild(tx)


def sql_statements(*names: str) -> list[str]:
    text = re.sub(r"--.*", "", packaged_text(*names))
    return present(statement.strip() for statement in text.split(";"))


def table_definitions() -> dict[str, str]:
    """Each table's CREATE statement, in the order of schema.sql."""
    creating = [
        statement
        for statement in sql_statements("schema.sql")
        if statement.startswith("CREATE TABLE")
    ]
    return {statement.split()[2]: statement for statement in creating}


def column_names(tables: Mapping[str, Iterable[str]]) -> set[str]:
    """Each column of these tables, as `table.column`."""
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
        f"{where} does not hold a vault key, which is 32 bytes in base64 or hex.",
        spoken(KEY_REMEDY),
    )


class KeyFile:
    def __init__(self, keys: list[bytes], is_damaged: bool) -> None:
        self.keys = keys  # all that this machine has had, oldest first: old exports need them
        self.is_damaged = is_damaged  # whether any line is no key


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
        return f"{path} is damaged" if read_key_file().is_damaged else f"{path} has only other keys"
    return f"this machine does not have it, in {path}"


def save_keys(*keys: bytes) -> None:
    path = home_path("clave")
    with file_lock(os.path.join(make_home(), "clave.lock")):
        saved = read_key_file()
        if saved.is_damaged:  # a person may still get an old key out of it
            write_bytes(f"{path}.damaged-{time.time_ns()}", read_bytes(path) or b"")
        lines = [key_text(key) + "\n" for key in distinct([*saved.keys, *keys])]
        write_bytes(path, "".join(lines).encode())


def cipher(key: bytes) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


NONCE_SIZE = 12


def _binding(secret: Row) -> bytes:
    """What a sealed value is tied to, so that it cannot be moved to another name or version."""
    return f"telar:{name_key(secret['nombre'])}:{secret['version']}".encode()


def seal(box: "AESGCM", secret: Row, value: bytes) -> bytes:
    nonce = os.urandom(NONCE_SIZE)
    return nonce + box.encrypt(nonce, value, _binding(secret))


def unseal(box: "AESGCM", secret: Row) -> bytes:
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
    """The part of a value's base64 that is the same whatever surrounds it, at each offset."""
    for before, skipped in enumerate((0, 2, 3)):
        end = (before + len(value)) * 4 // 3
        coded = binascii.b2a_base64(bytes(before) + value)[skipped:end]
        yield coded
        yield coded.replace(b"+", b"-").replace(b"/", b"_")


def wrapped_base64(value: bytes) -> Iterator[bytes]:
    """What `inside_base64` gives, broken into lines as openssl and base64 do, from any column."""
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
    """A value as it looks in a URL, HTML, a shell's quotes, JSON, a traceback, and base64."""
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


def once(read: "Callable[Concatenate[Tx, P], T]") -> "Callable[Concatenate[Tx, P], T]":
    """Remember the answer of `read` until its transaction ends."""

    def remembered(tx: "Tx", /, *args: P.args, **names: P.kwargs) -> T:
        key = (read, *args, *names.items())
        if key not in tx.memo:
            tx.memo[key] = read(tx, *args, **names)
        return cast(T, tx.memo[key])

    return remembered


@once
def secret_values(tx: "Tx") -> dict[bytes, str]:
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
        remedy = spoken(KEY_REMEDY)
        tx.warn(f"The leak check is off for want of the vault's key: {why_no_key()}. {remedy}")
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
def known_secrets(tx: "Tx") -> dict[str, str]:
    """Every spelling of every secret, each with that secret's name."""
    known: dict[str, str] = {}
    for value, name in secret_values(tx).items():
        known |= dict.fromkeys(spelled_as_text(value), name)
    return known


def with_slugs(secrets: Mapping[str, str]) -> dict[str, str]:
    """These secrets, and what each becomes in a name that was made from a title."""
    slugs = {slug(text): name for text, name in secrets.items()}
    return {text: name for text, name in slugs.items() if len(text) >= MIN_LEAK} | dict(secrets)


@once
def secret_clues(tx: "Tx") -> dict[bytes, list[bytes]]:
    """For each secret, a few pieces such that every spelling of it has one.

    A text that has none of them need not be searched for the spellings.
    """
    clues = {}
    for value in secret_values(tx):
        longest_run = max(re.findall(rb"[A-Za-z0-9]*", value), key=len)
        clues[value] = [longest_run, *inside_base64(value.strip())]
    return clues


def stored_secret_in(tx: "Tx", text: str) -> str | None:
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
def _secret_name_keys(tx: "Tx") -> set[str]:
    return set(tx.column("SELECT DISTINCT clave FROM secreto"))


def unvaulted(tx: "Tx", text: str, sure: bool = True) -> list[Credential]:
    """The credentials in a text; with `sure`, only those that surely are.

    A secret's name is none: "the password is web1-root" is how an agent should write it.
    """
    credentials = []
    for found in credentials_in(text):
        if sure and not found.is_sure:
            continue
        if name_key(text[found.start : found.end]) not in _secret_name_keys(tx):
            credentials.append(found)
    return credentials


def _refusal_of(text: str, credentials: list[Credential]) -> BadInput:
    """The error for a text with credentials. It says where one is, and never repeats it."""
    sure = next(found for found in credentials if found.is_sure)
    lead = with_blanks(text[: sure.start], (found for found in credentials if found < sure))
    where = f'"{clip(lead[-40:] + BLANK, 60)}"'
    what = "a private key" if text[sure.start] == "-" else "a password or a token"
    return BadInput(
        f"That text holds {what}, at {where}. Nothing was stored.",
        spoken(
            "Keep it with `telar boveda guardar NOMBRE`, which reads stdin, and write that name in"
            " its place. For an example, write a placeholder such as <token> or $TOKEN."
        ),
    )


def screen(tx: "Tx", value: object) -> bool:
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


def warn_of_password(tx: "Tx", table: str, number: int) -> None:
    keeping = suggest("boveda guardar", spoken("NOMBRE"))
    if table in ("linea", "dato"):
        record = Reference("linea" if table == "linea" else "dato", number)
        remedy = (
            f"blank it ({suggest('tachar', str(record), motivo=...)}), and keep it with {keeping}"
        )
        tx.warn(f"{record} may hold a password. If so, {remedy}.")
    else:
        blanking = suggest("tachar", secreto=spoken("NOMBRE"), motivo=...)
        tx.warn(f"That text may hold a password. If so, keep it with {keeping}; then {blanking}.")


class Masker:
    """Replaces each secret by its name in brackets, in a whole value or in a stream."""

    def __init__(self, names: Mapping[bytes, str]) -> None:
        self.names = names
        self.held = b""  # the end of the stream so far, which could be the start of a secret
        self.covered = 0  # how much of `held` a mask has already stood for

    @classmethod
    def of_texts(cls, names: Mapping[str, str]) -> "Masker":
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


def masked(tx: "Tx", value: T) -> T:
    """A value with the vault's secrets hidden, to be pasted or left on a screen.

    It may have been stored before a secret entered the vault.
    """
    return Masker.of_texts(with_slugs(known_secrets(tx))).mask(value)


def without_credentials(tx: "Tx", value: T) -> T:
    """A value with its credentials blanked.

    It is for what nobody typed for telar, and so cannot be refused: a file's text, or an output.
    """

    def blanked(text: str) -> str:
        while found := unvaulted(tx, text):  # a blank may bring a word and a value together
            text = with_blanks(text, found)
        return text

    return cast(T, with_texts(value, blanked))


def storable(tx: "Tx", value: T) -> T:
    """What git or a program said, made fit to store: a secret or an odd byte must fail nothing."""
    readable: T = with_texts(value, lambda text: text.encode(errors="replace").decode())
    return without_credentials(tx, Masker.of_texts(known_secrets(tx)).mask(readable))


# --- Running other programs ---
# Never inside a transaction, which would keep every other writer waiting.

OUTPUT_KEPT = 2000  # bytes from the end of what a measure prints


def launch(
    argv: Sequence[str], variables: Mapping[str, str], **settings: Any
) -> "subprocess.Popen[bytes]":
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
        for number, restored in earlier.items():
            signal.signal(number, restored)


STDOUT = 0  # a place in any pair of things that are kept for a program's two streams
STDERR = 1


def output_of(
    child: "subprocess.Popen[bytes]", has_waited_enough: Callable[[], bool] = lambda: False
) -> Iterator[tuple[int, bytes]]:
    """What it writes to each stream, as it comes; and then an empty piece for each.

    It ends when the child does, even if that leaves a daemon behind which holds the pipes open; or
    as soon as its caller `has_waited_enough`.
    """
    import selectors

    with selectors.DefaultSelector() as pipes:
        for stream, pipe in ((STDOUT, child.stdout), (STDERR, child.stderr)):
            assert pipe
            pipes.register(pipe, selectors.EVENT_READ, stream)
        while not has_waited_enough():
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
        env={**os.environ, "TELAR_HOME": home_path(), SHIFT_VARIABLE: "", **variables},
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
    deadline = time.monotonic() + seconds
    child = launch(argv, {}, stdin=subprocess.DEVNULL, cwd=folder, start_new_session=True)
    with child, on_stop_signals(lambda number: sys.exit(128 + number)):
        try:
            for stream, data in output_of(child, lambda: time.monotonic() > deadline):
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
    """A term of the index for each two neighbouring words. The multiplier only mixes the bits."""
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


def entries_of(data: bytes) -> "array[int]":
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


def session_settings(connection: "Connection[Cursor]", idle: int) -> str:
    """SQL that sets all that a server's defaults could change.

    After `idle` seconds of silence the server drops the client, so a stalled one loses the lock.
    """
    own = "max_execution_time = 0, cte_max_recursion_depth = 4294967295"
    if "mariadb" in connection.get_server_info().lower():
        own = "max_statement_time = 0, max_recursive_iterations = 4294967295"
    return f"""SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', time_zone = '+00:00',
        autocommit = 0, completion_type = 'NO_CHAIN', foreign_key_checks = 1, unique_checks = 1,
        sql_select_limit = 18446744073709551615, sql_safe_updates = 0, sql_big_selects = 1,
        sql_auto_is_null = 0, max_sort_length = 1024, group_concat_max_len = {64 * MIB},
        lock_wait_timeout = {LOCK_WAIT}, innodb_lock_wait_timeout = {LOCK_WAIT},
        wait_timeout = {idle}, net_write_timeout = {idle}, {own}"""


def check_version(found: int) -> None:
    has = f"The database has schema version {found}"
    if found > SCHEMA_VERSION:
        message = f"{has}, and this telar only knows {SCHEMA_VERSION}."
        raise Unavailable(message, "Install a newer telar on this machine.")
    if found < SCHEMA_VERSION:
        raise Unavailable(
            f"{has}, and this telar needs {SCHEMA_VERSION}.", spoken("Run `telar migrar`.")
        )


def at_most(limit: int) -> str:
    """SQL that bounds a query; 0 means all."""
    return f" LIMIT {limit:d}" if limit else ""


def id_list(ids: Iterable[int]) -> str:
    """SQL for a list of ids, which may be empty."""
    return f"({', '.join(map(str, [0, *ids]))})"


def sql_list(words: Iterable[str]) -> str:
    """SQL for a list of telar's own words, never a user's."""
    return "('" + "', '".join(words) + "')"


def like(text: str) -> str:
    """`text` as a literal inside a LIKE pattern."""
    return re.sub(r"([\\%_])", r"\\\1", text)


HIGHEST_IDS = "SELECT " + ", ".join(
    f"(SELECT COALESCE(MAX(id), 0) FROM {name}) AS {name}" for name in TABLES
)


class NeedsLock(Exception):
    """What began without the write lock cannot end so. It is run again, with it."""


class Later(Generic[T]):
    """What a write returns if its result can be read after the commit, without the lock.

    `transact` then calls `read`, and returns what that gives.
    """

    def __init__(self, read: "Callable[[Tx], T]") -> None:
        self.read = read


FULL_BUFFER = MIB // 2  # characters of writes after which they are sent without waiting for a read
FULL_POSTINGS = 2_000_000  # index entries, likewise


def _bindable(value: object) -> object:
    """A value as PyMySQL is to quote it. A collection becomes a list for IN.

    An empty one must match nothing. It becomes '-1', because NULL would break NOT IN, and a number
    would keep a text column from using its index.
    """
    if isinstance(value, set | frozenset | list | tuple | dict):
        return tuple(value) or ("-1",)
    return value


class Tx:
    """One transaction. Writes wait in a buffer, and travel with the next read or the commit."""

    def __init__(self, connection: "Connection[Cursor]", call: Call, writing: bool) -> None:
        self.connection = connection
        self._quoter = connection.cursor()  # it sends nothing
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
        return self._quoter.mogrify(sql, arguments)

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

    def _send(self, last: str, cursor: "Cursor | None" = None) -> "Cursor":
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

    def put(self, table: str, row: Mapping[str, Any]) -> None:
        """Buffer a row exactly as given."""
        if self._highest_ids:
            self._highest_ids[table] = max(self._highest_ids[table], row["id"])
        if self.dry:
            return
        literal = self._quoter.mogrify(f"({','.join(['%s'] * len(row))})", tuple(row.values()))
        self._inserts.setdefault((table, ",".join(row)), []).append(literal)
        self._count_buffered(literal)

    def insert(self, table: str, **row: Any) -> int:
        """Screen a new row for secrets, buffer it, index it and return its id."""
        screened = TABLES[table].screened
        is_automatic = row.get("auto")  # such a line quotes only names, and its change's reason
        number = self.next_id(table)
        if not is_automatic and screen(self, [row.get(column) for column in screened]):
            warn_of_password(self, table, number)
        as_json_text = {name: compact(value) for name, value in row.items() if type(value) is dict}
        self.put(table, {"id": number, **row, **as_json_text})
        self.stored.add(table)
        if table in SEARCHED and (not is_automatic or TELLING in row["texto"]):
            self.index(table, number, row[screened[0]], row.get("tipo"))
        if TABLES[table].is_recalled(row):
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
        """Save what was written. The transaction can then go on as a read."""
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
        failure.remedy = spoken(
            "Mend the cause, which TELAR_DEPURAR=1 spells out, and run `telar migrar` to go on."
        )
        raise failure from None


def _clean_failures(tx: Tx) -> None:
    """An earlier release kept failed commands whole, with any password in them."""
    if not HAS_EXTRAS:
        tx.write("DELETE FROM fallo")
        return
    from telar_extras.agents.failures.record import redact_stored_failures

    redact_stored_failures(tx)


def _finish_upgrade(tx: Tx) -> None:
    """Rebuild all that is derived and set the last version, in one transaction.

    So a version under the last is the record that this is still owed, however often an upgrade was
    killed, and whatever older clients wrote meanwhile.
    """
    missing = sorted(column_names(schema()) - structure(tx))
    if missing:
        remedy = (
            f"Make the tables match {packaged('schema.sql')}, and run `{spoken('telar migrar')}`."
        )
        raise Conflict(f"After its migrations the database still lacks {some(missing)}.", remedy)
    tx.begin(idle=3600)
    rebuild_derived(tx)
    _clean_failures(tx)
    tx.write("UPDATE telar SET esquema = %s", SCHEMA_VERSION)
    tx.commit()


def _open_for_migration(tx: Tx, address: Address) -> int:
    """Wait for any other migration, create the database if need be, and return its version."""
    tx.write(session_settings(tx.connection, 3600) + ", autocommit = 1, lock_wait_timeout = 600")
    if names_a_group(tx.tuples(GROUP_NAME)):
        tx.write(IN_ITS_GROUP)
    if not tx.value("SELECT GET_LOCK(%s, 3000)", f"telar.{digest(address.database)}"):
        raise Unavailable(
            "Another migration has not finished.", spoken("Run `telar migrar` when it has.")
        )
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
        from telar_extras.upkeep.daily_copies import save_before_upgrade

        save_before_upgrade(tx)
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
    note_reached()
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
        self, call: Call, work: Callable[[Tx], T | Later[T]], writing: bool, bulk: bool, wake: bool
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
        self.unsure: tuple[str, T | Later[T]] | None = None

    def _drop_warnings(self) -> None:
        """Forget the warnings of an attempt that is undone."""
        del self.call.warnings[self.earlier_warnings :]

    def _result(self, tx: Tx) -> T | Later[T]:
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

    @contextlib.contextmanager
    def _connected(self, writing: bool) -> "Iterator[Connection[Cursor]]":
        """A connection for one attempt. With several hosts, each looks for the primary anew."""
        import pymysql

        spare = self.call.spare if len(self.database.address.hosts) == 1 else None
        with contextlib.ExitStack() as unless_left:
            connection = (spare and spare.take()) or self.database.connect(writing=writing)
            yield unless_left.enter_context(connection)
            if spare:
                with contextlib.suppress(pymysql.MySQLError):
                    connection.rollback()  # which ends a read
                    spare.leave(connection)
                    unless_left.pop_all()

    def _once(self) -> T:
        writing = self.writing or bool(self.unsure)
        with self._connected(writing or self.call.appends) as connection:
            self.has_connected = True
            set_reply_timeout(connection, 3600 if self.bulk else LOCK_WAIT + self.patience / 3 + 1)
            tx = Tx(connection, self.call, writing)
            tx.begin(idle=600 if self.bulk else 20)
            note_reached()
            is_behind = tx.schema < SCHEMA_VERSION and self.call.needs_present_schema
            if is_behind and self.database.private:
                if not self.call.patient:
                    message = "The private server's data is from an earlier telar."
                    raise Outdated(
                        message, spoken("Any command upgrades it, such as `telar cola`.")
                    )
                connection.rollback()
                migrate(self.database, self.call)
                self.earlier_warnings = len(self.call.warnings)
                return self._once()
            if self.call.needs_present_schema:
                check_version(tx.schema)
            if writing:
                tx.name_holder(self.bulk)
            outcome = self._result(tx)
            tx.commit()
            if isinstance(outcome, Later):
                result = outcome.read(tx)
                tx.commit()
            else:
                result = outcome
        if self.database.private and self.database.wake and (tx.last_change or tx.change_id):
            from telar_extras.upkeep.daily_copies import start_daily_copy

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
            failure.remedy = spoken(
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
    work: Callable[[Tx], T | Later[T]],
    writing: bool,
    bulk: bool = False,
    retry: bool = True,
    wake: bool = True,
) -> T:
    return Attempts(call, work, writing, bulk, wake).run(retry)


@contextlib.contextmanager
def one_connection(call: Call) -> Iterator[None]:
    """Let the transactions in this block share a connection. A new one takes many round trips."""
    if call.spare:  # a block round this one has seen to it
        yield
        return
    call.spare = SpareConnection()
    try:
        yield
    finally:
        call.spare.close()
        call.spare = None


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


# A tag such as </system-reminder> or <|user|>, by which a client tells a model who is speaking.
COMPOUND_NAME = r"[a-z]+[-_:][\w:-]*"
SPEAKER = "system|user|assistant|human|developer|instructions?|important|reminder|context|policy"
CLIENT_TAG = rf"(?i)<(\s*/?\s*(?:{COMPOUND_NAME}|{SPEAKER})(?:\s+[\w-]+=[^<>\n]*)?\s*/?|\|\w+\|)>"


def plain_line(line: str) -> str:
    text = inert(line.replace("\r\n", "\n")).rstrip("\n").replace("\n", "\n      | ")
    return re.sub(CLIENT_TAG, r"‹\1›", text) if "<" in text else text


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

    headers = list(map(spoken, headers))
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
    return (
        [Aside(f"{indent}… and {count} more; {spoken('--limite')} 0 shows all.")]
        if count > 0
        else []
    )


def section(heading: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return ["", Heading(spoken(heading)), *body] if body else []


def rendered_size(line: str) -> int:
    return len(plain_line(line)) + 1


def shortened(line: str, size: int) -> str:
    """`line`, cut so that it takes at most `size` characters once rendered."""
    if len(line) < size and rendered_size(line) <= size:
        return line
    return type(line)(truncated(line[:size], size, rendered_size, " […]"))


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
            elif name in ("tipo", "relacion", "alcance"):
                fields[name] = spoken(str(value))
        return [spoken(template).format_map(fields)]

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
    admit: Callable[[Tx, "GuardedCall"], None] | None = None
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
    parts: tuple["Kind", ...] = ()  # for an option that takes several values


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
        allowed = "" if high is None else f" from {low} to {high}"
        raise ValueError(f"{echo(text)} is not a whole number{allowed}.")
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
LINE_NO = Kind("LN", lambda text: whole_number(text.strip().removeprefix("L")))  # L7, or 7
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


class Command(NamedTuple):
    """A declared command.

    Its function takes a GuardedCall, and opens each transaction with `call.transact`; or, if it
    `runs_in_tx`, it takes the one transaction that is opened for it.
    """

    name: str
    group: str
    need: Need
    view: View[Any]
    function: Callable[..., object]
    runs_in_tx: bool = False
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
            origin: object = typing.get_origin(hint)
            is_many = origin is tuple
            is_optional = is_many or hint is bool or type(None) in typing.get_args(hint)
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
            flag = spoken(label_of(name, param))
            if param.kind and param.kind.words:
                values = list(map(spoken, values))
            if param.help is None:
                arguments += values
            elif param.kind is None:
                options.append(flag)
            elif param.many:
                for value in values:
                    options += [flag, value]
            else:
                options += [flag, *values]
        words = arguments + options
        if any(word.startswith("-") and word != "-" for word in arguments):
            words = [*options, "--", *arguments]
        return f"telar {spoken_verb(self.name)} {shlex.join(words)}".rstrip()

    def shown(self, result: object, given: Mapping[str, object]) -> list[str]:
        """A result as lines of text.

        Whoever asks for a number of rows gets room for them, and 0 has no bound.
        """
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
        return bounded(lines, size, spoken("--limite 0 shows all"))

    def help(self) -> tuple[str, list[str]]:
        """Its docstring, and the examples in it: the lines that start with $."""
        docstring = (self.function.__doc__ or "").replace("\n    ", "\n").strip()
        text, *examples = docstring.split("\n$ ")
        return text, examples

    def usage_error(self, message: str) -> BadInput:
        _, examples = self.help()
        remedy = f"For example: `{examples[0]}`. See `telar {self.name} --help`."
        return BadInput(message, spoken(remedy))


# The commands that extras have, by the module in telar_extras that declares them. It is imported
# only when one of them is asked for.
EXTRAS = {
    "agents.failures.commands": ("fallo listar", "fallo descartar", "fallo guardar"),
    "agents.hook": ("gancho",),
    "agents.installing": ("ganchos instalar", "ganchos quitar"),
    "agents.mcp.command": ("mcp",),
    "agents.shift.command": ("turno",),
    "desk.inbox": ("bandeja",),
    "desk.report": ("informe",),
    "desk.board.command": ("tablero",),
    "desk.map": ("mapa",),
    "importing.command": ("importar",),
    "importing.exporting": ("exportar",),
    "record.identity": ("cobertura", "alias", "fusionar", "separar", "distintos"),
    "record.extraction": ("proponer", "converger"),
    "record.doubts": ("dudas",),
    "upkeep.server_commands": (
        "servidor estado",
        "servidor arrancar",
        "servidor copiar",
        "servidor parar",
    ),
    "upkeep.blanking": ("tachar",),
    "upkeep.doctor": ("doctor",),
}
EXTRA_OF = {name: module for module, names in EXTRAS.items() for name in names}
DECLARED: dict[str, Command] = {}  # telar.py's own, and those of the extras that are imported


def command_names() -> list[str]:
    return [*(name for name in DECLARED if name not in EXTRA_OF), *EXTRA_OF]


def is_command(name: str) -> bool:
    return name in DECLARED or name in EXTRA_OF


def is_available(name: str) -> bool:
    return HAS_EXTRAS or name not in EXTRA_OF


def command_named(name: str) -> Command:
    if not is_available(name):
        raise lacking_extras(f"`telar {name}`")
    if name not in DECLARED:
        importlib.import_module(f"telar_extras.{EXTRA_OF[name]}")
    return DECLARED[name]


def all_commands() -> dict[str, Command]:
    """Every command, by its name. This imports all the extras that have any."""
    return {name: command_named(name) for name in command_names()}


def command(
    name: str, group: str, need: Need, view: View[T], **more: Any
) -> "Callable[[Callable[Concatenate[GuardedCall, ...], T | Outcome[T]]], None]":
    """Declare a command that opens its own transactions. `more` are other fields of a Command."""

    def declare(function: Callable[..., object]) -> None:
        DECLARED[name] = Command(name, group, need, view, function, **more)

    return declare


def tx_command(
    name: str, group: str, need: Need, view: View[T], **more: Any
) -> Callable[[Callable[Concatenate[Tx, ...], T | Outcome[T] | Later[T]]], None]:
    """Declare a command that is all one transaction."""

    def declare(function: Callable[..., object]) -> None:
        DECLARED[name] = Command(name, group, need, view, function, runs_in_tx=True, **more)

    return declare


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
        self.encoding_notes: list[str] = []  # warnings that outlast a retry
        self._has_read_stdin = False

    def _from_stdin(self, label: str) -> str:
        if self._has_read_stdin:
            raise BadInput("Only one text can be read from stdin.", "Give the others as arguments.")
        self._has_read_stdin = True
        most = MAX_TEXT + 3  # with a BOM
        data = self.console.stdin().read(most + 1)
        if len(data) > most:
            raise too_long(label, MAX_TEXT)
        text = decoded(data, "stdin")
        self.encoding_notes += present([encoding_note(text, "stdin")])
        return str(text)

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
        """One value of a parameter, checked and converted.

        Files and stdin are read here, so that a slow pipe keeps no transaction waiting.
        """
        if kind.parts:
            pairs = zip(kind.parts, listed(given), strict=True)
            return tuple(self._value(label, part, value) for part, value in pairs)
        if type(given) not in (str, int):
            raise ValueError("it is not text.")
        text = str(given)
        if kind is FILE_OR_FOLDER and text != "-" and os.path.isdir(text):
            return Input(text)
        if kind.form == "input":
            file = InputFile(text, self.console.stdin, on_odd_encoding=self.encoding_notes.append)
            return self.files.enter_context(contextlib.closing(file))
        if kind.form == "tracked":
            return self.around.file(valid_path(text))
        if kind.form in ("text", "erasable", "reason"):
            return self._text(label, kind.form, text)
        return kind.read(valid_argument(text))

    def _read(self, name: str, param: Param) -> object:
        label = spoken(label_of(name, param))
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

    @overload
    def transact(self, work: Callable[[Tx], Later[T]]) -> T: ...

    @overload
    def transact(
        self, work: Callable[[Tx], T | Later[T]], writing: bool | None = None, retry: bool = True
    ) -> T: ...

    def transact(
        self, work: Callable[[Tx], T | Later[T]], writing: bool | None = None, retry: bool = True
    ) -> T:
        def guarded(tx: Tx) -> T | Later[T]:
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
        if self.command.runs_in_tx:
            return self.transact(lambda tx: function(tx, **self.values))
        return function(self, **self.values)

    def flags_for(self, name: str, arguments: Sequence[object], flags: Row) -> Row:
        """The flags that this caller must add to another command.

        A person holds no job, so a guarded command needs their --como too.
        """
        if not is_available(name):
            return {}
        declared = command_named(name)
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
                {**self.given, "como": known[0] if len(known) == 1 else spoken(SOMEONE)}
            )
            who = spoken('to add themselves with `telar nuevo persona "Their name"`, and')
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


def held_path(call: Call, session: str | None = None) -> str | None:
    """The file in which `keep_held` keeps a session's job.

    There is none for the private server, which any command can start.
    """
    url = call.caller.url or configured_url()
    return home_path("reservas", digest(f"{url} {session or call.caller.session}")) if url else None


def read_held(path: str | None) -> HeldJob | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return HeldJob(**json.loads(read_bytes(path or "") or b""))
    return None


def write_held(path: str, held: HeldJob) -> None:
    write_scratch(path, compact(held._asdict()).encode())


def keep_held(call: Call) -> None:
    """Keep the server's last word on the caller's job, for when it cannot be reached."""
    with contextlib.suppress(OSError, TelarError):
        path = held_path(call) if call.was_admitted else None
        if path is None:
            return
        if call.held is None:
            os.unlink(path)
            return
        held = call.held._replace(has_unread_rules=bool(call.has_unread_rules))
        kept = read_held(path)
        if kept and kept.lease == held.lease and call.has_unread_rules is None:
            held = held._replace(has_unread_rules=kept.has_unread_rules)
        if kept is None or held._replace(ends=kept.ends) != kept:
            write_held(path, held)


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
    if not is_command(name):
        return Outcome(error=BadInput(f"No such command {echo(name)}.", "See `telar --help`."))
    call = GuardedCall(command_named(name), caller, params)
    outcome = _outcome_of(call)
    may_be_undone = outcome.error and call.held and not isinstance(outcome.error, UnreadRules)
    if not may_be_undone:
        keep_held(call)
    if outcome.error:
        call.complete(outcome.error)
        typed = itertools.chain.from_iterable(map(listed, params.values()))
        hide_secrets(outcome.error, typed, caller.url)
    notices = list(itertools.chain.from_iterable(call.news.values()))
    notices += [Alert(f"warning: {warning}") for warning in call.encoding_notes + call.warnings]
    return outcome._replace(notices=notices)


# --- Reading telar's own command line ---
# The shell and the hook both read a line here, so that the hook sees what would really run.

EVERYWHERE = {
    "json": Param(None, "Print one JSON object."),
    "sesion": Param(Kind("NAME"), "Who is calling, when that cannot be told otherwise."),
}


def normalise_word(text: str) -> str:
    return fold(text).replace("_", "-")


def subcommands(path: str) -> dict[str, str]:
    """The words that can follow these, each with the name of a command that it leads to."""
    prefix = f"{path} ".lstrip()
    names = (name for name in command_names() if name.startswith(prefix))
    return {name.removeprefix(prefix).split()[0]: name for name in names}


def next_word(path: str, typed: str) -> str | None:
    """Which of the words that can follow these was typed, in Spanish or English."""
    words = subcommands(path)
    if fold(typed) in words:
        return fold(typed)
    return first_of(word for word in words if fold(typed) in english_for(word, "commands"))


Options = Mapping[str, tuple[str, Param]]  # by its flag, each option's name and declaration


def options_of(name: str) -> Options:
    """The options of a command or a family, by the flag of each."""
    params = EVERYWHERE | command_named(name).params() if is_command(name) else EVERYWHERE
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
    """Whether a word of a command line is an option.

    Text such as "- first point" is not. Nor, for `buscar`, is a flag that it does not have.
    """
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
        self.spellings: list[tuple[str, str]] = []  # each word of its name, as typed and in Spanish
        self.has_english_flag = False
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
                self.spellings.append((fold(word), known))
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
        self.has_english_flag |= normalise_word(word.partition("=")[0]) != flag_of(name)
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
        params = command_named(self.name).params() if self.is_command else {}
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
        return is_command(self.name)

    @property
    def whole(self) -> bool:
        return self.is_command and not self.strays

    def speech(self) -> Speech:
        """Its name says in which words it was asked. One such as `log` leaves that open."""
        is_english = any(typed != word for typed, word in self.spellings)
        if is_english or any(english_command(word) != word for _, word in self.spellings):
            return Speech(is_english, is_json=self.json)
        kind = token(self.params.get("tipo", ""))
        has_english = self.has_english_flag or (bool(kind) and kind not in LINE_TYPES)
        return Speech(has_english, is_open=True, is_json=self.json)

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
    prioridad: NotRequired[int | None]  # these seven are a job's
    vence: NotRequired[datetime | None]
    no_antes: NotRequired[datetime | None]
    aparcado: NotRequired[bool]
    descartado: NotRequired[bool]
    en_revision: NotRequired[bool]  # it is closed, and its work is not yet on the main branch
    revertido: NotRequired[bool]  # its work was there, and has been undone
    general: NotRequired[bool]  # a rule's, where it matters
    repositorio: NotRequired[str | None]  # and the one that it is confined to, if any


class Detailed(Card, Contents, total=False):
    version: int
    aprueba: list["Node"]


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
    repo: str  # the key of the repository that it was made in; empty if it is everyone's
    cuerpo: Body
    integracion: str | None  # a job's open mark of INTEGRATION_MARKS, if it has one

    @property
    def ref(self) -> str:
        """How to name it in a command that will be pasted into a shell."""
        is_usable = is_shell_safe(self.nombre) and not reference_in(self.nombre)
        return self.nombre if is_usable else str(self.id)

    @property
    def vence(self) -> datetime | None:
        return None if self.plazo == NEVER else self.plazo

    @property
    def is_done(self) -> bool:
        return bool(self.cerrado and not self.descartado)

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
            card["en_revision"] = self.is_done and self.integracion == "sin_integrar"
            card["revertido"] = self.is_done and self.integracion == "revertido"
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


ALL_JOBS = "SELECT id FROM nodo WHERE tipo = 'trabajo'"
OPEN_STATES = ("pendiente", "abierto", "bloqueado")
UNUSED_STATES = ("retirado", "archivado", "fusionado")


# What the main branch shows of a closed job's work: it is not there yet, or it was undone there.
INTEGRATION_MARKS = ("sin_integrar", "revertido")


def integration_of(node: str) -> str:
    """SQL for a Node's `integracion`, by the alias of its row."""
    return f"""IF({node}.sin_empezar, NULL, (SELECT MAX(clase) FROM marca FORCE INDEX (por_nodo)
        WHERE nodo = {node}.id AND clase IN {INTEGRATION_MARKS} AND baja IS NULL))"""


def join_version(node: str, version: str) -> str:
    """SQL that joins a node's present version, by their aliases."""
    return f"""STRAIGHT_JOIN version {version}
        ON {version}.nodo = {node}.id AND {version}.numero = {node}.version"""


def node_columns(node: str, version: str) -> str:
    """SQL for the columns that make a Node, by the aliases of its row and its version's."""
    columns = {name: f"{node}.{name}" for name in Node._fields}
    columns["titulo"] = f"{version}.titulo"
    columns["cuerpo"] = f"{version}.cuerpo"
    columns["integracion"] = f"{integration_of(node)} AS integracion"
    return ", ".join(columns.values())


def as_node(row: Row) -> Node:
    """From a row that has `node_columns`, and perhaps others."""
    fields = {name: row[name] for name in Node._fields}
    fields["cuerpo"] = json.loads(row["cuerpo"])
    return Node(**fields)


def select_nodes(tx: Tx, where: str, *values: object, **names: object) -> list[Node]:
    ask = f"SELECT {node_columns('n', 'v')} FROM nodo n {join_version('n', 'v')} WHERE {where}"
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


class NameMatch:
    def __init__(self, naming: Naming, node: Node) -> None:
        self.naming = naming
        self.node = node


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

    def read(self, texts: Iterable[str]) -> "Names":
        ask = f"""SELECT k.id AS numero, k.buscada, k.grado, {node_columns("n", "v")} FROM (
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
            STRAIGHT_JOIN nodo n ON n.id = m.{"raiz" if self.follow else "id"}
            {join_version("n", "v")}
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
        listing = " or ".join(suggest("listar", spoken(kind)) for kind in types or ["TIPO"])
        if found:
            wanted = " or ".join(map(english, types))
            message = f"{found[0].nombre} is a {english(found[0].tipo)}, not a {wanted}."
            raise BadInput(message, f"See {listing}.")
        if not text.strip():
            raise BadInput("A node's name is empty.", f"Give its name or number; see {listing}.")
        names = near_names(self.tx, text)
        remedy = f"{near_hint(names)}See {listing}."
        if text.isdecimal() and not types:
            remedy += f" For a lesson or a fact, write '#{text[:20]}'."
        if "persona" in types:
            remedy += f" A person is added with {suggest('nuevo', spoken('persona'), 'NAME')}."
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
    """The node that an option names, or None if it was not given."""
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


def walk_sql(
    start: str,
    out: Sequence[str] = (),
    back: Sequence[str] = (),
    apart: bool = False,
    only: str = "TRUE",
) -> str:
    """SQL for table `w`: the nodes in the list or query `start`, and all that they lead to.

    It follows the relations in `out` forwards and those in `back` backwards, where `only` holds of
    the link. With `apart`, w.semilla tells from which of the given nodes each was reached.
    """
    selects = [f"SELECT {'id' if apart else '0'}, id FROM nodo WHERE id IN {start}"]
    steps = [hop("w.id", out)] if out else []
    if only != "TRUE":
        # Thousands of links may come into a node. One relation at a time, the index skips them.
        steps += [hop("w.id", [relation], back=True) for relation in back]
    elif back:
        steps.append(hop("w.id", back, back=True))
    selects += [f"SELECT w.semilla, there.raiz FROM w {step} WHERE {only}" for step in steps]
    return f"WITH RECURSIVE w (semilla, id) AS ({' UNION '.join(selects)}) "


def walk(
    tx: Tx, ids: Collection[int], out: Sequence[str] = (), back: Sequence[str] = ()
) -> set[int]:
    return (
        set(tx.column(walk_sql("%s", out, back) + "SELECT id FROM w", set(ids))) if ids else set()
    )


def links(
    tx: Tx,
    ids: Collection[int],
    relations: Sequence[str],
    back: bool = False,
    via: str | None = None,
) -> list[Link]:
    """The open links out of these nodes, or into them. `via`, a `walk_sql`, first widens them."""
    if not ids:
        return []
    origin, target = ("there", "here") if back else ("here", "there")
    ask = f"""{via or walk_sql("%s")}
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
    ask = f"""{walk_sql("%s")} SELECT w.id AS de, {node_columns("n", "v")}
        FROM w {hop("w.id", [relation], back=True)}
        STRAIGHT_JOIN nodo n ON n.id = there.raiz {join_version("n", "v")}
        WHERE {only} ORDER BY e.id"""
    rows = grouped(tx.rows(ask, set(ids)) if ids else [], lambda row: int(row["de"]))
    return {node: distinct_nodes(map(as_node, rows[node])) for node in ids}


def mark(tx: Tx, node: int, kind: str, ref: int | None = None, by: int | None = None) -> None:
    tx.open("marca", nodo=node, clase=kind, ref=ref, por=by)


def unmark(tx: Tx, node: int, kind: str) -> None:
    tx.close("marca", "nodo = %s AND clase = %s", node, kind)


def update_node(tx: Tx, ids: Collection[int], **columns: object) -> None:
    assignments = ", ".join(f"{name} = %s" for name in columns)
    for part in chunks(ids, 5000):
        tx.write(f"UPDATE nodo SET {assignments} WHERE id IN %s", *columns.values(), part)


def unarchive(tx: Tx, *nodes: int) -> None:
    """Bring back from the archive all that these nodes work with."""
    ask = f"""{walk_sql("%s", out=SCOPE)}
        SELECT n.id, n.nombre FROM w STRAIGHT_JOIN nodo n ON n.id = w.id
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
    return known[0] if len(known) == 1 else spoken(SOMEONE)


def as_whom(tx: Tx) -> str:
    return f"{spoken('--como')} {shell_word(someone(tx))}"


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


def repo_trait(repo: str) -> str:
    return f"r{repo[:10]}"


def own_traits(body: Body, repo: str) -> list[str]:
    return [*map(tag_trait, body.get("etiquetas", ())), *map(repo_trait, present([repo]))]


def joined_traits(own: Iterable[object], inherited: Collection[str] = ()) -> str:
    """What column nodo.rasgos holds, such as ",12,r7d793037a0,t5d41402abc4b,".

    A job's traits are its tags and the ids of what it uses, follows or is part of, and those of its
    parents; and its repository, or else theirs. They make a filter one read of an index, however
    deep the plan is.
    """
    traits = set(map(str, own))
    has_repo = any(trait.startswith("r") for trait in traits)
    for trait in present(",".join(inherited).split(",")):
        if not (has_repo and trait.startswith("r")):
            traits.add(trait)
    text = ",".join(["", *sorted(traits), ""])
    return UNLISTED if UNLISTED in traits or len(text) > MOST_TRAITS else text


def store_node(tx: Tx, kind: str, name: str, title: str, body: Body, **columns: Any) -> int:
    """A node's row and first version. A job starts as a free one; `settle` corrects that."""
    number = tx.next_id("nodo")
    row: Row = {"estado": "vigente", "creado": tx.now, "autor": tx.session, "repo": ""}
    if kind == "trabajo":
        row |= {
            "estado": "pendiente",
            "libre": True,
            "prioridad": body.get("prioridad", DEFAULT_PRIORITY),
            "plazo": body.get("vence", NEVER),
            "no_antes": body.get("no_antes"),
            "rasgos": joined_traits(own_traits(body, columns.get("repo", ""))),
        }
    tx.open(
        "nodo",
        tipo=kind,
        raiz=number,
        version=1,
        **head_columns(name, title, body),
        **row | columns,
    )
    tx.open("version", nodo=number, numero=1, nombre=name, titulo=title, cuerpo=body)
    tx.index(kind, number, "\n".join(node_texts(name, title, body)))
    return number


def sketch(number: int, kind: NodeType, name: str, title: str) -> Node:
    """A node that was just stored, as far as it is known without reading it back."""
    fields: Row = dict.fromkeys(Node._fields)
    fields.update(id=number, raiz=number, tipo=kind, nombre=name, titulo=title)
    fields.update(estado="vigente", cuerpo={})
    return Node(**fields)


def head_columns(name: str, title: str, body: Body) -> Row:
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
    update_node(tx, [node.id], version=node.version + 1, **head_columns(name, title, body))


def state_of(card: Card) -> str:
    """Its state, or for a closed job, whichever says more."""
    special = (state for state in ("descartado", "revertido", "en_revision") if card.get(state))
    return first_of(special) or card["estado"]


def named(node: Node | Card) -> str:
    """Name and title, with its state when that is no longer the ordinary one."""
    card = node.card() if isinstance(node, Node) else node
    text = card["nombre"]
    if card["estado"] not in ("vigente", "pendiente", "abierto"):
        text += f" [{spoken(state_of(card))}]"
    if card["titulo"] != card["nombre"]:
        text += f": {card['titulo']}"
    return text


def job_lines(label: str, jobs: Iterable[Node]) -> list[str]:
    return [f"  {label}: {clip(named(job), 200)}" for job in jobs]


class Scope:
    """A job and what it works with: its parents, and the procedures and resources of them all."""

    def __init__(self, tx: Tx, job: int) -> None:
        self.job = job
        edges = links(
            tx, [job], (*SCOPE, "bloqueado_por", "nace_de"), via=walk_sql("%s", out=SCOPE)
        )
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


@once
def scope_of(tx: Tx, job: int) -> Scope:
    """A job's Scope, read once. It is only for a command that changes none of its links."""
    return Scope(tx, job)


# --- History ---
# One reading of the records and their changes serves `ver --historia`, `cambios`, the notices
# to a holder, and every question of the kind "has someone else touched this since?".


FOLLOWING = "seguir"  # the command under which a change that came through git is recorded
IMPORTING = ("importar", FOLLOWING)  # the commands whose records come from elsewhere


def as_git(call: Call) -> Call:
    """The call under which to record what git shows, whoever's command came across it."""
    return Call(FOLLOWING, call.caller._replace(session="git", agent=None, parent=None))


def follow_main_branch(call: Call, everywhere: bool = False) -> None:
    """Before a reading: record which closed jobs the main branch has taken in, or reverted.

    That is in the caller's clone; with `everywhere`, also in the others of this machine.
    """
    if HAS_EXTRAS and (everywhere or call.around.top()):
        from telar_extras.git.integration import follow

        follow(call, everywhere)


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
    return f"""SELECT '{name}' AS registro, {place} AS lugar, {record.number} AS id, n.raiz AS nodo,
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
    since: datetime | None = None,
) -> Page[Event]:
    """The last `limit` openings and closings past change `after`, oldest first, and their total.

    `others` leaves out the caller's own. `lines` keeps only log lines of those types. `without` are
    changes to leave out, as are any made before `since`.
    """
    selects: list[str] = []
    for name in kinds:
        only = []
        if others:
            only.append("c.sesion <> %(session)s")
        if since:
            only.append("c.fecha >= %(since)s")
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
        since=since,
    )
    for row in found:
        del row["lugar"]
        row["cierra"] = bool(row["cierra"])
    return with_nodes(tx, found[::-1], "nodo", "otro", "trabajo", "persona"), total


def change_before(tx: Tx, since: datetime) -> int:
    """No change up to this one was made since then. One that a join brought later may be older."""
    ask = "SELECT COALESCE(MIN(id) - 1, %s) FROM cambio WHERE fecha >= %s"
    return int(tx.value(ask, tx.last_change, since))


# What is said when a record opens, and when it closes. {kind}, {text} and {other} are what its
# Record selects.
RECORD_PHRASES = {
    "version": ["version {kind}: {text}"],
    "enlace": ["linked: {kind} {other}", "unlinked: {kind} {other}"],
    "enlazado": ["linked: {other} {kind} this", "unlinked: {other} {kind} this"],
    "linea": ["{kind} L{id}: {text}"],
    "dato": ["learned #{id} {kind}: {text}", "withdrew #{id} {kind}: {text}"],
    "juicio": ["{kind} {text}"],
    "aprobacion": ["approval {kind}: {text}", "approval no longer {kind}: {text}"],
}
# The same for table `marca`, by class.
MARK_PHRASES = {
    "cerrado": ["closed", "reopened"],
    "descartado": ["discarded", "reopened"],
    "sin_integrar": ["its work is not on the main branch", "no longer in review"],
    "revertido": ["its work was reverted", "its work is back"],
    "sin_culpa": ["given back through no fault of its own"],
    "retirado": ["retired", "no longer retired"],
    "propio": ["made to be done at once", "no longer only its maker's"],
    "espera": ["waits for something outside", "its wait ended"],
    "de_aviso": ["made from a reminder"],
    "archivado": ["archived", "brought back from the archive"],
    "acciones_archivadas": ["routine actions archived", "routine actions brought back"],
    "aviso_archivado": ["a finished reminder archived", "a finished reminder brought back"],
    "leccion_archivada": ["a lesson archived", "a lesson brought back"],
    "reemplazada": ["a decision superseded"],
    "tachado": ["leaked text blanked"],
    "fusionado": ["merged into", "separated from"],
    "distinto": ["declared different from", "no longer declared different from"],
}


def event_text(event: Event) -> str:
    """What one opening or closing of a record did, in words."""
    kind = event["clase"]
    other = event["otro"].nombre if event["otro"] else ""
    which = -1 if event["cierra"] else 0  # each has a phrase for its opening, and one for its end
    if event["registro"] == "marca":
        verb = MARK_PHRASES.get(kind, [kind, f"no longer {kind}"])[which]
        return f"{verb} {other}".strip()
    usual = ["{what}: {text}", "ended {what}: {text}"]
    phrase = RECORD_PHRASES.get(event["registro"], usual)[which]
    kind = spoken_slot(kind) if event["registro"] == "dato" else spoken(kind)
    what = f"{spoken(event['registro'])} {kind}".strip()
    return phrase.format(what=what, kind=kind, text=event["texto"], other=other, id=event["id"])


def changer_of(change: Change) -> str:
    return change["persona"].nombre if change["persona"] else change["sesion"]


def history_lines(events: Iterable[Event], name_nodes: bool = False) -> Iterator[str]:
    for change in grouped(events, lambda event: event["cambio"]).values():
        first = change[0]
        during = f", during {first['trabajo'].nombre}" if first["trabajo"] else ""
        reason = f": {first['motivo']}" if first["motivo"] else ""
        verb = spoken_verb(first["orden"])
        yield f"  {when(first['fecha'])} {verb} [{changer_of(first)}{during}]{reason}"
        for event in change:
            subject = f"{event['nodo'].nombre} " if name_nodes else ""
            yield f"    {subject}{event_text(event)}"
            for field, value in event.get("contenido", {}).items():
                yield f"      {spoken(field)}: {as_text(value)}"


def news_lines(job: str, events: list[Event], total: int) -> Iterator[str]:
    if events:
        changed = f"others have changed what {job} relies on"
        yield Alert(f"warning: {changed}; `{spoken('telar contexto')}` shows it as it is now.")
    for event in events:
        yield f"  {changer_of(event)} on {event['nodo'].nombre}: {clip(event_text(event), 200)}"
    if total > len(events):
        yield f"  … and {total - len(events)} earlier"


# --- The log ---


def successor_of(line: str) -> str:
    """SQL for column `reemplazada_por`: the decision that superseded the line with that id."""
    return f"""(SELECT MAX(por) FROM marca FORCE INDEX (por_ref)
        WHERE clase = 'reemplazada' AND ref = {line} AND baja IS NULL) AS reemplazada_por"""


def line_columns(row: str) -> str:
    """SQL for the columns that make a Line, of a row of `linea` by its alias."""
    own = ", ".join(f"{row}.{name}" for name in ("id", "tipo", "texto", "fecha", "sesion", "auto"))
    return f"{own}, {person_behind(f'{row}.alta')}, {successor_of(f'{row}.id')}"


class Written(TypedDict):
    id: int
    texto: str
    fecha: datetime
    sesion: str
    como: NotRequired[str | None]  # the person who wrote it
    reemplazada_por: NotRequired[int | None]  # the decision that superseded this one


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


def add_dated_line(
    tx: Tx, node: int, kind: str, text: str, at: datetime, author: str, auto: bool = False
) -> None:
    """A line that someone wrote elsewhere, with its own date. A credential in it is blanked."""
    text = without_credentials(tx, valid_text(text, f"A line of type {kind}"))
    if auto:  # these quote the file, unlike other automatic lines
        screen(tx, text)
    tx.open(
        "linea", nodo=node, tipo=kind, auto=auto, texto=text, fecha=at, sesion=author[:MAX_NAME]
    )


def as_line(row: Line) -> Line:
    return {**row, "auto": bool(row["auto"])}


def read_log(tx: Tx, node: Node, limit: int, archived_up_to: int) -> Page[Line]:
    """A node's last lines, oldest first, and their total, without the actions up to that line."""

    source = """FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN linea r ON r.nodo = n.id
        WHERE n.raiz IN %s AND (r.tipo <> 'accion' OR r.id > %s)"""
    found, total = tx.page(line_columns("r"), source, "r.id DESC", limit, [node.id], archived_up_to)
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


def supersede_decision(tx: Tx, old: int, new: int) -> None:
    line = tx.row(f"SELECT r.nodo, {line_columns('r')} FROM linea r WHERE r.id = %s", old)
    if not line or old == new:
        raise NotFound(
            f"There is no log line L{old}.", f"{suggest('porque', spoken('NODO'))} has them."
        )
    if line["tipo"] != "decision":
        raise BadInput(
            f"L{old} is of type {spoken(line['tipo'])}.", "Only a decision is superseded."
        )
    if line["reemplazada_por"]:
        current = f"L{current_decisions(tx, [line])[old]['id']}"
        message = f"L{old} was already superseded, and {current} is the one that stands."
        raise Conflict(message, f"Read it with {suggest('ver', current)}, and supersede that.")
    mark(tx, line["nodo"], "reemplazada", old, by=new)


def current_decisions(tx: Tx, lines: Iterable[Mapping[str, Any]]) -> dict[int, Row]:
    """For each of these lines that was superseded, the decision that stands in its place now."""
    old = [line["id"] for line in lines if line.get("reemplazada_por")]
    ask = f"""WITH RECURSIVE chain (antigua, id) AS (
            SELECT id, id FROM linea WHERE id IN %s
            UNION SELECT antigua, m.por FROM chain
            JOIN marca m ON m.clase = 'reemplazada' AND m.ref = chain.id AND m.baja IS NULL)
        SELECT antigua, r.nodo, {line_columns("r")} FROM chain JOIN linea r ON r.id = chain.id
        HAVING reemplazada_por IS NULL ORDER BY r.id"""
    rows = tx.rows(ask, old) if old else []
    return {row.pop("antigua"): row | {"auto": False} for row in rows}


def with_current(
    tx: Tx, lines: Sequence[T], shaped: Callable[[Row, T], T], newest_first: bool = True
) -> list[T]:
    """These lines, and beside each superseded decision the one that stands now.

    `shaped` makes that one's row like the line that it comes for.
    """
    rows = cast("Sequence[Row]", lines)
    current = current_decisions(tx, rows)
    own = {row["id"]: line for row, line in zip(rows, lines, strict=True)}
    found: dict[int, T] = {}
    for number in own if newest_first else reversed(own):
        if successor := current.get(number):
            standing = own.get(successor["id"]) or shaped(successor, own[number])
            found.setdefault(successor["id"], standing)
            # It may have been superseded several times, and only the last is shown.
            cast(Row, own[number])["reemplazada_por"] = successor["id"]
        found.setdefault(number, own[number])
    return list(found.values() if newest_first else reversed(found.values()))


def with_successor(text: str, successor: int | None) -> str:
    """A decision's text, after the number of any that superseded it."""
    return f"(superseded by L{successor}) {text}" if successor else text


def line_text(line: Written) -> str:
    return with_successor(line["texto"], line.get("reemplazada_por"))


def log_line(line: Line) -> str:
    who = "auto" if line["auto"] and not line.get("como") else writer_of(line)
    text = (
        f"  L{line['id']} {when(line['fecha'])} {spoken(line['tipo'])} [{who}]: {line_text(line)}"
    )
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
    return links(tx, ids, WAITS, via=walk_sql("%s", out=WAITS, back=["parte_de"]))


def refuse_cycles(tx: Tx, ids: Collection[int]) -> None:
    cycle = first_of(Waits(waits_around(tx, ids)).cycles())
    if cycle is None:
        return
    nodes = load(tx, ends_of(cycle))
    path = [
        f"{nodes[edge.origin].nombre} {spoken(edge.relation)} {nodes[edge.target].nombre}"
        for edge in cycle
    ]
    message = f"That would make a cycle, in which each waits on the next: {some(path, 30)}."
    dropping = suggest("desenlazar", "A", spoken("RELACION"), "B", motivo=...)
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
    traits = [*scope, *own_traits(body, job.repo)]
    return job._replace(
        prioridad=body.get("prioridad", priority),
        plazo=due,
        no_antes=max(starts, default=None),
        rasgos=joined_traits(traits, [parent.rasgos for parent in parents]),
    )


class Standing:
    """What the links say about some jobs: who blocks each, and what it takes from its parents."""

    def __init__(self, tx: Tx, jobs: Collection[int]) -> None:
        with_parents = walk_sql("%s", out=["parte_de"])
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


class StateChange:
    """A job whose stored state is not the one that its links give."""

    def __init__(self, before: Node, after: Node, blockers: list[Node]) -> None:
        self.before = before
        self.after = after
        self.blockers = blockers

    @property
    def blocks(self) -> bool:
        return self.after.estado == "bloqueado" and self.before.estado != "bloqueado"

    @property
    def unblocks(self) -> bool:
        return self.before.estado == "bloqueado" and self.after.estado != "bloqueado"

    @property
    def ends_its_parts(self) -> bool:
        """Whether the job is now free because its last open part has closed."""
        return self.after.libre and not self.before.libre and not self.unblocks


def unsettled(tx: Tx, jobs: Collection[int]) -> Iterator[StateChange]:
    having_parts = f"""{walk_sql("%s")} SELECT w.id, MAX(there.cerrado IS NULL)
        FROM w {hop("w.id", ["parte_de"], back=True)} GROUP BY w.id"""
    for part in chunks(sorted(jobs), 5000):
        standing = Standing(tx, part)
        has_open_parts = dict(tx.tuples(having_parts, part))
        for job in part:
            after = standing.settled(job, has_open_parts.get(job))
            if after != standing.nodes[job]:
                yield StateChange(standing.nodes[job], after, standing.blockers(job))


def store_states(tx: Tx, nodes: Iterable[Node]) -> None:
    """Store these jobs' states. Those that end up alike share one UPDATE."""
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
    """SQL for table `g`: each rule over the %(jobs)s, and the node that brings it.

    A general rule that belongs to a repository governs the jobs that are made or worked there, or
    are about to be worked in %(repo)s. A repository also obeys the rules of its unsettled kin.
    """
    general = "x.tipo = 'regla' AND x.estado = 'vigente' AND x.general = 1"
    return f"""WITH RECURSIVE w (semilla, id) AS (
            SELECT id, id FROM nodo WHERE id IN %(jobs)s
            UNION SELECT w.semilla, there.raiz FROM w {hop("w.id", SCOPE)}
        ), homes (semilla, repo) AS (
            SELECT w.semilla, j.repo FROM w STRAIGHT_JOIN nodo j ON j.id = w.id
            UNION SELECT w.semilla, r.repo FROM w STRAIGHT_JOIN repositorio r ON r.nodo = w.id
            UNION SELECT nodo, repo FROM lugar IGNORE INDEX (por_repo) WHERE nodo IN %(jobs)s
            UNION SELECT id, %(repo)s FROM nodo WHERE id IN %(jobs)s
        ), kin (semilla, repo) AS (
            SELECT h.semilla, r.signo FROM homes h STRAIGHT_JOIN repositorio r ON r.repo = h.repo
            WHERE r.clase = 'pariente' AND r.baja IS NULL
        ), of_kin (semilla, id) AS (
            SELECT k.semilla, n.raiz FROM kin k STRAIGHT_JOIN repositorio r ON r.repo = k.repo
                STRAIGHT_JOIN nodo n ON n.id = r.nodo
            UNION SELECT of_kin.semilla, there.raiz FROM of_kin {hop("of_kin.id", SCOPE)}
        ), g AS (
            SELECT u.semilla, there.raiz AS regla, u.id AS por
                FROM (SELECT * FROM w UNION ALL SELECT * FROM of_kin) u
                {hop("u.id", ["rige"], back=True)} WHERE there.estado <> 'retirado'
            UNION ALL SELECT NULL, id, NULL FROM nodo x WHERE {general} AND x.repo = ''
            UNION ALL SELECT h.semilla, x.id, NULL
                FROM (SELECT * FROM homes UNION ALL SELECT * FROM kin) h
                STRAIGHT_JOIN nodo x FORCE INDEX (estados) ON {general} AND x.repo = h.repo
                WHERE h.repo <> ''
        ) """


@once
def rule_versions(tx: Tx, job: int) -> dict[str, int]:
    """The version of each of a job's rules, as a lease keeps those that it has read."""
    ask = f"""{governing()} SELECT JSON_OBJECTAGG(n.id, n.version)
        FROM g STRAIGHT_JOIN nodo n ON n.id = g.regla WHERE n.estado = 'vigente'"""
    return dict(json.loads(tx.value(ask, jobs=[job], repo="") or "{}"))


@once
def people_in(tx: Tx, ids: tuple[int, ...]) -> list[Node]:
    return list(load_roots(tx, ids).values())


def contents(tx: Tx, card: Card, body: Body) -> Detailed:
    """A node with what its version says. Those who must approve are nodes, following merges."""
    on_the_card = ("prioridad", "vence", "no_antes", "encargo_desde")
    shown = {name: value for name, value in body.items() if name not in on_the_card}
    if "aprueba" in body:
        shown["aprueba"] = people_in(tx, tuple(body["aprueba"]))
    return cast(Detailed, {**card, **shown})


def is_enforced(version: str) -> str:
    """SQL: that version of a rule demands something that telar can check."""
    return f"JSON_CONTAINS_PATH({version}.cuerpo, 'one', '$.medidas', '$.exige', '$.aprueba')"


def confinement_of(tx: Tx, rule: Node) -> str | None:
    """The name of the only repository in which a general rule holds, if it has one."""
    return repositories(tx)[rule.repo].name if rule.repo else None


def reach_of(rule: Card) -> str:
    """Which jobs a general rule governs, in words."""
    name = rule.get("repositorio")
    return f"every job of the repository {name}" if name else "every job"


def _rules(tx: Tx, rows: list[Row]) -> list[Rule]:
    """From a row for each node that brings one, which is named in `por`. General ones first."""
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


def rules_of(tx: Tx, job: int, repo: str = "") -> list[Rule]:
    """A job's rules, with those of a repository in which it is about to be worked.

    There may be hundreds, so they are not read as whole nodes.
    """
    ask = f"""{governing()} SELECT n.id, n.nombre, n.version, v.titulo, v.cuerpo, p.nombre AS por
        FROM g STRAIGHT_JOIN nodo n ON n.id = g.regla {join_version("n", "v")}
        LEFT JOIN nodo p ON p.id = g.por WHERE n.estado = 'vigente'"""
    return _rules(tx, tx.rows(ask, jobs=[job], repo=repo))


def general_rules(tx: Tx, checkout: Checkout | None) -> list[Rule]:
    """Everyone's, and those that hold in a checkout."""
    known = repository(tx, checkout)
    ask = f"""SELECT n.id, n.nombre, n.version, v.titulo, v.cuerpo, NULL AS por
        FROM nodo n FORCE INDEX (estados) {join_version("n", "v")}
        WHERE n.tipo = 'regla' AND n.estado = 'vigente' AND n.general = 1 AND n.repo IN %s"""
    return _rules(tx, tx.rows(ask, ["", known.key, *known.kin]))


def enforced_rules(tx: Tx, job: int) -> list[Rule]:
    """Those of a job's rules that telar itself checks: with a measure, a demand or an approver."""
    ids = list(map(int, rule_versions(tx, job)))
    if not ids:
        return []
    ask = f"""SELECT n.id, n.nombre, n.version, v.titulo, v.cuerpo, NULL AS por
        FROM version v STRAIGHT_JOIN nodo n ON n.id = v.nodo AND n.version = v.numero
        WHERE v.nodo IN {id_list(ids)} AND {is_enforced("v")}"""
    return _rules(tx, tx.rows(ask))


def rules_on_started_jobs(tx: Tx, jobs: Collection[int]) -> set[tuple[str, str]]:
    """The name of each of these jobs, with that of each of its rules that is not general."""
    ask = f"""{governing()} SELECT j.nombre, n.nombre
        FROM g STRAIGHT_JOIN nodo j ON j.id = g.semilla
        STRAIGHT_JOIN nodo n ON n.id = g.regla WHERE n.estado = 'vigente' AND NOT n.general"""
    return set(tx.tuples(ask, jobs=set(jobs), repo=""))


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
            yield f"{indent}{spoken(field)}: {node.get(field)}"
    for measure in node.get("medidas", ()):
        label = f"{spoken('medida')} {measure['nombre']} (needs {bounds(measure)})"
        yield f"{indent}{label}: {measure['orden']}"
    for demand in node.get("exige", ()):
        yield f"{indent}{spoken('exige')}: {spoken(demand)}, before it can be closed"
    for person in node.get("aprueba", ()):
        yield f"{indent}{spoken('aprueba')}: {person.nombre}, before you act"


# --- Leases and the guard ---


SHIFT_AGENT = "turno:"  # how the `agente` of a lease begins, if a shift took it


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
    ingles: bool = False  # it was asked for in English

    @property
    def holder(self) -> str:
        return self.como or self.sesion

    @property
    def is_of_a_shift(self) -> bool:
        """Such a lease lasts as long as its agent's process, and only its shift extends it."""
        return (self.agente or "").startswith(SHIFT_AGENT)

    def live(self, now: datetime) -> bool:
        return self.baja is None and self.hasta > now


class Holding(TypedDict):
    trabajo: Node
    sesion: str
    hasta: NotRequired[datetime]
    nombre: NotRequired[str]  # the job's
    personas: NotRequired[str]  # those whom it now waits for
    ordenes: NotRequired[list[str]]  # and what each of them runs


def select_leases(tx: Tx, where: str, *values: object) -> list[Lease]:
    ask = f"""SELECT r.*, n.nombre, {person_behind("r.alta")}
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
    ask = f"""SELECT r.id, r.nodo, n.nombre, r.sesion, r.agente, r.hasta, r.visto, r.avisado,
            r.alta, r.baja, {person_behind("r.alta")}
        FROM reserva r FORCE INDEX (abiertas) STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.baja IS NULL AND r.hasta > %s ORDER BY r.id"""
    return {lease.nodo: lease for lease in tx.select(Lease, ask, tx.now)}


def held_error(tx: Tx, job: Node, lease: Lease) -> Conflict:
    held = f"{job.nombre} is held by {lease.holder} until {when(lease.hasta)}"
    if lease.sesion == tx.session:
        remedy = (
            f"If that is you, go on with {suggest('contexto')}."
            f" Agents that share an id each need their own {spoken('--sesion NAME')}."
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
        f" or take one of {suggest('cola')} with {suggest('reservar', spoken('TRABAJO'))}."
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
            f"Note what you did with {suggest('log', spoken('accion'), ...)},"
            " and tell your parent.",
        )
    return lease


# How something was told: in a briefing, by stopping a call, with an edit, or beside another call.
# The rest are marks, for "the agent lost its context here", "its client will report such a loss",
# "it acted" and "it wrote this lesson".
Telling = Literal["briefing", "parada", "edicion", "nota", "olvido", "seguida", "acto", "escrita"]


def listener(session: str, agent: str | None) -> str:
    """What a conversation goes by. Several may share a sesion, through TELAR_SESION."""
    return digest(f"{session} {agent}")


def note_told(tx: Tx, lease: int, how: Telling, things: Mapping[str, int | None]) -> None:
    own = listener(tx.session, tx.agent)
    for part in chunks(things.items(), 500):
        rows = [(lease, tx.now, digest(key), how, lesson, own) for key, lesson in part]
        tx.note("INSERT IGNORE INTO mostrado VALUES " + ", ".join(["%s"] * len(rows)), *rows)


def is_followed(tx: Tx) -> bool:
    """Whether the caller surely still has in its context all that it is recorded as told."""
    ask = "SELECT 1 FROM mostrado WHERE oyente = %s AND clase = 'seguida' LIMIT 1"
    return bool(tx.agent and tx.value(ask, listener(tx.session, tx.agent)))


class Told:
    """What an agent has been told since it last lost its context.

    A lesson is told once in a conversation. Anything else is told once under a lease, and goes by
    a key: a few words such as "message 12".
    """

    FORGOT = ""  # the key that marks a loss of context

    def __init__(self, tx: Tx, lease: Lease, apart: bool = True) -> None:
        """A sub-agent under its parent's lease has a context of its own, so it is told `apart`."""
        self.tx = tx
        self.lease = lease
        self.prefix = f"{tx.session} " if apart and lease.sesion == tx.parent else ""

    @functools.cached_property
    def _known(self) -> set[str]:
        ask = """SELECT clave FROM mostrado WHERE reserva = %(lease)s AND fecha >= (
            SELECT COALESCE(MAX(fecha), '1000-01-01') FROM mostrado
            WHERE reserva = %(lease)s AND clave = %(forgot)s)"""
        forgot = digest(self.prefix + self.FORGOT)
        return set(self.tx.column(ask, lease=self.lease.id, forgot=forgot))

    def __contains__(self, key: str) -> bool:
        return digest(self.prefix + key) in self._known

    def note(self, how: Telling, keys: Iterable[str]) -> None:
        note_told(self.tx, self.lease.id, how, {self.prefix + key: None for key in keys})

    def news(self, how: Telling, things: Mapping[str, list[str]]) -> list[str]:
        """The lines of the `things` that have not been told. From now on they have."""
        fresh = [key for key in things if key not in self]
        self.note(how, fresh)
        return list(itertools.chain.from_iterable(things[key] for key in fresh))

    def is_news(self, how: Telling, key: str) -> bool:
        """Whether this has not been told. From now on it has."""
        if key in self:
            return False
        self.note(how, [key])
        return True

    def forget(self) -> None:
        self.note("olvido", [self.FORGOT])

    def note_lessons(self, how: Telling, lessons: Iterable[int]) -> None:
        keyed = {f"{self.tx.session} #{lesson}": lesson for lesson in lessons}
        note_told(self.tx, self.lease.id, how, keyed)

    def lessons(self, *ways: Telling) -> set[int]:
        """The lessons that it has had in any of these ways, by a hook or by its own commands."""
        tx = self.tx
        own = listener(tx.session, tx.agent)
        names = {own, listener(tx.session, None)}
        if not self.prefix:
            names.add(listener(self.lease.sesion, self.lease.agente))
        ask = """SELECT dato FROM mostrado
            WHERE oyente IN %(names)s AND clase IN %(ways)s AND dato IS NOT NULL
            AND fecha >= (SELECT COALESCE(MAX(fecha), '1000-01-01') FROM mostrado
                WHERE oyente = %(own)s AND clase = 'olvido')"""
        return set(tx.column(ask, names=names, ways=ways, own=own))

    def known_lessons(self) -> set[int]:
        """The lessons that it has read whole, or has written."""
        return self.lessons("briefing", "parada", "edicion", "nota", "escrita")


def check_rules_loaded(tx: Tx, lease: Lease) -> None:
    loaded = json.loads(lease.reglas)
    told = Told(tx, lease)
    unread = []
    for rule, version in rule_versions(tx, lease.nodo).items():
        if loaded.get(rule) == version:
            continue
        if lease.sesion != tx.parent or f"{rule} v{version}" not in told:
            unread.append(int(rule))
    tx.call.has_unread_rules = bool(unread)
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
    tx.call.has_unread_rules = False
    if lease.sesion == tx.parent:
        keys = [f"{rule} v{version}" for rule, version in versions.items()]
        Told(tx, lease).note("briefing", keys)
    else:
        update = "UPDATE reserva SET reglas = %s, visto = %s WHERE id = %s"
        tx.note(update, compact(versions), tx.now, lease.id)


def _gather_news(tx: Tx, lease: Lease) -> bool:
    """Keep, for the holder, what others have changed under its job. Says whether there was any."""
    ask = f"""{walk_sql("%s", out=SCOPE)} SELECT id FROM w
        WHERE EXISTS (SELECT 1 FROM cambio WHERE id > %s AND sesion <> %s LIMIT 1)"""
    scope = tx.column(ask, [lease.nodo], lease.avisado, tx.session)
    if not scope:
        return False
    kinds = ("version", "enlace", "marca", "linea", "dato", "juicio", "aprobacion")
    news, total = history(tx, scope, kinds, lease.avisado, others=True, limit=20, lines=["encargo"])
    tx.call.news[lease.avisado] = list(news_lines(lease.nombre, news, total))
    return bool(news)


def note_held(tx: Tx, lease: Lease | None) -> None:
    """Note on the call which job its caller holds, if any, for `keep_held` to keep."""
    tx.call.was_admitted = True
    tx.call.held = None
    if lease and lease.live(tx.now):
        ends = time.time() + (lease.hasta - tx.now).total_seconds()
        tx.call.held = HeldJob(lease.id, lease.nombre, str(lease.hasta), ends)


def note_seen(tx: Tx, leases: Iterable[Lease]) -> None:
    """Record that these leases' holder is alive, unless that was done a moment ago."""
    stale = [lease.id for lease in leases if tx.now - lease.visto > timedelta(seconds=5)]
    if stale:
        tx.note("UPDATE reserva SET visto = %s WHERE id IN %s", tx.now, stale)


def prolong(tx: Tx, leases: Collection[Lease], until: datetime) -> None:
    """Extend leases with no line in their jobs' logs, for a shift, which does so all the time."""
    if leases:
        update = "UPDATE reserva SET hasta = %s WHERE id IN %s AND baja IS NULL"
        tx.note(update, until, [lease.id for lease in leases])


def close_leases(tx: Tx, where: str, *values: object) -> None:
    tx.close("reserva", where, *values)
    note_held(tx, None)  # the caller's own may be among them


def follow_speech(lease: Lease | None) -> None:
    """A command that is spelt alike in both languages answers as the one that took the job did."""
    speech = SPEECH.get()
    if lease and speech and speech.is_open:
        speech.is_english = bool(lease.ingles) or (speech.is_english and lease.baja is not None)


def attend(tx: Tx) -> None:
    """Note that a holder is alive, and tell it what others have changed under its job."""
    lease = working_lease(tx)
    note_held(tx, lease)
    follow_speech(lease)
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
    briefed = f"""{walk_sql("%s", back=SCOPE)}
        SELECT 1 FROM w STRAIGHT_JOIN reserva r ON r.nodo = w.id
        WHERE r.sesion <> %s AND r.avisado >= %s LIMIT 1"""
    return not changes_by_others and not tx.value(briefed, [node], tx.session, change)


def identify(tx: Tx, call: GuardedCall) -> None:
    """Work out which person is acting, if any.

    With --como, a person acts apart from any job. One who is known only by TELAR_PERSONA keeps the
    job that their session holds.
    """
    seated = call.console.person if "como" in call.command.params() else None
    if call.person is not None:
        name = (
            seated
            if seated and call.person in (SOMEONE, english(token(SOMEONE)).upper())
            else call.person
        )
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
        require_person(tx, f"`{spoken_verb(call.verb)}`")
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

# A job's; and then a lesson's. schema.sql explains them.
TraceType = Literal[
    "fichero", "previsto", "commit", "obra",
    "sobre", "patron", "cuando", "ambito", "origen", "cita", "ancla", "tachada",
]  # fmt: skip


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


def repository_name(address: str) -> str:
    """The last name in an address, which a fork shares."""
    return os.path.basename(address).removesuffix(".git")[:MAX_NAME] or "repository"


class KnownRepository(NamedTuple):
    key: str  # empty outside a checkout
    resource: int | None = None  # the node that `telar repo` made for it
    # Those that have its first commit, and whose rules it obeys until a person says which it is.
    kin: Sequence[str] = ()


class SignRow(NamedTuple):
    """A row of table `repositorio`. schema.sql explains the classes."""

    clase: str
    signo: str
    repo: str
    nombre: str | None
    recurso: int | None


class Recognition:
    """Which of the known repositories a clone is of."""

    def __init__(self, tx: Tx, signs: Signs) -> None:
        self.signs = signs
        # With no stamp, only its first commit tells it from an earlier clone in its folder.
        self.clone = digest(signs.clone or f"{signs.folder} {signs.roots[:1]}")
        self.roots = list(map(digest, signs.roots))
        self.remote = signs.remote and digest(signs.remote)
        self.folder = digest(signs.folder)
        ask = """SELECT r.clase, r.signo, r.repo, r.nombre,
                IF(n.estado = 'retirado', NULL, n.raiz) AS recurso
            FROM repositorio r LEFT JOIN nodo n ON n.id = r.nodo
            WHERE r.repo IN (SELECT repo FROM repositorio WHERE signo IN %s) AND r.baja IS NULL
            ORDER BY r.id"""
        own = present([self.clone, *self.roots, self.remote, self.folder])
        self.rows = tx.select(SignRow, ask, own)

    def _having(self, *signs: str | None) -> list[str]:
        """The repositories that have any of these signs, in the order in which they got it."""
        return distinct(
            row.repo for row in self.rows if row.signo in signs and row.clase != "pariente"
        )

    def _by_folder(self) -> str | None:
        """For a clone that was last seen before clones had stamps, when its folder stood for it."""
        in_folder = [row for row in self.rows if row.signo == self.folder]
        if any(row.clase == "carpeta" for row in in_folder):
            return None
        agreeing = [*self._having(*self.roots), *self._having(self.remote), self.folder]
        return first_of(repo for repo in agreeing if repo in self._having(self.folder))

    def _by_remote(self) -> str | None:
        """The repository with this remote; or with this first commit and the same last name."""
        related = self._having(*self.roots)
        if self.signs.remote is None:
            return first_of(related)
        name = repository_name(self.signs.remote).casefold()
        namesakes = []
        for row in self.rows:
            if row.repo in related and repository_name(row.nombre or "").casefold() == name:
                namesakes.append(row.repo)
        return first_of([*reversed(self._having(self.remote)), *namesakes])

    def repository(self) -> KnownRepository:
        key = first_of(reversed(self._having(self.clone))) or self._by_folder() or self._by_remote()
        if key:
            own = [row for row in self.rows if row.repo == key]
            resource = first_of(present(row.recurso for row in reversed(own)))
            return KnownRepository(key, resource, [r.signo for r in own if r.clase == "pariente"])
        if kin := self._having(*self.roots):
            return KnownRepository(digest(f"{self.roots[0]} {self.remote}"), None, kin)
        return KnownRepository(first_of(self.roots) or self.remote or self.clone)

    def unrecorded(self, key: str) -> list[tuple[str, str]]:
        """The class and digest of each sign that repository `key` is yet to be known by.

        A clone that changes its remote to another repository's does not take that one's clones.
        """
        wanted = [("raiz", root) for root in self.roots if key not in self._having(root)]
        if key in self._having(self.clone):
            wanted = [(kind, root) for kind, root in wanted if not self._having(root)]
        else:
            wanted.append(("clon", self.clone))
        if self.remote and not self._having(self.remote):
            wanted.append(("remoto", self.remote))
        folders = [row.repo for row in self.rows if row[:2] == ("carpeta", self.folder)]
        if folders[-1:] != [key]:
            wanted.append(("carpeta", self.folder))
        return wanted


def record_signs(tx: Tx, signs: Signs, key: str, new: Iterable[tuple[str, str]]) -> None:
    for kind, sign in new:
        name = storable(tx, repository_name(signs.address))
        tx.open("repositorio", clase=kind, signo=sign, repo=key, nodo=None, nombre=name)


@once
def repository(tx: Tx, checkout: Checkout | None) -> KnownRepository:
    """The repository that a checkout is of. A write also records any new sign of it.

    A known clone keeps its repository, whatever becomes of its branches and its remotes. A new one
    joins the repository that has its remote. It joins one that has its first commit if it has no
    remote, or one with the same last name. Any other is a repository of its own.
    """
    if checkout is None:
        return KnownRepository("")
    recognition = Recognition(tx, checkout.signs)
    known = recognition.repository()
    tx.call.around.repository_keys[checkout] = known.key
    if tx.writing:
        new = recognition.unrecorded(known.key)
        if all(row.repo != known.key for row in recognition.rows):
            new += [("pariente", other) for other in known.kin]
            warn_of_kin(tx, known)
        record_signs(tx, checkout.signs, known.key, new)
    return known


def warn_of_kin(tx: Tx, known: KnownRepository) -> None:
    """Say so, if it is not settled which repository a checkout is of."""
    if not known.kin:
        return
    names = [repositories(tx)[key].name for key in known.kin]
    joining = command_line("repo", names[0], como=someone(tx))
    parting = command_line("repo", aparte=True, como=someone(tx))
    tx.warn(
        f"This checkout has the first commit of {some(names)}, and another remote. It has jobs and"
        " lessons of its own, and obeys the rules there too, until a person says that it is the"
        f" same repository (`{joining}`) or another (`{parting}`)."
    )


class NamedRepository:
    def __init__(self, name: str, resource: int | None) -> None:
        self.name = name
        self.resource = resource


@once
def repositories(tx: Tx) -> defaultdict[str, NamedRepository]:
    """All the known repositories, by key."""
    ask = """SELECT r.repo, COALESCE(n.nombre, r.nombre), n.id FROM repositorio r
        LEFT JOIN nodo m ON m.id = r.nodo LEFT JOIN nodo n ON n.id = m.raiz
        WHERE r.baja IS NULL ORDER BY n.id IS NOT NULL, r.id"""
    found: defaultdict[str, NamedRepository] = defaultdict(lambda: NamedRepository("unnamed", None))
    for key, name, resource in tx.tuples(ask):
        found[key] = NamedRepository(name or found[key].name, resource)
    return found


def complete_repositories(tx: Tx) -> None:
    """Give each job of an earlier release its repository, if its records all agree on one.

    One that has no such record takes that of the job during which it was made.
    """
    unnamed = tx.column(
        "SELECT DISTINCT repo FROM repositorio WHERE nombre IS NULL AND nodo IS NULL"
    )
    for repo in unnamed:
        if place := tx.value("SELECT cuerpo FROM lugar WHERE repo = %s LIMIT 1", repo):
            name = repository_name(json.loads(place)["repositorio"] or "")
            naming = "UPDATE repositorio SET nombre = %s WHERE repo = %s AND nodo IS NULL"
            tx.write(naming, name, repo)
    jobs = tx.tuples("""SELECT n.id, c.trabajo FROM nodo n JOIN cambio c ON c.id = n.alta
        WHERE n.repo IS NULL AND n.tipo = 'trabajo' ORDER BY n.id""")
    seen_in = """SELECT nodo, IF(COUNT(DISTINCT repo) = 1, MIN(repo), '') FROM (
            SELECT nodo, repo FROM lugar UNION SELECT nodo, repo FROM rastro WHERE dato IS NULL) k
        WHERE repo <> '' GROUP BY nodo"""
    repo_of: dict[int, str] = dict(tx.tuples(seen_in)) if jobs else {}
    for job, origin in jobs:
        repo_of.setdefault(job, repo_of.get(origin, ""))
    for repo, its_jobs in grouped((job for job, _ in jobs), repo_of.__getitem__).items():
        update_node(tx, its_jobs, repo=repo)
    if tx.value("SELECT 1 FROM nodo WHERE repo IS NULL LIMIT 1"):
        tx.write("UPDATE nodo SET repo = '' WHERE repo IS NULL")


COMPLETIONS.append(complete_repositories)


def file_traces(tx: Tx, kind: TraceType, files: Iterable[File]) -> list[Trace]:
    return [Trace(kind, repository(tx, file.checkout).key, file.path) for file in files]


def store_traces(tx: Tx, node: int, traces: Iterable[Trace], fact: int | None = None) -> None:
    for trace in distinct(traces):
        tx.open("rastro", nodo=node, dato=fact, **trace._asdict())


def traces_of(tx: Tx, job: int) -> list[Trace]:
    ask = """SELECT clase, repo, valor, dudoso FROM rastro
        WHERE nodo = %s AND dato IS NULL AND clase <> 'obra' ORDER BY id"""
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
        allowed = ", or ".join(f"a {one} to a {other}" for one, other in RELATIONS[relation])
        message = f"`{relation}` cannot link a {origin.tipo} to a {target.tipo}."
        raise BadInput(spoken(message), spoken(f"It links {allowed}."))
    if origin.id == target.id:
        error = Conflict if relation in WAITS else BadInput
        message = f"{origin.nombre} {spoken(relation)} {origin.nombre} would be a cycle."
        raise error(message, "Name two different nodes.")


def open_link(tx: Tx, origin: int, relation: str, target: int, from_job: bool) -> None:
    tx.open("enlace", origen=origin, de_trabajo=from_job, relacion=relation, destino=target)


def link_ids(tx: Tx, origin: Node, relation: str, target: Node) -> list[int]:
    """The ids of an open link: more than one, if merged nodes each had it."""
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
    above = links(tx, [target.id], ["bloqueado_por"], via=walk_sql("%s", out=["parte_de"]))
    return freed_jobs(settle(tx, [origin.id, *origins(above)], cause, parents=[target.id]))


def link(tx: Tx, origin: Node, relation: str, target: Node) -> Linking:
    check_pairing(origin, relation, target)
    origin = usable(tx, origin)
    target = usable(tx, target)
    if link_ids(tx, origin, relation, target):
        return {"origen": origin, "relacion": relation, "destino": target, "nuevo": False}
    if relation == "rige" and origin.cuerpo.get("general"):
        narrowing = f"{origin.nombre} is a general rule, and this link would narrow it."
        require_person(tx, f"{narrowing} Narrowing a rule")
        save_version(tx, origin, origin.nombre, origin.titulo, {**origin.cuerpo, "general": False})
    open_link(tx, origin.id, relation, target.id, from_job=origin.tipo == "trabajo")
    date_links(tx, [origin.id])
    if relation == "parte_de" and target.cerrado:
        unarchive(tx, target.id)
    _settle_link(tx, origin, relation, target)
    return {"origen": origin, "relacion": relation, "destino": target, "nuevo": True}


def refuse_if_asked(tx: Tx, job: Node, people: Collection[int]) -> None:
    """Refuse to end a job's wait on someone who was asked to approve it, and has not answered."""
    ask = """SELECT n.raiz FROM aprobacion a JOIN nodo n ON n.id = a.persona
        WHERE a.nodo = %s AND a.baja IS NULL AND NOT a.concedida"""
    for person in load(tx, set(people) & set(tx.column(ask, job.id))).values():
        approving = suggest("aprobar", job.ref, como=person.ref)
        remedy = f"They answer with {approving}" + spoken(', or with rechazar and --motivo "…".')
        raise Refused(f"{job.nombre} waits for the approval of {person.nombre}.", remedy)


def unlink(tx: Tx, origin: Node, relation: str, target: Node) -> Unlinking:
    check_pairing(origin, relation, target)
    ids = link_ids(tx, origin, relation, target)
    if not ids:
        message = f"There is no link {origin.nombre} {spoken(relation)} {target.nombre}."
        raise NotFound(message, f"See {suggest('ver', origin.ref)}.")
    if relation == "rige":
        require_person(tx, "Narrowing a rule")
    if relation == "bloqueado_por":
        refuse_if_asked(tx, origin, [target.id])
    ask = f"""{walk_sql("%s", back=SCOPE)} SELECT n.id FROM w STRAIGHT_JOIN nodo n ON n.id = w.id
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
    """Whether the caller may undo a link without a job, as one that it has just made.

    A rule's link passes too, since `unlink` then makes the stricter demand for a person.
    """
    origin = find(tx, a)
    ids = link_ids(tx, origin, relacion, find(tx, b))
    made = tx.column("SELECT alta FROM enlace WHERE id IN %s", ids)
    is_correction = bool(made) and all(may_correct(tx, origin.id, change) for change in made)
    return relacion == "rige" or is_correction


@tx_command("enlazar", GRAPH, FREE, says("{origen.nombre} {relacion} {destino.nombre}."))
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

    $ telar enlazar deploy-shop bloqueado_por renew-cert
    """
    return link(tx, find(tx, a), relacion, find(tx, b))


@tx_command("desenlazar", GRAPH, GUARDED, show_unlinking, unless=own_new_link)
def cmd_desenlazar(
    tx: Tx,
    a: str = arg(ANY_NODE),
    relacion: str = arg(A_RELATION),
    b: str = arg(ANY_NODE),
    motivo: str = opt("Why the link no longer holds.", REASON),
) -> Unlinking:
    """Close a link. Its history stays.

    $ telar desenlazar deploy-shop usa web0 --motivo "Moved to web1"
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
    storing = suggest("fuente", spoken("NOMBRE"), fichero="FILE", autoridad="KIND")
    remedy = f"{near_hint(names)}Store it first, with {storing}."
    raise NotFound(f"No source is called {echo(name)}.", remedy)


def store_source(tx: Tx, name: str, text: str, authority: str, original: str | None) -> None:
    """Store a source, in its family: a source and its copies, which count as one.

    A copy is declared so, or is identical. A source that is declared a copy of one and is identical
    to another joins their two families.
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
    about = f"{spoken(source['autoridad'])}, {when(source['fecha'])}"
    return f"{spoken('fuente')} {source['nombre']} ({about}){family}"


def show_sources(result: Sources | Source) -> Iterator[str]:
    if "fuentes" not in result:
        yield source_line(result)
        if "texto" in result:
            yield f"  {spoken('texto')}: {result['texto']}"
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
            spoken("A source needs a name, --fichero and --autoridad."),
            spoken("See `telar fuente --help`."),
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


CUTTING = ("reemplazado", "descartado")  # the rulings after which an assertion no longer holds


class Ruling(NamedTuple):
    """Something learned later about an assertion."""

    clase: Literal["confirmado", "reemplazado", "descartado", "objetado", "en_duda", "revertida"]
    fecha: datetime
    desde: datetime | None = None
    hasta: datetime | None = None
    por: int | None = None
    sesion: str = ""
    como: str | None = None
    trabajo: int | None = None
    texto: str | None = None

    @property
    def cuts(self) -> bool:
        """Whether the assertion no longer holds from `desde` to `hasta`."""
        return self.clase in CUTTING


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
    leccion: int | None = None  # these two are a lesson's
    repo: str | None = None
    orden: str = ""  # the command that stored it

    @property
    def number(self) -> int:
        """The number by which it is shown. All the rows of one lesson have the same."""
        return self.leccion or self.id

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

    def holds_at(self, moment: datetime) -> bool:
        return any(start <= moment < end for start, end in self.spans())

    def agrees_with(self, other: "Fact") -> bool:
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
        cuts = [cut for cut in self.juicios if cut.cuts and cut.fecha <= known]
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
        """The facts that could not hold at the same time as this one."""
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
        "id": fact.number,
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


def row_may_hold(row: str) -> str:
    """SQL: that row of `dato` is worth reading, for `Fact.spans` to say whether it holds now."""
    return f"""{row}.baja IS NULL AND NOT EXISTS (SELECT 1 FROM juicio cut
        WHERE cut.dato = {row}.id AND cut.clase = 'reemplazado'
        AND cut.desde < NOW(6) - INTERVAL 1 DAY)"""


def load_facts(tx: Tx, ids: str, *values: object) -> list[Fact]:
    """The facts whose ids the query `ids` selects, each with its rulings."""
    ask = f"""SELECT d.id, n.raiz AS nodo, d.predicado, d.aspecto, d.valor, a.fecha AS registrado,
            d.desde, d.hasta, b.fecha AS retirado, a.sesion, a.trabajo, d.evidencia,
            f.nombre AS fuente, d.cita, f.autoridad, f.familia, rival.valor AS rival,
            j.clase AS j_clase, c.fecha AS j_fecha, j.desde AS j_desde, j.hasta AS j_hasta,
            j.por AS j_por, c.sesion AS j_sesion, c.trabajo AS j_trabajo,
            (SELECT nombre FROM nodo WHERE id = c.persona) AS j_como,
            COALESCE(j.texto, c.motivo) AS j_texto, d.leccion, d.repo, {person_behind("d.alta")},
            a.orden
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
    return load_facts(
        tx,
        """SELECT r.id
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN dato r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.predicado = %s""",
        [node],
        predicate,
    )


def get_fact(tx: Tx, number: int) -> Fact:
    found = load_facts(tx, "SELECT id FROM dato WHERE id = %s", number)
    if not found:
        remedy = f"{suggest('ver', spoken('NODO'))} shows a node's facts with their numbers."
        raise NotFound(f"There is no fact #{number}.", remedy)
    return found[0]


def nodes_of_facts(tx: Tx, facts: Collection[int]) -> dict[int, int]:
    """The node that each of these facts, or rows of a lesson, is kept on."""
    ask = "SELECT d.id, n.raiz FROM dato d JOIN nodo n ON n.id = d.nodo WHERE d.id IN %s"
    return dict(tx.tuples(ask, facts)) if facts else {}


def present_values(tx: Tx, nodes: Collection[int]) -> list[Value]:
    """What holds now of these nodes, but for their lessons, of which there may be thousands."""
    ids = f"""SELECT r.id
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN dato r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.predicado <> 'leccion' AND {row_may_hold("r")}"""
    return resolve(load_facts(tx, ids, nodes), tx.now)


def by_support(values: Iterable[Value]) -> dict[int, Value]:
    """Each value, by the number of every fact that supports it."""
    supported: dict[int, Value] = {}
    for value in values:
        supported |= dict.fromkeys(value["apoyos"], value)
    return supported


def fact_states(tx: Tx, facts: Mapping[int, int]) -> dict[int, Certainty]:
    """How each of these facts, given with its node, stands now, if it holds. None is a lesson."""
    if not facts:
        return {}
    values = by_support(present_values(tx, list(facts.values())))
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
        return predicate, choose(aspect, words[predicate], f"an aspect of {spoken_slot(predicate)}")
    except BadInput as error:
        adding = suggest("vocabulario", spoken("PREDICADO"))
        error.remedy += f" Or add it: {adding}, with any {spoken('--aspecto')} A."
        raise


def slot_name(value: Slotted) -> str:
    return spoken_slot("/".join(present([value["predicado"], value["aspecto"]])))


def provenance(value: Value, now: datetime) -> str:
    notes = [spoken(value["evidencia"]), ago(value["registrado"], now)]
    if value["predicado"] == "leccion" and value["evidencia"] == "sin_comprobar":
        del notes[0]
    if value["fuente"]:
        notes.append(f"{spoken(value['autoridad'])} {value['fuente']}")
    if value["fuentes_independientes"] > 1:
        notes.append(f"{value['fuentes_independientes']} independent sources")
    if value["desde"] and value["desde"] != value["registrado"]:
        notes.append(f"from {when(value['desde'])}")
    if value["hasta"]:
        notes.append(f"until {when(value['hasta'])}")
    return ", ".join(notes)


def value_lines(values: Iterable[Value], now: datetime, indent: str = "  ") -> Iterator[str]:
    """Values as lines of text.

    Evidence comes before a value, and a contradiction before its values: no cut hides them.
    """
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
    yield Heading(f"{asked}: {spoken(result['estado'])}")
    yield from value_lines(result["valores"], now)
    for value in result["valores"]:
        if value["cita"]:
            yield f'  quote of #{value["id"]}: "{value["cita"]}"'
    yield from section("Under other aspects", value_lines(result["otros"], now))


def show_vocabulary(result: Vocabulary) -> Iterator[str]:
    rows = []
    for predicate, aspects in result["predicados"].items():
        holds = "many" if predicate in ACCUMULATING else "one"
        names = [spoken_slot(f"{predicate}/{aspect}").partition("/")[2] for aspect in aspects]
        rows.append((spoken_slot(predicate), holds, ", ".join(names)))
    yield from in_columns(["PREDICADO", "VALUES", "ASPECTOS"], rows)
    yield Aside("With an aspect, any predicate holds one value at a time.")


ASPECT = opt("Which side of the predicate, such as ssh or version.", Kind("A"))


@tx_command("dato", RECORD, READ, show_answer)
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


@tx_command("vocabulario", RECORD, READ, show_vocabulary)
def cmd_vocabulario(
    tx: Tx,
    predicado: str | None = arg(WORD, needs=GUARDED),
    aspecto: str | None = opt("Add this aspect to it.", Kind("A")),
) -> Vocabulary:
    """Show or extend the predicates and their aspects.

    Adding needs a job, or --como.

    $ telar vocabulario price --aspecto monthly
    """
    if predicado is not None:
        extend_vocabulary(tx, predicado, aspecto)
    elif aspecto is not None:
        raise BadInput(
            "An aspect belongs to a predicate.",
            spoken("Name it: `telar vocabulario PREDICADO --aspecto A`."),
        )
    return {"predicados": vocabulary(tx)}


# --- Facts: asserting and withdrawing ---

FEW_FILES = 4  # a lesson from a job that changed no more is about each of them


@functools.lru_cache(maxsize=8)
def as_quoted(text: str) -> str:
    """A text as quotes are compared. It is cached, since many are checked against one source."""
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
    repo: str = ""  # where a lesson was learned
    apart_from: Collection[int] = ()  # the lessons that it replaces, and so does not repeat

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


class FactAct(TypedDict, total=False):
    """What withdrawing, confirming or picking an assertion came to."""

    id: int
    nodo: Node
    valor: str
    evidencia: Evidence
    valores: list[Value]  # those that still stand
    descartados: list[int]
    objetada: str  # the person whose lesson it is, if it could only be disputed
    restaurada: bool
    tambien_en: list[str]  # the files that still have the lesson


def fact_period(
    tx: Tx, start: str | None, end: str | None
) -> tuple[datetime | None, datetime | None]:
    """The start and end of a fact's period. Both days are included, whole."""
    return maybe_moment(start, tx.now, DAY_START, back=True), maybe_moment(end, tx.now, clock.max)


def essence(text: str) -> str:
    """What makes two lessons one: all but spacing, a final stop and the first letter's case."""
    said = re.sub(r"(?<=[^\s./])[.。]$", "", squeeze(text))  # not the dot of `git add .`
    return digest(said[:1].lower() + said[1:])


# Of the essence of a lesson that was blanked: enough to know it again, and too few to work out a
# long password from.
BARRED_DIGITS = 10


# Whether a lesson holds is only ever asked of the present, and these two alone answer it. A fact
# can be asked about any time, and `Fact.spans` answers that.


def row_lasts(row: str) -> str:
    """SQL: that row of a lesson has not been withdrawn or replaced, and has not run out."""
    return f"""{row}.baja IS NULL AND COALESCE({row}.hasta > NOW(6), 1)
        AND NOT EXISTS (SELECT 1 FROM juicio cut IGNORE INDEX (por_clase)
            WHERE cut.dato = {row}.id AND cut.clase IN ('reemplazado', 'descartado')
            AND cut.hasta IS NULL AND COALESCE(cut.desde <= NOW(6), 1))"""


def row_holds(row: str) -> str:
    """SQL: that row of a lesson lasts, and its time has come."""
    return f"{row_lasts(row)} AND COALESCE({row}.desde <= NOW(6), 1)"


class Wording(NamedTuple):
    esencia: str
    leccion: int
    repo: str
    valor: str


class StandingLessons:
    """Finds the lesson that a claim repeats. Asked about many, it reads them all at once."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self.by_essence: dict[str, list[Wording]] = {}
        self.is_whole = False
        self.new: list[int] = []  # those that it has numbered, until they are paired

    def _read(self, key: str) -> None:
        ask = f"SELECT esencia, leccion, repo, valor FROM dato r WHERE {row_holds('r')} AND esencia"
        self.is_whole = len(self.by_essence) > 20
        if self.is_whole:
            rows = self.tx.select(Wording, f"{ask} IS NOT NULL")
        else:
            rows = self.tx.select(Wording, f"{ask} = %s", key)
        self.by_essence = grouped(distinct(rows), lambda row: row.esencia) | self.by_essence

    def wording_of(self, claim: Claim) -> Wording:
        """The wording of the standing lesson that says the same as a claim; else a new one."""
        key = essence(claim.valor)
        if key not in self.by_essence and not self.is_whole:
            self._read(key)
        same = self.by_essence.setdefault(key, [])
        for old in same:
            is_within_reach = not (old.repo and claim.repo) or old.repo == claim.repo
            if is_within_reach and old.leccion not in claim.apart_from:
                return old
        same.append(Wording(key, self.tx.next_id("dato"), claim.repo, claim.valor.strip()))
        self.new.append(same[-1].leccion)
        return same[-1]


standing_lessons = once(StandingLessons)


def store_claim(tx: Tx, node: int, claim: Claim, against: int | None = None) -> int:
    """Store a claim as a fact on a node, and return its number.

    A lesson that is known already gains a row, and keeps its number.
    """
    row: Row = {
        **{
            name: getattr(claim, name)
            for name in ("predicado", "aspecto", "desde", "hasta", "cita")
        },
        "valor": claim.valor.strip(),
        "fuente": claim.fuente["id"] if claim.fuente else None,
    }
    if claim.predicado == "leccion":
        screen(tx, claim.valor)
        row |= standing_lessons(tx).wording_of(claim)._asdict() | {"repo": claim.repo}
        tx.touched.update(present([tx.job]))
    stored = tx.open("dato", nodo=node, evidencia=claim.evidence(), contradice=against, **row)
    return int(row.get("leccion", stored))


def complete_lessons(tx: Tx) -> None:
    """Give the lessons of an earlier release their repository, and their copies one number."""
    ask = """SELECT r.id, r.valor, r.alta,
            COALESCE(r.baja, (SELECT MIN(alta) FROM juicio
                WHERE dato = r.id AND clase = 'reemplazado')),
            COALESCE(
                (SELECT NULLIF(repo, '') FROM nodo WHERE id = COALESCE(c.trabajo, r.nodo)),
                (SELECT MIN(repo) FROM repositorio WHERE nodo = r.nodo),
                (SELECT MAX(repo) FROM rastro WHERE dato = r.id), '')
        FROM dato r JOIN cambio c ON c.id = r.alta
        WHERE r.predicado = 'leccion' AND r.leccion IS NULL ORDER BY r.id"""
    never = tx.last_change + (1 << 40)
    standing: dict[tuple[str, str], tuple[int, int]] = {}  # a number, and the change that ended it
    for row, text, began, ended, repo in tx.tuples(ask):
        number, end = standing.get((essence(text), repo), (row, 0))
        if end <= began:
            number = row
        standing[essence(text), repo] = (number, max(end, ended or never))
        tx.write("UPDATE dato SET leccion = %s, repo = %s WHERE id = %s", number, repo, row)


def note_essences(tx: Tx) -> None:
    ask = "SELECT id, valor, esencia FROM dato WHERE leccion IS NOT NULL"
    for row, text, stored in tx.tuples(ask):
        if stored != essence(text):
            tx.write("UPDATE dato SET esencia = %s WHERE id = %s", essence(text), row)


COMPLETIONS.append(complete_lessons)
DERIVED_COLUMNS["esencia"] = note_essences


def triggers(
    tx: Tx, commands: Sequence[str], files: Sequence[File], is_lesson: bool
) -> list[Trace]:
    """What --cuando and --fichero say that a lesson is about."""
    if (commands or files) and not is_lesson:
        message = spoken("--cuando and --fichero say what a lesson is about.")
        raise BadInput(message, "Give the lesson too, or leave them out.")
    return [Trace("cuando", "", text) for text in commands] + file_traces(tx, "sobre", files)


def about_its_files(traces: Iterable[Trace]) -> list[Trace]:
    """What a job's lessons are about, going by the files that it surely changed."""
    changed = distinct(trace for trace in traces if trace.clase == "fichero" and not trace.dudoso)
    if len(changed) > FEW_FILES:
        return []
    return [trace._replace(clase="sobre", dudoso=True) for trace in changed]


def rule_on(
    tx: Tx,
    fact: Fact,
    kind: str,
    winner: int | None = None,
    span: Span = ALWAYS,
    why: str | None = None,
) -> None:
    """Record a ruling on a fact, for a stretch of time. An open end is stored as NULL."""
    start, end = (None if edge in ALWAYS else edge for edge in span)
    row = {"clase": kind, "por": winner, "desde": start, "hasta": end, "texto": why}
    tx.open("juicio", nodo=fact.nodo, dato=fact.id, **row)


def quoted(fact: Fact) -> str:
    return f'#{fact.number} "{clip(fact.valor, 200)}"'


def draft_fact(tx: Tx, node: Node, claim: Claim) -> Fact:
    """The fact that `claim` would become."""
    if claim.predicado != "leccion" and node.tipo not in ("recurso", "persona"):
        message = f"A {english(node.tipo)} takes lessons, not {spoken_slot(claim.predicado)}."
        raise BadInput(message, "Put it on a resource or a person, or in the log.")
    if claim.cita and not claim.fuente:
        raise BadInput(
            "A quote needs the source that it comes from.", spoken("Add --fuente NOMBRE.")
        )
    if claim.desde and claim.hasta and claim.hasta <= claim.desde:
        raise BadInput("The fact would end before it begins.", spoken("Check desde and hasta."))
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
    successors = present(ruling.por for ruling in old.juicios if ruling.cuts)
    if old.retirado or (successors and not overlap(old.spans(), ahead)):
        fate = "withdrawn" if old.retirado else f"already replaced by #{successors[-1]}"
        remedy = f"See what stands now with {suggest('ver', old.nodo)}."
        raise Conflict(f"{quoted(old)} was {fate}.", remedy)
    same = filter(old.agrees_with, facts)
    return [fact for fact in same if fact.id == old.id or overlap(fact.spans(), ahead)]


def _refuse_collision(node: Node, new: Fact, outgoing: list[Fact], facts: list[Fact]) -> None:
    """Refuse a new fact that would contradict one that stands.

    A rival of the value that the new fact supports or replaces is no new collision.
    """
    rivalries = Rivalries(facts)
    same = [fact for fact in facts if fact.says == new.says and overlap(fact.spans(), new.spans())]
    expected = set(outgoing)
    for ally in outgoing + same:
        expected.update(rivalries.of(ally))
    standing = [fact for fact in rivalries.of(new) if fact not in expected]
    if standing:
        number = standing[-1].id
        raise Conflict(
            f"{node.nombre} already has another {spoken_slot(new.predicado)} for that time:"
            f" {some(map(quoted, standing))}.",
            f"If it changed, repeat with {spoken('--reemplaza')} {number}."
            f" If you cannot tell which is true, with {spoken('--contradice')} {number}.",
        )


def noted_fact(tx: Tx, node: Node, fact: Fact, against: list[int]) -> Assertion:
    if fact.evidencia == "no_verificada":
        tx.warn(f"The quote of #{fact.id} is not in its source, so it is no evidence for it.")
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


def _refuse_unless_rivals(new: Fact, old: Fact) -> None:
    if not Rivalries([old]).of(new):
        cause = "the value is the same, or the aspect or period is not"
        remedy = "Give it the same aspect and an overlapping period, or ask a person to replace it."
        raise BadInput(f"That would not contradict {quoted(old)}: {cause}.", remedy)


def _siblings(new: Fact, others: Iterable[Fact], now: datetime) -> list[Value]:
    """The different values that stand beside a new one, in a slot that holds many."""
    standing = [value for value in resolve(others, now) if value["id"] != new.id]
    return [value for value in standing if squeeze(value["valor"]) != new.says]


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
        message = f"{quoted(old)} is not a line of {spoken_slot(claim.predicado)} of {node.nombre}."
        raise BadInput(message, f"{suggest('ver', node.ref)} shows its facts with their numbers.")
    if replaces and not claim.desde:
        claim = claim._replace(desde=tx.now)
    new = draft_fact(tx, usable(tx, node), claim)
    facts = facts_about(tx, node.id, claim.predicado)
    outgoing = _replaced_by(new, replaces, facts) if replaces else []
    if outgoing and (shield := _protection(tx, new, outgoing, Rivalries(facts))):
        tx.warn(
            f"Not replaced, because {shield}."
            f" Both stand, as a contradiction, until a person runs `{spoken('telar resolver')}`."
        )
        outgoing = []
        contradicts = replaces
    if contradicts:
        new = new._replace(rival=contradicts.valor)
        _refuse_unless_rivals(new, contradicts)
    else:
        _refuse_collision(node, new, outgoing, facts)

    new = new._replace(id=store_claim(tx, node.id, claim, contradicts.id if contradicts else None))
    others = [fact for fact in facts if fact.slot == new.slot and fact not in outgoing]
    replaced = _replace(tx, outgoing, new)
    noted = noted_fact(tx, node, new, distinct(fact.number for fact in Rivalries(others).of(new)))
    noted["reemplaza"] = [fact.id for fact in outgoing]
    noted["reemplazados"] = replaced
    if new.accumulates and not old:
        noted["hermanos"] = _siblings(new, others, tx.now)
    return noted


def require_may_withdraw(tx: Tx, fact: Fact, facts: Iterable[Fact]) -> None:
    if fact.evidence() == "confirmada" and fact.spans():
        require_person(tx, "Withdrawing a confirmed fact")
    if fact.sesion != tx.session and Rivalries(facts).of(fact):
        require_person(tx, "Withdrawing another's side of a contradiction")


def retract(tx: Tx, number: int) -> FactAct:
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


def confirm(tx: Tx, number: int) -> FactAct:
    fact = get_fact(tx, number)
    if not fact.spans():
        remedy = f"See what stands with {suggest('ver', fact.nodo)}."
        raise Conflict(f"{quoted(fact)} was withdrawn or overruled.", remedy)
    if fact.sesion == tx.session and not tx.person:
        message = f"{quoted(fact)} is this session's own."
        raise Refused(message, spoken("Another session, or a person with --como, must confirm it."))
    rule_on(tx, fact, "confirmado")
    return {"id": number, "evidencia": "confirmada"}


def pick(tx: Tx, number: int) -> FactAct:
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
    evidence = spoken(result["evidencia"])
    noted = f"Noted #{result['id']}, {slot_name(result)} of {node.nombre} ({evidence})"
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
        again = command_line(
            "anotar", node.ref, spoken_slot(result["predicado"]), ..., reemplaza=newest
        )
        yield f"If it supersedes one, say so: `{again}`."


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
    reparos: NotRequired[list["Remark"]]  # a lesson's
    situacion: NotRequired[Situation]  # likewise
    reemplazada_por: NotRequired[int]  # a decision's, or a lesson's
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
        nodes = f"SELECT n.id, tipo, v.nombre, titulo, cuerpo FROM nodo n {join_version('n', 'v')}"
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
        buckets = {hashed % BUCKETS for hashed in itertools.chain.from_iterable(queries)}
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
        for typed in fold(text).split():
            bare = typed.lstrip("(¿¡'").rstrip(".,;:!?)'")
            if literal and words_of(bare) not in ([], [bare]):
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
    repo: str = ""  # with its key, another repository's lessons are left out

    def node_and_fact_classes(self) -> list[str]:
        """The index's classes that can pass, in the order in which their hits are shown."""
        if self.lecciones:
            return ["dato"]
        if self.linea:
            return []
        in_order = ("recurso", "procedimiento", "regla", "persona", "dato", "trabajo")
        return [kind for kind in in_order if kind == "dato" or self.tipo in (None, kind)]

    def line_classes(self) -> list[str]:
        return [] if self.lecciones else ["linea"]


def is_for_repo(row: str) -> str:
    """SQL: that row of a lesson is everyone's or %(repo)s's. With no such key, any is."""
    return f"(%(repo)s = '' OR {row}.repo IN ('', %(repo)s))"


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
        "repo": filters.repo,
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
        ask = f"""SELECT COALESCE(r.leccion, r.id), n.raiz, r.predicado, c.fecha, r.valor
            FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo
            STRAIGHT_JOIN cambio c ON c.id = r.alta
            WHERE r.id IN %(ids)s AND r.baja IS NULL AND {passing("c.fecha")}
            AND (%(archive)s OR NOT {is_archived("r.leccion")}) AND {is_for_repo("r")}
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
    """The terms of the index that a record must have to match these clauses.

    A lone word that a phrase also has adds nothing, and a common one costs much to read.
    """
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


def _with_current_hits(tx: Tx, hits: list[Hit]) -> list[Hit]:
    """Mark each superseded decision, and put before it the one that stands."""
    lines = {
        hit["id"]: hit for hit in hits if hit["clase"] == "decision" and hit["registro"] == "linea"
    }
    ask = f"SELECT r.id, {successor_of('r.id')} FROM linea r WHERE id IN %s"
    current = current_decisions(tx, tx.rows(ask, lines) if lines else [])
    nodes = load_roots(tx, (line["nodo"] for line in current.values()))
    found: dict[tuple[str, int], Hit] = {}
    for hit in hits:
        new = current.get(hit["id"]) if hit["registro"] == "linea" else None
        if new:
            hit["reemplazada_por"] = new["id"]
            match = Match("linea", new["id"], new["nodo"], "decision", new["fecha"], [])
            shown = match.shown(nodes[new["nodo"]], clip(new["texto"], SNIPPET_SIZE))
            found.setdefault(("linea", new["id"]), lines.get(new["id"], shown))
        found.setdefault((hit["registro"], hit["id"]), hit)
    return list(found.values())


def is_of_reverted_work(found: Mapping[str, Any]) -> bool:
    """Whether a hit, or an entry of a briefing, is a lesson whose job's work was reverted."""
    return any(remark["clase"] == "revertida" for remark in found.get("reparos", ()))


def as_hits(tx: Tx, matches: Sequence[Match], words: Sequence[str]) -> list[Hit]:
    facts = [match for match in matches if match.registro == "dato"]
    lessons = load_lessons(tx, [match.id for match in facts if match.clase == "leccion"])
    states = fact_states(tx, {match.id: match.nodo for match in facts if match.id not in lessons})
    nodes = load(tx, (match.nodo for match in matches))
    hits = [match.shown(nodes[match.nodo], snippet(match.texts, words)) for match in matches]
    for hit in hits:
        if hit["registro"] == "dato" and hit["id"] in lessons:
            lesson = lessons[hit["id"]]
            hit["estado"] = lesson["estado"]
            hit["situacion"] = lesson["situacion"]
            hit["reparos"] = lesson["reparos"]
            if lesson["reemplazada_por"]:
                hit["reemplazada_por"] = lesson["reemplazada_por"]
        elif hit["registro"] == "dato":
            hit["estado"] = states.get(hit["id"], "no_vigente")
    return _with_current_hits(tx, sorted(hits, key=is_of_reverted_work))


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
        remedy = spoken('For example: `telar buscar "disk full"`.')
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


def _with_rarest_words(
    tx: Tx, terms: Collection[int], kinds: Sequence[str]
) -> tuple[dict[str, list[int]], dict[int, float]]:
    """By class, the 200 records with the most of these terms' worth; and the worth of each term."""
    import math

    worth = dict.fromkeys(terms, 1 / math.log(ENTRY_BUDGET))  # for those too common to be read
    totals: defaultdict[Indexed, float] = defaultdict(float)
    for hashed, records in IndexSlice(tx, kinds, [terms]).rarest_first(terms).items():
        worth[hashed] = 1 / math.log(2 + len(records))
        for record in records:
            totals[record] += worth[hashed]
    ranked = sorted((total, number, kind) for (kind, number), total in totals.items())
    best = defaultdict(list)
    for _, number, kind in reversed(ranked[-200:]):
        best[kind].append(number)
    return best, worth


def partial_hits(tx: Tx, query: str, filters: Filters, whole: Sequence[Hit]) -> list[Hit]:
    """The texts that have the most of the query's rarer words, though not all."""

    def score(match: Match) -> float:
        shared = words.keys() & map(term, words_of("\n".join(match.texts)))
        return sum(worth[hashed] for hashed in shared)

    words = {term(word): word for word in words_of(query) if word not in STOPS}
    if len(whole) >= FEW_HITS or len(words_of(query)) < 2 or not words:
        return []
    kinds = filters.node_and_fact_classes() + filters.line_classes()
    likely, worth = _with_rarest_words(tx, words, kinds)
    already_shown = {(hit["registro"], hit["id"]) for hit in whole}
    matches = []
    for kind, numbers in likely.items():
        for match in _records(tx, kind, numbers, filters):
            if score(match) and (match.registro, match.id) not in already_shown:
                matches.append(match)
    matches.sort(key=lambda match: (score(match), match.fecha), reverse=True)
    one_of_each = [copies[0] for copies in grouped(matches, lambda match: match.texts[0]).values()]
    return as_hits(tx, one_of_each[:FEW_HITS], list(words.values()))


def latest_lessons(tx: Tx, filters: Filters, limit: int) -> Hits:
    ask = f"""SELECT MAX(r.id) FROM dato r WHERE leccion IS NOT NULL AND {row_may_hold("r")}
        GROUP BY leccion ORDER BY 1 DESC"""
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
    pairs = tx.tuples(walk_sql("%s") + " UNION ALL ".join(selects), nodes)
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
    kind = spoken(hit["clase"]) if hit["registro"] == "linea" else spoken_slot(hit["clase"])
    state = "" if hit.get("estado", "resuelto") == "resuelto" else f" [{spoken(hit['estado'])}]"
    if "reemplazada_por" in hit and hit["registro"] == "linea":
        state = f" [superseded by L{hit['reemplazada_por']}]"
    elif "reemplazada_por" in hit:
        state = f" [replaced by #{hit['reemplazada_por']}]"
    elif hit.get("situacion") == "archivada":
        state = spoken(" [archivada]")
    return f"{start} {number} {kind}{state}: {text}"


def hit_lines(hits: Iterable[Hit]) -> Iterator[str]:
    for node, same in itertools.groupby(hits, lambda hit: hit["nodo"]):
        yield Heading(clip(f"{spoken(node.tipo)} {named(node)}", screen_width()))
        for hit in same:
            yield hit_line(hit)
            yield from remark_lines(hit.get("reparos", ()))


def show_hits(result: Hits) -> Iterator[str]:
    yield from hit_lines(result["resultados"])
    if result["hay_mas"]:
        yield Aside(spoken("… and more; narrow the search, or use --limite 0."))
    if not result["resultados"]:
        yield spoken("Nothing has all those words. --archivo looks in what was archived too.")
    yield from section(
        "PARECIDOS (only some of the words; best first)", hit_lines(result["parecidos"])
    )
    if any("reparos" in hit for hit in result["resultados"] + result["parecidos"]):
        yield spoken(HOW_TO_ANSWER)


ARCHIVE = opt("Include what a prune archived.")
A_MODE = one_of("MODE", WALKS, "a mode")


@command("buscar", LOOKING, READ, show_hits)
def cmd_buscar(
    call: GuardedCall,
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

    def work(tx: Tx) -> Hits:
        start = maybe_moment(desde, tx.now, DAY_START, back=True)
        end = maybe_moment(hasta, tx.now, clock.max, back=True)
        filters = Filters(tipo, linea, start, end, archivo, lecciones)
        if lecciones and not texto:
            return latest_lessons(tx, filters, limite)
        return search(tx, " ".join(texto), modo, filters, limite)

    if lecciones and linea:
        raise BadInput("A lesson is no log line.", spoken("Give --lecciones or --linea."))
    follow_main_branch(call)
    return call.transact(work)


# --- Recall: its index ---
# Jobs and lessons are recalled by the words and files that they share. Every write keeps the index
# of those up to date; an extra ranks by it.

# These say that something was done, not what.
TASK_WORDS = """add fix update remove use make change create improve new set up check review write
    anadir agregar arreglar corregir actualizar quitar eliminar usar hacer cambiar crear mejorar
    nuevo revisar"""
ANY = "*"  # a term that every job and lesson has, and so counts them
# With a repository's key, if any, these are terms of the lessons that are for all its jobs.
WRITTEN = "*written:"
IMPORTED = "*imported:"
# These imports make a resource only to carry lessons, as for Beads' memories.
LESSON_IMPORTS = ("beads", "lecciones")
WORKS_WITH = ("recurso", "procedimiento")
POSTINGS_READ = 600  # of a common term, only the newest count


def is_carrier(node: str) -> str:
    """SQL: that row of `nodo` is a resource that one of LESSON_IMPORTS made."""
    return f"""({node}.tipo = 'recurso' AND {node}.origen IS NOT NULL
        AND {node}.autor IN {sql_list(LESSON_IMPORTS)})"""


@functools.lru_cache(maxsize=1 << 16)
def root_of(word: str) -> str:
    """A word's stem, without an English verb's ending."""
    return stem(re.sub(r"(?<=...)(ing|ed)$", "", word))


@functools.cache
def task_roots() -> frozenset[str]:
    return frozenset(map(root_of, TASK_WORDS.split()))


def roots_of(text: str) -> dict[str, str]:
    """The roots that say what a text is about, in order, each with the word that it came from.

    An identifier counts whole and in its parts: `retry_count`, `utf8` and `parseDate`. A version
    counts only whole.
    """
    version = r"(?<![\d.])\d++(?:\.\d++)+"
    text = text[:2000].replace("'s ", " ").replace("’s ", " ")
    words = words_of(re.sub(rf"(?<=[a-z])(?=[A-Z][a-z])|{version}", " ", text))
    for word in list(words):
        if not word.isalpha():
            words += re.findall(r"[a-z]{2,}|\d{2,}", word)
    if "_" in text:
        words += re.findall(r"\b[a-z0-9]+(?:_[a-z0-9]+)+", text.lower())
    words += re.findall(version, text)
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
        STRAIGHT_JOIN dato r FORCE INDEX (alta) ON r.alta = c.id AND r.predicado = 'leccion'
    UNION ALL SELECT nodo, 'fichero', r.id, CONCAT(repo, ':', valor), alta
        FROM j STRAIGHT_JOIN rastro r IGNORE INDEX (por_valor)
        ON r.nodo = j.id AND r.clase IN ('fichero', 'previsto')"""


def job_terms(texts: Sequence[JobText]) -> set[str]:
    """The terms by which a job is recalled: none, until it leaves an outcome or a lesson."""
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
    """Index, each under its number, the lessons that have a row `r` of which `where` holds.

    One of no repository is for every job, unless it is kept on something that jobs work with.
    """
    ask = f"""SELECT r.leccion, r.valor, r.repo, CONCAT(t.repo, ':', t.valor) AS fichero,
            r.repo <> '' OR n.tipo = 'trabajo' OR {is_carrier("n")}
            OR (n.tipo = 'persona' AND c.orden IN ('leccion', 'fallo guardar')) AS general,
            c.orden = 'importar' AS is_imported
        FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo STRAIGHT_JOIN cambio c ON c.id = r.alta
        LEFT JOIN rastro t IGNORE INDEX (por_valor)
            ON t.dato = r.leccion AND t.clase = 'sobre' AND t.alta >= r.alta
        WHERE r.predicado = 'leccion' AND {where} ORDER BY r.id"""
    for lesson, rows in grouped(tx.rows(ask, *values), lambda row: int(row["leccion"])).items():
        terms = [ANY, *terms_of("leccion", rows[0]["valor"])]
        terms += map(path_term, paths_in(rows[0]["valor"]))
        for name in names_quoted_in(rows[0]["valor"]):
            terms += program_terms(name)
        terms += [f"f:{row['fichero']}" for row in rows if row["fichero"]]
        for row in rows:
            if row["general"]:
                terms.append((IMPORTED if row["is_imported"] else WRITTEN) + row["repo"])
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


class Bearers:
    """The jobs, or the lessons, that have one term."""

    def __init__(self, total: int, newest: set[int]) -> None:
        self.total = total
        self.newest = newest


class BucketEnd(NamedTuple):
    """The newest entries of one row of the index, and how many bytes the whole row has."""

    cubo: int
    bloque: int
    size: int
    entries: bytes


def bearers_of(
    hashed: int, newest_first: Iterable[BucketEnd], most: int = POSTINGS_READ
) -> Bearers:
    """The records that have a term, from the rows of its bucket.

    Only the newest `most` are read. The rest are counted by their size.
    """
    low = hashed & -RECALL_BLOCK
    high = low + RECALL_BLOCK
    total = 0
    records: set[int] = set()
    for row in newest_first:
        room = most - len(records)
        if not room:
            total += row.size // ENTRY_BYTES
            continue
        shift = row.bloque * RECALL_BLOCK - low  # from an entry to its record's id
        own = [entry + shift for entry in entries_of(row.entries) if low <= entry < high]
        total += len(own) * row.size // len(row.entries)
        records.update(own[-room:])
    return Bearers(total, records)


def read_bearers(tx: Tx, kind: str, terms: Iterable[str]) -> dict[str, Bearers]:
    """Read which records of one class have each of these terms, and ANY."""
    hashes = {wanted: stem_term(wanted) for wanted in (*terms, ANY)}
    buckets = {hashed % RECALL_BUCKETS for hashed in hashes.values()}
    ask = """SELECT cubo, bloque, LENGTH(claves) AS size, RIGHT(claves, %s) AS entries
        FROM indice WHERE cubo IN %s AND clase = %s"""
    rows = tx.select(BucketEnd, ask, ENTRY_BYTES * POSTINGS_READ, buckets, INDEXED.index(kind))
    by_bucket = grouped(sorted(rows, reverse=True), lambda row: row.cubo)
    return {
        wanted: bearers_of(hashed, by_bucket[hashed % RECALL_BUCKETS])
        for wanted, hashed in hashes.items()
    }


RecallClass = Literal["legado", "leccion"]  # what jobs left behind, or lessons


class Subject(NamedTuple):
    """What a job or a lesson is about."""

    title: str
    task: str
    files: Sequence[Trace] = ()


class Ranking:
    """How alike the jobs, or the lessons, are to a subject. For this plain one, none is."""

    best: Sequence[int] = ()  # the fittest first
    strongest: Sequence[int] = ()  # those with most in common, whatever their age

    def closeness(self, record: int) -> float:
        return 0

    def is_alike(self, record: int) -> bool:
        return False

    def is_really_alike(self, record: int) -> bool:
        return False

    def reason(self, record: int) -> str:
        """What it has in common with the subject, in words."""
        return ""

    def guesses(self, unwanted: Collection[int]) -> list[int]:
        return []


def ranking_of(tx: Tx, kind: RecallClass, subject: Subject) -> Ranking:
    if not HAS_EXTRAS:
        return Ranking()
    from telar_extras.memory.recall import rank_by_words

    return rank_by_words(tx, kind, subject)


# --- Recall: what a text names ---

NAME_LIKE = r"[\w@](?:[\w.@:+/-]*\w)?"  # web1, ops@web1.example.com, or bd-a3f8.1


class Mention(Card):
    """A resource that a job names but does not use, or a procedure that it does not follow."""

    reglas: list[Rule]
    remedio: str


def named_by(tx: Tx, identifiers: Iterable[str], phrases: Collection[str] = ()) -> list[Node]:
    """The jobs, resources and procedures that these name, newest first.

    An identifier counts only as a name. A phrase also counts as an alias, or as any title but a
    job's.
    """

    def counts(text: str, match: NameMatch) -> bool:
        node = match.node
        if node.estado == "retirado" or (match.naming != Naming.NAME and text not in phrases):
            return False
        if node.tipo == "trabajo":
            return match.naming != Naming.TITLE
        return node.tipo in ("recurso", "procedimiento")

    texts = {*identifiers, *phrases}
    names = Names(tx, numbers=False).read(texts)
    found = []
    for text in texts:
        found += [match.node for match in names.matches(text) if counts(text, match)]
    return sorted(distinct_nodes(found), key=lambda node: -node.id)


def identifiers_in(words: Iterable[str]) -> list[str]:
    """Of these words and their parts, the ones that are no ordinary word or number."""
    found = []
    for word in words:
        for part in (word, *re.split("[@:/]", word)):
            if part and not part.isalpha() and not part.isdigit():
                found.append(part)
    return distinct(found)


def named_in(tx: Tx, task: str, log: str = "") -> list[Node]:
    """The nodes that a job's own text names. In its log, only identifiers count."""

    def is_meant(node: Node) -> bool:
        """A job titled Release is not named by every text that speaks of a release."""
        is_ordinary_word = node.nombre.isalpha() and node.nombre == slug(node.titulo)
        return node.tipo != "trabajo" or not is_ordinary_word

    words = re.findall(NAME_LIKE, task[:20_000])
    identifiers = identifiers_in(words + re.findall(NAME_LIKE, log))[:300]
    phrases = set(identifiers[:20])
    for start, length in itertools.product(range(min(len(words), 80)), (1, 2, 3)):
        phrase = words[start : start + length]
        if phrase[-1].lower() not in STOPS:
            phrases.add(" ".join(phrase))
    found = list(filter(is_meant, named_by(tx, identifiers, phrases)))
    resources = ids_of(of_type("recurso", found))
    ask = f"SELECT id FROM nodo n WHERE id IN %s AND {is_carrier('n')}"
    memories = tx.column(ask, resources) if resources else []
    return [node for node in found if node.id not in memories]


def of_type(kind: NodeType, nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.tipo == kind]


def mentions(tx: Tx, job: Node, nodes: Sequence[Node], known: Collection[int]) -> list[Mention]:
    """The first procedures and resources of these, with the rules that each adds to the `known`."""
    found: list[Mention] = []
    for node in of_type("procedimiento", nodes)[:2] + of_type("recurso", nodes)[:3]:
        own_rules = [rule for rule in rules_of(tx, node.id) if not rule["general"]]
        rules = [rule for rule in own_rules if rule["id"] not in known]
        relation = "usa" if node.tipo == "recurso" else "sigue"
        linking = command_line("enlazar", job.ref, spoken(relation), node.ref)
        found.append({**node.card(), "reglas": rules, "remedio": linking})
    return found


def mention_lines(found: Iterable[Mention]) -> Iterator[str]:
    for mention in found:
        node = f"{spoken(mention['tipo'])} {clip(named(mention), 100)}"
        verb = "works on" if mention["tipo"] == "recurso" else "follows"
        yield Alert(f"  {node}. If this job {verb} it: `{mention['remedio']}`")
        yield from rule_lines(mention["reglas"])


# --- Lessons: reading one ---
# A lesson is one or more facts with one number: a row for each node that it is kept on, and for
# each time that it was said. Whatever befalls it befalls them all.

# How a lesson bears on an older one: it cites its number, or repeats it after it was withdrawn.
PairType = Literal["cita", "retirada"]


class Remark(TypedDict):
    """Something that whoever reads a lesson should know."""

    clase: PairType | Literal["citada", "contradice", "objetada", "objeta", "en_duda", "revertida"]
    texto: str  # in words
    otra: int | None  # the other lesson, if there is one
    dice: str | None  # and what that says


class CodeNote(TypedDict):
    """What a checkout shows of a lesson's file or branch. See `check_against_code`."""

    clase: Literal["borrado", "ausente", "reescrito", "renombrado", "incierto", "rama"]
    fichero: str | None
    ahora: str | None  # the file's new name, or the branch
    commit: str | None
    fecha: datetime | None
    trabajo: str | None  # the job that did it


class Anchor(TypedDict):
    """How the code was when a lesson was last written or confirmed."""

    rama: str | None
    commit: str | None
    ficheros: dict[str, list[int]]  # the `line_sample` of each file that it is about


# The traces that say what a lesson is about.
TRIGGER_TYPES = ("sobre", "patron", "cuando", "ambito")


class Triggers(TypedDict):
    """What a lesson was declared to be about, beside what its text quotes."""

    cuando: list[str]
    ficheros: list[str]  # paths and globs
    inferidos: list[str]  # the few files that were changed with it
    carpetas: list[str]  # if there are any, it holds only in these folders


class Lesson(Value, Triggers):
    texto: str
    fecha: datetime
    situacion: Situation
    de_trabajo: str | None  # the name of the job in which it was learned
    trabajo_en_revision: int | None  # its id, while its work is not on the main branch
    origen: str | None  # or the file and line that it was imported from
    citas: list[str]  # what each #N in it meant in the telar where it was written
    repo: str  # the key of its repository, and its name; empty and None if it is everyone's
    repositorio: str | None
    sobre: list[str]  # the nodes that it is kept on
    datos: list[int]  # and its row on each
    de_persona: str | None  # who wrote or confirmed it, if a person did
    confirmaciones: int  # by later jobs
    reparos: list[Remark]
    codigo: list[CodeNote]
    sin_ficheros: bool  # all its files are gone, and it is about no command but those
    ancla: Anchor | None
    reemplazada_por: int | None


class Pair(NamedTuple):
    leccion: int
    clase: PairType
    otra: int
    fecha: datetime
    dice: str  # the older lesson's text
    dice_nueva: str


def is_archived(lesson: str) -> str:
    """SQL: a prune has archived the lesson with that number."""
    return f"""EXISTS (SELECT 1 FROM marca FORCE INDEX (por_ref)
        WHERE clase = 'leccion_archivada' AND baja IS NULL AND ref = {lesson})"""


def row_stands(row: str) -> str:
    """SQL: that row of a lesson holds, and the lesson is not archived."""
    return f"{row_holds(row)} AND NOT {is_archived(f'{row}.leccion')}"


def is_standing(lesson: str) -> str:
    """SQL: the lesson with that number has a row that stands."""
    return f"EXISTS (SELECT 1 FROM dato own WHERE own.leccion = {lesson} AND {row_stands('own')})"


def vouched_for(lesson: str, since: str) -> str:
    """SQL: a person has written or confirmed that lesson, in change `since` or later."""
    return f"""EXISTS (SELECT 1 FROM dato v LEFT JOIN juicio vj IGNORE INDEX (por_clase)
            ON vj.dato = v.id AND vj.clase = 'confirmado'
        STRAIGHT_JOIN cambio vc ON vc.id = COALESCE(vj.alta, v.alta)
        WHERE v.leccion = {lesson} AND vc.id >= {since}
        AND vc.persona IS NOT NULL AND vc.orden NOT IN ('importar', 'retractar'))"""


def open_pairs(tx: Tx, which: str, *values: object) -> list[Pair]:
    """Of the pairs `p` that a query gives, those that nobody has settled.

    One is settled when either side goes, or when a person has vouched for both.
    """
    newer_is_vouched = vouched_for("p.leccion", "p.alta")
    older_is_vouched = vouched_for("p.otra", "p.alta")
    ask = f"""SELECT p.leccion, p.clase, p.otra, c.fecha, o.valor AS dice, n.valor AS dice_nueva
        FROM ({which}) p STRAIGHT_JOIN cambio c ON c.id = p.alta
        STRAIGHT_JOIN dato o ON o.id = p.otra STRAIGHT_JOIN dato n ON n.id = p.leccion
        WHERE {is_standing("p.leccion")} AND IF(p.clase = 'retirada', NOT {newer_is_vouched},
            {is_standing("p.otra")} AND NOT ({newer_is_vouched} AND {older_is_vouched}))
        ORDER BY p.alta, p.leccion, p.otra"""
    return tx.select(Pair, ask, *values)


# {other} is the number of the other lesson.
REMARK_PHRASES = {
    "cita": "It cites #{other}",
    "citada": "A later lesson, #{other}, cites it",
    "retirada": "The same was said before, as #{earlier}, and {fate}",
    "contradice": "It is declared to contradict #{other}; rely on neither",
    "objetada": "Disputed by {who}{instead}",
    "objeta": "It disputes #{other}, which only a person can replace",
    "en_duda": "In doubt: {why}",
    "revertida": "It was learned in {job}, whose work has been reverted",
}


def new_remark(
    kind: Any, other: int | None = None, saying: str | None = None, **parts: object
) -> Remark:
    """A remark of some kind, in words."""
    text = REMARK_PHRASES[kind].format(other=other, **parts)
    return {"clase": kind, "texto": text, "otra": other, "dice": saying and clip(saying, 300)}


def how_it_ended(tx: Tx, number: int) -> str:
    """Who last withdrew or replaced a lesson, and why."""
    verdict = events_of_fact(tx, number, ("retirado", "reemplazado", "descartado"))[-1]
    return clip(fact_event_text(verdict), 300)


def _pair_remarks(tx: Tx, numbers: Collection[int]) -> defaultdict[int, list[Remark]]:
    which = """SELECT * FROM pareja WHERE leccion IN %s
        UNION SELECT * FROM pareja FORCE INDEX (por_otra) WHERE otra IN %s"""
    pairs = open_pairs(tx, which, numbers, numbers) if numbers else []
    remarks = defaultdict(list)
    for pair in pairs:
        if pair.clase == "retirada":
            fate = how_it_ended(tx, pair.otra)
            remarks[pair.leccion].append(new_remark("retirada", earlier=pair.otra, fate=fate))
        else:
            remarks[pair.leccion].append(new_remark("cita", pair.otra, pair.dice))
            remarks[pair.otra].append(new_remark("citada", pair.leccion, pair.dice_nueva))
    return remarks


def _objection_remarks(tx: Tx, number: int) -> Iterator[Remark]:
    """Those on a lesson that was written to replace a person's, until a person has settled that."""
    settled = f"{vouched_for('d.leccion', 'j.alta')} AND {vouched_for('j.por', 'j.alta')}"
    ask = f"""SELECT DISTINCT d.leccion, d.valor FROM juicio j IGNORE INDEX (por_clase)
        STRAIGHT_JOIN dato d ON d.id = j.dato WHERE j.por = %s AND j.clase = 'objetado'
        AND {is_standing("d.leccion")} AND NOT ({settled}) ORDER BY d.leccion"""
    for other, text in tx.tuples(ask, number):
        yield new_remark("objeta", other, text)


class LessonRecords:
    """All that is stored of one lesson."""

    def __init__(self, rows: list[Fact], holding: set[int], lasting: set[int]) -> None:
        """`holding` and `lasting` have the ids of which `row_holds` and `row_lasts` are true."""
        self.rows = sorted(rows, key=lambda row: row.registrado)  # a join may bring older ones
        self.traces: list[Trace] = []
        self.is_archived = False
        self.has_pair = False  # even one that has been settled
        self.is_objection = False  # likewise
        self.holding = [row for row in rows if row.id in holding]
        self.lasting = [row for row in rows if row.id in lasting]
        self.rulings = distinct(itertools.chain.from_iterable(row.juicios for row in rows))
        # Each time that it was said again, or confirmed.
        self.vouchers: list[Ruling] = [
            Ruling(
                "confirmado", row.registrado, sesion=row.sesion, como=row.como, trabajo=row.trabajo
            )
            for row in (rows if self.lasting else ())
            if row.orden != "retractar"  # which only undoes a withdrawal
        ]
        self.vouchers += [ruling for ruling in self.rulings if ruling.clase == "confirmado"]

    def values(self, *kinds: str, inferred: bool = False) -> list[str]:
        traces = (trace for trace in self.traces if bool(trace.dudoso) == inferred)
        return distinct(trace.valor for trace in traces if trace.clase in kinds)

    def open_doubts(self) -> list[Ruling]:
        """The objections and doubts that have not been answered.

        An objection lasts until a person vouches for the lesson; a doubt, until anyone does.
        """

        def is_answered(doubt: Ruling) -> bool:
            later_ones = [voucher for voucher in self.vouchers if voucher.fecha > doubt.fecha]
            return any(voucher.como or doubt.clase != "objetado" for voucher in later_ones)

        doubts_raised = [
            ruling
            for ruling in self.rulings
            if ruling.clase in ("objetado", "en_duda", "revertida")
        ]
        return [doubt for doubt in doubts_raised if not is_answered(doubt)]

    def confirmations(self) -> int:
        """How many later jobs have said it again, or confirmed it."""
        first = self.rows[0]
        jobs = {voucher.trabajo for voucher in self.vouchers if voucher.fecha > first.registrado}
        return len(jobs - {None, first.trabajo})

    def successor(self) -> int | None:
        cuts = [ruling for ruling in self.rulings if ruling.cuts]
        was_withdrawn = self.rows[-1].retirado
        return None if self.lasting or was_withdrawn or not cuts else cuts[-1].por

    def situation(self, remarks: Sequence[Remark]) -> Situation:
        if not self.lasting:
            return "reemplazada" if self.successor() else "retirada"
        if not self.holding:
            return "futura"
        if self.is_archived:
            return "archivada"
        return "en_duda" if remarks else "vigente"


def _lesson_records(
    tx: Tx, numbers: Collection[int]
) -> tuple[dict[int, LessonRecords], list[Fact]]:
    """The records of each of these lessons; and all their facts, with any declared rival's."""
    own = "SELECT id, contradice FROM dato WHERE leccion IN %s"
    with_rivals = f"""SELECT id FROM ({own}) o UNION SELECT contradice FROM ({own}) o
        UNION SELECT x.id FROM ({own}) o
            STRAIGHT_JOIN dato x FORCE INDEX (por_rival) ON x.contradice = o.id"""
    facts = load_facts(tx, with_rivals, numbers, numbers, numbers)
    rows = grouped(facts, lambda fact: fact.number)
    ask = f"""SELECT r.leccion, r.id, {row_holds("r")} AS holds, {row_lasts("r")} AS lasts,
            {is_archived("r.leccion")} AS is_archived,
            EXISTS (SELECT 1 FROM pareja WHERE leccion = r.leccion)
                OR EXISTS (SELECT 1 FROM pareja WHERE otra = r.leccion) AS has_pair,
            EXISTS (SELECT 1 FROM juicio IGNORE INDEX (por_clase)
                WHERE por = r.leccion AND clase = 'objetado') AS is_objection,
            t.clase, t.repo, t.valor, t.dudoso
        FROM dato r LEFT JOIN rastro t ON t.dato = r.id
        WHERE r.leccion IN %s ORDER BY t.id"""
    states = tx.rows(ask, numbers)
    holding = {row["id"] for row in states if row["holds"]}
    lasting = {row["id"] for row in states if row["lasts"]}
    known = filter(rows.__contains__, numbers)
    found = {number: LessonRecords(rows[number], holding, lasting) for number in known}
    for row in states:
        records = found[row["leccion"]]
        records.is_archived = bool(row["is_archived"])
        records.has_pair = bool(row["has_pair"])
        records.is_objection = bool(row["is_objection"])
        if row["clase"]:
            records.traces.append(Trace(row["clase"], row["repo"], row["valor"], row["dudoso"]))
    return found, facts


def _ruling_remarks(tx: Tx, records: LessonRecords, nodes: Mapping[int, Node]) -> Iterator[Remark]:
    for doubt in records.open_doubts()[-3:]:
        who = doubt.sesion + (f" in {nodes[doubt.trabajo].nombre}" if doubt.trabajo else "")
        if doubt.clase == "en_duda":
            yield new_remark("en_duda", why=doubt.texto)
        elif doubt.clase == "revertida":
            job = nodes[doubt.trabajo or 0]
            if job.integracion == "revertido":  # and so has not been done again
                yield new_remark("revertida", job=job.nombre)
        elif doubt.por is None:
            yield new_remark("objetada", None, doubt.texto, who=who, instead="")
        elif text := tx.value(
            f"SELECT valor FROM dato r WHERE leccion = %s AND {row_stands('r')}", doubt.por
        ):
            yield new_remark("objetada", doubt.por, text, who=who, instead=f", with #{doubt.por}")


def _as_lesson(
    tx: Tx, records: LessonRecords, remarks: list[Remark], nodes: Mapping[int, Node]
) -> Lesson:
    """Put a lesson's records together. It has the words, author and date of its first row."""
    first = records.rows[0]
    rows = records.holding or records.lasting or records.rows
    is_disputed = any(remark["clase"] == "contradice" for remark in remarks)
    value = _value([Held(row, *ALWAYS) for row in rows], is_disputed, NEVER)
    repo = min(row.repo or "" for row in rows)  # empty, and so everyone's, if any row is
    origin = nodes[first.trabajo or first.nodo]  # an imported one is only kept on its job
    job = origin if origin.tipo == "trabajo" else None
    own_rows = [row for row in rows if nodes[row.nodo].autor not in LESSON_IMPORTS]
    on_nodes = {nodes[row.nodo].nombre: row.id for row in reversed(own_rows or rows)}
    anchors = records.values("ancla")
    return {
        **value,
        "estado": value["estado"] if records.holding else "no_vigente",
        "nodo": rows[0].nodo,
        "registrado": first.registrado,
        "sesion": first.sesion,
        "como": first.como,
        "trabajo": job.id if job else None,
        "desde": first.desde or first.registrado,
        "hasta": rows[-1].hasta,
        "texto": first.valor,
        "fecha": min(first.registrado, first.desde or NEVER),
        "situacion": records.situation(remarks),
        "de_trabajo": job.nombre if job else None,
        "trabajo_en_revision": job.id if job and job.card()["en_revision"] else None,
        "origen": first_of(records.values("origen")) if first.orden in IMPORTING else None,
        "citas": records.values("cita"),
        "repo": repo,
        "repositorio": repositories(tx)[repo].name if repo else None,
        "sobre": sorted(on_nodes, key=on_nodes.__getitem__),
        "datos": sorted(on_nodes.values()),
        "cuando": records.values("cuando"),
        "ficheros": records.values("sobre", "patron"),
        "inferidos": records.values("sobre", inferred=True),
        "carpetas": records.values("ambito"),
        "de_persona": first_of(present(voucher.como for voucher in records.vouchers)),
        "confirmaciones": records.confirmations(),
        "reparos": remarks if records.holding else [],
        "codigo": [],
        "sin_ficheros": False,
        "ancla": json.loads(anchors[-1]) if anchors else None,
        "reemplazada_por": records.successor(),
    }


def load_lessons(tx: Tx, numbers: Iterable[int]) -> dict[int, Lesson]:
    """The lessons with these numbers, standing or not, in the order given. Facts are left out."""
    lessons = {}
    for part in chunks(distinct(numbers), 2000):
        found, facts = _lesson_records(tx, part)
        remarks = _pair_remarks(tx, [number for number in found if found[number].has_pair])
        wanted: list[int | None] = []
        for fact in facts:
            wanted += [fact.nodo, fact.trabajo, *(ruling.trabajo for ruling in fact.juicios)]
        nodes = load(tx, wanted)
        rivalries = Rivalries(fact for fact in facts if fact.spans())
        for number, records in found.items():
            remarks[number] += _ruling_remarks(tx, records, nodes)
            if records.is_objection:
                remarks[number] += _objection_remarks(tx, number)
            for row in records.holding:
                rivals = rivalries.during(row, (tx.now, datetime.max))
                for other, text in {held.fact.number: held.fact.valor for held in rivals}.items():
                    remarks[number].append(new_remark("contradice", other, text))
            lessons[number] = _as_lesson(tx, records, remarks[number], nodes)
    return lessons


def lesson_numbered(tx: Tx, number: int) -> Lesson | None:
    """The lesson that has that number, or a row with that id. None for any other fact."""
    own = tx.value("SELECT leccion FROM dato WHERE id = %s", number)
    return load_lessons(tx, [own])[own] if own else None


def required_lesson(tx: Tx, number: int) -> Lesson:
    lesson = lesson_numbered(tx, number)
    if lesson is None:
        message = f"{quoted(get_fact(tx, number))} is a fact, and no lesson."
        raise BadInput(message, f"{suggest('listar', spoken('leccion'))} has their numbers.")
    return lesson


class Home:
    """Which lessons hold somewhere: everyone's, some repositories', and those on some nodes."""

    def __init__(self, repos: Collection[str], nodes: Collection[int] = ()) -> None:
        self.repos = repos
        self.nodes = nodes


def standing_texts(
    tx: Tx, rows: Iterable[int], numbers: Iterable[int], at_home: Home
) -> dict[int, str]:
    """By number, the text of the lessons with those rows or numbers that stand and are at home."""
    select = f"""SELECT r.leccion, LEFT(r.valor, 5000)
        FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.leccion IS NOT NULL AND {row_stands("r")} AND n.estado <> 'retirado'
        AND (r.repo IN %(repos)s OR n.raiz IN %(nodes)s)"""
    ask = f"{select} AND r.id IN %(rows)s UNION ALL {select} AND r.leccion IN %(numbers)s"
    found: dict[int, str] = {}
    for some_rows, some_numbers in itertools.zip_longest(chunks(rows, 5000), chunks(numbers, 5000)):
        where = {"repos": ["", *at_home.repos], "nodes": set(at_home.nodes)}
        found |= dict(tx.tuples(ask, rows=some_rows or [], numbers=some_numbers or [], **where))
    return found


def is_over(lesson: Lesson) -> bool:
    return lesson["situacion"] in ("reemplazada", "retirada")


def companions_of(lessons: Iterable[Lesson]) -> dict[int, Remark]:
    """The other lessons that must be shown with these."""
    found: dict[int, Remark] = {}
    for lesson in lessons:
        for remark in lesson["reparos"][-MOST_REMARKS:]:
            if remark["otra"]:
                found.setdefault(remark["otra"], remark)
    return found


class FactEvent(TypedDict):
    """Something that later befell a fact."""

    clase: Literal[
        "confirmado",
        "reemplazado",
        "descartado",
        "retirado",
        "objetado",
        "en_duda",
        "revertida",
        "repetido",
        "restaurado",
        "importado",
    ]
    por: int | None  # the fact that took its place, or would
    fecha: datetime
    sesion: str
    como: str | None
    de_trabajo: str | None
    motivo: str | None


def events_of_fact(tx: Tx, number: int, kinds: Collection[str] = ()) -> list[FactEvent]:
    """What has befallen a fact, or any row of a lesson; oldest first."""
    rows = "(SELECT id, alta, baja FROM dato WHERE id = %(fact)s OR leccion = %(fact)s) d"
    job = "(SELECT nombre FROM nodo WHERE id = c.trabajo) AS de_trabajo"
    who = f"c.fecha, c.sesion, {person_behind('c.id')}, {job}"
    ask = f"""SELECT j.clase, j.por, {who}, COALESCE(j.texto, c.motivo) AS motivo
            FROM {rows} JOIN juicio j ON j.dato = d.id JOIN cambio c ON c.id = j.alta
        UNION SELECT 'retirado', NULL, {who}, c.motivo FROM {rows} JOIN cambio c ON c.id = d.baja
        UNION SELECT CASE WHEN c.orden = 'retractar' THEN 'restaurado'
                WHEN c.orden IN {sql_list(IMPORTING)} THEN 'importado' ELSE 'repetido' END,
                NULL, {who}, c.motivo
            FROM {rows} JOIN cambio c ON c.id = d.alta
            WHERE c.fecha > (SELECT MIN(k.fecha) FROM {rows} JOIN cambio k ON k.id = d.alta)
        ORDER BY fecha"""
    return [
        verdict for verdict in tx.rows(ask, fact=number) if not kinds or verdict["clase"] in kinds
    ]


FACT_EVENT_PHRASES = {
    "confirmado": "confirmed",
    "reemplazado": "replaced by #{other}",
    "descartado": "overruled in favour of #{other}",
    "retirado": "withdrawn",
    "objetado": "disputed",
    "en_duda": "put in doubt",
    "revertida": "its job's work was reverted",
    "repetido": "said again",
    "restaurado": "brought back",
    "importado": "imported",
}


def fact_event_text(verdict: FactEvent) -> str:
    what = FACT_EVENT_PHRASES[verdict["clase"]].format(other=verdict["por"])
    who = " in ".join(present([writer_of(verdict), verdict["de_trabajo"]]))
    line = f"{what} [{who}, {when(verdict['fecha'])}]"
    return f"{line}: {verdict['motivo']}" if verdict["motivo"] else line


MOST_REMARKS = 3  # that are shown under a lesson
LESSON_SIZE = 2000  # characters of one that are shown, anywhere but in `ver`
HOW_TO_ANSWER = Aside(
    '  Is one wrong or outdated? `telar leccion "what is true" --reemplaza N`,'
    ' or `telar retractar N --motivo "…"`.'
)


def learned_by(lesson: Lesson) -> str:
    """Who learned it, where and when."""
    day = f"{to_local(lesson['fecha']):%Y-%m-%d}"
    if lesson["origen"]:
        return f"from {lesson['origen']}, {day}"
    job = f" in {lesson['de_trabajo']}" if lesson["de_trabajo"] else ""
    return f"learned by {writer_of(lesson)}{job}, {day}"


def support_of(lesson: Lesson) -> list[str]:
    """What speaks for it, in words."""
    notes = []
    if lesson["evidencia"] in ("citada", "no_verificada"):
        notes.append(f"{spoken(lesson['evidencia'])} ({lesson['fuente']})")
    if lesson["de_persona"]:
        verb = "written" if lesson["de_persona"] == lesson["como"] else "confirmed"
        notes.append(f"{verb} by {lesson['de_persona']}")
    if lesson["confirmaciones"]:
        notes.append(f"confirmed by {plural(lesson['confirmaciones'], 'later job')}")
    return notes


# {cause} is the job or the commit that did it.
CODE_NOTE_PHRASES = {
    "borrado": "{fichero} was deleted since{cause}",
    "reescrito": "{fichero} was rewritten since{cause}",
    "renombrado": "{fichero} is now {ahora}",
    "ausente": "{fichero} is not in this checkout",
    "incierto": "{fichero} was deleted or renamed{cause}; this partial clone cannot tell which",
    "rama": "Learned on the branch {ahora}, whose work this checkout does not have",
}


def missing_files(notes: Iterable[CodeNote]) -> list[str]:
    return present(note["fichero"] for note in notes if note["clase"] in ("borrado", "ausente"))


def code_note_text(note: CodeNote) -> str:
    cause = ", and that is not committed"
    if note["commit"]:
        cause = f", by commit {note['commit'][:10]}"
    if note["trabajo"]:
        cause = f", by the job {note['trabajo']}"
        cause += f" (commit {note['commit'][:10]})" if note["commit"] else ""
    return CODE_NOTE_PHRASES[note["clase"]].format(cause=cause, **note)


def remark_lines(remarks: Sequence[Remark], beside: Collection[int] = ()) -> Iterator[str]:
    """A lesson's remarks as lines of text.

    The other lesson is quoted, unless it is among those that are shown `beside` this one.
    """
    for remark in remarks[-MOST_REMARKS:]:
        is_quoted = remark["dice"] and remark["otra"] not in beside
        yield Alert(f"    ! {remark['texto']}" + (f': "{remark["dice"]}"' if is_quoted else "."))


def lesson_lines(
    lesson: Lesson, notes: Sequence[str], beside: Collection[int] = (), size: int = LESSON_SIZE
) -> Iterator[str]:
    """A lesson as lines of text.

    What is known of a lesson comes before its text, or on lines of its own: no cut hides it.
    """
    kind = "lección"
    if lesson["estado"] == CONTRADICTED:
        kind += f" {CONTRADICTED}"
    elif lesson["situacion"] not in IN_FORCE:
        kind += f" {lesson['situacion']}"
    text = lesson["texto"]
    if size and rendered_size(text) > size:
        text = f"{shortened(text, size)} (`{spoken('telar ver')} '#{lesson['id']}'`)"
    yield f"  #{lesson['id']} {spoken(kind)} [{', '.join([*notes, *support_of(lesson)])}]: {text}"
    for citation in lesson["citas"][:MOST_REMARKS]:
        yield Aside(f"    Where it was written, {citation}")
    for note in lesson["codigo"][:MOST_REMARKS]:
        yield Alert(f"    ! {code_note_text(note)}.")
    doubts_are_told = bool(lesson["codigo"])  # a job's doubt is of those same files
    remarks = [
        remark
        for remark in lesson["reparos"]
        if remark["clase"] != "en_duda" or not doubts_are_told
    ]
    yield from remark_lines(remarks, beside)


def lessons_text(lessons: Sequence[Lesson], size: int = LESSON_SIZE) -> Iterator[str]:
    numbers = {lesson["id"] for lesson in lessons}
    for lesson in lessons:
        yield from lesson_lines(lesson, [learned_by(lesson)], numbers, size)
    if lessons:
        yield spoken(HOW_TO_ANSWER)


# --- Lessons: the commands that one quotes ---
# A lesson is about the commands that it quotes. Whether it asks for one or warns against it is for
# its reader to see.

# These need the next word to mean something, as in `npm run build`.
GROUPING = {
    "run", "compose", "exec", "get", "pr", "issue", "stash", "remote", "pip", "tool", "mod", "s3",
    "manage.py", "system", "image", "volume", "container", "network",
}  # fmt: skip
# What these do depends on their operand, so `rm -r /srv` says nothing of any other `rm -r`.
FILE_TOOLS = {
    "rm", "cp", "mv", "mkdir", "touch", "chmod", "chown", "ln", "tar", "curl", "wget", "sed", "tee",
    "kill", "set", "export",
}  # fmt: skip

Argv = Sequence[str]


def _started_by(launcher: Launcher, words: Argv) -> Argv:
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


def invocations(words: Argv) -> Iterator[list[str]]:
    """A command, from its program on; and then any command that it starts.

    `sudo -u ops make test` gives only `make test`. A launcher is itself worth a lesson only if it
    has an operand: `ssh web1 uptime` gives that, and `uptime`.
    """
    words = list(itertools.dropwhile(lambda word: re.match(r"\w+=|$", word), words[:200]))
    if not words:
        return
    program = re.sub(r"(?<=^python3)\.\d+$", "", program_of(words))
    rest = words[1:]
    with_verb = " ".join([program, *rest[:1]])
    name = with_verb if with_verb in LAUNCHERS else program
    launcher = LAUNCHERS.get(name)
    if launcher and not launcher.shows_command:
        launcher = None
    if launcher is None or launcher.operands:
        yield words
    marks = [at for at, word in enumerate(rest) if word in ("--", "-exec")]
    if marks and (launcher or program in ("find", "telar")):
        yield from invocations(rest[marks[0] + 1 :])
    elif launcher:
        yield from invocations(_started_by(launcher, words[len(name.split()) :]))


def all_invocations(commands: Iterable[Argv]) -> list[list[str]]:
    return list(itertools.chain.from_iterable(map(invocations, commands)))


def program_of(argv: Argv) -> str:
    return os.path.basename(argv[0])


def operands_of(argv: Argv) -> list[str]:
    """Its words that are no option, nor the folder that -C enters."""
    return [
        word
        for before, word in itertools.pairwise(argv)
        if word and not word.startswith("-") and before != "-C"
    ]


class Quotation(NamedTuple):
    """One way in which a lesson may quote a command."""

    words: str  # those that it must have, by which the index finds it
    pattern: str
    is_by_name: bool = False  # a name may be a common word, so it goes by `program_terms` instead


START_OF_WORD = r"(?<![\w.-])"
END_OF_WORD = r"(?![\w/-]|\.\w)"
AN_OPTION = r"--?[A-Za-z]"  # its start
SOME_OPTIONS = r"(?: +-\S+(?: +[^\s-]\S*)?){0,3}"  # the -C shop of git -C shop push
TO_AN_OPTION = r"`?(?: (?:with|without|con|sin))? +`?"  # ruff --fix, or `ruff` with `--fix`


def _with_subcommand(program: str, operands: Sequence[str]) -> Quotation:
    """`git push`, also as `git -C shop push`; or `npm run build`."""
    subcommand = operands[:2] if operands[0] in GROUPING else operands[:1]
    pattern = START_OF_WORD + re.escape(program)
    for word in subcommand:
        pattern += rf"{SOME_OPTIONS} +(?:\./)?{re.escape(word.removeprefix('./')[:200])}"
    return Quotation(" ".join([program, *subcommand])[:200], pattern + END_OF_WORD)


def _with_own_option(program: str, option: str) -> Quotation:
    """For one of FILE_TOOLS: `curl -k`, unless a path follows."""
    pattern = rf"{START_OF_WORD}{re.escape(program)}{TO_AN_OPTION}{re.escape(option)}"
    return Quotation(f"{program} {option}", rf"{pattern}(?![\w-]| +\S*/)")


def _by_name(typed: str) -> Quotation:
    """A program, whatever follows it: as a script, in a code span, or with any option."""
    program = os.path.basename(typed)
    name = re.escape(program)
    folder = os.path.basename(os.path.dirname(typed))
    forms = [rf"-m {name}{END_OF_WORD}"]  # python -m build
    if folder == ".":  # ./release, which may be ops/release run from inside ops/
        forms.append(rf"[\w.]/{name}{END_OF_WORD}")
    elif folder:
        forms.append(rf"{START_OF_WORD}(?:\.|{re.escape(folder)})/{name}{END_OF_WORD}")
    if re.search(r"\w\.[a-z]", program) and program not in GROUPING:  # deploy.sh
        forms.append(rf"{START_OF_WORD}{name}{END_OF_WORD}")
    if program not in FILE_TOOLS:
        forms.append(f"`{name}`")
        forms.append(rf"{START_OF_WORD}{name}{TO_AN_OPTION}{AN_OPTION}")
    return Quotation(program, "|".join(forms), is_by_name=True)


def names_quoted_in(lesson: str) -> list[str]:
    """Its words in which `_by_name` may find a program."""
    forms = (
        r"(?<=-m )\S+",
        r"(?<!\S)\S*?(?:/|\w\.[a-z]|\S`)\S*",  # a path, a script, or the end of a code span
        rf"(?<!\S)\S+(?={TO_AN_OPTION}{AN_OPTION})",
    )
    names: list[str] = []
    for form in forms:
        names += re.findall(form, lesson[:5000])
    return names


def program_terms(name: str) -> list[str]:
    """The index's terms for lessons that quote a program by this name."""
    return [f"c:{piece}" for piece in re.findall(r"[\w-]+(?:\.\w[\w-]*)*", name)]


def quotations(argv: Argv) -> list[Quotation]:
    """All the ways in which a lesson may quote a command, the most exact first."""
    program = program_of(argv)
    operands = operands_of(argv)
    found = []
    if operands:
        found.append(_with_subcommand(program, operands))
    if len(operands) > 1 and argv[1].startswith("-"):  # the first may be that option's value
        found.append(_with_subcommand(program, operands[1:]))
    if program in FILE_TOOLS:
        options = [word.partition("=")[0] for word in argv[1:20] if re.match(AN_OPTION, word)]
        found += [_with_own_option(program, option) for option in options]
    return [*found, _by_name(argv[0])]


class Bearing(NamedTuple):
    """How a lesson bears on a call."""

    form: str  # what in the call brings it back. Calls that share this are alike
    fit: float
    file: str | None = None  # the one that it is about, unless it is about a command


def _pieces(words: Iterable[str]) -> list[str]:
    """Words without the signs round them; and --region=eu as two."""
    return re.findall(r"[\w./:@+-]*\w", " ".join(words))


class CommandsRun:
    """The commands of one shell line, and how lessons bear on them."""

    def __init__(self, commands: Sequence[Argv]) -> None:
        self.calls = all_invocations(commands)[:50]
        words = itertools.chain.from_iterable(commands)
        self.variables = [word for word in words if re.match(r"\w+=", word)]
        self.ways = [quotations(argv) for argv in self.calls]

    def bearing(self, lesson: str, quote: str, argv: Argv) -> Bearing:
        """Its form also has the command's other words that the lesson has, such as an option.

        So a call with that option, which agents rightly repeat, is not like one without it.
        """
        said = set(_pieces([lesson])) - set(_pieces([quote]))
        shared = said.intersection(_pieces([*self.variables, *argv[1:50]]))
        return Bearing(" ".join([quote, *sorted(shared)]), len(quote.split()) + len(shared) / 2)

    def bearings(self, lesson: str) -> list[Bearing]:
        """One for each command that a lesson quotes."""
        found = []
        for argv, ways in zip(self.calls, self.ways, strict=True):
            if way := first_of(way for way in ways if re.search(way.pattern, lesson)):
                found.append(self.bearing(lesson, way.words, argv))
        return found

    def triggered(self, trigger: str) -> Argv | None:
        """The command that has the words of a --cuando, in their order."""
        last_command = re.split(r"&&|;", trigger)[-1].partition("|")[0]
        placeholder = r"[A-Z_]{2,}|<.*>|[*…]|\.\.\."  # FILE, <file>, * or …
        words = [word for word in last_command.split() if not re.fullmatch(placeholder, word)]
        typed = [word.strip("'\"") for word in words]
        wanted = [typed or [""], *invocations(typed)][-1]
        return first_of(argv for argv in self.calls if _has_in_order(argv, wanted))


def _has_in_order(argv: Argv, wanted: Argv) -> bool:
    from fnmatch import fnmatchcase

    unread = itertools.chain.from_iterable(re.split("[= ]", word) for word in argv[1:])
    for part in itertools.chain.from_iterable(word.split("=") for word in wanted[1:]):
        if not any(word == part or fnmatchcase(word, part) for word in unread):
            return False
    return program_of(argv) == program_of(wanted)


COMMAND_WORD = r"[a-z][\w:-]*"  # a program or a subcommand: shopctl, or db:migrate
SCRIPT = r"\./[\w./-]*\w|[\w./-]*\w\.sh"  # ./release, or ops/deploy.sh
AN_OPERAND = r"[A-Z_]{2,}|<\w+>|\S*[./]\S*\w|\."  # FILE, <file>, db/002.sql or .
SCRIPT_WITH_OPTION = (
    rf"(?<![\w./-])((?:{COMMAND_WORD}/)+{COMMAND_WORD})(?: \S+){{0,6}}? {AN_OPTION}"
)
# Up to three words, and what makes them a command: shopctl migrate FILE --online.
BEFORE_AN_OPTION = (
    rf"(?<![\w./`-])((?:{COMMAND_WORD} ){{0,2}}{COMMAND_WORD})(?: (?:{AN_OPERAND})){{0,2}}"
    rf"{TO_AN_OPTION}(-[A-Za-z]+|--[A-Za-z][\w-]*)"
)


def _command_ending(words: Sequence[str]) -> str | None:
    """The program and subcommand with which some words of a sentence end."""
    last_first = itertools.dropwhile(FUNCTION_WORDS.__contains__, reversed(words))  # such as `with`
    words = list(itertools.takewhile(lambda word: word not in FUNCTION_WORDS, last_first))[::-1]
    if len(words) == 3 and words[1] not in GROUPING:
        words = words[1:]
    while words and words[0] in ("run", "use", "pass"):
        words = words[1:]
    return " ".join(words) or None


def _command_in_span(span: str) -> str | None:
    """The program and subcommand in a code span, if it has more than one word."""
    if re.search(r"[(){}]| = ", span):  # it is a piece of a program
        return None
    argv = first_of(invocations(span.split())) or []
    if len(argv) < 2 or not re.fullmatch(rf"{COMMAND_WORD}|\S+/\S+", argv[0]):
        return None
    if "/" in argv[0]:  # a script, however it is run
        return argv[0]
    length = 3 if argv[1] in GROUPING else 2
    return " ".join(argv[:length])


@functools.lru_cache(maxsize=256)
def commands_quoted_by(lesson: str) -> Sequence[str]:
    """What in a lesson is surely a command: a code span, a script, or words with an option.

    Each was tried as a call, and brings the lesson back. Other calls may, such as `git push`:
    that two plain words are a command is known only once they are run.
    """
    text = lesson[:2000]
    found = present(map(_command_in_span, re.findall(r"`([^`\n]+)`", text)))
    prose = re.sub(r"`([^`\n]+)`", lambda span: "" if " " in span[1] else span[1], text)
    found += re.findall(rf"(?<![\w./-])(?:{SCRIPT})(?![\w/-]|\.\w)", prose)
    found += re.findall(SCRIPT_WITH_OPTION, prose)
    if not found and " -" in prose:  # else any option is likely one of theirs
        for words, option in re.findall(BEFORE_AN_OPTION, prose):
            if line := _command_ending(words.split()):
                found.append(line if " " in line else f"{line} {option}")
    return [line for line in distinct(found) if CommandsRun([line.split()]).bearings(text)]


# --- Lessons: the files and errors that one names ---

# A directory tree shows where things are, and is about none of them.
A_BRANCH = r"(?:[├└]─*|[|`+]--)"  # ├──, or |--
DRAWN_TREE = rf"(?:\S+/\s+)?(?:[│|\s]*{A_BRANCH} *\S+[^\n├└]*)+"
INDENTED_TREE = r"(?m)^( *)[\w.-]+/ *(?:#.*)?(?:\n\1 +[\w./-]+ *(?:#.*)?$)+"


def without_trees(text: str) -> str:
    if re.search(A_BRANCH, text):
        text = re.sub(DRAWN_TREE, " ", text)
    return re.sub(INDENTED_TREE, "", text) if "\n" in text else text


def paths_in(text: str) -> list[str]:
    """Its words that may be a file or a folder: app.py, src/app, migrations/ or Makefile."""
    words = re.findall(r"[\w.@+/-]*[\w/]", without_trees(text[:5000]))
    looks_like_one = r"\w\.[A-Za-z]|^\.[a-z]|\w/|/\w|^[A-Z]\w*file$|^[A-Z]{4,}$"
    paths = [word.removeprefix("./") for word in words if re.search(looks_like_one, word)]
    return distinct(paths)[:60]


def path_term(word: str) -> str:
    """The index's term for lessons that have this word. An absolute path goes by its end."""
    is_absolute = word.startswith("/") and not word.endswith("/")
    return f"p:/{os.path.basename(word)}" if is_absolute else f"p:{word}"


def endings_of(path: str) -> list[str]:
    """src/app/cart.py, app/cart.py and cart.py."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))][-12:]


def error_codes(error: str) -> list[str]:
    numbered = r"(?!SHA|ISO|RFC|AES)[A-Z]+\d{3,}"  # TS2304
    exception = r"[A-Z][a-z]+[A-Z]\w+(?:Error|Exception)"  # ModuleNotFoundError, but not KeyError
    codes = re.findall(rf"\b(?:{numbered}|{exception})\b", error)
    return codes + sorted(set(re.findall(r"\w+", error)) & set(errno.errorcode.values()))


def absolute_paths_in(lesson: str) -> list[str]:
    """Such as /etc/nginx/nginx.conf; but not /health or /api/users, which may be on the web."""
    words = re.findall(r"(?<![\w:/.~*>}-])/[\w.-]+/[\w./-]*\.\w+", without_trees(lesson[:5000]))
    return distinct(words)


def files_named_by(lesson: str, anchor: Anchor | None) -> list[str]:
    """The files and folders that a lesson's text surely names.

    They are its absolute paths, and those that its anchor shows to have been in its repository.
    """
    anchored = anchor["ficheros"] if anchor else {}
    words = {word.rstrip("/") for word in paths_in(lesson)} if anchored else set()
    in_repository = [
        path for path in anchored if not words.isdisjoint(endings_of(path.rstrip("/")))
    ]
    return in_repository + absolute_paths_in(lesson)


def has_own_subject(lesson: str, anchor: Anchor | None) -> bool:
    return bool(commands_quoted_by(lesson) or files_named_by(lesson, anchor))


def inferred_files(lesson: Lesson) -> list[str]:
    """The files that its job changed, if the lesson is about them for want of any other subject."""
    is_declared = lesson["cuando"] or lesson["ficheros"] or lesson["carpetas"]
    if not lesson["inferidos"] or is_declared or has_own_subject(lesson["texto"], lesson["ancla"]):
        return []
    return lesson["inferidos"]


def is_script(path: str) -> bool:
    """By its name, as ops/release or ops/deploy.sh."""
    return bool(re.search(r"/[a-z][\w-]*$|\.sh$", path))


def commands_of(lesson: Lesson) -> list[str]:
    """The commands that a lesson was declared to be about, or surely quotes."""
    lines = [*lesson["cuando"], *commands_quoted_by(lesson["texto"])]
    programs = {program_of(line.split()) for line in lines}
    scripts = filter(is_script, files_named_by(lesson["texto"], lesson["ancla"]))
    return distinct([*lines, *(path for path in scripts if program_of([path]) not in programs)])


def files_of(lesson: Lesson) -> list[str]:
    """The files, folders and globs that a lesson was declared to be about, or surely names."""
    anchored = lesson["ancla"]["ficheros"] if lesson["ancla"] else {}
    declared = [f"{path}/" if f"{path}/" in anchored else path for path in lesson["ficheros"]]
    in_text = itertools.filterfalse(is_script, files_named_by(lesson["texto"], lesson["ancla"]))
    return distinct([*declared, *in_text, *(f"{folder}/" for folder in lesson["carpetas"])])


class Returning(Lesson):
    vuelve_con: list[str]  # see `what_brings_back`


def what_brings_back(lesson: Lesson) -> list[str]:
    """The calls and errors that are sure to bring a lesson back, in words."""
    if lesson["situacion"] not in IN_FORCE:
        return []
    text = lesson["texto"]
    commands = commands_of(lesson)
    renamed = {note["fichero"]: note["ahora"] for note in lesson["codigo"] if note["ahora"]}
    files = distinct(files_of(lesson) + inferred_files(lesson))
    files = [renamed.get(path) or path for path in files]
    files = [path for path in files if path not in missing_files(lesson["codigo"])]
    if lesson["sin_ficheros"]:
        commands = []
    errors = error_codes(text) + re.findall(r"(?i)\b(?:error|exit|code|status) \d{3,}", text)
    return [
        *(f"running `{line}`" for line in commands[:5]),
        *(f"editing {path}" for path in files[:5] if path not in commands),
        *(f"the error {code}" for code in distinct(errors)[:3]),
    ]


# --- Lessons: comparing one with what is known ---
# A citation or a repeat is sure, and is stored as a pair. A likeness is only shown to the writer
# and by the prune, who can read both.

# "#32", "lesson 32", or "lessons 31, 32 and 33"; but not "PR #32" or "acme/shop#32"
NOT_A_LESSON = (
    r"(?:issues?|prs?|pulls?|requests?|bugs?|tickets?|fix(?:es)?|closes|gh|build|run|step)"
)
CITATION = rf"""(?ix) \b{NOT_A_LESSON}\s*\#\d+ (?:(?:,|\ and)\ \#\d+)*
    | \b (?:lessons?|lecci[oó]n(?:es)?) \s+ (?P<listed> \#?\d+ (?:(?:,|,?\ and|\ y|/)\ ?\#?\d+)* )
    | (?<![\w/&]) \# (?P<alone> \d+ ) \b"""


def cited_numbers(text: str) -> list[int]:
    numbers = []
    for found in re.finditer(CITATION, text[:5000]):
        numbers += re.findall(r"\d+", found["listed"] or found["alone"] or "")
    return distinct(int(number) for number in numbers if len(number) < 12)[:10]


class NewPair(NamedTuple):
    """A row of table `pareja`."""

    leccion: int
    clase: PairType
    otra: int  # an older lesson
    alta: int


def _citations(tx: Tx, lessons: Collection[int]) -> Iterator[NewPair]:
    """Pair each of these with the older lessons that it cites by number."""
    # In a team's own files, #32 is an issue.
    ask = """SELECT id, LEFT(valor, 5000), repo, alta FROM dato d WHERE id IN %s AND NOT EXISTS (
        SELECT 1 FROM rastro IGNORE INDEX (por_valor) WHERE dato = d.id AND clase = 'origen')"""
    older = "SELECT leccion FROM dato WHERE id IN %s AND leccion < %s AND (%s OR repo IN ('', %s))"
    for number, text, repo, change in tx.tuples(ask, lessons):
        cited = cited_numbers(text)
        for other in tx.column(older, cited, number, not repo, repo) if cited else ():
            yield NewPair(number, "cita", other, change)


def _returns(tx: Tx, lessons: Collection[int]) -> list[NewPair]:
    """Pair each of these with a withdrawn or replaced lesson that said just the same."""
    ask = f"""SELECT n.id AS leccion, 'retirada' AS clase, MAX(o.leccion) AS otra, n.alta
        FROM dato n JOIN dato o ON o.esencia = n.esencia AND o.leccion < n.id
            AND (o.repo IN ('', n.repo) OR n.repo = '')
        WHERE n.id IN %s AND (o.baja IS NOT NULL OR EXISTS (SELECT 1 FROM juicio
            WHERE dato = o.id AND clase IN ('reemplazado', 'descartado')))
        AND NOT {is_standing("o.leccion")} GROUP BY n.id, n.alta"""
    return tx.select(NewPair, ask, lessons)


def store_pairs(tx: Tx, lessons: Iterable[int]) -> None:
    """Store the pairs that these lessons make, except with those that they were to replace."""
    ask = """SELECT j.por, d.leccion FROM juicio j JOIN dato d ON d.id = j.dato
        WHERE j.por IN %s AND j.clase IN ('reemplazado', 'objetado')"""
    insert = f"INSERT IGNORE INTO pareja ({', '.join(NewPair._fields)}) VALUES "
    for part in chunks(lessons, 2000):
        pairs = [*_citations(tx, part), *_returns(tx, part)]
        replacements = set(tx.tuples(ask, part)) if pairs else set()
        rows = [tuple(pair) for pair in pairs if (pair.leccion, pair.otra) not in replacements]
        if rows:
            tx.write(insert + ", ".join(["%s"] * len(rows)), *rows)


def pair_new_lessons(tx: Tx) -> None:
    store_pairs(tx, sorted(set(standing_lessons(tx).new)))
    standing_lessons(tx).new.clear()


def pair_all_lessons(tx: Tx) -> None:
    tx.write("DELETE FROM pareja")
    store_pairs(
        tx, tx.column(f"SELECT DISTINCT leccion FROM dato r WHERE leccion AND {row_lasts('r')}")
    )


AT_COMMIT.append(pair_new_lessons)
DERIVED["pareja"] = pair_all_lessons


class Alike(TypedDict):
    """A lesson that has many of another's words. It may agree with that one, or not."""

    id: int
    texto: str


def most_alike(tx: Tx, lesson: Lesson) -> list[Alike]:
    """The standing lessons that have the most words in common with this one, if any has several."""
    text = lesson["texto"]
    likely = set(ranking_of(tx, "leccion", Subject(text, text)).best[:30]) - {lesson["id"]}
    at_home = Home([lesson["repo"]] if lesson["repo"] else list(repositories(tx)))
    found = []
    for number, other in standing_texts(tx, (), likely, at_home).items():
        alike = likeness(keywords(text), keywords(other))
        if alike.of_all >= 0.5 or (alike.shared >= 2 and alike.of_shorter >= 0.3):
            found.append((alike.of_all, number, other))
    return [Alike(id=number, texto=other) for _, number, other in sorted(found, reverse=True)]


def is_near_copy(one: frozenset[str], other: frozenset[str]) -> bool:
    """Whether two texts have nearly the same keywords."""
    alike = likeness(one, other)
    is_contained = alike.of_shorter >= 0.85 and alike.of_all >= 0.45
    return alike.shared >= 3 and (alike.of_all >= 0.6 or is_contained)


def near_copies(tx: Tx) -> dict[int, int]:
    """For each standing lesson that nearly repeats an older one, the number of that one.

    Each is compared with only a few: the latest that share its rarest words.
    """
    ask = f"""SELECT leccion, LEFT(MIN(valor), 2000), MIN(repo) FROM dato r
        WHERE leccion IS NOT NULL AND {row_stands("r")} GROUP BY leccion ORDER BY leccion"""
    rows = tx.tuples(ask)
    words = {number: keywords(text) for number, text, _ in rows}
    repos = {number: repo for number, _, repo in rows}
    having: defaultdict[str, list[int]] = defaultdict(list)
    copies: dict[int, int] = {}
    for number, own in words.items():
        seen_before = sorted(filter(having.get, own), key=lambda word: (len(having[word]), word))
        sharing: Counter[int] = Counter()
        for word in seen_before[:6]:
            sharing.update(having[word][-20:])
        for other, _ in sharing.most_common(5):
            are_together = len({repos[number], repos[other]} - {""}) < 2
            if are_together and is_near_copy(own, words[other]):
                copies.setdefault(number, other)
        for word in own:
            having[word].append(number)
    return copies


# --- Lessons: writing, confirming and withdrawing ---


class Learned(Returning):
    """A lesson, as its writer is told of it."""

    nueva: bool  # else it was known, and now has more support
    reemplaza: list[int]
    objeta: list[int]  # those that it was meant to replace, and that are a person's
    parecidas: list[Alike]  # for its writer to compare it with


class Draft(NamedTuple):
    """A lesson to be stored."""

    claim: Claim
    nodes: Sequence[int]  # to keep it on
    about: Sequence[Trace] = ()
    replaces: Sequence[Lesson] = ()
    departures: "Departures | None" = None  # in the writer's checkout, if it replaces any
    for_team: bool = False  # so its files are those paths in any repository


class Stored(NamedTuple):
    number: int
    is_new: bool
    replaced: list[int]
    disputed: list[int]


def rows_of(tx: Tx, lesson: Lesson) -> list[Fact]:
    """The rows of a lesson that hold now, or will."""
    return load_facts(
        tx, f"SELECT id FROM dato r WHERE leccion = %s AND {row_lasts('r')}", lesson["id"]
    )


def require_standing(tx: Tx, lesson: Lesson) -> None:
    if is_over(lesson):
        number = f"#{lesson['id']}"
        message = f'{number} "{clip(lesson["texto"], 200)}" no longer stands.'
        if events_of_fact(tx, lesson["id"], ("retirado", "reemplazado", "descartado")):
            message = f"{message[:-1]}: it was already {how_it_ended(tx, lesson['id'])}."
        raise Conflict(message, f"{suggest('ver', number)} tells its story.")


def is_protected(tx: Tx, lesson: Lesson) -> bool:
    """Whether the caller can only dispute it: it is a person's, or a person is to judge it."""
    is_anothers_side = lesson["estado"] == CONTRADICTED and lesson["sesion"] != tx.session
    return not tx.person and bool(lesson["de_persona"] or is_anothers_side)


def object_to(tx: Tx, lesson: Lesson, instead: int | None = None) -> None:
    """Record an objection to a lesson, perhaps with the one that would stand `instead`."""
    for row in rows_of(tx, lesson)[:1]:
        rule_on(tx, row, "objetado", instead)


def supersede(tx: Tx, old: Lesson, new: int) -> bool:
    """Replace a lesson by a new one, and return True.

    If it is protected from the caller, only record an objection, and return False.
    """
    require_standing(tx, old)
    if is_protected(tx, old):
        object_to(tx, old, new)
        return False
    for row in rows_of(tx, old):
        rule_on(tx, row, "reemplazado", new, (tx.now, datetime.max))
    return True


def inherited_triggers(tx: Tx, draft: Draft, old: Lesson) -> list[Trace]:
    """What a correction takes from the lesson that it replaces.

    It is still about the same things: those that were declared and, unless it has a command or a
    file of its own, those that the old text had.
    """
    ask = f"""SELECT t.clase, t.repo, t.valor, t.dudoso FROM dato d JOIN rastro t ON t.dato = d.id
        WHERE d.leccion = %s AND t.clase IN {sql_list(TRIGGER_TYPES)} ORDER BY t.id"""
    inferred = inferred_files(old)
    traces = [
        trace
        for trace in tx.select(Trace, ask, old["id"])
        if not trace.dudoso or trace.valor in inferred
    ]
    text = draft.claim.valor
    names_a_file = draft.departures and any(map(draft.departures.checkout.has, paths_in(text)))
    if names_a_file or has_own_subject(text, old["ancla"]):
        return traces
    traces += [Trace("cuando", "", line) for line in commands_of(old) if line not in old["cuando"]]
    for path in files_of(old):
        if not any(trace.valor == path.rstrip("/") for trace in traces):
            traces.append(Trace("sobre", old["repo"], path.rstrip("/")))
    return traces


def departures_for(call: Call, checkout: Checkout | None, replaced: object) -> "Departures | None":
    """What became of a checkout's files, if anything is `replaced`."""
    return code_of(call).departures(checkout) if checkout and replaced else None


def _followed(tx: Tx, traces: Iterable[Trace], departures: "Departures") -> Iterator[Trace]:
    """These traces, with a checkout's files by their present names, but for its deleted ones."""
    repo = repository(tx, departures.checkout).key
    for trace in traces:
        if trace.clase != "sobre" or trace.repo != repo:
            yield trace
        elif name := departures.present_name(trace.valor):
            yield trace._replace(valor=name.rstrip("/"))


def triggers_of(tx: Tx, draft: Draft) -> list[Trace]:
    """What a new lesson is recorded as about: what it was given, or else what it inherits."""
    traces = list(draft.about)
    if not traces:
        for old in draft.replaces:
            traces += inherited_triggers(tx, draft, old)
        if draft.departures:
            traces = list(_followed(tx, traces, draft.departures))
    if draft.for_team:
        return [trace if trace.dudoso else trace._replace(repo="") for trace in traces]
    return traces


def _inherit_objections(tx: Tx, old: Lesson, new: int) -> list[int]:
    """Have a correction dispute the lessons that the `old` one did, and return their numbers."""
    numbers = present(remark["otra"] for remark in old["reparos"] if remark["clase"] == "objeta")
    disputed = load_lessons(tx, set(numbers) - {new})
    for lesson in disputed.values():
        object_to(tx, lesson, new)
    return list(disputed)


def finish_lesson(tx: Tx, number: int, draft: Draft) -> Stored:
    """After a lesson's rows are stored, record its triggers and replace those that it corrects."""
    store_traces(tx, draft.nodes[0], triggers_of(tx, draft), number)
    if lease := working_lease(tx):
        Told(tx, lease).note_lessons("escrita", [number])
    is_new = number in standing_lessons(tx).new
    if not is_new:
        tx.close("marca", "clase = 'leccion_archivada' AND ref = %s", number)
    replaced = [old["id"] for old in draft.replaces if supersede(tx, old, number)]
    disputed = [old["id"] for old in draft.replaces if old["id"] not in replaced]
    for old in draft.replaces:
        if old["id"] in replaced and not tx.person:
            disputed += _inherit_objections(tx, old, number)
    return Stored(number, is_new, replaced, distinct(disputed))


def learn(tx: Tx, draft: Draft) -> Stored:
    claim = draft.claim._replace(apart_from=[old["id"] for old in draft.replaces])
    number = store_claim(tx, draft.nodes[0], claim)
    for node in draft.nodes[1:]:
        store_claim(tx, node, claim)
    return finish_lesson(tx, number, draft)


def as_learned(tx: Tx, stored: Sequence[Stored]) -> list[Learned]:
    return with_outcomes(tx, load_lessons(tx, (outcome.number for outcome in stored)), stored)


def with_outcomes(tx: Tx, lessons: Mapping[int, Lesson], stored: Sequence[Stored]) -> list[Learned]:
    def to_compare(outcome: Stored) -> list[Alike]:
        if not outcome.is_new:
            return []
        lesson = lessons[outcome.number]
        shown_anyway = {*lessons, *(remark["otra"] for remark in lesson["reparos"])}
        return [other for other in most_alike(tx, lesson) if other["id"] not in shown_anyway][:3]

    return [
        {
            **lessons[outcome.number],
            "nueva": outcome.is_new,
            "reemplaza": outcome.replaced,
            "objeta": outcome.disputed,
            "parecidas": to_compare(outcome),
            "vuelve_con": [],
        }
        for outcome in stored
    ]


def settle_learned(call: Call, lessons: Sequence[Learned]) -> None:
    """After the commit: anchor them, and work out what will bring each back."""
    code_of(call).anchor(lessons)
    for lesson in lessons:
        lesson["vuelve_con"] = what_brings_back(lesson)


def files_with(tx: Tx, lesson: Lesson) -> list[str]:
    """The files of lessons that had this one, when telar last read or wrote them."""
    ask = """SELECT l.ruta, INSTR(l.entradas, %s)
        FROM (SELECT MAX(id) AS id FROM lectura WHERE repo = %s GROUP BY ruta, clase) k
        STRAIGHT_JOIN lectura l ON l.id = k.id ORDER BY l.ruta"""
    known = tx.tuples(ask, f'"{essence(lesson["texto"])[:BARRED_DIGITS]}"', lesson["repo"])
    paths = [path for path, has_it in known if has_it]
    origin = (lesson["origen"] or "").rpartition(":")[0]
    if origin and origin != "stdin" and origin not in dict(known):
        paths.append(origin)
    return distinct(paths)


def withdraw_lesson(tx: Tx, lesson: Lesson) -> FactAct:
    require_standing(tx, lesson)
    result: FactAct = {"id": lesson["id"], "nodo": get(tx, lesson["nodo"]), "valores": []}
    if is_protected(tx, lesson):
        object_to(tx, lesson)
        return result | {"objetada": lesson["de_persona"] or "a person"}
    tx.close("dato", "leccion = %s", lesson["id"])
    return result | {"tambien_en": files_with(tx, lesson)}


def restore_lesson(tx: Tx, lesson: Lesson) -> FactAct:
    """Undo a withdrawal, or an overruling. Its ended rows stay so, and it gets new ones."""
    number = lesson["id"]
    if not is_over(lesson):
        raise Conflict(f"#{number} is not withdrawn.", f"See {suggest('ver', f'#{number}')}.")
    ask = f"""SELECT d.nodo, d.predicado, d.aspecto, d.valor, d.fuente, d.cita, d.evidencia,
            d.leccion, d.repo, d.esencia, IF(d.desde > NOW(6), d.desde, NULL) AS desde,
            c.id AS ending, c.persona, j.clase, j.por
        FROM dato d LEFT JOIN juicio j ON j.dato = d.id AND j.clase IN {sql_list(CUTTING)}
        JOIN cambio c ON c.id = COALESCE(j.alta, d.baja) WHERE d.leccion = %s"""
    rows = tx.rows(ask, number)
    last = max(rows, key=lambda row: row["ending"], default=None)
    if last is None or last["valor"] == BLANK:
        remedy = f"Write it with {suggest('leccion', ...)}."
        raise Conflict(f"#{number} has lapsed or was blanked.", remedy)
    if last["clase"] == "reemplazado":
        again = suggest("leccion", ..., reemplaza=last["por"])
        message = f"#{number} was not withdrawn, but replaced by #{last['por']}."
        raise Conflict(message, f"To go back to it, write it again: {again}.")
    if last["persona"]:
        require_person(tx, "Bringing back what a person withdrew")
    of_the_ending = ("ending", "persona", "clase", "por")
    for row in {row["nodo"]: row for row in rows if row["ending"] == last["ending"]}.values():
        tx.open("dato", **{name: row[name] for name in row if name not in of_the_ending})
    return {"id": number, "nodo": get(tx, lesson["nodo"]), "valores": [], "restaurada": True}


def confirm_lesson(tx: Tx, lesson: Lesson) -> FactAct:
    require_standing(tx, lesson)
    is_own = lesson["sesion"] == tx.session and tx.job in (None, lesson["trabajo"])
    if is_own and not tx.person and lesson["situacion"] == "vigente":
        message = f'#{lesson["id"]} "{clip(lesson["texto"], 200)}" is this session\'s own.'
        raise Refused(message, spoken("A later job, or a person with --como, must confirm it."))
    for row in rows_of(tx, lesson):
        rule_on(tx, row, "confirmado")
    if lesson["situacion"] == "archivada":
        tx.close("marca", "clase = 'leccion_archivada' AND ref = %s", lesson["id"])
        tx.warn(f"A prune had archived #{lesson['id']}. It is back in use.")
    return {"id": lesson["id"], "evidencia": "confirmada"}


def pick_lesson(tx: Tx, lesson: Lesson) -> FactAct:
    """A person keeps it, and overrules each lesson that stands against it, or else repeats it."""
    require_standing(tx, lesson)
    rivals = present(remark["otra"] for remark in lesson["reparos"])
    if not rivals:
        own = keywords(lesson["texto"])
        alike = most_alike(tx, lesson)
        rivals = [other["id"] for other in alike if is_near_copy(own, keywords(other["texto"]))]
    if not rivals:
        message = f'#{lesson["id"]} "{clip(lesson["texto"], 200)}" is in no contradiction.'
        raise Conflict(message, f"{suggest('confirmar', lesson['id'])} vouches for it.")
    for loser in load_lessons(tx, rivals).values():
        for row in rows_of(tx, loser):
            rule_on(tx, row, "descartado", lesson["id"], (tx.now, datetime.max))
        for remark in loser["reparos"]:  # whatever else would have replaced it now disputes this
            if remark["clase"] == "objetada" and remark["otra"] not in (None, lesson["id"]):
                object_to(tx, lesson, remark["otra"])
    confirm_lesson(tx, lesson)
    node = get(tx, lesson["nodo"])
    return {
        "id": lesson["id"],
        "valor": lesson["texto"],
        "nodo": node,
        "descartados": distinct(rivals),
    }


def _settling_commands(lesson: Learned, remark: Remark) -> str:
    own = lesson["id"]
    dropping = f"`{command_line('retractar', own, motivo=...)}`"
    if remark["otra"] is None:
        return f"If yours is wrong: {dropping}. If not, a person will see it in the inbox."
    other = f"`{command_line('retractar', remark['otra'], motivo=...)}`"
    if remark["clase"] == "cita":
        instead = f"`{command_line('confirmar', remark['otra'])}` and {dropping}"
        return f"If that is wrong or outdated: {other}. If yours only confirms it: {instead}."
    return f"If yours replaces it: {other}. If yours is not needed: {dropping}."


def _alike_lines(lesson: Learned) -> Iterator[str]:
    if not lesson["parecidas"]:
        return
    yield "  These have like words. Does yours correct or repeat one?"
    for other in lesson["parecidas"]:
        yield f"    #{other['id']}: {clip(other['texto'], 300)}"
    text = lesson["texto"] if len(lesson["texto"]) <= 300 else ...
    again = command_line("leccion", text, reemplaza=lesson["parecidas"][0]["id"])
    yield Aside(f"  If so, say it again with that one's number: `{again}`")


def show_learned(lesson: Learned) -> Iterator[str]:
    number = lesson["id"]
    where = f"for {lesson['repositorio']}" if lesson["repositorio"] else "for every repository"
    nodes = [name for name in lesson["sobre"] if name not in (lesson["de_trabajo"], lesson["como"])]
    if not (lesson["nueva"] or lesson["reemplaza"]):
        yield f"Lesson #{number} already says that, and now has more support."
    else:
        yield f"Lesson #{number} is kept {f'on {some(nodes)}' if nodes else where}."
    if lesson["reemplaza"]:
        yield f"  It replaces {fact_numbers(lesson['reemplaza'])}."
    if lesson["objeta"]:
        theirs = fact_numbers(lesson["objeta"])
        yield Alert(
            f"  Only a person can replace {theirs}. Yours is shown with it, and they are asked."
        )
    if lesson["vuelve_con"]:
        yield f"  It comes back on {some(lesson['vuelve_con'])}."
    elif lesson["situacion"] == "futura":
        yield f"  It holds from {when(lesson['desde'] or lesson['fecha'])}."
    elif lesson["nueva"]:
        again = command_line("leccion", ..., reemplaza=number, cuando="COMMAND")
        yield "  It comes in briefings. telar is sure of no command or file in it."
        yield Aside(f"  To tie it to one: `{again}`; or {spoken('--fichero PATH')}.")
    for remark in lesson["reparos"][-MOST_REMARKS:]:
        if remark["clase"] == "objeta" and remark["otra"] in lesson["objeta"]:  # as was just said
            continue
        yield Alert(f"  {remark['texto']}" + (f': "{remark["dice"]}"' if remark["dice"] else "."))
        if lesson["nueva"]:
            yield f"    {_settling_commands(lesson, remark)}"
    yield from _alike_lines(lesson)


# --- Lessons: their commands, and those of facts ---


class Noted(Assertion):
    leccion: Learned | None  # if it is one


@typing.final
class FactActs(TypedDict):
    datos: list[FactAct]


class Heeding(TypedDict):
    """What agents did when a lesson stopped their calls."""

    paradas: int  # the calls that it stopped
    atendida: int  # those that were then changed or given up
    corregida: int  # of those, the ones that were changed
    ignorada: int  # and those that were repeated unchanged


class Listed(Returning, Heeding):
    """A lesson, with what brings it back and what agents did when it came."""

    callada: bool  # it no longer stops calls like those that agents kept repeating


@typing.final
class LessonListing(TypedDict):
    lecciones: list[Listed]
    total: int
    otros_repositorios: int


def closed_lately(tx: Tx) -> bool:
    """Whether this sesion closed a job in the last hour. What it now writes is then that job's."""
    lease = own_lease(tx)
    if not lease or not lease.baja:
        return False
    ending = ending_of(tx, lease)
    if not ending or ending.orden != "cerrar" or not just_made(tx, lease.baja):
        return False
    tx.job = lease.nodo
    return True


def learning_repo(tx: Tx, checkout: Checkout | None) -> str:
    """The repository of a lesson that is written now: the caller's, or else that of its job."""
    if checkout or not tx.job:
        return repository(tx, checkout).key
    worked_in = present(visit.repo for visit in visits_of(tx, tx.job))
    return worked_in[-1] if worked_in else get(tx, tx.job).repo


def keepers_of(tx: Tx, job: int) -> list[int]:
    """A job's procedures, and the resources that it or they use; or, if there are none, itself."""
    in_use = [node for node in scope_of(tx, job).direct() if node.estado != "retirado"]
    return ids_of(of_type("procedimiento", in_use) + of_type("recurso", in_use)) or [job]


def keepers_of_lessons(tx: Tx, lessons: Iterable[Lesson]) -> list[int]:
    """The resources and procedures that these lessons were written on, even if merged since."""
    ask = f"""SELECT DISTINCT n.id FROM dato r STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.leccion IN %s AND {row_lasts("r")}
        AND n.tipo IN ('recurso', 'procedimiento') ORDER BY 1"""
    return tx.column(ask, [lesson["id"] for lesson in lessons])


def drafts_of(
    tx: Tx,
    texts: Sequence[str],
    checkout: Checkout | None,
    about: Sequence[Trace] = (),
    replaced: Sequence[int] = (),
    departures: "Departures | None" = None,
    for_team: bool = False,
) -> list[Draft]:
    """Draft a lesson for each text, with its repository and the nodes to keep it on.

    One that replaces others takes their repository, and what they were kept on.
    """
    by_number = {}
    for number in replaced:  # two of these may be rows of one lesson
        lesson = required_lesson(tx, number)
        by_number[lesson["id"]] = lesson
    old = list(by_number.values())
    if old and len(texts) not in (1, len(old)):
        message = spoken(
            "--reemplaza needs one --leccion, or one for each lesson that it replaces."
        )
        remedy = f"To withdraw a lesson, use {suggest('retractar', 'N', motivo=...)}."
        raise BadInput(message, remedy)
    drafts = []
    for at, text in enumerate(texts):
        replaces = old if len(texts) == 1 else old[at : at + 1]
        if replaces:
            repo = min(lesson["repo"] for lesson in replaces)  # empty, if any is everyone's
            keepers = keepers_of_lessons(tx, replaces)
        else:
            repo = learning_repo(tx, checkout)
            keepers = keepers_of(tx, tx.job) if tx.job else []
        if for_team or not keepers:
            keepers = [tx.job or tx.person or 0]
        claim = Claim("leccion", text, repo="" if for_team else repo)
        is_teams = for_team or (bool(replaces) and not repo)
        drafts.append(Draft(claim, keepers, about, replaces, departures, is_teams))
    return drafts


def note_lesson(tx: Tx, node: Node, draft: Draft, contradicts: Lesson | None) -> Noted:
    """For `anotar`: a lesson on one node, which may have a source, a period or a declared rival."""
    rival = None
    for old in present([*draft.replaces, contradicts]):
        require_standing(tx, old)
        row = first_of(row for row in rows_of(tx, old) if row.nodo == node.id)
        if row is None:
            message = f"#{old['id']} is not a line of {spoken('leccion')} of {node.nombre}."
            remedy = f"{suggest('ver', node.ref)} shows its facts with their numbers."
            raise BadInput(message, remedy)
        rival = row if old is contradicts else None
    claim = draft.claim._replace(apart_from=[old["id"] for old in draft.replaces])
    noted = assert_fact(tx, node, claim, None, rival)
    for old in draft.replaces:
        for other in {row.nodo for row in rows_of(tx, old)} - {node.id}:
            store_claim(tx, other, claim)
    stored = finish_lesson(tx, noted["id"], draft)
    pair_new_lessons(tx)
    for old in draft.replaces:
        noted["hermanos"] = []
        if old["id"] in stored.replaced:
            noted["reemplaza"].append(old["id"])
            noted["reemplazados"].append(
                Replaced(
                    id=old["id"], predicado="leccion", aspecto=old["aspecto"], valor=old["texto"]
                )
            )
    return {**noted, "leccion": as_learned(tx, [stored])[0]}


def as_listed(tx: Tx, lessons: Iterable[Lesson]) -> list[Listed]:
    by_number = {lesson["id"]: lesson for lesson in lessons}
    counts = dict.fromkeys(by_number, Heeding(paradas=0, atendida=0, corregida=0, ignorada=0))
    quiet = set()
    if HAS_EXTRAS:
        from telar_extras.agents.stops import gone_quiet, heeding_of

        counts = heeding_of(tx, by_number)
        quiet = gone_quiet(tx, counts)
    return [
        {
            **lesson,
            **counts[number],
            "vuelve_con": what_brings_back(lesson),
            "callada": number in quiet and not lesson["de_persona"],
        }
        for number, lesson in by_number.items()
    ]


LESSON_STATES = ("vigente", "archivado", "retirado")


def lesson_in_state(row: str, state: str | None) -> str:
    """SQL: that row is of a lesson in one of LESSON_STATES; or, with none, of one that lasts."""
    if state == "retirado":
        return f"""NOT EXISTS (SELECT 1 FROM dato own
            WHERE own.leccion = {row}.leccion AND {row_lasts("own")})"""
    if state == "archivado":
        return f"{row_holds(row)} AND {is_archived(f'{row}.leccion')}"
    if state == "vigente":
        return f"{row_lasts(row)} AND NOT {is_archived(f'{row}.leccion')}"
    return row_lasts(row)


def list_lessons(
    tx: Tx, repo: str | None, since: datetime | None, state: str | None, limit: int
) -> LessonListing:
    """List the lessons in a state, newest first; with no state, all that have not ended.

    With a repository, they are its own and everyone's.
    """
    where = f"r.leccion IS NOT NULL AND {lesson_in_state('r', state)}"
    if since:
        where += f""" AND r.alta > {change_before(tx, since)}
            AND (SELECT fecha FROM cambio WHERE id = r.alta) >= %(since)s"""
    is_kept = is_for_repo("r")
    newest = f"""SELECT DISTINCT leccion FROM dato r FORCE INDEX (por_leccion)
        WHERE {where} AND {is_kept} ORDER BY leccion DESC{at_most(limit)}"""
    numbers = tx.column(newest, repo=repo or "", since=since)
    counting = f"""SELECT COUNT(DISTINCT leccion), COUNT(DISTINCT IF({is_kept}, leccion, NULL))
        FROM dato r USE INDEX (alta) WHERE {where}"""
    [(everywhere, at_home)] = tx.tuples(counting, repo=repo or "", since=since)
    return {
        "lecciones": as_listed(tx, load_lessons(tx, numbers).values()),
        "total": at_home,
        "otros_repositorios": everywhere - at_home,
    }


def use_of(lesson: Listed) -> str:
    """What brings it back, and what agents did when it came."""
    text = "It no longer comes back."
    if lesson["situacion"] in IN_FORCE:
        text = "Comes back in briefings."
    if lesson["vuelve_con"]:
        text = f"Comes back on {some(lesson['vuelve_con'], 4)}."
    if lesson["situacion"] == "futura":
        text = f"It holds from {when(lesson['desde'] or lesson['fecha'])}."
    if lesson["paradas"]:
        text += f" Stopped {plural(lesson['paradas'], 'call')}:"
        text += f" {lesson['atendida']} heeded, {lesson['ignorada']} passed over."
    if lesson["callada"]:
        text += " It no longer stops calls like those."
    return text


def show_lesson_list(result: LessonListing) -> Iterator[str]:
    lessons = result["lecciones"]
    numbers = {lesson["id"] for lesson in lessons}
    for lesson in lessons:
        notes = [lesson["repositorio"] or "everyone's", learned_by(lesson)]
        yield from lesson_lines(lesson, notes, numbers, size=300)
        yield Aside(f"    {use_of(lesson)}")
    yield from left_out(result["total"] - len(lessons))
    yield spoken(HOW_TO_ANSWER if lessons else 'No such lesson. `telar leccion "…"` writes one.')
    if result["otros_repositorios"]:
        others = plural(result["otros_repositorios"], "lesson")
        yield Aside(f"Left out: {others} of other repositories; {spoken('--todo')} shows all.")


def show_noted(result: Noted) -> Iterator[str]:
    if result["leccion"] and not result["contradice"]:
        return show_learned(result["leccion"])
    return show_assertion(result)


def retraction_lines(result: FactAct) -> Iterator[str]:
    if "objetada" in result:
        yield f"Disputed #{result['id']}: only {result['objetada']} can withdraw it."
        yield "  Your objection is shown with it, and is in the inbox."
    elif "restaurada" in result:
        yield f"#{result['id']} stands again."
    else:
        node = result["nodo"]  # a job only carries a lesson, which is about its repository
        source = "" if node.tipo == "trabajo" else f" from {node.nombre}"
        yield f"Withdrew #{result['id']}{source}."
    if files := result.get("tambien_en"):
        yield Alert(
            f"  It is also in {some(files)}, where others still read it. Take it out there."
        )
    for value in result["valores"][-10:]:
        yield f"  still stands: #{value['id']} {clip(value['valor'], 200)}"


def each_act(view: View[FactAct]) -> View[FactAct | FactActs]:
    def lines(result: FactAct | FactActs) -> Iterator[str]:
        for act in cast(FactActs, result).get("datos") or [cast(FactAct, result)]:
            yield from view(act)

    return lines


def act_on_each(
    tx: Tx,
    numbers: Sequence[int],
    on_lesson: Callable[[Tx, Lesson], FactAct],
    on_fact: Callable[[Tx, int], FactAct],
) -> list[FactAct]:
    """Act on each of these lessons or facts once, even if two numbers are rows of one lesson."""
    done: dict[int, FactAct] = {}
    for number in numbers:
        lesson = lesson_numbered(tx, number)
        if lesson and lesson["id"] not in done:
            done[lesson["id"]] = on_lesson(tx, lesson)
        elif not lesson and number not in done:
            done[number] = on_fact(tx, number)
    return list(done.values())


WHEN = opt(
    "The lesson is about this command: agents get it before they run it. Repeatable.",
    Kind("COMMAND", valid_title),
)
ABOUT = opt(
    "The lesson is about this file: agents get it before they edit it. Repeatable.", TRACKED
)


@command("leccion", DAY, GUARDED, show_learned, unless=lambda tx, **_: closed_lately(tx))
def cmd_leccion(
    call: GuardedCall,
    texto: str = arg(TEXT),
    cuando: tuple[str, ...] = WHEN,
    fichero: tuple[File, ...] = ABOUT,
    reemplaza: tuple[int, ...] = opt("It corrects this lesson. Repeatable.", FACT),
    equipo: bool = opt("It holds in every repository, and not only in this one."),
) -> Learned:
    """Write down what bit you, for the next agent.

    Quote the command, the file or the error: whoever meets it next is told in time. It needs a job,
    one that you closed in the last hour, or --como.

    $ telar leccion "Use shopctl migrate FILE --online, or the table locks"
    $ telar leccion "A new key goes only in config/settings.toml" --reemplaza 32
    """

    def work(tx: Tx) -> Later[Learned]:
        about = triggers(tx, cuando, fichero, is_lesson=True)
        [draft] = drafts_of(tx, [texto], checkout, about, reemplaza, departures, equipo)
        stored = learn(tx, draft)
        return Later(lambda tx: as_learned(tx, [stored])[0])

    checkout = call.around.checkout()
    departures = departures_for(call, checkout, reemplaza)
    lesson = call.transact(work)
    settle_learned(call, [lesson])
    return lesson


def own_new_fact(tx: Tx, nodo: str, predicado: str, reemplaza: int | None, **_: object) -> bool:
    if token(predicado) in ("leccion", "lesson") and closed_lately(tx):
        return True
    return own_new_node(tx, nodo) if reemplaza is None else own_new_record(tx, "dato", reemplaza)


@command("anotar", RECORD, GUARDED, show_noted, unless=own_new_fact)
def cmd_anotar(
    call: GuardedCall,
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
) -> Noted:
    """Note a fact about something, or a lesson on it.

    PREDICADO is acceso, uso, estado, contacto, leccion, or one that the team added. A different
    value for a slot that already has one is exit 4, unless you say how the two relate.

    $ telar anotar web1 acceso "ssh -p 2222 ops@web1" --reemplaza 7
    """

    def work(tx: Tx) -> Noted:
        replaced = None if reemplaza is None else get_fact(tx, reemplaza)
        contradicted = None if contradice is None else get_fact(tx, contradice)
        old = replaced or contradicted
        predicate, aspect = slot_words(vocabulary(tx), predicado, aspecto)
        if old and aspecto is None:
            aspect = old.aspecto
        start, end = fact_period(tx, desde, hasta)
        source = None if fuente is None else find_source(tx, fuente)
        claim = Claim(predicate, valor, aspect, start, end, source, cita)
        node = find(tx, nodo)
        about = triggers(tx, cuando, fichero, is_lesson=predicate == "leccion")
        if predicate != "leccion":
            return {**assert_fact(tx, node, claim, replaced, contradicted), "leccion": None}
        lesson = required_lesson(tx, old.id) if old else None
        claim = claim._replace(repo=lesson["repo"] if lesson else learning_repo(tx, checkout))
        draft = Draft(claim, [node.id], about, present([lesson]) if replaced else (), departures)
        return note_lesson(tx, node, draft, lesson if contradicted else None)

    if reemplaza is not None and contradice is not None:
        raise BadInput(
            spoken("--reemplaza and --contradice were both given."), "Give one of the two."
        )
    checkout = call.around.checkout()
    replaces_a_lesson = reemplaza and word_spelt(predicado, PREDICATES) == "leccion"
    departures = departures_for(call, checkout, replaces_a_lesson)
    noted = call.transact(work)
    settle_learned(call, present([noted["leccion"]]))
    return noted


def lessons_just_after_closing(tx: Tx, n: Sequence[int], **_: object) -> bool:
    others = "SELECT 1 FROM dato WHERE id IN %s AND leccion IS NULL"
    return not tx.value(others, n) and closed_lately(tx)


def own_new_assertions(tx: Tx, n: Sequence[int], **_: object) -> bool:
    return lessons_just_after_closing(tx, n) or all(
        own_new_record(tx, "dato", number) for number in n
    )


@tx_command("retractar", RECORD, GUARDED, each_act(retraction_lines), unless=own_new_assertions)
def cmd_retractar(
    tx: Tx,
    n: tuple[int, ...] = arg(FACT, required=True),
    motivo: str = opt("Why it was wrong; or, with --deshacer, right.", REASON),
    deshacer: bool = opt("Bring back a lesson that was withdrawn or overruled."),
) -> FactAct | FactActs:
    """Withdraw lessons or facts. What they had replaced does not come back.

    A lesson that a person wrote or confirmed is only disputed: it stays, with your reason.

    $ telar retractar 7 --motivo "That was the staging server"
    """
    if deshacer:
        done = [restore_lesson(tx, required_lesson(tx, number)) for number in distinct(n)]
    else:
        done = act_on_each(tx, n, withdraw_lesson, retract)
    return done[0] if len(n) == 1 else FactActs(datos=done)


@command(
    "confirmar",
    RECORD,
    GUARDED,
    each_act(says("#{id} is confirmed.")),
    unless=lessons_just_after_closing,
)
def cmd_confirmar(
    call: GuardedCall,
    n: tuple[int, ...] = arg(FACT, required=True),
    motivo: str | None = opt("How you know.", REASON),
) -> FactAct | FactActs:
    """Vouch for others' lessons or facts.

    That protects a fact from agents. It protects a lesson only if a person does it.

    $ telar confirmar 7 12 --motivo "Both held just now"
    """

    def work(tx: Tx) -> tuple[list[FactAct], list[Lesson]]:
        done = act_on_each(tx, n, confirm_lesson, confirm)
        numbers = tx.column("SELECT leccion FROM dato WHERE id IN %s", n)
        return done, list(load_lessons(tx, present(numbers)).values())

    done, lessons = call.transact(work)
    code_of(call).anchor(lessons)
    return done[0] if len(n) == 1 else FactActs(datos=done)


@tx_command("resolver", RECORD, PERSON, says("#{id} stands: {valor}"))
def cmd_resolver(tx: Tx, n: int = arg(FACT), motivo: str = opt("Why that one.", REASON)) -> FactAct:
    """Pick the true side of a contradiction. A person's act.

    Of a lesson, it overrules those that cite or dispute it; or, if none does, its near copies.

    $ telar resolver 7 --como ana --motivo "I changed the port myself"
    """
    return act_on_each(tx, [n], pick_lesson, pick)[0]


# --- Making and changing nodes ---


class Twin(Card):
    por: str  # why it may be the same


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
            own = [spoken(flag_of(field)) for field in FIELDS[kind] if not field.endswith("_paso")]
            subject = f"{whose} is a {english(kind)}, which" if whose else f"A {english(kind)}"
            remedy = f"Its own flags are {', '.join(own)}."
            raise BadInput(f"{subject} has no {spoken(flag_of(name))}.", remedy)
    if given.pop("urgente", False):
        if given.get("prioridad"):
            raise BadInput(spoken("--urgente means --prioridad 0."), "Give only one of the two.")
        given["prioridad"] = 0
    if len(given.keys() & {"no_antes", "aparcar", "desaparcar"}) > 1:
        message = spoken("--no-antes, --aparcar and --desaparcar each say when it may start.")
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
        pair = re.fullmatch(r"\s*(?P<name>[\w.-]{1,60})\s*=(?P<value>.*\S.*)", text, re.DOTALL)
        if not pair or fold(pair["name"]) in values:
            remedy = spoken('For example: --medida "visits=./count.sh" --minimo visits=100.')
            raise BadInput(f"--{flag} takes NAME=VALUE, once for each name.", remedy)
        values[fold(pair["name"])] = pair["value"].strip()
    return values


def _edited_measures(old: list[Measure], given: Row) -> list[Measure]:
    """A rule's measures after --medida, --minimo and --maximo.

    New commands replace the list. A measure that keeps its name keeps its bounds.
    """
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
                remedy = f'Add {spoken("--medida")} "{name}=COMMAND".'
                raise BadInput(f"--{bound} names {name}, which is no measure of this rule.", remedy)
            if not re.fullmatch(r"[-+]?[0-9]{1,15}(\.[0-9]+)?", text):
                remedy = "Write it with a decimal point, as in 0.5."
                raise BadInput(f"--{bound} {name} is not a number.", remedy)
            measures[name][bound] = float(text)
    for name, measure in measures.items():
        if measure.get("minimo", float("-inf")) > measure.get("maximo", float("inf")):
            remedy = spoken("Its --minimo is above its --maximo.")
            raise BadInput(f"The measure {name} could never pass.", remedy)
    return list(measures.values())


def _edited_requirements(tx: Tx, body: Body, given: Row, names: Names) -> Body:
    """What a rule asks before a job can close: its measures, its demands and its approvers."""
    requirements: Body = {"medidas": _edited_measures(body.get("medidas", []), given)}
    if "exige" in given:
        what = spoken("something that a rule can demand (for an approval, use --aprueba)")
        demands = {choose(word, DEMANDS, what) for word in given["exige"] if word}
        requirements["exige"] = sorted(demands)
    if "aprueba" in given:
        # An empty value clears the approvers. With none to clear, it is a script's failed lookup.
        typed = [name for name in given["aprueba"] if name or not body.get("aprueba")]
        people = {usable(tx, names.one(name, "persona")).id for name in typed}
        requirements["aprueba"] = sorted(people)
    return requirements


def _edited_tags(old: Sequence[str], given: Row) -> list[str]:
    """A node's tags after the flags that set them. Of two that differ in case, the first stays."""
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
            remedy = spoken('Give --paso "…" and --comprobacion "…".')
            raise BadInput("A procedure needs its steps and a final check.", remedy)
    return as_body(body)


def link_targets(tx: Tx, given: Row) -> list[tuple[str, Node]]:
    """The links that the flags ask for: each relation, and the node at its other end."""
    wanted = []
    for relation in RELATIONS:
        wanted += [(relation, find(tx, name)) for name in given.get(relation, ())]
    return wanted


class Alias(TypedDict):
    id: int
    nodo: Node
    alias: str
    alcance: str
    posibles_duplicados: NotRequired[list[Twin]]


def add_alias(
    tx: Tx, node: Node, text: str, scope: str = "exacto", same: list[Row] | None = None
) -> Alias:
    """Give a node an alias. `same` are its aliases of that spelling, if the caller knows them."""
    alias = valid_title(text)
    key = name_key(text)
    if same is None:
        ask = """SELECT r.id, r.alcance
            FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN alias r ON r.nodo = n.id
            WHERE n.raiz IN %s AND r.clave = %s AND r.baja IS NULL"""
        same = tx.rows(ask, [node.id], key)
    if any(row["alcance"] == scope for row in same):
        return {"id": same[0]["id"], "nodo": node, "alias": alias, "alcance": scope}
    if same:
        tx.close("alias", "id IN %s", [row["id"] for row in same])
    number = tx.open("alias", nodo=node.id, texto=alias, clave=key, alcance=scope)
    tx.index(node.tipo, node.id, alias)
    return {"id": number, "nodo": node, "alias": alias, "alcance": scope}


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
    """The keys of these names that a node has already, as its name or as any alias."""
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


def create_node(tx: Tx, kind: NodeType, title: str, options: Row, repo: str = "") -> Node:
    title = valid_title(title)
    given = given_fields(kind, options)
    if "nombre" in given:
        name = claim_name(tx, given["nombre"])
    else:
        name = made_name(title, kind, tx.next_id("nodo"), lambda name: name_taken(tx, name))
    body = edited_body(tx, kind, first_body(kind, given), given)
    wanted_links = link_targets(tx, given)  # first, or a missing one's near name could be this node
    node = get(tx, store_node(tx, kind, name, title, body, repo=repo))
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
    twins = []
    if HAS_EXTRAS:
        from telar_extras.record.duplicates import possible_duplicates

        twins = possible_duplicates(tx, [node])[node.id]
    created: Created = {**node.card(), "posibles_duplicados": twins, "mencionados": []}
    if node.tipo == "regla":
        created["general"] = node.cuerpo["general"]
        created["repositorio"] = confinement_of(tx, node)
    if node.tipo == "trabajo":
        cited = named_in(tx, f"{node.titulo}\n{task or ''}")
        used = walk(tx, [node.id], out=SCOPE) if cited else set()
        unused = [other for other in cited if other.id not in used]
        created["mencionados"] = mentions(tx, node, unused, known=())
    return created


def alterations(
    tx: Tx, node: Node, name: str, title: str, body: Body, given: Row
) -> list[Alteration]:
    """How a node would differ. An encargo counts by its text, and people by their names."""

    def fields(of: Body) -> Row:
        people = people_in(tx, tuple(of.get("aprueba", ())))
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
        remedy = (
            f"Read it again with {reading}, then edit with {spoken('--si-version')} {node.version}."
        )
        raise Conflict(f"{message}: someone got there first.", remedy)


def edit_node(
    tx: Tx, node: Node, options: Row, if_version: int | None
) -> tuple[list[Assertion], list[Alteration]]:
    """Apply the flags of `editar`, and return the facts that it noted and what else changed."""
    if node.tipo == "regla":
        require_person(tx, "Editing a rule")
    node = usable(tx, node)
    require_version(node, if_version)
    given = given_fields(node.tipo, options, node.nombre)
    if not given:
        raise BadInput("Nothing to change was given.", spoken("See `telar editar --help`."))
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
        message = spoken("--nombre, --alias and --si-version are for one node.")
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
        verb = "use" if mention["tipo"] == "recurso" else "follow"
        yield Alert(
            f"  It names {resource}, but does not {verb} it. If it does: `{mention['remedio']}`"
        )
    if result.get("general"):
        yield Aside(
            f"  It governs {reach_of(result)}."
            f" One made with {spoken('--rige NODO')} governs only the jobs that use that node."
        )


def alteration_text(change: Alteration) -> str:
    def shown(value: object) -> str:
        if value and field in ("vence", "no_antes"):
            moment = datetime.fromisoformat(str(value))
            return "parked" if moment == NEVER else when(moment)
        if field == "exige":
            return spoken(as_text(value))
        return clip(as_text(value), 120) or "none"

    field = change["campo"]
    before = change["antes"]
    after = change["despues"]
    if not isinstance(before or after, list):
        return f"{spoken(field)}: {shown(before)} → {shown(after)}"
    added = [shown(item) for item in listed(after) if item not in listed(before)]
    dropped = [shown(item) for item in listed(before) if item not in listed(after)]
    told = []
    if added:
        told.append(f"added {some(added)}")
    if dropped:
        told.append(f"dropped {some(dropped)}")
    return f"{spoken(field)}: {'; '.join(told) or 'reordered'}"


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
    call: GuardedCall,
    tipo: NodeType = arg(A_TYPE),
    titulo: str = arg(TEXT),
    de_leccion: int | None = opt(
        "regla: it holds where this lesson does. With --como, it takes its place.", FACT
    ),
    **options: Any,
) -> Created:
    """Make a job, resource, procedure, rule or person.

    TIPO is trabajo, recurso, procedimiento, regla or persona. A rule governs every job, unless
    it is made with --rige. A procedure needs --paso and --comprobacion. What is made during a job
    is linked to that job with nace_de.

    $ telar nuevo recurso "Web server" --nombre web1 --acceso "ssh ops@web1"
    $ telar nuevo regla "No restarts before 18:00" --rige web1 --motivo "Shop hours"
    $ telar nuevo trabajo "Renew the certificate" --usa web1 --vence 7d
    """
    if de_leccion is not None and tipo != "regla":
        raise BadInput("Only a rule is made of a lesson.", spoken("Leave --de-leccion out."))
    checkout = call.around.checkout() if tipo == "trabajo" else None

    def work(tx: Tx) -> Created:
        repo = repository(tx, checkout).key
        if de_leccion is not None:
            lesson = required_lesson(tx, de_leccion)
            repo = lesson["repo"]
            if tx.person:
                tx.reason = "it was made a rule"
                withdraw_lesson(tx, lesson)
        node = create_node(tx, tipo, titulo, options, repo)
        use_repository(tx, node, checkout)
        return describe_new(tx, node, options["encargo"])

    return call.transact(work)


@tx_command("editar", GRAPH, GUARDED, show_edit, unless=own_new_nodes, more=EDIT_FLAGS)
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

    $ telar editar deploy --cambia-paso 2 "Migrate before the restart" --si-version 3
    $ telar listar --parte-de checkout --nombres | telar editar - --pon-etiqueta web
    """
    edited = edit_nodes(tx, find_all(tx, nodo), dict(options), si_version)
    return edited[0] if len(nodo) == 1 else Edits(nodos=edited)


# --- Where a job's work is ---

# A lease's place is noted when it starts, when it enters another checkout, where it left changes,
# where its measures ran, and when it ends.
PlaceType = Literal["inicio", "paso", "cambios", "medida", "fin"]


class Place(TypedDict):
    maquina: str
    carpeta: str
    repositorio: str | None
    rama: str | None
    commit: str | None
    sin_commit: NotRequired[list[str]]  # in a result: the job's files that it left uncommitted
    # These say how it was, only to work out later what changed:
    desde: NotRequired[float]  # by that machine's clock, which is the one that git goes by
    pendientes: NotRequired[dict[str, str]]  # the `stamp` of each uncommitted file
    incompleto: NotRequired[bool]  # there may have been more of those
    movimientos: NotRequired[int]  # how many entries its reflog had
    principal: NotRequired[str]  # the main checkout, if this is a worktree of it
    submodulos: NotRequired[list["Place"]]


class Visit(NamedTuple):
    reserva: int
    clase: PlaceType
    place: Place
    repo: str = ""


class Work(NamedTuple):
    """What git shows that was done in one checkout during a lease."""

    checkout: Checkout
    place: Place
    commits: list[Commit]
    files: list[str]  # changed, and not committed
    doubtful: Collection[str] = ()  # those commits and files that git cannot tell to be its own


class Worked(NamedTuple):
    """A job that is about to be given back or closed."""

    job: int | None = None
    visits: Sequence[Visit] = ()
    lease: Lease | None = None  # the caller's own; a person may close a job with none
    found: Sequence[Work] = ()  # what was done during that


class Repository(Card):
    nuevo: bool


def place_of(checkout: Checkout | None, folder: str) -> Place:
    place = Place(maquina=machine_name(), carpeta=folder, repositorio=None, rama=None, commit=None)
    if checkout:
        place["carpeta"] = checkout.folder
        place["repositorio"] = checkout.signs.address
        place["rama"] = checkout.branch
        place["commit"] = checkout.head
    return place


def store_place(
    tx: Tx, lease: Lease, kind: PlaceType, checkout: Checkout | None, place: Place
) -> None:
    repo = repository(tx, checkout).key
    body = storable(tx, place)
    tx.open("lugar", nodo=lease.nodo, reserva=lease.id, clase=kind, repo=repo, cuerpo=body)


def visits_of(tx: Tx, job: int) -> list[Visit]:
    ask = "SELECT reserva, clase, cuerpo, repo FROM lugar WHERE nodo = %s ORDER BY id"
    return [
        Visit(lease, kind, json.loads(place), repo)
        for lease, kind, place, repo in tx.tuples(ask, job)
    ]


def folder_of(place: Place) -> tuple[str, str]:
    return place["maquina"], place["carpeta"]


def spot(place: Place) -> tuple[str, str, str | None]:
    """What makes two places the same: machine, folder and branch."""
    return *folder_of(place), place["rama"]


def work_places(visits: Sequence[Visit], current: int | None = None) -> list[Place]:
    """Where a job's changes are, latest last.

    Of each lease before the `current` one that ended with no word, it is where that was last seen.
    """
    last_seen = {visit.reserva: visit for visit in visits if visit.clase != "medida"}
    found = {spot(visit.place): visit.place for visit in visits if visit.clase == "cambios"}
    for lease, visit in last_seen.items():
        if lease != current and visit.clase in ("inicio", "paso"):
            found.setdefault(spot(visit.place), visit.place)
    return list(found.values())


def public(place: Place) -> Place:
    """A place as results show it, without what is kept only to work out later what changed."""
    shown = ("maquina", "carpeta", "repositorio", "rama", "commit")
    result = cast(Place, {key: value for key, value in place.items() if key in shown})
    if place.get("pendientes") and "desde" not in place:  # a start's are not the job's
        result["sin_commit"] = list(place["pendientes"])
    return result


def place_text(place: Place) -> str:
    text = place["carpeta"]
    if place["maquina"] != machine_name():
        text += f" on {place['maquina']}"
    if place["rama"]:
        text += f", branch {place['rama']}"
    if place["commit"]:
        text += f", at {place['commit'][:10]}"
    if "sin_commit" in place:
        text += f"; not committed there: {some(place['sin_commit'])}"
    return text


# --- What the code shows ---
# All that telar asks about a checkout's status and history. It runs git, and so happens between
# transactions.


class Aftermath(NamedTuple):
    """What a closed job did that bears on lessons."""

    vouched: dict[int, Lesson]  # those that it wrote or confirmed
    written: Collection[int]  # of those, the ones that its closing wrote
    confirmed: Collection[int]  # and confirmed
    met: Collection[int]  # those that stopped it or came with an edit, if it changed any file
    changed: list[Trace]


class ToReview(TypedDict):
    """A lesson that a job's work has put in doubt."""

    id: int
    texto: str
    por: str
    ordenes: list[str]


class Delivery(NamedTuple):
    """What a job that is closing leaves in git."""

    uncommitted: Sequence[str] = ()  # its files
    checkout: Checkout | None = None
    imprint: Mapping[str, object] | None = None  # of its change, to be kept as a trace
    is_in_review: bool = False


class Unmerged(TypedDict):
    """A closed job whose work a checkout lacks."""

    trabajo: str
    rama: str | None
    commit: str | None
    orden: str | None  # the command that gets it
    lugar: Place
    sin_commit: list[str]  # its files that were not committed when it closed


class Code:
    """The questions, with the answers of a telar that has no extras: it knows nothing."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def starting_place(self, checkout: Checkout | None, folder: str) -> Place:
        """A place, with what is needed to tell later what was done in it."""
        return place_of(checkout, folder)

    def work_done(self, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
        """What was done during a lease, in each checkout that it has been in."""
        return []

    def work_left(self, lease: Lease, visits: Sequence[Visit]) -> list[Work]:
        """The same for another's lease, which has lapsed."""
        return []

    def delivery(self, worked: Worked) -> Delivery:
        return Delivery()

    def premature(self, checkout: Checkout, jobs: Callable[[Tx, int], list[int]]) -> set[int]:
        """Those of the first free `jobs` that rest on closed work which the checkout lacks."""
        return set()

    def missing_work(self, checkout: Checkout, job: int) -> tuple[list[Unmerged], list[Node]]:
        """A job's closed blockers and parts: those that the checkout lacks, and the reverted."""
        return [], []

    def misplaced_measures(
        self, visits: Sequence[Visit], found: Sequence[Work], lease: int
    ) -> list[str]:
        """Warnings, if the measures last ran somewhere that does not have the job's work."""
        return []

    def names_of(self, file: File) -> list[File]:
        """A file under each name that it has had."""
        return [file]

    def departures(self, checkout: Checkout) -> "Departures | None":
        """The files that were deleted or renamed."""
        return None

    def anchor(self, lessons: Sequence[Lesson]) -> None:
        """Record how the code is now, for lessons that have just been written or confirmed."""

    def check(self, lessons: Iterable[Lesson], anywhere: bool = False) -> None:
        """Add to each lesson what has become of its files, in the caller's checkout or in any."""

    def check_on_main_branches(self, lessons: Sequence[Lesson]) -> None:
        """The same, by each repository's main branch."""

    def review(self, job: Node, checkout: Checkout, aftermath: Aftermath) -> list[ToReview]:
        """The lessons that a job which has just closed may have made false."""
        return []


def code_of(call: Call) -> Code:
    if not HAS_EXTRAS:
        return Code(call)
    from telar_extras.git.code import GitCode

    return GitCode(call)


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


def _traces_of_work(tx: Tx, lease: Lease, work: Work, known: Iterable[Trace]) -> list[Trace]:
    """What a checkout shows that a lease did, given what is `known` of its job."""
    sharers = _sharers(tx, lease, work.place)
    claimed = """SELECT valor FROM rastro WHERE nodo IN %s AND clase = 'fichero' AND NOT dudoso
        UNION SELECT valor FROM rastro WHERE clase = 'commit' AND valor IN %s AND NOT dudoso
            AND nodo <> %s"""
    theirs = set(tx.column(claimed, sharers, [commit.sha for commit in work.commits], lease.nodo))
    mine = {trace.valor for trace in known if trace.clase == "fichero" and not trace.dudoso}
    repo = repository(tx, work.checkout).key
    return distinct(attributed(work, repo, mine, theirs, bool(sharers)))


def sure_traces(tx: Tx, worked: Worked) -> list[Trace]:
    """The files and commits that are surely a job's, with those that are about to be recorded."""
    traces = traces_of(tx, worked.job) if worked.job else []
    for work in worked.found:
        if worked.lease and (work.commits or work.files):
            traces += _traces_of_work(tx, worked.lease, work, traces)
    return [trace for trace in traces if trace.clase != "previsto" and not trace.dudoso]


def _record_changes(tx: Tx, lease: Lease, work: Work) -> None:
    known = set(traces_of(tx, lease.nodo))
    traces = _traces_of_work(tx, lease, work, known)
    new = [trace for trace in traces if known.isdisjoint({trace, trace._replace(dudoso=False)})]
    commit_count = sum(trace.clase == "commit" for trace in new)
    del new[commit_count + MOST_FILES :]
    store_traces(tx, lease.nodo, storable(tx, new))
    own = {trace.valor for trace in (*known, *traces) if trace.clase == "fichero"}
    left = {path: "" for path in work.place.get("pendientes", ()) if path in own}
    if traces or left:
        store_place(tx, lease, "cambios", work.checkout, {**work.place, "pendientes": left})
    doubtful = some(trace.brief for trace in new if trace.dudoso)
    sharers = _sharers(tx, lease, work.place) if doubtful else {}
    if sharers:
        tx.warn(
            f"{some(sharers.values())} shared the checkout {work.checkout.folder}, so telar cannot"
            f" tell whose these are: {doubtful}. A worktree each avoids that."
        )
    elif doubtful:
        tx.warn(f"git cannot tell whether these are this job's, so they are doubtful: {doubtful}.")


def record_work(tx: Tx, lease: Lease, found: Sequence[Work]) -> None:
    if found:
        last = found[-1]
        store_place(tx, lease, "fin", last.checkout, public({**last.place, "pendientes": {}}))
    for work in found:
        if work.place.get("incompleto"):
            folder = work.checkout.folder
            tx.warn(f"`git status` failed or was slow in {folder}, so only commits were recorded.")
        if work.commits or work.files:
            _record_changes(tx, lease, work)


def work_to_leave(call: Call, name: str | None = None) -> Worked:
    """Ask git what the caller has done under its lease; unless it names another job."""

    def read(tx: Tx) -> Worked:
        lease = own_lease(tx)
        job = first_of(ids_of(lookup(tx, name))) if name else None
        if lease and lease.baja is None and job in (None, lease.nodo):
            return Worked(lease.nodo, visits_of(tx, lease.nodo), lease)
        return Worked(job, visits_of(tx, job) if job else [])

    worked = transact(call, read, writing=False)
    if worked.lease is None:
        return worked
    return worked._replace(found=code_of(call).work_done(worked.lease, worked.visits))


def record_own_work(tx: Tx, worked: Worked) -> None:
    """Record what git showed of the caller's lease, if it still holds that."""
    lease = own_lease(tx)
    is_open = lease and worked.lease and lease.id == worked.lease.id and lease.baja is None
    if lease and is_open and tx.job in (None, lease.nodo):  # a person may be closing another job
        record_work(tx, lease, worked.found)


@overload
def leaving(call: GuardedCall, work: Callable[[Tx], Later[T]]) -> T: ...


@overload
def leaving(call: GuardedCall, work: Callable[[Tx], T]) -> T: ...


def leaving(call: GuardedCall, work: Callable[[Tx], T | Later[T]]) -> T:
    """Run `work`, which ends the caller's lease, after recording what git shows of that lease.

    git runs between a read and the write, never inside a transaction.
    """

    def recorded(tx: Tx) -> T | Later[T]:
        record_own_work(tx, worked)
        return work(tx)

    worked = work_to_leave(call)
    return call.transact(recorded)


def learned_in(tx: Tx, jobs: Collection[int]) -> list[int]:
    """The standing lessons that these jobs wrote, or said again."""
    ask = f"""SELECT r.leccion FROM (
            SELECT id FROM dato WHERE nodo IN %(jobs)s UNION SELECT d.id
            FROM cambio c FORCE INDEX (por_trabajo)
            STRAIGHT_JOIN dato d FORCE INDEX (alta) ON d.alta = c.id
            WHERE c.trabajo IN %(jobs)s
        ) k STRAIGHT_JOIN dato r ON r.id = k.id
        WHERE r.leccion IS NOT NULL AND {row_stands("r")} ORDER BY 1"""
    return distinct(tx.column(ask, jobs=jobs))


VOID_IMPRINT = "{}"


def record_integration(tx: Tx, job: int, integration: str | None) -> None:
    """Give a job one of the INTEGRATION_MARKS, or none. Reverted work puts its lessons in doubt."""
    tx.close("marca", "nodo = %s AND clase IN %s", job, INTEGRATION_MARKS)
    if integration:
        mark(tx, job, integration)
    if integration == "revertido":
        for lesson in load_lessons(tx, learned_in(tx, [job])).values():
            if lesson["trabajo"] == job:  # one that it only said again stands on its own
                rule_on(tx, rows_of(tx, lesson)[0], "revertida")


def record_delivery(tx: Tx, job: Node, delivery: Delivery) -> None:
    if delivery.imprint is None:
        return
    repo = repository(tx, delivery.checkout).key
    store_traces(tx, job.id, [Trace("obra", repo, compact(storable(tx, delivery.imprint)))])
    if delivery.is_in_review or job.integracion:
        record_integration(tx, job.id, "sin_integrar" if delivery.is_in_review else None)


def join_repositories(tx: Tx, key: str, into: str) -> None:
    """Make one repository part of another, with all that is stored of it."""
    tx.close("repositorio", "clase = 'pariente' AND %s IN (repo, signo)", key)
    for table in ("repositorio", "nodo", "dato", "lugar", "rastro"):
        tx.write(f"UPDATE {table} SET repo = %s WHERE repo = %s", into, key)
    tx.write("DELETE FROM fallo WHERE repo = %s", key)
    rebuild_derived(tx)


def set_apart(tx: Tx, checkout: Checkout, known: KnownRepository) -> KnownRepository:
    """Make a clone, with its remote, a repository of its own. What is stored stays where it is."""
    if known.kin:
        tx.close("repositorio", "clase = 'pariente' AND repo = %s", known.key)
        return known._replace(kin=())
    own = Recognition(tx, checkout.signs)
    key = digest(f"{own.clone} {tx.change}")
    signs = [("clon", own.clone), ("carpeta", own.folder), *(("raiz", root) for root in own.roots)]
    if own.remote:
        signs.append(("remoto", own.remote))
    record_signs(tx, checkout.signs, key, signs)
    return KnownRepository(key)


def settle_repository(
    tx: Tx, checkout: Checkout, name: str | None, is_apart: bool
) -> KnownRepository:
    """Take a person's word on which repository a checkout is of, if they give any.

    To name one of its kin is to join that. With any other name, or none, it stands apart.
    """
    known = repository(tx, checkout)
    if is_apart:
        require_person(tx, "Setting a checkout apart")
    named_kin = [
        key for key in known.kin if name and name_key(name) == name_key(repositories(tx)[key].name)
    ]
    if named_kin and not is_apart:
        require_person(tx, "Saying which repository a checkout is of")
        join_repositories(tx, known.key, named_kin[0])
        return KnownRepository(named_kin[0], repositories(tx)[named_kin[0]].resource)
    if is_apart or (known.kin and tx.person):
        return set_apart(tx, checkout, known)
    return known


def register_repository(
    tx: Tx, checkout: Checkout, known: KnownRepository, name: str | None
) -> Repository:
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
        address = storable(tx, checkout.signs.address)
        title = name or os.path.basename(address) or "repository"
        summary = f"The git repository {address}"
        options = {"nombre": name, "resumen": summary, "etiqueta": ["repositorio"]}
        node = create_node(tx, "recurso", title, options)
    tx.open("repositorio", clase="recurso", signo="", repo=known.key, nodo=node.id, nombre=None)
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


@command("repo", GRAPH, FREE, show_repository, bulk=True)
def cmd_repo(
    call: GuardedCall,
    nombre: str | None = arg(RESOURCE),
    aparte: bool = opt("It is not the repository that telar took it for.", does=("is a person's",)),
) -> Repository:
    """Make this checkout's repository a resource.

    From then on, jobs made or reserved inside it use it. NOMBRE may be a resource that exists.
    When a checkout shares its first commit with another repository, a person names that one to
    join it, or gives --aparte.

    $ telar repo shop
    $ telar repo blog --aparte --como ana
    """

    def work(tx: Tx) -> Repository:
        known = settle_repository(tx, checkout, nombre, aparte)
        call.warnings.clear()  # any that it is unsettled
        warn_of_kin(tx, known)
        return register_repository(tx, checkout, known, nombre)

    checkout = required_checkout(call.around)
    return call.transact(work)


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
    ask = """SELECT n.raiz, r.nombre
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN secreto r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.baja IS NULL ORDER BY r.nombre"""
    names = defaultdict(list)
    for node, name in tx.tuples(ask, resources):
        names[node].append(name)
    return names


def vault_id(tx: Tx) -> str | None:
    found: str | None = tx.value(VAULT_ID)
    return found


def _first_key(tx: Tx) -> bytes:
    """Give an empty vault its key: the one in TELAR_CLAVE, or else a new one."""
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
        raise TelarError(f"The vault cannot decrypt: {cause}.", spoken(KEY_REMEDY))
    if not create:
        remedy = f"It gets one with the first {suggest('boveda guardar', spoken('NOMBRE'))}."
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
    """Refuse a resource's secret, unless to a person or an approved job that uses the resource.

    Such a job has read the resource's rules. Approval comes first, since to use a secret is to act.
    """
    if tx.person or not secret["recurso"]:
        return
    lease = active_lease(tx)
    if secret["recurso"] not in walk(tx, [lease.nodo], out=SCOPE):
        job = get(tx, lease.nodo)
        resource = get(tx, secret["recurso"])
        belongs = f"The secret {secret['nombre']} belongs to {resource.nombre}"
        linking = suggest("enlazar", job.ref, spoken("usa"), resource.ref)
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
        raise Conflict(message, spoken("To change its value, add --reemplaza."))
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
        remedy = spoken("If `echo` added it, store it again with --linea --reemplaza.")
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
        raise Conflict("The vault's key is not lost.", spoken("To change it, leave --perdida out."))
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
        otras_maquinas=spoken(KEY_REMEDY),
    )


def rotate_key(tx: Tx) -> Key:
    """Seal every secret under a new key.

    The new key is on disk, beside the old, before the one commit that starts to use it.
    """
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
        raise TelarError(
            f"That is not this vault's key, which has the id {wanted}.", spoken(KEY_REMEDY)
        )
    save_keys(*keys)
    for value, name in secret_values(tx).items():  # without the key, nothing kept them out
        warn_if_written(tx, name, value.strip().decode(errors="replace"))
    return {"clave_id": wanted or key_id(keys[-1]), "fichero": home_path("clave")}


def secret_lines(names: Iterable[str], indent: str) -> Iterator[str]:
    for name in names:
        using = f"{spoken('telar boveda ejecutar --env')} VAR={name} -- COMMAND"
        yield f"{indent}{spoken('secreto')} {name}: use it with `{using}`"


def show_secrets(result: Secrets) -> list[str]:
    rows = []
    for secret in result["secretos"]:
        read = secret["leido"] and when(secret["leido"])
        resource = secret["recurso"] and secret["recurso"].nombre
        rows.append((secret["nombre"], secret["version"], read, resource))
    if not rows:
        return [spoken("The vault is empty. Add to it with `telar boveda guardar NOMBRE`.")]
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
        pair = re.fullmatch(r"(?P<variable>[A-Za-z_][A-Za-z0-9_]*)=(?P<secret>.+)", setting)
        if not pair or pair["variable"] in variables:
            message = spoken("--env takes VAR=NOMBRE, once for each variable.")
            raise BadInput(message, spoken("See `telar boveda ejecutar --help`."))
        variables[pair["variable"]] = pair["secret"]
    values = revealed(call, variables.values())
    if call.console.raw:
        streams = (call.console.out, call.console.err)
        return Outcome(status=run_masked(comando, variables, values, streams))
    outputs = (io.BytesIO(), io.BytesIO())
    code = run_masked(comando, variables, values, outputs)
    out, err = (output.getvalue().decode(errors="replace") for output in outputs)
    return Outcome({"codigo": code, "salida": out, "errores": err}, status=code)


@tx_command("boveda listar", VAULT, READ, show_secrets)
def cmd_boveda_listar(tx: Tx, limite: int = rows_shown(200)) -> Secrets:
    """List the secrets' names, never their values.

    $ telar boveda listar
    """
    return list_secrets(tx, limite)


@tx_command("boveda accesos", VAULT, READ, show_requests)
def cmd_boveda_accesos(
    tx: Tx, nombre: str | None = arg(NAME), limite: int = rows_shown(50)
) -> Requests:
    """Show who asked for a secret, and who was refused.

    $ telar boveda accesos web1-root
    """
    return secret_requests(tx, nombre, limite)


@tx_command(
    "boveda retirar", VAULT, GUARDED, says("Retired the secret {nombre}."), unless=own_new_secret
)
def cmd_boveda_retirar(
    tx: Tx, nombre: str = arg(NAME), motivo: str | None = opt("Why.", REASON)
) -> Secret:
    """Stop revealing a secret.

    $ telar boveda retirar web0-root --motivo "Decommissioned"
    """
    return retire_secret(tx, nombre)


@tx_command("boveda rotar", VAULT, GUARDED, show_rotation, does=SETS_UP, bulk=True)
def cmd_boveda_rotar(
    tx: Tx, perdida: bool = opt("The key is lost everywhere: retire every secret, and start again.")
) -> Key:
    """Encrypt every secret again, with a new key.

    $ telar boveda rotar --como ana
    """
    return abandon_key(tx) if perdida else rotate_key(tx)


@tx_command("boveda clave exportar", VAULT, PERSON, says("{clave}"), does=("reveals a secret",))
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
    """Add a reminder. One that is to `chase` a blocker ends when its job is unblocked."""
    node_id = usable(tx, node).id
    number = tx.open(
        "aviso", nodo=node_id, texto=text, fecha=due, cada=every, ancla=due, de_bloqueo=chase
    )
    return {"id": number, "nodo": node, "texto": text, "fecha": due, "cada": every}


def reminders(tx: Tx, until: datetime, limit: int, jobs: str = "TRUE") -> Reminders:
    """The reminders that are due by `until`. One on a job n counts only if the SQL `jobs` holds."""
    source = f"""FROM aviso r STRAIGHT_JOIN nodo n ON n.id = r.nodo
        WHERE r.baja IS NULL AND r.fecha <= %s AND (n.tipo <> 'trabajo' OR {jobs})"""
    found, total = tx.page(
        "r.id, r.nodo, r.texto, r.fecha, r.cada", source, "r.fecha, r.id", limit, until
    )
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
    job = create_node(tx, "trabajo", clip(reminder["texto"], 200), options, about.repo)
    if about.tipo == "regla" and about.estado == "vigente" and not about.cuerpo["general"]:
        link(tx, about, "rige", job)
    mark(tx, job.id, "de_aviso", number)
    finish_reminder(tx, reminder)
    return job


def reminder_line(reminder: Reminder) -> str:
    head = f"{spoken('aviso')} {reminder['id']}  {when(reminder['fecha'])}"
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


@tx_command("aviso nuevo", WAITING, FREE, says("Reminder {id} on {nodo.nombre} is due {fecha}."))
def cmd_aviso_nuevo(
    tx: Tx,
    nodo: str = arg(ANY_NODE),
    fecha: str = arg(DATE),
    texto: str = arg(TEXT),
    cada: str | None = PERIOD,
) -> Reminder:
    """Set a reminder, which `telar cola` shows from its day on.

    $ telar aviso nuevo web1 01/03/2027 "Renew the certificate" --cada año
    """
    node = find(tx, nodo)
    return add_reminder(tx, node, parse_moment(fecha, tx.now), texto, cada and token(cada))


@tx_command("aviso hecho", WAITING, FREE, show_finished_reminder)
def cmd_aviso_hecho(
    tx: Tx, n: int = arg(NUMBER), fin: bool = opt("Do not repeat it any more.")
) -> Finished:
    """Finish a reminder. A repeating one moves to its next date.

    $ telar aviso hecho 3
    """
    return finish_reminder(tx, open_reminder(tx, n), repeat=not fin)


@tx_command("aviso listar", WAITING, READ, show_reminders)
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
    """How a job's approval stands with each person whom its rules demand, or who was asked."""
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
        raise BadInput(message, spoken("Say whom to ask, with --a PERSONA."))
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
    # Request 0 stands for as long as nothing is asked.
    require_current(job, request, [consent.id for consent in theirs] or [0], "approved")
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
    """Record a person's refusal, which ends every request and approval of the job.

    Whoever holds the job gets it as a message.
    """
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


REQUEST = opt("Exit 4 unless this is still what it asks; 0 for nothing. See `bandeja`.", NUMBER)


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


@tx_command(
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


@tx_command(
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


class FailedMeasure(Written):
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
    """Log these runs of a job's measures. `after` is the last change before they began."""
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
        remedy = spoken("Add --verificar, which runs them.")
    for key, measure in measures.items():
        if faults[key]:
            name = f"the measure {measure['nombre']} of {measure['regla']}"
            yield Refused(f"{name} {faults[key]}", remedy)


def failed_measures(tx: Tx, job: int) -> list[FailedMeasure]:
    """A job's measures whose last run failed."""
    ask = f"""SELECT m.regla, m.puesto, m.pasa, r.id, r.texto, r.fecha, r.sesion, l.cuerpo,
            {person_behind("r.alta")}
        FROM medicion m JOIN linea r ON r.id = m.linea
        LEFT JOIN lugar l ON l.alta = m.alta AND l.clase = 'medida'
        WHERE m.nodo = %s AND m.baja IS NULL ORDER BY m.id"""
    latest: dict[tuple[int, int], FailedMeasure | None] = {}
    for rule, position, passed, line, text, moment, session, body, who in tx.tuples(ask, job):
        place = body and json.loads(body)
        failure = FailedMeasure(
            id=line, texto=text, fecha=moment, sesion=session, como=who, lugar=place
        )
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
    warnings = (
        list(code_of(call).misplaced_measures(visits, [], plan.lease.id))
        if runs and plan.lease
        else []
    )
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
    """A digest of a file's content and mode, or of all in a folder. Links are not followed."""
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
    """The caller's latest snapshot of a resource.

    Only what this sesion saw during this job counts, so no command of another's is ever run.
    """
    ask = """SELECT r.*
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN foto r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.trabajo <=> %s AND r.pasa IS NULL AND r.baja IS NULL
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
    """Compare what is `seen` now with a snapshot, and record the verdict.

    A failure is returned and not raised, so that its record is committed too.
    """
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
        raise BadInput(message, spoken("Give --ruta PATH, or -- COMMAND."))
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
    tagged = f"""(SELECT n.id FROM nodo n {join_version("n", "v")}
        WHERE JSON_CONTAINS(LOWER(v.cuerpo), LOWER({text}), '$.etiquetas'))"""
    return has_trait([tag_trait(tag)], walk_sql(tagged, back=["parte_de"]) + "SELECT id FROM w")


def leads_to(routes: Mapping[int, Iterable[int]], relations: Sequence[str] = SCOPE) -> str:
    """SQL: node n reaches, along these links, one of the nodes whose `routes_to` are given."""
    ids = id_list(routes)
    walked = walk_sql(ids, back=relations) + f"SELECT id FROM w WHERE id NOT IN {ids}"
    return has_trait(itertools.chain.from_iterable(routes.values()), walked)


def routes_to(tx: Tx, resources: str) -> dict[int, list[int]]:
    """For each resource that the SQL gives: itself, and all but jobs that lead to it.

    A job uses the resource if it uses or follows any of those.
    """
    walk_back = walk_sql(resources, back=SCOPE, apart=True, only="e.de_trabajo = 0")
    routes: dict[int, list[int]] = {}
    for resource, through in tx.tuples(walk_back + "SELECT semilla, id FROM w"):
        routes.setdefault(resource, []).append(through)
    return routes


class Selection:
    """What some filters keep. A part has its parents' tags and resources.

    Three of its attributes are SQL conditions on a node n: `asked`, that it passes the filters;
    `here`, that it is no other repository's; and `kept`, which is both. `words` tells the first.
    """

    def __init__(
        self, tx: Tx, options: Row, checkout: Checkout | None = None, of_jobs: bool = True
    ) -> None:
        """`options` has the values of the FILTERS. A checkout leaves out other repositories."""
        given = {name: listed(options.get(name)) for name in FILTERS if name != "todo"}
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
        """SQL that is false of the jobs that were made in, or use, only other repositories."""
        key, own, _ = repository(tx, checkout)
        if not key:
            return "TRUE"
        others = [known for repo, known in repositories(tx).items() if repo != key]
        resources = present(known.resource for known in others)
        if not others or any(node.id in resources for node in used):
            return "TRUE"
        in_any = "SELECT id FROM nodo WHERE repo <> ''"
        theirs = f"INSTR(n.rasgos, ',r') OR {has_trait([], in_any)}"
        ours = has_trait([repo_trait(key)], f"{in_any} AND repo = '{key}'")
        if resources or own:
            routes = routes_to(tx, id_list(present([*resources, own])))
            if own:
                ours += f" OR {leads_to({own: routes.pop(own)})}"
            if routes:
                theirs += f" OR {leads_to(routes)}"
        return f"({ours} OR NOT ({theirs}))"

    def keep_only(self, nodes: Collection[int]) -> None:
        self.kept += f" AND n.id IN {id_list({*nodes, *PADDING})}"

    def among(self, tx: Tx, nodes: Collection[int]) -> set[int]:
        """Which of these nodes it keeps."""
        if self.kept == "TRUE" or not nodes:
            return set(nodes)
        ask = f"SELECT id FROM nodo n FORCE INDEX (PRIMARY) WHERE id IN %s AND {self.kept}"
        return set(tx.column(ask, {*nodes, *PADDING}))


def elsewhere_note(count: int) -> str:
    return spoken(f"Left out: {plural(count, 'free job')} of other repositories; --todo shows all.")


# --- The queue ---

PRUNE_EVERY = timedelta(days=30)
SIDE_LIST = 50  # the least that the lists under the queue show, whatever its own limit


STUCK_AFTER = 3  # holders in a row who let a job go unfinished


class Stuck(TypedDict):
    """Why a job comes last in the queue."""

    veces: int
    motivo: str | None  # the last reason that a holder gave


class Queued(Card):
    caducada: str | None  # whose lease on it lapsed
    atascado: Stuck | None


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


def queue_order(node: str) -> str:
    """SQL for the order of the queue, by the alias of a row of `nodo`."""
    columns = ("prioridad", "plazo", "sin_empezar", "creado", "id")
    return ", ".join(f"{node}.{column}" for column in columns)


def offered(condition: str) -> str:
    """SQL for the free jobs n that meet a condition. It takes the time, and the jobs now held."""
    return f"""FROM nodo n FORCE INDEX (turno) WHERE n.libre = 1 AND {condition}
        AND (n.no_antes IS NULL OR n.no_antes <= %s) AND n.id NOT IN %s"""


class EndedLease(NamedTuple):
    job: int
    began_with: str  # the command
    ended_with: str | None  # None if it lapsed, and nobody has come since
    ended_by: int | None  # the person, if one did
    reason: str | None


def _ended_leases(tx: Tx) -> list[EndedLease]:
    """Of each started job that has had several, the leases since it last had a message or an edit.

    What its own holders wrote does not count, nor does a lease that ended through no fault of its.
    """
    ask = f"""SELECT n.id AS job, began.orden AS began_with, ended.orden AS ended_with,
            ended.persona AS ended_by, ended.motivo AS reason
        FROM nodo n FORCE INDEX (estados) STRAIGHT_JOIN reserva r ON r.nodo = n.id
        STRAIGHT_JOIN cambio began ON began.id = r.alta LEFT JOIN cambio ended ON ended.id = r.baja
        WHERE n.tipo = 'trabajo' AND n.estado = 'abierto'
        AND (SELECT COUNT(*) FROM reserva WHERE nodo = n.id) >= {STUCK_AFTER}
        AND (r.baja IS NOT NULL OR r.hasta <= %s)
        AND NOT EXISTS (SELECT 1 FROM linea l STRAIGHT_JOIN cambio c ON c.id = l.alta
            WHERE l.nodo = n.id AND l.tipo = 'encargo' AND l.alta > r.alta
            AND NOT c.trabajo <=> n.id)
        AND NOT EXISTS (SELECT 1 FROM version v STRAIGHT_JOIN cambio c ON c.id = v.alta
            WHERE v.nodo = n.id AND v.alta > r.alta AND NOT c.trabajo <=> n.id)
        AND NOT EXISTS (SELECT 1 FROM marca FORCE INDEX (por_ref)
            WHERE clase = 'sin_culpa' AND ref = r.id)
        ORDER BY r.id"""
    return tx.select(EndedLease, ask, tx.now)


# The commands that end the lease of a holder who let its job go. A lapsed one ends with `reservar`.
LETTING_GO = (None, "soltar", "gancho", "reservar", "turno")


@once
def stuck_jobs(tx: Tx) -> dict[int, Stuck]:
    """The jobs that their last few holders have all let go. To wait for something is no failure."""
    streaks: dict[int, Stuck] = {}
    for lease in _ended_leases(tx):
        if lease.ended_with not in LETTING_GO or lease.ended_by:
            streaks.pop(lease.job, None)
            continue
        streak = streaks.setdefault(lease.job, Stuck(veces=0, motivo=None))
        if lease.began_with != "gancho":  # which is the same holder, resumed
            streak["veces"] += 1
        streak["motivo"] = lease.reason or streak["motivo"]
    return {job: streak for job, streak in streaks.items() if streak["veces"] >= STUCK_AFTER}


def _first_offered(tx: Tx, held: Collection[int], limit: int, condition: str) -> list[Node]:
    """They are found in the index, and only then read."""
    first = f"SELECT n.id {offered(condition)} ORDER BY {queue_order('n')}{at_most(limit)}"
    ask = f"""SELECT {node_columns("n", "v")} FROM ({first}) k STRAIGHT_JOIN nodo n ON n.id = k.id
        {join_version("n", "v")} ORDER BY {queue_order("n")}"""
    return [as_node(row) for row in tx.rows(ask, tx.now, held)]


def free_jobs(tx: Tx, held: Collection[int], limit: int, chosen: Selection) -> list[Node]:
    """The first free jobs, in order. Those that are stuck come last."""
    stuck = stuck_jobs(tx)
    jobs = _first_offered(tx, {*held, *stuck}, limit, chosen.kept)
    if stuck and (limit == 0 or len(jobs) < limit):
        are_stuck = f"{chosen.kept} AND n.id IN {id_list(stuck)}"
        jobs += _first_offered(tx, held, limit and limit - len(jobs), are_stuck)
    return jobs


def files_of_jobs(tx: Tx, jobs: Collection[int]) -> defaultdict[int, list[Trace]]:
    """The files and folders that each of these jobs has declared or edited."""
    ask = """SELECT nodo, clase, repo, valor FROM rastro IGNORE INDEX (por_valor)
        WHERE nodo IN %s AND clase IN ('fichero', 'previsto') AND dato IS NULL AND NOT dudoso
        ORDER BY id"""
    files = defaultdict(list)
    for job, kind, repo, path in tx.tuples(ask, jobs) if jobs else ():
        files[job].append(Trace(kind, repo, path.rstrip("/")))
    return files


class Footprint:
    """Some files and folders, among which to look for others."""

    def __init__(self, files: Iterable[Trace]) -> None:
        self.repos_of: defaultdict[str, set[str]] = defaultdict(set)  # by path
        self.repos_inside: defaultdict[str, set[str]] = defaultdict(set)  # by any folder above one
        for file in files:
            self.repos_of[file.valor].add(file.repo)
            for folder in with_folders([file.valor]):
                self.repos_inside[folder].add(file.repo)

    def overlaps(self, file: Trace) -> bool:
        """Whether it is one of them, is in one, or has one in it."""
        repos = set(self.repos_inside[file.valor])
        for folder in with_folders([file.valor]):
            repos |= self.repos_of[folder]
        return bool(repos & {"", file.repo} if file.repo else repos)


CHOICE = 200  # free jobs, among which a bare `reservar` looks for one that is better to start


def first_offered_ids(tx: Tx, chosen: Selection, most: int = CHOICE) -> list[int]:
    ask = f"SELECT n.id {offered(chosen.kept)} ORDER BY {queue_order('n')} LIMIT {most}"
    return tx.column(ask, tx.now, not_on_offer(tx))


def next_job(
    tx: Tx, chosen: Selection, premature: Collection[int] = (), unwanted: Collection[int] = ()
) -> Node | None:
    """The job to hand out: the head of the queue, unless another is better to start now.

    The `premature` ones come after all that are not stuck. Within a priority, one whose files are
    in no held job comes first.
    """
    held = {*not_on_offer(tx), *unwanted}
    head = first_of(free_jobs(tx, {*held, *premature}, 1, chosen))
    if premature and (head is None or head.id in stuck_jobs(tx)):
        return next_job(tx, chosen, unwanted=unwanted)
    if head is None or not holders(tx):
        return head
    files = files_of_jobs(tx, [head.id, *holders(tx)])
    busy = Footprint(itertools.chain.from_iterable(files[job] for job in holders(tx)))
    if not any(map(busy.overlaps, files[head.id])):
        return head
    as_urgent = f"{chosen.kept} AND n.prioridad = {head.prioridad}"
    peers = _first_offered(tx, {*held, *premature, *stuck_jobs(tx)}, CHOICE, as_urgent)
    files = files_of_jobs(tx, ids_of(peers))
    clear = (job for job in peers if not any(map(busy.overlaps, files[job.id])))
    return first_of(clear) or head


def count_free(tx: Tx, held: Collection[int], condition: str) -> int:
    """How many free jobs meet a condition.

    To count them all and take off the few exceptions costs a third of leaving those out.
    """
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
        "trabajos": [
            {**job.card(), "caducada": lapsed.get(job.id), "atascado": stuck_jobs(tx).get(job.id)}
            for job in jobs
        ],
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
    if stuck := job["atascado"]:
        notes.append(f"comes last: {stuck['veces']} holders in a row let it go")
        notes += present([stuck["motivo"]])
    elif job["estado"] == "abierto":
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
    yield Heading(f"{spoken('COLA')} ({summary})")
    yield from _free_job_lines(result["trabajos"], result["ahora"])
    yield from left_out(omitted["trabajos"], "  ")
    if not result["trabajos"] and result["filtro"]:
        yield spoken("  No such job is free to take. `telar cola --todo` shows all.")
    elif not result["trabajos"]:
        yield spoken('  Nothing is free to take. Add a job with `telar nuevo trabajo "…"`.')
    if any(job["atascado"] for job in result["trabajos"]):
        yield Aside(
            spoken('  An edit, or `telar log encargo "…" --en JOB`, gives a job its place back.')
        )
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
        others.append(f"{result['bloqueados']} blocked (`{spoken('telar mapa')}`)")
    if result["aplazados"]:
        others.append(f"{result['aplazados']} put off (`{spoken('telar listar --aplazados')}`)")
    if others:
        yield from ("", Aside(f"Also: {some(others)}."))
    if result["poda_pendiente"]:
        yield from (
            "",
            Alert(spoken("The monthly prune is due; `telar poda` shows what it would do.")),
        )


@command("cola", DAY, READ, show_queue, more=FILTERS)
def cmd_cola(call: GuardedCall, limite: int = rows_shown(20), **filters: Any) -> Queue:
    """Show the jobs that are free to take.

    They come by priority, due date, started before new, and oldest first; last, any that three
    holders in a row let go. Then comes what is due, held or waiting. In a checkout, other
    repositories' jobs are left out.

    $ telar cola --etiqueta ops --prioridad 1
    """

    def work(tx: Tx) -> Queue:
        warn_of_kin(tx, repository(tx, checkout))
        return queue(tx, limite, Selection(tx, filters, checkout))

    checkout = call.around.checkout()
    return call.transact(work)


# --- The briefing ---

EARLIER_JOBS = 12
MOST_SHARED = 200  # resources and procedures whose earlier jobs are looked for
MOST_NAMED = 40  # jobs that are shown because this one names them
LINES_PER_EARLIER_JOB = 4

# How something from an earlier job came into a briefing. A lesson may be kept on a node that the
# job works with or names, on one of its operators, or be the whole team's. A lesson or a job's line
# may come through a link between jobs, or by likeness alone.
Route = Literal["nodo", "operador", "equipo", "enlace", "parecido"]


class InScope(Detailed):
    por: str | None  # the node through which the job reaches it


class Operator(Card):
    datos: list[Value]


class Resource(InScope):
    datos: list[Value]
    secretos: list[str]
    operadores: list[Operator]


class Sharer(TypedDict):
    trabajo: str
    sesion: str
    como: str | None
    hasta: datetime
    recursos: list[str]
    ficheros: list[str]  # and folders, that it has declared or edited


class Precedent(Written):
    """An earlier job's result or decision; a job that left neither; or a lesson, which also has
    the keys of a Lesson."""

    tipo: Literal["leccion", "resultado", "decision", "trabajo"]
    trabajo: Node | None
    via: Route
    por: str  # the same, in words
    supuesto: bool  # a guess from likeness, where the rest come from links and names
    nombrado: NotRequired[bool]  # this job names that one
    ajena: NotRequired[bool]  # the lesson is another repository's
    ya_dicha: NotRequired[bool]  # this conversation has read the lesson, so the text leaves it out


class Instruction(TypedDict):
    """Something that a person said on a job."""

    fecha: datetime
    sesion: str
    como: str | None  # None for an answer that an agent passed on
    orden: str  # the command with which it was said
    texto: str
    pregunta: str | None  # the question or the request that it answers


class OwnLog(TypedDict):
    encargo: str | None
    encargos: list[Line]
    ultima_accion: Line | None
    decisiones: list[Line]
    resultados: list[Line]
    relevos: list[Line]  # why it was last given back, blocked, freed or reopened


class Recurring(TypedDict):
    """An error that job after job has met."""

    id: int
    error: str
    orden: str
    despues: str | None
    trabajos: int
    repositorio: str | None
    maquina: str
    fecha: datetime


class Background(TypedDict):
    antecedentes: list[Precedent]
    mas_antecedentes: bool
    lecciones_omitidas: int  # the lessons that hold here, and for which there was no room


class Briefing(OwnLog, Traces, Background):
    trabajo: Detailed
    sesion: str | None
    como: str | None
    hasta: datetime | None
    de_turno: bool  # a shift holds it for its agent
    parte_de: list[Node]
    bloqueado_por: list[Node]
    partes_abiertas: list[Node]
    sin_integrar: list[Unmerged]  # its closed blockers and parts whose work this checkout lacks
    revertidos: list[Node]  # and those whose work was reverted
    reglas: list[Rule]
    aprobaciones: list[Approval]
    indicaciones: list[Instruction]  # oldest first
    procedimientos: list[InScope]
    recursos: list[Resource]
    lugares: list[Place]  # where its work is, if it was started
    medidas_fallidas: list[FailedMeasure]
    mencionados: list[Mention]
    compartidos: list[Sharer]
    fallos_repetidos: list[Recurring]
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
    is_own: bool = False  # it is on what the job itself works with, or is a job that it names

    @property
    def is_guess(self) -> bool:
        return self.route == "parecido"

    def as_fields(self) -> Row:
        """The fields that it gives a Precedent."""
        return {"via": self.route, "por": self.text, "supuesto": self.is_guess}


def _log_for_briefing(tx: Tx, scope: Scope) -> list[Line]:
    """The log lines that a briefing needs.

    They are what the job and its parents ask, its outcomes, its latest steps, and why it was given
    back.
    """
    select = f"SELECT r.nodo, {line_columns('r')} FROM linea r"
    ask = f"""{select} WHERE r.nodo IN %(jobs)s AND r.tipo = 'encargo'
        UNION ALL {select} WHERE r.nodo = %(job)s AND r.tipo IN {sql_list(OUTCOME_LINES)}
        UNION ALL ({select} WHERE r.nodo = %(job)s AND r.tipo IN {sql_list(ROUTINE_LINES)}
            AND r.auto = 0 ORDER BY r.tipo, r.id DESC LIMIT 30)
        UNION ALL ({select} STRAIGHT_JOIN cambio c ON c.id = r.alta
            WHERE r.nodo = %(job)s AND r.tipo = 'accion' AND r.auto = 1 AND c.motivo IS NOT NULL
            ORDER BY r.id DESC LIMIT 3)
        ORDER BY id"""
    return list(map(as_line, tx.rows(ask, jobs=ids_of(scope.of("trabajo")), job=scope.job)))


def as_own_line(row: Row, old: Line) -> Line:
    return cast(Line, row)


def _own_log(tx: Tx, scope: Scope, lines: Sequence[Line]) -> OwnLog:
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
        "decisiones": with_current(tx, by_type["decision"], as_own_line, newest_first=False),
        "resultados": by_type["resultado"],
        "relevos": [line for line in lines if line["auto"]],
    }


def _reasons_given(tx: Tx, job: int) -> list[Instruction]:
    """The answers to a job's questions and requests, and the reasons for what people did to it."""
    ask = f"""SELECT c.fecha, c.sesion, {person_behind("c.id")}, c.orden, c.motivo AS texto,
            COALESCE(
                (SELECT texto FROM aprobacion
                    WHERE nodo = %(job)s AND c.id IN (alta, baja)
                    AND c.orden IN ('aprobar', 'rechazar')
                    ORDER BY persona = c.persona DESC, id DESC LIMIT 1),
                (SELECT asked.motivo FROM enlace e JOIN cambio asked ON asked.id = e.alta
                    WHERE e.origen = %(job)s AND e.relacion = 'bloqueado_por' AND e.baja = c.id
                    AND asked.orden = 'bloquear' ORDER BY e.id DESC LIMIT 1),
                (SELECT asked.motivo FROM marca m JOIN cambio asked ON asked.id = m.alta
                    WHERE m.nodo = %(job)s AND m.clase = 'espera' AND m.baja = c.id
                    ORDER BY m.id DESC LIMIT 1)
            ) AS pregunta
        FROM (
            SELECT alta FROM linea WHERE nodo = %(job)s AND tipo = 'accion' AND auto = 1
            UNION SELECT alta FROM version WHERE nodo = %(job)s
            UNION SELECT baja FROM enlace WHERE origen = %(job)s
        ) k STRAIGHT_JOIN cambio c ON c.id = k.alta
        WHERE c.motivo IS NOT NULL AND (c.persona IS NOT NULL OR c.orden = 'desbloquear')
        AND c.orden NOT IN ('cerrar', 'tachar')"""
    return tx.rows(ask, job=job)


def _lines_by_people(tx: Tx, job: Node) -> list[Instruction]:
    """The lines that people logged on a job, and that no other part of its briefing keeps.

    They are its steps, and what was asked of it before an agent rewrote its encargo.
    """
    ask = f"""SELECT r.fecha, r.sesion, {person_behind("c.id")}, c.orden, r.texto, NULL AS pregunta
        FROM linea r STRAIGHT_JOIN cambio c ON c.id = r.alta
        WHERE r.nodo = %(job)s AND r.auto = 0 AND c.orden = 'log' AND c.persona IS NOT NULL
        AND (r.tipo IN ('accion', 'verificacion') OR (
            r.tipo = 'encargo' AND r.id < %(present)s AND NOT EXISTS (
                SELECT 1 FROM linea rewritten JOIN cambio edit ON edit.id = rewritten.alta
                WHERE rewritten.nodo = r.nodo AND rewritten.tipo = 'encargo' AND rewritten.id > r.id
                AND edit.orden = 'editar' AND edit.persona IS NOT NULL)))"""
    return tx.rows(ask, job=job.id, present=job.cuerpo.get("encargo_desde", 0))


def instructions_on(tx: Tx, job: Node) -> list[Instruction]:
    """All that people have said on a job, beside its encargo and its decisions."""
    said = _reasons_given(tx, job.id) + _lines_by_people(tx, job)
    return sorted(said, key=lambda instruction: instruction["fecha"])


def summarised(tx: Tx, node: Node) -> Detailed:
    return contents(tx, node.card(), {"resumen": node.cuerpo.get("resumen")})


def _procedures(tx: Tx, scope: Scope) -> Iterator[InScope]:
    for node in scope.of("procedimiento"):
        said = contents(tx, node.card(), node.cuerpo)
        yield {**said, "version": node.version, "por": scope.via(node)}


def _resources(
    tx: Tx, scope: Scope, operators: Mapping[int, list[Node]], values: list[Value]
) -> Iterator[Resource]:
    secrets = secret_names(tx, ids_of(scope.of("recurso")))
    facts = grouped(values, lambda value: value["nodo"])
    for node in scope.of("recurso"):
        yield {
            **summarised(tx, node),
            "por": scope.via(node),
            "datos": facts[node.id],
            "secretos": secrets[node.id],
            "operadores": [{**who.card(), "datos": facts[who.id]} for who in operators[node.id]],
        }


def _sharing(tx: Tx, scope: Scope, files: Sequence[Trace]) -> Iterator[Sharer]:
    """Other live jobs that use one of its resources, or are in its files."""
    resources = ids_of(scope.of("recurso"))
    others = holders(tx).keys() - {scope.job} if resources or files else set()
    ask = f"""{walk_sql("%s", out=SCOPE, apart=True)}
        SELECT semilla, id FROM w WHERE id IN %s ORDER BY semilla, id"""
    shared = defaultdict(list)
    for job, resource in tx.tuples(ask, others, resources) if others and resources else ():
        shared[job].append(scope.nodes[resource].nombre)
    own = Footprint(file._replace(valor=file.valor.rstrip("/")) for file in files)
    theirs = files_of_jobs(tx, others if files else ())
    for job in sorted(others):
        lease = holders(tx)[job]
        in_common = distinct(file.valor for file in theirs[job] if own.overlaps(file))
        if shared[job] or in_common:
            yield {
                "trabajo": lease.nombre,
                "sesion": lease.sesion,
                "como": lease.como,
                "hasta": lease.hasta,
                "recursos": shared[job],
                "ficheros": in_common,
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
    """The nodes through which other jobs may share this one's, the most direct first.

    A repository is left out, since every job in it shares it.
    """
    used = ids_of(scope.of("recurso", "procedimiento"))
    if not used:
        return []
    ask = f"""{walk_sql("%s", back=SCOPE, apart=True, only="e.de_trabajo = 0")}
        SELECT w.semilla AS shared, n.id AS node, n.tipo
        FROM w STRAIGHT_JOIN nodo n FORCE INDEX (por_raiz) ON n.raiz = w.id
        WHERE NOT EXISTS (SELECT 1 FROM repositorio WHERE nodo IN (n.id, w.semilla))"""
    found = tx.select(Approach, ask, used)
    found.sort(key=lambda way: (way.shared not in direct, way.shared != way.node))
    return found[:MOST_SHARED]


def _uses(tx: Tx, approaches: Sequence[Approach], fitting: Collection[int]) -> list[Use]:
    """The links to those nodes from the `fitting` jobs, and from the latest jobs of each.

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


def _related_jobs(scope: Scope, ranking: Ranking) -> dict[int, str]:
    """A job's parents, blockers and origins, each with why; the closest first."""
    own = scope.of("trabajo")
    reasons = {parent.id: "this is part of it" for parent in own[1:]}
    for job in own:
        for blocker in of_type("trabajo", scope.linked(job.id, "bloqueado_por")):
            reasons[blocker.id] = "blocked this one"
        for origin in scope.linked(job.id, "nace_de"):
            reasons[origin.id] = "gave rise to this one"
    return {job: reasons[job] for job in sorted(reasons, key=ranking.closeness, reverse=True)}


def _parts_of(tx: Tx, scope: Scope, jobs: list[int], ranking: Ranking) -> list[tuple[int, str]]:
    """The parts of these jobs and of this one that left something, each with why; closest first."""
    ask = f"""{walk_sql("%s", back=["parte_de"], apart=True)}
        SELECT w.id, CONCAT('part of ', p.nombre)
        FROM w STRAIGHT_JOIN nodo n ON n.id = w.id STRAIGHT_JOIN nodo p ON p.id = w.semilla
        WHERE w.id <> w.semilla AND n.legado IS NOT NULL AND w.id NOT IN %s
        ORDER BY n.legado DESC LIMIT {10 * EARLIER_JOBS}"""
    parts = tx.tuples(ask, [*jobs, scope.job], ids_of(scope.of("trabajo")) + jobs)
    return sorted(parts, key=lambda part: -ranking.closeness(part[0]))


def _guessed_jobs(
    tx: Tx, ranking: Ranking, known: set[int], repos: Collection[str]
) -> dict[int, Why]:
    """The earlier jobs that are shown only for being alike, each with why.

    Another repository's job is guessed only if it is really alike, and says whose it is.
    """
    ask = "SELECT id, repo FROM nodo WHERE id IN %s AND repo NOT IN %s"
    likely = {*ranking.best, *ranking.strongest}
    foreign = dict(tx.tuples(ask, likely, ["", *repos])) if likely and repos else {}
    unwanted = known | {job for job in foreign if not ranking.is_really_alike(job)}
    guessed = {}
    for job in ranking.guesses(unwanted):
        reason = ranking.reason(job)
        if job in foreign:
            reason += f"; of the repository {repositories(tx)[foreign[job]].name}"
        guessed[job] = Why("parecido", reason)
    return guessed


def earlier_jobs(
    tx: Tx, scope: Scope, cited: Sequence[Node], ranking: Ranking, repos: Collection[str]
) -> tuple[dict[int, Why], bool]:
    """The jobs that a briefing tells of, linked ones before guesses; and if more are linked."""
    reasons = _related_jobs(scope, ranking)
    named_jobs = sorted(ids_of(of_type("trabajo", cited)), key=ranking.closeness, reverse=True)
    chosen = {
        job: Why("enlace", reasons.pop(job, "this job names it"), is_own=True)
        for job in named_jobs[:MOST_NAMED]
    }
    for job, reason in _fellow_users(tx, scope, ranking).items():
        if job not in chosen and job != scope.job:
            reasons.setdefault(job, reason)
    for job, reason in list(reasons.items())[:EARLIER_JOBS]:
        chosen[job] = Why("enlace", reason)
    parts = _parts_of(tx, scope, list(chosen), ranking)
    chosen |= {job: Why("enlace", reason) for job, reason in parts[:EARLIER_JOBS]}
    chosen |= _guessed_jobs(tx, ranking, {*chosen, *scope.through}, repos)
    return chosen, max(len(reasons), len(parts)) > EARLIER_JOBS or len(named_jobs) > MOST_NAMED


def _bare_entry(job: Node) -> Row:
    """The entry for a job that this one names, and that has left no result or decision."""
    text = f"It is {english(state_of(job.card()))}, and has left no result."
    return {
        "id": job.id,
        "tipo": "trabajo",
        "texto": text,
        "fecha": job.creado,
        "sesion": job.autor,
    }


def _job_entries(
    tx: Tx, jobs: Mapping[int, Why], nodes: Mapping[int, Node]
) -> tuple[list[Precedent], bool]:
    """Each job's last result and decisions; and whether a linked one has more decisions."""

    def in_its_place(current: Row, old: Precedent) -> Precedent:
        return cast(Precedent, current | {"trabajo": get(tx, current["nodo"])} | fields_of(old))

    def fields_of(entry: Precedent) -> Row:
        return {
            "via": entry["via"],
            "por": f"it superseded L{entry['id']}",
            "supuesto": entry["supuesto"],
        }

    ask = f"""SELECT * FROM (
        SELECT r.id, r.nodo AS trabajo, r.tipo, r.texto, r.fecha, r.sesion,
            {person_behind("r.alta")}, {successor_of("r.id")},
            ROW_NUMBER() OVER (PARTITION BY r.nodo, r.tipo ORDER BY r.id DESC) AS puesto
        FROM linea r WHERE r.nodo IN %s AND r.tipo IN {sql_list(OUTCOME_LINES)}
    ) x WHERE puesto <= IF(tipo = 'decision', {LINES_PER_EARLIER_JOB + 1}, 1)
    ORDER BY tipo = 'decision', id"""
    lines = grouped(tx.rows(ask, jobs) if jobs else [], lambda line: int(line["trabajo"]))
    entries: list[Precedent] = []
    has_more = False
    for job, why in jobs.items():
        most = 1 if why.is_guess else LINES_PER_EARLIER_JOB
        for line in lines[job] or ([_bare_entry(nodes[job])] if why.is_own else []):
            if line.pop("puesto", 0) <= most:
                entries.append(
                    line | {"trabajo": nodes[job], "nombrado": why.is_own} | why.as_fields()
                )
            elif not why.is_guess:
                has_more = True
    return with_current(tx, entries, in_its_place), has_more


# --- The briefing: choosing lessons ---

LESSONS_ROOM = 6000  # characters
LESSON_LABEL = 60  # of those, about how many go before each one's text
NEWEST_ON_A_NODE = 120  # rows of lessons that are looked at, beside those that are alike
NEWEST_GENERAL = 200  # and likewise of those that were written here, and of those imported
MOST_ALIKE = 10
MOST_FOREIGN = 3
MOST_NEAR = 3  # that share only a rare word of its title
RECENT_LESSONS = 10


class Outline(NamedTuple):
    """What is read of a row of a lesson, to choose it."""

    lesson: int
    node: int
    job: int | None  # in which it was learned
    repo: str
    text: str
    is_imported: int
    is_confirmed: int  # by a later job or a person, or else written by a person
    is_reverted: int  # its job's work is


def _outlines(
    tx: Tx, nodes: Collection[int], jobs: Collection[int], lessons: Collection[int]
) -> list[Outline]:
    """The latest lessons on each of these nodes, those of these jobs, and these; newest first."""
    on_each = [
        f"""(SELECT id FROM dato FORCE INDEX (por_nodo)
            WHERE nodo = {node} AND predicado = 'leccion' AND baja IS NULL
            ORDER BY id DESC LIMIT {NEWEST_ON_A_NODE})"""
        for node in itertools.islice(nodes, MOST_SHARED)
    ]
    on_others = """(SELECT r.id
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN dato r ON r.nodo = n.id
        WHERE n.raiz IN %s AND (n.id <> n.raiz OR n.tipo = 'trabajo')
        AND r.predicado = 'leccion' ORDER BY r.id DESC LIMIT 500)"""
    from_jobs = """SELECT r.id FROM cambio c FORCE INDEX (por_trabajo)
        STRAIGHT_JOIN dato r FORCE INDEX (alta) ON r.alta = c.id WHERE c.trabajo IN %s"""
    wanted = " UNION ".join(
        [*on_each, on_others, from_jobs, "SELECT id FROM dato WHERE leccion IN %s"]
    )
    ask = f"""SELECT r.leccion AS lesson, n.raiz AS node, r.repo,
            IF(n.tipo = 'trabajo', n.id, c.trabajo) AS job, LEFT(r.valor, {LESSON_SIZE}) AS text,
            c.orden = 'importar' AS is_imported,
            (c.orden NOT IN ('importar', 'retractar') AND c.persona IS NOT NULL) OR EXISTS (
                SELECT 1 FROM juicio IGNORE INDEX (por_clase)
                WHERE dato = r.id AND clase = 'confirmado') AS is_confirmed,
            EXISTS (SELECT 1 FROM marca FORCE INDEX (por_nodo)
                WHERE nodo = c.trabajo AND clase = 'revertido' AND baja IS NULL) AS is_reverted
        FROM ({wanted}) k STRAIGHT_JOIN dato r ON r.id = k.id
        STRAIGHT_JOIN nodo n ON n.id = r.nodo STRAIGHT_JOIN cambio c ON c.id = r.alta
        WHERE r.leccion IS NOT NULL AND {row_stands("r")}
        AND (n.estado <> 'retirado' OR n.raiz IN %s)
        ORDER BY r.id DESC"""
    return tx.select(Outline, ask, [*nodes, *jobs], jobs, lessons, nodes)


def _declared_triggers(tx: Tx, lessons: Collection[int]) -> list[tuple[int, str]]:
    """Each of these lessons with each of the TRIGGER_TYPES that it was given."""
    ask = """SELECT DISTINCT dato, clase FROM rastro IGNORE INDEX (por_valor)
        WHERE dato IN %s AND clase IN %s AND NOT dudoso"""
    return tx.tuples(ask, lessons, TRIGGER_TYPES) if lessons else []


class GeneralLessons(NamedTuple):
    """The numbers of the lessons that are for every job of some repositories, standing or not."""

    likeliest: set[int]  # the newest, and those that were confirmed
    known: set[int]  # all that the index gave
    others: int  # and how many more it counts


def general_lessons(tx: Tx, repos: Collection[str]) -> GeneralLessons:
    terms = [kind + repo for repo in ("", *repos) for kind in (WRITTEN, IMPORTED)]
    bearers = read_bearers(tx, "leccion", terms)
    likeliest: set[int] = set()
    known: set[int] = set()
    others = 0
    for wanted in terms:
        newest = bearers[wanted].newest
        likeliest.update(sorted(newest)[-NEWEST_GENERAL:])
        known |= newest
        if len(newest) == POSTINGS_READ:
            others += bearers[wanted].total - len(newest)
    if known > likeliest:
        ask = f"""SELECT d.leccion FROM juicio j FORCE INDEX (por_clase)
            STRAIGHT_JOIN dato d ON d.id = j.dato
            WHERE j.clase = 'confirmado' AND d.leccion IS NOT NULL AND d.repo IN %s
            ORDER BY j.id DESC LIMIT {NEWEST_GENERAL}"""
        likeliest.update(tx.column(ask, ["", *repos]))
    return GeneralLessons(likeliest, known, others)


class Candidate:
    """A lesson that may go into a briefing, by its rows that stand."""

    def __init__(self, rows: Sequence[Outline], why: Why, fit: float) -> None:
        self.lesson = rows[0].lesson
        self.rows = rows
        self.why = why
        self.fit = fit
        self.size = len(rows[0].text) + LESSON_LABEL

    @property
    def is_confirmed(self) -> bool:
        was_said_again = len({row.job for row in self.rows}) > 1
        return was_said_again or any(row.is_confirmed for row in self.rows)

    @property
    def is_reverted(self) -> bool:
        return not self.is_confirmed and all(row.is_reverted for row in self.rows)


class LessonChoice:
    """Which lessons a briefing has.

    As many as there is room for: the linked ones, then those that are really alike, then the others
    that were written here, and those that were imported. Last come those of reverted work.
    """

    def __init__(
        self,
        tx: Tx,
        near_nodes: Mapping[int, Why],
        jobs: Mapping[int, Why],
        subject: Subject,
        at_home: Home,
    ) -> None:
        """The lessons on `near_nodes` are linked, and so are those from `jobs`."""
        self.near_nodes = near_nodes
        self.jobs = jobs
        self.at_home = at_home
        self.ranking = ranking_of(tx, "leccion", subject)
        self.linked: list[Candidate] = []
        self.alike: list[Candidate] = []
        self.foreign: list[Candidate] = []
        self.near: list[Candidate] = []
        self.written: list[Candidate] = []
        self.imported: list[Candidate] = []
        general = general_lessons(tx, at_home.repos)
        wanted = {*self.ranking.best, *general.likeliest}
        outlines = grouped(_outlines(tx, near_nodes, jobs, wanted), lambda row: row.lesson)
        given = _declared_triggers(tx, outlines)
        self.declared = {lesson for lesson, _ in given}
        self.local = {lesson for lesson, kind in given if kind == "ambito"}  # to some folders
        for lesson, rows in outlines.items():
            self._consider(rows, is_general=lesson in general.known or lesson in general.likeliest)
        self.unread = general.others + len(general.known - wanted - outlines.keys())

    def _is_at_home(self, row: Outline) -> bool:
        return row.repo in ("", *self.at_home.repos) or row.node in self.at_home.nodes

    def _link(self, rows: Sequence[Outline]) -> Why | None:
        """The surest link between the job and a lesson, if there is any."""
        kept_near = present(self.near_nodes.get(row.node) for row in rows)
        if kept_near:
            return max(kept_near, key=lambda why: why.is_own)
        its_job = first_of(present(self.jobs.get(row.job or 0) for row in rows))
        return its_job and Why("enlace", f"its job: {its_job.text}")

    def _consider(self, all_rows: Sequence[Outline], is_general: bool) -> None:
        lesson = all_rows[0].lesson
        rows = list(filter(self._is_at_home, all_rows))
        fit = self.ranking.closeness(lesson)
        if why := self._link(rows):
            self.linked.append(Candidate(rows, why, fit))
            return
        why = Why("parecido", self.ranking.reason(lesson) if fit else "")
        if fit and self.ranking.is_really_alike(lesson):
            (self.alike if rows else self.foreign).append(Candidate(rows or all_rows, why, fit))
        if not rows or lesson in self.local:
            return
        if is_general:
            whose = "this repository's" if all(row.repo for row in rows) else "the whole team's"
            why = Why("equipo", whose)
            group = self.imported if all(row.is_imported for row in rows) else self.written
            group.append(Candidate(rows, why, fit))
        if fit and self.ranking.is_alike(lesson) and not self.ranking.is_really_alike(lesson):
            self.near.append(Candidate(rows, why, fit))

    def _comes_with_a_call(self, candidate: Candidate) -> bool:
        text = candidate.rows[0].text
        return bool(candidate.lesson in self.declared or commands_quoted_by(text) or paths_in(text))

    def _in_order(self, may_come: Callable[[Candidate], bool]) -> Iterator[Candidate]:
        """Each group comes newest first, and its sorting keeps that among equals.

        Of the large groups, only those that still `may_come` when their turn arrives are sorted.
        """

        def best_fit(group: list[Candidate]) -> list[Candidate]:
            return sorted(group, key=lambda candidate: -candidate.fit)

        def need(candidate: Candidate) -> tuple[bool, bool, bool]:
            is_old = candidate not in recent
            return not candidate.is_confirmed, is_old, is_old and self._comes_with_a_call(candidate)

        def need_of_imported(candidate: Candidate) -> tuple[bool, float, bool]:
            return not candidate.is_confirmed, -candidate.fit, self._comes_with_a_call(candidate)

        recent = set(self.written[:RECENT_LESSONS])
        yield from sorted(best_fit(self.linked), key=lambda candidate: not candidate.why.is_own)
        yield from best_fit(self.alike)[:MOST_ALIKE]
        yield from best_fit(self.foreign)[:MOST_FOREIGN]
        yield from best_fit(self.near)[:MOST_NEAR]
        yield from sorted(filter(may_come, self.written), key=need)
        yield from sorted(filter(may_come, self.imported), key=need_of_imported)

    def chosen(self) -> tuple[dict[int, Why], int]:
        """The lessons to show, best first; and how many that hold here are left out."""

        def may_come(candidate: Candidate) -> bool:
            return candidate.lesson not in chosen and candidate.size <= room

        chosen: dict[int, Why] = {}
        room = LESSONS_ROOM
        for are_reverted in (False, True):
            for candidate in self._in_order(may_come):
                if candidate.is_reverted == are_reverted and may_come(candidate):
                    chosen[candidate.lesson] = candidate.why
                    room -= candidate.size
        here = {candidate.lesson for candidate in self.linked + self.written + self.imported}
        return chosen, len(here - chosen.keys()) + self.unread


def _near_nodes(
    tx: Tx, scope: Scope, cited: Iterable[Node], people: Iterable[int]
) -> dict[int, Why]:
    """The nodes whose lessons are linked to a job, each with why.

    A repository's resource is not among them, since every job there shares it.
    """
    shared = {known.resource for known in repositories(tx).values()}
    near_nodes = {}
    for number in scope.through:
        if number not in shared:
            near_nodes[number] = Why("nodo", f"on {scope.nodes[number].nombre}", is_own=True)
    for node in cited:
        if node.tipo != "trabajo" and node.id not in shared:
            near_nodes[node.id] = Why("nodo", f"on {node.nombre}, which this job names")
    return near_nodes | dict.fromkeys(people, Why("operador", "an operator's"))


def _lessons_to_show(tx: Tx, chosen: Mapping[int, Why]) -> list[tuple[Lesson, Why]]:
    """The chosen lessons in order, each followed by any that must be shown with it."""
    lessons = load_lessons(tx, chosen)
    lessons |= load_lessons(tx, companions_of(lessons.values()).keys() - lessons.keys())
    reasons: dict[int, Why] = {}
    for number, why in chosen.items():
        reasons.setdefault(number, why)
        for other in companions_of([lessons[number]]):
            beside = why._replace(text=f"shown with #{number}")
            if why.route == "nodo":
                beside = beside._replace(route="enlace")
            reasons.setdefault(other, beside)
    return [(lessons[number], why) for number, why in reasons.items()]


def _lesson_entry(lesson: Lesson, why: Why, job: Node | None, is_foreign: bool) -> Precedent:
    own = {"tipo": "leccion", "ajena": is_foreign, "trabajo": job, "ya_dicha": False}
    return cast(Precedent, {**lesson, **why.as_fields(), **own})


def lessons_in(result: Briefing) -> list[Lesson]:
    return [cast(Lesson, entry) for entry in result["antecedentes"] if entry["tipo"] == "leccion"]


# --- The briefing: putting it together ---


def _background(
    tx: Tx,
    scope: Scope,
    cited: list[Node],
    subject: Subject,
    people: Collection[int],
    repos: list[str],
) -> Background:
    """What earlier jobs left, links before guesses."""
    jobs, has_more_jobs = earlier_jobs(tx, scope, cited, ranking_of(tx, "legado", subject), repos)
    linked_jobs = {job: why for job, why in jobs.items() if not why.is_guess}
    linked_jobs[scope.job] = Why("enlace", "this one")
    shared = {known.resource for known in repositories(tx).values()}
    followed = [node.id for node in cited if node.tipo != "trabajo" and node.id not in shared]
    at_home = Home(repos, {scope.job, *ids_of(scope.of("recurso", "procedimiento")), *followed})
    choice = LessonChoice(tx, _near_nodes(tx, scope, cited, people), linked_jobs, subject, at_home)
    chosen, omitted = choice.chosen()
    foreign = {candidate.lesson for candidate in choice.foreign}
    lessons = _lessons_to_show(tx, chosen)
    nodes = load(tx, [*jobs, *(lesson["trabajo"] for lesson, _ in lessons)])
    lines, has_more_lines = _job_entries(tx, jobs, nodes)
    entries = [
        _lesson_entry(lesson, why, nodes.get(lesson["trabajo"] or 0), lesson["id"] in foreign)
        for lesson, why in lessons
    ]
    entries += lines
    entries.sort(
        key=lambda entry: (is_of_reverted_work(entry), entry["via"] in ("parecido", "equipo"))
    )
    return {
        "antecedentes": entries,
        "mas_antecedentes": has_more_jobs or has_more_lines or omitted > 0,
        "lecciones_omitidas": omitted,
    }


def repos_of(tx: Tx, scope: Scope, visits: Sequence[Visit]) -> list[str]:
    """A job's repositories: where it was last worked, and where it or a parent was made."""
    registered = [key for key, known in repositories(tx).items() if known.resource in scope.through]
    made_in = present(job.repo for job in scope.of("trabajo"))[:1]
    return distinct([*present(visit.repo for visit in reversed(visits)), *made_in, *registered])


def _cited_by(tx: Tx, scope: Scope, task: str, log: Sequence[Line]) -> list[Node]:
    """What the job's text and latest lines name, and it is not linked to."""
    latest = [line["texto"][:5000] for line in log[:-60:-1] if line["nodo"] == scope.job]
    found = named_in(tx, f"{scope.nodes[scope.job].titulo}\n{task}", "\n".join(latest))
    return [node for node in found if node.id not in scope.through]


def _recurring_failures(tx: Tx, repo: str) -> list[Recurring]:
    if not HAS_EXTRAS:
        return []
    from telar_extras.agents.failures.record import recurring_here

    return recurring_here(tx, repo)


def briefing(
    tx: Tx, job: int, lease: Lease | None, rules: list[Rule], checkout: Checkout | None = None
) -> Briefing:
    """All that whoever works on `job` needs, in a number of queries that does not grow with it.

    A job that has no repository is briefed for that of the `checkout`.
    """
    scope = Scope(tx, job)
    node = scope.nodes[job]
    log = _log_for_briefing(tx, scope)
    own = _own_log(tx, scope, log)
    traces = traces_of(tx, job)
    task = "\n".join(present([node.cuerpo.get("resumen"), own["encargo"]]))
    cited = _cited_by(tx, scope, task, log)
    files = [trace for trace in traces if trace.clase != "commit"]
    subject = Subject(node.titulo, task, files)
    operators = linked_to(tx, ids_of(scope.of("recurso")), "opera")
    people = ids_of(itertools.chain.from_iterable(operators.values()))
    visits = visits_of(tx, job)
    repos = repos_of(tx, scope, visits) or present([repository(tx, checkout).key])
    known_rules = {rule["id"] for rule in rules}
    places_worked = work_places(visits, lease.id if lease else None)
    facts = present_values(tx, [*ids_of(scope.of("recurso")), *people]) if operators else []
    return {
        "trabajo": {**summarised(tx, node), "version": node.version},
        "sesion": lease.sesion if lease else None,
        "como": lease.como if lease else None,
        "hasta": lease.hasta if lease else None,
        "de_turno": bool(lease and lease.is_of_a_shift),
        "parte_de": scope.linked(job, "parte_de"),
        "bloqueado_por": blockers_of(tx, node),
        "partes_abiertas": [] if node.libre else open_parts(tx, job),
        "sin_integrar": [],
        "revertidos": [],
        "reglas": rules,
        "aprobaciones": approval_status(tx, job, rules),
        "indicaciones": instructions_on(tx, node),
        **own,
        **shown_traces(traces),
        "lugares": list(map(public, places_worked)),
        "medidas_fallidas": failed_measures(tx, job) if measures_of(rules) else [],
        "procedimientos": list(_procedures(tx, scope)),
        "recursos": list(_resources(tx, scope, operators, facts)),
        "mencionados": mentions(tx, node, cited, known_rules),
        "compartidos": list(_sharing(tx, scope, [file for file in files if not file.dudoso])),
        **_background(tx, scope, cited, subject, people, repos),
        "fallos_repetidos": _recurring_failures(tx, first_of(repos) or ""),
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
    notes = [spoken(state_of(card)), spoken(f"prioridad {card['prioridad']}"), deferral(card, now)]
    due = card["vence"]
    if due:
        is_overdue = due < now and card["estado"] != "cerrado"
        notes.append(f"{spoken('vence')} {when(due)}" + (" (overdue)" if is_overdue else ""))
    return " · ".join(present(notes))


def step_lines(procedure: Detailed, indent: str) -> Iterator[str]:
    for number, step in enumerate(procedure["pasos"], 1):
        yield f"{indent}{number}. {step}"
    yield f"{indent}{spoken('comprobación')}: {procedure['comprobacion']}"


EARLIER_JOBS_ROOM = 2500  # characters


MOST_UNMERGED = 12  # that a briefing's text names


def _unmerged_lines(jobs: Sequence[Unmerged]) -> Iterator[str]:
    yield Alert("This checkout lacks the work of closed jobs that this one rests on:")
    for job in jobs[:MOST_UNMERGED]:
        where = f"branch {job['rama']}" if job["rama"] else "no branch"
        is_far = job["lugar"]["maquina"] != machine_name()  # so it may never have been pushed
        if job["sin_commit"] or is_far or not job["orden"]:
            where = place_text(job["lugar"])
        if job["sin_commit"]:
            where += f"; it closed with {some(job['sin_commit'], 3)} not committed"
        line = f"  {job['trabajo']} ({where})"
        yield f"{line}: `{job['orden']}`" if job["orden"] else line
    if len(jobs) > MOST_UNMERGED:
        yield Aside(
            spoken(f"  … and {len(jobs) - MOST_UNMERGED} more; `telar contexto --json` has all.")
        )
    yield ""


def _briefing_head(result: Briefing) -> Iterator[str]:
    job = result["trabajo"]
    if result["sin_integrar"]:
        yield from _unmerged_lines(result["sin_integrar"])
    if result["revertidos"]:
        yield Alert(f"This job rests on work that was reverted: {names_of(result['revertidos'])}.")
    awaited = awaited_approvers(result["aprobaciones"])
    if awaited:
        yield Alert(
            f"This job is not yet approved by {names_of(awaited)}."
            f' Before you act: `{spoken("telar pedir")} "what I will do"`.'
        )
    yield Heading(f"{spoken('TRABAJO')} {job['id']} {named(job)}")
    yield f"  {job_status(job, result['ahora'])}"
    if result["de_turno"]:
        yield f"  Held by {writer_of(result)}, in a shift."
    elif result["hasta"]:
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


def dated_line(line: Written, now: datetime, label: str = "") -> str:
    signed = f"{writer_of(line)}, {ago(line['fecha'], now)}"
    return f"  L{line['id']} {label}[{signed}]: {line_text(line)}"


def _task_lines(result: Briefing) -> list[str]:
    lines = []
    for approval in result["aprobaciones"]:
        if approval["texto"]:
            person = approval["persona"].nombre
            lines.append(f"  {spoken(approval['estado'])} [{person}]: {approval['texto']}")
    if result["trabajo"]["resumen"]:
        lines.append(f"  {spoken('resumen')}: {result['trabajo']['resumen']}")
    for line in result["encargos"]:
        label = f"from {line['de']} " if line["de"] else ""
        lines.append(dated_line(line, result["ahora"], label))
    return lines or ["  None was written; the title is all there is."]


# What a person did in saying something, by the command.
SAID_WITH = {
    "aprobar": "approved",
    "rechazar": "rejected",
    "desbloquear": "answered",
    "desenlazar": "unlinked it",
    "editar": "edited it",
    "reabrir": "reopened it",
    "soltar": "gave it back",
}


def _instruction_lines(result: Briefing) -> Iterator[str]:
    for said in reversed(result["indicaciones"]):
        act = SAID_WITH.get(said["orden"], "said")
        if question := said["pregunta"]:
            act += f' "{question if result["completo"] else clip(question, 300)}"'
        yield f"  [{writer_of(said)}, {ago(said['fecha'], result['ahora'])}] {act}: {said['texto']}"


def _scoped_line(node: InScope, how: str) -> str:
    line = f"  {spoken(node['tipo'])} {named(node)}"
    return f"{line} ({how} {node['por']})" if node["por"] else line


def _procedure_lines(result: Briefing) -> Iterator[str]:
    for procedure in result["procedimientos"]:
        yield _scoped_line(procedure, "followed by")
        yield from rule_details(procedure)
        yield from step_lines(procedure, "    ")


def _resource_lines(result: Briefing) -> Iterator[str]:
    for resource in result["recursos"]:
        yield _scoped_line(resource, "through")
        yield from rule_details(resource)
        yield from value_lines(resource["datos"], result["ahora"], "    ")
        yield from secret_lines(resource["secretos"], "    ")
        for person in resource["operadores"]:
            yield f"    operated by {named(person)}"
            yield from value_lines(person["datos"], result["ahora"], "      ")


def _sharing_lines(result: Briefing) -> Iterator[str]:
    for other in result["compartidos"]:
        holder = f"held by {writer_of(other)} until {when(other['hasta'])}"
        shared = some([*other["recursos"], *other["ficheros"]])
        yield Alert(f"  Also using {shared} now: {other['trabajo']}, {holder}.")


def _handover_lines(result: Briefing) -> Iterator[str]:
    now = result["ahora"]
    for place in result["lugares"]:
        yield Alert(f"  Its work is in {place_text(place)}.")
    for failure in result["medidas_fallidas"]:
        where = f"in {place_text(failure['lugar'])} " if failure["lugar"] else ""
        verdict, _, output = failure["texto"].partition("\n")  # the end of an output says the most
        short: FailedMeasure = {**failure, "texto": f"{verdict}\n{output[-400:]}"}
        yield Alert(dated_line(short, now, where))
    already_shown = {said["fecha"] for said in result["indicaciones"]}
    for line in present([result["ultima_accion"], *reversed(result["relevos"])]):
        if line["fecha"] not in already_shown:
            yield dated_line(line, now)
    if result["resultados"]:
        yield dated_line(result["resultados"][-1], now, spoken("resultado "))


def recurring_line(failure: Recurring) -> str:
    line = f"`{failure['orden']}` has failed in {plural(failure['trabajos'], 'job')}"
    line += f' with "{failure["error"]}".'
    if failure["despues"]:
        line += f" What then worked: `{failure['despues']}`."
    return f"  {spoken('fallo')} {failure['id']}: {line}"


def _lesson_notes(entry: Precedent, now: datetime) -> list[str]:
    lesson = cast(Lesson, entry)
    notes = []
    if entry["supuesto"]:
        notes.append(f"a guess ({entry['por']})")
    elif entry["via"] != "nodo" and not (entry["via"] == "equipo" and lesson["repo"]):
        notes.append(entry["por"])
    if lesson["carpetas"]:
        notes.append(f"only in {some(lesson['carpetas'], 3)}")
    if entry["ajena"]:
        notes.append(f"of another repository, {lesson['repositorio']}")
    nodes = [name for name in lesson["sobre"] if name not in (lesson["de_trabajo"], lesson["como"])]
    if nodes and not lesson["origen"]:
        notes.append(f"on {some(nodes, 3)}")
    if lesson["origen"]:  # `ver` has its folder and its line
        notes.append(f"from {os.path.basename(lesson['origen']).rpartition(':')[0]}")
    elif lesson["de_trabajo"]:
        notes.append(f"from {lesson['de_trabajo']}")
    return [*notes, ago(lesson["fecha"], now)]


def _briefed_lessons(result: Briefing) -> dict[int, list[str]]:
    """The lines of each lesson that a briefing's text may have."""
    entries = [entry for entry in result["antecedentes"] if entry.get("ya_dicha") is False]
    numbers = {entry["id"] for entry in entries}
    size = 0 if result["completo"] else LESSON_SIZE
    lines = {}
    for entry in entries:
        notes = _lesson_notes(entry, result["ahora"])
        lines[entry["id"]] = list(lesson_lines(cast(Lesson, entry), notes, numbers, size))
    return lines


def _lesson_counts(result: Briefing, dropped: int) -> Iterator[str]:
    """What a briefing says of the lessons that it does not show."""
    told = sum(bool(entry.get("ya_dicha")) for entry in result["antecedentes"])
    if told:
        yield Aside(f"  Not repeated: {plural(told, 'lesson')} that you have read, and that hold.")
    if omitted := result["lecciones_omitidas"] + dropped:
        about = "about " if omitted > NEWEST_GENERAL else ""  # those not read may be withdrawn
        count = about + plural(omitted, "more lesson")
        yield Aside(f"  … and {count}: `{spoken('telar buscar --lecciones WORDS')}`.")


def _guessed_job_lines(job: Node, entries: Sequence[Precedent], now: datetime) -> list[str]:
    room = 240 // len(entries)
    said = " · ".join(
        f"{spoken(entry['tipo'])}: {clip(line_text(entry), room)}" for entry in entries
    )
    return [
        f"  {spoken('trabajo')} {clip(named(job), 120)} (a guess: {entries[0]['por']})",
        f"    {ago(entries[0]['fecha'], now)}, {said}",
    ]


def _linked_job_lines(job: Node, entries: Sequence[Precedent], result: Briefing) -> list[str]:
    lines = [f"  {spoken('trabajo')} {clip(named(job), 120)} ({entries[0]['por']})"]
    for entry in entries:
        line = "  " + dated_line(entry, result["ahora"], f"{spoken(entry['tipo'])} ")
        if entry["tipo"] != "trabajo":
            lines.append(line if result["completo"] else shortened(line, 400))
    return lines


def _earlier_job_lines(result: Briefing) -> Iterator[str]:
    """Every guess and named job; and of the other jobs, as many as keep it short."""
    of_jobs = [entry for entry in result["antecedentes"] if entry["tipo"] != "leccion"]
    linked = []
    guesses = []
    for job, of_one_job in itertools.groupby(of_jobs, lambda entry: entry["trabajo"]):
        assert job
        entries = list(of_one_job)
        if entries[0]["supuesto"]:
            guesses += _guessed_job_lines(job, entries, result["ahora"])
        else:
            linked.append((entries[0].get("nombrado"), _linked_job_lines(job, entries, result)))
    room = EARLIER_JOBS_ROOM - len(render(guesses))
    left = 0
    for count, (is_named, lines) in enumerate(linked):
        room -= len(render(lines))
        if room >= 0 or count < 3 or result["completo"]:
            yield from lines
        elif is_named:
            yield lines[0]
        else:
            left += 1
    if left:
        yield Aside(f"  … and {plural(left, 'more linked job')}; {cut_note(result)}.")
    yield from guesses


def cut_note(result: Briefing) -> str:
    job = "" if result["sesion"] else f" {result['trabajo']['id']}"
    return spoken(f"`telar contexto{job} --completo` shows all")


class Part:
    """A section of a briefing that may be cut."""

    def __init__(self, heading: str, weight: int, lines: list[str]) -> None:
        self.heading = heading
        self.weight = weight  # its share of the room, when not all fits
        self.lines = lines

    @functools.cached_property
    def size(self) -> int:
        return len(render(self.lines))

    def cut(self, room: int, note: str) -> list[str]:
        return fitted(self.lines, room, note)


class BackgroundPart(Part):
    """Lessons, and then earlier jobs. To fit, a lesson is left out rather than shortened."""

    def __init__(self, result: Briefing) -> None:
        self.result = result
        self.lessons = list(_briefed_lessons(result).values())
        self.jobs = list(_earlier_job_lines(result))
        super().__init__("ANTECEDENTES", 2, self._lesson_lines(self.lessons) + self.jobs)

    def _lesson_lines(self, kept: Sequence[list[str]]) -> list[str]:
        counts = _lesson_counts(self.result, dropped=len(self.lessons) - len(kept))
        return [*itertools.chain.from_iterable(kept), *counts]

    def cut(self, room: int, note: str) -> list[str]:
        if self.size <= room:
            return self.lines
        for_jobs = min(len(render(self.jobs)), room // 4)
        left = room - for_jobs - len(render(self._lesson_lines([])))
        kept = []
        for lines in self.lessons:
            size = len(render(lines))
            if size <= left:
                kept.append(lines)
                left -= size
        lines = self._lesson_lines(kept)
        for_jobs = room - len(render(lines))
        if self.jobs and for_jobs < len(note) + CUT_NOTICE:
            return fitted(lines + self.jobs, room, note)
        return fitted(lines, room, note) + fitted(self.jobs, max(0, for_jobs), note)


def _briefing_parts(result: Briefing) -> list[Part]:
    decisions = [dated_line(line, result["ahora"]) for line in reversed(result["decisiones"])]
    parts = [
        Part("ENCARGO", 4, _task_lines(result)),
        Part("INDICACIONES (from people, latest first)", 30, list(_instruction_lines(result))),
        Part("ÚLTIMA ACCIÓN", 2, list(_handover_lines(result))),
        Part("FICHEROS", 1, list(trace_lines(result))),
        Part("DECISIONES", 2, decisions),
        Part("PROCEDIMIENTOS", 4, list(_procedure_lines(result))),
        Part("RECURSOS", 4, list(_resource_lines(result))),
        Part("MENCIONADOS (named, but not linked)", 2, list(mention_lines(result["mencionados"]))),
        Part("ATENCIÓN", 1, list(_sharing_lines(result))),
        Part(
            "FALLOS REPETIDOS (on this machine)",
            2,
            list(map(recurring_line, result["fallos_repetidos"])),
        ),
        BackgroundPart(result),
    ]
    return [part for part in parts if part.lines]


def _briefing_foot(result: Briefing) -> Iterator[str]:
    if any(entry.get("ya_dicha") is False for entry in result["antecedentes"]):
        yield spoken(HOW_TO_ANSWER)
    if result["mas_antecedentes"] and not result["lecciones_omitidas"]:
        if not result["antecedentes"]:
            yield from ("", Heading(spoken("ANTECEDENTES")))
        yield Aside(
            spoken(
                "  There is more:"
                " `telar buscar --lecciones WORDS`, `telar porque NODO`, `telar ver NODO`."
            )
        )
    if result["otros_repositorios"]:
        yield from ("", Aside(elsewhere_note(result["otros_repositorios"])))
    if result["sesion"]:
        yield from (
            "",
            Aside(spoken('Note as you go: `telar log accion|decision|verificacion "…"`.')),
        )
        yield Aside(spoken('End with `telar cerrar --resultado "…" [--leccion "…"]`.'))


def _least_room(part: Part, note: str) -> int:
    """The characters that a part needs: for all of it, or to say that it was cut."""
    return min(part.size, len(note) + CUT_NOTICE)


def _cut_parts(parts: Sequence[Part], budget: int, note: str) -> Iterator[Part]:
    least = [_least_room(part, note) for part in parts]
    wanted = [part.size - room for part, room in zip(parts, least, strict=True)]
    extra = shares(wanted, [part.weight for part in parts], budget - sum(least))
    for part, room, more in zip(parts, least, extra, strict=True):
        yield Part(part.heading, part.weight, part.cut(room + more, note))


def briefing_lines(result: Briefing, size: int | None = BRIEFING_SIZE) -> list[str]:
    """The briefing in at most `size` characters, unless its rules leave no room for the rest."""
    rules = list(rule_lines(result["reglas"])) or ["  None."]
    lines = [*_briefing_head(result), *section("REGLAS", rules)]
    parts = _briefing_parts(result)
    foot = list(_briefing_foot(result))
    if size is not None:
        note = cut_note(result)
        headings = sum(len(render(["", spoken(part.heading)])) for part in parts)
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


def leave_out_what_was_told(tx: Tx, lease: Lease, result: Briefing) -> None:
    """Mark the lessons that the text need not have, in a conversation that has had a briefing.

    They are those that it has surely read, and imported ones that would only fill the room. One
    that is linked, or now in doubt, comes again.
    """
    if not (lessons_in(result) and is_followed(tx)):
        return
    told = Told(tx, lease)
    known = told.known_lessons()
    newest_briefed = max(told.lessons("briefing"), default=0)
    for entry in list(result["antecedentes"]):
        if entry["tipo"] != "leccion" or entry["via"] not in ("equipo", "parecido"):
            continue
        lesson = cast(Lesson, entry)
        entry["ya_dicha"] = lesson["id"] in known and not lesson["reparos"]
        is_filler = entry["via"] == "equipo" and lesson["origen"] and not lesson["confirmaciones"]
        if is_filler and lesson["id"] not in known and lesson["id"] < newest_briefed:
            result["antecedentes"].remove(entry)
            result["lecciones_omitidas"] += 1


def note_lessons_shown(tx: Tx, lease: Lease, result: Briefing, lines: Collection[str]) -> None:
    """Record which lessons are whole in these lines, so that they stop no call later."""
    shown = {number for number, own in _briefed_lessons(result).items() if own[0] in lines}
    whole = [
        lesson["id"]
        for lesson in lessons_in(result)
        if result["completo"] or rendered_size(lesson["texto"]) <= LESSON_SIZE
    ]
    Told(tx, lease).note_lessons("briefing", shown.intersection(whole))


def follow_git(call: Call, checkout: Checkout | None) -> None:
    """Before a briefing: take in what git has done to closed work, and to files of lessons."""
    if checkout and HAS_EXTRAS:
        from telar_extras.importing.versions import followed_files

        follow_main_branch(call)
        if followed := followed_files(call, checkout):
            from telar_extras.importing.following import follow_files

            follow_files(call, checkout, followed)


def check_briefing(call: Call, result: Briefing) -> None:
    """Add to a briefing what the caller's checkout shows."""
    code = code_of(call)
    if checkout := call.around.checkout():
        missing = code.missing_work(checkout, result["trabajo"]["id"])
        result["sin_integrar"], result["revertidos"] = missing
    code.check(lessons_in(result))


def delivered(call: Call, result: Briefing, lease: Lease | None) -> Briefing:
    """Check a briefing against the code, and record the lessons that its holder now reads."""

    def work(tx: Tx) -> None:
        if lease and lease.sesion in (tx.session, tx.parent):
            note_lessons_shown(tx, lease, result, set(show_briefing(result)))

    check_briefing(call, result)
    if lease and lessons_in(result):
        with contextlib.suppress(Unavailable):  # they would only be told again
            transact(call, work, writing=False, retry=False)
    return result


def show_rules(result: Rules) -> list[str]:
    job = result["trabajo"]
    whose = job.nombre if job else "the general ones, since you hold no job"
    return [
        Heading(f"{spoken('REGLAS')}: {whose}"),
        *(list(rule_lines(result["reglas"])) or ["  None."]),
    ]


@command("contexto", DAY, READ, show_briefing, whole=always)
def cmd_contexto(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    completo: bool = opt("Do not cut it to 9,000 characters."),
) -> Briefing:
    """Show the briefing again, which loads its rules.

    Name a job to read its briefing without taking it.

    $ telar contexto
    """

    def work(tx: Tx) -> tuple[Briefing, Lease | None]:
        job, lease, rules = job_and_rules(tx, trabajo)
        result = briefing(tx, job, lease, rules, checkout)
        result["completo"] = completo
        return result, lease

    checkout = call.around.checkout()
    with one_connection(call):
        follow_git(call, checkout)
        return delivered(call, *call.transact(work))


@command("reglas", DAY, READ, show_rules, whole=always)
def cmd_reglas(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    nuevas: bool = opt("Only those that are new or changed since you read them."),
) -> Rules:
    """Show the active job's rules, which loads them.

    With no job held or named, show the general rules.

    $ telar reglas
    """

    def work(tx: Tx) -> Rules:
        if trabajo is None and tx.job is None:
            return {"trabajo": None, "reglas": general_rules(tx, checkout)}
        job, lease, rules = job_and_rules(tx, trabajo)
        if nuevas and lease and lease.sesion in (tx.session, tx.parent):
            read = json.loads(lease.reglas)
            rules = [rule for rule in rules if read.get(str(rule["id"])) != rule["version"]]
        return {"trabajo": get(tx, job), "reglas": rules}

    checkout = call.around.checkout()
    return call.transact(work)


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
        f" A sub-agent that telar cannot tell apart needs its own {spoken('--sesion')} NAME."
    )
    raise Conflict(message, remedy)


def _choose_job(
    tx: Tx, name: str | None, reminder: int | None, chosen: Selection, premature: Collection[int]
) -> Node:
    """The job that was named, one made from a reminder, or else the next of the queue."""
    if name is not None and reminder is not None:
        raise BadInput(spoken("A job and --aviso were both given."), "Give one of the two.")
    job = None if name is None else find(tx, name, "trabajo")
    refuse_second_job(tx, job)
    if reminder is not None:
        job = job_from_reminder(tx, reminder)
    if job:
        if not chosen.among(tx, [job.id]):
            remedy = "Name a job or give filters, not both."
            raise Conflict(f"{job.nombre} is not {chosen.words}.", remedy)
        return job
    if job := next_job(tx, chosen, premature):
        return job
    message = "There is nothing to reserve."
    if chosen.words:
        message = f"There is nothing to reserve that is {chosen.words}."
    others = count_elsewhere(tx, chosen)
    if others:
        message += f" {elsewhere_note(others)}"
    adding = suggest("nuevo", spoken("trabajo"), ...)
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
    rules = rules_of(tx, job.id, repository(tx, checkout).key)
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
        "ingles": was_asked_in_english(),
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


def _lease_to_release(tx: Tx, name: str | None) -> Lease:
    """The lease on the named job, or else the caller's own. Either may have lapsed."""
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
        raise BadInput("Taking a job from its holder needs a reason.", spoken('Add --motivo "…".'))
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


def planned_start(tx: Tx, job: Node) -> datetime | None:
    """When a job was told that it may start, leaving aside the waits of `bloquear --hasta`."""
    ask = """SELECT JSON_UNQUOTE(JSON_EXTRACT(v.cuerpo, '$.no_antes')), c.orden
        FROM version v JOIN cambio c ON c.id = v.alta WHERE v.nodo = %s ORDER BY v.numero"""
    planned = None
    previous = None
    for start, verb in tx.tuples(ask, job.id):
        if start != previous and verb not in ("bloquear", "desbloquear"):
            planned = start
        previous = start
    return datetime.fromisoformat(planned) if planned else None


def wait_outside(tx: Tx, lease: Lease, until: datetime) -> Blocked:
    """Give a job back until then, or until any later start that it was given.

    It waits for nobody, so nobody is asked or chased.
    """
    job = get(tx, lease.nodo)
    start = max(until, planned_start(tx, job) or until)
    mark(tx, job.id, "espera")
    share_quick_jobs(tx, [job.id])
    end_lease(tx, lease, f"Released by {lease.holder}, to wait until {when(until, zoned=True)}")
    return {"trabajo": _set_start(tx, job, start), "por": None, "aviso": None}


def _waits_outside(tx: Tx, job: Node) -> bool:
    """Whether it is `bloquear --hasta` that keeps a job from starting."""
    if "no_antes" not in job.cuerpo:
        return False
    start = datetime.fromisoformat(job.cuerpo["no_antes"])
    return start > tx.now and start != planned_start(tx, job)


def unblock(tx: Tx, job: Node, person: Node | None, request: int | None) -> JobChange:
    """End a job's wait on one person, or on all. A question goes by the number of its link."""
    if not person and request is None and _waits_outside(tx, job):
        tx.close("marca", "clase = 'espera' AND nodo = %s", job.id)
        add_note(tx, job.id, "Its wait ended")
        job = _set_start(tx, job, planned_start(tx, job))
        if delay := deferral(job.card(), tx.now):
            tx.warn(f"{job.nombre} stays out of the queue, as it was before its wait: {delay}.")
        return {"trabajo": job, "liberados": [job] if job.libre and not delay else []}
    waits = links(tx, [job.id], ["bloqueado_por"])
    require_current(job, request, [edge.id for edge in waits], "answered")
    waits = [edge for edge in waits if request in (None, edge.id)]
    people = of_type("persona", load(tx, targets(waits)).values())
    if person:
        people = [awaited for awaited in people if awaited.id == person.id]
    if not people:
        whom = person.nombre if person else "a person"
        remedy = spoken("A wait on a job ends when that job closes, or with desenlazar")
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
    elif job.no_antes == NEVER:
        yield f"{job.nombre} stays parked, and is no longer yours."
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


def quick_job(tx: Tx, title: str, options: Row, checkout: Checkout | None) -> Node:
    refuse_second_job(tx, None)
    job = create_node(tx, "trabajo", title, options, repository(tx, checkout).key)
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


def record_abandoned_work(call: Call, lease: Lease) -> bool:
    """Record what a lapsed lease before this one left in git, and say whether it left anything."""

    def read(tx: Tx) -> tuple[Lease | None, list[Visit]]:
        ended = select_leases(tx, "r.nodo = %s AND r.baja = %s", lease.nodo, lease.alta)
        return first_of(ended), visits_of(tx, lease.nodo)

    def work(tx: Tx) -> None:
        tx.job = lease.nodo
        if lapsed:
            record_work(tx, lapsed, found)

    with contextlib.suppress(Unavailable):  # a briefing still says where it was last seen
        lapsed, visits = transact(call, read, writing=False, retry=False)
        found = code_of(call).work_left(lapsed, visits) if lapsed else []
        if any(work.commits or work.files for work in found):
            transact(call, work, writing=True, retry=False)
            return True
    return False


def _refuse_mixed_flags(call: GuardedCall) -> None:
    given = given_values(call.values)
    unfit = given.keys() & QUICK_FLAGS.keys()
    cause = spoken("describes a new job, so it needs --nuevo")
    if "nuevo" in given:
        unfit = given.keys() & {"trabajo", "aviso", "sin_etiqueta", "todo"}
        cause = spoken("picks a job that exists, and --nuevo makes one")
    for name in sorted(unfit):
        raise call.command.usage_error(spoken(f"{flag_of(name)} {cause}."))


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

    With no job named, take the first job that `telar cola` shows with the same filters; but
    first any job that is in no held job's files, and for which this checkout lacks nothing. With
    --nuevo, the flags describe the new job, as in `nuevo`.

    $ telar reservar renew-cert --hasta 2h
    $ telar reservar --etiqueta ops
    $ telar reservar --nuevo "Fix the typo in the footer"
    """

    def first_free(tx: Tx, most: int) -> list[int]:
        return first_offered_ids(tx, Selection(tx, options, checkout), most)

    def briefed(tx: Tx, lease: Lease, rules: list[Rule], chosen: Selection) -> Briefing:
        result = briefing(tx, lease.nodo, lease, rules)
        result["otros_repositorios"] = count_elsewhere(tx, chosen)
        if not call.caller.may_be_helper:
            leave_out_what_was_told(tx, lease, result)
        return result

    def work(tx: Tx) -> Later[tuple[Briefing, Lease, Selection]]:
        end = lease_end(hasta, tx.now)
        if nuevo is None:
            chosen = Selection(tx, options if is_bare else options | {"todo": True}, checkout)
            job = _choose_job(tx, trabajo, aviso, chosen, premature)
        else:
            chosen = Selection(tx, {"todo": True})
            job = quick_job(tx, nuevo, options, checkout)
        lease, rules = reserve(tx, job, end, checkout, place)
        warn_of_kin(tx, repository(tx, checkout))
        return Later(lambda tx: (briefed(tx, lease, rules, chosen), lease, chosen))

    _refuse_mixed_flags(call)
    is_bare = trabajo is None and aviso is None and nuevo is None
    code = code_of(call)
    checkout = call.around.checkout()
    place = code.starting_place(checkout, call.around.folder) if call.around.folder else None
    with one_connection(call):
        follow_git(call, checkout)
        premature = code.premature(checkout, first_free) if checkout and is_bare else set()
        result, lease, chosen = call.transact(work)
        if result["lugares"] and record_abandoned_work(call, lease):
            again = functools.partial(briefed, lease=lease, rules=result["reglas"], chosen=chosen)
            result = transact(call, again, writing=False)
        return delivered(call, result, lease)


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
    reemplaza: int | None = opt("This decision supersedes that one, such as L720.", LINE_NO),
) -> Logged:
    """Add a typed line to the active job's log.

    TIPO is encargo (what was asked), accion (what you did), decision (what you chose, and why),
    verificacion (what you checked) or resultado. A TEXTO of - is read from stdin. A line of type
    encargo with --en JOB is a message. It needs no job, and the hooks show it to that job's holder
    before its next act.

    $ telar log decision "certbot, because it renews by itself"
    $ telar log decision "Caddy, which needs no certbot" --reemplaza L720
    """

    def work(tx: Tx) -> Logged:
        if en is None and tx.person and not tx.job:
            raise BadInput("A person has no active job.", spoken("Name the node with --en NODO."))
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
            if reemplaza is not None:
                supersede_decision(tx, reemplaza, logged["id"])
        else:  # its id comes with the commit
            append_line(tx, logged["nodo"], tipo, texto)
        return logged

    if reemplaza is not None and tipo != "decision":
        raise call.command.usage_error("Only a decision supersedes another.")
    call.appends = True
    logged = call.transact(work, writing=reemplaza is not None)
    return {**logged, "id": logged["id"] or call.receipt}


@tx_command("renovar", DAY, ACTIVE, says("{trabajo.nombre} is yours until {hasta}."))
def cmd_renovar(tx: Tx, hasta: str | None = UNTIL) -> Holding:
    """Extend the lease on the active job.

    $ telar renovar --hasta 3h
    """
    end = lease_end(hasta, tx.now)
    lease = active_lease(tx)
    if lease.is_of_a_shift:
        tx.warn("A shift keeps this lease for as long as you run, so it needs no renewal.")
        return {"trabajo": get(tx, lease.nodo), "sesion": lease.sesion, "hasta": lease.hasta}
    may_shorten = hasta and lease.sesion == tx.session
    return renew(tx, lease, end if may_shorten else max(end, lease.hasta))


class Released(Holding):
    aprendidas: list[Learned]


def show_release(result: Released) -> Iterator[str]:
    yield f"{result['trabajo'].nombre} was given back."
    for lesson in result["aprendidas"]:
        yield from show_learned(lesson)


@command("soltar", DAY, FREE, show_release)
def cmd_soltar(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    motivo: str | None = opt("Why, for whoever takes it next.", REASON),
    leccion: tuple[str, ...] = LESSON,
    reserva: int | None = opt("Exit 4 unless this is still its lease.", NUMBER),
) -> Released:
    """Give the active job back, still open.

    A person can take a job from another holder by naming it, with --como and --motivo.

    $ telar soltar --motivo "Step 3 needs a maintenance window"
    """

    def work(tx: Tx) -> Later[Released]:
        released = release(tx, trabajo, motivo, reserva)
        tx.job = released["trabajo"].id
        stored = [learn(tx, draft) for draft in drafts_of(tx, leccion, checkout)]
        return Later(lambda tx: Released(**released, aprendidas=as_learned(tx, stored)))

    checkout = call.around.checkout() if leccion else None
    result = leaving(call, work)
    settle_learned(call, result["aprendidas"])
    return result


@tx_command(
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

    $ telar bloquear --por ana --motivo "Needs the DNS record" --revisar tomorrow
    $ telar bloquear --hasta 30m --motivo "CI is running"
    """

    def work(tx: Tx) -> Blocked:
        lease = held_lease(tx)
        if por is None:
            return wait_outside(tx, lease, lease_end(hasta, tx.now))
        blocker = find(tx, por, "trabajo", "persona")
        return block_job(tx, lease, blocker, motivo, maybe_moment(revisar, tx.now))

    if (por is None) == (hasta is None) or (hasta and revisar):
        raise call.command.usage_error(spoken("Give either --por, with any --revisar, or --hasta."))
    return leaving(call, work)


@tx_command("desbloquear", WAITING, FREE, show_unblock)
def cmd_desbloquear(
    tx: Tx,
    trabajo: str = arg(JOB),
    motivo: str = opt("What the person answered, or what happened.", REASON),
    por: str | None = opt("End only the wait on this person.", A_PERSON),
    peticion: int | None = REQUEST,
) -> JobChange:
    """Answer a job's question, or end its wait on something outside.

    $ telar desbloquear logo --motivo "The answer is blue" --como ana
    """
    return unblock(tx, find(tx, trabajo, "trabajo"), maybe_find(tx, por, "persona"), peticion)


# --- Closing, discarding and retiring ---


class Closing(JobChange):
    sin_partes: list[Node]


class Closed(Closing):
    lecciones: list[Kept]  # each lesson that it leaves, with each node that it is kept on
    aprendidas: list[Learned]
    confirmadas: list[FactAct]
    retractadas: list[FactAct]
    por_revisar: list[ToReview]
    sin_commit: list[str]  # its files that are not committed


class Discarding(Closing):
    trabajos: list[Node]  # all that were discarded; `trabajo` is the first
    partes_abiertas: list[Node]  # of theirs, at any depth


class Reopening(TypedDict):
    trabajo: Node
    trabajos: list[Node]
    bloqueados: list[Node]


def log_command(tx: Tx, kind: LineType) -> str:
    """The command that adds a line to the job that is being closed."""
    return suggest("log", spoken(kind), ..., **({"en": tx.job} if tx.person else {}))


class ClosingChecks:
    """What stands between a job and its closing."""

    def __init__(self, tx: Tx, job: int, result: str | None, lessons: Sequence[str]) -> None:
        self.tx = tx
        self.scope = scope_of(tx, job)
        self.job = self.scope.nodes[job]
        self.result = result or ""
        ask = """SELECT tipo, MAX(alta) FROM linea l WHERE nodo = %(job)s
                AND NOT EXISTS (SELECT 1 FROM medicion WHERE linea = l.id) GROUP BY tipo
            UNION ALL SELECT IF(d.predicado = 'leccion', 'leccion', 'dato'), MAX(c.id)
                FROM cambio c FORCE INDEX (por_trabajo)
                STRAIGHT_JOIN dato d FORCE INDEX (alta) ON d.alta = c.id
                WHERE c.trabajo = %(job)s AND d.baja IS NULL GROUP BY 1
            UNION ALL SELECT 'reabierto', COALESCE(MAX(baja), 0) FROM marca
                WHERE nodo = %(job)s AND clase IN ('cerrado', 'descartado')"""
        last_change: dict[str, int] = dict(tx.tuples(ask, job=job))
        reopened = last_change.pop("reabierto")
        if lessons:
            last_change["leccion"] = reopened + 1
        # The types of line that it has, but for its measures'; and `leccion` or `dato`, if it
        # leaves any. What let it close before it was reopened is not `fresh`.
        self.written = set(last_change)
        self.fresh = {kind for kind, change in last_change.items() if change > reopened}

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
        if "verificacion" in self.fresh:
            return
        for procedure in self.scope.linked(self.job.id, "sigue"):
            noting = log_command(self.tx, "verificacion")
            check = clip(procedure.cuerpo["comprobacion"], 200)
            cause = f'it follows {procedure.nombre} and has no verification of "{check}"'
            yield Refused(cause, f"Do the check, and note what you saw with {noting}.")

    def _unmet(self, demand: str) -> tuple[str, str] | None:
        """What is lacking of a rule's demand, and the remedy."""
        tx = self.tx
        if demand == "decision" and demand not in self.fresh:
            return "a decision", f"Log one with {log_command(tx, 'decision')}."
        if demand == "leccion" and demand not in self.fresh:
            return "a lesson", spoken('Add --leccion "…".')
        resources = ids_of(self.scope.of("recurso"))
        if demand == "foto" and not snapshots_pass(tx, self.job.id, resources):
            taking = suggest("foto tomar", spoken("RECURSO"), ruta="PATH")
            checking = suggest("foto comprobar", spoken("RECURSO"))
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
            yield BadInput("it has no result", spoken('Say what came of it, with --resultado "…".'))
        yield from self._open_waits()
        yield from self.unmet_requirements()

    def unmet_requirements(self) -> Iterator[Refused]:
        """What its procedures and rules ask, and it lacks."""
        yield from self._unverified_procedures()
        rules = enforced_rules(self.tx, self.job.id)
        yield from missing_approvals(self.tx, self.job.id, rules)
        yield from missing_measures(self.tx, self.job.id, rules)
        yield from self._unmet_demands(rules)

    def passed(self) -> "ClosingChecks":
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
        FROM g STRAIGHT_JOIN nodo n ON n.id = g.regla {join_version("n", "v")}
        WHERE {is_enforced("v")}"""
    governed = set(tx.column(ask, jobs=jobs, repo=""))
    if None in governed:  # a general rule
        return set(jobs)
    return governed | set(origins(links(tx, jobs, ["sigue"])))


def settle_around(
    tx: Tx, jobs: Collection[int], cause: str, also: Collection[int] = ()
) -> list[StateChange]:
    """After jobs close or reopen, settle them, their parts and parents, and what waits for them."""
    waiting = origins(links(tx, jobs, ["bloqueado_por"], back=True))
    parents = targets(links(tx, jobs, ["parte_de"]))
    return settle(tx, [*jobs, *waiting, *also], cause, parents)


def shut_jobs(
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
    changes = settle_around(tx, jobs, cause, also)
    first = next(change.after for change in changes if change.after.id == jobs[0])
    emptied = [change.after for change in changes if change.ends_its_parts]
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
        remedy = f"Name the one to close: {suggest('cerrar', spoken('TRABAJO'), resultado=...)}."
        raise BadInput("A person has no active job.", remedy)
    own = held_lease(tx)
    if job and job.id != own.nodo:
        raise Refused(
            f"You hold {own.nombre}, not {job.nombre}.",
            f"To close {own.nombre}, name that or no job."
            " A job that nobody holds is a person's to close.",
        )
    return own.nodo


def end_review(tx: Tx, name: str | None, result: str | None) -> Closed | None:
    """A person who closes a job that is in review says that its work has arrived.

    git cannot tell that of work which was rewritten as it was merged, so its imprint is void.
    """
    job = maybe_find(tx, name, "trabajo") if tx.person and result else None
    if not (job and result and job.card()["en_revision"]):
        return None
    repo = tx.value("SELECT MAX(repo) FROM rastro WHERE nodo = %s AND clase = 'obra'", job.id)
    store_traces(tx, job.id, [Trace("obra", repo, VOID_IMPRINT)])
    record_integration(tx, job.id, None)
    add_line(tx, job.id, "accion", f"Its work has arrived: {result}")
    return Closed(
        trabajo=get(tx, job.id),
        liberados=[],
        sin_partes=[],
        lecciones=[],
        aprendidas=[],
        confirmadas=[],
        retractadas=[],
        por_revisar=[],
        sin_commit=[],
    )


def _tie_lessons_to_files(tx: Tx, job: int, lessons: Iterable[int]) -> None:
    """Record the files that a job changed, if they are few, with each lesson that it learned."""
    files = about_its_files(traces_of(tx, job))
    for lesson in lessons:
        store_traces(tx, job, files, lesson)


def is_first_empty_closing(tx: Tx) -> bool:
    """Whether to warn that a job leaves nothing behind. A conversation is told once a day."""
    key = "left nothing"
    ask = "SELECT 1 FROM mostrado WHERE oyente = %s AND fecha > %s AND clave = %s"
    if tx.value(ask, listener(tx.session, tx.agent), tx.now - timedelta(days=1), digest(key)):
        return False
    if lease := own_lease(tx):
        Told(tx, lease).note("nota", [key])
    return True


def close_job(
    tx: Tx, checked: ClosingChecks, drafts: Sequence[Draft]
) -> tuple[Closing, list[Stored], list[int]]:
    """Close a job that has passed its checks, and store its lessons.

    Beside the closing, it returns how each draft was stored, and the numbers of all the job's
    lessons.
    """
    job = checked.job
    leaves_nothing = checked.written.isdisjoint({"decision", "leccion", "dato"})
    if leaves_nothing and job.id not in tx.column(QUICK_JOBS) and is_first_empty_closing(tx):
        tx.warn(
            f"{job.nombre} leaves no decision, lesson or fact behind;"
            " later jobs will learn only its result."
        )
    add_line(tx, job.id, "resultado", checked.result)
    stored = [learn(tx, draft) for draft in drafts]
    learned = learned_in(tx, [job.id]) if "leccion" in checked.written else []
    if learned:
        _tie_lessons_to_files(tx, job.id, learned)
    return shut_jobs(tx, [job.id], f"{job.nombre} was closed", discarded=False), stored, learned


def _kept_on(
    tx: Tx, job: Node, stored: Sequence[Stored], drafts: Sequence[Draft]
) -> Iterator[Kept]:
    nodes = scope_of(tx, job.id).nodes | {job.id: job}
    for lesson, draft in zip(stored, drafts, strict=True):
        nodes |= load_roots(tx, set(draft.nodes) - nodes.keys())  # of a lesson that it replaces
        for node in distinct_nodes(nodes[number] for number in draft.nodes):
            yield Kept(id=lesson.number, nodo=node)


def aftermath_of(
    tx: Tx,
    job: int,
    checkout: Checkout | None,
    earlier: Iterable[int],
    written: Collection[int],
    confirmed: Collection[int],
) -> Aftermath:
    """From the numbers of the job's `earlier` lessons, and of those that its closing gave."""
    vouched = load_lessons(tx, [*written, *earlier, *confirmed])
    if checkout is None:
        return Aftermath(vouched, written, confirmed, met=(), changed=[])
    repo = repository(tx, checkout).key
    changed = [trace for trace in traces_of(tx, job) if trace[:2] == ("fichero", repo)]
    ask = """SELECT DISTINCT m.dato FROM reserva r STRAIGHT_JOIN mostrado m ON m.reserva = r.id
        WHERE r.nodo = %s AND m.clase IN ('parada', 'edicion') AND m.dato IS NOT NULL"""
    met = set(tx.column(ask, job)) if changed else set()
    return Aftermath(vouched, written, confirmed, met, changed)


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


def _open_parts_below(tx: Tx, jobs: Collection[int]) -> list[Node]:
    """The open parts of these jobs, at any depth, but for the jobs themselves."""
    below = load(tx, walk(tx, jobs, back=["parte_de"]) - set(jobs))
    return [part for part in below.values() if not part.cerrado]


def discard(
    tx: Tx, jobs: Sequence[Node], reason: str, original: Node | None = None, whole: bool = False
) -> Discarding:
    """Close jobs as not done; with `whole`, their open parts too."""
    for job in jobs:
        require_open(job)
    asked = ids_of(jobs)
    going = {job.id: job for job in jobs}
    staying = _open_parts_below(tx, asked)
    if whole:
        going |= {part.id: part for part in staying}
        staying = []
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
    waiters = set()
    original_id = None
    if original:
        waiters = _redirect_waits(tx, asked, original, cause)
        original_id = original.id
    if staying and any(job.no_antes and job.no_antes > tx.now for job in jobs):
        tx.warn("Its open parts are no longer deferred with it, and may now be handed out.")
    closing = shut_jobs(tx, list(going), cause, discarded=True, original=original_id, also=waiters)
    discarded = load(tx, going)
    return {**closing, "trabajos": [discarded[job] for job in going], "partes_abiertas": staying}


def reopen(tx: Tx, jobs: Sequence[Node]) -> Reopening:
    """Reopen closed jobs. What let them close, such as an approval, no longer counts."""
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
    blocked = [change.after for change in settle_around(tx, ids, "") if change.blocks]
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
    """Retire a node, or with `undo` bring it back.

    A retired node stays linked, and so still brings its rules: retiring is no way round them.
    """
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
    return show_freed(result) + job_lines("No open part left in", result["sin_partes"])


def show_closed(result: Closed) -> Iterator[str]:
    yield f"Closed {result['trabajo'].nombre}."
    if result["sin_commit"]:
        yield Alert(f"  Not committed: {some(result['sin_commit'])}.")
    elif result["trabajo"].card()["en_revision"]:
        yield "  It is in review until its work is on the main branch."
    yield from show_closing(result)
    for lesson in result["aprendidas"]:
        yield from show_learned(lesson)
    if result["confirmadas"]:
        yield f"Confirmed {fact_numbers(act['id'] for act in result['confirmadas'])}."
    for retraction in result["retractadas"]:
        yield from retraction_lines(retraction)
    if result["por_revisar"]:
        yield Alert(
            "Your work may have made these lessons false. Answer each now; it needs no job."
        )
    for doubted in result["por_revisar"]:
        withdrawing, correcting, confirming = doubted["ordenes"]
        yield f"  #{doubted['id']} ({doubted['por']}): {clip(doubted['texto'], 300)}"
        yield f"    No longer true: `{withdrawing}`. Changed: `{correcting}`."
        yield f"    Still true: `{confirming}`."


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


@command("cerrar", DAY, GUARDED, show_closed)
def cmd_cerrar(
    call: GuardedCall,
    trabajo: str | None = arg(JOB),
    resultado: str | None = opt("What came of it.  [required]", ERASABLE),
    leccion: tuple[str, ...] = LESSON,
    cuando: tuple[str, ...] = WHEN,
    fichero: tuple[File, ...] = ABOUT,
    reemplaza: tuple[int, ...] = opt("The --leccion corrects this lesson. Repeatable.", FACT),
    confirma: tuple[int, ...] = opt("This lesson proved true. Repeatable.", FACT),
    retracta: tuple[int, ...] = opt("This lesson is wrong or outdated. Repeatable.", FACT),
    verificar: bool = opt("Run its measures first.", does=("runs programs",)),
    tiempo: float = TIME_LIMIT,
) -> Closed:
    """Close the active job, and name those it frees.

    It needs a result, no open blocker or part, a line of type verificacion if it follows a
    procedure, and whatever its rules demand. A person can name a job that nobody holds; the same
    checks apply. To close one that is in review says that its work has arrived.

    $ telar cerrar --resultado "Valid until March" --leccion "Reload nginx after certbot renew"
    $ telar cerrar buy-the-domain --resultado "Bought" --como ana
    """

    @once
    def checks(tx: Tx) -> ClosingChecks:
        return ClosingChecks(tx, job_to_close(tx, trabajo), resultado, leccion).passed()

    def record_code(tx: Tx, job: Node) -> None:
        if job.id != worked.job:
            return
        record_own_work(tx, worked)
        record_delivery(tx, job, delivery)
        for warning in misplaced:
            add_note(tx, job.id, f"Warning: {warning}")
            tx.warn(f"{warning} If it fails there: {suggest('reabrir', job.id, motivo=...)}.")

    def work(tx: Tx) -> Later[tuple[Closed, Aftermath]]:
        record_code(tx, checks(tx).job)
        about = triggers(tx, cuando, fichero, is_lesson=bool(leccion))
        drafts = drafts_of(tx, leccion, checkout, about, reemplaza, departures)
        confirmed = act_on_each(tx, confirma, confirm_lesson, confirm)
        withdrawn = act_on_each(tx, retracta, withdraw_lesson, retract)
        closing, stored, learned = close_job(tx, checks(tx), drafts)
        job = closing["trabajo"]

        def told(tx: Tx) -> tuple[Closed, Aftermath]:
            written = [lesson.number for lesson in stored]
            vouched = [act["id"] for act in confirmed]
            aftermath = aftermath_of(tx, job.id, checkout, learned, written, vouched)
            result = Closed(
                **closing,
                lecciones=list(_kept_on(tx, job, stored, drafts)),
                aprendidas=with_outcomes(tx, aftermath.vouched, stored),
                confirmadas=confirmed,
                retractadas=withdrawn,
                por_revisar=[],
                sin_commit=list(delivery.uncommitted),
            )
            return result, aftermath

        return Later(told)

    for number in sorted(set(confirma) & {*retracta, *reemplaza}):
        message = f"#{number} cannot be confirmed, and also withdrawn or replaced."
        raise BadInput(message, "Give it only one answer.")
    if trabajo and (call.person or call.console.person) and not (leccion or confirma or retracta):
        reviewed = call.transact(lambda tx: end_review(tx, trabajo, resultado))
        if reviewed:
            return reviewed
    if verificar:
        measured, _ = verify(call, tiempo, lambda tx: job_to_close(tx, trabajo))
        call.warnings += map(measure_text, failures_in(measured))
    if resultado and (confirma or retracta):
        call.reason = f"on closing, with the result: {resultado}"
    checkout = call.around.checkout()
    departures = departures_for(call, checkout, reemplaza)
    code = code_of(call)
    with one_connection(call):
        worked = work_to_leave(call, trabajo)
        delivery = code.delivery(worked)
        misplaced = (
            code.misplaced_measures(worked.visits, worked.found, worked.lease.id)
            if worked.lease
            else []
        )
        result, aftermath = call.transact(work)
        settle_learned(call, result["aprendidas"])
        if checkout:
            result["por_revisar"] = code.review(result["trabajo"], checkout, aftermath)
    return result


@tx_command("descartar", WAITING, GUARDED, show_discard, unless=own_new_jobs)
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


@tx_command("reabrir", WAITING, FREE, show_reopening)
def cmd_reabrir(
    tx: Tx,
    trabajo: tuple[str, ...] = arg(JOBS, required=True),
    motivo: str = opt("Why it is not done after all.", REASON),
) -> Reopening:
    """Reopen closed jobs. What they blocked is blocked again.

    It reopens all or none; - reads their names from stdin.

    $ telar reabrir renew-cert --motivo "The chain is incomplete"
    """
    return reopen(tx, find_all(tx, trabajo, "trabajo"))


@tx_command("retirar", GRAPH, GUARDED, show_retirement, unless=own_new_nodes)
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
    datos: list[Value]  # its lessons among them have all the keys of a Lesson
    avisos: list[Reminder]
    avisos_hechos: list[Reminder]
    secretos: list[str]
    con_archivo: bool
    bitacora: list[Line]
    omitidos: dict[Literal["bitacora", "relaciones", "historia"], int]
    mas_lecciones: bool
    ahora: datetime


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
    juicios: list[FactEvent]
    leccion: Listed | None  # if it is one
    reemplaza: list[int]
    sucesora: Lesson | None  # the lesson that stands in its place now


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


@typing.final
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
    lecciones: list[Lesson]
    antes: list[str]  # the file's other names
    total: int  # of the jobs
    ahora: datetime


def relations_of(tx: Tx, node: Node, limit: int) -> tuple[list[Relation], int]:
    """A node's links, outgoing ones first; and how many, of older jobs, were left out."""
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
    """A node's history, with all that each version said; and how much was left out."""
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
    """A node's reminders: those to come, and the latest that are over."""
    coming = """SELECT r.id, r.nodo, r.texto, r.fecha, r.cada
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN aviso r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.baja IS NULL ORDER BY r.fecha"""
    over = """FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN aviso r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.baja IS NOT NULL"""
    if not archive:
        over += f" AND r.id NOT IN ({ARCHIVED_REMINDERS})"
    finished, _ = tx.page(
        "r.id, r.nodo, r.texto, r.fecha, r.cada", over, "r.id DESC", limit, [node.id]
    )
    return tx.rows(coming, [node.id]), finished


def lessons_on(tx: Tx, node: Node, limit: int, archive: bool) -> tuple[list[Lesson], bool]:
    """The newest lessons that are kept on a node, oldest first; and whether there are more."""
    ask = f"""SELECT r.leccion
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN dato r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.predicado = 'leccion'
        AND {row_holds("r") if archive else row_stands("r")} GROUP BY r.leccion
        ORDER BY MAX(r.id) DESC{at_most(limit and limit + 1)}"""
    newest = tx.column(ask, [node.id])
    return list(load_lessons(tx, up_to(limit, newest)[::-1]).values()), 0 < limit < len(newest)


def lessons_among(values: Iterable[Value]) -> list[Lesson]:
    return [cast(Lesson, value) for value in values if value["predicado"] == "leccion"]


def describe(tx: Tx, node: Node, limit: int, past: bool, archive: bool) -> Description:
    archived = 0 if archive else tx.value(f"SELECT {archived_actions('%s')}", node.id)
    lines, line_total = read_log(tx, node, limit, archived)
    aliases = """SELECT r.id, r.texto, r.alcance
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN alias r ON r.nodo = n.id
        WHERE n.raiz IN %s AND r.baja IS NULL ORDER BY r.id"""
    merged = "SELECT nombre FROM nodo WHERE raiz = %s AND id <> raiz ORDER BY id"
    relations, more_relations = relations_of(tx, node, limit)
    lessons, more_lessons = lessons_on(tx, node, limit, archive)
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
        "datos": [*present_values(tx, [node.id]), *lessons],
        "avisos": coming,
        "avisos_hechos": finished,
        "secretos": secret_names(tx, [node.id])[node.id],
        "con_archivo": bool(archived),
        "bitacora": lines,
        "omitidos": {"bitacora": line_total - len(lines), "relaciones": more_relations},
        "mas_lecciones": more_lessons,
        "ahora": tx.now,
    }
    if node.tipo == "regla":
        result["repositorio"] = confinement_of(tx, node)
    if past:
        result["historia"], result["omitidos"]["historia"] = _past(tx, node, limit)
    return result


def _last_successor(tx: Tx, lesson: Lesson | None) -> Lesson | None:
    successor = None
    while lesson and lesson["reemplazada_por"]:
        seen = lesson["id"]
        lesson = successor = lesson_numbered(tx, lesson["reemplazada_por"])
        if successor and successor["id"] < seen:  # a person picked an older one
            break
    return successor


def fact_story(tx: Tx, number: int) -> FactStory:
    lesson = lesson_numbered(tx, number)
    fact = get_fact(tx, lesson["id"] if lesson else number)
    states = {fact.id: lesson["estado"]} if lesson else fact_states(tx, {fact.id: fact.nodo})
    replaced = """SELECT DISTINCT COALESCE(d.leccion, d.id)
        FROM juicio j JOIN dato d ON d.id = j.dato
        WHERE j.por = %s AND j.clase IN ('reemplazado', 'descartado')"""
    return {
        "registro": "dato",
        "id": fact.id,
        "nodo": get(tx, fact.nodo),
        "predicado": fact.predicado,
        "aspecto": fact.aspecto or None,
        "valor": fact.valor,
        "estado": states.get(fact.id, "no_vigente"),
        "evidencia": fact.evidence(),
        "fuente": fact.fuente,
        "cita": fact.cita,
        "registrado": fact.registrado,
        "sesion": fact.sesion,
        "como": fact.como,
        "trabajo": get(tx, fact.trabajo) if fact.trabajo else None,
        "juicios": events_of_fact(tx, fact.id),
        "leccion": first_of(as_listed(tx, present([lesson]))),
        "reemplaza": tx.column(replaced, fact.id),
        "sucesora": _last_successor(tx, lesson),
    }


def lessons_seen(seen: Iterable[Seen]) -> Iterator[Lesson]:
    for record in seen:
        if "registro" not in record:
            yield from lessons_among(record["datos"])
        elif record["registro"] == "dato" and record["leccion"]:
            yield record["leccion"]


def line_story(tx: Tx, number: int) -> LineStory:
    ask = f"""SELECT 'linea' AS registro, n.raiz AS nodo, {line_columns("r")}
        FROM linea r JOIN nodo n ON n.id = r.nodo WHERE r.id = %s"""
    lines: list[LineStory] = with_nodes(tx, list(map(as_line, tx.rows(ask, number))), "nodo")
    if not lines:
        remedy = (
            f"{suggest('ver', spoken('NODO'))} shows a node's log, with the number of each line."
        )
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
    """For each of these jobs that has parts, how many there are and how many are closed."""
    ask = f"""{walk_sql("%s")} SELECT w.id, COUNT(*), COUNT(there.cerrado)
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
            entry["repositorio"] = confinement_of(tx, nodes[number])
        entries.append(entry)
    return entries


def in_state(kind: NodeType, state: str | None, archive: bool) -> str:
    """SQL over a node n, for --estado and --archivo."""
    if state is None and archive and kind != "trabajo":
        return "n.estado IN ('vigente', 'archivado')"
    if state is None:
        return f"n.estado NOT IN {sql_list(UNUSED_STATES)}"
    states = JOB_STATES if kind == "trabajo" else ("vigente", *UNUSED_STATES)
    conditions = {name: f"n.estado = '{name}'" for name in states}
    if kind == "trabajo":
        done = "n.cerrado IS NOT NULL AND NOT n.descartado"
        conditions |= {
            "descartado": "n.descartado",
            "en_revision": f"{done} AND {integration_of('n')} = 'sin_integrar'",
            "revertido": f"{done} AND {integration_of('n')} = 'revertido'",
            "sin_cerrar": f"n.estado IN {sql_list(OPEN_STATES)}",
        }
    return conditions[choose(state, conditions, f"a state of a {english(kind)}")]


def list_nodes(
    tx: Tx, kind: NodeType, where: str, limit: int, since: datetime | None, deferred: bool
) -> Page[Entry]:
    """A page of nodes: the open ones, oldest first, and then the closed ones, latest first."""
    source = f"FROM nodo n WHERE n.tipo = %(kind)s AND {where}"
    if since:
        source += " AND COALESCE(n.cerrado, n.creado) >= %(since)s"
    if deferred:
        source += " AND n.no_antes > %(now)s AND n.cerrado IS NULL"
    order = "n.no_antes, n.id" if deferred else "n.cerrado IS NOT NULL, n.cerrado DESC, n.id"
    found, total = tx.page("n.id", source, order, limit, kind=kind, since=since, now=tx.now)
    return entries_for(tx, [row["id"] for row in found]), total


def imports_since(tx: Tx, since: datetime) -> list[Import]:
    """The imports since then, each with how many nodes it made.

    The nodes of one change have consecutive ids, so there is no need to count them.
    """
    ask = """SELECT id, fecha, sesion, COALESCE(
            (SELECT id FROM nodo FORCE INDEX (alta) WHERE alta = c.id
                ORDER BY alta DESC, id DESC LIMIT 1)
            - (SELECT id FROM nodo FORCE INDEX (alta) WHERE alta = c.id ORDER BY alta, id LIMIT 1)
            + 1, 0) AS nodos
        FROM cambio c WHERE fecha >= %s AND orden = 'importar' ORDER BY id"""
    return tx.rows(ask, since)


def changes_since(tx: Tx, since: datetime, limit: int) -> Changes:
    def events_without(changes: Collection[int]) -> Page[Event]:
        kinds = [kind for kind in RECORDS if kind != "enlazado"]
        lines = ("encargo", *OUTCOME_LINES)
        return history(
            tx, None, kinds, after, limit=limit, lines=lines, without=changes, since=since
        )

    after = change_before(tx, since)
    events, total = events_without(())
    imports = imports_since(tx, since)
    result: Changes = {"desde": since, "cambios": events, "total": total, "importaciones": imports}
    if imports:
        events, total = events_without([made["id"] for made in imports])
        result |= {"sin_importar": events, "total_sin_importar": total}
    return result


def as_decisions(tx: Tx, rows: list[Row]) -> list[Decision]:
    """These decisions, oldest first, with the one that stands after any that was superseded."""
    lines = with_current(tx, rows, lambda current, old: current, newest_first=False)
    return with_nodes(tx, lines, "nodo")


def reasons_for(tx: Tx, node: Node, limit: int) -> Reasons:
    """The decisions on a node, and those of every job that worked with it or under it."""
    seeds = [node.id, *targets(links(tx, [node.id], ["rige"]))]
    source = f"""FROM ({walk_sql("%s", back=SCOPE)} SELECT id FROM w) k
        STRAIGHT_JOIN nodo n FORCE INDEX (por_raiz) ON n.raiz = k.id
        STRAIGHT_JOIN linea r FORCE INDEX (por_nodo) ON r.nodo = n.id AND r.tipo = 'decision'"""
    select = f"n.raiz AS nodo, {line_columns('r')}"
    found, total = tx.page(select, source, "r.fecha DESC, r.id DESC", limit, seeds)
    decisions = as_decisions(tx, found[::-1])
    return Reasons(nodo=node, motivo=node.cuerpo.get("motivo"), decisiones=decisions, total=total)


class Authorship(NamedTuple):
    """That a job changed a file or made a commit."""

    job: int
    value: str
    is_doubtful: bool


def _authors(tx: Tx, kind: TraceType, pattern: str, repo: str) -> list[Authorship]:
    """The jobs that have a trace like `pattern`, the latest first."""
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


def _file_authors(
    tx: Tx, files: Sequence[Sequence[Trace]]
) -> tuple[Sequence[Trace], list[Authorship]]:
    """The first of these files that any job changed, and the jobs that did.

    Each file comes with all its names. A folder stands for all that is in it.
    """
    for names, ending in itertools.product(files, ("", "/%")):
        authors: dict[int, Authorship] = {}
        for name in names:
            for author in _authors(tx, "fichero", like(name.valor) + ending, name.repo):
                authors.setdefault(author.job, author)
        if authors:
            return names, list(authors.values())
    return files[0], []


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


def origins_of(tx: Tx, text: str, files: Sequence[Sequence[File]], limit: int) -> Origins | None:
    """The jobs behind the commit that `text` names, or else behind one of `files`."""
    names: Sequence[Trace] = ()
    authors = _commit_authors(tx, text)
    if not authors:
        traces = [file_traces(tx, "sobre", names_of_one) for names_of_one in files]
        names, authors = _file_authors(tx, traces)
    jobs = [author.job for author in up_to(limit, authors)]
    repos = present(name.repo for name in names) or list(repositories(tx))
    about = []
    if HAS_EXTRAS:
        from telar_extras.memory.finding import lessons_about

        about = list(lessons_about(tx, [], names, Home(repos)))
    lessons = load_lessons(tx, up_to(limit, distinct(about + learned_in(tx, jobs))))
    if not (authors or lessons):
        return None
    decisions = f"""SELECT r.nodo, {line_columns("r")} FROM linea r
        WHERE r.nodo IN %s AND r.tipo = 'decision' ORDER BY r.id"""
    return {
        "nodo": None,
        "fichero": names[0].valor if names else None,
        "antes": [name.valor for name in names[1:]],
        "commit": None if names else authors[0].value,
        "trabajos": list(_as_authors(tx, up_to(limit, authors))),
        "decisiones": as_decisions(tx, tx.rows(decisions, jobs)),
        "lecciones": list(lessons.values()),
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
    if job["en_revision"]:
        ending = command_line("cerrar", job["id"], resultado=..., como=spoken(SOMEONE))
        yield "  Its work is not on the main branch, as far as it has been fetched."
        yield Aside(f"  If it was merged in another form, or is not wanted: `{ending}`.")
    for blocker in job["bloqueado_por"]:
        yield Alert(f"  Blocked by {named(blocker)}")


def _node_head(node: Description) -> Iterator[str]:
    yield Heading(f"{spoken(node['tipo'].upper())} {node['id']} {named(node)}")
    if node["tipo"] == "trabajo":
        yield from _job_head(node)
    maker = node["como"] or node["autor"]
    yield f"  version {node['version']} · made {when(node['creado'])} by {maker}"
    if node.get("general"):
        yield f"  general: it governs {reach_of(node)}"
    yield from rule_details(node, "  ")
    lists = {
        "etiquetas": node["etiquetas"],
        "alias": [f"{alias['texto']} ({spoken(alias['alcance'])})" for alias in node["alias"]],
        "merged here": node["fusionados"],
    }
    for label, items in lists.items():
        if items:
            yield f"  {spoken(label)}: {', '.join(items)}"


def _relation_line(relation: Relation) -> str:
    arrow = {"sale": "→", "llega": "this ←"}[relation["sentido"]]
    return f"  {spoken(relation['relacion'])} {arrow} {clip(named(relation['nodo']), 200)}"


def show_node(node: Description) -> Iterator[str]:
    omitted = node["omitidos"]
    yield from _node_head(node)
    where = [f"  In {place_text(place)}" for place in node.get("lugares", ())]
    yield from section("FICHEROS", [*where, *trace_lines(node)])
    if "pasos" in node:
        yield from section("PASOS", step_lines(node, "  "))
    others = (value for value in node["datos"] if value["predicado"] != "leccion")
    facts = [
        *value_lines(others, node["ahora"]),
        *lessons_text(lessons_among(node["datos"]), size=0),
    ]
    if node["mas_lecciones"]:
        facts.append(Aside(spoken("  … and older lessons; --limite 0 shows all.")))
    yield from section("DATOS", facts)
    related = list(map(_relation_line, node["relaciones"]))
    yield from section("RELACIONES", related + left_out(omitted["relaciones"], "  "))
    yield from section("SECRETOS", secret_lines(node["secretos"], "  "))
    over = [Aside(f"{reminder_line(reminder)} (over)") for reminder in node["avisos_hechos"]]
    yield from section("AVISOS", [*map(reminder_line, node["avisos"]), *over])
    log = list(map(log_line, node["bitacora"]))
    yield from section("BITÁCORA", left_out(omitted["bitacora"], "  ") + log)
    if node["con_archivo"]:
        yield Aside(spoken("  Its routine actions are archived; --archivo shows them."))
    if "historia" in node:
        events = list(history_lines(node["historia"]))
        yield from section("HISTORIA", left_out(omitted["historia"], "  ") + events)


def show_lesson_story(story: FactStory, lesson: Listed) -> Iterator[str]:
    whose = f"of {lesson['repositorio']}" if lesson["repositorio"] else "for every repository"
    yield Heading(f"{spoken('LECCIÓN')} #{lesson['id']}, {whose}; kept on {some(lesson['sobre'])}")
    yield from lesson_lines(lesson, [learned_by(lesson)], size=0)
    yield f"  {use_of(lesson)}"
    if story["reemplaza"]:
        yield f"  It replaced {fact_numbers(story['reemplaza'])}."
    yield from (f"  {fact_event_text(verdict)}" for verdict in story["juicios"])
    if story["sucesora"]:
        yield from section("IN ITS PLACE", lessons_text([story["sucesora"]]))
    elif not is_over(lesson):
        yield spoken(HOW_TO_ANSWER)


def show_fact(fact: FactStory) -> Iterator[str]:
    if fact["leccion"]:
        yield from show_lesson_story(fact, fact["leccion"])
        return
    node = fact["nodo"]
    yield Heading(f"#{fact['id']} {slot_name(fact)} of {spoken(node.tipo)} {named(node)}")
    yield f"  {fact['valor']}"
    noted = f"noted by {writer_of(fact)} on {when(fact['registrado'])}"
    if fact["trabajo"]:
        noted += f", during {fact['trabajo'].nombre}"
    yield f"  {spoken(fact['estado'])} · {spoken(fact['evidencia'])} · {noted}"
    if fact["fuente"]:
        yield ": ".join(present([f"  {spoken('fuente')} {fact['fuente']}", fact["cita"]]))
    yield from (f"  {fact_event_text(verdict)}" for verdict in fact["juicios"])


def show_seen(seen: Seen) -> Iterator[str]:
    if "registro" not in seen:
        yield from show_node(seen)
    elif seen["registro"] == "dato":
        yield from show_fact(seen)
    else:
        node = seen["nodo"]
        yield Heading(f"L{seen['id']} {spoken(seen['tipo'])} of {spoken(node.tipo)} {named(node)}")
        yield f"  {when(seen['fecha'])} [{writer_of(seen)}]: {line_text(seen)}"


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
        return " in ".join(present(["general", node["repositorio"]]))
    if node["tipo"] != "trabajo":
        return spoken(node["estado"])
    notes = [f"{spoken(state_of(node))} P{node['prioridad']}"]
    if node["partes"]:
        notes.append(f"{node['partes']['cerradas']}/{node['partes']['total']} closed")
    return ", ".join(present([*notes, deferral(node, now)]))


def show_list(result: Listing | LessonListing) -> Iterator[str]:
    if "lecciones" in result:
        yield from show_lesson_list(result)
        return
    nodes = result["nodos"]
    if result["solo_nombres"]:
        yield from (node["nombre"] for node in nodes)
        return
    if result["filtro"]:
        yield Aside(f"Only those {result['filtro']}.")
    if not nodes:
        making = command_line("nuevo", spoken(result["tipo"]), ...)
        yield f"No such {english(result['tipo'])}. `{making}` makes one."
        return
    rows = [
        (node["id"], node["nombre"], _listed_state(node, result["ahora"]), node["titulo"])
        for node in nodes
    ]
    yield from in_columns(["N", "NOMBRE", "ESTADO", "TÍTULO"], rows)
    yield from left_out(result["total"] - len(rows))


def show_origins(result: Origins) -> Iterator[str]:
    def decision_lines(lines: Iterable[Decision]) -> Iterator[str]:
        for line in sorted(lines, key=lambda line: bool(line.get("reemplazada_por"))):
            yield f"    L{line['id']} decision: {clip(line_text(line), 400)}"

    yield Heading(f"{spoken('POR QUÉ')} {result['fichero'] or result['commit']}")
    if result["antes"]:
        yield Aside(f"  It has also been called {some(result['antes'])}.")
    yield from lessons_text(result["lecciones"])
    decisions = grouped(result["decisiones"], lambda line: line["nodo"].id)
    for other in decisions.keys() - {job["id"] for job in result["trabajos"]}:
        name = clip(named(decisions[other][0]["nodo"]), 200)
        yield f"  {spoken('trabajo')} {name} (it superseded one below)"
        yield from decision_lines(decisions[other])
    for job in result["trabajos"]:
        head = f"  {spoken('trabajo')} {clip(named(job), 200)}"
        if job["cerrado"]:
            head += f", {when(job['cerrado'])}"
        if job["dudoso"]:
            head += " (doubtful: this may be another's change)"
        yield head
        yield from decision_lines(decisions[job["id"]])
        if job["resultado"]:
            yield f"    {spoken('resultado')}: {clip(job['resultado'], 400)}"
    yield from left_out(result["total"] - len(result["trabajos"]), "  ")


def show_reasons(result: Reasons | Origins) -> Iterator[str]:
    if "fichero" in result:
        yield from show_origins(result)
        return
    yield Heading(f"{spoken('POR QUÉ')} {named(result['nodo'])}")
    if result["motivo"]:
        yield f"  {spoken('motivo')}: {result['motivo']}"
    yield from left_out(result["total"] - len(result["decisiones"]), "  ")
    are_all_its_own = all(line["nodo"].id == result["nodo"].id for line in result["decisiones"])
    for node, lines in itertools.groupby(result["decisiones"], lambda line: line["nodo"]):
        if not are_all_its_own:
            yield f"  in {clip(named(node), 200)}"
        for line in lines:
            yield f"    L{line['id']} {when(line['fecha'])} [{writer_of(line)}]: {line_text(line)}"
    if not result["decisiones"]:
        yield "  No decision has been logged on it, or by a job that worked with it."


def show_changes(result: Changes) -> Iterator[str]:
    yield Heading(f"{spoken('CAMBIOS')} since {when(result['desde'])}")
    events = result.get("sin_importar", result["cambios"])
    yield from left_out(result.get("total_sin_importar", result["total"]) - len(events), "  ")
    told = {}
    for change, its_events in grouped(events, lambda event: event["cambio"]).items():
        told[change] = list(history_lines(its_events, name_nodes=True))
    for made in result["importaciones"]:
        count = plural(made["nodos"], "node")
        told[made["id"]] = [
            f"  {when(made['fecha'])} {spoken('importar')} [{made['sesion']}]: {count}"
        ]
    for change in sorted(told):
        yield from (shortened(line, 500) for line in told[change])
    if not result["total"]:
        yield "  None."


@command("ver", LOOKING, READ, show_nodes)
def cmd_ver(
    call: GuardedCall,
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
    follow_main_branch(call, everywhere=True)
    found = call.transact(lambda tx: look_at(tx, nodo, limite, historia, archivo))
    code_of(call).check(lessons_seen(found), anywhere=True)
    return found[0] if len(nodo) == 1 else Descriptions(nodos=found)


STATES_HELP = (
    f"{', '.join(JOB_STATES)}, descartado, en_revision, revertido or sin_cerrar;"
    " for other types, vigente, retirado, archivado or fusionado."
)


A_TYPE_OR_LESSON = one_of("TIPO", (*NODE_TYPES, "leccion"), "a type of node")


def _lessons_listed(call: GuardedCall) -> LessonListing:
    """For `listar leccion`, by the values of that command's flags."""
    given = given_values(call.values)
    for name in sorted(given.keys() - {"tipo", "estado", "desde", "limite", "archivo", "todo"}):
        raise BadInput(
            f"Lessons are not listed by {spoken(flag_of(name))}.",
            spoken("Use --desde, --estado or --todo."),
        )
    state = None if "archivo" in given else "vigente"
    if "estado" in given:
        state = choose(given["estado"], LESSON_STATES, "a state of a lesson")
    checkout = None if "todo" in given else call.around.checkout()

    def work(tx: Tx) -> LessonListing:
        since = maybe_moment(given.get("desde"), tx.now, DAY_START, back=True)
        return list_lessons(tx, repository(tx, checkout).key, since, state, given.get("limite", 50))

    result = call.transact(work)
    code_of(call).check(result["lecciones"], anywhere=True)
    return result


@command(
    "listar",
    LOOKING,
    READ,
    show_list,
    whole=lambda result: result.get("solo_nombres"),
    more=FILTERS,
)
def cmd_listar(
    call: GuardedCall,
    tipo: NodeType | Literal["leccion"] = arg(A_TYPE_OR_LESSON, default="trabajo"),
    estado: str | None = opt(STATES_HELP, Kind("STATE")),
    desde: str | None = opt("Only those made or closed since then.", DATE),
    aplazados: bool = opt("Only the jobs that are deferred or parked."),
    nombres: bool = opt("Print only their names, all of them, for a command that reads - ."),
    limite: int | None = opt("Rows to show; 0 for all.  [default: 50]", ROWS),
    archivo: bool = ARCHIVE,
    **filters: Any,
) -> Listing | LessonListing:
    """List the jobs, the lessons, or the nodes of another type.

    In a checkout, the lessons are that repository's and everyone's; --todo gives all.

    $ telar listar trabajos --estado bloqueado
    $ telar listar --parte-de checkout --estado cerrado --desde 7d
    $ telar listar leccion --desde 7d
    """
    follow_main_branch(call, everywhere=estado is not None)
    if tipo == "leccion":
        return _lessons_listed(call)
    kind: NodeType = tipo
    if kind != "trabajo" and (aplazados or filters["prioridad"] is not None):
        message = f"A {english(kind)} has no priority, and is not deferred."
        raise BadInput(message, "Those filters are for jobs.")
    usual_limit = 0 if nombres else 50
    limit = usual_limit if limite is None else limite

    def work(tx: Tx) -> Listing:
        chosen = Selection(tx, filters, of_jobs=kind == "trabajo")
        since = maybe_moment(desde, tx.now, DAY_START, back=True)
        where = f"{in_state(kind, estado, archivo)} AND {chosen.kept}"
        if nombres and chosen.default_tags:
            tx.warn(f"Only those {chosen.words}; {spoken('--todo')} lists all.")
        found, total = list_nodes(tx, kind, where, limit, since, aplazados)
        return Listing(
            tipo=kind,
            nodos=found,
            total=total,
            filtro=chosen.words,
            solo_nombres=nombres,
            ahora=tx.now,
        )

    return call.transact(work)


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
    files = [code_of(call).names_of(file) for file in distinct([here, from_top])]

    def work(tx: Tx) -> Reasons | Origins:
        if nodo.strip() and not lookup(tx, nodo):
            if found := origins_of(tx, nodo, files, limite):
                return found
            if "/" in nodo or "." in nodo or re.fullmatch(r"[0-9a-f]{7,64}", nodo):
                raise unknown_origin(tx, nodo)
        return reasons_for(tx, find(tx, nodo), limite)

    follow_main_branch(call)
    result = call.transact(work)
    if "lecciones" in result:
        code_of(call).check(result["lecciones"])
    return result


@tx_command("cambios", LOOKING, READ, show_changes, bulk=True)
def cmd_cambios(
    tx: Tx, desde: str = opt("Since when.", DATE, default="24h"), limite: int = rows_shown(200)
) -> Changes:
    """Tell what was learned, withdrawn and closed.

    $ telar cambios --desde 7d
    """
    return changes_since(tx, parse_moment(desde, tx.now, DAY_START, back=True), limite)


# === 7. Upkeep ===
# Setting a telar up, keeping it sound, and moving data in and out.


# --- Setting up ---


class Move(TypedDict):
    """An export of the private server that is being left, and the commands that carry it over."""

    fichero: str
    ordenes: list[str]


class Ready(Migrated):
    mudanza: Move | None


def initialise(url: str | None, call: Call) -> Ready:
    """Make a telar ready. A URL is saved only once it has worked."""
    if url is not None:
        parse_url(url)
    database = Database(url or call.caller.url, say=call.console.say)
    if database.private:
        make_home()
        database.private.create(call.console.say)
    result = Ready(**migrate(database, call), mudanza=None)
    if url:
        if HAS_EXTRAS and not (call.caller.url or configured_url()):
            from telar_extras.upkeep.moving import pack_private_data

            result["mudanza"] = pack_private_data(call, url)
        save_url(url)
        wanted = transact(Call(call.verb, call.caller._replace(url=url)), vault_id, writing=False)
        if wanted and not has_key(wanted):
            call.warnings.append(
                f"This machine lacks the key of that telar's vault. {spoken(KEY_REMEDY)}"
            )
        if os.environ.get("TELAR_URL", url) not in (url, ""):
            call.console.say(
                "TELAR_URL is set, and wins over the URL just saved until you unset it."
            )
    return result


def show_ready(result: Ready) -> Iterator[str]:
    move = result["mudanza"]
    if move is None:
        yield f"Ready: {result['base']}. Next: `telar ready`, or in Spanish `telar cola`."
        return
    yield f"Ready: {result['base']}."
    yield Alert("It does not have what your private server has. To carry that over:")
    yield from (f"  {line}" for line in move["ordenes"])


@command("init", ADMIN, NOTHING, show_ready, does=SETS_UP)
def cmd_init(
    call: GuardedCall,
    url: str | None = opt(
        "Use this server from now on, not a private one.",
        Kind("URL", form="text"),
        does=("is a person's",),
    ),
) -> Ready:
    """Set a telar up. Running it again does no harm.

    With no URL, this fetches and starts a private MySQL for you alone. A URL of - is read from
    stdin, which keeps its password out of your shell's history. If you leave a private server that
    has data, this exports it, and gives the commands that carry it over.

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


# --- Mending records ---
# What blanking, repair, a restore and a join need, beyond the changes of an ordinary day.


def overwrite(tx: Tx, table: str, number: int, column: str, text: str) -> None:
    """Replace a stored text, leaving no history of it. A column that is NULL stays so."""
    update = f"UPDATE {table} SET {column} = %s WHERE id = %s AND {column} IS NOT NULL"
    tx.write(update, text, number)


def close_records(tx: Tx, table: str, numbers: Collection[int], change: int | None = None) -> None:
    """Close records, under this transaction's change or an earlier one that should have."""
    update = f"UPDATE {table} SET baja = %s WHERE baja IS NULL AND id IN %s"
    tx.write(update, change or tx.change, numbers)


def restore_row(tx: Tx, table: str, row: Row) -> None:
    """Store a row just as it is. `rebuild_derived` or `index_added` must follow the last."""
    tx.put(table, row)


def index_added(tx: Tx, first_ids: Mapping[str, int], older_nodes: Collection[int]) -> None:
    """Index the rows that were restored from these ids on, some of them on those older nodes."""
    added = {table: range(first_ids[table], tx.next_id(table)) for table in first_ids}
    nodes = [*older_nodes, *added["nodo"]]
    reindex(tx, "nodo", nodes)
    reindex(tx, "dato", added["dato"])
    reindex(tx, "linea", added["linea"])
    remember_jobs(tx, nodes, since=first_ids["cambio"])
    remember_lessons(tx, "r.id >= %s", first_ids["dato"])
    lasting = f"SELECT DISTINCT leccion FROM dato r WHERE leccion >= %s AND {row_lasts('r')}"
    store_pairs(tx, tx.column(lasting, first_ids["dato"]))
    tx.touched.clear()


def unite_lessons(tx: Tx, numbers: Mapping[int, int]) -> None:
    """Make each of these lessons more rows of another, which says the same."""
    archiving = "UPDATE marca SET ref = %s WHERE clase = 'leccion_archivada' AND ref = %s"
    for own, other in numbers.items():
        for table, column in (("dato", "leccion"), ("juicio", "por"), ("rastro", "dato")):
            tx.write(f"UPDATE {table} SET {column} = %s WHERE {column} = %s", other, own)
        tx.write(archiving, other, own)


# --- The prune ---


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


class Pruned(TypedDict):
    """A lesson that no longer serves, or may not."""

    id: int
    nodo: int
    texto: str
    por: str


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
    lecciones: list[Pruned]  # these are archived; the next three are for a person
    lecciones_ignoradas: list[Pruned]
    lecciones_parecidas: list[Pruned]
    lecciones_de_ramas: list[Pruned]
    fallos: int  # errors that never recurred, which are cleared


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
        WHERE n.tipo IN {sql_list(WORKS_WITH)}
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
    """The rules that govern nothing that is in use."""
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


def _pruned(lesson: Lesson, why: str) -> Pruned:
    return {"id": lesson["id"], "nodo": lesson["nodo"], "texto": lesson["texto"], "por": why}


def lessons_of_repositories(tx: Tx) -> list[Lesson]:
    ask = f"SELECT DISTINCT leccion FROM dato r WHERE repo <> '' AND {row_stands('r')} ORDER BY 1"
    return list(load_lessons(tx, tx.column(ask)).values())


def _fileless(lessons: Iterable[Lesson], before: datetime) -> Iterator[Pruned]:
    """The lessons whose files were all deleted, by commits made before then."""
    for lesson in lessons:
        notes = lesson["codigo"]
        is_long_gone = (
            note["clase"] == "borrado" and note["commit"] and (note["fecha"] or NEVER) <= before
            for note in notes
        )
        if lesson["sin_ficheros"] and all(is_long_gone):
            yield _pruned(lesson, code_note_text(notes[0]))


def _from_dead_branches(lessons: Iterable[Lesson], before: datetime) -> Iterator[Pruned]:
    for lesson in lessons:
        for note in lesson["codigo"]:
            if note["clase"] == "rama" and lesson["fecha"] <= before:
                yield _pruned(lesson, code_note_text(note))


def _always_passed_over(tx: Tx) -> Iterator[Pruned]:
    if not HAS_EXTRAS:
        return
    from telar_extras.agents.stops import mostly_passed_over

    counts = mostly_passed_over(tx)
    for number, lesson in load_lessons(tx, counts).items():
        stops = plural(counts[number]["paradas"], "stop")
        yield _pruned(lesson, f"passed over in {counts[number]['ignorada']} of {stops}")


def _near_copies(tx: Tx) -> Iterator[Pruned]:
    """Those that a person has not settled by vouching for both."""
    copies = near_copies(tx)
    lessons = load_lessons(tx, [*copies, *copies.values()])
    for number, older in copies.items():
        if not (lessons[number]["de_persona"] and lessons[older]["de_persona"]):
            why = f'nearly #{older}, "{clip(lessons[older]["texto"], 100)}"'
            yield _pruned(lessons[number], why)


NEVER_RECURRED = "FROM fallo WHERE estado IN ('visto', 'curado') AND fecha < %s"


def prune_plan(tx: Tx, days: int, idle_days: int, checked: Sequence[Lesson]) -> Prune:
    """What a prune would archive, and what only a person should judge.

    `checked` are the lessons that were compared with the code. One that has changed since is left.
    """
    old = tx.now - timedelta(days)
    idle = tx.now - timedelta(idle_days)
    fileless = {entry["id"]: entry for entry in _fileless(checked, old)}
    anchors = {lesson["id"]: lesson["ancla"] for lesson in checked}
    for number, lesson in load_lessons(tx, list(fileless)).items():
        if lesson["situacion"] not in IN_FORCE or lesson["ancla"] != anchors[number]:
            del fileless[number]
    needed = _needed_jobs(tx)
    in_use = _in_use(tx, needed, idle)
    things = select_nodes(
        tx, f"n.tipo IN {sql_list(WORKS_WITH)} AND n.estado = 'vigente' ORDER BY n.id"
    )
    return {
        "dias": days,
        "dias_sin_uso": idle_days,
        "acciones": [job for job in _routine_logs(tx, old) if job["id"] not in needed],
        "avisos": [spent for spent in _spent_reminders(tx) if spent["nodo"] not in needed],
        "nodos": [node for node in things if node.id not in in_use],
        "reglas_ociosas": _idle_rules(tx, in_use, idle),
        "trabajos_callados": _quiet_jobs(tx, old),
        "secretos_sin_leer": _idle_secrets(tx, idle),
        "lecciones": list(fileless.values()),
        "lecciones_ignoradas": list(_always_passed_over(tx)),
        "lecciones_parecidas": list(_near_copies(tx)),
        "lecciones_de_ramas": list(_from_dead_branches(checked, old)),
        "fallos": tx.value(f"SELECT COUNT(*) {NEVER_RECURRED}", old),
    }


def apply_prune(tx: Tx, plan: Prune) -> Prune:
    """Archive by marking. No line, fact or link is touched."""
    for job in plan["acciones"]:
        mark(tx, job["id"], "acciones_archivadas", job["hasta_linea"])
    for reminder in plan["avisos"]:
        mark(tx, reminder["nodo"], "aviso_archivado", reminder["id"])
    for node in plan["nodos"]:
        mark(tx, node.id, "archivado")
    for lesson in plan["lecciones"]:
        mark(tx, lesson["nodo"], "leccion_archivada", lesson["id"])
    if plan["fallos"]:
        tx.write(f"DELETE {NEVER_RECURRED}", tx.now - timedelta(plan["dias"]))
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

    def lesson_list(heading: str, lessons: Iterable[Pruned]) -> list[str]:
        return brief_list(
            heading,
            [
                f"#{lesson['id']} {clip(lesson['texto'], 100)} ({lesson['por']})"
                for lesson in lessons
            ],
        )

    archived = [*plan["acciones"], *plan["avisos"], *plan["nodos"], *plan["lecciones"]]
    count = plural(len(archived), "item")
    if "id" in plan:
        undoing = command_line("restaurar", plan["id"])
        yield f"Prune {plan['id']} archived {count}; `{undoing}` undoes it."
    else:
        yield f"A prune would archive {count}; add {spoken('--aplicar')} to do just this."
    old = f"{plan['dias']} days"
    idle = f"{plan['dias_sin_uso']} days"
    actions = [
        f"{job['nombre']}: {plural(job['lineas'], 'line')}, closed {when(job['cerrado'])}"
        for job in plan["acciones"]
    ]
    finished = [
        f"{spoken('aviso')} {spent['id']}: {clip(spent['texto'], 60)}" for spent in plan["avisos"]
    ]
    yield from brief_list(f"Routine actions of jobs closed over {old} ago", actions)
    yield from brief_list("Finished reminders", finished)
    yield from node_list(f"Not used or changed in {idle}", plan["nodos"])
    yield from lesson_list(f"Lessons whose files have all been gone for {old}", plan["lecciones"])
    if plan["fallos"]:
        yield ""
        yield f"Cleared for good: {plural(plan['fallos'], 'error')} that did not recur in {old}."
    left = "Left alone, for a person:"
    yield from lesson_list(f"{left} lessons that agents pass over", plan["lecciones_ignoradas"])
    yield from lesson_list(
        f"{left} near copies; `{spoken('telar resolver N')}` keeps one", plan["lecciones_parecidas"]
    )
    yield from lesson_list(
        f"{left} lessons from branches that never merged", plan["lecciones_de_ramas"]
    )
    idle_rules = plan["reglas_ociosas"]
    yield from node_list(f"{left} rules over nothing that was used in {idle}", idle_rules)
    yield from node_list(f"{left} jobs with no line in {old}", plan["trabajos_callados"])
    yield from brief_list(f"{left} secrets not read in {idle}", plan["secretos_sin_leer"])


@command("poda", ADMIN, READ, show_prune, bulk=True)
def cmd_poda(
    call: GuardedCall,
    aplicar: bool = opt("Do it.", needs=FREE, does=("is a person's",)),
    dias: int = opt(
        "Archive the actions of jobs closed, and lessons whose files went, longer ago than this.",
        DAYS,
        default=90,
    ),
    dias_sin_uso: int = opt("Archive what nothing has used for this long.", DAYS, default=180),
) -> Prune:
    """Show what a prune would archive, or archive it.

    No record is destroyed, and no request, decision, result or check is touched. A lesson is
    archived only when its files are gone, never for its age.

    $ telar poda --aplicar
    """

    def work(tx: Tx) -> Prune:
        plan = prune_plan(tx, dias, dias_sin_uso, lessons)
        return apply_prune(tx, plan) if aplicar else plan

    follow_main_branch(call, everywhere=True)
    lessons = call.transact(lessons_of_repositories, writing=False)
    code_of(call).check_on_main_branches(lessons)
    return call.transact(work)


RESTORED = "Undid prune {id}, bringing back {restaurados} item(s)."


@tx_command("restaurar", ADMIN, FREE, says(RESTORED), does=("is a person's",), bulk=True)
def cmd_restaurar(tx: Tx, n: int = arg(NUMBER)) -> Unpruned:
    """Undo a prune.

    $ telar restaurar 3
    """
    return undo_prune(tx, n)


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
    declared = command_named(line.name)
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


SHORT_HELP = """\
Usage: telar COMMAND [ARGS]...     The shared memory of a team of AI agents.

An agent's day                                                       In Spanish
  ready                        the free jobs                         cola
  claim [JOB]                  take one, and read its briefing       reservar
  log decision "…"             note a choice, or an action           log
  lesson "…"                   what bit you, for later jobs          leccion
  search WORDS                 what is already known                 buscar
  close --result "…"           end the job                           cerrar
  release --reason "…"         or give it back, unfinished           soltar
  block --by WHO --reason "…"  or wait for a person or a job         bloquear

A person's desk
  create job "title"           add one; --request "what is asked"    nuevo
  shift -- COMMAND             start agents on the free jobs         turno
  inbox                        what needs you                        bandeja
  report                       what happened                         informe
  board --as YOU               all that, in a browser                tablero

To set up: `telar init`, and in each project `telar hooks install`.
`telar --all` lists every command, and `telar COMMAND --help` has an example.
"""
TOP_HELP = """The shared memory of a team of AI agents.

Every command, flag, type and relation has a Spanish word and an English one, and telar answers in
the words that it was asked in. A refusal says how to mend it."""
# Within its group, a command is listed in this order, and otherwise as it is declared.
LISTED_FIRST = (
    "cola", "reservar", "contexto", "reglas", "log", "leccion", "cerrar", "bloquear", "desbloquear",
    "nuevo", "editar", "ver", "anotar",
)  # fmt: skip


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


def click_parameter(name: str, param: Param, flags: Sequence[str]) -> "click.Parameter":
    """An option with no `help` is hidden."""
    import click

    kind = param.kind
    if kind is None:
        return click.Option([*flags, name], help=param.help, is_flag=True, hidden=not param.help)
    settings: Row = {"required": param.required}
    if kind.form in ("path", "input", "tracked"):
        settings["shell_complete"] = click.Path().shell_complete
    else:
        settings["shell_complete"] = lambda context, parameter, typed: completions(kind, typed)
    if param.help is None:
        settings["nargs"] = -1 if param.many else 1
        label = token(spoken(name.upper()))
        return click.Argument([label], metavar=None if kind.metavar else "", **settings)
    settings |= {"help": param.help, "hidden": not param.help, "metavar": spoken(kind.metavar)}
    if param.default is not None:
        settings["help"] += spoken(f"  [default: {param.default}]")
    return click.Option([*flags, name], multiple=param.many, nargs=len(kind.parts) or 1, **settings)


def click_parameters(params: Mapping[str, Param]) -> "list[click.Parameter]":
    """Help that is asked for in English does not show the Spanish flags, which still work."""
    built = []
    for name, param in params.items():
        spanish = [label_of(name, param)]
        twins = english_flags(name)
        shown = param._replace(help=param.help and spoken(param.help))
        if param.help and twins and answers_in_english():
            built.append(click_parameter(name, shown, twins))
            built.append(click_parameter(name, param._replace(help="", required=False), spanish))
        else:
            built.append(click_parameter(name, shown, spanish + twins))
    return built


def click_command(name: str) -> "click.Command":
    import click

    class Verb(click.Command):
        def parse_args(self, ctx: "click.Context", args: list[str]) -> list[str]:
            options = options_of(name)
            marked = []
            for word in args:
                is_dashed_text = word.startswith("-") and not is_option(word, name, options)
                marked.append(NOT_AN_OPTION + word if is_dashed_text else word)
            try:
                return super().parse_args(ctx, marked)
            except click.NoSuchOption as error:
                guesses = distinct(map(spoken, error.possibilities or ()))
                raise click.NoSuchOption(
                    error.option_name, possibilities=guesses, ctx=ctx
                ) from None

        def format_epilog(self, ctx: "click.Context", formatter: "click.HelpFormatter") -> None:
            with formatter.section("Example"):
                formatter.write("".join(f"  {spoken(example)}\n" for example in examples))

    text, examples = command_named(name).help()
    translation = " ".join(map(english_command, name.split()))
    text = spoken(text)
    if translation != name:
        other = (
            f"Spanish: telar {name}" if answers_in_english() else f"English: telar {translation}"
        )
        text += f"\n\nIn {other}"
    params = click_parameters(command_named(name).params() | EVERYWHERE)
    return Verb(name.split()[-1], params=params, help=text)


def click_group(path: str = "", in_json: bool = False) -> "click.Group":
    """telar itself, or a family of its commands such as `aviso`."""
    import click

    leading_to = subcommands(path)

    def enter(version: bool = False, **_: object) -> None:
        context = click.get_current_context()
        if version:
            text = as_json({"version": __version__}) if in_json else f"telar {__version__}"
            click.echo(text.strip())
            context.exit()
        if context.invoked_subcommand is None:
            words = map(english_command, leading_to) if answers_in_english() else leading_to
            raise click.UsageError(f"Name a command: {some(words, 12)}.", context)

    class Verbs(click.Group):
        def list_commands(self, ctx: "click.Context") -> list[str]:
            return list(leading_to)

        def get_command(self, ctx: "click.Context", cmd_name: str) -> "click.Command | None":
            word = next_word(path, cmd_name)
            if word:
                name = f"{path} {word}".strip()
                return click_command(name) if is_command(name) else click_group(name, in_json)
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            message = f"No such command {echo(cmd_name)}."
            guesses = near(cmd_name, [*leading_to, *map(english_command, leading_to)])
            if guesses:
                message += f" Did you mean {' or '.join(guesses[:3])}?"
            raise click.UsageError(message, ctx)

        def format_commands(self, ctx: "click.Context", formatter: "click.HelpFormatter") -> None:
            words = [word for word in distinct([*LISTED_FIRST, *leading_to]) if word in leading_to]
            at_hand = [word for word in words if is_available(leading_to[word])]
            by_group = grouped(at_hand, lambda word: command_named(leading_to[word]).group)
            for group in GROUPS:
                rows = [self._row(ctx, word) for word in by_group[group]]
                if rows:
                    with formatter.section("Commands" if path else group):
                        formatter.write_dl(rows)
            if missing := [word for word in words if word not in at_hand]:
                with formatter.section("These need telar_extras, which is missing"):
                    formatter.write_text(", ".join(missing))

        def _row(self, ctx: "click.Context", word: str) -> tuple[str, str]:
            spellings_of_it = ", ".join(distinct([english_command(word), word]))
            built = self.get_command(ctx, word)
            assert built
            return spellings_of_it.ljust(21), built.get_short_help_str(64)

    options = EVERYWHERE if path else EVERYWHERE | {"version": Param(None, "Show the version.")}
    return Verbs(
        path.rpartition(" ")[2] or "telar",
        params=click_parameters(options),
        help=FAMILIES[path] if path else TOP_HELP,
        callback=enter,
        invoke_without_command=True,
        subcommand_metavar="COMMAND [ARGS]...",
    )


def explain_line(argv: Sequence[str], line: CommandLine) -> None:
    """For a line that is no whole command: print the help that it asks for, or its mistake."""
    import click

    asked = set(map(normalise_word, argv)) - {"-h", "--help", "help"}
    if asked in ({"--all"}, {"--todo"}):
        argv = ["--help"]
    elif not (asked or os.environ.get("_TELAR_COMPLETE")):
        click.echo(SHORT_HELP, nl=False)
        return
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
            raise command_named(reached.name).usage_error(message) from None
        raise BadInput(message, f"See `{path.strip()} --help`.") from None
    raise BadInput(
        f"Unexpected {some(map(echo, line.strays))}.", spoken(f"See `telar {line.name} --help`.")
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


# --- The entry point ---


def main(argv: Sequence[str]) -> int:
    """Run one command line and return its exit code."""
    try:
        line = CommandLine(argv)
    except (TelarError, ModuleNotFoundError) as error:  # its command's extra cannot be had
        return report_failure(as_error(error), [], "--json" in argv)
    try:
        for word in argv:
            valid_argument(word)
        with speaking(line.speech()):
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


# Other modules import these, which is a third of a command's time, and seldom use them. PyMySQL
# needs its own only for TLS, to send a password without TLS, or to tell why it could not connect.
POSTPONED = (
    "ipaddress",  # by urllib.parse
    "locale",  # by subprocess
    "signal",  # likewise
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
    gc.freeze()  # and then need not look at all that has been defined by now
    for name in POSTPONED:
        postpone_import(name)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Whatever the locale claims, arguments are UTF-8.
    code = main([os.fsencode(word).decode(errors="surrogateescape") for word in sys.argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):  # that was reported when it first failed
            stream.flush()
    # Every file and connection has been closed. `sys.exit` would now free each object in turn,
    # which takes longer than the work of many commands. To profile telar, call `main`.
    os._exit(code)


if __name__ == "__main__":
    sys.modules["telar"] = sys.modules[__name__]  # so that an extra imports this very copy
    run()
