"""`tachar` leaves no copy of what it blanks."""

import pytest


@pytest.fixture
def ana(boss):
    boss("nuevo persona Ana")
    return boss


def test_a_result_that_was_the_reason_for_a_withdrawal(ana, one, two):
    one("reservar --nuevo First")
    one("cerrar --resultado done --leccion 'Warm the cache'")
    two("reservar --nuevo Second")
    two("cerrar --resultado 'Got in with opensesame' --retracta 1")
    [result] = [line for line in two("ver second")["bitacora"] if line["tipo"] == "resultado"]
    ana(f"tachar L{result['id']} --motivo leak --como ana")
    assert "opensesame" not in ana.text("exportar")


def test_a_lessons_command_and_the_copy_that_its_correction_took(ana, one):
    one("reservar --nuevo First")
    one("leccion 'Log in first' --cuando 'shopctl login opensesame'")
    one("leccion 'Log in, and then wait' --reemplaza 1")
    ana("tachar '#1' --motivo leak --como ana")
    assert "opensesame" not in ana.text("exportar")


def test_a_second_import_does_not_bring_a_lesson_back(ana, tmp_path):
    file = tmp_path / "LESSONS.md"
    file.write_text("- Always say opensesame at the door.\n- Never skip the lint step.\n")
    ana("importar --tipo leccion", file)
    ana("tachar '#1' --motivo leak --como ana")
    assert ana("importar --tipo leccion", file)["importados"] == 0
    assert "opensesame" not in ana.text("exportar")


def test_the_draft_of_a_copy_that_was_killed(ana, tmp_path):
    draft = tmp_path / "home/copias/.diaria-2026-01-01.jsonl.x1"
    draft.parent.mkdir(parents=True)
    draft.write_text("opensesame")
    line = ana("log accion opensesame --en ana --como ana")["id"]
    ana(f"tachar L{line} --motivo leak --como ana")
    assert not draft.exists()
