"""The JSON of Trello, GitLab, Jira, Linear and Todoist, which is recognised only to be refused.

Their records look enough like GitHub's or Beads' to be misread as those. This reader is asked
first, so that the user is told which tool wrote the file and what to export instead.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from telar import BadInput, NodeType
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.trackers.records import has_keys

FORMAT = "unread_json"
KINDS: Sequence[NodeType] = ()


class Tracker(NamedTuple):
    name: str
    signs: list[tuple[str, ...]]  # a record of its JSON has all the bare keys of one of these
    remedy: str = "Export it as CSV, which telar does read."


TRACKERS = [
    Tracker("Trello", [("cards", "lists"), ("idlist",)]),
    Tracker("GitLab", [("iid", "title")]),
    Tracker("Jira", [("issues", "startat"), ("issues", "islast"), ("key", "fields")]),
    Tracker("Linear", [("identifier", "title")]),
    Tracker("Todoist", [("content", "projectid"), ("items", "projects")], "Save its tasks as CSV."),
]


def recognises(reading: Reading) -> bool:
    """Never true: a file of one of these trackers is refused, and any other is passed on."""
    if "_type" in reading.sample:  # Beads' own mark, which outweighs any of the signs
        return False
    for tracker in TRACKERS:
        if has_keys(reading.sample, *tracker.signs):
            message = f"{reading.file.name} is JSON from {tracker.name}, which telar does not read."
            raise BadInput(message, tracker.remedy)
    return False


def read(reading: Reading) -> Iterator[Item]:
    """Nothing is ever recognised, so there is nothing to read."""
    return iter(())
