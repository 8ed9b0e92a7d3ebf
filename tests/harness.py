"""How tests drive telar: through its command line, on a real server."""

import contextlib
import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from urllib.parse import quote

import shapes

import telar

ROOT = Path(__file__).resolve().parent.parent
BIN = Path(sys.executable).parent
PROGRAM = str(BIN / "telar")


class Run(NamedTuple):
    code: int
    out: str
    err: str


def clean_environment(home, **more):
    """This process's environment, without anything that could reach the user's own telar."""
    hidden = ("TELAR_", "CLAUDE_", "CODEX_", "COPILOT_", "GEMINI_", "SANDBOX_", "COLUMNS", "NO_COLOR")
    env = {name: value for name, value in os.environ.items() if not name.startswith(hidden) or name == "TELAR_MYSQLD"}
    own = {"TELAR_HOME": str(home), "XDG_STATE_HOME": f"{home}-state", "TELAR_ZONA": "UTC"}
    return env | own | {"PATH": f"{BIN}:{env['PATH']}", **more}


def url_of(address, **changes):
    address = address._replace(**changes)
    hosts = ",".join(f"{host}:{port}" for host, port in address.hosts)
    options = "&".join(f"{name}={quote(value)}" for name, value in address.options.items())
    return f"mysql://{quote(address.user)}:{quote(address.password, safe='')}@{hosts}/{address.database}?{options}"


def sql(url, statement, *values, select=True):
    with telar.Database(url).connect(select) as connection:
        telar.set_reply_timeout(connection, 600)
        cursor = connection.cursor()
        cursor.execute("SET autocommit = 1, time_zone = '+00:00'")
        cursor.execute(statement, values or None)
        while cursor.description is None and cursor.nextset():
            pass
        return list(cursor.fetchall())


class Agent:
    """Runs command lines as one sesion. Calling it returns the JSON of a command that must succeed."""

    def __init__(self, env, program=(PROGRAM,), folder="."):
        self.env, self.program, self.folder = env, program, folder

    def with_env(self, **changes):
        env = {name: str(value) for name, value in (self.env | changes).items() if value is not None}
        return Agent(env, self.program, self.folder)

    def at(self, folder):
        return Agent(self.env, self.program, folder)

    def named(self, session):
        return self.with_env(TELAR_SESION=session)

    def run(self, line, *more, stdin=""):
        """In this process, which is ten times quicker. `more` are arguments to pass untouched."""
        data = stdin if isinstance(stdin, bytes) else stdin.encode()
        streams = [io.TextIOWrapper(io.BytesIO(initial), "utf-8", newline="") for initial in (data, b"", b"")]
        with (
            mock.patch.dict(os.environ, self.env | {"TELAR_DEPURAR": "1"}, clear=True),
            contextlib.chdir(self.folder),
            mock.patch.object(telar, "execute", shapes.checked),
            mock.patch.multiple(sys, stdin=streams[0], stdout=streams[1], stderr=streams[2]),
        ):
            code = telar.main([*shlex.split(line), *map(str, more)])
        out, err = (stream.detach().getvalue().decode(errors="surrogateescape") for stream in streams[1:])
        return Run(code, out, err)

    def text(self, line, *more, **settings):
        run = self.run(line, *more, **settings)
        assert run.code == 0, run.err
        return run.out

    def __call__(self, line, *more, **settings):
        return json.loads(self.text("--json " + line, *more, **settings))

    def fails(self, code, line, *more, **settings):
        """The message and remedy of a command that must exit with `code`."""
        run = self.run("--json " + line, *more, **settings)
        assert run.code == code, run
        error = json.loads(run.err)["error"]
        assert error["codigo"] == code and error["remedio"]
        return f"{error['mensaje']} {error['remedio']}"

    def report(self, code, line, *more, **settings):
        """The JSON of a command that prints a report and then exits with `code`."""
        run = self.run("--json " + line, *more, **settings)
        assert run.code == code, run
        return json.loads(run.out)

    def spawn(self, line, *more, **settings):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | {"cwd": self.folder}
        return subprocess.Popen([*self.program, *shlex.split(line), *map(str, more)], env=self.env, **pipes | settings)

    def process(self, line, *more, stdin=b""):
        return finish(self.spawn(line, *more), stdin)

    def shell(self, script, **settings):
        done = subprocess.run(["bash", "-c", script], env=self.env, capture_output=True, text=True, **settings)
        return Run(done.returncode, done.stdout, done.stderr)

    def sql(self, statement, *values):
        return sql(self.env["TELAR_URL"], statement, *values)

    def age(self, **span):
        """Let time pass, by moving every stored time back."""
        seconds = telar.timedelta(**span).total_seconds()
        for table, columns in telar.schema().items():
            for name in (name for name, kind in columns.items() if kind == "DATETIME"):
                self.sql(f"UPDATE {table} SET {name} = {name} - INTERVAL %s SECOND WHERE YEAR({name}) < 9999", seconds)

    def empty(self):
        self.sql(
            ";".join(f"DELETE FROM {table}" for table in [*reversed(telar.TABLES), *telar.DERIVED, *telar.BOOKKEEPING])
        )

    def dump(self):
        return {table: self.sql(f"SELECT * FROM {table} ORDER BY id") for table in telar.TABLES}

    def jobs(self, *names):
        for name in names:
            self(f"nuevo trabajo {name}")

    def queue(self):
        return names(self("cola --limite 0")["trabajos"])

    def state(self, node):
        return self("ver", node)["estado"]

    def log_of(self, node):
        return [line["texto"] for line in self("ver --limite 0", node)["bitacora"]]

    def do(self, job, *lines, close=""):
        """Take a job, run these command lines, and close it."""
        self("reservar", job)
        for line in lines:
            self(line)
        return self(f"cerrar --resultado done {close}")


def finish(process, stdin=b""):
    out, err = process.communicate(stdin, timeout=300)
    return Run(process.returncode, out.decode(errors="surrogateescape"), err.decode(errors="surrogateescape"))


def race(commands):
    """Start a real process for each (agent, line), and let them go together once all have loaded."""
    gate = "import sys, pymysql, telar; print(flush=True); sys.stdin.readline(); telar.run()"
    started = [
        Agent(agent.env, (sys.executable, "-c", gate), agent.folder).spawn(line, bufsize=0) for agent, line in commands
    ]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.write(b"\n")
    return [finish(process) for process in started]


def names(nodes):
    return [node["nombre"] for node in nodes]


@contextlib.contextmanager
def scratch_database(server_url):
    """The URL of a database that does not exist yet, and is dropped afterwards."""
    name = f"telar_test_{os.urandom(6).hex()}"
    try:
        yield url_of(telar.parse_url(server_url), database=name)
    finally:
        sql(server_url, f"DROP DATABASE IF EXISTS {name}", select=False)
