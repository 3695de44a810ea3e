"""The rule for output paths: write to a new or empty location, or over this command's own files.

A hidden ledger in the output's directory has one line per written file: a digest of the command,
the file's name and its content. A file that was edited or replaced since matches no line. Each line
is appended before its file is renamed into position, so an interrupted command can be repeated.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from threading import Lock
from typing import BinaryIO

from data_catalog.files import (
    atomic_write,
    digest_bytes,
    digest_file,
    digest_json,
    encode_json,
    require_local,
)
from schemas.errors import OutputError, examples

LEDGER_NAME = ".owod-outputs"
_SYSTEM_NAMES = {"lost+found", "Thumbs.db", "desktop.ini"}


def require_empty_directory(path: Path, option: str = "--out", allow: Collection[str] = ()) -> None:
    """Raise unless `path` is absent or has only hidden entries and those named in `allow`."""
    _require_writable_directory(path, option)
    if path.exists():
        names = (entry.name for entry in path.iterdir())
        require_no_foreign_entries(path, names, option, allow)


def require_no_foreign_entries(
    location: object, names: Iterable[str], option: str, allow: Collection[str] = ()
) -> None:
    """`require_empty_directory` for a directory that is already listed, such as an S3 prefix."""
    ignored = {*_SYSTEM_NAMES, *allow}
    if foreign := sorted({name for name in names if name[0] != "." and name not in ignored}):
        raise OutputError(
            f"{option} {location} is not empty: it contains {examples(foreign, 3)}, which this "
            f"command did not write. Give {option} a new or empty directory."
        )


class _TrackedDirectory:
    """Writes files under `path`, and records them in its ledger. Safe to share between threads."""

    def __init__(self, path: Path, command: str, option: str) -> None:
        _require_writable_directory(path, option)
        self.path, self._command, self._option = path, command, option
        self._ledger, self._lock = path / LEDGER_NAME, Lock()
        self._entries = set(self._ledger.read_bytes().split() if self._ledger.exists() else ())

    def is_own_file(self, name: str) -> bool:
        """Whether this command wrote the current content of `name`."""
        file = self.path / name
        return file.is_file() and self._encode_entry(name, digest_file(file)) in self._entries

    def check_files(self, names: Iterable[str]) -> None:
        """Raise if writing any of `names` would destroy data that this command did not write."""
        for name in names:
            file = self.path / name
            is_empty = file.is_file() and not file.stat().st_size
            if file.exists(follow_symlinks=False) and not is_empty and not self.is_own_file(name):
                raise OutputError(
                    f"{file} exists, and `owod {self._command}` did not write it, or it was "
                    f"modified since. Move or delete it, or choose another {self._option}."
                )

    @contextmanager
    def open_file(self, name: str) -> Iterator[BinaryIO]:
        """Write `name` atomically."""
        with atomic_write(self.path / name) as stream:
            yield stream
            stream.flush()
            self._record_file(name, digest_file(stream.name))

    def write_bytes(self, name: str, content: bytes, fsync: bool = True) -> None:
        with atomic_write(self.path / name, fsync) as stream:
            stream.write(content)
            self._record_file(name, digest_bytes(content))

    def write_json(self, name: str, value: object) -> None:
        self.write_bytes(name, encode_json(value))

    def _record_file(self, name: str, digest: str) -> None:
        self.check_files([name])  # again, since the job may have taken hours
        self._append_entry(self._encode_entry(name, digest))

    def _encode_entry(self, *fields: str) -> bytes:
        return digest_json([self._command, *fields]).encode()

    def _append_entry(self, entry: bytes) -> None:
        with self._lock:
            if entry not in self._entries:
                self.path.mkdir(parents=True, exist_ok=True)
                with self._ledger.open("ab") as ledger:
                    ledger.write(b"\n" + entry)  # the newline ends a line that a crash truncated
                self._entries.add(entry)


class OutputDirectory(_TrackedDirectory):
    """A directory that is new, empty, or an earlier output of `command`.

    The constructor only checks, so call it before costly work. Names are relative to `path`.
    """

    def __init__(self, path: Path, command: str, option: str = "--out") -> None:
        super().__init__(path, command, option)
        if self._encode_entry() not in self._entries:
            require_empty_directory(path, option)

    def claim_directory(self) -> None:
        """Record `path` as this command's output. Writing a file does so implicitly."""
        self._append_entry(self._encode_entry())

    def _record_file(self, name: str, digest: str) -> None:
        self.claim_directory()
        super()._record_file(name, digest)


class OutputFile:
    """A file that is new, empty, or an unmodified output of `command`, in any directory.

    The constructor only checks, so call it before costly work.
    """

    def __init__(self, path: Path, command: str, option: str = "--out") -> None:
        require_local(path)
        self.path, self._directory = path, _TrackedDirectory(path.parent, command, option)
        self._directory.check_files([path.name])

    def open_file(self) -> AbstractContextManager[BinaryIO]:
        return self._directory.open_file(self.path.name)

    def write_bytes(self, content: bytes) -> None:
        self._directory.write_bytes(self.path.name, content)


def _require_writable_directory(path: Path, option: str) -> None:
    require_local(path)
    nearest = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if not nearest.is_dir():
        raise OutputError(f"{nearest} is a file, not a directory. Choose another {option}.")
    if not os.access(nearest, os.W_OK):
        raise OutputError(f"The directory {nearest} is not writable. Choose another {option}.")
