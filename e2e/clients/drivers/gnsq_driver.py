"""gnsq behind the line protocol that ../driver.rs describes."""

import json
import logging
import ssl
import sys
from typing import Any

import gevent
import gnsq

Settings = dict[str, Any]


def connection_options(settings: Settings) -> Settings:
    tls = settings["tls"]
    return {
        "tls_v1": bool(tls),
        "tls_options": tls
        and {
            "cert_reqs": ssl.CERT_REQUIRED,
            "ca_certs": tls["ca"],
            "certfile": tls["certificate"],
            "keyfile": tls["key"],
        },
        "snappy": settings["snappy"],
        "deflate": settings["deflate"],
        "auth_secret": settings["secret"] and settings["secret"].encode(),
    }


def read_line() -> str:
    """Leaves the connections running meanwhile."""
    return str(gevent.get_hub().threadpool.apply(sys.stdin.readline))


def report_error(_sender: object, error: Exception) -> None:
    print("ERROR", repr(error), flush=True)


class SingleConnection:
    """In place of gnsq.Producer, which crashes on the OK that confirms TLS or compression."""

    def __init__(self, address: str, options: Settings) -> None:
        host, port = address.split(":")
        self.client = gnsq.NsqdTCPClient(host, int(port), **options)
        self.client.connect()
        self.client.identify()

    def publish(self, topic: str, body: bytes, defer: int | None = None) -> bytes:
        self.client.publish(topic, body, defer)
        return self.reply()

    def multipublish(self, topic: str, bodies: list[bytes]) -> bytes:
        self.client.multipublish(topic, bodies)
        return self.reply()

    def reply(self) -> bytes:
        while (reply := self.client.read_response()[1]) == b"_heartbeat_":
            pass
        return bytes(reply)


def produce(settings: Settings) -> None:
    topic, options = settings["topic"], connection_options(settings)
    if settings["tls"] or settings["snappy"] or settings["deflate"]:
        producer: Any = SingleConnection(settings["nsqd"][0], options)
    else:
        producer = gnsq.Producer(settings["nsqd"], **options)
        producer.on_error.connect(report_error)
        producer.start()
    while line := read_line():
        match line.split():
            case ["PUB", body]:
                reply = producer.publish(topic, bytes.fromhex(body))
            case ["MPUB", *bodies]:
                reply = producer.multipublish(topic, [bytes.fromhex(body) for body in bodies])
            case ["DPUB", delay, body]:
                reply = producer.publish(topic, bytes.fromhex(body), defer=int(delay))
        print(reply.decode(), flush=True)


def handle(_consumer: object, message: Any) -> None:
    print("MESSAGE", message.attempts, message.body.hex(), flush=True)
    if message.body.startswith(b"retry") and message.attempts == 1:
        message.touch()
        message.requeue(0, backoff=False)


def consume(settings: Settings) -> None:
    consumer = gnsq.Consumer(
        settings["topic"],
        settings["channel"],
        nsqd_tcp_addresses=settings["nsqd"],
        lookupd_http_addresses=settings["lookupd"],
        lookupd_poll_interval=1,
        max_in_flight=100,
        message_handler=handle,
        **connection_options(settings),
    )
    consumer.on_error.connect(report_error)
    consumer.start(block=False)
    read_line()


if __name__ == "__main__":
    logging.basicConfig()
    {"produce": produce, "consume": consume}[sys.argv[1]](json.loads(sys.argv[2]))
