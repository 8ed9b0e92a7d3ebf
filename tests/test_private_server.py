import os
import shutil
import stat
import time

import pytest
from harness import Agent, clean_environment, finish, race

import telar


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
    (tmp_path / "mysqld").symlink_to(telar.find_server_program(print))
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
    assert telar.find_server_program(said.append) == str(tmp_path / "mysqld")
    assert "SSL_CERT_FILE" in said[-1]
