"""Settings of `owod prepare`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from schemas.caption_settings import CaptionSettings
from schemas.dataset_settings import CaptionColumns
from schemas.formats import FORMAT_DESCRIPTION, DatasetFormat
from schemas.locations import locate
from schemas.settings import Device, NameOrPath, Place, Precision, Settings

SNAPSHOT_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
# Besides `datasets`, those that may name a file or folder of inputs.
FILE_SETTINGS = ("split", "captions", "overrides", "attributes", "image_lists")


class BackboneSettings(Settings):
    model: NameOrPath = Field(
        "facebook/dinov2-small", description="A DINOv2 model: hub name or folder."
    )
    size: int = Field(
        448, ge=56, le=1792, description="Photos are resized to this square, in pixels."
    )


class GroundingSettings(Settings):
    reuse: str | None = Field(
        None, description="`--reuse-fit`: keep this snapshot's prototypes, and ground what is new."
    )
    rounds: int = Field(3, ge=0, le=20, description="Times that each prototype is refined.")
    object_prior: float = Field(3, ge=0, description="How far prototypes lean to outlined objects.")
    pool_synonyms: bool = Field(True, description="Nouns with close embeddings share images.")
    least_precision: float = Field(
        0.2, ge=0, lt=1, description="Drop a noun whose prototype predicts it worse than this."
    )
    threshold: float = Field(
        0.55, gt=0, lt=1, description="A region's edge, as a share of its peak."
    )
    shrink: float = Field(0.4, ge=0, description="Patches taken off each side of a region.")
    widen: bool = Field(True, description="A region that is part of an outlined object becomes it.")


class RegionSettings(Settings):
    owlvit: NameOrPath = Field(
        "google/owlvit-base-patch16",
        description="`owlvit`: hub name or folder. It embeds text too.",
    )
    steps: int = Field(300, ge=1, description="`lite`: steps of training its boxes.")
    crops: int = Field(2000, ge=2, description="`lite`: CLIP crops that its embeddings learn from.")


class ExemplarSettings(Settings):
    per_class: int = Field(100, ge=1, description="Most exemplars of each class.")
    keep_all: bool = Field(
        False, description="Keep listed exemplars that lie on no label, or in a scored image."
    )


class PrepareSettings(Settings):
    datasets: tuple[Place, ...] = Field(
        min_length=1, description="Directories, annotation files or caption files."
    )
    format: DatasetFormat | None = Field(None, description=FORMAT_DESCRIPTION)
    catalog: Place = Field(description="The catalog to create or update.")
    split: NameOrPath = Field(description="A built-in split's name, or a TOML file.")
    captions: NameOrPath = Field(
        "auto", description="`auto`, `blip`, `clip-tags`, `none`, or a caption file."
    )
    captioner: NameOrPath | None = Field(
        None,
        description="BLIP: hub name or directory. Else the catalog's, else "
        "`Salesforce/blip-image-captioning-large`.",
    )
    nouns: Literal["novel", "literal"] = Field(
        "novel", description="`literal` is the paper's recipe: tagged nouns less class names."
    )
    overrides: Place | None = Field(
        None, description="Corrections to noun decisions; else the catalog's `overrides.toml`."
    )
    attributes: Place | None = Field(None, description="A JSON file of attributes by category.")
    image_lists: Place | None = Field(None, description="A folder of train and test image lists.")
    features: bool = Field(False, description="Cache the backbone's features, for `lite`.")
    ground: bool = Field(False, description="Find the novel nouns' boxes. Implies `features`.")
    regions: Literal["lite", "owlvit"] | None = Field(
        None, description="Cache regions for PASS and its rivals. `lite` implies `features`."
    )
    name: str | None = Field(None, pattern=SNAPSHOT_NAME, description="A name for the snapshot.")
    dry_run: bool = Field(False, description="Only say what would be computed.")
    tagger: NameOrPath = Field("en_core_web_sm", description="A spaCy pipeline: package or folder.")
    text_model: NameOrPath = Field(
        "ViT-B-32-quickgelu:openai",
        description="An open_clip `ARCHITECTURE:TAG`, or a folder with `open_clip_config.json`.",
    )
    runner: Literal["local", "ray"] = Field("local", description="Where the stages run.")
    ray_address: str | None = Field(
        None, description="A Ray cluster; else `RAY_ADDRESS`, else a local one is started."
    )
    caption_columns: CaptionColumns = CaptionColumns()
    captioning: CaptionSettings = CaptionSettings()
    backbone: BackboneSettings = BackboneSettings()
    grounding: GroundingSettings = GroundingSettings()
    region_model: RegionSettings = RegionSettings()
    exemplars: ExemplarSettings = ExemplarSettings()
    device: Device = "auto"
    precision: Precision = "auto"

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        other_text = self.text_model != type(self).model_fields["text_model"].default
        if self.regions == "owlvit" and (other_text or self.captions == "clip-tags"):
            raise ValueError(
                "--regions owlvit embeds text with OWL-ViT, and embeddings from different models "
                "cannot be compared. Leave out --text-model and --captions clip-tags"
            )
        if self.ray_address and self.runner != "ray":
            raise ValueError("--ray-address needs --runner ray")
        if self.grounding.reuse and not self.ground:
            raise ValueError("--reuse-fit needs --ground")
        return self

    @property
    def needs_features(self) -> bool:
        return self.features or self.ground or self.regions == "lite"

    def recorded(self) -> dict[str, Any]:
        """What a snapshot keeps: the choices that differ from the defaults and shape its rows."""
        passing = {"catalog", "name", "dry_run", "device", "runner", "ray_address"}
        values = self.model_dump(mode="json", exclude_defaults=True, exclude=passing)
        values["datasets"] = [str(path.resolve()) for path in self.datasets]
        for key in values.keys() & FILE_SETTINGS:
            if key == "image_lists" or locate(values[key]).is_file():
                values[key] = str(locate(values[key]).resolve())
        return values
