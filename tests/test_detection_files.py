"""Detections files: strict parsing, and Ultralytics' image and category ids."""

import json

import pytest

import owod
from data_catalog.starter import write_starter
from owod import OwodError
from tests.helpers import write
from tests.test_export_formats import write_files

CLASSES = ["cat", "dog", "kite"]
BBOX = [10, 20, 30, 40]
CLASS_INDEX_BY_STEM = {"0007": 0, "b": 1, "c": 2}


@pytest.fixture
def yolo_settings(tmp_path):
    files = {"data.yaml": f"names: {CLASSES}\ntrain: train\nval: val", "train/a.jpg": None}
    for stem, index in CLASS_INDEX_BY_STEM.items():
        files |= {f"val/{stem}.jpg": None, f"val/{stem}.txt": f"{index} 0.25 0.5 0.3 0.5"}
    split = write(tmp_path / "s.toml", f"tasks = [{CLASSES}]")
    return {"dataset": write_files(tmp_path / "d", files), "split": split, "task": 1}


def make_predictions(first_id, with_file_names=False):
    return [
        {"image_id": int(stem) if stem.isdecimal() else stem, "category_id": index + first_id}
        | {"bbox": BBOX, "score": 0.9}
        | ({"file_name": f"{stem}.jpg"} if with_file_names else {})
        for stem, index in CLASS_INDEX_BY_STEM.items()
    ]


@pytest.mark.parametrize(("first_id", "with_file_names"), [(0, False), (1, False), (1, True)])
def test_each_ultralytics_release_scores_100(tmp_path, yolo_settings, first_id, with_file_names):
    file = write(tmp_path / "p.json", make_predictions(first_id, with_file_names))
    assert owod.evaluate(file, **yolo_settings).map == 100


def test_an_ambiguous_numbering_is_refused_until_it_is_given(yolo_settings):
    predictions = make_predictions(first_id=1)[:2]
    with pytest.raises(OwodError, match="1 is 'dog' with --category-ids from-0, or 'cat' with"):
        owod.evaluate(predictions, **yolo_settings)
    scores = owod.evaluate(predictions, category_ids="from-1", **yolo_settings)
    assert scores.map == pytest.approx(200 / 3)


def test_a_training_image_is_named_by_its_stem(yolo_settings):
    predictions = make_predictions(1, True)
    predictions[1] |= {"image_id": "a", "file_name": "a.jpg"}
    with pytest.raises(OwodError, match=r"row 2: image 'a\.jpg' is in the train subset"):
        owod.evaluate(predictions, **yolo_settings)


@pytest.mark.parametrize("has_images", [True, False])
def test_file_names_outrank_coincident_coco_ids(tmp_path, has_images):
    document = {
        "images": [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        "annotations": [{"image_id": n + 1, "category_id": n, "bbox": BBOX} for n in (0, 1)],
    }
    images = dict.fromkeys(["1.jpg", "2.jpg"] * has_images)
    dataset = write_files(tmp_path / "d", {"val.json": document} | images)
    split = write(tmp_path / "s.toml", 'tasks = [["cat", "dog"]]')
    predictions = [
        {"image_id": stem, "file_name": f"{stem}.jpg", "category_id": n, "bbox": BBOX, "score": 1}
        for stem, n in ((2, 1), (1, 2))
    ]
    assert owod.evaluate(predictions, dataset=dataset, split=split, task=1).map == 100
    del predictions[0]["file_name"]
    predictions[0]["image_id"], predictions[1]["file_name"] = 1, "3.jpg"
    predictions[1]["image_id"] = 3
    with pytest.raises(OwodError, match=r"row 2: there is no image '3\.jpg'"):
        owod.evaluate(predictions, dataset=dataset, split=split, task=1)


@pytest.mark.parametrize("ending", [",", "", ",]", "]]", "] []", ", {"])
def test_a_damaged_file_is_not_scored(tmp_path, yolo_settings, ending):
    text = json.dumps(make_predictions(0)).removesuffix("]") + ending
    with pytest.raises(OwodError, match=r"p\.json, line 1, column \d+: not valid JSON"):
        owod.evaluate(write(tmp_path / "p.json", text), **yolo_settings)


def test_the_config_of_init_scores_a_detections_file(tmp_path, yolo_settings):
    config, split = write_starter([yolo_settings["dataset"]], tmp_path / "project")
    write(split, f"tasks = [{CLASSES}]")
    predictions = make_predictions(0)
    for detections in (write(tmp_path / "p.json", predictions), predictions):
        assert owod.evaluate(detections, config=config).map == 100
