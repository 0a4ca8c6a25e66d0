"""A model hub on loopback, and a user of it."""

import contextlib
import hashlib
import json
import random
import select
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

from paths import DRIVERS

MODEL = "org/model"
# Escapes that a client must not rewrite, as in the signed addresses of the real hub's storage.
SIGNATURE = "disposition=inline%3B+filename*%3DUTF-8%27%27a%20b&Signature=x~y%2Fz__"
PAGE_FILES = 4


def weights(seed, size=300_000):
    return random.Random(seed).randbytes(size)


def index_of(*shards):
    return json.dumps({"weight_map": {f"tensor{i}": shard for i, shard in enumerate(shards)}}).encode()


def small_model():
    return {
        "config.json": b'{"model_type": "llama"}',
        "generation_config.json": b"{}",
        "tokenizer.json": b'{"model": {}}',
        "tokenizer_config.json": b'{"eos_token": "e"}',
        "chat_template.jinja": b"{{ messages }}",
        "model.safetensors": weights(0),
    }


def is_large(path):
    return path.endswith((".safetensors", ".bin"))


def blob_name(path, data):
    if is_large(path):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@dataclass
class Seen:
    method: str
    target: str
    headers: dict


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        self.server.seen.append(Seen(self.command, self.path, dict(self.headers)))
        with contextlib.suppress(OSError):  # The client may leave at any time.
            self.server.answer(self)

    do_HEAD = do_CONNECT = do_GET

    def reply(self, status, body=b"", headers=None, cut=None):
        """Sends only `cut` bytes of the body, if given, under the full Content-Length."""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Connection": "close", **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def reply_file(self, data, headers=None, cut=None):
        if "Range" not in self.headers:
            return self.reply(200, data, headers, cut)
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        content_range = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        return self.reply(206, data[start:], {**content_range, **(headers or {})}, cut)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """Records each request, and answers it with `answer(handler)`."""

    def __init__(self, answer, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer, self.seen = answer, []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()  # Silent answers wait for this.
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


def tunnel_to(*servers):
    """The answer of a proxy that opens tunnels to these servers and to no others."""

    def answer(handler):
        port = int(handler.path.removeprefix("127.0.0.1:"))
        assert port in [server.server_port for server in servers]
        with socket.create_connection(("127.0.0.1", port)) as far:
            handler.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            other_end = {handler.connection: far, far: handler.connection}
            while (ready := select.select(other_end, [], [], 10)[0]) and (data := ready[0].recv(65536)):
                other_end[ready[0]].sendall(data)

    return answer


class MockHub(Server):
    """Serves MODEL. Like the real hub, it redirects large files to a storage server of another origin."""

    def __init__(self, files, tls=None):
        super().__init__(self.route, tls)
        self.storage = Server(self.serve_blob, tls)
        self.commits, self.refs = {}, {}
        self.intercept = None  # Answers every request in the hub's place.
        self.serve_large = Handler.reply_file  # Called with the handler and a large file's contents.
        self.edit_entry = lambda entry: None  # Changes an entry of the listing in place.
        self.commit = self.publish(files)

    def __exit__(self, *_):
        self.storage.__exit__()
        super().__exit__()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit], self.refs[ref] = files, commit
        return commit

    def downloads(self):
        """The paths of the files asked for, in order."""
        fetches = [seen.target for seen in self.seen if seen.method == "GET" and "/resolve/" in seen.target]
        return [unquote(target.split("/resolve/")[1].split("/", 1)[1]) for target in fetches]

    def route(self, handler):
        if self.intercept:
            return self.intercept(handler)
        url = urlsplit(handler.path)
        parts = [unquote(part) for part in url.path.removeprefix("/api/models").split("/")[1:]]
        if "/".join(parts[:2]) != MODEL:
            return handler.reply(401, headers={"X-Error-Message": "Invalid username or password."})
        action, revision = parts[2:4] or ("revision", "main")
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return handler.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return handler.reply(200, json.dumps({"id": MODEL, "sha": commit}).encode())
        if action == "tree":
            return self.serve_page(handler, commit, int(parse_qs(url.query).get("cursor", ["+0"])[0].split("+")[1]))
        return self.serve_file(handler, commit, "/".join(parts[4:]))

    def serve_page(self, handler, commit, start):
        files = sorted(self.commits[commit].items())
        entries = [{"type": "directory", "path": f"folder{start}", "oid": "0" * 40, "size": 0}]
        for path, data in files[start : start + PAGE_FILES]:
            entry = {"type": "file", "path": path, "size": len(data), "oid": blob_name("", data)}
            if is_large(path):
                entry["lfs"] = {"oid": blob_name(path, data), "size": len(data), "pointerSize": 130}
            self.edit_entry(entry)
            entries.append(entry)
        following = f"{self.url}/api/models/{MODEL}/tree/{commit}?recursive=true&cursor=%2B{start + PAGE_FILES}"
        link = {"Link": f'<{following}>; rel="next"'} if start + PAGE_FILES < len(files) else {}
        handler.reply(200, json.dumps(entries).encode(), link)

    def serve_file(self, handler, commit, path):
        data, headers = self.commits[commit].get(path), {"X-Repo-Commit": commit}
        if data is None:
            return handler.reply(404, headers={**headers, "X-Error-Code": "EntryNotFound"})
        if not is_large(path):
            return handler.reply_file(data, {**headers, "ETag": f'"{blob_name(path, data)}"'})
        headers |= {"X-Linked-Etag": f'"{blob_name(path, data)}"', "X-Linked-Size": len(data)}
        location = f"{self.storage.url}/{commit}/{quote(path, safe='')}?{SIGNATURE}"
        return handler.reply(302, headers={**headers, "Location": location})

    def serve_blob(self, handler):
        url = urlsplit(handler.path)
        if url.query != SIGNATURE:
            return handler.reply(403)
        commit, path = map(unquote, url.path.split("/")[1:])
        return self.serve_large(handler, self.commits[commit][path])


class User:
    """Runs yoke's client or huggingface_hub with a home of their own, and none of this machine's settings."""

    def __init__(self, home, endpoint):
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.repository = self.cache / "models--org--model"
        self.environment = {"HOME": home, "HF_ENDPOINT": endpoint}
        home.mkdir(exist_ok=True)

    def start(self, *command, stderr=subprocess.PIPE, **settings):
        environment = {name: str(value) for name, value in {**self.environment, **settings}.items()}
        return subprocess.Popen(
            command, env=environment, cwd=self.home, text=True, stdout=subprocess.PIPE, stderr=stderr
        )

    def start_fetch(self, *flags, model=MODEL, **settings):
        return self.start(DRIVERS / "hub_driver", model, *flags, **settings)

    def finish(self, process, status=0):
        """Returns the output, and keeps standard error in `log`."""
        try:
            output, self.log = process.communicate(timeout=500)
        finally:
            process.kill()
        assert process.returncode == status, self.log
        return output.strip()

    def fetch(self, *flags, **settings):
        return Path(self.finish(self.start_fetch(*flags, **settings)))

    def failure(self, *flags, **settings):
        """The one error of a fetch that must fail."""
        assert self.finish(self.start_fetch(*flags, **settings), status=1) == ""
        assert self.log.count("error: ") == 1
        return self.log.split("error: ")[1]

    def python(self, code, **settings):
        script = f"import huggingface_hub as hf\n{code}"
        return self.finish(self.start(sys.executable, "-c", script, **settings))
