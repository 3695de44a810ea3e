"""Writing query results for people and for other programs."""

import codecs
import csv
import json
import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from data_catalog.files import atomic_write
from data_catalog.outputs import OutputFile
from schemas.errors import SettingsError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_WIDEST_CELL = 100


def get_export_format(path: Path) -> str:
    extension = path.suffix.lower().removeprefix(".")
    if extension not in ("csv", "json", "jsonl", "parquet"):
        raise SettingsError(f"Cannot write {path}. End it in .csv, .json, .jsonl or .parquet.")
    return extension


def export_rows(rows: pa.Table, output: Path | OutputFile) -> None:
    """The file's extension chooses the format. A plain path is replaced unconditionally."""
    form = get_export_format(output if isinstance(output, Path) else output.path)
    with atomic_write(output) if isinstance(output, Path) else output.open_file() as stream:
        if form == "parquet":
            pq.write_table(rows, stream, compression="zstd")
        else:
            write_rows(rows, codecs.getwriter("utf-8")(stream), form)


def write_rows(rows: pa.Table, stream: TextIO | codecs.StreamWriter, form: str) -> None:
    if form == "csv":
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(map(_csv_cell, rows.column_names))
        writer.writerows(map(_csv_cell, row) for row in _tuples(rows))
    elif form == "table":
        stream.write(text_table(rows.column_names, list(_tuples(rows))))
    else:
        names = _distinct(rows.column_names)
        objects = (_json(dict(zip(names, row, strict=True))) for row in _tuples(rows))
        if form == "jsonl":
            stream.writelines(f"{line}\n" for line in objects)
        else:
            stream.write("[" + ",\n".join(objects) + "]\n")


def text_table(header: list[str], rows: list[tuple]) -> str:
    """Plain aligned columns, with numbers to the right."""
    cells = [header, *([_text_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    right = [all(map(_is_figure, column[1:])) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = (
        "  ".join(
            c.rjust(w) if r else c.ljust(w) for c, w, r in zip(row, widths, right, strict=True)
        )
        for row in cells
    )
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _tuples(rows: pa.Table) -> Iterator[tuple]:
    for batch in rows.to_batches(max_chunksize=8192):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _distinct(names: list[str]) -> list[str]:
    """A join may give two columns one name, and an object can hold it only once."""
    return [f"{n}_{seen}" if (seen := names[:i].count(n)) else n for i, n in enumerate(names)]


def _json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, default=str)


def _plain(value: Any) -> Any:
    """JSON has no NaN, and DuckDB gives sums as decimals."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _csv_cell(value: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a caption as a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return _json(value) if isinstance(value, list | dict) else value


def _text_cell(value: Any) -> str:
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    if isinstance(value, list) and len(text) > _WIDEST_CELL:
        return text[:_WIDEST_CELL] + "..."
    # Control characters in a caption must not reach the terminal.
    return text if text.isprintable() else repr(text)[1:-1]


def _is_figure(cell: str) -> bool:
    return not cell.strip("0123456789.,-%")
