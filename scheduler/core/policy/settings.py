"""Reads the values of the Queue annotations that hold more than a word."""

import json
from typing import NamedTuple

from scheduler.core.model.resources import Amounts, parse_limit
from scheduler.core.model.selectors import read_labels
from scheduler.core.placement import NodeSet

_POOL_FIELDS = ("name", "nodeSelector", "deserved", "capability")
_PLAIN_RESOURCES = ("cpu", "memory", "ephemeral-storage", "pods")


class NodePool(NamedTuple):
    """A queue's share and cap on some of the nodes."""

    name: str
    nodes: NodeSet
    deserved: Amounts
    capability: Amounts


def read_pools(text: str) -> tuple[NodePool, ...]:
    items = json.loads(text)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError("must be a JSON list of objects")
    pools: dict[str, NodePool] = {}
    for item in items:
        name, selector = item.get("name"), item.get("nodeSelector")
        if unknown := sorted(item.keys() - _POOL_FIELDS):
            raise ValueError(f"unknown field {unknown[0]!r}; choose {', '.join(_POOL_FIELDS)}")
        if not name or not isinstance(name, str) or name in pools:
            raise ValueError("each pool needs a name of its own")
        if not isinstance(selector, dict) or not all(isinstance(v, str) for v in selector.values()):
            raise ValueError(f"pool {name} needs a nodeSelector that maps labels to strings")
        nodes = NodeSet(f"pool {name}", selector=read_labels(selector))
        limits = (_resource_list(item.get(key, {})) for key in ("deserved", "capability"))
        pools[name] = NodePool(name, nodes, *limits)
    return tuple(pools.values())


def read_resource_list(text: str) -> Amounts:
    return _resource_list(json.loads(text))


def read_job_count(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{text!r} is not a whole number of jobs")
    return int(text)


def _resource_list(value: object) -> Amounts:
    if not isinstance(value, dict) or not all(type(v) in (str, int, float) for v in value.values()):
        raise ValueError('resources must be a JSON object such as {"cpu": "4"}')
    for name in value:
        if name not in _PLAIN_RESOURCES and "/" not in name and not name.startswith("hugepages-"):
            known = ", ".join(_PLAIN_RESOURCES)
            raise ValueError(f"unknown resource {name!r}; use {known} or one like nvidia.com/gpu")
    return parse_limit(value)
