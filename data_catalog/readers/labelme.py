"""labelme: a JSON file of shapes for each image."""

import math
import re
from typing import Any

from data_catalog.readers import shapes
from data_catalog.readers.dataset import Box, Dataset
from data_catalog.readers.folder import strip_photo_suffix
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import ImageRecord, build_dataset, list_background_records
from data_catalog.readers.source import DatasetSource, get_sidecar_stem, group_by_directory
from data_catalog.readers.subsets import get_directory_subset, get_path_subset
from schemas.text_files import read_json

_LABELME_KEY = re.compile(r'"(shapes|imagePath|imageData)"\s*:')
_SHAPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_IGNORED_LABEL = "__ignore__"  # labelme's own name for a region of no class


def read_labelme(source: DatasetSource) -> Dataset | None:
    folder, matches = source.folder, source.find_files(".json", _LABELME_KEY)
    # A damaged file beside the matches must be reported too.
    directories, matched = group_by_directory(matches), set(matches)
    names = [
        name
        for name in (source.list_files(".json") if matches else ())
        if name in matched or (name.rpartition("/")[0] in directories and source.is_sidecar(name))
    ]
    parsed = folder.map(lambda name: _read_file(source, name), names)
    records = {record.annotation_name: record for record in parsed if record}
    if not records:
        return None
    source.read_files.update(records)

    # `imagePath` goes stale when a pair of files is renamed, so a stem in common outranks it.
    locator, image_names = ImageLocator(folder), set(folder.photos)
    image_stems = set(map(strip_photo_suffix, folder.photos))
    sidecars = []
    for name, record in records.items():
        beside = name[: name.rfind("/") + 1] + record.reference
        if beside in image_names and strip_photo_suffix(beside) == name.rpartition(".")[0]:
            record.image_name = beside
        elif name.rpartition(".")[0] in image_stems:
            sidecars.append(name)
    for name, image_name in locator.pair_sidecars(sidecars).items():
        records[name].image_name = image_name
    paired = {record.image_name for record in records.values() if record.image_name}
    unpaired = [name for name, record in records.items() if not record.image_name]
    for directory, group in group_by_directory(unpaired).items():
        references = [records[name].reference for name in group]
        subset, hint = get_path_subset(directory), directory.rpartition("/")[2]
        located = locator.locate_images(group[0], references, subset, hint, paired)
        for name in group:
            records[name].image_name = located.get(records[name].reference)
    annotated = list(records.values())
    return build_dataset(source, "labelme", annotated + list_background_records(source, annotated))


def _read_file(source: DatasetSource, name: str) -> ImageRecord | None:
    """Return None for JSON of another kind."""
    path = source.folder.locate(name)
    document = read_json(path)
    if not (isinstance(document, dict) and "shapes" in document):
        return None
    boxes, skipped = [], []
    with shapes.wrap_format_errors(path, "labelme JSON"):
        for shape in document["shapes"]:
            label, kind = shapes.parse_label(shape["label"]), shape.get("shape_type") or "polygon"
            if kind in _SHAPES_WITHOUT_AREA:
                skipped.append(shapes.NO_AREA)
            elif label == _IGNORED_LABEL:
                skipped.append(f"labelled {_IGNORED_LABEL}")
            else:
                flags = {
                    flag.lower() for flag, value in (shape.get("flags") or {}).items() if value
                }
                is_difficult = "difficult" in flags or shapes.parse_flag(shape.get("difficult"))
                is_crowd = bool(flags & {"iscrowd", "crowd"})
                box = Box("", label, *_get_corners(kind, shape["points"]), is_difficult, is_crowd)
                boxes.append((box, shape.get("group_id") if kind in ("polygon", "mask") else None))
        size = shapes.parse_size(document.get("imageWidth"), document.get("imageHeight"))
        reference = (document.get("imagePath") or get_sidecar_stem(name)).replace("\\", "/")
        return ImageRecord(
            name, reference, get_directory_subset(name), size, shapes.merge_groups(boxes),
            skipped_shapes=skipped,
        )  # fmt: skip


def _get_corners(kind: str, points: list[Any]) -> shapes.Corners:
    if kind == "circle":  # the center, then a point on the circle
        center, edge = ([float(value) for value in point] for point in points)
        return shapes.enclose_ellipse(center, [math.dist(center, edge)] * 2)
    x1, y1, x2, y2 = shapes.enclose_points(points)
    # A mask's points are its first and last pixels.
    return (x1, y1, x2 + 1, y2 + 1) if kind == "mask" else (x1, y1, x2, y2)
