"""Tagging photos with CLIP against everyday objects. No class list is consulted.

tag_words.txt holds the WordNet 3.0 objects that are one CLIP token or occur in WordNet's tagged
corpus. It is independent of the noun lexicon, so a change there retags no image.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import open_clip
import torch

from pipelines.text_encoder import TextEncoder
from pipelines.texts import NAME_TEMPLATE
from schemas.snapshot import ModelVersion
from trainer.hardware import Batcher
from trainer.pixels import normalise, read_squares

_VIEW_SHARE = 0.6  # of the photo's side, for the four corner views
_BATCH = {"cpu": 4, "cuda": 64}
_TAG_WORDS_FILE = Path(__file__).with_name("tag_words.txt")


class ClipTagger:
    def __init__(self, version: ModelVersion, tags: int, device: str) -> None:
        self.encoder, self.tags = TextEncoder(version, device, keep_vision=True), tags
        self.words = _TAG_WORDS_FILE.read_text().splitlines()
        vectors = self.encoder([NAME_TEMPLATE.format(word) for word in self.words])
        self.vectors = torch.from_numpy(vectors).to(self.encoder.device)
        self.input = open_clip.get_model_preprocess_cfg(self.encoder.model)
        self.size = int(np.max(self.input["size"]))
        self.batcher = Batcher(_BATCH[self.encoder.device.type])

    def __call__(self, paths: Sequence[str], keys: Sequence[str]) -> list[list[str]]:
        """One caption per photo, such as "a horse, a saddle, a fence"."""
        return self.batcher.run(self._tag, read_squares(paths, round(self.size / _VIEW_SHARE)))

    @torch.inference_mode()
    def _tag(self, squares: list[np.ndarray]) -> list[list[str]]:
        model, size = self.encoder.model, self.size
        pixels = normalise(squares, self.input["mean"], self.input["std"], self.encoder.device)
        whole = torch.nn.functional.interpolate(pixels, size, mode="bicubic", antialias=True)
        # The whole photo shows its subject; the corners show what else is there.
        ends = (slice(size), slice(-size, None))
        views = torch.cat(
            [whole, *(pixels[..., rows, columns] for rows in ends for columns in ends)]
        )
        logits = (
            model.encode_image(views, normalize=True) @ self.vectors.T * model.logit_scale.exp()
        )
        chances = logits.softmax(-1).view(5, len(squares), -1)
        best = (chances[0] + chances[1:].mean(0)).topk(self.tags).indices.tolist()
        return [[", ".join(_with_article(self.words[index]) for index in row)] for row in best]


def _with_article(word: str) -> str:
    return f"{'an' if word[0] in 'aeiou' else 'a'} {word}"
