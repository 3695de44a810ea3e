"""Content digests, atomic writes and versioned manifests."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from schemas.errors import NewerFormatError, OwodError, SettingsError
from schemas.locations import Locatable, Location, S3Path, is_remote, locate, open_input, stamps
from schemas.text_files import read_json

_DIGEST_CHARACTERS = 32
_BLOCK = 8 << 20


def digest_bytes(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_CHARACTERS]


def digest_stream(stream: BinaryIO) -> str:
    digest = hashlib.sha256()
    while block := stream.read(_BLOCK):
        digest.update(block)
    return digest.hexdigest()[:_DIGEST_CHARACTERS]


def digest_file(path: Locatable) -> str:
    place = locate(path)
    with place.open("rb") if isinstance(place, Path) else open_input(place) as stream:
        return digest_stream(stream)


def digest_file_cached(path: Path) -> str | None:
    """`digest_file`, computed again only if the file's signature changes. None if it is absent."""
    signature = stamps([str(path)]).get(str(path))
    return _digest_file_version(path.absolute(), signature) if signature else None


@cache
def _digest_file_version(path: Path, signature: str) -> str:
    return digest_file(path)


def digest_json(value: Any) -> str:
    return digest_bytes(json.dumps(value, sort_keys=True).encode())


def encode_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def require_local(path: Path) -> None:
    if is_remote(path):
        raise SettingsError("Only a catalog can be written to S3. Give a local path.")


@contextmanager
def atomic_write(path: Path, fsync: bool = True) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one; with `fsync`, even after a power failure."""
    require_local(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            if fsync:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Location, content: bytes | memoryview) -> None:
    if isinstance(path, S3Path):
        return path.write_bytes(content)
    with atomic_write(path) as stream:
        stream.write(content)


def write_json(path: Location, value: Any) -> None:
    write_bytes(path, encode_json(value))


def read_manifest[Manifest: BaseModel](
    path: Location, model: type[Manifest], kind: str, error: type[OwodError]
) -> Manifest:
    """`model` has a `format` field, whose default is the newest version that can be read."""
    document, newest = read_json(path), model.model_fields["format"].default
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > newest:
        raise NewerFormatError(
            f"{path} has {kind} format {version}, and this owod reads up to {newest}. Upgrade owod."
        )
    try:
        return model.model_validate(document)
    except ValidationError:
        raise error(f"{path} is not a {kind} manifest. Restore it.") from None
