"""Whether the `paper` model can learn at all: it is trained and scored on the same eight photos."""

import shutil
import tempfile
from pathlib import Path

import pyarrow.compute as pc

import owod
from benchmarks.timing import Report, timed
from data_catalog.readers.layouts import read_dataset
from trainer.evaluation.detections import check_detections
from trainer.evaluation.ground_truth import GroundTruth
from trainer.evaluation.metrics import score
from trainer.inference import detect_in_catalog

PHOTOS, SIDE = 8, 128
_SCHEDULE = {"epochs": 75, "batch": 2, "learning_rate": 1e-4, "warmup": 20}


def run(dataset: Path) -> Report:
    """On the first photos of a VOC folder, with the preset's pretrained ResNet."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "photos").mkdir()
        for annotation in sorted((dataset / "Annotations").glob("*.xml"))[:PHOTOS]:
            shutil.copy(annotation, folder / "photos")
            shutil.copy(dataset / "JPEGImages" / f"{annotation.stem}.jpg", folder / "photos")
        labels = read_dataset(folder / "photos").labels
        (folder / "split.toml").write_text(f"tasks = [{labels}]")
        given = {"catalog": folder / "catalog"}
        owod.prepare(folder / "photos", split=folder / "split.toml", captions="none", **given)
        given |= {
            "photos": {"short_sides": [SIDE], "test_side": SIDE, "flip": False},
            "unknowns": {"source": "none"},
        }
        seconds, trained = timed(
            lambda: owod.train(
                out=folder / "run", preset="paper", method="tgood", schedule=_SCHEDULE, **given
            )
        )
        catalog = owod.open_catalog(folder / "catalog")
        images, boxes = catalog.table("images"), catalog.table("boxes")
        truth = GroundTruth(images, boxes, images[:0], [], catalog.split, "train", None)
        found = check_detections(
            detect_in_catalog(trained.run, catalog, images, "auto"), truth, 1, "run"
        )
        scores = score(truth, found, 1, "clean", "area").scores
    objects = pc.sum(pc.invert(boxes["difficult"])).as_py()
    return Report({}, {"map": scores.map, "objects": objects, "training_seconds": seconds})
