"""The Model Context Protocol: telar's commands as an agent's tools, over stdin and stdout.

The commands of every day have a tool each, whose arguments a JSON schema describes. One more tool,
`telar`, takes any other command line.
"""

import re
import shlex

import anyio
from mcp import MCPError, types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from telar import BadInput, Row, as_text, echo
from telar_extras.agents.mcp.tools import AgentTools, Tool, ToolReply

# --- Describing the tools ---

JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}


def annotations(only_reads: bool, may_erase: bool = False) -> types.ToolAnnotations:
    """The hints that MCP gives of a tool. None reaches anything but telar's database."""
    if only_reads:
        return types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
    return types.ToolAnnotations(
        read_only_hint=False,
        destructive_hint=may_erase,
        idempotent_hint=False,
        open_world_hint=False,
    )


LINE_TOOL = types.Tool(
    name="telar",
    input_schema={
        "type": "object",
        "properties": {
            "orden": {"type": "string", "description": "One command line, quoted as for a shell."},
            "stdin": {"type": "string", "description": "What a - in the line stands for."},
        },
        "required": ["orden"],
    },
    annotations=annotations(only_reads=False, may_erase=True),  # as `tachar` does
)


def input_schema(tool: Tool) -> Row:
    properties = {}
    for field in tool.fields:
        schema: Row = {"type": JSON_TYPES[field.holds]}
        if field.words:
            schema["enum"] = list(field.words)
        if field.many:
            schema = {"type": "array", "items": schema}
        if field.help:
            schema["description"] = field.help
        properties[field.name] = schema
    required = [field.name for field in tool.fields if field.required]
    return {"type": "object", "properties": properties, "required": required}


def described(tool: Tool) -> types.Tool:
    return types.Tool(
        name=tool.name,
        description=tool.about,
        input_schema=input_schema(tool),
        annotations=annotations(tool.only_reads),
    )


# --- Answering a call ---

PROGRAM_NAME = re.compile(r"^\s*telar\b")  # the first word of: telar cola
HERE_DOCUMENT = r"<<-?\w*"  # <<EOF
SHELL_OPERATOR = re.compile(rf"{HERE_DOCUMENT}|<|>|\||&&")


def split_line(line: str) -> list[str]:
    """The words of a command line, less a leading `telar`.

    No shell runs it, so a pipe or a redirection is refused: it would be taken for an argument.
    """
    try:
        words = shlex.split(PROGRAM_NAME.sub("", line))
    except ValueError as error:
        remedy = "Quote it as for a shell, and send long text as stdin."
        raise BadInput(f"The line cannot be read: {error}.", remedy) from None
    remedy = (
        "Give one command line as orden, with no shell around it, and its input as stdin:"
        ' {"orden": "cola"}.'
    )
    if not words:
        raise BadInput("orden is empty.", remedy)
    if any(SHELL_OPERATOR.fullmatch(word) for word in words):
        raise BadInput("The line has a pipe, a redirection or a second command.", remedy)
    return words


def answer(tools: AgentTools, name: str, arguments: Row, meta: Row) -> ToolReply:
    """Run one call. In its `meta`, Codex says which session makes it, and which thread of that."""
    agent = as_text(meta.get("sessionId") or meta.get("threadId"))
    helper = as_text(meta.get("threadId"))
    if name == LINE_TOOL.name:
        try:
            words = split_line(as_text(arguments.get("orden")))
        except BadInput as error:
            return tools.refusal(error)
        return tools.call_line(words, as_text(arguments.get("stdin")), agent, helper)
    known = [tool.name for tool in tools.tools]
    if name not in known:
        remedy = f"Use {', '.join(known)}; or the tool telar, with any other command line as orden."
        raise MCPError(types.INVALID_PARAMS, f"{echo(name)} is not a tool. {remedy}")
    return tools.call(name, arguments, agent, helper)


# --- The server ---


def server_of(tools: AgentTools) -> Server:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        line_tool = LINE_TOOL.model_copy(update={"description": tools.line_help})
        return types.ListToolsResult(tools=[*map(described, tools.tools), line_tool])

    async def call_tool(context: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        arguments = call.arguments or {}
        meta = dict(call.meta or {})
        # In a thread, since a command may wait for a lock while other requests arrive.
        reply = await anyio.to_thread.run_sync(answer, tools, call.name, arguments, meta)
        content = types.TextContent(text=reply.text)
        return types.CallToolResult(content=[content], is_error=reply.failed)

    return Server(
        "telar",
        version=tools.version,
        instructions=tools.instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def run_on_stdio(server: Server) -> None:
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def serve(tools: AgentTools) -> None:
    """Answer a client on stdin and stdout, until it goes."""
    anyio.run(run_on_stdio, server_of(tools))
