"""Where a file is: a local path, or an `s3://` address read through Arrow's filesystem."""

import errno
import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO, Self
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from schemas.errors import SettingsError, first_line
from schemas.image_paths import get_file_path, get_member_range

# `Path` turns the two slashes into one.
_S3 = re.compile(r"s3:/+", re.IGNORECASE)


@dataclass(frozen=True)
class S3Path:
    """The part of `pathlib.Path` that owod uses. `key` starts with the bucket."""

    key: PurePosixPath

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str | PurePosixPath) -> Self:
        return type(self)(self.key / name)

    @property
    def parent(self) -> Self:
        return type(self)(self.key.parent)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    def resolve(self) -> Self:
        return self

    absolute = resolve

    def exists(self) -> bool:
        return file_info(self).type != fs.FileType.NotFound

    def is_file(self) -> bool:
        return file_info(self).is_file

    def is_dir(self) -> bool:
        return file_info(self).type == fs.FileType.Directory

    def read_bytes(self) -> bytes:
        with open_input(self) as stream:
            return stream.read()

    def write_bytes(self, content: bytes | memoryview) -> None:
        """The object appears whole or not at all.

        Arrow cannot abort an upload: a stream that an exception interrupts is still committed.
        So the upload goes to a temporary key, and the server copies it once it is complete.
        """
        temporary_key = str(self.key.with_name(f".{uuid4().hex}.partial"))
        with _system_of(self) as (system, key):
            if not len(content):
                return system.open_output_stream(key, None).close()
            try:
                with system.open_output_stream(temporary_key, None) as stream:
                    stream.write(content)
                system.copy_file(temporary_key, key)
            finally:
                with suppress(OSError):
                    system.delete_file(temporary_key)

    def unlink(self, missing_ok: bool) -> None:
        with suppress(*[FileNotFoundError] * missing_ok), _system_of(self) as (system, key):
            system.delete_file(key)


type Location = Path | S3Path
type Locatable = str | os.PathLike[str] | S3Path


def is_remote(place: Locatable) -> bool:
    return bool(_S3.match(str(place)))


def locate(place: Locatable) -> Location:
    if isinstance(place, S3Path):
        return place
    if not is_remote(place):
        return Path(place)
    key = PurePosixPath(_S3.sub("", os.fspath(place), count=1))
    if not key.parts or not re.fullmatch(r"[\w.-]+", key.parts[0]):
        # The address is not quoted, since it may hold a secret.
        raise SettingsError(
            "Write an S3 address as s3://BUCKET/FOLDER. Credentials and the endpoint go in "
            "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    return S3Path(key)


def file_info(place: Location) -> fs.FileInfo:
    with _system_of(place) as (system, key):
        return system.get_file_info(key)


def files_in(folder: Location, recursive: bool = False) -> dict[str, fs.FileInfo]:
    """By their paths within `folder`, sorted. A folder that does not exist has none."""
    with _system_of(folder) as (system, key):
        found = system.get_file_info(fs.FileSelector(key, True, recursive))
    named = {info.path[len(key) :].lstrip("/"): info for info in found if info.is_file}
    return dict(sorted(named.items()))


def list_entry_names(directory: Location) -> list[str]:
    """The files and subdirectories directly in `directory`, which need not exist."""
    with _system_of(directory) as (system, key):
        return [info.base_name for info in system.get_file_info(fs.FileSelector(key, True))]


@contextmanager
def open_input(place: Location) -> Iterator[pa.NativeFile]:
    """Seekable, so that a reader fetches only the bytes that it wants."""
    with _system_of(place) as (system, key), system.open_input_file(key) as stream:
        yield stream


def open_image_file(image_path: str) -> BinaryIO:
    """Return a seekable stream of the bytes at a value of `images.path`. Raises `OSError`."""
    file, member_range = locate(get_file_path(image_path)), get_member_range(image_path)
    if not member_range:
        return file.open("rb") if isinstance(file, Path) else io.BytesIO(file.read_bytes())
    with file.open("rb") if isinstance(file, Path) else open_input(file) as stream:
        offset, size = member_range
        stream.seek(offset)
        return io.BytesIO(stream.read(size))


def stamps(paths: Iterable[str]) -> dict[str, str]:
    """For each file or value of `images.path` that exists, text that changes when it does."""
    found, remote = {}, defaultdict(list)
    for path in paths:
        file = get_file_path(path)
        if _S3.match(path):
            remote[file.rpartition("/")[0]].append((path, file))
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                status = os.stat(file)  # noqa: PTH116 (a Path per photo triples the cost)
                found[path] = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
    for folder, inside in remote.items():  # one request lists a thousand
        listed = {f"{folder}/{name}": info for name, info in files_in(locate(folder)).items()}
        found |= {p: f"{listed[f].size}:{listed[f].mtime_ns}" for p, f in inside if f in listed}
    return found


@contextmanager
def _system_of(place: Location) -> Iterator[tuple[fs.FileSystem, str]]:
    """Errors get a number and a file name, which is how callers tell them from bad content."""
    if isinstance(place, Path):
        yield fs.LocalFileSystem(), place.absolute().as_posix()
        return
    try:
        yield _bucket(place.key.parts[0]), str(place.key)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(place)) from None
    except OSError as error:
        cause = f"{first_line(error).rstrip('.')}. Check the AWS_* variables and the network"
        raise OSError(errno.EIO, cause, str(place)) from None


@cache
def _bucket(name: str) -> fs.FileSystem:
    return fs.FileSystem.from_uri(f"s3://{name}")[0]
