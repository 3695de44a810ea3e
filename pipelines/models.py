"""The models that a `prepare` uses, at fixed revisions, worked out without loading any."""

from collections.abc import Callable
from pathlib import Path

from pipelines.captioning.defaults import get_captioner_name, get_previous_captioner
from pipelines.inputs import Inputs
from pipelines.nouns.tagger import tagger_version
from pipelines.text_model import text_model_version
from schemas.errors import SettingsError
from schemas.prepare_settings import BackboneSettings, PrepareSettings
from schemas.snapshot import FeatureLayout, ModelVersion, Snapshot
from schemas.text_files import read_json
from trainer.pretrained import hub_version, loading, model_file


class Models:
    """A hub model stays at the revision that the catalog last used, as in a lock file."""

    def __init__(self, settings: PrepareSettings, inputs: Inputs, earlier: Snapshot | None) -> None:
        self._earlier = earlier
        self.tagger, self.captioner, self.features = None, None, None
        if inputs.to_caption and settings.captions != "clip-tags":
            name = get_captioner_name(settings, earlier)
            with loading("captioner", name):
                self.captioner = self._captioner(name, settings)
        if inputs.to_caption or inputs.corpus.data.captions:
            with loading("tagger", settings.tagger):
                self.tagger = tagger_version(settings.tagger)
        if settings.regions == "owlvit":
            with loading("OWL-ViT", settings.region_model.owlvit):
                self.text = self._pinned("text", settings.region_model.owlvit, hub_version)
        else:
            with loading("text model", settings.text_model):
                self.text = self._pinned("text", settings.text_model, text_model_version)
        if settings.captions == "clip-tags":
            self.captioner = self.text
        if settings.needs_features:
            with loading("backbone", settings.backbone.model):
                self.features = self._layout(settings.backbone)

    def by_role(self) -> dict[str, ModelVersion]:
        roles = {
            "captioner": self.captioner,
            "tagger": self.tagger,
            "text": self.text,
            "backbone": self.features.model if self.features else None,
        }
        return {role: version for role, version in roles.items() if version}

    def _captioner(self, name: str, settings: PrepareSettings) -> ModelVersion:
        """`auto` keeps the latest snapshot's precision, so a new machine redoes no caption."""
        version = self._pinned("captioner", name, hub_version)
        precision: str | None = settings.captioning.precision
        if precision == "auto":
            used = get_previous_captioner(self._earlier)
            precision = used.precision if used else None
        if precision is None:
            from trainer.hardware import fastest_precision

            precision = fastest_precision(settings.device)
        return version.model_copy(update={"precision": precision})

    def _pinned(self, role: str, name: str, resolve: Callable[[str], ModelVersion]) -> ModelVersion:
        pinned = self._earlier.models.get(role) if self._earlier else None
        if pinned and pinned.name == name and not Path(name).is_dir():
            return pinned
        return resolve(name)

    def _layout(self, backbone: BackboneSettings) -> FeatureLayout:
        model = self._pinned("backbone", backbone.model, hub_version)
        known = self._earlier.features if self._earlier else None
        if known and known.model == model:
            patch, width = known.patch, known.width
        else:
            config = read_json(model_file(model, "config.json"))
            if config.get("model_type") != "dinov2":
                raise ValueError(f"it is a {config.get('model_type')} model, not DINOv2")
            patch, width = config["patch_size"], config["hidden_size"]
        if backbone.size % patch:
            raise SettingsError(
                f"backbone.size must be a multiple of {patch}, the model's patch. "
                f"Try {backbone.size // patch * patch}."
            )
        return FeatureLayout(model=model, size=backbone.size, patch=patch, width=width)
