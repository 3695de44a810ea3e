"""BLIP's text decoder over transformers' own modules, with the attention rewritten for speed.

Shapes: I images, R rows (captions or beams) per image, N rows in all, T new tokens, H heads,
P image tokens, E vision width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipelines.captioning.vision import ImageTokens


class Decoding:
    """The rows still being written, with their cache of past keys and values."""

    def __init__(self, decoder: Any, image_tokens: ImageTokens) -> None:
        """Starts with one row per image."""
        memory, self._log_sizes = image_tokens
        self.decoder, self.memory = decoder, memory
        self._past: list[Tensor] = []  # per layer [2, N, H, tokens so far, d]
        self._images = self._slots = torch.arange(len(memory), device=memory.device)
        self._most_rows = 1

    def step(self, tokens: Tensor) -> Tensor:
        """[N, T] -> [N, vocabulary] next-token logits. Only the first step may have T > 1."""
        first = not self._past
        seen = 0 if first else self._past[0].shape[3]
        positions = torch.arange(seen, seen + tokens.shape[1], device=tokens.device)
        states = self.decoder.bert.embeddings(input_ids=tokens, position_ids=positions[None])
        for number, layer in enumerate(self.decoder.bert.encoder.layer):
            own = layer.attention.self
            query, key, value = (
                project(states).unflatten(-1, (own.num_attention_heads, -1)).transpose(1, 2)
                for project in (own.query, own.key, own.value)
            )
            if first:
                self._past.append(torch.stack([key, value]))
            else:
                self._past[number] = torch.cat([self._past[number], torch.stack([key, value])], 3)
            keys, values = self._past[number]
            attended = F.scaled_dot_product_attention(query, keys, values, is_causal=first)
            states = layer.attention.output(attended.transpose(1, 2).flatten(2), states)
            cross = layer.crossattention
            states = cross.output(self._look(cross.self, states), states)
            states = layer.output(layer.intermediate(states), states)
        return self.decoder.cls(states[:, -1]).float()

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows. They may repeat, but must stay grouped by image, in order."""
        self._past = [past[:, rows] for past in self._past]
        images, self._images, counts = self._images[rows].unique_consecutive(
            return_inverse=True, return_counts=True
        )
        if len(images) < len(self.memory):
            self.memory = self.memory[images]
            self._log_sizes = None if self._log_sizes is None else self._log_sizes[images]
        self._most_rows = int(counts.max())
        places = (
            torch.arange(len(rows), device=rows.device) - (counts.cumsum(0) - counts)[self._images]
        )
        self._slots = self._images * self._most_rows + places

    def _look(self, attention: Any, states: Tensor) -> Tensor:
        """Cross-attention that never makes the image's keys and values.

        q . (W x) = (W'q) . x, so the key and value matrices are applied to the few queries
        instead of the many patches, and all layers and rows share one copy of the image. The
        key bias shifts every score alike, which the softmax ignores.
        """
        heads, size = attention.num_attention_heads, attention.attention_head_size
        to_key, to_value = (
            p.weight.view(heads, size, -1) for p in (attention.key, attention.value)
        )
        queries = attention.query(states).unflatten(-1, (heads, size)) * size**-0.5
        queries = torch.einsum("nthd,hde->nthe", queries, to_key)
        padded, slots = queries, len(self.memory) * self._most_rows
        if uneven := len(queries) < slots:
            padded = queries.new_zeros(slots, *queries.shape[1:]).index_put_(
                (self._slots,), queries
            )
        scores = padded.reshape(len(self.memory), -1, padded.shape[-1]) @ self.memory.mT
        if self._log_sizes is not None:
            scores += self._log_sizes
        seen = (scores.softmax(-1) @ self.memory).view(padded.shape)
        seen = seen[self._slots] if uneven else seen
        return torch.einsum("nthe,hde->nthd", seen, to_value).flatten(2) + attention.value.bias
