"""An invalid resource is refused, or reported by field, and stalls no other."""

import pytest

from harness.cluster import TCP
from harness.kubectl import CommandFailed, resource
from harness.traffic import Traffic


def topic(name="bad", **spec):
    return resource("NsqTopic", name, **{"cluster": "demo"} | spec)


def cluster(name="bad", **spec):
    return resource("NsqCluster", name, **spec)


REFUSED = {
    "spec.replicas": cluster(replicas=0),
    "spec.storage.size": cluster(storage={"size": "lots"}),
    "spec.image": cluster(image="nsqd; reboot"),
    "spec.etcd.external.endpoints": cluster(etcd={"external": {"endpoints": []}}),
    "spec.resources.requests.cpu": cluster(
        resources={"requests": {"cpu": 2}, "limits": {"cpu": "500m"}}
    ),
    "metadata.name": cluster("a" * 60),
    "spec.cluster": resource("NsqTopic", "bad"),
    "spec.partitions": topic(partitions=0),
    "spec.partition": topic(partition=3),
    "spec.minInSync": topic(replicationFactor=2, minInSync=3),
    "spec.topicName": topic(topicName="../etc"),
    "spec.channels[0].name": topic(channels=[{"name": "two words"}]),
    "spec.channels[1]": topic(channels=[{"name": "twice"}, {"name": "twice"}]),
    "spec.channels[0].deadLetterTopic": topic(channels=[{"name": "c", "maxAttempts": 3}]),
    "spec.maxBacklog.bytes": topic(maxBacklog={"bytes": "lots"}),
    "spec.durability": topic(durability="Maybe"),
    "spec.retention": topic(retention="soon"),
}

# Only the operator can tell that these are wrong.
REPORTED = {
    "spec.cluster": topic("homeless", cluster="missing"),
    "spec.replicationFactor": topic("too-wide", replicationFactor=5),
    "spec.topicName": topic("usurper", topicName="orders", partitions=10, deletionPolicy="Delete"),
    "spec.channels[*].deadLetterTopic": topic(
        "circular", channels=[{"name": "c", "maxAttempts": 3, "deadLetterTopic": "circular"}]
    ),
    "spec.rebalance.replaceAfter": cluster("hasty", rebalance={"replaceAfter": "1s"}),
    "spec.etcd.external.tlsSecretName": cluster(
        "keyless",
        etcd={"external": {"endpoints": ["https://127.0.0.1:2379"], "tlsSecretName": "missing"}},
    ),
}


@pytest.mark.parametrize("field", REFUSED)
def test_the_api_server_refuses_a_bad_field(kubectl, field):
    with pytest.raises(CommandFailed) as refusal:
        kubectl.apply(REFUSED[field])
    assert field in refusal.value.stderr


@pytest.mark.parametrize(
    ("field", "value"), [("partitions", 9), ("cluster", "other"), ("topicName", "renamed")]
)
def test_the_api_server_refuses_a_change_that_would_lose_messages(kubectl, demo, field, value):
    with pytest.raises(CommandFailed) as refusal:
        kubectl.patch("nsqtopic/orders", **{field: value})
    assert f"spec.{field}" in refusal.value.stderr


def test_the_operator_names_the_bad_field_and_serves_other_resources(kubectl, demo, declare_topic):
    names = {field: f"{m['kind']}/{m['metadata']['name']}" for field, m in REPORTED.items()}
    for manifest in REPORTED.values():
        kubectl.apply(manifest)
    for field, name in names.items():
        assert field in kubectl.await_condition(name, status="False")["message"]

    declare_topic("unaffected", ["readers"], topicName="Order_Events")
    with Traffic("Order_Events") as traffic:
        traffic.produce(demo.service(TCP))
        traffic.consume("readers", nsqd=demo.service(TCP))
        traffic.await_flow(5)
        traffic.await_delivery("readers")

    kubectl("delete", *names.values(), "--timeout=90s")
    assert "topics/orders" in demo.records(), "the usurper's deletion policy was obeyed"


def test_scaling_below_a_replication_factor_is_refused_with_the_reason(kubectl, demo):
    demo.scale(2)
    try:
        message = kubectl.await_condition(demo.resource, status="False")["message"]
        assert "spec.replicas" in message and "replicationFactor" in message
        assert kubectl.get("statefulset/demo-nsqd")["spec"]["replicas"] == 3
    finally:
        demo.scale(3)
    kubectl.await_condition(demo.resource)
