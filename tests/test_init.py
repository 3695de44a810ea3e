import tomllib

import pytest

from data_catalog.starter import write_starter
from owod import OwodError
from schemas.prepare_settings import PrepareSettings
from schemas.splits import load_split
from tests.helpers import photo, write
from tests.test_readers import coco, voc


def test_split_puts_the_commoner_classes_first_and_nothing_is_overwritten(tmp_path):
    awkward = 'say "a"\n# b'
    for number, name in enumerate(["cup", "Dog", "dog", "dog", awkward, awkward]):
        photo(tmp_path / f"it's/{number}.jpg")
        write(tmp_path / f"it's/{number}.xml", voc(name))
    config, split = write_starter([tmp_path / "it's"], tmp_path / "project")
    assert tomllib.loads(split.read_text())["tasks"] == [["Dog", awkward], ["cup"]]
    settings = PrepareSettings.load("prepare", config, {})
    assert (settings.datasets, settings.captions) == ((tmp_path / "it's",), "clip-tags")
    assert len(load_split(settings.split).classes) == 3
    with pytest.raises(OwodError, match=r"owod\.toml exists"):
        write_starter([tmp_path / "it's"], tmp_path / "project")


def test_captions_alone_are_not_grounded(tmp_path):
    file = write(tmp_path / "c.csv", "image,caption\n1,a kite")
    settings = PrepareSettings.load("prepare", write_starter([file], tmp_path)[0], {})
    assert (settings.captions, settings.ground) == ("auto", False)


def test_a_dataset_with_no_training_subset_still_gets_a_split(tmp_path):
    write(tmp_path / "d/instances_val.json", coco())
    _, split = write_starter([tmp_path / "d"], tmp_path)
    assert tomllib.loads(split.read_text())["tasks"] == [["dog"]]
