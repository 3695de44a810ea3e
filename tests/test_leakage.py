"""No run is scored on its training images, and no task sees what later tasks selected."""

import json
import shutil

import pytest

import owod
from data_catalog.exemplars import choose_exemplars
from data_catalog.task_view import TaskData
from owod import OwodError
from pipelines.training_photos import training_photos
from schemas.prepare_settings import ExemplarSettings
from schemas.tables import STORED
from tests.helpers import edit_json, rows, write

QUICK = {
    "model": {"width": 16, "queries": 10, "outlines": 5},
    "schedule": {"epochs": 0.1},
    "replay": {"per_class": 0},
}
TRAIN_IDS = [f"train-{index:04}" for index in range(100)]
VAL_IDS = [f"val-{index:04}" for index in range(12)]


def write_lists(directory, **lists):
    for name, image_ids in lists.items():
        write(directory / f"{name}.txt", "\n".join(image_ids))
    return directory


def downgrade_run(path):
    """Leave what 0.1.0 recorded."""
    (path / "training_digests.txt").unlink()
    edit_json(path / "run.json", lambda record: record.pop("revision"))


@pytest.fixture
def prepare_lists(scenes, grounded, prepare, tmp_path):
    """Prepares a copy of the grounded catalog, `tmp_path / "c"`, with the given image lists."""
    path = shutil.copytree(grounded, tmp_path / "c")

    def prepare_with(settings=None, **lists):
        shutil.rmtree(tmp_path / "lists", ignore_errors=True)
        defaults = {"catalog": path, "split": scenes / "split.toml", "features": True}
        image_lists = write_lists(tmp_path / "lists", **lists)
        prepare(scenes, image_lists=image_lists, **defaults | (settings or {}))
        return owod.open_catalog(path)

    return prepare_with


@pytest.mark.parametrize("is_released_run", [False, True])
def test_a_run_is_not_scored_on_its_own_or_its_ancestors_images(
    prepare_lists, tmp_path, is_released_run
):
    catalog, first, second = tmp_path / "c", tmp_path / "first", tmp_path / "second"
    settings = QUICK | {"catalog": catalog, "method": "tgood"}
    snapshot_id = prepare_lists(train=TRAIN_IDS, test=VAL_IDS).snapshot.id
    owod.train(out=first, **settings)
    if is_released_run:
        downgrade_run(first)
    prepare_lists(train=TRAIN_IDS[3:], test=VAL_IDS[:6])
    owod.train(out=second, task=2, from_run=first, **settings)
    if is_released_run:
        downgrade_run(second)
    assert owod.evaluate(catalog=catalog, run=second).images == 6

    prepare_lists(train=TRAIN_IDS[3:], test=[*VAL_IDS, *TRAIN_IDS[:3]])
    with pytest.raises(OwodError, match=f"3 of the 15 .*'train-0000'.*--snapshot {snapshot_id}"):
        owod.evaluate(catalog=catalog, run=first)
    if not is_released_run:
        shutil.rmtree(first)
    with pytest.raises(OwodError, match="trained on 3 of the 15"):
        owod.evaluate(catalog=catalog, run=second)


def test_a_reused_fit_remembers_its_images(prepare_lists, tmp_path):
    reuse = {"ground": True, "grounding": {"reuse": "latest"}}
    leaking = {"train": TRAIN_IDS[3:], "test": TRAIN_IDS[:3]}
    # The three images leave the training subset first, so only the fit has seen them.
    for _ in range(2):
        with pytest.raises(OwodError, match="made on 3 images that are now in val or test"):
            prepare_lists(reuse, **leaking)
        prepare_lists(reuse, train=TRAIN_IDS[3:], test=VAL_IDS)
    owod.train(catalog=tmp_path / "c", out=tmp_path / "run", **QUICK)
    prepare_lists(**leaking)
    with pytest.raises(OwodError, match="trained on 3 of the 3"):
        owod.evaluate(catalog=tmp_path / "c", run=tmp_path / "run")


def test_a_fit_of_a_released_catalog_is_checked_against_its_snapshot(prepare_lists, tmp_path):
    for manifest in (tmp_path / "c/snapshots").iterdir():
        edit_json(manifest, lambda snapshot: snapshot["tables"].pop("grounding_images"))
    reuse = {"ground": True, "grounding": {"reuse": "latest"}}
    with pytest.raises(OwodError, match="made on 3 images"):
        prepare_lists(reuse, train=TRAIN_IDS[3:], test=TRAIN_IDS[:3])


def test_a_released_catalog_with_a_test_image_in_train_starts_no_run(catalog, tmp_path):
    opened = owod.open_catalog(shutil.copytree(catalog, tmp_path / "c"))
    images = opened.sql("""SELECT * REPLACE (
        if(image_id = 'val-0000', first(digest) OVER (ORDER BY image_id), digest) AS digest
    ) FROM images ORDER BY image_id""")
    tables = opened.snapshot.tables | {"images": opened.store.put_table("images", images)}
    opened.store.publish(opened.snapshot.model_copy(update={"tables": tables}), None)
    with pytest.raises(OwodError, match="are training images too: 'val-0000'"):
        owod.train(catalog=tmp_path / "c", out=tmp_path / "run", method="tgood", **QUICK)


def describe_first_task(catalog):
    tables = {name: catalog.table(name) for name in STORED}
    data = TaskData(catalog, 1)
    exemplars, _ = choose_exemplars(tables, [], ExemplarSettings())
    return {
        "vocabulary": data.current().vocabulary,
        "digests": [data.current(background).digest() for background in (False, True)],
        "fit_images": sorted(training_photos(tables, 1, "")["image_id"].to_pylist()),
        "exemplars": [row for row in rows(exemplars) if row[1] in data.classes],
    }


def test_later_lists_change_nothing_in_task_1(prepare_lists, catalog):
    own_ids = TRAIN_IDS[:2]
    one, other = (
        describe_first_task(prepare_lists(t1_train=own_ids, test=VAL_IDS, **later_lists))
        for later_lists in (
            {"t2_train": TRAIN_IDS[3:90], "t2_ft": TRAIN_IDS[90:]},
            {"t2_train": TRAIN_IDS[1:4]},
        )
    )
    assert one == other
    nouns = rows(owod.open_catalog(catalog).sql("FROM novel_nouns WHERE task = 1"))
    expected = {noun for image_id, _, noun in nouns if image_id in own_ids}
    assert set(one["vocabulary"]) == expected < {noun for *_, noun in nouns}
    assert one["fit_images"] == sorted({row[0] for row in one["exemplars"]}) == own_ids


def test_a_released_run_with_lists_keeps_its_vocabulary(prepare_lists, tmp_path, monkeypatch):
    from data_catalog.visibility import ALL_TRAINING_IMAGES

    prepare_lists(t1_train=TRAIN_IDS[:2], t2_train=TRAIN_IDS[3:], test=VAL_IDS)
    settings = QUICK | {"catalog": tmp_path / "c", "method": "tgood"}
    settings["replay"] = {"per_class": 50, "epochs": 3}
    with monkeypatch.context() as patch:
        patch.setattr("trainer.run_folder.VISIBLE_IMAGES", ALL_TRAINING_IMAGES)
        owod.train(out=tmp_path / "old", **settings)
    downgrade_run(tmp_path / "old")
    owod.train(out=tmp_path / "new", **settings)
    old, new = (json.loads((tmp_path / run / "run.json").read_text()) for run in ("old", "new"))
    assert old["data_digest"] != new["data_digest"]
    assert owod.train(out=tmp_path / "old", **settings | {"replay": {}}).already_finished
