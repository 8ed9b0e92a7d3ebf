"""telar's commands as an agent's tools.

server.py serves these. That server runs outside its client's sandbox and permission
prompts, so nothing that reaches beyond the database is done for it.
"""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

from telar import (
    FACT,
    NOTICE_SIZE,
    NUMBER,
    PRIORITY,
    ROWS,
    Caller,
    Command,
    CommandLine,
    Console,
    GuardedCall,
    Outcome,
    Refused,
    TelarError,
    __version__,
    agent_caller,
    as_json,
    bounded,
    calling_from,
    command_named,
    execute,
    explain_line,
    failure_json,
    failure_lines,
    hide_secrets,
    render,
    squeeze,
    transact,
)
from telar_extras.agents.events import ONCE_ONLY
from telar_extras.agents.leases import uncommitted_work, unread_messages
from telar_extras.agents.shell.calls import effects_of

TOOL_COMMANDS = ("cola", "reservar", "contexto", "log", "leccion", "cerrar", "buscar")


class ToolField(NamedTuple):
    name: str
    holds: type[str | int | bool]
    words: Sequence[str]  # all that it may be, if they are few
    many: bool
    required: bool
    help: str | None


class Tool(NamedTuple):
    name: str
    about: str
    only_reads: bool  # else it adds records, and overwrites none
    fields: list[ToolField]


class ToolReply(NamedTuple):
    text: str
    failed: bool = False


def tool_of(declared: Command) -> Tool:
    fields = []
    for name, param in declared.params().items():
        if param.does or name == "tiempo":  # which bounds a program, and none is run
            continue
        holds: type[str | int | bool] = bool if param.kind is None else str
        if param.kind in (NUMBER, ROWS, PRIORITY, FACT):
            holds = int
        words = param.kind.words if param.kind else ()
        is_list = param.many and param.help is not None  # an argument's words go as one text
        about = param.help and squeeze(param.help.replace("Repeatable.", ""))
        fields.append(ToolField(name, holds, words, is_list, param.required, about))
    text, _ = declared.help()
    return Tool(declared.name, squeeze(text), not declared.need.writes, fields)


def execute_as_tool(line: CommandLine, caller: Caller) -> Outcome[object]:
    effects = effects_of(line)
    if effects:
        effect = next(iter(effects))
        remedy = "Run it in the shell, where your client's permissions and sandbox apply."
        if "is a person's" in effects:  # so the shell would refuse it too
            effect = "is a person's"
            remedy = "Ask a person to run it in their own terminal."
        raise Refused(f"`{effects[effect]}` {effect}, which is not done through MCP.", remedy)
    if line.name == "cerrar":  # no hook sees this call
        reading = GuardedCall(command_named(line.name), caller, {})
        messages = transact(reading, unread_messages, writing=False)
        if causes := [line.strip() for line in messages + uncommitted_work(reading)]:
            raise Refused("Read this before you close the job.", ONCE_ONLY, causes)
    return execute(line.name, line.params, caller)


class AgentTools:
    """telar as a server of tools sees it.

    A client may say with each call which `agent` makes it, and which of its sub-agents (`helper`).
    """

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.version = __version__
        self.tools = [tool_of(command_named(name)) for name in TOOL_COMMANDS]

    def call(
        self, tool: str, arguments: Mapping[str, object], agent: str = "", helper: str = ""
    ) -> ToolReply:
        """Run one of `tools`."""
        line = CommandLine([tool])
        line.params = dict(arguments)
        return self._run(line, Console(), agent, helper)

    def call_line(
        self, words: Sequence[str], stdin: str = "", agent: str = "", helper: str = ""
    ) -> ToolReply:
        """Run any command line, without its leading `telar`."""
        line = CommandLine(words)
        if line.whole:
            return self._run(line, Console(stdin.encode(errors="replace")), agent, helper)
        try:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                explain_line(words, line)
        except TelarError as error:
            return self.refusal(error)
        return ToolReply(printed.getvalue())

    def refusal(self, error: TelarError) -> ToolReply:
        return ToolReply(render(failure_lines(hide_secrets(error, ()))), failed=True)

    def _run(self, line: CommandLine, console: Console, agent: str, helper: str) -> ToolReply:
        try:
            caller = self.caller._replace(may_be_helper=True)
            if agent and not caller.named:
                caller = agent_caller(agent, helper)
            outcome = execute_as_tool(line, calling_from(caller, console, line.session))
        except TelarError as error:
            outcome = Outcome(error=hide_secrets(error, ()))
        text = cast(io.BytesIO, console.out).getvalue().decode(errors="replace")
        if outcome.result is not None and line.json:
            text += as_json(outcome.result)
        elif outcome.result is not None:
            text += render(command_named(line.name).shown(outcome.result, line.params))
        if outcome.error and line.json:
            return ToolReply(text + failure_json(outcome.error, outcome.notices), failed=True)
        text += render(bounded(outcome.notices, NOTICE_SIZE))
        if outcome.error:
            text += render(failure_lines(outcome.error))
        return ToolReply(text, failed=bool(outcome.error))
