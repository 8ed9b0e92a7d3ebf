"""What the readers of JSON and YAML share: one spelling for keys, and one shape for lists."""

from collections.abc import Iterable

from telar import Row


def bare_keys(record: object) -> Row:
    """The record with its keys in lower case and without _: closedAt and closed_at are closedat.

    What is not an object has no keys.
    """
    if not isinstance(record, dict):
        return {}
    return {str(key).lower().replace("_", ""): value for key, value in record.items()}


def has_keys(record: Row, *choices: Iterable[str]) -> bool:
    """Whether a record has all the bare keys of any one of these sets."""
    keys = set(bare_keys(record))
    return any(keys.issuperset(wanted) for wanted in choices)


def is_surely_beads(record: Row) -> bool:
    """Whether a record has what only Beads writes.

    Beads is asked last, since it also takes a bare id and title. A reader that is asked before it
    leaves these records alone, whatever other keys they have.
    """
    return "_type" in record or has_keys(record, ("id", "title", "issuetype", "status"))


def one_or_many(value: object) -> list[object]:
    """No value, one or a list, as a list. Unlike `as_list`, it does not split a text at commas."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def members(value: object) -> list[Row]:
    """The objects in a field that has one, a list, or GraphQL's {"nodes": […]}, with bare keys.

    Anything else in such a list is taken for a name.
    """
    entries = one_or_many(bare_keys(value).get("nodes", value))
    return [bare_keys(entry) if isinstance(entry, dict) else {"name": entry} for entry in entries]
