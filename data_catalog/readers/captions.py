"""Caption files: COCO captions or results, Karpathy's JSON, Flickr's tokens, and tables."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from data_catalog.readers.caption_columns import COLUMNS_REMEDY, SelectedColumns, select_columns
from data_catalog.readers.dataset import Caption, caption, id_text
from data_catalog.readers.delimited import MAX_TITLE_ROWS, parse_table
from data_catalog.readers.folder import PHOTO_SUFFIXES
from schemas.dataset_settings import CaptionColumns
from schemas.errors import DatasetError, first_line
from schemas.locations import Location
from schemas.text_files import open_binary, parse_json, read_json, read_text

CAPTION_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".token", ".parquet")
MAX_ROWS = 100_000_000  # a small Parquet file can hold any number

_IMAGE_SUFFIX = "|".join(map(re.escape, PHOTO_SUFFIXES))
# Flickr's `name.jpg#0<TAB>caption`, with or without the number.
_FIRST_TOKEN_LINE = re.compile(rf"[^\t]+(?:(?:{_IMAGE_SUFFIX})(?:#\d+)?|#\d+) *\t", re.IGNORECASE)
_DETECTED_COLUMNS = CaptionColumns()

# The row's number, its column names, and its values.
type _Row = tuple[int, tuple[str, ...], Sequence[Any]]


class MissingColumnsError(DatasetError):
    """A table has no image column or no caption column."""


def read_captions(
    path: Location,
    columns: CaptionColumns = _DETECTED_COLUMNS,
    prefer_file_names: bool = False,
    document: Any = None,
) -> list[Caption]:
    """`document` is a JSON file's content, if the caller has read it.

    With `prefer_file_names`, a row that has both is keyed by its file name and not its id, since
    two files may number their images differently.
    """
    captions, has_columns = [], False
    selections: dict[tuple[str, ...], SelectedColumns | None] = {}
    bad_row, where = None, str(path)
    for number, names, values in _read_rows(path, columns, document, prefer_file_names):
        if names not in selections:
            selections[names] = select_columns(names, columns)
        selected = selections[names]
        image = selected.get_image(values, prefer_file_names) if selected else None
        if selected is None or image is None:
            bad_row = bad_row or number
            continue
        has_columns, indices = True, selected.text_indices
        if len(indices) == 1:
            texts = _list_texts(values[indices[0]])
        else:  # an image may have fewer captions than there are columns
            texts = [text for i in indices for text in _list_texts(values[i]) if text] or [""]
        for text in texts:
            captions.append(caption(image, text, f"{where}, row {number}"))
    if bad_row:
        error_type = DatasetError if has_columns else MissingColumnsError
        raise error_type(f"{path}, row {bad_row}: no image or no caption. {COLUMNS_REMEDY}")
    if not captions:
        raise MissingColumnsError(f"{path} holds no captions. Check that it is the right file.")
    return captions


def _list_texts(value: Any) -> list[Any]:
    if isinstance(value, str):
        if value.startswith('["') and value.endswith('"]'):  # a list that was saved in one cell
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        return [value]
    values = value if isinstance(value, list) else [value]
    return [item["raw"] if isinstance(item, dict) and "raw" in item else item for item in values]


def _read_rows(
    path: Location, columns: CaptionColumns, document: Any, with_file_names: bool
) -> Iterable[_Row]:
    match path.suffix.lower():
        case ".json":
            return _to_rows(
                enumerate(
                    _list_json_objects(
                        document or read_json(path), with_file_names or bool(columns.image)
                    ),
                    1,
                )
            )
        case ".jsonl" | ".ndjson":
            lines = enumerate(read_text(path).split("\n"), 1)
            return _to_rows((n, parse_json(line, path, n)) for n, line in lines if line.strip())
        case ".csv" | ".tsv" | ".txt" | ".token":
            return _read_text_rows(path, columns)
        case ".parquet":
            return _to_rows(enumerate(_read_parquet_objects(path, columns), 1))
    raise DatasetError(f"{path} is not a caption file. Give one of: {', '.join(CAPTION_SUFFIXES)}.")


def _to_rows(objects: Iterable[tuple[int, Any]]) -> Iterator[_Row]:
    for number, item in objects:
        yield (
            (number, tuple(item), [*item.values()]) if isinstance(item, dict) else (number, (), ())
        )


def _list_json_objects(document: Any, with_file_names: bool) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    images, annotations = document.get("images"), document.get("annotations")
    if not isinstance(annotations, list):
        if isinstance(images, list):
            return images
        return [
            {"image_id": image} | (value if isinstance(value, dict) else {"caption": value})
            for image, value in document.items()
        ]
    if not with_file_names:
        return annotations
    file_names = {
        id_text(image.get("id")): image["file_name"]
        for image in (images if isinstance(images, list) else ())
        if isinstance(image, dict) and "file_name" in image
    }
    for entry in annotations:
        if isinstance(entry, dict) and (name := file_names.get(id_text(entry.get("image_id")))):
            entry["file_name"] = name
    return annotations


def _read_parquet_objects(path: Location, columns: CaptionColumns) -> Iterator[dict[str, Any]]:
    with open_binary(path) as stream:
        try:
            file = pq.ParquetFile(stream)
            names = file.schema_arrow.names
            if (selected := select_columns(names, columns)) is None:
                raise MissingColumnsError(
                    f"{path} lacks an image or a caption column. {COLUMNS_REMEDY}"
                )
            if file.metadata.num_rows > MAX_ROWS:
                raise DatasetError(f"{path} is over the limit of {MAX_ROWS:,} rows. Split it.")
            indices = sorted({*selected.image_indices, *selected.text_indices})
            for batch in file.iter_batches(columns=[names[index] for index in indices]):
                yield from batch.to_pylist()
        except (OSError, pa.ArrowInvalid) as error:
            cause = first_line(error)
            raise DatasetError(f"Cannot read {path}: {cause}. Export it again.") from None


def _read_text_rows(path: Location, columns: CaptionColumns) -> Iterator[_Row]:
    text = read_text(path)
    if not _FIRST_TOKEN_LINE.match(text.lstrip()[:10_000]):
        table = parse_table(text, path, lambda header: select_columns(header, columns))
        if table is None:
            raise MissingColumnsError(
                f"{path} has no header row with an image and a caption column in its first "
                f"{MAX_TITLE_ROWS} lines. {COLUMNS_REMEDY}"
            )
        names = tuple(table.header)
        yield from ((number, names, cells) for number, cells in table.rows)
        return
    for number, line in enumerate(text.split("\n"), 1):
        name, *texts = (cell.strip() for cell in line.split("\t"))
        if name and (not texts or any(texts[1:])):
            raise DatasetError(
                f"{path}, line {number}: expected an image, one tab and a caption. "
                "Repair the line, or add a header row that names the columns."
            )
        if name or any(texts):
            yield number, ("file_name", "caption"), (re.sub(r"#\d+$", "", name), texts[0])
