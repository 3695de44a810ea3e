"""Reading and checking any detector's output."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.readers.dataset import id_text
from schemas.class_names import UNKNOWN, LabelFinder
from schemas.errors import DatasetError
from schemas.formats import CategoryNumbering
from trainer.evaluation.detection_ids import ImageKey, ImageResolver, map_category_ids
from trainer.evaluation.ground_truth import GroundTruth

TEXT_COLUMNS = ("image_id", "file_name", "label", "category_id")
COLUMNS = pa.schema(
    [
        *((name, pa.string()) for name in TEXT_COLUMNS),
        ("score", pa.float64()),
        ("bbox", pa.list_(pa.float64())),
    ]
)
ROW_FORM = 'Each row must be {"image_id": ..., "label": ..., "score": ..., "bbox": [x, y, w, h]}.'


class Detections(NamedTuple):
    images: np.ndarray  # [N] row in the ground truth's images
    classes: np.ndarray  # [N] index among the K known classes; K is unknown
    scores: np.ndarray  # [N]
    corners: np.ndarray  # [4, N] x1, y1, x2, y2

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(*(column.take(rows, axis=-1) for column in self))


def read_detections(path: Path) -> pa.Table:
    from trainer.evaluation.detections_json import parse_detections

    return parse_detections(path)


def detections_table(rows: Iterable[Mapping[str, Any]], source: object) -> pa.Table:
    columns: dict[str, list] = {name: [] for name in COLUMNS.names}
    for number, row in enumerate(rows, 1):
        try:
            for name in TEXT_COLUMNS:
                columns[name].append(None if (value := row.get(name)) is None else id_text(value))
            columns["score"].append(float(row["score"]))
            columns["bbox"].append([float(value) for value in row["bbox"]])
            if not math.isfinite(columns["score"][-1] + sum(columns["bbox"][-1])):
                raise ValueError
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            shown = json.dumps(row, default=str)[:200]
            raise DatasetError(f"{source}, row {number}: cannot read {shown}. {ROW_FORM}") from None
    return pa.table(columns, schema=COLUMNS)


def check_detections(
    table: pa.Table,
    truth: GroundTruth,
    task: int,
    source: object,
    category_ids: CategoryNumbering | None = None,
) -> Detections:
    """Ids and labels become numbers. The first bad row stops it, counted from 1."""

    def column(name: str) -> pa.Array:
        kind = COLUMNS.field(name).type
        if name not in table.column_names:
            return pa.nulls(len(table), kind)
        return table[name].cast(kind).combine_chunks()

    def refuse(bad: np.ndarray, cause: Callable[[int], str]) -> None:
        if bad.any():
            _stop(source, int(bad.argmax()), int(bad.sum()), cause)

    keys, key_indices = _encode_image_keys(column("image_id"), column("file_name"))
    resolver, boxes = ImageResolver(truth, keys, source), column("bbox")
    rows = [resolver.find_row(*key) for key in keys]
    images = np.array([-1 if row is None else row for row in rows], np.int64)[key_indices]
    refuse(
        images < 0,
        lambda row: (
            resolver.describe_failure(*key)
            if (key := keys[key_indices[row]]) != (None, None)
            else f"there is no image_id. {ROW_FORM}"
        ),
    )

    known = [entry.label for entry in truth.split.known(task)]
    number_of = {label: number for number, label in enumerate([*known, UNKNOWN])}
    find = LabelFinder([*(entry.label for entry in truth.split.classes), UNKNOWN])
    labels, categories = column("label"), column("category_id")
    if labels.null_count:
        used_ids = categories.filter(labels.is_null()).drop_null().unique().to_pylist()
        by_id = map_category_ids(truth, used_ids, resolver, category_ids, source)
        indices = pc.index_in(categories, pa.array(by_id, pa.string()))
        labels = pc.coalesce(labels, pa.array(by_id.values(), pa.string()).take(indices))
    classes = _numbers(labels, lambda label: number_of.get(find(label) or ""))
    refuse(classes < 0, lambda row: _stray_label(labels[row], categories[row], find, task))

    scores = column("score").to_numpy(zero_copy_only=False)
    refuse(~np.isfinite(scores), lambda _: "the score is missing, NaN or infinite. " + ROW_FORM)
    lengths = pc.list_value_length(boxes).fill_null(0).to_numpy()
    refuse(lengths != 4, lambda _: "the bbox is not 4 numbers. " + ROW_FORM)
    corners = boxes.flatten().to_numpy(zero_copy_only=False).reshape(-1, 4).T.copy()
    refuse(~np.isfinite(corners).all(0), lambda _: "the bbox holds a NaN or infinity. " + ROW_FORM)
    refuse((corners[2:] < 0).any(0), lambda _: "the bbox has a negative side. " + ROW_FORM)
    corners[2:] += corners[:2]
    return Detections(images, classes, scores, corners)


def _numbers(texts: pa.Array, number: Callable[[str], int | None]) -> np.ndarray:
    """`number` of each text, called once per distinct one; -1 for None."""
    encoded = texts.dictionary_encode()
    numbers = pa.array([number(text) for text in encoded.dictionary.to_pylist()], pa.int64())
    return numbers.take(encoded.indices).fill_null(-1).to_numpy()


def _encode_image_keys(ids: pa.Array, file_names: pa.Array) -> tuple[list[ImageKey], np.ndarray]:
    """Return the distinct (image_id, file_name) pairs, and each row's index among them."""
    encoded = [column.dictionary_encode(null_encoding="encode") for column in (ids, file_names)]
    id_texts, name_texts = (column.dictionary.to_pylist() for column in encoded)
    id_codes, name_codes = (column.indices.to_numpy() for column in encoded)
    pairs = pa.array(id_codes.astype(np.int64) * len(name_texts) + name_codes).dictionary_encode()
    codes = (divmod(code, len(name_texts)) for code in pairs.dictionary.to_pylist())
    return [(id_texts[i], name_texts[n]) for i, n in codes], pairs.indices.to_numpy()


def _stop(source: object, row: int, count: int, cause: Callable[[int], str]) -> NoReturn:
    others = f" (and {count - 1:,} more)" if count > 1 else ""
    raise DatasetError(f"{source}, row {row + 1}{others}: {cause(row)}")


def _stray_label(label: pa.Scalar, category: pa.Scalar, find: LabelFinder, task: int) -> str:
    remedy = f"Use a class that task {task} knows, or {UNKNOWN!r}."
    if not label.is_valid:
        named = f"category_id {category} names no one class" if category.is_valid else "no label"
        return f"{named}. {remedy}"
    cause = "belongs to a later task" if find(label.as_py()) else "is not a class of the split"
    return f"the label {label.as_py()!r} {cause}. {remedy}"
