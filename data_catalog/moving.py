"""Finding a dataset that has moved together with its catalog."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from schemas.locations import Location, is_remote
from schemas.snapshot import Snapshot


class Move(NamedTuple):
    """Paths that started with `old` now start with `new`. Both end in a separator."""

    old: str
    new: str

    def of_setting(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.of_setting(item) for item in value]
        if isinstance(value, str) and f"{value}{os.sep}".startswith(self.old):
            return os.path.normpath(self.new + value[len(self.old) :])
        return value

    def of_images(self, images: pa.Table) -> pa.Table:
        paths = images["path"]
        moved = pc.utf8_replace_slice(paths, 0, len(self.old), self.new)
        paths = pc.if_else(pc.starts_with(paths, self.old), moved, paths)
        return images.set_column(images.column_names.index("path"), "path", paths)


def find_move(snapshot: Snapshot, root: Location) -> Move | None:
    """Only if a dataset is gone from its place, and stands where it stood from the catalog."""
    if not snapshot.home or is_remote(snapshot.home) or not isinstance(root, Path):
        return None
    gone = [d for d in snapshot.settings["datasets"] if not (is_remote(d) or Path(d).exists())]
    if not gone:
        return None
    shared = os.path.commonpath([snapshot.home, *gone])
    now = (root.resolve() / os.path.relpath(shared, snapshot.home)).resolve()
    move = Move(*(str(folder).rstrip(os.sep) + os.sep for folder in (shared, now)))
    return move if all(Path(dataset).exists() for dataset in move.of_setting(gone)) else None
