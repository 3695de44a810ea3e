"""What every reader produces."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from schemas.errors import DatasetError
from schemas.locations import Location

MAX_CAPTION_CHARACTERS = 10_000
RELATIVE_BOX_LAYOUTS = ("yolo", "open-images")


@dataclass(slots=True)
class ImageEntry:
    image_id: str
    subset: str
    layout: str
    path: str | None = None
    file_name: str | None = None  # relative to the dataset; as annotated, if it is text only
    size: tuple[int, int] | None = None  # as annotated
    domain: str | None = None
    repeats: int = 1


class Box(NamedTuple):
    """Zero-based pixels; in `RELATIVE_BOX_LAYOUTS`, fractions of the image's size."""

    image_id: str
    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False
    crowd: bool = False


class Caption(NamedTuple):
    image: str  # an image id; straight from a caption file, it may be a file name instead
    text: str


class TaskImage(NamedTuple):
    image_id: str
    task: int
    role: str


class Skipped(NamedTuple):
    kind: str
    item: str
    reason: str


@dataclass
class Dataset:
    layout: str
    images: dict[str, ImageEntry] = field(default_factory=dict)
    boxes: list[Box] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # declared classes, with boxes or without
    categories: list[tuple[str, str]] = field(
        default_factory=list
    )  # COCO's or YOLO's id, and label
    captions: list[Caption] = field(default_factory=list)
    task_images: list[TaskImage] = field(default_factory=list)
    exemplars: list[Box] = field(default_factory=list)  # as fractions of the image
    name_lists: list[tuple[str, str]] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    annotation_files: list[str] = field(default_factory=list)  # relative to the dataset
    # A caption file given as DATASET, and its JSON content. It is read once all images are known.
    caption_file: tuple[Location, Any] | None = None


def caption(image: object, text: object, where: object) -> Caption:
    """A null caption is an empty one."""
    if text is not None and not isinstance(text, str):
        raise DatasetError(f"{where}: the caption of image {image} is not text. Make it a string.")
    if text and len(text) > MAX_CAPTION_CHARACTERS:
        raise DatasetError(
            f"{where}: a caption of image {image} is over the limit of "
            f"{MAX_CAPTION_CHARACTERS:,} characters. Shorten it, or look for an unclosed quote."
        )
    if text and not text.isascii():
        # A scraper that cuts an emoji in half leaves a character that cannot be stored.
        text = text.encode(errors="replace").decode().replace("\N{NO-BREAK SPACE}", " ")
    return Caption(id_text(image), text or "")


def id_text(value: object) -> str:
    """Ids are text, even those that were saved as floats."""
    if type(value) is int:
        return str(value)
    whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if whole else str(value).strip()
