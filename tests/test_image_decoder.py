"""Every encoding of an image decodes to the pixels of its plain 8-bit PNG."""

import io
import json
import os
import pickle
import shutil
import struct
import subprocess
import sys
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from data_catalog.files import digest_file
from data_catalog.photo_digests import digest_image
from data_catalog.photos import decode_image, open_photo, upright_size
from owod.cli import app
from schemas.errors import ImageError
from schemas.image_paths import escape_path, format_member_path
from schemas.locations import stamps
from tests.helpers import ROOT, write

GRAY = np.linspace(0, 255, 32 * 48).round().reshape(32, 48).astype(np.int64)
COLOR = np.stack([GRAY, GRAY[::-1], np.tile(np.arange(48) * 5, (32, 1))], -1).astype(np.uint8)
# For each EXIF orientation, the stored pixels of an upright array.
STORED_PIXELS = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, 3),
}


def assert_decodes_to(path, expected, tolerance=0):
    expected = expected if expected.ndim == 3 else np.stack([expected] * 3, -1)
    assert upright_size(path) == decode_image(path, 8).full_size == expected.shape[1::-1]
    np.testing.assert_allclose(np.asarray(open_photo(path), int), expected, atol=tolerance)


def encode_exif(*entries):
    """Each entry is a tag, a type, a count and four value bytes."""
    fields = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)


def encode_png_48(samples):
    """Pillow cannot write 16-bit color."""
    height, width, _ = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(rows), b"IEND")
    )


@pytest.mark.parametrize("orientation", STORED_PIXELS)
@pytest.mark.parametrize(
    ("suffix", "options", "tolerance"),
    [
        ("png", {}, 0),
        ("tif", {}, 0),
        ("tif", {"compression": "tiff_lzw"}, 0),
        ("webp", {"lossless": True}, 0),
        ("jfif", {"quality": 100, "subsampling": 0}, 5),
        ("avif", {"quality": 100, "subsampling": "4:4:4"}, 5),
        ("heic", {"quality": -1, "chroma": 444}, 5),
    ],
)
def test_format_and_orientation(tmp_path, suffix, options, tolerance, orientation):
    path, exif = tmp_path / f"image.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(STORED_PIXELS[orientation](COLOR))
    if suffix == "heic":  # without registering the plugin, which the decoder must do
        pillow_heif.from_pillow(stored).save(path, exif=exif.tobytes(), **options)
    else:
        stored.save(path, exif=exif.tobytes(), **options)
    assert_decodes_to(path, COLOR, tolerance)
    assert open_photo(open_photo(path)).tobytes() == open_photo(path).tobytes()


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("uint16", 0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)),
        *(("int32", 0, 2**bits - 1) for bits in (8, 12, 16, 24, 31)),
        ("int32", -1024, 3071),
        *(("float32", 0, white) for white in (1, 1.05, 255, 4095, 65535)),
        ("float32", -1, 1),
    ],
)
def test_sample_range_is_scaled_to_8_bits(tmp_path, dtype, black, white):
    samples = black + GRAY / 255 * (white - black)
    samples = samples if dtype == "float32" else samples.round()
    Image.fromarray(np.rot90(samples.astype(dtype))).save(tmp_path / "a.tif", tiffinfo={0x0112: 6})
    assert_decodes_to(tmp_path / "a.tif", GRAY, tolerance=dtype == "float32")


def test_dark_image_stays_dark_and_nan_is_black(tmp_path):
    Image.fromarray((GRAY // 5 * 257).astype(np.uint16)).save(tmp_path / "dark.png")
    assert_decodes_to(tmp_path / "dark.png", GRAY // 5)
    samples = np.where(GRAY % 2, np.nan, GRAY // 5 / 255).astype(np.float32)
    Image.fromarray(samples).save(tmp_path / "nan.tif")
    assert_decodes_to(tmp_path / "nan.tif", np.where(GRAY % 2, 0, GRAY // 5))


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_16_bit_color_keeps_its_low_bits(tmp_path, bits):
    content = encode_png_48((COLOR / 255 * (2**bits - 1)).round())
    assert_decodes_to(write(tmp_path / "a.png", content), COLOR)


@pytest.mark.parametrize(
    "mistyped_entry",
    [(0x011A, 2, 3, b"72\0"), (0x0128, 2, 4, b"dpi\0"), (0x010F, 11, 1, b"\0\0\x80?")],
)
def test_mistyped_exif_tag_keeps_the_orientation(tmp_path, mistyped_entry):
    exif = encode_exif((0x0112, 3, 1, b"\x06"), mistyped_entry)
    Image.fromarray(np.rot90(COLOR)).save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    assert_decodes_to(tmp_path / "a.jpg", COLOR, tolerance=5)


def test_every_failure_is_an_image_error(tmp_path):
    contents = {"empty.jpg": b""}
    for suffix in ("png", "tiff", "jpeg", "avif", "heif", "webp"):
        stream, image = io.BytesIO(), Image.fromarray(COLOR)
        if suffix == "heif":
            pillow_heif.from_pillow(image).save(stream)
        else:
            image.save(stream, suffix)
        contents[f"truncated.{suffix}"] = stream.getvalue()[:-40]
    for name, content in contents.items():
        with pytest.raises(ImageError, match=f"Cannot read .*{name}") as raised:
            open_photo(write(tmp_path / name, content))
        assert raised.value.errno is None
    with pytest.raises(ImageError, match="No such file") as raised:
        upright_size(tmp_path / "missing.jpg")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_only_previously_misread_images_get_a_new_cache_key(tmp_path):
    image = Image.fromarray(COLOR)
    image.save(tmp_path / "plain.jpg")
    image.save(tmp_path / "rotated.jpg", exif=encode_exif((0x0112, 3, 1, b"\x06")))
    image.save(tmp_path / "bad-exif.png", exif=b"Exif\0\0not a TIFF header")
    pillow_heif.from_pillow(image).save(tmp_path / "heif.jpg")
    Image.fromarray((GRAY * 16).astype(np.uint16)).save(tmp_path / "gray-12.png")
    write(tmp_path / "color-12.png", encode_png_48(COLOR.astype(int) * 16))
    unchanged = {p.stem for p in tmp_path.iterdir() if digest_image(str(p)) == digest_file(p)}
    assert unchanged == {"plain", "rotated"}
    assert_decodes_to(tmp_path / "bad-exif.png", COLOR)


def test_tar_member_and_escaped_path(tmp_path):
    plain = tmp_path / os.fsdecode(b"caf\xe9.png")
    Image.fromarray(COLOR).save(plain)
    archive = write(tmp_path / "a.tar", bytes(512) + plain.read_bytes() + bytes(512))
    member = format_member_path(str(archive), 512, plain.stat().st_size, "a.png")
    for path in (member, escape_path(str(plain))):
        assert_decodes_to(path, COLOR)
        assert (digest_image(path), list(stamps([path]))) == (digest_file(plain), [path])


def test_predict_names_a_latin_1_file_in_valid_json(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/0.1.0", tmp_path / "stored"))
    names = [os.fsdecode(name) for name in (b"scenes/val/caf\xe9.jpg", b"\xfcber.jpg")]
    for name in names:
        shutil.copy("scenes/val/val-0000.jpg", name)
    options = ["--run", "run", "--out", str(tmp_path / "out"), "--threshold", "0", "--top-k", "1"]
    app(["predict", "scenes/val", names[1], *options], result_action="return_value")
    rows = json.loads((tmp_path / "out/detections.json").read_bytes())
    boxes = {row["image_id"]: row["bbox"] for row in rows}
    assert boxes["café"] == boxes["über"] == pytest.approx(boxes["val-0000"], abs=0.1)
    assert {path.stem for path in tmp_path.glob("out/*.jpg")} == boxes.keys()


def test_threads_decode_one_huge_image_at_a_time(tmp_path):
    Image.new("1", (12_000, 12_000)).save(tmp_path / "huge.png")
    script = """
import re, sys
from concurrent.futures import ThreadPoolExecutor
from data_catalog.photos import open_photo
images = list(ThreadPoolExecutor(3).map(open_photo, sys.argv[1:] * 3, [896] * 3))
print(*images[0].size, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""
    command = [sys.executable, "-c", script, tmp_path / "huge.png"]
    width, height, peak_kilobytes = map(int, subprocess.check_output(command, cwd=ROOT).split())
    assert (width, height) == (896, 896)
    assert peak_kilobytes < 1_200_000  # one image takes 720 MB
