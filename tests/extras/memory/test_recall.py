"""What a briefing brings back, though nobody linked it."""

import json
import os

import pytest
from checkouts import Checkout
from past_work import MIGRATE, PUBLISH, TOPICS, chores, jobs_in, lessons_of, past, plan

import telar


def briefed(agent, title, flags=""):
    return agent("contexto", agent(f"nuevo trabajo {flags}", title)["nombre"])


def lessons_in(briefing):
    return [each["texto"] for each in briefing["antecedentes"] if each["tipo"] == "leccion"]


def test_without_hooks_the_second_agent_is_told_of_both_traps(boss, one, two):
    boss.jobs("'Add a phone column to customers'", "'Update the footer year'", "'Orders need a gift note'")
    for lesson in (MIGRATE, PUBLISH):
        one("reservar")
        one("cerrar --resultado done --leccion", lesson)
    text = two.text("reservar")
    assert MIGRATE in text and PUBLISH in text and len(text) < 4000


def test_a_job_with_the_same_rare_words_is_a_guess_with_its_reason(boss):
    plan(
        boss, past("Renew the TLS certificate", nombre="old", resultado="certbot, with the DNS challenge"), *chores(60)
    )
    briefing = briefed(boss, "The certificate of the shop needs renewing")
    (entry,) = briefing["antecedentes"]
    assert (entry["trabajo"]["nombre"], entry["supuesto"]) == ("old", True) and "certificate" in entry["por"]
    assert "a guess" in boss.text("contexto", briefing["trabajo"]["id"])


@pytest.mark.parametrize("others", [0, 200])
@pytest.mark.parametrize("title", ["Update the README", "Add a gift note", "Fix the login of the admin panel"])
def test_nothing_is_shown_when_nothing_is_alike(boss, others, title):
    plan(
        boss, past("Update the copyright year"), past("Add a phone column"), past("Fix the slow query"), *chores(others)
    )
    assert briefed(boss, title)["antecedentes"] == []


def test_at_most_five_guesses_of_two_lines_and_only_jobs_that_left_something(boss, one):
    done = [past(f"Rotate the kafka logs {n}", nombre=f"done-{n}", resultado="word " * 500) for n in range(9)]
    plan(boss, *done, {"titulo": "Rotate the kafka logs", "nombre": "mute", "cerrado": True})
    boss.jobs("'Rotate the kafka logs' --nombre waiting", "'Rotate the kafka logs' --nombre started")
    one("reservar started")
    one("log decision 'by size, not by date'")
    briefing = briefed(boss, "Rotate the kafka logs")
    assert jobs_in(briefing) == ["started", "done-8", "done-7", "done-6", "done-5"]
    text = boss.text("contexto", briefing["trabajo"]["id"])
    assert len(text.partition("ANTECEDENTES\n")[2].splitlines()) == 10 and len(text) < 2500


def test_a_job_that_the_title_encargo_or_log_names_comes_before_any_guess(boss, one):
    plan(boss, *(past(f"Chore {name}", nombre=name) for name in ("bd-1a", "bd-2b", "bd-3c")), past("Release"))
    plan(boss, past("Tune the kafka brokers", nombre="alike"))
    boss("nuevo trabajo 'Tune the kafka brokers after bd-1a' --nombre now --encargo 'Before the release (see bd-2b).'")
    one("reservar now")
    one("log accion 'read BD-3C, too'")
    briefing = one("contexto")
    assert sorted(jobs_in(briefing)[:3]) == ["bd-1a", "bd-2b", "bd-3c"] and jobs_in(briefing)[3:] == ["alike"]


def test_among_many_linked_jobs_the_fitting_one_comes_first_and_the_text_stays_short(boss):
    boss("nuevo recurso web1")
    plan(boss, past("Renew the TLS certificate", nombre="old", usa="web1"), past("Renew a certificate", nombre="guess"))
    plan(boss, *chores(150, usa="web1", resultado="{0}, " * 30, leccion="Mind the {0} when it is cached"))
    briefing = briefed(boss, "Renew the certificate", "--usa web1")
    assert (jobs_in(briefing)[0], jobs_in(briefing)[-1]) == ("old", "guess")
    text = boss.text("contexto", briefing["trabajo"]["id"])
    assert len(text) <= 9000 and "more lessons" in text and "trabajo guess" in text


def test_a_job_that_touched_the_same_file_is_found_with_no_word_in_common(boss):
    plan(boss, past("Speed it up", nombre="old", ficheros=["src/cart.py"]), *chores(30, ficheros="{}.py"))
    (entry,) = briefed(boss, "Rounding is off", "--fichero ./src/cart.py")["antecedentes"]
    assert entry["trabajo"]["nombre"] == "old" and "src/cart.py" in entry["por"]


@pytest.mark.parametrize("usa", ["", "--usa web1"])
def test_an_old_lesson_that_fits_beats_150_newer_ones(boss, one, usa):
    boss("nuevo recurso web1")
    boss.jobs(f"first {usa}", f"later {usa}")
    one.do("first", close="--leccion 'A renewed certificate needs an nginx reload'")
    one.do("later", close=" ".join(f"--leccion 'Mind the {each['titulo']}'" for each in chores(150)))
    briefing = briefed(boss, "Replace the expiring certificate", usa)
    assert lessons_in(briefing)[0] == "A renewed certificate needs an nginx reload" and briefing["mas_antecedentes"]
    assert len(lessons_in(briefing)) + briefing["lecciones_omitidas"] == 151


def test_copies_and_withdrawn_lessons_take_no_place(boss, one):
    for n in range(10):
        boss(f"nuevo recurso r{n}")
    uses = " ".join(f"--usa r{n}" for n in range(10))
    boss.jobs(f"first {uses}", f"second {uses}", f"now {uses}")
    one.do("first", close=" ".join(f"--leccion good{n}" for n in range(7)))
    wrong = one.do("second", close=" ".join(f"--leccion wrong{n}" for n in range(5)))["lecciones"]
    assert len(lessons_in(one("reservar now"))) == 12
    one("retractar --motivo no", *{each["id"] for each in wrong})
    assert sorted(lessons_in(one("contexto"))) == [f"good{n}" for n in range(7)]
    assert len(one("ver r0 --limite 7")["datos"]) == 7


def test_a_beads_memory_is_the_whole_teams(boss):
    boss("importar -", stdin=json.dumps({"_type": "memory", "key": "style", "value": "Tabs, never spaces"}))
    briefing = briefed(boss, "Change the style of the header")
    assert lessons_in(briefing) == ["Tabs, never spaces"] and briefing["mencionados"] == []


@pytest.mark.parametrize(
    "title", ["Restart nginx on web1", "Restart the Shop Server.", "Try ops@web1:/srv", "Wipe la web"]
)
def test_a_resource_that_is_named_is_shown_but_not_linked(boss, one, title):
    boss("nuevo recurso 'Shop server' --nombre web1 --alias 'la web'")
    boss("nuevo regla 'Not before six' --rige web1")
    boss("anotar web1 leccion 'Drain it first'")
    assert "`telar enlazar now usa web1`" in boss.text("nuevo trabajo --nombre now", title)
    text = one.text("reservar now")
    assert all(each in text for each in ("Not before six", "Drain it first", "`telar enlazar now usa web1`"))
    assert (one("contexto")["recursos"], one("reglas")["reglas"]) == ([], [])
    one("enlazar now usa web1")
    assert one("contexto")["mencionados"] == []


def test_a_rebuilt_index_ranks_as_the_one_kept_up_day_by_day(boss, one):
    plan(boss, *chores(40, leccion="Mind the {}"))
    boss.jobs("'Cache the sitemap' --nombre a --fichero map.py")
    one.do(
        "a",
        "log decision 'varnish for it'",
        "editar a --titulo 'Cache the coupon page'",
        close="--leccion 'Purge varnish'",
    )
    boss("nuevo persona ana")
    boss("log decision 'and the brotli step' --en a --como ana")
    boss.jobs("'Varnish and brotli for the coupon page' --nombre now --fichero map.py")
    before, index = (
        boss("contexto now")["antecedentes"],
        boss.sql("SELECT SUM(LENGTH(claves)) FROM indice WHERE clase > 6"),
    )
    boss("doctor --reindexar")
    assert boss("contexto now")["antecedentes"] == before and any("brotli" in each["por"] for each in before)
    assert boss.sql("SELECT SUM(LENGTH(claves)) FROM indice WHERE clase > 6") == index


def test_search_adds_partial_matches_and_can_keep_to_lessons(boss, one):
    plan(boss, *chores(30, resultado="the disk of {}"), past("Kafka ran out of disk", nombre="kafka"))
    boss.jobs("a")
    one.do("a", "log decision 'zookeeper stays'", close="--leccion 'Restart zookeeper before kafka'")
    found = boss("buscar kafka disk quota")
    assert found["resultados"] == [] and found["parecidos"][0]["nodo"]["nombre"] == "kafka"
    assert "PARECIDOS" in boss.text("buscar kafka disk quota") and boss("buscar the disk")["parecidos"] == []
    for line in ("buscar zookeeper --lecciones", "buscar --lecciones"):
        assert [hit["texto"] for hit in boss(line)["resultados"]] == ["Restart zookeeper before kafka"]
    assert [hit["clase"] for hit in boss("buscar kafka quota --lecciones")["parecidos"]] == ["leccion"]


def test_a_procedures_own_lesson_comes_before_any_number_on_the_repository(boss, one, tmp_path):
    here = one.at(Checkout.new(tmp_path / "shop").path)
    here("repo shop")
    boss("nuevo procedimiento release --paso tag --comprobacion 'it installs'")
    boss("anotar release leccion 'Sign the wheel'")
    here("reservar --nuevo Notes")
    for topic in [*TOPICS, "shipping", "banner", "ship"] * 4:
        here("leccion", f"The {topic} note {os.urandom(4).hex()}")
    here("cerrar --resultado done")
    assert next(iter(lessons_of(here("reservar --nuevo 'Ship the banner' --sigue release")))) == "Sign the wheel"


def test_a_procedure_that_a_job_names_is_offered(boss):
    boss("nuevo procedimiento release --paso tag --comprobacion 'it installs'")
    [offered] = boss("nuevo trabajo 'Release 0.11.0' --nombre next")["mencionados"]
    assert offered["remedio"] == "telar enlazar next sigue release" and offered["remedio"] in boss.text("contexto next")
    assert boss.shell(offered["remedio"]).code == 0 and boss("contexto next")["mencionados"] == []


def test_every_job_that_this_one_names_is_shown_even_with_no_result(boss):
    keys = [f"PAN-{number}" for number in range(20)]
    plan(boss, *({"titulo": f"Work {key}", "nombre": key} for key in keys))
    boss("nuevo trabajo Sequel --encargo", f"See {', '.join(keys)}")
    assert sorted(jobs_in(boss("contexto sequel"))) == sorted(keys)
    assert all(f"trabajo {key}:" in boss.text("contexto sequel") for key in keys)


@pytest.mark.parametrize(
    ("title", "earlier"),
    [
        ("Limit invoice lines", past("Quieter output", leccion="Log lines over 8 kB are cut")),
        ("Limit invoice lines", past("Shorter log lines")),
        ("Ship 0.12.0", past("Drop Debian 12 and Python 3.12.0")),
        ("Upgrade to 12", past("Retry 12")),
        (
            "When was its other total too high",
            past("When was its other pool too slow", leccion="When it was its other"),
        ),
        ("Fold prices into totals", past("Split the parser into layers")),
    ],
)
def test_one_common_word_or_a_number_is_no_guess(boss, title, earlier):
    plan(boss, *chores(13, leccion="Mind the {}"), earlier)
    assert not any(each["supuesto"] for each in briefed(boss, title)["antecedentes"])


def test_a_strong_match_is_guessed_however_old_it_is(boss):
    weak = [past(f"Tune the zebra crossing {number}") for number in range(8)]
    plan(boss, past("Zebra crossing paint peels", nombre="old"), *chores(1500), *weak)
    assert "old" in jobs_in(boss("contexto", boss("nuevo trabajo 'Zebra crossing paint again'")["id"]))


def test_a_common_term_counts_all_its_jobs_and_scores_the_newest_600():
    hashed = telar.stem_term("deploy")
    postings = telar.Postings()
    jobs = range(telar.RECALL_BLOCK - 500, telar.RECALL_BLOCK + 400)  # they fill two rows of the index
    for job in jobs:
        postings.post("legado", job, [hashed], telar.RECALL_BUCKETS, telar.RECALL_BLOCK)
    rows = []
    for (bucket, _, block), entries in sorted(postings.entries.items(), reverse=True):
        stored = telar.entries_of(entries.tobytes()).tobytes()
        rows.append(telar.BucketEnd(bucket, block, len(stored), stored))
    bearers = telar.bearers_of(hashed, rows)
    assert (bearers.total, bearers.newest) == (900, set(jobs[300:]))
