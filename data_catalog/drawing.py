"""Boxes drawn on photos."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

# Blue and orange stay apart for colour-blind readers.
KNOWN_COLOUR, UNKNOWN_COLOUR = "#1565d8", "#d9530b"


class Mark(NamedTuple):
    corners: Sequence[float]  # x1, y1, x2, y2 in the photo's pixels
    text: str
    colour: str


def draw_marks(
    photo: Image.Image,
    marks: Iterable[Mark],
    longest_side: int,
    full_size: tuple[int, int] | None = None,
) -> Image.Image:
    """A copy, scaled so that lines and text look the same whatever the photo's size.

    `full_size` is the size that `marks` refer to, if `photo` was downscaled from it.
    """
    width, height = full_size or photo.size
    scale = longest_side / max(width, height)
    picture = photo.resize((max(1, round(width * scale)), max(1, round(height * scale))))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    for mark in marks:
        x1, y1, x2, y2 = (value * scale for value in mark.corners)
        pen.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=mark.colour, width=2)
        text_width = pen.textlength(mark.text, font) + 6
        left, top = max(0, min(x1, picture.width - text_width)), max(0, y1 - 17)
        pen.rectangle((left, top, left + text_width, top + 17), mark.colour)
        pen.text((left + 3, top + 1), mark.text, "white", font)
    return picture


def contact_sheet(pictures: Sequence[Image.Image], columns: int, gap: int = 6) -> Image.Image:
    width, height = (max(picture.size[axis] for picture in pictures) + gap for axis in (0, 1))
    rows = -(-len(pictures) // columns)
    sheet = Image.new("RGB", (columns * width - gap, rows * height - gap), "white")
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % columns * width, number // columns * height))
    return sheet
