"""Sub-agents, permissions and the end of a turn, by the events that clients send. tests/clients runs real ones."""

import json
import time

import pytest
from checkouts import Checkout
from hook_events import bash, hook

import telar

CLAUDE = "gancho --cliente claude"


def helper(agent, name):
    return agent.with_env(TELAR_SUBAGENTE=f"s1/{name}")


def decision(agent, command, **more):
    run = bash(agent, command, line=CLAUDE, **more)
    return json.loads(run.out)["hookSpecificOutput"] if run.out else {}


def test_only_what_stays_in_the_database_is_spared_the_prompt(boss, agent):
    boss.jobs("a")
    agent("reservar a")
    spared = [
        "telar cola 2>&1 | head -5",
        "cd tmp && telar log accion 'x'; telar ver a",
        "telar importar - <<'E'\n{}\nE",
    ]
    asked = [
        *("telar verificar", "telar cerrar --verificar --resultado x", "telar foto comprobar a", "telar exportar f"),
        *("telar boveda leer s", "telar boveda ejecutar --env A=s -- true", "telar importar f", "telar importar ."),
        *(
            "telar log accion - < f",
            "telar log accion $TOKEN",
            "telar nuevo trabajo *",
            "telar cola | head /etc/passwd",
        ),
        *("telar cola && make", "cat f | telar log accion -", "telar init", "telar boveda rotar", "telar mcp", "ls"),
    ]
    assert [
        line
        for line in spared
        if decision(agent, line, cwd="/usr") != {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
    ] == []
    assert [line for line in [*asked, "cd .. && telar cola"] if decision(agent, line, cwd="/usr")] == []


def test_a_sub_agent_works_under_its_parents_job_and_cannot_end_it(shop, boss, agent):
    sub = helper(agent, "h1")
    assert bash(agent, "make", agent_id="h1").code == 2
    agent("reservar release")
    assert bash(agent, "make", agent_id="h1").code == 0
    sub("log verificacion ok")
    assert boss("ver release")["bitacora"][-1]["sesion"] == "s1/h1"
    for line in (
        "cerrar --resultado x",
        "soltar",
        "descartar --motivo x",
        "bloquear --por ana --motivo x",
        "pedir x --a ana",
    ):
        assert "parent" in sub.fails(3, line)
    sub.fails(3, "soltar release")
    sub.fails(4, "descartar release --motivo x")
    assert hook(agent, "SubagentStop", agent_id="h1").code == 0 and agent("guardia")


def test_what_a_sub_agent_reads_its_parent_has_not(boss, agent):
    boss.jobs("a")
    agent("reservar a")
    boss("nuevo regla 'Not on Fridays'")
    boss("log encargo --en a 'and the docs'")
    assert "Not on Fridays" in hook(agent, "SubagentStart", agent_id="h1").out
    helper(agent, "h1")("log accion fine")
    helper(agent, "h2").fails(3, "log accion unread")
    assert "and the docs" in agent.run("log accion unread").err and agent.run("guardia").code == 3


def test_a_siblings_job_lets_no_other_act(boss, agent):
    boss.jobs("a")
    helper(agent, "h1")("reservar a")
    assert [bash(agent, "make", **who).code for who in ({"agent_id": "h1"}, {"agent_id": "h2"}, {})] == [0, 2, 2]
    helper(agent, "h2").fails(3, "cerrar --resultado x")
    assert helper(agent, "h1").with_env(CLAUDE_CODE_SESSION_ID="s2")("cola")["sesion"] == "s2"


def test_a_message_stops_the_next_call_that_acts_once(boss, agent):
    boss.jobs("a")
    agent("reservar a")
    boss("log encargo --en a 'STOP, do not migrate'")
    assert bash(agent, "ls") == (0, "", "")
    assert "STOP, do not migrate" in bash(agent, "make").err and bash(agent, "make").code == 0
    boss("log encargo --en a 'Go on'")
    agent("cola")  # whose output it may have thrown away
    assert ["Go on" in bash(agent, "make", **who).err for who in ({}, {}, {"agent_id": "h1"})] == [True, False, True]


def test_a_sub_agent_has_no_way_round_to_its_parents_job(boss, agent):
    boss.jobs("a")
    until = agent("reservar a --hasta 5h")["hasta"]
    for name in ("s1", "s1/h2"):
        assert "cannot act as" in helper(agent, "h1").fails(3, f"cerrar --resultado x --sesion {name}")
    assert helper(agent, "h1")("renovar --hasta 1m")["hasta"] == until
    for line in (".venv/bin/telar soltar", "eval 'telar soltar'", "cd x && ~/bin/telar soltar"):
        assert "TELAR_SUBAGENTE" in bash(agent, line, line=CLAUDE, agent_id="h1").out


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda settings: settings["hooks"]["PreToolUse"][0].update(matcher="Edit"), "PreToolUse"),
        (lambda settings: settings["hooks"].pop("SessionEnd"), "SessionEnd"),
        (lambda settings: settings.update(disableAllHooks=True), "disableAllHooks"),
    ],
)
def test_the_doctor_sees_hooks_that_were_weakened(boss, tmp_path, damage, cause):
    (tmp_path / "shop").mkdir()
    person, path = boss.with_env(HOME=tmp_path).at(tmp_path / "shop"), tmp_path / "shop/.claude/settings.json"
    assert "not the top of a git checkout" in person.text("ganchos instalar claude")
    assert person("doctor")["ganchos"][0]["protegido"]
    damage(settings := json.loads(path.read_text()))
    path.write_text(json.dumps(settings))
    assert cause in person("doctor")["ganchos"][0]["detalle"]


def test_a_persons_message_is_read_before_the_turn_ends_or_the_job_closes(boss, agent):
    boss.jobs("a")
    assert "telar nuevo persona" in boss.fails(5, "log encargo --en a Wait --como ana")
    boss("nuevo persona Ana")
    agent("reservar a")
    for attempt in (lambda: hook(agent, "Stop"), lambda: bash(agent, "telar cerrar --resultado done")):
        boss("log encargo --en a 'Do not ship' --como ana")
        assert "from ana: Do not ship" in attempt().err and attempt().code == 0
    assert "[ana" in agent.text("contexto")


def test_the_reminder_comes_once_for_each_stretch_of_unlogged_work(boss, agent):
    def stops():
        return [hook(agent, "Stop", last_assistant_message="Bye").code for _ in range(2)]

    boss.jobs("a")
    agent("reservar a")
    bash(agent, "git status")
    assert stops() == [0, 0]
    bash(agent, "make")
    assert stops() == [2, 0]
    bash(agent, "make")
    agent("log accion built")
    assert stops() == [0, 0]
    bash(agent, "make", agent_id="h1")
    assert stops() == [2, 0]


def test_the_last_message_is_the_handover_note_without_its_secrets(boss, agent, two, tmp_path):
    boss.jobs("a")
    boss("boveda guardar root", stdin="correct-horse")
    agent("reservar a")
    said = (
        "Step 2 is left. I used correct-horse and password=Tr0ub4dor&3\n-----BEGIN RSA PRIVATE KEY-----\n" + "AAAA" * 16
    )
    hook(agent, "Stop", last_assistant_message=said)
    hook(agent, "SessionEnd")
    assert "Step 2 is left. I used [root] and password=[tachado]" in two.text("reservar a")
    assert not any(each in boss.text("exportar") for each in ("correct-horse", "Tr0ub4dor", "AAAA"))
    assert list((tmp_path / "home/despedidas").iterdir()) == []


@pytest.mark.parametrize("comes_back", [False, True])
def test_the_end_of_a_session_outwaits_a_long_hold_on_the_lock(boss, agent, comes_back):
    boss.jobs("a")
    agent("reservar a")
    with telar.Database(boss.env["TELAR_URL"]).connect() as connection:
        telar.Tx(connection, telar.Call("", telar.Caller("import")), writing=True).begin(idle=60)
        event = json.dumps({"session_id": "s1", "hook_event_name": "SessionEnd"})
        assert agent.with_env(TELAR_ESPERA=1).process("gancho", stdin=event.encode()) == (0, "", "")
        time.sleep(7)  # longer than one wait for the lock
        assert boss.queue() == []
        if comes_back:
            assert "holds a job" in hook(agent, "SessionStart", source="resume").out
    for _ in range(20 if comes_back else 200):
        if boss.queue():
            break
        time.sleep(0.1)
    assert boss.queue() == ([] if comes_back else ["a"])


@pytest.mark.parametrize(
    ("meanwhile", "told"),
    [
        ([], "taken back its job, a"),
        (["reservar a"], "held by boss"),
        (["reservar a", "cerrar --resultado done"], "was closed"),
        (["nuevo persona Ana", "enlazar a bloqueado_por ana"], "blocked by ana"),
    ],
)
def test_a_resumed_conversation_takes_its_job_back_or_hears_why_not(boss, agent, meanwhile, told):
    boss.jobs("a")
    agent("reservar a")
    hook(agent, "SessionEnd")
    for line in meanwhile:
        boss(line)
    assert told in hook(agent, "SessionStart", source="resume").out
    assert agent.run("guardia").code == (3 if meanwhile else 0)


@pytest.mark.parametrize("ending", ["soltar", "soltar a --sesion ana --como ana --motivo mine"])
def test_a_job_that_was_given_up_or_taken_away_is_not_taken_back(boss, agent, ending):
    boss("nuevo persona Ana")
    boss.jobs("a")
    agent("reservar a")
    agent(ending)
    assert ("ana took it" in hook(agent, "SessionStart", source="resume").out) == ("ana" in ending)
    assert boss.queue() == ["a"]


def test_a_quick_job_that_is_left_open_waits_in_the_inbox_for_its_conversation(boss, agent):
    def left_open():
        return [matter["nodo"]["nombre"] for matter in boss("bandeja")["asuntos"] if matter["tipo"] == "dejado"]

    agent("reservar --nuevo typo")
    hook(agent, "SessionEnd")
    assert (boss.queue(), left_open()) == ([], ["typo"])
    assert "taken back its job, typo" in hook(agent, "SessionStart", source="resume").out
    assert bash(agent, "make").code == 0 and left_open() == []
    agent("cerrar --resultado mended")
    assert (boss.state("typo"), left_open()) == ("cerrado", [])


def test_a_fork_is_told_how_to_get_the_originals_job(boss, agent):
    boss.jobs("a")
    agent("reservar a")
    told = hook(agent, "SessionStart", CLAUDE, session_id="s2", source="fork").out
    assert "is a fork" in told and "telar soltar" in told and bash(agent, "make", session_id="s2").code == 2
    agent("soltar")
    agent.with_env(CLAUDE_CODE_SESSION_ID="s2")("reservar a")
    assert bash(agent, "make", session_id="s2").code == 0


def test_claude_codes_other_tools_are_judged_by_what_they_are_given(boss, agent):
    def answer(tool, **given):
        return hook(agent, "PreToolUse", CLAUDE, tool_name=tool, tool_input=given)

    passing = [
        answer("Monitor", command="tail -f log"),
        answer("Monitor", ws={}),
        answer("ExitWorktree", action="keep"),
    ]
    passing += [answer(tool, command="telar reservar --nuevo 'A title'") for tool in ("Monitor", "PowerShell")]
    assert passing == [(0, "", "")] * 5  # and no prompt is skipped
    assert answer("Bash", command="telar cola", dangerouslyDisableSandbox=True) == (0, "", "")
    assert answer("Monitor", command="make").code == answer("ExitWorktree", action="remove").code == 2
    only_look_in_bash = ['echo "a\\"; ni x; \\""', "echo 'a’; ni x; ‘'", "cat <<'E'\nni x\nE"]
    assert [line for line in only_look_in_bash if answer("Bash", command=line).code] == []
    assert [line for line in only_look_in_bash if answer("PowerShell", command=line).code != 2] == []

    agent("reservar --nuevo work")
    persons = ["& telar aprobar a `\n --como ana", "$env:TELAR_PERSONA = 'ana'; telar aprobar a"]
    assert [line for line in persons if "for a person" not in answer("PowerShell", command=line).err] == []
    helping = hook(agent, "PreToolUse", CLAUDE, agent_id="h1", tool_name="PowerShell", tool_input={"command": "telar"})
    assert "$env:TELAR_SUBAGENTE = 's1/h1'; telar" in helping.out


@pytest.mark.parametrize("client", ["claude", "codex", "copilot", "gemini"])
def test_in_a_checkout_all_that_is_installed_is_removed_again(boss, tmp_path, client):
    def files():
        return {path: path.read_bytes() for path in repo.path.rglob("*") if path.is_file() and path.name != "index"}

    repo, user = Checkout.new(tmp_path / "repo"), boss.with_env(HOME=tmp_path)
    repo.write(".codex/config.toml", text='model = "x"\r\n[tui]\r\ntheme = "dark"')
    before = files()
    assert "LEFT FOR YOU" in user.text(f"ganchos instalar {client} --dir", repo.path)
    assert "settings.local" not in repo.git("status", "--porcelain", "-uall")
    user("ganchos quitar --dir", repo.path)
    assert files() == before


def test_a_server_of_the_same_name_leaves_every_file_alone(boss, tmp_path):
    repo = Checkout(tmp_path)
    repo.write(".codex/config.toml", text='[mcp_servers.telar]\ncommand = "mine"\n')
    assert "left alone" in boss.with_env(HOME=tmp_path).fails(2, "ganchos instalar codex --dir", tmp_path)
    assert not (tmp_path / ".codex/hooks.json").exists()


def test_codexs_config_keeps_the_users_comments_through_an_update_and_a_removal(boss, tmp_path):
    repo, user = Checkout(tmp_path), boss.with_env(HOME=tmp_path)
    path = tmp_path / ".codex/config.toml"
    before = '# Mine.\n[mcp_servers.docs]\ncommand   = "docs" # aligned\n\n[tui]\ntheme = "dark"\n'
    after = '\n# About the other.\n[mcp_servers.other]\ncommand = "other"\n'
    repo.write(".codex/config.toml", text=before)
    user("ganchos instalar codex --dir", tmp_path)
    installed = path.read_text()
    waiting, rest = installed.split("\n", 1)
    assert waiting == "mcp_optional_startup_grace_ms = 0  # telar ganchos"
    assert rest.startswith(before + '\n[mcp_servers.telar] # telar ganchos\ncommand = "telar"\n')
    path.write_text(installed.replace('"TELAR_ETIQUETA", ', "") + after)
    user("ganchos instalar codex --dir", tmp_path)
    assert path.read_text() == installed + after
    user("ganchos quitar codex --dir", tmp_path)
    assert path.read_text() == before + after


def test_removing_leaves_a_server_of_the_users_own(boss, tmp_path):
    text = '# Not from telar ganchos.\n# telar ganchos\n[mcp_servers.telar]\ncommand = "mine"\n'
    Checkout(tmp_path).write(".codex/config.toml", text=text)
    boss.with_env(HOME=tmp_path)("ganchos quitar codex --dir", tmp_path)
    assert (tmp_path / ".codex/config.toml").read_text() == text


@pytest.mark.parametrize("line", ["gancho", "gancho --cliente codex"])
def test_only_claude_code_is_given_a_permission_or_another_command(agent, line):
    assert bash(agent, "telar cola", line=line, agent_id="h1") == (0, "", "")
    assert decision(agent, "telar cola", agent_id="h1") == {
        "hookEventName": "PreToolUse",
        "permissionDecision": "allow",
        "updatedInput": {"command": "export TELAR_SUBAGENTE=s1/h1; telar cola"},
    }
