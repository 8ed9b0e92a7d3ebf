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


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)


def test_each_command_in_the_manuals_examples_parses():
    lines = []
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            lines += re.findall(r"(?m)(?:^|\| )telar (?!--)(.*?)(?: \| .*| && .*| <<.*)?$", block.replace("\\\n", ""))
    assert len(lines) > 50
    assert [line for line in lines if not telar.CommandLine(shlex.split(line, comments=True)).whole] == []


def test_the_tour_runs(boss):
    run = boss.shell(f"bash {shlex.quote(str(ROOT / 'docs/tour.sh'))}")
    assert run.code == 0, run.out + run.err
    assert "shopctl migrate" in run.out.partition("all the same")[2].partition("━━")[0]
    assert "nginx needs a reload" in run.out.partition("told, unasked")[2]
    assert boss.sql("SELECT COUNT(*) FROM cambio") == [(0,)]


def test_the_readmes_day_goes_as_it_shows(boss):
    day = (ROOT / "README.md").read_text().partition("## A day")[2].partition("\n## ")[0]
    *scripts, shown = re.findall(r"```\w*\n(.*?)```", day, re.DOTALL)
    run = boss.shell("\n".join(["set -e", *scripts]))
    assert run.code == 0 and "\n[web1-root]\n" in run.out, run.err
    for part in shown.split("…\n"):
        assert re.sub(r"\d+ s ago", "", part) in re.sub(r"\d+ s ago", "", run.out)
