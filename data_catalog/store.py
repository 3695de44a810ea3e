"""A catalog in storage: its shards, and the snapshots that list them.

tables/TABLE/DIGEST.parquet       rows of a snapshot's table
work/STAGE/RECIPE/DIGEST.parquet  model outputs, shared by all snapshots
snapshots/ID.json                 manifests
names/NAME                        a snapshot's id; `latest` is replaced last, which publishes
holds/                            what running jobs need
"""

import re
from collections.abc import Collection
from datetime import UTC, datetime

from data_catalog.files import digest_json, read_manifest, write_bytes, write_json
from data_catalog.holds import hold_briefly
from data_catalog.outputs import require_no_foreign_entries
from data_catalog.shards import SHARD_NAME, Shards
from schemas.errors import CatalogError, NewerFormatError, OutputError, OwodError
from schemas.locations import Location, files_in, list_entry_names
from schemas.prepare_settings import SNAPSHOT_NAME
from schemas.snapshot import Snapshot

LATEST, PREVIOUS = "latest", "previous"
_ID_CHARACTERS = 12
_ID_PATTERN = f"[0-9a-f]{{{_ID_CHARACTERS}}}"
_DIRECTORIES = ("tables", "work", "snapshots", "names", "holds")
# What an interrupted first `prepare` leaves in those directories.
_UNPUBLISHED_FILE = re.compile(
    rf"(tables|work)/.+/{SHARD_NAME.pattern}|work/(photo-digests\.parquet|damaged\.txt)"
    r"|holds/\w+\.[0-9a-f]{32}|.+/\.[0-9a-f]{32}\.partial"
)


class Store(Shards):
    def require_catalog_or_empty(self, allow: Collection[str] = ()) -> None:
        """Raise unless `root` is a catalog, is absent, or has only the entries named in `allow`."""
        if self.root.is_file():
            raise OutputError(f"--catalog {self.root} is a file. Give a directory.")
        if self._is_published():
            return
        names = list_entry_names(self.root)
        for directory in _DIRECTORIES:
            if directory in names and not (self.root / directory).is_file():
                names.remove(directory)
                paths = (f"{directory}/{n}" for n in files_in(self.root / directory, True))
                names += [path for path in paths if not _UNPUBLISHED_FILE.fullmatch(path)]
        if not self._is_published():  # a concurrent `prepare` may have finished meanwhile
            require_no_foreign_entries(self.root, names, "--catalog", allow)

    def _is_published(self) -> bool:
        """Either file is enough, since the other may be the damage that `prepare` repairs."""
        latest = self.root / "names" / LATEST
        if latest.is_file() and re.fullmatch(_ID_PATTERN.encode(), latest.read_bytes().strip()):
            return True
        return (self.root / "snapshots").is_dir() and bool(self.ids())

    def publish(self, draft: Snapshot, name: str | None) -> Snapshot:
        content = draft.model_dump(mode="json", exclude={"id", "created", "home"})
        identity = digest_json(content)[:_ID_CHARACTERS]
        if not self._intact(identity):
            created = datetime.now(UTC).isoformat(timespec="milliseconds")
            facts = {"id": identity, "created": created, "home": str(self.root.resolve())}
            write_json(self.manifest(identity), facts | content)
        names = self.names()
        moves = {name: identity} if name else {}
        if names.get(LATEST, identity) != identity:
            moves[PREVIOUS] = names[LATEST]
        for label, target in {**moves, LATEST: identity}.items():
            if names.get(label) != target:
                if label in names:  # someone may still be reading it
                    hold_briefly(self.root, names[label])
                write_bytes(self.root / "names" / label, target.encode())
        return self._load(identity)

    def names(self) -> dict[str, str]:
        folder = self.root / "names"
        listed = (name for name in files_in(folder) if re.match(SNAPSHOT_NAME, name))
        return {name: (folder / name).read_bytes().decode().strip() for name in listed}

    def latest(self) -> Snapshot | None:
        identity = self.names().get(LATEST)
        return self._intact(identity) if identity else None

    def snapshot(self, reference: str | None = None) -> Snapshot:
        """By name, id or the start of an id. The default is the latest."""
        names = self.names() if self.root.is_dir() else {}
        if LATEST not in names:
            raise CatalogError(
                f"There is no catalog at {self.root}. Check the path, or make one with "
                "`owod prepare DATASET --catalog DIR --split SPLIT`."
            )
        reference = reference or LATEST
        if reference in names:
            return self._load(names[reference])
        found = [identity for identity in self.ids() if identity.startswith(reference)]
        if len(found) != 1:
            raise CatalogError(
                f"{reference!r} names {len(found) or 'no'} snapshots in {self.root}. "
                "`owod status` lists them."
            )
        return self._load(found[0])

    def snapshots(self) -> list[Snapshot]:
        """Oldest first, without any that is damaged, or that `gc` has just deleted."""
        return sorted(filter(None, map(self._intact, self.ids())), key=lambda s: s.created)

    def ids(self) -> list[str]:
        names = files_in(self.root / "snapshots")
        return [name[:-5] for name in names if re.fullmatch(rf"{_ID_PATTERN}\.json", name)]

    def manifest(self, identity: str) -> Location:
        return self.root / "snapshots" / f"{identity}.json"

    def _intact(self, identity: str) -> Snapshot | None:
        try:
            return self._load(identity)
        except NewerFormatError:
            raise
        except OwodError:
            if self.manifest(identity).exists():
                self.manifest(identity).read_bytes()  # a fault of the storage is not damage
            return None

    def _load(self, identity: str) -> Snapshot:
        return read_manifest(self.manifest(identity), Snapshot, "catalog", CatalogError)
