"""Seeded, made-up work for the benchmark. Run as a program, it fills the telar in TELAR_URL."""

import itertools
import os
import random
import sys
from datetime import datetime, timedelta

import telar
from telar_extras.importing.importer import Importer
from telar_extras.importing.items import Item, ItemLine, Reading

COMMON = ["the", "server", "of", "deploy", "to", "and", "error", "backup", "in", "client", "disk", "update"]
SYLLABLES = [consonant + vowel for consonant in "bcdfglmnprtv" for vowel in "aiou"]
WORDS = COMMON + ["".join(each) for each in itertools.islice(itertools.product(SYLLABLES, repeat=3), 0, None, 5)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # Zipf's law
LINE_TYPES = ["encargo", *["accion"] * 5, "decision", "decision", "verificacion", "resultado"]
RARE = "zanzibar"
RULES, USERS, LESSONS = 200, 5000, 500


def sentence(rng, length):
    return " ".join(rng.choices(WORDS, cum_weights=WEIGHTS, k=length))


def titles(count):
    rng = random.Random(1)
    return [sentence(rng, 6) for _ in range(count)]


def is_open(number):
    return number % 5 == 0


def lesson(rng, number):
    """One in ten quotes a command, and one in ten names a file. None is about the benchmark's own calls."""
    subjects = {1: f"make {rng.choice(WORDS[20:])}", 2: f"src/{rng.randrange(20)}/old{number}.py"}
    return f"{subjects.get(number // 5 % 10, '')} {sentence(rng, 12)}".strip()


def items(count):
    """Ten years of jobs. A fifth are not closed, and a tenth of those wait for another, and some have a part.

    Another fifth left a lesson.
    """
    rng = random.Random(2)
    for number, title in enumerate(titles(count)):
        item = Item(number, str(number), title, number)
        item.name, item.created = f"job-{number}", datetime(2016, 1, 1) + timedelta(days=3650 * number / count)
        item.body = {"prioridad": rng.randrange(5)}
        item.tags = ["ten" if is_open(number) and number >= count - 55 and number % 50 != 45 else "most"]
        item.body["prioridad"] = 4 if item.tags == ["ten"] else item.body["prioridad"]  # the very end of the queue
        item.closed = None if is_open(number) else item.created + timedelta(days=1)
        for kind in LINE_TYPES:
            item.say("accion" if kind == "resultado" and not item.closed else kind, sentence(rng, 12))
        if number % 5 == 1:
            item.claims = [telar.Claim("leccion", lesson(rng, number))]
        if number == 7:
            item.lines[1] = ItemLine("accion", f"went to {RARE}", None, None)
        item.links = [("bloqueado_por", str(number - 5))] * (number % 50 == 45)
        item.links += [("parte_de", str(number + 1))] * (number % 200 == 99)
        yield item


def fill(tx, count, checkout):
    reading = Reading(telar.InputFile(os.devnull), tx.now)
    reading.checkout = checkout
    reading.source = "beads"
    importer = Importer(tx, reading)
    for item in items(count):
        importer.add(item)
    importer.finish()
    rng = random.Random(3)
    server = telar.create_node(tx, "recurso", "web1", {"acceso": ["ssh ops@web1"], "estado": "up"})
    users = list(range(1, count + 1))[:: max(1, count // USERS - 1)][-USERS:]
    for job in users:
        telar.open_link(tx, job, "usa", server.id, from_job=True)
    telar.date_links(tx, users)
    telar.settle(tx, users)
    for _ in range(LESSONS):
        telar.store_claim(tx, server.id, telar.Claim("leccion", sentence(rng, 12)))
    person = telar.create_node(tx, "persona", "ana", {})
    for job in range(11, count, count // 20):
        telar.link(tx, telar.get(tx, job), "bloqueado_por", person)
    doubted = telar.assert_fact(tx, server, telar.Claim("estado", "Debian 12", "version"))["id"]
    telar.assert_fact(tx, server, telar.Claim("estado", "Debian 13", "version"), None, telar.get_fact(tx, doubted))
    for number in range(RULES):  # all of them govern a job on web1
        telar.create_node(tx, "regla", sentence(rng, 8), {"rige": ["web1"]} if number % 2 else {})


if __name__ == "__main__":
    call = telar.Call("importar", telar.Caller("bench"))
    here = telar.Surroundings(".").checkout()
    telar.transact(call, lambda tx: fill(tx, int(sys.argv[1]), here), writing=True, bulk=True)
