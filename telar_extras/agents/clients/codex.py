"""Codex: where it looks for hooks, how it comes to trust them, and its config.toml.

Its sandbox keeps an agent's shell from the database, so it is also given telar's MCP server.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from telar import Checkout, Row, compact, was_asked_in_english
from telar_extras.agents.clients import hook_format, setup
from telar_extras.agents.clients.hook_settings import (
    Hooks,
    InstalledHook,
    read_settings,
    telar_program,
)
from telar_extras.agents.clients.text_blocks import with_block, without_block
from telar_extras.agents.events import AgentEvent
from telar_extras.agents.installing import Editor

if TYPE_CHECKING:
    from tomlkit import TOMLDocument
    from tomlkit.container import Container
    from tomlkit.items import Table

ALWAYS_DIAGNOSED = True
ROOM = 6_000  # bytes; past 2,500 tokens of four bytes, it cuts out the middle
ADVICE = (
    "The sandbox keeps the shell from telar's database. Use the tools of the MCP server `telar`"
    " instead. Its tool `telar` takes any command line that has no tool of its own."
)

HOOKS = Hooks(
    client="codex",
    timeouts={
        "SessionStart": 10,
        "PreToolUse": 10,
        "PostToolUse": 10,
        "PostCompact": 10,
        "Stop": 10,
        "SubagentStart": 10,
        "SubagentStop": 10,
        "SessionEnd": 3,  # it allows no more, and warns of a longer one
    },
    tools={"PreToolUse": ("Bash", "apply_patch"), "PostToolUse": ("Bash",)},
)
HOOKS_FILE = ".codex/hooks.json"
CONFIG_FILE = ".codex/config.toml"

OUR_MARK = "# telar ganchos"  # after [mcp_servers.telar], it tells telar's table from a user's
# Or Codex would begin after a second, without the tools of a server that is not yet up.
WAITING = f"mcp_optional_startup_grace_ms = 0  {OUR_MARK}\n"
# Codex passes a server no variables but those that it is told to.
SERVER_VARIABLES = [
    "TELAR_HOME", "TELAR_URL", "TELAR_SESION", "TELAR_ETIQUETA", "TELAR_CLAVE", "TELAR_ZONA",
    "TELAR_ESPERA", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME", "TZ",
]  # fmt: skip

NEXT_STEP = "Codex: open it here, and trust the folder, and the hooks in /hooks, or it skips them."
INNER_CAPITAL = "(?<=.)([A-Z])"  # the T and the U of PreToolUse


def _home() -> str:
    return os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")


def _main_of(checkout: Checkout) -> str:
    """The folder from which it takes hooks, even in a worktree.

    A bare repository has no main checkout. But if it is shop/.bare, and the file shop/.git leads to
    it, Codex takes shop for one.
    """
    store = setup.git_path(checkout.folder, "--git-common-dir")
    if store and setup.lacks_main_checkout(checkout):
        above = os.path.dirname(store)
        if os.path.isfile(f"{above}/.git") and setup.git_path(above, "--git-dir") == store:
            return above
    return checkout.main


# Answering its hooks


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def read_event(payload: Row) -> AgentEvent | None:
    event = hook_format.read_event(payload)
    return event and event._replace(is_followed=True)


reply = hook_format.reply


# Installing them


def files(folder: str, checkout: Checkout | None) -> dict[str, Editor]:
    editors: dict[str, Editor] = {
        os.path.join(folder, HOOKS_FILE): HOOKS.edit,
        os.path.join(folder, CONFIG_FILE): _edited_config,
    }
    if checkout and checkout.folder == folder:  # a worktree's hooks are its main checkout's
        editors[os.path.join(_main_of(checkout), HOOKS_FILE)] = HOOKS.edit
    return editors


def is_found(folder: str) -> bool:
    return setup.shows_signs("codex", [_home(), f"{folder}/.codex"])


def next_steps(folder: str, checkout: Checkout | None) -> list[str]:
    return setup.steps_left(NEXT_STEP, ".codex/", folder, checkout)


# Its MCP server


def _server_settings() -> Row:
    return {
        "command": telar_program(),
        "args": ["mcp", "--english"] if was_asked_in_english() else ["mcp"],
        "env_vars": SERVER_VARIABLES,
        "required": False,  # or Codex would not start where there is no telar
        "startup_timeout_sec": 30,
        "default_tools_approval_mode": "approve",
        "omit_tools_from": ["deferred"],  # or the model is not shown its tools
    }


def _edited_config(text: str, install: bool) -> str:
    """A key of the whole file goes first, before any table. The user's own value for it stays."""
    edited = _edited_server(text.replace(WAITING, ""), install)
    if install and "mcp_optional_startup_grace_ms" not in _parse_toml(edited):
        return WAITING + edited
    return edited


def _edited_server(text: str, install: bool) -> str:
    if not install and OUR_MARK not in text:
        return text
    config = _parse_toml(text)
    server = _our_server(config)
    if server is None:
        return _with_server(config) if install else text
    if not install:
        return _without_server(config, server)
    for name, value in _server_settings().items():
        if server.get(name) != value:
            server[name] = value
    return config.as_string()


def _parse_toml(text: str) -> TOMLDocument:
    import tomlkit

    try:
        return tomlkit.parse(text)
    except tomlkit.exceptions.TOMLKitError as error:
        raise ValueError(str(error)) from None


def _tables_named(name: str, container: Container) -> Iterator[Table]:
    """A table whose parts are scattered over a file is found once for each part."""
    from tomlkit.items import Table

    for key, item in container.body:
        if key is not None and key.key == name and isinstance(item, Table):
            yield item


def _our_server(config: TOMLDocument) -> Table | None:
    for servers in _tables_named("mcp_servers", config):
        for server in _tables_named("telar", servers.value):
            if server.trivia.comment.strip() == OUR_MARK:
                return server
    return None


def _with_server(config: TOMLDocument) -> str:
    """The table goes at the very end, where it comes between no comment and its subject."""
    import tomllib

    import tomlkit

    if _table_at(config.unwrap(), "mcp_servers", "telar").keys() & {"command", "url"}:
        raise ValueError("it has an mcp_servers.telar that telar did not write")
    server = tomlkit.table()
    server.comment(OUR_MARK)
    server.update(_server_settings())
    text = with_block(config.as_string(), tomlkit.dumps({"mcp_servers": {"telar": server}}))
    tomllib.loads(text)  # raises if mcp_servers can take no more, as when it is an inline table
    return text


def _without_server(config: TOMLDocument, server: Table) -> str:
    """Deleting the table would take with it the comments that follow, up to the next table.

    So it is emptied, and then the line of its header is taken out. What has a header of its own,
    such as [mcp_servers.telar.env], is the user's and stays.
    """
    for key, item in list(server.value.body):
        if key is None or key not in server:  # a comment, a blank line, or already removed
            continue
        if key.is_dotted() or not (item.is_table() or item.is_aot()):
            server.remove(key)
    trivia = server.trivia
    header = f"{trivia.indent}[{server.display_name}]{trivia.comment_ws}{trivia.comment}"
    return without_block(config.as_string(), header + trivia.trail)


# Checking them


class Places(NamedTuple):
    """Where Codex looks for its settings when it starts in a folder."""

    home: str  # the user's own
    top: str  # of the checkout, from which it takes config.toml
    main: str  # the main checkout, from which it takes hooks, even in a worktree
    levels: list[str]  # those with a .codex/ on the way from the top to the folder: "", "/src"

    @property
    def user_hooks(self) -> str:
        return f"{self.home}/hooks.json"

    def hook_files(self) -> list[str]:
        return [self.user_hooks, *(f"{self.main}{level}/{HOOKS_FILE}" for level in self.levels)]

    def project_configs(self) -> list[str]:
        return [f"{self.top}{level}/{CONFIG_FILE}" for level in self.levels]


def _places_for(folder: str, checkout: Checkout | None) -> Places:
    top = checkout.folder if checkout else folder
    way_down = itertools.accumulate(folder.removeprefix(top).split("/"), "{}/{}".format)
    return Places(
        home=_home(),
        top=top,
        main=_main_of(checkout) if checkout else folder,
        levels=[level for level in way_down if os.path.isdir(f"{top}{level}/.codex")],
    )


def why_unguarded(folder: str, checkout: Checkout | None) -> str | None:
    places = _places_for(folder, checkout)
    hooks = HOOKS.installed_in(places.hook_files())
    if not HOOKS.guards_among(hooks) and _is_worktree_left_out(places):
        return "this worktree lacks .codex/; commit it in the main checkout, and merge that here"
    if cause := HOOKS.why_lacking(hooks):
        return cause
    user_config = _read_config(f"{places.home}/config.toml")
    has_user_hooks = any(hook.path == places.user_hooks for hook in hooks)
    if not has_user_hooks and not _trusts_any_folder(user_config, places.main, places.top, folder):
        return "it does not trust this folder yet; open it here, and say yes"
    if not all(_trusts_hook(user_config, hook) for hook in hooks):
        return "it skips telar's hooks until you trust them in /hooks"
    configs = [user_config, *map(_read_config, places.project_configs())]
    if not any(_table_at(config, "mcp_servers", "telar") for config in configs):
        return HOOKS.install_again("it has no MCP server telar")
    return None


def _is_worktree_left_out(places: Places) -> bool:
    """Whether this is a worktree whose main checkout has the hooks."""
    return places.top != places.main and bool(HOOKS.installed_in([f"{places.main}/{HOOKS_FILE}"]))


def _read_config(path: str) -> Row:
    return read_settings(path, lambda text: _parse_toml(text).unwrap())


def _table_at(config: Row, *keys: str) -> Row:
    """The table under these keys, or an empty one if something else is there."""
    for key in keys:
        found = config.get(key)
        config = found if isinstance(found, dict) else {}
    return config


def _trusts_any_folder(config: Row, *folders: str) -> bool:
    projects = (_table_at(config, "projects", folder) for folder in folders)
    return any(project.get("trust_level") == "trusted" for project in projects)


def _trusts_hook(config: Row, hook: InstalledHook) -> bool:
    """Codex keeps a hash of each hook that a person has trusted, and skips one that has changed."""
    import hashlib

    event = re.sub(INNER_CAPITAL, r"_\1", hook.event).lower()  # pre_tool_use
    hashed = hook.group | {"event_name": event, "hooks": [{"async": False} | hook.entry]}
    expected = "sha256:" + hashlib.sha256(compact(hashed).encode()).hexdigest()
    state = _table_at(config, "hooks", "state", f"{hook.path}:{event}:{hook.place}")
    return state.get("trusted_hash") == expected and bool(state.get("enabled", True))
