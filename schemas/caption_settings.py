"""The `captioning.*` settings of `owod prepare`."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from schemas.settings import Settings

DEFAULT_CAPTIONER = "Salesforce/blip-image-captioning-large"
DEFAULT_SAMPLE_COUNT, DEFAULT_MERGE_RATIO = 5, 0.7


class CaptionSettings(Settings):
    search: Literal["sample", "greedy", "beam"] = Field(
        "sample", description="How BLIP picks words."
    )
    per_image: int | None = Field(
        None,
        ge=1,
        le=100,
        description="Captions for each image. When sampling: the catalog's, else "
        f"{DEFAULT_SAMPLE_COUNT}. Otherwise 1.",
    )
    prompt: str = Field("a picture of", description="What BLIP continues. It is not stored.")
    seed: int = Field(0, ge=0, description="With a photo's bytes, it decides the sampling.")
    top_p: float = Field(0.9, gt=0, le=1, description="Sample within this much probability.")
    top_k: int = Field(50, ge=0, description="Sample among this many tokens; 0 is all.")
    beams: int = Field(3, ge=2, le=32, description="Width of beam search.")
    repetition_penalty: float = Field(
        1.1, gt=0, description="Above 1, used tokens get less likely."
    )
    no_repeat_ngram: int = Field(0, ge=0, description="Never repeat this many tokens; 0 is off.")
    min_tokens: int = Field(6, ge=0, description="Fewest tokens after the prompt.")
    max_tokens: int = Field(26, ge=1, description="Most tokens after the prompt.")
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = Field(
        "auto", description="`auto` is the fastest that the hardware has. int8 runs on x86 CPUs."
    )
    merge_ratio: float | None = Field(
        None,
        ge=0,
        le=0.9,
        description="Share of image tokens that the vision tower merges. With `precision=auto`: "
        f"the catalog's, else {DEFAULT_MERGE_RATIO}. Otherwise 0.",
    )
    batch: int | None = Field(None, ge=1, description="Photos at once; else 64, or 512 on a GPU.")
    compile: bool = Field(False, description="Run BLIP's vision tower through `torch.compile`.")
    tags: int = Field(5, ge=1, le=50, description="With `clip-tags`: tags for each photo.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.caption_count > {"greedy": 1, "beam": self.beams}.get(self.search, math.inf):
            raise ValueError(f"{self.search} search cannot give {self.per_image} captions a photo")
        if self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens is above max_tokens")
        return self

    @property
    def caption_count(self) -> int:
        """`per_image`, which is 1 in a snapshot that does not record it."""
        return self.per_image or 1

    def deciding(self) -> dict[str, Any]:
        """The settings that BLIP's words depend on."""
        unused = {"sample": {"beams"}, "beam": {"seed", "top_p", "top_k"}}
        skipped = unused.get(self.search, unused["sample"] | unused["beam"])
        skipped |= set() if self.merge_ratio else {"merge_ratio"}
        values = self.model_dump(exclude={"precision", "batch", "compile", "tags", *skipped})
        return values | {"per_image": self.caption_count}
