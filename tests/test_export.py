"""Exported graphs, run by ONNX Runtime, against `owod.Detector`."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

import owod
from benchmarks import synthetic
from owod.cli import app
from tests.helpers import ROOT
from trainer.networks import build_detector
from trainer.run_folder import RunFolder
from trainer.weights import save_tensors


def assert_exports_alike(run, photos, out):
    app(["export", "--run", str(run), "--out", str(out)], result_action="return_value")
    session, detector = onnxruntime.InferenceSession(out), owod.Detector.load(run, "cpu")
    names = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    assert str(ROOT).encode() not in out.read_bytes()
    for photo in photos:
        boxes, scores, labels = session.run(None, {"photo": np.asarray(photo)})
        [expected] = detector(photo, threshold=0, nms=1)
        assert len(scores) == pytest.approx(len(expected), abs=3) and len(expected) > 5
        overlap = box_iou(torch.tensor([d.box for d in expected]), torch.tensor(boxes)).numpy()
        same = (overlap > 0.98) & np.equal.outer([names.index(d.label) for d in expected], labels)
        same &= np.isclose(np.array([[d.score] for d in expected]), scores, rtol=0.03)
        # Near ties may fall the other way in a top-k or in NMS.
        assert same.any(1).mean() >= 0.9


def of_several_sizes(scenes):
    with Image.open(scenes / "val/val-0000.jpg") as photo:
        return [photo.resize(size) for size in (photo.size, (90, 140), (700, 200), (300, 330))]


def test_paper_model(scenes, tmp_path):
    sizes = {"width": 32, "heads": 2, "queries": 20, "feedforward": 32, "dynamic_width": 8}
    photos = {"test_side": 128, "long_side": 200}
    record = synthetic.record(tmp_path, precision="fp32", model=sizes, photos=photos)
    torch.manual_seed(0)
    run, network = RunFolder(tmp_path / "run"), build_detector(record)
    synthetic.load_resnet(network.backbone.body, tmp_path)
    for layer in (network.stages[0].classify, network.stages[0].regress):  # they start at zero
        torch.nn.init.normal_(layer.weight, std=0.1)
    run.claim(record)
    thresholds = {"known": 0.5, "unknown": 0.5}
    save_tensors(run.model_file, {"detector": network.state_dict(), "thresholds": thresholds})
    assert_exports_alike(run.path, of_several_sizes(scenes), tmp_path / "model.onnx")


def test_lite_model(grounded, scenes, tmp_path):
    model = {"width": 48, "queries": 10, "outlines": 5}
    owod.train(catalog=grounded, out=tmp_path, model=model, schedule={"epochs": 2})
    assert_exports_alike(tmp_path, of_several_sizes(scenes), tmp_path / "model.onnx")
