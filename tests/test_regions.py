"""PASS and its rivals, from `prepare --regions` to `predict`, with both backends."""

import csv
import json
import shutil
import string

import numpy as np
import pytest
import torch
from PIL import Image

import owod
from data_catalog.corpus import read_corpus
from data_catalog.exemplars import choose_exemplars
from data_catalog.region_view import region_view
from owod import OwodError
from pipelines.attribute_writer import CATEGORIES, phrases
from pipelines.regions.owlvit_text import OwlVitText
from schemas.prepare_settings import ExemplarSettings
from schemas.snapshot import ModelVersion
from schemas.splits import load_split
from tests.helpers import cli, computed, photo, rows, write
from tests.test_export import assert_exports_alike, of_several_sizes
from trainer.evaluation.ground_truth import measure
from trainer.regions.owlvit import OwlVit

ATTRIBUTES = {"Shape": ["round", "long", "=flat"], "Color": ["red", "blue", "green", "attributes"]}
QUICK = {"attributes": {"steps": 100, "learning_rate": 0.02, "fomo_epochs": 1}}


@pytest.fixture(scope="module")
def attributes(tmp_path_factory):
    return write(tmp_path_factory.mktemp("attributes") / "a.json", ATTRIBUTES)


@pytest.fixture(scope="module")
def lite(scenes, catalog, prepare, attributes, tmp_path_factory):
    """The catalog, and the settings that made it."""
    path = shutil.copytree(catalog, tmp_path_factory.mktemp("lite") / "c")
    given = {"split": scenes / "split.toml", "regions": "lite", "attributes": attributes}
    given["region_model"] = {"steps": 100, "crops": 500}
    prepare(scenes, catalog=path, **given)
    return path, given


@pytest.fixture(scope="module")
def tiny_owlvit(tmp_path_factory):
    from transformers import CLIPTokenizer, OwlViTConfig, OwlViTForObjectDetection

    folder = tmp_path_factory.mktemp("owlvit")
    letters = [*string.printable[:94], *(f"{c}</w>" for c in string.printable[:94])]
    vocabulary = {
        token: n for n, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])
    }
    CLIPTokenizer(vocab=vocabulary, merges=[], pad_token="0").save_pretrained(folder)
    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    torch.manual_seed(0)
    config = OwlViTConfig(
        text_config=sizes | {"vocab_size": len(vocabulary), "max_position_embeddings": 64},
        vision_config=sizes | {"image_size": 64, "patch_size": 16},
        projection_dim=16,
    )
    model = OwlViTForObjectDetection(config)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(folder)
    return folder


def test_owlvit_equals_transformers(tiny_owlvit):
    from transformers import AutoTokenizer, OwlViTImageProcessor
    from transformers.image_transforms import center_to_corners_format

    version, texts = ModelVersion(name=str(tiny_owlvit), revision=""), ["a cat", "an old bicycle"]
    backend, queries = OwlVit(version, "cpu", "fp32"), OwlVitText(version, "cpu")(texts)
    square = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    square[32:] = 128  # what a wide photo is padded with
    pixels = OwlViTImageProcessor(do_resize=False)(square, return_tensors="pt")["pixel_values"]
    tokens = AutoTokenizer.from_pretrained(tiny_owlvit)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        expected = backend.model(tokens["input_ids"], pixels, tokens["attention_mask"])
        grid = expected.image_embeds
        query, _, _ = backend.model.embed_image_query(grid.flatten(1, 2), grid)
    [regions] = backend.regions([Image.fromarray(square[:32])], None)
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(
        regions.logits(torch.from_numpy(queries)), expected.logits[0], **close
    )
    corners = center_to_corners_format(expected.pred_boxes[0])
    torch.testing.assert_close(regions.boxes, corners * torch.tensor([1, 2, 1, 2]), **close)
    [exemplar] = backend.exemplars(
        [Image.fromarray(square)], None, [torch.tensor([[0.0, 0, 1, 1]])]
    )
    torch.testing.assert_close(exemplar, torch.nn.functional.normalize(query[0]), **close)


@pytest.mark.parametrize("method", ["pass", "pass-vocab", "fomo", "base-fs"])
def test_few_shot_methods_learn_both_tasks(lite, tmp_path, method):
    first, second = owod.sequence(catalog=lite[0], out=tmp_path, method=method, **QUICK)
    # The backbone and CLIP are random here, so this is well short of what real ones give.
    assert first.map > 10
    assert first.unknown_recall > 0
    assert second.map_current > 0
    assert json.loads((tmp_path / "scores.json").read_text())[1]["map"] == second.map


def test_a_run_explains_itself_without_its_catalog(lite, scenes, tmp_path):
    catalog, run = shutil.copytree(lite[0], tmp_path / "c"), tmp_path / "run"
    owod.train(catalog=catalog, out=run, method="pass-vocab", **QUICK)
    expected = owod.evaluate(catalog=catalog, run=run)
    photos = rows(
        owod.open_catalog(catalog).sql("SELECT image_id, path FROM images WHERE subset = 'val'")
    )
    shutil.rmtree(catalog)
    kept = list(csv.DictReader((run / "attributes.csv").read_text().splitlines()))
    texts = {f"{row['category']} is {row['value']}".replace("'", "") for row in kept}
    assert len(texts) == 3  # half of the six that are not junk

    found = owod.Detector.load(run)([path for _, path in photos], threshold=0, nms=1)
    detections = [
        {"image_id": image_id, "label": d.label, "score": d.score,
         "bbox": [*d.box[:2], d.box[2] - d.box[0], d.box[3] - d.box[1]]}
        for (image_id, _), own in zip(photos, found, strict=True) for d in own
    ]  # fmt: skip
    assert owod.evaluate(detections, catalog=lite[0], task=1).map == pytest.approx(
        expected.map, abs=2
    )
    assert all(set(d.attributes) == texts for d in found[0])
    assert all(bool(d.names) == (d.label == "unknown") for d in found[0])


def test_a_rerun_and_new_attributes_compute_no_region(lite, scenes, prepare, tmp_path):
    catalog, given = shutil.copytree(lite[0], tmp_path / "c"), lite[1]
    assert computed(prepare(scenes, catalog=catalog, **given)) == {}
    more = write(tmp_path / "a.json", ATTRIBUTES | {"Size": ["tiny"]})
    changes = {"attributes": more, "captions": "none"}
    assert computed(prepare(scenes, catalog=catalog, **given | changes)) == {"embeddings": 7}


def test_the_paper_preset_runs_on_owlvit(scenes, prepare, attributes, tiny_owlvit, lite, tmp_path):
    lists = tmp_path / "lists"
    images = owod.open_catalog(lite[0]).sql("SELECT image_id, subset FROM images ORDER BY 1")
    for name, subset in (("train", "train"), ("test", "val")):
        write(lists / f"{name}.txt", "\n".join(i for i, s in rows(images) if s == subset))
    write(lists / "unknown_classnames.txt", "Kite\nCat\nAnvil")
    given = {"split": scenes / "split.toml", "regions": "owlvit", "attributes": attributes}
    given |= {"region_model": {"owlvit": tiny_owlvit}, "captions": "none", "image_lists": lists}
    catalog = tmp_path / "c"
    with pytest.raises(OwodError, match="embeddings from different models"):
        prepare(scenes, catalog=catalog, **given)
    owod.prepare(scenes, catalog=catalog, exemplars={"per_class": 3}, **given)
    picture = next(scenes.rglob("*.*g"))
    for number, (method, names, expected) in enumerate([
        ("pass", "object", set()),
        ("base-zs", "llm", {"kite", "anvil"}),
        ("base-zs", "ground-truth", {"umbrella", "kite", "clock", "apple"}),
    ]):  # fmt: skip
        run, chosen = tmp_path / str(number), {"names": names, "steps": 10}
        owod.train(catalog=catalog, out=run, preset="paper", method=method, attributes=chosen)
        assert 0 < owod.evaluate(catalog=catalog, run=run).max_detections <= 100
        [found] = owod.Detector.load(run)(picture, threshold=2e-9, unknown_threshold=0, nms=1)
        named = {name for detection in found for name in detection.names}
        assert (named <= expected, bool(named)) == (True, bool(expected))
    with pytest.raises(OwodError, match="reads owlvit regions"):
        owod.evaluate(catalog=lite[0], run=run)
    with pytest.raises(OwodError, match="no imagenet names"):
        owod.train(
            catalog=catalog,
            out=tmp_path / "r",
            preset="paper",
            method="base-zs",
            attributes={"names": "imagenet"},
        )


def test_pass_sees_no_later_list_and_is_not_scored_on_its_images(lite, scenes, prepare, tmp_path):
    path, image_ids = (
        shutil.copytree(lite[0], tmp_path / "c"),
        [f"train-{i:04}" for i in range(100)],
    )
    settings = lite[1] | {"region_model": {"steps": 1, "crops": 40}, "exemplars": {"per_class": 2}}

    def prepare_lists(**lists):
        for name, listed_ids in {"t1_train": image_ids[:20], **lists}.items():
            write(tmp_path / f"lists/{name}.txt", "\n".join(listed_ids))
        prepare(scenes, catalog=path, image_lists=tmp_path / "lists", **settings)

    prepare_lists(t2_train=image_ids[20:98], test=["val-0000"])
    run = owod.train(catalog=path, out=tmp_path / "run", method="pass-vocab", **QUICK).run
    digests = dict(rows(owod.open_catalog(path).table("images"), "image_id", "digest"))
    assert set(run.digests_file.read_text().split()) == {digests[i] for i in image_ids[:20]}
    prepare_lists(t2_train=image_ids[20:25], test=image_ids[25:27])
    before, after = (
        region_view(owod.open_catalog(path, name), run.record().settings)
        for name in ("previous", "latest")
    )
    assert (before.source, before.words) == (after.source, after.words)
    np.testing.assert_allclose(before.exemplars, after.exemplars, atol=1e-5)
    assert owod.evaluate(catalog=path, run=run.path).images == 2

    duplicate = shutil.copytree(path, tmp_path / "duplicate")
    store = owod.open_catalog(duplicate).store
    images = owod.open_catalog(path).sql(
        "SELECT * REPLACE (if(subset = 'test', ?, digest) AS digest) FROM images",
        [digests[image_ids[0]]],
    )
    tables = store.snapshot().tables | {"images": store.put_table("images", images)}
    store.publish(store.snapshot().model_copy(update={"tables": tables}), None)
    with pytest.raises(OwodError, match="trained on 2 of the 2"):
        owod.evaluate(catalog=duplicate, run=run.path)


def test_missing_inputs_are_named(lite, catalog, scenes, prepare, tmp_path):
    path, given = shutil.copytree(lite[0], tmp_path / "c"), lite[1]
    owod.train(catalog=path, out=tmp_path / "fitted", method="base-fs")

    def refused(message, source=path, **more):
        with pytest.raises(OwodError, match=message):
            owod.train(catalog=source, out=tmp_path / "run", method="pass", **more)

    refused("--regions lite", catalog)
    refused("--regions owlvit", preset="paper")
    prepare(scenes, catalog=path, **given | {"attributes": None})
    refused("needs attributes")

    opened = owod.open_catalog(path)
    for name, subset in (("train", "train"), ("test", "val")):
        ids = opened.sql("SELECT image_id FROM images WHERE subset = ?", [subset])["image_id"]
        write(tmp_path / f"lists/{name}.txt", "\n".join(ids.to_pylist()))
    [(image, *box)] = rows(opened.sql(
        """SELECT image_id, x1 / width, y1 / height, x2 / width, y2 / height
           FROM exemplars JOIN images USING (image_id) WHERE label = 'cat' LIMIT 1"""
    ))  # fmt: skip
    write(
        tmp_path / "lists/few_shot_data.json",
        {"cat": [[image, box]], "car": [[image, box]], "": []},
    )
    prepare(
        scenes,
        catalog=path,
        **given | {"image_lists": tmp_path / "lists", "region_model": {"steps": 1, "crops": 9}},
    )
    refused("no exemplar of 'bird', 'boat', 'bottle', 'car'")
    assert rows(owod.open_catalog(path).table("skipped"), "reason") == [
        ("on no labelled box of its class",)
    ]
    with pytest.raises(OwodError, match="embeddings from another model"):
        owod.evaluate(catalog=path, run=tmp_path / "fitted")
    for bad in ([], {"cat": [[image]]}, {"cat": [[image, [10, 10, 90, 90]]]}):
        write(tmp_path / "lists/few_shot_data.json", bad)
        with pytest.raises(OwodError, match=r"few_shot_data\.json.*Write it as"):
            read_corpus([scenes], str(given["split"]), image_lists=tmp_path / "lists")


def test_one_rwd_set_is_read_from_their_shared_root(tmp_path):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>50</xmax><ymax>80</ymax></bndbox>"
    names = [entry.label for entry in load_split("rwd-surgical").classes]
    for part, labels in (("Surgical", names), ("Game", ["Zac"])):
        for stem in ("a.rf.1", "b", "c"):
            photo(tmp_path / f"JPEGImages/{part}/{stem}.png")
            objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in labels)
            write(
                tmp_path / f"Annotations/{part}/{stem}.xml", f"<annotation>{objects}</annotation>"
            )
    lists, past_the_edge = tmp_path / "ImageSets/Surgical", [0, 0, 0.5, 1.03]
    write(lists / "train.txt", "a.rf.1.png")
    write(lists / "test.txt", "b.png")
    shots = [[f"{stem}.png", past_the_edge] for stem in ("a.rf.1", "b", "c", "gone")]
    write(lists / "few_shot_data.json", {"tools": [], "BipolarForcepsDOwn": shots})
    corpus = read_corpus([tmp_path], "rwd-surgical", image_lists=lists)
    tables = corpus.tables({i.path: measure(i.path) for i in corpus.data.images.values()})
    kept, dropped = choose_exemplars(tables, corpus.data.exemplars, ExemplarSettings())
    assert rows(kept) == [(stem, "BipolarForcepsDOwn", 0, 0, 50, 80) for stem in ("a.rf.1", "c")]
    assert rows(dropped, "reason") == [("in an image that is scored",)]
    assert rows(tables["skipped"], "reason") == [("no such image",)]


def test_aquatics_exemplars_on_nothing_are_dropped(real_data):
    corpus = read_corpus([real_data / "aquarium"], "rwd-aquatic", None, real_data / "rwd-aquatic")
    tables = corpus.tables({i.path: measure(i.path) for i in corpus.data.images.values()})
    kept, dropped = choose_exemplars(tables, corpus.data.exemplars, ExemplarSettings(per_class=999))
    everything, _ = choose_exemplars(tables, corpus.data.exemplars, ExemplarSettings(keep_all=True))
    assert (len(kept), len(dropped)) == (511, 139)
    assert (
        max(everything["label"].value_counts().field(1).to_pylist())
        == 100
        < len(kept)
        < len(everything)
    )


@pytest.mark.parametrize(
    "answer",
    [
        "Round, long tail, and fin-like.",
        "The shapes of a fish are: round, long tail, fin-like",
        "Here they are:\n1. **Round**: It has no corners.\n2) long tail\n- Fin-like\n",
    ],
)
def test_lists_are_read_however_a_model_writes_them(answer):
    assert phrases(answer) == ["round", "long tail", "fin-like"]


@pytest.mark.real_weights
@pytest.mark.parametrize("model", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"])
def test_a_language_model_writes_a_readable_file(tmp_path, model):
    from data_catalog.readers.attributes import read_attributes

    command = ("attributes", "penguin", "--out", tmp_path / "a.json", "--model", model)
    finished = cli(*command)
    assert finished.returncode == 0, finished.stderr
    assert len(read_attributes(tmp_path / "a.json")) >= 5
    assert json.loads((tmp_path / "a.json").read_text()).keys() <= set(CATEGORIES)
    assert "may hold your edits" in cli(*command).stderr


def test_pass_exports(lite, scenes, tmp_path):
    owod.train(catalog=lite[0], out=tmp_path, method="pass-vocab", **QUICK)
    assert_exports_alike(tmp_path, of_several_sizes(scenes), tmp_path / "model.onnx")
