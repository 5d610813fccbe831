import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from frostfire_app.cli import main
from frostfire_app.server.guard import MOST_BODY_BYTES
from tests.app.server.served import serving_stand_ins

ALLOWED = "https://chat.example"


def ask(served, headers=None, body=None, method="GET", path="/v1/models"):
    with closing(HTTPConnection(urlsplit(served.url).netloc, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Host": "localhost.example"}, 403),
        ({"Origin": ALLOWED}, 200),
        ({"Origin": f"{ALLOWED}.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_the_host_and_the_origin_are_checked(served, headers, status):
    assert ask(served, headers)[0] == status


def test_only_an_allowed_origin_passes_the_preflight_and_may_read_errors(served):
    wish = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    for origin, expected in ((ALLOWED, ALLOWED), ("https://other.example", None)):
        for method, headers in (("OPTIONS", wish), ("POST", {})):
            status, answered, _ = ask(served, headers | {"Origin": origin}, method=method, path="/v1/chat/completions")
            assert answered["Access-Control-Allow-Origin"] == expected
            assert (status == 200) == (method == "OPTIONS" and origin == ALLOWED)


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Content-Length": str(10**12)}, None, 413),
        ({}, iter([bytes(MOST_BODY_BYTES + 1)]), 413),
        ({}, b"{", 400),
        ({}, b"\xff\xfe", 400),
        ({}, b"[" * 100_000, 400),
        ({}, b'{"messages": [{"role": "user", "content": "\\ud83d"}], "temperature": NaN}', 400),
    ],
    ids=["announced", "chunked", "cut", "binary", "deep", "odd"],
)
def test_a_body_past_the_limit_or_unreadable_gets_a_json_error(served, headers, body, status):
    found, _, answer = ask(served, headers, body, "POST", "/v1/chat/completions")
    assert found == status and json.loads(answer)["error"]["message"]


def test_with_a_key_every_request_needs_it(tmp_path):
    with serving_stand_ins(tmp_path, key="open sesame") as served:
        assert [ask(served, headers)[0] for headers in ({}, {"Authorization": "Bearer wröng"})] == [401, 401]
        assert served.chat("hi", extra_headers={"Host": "my-pc"}).choices[0].message.content == "hi"


def test_another_address_needs_a_key_and_a_taken_port_is_named(capsys, monkeypatch):
    monkeypatch.delenv("FROSTFIRE_API_KEY", raising=False)
    assert main(["serve", "--host", "0.0.0.0"]) == 1 and "FROSTFIRE_API_KEY" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1])]) == 1
    assert "choose another port" in capsys.readouterr().err
