"""Loading models from a hub. The hub is a loopback server that serves generated models."""

import hashlib
import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from transformers import Dinov2Model

from owod import OwodError
from tests.helpers import ROOT
from tests.tiny_blip import train_tiny_blip
from trainer.pretrained import hub_version, load_transformers, model_file

LOAD_CAPTIONER = """
from pipelines.captioning.blip import Captioner
from schemas.caption_settings import CaptionSettings
from trainer.pretrained import hub_version

captioner = Captioner(hub_version("tests/blip"), CaptionSettings(), "cpu")
print(*captioner.tokenizer.tokenize("a red kite"))
"""


@pytest.fixture
def hub(tmp_path):
    """Serves `tmp_path / "blip"`. Yields the server's URL and the list of requested paths."""
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            path = tmp_path / "blip" / self.path.rpartition("/")[2]
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requested_paths
        server.shutdown()


def test_a_model_downloads_once_and_then_loads_with_no_request(hub, tmp_path):
    url, requested_paths = hub
    train_tiny_blip(tmp_path / "blip", step_count=0)
    environment = os.environ | {
        "HF_ENDPOINT": url,
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_ETAG_TIMEOUT": "1500000000",  # overflows in httpcore2 2.19
    }

    def load_captioner():
        command = [sys.executable, "-c", LOAD_CAPTIONER]
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True, timeout=300)

    assert load_captioner() == "a red kite\n"
    assert any(path.endswith("model.safetensors") for path in requested_paths)
    requested_paths.clear()
    assert (load_captioner(), requested_paths) == ("a red kite\n", [])


def test_a_changed_or_deleted_model_directory_is_refused(tiny_dino, tmp_path):
    directory = shutil.copytree(tiny_dino, tmp_path / "dino")
    version = hub_version(str(directory))
    weights_path = model_file(version, "model.safetensors")
    weights_path.write_bytes(weights_path.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(OwodError, match="have changed"):
        load_transformers(Dinov2Model, version)
    shutil.rmtree(directory)
    with pytest.raises(FileNotFoundError, match="does not exist"):
        model_file(version, "model.safetensors")
