"""`prepare --regions`: what the region stages are asked for, and the tables that they make."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import query_tables
from data_catalog.exemplars import choose_exemplars
from data_catalog.files import digest_json
from data_catalog.readers.dataset import Box
from data_catalog.store import Store
from pipelines.regions.stages import ExemplarStage, RegionFit, RegionStage
from pipelines.stages.base import as_lists
from pipelines.steps import NO_INPUTS, Plan, Step, Tables
from pipelines.training_photos import as_one_row, training_photos
from schemas import tables
from schemas.errors import DatasetError
from schemas.prepare_settings import PrepareSettings
from schemas.snapshot import FeatureLayout, RegionSource

_PHOTOS = """
SELECT md5(concat($fit::TEXT, digest, {boxes}::TEXT)) AS key, image_id, path, shard, row,
       $fit::TEXT AS fit, {boxes} AS boxes
FROM images LEFT JOIN features USING (image_id) {rest} ORDER BY image_id"""
_SCORED = _PHOTOS.format(boxes="NULL", rest="WHERE subset IN ('test', 'val') AND path IS NOT NULL")
_WITH_EXEMPLARS = _PHOTOS.format(
    boxes="corners",
    rest="""JOIN (
        SELECT image_id, flatten(list(
            [x1 / width, y1 / height, x2 / width, y2 / height]::FLOAT[] ORDER BY place)) AS corners
        FROM chosen JOIN images USING (image_id) GROUP BY 1) USING (image_id)""",
)


class RegionPlan(Plan):
    def __init__(
        self,
        common: Callable[[], Tables | None],
        store: Store,
        source: RegionSource,
        layout: FeatureLayout | None,
        sources: str,
        listed: list[Box],
        settings: PrepareSettings,
    ) -> None:
        """`sources` names how the features and the text embeddings were made."""
        super().__init__(common)
        self.sources, self.listed, self.settings = sources, listed, settings
        device, after, self._fit = settings.device, ("embeddings", "features", "region-fit"), None
        if source.backend == "lite" and layout:
            fitting = RegionFit(device, store.root, layout, source.text, settings.region_model)
            self._fit = Step.of(store, fitting, self._training, *after)
        given = (device, store.root, layout, source)
        self._regions = Step.of(store, RegionStage(*given), lambda: self._photos(_SCORED), *after)
        self._exemplars = Step.of(
            store, ExemplarStage(*given), lambda: self._photos(_WITH_EXEMPLARS), *after
        )
        self.steps = [step for step in (self._fit, self._regions, self._exemplars) if step]

    def fits(self) -> dict[str, str]:
        shard = next(iter(self._fit.shards()), None) if self._fit else None
        return {"regions": shard} if shard else {}

    def tables(self) -> Tables:
        scored, (chosen, skipped) = self._regions.inputs(), self._chosen
        places = self._regions.cache.locate(scored["key"])
        made = {
            "regions": pa.table(
                [scored["image_id"], places["shard"], places["row"]], schema=tables.REGIONS
            ),
            "skipped": pa.concat_tables([(self.common() or {})["skipped"], skipped]),
        }
        if len(chosen):
            found = self._exemplars.cache.get(self._exemplars.inputs()["key"])["vectors"]
            vectors = as_lists(np.reshape(pc.list_flatten(found).to_numpy(), (len(chosen), -1)))
            made["exemplars"] = pa.table([*chosen.columns, vectors], schema=tables.EXEMPLARS)
        return made

    @cached_property
    def _chosen(self) -> tuple[pa.Table, pa.Table]:
        return choose_exemplars(self.common() or {}, self.listed, self.settings.exemplars)

    def _training(self) -> pa.Table:
        if not (common := self.common()):
            return NO_INPUTS
        # Captions play no part, so a change to them must not fit again.
        photos = training_photos(common | {"mentions": common["mentions"][:0]}, 1, self.sources)
        if not len(pc.list_flatten(photos["known"])):
            raise DatasetError(
                "--regions lite learns its boxes from training photos with task 1's classes "
                "labelled, and there are none. Add some, or use --regions owlvit."
            )
        wanted = as_one_row(photos.select(["path", "shard", "row", "known"]))
        return pa.table({"key": [digest_json(photos["key"].to_pylist())], "photos": wanted})

    def _photos(self, query: str) -> pa.Table:
        common, fit = self.common(), self.fits().get("regions")
        if not common or (self._fit and not fit):
            return NO_INPUTS
        chosen = self._chosen[0].append_column("place", pa.arange(0, len(self._chosen[0])))
        return query_tables(query, common | {"chosen": chosen}, fit=fit)
