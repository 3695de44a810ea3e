"""From one image's regions to known and unknown scores, for each method."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trainer.attributes.fit_pass import Chosen, class_logits
from trainer.regions.base import Regions

_WORD_SHARPNESS = 40.0
_RELATED_WORDS = 1500
_KNOWN_SHARE = 0.01  # a word that takes this much of a known class's vote counts half


class Scored(NamedTuple):
    known: Tensor  # [R, K]
    unknown: Tensor  # [R]


class Vocabulary(NamedTuple):
    vectors: Tensor  # [V, T] centred unit vectors
    novelty: Tensor  # [V] from 0 to 1: near the task's subject, yet not said of known objects

    @classmethod
    def fit(
        cls, words: Tensor, nouns: int, classes: Tensor, exemplars: Tensor, labels: Tensor
    ) -> "Vocabulary":
        """The last `nouns` of `words` come from the corpus's captions, so they are all related."""
        vectors, classes = (F.normalize(part - words.mean(0)) for part in (words, classes))
        related = torch.arange(len(words)) >= len(words) - nouns
        related[(vectors @ classes.mean(0)).topk(min(_RELATED_WORDS, len(words))).indices] = True
        votes = cls(vectors, related).votes(exemplars)
        known = torch.stack([votes[labels == label].mean(0) for label in range(len(classes))])
        return cls(vectors, related * _KNOWN_SHARE / (_KNOWN_SHARE + known.amax(0)))

    def votes(self, embeddings: Tensor) -> Tensor:
        return (_WORD_SHARPNESS * embeddings @ self.vectors.T).softmax(1)


def score_pass(regions: Regions, chosen: Chosen, vocabulary: Vocabulary | None) -> Scored:
    """Unknown is p_ID * p_OOD. A vocabulary adds the vote of its novel words to p_OOD."""
    chances = class_logits(regions.embeddings @ chosen.vectors.T, chosen).softmax(1)
    relevant = (regions.logits(chosen.vectors).sigmoid() * chosen.relevance).amax(1)
    unknown = relevant * (1 - chances.amax(1))
    if vocabulary:
        named = vocabulary.votes(regions.embeddings) @ vocabulary.novelty
        # OWL-ViT tells the background apart by low logits, which a softmax loses.
        present = (regions.logits(vocabulary.vectors).sigmoid() * (vocabulary.novelty > 0)).amax(1)
        unknown = (unknown + named * present.sqrt()) / 2
    # A softmax has no background, so p_ID stands in for one.
    return Scored(chances * relevant[:, None], unknown)


def score_fomo(regions: Regions, chosen: Chosen) -> Scored:
    logits = regions.logits(chosen.vectors)
    classes = logits @ chosen.weights
    unlike = logits.sigmoid().amax(1) * (1 - classes.softmax(1).amax(1))
    # FOMO standardises over a batch. Over one image, no score depends on other images.
    standard = (unlike - unlike.mean()) / unlike.std().clamp(min=1e-12)
    any_class = F.normalize((chosen.weights.T @ chosen.vectors).mean(0, keepdim=True))
    return Scored(classes.sigmoid(), regions.logits(any_class)[:, 0].sigmoid() * standard.sigmoid())


def score_queries(regions: Regions, classes: Tensor, others: Tensor) -> Scored:
    """The baselines: a query for each class, and the best of `others` for unknown."""
    unknown = F.pad(regions.logits(others).sigmoid(), (0, 1)).amax(1)
    return Scored(regions.logits(classes).sigmoid(), unknown)
