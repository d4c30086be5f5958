"""The tests share one operator and one cluster, and each leaves them in working order."""

import os
from pathlib import Path

import pytest

from harness.cluster import Cluster
from harness.kubectl import Kubectl, resource, run

OPERATOR = Kubectl("nsq-operator")
SHOP = Kubectl("shop")


def pytest_sessionstart():
    lab = os.environ.get("KUBE_LAB_HOME")
    if not lab or os.environ.get("KUBECONFIG") != str(Path(lab, "state/admin.conf")):
        pytest.exit("these tests run only inside kube-lab: `cargo xtask test kubernetes`", 2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for kubectl in (OPERATOR, SHOP):
            report.sections.append((kubectl.namespace, kubectl.describe_everything()))
    return report


@pytest.fixture(scope="session")
def operator():
    """kubectl for the operator's namespace, once the chart is installed."""
    for kubectl in (OPERATOR, SHOP):
        kubectl("create", "namespace", kubectl.namespace)
        strictest = "pod-security.kubernetes.io/enforce=restricted"
        kubectl("label", "namespace", kubectl.namespace, strictest)
    run(
        *("helm", "install", "nsq-operator", "charts/nsq-operator", "--wait", "--timeout=2m"),
        *("--namespace", OPERATOR.namespace, "--values=target/images/values.yaml"),
    )
    return OPERATOR


@pytest.fixture(scope="session")
def kubectl(operator):
    return SHOP


@pytest.fixture(scope="session")
def demo(kubectl, tmp_path_factory):
    """The examples' cluster of three, with the topic `orders`. Both must be ready in a minute."""
    examples = [f"--filename=deploy/examples/{name}.yaml" for name in ("cluster", "topic")]
    kubectl("apply", *examples)
    kubectl("wait", *examples, "--for=condition=Ready", "--timeout=60s")
    return Cluster(kubectl, "demo", tmp_path_factory.mktemp("demo"))


@pytest.fixture
def declare_topic(kubectl, demo):
    """Applies an NsqTopic on `demo`, and returns its KIND/NAME once it is ready."""

    def declare(name, channels=(), **spec):
        listed = [{"name": channel} for channel in channels]
        kubectl.apply(resource("NsqTopic", name, **{"cluster": "demo", "channels": listed} | spec))
        kubectl.await_condition(f"nsqtopic/{name}")
        return f"nsqtopic/{name}"

    return declare


@pytest.fixture(autouse=True)
def no_crashes(kubectl):
    """A restarted container would hide a panic from every other check."""
    yield
    for pod in OPERATOR.items("pods") + kubectl.items("pods"):
        for container in pod["status"].get("containerStatuses", []):
            ended = container["lastState"].get("terminated")
            # Unknown is the kubelet's word for a container whose node lost power.
            assert not ended or ended["reason"] == "Unknown", (pod["metadata"]["name"], ended)
