"""Open-world object detection: prepare a catalog, train from it, score and use the result."""

from typing import TYPE_CHECKING, Any

from owod.api import diff, evaluate, gc, open_catalog, prepare, sequence, train, verify
from schemas.errors import OwodError

if TYPE_CHECKING:
    from trainer.prediction import Detection, Detector

__all__ = [
    "Detection",
    "Detector",
    "OwodError",
    "diff",
    "evaluate",
    "gc",
    "open_catalog",
    "prepare",
    "sequence",
    "train",
    "verify",
]


def __getattr__(name: str) -> Any:
    """These need torch, which `import owod` must not wait for."""
    if name in ("Detection", "Detector"):
        from trainer import prediction

        return getattr(prediction, name)
    raise AttributeError(f"module 'owod' has no attribute {name!r}")
