"""Which repository a clone is of."""

import shutil

import pytest
from checkouts import Checkout
from past_work import teach


@pytest.fixture
def starter(tmp_path):
    return Checkout.new(tmp_path / "starter")


def project(starter, folder, remote):
    clone = starter.clone(folder)
    clone.git("remote", "set-url", "origin", f"https://example.com/{remote}.git")
    return clone


@pytest.fixture
def shop(boss, starter, tmp_path):
    """It has a job, a lesson, and a rule that demands approval."""
    checkout = project(starter, tmp_path / "shop", "acme/shop")
    here = boss.at(checkout.path)
    here("nuevo persona Ana")
    teach(here, "Warm the cache")
    here("repo")
    here("nuevo regla 'Ask first' --rige shop --aprueba ana")
    here.jobs("sell")
    return checkout


def lessons(agent):
    return [lesson["texto"] for lesson in agent("listar leccion")["lecciones"]]


def is_shop(agent):
    return "sell" in agent.queue() and lessons(agent) == ["Warm the cache"]


def demands_approval(agent):
    agent("reservar --nuevo Deploy")
    code = agent.run("guardia --aprobado").code
    agent("descartar --motivo tried")
    return code == 3


def orphan(checkout):
    checkout.git("checkout", "-q", "--orphan", "gh-pages")
    checkout.commit("Pages", "index.html")


def amended(checkout):
    checkout.git("commit", "-q", "--amend", "-m", "Another start")


def another_remote(checkout):
    checkout.git("remote", "set-url", "origin", "https://example.com/acme/store.git")


@pytest.mark.parametrize("change", [orphan, amended, another_remote])
def test_a_known_clone_keeps_its_repository(boss, shop, change, tmp_path):
    change(shop)
    shop.git("config", "branch.gh-pages.remote", "origin")  # as `push -u` does
    here = boss.at(shop.path)
    assert is_shop(here)
    assert demands_approval(here)
    shop.git("checkout", "-q", "main")
    moved = boss.at(shutil.move(shop.path, tmp_path / "moved"))
    assert is_shop(moved)


def test_a_new_project_in_a_folder_that_another_has_left_is_its_own(boss, tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    Checkout(folder).git("init", "-q")
    boss.at(folder).jobs("old")
    Checkout(folder).commit("First", "a.py")
    assert boss.at(folder).queue() == ["old"]
    shutil.rmtree(folder)
    folder.mkdir()
    Checkout(folder).git("init", "-q")
    assert boss.at(folder).queue() == []


def test_a_fork_and_a_copy_with_no_remote_join_it(boss, shop, starter, tmp_path):
    assert is_shop(boss.at(project(starter, tmp_path / "fork", "ben/Shop").path))
    copy = starter.clone(tmp_path / "copy")
    copy.git("remote", "remove", "origin")
    assert is_shop(boss.at(copy.path))


@pytest.fixture
def blog(boss, shop, starter, tmp_path):
    return boss.at(project(starter, tmp_path / "blog", "acme/blog").path)


def test_another_project_from_one_starter_has_its_own_work_and_obeys_the_rules(boss, shop, blog, starter, tmp_path):
    (shop.path / "RULES.md").write_text("- Use tabs.\n")
    boss.at(shop.path)("importar RULES.md --tipo regla")
    assert "telar repo shop --como ana" in blog.run("cola").err
    blog.jobs("write")
    assert blog.queue() == ["write"]
    assert lessons(blog) == []
    assert boss.at(shop.path).queue() == ["sell"]
    assert demands_approval(blog)
    assert "Use tabs" in blog.text("reglas") and "Use tabs" in blog.text("contexto write")
    assert boss.at(project(starter, tmp_path / "second", "acme/blog").path).queue() == ["write"]


def test_an_agent_cannot_say_which_it_is(blog):
    blog.fails(3, "repo --aparte")
    blog.fails(3, "repo shop")
    blog("repo")
    assert demands_approval(blog)


@pytest.mark.parametrize("word", ["", "blog", "--aparte"])
def test_a_person_says_that_it_is_another(blog, word):
    blog.jobs("write")
    assert blog.run(f"repo {word} --como ana").err == ""
    assert not demands_approval(blog)
    assert blog.run("cola").err == ""
    assert blog.queue() == ["write"]


def test_a_person_says_that_it_is_the_same_and_its_work_comes_along(boss, shop, blog):
    blog.jobs("write")
    blog("leccion 'Mind the drafts' --como ana")
    blog("repo shop --como ana")
    assert blog.queue() == boss.at(shop.path).queue() == ["sell", "write"]
    assert lessons(boss.at(shop.path)) == ["Mind the drafts", "Warm the cache"]
    assert blog("doctor")["ok"]


def test_a_person_parts_a_clone_that_joined_before_it_had_its_own_remote(boss, shop, tmp_path):
    copy = shop.clone(tmp_path / "wiki")
    wiki = boss.at(copy.path)
    wiki.jobs("early")
    copy.git("remote", "set-url", "origin", "https://example.com/acme/wiki.git")
    assert is_shop(wiki)
    wiki("repo --aparte --como ana")
    wiki.jobs("edit")
    assert wiki.queue() == ["edit"]
    assert boss.at(shop.path).queue() == ["sell", "early"]


def test_a_clone_that_an_earlier_release_knew_keeps_its_repository(boss, shop):
    boss.sql("DELETE FROM repositorio WHERE clase = 'clon'; UPDATE repositorio SET clase = ''")
    another_remote(shop)
    assert is_shop(boss.at(shop.path))
