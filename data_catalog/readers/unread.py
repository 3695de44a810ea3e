"""Detecting annotation files that no reader has taken, so that no label is lost silently."""

import re
from collections.abc import Sequence

from data_catalog.readers.dataset import Dataset, Skipped
from data_catalog.readers.dataset_captions import is_caption_file
from data_catalog.readers.folder import PHOTO_SUFFIXES
from data_catalog.readers.source import DatasetSource, get_sidecar_stem, group_by_directory
from schemas.errors import DatasetError, examples

_TEXT_SUFFIXES = (".json", ".jsonl", ".ndjson", ".odgt", ".xml", ".csv", ".tsv", ".txt")
_BINARY_SUFFIXES = (".tfrecord", ".tfrecords", ".record")
_NAMED_SUFFIXES = (".mat", ".parquet", ".xlsx", ".pkl")  # only their names can be checked

_BOX_WORD = (
    r"b?box(?:es)?|bndbox|box_?2d|[a-z]+_b?box(?:es)?|bounding_?box(?:es)?|x_?min|xtl|x1"
    r"|(?:region_)?shape_attributes|polygons?|exterior|vertices|segments_info|x_?center|center_?x"
)
_JSON_BOX = re.compile(rf'"(?:{_BOX_WORD})"\s*:\s*[\[{{\d-]', re.IGNORECASE)
# These keys hold a box only beside a label: `coordinates` may be a GPS position.
_JSON_POSITION = re.compile(r'"(?:coordinates|points|rect|left|x)"\s*:\s*[\[{\d-]', re.IGNORECASE)
_JSON_LABEL = re.compile(r'"\w*(?:label|class|categor|tag)\w*"\s*:', re.IGNORECASE)
_XML_BOX = re.compile(rf"<(?:\w+:)?(?:{_BOX_WORD})[\s>/]|\s(?:{_BOX_WORD})=", re.IGNORECASE)
_TABLE_BOX = re.compile(  # a header row, or a first row of an image and four numbers
    rf'\A(?:.*\n){{0,3}}?(?:.*[,;\t])?[ "]*(?:{_BOX_WORD}|x\W+y\W+w(?:idth)?)[ "]*(?:[,;\t]|$)'
    r'|\A.*\.(?:jpe?g|png)"?(?:[,;\t ]+[a-z]+)?(?:[,;\t ]+-?[\d.]+){4}(?![^,;\s])',
    re.IGNORECASE | re.MULTILINE,
)
_WORD = re.compile(r"""[^\s"',;|/\\<>=#]+""")
# A detector's output, which may be kept beside the labels.
_DETECTIONS = re.compile(r'\A\s*\[\s*\{(?=[^{}]*"score")(?=[^{}]*"image_id")')
_ANNOTATION_NAME = re.compile(r"annot|(?<![a-z])(?:labels?|anns?|gt|ground.?truth)(?![a-z])")
_NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")


def is_box_text(lines: Sequence[str]) -> bool:
    """Whether the lines are mostly rows of numbers, as YOLO's, KITTI's and DOTA's labels are."""
    box_line_count = 0
    for line in lines[:20]:
        words = line.replace(",", " ").split()
        number_count = sum(bool(_NUMBER.fullmatch(word)) for word in words)
        box_line_count += number_count >= 4 and number_count >= len(words) - 2
    return 2 * box_line_count > len(lines[:20])


def has_box_keys(json_text: str) -> bool:
    return bool(
        _JSON_BOX.search(json_text)
        or (_JSON_POSITION.search(json_text) and _JSON_LABEL.search(json_text))
    )


def check_unread_files(source: DatasetSource, dataset: Dataset) -> None:
    """Stop at an unread annotation file, unless it is about one image that has boxes already."""
    is_labelled = dataset.layout not in ("photos", "webdataset") and bool(dataset.boxes)
    suffixes = (*_TEXT_SUFFIXES, *_BINARY_SUFFIXES, *_NAMED_SUFFIXES)
    unread = []
    for suffix in suffixes:
        candidates = (n for n in source.list_files(suffix) if not source.is_excluded(n))
        for names in group_by_directory(candidates).values():
            sample = source.sample_files(names)
            matches = [name for name in sample if _is_annotation(source, name, is_labelled)]
            unread += names if len(matches) == len(sample) else matches
    if not unread:
        return
    labelled = (dataset.images[image_id] for image_id in {box.image_id for box in dataset.boxes})
    stems = {get_sidecar_stem(f"{image.file_name}.") for image in labelled}
    # Converters write an empty file for an image with no object.
    lost = [name for name in unread if get_sidecar_stem(name) not in stems]
    if lost := [name for name in lost if _is_annotation(source, name, is_labelled)]:
        raise make_unread_error(source, lost, dataset.layout)
    dataset.skipped.append(make_unused_entry(unread, dataset.layout))


def make_unused_entry(names: Sequence[str], layout: str) -> Skipped:
    item = names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
    return Skipped("file", item, f"not used, since the dataset is read as {layout}")


def make_unread_error(source: DatasetSource, names: Sequence[str], layout: str) -> DatasetError:
    remedy = "Export the labels as COCO, VOC or YOLO"
    if not source.read_head(names[0]).strip():
        remedy = "The first is empty, so export it again"
    elif names[0].lower().endswith((".csv", ".tsv", ".json", ".jsonl")):
        remedy += ", or give a file of captions as --captions"
    elif names[0].lower().endswith(".txt"):
        remedy = "If they are YOLO labels, add a data.yaml with `names`, or a classes.txt"
    return DatasetError(
        f"{source.folder.root} has annotation files that no reader takes: {examples(names, 3)}. "
        f"{remedy}. To read the dataset without them, give --format {layout}."
    )


def _is_annotation(source: DatasetSource, name: str, is_labelled: bool) -> bool:
    """Beside images with no boxes, a suggestive name or a mention of an image suffices."""
    path = name.lower()
    if path.endswith(_BINARY_SUFFIXES):
        return True
    is_named = bool(_ANNOTATION_NAME.search("/".join(path.split("/")[-2:])))
    is_suspect = not (is_labelled or is_caption_file(name))
    if path.endswith(_NAMED_SUFFIXES):
        return is_suspect and is_named
    head = source.read_head(name)
    if path.endswith(".txt"):
        lines = [line for line in head.split("\n") if line.strip()]
        is_label = is_suspect and is_named and source.is_sidecar(name)
        return is_box_text(lines) or (is_label and bool(lines))
    if not head.strip():
        return is_named or not (is_labelled or source.is_sidecar(name))
    if _DETECTIONS.match(head):
        return False
    if is_suspect and (is_named or _is_about_images(source, name, head)):
        return True
    if path.endswith(".xml"):
        return bool(_XML_BOX.search(head))
    if path.endswith((".csv", ".tsv")):  # a cell may hold JSON
        return bool(_TABLE_BOX.search(head)) or has_box_keys(head.replace('""', '"'))
    return has_box_keys(head)


def _is_about_images(source: DatasetSource, name: str, head: str) -> bool:
    if source.is_sidecar(name):  # a JSON sidecar is usually a download's metadata
        return name.lower().endswith(".xml")
    words = _WORD.findall(head)
    return any(w.lower().endswith(PHOTO_SUFFIXES) and source.is_sidecar(w) for w in words)
