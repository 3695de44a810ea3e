"""transformers' own `generate`, set up to mean what owod's caption settings mean."""

from typing import Any

import torch

from schemas.caption_settings import CaptionSettings


@torch.inference_mode()
def generate(
    model: Any, pixels: torch.Tensor, prompt: list[int], settings: CaptionSettings
) -> list[list[list[int]]]:
    """Per image, its captions as new tokens without the end token."""
    end = model.config.text_config.sep_token_id
    sampling = {"do_sample": True, "top_p": settings.top_p, "top_k": settings.top_k}
    rows = model.generate(
        pixels.to(model.device, model.dtype),
        # It overwrites the first token and drops the last.
        input_ids=torch.tensor([[0, *prompt, 0]] * len(pixels), device=model.device),
        min_new_tokens=settings.min_tokens,
        max_new_tokens=settings.max_tokens,
        repetition_penalty=settings.repetition_penalty,
        no_repeat_ngram_size=settings.no_repeat_ngram,
        num_return_sequences=settings.caption_count,
        **{"sample": sampling, "greedy": {}, "beam": {"num_beams": settings.beams}}[
            settings.search
        ],
    )[:, 1 + len(prompt) :].tolist()
    captions = [row[: row.index(end)] if end in row else row for row in rows]
    return [
        captions[at : at + settings.caption_count]
        for at in range(0, len(rows), settings.caption_count)
    ]


def build_random_blip() -> Any:
    """The sizes of Salesforce/blip-image-captioning-large, with random weights."""
    from transformers import BlipConfig, BlipForConditionalGeneration

    torch.manual_seed(0)
    vision_sizes = {
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
    }
    config = BlipConfig(
        text_config={"num_attention_heads": 12},
        vision_config=vision_sizes | {"initializer_range": 0.02},
    )
    return BlipForConditionalGeneration(config).eval()
