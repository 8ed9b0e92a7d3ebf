"""Errors that job after job meets are counted, and foretold."""

import itertools
import json
import os

import pytest
from checkouts import Checkout
from hook_events import bash, hook

NO_PYTEST = ("python3 -m pytest tests/test_cart.py", "/usr/bin/python3: No module named pytest")
WORKS = ("bin/test tests/test_cart.py", None)


@pytest.fixture
def shop(boss, tmp_path):
    return boss.at(Checkout.new(tmp_path / "shop").path)


def ended(agent, command, error, printed=""):
    """What the hook adds to the agent's context after a shell call."""
    name, more = ("PostToolUseFailure", {"error": f"Exit code 1\n{error}"})
    if error is None:
        name, more = ("PostToolUse", {"tool_response": {"stdout": printed, "stderr": ""}})
    call = {"tool_name": "Bash", "tool_input": {"command": command}, "cwd": str(agent.folder)}
    run = hook(agent, name, "gancho --cliente claude", agent.env["CLAUDE_CODE_SESSION_ID"], **call, **more)
    assert run.code == 0
    return run.out and json.loads(run.out)["hookSpecificOutput"]["additionalContext"]


@pytest.fixture
def job(shop):
    """Works a job with these calls, and returns the failures in its briefing."""
    numbers = itertools.count()

    def job(*calls, place=shop):
        agent = place.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID=f"s{next(numbers)}")
        foretold = agent("reservar --nuevo Work")["fallos_repetidos"]
        for call in calls:
            ended(agent, *call)
        agent("cerrar --resultado done")
        return [(each["error"], each["orden"], each["despues"], each["trabajos"]) for each in foretold]

    return job


def test_an_error_that_three_jobs_met_is_foretold_with_what_worked_and_stops_nothing(shop, job):
    assert [job(NO_PYTEST, ("git add -A", None), WORKS) for _ in range(3)] == [[]] * 3
    assert job() == [("No module named pytest", NO_PYTEST[0], WORKS[0], 3)]
    agent = shop.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s9")
    assert "What then worked: `bin/test" in agent.text("reservar --nuevo More")
    assert bash(agent, NO_PYTEST[0], session_id="s9", cwd=str(shop.folder)).code == 0
    assert "bin/test" in ended(agent, *NO_PYTEST)


def test_it_outlasts_being_heeded_and_the_prune_and_goes_when_its_command_passes(boss, job):
    job(("terraform plan", "Error: it happened once"))
    for _ in range(3):
        job(NO_PYTEST, WORKS)
    assert all(job(WORKS) for _ in range(22))
    boss.age(days=100)
    assert boss("poda --aplicar")["fallos"] == 1 and boss.sql("SELECT COUNT(*) FROM fallo") == [(1,)]
    assert job(("python3 -m pytest -q | tail", None, "No module named pytest"))
    assert job(("python3 -m pytest -q", None)) and job() == []


def test_it_is_told_only_in_its_repository_and_on_its_machine(boss, job, tmp_path, monkeypatch):
    for _ in range(3):
        job(NO_PYTEST)
    assert job(place=boss.at(Checkout.new(tmp_path / "blog").path)) == []
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "another", "", "", "")))
    assert job() == []


@pytest.mark.parametrize(
    "calls",
    [
        [("pytest", "E   AssertionError\n=== 1 failed, 3 passed in 0.1s ===")],
        [("npm test", "Tests: 2 failed, 5 total\nnpm ERR! Test failed.")],
        [("ruff check .", "a.py:1:1: F401 unused\nFound 1 error.")],
        [("python3 try.py", "    ^\nSyntaxError: invalid syntax"), ("python3 try.py", None)],
        [("./setup.sh", "setup.sh: missing the config file"), ("./setup.sh", None)],
        [("grep -r nothing .", "grep: nowhere: No such file or directory")],
    ],
)
def test_a_failing_test_or_a_slip_is_not_one(job, calls):
    assert [job(*calls) for _ in range(6)] == [[]] * 6


@pytest.mark.parametrize(("one_in", "is_foretold"), [(1, True), (3, False)])
def test_an_error_that_most_jobs_meet_is_no_slip(job, one_in, is_foretold):
    slip = ("python try.py", "SyntaxError: invalid syntax")
    for number in range(7):
        job(*([] if number % one_in else [slip]))
    assert bool(job()) == is_foretold


def test_a_program_that_fails_on_something_else_has_got_past_an_error(job):
    for name in "abc":
        job((f"python {name}.py", "SyntaxError: invalid syntax"), (f"python3 {name}.py", f"KeyError: 'key {name}'"))
    assert job() == [("SyntaxError: invalid syntax", "python c.py", "python3 c.py", 3)]


def test_an_old_python_is_one_whatever_the_script_and_behind_a_pipe(job):
    for name in "abc":
        failing = (f"python {name}.py 2>&1 | tail -5", None, f'  File "{name}.py", line 3\nSyntaxError: invalid syntax')
        job(failing, (f"python3 {name}.py", None))
    assert job() == [("SyntaxError: invalid syntax", "python c.py", "python3 c.py", 3)]


def test_at_most_three_are_told_and_nothing_secret_or_long_is_kept(boss, job):
    token = "ghp_" + "a1B2" * 9
    calls = [(f"tool{name} --token {token}", "noise\n" * 999 + f"fatal: {name} refused {token}") for name in "abcde"]
    for _ in range(3):
        job(*calls)
    assert len(job()) == 3
    stored = str(boss.sql("SELECT cuerpo FROM fallo"))
    assert token not in stored and "noise" not in stored


def test_one_is_dismissed_for_good_or_kept_as_a_lesson(shop, job):
    shop("nuevo persona Ana")
    for _ in range(3):
        job(NO_PYTEST, WORKS, ("msgfmt a.po", "bash: line 1: msgfmt: command not found"))
    numbers = {each["error"]: each["id"] for each in shop("fallo listar")["fallos"]}
    shop("fallo descartar --como ana", numbers["msgfmt: command not found"])
    lesson = shop("fallo guardar --como ana", numbers["No module named pytest"])
    assert "bin/test" in lesson["texto"] and lesson["repositorio"] == "shop"
    assert [job(NO_PYTEST, ("msgfmt b.po", "msgfmt: command not found")) for _ in range(4)] == [[]] * 4


def test_recording_never_fails_a_call(shop):
    agent = shop.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    assert ended(agent, *NO_PYTEST) == ""  # it holds no job
    assert ended(agent.with_env(TELAR_URL="mysql://root@localhost/x?socket=/nowhere"), *NO_PYTEST) == ""


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("mysqldump -u root -p'{}' shop", "mysqldump -u root -p… shop"),
        ("redis-cli -a {} ping", "redis-cli -a … ping"),
        ("docker login -u ana -p {} registry.example.com", "docker login -u ana -p …"),
        ("ldapsearch -x -w {}", "ldapsearch -x -w …"),
        ("MY_SECRET={} shopctl login --as=ana README.md", "MY_SECRET=… shopctl login --as=ana README.md"),
        ("echo {} | shopctl login", "shopctl login"),
    ],
)
@pytest.mark.parametrize("password", ["Zq8wN3xT", "sunshine"])
def test_no_password_of_a_command_is_kept(boss, job, line, kept, password):
    if line.startswith("echo") and password.isalpha():
        password = "Sun-Shine"  # a plain word, where nothing says that it is a password, is kept
    for _ in range(3):
        job((line.format(password), f"fatal: access denied with {password} here"))
    [(error, command, _, _)] = job()
    assert command == kept
    assert password not in str(boss.sql("SELECT cuerpo FROM fallo"))
    assert error.startswith("fatal: access denied with")


def test_what_an_earlier_release_stored_is_found_and_cleaned(boss, job):
    for _ in range(3):
        job(NO_PYTEST, WORKS)
    leak = "mysqldump ''-pZq8wN3xT'' shop"
    boss.sql(f"UPDATE fallo SET cuerpo = REPLACE(cuerpo, '{NO_PYTEST[0]}', '{leak}')")
    assert boss.report(4, "doctor")["problemas"][0]["casos"][0].startswith("fallo")
    boss.sql("UPDATE telar SET esquema = 7")
    boss("migrar")
    assert job() == [("No module named pytest", "mysqldump -p… shop", WORKS[0], 3)]
