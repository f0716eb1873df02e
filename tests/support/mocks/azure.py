"""The part of the Blob service's REST API that adlfs uses, for one container."""

import base64
import re
from urllib.parse import unquote, urlsplit
from xml.sax.saxutils import escape

from support.mocks.base import Answer, Mock
from support.servers import SECRET

_CODES = {403: "AuthorizationFailure", 404: "BlobNotFound", 416: "InvalidRange", 503: "ServerBusy"}
_CONTAINER = "/account/container"


class Azure(Mock):
    """With `pending_looks`, a copy's target is empty until it has been asked about so often."""

    client, url = "adlfs", "az://container"

    def reset(self):
        super().reset()
        self.blocks, self.copies, self.pending_looks, self.copies_fail = {}, {}, 0, False

    def options_for(self, endpoint):
        key = base64.b64encode(SECRET.encode()).decode()
        parts = ["DefaultEndpointsProtocol=http", "AccountName=account", f"AccountKey={key}"]
        return {"connection_string": ";".join([*parts, f"BlobEndpoint={endpoint}/account"])}

    def error(self, status):
        body = f"<Error><Code>{_CODES[status]}</Code><Message>The mock says no.</Message></Error>"
        headers = {"x-ms-error-code": _CODES[status], "Content-Type": "application/xml"}
        return Answer(status, body.encode(), headers)

    def respond(self, request, path, query):
        if not f"{path}/".startswith(f"{_CONTAINER}/"):
            return self.error(404)
        name = path.removeprefix(_CONTAINER)[1:]
        if not name:
            return self.listing(query) if self.can_list else self.error(403)
        if request.method == "PUT":
            return self.store(request, name, query)
        if request.method == "DELETE":
            return Answer(202) if self.objects.pop(name, None) else self.error(404)
        progress = {"x-ms-copy-status": self.advance_copy(name)} if name in self.copies else {}
        answer = self.download(self.objects.get(name), request.headers["x-ms-range"])
        answer.headers |= {"x-ms-blob-type": "BlockBlob", **progress}
        return answer

    def store(self, request, name, query):
        if source := request.headers["x-ms-copy-source"]:
            source = unquote(urlsplit(source).path).removeprefix(f"{_CONTAINER}/")
            self.put(name, b"")
            self.copies[name] = source, self.pending_looks
            return Answer(202, headers={"x-ms-copy-status": self.advance_copy(name)})
        if query.get("comp") == "block":
            self.blocks[name, query["blockid"]] = request.body
        elif query.get("comp") == "blocklist":
            listed = re.findall("<Latest>(.*?)<", request.body.decode())
            self.put(name, b"".join(self.blocks.pop((name, block)) for block in listed))
        else:
            self.put(name, request.body)
        return Answer(201)

    def advance_copy(self, name):
        source, looks = self.copies.pop(name)
        if looks:
            self.copies[name] = source, looks - 1
            return "pending"
        if self.copies_fail or source not in self.objects:
            return "failed"
        self.put(name, self.objects[source].content)
        return "success"

    def listing(self, query):
        files, folders = self.below(query.get("prefix", ""), query.get("delimiter"))
        rows = [
            f"<Blob><Name>{escape(name)}</Name><Properties><Etag>{blob.generation}</Etag>"
            f"<Content-Length>{len(blob.content)}</Content-Length>"
            "<BlobType>BlockBlob</BlobType></Properties></Blob>"
            for name, blob in files.items()
        ]
        rows += [f"<BlobPrefix><Name>{escape(folder)}</Name></BlobPrefix>" for folder in folders]
        page = (
            f'<EnumerationResults ContainerName="container"><Blobs>{"".join(rows)}</Blobs>'
            "<NextMarker/></EnumerationResults>"
        )
        return Answer(200, page.encode(), {"Content-Type": "application/xml"})
