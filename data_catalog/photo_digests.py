"""Digests of photos, remembered by size and change time so that a rerun reads no photo."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import ExifTags, Image

from data_catalog.files import digest_json, digest_stream, write_bytes
from data_catalog.photos import open_header
from data_catalog.pixel_formats import is_high_bit_depth
from data_catalog.store import Store
from schemas.errors import DatasetError
from schemas.locations import open_image_file, open_input, stamps
from schemas.progress import progress
from schemas.tables import TEXT, from_rows, to_rows

_REMEMBERED = pa.schema([("path", TEXT), ("stamp", TEXT), ("digest", TEXT)])
_WORTH_A_BAR = 5000
_AT_ONCE = 4096  # a waiting job for each of millions of photos would fill the memory
_DECODER_VERSION = 2


def digest_image(path: str) -> str:
    """Return the key of the image's cached results, which depends only on its bytes.

    It is their plain digest, unless decoder version 1 misread such a file: results that are
    cached under the plain digest are then wrong.
    """
    with open_image_file(path) as stream:
        digest = digest_stream(stream)
        with suppress(Exception):  # `ingest` reports an unreadable file
            if _is_misread_by_version_1(open_header(stream)):
                return digest_json([digest, _DECODER_VERSION])
    return digest


def _is_misread_by_version_1(header: Image.Image) -> bool:
    if header.format == "HEIF" or is_high_bit_depth(header):
        return True
    try:  # it failed on EXIF data that Pillow cannot parse, or cannot serialize after rotating
        if "exif" in header.info and header.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            header.getexif().tobytes()
    except Exception:
        return True
    return False


class PhotoDigests:
    def __init__(self, store: Store, paths: list[str]) -> None:
        self._file = store.root / "work" / "photo-digests.parquet"
        known = {}
        # Only a shortcut, so it may be absent or damaged.
        with suppress(OSError, pa.ArrowInvalid), open_input(self._file) as stream:
            table = pq.ParquetFile(stream, page_checksum_verification=True).read()
            known = {row[:2]: row[2] for row in to_rows(table, *_REMEMBERED.names)}
        try:
            signatures = stamps(paths)
            self._stamps = {p: f"{_DECODER_VERSION}:{signatures.get(p, '')}" for p in paths}
            new = [item for item in self._stamps.items() if item not in known]
            hashing = progress("hash", len(new), "photos", hidden=len(new) < _WORTH_A_BAR)
            with ThreadPoolExecutor() as pool, hashing as bar:
                for part in batched(new, _AT_ONCE):
                    known.update(zip(part, pool.map(digest_image, dict(part)), strict=True))
                    bar.update(len(part))
        except OSError as error:
            raise DatasetError(
                f"Cannot read {error.filename}: {error.strerror}. Repair or remove it."
            ) from None
        self.by_path = {item[0]: known[item] for item in self._stamps.items()}
        self._changed = bool(new)

    def remember(self) -> None:
        if self._changed:
            rows = [(path, stamp, self.by_path[path]) for path, stamp in self._stamps.items()]
            sink = pa.BufferOutputStream()
            pq.write_table(from_rows(rows, _REMEMBERED), sink, write_page_checksum=True)
            write_bytes(self._file, memoryview(sink.getvalue()))
            self._changed = False
