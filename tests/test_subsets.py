"""No val or test image reaches training, whatever its subset is called."""

import pytest

from data_catalog.corpus import Measured, read_corpus
from data_catalog.exemplars import choose_exemplars
from data_catalog.photo_digests import digest_image
from owod import OwodError
from schemas.prepare_settings import ExemplarSettings
from tests.helpers import photo, rows, write
from tests.test_export_formats import LABEL, get_subsets, write_files
from tests.test_readers import coco, voc


def make_coco(*names):
    images = [{"id": name.removesuffix(".jpg")[-1], "file_name": name} for name in names]
    boxes = [{"image_id": i["id"], "category_id": 3, "bbox": [1, 2, 3, 4]} for i in images]
    return coco(images=images, annotations=boxes)


@pytest.mark.parametrize(
    ("name", "subset"),
    [
        ("instances_eval", "val"), ("minival2014", "val"), ("dev", "val"), ("signsValSet", "val"),
        ("holdout", "test"), ("held-out", "test"), ("test-dev2017", "test"), ("testset", "test"),
        ("valminusminival2014", "train"), ("train_val", "train"),
    ],
)  # fmt: skip
def test_usual_names(tmp_path, read, name, subset):
    files = {"train.json": make_coco("1.jpg"), f"{name}.json": make_coco("2.jpg")}
    write_files(tmp_path / "d", files | {"images/1.jpg": None, "images/2.jpg": None})
    assert get_subsets(read()) == {"1": "train", "2": subset}


@pytest.mark.parametrize("name", ["train_signs_val.json", "unseen.json", "train/val.json"])
def test_an_unclear_name_stops_the_run_and_image_lists_resolve_it(tmp_path, read, name):
    files = {"train.json": make_coco("1.jpg"), name: make_coco("2.jpg")}
    write_files(tmp_path / "d", files | {"images/1.jpg": None, "images/2.jpg": None})
    with pytest.raises(OwodError, match=f"Cannot tell the subset of .*{name}.*--image-lists"):
        read()
    lists = write_files(tmp_path / "lists", {"train.txt": "1.jpg", "dev.txt": "2.jpg"})
    assert get_subsets(read(image_lists=lists)) == {"1": "train", "2": "val"}


def test_directories_name_subsets(tmp_path, read):
    expected = {
        "train/test_tubes/a": "train", "test/train/a": "test", "train_data/val/a": "val",
        "evaluation/a": "val", "contest/a": "train",
    }  # fmt: skip
    write_files(tmp_path / "d", dict.fromkeys(f"{name}.jpg" for name in expected))
    assert get_subsets(read()) == expected


def test_one_coco_file_takes_subsets_from_its_images_directories(tmp_path, read):
    names = ("train/1.jpg", "val/2.jpg")
    write_files(tmp_path / "d", {"annotations.json": make_coco(*names)} | dict.fromkeys(names))
    assert get_subsets(read()) == {"1": "train", "2": "val"}


def test_subset_directories_given_as_datasets_keep_their_subsets(tmp_path, read):
    for subset, name in (("train", "a"), ("valid", "b")):
        write_files(tmp_path / subset, {f"{name}.jpg": None, f"{name}.xml": voc()})
    assert get_subsets(read(tmp_path / "train", tmp_path / "valid")) == {"a": "train", "b": "val"}


@pytest.mark.parametrize("prefix", ["", "train/", "C:/old/train/"])
@pytest.mark.parametrize("val_names", [("2.jpg", "3.jpg"), ("3.jpg",)])
def test_a_missing_image_is_not_taken_from_another_subset(tmp_path, read, prefix, val_names):
    files = {
        "annotations/instances_train.json": make_coco(f"{prefix}1.jpg", f"{prefix}2.jpg"),
        "annotations/instances_val.json": make_coco(*val_names),
    }
    write_files(tmp_path / "d", files | dict.fromkeys(["train/1.jpg", "val/2.jpg", "val/3.jpg"]))
    tables = read()
    assert [p for s, p in rows(tables["images"], "subset", "path") if s == "train"] == [
        str(tmp_path / "d/train/1.jpg")
    ]
    assert rows(tables["skipped"]) == [("image", f"{prefix}2.jpg", "not found")]


def test_subsets_that_were_cut_from_one_directory(tmp_path, read):
    files = {"train.json": make_coco("1.jpg"), "val.json": make_coco("2.jpg")}
    write_files(tmp_path / "d", files | {"train2017/1.jpg": None, "train2017/2.jpg": None})
    assert get_subsets(read()) == {"1": "train", "2": "val"}


@pytest.mark.parametrize(
    "files",
    [
        {"train.json": make_coco("1.jpg", "2.jpg"), "val.json": make_coco("2.jpg")},
        {
            "data.yaml": "names: [dog]\ntrain: images\nval: list.txt", "list.txt": "images/2.jpg",
            "labels/1.txt": LABEL, "labels/2.txt": LABEL,
        },
    ],
)  # fmt: skip
def test_a_file_in_train_and_val_is_only_in_val(tmp_path, read, files):
    write_files(tmp_path / "d", files | {"images/1.jpg": None, "images/2.jpg": None})
    tables = read()
    assert [(i[-1], s) for i, s in get_subsets(tables).items()] == [("1", "train"), ("2", "val")]
    assert len(tables["boxes"]) == 2
    [(item, reason)] = rows(tables["skipped"], "item", "reason")
    assert item.endswith("2.jpg") and "kept out of training" in reason


def test_a_copy_of_a_test_image_is_in_no_table_but_skipped(tmp_path):
    colours = {"kept": "red", "copy": "blue", "unlisted-copy": "blue", "scored": "blue"}
    for name, colour in colours.items():
        write(photo(tmp_path / f"d/{name}.png", colour=colour).with_suffix(".xml"), voc())
    write(tmp_path / "d/captions.csv", "image,caption\nkept,a cup\ncopy,a kite")
    shots = {"dog": [[f"{name}.png", [0.1, 0.25, 0.4, 0.75]] for name in list(colours)[:3]]}
    lists = {"t1_train.txt": "kept\ncopy", "test.txt": "scored", "few_shot_data.json": shots}
    split = str(write(tmp_path / "s.toml", 'tasks = [["dog"]]'))
    corpus = read_corpus([tmp_path / "d"], split, None, write_files(tmp_path / "lists", lists))
    paths = [image.path for image in corpus.data.images.values()]
    tables = corpus.tables({path: Measured(digest_image(path), (100, 80)) for path in paths})
    assert get_subsets(tables) == {"kept": "train", "scored": "test"}
    assert rows(tables["boxes"], "image_id") == [("kept",), ("scored",)]
    for listed in (corpus.data.exemplars, []):
        exemplars, _ = choose_exemplars(tables, listed, ExemplarSettings())
        for table in (exemplars, tables["task_images"], tables["captions"]):
            assert rows(table, "image_id") == [("kept",)]
    assert rows(tables["skipped"], "item") == [
        (str(tmp_path / f"d/{name}.png"),) for name in ("copy", "unlisted-copy")
    ]
