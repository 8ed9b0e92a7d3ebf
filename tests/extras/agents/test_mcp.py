"""`telar mcp`, through the official client."""

import json

import anyio
import pytest
from checkouts import Checkout
from harness import PROGRAM
from mcp import ClientSession, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client


def talk(agent, *calls):
    """The server's tools, and the (failed, text) of each call: a tool, its arguments and perhaps its _meta.

    For an error of the protocol, `failed` is its code.
    """

    async def ask(client, name, given, meta=None):
        try:
            answer = await client.call_tool(name, given, meta=meta)
        except MCPError as error:
            return error.code, error.message
        return answer.is_error, answer.content[0].text

    async def session():
        server = StdioServerParameters(command=PROGRAM, args=["mcp"], env=agent.env, cwd=agent.folder)
        async with stdio_client(server) as streams, ClientSession(*streams) as client:
            await client.initialize()
            answers = [await ask(client, *call) for call in calls]
            return (await client.list_tools()).tools, answers

    return anyio.run(session)


def test_a_day_under_the_same_guard_and_identity_as_the_shell(shop, boss, one):
    tools, answers = talk(
        one,
        ("log", {"tipo": "accion", "texto": "too soon"}),
        ("cola", {}),
        ("reservar", {"trabajo": "release"}),
        ("telar", {"orden": "telar log verificacion -", "stdin": "answers 200\nñ"}),
        ("cerrar", {"resultado": "shipped", "leccion": ["Warm the cache"]}),
        ("buscar", {"texto": "warm cache"}),
        ("telar", {"orden": "ver release --json"}),
        ("telar", {"orden": "nuevo --help"}),
    )
    names = ["cola", "reservar", "contexto", "log", "leccion", "cerrar", "buscar", "telar"]
    assert [tool.name for tool in tools] == names
    shown_to_the_model = [[tool.name, tool.description, tool.input_schema] for tool in tools]
    assert len(json.dumps(shown_to_the_model)) < 8000
    assert [failed for failed, _ in answers] == [True, *[False] * 7]
    assert "holds no job" in answers[0][1] and "ssh ops@web1" in answers[2][1] and "Warm" in answers[5][1]
    assert [(line["texto"], line["sesion"]) for line in json.loads(answers[6][1])["bitacora"][-2:]] == [
        ("answers 200\nñ", "one"),
        ("shipped", "one"),
    ]
    assert "--encargo" in answers[7][1]


def test_it_does_nothing_beyond_the_database(shop, boss, one, tmp_path):
    boss("boveda guardar root", stdin="correct-horse")
    boss("nuevo regla Marked --medida", f"mark=touch {tmp_path}/marked")
    one("reservar release")
    refused = [
        *("verificar", "cerrar --resultado x --verificar", "foto tomar web1 --ruta /dev/null", "boveda leer root"),
        *("boveda ejecutar --env A=root -- true", f"exportar {tmp_path}/marked", "importar /dev/null", "importar ."),
        *("fuente f --fichero /dev/null --autoridad web", "log accion x --en web1 --como ana", "poda --aplicar"),
        *("ganchos quitar", "init", "gancho", "mcp", "boveda rotar", "restaurar 1"),
    ]
    before = boss.dump()
    _, answers = talk(
        one, ("cerrar", {"resultado": "x", "verificar": True}), *(("telar", {"orden": each}) for each in refused)
    )
    assert [answer for answer in answers if not (answer[0] and "not done through MCP" in answer[1])] == []
    assert boss.dump() == before and not (tmp_path / "marked").exists()


def test_a_mistake_is_an_error_of_that_call_alone(boss):
    calls = [("nothing", {}), ("log", {"tipo": "accion"}), ("cola", {"limite": "x"}), ("telar", {"orden": "cola '"})]
    _, answers = talk(
        boss, *calls, ("telar", {"orden": "reserbar"}), ("telar", {"orden": "cola --bogus"}), ("cola", {})
    )
    assert [failed for failed, _ in answers] == [types.INVALID_PARAMS, *[True] * 5, False] and "reservar" in answers[4][
        1
    ]


def test_each_tool_declares_what_it_may_do(boss):
    tools, _ = talk(boss)
    hints = {tool.name: tool.annotations for tool in tools}
    assert [name for name, hint in hints.items() if hint.read_only_hint] == ["cola", "contexto", "buscar"]
    assert [name for name, hint in hints.items() if hint.destructive_hint is False] == [
        "reservar",
        "log",
        "leccion",
        "cerrar",
    ]
    assert hints["telar"].destructive_hint and {hint.open_world_hint for hint in hints.values()} == {False}


def test_each_call_says_which_agent_makes_it(boss):
    boss.jobs("a", "b")
    main, sub = ({"sessionId": "s1", "threadId": thread} for thread in ("s1", "t2"))
    talk(boss.named(None), ("reservar", {"trabajo": "a"}, main), ("reservar", {"trabajo": "b"}, sub))
    shell = boss.with_env(TELAR_SESION=None, CODEX_SESSION_ID="s1", CLAUDE_CODE_SESSION_ID="outer")
    assert [shell.with_env(CODEX_THREAD_ID=thread)("guardia")["nombre"] for thread in ("s1", "t2")] == ["a", "b"]


@pytest.mark.parametrize("setting", ["filter.x.clean", "filter.x.process", "core.fsmonitor"])
def test_a_checkouts_settings_cannot_make_it_run_a_program(one, tmp_path, setting):
    repo = Checkout.new(tmp_path / "repo", "a.txt")
    repo.write(".gitattributes", text="* filter=x\n")
    repo.git("config", setting, f"touch {tmp_path}/marked; false")
    one.jobs("a")
    one.at(repo.path)("reservar a")
    (repo.path / "a.txt").write_text("same size"[:8] + "\n")
    one.at(repo.path)("cerrar --resultado done")
    assert one("ver a")["ficheros"] == ["a.txt"] and not (tmp_path / "marked").exists()


def test_mistakes_say_how_to_go_on_and_a_message_stops_the_closing_once(boss, one):
    boss.jobs("a")
    one("reservar a")
    boss("log encargo --en a 'Do not ship'")
    closing = ("cerrar", {"resultado": "done"})
    wrong = [("nuevo", {}), ("telar", {"command": "cola"}), ("telar", {"orden": "importar - <<EOF"})]
    _, answers = talk(one, *wrong, closing, closing)
    assert [failed for failed, _ in answers] == [types.INVALID_PARAMS, True, True, True, False]
    assert all("orden" in text for _, text in answers[:3]) and "Do not ship" in answers[3][1]
