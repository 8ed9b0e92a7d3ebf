"""Whether a closed job's work has arrived is told by its content."""

import subprocess

import pytest
from checkouts import Checkout
from harness import names
from hook_events import hook

CART = "".join(f"line {number}\n" for number in range(30))


@pytest.fixture
def repo(tmp_path):
    checkout = Checkout.new(tmp_path / "shop")
    checkout.write("src/cart.py", text=CART)
    checkout.commit("Cart")
    return checkout


@pytest.fixture
def here(boss, repo):
    someone = boss.at(repo.path)
    someone.jobs("tax", "invoice --bloqueado-por tax")
    return someone


def rewrite(checkout, path, old, new):
    file = checkout.path / path
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def add_a_file(tree):
    tree.write("src/tax.py", text="def tax():\n    return 21\n")


def add_lines(tree):
    rewrite(tree, "src/cart.py", "line 3\n", "line 3\ntotal += tax()\n")


def take_out_lines(tree):
    rewrite(tree, "src/cart.py", "line 3\nline 4\n", "")


def add_a_picture(tree):
    (tree.path / "logo.png").write_bytes(bytes(range(256)) * 5000)


def do_both(tree):
    add_a_file(tree)
    tree.commit("First")
    add_lines(tree)


CHANGES = [add_a_file, add_lines, take_out_lines, add_a_picture, do_both]


def close_on_a_branch(here, repo, change=add_a_file, job="tax", closing=""):
    tree = repo.worktree(repo.path.parent / job, job)
    agent = here.named(job).at(tree.path)
    agent("reservar", job)
    change(tree)
    sha = tree.commit("Work")
    agent("log decision 'Rates are cached'")
    agent(f"cerrar --resultado 'Added tax' {closing}")
    return tree, sha


def lacking(someone, job="invoice"):
    return [each["trabajo"] for each in someone("contexto", job)["sin_integrar"]]


def standing(someone, job="tax"):
    card = someone("ver", job)
    return [state for state in ("en_revision", "revertido") if card[state]]


def land(repo, tree, how):
    """Bring a branch to main, which has moved meanwhile, and forget the branch."""
    repo.write("src/cart.py", text="another's line\n")
    repo.commit("Meanwhile")
    if how == "rebase":
        tree.git("rebase", "main")
    repo.git("merge", "--squash" if how == "squash" else "--no-edit", "tax")
    if how == "squash":
        repo.git("commit", "-m", "Squashed")
    repo.git("worktree", "remove", tree.path)
    repo.git("branch", "-D", "tax")


def test_a_briefing_opens_with_what_is_lacking_and_its_command_gets_it(here, repo):
    _, sha = close_on_a_branch(here, repo)
    (entry,) = here("reservar invoice")["sin_integrar"]
    assert (entry["trabajo"], entry["rama"], entry["commit"]) == ("tax", "tax", sha)
    assert here.text("contexto").splitlines()[1] == "  tax (branch tax): `git merge tax`"
    subprocess.run(entry["orden"], shell=True, cwd=repo.path, check=True, capture_output=True)
    assert lacking(here) == []


@pytest.mark.parametrize("how", ["merge", "squash", "rebase"])
@pytest.mark.parametrize("change", CHANGES)
def test_work_is_found_however_it_came_even_in_a_fresh_clone(here, repo, tmp_path, change, how):
    tree, _ = close_on_a_branch(here, repo, change)
    assert (lacking(here), standing(here)) == (["tax"], ["en_revision"])
    land(repo, tree, how)
    fresh = here.with_env(TELAR_HOME=tmp_path / "far").at(repo.clone(tmp_path / "fresh").path)
    assert (lacking(fresh), standing(fresh)) == ([], [])


@pytest.mark.parametrize("change", CHANGES)
def test_reverted_work_says_so_until_it_is_back(here, repo, change):
    tree, _ = close_on_a_branch(here, repo, change)
    land(repo, tree, "squash")
    landed = repo.git("rev-parse", "HEAD")
    repo.commit("Later", "src/cart.py")
    repo.git("revert", "--no-edit", landed)
    assert (standing(here), lacking(here)) == (["revertido"], [])
    repo.git("revert", "--no-edit", "HEAD")
    assert standing(here) == []


def test_work_that_was_rewritten_or_moved_has_arrived_and_is_not_reverted(here, repo):
    tree, _ = close_on_a_branch(here, repo, do_both)
    land(repo, tree, "squash")
    (repo.path / "src/tax.py").write_text("all new\n")
    rewrite(repo, "src/cart.py", "total += tax()\n", "total *= rate\n")
    repo.commit("Rewrite")
    assert (lacking(here), standing(here)) == ([], [])


@pytest.mark.parametrize("change, path", [(add_a_file, "src/tax.py"), (add_a_picture, "logo.png")])
def test_a_new_file_that_was_renamed_is_not_reverted(here, repo, change, path):
    tree, _ = close_on_a_branch(here, repo, change)
    land(repo, tree, "squash")
    assert standing(here) == []
    repo.git("mv", path, "moved")
    repo.commit("Move")
    assert (lacking(here), standing(here)) == ([], [])


def test_a_revert_of_each_commit_in_turn_is_a_revert(here, repo):
    here("reservar tax")
    add_lines(repo)
    first = repo.commit("One")
    rewrite(repo, "src/cart.py", "line 20\n", "a\nb\nc\n")
    second = repo.commit("Two")
    here("cerrar --resultado done")
    repo.git("revert", "--no-edit", second)
    assert standing(here) == []
    repo.git("revert", "--no-edit", first)
    assert standing(here) == ["revertido"]


def test_a_clone_that_is_behind_lacks_the_work_and_changes_no_state(here, repo, tmp_path):
    behind = repo.clone(tmp_path / "behind")
    there = here.at(behind.path)
    tree, _ = close_on_a_branch(here, repo)
    assert there("contexto invoice")["sin_integrar"][0]["orden"] == f"git pull --no-rebase {repo.path} tax"
    land(repo, tree, "squash")
    assert standing(here) == standing(there) == []
    assert there("contexto invoice")["sin_integrar"][0]["orden"] == "git pull --no-rebase origin main"
    behind.git("fetch")
    assert there("contexto invoice")["sin_integrar"][0]["orden"] == "git merge origin/main"


def test_what_a_job_merged_from_main_is_not_taken_for_its_work(here, repo):
    def change(tree):
        add_lines(tree)
        tree.commit("First")
        repo.write("src/cart.py", text="".join(f"theirs {number}\n" for number in range(50)))
        repo.commit("Theirs")
        tree.git("merge", "--no-edit", "main")
        rewrite(tree, "src/cart.py", "line 9\n", "line 9\nrounded\n")

    close_on_a_branch(here, repo, change)
    assert (lacking(here), standing(here)) == (["tax"], ["en_revision"])


def test_parts_and_a_parents_blockers_count_and_discarded_or_older_jobs_do_not(here, repo):
    here.jobs("rates --parte-de tax", "letter --parte-de invoice", "dropped --parte-de tax", "old --parte-de tax")
    close_on_a_branch(here, repo, job="rates")
    close_on_a_branch(here, repo, add_lines, job="dropped")
    here("reabrir dropped --motivo no")
    here("reservar dropped")
    here("descartar --motivo 'Not needed'")
    close_on_a_branch(here, repo, add_a_picture, job="old")
    here.sql("DELETE FROM rastro WHERE clase = 'obra' ORDER BY id DESC LIMIT 1")
    assert lacking(here, "tax") == ["rates"]
    here.do("tax")
    assert lacking(here, "letter") == ["rates"]


def test_a_blocker_that_changed_nothing_stands_for_its_own_blockers(here, repo):
    here.jobs("letter --bloqueado-por invoice")
    close_on_a_branch(here, repo)
    here.do("invoice")
    assert lacking(here, "letter") == ["tax"]


def test_a_dozen_blockers_that_began_from_different_commits_are_all_lacking(here, repo):
    parts = [f"part-{number}" for number in range(12)]
    here.jobs(*parts, "whole " + " ".join(f"--bloqueado-por {part}" for part in parts))
    for part in parts:
        close_on_a_branch(here, repo, job=part)
        repo.commit("Meanwhile", "notes.txt")
    assert lacking(here, "whole") == parts


def test_a_bare_reservar_prefers_other_work_and_hides_nothing(here, repo):
    here.jobs("readme --prioridad 4")
    close_on_a_branch(here, repo)
    assert here.queue() == ["invoice", "readme"]
    assert here("reservar")["trabajo"]["nombre"] == "readme"
    assert here.named("other")("reservar")["trabajo"]["nombre"] == "invoice"


def test_a_resumed_conversation_is_told_too(here, repo):
    close_on_a_branch(here, repo)
    agent = here.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    agent("reservar invoice")
    assert "`git merge tax`" in hook(agent, "SessionStart", source="compact", cwd=str(repo.path)).out


def test_work_that_was_never_committed_is_in_review_until_it_is(here, repo):
    here("reservar tax")
    add_a_file(repo)
    assert here("cerrar --resultado done")["sin_commit"] == ["src/tax.py"]
    assert (lacking(here), standing(here)) == ([], ["en_revision"])
    elsewhere = here.at(repo.worktree(repo.path.parent / "other", "other").path)
    (entry,) = elsewhere("contexto invoice")["sin_integrar"]
    assert (entry["orden"], entry["sin_commit"]) == (None, ["src/tax.py"])
    assert f"{repo.path}, branch main" in elsewhere.text("contexto invoice").splitlines()[1]
    repo.commit("By a person")
    assert standing(here) == []
    assert elsewhere("contexto invoice")["sin_integrar"][0]["orden"] == "git merge main"


def test_a_job_that_a_person_closes_keeps_its_branch(here, repo):
    here("nuevo persona Ana")
    tree = repo.worktree(repo.path.parent / "tax", "tax")
    agent = here.named("one").at(tree.path)
    agent("reservar tax")
    tree.commit("Work", "src/tax.py")
    agent("soltar")
    repo.git("worktree", "remove", tree.path)
    here("cerrar tax --resultado done --como ana")
    assert (lacking(here), standing(here)) == (["tax"], ["en_revision"])


def test_review_shows_in_lists_and_in_the_report_from_any_folder(here, repo, boss):
    tree, _ = close_on_a_branch(here, repo)
    assert names(boss("listar --estado in-review")["nodos"]) == ["tax"]
    assert "in review" in boss.text("informe")
    land(repo, tree, "merge")
    assert "in review" not in boss.text("informe")
    assert boss("listar --estado en_revision")["nodos"] == []


def test_what_reverted_work_left_says_so_and_its_lessons_go_to_the_inbox(here, repo):
    here("nuevo persona Ana")
    here("leccion 'Old rates are cached for a day' --como ana")
    tree, _ = close_on_a_branch(here, repo, closing="--leccion 'Always call cached() for rates'")
    land(repo, tree, "squash")
    repo.git("revert", "--no-edit", "HEAD")
    found = here.text("buscar cached")
    assert found.index("Old rates") < found.index("Always call") < found.index("whose work has been reverted")
    assert "tax [revertido]" in found and "tax [revertido]" in here.text("porque src/tax.py")
    briefing = here.text("contexto invoice")
    assert briefing.index("Old rates") < briefing.index("Always call") < briefing.index("has been reverted")
    assert briefing.startswith("This job rests on work that was reverted: tax.")
    assert "tax [revertido]" in briefing and "tax [revertido]" in here.text("porque tax")
    assert "reverted" in here.text("informe")
    (matter,) = here("bandeja")["asuntos"]
    assert (matter["id"], "reverted" in matter["resumen"]) == (2, True)
    repo.git("revert", "--no-edit", "HEAD")
    assert here("bandeja")["asuntos"] == [] and here("ver '#2'")["leccion"]["reparos"] == []
    assert here("doctor")["ok"]


def test_a_squashed_lesson_is_checked_like_any_other_in_a_fresh_clone(here, repo, tmp_path):
    tree, _ = close_on_a_branch(here, repo, do_both, closing="--leccion 'src/tax.py rounds up'")
    land(repo, tree, "squash")
    repo.git("rm", "src/tax.py")
    repo.commit("Drop it")
    fresh = here.with_env(TELAR_HOME=tmp_path / "far").at(repo.clone(tmp_path / "fresh").path)
    assert [note["clase"] for note in fresh("ver '#1'")["leccion"]["codigo"]] == ["borrado"]


def test_a_shallow_clone_says_nothing_of_work_that_was_rewritten(here, repo, tmp_path):
    origin = repo.clone(tmp_path / "origin.git", "--bare")
    repo.git("remote", "add", "origin", f"file://{origin.path}")
    tree, _ = close_on_a_branch(here, repo, add_lines)
    land(repo, tree, "squash")
    rewrite(repo, "src/cart.py", "total += tax()\n", "total *= rate\n")
    repo.commit("Rewrite")
    repo.git("push", "origin", "main")
    shallow = here.with_env(TELAR_HOME=tmp_path / "far").at(origin.clone(tmp_path / "shallow", "--depth=1").path)
    assert lacking(shallow) == []


def test_a_person_ends_the_review_of_work_that_was_rewritten_as_it_was_merged(here, repo):
    here("nuevo persona Ana")
    close_on_a_branch(here, repo, add_lines)
    rewrite(repo, "src/cart.py", "line 3\n", "line 3\ntotal += tax() + fee()\n")
    repo.commit("Squashed, with a conflict resolved")
    assert standing(here) == ["en_revision"] and "telar cerrar 1 --resultado" in here.text("ver tax")
    here.fails(3, "cerrar tax --resultado Merged")
    here("cerrar tax --resultado Merged --como ana")
    assert (standing(here), lacking(here)) == ([], []) and "Added tax" in here.text("contexto invoice")
    here.fails(4, "cerrar tax --resultado Again --como ana")
