"""Datasets as annotation tools export them, read where they stand, against their expected files."""

import json
import shlex
from pathlib import Path

import pytest

import owod
from data_catalog.corpus import read_corpus
from data_catalog.photo_digests import digest_image
from schemas.image_paths import get_member_range
from tests.helpers import rows, write
from trainer.evaluation.ground_truth import measure

CASES_DIRECTORY = Path(__file__).parents[2] / "shared" / "input-cases"
CASES = sorted(path.parent for path in CASES_DIRECTORY.glob("*/expected.json"))


@pytest.mark.skipif(not CASES, reason=f"needs the datasets in {CASES_DIRECTORY}")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_gives_its_expected_result(case, tmp_path, monkeypatch):
    monkeypatch.chdir(case)
    expected = json.loads((case / "expected.json").read_text())
    labels = sorted({box[1] for box in expected["boxes"]}) or ["cat"]
    split = write(tmp_path / "split.toml", f"tasks = {json.dumps([labels])}")
    caption_file = expected.get("captions_file") and Path(expected["captions_file"])
    corpus = read_corpus([Path(expected["dataset"])], str(split), caption_file)
    paths = [image.path for image in corpus.data.images.values()]
    tables = corpus.tables({p: measure(p)._replace(digest=digest_image(p)) for p in paths})

    root = (case / "data").resolve()
    names = {
        image_id: Path(path).name
        if get_member_range(path)
        else Path(path).relative_to(root).as_posix()
        for image_id, path in rows(tables["images"], "image_id", "path")
    }
    assert sorted((s, names[i]) for i, s in rows(tables["images"], "image_id", "subset")) == sorted(
        (subset, name)
        for subset, subset_names in expected["images"].items()
        for name in subset_names
    )
    boxes = rows(tables["boxes"], "image_id", "label", "x1", "y1", "x2", "y2")
    assert sorted(
        [names[image_id], label, *(round(value, 6) for value in corners)]
        for image_id, label, *corners in boxes
    ) == sorted(expected["boxes"])
    captions = rows(tables["captions"], "image_id", "caption")
    assert sorted([names[i], text] for i, text in captions) == sorted(expected["captions"])
    assert rows(tables["skipped"]) == []

    if "evaluate" in expected:
        words = shlex.split(expected["evaluate"])
        settings = {
            flag.removeprefix("--"): v for flag, v in zip(words[::2], words[1::2], strict=True)
        }
        assert owod.evaluate(**settings).map == pytest.approx(expected["map"])
