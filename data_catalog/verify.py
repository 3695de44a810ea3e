"""`owod verify`: every shard against the digest that its snapshots name."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from itertools import compress
from typing import NamedTuple

from data_catalog.shards import DAMAGE_REPORT, SHARD_NAME
from data_catalog.store import Store
from schemas.errors import DamagedShardError
from schemas.locations import files_in
from schemas.progress import progress
from schemas.snapshot import Snapshot

_INDEXES = ("features", "regions")  # tables whose rows point into other shards


class Fault(NamedTuple):
    path: str  # relative to the catalog
    problem: str  # `missing` or `changed`
    snapshots: list[str]  # those that need it


class Verified(NamedTuple):
    shards: int
    faults: list[Fault]


def verify(store: Store) -> Verified:
    if not store.ids():
        store.snapshot()  # says that there is no catalog
    snapshots, users = store.snapshots(), defaultdict(list)
    for snapshot in snapshots:
        for path in named_shards(snapshot):
            users[path].append(snapshot.id)
        with suppress(DamagedShardError):  # the index itself is then reported
            for path in indexed_shards(store, snapshot):
                users[path].append(snapshot.id)
    present, faults = stored_shards(store), []
    paths = sorted(users.keys() | present.keys())
    with ThreadPoolExecutor() as pool, progress("verify", len(paths), "shards") as bar:
        for path, problem in zip(paths, pool.map(store.fault, paths), strict=True):
            # What `gc` deletes meanwhile is not damage.
            needing = [i for i in users[path] if problem and store.manifest(i).exists()]
            if problem and (needing or problem == "changed"):
                faults.append(Fault(path, problem, needing))
            bar.update()
    if faults:
        store.extend_damage_report(fault.path for fault in faults)
    wanted = {*store.ids(), *store.names().values()} - {s.id for s in store.snapshots()}
    for identity in sorted(wanted):
        problem = "changed" if store.manifest(identity).exists() else "missing"
        faults.append(Fault(f"snapshots/{identity}.json", problem, [identity]))
    return Verified(len(paths), faults)


def named_shards(snapshot: Snapshot) -> set[str]:
    tables = (shard.path for shards in snapshot.tables.values() for shard in shards)
    return {*tables, *snapshot.fits.values()}


def indexed_shards(store: Store, snapshot: Snapshot) -> set[str]:
    indexes = (shard.path for name in _INDEXES for shard in snapshot.tables.get(name, []))
    return {p for index in indexes for p in store.read(index)["shard"].unique().to_pylist()}


def stored_shards(store: Store, partial: bool = False) -> dict[str, int]:
    """With their sizes. `partial` adds the files that killed writers left."""
    return {
        f"{top}/{name}": info.size
        for top in ("tables", "work")
        for name, info in files_in(store.root / top, recursive=True).items()
        if SHARD_NAME.fullmatch(info.base_name)
        or (partial and fnmatch(info.base_name, ".*.partial"))
    }


def find_reported_damage(store: Store, directory: str) -> set[str]:
    """The damaged shards in `directory`, if the damage report names any shard there.

    All of them are checked, because a job stops at the first damaged shard that it reads.
    """
    if not any(path.startswith(f"{directory}/") for path in store.read_damage_report()):
        return set()
    paths = store.listed(directory)
    with ThreadPoolExecutor() as pool:
        return set(compress(paths, pool.map(store.fault, paths)))


def discard_damage(store: Store, suspects: set[str]) -> None:
    """Once their rows are rebuilt. A shard that was rebuilt to the same bytes is whole again."""
    reported = store.read_damage_report()
    for path in suspects | (reported and reported & stored_shards(store).keys()):
        if store.fault(path):
            (store.root / path).unlink(missing_ok=True)
    (store.root / DAMAGE_REPORT).unlink(missing_ok=True)
