"""What the reader of lessons makes of the files that teams keep."""

import contextlib
import time
from datetime import datetime

import pytest
from harness import ROOT

import telar
from telar_extras.importing.items import Reading
from telar_extras.importing.markdown import lessons as reader


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    return write


def read(name):
    """The lessons of a file or a folder, and the notes for the report."""
    with contextlib.ExitStack() as stack:
        given = (
            telar.Input(name) if name.endswith("/") else stack.enter_context(contextlib.closing(telar.InputFile(name)))
        )
        reading = Reading(given, datetime(2027, 1, 1))
        return list(reader.read(reading)), " ".join(reading.notes)


def texts(name):
    return [lesson.text for lesson in read(name)[0]]


def day(lesson):
    return lesson.date and f"{telar.to_local(lesson.date):%Y-%m-%d}"


def test_each_item_is_a_lesson_with_its_nested_lines_and_its_date(project):
    text = "# Lessons\n\n- Warm the cache first.\n"
    text += "- **Pin the driver.** (2026-03-09) A new one\n  drops rows.\n  - Ask Ana.\n"
    project({"LESSONS.md": text})
    assert [(lesson.text, lesson.path, lesson.line, day(lesson)) for lesson in read("LESSONS.md")[0]] == [
        ("Warm the cache first.", "LESSONS.md", 3, None),
        ("**Pin the driver.** A new one drops rows.\n- Ask Ana.", "LESSONS.md", 4, "2026-03-09"),
    ]


@pytest.mark.parametrize(
    ("text", "lesson"),
    [
        ("## Never\n- Restart the till at noon.", "Never: Restart the till at noon."),
        ("## Never\nRestart the till at noon.", "Never\nRestart the till at noon."),
        ("## Never\n- Never restart the till.", "Never restart the till."),
        ("## Never\n### Tills\n- Restart one while it is open.", "Never: Tills: Restart one while it is open."),
        ("## Anti-patterns\n### One queue\nAll mail waits.", "Anti-patterns: One queue\nAll mail waits."),
        ("## Anti-patterns\n- Not closing the file.", "Anti-patterns: Not closing the file."),
        ("Do not:\n- Restart the till at noon.", "Do not: Restart the till at noon."),
        ("## Tills\n- Count it.\n\nNone of these.\n\n- Restart it.", "Tills: None of these: Restart it."),
        ("Do not:\n\nRestart the till at noon.", "Do not:\nRestart the till at noon."),
        ("- Rebase often.\n**Don't:**\n- Merge main into a branch.", "Don't: Merge main into a branch."),
        ("- Avoid:\n  - Sleeping in a test.", "Avoid:\n- Sleeping in a test."),
        ("## Älä\n### Kassa\n- Käynnistä uudelleen.", "Älä: Kassa: Käynnistä uudelleen."),
        ("## Git\nNone of this is allowed.\n" + "- Rebase.\n" * 7, "Git: None of this is allowed: Rebase."),
        ("## Qué no hacer\n- Reiniciar la caja a mediodía.", "Qué no hacer: Reiniciar la caja a mediodía."),
        ("## Älä koskaan\n- Käynnistä kassa uudelleen.", "Älä koskaan: Käynnistä kassa uudelleen."),
        ("## Never restart a till at noon\n## Misc", "Never restart a till at noon"),
    ],
)
def test_a_lesson_keeps_the_negation_that_stood_over_it(project, text, lesson):
    project({"lessons.md": f"# Lessons\n\n{text}\n"})
    assert texts("lessons.md")[-1] == lesson


@pytest.mark.parametrize(
    "entry",
    [
        "## 2026-03-09: Tills\n\n**Mistake:** It froze.\n\n**Rule:** Lock one row.",
        "## Old\n### March\n#### Tills (2026-03-09)\n**Mistake**: It froze.\n**Rule**: Lock one row.",
        "## [2026-03-09] Tills\n- **Mistake:** It froze.\n- **Rule:** Lock one row.\n- **Tags:** sql",
        "## Lesson 4: Tills\nDate: 9 March 2026\n### Mistake\nIt froze.\n### Rule\nLock one row.",
        "## 2026-03-09 - Tills\n**Mistake:** It froze.\n\n**Rule:** Lock one row.\n---",
        "- 2026-03-09: Tills\n  - Mistake: It froze.\n  - Rule: Lock one row.",
    ],
)
def test_an_entry_gives_its_rule_before_its_story_however_it_is_laid_out(project, entry):
    project({"lessons.md": f"# Lessons\n\n> Newest first.\n\n{entry}\n"})
    [lesson], notes = read("lessons.md")
    assert (lesson.text, day(lesson)) == ("Tills\nRule: Lock one row.\nMistake: It froze.", "2026-03-09")
    assert "lessons.md:3" in notes


def test_a_title_opens_each_lesson_unless_the_files_name_says_what_it_is(project):
    text = "# Bad habits\n## Imports\n- A star import\n"
    project({"habits.md": text, "AGENTS.md": text, "CLAUDE.md": "# CLAUDE.md\n- Use tabs"})
    assert texts("habits.md") == ["Bad habits: Imports: A star import"]
    assert texts("AGENTS.md") == ["Imports: A star import"]
    assert texts("CLAUDE.md") == ["Use tabs"]


@pytest.mark.parametrize(
    ("text", "lessons"),
    [
        ("## Release\n1. Tag\n2. Push", ["Release\n1. Tag\n2. Push"]),
        ("## Release\nBy hand:\n\n1. Tag\n2. Push", ["Release\nBy hand:\n1. Tag\n2. Push"]),
        ("## Faults\n1. **Ink** fades\n2. **Paper** jams", ["Faults: **Ink** fades", "Faults: **Paper** jams"]),
        ("# Lessons\n1. Ink fades\n2. Paper jams", ["Ink fades", "Paper jams"]),
    ],
)
def test_numbered_steps_stay_together_and_numbered_entries_do_not(project, text, lessons):
    project({"notes.md": text})
    assert texts("notes.md") == lessons


def test_only_what_is_struck_out_whole_is_withdrawn(project):
    text = "- ~~Use npm~~ Use pnpm\n- ~~Use yarn~~.\n- ~~Tabs~~ Spaces, ~~two~~\n## ~~Pin node~~\nIt broke once.\n"
    project({"lessons.md": text})
    assert texts("lessons.md") == ["~~Use npm~~ Use pnpm", "~~Tabs~~ Spaces, ~~two~~"]
    assert "withdrawn: lessons.md:2, lessons.md:4" in read("lessons.md")[1]


def test_rows_and_runs_of_fields_are_entries(project):
    table = (
        "| Date | Mistake | Rule |\n|---|---|---|\n| 2026-03-09 | It froze | Lock one row |\n| | It leaked | Close it |"
    )
    run = "- Mistake: It froze\n- Rule: Lock one row\n- Mistake: It leaked\n- Rule: Close it"
    project(
        {"table.md": table, "run.md": run, "lines.txt": "[2026-03-09] | It froze | Lock one row\n2026-03-10: Close it"}
    )
    expected = ["Rule: Lock one row\nMistake: It froze", "Rule: Close it\nMistake: It leaked"]
    assert texts("table.md") == texts("run.md") == expected
    assert texts("lines.txt") == ["Lock one row | It froze", "Close it"]


def test_a_logged_error_opens_with_its_summary_and_keeps_what_was_printed(project):
    text = """## [ERR-20260309-001] build

**Priority**: high

### Summary
The build needs the new linker.

### Error
```
ld: unknown option: --no_gaps [x_86]
```

### Metadata
- Source: a failed run on the old machine
- Related Files: `tools/link.sh:12`, /etc/ld.conf, Makefile

## [ERR-20260310-001] build

**Status**: superseded by the entry above

### Summary
Use the old linker.
"""
    project({".learnings/ERRORS.md": text, ".learnings/FEATURE_REQUESTS.md": "- A faster linker, please"})
    [lesson], notes = read(".learnings/")
    assert lesson.text == "The build needs the new linker.\nError:\n```\nld: unknown option: --no_gaps [x_86]\n```"
    assert (day(lesson), lesson.files) == ("2026-03-09", ["tools/link.sh", "Makefile"])
    assert "metadata: .learnings/ERRORS.md:3" in notes
    assert "withdrawn: .learnings/ERRORS.md:17" in notes and "FEATURE_REQUESTS.md" in notes


def test_a_solution_note_is_one_lesson_that_ends_with_what_failed(project):
    text = """---
title: Labels print blank
date: 2026-03-09
symptoms:
  - "lp: Unsupported document-format"
---
# Labels print blank
## What didn't work
- A new ribbon.
## Solution
Send PDF.
## Prevention
- [ ] Print one each morning
"""
    project({"solutions/print/labels.md": text, "solutions/template.md": "# Title\nWhat broke"})
    [lesson], notes = read("solutions/")
    assert lesson.text.split("\n") == [
        "Labels print blank",
        "Solution: Send PDF.",
        "Prevention:",
        "- Print one each morning",
        "Symptoms:",
        "- lp: Unsupported document-format",
        "What didn't work:",
        "- A new ribbon.",
    ]
    assert day(lesson) == "2026-03-09" and "template.md" in notes


def test_a_progress_log_gives_what_was_learned_and_not_what_was_done(project):
    text = """# Progress
## Codebase Patterns
- Tags: every receipt has one, set by the till

## 2026-03-09 - Story 4
- Added patterns to the search
- **Learnings for future iterations:**
  - The scanner sends a tab.
---
## 2026-03-10 - Story 5
- Changed the logo
**Gotchas:** The logo is cached for a day.
"""
    project({"progress.txt": text})
    assert [(lesson.text, day(lesson)) for lesson in read("progress.txt")[0]] == [
        ("Tags: every receipt has one, set by the till", None),
        ("The scanner sends a tab.", "2026-03-09"),
        ("The logo is cached for a day.", "2026-03-10"),
    ]


@pytest.mark.parametrize(
    ("matter", "files"),
    [
        ("globs: *.sql,ui/**/*.{ts,tsx}", ["*.sql", "ui/**/*.ts", "ui/**/*.tsx"]),
        ('paths:\n  - "db/**"\n  - ./Makefile', ["db/**", "Makefile"]),
        ("applyTo: '**/*.go, go.mod'", ["**/*.go", "go.mod"]),
        ('description: a: b\nglobs: ["**/*"]', []),
    ],
)
def test_an_editors_rules_are_about_the_files_that_they_declare(project, matter, files):
    project({"style.mdc": f"---\n{matter}\n---\n- Name things in full.\n- Keep lines short.\n"})
    assert [(lesson.line > 3, lesson.files) for lesson in read("style.mdc")[0]] == [(True, files)] * 2


@pytest.mark.parametrize("given", ["memory/", "memory/MEMORY.md"])
def test_a_memory_and_its_line_in_the_index_are_one(project, given):
    note = "---\nname: one-till\ndescription: Test on till #2\nmetadata:\n  type: project\n---\n"
    note += "- It is idle.\n- It is near."
    project({"memory/MEMORY.md": "- [One till](till.md) — the idle one\n- Prices include tax.", "memory/till.md": note})
    assert texts(given) == ["Prices include tax.", "Test on till #2\n- It is idle.\n- It is near."]


def test_a_guide_gives_all_but_its_links_and_telars_block(project):
    text = """# Tills
We sell tills.
## Contents
- [Layout](#layout)
## Layout
- `ui/` has the screens of the till
- Wrap each screen in a frame
## Tickets
- Summary: one line
- Priority: ask Ana
## Template
Each entry of this file is reviewed.
## Build
```
make till
```

"""
    project({"AGENTS.md": text + (ROOT / "telar_extras/agents/clients/agents-block.md").read_text()})
    assert texts("AGENTS.md") == [
        "Tills: We sell tills.",
        "Layout: `ui/` has the screens of the till",
        "Layout: Wrap each screen in a frame",
        "Tickets: Summary: one line",
        "Tickets: Priority: ask Ana",
        "Template\nEach entry of this file is reviewed.",
        "Build\n```\nmake till\n```",
    ]
    assert read("AGENTS.md")[1] == "Left out as a link: AGENTS.md:4."


@pytest.mark.parametrize(
    ("name", "is_local"),
    [
        ("ui/AGENTS.md", True),
        ("ui/GEMINI.md", True),
        ("ui/LESSONS.md", False),
        ("docs/agents.md", False),
        (".claude/CLAUDE.md", False),
        (".github/copilot-instructions.md", False),
    ],
)
def test_a_guide_holds_in_its_own_folder(project, name, is_local):
    project({name: "- Use the grid."})
    assert [lesson.is_local for lesson in read(name)[0]] == [is_local]


def test_a_memory_banks_progress_is_no_log_of_work(project):
    text = "# Progress: tills\n## What Works\n- Refunds\n## Known Issues\n- The drawer sticks.\n"
    project({"memory-bank/progress.md": text})
    assert texts("memory-bank/") == ["What Works: Refunds", "Known Issues: The drawer sticks."]


def test_a_file_that_nobody_has_filled_in_gives_nothing(project):
    text = """# Lessons
Add to this file after a correction.
## Format
- **Mistake:** what you did
- **Rule:** what to do
## YYYY-MM-DD: a title
Some words.
## First
**Mistake:** [what you did]
**Rule:** <what to do>
"""
    project({"lessons.md": text})
    lessons, notes = read("lessons.md")
    assert lessons == [] and "template: lessons.md:3, lessons.md:6, lessons.md:8" in notes


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(project, encoding):
    text = "---\nglobs: caja/*.py\n---\n## Jamás\n- Añadir céntimos después del redondeo.\n"
    project({"reglas/caja.mdc": text.replace("\n", "\r\n").encode(encoding)})
    [lesson], _ = read("reglas/")
    assert (lesson.text, lesson.files) == ("Jamás: Añadir céntimos después del redondeo.", ["caja/*.py"])


def test_what_is_too_large_or_no_markdown_is_refused(project):
    project({"big.md": "- a lesson\n" * 200_000, "jobs.csv": "title\nDig"})
    project({f"many/{number}.md": "" for number in range(2001)})
    for name, cause in {"big.md": "2 MiB", "many/": "2000 files", "jobs.csv": "not Markdown"}.items():
        with pytest.raises(telar.BadInput, match=cause):
            read(name)


def test_a_checkouts_top_folder_gives_only_the_usual_places(project):
    project({"shop/.git/HEAD": "", "shop/CHANGES.md": "- Added a logo", "shop/tasks/lessons.md": "- Lock one row."})
    project({"shop/CLAUDE.md": "- Use tabs.", "shop/ui/AGENTS.md": "- Use the grid."})
    assert texts("shop/") == ["Lock one row."]
    assert "load themselves: shop/CLAUDE.md, shop/ui/AGENTS.md" in read("shop/")[1]
    assert texts("shop/ui/") == ["Use the grid."]


def test_sightings_name_only_what_would_give_something(project, tmp_path):
    files = {
        "CLAUDE.md": "- Never restart a till at noon.",
        "ui/AGENTS.md": "- Use the grid.",
        ".github/copilot-instructions.md": "- Use tabs.",
        ".jules/bolt.md": "## 2026-03-09 - Slow totals\n**Learning:** Sums repeat.\n**Action:** Cache them.",
        "tasks/lessons.md": "# Lessons\n(none yet)",
        "ralph/progress.txt": "## Story 1\n- Added a logo",
        "ui/.cursor/rules/style/css.mdc": "- Use the grid.",
        "docs/adr/0001-one-till.md": "# 1. One till\n## Decision\nOne is enough.",
        "docs/decisions/template.md": "# Title\n## Decision\nSay it here.",
        "vendor/lib/LESSONS.md": "- Not ours.",
    }
    project(files)
    paths = [*files, "gone/LESSONS.md", *(f"docs/part{number // 50}/page{number}.md" for number in range(100_000))]
    start = time.process_time()
    found = reader.sightings(str(tmp_path), paths)
    assert found == {".jules": "leccion", "ui/.cursor/rules": "leccion", "docs/adr": ""}
    assert time.process_time() - start < 5
