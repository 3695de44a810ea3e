"""Catalogs and runs that released versions wrote must keep opening. Never write these anew."""

import json
import shutil
from pathlib import Path

import pytest

import owod
from tests.helpers import rows

STORED = Path(__file__).with_name("stored")


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def expected(request, tmp_path, monkeypatch):
    """What the version that wrote the files read from them."""
    monkeypatch.chdir(shutil.copytree(STORED / request.param, tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def test_catalog_opens_whole(expected):
    catalog = owod.open_catalog("catalog", "kept")
    assert owod.verify("catalog").faults == []
    for view, count in expected["rows"].items():
        assert len(catalog.sql(f"FROM {view}")) == count
    nouns = rows(catalog.sql("SELECT image_id, task, noun FROM novel_nouns ORDER BY ALL"))
    assert nouns == list(map(tuple, expected["novel_nouns"]))


def test_finished_run_detects_as_it_did(expected):
    [found] = owod.Detector.load("run", "cpu")("scenes/val/val-0000.jpg", threshold=0, top_k=3)
    assert [d.label for d in found] == [d["label"] for d in expected["detections"]]
    for detection, then in zip(found, expected["detections"], strict=True):
        assert detection.box == pytest.approx(then["box"], abs=3)
        assert detection.score == pytest.approx(then["score"], rel=0.05)


def test_stopped_run_resumes(expected):
    before = Path("stopped/log.jsonl").read_text()
    owod.train(catalog="catalog", out="stopped", **expected["training"])
    log = Path("stopped/log.jsonl").read_text()
    assert log.startswith(before) and len(log) > len(before) > 0


def test_a_new_run_starts_from_the_catalog(expected):
    trained = owod.train(catalog="catalog", out="new", **expected["training"])
    assert owod.Detector.load(trained.run.path).classes == owod.Detector.load("run").classes
