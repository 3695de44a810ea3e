"""`lite` regions: a class-blind detector on cached features, and a linear map to CLIP's space."""

from collections.abc import Iterator, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_catalog.cached_features import Features
from data_catalog.photos import Photo
from schemas.snapshot import FeatureLayout
from schemas.train_settings import ModelSettings
from trainer import boxes as box_maths
from trainer.hardware import choose_device
from trainer.model.detector import QueryDetector
from trainer.model.outliner import patch_centres
from trainer.model.patch_neck import PatchNeck
from trainer.regions.base import Regions

_MODEL = ModelSettings(queries=60, outlines=60)
# Cosines with a class's mean exemplar are near 0.6 for its own objects, and near 0 for others.
_SHIFT, _SCALE = -0.3, 10.0


class LiteRegions(nn.Module):
    centre: Tensor
    to_text: Tensor

    def __init__(self, layout: FeatureLayout, text_width: int) -> None:
        super().__init__()
        self.layout, neck = layout, PatchNeck(layout.width, layout.patch, _MODEL.width, 1)
        self.detector, self._whiten = QueryDetector(neck, 1, _MODEL), neck.outliner.whiten
        self.register_buffer("centre", torch.zeros(layout.width))
        self.register_buffer("to_text", torch.zeros(layout.width, text_width))

    @classmethod
    def restored(cls, layout: FeatureLayout, state: dict[str, Tensor], device: str) -> Self:
        model = cls(layout, state["to_text"].shape[1])
        model.load_state_dict(state)
        return model.to(choose_device(device)).eval()

    @torch.inference_mode()
    def regions(self, photos: Sequence[Photo], features: Features | None) -> Iterator[Regions]:
        for patches in self._each(features):
            yield Regions(*(part.cpu() for part in self(patches)))

    def forward(self, patches: Tensor) -> Regions:
        """Of one image's [1, H, W, C] features."""
        found = self.detector(patches, patches.new_full((1, 2), self.layout.size))
        head, queries, outlines = found.stages[-1], found.queries, found.cells.outlines
        # The head is taught that unlabelled objects are nothing, so outlines keep their boxes.
        own = queries.boxes.shape[1] - queries.promise.shape[1]
        boxes = torch.cat([head.boxes[0, :own], queries.boxes[0, own:]])
        learnt = (head.logits[0, :, 0].sigmoid() * queries.logits[0].sigmoid()).sqrt()
        fit = box_maths.iou(boxes[:, None], outlines.boxes[0]).square()
        outlined = (fit * outlines.objectness[0].sigmoid()).amax(1)
        boxes, ones = (boxes / self.layout.size).clamp(0, 1), torch.ones_like(learnt)
        parts = (_SHIFT * ones, _SCALE * ones, learnt, (learnt * outlined).sqrt())
        return Regions(boxes, self._embed(patches, boxes), *parts)

    @torch.inference_mode()
    def exemplars(
        self, photos: Sequence[Photo], features: Features | None, boxes: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        for patches, own in zip(self._each(features), boxes, strict=True):
            yield self._embed(patches, own.to(patches.device)).cpu()

    def pool(self, patches: Tensor, boxes: Tensor) -> Tensor:
        """[1, H, W, C] and [R, 4] fractions -> [R, C]: each box's patches, most from its centre."""
        grid = self.layout.grid
        spreads = ((boxes[:, 2:] - boxes[:, :2]) * grid / 4).clamp(min=0.4)
        offsets = patch_centres(grid**2, patches.device) - grid * box_maths.centres(boxes)[:, None]
        weights = (-(offsets / spreads[:, None]).square().sum(-1) / 2).softmax(1)
        return F.normalize(weights @ self._whiten(patches)[0])

    def _embed(self, patches: Tensor, boxes: Tensor) -> Tensor:
        """What all crops share is left out, or every cosine would be near 0.85."""
        return F.normalize((self.pool(patches, boxes) - self.centre) @ self.to_text)

    def _each(self, features: Features | None) -> Iterator[Tensor]:
        assert features is not None
        for image in range(len(features)):
            yield torch.from_numpy(features.take([image])).to(self.centre.device).float()
