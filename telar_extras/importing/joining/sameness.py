"""What in the other telar is surely something that this one has: a repository, or a node."""

from collections.abc import Iterable, Mapping

from telar import Row, Tx, chunks, digest, first_of, grouped, name_key, present, repository_name
from telar_extras.importing.joining.foreign import Foreign, Ids
from telar_extras.importing.shelf import carrier_origin


class Signs:
    """The rows of table `repositorio` that one repository has."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.rows = [row for row in rows if not row.get("baja")]
        self.roots = self._of("raiz", "")  # an earlier release gave a sign no class
        self.remotes = self._of("remoto")
        self.clones = self._of("clon")
        self.names = {repository_name(row.get("nombre") or "").casefold() for row in self.rows}
        self.names.discard(repository_name(""))
        self.resource = first_of(present(row["nodo"] for row in reversed(self.rows)))

    def _of(self, *kinds: str) -> set[str]:
        return set(present(row["signo"] for row in self.rows if row.get("clase", "") in kinds))

    def is_surely(self, other: "Signs") -> bool:
        return bool(self.clones & other.clones or self.remotes & other.remotes)

    def is_clone_of(self, other: "Signs") -> bool:
        """By the rule for a new clone: see `repository`."""
        are_told_apart = self.remotes and other.remotes and not self.names & other.names
        return bool(self.roots & other.roots) and not are_told_apart


def _signs_by_key(rows: Iterable[Row]) -> dict[str, Signs]:
    return {key: Signs(own) for key, own in grouped(rows, lambda row: str(row["repo"])).items()}


class Repositories:
    """The key here of each of the other telar's repositories."""

    def __init__(self, tx: Tx, foreign: Foreign) -> None:
        self.ours = _signs_by_key(tx.rows("SELECT * FROM repositorio ORDER BY id"))
        self.theirs = _signs_by_key(foreign.rows["repositorio"])
        self.keys = {key: self._key_for(key, signs) for key, signs in self.theirs.items()}

    def _key_for(self, key: str, signs: Signs) -> str:
        ours = sorted(self.ours, key=lambda own: own != key)
        same = [own for own in ours if signs.is_surely(self.ours[own])]
        same += [own for own in ours if signs.is_clone_of(self.ours[own])]
        if same:
            return same[0]
        return digest(f"{key} {sorted(signs.remotes)}") if key in self.ours else key

    def new_kin(self) -> list[tuple[str, str]]:
        """Each repository that is new here, with each of ours that has its first commit."""
        pairs = []
        for key, signs in self.theirs.items():
            if self.keys[key] not in self.ours:
                kin = [own for own in self.ours if signs.roots & self.ours[own].roots]
                pairs += [(self.keys[key], own) for own in kin]
        return pairs

    def resources(self) -> Ids:
        """Where both telars made a resource of one repository, ours by theirs."""
        same = {}
        for key, signs in self.theirs.items():
            own = self.ours.get(self.keys[key])
            if signs.resource and own and own.resource:
                same[signs.resource] = own.resource
        return same

    def origin_here(self, node: Row) -> str | None:
        """A node's `origen`. That of a repository's carrier of lessons is made from its key."""
        if node["tipo"] == "recurso":
            for there, here in self.keys.items():
                if node["origen"] == carrier_origin(there):
                    return carrier_origin(here)
        origin: str | None = node["origen"]
        return origin


class Imports:
    """Which of the other telar's nodes were imported from the same source as one of ours."""

    def __init__(self, tx: Tx, foreign: Foreign, repositories: Repositories) -> None:
        self.repositories = repositories
        self.first_titles = {
            row["nodo"]: row["titulo"] for row in foreign.rows["version"] if row["numero"] == 1
        }
        ask = """SELECT n.id, n.origen, n.tipo, n.creado, n.repo, v.titulo FROM nodo n
            STRAIGHT_JOIN version v ON v.nodo = n.id AND v.numero = 1 WHERE n.origen IN %s"""
        self.ours: dict[str, Row] = {}
        for origins in chunks(present(map(repositories.origin_here, foreign.nodes.values())), 5000):
            self.ours |= {row["origen"]: row for row in tx.rows(ask, origins)}

    def twin_of(self, node: Row) -> int | None:
        """Two lists may give one id by chance, so a job's title or its date must agree too."""
        own = self.ours.get(self.repositories.origin_here(node) or "")
        if own is None or own["tipo"] != node["tipo"]:
            return None
        repos = present([own["repo"], self.repositories.keys.get(node.get("repo") or "")])
        has_its_title = name_key(own["titulo"]) == name_key(self.first_titles[node["id"]])
        agrees = has_its_title or own["creado"] == node["creado"] or node["tipo"] == "recurso"
        return int(own["id"]) if agrees and len(set(repos)) < 2 else None

    def free_origin(self, node: Row) -> str | None:
        """For a node that is new here. No two nodes may have one."""
        origin = self.repositories.origin_here(node)
        return None if origin in self.ours else origin


def same_nodes(imports: Imports, unknown: Iterable[Row], resources: Mapping[int, int]) -> Ids:
    same = {}
    for node in unknown:
        if twin := resources.get(node["id"]) or imports.twin_of(node):
            same[node["id"]] = twin
    return same
