"""The GPUs that a node hands to Muster, and what a pod asks of them."""

import json
import math
import re
from typing import NamedTuple

from muster.values.base import Json
from muster.values.quantity import check_unit, parse_quantity
from scheduler.core.model.resources import GPU, GPU_MEMORY, Amounts

INVENTORY = "muster.sh/gpus"
ASSIGNED = "muster.sh/assigned-gpus"
_MODEL = "muster.sh/gpu-model"
_NVLINK = "muster.sh/gpu-nvlink"
ANNOTATIONS = (GPU, GPU_MEMORY, _MODEL, _NVLINK)
UNMASKED = "muster.sh/sees-all-gpus"
"""On the stored template of another controller's pod, which Muster cannot give a variable."""
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
NO_DEVICES = "void"

WHOLE = 1_000_000
"""One GPU, in the unit of a share."""
MOST_GPUS = 62
"""A node's GPUs are bits of one integer."""
_MOST_MEMORY = 1 << 42
"""Shares times bytes must stay within 64 bits."""


class Gpu(NamedTuple):
    """One GPU of a node's `muster.sh/gpus` list."""

    model: str = ""
    memory: int = 0
    """In bytes; 0 if unknown."""
    nvlink: str | None = None


class GpuNeed(NamedTuple):
    """The GPUs that one pod asks Muster to assign: whole ones, or a part of one."""

    count: int  # type: ignore[assignment]
    share: int
    """Of each GPU. 0 for a pod that takes `memory` bytes instead."""
    memory: int
    """Beside a share, the least memory that the share must come to."""
    models: tuple[str, ...]
    linked: bool

    def suits(self, gpu: Gpu) -> bool:
        if gpu.memory * (self.share or WHOLE) < self.memory * WHOLE:
            return False
        return not self.models or any(_is_model(gpu.model, name) for name in self.models)

    @property
    def amounts(self) -> Amounts:
        if self.share:
            return {GPU: self.count * self.share * 1000 // WHOLE}
        return {GPU_MEMORY: self.memory}


def _is_model(model: str, name: str) -> bool:
    """`A100` is found in `NVIDIA A100-SXM4-80GB`, and `A10` is not."""
    return re.search(rf"(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", model.lower()) is not None


def read_inventory(text: str) -> tuple[Gpu, ...]:
    try:
        items = json.loads(text)
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ValueError("must be a JSON list of objects")
        if len(items) > MOST_GPUS:
            raise ValueError(f"lists {len(items)} GPUs; the most is {MOST_GPUS}")
        return tuple(
            Gpu(
                model=str(item.get("model") or ""),
                memory=_bytes(check_unit("memory", str(item.get("memory") or 0))),
                nvlink=None if item.get("nvlink") is None else str(item["nvlink"]),
            )
            for item in items
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"annotations[{INVENTORY}]: {error}") from error


def read_need(annotations: Json) -> GpuNeed | None:
    if annotations.keys().isdisjoint(ANNOTATIONS):
        return None
    name = GPU_MEMORY
    try:
        memory = _bytes(annotations.get(name, 0))
        name = _NVLINK
        if (linked := str(annotations.get(name, "false")).lower()) not in ("true", "false"):
            raise ValueError("must be true or false")
        name = GPU
        amount = parse_quantity(annotations.get(name, 0))
        if amount and not (0.001 <= float(amount) < 1 or amount in range(1, MOST_GPUS + 1)):
            raise ValueError(f"must be 1 to {MOST_GPUS} whole GPUs, or a part of one from 0.001")
        if GPU not in annotations and GPU_MEMORY not in annotations:
            raise ValueError(f"is needed beside {_MODEL} and {_NVLINK}")
    except ValueError as error:
        raise ValueError(f"annotations[{name}]: {error}") from error
    if not amount and not memory:
        return None
    names = re.split(r"[,|]", str(annotations.get(_MODEL, "")).lower())
    models = tuple(sorted({each.strip() for each in names} - {""}))
    count, share = max(1, int(amount)), min(math.ceil(amount * WHOLE), WHOLE)
    return GpuNeed(count, share, memory, models, linked == "true" and count > 1)


def read_assigned(annotations: Json) -> tuple[int, ...]:
    numbers = (text for text in str(annotations.get(ASSIGNED, "")).split(",") if text.isdecimal())
    return tuple(sorted({int(text) for text in numbers if len(text) < 3} & {*range(MOST_GPUS)}))


def _bytes(quantity: str | float) -> int:
    amount = math.ceil(parse_quantity(quantity))
    if not 0 <= amount <= _MOST_MEMORY:
        raise ValueError(f"{quantity} is not an amount of memory from 0 to 4Ti")
    return amount
