"""Keeps an autoscaler from removing a node under a running job."""

from muster.values.base import Json
from scheduler.live.view import ClusterView

_KEEP_NODE = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}


def scale_down_protection(view: ClusterView, pod: Json) -> dict[str, str]:
    """The annotations to add. A pod that sets one itself keeps its own value."""
    if not view.rules.config.autoscaling:
        return {}
    own = pod["metadata"].get("annotations") or {}
    return {name: value for name, value in _KEEP_NODE.items() if name not in own}
