"""Settings of `owod evaluate`."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from schemas.formats import FORMAT_DESCRIPTION, CategoryNumbering, DatasetFormat
from schemas.locations import locate
from schemas.settings import Device, LocalPath, NameOrPath, Place, Settings
from schemas.text_files import read_toml

Protocol = Literal["clean", "paper"]
ApRule = Literal["area", "11-point"]


class EvaluateSettings(Settings):
    catalog: Place | None = Field(None, description="The catalog that holds the ground truth.")
    snapshot: str | None = Field(None, description="A snapshot's name or id; else the latest.")
    dataset: tuple[Place, ...] = Field((), description="Ground truth, instead of a catalog.")
    split: NameOrPath | None = Field(
        None, description="With `dataset`: a split's name or TOML file."
    )
    image_lists: Place | None = Field(None, description="With `dataset`: a folder of image lists.")
    format: DatasetFormat | None = Field(None, description=f"With `dataset`. {FORMAT_DESCRIPTION}")
    task: tuple[int, ...] = Field((), description="Each run's or file's task. A run knows its own.")
    run: tuple[LocalPath, ...] = Field((), description="Finished runs to score.")
    detections: tuple[LocalPath, ...] = Field((), description="Detections files to score.")
    category_ids: CategoryNumbering | None = Field(
        None, description="How `category_id` numbers the classes. By default it is detected."
    )
    protocol: Protocol = Field("clean", description="`paper` follows PROB's evaluator.")
    ap: ApRule | None = Field(None, description="By default `area`, or `11-point` for `paper`.")
    coco_ap: bool = Field(False, description="Add COCO's AP@[.5:.95] of the known classes.")
    report: LocalPath | None = Field(None, description="An HTML report to write.")
    device: Device = "auto"

    @classmethod
    def load(
        cls, section: str, config: str | PathLike[str] | None, given: Mapping[str, Any]
    ) -> Self:
        """Given `detections` replace the config's `run`, and a given `run` its `detections`."""
        given = {key: value for key, value in given.items() if value is not None}
        if config and "detections" in given:
            given = _get_project_defaults(read_toml(locate(config)), given) | {"run": ()} | given
        elif "run" in given:
            given = {"detections": ()} | given
        return super().load(section, config, given)

    @field_validator("dataset", "task", "run", "detections", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value,)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if not (self.catalog or self.dataset):
            raise ValueError("give --catalog, or --dataset with --split")
        if bool(self.dataset) != bool(self.split) or (self.image_lists and not self.dataset):
            raise ValueError("--dataset needs --split; --split and --image-lists need --dataset")
        if self.run and (self.dataset or self.detections):
            raise ValueError("--run reads a catalog, and cannot go with --dataset or --detections")
        scored = self.run or self.detections
        if scored and self.task and len(self.task) != len(scored):
            raise ValueError("give one --task for each --run or --detections")
        return self

    @property
    def ap_rule(self) -> ApRule:
        return self.ap or ("11-point" if self.protocol == "paper" else "area")


def _get_project_defaults(config: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The task that the config trains, and its datasets if its catalog is not prepared yet."""
    prepare, train, evaluate = (config.get(key, {}) for key in ("prepare", "train", "evaluate"))
    if not all(isinstance(table, dict) for table in (prepare, train, evaluate)):
        return {}
    defaults = {"task": train.get("task", 1)} if train else {}
    catalog = config.get("catalog")
    if "dataset" in overrides or (
        "catalog" not in {**evaluate, **overrides} and catalog and not locate(str(catalog)).exists()
    ):
        defaults |= {"dataset": prepare.get("datasets"), "split": prepare.get("split")}
        if "dataset" not in overrides:
            defaults |= {key: prepare.get(key) for key in ("image_lists", "format")}
    return {key: value for key, value in defaults.items() if key not in evaluate}
