"""A running `telar tablero`, and plain requests to it."""

import http.client
import json
import re
import signal
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

# Those that show the texts of the job `paint` or the resource `web1`, and then the rest.
TEXT_PAGES = ["", "board", "graph", "graph?nodo=web1", "lessons", "list"]
TEXT_PAGES += ["node?nodo=paint", "node?nodo=web1", "search?q=coat"]
PAGES = [*TEXT_PAGES, "node?nodo=deploy", "node?nodo=drop", "node?nodo=ana", "search"]
PAGES += ["search?q=%232", "list?tipo=regla"]


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str


class ServedBoard:
    def __init__(self, agent, flags=""):
        self.process = agent.spawn(f"tablero --json {flags}")
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.url = json.loads(line)["url"]
        self.host, self.root = urlsplit(self.url)[1:3]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=30)

    def request(self, page="", form=None, root=None, **headers):
        """With a form, a POST from the board's own page. A header given as None is left out."""
        sent = ({"Origin": f"http://{self.host}"} if form else {}) | headers
        connection = http.client.HTTPConnection(self.host, timeout=60)
        path, body = (root or self.root) + page, form and urlencode(form)
        connection.request("POST" if form else "GET", path, body, {name: each for name, each in sent.items() if each})
        response = connection.getresponse()
        found = Answer(response.status, dict(response.getheaders()), response.read().decode())
        connection.close()
        return found

    def press(self, command, **fields):
        """Send a form, as the button with that command does."""
        return self.request(form={"command": f"telar {command}", **fields})

    def peak(self):
        """In MB."""
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024
