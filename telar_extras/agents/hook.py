"""The `gancho` command, which answers one hook event."""

import contextlib
import json
import os
import time
from collections.abc import Callable

from telar import (
    ADMIN,
    CLIENTS,
    CURRENT_CALL,
    NOTHING,
    SETS_UP,
    GuardedCall,
    Kind,
    Outcome,
    Refused,
    Row,
    TelarError,
    command,
    digest,
    file_lock,
    json_object,
    make_home,
    one_of,
    opt,
    private_folder,
    says,
    spoken,
    whole_number,
)
from telar_extras.agents.after_tool import after_tool
from telar_extras.agents.conversation import (
    WAITER_VARIABLE,
    after_compaction,
    give_back,
    on_end,
    on_start,
    on_turn_end,
)
from telar_extras.agents.events import (
    HOOK_OFF,
    AgentEvent,
    Client,
    HookCall,
    HookReply,
    Moment,
    Reaction,
    client_module,
    stopping,
    telling,
)
from telar_extras.agents.guard import before_tool
from telar_extras.agents.strangers import is_stranger, welcome

REACTIONS: dict[Moment, Callable[[HookCall], Reaction]] = {
    "start": on_start,
    "before_tool": before_tool,
    "after_tool": after_tool,
    "compacted": after_compaction,
    "turn_end": on_turn_end,
    "end": on_end,
}


def react_once(call: HookCall) -> Reaction:
    """Only the first copy of a hook judges an event. The others do as it did, and tell nothing."""
    react = REACTIONS[call.event.moment]
    if not call.event.stamp:
        return react(call)
    folder = private_folder(os.path.join(make_home(), "eventos"))
    for entry in os.scandir(folder):
        with contextlib.suppress(OSError):  # another hook may have removed it
            if entry.stat().st_mtime < time.time() - 60:
                os.unlink(entry)
    path = os.path.join(folder, digest(call.event.stamp))
    with file_lock(path), open(path, "r+") as stream:
        if judged := stream.read():
            return Reaction(**json.loads(judged))
        reaction = react(call)
        json.dump(reaction._replace(tell="")._asdict(), stream)
        return reaction


def hook_failure(moment: Moment, error: Exception) -> Reaction:
    """The answer when the hook itself fails.

    A failure before a tool blocks it. At a start it is told; at any other time, dropped.
    """
    cause = f"The hook is faulty ({type(error).__name__})."
    if isinstance(error, TelarError):
        cause = f"{error.message} {error.remedy}".strip()
    if moment == "before_tool":
        return stopping(
            f"telar blocked this tool. It cannot check for a job. {cause}", spoken(HOOK_OFF)
        )
    if moment == "start":
        unusable = "telar cannot be used now, and tools that act are blocked until it can."
        return telling(f"{unusable} {cause} {spoken(HOOK_OFF)}")
    return Reaction()


def answer_hook(client: Client, data: bytes, url: str | None, room: int) -> HookReply:
    """Read a client's event, react to it, and word the reply.

    An event that cannot be read is taken to come before a tool, and so blocks it.
    """
    moment: Moment = "before_tool"
    payload: Row = {}
    advice: list[str] = []
    try:
        payload = json_object(data, "The event", "Check the hook's settings.")
        event = client.read_event(payload)
        if event is None:
            return client.reply(payload, Reaction())
        moment = event.moment
        if is_stranger():
            return client.reply(payload, welcome() if moment == "start" else Reaction())
        call = HookCall(event, url, client, room)
        CURRENT_CALL.set(call)
        advice = call.advice()
        reaction = react_once(call)
    except Refused as refusal:
        reaction = stopping(f"telar blocked this tool. {refusal.message}", refusal.remedy, *advice)
        if moment == "after_tool":  # there is nothing left to refuse
            reaction = Reaction()
    except Exception as error:
        reaction = hook_failure(moment, error)
    return client.reply(payload, reaction)


A_CLIENT = one_of("CLIENT", CLIENTS, "a client")
ROOM = Kind("N", lambda text: whole_number(text, low=1000))


@command("gancho", ADMIN, NOTHING, says(""), does=SETS_UP)
def cmd_gancho(
    call: GuardedCall,
    cliente: str | None = opt(f"Who sends it: {', '.join(CLIENTS)}.", A_CLIENT),
    limite: int | None = opt("The most characters to print.", ROOM),
) -> Outcome[None]:
    """Answer an agent's hook event, read from stdin.

    Agents call this; `ganchos instalar` sets that up. Exit 2 blocks the tool, whatever went wrong.

    $ telar gancho < event.json
    """
    client: Client = client_module(cliente or "hook_events")
    if ending := os.environ.get(WAITER_VARIABLE):
        give_back(HookCall(AgentEvent(**json.loads(ending)), call.caller.url, client))
        return Outcome()
    reply = answer_hook(client, call.console.stdin().read(), call.caller.url, limite or 0)
    call.console.out.write(reply.out.encode())
    call.console.err.write(reply.err.encode())
    return Outcome(status=reply.status)
