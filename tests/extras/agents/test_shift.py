"""`telar turno`, with scripts for agents."""

import json
import os
import pty
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from checkouts import IDENTITY, Checkout
from harness import finish
from hook_events import bash, hook
from servers import Proxy

import telar

PREAMBLE = r"""#!/bin/bash
prompt=$(cat)
job=$(sed -n 's/^You hold the job \([^ ]*\) .*/\1/p' <<<"$prompt")
echo "$prompt" > "$NOTES/$job.prompt"
echo "$job" >> "$NOTES/started"
work() { echo "${2:-$job}" >> "${1:-$job.txt}"; git add -A; git commit -qm "$job"; }
close() { telar cerrar --resultado "Did $job"; }
hang() { echo $$ > "$NOTES/pid"; setsid sleep 600 & echo $! > "$NOTES/child"; echo > "$NOTES/ready"; sleep 600; }
await() { until [ -e "$NOTES/$1" ]; do sleep 0.1; done; }
"""


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "app.py")


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"


@pytest.fixture
def lead(boss, repo, notes, tmp_path):
    boss("nuevo persona Ana")
    return boss.at(repo.path).with_env(NOTES=notes, HOME=tmp_path, GIT_CONFIG_GLOBAL=os.devnull, **IDENTITY)


@pytest.fixture
def start(lead, tmp_path):
    """Start a shift whose agent is this script."""
    started = []

    def start(script, flags="--json", who=lead, **settings):
        path = tmp_path / f"agent{len(started)}.sh"
        path.write_text(PREAMBLE + script)
        path.chmod(0o755)
        started.append(who.spawn(f"turno {flags} --", path, **settings))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def ended(process, code=0):
    run = finish(process)
    assert run.code == code, run
    return {entry["trabajo"]["nombre"]: entry for entry in json.loads(run.out)["trabajos"]}


def outcomes(report):
    return {name: entry["desenlace"] for name, entry in report.items()}


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_gone(pid_file):
    process = telar.inspect_process(int(pid_file.read_text()))
    return process is None or process.argv == [""]


def test_a_plan_at_night_is_branches_in_the_morning(lead, repo, start, notes):
    lead.jobs("first", "mid --bloqueado-por first", "side", "last --bloqueado-por mid --bloqueado-por side")
    repo.write("app.py", text="the person's own edit\n")
    before = repo.git("status", "--porcelain", "--branch"), repo.git("rev-parse", "main")
    report = ended(start("work; close", "--json --agentes 2"))
    assert set(outcomes(report).values()) == {"cerrado"} and list(report)[-2:] == ["mid", "last"]
    assert (repo.git("status", "--porcelain", "--branch"), repo.git("rev-parse", "main")) == before
    files = repo.git("ls-tree", "--name-only", report["last"]["rama"]).split()
    assert files == ["README.md", "app.py", "first.txt", "last.txt", "mid.txt", "side.txt"]
    assert [len(entry["commits"]) for entry in report.values()] == [1] * 4
    assert len(repo.git("worktree", "list").splitlines()) == 1
    assert "Did mid" in (notes / "last.prompt").read_text() and "lacks" not in (notes / "last.prompt").read_text()
    assert lead.text("informe").count("in review") == 4
    for entry in report.values():
        repo.git("merge", "--no-edit", entry["rama"])
    assert "in review" not in lead.text("informe") and lead("doctor")["ok"]


def test_a_discarded_blockers_work_is_not_merged(lead, repo, start):
    lead.jobs("a", "b --bloqueado-por a")
    report = ended(start('work; if [ $job = a ]; then telar descartar --motivo "A dead end"; else close; fi'))
    assert outcomes(report) == {"b": "cerrado", "a": "descartado"}
    assert "a.txt" not in repo.git("ls-tree", "--name-only", report["b"]["rama"])


def test_blockers_that_conflict_are_left_for_the_agent_to_merge(lead, start, notes):
    lead.jobs("a", "b", "c --bloqueado-por a --bloqueado-por b")
    report = ended(start('git status --porcelain > "$NOTES/$job.status"; [ $job = c ] || work app.py; close'))
    prompt = (notes / "c.prompt").read_text()
    assert f"could not be merged for you: `git merge {report['b']['rama']}`." in prompt
    assert (notes / "c.status").read_text() == "" and report["c"]["conflictos"] == {report["b"]["rama"]: False}
    assert "telar bloquear --por ana" in prompt


def test_the_branch_that_is_named_is_the_one_that_has_the_work(lead, repo, start):
    lead.jobs("a")
    entry = ended(start("git checkout -b own; work; close"))["a"]
    assert (entry["rama"], entry["commits"]) == ("own", [repo.git("rev-parse", "own")])


def test_a_crash_gives_the_job_back_and_a_second_try_goes_on_from_its_files(lead, start, notes):
    lead.jobs("a", "b")
    lead("boveda guardar root", stdin="correct-horse-battery")
    script = """[ $job = b ] && { close; exit; }
        echo half >> half.txt; echo "password=hunter2-Zq81x correct-horse-battery"; echo "It broke" >&2; exit 7"""
    report = ended(start(script), code=1)
    assert (notes / "started").read_text().split() == ["a", "b", "a"]
    entry = report["a"]
    assert (entry["desenlace"], entry["intentos"], lead.queue()) == ("fallido", 2, ["a"])
    assert (Path(entry["carpeta"]) / "half.txt").read_text() == "half\nhalf\n"
    prompt = (notes / "a.prompt").read_text()
    assert all(words in prompt for words in ("exit status 7", "It broke", "[root]", "not committed there: half.txt"))
    assert "hunter2" not in str(lead.dump()) and "correct-horse" not in Path(entry["salida"]).read_text()
    assert [matter["tipo"] for matter in lead("bandeja")["asuntos"]] == ["devuelto"]
    assert os.stat(entry["salida"]).st_mode & 0o077 == 0


def test_a_job_that_was_begun_by_hand_goes_on_from_its_branch_and_does_not_move_it(lead, repo, start):
    lead.jobs("a")
    repo.git("checkout", "-b", "mine")
    lead("reservar a")
    sha = repo.commit("Half", "half.txt")
    lead("soltar")
    entry = ended(start("work; close"))["a"]
    assert repo.git("rev-parse", "mine") == repo.git("rev-parse", f"{entry['rama']}^") == sha


def test_a_later_shift_goes_on_from_a_branch_whose_worktree_was_deleted(lead, repo, start):
    lead.jobs("a")
    first = ended(start("work; exit 1"), code=1)["a"]
    subprocess.run(["rm", "-rf", first["carpeta"]], check=True)
    second = ended(start("work; close"))["a"]
    assert (second["rama"], repo.git("show", f"{second['rama']}:a.txt")) == (first["rama"], "a\na\na")


def test_an_agent_that_hangs_is_ended_with_its_children(lead, start, notes):
    lead.jobs("a")
    entry = ended(start("hang", "--json --tiempo 1s"), code=1)["a"]
    assert "ran out of time" in entry["motivo"] and lead("cola")["reservados"] == []
    assert is_gone(notes / "pid") and is_gone(notes / "child")


def test_what_a_finished_agent_left_running_is_ended(lead, start, notes):
    lead.jobs("a")
    ended(start('(setsid yes & echo $! > "$NOTES/child"); close'))
    assert is_gone(notes / "child")


def test_output_is_kept_to_its_end_and_bounded(lead, start):
    lead.jobs("a")
    output = Path(ended(start("seq 1000000; close"))["a"]["salida"])
    assert output.stat().st_size <= 2 * telar.MIB and "\n1000000\nClosed a." in output.read_text()


def test_a_question_waits_in_the_inbox_and_one_that_is_answered_is_picked_up(lead, start, notes):
    lead.jobs("colour", "size", "slow")
    script = """if [ $job = slow ]; then echo > "$NOTES/ready"; await answered; close
        elif [[ $prompt == *Blue* ]]; then close; else telar bloquear --por ana --motivo "Which $job?"; fi"""
    shift = start(script, "")
    eventually((notes / "ready").exists)
    lead("desbloquear colour --motivo Blue --como ana")
    (notes / "answered").touch()
    run = finish(shift)
    assert (run.code, lead.state("colour"), lead.state("size")) == (0, "cerrado", "bloqueado")
    assert "size: waits" in run.out and "telar desbloquear size" in run.out
    assert [line.split()[1:3] for line in run.err.splitlines()[:2]] == [["colour:", "started,"], ["colour:", "waits"]]


@pytest.mark.parametrize("jobs", ["abcde", "ab"])
def test_failures_at_once_stop_the_shift_and_count_against_no_job(lead, start, notes, jobs):
    lead.jobs(*(f"{job} --prioridad 1" for job in jobs), "z --prioridad 4 --etiqueta later")
    for _ in range(3):
        run = finish(start("echo 'Quota spent'; exit 1", "--sin-etiqueta later"))
        assert run.code == 1 and "count" in run.err and "Quota spent" in run.err
    assert len((notes / "started").read_text().split()) == 9
    assert lead.queue()[-1] == "z" and lead("bandeja")["asuntos"] == []


def test_a_job_that_fails_shift_after_shift_comes_last(lead, start):
    lead.jobs("hard --prioridad 0", "easy --etiqueta later")
    for _ in range(2):
        ended(start("telar log accion tried; exit 1", "--json --sin-etiqueta later"), code=1)
    assert lead.queue() == ["easy", "hard"]


def test_a_command_that_cannot_run_says_so(lead):
    lead.jobs("a")
    assert "no program 'nonesuch'" in lead.fails(2, "turno -- nonesuch") and lead.state("a") == "pendiente"
    run = lead.process("turno -- ./uncommitted.sh")
    assert run.code == 2 and "absolute path" in run.err and lead.state("a") == "pendiente"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_agents_and_gives_their_jobs_back(lead, start, notes, number):
    lead.jobs("a", "b")
    shift = start("work; hang")
    eventually((notes / "ready").exists)
    shift.send_signal(number)
    assert outcomes(ended(shift, code=128 + number)) == {"a": "interrumpido"}
    assert lead.queue() == ["a", "b"] and len(lead("ver a")["commits"]) == 1
    assert is_gone(notes / "pid") and is_gone(notes / "child")


def test_a_shift_that_is_killed_takes_its_agents_along_and_nothing_extends_its_lease(lead, start, notes):
    lead.jobs("a")
    shift = start("work; echo more > more.txt; hang")
    eventually((notes / "ready").exists)
    shift.kill()
    eventually(lambda: is_gone(notes / "pid") and is_gone(notes / "child"))
    (held,) = lead("cola")["reservados"]
    agent = lead.named(held["sesion"])
    assert bash(agent, "make").code == 0 and hook(agent, "SessionEnd").code == 0
    agent("renovar")
    assert lead("cola")["reservados"][0]["hasta"] == held["hasta"]
    lead.age(minutes=3)
    entry = ended(start("work; close"))["a"]
    assert "not committed there: more.txt" in (notes / "a.prompt").read_text() and len(entry["commits"]) == 2


def test_the_lease_lasts_as_long_as_the_process_and_no_longer_than_a_person_allows(lead, start, notes):
    lead.jobs("a")
    shift = start("hang")
    eventually((notes / "ready").exists)
    lead.age(minutes=10)
    eventually(lambda: lead("cola")["reservados"])
    lead("editar a --aparcar --como ana")
    lead("soltar a --motivo 'Wrong job' --como ana")
    assert outcomes(ended(shift)) == {"a": "quitado"} and is_gone(notes / "pid")


def test_a_shift_outlasts_a_short_outage(lead, start, notes):
    lead.jobs("a", "b")
    with Proxy(lead.env["TELAR_URL"]) as proxy:
        script = 'close; echo > "$NOTES/ready"; await down; echo > "$NOTES/ended"'
        shift = start(script, who=lead.with_env(TELAR_URL=proxy.url, TELAR_ESPERA=0))
        eventually((notes / "ready").exists)
        proxy.down = True
        (notes / "down").touch()
        eventually((notes / "ended").exists)
        time.sleep(3)
        proxy.down = False
        assert outcomes(ended(shift)) == {"a": "cerrado", "b": "cerrado"}


def test_two_shifts_share_a_queue(lead, start, notes):
    jobs = [f"job{number}" for number in range(8)]
    lead.jobs(*jobs, "last " + " ".join(f"--bloqueado-por {job}" for job in jobs))
    shifts = [start("work; ls *.txt > $NOTES/$job.files; close", "--json --agentes 2") for _ in range(2)]
    first, second = map(ended, shifts)
    assert sorted([*first, *second]) == sorted((notes / "started").read_text().split()) == [*jobs, "last"]
    assert len((notes / "last.files").read_text().split()) == 9


def test_it_keeps_to_its_filters_and_its_limit(lead, start):
    lead.jobs("a --etiqueta ops", "b", "c --etiqueta ops", "d --etiqueta ops")
    assert list(ended(start("close", "--json --etiqueta ops --limite 2"))) == ["a", "c"]
    assert lead.queue() == ["b", "d"]


def test_a_closed_jobs_worktree_is_kept_and_named_if_it_has_work_on_no_branch(lead, repo, start):
    lead.jobs("dirty", "detached")
    repo.git("config", "status.showUntrackedFiles", "no")
    run = finish(start("if [ $job = dirty ]; then echo x > new.txt; else git checkout --detach; work; fi; close", ""))
    kept = re.findall(r"`git worktree remove (.*)`", run.out)
    assert (run.code, len(kept)) == (0, 2)
    assert (Path(kept[0]) / "new.txt").exists()
    assert "Not committed: new.txt" in run.out and "no branch · 1 commit" in run.out
    assert "not committed: new.txt" in lead.text("informe")


def test_the_command_is_run_as_given_and_as_nobody(lead, notes):
    lead.jobs("a")
    script = 'printf "%s\\n" "$@" "${TELAR_PERSONA-none}" "${CLAUDE_CODE_SESSION_ID-none}" > $NOTES/seen'
    script += "; telar cerrar --resultado done"
    person = lead.with_env(TELAR_PERSONA="ana", CLAUDE_CODE_SESSION_ID="outer")
    assert person.process("shift -- bash -c", script, "-", "--json", "$HOME; *", "--").code == 0
    assert (notes / "seen").read_text().splitlines() == ["--json", "$HOME; *", "--", "none", "none"]


def test_hooks_that_would_not_run_in_a_worktree_keep_it_from_starting(lead, repo, start):
    lead.jobs("a")
    lead("ganchos instalar gemini")
    run = finish(start("close", ""))
    assert run.code == 3 and "gemini: " in run.err and "Commit the hooks' files" in run.err
    repo.commit("Hooks")
    assert "does not trust" in finish(start("close", "")).err
    assert lead.state("a") == "pendiente" and len(repo.git("worktree", "list").splitlines()) == 1
    assert outcomes(ended(start("close", who=lead.with_env(GEMINI_CLI_TRUST_WORKSPACE="true")))) == {"a": "cerrado"}


def test_on_a_terminal_it_shows_who_is_on_what(lead, start, notes):
    lead.jobs("a")
    ours, theirs = pty.openpty()
    shift = start("await seen; close", "", who=lead.with_env(TERM="xterm"), stderr=theirs)
    shown = b""
    while b"1s" not in shown:
        shown += os.read(ours, 1000)
    (notes / "seen").touch()
    assert shift.wait(60) == 0 and b"turno-" in shown and b"\x1b[1F" in shown
