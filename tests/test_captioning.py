import copy
import platform
import random
import shutil
from collections import Counter

import pyarrow as pa
import pytest
import torch
from PIL import Image
from scipy.stats import chi2_contingency
from tokenizers.pre_tokenizers import BertPreTokenizer
from transformers import BlipForConditionalGeneration, BlipImageProcessorPil, BlipProcessor

import owod
from benchmarks.generate_peer import generate
from data_catalog.files import digest_json
from owod import OwodError
from pipelines.captioning.blip import Blip, Captioner
from pipelines.captioning.defaults import get_captioner_name, resolve_captioning
from pipelines.captioning.flags import caption_flag
from pipelines.captioning.int8 import Int8Linear
from pipelines.captioning.text import fix_spacing
from pipelines.stages.captions import Captions
from schemas.caption_settings import (
    DEFAULT_CAPTIONER,
    DEFAULT_MERGE_RATIO,
    DEFAULT_SAMPLE_COUNT,
    CaptionSettings,
)
from schemas.prepare_settings import PrepareSettings
from schemas.snapshot import ModelVersion, Snapshot
from tests.helpers import computed, photo, rows, write
from tests.tiny_blip import PROMPT, SCENES, pixels_of, train_tiny_blip
from trainer.hardware import Batcher
from trainer.pretrained import hub_version, load_pretrained, load_transformers

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 runs on x86 only")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("blip")
    train_tiny_blip(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return BlipForConditionalGeneration.from_pretrained(folder)


@pytest.fixture(scope="module")
def prompt(folder):
    return (
        BlipProcessor.from_pretrained(folder).tokenizer(PROMPT, add_special_tokens=False).input_ids
    )


def mixed_pixels(count):
    """Blends of the trained colours, on which the model is unsure."""
    torch.manual_seed(0)
    return pixels_of(torch.randint(256, (count, 3)).tolist())


def ours(model, pixels, prompt, settings, precision="fp32", keys=None):
    keys = keys or [f"{number:x}" for number in range(len(pixels))]
    return Blip(copy.deepcopy(model), prompt, settings, precision, "cpu")(pixels, keys)


@pytest.mark.parametrize(
    "search",
    [{"search": "greedy"}, {"search": "beam"}, {"search": "beam", "beams": 4, "per_image": 3}],
)
@pytest.mark.parametrize(
    "limits",
    [
        {"min_tokens": 0, "repetition_penalty": 1},
        {},
        {"min_tokens": 1, "max_tokens": 5},
        {"min_tokens": 12, "no_repeat_ngram": 2, "repetition_penalty": 1.5},
    ],
)
def test_searches_equal_generate_token_for_token(model, prompt, search, limits):
    pixels, settings = mixed_pixels(24), CaptionSettings(**search, **limits)
    for words in (prompt, []):
        assert ours(model, pixels, words, settings) == generate(model, pixels, words, settings)


@pytest.mark.parametrize("search", [{"search": "greedy"}, {"per_image": 3}])
def test_looking_for_finished_rows_as_on_a_gpu_changes_nothing(model, prompt, search, monkeypatch):
    pixels, settings = mixed_pixels(24), CaptionSettings(min_tokens=1, **search)
    expected = ours(model, pixels, prompt, settings)
    monkeypatch.setattr("pipelines.captioning.search._STEPS_PER_LOOK", {"cpu": 3})
    assert ours(model, pixels, prompt, settings) == expected


def test_captions_depend_on_the_image_and_end_at_different_lengths(model, prompt):
    captions = ours(
        model, pixels_of(list(SCENES)), prompt, CaptionSettings(search="greedy", min_tokens=0)
    )
    assert len({tuple(first) for first, *_ in captions}) == 3
    assert len({len(first) for first, *_ in captions}) > 1


@pytest.mark.parametrize("limits", [{}, {"top_p": 0.75}, {"top_p": 1, "top_k": 2}])
def test_sampling_draws_from_generates_distribution(model, prompt, limits):
    settings = CaptionSettings(per_image=100, min_tokens=1, max_tokens=8, **limits)
    pixels = pixels_of([list(SCENES)[1]], noise=0).expand(15, -1, -1, -1)
    torch.manual_seed(0)
    drawn = [ours(model, pixels, prompt, settings), generate(model, pixels, prompt, settings)]
    counts = [Counter(tuple(c) for captions in side for c in captions) for side in drawn]
    common = [caption for caption, count in (counts[0] + counts[1]).items() if count >= 20]
    assert len(common) > 1
    table = [[side[caption] for caption in common] for side in counts]
    assert chi2_contingency(table).pvalue > 0.001
    assert sum(table[0]) == pytest.approx(sum(table[1]), abs=60)


def test_a_sample_depends_on_no_batch_mate_or_order(model, prompt):
    pixels, settings = mixed_pixels(12), CaptionSettings(per_image=3, min_tokens=1)
    together = ours(model, pixels, prompt, settings)
    some = random.Random(0).sample(range(12), 5)
    assert ours(model, pixels[some], prompt, settings, keys=[f"{n:x}" for n in some]) == [
        together[n] for n in some
    ]
    assert ours(model, pixels, prompt, settings.model_copy(update={"seed": 1})) != together


@pytest.mark.parametrize("precision", ["bf16", pytest.param("int8", marks=needs_x86)])
def test_low_precision_gives_the_same_clear_captions(model, prompt, precision):
    torch.manual_seed(0)
    pixels, settings = (
        pixels_of([next(iter(SCENES))] * 4),
        CaptionSettings(search="greedy", min_tokens=0),
    )
    assert ours(model, pixels, prompt, settings, precision) == ours(model, pixels, prompt, settings)


@needs_x86
def test_int8_keeps_each_token_accurate_beside_an_outlier():
    torch.manual_seed(0)
    linear, inputs = torch.nn.Linear(256, 64), torch.randn(2, 5, 256)
    inputs[0, 0] *= 1000
    with torch.no_grad():
        assert (
            torch.cosine_similarity(Int8Linear(linear)(inputs), linear(inputs), dim=-1).min()
            > 0.999
        )


def test_out_of_memory_halves_the_batch_and_loses_nothing():
    def work(batch, most=3):
        if len(batch) > most:
            raise torch.OutOfMemoryError
        return [2 * item for item in batch]

    batcher = Batcher(16)
    assert (batcher.run(work, range(21)), batcher.size) == (list(range(0, 42, 2)), 2)
    with pytest.raises(OwodError, match="even one image"):
        batcher.run(lambda batch: work(batch, most=0), range(3))


@pytest.mark.parametrize(
    ("caption", "flag"),
    [
        (" .", "empty"),
        ("a man and a man and a man and", "looping"),
        ("Go go GO", "looping"),
        ("a man and a man", None),
    ],
)
def test_flags(caption, flag):
    assert caption_flag(caption) == flag


@pytest.fixture
def caption(prepare, folder, tmp_path):
    """Prepares 70 photos, of which one has a caption, one is for testing and one is corrupt."""
    for number in range(69):
        red, green, blue = list(SCENES)[number % 3]
        photo(
            tmp_path / f"d/{'test' if number == 1 else 'train'}/{number}.png",
            colour=(red, green, blue + number // 3),
        )
    write(tmp_path / "d/train/0.txt", "my own caption")
    write(tmp_path / "d/train/cut.jpg", "not a photo")

    def run(name="c", source="auto", captioner=folder, **captioning):
        settings = {
            "captions": source,
            "captioner": captioner,
            "captioning": {"min_tokens": 1} | captioning,
        }
        prepared = prepare(tmp_path / "d", catalog=tmp_path / name, split="voc-10-10", **settings)
        return prepared, owod.open_catalog(tmp_path / name)

    return run


def test_auto_captions_only_training_photos_that_have_none(caption):
    prepared, catalog = caption(per_image=2, precision="fp32")
    counts = catalog.sql(
        "SELECT source, count(DISTINCT image_id), count(*) FROM captions GROUP BY 1 ORDER BY 1"
    )
    assert rows(counts) == [("blip", 67, 134), ("dataset", 1, 1)]
    assert rows(
        catalog.sql("SELECT noun FROM novel_nouns WHERE image_id = 'train/3' AND task = 1")
    ) == [("kite",)]
    assert not catalog.sql("FROM captions WHERE caption LIKE '%picture%'")
    assert rows(catalog.sql("SELECT reason FROM skipped")) == [("cannot identify image file",)]
    assert computed(prepared)["captions"] == 67
    assert (
        computed(caption(source="blip", per_image=2, precision="fp32", batch=5)[0])["captions"] == 2
    )
    assert computed(caption(per_image=2, precision="bf16")[0])["captions"] == 67
    # `auto` stays with the catalog's precision, whatever this machine has.
    assert computed(caption(per_image=2)[0]) == {}


def test_a_catalog_keeps_its_captioner_and_settings(caption, folder):
    _, catalog = caption()
    assert catalog.snapshot.settings["captioning"] == {
        "min_tokens": 1,
        "per_image": DEFAULT_SAMPLE_COUNT,
        "merge_ratio": DEFAULT_MERGE_RATIO,
    }
    assert computed(caption(per_image=2, merge_ratio=0)[0])["captions"] == 67
    prepared, catalog = caption(captioner=None)
    assert (computed(prepared), catalog.snapshot.models["captioner"].name) == ({}, str(folder))
    assert len(catalog.sql("FROM captions WHERE source = 'blip'")) == 2 * 67


def test_a_format_1_catalog_keeps_the_cache_key_of_its_captions():
    """Version 0.1.0 recorded neither its default captioner nor its default settings."""
    version = ModelVersion(
        name="Salesforce/blip-image-captioning-base", revision="r", precision="int8"
    )
    latest = Snapshot(
        split="s", settings={}, models={"captioner": version}, features=None, tables={}
    )
    settings = PrepareSettings(datasets=["d"], catalog="c", split="s")
    assert get_captioner_name(settings, latest) == version.name
    stage = Captions("cpu", "blip", version, resolve_captioning(settings, latest))
    assert digest_json(stage.recipe) == "7f28e62008ded4aac42a22f3fb8bf931"


@pytest.mark.parametrize(
    ("captioning", "expected"),
    [
        ({"search": "greedy"}, (1, DEFAULT_MERGE_RATIO)),
        ({"precision": "fp32"}, (DEFAULT_SAMPLE_COUNT, 0)),
        ({"precision": "fp32", "merge_ratio": 0.5, "per_image": 2}, (2, 0.5)),
    ],
)
def test_unset_caption_settings_follow_those_that_are_set(captioning, expected):
    settings = PrepareSettings(datasets=["d"], catalog="c", split="s", captioning=captioning)
    resolved = resolve_captioning(settings, None)
    assert (resolved.per_image, resolved.merge_ratio) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a man's t-shirt, and the kids' hats",
        'it doesn\'t say "stop here" (yet) at 10:30!',
        "a black/white sign for $2.50 & more",
    ],
)
def test_spacing_is_restored_after_wordpiece_splits_punctuation(text):
    tokenized = " ".join(word for word, _ in BertPreTokenizer().pre_tokenize_str(text))
    assert fix_spacing(pa.array([tokenized])).to_pylist() == [text]


def test_workers_and_batches_change_no_caption(caption, monkeypatch):
    _, alone = caption("alone", precision="fp32")
    monkeypatch.setattr("trainer.hardware.all_devices", lambda _: ["cpu", "cpu:0"])
    _, shared = caption("shared", precision="fp32", batch=7)
    assert alone.table("captions").equals(shared.table("captions"))


def test_a_captioner_that_cannot_load_names_the_remedies(prepare, folder, tiny_dino, tmp_path):
    photo(tmp_path / "d/a.jpg")
    no_tokenizer = shutil.copytree(
        folder, tmp_path / "blip", ignore=shutil.ignore_patterns("tokenizer*", "vocab*")
    )
    for broken in (tiny_dino, no_tokenizer, tmp_path / "gone"):
        with pytest.raises(OwodError, match=r"Cannot load the captioner .* --captions clip-tags"):
            prepare(tmp_path / "d", catalog=tmp_path / "c", split="voc-10-10", captioner=broken)
    assert not (tmp_path / "c").exists()


@pytest.mark.real_weights
def test_clip_tags_name_what_is_drawn(prepare, scenes, tmp_path):
    dataset = shutil.copytree(
        scenes, tmp_path / "d", ignore=shutil.ignore_patterns("train", "*_train.json")
    )
    model = PrepareSettings.model_fields["text_model"].default
    prepare(
        dataset,
        catalog=tmp_path / "c",
        split=scenes / "split.toml",
        captions="clip-tags",
        text_model=model,
    )
    catalog = owod.open_catalog(tmp_path / "c")
    assert rows(catalog.sql("SELECT source, count(*) FROM captions GROUP BY 1")) == [
        ("clip-tags", 12)
    ]
    assert catalog.sql("FROM noun_quality")["percent"][0].as_py() >= 40


@pytest.mark.real_weights
def test_real_blip_equals_generate_in_fp32(scenes):
    version = hub_version(DEFAULT_CAPTIONER)
    captioner = Captioner(version, CaptionSettings(search="beam"), "cpu")
    paths = [str(path) for path in sorted((scenes / "val").iterdir())[:2]]
    processor = load_pretrained(BlipImageProcessorPil.from_pretrained, version)
    pixels = processor([Image.open(path) for path in paths], return_tensors="pt").pixel_values
    prompt = captioner.tokenizer("a picture of", add_special_tokens=False).input_ids
    model = load_transformers(BlipForConditionalGeneration, version)
    expected = generate(model, pixels, prompt, captioner.blip.settings)
    assert captioner(paths, ["0", "1"]) == list(map(captioner.tokenizer.batch_decode, expected))


@pytest.mark.real_weights
def test_the_default_captioner_names_the_objects_in_real_images(prepare, real_data, tmp_path):
    expected_nouns = {"2007_000063": "dog", "2007_000392": "horse", "2007_000629": "train"}
    for image_id in expected_nouns:
        write(
            tmp_path / f"d/{image_id}.jpg",
            (real_data / f"voc/JPEGImages/{image_id}.jpg").read_bytes(),
        )
    prepare(tmp_path / "d", catalog=tmp_path / "c", split="voc-10-10")
    catalog = owod.open_catalog(tmp_path / "c")
    assert catalog.snapshot.models["captioner"].name == "Salesforce/blip-image-captioning-large"
    novel_nouns = rows(catalog.sql("SELECT image_id, noun FROM novel_nouns WHERE task = 1"))
    assert set(novel_nouns) >= set(expected_nouns.items())
