"""The region stages. A photo is a row of (path, shard, row), the last two for `lite` alone."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.cached_features import MappedFeatures
from data_catalog.store import Store
from data_catalog.task_view import Ragged
from pipelines.stages.base import TorchStage
from pipelines.text_model import get_image_cache_params
from schemas.locations import Location
from schemas.prepare_settings import RegionSettings
from schemas.snapshot import FeatureLayout, ModelVersion, RegionSource
from schemas.tables import TEXT, VECTOR
from trainer.fits import FIT, fit_row, read_fit
from trainer.pretrained import loading

_CROPPED_PHOTOS = 500


@dataclass(frozen=True)
class RegionFit(TorchStage):
    """The one input is every training photo, with task 1's boxes as `known`."""

    catalog: Location
    layout: FeatureLayout
    text: ModelVersion
    settings: RegionSettings
    name, unit, shard_size, schema = "region-fit", "fits", 1, FIT

    @property
    def recipe(self) -> dict[str, Any]:
        sizes = {"steps": self.settings.steps, "crops": self.settings.crops}
        return {"version": 1, **sizes, **get_image_cache_params(self.text)}

    def explaining_failure(self) -> AbstractContextManager[None]:
        return loading("text model", self.text.name)

    def load(self) -> Any:
        from pipelines.regions.crops import CropEncoder

        return CropEncoder(self.text, self.device)

    def compute(self, inputs: pa.Table) -> pa.Table:
        import torch

        from trainer.regions.lite import LiteRegions
        from trainer.regions.lite_fit import fit_map, train_boxes

        photos, store = pa.Table.from_struct_array(inputs["photos"][0].values), Store(self.catalog)
        # The photos come in the order of their hashes, so the first are a fair sample.
        boxed, cropped = (
            photos.filter(pc.list_value_length(photos["known"]).to_numpy() > 0),
            photos[:_CROPPED_PHOTOS],
        )
        clip, paths = self.loaded(), cropped["path"].to_pylist()
        torch.manual_seed(0)
        model, known = LiteRegions(self.layout, clip.width), Ragged.of_boxes(boxed["known"])
        train_boxes(
            model.detector,
            known,
            MappedFeatures(store, self.layout, boxed),
            self.settings.steps,
            self.device,
        )
        features = MappedFeatures(store, self.layout, cropped)
        fit_map(
            model.to(clip.device).eval(),
            features,
            self.settings.crops,
            lambda image, boxes: clip(paths[image], boxes),
        )
        return fit_row(inputs["key"][0].as_py(), model.state_dict(), [])


@dataclass(frozen=True)
class _WithBackend(TorchStage):
    """For `lite`, each input names the shard of the `fit`, whose digest is in its key."""

    catalog: Location
    layout: FeatureLayout | None
    source: RegionSource
    shard_size = 64

    @property
    def recipe(self) -> dict[str, Any]:
        return {"version": 1, "backend": self.source.backend, "model": self.source.text.revision}

    def load(self) -> Any:
        """OWL-ViT is loaded ahead, so that a failure comes before any write."""
        return (
            _backend(self.catalog, self.layout, self.source, None, self.device)
            if self.source.backend == "owlvit"
            else None
        )

    def opened(self, inputs: pa.Table) -> tuple[Any, list[str], MappedFeatures | None]:
        fit, features = inputs["fit"][0].as_py(), None
        if self.layout and fit:
            features = MappedFeatures(Store(self.catalog), self.layout, inputs)
        backend = _backend(self.catalog, self.layout, self.source, fit, self.device)
        return backend, inputs["path"].to_pylist(), features


@dataclass(frozen=True)
class RegionStage(_WithBackend):
    name, unit, mappable = "regions", "photos", True
    schema = pa.schema(
        [
            ("key", TEXT),
            ("boxes", VECTOR),
            ("embeddings", pa.list_(pa.float16())),
            *((name, VECTOR) for name in ("shift", "scale", "known_prior", "unknown_prior")),
        ]
    )

    def compute(self, inputs: pa.Table) -> pa.Table:
        backend, paths, features = self.opened(inputs)
        found = (
            r._replace(embeddings=r.embeddings.half()) for r in backend.regions(paths, features)
        )
        columns = [[part.numpy().ravel() for part in parts] for parts in zip(*found, strict=True)]
        return pa.table([inputs["key"], *columns], schema=self.schema)


@dataclass(frozen=True)
class ExemplarStage(_WithBackend):
    """Each input has its photo's exemplars as flat `boxes`, and gets their vectors, flat too."""

    name, unit = "exemplars", "photos"
    schema = pa.schema([("key", TEXT), ("vectors", VECTOR)])

    def compute(self, inputs: pa.Table) -> pa.Table:
        import torch

        backend, paths, features = self.opened(inputs)
        boxes = Ragged.of_boxes(inputs["boxes"])
        own = [torch.from_numpy(boxes[image]) for image in range(len(paths))]
        vectors = [found.numpy().ravel() for found in backend.exemplars(paths, features, own)]
        return pa.table([inputs["key"], vectors], schema=self.schema)


@lru_cache(maxsize=16)
def _backend(
    catalog: Location,
    layout: FeatureLayout | None,
    source: RegionSource,
    fit: str | None,
    device: str,
) -> Any:
    from trainer.regions.base import load_backend

    return load_backend(source, layout, read_fit(Store(catalog), fit)[0] if fit else {}, device)
