"""A folder served on the loopback address, as a web site or as a Google Cloud Storage bucket."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit


class Website(SimpleHTTPRequestHandler):
    """Python's own server, which knows nothing of ranges."""

    def log_message(self, *_):
        pass

    def reply(self, data, status=200):
        if status == 200 and (wanted := self.headers.get("Range")):
            first, last = wanted.removeprefix("bytes=").split("-")
            data, status = data[int(first) : int(last) + 1 if last else None], 206
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class RangedWebsite(Website):
    def do_GET(self):
        path = Path(self.translate_path(self.path))
        return self.reply(path.read_bytes()) if path.is_file() else super().do_GET()


class Bucket(Website):
    """The JSON API's list, get and download, for a bucket called "bucket"."""

    def do_GET(self):
        url = urlsplit(self.path)
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/b/bucket/o/")[2])
        path = Path(self.directory, name)
        if url.path.rstrip("/").endswith("/b/bucket/o"):
            self.reply(json.dumps(self.listing(query.get("prefix", ""), query.get("delimiter"))).encode())
        elif not name or not path.is_file():
            self.reply(b'{"error": {"code": 404, "message": "Not found"}}', 404)
        else:
            self.reply(
                path.read_bytes() if query.get("alt") == "media" else json.dumps(self.item(name)).encode()
            )

    def listing(self, prefix, delimiter):
        files = (path for path in Path(self.directory).rglob("*") if path.is_file())
        names = sorted(
            n for path in files if (n := path.relative_to(self.directory).as_posix()).startswith(prefix)
        )
        deeper = {name for name in names if delimiter and delimiter in name.removeprefix(prefix)}
        return {
            "kind": "storage#objects",
            "items": [self.item(name) for name in names if name not in deeper],
            "prefixes": sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper}),
        }

    def item(self, name):
        status = Path(self.directory, name).stat()
        return {
            "bucket": "bucket",
            "name": name,
            "size": str(status.st_size),
            "etag": str(status.st_mtime_ns),
        }


@contextmanager
def serve(folder, handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=str(folder)), False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
