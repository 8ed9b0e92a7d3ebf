"""Finished jobs and their lessons, filed at once, for a briefing to bring back."""

import json

from harness import names

MIGRATE = (
    "On big tables like customers, run shopctl migrate FILE --online. Without it the table locks (ERROR 1205)"
    " and the checkout goes down."
)
PUBLISH = "Only the eu edge is live, so it is shopctl publish --region eu. Anything else purges the shared cache."
TOPICS = ["invoice", "basket", "coupon", "sitemap", "avatar", "tooltip", "webhook", "locale", "captcha", "footer"]


def plan(agent, *records):
    return agent("importar -", stdin="\n".join(map(json.dumps, records)))


def past(title, **more):
    return {"titulo": title, "cerrado": "2026-01-01", "resultado": "Done."} | more


def chores(count, **more):
    """Finished jobs that have nothing to do with any test's subject."""
    titles = (f"{TOPICS[n % 10]} {TOPICS[n // 10 % 10]} part{n}" for n in range(count))
    return [past(title, **{key: value.format(title) for key, value in more.items()}) for title in titles]


def jobs_in(briefing):
    return list(dict.fromkeys(names(each["trabajo"] for each in briefing["antecedentes"] if each["tipo"] != "leccion")))


def teach(teacher, lesson, flags=""):
    teacher("reservar", teacher("nuevo trabajo earlier")["id"])
    return teacher(f"cerrar --resultado done {flags} --leccion", lesson)["aprendidas"][0]["id"]


def crowd(someone):
    """Fill the room that a briefing has for lessons with a person's, so that others must wait for a call."""
    if not someone("listar persona")["nodos"]:
        someone("nuevo persona Ana")
    for topic in TOPICS[:3]:
        someone("leccion --equipo --como ana", f"{topic} ".ljust(1940, "~"))


def conversation(someone, name, title="Unrelated"):
    """An agent that is known by its client's id, and holds a new job."""
    agent = someone.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID=name)
    agent("reservar --nuevo", title)
    return agent


def lessons_of(briefing):
    return {each["texto"]: each for each in briefing["antecedentes"] if each["tipo"] == "leccion"}
