import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest


class Files(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = self.server.files.get(self.path)
        self.send_response(404 if content is None else 200)
        for name, value in ({"Content-Length": len(content or b"")} | self.server.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.logins.append(self.headers["Authorization"])
        self.do_HEAD()
        self.wfile.write(self.server.files.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `files` by path, at `url` and as the hub, into `cache`. It lists its `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as server:
        server.files, server.headers, server.requests, server.logins = {}, {}, [], []
        server.url, server.cache = f"http://127.0.0.1:{server.server_port}", tmp_path / "cache"
        monkeypatch.setenv("XDG_CACHE_HOME", str(server.cache))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        hub = partial(huggingface_hub.hf_hub_download, endpoint=server.url, cache_dir=server.cache)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", hub)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
