"""The manifest that names one consistent version of a catalog."""

from typing import Any

from pydantic import BaseModel

CATALOG_FORMAT = 1


class Shard(BaseModel, frozen=True):
    path: str  # relative to the catalog; its stem is the digest of its bytes
    rows: int


class ModelVersion(BaseModel, frozen=True):
    name: str
    revision: str
    precision: str | None = None  # where it decides the output

    def describe(self) -> str:
        return f"{self.name}@{self.revision}" + (f" in {self.precision}" if self.precision else "")


class FeatureLayout(BaseModel, frozen=True):
    """How cached features were made: a photo is resized to `size` and cut into patches."""

    model: ModelVersion
    size: int
    patch: int
    width: int

    @property
    def grid(self) -> int:
        return self.size // self.patch

    def equals(self, other: "FeatureLayout") -> bool:
        """A model's folder may have moved."""
        return (self.model.revision, self.size) == (other.model.revision, other.size)


class RegionSource(BaseModel, frozen=True):
    """What made a catalog's regions. Their embeddings compare only with their own source's."""

    backend: str
    text: ModelVersion
    fit: str | None = None  # `lite`'s shard


class Snapshot(BaseModel, frozen=True):
    format: int = CATALOG_FORMAT
    id: str = ""  # the digest of every field but itself, `created` and `home`
    created: str = ""
    home: str = ""  # where the catalog was, so that a dataset that moves with it is found
    split: str
    settings: dict[str, Any]
    models: dict[str, ModelVersion]
    features: FeatureLayout | None
    tables: dict[str, list[Shard]]
    fits: dict[str, str] = {}  # what was fitted on the whole corpus, and the shard that holds it
    work: list[str] = []  # the folders of model outputs that it was made from
