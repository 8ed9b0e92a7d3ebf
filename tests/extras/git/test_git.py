"""What a job records of its work in git, and what is asked of that later."""

import json
import shutil

import pytest
from checkouts import Checkout
from harness import names
from hook_events import bash, edit, hook
from past_work import jobs_in, plan


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "src/app.py", "docs/guide.md")


def agent_in(boss, checkout, name):
    return boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID=name).at(checkout.path)


def test_a_job_records_its_own_commits_and_files_and_not_what_it_found_or_pulled(repo, one, tmp_path):
    mine = repo.clone(tmp_path / "clone")
    mine.write("left-over.txt", "also-mine.txt")
    one = one.at(mine.path / "src")
    one.jobs("a")
    one("reservar a")
    repo.commit("Someone else's", "theirs.py")
    mine.git("pull", "-q", "--ff-only")
    mine.git("checkout", "-qb", "topic")
    mine.commit("First try", "src/app.py")
    mine.write("año nuevo.txt")
    mine.git("add", "año nuevo.txt")
    mine.git("commit", "-q", "--amend", "-m", "Better")
    mine.write("also-mine.txt", "new/untracked.py")
    one("cerrar --resultado done")
    job = one("ver a")
    assert sorted(job["ficheros"]) == ["also-mine.txt", "año nuevo.txt", "new/untracked.py", "src/app.py"]
    assert (job["commits"], job["dudosos"]) == ([mine.git("rev-parse", "HEAD")], [])
    assert [(each["carpeta"], each["rama"]) for each in job["lugares"]] == [(str(mine.path), "topic")]


def test_jobs_one_after_another_in_a_checkout_keep_their_own_commits(repo, one):
    one, made = one.at(repo.path), {}
    for name in "abc":
        one.jobs(name)
        one("reservar", name)
        repo.git("checkout", "-qb", name)
        made[name] = [repo.commit("Work", f"{name}.py")]
        repo.git("checkout", "-q", "main")
        one("cerrar --resultado done")
    assert {name: one("ver", name)["commits"] for name in made} == made


def test_porque_finds_a_file_or_commit_from_any_subfolder_clone_or_worktree(repo, one, tmp_path):
    one.at(repo.path).jobs("a")
    one.at(repo.path)("reservar a")
    one("log decision 'integers, not floats'")
    sha = repo.commit("Count cents", "src/app.py")
    one.at(repo.path)("cerrar --resultado 'in cents' --leccion 'Prices are cents'")
    others = (
        repo.clone(tmp_path / "full"),
        repo.clone(tmp_path / "thin", "--depth=1"),
        repo.worktree(tmp_path / "w", "w"),
    )
    asked = [
        (each.path / "docs", path) for each in (repo, *others) for path in ("../src/app.py", "src/app.py", "../src")
    ]
    for folder, what in (*asked, (tmp_path, repo.path / "src/app.py"), (tmp_path, sha[:8]), (repo.path, sha)):
        found = one.at(folder)("porque", what)
        assert names(found["trabajos"]) == ["a"], (folder, what)
        assert (found["decisiones"][0]["texto"], found["lecciones"][0]["valor"]) == (
            "integers, not floats",
            "Prices are cents",
        )
    assert "in cents" in one.at(repo.path).text("porque src/app.py")

    another = one.at(Checkout.new(tmp_path / "another", "src/app.py").path)
    another.fails(5, "porque src/app.py")
    assert jobs_in(another("contexto", another("nuevo trabajo Tidy --fichero src/app.py")["id"])) == []
    assert jobs_in(one("contexto", one.at(others[1].path / "src")("nuevo trabajo Tidy --fichero app.py")["id"])) == [
        "a"
    ]
    one("nuevo recurso x --nombre src/app.py")
    assert one.at(repo.path)("porque src/app.py")["nodo"]["tipo"] == "recurso"


def test_in_a_shared_checkout_the_hook_tells_whose_a_change_is_and_the_rest_is_in_doubt(repo, boss):
    first, second = agent_in(boss, repo, "s1"), agent_in(boss, repo, "s2")
    boss.jobs("a", "b")
    first("reservar a")
    second("reservar b")
    edit(first, repo.path / "a.py")
    edit(second, repo.path / "b.py", session_id="s2")
    repo.write("a.py", "b.py", "by-script.py")
    repo.commit("Theirs", "b.py")
    assert "cannot tell whose these are: by-script.py" in first.run("cerrar --resultado done").err
    job = boss("ver a")
    assert (job["ficheros"], job["dudosos"], job["commits"]) == (["a.py", "by-script.py"], ["by-script.py"], [])
    assert "may be another's change" in first.text("porque by-script.py")


def test_an_agent_is_told_once_that_another_live_job_changed_its_file(repo, boss, tmp_path):
    tree, other = repo.worktree(tmp_path / "tree", "b"), Checkout.new(tmp_path / "other")
    boss.jobs("a", "b")
    agent_in(boss, repo, "s1")("reservar a")
    agent_in(boss, tree, "s2")("reservar b")
    hooks = boss.named(None)
    assert (
        edit(hooks, repo.path / "src/app.py") == edit(hooks, other.path / "src/app.py", session_id="s2") == (0, "", "")
    )
    told = edit(hooks, tree.path / "src/app.py", session_id="s2")
    assert told.code == 0 and "job a, held by s1" in json.loads(told.out)["hookSpecificOutput"]["additionalContext"]
    assert edit(hooks, tree.path / "src/app.py", session_id="s2") == (0, "", "")


@pytest.mark.parametrize("ending", ["soltar", "session end", "lapse"])
def test_a_handover_says_where_the_work_is_and_a_measure_run_elsewhere_is_warned_of(repo, boss, two, tmp_path, ending):
    tree = repo.worktree(tmp_path / "tree", "gift-note")
    first, two = agent_in(boss, tree, "s1"), two.at(repo.path)
    boss("nuevo regla Tested --medida 'tests=! test -e broken.py'")
    boss.jobs("a")
    first("reservar a --hasta 1h")
    tree.commit("Half done", "broken.py")
    first.report(3, "verificar")
    {
        "soltar": lambda: first("soltar"),
        "session end": lambda: hook(first, "SessionEnd"),
        "lapse": lambda: boss.age(hours=2),
    }[ending]()
    text = two.text("reservar a")
    assert f"Its work is in {tree.path}, branch gift-note" in text and "tests of tested FAILED" in text
    closed = two.run("cerrar --verificar --resultado done")
    assert closed.code == 0 and f"ran in {repo.path}, branch main" in closed.err and str(tree.path) in closed.err


def test_no_warning_once_the_work_is_merged_where_the_measures_ran(repo, boss, one, two, tmp_path):
    tree = repo.worktree(tmp_path / "tree", "topic")
    boss("nuevo regla Tested --medida tests=true")
    boss.jobs("a")
    one.at(tree.path)("reservar a")
    tree.commit("Done", "new.py")
    one.at(tree.path)("soltar")
    two.at(repo.path)("reservar a")
    repo.git("merge", "-q", "topic")
    assert "ran in" not in two.at(repo.path).run("cerrar --verificar --resultado done").err


@pytest.mark.parametrize("first", ["full", "shallow"])
def test_a_registered_repository_is_used_by_jobs_made_or_reserved_in_any_clone(repo, boss, one, tmp_path, first):
    clones = {"full": repo.clone(tmp_path / "full"), "shallow": repo.clone(tmp_path / "thin", "--depth=1")}
    clones["full"].git("remote", "set-url", "origin", "https://me:hunter2@Example.com/team/shop.git")
    clones["shallow"].git("remote", "set-url", "origin", "git@example.com:team/shop")
    here, there = (boss.at(clones.pop(name).path) for name in (first, *clones.keys() - {first}))
    assert (here("repo")["nombre"], there("repo")["nuevo"]) == ("shop", False)
    boss("nuevo regla 'Squash merges' --rige shop")
    boss.jobs("outside")
    there.jobs("inside")
    plan(there, {"titulo": "planned"})
    assert [names(boss("reglas", job)["reglas"]) for job in ("outside", "inside", "planned")] == [
        [],
        *[["squash-merges"]] * 2,
    ]
    assert names(one.at(there.folder)("reservar outside")["reglas"]) == ["squash-merges"]
    one("cerrar --resultado done --leccion 'Rebase first'")
    assert [each["texto"] for each in boss("contexto inside")["antecedentes"]] == ["Rebase first"]
    assert "hunter2" not in boss.text("exportar")
    assert "already shop" in here.fails(4, "repo other")
    assert "no git checkout" in boss.fails(2, "repo")


@pytest.mark.parametrize("git", [None, "exit 128", "printf 'junk\\0\\377\\n\\n\\n\\n\\n'", "exec /bin/sleep 60"])
def test_a_missing_or_broken_git_fails_no_command(repo, one, tmp_path, git):
    (tmp_path / "bin").mkdir()
    if git:
        (tmp_path / "bin/git").write_text(f"#!/bin/sh\n{git}\n")
        (tmp_path / "bin/git").chmod(0o755)
    one = one.at(repo.path).with_env(PATH=tmp_path / "bin")
    one.jobs("a")
    assert one.do("a")["trabajo"]["estado"] == "cerrado"


def test_a_checkout_with_no_commit_or_that_has_vanished_fails_no_command(one, tmp_path):
    empty = Checkout(tmp_path)
    empty.git("init", "-qb", "main", "empty")
    empty = Checkout(tmp_path / "empty")
    one.jobs("a", "b")
    one.at(empty.path)("repo")
    one.at(empty.path)("reservar a")
    sha = empty.commit("First", "first.py")
    one.at(empty.path)("cerrar --resultado done")
    assert one("ver a")["commits"] == [sha] and names(one.at(empty.path)("reservar b")["recursos"]) == ["empty"]
    shutil.rmtree(empty.path)
    one("cerrar --resultado done")


def test_importing_a_checkout_makes_its_past_part_of_the_first_briefing(repo, boss):
    boss("boveda guardar root", stdin="correct-horse")
    sha = repo.commit(
        "Retry the payment webhook\n\nIt timed out; the key was correct-horse.\n\nSigned-off-by: t", "pay.py"
    )
    repo.git("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", "")
    assert boss("importar --limite 2 --simular", repo.path)["importados"] == 2
    assert "not the top of a checkout" in boss.fails(2, "importar", repo.path / "src")
    assert boss("importar", repo.path)["importados"] == 3
    assert boss("importar", repo.path)["importados"] == 0 and boss.queue() == [] and boss("doctor")["ok"]
    (entry,) = boss("contexto", boss("nuevo trabajo 'The payment webhook fails'")["id"])["antecedentes"]
    assert entry["texto"] == "It timed out; the key was [root]."
    assert (
        names(boss.at(repo.path)("porque pay.py")["trabajos"])
        == names(boss("porque", sha)["trabajos"])
        == [f"commit-{sha[:7]}"]
    )
    assert "not the top of a checkout" in boss.fails(2, "importar .")


@pytest.mark.parametrize("merged", [False, True])
def test_work_on_a_branch_that_was_left_is_still_on_that_branch(repo, boss, merged):
    agent = agent_in(boss, repo, "s1")
    boss("nuevo regla Tested --medida tests=true")
    boss.jobs("a")
    agent("reservar a")
    repo.git("checkout", "-qb", "topic")
    edit(agent, repo.path / "new.py")
    repo.commit("Work", "new.py")
    repo.git("checkout", "-q", "main")
    if merged:
        repo.git("merge", "-q", "--no-ff", "-m", "Merge", "topic")
    assert ("branch topic" in agent.run("cerrar --verificar --resultado done").err) != merged
    assert any("Warning" in line for line in boss.log_of("a")) != merged


def test_work_done_through_the_shell_in_another_worktree_is_found(repo, boss, two, tmp_path):
    tree, agent = repo.worktree(tmp_path / "tree", "topic"), agent_in(boss, repo, "s1")
    tree.write("not-mine.txt")
    boss.jobs("a")
    agent("reservar a")
    bash(agent, "cd ../tree && make && git commit -am Work", cwd=str(repo.path))
    tree.commit("Work", "new.py")
    hook(agent, "SessionEnd", cwd=str(repo.path))
    briefing = two("reservar a")
    assert ([each["rama"] for each in briefing["lugares"]], briefing["ficheros"]) == (["topic"], ["new.py"])


def test_a_rebase_keeps_a_jobs_own_commits_and_gives_it_no_others(repo, one):
    repo.git("checkout", "-qb", "topic")
    repo.commit("Someone's earlier work", "theirs.py")
    repo.git("checkout", "-q", "main")
    repo.commit("Upstream", "upstream.py")
    repo.git("checkout", "-q", "topic")
    repo.commit("Someone's later work", "theirs.py")
    one.jobs("a")
    one.at(repo.path)("reservar a")
    repo.commit("Mine", "mine.py")
    repo.git("rebase", "-q", "main")
    one.at(repo.path)("cerrar --resultado done")
    assert one("ver a")["ficheros"] == ["mine.py"] and repo.git("rev-parse", "HEAD") in one("ver a")["commits"]


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@example.com",
        "https://me:hun/ter2@hunter2@example.com:8443/a/b.git?token=hunter2",
        "ext::sshpass -p hunter2 ssh example.com",
        "codecommit::us-east-1://hunter2@repo",
        "hunter2@example.com:a/b",
    ],
)
def test_no_form_of_remote_leaves_its_password(repo, boss, url):
    repo.git("remote", "add", "origin", url)
    boss.jobs("a")
    for line in ("repo", "reservar a"):
        boss.at(repo.path)(line)
    assert "hunter2" not in boss.text("exportar")
