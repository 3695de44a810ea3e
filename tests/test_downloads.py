"""`owod data get`, against a server on the loopback address that can break off."""

import hashlib
import io
import random
import tarfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from data_catalog.downloads import Source, fetch, sources
from owod import OwodError
from tests.helpers import cli, write

PHOTO = random.Random(0).randbytes(300_000)


def archive(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        entry = tarfile.TarInfo(name)
        entry.size = len(PHOTO)
        tar.addfile(entry, io.BytesIO(PHOTO))
    return packed.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers["Range"][6:-1]) if server.ranges else 0
        server.starts.append(start)
        self.send_response(206 if server.ranges else 200)
        self.send_header("Content-Length", str(len(server.body) - start))
        self.end_headers()
        self.wfile.write(server.body[start : server.cuts.pop() if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.body, running.ranges, running.starts, running.cuts = (
            archive("VOC/a.jpg"),
            True,
            [],
            [],
        )
        running.url = f"http://127.0.0.1:{running.server_port}"
        Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def source(server, name="voc.tar", into="voc"):
    return [Source(f"{server.url}/{name}", hashlib.md5(server.body).hexdigest(), into)]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_goes_on(server, tmp_path, ranges):
    server.ranges, server.cuts = ranges, [200_000]
    with pytest.raises(OwodError, match="Run the same command"):
        fetch(source(server), tmp_path)
    for _ in range(2):
        assert fetch(source(server), tmp_path) == [tmp_path / "voc"]
    assert server.starts == [0, 200_000 * ranges]
    assert (tmp_path / "voc/VOC/a.jpg").read_bytes() == PHOTO


def test_lists_with_one_name_do_not_stand_in_for_each_other(server, tmp_path):
    for folder in ("m", "s"):
        server.body = folder.encode()
        fetch(source(server, "test.txt", f"lists/{folder}/test.txt"), tmp_path)
    assert [(tmp_path / f"lists/{f}/test.txt").read_text() for f in "ms"] == ["m", "s"]


def test_the_command_refuses_a_file_that_is_not_the_published_one(server, tmp_path):
    finished = cli("data", "get", "voc2012", "--out", tmp_path, "--mirror", server.url)
    assert (finished.returncode, "published checksum" in finished.stderr) == (1, True)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_mirror_can_hold_every_file_in_one_folder():
    names = [s.name for name in ("voc2007", "voc2012", "coco2017", "lists") for s in sources(name)]
    assert len(set(names)) == len(names) == 24


@pytest.mark.parametrize(
    ("name", "into", "own_file"),
    [("voc.tar", "voc", "voc/VOC/a.jpg"), ("test.txt", "lists/test.txt", "lists/test.txt")],
)
def test_a_download_replaces_no_file_of_the_user(server, tmp_path, name, into, own_file):
    path = write(tmp_path / own_file, "mine")
    with pytest.raises(OwodError, match="--out"):
        fetch(source(server, name, into), tmp_path)
    assert (path.read_text(), server.starts) == ("mine", [])
