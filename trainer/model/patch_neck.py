"""The `lite` backbone: a frozen outliner and a few trainable layers over a ViT's patch features."""

from torch import Tensor, nn

from trainer.model.outliner import SCALES, TRACE_WIDTH, Outliner
from trainer.model.pyramid import Level, OutlineProposals, Pyramid

_JUDGE_WIDTH = 128


class PatchNeck(nn.Module):
    # One stride, whose cells have to reach across large objects too.
    reaches = (3.0,)

    def __init__(self, feature_width: int, patch: int, width: int, known_classes: int) -> None:
        super().__init__()
        self.patch, self.content_width = patch, feature_width
        self.outliner = Outliner(feature_width).requires_grad_(False)
        self.appearance = nn.Sequential(nn.Conv2d(feature_width, width, 1), nn.GroupNorm(8, width))
        self.outline = nn.Sequential(nn.Conv2d(TRACE_WIDTH, width, 1), nn.GroupNorm(8, width))
        self.combine = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=2, dilation=2, bias=False),
            nn.GroupNorm(8, width),
            nn.ReLU(inplace=True),
        )
        # Frozen features separate classes linearly; a head would need far longer to find that.
        self.probe = nn.Linear(feature_width, known_classes + 1)
        self.judge_content = nn.Linear(feature_width, _JUDGE_WIDTH, bias=False)
        self.judge_shape = nn.Linear(len(SCALES), _JUDGE_WIDTH)
        self.verdict = nn.Linear(_JUDGE_WIDTH, 2 * len(SCALES))
        for weight in (self.probe.weight, self.verdict.weight, self.verdict.bias):
            nn.init.zeros_(weight)

    def forward(self, patches: Tensor) -> Pyramid:
        """`patches`: [B, H, W, C] features."""
        units = self.outliner.whiten(patches)
        found = self.outliner(units)
        traces = found.traces.unflatten(1, patches.shape[1:3]).permute(0, 3, 1, 2)
        both = self.outline(traces) + self.appearance(patches.permute(0, 3, 1, 2))
        level = Level(both + self.combine(both), self.patch)
        flat = patches.flatten(1, 2)
        guess = self.probe(flat).float() / flat.norm(dim=-1, keepdim=True).clamp(min=1e-6)

        evidence = self.judge_shape(found.logits / 2 + 2).add_(self.judge_content(units), alpha=10)
        known, novel = self.verdict(evidence.relu_()).float().chunk(2, dim=-1)
        boxes = found.boxes.clamp(0, patches.shape[1]) * self.patch
        parts = (boxes, found.logits, known + found.logits + 2, novel + found.logits + 2)
        outlines = OutlineProposals._make([*(part.flatten(1, 2) for part in parts), units])
        return Pyramid([level], [level], guess * patches.shape[-1] ** 0.5, outlines)
