"""One NsqCluster, seen through its brokers, its etcd and its volumes, not through its status."""

import base64
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from harness.kubectl import Kubectl, Object, run
from harness.waiting import eventually

TCP, HTTP, LOOKUP, PEER, ETCD = 4150, 4151, 4161, 4250, 2379
ZONE_LABEL = "topology.kubernetes.io/zone"


@dataclass(frozen=True)
class Broker:
    name: str
    ip: str
    node: str
    zone: str


@dataclass(frozen=True)
class Partition:
    #: Its folder's name on each broker.
    id: str
    leader: str
    in_sync: frozenset[str]
    replication_factor: int


def request(method: str, url: str, body: bytes = b"", token: str = "") -> tuple[int, bytes]:
    headers = {"Accept": "application/vnd.nsq; version=1.0"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    try:
        with urlopen(Request(f"http://{url}", body or None, headers, method=method), None, 30) as r:
            return r.status, r.read()
    except HTTPError as error:
        return error.code, error.read()


def get_json(url: str) -> Any:
    status, body = request("GET", url)
    assert status == 200, f"{url}: {status} {body!r}"
    return json.loads(body)


@dataclass
class Cluster:
    kubectl: Kubectl
    name: str
    scratch: Path

    @property
    def resource(self) -> str:
        return f"nsqcluster/{self.name}"

    def service(self, port: int) -> str:
        return f"{self.name}.{self.kubectl.namespace}.svc.cluster.local:{port}"

    def etcd_host(self, member: int) -> str:
        members = f"{self.name}-etcd"
        return f"{members}-{member}.{members}.{self.kubectl.namespace}.svc.cluster.local"

    def pods(self, component: str = "") -> list[Object]:
        selector = f"app.kubernetes.io/instance={self.name}"
        if component:
            selector += f",app.kubernetes.io/component={component}"
        return self.kubectl.items("pods", f"--selector={selector}")

    def brokers(self) -> list[Broker]:
        nodes = [node["metadata"] for node in self.kubectl.items("nodes")]
        zones = {node["name"]: node["labels"][ZONE_LABEL] for node in nodes}
        brokers = []
        for pod in self.pods("nsqd"):
            name, ip = pod["metadata"]["name"], pod["status"].get("podIP")
            assert ip, f"{name} has no address yet"
            brokers.append(
                Broker(name, ip, pod["spec"]["nodeName"], zones[pod["spec"]["nodeName"]])
            )
        return brokers

    def secret(self, suffix: str) -> dict[str, str]:
        data = self.kubectl.get(f"secret/{self.name}-{suffix}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    @cached_property
    def certificates(self) -> Path:
        """A folder with the TLS Secret's files."""
        for name, text in self.secret("tls").items():
            (self.scratch / name).write_text(text)
        return self.scratch

    def publish(self, topic: str, body: bytes, partition: int = 0) -> None:
        url = f"{self.service(HTTP)}/pub?topic={topic}&partition={partition}"
        assert request("POST", url, body) == (200, b"OK")

    def topics(self) -> list[str]:
        names: list[str] = get_json(f"{self.service(LOOKUP)}/topics")["topics"]
        return names

    def stats(self, topic: str) -> dict[str, Object]:
        """By broker, what it says about the partitions of `topic` that it leads."""
        return {
            broker.name: entry
            for broker in self.brokers()
            for entry in get_json(f"{broker.ip}:{HTTP}/stats?format=json&topic={topic}")["topics"]
        }

    def depth(self, topic: str, channel: str) -> int:
        """How many messages the channel has not finished."""
        channels = [c for entry in self.stats(topic).values() for c in entry["channels"]]
        matching = [c for c in channels if c["channel_name"] == channel]
        assert matching, f"no broker has {topic}/{channel}"
        return sum(c["depth"] + c["in_flight_count"] for c in matching)

    def records(self) -> dict[str, Any]:
        """The cluster's records in etcd, by key."""
        prefix = f"/nsq/{self.kubectl.get(self.resource)['status']['clusterId']}/"
        endpoints = ",".join(f"https://{self.etcd_host(member)}:{ETCD}" for member in range(3))
        listing = run(
            *("etcdctl", f"--endpoints={endpoints}", "--cacert", self.certificates / "ca.crt"),
            *("--cert", self.certificates / "operator.crt"),
            *("--key", self.certificates / "operator.key"),
            *("get", "--prefix", prefix, "--write-out=json"),
        )
        pairs = [
            map(base64.b64decode, (kv["key"], kv["value"])) for kv in json.loads(listing)["kvs"]
        ]
        return {k.decode().removeprefix(prefix): json.loads(v)["value"] for k, v in pairs}

    def partitions(self, topic: str = "") -> list[Partition]:
        """The state that the brokers have agreed on, for one topic or all."""
        records, partitions = self.records(), []
        for key, record in records.items():
            if not key.startswith("topics/") or topic not in ("", record["name"]):
                continue
            for index in range(record["config"]["partitions"]):
                state = records.get(f"partitions/{record['id']}/{index}/state")
                assert state, f"partition {index} of {record['name']} has no leader yet"
                partitions.append(
                    Partition(
                        f"{record['id']}-{index}",
                        state["leader"]["broker"],
                        frozenset(member["broker"] for member in state["in_sync"]),
                        record["config"]["replication_factor"],
                    )
                )
        assert partitions, f"etcd has no topic {topic}"
        return partitions

    def copies_on_disk(self) -> dict[str, set[str]]:
        """By partition id, the brokers whose volumes hold it. The lab's volumes are folders."""
        copies: dict[str, set[str]] = {}
        for volume in self.kubectl.items("pv"):
            claim = volume["spec"]["claimRef"]["name"]
            if claim.startswith(f"data-{self.name}-nsqd-"):
                for folder in Path(volume["spec"]["local"]["path"]).glob("partitions/*"):
                    copies.setdefault(folder.name, set()).add(claim.removeprefix("data-"))
        return copies

    def await_in_sync(self, topic: str = "") -> None:
        """Waits until each partition has just its replication factor of copies, all in sync."""

        def in_sync() -> None:
            on_disk = self.copies_on_disk()
            for partition in self.partitions(topic):
                assert len(partition.in_sync) == partition.replication_factor, partition
                assert on_disk.get(partition.id) == set(partition.in_sync), (partition, on_disk)

        eventually(in_sync)

    def await_balanced(self) -> None:
        # A broker that was away gets leadership back only after a healthy minute.
        self.kubectl.await_condition(self.resource, "Balanced", seconds=150)
        self.kubectl.await_condition(self.resource, "Ready")

    def scale(self, replicas: int) -> None:
        self.kubectl("scale", self.resource, f"--replicas={replicas}")
