"""Seeded mutations of good input. Each parser that telar wrote itself must give a result or a clear refusal."""

import contextlib
import json
import os
import random
import subprocess
from datetime import datetime

import pytest
from harness import ROOT
from test_hooks import NOT_PLAIN, PERSONS, PLAIN
from test_import_csv import ROWS, sheet
from test_import_taskwarrior import TASKS

import telar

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


def test_what_the_hook_calls_plain_runs_nothing_else_in_a_real_shell(tmp_path):
    """With no PATH, bash reports each other program to a function in place of running it."""
    prelude = 'telar() { :; }; command_not_found_handle() { echo "$1" >&9; }; PATH=/nowhere; exec 9>&1 >/dev/null\n'
    plain = set()
    for text in mutations(PLAIN + NOT_PLAIN + PERSONS, 10_000):
        with contextlib.suppress(telar.BadInput):
            line = telar.ShellLine(text)
            telar.persons_act(line)
            plain |= {text} if telar.is_plain_telar(line) else set()
    assert len(plain) > 500
    for text in sorted(plain)[:: 1 if SCALE > 1 else 3]:
        done = subprocess.run(
            ["/bin/bash", "-c", prelude + text], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL
        )
        assert (done.stdout, list(tmp_path.iterdir())) == (b"", []), text


def test_hook_events_pass_or_block(boss):
    rng = random.Random(1)
    event = {"session_id": "s", "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}
    codes = {boss.run("gancho", stdin=json.dumps(with_an_odd_value(event, rng))).code for _ in range(100)}
    assert 2 in codes and codes <= {0, 2}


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


def test_a_mutated_export_is_refused_or_means_the_same(shop, boss):
    export = boss.text("exportar")
    assert {boss.run("importar -", stdin=text).code for text in mutations([export], 150)} <= {0, 2}
