"""An agent that holds a job works on while the server cannot be reached."""

import time

import pytest
from hook_events import bash, edit
from servers import Proxy


@pytest.fixture
def proxy(boss):
    with Proxy(boss.env["TELAR_URL"]) as proxy:
        yield proxy


@pytest.fixture
def remote(boss, agent, proxy):
    """An agent that has taken a job through the proxy."""
    boss.jobs("a")
    remote = agent.with_env(TELAR_URL=proxy.url)
    remote("reservar a --hasta 2h")
    return remote


def test_it_works_on_and_is_told_once(remote, proxy):
    proxy.down = True
    first = bash(remote, "make")
    assert first.code == 0 and "work on until your lease ends" in first.out
    assert bash(remote, "make") == edit(remote, "app.py") == (0, "", "")
    assert bash(remote, "make", session_id="s2").code == 2


def test_a_persons_act_is_still_refused(remote, proxy):
    proxy.down = True
    assert bash(remote, "make").code == 0
    assert "for a person" in bash(remote, "telar aprobar a --como ana").err


def test_it_ends_with_the_lease(remote, proxy, monkeypatch):
    proxy.down = True
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + 119 * 60)
    assert bash(remote, "make").code == 0
    monkeypatch.setattr(time, "time", lambda: clock() + 121 * 60)
    assert "cannot check for a job" in bash(remote, "make").err


@pytest.mark.parametrize("ending", ["cerrar --resultado done", "soltar"])
def test_not_once_the_job_has_been_ended(remote, proxy, ending):
    remote(ending)
    proxy.down = True
    assert "cannot check for a job" in bash(remote, "make").err


def test_a_second_outage_is_told_again(remote, proxy):
    for _ in range(2):
        proxy.down = True
        assert "work on" in bash(remote, "make").out
        proxy.down = False
        assert bash(remote, "make") == (0, "", "")


def test_a_sub_agent_works_on_under_its_parents_job(remote, proxy):
    assert bash(remote, "make", agent_id="h1").code == 0
    proxy.down = True
    assert bash(remote, "make", agent_id="h1").code == 0


def test_a_call_that_was_refused_for_unread_rules_stays_refused(boss, remote, proxy):
    boss("nuevo regla 'No deploys today'")
    assert "No deploys today" in bash(remote, "make deploy").err
    remote("cola")
    proxy.down = True
    assert "rules that you have not read" in bash(remote, "make deploy").err
    proxy.down = False
    remote("reglas")
    proxy.down = True
    assert bash(remote, "make deploy").code == 0


def test_a_sub_agent_that_was_refused_stays_refused(boss, remote, proxy):
    boss("nuevo persona Ana")
    boss("soltar a --como ana --motivo mine")
    assert bash(remote, "make", agent_id="h1").code == 2
    proxy.down = True
    assert bash(remote, "make", agent_id="h1").code == 2
