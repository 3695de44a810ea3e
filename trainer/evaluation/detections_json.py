"""Parsing a detections file, strictly and without a Python object for every value at once."""

from itertools import batched
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from data_catalog.corpus import no_cycle_collection
from data_catalog.readers.dataset import id_text
from schemas.errors import DatasetError
from schemas.text_files import parse_json, read_text
from trainer.evaluation.detections import COLUMNS, ROW_FORM, TEXT_COLUMNS, detections_table

_BATCH_SIZE = 4096  # rows that fit the CPU cache
type _Id = int | float | str | None


class _Row(msgspec.Struct, gc=False):
    score: float
    bbox: list[float]
    image_id: _Id = None
    file_name: _Id = None
    label: _Id = None
    category_id: _Id = None


@no_cycle_collection()
def parse_detections(path: Path) -> pa.Table:
    text, tables = read_text(path), [COLUMNS.empty_table()]
    decoder = msgspec.json.Decoder(list[_Row], strict=False)  # a number may be quoted
    try:
        for batch in batched(msgspec.json.decode(text, type=list[msgspec.Raw]), _BATCH_SIZE):
            tables.append(_to_table(decoder.decode(b"[%b]" % b",".join(batch))))
    except (msgspec.DecodeError, RecursionError) as error:
        # The standard parser only locates the error, by line or by row.
        if isinstance(rows := parse_json(text, path), list):
            detections_table(rows, path)
            raise DatasetError(f"{path}: not valid detections ({error}). {ROW_FORM}") from None
        raise DatasetError(f"{path} is not a JSON list. {ROW_FORM}") from None
    return pa.concat_tables(tables)


def _to_table(rows: list[_Row]) -> pa.Table:
    columns: dict[str, Any] = {"score": [r.score for r in rows], "bbox": [r.bbox for r in rows]}
    for name in TEXT_COLUMNS:
        values = list(map(attrgetter(name), rows))
        texts = {value: id_text(value) for value in set(values) - {None}}
        columns[name] = list(map(texts.get, values)) if texts else pa.nulls(len(rows), pa.string())
    return pa.table(columns, schema=COLUMNS)
