"""Open Images: CSV files of boxes in fractions of the image, and a CSV file of class names."""

import re

from data_catalog.readers.dataset import Box, Dataset
from data_catalog.readers.delimited import normalize_column_name, parse_rows, parse_table
from data_catalog.readers.image_locator import ImageLocator
from data_catalog.readers.records import ImageRecord, build_dataset, list_background_records
from data_catalog.readers.shapes import parse_flag, parse_label, require_fractions
from data_catalog.readers.source import DatasetSource
from data_catalog.readers.subsets import get_file_subset
from schemas.errors import DatasetError
from schemas.text_files import read_text

OPEN_IMAGES_HEADER = re.compile(r"^(?=.*label.?name)(?=.*\bx.?min\b)", re.IGNORECASE | re.MULTILINE)
_COLUMNS = ("imageid", "labelname", "xmin", "ymin", "xmax", "ymax")
_CLASS_FILE = re.compile(r"class(?!ification)", re.IGNORECASE)
_MACHINE_ID = re.compile(r"/[a-z]+/\w+")
_MAX_CLASS_COLUMNS = 32


def read_open_images(source: DatasetSource) -> Dataset | None:
    names = source.find_files(".csv", OPEN_IMAGES_HEADER)
    class_names = _read_class_names(source) if names else {}
    locator, records = ImageLocator(source.folder), list[ImageRecord]()
    for name in names:
        group = _read_boxes(source, name, class_names)
        located = locator.locate_images(name, group, get_file_subset(name))
        for reference, record in group.items():
            record.image_name = located.get(reference)
        records += group.values()
    if not records:
        return None
    for record in (background := list_background_records(source, records)):
        record.image_id = record.reference.rpartition("/")[2].rpartition(".")[0]
    return build_dataset(source, "open-images", records + background)


def _read_class_names(source: DatasetSource) -> dict[str, str]:
    """Return display names by `LabelName`. The files have two columns and may have no header."""
    class_names = {}
    for name in source.folder.ending(".csv"):
        if _CLASS_FILE.search(name.rpartition("/")[2]):
            text = read_text(path := source.folder.locate(name))
            for _, cells in parse_rows(
                text, path, max(",;\t|", key=text.count), _MAX_CLASS_COLUMNS
            ):
                # The machine id is the key, whichever column holds it.
                key, *others = sorted(
                    filter(None, cells), key=lambda c: not _MACHINE_ID.fullmatch(c)
                )
                if others:
                    class_names[key] = others[0]
    return class_names


def _read_boxes(
    source: DatasetSource, name: str, class_names: dict[str, str]
) -> dict[str, ImageRecord]:
    path, subset, records = source.folder.locate(name), get_file_subset(name), {}
    table = parse_table(
        read_text(path), path, lambda row: set(_COLUMNS) <= set(map(normalize_column_name, row))
    )
    if table is None:
        return {}
    source.read_files.add(name)
    header = [normalize_column_name(cell) for cell in table.header]
    indices = [header.index(column) for column in _COLUMNS]
    group_index = header.index("isgroupof") if "isgroupof" in header else None
    for line, cells in table.rows:
        image_id, label, *numbers = (cells[index] for index in indices)
        if label not in class_names and _MACHINE_ID.fullmatch(label):
            raise DatasetError(
                f"{path}, line {line}: no class description names {label!r}. "
                "Put the release's class-descriptions-boxable.csv in the dataset."
            )
        try:
            # A fraction has no thousands separator, so a comma is a decimal point.
            x1, y1, x2, y2 = (float(number.replace(",", ".")) for number in numbers)
            require_fractions((x1, y1, x2, y2))
            if not image_id:
                raise ValueError("ImageID is empty")
            label = parse_label(class_names.get(label, label))
        except ValueError as error:
            raise DatasetError(f"{path}, line {line}: {error}. Repair the line.") from None
        if image_id not in records:
            records[image_id] = ImageRecord(name, image_id, subset, image_id=image_id)
        is_group = group_index is not None and parse_flag(cells[group_index])
        records[image_id].boxes.append(Box(image_id, label, x1, y1, x2, y2, crowd=is_group))
    return records
