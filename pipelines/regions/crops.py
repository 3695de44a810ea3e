"""CLIP's embeddings of regions cut from a photo, which the `lite` regions learn to predict."""

import numpy as np
import open_clip
import torch
from PIL import Image
from torch import Tensor

from pipelines.text_encoder import TextEncoder
from schemas.snapshot import ModelVersion
from trainer.pixels import normalise, reopen

_REACH = 0.55  # of the box's longer side, from its centre: a square with a little context


class CropEncoder:
    def __init__(self, version: ModelVersion, device: str) -> None:
        encoder = TextEncoder(version, device, keep_vision=True)
        self.model, self.device = encoder.model, encoder.device
        self.width = encoder([""]).shape[1]
        self.input = open_clip.get_model_preprocess_cfg(self.model)

    @torch.no_grad()
    def __call__(self, path: str, boxes: Tensor) -> Tensor:
        """[R, 4] fractions -> [R, T] unit vectors."""
        photo, size, squares = reopen(path), int(np.max(self.input["size"])), []
        for x1, y1, x2, y2 in boxes.numpy() * np.tile(photo.size, 2):
            x, y, reach = (x1 + x2) / 2, (y1 + y2) / 2, max(x2 - x1, y2 - y1, 2) * _REACH
            window = np.clip(
                [x - reach, y - reach, x + reach, y + reach], 0, np.tile(photo.size, 2)
            )
            squares.append(
                np.asarray(photo.resize((size, size), Image.Resampling.BICUBIC, tuple(window)))
            )
        pixels = normalise(squares, self.input["mean"], self.input["std"], self.device)
        return self.model.encode_image(pixels, normalize=True)
