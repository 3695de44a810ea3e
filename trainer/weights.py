"""Saving and loading tensors without pickled code."""

from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from data_catalog.files import atomic_write
from schemas.errors import RunError, first_line


def save_tensors(path: Path, state: dict[str, Any]) -> None:
    with atomic_write(path) as stream:
        torch.save(state, stream)


def load_tensors(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, UnpicklingError) as error:
        raise RunError(
            f"Cannot read {path}: {first_line(error)}. Restore it, or delete it and train again."
        ) from None
