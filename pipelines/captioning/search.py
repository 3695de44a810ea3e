"""Choosing tokens: sampling, greedy and beam search, each as transformers' `generate` does it.

Each returns, per image, its captions as lists of new tokens without the end token.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers.generation import logits_process as rules

from pipelines.captioning.network import Decoding
from schemas.caption_settings import CaptionSettings

Captions = list[list[list[int]]]
# Looking for finished rows makes the host wait for a GPU, which costs more than a few spare rows.
_STEPS_PER_LOOK = {"cpu": 1, "cuda": 3}


class Hypothesis(NamedTuple):
    score: float
    tokens: list[int]


class Search:
    def __init__(
        self, prompt: list[int], end: int, settings: CaptionSettings, device: torch.device
    ) -> None:
        self.prompt, self.end, self.settings = torch.tensor(prompt, device=device), end, settings
        self.rules: list[rules.LogitsProcessor] = [
            rules.MinNewTokensLengthLogitsProcessor(
                len(prompt), settings.min_tokens, end, str(device)
            )
        ]
        if settings.repetition_penalty != 1:
            self.rules.append(rules.RepetitionPenaltyLogitsProcessor(settings.repetition_penalty))
        if settings.no_repeat_ngram:
            self.rules.append(rules.NoRepeatNGramLogitsProcessor(settings.no_repeat_ngram))

    def __call__(self, decoding: Decoding, draws: Tensor) -> Captions:
        """`draws`: [I, captions per image, max_tokens] uniform numbers, used when sampling."""
        written = self.prompt.repeat(len(draws), 1)
        logits = decoding.step(written)
        if self.settings.search == "beam":
            return self._beam(decoding, written, logits)
        return self._single(decoding, written, logits, draws)

    def _restrict(self, written: Tensor, scores: Tensor) -> Tensor:
        for rule in self.rules:
            scores = rule(written, scores)
        return scores

    def _single(
        self, decoding: Decoding, written: Tensor, logits: Tensor, draws: Tensor
    ) -> Captions:
        images, each, longest = draws.shape
        draws, captions = draws.flatten(0, 1), [list[int]() for _ in range(images * each)]
        open_rows = torch.arange(images * each, device=draws.device)
        if each > 1:  # an image's captions share the work on its prompt
            written, logits = written[open_rows // each], logits[open_rows // each]
            decoding.keep(open_rows // each)
        period, sampling = _STEPS_PER_LOOK[draws.device.type], self.settings.search == "sample"
        for step in range(longest):
            scores = self._restrict(written, logits)
            tokens = self._sample(scores, draws[open_rows, step]) if sampling else scores.argmax(-1)
            written, last = torch.cat([written, tokens[:, None]], 1), step + 1 == longest
            chances_to_end = step + 1 - self.settings.min_tokens
            if last or (chances_to_end > 0 and chances_to_end % period == 0):
                words = written[:, len(self.prompt) :]
                done = (words == self.end).any(1) | last
                for row, own in zip(open_rows[done].tolist(), words[done].tolist(), strict=True):
                    captions[row] = own[: [*own, self.end].index(self.end)]
                going = (~done).nonzero()[:, 0]
                if not len(going):
                    break
                if len(going) < len(done):
                    open_rows, written = open_rows[going], written[going]
                    decoding.keep(going)
            logits = decoding.step(written[:, -1:])
        return [captions[image * each : (image + 1) * each] for image in range(images)]

    def _sample(self, scores: Tensor, draws: Tensor) -> Tensor:
        """Each row spends a number of its own, so no row depends on its batch."""
        best, tokens = scores.topk(min(self.settings.top_k or scores.shape[1], scores.shape[1]))
        chances = best.softmax(-1)
        chances *= chances.cumsum(-1) - chances < self.settings.top_p
        # In token order, two near-equal chances that swap ranks do not change the draw.
        tokens, order = tokens.sort(-1)
        totals = chances.gather(1, order).double().cumsum(-1)
        return tokens.gather(
            1, torch.searchsorted(totals, draws[:, None] * totals[:, -1:], right=True)
        )[:, 0]

    def _beam(self, decoding: Decoding, written: Tensor, logits: Tensor) -> Captions:
        beams, longest, vocabulary = self.settings.beams, self.settings.max_tokens, logits.shape[1]
        finished: list[list[Hypothesis]] = [[] for _ in written]
        open_images, totals = list(range(len(written))), logits.new_zeros(len(written), 1)
        for length in range(1, longest + 1):
            scores = self._restrict(written, logits.log_softmax(-1)) + totals.view(-1, 1)
            # Twice the beams, since each may have the end token among its best.
            best, places = scores.view(len(open_images), -1).topk(2 * beams)
            rows = (
                places // vocabulary
                + torch.arange(len(best), device=best.device)[:, None] * totals.shape[1]
            )
            tokens = places % vocabulary
            ending = (tokens == self.end) | (length == longest)
            for at, rank in ending[:, :beams].nonzero().tolist():
                words = [
                    *written[rows[at, rank], len(self.prompt) :].tolist(),
                    int(tokens[at, rank]),
                ]
                found = finished[open_images[at]]
                found.append(
                    Hypothesis(
                        float(best[at, rank]) / length, words[: length - (words[-1] == self.end)]
                    )
                )
                found[:] = sorted(found, key=lambda hypothesis: -hypothesis.score)[:beams]

            totals, ranks = best.masked_fill(ending, -torch.inf).topk(beams)
            hopes = zip(open_images, (totals[:, 0] / length).tolist(), strict=True)
            going = [
                at
                for at, (image, hope) in enumerate(hopes)
                if len(finished[image]) < beams or hope > finished[image][-1].score
            ]
            if not going or length == longest:
                break
            open_images, totals = [open_images[at] for at in going], totals[going]
            rows, tokens = (part.gather(1, ranks)[going].flatten() for part in (rows, tokens))
            written = torch.cat([written[rows], tokens[:, None]], 1)
            decoding.keep(rows)
            logits = decoding.step(tokens[:, None])
        return [[h.tokens for h in found[: self.settings.caption_count]] for found in finished]
