"""One join, from working out what is the same to storing the rest."""

from collections import defaultdict
from collections.abc import Sequence

from telar import (
    BARRED_DIGITS,
    BLANK,
    COMPLETIONS,
    TABLES,
    Progress,
    Row,
    Tx,
    close_records,
    essence,
    held_error,
    holders,
    index_added,
    name_key,
    refuse_cycles,
    restore_row,
    select_leases,
    settle_around,
    store_states,
    unsettled,
)
from telar_extras.importing.joining import lessons
from telar_extras.importing.joining.foreign import Foreign, Numbering
from telar_extras.importing.joining.heads import Heads
from telar_extras.importing.joining.names import Naming, Wishes
from telar_extras.importing.joining.sameness import Imports, Repositories, same_nodes
from telar_extras.importing.joining.secrets import Secrets
from telar_extras.importing.joining.translation import Translation
from telar_extras.importing.joining.twins import LIKENESSES, Twins

# The tables that need no more than new ids, or a look for twins. Each follows those that it names.
PLAIN_TABLES = (
    "linea", "aviso", "dato", "version", "enlace", "marca", "alias", "rastro", "reserva", "juicio",
    "poda", "medicion", "aprobacion", "foto", "lugar",
)  # fmt: skip
# In these, a row is ours if we have one with the same values in these columns.
UNIQUE = {
    "vocablo": ("predicado", "aspecto"),
    "repositorio": ("clase", "signo", "repo", "nodo"),
    "lectura": ("repo", "ruta", "clase"),  # a file that we follow goes on from our last version
    "fuente": ("clave", "huella"),
}
# A row of these that both telars have ends here too, if it has since ended there.
ENDS_IN_BOTH = ("enlace", "marca", "aviso", "alias", "dato", "poda", "medicion", "aprobacion")
# But whether a node of ours is in use is for this telar to say.
OUR_SAY = ("retirado", "archivado", "fusionado")


class Join:
    def __init__(self, tx: Tx, foreign: Foreign, wishes: Wishes, keys: Sequence[bytes]) -> None:
        """Work out every id and name, or refuse. Nothing is stored yet."""
        self.tx = tx
        self.foreign = foreign
        self.numbering = numbering = Numbering(tx, foreign)
        self.repositories = Repositories(tx, foreign)
        self.imports = Imports(tx, foreign, self.repositories)
        self.naming = Naming(tx, wishes)
        self.translation = Translation(tx, numbering, self.repositories.keys)
        self.found_same = same_nodes(
            self.imports, numbering.unknown("nodo"), self.repositories.resources()
        )
        numbering.ids["nodo"] |= self.found_same
        self.said_same, names = self.naming.of_nodes(numbering.unknown("nodo"))
        numbering.ids["nodo"] |= self.said_same
        self.secrets = Secrets(tx, numbering, self.naming, keys)
        self.naming.refuse_if_unsettled()
        self._number_all()
        self.heads = Heads(tx, numbering, self.translation, names)
        self.same_lessons = 0
        self.edited: set[int] = set()  # our nodes that take their text
        self._leases = select_leases(tx, "r.baja IS NULL")
        self._barred = set(tx.column("SELECT valor FROM rastro WHERE clase = 'tachada'"))

    # Numbering

    def _number_all(self) -> None:
        numbering = self.numbering
        shared = set(numbering.ids["nodo"].values())
        for table in ("cambio", "nodo"):
            for row in numbering.unknown(table):
                numbering.add(table, row)
        self._number_sources()
        for table in PLAIN_TABLES:
            self._number(table, shared)
        for table in ("vocablo", "repositorio", "lectura"):
            self._number_unique(table)
        self.secrets.number()
        for row in numbering.unknown("consulta"):
            if row["secreto"] in numbering.ids["secreto"]:
                numbering.add("consulta", row)

    def _number(self, table: str, shared: set[int]) -> None:
        ids = self.numbering.ids
        twins = Twins(self.tx, table, shared) if table in LIKENESSES and shared else None
        for row in self.numbering.unknown(table):
            twin = None
            if twins and ids["nodo"][row[twins.likeness.owner]] in shared:
                twin = twins.of(self._comparable(table, row), row["alta"] in self.foreign.imports)
            if twin:
                ids[table][row["id"]] = twin
            else:
                self.numbering.add(table, row)

    def _comparable(self, table: str, row: Row) -> Row:
        """A row with our ids. A fact's may name facts that have none yet, and are not compared."""
        return self.translation.with_our_ids(table, row | {"leccion": None, "contradice": None})

    def _number_unique(self, table: str) -> None:
        def key_of(row: Row) -> tuple[object, ...]:
            return tuple(row.get(column, "") for column in UNIQUE[table])

        listing = f"SELECT id, {', '.join(UNIQUE[table])} FROM {table}"
        ours = {key_of(row): row["id"] for row in self.tx.rows(listing)}
        for row in self.numbering.unknown(table):
            compared = row if table == "fuente" else self.translation.with_our_ids(table, row)
            if own := ours.get(key_of(compared)):
                self.numbering.ids[table][row["id"]] = own
            else:
                self.numbering.add(table, row)

    def _number_sources(self) -> None:
        """Identical sources are of one family, and so count once."""
        self._number_unique("fuente")
        ours = self.tx.rows("SELECT clave, huella, familia FROM fuente")
        new = self.numbering.new_rows("fuente")
        self._source_names = self.naming.of_sources(new, {row["clave"] for row in ours})
        family_of = {row["huella"]: row["familia"] for row in ours}
        identical = [row for row in self.foreign.rows["fuente"] if row["huella"] in family_of]
        self._families = {row["familia"]: family_of[row["huella"]] for row in identical}

    # Storing

    @property
    def row_count(self) -> int:
        return sum(len(self.numbering.new_ids(table)) for table in TABLES)

    def _is_our_say(self, table: str, row: Row) -> bool:
        return table == "marca" and row["clase"] in OUR_SAY and row["nodo"] in self.heads.shared

    def _as_stored(self, table: str, theirs: Row, is_simulated: bool) -> Row:
        row = self.translation.row(table, theirs)
        if table == "nodo":
            return self.heads.new_node(theirs, row) | {"origen": self.imports.free_origin(theirs)}
        if table == "secreto":
            return self.secrets.sealed(theirs, row, is_simulated)
        if table == "reserva":
            return self._ended_lease(row)
        if table == "fuente":
            name = self._source_names.get(theirs["id"]) or row["nombre"]
            family = self._families.get(theirs["familia"], row["familia"])
            return row | {"nombre": name, "clave": name_key(name), "familia": family}
        if table == "dato" and row["predicado"] == "leccion":
            return self._lesson(row)
        if table == "medicion" and theirs["regla"] in self.heads.shared:  # its versions are ours
            return row | {"baja": row["baja"] or self.tx.change}
        if self._is_our_say(table, theirs) and not row["baja"]:
            if row["clase"] != "archivado":
                name = self.heads.shared[theirs["nodo"]].nombre
                self.tx.warn(f"{name} is retired or merged in the export, and stays in use here.")
            return row | {"baja": self.tx.change}
        return row

    def _ended_lease(self, row: Row) -> Row:
        """A session's lease is its last, so none may follow one that is open here."""
        if any(lease.sesion == row["sesion"] for lease in self._leases):
            row["sesion"] = f"{row['sesion'][:190]} (joined)"
        return row | {"reglas": "{}", "baja": row["baja"] or self.tx.change}

    def _lesson(self, row: Row) -> Row:
        """One that was blanked here comes blanked."""
        if essence(row["valor"])[:BARRED_DIGITS] in self._barred:
            row |= {"valor": BLANK, "cita": None, "baja": row["baja"] or self.tx.change}
        return row | {"esencia": essence(row["valor"])}

    def _make_way(self) -> None:
        """Refuse to touch a job that is held here, and end any lapsed lease on one."""
        touched = set()
        for row in self.numbering.new_rows("reserva") + self.numbering.new_rows("marca"):
            touched.add(self.numbering.ids["nodo"][row["nodo"]])
        for job in self.heads.shared.values():
            if job.id in touched and job.id in holders(self.tx):
                error = held_error(self.tx, job, holders(self.tx)[job.id])
                error.message += " It was worked on in the export too, so nothing was joined."
                raise error
        close_records(self.tx, "reserva", [own.id for own in self._leases if own.nodo in touched])

    def _share_endings(self) -> None:
        ids = self.numbering.ids
        for table in ENDS_IN_BOTH:
            by_change = defaultdict(list)
            for row in self.foreign.rows[table]:
                has_ended_since = row["baja"] and self.numbering.is_new("cambio", row["baja"])
                is_ours = not self.numbering.is_new(table, row["id"])
                if has_ended_since and is_ours and not self._is_our_say(table, row):
                    by_change[ids["cambio"][row["baja"]]].append(ids[table][row["id"]])
            for change, numbers in by_change.items():
                close_records(self.tx, table, numbers, change)

    def _store_rows(self, progress: Progress, is_simulated: bool) -> None:
        tx = self.tx
        total = self.row_count
        done = 0
        for table in TABLES:
            if table == "version":
                rows = self.heads.version_rows()
            else:
                new = self.numbering.new_rows(table)
                rows = (self._as_stored(table, row, is_simulated) for row in new)
            for row in rows:
                restore_row(tx, table, row)
                done += 1
                progress(done, 2 * total)
            if table == "cambio":  # this opens the join's own change, which follows theirs
                self._make_way()
        for key, kin in self.repositories.new_kin():
            kinship = {"clase": "pariente", "signo": kin, "repo": key, "alta": tx.change}
            restore_row(tx, "repositorio", {"id": tx.next_id("repositorio"), **kinship})

    def store(self, progress: Progress, is_simulated: bool) -> None:
        tx = self.tx
        numbering = self.numbering
        self._store_rows(progress, is_simulated)
        self._share_endings()
        for complete in COMPLETIONS:
            complete(tx)
        self.same_lessons = lessons.unite(tx, numbering, self.translation.our_lessons)
        self.edited = self.heads.settle_versions(keeping_ours=set(self.said_same))
        shared = [node.id for node in self.heads.shared.values()]
        shared_jobs = self.heads.settle_jobs()
        refuse_cycles(tx, shared)
        settle_around(tx, shared_jobs, "another telar was joined")
        progress(3, 5)
        nodes = numbering.new_rows("nodo")
        jobs = [numbering.ids["nodo"][row["id"]] for row in nodes if row["tipo"] == "trabajo"]
        store_states(tx, [change.after for change in unsettled(tx, jobs)])
        progress(7, 10)
        index_added(tx, numbering.first_new, shared)
        numbering.record()
