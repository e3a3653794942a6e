"""Gives the sandbox the namespace and the queues that the hub's calls name."""

from muster.values.base import Json
from orchestrator.settings import Settings
from orchestrator.setup import ensure
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient

QUEUES: dict[str, Json] = {
    "interactive": {"weight": 3, "capability": {"cpu": "24", "memory": "48Gi"}},
    "batch": {"weight": 2, "capability": {"cpu": "48", "memory": "96Gi"}},
    "analytics": {"weight": 1, "capability": {"cpu": "64", "memory": "128Gi"}},
}


async def prepare_for_hub(settings: Settings, kubeconfig: str) -> None:
    """Creates what is missing, and changes nothing else."""
    kube = await KubeClient.connect(kubeconfig)
    try:
        await ensure(kube, kinds.NAMESPACE, {"metadata": {"name": settings.hub_namespace}})
        for name, spec in ({settings.hub_queue: {"weight": 1}} | QUEUES).items():
            await ensure(kube, kinds.QUEUE, {"metadata": {"name": name}, "spec": spec})
    finally:
        await kube.close()
