"""Real Ray clusters and a real Prefect deployment, on the loopback address."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from unittest.mock import patch

import numpy as np
import pytest
import tomlkit

from pipelines.runners import NO_RAY_TELEMETRY
from tests.helpers import all_features, all_rows, cli, computed, photo, write


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.fixture
def cluster(monkeypatch):
    from ray.cluster_utils import Cluster

    # At Ray's default niceness of 15, the other test process starves the workers.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    small = {"object_store_memory": 100 << 20, "include_dashboard": False}
    with patch.dict(os.environ, NO_RAY_TELEMETRY):
        started = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, **small})
    try:
        yield started, [started.add_node(num_cpus=1, **small) for _ in range(2)]
    finally:
        started.shutdown()


def test_losing_a_node_loses_nothing(cluster, prepare, scenes, catalog, tmp_path):
    import ray

    (started, workers), here = cluster, tmp_path / "c"
    given = {"split": scenes / "split.toml", "features": True, "runner": "ray"}

    def both_are_busy():
        assert not running.done(), running.result()
        return (
            any(here.glob("work/embeddings/*/*.parquet")) and "CPU" not in ray.available_resources()
        )

    with ThreadPoolExecutor(1) as pool:
        given |= {"catalog": here, "ray_address": started.address}
        running = pool.submit(copy_context().run, prepare, scenes, **given)
        wait_for(both_are_busy)  # with the two shards of features
        started.remove_node(workers[0], allow_graceful=False)
        assert computed(running.result())["features"] == 112
    on_ray, local = all_rows(here), all_rows(catalog)
    vectors = [[row[3] for row in tables.pop("text_embeddings")] for tables in (on_ray, local)]
    assert on_ray == local
    np.testing.assert_allclose(*vectors, atol=1e-5)
    np.testing.assert_allclose(all_features(here), all_features(catalog), atol=0.01)


def test_ray_starts_its_own_cluster(copy, tmp_path):
    photo(tmp_path / "d/train/train-0001.jpg", (320, 256))
    assert computed(copy(runner="ray", features=False)) == {"ingest": 1}


def test_deployment_regenerates_and_leaves_a_summary(
    copy, scenes, tiny_models, tmp_path, prefect_server
):
    from prefect import get_client

    settings = tiny_models | {"datasets": ["d"], "split": str(scenes / "split.toml")}
    write(tmp_path / "owod.toml", tomlkit.dumps({"catalog": "c", "prepare": settings}))
    photo(tmp_path / "d/train/train-0001.jpg", (320, 256))
    command = ["serve", "--config", "owod.toml", "--cron", "0 3 * * *"]
    assert "needs a Prefect server" in cli(*command, cwd=tmp_path).stderr
    environment = os.environ | {
        "PREFECT_API_URL": prefect_server,
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    }
    with (
        subprocess.Popen(
            [sys.executable, "-m", "owod", *command], cwd=tmp_path, env=environment
        ) as server,
        get_client(sync_client=True) as client,
    ):
        try:
            [deployment] = wait_for(lambda: time.sleep(0.5) or client.read_deployments())
            assert deployment.schedules[0].schedule.cron == "0 3 * * *"
            run = client.create_flow_run_from_deployment(deployment.id)
            wait_for(lambda: time.sleep(0.5) or client.read_flow_run(run.id).state.is_final())
            assert client.read_flow_run(run.id).state.is_completed()
            [summary] = [a.data for a in client.read_artifacts() if a.flow_run_id == run.id]
        finally:
            server.send_signal(signal.SIGTERM)
    assert ["ingest", "photos", "111", "1"] in [line.split() for line in summary.splitlines()]
