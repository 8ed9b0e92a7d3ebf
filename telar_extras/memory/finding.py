"""Finding the lessons that bear on a command, a file or an error."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from telar import (
    BLOCK,
    INDEXED,
    RECALL_BLOCK,
    RECALL_BUCKETS,
    STOPS,
    TRIGGER_TYPES,
    Argv,
    Bearing,
    BucketEnd,
    Clause,
    CommandsRun,
    Home,
    Trace,
    TraceType,
    Tx,
    bearers_of,
    distinct,
    endings_of,
    error_codes,
    grouped,
    has_own_subject,
    path_term,
    paths_in,
    places_with_all,
    postings,
    present,
    program_of,
    program_terms,
    sql_list,
    squeeze,
    standing_texts,
    stem_term,
    term,
    with_folders,
    words_of,
)


def ways_to_name(path: str) -> list[str]:
    """The path, each ending of it, and each run of its folders."""
    parts = path.split("/")[-12:]
    ways = endings_of(path)
    for start, end in itertools.combinations(range(len(parts)), 2):
        ways.append("/".join(parts[start:end]) + "/")
    return ways


# How well a lesson fits a file, by what it has of it. See `Bearing`.
PATH_FIT = 3
FOLDER_OR_GLOB_FIT = 1
INFERRED_FIT = 0.5  # the file was only changed by the lesson's job


def depth_bonus(path: str) -> float:
    """What a path adds to a fit: the longer it is, the less likely to match by chance."""
    return path.count("/") / 4


def file_bearing(lesson: str, path: str) -> Bearing | None:
    """How a lesson's text bears on a file, if it names the file or a folder that it is in."""
    ways = ways_to_name(path)
    found = []
    for word in paths_in(lesson):
        is_its_absolute_path = word.startswith("/") and word.endswith(f"/{path}")
        if word in ways or is_its_absolute_path:
            fit = FOLDER_OR_GLOB_FIT if word.endswith("/") else PATH_FIT
            found.append(Bearing(word, fit + depth_bonus(word), path))
    return max(found, key=lambda bearing: bearing.fit, default=None)


def matches_glob(path: str, glob: str) -> bool:
    """As editors read one: ** spans folders, {a,b} is either, and a bare name is at any depth."""
    from fnmatch import fnmatchcase

    if choice := re.search(r"\{([^{}]*)\}", glob):
        options = choice[1].split(",")[:20] if glob.count("{") < 4 else []
        return any(matches_glob(path, glob.replace(choice[0], option, 1)) for option in options)
    parts = path.split("/")
    patterns = glob.removeprefix("./").strip("/").split("/")
    if len(patterns) == 1:
        patterns.insert(0, "**")
    reached = {0}  # how many parts the patterns so far can have matched
    for pattern in patterns:
        if pattern == "**":
            reached = set(range(min(reached, default=len(parts) + 1), len(parts) + 1))
        else:
            reached = {
                at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], pattern)
            }
    return len(parts) in reached


def error_marks(error: str) -> Iterator[list[str]]:
    """The runs of words by which an error can be known: its codes, or any four in a row."""
    yield from map(words_of, error_codes(error))
    words = words_of(error)
    for word, number in itertools.pairwise(words):  # ERROR 1205
        if word.isalpha() and word not in STOPS and re.fullmatch(r"\d{3,}", number):
            yield [word, number]
    for start in range(len(words) - 3):
        if len(set(words[start : start + 4]) - STOPS) > 2:
            yield words[start : start + 4]


# By number, how each lesson bears on a call: the best fit first, and then the newest.
Findings = dict[int, list[Bearing]]


def _by_fit(finding: tuple[int, list[Bearing]]) -> tuple[float, int]:
    number, bearings = finding
    return max(bearing.fit for bearing in bearings), number


def form_of(bearings: Iterable[Bearing]) -> str:
    """All in a call that brings a lesson back."""
    return " ".join(sorted({bearing.form for bearing in bearings}))


def _rows_with(tx: Tx, wanted: Sequence[Collection[int]]) -> set[int]:
    """The facts that may have all the terms of one of `wanted`."""
    rows: set[int] = set()
    all_terms = set(itertools.chain.from_iterable(wanted))
    for (_, block), buckets in (postings(tx, all_terms, ["dato"]) if all_terms else {}).items():
        for terms in wanted:
            rows.update(block * BLOCK + place for place in places_with_all(buckets, terms))
    return rows


def _lessons_naming(tx: Tx, paths: Iterable[str], programs: Iterable[str]) -> set[int]:
    """The numbers of the lessons that may name one of these files or programs."""
    terms: set[int] = set()
    for program in programs:
        terms.update(map(stem_term, program_terms(program)))
    for path in paths:
        terms.update(stem_term(path_term(way)) for way in [*ways_to_name(path), f"/{path}"])
    if not terms:
        return set()
    ask = """SELECT cubo, bloque, LENGTH(claves) AS size, claves AS entries
        FROM indice WHERE cubo IN %s AND clase = %s"""
    buckets = {hashed % RECALL_BUCKETS for hashed in terms}
    numbers: set[int] = set()
    for row in tx.select(BucketEnd, ask, buckets, INDEXED.index("leccion")):
        for hashed in terms:
            if hashed % RECALL_BUCKETS == row.cubo:
                numbers |= bearers_of(hashed, [row], most=RECALL_BLOCK).newest
    return numbers


class Declaration(NamedTuple):
    """One of those traces, with what is needed of its lesson."""

    leccion: int
    clase: TraceType
    repo: str
    valor: str
    is_inferred: int
    text: str
    anchor: str | None  # in JSON, and only for an inferred file

    def is_for(self, file: Trace) -> bool:
        if self.clase == "patron":
            return matches_glob(file.valor, self.valor)
        is_within = f"{file.valor}/".startswith(f"{self.valor}/")
        return is_within and self.repo in ("", file.repo)

    def bearings(self, line: CommandsRun, files: Sequence[Trace]) -> list[Bearing]:
        if self.clase == "cuando":
            argv = line.triggered(self.valor)
            found = [line.bearing(self.text, self.valor, argv)] if argv else []
            return [bearing._replace(fit=bearing.fit + 2) for bearing in found]  # it was meant
        fit = PATH_FIT + depth_bonus(self.valor) if self.clase == "sobre" else FOLDER_OR_GLOB_FIT
        if self.is_inferred:
            if has_own_subject(self.text, json.loads(self.anchor or "null")):
                return []
            fit = INFERRED_FIT
        return [Bearing(self.valor, fit, file.valor) for file in files if self.is_for(file)]


def _declarations(tx: Tx, line: CommandsRun, files: Sequence[Trace]) -> list[Declaration]:
    """Those that may be of one of these commands or files, or of their folders."""
    programs = {re.sub(r"\W", ".", program_of(argv)[:60]) for argv in line.calls}
    kinds = ["t.clase IN ('sobre', 'ambito') AND t.valor IN %(paths)s"]
    if files:
        kinds.append("t.clase = 'patron'")
    if programs:
        kinds.append("t.clase = 'cuando' AND t.valor REGEXP %(programs)s")
    # An inferred file counts only if nothing was declared.
    select = f"""SELECT d.leccion, t.clase, t.repo, t.valor, t.dudoso AS is_inferred,
            LEFT(d.valor, 5000) AS text,
            IF(t.dudoso, (SELECT valor FROM rastro IGNORE INDEX (por_valor)
                WHERE dato = t.dato AND clase = 'ancla' ORDER BY id DESC LIMIT 1), NULL) AS anchor
        FROM rastro t FORCE INDEX (por_valor) STRAIGHT_JOIN dato d ON d.id = t.dato
        WHERE (NOT t.dudoso OR NOT EXISTS (SELECT 1 FROM rastro IGNORE INDEX (por_valor)
            WHERE dato = t.dato AND clase IN {sql_list(TRIGGER_TYPES)} AND NOT dudoso))"""
    ask = " UNION ALL ".join(f"{select} AND {kind}" for kind in kinds)
    paths = with_folders(file.valor for file in files)
    return tx.select(Declaration, ask, paths=paths, programs="|".join(programs) or "^$")


def _held_elsewhere(tx: Tx, lessons: Collection[int], paths: Iterable[str]) -> set[int]:
    """Which of these lessons hold only in folders that none of these paths is in."""
    ask = """SELECT dato FROM rastro IGNORE INDEX (por_valor) WHERE dato IN %s AND clase = 'ambito'
        GROUP BY dato HAVING NOT COALESCE(MAX(valor IN %s), 0)"""
    return set(tx.column(ask, lessons, with_folders(paths))) if lessons else set()


def lessons_about(
    tx: Tx,
    commands: Sequence[Argv],
    files: Sequence[Trace],
    at_home: Home,
    worked_on: Sequence[str] = (),
) -> Findings:
    """The lessons that quote one of these commands, name one of these files, or are about one.

    `worked_on` are the paths on which the commands work. No candidate is dropped before it is
    matched, so newer lessons never hide an old one.
    """
    line = CommandsRun(commands)
    paths = [file.valor for file in files]
    declared = grouped(_declarations(tx, line, files), lambda declaration: declaration.leccion)
    ways = list(itertools.chain.from_iterable(line.ways))
    phrases = {way.words for way in ways if not way.is_by_name}
    programs = {way.words for way in ways if way.is_by_name}
    rows = _rows_with(tx, [set(map(term, words_of(phrase))) for phrase in phrases])
    numbers = _lessons_naming(tx, paths, programs) | declared.keys()
    found = {}
    for number, text in standing_texts(tx, rows, numbers, at_home).items():
        bearings = line.bearings(text) + present(file_bearing(text, path) for path in paths)
        for declaration in declared[number]:
            bearings += declaration.bearings(line, files)
        if bearings:
            found[number] = bearings
    for number in _held_elsewhere(tx, found, [*paths, *worked_on]):
        del found[number]
    return dict(sorted(found.items(), key=_by_fit, reverse=True))


def lessons_quoting(tx: Tx, error: str, at_home: Home) -> list[int]:
    """The lessons that quote an error, the fullest quotation first.

    One that the output has whole was only printed, as from a file of lessons.
    """
    printed = squeeze(error)
    if len(error) >= 1500:
        error = f"{error[:500]}\n{error[-1000:]}"
    marks = distinct(" ".join(words) for words in error_marks(error))
    rows = _rows_with(tx, [Clause(words, literal=False).terms for words in marks])
    quoting = []
    for number, text in standing_texts(tx, rows, (), at_home).items():
        said = f" {' '.join(words_of(text))} "
        marks_quoted = sum(f" {words} " in said for words in marks)
        if marks_quoted and squeeze(text) not in printed:
            quoting.append((marks_quoted, number))
    return [number for _, number in sorted(quoting, reverse=True)]
