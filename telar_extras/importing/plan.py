"""A plan in JSON Lines."""

from collections import Counter
from collections.abc import Iterable, Iterator

from telar import (
    NODE_FLAGS,
    NODE_TYPES,
    PREDICATES,
    RELATIONS,
    TEXT,
    BadInput,
    Checkout,
    File,
    InputFile,
    Param,
    Row,
    Trace,
    TraceType,
    as_text,
    choose,
    echo,
    edited_body,
    english,
    english_for,
    file_traces,
    first_body,
    first_of,
    given_fields,
    listed,
    name_key,
    near,
    near_hint,
    repository,
    some,
    spoken,
    token,
    valid_path,
    valid_text,
    valid_title,
    word_spelt,
    working_lease,
)
from telar_extras.importing.importer import Importer
from telar_extras.importing.items import Item

PAST_KEYS = ("ficheros", "creado", "cerrado", "resultado", "leccion")  # for work already done


KEYS = ("titulo", "tipo", *NODE_FLAGS, *PAST_KEYS)
MORE_ENGLISH = {"files": "ficheros", "created": "creado", "closed": "cerrado", "tags": "etiqueta"}


def plan_key(typed: str) -> str | None:
    """Which of a plan's keys this is, in Spanish or English."""
    word = token(typed)
    if word in KEYS:
        return word
    twins = (key for key in KEYS if word in map(token, english_for(key, "flags", "relations")))
    return first_of(twins) or MORE_ENGLISH.get(word)


def _plan_value(name: str, value: object) -> object:
    """One key's value, checked as the flag of that name is."""
    param = NODE_FLAGS.get(name, Param(TEXT, many=name in ("ficheros", "leccion")))
    if param.kind is None or (name == "cerrado" and isinstance(value, bool)):
        if not isinstance(value, bool):
            raise BadInput(f"its {spoken(name)} is not true or false", "Mend that line.")
        return value
    if any(type(part) not in (str, int) for part in listed(value)):
        raise BadInput(f"its {spoken(name)} is not text", "Give a text, or a list of texts.")
    texts = [valid_text(str(part), f"Its {spoken(name)}") for part in listed(value)]
    try:
        values = tuple(map(param.kind.read, texts))
    except ValueError as error:
        raise BadInput(f"its {spoken(name)}: {error}", "Mend that line.") from None
    if param.many:
        return values
    if len(values) > 1:
        raise BadInput(f"it has {len(values)} values of {spoken(name)}", "Give one.")
    return values[0]


def _plan_fields(record: Row) -> Row:
    fields = {}
    for typed, value in record.items():
        key = plan_key(typed)
        if key is None:
            keys = f"The keys are titulo, tipo, the flags of `telar nuevo`, and {some(PAST_KEYS)}."
            remedy = near_hint(near(typed, list(map(spoken, KEYS)))) + spoken(keys)
            raise BadInput(f"it has an unknown key, {echo(typed)}", remedy)
        if key in fields:
            raise BadInput(f"it gives {spoken(key)} twice", f"Leave {echo(typed)} out.")
        if value not in (None, "", []):
            fields[key] = _plan_value(key, value)
    return fields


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
        raise BadInput(f"a {english(kind)} has no {spoken(some(only_for_jobs))}", "Only a job has.")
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
    """A plan's lines, people first: a rule needs those who approve it to be there already."""
    for people in (True, False):
        for line, record in file.objects():
            kind = as_text(record.get("tipo") or record.get("type"))
            if people == (word_spelt(kind, NODE_TYPES) == "persona"):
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
        known = importer.known.get(importer.stored_id(item.key))
        if known and not item.name and importer.repo and known.repo not in ("", importer.repo):
            item.key += f" in {importer.repo}"  # the same words, but another repository's work
        if not item.closed and not importer.recognise(item):
            if lease and lease.live(tx.now):
                item.links.append(("nace_de", str(lease.nodo)))
            if resource and item.kind == "trabajo":
                item.links.append(("usa", str(resource)))
        yield item
