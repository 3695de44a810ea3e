"""The evaluator against a per-detection loop and against pycocotools, then as a command."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.naive_evaluator import naive_scores
from benchmarks.timing import Report, Timing, require, run_module, timed
from data_catalog.catalog import connect
from trainer.evaluation.coco_ap import coco_ap
from trainer.evaluation.detections import check_detections
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.metrics import score
from trainer.evaluation.scores import Scores

_DETECTIONS = 400_000
# The peers break ties in their own ways, which moves an AP a little.
_TOLERANCES = {
    "map": 0.25,
    "unknown_ap": 0.25,
    "unknown_recall": 1e-9,
    "a_ose": 0,
    "wilderness_impact": 0.001,
}


def run(dataset: Path) -> Report:
    truth = GroundTruth.from_dataset([dataset], "m-owodb", None)
    known = [entry.label for entry in truth.split.known(1)]
    table = noisy_detections(truth, known, _DETECTIONS)
    rows = [part.to_pylist() for part in (truth.images, truth.boxes, table)]

    def ours(protocol: str) -> Scores:
        return score(truth, check_detections(table, truth, 1, "made"), 1, protocol, "area").scores

    loop_seconds, expected = timed(lambda: naive_scores(*rows, known, True, "area"))
    rows.clear()
    paper_seconds, scores = timed(lambda: ours("paper"), repeats=3)
    for name, tolerance in _TOLERANCES.items():
        require(abs(getattr(scores, name) - expected[name]) <= tolerance, f"{name} differs")
    detections = check_detections(table, truth, 1, "made")
    coco_seconds, coco = timed(lambda: coco_ap(truth, detections, 1, thresholds=[0.5]))
    clean_seconds, clean = timed(lambda: ours("clean"), repeats=3)
    # COCO samples 101 recalls, and lets a detection fall back on its second-best object.
    require(abs(coco - clean.map) < 2, f"pycocotools gives {coco}, and owod {clean.map}")

    commands = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (_DETECTIONS, 10 * _DETECTIONS):
            path = f"{folder}/detections.json"
            with connect() as database:
                database.register("made", noisy_detections(truth, known, count))
                database.execute("COPY made TO ? (FORMAT json, ARRAY true)", [path])
            source = ("--dataset", dataset.resolve(), "--split", "m-owodb", "--task", 1)
            finished = run_module(
                "owod", "evaluate", *source, "--detections", path, "--protocol", "paper"
            )
            commands[count] = {name: round(value, 2) for name, value in finished._asdict().items()}
    timings = {
        "loop": Timing(loop_seconds, paper_seconds),
        "pycocotools": Timing(coco_seconds, clean_seconds),
    }
    return Report(timings, {"detections": _DETECTIONS, "map": scores.map, "command": commands})


def noisy_detections(truth: GroundTruth, known: list[str], count: int) -> pa.Table:
    """Labelled boxes, moved and resized by varying amounts, a third with a random class."""
    random = np.random.default_rng(0)
    source = random.integers(len(truth.boxes), size=count)
    corners, noise = truth.corners[:, source], random.random(count)
    sides = corners[2:] - corners[:2]
    places = corners[:2] + sides * noise * random.normal(0, 0.6, (2, count))
    sides = sides * np.exp(noise * random.normal(0, 0.6, (2, count)))
    guessed = random.random(count) < 1 / 3
    classes = np.where(
        guessed, random.integers(len(known) + 1, size=count), truth.class_numbers(known)[source]
    )
    return pa.table(
        {
            "image_id": truth.boxes["image_id"].take(source),
            "label": pa.array([*known, "unknown"]).take(classes),
            "score": (random.random(count) * (1 - noise) * np.where(guessed, 0.5, 1)).round(5),
            "bbox": pa.FixedSizeListArray.from_arrays(
                np.vstack([places, sides]).T.ravel().round(2), 4
            ),
        }
    )
