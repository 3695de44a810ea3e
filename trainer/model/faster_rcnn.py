"""torchvision's Faster R-CNN with one more class, to which SRS attaches as it does to ORE."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.image_list import ImageList

from trainer.model.detector import Candidates


class TwoStageDetector(nn.Module):
    """Output 0 is the background, then come the known classes, and the last is "unknown"."""

    width = 1024

    def __init__(self, known_classes: int) -> None:
        super().__init__()
        backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
        whole = FasterRCNN(backbone, known_classes + 2)
        self.backbone, self.rpn, self.heads = backbone, whole.rpn, whole.roi_heads

    def propose(
        self, pixels: Tensor, sizes: Tensor, objects: list[Tensor] | None = None
    ) -> tuple[dict[str, Tensor], list[Tensor], dict[str, Tensor]]:
        """Feature maps, each image's proposals by falling objectness, and their losses."""
        maps = self.backbone(pixels)
        images = ImageList(pixels, [(height, width) for width, height in sizes.long().tolist()])
        # Anchors take their precision from the maps, and must not be rounded to bf16.
        precise = {name: level.float() for name, level in maps.items()}
        with torch.autocast(pixels.device.type, enabled=False):
            targets = [{"boxes": boxes} for boxes in objects] if objects else None
            proposals, losses = self.rpn(images, precise, targets)
        return precise, proposals, losses

    def describe(
        self, maps: dict[str, Tensor], boxes: list[Tensor], pixels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Features, class logits and box deltas of all images' `boxes`, one after another."""
        shapes = [tuple(pixels.shape[-2:])] * len(boxes)
        features = self.heads.box_head(self.heads.box_roi_pool(maps, boxes, shapes))
        logits, deltas = self.heads.box_predictor(features)
        return features, logits.float(), deltas.float()

    def candidates(self, inputs: Tensor, sizes: Tensor) -> Candidates:
        maps, proposals, _ = self.propose(inputs, sizes)
        features, logits, deltas = self.describe(maps, proposals, inputs)
        scores = F.softmax(logits, dim=-1)[:, 1:]
        by_class = self.heads.box_coder.decode(deltas, proposals)[:, 1:-1]
        boxes = by_class.take_along_dim(scores[:, :-1].argmax(1)[:, None, None], dim=1)[:, 0]
        # An unknown has no box to learn, so it keeps its proposal's.
        parts = (scores[:, :-1], boxes, scores[:, -1:], torch.cat(proposals), features)
        return Candidates(*(per_image(part, proposals) for part in parts))


def per_image(rows: Tensor, boxes: list[Tensor], fill: int = 0) -> Tensor:
    """One row for each of all `boxes` -> [B, longest, ...]."""
    return pad_sequence(list(rows.split([len(b) for b in boxes])), True, fill)
