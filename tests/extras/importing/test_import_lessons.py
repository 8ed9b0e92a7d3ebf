"""A team's own files of lessons, and its decision records, come in."""

import pytest
from checkouts import Checkout
from hook_events import bash, edit, note
from past_work import TOPICS, conversation, crowd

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
    crowd(here)
    agent = conversation(here, "s1", "Translate the checkout")
    assert "287 more lessons" in agent.text("contexto")
    assert "from tasks/lessons.md:3" in bash(agent, "shopctl purge", cwd=str(repo.path)).err
    assert "Sending is slow" in note(edit(agent, repo.path / "mail/queue.py"))
    alike = here.text("reservar --nuevo 'Keep widget7 warm'")
    assert "widget7 must stay warm" in alike and alike.count("afternoon") < 40
    assert here.text("ver '#9'").count("afternoon") == 20
    assert boss.at(Checkout.new(tmp_path / "blog").path)("listar leccion")["otros_repositorios"] == 287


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
    here("importar rules --tipo leccion")
    crowd(here)
    paths = {"src/a.py": False, "tests/a.txt": False, "tests/a.py": True, "tests/x/y/a.py": True, "db/1.sql": True}
    for path, is_told in paths.items():
        name = path.replace("/", "-")
        assert bool(note(edit(conversation(here, name), repo.path / path, session_id=name))) == is_told, path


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


def test_a_nested_guide_holds_only_in_its_folder(here, repo):
    repo.write("tablet/AGENTS.md", text="# Tablet\n\n- Always use `shopmake build --arm`.\n- Keep buttons large.\n")
    repo.commit("Guide", "tablet/app.py")
    here("importar tablet/AGENTS.md --tipo leccion")
    first, second = conversation(here, "s1"), conversation(here, "s2")
    assert bash(first, "shopmake build", cwd=str(repo.path)).code == 0
    assert note(edit(first, repo.path / "src/cart.py")) == ""
    assert "--arm" in bash(first, "cd tablet && shopmake build", cwd=str(repo.path)).err
    assert "buttons large" in note(edit(second, repo.path / "tablet/app.py", session_id="s2"))


def test_a_missing_list_of_revisions_to_ignore_does_not_cost_the_dates(here, repo):
    repo.write("LESSONS.md", text="- The API is paged.\n")
    repo.git("add", "-A")
    repo.git("commit", "-qm", "Lessons", "--date", "2020-03-04T12:00:00Z")
    repo.git("config", "blame.ignoreRevsFile", ".git-blame-ignore-revs")
    here("importar LESSONS.md --tipo leccion")
    assert here("listar leccion")["lecciones"][0]["fecha"].startswith("2020-03-04")


def test_a_rule_made_of_a_corrected_imported_lesson_binds_the_repositorys_jobs(here, repo):
    repo.write("LESSONS.md", text="- make test is slow.\n")
    here("importar LESSONS.md --tipo leccion")
    here("leccion 'make test takes an hour' --reemplaza 1 --como ana")
    crowd(here)
    for name in ("s1", "s2", "s3"):
        agent = conversation(here, name)
        for line in ("make test", "make test ONLY=cart"):
            bash(agent, line, session_id=name, cwd=str(repo.path))
    [offer] = [each["regla"] for each in here("informe")["recordadas"] if each["id"] == 2]
    assert here.shell(offer).code == 0
    assert [rule["titulo"] for rule in here("reservar --nuevo Next")["reglas"]] == ["make test takes an hour"]
