"""Binds a pod to a node."""

from muster.values.base import Json
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient


async def bind_to_node(kube: KubeClient, namespace: str, metadata: Json, node: str) -> None:
    """`metadata` names the pod. A `uid` or `resourceVersion` in it must match the pod's.

    Kubernetes copies its annotations to the pod.
    """
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": metadata,
        "target": {"kind": "Node", "name": node},
    }
    await kube.request("POST", kinds.POD.path(namespace, metadata["name"], "binding"), binding)
