"""Kills, a full disk and races, with a reader and `gc` at work throughout.

OWOD_KILLS=50 makes it the long version.
"""

import errno
import multiprocessing
import os
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import numpy as np
import pytest

import owod
from tests.helpers import all_features, all_rows, edit_json, photo, rows

KILLS = int(os.environ.get("OWOD_KILLS", 4))


def run(url, dataset, settings, started, largest_file):
    from prefect.settings import temporary_settings

    if largest_file:  # writes past it fail, as they do on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    started.send(True)
    with temporary_settings({"PREFECT_API_URL": url, "PREFECT_LOGGING_TO_API_ENABLED": False}):
        try:
            owod.prepare(dataset, **settings)
        except OSError as error:
            os._exit(error.errno)
    os._exit(0)


@pytest.fixture
def start(copy, tmp_path, scenes, tiny_models, prefect_server):
    """Starts a `prepare` in a process that has its libraries imported, so kills hit the work."""
    context, processes = multiprocessing.get_context("forkserver"), []
    libraries = ["spacy", "open_clip", "transformers.models.dinov2.modeling_dinov2"]
    context.set_forkserver_preload([*libraries, "pipelines.flows", "pipelines.prepare", __name__])
    settings = tiny_models | {
        "catalog": tmp_path / "c",
        "split": scenes / "split.toml",
        "features": True,
    }

    def started(largest_file=None):
        ours, theirs = context.Pipe()
        given = (prefect_server, tmp_path / "d", settings, theirs, largest_file)
        processes.append(context.Process(target=run, args=given))
        processes[-1].start()
        assert ours.poll(300)
        return processes[-1]

    yield started
    for process in processes:
        process.kill()


def grow(dataset, number):
    """Gives every stage new work."""
    names = [f"new-{number}-{each}" for each in range(8)]
    for each, name in enumerate(names):
        photo(dataset / f"train/{name}.jpg", (100 + number, 80 + each))

    def add(document):
        document["images"] += [{"id": name, "file_name": f"{name}.jpg"} for name in names]
        document["annotations"] += [
            {"image_id": name, "caption": f"A {'zq' + 'x' * number} and a kite"} for name in names
        ]

    edit_json(dataset / "annotations/captions_train.json", add)


@contextmanager
def others_at_work(catalog):
    ended = Event()

    def read_and_collect():
        while not ended.wait(0.5):
            counts = owod.open_catalog(catalog).sql(
                "SELECT (SELECT count(*) FROM images), (SELECT count(*) FROM features), "
                "(SELECT count(DISTINCT image_id) FROM mentions)"
            )
            assert len(set(rows(counts)[0])) == 1
            owod.gc(catalog, delete=True)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read_and_collect)
        try:
            yield
        finally:
            ended.set()
        reading.result()


def finish(process):
    process.join(300)
    return process.exitcode


def test_nothing_is_lost(start, copy, tmp_path):
    catalog, dataset, chance = tmp_path / "c", tmp_path / "d", random.Random(0)
    with others_at_work(catalog):
        grow(dataset, 0)
        first, begun = start(), time.monotonic()
        assert finish(first) == 0
        usual = time.monotonic() - begun

        killed = 0
        for number in range(1, 10 * KILLS):
            grow(dataset, number)
            process = start()
            process.join(usual * chance.random() ** 0.5)  # the writes come late
            process.kill()
            assert finish(process) in (0, -9)
            assert owod.verify(catalog).faults == []
            for hold in (catalog / "holds").glob("prepare.*"):  # so that gc need not wait
                os.utime(hold, (0, 0))
            if (killed := killed + (process.exitcode == -9)) == KILLS:
                break
        assert killed == KILLS

        grow(dataset, number + 1)
        latest = owod.open_catalog(catalog).snapshot
        assert finish(start(largest_file=50_000)) == errno.EFBIG
        assert owod.open_catalog(catalog).snapshot == latest
        assert [finish(process) for process in (start(), start())] == [0, 0]

    assert owod.verify(catalog).faults == []
    copy(catalog=tmp_path / "clean")
    rerun, clean = all_rows(catalog), all_rows(tmp_path / "clean")
    # A batch's other members move the last bits of a model's output.
    vectors = [[row[3] for row in tables.pop("text_embeddings")] for tables in (rerun, clean)]
    assert rerun == clean
    np.testing.assert_allclose(*vectors, atol=1e-5)
    np.testing.assert_allclose(all_features(catalog), all_features(tmp_path / "clean"), atol=0.01)
