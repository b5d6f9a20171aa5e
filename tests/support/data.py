"""A job that reads its data, and a stand-in for Hugging Face on loopback."""

import hashlib
import os
import random
import shutil
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sealbench.model.settings import search_path
from support.cli import write_workload

_READER = """
description = "Hashes its data, and tries to change it"
category = "storage"
memory = "256M"
needs = ["fork"]
root = { packages = ["busybox"], keep = ["/bin/busybox"], files = { "/read.sh" = "read.sh" } }
scenarios.read.command = ["/bin/busybox", "sh", "/read.sh"]
facts.choice = 'chose (\\w+)'

[data]
"/large file, é" = "large"
"/srv/small" = "small"
"""
_READ = """
echo "@sealbench begin"
/bin/busybox sha256sum /large* /srv/small || exit 1
echo changed >>/srv/small && exit 2
echo "chose plenty"
echo "@sealbench metric files 2 -"
echo "@sealbench end"
"""


def reader(parent, size):
    """The workload's folder, and its data."""
    folder = write_workload(parent, "reader", _READER, read_sh=_READ)
    files = {folder / "large": size, folder / "small": 5}
    for file, length in files.items():
        file.write_bytes(random.Random(length).randbytes(length))
    return folder, list(files)


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def has_read(console, files):
    return all(sha256(file) in console for file in files)


def skip_without_its_program(target):
    programs = {"gramine": "gramine-direct", "runc": "runc"}
    if (program := programs.get(target.partition("+")[0])) and not shutil.which(program, path=search_path()):
        pytest.skip(f"needs {program}")
    if target == "gvisor" and os.geteuid():
        pytest.skip("needs root")


class Hub(ThreadingHTTPServer):
    """Answers as the hub does for a large file: with its facts, and a redirect to its bytes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        # By OWNER/REPOSITORY/FILE, the bytes of each commit.
        self.files = {}
        self.downloads = 0
        self.damages = False

    def environment(self, folder):
        address = f"http://127.0.0.1:{self.server_port}"
        return {"HF_ENDPOINT": address, "HF_HOME": folder, "HF_TOKEN": None, "HF_HUB_DISABLE_XET": 1}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        repository, _, rest = self.path[1:].removeprefix("store/").partition("/resolve/")
        revision, _, file = rest.partition("/")
        if repository == "gated/model":
            return self._reply(401, {"X-Error-Code": "GatedRepo"})
        if not (commits := self.server.files.get(f"{repository}/{file}")):
            return self._reply(404, {"X-Error-Code": "EntryNotFound"})
        number = len(commits) - 1 if revision == "main" else int(revision, 16)
        data = commits[number]
        if self.path.startswith("/store/"):
            self.server.downloads += self.command == "GET"
            return self._reply(200, {}, data[:-1] + bytes([data[-1] ^ 1]) if self.server.damages else data)
        facts = {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"', "X-Linked-Size": len(data)}
        store = f"http://localhost:{self.server.server_port}/store{self.path}"
        return self._reply(302, {"Location": store, "X-Repo-Commit": f"{number:040x}", **facts})

    do_HEAD = do_GET  # noqa: N815

    def _reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@contextmanager
def serving_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
