"""A machine that never chose telar is not guarded, though its checkout has the hooks.

It has no TELAR_* setting, and has never reached a telar. That is told in Python where telar is
installed, and in a line of shell where it is not.
"""

import json
import os

from telar import home_path, reached_path
from telar_extras.agents.events import Reaction, agent_text

REACHED_IN_SHELL = "${XDG_STATE_HOME:-$HOME/.local/state}/telar/reached"  # `reached_path`


def is_stranger() -> bool:
    has_setting = any(name.startswith("TELAR_") for name in os.environ)
    signs = (reached_path(), home_path("ajustes.json"), home_path("servidor"))
    return not has_setting and not any(map(os.path.exists, signs))


def welcome() -> Reaction:
    return Reaction(tell=agent_text("stranger"))  # with no line end, which `echo` would mangle


def unless_stranger(program: str, reply: str) -> str:
    """Shell that ends a hook with that reply, on a stranger's machine that lacks the program."""
    printing = f"echo {json.dumps(reply.strip())}; " if reply else ""
    return (
        f'command -v {program} >/dev/null || test -e "{REACHED_IN_SHELL}"'
        f' || case $(export -p) in *" TELAR_"*) ;; *) {printing}exit 0;; esac'
    )
