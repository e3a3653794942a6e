"""Shows a pod the GPUs that Muster assigned to it, and no others."""

from activities.context import Context
from muster.values.base import Json
from scheduler.adoption.spec import LSF_GPU_ALLOC, marks, uses_lsf
from scheduler.core import pod_requests
from scheduler.core.model.claims import ASSIGNED_DEVICES, format_uses
from scheduler.core.model.gpus import ASSIGNED, INVENTORY, NO_DEVICES, VISIBLE_DEVICES
from scheduler.core.model.plan import Place
from scheduler.kube import kinds


async def mask_gpus(context: Context, pod: Json, place: Place | None) -> None:
    """`place` is None if another scheduler will choose the node."""
    annotations = pod["metadata"]["annotations"]
    annotations.pop(ASSIGNED, None)
    annotations.pop(ASSIGNED_DEVICES, None)
    if place and place.devices:
        annotations[ASSIGNED_DEVICES] = format_uses(place.devices)
    if place and place.gpus:
        devices = annotations[ASSIGNED] = ",".join(map(str, place.gpus))
        if uses_lsf(marks(pod)) or LSF_GPU_ALLOC in str(pod["spec"]):
            annotations[LSF_GPU_ALLOC] = devices
        _set_devices(pod["spec"], devices)
    elif await _may_meet_gpus(context, pod, place):
        _set_devices(pod["spec"], NO_DEVICES)


async def _may_meet_gpus(context: Context, pod: Json, place: Place | None) -> bool:
    nodes = context.view.objects[kinds.NODE]
    if place:
        node = nodes.get(f"/{place.node}") or await context.kube.get(kinds.NODE, None, place.node)
        return node is not None and _has_inventory(node)
    # The variable would overrule NVIDIA's device plugin, whose nodes have no inventory.
    plugin = any(name.startswith("nvidia.com/") for name in pod_requests(pod))
    return not (plugin or pod["spec"].get("resourceClaims")) and any(
        map(_has_inventory, nodes.values())
    )


def _has_inventory(node: Json) -> bool:
    return INVENTORY in node["metadata"].get("annotations", ())


def _set_devices(spec: Json, devices: str) -> None:
    """A container's `env` wins over its `envFrom` and its image."""
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        others = [each for each in container.get("env", ()) if each["name"] != VISIBLE_DEVICES]
        container["env"] = [{"name": VISIBLE_DEVICES, "value": devices}, *others]
