"""Reading users' text, JSON and TOML files, with errors that name the file."""

import codecs
import io
import json
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from schemas.errors import DatasetError
from schemas.locations import Location, open_input

MAX_FILE_BYTES = 4 << 30
HEAD_BYTES = 32 << 10


@contextmanager
def open_binary(path: Location) -> Iterator[Any]:
    """Yield a seekable stream. Unlike Arrow, `Path.open` takes names that are not UTF-8."""
    try:
        with path.open("rb") if isinstance(path, Path) else open_input(path) as stream:
            yield stream
    except OSError as error:
        raise DatasetError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_bytes(path: Location) -> bytes:
    with open_binary(path) as stream:
        size = os.fstat(stream.fileno()).st_size if isinstance(path, Path) else stream.size()
        if size > MAX_FILE_BYTES:
            raise DatasetError(f"{path} is over the {MAX_FILE_BYTES >> 30} GiB limit. Split it.")
        return stream.read()


def read_text(path: Location) -> str:
    return decode_text(read_bytes(path), path)


def decode_text(raw: bytes, where: object) -> str:
    """UTF-8 with or without a byte-order mark, or UTF-16 with one. Lines end in LF."""
    try:
        return io.TextIOWrapper(io.BytesIO(raw), _get_encoding(raw)).read()
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DatasetError(f"{where}, line {line}: not UTF-8 text. Save it as UTF-8.") from None


def read_head(path: Location) -> str:
    """Return the first `HEAD_BYTES` as text, to detect the file's format."""
    with open_binary(path) as stream:
        raw = stream.read(HEAD_BYTES)
    return io.TextIOWrapper(io.BytesIO(raw), _get_encoding(raw), "ignore").read()


def _get_encoding(raw: bytes) -> str:
    return "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def read_lines(path: Location) -> list[str]:
    """The lines that hold something, stripped."""
    return [text for line in read_text(path).splitlines() if (text := line.strip())]


def read_json(path: Location) -> Any:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: object, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise DatasetError(
            f"{path}, line {first_line + error.lineno - 1}, column {error.colno}: "
            f"not valid JSON ({error.msg}). Repair the file or export it again."
        ) from None
    except RecursionError:
        raise DatasetError(f"{path}: JSON nested too deeply. Export it again.") from None


def read_toml(path: Location) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise DatasetError(f"{path}: not valid TOML ({error}). Repair the file.") from None
