"""The part of Cloud Storage's JSON API that gcsfs uses, for one bucket."""

import json
import re
import uuid

from support.mocks.base import Answer, Mock, as_json


class Gcs(Mock):
    client, url = "gcsfs", "gs://bucket"

    def reset(self):
        super().reset()
        self.uploads = {}  # The name and the content of each unfinished one.

    def options_for(self, endpoint):
        # Only with an endpoint in plain HTTP does gcsfs leave out its gRPC calls.
        return {"endpoint_url": endpoint, "token": "anon", "project": "none"}

    def error(self, status):
        return as_json({"error": {"code": status, "message": "The mock says no."}}, status)

    def resource(self, name):
        blob = self.objects[name]
        return {"name": name, "size": str(len(blob.content)), "generation": str(blob.generation)}

    def respond(self, request, path, query):
        if not (inside := re.search(r"/b/bucket(?:/o/?(.*))?$", path)):
            return self.error(404)
        name = inside[1]
        if path.startswith("/upload/"):
            return self.upload(request, query)
        if not name:
            return self.listing(query) if self.can_list else self.error(403)
        if request.method == "POST":
            return self.copy(*re.split(r"/(moveTo|rewriteTo/b/bucket)/o/", name))
        blob = self.objects.get(name)
        if blob is None:
            return self.absent()
        if int(query.get("generation", blob.generation)) != blob.generation:
            return self.error(404)
        if request.method == "DELETE":
            del self.objects[name]
            return Answer(204)
        if query.get("alt") == "media":
            return self.download(blob, request.headers["Range"])
        return as_json(self.resource(name))

    def listing(self, query):
        files, folders = self.below(query.get("prefix", ""), query.get("delimiter"))
        items = list(map(self.resource, files))
        return as_json({"kind": "storage#objects", "items": items, "prefixes": folders})

    def copy(self, source, verb, target):
        if source not in self.objects:
            return self.absent()
        self.put(target, self.objects[source].content)
        if verb == "moveTo":
            del self.objects[source]
            return as_json(self.resource(target))
        return as_json({"done": True, "resource": self.resource(target)})

    def upload(self, request, query):
        if request.method == "DELETE":
            del self.uploads[query["upload_id"]]
            return Answer(499)
        if "upload_id" in query:
            name, content = self.uploads[query["upload_id"]]
            content += request.body
            if request.headers["Content-Range"].endswith("*"):
                return Answer(308, headers={"Range": f"bytes=0-{len(content) - 1}"})
            del self.uploads[query["upload_id"]]
        elif query["uploadType"] == "resumable":
            self.uploads[upload := uuid.uuid4().hex] = json.loads(request.body)["name"], bytearray()
            session = f"{self.endpoint}/upload/storage/v1/b/bucket/o?upload_id={upload}"
            return Answer(200, headers={"Location": session})
        else:
            boundary = request.headers.get_boundary().encode()
            parts = (b"\n" + request.body).split(b"\n--" + boundary)[1:3]
            metadata, content = (part.partition(b"\n\n")[2] for part in parts)
            name = json.loads(metadata)["name"]
        self.put(name, content)
        return as_json(self.resource(name))
