import re
import shlex
import subprocess
import sys

import pytest
from harness import ROOT

import telar

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["reference", "glossary"])
def test_a_page_that_is_made_is_current(page):
    made = subprocess.run([sys.executable, ROOT / f"docs/{page}.py"], capture_output=True, text=True, check=True)
    assert made.stdout == (ROOT / f"docs/{page}.md").read_text(), "run `make reference`"


@pytest.mark.parametrize("name", telar.command_names())
def test_each_command_has_an_example_that_parses(name):
    examples = [line for line in telar.command_named(name).help()[1] if f"telar {name}" in line]
    assert examples
    for example in examples:
        words = shlex.split(re.split(r" (?:&&|[|<>]) |\)\"$", example.partition(f"telar {name}")[2])[0])
        telar.click_command(name).make_context(name, words).close()


def test_links_between_pages_lead_somewhere():
    targets = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert targets and [target for target in targets if not target.exists()] == []


def test_the_tour_runs(boss):
    run = boss.shell(f"bash {shlex.quote(str(ROOT / 'docs/tour.sh'))}")
    assert run.code == 0, run.out + run.err
    assert "shopctl migrate" in run.out.partition("all the same")[2].partition("━━")[0]
    assert "nginx needs a reload" in run.out.partition("told, unasked")[2]
    assert boss.sql("SELECT COUNT(*) FROM cambio") == [(0,)]


def test_the_readmes_first_lesson_comes_back_as_it_shows(boss):
    blocks = re.findall(r"```\w*\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    run = boss.shell(f"set -e\n{blocks[1]}")
    assert run.code == 0 and re.sub(r"\d+ s ago", "", blocks[2]) in re.sub(r"\d+ s ago", "", run.out)
