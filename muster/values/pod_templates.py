"""Small edits to a well-typed pod template, which may still be empty."""

import math

from muster.values.base import Json


def section(mapping: Json, *keys: str) -> Json:
    """The mapping under `keys`, added where it is missing."""
    for key in keys:
        mapping = mapping.setdefault(key, {})
    return mapping


def first_container(template: Json) -> Json:
    containers: list[Json] = section(template, "spec").setdefault("containers", [])
    if not containers:
        containers.append({})
    return containers[0]


def set_resource(template: Json, side: str, name: str, amount: str) -> None:
    """Set one of the first container's `requests` or `limits`."""
    section(first_container(template), "resources", side)[name] = amount


def pod_deadline(spec: Json, run_limit: float) -> int:
    """The `activeDeadlineSeconds` with which a pod keeps to both its own and this limit."""
    limit = math.ceil(min(run_limit, 2**31 - 1))
    return min(limit, int(spec.get("activeDeadlineSeconds", limit)))
