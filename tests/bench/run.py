"""The benchmark: `make bench`, or this with the parts to run (commands, cost, peers, and the rest of PARTS)."""

import compileall
import contextlib
import json
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import backlogs
import cost
import data
from boards import ServedBoard
from checkouts import Checkout
from harness import PROGRAM, Agent, clean_environment, scratch_database
from mcp_server import McpServer
from peers import PEERS
from servers import Proxy, own_server
from tabulate import tabulate
from throughput import commands_a_second

import telar
from telar_extras.record.duplicates import possible_duplicates

DATA = os.path.abspath(data.__file__)
SIZES = [int(size) for size in os.environ.get("BENCH_SIZES", "1000 10000 100000").split()]
IMPORTED = 10_000
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "21"))
FLOOR = (
    "import click, pymysql, sys; pymysql.connect(unix_socket=sys.argv[1], user='root',"
    " ssl_disabled=True).cursor().execute('SELECT 1')"
)
# A child's peak memory starts from its parent's, so it is measured from a parent that has next to none.
PEAK = (
    "import os, sys; pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ); _, status, use ="
    " os.wait4(pid, 0); print(use.ru_maxrss, file=sys.stderr); sys.exit(bool(status))"
)
MCP_LOG = "log, through MCP"
PAGES = {
    "inbox": "",
    "board": "board",
    "filtered board": "board?etiqueta=ten",
    "job": "node?nodo=job-0",
    "resource": "node?nodo=web1",
    "graph": "graph",
    "lessons": "lessons",
    "search": "search?q=server",
}
PARTS = ("commands", "cost", "peers", "trips", "vault", "files", "joining", "blockers", "shift", "throughput")
HOOKED = {
    "hook, acting": ("PreToolUse", "make test"),
    "hook, reading": ("PreToolUse", "git log --oneline | head -5 && grep -rn total src"),
    "hook, after a failure": ("PostToolUseFailure", "python3 -m pytest"),
    "hook, after a pass": ("PostToolUse", "make test"),
}
ENDINGS = {"error": "Exit code 1\n/usr/bin/python3: No module named pytest", "tool_response": {"stdout": "ok"}}


def timed(argv, env, memory=False, name=""):
    """Milliseconds for the whole process; with `memory`, also its peak in MB."""
    argv = [sys.executable, "-S", "-c", PEAK, *argv] if memory else argv
    moment, line = HOOKED.get(name, ("", ""))
    event = {"session_id": "x", "cwd": os.getcwd(), "hook_event_name": moment, "tool_name": "Bash"}
    stdin = json.dumps(event | ENDINGS | {"tool_input": {"command": line}})
    start = time.perf_counter()
    done = subprocess.run(argv, env=env, input=stdin, text=True, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    elapsed = 1000 * (time.perf_counter() - start)
    assert done.returncode == 0, (argv, done.stderr)
    return (elapsed, int(done.stderr.split()[-1]) / 1024) if memory else elapsed


def report(title, headers, rows):
    print(f"\n## {title}\n\n{tabulate(rows, headers, 'github', disable_numparse=True)}", flush=True)


def day(job):
    """One agent's commands, in an order in which each succeeds."""
    return {
        "ready": "cola",
        "create": f"nuevo trabajo '{data.sentence(random.Random(job), 6)}' --nombre {job} --usa web1 --fichero a.py",
        "claim": f"reservar {job} --hasta 2h",
        "log": "log decision 'reload the server, because a restart drops the client carts'",
        "guard": "guardia",
        **dict.fromkeys(HOOKED, "gancho --cliente claude"),
        "lesson": f"leccion '{data.sentence(random.Random(job), 12)}'",
        "close": "cerrar --resultado done --leccion 'Run shopctl warm after a reload'",
        "ready, ten kept": "cola --etiqueta ten",
        "ready, most kept": "cola --etiqueta most --sin-etiqueta ten --prioridad 3",
        "claim, ten kept": "reservar --etiqueta ten",
        "release": "soltar",
        "claim, most kept": "reservar --etiqueta most --sin-etiqueta ten --prioridad 3",
        "discard": "descartar --motivo 'Not needed'",
        "inbox": "bandeja",
        "report": "informe",
        "list lessons": "listar leccion",
        "show": "ver job-6",
        "search, rare word": f"buscar {data.RARE}",
        "search, common word": "buscar server",
        "search, phrase": "buscar '\"the server of the deploy\"'",
        "search, loose words": "buscar the server of deploy to",
    }


class Bench:
    def __init__(self, stack):
        self.stack, self.server = stack, stack.enter_context(own_server())
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.filled = {}
        self.checkout = Checkout.new(self.folder / "shop", *(f"src/{n % 20}/file{n}.py" for n in range(500)))
        self.elsewhere = Checkout.new(self.folder / "infra")  # so that every queue has another repository to leave out
        stack.enter_context(contextlib.chdir(self.checkout.path))

    def empty(self):
        url = self.stack.enter_context(scratch_database(self.server.url))
        agent = Agent(clean_environment(self.folder / "home", TELAR_URL=url, TELAR_SESION="agent")).with_env(
            TELAR_ZONA=None
        )
        agent("init")
        return agent

    def of_size(self, size):
        if size not in self.filled:
            print(f"Making {size} jobs…", file=sys.stderr)
            self.filled[size] = self.empty()
            subprocess.run([sys.executable, DATA, str(size)], env=self.filled[size].env, check=True)
            self.filled[size]("repo")
            self.filled[size].at(self.elsewhere.path)("repo")
        return self.filled[size]

    def commands(self):
        """A machine's speed drifts within seconds, so each time is divided by that of a floor run just before it."""

        def floor():
            floors.append(timed([sys.executable, "-c", FLOOR, self.server.socket], os.environ))

        def note(name, size, elapsed):
            times[name, size].append(elapsed)
            ratios[name, size].append(elapsed / floors[-1])

        floors, times, ratios = [], defaultdict(list), defaultdict(list)
        agents = {size: self.of_size(size) for size in SIZES}
        servers = {size: self.stack.enter_context(McpServer(agent)) for size, agent in agents.items()}
        boards = {size: self.stack.enter_context(ServedBoard(agent, "--como ana")) for size, agent in agents.items()}
        for turn in range(ROUNDS):
            for name, page in PAGES.items():
                floor()
                for size, board in boards.items():
                    start = time.perf_counter()
                    assert (reply := board.request(page)).status == 200, reply
                    note(f"page: {name}", size, 1000 * (time.perf_counter() - start))
            for name, line in day(f"turn-{turn}").items():
                if name == "close":
                    self.checkout.commit("Work", f"src/0/file{20 * turn}.py")
                    self.checkout.write("README.md")
                for size, agent in agents.items():
                    floor()
                    note(name, size, timed([PROGRAM, *shlex.split(line)], agent.env, name=name))
                    if name == "log":
                        note(MCP_LOG, size, servers[size].log())
        median = {key: statistics.median(values) for key, values in times.items()}
        ratio = {key: statistics.median(values) for key, values in ratios.items()}
        peaks = {
            name: timed([PROGRAM, *shlex.split(line)], agents[SIZES[-1]].env, True, name)[1]
            for name, line in day("memory").items()
        }
        peaks[MCP_LOG] = servers[SIZES[-1]].peak()
        peaks |= {f"page: {name}": boards[SIZES[-1]].peak() for name in PAGES}
        rows = [
            [name, *(f"{median[name, size]:.0f} ({ratio[name, size]:.2f})" for size in SIZES)]
            + [f"{ratio[name, SIZES[-1]] / ratio[name, SIZES[0]]:.2f}", f"{peak:.0f}"]
            for name, peak in peaks.items()
        ]
        headers = ["ms (× floor)", *(f"{size:,} jobs" for size in SIZES), "largest ÷ smallest", "MB"]
        report(f"Commands; the floor is {statistics.median(floors):.0f} ms", headers, rows)

    def cost(self):
        rows = cost.usual_job(self.empty().at(self.checkout.path))
        report("What a usual job costs an agent", ["", "characters", "extra turns"], rows)

    def peers(self):
        rows = defaultdict(list)
        for name, prepare in PEERS.items():
            for size in SIZES:
                folder = Path(tempfile.mkdtemp(dir=self.folder))
                if not (commands := prepare(folder, size)):
                    print(f"{name} is not installed, or is not run at {size} jobs: skipped.")
                for like, argv in (commands or {}).items():
                    rows[f"{name}, like {like}"].append(
                        f"{statistics.median(timed(argv, os.environ) for _ in range(5)):.0f}"
                    )
        report("Peers", ["ms", *(f"{size:,} jobs" for size in SIZES)], [[name, *cells] for name, cells in rows.items()])

    def trips(self):
        agent, rows = self.of_size(SIZES[-1]), []
        with Proxy(agent.env["TELAR_URL"], delay=0.02) as proxy:
            for name, line in list(day("far").items())[:11]:
                proxy.round_trips = 0
                elapsed = timed([PROGRAM, *shlex.split(line)], agent.with_env(TELAR_URL=proxy.url).env, name=name)
                rows.append([name, proxy.round_trips, f"{elapsed:.0f}"])
        report("With 20 ms of round trip", ["", "round trips", "ms"], rows)

    def vault(self):
        agents = [self.empty().with_env(TELAR_HOME=self.folder / name) for name in ("no-key", "key")]
        for number in range(200):
            agents[1](f"boveda guardar s{number}", stdin=os.urandom(10).hex() + "@/$&"[: number % 5])
        for agent in agents:
            agent.jobs("a")
            agent("reservar a")
        argv = [PROGRAM, *shlex.split(day("")["log"])]
        without, with_200 = map(
            statistics.median,
            zip(*([timed(argv, agent.env) for agent in agents] for _ in range(3 * ROUNDS)), strict=True),
        )
        agent, costs = self.of_size(SIZES[-1]), []
        with telar.Database(agent.env["TELAR_URL"]).connect() as connection:
            tx = telar.Tx(connection, telar.Call("", telar.Caller("bench")), writing=False)
            tx.begin(60)
            for node in telar.load(tx, range(1, SIZES[-1], SIZES[-1] // 100)).values():
                start = time.perf_counter()
                possible_duplicates(tx, [node])
                costs.append(1000 * (time.perf_counter() - start))
        rows = [
            [
                "leak check with 200 secrets, on `log`",
                f"{without:.0f} → {with_200:.0f} ms, {100 * (with_200 / without - 1):+.1f}%",
            ],
            [
                f"duplicate check among {SIZES[-1]:,} nodes",
                f"median {statistics.median(costs):.0f} ms, worst of 100 {max(costs):.0f} ms",
            ],
        ]
        report("Checks", ["", "cost"], rows)

    def files(self):
        rows = []

        def measure(label, agent, *words):
            elapsed, peak = timed([PROGRAM, *map(str, words)], agent.env, memory=True)
            rows.append([label, f"{elapsed / 1000:.1f}", f"{peak:.0f}"])

        for name, write in backlogs.FORMATS.items():
            write(path := self.folder / name.replace(" ", "-"), backlogs.jobs(IMPORTED))
            measure(f"import {IMPORTED:,} jobs from {name}", self.empty(), "importar", path)
        measure(f"export {10 * SIZES[-1]:,} log lines", self.of_size(SIZES[-1]), "exportar", self.folder / "export")
        measure("restore that export", self.empty(), "importar", self.folder / "export")
        report("Files", ["", "seconds", "memory MB"], rows)

    def joining(self):
        ours, theirs, path = self.empty(), self.empty(), self.folder / "theirs"
        for agent in (ours, theirs):
            subprocess.run([sys.executable, DATA, str(IMPORTED)], env=agent.env, check=True)
        theirs.sql("UPDATE nodo SET origen = NULL")  # or they would be the same jobs
        theirs("exportar", path)
        flags = ["--unir", "--como", "ana", "--mismo", "ana", "--mismo", "web1"]
        rows = []
        for label, agent, more in (("restore", self.empty(), []), ("join", ours, flags)):
            elapsed, peak = timed([PROGRAM, "importar", str(path), *more], agent.env, memory=True)
            rows.append([label, f"{elapsed / 1000:.1f}", f"{peak:.0f}"])
        assert ours("doctor")["ok"]
        report(f"A telar of {IMPORTED:,} jobs, alone or beside another", ["", "seconds", "memory MB"], rows)

    def blockers(self):
        """`reservar` in a long history, of a job with ten closed blockers that are each on a branch."""

        def ratio(line):
            ratios = []
            for _ in range(ROUNDS):
                floor = timed([sys.executable, "-c", FLOOR, self.server.socket], os.environ)
                ratios.append(timed([PROGRAM, *line.split()], agent.env) / floor)
                agent("bloquear --hasta 1h --motivo Later")
                agent("desbloquear --motivo Now", line.split()[1])
            return f"{statistics.median(ratios):.2f}"

        repo = Checkout.with_history(self.folder / "long", commits=50_000, files=500)
        agent = self.of_size(SIZES[-1]).at(repo.path)
        parts = [f"part-{number}" for number in range(10)]
        agent.jobs(*parts, "alone", "after " + " ".join(f"--bloqueado-por {part}" for part in parts))
        for number, part in enumerate(parts):
            repo.git("checkout", "-qb", part, "main")
            agent("reservar", part)
            repo.commit("Work", f"src/file{number}.py", f"src/{part}.py")
            agent("cerrar --resultado done")
        repo.git("checkout", "-q", "main")
        repo.commit("Meanwhile", "README.md")
        with contextlib.chdir(repo.path):
            rows = [["no blockers", ratio("reservar alone")], ["ten that it lacks", ratio("reservar after")]]
            assert len(agent("contexto after")["sin_integrar"]) == 10
            for part in parts:
                repo.git("merge", "--squash", part)
                repo.commit("Squashed", "README.md")
            rows.append(["ten that were squashed in", ratio("reservar after")])
        report("`claim` in a checkout of 50,000 commits", ["", "× floor"], rows)

    def shift(self):
        agent, rows = self.empty(), []
        for agents in (1, 4):
            agent.jobs(*(f"job-{agents}-{number}" for number in range(50)))
            line = f"turno --agentes {agents} -- telar cerrar --resultado nothing"
            rows.append([agents, f"{timed([PROGRAM, *line.split()], agent.env) / 50_000:.2f}"])
            assert agent.queue() == []
        report("A shift of 50 jobs whose agent only closes them", ["agents", "seconds a job"], rows)

    def throughput(self):
        rows = []
        for agents in (1, 8, 32):
            near, far = self.empty(), self.empty()
            with Proxy(far.env["TELAR_URL"], delay=0.04) as proxy:
                rates = commands_a_second(near, agents), commands_a_second(far, agents, url=proxy.url)
            assert far("doctor")["ok"]
            rows.append([agents, *(f"{rate:.1f}" for rate in rates)])
        report("`log` commands a second", ["agents", "on this machine", "40 ms away"], rows)


if __name__ == "__main__":
    compileall.compile_file(telar.__file__, quiet=1)  # as pip does
    compileall.compile_dir(Path(telar.__file__).parent / "telar_extras", quiet=1)
    with contextlib.ExitStack() as stack:
        bench = Bench(stack)
        for part in sys.argv[1:] or PARTS:
            getattr(bench, part)()
