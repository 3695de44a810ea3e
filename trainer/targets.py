"""What a batch of images is trained towards. G and V are padded to the batch's largest."""

from typing import NamedTuple

from torch import Tensor


class Totals(NamedTuple):
    """Of the whole step. Losses are divided by these, so its split over devices changes nothing."""

    images: int
    objects: int  # known ones; at least 1
    confidence: float | None  # of the grounded boxes; None if the method has none


class Targets(NamedTuple):
    sizes: Tensor  # [B, 2] width and height in input pixels
    boxes: Tensor  # [B, G, 4] input pixels; zeros where padded
    labels: Tensor  # [B, G] int64 class, or `unknown_label` for a grounded box; -1 where padded
    weights: Tensor  # [B, G] 1 for a known object, else the confidence; 0 where padded
    names: Tensor  # [B, G] int64 row of a grounded box's noun; -1 for the rest
    nouns: Tensor  # [B, V] int64 row of the novel-noun embeddings; -1 where padded
    draws: Tensor  # [B, DRAWS] uniform random numbers
    unknown_label: int
    totals: Totals

    def known(self) -> "Targets":
        return self._replace(labels=self.labels.masked_fill(self.labels == self.unknown_label, -1))

    def labels_of(self, owners: Tensor) -> Tensor:
        """[B, Q] objects, or -1 -> their classes, or -1."""
        return of_owners(self.labels, owners, -1)

    def boxes_of(self, owners: Tensor) -> Tensor:
        """[B, Q] objects -> [B, Q, 4]; meaningless where the owner is -1."""
        return self.boxes.take_along_dim(owners.clamp(min=0)[..., None], dim=1)


def of_owners(values: Tensor, owners: Tensor, fill: int) -> Tensor:
    """[B, G] values -> [B, Q], with `fill` where the owner is -1."""
    return values.gather(1, owners.clamp(min=0)).masked_fill(owners < 0, fill)
