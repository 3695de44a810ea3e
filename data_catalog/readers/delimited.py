"""CSV and TSV files as spreadsheets and scripts save them."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from schemas.errors import DatasetError

MAX_TITLE_ROWS = 20
_DELIMITERS = ",;\t|"
_SELDOM_QUOTED = "\t|"


class DelimitedTable(NamedTuple):
    header: list[str]
    rows: Iterator[tuple[int, list[str]]]  # the line number, and a stripped cell for each column


def parse_table(
    text: str, where: object, is_header: Callable[[list[str]], object]
) -> DelimitedTable | None:
    """The first line that satisfies `is_header` also gives the delimiter. None if no line does."""
    offset = 0
    for number, match in enumerate(islice(re.finditer(".*\n?", text), MAX_TITLE_ROWS), 1):
        offset = match.end()
        for delimiter in _DELIMITERS:
            cells = csv.reader([match[0][:10_000]], delimiter=delimiter, skipinitialspace=True)
            header = [cell.strip() for cell in next(cells, [])]
            if is_header(header):
                rows = parse_rows(text[offset:], where, delimiter, len(header), number)
                # Files that were concatenated repeat their header.
                return DelimitedTable(header, (row for row in rows if row[1] != header))
    return None


def parse_rows(
    text: str, where: object, delimiter: str, column_count: int, line_offset: int = 0
) -> Iterator[tuple[int, list[str]]]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if _is_quoted(text, delimiter) else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True, quoting=quoting
    )
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if len(cells) != column_count:
                if any(cells[column_count:]):
                    raise csv.Error(f"more cells than columns; quote cells that hold {delimiter!r}")
                cells = (cells + [""] * column_count)[:column_count]
            if any(cells):
                yield line_offset + reader.line_num, cells
    except csv.Error as error:
        line = line_offset + reader.line_num
        raise DatasetError(f"{where}, line {line}: {error}. Repair it.") from None


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_quoted(text: str, delimiter: str) -> bool:
    """A TSV file is unquoted if, read as quoted, it is malformed or a cell takes in other rows."""
    if delimiter not in _SELDOM_QUOTED or '"' not in text:
        return True
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return not any(delimiter in cell.partition("\n")[2] for cells in rows for cell in cells)
    except csv.Error:
        return False
