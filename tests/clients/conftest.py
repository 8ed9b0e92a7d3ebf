"""Tests that take `project` run in Claude Code and in Codex. The other two clients have a few of their own."""

import os
import shutil
import warnings

import pytest
from driver import CLIENTS, what_is_missing

import telar


def give_up(reason):
    notice = f"The real clients were not run: {reason}."
    if os.environ.get("REQUIRE_CLIENTS") == "1":
        pytest.fail(notice, pytrace=False)
    warnings.warn(notice, stacklevel=1)  # pytest shows why it skipped only when asked
    pytest.skip(notice)


@pytest.fixture(scope="session")
def clients():
    if reason := what_is_missing():
        give_up(reason)
    return CLIENTS


@pytest.fixture(params=["claude", "codex"])
def client(request):
    return request.param


@pytest.fixture
def new_project(clients, boss, tmp_path_factory):
    """Makes projects on the database of `boss`, or on the telar that `telar_env` names."""

    def make(client, telar_env=None, **options):
        telar_env = telar_env or {name: boss.env[name] for name in ("TELAR_HOME", "TELAR_URL", "TELAR_ZONA")}
        if "TELAR_URL" in telar_env and "socket" not in telar.parse_url(telar_env["TELAR_URL"]).options:
            give_up("they can reach a database only by a Unix socket (set TELAR_MYSQLD, and unset TELAR_TEST_URL)")
        return clients[client](tmp_path_factory.mktemp(client), telar_env, **options)

    return make


@pytest.fixture
def project(new_project, client):
    return new_project(client)


@pytest.fixture
def claude(new_project):
    return new_project("claude")


@pytest.fixture
def codex(new_project):
    return new_project("codex")


@pytest.fixture
def copilot(new_project):
    return new_project("copilot")


@pytest.fixture
def gemini(new_project):
    return new_project("gemini")


@pytest.fixture
def lessons(boss):
    """One about a file, and one that quotes an error."""
    boss("nuevo recurso db")
    boss("anotar db leccion 'schema.sql is generated'")
    boss("anotar db leccion 'ERROR 1205 means that a backup is running'")


@pytest.fixture
def sandbox():
    for program in ("bwrap", "socat"):
        if not shutil.which(program):
            give_up(f"Claude Code's sandbox needs `{program}`")
