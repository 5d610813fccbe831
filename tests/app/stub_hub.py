"""A Hub on the loopback interface that can be told to misbehave."""

import hashlib
import json
import random
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WEIGHTS = random.Random(0).randbytes(500_000)
FILES = {"config.json": b"{}", "tokenizer.json": b"[]", "tokenizer_config.json": b"{ }", "model.safetensors": WEIGHTS}


@dataclass
class Repository:
    files: dict[str, bytes] = field(default_factory=FILES.copy)
    refusal: tuple[int, str | None] | None = None  # the status and error code for files, unless the token is right
    token: str = "hf_right"

    @property
    def revision(self) -> str:
        return hashlib.sha1(repr(self.files).encode()).hexdigest()


class StubHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {"acme/tiny": Repository()}
        self.requests = []  # (method, path, Range header)
        self.honours_ranges = True
        self.weights_end_at = None  # the connection drops at this byte
        self.drops_left = 0
        self.corrupts_weights = False
        self.sign_in_page = False

    def drop_at(self, share, times):
        self.weights_end_at, self.drops_left = int(len(WEIGHTS) * share), times

    def ranges_asked(self, name):
        return [asked for method, path, asked in self.requests if method == "GET" and path.endswith(f"/{name}")]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["Range"]))
        path = self.path.partition("?")[0]
        listing = re.fullmatch(r"/api/models/(.+)", path)
        file = re.fullmatch(r"/(.+)/resolve/\w+/(.+)", path)
        repository = hub.repositories.get((listing or file)[1])
        if hub.sign_in_page:
            self._answer(200, b"<html>Sign in to the hotel's network</html>")
        elif repository is None:
            self._answer(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif listing:
            siblings = [{"rfilename": name} for name in repository.files]
            self._answer(200, json.dumps({"id": listing[1], "sha": repository.revision, "siblings": siblings}).encode())
        elif repository.refusal and self.headers["Authorization"] != f"Bearer {repository.token}":
            status, code = repository.refusal
            self._answer(status, b"", {"X-Error-Code": code} if code else {})
        else:
            self._send_file(repository, file[2])

    do_HEAD = do_GET

    def _send_file(self, repository, name):
        hub, content = self.server, repository.files[name]
        is_weights = name.endswith(".safetensors")
        digest = hashlib.sha256(content) if is_weights else hashlib.sha1(b"blob %d\0" % len(content) + content)
        headers = {"ETag": f'"{digest.hexdigest()}"', "X-Repo-Commit": repository.revision}
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.honours_ranges else 0
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        sent = None
        if is_weights and self.command == "GET":
            content = content[::-1] if hub.corrupts_weights else content
            if hub.drops_left:
                hub.drops_left -= 1
                sent = hub.weights_end_at - start
        self._answer(206 if start else 200, content[start:], headers, sent)

    def _answer(self, status, body, headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def log_message(self, *_):
        pass
