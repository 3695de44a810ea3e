"""Filling in the captioner and its settings, where the command leaves them unset.

They come from the catalog's latest snapshot if that used BLIP, so that neither a new default nor
other hardware captions an image again.
"""

from schemas.caption_settings import (
    DEFAULT_CAPTIONER,
    DEFAULT_MERGE_RATIO,
    DEFAULT_SAMPLE_COUNT,
    CaptionSettings,
)
from schemas.prepare_settings import PrepareSettings
from schemas.snapshot import ModelVersion, Snapshot


def get_previous_captioner(latest: Snapshot | None) -> ModelVersion | None:
    """The BLIP model of `latest`. `clip-tags` records its CLIP model in the same role."""
    if latest is None or latest.settings.get("captions") == "clip-tags":
        return None
    return latest.models.get("captioner")


def get_captioner_name(settings: PrepareSettings, latest: Snapshot | None) -> str:
    previous = get_previous_captioner(latest)
    return settings.captioner or (previous.name if previous else DEFAULT_CAPTIONER)


def resolve_captioning(settings: PrepareSettings, latest: Snapshot | None) -> CaptionSettings:
    """Return `settings.captioning` with `per_image` and `merge_ratio` set."""
    requested, previous = settings.captioning, get_previous_captioner(latest)
    per_image = DEFAULT_SAMPLE_COUNT if requested.search == "sample" else 1
    merge_ratio = DEFAULT_MERGE_RATIO
    if latest and previous and previous.name == get_captioner_name(settings, latest):
        recorded = CaptionSettings.model_validate(latest.settings.get("captioning", {}))
        merge_ratio = recorded.merge_ratio or 0
        if recorded.search == requested.search == "sample":
            per_image = recorded.caption_count
    if requested.merge_ratio is not None or requested.precision != "auto":
        merge_ratio = requested.merge_ratio or 0
    resolved = {"per_image": requested.per_image or per_image, "merge_ratio": float(merge_ratio)}
    return requested.model_copy(update=resolved)
