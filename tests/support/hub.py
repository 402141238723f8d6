"""As much of the Hugging Face Hub as a download needs, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

NAME = "org/model"


def commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        asked = re.fullmatch(
            rf"(?:/api/models)?/{NAME}/(revision|tree|resolve)/([^/]+)/?(.*)", path
        )
        kind, revision, name = asked.groups() if asked else (None, "", None)
        commit = commit_of(revision) if commit_of(revision) in self.server.commits else revision
        files = self.server.commits.get(commit)
        if files is None or (kind == "resolve" and name not in files):
            return self._reply(404, b"", **{"X-Error-Code": "RevisionNotFound"})
        if kind == "resolve":
            if self.command == "GET":
                self.server.downloads.append(name)
            etag = hashlib.sha256(files[name]).hexdigest()
            return self._reply(200, files[name], **{"ETag": etag, "X-Repo-Commit": commit})
        tree = [
            {
                "type": "file",
                "path": name,
                "size": len(content),
                "oid": hashlib.sha1(content).hexdigest(),
            }
            for name, content in files.items()
        ]
        about = {"id": NAME, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        self._reply(200, json.dumps(tree if kind == "tree" else about).encode())

    do_HEAD = do_GET

    def _reply(self, status, body, **headers):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


@contextmanager
def hub(cache, **revisions):
    """Serves each revision's files as NAME. It has the `env` that leads to it, and `downloads`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.commits = {commit_of(revision): files for revision, files in revisions.items()}
        server.downloads = []
        server.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
