"""Ranking jobs and lessons by the words and files that they share with a subject.

A rarer one counts for more, and so does a later job. The constants were chosen on several projects'
histories, and docs/performance.md has the figures.
"""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from telar import (
    ANY,
    LIGHT_WORDS,
    Bearers,
    Ranking,
    RecallClass,
    Subject,
    Trace,
    Tx,
    distinct,
    read_bearers,
    root_of,
    roots_of,
    some,
)

MOST_GUESSES = 5
AGE_WEIGHT = -0.18  # the power of the number of jobs since


# Two texts that share only one of these are not alike, however rare it is in a small telar.
COMMON_WORDS = """account action all app area back bad base big block body box break bug build
    button call case check class client code column command config content copy count customer data
    date day default delete doc document down drop early empty end entry error event fail fast
    feature field file first flag folder form format full function general get group handle header
    help high home id image info input issue item job key large last late less level limit line link
    list load local lock log long low main max message method min mode model module more move name
    next note number object off old one only open option order out output over page part path place
    point print problem process project read record report request result return row rule run save
    script send server service setting ship short show size slow small start state status step stop
    string support system table task team test text thing time title tool type unit up user value
    version view way web work write about across after against before between during into onto
    through under until via when while within without archivo campo cliente codigo dato fallo fecha
    fichero linea lista nombre numero pagina proyecto prueba servidor tabla texto usuario"""


@functools.cache
def common_roots() -> frozenset[str]:
    return frozenset(map(root_of, COMMON_WORDS.split()))


@functools.cache
def light_roots() -> frozenset[str]:
    return frozenset(map(root_of, LIGHT_WORDS.split()))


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
        self.weights |= {file: 2.6 / len(paths) ** 0.5 for file in self.files}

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


class WordRanking(Ranking):
    """How well the jobs, or the lessons, fit a query. It reads nothing."""

    def __init__(self, query: Query, bearers: Mapping[str, Bearers], ageing: float) -> None:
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
            worth = weight * self.rarity[wanted]
            for record in self.having[wanted]:
                self.scores[record] += worth
        # A score that speaks for itself, even under a vague title.
        self.high_score = 2.5 * math.log(self.total + 10)
        by_score = sorted(sorted(self.scores), key=self.scores.__getitem__)[::-1]
        self.strongest = by_score[:20]  # whatever their age
        self.best = self._fittest(by_score, 100)
        self.shared = functools.cache(self._shared)
        self._title_worth = self._worth(query.of_title) or 1

    def _fittest(self, by_score: Iterable[int], count: int) -> list[int]:
        """The `count` records that fit best, given all of them by falling score.

        Equal scores come newest first, so once one is too old to place, so are the rest of them.
        """
        fits: list[tuple[float, int]] = []
        for _, newest_first in itertools.groupby(by_score, self.scores.__getitem__):
            for record in newest_first:
                fit = (self.fit(record), record)
                if len(fits) >= count and fit < fits[-count]:
                    break
                bisect.insort(fits, fit)
        return [record for _, record in reversed(fits[-count:])]

    def freshness(self, record: int) -> float:
        """1 for the newest, and less the more have come since."""
        if record >= self.newest:
            return 1
        density = self.total / self.newest  # ids also go to nodes that left nothing
        return float(((self.newest - record) * density + 1) ** self.ageing)

    def fit(self, record: int) -> float:
        return self.scores.get(record, 0) * self.freshness(record)

    def closeness(self, record: int) -> float:
        """A record's fit; or 0, if all that it shares is a word that says little."""
        if record in self.scores and (len(self.shared(record)) > 1 or self.is_alike(record)):
            return self.fit(record)
        return 0

    def _shared(self, record: int) -> set[str]:
        terms = (wanted for wanted, records in self.having.items() if record in records)
        return {wanted for wanted in terms if wanted.removeprefix("t:") not in light_roots()}

    def reason(self, record: int) -> str:
        return self.query.reason(self.shared(record))

    def _shares_file(self, record: int) -> bool:
        return not self.shared(record).isdisjoint(self.query.files)

    def _worth(self, roots: Iterable[str]) -> float:
        return sum(self.rarity[root] for root in roots)

    def _shares_enough(self, record: int) -> bool:
        """Whether a record shares more with the query than one common word, or numbers."""
        roots = {wanted.removeprefix("t:") for wanted in self.shared(record)}
        words = {root for root in roots if not root.isdigit()}
        return bool(words) and (len(roots) > 1 or words.isdisjoint(common_roots()))

    def is_really_alike(self, record: int) -> bool:
        """Whether it has a file in common, or scores high, or has much of what the title says."""
        shared = self.shared(record)
        if self._shares_file(record):
            return True
        if len(shared) > 1 and self.scores[record] >= self.high_score:
            return self._shares_enough(record)
        has_several_words = len(shared & self.query.of_title) > 1
        has_much_of_title = has_several_words and self._share_of_title(record) >= 1 / 3
        return has_much_of_title and self._shares_enough(record)

    def _share_of_title(self, record: int) -> float:
        words = self.shared(record) & self.query.of_title
        return self._worth(words) / self._title_worth

    def is_alike(self, record: int) -> bool:
        """Whether a record is alike enough to be guessed. A recent one needs less in common."""
        is_near = self._share_of_title(record) * self.freshness(record) >= 0.2
        return self.is_really_alike(record) or (is_near and self._shares_enough(record))

    def guesses(self, unwanted: Collection[int]) -> list[int]:
        """The best few jobs; or none, unless one is alike.

        The last places go to the strongest matches, however old: two, or one if files also tell.
        """

        def is_fit(job: int) -> bool:
            has_enough = len(self.shared(job)) > 1 or self._shares_file(job)
            return job not in unwanted and has_enough and self._shares_enough(job)

        timeless = 1 if self.query.files else 2
        recent = list(itertools.islice(filter(is_fit, self.best), MOST_GUESSES - timeless))
        best = distinct([*recent, *filter(is_fit, self.strongest)])[:MOST_GUESSES]
        return best if any(map(self.is_alike, best)) else []


def rank_by_words(tx: Tx, kind: RecallClass, subject: Subject) -> Ranking:
    query = Query(*subject)
    ageing = AGE_WEIGHT if kind == "legado" else 0
    return WordRanking(query, read_bearers(tx, kind, query.weights), ageing)
