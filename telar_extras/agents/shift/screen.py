"""What a shift shows while it runs."""

import contextlib
import os
import sys
import time
from collections.abc import Collection
from datetime import UTC, datetime

from telar import Console, clip, duration, render, screen_width, to_local
from telar_extras.agents.shift.tries import Ending, Try

ENDING_PHRASES: dict[Ending, str] = {
    "cerrado": "closed",
    "descartado": "discarded",
    "espera": "waits",
    "fallido": "failed",
    "interrumpido": "given back",
    "quitado": "taken from the shift",
}


class EventLines:
    """A line for each event."""

    def __init__(self, console: Console) -> None:
        self.console = console

    def _say(self, text: str) -> None:
        now = to_local(datetime.now(UTC).replace(tzinfo=None))
        with contextlib.suppress(OSError):  # its terminal may have gone
            self.console.say(f"{now:%H:%M:%S} {text}")

    def started(self, attempt: Try) -> None:
        self._say(f"{attempt.job.nombre}: started, as {attempt.caller.session}")

    def ended(self, attempt: Try) -> None:
        line = f"{attempt.job.nombre}: {ENDING_PHRASES[attempt.ending]}"
        line += f" after {duration(attempt.seconds)}"
        self._say(f"{line}: {clip(attempt.reason, 200)}" if attempt.reason else line)

    def refresh(self, running: Collection[Try]) -> None:
        pass


class LiveLines(EventLines):
    """On a terminal: a line for each ending, and under those, who is on what."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self.height = 0  # of what is to be drawn over

    def _draw(self, lines: list[str]) -> None:
        erase = f"\x1b[{self.height}F\x1b[J" if self.height else ""
        self.height = len(lines)
        with contextlib.suppress(OSError):
            sys.stderr.write(erase + render(lines))
            sys.stderr.flush()

    def started(self, attempt: Try) -> None:
        pass

    def ended(self, attempt: Try) -> None:
        self._draw([])
        super().ended(attempt)

    def refresh(self, running: Collection[Try]) -> None:
        lines = []
        for attempt in running:
            elapsed = duration(time.monotonic() - attempt.began)
            line = f"{attempt.caller.session}  {elapsed:>5}  {attempt.job.nombre}"
            lines.append("  " + clip(line, screen_width() - 3))
        self._draw(lines)


def screen_for(console: Console) -> EventLines:
    is_live = console.raw and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
    return LiveLines(console) if is_live else EventLines(console)
