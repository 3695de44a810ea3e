import json
import shutil
import subprocess
import sys

import pytest
import torch

import owod
from data_catalog.task_view import TaskData
from owod import OwodError
from tests.helpers import cli, edit_json

SMALL = {
    "method": "tgood",
    "model": {"width": 16, "queries": 10, "outlines": 5},
    "schedule": {"epochs": 1},
}


def weights(run):
    return torch.load(run / "model.pt", weights_only=True)["detector"]


def test_training_imports_no_text_library(catalog, tmp_path):
    program = (
        "import sys, owod; "
        f"owod.train(catalog={str(catalog)!r}, out={str(tmp_path)!r}, **{SMALL}); "
        "print(*sys.modules)"
    )
    finished = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    modules = set(finished.stdout.split())
    assert "torch" in modules
    assert not modules & {
        "prefect",
        "spacy",
        "open_clip",
        "transformers",
        "tokenizers",
        "pipelines",
    }


def test_hidden_boxes_and_later_names_change_nothing_in_task_1(scenes, catalog, prepare, tmp_path):
    dataset = shutil.copytree(scenes, tmp_path / "d")

    def remove_hidden(document):
        kept = [box for box in document["annotations"] if box["category_id"] <= 5]
        assert len(kept) < len(document["annotations"])
        document["annotations"] = kept

    edit_json(dataset / "annotations/instances_train.json", remove_hidden)
    (dataset / "split.toml").write_text('tasks = [["car", "cat", "bird", "boat", "bottle"]]')
    blind = shutil.copytree(catalog, tmp_path / "c")
    prepare(dataset, catalog=blind, split=dataset / "split.toml", features=True)
    for everything in (False, True):
        views = [
            TaskData(owod.open_catalog(path), 1).current(everything) for path in (catalog, blind)
        ]
        assert views[0].digest() == views[1].digest()
    runs = [
        owod.train(catalog=c, out=tmp_path / f"run-{c.name}", **SMALL).run.path
        for c in (catalog, blind)
    ]
    torch.testing.assert_close(*map(weights, runs), atol=0, rtol=0)


def test_resuming_gives_the_weights_of_an_unbroken_run(catalog, tmp_path, monkeypatch):
    from trainer.batches import Batches

    settings = SMALL | {"catalog": catalog, "schedule": {"epochs": 1.5, "checkpoint_seconds": 0}}
    settings["unknowns"] = {"source": "random"}
    owod.train(out=tmp_path / "whole", **settings)
    load = Batches.load

    def interrupt(batches, step, ranks):
        if step == 7:
            raise KeyboardInterrupt
        return load(batches, step, ranks)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Batches, "load", interrupt)
        owod.train(out=tmp_path / "broken", **settings)
    with pytest.raises(OwodError, match="has not finished"):
        owod.evaluate(catalog=catalog, run=tmp_path / "broken")
    assert not owod.train(out=tmp_path / "broken", **settings).already_finished
    torch.testing.assert_close(
        weights(tmp_path / "whole"), weights(tmp_path / "broken"), atol=0, rtol=0
    )
    assert (tmp_path / "whole/log.jsonl").read_text() == (tmp_path / "broken/log.jsonl").read_text()


def test_finished_run_is_left_alone(catalog, tmp_path):
    owod.train(catalog=catalog, out=tmp_path, **SMALL)
    config = tmp_path / "owod.toml"
    config.write_text(
        f"catalog = '{catalog}'\n"
        "[train]\nmethod = 'tgood'\n[train.model]\noutlines = 5\nwidth = 16\nqueries = 99"
    )
    command = ["train", "--config", config, "--out", tmp_path, "--set", "schedule.epochs=1"]
    same, other = cli(*command, "--set", "model.queries=10"), cli(*command)
    assert (same.returncode, "already finished" in same.stdout) == (0, True)
    assert (other.returncode, "model.queries was 10" in other.stderr) == (1, True)
    scores = json.loads(cli("evaluate", "--catalog", catalog, "--run", tmp_path, "--json").stdout)
    assert 0 < scores["max_detections"] <= 100
    edit_json(tmp_path / "run.json", lambda record: record.update(format=99))
    with pytest.raises(OwodError, match="run format 99"):
        owod.evaluate(catalog=catalog, run=tmp_path)


def test_missing_artifacts_give_the_prepare_command(scenes, catalog, prepare, tmp_path):
    path = shutil.copytree(catalog, tmp_path / "c")
    for changes, advice in (
        ({}, "--features"),
        ({"features": True, "captions": "none"}, "--captions FILE"),
        ({"features": True}, "--ground"),
    ):
        prepare(scenes, catalog=path, split=scenes / "split.toml", **changes)
        with pytest.raises(OwodError, match=f"owod prepare {scenes} --catalog {path} .*{advice}"):
            owod.train(catalog=path, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_divergence_stops_the_run(catalog, tmp_path):
    with pytest.raises(OwodError, match="stopped being finite"):
        owod.train(
            catalog=catalog,
            out=tmp_path,
            **SMALL | {"schedule": {"epochs": 1, "learning_rate": 1e20}},
        )
    assert not (tmp_path / "model.pt").exists()
