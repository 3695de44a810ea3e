"""Generated exports of each annotation tool, with the boxes worked out by hand."""

import io
import json
import math
import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import owod
from data_catalog.photos import open_photo
from data_catalog.readers.source import ReadOptions
from owod import OwodError
from tests.helpers import all_features, contents, photo, rows, write
from tests.test_readers import BOX, coco, voc

LABEL = "0 0.25 0.5 0.3 0.5\n"
DOG = ("dog", 10, 20, 40, 60)


def write_files(root, files):
    """An image is generated for each name whose content is None."""
    for name, content in files.items():
        photo(root / name) if content is None else write(root / name, content)
    return root


def get_boxes(tables, *columns):
    boxes = rows(tables["boxes"], *BOX, *columns)
    return [tuple(round(v, 6) if isinstance(v, float) else v for v in box) for box in boxes]


def get_subsets(tables):
    return dict(rows(tables["images"], "image_id", "subset"))


@pytest.mark.parametrize(
    ("files", "subsets"),
    [
        (
            {
                "data/obj.names": "dog\n",
                "cfg/obj.data": "classes= 1\ntrain = data/train.txt\nvalid = data/b.txt\neval=coco",
                "data/train.txt": "/home/dev/darknet/data/obj/a.jpg",
                "data/b.txt": "data\\obj\\c.jpg",
                "data/obj/a.jpg": None, "data/obj/a.txt": LABEL,
                "data/obj/c.jpg": None, "data/obj/c.txt": LABEL,
            },
            {"data/obj/a": "train", "data/obj/c": "val"},
        ),
        (
            {f"{s}/{name}": content for s in ("train", "valid") for name, content in
             (("_darknet.labels", "dog"), ("a.jpg", None), ("a.txt", LABEL))},
            {"train/a": "train", "valid/a": "val"},
        ),
        (
            {"data.yaml": "names: [dog]", "pictures/a.jfif": None, "annotations/a.txt": LABEL},
            {"pictures/a": "train"},
        ),
        (
            {
                "classes.txt": "dog", "notes.json": {"categories": [{"id": 5, "name": "dog"}]},
                "images/a.jpg": None, "labels/a.txt": "5 0.25 0.5 0.3 0.5 0.9 0.9 2 0 0 0",
            },
            {"images/a": "train"},
        ),
        (
            {
                "export/data.yaml": "names: [dog]\ntrain: ../train/images\nval: ../valid/images",
                "export/train/images/a.jpg": None, "export/train/labels/a.txt": LABEL,
            },
            {"export/train/images/a": "train"},
        ),
    ],
    ids=["darknet", "roboflow-darknet", "supervision", "label-studio-keypoints", "nested"],
)  # fmt: skip
def test_yolo_exports(tmp_path, read, files, subsets):
    write_files(tmp_path / "d", files)
    tables = read()
    assert get_subsets(tables) == subsets
    assert get_boxes(tables) == [DOG] * len(subsets)
    assert (len(tables["captions"]), len(tables["skipped"])) == (0, 0)


def test_yaml_file_whose_path_key_leaves_its_directory(tmp_path, read):
    write_files(tmp_path / "pets", {"images/val/a.jpg": None, "labels/val/a.txt": LABEL})
    file = write(tmp_path / "configs/pets.yml", "path: ../pets\nval: images/val\nnames: [dog]")
    assert get_subsets(read(file)) == {"images/val/a": "val"}


def test_cvat_project_with_every_shape(tmp_path, read):
    shapes = """
        <box label="dog" xtl="30" ytl="30" xbr="70" ybr="50" rotation="90.00">
          <attribute name="difficult">true</attribute></box>
        <polygon label="dog" points="1,2;9,3;4,8" group_id="1"/>
        <mask label="dog" rle="0, 6" left="20" top="10" width="3" height="2" group_id="1"/>
        <ellipse label="dog" cx="50" cy="40" rx="20" ry="10" rotation="90"/>
        <polyline label="dog" points="1,2;9,3"/><tag label="indoors"/>"""
    image = '<image name="0.jpg" subset="{}" width="100" height="80">{}</image>'
    images = image.format("Train", shapes) + image.format("Validation", "")
    files = {"annotations.xml": f"<annotations>{images}</annotations>"}
    write_files(
        tmp_path / "d", files | {"images/Train/0.jpg": None, "images/Validation/0.jpg": None}
    )
    for dataset in (tmp_path / "d", tmp_path / "d/annotations.xml"):
        tables = read(dataset)
        assert get_subsets(tables) == {"images/Train/0": "train", "images/Validation/0": "val"}
        assert get_boxes(tables, "difficult") == [
            ("dog", 40, 20, 60, 60, True), ("dog", 1, 2, 23, 12, False),
            ("dog", 40, 20, 60, 60, False),
        ]  # fmt: skip
        assert rows(tables["skipped"], "kind", "item") == [("box", "images/Train/0")]


def test_cvat_rotation_in_its_coco_and_voc_exports(tmp_path, read):
    document = coco([(30, 30, 40, 20)])
    document["annotations"][0]["attributes"] = {"rotation": 90.0}
    write(tmp_path / "c/instances_default.json", document)
    rotation = (
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    )
    write(tmp_path / "v/Annotations/a.xml", voc(extra=rotation))
    assert get_boxes(read(tmp_path / "c")) == [("dog", 40, 20, 60, 60)]
    assert get_boxes(read(tmp_path / "v")) == [("dog", 5, 25, 45, 55)]


def test_labelme_shapes_and_directories(tmp_path, read):
    def make_file(image_path, *shapes):
        keys = ("shape_type", "points", "group_id")
        listed = [{"label": "dog"} | dict(zip(keys, shape, strict=False)) for shape in shapes]
        return {"shapes": listed, "imagePath": image_path, "imageWidth": 100, "imageHeight": 80}

    reversed_box = ("rectangle", [[40, 60], [10, 20]])
    parts = [("polygon", [[1, 2], [9, 3], [4, 8]], 0), ("polygon", [[20, 5], [22, 9], [21, 4]], 0)]
    files = {
        "train/a.json": make_file("old name.jpg", ("circle", [[50, 40], [53, 44]]), *parts),
        "train/gone.json": make_file("gone.jpg", reversed_box),
        "val/labels/a.json": make_file("..\\images\\a.jpg", reversed_box, ("point", [[1, 1]])),
    }
    write_files(
        tmp_path / "d", files | dict.fromkeys(["train/a.jpg", "train/b.jpg", "val/images/a.jpg"])
    )
    tables = read()
    assert get_subsets(tables) == {"train/a": "train", "train/b": "train", "val/images/a": "val"}
    assert get_boxes(tables) == [("dog", 45, 35, 55, 45), ("dog", 1, 2, 22, 9), DOG]
    assert sorted(rows(tables["skipped"], "kind", "item")) == [
        ("box", "val/images/a"), ("image", "gone.jpg"),
    ]  # fmt: skip


@pytest.mark.parametrize("is_minimal", [False, True])
def test_label_studio_json(tmp_path, read, is_minimal):
    size = {"original_width": 100, "original_height": 80}
    values = [
        {"x": 40, "y": 25, "width": 40, "height": 37.5, "rotation": 90, "rectanglelabels": ["dog"]},
        {"points": [[10, 25], [40, 50], [20, 75]], "polygonlabels": ["dog"]},
    ]
    image = "/data/upload/3/0a1b2c3d-a%20b.jpg"
    results = [{"id": str(n), "value": value} | size for n, value in enumerate(values)]
    annotations = [{"result": results}, {"result": [], "was_cancelled": True}]
    tasks = [
        {"data": {"image": image}, "annotations": annotations},
        {"data": {"image": "/data/local-files/?d=images/c.jpg"}, "annotations": []},
    ]
    if is_minimal:
        tasks = [{"image": image, "label": [v | size for v in values]}, {"image": "images/c.jpg"}]
    write_files(
        tmp_path / "d", {"project.json": tasks, "images/a b.jpg": None, "images/c.jpg": None}
    )
    tables = read()
    assert rows(tables["boxes"], "image_id") == [("images/a b",)] * 2
    assert get_boxes(tables) == [DOG, DOG]
    assert rows(tables["skipped"]) == [("image", "images/c.jpg", "not annotated")]


def test_open_images_as_fiftyone_downloads_it(tmp_path, read):
    boxes = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    boxes += "01,x,/m/0b,1,0.1,0.4,0.25,0.75,1\n01,x,/m/0b,1,0,1,0,1,-1\n09,x,/m/0b,1,0,1,0,1,0\n"
    files = {
        "validation/labels/detections.csv": boxes,
        "validation/labels/classifications.csv": "ImageID,LabelName,Confidence\n01,/m/0b,1",
        "validation/metadata/classes.csv": 'LabelName,DisplayName\n/m/0a,"Cat, big"\n/m/0b,Dog',
    }
    write_files(tmp_path / "d", files | {f"validation/data/0{n}.jpg": None for n in (1, 2)})
    tables = read()
    assert get_subsets(tables) == {"01": "val", "02": "val"}
    assert get_boxes(tables, "crowd") == [("Dog", *DOG[1:], True), ("Dog", 0, 0, 100, 80, False)]
    assert rows(tables["skipped"]) == [("image", "09", "not found")]
    (tmp_path / "d/validation/metadata/classes.csv").unlink()
    with pytest.raises(OwodError, match="line 2: no class description names '/m/0b'"):
        read()


def test_coco_files_that_each_number_their_images(tmp_path, read):
    polygon = {
        "image_id": 7,
        "category_id": 3,
        "bbox": [],
        "segmentation": [[10, 20, 40, 30, 15, 60]],
    }
    for batch, document in (("one", coco()), ("two", coco(annotations=[polygon]))):
        write_files(tmp_path / "d" / batch, {"result.json": document, "images/a.jpg": None})
    tables = read()
    assert rows(tables["images"], "image_id", "path") == [
        (f"{batch}/result/7", str(tmp_path / "d" / batch / "images/a.jpg"))
        for batch in ("one", "two")
    ]
    assert get_boxes(tables) == [DOG, DOG]


def encode_image(colour):
    stream = io.BytesIO()
    Image.new("RGB", (64, 48), colour).save(stream, "PNG")
    return stream.getvalue()


def write_shard(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def test_webdataset_shards(tmp_path, read):
    root, metadata = tmp_path / "d", json.dumps({"caption": "a bus"}).encode()
    write_shard(root / "train-0.tar", {"0.png": encode_image("red"), "0.txt": "a café".encode()})
    write_shard(root / "train-1.tar", {"0.json": metadata, "0.png": encode_image("lime")})
    shard = write_shard(root / "val-0.tar", {"0.png": encode_image("blue"), "9.txt": b"lost"})
    pq.write_table(pa.table({"key": ["0"], "caption": ["a kite"]}), root / "val-0.parquet")
    tables = read()
    assert rows(tables["captions"], "image_id", "caption") == [
        ("train-0/0", "a café"), ("train-1/0", "a bus"), ("val-0/0", "a kite"),
    ]  # fmt: skip
    images = rows(tables["images"], "subset", "path")
    assert [(subset, open_photo(path).getpixel((0, 0))) for subset, path in images] == [
        ("train", (255, 0, 0)), ("train", (0, 255, 0)), ("val", (0, 0, 255)),
    ]  # fmt: skip
    assert rows(tables["skipped"]) == [("caption", "val-0.tar: 9.txt", "no such image")]
    with tarfile.open(shard) as archive:
        header_offset = archive.getmember("9.txt").offset
    write(shard, shard.read_bytes()[:header_offset])
    with pytest.raises(OwodError, match=r"val-0\.tar is not a complete"):
        read()


def test_features_of_tar_members_and_latin_1_names_equal_those_of_plain_files(tmp_path, prepare):
    images = {"caf\xe9.png": encode_image("red"), "z.png": encode_image("blue")}
    write_files(tmp_path / "plain", images)
    write_files(
        tmp_path / "latin", {os.fsdecode(n.encode("latin-1")): c for n, c in images.items()}
    )
    write_shard(tmp_path / "shards/0.tar", images)
    split, features = write(tmp_path / "s.toml", 'tasks = [["dog"]]'), []
    for name in ("plain", "latin", "shards"):
        before, catalog = contents(tmp_path / name), tmp_path / "catalog"
        prepare(tmp_path / name, catalog=catalog, split=split, captions="none", features=True)
        assert rows(owod.open_catalog(catalog).table("images"), "image_id") == [
            ("caf\xe9",),
            ("z",),
        ]
        assert contents(tmp_path / name) == before
        features.append(all_features(catalog).tolist())
    assert features[0] == features[1] == features[2]


@pytest.mark.parametrize("disk_name", [os.fsdecode(b"caf\xe9"), "cafe\N{COMBINING ACUTE ACCENT}"])
def test_annotations_find_latin_1_and_decomposed_file_names(tmp_path, read, disk_name):
    write_files(
        tmp_path / "c", {f"{disk_name}.JPG": None, "instances.json": coco(name="caf\xe9.jpg")}
    )
    write_files(tmp_path / "v", {f"{disk_name}.jpg": None, f"{disk_name}.xml": voc()})
    write_files(
        tmp_path / "y", {f"{disk_name}.jpg": None, f"{disk_name}.txt": LABEL, "a.names": "dog"}
    )
    captions = write(tmp_path / "c.csv", "image,caption\ncaf\xe9.jpg,a cup")
    for name in "cvy":
        tables = read(tmp_path / name, caption_file=captions)
        assert (get_boxes(tables), rows(tables["captions"], "caption")) == ([DOG], [("a cup",)])
        assert open_photo(tables["images"]["path"][0].as_py()).size == (100, 80)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", LABEL),
        ("labels/a.txt", LABEL),
        ("kitti/a.txt", "Car 0.00 0 -1.58 587.01 173.33 614.12 200.12"),
        ("via.json", {"a.jpg1": {"regions": [{"shape_attributes": {"x": 1}}]}}),
        ("export.json", [{"annotations": [{"label": "dog", "coordinates": {"x": 1}}]}]),
        ("ann/a.jpg.json", {"objects": [{"points": {"exterior": [[1, 2]]}}]}),
        ("data.csv", "id,class,xmin,ymin,xmax,ymax\na,dog,1,2,3,4"),
        ("retina.csv", "a.jpg,1,2,3,4,dog"),
        ("results.csv", "image_name|comment\na.jpg|a dog"),
        ("metadata.jsonl", '{"file_name": "a.jpg", "objects": {"bbox": [[1, 2, 3, 4]]}}'),
        ("a.xml", "<shapes><thing/></shapes>"),
        ("train.tfrecord", b"\x01\x02"),
        ("project.json", ""),
    ],
)
def test_an_unread_annotation_file_stops_the_run_unless_the_format_is_given(
    tmp_path, read, name, content
):
    write_files(tmp_path / "d", {"a.jpg": None, name: content})
    with pytest.raises(OwodError, match=f"no reader takes: '{name}'.*--format photos"):
        read()
    tables = read(options=ReadOptions("photos"))
    assert (len(tables["images"]), len(tables["captions"])) == (1, 0)


def test_other_files_beside_a_dataset_are_not_annotations(tmp_path, read):
    files = {
        "a.jpg": None,
        "a.json": {"url": "https://example.org/a.jpg", "gps": {"coordinates": [1, 2]}},
        "metadata.csv": "file_name,width,height,iso,zoom\na.jpg,100,80,200,1.5",
        "README.txt": "Taken in 2026.",
        "seen/detections.json": [{"image_id": "a", "score": 1, "bbox": [1, 2, 3, 4]}],
        "run/run.json": {}, "run/log.jsonl": '{"box": 0.3}',
        "catalog/snapshots/0123456789ab.json": {"tables": {"images": [], "boxes": []}},
        "unknowns/pre-annotations.json": coco(),
    }  # fmt: skip
    write_files(tmp_path / "d", files)
    assert rows(read()["images"], "image_id", "layout") == [("a", "photos")]


def test_a_stray_xml_file_does_not_change_the_format(tmp_path, read):
    root = write_files(
        tmp_path / "d", {"annotations/instances_train.json": coco(), "train/a.jpg": None}
    )
    write_files(root, {"annotations/notes.xml": "<notes/>", "train/a.xml": voc("cat")})
    tables = read()
    assert (rows(tables["images"], "layout"), get_boxes(tables)) == ([("coco",)], [DOG])
    assert rows(tables["skipped"], "kind", "item") == [("file", "train/a.xml")]
    assert get_boxes(read(tasks='[["cat"]]', options=ReadOptions("voc"))) == [("cat", *DOG[1:])]
    (root / "train/a.xml").rename(photo(root / "train/b.jpg").with_suffix(".xml"))
    with pytest.raises(OwodError, match=r"b\.xml has voc boxes.*--format coco"):
        read()
    assert get_boxes(read(options=ReadOptions("coco"))) == [DOG]
    with pytest.raises(OwodError, match="no labelme annotations"):
        read(options=ReadOptions("labelme"))


@pytest.mark.parametrize(
    ("files", "item"),
    [
        ({"data.yaml": "names: [dog]\ntrain: images", "labels/a.txt": LABEL, "labels/b.txt": LABEL},
         "labels/b.txt"),
        ({"obj.names": "dog", "train.txt": "images/a.jpg\nimages/b.jpg", "images/a.txt": LABEL,
          "images/b.txt": LABEL}, "images/b.txt"),
        ({"images/a.xml": voc(), "images/b.xml": voc()}, "b"),
        ({"Annotations/a.xml": voc(), "Annotations/b.xml": voc(), "SegmentationClass/b.png": None,
          "ImageSets/Main/train.txt": "a\nb"}, "b"),
    ],
)  # fmt: skip
def test_a_label_whose_image_is_missing_is_listed(tmp_path, read, files, item):
    write_files(tmp_path / "d", files | {"images/a.jpg": None})
    tables = read()
    assert (get_boxes(tables), rows(tables["skipped"])) == ([DOG], [("image", item, "not found")])


def test_a_rotated_box_is_enclosed(tmp_path, read):
    box = '<box label="dog" xtl="40" ytl="30" xbr="60" ybr="50" rotation="45"/>'
    write(tmp_path / "d/a.xml", f'<annotations><image name="a.jpg">{box}</image></annotations>')
    reach = 10 * math.sqrt(2)
    assert rows(read()["boxes"], *BOX[1:]) == [
        pytest.approx((50 - reach, 40 - reach, 50 + reach, 40 + reach))
    ]
