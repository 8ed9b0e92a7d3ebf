"""A client's own plans and memories need no job. Nothing else in its folder passes."""

import pytest
from checkouts import Checkout
from hook_events import hook


@pytest.fixture
def home(tmp_path):
    return tmp_path / "ana"


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "repo", "docs/guide.md")


@pytest.fixture
def writes(agent, home, repo):
    """Whether an agent with no job may write a file."""

    def passes(path, client="claude", **more):
        event, tool = ("BeforeTool", "write_file") if client == "gemini" else ("PreToolUse", "Write")
        call = {"tool_name": tool, "tool_input": {"file_path": str(path)}, "cwd": str(repo.path), **more}
        run = hook(agent.with_env(HOME=home), event, f"gancho --cliente {client}", **call)
        assert run == (0, "", "") or "holds no job" in run.out + run.err
        return run == (0, "", "")

    return passes


@pytest.mark.parametrize(
    ("client", "notes", "others"),
    [
        (
            "claude",
            ["plans/gate.md", "projects/-shop/memory/MEMORY.md", "projects/-shop/memory/db/locks.md"],
            ["CLAUDE.md", "plans/run.sh", "plans/../CLAUDE.md", "plans-old/a.md", "projects/-shop/a.md", "agents/a.md"],
        ),
        ("copilot", ["session-state/s1/plan.md"], ["copilot-instructions.md", "session-state/s1/files/a.md"]),
        (
            "gemini",
            ["tmp/shop/s1/plans/gate.md", "tmp/shop/memory/MEMORY.md"],
            ["GEMINI.md", "tmp/shop/memory/skills/a/SKILL.md", "tmp/shop/s1/plans/../../../../GEMINI.md"],
        ),
    ],
)
def test_only_notes_pass(writes, home, repo, client, notes, others):
    own = home / f".{client}"
    assert [name for name in notes if not writes(own / name, client)] == []
    assert [name for name in [*others, "settings.json"] if writes(own / name, client)] == []
    assert not writes(repo.path / f".{client}" / notes[0], client)


def test_a_link_does_not_lead_out_of_the_notes(writes, home, repo):
    plans, project = home / ".claude/plans", home / ".claude/projects/-shop"
    for folder in (plans / "a/b", project):
        folder.mkdir(parents=True)
    (plans / "readme.md").symlink_to(repo.path / "README.md")
    (project / "memory").symlink_to(repo.path / "docs")
    (repo.path / "deep").symlink_to(plans / "a")
    assert not writes(plans / "readme.md") and not writes(project / "memory/new.md")
    assert not writes(repo.path / "deep/../README.md")


def test_the_clients_folder_may_itself_be_a_link(writes, home, tmp_path):
    for folder in (home, tmp_path / "dotfiles"):
        folder.mkdir()
    (home / ".claude").symlink_to(tmp_path / "dotfiles")
    assert writes(home / ".claude/plans/gate.md")


def test_a_plans_folder_in_the_project_opens_none_of_the_projects_files(writes, repo):
    def passing(folder, mode="plan"):
        (repo.path / ".claude/settings.json").write_text(f'{{"plansDirectory": "{folder}"}}')
        return [name for name in names if writes(repo.path / name, permission_mode=mode)]

    names = ["README.md", "CLAUDE.md", "../up.md", "docs/guide.md", "docs/new.md", "docs/draft.md", "docs/conf.py"]
    repo.write("docs/draft.md", ".claude/settings.json")
    assert passing("./docs/") == ["docs/new.md", "docs/draft.md"]
    assert passing("docs", mode="default") == passing(".") == passing("..") == []
