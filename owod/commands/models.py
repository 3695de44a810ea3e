"""Commands that train, score and apply a model."""

import json
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from owod import api
from owod.commands.app import Assignments, JsonFlag, app, given_settings
from schemas.formats import CategoryNumbering, DatasetFormat

Method = Literal["grounded", "tgood", "pass", "pass-vocab", "fomo", "base-zs", "base-fs"]


@app.command
def train(
    *,
    catalog: Path | None = None,
    out: Path | None = None,
    method: Method | None = None,
    preset: Literal["lite", "paper"] | None = None,
    task: int | None = None,
    from_run: Annotated[Path | None, Parameter(name="--from")] = None,
    seed: int | None = None,
    snapshot: str | None = None,
    device: str | None = None,
    config: Path | None = None,
    assignments: Assignments = None,
) -> None:
    """Train a detector from a catalog. Run it again to resume.

    Args:
        catalog: The catalog to train from.
        out: The run folder.
        method: Default: grounded, which needs `prepare --ground`.
        preset: lite (the default) takes minutes on a CPU. paper is the published model.
        task: The task of the split to learn. Default: 1.
        from_run: Start from this finished run of an earlier task.
        seed: Default: 0.
        snapshot: A snapshot's name or id. Default: the latest.
        device: auto, cpu, cuda or cuda:N.
        config: A TOML file of settings.
        assignments: Any setting, as KEY=VALUE, such as schedule.epochs=4.
    """
    trained = api.train(**given_settings(locals()))
    state = "is already finished" if trained.already_finished else "is finished"
    print(f"The run in {trained.run.path} {state}.")


@app.command
def sequence(
    *,
    catalog: Path | None = None,
    out: Path | None = None,
    method: Method | None = None,
    preset: Literal["lite", "paper"] | None = None,
    task: int | None = None,
    protocol: Literal["clean", "paper"] | None = None,
    ap: Literal["area", "11-point"] | None = None,
    seed: int | None = None,
    snapshot: str | None = None,
    device: str | None = None,
    config: Path | None = None,
    assignments: Assignments = None,
) -> None:
    """Learn a split's tasks in turn, each from the one before, and score them all.

    Args:
        catalog: The catalog to train from.
        out: The folder for task-1, task-2 and so on, and for scores.json.
        method: As for train.
        preset: As for train.
        task: The last task to learn. Default: the split's last.
        protocol: As for evaluate.
        ap: As for evaluate.
        seed: Default: 0.
        snapshot: A snapshot's name or id. Default: the latest.
        device: auto, cpu, cuda or cuda:N.
        config: A TOML file, whose [train] table is used.
        assignments: Any setting of train, as KEY=VALUE.
    """
    results = api.sequence(**given_settings(locals()))
    from owod import printing

    printing.show_tasks(results)


@app.command
def evaluate(
    *,
    catalog: Path | None = None,
    task: list[int] | None = None,
    run: list[Path] | None = None,
    detections: list[Path] | None = None,
    category_ids: CategoryNumbering | None = None,
    dataset: list[Path] | None = None,
    split: str | None = None,
    image_lists: Path | None = None,
    format: DatasetFormat | None = None,
    protocol: Literal["clean", "paper"] | None = None,
    ap: Literal["area", "11-point"] | None = None,
    coco_ap: bool | None = None,
    report: Path | None = None,
    snapshot: str | None = None,
    device: str | None = None,
    config: Path | None = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a run, or any detector's output, on the test subset (else val).

    Args:
        catalog: The catalog that holds the ground truth.
        task: The task to score. Repeat it with --run or --detections for a table of tasks.
        run: A finished run.
        detections: A JSON list of {image_id, label, score, bbox}.
        category_ids: How category_id numbers the classes. Default: detect it.
        dataset: Take the ground truth from this dataset instead of a catalog.
        split: With --dataset: a split's name or TOML file.
        image_lists: With --dataset: a folder with test.txt.
        format: With --dataset: read only this format's annotation files. Default: detect it.
        protocol: clean (the default) scores each image once; paper follows PROB's evaluator.
        ap: Default: area, or 11-point under the paper protocol.
        coco_ap: Add COCO's AP over ten IoU thresholds, for the known classes.
        report: Write a self-contained HTML page.
        snapshot: A snapshot's name or id. Default: the latest.
        device: auto, cpu, cuda or cuda:N.
        config: A TOML file of settings.
        as_json: Print one JSON object, or a list of them for several tasks.
    """
    given = given_settings(locals())
    from owod import printing
    from schemas.evaluate_settings import EvaluateSettings
    from trainer.evaluation.evaluate import evaluate

    del given["as_json"]
    results = evaluate(EvaluateSettings.load("evaluate", given.pop("config"), given))
    if as_json:
        objects = [scores.to_dict() for scores in results]
        print(json.dumps(objects if len(objects) > 1 else objects[0], indent=2))
    else:
        for scores in results:
            printing.show_scores(scores)


@app.command
def predict(
    *images: Path,
    run: Path | None = None,
    out: Path | None = None,
    threshold: float | None = None,
    unknown_threshold: float | None = None,
    top_k: int | None = None,
    nms: float | None = None,
    device: str | None = None,
    config: Path | None = None,
) -> None:
    """Detect objects in your own photos. It writes detections.json, and draws each photo.

    Args:
        images: Photos, or folders of them.
        run: A finished run.
        out: The folder to write.
        threshold: The least score. Default: the run's own, for known and for unknown objects.
        unknown_threshold: The least score of an unknown alone.
        top_k: Most detections per photo. Default: 100.
        nms: Two boxes above this IoU are one object, whatever their classes. Default: 0.45.
        device: auto, cpu, cuda or cuda:N.
        config: A TOML file of settings.
    """
    given = given_settings(locals())
    given["images"] = images or None
    from schemas.predict_settings import PredictSettings

    settings = PredictSettings.load("predict", given.pop("config"), given)
    from trainer.predict import predict

    photos, detections = predict(settings)
    print(f"{detections:,} detections in {photos:,} photos, in {settings.out}.")


@app.command
def export(*, run: Path, out: Path) -> None:
    """Write a run as one ONNX graph, from a photo's pixels to its detections.

    Args:
        run: A finished run.
        out: The .onnx file to write.
    """
    from trainer.onnx_export import export_onnx
    from trainer.run_folder import RunFolder

    export_onnx(RunFolder(run), out)
    print(out)
