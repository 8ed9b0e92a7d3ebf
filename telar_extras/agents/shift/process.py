"""One run of an agent's command, and the file that keeps its output."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from telar import (
    CLIENTS,
    HELPER_VARIABLE,
    MIB,
    SHIFT_VARIABLE,
    BadInput,
    Masker,
    echo,
    home_path,
    output_of,
    write_bytes,
)
from telar_extras.agents.shift.watchdog import Watchdog, end_agent

OUTPUT_KEPT = MIB  # bytes from the end of an agent's output; its file has at most twice that
DROPPED = b"[telar dropped the earlier output]\n"
GRACE = 5  # seconds between asking an agent to end and killing it


class OutputFile:
    """A private file with the end of what a program prints, without the vault's secrets."""

    def __init__(self, path: str, secrets: Mapping[str, str]) -> None:
        self.path = path
        self.kept = bytearray()
        self._maskers = [Masker.of_texts(secrets), Masker.of_texts(secrets)]
        write_bytes(path, b"")

    def add(self, stream: int, data: bytes) -> None:
        masked = self._maskers[stream].feed(data)
        self.kept += masked
        with contextlib.suppress(OSError):  # a full disk must not end the agent
            if len(self.kept) > 2 * OUTPUT_KEPT:
                self.kept[:-OUTPUT_KEPT] = DROPPED
                write_bytes(self.path, bytes(self.kept))
            elif masked:
                with open(self.path, "ab") as file:
                    file.write(masked)


def agent_environment(session: str, folder: str) -> dict[str, str]:
    """This process's, without whoever started the shift: a person, or an agent's conversation."""
    withheld = {"TELAR_PERSONA", HELPER_VARIABLE, "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}
    for client in CLIENTS.values():
        withheld.update((client.agent, client.main_agent, client.pid))
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    own = {
        "TELAR_SESION": session,
        "TELAR_HOME": home_path(),
        SHIFT_VARIABLE: session,
        "PWD": folder,
    }
    return inherited | own


class Exit(NamedTuple):
    status: int  # negative if a signal ended it
    seconds: float
    was_stopped: bool  # by its shift


class Limit:
    """When an agent must end. Another thread may bring that forward."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.moment = float("inf")

    def within(self, seconds: float) -> None:
        with self._lock:
            self.moment = min(self.moment, time.monotonic() + seconds)

    @property
    def has_passed(self) -> bool:
        return time.monotonic() >= self.moment


def start_agent(
    argv: Sequence[str], folder: str, session: str, prompt: str
) -> "subprocess.Popen[bytes]":
    """The prompt comes from a file, so that a command which never reads it holds nothing up."""
    with tempfile.TemporaryFile() as stdin:
        stdin.write(prompt.encode(errors="replace"))
        stdin.seek(0)
        try:
            return subprocess.Popen(
                argv,
                cwd=folder,
                env=agent_environment(session, folder),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            message = f"Cannot run {echo(argv[0])} in {folder}: {error.strerror}."
            remedy = "It runs in a worktree, so commit it, or give its absolute path."
            raise BadInput(message, remedy) from None


def follow_agent(
    child: "subprocess.Popen[bytes]",
    session: str,
    output: OutputFile,
    limit: Limit,
    watchdog: Watchdog,
) -> Exit:
    """Keep an agent's output until it ends, or is ended at its limit. It leaves no process."""
    began = time.monotonic()
    asked_at: float | None = None

    def has_waited_enough() -> bool:
        nonlocal asked_at
        if child.poll() is not None:  # what it left may go on printing
            end_agent(child.pid, session)
        elif limit.has_passed and asked_at is None:
            asked_at = time.monotonic()
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGTERM)
        return asked_at is not None and time.monotonic() > asked_at + GRACE

    watchdog.watch(session, child.pid)
    with child:
        try:
            for stream, data in output_of(child, has_waited_enough):
                output.add(stream, data)
        finally:
            end_agent(child.pid, session)
    watchdog.forget(session)
    return Exit(child.returncode, time.monotonic() - began, was_stopped=asked_at is not None)
