import dataclasses
import hashlib
import http.server
import threading

import pytest

from critlab.data import download, named


class Mirror(http.server.HTTPServer):
    """Stands in, on loopback, for the hosts of all named sets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/"
        self.reset()

    def reset(self):
        self.files, self.requests, self.starts = {}, [], []
        self.failures = []  # statuses to answer with first
        self.most_sent = None  # bytes of an answer, after which the line drops
        self.resumes = True

    def publish(self, name, files):
        self.files |= files
        checksums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        named.CATALOGUE[name] = dataclasses.replace(named.CATALOGUE[name], checksums=checksums)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path[1:])
        content = self.server.files.get(self.path[1:])
        if content is None or self.server.failures:
            self.send_error(404 if content is None else self.server.failures.pop(0))
            return
        asked = self.headers.get("Range", "0").removeprefix("bytes=").removesuffix("-")
        start = int(asked) if self.server.resumes else 0
        self.server.starts.append(start)
        if start >= len(content):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start:][: self.server.most_sent])

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def running_mirror():
    with Mirror() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def mirror(running_mirror, monkeypatch, tmp_path_factory):
    """No test here can reach another host, or find a copy that it did not make."""
    running_mirror.reset()
    monkeypatch.setattr(download, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("CRITLAB_DATA", str(tmp_path_factory.mktemp("data")))
    for name, entry in named.CATALOGUE.items():
        local = dataclasses.replace(entry, address=running_mirror.address, in_system=())
        monkeypatch.setitem(named.CATALOGUE, name, local)
    return running_mirror
