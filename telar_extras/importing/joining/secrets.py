"""The other telar's secrets: encrypted again with this vault's key, or named and left."""

import contextlib
import os
from collections.abc import Sequence

from telar import (
    KEY_REMEDY,
    Row,
    TelarError,
    Tx,
    cipher,
    first_of,
    has_key,
    key_at_hand,
    key_id,
    name_key,
    seal,
    spoken,
    suggest,
    unseal,
    vault_id,
    vault_key,
    warn_if_written,
)
from telar_extras.importing.joining.foreign import Numbering
from telar_extras.importing.joining.names import Naming


class Secrets:
    def __init__(self, tx: Tx, numbering: Numbering, naming: Naming, keys: Sequence[bytes]) -> None:
        """`keys` were given for the export. One that this machine has already will do too."""
        self.tx = tx
        self.numbering = numbering
        rows = numbering.foreign.rows
        wanted = first_of(row["huella"] for row in rows["llave"] if not row["baja"]) or ""
        self.key = first_of(key for key in keys if key_id(key) == wanted) or key_at_hand(wanted)
        if keys and wanted and not self.key:
            message = f"That is not the key of the export's vault, which has the id {wanted}."
            raise TelarError(message, "Give the key file of the machine that made the export.")
        latest = tx.rows("SELECT * FROM secreto ORDER BY version")
        by_id = {row["id"]: row["clave"] for row in latest}
        self.ours = {row["clave"]: row for row in latest}  # the last version of each
        # Some version of each of these came before, under the name that it has here.
        known = numbering.ids["secreto"]
        self.joined = {
            row["clave"]: by_id[known[row["id"]]] for row in rows["secreto"] if row["id"] in known
        }
        others = [row for row in rows["secreto"] if row["clave"] not in self.joined]
        self.names = naming.of_secrets(others, self.ours)
        self.values: dict[int, bytes] = {}
        self.brought: list[str] = []
        self.left: list[str] = []
        self.remedies: list[str] = []  # for those

    def _value_of(self, secret: Row) -> bytes | None:
        with contextlib.suppress(TelarError):  # it may be under a key that was given up as lost
            return unseal(cipher(self.key), secret) if self.key else None
        return None

    def number(self) -> None:
        """Give an id to each version that can come. One that we have keeps our value."""
        our_id = vault_id(self.tx)
        can_seal = our_id is None or has_key(our_id)
        for secret in self.numbering.unknown("secreto"):
            value = self._value_of(secret) if can_seal else None
            name = self.names.get(secret["clave"])
            if name is None:
                own = self.ours[self.joined.get(secret["clave"], secret["clave"])]
                self.numbering.ids["secreto"][secret["id"]] = own["id"]
                self._compare(secret, value, own)
            elif value is not None:
                self.numbering.add("secreto", secret)
                self.values[secret["id"]] = value
            if name and not secret["baja"]:
                (self.left if value is None else self.brought).append(name)
        if self.left and not self.key:
            self.remedies.append(spoken("Add --clave FILE, the key file of the export's machine."))
        if self.left and not can_seal:
            self.remedies.append(
                f"Get this vault's key, which joins any that you have. {KEY_REMEDY}"
            )

    def _compare(self, secret: Row, value: bytes | None, own: Row) -> None:
        if secret["baja"] or value is None:
            return
        if own["baja"] or value != unseal(cipher(vault_key(self.tx)), own):
            replacing = suggest("boveda guardar", own["nombre"], reemplaza=True)
            self.tx.warn(
                f"The secret {own['nombre']} has another value in the export. This telar's stays;"
                f" {replacing} changes it."
            )

    def sealed(self, secret: Row, row: Row, is_simulated: bool) -> Row:
        """A version as it is stored here. `row` is the same, with our ids."""
        name = self.names[secret["clave"]]
        value = self.values[secret["id"]]
        if not secret["baja"]:
            warn_if_written(self.tx, name, value.strip().decode(errors="replace"))
        key = os.urandom(32) if is_simulated else vault_key(self.tx, create=True)
        row = row | {"nombre": name, "clave": name_key(name)}
        return row | {"cifrado": seal(cipher(key), row, value)}
