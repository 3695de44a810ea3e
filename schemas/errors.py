"""Mistakes a user can put right. Each message names the file, the cause and the remedy."""

from collections.abc import Iterable
from itertools import islice

from schemas.image_paths import escape_path


class OwodError(Exception):
    """Base class. The command line prints these without a traceback."""


class SettingsError(OwodError):
    """A setting is unknown, missing or out of range."""


class OutputError(SettingsError):
    """An output path is not writable, or contains data that the command did not write."""


class DatasetError(OwodError):
    """An input file is missing, broken or ambiguous."""


class ImageError(DatasetError):
    """An image cannot be decoded. `errno` is set if the storage failed, not the content."""

    def __init__(self, source: object, reason: str, errno: int | None = None) -> None:
        super().__init__(escape_path(str(source)), reason, errno)
        self.reason, self.errno = reason, errno

    def __str__(self) -> str:
        return f"Cannot read {self.args[0]}: {self.reason.rstrip('.')}. Repair or remove it."


class SplitError(OwodError):
    """A task split is malformed or does not fit the data."""


class ModelError(OwodError):
    """A pretrained model cannot be loaded."""


class CatalogError(OwodError):
    """A catalog is absent, too new, or lacks what was asked of it."""


class DamagedShardError(CatalogError):
    """A shard is missing, or its bytes are not those that its name promises."""


class NewerFormatError(OwodError):
    """A later owod wrote this catalog or run."""


class RunError(OwodError):
    """A training run cannot start, continue or be loaded."""


def examples(items: Iterable[object], most: int = 5) -> str:
    """The first few items, for a message."""
    shown = [repr(str(item)) for item in islice(items, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def first_line(error: BaseException) -> str:
    """A library's exception, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
