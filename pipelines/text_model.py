"""Naming an open_clip model so that its weights and its activation cannot disagree."""

from pathlib import Path
from typing import Any

from schemas.snapshot import ModelVersion
from trainer.pretrained import check_local_model, folder_version, hub_file

_WEIGHTS = "open_clip_model.safetensors"
# Version 0.1.0 applied OpenAI's mean and std to every tag. Of its supported tags, this one differs.
_MISNORMALIZED_TAG = "vit_l_14:laion2b_s32b_b82k"


def text_model_version(name: str) -> ModelVersion:
    if Path(name).is_dir():
        return folder_version(name)
    _, repository, _ = _resolve_tag(name)
    revision = hub_file(repository, "open_clip_config.json").parent.name
    return ModelVersion(name=name, revision=revision)


def open_clip_arguments(version: ModelVersion) -> tuple[str, str | None, dict[str, Any]]:
    """The model name, `pretrained` and `force_preprocess_cfg` for `open_clip.create_model`.

    open_clip applies a tag's preprocessing only if `pretrained` is the tag, and here it is the
    file of a pinned revision.
    """
    check_local_model(version)
    if Path(version.name).is_dir():
        # The folder's own configuration says which activation its weights were trained with.
        return f"local-dir:{version.name}", None, {}
    architecture, repository, tag_config = _resolve_tag(version.name)
    return architecture, str(hub_file(repository, _WEIGHTS, version.revision)), tag_config


def get_image_cache_params(version: ModelVersion) -> dict[str, int]:
    """Extra cache parameters for a stage that runs the image tower."""
    is_affected = version.name.lower().replace("-", "_") == _MISNORMALIZED_TAG
    return {"preprocessing": 2} if is_affected else {}


def _resolve_tag(name: str) -> tuple[str, str, dict[str, Any]]:
    import open_clip

    architecture, _, tag = name.partition(":")
    if architecture not in open_clip.list_models():
        raise ValueError("it is neither a folder nor an open_clip ARCHITECTURE:TAG")
    source = open_clip.get_pretrained_cfg(architecture, tag)
    if not source.get("hf_hub"):
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture))
        raise ValueError(f"{architecture} has no weights tagged {tag!r} (it has: {tags})")
    # open_clip only warns of this, and then gives wrong vectors.
    trained = source.get("quick_gelu", False)
    if trained != open_clip.get_model_config(architecture).get("quick_gelu", False):
        right = f"{architecture}-quickgelu" if trained else architecture.removesuffix("-quickgelu")
        raise ValueError(f"its weights were trained with another activation; use {right}:{tag}")
    return architecture, "/".join(source["hf_hub"].split("/")[:2]), source
