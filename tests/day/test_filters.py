"""One telar for several repositories and several kinds of agent."""

import random

import pytest
from checkouts import Checkout
from harness import names
from hook_events import hook

import telar
from telar_extras.agents.mcp.tools import AgentTools


@pytest.fixture
def plan(boss):
    boss("nuevo recurso cluster")
    boss("nuevo recurso db1 --parte-de cluster")
    boss("nuevo procedimiento backup --paso dump --comprobacion restores --usa db1")
    boss("nuevo trabajo move --etiqueta Ops --usa db1 --prioridad 1")
    boss("nuevo trabajo copy --parte-de move")
    boss("nuevo trabajo tables --parte-de copy --etiqueta slow")
    boss("nuevo trabajo switch --parte-de move --prioridad 3")
    boss("nuevo trabajo button --etiqueta web --prioridad 0")
    boss("nuevo trabajo nightly --sigue backup")


def queue(agent, filters=""):
    result = agent(f"cola {filters}")
    assert result["total"] == len(result["trabajos"])
    return names(result["trabajos"])


@pytest.mark.parametrize("listed", [True, False], ids=["by its traits", "by its links"])
@pytest.mark.parametrize(
    ("filters", "free", "parents"),
    [
        ("--etiqueta ops", ["tables", "switch"], ["move", "copy"]),
        ("--etiqueta ops --etiqueta slow", ["tables"], []),
        ("--etiqueta ops --sin-etiqueta slow", ["switch"], ["move", "copy"]),
        ("--sin-etiqueta OPS", ["button", "nightly"], []),
        ("--usa db1", ["tables", "nightly", "switch"], ["move", "copy"]),
        ("--usa cluster --prioridad 2", ["tables", "nightly"], ["move", "copy"]),
        ("--parte-de move", ["tables", "switch"], ["copy"]),
        ("--prioridad 0", ["button"], []),
        ('--etiqueta "100%s it\'s"', [], []),
    ],
)
def test_the_four_commands_take_the_same_filters(plan, boss, filters, free, parents, listed):
    if not listed:
        boss.sql("UPDATE nodo SET rasgos = '*'")
    assert queue(boss, filters) == free
    assert sorted(names(boss(f"listar {filters}")["nodos"])) == sorted(free + parents)
    assert set(free + parents) <= set(names(boss(f"mapa {filters}")["nodos"])) <= {*free, "move", "copy"}
    for job in free:
        assert boss.named(job)(f"reservar {filters}")["trabajo"]["nombre"] == job
    assert "nothing to reserve" in boss.fails(5, f"reservar {filters}")


@pytest.mark.parametrize("verb", ["cola", "reservar", "listar", "mapa"])
def test_an_unknown_node_is_never_an_empty_queue(plan, boss, verb):
    assert "db1" in boss.fails(5, f"{verb} --usa db2")
    boss.fails(5, f"{verb} --parte-de nothing")


def test_a_named_job_must_pass_the_filters_that_are_given(plan, boss):
    assert "not tagged ops" in boss.fails(4, "reservar button --etiqueta ops")
    assert boss.with_env(TELAR_ETIQUETA="ops")("reservar button")["trabajo"]["etiquetas"] == ["web"]


def test_an_agents_default_tag_holds_in_the_shell_the_hook_and_mcp(plan, boss, monkeypatch):
    ops = boss.with_env(TELAR_ETIQUETA="ops")
    assert queue(ops) == ["tables", "switch"] and "TELAR_ETIQUETA" in ops.text("cola")
    assert queue(ops, "--etiqueta web") == ["button"] and queue(ops, "--todo") == boss.queue()
    assert len(ops("listar recursos")["nodos"]) == 2
    opening = hook(ops, "SessionStart").out
    assert "tables" in opening and "button" not in opening
    for name, value in ops.env.items():
        monkeypatch.setenv(name, value)
    assert "TRABAJO 6 tables" in AgentTools(telar.Caller("mcp")).call("reservar", {}).text


def test_inside_a_repository_the_jobs_of_others_are_left_out_and_counted(boss, tmp_path):
    shop, infra, loose = (boss.at(Checkout.new(tmp_path / name).path) for name in ("shop", "infra", "loose"))
    shop("repo shop")
    infra("repo infra")
    infra("nuevo trabajo dns --urgente")
    boss("nuevo trabajo zone --parte-de dns")
    shop("nuevo trabajo cart")
    shop("nuevo trabajo both --usa infra")
    boss("nuevo trabajo anywhere")
    assert queue(shop) == ["cart", "both", "anywhere"] and queue(infra) == ["zone", "both", "anywhere"]
    assert shop("cola")["otros_repositorios"] == 1 and "1 free job of other repositories" in shop.text("cola")
    assert queue(shop, "--todo") == queue(boss) == ["zone", "cart", "both", "anywhere"]
    assert queue(loose) == ["anywhere"]
    assert queue(shop, "--usa infra") == ["zone", "both"]
    for job in ("cart", "both", "anywhere"):
        assert f" {job}\n" in (text := shop.named(job).text("reservar")) and "1 free job of other" in text
    assert "1 free job of other" in shop.fails(5, "reservar")
    assert shop("reservar --todo")["trabajo"]["nombre"] == "zone"


def test_a_plan_too_deep_for_its_traits_is_still_filtered(boss):
    lines = [f'{{"titulo": "j{n}", "nombre": "j{n}", "parte_de": "j{n - 1}"}}' for n in range(1, 400)]
    boss("importar -", stdin="\n".join(['{"titulo": "j0", "nombre": "j0", "etiqueta": "ops"}', *lines]))
    boss.jobs("other")
    assert boss.sql("SELECT rasgos FROM nodo WHERE nombre = 'j399'") == [("*",)]
    assert queue(boss, "--parte-de j0") == queue(boss, "--parte-de j398 --etiqueta ops") == ["j399"]
    assert queue(boss, "--sin-etiqueta ops") == ["other"] and boss("doctor")["ok"]


def test_filters_follow_every_change_to_the_plan(boss):
    """Against a model: a job has what it and all its parents have."""
    rng, jobs = random.Random(14), [f"j{n}" for n in range(7)]
    boss.jobs(*jobs)
    for line in ("persona ana", "recurso db", "recurso twin"):
        boss(f"nuevo {line}")
    has, merged = {job: set() for job in jobs}, False

    def inherited(job):
        return has[job].union(*(inherited(parent) for parent in has[job] & set(jobs)))

    for _ in range(60):
        job = rng.choice(jobs[1:])
        thing = rng.choice(["ops", "db", "twin", rng.choice(jobs[: jobs.index(job)])])
        if rng.random() < 0.1:
            boss(("separar twin" if merged else "fusionar twin db") + " --como ana")
            merged = not merged
        elif thing == "ops":
            boss(f"editar {job} --{'quita' if thing in has[job] else 'pon'}-etiqueta ops --como ana")
            has[job] ^= {thing}
        elif thing in jobs or not merged:
            verb = "desenlazar --motivo x --como ana" if thing in has[job] else "enlazar"
            boss(f"{verb} {job} {'parte_de' if thing in jobs else 'usa'} {thing}")
            has[job] ^= {thing}
        for flag, wanted in (("etiqueta ops", {"ops"}), ("parte-de j0", {"j0"}), ("usa db", {"db", merged and "twin"})):
            assert names(boss(f"listar --{flag}")["nodos"]) == [each for each in jobs if inherited(each) & wanted]
    assert boss("doctor")["ok"]


def test_a_list_shows_progress_and_what_is_recent(plan, boss):
    boss.age(days=10)
    boss.do("switch")
    boss.jobs("fresh")
    parts = {node["nombre"]: node["partes"] for node in boss("listar")["nodos"]}
    assert parts["move"] == {"total": 2, "cerradas": 1} and parts["button"] is None
    assert "1/2 closed" in boss.text("listar")
    assert names(boss("listar --desde 7d")["nodos"]) == ["fresh", "switch"]
    assert boss.text("listar --parte-de move --estado open --nombres") == "copy\ntables\n"
    assert names(boss("listar recursos --parte-de cluster")["nodos"]) == ["db1"]
