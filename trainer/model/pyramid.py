"""What a backbone hands to the rest of the detector."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class Level(NamedTuple):
    features: Tensor  # [B, D, H, W], channels last
    stride: int  # input pixels per cell


class OutlineProposals(NamedTuple):
    """Several boxes for each cell, in the order of the cells. The scores are [B, M] logits."""

    boxes: Tensor  # [B, M, 4] input pixels
    objectness: Tensor
    known: Tensor
    novel: Tensor  # follows `objectness` until grounded boxes teach it
    features: Tensor  # [B, N, C] what each cell shows

    def promise(self) -> Tensor:
        """The log of a score for being an object that no known class covers."""
        outlined = F.logsigmoid(self.objectness) / 2
        return (F.logsigmoid(self.novel - 1) + F.logsigmoid(-self.known) + outlined).detach()


class Pyramid(NamedTuple):
    proposing: list[Level]  # the query network reads these
    pooling: list[Level]  # regions are pooled from these; strides double from one to the next
    class_logits: Tensor | None = None  # [B, N, K + 1] over the proposing cells, if it can guess
    outlines: OutlineProposals | None = None
