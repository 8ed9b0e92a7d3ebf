"""What the readers of JSON and YAML share: one spelling for keys, and one shape for lists."""

from collections.abc import Iterable

from telar import Row


def bare_keys(record: object) -> Row:
    """With closedAt and closed_at both as closedat. What is no object has no keys."""
    if not isinstance(record, dict):
        return {}
    return {str(key).lower().replace("_", ""): value for key, value in record.items()}


def has_keys(record: Row, *choices: Iterable[str]) -> bool:
    """Whether a record has all the bare keys of any one of these sets."""
    keys = set(bare_keys(record))
    return any(keys.issuperset(wanted) for wanted in choices)


def members(value: object) -> list[Row]:
    """The objects in a field that has one, a list, or GraphQL's {"nodes": […]}, with bare keys.

    Anything else in such a list is taken for a name.
    """
    found = bare_keys(value).get("nodes", value)
    if found is None:
        return []
    entries = found if isinstance(found, list) else [found]
    return [bare_keys(entry) if isinstance(entry, dict) else {"name": entry} for entry in entries]
