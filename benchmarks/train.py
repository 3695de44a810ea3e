"""The `paper` preset's training step, beside torchvision's Faster R-CNN R50-FPN.

Both get the same generated photos, at one size and batch. The peer is set up as in torchvision's
reference script: frozen norms and first stage, SGD, and no mixed precision unless it is asked for.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchvision.io import decode_image

from benchmarks import naive_matcher, synthetic
from benchmarks.timing import Report, Timing, require
from trainer.batches import Batches
from trainer.building import build_criterion, start_weights
from trainer.feeds import PhotoFeed, read_ahead
from trainer.hardware import autocast, choose_device, uses_bf16
from trainer.learner import Learner
from trainer.matching import match_queries
from trainer.ranks import Ranks

M_OWODB_TASK_1 = 16_551 * 36  # images seen
_MATCHED_IMAGES = 16  # the recipe's batch


def run(_: Path | None) -> Report:
    if choose_device("auto").type == "cuda":
        return measure("cuda", side=800, batch=8, steps=20)
    return measure("cpu", side=800, batch=1, steps=3)


def measure(device: str, side: int, batch: int, steps: int) -> Report:
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name), device, side, batch, steps)
        best = "bf16" if uses_bf16(bench.ranks.device, "auto") else "fp32"
        peer = {precision: bench.peer_step(precision) for precision in {"fp32", best}}
        ours, waiting = bench.our_step(best)
        seconds = {"step": Timing(peer["fp32"], ours), "equal_precision": Timing(peer[best], ours)}
        facts: dict[str, Any] = {
            "precision": best,
            "batch": batch,
            "short_side": side,
            "images_per_second": batch / ours,
            "peer_images_per_second": batch / peer["fp32"],
            "waiting_percent": 100 * waiting / ours,
        }
        if device == "cuda":
            facts |= {"gpu": torch.cuda.get_device_name(), "peak_gb": bench.peak_gb}
        seconds["matcher"], srs = bench.parts()
        facts["srs_percent"] = 100 * srs / ours
        if best != "fp32":
            seconds["equal_precision_fp32"] = Timing(peer["fp32"], bench.our_step("fp32")[0])
        if device == "cuda":
            facts |= bench.whole_recipe()
    return Report(seconds, facts)


class Bench:
    def __init__(self, folder: Path, device: str, side: int, batch: int, steps: int) -> None:
        self.folder, self.ranks = folder, Ranks(device)
        self.side, self.batch, self.steps, self.peak_gb = side, batch, steps, 0.0
        self.paths = synthetic.photos(folder / "photos", 4 * _MATCHED_IMAGES)
        self.view = synthetic.view(len(self.paths))

    def median(self, work: Callable[[], object], repeats: int) -> float:
        """The first run allocates, and is set aside."""
        times = []
        for _ in range(repeats + 1):
            start = time.perf_counter()
            work()
            self.wait()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])

    def wait(self) -> None:
        if self.ranks.device.type == "cuda":
            torch.cuda.synchronize()

    def peer_step(self, precision: str) -> float:
        """Its photos wait on the device, decoded, so it is never charged for data."""
        device, size = self.ranks.device, torch.tensor(synthetic.PHOTO_SIZE * 2)
        model = synthetic.faster_rcnn(self.folder, self.side).to(device).train()
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        optimiser = torch.optim.SGD(trained, 2e-5, momentum=0.9, weight_decay=1e-4)
        images = [(decode_image(path) / 255).to(device) for path in self.paths[: self.batch]]
        targets = [
            {
                "boxes": (torch.from_numpy(self.view.boxes[image]) * size).to(device),
                "labels": torch.from_numpy(self.view.labels[image] + 1).to(device),
            }
            for image in range(self.batch)
        ]

        def step() -> None:
            with autocast(device, precision):
                loss = sum(model(images, targets).values())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

        return self.median(step, self.steps)

    def learner(self, precision: str, batch: int | None, **photos: Any) -> tuple[Learner, Batches]:
        schedule = {"batch": batch, "device_batch": batch} if batch else {}
        given = {"precision": precision, "photos": photos, "schedule": schedule}
        record = synthetic.record(self.folder, method="tgood", unknowns={"start": 0}, **given)
        sizes = np.tile(synthetic.PHOTO_SIZE, (len(self.paths), 1))
        feed = PhotoFeed(self.paths, sizes, record.settings.photos)
        batches = Batches(self.view, feed, record.settings, 1)
        criterion = build_criterion(record, [self.view])
        start_weights(criterion.detector, record, batches)
        criterion.to(self.ranks.device, memory_format=torch.channels_last)
        return Learner(criterion, record.settings, self.ranks), batches

    def our_step(self, precision: str) -> tuple[float, float]:
        """From JPEG files, as in training: the time of a step, and of that the wait for data."""
        learner, batches = self.learner(precision, self.batch, short_sides=[self.side])
        loaded = read_ahead(lambda step: batches.load(step, self.ranks), range(self.steps + 2))
        waits = []

        def step() -> None:
            start = time.perf_counter()
            parts = next(loaded)
            waits.append(time.perf_counter() - start)
            figures.append(learner.step(parts, len(waits), 10_000, fresh=True))

        figures: list[dict[str, torch.Tensor]] = []
        if self.ranks.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        seconds = self.median(step, self.steps)
        if self.ranks.device.type == "cuda":
            self.peak_gb = torch.cuda.max_memory_allocated() / 1e9
        require(figures[-1]["loss"].isfinite(), "the loss is not finite")
        return seconds, statistics.mean(waits[1:])

    def parts(self) -> tuple[Timing, float]:
        """OTM beside the loop, and the time of SRS with its gradient. Neither depends on size."""
        learner, batches = self.learner("fp32", _MATCHED_IMAGES, short_sides=[160])
        settings = learner.settings
        inputs, targets = batches.load(0, self.ranks)[0]()
        with torch.no_grad():
            output = learner.criterion.detector(inputs, targets.sizes).stages[-1]
        # An untrained head scores every query alike, and ties could fall either way.
        output = output._replace(
            logits=torch.randn_like(output.logits) - 3,
            boxes=targets.boxes[:, :7].repeat(1, 15, 1)[:, :100]
            * (1 + torch.rand_like(output.boxes) / 8),
        )
        output.boxes[..., 2:] = output.boxes[..., 2:].maximum(output.boxes[..., :2] + 1)
        owners = match_queries(output, targets, settings.matcher)
        require(owners.tolist() == naive_matcher.match(output, targets), "the assignments differ")
        matcher = Timing(
            self.median(lambda: naive_matcher.match(output, targets), 30),
            self.median(lambda: match_queries(output, targets, settings.matcher), 30),
        )

        few = targets._make([t[: self.batch] if torch.is_tensor(t) else t for t in targets])
        features, boxes = output.features[: self.batch].requires_grad_(), output.boxes[: self.batch]
        labels = few.labels_of(owners[: self.batch])

        def srs() -> None:
            sums, _, _ = learner.criterion.text.teach(
                features, boxes, labels, boxes[..., 0], few, True
            )
            sums["closeness"].backward()

        return matcher, self.median(srs, 30)

    def whole_recipe(self) -> dict[str, float]:
        """The preset as it is: batches of 16 at every scale, on this one device."""
        learner, batches = self.learner("auto", None)
        loaded = read_ahead(lambda step: batches.load(step, self.ranks), range(120))
        for step, parts in enumerate(loaded):
            if step == 40:  # by now each scale has been planned for
                self.wait()
                start = time.perf_counter()
            learner.step(parts, step, 10_000, fresh=True)
        self.wait()
        rate = 80 * 16 / (time.perf_counter() - start)
        return {"recipe_images_per_second": rate, "task_1_hours": M_OWODB_TASK_1 / rate / 3600}
