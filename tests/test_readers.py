import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import ExifTags, Image

from data_catalog.corpus import read_corpus
from data_catalog.photos import open_photo
from data_catalog.readers.attributes import read_attributes
from data_catalog.readers.captions import read_captions
from owod import OwodError
from schemas.splits import built_in_splits, load_split
from tests.helpers import photo, rows, write

BOX = ("label", "x1", "y1", "x2", "y2")


def coco(boxes=((10, 20, 30, 40),), name="a.jpg", **changes):
    return {
        "images": [{"id": 7, "file_name": name, "width": 100, "height": 80}],
        "categories": [{"id": 3, "name": "dog"}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 3, "bbox": b} for b in boxes],
    } | changes


def voc(name="dog", size="<size><width>100</width><height>80</height></size>", extra=""):
    corners = "<xmin>11</xmin><ymin>21.0</ymin><xmax>40</xmax><ymax>60</ymax>"
    thing = f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"
    return f"<annotation><filename>wrong.jpg</filename>{size}{thing}</annotation>"


def yolo(root, label="0 0.25 0.5 0.3 0.5\n", description="names: [dog]\ntrain: ../train/images"):
    photo(root / "train/images/a.jpg")
    write(root / "train/labels/a.txt", label)
    write(root / "data.yaml", description)


def test_three_layouts_give_one_box(tmp_path, read):
    photo(tmp_path / "coco/train2017/a.jpg")
    write(tmp_path / "coco/annotations/instances_train2017.json", coco())
    photo(tmp_path / "voc/JPEGImages/b.JPG")
    write(tmp_path / "voc/Annotations/b.xml", voc())
    yolo(tmp_path / "yolo")
    tables = read(*(tmp_path / name for name in ("coco", "voc", "yolo")))
    assert rows(tables["images"], "image_id", "layout") == [
        ("7", "coco"), ("b", "voc"), ("train/images/a", "yolo"),
    ]  # fmt: skip
    assert rows(tables["boxes"], *BOX) == [pytest.approx(("dog", 10, 20, 40, 60))] * 3


def test_coco_skips_empty_boxes_and_clips_overhangs(tmp_path, read):
    boxes = [(90, 70, 30, 30), (5, 5, 0, 9), (5, 5, -3, 9), (5, float("nan"), 3, 9), (200, 0, 5, 5)]
    write(tmp_path / "d/annotations/instances_val.json", coco(boxes))
    tables = read()
    assert rows(tables["boxes"], *BOX) == [("dog", 90, 70, 100, 80)]
    assert rows(tables["skipped"], "kind") == [("box",)] * 4


def test_roboflow_coco_numbers_each_subset_from_zero(tmp_path, read):
    categories = [{"id": 0, "name": "pets"}, {"id": 3, "name": "dog", "supercategory": "pets"}]
    for folder, name in (("train", "a.jpg"), ("valid", "b.jpg")):
        photo(tmp_path / "d" / folder / name)
        write(
            tmp_path / "d" / folder / "_annotations.coco.json",
            coco(name=name, categories=categories),
        )
    tables = read()
    assert rows(tables["images"], "image_id", "subset") == [("train/7", "train"), ("val/7", "val")]
    assert rows(tables["categories"]) == [("3", "dog")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"images": [', "line 1, column 13: not valid JSON"),
        ({"images": []}, "lacks `images` or `annotations`"),
        (coco(images=[]), "annotation 1 is for image 7"),
        (coco(categories=[]), "annotation 1 is for category 3"),
        (coco(categories=[{"id": 3, "name": None}]), "category 3 has no name"),
        (coco([(1, 2, 3)]), "not 4 numbers"),
        (coco(annotations=[{"image_id": 7}]), "lacks 'category_id'"),
        (coco(images=[{"id": 7, "file_name": n} for n in "ab"]), "image id 7 is both a and b"),
        (
            coco(images=[{"id": 7, "file_name": "a.jpg", "width": 80, "height": 100}]),
            "100x80 when upright",
        ),
    ],
)
def test_broken_coco_is_named(tmp_path, read, content, message):
    photo(tmp_path / "d/a.jpg")
    write(tmp_path / "d/annotations/instances_train.json", content)
    with pytest.raises(OwodError, match=message):
        read()


@pytest.mark.parametrize(
    "content",
    [
        voc(size=""),
        voc(size="<size><width>0</width><height>0</height></size>"),
        voc(name=" dog\n"),
        voc(extra="<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"),
        "\ufeff" + voc(),
    ],
)
def test_voc_as_people_save_it(tmp_path, read, content):
    photo(tmp_path / "d/a.jpg")
    write(tmp_path / "d/a.xml", content)
    tables = read()
    assert rows(tables["boxes"], *BOX, "difficult") == [("dog", 10, 20, 40, 60, False)]
    assert rows(tables["images"], "width", "height") == [(100, 80)]


@pytest.mark.parametrize("content", [voc()[:-5], '<!DOCTYPE a [<!ENTITY x "dog">]>' + voc("&x;")])
def test_broken_voc_is_named(tmp_path, read, content):
    write(tmp_path / "d/Annotations/a.xml", content)
    with pytest.raises(OwodError, match=r"a\.xml is not a valid VOC"):
        read()


def test_spellings_of_a_class_are_one_class(tmp_path, read):
    for stem, name in zip("abc", ("Sofa", "couch", "DOG"), strict=True):
        write(tmp_path / f"d/Annotations/{stem}.xml", voc(name))
    tables = read(tasks='[["couch", "dog"]]')
    assert rows(tables["boxes"], "label") == [("couch",), ("couch",), ("DOG",)]
    assert rows(tables["classes"], "label", "words") == [("couch", "couch"), ("DOG", "dog")]


def test_yolo_keeps_names_as_text_and_finds_the_test_folder(tmp_path, read):
    names = "names: {0: no, 1: 010}\nnc: 2\ntrain: C:\\old\\train\\images"
    yolo(tmp_path / "d", "1 0.1 0.25 0.4 0.25 0.2 0.75\r\n\r\n", names)
    photo(tmp_path / "d/test/images/b.png")
    tables = read(tasks='[["no"], ["010"]]')
    assert rows(tables["boxes"], *BOX) == [("010", 10, 20, 40, 60)]
    assert rows(tables["images"], "subset") == [("test",), ("train",)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": "0 25 40 30 40"}, r"a\.txt, line 1: coordinates must be fractions"),
        ({"label": "\n4 0.5 0.5 0.1 0.1"}, "line 2: class 4"),
        ({"description": "names: [dog]\nnc: 2\ntrain: train"}, "`nc` is 2"),
        ({"description": "names: [dog]\ntrain: gone/images"}, "Tried .*gone/images"),
    ],
)
def test_broken_yolo_is_named(tmp_path, read, change, message):
    yolo(tmp_path / "d", **change)
    with pytest.raises(OwodError, match=message):
        read()


def test_photo_folder_with_sidecars(tmp_path, read):
    for name in ("a.jpg", "a.png", "val/b.jpeg"):
        photo(tmp_path / "d" / name)
    for name in ("._a.jpg", "__MACOSX/a.jpg", "a.jpg~"):
        write(tmp_path / "d" / name, "junk")
    write(tmp_path / "d/val/b.txt", "a kite\n\na cup\n")
    tables = read()
    assert rows(tables["images"], "image_id", "subset") == [
        ("a.jpg", "train"), ("a.png", "train"), ("val/b", "val"),
    ]  # fmt: skip
    assert rows(tables["captions"], "image_id", "caption") == [
        ("val/b", "a kite"),
        ("val/b", "a cup"),
    ]


CAPTIONS = [("007", "a café, open"), ("7", "")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", 'image_id,caption\n007,"a café, open"\n7,\n'),
        ("c.csv", "My captions\r\n\r\nImage ID;Caption\r\n007;a café, open\r\n;\r\n7\r\n"),
        ("c.csv", 'file_name,text\n007,"a café, open"\n7,'.encode("utf-8-sig")),
        ("c.txt", "image\tcaption\n007\ta café, open\n7\t\n".encode("utf-16")),
        (
            "c.jsonl",
            '{"image_id": "007", "caption": "a café, open"}\n\n{"image_id": 7, "caption": null}',
        ),
        ("c.json", [{"image_id": image, "caption": text} for image, text in CAPTIONS]),
        ("c.json", {"images": [{"filename": i, "sentences": [{"raw": t}]} for i, t in CAPTIONS]}),
        ("c.json", dict(CAPTIONS)),
    ],
)
def test_caption_files(tmp_path, name, content):
    assert read_captions(write(tmp_path / name, content)) == CAPTIONS


def test_parquet_captions(tmp_path):
    pq.write_table(pa.table({"id": [7.0], "captions": [["a", "b"]]}), tmp_path / "c.parquet")
    assert read_captions(tmp_path / "c.parquet") == [("7", "a"), ("7", "b")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n", "no header row"),
        ("id,caption\n1,a cup, red\n", "line 2: more cells than columns"),
        ('id,caption\n1,"a cup\n2,a kite\n', "unexpected end of data"),
        ("id,caption\n1,café".encode("cp1252"), "line 2: not UTF-8"),
        ("id,caption\n1," + "a" * 10_001, "over the limit"),
    ],
)
def test_broken_caption_files(tmp_path, content, message):
    with pytest.raises(OwodError, match=message):
        read_captions(write(tmp_path / "c.csv", content))


def test_captions_find_images_by_file_name_and_orphans_are_listed(tmp_path, read):
    photo(tmp_path / "d/x/a_jpg.rf.1f.jpg")
    file = write(tmp_path / "c.csv", "image,caption\na_jpg.rf.1f.jpg,a cup\ngone.jpg,a kite\n")
    tables = read(caption_file=file)
    assert rows(tables["captions"], "image_id", "source") == [("x/a_jpg.rf.1f", "file")]
    assert rows(tables["skipped"]) == [("caption", "gone.jpg", "no such image")]


def test_image_lists_replace_subsets_and_count_repeats(tmp_path, read):
    for name in ("007", "7", "8"):
        photo(tmp_path / f"d/{name}.jpg")
    write(tmp_path / "lists/train.txt", "7.jpg\n")
    test = write(tmp_path / "lists/test.txt", "007\r\n\r\n007\r\n")
    images = read(image_lists=test.parent)["images"]
    assert rows(images, "subset", "repeats") == [("test", 2), ("train", 1), ("unlisted", 1)]
    for content, message in (
        ("7", "listed for training too"),
        ("", "is empty"),
        ("9", "1 images that the dataset lacks"),
    ):
        write(test, content)
        with pytest.raises(OwodError, match=message):
            read(image_lists=test.parent)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ('[["dogg"]]', "lacks: 'dogg'. Did you mean 'dog'"),
        ('[["dog"], ["dog"]]', "twice"),
        ('["dog"]', "non-empty lists"),
        ('[["unknown"]]', "cannot be a known class"),
        ("[[", "not valid TOML"),
    ],
)
def test_bad_splits(tmp_path, read, tasks, message):
    write(tmp_path / "d/instances.json", coco())
    with pytest.raises(OwodError, match=message):
        read(tasks=tasks)


def test_built_in_splits_have_the_published_sizes():
    splits = {name: load_split(name) for name in built_in_splits()}
    assert [len(splits["s-owodb"].known(task)) for task in (1, 2, 3, 4)] == [19, 40, 60, 80]
    assert {c.label for c in splits["s-owodb"].classes} == {
        c.label for c in splits["m-owodb"].classes
    }
    assert [c.label for c in splits["voc-19-1"].classes] == [
        c.label for c in splits["m-owodb"].known(1)
    ]
    assert len(splits) == 10


def test_photos_come_upright_rgb_and_8_bit():
    def reopened(image, form, **options):
        stream = io.BytesIO()
        image.save(stream, form, **options)
        return open_photo(stream)

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert reopened(Image.new("RGB", (4, 2)), "JPEG", exif=exif).size == (2, 4)
    assert reopened(Image.new("RGBA", (1, 1), (9, 9, 9, 0)), "PNG").getpixel((0, 0)) == (255,) * 3
    deep = Image.fromarray(np.full((1, 1), 0x8000, np.uint16))
    assert reopened(deep, "PNG").getpixel((0, 0)) == (128,) * 3


def test_attributes_are_trimmed_and_junk_is_flagged(tmp_path):
    table = read_attributes(
        write(tmp_path / "a.json", {"Shape": [" flat ", "flat", "attributes "]})
    )
    assert rows(table, "value", "junk") == [("flat", False), ("attributes", True)]
    assert table["text"][0].as_py() == "object which (is/has/etc) Shape is flat"
    with pytest.raises(OwodError, match="'Shape' is not a list"):
        read_attributes(write(tmp_path / "a.json", {"Shape": "flat"}))


@pytest.mark.parametrize(
    ("name", "split", "lists", "subsets"),
    [
        ("coco", "m-owodb", None, {"train": 1803, "val": 475}),
        ("voc", "voc-10-10", None, {"train": 316, "test": 108}),
        ("aquarium", "rwd-aquatic", None, {"train": 448, "val": 127, "test": 63}),
        ("aquarium", "rwd-aquatic", "rwd-aquatic", {"train": 318, "test": 319, "unlisted": 1}),
    ],
)
def test_real_datasets(real_data, name, split, lists, subsets):
    corpus = read_corpus([real_data / name], split, image_lists=lists and real_data / lists)
    found = [image.subset for image in corpus.data.images.values()]
    assert {subset: found.count(subset) for subset in set(found)} == subsets
