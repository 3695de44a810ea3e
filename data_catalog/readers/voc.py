"""PASCAL VOC: the devkit's directories, or XML files beside their images."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from data_catalog.readers.dataset import Box, Dataset
from data_catalog.readers.image_lists import apply_image_lists, list_files
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import ImageRecord, build_dataset
from data_catalog.readers.shapes import parse_flag, parse_size, rotate_box
from data_catalog.readers.source import DatasetSource, get_sidecar_stem
from data_catalog.readers.subsets import get_directory_subset
from schemas.errors import DatasetError
from schemas.text_files import read_bytes

_ROOT_TAG = re.compile(r"<annotation[\s>/]")
_ANNOTATIONS_DIRECTORY = re.compile(r"(?:^|/)annotations/", re.IGNORECASE)
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def read_voc(source: DatasetSource) -> Dataset | None:
    folder, matches = source.folder, set(source.find_files(".xml", _ROOT_TAG))
    names = [
        name
        for name in source.list_files(".xml")
        if name in matches or source.is_sidecar(name) or _ANNOTATIONS_DIRECTORY.search(name)
    ]
    records = [record for record in folder.map(lambda n: _read_file(source, n), names) if record]
    if not records:
        return None
    source.read_files.update(record.annotation_name for record in records)
    # Paired by stem, since `<filename>` is often stale.
    images = ImageLocator(folder).pair_sidecars(record.annotation_name for record in records)
    kits = defaultdict(list)
    for record in records:
        record.image_name = images.get(record.annotation_name)
        kits[_get_kit_directory(record.annotation_name)].append(record)
    lists = {kit: list_files(folder.root / kit / "ImageSets" / "Main") for kit in kits}
    for record in (record for kit in kits if lists[kit] for record in kits[kit]):
        record.subset = "unlisted"

    dataset = build_dataset(source, "voc", records)
    for kit in filter(lists.get, kits):
        entries = [dataset.images[r.image_id] for r in kits[kit] if r.image_id in dataset.images]
        missing = {r.reference for r in kits[kit] if r.image_id not in dataset.images}
        apply_image_lists(entries, lists[kit], optional_test=True, skipped_stems=missing)
    return dataset


def _get_kit_directory(name: str) -> str:
    """Return the directory that holds `Annotations` and `ImageSets`."""
    if matches := list(_ANNOTATIONS_DIRECTORY.finditer(name)):
        return name[: matches[-1].start()]
    return "/".join(name.split("/")[:-2])


def _read_file(source: DatasetSource, name: str) -> ImageRecord | None:
    """Return None for XML of another kind."""
    path, stem = source.folder.locate(name), get_sidecar_stem(name)
    try:
        root = ElementTree.fromstring(read_bytes(path))
        if root.tag != "annotation" and root.find("object/bndbox") is None:
            return None
        size = parse_size(*(root.findtext(f"size/{s}", "").strip() for s in ("width", "height")))
        # Direct children only: a person's `<part>` has a name and a box, but is no object.
        boxes = [_parse_box(stem, element) for element in root.findall("object")]
    except (ParseError, DefusedXmlException, ValueError, OverflowError, LookupError) as error:
        raise DatasetError(f"{path} is not a valid VOC annotation: {error}. Repair it.") from None
    return ImageRecord(name, stem, get_directory_subset(name), size, boxes, stem)


def _parse_box(image_id: str, element: Element) -> Box:
    label, box = element.findtext("name", "").strip(), element.find("bndbox")
    if not label:
        raise ValueError("an object has no <name>")
    texts = ["" if box is None else box.findtext(tag, "").strip() for tag in _CORNER_TAGS]
    if "" in texts:
        raise ValueError(f"an object has no <bndbox/{_CORNER_TAGS[texts.index('')]}>")
    x1, y1, x2, y2 = map(float, texts)
    # VOC counts pixels from 1 and includes both ends.
    corners = (x1 - 1, y1 - 1, x2, y2)
    if (attributes := element.find("attributes")) is not None:  # CVAT's
        degrees = attributes.findtext("attribute[name='rotation']/value", "").strip()
        corners = rotate_box(corners, float(degrees or 0))
    return Box(image_id, label, *corners, parse_flag(element.findtext("difficult")))
