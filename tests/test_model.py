"""The detector's parts, against torchvision and against plain loops."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from torchvision import ops

from benchmarks import naive_matcher
from schemas.train_settings import (
    DetectionSettings,
    ModelSettings,
    TrainSettings,
    UnknownSettings,
)
from trainer import boxes as box_maths
from trainer.criterion import Criterion
from trainer.matching import one_to_many, one_to_one
from trainer.model.detector import Candidates, QueryDetector
from trainer.model.patch_neck import PatchNeck
from trainer.model.pyramid import Level
from trainer.model.region_pool import pool_regions
from trainer.model.rrm import RegionRefinement
from trainer.optimisers import Muon
from trainer.postprocess import select_detections
from trainer.srs import SemanticRegionSelection
from trainer.targets import Targets, Totals

SEEDS = st.integers(0, 2**31)


def random_boxes(*shape, side=200.0):
    corners = torch.rand(*shape, 2) * side - 20
    return torch.cat([corners, corners + torch.rand(*shape, 2) ** 2 * side + 1], dim=-1)


@settings(max_examples=20)
@given(SEEDS)
def test_overlaps_equal_torchvision(seed):
    torch.manual_seed(seed)
    first, second = random_boxes(7), random_boxes(9)
    torch.testing.assert_close(box_maths.iou(first[:, None], second), ops.box_iou(first, second))
    torch.testing.assert_close(
        box_maths.generalised_iou(first[:, None], second), ops.generalized_box_iou(first, second)
    )


@settings(max_examples=10)
@given(SEEDS)
def test_region_pooling_equals_torchvision_on_a_pyramid(seed):
    torch.manual_seed(seed)
    maps = {s: torch.randn(2, 5, 384 // s, 512 // s, requires_grad=True) for s in (4, 8, 16, 32)}
    boxes = random_boxes(2, 30, side=600.0)
    ours = pool_regions([Level(m, s) for s, m in maps.items()], boxes, 7)
    depths = (4 + (ops.box_area(boxes.flatten(0, 1)).sqrt() / 224).log2()).floor().clamp(2, 5)
    pooled = [ops.roi_align(m, list(boxes), 7, 1 / s, 2, aligned=True) for s, m in maps.items()]
    expected = torch.stack(pooled)[depths.long() - 2, torch.arange(60)].permute(0, 2, 3, 1)
    torch.testing.assert_close(ours.flatten(0, 1), expected, atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(x.square().sum(), list(maps.values())) for x in (ours, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(SEEDS, st.integers(1, 9), st.integers(1, 30))
def test_one_to_one_equals_the_solver_on_the_whole_matrix(seed, objects, queries):
    torch.manual_seed(seed)
    # A cost shared by all objects makes them compete for the same queries.
    cost, present = (
        torch.rand(2, objects, queries) + 3 * torch.rand(queries),
        torch.rand(2, objects) < 0.8,
    )
    for costs, real, owners in zip(cost, present, one_to_one(cost, present), strict=True):
        winners, won = linear_sum_assignment(costs[real])
        expected = torch.full((queries,), -1)
        expected[won] = real.nonzero()[winners, 0]
        assert owners.tolist() == expected.tolist()


@given(SEEDS, st.lists(st.integers(0, 9), min_size=1, max_size=3), st.integers(1, 14))
def test_otm_equals_a_loop_over_objects(seed, counts, queries):
    torch.manual_seed(seed)
    cost, ious = torch.rand(2, len(counts), 9, queries)
    present = torch.arange(9) < torch.tensor(counts)[:, None]
    expected = [
        naive_matcher.assign(c[:n], i[:n], 5) for c, i, n in zip(cost, ious, counts, strict=True)
    ]
    assert one_to_many(cost, ious, present, 5).tolist() == expected


def srs(**changes):
    return SemanticRegionSelection(
        16, torch.eye(4)[:2], torch.eye(4)[2:], UnknownSettings(**changes)
    )


def at_cosines(*cosines):
    """Queries at these cosines to the first noun, in two images; only the first has that noun."""
    values = torch.tensor(cosines)
    queries = torch.stack([(1 - values**2).sqrt(), 0 * values, values, 0 * values], dim=-1)
    return queries.expand(2, -1, -1), torch.tensor([[0, 1], [-1, -1]])


def test_standard_srs_takes_the_most_similar_eligible_queries():
    eligible = torch.tensor([False, True, True, True, True]).expand(2, -1)
    chosen, rates = srs(source="srs-standard", picks=2).select(
        *at_cosines(0.99, 0.6, 0.9, 0.7, 0.4), eligible, None, None
    )
    assert chosen.nonzero().tolist() == [[0, 2], [0, 3]]
    assert (rates["pass_low"].tolist(), rates["pass_high"].tolist()) == ([3 / 4, 0], [1 / 4, 0])


def test_enhanced_srs_draws_before_the_second_threshold():
    torch.manual_seed(0)
    select, eligible = srs(picks=1).select, torch.ones(2, 4, dtype=torch.bool)
    draws = [
        select(*at_cosines(0.9, 0.85, 0.6, 0.4), eligible, None, torch.rand(2, 4))[0]
        for _ in range(900)
    ]
    shares = torch.stack(draws).float().mean(0)
    assert shares.flatten().tolist() == pytest.approx([1 / 3, 1 / 3] + [0] * 6, abs=0.05)


def test_the_controls_ignore_the_nouns():
    eligible, scores = (
        torch.tensor([[False, True, True, True]] * 2),
        torch.tensor([[9.0, 1, 3, 2]] * 2),
    )
    for source, expected in (
        ("objectness", [[0, 2], [1, 2]]),
        ("random", [[0, 1], [1, 1]]),
        ("none", []),
    ):
        chosen, _ = srs(source=source, picks=1).select(
            *at_cosines(0, 0, 0, 0.9), eligible, scores, -scores
        )
        assert chosen.nonzero().tolist() == expected


def test_closeness_loss_is_equation_2():
    embedded = F.normalize(torch.tensor([[[1.0, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0]]]), dim=-1)
    first = (2 - 2**0.5) ** 0.5 / 4 + 1 - 0.5**0.5
    assert srs().closeness_loss(embedded, torch.tensor([[0, 1, -1]])) == pytest.approx(first)


def test_rrm_is_equation_6():
    torch.manual_seed(0)
    module, regions = RegionRefinement(3), torch.randn(2, 5, 4, 4, 3)
    torch.testing.assert_close(module(regions), regions)
    torch.nn.init.eye_(module.output.weight)
    blocks = regions[1].view(5, 2, 2, 2, 2, 3)
    peaks, means = blocks.amax((2, 4)).flatten(1), blocks.mean((2, 4)).flatten(1)
    logits = peaks @ means.T / 12**0.5
    near = [slice(max(i - 1, 0), i + 2) for i in range(5)]
    smoothed = torch.tensor([[logits[rows, columns].mean() for columns in near] for rows in near])
    mixed = (smoothed.softmax(-1) @ means).view(5, 2, 1, 2, 1, 3)
    torch.testing.assert_close(module(regions)[1], (blocks + mixed).view(5, 4, 4, 3))


def detector(**changes):
    torch.manual_seed(0)
    sizes = ModelSettings(**{"width": 16, "queries": 12, "outlines": 6} | changes)
    return QueryDetector(PatchNeck(8, 14, 16, 2), 2, sizes)


def test_batched_equals_single():
    model, patches, sizes = detector(stages=2), torch.randn(3, 6, 6, 8), torch.full((3, 2), 84.0)
    for weight in model.parameters():  # several layers start at zero, which would hide a mix-up
        torch.nn.init.normal_(weight, mean=0.02, std=0.2)
    together, alone = model(patches, sizes).stages[-1], model(patches[1:2], sizes[1:2]).stages[-1]
    torch.testing.assert_close(
        [part[1] for part in together], [part[0] for part in alone], atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(("proposals", "matcher"), [("dense", "otm"), ("one-to-one", "one-to-one")])
@pytest.mark.parametrize("label", [1, -1])
@pytest.mark.parametrize("bf16", [False, True])
def test_every_weight_gets_a_finite_gradient_even_with_no_object(proposals, matcher, label, bf16):
    model = detector(proposals=proposals)
    given = {"model": {"proposals": proposals}, "matcher": {"kind": matcher}}
    criterion = Criterion(model, srs(), TrainSettings(catalog=".", out=".", **given))
    real, none = torch.tensor([[float(label >= 0)]]), torch.tensor([[-1]])
    targets = Targets(
        torch.full((1, 2), 84.0), torch.tensor([[[10.0, 10, 60, 50]]]) * real,
        torch.tensor([[label]]), real, none, none, torch.rand(1, 18), 2, Totals(1, 1, None),
    )  # fmt: skip
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        losses, _ = criterion(torch.randn(1, 6, 6, 8), targets, label_unknowns=True)
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in criterion.parameters() if p.requires_grad)
    assert (losses["giou"] > 0) == (label >= 0)


@pytest.mark.parametrize("proposals", ["dense", "one-to-one"])
def test_without_outlines_a_grounded_box_trains_the_cells_as_an_object(proposals):
    settings = TrainSettings(catalog=".", out=".", model={"proposals": proposals, "outlines": 0})
    criterion = Criterion(detector(proposals=proposals, outlines=0), None, settings)
    patches, no_noun = torch.randn(1, 6, 6, 8), torch.tensor([[-1]])

    def compute_proposal_losses(label):
        targets = Targets(
            torch.full((1, 2), 84.0), torch.tensor([[[10.0, 10, 60, 50]]]), torch.tensor([[label]]),
            torch.ones(1, 1), no_noun, no_noun, torch.zeros(1, 18), 2, Totals(1, 1, 1.0),
        )  # fmt: skip
        losses, _ = criterion(patches, targets, label_unknowns=True)
        return losses["objectness"].item(), losses["proposal_giou"].item()

    # Proposals are class-agnostic, so a grounded box (2) of weight 1 counts as a known one (1).
    assert compute_proposal_losses(2) == compute_proposal_losses(1)


def test_nms_is_per_class_and_each_side_has_its_budget():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30], [5, 5, 5, 9]])
    scores = torch.tensor([[0.9, 0.1], [0.8, 0.7], [0.3, 0.2], [1.0, 1.0]])
    candidates = Candidates(
        scores[None, :, :1], boxes[None], scores[None, :, 1:], boxes[None], None
    )
    budget = DetectionSettings(known=5, unknown=1)
    [found] = select_detections(candidates, torch.full((1, 2), 30.0), budget)
    assert (found.labels.tolist(), found.scores.tolist()) == (
        [0, 1, 0],
        pytest.approx([0.9, 0.7, 0.3]),
    )
    [found] = select_detections(candidates, torch.full((1, 2), 30.0), DetectionSettings(total=1))
    assert found.queries.tolist() == [0]


def test_muon_follows_torchs_own():
    torch.manual_seed(0)
    ours, theirs = (torch.zeros(24, 16, requires_grad=True) for _ in range(2))
    peer = torch.optim.Muon([theirs], 0.1, 0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    optimisers = Muon([ours], 0.1, 0.05), peer
    for _ in range(3):
        ours.grad = torch.randn(24, 16)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    torch.testing.assert_close(ours, theirs, atol=0.005, rtol=0)


def test_planar_convolution_has_the_layers_values_and_gradients(monkeypatch):
    from trainer.model.convolution import convolve

    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 4, 3, stride=2, padding=1).to(memory_format=torch.channels_last)
    maps = torch.randn(2, 60, 60, 4).permute(0, 3, 1, 2).requires_grad_()
    found, expected = (
        (out, *torch.autograd.grad(out.square().mean(), [maps, *layer.parameters()]))
        for out in (convolve(maps, layer), layer(maps))
    )
    torch.testing.assert_close(found, expected)
