"""OWL-ViT's own text tower, whose space its regions are in."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from transformers import OwlViTForObjectDetection

from schemas.snapshot import ModelVersion
from trainer.hardware import choose_device
from trainer.pretrained import load_tokenizer, load_transformers

_BATCH = 128


class OwlVitText:
    def __init__(self, version: ModelVersion, device: str) -> None:
        self.device = choose_device(device)
        whole = load_transformers(OwlViTForObjectDetection, version)
        self.tower = whole.owlvit.text_model.to(self.device)
        self.projection = whole.owlvit.text_projection.to(self.device)
        self.longest = whole.config.text_config.max_position_embeddings
        self.tokenizer = load_tokenizer(version)

    @torch.inference_mode()
    def __call__(self, prompts: Sequence[str]) -> np.ndarray:
        """[len(prompts), T] unit vectors. The tower reads 16 tokens, and the rest is cut."""
        vectors = []
        for start in range(0, len(prompts), _BATCH):
            tokens = self.tokenizer(
                list(prompts[start : start + _BATCH]),
                padding=True,
                truncation=True,
                max_length=self.longest,
                return_tensors="pt",
            ).to(self.device)
            states = self.tower(tokens["input_ids"], tokens["attention_mask"])
            vectors.append(F.normalize(self.projection(states.pooler_output)).cpu())
        return torch.cat(vectors).numpy()
