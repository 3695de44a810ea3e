"""One `prepare`: what each stage is asked for, and the snapshot that their results make."""

from collections.abc import Callable
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from data_catalog.corpus import Measured
from data_catalog.files import digest_json
from data_catalog.overrides import Overrides
from data_catalog.photo_digests import PhotoDigests
from data_catalog.store import LATEST, PREVIOUS, Store
from data_catalog.verify import discard_damage
from pipelines.caption_tables import caption_tables, with_generated
from pipelines.captioning.defaults import resolve_captioning
from pipelines.grounding.plan import GroundingPlan
from pipelines.inputs import read_inputs
from pipelines.models import Models
from pipelines.nouns.decisions import canonicalize_overrides, decide, name_classes
from pipelines.nouns.lexicon import load_lexicon
from pipelines.regions.plan import RegionPlan
from pipelines.stages.base import Stage
from pipelines.stages.captions import Captions
from pipelines.stages.photos import Features, Ingest
from pipelines.stages.texts import Embeddings, Nouns
from pipelines.steps import Plan, Step, Tables
from pipelines.texts import Text, all_prompts, embeddings_table, texts_for_regions, texts_to_embed
from schemas import tables
from schemas.errors import SettingsError, examples
from schemas.prepare_settings import PrepareSettings
from schemas.progress import note
from schemas.snapshot import RegionSource, Snapshot

_SOURCES = ("embeddings", "features")  # what the later plans compute from
# What is derived from each stage's results, directly or not.
_DERIVED_FROM = {
    "ingest": ("_dataset", "_captions", "_nouns", "_texts"),
    "captions": ("_captions", "_nouns", "_texts"),
    "nouns": ("_nouns", "_texts"),
}


class Job:
    """Reads and checks every input when it is made, and writes nothing then."""

    def __init__(self, settings: PrepareSettings) -> None:
        self.settings, self.store = settings, Store(settings.catalog)
        if settings.name in (LATEST, PREVIOUS):
            raise SettingsError(f"--name {settings.name} is reserved. Choose another name.")
        earlier = self.store.latest()
        self.inputs = read_inputs(settings)
        self.split, images = self.inputs.corpus.split, self.inputs.corpus.data.images.values()
        self.models = models = Models(settings, self.inputs, earlier)
        self.digests = PhotoDigests(self.store, [image.path for image in images if image.path])

        self.steps: dict[str, Step] = {}
        self._add(Ingest(), self._all_photos)
        if models.captioner:
            source = "clip-tags" if settings.captions == "clip-tags" else "blip"
            if source == "blip":  # the snapshot records the resolved values
                captioning = resolve_captioning(settings, earlier)
                self.settings = settings.model_copy(update={"captioning": captioning})
            stage = Captions(settings.device, source, models.captioner, self.settings.captioning)
            self._add(stage, self._photos_to_caption)
        if models.tagger:
            nouns = Nouns(models.tagger, literal=settings.nouns == "literal")
            self._add(nouns, lambda: pa.table({"key": self._captions["caption"]}), "captions")
        # Sorted, so that prompts with one prefix land in one shard.
        embeddings = Embeddings(settings.device, models.text, settings.regions == "owlvit")
        self._add(embeddings, lambda: pa.table({"key": all_prompts(self._texts).sort()}), "nouns")
        if models.features:
            self._add(Features(settings.device, models.features, settings.precision), self._photos)
        self._common_steps, self._plans = list(self.steps.values()), self._later_plans()
        self.steps |= {step.stage.name: step for plan in self._plans for step in plan.steps}

    def refresh(self, finished: Stage) -> None:
        """Forget what was derived before a stage's results came in."""
        for name in _DERIVED_FROM.get(finished.name, ()):
            self.__dict__.pop(name, None)

    def publish(self) -> Snapshot:
        contents = {name: schema.empty_table() for name, schema in tables.STORED.items()}
        contents |= self._common
        for plan in self._plans:
            contents |= plan.tables()
        draft = Snapshot(
            split=self.split.name,
            settings=self.settings.recorded(),
            models=self.models.by_role(),
            features=self.models.features,
            tables={name: self.store.put_table(name, contents[name]) for name in tables.STORED},
            fits={name: shard for plan in self._plans for name, shard in plan.fits().items()},
            work=[step.cache.folder for step in self.steps.values()],
        )
        ruled, found = self._overrides.nouns, contents["vocabulary"]["noun"].unique()
        if unused := sorted(ruled - set(found.to_pylist())):
            note(f"No caption has the overridden {examples(unused)}. Nouns are in the singular.")
        self.digests.remember()
        snapshot = self.store.publish(draft, self.settings.name)
        discard_damage(self.store, set().union(*(s.cache.suspects for s in self.steps.values())))
        return snapshot

    def _add(self, stage: Stage, inputs: Callable[[], pa.Table], *after: str) -> None:
        self.steps[stage.name] = Step.of(self.store, stage, inputs, *after)

    def _later_plans(self) -> list[Plan]:
        settings, layout, plans = self.settings, self.models.features, list[Plan]()
        sources = digest_json([s.stage.recipe for n, s in self.steps.items() if n in _SOURCES])
        if settings.ground and layout:
            plans.append(
                GroundingPlan(
                    self._when_done, self.store, self.split, layout, sources, settings.grounding
                )
            )
        if settings.regions:
            source = RegionSource(backend=settings.regions, text=self.models.text)
            listed = self.inputs.corpus.data.exemplars
            plans.append(
                RegionPlan(self._when_done, self.store, source, layout, sources, listed, settings)
            )
        return plans

    def _when_done(self) -> Tables | None:
        waiting = "_common" not in self.__dict__ and any(s.pending() for s in self._common_steps)
        return None if waiting else self._common

    @cached_property
    def _common(self) -> Tables:
        """Only once every common step is done."""
        vectors = self.steps["embeddings"].cache.get(all_prompts(self._texts))["vector"]
        return {
            **self._dataset,
            **self._nouns,
            "noun_labels": self._noun_labels(),
            "attributes": self.inputs.attributes,
            "text_embeddings": embeddings_table(self._texts, vectors, self.models.text.name),
            "features": self._feature_index(),
        }

    def _all_photos(self) -> pa.Table:
        paths, digests = self.digests.by_path.keys(), self.digests.by_path.values()
        return pa.table(
            {"key": pa.array(digests, tables.TEXT), "path": pa.array(paths, tables.TEXT)}
        )

    @cached_property
    def _dataset(self) -> dict[str, pa.Table]:
        photos = self._all_photos()
        results = self.steps["ingest"].cache.get(photos["key"])
        found = tables.to_rows(results, "width", "height", "error")
        pairs = zip(self.digests.by_path.items(), found, strict=True)
        measured = {
            path: Measured(digest, (width, height) if width else None, error)
            for (path, digest), (width, height, error) in pairs
        }
        return self.inputs.corpus.tables(measured)

    def _photos(self) -> pa.Table:
        """Those not known to be unreadable."""
        images = self._dataset["images"].filter(pc.field("path").is_valid())
        return images.select(["digest", "path", "image_id"]).rename_columns({"digest": "key"})

    def _photos_to_caption(self) -> pa.Table:
        wanted = pa.array(self.inputs.to_caption, tables.TEXT)
        return self._photos().filter(pc.field("image_id").isin(wanted))

    @cached_property
    def _captions(self) -> pa.Table:
        given, step = self._dataset["captions"], self.steps.get("captions")
        if not (step and isinstance(step.stage, Captions)):
            return given
        photos = step.inputs()
        made = step.cache.get(photos["key"])["captions"]
        return with_generated(given, photos["image_id"], made, step.stage.source)

    @cached_property
    def _nouns(self) -> dict[str, pa.Table]:
        if "nouns" not in self.steps:
            names = ("captions", "mentions", "vocabulary")
            return {name: tables.STORED[name].empty_table() for name in names}
        made = caption_tables(
            self._captions, self.steps["nouns"].cache.get(self._captions["caption"])
        )
        nouns, literal = (
            made["mentions"]["noun"].unique().to_pylist(),
            self.settings.nouns == "literal",
        )
        vocabulary = decide(nouns, self.split, load_lexicon(), self._overrides, literal)
        return made | {"vocabulary": vocabulary}

    @cached_property
    def _overrides(self) -> Overrides:
        overrides = self.inputs.overrides
        if self.settings.nouns == "literal" or not overrides.nouns:
            return overrides
        return canonicalize_overrides(overrides, load_lexicon())

    @cached_property
    def _texts(self) -> list[Text]:
        texts = texts_to_embed(self.split, self._nouns["vocabulary"], self.inputs.attributes)
        if self.settings.regions:
            texts += texts_for_regions(self.split, self._dataset["name_lists"], load_lexicon())
        return texts

    def _noun_labels(self) -> pa.Table:
        nouns = self._nouns["vocabulary"]["noun"].unique().to_pylist()
        labels = self._dataset["boxes"]["label"].unique().to_pylist()
        if not (nouns and labels):
            return tables.NOUN_LABELS.empty_table()
        return name_classes(nouns, labels, self.split, load_lexicon())

    def _feature_index(self) -> pa.Table:
        if "features" not in self.steps:
            return tables.FEATURES.empty_table()
        photos = self._photos()
        places = self.steps["features"].cache.locate(photos["key"])
        return pa.table(
            [photos["image_id"], places["shard"], places["row"]], schema=tables.FEATURES
        )
