import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import owod
from owod import OwodError
from schemas import tables
from tests.helpers import cli, computed, contents, edit_json, photo, rows, write


def test_views_have_their_declared_columns(catalog):
    opened = owod.open_catalog(catalog)
    schemas = tables.STORED | {name: schema for name, (schema, _) in tables.DERIVED.items()}
    for name, schema in schemas.items():
        assert opened.sql(f"FROM {name}").column_names == schema.names
    novel = opened.sql("SELECT DISTINCT task, noun FROM novel_nouns ORDER BY ALL")
    assert rows(novel) == [(1, "apple"), (1, "clock"), (1, "kite"), (1, "umbrella")]
    # Every drawn object is in its caption.
    assert rows(opened.sql("SELECT task, percent FROM noun_quality")) == [(1, 100)]


def test_cached_features_equal_transformers(catalog, tiny_dino):
    import torch
    from PIL import Image
    from torchvision.transforms.functional import normalize, to_tensor
    from transformers import AutoModel

    from data_catalog.cached_features import cached_features

    opened = owod.open_catalog(catalog)
    images = opened.sql("FROM images ORDER BY image_id DESC")
    square = Image.open(images["path"][70].as_py()).resize((168, 168), Image.Resampling.BICUBIC)
    pixels = normalize(to_tensor(square), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        expected = AutoModel.from_pretrained(tiny_dino)(pixels[None]).last_hidden_state[0, 1:]
    stored = cached_features(opened, images["image_id"]).take(np.array([70]))
    np.testing.assert_allclose(stored.reshape(144, 48), expected, atol=0.05)


def test_moved_dataset_and_rerun_compute_nothing(copy, tmp_path):
    moved = copy()
    assert computed(moved) == {}
    before = contents(tmp_path / "c")
    assert copy().snapshot == moved.snapshot
    assert contents(tmp_path / "c") == before


def test_rerun_starts_neither_prefect_nor_torch(copy, tmp_path):
    copy()
    command = owod.open_catalog(tmp_path / "c").prepare_command().removeprefix("owod ")
    finished = subprocess.run(
        f"{sys.executable} -X importtime -m owod {command}",
        shell=True,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0
    imported = {line.split("|")[-1].strip() for line in finished.stderr.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"prefect", "torch", "spacy", "open_clip", "transformers"}


def test_one_more_image_costs_one_image(copy, tmp_path):
    photo(tmp_path / "d/train/new.jpg")

    def add(document):
        document["images"].append({"id": "new", "file_name": "new.jpg"})
        document["annotations"].append({"image_id": "new", "caption": "A toaster and a kite"})

    edit_json(tmp_path / "d/annotations/captions_train.json", add)
    old, before = owod.open_catalog(tmp_path / "c"), contents(tmp_path / "c")
    assert computed(copy(dry_run=True)) == {"ingest": 1, "nouns": 1, "features": 1}
    assert contents(tmp_path / "c") == before
    assert computed(copy(name="more")) == {"ingest": 1, "nouns": 1, "embeddings": 1, "features": 1}
    count = "SELECT count(*) FROM images"
    assert (rows(old.sql(count)), rows(owod.open_catalog(tmp_path / "c").sql(count))) == (
        [(112,)],
        [(113,)],
    )

    changes = owod.diff(tmp_path / "c", old.snapshot.id[:6], "more").changes
    assert changes["captions"].gained.examples == [
        {"image_id": "new", "caption": "A toaster and a kite"}
    ]
    assert (changes["novel nouns"].gained.rows, changes["novel nouns"].lost.rows) == (3, 0)
    assert {row["noun"] for row in changes["vocabulary"].gained.examples} == {"toaster"}
    assert "A toaster and a kite" in cli("diff", "--catalog", tmp_path / "c").stdout


def test_new_split_and_overrides_rerun_no_tagger(copy, tmp_path):
    split = write(tmp_path / "s.toml", 'tasks = [["kite"], ["clock"]]')
    write(
        tmp_path / "c/overrides.toml",
        'keep = ["Beach"]\ndrop = ["cat"]\n[treat_as]\napple = "clock"',
    )
    assert computed(copy(split=split)).keys() == {"embeddings"}
    decided = owod.open_catalog(tmp_path / "c").sql(
        "SELECT noun, task, kept FROM vocabulary WHERE reason LIKE 'override%' ORDER BY ALL"
    )
    assert rows(decided) == [
        ("apple", 1, True), ("apple", 2, False), ("beach", 1, True), ("beach", 2, True),
        ("cat", 1, False), ("cat", 2, False),
    ]  # fmt: skip
    assert owod.diff(tmp_path / "c").settings["override apple"] == (None, "clock")


def test_corrupt_photo_is_skipped_and_listed(copy, tmp_path):
    damaged = tmp_path / "d/train/train-0003.jpg"
    damaged.write_bytes(damaged.read_bytes()[:2000])
    assert computed(copy()) == {"ingest": 1}
    opened = owod.open_catalog(tmp_path / "c")
    [(item, reason)] = rows(opened.sql("SELECT item, reason FROM skipped"))
    assert (item, "truncated" in reason) == (str(damaged), True)
    assert not opened.sql("FROM boxes WHERE image_id = 'train-0003'")


def test_attribute_embedding_is_the_mean_over_templates(copy, tmp_path, tiny_clip):
    from tests.test_text_encoder import stock

    assert computed(copy(attributes=write(tmp_path / "a.json", {"Color": ["red"]}))) == {
        "embeddings": 7
    }
    query = "SELECT prompts, vector FROM text_embeddings JOIN attributes USING (text)"
    [(prompts, vector)] = rows(owod.open_catalog(tmp_path / "c").sql(query))
    mean = stock(f"local-dir:{tiny_clip}", prompts).mean(0)
    np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)


def test_mistakes_leave_the_catalog_as_it_was(copy, tmp_path, tiny_clip, tiny_dino):
    photo(tmp_path / "d/train/train-0001.jpg", (320, 256))  # there is work to do before the models
    no_weights = shutil.copytree(
        tiny_clip, tmp_path / "clip", ignore=shutil.ignore_patterns("*.safe*")
    )
    cut = shutil.copytree(tiny_dino, tmp_path / "dino")
    write(cut / "model.safetensors", "cut short")
    mistakes = {
        "There is no dataset at": {"dataset": tmp_path / "gone"},
        "not valid JSON": {
            "dataset": write(tmp_path / "b/annotations/instances.json", "{").parents[1]
        },
        "data lacks: 'zebra'": {"split": write(tmp_path / "s.toml", 'tasks = [["zebra"]]')},
        "Cannot load the text model": {"text_model": no_weights},
        "another activation": {"text_model": "ViT-B-32:openai"},
        "Cannot load the backbone": {"backbone": {"model": str(cut)}},
        "Cannot load the tagger": {"tagger": "en_no_such_model"},
        "no setting 'featurs'": {"featurs": True},
    }
    before = contents(tmp_path / "c")
    for message, changes in mistakes.items():
        for path in (tmp_path / "c", tmp_path / "new"):
            with pytest.raises(OwodError, match=message):
                copy(catalog=path, **changes)
    assert contents(tmp_path / "c") == before
    assert not (tmp_path / "new").exists()


def test_failed_stage_publishes_nothing_and_keeps_finished_shards(
    copy, tmp_path, tiny_dino, monkeypatch
):
    from pipelines.stages.photos import Features

    compute, smaller = Features.compute, {"model": str(tiny_dino), "size": 56}

    def fail_on_the_last(stage, inputs):
        if len(inputs) < stage.shard_size:
            raise OSError("disk full")
        return compute(stage, inputs)

    latest = owod.open_catalog(tmp_path / "c").snapshot
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(Features, "compute", fail_on_the_last)
        copy(backbone=smaller)
    assert owod.open_catalog(tmp_path / "c").snapshot == latest
    assert computed(copy(backbone=smaller)) == {"features": 112 - 64}


def test_runs_show_on_the_configured_server(catalog, prefect_server):
    from prefect import get_client

    with get_client(sync_client=True) as client:
        runs = [
            run
            for run in client.read_flow_runs()
            if run.parameters.get("about", {}).get("catalog") == str(catalog)
        ]
        names = {flow.name for flow in client.read_flows()}
    assert [run.state.name for run in runs] == ["Completed"]
    assert names >= {
        "owod-prepare",
        "owod-ingest",
        "owod-nouns",
        "owod-embeddings",
        "owod-features",
    }


def test_embedded_server_prints_no_noise(tmp_path, tiny_clip):
    captions = write(tmp_path / "c.csv", "image_id,caption\n1,A man with a hot dog\n")
    finished = cli(
        "prepare",
        captions,
        "--catalog",
        tmp_path / "c",
        "--split",
        "m-owodb",
        "--text-model",
        tiny_clip,
    )
    assert finished.returncode == 0
    starts = {line.split(":")[0] for line in finished.stderr.splitlines() if line}
    assert starts == {str(captions), "nouns", "embeddings"}
    query = "SELECT noun FROM novel_nouns WHERE task = 1"
    assert json.loads(
        cli("sql", query, "--catalog", tmp_path / "c", "--format", "json").stdout
    ) == [{"noun": "hot dog"}]


def test_ctrl_c_ends_a_run_quietly(scenes, tmp_path, tiny_clip, tiny_dino):
    models = ["--text-model", tiny_clip, "--set", f"backbone.model={tiny_dino}"]
    command = [sys.executable, "-m", "owod", "prepare", scenes, "--catalog", tmp_path, *models]
    with subprocess.Popen(
        [*command, "--split", scenes / "split.toml", "--features"],
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A test runner in the background ignores the signal, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while b"features:" not in process.stderr.read1():
                assert process.poll() is None
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            assert b"Traceback" not in process.communicate(timeout=90)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert not (tmp_path / "names").exists()


def test_newer_catalog_is_refused_by_name(copy, tmp_path):
    [manifest] = (tmp_path / "c/snapshots").iterdir()
    edit_json(manifest, lambda document: document.update(format=99))
    for attempt in (copy, lambda: owod.open_catalog(tmp_path / "c")):
        with pytest.raises(OwodError, match="catalog format 99"):
            attempt()


def test_catalog_opens_from_an_awkward_folder(catalog, tmp_path):
    moved = shutil.copytree(catalog, tmp_path / "it's [a]*" / "task=9")
    assert (
        owod.open_catalog(moved)
        .sql("FROM classes")
        .equals(owod.open_catalog(catalog).sql("FROM classes"))
    )
