"""Settings of `owod train`. Defaults are the `lite` preset's; `PAPER` lists what differs."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from schemas.attribute_settings import AttributeSettings
from schemas.settings import Device, LocalPath, NameOrPath, Place, Precision, Settings, merge

Method = Literal["grounded", "tgood", "pass", "pass-vocab", "fomo", "base-zs", "base-fs"]
Preset = Literal["lite", "paper"]

PAPER: dict[str, Any] = {
    "model": {"width": 256, "queries": 100, "heads": 8, "roi_size": 7, "dynamic_width": 64,
              "feedforward": 2048, "proposals": "one-to-one", "outlines": 0},
    "unknowns": {"start": 500},
    "schedule": {"epochs": 36, "batch": 16, "learning_rate": 2.5e-5, "muon_rate": 0,
                 "weight_decay": 1e-4, "warmup": 1000, "decay": "steps",
                 "checkpoint_seconds": 600},
    "replay": {"per_class": 50, "epochs": 60},
    "detections": {"known": 100, "unknown": 100, "nms": 0.6},
}  # fmt: skip
_DETECTORS = ("grounded", "tgood")
_PAPER_REGIONS = {"detections": {"nms": 1.0}}
_PAPER_LATER_TASK = {"schedule": {"epochs": 10}}


class ModelSettings(Settings):
    architecture: Literal["fqr-cnn", "faster-rcnn"] = Field(
        "fqr-cnn", description="`faster-rcnn` is torchvision's, and reads no other `model` key."
    )
    width: int = Field(96, ge=8, description="Channels of the feature maps and queries.")
    queries: int = Field(50, ge=1, description="Boxes that the query network proposes per image.")
    outlines: int = Field(80, ge=0, description="`lite`: further queries, from the outliner.")
    stages: int = Field(1, ge=1, description="Dynamic-head stages.")
    heads: int = Field(4, ge=1, description="Attention heads.")
    roi_size: int = Field(4, ge=2, description="Side of a pooled region, in cells.")
    dynamic_width: int = Field(16, ge=1, description="Inner width of the dynamic convolution.")
    feedforward: int = Field(256, ge=1, description="Inner width of the feed-forward layer.")
    rrm: bool = Field(True, description="Refine region features with RRM.")
    proposals: Literal["dense", "one-to-one"] = Field(
        "dense", description="How the query network is taught. `one-to-one` is FQR-CNN's way."
    )
    proposal_nms: float = Field(
        0.5, gt=0, le=1, description="With dense proposals: the IoU above which two are one query."
    )

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % self.heads or self.width % 8:
            raise ValueError("width must be a multiple of 8 and of heads")
        return self


class PhotoSettings(Settings):
    weights: NameOrPath = Field(
        "timm/resnet50.tv_in1k",
        description="`paper`: an ImageNet ResNet-50 in timm's format; hub name or folder.",
    )
    short_sides: tuple[PositiveInt, ...] = Field(
        tuple(range(480, 801, 32)), min_length=1, description="`paper`: each batch draws one."
    )
    test_side: int = Field(800, ge=32, description="`paper`: the short side when detecting.")
    long_side: int = Field(1333, ge=32, description="`paper`: the limit on the other side.")
    flip: bool = Field(True, description="`paper`: mirror half of the training photos.")


class MatcherSettings(Settings):
    kind: Literal["otm", "one-to-one"] = Field("otm", description="How queries get labels.")
    candidates: int = Field(5, ge=1, description="Best IoUs summed into an object's OTM quota.")


class UnknownSettings(Settings):
    source: Literal["srs", "srs-standard", "objectness", "random", "none"] = Field(
        "srs", description="`tgood`: which queries are taught as unknown. `srs` is enhanced SRS."
    )
    picks: int = Field(5, ge=1, description="Most pseudo-labels per image (the paper's r).")
    low_threshold: float = Field(0.5, ge=-1, le=1, description="SRS's first cosine threshold.")
    high_threshold: float = Field(0.8, ge=-1, le=1, description="SRS's second cosine threshold.")
    centred: bool = Field(False, description="Subtract the mean text embedding before cosines.")
    known_overlap: float = Field(
        0.5, ge=0, le=1, description="A query above this IoU with a known box is never unknown."
    )
    start: float = Field(
        0.1, ge=0, description="Steps before pseudo-labels; below 1, a share of the run."
    )


class ScheduleSettings(Settings):
    epochs: float | None = Field(
        None, gt=0, description="Passes over the images; else 4, or 500 steps if that is more."
    )
    batch: int = Field(8, ge=1, description="Images per step, over all devices.")
    device_batch: int = Field(
        8, ge=1, description="Most images in a device at once. It changes memory, not the result."
    )
    learning_rate: float = Field(2e-3, gt=0, description="AdamW's peak learning rate.")
    muon_rate: float = Field(
        4e-3, ge=0, description="Muon's, for hidden layers; 0 leaves them to AdamW."
    )
    weight_decay: float = Field(0.05, ge=0, description="Decoupled weight decay.")
    warmup: float = Field(0.05, ge=0, description="Warm-up steps; below 1, a share of the run.")
    decay: Literal["cosine", "steps"] = Field(
        "cosine", description="`steps` divides the rate by 10 at 78% and at 93% of the run."
    )
    gradient_norm: float = Field(1.0, gt=0, description="Gradients are clipped to this norm.")
    checkpoint_seconds: float = Field(60, ge=0, description="Time between checkpoints.")


class ReplaySettings(Settings):
    per_class: int = Field(
        200, ge=0, description="After task 1: objects of each known class to replay; 0 is none."
    )
    epochs: float | None = Field(
        None, gt=0, description="Passes over the exemplars; else 4, or 300 steps if that is more."
    )


class DetectionSettings(Settings):
    known: int = Field(50, ge=0, description="Most known-class detections per image.")
    unknown: int = Field(50, ge=0, description="Most unknown detections per image.")
    total: int = Field(100, ge=1, description="Most of both together.")
    nms: float = Field(0.5, gt=0, le=1, description="IoU threshold of per-class NMS.")


class TrainSettings(Settings):
    catalog: Place = Field(description="The catalog to train from.")
    out: LocalPath = Field(description="The run folder to write, or to resume.")
    snapshot: str | None = Field(None, description="A snapshot's name or id; else the latest.")
    method: Method = Field("grounded", description="The training method.")
    preset: Preset = Field("lite", description="The backbone, sizes and schedule.")
    task: int = Field(1, ge=1, description="The task of the split to learn.")
    from_run: LocalPath | None = Field(
        None, description="`--from`: an earlier task's finished run."
    )
    seed: int = Field(0, ge=0, description="Seeds the weights, data order and SRS's draw.")
    background_images: bool = Field(
        False, description="Also train on images with no box of the task's classes."
    )
    device: Device = "auto"
    precision: Precision = "auto"
    model: ModelSettings = ModelSettings()
    photos: PhotoSettings = PhotoSettings()
    matcher: MatcherSettings = MatcherSettings()
    unknowns: UnknownSettings = UnknownSettings()
    schedule: ScheduleSettings = ScheduleSettings()
    replay: ReplaySettings = ReplaySettings()
    attributes: AttributeSettings = AttributeSettings()
    detections: DetectionSettings = DetectionSettings()

    @model_validator(mode="before")
    @classmethod
    def _under_the_preset(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("preset") == "paper"):
            return given
        preset = merge(PAPER, _PAPER_LATER_TASK if given.get("from_run") else {})
        if given.get("method", "grounded") not in _DETECTORS:
            preset = merge(preset, _PAPER_REGIONS)
        return merge(preset, given)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        pair = (self.preset, self.method)
        if self.model.architecture == "faster-rcnn" and pair != ("paper", "tgood"):
            raise ValueError("faster-rcnn needs --preset paper --method tgood")
        if self.preset == "paper" and self.model.outlines:
            raise ValueError("model.outlines needs --preset lite")
        return self

    @property
    def scores_regions(self) -> bool:
        """PASS and its rivals score cached regions, where the other methods train a detector."""
        return self.method not in _DETECTORS


def steps_of(amount: float, steps: int) -> float:
    """A setting that is a number of steps or, below 1, a share of `steps`."""
    return amount * steps if amount < 1 else amount
