"""pynsq behind the line protocol that ../driver.rs describes."""

import asyncio
import json
import logging
import sys
from typing import Any

import nsq

Settings = dict[str, Any]


class ReportErrors(logging.Handler):
    """pynsq's reader reports errors only to its log."""

    def emit(self, record: logging.LogRecord) -> None:
        print("ERROR", repr(record.getMessage()), flush=True)


def connection_options(settings: Settings) -> Settings:
    tls = settings["tls"]
    return {
        "tls_v1": bool(tls),
        "tls_options": tls
        and {"ca_certs": tls["ca"], "certfile": tls["certificate"], "keyfile": tls["key"]},
        "snappy": settings["snappy"],
        "deflate": settings["deflate"],
        "auth_secret": settings["secret"],
    }


async def produce(settings: Settings) -> None:
    topic = settings["topic"]
    writer = nsq.Writer(settings["nsqd"], **connection_options(settings))
    while not writer.conns:
        await asyncio.sleep(0.01)

    def report(_connection: object, reply: object) -> None:
        print("OK" if reply == b"OK" else f"ERROR {reply!r}", flush=True)

    while line := await asyncio.to_thread(sys.stdin.readline):
        match line.split():
            case ["PUB", body]:
                writer.pub(topic, bytes.fromhex(body), report)
            case ["MPUB", *bodies]:
                writer.mpub(topic, [bytes.fromhex(body) for body in bodies], report)
            case ["DPUB", delay, body]:
                writer.dpub(topic, int(delay), bytes.fromhex(body), report)


def handle(message: Any) -> bool:
    print("MESSAGE", message.attempts, message.body.hex(), flush=True)
    if message.body.startswith(b"retry") and message.attempts == 1:
        message.touch()
        message.requeue(delay=0, backoff=False)
    return True


async def consume(settings: Settings) -> None:
    logging.getLogger("nsq").addHandler(ReportErrors(logging.ERROR))
    nsq.Reader(
        settings["topic"],
        settings["channel"],
        handle,
        nsqd_tcp_addresses=settings["nsqd"],
        lookupd_http_addresses=settings["lookupd"],
        lookupd_poll_interval=1,
        max_in_flight=100,
        **connection_options(settings),
    )
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    logging.basicConfig()
    asyncio.run({"produce": produce, "consume": consume}[sys.argv[1]](json.loads(sys.argv[2])))
