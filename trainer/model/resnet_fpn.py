"""The `paper` backbone: ResNet-50 with a feature pyramid, P2 to P7."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import ResNet, resnet50
from torchvision.models.resnet import Bottleneck
from torchvision.ops import FrozenBatchNorm2d

from trainer.model.convolution import convolve
from trainer.model.pyramid import Level, Pyramid

_STAGE_WIDTHS = (256, 512, 1024, 2048)


class ResNetFpn(nn.Module):
    reaches, content_width = (1.0,) * 5, 0

    def __init__(self, width: int) -> None:
        super().__init__()
        self.body: ResNet = resnet50(norm_layer=FrozenBatchNorm2d)
        del self.body.fc
        self.body.conv1.requires_grad_(False)
        self.body.layer1.requires_grad_(False)
        self.lateral = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in _STAGE_WIDTHS)
        self.smooth = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in _STAGE_WIDTHS)
        self.p6 = nn.Conv2d(_STAGE_WIDTHS[-1], width, 3, stride=2, padding=1)
        self.p7 = nn.Conv2d(width, width, 3, stride=2, padding=1)
        for name, weight in self.named_parameters():
            if name.startswith("body"):
                continue
            if weight.dim() > 1:
                nn.init.kaiming_uniform_(weight, a=1)
            else:
                nn.init.zeros_(weight)

    def forward(self, pixels: Tensor) -> Pyramid:
        """`pixels`: [B, 3, H, W], normalised, with sides that are multiples of 32."""
        body = self.body
        maps = body.maxpool(_normed(pixels, body.conv1, body.bn1)).relu_()
        stages = []
        for layer in (body.layer1, body.layer2, body.layer3, body.layer4):
            for block in layer:
                maps = _bottleneck(maps, block)
            stages.append(maps)

        p6 = self.p6(stages[-1])
        outputs, above = [p6, self.p7(F.relu(p6))], None
        for stage, lateral, smooth in reversed(
            [*zip(stages, self.lateral, self.smooth, strict=True)]
        ):
            merged = lateral(stage)
            if above is not None:
                # Autocast would widen this, the largest tensor of all, to fp32.
                with torch.autocast(pixels.device.type, enabled=False):
                    merged += F.interpolate(above, scale_factor=2)
            above = merged
            outputs.insert(0, convolve(merged, smooth))
        levels = [Level(features, 4 << depth) for depth, features in enumerate(outputs)]
        return Pyramid(proposing=levels[1:], pooling=levels[:4])


def _bottleneck(maps: Tensor, block: Bottleneck) -> Tensor:
    shortcut = _normed(maps, *block.downsample) if block.downsample else maps
    maps = _normed(maps, block.conv1, block.bn1).relu_()
    maps = _normed(maps, block.conv2, block.bn2).relu_()
    return _normed(maps, block.conv3, block.bn3).add_(shortcut).relu_()


def _normed(maps: Tensor, convolution: nn.Conv2d, norm: FrozenBatchNorm2d) -> Tensor:
    """A frozen norm scales the small weights instead of the large maps, to the same result."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight, bias = (
        convolution.weight * scale[:, None, None, None],
        norm.bias - norm.running_mean * scale,
    )
    return convolve(maps, convolution, weight, bias)
