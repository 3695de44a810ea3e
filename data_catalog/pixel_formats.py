"""Conversion of any Pillow mode and bit depth to 8-bit RGB, in strips that bound the memory."""

import sys
from collections.abc import Callable, Iterator

import numpy as np
from PIL import ExifTags, Image, ImageFile

_STRIP_PIXELS = 1 << 20
_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_14_BIT_HIGH_BYTE = 63
_NATIVE_ORDER = sys.byteorder[0].upper()

type Box = tuple[int, int, int, int]


def is_high_bit_depth(image: Image.Image) -> bool:
    """Whether a sample has more than 8 bits. Call it before `load`, which clears the tiles."""
    return _is_wide_gray(image) or _get_raw_mode(image).startswith(("RGB;16", "RGBA;16", "RGBX;16"))


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return `image` as 8-bit RGB over white. An opaque RGB image is returned uncopied."""
    if image.mode == "RGB" and not image.has_transparency_data:
        return image
    convert_strip = _make_gray_converter(image) if _is_wide_gray(image) else _composite_on_white
    result = Image.new("RGB", image.size)
    for box in _iterate_strips(image):
        result.paste(convert_strip(image.crop(box)), box)
    return result


def restore_color_depth(image: Image.Image, reopen: Callable[[], ImageFile.ImageFile]) -> None:
    """Rescale, in place, a 16-bit color image whose samples use 14 bits or fewer.

    Pillow keeps only each sample's high byte. Decoding the file from `reopen` again with the
    opposite byte order gives the low bytes.
    """
    if image.mode not in ("RGB", "RGBA"):
        return
    if max(high for _, high in np.array(image.getextrema())[:3]) > _MAX_14_BIT_HIGH_BYTE:
        return
    low_bytes = reopen()
    raw_mode = _get_raw_mode(low_bytes)
    swapped = raw_mode[:-1] + ("B" if raw_mode[-1].replace("N", _NATIVE_ORDER) == "L" else "L")
    low_bytes.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in low_bytes.tile
    ]

    def read_samples(box: Box) -> np.ndarray:
        return np.asarray(image.crop(box), np.uint16) << 8 | np.asarray(low_bytes.crop(box))

    offset, scale = _infer_scaling(read_samples(box)[..., :3] for box in _iterate_strips(image))
    for box in _iterate_strips(image):
        samples = read_samples(box)
        strip = _quantize(samples, offset, scale)
        strip[..., 3:] = samples[..., 3:] >> 8  # alpha uses the full range
        image.paste(Image.fromarray(strip), box)


def _is_wide_gray(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _get_raw_mode(image: Image.Image) -> str:
    arguments = image.tile[0].args if isinstance(image, ImageFile.ImageFile) and image.tile else ""
    return str(arguments[0] if arguments and isinstance(arguments, tuple) else arguments)


def _iterate_strips(image: Image.Image) -> Iterator[Box]:
    row_count = max(1, _STRIP_PIXELS // image.width)
    for top in range(0, image.height, row_count):
        yield 0, top, image.width, min(top + row_count, image.height)


def _composite_on_white(strip: Image.Image) -> Image.Image:
    if strip.has_transparency_data:
        strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
    return strip.convert("RGB")


def _make_gray_converter(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    tags = getattr(image, "tag_v2", None)
    # Pillow stores a TIFF's uint32 samples as int32, and inverts WhiteIsZero only up to 8 bits.
    is_unsigned = image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, (1,))[0] == 1
    is_inverted = tags and tags.get(ExifTags.Base.PhotometricInterpretation) == 0

    def read_samples(strip: Image.Image) -> np.ndarray:
        return np.asarray(strip).view(np.uint32) if is_unsigned else np.asarray(strip)

    offset, scale = _infer_scaling(read_samples(image.crop(box)) for box in _iterate_strips(image))

    def convert_strip(strip: Image.Image) -> Image.Image:
        levels = _quantize(read_samples(strip), offset, scale)
        return Image.fromarray(255 - levels if is_inverted else levels)

    return convert_strip


def _infer_scaling(strips: Iterator[np.ndarray]) -> tuple[float, float]:
    """Return the `offset` and `scale` that map the samples to [0, 256).

    Files rarely declare how many bits their samples use, so this takes the smallest usual range
    that contains them all. Samples that fit no usual range are stretched from minimum to maximum.
    """
    minimum, maximum, is_float, is_expanded_8_bit = np.inf, -np.inf, False, True
    for samples in strips:
        is_float = samples.dtype.kind == "f"
        finite = samples[np.isfinite(samples)] if is_float else samples
        if finite.size:
            minimum, maximum = min(minimum, finite.min().item()), max(maximum, finite.max().item())
            is_expanded_8_bit = is_expanded_8_bit and not (finite % 257).any()
    if is_float and minimum >= 0 and maximum <= 1:
        return -0.5 / 255, 255
    if minimum < 0 or (is_float and maximum < 64):
        return minimum, 256 / (maximum - minimum or 1)
    used_bits = int(maximum).bit_length()
    if used_bits > 12 and is_expanded_8_bit:  # a dark 16-bit image, not a 14-bit one
        used_bits = max(used_bits, 16)
    bit_depth = next((bits for bits in _SENSOR_BIT_DEPTHS if bits >= used_bits), used_bits)
    return 0, 2.0 ** (8 - bit_depth)


def _quantize(samples: np.ndarray, offset: float, scale: float) -> np.ndarray:
    """NaN becomes black."""
    return (
        np.nan_to_num((samples.astype(np.float64) - offset) * scale).clip(0, 255).astype(np.uint8)
    )
