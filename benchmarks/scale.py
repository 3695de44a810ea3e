"""`prepare` from 100,000 to a million captions, and the waits around a corpus of 120,000 photos.

The captions are COCO's, cut and rejoined in pairs, so that all differ and the tagger reads each.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import synthetic
from benchmarks.timing import Report, coco_captions, require, run_module
from schemas.splits import load_split

SIZES, PHOTOS = (100_000, 1_000_000), 120_000
_CAPTIONS_EACH, _BOXES_EACH, _DISTINCT_PHOTOS = 5, 7, 32


def run(dataset: Path) -> Report:
    captions = _recombined([row["caption"] for row in coco_captions(dataset)], max(SIZES))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        facts = _text(folder, captions)
        # The last catalog has these captions' nouns already, so this adds only the photos' work.
        facts |= _photos(folder, folder / f"catalog-{max(SIZES)}", captions)
    return Report({}, facts)


def _recombined(texts: list[str], count: int) -> list[str]:
    chance, words, made = random.Random(0), [text.split() for text in texts], dict[str, None]()
    while len(made) < count:
        first, second = chance.choices(words, k=2)
        made[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(made)


def _as_rows(captions: list[str]) -> list[dict]:
    return [{"image_id": n // _CAPTIONS_EACH, "caption": text} for n, text in enumerate(captions)]


def _text(folder: Path, captions: list[str]) -> dict:
    runs = {}
    for size in SIZES:
        file, catalog = folder / f"{size}.json", folder / f"catalog-{size}"
        file.write_text(json.dumps(_as_rows(captions[:size])))
        runs[size] = run_module("owod", "prepare", file, "--catalog", catalog, "--split", "m-owodb")
    query = "SELECT noun FROM novel_nouns WHERE image_id = '12345' AND task = 1"
    return {
        "prepare": {size: finished._asdict() for size, finished in runs.items()},
        "growth": runs[max(SIZES)].seconds / runs[min(SIZES)].seconds,
        "one_image_seconds": run_module("owod", "sql", query, "--catalog", catalog).seconds,
    }


def _photos(folder: Path, catalog: Path, captions: list[str]) -> dict:
    _write_coco(folder / "coco", captions)
    command = ("prepare", folder / "coco", "--catalog", catalog, "--split", "m-owodb", "--features")
    first, again = (run_module("owod", *command) for _ in range(2))
    starts = {p: _training_starts(catalog, folder, p, "tgood") for p in ("paper", "lite")}
    # One task and small features, or grounding would take hours.
    known = [entry.label for entry in load_split("m-owodb").known(1)]
    (folder / "first.toml").write_text(f"tasks = {json.dumps([known])}")
    grounding = ("--split", folder / "first.toml", "--ground", "--set", "backbone.size=112")
    grounded = run_module("owod", *command[:4], *grounding)
    starts["default"] = _training_starts(catalog, folder, "lite", "grounded")
    return {
        "photos_prepare": first._asdict(),
        "rerun_seconds": again.seconds,
        "ground": grounded._asdict(),
        "seconds_until_step_1": starts,
    }


def _write_coco(root: Path, captions: list[str]) -> None:
    """Every photo is a file of its own, but few differ, or their features would take 94 GB."""
    chance, labels = np.random.default_rng(0), [c.label for c in load_split("m-owodb").classes]
    for name in ("train", "annotations"):
        (root / name).mkdir(parents=True)
    for number in range(PHOTOS):
        path = root / f"train/{number}.jpg"
        if number < _DISTINCT_PHOTOS:
            Image.fromarray(chance.integers(0, 256, (48, 64, 3), np.uint8)).save(path)
        else:
            os.link(root / f"train/{number % _DISTINCT_PHOTOS}.jpg", path)
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in range(PHOTOS)]
    boxes = chance.integers(4, 24, (PHOTOS * _BOXES_EACH, 4)).tolist()
    instances = {
        "categories": [{"id": n, "name": label} for n, label in enumerate(labels)],
        "annotations": [
            {"image_id": n // _BOXES_EACH, "category_id": n % len(labels), "bbox": box}
            for n, box in enumerate(boxes)
        ],
    }
    texts = {"annotations": _as_rows(captions[: PHOTOS * _CAPTIONS_EACH])}
    for number, row in enumerate(texts["annotations"][::_CAPTIONS_EACH]):
        row["caption"] = f"a {labels[-1 - number % _DISTINCT_PHOTOS]}"  # something to ground
    for name, document in (("instances", instances), ("captions", texts)):
        file = root / f"annotations/{name}_train.json"
        file.write_text(json.dumps({"images": images, **document}))


def _training_starts(catalog: Path, folder: Path, preset: str, method: str) -> float:
    """When the progress bar appears, which it does as step 1 starts."""
    command = ["owod", "train", "--catalog", catalog, "--out", folder / f"{preset}-{method}"]
    command += ["--preset", preset, "--method", method]
    command += ["--set", f"photos.weights={synthetic.resnet(folder / 'net')}"]
    start, printed = time.perf_counter(), b""
    with subprocess.Popen([sys.executable, "-m", *command], stderr=subprocess.PIPE) as process:
        while not re.search(rb"train: +0%", printed):
            printed += (more := process.stderr.read1())
            require(more, f"training failed: {printed.decode()}")
        process.kill()
        return time.perf_counter() - start
