"""Generated photos, labels and weights, for what is timed without a dataset or a network."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torchvision.models import resnet50
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

from data_catalog.task_view import Ragged, TaskView
from schemas.snapshot import FeatureLayout, ModelVersion
from schemas.train_settings import TrainSettings
from trainer.run_folder import RunRecord

CLASSES, NOUNS = 20, 100
PHOTO_SIZE = (640, 480)  # the commonest in COCO


class HeldFeatures:
    def __init__(self, layout: FeatureLayout, patches: np.ndarray) -> None:
        self.layout, self.take, self._count = layout, patches.__getitem__, len(patches)

    def __len__(self) -> int:
        return self._count


def photos(folder: Path, count: int) -> list[str]:
    """Blotches with grain, which take about as long to decode as real JPEGs."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [str(folder / f"{number}.jpg") for number in range(count)]
    for number, path in enumerate(paths):
        random = np.random.default_rng(number)
        blotches = Image.fromarray(random.integers(230, size=(12, 16, 3), dtype=np.uint8))
        pixels = np.asarray(blotches.resize(PHOTO_SIZE))
        grain = random.integers(26, size=pixels.shape, dtype=np.uint8)
        Image.fromarray(np.minimum(pixels, 229) + grain).save(path, quality=92)
    return paths


def view(images: int, grounded: bool = False) -> TaskView:
    """Seven objects an image, as COCO has on average."""
    random, each = np.random.default_rng(0), 7
    count, offsets = images * each, np.arange(images + 1) * each

    def boxes() -> np.ndarray:
        corners = random.random((count, 2), np.float32) * 0.5
        return np.hstack(
            [corners, corners + 0.03 + 0.45 * random.random((count, 2), np.float32) ** 2]
        )

    labels, nouns = (random.integers(most, size=count) for most in (CLASSES, NOUNS))
    vectors = random.normal(size=(CLASSES + NOUNS, 512)).astype(np.float32) + 2
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = np.column_stack([boxes(), np.full(count, 0.5), nouns]).astype(np.float32)
    return TaskView(
        classes=[f"class {number}" for number in range(CLASSES)],
        class_vectors=vectors[:CLASSES],
        vocabulary=[f"noun {number}" for number in range(NOUNS)],
        noun_vectors=vectors[CLASSES:],
        images=pa.table({}),
        boxes=Ragged(boxes(), offsets),
        labels=Ragged(labels, offsets),
        nouns=Ragged(nouns, offsets),
        grounded=Ragged(found[: count * grounded], offsets * grounded),
    )


def resnet(folder: Path) -> Path:
    """Random weights whose activations stay at a trained network's scale."""
    torch.manual_seed(0)
    weights = resnet50().state_dict()
    for name in weights:
        if name.endswith("bn3.weight"):
            weights[name] = weights[name] * 0.2
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    return folder


def load_resnet(body: torch.nn.Module, folder: Path) -> None:
    body.load_state_dict(load_file(resnet(folder / "resnet") / "model.safetensors"), strict=False)


def faster_rcnn(folder: Path, side: int) -> FasterRCNN:
    """The peer, as torchvision's reference script builds it."""
    backbone = resnet_fpn_backbone(backbone_name="resnet50", weights=None)
    load_resnet(backbone.body, folder)
    return FasterRCNN(backbone, CLASSES + 1, min_size=side)


def record(folder: Path, features: FeatureLayout | None = None, **given: Any) -> RunRecord:
    """Of a `lite` run if there are `features`, else of a `paper` run with a random ResNet."""
    weights = None if features else ModelVersion(name=str(resnet(folder / "resnet")), revision="")
    preset = "lite" if features else "paper"
    return RunRecord(
        settings=TrainSettings.model_validate(
            {"catalog": folder, "out": folder, "preset": preset, **given}
        ),
        snapshot="",
        split="",
        classes=view(1).classes,
        features=features,
        backbone=weights,
        versions={},
    )
