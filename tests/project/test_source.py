"""The shape of telar.py that docs/development.md describes."""

import ast
import re
import subprocess
import sys

from harness import ROOT

import telar

SOURCE = (ROOT / "telar.py").read_text()
TREE = ast.parse(SOURCE)
CHAPTERS = [number for number, line in enumerate(SOURCE.splitlines(), 1) if line.startswith("# === ")]


def bound_by(statement):
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = (each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))
        return [each.id for each in names if isinstance(each.ctx, ast.Store)]
    return []


def chapter_of(node):
    return sum(start < node.lineno for start in CHAPTERS)


DEFINED = {name: statement for statement in TREE.body for name in bound_by(statement)}


def test_each_chapter_uses_only_those_above_it():
    used = [node for node in ast.walk(TREE) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    used = [node for node in used if node.id in DEFINED]
    assert len(CHAPTERS) == 8 and len(used) > 1000
    assert [(node.id, node.lineno) for node in used if chapter_of(DEFINED[node.id]) > chapter_of(node)] == []


def test_no_local_name_hides_one_of_the_file():
    functions = [node for node in ast.walk(TREE) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    inside = {node for function in functions for node in ast.walk(function) if node is not function}
    bound = {node.arg for node in inside if isinstance(node, ast.arg)}
    bound |= {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in inside if isinstance(node, ast.FunctionDef)}
    assert bound & DEFINED.keys() == set()


def test_few_functions_return_an_untyped_row_and_no_command_does():
    functions = [node for node in ast.walk(TREE) if isinstance(node, ast.FunctionDef) and node.returns]
    loose = [each.name for each in functions if re.search(r"\b(Row|Any)\b", ast.unparse(each.returns))]
    assert len(loose) <= 50 and [name for name in loose if name.startswith("cmd_")] == []


def test_the_map_at_the_top_names_the_chapters_and_sections_in_order():
    banners = re.findall(r"^# (?:===|---) ([^:\n]*).* (?:===|---)$", SOURCE, re.MULTILINE)
    assert re.split(r" ·\s+|\s{2,}|\n", telar.__doc__.split("\n\n")[2]) == list(dict.fromkeys(banners))


def test_importing_telar_loads_no_library():
    script = "import sys, telar; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "telar" in loaded and not {"click", "pymysql", "cryptography", "tabulate", "inspect"} & set(loaded)
