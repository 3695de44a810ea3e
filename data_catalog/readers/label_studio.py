"""Label Studio's JSON and JSON-MIN exports: a list of tasks, with coordinates in percent."""

import re
from typing import Any
from urllib.parse import unquote

from data_catalog.readers import shapes
from data_catalog.readers.dataset import Box, Dataset, Skipped
from data_catalog.readers.folder import PHOTO_SUFFIXES
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import ImageRecord, build_dataset
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import get_file_subset

LABEL_STUDIO_KEY = re.compile(r'"(original_width|from_name|was_cancelled|annotation_id)"\s*:')
_LOCAL_STORAGE = re.compile(r".*/data/local-files/?\?d=")
_UPLOAD_PREFIX = re.compile(r"^(?:.*/)?[0-9a-f]{8}-")
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")


def _has_regions(document: Any) -> bool:
    tasks = document if isinstance(document, list) else []
    return any(isinstance(task, dict) and _list_regions(task) for task in tasks)


def read_label_studio(source: DatasetSource) -> Dataset | None:
    locator, records, skipped = ImageLocator(source.folder), [], []
    for name in source.find_files(".json", LABEL_STUDIO_KEY):
        path, subset, group = source.folder.locate(name), get_file_subset(name), []
        document = source.read_json(name)
        with shapes.wrap_format_errors(path, "Label Studio JSON"):
            if not _has_regions(document):
                continue
            for task in document:
                reference, regions = _get_image_reference(task), _list_regions(task)
                if regions is None:
                    skipped.append(Skipped("image", reference, "not annotated"))
                else:
                    group.append(_parse_regions(regions, ImageRecord(name, reference, subset)))
        located = locator.locate_images(name, [record.reference for record in group], subset)
        # An upload gets a random prefix that the user's own copy lacks.
        originals = {r.reference: _UPLOAD_PREFIX.sub("", r.reference) for r in group}
        unlocated = [original for key, original in originals.items() if key not in located]
        located |= locator.locate_images(name, unlocated, subset, None, set(located.values()))
        for record in group:
            reference = record.reference
            record.image_name = located.get(reference) or located.get(originals[reference])
        records += group
        source.read_files.add(name)
    if not records:
        return None
    dataset = build_dataset(source, "label-studio", records)
    dataset.skipped += skipped
    return dataset


def _get_image_reference(task: dict[str, Any]) -> str:
    data = task.get("data", task)
    for value in (data.get("image"), *data.values()):
        if isinstance(value, str):
            reference = unquote(_LOCAL_STORAGE.sub("", value).partition("?")[0])
            if reference.lower().endswith(PHOTO_SUFFIXES):
                return reference
    raise ValueError(f"task {task.get('id')} names no image file")


def _list_regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the regions in JSON-MIN's flat form, or None if the task is not annotated."""
    if "data" not in task:
        items = (item for value in task.values() if isinstance(value, list) for item in value)
        regions = [item for item in items if isinstance(item, dict) and "original_width" in item]
        return regions if regions or task.get("annotation_id") else None
    annotations = [a for a in task.get("annotations") or () if not a.get("was_cancelled")]
    if not annotations:
        return None
    # Of several annotators' results, take the one marked as ground truth, else the last.
    results = sorted(annotations, key=lambda a: bool(a.get("ground_truth")))[-1]["result"]
    by_id: dict[object, dict[str, Any]] = {}
    for index, result in enumerate(results):  # a region's shape and labels may be two results
        if "original_width" in result:
            by_id.setdefault(result.get("id", index), {}).update(result | result["value"])
    return list(by_id.values())


def _parse_regions(regions: list[dict[str, Any]], record: ImageRecord) -> ImageRecord:
    skipped = []
    for region in regions:
        record.size = shapes.parse_size(region["original_width"], region["original_height"])
        if "rle" in region:
            raise ValueError("it has brush masks. Export it as 'Brush labels to COCO'")
        if not (region.keys() & {"points", "height", "radiusX"}):
            skipped.append(shapes.NO_AREA)
            continue
        labels = next(filter(None, map(region.get, _LABEL_KEYS)), ())
        if not labels:
            skipped.append("no label")
        corners = _get_corners(region)
        record.boxes += [Box("", shapes.parse_label(label), *corners) for label in labels]
    record.skipped_shapes = skipped
    return record


def _get_corners(region: dict[str, Any]) -> shapes.Corners:
    def to_pixels(x: float, y: float) -> tuple[float, float]:
        width, height = float(region["original_width"]), float(region["original_height"])
        return float(x) * width / 100, float(y) * height / 100

    if "points" in region:
        return shapes.enclose_points(to_pixels(*point) for point in region["points"])
    (x, y), degrees = to_pixels(region["x"], region["y"]), float(region.get("rotation") or 0)
    if "radiusX" in region:
        radii = to_pixels(region["radiusX"], region["radiusY"])
        return shapes.enclose_ellipse((x, y), radii, degrees)
    width, height = to_pixels(region["width"], region["height"])
    return shapes.rotate_box((x, y, x + width, y + height), degrees, pivot=(x, y))
