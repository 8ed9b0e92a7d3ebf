"""That a checkout's hooks will also run in a shift's worktrees."""

import os
from collections.abc import Sequence

from telar import CLIENTS, Checkout, Refused, read_checkout, read_text, spoken
from telar_extras.agents.clients.hook_settings import has_telar_hook
from telar_extras.agents.events import client_module
from telar_extras.agents.installing import InstalledClient
from telar_extras.agents.shift.worktrees import Worktrees


def _has_hooks(client: InstalledClient, checkout: Checkout) -> bool:
    paths = client.files(checkout.folder, checkout)
    return any(has_telar_hook(read_text(path)) for path in paths if path.endswith(".json"))


def require_hooks(worktrees: Worktrees, argv: Sequence[str]) -> None:
    """Refuse if a client that the checkout has hooks for would go without them in a worktree.

    A command that names a client answers only for that one. A script may start any.
    """
    checkout = worktrees.checkout
    programs = set(map(os.path.basename, " ".join(argv).split()))
    names = [name for name in CLIENTS if name in programs] or list(CLIENTS)
    clients: dict[str, InstalledClient] = {name: client_module(name) for name in names}
    hooked = [name for name in names if _has_hooks(clients[name], checkout)]
    if not hooked:
        return
    causes = []
    with worktrees.trial() as folder:
        for name in hooked:
            if cause := clients[name].why_unguarded(folder, read_checkout(folder)):
                causes.append(f"{name}: {cause}")
    if causes:
        raise Refused(
            "This checkout has hooks that would not run in a shift's worktrees, so none started:",
            "Commit the hooks' files on the main branch, and trust them in the client. Copilot and"
            f" Gemini must also trust {worktrees.folder}, where the worktrees are. To do without a"
            f" client's hooks: `{spoken('telar ganchos quitar CLIENT')}`.",
            causes,
        )
