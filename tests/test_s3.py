"""Catalogs and datasets on a real S3 server: SeaweedFS, on the loopback address."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest
from platformdirs import user_cache_path
from pyarrow import fs

import owod
from data_catalog.corpus import read_corpus
from data_catalog.store import Store
from owod import OwodError
from schemas import locations
from schemas.locations import files_in, locate
from tests.helpers import all_features, all_rows, cli, computed, photo, write
from tests.test_readers import voc, yolo

SECRET = "not-for-any-manifest"


def weed():
    """From the PATH, else conda-forge's build, fetched once."""
    import rattler

    home = user_cache_path("owod-tests") / "seaweedfs"

    async def install():
        records = await rattler.solve(
            ["conda-forge"], ["seaweedfs"], virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, home, show_progress=False)

    if not (shutil.which("weed") or (home / "bin/weed").exists()):
        asyncio.run(install())
    return shutil.which("weed") or home / "bin/weed"


@pytest.fixture(scope="module")
def upload(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    keys = [{"accessKey": "tester", "secretKey": SECRET}]
    users = {"identities": [{"name": "t", "credentials": keys, "actions": ["Admin"]}]}
    names = [
        f"{part}.port{kind}"
        for part in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    ]
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: s.getsockname()[1] for name, s in zip(names, free, strict=True)}
    command = [
        weed(), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3",
        f"-s3.config={write(folder / 'users.json', users)}", "-s3.port.iceberg=0",
        "-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50",
        "-master.electionTimeout=1s", *(f"-{name}={port}" for name, port in ports.items()),
    ]  # fmt: skip
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint, "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": SECRET,
    }  # fmt: skip
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, stderr=log, stdout=log, cwd=folder) as server,
        patch.dict(os.environ, variables),
    ):
        try:
            s3 = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
            for _ in range(240):
                assert server.poll() is None, (folder / "log").read_text()
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0:
                        break
                time.sleep(0.5)
            s3.create_dir("bucket")

            def copy(source, name):
                for file in filter(Path.is_file, source.rglob("*")):
                    target = f"s3://bucket/{name}/{file.relative_to(source).as_posix()}"
                    locate(target).write_bytes(file.read_bytes())
                return f"s3://bucket/{name}"

            yield copy
        finally:
            server.kill()


def test_whole_job_on_s3(upload, prepare, scenes, catalog, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("data_catalog.shards.user_cache_path", lambda _: tmp_path / "cache")
    dataset, remote = upload(scenes, "my scenes"), "s3://bucket/catalog"
    given = {"catalog": remote, "split": f"{dataset}/split.toml", "features": True}
    assert computed(prepare(dataset, **given))["features"] == 112
    assert all_rows(remote) == all_rows(catalog)
    assert not list(tmp_path.glob("cache/*/*.arrow"))  # only a trainer needs them
    assert computed(prepare(dataset, **given)) == {}

    short = {"method": "tgood", "schedule": {"epochs": 0.2}}
    owod.train(catalog=remote, out=tmp_path / "run", **short)
    assert len(list(tmp_path.glob("cache/*/*.arrow"))) == 2
    np.testing.assert_array_equal(all_features(remote), all_features(catalog))
    scores = [owod.evaluate(catalog=place, run=tmp_path / "run") for place in (remote, catalog)]
    assert scores[0].classes == scores[1].classes
    counted = cli(
        "sql",
        "SELECT count(*) AS n FROM images",
        "--catalog",
        remote,
        "--format",
        "json",
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)},
    )
    assert json.loads(counted.stdout) == [{"n": 112}]

    files = files_in(locate(remote), recursive=True)
    victim = next(name for name in files if name.endswith(".arrow"))
    (locate(remote) / victim).write_bytes(b"cut")
    assert [fault.path for fault in owod.verify(remote).faults] == [victim]
    assert computed(prepare(dataset, **given)).keys() == {"features"}
    assert owod.verify(remote).faults == []
    stray = locate(remote) / "tables/boxes" / f"{'0' * 32}.parquet"
    stray.write_bytes(b"")
    assert (len(owod.gc(remote, delete=True).files), stray.exists()) == (1, False)

    written = [(locate(remote) / name).read_bytes() for name in files if name.endswith(".json")]
    written += [(tmp_path / "run/run.json").read_bytes(), "".join(capfd.readouterr()).encode()]
    assert not any(SECRET.encode() in content for content in written)


def test_readers_agree_with_the_disk(upload, tmp_path):
    yolo(tmp_path / "yolo")
    photo(tmp_path / "voc/JPEGImages/b.jpg")
    write(tmp_path / "voc/Annotations/b.xml", voc())
    write(tmp_path / "voc/Annotations/._b.xml", "junk")
    write(tmp_path / "voc/ImageSets/Main/test.txt", "b")
    write(tmp_path / "voc/captions.csv", "image,caption\nb.jpg,a kite")
    split = str(write(tmp_path / "split.toml", 'tasks = [["dog"]]'))
    for name in ("yolo", "voc"):
        places = (tmp_path / name, locate(upload(tmp_path / name, name)))
        here, there = (read_corpus([place], split).data for place in places)
        assert (here.boxes, here.captions) == (there.boxes, there.captions) and here.boxes
        assert [i.subset for i in here.images.values()] == [i.subset for i in there.images.values()]


def test_mistakes_are_named_and_secrets_are_not(upload, tmp_path):
    with pytest.raises(OwodError, match="There is no catalog at s3://bucket/none"):
        owod.open_catalog("s3://bucket/none")
    with pytest.raises(OwodError, match="out: it must be a local path"):
        owod.train(catalog=tmp_path, out="s3://bucket/run")
    wrong = os.environ | {"AWS_SECRET_ACCESS_KEY": f"{SECRET}-2"}
    for place in (f"s3://tester:{SECRET}@bucket/c", "s3://bucket/c"):
        finished = cli("status", "--catalog", place, env=wrong)
        assert finished.stderr.startswith("Error: ") and "AWS_" in finished.stderr
        assert SECRET not in finished.stderr


@pytest.mark.parametrize("written_bytes", [0, 3])
def test_interrupted_write_keeps_the_old_object(upload, monkeypatch, written_bytes):
    target = locate(f"s3://bucket/interrupted-{written_bytes}/latest")
    target.write_bytes(b"old id")
    filesystem = locations._bucket("bucket")

    @contextmanager
    def open_interrupted_stream(*arguments):
        with filesystem.open_output_stream(*arguments) as stream:
            stream.write(b"new id"[:written_bytes])
            raise KeyboardInterrupt
        yield

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        interrupted = Mock(wraps=filesystem, open_output_stream=open_interrupted_stream)
        patched.setattr(locations, "_bucket", lambda _: interrupted)
        target.write_bytes(b"new id")
    assert (target.read_bytes(), list(files_in(target.parent))) == (b"old id", ["latest"])
    with pytest.raises(OwodError, match="contains 'latest'"):
        Store(target.parent).require_catalog_or_empty()
