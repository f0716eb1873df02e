"""What the mocks share: named objects with versions, listings and ranges."""

import itertools
import json
import re
from dataclasses import dataclass, field
from email.utils import formatdate
from urllib.parse import parse_qsl, unquote, urlsplit

from support.servers import Handler, Server

_generations = itertools.count(1)


@dataclass(frozen=True)
class Blob:
    content: bytes
    generation: int = field(default_factory=lambda: next(_generations))

    @property
    def validators(self):
        modified = formatdate(1_700_000_000 + self.generation, usegmt=True)
        return {"ETag": f'"{self.generation}"', "Last-Modified": modified}


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def as_json(value, status=200, **headers):
    return Answer(
        status, json.dumps(value).encode(), {"Content-Type": "application/json"} | headers
    )


class Mock(Server):
    """`meddle` may also give a whole `Answer`, and `rewrite(request, answer)` may change one.

    A subclass has `url`, `client` (a module), `options_for(endpoint)` and `respond`.
    """

    def __init__(self):
        super().__init__(_Answering)
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def reset(self):
        super().reset()
        self.objects, self.can_list = {}, True
        self.rewrite = lambda request, answer: None

    @property
    def options(self):
        return self.options_for(self.endpoint)

    def put(self, name, content):
        self.objects[name] = Blob(bytes(content))

    def mirror(self, folder):
        """Hold just what a folder holds, from one instant to the next."""
        files = (path for path in folder.rglob("*") if path.is_file())
        self.objects = {f.relative_to(folder).as_posix(): Blob(f.read_bytes()) for f in files}

    def contents(self):
        return {name: blob.content for name, blob in self.objects.items()}

    def sent(self):
        return sum(request.sent for request in self.requests)

    def error(self, status):
        return Answer(status)

    def absent(self):
        """Who may not list is not told what is missing."""
        return self.error(404 if self.can_list else 403)

    def below(self, prefix, delimiter="/", objects=None):
        """The objects whose names start so, and the folders among them."""
        files, folders = {}, set()
        for name, blob in sorted((self.objects if objects is None else objects).items()):
            if name.startswith(prefix):
                folder, is_deeper, _ = name[len(prefix) :].partition("/")
                if is_deeper and delimiter:
                    folders.add(f"{prefix}{folder}/")
                else:
                    files[name] = blob
        return files, sorted(folders)

    def download(self, blob, byte_range):
        if blob is None:
            return self.absent()
        size = len(blob.content)
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", byte_range or "")):
            return Answer(200, blob.content, blob.validators)
        start, stop = int(asked[1]), min(int(asked[2]) + 1, size)
        if start >= size:
            return self.error(416)
        extent = {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
        return Answer(206, blob.content[start:stop], blob.validators | extent)


class _Answering(Handler):
    def answer(self, request):
        url = urlsplit(request.path)  # It is a whole URL if the mock is asked as a proxy.
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        answer = self.server.respond(request, unquote(url.path), query)
        self.server.rewrite(request, answer)
        self.send(request, answer)

    def refuse(self, request, status):
        self.send(request, status if isinstance(status, Answer) else self.server.error(status))

    def send(self, request, answer):
        self.send_response_only(answer.status)
        usual = {"Date": self.date_time_string(), "Content-Length": len(answer.body)}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        body = b"" if request.method == "HEAD" else answer.body
        if request.cut_short:
            body, self.close_connection = body[: len(body) // 2], True
        request.sent = len(body)
        self.wfile.write(body)
