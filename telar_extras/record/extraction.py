"""Extraction: an agent's reading of a source."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, NotRequired, TypedDict

from telar import (
    ACCUMULATING,
    GUARDED,
    INPUT_FILE,
    NAME,
    NODE_TYPES,
    READ,
    RECORD,
    Alert,
    Assertion,
    BadInput,
    Claim,
    Conflict,
    Fact,
    Heading,
    InputFile,
    Later,
    Likeness,
    Names,
    Naming,
    Node,
    NodeType,
    Outcome,
    Rivalries,
    Row,
    Slotted,
    Source,
    Twin,
    Tx,
    add_alias,
    arg,
    choose,
    clip,
    depth_first,
    distinct,
    draft_fact,
    echo,
    english,
    fact_numbers,
    fact_period,
    find_source,
    ids_of,
    keywords,
    likeness,
    listed,
    load,
    load_facts,
    made_name,
    name_key,
    name_taken,
    named,
    names_of,
    noted_fact,
    open_link,
    opt,
    plural,
    present,
    sketch,
    slot_name,
    slot_words,
    slug,
    some,
    spoken,
    squeeze,
    store_claim,
    store_node,
    taken_names,
    token,
    tx_command,
    usable,
    valid_text,
    valid_title,
    vocabulary,
    when,
)
from telar_extras.record.duplicates import possible_duplicates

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
        ask = """SELECT n.raiz, r.clave, r.id, r.alcance
            FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN alias r ON r.nodo = n.id
            WHERE n.raiz IN %s AND r.baja IS NULL"""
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


def propose(tx: Tx, file: InputFile, source: Source) -> Later[Extraction]:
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
    facts = load_facts(
        tx,
        """SELECT r.id
        FROM nodo n FORCE INDEX (por_raiz) STRAIGHT_JOIN dato r ON r.nodo = n.id
        WHERE n.raiz IN %s""",
        subjects.nodes,
    )
    known = {_statement(fact) for fact in facts if fact.fuente == source["nombre"]}
    stored: list[tuple[int, Fact]] = []  # each with its line
    for proposal in proposals:
        with file.blame(proposal.line):
            node = subjects.of(proposal)
            claim = proposal.claim._replace(fuente=source)
            new = draft_fact(tx, node, claim)._replace(cita=claim.cita)
            if _statement(new) not in known:
                known.add(_statement(new))
                stored.append((proposal.line, new._replace(id=store_claim(tx, node.id, claim))))
    return Later(report)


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

    def run(self) -> "Comparison":
        """Match the lines of the two readings, and record each difference.

        The surest steps come first, and all of them first among subjects with the same name.
        """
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
        """Whether two lines may be about one subject.

        Two names that both readings use are two things, unless one is the other's alias.
        """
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
        subject += f" {spoken('desde')} {when(proposed['desde'])}"
    if proposed["hasta"]:
        subject += f" {spoken('hasta')} {when(proposed['hasta'])}"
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


@tx_command("proponer", RECORD, GUARDED, show_proposal, bulk=True)
def cmd_proponer(
    tx: Tx,
    fichero: InputFile = arg(INPUT_FILE),
    fuente: str = opt("The stored source that was read.", NAME),
) -> Later[Extraction]:
    """Store a reading of a source, checking its quotes.

    FICHERO has a JSON object on each line: sujeto, tipo, predicado and valor, and optionally
    aspecto, alias, desde, hasta and cita. A collision becomes a contradiction.

    $ telar proponer reading.jsonl --fuente yard-interview
    """
    return propose(tx, fichero, find_source(tx, fuente))


@tx_command("converger", RECORD, READ, show_comparison, bulk=True)
def cmd_converger(
    tx: Tx, a: InputFile = arg(INPUT_FILE), b: InputFile = arg(INPUT_FILE)
) -> Outcome[Convergence]:
    """Report how two readings differ; exit 4 if they do.

    It stores nothing, and never chooses.

    $ telar converger first.jsonl second.jsonl
    """
    return converge(tx, a, b)
