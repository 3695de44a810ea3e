"""The evaluation report: one HTML page that needs no other file."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from data_catalog.drawing import KNOWN_COLOUR, UNKNOWN_COLOUR, Mark, draw_marks
from data_catalog.outputs import OutputFile
from data_catalog.pages import data_url
from data_catalog.photos import decode_image
from schemas.errors import ImageError
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.metrics import Curve, Evaluation
from trainer.evaluation.scores import HEADLINES, figure

_EXAMPLE_SIDE = 420
_EXAMPLES = 8
_CURVE_POINTS = 120


class Error(NamedTuple):
    image: int
    marks: list[Mark]


class Example(NamedTuple):
    picture: str  # a data URL
    image_id: str
    text: str


def write_report(path: Path, evaluations: Sequence[Evaluation]) -> None:
    environment = Environment(
        loader=PackageLoader("trainer.evaluation", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["figure"] = figure
    sections = [
        {
            "scores": evaluation.scores,
            "values": asdict(evaluation.scores),
            "curves": [_polyline(curve) for curve in evaluation.curves],
            "errors": _worst_errors(evaluation),
        }
        for evaluation in sorted(evaluations, key=lambda evaluation: evaluation.scores.task)
    ]
    page = environment.get_template("report.html").render(sections=sections, headlines=HEADLINES)
    OutputFile(path, "evaluate", "--report").write_bytes(page.encode())


def _polyline(curve: Curve) -> str:
    """The precision envelope as SVG points in a square of side 100."""
    if not len(curve.recall):
        return ""
    kept = np.unique(np.linspace(0, len(curve.recall) - 1, _CURVE_POINTS).astype(int))
    xs, ys = np.append(0, curve.recall[kept]).repeat(2)[1:], curve.envelope[kept].repeat(2)
    points = zip(100 * xs, 100 - 100 * np.append(ys, 0), strict=True)
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _worst_errors(evaluation: Evaluation) -> dict[str, list[Example]]:
    errors = {
        "Unknown objects given a known class": _most_confident(evaluation, on_unknown=True),
        "Most confident false alarms": _most_confident(evaluation, on_unknown=False),
        "Largest unknown objects missed": _largest_missed(evaluation),
    }
    return {title: _draw(evaluation.truth, found) for title, found in errors.items()}


def _most_confident(evaluation: Evaluation, on_unknown: bool) -> list[Error]:
    """Each with the unknown object that it is on, or else the labelled box most like it."""
    scores, truth, detections, _, matches, _ = evaluation
    wrong = matches.counted & (matches.nearest < 0) & ((matches.unknown >= 0) == on_unknown)
    places = np.flatnonzero(wrong & (detections.classes[matches.rows] < len(scores.classes) - 1))
    places = places[np.argsort(-detections.scores[matches.rows[places]], kind="stable")]
    errors = []
    for place in _one_per_image(places, detections.images[matches.rows]):
        row, shown = matches.rows[place], matches.unknown[place : place + 1]
        image, box = detections.images[row], detections.corners[:, row]
        if not on_unknown:
            labelled = np.flatnonzero(truth.box_images == image)
            shown = labelled[np.abs(truth.corners[:, labelled].T - box).sum(1).argsort()[:1]]
        text = f"{scores.classes[detections.classes[row]].label} {detections.scores[row]:.2f}"
        marks = [_labelled(truth, number, "truth:", KNOWN_COLOUR) for number in shown]
        errors.append(Error(image, [*marks, Mark(box.tolist(), text, UNKNOWN_COLOUR)]))
    return errors


def _largest_missed(evaluation: Evaluation) -> list[Error]:
    scores, truth, _, objects, matches, _ = evaluation
    missed = (objects.classes == len(scores.classes) - 1) & (objects.weights > 0)
    missed[matches.nearest[matches.hit]] = False
    rows = np.flatnonzero(missed)
    areas = (truth.corners[2:, rows] - truth.corners[:2, rows]).prod(0)
    return [
        Error(objects.images[row], [_labelled(truth, row, "missed", UNKNOWN_COLOUR)])
        for row in _one_per_image(rows[np.argsort(-areas, kind="stable")], objects.images)
    ]


def _one_per_image(rows: np.ndarray, images: np.ndarray) -> np.ndarray:
    return rows[np.sort(np.unique(images[rows], return_index=True)[1])[:_EXAMPLES]]


def _labelled(truth: GroundTruth, row: int, prefix: str, colour: str) -> Mark:
    return Mark(truth.corners[:, row].tolist(), f"{prefix} {truth.boxes['label'][row]}", colour)


def _draw(truth: GroundTruth, errors: list[Error]) -> list[Example]:
    examples = []
    for image, marks in errors:
        path = truth.images["path"][image].as_py()
        try:
            pixels, full_size = decode_image(path or "", _EXAMPLE_SIDE)
        except ImageError:  # a text-only dataset, or one that has moved
            continue
        url = data_url(draw_marks(pixels, marks, _EXAMPLE_SIDE, full_size))
        caption = "; ".join(mark.text for mark in reversed(marks))
        examples.append(Example(url, truth.images["image_id"][image].as_py(), caption))
    return examples
