"""Which columns of a caption table hold the image and its captions."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from data_catalog.readers.delimited import normalize_column_name
from data_catalog.readers.folder import PHOTO_SUFFIXES
from schemas.dataset_settings import CaptionColumns

COLUMNS_REMEDY = (
    "Name the columns `image_id` (or `file_name`) and `caption`, or give prepare "
    "--set caption_columns.image=NAME --set caption_columns.text=NAME."
)

# In order of preference, normalized.
_IMAGE_COLUMNS = ("imageid", "cocoid", "filename", "imagefilename", "image", "imagename",
                  "imagepath", "filepath", "file", "path", "img", "key", "id")  # fmt: skip
_TEXT_COLUMNS = ("caption", "captions", "text", "sentences", "sentence", "raw", "comment",
                 "description", "prompt", "alttext")  # fmt: skip
_QUALIFIED_CAPTION = re.compile(r".+caption|caption(?:text|[a-z]{2}(?<!id)(?<!no))")


class SelectedColumns(NamedTuple):
    image_indices: list[int]  # in order of preference
    text_indices: list[int]

    def get_image(self, values: Sequence[Any], prefer_file_name: bool) -> object | None:
        if prefer_file_name and len(self.image_indices) > 1:
            for index in self.image_indices:
                value = values[index]
                is_local = isinstance(value, str) and "://" not in value
                if is_local and value.lower().endswith(PHOTO_SUFFIXES):
                    return value
        value = values[self.image_indices[0]]
        return None if value in (None, "") or isinstance(value, dict | list) else value


def select_columns(names: Sequence[str], columns: CaptionColumns) -> SelectedColumns | None:
    """Return None if the image column or every caption column is absent."""
    keys = [normalize_column_name(name) for name in names]
    image_keys = [normalize_column_name(columns.image)] if columns.image else _IMAGE_COLUMNS
    image_indices = [keys.index(key) for key in image_keys if key in keys]
    if columns.text:
        text_keys = [normalize_column_name(name) for name in columns.text.split(",")]
        has_all = set(text_keys) <= set(keys)
        text_indices = [keys.index(key) for key in text_keys] if has_all else []
    else:
        text_indices = _detect_text_columns(keys)
    return SelectedColumns(image_indices, text_indices) if image_indices and text_indices else None


def _detect_text_columns(keys: list[str]) -> list[int]:
    """`caption_1` and `caption_2` are one kind of column. `blip_caption` counts if it is alone."""
    stems = [key.rstrip("0123456789") for key in keys]
    qualified = {stem for stem in stems if _QUALIFIED_CAPTION.fullmatch(stem)}
    for name in (*_TEXT_COLUMNS, *(qualified if len(qualified) == 1 else ())):
        if indices := [index for index, stem in enumerate(stems) if stem == name]:
            return indices
    return []
