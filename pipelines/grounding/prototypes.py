"""A prototype for each novel noun: the patch feature that its images have in common.

A mention is a pair of an image and one of its nouns. Each round, a mention picks the patches most
like what the *other* mentions of the noun picked, so that no image can vouch for itself.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data_catalog.cached_features import Features
from data_catalog.task_view import Ragged
from schemas.prepare_settings import GroundingSettings
from trainer import boxes as box_maths
from trainer.model.outliner import Outliner

_MOST_NOUNS = 5000
_MENTIONS_PER_NOUN, _MOST_IMAGES, _CONTROL_IMAGES = 100, 20_000, 500
_FEWEST_IMAGES = 3
_KIN_COSINE = 0.6  # of centred text embeddings: `racket` and `tennis racquet` pool their images
_SHARPNESS = 22.0
_SMALL_SCALES = 4  # the outliner's largest boxes are mostly scenes
LEVELS = 64  # cosines from 0 to 1 at which a noun's precision is tabulated


class Mentions(NamedTuple):
    vocabulary: list[str]
    noun_vectors: np.ndarray  # [V, T]
    nouns: Ragged  # each image's rows in the vocabulary
    known: Ragged  # each image's known boxes, as fractions


class Prototypes(NamedTuple):
    nouns: list[str]
    vectors: Tensor  # [V, C] unit vectors among whitened features
    precision: Tensor  # [V, LEVELS] the share of images, at or above a peak, that have the noun


class _Corpus:
    """A bounded sample of the images, whose features are read again in each round."""

    def __init__(self, mentions: Mentions, features: Features, outliner: Outliner) -> None:
        self.mentions, self.features, self.outliner = mentions, features, outliner
        counts = np.bincount(mentions.nouns.values, minlength=len(mentions.vocabulary))
        self.nouns = np.sort(np.argsort(-counts, kind="stable")[:_MOST_NOUNS])
        self.shuffled = np.random.default_rng(0).permutation(len(features)).tolist()
        self._places = np.full(len(counts), -1)
        self._places[self.nouns] = np.arange(len(self.nouns))
        self.images, wanted = list[int](), np.full(len(self.nouns), _MENTIONS_PER_NOUN)
        for image in self.shuffled:
            if len(self.images) < _MOST_IMAGES and (wanted[self.nouns_of(image)] > 0).any():
                self.images.append(image)
                wanted[self.nouns_of(image)] -= 1

    def nouns_of(self, image: int) -> Tensor:
        places = self._places[self.mentions.nouns[image]]
        return torch.from_numpy(places[places >= 0])

    def units(self, image: int) -> Tensor:
        return self.outliner.whiten(torch.from_numpy(self.features.take([image])).float())[0]

    def object_prior(self, image: int, units: Tensor) -> Tensor:
        """[N] log objectness of each patch's best outline that is not a known object."""
        known = torch.from_numpy(self.mentions.known[image])
        return unknown_outlines(self.outliner, units, known)[1][:, :_SMALL_SCALES].amax(-1)


def unknown_outlines(outliner: Outliner, units: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """[N, S, 4] fractions, and their [N, S] log objectness, which a known object ruins."""
    outlines = outliner(units[None])
    boxes = outlines.boxes[0] / round(len(units) ** 0.5)
    taken = (box_maths.iou(boxes[..., None, :], known) > 0.4).any(-1)
    return boxes.clamp(0, 1), F.logsigmoid(outlines.logits[0]) - 20 * taken


@torch.no_grad()
def fit_prototypes(
    mentions: Mentions, features: Features, outliner: Outliner, settings: GroundingSettings
) -> Prototypes:
    corpus = _Corpus(mentions, features, outliner)
    texts = torch.from_numpy(mentions.noun_vectors[corpus.nouns])
    texts = F.normalize(texts - texts.mean(0))
    kin = ((texts @ texts.T - _KIN_COSINE) / (1 - _KIN_COSINE)).clamp(min=0).square()
    kin = (kin * settings.pool_synonyms).fill_diagonal_(1)
    named = [corpus.nouns_of(image) for image in corpus.images]

    # At first every mention picks all that is object-like, less what all images share.
    priors, firsts = [], []
    for image in corpus.images:
        units = corpus.units(image)
        priors.append(corpus.object_prior(image, units) * settings.object_prior)
        firsts.append(F.normalize(priors[-1].softmax(0) @ units, dim=0))
    usual = torch.stack(firsts).mean(0)
    picks = [(first - usual).expand(len(own), -1) for first, own in zip(firsts, named, strict=True)]

    def pooled() -> Tensor:
        sums = torch.zeros(len(kin), len(usual))
        return kin @ sums.index_add_(0, torch.cat(named), torch.cat(picks))

    peaks: list[Tensor] = []
    for number in range(settings.rounds + 1):
        sums, peaks = pooled(), []
        for place, (image, own) in enumerate(zip(corpus.images, named, strict=True)):
            units = corpus.units(image)
            others = sums[own] - kin[own][:, own] @ picks[place]
            maps = others / (others.norm(dim=1, keepdim=True) + 1e-3) @ units.T  # [nouns, N]
            peaks.append(maps.amax(1))
            if number < settings.rounds:  # the last pass only measures
                lean = 1 if number == 0 else 1 / 3
                picks[place] = (_SHARPNESS * maps + lean * priors[place]).softmax(1) @ units

    vectors, nouns = F.normalize(pooled()), torch.cat(named)
    precision = _precision(corpus, vectors, kin, nouns, torch.cat(peaks))
    own_precision = precision[nouns, level_of(torch.cat(peaks))]
    counts = torch.bincount(nouns, minlength=len(kin)).float()
    quality = torch.zeros(len(kin)).index_add_(0, nouns, own_precision) / counts.clamp(min=1)
    kept = (quality > settings.least_precision) & (kin @ counts >= _FEWEST_IMAGES)
    names = [mentions.vocabulary[row] for row in corpus.nouns[kept.numpy()]]
    return Prototypes(names, vectors[kept], precision[kept])


def level_of(cosines: Tensor) -> Tensor:
    return (cosines * LEVELS).long().clamp(0, LEVELS - 1)


def _precision(
    corpus: _Corpus, vectors: Tensor, kin: Tensor, nouns: Tensor, peaks: Tensor
) -> Tensor:
    """How well a prototype's peak tells the noun's images from a sample of the others."""
    hits, false_alarms = torch.zeros(2, len(kin), LEVELS)
    everywhere = np.bincount(
        corpus.mentions.nouns.values, minlength=len(corpus.mentions.vocabulary)
    )
    stands_for = torch.from_numpy(everywhere[corpus.nouns]) / torch.bincount(
        nouns, minlength=len(kin)
    )
    hits.index_put_((nouns, level_of(peaks)), stands_for[nouns].float(), accumulate=True)
    controls, rows = corpus.shuffled[:_CONTROL_IMAGES], torch.arange(len(kin))
    for image in controls:
        unrelated = kin[corpus.nouns_of(image)].sum(0) < 0.05
        false_alarms[rows, level_of((vectors @ corpus.units(image).T).amax(1))] += unrelated
    hits, false_alarms = (part.flip(1).cumsum(1).flip(1) for part in (kin @ hits, false_alarms))
    hits = (hits - 1).clamp(min=0)  # a mention is no evidence for itself
    precision = hits / (hits + false_alarms * len(corpus.shuffled) / len(controls) + 1)
    # The highest peaks have few mentions above them, and are no less sure for that.
    return precision.cummax(1).values
