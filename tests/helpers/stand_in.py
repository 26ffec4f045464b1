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
        self.now = lambda: 0.0
        """The clock of what follows, in seconds."""
        self.processing = 0
        """How long a new dataset is refused, and an old version stands in for a new one."""
        self.expiries = {}
        """When each OAuth token ends. After that it gets `expired`."""
        self.expired = refusal(401, "Unauthenticated")
        self.crash = None
        """Why a submission's rerun fails."""
        self.has_archive = self.zips_files = True
        self.files_a_window = None
        """How many single files ten minutes allow."""
        self.upload_cuts = []
        """Each ends one upload after this many bytes."""
        self.uploaded = 0
        self._names, self._coming, self._parts, self._file_times = {}, {}, defaultdict(bytes), []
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
            act = lambda: self._get(name, headers) if verb == "GET" else self._put(name, headers, body)  # noqa: E731
        self.calls.append((method, request))
        return self.faults[method].pop(0)(act) if self.faults[method] else act()

    def _api(self, method, request, authorization):
        basic = base64.b64encode(f"{USER}:{KEY}".encode()).decode()
        if method == "IntrospectToken":
            return Reply({"active": True, "username": USER} if request["token"] == TOKEN else {})
        if method == "GenerateAccessToken":
            return Reply({"token": TOKEN, "expiresIn": 3600})
        for slug, (ready_at, files) in list(self._coming.items()):
            if self.now() >= ready_at:
                self.datasets[slug] = files
                del self._coming[slug]
        if (token := str(authorization).removeprefix("Bearer ")) in self.expiries:
            if self.now() > self.expiries[token]:
                return self.expired
        elif authorization not in (f"Basic {basic}", f"Bearer {TOKEN}"):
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

    def _put(self, name, headers, body):
        """Google's resumable upload."""
        span = headers.get("Content-Range", "bytes 0-").removeprefix("bytes ")
        have = len(self._parts[name])
        if span.startswith("*") and name not in self.storage:
            return Reply(status=308, headers={"Range": f"bytes=0-{have - 1}"} if have else {})
        if not span.startswith("*"):
            if int(span.partition("-")[0]) != have:
                return Reply(status=400)
            cut = self.upload_cuts.pop(0) if self.upload_cuts else len(body)
            self._parts[name] += body[:cut]
            self.uploaded += len(body[:cut])
            if cut < len(body):
                return Reply(b"lost", 503, cut=0)
            self.storage[name] = self._parts[name]
        return Reply({"size": str(len(self.storage[name]))})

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
        if not self.has_archive:
            return refusal(404, "Not found")
        return Reply(status=302, headers={"Location": self._link("all.zip")})

    def DownloadDataFile(self, request):
        if (name := request["fileName"]) not in self.files:
            return refusal(404, "Not found")
        if self.files_a_window == sum(time > self.now() - 600 for time in self._file_times):
            return refusal(429, "Too many requests")
        self._file_times.append(self.now())
        data = zipped({name: self.files[name]}) if self.zips_files else self.files[name]
        self.storage[escaped := quote(f"{name}.zip", safe="")] = data
        return Reply(status=302, headers={"Location": self._link(escaped)})

    def ListDataFiles(self, request):
        files = [{"name": name, "totalBytes": len(data)} for name, data in self.files.items()]
        return self._page(files, request, "files")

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
        if self.crash:
            entry["errorDescription"] = self.crash
        elif set(sent.index) == set(truth.index):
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
        kept = {}
        self._coming[slug] = self.now() + self.processing, kept
        for file in files:
            name, data = self._names[file["token"]].replace("+", ""), self.storage[file["token"]]
            if name.endswith((".zip", ".whl")):
                archive = zipfile.ZipFile(io.BytesIO(data))
                kept |= {member: archive.read(member) for member in archive.namelist()}
            else:
                kept[name] = data
        return {"status": "ok", "ref": f"{USER}/{slug}"}

    def GetDatasetStatus(self, request):
        return {"status": "READY"} if request["datasetSlug"] in self.datasets else refusal(403, "Denied")

    def ListDatasetFiles(self, request):
        if request["datasetSlug"] not in self.datasets:
            return refusal(403, "Denied")
        return self._page(
            [{"name": name} for name in self.datasets[request["datasetSlug"]]], request, "datasetFiles"
        )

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
