"""From photos on disk to a vision model's input."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image

from data_catalog.photos import Photo, open_photo

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def reopen(path: Photo, at_least: int | None = None) -> Image.Image:
    """A photo that is expected to be readable."""
    return open_photo(path, at_least)


def read_squares(paths: Sequence[Photo], size: int) -> Iterator[np.ndarray]:
    """[size, size, 3] bytes each, aspect ignored. Decoding runs ahead of the caller."""

    def read(path: Photo) -> np.ndarray:
        return np.asarray(reopen(path, 2 * size).resize((size, size), Image.Resampling.BICUBIC))

    with ThreadPoolExecutor(max(2, torch.get_num_threads())) as pool:
        yield from pool.map(read, paths)


def normalise(
    squares: Sequence[np.ndarray], mean: Sequence[float], std: Sequence[float], device: torch.device
) -> torch.Tensor:
    """[B, 3, size, size] fp32. Bytes cross to the device, at a quarter of the cost."""
    pixels = torch.from_numpy(np.stack(squares)).to(device).float()
    pixels.sub_(255 * pixels.new_tensor(mean)).div_(255 * pixels.new_tensor(std))
    return pixels.permute(0, 3, 1, 2)
