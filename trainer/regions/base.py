"""What both region backends give."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa
import torch
from torch import Tensor

from data_catalog.cached_features import Features
from data_catalog.photos import Photo
from schemas.snapshot import FeatureLayout, RegionSource


class Regions(NamedTuple):
    """Of one image. As in OWL-ViT, a query's logit is (cosine + shift) * scale."""

    boxes: Tensor  # [R, 4] corners, as fractions of the image
    embeddings: Tensor  # [R, T] unit vectors
    shift: Tensor  # [R]
    scale: Tensor  # [R]
    known_prior: Tensor  # [R] multiplies known scores; 1 where the logits hold objectness
    unknown_prior: Tensor  # [R] likewise

    def logits(self, queries: Tensor) -> Tensor:
        """[N, T] unit vectors -> [R, N]."""
        return (self.embeddings @ queries.T + self.shift[:, None]) * self.scale[:, None]

    @classmethod
    def from_row(cls, shard: pa.Table, row: int) -> "Regions":
        flat = [torch.tensor(shard[name][row].values.to_numpy()).float() for name in cls._fields]
        count = len(flat[-1])
        return cls(flat[0].view(count, -1), flat[1].view(count, -1), *flat[2:])


class Backend(Protocol):
    """`features` are those of `photos`, for the backend that reads them."""

    def regions(self, photos: Sequence[Photo], features: Features | None) -> Iterator[Regions]: ...

    def exemplars(
        self, photos: Sequence[Photo], features: Features | None, boxes: Sequence[Tensor]
    ) -> Iterator[Tensor]:
        """For each photo's [G, 4] boxes, as fractions, their [G, T] unit embeddings."""


def load_backend(
    source: RegionSource, layout: FeatureLayout | None, fitted: dict[str, Tensor], device: str
) -> Backend:
    if source.backend == "owlvit":
        from trainer.regions.owlvit import OwlVit

        return OwlVit(source.text, device)
    from trainer.regions.lite import LiteRegions

    assert layout
    return LiteRegions.restored(layout, fitted, device)
