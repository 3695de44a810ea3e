"""FQR-CNN's query generation network: an objectness, a box and a query for every cell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from schemas.train_settings import ModelSettings
from trainer import boxes as box_maths
from trainer.model.convolution import convolve
from trainer.model.pyramid import Level, OutlineProposals, Pyramid

PRIOR_LOGIT = -math.log(99)  # a probability of 0.01
_SHORTLIST = 12  # candidates that go to suppression, for each one wanted
_JUDGE_BIAS = 3  # the judge is taught with far more objects than there are


class Cells(NamedTuple):
    logits: Tensor  # [B, N] objectness
    boxes: Tensor  # [B, N, 4] input pixels
    centres: Tensor  # [N, 2] (x, y)
    stride: int  # of the finest level
    class_logits: Tensor | None  # [B, N, K + 1] the backbone's guess
    outlines: OutlineProposals | None


class Queries(NamedTuple):
    """By falling objectness, which RRM's pooling relies on; then the outlines, likewise."""

    features: Tensor  # [B, Q, D]
    boxes: Tensor  # [B, Q, 4], detached
    logits: Tensor  # [B, Q] objectness, detached
    class_prior: Tensor | None  # [B, Q, K] logits of objectness times the guess, detached
    promise: Tensor | None  # [B, R] of the last R queries, which are outlines


class QueryNetwork(nn.Module):
    def __init__(
        self, settings: ModelSettings, reaches: Sequence[float], content_width: int
    ) -> None:
        """`reaches`: for each level, how many strides its boxes extend at first."""
        super().__init__()
        self.settings, width = settings, settings.width
        self.tower = nn.Conv2d(width, width, 3, padding=1)
        self.objectness = nn.Linear(width, 1)
        self.distances = nn.Linear(width, 4)
        self.query = nn.Linear(width, width)
        if settings.outlines:
            self.outline_query = nn.Linear(content_width, width)
        self.level_scales = nn.Parameter(torch.tensor(reaches))
        for layer in (self.tower, self.objectness, self.distances):
            nn.init.normal_(layer.weight, std=0.01)
        nn.init.constant_(self.objectness.bias, PRIOR_LOGIT)
        # Start with boxes of some size: behind the ReLU an empty box gets no gradient.
        nn.init.ones_(self.distances.bias)

    def forward(self, pyramid: Pyramid, sizes: Tensor) -> tuple[Cells, Queries]:
        """`sizes`: [B, 2] width and height of each image before padding."""
        levels, guess, outlines = pyramid.proposing, pyramid.class_logits, pyramid.outlines
        maps = (convolve(level.features, self.tower) for level in levels)
        towers = [tower.permute(0, 2, 3, 1).flatten(1, 2) for tower in maps]
        hidden = F.relu(torch.cat(towers, dim=1))  # [B, N, D]
        grids = [_cell_centres(level) for level in levels]
        centres = torch.cat(grids)
        scales = zip(self.level_scales, levels, grids, strict=True)
        pixels = torch.cat(
            [(s * level.stride).expand(grid.shape[0], 1) for s, level, grid in scales]
        )
        with torch.autocast(hidden.device.type, enabled=False):
            precise = hidden.float()
            logits = self.objectness(precise).squeeze(-1)
            reach = F.relu(self.distances(precise) * pixels)
        boxes = torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=-1)
        cells = Cells(logits, boxes, centres, levels[0].stride, guess, outlines)

        clipped, rows = box_maths.clip(boxes.detach(), sizes), _rows(boxes)
        # Dense teaching makes neighbouring cells agree, so their repeats must give way.
        dense = self.settings.proposals == "dense"
        chosen = self._best(clipped, logits.detach(), self.settings.queries, suppress=dense)
        picked, objectness, promise = clipped[rows, chosen], logits.detach()[rows, chosen], None
        # Projecting after the selection gives the published result at Q/N of the cost.
        # Not `take_along_dim`, which ONNX export ties to the example's number of cells.
        features = self.query(hidden.gather(1, chosen[..., None].expand(-1, -1, hidden.shape[2])))
        if outlines is not None and self.settings.outlines:
            promise = outlines.promise()
            more = self._best(outlines.boxes, promise, self.settings.outlines, suppress=True)
            their_cells = more // (promise.shape[1] // len(centres))
            content = self.outline_query(10 * outlines.features[rows, their_cells])
            chosen, features = (
                torch.cat([chosen, their_cells], 1),
                torch.cat([features, content], 1),
            )
            picked = torch.cat([picked, outlines.boxes[rows, more]], 1)
            known = outlines.known.detach()[rows, more] - _JUDGE_BIAS
            objectness, promise = torch.cat([objectness, known], 1), promise[rows, more]
        prior = None
        if guess is not None:
            classes = guess.detach()[rows, chosen].softmax(-1)[..., :-1]
            prior = (objectness.sigmoid()[..., None] * classes).logit(1e-6)
        return cells, Queries(features, picked, objectness, prior, promise)

    def _best(self, boxes: Tensor, scores: Tensor, most: int, suppress: bool) -> Tensor:
        """[B, most] places. Empty boxes and suppressed ones come last."""
        scores = scores.masked_fill((boxes[..., 2:] <= boxes[..., :2]).any(-1), -1e4)
        wanted = most * (_SHORTLIST if suppress else 1)
        ranked, places = scores.topk(torch.sym_min(wanted, scores.shape[1]))
        if not suppress:
            return places
        kept = [
            torch.zeros_like(row).index_fill(0, nms(listed, row, self.settings.proposal_nms), 1)
            for row, listed in zip(ranked, boxes[_rows(boxes), places], strict=True)
        ]
        order = torch.arange(ranked.shape[1], device=ranked.device)
        preference = torch.stack(kept) * wanted - order
        return places.gather(1, preference.topk(torch.sym_min(most, ranked.shape[1])).indices)


def _rows(batch: Tensor) -> Tensor:
    return torch.arange(len(batch), device=batch.device)[:, None]


def _cell_centres(level: Level) -> Tensor:
    ys, xs = (
        (torch.arange(side, device=level.features.device) + 0.5) * level.stride
        for side in level.features.shape[-2:]
    )
    return torch.cartesian_prod(ys, xs).flip(-1)
