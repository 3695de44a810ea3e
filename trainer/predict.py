"""`owod predict`: detections.json and a drawn copy of each photo."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

from data_catalog.drawing import KNOWN_COLOUR, UNKNOWN_COLOUR, Mark, draw_marks
from data_catalog.outputs import OutputDirectory
from data_catalog.photos import DecodedImage, decode_image
from data_catalog.readers.folder import Folder, decode_file_name, photo_ids
from schemas.class_names import UNKNOWN
from schemas.errors import DatasetError, ImageError, SettingsError
from schemas.predict_settings import DisplaySettings, PredictSettings
from schemas.progress import note
from trainer.prediction import Detection, Detector

_DRAWN_SIDES = (640, 1600)
_DETECTIONS_NAME = "detections.json"


def predict(settings: PredictSettings) -> tuple[int, int]:
    """How many photos were drawn, and how many detections they hold."""
    photos = _find(settings.images, settings.out.resolve())
    output = OutputDirectory(settings.out, "predict")
    output.check_files([_DETECTIONS_NAME, *(f"{image_id}.jpg" for image_id in photos)])
    detector = Detector.load(settings.run, settings.device)
    with ThreadPoolExecutor() as pool:
        faults = dict(zip(photos, pool.map(_fault, photos.values()), strict=True))
        readable = {name: path for name, path in photos.items() if not faults[name]}
        if not readable:
            raise next(filter(None, faults.values()))
        for fault in filter(None, faults.values()):
            note(f"Skipped: {fault}")
        shown = settings.model_dump(include=set(DisplaySettings.model_fields))
        found = dict(zip(readable, detector(list(readable.values()), **shown), strict=True))
        rows = [_row(name, detection) for name in found for detection in found[name]]
        output.write_json(_DETECTIONS_NAME, rows)

        def save(name: str) -> None:
            picture = draw(decode_image(readable[name], max(_DRAWN_SIDES)), found[name])
            with output.open_file(f"{name}.jpg") as stream:
                picture.save(stream, "JPEG", quality=90)

        list(pool.map(save, found))
    return len(found), len(rows)


def draw(photo: DecodedImage, detections: list[Detection], side: int | None = None) -> Image.Image:
    marks = []
    for detection in reversed(detections):  # the surest is drawn last, on top
        words = [f"{name}?" for name in detection.names[:1]] + list(detection.attributes[:1])
        text = " ".join([f"{detection.label} {detection.score:.2f}", *words])
        marks.append(
            Mark(
                detection.box, text, UNKNOWN_COLOUR if detection.label == UNKNOWN else KNOWN_COLOUR
            )
        )
    least, most = _DRAWN_SIDES
    return draw_marks(
        photo.image, marks, side or min(max(*photo.full_size, least), most), photo.full_size
    )


def _find(sources: tuple[Path, ...], out: Path) -> dict[str, Path]:
    """By image id. Pictures that were drawn into `out` are not photos to detect in."""
    paths: dict[str, Path] = {}
    for source in sources:
        if source.is_dir():
            root, listing = source.resolve(), Folder(source)
            named = {name: Path(str(listing.locate(name))) for name in listing.photos}
            if root in out.parents and (out / _DETECTIONS_NAME).exists():
                named = {name: path for name, path in named.items() if out not in path.parents}
        elif source.exists():
            named = {decode_file_name(source.name): source.resolve()}
        else:
            raise DatasetError(f"There is no photo or folder at {source}. Check the path.")
        for name, path in named.items():
            if paths.setdefault(name, path) != path:
                raise DatasetError(
                    f"{paths[name]} and {path} share a name. Give a folder that holds them both."
                )
    if not paths:
        raise DatasetError(f"There are no photos in {', '.join(map(str, sources))}.")
    if inside := [path for path in paths.values() if out in path.parents]:
        raise SettingsError(f"--out holds {inside[0]}, which could be drawn over. Choose another.")
    return {image_id: paths[name] for name, image_id in photo_ids(paths).items()}


def _fault(path: Path) -> ImageError | None:
    try:
        decode_image(path, at_least=1)
    except ImageError as error:
        return error
    return None


def _row(image_id: str, detection: Detection) -> dict[str, Any]:
    x1, y1, x2, y2 = detection.box
    bbox = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
    row = {"image_id": image_id, "label": detection.label, "score": detection.score, "bbox": bbox}
    words = {"names": detection.names, "attributes": detection.attributes}
    return row | {key: list(values) for key, values in words.items() if values}
