"""Names that both telars have: a person says what each means, or it is changed."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import TypedDict

from telar import (
    LESSON_IMPORTS,
    MAX_NAME,
    BadInput,
    Conflict,
    NodeType,
    Row,
    Tx,
    distinct,
    echo,
    english,
    is_shell_safe,
    name_key,
    shell_word,
    spoken,
    valid_name,
)
from telar_extras.importing.joining.foreign import Foreign, Ids

# One name may or may not mean one such thing, and only a person knows.
THINGS: tuple[NodeType, ...] = ("persona", "recurso", "procedimiento")


class Renaming(TypedDict):
    tipo: str
    origen: str
    nombre: str


class Wishes:
    """What --mismo and --renombra say, by the key of each name."""

    def __init__(self, foreign: Foreign, same: Sequence[str], renamings: Sequence[str]) -> None:
        self.same = set(map(name_key, same))
        self.new_names: dict[str, str] = {}
        for text in renamings:
            old, sign, new = text.partition("=")
            if not sign or name_key(old) in (*self.new_names, *self.same):
                message = spoken("--renombra takes OLD=NEW, for a name that no other flag gives.")
                raise BadInput(message, spoken("For example: --renombra web1=bens-web1."))
            self.new_names[name_key(old)] = valid_name(new)
        known = {row["clave"] for row in foreign.rows["nodo"] + foreign.rows["secreto"]}
        for name in (*same, *(text.partition("=")[0] for text in renamings)):
            if name_key(name) not in known:
                message = f"The export has no node or secret called {echo(name)}."
                raise BadInput(message, "Run it without that flag, to see the names in both.")


class Naming:
    """The names here of the other telar's nodes, secrets and sources."""

    def __init__(self, tx: Tx, wishes: Wishes) -> None:
        self.tx = tx
        self.wishes = wishes
        self.renamings: list[Renaming] = []
        self.unsettled: list[tuple[str, str]] = []  # each name, and what has it in each telar

    def _rename(self, kind: str, row: Row, taken: set[str]) -> str:
        """As was asked, or else with the first number that is free."""
        name = self.wishes.new_names.get(row["clave"]) if kind != "fuente" else None
        if name and (name_key(name) in taken or (kind == "secreto" and not is_shell_safe(name))):
            message = f"{row['nombre']} cannot be renamed {name}: that is taken, or will not do."
            raise Conflict(message, spoken("Give --renombra another name."))
        numbered = (f"{row['nombre'][: MAX_NAME - 8]}-{number}" for number in itertools.count(2))
        name = name or next(free for free in numbered if name_key(free) not in taken)
        taken.add(name_key(name))
        self.renamings.append({"tipo": kind, "origen": row["nombre"], "nombre": name})
        return name

    def of_nodes(self, nodes: Sequence[Row]) -> tuple[Ids, dict[int, str]]:
        """Of these nodes, those that are said to be ours; and the new names of any others."""
        ask = "SELECT clave, raiz, tipo FROM nodo"
        ours = {key: (root, kind) for key, root, kind in self.tx.stream(ask)}
        taken = {*ours, *(node["clave"] for node in nodes)}
        same = {}
        names = {}
        for node in nodes:
            root, kind = ours.get(node["clave"], (None, None))
            if node["clave"] in self.wishes.new_names:
                names[node["id"]] = self._rename(node["tipo"], node, taken)
            elif root and node["clave"] in self.wishes.same and kind == node["tipo"]:
                same[node["id"]] = root
            elif root and _is_a_thing(node):
                what = f"a {english(kind)} in both"
                if kind != node["tipo"]:
                    what = f"a {english(node['tipo'])} there, and a {english(kind)} here"
                self.unsettled.append((node["nombre"], what))
            elif root:
                names[node["id"]] = self._rename(node["tipo"], node, taken)
        return same, names

    def of_secrets(self, secrets: Sequence[Row], ours: Collection[str]) -> dict[str, str]:
        """By key, the name of each of these that is not said to be one of `ours`."""
        taken = {*ours, *(secret["clave"] for secret in secrets)}
        names = {}
        for key, secret in {secret["clave"]: secret for secret in secrets}.items():
            if key in self.wishes.new_names:
                names[key] = self._rename("secreto", secret, taken)
            elif key not in ours:
                names[key] = secret["nombre"]
            elif key not in self.wishes.same:
                self.unsettled.append((secret["nombre"], "a secret in both"))
        return names

    def of_sources(self, sources: Iterable[Row], ours: Collection[str]) -> dict[int, str]:
        sources = list(sources)
        taken = {*ours, *(source["clave"] for source in sources)}
        clashing = [source for source in sources if source["clave"] in ours]
        return {source["id"]: self._rename("fuente", source, taken) for source in clashing}

    def refuse_if_unsettled(self) -> None:
        if not self.unsettled:
            return
        names = distinct(name for name, _ in self.unsettled)
        first = names[0]
        raise Conflict(
            "These names are in both telars, so nothing was joined:",
            f"Give each as `{spoken('--mismo')} {shell_word(first)}`, if it is one thing, or as"
            f" `{spoken('--renombra')} {shell_word(f'{first}=NEW')}`,"
            " to call the export's something else.",
            [f"{name}: {what}" for name, what in self.unsettled],
            nombres=names,
        )


def _is_a_thing(node: Row) -> bool:
    """Not the old name of a merged node, nor a resource that only carries imported lessons."""
    is_carrier = node["tipo"] == "recurso" and node["origen"] and node["autor"] in LESSON_IMPORTS
    return node["tipo"] in THINGS and node["raiz"] == node["id"] and not is_carrier
