"""Times many NsqTopics on the examples' cluster, and weighs the operator: measure.py COUNT..."""

import json
import sys
import time

from harness.kubectl import Kubectl, resource
from harness.waiting import eventually

KUBECTL, OPERATOR = Kubectl("default"), Kubectl("nsq-operator")
SELECTOR = "--selector=measured=true"
READY = '--output=jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}'
LIMIT_SECONDS = 600


def operator_mebibytes() -> float:
    """What the kubelet would hold against a memory limit."""
    pod = OPERATOR.items("pods")[0]
    path = f"/api/v1/nodes/{pod['spec']['nodeName']}/proxy/stats/summary"
    pods = json.loads(KUBECTL("get", "--raw", path))["pods"]
    found = next(it for it in pods if it["podRef"]["uid"] == pod["metadata"]["uid"])
    return float(found["containers"][0]["memory"]["workingSetBytes"]) / 2**20


def measure(count: int) -> None:
    topics = [
        resource("NsqTopic", f"measured-{count}-{n}", cluster="demo", channels=[{"name": "work"}])
        for n in range(count)
    ]
    for topic in topics:
        topic["metadata"]["labels"] = {"measured": "true"}
    manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": topics})

    started = time.monotonic()
    KUBECTL("create", "--filename=-", stdin=manifest)
    while KUBECTL("get", "nsqtopics", SELECTOR, READY).split() != ["True"] * count:
        assert time.monotonic() - started < LIMIT_SECONDS, "not all topics became ready"
        time.sleep(1)
    seconds = time.monotonic() - started
    time.sleep(15)  # the kubelet's figures are up to this old
    print(f"| {count} | {seconds:.1f} s | {operator_mebibytes():.1f} MiB |", flush=True)

    def all_gone() -> None:
        assert not KUBECTL("get", "nsqtopics", SELECTOR, "--output=name")

    KUBECTL("delete", "nsqtopics", SELECTOR, "--wait=false")
    eventually(all_gone, LIMIT_SECONDS)


if __name__ == "__main__":
    print("| NsqTopics | Until all are ready | The operator's memory |\n|---|---|---|")
    for argument in sys.argv[1:]:
        measure(int(argument))
