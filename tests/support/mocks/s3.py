"""The part of S3's REST API that s3fs uses, for one bucket."""

import re
import uuid
from urllib.parse import quote, unquote

from support.mocks.base import Answer, Mock
from support.servers import s3_error, s3_options


def _xml(root, content):
    return Answer(200, f"<{root}>{content}</{root}>".encode())


class S3(Mock):
    client, url = "s3fs", "s3://bucket"

    def reset(self):
        super().reset()
        self.uploads = {}  # The parts of each unfinished one.

    def options_for(self, endpoint):
        return s3_options(self.port) | {"endpoint_url": endpoint}

    def error(self, status):
        return Answer(status, s3_error(status))

    def respond(self, request, path, query):
        bucket, _, name = path[1:].partition("/")
        if bucket != "bucket":
            return self.error(404)
        if not name:
            return self.listing(query) if self.can_list else self.error(403)
        if request.method in ("GET", "HEAD"):
            return self.download(self.objects.get(name), request.headers["Range"])
        if request.method == "PUT":
            return self.store(request, name, query)
        if request.method == "DELETE":
            (self.uploads if "uploadId" in query else self.objects).pop(
                query.get("uploadId", name), None
            )
            return Answer(204)
        if "uploads" in query:
            self.uploads[upload := uuid.uuid4().hex] = {}
            return _xml("InitiateMultipartUploadResult", f"<UploadId>{upload}</UploadId>")
        parts = self.uploads.pop(query["uploadId"])
        self.put(name, b"".join(parts[number] for number in sorted(parts)))
        return _xml("CompleteMultipartUploadResult", "<ETag>whole</ETag>")

    def store(self, request, name, query):
        content = request.body
        if source := request.headers["x-amz-copy-source"]:
            content = self.objects[unquote(source).lstrip("/").partition("/")[2]].content
            if part := request.headers["x-amz-copy-source-range"]:
                first, last = map(int, re.findall(r"\d+", part))
                content = content[first : last + 1]
        if "uploadId" in query:
            self.uploads[query["uploadId"]][int(query["partNumber"])] = content
        else:
            self.put(name, content)
        if source:
            return _xml("CopyPartResult" if part else "CopyObjectResult", "<ETag>copy</ETag>")
        return Answer(200, headers={"ETag": '"upload"'})

    def listing(self, query):
        files, folders = self.below(query.get("prefix", ""), query.get("delimiter"))
        rows = [
            f"<Contents><Key>{quote(name)}</Key><Size>{len(blob.content)}</Size>"
            f"<ETag>{blob.validators['ETag']}</ETag></Contents>"
            for name, blob in files.items()
        ]
        rows += [f"<CommonPrefixes><Prefix>{quote(f)}</Prefix></CommonPrefixes>" for f in folders]
        return _xml("ListBucketResult", "<EncodingType>url</EncodingType>" + "".join(rows))
