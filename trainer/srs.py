"""SRS, TGOOD's text-guided pseudo-labels (section 3.2.1), and the controls it is compared to."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from schemas.train_settings import UnknownSettings
from trainer import boxes as box_maths
from trainer.targets import Targets


class SemanticRegionSelection(nn.Module):
    class_vectors: Tensor
    noun_vectors: Tensor

    def __init__(
        self, width: int, class_vectors: Tensor, noun_vectors: Tensor, settings: UnknownSettings
    ) -> None:
        """`class_vectors` [K, T] and `noun_vectors` [V, T] are cached unit text embeddings."""
        super().__init__()
        self.settings = settings
        text_width = class_vectors.shape[1]
        self.project = nn.Sequential(
            nn.Linear(width, text_width), nn.ReLU(inplace=True), nn.Linear(text_width, text_width)
        )
        if settings.centred:
            mean = torch.cat([class_vectors, noun_vectors]).mean(0)
            class_vectors = F.normalize(class_vectors - mean)
            noun_vectors = F.normalize(noun_vectors - mean)
        self.register_buffer("class_vectors", class_vectors, persistent=False)
        # Padding indexes the last row, which has to exist even when there is no noun.
        self.register_buffer("noun_vectors", F.pad(noun_vectors, (0, 0, 0, 1)), persistent=False)

    def forward(self, queries: Tensor) -> Tensor:
        """Equation 1: [B, Q, D] queries -> [B, Q, T] unit vectors in the text space."""
        return F.normalize(self.project(queries.float()), dim=-1)

    def teach(
        self,
        queries: Tensor,
        boxes: Tensor,
        labels: Tensor,
        objectness: Tensor,
        targets: Targets,
        label_unknowns: bool,
        offered: Tensor | bool = True,
    ) -> tuple[dict[str, Tensor], Tensor, dict[str, Tensor]]:
        """All of SRS for one batch: its summed loss, the unknown queries, and [B] statistics.

        `labels` is [B, Q]: the matched class, or -1. Only `offered` queries may be unknown.
        """
        embedded = self(queries)
        overlap = box_maths.iou(targets.boxes[:, :, None], boxes.detach()[:, None]).amax(1)
        eligible = (labels < 0) & (overlap <= self.settings.known_overlap) & offered
        draws = targets.draws[:, : labels.shape[1]]
        unknown, statistics = self.select(embedded, targets.nouns, eligible, objectness, draws)
        unknown &= label_unknowns
        statistics["pseudo_labels"] = unknown.sum(1)
        return {"closeness": self.closeness_loss(embedded, labels)}, unknown, statistics

    def closeness_loss(self, embedded: Tensor, labels: Tensor) -> Tensor:
        """Equation 2, a sum."""
        distance = (embedded - self.class_vectors[labels]).norm(dim=-1) * (labels >= 0)
        # Between unit vectors, one less the cosine is half the squared distance.
        return (distance * (distance / 2 + 1 / embedded.shape[-1])).sum()

    @torch.no_grad()
    def select(
        self, embedded: Tensor, nouns: Tensor, eligible: Tensor, objectness: Tensor, draws: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Choose the queries to teach as unknown.

        Args:
            embedded: [B, Q, T] from `forward`.
            nouns: [B, V] rows of the image's novel nouns; -1 where padded.
            eligible: [B, Q] queries that answer for no known object.
            objectness: [B, Q] the query network's logits.
            draws: [B, Q] random numbers.

        Returns:
            A [B, Q] mask, and per image the share of eligible queries that pass each threshold.
        """
        settings = self.settings
        cosines = embedded @ self.noun_vectors[nouns].mT  # [B, Q, V]
        similarity = cosines.masked_fill(nouns[:, None] < 0, -torch.inf).amax(-1)
        low = eligible & (similarity > settings.low_threshold)
        high = eligible & (similarity > settings.high_threshold)
        match settings.source:
            case "srs":
                chosen = _best(draws, low, settings.picks) & high
            case "srs-standard":
                chosen = _best(similarity, low, settings.picks)
            case "objectness":
                chosen = _best(objectness, eligible, settings.picks)
            case "random":
                chosen = _best(draws, eligible, settings.picks)
            case "none":
                chosen = torch.zeros_like(eligible)
        total = eligible.sum(1).clamp(min=1)
        return chosen, {"pass_low": low.sum(1) / total, "pass_high": high.sum(1) / total}


def _best(scores: Tensor, allowed: Tensor, most: int) -> Tensor:
    top = scores.masked_fill(~allowed, -torch.inf).topk(min(most, scores.shape[1])).indices
    return torch.zeros_like(allowed).scatter_(1, top, True) & allowed
