"""kubectl, and the other programs that the tests run."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.waiting import eventually

ROOT = Path(__file__).resolve().parents[3]
COMMAND_SECONDS = 180

Object = dict[str, Any]


class CommandFailed(AssertionError):
    def __init__(self, command: tuple[object, ...], stderr: str) -> None:
        super().__init__(f"{' '.join(map(str, command))}: {stderr}")
        self.stderr = stderr


def run(*command: str | Path, stdin: str = "") -> str:
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, cwd=ROOT, timeout=COMMAND_SECONDS
    )
    if done.returncode != 0:
        raise CommandFailed(command, done.stderr)
    return done.stdout


def resource(kind: str, name: str, /, **spec: object) -> Object:
    return {
        "apiVersion": "nsq-operator.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


@dataclass(frozen=True)
class Kubectl:
    """kubectl for one namespace. A `name` is KIND/NAME."""

    namespace: str

    def __call__(self, *args: str, stdin: str = "") -> str:
        return run("kubectl", "--namespace", self.namespace, *args, stdin=stdin)

    def apply(self, manifest: Object) -> None:
        self("apply", "--filename=-", stdin=json.dumps(manifest))

    def patch(self, name: str, /, **spec: object) -> None:
        self("patch", name, "--type=merge", "--patch", json.dumps({"spec": spec}))

    def get(self, name: str) -> Object:
        found: Object = json.loads(self("get", name, "--output=json"))
        return found

    def items(self, kinds: str, *filters: str) -> list[Object]:
        found: list[Object] = json.loads(self("get", kinds, *filters, "--output=json"))["items"]
        return found

    def await_condition(
        self, name: str, kind: str = "Ready", status: str = "True", seconds: float = 60
    ) -> Object:
        """Waits for a condition that describes the current spec, and returns it."""

        def reached() -> Object:
            found = self.get(name)
            conditions = found.get("status", {}).get("conditions", [])
            condition: Object = next((c for c in conditions if c["type"] == kind), {})
            assert condition.get("status") == status, f"{name}: {kind} is {condition}"
            assert condition["observedGeneration"] == found["metadata"]["generation"], condition
            return condition

        return eventually(reached, seconds)

    def describe_everything(self) -> str:
        """What a person needs in order to see why a test failed."""
        commands = [
            ["get", "nodes,pods,pvc", "--output=wide"],
            ["get", "nsq", "--output=custom-columns=NAME:.metadata.name,STATUS:.status"],
            ["events", "--types=Warning"],
        ]
        for pod in self.items("pods"):
            lines = 10 if "-etcd-" in pod["metadata"]["name"] else 60
            logs = ["logs", pod["metadata"]["name"], f"--tail={lines}", "--request-timeout=5s"]
            commands.append(logs)
            if any(c["restartCount"] for c in pod["status"].get("containerStatuses", [])):
                commands.append([*logs, "--previous"])

        def output(command: list[str]) -> str:
            try:
                return self(*command)
            except CommandFailed as failure:
                return failure.stderr

        return "\n".join(f"$ kubectl {' '.join(c[:2])}\n{output(c)}" for c in commands)
