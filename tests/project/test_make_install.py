"""`make install`, with stand-ins for Python and pip that take no time. test_package.py installs the real package."""

import os
import subprocess

import pytest
from harness import ROOT

PYTHON = """#!/bin/sh
case $1 in
    --version) echo "Python $VERSION" ;;
    -c) [ "$VERSION" != 3.9.6 ] ;;
    -m) mkdir -p "$3/bin" && cp "$(dirname "$0")/pip" "$3/bin/pip" ;;
esac
"""
# Like a real one's, the script that it writes works only where it was written.
PIP = """#!/bin/sh
bin=$(dirname "$0")
case "$FAULT $*" in
    offline*) exit 1 ;;
    interrupted*) kill -TERM $PPID; exit 1 ;;
    musl*graph*) exit 1 ;;
    broken*) echo "exit 1" > "$bin/telar"; chmod +x "$bin/telar"; exit ;;
    *graph*) echo "with the graph" >> "$bin/release"; exit ;;
esac
echo "$RELEASE" > "$bin/release"
printf '#!/bin/sh\\ncat "%s/release"\\n' "$bin" > "$bin/telar"
chmod +x "$bin/telar"
"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


class Machine:
    def __init__(self, folder):
        self.home = folder / "Ana Pérez"
        self.python = folder / "python"
        self.link = self.home / ".local/bin/telar"
        self.builds = self.home / ".local/lib/telar-cli"
        write_program(self.python, PYTHON)
        write_program(folder / "pip", PIP)

    def make(self, target, release="", fault="", version="3.11.7"):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "RELEASE": release,
            "FAULT": fault,
            "VERSION": version,
        }
        line = ["make", "-C", ROOT, target, f"PYTHON={self.python}"]
        return subprocess.run(line, env=env, capture_output=True, text=True)

    def telar(self):
        return subprocess.check_output([self.link], text=True).splitlines()

    def files(self):
        return sorted(self.home.rglob("*"))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_each_install_replaces_the_last_and_uninstall_leaves_nothing(machine):
    write_program(machine.builds / "bin/telar", "#!/bin/sh\necho 0\n")  # as an earlier release laid it out
    (machine.builds / "pyvenv.cfg").touch()
    machine.link.parent.mkdir()
    machine.link.symlink_to(machine.builds / "bin/telar")

    for release in ("1", "2"):
        assert "Installed" in machine.make("install", release).stdout
        assert machine.telar() == [release, "with the graph"]
        assert len(list(machine.builds.iterdir())) == 1
    write_program(machine.home / ".local/state/telar/reached", "")
    machine.make("uninstall")
    assert [path.name for path in machine.files()] == [".local", "bin", "lib", "state"]


@pytest.mark.parametrize("fault", ["offline", "interrupted", "broken"])
def test_a_failed_install_leaves_the_working_one_and_nothing_else(machine, fault):
    assert machine.make("install", "1", fault).returncode and not machine.builds.exists()
    machine.make("install", "1")
    before = machine.files()
    assert machine.make("install", "2", fault).returncode
    assert machine.telar()[0] == "1" and machine.files() == before


def test_where_pygraphviz_has_no_wheel_telar_is_installed_without_it(machine):
    run = machine.make("install", "1", fault="musl")
    assert run.returncode == 0 and "as text" in run.stdout and machine.telar() == ["1"]


def test_a_python_that_is_too_old_is_named_with_the_remedy(machine):
    run = machine.make("install", version="3.9.6")
    assert run.returncode and not machine.home.exists()
    assert "3.11 or newer" in run.stderr and "3.9.6" in run.stderr and "PYTHON=" in run.stderr
