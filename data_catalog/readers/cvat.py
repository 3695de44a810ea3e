"""CVAT for images 1.1: one XML file for a job, a task or a project."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from data_catalog.readers import shapes
from data_catalog.readers.dataset import Box, Dataset
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import ImageRecord, build_dataset
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import (
    UNCLEAR,
    get_file_subset,
    get_path_subset,
    make_unclear_error,
)
from schemas.errors import DatasetError
from schemas.text_files import read_bytes

CVAT_ROOT_TAG = re.compile(r"<annotations[\s>]")
_SHAPES_WITHOUT_AREA = ("polyline", "points", "skeleton")


def read_cvat(source: DatasetSource) -> Dataset | None:
    locator, records, labels = ImageLocator(source.folder), [], []
    for name in source.find_files(".xml", CVAT_ROOT_TAG):
        path = source.folder.locate(name)
        try:
            root = ElementTree.fromstring(read_bytes(path))
        except (ParseError, DefusedXmlException, ValueError, LookupError) as error:
            raise DatasetError(f"{path} is not valid XML: {error}. Export it again.") from None
        if root.find("track") is not None:
            raise DatasetError(f"{path} holds video tracks. Export it as 'CVAT for images 1.1'.")
        if root.tag != "annotations" or root.find("image[@name]") is None:
            continue
        with shapes.wrap_format_errors(path, "CVAT XML"):
            records += _read_images(root, name, source, locator)
        for label in root.iterfind("meta/*/labels/label"):
            if label.findtext("type") != "tag" and not label.findtext("parent"):
                labels.append(label.findtext("name", "").strip())
        source.read_files.add(name)
    if not records:
        return None
    dataset = build_dataset(source, "cvat", records)
    dataset.labels = list(dict.fromkeys([*filter(None, labels), *dataset.labels]))
    return dataset


def _read_images(
    root: Element, name: str, source: DatasetSource, locator: ImageLocator
) -> list[ImageRecord]:
    # A project gives each image's subset, and a task or a job gives one for all.
    task_subset, by_subset = root.findtext("meta/*/subset", ""), defaultdict(list)
    for element in root.findall("image"):
        by_subset[element.get("subset", task_subset).strip()].append(element)
    records = []
    for subset_name, elements in by_subset.items():
        subset = get_path_subset("", subset_name) or get_file_subset(name)
        if subset == UNCLEAR and subset_name and not source.options.image_lists:
            where = f"{subset_name!r} in {source.folder.path(name)}"
            raise make_unclear_error(where, "it names more than one")
        group = [_parse_image(element, name, subset) for element in elements]
        references = [record.reference for record in group]
        located = locator.locate_images(name, references, subset, subset_name)
        for record in group:
            record.image_name = located.get(record.reference)
        records += group
    return records


def _parse_image(image: Element, annotation_name: str, subset: str | None) -> ImageRecord:
    boxes, skipped = [], []
    for shape in image:
        if shape.tag in _SHAPES_WITHOUT_AREA:
            skipped.append(shapes.NO_AREA)
        elif shape.tag not in ("tag", "attribute"):
            flags = {
                attribute.get("name", "").lower().replace("_", "")
                for attribute in shape.findall("attribute")
                if shapes.parse_flag(attribute.text)
            }
            label, is_crowd = (
                shapes.parse_label(shape.get("label")),
                bool(flags & {"iscrowd", "crowd"}),
            )
            box = Box("", label, *_get_corners(shape), "difficult" in flags, is_crowd)
            group = shape.get("group_id", "0") if shape.tag in ("polygon", "mask") else "0"
            boxes.append((box, None if group == "0" else group))
    size = shapes.parse_size(image.get("width"), image.get("height"))
    return ImageRecord(
        annotation_name, image.attrib["name"].strip(), subset, size, shapes.merge_groups(boxes),
        skipped_shapes=skipped,
    )  # fmt: skip


def _get_corners(shape: Element) -> shapes.Corners:
    def get_numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    degrees = float(shape.get("rotation") or 0)
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = get_numbers("xtl", "ytl", "xbr", "ybr")
            return shapes.rotate_box((x1, y1, x2, y2), degrees)
        case "polygon":
            points = shape.attrib["points"].strip("; ").split(";")
            return shapes.enclose_points([float(v) for v in point.split(",")] for point in points)
        case "ellipse":
            return shapes.enclose_ellipse(get_numbers("cx", "cy"), get_numbers("rx", "ry"), degrees)
        case "mask":
            left, top, width, height = get_numbers("left", "top", "width", "height")
            return left, top, left + width, top + height
        case "cuboid":
            vertices = [corner + face for corner in ("tl", "bl", "tr", "br") for face in "12"]
            return shapes.enclose_points(get_numbers(f"x{v}", f"y{v}") for v in vertices)
    raise ValueError(f"<{shape.tag}> is not a known shape")
