"""Datasets, a split and image lists, joined and checked against each other."""

import difflib
import gc
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from data_catalog.readers.dataset import RELATIVE_BOX_LAYOUTS, Box, Dataset, Skipped
from data_catalog.readers.image_lists import LIST_NAMES, apply_image_lists, list_files
from data_catalog.readers.layouts import DEFAULT_OPTIONS
from data_catalog.readers.merging import read_datasets
from data_catalog.readers.records import ALSO_HELD_OUT
from data_catalog.readers.rwd import read_rwd_files
from data_catalog.readers.source import ReadOptions
from data_catalog.readers.subsets import HELD_OUT
from data_catalog.readers.task_lists import apply_task_lists, derive_m_owodb
from schemas import tables
from schemas.class_names import LabelFinder, class_key
from schemas.errors import DatasetError, SplitError, examples
from schemas.locations import Location
from schemas.progress import note
from schemas.splits import Split, load_split


@contextmanager
def no_cycle_collection() -> Iterator[None]:
    """Millions of rows form no cycle, and looking for one takes a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Measured(NamedTuple):
    """What opening a photo found."""

    digest: str | None
    size: tuple[int, int] | None
    error: str | None = None


@dataclass
class Corpus:
    data: Dataset
    split: Split  # spelt as the data spells its classes
    layouts: dict[str, str]  # by DATASET argument
    caption_source: str

    @no_cycle_collection()
    def tables(self, photos: Mapping[str, Measured]) -> dict[str, pa.Table]:
        """The catalog's input tables. `photos` is by path; one left out is taken on trust.

        An image whose bytes are also in val or test is in no table but `skipped`.
        """
        skipped, images, sizes = list(self.data.skipped), [], {}
        digests = {path: photo.digest for path, photo in photos.items()}
        held_out = {
            digests.get(image.path) or image.path
            for image in self.data.images.values()
            if image.subset in HELD_OUT and image.path
        }
        for image in sorted(self.data.images.values(), key=lambda image: image.image_id):
            photo = photos.get(image.path or "") or Measured(None, None)
            if photo.error:
                skipped.append(Skipped("image", image.path or image.image_id, photo.error))
                continue
            if image.subset not in HELD_OUT and (photo.digest or image.path) in held_out:
                skipped.append(Skipped("image", image.path or image.image_id, ALSO_HELD_OUT))
                continue
            if image.size and photo.size and image.size != photo.size:
                raise DatasetError(
                    "{} is {}x{} when upright, but its boxes were drawn on {}x{}. Use the photos "
                    "as annotated, or correct the annotation.".format(
                        image.path, *photo.size, *image.size
                    )
                )
            sizes[image.image_id] = size = photo.size or image.size
            images.append((
                image.image_id, image.subset, image.path, *(size or (None, None)),
                photo.digest, image.layout, image.domain, image.repeats,
            ))  # fmt: skip

        boxes = []
        for box in self.data.boxes:
            if box.image_id in sizes:
                relative = self.data.images[box.image_id].layout in RELATIVE_BOX_LAYOUTS
                if fitted := _fit(box, sizes[box.image_id], relative):
                    boxes.append(fitted)
                else:
                    skipped.append(Skipped("box", box.image_id, "empty, or outside the image"))
        boxes.sort(key=lambda box: box.image_id)
        captions = sorted(
            (c for c in self.data.captions if c.image in sizes), key=lambda c: c.image
        )
        sourced = [(*caption, self.caption_source) for caption in captions]
        rows: dict[str, list] = {
            "images": images,
            "boxes": boxes,
            "categories": list(dict.fromkeys(self.data.categories)),
            "classes": list(self.split.classes),
            "task_images": [row for row in self.data.task_images if row.image_id in sizes],
            "name_lists": self.data.name_lists,
            "skipped": skipped,
        }
        made = {name: tables.from_rows(rows[name], tables.STORED[name]) for name in rows}
        # A caption's number and flag come later, with its nouns.
        return made | {"captions": tables.from_rows(sourced, pa.schema(list(tables.CAPTIONS)[:3]))}


@no_cycle_collection()
def read_corpus(
    paths: Sequence[Location],
    split_name: str,
    caption_file: Location | None = None,
    image_lists: Location | None = None,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Corpus:
    split = load_split(split_name)
    said = Counter(entry.label.lower() for entry in split.classes)
    if alike := [entry.label for entry in split.classes if said[entry.label.lower()] > 1]:
        note(
            f"{examples(alike)} stay apart, but CLIP reads names in lower case. "
            "Tell them apart in the split's [words]."
        )
    data, layouts = read_datasets(paths, replace(options, image_lists=image_lists), caption_file)
    split = _unify_labels(data, split)
    if image_lists:
        _apply_lists(data, image_lists, split)
    else:
        derive_m_owodb(data, split)
    return Corpus(data, split, layouts, "file" if caption_file else "dataset")


def _apply_lists(data: Dataset, folder: Location, split: Split) -> None:
    if not apply_task_lists(data, folder, split):
        files = list_files(folder)
        if not files:
            names = ", ".join(f"{name}.txt" for name in (*LIST_NAMES, "t1_train"))
            raise DatasetError(f"{folder} holds no image list. Expected any of {names}.")
        apply_image_lists(data.images.values(), files)
    read_rwd_files(folder, data, split)


def _unify_labels(data: Dataset, split: Split) -> Split:
    """Give each class one spelling: the split's if the data uses it, else the data's first."""
    labels = list(dict.fromkeys(data.labels))
    if not labels:
        return split
    in_split = LabelFinder(entry.label for entry in split.classes)
    spelling: dict[str, str] = {}
    for label in sorted(labels, key=lambda label: in_split(label) != label):
        spelling.setdefault(in_split(label) or class_key(label), label)
    if absent := [entry.label for entry in split.classes if entry.label not in spelling]:
        close = difflib.get_close_matches(absent[0], labels, n=1, cutoff=0.75)
        hint = f"Did you mean {close[0]!r}?" if close else f"The data has {examples(labels, 8)}."
        raise SplitError(
            f"Split {split.name} names {len(absent)} class{'es' * (len(absent) > 1)} that the "
            f"data lacks: {examples(absent)}. {hint} Correct the split, or add their dataset."
        )
    renamed = {label: spelling[in_split(label) or class_key(label)] for label in labels}
    if any(old != new for old, new in renamed.items()):
        data.boxes = [box._replace(label=renamed[box.label]) for box in data.boxes]
        data.categories = [(number, renamed[label]) for number, label in data.categories]
    classes = (entry._replace(label=spelling[entry.label]) for entry in split.classes)
    return Split(split.name, tuple(classes))


def _fit(box: Box, size: tuple[int, int] | None, relative: bool) -> Box | None:
    """In pixels and inside the image; None if nothing is left."""
    image_id, label, x1, y1, x2, y2, difficult, crowd = box
    if not (x1 < x2 and y1 < y2 and math.isfinite(x1 + y1 + x2 + y2)):
        return None
    width, height = size or (x2, y2)
    if relative:
        x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
    x1, y1, x2, y2 = max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height)
    return Box(image_id, label, x1, y1, x2, y2, difficult, crowd) if x1 < x2 and y1 < y2 else None
