"""Committed hooks guard those who chose telar, and nobody else."""

import json
import subprocess

import pytest
from checkouts import Checkout
from harness import BIN

SETTINGS = ".claude/settings.json"


class Machine:
    """A home with no setting, and a clone that has the hooks."""

    def __init__(self, home, clone):
        self.clone = clone
        self.env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}

    def install_telar(self):
        self.env["PATH"] = f"{BIN}:/usr/bin:/bin"

    def hook(self, event, **payload):
        [group] = json.loads((self.clone.path / SETTINGS).read_text())["hooks"][event]
        sent = json.dumps({"session_id": "s1", "cwd": str(self.clone.path), "hook_event_name": event, **payload})
        argv = ["sh", "-c", group["hooks"][0]["command"]]
        return subprocess.run(argv, input=sent, env=self.env, cwd=self.clone.path, capture_output=True, text=True)

    def is_blocked(self):
        done = self.hook("PreToolUse", tool_name="Bash", tool_input={"command": "make"})
        assert done.returncode in (0, 2)
        return done.returncode == 2


@pytest.fixture
def machine(boss, tmp_path):
    shop = Checkout.new(tmp_path / "shop")
    boss.at(shop.path)("ganchos instalar claude")
    shop.commit("Hooks")
    return Machine(tmp_path / "stranger", shop.clone(tmp_path / "clone"))


@pytest.mark.parametrize("has_the_command", [False, True])
def test_a_machine_that_never_reached_a_telar_is_told_so_and_works_freely(machine, has_the_command):
    if has_the_command:
        machine.install_telar()
    told = machine.hook("SessionStart").stdout
    assert "nothing here is guarded" in told and "LESSONS.md" in told and not machine.is_blocked()
    for event in ("PostToolUse", "Stop", "SessionEnd"):
        done = machine.hook(event)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert list(machine.clone.path.parent.glob("stranger")) == []


@pytest.mark.parametrize("has_the_command", [False, True])
def test_any_setting_keeps_it_guarded(machine, has_the_command):
    if has_the_command:
        machine.install_telar()
    machine.env["TELAR_ETIQUETA"] = "ops"
    assert machine.is_blocked()


def test_one_that_has_reached_a_telar_stays_guarded_without_the_command(boss, machine):
    boss.with_env(XDG_STATE_HOME=None, HOME=machine.env["HOME"])("cola")
    assert machine.is_blocked()
    machine.install_telar()
    assert machine.is_blocked()
