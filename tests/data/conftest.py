import dataclasses
import hashlib
import http.server
import threading

import pytest

from critlab.data import named


class Mirror(http.server.HTTPServer):
    """Stands in, on loopback, for the hosts of all named sets."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/"
        self.files, self.requests, self.withheld = {}, [], 0

    def publish(self, name, files):
        self.files |= files
        checksums = {file: hashlib.sha256(content).hexdigest() for file, content in files.items()}
        named.CATALOGUE[name] = dataclasses.replace(named.CATALOGUE[name], checksums=checksums)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path[1:])
        content = self.server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) - self.server.withheld])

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
    running_mirror.files, running_mirror.requests, running_mirror.withheld = {}, [], 0
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("CRITLAB_DATA", str(tmp_path_factory.mktemp("data")))
    for name, entry in named.CATALOGUE.items():
        local = dataclasses.replace(entry, address=running_mirror.address, in_system=())
        monkeypatch.setitem(named.CATALOGUE, name, local)
    return running_mirror
