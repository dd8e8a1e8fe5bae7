"""Real servers on 127.0.0.1. No test reaches another host."""

import threading
import time
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from datakiln.core import server as requests

SECRET = "s3cr3t-Planted"


class WebServer(ThreadingHTTPServer):
    """Serves a folder, with ranges. `faults` lists, by a path's end, what the next requests for it meet."""

    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=str(folder)))
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.delay, self.resumes = {}, 0, True
        self.downloads, self.bytes_sent, self.requests = Counter(), 0, []
        threading.Thread(target=partial(self.serve_forever, 0.02), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that was killed leaves a broken pipe."""


class _Handler(SimpleHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server, name = self.server, self.path.partition("?")[0]
        time.sleep(server.delay)
        server.requests.append((self.path, self.headers.get("Authorization")))
        faults = next((own for end, own in server.faults.items() if name.endswith(end) and own), [None])
        fault = faults[0] if self.command == "HEAD" else faults.pop(0)
        path = Path(self.translate_path(self.path))
        if isinstance(fault, int):
            self.send_error(fault)
        elif fault == "login":
            self._send(200, b"<!DOCTYPE html><a href='login'>Log in</a>", {"Content-Type": "text/html"})
        elif path.is_file():
            content, start = (
                path.read_bytes(),
                int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0]) * server.resumes,
            )
            server.downloads[name] += self.command == "GET"
            self._send(206 if start else 200, content[start:], {"ETag": f'"{path.stat().st_mtime_ns}"'}, fault)
        else:
            super().do_GET() if self.command == "GET" else super().do_HEAD()

    def _send(self, code, content, headers, fault=None):
        self.send_response(code)
        for key, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            content = content[: len(content) // 2] if fault in ("drop", "stall") else content
            self.server.bytes_sent += len(content)
            self.wfile.write(content)
            time.sleep({"drop": 0.2, "stall": 20}.get(fault, 0))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_other_host(monkeypatch):
    settings = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_EC2_METADATA_DISABLED": "true"}
    for name, value in (
        settings | {"AWS_DEFAULT_REGION": "us-east-1", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(requests, "PAUSE_SECONDS", (0, 0, 0))


@pytest.fixture
def web(unbuilt_lab):
    """Serves the lab's data."""
    server = WebServer(unbuilt_lab.data)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def s3_endpoint():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_endpoint, request):
    """Returns a function that uploads a folder, and returns its URL and its `storage_options`."""
    import s3fs

    def upload(folder):
        name, options = (
            f"bucket{abs(hash(request.node.nodeid))}",
            {"endpoint_url": s3_endpoint, "key": "dummy", "secret": SECRET},
        )
        files = s3fs.S3FileSystem(**options, skip_instance_cache=True)
        files.mkdirs(name, exist_ok=True)
        files.pipe(
            {f"{name}/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        )
        return f"s3://{name}", options

    return upload
