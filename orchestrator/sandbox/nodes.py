"""The Nodes that a sandbox offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from orchestrator.sandbox.errors import SandboxError


@dataclass(frozen=True)
class NodeSpec:
    """One Node. Its size is what the schedulers see, not a limit on the host."""

    name: str
    cpu: str = "4"
    memory: str = "8Gi"
    pods: int = 110
    labels: Mapping[str, str] = field(default_factory=dict)
    # Extended resources, such as {"nvidia.com/gpu": "8"}.
    resources: Mapping[str, str] = field(default_factory=dict)

    def capacity(self) -> dict[str, str]:
        sizes = {"cpu": self.cpu, "memory": self.memory, "pods": self.pods}
        amounts = {"ephemeral-storage": "100Gi", **sizes, **self.resources}
        return {name: str(amount) for name, amount in amounts.items()}


def node_specs(nodes: int | Sequence[NodeSpec]) -> list[NodeSpec]:
    """A count stands for that many default nodes: node-0, node-1 and so on."""
    if isinstance(nodes, int):
        if nodes < 0:
            raise SandboxError(f"The number of nodes cannot be negative: {nodes}")
        return [NodeSpec(f"node-{index}") for index in range(nodes)]
    names = [node.name for node in nodes]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise SandboxError(f"Two nodes have the same name: {', '.join(repeated)}")
    return list(nodes)
