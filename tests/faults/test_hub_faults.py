"""Downloads from a mock of the Hugging Face hub on loopback, which changes, sends wrong bytes or is gone."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from fault_tools import DAMAGES, TINY_MODEL, contents, flip

from cutline.errors import CutlineError
from cutline.folder.config import HubFile
from cutline.folder.download import fetch, fetch_checked
from cutline.folder.model_folder import ModelFolder

WEIGHTS = b"the weights"
FILE = HubFile("ann/birds", "backbone", hashlib.sha256(WEIGHTS).hexdigest())


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path, commits = unquote(urlsplit(self.path).path), self.server.commits
        self.server.asked.append((self.command, path))
        commit = next((name for name in commits if name in path), list(commits)[-1])
        files = commits[commit]
        if "/commits/" in path:
            about = {"authors": [], "date": "2020-01-01T00:00:00.000Z", "title": "", "message": ""}
            body = json.dumps([{"id": name, **about} for name in reversed(commits)]).encode()
        elif "/tree/" in path:
            body = json.dumps([{"type": "file", "path": n, "size": len(files[n]), "oid": "0"} for n in files]).encode()
        elif path.startswith("/api/"):
            body = json.dumps(
                {"id": "ann/birds", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            ).encode()
        else:
            body = files[path.split("/", 5)[5]]
        self.send_response(200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.server.on_the_way(self.do_HEAD()))

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.asked, hub.on_the_way, hub.commits = [], bytes, {"1" * 40: {"backbone": WEIGHTS, **contents(TINY_MODEL)}}
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        address, constants = f"http://127.0.0.1:{hub.server_port}", huggingface_hub.constants
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield hub
        hub.shutdown()


def close(hub):
    hub.shutdown()
    hub.server_close()


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("get", [lambda: fetch_checked(FILE), lambda: fetch(FILE.repository, FILE.filename)])
def test_a_damaged_download_is_replaced(hub, get, damage):
    damage(get())
    assert get().read_bytes() == WEIGHTS


def test_without_a_network_a_damaged_download_is_named(hub):
    flip(fetch_checked(FILE))
    close(hub)
    with pytest.raises(CutlineError, match="backbone is damaged"):
        fetch_checked(FILE)


def test_bytes_changed_on_the_way_are_refused(hub):
    hub.on_the_way = bytes.upper
    with pytest.raises(CutlineError, match="checksum differs"):
        fetch_checked(FILE)
    hub.on_the_way = bytes
    assert fetch_checked(FILE).read_bytes() == WEIGHTS


def test_weights_that_the_hub_has_replaced_come_from_their_own_revision(hub):
    hub.commits["2" * 40] = {"backbone": b"newer weights"}
    assert fetch_checked(FILE).read_bytes() == WEIGHTS
    assert len(list(Path("hub").glob("*/blobs/*"))) == 1
    assert fetch(FILE.repository, FILE.filename).read_bytes() == b"newer weights"
    hub.asked.clear()
    assert fetch_checked(FILE).read_bytes() == WEIGHTS and not hub.asked


def test_weights_that_are_gone_are_not_blamed_on_the_download(hub):
    hub.commits = {"2" * 40: {"backbone": b"newer weights"}}
    with pytest.raises(CutlineError, match="ann/birds has changed its backbone"):
        fetch_checked(FILE)


@pytest.mark.parametrize("get", [lambda: fetch_checked(FILE), lambda: fetch("a/b", "c"), lambda: ModelFolder("a/b")])
def test_without_a_network_a_first_use_fails_at_once(hub, get, monkeypatch):
    close(hub)
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("it waits to try again"))
    with pytest.raises(CutlineError, match="connection"):
        get()


@pytest.mark.parametrize("damage", [*DAMAGES, lambda file: file.write_bytes(b"\xff")])
def test_a_damaged_record_of_a_model_is_made_again(hub, damage):
    expected = ModelFolder("ann/birds").fingerprint
    Path("config.json").touch()
    damage(*Path("cache/hub").iterdir())
    assert ModelFolder("ann/birds").fingerprint == expected


def test_a_record_that_lists_no_files_still_needs_no_network(hub):
    expected = ModelFolder("ann/birds").path
    (record,) = Path("cache/hub").iterdir()
    record.write_text(str(expected))
    close(hub)
    assert ModelFolder("ann/birds").path == expected


def test_a_damaged_model_comes_again_once_the_named_file_is_deleted(hub):
    flip(ModelFolder("ann/birds").graph("decoder"))
    with pytest.raises(CutlineError, match=r"decoder\.onnx is damaged") as refusal:
        ModelFolder("ann/birds")
    Path(str(refusal.value).partition("delete ")[2].removesuffix(" to download it again")).unlink()
    assert ModelFolder("ann/birds").graph("decoder").read_bytes() == contents(TINY_MODEL)["graphs/decoder.onnx"]
