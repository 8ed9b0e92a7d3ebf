"""Other tools' exports. Those in samples/ are made up, in the shapes of real ones."""

import csv
import io
import json
import re

import pytest
from harness import ROOT, names
from trackers import issue, sheet, standing

SAMPLES = ROOT / "tests/samples"
GITHUB = {"Doorbell repeats": "pendiente P2", "Oil the hinge": "cerrado P2", "Gold-plate the knocker": "descartado P2"}
RIGHT = {
    "jira.csv": {
        "Move the bakery till": "abierto P0 2027-03-04",
        "Order a receipt printer": "pendiente P1 2027-03-04, parte_de Move the bakery till",
        "Wire the printer": "bloqueado P4 2027-03-04, bloqueado_por Order a receipt printer,"
        " parte_de Move the bakery till",
        "Paint the counter": "cerrado P2",
        "Buy a neon sign": "descartado P3",
    },
    "jira-silent.csv": {
        "Order a receipt printer": "pendiente P1",
        "Wire the printer": "bloqueado P3, bloqueado_por Order a receipt printer",
    },
    "jira-es.csv": {
        "Cambiar el horno": "pendiente P2 2027-01-15",
        "Medir el hueco": "cerrado P1 2027-01-15, parte_de Cambiar el horno",
    },
    "linear.csv": {
        "Sew the sail": "pendiente P2 2027-03-05",
        "Cut the cloth": "cerrado P0 2027-03-05, parte_de Sew the sail",
    },
    "asana.csv": {
        "Sand the hull": "cerrado P2 2026-03-10",
        "Varnish the deck": "pendiente P2 2027-04-05",
        "Buy brushes": "pendiente P2 2027-04-05, parte_de Varnish the deck",
        "Launch the boat": "bloqueado P2, bloqueado_por Varnish the deck",
    },
    "ado.csv": {
        "Rewire the barn": "abierto P1",
        "Fit the fuse box": "cerrado P2, parte_de Rewire the barn",
        "Add a disco ball": "descartado P4, parte_de Rewire the barn",
    },
    "redmine.csv": {
        "Replace the pump": "pendiente P0 2027-03-04",
        "Flush the pipes": "bloqueado P2, bloqueado_por Replace the pump",
        "Paint the pump pink": "descartado P3",
    },
    "notion.csv": {"Tune the piano": "pendiente P1 2027-03-04", "Dust the keys": "cerrado P3"},
    "gh-issue-list.json": GITHUB,
    "gh-issue-list-with-id.json": GITHUB,
    "taskmaster.json": {
        "Dig the pond": "cerrado P1",
        "Line the pond": "pendiente P2, bloqueado_por Dig the pond",
        "Buy the liner": "cerrado P2, parte_de Line the pond",
        "Lay the liner": "pendiente P2, bloqueado_por Buy the liner, parte_de Line the pond",
        "Add the fish": "bloqueado P3, bloqueado_por Line the pond",
    },
    "checklist-tasks.md": {
        "Pick a branch": "cerrado P2",
        "Cut the floor board": "pendiente P2",
        "Nail the walls": "bloqueado P2, bloqueado_por Cut the floor board",
    },
    "backlog": {"Fix the gate": "cerrado P1", "Paint the gate": "pendiente P3, bloqueado_por Fix the gate"},
    "taskwarrior-someday.json": {"normal": "pendiente P2", "learn piano": "aparcado P2"},
}


@pytest.mark.parametrize("name", RIGHT)
def test_each_sample_comes_in_right_and_once(boss, name):
    assert boss("importar", SAMPLES / name)["advertencias"] == []
    assert standing(boss) == RIGHT[name]
    before = boss.dump()
    assert boss("importar", SAMPLES / name)["importados"] == 0
    assert boss("importar --actualizar", SAMPLES / name)["conflictos"] == []
    assert boss.dump() == before and boss("doctor")["ok"]


@pytest.mark.parametrize("name", [name for name in RIGHT if "." in name])
def test_each_reads_the_same_however_it_was_saved(boss, name):
    text = (SAMPLES / name).read_text()
    if name.endswith(".csv"):
        header, *rows = csv.reader(io.StringIO(text))
        text = sheet([["Our export", *[""] * len(header)], [each.upper() for each in header], *rows], ";")
    boss("importar -", stdin=re.sub("\r?\n", "\r\n", text).encode("utf-16"))
    assert standing(boss) == RIGHT[name]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ((SAMPLES / "todoist.csv").read_text(), "Todoist"),
        ((SAMPLES / "trello.json").read_text(), "Trello"),
        ('{"startAt": 0, "issues": [{"id": "1", "key": "A-1", "fields": {}}]}', "Jira"),
        ('[{"id": 1, "title": "Buy milk", "completed": true}]', "no format"),
        ("# Notes\n\ntitle, description\n\n- one, two\n", "Markdown"),
        ("| title | status |\n|---|---|\n| a | open |\n", "Markdown"),
    ],
    ids=range(6),
)
def test_what_is_not_read_is_refused_by_name(boss, text, said):
    assert said in boss.fails(2, "importar - --tipo trabajo", stdin=text)


def test_jira_keeps_comments_people_and_dates_and_goes_by_the_category(boss):
    header = ["Summary", "Issue key", "Status", "Status Category", "Assignee", "Comment", "Resolved", "Description"]
    rows = [
        ["Ship", "A-1", "In the wild", "Done", "Ana Ruiz", "04/Feb/26 2:15 PM;u7;Yes; go", "09/Feb/26 17:00", ""],
        ["Ship", "A-2", "QA", "In Progress", "Unassigned", "", "", "Steps:\n\n# Login\n- [ ] one"],
        ["Hold", "A-3", "On Hold", "In Progress", "", "", "", ""],
    ]
    boss("importar -", stdin=sheet([header, *rows]))
    done, (comment,) = boss("ver A-1"), boss("ver A-1")["bitacora"]
    assert (done["cerrado"], done["etiquetas"]) == ("2026-02-09T17:00:00+00:00", ["para:Ana Ruiz", "in_the_wild"])
    assert (comment["texto"], comment["sesion"], comment["fecha"]) == ("Yes; go", "u7", "2026-02-04T14:15:00+00:00")
    assert (boss.state("A-2"), boss("ver A-2")["etiquetas"], boss.queue()) == ("abierto", ["qa"], ["A-2"])


def test_a_tree_of_titles_and_a_repeated_parent_name(boss):
    ado = "ID,Work Item Type,Title 1,Title 2,State,Description\n1,Epic,A,,New,\n"
    ado += "2,Task,,B,New,<p>x &lt; y</p>\n3,Epic,C,,New,"
    boss("importar -", stdin=ado)
    assert (standing(boss)["B"], standing(boss)["C"]) == ("pendiente P2, parte_de A", "pendiente P2")
    assert boss.log_of("ado-2") == ["x < y"]
    boss("importar -", stdin="Task ID,Completed At,Name,Parent task\n1,,Week,\n2,,Mow,Week\n3,,Week,\n4,,Sow,Week")
    assert names(boss("listar --parte-de asana-3")["nodos"]) == ["asana-4"]


def test_a_tools_dates_show_their_own_order(boss):
    text = "#,Tracker,Subject,Status,Due date\n1,Bug,a,New,03/04/2027\n2,Bug,b,New,25/04/2027"
    assert boss("importar -", stdin=text)["fechas"] == "dia"
    assert standing(boss)["a"] == "pendiente P2 2027-04-03"


def test_any_sheet_is_reported_warned_of_and_settled_by_flags(boss):
    text = "What,Title,Stage,Priority,Due\n" + "".join(f"{n},Job,Done,Soonish,03/04/2027\n" for n in "abc")
    report = boss("importar - --simular", stdin=text)
    assert report["columnas"] == {"Title": "titulo", "Priority": "prioridad", "Due": "vence"}
    assert (report["abiertos"], report["fechas"]) == (3, "dia") and "Soonish" in report["notas"][0]
    assert "estado=Stage" in report["advertencias"][0] and "Most titles" in report["advertencias"][1]
    assert "What, Title" in boss.fails(2, "importar - --columna titulo=Whatever", stdin=text)
    assert boss("importar - --columna title=what --columna estado=Stage --fechas mes", stdin=text)["advertencias"] == []
    assert standing(boss) == dict.fromkeys("abc", "cerrado P2 2027-03-04")


def test_a_blocker_whose_title_holds_a_comma_is_one(boss):
    boss("nuevo trabajo 'Sand, then oil'")
    rows = [
        ["title", "blocked by"],
        ["Build", "Buy nails, screws, Plan; Sand, then oil"],
        ["Buy nails, screws"],
        ["Plan"],
    ]
    assert boss("importar -", stdin=sheet(rows))["colgantes"] == []
    assert len(boss("ver build")["bloqueado_por"]) == 3


def test_the_api_of_github_in_pages_with_pull_requests(boss):
    def numbered(number, **more):
        return {"id": 9, "number": number, "title": f"n{number}", "state": "open", "comments": 2, **more}

    pages = [
        [numbered(1, assignees=[{"login": "ana"}], assignee={"login": "ana"}), numbered(2, pull_request={"url": "u"})],
        [numbered(3, parent_issue_url="repos/o/r/issues/1", html_url="o/r/issues/3")],
        [numbered(4, blockedBy={"nodes": [{"number": 3}]}), numbered(5, state="closed", state_reason="duplicate")],
    ]
    assert boss("importar -", stdin=json.dumps(pages))["notas"][-1] == "1 pull request left out."
    assert boss("ver n1")["etiquetas"] == ["para:ana"] and boss.log_of("n1") == []
    assert (boss.queue(), standing(boss)["n5"]) == (["github-3"], "descartado P2")
    assert "closed" in boss("importar -", stdin='[{"number": 7, "title": "t"}]')["advertencias"][0]


def test_what_beads_withholds_is_parked_and_the_report_releases_it(boss):
    boss("nuevo persona ana")
    boss("importar", SAMPLES / "beads-deferred.jsonl")
    assert boss.queue() == ["mil-4"]
    notes = boss("importar", SAMPLES / "beads-withheld.jsonl")["notas"]
    assert boss.queue() == ["b-afterpin", "b-kid", "mil-4"]
    (remedy,) = re.findall("`(.*--etiqueta gate.*)`", "\n".join(notes))
    assert boss.shell(remedy).code == 0 and "b-gate" in boss.queue()


def test_the_steps_of_a_molecule_are_offered_unless_they_are_ephemeral(boss):
    steps = [issue("real", ("parent-child", "mol")), issue("wisp", ("parent-child", "mol"), ephemeral=True)]
    boss("importar -", stdin=json.dumps([issue("mol", issue_type="molecule"), *steps]))
    assert boss.queue() == ["real"] and boss("ver wisp")["etiquetas"] == ["ephemeral"]


def test_taskwarrior_hides_what_is_scheduled(boss):
    task = {"uuid": "u", "description": "a", "status": "pending", "scheduled": "29990101T000000Z"}
    boss("importar -", stdin=json.dumps(task | {"due": "99991230T000000Z"}))
    assert (boss.queue(), boss("ver u")["vence"]) == ([], None)


def test_the_tags_of_task_master_are_lists_apart(boss):
    def tasks(*titles):
        return {
            "tasks": [
                {"id": n, "title": t, "status": "pending", "dependencies": [1][: n - 1]}
                for n, t in enumerate(titles, 1)
            ]
        }

    boss("importar -", stdin=json.dumps({"master": tasks("a", "b"), "mobile": tasks("c", "d")}))
    assert standing(boss)["d"] == "bloqueado P2, bloqueado_por c" and boss("ver d")["etiquetas"] == ["mobile"]


def test_a_backlog_folder_with_its_drafts_and_archive(boss, tmp_path):
    def write(path, matter):
        (tmp_path / "backlog" / path).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "backlog" / path).write_text(f"---\n{matter}\nstatus: To Do\n---\n## Description\nText")

    write("tasks/a.md", "id: BACK-1\ntitle: 'a: b'\nassignee: [@ana]")
    write("tasks/b.md", "id: BACK-1.01\ntitle: part\nparent_task_id: task-1\nassignee:\n  - @luis")
    write("drafts/c.md", "id: draft-1\ntitle: idea")
    write("archive/tasks/d.md", "id: BACK-1\ntitle: old")
    (tmp_path / "backlog/tasks/readme.md").write_text("# About")
    write("tasks/z.md", "id: BACK-9\ntitle: [oops")
    assert "z.md" in boss.fails(2, "importar", tmp_path / "backlog")
    (tmp_path / "backlog/tasks/z.md").unlink()
    boss("importar", tmp_path / "backlog")
    right = {
        "a: b": "pendiente P2",
        "part": "pendiente P2, parte_de a: b",
        "idea": "aparcado P2",
        "old": "descartado P2",
    }
    assert standing(boss) == right and boss("ver part")["etiquetas"] == ["para:luis"]


def test_rows_whose_ids_a_spreadsheet_rounded_are_all_kept(boss):
    text = "Task ID,Completed At,Name\n9.5E+13,,a\n9.5E+13,,b\n7,,c\n7,,d\n8,2026-01-01,"
    assert boss("importar -", stdin=text)["importados"] == 4 and boss("importar -", stdin=text)["cambiados"] == []


def test_two_repositories_with_the_same_numbers_and_a_title_in_common(boss):
    def issues(repo, day):
        return json.dumps(
            [{"number": 1, "title": "Add tests", "state": "OPEN", "createdAt": day, "url": f"o/{repo}/issues/1"}]
        )

    assert boss("importar -", stdin=issues("web", "2026-01-01"))["importados"] == 1
    assert boss("importar - --actualizar", stdin=issues("api", "2026-02-01"))["importados"] == 1
    assert boss("importar -", stdin=issues("web", "2026-01-01"))["importados"] == 0


def test_task_masters_different_subtasks_with_one_id_all_come_in(boss):
    subtasks = [{"id": 42, "title": title, "status": "pending"} for title in ("Dig", "Line", "Fill", "Dig")]
    for _ in range(2):
        tasks = {"tasks": [{"id": 42, "title": "Pond", "status": "pending", "subtasks": subtasks}]}
        boss("importar - --actualizar", stdin=json.dumps(tasks))
        parts = dict.fromkeys(("Dig", "Line", "Fill"), "pendiente P2, parte_de Pond")
        assert standing(boss) == {"Pond": "pendiente P2", **parts} and boss("listar")["total"] == 4
        subtasks.reverse()


@pytest.mark.parametrize("fault", ["date", "size"])
def test_an_error_names_its_record_when_many_share_a_line(boss, fault):
    huge = "long " * 250_000
    bad = {"createdAt": "soonish"} if fault == "date" else {"description": huge, "body": huge}
    tasks = [{"id": n, "title": f"Task {n}", "status": "pending"} for n in (1, 2)]
    issues = [{"number": n, "title": f"Issue {n}", "state": "OPEN"} for n in (7, 8)]
    tasks[1] |= bad
    issues[1] |= bad
    assert "line 1: in 'taskmaster-2': " in boss.fails(2, "importar -", stdin=json.dumps({"tasks": tasks}))
    assert re.search(r"line 1: in '(github-|issue )8': ", boss.fails(2, "importar -", stdin=json.dumps(issues)))
    assert boss("listar")["total"] == 0


def test_a_beads_template_is_no_work(boss):
    issues = [{"id": "t", "title": "Release {{v}}", "status": "open", "priority": 0, "is_template": True}]
    boss("importar -", stdin=json.dumps([*issues, {"id": "w", "title": "Work", "status": "open"}]))
    assert boss.queue() == ["w"]


def test_what_the_documented_gh_command_gives_keeps_blocked_issues_out_of_the_queue(boss):
    def issue(number, repository="acme/house", **more):
        url = f"https://github.com/{repository}/issues/{number}"
        return {"number": number, "title": f"Issue {number}", "state": "OPEN", "url": url, **more}

    asked = re.search(r"gh issue list .*--json (\S+)", (ROOT / "docs/importing.md").read_text())[1].split(",")
    issues = [
        issue(1),
        issue(2, blockedBy={"nodes": [issue(1)], "totalCount": 1}),
        issue(3, blockedBy={"nodes": [issue(1, "acme/other")], "totalCount": 1}),
        issue(4, parent=issue(2)),
    ]
    boss("importar -", stdin=json.dumps([{key: each.get(key) for key in asked} for each in issues]))
    assert boss.queue() == ["github-1"]
