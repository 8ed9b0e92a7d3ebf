"""What only the real Claude Code has: its list of tools, its plans and memories, and its sandbox."""

import json
import re

from driver import call, read_json

from telar_extras.agents.clients import hook_format

WITH_POWERSHELL = {"CLAUDE_CODE_USE_POWERSHELL_TOOL": "1"}


def test_each_of_its_tools_reaches_the_hook_or_is_known_to_change_nothing(claude):
    run = claude.run(flags=["--output-format", "stream-json", "--verbose"], env=WITH_POWERSHELL)
    [tools] = [json.loads(line)["tools"] for line in run.output.splitlines() if '"subtype":"init"' in line]
    [group] = read_json(claude.repo / ".claude/settings.json")["hooks"]["PreToolUse"]
    guarded = set(tools) & set(group["matcher"].split("|"))
    assert guarded == {
        "Bash",
        "Monitor",
        "PowerShell",
        "Edit",
        "Write",
        "NotebookEdit",
        "EnterWorktree",
        "ExitWorktree",
    }
    assert set(tools) - guarded - set(hook_format.READING_TOOLS) == set()


def test_its_other_shells_and_its_worktrees_are_guarded(claude, boss):
    def monitor(command):
        return call("Monitor", {"command": command, "description": "A step", "timeout_ms": 5000})

    boss.jobs("a")
    approval = "telar aprobar a --como ana"
    jobless = [monitor("touch x"), call("PowerShell", {"command": "New-Item x"}), call("EnterWorktree", {})]
    persons = [monitor(approval), call("PowerShell", {"command": approval})]
    entering = call("EnterWorktree", {})
    steps = [*jobless, claude.shell("telar reservar a"), *persons, entering]
    run = claude.run(*steps, flags=["--allowedTools", "Bash,PowerShell"], env=WITH_POWERSHELL)
    assert ["holds no job" in run[step] for step in jobless] == [True] * 3 and not (claude.repo / "x").exists()
    assert ["for a person" in run[step] for step in persons] == [True] * 2 and "Created worktree" in run[entering]


def test_plans_and_memories_need_no_job(claude):
    first = claude.run(flags=["--permission-mode", "plan"])
    plan = re.search(r"create your plan at (\S+)", first.told())[1]
    memory = re.search(r"memory at `([^`]+)`", json.dumps(first.requests[0]["body"]))[1] + "MEMORY.md"
    steps = [claude.write(plan), claude.write(memory), claude.write(claude.home / ".claude/CLAUDE.md")]
    run = claude.run(*steps, resume=first, flags=["--allowedTools", "Write"])
    assert ["created" in result for result in run.results] == [True, True, False] and "holds no job" in run.results[2]


def test_a_plan_may_go_where_the_settings_say(claude):
    claude.configure(plansDirectory="docs/plans")
    first = claude.run(flags=["--permission-mode", "plan"])
    plan = re.search(r"create your plan at (\S+)", first.told())[1]
    claude.run(claude.write(plan), resume=first, flags=["--permission-mode", "plan"])
    assert [str(path) for path in (claude.repo / "docs/plans").iterdir()] == [plan]


def test_in_its_sandbox_the_remedy_works_and_the_doctor_checks_it(sandbox, claude, boss):
    boss.jobs("a")
    claude.configure(sandbox={"enabled": True})
    leaving = call("Bash", {"command": "telar reservar a", "dangerouslyDisableSandbox": True})
    run = claude.run(claude.shell("telar reservar a"), leaving)
    assert "sandbox.excludedCommands" in run.results[0] and "MCP" not in run.results[0]
    assert boss.state("a") == "pendiente" and "sandbox.excludedCommands" in claude.guarded()

    for way_out in ({"excludedCommands": ["telar *"]}, {"network": {"allowAllUnixSockets": True}}):
        claude.configure(sandbox={"enabled": True, **way_out})
        run = claude.run(claude.shell("telar reservar a"), claude.shell("touch x"), claude.shell("telar log accion x"))
        assert "Held by" in run.results[0] and "holds no job" not in run.results[1] and claude.guarded() == "guarded"


def test_it_reads_agents_md_once_claude_md_imports_it(new_project):
    claude = new_project("claude", install=False)
    (claude.repo / "CLAUDE.md").write_text("Be brief.\n")
    assert "`@AGENTS.md`" in claude.sh("telar ganchos instalar agents-md")
    assert "telar reservar" not in claude.run().told()
    (claude.repo / "CLAUDE.md").write_text("Be brief.\n@AGENTS.md\n")
    assert "telar reservar" in claude.run().told()
