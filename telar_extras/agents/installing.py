"""The `ganchos` commands, which set agents up.

A module of clients/ says which of a project's files its client reads, and how to edit each one's
text. Here they are edited all or none, in the encoding that they had, and can be given back
exactly.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol, TypedDict

from telar import (
    ADMIN,
    CLIENTS,
    NOTHING,
    BadInput,
    Checkout,
    Effect,
    GuardedCall,
    Kind,
    Speech,
    Surroundings,
    TelarError,
    arg,
    as_error,
    brief_list,
    command,
    decoded,
    digest,
    distinct,
    echo,
    home_path,
    make_home,
    one_of,
    opt,
    present,
    private_folder,
    read_bytes,
    read_text,
    some,
    speaking,
    was_asked_in_english,
    write_bytes,
)
from telar_extras.agents.events import client_module

# Given a file's text and whether to install: that text with telar's part, or without it.
# It raises ValueError for a text that it cannot parse.
Editor = Callable[[str, bool], str]


class Installer(Protocol):
    """A module that `ganchos instalar` can name."""

    def files(self, folder: str, checkout: Checkout | None) -> dict[str, Editor]:
        """The files to edit so that agents that start in this folder use telar."""

    def next_steps(self, folder: str, checkout: Checkout | None) -> list[str]:
        """What is then left for the person to do."""

    def is_found(self, folder: str) -> bool:
        """Whether this machine or this project shows signs of it."""


class InstalledClient(Installer, Protocol):
    ALWAYS_DIAGNOSED: bool  # or else `doctor` tells of it only where it is found

    def why_unguarded(self, folder: str, checkout: Checkout | None) -> str | None:
        """Why an agent that starts in this folder would not be guarded, and what to do."""


INSTALLERS = {**{name: name for name in CLIENTS}, "agents-md": "agents_md"}  # and their modules


class HookFile(TypedDict):
    fichero: str
    cambiado: bool


class HookFiles(TypedDict):
    accion: str
    ficheros: list[HookFile]
    pendiente: list[str]  # what is left for the person to do


class Protection(TypedDict):
    cliente: str
    protegido: bool
    detalle: str


def remove_empty_settings_folders(folder: str) -> None:
    """Such as .claude, or .github/copilot and then .github. The project's own folder stays."""
    parent = os.path.dirname(folder)
    if os.path.basename(parent) == ".github" and not os.listdir(folder):
        os.rmdir(folder)
        folder = parent
    if os.path.basename(folder).startswith(".") and not os.listdir(folder):
        os.rmdir(folder)


class ProjectFile:
    """One of a client's files, as it was before this command."""

    def __init__(self, path: str, editor: Editor) -> None:
        self.path = os.path.realpath(path)
        self.editor = editor
        self.data = read_bytes(self.path)
        self.text = read_text(self.path)
        self.backup = home_path("ganchos", digest(self.path))  # the file before telar's part

    def edited(self, text: str, install: bool, in_english: bool | None = None) -> str:
        """telar's part is in the words in which it was asked for, even with --json."""
        try:
            with speaking(Speech(was_asked_in_english() if in_english is None else in_english)):
                return self.editor(text, install)
        except (ValueError, RecursionError) as error:
            message = f"{self.path} cannot be parsed ({error}), so it was left alone."
            raise BadInput(message, "Mend it, and try again.") from None

    def _encoded(self, text: str) -> bytes:
        """In the encoding and with the line ends that the file had."""
        data = self.data or b""
        saved = decoded(data, self.path)
        encoding = "utf_8_sig" if saved.encoding == "utf_8" and saved.bom else saved.encoding
        if b"\r" in data:
            text = text.replace("\n", "\r\n")
        return text.encode(encoding, "backslashreplace")

    def _write(self, data: bytes) -> None:
        mode = 0o644 if self.data is None else os.stat(self.path).st_mode & 0o777
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        write_bytes(self.path, data, mode)

    def install(self, text: str) -> None:
        lacked_our_part = self.edited(self.text, install=False) == self.text
        if self.data is not None and lacked_our_part:
            make_home()
            private_folder(os.path.dirname(self.backup))
            write_bytes(self.backup, self.data)
        self._write(self._encoded(text))

    def uninstall(self, text: str) -> None:
        """Give back the very bytes that it first had, unless someone has edited it since."""
        original = read_bytes(self.backup)
        if original is not None:
            as_installed = [self.edited(read_text(self.backup), True, way) for way in (False, True)]
            is_untouched = self.text in as_installed
            os.unlink(self.backup)
            self._write(original if is_untouched else self._encoded(text))
        elif text:
            self._write(self._encoded(text))
        else:
            os.unlink(self.path)
            remove_empty_settings_folders(os.path.dirname(self.path))


def edit_project_files(editors: Mapping[str, Editor], install: bool) -> list[HookFile]:
    """None is touched unless all can be."""
    files = [ProjectFile(path, editor) for path, editor in editors.items()]
    texts = [file.edited(file.text, install) for file in files]
    report: list[HookFile] = []
    for file, text in zip(files, texts, strict=True):
        report.append({"fichero": file.path, "cambiado": text != file.text})
        if text == file.text:
            continue
        if install:
            file.install(text)
        else:
            file.uninstall(text)
    return report


def protections(around: Surroundings) -> list[Protection]:
    """Whether each client is guarded when it starts in the caller's folder."""
    found: list[Protection] = []
    if around.folder is None:
        return found
    for name in CLIENTS:
        try:
            client: InstalledClient = client_module(name)
            if not client.ALWAYS_DIAGNOSED and not client.is_found(around.folder):
                continue
            cause = client.why_unguarded(around.folder, around.checkout())
        except (TelarError, ModuleNotFoundError) as error:
            cause = as_error(error).message.rstrip(".")
        found.append({"cliente": name, "protegido": not cause, "detalle": cause or "guarded"})
    return found


def show_hook_files(result: HookFiles) -> Iterator[str]:
    changed = [file["fichero"] for file in result["ficheros"] if file["cambiado"]]
    for path in changed:
        yield f"{result['accion']} {path}."
    if not changed:
        yield "Nothing had to change."
    yield from brief_list("LEFT FOR YOU", result["pendiente"])


def existing_folder(path: str) -> str:
    if not os.path.isdir(path):
        raise ValueError(f"{echo(path)} is not a folder.")
    return os.path.realpath(path)


A_FOLDER = Kind("DIRECTORY", existing_folder, form="path")
PROJECT_FOLDER = opt("The project's folder.", A_FOLDER, default=".")
AN_INSTALLER = one_of("AGENT", INSTALLERS, "an agent that telar knows")
EDITS_SETTINGS: tuple[Effect, ...] = ("is a person's", "writes files")


@command("ganchos instalar", ADMIN, NOTHING, show_hook_files, does=EDITS_SETTINGS)
def cmd_ganchos_instalar(
    call: GuardedCall, agente: str | None = arg(AN_INSTALLER), dir: str = PROJECT_FOLDER
) -> HookFiles:
    """Install the hooks, and the AGENTS.md block.

    With no AGENTE, it does so for each client that it finds. AGENTE is claude, codex, copilot,
    gemini or agents-md. Codex also gets the MCP server. Other settings and hooks are kept. Run it
    again to bring telar's own up to date. They speak the language of this command.

    $ telar ganchos instalar
    $ telar ganchos instalar claude
    """
    names = [agente] if agente else list(INSTALLERS)
    installers: dict[str, Installer] = {name: client_module(INSTALLERS[name]) for name in names}
    chosen = [name for name, installer in installers.items() if agente or installer.is_found(dir)]
    checkout = call.around.checkout(dir)
    editors: dict[str, Editor] = {}
    for name in chosen:
        editors |= installers[name].files(dir, checkout)
    files = edit_project_files(editors, install=True)
    left = []
    for name in chosen:
        left += installers[name].next_steps(dir, checkout)
    if fault := call.around.git_fault(dir):
        left = [fault, "Then run this again."]
    if missing := [name for name in installers if name in CLIENTS and name not in chosen]:
        left.append(f"Not found here: {some(missing)}. To set one up all the same, name it.")
    return {"accion": "Installed in", "ficheros": files, "pendiente": distinct(left)}


@command("ganchos quitar", ADMIN, NOTHING, show_hook_files, does=EDITS_SETTINGS)
def cmd_ganchos_quitar(
    call: GuardedCall, agente: str | None = arg(AN_INSTALLER), dir: str = PROJECT_FOLDER
) -> HookFiles:
    """Remove what `instalar` added, for one agent or for all.

    $ telar ganchos quitar
    """
    editors: dict[str, Editor] = {}
    for name in present([agente]) or INSTALLERS:
        installer: Installer = client_module(INSTALLERS[name])
        editors |= installer.files(dir, call.around.checkout(dir))
    files = edit_project_files(editors, install=False)
    left = present([call.around.git_fault(dir)])
    changed = [file["fichero"] for file in files if file["cambiado"]]
    if any(not path.startswith(f"{dir}/") and not path.endswith("/exclude") for path in changed):
        shared = "The main checkout and its other worktrees shared those hooks"
        left.append(f"{shared}; run `telar doctor` there.")
    return {"accion": "Removed from", "ficheros": files, "pendiente": left}
