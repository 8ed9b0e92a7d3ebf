import json

import pytest
from harness import names
from trackers import issue


@pytest.fixture
def export(tmp_path):
    def write(*issues):
        path = tmp_path / "issues.jsonl"
        path.write_text("".join(json.dumps(each, ensure_ascii=False) + "\n" for each in issues))
        return path

    return write


def test_an_issue_keeps_its_text_dates_authors_and_unknown_fields(boss, export):
    full = issue(
        "bd-1",
        status="closed",
        priority=0,
        issue_type="bug",
        labels=["ui"],
        description="Fix it",
        acceptance_criteria="No flicker",
        created_at="2026-01-06T18:51:48.633692523+01:00",
        created_by="maker",
        closed_at="2026-01-08T10:00:00Z",
        close_reason="Fixed",
        comments=[{"id": "c1", "author": "helper", "text": "Seen too", "created_at": "2026-01-07T00:00:00Z"}],
        estimated_minutes=30,
    )
    assert boss("importar", export(full))["otros_campos"] == {"estimated_minutes": 1}
    node = boss("ver bd-1")
    assert (node["estado"], node["prioridad"], node["etiquetas"], node["autor"]) == (
        "cerrado",
        0,
        ["bug", "ui"],
        "maker",
    )
    assert (node["creado"], node["cerrado"]) == ("2026-01-06T17:51:48.633692+00:00", "2026-01-08T10:00:00+00:00")
    assert [(line["tipo"], line["texto"], line["sesion"], line["fecha"][:10]) for line in node["bitacora"][:4]] == [
        ("encargo", "Fix it", "maker", "2026-01-06"),
        ("encargo", "Acceptance criteria: No flicker", "maker", "2026-01-06"),
        ("accion", "Seen too", "helper", "2026-01-07"),
        ("resultado", "Fixed", "maker", "2026-01-08"),
    ]
    assert "estimated_minutes: 30" in node["bitacora"][4]["texto"]


def test_the_imported_backlog_can_be_worked(boss, one, export):
    path = export(
        issue("waits", ("blocks", "first")),
        issue("first", ("parent_child", "epic"), ("discovered-from", "old"), status="in_progress"),
        issue("epic", ("blocks", "first")),
        issue("old", status="closed"),
        issue("later", status="deferred", defer_until="2999-01-01T00:00:00Z"),
    )
    assert boss("importar", path)["enlaces"] == 4
    assert boss.queue() == ["first"]
    assert names(one.do("first")["liberados"]) == ["waits", "epic"]


def test_what_has_no_place_is_reported_and_kept(boss, export):
    path = export(
        issue("a", ("blocks", "b"), ("blocks", "gone"), ("related", "b"), ("blocks", "a")),
        issue("b", ("blocks", "a")),
        issue("gone", status="tombstone"),
        issue(7),
        {"_type": "memory", "key": "ports", "value": "Use 8080"},
    )
    report = boss("importar", path)
    assert report["colgantes"] == [{"origen": "a", "relacion": "bloqueado_por", "destino": "gone"}]
    assert (len(report["circulares"]), len(report["sin_relacion"]), report["borrados"], report["enlaces"]) == (
        2,
        1,
        1,
        1,
    )
    assert report["renombrados"] == [{"origen": "7", "nombre": "beads-7"}]
    assert "related b" in "".join(boss.log_of("a"))
    assert boss("ver ports")["datos"][0]["valor"] == "Use 8080"


def test_a_preview_and_a_second_run_store_nothing(boss, export):
    path = export(issue("a", ("blocks", "b"), ("blocks", "nowhere")), issue("b"))
    empty = boss.dump()
    preview = boss("importar --simular", path)
    assert boss.dump() == empty
    assert boss("importar", path) == preview | {"simulado": False}
    imported = boss.dump()
    assert boss("importar", path)["existentes"] == 2 and boss.dump() == imported


def test_a_later_export_adds_the_new_and_names_the_changed(boss, export):
    boss.jobs("c")
    boss("importar", export(issue("a"), issue("b")))
    report = boss("importar", export(issue("a", ("blocks", "c")), issue("b"), issue("c")))
    assert (report["importados"], report["cambiados"], report["renombrados"][0]["nombre"]) == (1, ["a"], "c-4")
    assert names(boss("ver a")["bloqueado_por"]) == ["c-4"]


def test_of_an_issue_that_a_merge_left_twice_the_last_updated_is_taken(boss, export):
    newer, older = (
        issue("a", title=title, updated_at=f"2026-01-0{day}T00:00:00Z") for title, day in (("new", 2), ("old", 1))
    )
    assert "twice" in boss("importar", export(newer, older))["notas"][0]
    assert boss("ver a")["titulo"] == "new"


@pytest.mark.parametrize(
    "bad",
    [
        '{"id": "b", "title": "cut',
        "<<<<<<< HEAD",
        '{"id": "b"}',
        '{"id": "b", "title": "t", "created_at": "soon"}',
        "7",
    ],
)
def test_one_bad_line_refuses_the_file_by_its_number(boss, export, bad):
    path = export(issue("a"))
    path.write_text(path.read_text() + "\n" + bad + "\n")
    assert "line 3" in boss.fails(2, "importar", path)
    assert boss.queue() == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("layout", ["lines", "array", "fenced"])
def test_a_file_reads_the_same_however_it_was_saved(boss, encoding, layout):
    issues = [issue("a", title="Señal €"), issue("b")]
    lines = "\n\n".join(json.dumps(each, ensure_ascii=False) for each in issues)
    text = lines if layout == "lines" else json.dumps(issues, ensure_ascii=False, indent=2)
    text = f"```json\n// [draft\n{lines}\n```" if layout == "fenced" else text
    assert boss("importar -", stdin=text.replace("\n", "\r\n").encode(encoding))["importados"] == 2
    assert boss("ver a")["titulo"] == "Señal €"


def test_half_an_emoji_becomes_the_replacement_character(boss):
    boss("importar -", stdin=json.dumps(issue("a", title="whole 🧵, half \ud83e", created_by="\udff5")))
    assert (boss("ver a")["titulo"], boss("ver a")["autor"]) == ("whole 🧵, half \ufffd", "\ufffd")


def test_a_missing_empty_or_huge_file_is_exit_2(boss, tmp_path):
    boss.fails(2, "importar", tmp_path / "none")
    boss.fails(2, "importar", tmp_path)
    boss.fails(2, "importar -")
    with open(tmp_path / "huge", "wb") as huge:
        huge.truncate(2**30 + 1)
    assert "limit" in boss.fails(2, "importar", tmp_path / "huge")
