"""How unfinished runs tell `gc` which snapshots they need to resume.

A pin is a file, `pins/KEY.json`. Unlike a hold it outlives its process: it counts until its run
finishes, or until the run's directory is deleted.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from data_catalog.files import digest_json, read_manifest, write_json
from schemas.errors import CatalogError, OwodError, first_line
from schemas.locations import Location, files_in
from schemas.progress import note


class Pin(BaseModel, frozen=True):
    format: int = 1
    snapshot: str
    host: str
    record_file: str  # the absolute path of the run's `run.json`
    relative_record_file: str | None  # from a local catalog, since both may move together

    def is_active(self, root: Location) -> bool:
        """A run on another host may exist although this host cannot see it."""
        paths = [Path(self.record_file)]
        if self.relative_record_file and isinstance(root, Path):
            paths.append(root / self.relative_record_file)
        return self.host != socket.gethostname() or not all(map(_is_absent, paths))


@contextmanager
def pin_snapshot(
    root: Location, snapshot: str, output_directory: Path, record_file: Path
) -> Iterator[None]:
    """Only a block that completes removes its pin. Each `output_directory` has one."""
    record_file, host = record_file.resolve(), socket.gethostname()
    relative = os.path.relpath(record_file, root.resolve()) if isinstance(root, Path) else None
    pin = Pin(
        snapshot=snapshot, host=host, record_file=str(record_file), relative_record_file=relative
    )
    pin_file = root / "pins" / f"{digest_json(str(output_directory.resolve()))}.json"
    try:
        write_json(pin_file, pin.model_dump())
    except OSError as error:
        note(f"`owod gc` cannot know that this run needs snapshot {snapshot}: {first_line(error)}")
    yield
    with suppress(OSError):
        pin_file.unlink(missing_ok=True)


def read_pins(root: Location) -> dict[str, Pin]:
    """By their paths relative to the catalog."""
    pins = {}
    for path in (f"pins/{name}" for name in files_in(root / "pins") if name.endswith(".json")):
        try:
            pins[path] = read_manifest(root / path, Pin, "pin", CatalogError)
        except OwodError:
            if (root / path).exists():  # otherwise its run has just finished
                raise
    return pins


def _is_absent(path: Path) -> bool:
    """False for a path in another user's directory, which raises `PermissionError`."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False
