"""`prepare --ground`: what the two stages are asked for, and the table that they make."""

from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.files import digest_json
from data_catalog.image_digests import find_overlap, get_digests, read_grounding_digests
from data_catalog.store import Store
from pipelines.grounding.stages import Grounding, NounPrototypes
from pipelines.steps import NO_INPUTS, Plan, Step, Tables
from pipelines.training_photos import as_one_row, training_photos
from schemas.errors import CatalogError, examples
from schemas.prepare_settings import GroundingSettings
from schemas.snapshot import FeatureLayout
from schemas.splits import Split
from schemas.tables import GROUNDED_BOXES, GROUNDING_IMAGES, from_rows
from trainer.fits import grounding_fit


class GroundingPlan(Plan):
    def __init__(
        self,
        common: Callable[[], Tables | None],
        store: Store,
        split: Split,
        layout: FeatureLayout,
        sources: str,
        settings: GroundingSettings,
    ) -> None:
        """`sources` names how the features and the text embeddings were made."""
        super().__init__(common)
        self.split, self.sources = split, sources
        self._photos = cache(self._photos_of)
        self._reused: dict[str, str] | None = None
        self._reused_digests: dict[int, set[str]] = {}
        if settings.reuse:
            earlier = Catalog(store.root, settings.reuse)
            self._reused = _earlier_fits(earlier, settings.reuse, split, layout)
            for task in split.tasks:
                if shard := self._reused.get(grounding_fit(task)):
                    self._reused_digests[task] = read_grounding_digests(earlier, task, shard)
        fitting, after = NounPrototypes(store.root, layout, settings), ("embeddings", "features")
        self._fit = Step.of(store, fitting, self._tasks, *after)
        grounding = Grounding(store.root, layout, settings)
        self._boxes = Step.of(store, grounding, self._to_ground, fitting.name, *after)
        self.steps = [self._boxes] if settings.reuse else [self._fit, self._boxes]

    def fits(self) -> dict[str, str]:
        if self._reused is not None:
            return self._reused
        inputs = self._fit.inputs()
        tasks = inputs["task"].to_pylist() if len(inputs) else []
        return {
            grounding_fit(task): s for task, s in zip(tasks, self._fit.shards(), strict=True) if s
        }

    def tables(self) -> Tables:
        photos = self._to_ground()
        fit_tables = {"grounding_images": self._list_fit_images()}
        if not len(photos):
            return fit_tables
        lists = self._boxes.cache.get(photos["key"])["found"].combine_chunks()
        owners, found = photos.take(pc.list_parent_indices(lists)), lists.flatten()
        sides = {"x1": "width", "y1": "height", "x2": "width", "y2": "height"}
        corners = [pc.multiply(found.field(name), owners[side]) for name, side in sides.items()]
        columns = [
            owners["image_id"],
            owners["task"],
            found.field("noun"),
            *corners,
            found.field("score"),
        ]
        rows = pa.table(columns, schema=GROUNDED_BOXES)
        rows = rows.sort_by([("task", "ascending"), ("image_id", "ascending")])
        return fit_tables | {"grounded_boxes": rows}

    def _list_fit_images(self) -> pa.Table:
        fits, rows = self.fits(), []
        for task in self.split.tasks:
            if grounding_fit(task) in fits:
                digests = self._reused_digests.get(task) or get_digests(self._photos(task))
                rows += [(task, digest) for digest in sorted(digests)]
        return from_rows(rows, GROUNDING_IMAGES)

    def _check_reused_fit(self, images: pa.Table) -> None:
        if overlap := find_overlap(images, set().union(*self._reused_digests.values())):
            raise CatalogError(
                f"The fit that --reuse-fit keeps was made on {len(overlap):,} images that are now "
                f"in val or test: {examples(overlap)}. Leave out --reuse-fit."
            )

    def _photos_of(self, task: int) -> pa.Table:
        return training_photos(self.common() or {}, task, self.sources)

    def _tasks(self) -> pa.Table:
        """A task with no known box or no novel noun has nothing to fit."""
        common, rows = self.common(), []
        for task in self.split.tasks if common else ():
            photos = self._photos(task)
            nouns = pc.list_flatten(photos["nouns"])
            if common and len(nouns) and len(pc.list_flatten(photos["known"])):
                texts = common["text_embeddings"].filter(
                    (pc.field("kind") == "noun") & pc.field("text").isin(nouns.unique())
                )
                row = {
                    "key": [digest_json(photos["key"].to_pylist())],
                    "task": [task],
                    "photos": as_one_row(photos.select(["shard", "row", "known", "nouns"])),
                    "vocabulary": as_one_row(texts["text"]),
                    "vectors": as_one_row(texts["vector"]),
                }
                rows.append(pa.table(row))
        return pa.concat_tables(rows) if rows else NO_INPUTS

    def _to_ground(self) -> pa.Table:
        if not (common := self.common()):
            return NO_INPUTS
        self._check_reused_fit(common["images"])
        parts, fits = [], self.fits()
        for task in self.split.tasks:
            if fit := fits.get(grounding_fit(task)):
                photos = self._photos(task).filter(pc.list_value_length(pc.field("nouns")) > 0)
                keys = pc.binary_join_element_wise(fit.rpartition("/")[2][:16], photos["key"], ":")
                photos = photos.set_column(0, "key", keys.cast(pa.string()))
                photos = photos.append_column("task", pa.repeat(task, len(photos)))
                parts.append(photos.append_column("fit", pa.repeat(fit, len(photos))))
        return pa.concat_tables(parts) if parts else NO_INPUTS


def _earlier_fits(
    earlier: Catalog, reference: str, split: Split, layout: FeatureLayout
) -> dict[str, str]:
    snapshot, names = earlier.snapshot, {grounding_fit(task) for task in split.tasks}
    fits = {name: shard for name, shard in snapshot.fits.items() if name in names}
    if not (fits and snapshot.features):
        raise CatalogError(f"Snapshot {reference} was not grounded. Leave out --reuse-fit.")
    if earlier.split.classes != split.classes or not snapshot.features.equals(layout):
        raise CatalogError(
            f"Snapshot {reference} was grounded with another split or other features. "
            "Leave out --reuse-fit."
        )
    return fits
