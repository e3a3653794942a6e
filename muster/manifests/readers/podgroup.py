"""Merges a PodGroup, or the annotation that stands for one, into its job."""

import json
import math
from fractions import Fraction
from typing import Any, Literal

from muster.manifests.checks.conform import conform
from muster.manifests.parsing.problems import FieldError, Reading, join, validate
from muster.manifests.parsing.values import tidy
from muster.manifests.readers.annotations import marks_of
from muster.models.controls import Topology
from muster.models.job import Job, Task
from muster.values.base import Json, Spec
from muster.values.pod_templates import set_resource
from muster.values.quantity import parse_quantity
from muster.values.scalars import Count, Positive, Text

GROUP_KEYS = (
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    "scheduling.x-k8s.io/pod-group",
)
_TASK_SPEC = "volcano.sh/task-spec"


class NetworkTopology(Spec):
    """Volcano's `networkTopology`: the highest network tier that a gang may span."""

    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Positive = 1
    highest_tier_name: str | None = None

    def read(self, path: str) -> Topology:
        if self.highest_tier_name and self.highest_tier_allowed != 1:
            raise FieldError(f"{path}.highestTierName", "cannot go with highestTierAllowed")
        level = self.highest_tier_name or self.highest_tier_allowed
        return Topology(required=level) if self.mode == "hard" else Topology(preferred=level)


class GroupSpec(Spec):
    """The `spec` of a PodGroup."""

    min_member: Count | None = None
    min_resources: Json | None = None
    min_task_member: dict[str, Count] | None = None
    queue: Text | None = None
    priority_class_name: str | None = None
    network_topology: NetworkTopology | None = None
    sub_group_policy: list[Any] | None = None
    schedule_timeout_seconds: Count | None = None


def group_name(job: Job) -> str:
    marks = marks_of(job)
    return next((marks[key].value for key in GROUP_KEYS if key in marks), job.name)


def merge_group(job: Job, group: Json | None, reading: Reading) -> None:
    """The PodGroup's fields win over annotations, and the job's own marks over the PodGroup's."""
    if group is not None:
        metadata = group["metadata"]
        path = f"PodGroup {metadata['name']}: spec"
        _merge(job, validate(GroupSpec, group.get("spec", {}), path), path, reading)
        taken = marks_of(job)
        for field in ("labels", "annotations"):
            marks = metadata.get(field, {}).items()
            added = {k: v for k, v in marks if k not in taken and not k.startswith("kubectl.")}
            setattr(job, field, added | (getattr(job, field) or {}))
    mark = marks_of(job).get(_TASK_SPEC)
    if mark and mark.value.lstrip().startswith("{"):
        _merge(job, validate(GroupSpec, mark.read(_load), mark.path), mark.path, reading)


def _load(text: str) -> Any:
    try:
        return tidy(json.loads(text), 2**16, "is too large")
    except (ValueError, RecursionError, FieldError) as error:
        raise ValueError(f"is not valid JSON: {error}") from None


def _merge(job: Job, spec: GroupSpec, path: str, reading: Reading) -> None:
    if spec.sub_group_policy:
        raise FieldError(
            f"{path}.subGroupPolicy", "is not supported; use a task's topology.partition"
        )
    if spec.min_task_member:
        reading.warn(f"{path}.minTaskMember", "is ignored, since the job has one task")
    if spec.schedule_timeout_seconds:
        reading.warn(f"{path}.scheduleTimeoutSeconds", "is ignored; a waiting job has no pods")
    if job.min_available is None and spec.min_member:
        job.min_available = spec.min_member
        reading.origins["minAvailable"] = f"{path}.minMember"
    job.queue = job.queue or spec.queue
    job.priority_class_name = job.priority_class_name or spec.priority_class_name
    if job.topology is None and spec.network_topology:
        job.topology = spec.network_topology.read(f"{path}.networkTopology")
    apply_min_resources(job, spec.min_resources, f"{path}.minResources", reading)


def apply_min_resources(job: Job, amounts: Json | None, path: str, reading: Reading) -> None:
    """Muster charges what pods request, so pods that request none share the gang's amount."""
    for key, text in conform(amounts or {}, "{quantity}", path, reading).items():
        name = key.removeprefix("requests.")
        if name in ("pods", "count/pods") or name.startswith("limits.") or not job.minimum:
            continue
        total = parse_quantity(text)
        requested = sum(_requested(task, name) * task.replicas for task in job.tasks)
        if total and not requested:
            share = _spell(name, total / job.minimum)
            for task in job.tasks:
                set_resource(task.template, "limits" if "/" in name else "requests", name, share)
            reading.warn(join(path, key), f"the pods request none, so each now requests {share}")
        elif total > requested:
            reading.warn(join(path, key), f"{text} is more than the pods request; theirs counts")


def _requested(task: Task, name: str) -> Fraction:
    spec = task.template.get("spec", {})
    total = Fraction()
    for holder in (spec, *spec.get("containers", ())):
        resources = holder.get("resources", {})
        amounts = resources.get("limits", {}) | resources.get("requests", {})
        total += parse_quantity(amounts.get(name, 0))
    return total


def _spell(name: str, amount: Fraction) -> str:
    if name == "cpu" and amount.denominator != 1:
        return f"{math.floor(amount * 1000) or 1}m"
    whole = math.floor(amount) or 1
    for power, unit in ((30, "Gi"), (20, "Mi"), (10, "Ki")):
        if name != "cpu" and "/" not in name and whole % 2**power == 0:
            return f"{whole >> power}{unit}"
    return str(whole)
