"""What a pod and its queue prefer. Each weighs more than the operator's score, which is 0 to 1."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler.core.placement.filters.inter_pod import InterPodFilter
from scheduler.core.placement.filters.inventory import NodeInventory
from scheduler.core.placement.nodes.capacity import NodeCapacity
from scheduler.core.placement.nodes.table import Floats, Ints
from scheduler.core.placement.request import PlacementRequest, TaskRequest

_PREFERENCE = 2.0
_TAINT = 3.0
_NVLINK = 1.5


def preferences(
    inventory: NodeInventory,
    request: PlacementRequest,
    task: TaskRequest,
    capacities: Sequence[NodeCapacity],
    rows: Ints,
) -> Iterator[Floats]:
    """Amounts to add to the score of each of the rows."""
    table, constraints, need = inventory.table, task.shape.constraints, task.shape.gpus
    for sets, sign in ((request.restrictions.preferred, 1), (request.restrictions.avoided, -1)):
        for nodes in sets:
            yield np.where(table.mask(nodes, nodes.contains)[rows], sign * _PREFERENCE, 0.0)
    if constraints.preferred:
        preference = table.numbers(("liking", constraints.preferred), constraints.preference)
        yield _PREFERENCE * _stretched(preference[rows])
    if table.soft_taints:
        taints = table.numbers(("taints", constraints.tolerations), constraints.soft_taints)
        yield -_TAINT * _stretched(taints[rows])
    if task.depends_on_other_pods:
        for weights in InterPodFilter(inventory, task).preference_scores(capacities[0]):
            yield _PREFERENCE * _stretched(weights[rows])
    if (claims := task.shape.devices) and claims.has_alternatives:
        yield _PREFERENCE * _stretched(inventory.claims.preference(claims, capacities, rows))
    if need and need.count > 1 and inventory.devices.any_linked:
        yield np.where(
            inventory.devices.count_fitting(need, capacities, 1, rows, linked=True), _NVLINK, 0.0
        )


def _stretched(values: Ints | Floats) -> Floats:
    """From 0 to 1. The best stand well above the rest, so that packing cannot outweigh them."""
    low, high = values.min(), values.max()
    if low == high:
        return np.zeros(len(values))
    stretched: Floats = ((values - low) / (high - low) + (values == high)) / 2
    return stretched
