"""What every stage has."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import Lock
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

_LOADING = Lock()


@dataclass(frozen=True)
class Stage(ABC):
    """Small and picklable: the model stays behind, loaded once in each process."""

    name: ClassVar[str]
    unit: ClassVar[str]
    mappable: ClassVar[bool] = False

    @property
    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """All that decides a result besides its key. Raise `version` if the output changes."""

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def shard_size(self) -> int:
        """Inputs per task: the most that a killed worker loses."""

    @abstractmethod
    def compute(self, inputs: pa.Table) -> pa.Table: ...

    def workers(self) -> list[Self]:
        """Copies that can each work on a shard at the same time."""
        return [self]

    def load(self) -> Any:
        return None

    def explaining_failure(self) -> AbstractContextManager[None]:
        return nullcontext()

    def loaded(self) -> Any:
        with _LOADING, self.explaining_failure():
            return _load_once(self)


@dataclass(frozen=True)
class TorchStage(Stage):
    """One worker on each GPU, or a single one on the CPU, where torch uses every core."""

    device: str

    def workers(self) -> list[Self]:
        from trainer.hardware import all_devices

        return [replace(self, device=device) for device in all_devices(self.device)]

    @property
    def on_gpu(self) -> bool:
        """Of a worker, whose device is never `auto`."""
        return self.device.startswith("cuda")


@lru_cache(maxsize=64)
def _load_once(stage: Stage) -> Any:
    return stage.load()


def as_lists(values: np.ndarray) -> pa.Array:
    """One flat list for each of the array's rows."""
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)
