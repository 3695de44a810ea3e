"""The images and boxes that detections are scored against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.catalog import Catalog
from data_catalog.corpus import Measured, read_corpus
from data_catalog.photos import upright_size
from data_catalog.readers.source import ReadOptions
from schemas.errors import DatasetError, ImageError
from schemas.formats import DatasetFormat
from schemas.locations import Location
from schemas.splits import Split
from schemas.tables import to_rows

_TABLES = ("images", "boxes", "categories")


@dataclass(frozen=True)
class GroundTruth:
    images: pa.Table  # the scored subset, sorted by id
    boxes: pa.Table
    other_images: pa.Table  # to explain a detection on the wrong subset
    categories: list[tuple[str, str]]
    split: Split
    subset: str
    snapshot: str | None
    file_names: Mapping[str, str] = field(default_factory=dict)  # by image id; a catalog has none

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> Self:
        tables = {name: catalog.table(name) for name in _TABLES}
        return cls.from_tables(tables, catalog.split, catalog.snapshot.id, catalog.store.root)

    @classmethod
    def from_dataset(
        cls,
        paths: Sequence[Location],
        split: str,
        image_lists: Location | None,
        format: DatasetFormat | None = None,
    ) -> Self:
        corpus = read_corpus(
            paths, split, None, image_lists, ReadOptions(format, use_caption_files=False)
        )
        unsized = [image for image in corpus.data.images.values() if not image.size]
        photos = {image.path: measure(image.path) for image in unsized if image.path}
        truth = cls.from_tables(corpus.tables(photos), corpus.split, None, paths[0])
        images = corpus.data.images.values()
        return replace(truth, file_names={i.image_id: i.file_name for i in images if i.file_name})

    @classmethod
    def from_tables(
        cls, tables: Mapping[str, pa.Table], split: Split, snapshot: str | None, source: object
    ) -> Self:
        """The test subset, else val. One with no labels, like COCO's test-dev, is passed over."""
        for subset in ("test", "val"):
            images = tables["images"].filter(pc.field("subset") == subset)
            boxes = tables["boxes"].filter(
                pc.is_in(tables["boxes"]["image_id"], images["image_id"])
            )
            if len(boxes):
                others = tables["images"].filter(pc.field("subset") != subset)
                categories = to_rows(tables["categories"], "category_id", "label")
                return cls(images, boxes, others, categories, split, subset, snapshot)
        raise DatasetError(
            f"{source} has no labelled test or val images. Name some in a test.txt, "
            "and give its folder as --image-lists."
        )

    @cached_property
    def box_images(self) -> np.ndarray:
        """Each box's row in `images`."""
        return pc.index_in(self.boxes["image_id"], self.images["image_id"]).to_numpy()

    @cached_property
    def corners(self) -> np.ndarray:
        """[4, boxes]."""
        return np.stack([self.boxes[name].to_numpy() for name in ("x1", "y1", "x2", "y2")])

    def class_numbers(self, known: Sequence[str]) -> np.ndarray:
        """Each box's index in `known`, or `len(known)` for an unknown class."""
        return pc.index_in(self.boxes["label"], pa.array(known)).fill_null(len(known)).to_numpy()


def measure(path: str) -> Measured:
    try:
        return Measured(None, upright_size(path))
    except ImageError as error:
        return Measured(None, None, error.reason)
