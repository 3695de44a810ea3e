"""More files as people save them. `test_readers.py` has each layout's main cases."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from data_catalog.photos import open_photo
from data_catalog.readers.captions import read_captions
from owod import OwodError
from pipelines.stages.photos import Ingest
from schemas.splits import load_split
from tests.helpers import photo, rows, write
from tests.test_readers import BOX, coco, voc, yolo


def test_voc_difficult_flag(tmp_path, read):
    for stem, flag in zip("abc", ("<difficult>1</difficult>", "<difficult/>", ""), strict=True):
        write(tmp_path / f"d/Annotations/{stem}.xml", voc(extra=flag))
    assert rows(read()["boxes"], "difficult") == [(True,), (False,), (False,)]


def test_coco_ids_crowds_and_backgrounds(tmp_path, read):
    document = {
        "images": [{"id": "007", "file_name": "a.jpg"}, {"id": 7, "file_name": "b.jpg"}],
        "categories": [{"id": 0, "name": "dog", "supercategory": "dog"}, {"id": "90", "name": "x"}],
        "annotations": [
            {"id": 1, "image_id": "007", "category_id": 0, "bbox": [1, 2, 3, 4], "iscrowd": 1},
            {"id": 1, "image_id": "007", "category_id": 90, "bbox": ["1", "2", "3", "4"]},
        ],
    }
    write(tmp_path / "d/instances.json", document)
    tables = read()
    assert rows(tables["images"], "image_id") == [("007",), ("7",)]
    assert rows(tables["boxes"], *BOX, "crowd") == [
        ("dog", 1, 2, 4, 6, True),
        ("x", 1, 2, 4, 6, False),
    ]


def test_yolo_backgrounds_and_ambiguous_labels(tmp_path, read):
    yolo(tmp_path / "d")
    for name in "bc":
        photo(tmp_path / f"d/train/images/{name}.jpg")
    write(tmp_path / "d/train/labels/b.txt", "")
    tables = read()
    assert (len(tables["images"]), len(tables["boxes"])) == (3, 1)
    twin = photo(tmp_path / "d/train/images/a.png")
    with pytest.raises(OwodError, match=r"a\.txt fits both"):
        read()
    for path in (twin, *tmp_path.glob("d/train/labels/*")):
        path.unlink()
    with pytest.raises(OwodError, match="no photo has a label file"):
        read()


@pytest.mark.parametrize(
    ("mode", "form"), [("CMYK", "JPEG"), ("L", "JPEG"), ("P", "PNG"), ("LA", "PNG")]
)
def test_any_colour_mode_under_any_name(tmp_path, mode, form):
    Image.new("RGB", (8, 8), (102, 102, 102)).convert(mode).save(tmp_path / "a.jpg", form)
    assert open_photo(tmp_path / "a.jpg").getpixel((4, 4)) == pytest.approx((102,) * 3, abs=2)


@pytest.mark.filterwarnings("ignore:Image size")
def test_empty_and_huge_photos_are_skipped_with_a_reason(tmp_path):
    huge = io.BytesIO()
    Image.new("1", (13_000, 13_000)).save(huge, "PNG")
    paths = [
        str(write(tmp_path / name, content))
        for name, content in (("a.jpg", b""), ("b.png", huge.getvalue()))
    ]
    errors = Ingest().compute(pa.table({"key": paths, "path": paths}))["error"].to_pylist()
    assert errors == ["cannot identify image file", "over the limit of 150,000,000 pixels"]


def test_quoted_line_breaks_stay_in_their_caption(tmp_path):
    file = write(tmp_path / "c.csv", 'image;caption\r\n1;"a cup;\r\nand a kite"\r\n1;a bus\r\n')
    assert read_captions(file) == [("1", "a cup;\nand a kite"), ("1", "a bus")]


def test_float_ids_old_line_ends_and_half_an_emoji(tmp_path, read):
    write(tmp_path / "d/instances.json", coco())
    lines = '{"id": "7.0", "caption": "a cup \\ud83d"}\r{"id": 7, "caption": "a bus"}'
    captions = read(caption_file=write(tmp_path / "c.jsonl", lines))["captions"]
    assert rows(captions, "image_id", "caption") == [("7", "a cup ?"), ("7", "a bus")]


def test_class_names(tmp_path, read, capsys):
    split = '\ufeff\r\ntasks = [\r\n["storagetank", "SuctionTube"],\r\n\r\n["a"]]\r\n'
    split += 'words.storagetank = "storage tank"'
    classes = load_split(str(write(tmp_path / "s.toml", split))).classes
    assert classes == (
        (1, "storagetank", "storage tank"),
        (1, "SuctionTube", "suction tube"),
        (2, "a", "a"),
    )

    for stem, name in zip("ab", ("Down", "DOwn"), strict=True):
        write(tmp_path / f"d/Annotations/{stem}.xml", voc(name))
    assert rows(read(tasks='[["Down"], ["DOwn"]]')["boxes"], "label") == [("Down",), ("DOwn",)]
    assert "lower case" in capsys.readouterr().err


def test_ids_that_look_like_numbers_stay_apart(tmp_path, read):
    for name in ("1_23", "12_3", "a_jpg.rf.1f"):
        photo(tmp_path / f"d/{name}.jpg")
    write(tmp_path / "lists/train.txt", "\ufeff1_23\na_jpg.rf.1f\n")
    images = read(image_lists=write(tmp_path / "lists/test.txt", "12_3").parent)["images"]
    assert rows(images, "image_id", "subset") == [
        ("12_3", "test"),
        ("1_23", "train"),
        ("a_jpg.rf.1f", "train"),
    ]


def test_limits_refuse_at_once(tmp_path, read, monkeypatch):
    with write(tmp_path / "c.csv", "").open("r+b") as sparse:
        sparse.truncate(5 << 30)
    pq.write_table(pa.table({"id": ["a", "b"], "caption": ["a", "b"]}), tmp_path / "c.parquet")
    monkeypatch.setattr("data_catalog.readers.captions.MAX_ROWS", 1)
    photo(tmp_path / "deep" / ("x/" * 40) / "a.jpg")
    write(tmp_path / "c.json", "[" * 100_000)
    write(tmp_path / "y/data.yaml", "names: " + "[" * 100_000)
    causes = {
        "c.csv": "4 GiB",
        "c.parquet": "1 rows",
        "deep": "32 folders",
        "c.json": "too deeply",
        "y": "YAML",
    }
    for name, cause in causes.items():
        with pytest.raises(OwodError, match=cause):
            read(tmp_path / name)
