"""HTTP and HTML: the board, as pages for a browser on this machine.

telar gives each page's data, and runs the commands that its forms ask for. This module decides
which requests get in, and fills the templates in files/, whose words are in words.toml.
forms.py has the forms, acts.py what they do, and graph.py the graph's geometry.

Every address starts with a secret token, as in http://127.0.0.1:PORT/TOKEN/board. A cookie would
not do, because the browser would also send it to every other port of this machine.
"""

import base64
import functools
import hashlib
import logging
import os
import secrets
import sys
import threading
import time
import webbrowser
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode
from wsgiref.types import StartResponse, WSGIEnvironment

import jinja2

from telar import Row, Speech, TelarError, command_line, speaking, spoken
from telar_extras import beside, table_beside, text_beside
from telar_extras.desk.board import asking, bold, forms, graph
from telar_extras.desk.board.acts import Acts
from telar_extras.desk.board.pages import BoardData

FILES = "files"


# --- From data to HTML ---


@functools.cache
def templates() -> jinja2.Environment:
    phrases: Row = BoardData.phrases()

    def as_shown(value: object) -> object:
        """Applied to all that a template prints, so that no text has invisible characters."""
        if value is None:
            return ""
        if type(value) is str:  # and not its subclass Markup, which is finished HTML
            return phrases["inert"](value.replace("\r\n", "\n"))
        return value

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(beside(__file__, FILES)),
        autoescape=True,
        finalize=as_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        phrases,
        words=phrases["words"] | table_beside(__file__, "words"),
        urlencode=urlencode,
        command_line=command_line,
        to_be_typed=...,
        sign_of=forms.sign_of,
        with_bold=bold.with_bold,
        without_bold=bold.without_bold,
        most_rows=asking.MOST_ROWS,
        growth=asking.GROWTH,
        form_of=forms.form_of,
        can_draw=graph.can_draw,
        tree_of=graph.tree_of,
        drawing_of=graph.drawing_of,
        box_width=graph.BOX_WIDTH,
        box_height=graph.BOX_HEIGHT,
    )
    return environment


def snapshot(page: Mapping[str, object]) -> str:
    """The data of the desk and of the board, as one file of HTML that needs no other."""
    style = text_beside(__file__, FILES, "board.css")
    # The file's content security policy allows this one style sheet, by its hash.
    style_hash = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    template = templates().get_template("snapshot.html")
    return template.render(page, style=style, style_hash=style_hash, asked={}, frozen=True)


# --- Answering a request ---

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}

# The only files that are served as they are, each with its content type.
STATIC_FILES = {
    "board.css": "text/css",
    "icon.svg": "image/svg+xml",
    "board.js": "text/javascript",
    "aim.js": "text/javascript",
    "drafts.js": "text/javascript",
    "leftovers.js": "text/javascript",
    "morph.js": "text/javascript",
    "stale.js": "text/javascript",
}

STATUS_OF_EXIT_CODE = {
    2: HTTPStatus.BAD_REQUEST,
    3: HTTPStatus.FORBIDDEN,
    4: HTTPStatus.CONFLICT,
    5: HTTPStatus.NOT_FOUND,
    6: HTTPStatus.SERVICE_UNAVAILABLE,
}


class Response(NamedTuple):
    status: HTTPStatus
    text: str
    content_type: str = "text/plain"
    location: str | None = None


def status_of(error: TelarError | None) -> HTTPStatus:
    if error is None:
        return HTTPStatus.OK
    return STATUS_OF_EXIT_CODE.get(error.exit_code, HTTPStatus.INTERNAL_SERVER_ERROR)


def form_in(request: WSGIEnvironment) -> dict[str, str]:
    body = request["wsgi.input"].read().decode(errors="replace")
    return {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body)}


@speaking(Speech(is_english=True))
def page_response(data: BoardData, acts: Acts, page: str, request: WSGIEnvironment) -> Response:
    """Act on the request's form, if it has one, and then show the page as that leaves it."""
    done = None
    error = None
    if request["REQUEST_METHOD"] == "POST":
        try:
            done = acts.submit(form_in(request))
        except TelarError as failure:
            error = failure

    asked = dict(parse_qsl(request.get("QUERY_STRING", "")))
    try:
        contents = data.read(page, asked)
        template = templates().get_template(f"{page}.html")
    except TelarError as failure:
        contents = {}
        template = templates().get_template("base.html")  # a page's frame, with only the error
        error = failure

    html = template.render(
        contents,
        is_whole=bool(contents),
        page=page,
        asked=asked,
        person=data.person,
        done=done,
        error=error,
    )
    return Response(status_of(error), html, "text/html")


def is_same_origin(request: WSGIEnvironment) -> bool:
    """Whether no other site's page sent this. A browser always names the origin of a POST."""
    origin: str | None = request.get("HTTP_ORIGIN")
    method: str = request["REQUEST_METHOD"]
    if origin is None:
        return method != "POST"
    return origin == f"http://{request['HTTP_HOST']}"


# --- The server ---

HOST = "127.0.0.1"
MAX_BODY = 4 * 2**20  # bytes: room for telar's longest text, 1 MiB, once it is percent-encoded
TICKET_SECONDS = 60


def new_key() -> str:
    """A token or a ticket."""
    return secrets.token_urlsafe(24)


def has_browser() -> bool:
    """Whether there is a desktop on which to open a browser.

    Without one, `webbrowser` would start a text browser in the board's own terminal.
    """
    if sys.platform == "darwin":
        return True
    return any(os.environ.get(name) for name in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))


class Server:
    """The board, listening on one port of this machine."""

    def __init__(self, data: BoardData, port: int) -> None:
        from waitress.server import TcpWSGIServer

        self.data = data
        self.acts = Acts(data)
        self.token = new_key()
        self.tickets: dict[str, float] = {}  # each lets one request in, until that time
        # Silence waitress: its messages quote a request's path, and so the token.
        logging.getLogger("waitress").addHandler(logging.NullHandler())
        self.waitress = TcpWSGIServer(
            self.application, host=HOST, port=port, max_request_body_size=MAX_BODY, ident="telar"
        )
        _host, self.port = self.waitress.getsockname()
        self.url = self.url_with(self.token)

    def url_with(self, key: str) -> str:
        return f"http://{HOST}:{self.port}/{key}/"

    def run(self, open_browser: bool) -> None:
        """Serve until the process ends."""
        if open_browser and has_browser():
            # Other users can read a program's arguments, so the browser is not given the token.
            address = self.url_with(self.new_ticket())
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        self.waitress.run()

    def new_ticket(self) -> str:
        """A key that works once, and soon: it is answered with a redirection to the token."""
        ticket = new_key()
        self.tickets[ticket] = time.monotonic() + TICKET_SECONDS
        return ticket

    def spend_ticket(self, key: str) -> bool:
        """Whether `key` was a good ticket. It is none from now on."""
        return self.tickets.pop(key, 0) > time.monotonic()

    def is_token(self, key: str) -> bool:
        return secrets.compare_digest(key.encode(errors="replace"), self.token.encode())

    def respond(self, request: WSGIEnvironment) -> Response:
        # Another site can make its own name resolve to this machine, so the name is checked.
        if request.get("HTTP_HOST") not in (f"{HOST}:{self.port}", f"localhost:{self.port}"):
            return Response(HTTPStatus.FORBIDDEN, "That is not this board's host.")
        if not is_same_origin(request):
            return Response(HTTPStatus.FORBIDDEN, "That request does not come from this board.")

        key, slash, name = request["PATH_INFO"].removeprefix("/").partition("/")
        is_ticket = self.spend_ticket(key)
        if not (is_ticket or self.is_token(key)):
            remedy = spoken(
                "Open the whole address that `telar tablero` printed. Each run has its own."
            )
            return Response(HTTPStatus.FORBIDDEN, remedy)
        if request["REQUEST_METHOD"] not in ("GET", "HEAD", "POST"):
            return Response(HTTPStatus.METHOD_NOT_ALLOWED, "The board takes GET and POST.")

        if is_ticket or not slash:  # the pages' links are relative, and need /TOKEN/ in full
            return Response(HTTPStatus.SEE_OTHER, "", location=f"/{self.token}/")
        if name in STATIC_FILES:
            return Response(HTTPStatus.OK, text_beside(__file__, FILES, name), STATIC_FILES[name])
        page = name or "desk"
        if page not in self.data.pages:
            return Response(HTTPStatus.NOT_FOUND, "The board has no such page.")
        return page_response(self.data, self.acts, page, request)

    def application(self, request: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        """What waitress calls with each request."""
        response = self.respond(request)
        headers = SECURITY_HEADERS | {"Content-Type": f"{response.content_type}; charset=utf-8"}
        if response.location:
            headers["Location"] = response.location
        start_response(f"{response.status.value} {response.status.phrase}", list(headers.items()))
        if request["REQUEST_METHOD"] == "HEAD":
            return []
        return [response.text.encode(errors="replace")]


def listen(data: BoardData, port: int) -> Server:
    """Take a port, or any free one for 0. It raises OSError if the port cannot be had."""
    return Server(data, port)
