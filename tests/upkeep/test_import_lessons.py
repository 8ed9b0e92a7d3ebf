"""A team's own files of lessons, and its decision records, come in."""

import pytest
from checkouts import Checkout
from hook_events import bash, edit
from past_work import TOPICS, conversation

ADR = "# {number}. {title}\n\nDate: 2025-0{number}-01\n\n## Status\n\n{status}\n\n## Decision\n\n{decision}\n"


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "src/cart.py", "mail/queue.py")


@pytest.fixture
def here(boss, repo):
    boss("nuevo persona Ana")
    return boss.at(repo.path)


def many(count):
    story = "It cost us a whole afternoon, and nobody knew why. " * 20
    return "".join(f"- The {TOPICS[n % 10]} widget{n} must stay warm. {story}\n" for n in range(count))


def test_lessons_belong_to_the_repository_keep_their_source_and_come_back(boss, here, repo, tmp_path):
    repo.write("tasks/lessons.md", text="# Lessons\n\n- Never run shopctl purge at noon.\n" + many(284))
    repo.commit("Lessons")
    repo.write("tasks/lessons.md", text="- Totals are rounded twice.\n")
    repo.commit("Fix", "src/cart.py")
    repo.commit("Note it")
    repo.write("tasks/lessons.md", text="- Sending is slow.\n")
    repo.write("mail/queue.py")
    repo.commit("Send")
    assert here("importar tasks/lessons.md --tipo leccion --simular")["importados"] == 287
    assert here("listar leccion")["total"] == 0
    assert here("importar tasks/lessons.md --tipo leccion")["repositorio"] == "shop"
    agent = conversation(here, "s1", "Translate the checkout")
    assert len(agent.text("contexto")) < 4000
    assert "from tasks/lessons.md:3" in bash(agent, "shopctl purge", cwd=str(repo.path)).err
    assert "Sending is slow" in edit(agent, repo.path / "mail/queue.py").err
    alike = here.text("reservar --nuevo 'Keep widget7 warm'")
    assert "widget7 must stay warm" in alike and alike.count("afternoon") < 40 and len(alike) < 4000
    assert here.text("ver '#9'").count("afternoon") == 20
    assert boss.at(Checkout.new(tmp_path / "blog").path)("listar leccion")["lecciones"] == []


def test_a_second_run_adds_only_what_is_new_and_revives_nothing(here, repo):
    repo.write("LESSONS.md", text="- The API is paged.\n- The cache is cold at dawn.\n")
    here("importar LESSONS.md --tipo leccion")
    here("retractar 1 --motivo wrong --como ana")
    repo.write("LESSONS.md", text="- Mail goes out in batches.\n")
    report = here("importar LESSONS.md --tipo leccion")
    assert (report["importados"], report["existentes"], report["retiradas"]) == (1, 2, 1)
    assert here("listar leccion")["total"] == 2 and here("doctor")["ok"]


def test_a_rules_globs_say_which_files_it_is_about(here, repo):
    repo.write("rules/tests.mdc", text="---\nglobs: tests/**/*.py, *.sql\n---\n- Use the clock fixture for dates.\n")
    repo.write("LESSONS.md", text=many(13))
    for path in ("rules", "LESSONS.md"):
        here("importar --tipo leccion", path)
    paths = {"src/a.py": 0, "tests/a.txt": 0, "tests/a.py": 2, "tests/x/y/a.py": 2, "db/1.sql": 2}
    for path, code in paths.items():
        name = path.replace("/", "-")
        assert edit(conversation(here, name), repo.path / path, session_id=name).code == code, path


def test_more_rules_than_a_briefing_carries_are_refused(here, repo):
    repo.write("CLAUDE.md", text=many(30))
    assert "--tipo leccion" in here.fails(2, "importar CLAUDE.md --tipo regla")
    assert here("listar regla")["total"] == 0


def test_decision_records_become_closed_jobs_and_the_superseded_one_is_marked(here, repo):
    first = ADR.format(number=1, title="One queue", status="Accepted", decision="We use one, in `mail/queue.py`.")
    second = ADR.format(number=2, title="Two queues", status="Accepted. Supersedes ADR 1", decision="We use two.")
    repo.write("docs/adr/0001-one-queue.md", text=first)
    assert here("importar docs/adr")["cerrados"] == 1
    repo.write("docs/adr/0002-two-queues.md", text=second)
    assert here("importar docs/adr")["cerrados"] == 1
    why = here.text("porque mail/queue.py")
    assert why.index("We use two") < why.index("(superseded by L") < why.index("We use one")
    assert here("importar docs/adr")["importados"] == 0


def test_only_a_checkouts_top_is_its_history_and_that_names_what_else_it_has(here, repo):
    repo.write("tasks/lessons.md", text="- Never run shopctl purge at noon.\n")
    repo.write("docs/adr/0001-a.md", text=ADR.format(number=1, title="A", status="Accepted", decision="We do."))
    assert "not the top of a checkout" in here.fails(2, "importar src")
    report = here.text("importar .")
    assert "`telar importar tasks/lessons.md --tipo leccion`" in report and "`telar importar docs/adr`" in report


def test_a_files_introduction_its_imports_and_the_notes_committed_with_it_are_no_part_of_a_lesson(boss, tmp_path):
    shop = Checkout.new(tmp_path / "notes")
    text = "# Lessons\n\nThings that bit us. Add new ones at the top.\n\n## Money\n- Keep prices in cents\n@AGENTS.md\n"
    shop.write("LESSONS.md", text=text)
    shop.write("docs/adr/0001.md")
    shop.commit("Notes")
    here = boss.at(shop.path)
    here("importar LESSONS.md --tipo leccion")
    [lesson] = here("listar leccion")["lecciones"]
    assert lesson["texto"].endswith("cents") and lesson["inferidos"] == [] and here("dudas")["total"] == 0


def test_a_file_that_is_not_utf8_says_how_it_was_read(boss, tmp_path):
    file = tmp_path / "notes/LESSONS.md"
    file.parent.mkdir()
    file.write_bytes("- Never deploy to Málaga.\n".encode() + b"- Always ask \x93why\x94 first.\n")
    for source in (file, file.parent):
        [warning] = boss("importar --simular --tipo leccion", source)["advertencias"]
        assert "line 2" in warning
        assert "Windows-1252" in warning
