"""Caption tables' columns, and the image that each caption goes to."""

import cProfile
import pstats

import pytest

from data_catalog.readers.captions import read_captions
from data_catalog.readers.merging import read_datasets
from data_catalog.readers.source import ReadOptions
from owod import OwodError
from pipelines.inputs import read_inputs
from schemas.prepare_settings import PrepareSettings
from schemas.settings import parse_assignments
from tests.helpers import rows, write
from tests.test_export_formats import write_files
from tests.test_readers import coco


def get_captions(tables):
    return rows(tables["captions"], "image_id", "caption")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.csv", "image,caption_1,Caption 2,caption_3,caption_id\n1,a,b,c,9\n2,d,,,9"),
        ("c.csv", "image,caption,caption,caption\n1,a,b,c\n2,,d"),
        ("c.csv", 'image,raw\n1,"[""a"", ""b"", ""c""]"\n2,d'),
        ("c.jsonl", '{"id": 1, "text0": "a", "text1": ["b", "c"]}\n{"id": 2, "blip_caption": "d"}'),
        ("c.token", "1#0\ta\n1#1\tb\r\n\r\n1#2\tc\n2#0\td\n"),
    ],
)
def test_every_caption_of_an_image_is_read(tmp_path, name, content):
    captions = read_captions(write(tmp_path / name, content))
    assert captions == [("1", "a"), ("1", "b"), ("1", "c"), ("2", "d")]


@pytest.mark.parametrize(
    ("body", "texts"),
    [
        ('1\t"Open\n2\tclosed"\n', ['"Open', 'closed"']),
        ('1\t"Hi" she said\n2\ta 5" nail\n', ['"Hi" she said', 'a 5" nail']),
        ('1\t"a ""big""\ncup"\n2\t"a\ttab"\n', ['a "big"\ncup', "a\ttab"]),
    ],
)
def test_quotes_in_tab_separated_files(tmp_path, body, texts):
    captions = read_captions(write(tmp_path / "c.tsv", "image\tcaption\n" + body))
    assert captions == list(zip("12", texts, strict=True))


def test_settings_name_the_columns(tmp_path):
    table = "id,Foto,text,en,de\n5,a.jpg,no,a cup,eine Tasse"
    write_files(tmp_path / "d", {"a.jpg": None, "metadata.csv": table})
    split = write(tmp_path / "s.toml", 'tasks = [["dog"]]')
    given = {"datasets": [tmp_path / "d"], "catalog": tmp_path / "c", "split": split}

    def read_texts(*assignments):
        settings = PrepareSettings.load("prepare", None, given | parse_assignments(assignments))
        return read_inputs(settings).corpus.data.captions

    assert read_texts("caption_columns.image=foto", "caption_columns.text=en,de") == [
        ("a", "a cup"), ("a", "eine Tasse"),
    ]  # fmt: skip
    with pytest.raises(OwodError, match=r"metadata\.csv.*caption_columns\.text"):
        read_texts("caption_columns.text=fr")


@pytest.mark.parametrize("name", ["c.json", "d/annotations/captions_train.json"])
def test_coco_captions_are_matched_by_file_name(tmp_path, read, name):
    images = [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}]
    write_files(
        tmp_path / "d",
        {"annotations/train.json": coco(images=images), "a.jpg": None, "b.jpg": None},
    )
    document = {
        "images": [{"id": 7, "file_name": "b.jpg"}, {"id": 8, "file_name": "gone.jpg"}],
        "annotations": [{"image_id": 7, "caption": "of b"}, {"image_id": 8, "caption": "lost"}],
    }
    file = write(tmp_path / name, document)
    tables = read(caption_file=file if name == "c.json" else None)
    assert [(i.rpartition("/")[2], text) for i, text in get_captions(tables)] == [("8", "of b")]
    assert rows(tables["skipped"], "item") == [("gone.jpg",)]


def test_coco_2014_captions_find_the_files_of_2017(tmp_path, read):
    write(tmp_path / "d/instances.json", coco(name="000000000007.jpg"))
    image = {"cocoid": 7, "filepath": "val2014", "filename": "COCO_val2014_000000000007.jpg"}
    file = write(tmp_path / "c.json", {"images": [image | {"sentences": [{"raw": "a cup"}]}]})
    assert get_captions(read(caption_file=file)) == [("7", "a cup")]


@pytest.mark.parametrize("other", ["other/0.jpg", "/data/other/0.jpg", "other\\0.png"])
def test_a_caption_does_not_go_to_a_namesake_in_another_directory(tmp_path, read, other):
    write_files(tmp_path / "d", {"0.jpg": None, "1.jpg": None})
    file = write(tmp_path / "c.csv", f"image,caption\n{other},a kite\n1.jpg,a cup")
    tables = read(caption_file=file)
    assert get_captions(tables) == [("1", "a cup")]
    assert rows(tables["skipped"]) == [("caption", other, "no such image")]


@pytest.mark.parametrize("prefix", ["d/x/", "old/x/", "/content/renamed/", "https://a.example/"])
def test_a_stale_prefix_is_removed(tmp_path, read, prefix):
    write_files(tmp_path / "d", {"x/0.jpg": None})
    file = write(tmp_path / "c.csv", f"image,caption\n{prefix}0.jpg,a cup")
    assert get_captions(read(caption_file=file)) == [("x/0", "a cup")]


def test_metadata_files_name_images_from_their_own_directory(tmp_path, read):
    for subset in ("train", "test"):
        table = f"file_name,text\n0.jpg,{subset}\nx/0.jpg,nested {subset}"
        write_files(
            tmp_path / "d" / subset, {"0.jpg": None, "x/0.jpg": None, "metadata.csv": table}
        )
    assert get_captions(read()) == [
        ("test/0", "test"), ("test/x/0", "nested test"),
        ("train/0", "train"), ("train/x/0", "nested train"),
    ]  # fmt: skip
    assert get_captions(read(options=ReadOptions(use_caption_files=False))) == []


def test_work_grows_linearly_with_images_that_share_a_name(tmp_path):
    """Counts function calls, which unlike time do not depend on the machine's load."""

    def count_calls(image_count):
        names = [f"{number}/0.jpg" for number in range(image_count)]
        images = [{"id": number, "file_name": name} for number, name in enumerate(names)]
        table = "image,caption\n" + "".join(f"{name},a cup\n" for name in names)
        files = dict.fromkeys(names, b"") | {
            "instances.json": coco(images=images),
            "captions.csv": table,
        }
        root = write_files(tmp_path / str(image_count), files)
        with cProfile.Profile() as profile:
            data, _ = read_datasets([root])
        assert [data.images[c.image].path for c in data.captions] == [str(root / n) for n in names]
        return pstats.Stats(profile).total_calls

    assert count_calls(400) < 5 * count_calls(100)
