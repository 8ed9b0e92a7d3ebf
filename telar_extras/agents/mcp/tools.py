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
    Speech,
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
    flag_of,
    hide_secrets,
    render,
    speaking,
    spoken,
    spoken_verb,
    squeeze,
    token,
    transact,
)
from telar_extras.agents.events import ONCE_ONLY
from telar_extras.agents.leases import uncommitted_work, unread_messages
from telar_extras.agents.shell.calls import effects_of

TOOL_COMMANDS = ("cola", "reservar", "contexto", "log", "leccion", "cerrar", "buscar")


INSTRUCTIONS = (
    "This team's jobs, rules and memory. Work only on a job that you hold: `telar cola` lists the"
    " free ones, `telar reservar` takes one and gives its briefing, `telar log` notes each step,"
    " and `telar cerrar` ends it. Where a text tells you to run `telar COMMAND …`, call the tool of"
    " that name, or give the line to the tool `telar`."
)
LINE_HELP = (
    'Run any other command line, such as: telar nuevo trabajo "title" --encargo "what was asked".'
    " --help lists them. It runs no program, reads and writes no file, and reveals no secret."
)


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


def field_name(parameter: str) -> str:
    """A parameter's name, in the language of the tools: `hasta` is until, and `trabajo` is job."""
    as_flag = token(spoken(flag_of(parameter)).removeprefix("--"))
    return as_flag if as_flag != parameter else token(spoken(parameter))


def tool_of(declared: Command) -> Tool:
    fields = []
    for name, param in declared.params().items():
        if param.does or name == "tiempo":  # which bounds a program, and none is run
            continue
        holds: type[str | int | bool] = bool if param.kind is None else str
        if param.kind in (NUMBER, ROWS, PRIORITY, FACT):
            holds = int
        words = list(map(spoken, param.kind.words if param.kind else ()))
        is_list = param.many and param.help is not None  # an argument's words go as one text
        about = param.help and spoken(squeeze(param.help.replace("Repeatable.", "")))
        fields.append(ToolField(field_name(name), holds, words, is_list, param.required, about))
    text, _ = declared.help()
    return Tool(spoken_verb(declared.name), spoken(squeeze(text)), not declared.need.writes, fields)


def execute_as_tool(line: CommandLine, caller: Caller) -> Outcome[object]:
    effects = effects_of(line)
    if effects:
        effect = next(iter(effects))
        remedy = "Run it in the shell, where your client's permissions and sandbox apply."
        if "is a person's" in effects:  # so the shell would refuse it too
            effect = "is a person's"
            remedy = "Ask a person to run it in their own terminal."
        raise Refused(
            f"`{spoken_verb(effects[effect])}` {effect}, which is not done through MCP.", remedy
        )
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

    def __init__(self, caller: Caller, in_english: bool = False) -> None:
        self.caller = caller
        self.in_english = in_english
        self.version = __version__
        with speaking(Speech(in_english)):
            self.tools = [tool_of(command_named(name)) for name in TOOL_COMMANDS]
            self.instructions = spoken(INSTRUCTIONS)
            self.line_help = spoken(LINE_HELP)

    def call(
        self, tool: str, arguments: Mapping[str, object], agent: str = "", helper: str = ""
    ) -> ToolReply:
        """Run one of `tools`."""
        line = CommandLine([tool])
        with speaking(Speech(self.in_english)):
            names = {field_name(name): name for name in command_named(line.name).params()}
            line.params = {names.get(field, field): value for field, value in arguments.items()}
            return self._run(line, Console(), agent, helper)

    def call_line(
        self, words: Sequence[str], stdin: str = "", agent: str = "", helper: str = ""
    ) -> ToolReply:
        """Run any command line, without its leading `telar`."""
        line = CommandLine(words)
        with speaking(line.speech()):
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
