"""The frozen DINOv2 that makes the `lite` preset's features."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from data_catalog.photos import Photo
from schemas.snapshot import FeatureLayout
from trainer.hardware import Batcher, autocast, choose_device
from trainer.pixels import IMAGENET_MEAN, IMAGENET_STD, normalise, read_squares
from trainer.pretrained import load_transformers, loading

_BATCH = {"cpu": 2, "cuda": 64}  # on a CPU, larger batches only fall out of the cache


class PatchEncoder:
    def __init__(self, layout: FeatureLayout, device: str, precision: str) -> None:
        from transformers import Dinov2Model

        self.layout, self.device, self.precision = layout, choose_device(device), precision
        with loading("backbone", layout.model.name):
            self.model = load_transformers(Dinov2Model, layout.model).to(self.device)
        self.batcher = Batcher(_BATCH[self.device.type])

    def __call__(self, paths: Sequence[Photo]) -> np.ndarray:
        """[len(paths), grid, grid, width] float16. Photos are squashed, so none needs padding."""
        return np.stack(self.batcher.run(self._encode, read_squares(paths, self.layout.size)))

    @torch.inference_mode()
    def _encode(self, squares: list[np.ndarray]) -> list[np.ndarray]:
        with autocast(self.device, self.precision):
            patches = self.patches(normalise(squares, IMAGENET_MEAN, IMAGENET_STD, self.device))
        return list(patches.half().cpu().numpy())

    def patches(self, pixels: torch.Tensor) -> torch.Tensor:
        grid = self.layout.grid
        return self.model(pixels).last_hidden_state[:, 1:].unflatten(1, (grid, grid))


class FreshFeatures:
    """The features of photos that are in no catalog, computed when they are asked for."""

    def __init__(self, encoder: PatchEncoder, photos: Sequence[Photo]) -> None:
        self.encoder, self.photos, self.layout = encoder, photos, encoder.layout

    def __len__(self) -> int:
        return len(self.photos)

    def take(self, images: Iterable[int]) -> np.ndarray:
        return self.encoder([self.photos[image] for image in images])
