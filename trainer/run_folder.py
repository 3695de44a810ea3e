"""A training run on disk.

run.json       what was trained, on what, with which versions
checkpoint.pt  all that a resume needs; removed when the run finishes
model.pt       the final weights; its presence marks the run as finished
log.jsonl      losses and SRS's pass rates, which tensorboard/ holds too
exemplars.txt  the images that were replayed
attributes.csv the attributes that PASS or FOMO kept
training_digests.txt  the digests of the images that it and its `--from` ancestors have read
"""

from pathlib import Path

from pydantic import BaseModel

from data_catalog.catalog import Catalog
from data_catalog.files import read_manifest, write_json
from data_catalog.outputs import require_empty_directory
from data_catalog.visibility import ALL_TRAINING_IMAGES, VISIBLE_IMAGES
from schemas.errors import RunError
from schemas.settings import dotted
from schemas.snapshot import FeatureLayout, ModelVersion, RegionSource
from schemas.train_settings import ReplaySettings, TrainSettings

RUN_FORMAT = 1
# Revision 1, which 0.1.0 wrote, has other default settings and another rule for visible images.
RUN_REVISION = 2
_REVISION_1_REPLAY = {"per_class": 50, "epochs": 3.0}


class RunRecord(BaseModel, frozen=True):
    format: int = RUN_FORMAT
    revision: int = 1
    settings: TrainSettings
    snapshot: str
    split: str
    data_digest: str = ""
    classes: list[str]
    features: FeatureLayout | None = None  # what `lite` reads
    backbone: ModelVersion | None = None  # what `paper` started from
    regions: RegionSource | None = None  # what PASS and its rivals read
    versions: dict[str, str]

    @property
    def visible_images(self) -> str:
        return ALL_TRAINING_IMAGES if self.revision == 1 else VISIBLE_IMAGES

    def has_same_features(self, other: "RunRecord") -> bool:
        """A local backbone is identified by its digest, so its directory may be renamed."""
        if self.features and other.features:
            return self.features.equals(other.features)
        return self.features is other.features


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_file = path / "run.json"
        self.checkpoint_file = path / "checkpoint.pt"
        self.model_file = path / "model.pt"
        self.log_file = path / "log.jsonl"
        self.digests_file = path / "training_digests.txt"

    @property
    def finished(self) -> bool:
        return self.model_file.exists()

    def record(self) -> RunRecord:
        if not self.record_file.exists():
            raise RunError(f"There is no run at {self.path}. Give a folder made by `owod train`.")
        return read_manifest(self.record_file, RunRecord, "run", RunError)

    def finished_record(self) -> RunRecord:
        record = self.record()
        if not self.finished:
            raise RunError(f"{self.path} has not finished. Run the same `owod train` to resume it.")
        return record

    def adopt_revision(self, record: RunRecord) -> RunRecord:
        """`record` under the rules that the stored run, if any, was started with."""
        if not self.record_file.exists() or self.record().revision > 1:
            return record
        explicit = record.settings.replay.model_dump(exclude_unset=True, exclude_none=True)
        replay = ReplaySettings.model_validate(_REVISION_1_REPLAY | explicit)
        settings = record.settings.model_copy(update={"replay": replay})
        return record.model_copy(update={"revision": 1, "settings": settings})

    def check_output_directory(self) -> None:
        """`run.json` is written first, so without it no file here is a run's."""
        if not self.record_file.exists():
            require_empty_directory(self.path, "--out")

    def is_finished_as(self, record: RunRecord, catalog: Catalog) -> bool:
        """A folder that holds some other run is refused."""
        if self.record_file.exists():
            self._check_same(self.record(), record, catalog)
            return self.finished
        return False

    def claim(self, record: RunRecord) -> None:
        """A resume replaces the record, since its snapshot and model paths may be newer."""
        write_json(self.record_file, record.model_dump(mode="json"))

    def _check_same(self, old: RunRecord, new: RunRecord, catalog: Catalog) -> None:
        before, after = _recipe(old.settings), _recipe(new.settings)
        if changed := [f"{k} was {v}" for k, v in before.items() if after[k] != v]:
            raise RunError(
                f"{self.path} holds a run with other settings ({', '.join(changed)}). "
                "Repeat those to resume it, or choose another --out."
            )
        if old.data_digest != new.data_digest or not old.has_same_features(new):
            remedy = "Repeat its --from."
            if old.snapshot != new.snapshot:
                remedy = catalog.advise_snapshot(old.snapshot)
            raise RunError(
                f"{self.path} holds a run on other data. {remedy} For a new run, choose another "
                "--out."
            )
        if old.backbone and new.backbone and old.backbone.revision != new.backbone.revision:
            raise RunError(
                f"{self.path} holds a run that started from other photos.weights "
                f"({old.backbone.describe()}). Give those to resume it, or choose another --out."
            )


def _recipe(settings: TrainSettings) -> dict[str, object]:
    """The settings that decide what is learnt, by their dotted names."""
    flat = dotted(settings.model_dump(exclude={"catalog", "out", "snapshot", "device", "from_run"}))
    del flat["schedule.checkpoint_seconds"], flat["schedule.device_batch"]
    del flat["photos.weights"]  # a path, which may be renamed; `backbone` has its digest
    return flat
