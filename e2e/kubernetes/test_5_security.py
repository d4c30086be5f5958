"""What needs the admin token, and what needs a certificate."""

import socket
import ssl

import pytest

from harness.cluster import ETCD, HTTP, LOOKUP, PEER, request
from harness.waiting import eventually

# The client's preface and an empty SETTINGS frame. A server answers with its own SETTINGS.
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
SETTINGS = 4


@pytest.mark.parametrize("port", [HTTP, LOOKUP])
def test_destructive_calls_need_the_admin_token(demo, port):
    topic = f"guarded-{port}"

    def call(path, token=""):
        return request("POST", f"{demo.service(port)}{path}", token=token)[0]

    def channels():
        record = demo.records().get(f"topics/{topic}")
        return record and list(record["channels"])

    assert call(f"/topic/create?topic={topic}") == 200
    eventually(lambda: demo.publish(topic, b"keep me"))
    assert call(f"/channel/create?topic={topic}&channel=readers") == 200

    token = demo.secret("admin")["token"]
    for path, before, after in [
        (f"/channel/delete?topic={topic}&channel=readers", ["readers"], []),
        (f"/topic/delete?topic={topic}" + ("&partition=**" if port == LOOKUP else ""), [], None),
    ]:
        assert call(path) == 401
        assert call(path, "not-" + token) == 401
        assert channels() == before
        assert call(path, token) == 200
        assert channels() == after


def test_even_the_token_cannot_delete_a_declared_topic(demo):
    url = f"{demo.service(HTTP)}/topic/delete?topic=orders"
    status, body = request("POST", url, token=demo.secret("admin")["token"])
    assert 400 <= status < 500 and b"shop/orders" in body
    assert "topics/orders" in demo.records()


@pytest.mark.parametrize("server", ["etcd", "nsqd"])
def test_a_client_with_no_certificate_is_refused(demo, server):
    if server == "etcd":
        address, name = (demo.etcd_host(0), ETCD), demo.etcd_host(0)
    else:
        address, name = (demo.brokers()[0].ip, PEER), "nsqd-peer"
    context = ssl.create_default_context(cafile=demo.certificates / "ca.crt")
    context.set_alpn_protocols(["h2"])

    def greet():
        with (
            socket.create_connection(address, timeout=10) as plain,
            context.wrap_socket(plain, server_hostname=name) as tls,
        ):
            tls.sendall(HTTP2_GREETING)
            return tls.recv(9)

    # The server's alert may be overtaken by its closing the connection.
    with pytest.raises((ssl.SSLError, ConnectionResetError, BrokenPipeError)):
        greet()
    # The same call with a certificate works, so nothing else was the reason.
    context.load_cert_chain(demo.certificates / "nsqd.crt", demo.certificates / "nsqd.key")
    assert greet()[3] == SETTINGS
