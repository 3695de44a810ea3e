"""Several processes, accumulation, and signals, through the real command."""

import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch

import owod
from data_catalog.task_view import TaskData
from schemas.settings import dotted
from tests.helpers import edit_json

SMALL = {"model": {"width": 16, "queries": 10, "outlines": 5}, "unknowns": {"source": "random"}}


def command(catalog, out, settings):
    flags = [word for key, v in dotted(settings).items() for word in ("--set", f"{key}={v}")]
    return ["-m", "owod", "train", "--catalog", catalog, "--out", out, "--device", "cpu", *flags]


def weights(run):
    return torch.load(run / "model.pt", weights_only=True)["detector"]


def test_two_ranks_and_accumulation_equal_one_rank(scenes, catalog, prepare, tmp_path):
    dataset = shutil.copytree(scenes, tmp_path / "d")

    def keep_boxes_of_few(document):
        few = sorted({box["image_id"] for box in document["annotations"]})[:20]
        document["annotations"] = [b for b in document["annotations"] if b["image_id"] in few]

    edit_json(dataset / "annotations/instances_train.json", keep_boxes_of_few)
    sparse = shutil.copytree(catalog, tmp_path / "c")
    prepare(dataset, catalog=sparse, split=dataset / "split.toml", features=True)
    view = TaskData(owod.open_catalog(sparse), 1).current(background_images=True)
    # With one image each, a rank mostly has no box at all.
    assert sum(len(view.boxes[image]) == 0 for image in range(100)) >= 80

    schedule = {"batch": 2, "epochs": 0.3, "learning_rate": 1e-4, "muon_rate": 0}
    settings = SMALL | {"method": "tgood", "background_images": True, "precision": "fp32"}
    one = owod.train(catalog=sparse, out=tmp_path / "one", schedule=schedule, **settings).run.path
    parts = schedule | {"device_batch": 1}
    owod.train(catalog=sparse, out=tmp_path / "parts", schedule=parts, **settings)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    arguments = command(sparse, tmp_path / "two", settings | {"schedule": schedule})
    finished = subprocess.run([*launch, *arguments], capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr

    expected = owod.evaluate(catalog=sparse, run=one)
    for other in (tmp_path / "two", tmp_path / "parts"):
        torch.testing.assert_close(weights(other), weights(one), atol=3e-4, rtol=1e-3)
        scores = owod.evaluate(catalog=sparse, run=other)
        assert (scores.map, scores.unknown_recall) == pytest.approx(
            (expected.map, expected.unknown_recall), abs=0.5
        )


def test_terminating_and_killing_lose_nothing(catalog, tmp_path):
    settings = SMALL | {"method": "tgood", "schedule": {"epochs": 5}}
    owod.train(catalog=catalog, out=tmp_path / "whole", **settings)
    run = tmp_path / "broken"

    def stop_once(ready, sent, seconds):
        often = settings | {"schedule": {"epochs": 5, "checkpoint_seconds": seconds}}
        with subprocess.Popen(
            [sys.executable, *command(catalog, run, often)], stderr=subprocess.PIPE
        ) as process:
            while not ready() and process.poll() is None:
                time.sleep(0.01)
            time.sleep(0.3)
            process.send_signal(sent)
            return process.stderr.read().decode()

    assert "and saved" in stop_once((run / "tensorboard").exists, signal.SIGTERM, 999)
    saved = (run / "checkpoint.pt").stat().st_mtime_ns
    stop_once(lambda: (run / "checkpoint.pt").stat().st_mtime_ns > saved, signal.SIGKILL, 0)
    assert torch.load(run / "checkpoint.pt", weights_only=True)["step"] > 1
    time.sleep(1)  # TensorBoard orders its files by the second
    assert not owod.train(catalog=catalog, out=run, **settings).already_finished
    torch.testing.assert_close(weights(run), weights(tmp_path / "whole"), atol=0, rtol=0)

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    steps = [e.step for e in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("loss")]
    assert steps == sorted(set(steps))
    assert f'"step": {steps[-1]},' in (run / "log.jsonl").read_text().splitlines()[-1]
