"""The private server: a MySQL of one user's own, which telar fetches, starts and stops."""

import contextlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypedDict

from telar import (
    MIB,
    Unavailable,
    as_text,
    clip,
    compact,
    digest,
    distinct,
    file_lock,
    home_path,
    is_sandboxed,
    present,
    private_folder,
    read_bytes,
    sandboxed,
    slug,
    user_folder,
    write_bytes,
)

SERVER_PACKAGE = "mysql-server 8.4.*"
SERVER_FLAGS = ("--skip-log-bin", "--innodb-buffer-pool-size=256M", "--innodb-log-buffer-size=8M")
MYSQL_FLAGS = ("--mysqlx=OFF", "--performance-schema=OFF", "--innodb-redo-log-capacity=128M")
FETCHED_SERIES = "MySQL 8.4"


def _download(package: str, prefix: str, say: Callable[[str], None]) -> None:
    import asyncio
    import pathlib
    import tempfile

    import rattler

    async def fetch(scratch: pathlib.Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [package],
            gateway=rattler.Gateway(cache_dir=scratch / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        size = sum(record.size or 0 for record in records)
        say(f"Downloading {len(records)} packages, {size // MIB} MB…")
        await rattler.install(
            records, prefix, cache_dir=scratch / "packages", show_progress=sys.stderr.isatty()
        )

    try:
        with tempfile.TemporaryDirectory(dir=os.path.dirname(prefix)) as scratch:
            asyncio.run(asyncio.wait_for(fetch(pathlib.Path(scratch)), 1800))
    except Exception as error:  # rattler's errors have no common base
        cause = clip(str(error), 200) or "it timed out"
        if "builder error" in str(error):
            cause = "SSL_CERT_FILE names no readable certificates"
        remedy = "Go online, install MySQL or MariaDB, or set TELAR_MYSQLD; then run `telar init`."
        raise Unavailable(f"Could not fetch MySQL from conda-forge: {cause}.", remedy) from None


def fetch_mysql(say: Callable[[str], None] | None, package: str = SERVER_PACKAGE) -> str:
    """The path of conda-forge's mysqld. It is downloaded the first time, if that can be said."""
    import shutil

    cache = user_folder("XDG_CACHE_HOME", ".cache", "Caches")
    prefix = os.path.join(cache, slug(package))
    program = os.path.join(prefix, "bin", "mysqld")
    complete = os.path.join(prefix, ".complete")
    os.makedirs(cache, exist_ok=True)
    with file_lock(prefix + ".lock"):
        if os.path.exists(complete) and os.path.exists(program):
            return program
        if say is None:
            message = "MySQL is not in the cache, and a hook downloads nothing."
            raise Unavailable(message, "Run `telar init`.")
        say(f"Fetching {package} from conda-forge into {prefix}, this once.")
        shutil.rmtree(prefix, ignore_errors=True)
        _download(package, prefix, say)
        write_bytes(complete, b"")
    return program


def installed_server(name: str) -> str | None:
    """The full path of a server's program. Debian keeps them off a user's PATH."""
    import shutil

    found = shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin")
    return found and os.path.abspath(found)


def find_server_program(say: Callable[[str], None]) -> str:
    """For a new private server: TELAR_MYSQLD, else conda-forge's MySQL, else an installed one."""
    if chosen := os.environ.get("TELAR_MYSQLD"):
        program = installed_server(chosen)
        if not program:
            message = f"TELAR_MYSQLD={chosen} is not a program."
            raise Unavailable(message, "Point it at mysqld or mariadbd.")
        return program
    try:
        return fetch_mysql(say)
    except Unavailable as error:
        program = installed_server("mysqld") or installed_server("mariadbd")
        if not program:
            raise
        say(f"{error.message} Using {program} instead.")
        return program


def server_series(banner: str) -> str | None:
    """Such as "MySQL 8.4", from the last version that a server's --version or its log gives."""
    found = re.findall(r"(?:Ver |Version: '|\(mysqld )(\d+\.\d+)(\S*)", banner)
    if not found:
        return None
    series, rest = found[-1]
    return f"MariaDB {series}" if "MariaDB" in rest else f"MySQL {series}"


def series_of(program: str) -> str | None:
    import subprocess

    done = subprocess.run([program, "--version"], capture_output=True, stdin=subprocess.DEVNULL)
    return server_series(done.stdout.decode(errors="replace"))


class ServerProgram(TypedDict):
    programa: str
    mariadb: bool
    serie: str | None  # of the server that its data belongs to


class ServerStatus(TypedDict):
    estado: Literal["activo", "parado"]
    pid: int | None
    socket: str
    url: str
    datos: str


class PrivateServer:
    """A real MySQL for this user alone, on a socket in a private folder."""

    PATIENCE = 120  # seconds to start or to stop; recovery after a crash can be slow

    def __init__(self, folder: str | None = None) -> None:
        # By its real path, so that it has one socket however it is reached.
        self.folder = os.path.realpath(folder or home_path("servidor"))
        self.data = self.path("datos")
        self.log = self.path("error.log")
        self.socket = self.path("mysql.sock")
        if len(os.fsencode(self.socket)) > 100:  # the kernel allows 104 to 108 bytes
            self.socket = self._elsewhere("sock")

    def _elsewhere(self, ending: str) -> str:
        """A short and plain path, for what cannot be in its own folder."""
        folder = private_folder(f"/tmp/telar-{os.getuid()}")
        return os.path.join(folder, f"{digest(self.folder)}.{ending}")

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def exists(self) -> bool:
        return os.path.isdir(self.data)

    def require(self) -> None:
        if not self.exists():
            remedy = "Run `telar init`, or `telar init --url URL` for a shared server."
            raise Unavailable(f"There is no private server in {home_path()}.", remedy)

    @property
    def url(self) -> str:
        from urllib.parse import quote

        return f"mysql://root@localhost/telar?socket={quote(os.fsencode(self.socket))}"

    def _command(self, settings: ServerProgram, data: str) -> list[str]:
        argv = [settings["programa"], "--no-defaults", f"--datadir={data}"]
        argv += [f"--log-error={self.log}", *SERVER_FLAGS]
        if not settings["mariadb"]:
            argv += MYSQL_FLAGS
        if os.getuid() == 0:
            argv.append("--user=root")
        return argv

    def _environment(self) -> dict[str, str]:
        """The server's environment variables.

        It gets a TMPDIR of its own: a server that starts deletes any temporary table there.
        """
        inherited = {name: os.environ[name] for name in os.environ if not name.startswith("TELAR_")}
        # To a server, a:b is two folders.
        scratch = self._elsewhere("tmp") if ":" in self.folder else self.path("tmp")
        return inherited | {"TMPDIR": private_folder(scratch)}

    def _logged(self) -> str:
        return (read_bytes(self.log) or b"").decode(errors="replace")

    def _failure(self, what: str) -> Unavailable:
        lines = self._logged().splitlines()
        errors = [line.rpartition("] ")[2] for line in lines[-30:] if "ERROR" in line]
        cause = clip(" ".join(errors[:2] or lines[-1:]), 400) or "it gave no reason"
        remedy = f"Read {self.log}, mend the cause and run `telar init`."
        return Unavailable(f"The private server {what}: {cause}", remedy)

    def _initialiser(self, settings: ServerProgram, data: str) -> list[str]:
        """The command that makes an empty data folder, to be run inside it."""
        import shutil

        if not settings["mariadb"]:
            return [*self._command(settings, data), "--initialize-insecure"]
        base = os.path.dirname(os.path.dirname(os.path.realpath(settings["programa"])))
        script = shutil.which("mariadb-install-db", path=f"{base}/bin:{base}/scripts")
        return [
            script or "mariadb-install-db",
            "--no-defaults",
            f"--basedir={base}",
            "--datadir=./",
            "--skip-test-db",
            "--auth-root-authentication-method=normal",
        ]

    def create(self, say: Callable[[str], None], program: str | None = None) -> None:
        """Make the server's data folder.

        It is initialised aside and renamed, so that a killed first run leaves no broken data.
        """
        import shutil
        import subprocess
        import tempfile

        with file_lock(os.path.join(private_folder(self.folder), "control.lock")):
            if self.exists():
                return
            program = program or find_server_program(say)
            series = series_of(program)
            is_mariadb = (series or "").startswith("MariaDB")
            settings = ServerProgram(programa=program, mariadb=is_mariadb, serie=series)
            say(f"Setting up a private server in {self.folder}…")
            for name in os.listdir(self.folder):
                if name.startswith("nuevo"):
                    shutil.rmtree(self.path(name), ignore_errors=True)
            draft = tempfile.mkdtemp(prefix="nuevo", dir=self.folder)
            with open(self.log, "ab") as log:
                done = subprocess.run(
                    self._initialiser(settings, draft),
                    cwd=draft,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                )
            if done.returncode:
                raise self._failure("could not be set up")
            write_bytes(self.path("programa.json"), compact(settings).encode())
            os.rename(draft, self.data)

    def _pid(self) -> int | None:
        """The server's process id, or None if it is not running.

        The server inherits a lock on its pid file, which is thus held exactly while it lives.
        """
        import fcntl

        with open(self.path("vivo.pid"), "a+b") as stream:
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                stream.seek(0)
                return int(stream.read() or read_bytes(self.path("mysqld.pid")) or -1)
        return None

    def _answers(self) -> bool:
        import socket

        with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
            probe.settimeout(2)
            probe.connect(self.socket)
            return bool(probe.recv(1))
        return False

    def _saved_program(self) -> ServerProgram:
        """What programa.json says. If it lacks the series, the log or the program may tell."""
        path = self.path("programa.json")
        try:
            saved = json.loads(read_bytes(path) or b'{"programa": "", "mariadb": false}')
            program = os.fspath(saved["programa"])
            is_mariadb = bool(saved["mariadb"])
        except (ValueError, KeyError, TypeError):
            raise Unavailable(
                f"{path}, which names the private server's program, is damaged.",
                'Write {"programa": "PATH OF mysqld", "mariadb": false} in it,'
                " or delete it to use MySQL 8.4.",
            ) from None
        series = as_text(saved.get("serie")) or server_series(self._logged())
        if not series and os.path.isfile(program):
            series = series_of(program)
        if not series:
            series = "MariaDB" if is_mariadb else FETCHED_SERIES
        return {"programa": program, "mariadb": is_mariadb, "serie": series}

    def _program(self, say: Callable[[str], None] | None) -> ServerProgram:
        """Find a server's program that may open this data, and remember it.

        Only a server of the data's own series will do: a newer one would upgrade it for good.
        """

        def programs() -> Iterator[str]:
            yield from present([saved["programa"], os.environ.get("TELAR_MYSQLD")])
            if series == FETCHED_SERIES:
                try:
                    yield fetch_mysql(say)
                except Unavailable as error:
                    causes.append(error.message)
            yield from ("mysqld", "mariadbd")

        saved = self._saved_program()
        series = saved["serie"]
        path = self.path("programa.json")
        causes: list[str] = []
        for program in filter(None, map(installed_server, programs())):
            found = series_of(program)
            if f"{found} ".startswith(f"{series} "):
                chosen: ServerProgram = {**saved, "programa": program, "serie": found}
                write_bytes(path, compact(chosen).encode())
                return chosen
            causes.append(f"{program} is {found or 'no server'}.")
        message = f"The private server's data is {series}'s, and no other may open it."
        raise Unavailable(
            " ".join([message, *distinct(causes)]),
            f"Go online or set TELAR_MYSQLD to a {series}, and run `telar init`."
            f" To upgrade for good, copy {self.data} and change serie in {path}.",
        )

    def _launch(self, flags: Sequence[str], say: Callable[[str], None] | None) -> None:
        import fcntl
        import subprocess

        settings = self._program(say)
        for stale in (self.socket, self.socket + ".lock", self.path("mysqld.pid")):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(stale)
        argv = [*self._command(settings, self.data), f"--socket={self.socket}", *flags]
        argv.append(f"--pid-file={self.path('mysqld.pid')}")
        with open(self.path("vivo.pid"), "wb") as alive:
            fcntl.flock(alive, fcntl.LOCK_EX)
            server = subprocess.Popen(
                argv,
                cwd=self.folder,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                pass_fds=[alive.fileno()],
            )
            alive.write(str(server.pid).encode())

    def start(
        self,
        flags: Sequence[str] = ("--skip-networking",),
        say: Callable[[str], None] | None = None,
    ) -> None:
        """Start the server. A missing one is downloaded only if there is `say` to tell of it."""
        if is_sandboxed():  # it would die with the command, if it started at all
            raise sandboxed()
        self.require()
        with file_lock(self.path("control.lock")):
            if os.path.exists(self.path("mysqld.pid")) and not os.path.exists(self.socket):
                self._terminate()  # its socket was removed, and only a restart makes another
            was_launched = False
            deadline = time.monotonic() + self.PATIENCE
            while not self._answers():
                if self._pid() is None:
                    if was_launched:
                        raise self._failure("did not start")
                    self._launch(flags, say)
                    was_launched = True
                    deadline = time.monotonic() + self.PATIENCE
                if time.monotonic() > deadline:
                    raise self._failure("does not answer")
                time.sleep(0.05)

    def _terminate(self) -> None:
        import signal

        pid = self._pid()
        if pid and pid > 0:
            os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + self.PATIENCE
        while self._pid():
            if time.monotonic() > deadline:
                raise self._failure("has not stopped")
            time.sleep(0.05)

    def stop(self) -> None:
        self.require()
        with file_lock(self.path("control.lock")):
            self._terminate()

    def status(self) -> ServerStatus:
        self.require()
        with file_lock(self.path("control.lock")):
            pid = self._pid()
        return {
            "estado": "activo" if pid else "parado",
            "pid": pid,
            "socket": self.socket,
            "url": self.url,
            "datos": self.data,
        }
