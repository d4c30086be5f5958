"""Changing, deleting and re-creating clusters."""

from harness.cluster import ETCD, HTTP, TCP, Cluster
from harness.kubectl import resource
from harness.traffic import Traffic
from harness.waiting import eventually


def test_a_template_change_rolls_the_pods_one_at_a_time(kubectl, demo, declare_topic):
    declare_topic("rolling", ["readers"], partitions=3)
    old = {pod["metadata"]["uid"] for pod in demo.pods()}
    fewest_serving = len(old)

    def is_serving(pod):
        ready = any(status["ready"] for status in pod["status"].get("containerStatuses", []))
        return ready and "deletionTimestamp" not in pod["metadata"]

    def all_replaced():
        nonlocal fewest_serving
        serving = [pod["metadata"] for pod in demo.pods() if is_serving(pod)]
        fewest_serving = min(fewest_serving, len(serving))
        new = [pod for pod in serving if pod["uid"] not in old]
        assert [pod["annotations"].get("example.com/release") for pod in new] == ["on"] * len(old)

    with Traffic("rolling") as traffic:
        traffic.produce_to_every_partition(demo.service(HTTP), 3)
        traffic.await_flow()
        annotations = {"example.com/release": "on"}
        kubectl.patch(demo.resource, podTemplate={"metadata": {"annotations": annotations}})
        eventually(all_replaced, 180)
        kubectl.await_condition(demo.resource)
        assert fewest_serving == len(old) - 1

        traffic.await_flow()
        traffic.stop_producing()
        assert traffic.take_failures() == []
        traffic.consume("readers", nsqd=demo.service(TCP))
        traffic.await_delivery("readers")


def test_messages_outlive_their_cluster(kubectl, tmp_path):
    solo = Cluster(kubectl, "solo", tmp_path)

    def create():
        kubectl.apply(resource("NsqCluster", "solo", replicas=1))
        kubectl.await_condition(solo.resource)
        assert len(solo.pods("etcd")) == 1

    create()
    with Traffic("kept") as traffic:
        traffic.produce(solo.service(TCP))
        traffic.await_flow(5)
        traffic.stop_producing()

        kubectl("delete", solo.resource, "--cascade=foreground", "--timeout=60s")
        assert solo.pods() == []
        create()
        traffic.consume("readers", nsqd=solo.service(TCP))
        traffic.await_delivery("readers")
    kubectl("delete", solo.resource)


def test_a_cluster_can_use_an_external_etcd(kubectl, demo, declare_topic, tmp_path):
    files = {"ca.crt": "ca.crt", "tls.crt": "operator.crt", "tls.key": "operator.key"}
    sources = [f"--from-file={key}={demo.certificates / file}" for key, file in files.items()]
    kubectl("create", "secret", "generic", "etcd-client", *sources)
    external = {
        "endpoints": [f"https://{demo.etcd_host(member)}:{ETCD}" for member in range(3)],
        "tlsSecretName": "etcd-client",
    }
    guest = Cluster(kubectl, "guest", tmp_path)
    kubectl.apply(resource("NsqCluster", "guest", replicas=1, etcd={"external": external}))
    kubectl.await_condition(guest.resource)
    declare_topic("visitors", ["readers"], cluster="guest")

    with Traffic("visitors") as traffic:
        traffic.produce(guest.service(TCP))
        traffic.consume("readers", nsqd=guest.service(TCP))
        traffic.await_flow(5)
        traffic.await_delivery("readers")
    assert guest.pods("etcd") == []
    assert guest.topics() == ["visitors"]
    assert "visitors" not in demo.topics()
    kubectl("delete", "nsqtopic/visitors", guest.resource, "--timeout=90s")
