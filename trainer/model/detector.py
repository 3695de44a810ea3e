"""The whole network: any backbone, the query network, and one or more dynamic stages."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from schemas.train_settings import ModelSettings
from trainer.model.dynamic_head import DynamicStage, StageOutput
from trainer.model.patch_neck import PatchNeck
from trainer.model.pyramid import Level
from trainer.model.query_network import Cells, Queries, QueryNetwork
from trainer.model.region_pool import pool_regions
from trainer.model.resnet_fpn import ResNetFpn


class Predictions(NamedTuple):
    cells: Cells
    queries: Queries
    stages: list[StageOutput]


class Candidates(NamedTuple):
    """What each query may be reported as. Boxes are in input pixels."""

    known_scores: Tensor  # [B, Q, K]
    known_boxes: Tensor  # [B, Q, 4]
    unknown_scores: Tensor  # [B, Q, 1]
    unknown_boxes: Tensor  # [B, Q, 4]
    features: Tensor  # [B, Q, D]


class QueryDetector(nn.Module):
    def __init__(
        self, backbone: PatchNeck | ResNetFpn, known_classes: int, settings: ModelSettings
    ) -> None:
        super().__init__()
        self.roi_size, self.width = settings.roi_size, settings.width
        self.backbone = backbone
        self.query_network = QueryNetwork(settings, backbone.reaches, backbone.content_width)
        self.stages = nn.ModuleList(
            DynamicStage(settings, known_classes + 1, last=number == settings.stages - 1)
            for number in range(settings.stages)
        )
        if isinstance(backbone, PatchNeck):  # the stages only correct its guess at the class
            for stage in self.stages:
                nn.init.zeros_(stage.get_parameter("classify.weight"))

    def forward(self, inputs: Tensor, sizes: Tensor) -> Predictions:
        """`inputs` are whatever the backbone takes; `sizes` is [B, 2] width and height."""
        pyramid = self.backbone(inputs)
        cells, queries = self.query_network(pyramid, sizes)
        features, boxes = queries.features, queries.boxes
        outputs = []
        for stage in self.stages:
            regions = self._pool(pyramid.pooling, boxes, queries)
            output = stage(features, regions, boxes, queries.class_prior)
            outputs.append(output)
            features, boxes = output.features, output.boxes.detach()
        return Predictions(cells, queries, outputs)

    def _pool(self, levels: list[Level], boxes: Tensor, queries: Queries) -> Tensor:
        if queries.promise is None:
            return pool_regions(levels, boxes, self.roi_size)
        # Outlines do not train the maps: learning that kites are objects spoils the aeroplanes.
        fixed = [level._replace(features=level.features.detach()) for level in levels]
        own, outlined = boxes.tensor_split([-queries.promise.shape[1]], dim=1)
        parts = (
            pool_regions(levels, own, self.roi_size),
            pool_regions(fixed, outlined, self.roi_size),
        )
        return torch.cat(parts, dim=1)

    def candidates(self, inputs: Tensor, sizes: Tensor) -> Candidates:
        predictions = self(inputs, sizes)
        last, queries = predictions.stages[-1], predictions.queries
        scores = last.logits.sigmoid()
        known, unknown, unknown_boxes = scores[..., :-1], scores[..., -1:], last.boxes
        if queries.class_prior is not None:
            # The head knows the class better, and the prior how well the box fits.
            known = (known * queries.class_prior.sigmoid()).sqrt()
        if queries.promise is not None:
            # Only outlines are reported as unknown. The head's box is no better than theirs, but
            # errs in other ways.
            promise = F.pad(queries.promise.exp(), (self.query_network.settings.queries, 0))
            promise = promise[:, -unknown.shape[1] :, None]
            known, unknown = known * (1 - unknown).square(), (unknown * promise).sqrt()
            unknown_boxes = (queries.boxes + last.boxes) / 2
        return Candidates(known, last.boxes, unknown, unknown_boxes, last.features)
