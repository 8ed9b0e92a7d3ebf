"""The line between telar.py and its adapters, as docs/adapters.md draws it."""

import ast
import importlib.metadata
import re
import shutil
import sys

import pytest
from harness import ROOT, Agent

import telar

ADAPTERS = sorted((ROOT / "adapters").glob("*.py"))
MANUAL = (ROOT / "docs/adapters.md").read_text()
# click, PyMySQL, cryptography and tabulate, with what cryptography itself needs.
BARE_LIBRARIES = ("click", "PyMySQL", "cryptography", "tabulate", "cffi", "pycparser")


def copy_of_telar(folder, *more):
    folder.mkdir()
    for name in ("telar.py", "schema.sql"):
        shutil.copy(ROOT / name, folder)
    for name in ("assets", "migrations", *more):
        shutil.copytree(ROOT / name, folder / name)
    return folder / "telar.py"


@pytest.fixture
def bare(blank, tmp_path):
    """Runs a telar.py that has no adapters/ beside it, in a Python that sees only the four libraries."""
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for name in BARE_LIBRARIES:
        library = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            (libraries / top).symlink_to(library.locate_file(top))
    program = (sys.executable, "-S", copy_of_telar(tmp_path / "bare"))
    return Agent(blank.env | {"PYTHONPATH": str(libraries)}, program)


def output(user, line, stdin=b""):
    run = user.process(line, stdin=stdin)
    assert run.code == 0, run
    return run.out


def test_telar_py_alone_works_a_day_with_the_vault_and_the_prune(bare):
    output(bare, "init")
    output(bare, "nuevo persona Ana")
    output(bare, "nuevo recurso web1 --acceso 'ssh ops@web1'")
    output(bare, "nuevo regla 'Never on Fridays' --rige web1")
    output(bare, "boveda guardar root --recurso web1", stdin=b"correct horse")
    output(bare, "nuevo trabajo 'Renovación del certificado' --usa web1")
    assert "Renovación" in output(bare, "cola")
    assert "Never on Fridays" in output(bare, "reservar")
    assert output(bare, "boveda ejecutar --env A=root -- printenv A") == "[root]\n"
    assert bare.process("log accion 'used correct horse'").code == 2
    output(bare, "log decision certbot")
    output(bare, "cerrar --resultado Renewed --leccion 'Reload nginx afterwards'")
    output(bare, "nuevo trabajo Again --usa web1")
    assert "Reload nginx afterwards" in output(bare, "reservar")
    assert "cerrado" in output(bare, "listar")
    assert "certbot" in output(bare, "buscar certbot")
    assert "Nothing needs a person" in output(bare, "bandeja")
    assert "Prune 1 archived" in output(bare, "poda --aplicar --dias 0 --como ana")
    assert "Undid prune 1" in output(bare, "restaurar 1 --como ana")
    assert "All is well with the data" in output(bare, "doctor")
    assert '{"fin":' in output(bare, "exportar")
    assert "reservar" in output(bare, "--help")


def test_what_needs_a_missing_adapter_or_library_says_so(bare):
    output(bare, "init")
    for line, missing in {
        "tablero": "adapters/board.py",
        "gancho --cliente claude": "adapters/claude.py",
        "mcp": "adapters/mcp.py",
        "ganchos instalar codex": "adapters/codex.py",
        f"importar {ROOT}/tests/samples/jira.csv": "charset_normalizer",
    }.items():
        run = bare.process(line)
        assert run.code == 1 and missing in run.err, run


def names_taken_from_telar(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module == "telar":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.Import):
            assert not {"telar", "pymysql"} & {alias.name for alias in node.names}, path


def test_adapters_use_just_the_names_that_the_manual_lists():
    used = {name for path in ADAPTERS for name in names_taken_from_telar(path)}
    documented = set(re.findall(r"`(\w+)`", MANUAL.partition("## What an adapter may import")[2]))
    assert used == documented == set(telar.__all__)


def test_no_adapter_has_sql():
    statement = r"\b(SELECT .* FROM|INSERT INTO|UPDATE \w+ SET|DELETE FROM)\b"
    assert re.search(statement, (ROOT / "telar.py").read_text())
    assert [path.name for path in ADAPTERS if re.search(statement, path.read_text())] == []


def test_a_command_loads_only_the_adapters_that_it_uses(boss):
    def loaded_by(line, stdin=b""):
        script = "import sys, telar; telar.main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
        modules = Agent(boss.env, (sys.executable, "-c", script)).process(line, stdin=stdin).err.split()
        return {name.removeprefix("adapters.") for name in modules if name.startswith("adapters.")}

    assert loaded_by("nuevo trabajo a") == loaded_by("reservar") == set()
    by_hook = loaded_by("gancho --cliente claude", stdin=b'{"tool_name": "Read"}')
    assert "claude" in by_hook and not by_hook & {"codex", "shell", "board", "mcp"}


def test_the_manuals_tracker_is_one_file_and_one_line(boss, tmp_path):
    program = copy_of_telar(tmp_path / "copy", "adapters")
    sample, reader = re.findall(r"```(?:json|python)\n(.*?)```", MANUAL, re.DOTALL)
    (program.parent / "adapters/acme.py").write_text(reader)
    program.write_text(program.read_text().replace('    "beads": ["json"],', '"acme": ["json"], "beads": ["json"],'))
    tickets = '{"ticket": "A-1", "headline": "Test it", "stage": "open"}\n' + sample
    output(Agent(boss.env, (sys.executable, program)), "importar -", stdin=tickets.encode())
    shipping = boss("ver A-2")
    assert shipping["estado"] == "cerrado" and boss.queue() == ["A-1"]
    assert [(link["relacion"], link["nodo"]["nombre"]) for link in shipping["relaciones"]] == [("bloqueado_por", "A-1")]
