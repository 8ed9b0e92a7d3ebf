import json

import pytest

import telar

AWKWARD = [
    "ñandú, ¿qué? 🧵👩‍👩‍👧",
    'it\'s "quoted" \\n %s %(x)s {0} `x`; DROP TABLE nodo; --',
    "- a bullet",
    " two\r\n lines \n",
]


@pytest.mark.parametrize("text", AWKWARD)
def test_text_comes_back_whole(boss, one, text):
    boss.jobs("a")
    one("reservar a")
    one("log accion", text)
    assert one.process("log accion -", stdin=text.encode()).code == 0
    assert one.log_of("a")[1:] == [text, text]


def test_a_500_kb_line_comes_back_whole_and_one_past_the_limit_is_refused(boss, one):
    boss.jobs("a")
    one("reservar a")
    text = "añ'\\🧵\n" * 50_000
    one("log decision -", stdin=text)
    assert json.loads(one.process("ver a --json").out)["bitacora"][-1]["texto"] == text
    assert "1 MiB" in one.fails(2, "log decision -", stdin="x" * (2**20 + 1))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_stdin_may_be_in_a_windows_encoding(boss, encoding):
    assert boss("nuevo trabajo -", stdin="Señal €\r\n".encode(encoding))["titulo"] == "Señal €"


def test_bad_text_is_exit_2(boss):
    boss.fails(2, "nuevo trabajo ' '")
    boss.fails(2, "nuevo trabajo - --encargo -", stdin="x")
    boss.fails(2, "nuevo trabajo", "x" * 2001)
    assert boss.shell("telar nuevo trabajo $'\\xff'").code == 2
    assert boss.shell("telar ver $'\\xff'").code == 2


def test_domain_words_take_any_case_and_accents(boss, one):
    boss("NUEVO Trabajo a")
    boss("nuevo trabajo b")
    boss("enlazar b Bloqueado-Por a")
    one("reservar a")
    assert one("log DECISIÓN x")["tipo"] == "decision"
    assert one("cerrar --resultado ok --lección y")["liberados"][0]["nombre"] == "b"
    assert "Use one of: encargo, accion" in one.fails(2, "log nota x")


def test_choose_gives_back_the_word_as_it_was_listed():
    assert telar.choose("Agents_MD", ["claude", "agents-md"], "an agent") == "agents-md"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", ["ñ", "Año 2027: 5 € más", "“Done” — café’s open", "a;b\r\nJosé;sí\r\n"])
def test_a_short_text_is_read_right_however_it_was_saved(text, encoding):
    text = f"Nota: {text}"
    assert str(telar.decoded(text.encode(encoding), "it")) == text


@pytest.mark.parametrize("text", ["open → closed", "✓ done", "a ≥ b ∧ c", "日本語", "→"])
def test_utf_8_with_signs_in_it_is_not_taken_for_another_encoding(text):
    assert str(telar.decoded(text.encode(), "it")) == text
