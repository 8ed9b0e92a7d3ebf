"""The `mcp` command."""

import gc

from telar import ADMIN, NOTHING, SETS_UP, GuardedCall, Outcome, command, opt, says
from telar_extras.agents.mcp.tools import AgentTools


@command("mcp", ADMIN, NOTHING, says(""), does=SETS_UP, bulk=True)
def cmd_mcp(
    call: GuardedCall, ingles: bool = opt("Give the tools their English names.")
) -> Outcome[None]:
    """Serve telar's tools to an MCP client, over stdio.

    It lives as long as the client that started it. It runs no program, reads and writes no file,
    reveals no secret, and does none of a person's acts.

    $ telar mcp
    """
    from telar_extras.agents.mcp import server

    gc.freeze()  # all that is loaded by now stays, and need never be looked through again
    server.serve(AgentTools(call.caller, ingles))
    return Outcome()
