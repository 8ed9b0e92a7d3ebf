"""A shift of the real Claude Code and Codex, with the command lines that docs/shift.md gives."""

import json
import re
import shlex

import model
import pytest
from driver import isolated, spread
from harness import ROOT

DOCUMENTED = re.findall(r"(?m)^telar shift -- (.*)", (ROOT / "docs/shift.md").read_text())


def run_shift(project, scripts):
    """Each job's request is the cue of its script."""
    (line,) = [line for line in DOCUMENTED if project.client in line]
    env = project.env | project.client_env
    env["PATH"] += f":{ROOT}/tests/clients/node_modules/.bin"
    argv = ["bash", "-c", f"telar shift --json -- {line} 2> {shlex.quote(str(project.folder / 'events'))}"]
    plan = {"argv": argv, "cwd": str(project.repo), "env": env, "timeout": 180}
    return isolated(plan | {"scripts": {name: spread(steps) for name, steps in scripts.items()}})


def use(project, line):
    return project.shell(f"telar {line}") if project.client == "claude" else project.mcp("telar", orden=line)


@pytest.fixture
def ready(project):
    project.sh("git add -A && git commit --quiet --message Hooks")
    project.trust(project.repo)
    return project


def test_the_hooks_and_the_shift_agree_on_who_holds_the_job(ready, boss):
    p = ready
    for job in ("first", "second --bloqueado-por first", "lazy"):
        boss.at(p.repo)(f"nuevo trabajo {job} --encargo", model.cue(job.split()[0]))
    copy = p.shell("git mv src/app.py src/main.py")
    late = p.shell("git commit --allow-empty -m Late")
    scripts = {
        "first": [copy, p.shell("git commit -m Rename"), use(p, "cerrar --resultado Renamed"), late],
        "second": [looking := p.shell("ls src"), use(p, "cerrar --resultado Looked")],
        "lazy": [p.say("I could not find the spec."), p.say("I could not find the spec.")],
    }
    record = run_shift(p, scripts)
    assert record["code"] == 1, (record["output"], (p.folder / "events").read_text())
    report = {entry["trabajo"]["nombre"]: entry for entry in json.loads(record["output"])["trabajos"]}
    assert [entry["desenlace"] for entry in report.values()] == ["cerrado", "cerrado", "fallido"]
    assert len(report["first"]["commits"]) == 1, record["results"]
    assert "main.py" in record["results"][looking["id"]] and "holds no job" in record["results"][late["id"]]
    assert "exit status 0" in report["lazy"]["motivo"] and "find the spec" in report["lazy"]["motivo"]
    assert boss("ver first")["bitacora"][-1]["sesion"].startswith("turno-")
    told = "\n".join(record["requests"][0]["texts"])
    assert told.count("JOB 1 first") == 1 and "Its briefing is in your prompt" in told


def test_codex_hooks_that_are_not_trusted_keep_a_shift_from_starting(codex, boss):
    boss.jobs("a")
    codex.sh("git add -A && git commit --quiet --message Hooks")
    assert run_shift(codex, {})["code"] == 3 and "trust" in (codex.folder / "events").read_text()
