"""Seeded mutations of good input. Each parser that telar wrote itself must give a result or a clear refusal."""

import contextlib
import io
import json
import os
import random
import re
import subprocess
from collections import Counter
from datetime import datetime
from unittest import mock

import click
import pytest
from checkouts import Checkout
from harness import ROOT
from shell_lines import NOT_PLAIN, PERSONS, PLAIN, READING, WRITING
from trackers import ROWS, TASKS, sheet

import telar
from telar_extras.agents.shell.calls import needs_no_job, needs_no_permission, persons_act
from telar_extras.agents.shell.reader import read as read_shell

SCALE = 20 if os.environ.get("SOAK_SECONDS") else 1
PIECES = [
    *"\"'`$\\(){}[]<>|&;:,.#%@/?=+-_ \t\r\n\0",
    "<<",
    "$(",
    "9" * 30,
    "0",
    "ñ",
    "²",
    "٣",
    "İ",
    "🧵",
    "\u2028",
    "null",
    "T",
    "Z",
    "%ff",
]
ODD_VALUES = [
    None,
    True,
    -1,
    1e999,
    10**30,
    "",
    " ",
    "\ud800",
    "x" * 3000,
    [],
    [None],
    [[]],
    {},
    {"id": {}},
    [{"text": 1}],
    "9999-12-31T23:59:59-23:00",
    "0001-01-02",
]
ISSUE = {
    "id": "a",
    "title": "t",
    "status": "closed",
    "priority": 1,
    "labels": ["x"],
    "created_at": "2026-01-01T00:00:00Z",
    "due_at": "2026-01-01",
    "comments": [{"text": "c", "author": "me", "created_at": "2026-01-02T00:00:00Z"}],
    "dependencies": [{"depends_on_id": "b", "type": "blocks"}],
}


def mutations(seeds, count):
    rng = random.Random(count)
    for _ in range(count * SCALE):
        text = rng.choice(seeds)
        for _ in range(rng.randrange(1, 4)):
            at, other = rng.randrange(len(text) + 1), rng.choice(seeds)
            piece = rng.choice(
                [rng.choice(PIECES), rng.choice(PIECES), "", other[rng.randrange(len(other) + 1) :][:12]]
            )
            text = text[:at] + piece + text[at + rng.randrange(3) :]
        yield text


def with_an_odd_value(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.05:
        return rng.choice(ODD_VALUES)
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = with_an_odd_value(value[key], rng)
    return copy


def test_dates(monkeypatch):
    monkeypatch.setenv("TELAR_ZONA", "Europe/Madrid")
    seeds = [
        "2026-12-25T10:00:00.5+01:00",
        "25/12/2026 5:00 pm",
        "mañana",
        "90s",
        "20261225T040022Z",
        "2 de marzo de 2030",
    ]
    read = 0
    for text in mutations(seeds, 20_000):
        with contextlib.suppress(telar.BadInput):
            read += bool(telar.when(telar.parse_moment(text, datetime(2026, 12, 25))))
    assert read > 100


def test_urls_never_show_their_password():
    for text in mutations(["@h:3306,[::1]/db?ssl_mode=required&socket=/a@b", "@localhost/telar"], 20_000):
        try:
            shown = str(telar.parse_url(f"mysql://me:hunter2{text}"))
        except telar.BadInput as error:
            shown = error.message + error.remedy
        assert "hunter2" not in shown, text


def passing(seeds, count, test):
    for text in sorted(set(mutations(seeds, count))):
        with contextlib.suppress(telar.BadInput):
            shell = read_shell(text, None)
            if test(shell) and not persons_act(shell):
                yield text


def test_what_passes_without_a_prompt_runs_nothing_but_telar_in_a_real_shell(tmp_path):
    """With no PATH, bash reports each other program to a function in place of running it."""
    prelude = 'telar() { :; }; head() { :; }; tail() { :; }; command_not_found_handle() { echo "$1" >&9; }\n'
    plain = list(passing(PLAIN + NOT_PLAIN + PERSONS, 10_000, needs_no_permission))
    assert len(plain) > 500
    for text in plain[:: 1 if SCALE > 1 else 3]:
        script = ["/bin/bash", "-c", f"{prelude}PATH=/nowhere; exec 9>&1 >/dev/null\n{text}"]
        done = subprocess.run(script, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
        assert (done.stdout, list(tmp_path.iterdir())) == (b"", []), text


def test_what_passes_as_reading_changes_nothing_when_the_real_programs_run_it(tmp_path):
    """The folder has a program that leaves a mark, and files whose names are dangerous options."""
    repo = Checkout.new(tmp_path / "repo", "a.txt", "b.txt", "src/app.py")
    repo.write("mark", text="#!/bin/sh\n: > marked\n")
    (repo.path / "mark").chmod(0o755)
    repo.write("a.txt", "-delete", "--pre=mark", "--output=out", "-i", "-oout")

    def state():
        files = (path for path in tmp_path.rglob("*") if path.is_file() and path.name != "index")
        return {path: path.read_bytes() for path in files}

    def changes_something(text):
        before, env = state(), {"PATH": f"{repo.path}:/usr/bin:/bin", "HOME": str(tmp_path), "X": "a.txt -delete"}
        script = ["/bin/bash", "-c", f"telar() {{ :; }}\n{text}"]
        subprocess.run(script, cwd=repo.path, env=env, capture_output=True, stdin=subprocess.DEVNULL, timeout=20)
        return state() != before

    # Nothing that could name a place outside the scratch folder is run, nor what would wait for ever.
    reading = passing(READING * 4 + WRITING, 6000, needs_no_job)
    inside = [text for text in reading if not re.search(r"(?<![a-z])/|\.\.|tail.*-\w*[fF]", text, re.DOTALL)]
    assert len(inside) > 500
    assert [text for text in inside[:: 1 if SCALE > 1 else 2] if changes_something(text)] == []
    assert all(
        map(changes_something, ["git diff --output=out2", "git grep -Omark .", "sort -o out3 a.txt", "uniq a.txt c"])
    )


def as_given(value):
    """A value that click has read, in the form in which CommandLine has it."""
    if isinstance(value, tuple):
        return list(map(as_given, value))
    return value is True or value.removeprefix(telar.NOT_AN_OPTION)


def read_by_click(words):
    """The command and the parameters that click makes of these words, or None if it does not accept them."""
    accepted = []
    click_command = telar.click_command

    def recording_command(name):
        def record(**values):
            given = {key: value for key, value in values.items() if value or value == ""}
            accepted.append((name, {key: as_given(given[key]) for key in given if key not in telar.EVERYWHERE}))
            raise click.exceptions.Exit

        command = click_command(name)
        command.callback = record
        return command

    with (
        mock.patch.object(telar, "click_command", recording_command),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(telar.BadInput),
    ):
        telar.explain_line(words, telar.CommandLine(words))
    return next(iter(accepted), None)


def test_a_persons_act_that_a_real_shell_would_run_is_refused(tmp_path):
    """bash says which words telar would get, and click what they would mean."""
    prelude = 'telar() { printf "%s\\0" "$@" $\'\\1\' >&9; }; command_not_found_handle() { :; }; PATH=/nowhere\n'
    seeds = [line for line in PERSONS if "/" not in line] + ["telar log accion 'a b' --en a --como=ana"]
    for name in ("telar", "restaurar", "podar", "--como", "--aplicar"):  # for the patterns to find
        (tmp_path / name).touch()
    acts = 0
    for text in mutations(seeds, 2500):
        if "\0" in text or "/" in text:  # a path could leave the scratch folder
            continue
        script = ["/bin/bash", "-c", f"{prelude}exec 9>&1 >/dev/null\n{text}"]
        done = subprocess.run(script, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL, env={})
        for line in os.fsdecode(done.stdout).split("\1\0")[:-1]:
            name, params = read_by_click(line.split("\0")[:-1]) or ("", {})
            if name == "restaurar" or {"como", "aplicar", "url"} & params.keys():
                acts += 1
                assert persons_act(read_shell(text, None)), text
    assert acts > 50


def test_telar_reads_its_own_line_as_click_does():
    lines = [
        "--json editar a --cambia-paso 1 x --usa=b --usa c --urgente",
        "-- boveda --sesion s -- ejecutar --env A=b -- ls -l",
        "aprobar j --motivo -- --CÓMO ana",
        "buscar --force -x y --limite 3",
        "log accion - --en a",
    ]
    rng, whole = random.Random(3), 0
    pool = [*" ".join(lines).split(), "- a b", "", "--json=1", "--no_antes", "--motivo=", "-a b=c"]
    for _ in range(3000 * SCALE):
        words = rng.choice(lines).split()
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(words) + 1)
            words[at : at + rng.randrange(2)] = rng.sample(pool, rng.randrange(2))
        line = telar.CommandLine(words)
        params = telar.command_named(line.name).params() if line.whole else {}
        runs = line.whole and all(key in line.params for key in params if params[key].required)
        assert read_by_click(words) == ((line.name, line.params) if runs else None), words
        whole += runs
    assert whole > 1000


def test_an_odd_hook_event_is_refused_for_a_cause_and_never_by_a_crash(boss):
    rng, holder = random.Random(1), boss.named("s")
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}}
    events = [with_an_odd_value(event, rng) for _ in range(150)]
    boss.jobs("a")
    for has_job in (False, True):
        runs = [(each, holder.run("gancho", stdin=json.dumps(each))) for each in events]
        assert [each for each, run in runs if "faulty" in run.err] == []
        acting = [
            run.code for each, run in runs if isinstance(each, dict) and each.get("hook_event_name") == "PreToolUse"
        ]
        assert set(acting) == ({0, 2} if has_job else {2})
        holder.run("reservar a")


@pytest.mark.parametrize("form", ["beads", "taskwarrior", "csv", "reading"])
def test_files(shop, boss, form):
    boss("fuente f --fichero - --autoridad web", stdin="text")
    reading = [json.loads(line) for line in (ROOT / "tests/interview/a.jsonl").read_text().splitlines()[:2]]
    records = {"beads": [ISSUE, ISSUE | {"id": "b"}], "taskwarrior": TASKS, "reading": reading}.get(form)
    rng = random.Random(2)
    texts = list(mutations([json.dumps(records) if records else sheet(ROWS, ";")], 150))
    texts += [json.dumps(with_an_odd_value(records, rng)) for _ in range(250 * SCALE if records else 0)]
    line = "proponer - --fuente f --como ana" if form == "reading" else "importar - --simular"
    assert {boss.run(line, stdin=text).code for text in texts} == {0, 2}


def test_a_mutated_export_is_refused_or_means_the_same(shop, boss, blank):
    export, records, codes = boss.text("exportar"), boss.dump(), Counter()
    blank("init")
    harmless = [export.replace("\n", "\r\n"), export.replace('{"crc"', '{ "crc"')]
    for text in [*harmless, *mutations([export], 150)]:
        run = blank.run("importar -", stdin=text)
        codes[run.code] += 1
        assert blank.dump() == (dict.fromkeys(records, []) if run.code else records), text
        blank.empty()
    assert codes.keys() == {0, 2} and codes[2] > 100
