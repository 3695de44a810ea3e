"""The default BLIP, with its published weights, against `generate`: from image files to text."""

from itertools import batched
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import BlipForConditionalGeneration, BlipImageProcessorPil

from benchmarks.generate_peer import generate
from benchmarks.timing import Report, Timing, require, timed
from pipelines.captioning.blip import Captioner
from pipelines.captioning.int8 import quantise
from schemas.caption_settings import DEFAULT_CAPTIONER, DEFAULT_MERGE_RATIO, CaptionSettings
from schemas.snapshot import ModelVersion
from trainer.hardware import fastest_precision
from trainer.pretrained import hub_version, load_pretrained, load_tokenizer, load_transformers

_IMAGE_COUNT, _PEER_BATCH_SIZES = 16, (1, 4, 16)
_GREEDY, _FIVE_SAMPLES = CaptionSettings(search="greedy"), CaptionSettings(per_image=5)

type TimedCaptions = tuple[float, list[list[str]]]  # seconds per image, and each image's captions


def run(dataset: Path) -> Report:
    paths = [str(path) for path in sorted(dataset.rglob("*.jpg"))[:_IMAGE_COUNT]]
    version, precision = hub_version(DEFAULT_CAPTIONER), fastest_precision("cpu")
    model = load_transformers(BlipForConditionalGeneration, version)

    def time_peer(settings: CaptionSettings, batch_size: int) -> TimedCaptions:
        return _time_generate(model, version, paths, settings, batch_size)

    def time_ours(settings: CaptionSettings, precision: str, merge_ratio: float) -> TimedCaptions:
        captioner = Captioner(
            version.model_copy(update={"precision": precision}),
            settings.model_copy(update={"merge_ratio": merge_ratio}),
            "cpu",
        )
        keys = [f"{index:x}" for index in range(len(paths))]
        captioner(paths[:1], keys[:1])  # warm-up
        seconds, captions = timed(lambda: captioner(paths, keys))
        return seconds / len(paths), captions

    _time_generate(model, version, paths[:1], _GREEDY, 1)  # warm-up
    peer_results = {size: time_peer(_GREEDY, size) for size in _PEER_BATCH_SIZES}
    best_batch_size = min(peer_results, key=lambda size: peer_results[size][0])
    peer_seconds, expected = peer_results[best_batch_size]
    exact_seconds, exact_captions = time_ours(_GREEDY, "fp32", 0)
    require(exact_captions == expected, "the fp32 captions differ from generate's")
    fast_seconds, fast_captions = time_ours(_GREEDY, precision, DEFAULT_MERGE_RATIO)
    unmerged_seconds, unmerged_captions = time_ours(_GREEDY, precision, 0)
    five_captions = Timing(
        time_peer(_FIVE_SAMPLES, best_batch_size)[0],
        time_ours(_FIVE_SAMPLES, precision, DEFAULT_MERGE_RATIO)[0],
    )
    if precision == "int8":
        quantise(model)
    elif precision == "bf16":
        model.to(torch.bfloat16)
    return Report(
        {
            "exact": Timing(peer_seconds, exact_seconds),
            "fast": Timing(peer_seconds, fast_seconds),
            "fast_unmerged": Timing(peer_seconds, unmerged_seconds),
            "equal_precision": Timing(time_peer(_GREEDY, best_batch_size)[0], unmerged_seconds),
            "five_captions": five_captions,
        },
        {
            "unit": "seconds per image",
            "model": version.describe(),
            "fast_precision": precision,
            "fast_merge_ratio": DEFAULT_MERGE_RATIO,
            "fast_word_overlap": _measure_word_overlap(fast_captions, expected),
            "fast_unmerged_word_overlap": _measure_word_overlap(unmerged_captions, expected),
            "peer_seconds_by_batch": {size: round(r[0], 3) for size, r in peer_results.items()},
        },
    )


def _time_generate(
    model: Any, version: ModelVersion, paths: list[str], settings: CaptionSettings, batch_size: int
) -> TimedCaptions:
    tokenizer = load_tokenizer(version)
    processor = load_pretrained(BlipImageProcessorPil.from_pretrained, version)
    prompt = tokenizer(settings.prompt, add_special_tokens=False).input_ids

    def caption_batch(batch: tuple[str, ...]) -> list[list[str]]:
        pixels = processor([Image.open(path) for path in batch], return_tensors="pt").pixel_values
        return [tokenizer.batch_decode(rows) for rows in generate(model, pixels, prompt, settings)]

    seconds, captions = timed(
        lambda: [row for batch in batched(paths, batch_size) for row in caption_batch(batch)]
    )
    return seconds / len(paths), captions


def _measure_word_overlap(captions: list[list[str]], expected: list[list[str]]) -> float:
    """The mean Jaccard index of the word sets of each image's first caption."""
    pairs = [
        (set(a[0].split()), set(b[0].split())) for a, b in zip(captions, expected, strict=True)
    ]
    return round(sum(len(a & b) / len(a | b) for a, b in pairs) / len(pairs), 3)
