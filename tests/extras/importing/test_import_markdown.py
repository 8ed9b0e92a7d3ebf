import pytest
from harness import ROOT
from trackers import standing

PLAN = """# Tasks

<!--
- [ ] T000 An example in a comment
-->
- [ ] T001 Build
  - [x] Cut
  - [ ] Nail
    - Use the long ones
- [ ] T002 Sand
- [ ] T003 Oil
- [ ] T004 Hang (depends on T001-T003)

```
- [ ] Only code
```

## Dependencies

- T002 blocks T003
- Most of the rest can go together
"""


def test_a_checklist_with_nesting_ranges_and_a_section_of_dependencies(boss):
    report = boss("importar -", stdin=PLAN)
    assert standing(boss) == {
        "Build": "pendiente P2",
        "Cut": "cerrado P2, parte_de Build",
        "Nail": "pendiente P2, parte_de Build",
        "Sand": "pendiente P2",
        "Oil": "bloqueado P2, bloqueado_por Sand",
        "Hang": "bloqueado P2, bloqueado_por Build, bloqueado_por Oil, bloqueado_por Sand",
    }
    assert boss.log_of("nail") == ["Use the long ones"] and "made no links" in report["advertencias"][0]


WITH_OPTIONAL_TASKS = r"""# Plan

- [ ] 1. Build the feeder
  - [x] 1.1 Nail the walls
  - [ ]* 1.2 Paint the roof
  - [ ]\* 1.3 Carve a name
  - [x]* 1.4 Sand the perch
"""


def test_an_optional_task_is_not_handed_out_and_its_parent_closes_without_it(boss, one):
    report = boss.text("importar -", stdin=WITH_OPTIONAL_TASKS)
    assert "2 jobs parked and tagged optional" in report and "can close without it" in report
    assert standing(boss) == {
        "Build the feeder": "pendiente P2",
        "Nail the walls": "cerrado P2, parte_de Build the feeder",
        "Paint the roof": "aparcado P2, nace_de Build the feeder",
        "Carve a name": "aparcado P2, nace_de Build the feeder",
        "Sand the perch": "cerrado P2, nace_de Build the feeder",
    }
    assert boss.queue() == ["build-the-feeder"]
    one.do("build-the-feeder")
    assert boss.queue() == []


def test_an_optional_task_that_loses_its_star_becomes_required(boss):
    boss("importar -", stdin=WITH_OPTIONAL_TASKS)
    boss("importar - --actualizar", stdin=WITH_OPTIONAL_TASKS.replace("[ ]* 1.2", "[ ] 1.2"))
    assert boss.queue() == ["paint-the-roof"] and boss("ver paint-the-roof")["etiquetas"] == []


def test_another_feature_with_the_same_ids_is_another_list(boss):
    other = "# Tasks\n- [ ] T001 Dig\n- [ ] T002 Plant (depends on T001)\n"
    boss("importar -", stdin=PLAN)
    assert boss("importar -", stdin=other)["importados"] == 2
    assert standing(boss)["Plant"] == "bloqueado P2, bloqueado_por Dig"
    assert boss("importar - --actualizar", stdin=other.replace("[ ] T001", "[x] T001"))["importados"] == 0
    assert (boss.state("dig"), boss.state("build")) == ("cerrado", "pendiente")


def test_each_item_is_a_rule_and_keeps_what_turns_its_meaning(boss):
    text = "We make tills.\n\n## Work\n\n- Run `make test`\n  before a push\n"
    text += "- Style:\n  - Use tabs\n\n## Never\n\n* Force-push\n"
    assert boss("importar - --tipo regla", stdin=text)["notas"] == ["Line 1 was left out: We make tills."]
    rules = [(each["titulo"], each.get("resumen"), each["general"]) for each in boss("reglas")["reglas"]]
    assert rules == [
        ("Work: Run `make test` before a push", None, True),
        ("Work: Style: Use tabs", None, True),
        ("Never: Force-push", None, True),
    ]
    assert boss("importar - --tipo regla", stdin=text)["importados"] == 0


def test_a_runbook_is_its_steps_and_its_rollback_is_not(boss):
    text = """# Deploy

Do it at night.

1. Pull
   ```sh
   git pull
   ```
2. Restart

## Verify

The page answers 200.

## Rollback

1. Check out the old tag
"""
    report = boss("importar - --tipo procedimiento", stdin=text)
    deploy = boss("ver deploy")
    assert (deploy["pasos"], deploy["comprobacion"]) == (
        ["Pull\n```sh\ngit pull\n```", "Restart"],
        "The page answers 200.",
    )
    assert boss("ver deploy-rollback")["pasos"] == ["Check out the old tag"]
    assert "at night" in report["notas"][0] and "no final check" in report["advertencias"][0]


def test_a_renumbered_plan_keeps_its_jobs_and_names_what_left_it(boss, one):
    def plan(*titles):
        return "# Tasks\n" + "".join(f"- [ ] T00{n} {title}\n" for n, title in enumerate(titles, 1))

    boss("importar -", stdin=plan("Dig", "Line", "Fill", "Stock"))
    one.do("line")
    report = boss("importar - --actualizar", stdin=plan("Survey", "Dig", "Line", "Stock (depends on T001)"))
    assert report["importados"] == 1 and "T003" in report["advertencias"][0]
    assert standing(boss) == dict.fromkeys(["Survey", "Dig", "Fill"], "pendiente P2") | {
        "Line": "cerrado P2",
        "Stock": "bloqueado P2, bloqueado_por Survey",
    }
    assert boss("importar -", stdin=plan("Dig", "Sow", "Water", "Reap"))["importados"] == 4
    assert boss("importar - --lista other", stdin=plan("Dig", "Sow", "Water", "Reap"))["importados"] == 4


def test_numbered_headings_are_steps(boss):
    text = "# Fail over\n## Signs\nIt is down.\n## Steps\n"
    text += "### Step 1: Stop it\n1. one way\n### Step 2: Promote\n## Verify\nIt is up."
    boss("importar - --tipo procedimiento", stdin=text)
    found = boss("ver fail-over")
    assert (found["pasos"], found["comprobacion"]) == (["Stop it\n1. one way", "Promote"], "It is up.")


def test_a_prohibition_holds_for_all_that_is_under_it(boss):
    boss("importar - --tipo regla", stdin="## Never\nReally.\n### Database\n- Drop tables\n## Always\n- Test")
    assert [each["titulo"] for each in boss("reglas")["reglas"]] == ["Never: Database: Drop tables", "Always: Test"]


def test_a_list_that_starts_again_is_another_procedure(boss):
    text = "# Deploy\n1. Pull\n2. Migrate\n\n**If it fails:**\n\n1. Restore\n   ```\n   <!-- kept -->\n   ```\n"
    boss("importar - --tipo procedimiento", stdin=text)
    assert boss("ver deploy")["pasos"] == ["Pull", "Migrate"]
    assert boss("ver deploy-if-it-fails")["pasos"] == ["Restore\n```\n<!-- kept -->\n```"]


def test_what_only_looks_like_an_id_or_a_dependency(boss):
    titles = ["1.5 GB uploads", "UTF-8 support", "T001 Plan", "T002 API (does not depend on T001)"]
    report = boss("importar -", stdin="".join(f"- [ ] {each}\n" for each in titles) + "\n<!--\n- [ ] Lost")
    assert standing(boss) == {each.removeprefix("T001 ").removeprefix("T002 "): "pendiente P2" for each in titles}
    assert "hides the list" in report["advertencias"][0]


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("## Never\n- Push to master.\n- Never skip review.", ["Never: Push to master.", "Never skip review."]),
        ("Do not:\n- Push to master.", ["Do not: Push to master."]),
        ("**Do:**\n- Rebase\n**Don’t:**\n- Merge", ["Do: Rebase", "Don’t: Merge"]),
        ("- Never\n  - Drop a table", ["Never: Drop a table"]),
        ("You must never do any of the following.\n\n- Guess", ["You must never do any of the following: Guess"]),
        ("## Prohibido\n- Tocar producción", ["Prohibido: Tocar producción"]),
        ("# Älä\n## Kassa\n- Käynnistä", ["Älä: Kassa: Käynnistä"]),
        ("- Do not\n  - Guess", ["Do not: Guess"]),
        ("## Web\n- Test it\n## Till\n- Test it", ["Web: Test it", "Till: Test it"]),
        ("## ❌\n- Sleep in a test", ["❌: Sleep in a test"]),
        ("## Never\n### Exceptions\n- A hotfix", ["Never: Exceptions: A hotfix"]),
        ("**Never**\n\nWe mean it.\n\n- Guess\n```\nx\n```\n- Hope", ["Never: Guess", "Never: Hope"]),
        ("Ask first:\n- Add a dependency", ["Ask first: Add a dependency"]),
    ],
)
def test_a_rules_title_says_what_its_heading_or_lead_in_said(boss, text, titles):
    boss("importar - --tipo regla", stdin=text)
    assert [rule["titulo"] for rule in boss("reglas")["reglas"]] == titles


def test_a_guides_title_and_telars_own_block_are_no_part_of_its_rules(boss, tmp_path):
    block = (ROOT / "telar_extras/agents/clients/agents-block.md").read_text()
    (tmp_path / "AGENTS.md").write_text(f"# Agents\n\n{block}\n- Use tabs\n")
    report = boss("importar --tipo regla", tmp_path / "AGENTS.md")
    assert [rule["titulo"] for rule in boss("reglas")["reglas"]] == ["Use tabs"] and report["notas"] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("outage.md", "# Post-mortem: the tills froze\n- [ ] Add an alarm"),
        ("tills.md", "# The tills froze\n## Timeline\nAt noon.\n## Root cause\nA lock.\n- [ ] Add an alarm"),
        ("hang.md", "---\nsymptoms: [a hang]\n---\n# Tasks hang\n- [ ] Add an alarm"),
        ("PULL_REQUEST_TEMPLATE.md", "- [ ] Add an alarm"),
        ("LESSONS.md", "- [ ] Add an alarm"),
    ],
)
def test_a_write_up_with_a_checklist_makes_jobs_only_when_asked(boss, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    run = boss.process(f"importar {tmp_path / name}")
    assert run.code == 2 and "--tipo leccion" in run.err and "--tipo trabajo" in run.err
    assert standing(boss) == {}
    boss(f"importar {tmp_path / name} --tipo trabajo")
    assert standing(boss)["Add an alarm"] == "pendiente P2"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("todo.md", "# The tills freeze\n## Problem\nA lock.\n## Solution\n- [ ] Add an alarm"),
        ("feature.md", "# Tasks: a page of lessons\n- [ ] Add an alarm"),
        ("next.md", "# After the post-mortem\n- [ ] T001 Add an alarm"),
        ("tills.md", "# Tills\n## Context\nThey freeze.\n## Decision\nWatch them.\n## Work\n- [ ] Add an alarm"),
    ],
)
def test_a_list_of_jobs_may_explain_itself(boss, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    boss(f"importar {tmp_path / name}")
    assert standing(boss) == {"Add an alarm": "pendiente P2"}


def test_markdown_with_no_checklist_is_pointed_to_lessons_first(boss):
    run = boss.process("importar -", stdin=b"# Notes\n- The cache is cold on Mondays\n")
    assert run.code == 2 and run.err.index("--tipo leccion") < run.err.index("--tipo regla")
