import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import owod
from data_catalog.corpus import Measured, read_corpus
from data_catalog.photos import upright_size
from owod.demo.scenes import generate_scenes
from tests.helpers import write

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ |= {"DO_NOT_TRACK": "1", "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}
os.environ["HF_HUB_ETAG_TIMEOUT"] = "900"  # a stalled hub fails its test, and no selector overflows
# Nothing that the tests start may look beyond the loopback address.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="session")
def real_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the real photos and captions in {folder}")
    return folder


@pytest.fixture(scope="session")
def prefect_server():
    """One real server for the whole suite, since each start takes several seconds."""
    from prefect.events.worker import EventsWorker
    from prefect.settings import temporary_settings

    command = [sys.executable, "-m", "pipelines.embedded_server"]
    environment = os.environ | {"PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **pipes) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/api"
        with temporary_settings({"PREFECT_API_URL": url, "PREFECT_LOGGING_TO_API_ENABLED": False}):
            yield url
            EventsWorker.drain_all()


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """The real architecture with random weights, saved as users' own models are."""
    import open_clip
    import torch
    from safetensors.torch import save_file

    folder = tmp_path_factory.mktemp("clip")
    sizes = {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"width": 32, "heads": 2, "layers": 2},
    }
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**sizes).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": sizes}))
    return folder


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    import torch
    from transformers import Dinov2Config, Dinov2Model

    folder = tmp_path_factory.mktemp("dino")
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=48, num_hidden_layers=1, num_attention_heads=2, patch_size=14)
    Dinov2Model(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_models(tiny_clip, tiny_dino):
    return {"text_model": str(tiny_clip), "backbone": {"model": str(tiny_dino), "size": 168}}


@pytest.fixture(scope="session")
def prepare(prefect_server, tiny_models):
    return lambda *datasets, **given: owod.prepare(*datasets, **(tiny_models | given))


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    generate_scenes(folder, {"train": 100, "val": 12})
    return folder


@pytest.fixture(scope="session")
def catalog(prepare, scenes, tmp_path_factory):
    """Shared, so a test that writes must copy it."""
    path = tmp_path_factory.mktemp("catalog")
    prepare(scenes, catalog=path, split=scenes / "split.toml", features=True)
    return path


@pytest.fixture(scope="session")
def grounded(prepare, scenes, catalog, tmp_path_factory):
    path = shutil.copytree(catalog, tmp_path_factory.mktemp("grounded") / "c")
    prepare(scenes, catalog=path, split=scenes / "split.toml", ground=True)
    return path


@pytest.fixture
def copy(scenes, catalog, tmp_path, prepare):
    """A private dataset and catalog, and a function that prepares one from the other."""
    shutil.copytree(scenes, tmp_path / "d")
    # Other tests' unfinished runs have pinned the shared catalog's snapshot.
    shutil.copytree(catalog, tmp_path / "c", ignore=shutil.ignore_patterns("pins"))
    usual = {"catalog": tmp_path / "c", "split": scenes / "split.toml", "features": True}
    return lambda dataset=tmp_path / "d", **changes: prepare(dataset, **(usual | changes))


@pytest.fixture
def read(tmp_path):
    """Reads `tmp_path / "d"`, or other datasets, into the catalog's tables."""

    def tables(*paths, tasks='[["dog"]]', **options):
        split = write(tmp_path / "split.toml", f"tasks = {tasks}")
        corpus = read_corpus(paths or [tmp_path / "d"], str(split), **options)
        paths = [image.path for image in corpus.data.images.values() if image.path]
        return corpus.tables({path: Measured(None, upright_size(path)) for path in paths})

    return tables
