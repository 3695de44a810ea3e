"""RRM, TGOOD's RoI refinement module (equation 6): attention among one image's regions."""

import torch.nn.functional as F
from torch import Tensor, nn


class RegionRefinement(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        # Not in the paper: a zero output layer lets training start from the plain detector.
        self.output = nn.Linear(width, width, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, regions: Tensor) -> Tensor:
        """[B, Q, S, S, D] -> the same shape."""
        images, queries, side, _, width = regions.shape
        maps = regions.flatten(0, 1).permute(0, 3, 1, 2)  # [B * Q, D, S, S], channels last
        peaks, means = (  # each region's quarters
            pool(maps, side - side // 2, side // 2).permute(0, 2, 3, 1).reshape(images, queries, -1)
            for pool in (F.max_pool2d, F.avg_pool2d)
        )
        logits = peaks @ means.mT * means.shape[-1] ** -0.5  # [B, Q, Q]
        smoothed = F.avg_pool2d(logits, 3, stride=1, padding=1, count_include_pad=False)
        mixed = (smoothed.softmax(-1) @ means).view(-1, 2, 2, width)
        upsampled = F.interpolate(self.output(mixed).permute(0, 3, 1, 2), size=side)
        return regions + upsampled.permute(0, 2, 3, 1).reshape(regions.shape)
