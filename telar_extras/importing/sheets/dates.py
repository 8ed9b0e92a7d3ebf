"""Dates as spreadsheets and trackers write them, respelled so that telar can read them."""

import re
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta

from telar import DAY_END, DAY_START
from telar_extras.importing.items import NO_VALUE, DateOrder, Reading
from telar_extras.importing.sheets.columns import Columns, header_word
from telar_extras.importing.sheets.rows import Header, rows_of
from telar_extras.importing.sheets.tools import SheetTool

DATE_FIELDS = ("vence", "no_antes", "creado", "tocado", "cerrado", "descartado", "comentario")

DAY_ZERO = date(1899, 12, 30)  # from which a spreadsheet counts days
DAY_COUNT = r"(?P<days>[2-7][0-9]{4})([.,][0-9]+)?"  # 47544, or 47544,5 with a time of day

# The 03/04/ of 03/04/2027, which may start with its day or with its month.
NUMERIC_DATE = re.compile(
    r"(?P<first>[0-9]{1,2})(?P<mark>[/.-])(?P<second>[0-9]{1,2})(?P=mark)(?=[0-9]{2})"
)

DAY_AND_MONTH = r"[0-9]{1,2}(?P<mark>[/.-])\w+\.?(?P=mark)"  # 04/02/, 04/Feb/ or 4-feb.-
SHORT_YEAR = rf"(?P<start>{DAY_AND_MONTH})(?P<rest>[0-9]{{2}}( .*)?)"  # 04/Feb/26 2:15 PM

# What is dropped from `Thu Mar 04 2027 10:00:00 GMT+0100 (CET)`, and from `March 1 → March 4`.
WEEKDAY = r"^\w{3},? (?=\w{3} \d|\d+ \w{3})"
ZONE_NAME = r" ?\(.*\)$"
GMT_BEFORE_OFFSET = r"GMT(?=[+-])"
START_OF_RANGE = r"^.*→ "
CLUTTER = "|".join([WEEKDAY, ZONE_NAME, GMT_BEFORE_OFFSET, START_OF_RANGE])

DOTTED_AM_PM = r"(?i)\b([ap])\.\s?m\."  # p. m.

MIDNIGHT = r"12:00(:00)? ?am|0?0:00(:00)?(\.0+)?"  # 12:00 AM, or 00:00:00.000
ZONE = r"z|utc|[+-][\d:]+"  # Z, or +01:00
AT_MIDNIGHT = rf"(?i)[ T]({MIDNIGHT})( ?({ZONE}))?$"


def _order_shown_by(cells: Iterable[str]) -> DateOrder | None:
    """The first date with a number over 12 shows where the day is."""
    for cell in cells:
        numeric = NUMERIC_DATE.match(cell)
        if numeric and int(numeric["first"]) > 12:
            return "dia"
        if numeric and int(numeric["second"]) > 12:
            return "mes"
    return None


def _tools_order(reading: Reading, header: Header, columns: Columns, tool: SheetTool) -> DateOrder:
    """A tracker writes dates as its user's settings say, so they outweigh its usual order."""
    for row in rows_of(reading.file, header.delimiter):
        if shown := _order_shown_by(columns.cells_of(row.cells, *DATE_FIELDS)):
            return shown
    if any(header_word(cell) in tool.month_first for cell in header.cells):
        return "mes"
    return "dia"


def _respelled(text: str) -> str:
    if count := re.fullmatch(DAY_COUNT, text):
        return str(DAY_ZERO + timedelta(days=int(count["days"])))
    text = re.sub(CLUTTER, "", text[:100])
    return re.sub(DOTTED_AM_PM, r"\1m", text).replace("GMT", "UTC")


class SheetDates:
    """Reads the dates of one sheet, which all have their day and month in the same order."""

    def __init__(
        self, reading: Reading, header: Header, columns: Columns, tool: SheetTool | None
    ) -> None:
        self.reading = reading
        self.tool = tool
        self.order: DateOrder = reading.order or "dia"
        if tool and not reading.order:
            self.order = _tools_order(reading, header, columns, tool)
        reading.order = None  # the report gives the order only if some date needs it

    def read(self, text: str, edge: time = DAY_START) -> datetime | None:
        """A day alone means its `edge`. What is no date raises BadInput."""
        if not text:
            return None
        text = self._day_first(_respelled(text))
        if short := re.fullmatch(SHORT_YEAR, text):
            text = f"{short['start']}20{short['rest']}"
        if self.tool and edge == DAY_END:  # a tracker writes a due day as its first moment
            text = re.sub(AT_MIDNIGHT, "", text)
        if text.lower() in NO_VALUE:
            return None
        return self.reading.limit(text, edge)

    def _day_first(self, text: str) -> str:
        numeric = NUMERIC_DATE.match(text)
        if not numeric:
            return text
        self.reading.order = self.order
        if self.order == "dia":
            return text
        return f"{numeric['second']}/{numeric['first']}/{text[numeric.end() :]}"
