"""The one image decoder: its images are upright 8-bit RGB, and its only error is `ImageError`."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from threading import Condition, Lock
from typing import IO, Any, NamedTuple

import pyarrow as pa
from PIL import ExifTags, Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from data_catalog.pixel_formats import convert_to_rgb, is_high_bit_depth, restore_color_depth
from schemas.errors import DatasetError, ImageError, first_line
from schemas.locations import open_image_file, stamps

type Photo = Path | str | Image.Image | IO[bytes]

MAX_PIXELS = 150_000_000
_MAX_REDUCED_PIXELS = 1 << 24  # with `at_least`, a larger image is downscaled
_OVER_LIMIT = f"over the limit of {MAX_PIXELS:,} pixels"
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_AXIS_SWAPPING_ORIENTATIONS = {5, 6, 7, 8}

# MAX_PIXELS is the limit here; Pillow would warn well below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin")  # malformed EXIF tags
# glibc keeps freed blocks of up to 32 MiB in per-thread arenas, and unmaps larger ones.
Image.core.set_block_size(64 << 20)


class DecodedImage(NamedTuple):
    image: Image.Image
    full_size: tuple[int, int]  # upright width and height before any downscaling


class _PixelBudget:
    """Limits the pixels that all threads of the process are decoding at one time."""

    def __init__(self, capacity: int) -> None:
        self._available, self._released = capacity, Condition()
        self._queue = Lock()  # small requests must not starve a large one

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        with self._queue, self._released:
            self._released.wait_for(lambda: self._available >= pixel_count)
            self._available -= pixel_count
        try:
            yield
        finally:
            with self._released:
                self._available += pixel_count
                self._released.notify()


_BUDGET = _PixelBudget(MAX_PIXELS)


def decode_image(source: Photo, at_least: int | None = None) -> DecodedImage:
    """Decode the whole file, since a truncated JPEG passes every lesser check.

    With `at_least`, a large image may be downscaled, to a short side of that many pixels, and the
    result never exceeds `_MAX_REDUCED_PIXELS`. Pass it wherever threads decode concurrently.
    """
    with _open_source(source) as (stored, stream):
        width, height = stored.size
        if stream and at_least and isinstance(stored, JpegImagePlugin.JpegImageFile):
            stored.draft(None, (at_least, at_least))
        with _BUDGET.reserve_pixels(width * height):
            may_lose_bits = is_high_bit_depth(stored)
            stored.load()
            orientation = _get_orientation(stored)
            if stream and may_lose_bits:
                restore_color_depth(stored, lambda: open_header(stream))
            image = convert_to_rgb(stored)
            if at_least:
                image = _downscale_if_large(image, at_least)
            if orientation in _TRANSPOSITIONS:
                image = image.transpose(_TRANSPOSITIONS[orientation])
            if image is not stored:
                image.info = {}  # a leftover orientation would be applied again
                if stream:
                    stored.close()  # free the pixels before another thread takes the budget
    return DecodedImage(image, _orient_size((width, height), orientation))


def open_photo(source: Photo, at_least: int | None = None) -> Image.Image:
    return decode_image(source, at_least).image


def upright_size(source: Photo) -> tuple[int, int]:
    """Width and height, from the header alone where the format allows."""
    with _open_source(source) as (stored, _):
        if stored.format != "PNG":
            return _orient_size(stored.size, _get_orientation(stored))
    return decode_image(source, at_least=1).full_size  # a PNG's EXIF chunk may follow its pixels


def open_header(stream: IO[bytes]) -> ImageFile.ImageFile:
    """Identify the format by content, without decoding pixels. Raises what Pillow raises."""
    try:
        return Image.open(stream)
    except UnidentifiedImageError:
        _register_heif()
        return Image.open(stream)


def check_present(paths: pa.ChunkedArray, prepare_command: str) -> None:
    present = stamps(paths.drop_null().to_pylist())
    absent = [path for path in paths.to_pylist() if path not in present]
    if absent:
        where = f"{absent[0]} is one" if absent[0] else "the dataset had annotations only"
        raise DatasetError(
            f"{len(absent):,} of the {len(paths):,} photos needed are missing; {where}. "
            f"Run this with the dataset's present path:\n  {prepare_command}"
        )


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


@contextmanager
def _open_source(source: Photo) -> Iterator[tuple[Image.Image, IO[bytes] | None]]:
    """Yield the undecoded image, and its stream unless `source` is the caller's own image."""
    with _wrap_decode_errors(source):
        if isinstance(source, Image.Image):
            yield _check_size(source), None
        elif isinstance(source, str | Path):
            with open_image_file(str(source)) as stream:
                yield _check_size(open_header(stream)), stream
        else:
            yield _check_size(open_header(source)), source


@contextmanager
def _wrap_decode_errors(source: Photo) -> Iterator[None]:
    """On malformed input Pillow raises anything from `OSError` to `struct.error`."""
    try:
        yield
    except (MemoryError, ImportError):  # these say nothing about the file
        raise
    except UnidentifiedImageError:
        raise ImageError(source, "cannot identify image file") from None
    except Image.DecompressionBombError:
        raise ImageError(source, _OVER_LIMIT) from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise ImageError(source, str(error.strerror), error.errno) from None
        raise ImageError(source, first_line(error)) from None


def _check_size(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(_OVER_LIMIT)
    if not (image.width and image.height):
        raise ValueError("it has no pixels")
    return image


def _get_orientation(image: Image.Image) -> Any:
    """The EXIF orientation that remains to be applied, or None. Malformed EXIF counts as none."""
    if image.format != "TIFF":  # Pillow itself orients a TIFF's size and pixels
        with suppress(Exception):
            return image.getexif().get(ExifTags.Base.Orientation)
    return None


def _orient_size(size: tuple[int, int], orientation: Any) -> tuple[int, int]:
    return (size[1], size[0]) if orientation in _AXIS_SWAPPING_ORIENTATIONS else size


def _downscale_if_large(image: Image.Image, short_side: int) -> Image.Image:
    max_scale = math.sqrt(_MAX_REDUCED_PIXELS / (image.width * image.height))
    if max_scale >= 1:
        return image
    scale = min(short_side / min(image.size), max_scale)
    width, height = (max(1, round(side * scale)) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
