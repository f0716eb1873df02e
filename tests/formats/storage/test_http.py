"""Web servers that do what RFC 9110 allows, and some things that it does not."""

import base64
import itertools
import re
import time
from email.utils import formatdate

import pytest

import tfckpt
from support.mocks.base import Answer
from support.mocks.checkpoints import is_same, weights
from support.mocks.web import Web
from support.stores import on_stores

pytestmark = on_stores("http")

PAGE = Answer(200, b"\n<!DOCTYPE html><p>Nothing here</p>", {"Content-Type": "text/html"})
OLD_DATE = formatdate(1e9, usegmt=True)


@pytest.fixture
def url(place):
    return place("m.safetensors", weights(0))


@pytest.fixture
def other():
    with Web() as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that retries ask to wait. They do not wait."""
    asked = []
    monkeypatch.setattr("tfckpt_formats.storage.remote.waiting.sleep", asked.append)
    return asked


def redirect(location):
    return Answer(302, headers={"Location": location})


@pytest.mark.parametrize(
    "served",
    [
        pytest.param(lambda first, last: (first, min(last, first + 50_000)), id="less"),
        pytest.param(lambda first, last: (first - first % 4096, last + 4096), id="more"),
        pytest.param(lambda first, last: (first + (first > 0), last), id="later"),
    ],
)
def test_a_206_may_hold_another_range(store, url, served):
    def shift(request):
        first, last = served(*map(int, re.findall(r"\d+", request.headers["Range"] or "0-9999999")))
        if request.headers["Range"]:
            request.headers.replace_header("Range", f"bytes={first}-{last}")

    store.meddle = shift
    assert is_same(tfckpt.load(url), weights(0))
    assert tfckpt.load_checkpoint(url)["c"][30_001] == 30_001


def test_a_206_need_not_tell_the_size(store, url):
    def hide_size(request, answer):
        if extent := answer.headers.get("Content-Range"):
            answer.headers["Content-Range"] = extent.partition("/")[0] + "/*"

    store.rewrite = hide_size
    assert is_same(tfckpt.load(url), weights(0))


def test_a_broken_download_is_taken_up_where_it_broke(store, url):
    def cut(request, answer):
        request.cut_short = len(answer.body) > 20_000

    store.rewrite = cut
    assert is_same(tfckpt.load(url), weights(0))
    assert sum(request.cut_short for request in store.requests) > 4 and store.sent() < 600_000


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": formatdate(1e9 + 9, usegmt=True), "Date": OLD_DATE}, 9),
        ({"Retry-After": OLD_DATE}, 0.1),
    ],
)
def test_retry_after_is_obeyed(store, url, pauses, status, headers, pause):
    store.meddle = lambda request: len(pauses) < 5 and Answer(status, headers=headers)
    assert is_same(tfckpt.load(url), weights(0)) and pauses == [pause] * 5


@pytest.mark.parametrize(
    ("asked", "message"), [("3600", "try again in 3,600 s"), ("0", "try again"), ("soon", "429")]
)
def test_a_server_that_stays_busy_is_given_up(store, url, pauses, asked, message):
    store.meddle = lambda request: Answer(429, headers={"Retry-After": asked})
    with pytest.raises(tfckpt.StorageError, match=message):
        tfckpt.load(url)
    assert sum(pauses) < 5


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ("/cdn/a%2Db%7E?name=filename*%3DUTF-8%27%27m&Signature=a%2Fb%7E+c", None),
        ("/cdn/my model?a=%2F", "/cdn/my%20model?a=%2F"),
    ],
)
def test_a_redirect_keeps_its_spelling_and_leaves_the_login_behind(store, url, other, given, sent):
    blob = store.objects["m.safetensors"]
    store.meddle = lambda request: ".index" not in request.path and redirect(other.endpoint + given)
    other.meddle = lambda request: other.download(blob, request.headers["Range"])
    options = {"headers": {"Authorization": "Bearer dummy"}}
    assert is_same(tfckpt.load(url, storage_options=options), weights(0))
    assert {request.path for request in other.requests} == {sent or given}
    assert not any(request.headers["Authorization"] for request in other.requests)


def test_a_redirect_in_a_circle_is_an_error(store, url):
    store.meddle = lambda request: redirect(request.path)
    with pytest.raises(tfckpt.StorageError, match="redirects"):
        tfckpt.load(url)


@pytest.mark.parametrize(
    ("tags", "dates"),
    [
        pytest.param(['"a"', 'W/"a"'], [None], id="weakened"),
        pytest.param([f'W/"{n}"' for n in range(999)], [OLD_DATE], id="weak and ever new"),
        pytest.param(['"a"', '"b"', '"c"'], [OLD_DATE], id="mirrors"),
        pytest.param(['"a"', '"b"'], [OLD_DATE, formatdate(usegmt=True)], id="mirrors' dates"),
        pytest.param(['"a"', None], [OLD_DATE], id="one mirror without"),
    ],
)
def test_etags_may_differ_for_the_same_file(store, url, tags, dates):
    turns = zip(itertools.cycle(tags), itertools.cycle(dates))

    def label(request, answer):
        labels = answer.headers | dict(zip(("ETag", "Last-Modified"), next(turns), strict=True))
        answer.headers = {name: value for name, value in labels.items() if value}

    store.rewrite = label
    assert is_same(tfckpt.load(url), weights(0))


def test_a_mirror_on_another_host_is_known_by_its_date(store, url, other):
    reader = tfckpt.load_checkpoint(url)
    other.objects = store.objects
    other.rewrite = lambda request, answer: answer.headers.update(ETag='"mirror"')
    store.meddle = lambda request: redirect(other.endpoint + request.path)
    assert reader["c"][30_000] == 30_000


def test_a_mirror_that_is_ahead_gives_no_values(store, url, place):
    old = store.objects
    reader = tfckpt.load_checkpoint(url)
    place("m.safetensors", weights(1))
    mirrors = itertools.cycle([store.objects, old])
    store.meddle = lambda request: setattr(store, "objects", next(mirrors))
    assert is_same({name: reader.get_tensor(name) for name in reader}, weights(0))


@pytest.mark.parametrize("case", ["strong tag", "weak tag", "date alone", "no ranges"])
def test_a_replacement_is_noticed(store, url, place, case):
    now = formatdate(time.time(), usegmt=True)

    def label(request, answer):
        if case == "strong tag":  # As where a build sets every date alike.
            answer.headers["Last-Modified"] = OLD_DATE
        elif case == "weak tag":  # Within one second.
            tag = f"W/{answer.headers.get('ETag')}"
            answer.headers |= {"ETag": tag, "Last-Modified": now, "Date": now}
        else:
            answer.headers.pop("ETag", None)

    store.rewrite = label
    reader = tfckpt.load_checkpoint(url)
    place("m.safetensors", weights(1))
    if case == "no ranges":
        store.meddle = lambda request: request.headers.__delitem__("Range")
    with pytest.raises(tfckpt.DataLossError, match="replaced"):
        reader["c"][30_000]


@pytest.mark.parametrize(
    "stray", [PAGE, Answer(200, b'{"error": "no"}'), Answer(200), "the file", 400, 422, 500]
)
def test_a_good_file_opens_whatever_its_neighbours_answer(store, url, pauses, stray):
    stray = Answer(200, store.contents()["m.safetensors"]) if stray == "the file" else stray
    store.meddle = lambda request: not url.endswith(request.path) and stray
    assert is_same(tfckpt.load(url), weights(0))


def test_a_failing_index_is_reported_if_it_is_needed(store, place, pauses):
    url = place("model", weights(0))
    store.meddle = lambda request: request.path.endswith(".index") and 500
    with pytest.raises(tfckpt.StorageError, match=r"model\.index.*HTTP 500"):
        tfckpt.load(url)


@pytest.mark.parametrize("path", ["v2", "v2/model.ckpt-100", "v1/model.ckpt", "saved_model"])
def test_a_site_that_has_a_page_for_every_missing_file_is_read(store, samples, path):
    store.mirror(samples)
    store.meddle = lambda request: request.path[len("/files/") :] not in store.objects and PAGE
    assert is_same(tfckpt.load(f"{store.url}/{path}"), tfckpt.load(samples / path))


def test_a_page_in_place_of_the_file_is_named_as_that(store, url):
    store.meddle = lambda request: PAGE
    with pytest.raises(tfckpt.DataLossError, match=r"m\.safetensors: .*HTML page.*raw file"):
        tfckpt.load(url)


def test_a_file_that_is_only_called_html_opens(store, url):
    store.rewrite = lambda request, answer: answer.headers.update({"Content-Type": "text/html"})
    assert is_same(tfckpt.load(url), weights(0))


@pytest.mark.parametrize(
    ("variable", "form"),
    [("http_proxy", "http://{}/"), ("HTTP_PROXY", "{}"), ("all_proxy", "http://ada:p%40ss@{}")],
)
def test_the_proxy_variables_are_followed(store, url, other, monkeypatch, variable, form):
    other.objects = store.objects
    monkeypatch.setenv(variable, form.format(f"127.0.0.1:{other.port}"))
    assert is_same(tfckpt.load(url), weights(0)) and not store.requests
    login = f"Basic {base64.b64encode(b'ada:p@ss').decode()}" if "@" in form else None
    assert {request.headers["Proxy-Authorization"] for request in other.requests} == {login}


@pytest.mark.parametrize("way", ["127.0.0.1", "localhost, 127.0.0.1:{}", "*", "trust_env"])
def test_a_proxy_can_be_passed_by(store, url, other, monkeypatch, way):
    monkeypatch.setenv("http_proxy", other.endpoint)
    options = {"client_kwargs": {"trust_env": False}} if way == "trust_env" else {}
    monkeypatch.setenv("no_proxy", way.format(store.port))
    assert is_same(tfckpt.load(url, storage_options=options), weights(0)) and not other.requests


def test_https_goes_through_a_tunnel_and_a_refusal_shows_no_login(store, url, other, monkeypatch):
    monkeypatch.setenv("https_proxy", other.endpoint.replace("//", "//ada:hunter2@"))
    other.meddle = lambda request: 407
    with pytest.raises(PermissionError, match="Proxy Authentication Required") as caught:
        tfckpt.load(url.replace("http:", "https:"))
    assert {(r.method, r.path) for r in other.requests} == {("CONNECT", f"127.0.0.1:{store.port}")}
    assert "hunter2" not in str(caught.value)


def test_a_socks_proxy_is_named(store, url, other, monkeypatch):
    monkeypatch.setenv("all_proxy", f"socks5://127.0.0.1:{other.port}")
    with pytest.raises(tfckpt.StorageError, match="names a socks5 proxy"):
        tfckpt.load(url)
