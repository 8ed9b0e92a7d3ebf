"""Ending an agent with all that it started, even if its shift is killed outright.

Run as a program, this waits until its shift is gone, and then ends the agents that it was told of.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

from telar import HERE, SHIFT_VARIABLE, has_proc, kill_family, read_bytes


def end_agent(leader: int, session: str) -> None:
    """Kill an agent's process session, and whatever has left that but still has its variable."""
    kill_family(leader)
    mark = f"{SHIFT_VARIABLE}={session}".encode()
    for pid in filter(str.isdigit, os.listdir("/proc") if has_proc() else ()):
        with contextlib.suppress(OSError):  # it has ended, or is another user's
            if mark in (read_bytes(f"/proc/{pid}/environ") or b"").split(b"\0"):
                os.kill(int(pid), signal.SIGKILL)


class Watchdog:
    """The shift's end of the pipe. The system closes it, however the shift ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=HERE,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def _tell(self, line: str) -> None:
        assert self._process.stdin
        with self._lock, contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{line}\n".encode())

    def watch(self, session: str, leader: int) -> None:
        self._tell(f"{session} {leader}")

    def forget(self, session: str) -> None:
        self._tell(session)

    def close(self) -> None:
        self._process.communicate()


def wait_for_the_shift() -> None:
    leaders = {}
    for line in sys.stdin:
        session, _, leader = line.strip().partition(" ")
        if leader:
            leaders[session] = int(leader)
        else:
            del leaders[session]
    for session, pid in leaders.items():
        end_agent(pid, session)


if __name__ == "__main__":
    wait_for_the_shift()
