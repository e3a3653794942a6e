"""The built-in filters: what rules a node out however empty it is."""

from collections.abc import Hashable

from scheduler.core.model.gpus import ASSIGNED, NO_DEVICES, VISIBLE_DEVICES, WHOLE
from scheduler.core.model.node import Node
from scheduler.core.model.objection import Objection, has
from scheduler.core.placement.filters.interface import NodeFilter, Pod

_EXPOSED = has(f"GPUs that it would see unless its containers set {VISIBLE_DEVICES}={NO_DEVICES}")
_OTHERS_EXPOSED = has(
    f"other GPUs that it would see unless its containers read {ASSIGNED} into {VISIBLE_DEVICES}"
)


class NodeConstraints(NodeFilter):
    """Applies readiness, cordons, node selectors, node affinity and taints."""

    name = "node-constraints"

    def objection(self, pod: Pod, node: Node) -> Objection | None:
        return pod.shape.constraints.objection(node)

    def kind(self, pod: Pod) -> Hashable:
        return pod.shape.constraints


class GpuKind(NodeFilter):
    """Rules out nodes that lack the GPUs that a pod asks for, or would show it others' GPUs."""

    name = "gpu-kind"

    def objection(self, pod: Pod, node: Node) -> Objection | None:
        need = pod.shape.gpus
        if need is None:
            return _EXPOSED if node.gpus and pod.shape.unmasked else None
        if not node.gpus:
            return has("no GPUs listed in muster.sh/gpus")
        if any(map(need.suits, node.gpus)):
            takes_all = need.share == WHOLE and need.count >= len(node.gpus)
            return _OTHERS_EXPOSED if pod.shape.unmasked and not takes_all else None
        if any(map(need._replace(memory=0).suits, node.gpus)):
            return has("no GPU with enough memory")
        return has(f"no GPU of model {' or '.join(need.models)}")

    def kind(self, pod: Pod) -> Hashable:
        shape = pod.shape
        return (shape.gpus, shape.unmasked) if shape.gpus or shape.unmasked else None
