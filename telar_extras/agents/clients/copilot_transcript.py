"""Copilot CLI's transcript, a JSON record on each line. Only it has a turn's last message."""

import json
import os
import time
from datetime import datetime

from telar import as_text
from telar_extras.agents.clients.hook_format import object_at

TAIL = 200_000  # bytes in which to look
MESSAGE = b'{"type":"assistant.message"'  # how the record of one starts
PAUSE = 0.05  # seconds
MOST_PAUSES = 20


def last_message(path: str, ended: str) -> str:
    """That of the turn which `ended` at this time. Nothing, if it cannot be read."""
    try:
        for line in reversed(_lines_until(path, ended)):
            if line.startswith(MESSAGE):
                return as_text(object_at(json.loads(line), "data").get("content"))
    except (OSError, ValueError):
        pass  # the turn ends all the same, with no note
    return ""


def _lines_until(path: str, ended: str) -> list[bytes]:
    """The file is written about a tenth of a second late, so wait for the record of this hook."""
    milliseconds = round(datetime.fromisoformat(ended).timestamp() * 1000)
    for _ in range(MOST_PAUSES):
        with open(path, "rb") as stream:
            stream.seek(max(0, os.path.getsize(path) - TAIL))
            tail = stream.read()
        if f'"timestamp":{milliseconds}'.encode() in tail:
            return tail.splitlines()
        time.sleep(PAUSE)
    return []
