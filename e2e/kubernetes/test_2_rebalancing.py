"""Brokers come and go under steady publishing."""

import time
from collections import Counter
from contextlib import contextmanager

from harness.cluster import HTTP, LOOKUP, TCP
from harness.kubectl import ROOT, run
from harness.traffic import Traffic
from harness.waiting import eventually

KUBE_LAB = ROOT / "e2e/kube-lab/kube-lab"


def test_no_acknowledged_message_is_lost_as_brokers_come_and_go(demo, declare_topic):
    # Nobody reads `audit` until the end, so its whole backlog must survive every move.
    declare_topic("orders", ["billing", "audit"], partitions=10)
    staying = demo.brokers()

    with Traffic("orders") as traffic:
        traffic.consume("billing", nsqd=demo.service(TCP))
        traffic.consume("billing", lookup=demo.service(LOOKUP))
        producers = {broker.name: traffic.produce(f"{broker.ip}:{TCP}") for broker in staying}
        traffic.produce_to_every_partition(f"{staying[0].ip}:{HTTP}", 10)
        traffic.await_flow()

        with step("scale to 5", traffic):
            scale(demo, 5)
        with step("delete a leader's pod", traffic):
            delete_a_leader(demo, demo.brokers()[-1])
        with step("stop a node and start it again", traffic, planned=False):
            victim = staying[1]
            power_cycle(demo, victim.node, traffic, producers[victim.name])
            traffic.produce(f"{demo.brokers()[1].ip}:{TCP}")
        with step("scale back to 3", traffic):
            scale(demo, 3)

        traffic.stop_producing()
        assert traffic.take_failures() == []
        traffic.consume("audit", nsqd=demo.service(TCP))
        traffic.await_delivery("audit")
        traffic.await_delivery("billing")


@contextmanager
def step(name, traffic, planned=True):
    """After each step, messages flow and all have arrived. Planned work fails no publish."""
    print(f"{time.strftime('%X')} {name}")
    yield
    traffic.await_flow()
    failures = traffic.take_failures()
    acknowledged = sum(len(producer.acknowledged) for producer in traffic.producers)
    print(f"{time.strftime('%X')} {acknowledged} acknowledged so far; failed: {failures}")
    assert not (planned and failures)
    traffic.await_delivery("billing")


def scale(demo, replicas):
    demo.scale(replicas)
    demo.await_balanced()
    brokers, partitions = demo.brokers(), demo.partitions()
    assert [broker.name for broker in brokers] == [f"demo-nsqd-{n}" for n in range(replicas)]

    leaders = Counter(partition.leader for partition in partitions)
    assert is_even(leaders[broker.name] for broker in brokers), leaders
    copies = Counter(name for partition in partitions for name in partition.in_sync)
    zones = {broker.name: broker.zone for broker in brokers}
    for zone in zones.values():
        assert is_even(copies[name] for name in zones if zones[name] == zone), (copies, zones)
    for partition in partitions:
        assert len({zones[name] for name in partition.in_sync}) == partition.replication_factor

    def brokers_agree():
        stats = demo.stats("orders").items()
        led = sorted((index, name) for name, entry in stats for index in entry["led_partitions"])
        assert led == list(enumerate(partition.leader for partition in demo.partitions("orders")))

    eventually(brokers_agree)
    demo.await_in_sync()


def is_even(counts):
    counts = list(counts)
    return max(counts) - min(counts) <= 1


def delete_a_leader(demo, broker):
    assert broker.name in {partition.leader for partition in demo.partitions("orders")}
    demo.kubectl("delete", "pod", broker.name)
    demo.kubectl("wait", "pod", broker.name, "--for=create", "--timeout=60s")
    demo.kubectl("wait", "pod", broker.name, "--for=condition=Ready", "--timeout=60s")
    demo.await_in_sync()


def power_cycle(demo, node, traffic, producer_on_node):
    lost = {broker.name for broker in demo.brokers() if broker.node == node}
    assert lost & {partition.leader for partition in demo.partitions("orders")}

    def others_took_over():
        for partition in demo.partitions():
            assert not lost & partition.in_sync, partition

    run(KUBE_LAB, "node", "stop", node)
    try:
        traffic.abandon(producer_on_node)
        traffic.await_flow()
        eventually(others_took_over)
        demo.kubectl("wait", "node", node, "--for=condition=Ready=Unknown", "--timeout=60s")
    finally:
        run(KUBE_LAB, "node", "start", node)
    demo.await_in_sync()
    demo.kubectl.await_condition(demo.resource)
