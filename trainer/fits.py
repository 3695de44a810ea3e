"""What a stage fitted on a whole corpus, stored as the one row of a shard."""

from typing import Any

import pyarrow as pa

from data_catalog.store import Store
from schemas.tables import TEXT

FIT = pa.schema([("key", TEXT), ("words", pa.list_(TEXT)), ("tensors", pa.large_binary())])


def grounding_fit(task: int) -> str:
    """Its name in a snapshot."""
    return f"prototypes-{task}"


def fit_row(key: str, tensors: dict[str, Any], words: list[str]) -> pa.Table:
    from safetensors.torch import save

    packed = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    return pa.table([[key], [words], [packed]], schema=FIT)


def read_fit(store: Store, shard: str) -> tuple[dict[str, Any], list[str]]:
    from safetensors.torch import load

    [row] = store.read(shard).to_pylist()
    return load(row["tensors"]), row["words"]
