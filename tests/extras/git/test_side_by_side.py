"""Nothing is left behind in silence, and agents keep out of each other's files."""

import pytest
from checkouts import Checkout
from hook_events import bash, edit, note
from past_work import conversation

import telar
from telar_extras.agents.mcp.tools import AgentTools


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "src/cart.py", "src/tax.py")


@pytest.fixture
def here(boss, repo):
    return boss.at(repo.path)


def taken(someone):
    return someone("reservar")["trabajo"]["nombre"]


def test_a_closing_names_the_jobs_uncommitted_files_and_nobody_elses(here, repo):
    repo.write("mine.txt")
    here("reservar --nuevo Work")
    repo.commit("Work", "src/cart.py")
    repo.write("src/tax.py", "new.py")
    assert "Not committed: new.py, src/tax.py." in here.text("cerrar --resultado done")


def test_the_hook_stops_such_a_closing_once_and_lets_the_commit_through(here, repo):
    agent = conversation(here, "s1")
    repo.write("src/tax.py")
    at = {"cwd": str(repo.path)}
    assert bash(agent, "git commit -am Tax && telar cerrar --resultado done", **at).code == 0
    stopped = bash(agent, "pytest && telar cerrar --resultado done", **at)
    assert stopped.code == 2 and "not committed: src/tax.py" in stopped.err
    assert bash(agent, "telar cerrar --resultado done", **at).code == 0


def test_the_hook_lets_a_closing_with_all_committed_through(here, repo):
    agent = conversation(here, "s1")
    repo.commit("Tax", "src/tax.py")
    assert bash(agent, "telar cerrar --resultado done", cwd=str(repo.path)).code == 0


def test_a_closing_through_mcp_is_stopped_once_too(here, repo, monkeypatch):
    here("reservar --nuevo Work")
    repo.write("src/tax.py")
    monkeypatch.setenv("TELAR_HOME", here.env["TELAR_HOME"])
    tools = AgentTools(telar.Caller("boss", url=here.env["TELAR_URL"], folder=str(repo.path)))
    replies = [tools.call("cerrar", {"resultado": "done"}) for _ in range(2)]
    assert [reply.failed for reply in replies] == [True, False]
    assert all("src/tax.py" in reply.text for reply in replies)


@pytest.mark.parametrize("ending", ["released", "lapsed"])
def test_the_way_to_a_first_holders_work_outlasts_any_number_of_others(here, repo, tmp_path, ending):
    here.jobs("a")
    tree = repo.worktree(tmp_path / "first", "first")
    first = here.named("first").at(tree.path)
    first("reservar a --hasta 1h")
    tree.commit("Half", "src/cart.py")
    tree.write("src/tax.py")
    first("soltar") if ending == "released" else here.age(hours=2)
    for number in range(3):
        other = here.named(f"other{number}")
        place = other("reservar a --hasta 1h")["lugares"][0]
        assert (place["rama"], place["sin_commit"]) == ("first", ["src/tax.py"])
        assert "not committed there: src/tax.py" in other.text("contexto")
        here.age(hours=2)


def test_what_an_earlier_holder_left_uncommitted_is_named_at_the_closing(here, repo):
    here.jobs("a")
    here.named("first")("reservar a")
    repo.write("src/tax.py")
    here.named("first")("soltar")
    here("reservar a")
    repo.commit("Cart", "src/cart.py")
    assert here("cerrar --resultado done")["sin_commit"] == ["src/tax.py"]


@pytest.mark.parametrize("held, other", [("src/cart.py", "src/cart.py"), ("src", "src/cart.py"), ("src/tax.py", "src")])
def test_within_a_priority_a_job_in_nobodys_files_comes_first(here, held, other):
    here.jobs(f"a --fichero {held}", f"b --fichero {other}", "c --fichero src.txt", "d --prioridad 3")
    assert [taken(here.named(name)) for name in ("one", "two")] == ["a", "c"]
    briefing = here.named("three")("reservar")
    (sharer,) = briefing["compartidos"]
    assert (briefing["trabajo"]["nombre"], sharer["sesion"], sharer["ficheros"]) == ("b", "one", [held])
    assert f"Also using {held} now: a, held by one" in here.named("three").text("contexto")


def test_a_file_that_a_held_job_edited_counts_and_another_repositorys_does_not(here, repo, tmp_path):
    note(edit(conversation(here, "s1"), repo.path / "src/cart.py"))
    blog = here.at(Checkout.new(tmp_path / "blog", "src/tax.py").path).named("blog")
    blog("reservar --nuevo Post --fichero src/tax.py")
    here.jobs("b --fichero src/cart.py", "c --fichero src/tax.py", "d")
    assert taken(here) == "c"


def test_in_one_checkout_the_first_edit_to_anothers_file_is_stopped_once(here, repo):
    first, second = conversation(here, "s1"), conversation(here, "s2")
    assert edit(first, repo.path / "src/cart.py").code == 0
    stopped = edit(second, repo.path / "src/cart.py", session_id="s2")
    assert stopped.code == 2 and "held by s1, has also changed src/cart.py" in stopped.err
    assert note(edit(second, repo.path / "src/cart.py", session_id="s2")) == ""


def test_in_another_worktree_it_is_only_a_note(here, repo, tmp_path):
    tree = repo.worktree(tmp_path / "tree", "topic")
    first, second = conversation(here, "s1"), conversation(here, "s2")
    assert edit(first, tree.path / "src/cart.py").code == 0
    assert "has also changed src/cart.py" in note(edit(second, repo.path / "src/cart.py", session_id="s2"))
