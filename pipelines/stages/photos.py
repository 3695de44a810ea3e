"""Stages that read photos. Their inputs are (key = the photo's digest, path)."""

import os
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from data_catalog.photos import decode_image
from pipelines.stages.base import Stage, TorchStage, as_lists
from schemas.errors import ImageError
from schemas.snapshot import FeatureLayout
from schemas.tables import TEXT, WHOLE, from_rows, to_rows


@dataclass(frozen=True)
class Ingest(Stage):
    """Each photo's upright size, or why it cannot be read."""

    name, unit, shard_size = "ingest", "photos", 512
    schema = pa.schema([("key", TEXT), ("width", WHOLE), ("height", WHOLE), ("error", TEXT)])

    @property
    def recipe(self) -> dict[str, Any]:
        return {"version": 1}

    def workers(self) -> list[Self]:
        return [self] * min(os.cpu_count() or 1, 16)

    def compute(self, inputs: pa.Table) -> pa.Table:
        rows: list[tuple] = []
        for key, path in to_rows(inputs, "key", "path"):
            try:
                rows.append((key, *decode_image(path, at_least=1).full_size, None))
            except ImageError as error:
                if error.errno:  # the disk's fault: it must not be remembered
                    raise
                rows.append((key, None, None, error.reason))
        return from_rows(rows, self.schema)


@dataclass(frozen=True)
class Features(TorchStage):
    """The frozen backbone's patch features."""

    layout: FeatureLayout
    precision: str
    name, unit, mappable = "features", "photos", True

    @property
    def shard_size(self) -> int:
        return 256 if self.on_gpu else 64

    @property
    def recipe(self) -> dict[str, Any]:
        # The setting, not what `auto` comes to, so that a catalog moves between machines.
        source = {"model": self.layout.model.revision, "size": self.layout.size}
        return {"version": 1, "precision": self.precision, **source}

    @property
    def schema(self) -> pa.Schema:
        values = self.layout.grid**2 * self.layout.width
        return pa.schema([("key", TEXT), ("patches", pa.list_(pa.float16(), values))])

    def load(self) -> Any:
        from trainer.patch_encoder import PatchEncoder

        return PatchEncoder(self.layout, self.device, self.precision)

    def compute(self, inputs: pa.Table) -> pa.Table:
        patches = self.loaded()(inputs["path"].to_pylist())
        return pa.table([inputs["key"], as_lists(patches)], schema=self.schema)
