"""Naming unknown objects: a query is compared with the cached embeddings of the grounded nouns."""

from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SHARPNESS = 20.0


class Namer(nn.Module):
    vectors: Tensor
    places: Tensor

    def __init__(self, width: int, names: list[str], vectors: Tensor, places: Tensor) -> None:
        """`places` takes a row of the task's vocabulary to one of `names` and `vectors`, or -1."""
        super().__init__()
        self.names, self.project = names, nn.Linear(width, vectors.shape[1])
        self.register_buffer("vectors", vectors)
        self.register_buffer("places", places)

    @classmethod
    def of_nouns(cls, width: int, vocabulary: list[str], vectors: Tensor, rows: np.ndarray) -> Self:
        """For the `rows` of the vocabulary that have a grounded box."""
        places = torch.full((len(vocabulary) + 1,), -1)  # the last is for -1
        places[rows] = torch.arange(len(rows))
        # Unrelated nouns have high cosines until their mean is taken away.
        centred = F.normalize(vectors - vectors.mean(0))
        return cls(width, [vocabulary[row] for row in rows], centred[rows], places)

    @classmethod
    def restored(cls, names: list[str], state: dict[str, Tensor]) -> Self:
        namer = cls(state["project.weight"].shape[1], names, state["vectors"], state["places"])
        namer.load_state_dict(state)
        return namer

    def forward(self, queries: Tensor) -> Tensor:
        """[..., D] -> logits over `names`."""
        return _SHARPNESS * F.normalize(self.project(queries.float()), dim=-1) @ self.vectors.T

    def loss(self, queries: Tensor, nouns: Tensor, weights: Tensor) -> Tensor:
        """A sum. `nouns` is [B, Q]: the matched box's row in the vocabulary, or -1."""
        logits, wanted = self(queries).flatten(0, 1), self.places[nouns].flatten()
        losses = F.cross_entropy(logits, wanted, ignore_index=-1, reduction="none")
        return (losses * weights.flatten()).sum()

    def likeliest(self, queries: Tensor, most: int) -> list[list[str]]:
        best = self(queries).topk(min(most, len(self.names))).indices.tolist()
        return [[self.names[place] for place in row] for row in best]
