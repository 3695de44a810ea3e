"""BLIP's vision tower over transformers' own modules, with fused attention and token merging.

Shapes: I images, P tokens, E vision width, S image side.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_MERGE_STEP_COUNT = 6  # spread evenly over the layers


class ImageTokens(NamedTuple):
    states: Tensor  # [I, P, E]
    # [I, 1, P] log of the number of patches in each token; None if no token is merged.
    # Added to attention scores, it weights a merged token as its patches would be.
    log_sizes: Tensor | None


def encode_images(vision: Any, pixels: Tensor, merge_ratio: float = 0) -> ImageTokens:
    """Encode `pixels` [I, 3, S, S], merging away `merge_ratio` of the tokens by the last layer."""
    states, layers = vision.embeddings(pixels), vision.encoder.layers
    sizes, log_sizes = torch.ones(states.shape[:2], device=states.device), None
    merge_layer_indices = [i * len(layers) // _MERGE_STEP_COUNT for i in range(_MERGE_STEP_COUNT)]
    step_ratio = 1 - (1 - merge_ratio) ** (1 / _MERGE_STEP_COUNT)
    for index, layer in enumerate(layers):
        states = _attend(layer.self_attn, layer.layer_norm1(states), log_sizes).add_(states)
        for _ in range(merge_layer_indices.count(index)):
            if merge_count := int(step_ratio * states.shape[1]):
                states, sizes = merge_tokens(states, sizes, merge_count)
                log_sizes = sizes.log().to(states.dtype)[:, None]
        states = layer.mlp(layer.layer_norm2(states)).add_(states)
    return ImageTokens(vision.post_layernorm(states), log_sizes)


def _attend(attention: Any, states: Tensor, log_sizes: Tensor | None) -> Tensor:
    qkv = attention.qkv(states).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    if states.device.type == "cpu":  # the CPU kernel is a third faster on contiguous heads
        qkv = qkv.contiguous()
    query, key, value = qkv
    mask = None if log_sizes is None else log_sizes[:, None]
    attended = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
    return attention.projection(attended.transpose(1, 2).flatten(2))


def merge_tokens(states: Tensor, sizes: Tensor, merge_count: int) -> tuple[Tensor, Tensor]:
    """Average `merge_count` tokens at even indices into their closest tokens at odd indices.

    This is the bipartite matching of Token Merging (Bolya et al., 2023), with Ward's cost: the
    increase in the patches' squared error. The class token, at index 0, is never merged.

    Args:
        states: [I, P, E].
        sizes: [I, P] fp32 number of patches in each token.
        merge_count: less than P / 2.

    Returns:
        The new `states` and `sizes`, with P - `merge_count` tokens in their original order.
    """
    points = states.float()
    source_sizes, target_sizes = sizes[:, 2::2, None], sizes[:, None, 1::2]
    costs = torch.cdist(points[:, 2::2], points[:, 1::2]).square_()
    costs, targets = costs.mul_(source_sizes * target_sizes / (source_sizes + target_sizes)).min(2)
    sources = costs.topk(merge_count, largest=False).indices
    source_indices, target_indices = 2 * sources + 2, 2 * targets.gather(1, sources) + 1
    is_kept = torch.ones_like(sizes, dtype=torch.long).scatter_(1, source_indices, 0)
    output_indices = is_kept.cumsum(1) - 1
    output_indices.scatter_(1, source_indices, output_indices.gather(1, target_indices))
    output_shape = len(states), states.shape[1] - merge_count
    merged_sizes = sizes.new_zeros(output_shape).scatter_add_(1, output_indices, sizes)
    weights = sizes / merged_sizes.gather(1, output_indices)
    merged = points.new_zeros(*output_shape, states.shape[2]).scatter_add_(
        1, output_indices[..., None].expand_as(points), points * weights[..., None]
    )
    return merged.to(states.dtype), merged_sizes
