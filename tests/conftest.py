import compileall
import contextlib
import os
import tempfile

import pytest
from harness import ROOT, Agent, clean_environment, scratch_database, sql
from servers import any_server

import telar


def pytest_configure(config):
    """One server for the whole run; parallel workers find it in their environment."""
    if not hasattr(config, "workerinput"):
        compileall.compile_file(telar.__file__, quiet=1)  # or each process would compile it again
        compileall.compile_dir(ROOT / "telar_extras", quiet=1)
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        os.environ["XDG_STATE_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ["TELAR_TEST_URL"] = stack.enter_context(any_server())


def pytest_report_header():
    return f"server: {sql(os.environ['TELAR_TEST_URL'], 'SELECT VERSION()', select=False)[0][0]}"


@pytest.fixture(scope="session")
def server_url():
    return os.environ["TELAR_TEST_URL"]


@pytest.fixture(scope="session")
def database(server_url):
    with scratch_database(server_url) as url:
        telar.migrate(telar.Database(url), telar.Call("migrar", telar.Caller("tests")))
        yield url


@pytest.fixture(autouse=True)
def outside_any_checkout(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture
def boss(database, tmp_path):
    """The sesion that sets things up, in an empty telar."""
    agent = Agent(clean_environment(tmp_path / "home", TELAR_URL=database, TELAR_SESION="boss"))
    agent.empty()
    return agent


@pytest.fixture
def one(boss):
    return boss.named("one")


@pytest.fixture
def two(boss):
    return boss.named("two")


@pytest.fixture
def agent(boss):
    """Known only by the id that its client gave it."""
    return boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")


@pytest.fixture
def blank(server_url, tmp_path):
    """An agent whose database does not exist yet."""
    with scratch_database(server_url) as url:
        yield Agent(clean_environment(tmp_path / "other-home", TELAR_URL=url, TELAR_SESION="boss"))


@pytest.fixture
def shop(boss):
    """A person, a server, a procedure on it, and a job that follows the procedure."""
    boss("nuevo recurso 'Web server' --nombre web1 --acceso 'ssh ops@web1' --estado 'Debian 12'")
    boss("nuevo persona Ana --contacto ana@example.com --opera web1")
    boss("nuevo procedimiento Deploy --paso 'git pull' --paso restart --comprobacion 'answers 200' --usa web1")
    boss("nuevo trabajo Release --encargo 'Ship version 2' --sigue deploy")


@pytest.fixture
def morning(shop, boss, one, two):
    """What a night leaves: an approval, a question, a contradiction, and an agent at work."""
    boss.jobs("drop", "after --bloqueado-por drop", "last --bloqueado-por after", "colour", "paint")
    one("reservar drop")
    one("pedir 'Drop orders_old' --a ana")
    one("reservar colour")
    one("bloquear --por ana --motivo 'Red or blue?'")
    two("reservar paint")
    two("anotar web1 estado 'Debian 13' --contradice 2")
    two("anotar web1 leccion 'Warm the cache'")
    two("log accion 'First coat done'")
