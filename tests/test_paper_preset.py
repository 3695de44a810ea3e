"""The published model: its sizes, its input, and Faster R-CNN with SRS."""

import json

import numpy as np
import pytest
import timm
import torch
from torchvision.models import resnet50
from torchvision.ops import FrozenBatchNorm2d

import owod
from benchmarks import synthetic
from data_catalog.task_view import TaskData, matrix
from owod import OwodError
from schemas.train_settings import TrainSettings
from trainer.batches import Batches
from trainer.feeds import PhotoFeed
from trainer.model.resnet_fpn import ResNetFpn
from trainer.networks import build_detector
from trainer.optimisers import build_optimisers, set_learning_rates
from trainer.pixels import IMAGENET_MEAN, IMAGENET_STD
from trainer.ranks import Ranks
from trainer.weights import load_tensors


def paper(**given):
    return TrainSettings(catalog=".", out=".", preset="paper", method="tgood", **given)


@pytest.mark.parametrize("stages", [1, 2])
def test_layer_sizes_are_fqr_cnns(tmp_path, stages):
    model = build_detector(synthetic.record(tmp_path, model={"stages": stages}))
    shapes = {name: tuple(weight.shape) for name, weight in model.named_parameters()}
    stage = f"stages.{stages - 1}"
    expected = {
        "backbone.lateral.3.weight": (256, 2048, 1, 1),
        "backbone.p6.weight": (256, 2048, 3, 3),
        "query_network.tower.weight": (256, 256, 3, 3),
        "query_network.query.weight": (256, 256),
        "query_network.level_scales": (5,),
        f"{stage}.attend_again.attention.in_proj_weight": (768, 256),
        f"{stage}.interact.down_kernel.weight": (256 * 64, 256),
        f"{stage}.interact.up_kernel.weight": (64 * 256, 256),
        f"{stage}.interact.summarise.0.weight": (256, 12_544),
        f"{stage}.feedforward.0.weight": (2048, 256),
        f"{stage}.classify.weight": (21, 256),
    }
    assert {name: shapes[name] for name in expected} == expected
    assert sum("attend_again.norm.weight" in name for name in shapes) == 1
    last = model.stages[-1]
    assert (len(last.class_tower), len(last.box_tower), last.attend.attention.num_heads) == (
        3,
        9,
        8,
    )
    frozen = {name.split(".")[2] for name, w in model.named_parameters() if not w.requires_grad}
    assert frozen == {"conv1", "layer1"}

    pixels = torch.zeros(1, 3, 128, 256)
    pyramid = model.backbone(pixels)
    assert [level.stride for level in pyramid.proposing] == [8, 16, 32, 64, 128]
    assert [level.features.shape[-1] for level in pyramid.pooling] == [64, 32, 16, 8]
    assert model(pixels, torch.tensor([[256.0, 128]])).stages[-1].boxes.shape == (1, 100, 4)


def test_folded_norms_equal_torchvisions_resnet():
    torch.manual_seed(0)
    peer, ours, seen = resnet50(norm_layer=FrozenBatchNorm2d), ResNetFpn(8), []
    for buffer in peer.buffers():
        buffer.uniform_(0.3, 0.6)
    ours.body.load_state_dict(peer.state_dict(), strict=False)
    peer.layer4.register_forward_hook(lambda _, __, output: seen.append(output))
    ours.p6.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
    pixels = torch.randn(1, 3, 64, 96)
    peer(pixels), ours(pixels)
    torch.testing.assert_close(*seen, atol=1e-4, rtol=1e-3)


def test_the_schedule_is_the_published_one():
    schedule = paper().schedule
    optimisers = build_optimisers(torch.nn.Linear(2, 2), schedule)
    rates = []
    for step in (0, 1000, 209_999, 210_001, 250_001):
        set_learning_rates(optimisers, step, 270_000, schedule)
        rates.append(optimisers[0].param_groups[0]["lr"])
    assert rates == pytest.approx([2.5e-7, 2.5e-5, 2.5e-5, 2.5e-6, 2.5e-7])
    assert (schedule.epochs, paper(from_run="a").schedule.epochs, schedule.batch) == (36, 10, 16)


def test_batches_hold_one_aspect_and_each_image_once():
    sizes = np.array([(640, 480), (300, 900), (500, 375)] * 24)
    settings = paper(schedule={"batch": 8})
    feed = PhotoFeed([], sizes, settings.photos)
    batches = Batches(synthetic.view(72), feed, settings, 1)
    steps = [batches.images(step) for step in range(batches.steps)]
    assert sorted(np.concatenate(steps)) == list(range(72))
    assert all(len(set(feed.wide[images])) == 1 for images in steps)
    assert feed.draw(np.arange(2), None)[0].tolist() == [[1067, 800], [444, 1333]]


def test_boxes_follow_their_pixels_through_resizing_and_mirroring(catalog, tmp_path):
    from PIL import Image, ImageDraw

    view, paths = TaskData(owod.open_catalog(catalog), 1).current(), []
    sizes = matrix(view.images, "width", "height")
    for image, size in enumerate(sizes):
        photo = Image.new("L", tuple(size.astype(int)))
        ImageDraw.Draw(photo).rectangle((view.boxes[image][0] * np.tile(size, 2)).tolist(), 255)
        paths.append(tmp_path / f"{image}.png")
        photo.save(paths[-1])
    settings = paper(photos={"short_sides": [100, 400]})
    batches = Batches(view, PhotoFeed(paths, sizes, settings.photos), settings, 1)
    for part in [*batches.load(0, Ranks("cpu")), *batches.load(1, Ranks("cpu"))]:
        pixels, targets = part()
        for image, boxes in zip(pixels, targets.boxes, strict=True):
            ys, xs = (image[0] * IMAGENET_STD[0] + IMAGENET_MEAN[0] > 0.6).nonzero().T
            drawn = torch.tensor([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
            assert (drawn - boxes[0]).abs().max() < 3


@pytest.mark.parametrize("architecture", ["fqr-cnn", "faster-rcnn"])
def test_a_sequence_trains_scores_and_predicts(catalog, scenes, tmp_path, architecture):
    results = owod.sequence(
        catalog=catalog,
        out=tmp_path / "runs",
        preset="paper",
        method="tgood",
        model={"architecture": architecture, "width": 32, "queries": 20},
        photos={"weights": synthetic.resnet(tmp_path / "r"), "short_sides": [32], "test_side": 32},
        schedule={"epochs": 0.08, "batch": 2},
        replay={"per_class": 1, "epochs": 0.1},
        unknowns={"start": 0, "low_threshold": -1, "high_threshold": -1},
    )
    assert [(s.task, 0 < s.max_detections <= 100) for s in results] == [(1, True), (2, True)]
    line = json.loads((tmp_path / "runs/task-1/log.jsonl").read_text().splitlines()[-1])
    assert 0 < line["pseudo_labels"] <= 5
    [found] = owod.Detector.load(tmp_path / "runs/task-2")(next(scenes.rglob("*.*g")), threshold=0)
    assert found


def test_missing_weights_and_photos_are_named(catalog, tmp_path):
    given = {"catalog": catalog, "out": tmp_path / "run", "preset": "paper", "method": "tgood"}
    (tmp_path / "empty").mkdir()
    with pytest.raises(OwodError, match=r"Cannot load the ResNet.*photos\.weights"):
        owod.train(**given, photos={"weights": tmp_path / "empty"})
    with pytest.raises(OwodError, match="faster-rcnn needs --preset paper"):
        owod.train(**given | {"preset": "lite"}, model={"architecture": "faster-rcnn"})


@pytest.mark.real_weights
def test_the_default_resnet_loads_and_equals_timms(catalog, tmp_path):
    trained = owod.train(
        catalog=catalog,
        out=tmp_path / "run",
        preset="paper",
        method="tgood",
        model={"width": 32, "queries": 20},
        photos={"short_sides": [64], "test_side": 64},
        schedule={"epochs": 0.04, "batch": 2},
    )
    record = trained.run.record()
    assert record.backbone.name == "timm/resnet50.tv_in1k"
    detector, outputs = build_detector(record), []
    detector.load_state_dict(load_tensors(trained.run.model_file)["detector"])
    detector.backbone.p6.register_forward_hook(lambda _, inputs, __: outputs.append(inputs[0]))
    torch.manual_seed(0)
    pixels, peer = torch.randn(1, 3, 96, 96), timm.create_model("resnet50.tv_in1k", pretrained=True)
    assert (peer.pretrained_cfg["mean"], peer.pretrained_cfg["std"]) == (
        IMAGENET_MEAN,
        IMAGENET_STD,
    )
    with torch.no_grad():
        detector.backbone(pixels)
        expected = peer.eval().forward_features(pixels)
    # Two training steps move the weights slightly.
    assert torch.cosine_similarity(outputs[0].flatten(), expected.flatten(), dim=0) > 0.99
