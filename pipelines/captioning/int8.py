"""Linear layers in 8-bit integers, on oneDNN's x86 kernels."""

import torch
from torch import Tensor, nn

# AVX2 sums pairs of products in 16 bits, which 8-bit weights would overflow.
_WEIGHT_LEVELS, _INPUT_LEVELS, _INPUT_ZERO = 63, 127, 128


class Int8Linear(nn.Module):
    """Each token has its own scale, so an outlier spoils no other and batching changes nothing."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.detach()
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_LEVELS
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        levels = (weight / self.scales[:, None]).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(levels, None)
        self.bias = torch.zeros(len(weight)) if linear.bias is None else linear.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        peaks = rows.amax(1, keepdim=True).maximum(-rows.amin(1, keepdim=True))
        steps = peaks.clamp_(min=1e-12) / _INPUT_LEVELS
        # The cast truncates, so the extra half makes it round.
        levels = torch.addcmul(rows.new_tensor(_INPUT_ZERO + 0.5), rows, 1 / steps).to(torch.uint8)
        sums = torch.ops.onednn.qlinear_pointwise(
            levels, 1.0, _INPUT_ZERO, self.packed, self.scales, self.zeros,
            None, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        return torch.addcmul(self.bias, sums, steps, out=sums).view(*inputs.shape[:-1], -1)


def quantise(model: nn.Module, leave: tuple[str, ...] = ()) -> None:
    """Replace every linear layer whose name does not end in one of `leave`."""
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear) and not name.endswith(leave):
            model.set_submodule(name, Int8Linear(module))
