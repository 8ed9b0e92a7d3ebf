"""How the rows of a spreadsheet are told apart, and what its links may call each.

An item's key is how a later import knows it again, so the way that keys are made must not change.
"""

import re
from collections import Counter

from telar import BadInput, echo, name_key, slug, spoken
from telar_extras.importing.items import Item, Reading
from telar_extras.importing.sheets.cells import SortedRow
from telar_extras.importing.sheets.columns import Columns

ROUNDED_ID = r"\dE\+\d"  # 9.5E+13, which is what a spreadsheet leaves of a long number
RETITLED_NOTE = (
    "A row with only a number for its id is known by its title,"
    " so one that was retitled came in as new."
)


class TeamIds:
    """In a team's own sheet, a row is known by its name or, with none, by its title."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.seen: Counter[str] = Counter()
        reading.links_go_by_name = True

    def new_item(self, row: SortedRow, cells: list[str]) -> Item:
        number = row.first("id")
        title = row.first("titulo") or row.first("nombre")
        name = self._name_of(row)
        key = self._key(row, name, title)
        if not title:
            remedy = spoken("Write one. If another column has the titles: --columna titulo=HEADER.")
            raise BadInput("The title is blank", remedy)
        item = Item(row.line, key, title, row.source(), row.kind)
        item.name = name
        item.extras = dict(row.extras)
        if number != name:
            item.extras["id"] = number
        if item.extras.get("id"):
            self.reading.update_note = RETITLED_NOTE
        if row.kind != "trabajo":
            item.same_as = name or slug(title)
        nicknames = self.reading.nicknames
        for nickname in {name_key(text) for text in (name, title, number) if text}:
            nicknames[nickname] = None if nickname in nicknames else key
        return item

    @staticmethod
    def _name_of(row: SortedRow) -> str:
        """Its nombre, or else an id that is more than a number."""
        name = row.first("nombre")
        is_really_a_title = " " in name and not row.first("titulo")  # Ana Pérez
        if name and not is_really_a_title:
            return name
        number = row.first("id")
        return "" if number.isdigit() else number

    def _key(self, row: SortedRow, name: str, title: str) -> str:
        """Rows may share a title, and are then told apart by their order; but not a name."""
        known_by = "name" if name else "title"
        key = f"{row.kind}:{known_by}:{name_key(name or title)}"
        self.seen[key] += 1
        if name and self.seen[key] > 1:
            remedy = spoken(
                "Give each row its own, or say that it is the title: --columna titulo=HEADER."
            )
            raise BadInput(f"an earlier row has the name {echo(name)} too", remedy)
        return f"{key}:{self.seen[key]}"


class TrackerIds:
    """In a tracker's export, a row is known by its name, such as SHOP-7, or by its number."""

    def __init__(self, reading: Reading, columns: Columns) -> None:
        self.reading = reading
        self.columns = columns
        self.first_titles: dict[str, str] = {}  # by id, the title of the first row that had it
        self.without_id: Counter[str] = Counter()  # by title
        self.latest: dict[str, str] = {}  # by a title's name_key, the last row that had it
        self.branch: list[str] = []  # in a tree, the keys from its top down to the last row
        reading.ids = "global" if "nombre" in columns.fields else "local"

    def new_item(self, row: SortedRow, cells: list[str]) -> Item:
        """The item for a row. It also replaces the row's `parte_de` with its parent's key."""
        title = row.first("titulo")
        name = row.first("nombre")
        number = row.first("id")
        if re.search(ROUNDED_ID, number):
            number = ""
        key = (name or number).upper()
        if not key or self.first_titles.setdefault(key, title) != title:
            key = self._key_by_title(title)
            name = number = ""
        item = Item(row.line, key, title, row.source())
        item.extras = dict(row.extras)
        if name or number:
            item.name = name or f"{self.reading.source}-{number}"
        above = self._place_in_tree(key, cells)
        row.values["parte_de"] = self._named_parent(row) or above
        self._remember(key, title, name, number)
        return item

    def _key_by_title(self, title: str) -> str:
        self.reading.warn("Some rows have no id of their own, and are known by their titles.")
        self.without_id[title] += 1
        return f"{name_key(title)}:{self.without_id[title]}"

    def _named_parent(self, row: SortedRow) -> list[str]:
        """A parent that is named by its title is the nearest row above with that title."""
        parent = row.first("parte_de")
        if not parent:
            return []
        return [self.latest.get(name_key(parent), parent.lstrip("#"))]

    def _place_in_tree(self, key: str, cells: list[str]) -> list[str]:
        """Azure DevOps has a column of titles for each level. Gives the row's parent, if any."""
        levels = self.columns.cells_of(cells, "titulo")
        depth = next(level for level, title in enumerate(levels) if title)
        self.branch[depth:] = [key]
        return self.branch[-2:-1]

    def _remember(self, key: str, title: str, name: str, number: str) -> None:
        """Note what a link may call a row: any of these, but not a title that two rows have."""
        nicknames = self.reading.nicknames
        title_key = name_key(title)
        nicknames[title_key] = None if title_key in self.latest else key
        for text in filter(None, (name, number)):
            nicknames[name_key(text)] = key
        self.latest[title_key] = key
