"""A stage with its cache and its inputs, and the plans that add steps after the common ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from data_catalog.store import Store
from data_catalog.work_cache import WorkCache
from pipelines.stages.base import Stage
from schemas.tables import TEXT

Tables = dict[str, pa.Table]

NO_INPUTS = pa.schema([("key", TEXT)]).empty_table()


class Step(NamedTuple):
    stage: Stage
    cache: WorkCache
    inputs: Callable[[], pa.Table]  # as far as the earlier steps' results are known
    after: tuple[str, ...]  # the stages whose results may add inputs

    @classmethod
    def of(cls, store: Store, stage: Stage, inputs: Callable[[], pa.Table], *after: str) -> "Step":
        cache = WorkCache(store, stage.name, stage.recipe, stage.schema)
        return cls(stage, cache, inputs, after)

    def pending(self) -> pa.Table:
        return self.cache.missing(self.inputs())

    def shards(self) -> list[str | None]:
        """For each input, the file that holds its result, if there is one yet."""
        return self.cache.locate(self.inputs()["key"])["shard"].to_pylist()


class Plan(ABC):
    """Steps that read the common tables, and what their results add to the snapshot."""

    steps: list[Step]

    def __init__(self, common: Callable[[], Tables | None]) -> None:
        """`common` gives None until every common step is done."""
        self.common = common

    @abstractmethod
    def tables(self) -> Tables: ...

    @abstractmethod
    def fits(self) -> dict[str, str]:
        """What was fitted on the whole corpus: a name for each, and its shard."""
