"""The lessons file that telar writes, and reads back."""

import random

import pytest
from checkouts import Checkout
from hook_events import bash
from past_work import conversation, crowd
from releases import KEY

ODD = [
    "# Not a heading\n\n- nor a list\n  - When running: `not a trigger`\n\n```sh\nmake  test  \n```",
    "<!-- telar:lessons --> and &#13; stay as they are, and so does a\rreturn",
    "A conflict looks like this:\n<<<<<<< HEAD\n=======\n>>>>>>> other",
    "Señal 🧵,\ta tab, a hidden\u200bspace and a line\u2028separator",
    "Ends in a trigger's form:\n- When editing: `src/cart.py`",
    "Long. " + "It cost a whole afternoon. " * 900 + "End.",
]


@pytest.fixture
def repo(tmp_path):
    return Checkout.new(tmp_path / "shop", "src/cart.py", "mail/queue.py")


@pytest.fixture
def here(boss, repo):
    boss("nuevo persona Ana")
    return boss.at(repo.path)


@pytest.fixture
def elsewhere(blank, repo, tmp_path):
    """Someone with a telar and a clone of their own. Calling it pulls, and gives that person."""
    clone = repo.clone(tmp_path / "clone")
    blank("init")

    def pulled():
        clone.git("pull", "-q")
        return blank.at(clone.path)

    return pulled


def learn(agent, text, flags=""):
    if not agent("cola")["reservados"]:
        agent("reservar --nuevo Work")
    return agent(f"leccion {flags} --", text)["id"]


def lessons(agent):
    return {lesson["texto"]: lesson["vuelve_con"] for lesson in agent("listar leccion --limite 0")["lecciones"]}


def test_the_file_reads_as_markdown_and_says_what_brings_each_lesson_back(here, repo):
    learn(here, "Migrations need --online,\nor the table locks.", "--cuando 'shopctl migrate'")
    learn(here, "Totals are in cents.", "--fichero src/cart.py")
    assert here("exportar LESSONS.md --lecciones") == {"fichero": "LESSONS.md", "lecciones": 2, "omitidas": 0}
    assert (repo.path / "LESSONS.md").read_text().partition("-->\n\n")[2] == (
        "- Migrations need --online,\n  or the table locks.\n  - When running: `shopctl migrate`\n\n"
        "- Totals are in cents.\n  - When editing: `src/cart.py`\n"
    )
    assert here.text("exportar --lecciones") == (repo.path / "LESSONS.md").read_text()


def test_another_telar_gets_the_same_lessons_whatever_they_hold(here, repo, elsewhere):
    pieces = ["- ", "# ", "```", "`", "\n", "\n\n", "  ", "\t", "&#", "<!--", "-->", "1. ", "\r", "ñ", "word", "\\"]
    chance = random.Random(35)
    made_up = [f"Case{n} " + "".join(chance.choices(pieces, k=12)) + " end" for n in range(25)]
    for text in [*ODD, *made_up]:
        learn(here, text)
    learn(here, "The purge is slow.", "--cuando 'shopctl purge' --fichero mail/queue.py")
    here("exportar LESSONS.md --lecciones")
    repo.commit("Lessons")
    other = elsewhere()
    assert other("importar LESSONS.md")["importados"] == 32
    assert lessons(other) == lessons(here) and set(ODD) <= lessons(other).keys()
    assert other.text("exportar --lecciones") == (repo.path / "LESSONS.md").read_text()
    crowd(other)
    assert "The purge is slow" in bash(conversation(other, "s1"), "shopctl purge", cwd=str(other.folder)).err


def test_the_diff_shows_only_what_was_learned(here, repo):
    first, second, _ = (learn(here, text) for text in ("REGION=us is live.", "Mail is slow.", "Tax is rounded."))
    here("exportar LESSONS.md --lecciones")
    repo.commit("Lessons")
    here("exportar LESSONS.md --lecciones")
    assert repo.git("status", "--porcelain") == ""
    learn(here, "REGION=eu is live.", f"--reemplaza {first}")
    here(f"retractar {second} --motivo wrong --como ana")
    learn(here, "A cold cache is slow.")
    here("exportar LESSONS.md --lecciones")
    items = (repo.path / "LESSONS.md").read_text().partition("-->\n\n")[2]
    assert items == "- REGION=eu is live.\n\n- Tax is rounded.\n\n- A cold cache is slow.\n"


def test_what_came_from_other_files_or_repositories_is_left_out(boss, here, repo, tmp_path):
    (tmp_path / "MEMORY.md").write_text("- Ana is away on Fridays.\n- My laptop has no Docker.\n")
    here("importar --tipo leccion", tmp_path / "MEMORY.md")
    boss.at(Checkout.new(tmp_path / "blog").path)("leccion --como ana", "Posts are cached.")
    learn(here, "Mail is slow.")
    assert "Left out: 2 imported" in here.text("exportar LESSONS.md --lecciones")
    assert (repo.path / "LESSONS.md").read_text().endswith("-->\n\n- Mail is slow.\n")


def test_a_secret_that_was_stored_before_it_was_one_is_not_written(here, repo):
    number = learn(here, "The gate opens with quartz-lantern.")
    here = here.with_env(TELAR_CLAVE=KEY)
    here("boveda guardar gate", stdin="quartz-lantern")
    refusal = here.fails(2, "exportar LESSONS.md --lecciones")
    assert f"#{number}" in refusal and "tachar" in refusal and "quartz" not in refusal
    assert not (repo.path / "LESSONS.md").exists()


def test_it_overwrites_neither_another_file_nor_unread_edits(here, repo):
    learn(here, "Mail is slow.")
    assert "did not write" in here.fails(4, "exportar README.md --lecciones")
    here("exportar LESSONS.md --lecciones")
    repo.write("LESSONS.md", text="\n## Billing\n\n* Tax is rounded,\nonce.\n")
    edited = (repo.path / "LESSONS.md").read_text()
    assert "importar LESSONS.md --actualizar" in here.fails(4, "exportar LESSONS.md --lecciones")
    assert repo.git("diff") == "" and (repo.path / "LESSONS.md").read_text() == edited
    here("importar LESSONS.md --actualizar")
    assert here("exportar LESSONS.md --lecciones")["lecciones"] == 2
    assert (repo.path / "LESSONS.md").read_text() == edited


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_the_file_reads_the_same_as_windows_saves_it(here, repo, elsewhere, encoding):
    learn(here, "El año fiscal\nempieza en abril.", "--cuando 'shopctl close'")
    text = here.text("exportar --lecciones")
    (repo.path / "LESSONS.md").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    repo.commit("Lessons")
    other = elsewhere()
    other("importar LESSONS.md")
    assert lessons(other) == lessons(here)


def test_withdrawing_a_lesson_says_which_file_still_has_it(here):
    number = learn(here, "Mail is slow.")
    here("exportar LESSONS.md --lecciones")
    assert "also in LESSONS.md" in here.text(f"retractar {number} --motivo wrong --como ana")


def test_the_inbox_says_when_the_file_has_fallen_behind(here):
    number = learn(here, "Mail is slow.")
    here("exportar LESSONS.md --lecciones")
    assert here("bandeja")["atrasados"] == []
    learn(here, "Tax is rounded.")
    here(f"retractar {number} --motivo wrong --como ana")
    [behind] = here("bandeja")["atrasados"]
    assert (behind["faltan"], behind["sobran"]) == (1, 1)
    assert "telar exportar LESSONS.md --lecciones" in here.text("bandeja")
    here("exportar LESSONS.md --lecciones")
    assert here("bandeja")["atrasados"] == []


def test_a_lesson_that_cites_another_travels_with_that_ones_words(here, repo, elsewhere):
    learn(here, f"Besides #{learn(here, 'Mail is slow.')}, it is batched.")
    here("exportar LESSONS.md --lecciones")
    repo.commit("Lessons")
    other = elsewhere()
    learn(other, "Something else is number one here.")
    other("importar LESSONS.md")
    assert "Where it was written, #1 was: Mail is slow." in other.text("contexto")
    assert "Where it was written" not in here.text("contexto") and here("exportar LESSONS.md --lecciones")
    assert repo.git("status", "--porcelain") == ""
