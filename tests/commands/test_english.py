"""English words, from telar.ENGLISH."""

import json
import re
import shlex

import pytest
from boards import PAGES, ServedBoard
from checkouts import Checkout
from declarations import CASES
from harness import names
from hook_events import bash, hook

import telar
from telar_extras.agents.mcp.tools import AgentTools

# Those that are English too, or that a text about something else may have.
ALSO_ENGLISH = {"alias", "decision", "doctor", "html", "init", "json", "persona", "repo", "todo", "version"}
SPANISH = {word for table in telar.ENGLISH.values() for word in table if len(word) > 3} - ALSO_ENGLISH


def spanish_in(text):
    words = re.findall(r"(?<![\w/.=-])(?:--)?([^\W\d][\w-]*)(?![\w/=-])", re.sub(r"In Spanish: .*", "", text))
    stems = {telar.token(word).removesuffix(ending) for word in words for ending in ("", "s", "es")}
    return sorted(stems & SPANISH) + re.findall("[áéíóúñÁÉÍÓÚ]", text)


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


def test_the_help_fits_a_screen_and_says_how_to_list_the_rest(boss):
    short = boss.text("--help")
    assert short == boss.text("") and len(short.splitlines()) < 24 and max(map(len, short.splitlines())) < 80
    everything = boss.text(re.search(r"`telar (--\w+)` lists every", short)[1])
    assert [name for name in telar.command_names() if name.split()[0] not in everything] == []
    for english, spanish in re.findall(r"(?m)^  (\w+) .* (\w+)$", short):
        assert telar.next_word("", english) == spanish


@pytest.mark.parametrize("name", telar.command_names())
def test_help_is_in_the_words_that_it_was_asked_in(boss, name):
    english = " ".join(map(telar.english_command, name.split()))
    assert f"telar {name}" in boss.text(f"{name} --help")
    if english != name:
        shown = boss.text(f"{english} --help")
        assert spanish_in(shown) == []
        for example in re.findall(
            rf"(?m)^  .*?(telar {english}.*?)(?: [|<>&].*|\)\")?$", shown.partition("Example:")[2]
        ):
            assert telar.CommandLine(shlex.split(example)[1:]).whole, example


DAY = [
    "create person Ana --contact mail --as ana",
    "create person Ana --contact mail",
    "create resource web1 --access ssh --state Debian --alias front --tag ops",
    "create procedure deploy --step pull --check answers --uses web1",
    "create rule careful --governs web1 --reason outages --measure ok=true --demands lesson --approver ana",
    "vault store root --resource web1",
    "create job ship --request now --follows deploy --due tomorrow --file app.py --summary short",
    "create job later --blocked-by ship --part-of ship",
    "create job later --blocked-by ship",
    "link web1 follows ship",
    "reminder create web1 1s Check --every week",
    *("ready", "log action early", "close --result early", "claim", "claim later", "log action Pulled"),
    *("log decision Now", "lesson Careful", "note web1 state Ubuntu", "note web1 state Ubuntu --contradicts 3"),
    *(
        "close",
        "close --result early",
        "ask May",
        "inbox",
        "approve ship",
        "approve ship --as ana --session hers",
        "claim ship",
    ),
    *("context", "rules", "verify", "log verification Fine", "close --result Shipped --lesson Slow", "claim"),
    *("block --by ana --reason Which", "ready", "inbox", "doubts", "show ship --history", "show web1 --history"),
    *("show '#5' '#3' L1", "fact web1 state", "list", "list resources", "list lessons", "list --state wrong"),
    *("search ship", "search Ubuntu", "why web1", "changes", "report", "map", "map web1", "prune", "vault list"),
    *("map --format dot", "vocabulary", "create person Anna", "create resource web-1", "doubts"),
    *("edit later --priority 3 --title New --due tomorrow --tag x --summary s --defer tomorrow --as ana",),
    *("edit careful --demands snapshot --as ana", "show later --history"),
    *("reminder list", "retire deploy --reason Old --as ana", "edit later --step x", "edit later --bogus", "vault"),
]


def test_a_day_in_english_has_no_spanish(boss):
    found = {}
    for line in DAY:
        run = boss.run(line, stdin="correct-horse")
        if words := spanish_in(run.out + run.err):
            found[line] = words
    assert found == {} and boss.state("ship") == "cerrado"


def test_the_report_of_an_import_has_no_spanish(boss, tmp_path):
    sheet = tmp_path / "plan.csv"
    told = ""
    for title in ("Paint", "Paint it"):
        rows = f"a,{title},Twice,03/04/2027,gone,b,Ana,Bea,Soon\nb,Dry,,,,,,,\n"
        sheet.write_text(f"ID,Title,Description,Due,Blocked by,Blocks,Assignee,Author,Comment\n{rows}")
        told += boss.text(f"import {sheet} --update")
    assert spanish_in(told) == [] and "a → blocked-by → gone" in told and "--dates month" in told


def test_english_changes_no_stored_text_no_json_and_no_spanish_command(boss):
    text = "ENCARGO: run `telar cerrar --resultado` on the trabajo"
    boss.text("create job --name trabajo --request", text, text)
    shown = boss.text("claim")
    assert shown.count(text) == 2 and "JOB 1 trabajo" in shown and "\nREQUEST\n" in shown
    assert "`telar close --result" in shown and '`telar cerrar --resultado "' in boss.text("contexto")
    assert boss.run("close --json").err == boss.run("cerrar --json").err
    assert boss.text("list --names") == "trabajo\n"
    boss.text("release")
    boss.text("reservar")
    assert "`telar release trabajo" in boss.named("other").run("release trabajo").err


@pytest.mark.parametrize(
    "taking, said", [("claim", "(action)"), ("claim --json", "(action)"), ("reservar", "(accion)")]
)
def test_log_follows_the_command_that_took_the_job(boss, taking, said):
    boss.jobs("a")
    boss.text(taking)
    assert said in boss.text("log accion One") and said in boss.text("log action Two")
    assert ("telar hooks install" in boss.named("person").text("doctor")) == (said == "(action)")


def test_hooks_and_their_block_speak_the_language_that_they_were_installed_in(boss, tmp_path):
    project = Checkout.new(tmp_path / "shop")
    project.write("AGENTS.md", text="Be brief.\r\n")
    user = boss.at(project.path).with_env(HOME=tmp_path)
    for installing, taking in (("ganchos instalar", "telar reservar"), ("hooks install", "telar claim")):
        user(f"{installing} claude")
        user(f"{installing} agents-md")
        (group,) = json.loads((project.path / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
        line = re.search(r"; telar (.*) \|\| exit 2", group["hooks"][0]["command"])[1]
        told = [bash(user, "make", line=line).err, hook(user, "SessionStart", line).out]
        told.append((project.path / "AGENTS.md").read_text())
        assert all(taking in text for text in told)
    assert spanish_in(" ".join(told)) == [] and user("doctor")["ganchos"][0]["protegido"]
    user("ganchos quitar")
    assert (project.path / "AGENTS.md").read_bytes() == b"Be brief.\r\n" and not (project.path / ".claude").exists()


def test_mcp_can_have_english_tools(boss, monkeypatch):
    monkeypatch.setenv("TELAR_HOME", boss.env["TELAR_HOME"])
    tools = AgentTools(telar.Caller("one", url=boss.env["TELAR_URL"]), in_english=True)
    assert [tool.name for tool in tools.tools] == ["ready", "claim", "context", "log", "lesson", "close", "search"]
    assert (
        spanish_in(str([(tool.about, [(f.name, f.words, f.help) for f in tool.fields]) for tool in tools.tools])) == []
    )
    assert "JOB 1 fix" in tools.call("claim", {"new": "fix"}).text
    assert "(action)" in tools.call("log", {"type": "action", "text": "Done"}).text
    assert not tools.call("close", {"job": "fix", "result": "Fixed"}).failed


def test_a_mistake_in_english_is_offered_english_flags(boss):
    mistyped = boss.run("create job Paint --nam paint").err
    assert "'--name'" in mistyped
    assert "--nombre" not in mistyped
    assert "--approver" in boss.run("create rule Ask --demands approval").err


def test_a_plan_takes_english_keys(boss):
    plan = [
        {"type": "rule", "title": "Ask", "approver": "ana", "governs": "b"},
        {"title": "First", "name": "a", "description": "Do it", "priority": 1, "tags": ["ops"], "files": ["a.py"]},
        {"title": "Second", "name": "b", "blocked_by": "a", "request": "Then this"},
        {"type": "person", "title": "Ana"},
    ]
    boss("import -", stdin="\n".join(map(json.dumps, plan)))
    first = boss("contexto a")
    assert (first["encargo"], first["previstos"], first["trabajo"]["etiquetas"]) == ("Do it", ["a.py"], ["ops"])
    assert boss.queue() == ["a"] and names(boss("reglas b")["reglas"]) == ["ask"]
    assert "blocked-by" in boss.run("import -", stdin='{"title": "Third", "blockd_by": "a"}').err


def test_the_boards_commands_and_refusals_are_in_english(morning, boss):
    with ServedBoard(boss, "") as board:
        for page in PAGES:
            pasted = re.findall(r"<code[^>]*>(.*?)</code>", board.request(page).text)
            assert spanish_in(" ".join(pasted)) == [], page
        assert "telar approve drop" in board.request().text
    with ServedBoard(boss, "--como ana") as board:
        assert "telar release paint --reason" in board.press("cerrar paint --resultado …", text="Done").text
