"""What `ganchos instalar` finds and leaves to do, and what `doctor` then says of each client."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from checkouts import Checkout
from harness import PROGRAM


@pytest.fixture
def home(tmp_path):
    (tmp_path / "ana").mkdir()
    return tmp_path / "ana"


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "repo")


@pytest.fixture
def programs(tmp_path):
    """A PATH with none of this machine's own clients."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in (PROGRAM, shutil.which("git")):
        (folder / Path(program).name).symlink_to(program)
    return folder


@pytest.fixture
def person(boss, home, repo, programs):
    return boss.with_env(HOME=home, PATH=programs, XDG_CONFIG_HOME=None).at(repo.path)


def left(person, arguments=""):
    return person(f"ganchos instalar {arguments}")["pendiente"]


def verdict(person, client):
    return next(each["detalle"] for each in person("doctor")["ganchos"] if each["cliente"] == client)


def untracked(repo):
    return repo.git("ls-files", "--others", "--exclude-standard").split()


def test_with_no_client_in_sight_only_the_block_is_installed(person, repo):
    assert "claude, codex, copilot" in left(person)[-1] and untracked(repo) == ["AGENTS.md"]


def test_a_client_is_found_by_its_program_its_own_folder_or_the_projects_files(person, repo, home, programs):
    (programs / "gemini").symlink_to(sys.executable)
    (home / ".copilot").mkdir()
    repo.commit("Instructions", "CLAUDE.md")
    steps = left(person)
    assert untracked(repo) == [
        *(".claude/settings.json", ".gemini/settings.json", ".github/copilot/settings.json", "AGENTS.md")
    ]
    assert len(steps) == 6 and "Not found here: codex" in steps[-1]


@pytest.mark.parametrize(
    ("client", "ignored"), [("claude", ".claude/"), ("codex", ".codex/"), ("copilot", ".github"), ("gemini", "*.json")]
)
def test_it_does_not_say_to_commit_what_git_ignores(person, repo, client, ignored):
    assert "Commit" in left(person, client)[-1]
    repo.write(".gitignore", text=f"{ignored}\n")
    assert "Commit" not in str(left(person, client)) and "each clone" in left(person, client)[-1]


@pytest.mark.parametrize("client", ["claude", "codex", "copilot", "gemini"])
def test_installing_at_home_says_that_every_folder_will_need_a_job(person, home, client):
    steps = left(person, f"{client} --dir {home}")
    assert "every folder" in steps[0] and "Commit" not in str(steps)
    assert [path.name for path in home.iterdir()] == [f".{client}"]


def test_claude_md_is_to_import_the_block_unless_it_has_it(person, repo):
    assert left(person, "agents-md") == []
    repo.write(".claude/CLAUDE.md")
    assert "`@../AGENTS.md`" in left(person, "agents-md")[0]
    (repo.path / "CLAUDE.md").symlink_to("AGENTS.md")
    assert left(person, "agents-md") == []


def test_settings_with_comments_are_not_edited_and_do_not_hinder_a_removal(person, repo):
    text = '// Mine.\n{"theme": "dark"}\n'
    repo.write(".gemini/settings.json", text=text)
    assert "left alone" in person.fails(2, "ganchos instalar gemini")
    person("ganchos instalar claude")
    person("ganchos quitar")
    assert untracked(repo) == [".gemini/settings.json"] and (repo.path / ".gemini/settings.json").read_text() == text


def test_the_doctor_follows_geminis_trust_and_its_switches(person, repo, home):
    person("ganchos instalar gemini")
    (home / ".gemini").mkdir()
    rules = {str(repo.path.parent / "other"): "TRUST_PARENT"}
    for more, said in (({str(repo.path / "../repo"): "DO_NOT_TRUST"}, "does not trust"), ({}, "guarded")):
        (home / ".gemini/trustedFolders.json").write_text(json.dumps(rules | more))
        assert said in verdict(person, "gemini")
    (home / ".gemini/settings.json").write_text('{"hooksConfig": {"enabled": false} /* for now */}')
    assert "hooksConfig" in verdict(person, "gemini")


@pytest.mark.parametrize(
    ("users", "projects", "is_shut_in"),
    [
        ({"enabled": True}, {}, True),
        ({"enabled": True}, {"enabled": False}, False),
        ({"excludedCommands": ["telar:*"]}, {"enabled": True}, False),
        ({"excludedCommands": ["telar"]}, {"enabled": True}, True),
    ],
)
def test_the_doctor_adds_up_claude_codes_sandbox_settings(person, repo, home, users, projects, is_shut_in):
    Checkout(home).write(".claude/settings.json", text=json.dumps({"sandbox": users}))
    repo.write(".claude/settings.json", text=json.dumps({"sandbox": projects}))
    assert ("excludedCommands" in left(person, "claude")[-1]) == is_shut_in
    assert ("excludedCommands" in verdict(person, "claude")) == is_shut_in


@pytest.fixture
def worktrees(repo, tmp_path):
    """Two of the bare repository shop/.bare, to which the file shop/.git leads."""
    bare = repo.clone(tmp_path / "shop/.bare", "--bare")
    Checkout(tmp_path / "shop").write(".git", text="gitdir: ./.bare\n")
    return [bare.worktree(tmp_path / "shop" / name, name) for name in ("cart", "till")]


def test_a_bare_repositorys_worktrees_keep_local_settings_out_of_git_until_the_last_has_none(person, worktrees):
    cart, till = worktrees
    exclusions = cart.path / "../.bare/info/exclude"
    before = exclusions.read_text()
    for worktree in worktrees:
        person.at(worktree.path)("ganchos instalar claude")
        assert untracked(worktree) == [".claude/settings.json"]

    person.at(cart.path)("ganchos quitar")
    assert not (cart.path / ".claude").exists() and untracked(till) == [".claude/settings.json"]
    person.at(till.path)("ganchos quitar")
    assert not (till.path / ".claude").exists() and exclusions.read_text() == before


def test_in_a_bare_repositorys_worktree_claude_code_is_said_to_be_guarded_only_at_the_top(person, worktrees):
    cart = worktrees[0]
    cart.write("src/app.py")
    assert "--dir ~" in left(person.at(cart.path), "claude")[-1]
    assert verdict(person.at(cart.path), "claude") == "guarded"
    assert "--dir ~" in verdict(person.at(cart.path / "src"), "claude")


def test_codex_gets_its_hooks_beside_the_bare_repository_and_loses_them_again(person, worktrees):
    cart = worktrees[0]
    person.at(cart.path)("ganchos instalar codex")
    assert "gancho" in (cart.path.parent / ".codex/hooks.json").read_text()
    person.at(cart.path)("ganchos quitar")
    assert sorted(path.name for path in cart.path.parent.iterdir()) == [".bare", ".git", "cart", "till"]


@pytest.mark.parametrize("flag", ["--separate-git-dir={}/store", "--template="])
def test_local_settings_stay_out_of_git_wherever_its_exclusions_are_and_if_it_has_none(person, repo, tmp_path, flag):
    clone = repo.clone(tmp_path / "clone", flag.format(tmp_path))
    person.at(clone.path)("ganchos instalar claude")
    assert untracked(clone) == [".claude/settings.json"]
    person.at(clone.path)("ganchos quitar")
    assert not (clone.path / ".claude").exists()
    clone.write(".claude/settings.local.json")
    assert untracked(clone) == [".claude/settings.local.json"]
