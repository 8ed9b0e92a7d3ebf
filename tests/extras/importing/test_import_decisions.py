"""Architecture decision records."""

import os
from datetime import datetime

import pytest
from trackers import standing

import telar
from telar_extras.importing.items import Reading
from telar_extras.importing.markdown import decision_records as reader

NYGARD = """# 1. Prices in euros

Date: 13/02/2026

## Status

{status}

## Context

We sell in one country.

## Decision

Keep euros in `shop/prices.py`.
"""
MADR = """---
status: {status}
date: 2026-05-04
---
# Prices in cents

## Context and Problem Statement

Totals were a cent off.

## Considered Options

* Decimals, in `shop/decimals.py`

## Decision Outcome

Keep cents in shop/prices.py and `schema.sql`, with Node.js and/or `Money.round`; see https://example.com/a/b.html.

### Consequences

* Good, because sums are exact.
"""


@pytest.fixture
def folder(tmp_path):
    def write(old="Accepted", new="accepted", more="", project="shop"):
        records = tmp_path / project / "adr"
        records.mkdir(parents=True, exist_ok=True)
        (records / "0001-euros.md").write_text(NYGARD.format(status=old))
        (records / "0002-cents.md").write_text(MADR.format(status=new) + more)
        return records

    return write


def jobs_in(folder):
    reading = Reading(telar.Input(os.fspath(folder)), datetime(2027, 1, 1))
    assert reader.recognises(reading)
    return list(reader.read(reading))


def decisions(job):
    return [line.text for line in job.lines if line.kind == "decision"]


def test_a_folder_becomes_closed_jobs_once_without_its_index_and_template(boss, folder):
    records = folder()
    (records / "README.md").write_text("# Decisions\n- [Euros](0001-euros.md)")
    (records / "0000-new.md").write_text(NYGARD.format(status="Proposed | Accepted | Rejected"))
    notes = " ".join(boss(f"importar {records}")["notas"])
    assert standing(boss) == {"Prices in euros": "cerrado P2", "Prices in cents": "cerrado P2"}
    assert boss.log_of("adr-1") == ["We sell in one country.", "Keep euros in `shop/prices.py`."]
    assert "README.md" in notes and "0000-new.md" in notes
    assert boss(f"importar {records}")["importados"] == 0
    assert boss(f"importar {records}/0002-cents.md")["importados"] == 0


def test_another_projects_first_record_is_another_job(boss, folder):
    boss(f"importar {folder()}")
    other = "# 1. Bake at night\n\nDate: 2026-06-01\n\n## Status\nAccepted\n## Decision\nFrom two.\n"
    assert boss("importar -", stdin=other)["importados"] == 1


def test_a_record_has_its_date_and_the_files_of_the_option_that_was_chosen(folder):
    euros, cents = jobs_in(folder())
    assert [f"{telar.to_local(job.closed):%F}" for job in (euros, cents)] == ["2026-02-13", "2026-05-04"]
    assert (euros.files, cents.files) == (["shop/prices.py"], ["shop/prices.py", "schema.sql"])
    assert "exact" not in decisions(cents)[0]


@pytest.mark.parametrize(
    "said",
    [
        {"old": "Superseded by [2. Prices in cents](0002-cents.md)"},
        {"old": "Accepted\n\nSuperceded by ADR-002"},
        {"old": "~~Accepted~~ Reemplazado por `0002`"},
        {"new": "accepted (supersedes ADR-0001)"},
        {"new": "accepted\nsupersedes: [1]"},
        {"more": "\n## Links\n* Supersedes [the first](./0001-euros.md)"},
        {"more": "\nIt took a while. This decision supersedes ADR 1."},
    ],
)
def test_the_newer_replaces_the_older_whichever_says_so(folder, said):
    euros, cents = jobs_in(folder(**said))
    assert (euros.links, cents.links) == ([], [("reemplaza", euros.key)])
    assert decisions(euros) == ["Keep euros in `shop/prices.py`."]


@pytest.mark.parametrize(
    "said",
    [
        {"new": "proposed, supersedes ADR-1"},
        {"new": "accepted, supersedes ADR-1 in part"},
        {"old": "Accepted. Rollout pending.\n\nRejected options are below."},
        {"old": "Partially superseded by ADR-2"},
        {"more": "\nThis replaces 1 script. Nothing here supersedes ADR-1."},
    ],
)
def test_a_proposal_or_a_partial_change_leaves_the_older_in_force(folder, said):
    euros, cents = jobs_in(folder(**said))
    assert cents.links == [] and decisions(euros) == ["Keep euros in `shop/prices.py`."]


@pytest.mark.parametrize(
    ("status", "word", "is_discarded"),
    [
        ("Proposed", "Proposed", True),
        ("❌ **Rejected**", "Rejected", True),
        ("Rejected\n---", "Rejected", True),
        ("Accepted, then deprecated", "Deprecated", False),
        ("Not accepted", "Rejected", True),
        ("Accepted in May\n\nDeprecated in June", "Deprecated", False),
        ("Superseded by ADR-9", "Superseded", False),
    ],
)
def test_what_is_not_in_force_is_no_decision_and_says_so(folder, status, word, is_discarded):
    euros, _ = jobs_in(folder(old=status))
    assert (euros.title, euros.discarded, decisions(euros)) == (f"{word}: Prices in euros", is_discarded, [])
    assert euros.closed and euros.lines[-1].text.startswith(word)


@pytest.mark.parametrize(
    "head",
    [
        "# Yen\n| Status | Rejected |\n|---|---|",
        "# Yen\n**Date:** 2026-01-05 · **Status:** Rejected",
        "# Yen [Rejected]",
    ],
)
def test_a_status_is_found_outside_a_section_of_its_own(folder, head):
    records = folder()
    (records / "0003-yen.md").write_text(f"{head}\n\n## Decision\nKeep yen.")
    yen = jobs_in(records)[-1]
    assert yen.discarded and decisions(yen) == []


def test_an_unknown_status_opens_the_decision(boss, folder):
    report = boss(f"importar {folder(old='Simmering')}")
    assert "Simmering" in report["advertencias"][0] and "Simmering" in boss.log_of("adr-1")[1]


def test_one_file_may_hold_several_records(boss, tmp_path):
    text = (
        "# Decisions\n## ADR-1: Euros\n**Decision:** Euros.\n## ADR-2: Yen\n**Status:** Rejected\n**Decision:** Yen.\n"
    )
    (tmp_path / "DECISIONS.md").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    boss(f"importar {tmp_path}/DECISIONS.md")
    assert standing(boss) == {"Euros": "cerrado P2", "Rejected: Yen": "descartado P2"}


def test_a_backlog_task_or_a_sheet_that_speaks_of_a_decision_is_no_record(boss, tmp_path):
    body = "## Context\nIt creaks.\n## Decision\nOil it.\n"
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/task-1.md").write_text(f"---\nid: task-1\ntitle: Gate\nstatus: Done\n---\n{body}")
    (tmp_path / "jobs.csv").write_text(f'title,priority,description\nDoor,high,"\n{body}"\n')
    assert boss(f"importar {tmp_path}/tasks")["formato"] == "backlog"
    assert boss(f"importar {tmp_path}/jobs.csv")["formato"] == "csv"


def test_an_update_supersedes_what_a_record_used_to_decide(boss, folder):
    def in_force():
        lines = [line for line in boss("ver adr-1")["bitacora"] if line["tipo"] == "decision"]
        return [line["texto"] for line in lines if not line["reemplazada_por"]]

    records = folder()
    boss(f"importar {records}")
    boss(f"importar {folder(old='Deprecated')} --actualizar --simular")
    assert in_force() == ["Keep euros in `shop/prices.py`."]
    boss(f"importar {folder(old='Deprecated')} --actualizar")
    assert in_force() == ["Deprecated: Prices in euros"]
    boss(f"importar {folder()} --actualizar")
    assert in_force() == ["Keep euros in `shop/prices.py`."]
    (records / "0001-euros.md").write_text(NYGARD.format(status="Accepted").replace("Keep euros", "Keep yen"))
    boss(f"importar {records} --actualizar")
    assert in_force() == ["Keep yen in `shop/prices.py`."]
    assert boss("doctor")["ok"]
