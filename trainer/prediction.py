"""`owod.Detector`: a finished run, applied to any photos."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from data_catalog.photos import upright_size
from schemas.class_names import UNKNOWN
from schemas.predict_settings import DisplaySettings
from trainer.display import visible
from trainer.inference import Runner, in_order, load_runner
from trainer.postprocess import Detected
from trainer.run_folder import RunFolder
from trainer.weights import load_tensors

AnyPhoto = str | PathLike[str] | Image.Image


@dataclass(frozen=True)
class Detection:
    label: str  # a known class, or "unknown"
    score: float
    box: tuple[float, float, float, float]  # x1, y1, x2, y2 in the upright photo's pixels
    names: tuple[str, ...]  # an unknown's likeliest nouns, if the method has any
    attributes: tuple[str, ...]  # those that speak most for it, if the method has any


class Detector:
    def __init__(self, runner: Runner, thresholds: dict[str, float]) -> None:
        self._runner, self.thresholds = runner, thresholds
        self.classes = runner.record.classes

    @classmethod
    def load(cls, run: str | PathLike[str], device: str = "auto") -> Self:
        """From a folder made by `owod train`. No catalog is needed."""
        folder = RunFolder(Path(run))
        folder.finished_record()
        weights = load_tensors(folder.model_file)
        return cls(load_runner(folder, weights, device), weights["thresholds"])

    def __call__(
        self,
        images: AnyPhoto | Sequence[AnyPhoto],
        *,
        threshold: float | None = None,
        unknown_threshold: float | None = None,
        top_k: int | None = None,
        nms: float | None = None,
    ) -> list[list[Detection]]:
        """A list of detections for each image, the surest first. See `owod predict --help`."""
        given = {"threshold": threshold, "unknown_threshold": unknown_threshold, "top_k": top_k}
        shown = DisplaySettings.load("predict", None, given | {"nms": nms})
        listed = [images] if isinstance(images, str | PathLike | Image.Image) else images
        photos = [photo if isinstance(photo, Image.Image) else fspath(photo) for photo in listed]
        if not photos:
            return []
        sizes = np.array([upright_size(photo) for photo in photos])
        results = in_order(self._runner.on_photos(photos, sizes), len(photos), len(photos) < 10)
        return [self._describe(*pair, shown) for pair in zip(results, sizes, strict=True)]

    def _describe(
        self, detected: Detected, size: np.ndarray, shown: DisplaySettings
    ) -> list[Detection]:
        found, labels = detected.found, [*self.classes, UNKNOWN]
        known = self.thresholds["known"] if shown.threshold is None else shown.threshold
        unknown = shown.unknown_threshold
        if unknown is None:
            unknown = self.thresholds["unknown"] if shown.threshold is None else shown.threshold
        rows = visible(found, len(self.classes), known, unknown, shown.nms)[: shown.top_k].tolist()
        return [
            Detection(
                labels[found.labels[row]],
                found.scores[row].item(),
                tuple((found.boxes[row].numpy() * np.tile(size, 2)).tolist()),
                tuple(detected.names[row] if detected.names else ()),
                tuple(detected.attributes[row] if detected.attributes else ()),
            )
            for row in rows
        ]
