"""From `helm install` to messages."""

import re
import time

import pytest

from harness.cluster import LOOKUP, TCP, get_json, request
from harness.traffic import Traffic
from harness.waiting import eventually

# Longer than a new operator holds back its status writes.
QUIET_SECONDS = 20


def test_a_new_cluster_and_topic_become_ready_across_zones(demo):
    assert len({broker.zone for broker in demo.brokers()}) == 3
    assert len({pod["spec"]["nodeName"] for pod in demo.pods("etcd")}) == 3
    assert len(demo.partitions("orders")) == 10
    demo.await_in_sync("orders")


def test_the_operator_serves_metrics(demo, operator):
    def reports_the_cluster_as_ready():
        (pod,) = operator.items("pods")
        status, metrics = request("GET", f"{pod['status']['podIP']}:8080/metrics")
        ready = b'nsq_operator_cluster_condition{condition="Ready",nsq_cluster="shop/demo"} 1'
        assert status == 200 and ready in metrics, metrics

    eventually(reports_the_cluster_as_ready)


def test_pynsq_publishes_and_consumes_through_the_service_and_through_lookup(demo):
    with Traffic("orders") as traffic:
        traffic.consume("billing", nsqd=demo.service(TCP))
        traffic.produce(demo.service(TCP))
        traffic.await_flow()
        traffic.stop_producing()
        traffic.await_delivery("billing")
        assert traffic.take_failures() == []

    found = get_json(f"{demo.service(LOOKUP)}/lookup?topic=orders")["producers"]
    with Traffic("orders") as traffic:
        traffic.consume("billing", lookup=demo.service(LOOKUP))
        for broker in found:
            traffic.produce(f"{broker['broadcast_address']}:{broker['tcp_port']}")
        assert len(found) == 3
        traffic.await_flow()
        traffic.stop_producing()
        traffic.await_delivery("billing")
        assert traffic.take_failures() == []


def test_a_settled_cluster_sees_no_writes_even_when_the_operator_restarts(demo, kubectl, operator):
    def versions():
        kinds = "nsqclusters,nsqtopics,statefulsets,services,pdb,secrets,pods,pvc"
        objects = [(found["kind"], found["metadata"]) for found in kubectl.items(kinds)]
        return {(kind, meta["name"]): meta["resourceVersion"] for kind, meta in objects}

    def a_new_operator_balances():
        assert demo.records().get("balancer") not in (None, old_balancer)

    demo.await_balanced()
    kubectl("wait", "nsqtopic/orders", "--for=jsonpath={.status.inSyncPartitions}=10")
    objects, records = versions(), demo.records()
    old_balancer = records.pop("balancer")

    operator("delete", "pods", "--all")
    eventually(a_new_operator_balances)
    time.sleep(QUIET_SECONDS)  # there is no condition to wait on: nothing must happen

    assert versions() == objects
    assert {key: value for key, value in demo.records().items() if key != "balancer"} == records


@pytest.mark.parametrize("kind", ["nsqcluster", "nsqtopic"])
def test_kubectl_explains_every_field(kubectl, kind):
    def undescribed(schema, path):
        for name, field in schema.get("items", schema).get("properties", {}).items():
            if not field.get("description"):
                yield f"{path}.{name}"
            yield from undescribed(field, f"{path}.{name}")

    crd = kubectl.get(f"crd/{kind}s.nsq-operator.dev")
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert list(undescribed(schema, kind)) == []

    explained = re.sub(r"\s+", " ", kubectl("explain", f"{kind}.spec"))
    for field in schema["properties"]["spec"]["properties"].values():
        assert re.sub(r"\s+", " ", field["description"]) in explained
