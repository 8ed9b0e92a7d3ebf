"""English words, from telar.ENGLISH."""

import shlex

import pytest
from declarations import CASES
from harness import names
from hook_events import bash

import telar


def in_english(declared, params):
    words = []
    for at, word in enumerate(shlex.split(declared.line(params))[1:]):
        if at < len(declared.name.split()):
            word = telar.english_for(word, "commands")[0]
        elif word.startswith("--"):
            word = [*telar.english_flags(word[2:].replace("-", "_")), word][0]
        words.append(word)
    return words


def test_a_day_in_english_stores_spanish(boss):
    boss("create person Ana")
    boss("create resource db")
    made = boss("create job 'Fix it' --name fix --priority 1 --tag ops --uses db")
    assert (made["tipo"], made["nombre"], made["prioridad"], made["etiquetas"]) == ("trabajo", "fix", 1, ["ops"])
    boss("create job next")
    assert boss("link next blocked-by fix")["relacion"] == "bloqueado_por"
    assert names(boss("ready --limit 5")["trabajos"]) == names(boss("list jobs --state pending")["nodos"]) == ["fix"]
    boss("claim --until 2h")
    assert boss("log action 'Opened it'")["tipo"] == "accion"
    assert boss("note db status fine --aspect health")["aspecto"] == "salud"
    boss("ask 'May I?' --to ana")
    boss.named("hers")("approve fix --as ana")
    boss("claim fix")
    assert names(boss("close --result Fixed")["liberados"]) == ["next"]
    assert boss("reminder add db tomorrow Check --every week")["cada"] == "semana"
    assert boss("search opened --line action")["resultados"][0]["clase"] == "accion"
    assert boss.sql("SELECT orden FROM cambio ORDER BY id DESC LIMIT 2") == [("aviso nuevo",), ("cerrar",)]


def test_every_command_flag_type_and_relation_has_a_word_that_means_only_it():
    for name in telar.command_names():
        path, _, last = name.rpartition(" ")
        assert telar.english_for(last, "commands"), f"give {last} a word in ENGLISH['commands']"
        assert {telar.next_word(path, word) for word in telar.english_for(last, "commands")} == {last}
        options = telar.options_of(name)
        for key, _ in options.values():
            words = telar.english_for(key, "flags", "relations")
            assert words, f"give {key} a word in ENGLISH['flags']"
            assert {telar.option_named(f"--{word}", options)[0] for word in words} == {key}
    for words in (telar.NODE_TYPES, telar.LINE_TYPES, telar.RELATIONS, telar.JOB_STATES):
        for word in words:
            assert {telar.choose(each, words, "") for each in telar.english_for(word)} == {word}


@pytest.mark.parametrize("holds_a_job", [False, True])
def test_the_hook_treats_both_languages_alike(shop, boss, holds_a_job):
    agent = boss.with_env(TELAR_SESION=None, CLAUDE_CODE_SESSION_ID="s1")
    if holds_a_job:
        agent("reservar release")
    for declared, least in CASES.values():
        for params in (least, least | {"como": "ana"}):
            line = shlex.join(["telar", *in_english(declared, params)])
            assert bash(agent, line)[:2] == bash(agent, declared.line(params))[:2], line
    assert "for a person" in bash(agent, "telar $VERB release --as=ana").err


def test_help_shows_the_english(boss):
    assert "cola, ready" in boss.text("--help")
    shown = boss.text("vault store --help")
    assert "--recurso, --resource" in shown and "telar vault store" in shown
    assert "telar cerrar --resultado" in boss.fails(2, "close a b")
