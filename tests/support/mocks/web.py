"""A web server with ranges, and a page for each folder."""

from urllib.parse import quote

from support.mocks.base import Answer, Mock


class Web(Mock):
    client = "aiohttp"

    @property
    def url(self):
        return f"{self.endpoint}/files"

    def options_for(self, endpoint):
        return {}

    def respond(self, request, path, query):
        name = path.removeprefix("/files/")
        if not path.endswith("/"):
            return self.download(self.objects.get(name), request.headers["Range"])
        files, folders = self.below(name)
        if not self.can_list or not (files or folders):
            return self.absent()
        page = "".join(f'<a href="/files/{quote(each)}">link</a>' for each in (*files, *folders))
        return Answer(200, f"<html>{page}</html>".encode(), {"Content-Type": "text/html"})
