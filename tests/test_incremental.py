"""Later tasks: what they see, exemplars, and the benchmarks' image lists."""

from collections import Counter

import pytest
import torch

import owod
from data_catalog.corpus import read_corpus
from data_catalog.task_view import TaskData
from owod import OwodError
from schemas.splits import load_split
from tests.helpers import cli, edit_json, rows, write

SMALL = {"method": "tgood", "model": {"width": 16, "queries": 10, "outlines": 5}}


def test_a_later_task_sees_only_its_own_boxes(catalog):
    view = TaskData(owod.open_catalog(catalog), 2).current()
    assert {view.classes[n] for n in view.labels.values} == {"umbrella", "kite", "clock", "apple"}


def test_exemplars_hold_enough_of_every_known_class(catalog):
    data = TaskData(owod.open_catalog(catalog), 2)
    few, other = data.replay(3, seed=0), data.replay(3, seed=1)
    counts = Counter(few.labels.values.tolist())
    assert len(counts) == 9
    assert min(counts.values()) >= 3
    assert len(few.images) <= 3 * 9
    assert few.digest() == data.replay(3, seed=0).digest() != other.digest()
    assert len(data.replay(10_000, seed=0).images) == 100


def test_replay_teaches_the_earlier_classes(catalog, tmp_path):
    given = {"catalog": catalog, "method": "tgood", "task": 2, "schedule": {"epochs": 1}}
    given["model"], previous = {"width": 48, "queries": 10, "outlines": 5}, []
    for per_class in (0, 50):
        run = tmp_path / str(per_class)
        owod.train(out=run, replay={"per_class": per_class, "epochs": 12}, **given)
        previous.append(owod.evaluate(catalog=catalog, run=run).map_previous)
        assert (run / "exemplars.txt").exists() == bool(per_class)
    # With so few classes, boxes under random labels score about 10.
    assert previous[1] > max(15, 1.5 * previous[0])


def test_from_starts_with_the_earlier_weights(catalog, tmp_path):
    first, second = tmp_path / "1", tmp_path / "2"
    owod.train(catalog=catalog, out=first, schedule={"epochs": 1}, **SMALL)
    still = ["schedule.epochs=0.1", "schedule.learning_rate=1e-12", "schedule.muon_rate=0",
             "replay.per_class=0", "model.width=16", "model.queries=10",
             "model.outlines=5"]  # fmt: skip
    flags = ["--catalog", catalog, "--method", "tgood", "--task", 2, "--from", first]
    finished = cli("train", *flags, "--out", second, *(w for s in still for w in ("--set", s)))
    assert finished.returncode == 0, finished.stderr
    old, new = (
        torch.load(run / "model.pt", weights_only=True)["detector"]["stages.0.classify.weight"]
        for run in (first, second)
    )
    torch.testing.assert_close(new[[0, 1, 2, 3, 4, 9]], old)
    for changes, message in (({}, "a task before 1"), ({"task": 2, "model": {}}, "another kind")):
        with pytest.raises(OwodError, match=message):
            owod.train(catalog=catalog, out=tmp_path / "3", from_run=first, **SMALL | changes)


@pytest.fixture
def voc_and_coco(tmp_path):
    """Annotations alone. COCO's image 5 shares its number with VOC's 000005."""
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    size = "<size><width>20</width><height>20</height></size>"
    for kit, lists in (
        ("VOC2007", {"trainval": ["000005"], "test": ["000001"]}),
        ("VOC2012", {"train": ["2008_1"], "val": ["2008_2"]}),
    ):
        for name, ids in lists.items():
            write(tmp_path / f"voc/{kit}/ImageSets/Main/{name}.txt", "\n".join(ids))
            for image in ids:
                xml = f"<annotation>{size}<object><name>sofa</name>{box}</object></annotation>"
                write(tmp_path / f"voc/{kit}/Annotations/{image}.xml", xml)
    names = [entry.label for entry in load_split("m-owodb").classes]
    for subset, held in (
        ("train", {5: ["sofa", "truck"], 6: ["sofa"], 7: ["kite", "truck"]}),
        ("val", {8: ["truck", "kite", "sofa"], 9: ["sofa"]}),
    ):
        document = {
            "images": [
                {"id": i, "file_name": f"{i:012}.jpg", "width": 20, "height": 20} for i in held
            ],
            "categories": [{"id": n, "name": name} for n, name in enumerate(names, 1)],
            "annotations": [
                {"image_id": i, "category_id": names.index(label) + 1, "bbox": [1, 1, 5, 5]}
                for i, labels in held.items()
                for label in labels
            ],
        }
        write(tmp_path / f"coco/annotations/instances_{subset}2017.json", document)
    return [tmp_path / "voc", tmp_path / "coco"]


def seen(catalog, task, replay=False):
    data = TaskData(catalog, task)
    return (data.replay(50, 0) if replay else data.current()).images["image_id"].to_pylist()


def test_m_owodb_is_derived_from_voc_and_coco(voc_and_coco, prepare, tmp_path):
    prepare(*voc_and_coco, catalog=tmp_path / "c", split="m-owodb")
    catalog = owod.open_catalog(tmp_path / "c")
    assert [seen(catalog, task) for task in (1, 2, 3)] == [
        ["000005", "2008_1", "2008_2"],
        ["5", "7"],
        ["7"],
    ]
    tested = catalog.sql("SELECT image_id, repeats FROM images WHERE subset = 'test' ORDER BY 1")
    assert rows(tested) == [("000001", 1), ("8", 2)]


def test_m_owodb_hides_the_images_that_later_classes_selected(voc_and_coco, prepare, tmp_path):
    def add_image(document):
        kite = next(entry["id"] for entry in document["categories"] if entry["name"] == "kite")
        document["annotations"].append({"image_id": 6, "category_id": kite, "bbox": [1, 1, 5, 5]})

    nouns = {"000005": "lamp", "5": "kettle", "6": "anvil", "7": "bucket"}
    lines = "".join(f"{image_id},A {noun} on a sofa.\n" for image_id, noun in nouns.items())
    captions, views = write(tmp_path / "captions.csv", f"image,caption\n{lines}"), []
    for _ in range(2):
        prepare(*voc_and_coco, catalog=tmp_path / "c", split="m-owodb", captions=captions)
        tasks = [TaskData(owod.open_catalog(tmp_path / "c"), task) for task in (1, 2, 3)]
        views.append([(data.current(background_images=True), data.replay(50, 0)) for data in tasks])
        # A label of task 3 moves image 6, which has only task 1's classes, into `train`.
        edit_json(tmp_path / "coco/annotations/instances_train2017.json", add_image)
    before, after = ([[view.digest() for view in pair] for pair in tasks] for tasks in views)
    assert before[:2] == after[:2]
    assert [current.vocabulary for current, _ in views[1]] == [
        ["lamp"], ["bucket", "kettle", "lamp"], ["anvil", "bucket", "kettle", "lamp"],
    ]  # fmt: skip


def test_official_lists_decide_each_task(voc_and_coco, prepare, tmp_path):
    lists = {
        "owod_t1_train": "000005\n2008_2",
        "owod_t2_train": "000000000007",
        "owod_t2_ft": "000005\r\n000000000006\r\n",
        "owod_all_task_test": "000001\n000000000009\n000000000009",
    }
    for name, text in lists.items():
        write(tmp_path / f"lists/{name}.txt", text)
    prepare(*voc_and_coco, catalog=tmp_path / "c", split="m-owodb", image_lists=tmp_path / "lists")
    catalog = owod.open_catalog(tmp_path / "c")
    assert [seen(catalog, 1), seen(catalog, 2), seen(catalog, 2, replay=True)] == [
        ["000005", "2008_2"], ["7"], ["000005", "6"],
    ]  # fmt: skip
    assert rows(catalog.sql("SELECT sum(repeats) FROM images WHERE subset = 'test'")) == [(3,)]
    for name, text, message in (
        ("t3_train", "000001", "listed for training too"),
        ("t3_train", "gone", "1 images that the dataset lacks"),
        ("t2_train", "000005", "list the same task"),
        ("t9_train", "000005", "has no task 9"),
        ("test", "000001", "2 test lists"),
    ):
        path = write(tmp_path / f"lists/{name}.txt", text)
        with pytest.raises(OwodError, match=message):
            read_corpus(voc_and_coco, "m-owodb", image_lists=path.parent)
        path.unlink()
