"""`owod gc`: what no named snapshot, running job or unfinished run needs."""

from typing import NamedTuple

from data_catalog.holds import GC, PREPARE, held, holding, holds
from data_catalog.pins import read_pins
from data_catalog.store import Store
from data_catalog.verify import indexed_shards, named_shards, stored_shards


class Garbage(NamedTuple):
    snapshots: list[str]
    files: dict[str, int]  # relative to the catalog, with their sizes in bytes
    spared: list[str]  # snapshots with no name, which a job or a reader may be using
    preparing: bool  # if so there is no garbage, since that run may take up any shard
    pinned: tuple[
        tuple[str, str], ...
    ] = ()  # a snapshot, and the `run.json` of a run that needs it


def find_garbage(store: Store) -> Garbage:
    store.snapshot()
    busy = held(store.root)
    if PREPARE in busy:
        return Garbage([], {}, [], preparing=True)
    named, ids = set(store.names().values()), set(store.ids())
    # After the holds: a run writes its pin before it releases its hold.
    pins = [p for p in read_pins(store.root).values() if p.is_active(store.root)]
    pinned = sorted({(pin.snapshot, pin.record_file) for pin in pins if pin.snapshot in ids})
    kept_ids = named | (busy & ids) | {identity for identity, _ in pinned}
    kept = [store.snapshot(identity) for identity in kept_ids]
    needed = {path for s in kept for path in named_shards(s) | indexed_shards(store, s)}
    # No snapshot points at captions or nouns in `work`, but the next prepare starts from them.
    reused = {folder for snapshot in kept for folder in snapshot.work}
    files = {
        path: size
        for path, size in stored_shards(store, partial=True).items()
        if path not in needed
        and not (path.endswith(".parquet") and path.rpartition("/")[0] in reused)
    }
    return Garbage(sorted(ids - kept_ids), files, sorted((busy & ids) - named), False, (*pinned,))


def delete_garbage(store: Store, shown: Garbage) -> Garbage:
    """Delete, and return, as much of `shown` as is still garbage."""
    with holding(store.root, GC):
        found = find_garbage(store)
        if not set(found.snapshots) <= set(shown.snapshots):
            # One that was not shown has to stay, and it may need any of the files.
            return found._replace(snapshots=[], files={})
        files = {path: size for path, size in found.files.items() if path in shown.files}
        # Manifests first, so that no snapshot is ever listed without its shards.
        doomed = [*map(store.manifest, found.snapshots), *(store.root / path for path in files)]
        doomed += [store.root / "holds" / n for n, live in holds(store.root).items() if not live]
        pins = read_pins(store.root)
        doomed += [store.root / path for path in pins if pins[path].snapshot in found.snapshots]
        for place in doomed:
            place.unlink(missing_ok=True)
        return found._replace(files=files)
