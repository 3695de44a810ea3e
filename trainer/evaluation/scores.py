"""The results of an evaluation. Percentages run from 0 to 100; None is undefined."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class ClassScores:
    label: str
    objects: int
    detections: int
    ap: float | None
    recall: float | None
    precision: float | None
    a_ose: int


@dataclass(frozen=True)
class Recall:
    objects: int
    recall: float | None


@dataclass(frozen=True)
class Scores:
    task: int
    protocol: str
    ap_rule: str
    split: str
    snapshot: str | None
    subset: str
    images: int
    repeated_entries: int
    max_detections: int
    map: float | None
    map_previous: float | None
    map_current: float | None
    unknown_recall: float | None
    unknown_recall_at_10: float | None
    unknown_ap: float | None
    unknown_precision: float | None
    a_ose: int
    wilderness_impact: float
    classes: list[ClassScores]
    unknown_by_class: dict[str, Recall]
    unknown_by_size: dict[str, Recall]
    coco_ap: float | None = None
    domains: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def conditions(self) -> str:
        """What a figure must be quoted with."""
        source = f"snapshot {self.snapshot}" if self.snapshot else "no snapshot"
        counted = "counted again" if self.protocol == "paper" else "scored once"
        repeats = f" ({self.repeated_entries:,} repeated list entries {counted})"
        return (
            f"Task {self.task} of {self.split}, {source}, {self.images:,} {self.subset} images"
            f"{repeats if self.repeated_entries else ''}; {self.protocol} protocol, "
            f"{self.ap_rule} AP, up to {self.max_detections} detections per image"
        )


# The headline figures, with the names and the decimals that papers give them.
HEADLINES = {
    "map": ("mAP", 1),
    "map_previous": ("mAP, previous", 1),
    "map_current": ("mAP, current", 1),
    "unknown_recall": ("U-Recall", 1),
    "unknown_recall_at_10": ("U-Recall, 10 boxes", 1),
    "unknown_ap": ("Unknown AP", 1),
    "unknown_precision": ("Unknown precision", 1),
    "a_ose": ("A-OSE", 0),
    "wilderness_impact": ("WI", 4),
    "coco_ap": ("COCO AP", 1),
}


def figure(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"
