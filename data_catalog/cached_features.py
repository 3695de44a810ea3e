"""Reading the frozen backbone's features."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.store import Store
from schemas.errors import CatalogError
from schemas.locations import S3Path
from schemas.snapshot import FeatureLayout
from schemas.tables import to_rows


class Features(Protocol):
    layout: FeatureLayout

    def __len__(self) -> int: ...

    def take(self, images: Iterable[int]) -> np.ndarray:
        """[len(images), grid, grid, width] float16."""


class MappedFeatures:
    """The features at some `places` (shard, row). A shard is checked and mapped on first use."""

    def __init__(self, store: Store, layout: FeatureLayout, places: pa.Table) -> None:
        self.layout, self._store, self._places = layout, store, to_rows(places, "shard", "row")
        self._shards: dict[str, np.ndarray] = {}
        if isinstance(store.root, S3Path):
            store.fetch_shards(pc.unique(places["shard"]).to_pylist(), show_progress=True)

    def __len__(self) -> int:
        return len(self._places)

    def take(self, images: Iterable[int]) -> np.ndarray:
        locations = [self._places[image] for image in images]
        if new_paths := sorted({path for path, _ in locations if path not in self._shards}):
            self._store.fetch_shards(new_paths)
            shape = (-1, self.layout.grid, self.layout.grid, self.layout.width)
            for path in new_paths:
                patches = self._store.read(path)["patches"].chunk(0)
                self._shards[path] = patches.values.to_numpy().reshape(shape)
        return np.stack([self._shards[path][row] for path, row in locations])


def cached_features(catalog: Catalog, image_ids: pa.ChunkedArray) -> MappedFeatures:
    index = catalog.table("features")
    places = index.take(pc.index_in(image_ids, index["image_id"]))
    if catalog.snapshot.features is None or places["shard"].null_count:
        raise CatalogError(
            f"{catalog.store.root} has no cached features for {places['shard'].null_count} of "
            f"the {len(places)} images needed. With the photos in place, run:\n"
            f"  {catalog.prepare_command(features=True)}"
        )
    return MappedFeatures(catalog.store, catalog.snapshot.features, places)
