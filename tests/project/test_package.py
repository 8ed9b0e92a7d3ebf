import shutil
import subprocess
import sys
import tomllib

import pytest
from harness import ROOT, Agent
from packaging.requirements import Requirement


def call(*command, **settings):
    subprocess.run([str(each) for each in command], check=True, capture_output=True, **settings)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_a_day_works(blank, tmp_path, source):
    copy, venv = tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "node_modules"))
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", tmp_path, copy)
        package = next(tmp_path.glob("telar_cli-*.whl"))
    else:
        call(
            "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t",
            shell=True,
            cwd=copy,
        )
        package = f"git+file://{copy}"
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", package)
    shutil.rmtree(copy)
    user = Agent(blank.env, [venv / "bin/telar"])
    for line in (
        "init",
        "nuevo trabajo a",
        "reservar",
        "log decision why",
        "cerrar --resultado ok",
        "doctor",
        "bandeja",
        "informe",
        "tablero --html -",
        "listar trabajo",
    ):
        run = user.process(line)
        assert run.code == 0, run
    assert "cerrado" in run.out


@pytest.mark.parametrize(("machine", "gets_the_newest"), [("x86_64", False), ("arm64", True)])
def test_only_an_intel_mac_is_held_to_the_last_cryptography_with_a_wheel_for_it(machine, gets_the_newest):
    mac = {"sys_platform": "darwin", "platform_machine": machine}
    allowed = ["48.0.1", "49.0.0"]
    for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        needed = Requirement(line)
        if needed.name == "cryptography" and (needed.marker is None or needed.marker.evaluate(mac)):
            allowed = list(needed.specifier.filter(allowed))
    assert "48.0.1" in allowed and ("49.0.0" in allowed) == gets_the_newest
