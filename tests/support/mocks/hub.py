"""The part of the Hugging Face Hub's API that its file system uses, for one model.

Every upload is asked for as a regular file, so neither LFS nor Xet comes into play.
"""

import base64
import hashlib
import json
import re

from support.mocks.base import Blob, Mock, as_json


class Hub(Mock):
    client, url = "huggingface_hub", "hf://owner/model"

    def reset(self):
        super().reset()
        self.commits, self.is_gated = {}, False

    def options_for(self, endpoint):
        return {"endpoint": endpoint, "token": "dummy-token"}

    def error(self, status, code=None):
        code = code or {404: "EntryNotFound"}.get(status, "")
        return as_json({"error": "The mock says no."}, status, **{"X-Error-Code": code})

    def head(self):
        objects = dict(self.objects)
        state = sorted((name, blob.generation) for name, blob in objects.items())
        self.commits[sha := hashlib.sha1(repr(state).encode()).hexdigest()] = objects
        return sha

    def respond(self, request, path, query):
        route = r"(?:/api/models)?/owner/model(?:/(\w+)/([^/]+)/?(.*))?"
        if not (parts := re.fullmatch(route, path)):
            return self.error(401, "RepoNotFound")  # It might be a private one.
        verb, revision, name = parts.groups()
        sha = self.head() if revision in (None, "main") else revision
        if sha not in self.commits:
            return self.error(404, "RevisionNotFound")
        if verb == "resolve" and self.is_gated:
            return self.error(403, "GatedRepo")
        if verb == "resolve":
            return self.download(self.commits[sha].get(name), request.headers["Range"])
        if verb == "tree":
            return self.listing(self.commits[sha], name)
        if verb == "preupload":
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return as_json({"files": [f | regular for f in json.loads(request.body)["files"]]})
        if verb == "commit":
            return self.commit(map(json.loads, request.body.splitlines()))
        return as_json({"id": "owner/model", "sha": sha})

    def listing(self, objects, folder):
        files, folders = self.below(folder and f"{folder}/", objects=objects)
        rows = [
            {"type": "file", "path": name, "size": len(blob.content), "oid": str(blob.generation)}
            for name, blob in files.items()
        ]
        rows += [{"type": "directory", "path": each[:-1], "oid": "0"} for each in folders]
        return as_json(rows) if rows or not folder else self.error(404)

    def commit(self, operations):
        for operation in operations:
            file = operation["value"]
            if operation["key"] == "file":
                self.objects[file["path"]] = Blob(base64.b64decode(file["content"]))
            elif operation["key"] == "deletedFile" and not self.objects.pop(file["path"], None):
                return self.error(404)
        sha = self.head()
        return as_json({"commitUrl": f"{self.endpoint}/owner/model/commit/{sha}", "commitOid": sha})
