"""Grounding's two stages: a fit for each task, then boxes for each image."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.cached_features import MappedFeatures
from data_catalog.store import Store
from data_catalog.task_view import Ragged, positions
from pipelines.stages.base import Stage
from schemas.locations import Location
from schemas.prepare_settings import GroundingSettings
from schemas.snapshot import FeatureLayout
from schemas.tables import REAL, TEXT
from trainer.fits import FIT, fit_row, read_fit

FOUND = pa.struct([("noun", TEXT), *((name, REAL) for name in ("x1", "y1", "x2", "y2", "score"))])
_BOX_SETTINGS = {"threshold", "shrink", "widen"}


@dataclass(frozen=True)
class _OnFeatures(Stage):
    """A photo is a row of (shard, row, known, nouns), with `known` as flat fractions."""

    catalog: Location
    layout: FeatureLayout
    settings: GroundingSettings

    def features(self, photos: pa.Table) -> MappedFeatures:
        return MappedFeatures(Store(self.catalog), self.layout, photos)


@dataclass(frozen=True)
class NounPrototypes(_OnFeatures):
    """An input is one task: its `photos`, and its `vocabulary` with their `vectors`."""

    name, unit, shard_size, schema = "prototypes", "tasks", 1, FIT

    @property
    def recipe(self) -> dict[str, Any]:
        return {"version": 2, **self.settings.model_dump(exclude={"reuse", *_BOX_SETTINGS})}

    def compute(self, inputs: pa.Table) -> pa.Table:
        from pipelines.grounding.prototypes import Mentions, fit_prototypes
        from trainer.outlining import fit_outliner

        photos = pa.Table.from_struct_array(inputs["photos"][0].values)
        vocabulary, features = inputs["vocabulary"][0].values, self.features(photos)
        mentions = Mentions(
            vocabulary.to_pylist(),
            inputs["vectors"][0].values.flatten().to_numpy().reshape(len(vocabulary), -1),
            Ragged.of_lists(
                photos["nouns"], positions(pc.list_flatten(photos["nouns"]), vocabulary)
            ),
            Ragged.of_boxes(photos["known"]),
        )
        outliner = fit_outliner(mentions.known, features)
        fitted = fit_prototypes(mentions, features, outliner, self.settings)
        # Training takes its outliner from here too.
        tensors = outliner.state_dict() | {"vectors": fitted.vectors, "precision": fitted.precision}
        return fit_row(inputs["key"][0].as_py(), tensors, fitted.nouns)


@dataclass(frozen=True)
class Grounding(_OnFeatures):
    """An input is one photo in one task, with the shard of that task's `fit`."""

    name, unit, shard_size = "grounding", "photos", 2048
    schema = pa.schema([("key", TEXT), ("found", pa.list_(FOUND))])

    @property
    def recipe(self) -> dict[str, Any]:
        return {"version": 2, **self.settings.model_dump(include=_BOX_SETTINGS)}

    def compute(self, inputs: pa.Table) -> pa.Table:
        parts = [inputs.filter(pc.field("fit") == fit) for fit in pc.unique(inputs["fit"])]
        return pa.concat_tables(map(self._with_one_fit, parts))

    def _with_one_fit(self, photos: pa.Table) -> pa.Table:
        import torch

        from pipelines.grounding.boxes import ground_image
        from pipelines.grounding.prototypes import Prototypes
        from trainer.model.outliner import Outliner

        tensors, nouns = read_fit(Store(self.catalog), photos["fit"][0].as_py())
        prototypes = Prototypes(nouns, tensors["vectors"], tensors["precision"])
        outliner = Outliner.restored(tensors)
        features, known = self.features(photos), Ragged.of_boxes(photos["known"])
        row_of, found = {noun: row for row, noun in enumerate(nouns)}, list[list[tuple]]()
        for image, named in enumerate(photos["nouns"].to_pylist()):
            found.append([])
            if rows := [row_of[noun] for noun in named if noun in row_of]:
                patches = torch.from_numpy(features.take([image])).float()
                units, boxes = outliner.whiten(patches)[0], torch.from_numpy(known[image])
                found[-1] = ground_image(units, rows, boxes, prototypes, outliner, self.settings)
        return pa.table([photos["key"], found], schema=self.schema)
