"""`owod export`: a finished run as one ONNX graph, from a photo's bytes to its detections.

Resizing and detecting are exported apart and then joined. As one, every layer's shape would be a
formula in the photo's size, which takes the exporter minutes.
"""

import json
import logging
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_catalog.outputs import OutputFile
from schemas.class_names import UNKNOWN
from schemas.errors import RunError, SettingsError
from schemas.train_settings import PhotoSettings
from trainer.attributes.runner import RegionRunner
from trainer.box_runner import BoxRunner
from trainer.feeds import STRIDE
from trainer.pixels import IMAGENET_MEAN, IMAGENET_STD
from trainer.postprocess import select_detections
from trainer.regions.lite import LiteRegions
from trainer.run_folder import RunFolder
from trainer.weights import load_tensors

_BETWEEN = ["pixels", "size", "photo_size"]
Tensors = tuple[Tensor, ...]
_least: Callable[..., Any] = torch.sym_min  # `min` would fix which of two sizes is the smaller


def export_onnx(run: RunFolder, out: Path) -> None:
    record = run.finished_record()
    settings, layout = record.settings, record.features
    if out.suffix.lower() != ".onnx":
        raise SettingsError(f"Cannot write {out}. End it in .onnx.")
    output = OutputFile(out, "export")
    if not find_spec("onnxscript"):
        raise SettingsError('Export needs an extra. Run `pip install ".[onnx]"`.')
    if settings.model.architecture == "faster-rcnn" or (settings.scores_regions and not layout):
        raise RunError("Runs on faster-rcnn or owlvit cannot be exported. Use `owod predict`.")
    import onnx

    weights = load_tensors(run.model_file)
    runner = (RegionRunner if settings.scores_regions else BoxRunner)(run, weights, "cpu")
    resizing = _Resizing(
        partial(_squash, layout.size) if layout else partial(_fit, settings.photos)
    )
    photo, free = torch.zeros(375, 500, 3, dtype=torch.uint8), torch.export.Dim.DYNAMIC
    first = _export(resizing, (photo,), ["photo"], _BETWEEN, ({0: free, 1: free},))
    shapes = None if layout else ({0: free, 2: free}, None, None)
    second = _export(
        _Detecting(runner), resizing(photo), _BETWEEN, ["boxes", "scores", "labels"], shapes
    )
    first = onnx.compose.add_prefix(first, "resize/", rename_inputs=False)
    model = onnx.compose.merge_models(first, second, [(f"resize/{n}", n) for n in _BETWEEN])
    facts = {"labels": [*record.classes, UNKNOWN], "thresholds": weights["thresholds"]}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    output.write_bytes(model.SerializeToString())


def _export(
    module: nn.Module, example: Tensors, inputs: list[str], outputs: list[str], shapes: Any
) -> Any:
    for library in ("torch.onnx", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        module.eval()(*example)  # tables that are cached must be made of real tensors
        program = torch.onnx.export(
            module,
            example,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=shapes,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


class _Resizing(nn.Module):
    def __init__(self, resize: Callable[[Tensor], Tensors]) -> None:
        super().__init__()
        self.resize = resize

    def forward(self, photo: Tensor) -> Tensors:
        """[H, W, 3] bytes -> the network's input, its [1, 2] size, and the photo's."""
        pixels = photo.permute(2, 0, 1)[None].float()
        return *self.resize(pixels), _size_of(pixels)


class _Detecting(nn.Module):
    def __init__(self, runner: BoxRunner | RegionRunner) -> None:
        super().__init__()
        self.runner = runner
        if isinstance(runner, RegionRunner):
            regions, self.encoder = runner.models
            assert isinstance(regions, LiteRegions)
            self.network: nn.Module = regions
        else:
            self.network = runner.detector
            self.encoder = runner.encoder if runner.record.features else None
        self.backbone = self.encoder and self.encoder.model  # so that the exporter sees its weights

    def forward(self, pixels: Tensor, size: Tensor, photo_size: Tensor) -> Tensors:
        """[N, 4] corners in the photo's pixels, [N] scores and [N] labels."""
        if self.encoder:
            inputs = self.encoder.patches(pixels)
        else:
            inputs = pixels.flatten(2, 3).flatten(0, 1).permute(2, 0, 1)[None]
        if isinstance(self.runner, RegionRunner):
            found = self.runner.found_in(self.network(inputs))
        else:
            candidates = self.runner.detector.candidates(inputs, size)
            [found] = select_detections(candidates, size, self.runner.budget)
        return found.boxes * photo_size.repeat(1, 2), found.scores, found.labels


def _squash(side: int, pixels: Tensor) -> Tensors:
    """Pillow resizes across and then down, and rounds to bytes after each."""
    for shape in ((pixels.shape[2], side), (side, side)):
        pixels = F.interpolate(pixels, shape, mode="bicubic", antialias=True)
        pixels = (pixels + 0.5).floor().clamp(0, 255)
    return _normalised(pixels), _size_of(pixels)


def _fit(settings: PhotoSettings, pixels: Tensor) -> Tensors:
    """As `PhotoFeed` does it, in whole numbers, which the exporter can follow.

    The result is [rows, STRIDE, columns, STRIDE, 3], so that its sides are known multiples.
    """
    sides = pixels.shape[2:]
    short, long = _least(*sides), torch.sym_max(*sides)
    height, width = (
        _least(
            (2 * side * settings.test_side + short) // (2 * short),
            (2 * side * settings.long_side + long) // (2 * long),
        )
        for side in sides
    )
    pixels = _normalised(F.interpolate(pixels, (height, width), mode="bilinear", antialias=True))
    rows, columns = ((side + STRIDE - 1) // STRIDE for side in (height, width))
    padded = F.pad(pixels, (0, columns * STRIDE - width, 0, rows * STRIDE - height))
    return padded[0].permute(1, 2, 0).reshape(rows, STRIDE, columns, STRIDE, 3), _size_of(pixels)


def _size_of(pixels: Tensor) -> Tensor:
    return torch.tensor([[pixels.shape[3], pixels.shape[2]]]).float()


def _normalised(pixels: Tensor) -> Tensor:
    mean, std = (255 * torch.tensor(part)[:, None, None] for part in (IMAGENET_MEAN, IMAGENET_STD))
    return (pixels - mean) / std
