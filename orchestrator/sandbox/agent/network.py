"""Keeps each job's `Peers` for as long as the job has pods, and its ports from other jobs."""

import asyncio
from dataclasses import dataclass, field

from orchestrator.sandbox.agent.api import AgentClient
from orchestrator.sandbox.agent.objects import Json, all_containers, hostname
from orchestrator.sandbox.agent.runtime.peers import Peers, member_address
from orchestrator.sandbox.ports import POD_PORTS, free_port
from scheduler.kube import kinds

JOB_LABEL = "muster.sh/job"
OPT_OUT_ANNOTATION = "sandbox.muster.sh/rewrite-peers"


@dataclass
class _Job:
    peers: Peers
    pods: set[str] = field(default_factory=set)
    surveyed_roles: set[frozenset[str]] = field(default_factory=set)
    surveying: asyncio.Lock = field(default_factory=asyncio.Lock)


class Network:
    """The loopback addresses and ports of all jobs in the sandbox."""

    def __init__(self, api: AgentClient) -> None:
        self._api = api
        self._jobs: dict[tuple[str, str], _Job] = {}
        self._job_of_pod: dict[str, tuple[str, str]] = {}
        self._ports: set[int] = set()

    @staticmethod
    def address(pod: Json) -> str:
        return member_address(pod["metadata"]["namespace"], _job_name(pod), hostname(pod))

    async def join(self, pod: Json) -> Peers | None:
        """The peers of the pod's job; None if it has no job or wants nothing rewritten."""
        metadata, name = pod["metadata"], _job_name(pod)
        if not name or metadata.get("annotations", {}).get(OPT_OUT_ANNOTATION) == "false":
            return None
        namespace = metadata["namespace"]
        key = self._job_of_pod[metadata["uid"]] = (namespace, name)
        if key not in self._jobs:
            self._jobs[key] = _Job(Peers(namespace, name, self._allocate))
        job = self._jobs[key]
        job.pods.add(metadata["uid"])
        async with job.surveying:
            # Once a role, not once a pod: a sweep has thousands.
            if (role := _role(pod)) not in job.surveyed_roles:
                job.peers.survey(*await self._pods_and_services(pod))
                job.surveyed_roles.add(role)
        return job.peers

    def leave(self, uid: str) -> None:
        if key := self._job_of_pod.pop(uid, None):
            job = self._jobs[key]
            job.pods.discard(uid)
            if not job.pods:
                self._ports -= set(job.peers.moved.values())
                del self._jobs[key]

    async def _pods_and_services(self, pod: Json) -> tuple[list[Json], list[Json]]:
        namespace, name = pod["metadata"]["namespace"], _job_name(pod)
        if _is_alone(pod):
            services, _ = await self._api.list(kinds.SERVICE, namespace)
            return [pod], services
        selector = f"{JOB_LABEL}={name}" if JOB_LABEL in pod["metadata"].get("labels", {}) else ""
        # The API server's cache will do if it has this pod, since the rest were created before.
        cached = {
            "limit": "0",  # A list by version cannot be read in pages.
            "labelSelector": selector,
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "resourceVersionMatch": "NotOlderThan",
        }
        (pods, _), (services, _) = await asyncio.gather(
            self._api.list(kinds.POD, namespace, cached),
            self._api.list(kinds.SERVICE, namespace),
        )
        return [other for other in pods if _job_name(other) == name], services

    def _allocate(self, avoid: set[int]) -> int:
        port = free_port(POD_PORTS, self._ports | avoid)
        self._ports.add(port)
        return port


def _job_name(pod: Json) -> str:
    label = pod["metadata"].get("labels", {}).get(JOB_LABEL)
    return str(label or pod["spec"].get("subdomain", ""))


def _is_alone(pod: Json) -> bool:
    alone = {"name": "MUSTER_WORLD_SIZE", "value": "1"}
    return "subdomain" not in pod["spec"] and alone in pod["spec"]["containers"][0].get("env", [])


def _role(pod: Json) -> frozenset[str]:
    """Equal for pods made from one template for one owner."""
    owners = [owner["uid"] for owner in pod["metadata"].get("ownerReferences", [])]
    containers = all_containers(pod)
    variables = [entry["name"] for spec in containers for entry in spec.get("env", [])]
    return frozenset([*owners, *(spec["name"] for spec in containers), *variables])
