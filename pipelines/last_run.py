"""Recognising a rerun in which nothing has changed, without reading any dataset."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from data_catalog.files import digest_json, write_bytes
from data_catalog.overrides import DEFAULT_FILE
from data_catalog.readers.folder import Folder
from data_catalog.store import LATEST, Store
from pipelines.captioning.defaults import get_captioner_name
from pipelines.nouns.tagger import tagger_version
from pipelines.work import StageWork
from schemas.locations import Location, files_in, locate, stamps
from schemas.prepare_settings import FILE_SETTINGS, PrepareSettings

_FILE = "work/last-run.json"
_PACKAGES = ("pipelines", "trainer", "data_catalog", "schemas")


class Outcome(BaseModel):
    snapshot: str
    layouts: dict[str, str]
    work: list[StageWork]
    fingerprint: str = ""


class LastRun:
    """Make it before any input is read, so that a change during the run counts as one."""

    def __init__(self, settings: PrepareSettings, store: Store) -> None:
        self._store, self._datasets, recorded = store, settings.datasets, settings.recorded()
        captioner = get_captioner_name(settings, store.latest())
        models = (captioner, settings.text_model, settings.backbone.model)
        places = [*settings.datasets, store.root / DEFAULT_FILE]
        places += map(Path, (*models, settings.region_model.owlvit))
        named = (locate(recorded[key]) for key in FILE_SETTINGS if key in recorded)
        places += [p for p in named if p.is_file() or str(p) == recorded.get("image_lists")]
        # The code is an input too: an upgrade may read the same files better.
        places += [Path(__file__).parents[1] / package for package in _PACKAGES]
        tagger = None
        with suppress(OSError):  # the run itself explains this
            tagger = tagger_version(settings.tagger).revision
        self._inputs = digest_json([recorded, settings.name, tagger, *map(_stamp, places)])

    def recall(self) -> Outcome | None:
        with suppress(FileNotFoundError, ValueError):
            outcome = Outcome.model_validate_json((self._store.root / _FILE).read_bytes())
            is_latest = self._store.names().get(LATEST) == outcome.snapshot
            if is_latest and outcome.fingerprint == self._fingerprint():
                return outcome
        return None

    def remember(self, outcome: Outcome) -> None:
        # An annotation file brings in images from around it, which are not stamped.
        if any(p.is_file() and outcome.layouts[str(p)] != "captions" for p in self._datasets):
            return
        work = [stage._replace(computed=0) for stage in outcome.work]
        changes = {"work": work, "fingerprint": self._fingerprint()}
        saved = outcome.model_copy(update=changes).model_dump_json()
        write_bytes(self._store.root / _FILE, saved.encode())

    def _fingerprint(self) -> str:
        """Any change to the catalog, such as a shard cut short, also calls for a whole run."""
        files = [
            (top, name, info.size, info.mtime_ns)
            for top in ("snapshots", "tables", "work")
            for name, info in files_in(self._store.root / top, recursive=True).items()
            if f"{top}/{name}" != _FILE
        ]
        return digest_json([self._inputs, files, self._store.names()])


def _stamp(place: Location) -> str:
    if not place.is_dir():
        return digest_json(stamps([str(place.resolve())]))
    folder = Folder(place)
    return digest_json(stamps(folder.path(n) for n in folder.files if not n.endswith(".pyc")))
