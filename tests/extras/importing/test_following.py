"""A tracked file of lessons is followed, as its default branch changes."""

import pytest
from checkouts import Checkout
from harness import race
from hook_events import hook

US = "Deploy with REGION=us, where the shop is live."
EU = "Deploy with REGION=eu, where the shop is live."
MAIL = "Mail goes out in batches."
TAX = "Tax is rounded once."


def listing(*lessons):
    return "# Lessons\n\n" + "".join(f"- {lesson}\n" for lesson in lessons)


def publish(checkout, text, message="Edit the lessons", path="LESSONS.md"):
    (checkout.path / path).write_text(text)
    return checkout.commit(message)


@pytest.fixture
def remote(tmp_path):
    remote = Checkout.new(tmp_path / "shop")
    publish(remote, listing(US, MAIL))
    return remote


@pytest.fixture
def clone(remote, tmp_path):
    return remote.clone(tmp_path / "clone")


@pytest.fixture
def here(boss, clone):
    boss("nuevo persona Ana")
    agent = boss.at(clone.path)
    agent("importar LESSONS.md --tipo leccion")
    agent("reservar --nuevo Work")
    return agent


def briefed(agent, clone=None):
    if clone:
        clone.git("fetch", "-q")
    return {told["texto"] for told in agent("contexto")["antecedentes"] if told["tipo"] == "leccion"}


def test_an_entry_that_is_added_edited_or_deleted_is_so_by_the_next_briefing(here, remote, clone):
    commit = publish(remote, listing(EU, TAX), "The shop moved")
    assert briefed(here) == {US, MAIL}
    assert briefed(here, clone) == {EU, TAX}
    assert "replaced by #3" in here.text("ver '#1'")
    withdrawn = here.text("ver '#2'")
    assert commit[:10] in withdrawn and "The shop moved" in withdrawn
    assert here("doctor")["ok"]


def test_a_conversations_start_follows_it_too(here, remote, clone):
    publish(remote, listing(EU))
    clone.git("fetch", "-q")
    hook(here, "SessionStart", cwd=str(clone.path))
    assert [lesson["texto"] for lesson in here("listar leccion")["lecciones"]] == [EU]


def test_only_the_remotes_default_branch_counts(here, remote, clone):
    remote.git("checkout", "-qb", "proposal")
    publish(remote, listing(EU, MAIL))
    publish(clone, listing(TAX))
    assert briefed(here, clone) == {US, MAIL}
    remote.git("checkout", "-q", "main")
    remote.git("merge", "-q", "--no-ff", "proposal")
    assert briefed(here, clone) == {EU, MAIL}


def test_with_no_remote_the_local_main_branch_counts(boss, remote):
    agent = boss.at(remote.path)
    agent("importar LESSONS.md --tipo leccion")
    agent("reservar --nuevo Work")
    remote.git("checkout", "-qb", "proposal")
    publish(remote, listing(EU))
    assert briefed(agent) == {US, MAIL}
    remote.git("branch", "-f", "main")
    assert briefed(agent) == {EU}


@pytest.mark.parametrize("flags", [(), ("--depth", "1")])
def test_an_old_clone_or_branch_turns_nothing_back(here, remote, clone, tmp_path, flags):
    old = here.at(remote.clone(tmp_path / "old", *flags).path)
    publish(remote, listing(EU))
    assert briefed(here, clone) == briefed(old) == {EU}
    for flag in ("", "--actualizar"):
        assert old(f"importar LESSONS.md --tipo leccion {flag}")["importados"] == 0
        assert briefed(old) == briefed(here) == {EU}


def test_a_missing_blank_or_conflicted_file_withdraws_nothing(here, remote, clone):
    remote.git("rm", "-q", "LESSONS.md")
    remote.commit("Tidy")
    assert briefed(here, clone) == {US, MAIL}
    for text in ("", f"<<<<<<< HEAD\n- {US}\n=======\n- {EU}\n>>>>>>> other\n"):
        publish(remote, text)
        assert briefed(here, clone) == {US, MAIL}
    publish(remote, listing(EU, MAIL))
    assert briefed(here, clone) == {EU, MAIL}


def test_an_unchanged_entry_revives_nothing(here, remote, clone):
    here("retractar 2 --motivo wrong --como ana")
    publish(remote, listing(US, MAIL, TAX))
    assert briefed(here, clone) == {US, TAX}


def test_reverting_a_deletion_brings_the_lesson_back(here, remote, clone):
    publish(remote, listing(US))
    assert briefed(here, clone) == {US}
    remote.git("revert", "--no-edit", "HEAD")
    assert briefed(here, clone) == {US, MAIL}


def test_deleting_a_persons_lesson_only_disputes_it(here, remote, clone):
    here("leccion --como ana", TAX)
    publish(remote, listing(US, MAIL, TAX))
    assert briefed(here, clone) == {US, MAIL, TAX}
    commit = publish(remote, listing(US, MAIL))
    assert TAX in briefed(here, clone)
    inbox = here.text("bandeja")
    assert TAX in inbox and commit[:10] in inbox


def test_an_entry_that_moves_to_another_followed_file_stays(here, remote, clone):
    publish(remote, listing(TAX), path="BILLING.md")
    clone.git("pull", "-q")
    here("importar BILLING.md --tipo leccion")
    (remote.path / "LESSONS.md").write_text(listing(US))
    publish(remote, listing(TAX, MAIL), path="BILLING.md")
    assert briefed(here, clone) == {US, MAIL, TAX}


def test_an_update_applies_edits_that_are_not_merged(here, clone):
    (clone.path / "LESSONS.md").write_text(listing(EU))
    assert "--actualizar applies" in here.text("importar LESSONS.md --tipo leccion --simular")
    report = here("importar LESSONS.md --tipo leccion --actualizar")
    assert (report["reemplazadas"], report["eliminadas"]) == (1, 1)
    assert briefed(here) == {EU}


def test_a_correction_travels_between_two_private_telars(boss, blank, tmp_path):
    origin = Checkout.new(tmp_path / "blog")
    ana = boss.at(origin.path)
    ana("reservar --nuevo Move")
    ana("leccion --cuando 'blogctl deploy'", US)
    ana("exportar LESSONS.md --lecciones")
    origin.commit("Lessons")
    clone = origin.clone(tmp_path / "bens")
    ben = blank.at(clone.path)
    ben("init")
    ben("importar LESSONS.md")
    ben("reservar --nuevo Work")
    ana("leccion --reemplaza 1 --cuando 'blogctl publish'", EU)
    ana("exportar LESSONS.md --lecciones")
    origin.commit("The shop moved")
    assert briefed(ben, clone) == briefed(ana) == {EU}
    assert ben.text("exportar --lecciones") == (origin.path / "LESSONS.md").read_text()


def test_agents_that_meet_a_change_together_take_it_in_once(here, remote, clone):
    publish(remote, listing(EU, TAX))
    clone.git("fetch", "-q")
    runs = race([(here.at(clone.path), "contexto")] * 4)
    assert [run.code for run in runs] == [0] * 4 and all(TAX in run.out for run in runs)
    assert here.sql("SELECT COUNT(*) FROM dato") == [(4,)]
