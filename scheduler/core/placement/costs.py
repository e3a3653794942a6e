"""What pods count against limits, which for GPU memory and claims depends on their nodes."""

from collections import Counter
from collections.abc import Sequence

from scheduler.core.model.claims import resource_of
from scheduler.core.model.node import Node
from scheduler.core.model.plan import Place
from scheduler.core.model.pod_shape import PodShape
from scheduler.core.model.resources import (
    DEVICE_CLASS,
    GPU,
    GPU_MEMORY,
    Amounts,
    plus,
    with_any_gpu,
)
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.regions import Regions


class PodCosts:
    """Prices pods at their places, or wherever they might go."""

    def __init__(self, inventory: NodeInventory, regions: Regions) -> None:
        self._table, self._catalog = inventory.table, inventory.claims.catalog
        self._regions = regions

    def amounts(self, shape: PodShape, places: Sequence[Place]) -> Amounts:
        """What the pods count against limits. GPU memory also counts as that part of its GPU."""
        amounts = plus({}, shape.amounts, len(places))
        if shape.gpus and not shape.gpus.share:
            amounts[GPU] = sum(
                self._part(shape, self._table.get(at.node), at.gpus) for at in places
            )
        if shape.devices:
            uses = {use: place.node for place in places for use in place.devices}
            amounts = {name: n for name, n in amounts.items() if not name.startswith(DEVICE_CLASS)}
            amounts |= Counter(
                resource_of(name)
                for use, node in uses.items()
                for name in self._catalog.classes_of(use, self._table.get(node))
            )
        return amounts

    def most(self, shape: PodShape) -> Amounts:
        """The most that one pod could count against a limit, wherever it goes."""
        amounts = shape.amounts | shape.devices.most if shape.devices else shape.amounts
        if not shape.gpus or shape.gpus.share:
            return with_any_gpu(amounts)

        def part_on(node: Node) -> int:
            suitable = [at for at, gpu in enumerate(node.gpus) if need.suits(gpu)]
            return self._part(shape, node, suitable) if suitable else 0

        need = shape.gpus
        part = max(1, int(self._table.numbers(("cost", need), part_on).max(initial=0)))
        return with_any_gpu(amounts | {GPU: part})

    def varies(self, shape: PodShape) -> bool:
        """Whether the pod asks for GPU memory, and that is a smaller part of some GPUs."""
        if not shape.gpus or shape.gpus.share:
            return False
        least = 1000 * shape.amounts[GPU_MEMORY] // int(self._regions.largest_gpus().max(initial=1))
        return self.most(shape)[GPU] > max(1, least)

    def _part(self, shape: PodShape, node: Node | None, gpus: Sequence[int]) -> int:
        memory = shape.amounts[GPU_MEMORY]
        sizes = [node.gpus[at].memory for at in gpus if at < len(node.gpus)] if node else []
        return max(1, 1000 * memory // max(memory, min(sizes, default=0)))
