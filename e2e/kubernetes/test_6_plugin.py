"""`kubectl nsq`, which xtask has put into target/plugins."""

import json
import os

import pytest

from harness.kubectl import ROOT, CommandFailed, run
from harness.waiting import eventually


@pytest.fixture
def nsq(demo, monkeypatch):
    monkeypatch.setenv("PATH", str(ROOT / "target/plugins"), prepend=os.pathsep)
    context = run("kubectl", "config", "current-context").strip()

    def call(*args, stdin=""):
        place = ("-n", demo.kubectl.namespace, "--context", context)
        return run("kubectl", "nsq", *args, *place, stdin=stdin)

    return call


def test_status_finds_the_cluster_and_a_way_to_it(demo, nsq):
    status = json.loads(eventually(lambda: nsq("status", "-o", "json")))
    assert status["health"] == "ok"
    up = {broker["name"]: broker["zone"] for broker in status["brokers"] if broker["live"]}
    assert up == {broker.name: broker.zone for broker in demo.brokers()}
    assert all(name in nsq("status") for name in up)

    with pytest.raises(CommandFailed, match="this namespace has no NsqCluster"):
        run("kubectl", "nsq", "status", "-n", "default")
    with pytest.raises(CommandFailed, match="kubectl scale nsqcluster"):
        nsq("broker", "drain", "demo-nsqd-0", "--yes")


def test_an_export_adopts_its_topic_and_awkward_names_stay_text(demo, nsq):
    channels = ["012", "1_000", "n", "no", "on"]
    nsq("topic", "create", "Made_By_Hand", "--partitions=2", f"--channel={','.join(channels)}")
    nsq("pub", "Made_By_Hand", "--partition=1", stdin="first\r\nsecond")

    exported = nsq("export", "Made_By_Hand")
    declared = demo.kubectl("apply", "--filename=-", "--output=name", stdin=exported).strip()
    demo.kubectl.await_condition(declared)
    assert [
        channel["name"] for channel in demo.kubectl.get(declared)["spec"]["channels"]
    ] == channels

    # Peeking needs the admin token, and tailing the TCP port.
    assert nsq("peek", "Made_By_Hand", "--raw") == "first\nsecond\n"
    assert nsq("tail", "Made_By_Hand", "--channel=on", "--count=2") == "first\nsecond\n"
