"""Captioning photos with BLIP."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipelines.captioning.int8 import quantise
from pipelines.captioning.network import Decoding
from pipelines.captioning.packed_linear import pack_linear_layers
from pipelines.captioning.search import Captions, Search
from pipelines.captioning.vision import ImageTokens, encode_images
from schemas.caption_settings import CaptionSettings
from schemas.snapshot import ModelVersion
from trainer.hardware import Batcher, choose_device
from trainer.pixels import normalise, read_squares
from trainer.pretrained import load_pretrained, load_tokenizer, load_transformers

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_READ_AS_MATRICES = ("crossattention.self.key", "crossattention.self.value")
# The vision tower gains nothing from a batch on a CPU; the decoder gains everywhere.
_VISION_BATCH = {"cpu": 1, "cuda": 128}
_DECODER_BATCH = {"cpu": 64, "cuda": 512}


class Blip:
    """The tuned network and search, from pixels to tokens."""

    def __init__(
        self, model: Any, prompt: list[int], settings: CaptionSettings, precision: str, device: str
    ) -> None:
        """Takes over `model`, a `BlipForConditionalGeneration`. `prompt` has no special token."""
        self.settings, text = settings, model.config.text_config
        if len(prompt) + settings.max_tokens >= text.max_position_embeddings:
            raise ValueError(
                f"it reads at most {text.max_position_embeddings} tokens, prompt included"
            )
        self.device = choose_device("cpu" if precision == "int8" else device)
        self.model = model.to(self.device, _DTYPES.get(precision, torch.float32)).eval()
        self.dtype = self.model.dtype
        if precision == "int8":
            quantise(self.model, leave=_READ_AS_MATRICES)
        elif (self.device.type, self.dtype) == ("cpu", torch.float32) and not (
            settings.merge_ratio or settings.compile
        ):
            vision = self.model.vision_model
            pack_linear_layers(vision, row_count=vision.embeddings.num_positions)
        self.search = Search([text.bos_token_id, *prompt], text.sep_token_id, settings, self.device)
        self.encode = partial(
            encode_images, self.model.vision_model, merge_ratio=settings.merge_ratio or 0
        )
        if settings.compile:
            self.encode = torch.compile(self.encode)  # type: ignore[assignment]

    @torch.inference_mode()
    def __call__(self, pixels: Tensor, keys: Sequence[str]) -> Captions:
        """`pixels` [I, 3, S, S]. Each image's hexadecimal key seeds its sampling."""
        shape = self.settings.caption_count, self.settings.max_tokens
        draws = [
            np.random.default_rng([self.settings.seed, int(key, 16)]).random(shape) for key in keys
        ]
        # Copied first, since a copy waits for all the work that is queued on the device.
        placed = torch.from_numpy(np.stack(draws)).to(self.device)
        chunks = pixels.split(_VISION_BATCH[self.device.type])
        encoded = [self.encode(chunk.to(self.device, self.dtype)) for chunk in chunks]
        log_sizes = [part.log_sizes for part in encoded if part.log_sizes is not None]
        image_tokens = ImageTokens(
            torch.cat([part.states for part in encoded]),
            torch.cat(log_sizes) if log_sizes else None,
        )
        return self.search(Decoding(self.model.text_decoder, image_tokens), placed)


class Captioner:
    """From photos on disk to text."""

    def __init__(self, version: ModelVersion, settings: CaptionSettings, device: str) -> None:
        from transformers import BlipForConditionalGeneration, BlipImageProcessor

        model = load_transformers(BlipForConditionalGeneration, version)
        self.tokenizer = load_tokenizer(version)
        self.images = load_pretrained(BlipImageProcessor.from_pretrained, version)
        if len(self.tokenizer) < 0.9 * model.config.text_config.vocab_size:
            raise ValueError("its tokenizer belongs to another model")
        self.size = model.config.vision_config.image_size
        prompt = self.tokenizer(settings.prompt, add_special_tokens=False).input_ids
        self.blip = Blip(model, prompt, settings, version.precision or "fp32", device)
        self.batcher = Batcher(settings.batch or _DECODER_BATCH[self.blip.device.type])

    def __call__(self, paths: Sequence[str], keys: Sequence[str]) -> list[list[str]]:
        """Each photo's captions, without the prompt."""
        return self.batcher.run(
            self._caption, zip(read_squares(paths, self.size), keys, strict=True)
        )

    def _caption(self, batch: list[tuple[np.ndarray, str]]) -> list[list[str]]:
        squares, keys = zip(*batch, strict=True)
        pixels = normalise(squares, self.images.image_mean, self.images.image_std, self.blip.device)
        return [
            [self.tokenizer.decode(tokens, skip_special_tokens=True) for tokens in captions]
            for captions in self.blip(pixels, keys)
        ]
