"""Images as a detector's input: cached features for `lite`, and resized photos for `paper`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data_catalog.cached_features import Features
from data_catalog.photos import Photo
from schemas.train_settings import PhotoSettings
from trainer.pixels import IMAGENET_MEAN, IMAGENET_STD, reopen

STRIDE = 32
_DECODERS = 4


class Feed(Protocol):
    """`read` does the host's work, and may run ahead in a thread; `place` does the device's."""

    wide: np.ndarray  # per image; like goes with like, so that little of a batch is padding

    def draw(
        self, images: np.ndarray, random: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """[n, 2] input widths and heights, and [n] mirrored or not. None is for detecting."""

    def read(self, images: np.ndarray) -> Sequence[Tensor]: ...

    def place(
        self, read: Sequence[Tensor], sizes: np.ndarray, flips: np.ndarray, canvas: np.ndarray,
        device: torch.device,
    ) -> Tensor: ...  # fmt: skip


class FeatureFeed:
    def __init__(self, features: Features) -> None:
        self.features, self.wide = features, np.zeros(len(features), bool)

    def draw(
        self, images: np.ndarray, random: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return np.full((len(images), 2), self.features.layout.size), np.zeros(len(images), bool)

    def read(self, images: np.ndarray) -> Sequence[Tensor]:
        return [torch.from_numpy(self.features.take(images))]

    def place(
        self, read: Sequence[Tensor], sizes: np.ndarray, flips: np.ndarray, canvas: np.ndarray,
        device: torch.device,
    ) -> Tensor:  # fmt: skip
        return read[0].to(device, non_blocking=True).float()


class PhotoFeed:
    def __init__(self, photos: Sequence[Photo], sizes: np.ndarray, settings: PhotoSettings) -> None:
        """`sizes`: [n, 2] upright widths and heights."""
        self.photos, self.sizes = photos, sizes
        self.settings, self.wide = settings, self.sizes[:, 0] > self.sizes[:, 1]

    def draw(
        self, images: np.ndarray, random: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One scale for the whole batch: with one for each photo, a third of it is padding."""
        settings, sizes = self.settings, self.sizes[images]
        short, flips = settings.test_side, np.zeros(len(images), bool)
        if random:
            short = random.choice(settings.short_sides)
            flips = (random.random(len(images)) < 0.5) & settings.flip
        scales = np.minimum(short / sizes.min(1), settings.long_side / sizes.max(1))
        return (sizes * scales[:, None]).round().clip(1).astype(int), flips

    def read(self, images: np.ndarray) -> Sequence[Tensor]:
        def decode(image: int) -> Tensor:
            return torch.from_numpy(np.array(reopen(self.photos[image], self.settings.long_side)))

        with ThreadPoolExecutor(_DECODERS) as pool:
            return list(pool.map(decode, images))

    def place(
        self, read: Sequence[Tensor], sizes: np.ndarray, flips: np.ndarray, canvas: np.ndarray,
        device: torch.device,
    ) -> Tensor:  # fmt: skip
        """Photos cross to the device as stored, in bytes, and are resized there."""
        width, height = -(-canvas // STRIDE) * STRIDE
        mean, std = (
            255 * torch.tensor(values).to(device, non_blocking=True)[:, None, None]
            for values in (IMAGENET_MEAN, IMAGENET_STD)
        )
        batch = torch.zeros(len(read), height, width, 3, device=device).permute(0, 3, 1, 2)
        for slot, photo, (across, down), flip in zip(batch, read, sizes, flips, strict=True):
            pixels = photo.to(device, non_blocking=True).permute(2, 0, 1)[None].float()
            pixels = pixels.flip(-1) if flip else pixels
            shrinks = bool(across < pixels.shape[-1])
            pixels = F.interpolate(pixels, (down, across), mode="bilinear", antialias=shrinks)
            slot[:, :down, :across] = pixels[0].sub_(mean).div_(std)
        return batch


def read_ahead[Item, Result](
    read: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, with the next item read in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = None
        for item in items:
            ready, coming = coming, reader.submit(read, item)
            if ready:
                yield ready.result()
        if coming:
            yield coming.result()
