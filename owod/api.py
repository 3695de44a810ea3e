"""The public functions. Each imports what it needs when called, so `import owod` is instant."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_catalog.catalog import Catalog
    from data_catalog.diff import Diff
    from data_catalog.garbage import Garbage
    from data_catalog.verify import Verified
    from pipelines.work import Prepared
    from trainer.evaluation.evaluate import InMemory
    from trainer.evaluation.scores import Scores
    from trainer.train import Trained

AnyPath = str | PathLike[str]


def open_catalog(path: AnyPath, snapshot: str | None = None) -> Catalog:
    """Open a snapshot, by default the latest. Its `sql` method returns Arrow tables."""
    from data_catalog.catalog import Catalog

    return Catalog(path, snapshot)


def diff(catalog: AnyPath, before: str = "previous", after: str = "latest") -> Diff:
    """What was gained and lost between two snapshots of a catalog."""
    from data_catalog.diff import diff

    return diff(open_catalog(catalog, before), open_catalog(catalog, after))


def verify(catalog: AnyPath) -> Verified:
    """Check every shard. The next `prepare` rebuilds the `faults`."""
    from data_catalog.store import Store
    from data_catalog.verify import verify
    from schemas.locations import locate

    return verify(Store(locate(catalog)))


def gc(catalog: AnyPath, delete: bool = False) -> Garbage:
    """The `snapshots` and `files` that nothing needs. They go only with `delete`."""
    from data_catalog.garbage import delete_garbage, find_garbage

    store = open_catalog(catalog).store
    garbage = find_garbage(store)
    return delete_garbage(store, garbage) if delete else garbage


def prepare(*datasets: AnyPath, config: AnyPath | None = None, **settings: Any) -> Prepared:
    """Create or update a catalog. Takes the settings of `owod prepare` by name."""
    from pipelines.prepare import prepare
    from schemas.prepare_settings import PrepareSettings

    given = {"datasets": datasets or None, **settings}
    return prepare(PrepareSettings.load("prepare", config, given))


def train(*, config: AnyPath | None = None, **settings: Any) -> Trained:
    """Train, or resume, a run. Takes the settings of `owod train` by name."""
    from schemas.train_settings import TrainSettings
    from trainer.train import train

    return train(TrainSettings.load("train", config, settings))


def sequence(*, config: AnyPath | None = None, **settings: Any) -> list[Scores]:
    """Train and score each task in turn. Takes the settings of `train`, `protocol` and `ap`."""
    from trainer.sequence import run_sequence

    return run_sequence(config, settings)


def evaluate(
    detections: AnyPath | InMemory | None = None, *, config: AnyPath | None = None, **settings: Any
) -> Scores:
    """Score one `run`, or detections: a file, a list of dicts or an Arrow table.

    Takes the settings of `owod evaluate` by name.
    """
    from schemas.errors import SettingsError
    from schemas.evaluate_settings import EvaluateSettings
    from trainer.evaluation.evaluate import evaluate

    if isinstance(detections, str | PathLike):
        settings["detections"], detections = detections, None
    elif detections is not None:
        settings["detections"] = ()  # overrides a config's `run` or `detections`
    checked = EvaluateSettings.load("evaluate", config, settings)
    if len(checked.run or checked.detections) > 1:
        raise SettingsError("owod.evaluate scores one run or file. Call it once for each.")
    return evaluate(checked, detections)[0]
