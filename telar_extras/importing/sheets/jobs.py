"""What a spreadsheet's row says of a job: its dates, people, texts, relations and state."""

import contextlib
import html
import re
from datetime import datetime, time

from telar import DAY_END, DAY_START, BadInput, as_list, spoken, token
from telar_extras.importing.items import Item, Reading, meaning, plain_word
from telar_extras.importing.sheets.cells import SortedRow
from telar_extras.importing.sheets.dates import SheetDates
from telar_extras.importing.sheets.tools import SheetTool

# How a column such as Done is ticked, or is not.
YES = ("yes", "y", "true", "1", "x", "si", "verdadero", "checked", "done", "hecho", "✓", "✔", "✅")
NO = ("no", "n", "false", "0", "falso", "unchecked")
ENDED = ("cerrado", "descartado")

# 04/Feb/26 2:15 PM;ana;The text, which may have several lines
JIRA_COMMENT = r"(?s)(?P<date>\d[^;\n]{5,30});(?P<author>[^;\n]{0,200});(?P<text>.*)"

# Redmine's `Blocked by #12, Follows (2 days) #7`.
PHRASE = r"(?P<phrase>[^,#(]*)"
DELAY = r"\([^()#]*\) ?"
RELATED_ISSUE = rf"(?:^|,){PHRASE}(?:{DELAY})?#(?P<number>\d+)"

LINE_BREAK_TAG = r"(?i)<(br|/p|/div|/li|/h\d)\b[^<>]*>"  # <br/>, </p>
STYLE_TAG = r"(?i)</?(a|b|i|u|p|div|span|ul|ol|li|em|strong|code|pre|font|h\d)\b[^<>]*>"  # <b>


def without_markup(text: str) -> str:
    lines = re.sub(LINE_BREAK_TAG, "\n", text)
    return html.unescape(re.sub(STYLE_TAG, "", lines)).strip()


class JobFiller:
    """Fills in the jobs of one sheet. `tool` is None for a team's own."""

    def __init__(self, reading: Reading, tool: SheetTool | None, dates: SheetDates) -> None:
        self.reading = reading
        self.tool = tool
        self.dates = dates

    def fill(self, item: Item, row: SortedRow) -> None:
        item.body["resumen"] = "\n".join(row.all("resumen"))
        item.created = self._past_date(item, row, "creado")
        item.author = row.first("autor").partition(" <")[0]  # Ana <ana@example.com>
        item.body["vence"] = self._planned_date(row, "vence", DAY_END)
        item.defer(self._planned_date(row, "no_antes", DAY_START))
        if self.tool and self.tool.shared_work:
            item.assign(as_list(row.first("responsable")))
        else:
            item.assign(row.all("responsable"))
        self.reading.set_priority(item, row.first("prioridad"))
        for text in row.all("encargo", "descripcion"):
            item.say("encargo", without_markup(text) if self.tool and self.tool.html else text)
        for text in row.all("comentario"):
            self._add_comment(item, text)
        self._add_relations(item, row.first("relaciones"))
        self._set_state(item, row)

    def _planned_date(self, row: SortedRow, field: str, edge: time) -> datetime | None:
        """A date that decides when a job is offered. One that cannot be read refuses the file."""
        try:
            return self.dates.read(row.first(field), edge)
        except BadInput as error:
            remedy = spoken(
                "Say which comes first, with --fechas dia or --fechas mes;"
                " or write it as 2026-12-25."
            )
            raise BadInput(f"its {field}, {error.message}", remedy) from None

    def _past_date(self, item: Item, row: SortedRow, field: str) -> datetime | None:
        """When something happened. One that cannot be read is kept among the extras."""
        try:
            return self.dates.read(row.first(field))
        except BadInput:
            item.extras[field] = row.first(field)
            self.reading.warn(
                f"Some values of {field} are neither a date nor yes or no,"
                " and were only kept in the log."
            )
            return None

    def _add_comment(self, item: Item, text: str) -> None:
        if comment := re.fullmatch(JIRA_COMMENT, text):
            with contextlib.suppress(BadInput):  # it only looked like a date
                written = self.dates.read(comment["date"])
                item.say("accion", comment["text"], written, comment["author"])
                return
        item.say("accion", text)

    def _add_relations(self, item: Item, cell: str) -> None:
        """A relation that telar lacks keeps its own phrase, for the report."""
        known = self.tool.relations if self.tool else {}
        for related in re.finditer(RELATED_ISSUE, cell):
            phrase = related["phrase"]
            relation = meaning(plain_word(phrase), known) or phrase.strip()
            item.links.append((relation, related["number"]))

    def _set_state(self, item: Item, row: SortedRow) -> None:
        status = row.first("estado")
        touched = item.updated = self._past_date(item, row, "tocado")
        done = self._ending(item, row, "cerrado", touched)
        dropped = self._ending(item, row, "descartado", touched)
        state = self._state(row, is_done=bool(done), is_dropped=bool(dropped))
        if row.first("categoria") and not self._meaning_of(status):
            item.tags.append(token(status))  # a team's own status, such as QA
        says_blocked = state == "aparcado" and token(status).startswith("blo")  # or bloqueado
        if says_blocked and "bloqueado_por" in dict(item.links):
            state = "pendiente"  # its blockers will free it, so it need not be parked
        if done and state not in ENDED and not self.tool:
            self.reading.warn("Some rows have a completion and an open state. They came in open.")
        item.started = bool(row.first("empezado")) and state is None
        self.reading.set_status(item, status, done or dropped or touched, state)

    def _ending(
        self, item: Item, row: SortedRow, field: str, touched: datetime | None
    ) -> datetime | None:
        """When it was closed or discarded, from a cell that has a date, or only yes or no."""
        word = plain_word(row.first(field))
        if word in NO:
            return None
        if word in YES:
            return touched or item.created or self.reading.now
        return self._past_date(item, row, field)

    def _meaning_of(self, status: str) -> str | None:
        return self.reading.understood("states", plain_word(status))

    def _state(self, row: SortedRow, is_done: bool, is_dropped: bool) -> str | None:
        """Weigh the columns that speak of a job's state.

        A status's category is surer than the status, but no category means discarded or parked.
        Both are surer than a resolution or a closing date, which stay on a job that was reopened.
        """
        status = self._meaning_of(row.first("estado"))
        category = self._meaning_of(row.first("categoria"))
        resolution = self._meaning_of(row.first("resolucion"))
        if self.tool and plain_word(row.first("resolucion")) in self.tool.dropped:
            resolution = "descartado"
        if status == "descartado" or (status == "aparcado" and category != "cerrado"):
            return status
        state = category or status
        if state is None and (is_done or resolution in ENDED):
            state = "cerrado"
        if state == "cerrado":
            return "descartado" if resolution == "descartado" else "cerrado"
        return "descartado" if is_dropped else state
