"""COCO and LVIS: the official layouts, tools' exports, COCO-O's domains, or one annotation file."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from data_catalog.readers.dataset import Box, Caption, Dataset, caption, id_text
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import ImageRecord, build_dataset
from data_catalog.readers.shapes import (
    Corners,
    enclose_points,
    parse_flag,
    parse_size,
    rotate_box,
    wrap_format_errors,
)
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import get_file_subset, get_path_subset
from schemas.errors import DatasetError

COCO_O_DOMAINS = ("sketch", "cartoon", "painting", "weather", "handmake", "tattoo")
_OTHER_TASKS = ("person_keypoints", "panoptic", "stuff", "image_info")
_COCO_NAMES = ("instances", "_annotations.coco", "_annotations.json")
_COCO_KEY = re.compile(r'"(images|annotations|categories|licenses)"\s*:')


@dataclass
class _CocoFile:
    records: dict[str, ImageRecord]  # by the file's own image id
    labels: dict[str, str]  # by category id
    unlisted_captions: list[Caption]  # for ids that `images` lacks
    has_boxes: bool


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def read_coco(source: DatasetSource) -> Dataset | None:
    locator, files, tag_files = ImageLocator(source.folder), list[_CocoFile](), []
    names = _find_annotation_files(source)
    other_tasks = [name for name in names if _get_base_name(name).startswith(_OTHER_TASKS)]
    keypoints = [name for name in other_tasks if "keypoints" in _get_base_name(name)]
    for group in ([name for name in names if name not in other_tasks], keypoints):
        if any(file.has_boxes for file in files):
            break
        for name in group:
            path = source.folder.locate(name)
            if is_coco(document := source.read_json(name)):
                with wrap_format_errors(path, "COCO"):
                    if _has_only_tags(document):
                        tag_files.append(name)
                        continue
                    files.append(_read_file(document, name, source, locator))
                source.read_files.add(name)
            elif _get_base_name(name).startswith(_COCO_NAMES):
                raise DatasetError(f"{path} lacks `images` or `annotations`. Export it again.")
    if any(file.has_boxes for file in files):
        source.read_files.update(other_tasks, tag_files)
    elif tag_files:
        raise DatasetError(
            f"{source.folder.path(tag_files[0])} has no annotation with a `bbox`. "
            "Export the boxes, or give --format photos to read only the images."
        )
    return _join_files(source, files) if files else None


def _find_annotation_files(source: DatasetSource) -> list[str]:
    """JSON files where COCO's stand, if one starts as COCO does; else COCO files at any depth."""
    if source.annotation_file:
        return [source.annotation_file]
    matches, usual = source.find_files(".json", _COCO_KEY), []
    for name in source.list_files(".json"):
        *parents, base = name.lower().split("/")
        is_usual = not parents or parents[-1] == "annotations" or get_path_subset(parents[-1])
        if base.startswith(_COCO_NAMES) or (is_usual and not source.is_sidecar(name)):
            usual.append(name)
    has_coco = any(_get_base_name(name).startswith(_COCO_NAMES) for name in usual)
    if has_coco or not set(matches).isdisjoint(usual):
        return usual
    return [name for name in matches if not source.is_excluded(name)]


def _get_base_name(name: str) -> str:
    return name.rpartition("/")[2].lower()


def _has_only_tags(document: dict[str, Any]) -> bool:
    """Whether the annotations classify whole images, as in Datumaro's `labels_train.json`."""
    return bool(document["annotations"]) and all(
        "category_id" in entry and not (entry.keys() & {"bbox", "segmentation", "caption"})
        for entry in document["annotations"]
    )


def _read_file(
    document: dict[str, Any], name: str, source: DatasetSource, locator: ImageLocator
) -> _CocoFile:
    path, subset, records = (
        source.folder.path(name),
        get_file_subset(name),
        dict[str, ImageRecord](),
    )
    domain = next((domain for domain in COCO_O_DOMAINS if name.startswith(f"{domain}/")), None)
    for entry in document["images"]:
        image_id = id_text(entry["id"])
        # LVIS has only the URL, whose last directory is the image's.
        reference = entry.get("file_name") or "/".join(
            str(entry.get("coco_url") or "").split("/")[-2:]
        )
        reference = str(reference).strip().replace("\\", "/")
        if image_id in records and records[image_id].reference != reference:
            raise DatasetError(
                f"{path}: image id {image_id} is both {records[image_id].reference} "
                f"and {reference}. Give each its own id."
            )
        size = parse_size(entry.get("width"), entry.get("height"))
        records[image_id] = ImageRecord(name, reference, subset, size, [], image_id, domain=domain)
    located = locator.locate_images(name, [r.reference for r in records.values()], subset)

    labels = {id_text(c["id"]): id_text(c["name"] or "") for c in document.get("categories") or []}
    if nameless := [number for number, label in labels.items() if not label]:
        raise ValueError(f"category {nameless[0]} has no name")
    texts, used_labels = defaultdict(list), set()
    for number, entry in enumerate(document["annotations"], 1):
        image_id = id_text(entry["image_id"])
        if "caption" in entry:
            texts[image_id].append(caption(image_id, entry["caption"], path).text)
            if not entry.get("bbox"):
                continue
        label = labels.get(id_text(entry["category_id"]))
        if image_id not in records or label is None:
            stray = f"image {image_id}" if label else f"category {entry['category_id']}"
            raise DatasetError(
                f"{path}: annotation {entry.get('id', number)} is for {stray}, which the file "
                "does not list. List it, or remove the annotation."
            )
        is_crowd = bool(entry.get("iscrowd")) and parse_flag(entry["iscrowd"])
        x1, y1, x2, y2 = _get_corners(entry, number)
        records[image_id].boxes.append(Box(image_id, label, x1, y1, x2, y2, False, is_crowd))
        used_labels.add(label)
    for image_id, record in records.items():
        record.image_name, record.captions = located.get(record.reference), texts.pop(image_id, ())
        record.image_id = f"{domain}/{image_id}" if domain else image_id

    # Roboflow adds a category 0 that is only the parent of the real ones.
    parents = {c.get("supercategory") for c in document.get("categories") or []}
    if "0" in labels and labels["0"] in parents - used_labels:
        del labels["0"]
    unlisted = [Caption(image_id, text) for image_id in texts for text in texts[image_id]]
    return _CocoFile(records, labels, unlisted, bool(used_labels))


def _get_corners(entry: dict[str, Any], number: int) -> Corners:
    bbox = entry.get("bbox")
    if not bbox and (polygons := entry.get("segmentation")) and isinstance(polygons, list):
        return enclose_points(
            point for polygon in polygons for point in zip(polygon[::2], polygon[1::2], strict=True)
        )
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"the bbox of annotation {entry.get('id', number)} is not 4 numbers")
    x, y, w, h = [math.nan] * 4 if None in bbox else map(float, bbox)
    # CVAT writes a rotated rectangle as the upright one and its angle.
    if "attributes" in entry and isinstance(attributes := entry["attributes"], dict):
        return rotate_box((x, y, x + w, y + h), float(attributes.get("rotation") or 0))
    return x, y, x + w, y + h


def _join_files(source: DatasetSource, files: list[_CocoFile]) -> Dataset:
    """A file without boxes adds its captions to the images of the same file name."""
    records, by_key = [], dict[tuple, ImageRecord | None]()
    for file in sorted(files, key=lambda file: not file.has_boxes):
        new_records = []
        for record in file.records.values():
            key = record.image_name or record.reference or ("id", record.image_id)
            target = None
            if not file.has_boxes:
                target = by_key.get((record.subset, key)) or by_key.get((key,))
            if target:
                target.captions = [*target.captions, *record.captions]
            else:
                new_records.append(record)
        records += new_records
        for record in new_records:
            for key in (record.image_name or record.reference, ("id", record.image_id)):
                by_key[record.subset, key] = record
                by_key[key,] = None if (key,) in by_key else record
    # Ids are kept, unless each subset or file numbers its own images.
    fallback_ids = (
        lambda r: r.image_id if r.domain else f"{r.subset}/{r.image_id}",
        lambda r: f"{r.annotation_name.rpartition('.')[0]}/{r.image_id}",
    )
    is_text_only = not any(record.image_name for record in records)
    dataset = build_dataset(source, "coco", records, fallback_ids, is_text_only)
    dataset.captions += [entry for file in files for entry in file.unlisted_captions]
    dataset.categories = [pair for file in files for pair in file.labels.items()]
    dataset.labels = [label for _, label in dataset.categories]
    return dataset
