"""A job is credited with what it did in git, and with nothing else."""

import os
import shutil
import subprocess

import pytest
from checkouts import Checkout
from harness import names


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "app.py", "guide.md")


@pytest.fixture
def take(one):
    def take(checkout, agent=one):
        one.jobs("a")
        agent.at(checkout.path)("reservar a")

    return take


@pytest.fixture
def credited(one):
    """Close the job, and give its commits, its files, and those of them that are doubtful."""

    def credited(checkout):
        one.at(checkout.path)("cerrar --resultado done")
        job = one("ver a")
        return job["commits"], sorted(job["ficheros"]), sorted(job["dudosos"])

    return credited


def test_a_pull_just_before_does_not_bring_the_earlier_commits(repo, take, credited, tmp_path):
    mine = repo.clone(tmp_path / "clone")
    mine.commit("Yesterday's", "old.py")
    repo.commit("Theirs", "theirs.py")
    mine.git("pull", "-q", "--rebase")
    take(mine)
    sha = mine.commit("Work", "new.py")
    assert credited(mine) == ([sha], ["new.py"], [])


def test_commits_that_were_dropped_or_squashed_are_gone(repo, take, credited):
    take(repo)
    repo.commit("A dead end", "dropped.py")
    repo.git("reset", "-q", "--hard", "HEAD~")
    for name in "abc":
        repo.commit(name, f"{name}.py")
    repo.git("reset", "-q", "--soft", "HEAD~3")
    sha = repo.commit("All three")
    assert credited(repo) == ([sha], ["a.py", "b.py", "c.py"], [])


@pytest.mark.parametrize("commits", [True, False])
def test_squashing_earlier_commits_does_not_take_their_files(repo, take, credited, commits):
    for name in "abc":
        repo.commit(name, f"{name}.py")
    take(repo)
    repo.git("reset", "-q", "--soft", "HEAD~3")
    repo.write("app.py")
    shas = [repo.commit("Squashed")] if commits else []
    assert credited(repo) == (shas, ["app.py"], [])


def test_edits_from_before_a_stash_and_its_pop_are_not_the_jobs(repo, take, credited):
    repo.write("guide.md", "notes.txt")
    take(repo)
    repo.git("stash", "-q", "--include-untracked")
    repo.git("stash", "pop", "-q")
    repo.write("app.py")
    assert credited(repo) == ([], ["app.py"], [])


@pytest.mark.parametrize("concluded", [True, False])
def test_a_colleagues_files_in_a_conflicted_merge_are_not_the_jobs(repo, take, credited, tmp_path, concluded):
    mine = repo.clone(tmp_path / "clone")
    take(mine)
    sha = mine.commit("Mine", "app.py")
    repo.commit("Theirs", "app.py", "guide.md", "theirs.py")
    with pytest.raises(subprocess.CalledProcessError):
        mine.git("pull", "--no-rebase")
    if concluded:
        mine.commit("Merge")
    assert credited(mine) == ([sha], ["app.py"], [])


def test_if_git_status_failed_at_the_start_only_later_edits_count_and_as_doubtful(repo, one, take, credited, tmp_path):
    failing = tmp_path / "bin/git"
    failing.parent.mkdir()
    failing.write_text(f'#!/bin/sh\ncase "$*" in *" status "*) exit 1;; esac\nexec {shutil.which("git")} "$@"\n')
    failing.chmod(0o755)
    repo.write("guide.md")
    take(repo, one.with_env(PATH=f"{failing.parent}:{one.env['PATH']}"))
    repo.write("app.py")
    assert credited(repo) == ([], ["app.py"], ["app.py"])


def test_a_shallow_clones_first_commit_gets_no_files(repo, boss, tmp_path):
    repo.commit("Second", "guide.md")
    repo.commit("Third", "app.py")
    thin = repo.clone(tmp_path / "thin", "--depth=2")
    boss("importar", thin.path)
    files = {job["titulo"]: boss("ver", job["id"])["ficheros"] for job in boss("listar")["nodos"]}
    assert files == {"Second": [], "Third": ["app.py"]}


@pytest.mark.parametrize("closed_in_main", [True, False])
def test_a_worktree_that_was_merged_and_removed_keeps_its_commits(repo, take, credited, tmp_path, closed_in_main):
    repo.commit("Earlier", "old.py")
    tree = repo.worktree(tmp_path / "tree", "topic")
    take(tree)
    sha = tree.commit("Work", "new.py")
    if not closed_in_main:
        repo.commit("A person's, meanwhile", "guide.md")
    repo.git("merge", "-q", "--no-edit", "topic")
    repo.git("worktree", "remove", tree.path)
    repo.git("branch", "-d", "topic")
    assert credited(repo if closed_in_main else Checkout(tmp_path)) == ([sha], ["new.py"], [])


def test_a_removed_worktree_that_the_job_was_never_seen_in_is_doubtful(repo, take, credited, tmp_path):
    take(repo)
    gone = repo.worktree(tmp_path / "gone", "gone")
    sha = gone.commit("Whose?", "new.py")
    repo.worktree(tmp_path / "live", "live").commit("Another's", "theirs.py")
    repo.git("worktree", "remove", gone.path)
    for branch in ("gone", "live"):
        repo.git("merge", "-q", "--no-edit", branch)
    assert credited(repo) == ([sha], ["new.py"], sorted([sha, "new.py"]))


def test_a_new_file_is_seen_behind_600_untracked_ones(repo, take, credited):
    repo.write(*(f"build/{number}.o" for number in range(600)))
    take(repo)
    repo.write("zebra.py")
    assert credited(repo) == ([], ["zebra.py"], [])


def test_a_commit_of_5000_files_does_not_crowd_out_the_rest(repo, take, credited):
    take(repo)
    repo.write(*(f"vendor/{number}.c" for number in range(5000)))
    shas = [repo.commit("Vendor it"), repo.commit("Use it", "app.py")]
    repo.write("guide.md")
    commits, files, _ = credited(repo)
    assert commits == shas and len(files) == 500 and files[:2] == ["app.py", "guide.md"]


def test_work_in_a_submodule_is_recorded(repo, one, take, credited, tmp_path):
    library = Checkout.new(tmp_path / "library", "parse.py", "dirty.py")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.path, "lib")
    repo.commit("Add the library")
    inside = Checkout(repo.path / "lib")
    inside.commit("Earlier", "old.py")
    inside.write("dirty.py")
    take(repo)
    sha = inside.commit("Work", "parse.py")
    inside.write("new.py")
    assert credited(repo) == ([sha], ["new.py", "parse.py"], [])
    assert names(one.at(repo.path)("porque lib/parse.py")["trabajos"]) == ["a"]


def test_a_folder_that_git_refuses_is_told_of(repo, boss, tmp_path):
    stranger = boss.at(repo.path).with_env(
        GIT_TEST_ASSUME_DIFFERENT_OWNER=1, GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM=1, HOME=tmp_path
    )
    remedy = f"safe.directory {repo.path}"
    assert remedy in stranger("doctor")["git"] and remedy in stranger.text("doctor")
    assert remedy in stranger.text("ganchos instalar claude") and remedy in stranger.fails(2, "repo")
    assert boss.at(repo.path)("doctor")["git"] is None


def rebase(checkout, onto, edit, message="Reworded"):
    """`git rebase -i`, with `edit` as a script of sed for its list."""
    editors = ("-c", f"sequence.editor=sed -i.bak '{edit}'", "-c", f"core.editor=echo {message} >")
    checkout.git(*editors, "rebase", "-i", onto)
    return checkout.git("rev-list", "--reverse", f"{onto}..HEAD").split()


@pytest.mark.parametrize("edit", ["2s/pick/squash/", "2s/pick/fixup/", "1s/pick/reword/", "2s/pick/reword/"])
def test_commits_that_were_squashed_or_reworded_are_still_the_jobs(repo, take, credited, edit):
    start = repo.git("rev-parse", "HEAD")
    take(repo)
    repo.commit("One", "one.py")
    repo.commit("Two", "two.py")
    commits, files, doubtful = rebase(repo, start, edit), ["one.py", "two.py"], []
    found = credited(repo)
    assert (sorted(found[0]), *found[1:]) == (sorted(commits), files, doubtful)


def test_a_commit_that_was_squashed_into_an_older_one_is_not_dropped(repo, take, credited):
    start = repo.git("rev-parse", "HEAD")
    repo.write("old.py")
    repo.git("add", ".")
    repo.git("commit", "-m", "Yesterday's", "--date=2020-01-01")
    take(repo)
    repo.commit("Today's", "new.py")
    (sha,) = rebase(repo, start, "2s/pick/fixup/")
    assert credited(repo) == ([sha], ["new.py"], sorted([sha, "new.py"]))


@pytest.mark.parametrize("tool", ["no reflog", "jj"])
def test_a_new_commit_that_the_reflog_does_not_explain_is_doubtful(repo, take, credited, tool):
    if tool == "no reflog":
        repo.git("config", "core.logAllRefUpdates", "false")
        shutil.rmtree(repo.path / ".git/logs")
    take(repo)
    repo.write("new.py")
    repo.git("add", ".")
    sha = repo.git("commit-tree", repo.git("write-tree"), "-p", "HEAD", "-m", "Work")
    repo.git("update-ref", "-m", "export from jj", "HEAD", sha)
    assert credited(repo) == ([sha], ["new.py"], sorted([sha, "new.py"]))


def test_a_merged_file_of_lfs_is_not_the_jobs_and_an_edited_one_is(repo, take, credited, tmp_path):
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.write("mine.bin")
    repo.commit("Track")
    repo.worktree(tmp_path / "other", "other").commit("Theirs", "theirs.bin")
    take(repo)
    repo.git("merge", "other")
    os.utime(repo.path / "theirs.bin")
    repo.write("mine.bin")
    assert credited(repo) == ([], ["mine.bin"], [])


@pytest.fixture
def served(repo):
    """A repository that can be cloned in part."""
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.write("app.py", text="".join(f"line {number}\n" for number in range(40)))
    repo.commit("Grow")
    return repo


def test_a_blobless_clone_does_not_take_an_edited_rename_for_a_deletion(served, boss, tmp_path):
    boss("nuevo persona Ana")
    for lesson in ("app.py rounds twice", "guide.md is generated"):
        boss.at(served.path)("leccion --como ana", lesson)
    served.git("mv", "app.py", "shop.py")
    served.git("mv", "guide.md", "manual.md")
    served.write("shop.py")
    served.commit("Rename")
    there = boss.at(served.clone(tmp_path / "clone", "--filter=blob:none").path)
    lessons = [there("ver", number)["leccion"] for number in ("#1", "#2")]
    assert [lesson["codigo"][0]["clase"] for lesson in lessons] == ["incierto", "renombrado"]
    assert not lessons[0]["sin_ficheros"]


def test_importing_a_treeless_clone_names_the_cause(served, boss, tmp_path):
    there = boss.at(served.clone(tmp_path / "clone", "--filter=tree:0").path)
    assert "partial clone" in there.fails(2, "importar .")
