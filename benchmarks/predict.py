"""`owod.Detector` with the `paper` model, beside torchvision's Faster R-CNN R50-FPN.

Both go from the same JPEG files to boxes on the host, at a short side of 800, with random weights.
"""

import tempfile
from pathlib import Path

import torch
from torchvision.io import decode_image
from torchvision.models.detection import FasterRCNN

import owod
from benchmarks import synthetic
from benchmarks.timing import Report, Timing, require, warm
from trainer.hardware import autocast, choose_device, uses_bf16
from trainer.networks import build_detector
from trainer.run_folder import RunFolder
from trainer.weights import save_tensors


def run(_: Path | None) -> Report:
    if choose_device("auto").type == "cuda":
        return measure("cuda", side=800, photos=128, batches=(1, 8, 16))
    return measure("cpu", side=800, photos=3, batches=(1,))


def measure(device: str, side: int, photos: int, batches: tuple[int, ...]) -> Report:
    """The peer gets the best of `batches`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = synthetic.photos(folder / "photos", photos)
        best = "bf16" if uses_bf16(torch.device(device), "auto") else "fp32"
        model = synthetic.faster_rcnn(folder, side).to(device).eval()
        peer = {p: min(_peer(model, paths, p, size) for size in batches) for p in {"fp32", best}}
        ours = {p: _ours(folder, paths, p, side, device) for p in peer}
    seconds = {
        "predict": Timing(peer["fp32"], ours[best]),
        "equal_precision": Timing(peer[best], ours[best]),
    }
    if best != "fp32":
        seconds["equal_precision_fp32"] = Timing(peer["fp32"], ours["fp32"])
    rates = {"images_per_second": ours[best], "peer_images_per_second": peer["fp32"]}
    return Report(seconds, {"precision": best} | {k: photos / v for k, v in rates.items()})


@torch.inference_mode()
def _peer(model: FasterRCNN, paths: list[str], precision: str, batch: int) -> float:
    device = next(model.parameters()).device

    def detect() -> list[torch.Tensor]:
        found = []
        for at in range(0, len(paths), batch):
            images = [decode_image(path).to(device) / 255 for path in paths[at : at + batch]]
            with autocast(device, precision):
                found += [image["boxes"].cpu() for image in model(images)]
        return found

    return warm(detect)[0]


def _ours(folder: Path, paths: list[str], precision: str, side: int, device: str) -> float:
    record = synthetic.record(folder, precision=precision, photos={"test_side": side})
    run, network = RunFolder(folder / precision), build_detector(record)
    synthetic.load_resnet(network.backbone.body, folder)
    run.claim(record)
    thresholds = {"known": 0.0, "unknown": 0.0}  # so that every detection is reported
    save_tensors(run.model_file, {"detector": network.state_dict(), "thresholds": thresholds})
    detector = owod.Detector.load(run.path, device)
    seconds, found = warm(lambda: detector(paths))
    require(len(found) == len(paths) and all(found), "a photo has no detection")
    return seconds
