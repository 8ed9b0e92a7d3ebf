"""The one write lock: who holds it, for how many round trips, and what those who wait are told."""

import contextlib
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from checkouts import Checkout
from harness import finish
from servers import Proxy

import telar


@contextlib.contextmanager
def holding(agent, verb, bulk=False):
    """A command of the sesion `other` that has the lock, and keeps working."""

    def work(tx):
        while tx.value("SELECT 1") and not done.wait(0.2):
            held.set()

    held, done = threading.Event(), threading.Event()
    call = telar.Call(verb, telar.Caller("other", url=agent.env["TELAR_URL"]))
    thread = threading.Thread(target=telar.transact, args=(call, work, True, bulk))
    thread.start()
    held.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def is_commit(sent):
    return sent.removesuffix(b";SELECT @receipt").endswith(b"COMMIT")


def trips_under_the_lock(agent, line, *more, **settings):
    """How many statements travel after the one that takes the lock, up to the commit; and how many in all."""
    with Proxy(agent.env["TELAR_URL"]) as proxy:
        agent.with_env(TELAR_URL=proxy.url)(line, *more, **settings)
    first = next(at for at, sent in enumerate(proxy.sent) if b"FOR UPDATE" in sent)
    return next(at for at, sent in enumerate(proxy.sent[first:]) if is_commit(sent)), proxy.round_trips


def test_a_writer_that_gives_up_names_the_holder_and_echoes_its_text(boss):
    boss.jobs("a")
    boss("boveda guardar root", stdin="correct-horse")
    with holding(boss, "editar"):
        run = boss.with_env(TELAR_ESPERA=1).run("anotar a leccion 'Mind correct-horse'")
    assert run.code == 6 and "`editar` by other" in run.err and "Not stored: Mind [root]" in run.err
    assert boss.sql("SELECT titular, latido FROM telar") == [(None, None)]


def test_a_writer_outlasts_a_bulk_command_that_is_at_work(boss):
    with holding(boss, "importar", bulk=True):
        waiting = boss.with_env(TELAR_ESPERA=1).spawn("nuevo trabajo a")
        assert b"Waiting for `importar` by other" in waiting.stderr.readline()
    assert finish(waiting).code == 0


def test_checking_a_file_takes_no_lock(boss, tmp_path):
    plan = [
        {"titulo": "Ana Ruiz", "tipo": "persona", "alias": "the boss"},
        {"titulo": "Ask first", "tipo": "regla", "aprueba": "Ana Ruiz"},
        {"titulo": "Ship", "bloqueado_por": ["Test it", "the boss"]},
        {"titulo": "Test it"},
    ]
    text = "\n".join(map(json.dumps, plan))
    with holding(boss, "editar"):
        simulated = boss("importar - --simular", stdin=text)
        assert "line 5" in boss.fails(2, "importar -", stdin=text + '\n{"titulo": "x", "usa": "nothing"}')
    assert boss("importar -", stdin=text) == simulated | {"simulado": False}


def test_the_days_commands_hold_the_lock_for_few_round_trips(shop, boss, one):
    assert trips_under_the_lock(one, "reservar release")[0] <= 9
    for line in ("log decision 'a rare zeppelin'", "log verificacion ok", "log encargo more --en web1 --como ana"):
        assert trips_under_the_lock(one, line)[0] == 0
    assert trips_under_the_lock(one, "cerrar --resultado done")[0] <= 18
    index = boss.sql("SELECT cubo, clase, bloque, LENGTH(claves) FROM indice ORDER BY 1, 2, 3")
    assert "a rare zeppelin" in boss.text("buscar zeppelin") and boss("doctor --reindexar")["ok"]
    assert boss.sql("SELECT cubo, clase, bloque, LENGTH(claves) FROM indice ORDER BY 1, 2, 3") == index


def test_closing_in_a_checkout_takes_one_connection(one, tmp_path):
    one = one.at(Checkout.new(tmp_path / "shop", "cart.py").path)
    one("reservar --nuevo Work")
    with Proxy(one.env["TELAR_URL"]) as proxy:
        one.with_env(TELAR_URL=proxy.url)("cerrar --resultado done --leccion 'cart.py rounds twice'")
    assert proxy.connections == 1
    assert list(one("ver '#1'")["leccion"]["ancla"]["ficheros"]) == ["cart.py"]


def test_the_inbox_follows_all_clones_on_one_connection(one, tmp_path):
    for name in ("shop", "blog", "infra"):
        one.at(Checkout.new(tmp_path / name, f"{name}.py").path)("cola")
    with Proxy(one.env["TELAR_URL"]) as proxy:
        one.with_env(TELAR_URL=proxy.url)("bandeja")
    assert proxy.connections == 2  # the other is for the inbox itself


def test_closing_outlasts_a_connection_that_is_lost_while_git_runs(boss, one, tmp_path):
    one = one.at(Checkout.new(tmp_path / "shop").path)
    one("reservar --nuevo Work")
    waiting, go_on, slow_git = (tmp_path / name for name in ("waiting", "go-on", "bin/git"))
    slow_git.parent.mkdir()
    slow_git.write_text(f"""#!/bin/sh
        case "$*" in *status*) touch {waiting}; until [ -e {go_on} ]; do sleep 0.02; done ;; esac
        exec {shutil.which("git")} "$@"
    """)
    slow_git.chmod(0o755)
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(one.with_env(PATH=f"{slow_git.parent}:{one.env['PATH']}"), "cerrar --resultado done")
        while not (waiting.exists() or closing.done()):
            time.sleep(0.02)
        others = "FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        [[spare]] = boss.sql(f"SELECT MAX(id) {others}")
        boss.sql(f"KILL {spare}")
        go_on.touch()
        assert closing.result()["trabajo"]["estado"] == "cerrado"


@pytest.mark.parametrize(
    ("meanwhile", "code"),
    [
        ("soltar release --como ana --motivo mine", 3),
        ("nuevo regla Careful", 3),
        ("boveda guardar root", 2),
        ("nuevo trabajo other", 0),
        ("editar web1 --resumen x --como ana", 0),
    ],
)
def test_a_line_is_checked_again_if_something_changed_on_its_way(shop, boss, one, meanwhile, code):
    one("reservar release")
    with Proxy(boss.env["TELAR_URL"]) as proxy:
        proxy.paused = threading.Event()
        logging = one.with_env(TELAR_URL=proxy.url).spawn("log accion correct-horse")
        while not any(b"FOR UPDATE" in sent for sent in proxy.sent):
            time.sleep(0.02)
        boss(meanwhile, stdin="correct-horse")
        proxy.paused.set()
        assert finish(logging).code == code
    assert boss.log_of("release").count("correct-horse") == (code == 0) and boss("doctor")["ok"]


def test_a_long_reading_shares_its_round_trips(boss):
    boss.jobs("a")
    boss("reservar a")
    boss("fuente f --fichero - --autoridad web", stdin="It is up.")
    common = {"tipo": "recurso", "predicado": "estado", "cita": "is up"}
    lines = [{"sujeto": f"host {n // 2}", "valor": f"v{n}", "alias": f"h{n // 2}", **common} for n in range(200)]
    under, total = trips_under_the_lock(boss, "proponer - --fuente f", stdin="\n".join(map(json.dumps, lines)))
    assert under <= 20 and total <= 45
    assert boss("dato h7 estado")["estado"] == "UNKNOWN_CONTRADICTED" and boss("doctor")["ok"]
