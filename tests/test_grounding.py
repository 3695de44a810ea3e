"""Grounding, on planted features and through the pipeline, and the method that learns from it."""

import json
import shutil

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from torchvision.ops import box_iou

import owod
from benchmarks.synthetic import HeldFeatures
from data_catalog.task_view import Ragged
from owod import OwodError
from pipelines.grounding.boxes import _wholes, ground_image
from pipelines.grounding.prototypes import Mentions, fit_prototypes
from schemas.prepare_settings import GroundingSettings
from schemas.snapshot import FeatureLayout, ModelVersion
from tests.helpers import cli, computed, edit_json, rows
from trainer.fits import read_fit
from trainer.outlining import fit_outliner

GRID = 16


def planted(images=150):
    """Each image has a known square and one of nouns 0 to 3. Noun 4 is said, but shows nothing."""
    random = np.random.default_rng(0)
    looks, backdrops = random.normal(size=(5, 32)), random.normal(size=(images, 1, 1, 32))
    patches = backdrops + 0.3 * random.normal(size=(images, GRID, GRID, 32))
    boxes, nouns = np.zeros((images, 2, 4), np.float32), []
    for image in range(images):
        for slot, look in enumerate((looks[4], looks[image % 4])):
            (x, y), side = (
                random.integers(3, size=2) + np.array([8 * slot, 4]),
                random.integers(3, 6),
            )
            patches[image, y : y + side, x : x + side] += look - backdrops[image]
            boxes[image, slot] = np.array([x, y, x + side, y + side]) / GRID
        nouns.append([image % 4] + [4] * (random.random() < 0.07))
    layout = FeatureLayout(model=ModelVersion(name="", revision=""), size=GRID, patch=1, width=32)
    mentions = Mentions(
        list("abcde"),
        np.eye(5, dtype=np.float32),
        Ragged(np.concatenate(nouns), np.cumsum([0, *map(len, nouns)])),
        Ragged(boxes[:, 0], np.arange(images + 1)),
    )
    return mentions, HeldFeatures(layout, patches.astype(np.float16)), torch.from_numpy(boxes[:, 1])


def test_planted_nouns_are_found_and_an_invisible_one_is_dropped():
    mentions, features, hidden = planted()
    settings, outliner = GroundingSettings(shrink=0), fit_outliner(mentions.known, features)
    prototypes = fit_prototypes(mentions, features, outliner, settings)
    assert prototypes.nouns == list("abcd")
    fitted = prototypes, outliner, settings
    for image in range(20):
        units = outliner.whiten(torch.from_numpy(features.take([image])).float())[0]
        known = torch.from_numpy(mentions.known[image])
        [(noun, *box, score)] = ground_image(units, [image % 4], known, *fitted)
        assert (noun, 0.3 < score <= 1) == ("abcd"[image % 4], True)
        assert box_iou(torch.tensor([box]), hidden[image : image + 1]) > 0.7
        # The same region is no unknown object where a label covers it.
        assert ground_image(units, [image % 4], hidden[image : image + 1], *fitted) == []


def test_a_part_is_widened_to_its_object_and_a_whole_is_kept():
    outlines = torch.tensor([[0.0, 0, 4, 4], [5, 5, 7, 7], [4, 4, 9, 9], [10, 10, 14, 14]])
    objectness = torch.tensor([0.5, 0.3, 0.6, 0.1])
    part, whole, in_no_object = [1.0, 1, 2, 2], [5.0, 5, 7, 7.5], [11.0, 11, 12, 12]
    widened = _wholes(torch.tensor([part, whole, in_no_object]), outlines, objectness)
    assert widened.tolist() == [[0, 0, 4, 4], whole, in_no_object]


def boxes_of(path, task=1):
    return rows(
        owod.open_catalog(path).sql("FROM grounded_boxes WHERE task = ? ORDER BY ALL", [task])
    )


def test_hidden_labels_and_later_names_change_no_box(scenes, grounded, prepare, tmp_path):
    dataset = shutil.copytree(scenes, tmp_path / "moved")

    def remove_hidden(document):
        document["annotations"] = [b for b in document["annotations"] if b["category_id"] <= 5]

    edit_json(dataset / "annotations/instances_train.json", remove_hidden)
    (dataset / "split.toml").write_text('tasks = [["car", "cat", "bird", "boat", "bottle"]]')
    blind = shutil.copytree(grounded, tmp_path / "c")
    for stage in ("prototypes", "grounding"):
        shutil.rmtree(blind / "work" / stage)
    prepare(dataset, catalog=blind, split=dataset / "split.toml", ground=True)
    assert boxes_of(blind) == boxes_of(grounded) != []


def test_only_what_changed_is_grounded_with_an_earlier_fit(
    scenes, grounded, catalog, prepare, tmp_path
):
    dataset, path = (
        shutil.copytree(scenes, tmp_path / "d"),
        shutil.copytree(grounded, tmp_path / "c"),
    )
    given = {"catalog": path, "split": dataset / "split.toml", "ground": True}
    assert computed(prepare(dataset, **given)) == {}
    fits = owod.open_catalog(path).snapshot.fits

    def mention(document):
        document["annotations"][0]["caption"] += " An umbrella, a kite, a clock and an apple."

    edit_json(dataset / "annotations/captions_train.json", mention)
    work = computed(prepare(dataset, grounding={"reuse": "latest"}, **given))
    assert (work, owod.open_catalog(path).snapshot.fits) == ({"nouns": 1, "grounding": 1}, fits)
    assert computed(prepare(dataset, dry_run=True, **given))["prototypes"] == 1
    with pytest.raises(OwodError, match="was not grounded"):
        prepare(dataset, grounding={"reuse": owod.open_catalog(catalog).snapshot.id}, **given)


def test_quality_equals_a_loop(grounded, scenes, prepare, tmp_path):
    grounded = shutil.copytree(grounded, tmp_path / "c")
    whole = {"rounds": 0, "threshold": 0.35, "shrink": 0}  # so that some boxes hit
    prepare(scenes, catalog=grounded, split=scenes / "split.toml", ground=True, grounding=whole)
    catalog = owod.open_catalog(grounded)
    hidden = catalog.sql("""SELECT image_id, x1, y1, x2, y2 FROM boxes JOIN classes USING (label)
                            JOIN images USING (image_id) WHERE task = 2 AND subset = 'train'""")
    found, hidden = [(r[0], *r[3:7]) for r in boxes_of(grounded)], rows(hidden)
    overlap = box_iou(*(torch.tensor([row[1:] for row in part]) for part in (found, hidden)))
    hits = (overlap > 0.5) & torch.tensor([[f[0] == h[0] for h in hidden] for f in found])
    expected = (len(found), *(100 * hits.any(axis).float().mean().item() for axis in (1, 0)))
    [quality] = rows(
        catalog.sql("SELECT boxes, purity, coverage FROM grounding_quality WHERE task = 1")
    )
    assert quality == pytest.approx(expected)
    assert 0 < quality[1] < 100


def test_the_grounded_method_finds_and_names_unknowns(grounded, tmp_path):
    model = {"width": 48, "queries": 10, "outlines": 10}
    first, _ = owod.sequence(
        catalog=grounded, out=tmp_path, model=model, schedule={"epochs": 8}, replay={"epochs": 0.2}
    )
    assert first.unknown_recall > 20
    paths = owod.open_catalog(grounded).sql("SELECT path FROM images WHERE subset = 'val'")["path"]
    found = [d for own in owod.Detector.load(tmp_path / "task-1")(paths.to_pylist()) for d in own]
    named = {d.names[0] for d in found if d.label == "unknown"}
    assert named and named <= {row[2] for row in boxes_of(grounded)}
    assert not any(d.names for d in found if d.label != "unknown")


def test_training_starts_with_the_outliner_that_grounding_fitted(grounded, tmp_path, monkeypatch):
    monkeypatch.delattr("trainer.building.fit_outliner")
    owod.train(catalog=grounded, out=tmp_path, model={"width": 16}, schedule={"epochs": 0.1})
    catalog = owod.open_catalog(grounded)
    stored, _ = read_fit(catalog.store, catalog.snapshot.fits["prototypes-1"])
    trained = torch.load(tmp_path / "model.pt", weights_only=True)["detector"]
    for name in ("whitening", "trace.0.weight", "describe.bias"):
        assert trained[f"backbone.outliner.{name}"].equal(stored[name])


def test_unknowns_are_ranked_and_exported(grounded, catalog, scenes, tmp_path):
    finished = cli("unknowns", "--catalog", grounded, "--least-score", 0, "--out", tmp_path)
    assert finished.returncode == 0, finished.stderr
    exported, boxes = COCO(tmp_path / "pre-annotations.json"), boxes_of(grounded)
    assert len(exported.anns) == len(boxes)
    counts = [len(exported.getImgIds(catIds=[number])) for number in exported.cats]
    assert counts == sorted(counts, reverse=True)
    assert all(list(scenes.rglob(image["file_name"])) for image in exported.imgs.values())
    assert (tmp_path / "index.html").read_text().count("<img") >= len(counts)
    assert "not empty" in cli("unknowns", "--catalog", grounded, "--out", tmp_path).stderr
    assert "--ground" in cli("unknowns", "--catalog", catalog).stderr
    assert json.loads((tmp_path / "pre-annotations.json").read_text())["info"]
