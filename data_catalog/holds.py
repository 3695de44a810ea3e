"""How running jobs and `gc` tell each other what they are doing, on storage that has no locks.

A hold is an empty file, `holds/WHAT.OWNER`, that its job rewrites every few seconds. WHAT is a
snapshot's id, `prepare` or `gc`. The last two each write their own before looking for the other's,
so at least one of them sees the other.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread
from uuid import uuid4

from data_catalog.files import write_bytes
from schemas.locations import Location, files_in
from schemas.progress import note

PREPARE, GC = "prepare", "gc"
LASTS_MINUTES = 15  # after a job is killed
_GC_LASTS_MINUTES = 2  # shorter, because a prepare waits for it
_RENEW_SECONDS = 15


@contextmanager
def holding(root: Location, what: str) -> Iterator[None]:
    file, ended, existed = root / "holds" / f"{what}.{uuid4().hex}", Event(), root.exists()

    def renew() -> None:
        while not ended.wait(_RENEW_SECONDS):
            with suppress(OSError):
                write_bytes(file, b"")

    # A reader may have no right to write, and then goes without.
    with suppress(*[OSError] * (what not in (PREPARE, GC))):
        write_bytes(file, b"")
    renewing = Thread(target=renew, daemon=True)
    renewing.start()
    try:
        if what == PREPARE and GC in held(root):
            note("Waiting for `owod gc` to finish.")
            while GC in held(root):
                time.sleep(0.5)
        yield
    finally:
        ended.set()
        renewing.join()
        with suppress(OSError):
            file.unlink(missing_ok=True)
            # A first prepare that is refused leaves no folder behind.
            if isinstance(root, Path) and not existed and [*root.iterdir()] == [file.parent]:
                (root / "holds").rmdir()
                root.rmdir()


def hold_briefly(root: Location, snapshot: str) -> None:
    write_bytes(root / "holds" / f"{snapshot}.replaced", b"")


def held(root: Location) -> set[str]:
    return {name.partition(".")[0] for name, live in holds(root).items() if live}


def holds(root: Location) -> dict[str, bool]:
    """Each file in `holds`, and whether it still counts."""
    return {
        name: time.time() - info.mtime_ns / 1e9
        < 60 * (_GC_LASTS_MINUTES if name.startswith(GC) else LASTS_MINUTES)
        for name, info in files_in(root / "holds").items()
    }
