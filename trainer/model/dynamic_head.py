"""One stage of FQR-CNN's head: queries read their regions, then give a class and a box."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from schemas.train_settings import ModelSettings
from trainer.boxes import apply_deltas
from trainer.model.query_network import PRIOR_LOGIT
from trainer.model.rrm import RegionRefinement


class StageOutput(NamedTuple):
    logits: Tensor  # [B, Q, K + 1] sigmoid logits; the last is "unknown"
    boxes: Tensor  # [B, Q, 4] input pixels
    features: Tensor  # [B, Q, D]


class DynamicStage(nn.Module):
    def __init__(self, settings: ModelSettings, outputs: int, last: bool) -> None:
        super().__init__()
        width = settings.width
        self.refine = RegionRefinement(width) if settings.rrm else nn.Identity()
        self.attend = SelfAttention(width, settings.heads)
        self.interact = DynamicConvolution(width, settings.dynamic_width, settings.roi_size)
        self.attend_again = SelfAttention(width, settings.heads) if last else nn.Identity()
        self.feedforward = nn.Sequential(
            nn.Linear(width, settings.feedforward),
            nn.ReLU(inplace=True),
            nn.Linear(settings.feedforward, width),
        )
        self.feedforward_norm = nn.LayerNorm(width)
        self.class_tower = _tower(width, layers=1)
        self.box_tower = _tower(width, layers=3)
        self.classify = nn.Linear(width, outputs)
        self.regress = nn.Linear(width, 4)
        for name, parameter in self.named_parameters():
            if parameter.dim() > 1 and not name.startswith("refine"):
                nn.init.xavier_uniform_(parameter)
        nn.init.constant_(self.classify.bias, PRIOR_LOGIT)
        # Start from the proposals as they are, so that early matches are not noise.
        nn.init.zeros_(self.regress.weight)
        nn.init.zeros_(self.regress.bias)

    def forward(
        self, queries: Tensor, regions: Tensor, boxes: Tensor, prior: Tensor | None
    ) -> StageOutput:
        """`queries` [B, Q, D], with `regions` [B, Q, S, S, D] pooled from `boxes` [B, Q, 4].

        Given `prior`, [B, Q, K] logits of the known classes, the stage learns a correction to it.
        """
        queries = self.attend(queries)
        queries = self.attend_again(self.interact(queries, self.refine(regions)))
        queries = self.feedforward_norm(queries + self.feedforward(queries))
        logits = self.classify(self.class_tower(queries)).float()
        if prior is not None:
            logits = logits + F.pad(prior - PRIOR_LOGIT, (0, 1))
        deltas = self.regress(self.box_tower(queries))
        return StageOutput(logits, apply_deltas(boxes, deltas.float()), queries)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.norm = nn.LayerNorm(width)

    def forward(self, queries: Tensor) -> Tensor:
        attended, _ = self.attention(queries, queries, queries, need_weights=False)
        return self.norm(queries + attended)


class DynamicConvolution(nn.Module):
    """Each query writes the two 1x1 convolutions that are run over its own region."""

    def __init__(self, width: int, inner: int, side: int) -> None:
        super().__init__()
        self.down_kernel = nn.Linear(width, width * inner)
        self.up_kernel = nn.Linear(width, inner * width)
        self.down_norm = nn.LayerNorm(inner)
        self.up_norm = nn.LayerNorm(width)
        self.summarise = nn.Sequential(
            nn.Linear(side * side * width, width), nn.LayerNorm(width), nn.ReLU(inplace=True)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, queries: Tensor, regions: Tensor) -> Tensor:
        width = queries.shape[-1]
        down = self.down_kernel(queries).unflatten(-1, (width, -1))
        up = self.up_kernel(queries).unflatten(-1, (-1, width))
        cells = F.relu(self.down_norm(regions.flatten(2, 3) @ down))
        cells = torch.relu_(self.up_norm(cells @ up))
        return self.norm(queries + self.summarise(cells.flatten(2)))


def _tower(width: int, layers: int) -> nn.Sequential:
    tower = nn.Sequential()
    for _ in range(layers):
        tower.extend([nn.Linear(width, width, bias=False), nn.LayerNorm(width), nn.ReLU(True)])
    return tower
