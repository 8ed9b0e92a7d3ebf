import os
import shutil
import stat
import time
from pathlib import Path

import pytest
from harness import ROOT, Agent, clean_environment, finish, race, sql
from hook_events import bash
from releases import fill_at_schema_4, next_release

import telar
from telar_extras.upkeep.private_server import find_server_program


@pytest.fixture
def user(tmp_path):
    """A user with no URL, whose home is too deep for a socket's path."""
    agent = Agent(clean_environment(tmp_path / ("with space " + "x" * 90) / "home", TELAR_SESION="me"))
    yield agent
    agent.process("servidor parar")


def test_from_nothing_through_a_killed_set_up_a_stop_and_a_crash(user):
    home = user.env["TELAR_HOME"]
    assert "telar init" in user.fails(6, "cola")
    first = user.spawn("init", start_new_session=True)
    while not any(name.startswith("nuevo") for _, folders, _ in os.walk(home) for name in folders):
        assert first.poll() is None, finish(first)
        time.sleep(0.02)
    os.killpg(first.pid, 9)
    finish(first)

    assert [run.code for run in race([(user, "init")] * 2)] == [0, 0]
    user.jobs("kept")
    status = user("servidor estado")
    by_url = user.with_env(TELAR_URL=status["url"])
    assert by_url.sql("SELECT @@skip_networking + 0, @@tmpdir") == [(1, f"{home}/servidor/tmp")]
    assert {stat.S_IMODE(os.stat(path).st_mode) for path in (home, os.path.dirname(status["socket"]))} == {0o700}

    assert user("servidor parar")["pid"] is None
    assert "cannot be reached" in by_url.fails(6, "cola")
    assert all("kept" in run.out for run in race([(user, "cola")] * 4))

    os.kill(user("servidor estado")["pid"], 9)
    assert "kept" in user.process("cola").out


def test_a_server_program_that_fails_is_reported(user, tmp_path):
    assert user.with_env(TELAR_MYSQLD=tmp_path / "none").run("init").code == 6
    failed = user.with_env(TELAR_MYSQLD=shutil.which("false")).run("init")
    assert failed.code == 6 and "error.log" in failed.err


def test_when_the_fetch_fails_a_server_on_the_path_is_used(tmp_path, monkeypatch):
    (tmp_path / "mysqld").symlink_to(find_server_program(print))
    (tmp_path / "no-certificates").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    monkeypatch.delenv("TELAR_MYSQLD", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    for name, value in (
        ("XDG_CACHE_HOME", tmp_path),
        ("PATH", tmp_path),
        ("SSL_CERT_FILE", tmp_path / "no-certificates"),
    ):
        monkeypatch.setenv(name, str(value))
    said = []
    assert find_server_program(said.append) == str(tmp_path / "mysqld")
    assert "SSL_CERT_FILE" in said[-1]


def test_the_first_command_of_a_newer_telar_saves_an_export_and_upgrades(user, monkeypatch):
    user("init")
    url = user("servidor estado")["url"]
    sql(url, "DROP DATABASE telar; CREATE DATABASE telar")
    user = fill_at_schema_4(user, url)
    next_release(monkeypatch, "ALTER TABLE linea ADD COLUMN serie BIGINT NULL")
    assert "telar migrar" in user.with_env(TELAR_URL=url).fails(6, "cola")  # by its URL, it may be anyone's
    first = user.run("buscar señal")
    (saved,) = Path(user.env["TELAR_HOME"], "copias").glob("esquema-*")
    assert first.code == 0 and "web1" in first.out and str(saved) in first.err
    assert saved.read_bytes() == (ROOT / "tests/exports/schema-4.jsonl").read_bytes()
    assert user.run("cola").err == ""


def test_after_an_upgrade_the_hook_lets_a_working_agent_go_on_and_upgrades(user):
    user("init")
    url = user("servidor estado")["url"]
    agent = user.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    agent("reservar --nuevo Work")
    sql(url, "UPDATE telar SET esquema = esquema - 1")
    with telar.Database(url).connect() as slow:  # it keeps the upgrade from ending
        slow.cursor().execute("BEGIN; SELECT * FROM telar FOR UPDATE")
        during = bash(agent, "make")
        assert (during.code, "being upgraded" in during.out) == (0, True)
        assert "holds no job" in bash(agent, "make", session_id="s2").err
    while sql(url, "SELECT esquema FROM telar") != [(telar.SCHEMA_VERSION,)]:
        time.sleep(0.1)
    assert bash(agent, "make") == (0, "", "")


def test_a_mistake_starts_no_server_and_a_damaged_setting_is_named(user):
    user("init")
    user("boveda guardar root", stdin="correct-horse")
    user("servidor parar")
    assert "reservar" in user.fails(2, "reserbar")
    for line in ("correct-horse", "cola correct-horse", "log correct-horse x"):
        assert "correct-horse" not in user.fails(2, line)
    assert user("servidor estado")["pid"] is None

    setting = Path(user.env["TELAR_HOME"], "servidor/programa.json")
    good = setting.read_bytes()
    for damaged in (b"{", b"[]", b'{"programa": 1, "mariadb": false}', b"\xff"):
        setting.write_bytes(damaged)
        assert "programa.json" in user.fails(6, "cola")
    setting.write_bytes(good)
    assert user.queue() == []


def test_leaving_for_a_shared_server_gives_the_commands_that_carry_the_data_over(user, boss, blank):
    user("init")
    user("nuevo persona Ben")
    user.jobs("mine")
    boss.jobs("theirs")
    [*_, carrying] = user("init --url", boss.env["TELAR_URL"])["mudanza"]["ordenes"]
    assert user.queue() == ["theirs"] and "--unir --como ben" in carrying
    assert user.shell(carrying).code == 0 and user.queue() == ["mine", "theirs"]
    assert user("init --url", boss.env["TELAR_URL"])["mudanza"] is None

    os.unlink(Path(user.env["TELAR_HOME"], "ajustes.json"))
    *_, carrying = user.text("init --url", blank.env["TELAR_URL"]).splitlines()
    assert user.shell(carrying).code == 0 and blank.queue() == ["mine"]
