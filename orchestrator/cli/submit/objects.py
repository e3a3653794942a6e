"""Applies Kubernetes objects with the caller's own credentials, never the service's."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from muster.errors import MusterError
from muster.local_sandbox import LocalSandbox, running_sandbox
from muster.values.base import Json
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind

# As with `kubectl apply`, the file wins over whoever set a field before.
_APPLY = {"fieldManager": "muster-apply", "force": "true", "fieldValidation": "Strict"}
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


async def apply_objects(
    objects: list[Json], job_server: str | None, show: Callable[[str], None]
) -> list[Json]:
    """Tries every object in a dry run before it changes any. `job_server` is where jobs will go."""
    sandbox = running_sandbox()
    server = job_server or os.environ.get("MUSTER_SERVER")
    if sandbox and server and server.rstrip("/") != sandbox.server:
        sandbox = None
    kube = await KubeClient.connect(
        os.environ.get("KUBECONFIG") or (sandbox.kubeconfig if sandbox else None)
    )
    try:
        if sandbox and job_server:
            _require_same_cluster(kube, sandbox)
        ordered = sorted(objects, key=lambda each: each["kind"] != "Namespace")
        return await _Applier(kube).apply(ordered, show)
    finally:
        await kube.close()


def _require_same_cluster(kube: KubeClient, sandbox: LocalSandbox) -> None:
    (cluster,) = json.loads(Path(sandbox.kubeconfig).read_bytes())["clusters"]
    if kube.host != cluster["cluster"]["server"]:
        raise MusterError(
            f"the jobs would go to the sandbox, and the other objects to {kube.host}; "
            "unset KUBECONFIG, or set MUSTER_SERVER"
        )


class _Applier:
    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._resources: dict[str, list[Json]] = {}

    async def apply(self, objects: list[Json], show: Callable[[str], None]) -> list[Json]:
        new_namespaces: set[str] = set()
        versions: list[str | None] = []
        for each in objects:
            kind, namespace = await self._locate(each)
            if namespace in new_namespaces:
                versions.append(None)  # A dry run would only say that its namespace is missing.
                continue
            trial = await self._patch(kind, namespace, each, dry_run=True)
            versions.append(trial["metadata"].get("resourceVersion"))
            if kind.name == "Namespace" and not versions[-1]:
                new_namespaces.add(each["metadata"]["name"])
        applied = []
        for each, before in zip(objects, versions, strict=True):
            kind, namespace = await self._locate(each)
            after = (await self._patch(kind, namespace, each))["metadata"]["resourceVersion"]
            result = "unchanged" if after == before else "configured" if before else "created"
            show(f"{_title(each, namespace)} {result}")
            facts = {"kind": kind.name, "namespace": namespace, "name": each["metadata"]["name"]}
            applied.append({key: fact for key, fact in facts.items() if fact} | {"result": result})
        return applied

    async def _locate(self, obj: Json) -> tuple[Kind, str | None]:
        version = obj["apiVersion"]
        if version not in self._resources:
            try:
                root = Kind(version, "", "").path().rstrip("/")
                self._resources[version] = (await self._kube.request("GET", root))["resources"]
            except ApiError as error:
                if error.code != 404:
                    raise
                self._resources[version] = []
        for resource in self._resources[version]:
            if resource["kind"] == obj["kind"] and "/" not in resource["name"]:
                namespace = obj["metadata"].get("namespace") or "default"
                kind = Kind(version, obj["kind"], resource["name"])
                return kind, namespace if resource["namespaced"] else None
        raise MusterError(
            f"{_title(obj, None)}: the cluster at {self._kube.host} has no such kind in "
            f"{version}; `muster setup` installs the kinds that Muster uses (nothing was applied)"
        )

    async def _patch(
        self, kind: Kind, namespace: str | None, obj: Json, dry_run: bool = False
    ) -> Json:
        metadata = {
            key: value for key, value in obj["metadata"].items() if key not in _SET_BY_THE_SERVER
        }
        try:
            return await self._kube.request(
                "PATCH",
                kind.path(namespace, metadata["name"]),
                obj | {"metadata": metadata},
                _APPLY | ({"dryRun": "All"} if dry_run else {}),
                media="application/apply-patch+yaml",
            )
        except (ApiError, ValueError) as error:
            outcome = "nothing was applied" if dry_run else "what came after it was not applied"
            raise MusterError(f"{_title(obj, namespace)}: {error} ({outcome})") from error


def _title(obj: Json, namespace: str | None) -> str:
    return f"{obj['kind']} {'/'.join(filter(None, (namespace, obj['metadata']['name'])))}"
