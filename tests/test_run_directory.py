"""A run's directory, its snapshot and its local models, on the small catalog stored by 0.1.0."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import owod
from data_catalog.catalog import Catalog
from owod import OwodError
from tests.helpers import contents, edit_json, write
from trainer.learner import Learner
from trainer.run_folder import RunFolder

STORED = Path(__file__).with_name("stored") / "0.1.0"
STORED_SETTINGS = json.loads((STORED / "expected.json").read_text())["training"] | {
    "catalog": "catalog"
}
QUICK = STORED_SETTINGS | {"schedule": {"epochs": 1, "checkpoint_seconds": 0}}
QUICK_SEQUENCE = QUICK | {"method": "tgood", "replay": {"epochs": 1}}
IMAGE = "scenes/val/val-0000.jpg"


@pytest.fixture(autouse=True)
def stored_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


def interrupt_after_one_step(command, **settings):
    take_step = Learner.step

    def interrupt(learner, parts, step, *arguments, **options):
        if step == 1:
            raise KeyboardInterrupt
        return take_step(learner, parts, step, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Learner, "step", interrupt)
        command(**settings)


def publish_snapshot(**changes):
    """Replace the latest snapshot, as `prepare` would, and leave the old one without a name."""
    catalog = Catalog("catalog")
    catalog.store.publish(catalog.snapshot.model_copy(update=changes), None)
    for path in Path("catalog").glob("*/*"):
        if path.parent.name == "holds" or path.name in ("kept", "previous"):
            path.unlink()


def publish_other_data():
    catalog = Catalog("catalog")
    boxes = catalog.store.put_table("boxes", catalog.table("boxes")[3:])
    publish_snapshot(tables=catalog.snapshot.tables | {"boxes": boxes})


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (owod.train, "log.jsonl"),
        (owod.train, "model.pt"),
        (owod.train, "run.json"),
        (owod.sequence, "scores.json"),
        (owod.sequence, "task-2/exemplars.txt"),
    ],
)
def test_a_users_file_is_never_replaced(command, name):
    path = write(Path("mine", name), '[{"task": 1}]')
    with pytest.raises(OwodError, match="mine"):
        command(out="mine", **QUICK_SEQUENCE)
    assert contents(Path("mine")) == {path: b'[{"task": 1}]'}


def test_a_report_does_not_replace_its_detections():
    detection = {"image_id": "val-0000", "label": "car", "score": 1, "bbox": [1, 1, 9, 9]}
    path = write(Path("d.json"), [detection])
    with pytest.raises(OwodError, match=r"d\.json exists"):
        owod.evaluate(path, catalog="catalog", task=1, report=path)
    assert json.loads(path.read_text()) == [detection]


@pytest.mark.parametrize("command", [owod.train, owod.sequence])
def test_a_second_training_into_one_directory_is_refused(command, monkeypatch):
    take_step, messages = Learner.step, []

    def start_another(*arguments, **options):
        monkeypatch.setattr(Learner, "step", take_step)
        with pytest.raises(OwodError) as raised:
            command(out="new", task=1, **QUICK)
        messages.append(str(raised.value))
        return take_step(*arguments, **options)

    monkeypatch.setattr(Learner, "step", start_another)
    command(out="new", task=1, **QUICK)
    assert ["Another process is training into new" in text for text in messages] == [True]
    assert len([*Path("new").rglob("model.pt")]) == 1


def test_a_killed_process_leaves_no_lock():
    program = (
        "import pathlib; from trainer.run_start import lock_directory\n"
        "with lock_directory(pathlib.Path('new')): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        with pytest.raises(OwodError, match="Another process"):
            owod.train(out="new", **QUICK)
        process.kill()
    assert owod.train(out="new", **QUICK).run.finished


def test_a_released_sequence_resumes_over_its_own_scores_only():
    shutil.copytree("run", "runs/task-1")
    scores = owod.evaluate(catalog="catalog", run="run").to_dict()
    path = write(Path("runs/scores.json"), [scores | {"map": -1}])
    owod.sequence(out="runs", task=1, **STORED_SETTINGS)
    assert json.loads(path.read_text()) == [scores]
    write(path, [scores | {"map": -1}])
    with pytest.raises(OwodError, match=r"scores\.json exists"):
        owod.sequence(out="runs", task=1, **STORED_SETTINGS)


@pytest.mark.parametrize("command", [owod.train, owod.sequence])
def test_gc_keeps_a_stopped_runs_snapshot_until_it_finishes(command, tmp_path, monkeypatch):
    snapshot_id = Catalog("catalog").snapshot.id
    interrupt_after_one_step(command, out="new", task=1, **QUICK)
    publish_other_data()
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "moved"))
    assert owod.gc("catalog", delete=True).snapshots == []
    monkeypatch.chdir(Path.cwd().rename(tmp_path / "stored"))
    with pytest.raises(OwodError, match=f"Add --snapshot {snapshot_id}"):
        command(out="new", task=1, **QUICK)
    command(out="new", task=1, snapshot=snapshot_id, **QUICK)
    assert owod.gc("catalog", delete=True).snapshots == [snapshot_id]


def test_gc_keeps_the_snapshot_of_a_sequence_stopped_between_tasks(monkeypatch):
    monkeypatch.setattr("trainer.sequence.evaluate", sys.exit)
    with pytest.raises(SystemExit):
        owod.sequence(out="runs", **QUICK_SEQUENCE)
    publish_other_data()
    assert owod.gc("catalog").snapshots == []


def test_a_deleted_run_keeps_nothing_and_a_deleted_snapshot_is_not_advised():
    snapshot_id = Catalog("catalog").snapshot.id
    interrupt_after_one_step(owod.train, out="new", **QUICK)
    publish_other_data()
    shutil.rmtree("new")
    assert owod.gc("catalog", delete=True).snapshots == [snapshot_id]
    with pytest.raises(OwodError, match="prepare the same data again") as raised:
        owod.train(out="stopped", **STORED_SETTINGS)
    assert snapshot_id not in str(raised.value)


def test_changed_backbone_weights_are_refused():
    from trainer.onnx_export import export_onnx

    path = Path("dino/model.safetensors")
    path.write_bytes(path.read_bytes()[:-64] + bytes(range(64)))
    for use_run in (
        lambda: owod.Detector.load("run"),
        lambda: owod.evaluate(catalog="catalog", run="run"),
        lambda: export_onnx(RunFolder(Path("run")), Path("model.onnx")),
    ):
        with pytest.raises(OwodError, match="model directory dino have changed"):
            use_run()


def test_a_renamed_backbone_blocks_neither_resume_nor_from():
    layout = Catalog("catalog").snapshot.features
    model = layout.model.model_copy(update={"name": str(Path("dino").rename("renamed"))})
    publish_snapshot(features=layout.model_copy(update={"model": model}))
    assert owod.train(out="run", **STORED_SETTINGS).already_finished
    owod.train(out="stopped", **STORED_SETTINGS)
    owod.train(out="next", task=2, from_run="run", **QUICK_SEQUENCE)
    for run in ("stopped", "next"):
        assert owod.Detector.load(run)(IMAGE, threshold=0)[0]


def test_a_resnet_directory_is_identified_by_its_digest(catalog, monkeypatch):
    monkeypatch.setattr("trainer.loop.fit", lambda *_: sys.exit())
    settings = {"catalog": catalog, "out": "new", "preset": "paper", "method": "tgood"}
    path = write(Path("resnet/model.safetensors"), "weights").parent
    for weights, new_name in ((path, "renamed"), (path, None), ("renamed", None)):
        with pytest.raises(SystemExit):  # every check has passed
            owod.train(photos={"weights": weights}, **settings)
        if new_name:
            path.rename(new_name)
    write(Path("renamed/model.safetensors"), "other weights")
    with pytest.raises(OwodError, match=r"other photos\.weights"):
        owod.train(photos={"weights": "renamed"}, **settings)


def test_replay_has_a_minimum_step_count_unless_its_epochs_are_given(monkeypatch):
    def count_replay_steps(out, **settings):
        with pytest.raises(SystemExit) as raised:
            owod.train(out=out, task=2, **QUICK_SEQUENCE | {"replay": {}} | settings)
        return raised.value.code

    monkeypatch.setattr("trainer.loop.fit", lambda run, phases, *_: sys.exit(phases[1].steps))
    # The 24 exemplars make three batches.
    assert count_replay_steps("default") == 300
    assert count_replay_steps("given", replay={"per_class": 50, "epochs": 3}) == 9
    with pytest.raises(OwodError, match=r"replay\.epochs was 3"):
        owod.train(out="given", task=2, **QUICK_SEQUENCE | {"replay": {}})
    # A run of 0.1.0 keeps the defaults that it started with.
    edit_json(Path("given/run.json"), lambda record: record.pop("revision"))
    assert count_replay_steps("given") == 9
