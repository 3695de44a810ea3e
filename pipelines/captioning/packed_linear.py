"""fp32 linear layers whose weights MKL packs once, instead of in every matrix product."""

import torch
from torch import Tensor, nn


class PackedLinear(nn.Module):
    """Faster for inputs of exactly `row_count` rows. MKL uses the plain weights for others."""

    def __init__(self, linear: nn.Linear, row_count: int) -> None:
        super().__init__()
        self.weight, self.bias, self.row_count = linear.weight, linear.bias, row_count
        self.packed = torch.ops.mkl._mkl_reorder_linear_weight(linear.weight.detach(), row_count)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkl._mkl_linear(
            inputs, self.packed, self.weight, self.bias, self.row_count
        )


def pack_linear_layers(model: nn.Module, row_count: int) -> None:
    """Replace the linear layers of `model`, in fp32 on the CPU, if torch is built with MKL."""
    if torch.backends.mkl.is_available():
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear):
                model.set_submodule(name, PackedLinear(module, row_count))
