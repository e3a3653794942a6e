"""Checks pod templates, and leaves what they say unchanged."""

from muster.manifests.checks import names
from muster.manifests.checks.conform import conform
from muster.manifests.parsing.problems import FieldError, Reading, join, nearest, suggest
from muster.values.base import Json
from muster.values.quantity import parse_quantity, unit_mistake

_RESTART_POLICIES = ("Never", "OnFailure", "Always")
PLAIN_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def read_template(template: object, path: str, reading: Reading) -> Json:
    """Return a well-typed copy. It may still lack what a profile supplies."""
    result: Json = conform(template, "PodTemplate", path, reading)
    metadata = result.pop("metadata", {})
    names.check_labels(metadata.get("labels"), f"{path}.metadata.labels")
    for key in metadata.get("annotations", ()):
        names.check_key(key.lower(), f"{path}.metadata.annotations")
    kept = {key: metadata[key] for key in ("labels", "annotations") if metadata.get(key)}
    if metadata.get("finalizers"):
        raise FieldError(f"{path}.metadata.finalizers", "would keep Muster from removing the pods")
    spec = result.get("spec", {})
    if (policy := spec.get("restartPolicy", "Never")) not in _RESTART_POLICIES:
        cause = f"{policy!r} is not supported; {suggest(policy, _RESTART_POLICIES)}"
        raise FieldError(f"{path}.spec.restartPolicy", cause)
    names.check_labels(spec.get("nodeSelector"), f"{path}.spec.nodeSelector")
    _check_resources(spec.get("resources", {}), f"{path}.spec.resources", reading)
    for where, container in _containers(spec, path):
        _check_resources(container.get("resources", {}), f"{where}.resources", reading)
        for position, variable in enumerate(container.get("env", ())):
            if not variable.get("name"):
                raise FieldError(f"{where}.env[{position}].name", "is required")
    return {"metadata": kept, **result} if kept else result


def check_complete(template: Json, path: str) -> None:
    """Check that a template from `read_template` has all that a pod needs."""
    spec = template.get("spec", {})
    if not spec.get("containers"):
        raise FieldError(f"{path}.spec.containers" if template else path, "is required")
    seen = set()
    for where, container in _containers(spec, path):
        for field in ("name", "image"):
            if not container.get(field):
                raise FieldError(f"{where}.{field}", "is required")
        names.check_name(container["name"], f"{where}.name")
        if container["name"] in seen:
            raise FieldError(f"{where}.name", f"two containers are named {container['name']!r}")
        seen.add(container["name"])


def _containers(spec: Json, path: str) -> list[tuple[str, Json]]:
    return [
        (f"{path}.spec.{group}[{position}]", container)
        for group in ("initContainers", "containers")
        for position, container in enumerate(spec.get(group, ()))
    ]


def _check_resources(resources: Json, path: str, reading: Reading) -> None:
    limits = resources.get("limits", {})
    for side in ("requests", "limits"):
        for name, text in resources.get(side, {}).items():
            where = join(path, side, name)
            names.check_key(name, where)
            amount = parse_quantity(text)
            if "/" not in name and name not in PLAIN_RESOURCES and name[:10] != "hugepages-":
                close = nearest(name, PLAIN_RESOURCES, 0.7)
                hint = f"did you mean {close!r}?" if close else "name it in full: nvidia.com/gpu"
                raise FieldError(where, f"unknown resource; {hint}")
            if "/" in name and "kubernetes.io/" not in name and amount.denominator != 1:
                raise FieldError(where, f"{text} must be a whole number")
            if side == "requests" and name in limits and amount > parse_quantity(limits[name]):
                raise FieldError(where, f"{text} is above its limit, {limits[name]}")
            if not reading.legacy and (mistake := unit_mistake(name, text)):
                reading.warn(where, mistake)  # Kubernetes takes it, so it keeps its meaning.
