"""The built-in filters: what rules a node out however empty it is."""

from collections.abc import Hashable

from scheduler.core.model.node import Node
from scheduler.core.placement.filters.interface import NodeFilter, Pod


class NodeConstraints(NodeFilter):
    name = "node-constraints"

    def objection(self, pod: Pod, node: Node) -> str | None:
        return pod.shape.constraints.objection(node)

    def kind(self, pod: Pod) -> Hashable:
        return pod.shape.constraints


class GpuKind(NodeFilter):
    name = "gpu-kind"

    def objection(self, pod: Pod, node: Node) -> str | None:
        need = pod.shape.gpus
        if need is None:
            return None
        if not node.gpus:
            return "has no GPUs listed in muster.sh/gpus"
        if any(map(need.suits, node.gpus)):
            return None
        if any(map(need._replace(memory=0).suits, node.gpus)):
            return "has no GPU with enough memory"
        return f"has no GPU of model {' or '.join(need.models)}"

    def kind(self, pod: Pod) -> Hashable:
        return pod.shape.gpus
