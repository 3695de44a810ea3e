"""Which image and class a detection's `image_id`, `file_name` and `category_id` mean.

Ultralytics writes the file's stem as `image_id`, and the class's index as `category_id`: from 1 in
the releases that also write `file_name`, and from 0 or 1 in older ones.
"""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from data_catalog.readers.dataset import ImageEntry
from data_catalog.readers.folder import strip_photo_suffix
from data_catalog.readers.image_finder import ImageFinder
from schemas.errors import DatasetError
from schemas.formats import CategoryNumbering
from schemas.tables import to_rows
from trainer.evaluation.ground_truth import GroundTruth

type ImageKey = tuple[str | None, str | None]  # a detection's image_id and file_name

_COCO_STEM_LENGTH = 12  # COCO's own files are named by their zero-padded id
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class ImageResolver:
    """Maps the distinct image keys of one detections file to rows of `truth.images`."""

    def __init__(self, truth: GroundTruth, keys: Collection[ImageKey], source: object) -> None:
        self._truth, self._source = truth, source
        self._row_by_id = {name: n for n, name in enumerate(truth.images["image_id"].to_pylist())}
        ids = {image_id for image_id, name in keys if image_id is not None and not name}
        self.has_stem_and_file_name = any(_is_stem(*key) for key in keys)
        self.has_only_stems = self._are_stems(ids)
        self._keys = keys

    def find_row(self, image_id: str | None, file_name: str | None) -> int | None:
        row = self._get_row(image_id)
        if not file_name:
            if row is None and image_id is not None and self.has_only_stems:
                rows = self._rows_by_stem.get(_normalize_stem(image_id), [])
                return rows[0] if len(rows) == 1 else None
            return row
        if self._has_file_name(row, file_name):
            return row
        if (file_row := self._row_by_file_name.get(file_name)) is not None:
            return file_row if row in (None, file_row) or _is_stem(image_id, file_name) else None
        if not _is_stem(image_id, file_name):
            return row
        # A stem is an id only by coincidence, unless the ground truth has no file names.
        stem = _get_stem(file_name)
        is_unnamed = row is not None and self._files[row] is None
        return (
            row if is_unnamed and (not stem.isdecimal() or len(stem) == _COCO_STEM_LENGTH) else None
        )

    def describe_failure(self, image_id: str | None, file_name: str | None) -> str:
        truth, name = self._truth, file_name or image_id or ""
        if file_name and file_name in self._row_by_file_name:
            return f"image_id {image_id!r} and file_name {file_name!r} are two images. Correct one."
        if len(rows := self._rows_by_stem.get(_normalize_stem(_get_stem(name)), [])) > 1:
            return (
                f"{name!r} fits both {self._files[rows[0]]} and {self._files[rows[1]]}. "
                "Give the path in `file_name`."
            )
        for other_id, path, subset in to_rows(truth.other_images, "image_id", "path", "subset"):
            stem = _normalize_stem(_get_stem(path or other_id))
            if name == other_id or (stem == _normalize_stem(_get_stem(name)) and not rows):
                return (
                    f"image {name!r} is in the {subset} subset, and the {truth.subset} subset is "
                    "scored. Detect on those images only."
                )
        example = truth.images["image_id"][0].as_py()
        remedy = ", and no `file_name`" * bool(file_name)
        return f"there is no image {name!r}. Use the dataset's ids, such as {example!r}{remedy}."

    def _get_row(self, image_id: str | None) -> int | None:
        name = image_id or ""
        return self._row_by_id.get(name, self._row_by_id.get(name.removesuffix(".0")))

    def _has_file_name(self, row: int | None, file_name: str) -> bool:
        path = None if row is None else self._files[row]
        return path is not None and f"/{path}".endswith(f"/{file_name}")

    def _are_stems(self, ids: set[str]) -> bool:
        """False if all are ids, or if one is the COCO id of another image than its stem's."""
        if all(self._get_row(image_id) is not None for image_id in ids):
            return False
        for images in (self._truth.images, self._truth.other_images):
            for image_id, layout, path in to_rows(images, "image_id", "layout", "path"):
                number = image_id.rpartition("/")[2]
                stem = _get_stem(path or self._truth.file_names.get(image_id) or "")
                if layout == "coco" and number in ids and _normalize_stem(stem) != number:
                    return False
        return True

    @cached_property
    def _files(self) -> list[str | None]:
        rows = to_rows(self._truth.images, "image_id", "path")
        return [path or self._truth.file_names.get(image_id) for image_id, path in rows]

    @cached_property
    def _rows_by_stem(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, path in enumerate(self._files):
            if path:
                rows[_normalize_stem(_get_stem(path))].append(row)
        return rows

    @cached_property
    def _row_by_file_name(self) -> dict[str, int]:
        """For the file names that their row's `image_id` does not confirm."""
        names = {
            n: None for i, n in self._keys if n and not self._has_file_name(self._get_row(i), n)
        }
        images = (
            ImageEntry(image_id, "", "", path, self._truth.file_names.get(image_id))
            for image_id, path in zip(self._row_by_id, self._files, strict=True)
            if path
        )
        matches = ImageFinder(images).find_files(list(names), self._source, True)
        return {name: self._row_by_id[image.image_id] for name, image in matches.items()}


def map_category_ids(
    truth: GroundTruth,
    used_ids: Collection[str],
    resolver: ImageResolver,
    numbering: CategoryNumbering | None,
    source: object,
) -> dict[str, str | None]:
    """Return labels by `category_id`. An id that two datasets give to two classes maps to None.

    Without `numbering`, every numbering that the file may use and that has all of `used_ids`
    must agree.
    """
    own: dict[str, str | None] = {}
    for number, label in truth.categories:
        own[number] = label if own.get(number, label) == label else None
    if not all(number.isdecimal() for number in own):
        return own
    is_yolo = not any(
        "coco" in t["layout"].unique().to_pylist() for t in (truth.images, truth.other_images)
    )
    numbers = sorted(own, key=int)
    indexed = {int(n) if is_yolo else index: own[n] for index, n in enumerate(numbers)}
    is_coco = list(indexed) == list(range(len(_COCO_IDS))) and indexed[0] == "person"
    numberings = {
        "dataset": own,
        "from-0": {str(index): label for index, label in indexed.items()},
        "from-1": {str(index + 1): label for index, label in indexed.items()},
        "coco": {str(_COCO_IDS[i]): label for i, label in indexed.items()} if is_coco else {},
    }
    if numbering:
        return numberings[numbering]
    if resolver.has_stem_and_file_name:
        names = ["from-1", "coco"] if is_yolo else ["dataset", "from-1"]
    elif is_yolo or resolver.has_only_stems:
        names = ["from-0", "from-1", "coco" if is_yolo else "dataset"]
    else:
        return own
    fitting = [name for name in names if numberings[name].keys() >= set(used_ids)]
    for number in sorted(used_ids):
        if len(labels := {numberings[name][number]: name for name in fitting}) > 1:
            meanings = ", or ".join(f"{k!r} with --category-ids {v}" for k, v in labels.items())
            raise DatasetError(f"{source}: category_id {number} is {meanings}. Give that flag.")
    return numberings[fitting[0]] if fitting else own


def _get_stem(path: str) -> str:
    return strip_photo_suffix(path.replace("\\", "/").rpartition("/")[2])


def _normalize_stem(stem: str) -> str:
    """Ultralytics writes the stem `0007` as the number 7."""
    return (stem.lstrip("0") or "0") if stem.isdecimal() else stem


def _is_stem(image_id: str | None, file_name: str | None) -> bool:
    if image_id is None or not file_name:
        return False
    return _normalize_stem(image_id) == _normalize_stem(_get_stem(file_name))
