"""The private server's daily copies."""

import os
import shutil
import time
from pathlib import Path

import pytest
from harness import Agent, clean_environment

import telar


@pytest.fixture
def user(tmp_path):
    agent = Agent(clean_environment(tmp_path / "home", TELAR_SESION="me"))
    agent("init")
    yield agent
    agent.process("servidor parar")


def copies(user):
    return Path(user.env["TELAR_HOME"], "copias")


def todays(user):
    """Waits for the process that a command left making it."""
    path = copies(user) / f"diaria-{telar.date.today()}.jsonl"
    deadline = time.monotonic() + 60
    while not path.exists() or (copies(user) / "intento").exists():
        assert time.monotonic() < deadline, (copies(user) / "intento").read_text()
        time.sleep(0.05)
    return path


def test_a_week_of_copies_is_kept_and_the_latest_restores_a_lost_server(user):
    assert user("doctor")["copia"] is None
    user.jobs("monday")
    first = todays(user)
    for day in range(1, 9):
        shutil.copy2(first, copies(user) / f"diaria-2020-01-0{day}.jsonl")
    user.jobs("tuesday")
    assert "tuesday" not in first.read_text()

    first.unlink()  # as on the next day
    with telar.file_lock(copies(user) / "lock"):  # the copy cannot go on, and the command does not wait for it
        assert "tuesday" in user.process("cola").out
    latest = todays(user)
    assert sorted(path.name[-8:-6] for path in copies(user).glob("diaria-2020*")) == [f"0{day}" for day in range(3, 9)]
    assert user("doctor")["copia"]["ruta"] == str(latest) and latest.stat().st_mode & 0o077 == 0

    user("servidor parar")
    shutil.rmtree(Path(user.env["TELAR_HOME"], "servidor"))
    user("init")
    user("importar", latest)
    assert user.queue() == ["monday", "tuesday"]


def test_tachar_reaches_the_copies_and_they_still_restore(user, blank):
    user("nuevo persona ana")
    todays(user)
    user("nuevo trabajo 'Use swordfish1234' --alias 'the swordfish1234 job' --nombre a")
    user("reservar a")
    line = user("log accion 'then sunshine'")["id"]
    user("log accion innocent")
    user("servidor copiar")
    older = copies(user) / "diaria-2020-01-01.jsonl"
    shutil.copy(todays(user), older)
    os.utime(older, (1e9, 1e9))
    user(f"tachar L{line} --motivo leaked")
    user("boveda guardar root", stdin="swordfish1234")
    user("tachar --secreto root --motivo leaked")
    for path in (older, todays(user)):
        assert "sunshine" not in path.read_text() and "swordfish" not in path.read_text()
    assert older.stat().st_mtime == 1e9
    blank("init")
    blank("importar", older)
    assert blank("doctor")["ok"] and blank.log_of("a")[1:] == ["[tachado]", "innocent"]


def test_a_copy_that_failed_is_told_of_by_the_doctor(user):
    (copies(user) / "lock").mkdir(parents=True)
    user.jobs("a")
    deadline = time.monotonic() + 60
    while not (copies(user) / "intento").read_text():
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert "servidor copiar" in user.run("doctor").err


def test_a_shared_server_gets_none(boss):
    boss.jobs("a")
    assert boss("doctor")["copia"] is None and not copies(boss).exists()
