"""Every GPU code path, checked against its peer and timed, with no network and no dataset.

Photos are generated and weights are random, so it says nothing about accuracy.
"""

import copy
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model, OwlViTConfig, OwlViTForObjectDetection

from benchmarks import synthetic
from benchmarks.generate_peer import build_random_blip, generate
from benchmarks.timing import Report, Timing, require, timed, warm
from pipelines.captioning.blip import Blip
from pipelines.captioning.vision import merge_tokens
from pipelines.text_encoder import TextEncoder
from schemas.caption_settings import DEFAULT_MERGE_RATIO, CaptionSettings
from schemas.snapshot import FeatureLayout, ModelVersion
from trainer.batches import Batches
from trainer.feeds import FeatureFeed, PhotoFeed
from trainer.hardware import fastest_precision
from trainer.inference import load_runner
from trainer.loop import fit
from trainer.patch_encoder import PatchEncoder
from trainer.ranks import Ranks
from trainer.regions.lite import LiteRegions
from trainer.regions.lite_fit import fit_map, train_boxes
from trainer.regions.owlvit import OwlVit
from trainer.run_folder import RunFolder


def run(_: Path | None) -> Report:
    require(torch.cuda.is_available(), "torch sees no GPU")
    return check("cuda", images=256)


def check(device: str, images: int, blip: Any = None, size: int = 448) -> Report:
    """The tests call this on the CPU with small sizes, which keeps it in working order."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        embed = _embed(folder / "clip", device, prompts=16 * images)
        paths = synthetic.photos(folder / "photos", images)
        layout, patches, photos_per_second = _features(folder / "dino", device, paths, size)
        features = synthetic.HeldFeatures(layout, patches)
        training = _train(folder / "runs", device, features, paths)
        training |= _regions(folder / "owlvit", device, features, paths)
    seconds = {"embed": embed, **_captions(blip or build_random_blip(), device, images)}
    facts = {"features_per_second": photos_per_second, **training}
    if device == "cuda":
        facts |= {
            "gpu": torch.cuda.get_device_name(),
            "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
        }
    return Report(seconds, facts)


def _embed(folder: Path, device: str, prompts: int) -> Timing:
    sizes = open_clip.get_model_config("ViT-B-32-quickgelu")
    sizes["vision_cfg"] |= {"layers": 1}
    folder.mkdir()
    save_file(open_clip.CLIP(**sizes).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": sizes}))
    encoder = TextEncoder(ModelVersion(name=str(folder), revision=""), device)
    words = [
        word[:-4] for word in encoder.tokenizer.encoder if word.endswith("</w>") and word.isascii()
    ]
    texts = [f"a photo of a {word}." for word in words[1000 : 1000 + prompts]]

    @torch.inference_mode()
    def stock() -> np.ndarray:
        batches = encoder.tokenizer(texts).to(device).split(512)
        return (
            torch.cat([encoder.model.encode_text(b, normalize=True) for b in batches]).cpu().numpy()
        )

    (peer, expected), (ours, vectors) = warm(stock), warm(lambda: encoder(texts))
    require((expected * vectors).sum(1).min() >= 0.99999, "the embeddings differ")
    return Timing(peer, ours)


def _features(
    folder: Path, device: str, paths: list[str], size: int
) -> tuple[FeatureLayout, np.ndarray, float]:
    Dinov2Model(
        Dinov2Config(hidden_size=384, num_attention_heads=6, patch_size=14)
    ).save_pretrained(folder)
    layout = FeatureLayout(
        model=ModelVersion(name=str(folder), revision=""), size=size, patch=14, width=384
    )
    encoder = PatchEncoder(layout, device, "auto")
    seconds, patches = warm(lambda: encoder(paths))
    pair = (
        torch.from_numpy(p).float()
        for p in (patches[:1], PatchEncoder(layout, "cpu", "fp32")(paths[:1]))
    )
    require(torch.cosine_similarity(*pair, dim=-1).min() > 0.99, "the features differ from fp32's")
    return layout, patches, len(paths) / seconds


def _train(
    folder: Path, device: str, features: synthetic.HeldFeatures, paths: list[str]
) -> dict[str, float]:
    """Each kind of detector is trained and then run. Only `lite` is timed."""
    small = {"short_sides": [96], "test_side": 96}
    paper = {"photos": small, "unknowns": {"start": 0}, "schedule": {"epochs": 0.1, "batch": 2}}
    cases: dict[str, dict[str, Any]] = {
        "lite": {"features": features.layout, "method": "tgood", "schedule": {"epochs": 6}},
        "lite_grounded": {"features": features.layout, "schedule": {"epochs": 1}},
        "paper": paper | {"method": "tgood"},
        "paper_grounded": paper,
        "faster_rcnn": paper | {"method": "tgood", "model": {"architecture": "faster-rcnn"}},
    }
    facts, sizes = {}, np.tile(synthetic.PHOTO_SIZE, (len(paths), 1))
    for case, given in cases.items():
        run, record = RunFolder(folder / case), synthetic.record(folder, **given)
        settings = record.settings
        feed = (
            FeatureFeed(features) if record.features else PhotoFeed(paths, sizes, settings.photos)
        )
        view = synthetic.view(len(paths), grounded=settings.method == "grounded")
        batches = Batches(view, feed, settings, settings.schedule.epochs)
        run.claim(record)
        seconds, weights = timed(partial(fit, run, [batches], Ranks(device)))
        facts[f"{case}_final_loss"] = json.loads(run.log_file.read_text().splitlines()[-1])["loss"]
        if case == "lite":
            facts["lite_images_per_second"] = batches.steps * batches.size / seconds
        found = [
            d.found for _, d in load_runner(run, weights, device).on_photos(paths[:2], sizes[:2])
        ]
        require(all(len(f.scores) and f.boxes.isfinite().all() for f in found), f"{case} is broken")
    return facts


def _regions(
    folder: Path, device: str, features: synthetic.HeldFeatures, paths: list[str]
) -> dict[str, float]:
    """Both of PASS's backends. OWL-ViT is B/16 on a GPU, and is checked against the CPU."""
    lite = LiteRegions(features.layout, 512)
    train_boxes(lite.detector, synthetic.view(len(paths)).boxes, features, 3, device)
    fit_map(lite.to(device).eval(), features, 64, lambda _, boxes: torch.randn(len(boxes), 512))
    require(next(lite.regions([], features)).embeddings.isfinite().all(), "lite regions are broken")

    small = {"num_hidden_layers": 1}
    vision = {"patch_size": 16} | ({} if device == "cuda" else small | {"image_size": 64})
    model = OwlViTForObjectDetection(OwlViTConfig(text_config=small, vision_config=vision))
    model.save_pretrained(folder)
    version = ModelVersion(name=str(folder), revision="")
    backend = OwlVit(version, device)
    seconds, found = warm(lambda: list(backend.regions(paths[:64], None)))
    [exact] = OwlVit(version, "cpu", "fp32").regions(paths[:1], None)
    require(
        (found[0].embeddings * exact.embeddings).sum(1).min() > 0.99, "OWL-ViT's regions differ"
    )
    return {"owlvit_per_second": len(found) / seconds}


def _captions(model: Any, device: str, images: int) -> dict[str, Timing]:
    side = model.config.vision_config.image_size
    pixels, keys = torch.randn(images, 3, side, side, device=device), ["0"] * images
    prompt, greedy = [7, 8, 9], CaptionSettings(search="greedy", min_tokens=12, max_tokens=12)
    for settings in (greedy, CaptionSettings(search="beam")):
        exact = Blip(copy.deepcopy(model), prompt, settings, "fp32", device)(pixels[:4], keys[:4])
        require(
            exact == generate(model.to(device), pixels[:4], prompt, settings),
            "fp32 captions differ",
        )
    _check_token_merging(device)

    precision = fastest_precision(device) if device == "cuda" else "bf16"
    merged = greedy.model_copy(update={"merge_ratio": DEFAULT_MERGE_RATIO})
    cases = {
        "captions": merged,
        "captions_unmerged": greedy,
        "five_captions": merged.model_copy(update={"search": "sample", "per_image": 5}),
    }
    if device == "cuda":
        cases["captions_compiled"] = merged.model_copy(update={"compile": True})
    timings = {}
    for case, settings in cases.items():
        blip = Blip(copy.deepcopy(model), prompt, settings, precision, device)
        peer = min(warm(_in_batches(blip, pixels, prompt, size))[0] for size in (64, 256))
        timings[case] = Timing(peer, warm(lambda blip=blip: blip(pixels, keys))[0])
    return timings


def _check_token_merging(device: str) -> None:
    states, sizes = torch.randn(2, 101, 16), torch.randint(1, 5, (2, 101)).float()
    merged_states, _ = merge_tokens(states.to(device), sizes.to(device), 20)
    expected, _ = merge_tokens(states, sizes, 20)
    require(torch.allclose(merged_states.cpu(), expected, atol=1e-4), "merged tokens differ")


def _in_batches(
    blip: Blip, pixels: torch.Tensor, prompt: list[int], size: int
) -> Callable[[], list]:
    return lambda: [
        generate(blip.model, part, prompt, blip.settings) for part in pixels.split(size)
    ]
