"""`owlvit` regions: a frozen OWL-ViT's box and class embedding for every patch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.ops import box_convert

from data_catalog.cached_features import Features
from data_catalog.photos import Photo
from schemas.snapshot import ModelVersion
from trainer import boxes as box_maths
from trainer.feeds import read_ahead
from trainer.hardware import autocast, choose_device
from trainer.pixels import normalise, reopen
from trainer.pretrained import load_transformers, loading
from trainer.regions.base import Regions

_NEARLY_BEST = 0.8  # of the best overlap with an exemplar


class OwlVit:
    def __init__(self, version: ModelVersion, device: str, precision: str = "auto") -> None:
        from transformers import OwlViTForObjectDetection
        from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

        self.device, self.precision = choose_device(device), precision
        with loading("OWL-ViT", version.name):
            self.model = load_transformers(OwlViTForObjectDetection, version).to(self.device)
        self.size = self.model.config.vision_config.image_size
        self._colours = (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)

    def regions(self, photos: Sequence[Photo], features: Features | None) -> Iterator[Regions]:
        for regions in self._raw(photos):
            yield regions._replace(embeddings=F.normalize(regions.embeddings))

    def exemplars(
        self, photos: Sequence[Photo], features: Features | None, boxes: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        """Of the predictions that fit an exemplar, the one least like the image's mean."""
        for regions, own in zip(self._raw(photos), boxes, strict=True):
            overlap = box_maths.iou(own[:, None], regions.boxes)
            apart = box_maths.generalised_iou(own[:, None], regions.boxes)
            overlap = torch.where(overlap.amax(1, keepdim=True) > 0, overlap, apart)
            best = overlap.amax(1, keepdim=True)
            fitting = overlap >= best - (1 - _NEARLY_BEST) * best.abs()
            usual = regions.embeddings @ regions.embeddings.mean(0)
            yield F.normalize(regions.embeddings[torch.where(fitting, usual, torch.inf).argmin(1)])

    @torch.inference_mode()
    def _raw(self, photos: Sequence[Photo]) -> Iterator[Regions]:
        """With embeddings not yet at unit length."""
        model, head = self.model, self.model.class_head
        for square, filled in read_ahead(self._square, photos):
            with autocast(self.device, self.precision):
                grid, _ = model.image_embedder(normalise([square], *self._colours, self.device))
            grid = grid.float()
            patches = grid.flatten(1, 2)
            boxes = box_convert(model.box_predictor(patches, grid)[0], "cxcywh", "xyxy")
            shift, scale = head.logit_shift(patches)[0, :, 0], head.logit_scale(patches)[0, :, 0]
            ones = torch.ones_like(shift)
            parts = (head.dense0(patches)[0], shift, F.elu(scale) + 1, ones, ones)
            yield Regions(boxes.cpu() / filled.repeat(2), *(part.cpu() for part in parts))

    def _square(self, source: Photo) -> tuple[np.ndarray, Tensor]:
        """Padded right and below, as FOMO does it, with the share of each side that is photo."""
        photo = reopen(source, 2 * self.size)
        width, height = (max(1, round(side * self.size / max(photo.size))) for side in photo.size)
        square = Image.new("RGB", (self.size, self.size), (128, 128, 128))
        square.paste(photo.resize((width, height), Image.Resampling.BICUBIC))
        return np.asarray(square), torch.tensor([width, height]) / self.size
