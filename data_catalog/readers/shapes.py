"""Axis-aligned boxes around the shapes that annotation tools draw."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from data_catalog.readers.dataset import Box
from schemas.errors import DatasetError

type Point = Sequence[float]
type Corners = tuple[float, float, float, float]  # x1, y1, x2, y2

NO_AREA = "a point or line, which has no area"
_MAX_FRACTION = 1.5  # exports overshoot the image a little; pixel values overshoot it by far


def enclose_points(points: Iterable[Point]) -> Corners:
    pairs = [(float(x), float(y)) for x, y in points]
    if not pairs:
        raise ValueError("a shape has no points")
    xs, ys = zip(*pairs, strict=True)
    if math.isnan(sum(xs) + sum(ys)):  # `min` and `max` may drop a NaN
        return math.nan, math.nan, math.nan, math.nan
    return min(xs), min(ys), max(xs), max(ys)


def rotate_box(corners: Corners, degrees: float, pivot: Point | None = None) -> Corners:
    """Enclose a box that is rotated clockwise about `pivot`, by default its center."""
    if not degrees:
        return corners
    x1, y1, x2, y2 = corners
    pivot_x, pivot_y = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot_x, y - pivot_y) for x in (x1, x2) for y in (y1, y2)]
    return enclose_points(
        (pivot_x + x * cos - y * sin, pivot_y + x * sin + y * cos) for x, y in offsets
    )


def enclose_ellipse(center: Point, radii: Point, degrees: float = 0) -> Corners:
    (x, y), (radius_x, radius_y) = center, radii
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cos, radius_y * sin)
    half_height = math.hypot(radius_x * sin, radius_y * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


def merge_groups(boxes: Iterable[tuple[Box, Hashable]]) -> list[Box]:
    """Boxes of one label and group are parts of one object. A group of None is no group."""
    merged: dict[Hashable, Box] = {}
    for index, (box, group) in enumerate(boxes):
        key = index if group is None else (box.label, group)
        if part := merged.get(key):
            corners = enclose_points([part[2:4], part[4:6], box[2:4], box[4:6]])
            box = Box(box.image_id, box.label, *corners, box.difficult, box.crowd)
        merged[key] = box
    return list(merged.values())


def require_fractions(values: Sequence[float]) -> None:
    if max(map(abs, values), default=0) > _MAX_FRACTION:
        raise ValueError("coordinates must be fractions of the image size, not pixels")


def parse_size(width: object, height: object) -> tuple[int, int] | None:
    """Return None if a side is absent or 0."""
    size = int(float(width or 0)), int(float(height or 0))  # type: ignore[arg-type]
    return size if all(size) else None


def parse_flag(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true")


def parse_label(value: object) -> str:
    if value is None or not (label := str(value).strip()):
        raise ValueError("a shape has no label")
    return label


@contextmanager
def wrap_format_errors(path: object, format_name: str) -> Iterator[None]:
    """Report a missing key or a value of the wrong type as the file's error."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise DatasetError(f"{path} is not valid {format_name}: {cause}. Repair it.") from None
