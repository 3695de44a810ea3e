"""Attribute files: a JSON object that maps each category to a list of values."""

import pyarrow as pa

from schemas.errors import DatasetError
from schemas.locations import Location
from schemas.tables import ATTRIBUTES, from_rows
from schemas.text_files import read_json


def read_attributes(path: Location) -> pa.Table:
    document = read_json(path)
    remedy = 'Write it as {"Shape": ["round", "flat"], "Color": ["red"]}.'
    if not isinstance(document, dict):
        raise DatasetError(f"{path} is not a JSON object. {remedy}")
    pairs = []
    for category, values in document.items():
        if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
            raise DatasetError(f"{path}: {category!r} is not a list of text. {remedy}")
        pairs += [(category.strip(), " ".join(value.split())) for value in values if value.strip()]
    if not pairs:
        raise DatasetError(f"{path} holds no attributes. {remedy}")
    rows = [
        # FOMO's wording, brackets included, so that its published attributes embed alike.
        (category, value, f"object which (is/has/etc) {category} is {value}", _is_junk(value))
        for category, value in dict.fromkeys(pairs)
    ]
    return from_rows(rows, ATTRIBUTES)


def _is_junk(value: str) -> bool:
    """Language models that write these lists leave headings and stray marks in them."""
    word = value.lower().strip(" :.-")
    return word in ("attribute", "attributes") or not any(map(str.isalnum, word))
