"""Sends one message with pynsq and receives it: hello.py SERVICE TOPIC CHANNEL."""

import asyncio
import re
import subprocess
import sys
import time
from typing import Any

import nsq

TIMEOUT_SECONDS = 30


async def round_trip(address: str, topic: str, channel: str) -> None:
    body = f"hello at {time.strftime('%X')}".encode()
    answers: asyncio.Queue[object] = asyncio.Queue()
    arrived = asyncio.Event()

    def handle(message: Any) -> None:
        if message.body == body:
            message.finish()
            arrived.set()
        else:  # someone else's
            message.requeue(delay=5, backoff=False)

    writer = nsq.Writer([address], reconnect_interval=1)
    while not writer.conns:
        await asyncio.sleep(0.05)
    writer.pub(topic, body, lambda _, answer: answers.put_nowait(answer))
    if (answer := await answers.get()) != b"OK":
        sys.exit(f"the publish failed: {answer!r}")
    print(f"sent {body.decode()!r} to topic {topic}")

    nsq.Reader(topic, channel, handle, nsqd_tcp_addresses=[address], max_in_flight=100, max_tries=0)
    await arrived.wait()
    print(f"received it on channel {channel}")


def main(service: str, topic: str, channel: str) -> None:
    # A forwarded port works whether or not this machine has a route to the cluster's Services.
    command = ["kubectl", "port-forward", "--address=127.0.0.1", f"service/{service}", ":4150"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
        try:
            assert forward.stdout
            address = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())
            if not address:
                sys.exit(f"kubectl cannot forward a port to the Service {service}")
            asyncio.run(asyncio.wait_for(round_trip(address[0], topic, channel), TIMEOUT_SECONDS))
        except TimeoutError:
            sys.exit(f"the message did not get through in {TIMEOUT_SECONDS} s")
        finally:
            forward.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
