"""The line between telar.py and its extras, as docs/development.md draws it."""

import ast
import graphlib
import importlib.metadata
import re
import shutil
import sys

import pytest
from checkouts import Checkout
from harness import ROOT, Agent

import telar

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted((ROOT / "telar_extras").rglob("*.py"))
}
GUIDE = (ROOT / "docs/development.md").read_text()
# click, PyMySQL, cryptography and tabulate, with what cryptography itself needs.
BARE_LIBRARIES = ("click", "PyMySQL", "cryptography", "tabulate", "cffi", "pycparser")


def copy_of_telar(folder, *more):
    folder.mkdir()
    for name in ("telar.py", "schema.sql"):
        shutil.copy(ROOT / name, folder)
    for name in ("migrations", *more):
        shutil.copytree(ROOT / name, folder / name)
    return folder / "telar.py"


@pytest.fixture
def bare(blank, tmp_path):
    """Runs a telar.py that has no extras beside it, in a Python that sees only the four libraries."""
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


def work_a_day(bare):
    output(bare, "init")
    output(bare, "nuevo persona Ana")
    output(bare, "nuevo recurso web1 --acceso 'ssh ops@web1' --alias 'la web'")
    output(bare, "nuevo regla 'Never on Fridays' --rige web1 --medida ok=true --aprueba ana")
    output(bare, "boveda guardar root --recurso web1", stdin=b"correct horse")
    output(bare, "nuevo trabajo 'Renovación del certificado' --nombre renew")
    output(bare, "enlazar renew usa web1")
    assert "Renovación" in output(bare, "cola")
    assert "Never on Fridays" in output(bare, "reservar")
    output(bare, "aprobar renew --como ana --sesion desk")
    assert output(bare, "boveda ejecutar --env A=root -- printenv A") == "[root]\n"
    assert bare.process("log accion 'used correct horse'").code == 2
    output(bare, "log decision certbot")
    assert bare.process("cerrar --resultado Renewed").code == 3
    output(bare, "leccion 'Restart it afterwards'")
    output(bare, "cerrar --verificar --resultado Renewed --reemplaza 2 --leccion 'Run `nginx -s reload` afterwards'")
    output(bare, "nuevo trabajo Again --usa web1")
    assert "nginx -s reload" in output(bare, "reservar")
    assert "cerrado" in output(bare, "listar")
    assert "nginx -s" in output(bare, "listar leccion")
    assert "certbot" in output(bare, "buscar certbot")
    assert "certbot" in output(bare, "porque web1")
    assert "Renewed" in output(bare, "ver renew")
    output(bare, "soltar")
    assert "Prune 1 archived" in output(bare, "poda --aplicar --dias 0 --como ana")
    assert "Undid prune 1" in output(bare, "restaurar 1 --como ana")


def test_telar_py_alone_works_a_day_and_what_it_wrote_is_whole_for_a_full_install(bare, blank, tmp_path):
    shop = Checkout.new(tmp_path / "shop").path
    work_a_day(bare.at(shop))
    full = blank.at(shop)
    assert full("doctor")["ok"]
    full("nuevo trabajo 'Otro certificado: renovación' --nombre alike")
    recalled = full("contexto alike")["antecedentes"]
    assert [each["texto"] for each in recalled] == ["Run `nginx -s reload` afterwards", "Renewed", "certbot"]
    full("doctor --reindexar")
    assert full("contexto alike")["antecedentes"] == recalled


def test_what_needs_a_missing_extra_or_library_says_so(bare):
    output(bare, "init")
    assert re.search(r"reservar.*telar_extras.*bandeja", output(bare, "--all"), re.DOTALL)
    for name in telar.EXTRA_OF:
        run = bare.process(name)
        assert (run.code, f"`telar {name}` needs the folder telar_extras" in run.err) == (1, True), run
    assert "init --url" in bare.with_env(TELAR_URL=None).process("cola").err
    assert "charset_normalizer" in bare.process("nuevo trabajo -", stdin=b"Title").err


def imported_by(module):
    """The extras that a module imports, anywhere in it."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            yield from (name if name in MODULES else node.module for name in names if name.startswith("telar_extras."))


def test_extras_import_one_way_and_only_from_the_folders_above_theirs_in_the_guide():
    imports = {module: set(imported_by(module)) for module in MODULES}
    graphlib.TopologicalSorter(imports).prepare()  # which raises if there is a cycle
    folders = re.findall(r"(?m)^  (\w+)/", GUIDE)
    assert sorted(folders) == sorted(path.parent.name for path in (ROOT / "telar_extras").glob("*/__init__.py"))

    def rank(module):
        return folders.index(module.split(".")[1]) if "." in module else -1

    assert [(module, used) for module in imports for used in imports[module] if rank(used) > rank(module)] == []


def test_extras_write_only_their_own_tables():
    writing = r'tx\.(?:open|close|insert|put)\("?+|\b(?:INSERT (?:IGNORE )?INTO|UPDATE|DELETE FROM) '
    direct = rf"(?:{writing})(?!(?:fallo|parada|lectura|empalme)\b)"
    assert re.search(direct, (ROOT / "telar.py").read_text())
    assert [module for module, path in MODULES.items() if re.search(direct, path.read_text())] == []


def test_what_only_translates_has_no_sql():
    folders = (".clients.", ".shell.", ".trackers.", ".sheets.", ".markdown.")
    translators = [path for module, path in MODULES.items() if any(folder in module for folder in folders)]
    assert len(translators) > 40
    assert [path for path in translators if re.search(r"\bSELECT\b|\bTx\b", path.read_text())] == []


def test_the_table_of_extras_says_which_module_has_each_command():
    declared = {name: command.function.__module__ for name, command in telar.all_commands().items()}
    in_extras = {name: module.removeprefix("telar_extras.") for name, module in declared.items() if module != "telar"}
    assert in_extras == telar.EXTRA_OF
    assert telar.DECLARED.keys() == declared.keys()


def test_a_command_loads_only_the_extras_that_it_uses(boss):
    def loaded_by(line, stdin=b""):
        script = "import sys, telar; telar.main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
        modules = Agent(boss.env, (sys.executable, "-c", script)).process(line, stdin=stdin).err.split()
        return {name.removeprefix("telar_extras.") for name in modules}

    boss("reservar --nuevo a")
    assert "telar_extras" not in loaded_by("cola") | loaded_by("log decision b")
    by_hook = loaded_by("gancho --cliente claude", stdin=b'{"tool_name": "Read"}')
    assert "agents.clients.claude" in by_hook
    assert by_hook & {"agents.clients.codex", "agents.shell.reader", "agents.mcp", "desk", "importing"} == set()
    assert loaded_by("--all") & {"jinja2", "mcp", "markdown_it", "yaml"} == set()


def test_the_guides_command_and_tracker_are_each_one_file_and_a_line_or_two(boss, tmp_path):
    program = copy_of_telar(tmp_path / "copy", "telar_extras")
    extras = program.parent / "telar_extras"
    command, _, sample, reader = re.findall(r"```(?:json|python)\n(.*?)```", GUIDE, re.DOTALL)
    (extras / "desk/tally.py").write_text(command)
    program.write_text(program.read_text().replace("\nEXTRAS = {", '\nEXTRAS = {"desk.tally": ("recuento",),'))
    (extras / "importing/trackers/acme.py").write_text(reader)
    items = extras / "importing/items.py"
    items.write_text(items.read_text().replace('"trackers.beads"', '"trackers.acme": ["json"], "trackers.beads"'))
    changed = Agent(boss.env, (sys.executable, program))
    tickets = '{"ticket": "A-1", "headline": "Test it", "stage": "open"}\n' + sample
    output(changed, "importar -", stdin=tickets.encode())
    assert boss.queue() == ["A-1"]
    links = boss("ver A-2")["relaciones"]
    assert [(link["relacion"], link["nodo"]["nombre"]) for link in links] == [("bloqueado_por", "A-1")]
    assert output(changed, "recuento") == "2 nodes.\n"
    assert output(changed, "recuento --tipo recurso") == "0 nodes.\n"
