"""Changing and deleting topics."""

import json
import socket
from urllib.parse import urlencode

import pytest

from harness.cluster import HTTP, TCP, request
from harness.kubectl import resource
from harness.traffic import Traffic
from harness.waiting import eventually


def test_a_topic_gains_partitions_replicas_and_a_channel(demo, declare_topic):
    declare_topic("growing", ["first"], partitions=2, replicationFactor=1)
    with Traffic("growing") as before, Traffic("growing") as after:
        before.produce_to_every_partition(demo.service(HTTP), 2)
        before.await_flow(10)

        declare_topic("growing", ["first", "second"], partitions=4, replicationFactor=3)
        demo.await_in_sync("growing")
        assert [len(partition.in_sync) for partition in demo.partitions("growing")] == [3] * 4
        after.produce_to_every_partition(demo.service(HTTP), 4)
        after.await_flow(10)

        declare_topic("growing", ["first", "second"], partitions=4, replicationFactor=2)
        demo.await_in_sync("growing")
        assert [len(partition.in_sync) for partition in demo.partitions("growing")] == [2] * 4

        for traffic, channel in [(before, "first"), (after, "second")]:
            traffic.stop_producing()
            assert traffic.take_failures() == []
            traffic.consume(channel, nsqd=demo.service(TCP))
            traffic.await_delivery(channel)


def test_declared_policies_reach_the_brokers(demo, kubectl):
    channels = [
        {"name": "all", "maxAttempts": 1, "deadLetterTopic": "policed-dead"},
        {"name": "europe", "filter": {"headers": {"region": "eu || uk"}}},
    ]
    spec = {"channels": channels, "maxBacklog": {"messages": 2}, "deduplicationWindow": "1h"}
    kubectl.apply(resource("NsqTopic", "policed", cluster="demo", **spec))
    kubectl.await_condition("nsqtopic/policed")

    def publish(region):
        header = json.dumps({"region": region, "##unique_key": region})
        query = urlencode({"topic": "policed", "ext": header})
        return request("POST", f"{demo.service(HTTP)}/pub_ext?{query}", region.encode())[0]

    def first_reply_with(word, commands):
        host, port = demo.service(TCP).split(":")
        with socket.create_connection((host, int(port)), timeout=30) as client:
            client.sendall(b"  V2" + commands)
            heard = b""
            while word not in heard and (more := client.recv(4096)):
                heard += more
            return heard

    def one_is_dead():
        assert "policed-dead" in demo.topics()
        assert [entry["message_count"] for entry in demo.stats("policed-dead").values()] == [1]

    assert [publish(region) for region in ("us", "us", "eu", "uk")] == [200, 200, 200, 429]
    assert first_reply_with(b"0002eu", b"SUB policed europe\nRDY 1\n").endswith(b"0002eu")
    sampling = b'IDENTIFY\n\0\0\0\x12{"sample_rate":50}SUB policed all\n'
    assert b"allowSkipping" in first_reply_with(b"allowSkipping", sampling)
    # Leaving with a message in hand uses up its one attempt.
    first_reply_with(b"0001us", b"SUB policed all\nRDY 1\n")
    eventually(one_is_dead)


@pytest.mark.parametrize(
    ("policy", "drained", "event"),
    [
        ("DeleteIfDrained", True, "TopicDeleted"),
        ("DeleteIfDrained", False, "TopicKept"),
        ("Delete", False, "TopicDeleted"),
        ("Retain", True, "TopicRetained"),
    ],
)
def test_deleting_the_resource_follows_its_policy(demo, declare_topic, policy, drained, event):
    name = f"{policy}-{drained}".lower()
    declared = declare_topic(name, ["readers"], partitions=2, deletionPolicy=policy)
    ids = {partition.id for partition in demo.partitions(name)}

    def is_drained():
        assert demo.depth(name, "readers") == 0

    def is_announced():
        events = demo.kubectl.items("events", f"--field-selector=involvedObject.name={name}")
        assert event in [found["reason"] for found in events]

    def is_gone():
        assert name not in demo.topics()
        assert not ids & demo.copies_on_disk().keys()

    with Traffic(name) as traffic:
        traffic.produce(demo.service(TCP))
        traffic.await_flow(5)
        traffic.stop_producing()
        if drained:
            traffic.consume("readers", nsqd=demo.service(TCP))
            eventually(is_drained)

        demo.kubectl("delete", declared, "--timeout=30s")
        eventually(is_announced)

        if event == "TopicDeleted":
            eventually(is_gone)
        else:
            assert {partition.id for partition in demo.partitions(name)} == ids
            traffic.consume("readers", nsqd=demo.service(TCP))
            traffic.await_delivery("readers")
