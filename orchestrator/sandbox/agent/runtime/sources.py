"""What a pod can read about itself and its namespace: the downward API, ConfigMaps and Secrets."""

import math
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from muster.values.quantity import parse_quantity
from orchestrator.sandbox.agent.node import NODE_ADDRESS
from orchestrator.sandbox.agent.objects import Json, all_containers
from scheduler.kube import kinds
from scheduler.kube.kinds import Kind

_KINDS = {"configmap": kinds.CONFIG_MAP, "secret": kinds.SECRET}


class MissingSourceError(Exception):
    """A ConfigMap, Secret or key is not there yet. The container waits for it."""


@dataclass(frozen=True)
class Sources:
    """The values that a pod's variables and volumes can refer to."""

    pod: Json
    address: str
    allocatable: Mapping[str, str]
    get: Callable[[Kind, str, str], Awaitable[Json | None]]

    async def data(self, kind: str, name: str, optional: bool | None) -> dict[str, bytes]:
        """The entries of a "configmap" or a "secret"."""
        found = await self.get(_KINDS[kind], self.pod["metadata"]["namespace"], name)
        if found is None:
            if optional:
                return {}
            raise MissingSourceError(f'{kind} "{name}" not found')
        text, encoded = {}, found.get("data", {})
        if kind == "configmap":
            text, encoded = encoded, found.get("binaryData", {})
        return {key: b64decode(value) for key, value in encoded.items()} | {
            key: value.encode() for key, value in text.items()
        }

    def downward(self, source: Json, container: str = "") -> str:
        """The value of a `fieldRef` or a `resourceFieldRef`."""
        if "fieldRef" in source:
            return self._field(source["fieldRef"]["fieldPath"])
        if "resourceFieldRef" in source:
            return self._resource(source["resourceFieldRef"], container)
        raise MissingSourceError(f"the sandbox cannot read {', '.join(source)}")

    def _field(self, path: str) -> str:
        if path.startswith("status."):
            return self.address if path.startswith("status.podIP") else NODE_ADDRESS
        section, name, key = re.findall(r"^(\w+)\.(\w+)(?:\['(.*)'\])?$", path)[0]
        value = self.pod[section].get(name, "")
        if key:
            return str((value or {}).get(key, ""))
        if isinstance(value, dict):
            return "\n".join(f"{key}={_quoted(value[key])}" for key in sorted(value))
        return str(value)

    def _resource(self, reference: Json, container: str) -> str:
        name = reference.get("containerName") or container
        specs = {spec["name"]: spec for spec in all_containers(self.pod)}
        if name not in specs:
            raise MissingSourceError(f'container "{name}" not found')
        side, _, resource = reference["resource"].partition(".")
        amount = parse_quantity(specs[name].get("resources", {}).get(side, {}).get(resource, "0"))
        if side == "limits" and not amount:
            pod_limits = self.pod["spec"].get("resources", {}).get("limits", {})
            amount = parse_quantity(pod_limits.get(resource) or self.allocatable.get(resource, "0"))
        return str(math.ceil(amount / (parse_quantity(reference.get("divisor", "1")) or 1)))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
