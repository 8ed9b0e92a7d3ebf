"""Short forms. `make soak` sets SOAK_SECONDS, which makes them long."""

import json
import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from harness import Agent, clean_environment, finish, sql
from servers import Proxy, kill, own_server
from soak import soak, summary, violations

import telar

SECONDS = int(os.environ.get("SOAK_SECONDS", "0"))


def user_of(server, tmp_path, **settings):
    agent = Agent(clean_environment(tmp_path / "home", TELAR_URL=server.url, TELAR_SESION="boss", **settings))
    agent("init")
    return agent


def test_the_history_holds_while_agents_and_the_server_are_killed(tmp_path):
    with own_server() as server:
        boss = user_of(server, tmp_path)
        journal = soak(
            boss, tmp_path, SECONDS or 16, lambda: (kill(server), server.start()), disasters=max(1, SECONDS // 30)
        )
        print(summary(journal))
        assert violations(boss, journal) == []
        assert summary(journal)["ack"] > 50


@pytest.mark.parametrize(
    ("check", "without", "symptom"),
    [
        (
            "    if lease and lease.live(tx.now):\n        return lease\n",
            "    if lease:\n        return lease\n",
            "without a live lease",
        ),
        ("    if previous and previous.live(tx.now):\n", "    if False:\n", "overlap"),
    ],
    ids=["writing", "reserving"],
)
def test_the_checker_catches_a_lease_check_that_was_removed(boss, tmp_path, check, without, symptom):
    source = Path(telar.__file__).read_text()
    assert source.count(check) == 1
    (tmp_path / "telar.py").write_text(source.replace(check, without))
    (tmp_path / "telar_extras").symlink_to(Path(telar.HERE, "telar_extras"))
    journal = soak(boss, tmp_path, 10, agents=16, source=tmp_path)
    assert any(symptom in each for each in violations(boss, journal))


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_connection_cut_at_commit_gives_no_duplicate_and_no_false_failure(boss, one, cut):
    with Proxy(boss.env["TELAR_URL"]) as proxy:
        for line in ("nuevo trabajo a", "reservar a", "log accion once", "cerrar --resultado done"):
            proxy.cut = cut
            one.with_env(TELAR_URL=proxy.url)(line)
            assert proxy.cut is None
    assert boss("listar trabajo")["total"] == 1 and boss.log_of("a")[1:] == ["once", "done"]


def test_when_the_server_stays_away_after_commit_telar_says_that_it_does_not_know(boss):
    with Proxy(boss.env["TELAR_URL"]) as proxy:
        proxy.cut, proxy.stay_down = "after", True
        assert "not known whether" in boss.with_env(TELAR_URL=proxy.url, TELAR_ESPERA=1).fails(6, "nuevo trabajo a")


def fill_up(boss):
    boss.jobs("a")
    boss("reservar a")
    for count in range(400):
        run = boss.run("log accion -", stdin=f"{count} " + "x" * 900_000)
        if run.code:
            return count, run
    raise AssertionError("the disk never filled")


def test_full_storage_is_exit_6_and_loses_nothing(tmp_path):
    flags = ["--skip-networking", "--innodb-file-per-table=0", "--innodb-data-file-path=ibdata1:12M:autoextend:max:24M"]
    with own_server(flags) as server:
        boss = user_of(server, tmp_path)
        count, run = fill_up(boss)
        assert run.code == 6 and "may be full" in run.err
        assert boss.sql("SELECT COUNT(*) FROM linea WHERE NOT auto") == [(count,)]
        boss("doctor")


@pytest.mark.skipif(not SECONDS or os.getuid(), reason="mounts a small disk: `make soak`, as root")
def test_a_disk_that_really_fills_loses_nothing(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=300m", "tmpfs", disk], check=True)
    try:
        with own_server(parent=disk) as server:
            boss = user_of(server, tmp_path, TELAR_ESPERA="5")
            count, run = fill_up(boss)
            print(run.err)
            assert run.code == 6
            subprocess.run(["mount", "-o", "remount,size=600m", disk], check=True)
            server.start()
            assert boss.sql("SELECT COUNT(*) FROM linea WHERE NOT auto")[0][0] in (
                count,
                count + ("not known" in run.err),
            )
            boss("log accion 'room again'")
            boss("doctor")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_read_only_or_crowded_server(tmp_path):
    with own_server() as server:
        root = user_of(server, tmp_path, TELAR_ESPERA="1")
        root.sql("CREATE USER agent@localhost WITH MAX_USER_CONNECTIONS 1; GRANT ALL ON telar.* TO agent@localhost")
        agent = root.with_env(TELAR_URL=server.url.replace("root@", "agent@"))
        agent.jobs("a", "b")
        agent("reservar a")

        sql(server.url, "SET GLOBAL read_only = 1")
        assert "read-only" in agent.fails(6, "log accion x")
        assert agent.queue() == ["b"] and agent("contexto")["trabajo"]["nombre"] == "a"
        sql(server.url, "SET GLOBAL read_only = 0")

        with telar.Database(agent.env["TELAR_URL"]).connect():
            assert "too many connections" in agent.fails(6, "cola")
            waiting = agent.with_env(TELAR_ESPERA=60).spawn("log accion patient")
            time.sleep(1.5)
        assert finish(waiting).code == 0 and root.log_of("a")[1:] == ["patient"]


def test_a_server_that_accepts_and_never_answers(boss):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"mysql://me@127.0.0.1:{mute.getsockname()[1]}/db"
        assert "timed out" in boss.with_env(TELAR_URL=url).fails(6, "cola")


def test_a_writer_that_hangs_on_to_the_lock_stops_writers_but_not_readers(boss):
    boss.jobs("a")
    with telar.Database(boss.env["TELAR_URL"]).connect() as connection:
        telar.Tx(connection, telar.Call("", telar.Caller("stuck")), writing=True).begin(idle=8)
        assert boss.queue() == ["a"]
        assert "busy" in boss.with_env(TELAR_ESPERA=1).fails(6, "nuevo trabajo b")
        boss("nuevo trabajo c")  # the server drops the silent writer
    assert boss.queue() == ["a", "c"]


@pytest.mark.skipif(not shutil.which("faketime"), reason="needs faketime")
@pytest.mark.parametrize("skew", ["+9h", "-9h"])
def test_a_client_whose_clock_is_hours_off(boss, one, two, skew):
    def skewed(agent, line):
        return Agent(agent.env, ("faketime", "-f", skew, *agent.program)).process(line)

    boss.jobs("a")
    until = datetime.fromisoformat(json.loads(skewed(one, "reservar a --hasta 1h --json").out)["hasta"])
    assert abs(until - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=10)
    assert (skewed(two, "reservar a").code, skewed(one, "log accion x").code) == (4, 0)
    boss.age(minutes=61)
    assert (skewed(one, "log accion x").code, skewed(two, "reservar a").code) == (3, 0)


def test_a_lease_across_the_change_to_summer_time(boss, one, two, monkeypatch):
    """The server's own clock is set, for each connection, to the night on which Madrid skips from 02:00 to 03:00."""
    settings = telar.session_settings

    def at(utc):
        moment = datetime.fromisoformat(f"2027-03-{utc}+00:00").timestamp()
        monkeypatch.setattr(telar, "session_settings", lambda *given: f"{settings(*given)}, timestamp = {moment}")

    one, two = (agent.with_env(TELAR_ZONA="Europe/Madrid") for agent in (one, two))
    boss.jobs("a")
    at("27T22:30")
    assert one("reservar a")["hasta"] == "2027-03-28T04:30:00+02:00"  # 23:30 plus four real hours
    at("28T02:29")
    two.fails(4, "reservar a")
    at("28T02:31")
    assert two("reservar a")["hasta"] == "2027-03-28T17:00:00+02:00"
