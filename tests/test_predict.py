import json
import shutil

import pytest
from PIL import Image

import owod
from owod import OwodError
from tests.helpers import cli, rows, write


@pytest.fixture(scope="module")
def run(catalog, tmp_path_factory):
    out, model = tmp_path_factory.mktemp("run"), {"width": 48, "queries": 10, "outlines": 5}
    owod.train(
        catalog=catalog,
        out=out,
        method="tgood",
        model=model,
        schedule={"epochs": 15},
    )
    return out


@pytest.fixture(scope="module")
def photos(catalog):
    return dict(
        rows(
            owod.open_catalog(catalog).sql("SELECT image_id, path FROM images WHERE subset = 'val'")
        )
    )


def test_bf16_learns_as_fp32_does(catalog, tmp_path):
    given = {"catalog": catalog, "method": "tgood", "schedule": {"epochs": 1}}
    given["model"], losses = {"width": 48, "queries": 10, "outlines": 5}, []
    for precision in ("fp32", "bf16"):
        log = owod.train(out=tmp_path / precision, precision=precision, **given).run.log_file
        losses.append(json.loads(log.read_text().splitlines()[-1])["loss"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


def test_training_learns_the_scenes(catalog, run):
    scores = owod.evaluate(catalog=catalog, run=run)
    # The backbone is random here, so this is well short of what real features give.
    assert scores.map > 25
    assert (scores.task, scores.snapshot) == (1, owod.open_catalog(catalog).snapshot.id)


def test_the_command_scores_as_the_run_does(catalog, run, photos, tmp_path):
    for image_id, path in photos.items():
        shutil.copy(path, tmp_path / f"{image_id}.JPG")
    write(tmp_path / "cut.jpg", b"\xff\xd8")
    for _ in range(2):  # the second time, the drawn copies lie inside the folder
        finished = cli(
            "predict",
            tmp_path,
            "--run",
            run,
            "--out",
            tmp_path / "seen",
            "--threshold",
            0,
            "--nms",
            1,
        )
        assert (finished.returncode, "cut.jpg" in finished.stderr) == (0, True), finished.stderr
        assert {path.stem for path in (tmp_path / "seen").rglob("*.jpg")} == photos.keys()
    detections = json.loads((tmp_path / "seen/detections.json").read_text())
    scores, expected = (
        owod.evaluate(detections, catalog=catalog, task=1),
        owod.evaluate(catalog=catalog, run=run),
    )
    assert scores.map == pytest.approx(expected.map, abs=2)
    assert "could be drawn over" in cli("predict", tmp_path, "--run", run, "--out", tmp_path).stderr


def test_defaults_show_about_as_many_boxes_as_there_are_objects(catalog, run, photos, tmp_path):
    detector, paths = owod.Detector.load(run), list(photos.values())
    found = detector(paths)
    known = sum(d.label != "unknown" for own in found for d in own)
    labelled = sum(c.objects for c in owod.evaluate(catalog=catalog, run=run).classes[:-1])
    assert labelled / 2 <= known <= 2 * labelled
    assert max(map(len, detector(paths, threshold=0, top_k=2))) == 2
    assert detector([]) == []

    # A photo stored on its side, or already open, gives the upright file's result.
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(paths[0]) as photo:
        photo.rotate(90, expand=True).save(tmp_path / "side.png", exif=exif)
        [opened], [turned] = detector(photo), detector(tmp_path / "side.png")
    assert opened == turned != []
    with pytest.raises(OwodError, match=r"Cannot read gone\.jpg"):
        detector("gone.jpg")
