"""An event whose sender is not known: `gancho` was given no --cliente, or another client's name.

Copilot CLI, Cursor and VS Code run the hooks in Claude Code's settings, but speak and are known in
their own ways. So the event itself says which module is to answer it.
"""

from typing import Protocol

from telar import Row
from telar_extras.agents.clients import copilot, cursor, gemini, hook_format, vscode
from telar_extras.agents.events import AgentEvent, HookReply, Reaction

ROOM = 10_000
ADVICE = ""
size = len


class Sender(Protocol):
    def recognises(self, payload: Row) -> bool: ...

    def read_event(self, payload: Row) -> AgentEvent | None: ...

    def reply(self, payload: Row, reaction: Reaction) -> HookReply: ...


SENDERS: tuple[Sender, ...] = (cursor, gemini, copilot, vscode)


def sender_of(payload: Row) -> Sender | None:
    """The module that recognises an event; None for a client that speaks the common format."""
    for sender in SENDERS:
        if sender.recognises(payload):
            return sender
    return None


def read_event(payload: Row) -> AgentEvent | None:
    if sender := sender_of(payload):
        return sender.read_event(payload)
    return hook_format.read_event(payload)


def reply(payload: Row, reaction: Reaction) -> HookReply:
    if sender := sender_of(payload):
        return sender.reply(payload, reaction)
    return hook_format.reply(payload, reaction)
