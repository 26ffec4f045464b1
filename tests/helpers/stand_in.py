"""Kaggle on loopback, for the real client. It is reached as a proxy, and knows only made-up keys."""

import base64
import hashlib
import io
import json
import threading
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlsplit

import pandas as pd

SLUG, USER = "toy-leaves", "ada"
KEY, TOKEN = "made-up-key-0123456789", "KGAT_made_up_token_0123456789"
PAGE = b"<!DOCTYPE html><html><body>Sign in to the hotel's network</body></html>"


@dataclass
class Reply:
    body: bytes | dict = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    cut: int | None = None
    """Hang up after this many bytes of the body."""
    length: bool = True
    stall: bool = False
    """Go silent where it would hang up."""


def refusal(status, reason, **headers):
    return Reply({"error": {"code": status, "message": reason}}, status, headers)


def instead(reply):
    """A fault that answers without doing what was asked."""
    return lambda act: reply


def after_acting(**changes):
    """A fault that does what was asked, and spoils the answer."""
    return lambda act: Reply(**vars(act()) | changes)


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


class StandIn:
    def __init__(self, root):
        paths = [path for path in sorted(root.rglob("*")) if path.is_file()]
        self.files = {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}
        self.solution = self.files.pop("solution.csv")
        self.storage = {"all.zip": zipped(self.files)}
        self.rules_accepted = self.ranges = True
        self.faults = defaultdict(list)
        """By method, or GET or PUT for the storage. Each spoils one request."""
        self.calls, self.submissions, self.datasets, self.kernels = [], [], {}, []
        self.run_notebook = lambda kernel: {}
        """Gives a pushed notebook's output files. What it raises is the notebook's failure."""
        self.pending_polls = 1
        self._names = {}
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def count(self, method):
        return len(self.requests(method))

    def requests(self, method):
        return [request for name, request in self.calls if name == method]

    def answer(self, verb, path, headers, body):
        name = path.rpartition("/")[2]
        if verb == "POST":
            method, request = name, json.loads(body)
            act = lambda: self._api(method, request, headers.get("Authorization"))  # noqa: E731
        else:
            method, request = verb, dict(headers)
            act = lambda: self._get(name, headers) if verb == "GET" else self._put(name, body)  # noqa: E731
        self.calls.append((method, request))
        return self.faults[method].pop(0)(act) if self.faults[method] else act()

    def _api(self, method, request, authorization):
        basic = base64.b64encode(f"{USER}:{KEY}".encode()).decode()
        if method == "IntrospectToken":
            return Reply({"active": True, "username": USER} if request["token"] == TOKEN else {})
        if method == "GenerateAccessToken":
            return Reply({"token": TOKEN, "expiresIn": 3600})
        if authorization not in (f"Basic {basic}", f"Bearer {TOKEN}"):
            return refusal(401, "Unauthenticated")
        if request.get("competitionName", SLUG) != SLUG:
            return refusal(403, "Permission 'competitions.get' was denied")
        if "competitionName" in request and not self.rules_accepted and method != "ListDataFiles":
            return refusal(403, "You must accept this competition's rules first.")
        reply = getattr(self, method)(request)
        return reply if isinstance(reply, Reply) else Reply(reply)

    def _get(self, name, headers):
        data = self.storage[name]
        tag = {"ETag": hashlib.sha256(data).hexdigest()}
        if self.ranges and headers.get("Range"):
            start = int(headers["Range"].removeprefix("bytes=").rstrip("-"))
            if start >= len(data):
                return Reply(status=416)
            return Reply(
                data[start:], 206, tag | {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
            )
        return Reply(data, headers=tag)

    def _put(self, name, body):
        self.storage[name] = body
        return Reply()

    def _link(self, name):
        return f"{self.url}/storage/{name}?signature=made-up-signature"

    def _place(self, name):
        self._names[token := f"blob{len(self._names)}"] = name
        return {"token": token, "createUrl": self._link(token)}

    @staticmethod
    def _page(items, request, name, size=20):
        start = int(request.get("pageToken") or 0)
        more = {"nextPageToken": str(start + size)} if start + size < len(items) else {}
        return {name: items[start : start + size]} | more

    def DownloadDataFiles(self, request):
        return Reply(status=302, headers={"Location": self._link("all.zip")})

    def DownloadDataFile(self, request):
        if (name := request["fileName"]) not in self.files:
            return refusal(404, "Not found")
        self.storage[escaped := quote(f"{name}.zip", safe="")] = zipped({name: self.files[name]})
        return Reply(status=302, headers={"Location": self._link(escaped)})

    def ListDataFiles(self, request):
        return self._page(
            [{"name": n, "totalBytes": len(d)} for n, d in self.files.items()], request, "files"
        )

    def StartSubmissionUpload(self, request):
        return self._place(request["fileName"])

    def CreateSubmission(self, request):
        return self._score(self.storage[request["blobFileTokens"]], request)

    def CreateCodeSubmission(self, request):
        versions = [
            k for k in self.kernels if k["slug"] == f"{request['kernelOwner']}/{request['kernelSlug']}"
        ]
        kernel = versions[request["kernelVersion"] - 1]
        if kernel.get("enableInternet") is not False or request["fileName"] not in kernel["outputs"]:
            return refusal(400, "The notebook must run offline and write the file.")
        return self._score(kernel["outputs"][request["fileName"]], request)

    def _score(self, data, request):
        sent, truth = (pd.read_csv(io.BytesIO(table), index_col=0).label for table in (data, self.solution))
        ref = len(self.submissions) + 101
        entry = {"ref": ref, "description": request["submissionDescription"], "status": "COMPLETE"}
        if set(sent.index) == set(truth.index):
            entry["publicScore"] = f"{(sent[truth.index] == truth).mean():.5f}"
        else:
            entry |= {"status": "ERROR", "errorDescription": f"Submission must have {len(truth)} rows"}
        self.submissions.append(entry)
        return {"ref": ref, "message": "Successfully submitted"}

    def ListSubmissions(self, request):
        listed = self.submissions[::-1]
        if self.pending_polls > 0:
            self.pending_polls -= 1
            listed = [{"ref": entry["ref"], "description": entry["description"]} for entry in listed]
        return self._page(listed, request, "submissions")

    def StartBlobUpload(self, request):
        return self._place(request["name"])

    def CreateDataset(self, request):
        if not all(6 <= len(request[key]) <= 50 for key in ("slug", "title")):
            return {"status": "error", "error": "The slug and title take 6 to 50 characters"}
        if request["slug"] in self.datasets:
            return {"status": "error", "error": "The requested title is already in use by a dataset"}
        return self._keep(request["slug"], request["files"])

    def CreateDatasetVersion(self, request):
        return self._keep(request["datasetSlug"], request["body"]["files"])

    def _keep(self, slug, files):
        """As the server is reported to: without plus signs, and with archives unpacked."""
        self.datasets[slug] = kept = {}
        for file in files:
            name, data = self._names[file["token"]].replace("+", ""), self.storage[file["token"]]
            if name.endswith(".zip"):
                archive = zipfile.ZipFile(io.BytesIO(data))
                kept |= {member: archive.read(member) for member in archive.namelist()}
            else:
                kept[name] = data
        return {"status": "ok", "ref": f"{USER}/{slug}"}

    def GetDatasetStatus(self, request):
        return {"status": "READY"} if request["datasetSlug"] in self.datasets else refusal(403, "Denied")

    def SaveKernel(self, request):
        if unknown := [d for d in request["datasetDataSources"] if d.partition("/")[2] not in self.datasets]:
            return {"invalidDatasetSources": unknown}
        self.kernels.append(kernel := request | {"outputs": {}, "states": ["QUEUED", "RUNNING", "COMPLETE"]})
        try:
            kernel["outputs"] = self.run_notebook(kernel)
        except Exception as error:
            kernel["states"][-1], kernel["log"] = "ERROR", str(error)
        return {"versionNumber": sum(other["slug"] == request["slug"] for other in self.kernels)}

    def _kernel(self, request):
        versions = [k for k in self.kernels if k["slug"] == f"{request['userName']}/{request['kernelSlug']}"]
        return versions[int(request["versionLabel"].removeprefix("v")) - 1]

    def GetKernelSessionStatus(self, request):
        states = self._kernel(request)["states"]
        status = states.pop(0) if len(states) > 1 else states[0]
        return {"status": status} | (
            {"failureMessage": "A cell raised an error"} if status == "ERROR" else {}
        )

    def ListKernelSessionOutput(self, request):
        kernel, files = self._kernel(request), []
        for name, data in kernel["outputs"].items():
            self.storage[stored := hashlib.sha256(data).hexdigest()] = data
            files.append({"fileName": name, "url": self._link(stored)})
        log = json.dumps([{"stream_name": "stderr", "data": kernel.get("log", "")}])
        return self._page(files, request, "files", size=3) | {"log": log}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stand_in = self.server.stand_in
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = stand_in.answer(self.command, urlsplit(self.path).path, self.headers, body)
        is_json = isinstance(reply.body, dict)
        data = json.dumps(reply.body).encode() if is_json else reply.body
        headers = {"Content-Type": "application/json" if is_json else "application/octet-stream"}
        self.send_response(reply.status)
        for name, value in (
            headers | ({"Content-Length": len(data)} if reply.length else {}) | reply.headers
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[: reply.cut])
        if reply.stall:
            stand_in.closing.wait(60)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
