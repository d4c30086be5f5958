"""Numbered messages through stock pynsq clients, on a thread of their own."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self, TypeVar

import nsq
from tornado.httpclient import AsyncHTTPClient, HTTPClientError

from harness.waiting import eventually

T = TypeVar("T")
PAUSE_SECONDS = 0.02
ANSWER_SECONDS = 30
MAX_MESSAGES = 20_000

# Publishes one body, and returns the broker's answer or the client's error.
Publish = Callable[[bytes], Awaitable[object]]


@dataclass
class Producer:
    name: str
    acknowledged: list[bytes] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    stopping: bool = False
    task: "asyncio.Task[None] | None" = None

    async def run(self, publish: Publish) -> None:
        # One at a time, because after an error pynsq credits replies to the wrong publishes.
        for number in range(MAX_MESSAGES):
            if self.stopping:
                return
            body = f"{self.name}/{number}".encode()
            try:
                answer = await asyncio.wait_for(publish(body), ANSWER_SECONDS)
            except TimeoutError:
                self.failures.append(f"{body!r}: no answer in {ANSWER_SECONDS} s")
                return
            if answer == b"OK":
                self.acknowledged.append(body)
            else:
                self.failures.append(f"{body!r}: {answer!r}")
            await asyncio.sleep(PAUSE_SECONDS)


class Traffic:
    """The producers and consumers of one topic."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.producers: list[Producer] = []
        self._received: dict[str, set[bytes]] = {}
        self._clients: list[Any] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        async def close() -> None:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            for client in self._clients:
                for connection in list(client.conns.values()):
                    connection.close()

        self._call(close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def produce(self, address: str) -> Producer:
        """Starts a pynsq producer, and returns once it is connected."""

        async def connect() -> Any:
            return nsq.Writer([address])

        writer = self._call(connect())
        self._clients.append(writer)

        def is_connected() -> None:
            assert writer.conns, f"pynsq cannot connect to {address}"

        def publish(body: bytes) -> Awaitable[object]:
            answers: asyncio.Queue[object] = asyncio.Queue()
            writer.pub(self.topic, body, lambda _, answer: answers.put_nowait(answer))
            return answers.get()

        eventually(is_connected, 30)
        return self._start(address, publish)

    def produce_to_every_partition(self, http_address: str, partitions: int) -> Producer:
        """A stock producer stays on one partition, so this one visits them all over HTTP."""
        turns = count()

        async def publish(body: bytes) -> object:
            query = f"topic={self.topic}&partition={next(turns) % partitions}"
            try:
                reply = await AsyncHTTPClient().fetch(
                    f"http://{http_address}/pub?{query}",
                    method="POST",
                    body=body,
                    raise_error=False,
                    request_timeout=ANSWER_SECONDS,
                )
            except (OSError, HTTPClientError) as error:
                return error
            return reply.body if reply.code == 200 else (reply.code, reply.body)

        return self._start(http_address, publish)

    def consume(self, channel: str, *, nsqd: str = "", lookup: str = "") -> None:
        """Starts a pynsq consumer, on one address or on those that lookup gives."""
        received = self._received.setdefault(channel, set())

        def handle(message: Any) -> bool:
            received.add(message.body)
            return True

        async def connect() -> Any:
            return nsq.Reader(
                self.topic,
                channel,
                message_handler=handle,
                nsqd_tcp_addresses=nsqd,
                lookupd_http_addresses=lookup,
                lookupd_poll_interval=2,
                max_in_flight=200,
            )

        self._clients.append(self._call(connect()))

    def await_flow(self, messages: int = 50) -> None:
        """Waits until each running producer has had that many more acknowledged."""
        goals = [(p, len(p.acknowledged) + messages) for p in self.producers if not p.stopping]

        def reached() -> None:
            for producer, goal in goals:
                assert len(producer.acknowledged) >= goal, (
                    f"{producer.name} is stuck; its last failures: {producer.failures[-3:]}"
                )

        eventually(reached)

    def await_delivery(self, channel: str) -> None:
        """Waits until all that has been acknowledged so far has arrived on `channel`."""
        expected = {body for producer in self.producers for body in list(producer.acknowledged)}
        assert expected, "nothing was acknowledged"

        def arrived() -> None:
            missing = sorted(expected - self._received[channel])
            assert not missing, f"{channel} lacks {len(missing)} of {len(expected)}: {missing[:9]}"

        eventually(arrived)

    def take_failures(self) -> list[str]:
        """The publishes that failed since the last call."""

        async def take() -> list[str]:
            failures = [failure for producer in self.producers for failure in producer.failures]
            for producer in self.producers:
                producer.failures.clear()
            return failures

        return self._call(take())

    def abandon(self, producer: Producer) -> None:
        """Ends a producer whose broker will never answer."""
        producer.stopping = True
        assert producer.task
        self._loop.call_soon_threadsafe(producer.task.cancel)

    def stop_producing(self) -> None:
        """Ends every producer once its last publish is answered."""

        async def stop() -> None:
            tasks = [p.task for p in self.producers if p.task and not p.stopping]
            for producer in self.producers:
                producer.stopping = True
            await asyncio.gather(*tasks)

        self._call(stop())

    def _start(self, address: str, publish: Publish) -> Producer:
        producer = Producer(f"{len(self.producers)}@{address}")

        async def start() -> None:
            producer.task = asyncio.create_task(producer.run(publish))

        self._call(start())
        self.producers.append(producer)
        return producer

    def _call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
