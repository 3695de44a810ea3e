"""From a reader's per-image records to a dataset: subsets, ids, duplicates and missing images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from data_catalog.readers.dataset import Box, Caption, Dataset, ImageEntry, Skipped
from data_catalog.readers.folder import photo_ids
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import HELD_OUT, get_directory_subset, make_unclear_error
from schemas.errors import DatasetError

NOT_FOUND = "not found"
ALSO_HELD_OUT = "also in val or test, so kept out of training"


@dataclass(slots=True)
class ImageRecord:
    annotation_name: str
    reference: str  # the image's path, as annotated
    subset: str | None  # as the annotation names it; else the image's directory decides
    size: tuple[int, int] | None = None
    boxes: list[Box] = field(default_factory=list)
    image_id: str = ""  # by default the image's path without its extension
    image_name: str | None = None  # in the folder; None if the image is missing
    captions: Sequence[str] = ()
    skipped_shapes: Sequence[str] = ()  # reasons
    domain: str | None = None


def build_dataset(
    source: DatasetSource,
    layout: str,
    records: list[ImageRecord],
    fallback_ids: Sequence[Callable[[ImageRecord], str]] = (),
    is_text_only: bool | None = None,
) -> Dataset:
    """If the records' ids collide, the first of `fallback_ids` that is unique replaces them.

    By default a dataset is text only if its folder has no image.
    """
    dataset = Dataset(layout)
    dataset.annotation_files = list(dict.fromkeys(record.annotation_name for record in records))
    if is_text_only is None:
        is_text_only = not source.folder.photos
    _assign_subsets(source, records)
    records = _drop_duplicates(source, records, is_text_only, dataset.skipped)
    _assign_ids(records, fallback_ids)
    for record in records:
        image_id, name = record.image_id, record.image_name
        if not (name or is_text_only):
            dataset.skipped.append(Skipped("image", record.reference or image_id, NOT_FOUND))
            continue
        dataset.images[image_id] = ImageEntry(
            image_id, record.subset or "train", layout, name and source.folder.path(name),
            name or record.reference, record.size, record.domain,
        )  # fmt: skip
        if record.boxes and record.boxes[0].image_id != image_id:
            record.boxes = [Box(image_id, *box[1:]) for box in record.boxes]
        dataset.boxes += record.boxes
        dataset.captions += [Caption(image_id, text) for text in record.captions]
        dataset.skipped += [Skipped("box", image_id, reason) for reason in record.skipped_shapes]
    dataset.labels = list(dict.fromkeys(box.label for box in dataset.boxes))
    return dataset


def list_background_records(source: DatasetSource, records: list[ImageRecord]) -> list[ImageRecord]:
    """For formats that omit an image with no object: the other images of the same directories."""
    annotated = {record.image_name: record for record in records if record.image_name}
    by_directory: dict[str, dict[str | None, str]] = {}
    for name, record in annotated.items():
        subsets = by_directory.setdefault(name.rpartition("/")[0], {})
        subsets[record.subset] = record.annotation_name
    return [
        ImageRecord(annotation_name, name, subset, image_name=name)
        for name in source.folder.photos
        if name not in annotated
        and len(subsets := by_directory.get(name.rpartition("/")[0], {})) == 1
        for subset, annotation_name in subsets.items()
    ]


def _assign_subsets(source: DatasetSource, records: list[ImageRecord]) -> None:
    unnamed, has_train = None, False
    for record in records:
        name = record.annotation_name
        subset = record.subset
        if not subset and (subset := get_directory_subset(record.image_name or "")):
            name = record.image_name or ""
        if not subset and record.boxes:
            unnamed = unnamed or record
        has_train |= subset == "train"
        record.subset = source.require_subset(subset, name)
    if unnamed and has_train and not (source.options.image_lists or source.default_subset):
        where = f"{unnamed.reference!r} in {source.folder.path(unnamed.annotation_name)}"
        raise make_unclear_error(where, "other images are named train, and this one has no subset")


def _drop_duplicates(
    source: DatasetSource, records: list[ImageRecord], is_text_only: bool, skipped: list[Skipped]
) -> list[ImageRecord]:
    """Keep one record of an image that two subsets list."""
    by_image: dict[object, ImageRecord] = {}
    dropped = set()
    for record in records:
        if not (record.image_name or is_text_only):
            continue
        key = record.image_name or (record.image_id, record.reference)
        other = by_image.setdefault(key, record)
        if other is record:
            continue
        if other.subset == record.subset:
            if other.annotation_name == record.annotation_name and record.image_id:
                continue
            raise DatasetError(
                f"Image {record.image_name or record.reference or record.image_id} is annotated in "
                f"both {source.folder.path(other.annotation_name)} and {record.annotation_name}. "
                "Remove one annotation from the dataset, or give one file as DATASET."
            )
        loser, by_image[key] = sorted((other, record), key=_get_precedence)
        dropped.add(id(loser))
        reason = ALSO_HELD_OUT if loser.subset not in HELD_OUT else "also in test"
        skipped.append(
            Skipped("image", loser.reference, NOT_FOUND if _is_borrowed(loser) else reason)
        )
    return [record for record in records if id(record) not in dropped] if dropped else records


def _get_precedence(record: ImageRecord) -> tuple[bool, bool, bool]:
    return not _is_borrowed(record), record.subset in HELD_OUT, record.subset == "test"


def _is_borrowed(record: ImageRecord) -> bool:
    """Whether only its bare file name leads to an image in another subset's directory."""
    subset = get_directory_subset(record.image_name or "")
    return "/" not in record.reference and subset not in (None, record.subset)


def _assign_ids(
    records: list[ImageRecord], fallback_ids: Sequence[Callable[[ImageRecord], str]]
) -> None:
    ids = [record.image_id for record in records]
    for get_id in fallback_ids:
        if len(set(ids)) < len(ids):
            ids = list(map(get_id, records))
    if "" in ids or len(set(ids)) < len(ids):
        names = [record.image_name or record.reference for record in records]
        if len(set(names)) < len(names):  # missing images of one name
            names = [
                r.image_name or f"{r.annotation_name.rpartition('.')[0]}/{r.subset}/{r.reference}"
                for r in records
            ]
        ids = list(map(photo_ids(names).__getitem__, names))
    for record, image_id in zip(records, ids, strict=True):
        record.image_id = image_id
