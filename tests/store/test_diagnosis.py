"""Servers that are set up in odd ways: telar works regardless, or says at once what is in the way."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import Agent, clean_environment, sql
from hook_events import bash
from servers import own_server

import telar


@pytest.fixture(scope="module")
def server():
    with own_server(["--skip-networking", "--log-bin=binlog", "--server-id=1"]) as found:
        yield found


@pytest.fixture
def root(server, tmp_path):
    sql(server.url, "DROP DATABASE IF EXISTS telar", select=False)
    agent = Agent(clean_environment(tmp_path / "home", TELAR_URL=server.url, TELAR_SESION="boss"))
    agent("init")
    return agent


@pytest.fixture
def setting(root):
    """Changes a default of the server, for one test."""
    changed = []

    def change(name, value):
        changed.append((name, root.sql(f"SELECT @@global.{name}")[0][0]))
        root.sql(f"SET GLOBAL {name} = {value}")

    yield change
    for name, value in changed:
        root.sql(f"SET GLOBAL {name} = %s", value)


def is_mariadb(agent):
    return "MariaDB" in agent.sql("SELECT VERSION()")[0][0]


def account(root, clause):
    root.sql(f"DROP USER IF EXISTS u@localhost; CREATE USER u@localhost {clause}; GRANT ALL ON telar.* TO u@localhost")
    return root.with_env(TELAR_URL=root.env["TELAR_URL"].replace("root@", "u@"), TELAR_ESPERA=600)


def test_a_servers_defaults_cut_nothing_short(root, setting):
    root.jobs(*(f"j{n}" for n in range(12)))
    whole = root.text("exportar")
    for name, value in (
        ("sql_select_limit", 10),
        ("sql_safe_updates", 1),
        ("max_join_size", 1),
        ("completion_type", 2),
    ):
        setting(name, value)
    setting(*(("max_statement_time", 0.001) if is_mariadb(root) else ("max_execution_time", 1)))
    assert root.text("exportar") == whole
    root.do("j1", "log decision d")
    assert root("doctor --reindexar")["ok"] and len(root.queue()) == 11


def test_an_export_counts_its_own_rows(root, monkeypatch, tmp_path):
    root.jobs(*"abc")
    settings = telar.session_settings
    monkeypatch.setattr(telar, "session_settings", lambda *given: settings(*given) + ", sql_select_limit = 2")
    assert "not whole" in root.fails(6, "exportar", tmp_path / "copy") and not (tmp_path / "copy").exists()


@pytest.mark.parametrize(("clause", "cause"), [("PASSWORD EXPIRE", "has expired"), ("ACCOUNT LOCK", "is locked")])
def test_an_account_that_cannot_be_used(root, clause, cause):
    assert cause in account(root, clause).fails(6, "cola")


def test_an_ed25519_account_or_a_server_in_offline_mode(root, setting):
    if is_mariadb(root):
        root.sql("INSTALL SONAME 'auth_ed25519'")
        assert "ed25519" in account(root, "IDENTIFIED VIA ed25519 USING PASSWORD('x')").fails(6, "cola")
    else:
        user = account(root, "")
        setting("offline_mode", 1)
        assert "offline_mode = OFF" in user.fails(6, "cola")


def test_a_log_of_statements(root, setting):
    setting("binlog_format", "'STATEMENT'")
    assert "binlog_format to ROW" in root.fails(6, "nuevo trabajo a")


def test_a_line_larger_than_the_servers_packet(root, setting):
    root.jobs("a")
    setting("max_allowed_packet", 65536)
    assert "max_allowed_packet is 65536" in root.fails(6, "log encargo --en a -", stdin="x" * 100_000)


@pytest.fixture
def user_at():
    users = []

    def user(home):
        users.append(Agent(clean_environment(home, TELAR_SESION="me")))
        return users[-1]

    yield user
    for each in users:
        each.run("servidor parar")


def test_an_odd_home_and_a_removed_socket(user_at, tmp_path):
    (real := tmp_path / ("a:b" + "x" * 100)).mkdir()
    (tmp_path / "link").symlink_to(real)
    by_link, direct = user_at(tmp_path / "link"), user_at(real)
    by_link("init")
    direct.jobs("kept")
    assert by_link("servidor estado") == direct("servidor estado")
    os.unlink(direct("servidor estado")["socket"])
    assert by_link.queue() == ["kept"]


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "from-an-earlier-telar"])
def test_another_series_never_opens_the_private_data(user_at, tmp_path, recorded):
    user = user_at(tmp_path / "home")
    user("init")
    user.jobs("kept")
    user("servidor parar")
    path = Path(user.env["TELAR_HOME"], "servidor/programa.json")
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"programa": "/gone", "serie": saved["serie"] if recorded else None}))
    for name in ("mysqld", "mariadbd"):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/ran; echo "mysqld  Ver 99.1.0 for Linux"\n')
        (tmp_path / name).chmod(0o755)
    (tmp_path / "no-certificates").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    wiped = user.with_env(XDG_CACHE_HOME=tmp_path / "cache", PATH=tmp_path, TELAR_MYSQLD=None, SSL_CERT_DIR=None)
    wiped = wiped.with_env(SSL_CERT_FILE=tmp_path / "no-certificates")
    hooked = wiped.process("gancho", stdin=b'{"session_id": "s", "tool_name": "Write"}')
    assert "MySQL 99.1" in hooked.err and saved["serie"] in hooked.err and "Fetching" not in hooked.err
    run = wiped.process("cola")
    assert run.code == 6 and "MySQL 99.1" in run.err and ("Fetching" in run.err) == (saved["serie"] == "MySQL 8.4")
    assert set((tmp_path / "ran").read_text().split()) == {"--version"}
    assert wiped.with_env(TELAR_MYSQLD=saved["programa"]).queue() == ["kept"]


def test_a_relative_xdg_path_is_ignored(tmp_path):
    user = Agent(clean_environment("", TELAR_SESION="me")).with_env(HOME=tmp_path, XDG_DATA_HOME="data")
    assert f"{tmp_path}/.local/share/telar" in user.fails(6, "cola")


def test_on_a_mac_the_sesion_outlives_a_change_of_network_or_zone(tmp_path, monkeypatch):
    assert shutil.which("ps")
    monkeypatch.setenv("TELAR_HOME", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(telar, "inspect_process", telar._ask_ps)
    before, system = telar.calling_program(), os.uname()
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setattr(os, "uname", lambda: os.uname_result((system[0], "cafe-wifi", *system[2:])))
    assert telar.calling_program() == before


def test_where_no_process_can_be_looked_at_the_day_and_the_hook_still_work(boss, tmp_path, monkeypatch):
    (tmp_path / "ps").write_text("")  # it is found, and may not be run
    monkeypatch.setattr(telar, "has_proc", lambda: False)
    sandboxed = boss.with_env(TELAR_SESION=None, PATH=tmp_path)
    sandboxed("reservar --nuevo Work")
    sandboxed("cerrar --resultado done")
    assert "holds no job" in bash(sandboxed, "make").err


def test_a_server_that_rejects_recursion_is_said_to_be_unsupported(boss, monkeypatch):
    monkeypatch.setattr(telar, "session_settings", lambda *_: "SET @@no_cte_max_recursion_depth = 1")
    assert "Vitess" in boss.fails(6, "cola")
