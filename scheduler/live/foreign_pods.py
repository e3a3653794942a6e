"""Cuts another scheduler's pod down to what the core reads: a large cluster has 150,000 of them.

Equal parts of different pods are one object, so nothing may change a pod that comes from here.
"""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, cast

import orjson

from muster.values.base import Json
from scheduler.core.model.pod_shape import reduce_template
from scheduler.core.model.resources import STATUS_LISTS
from scheduler.core.model.shared_pod import SharedPod
from scheduler.records.pods import SLOT, named_group

_SPEC = ("schedulerName", "priority", "priorityClassName", "activeDeadlineSeconds")
_STATUS = (
    *("phase", "resize", "nominatedNodeName"),
    *("resourceClaimStatuses", "extendedResourceClaimStatus"),
)
_CONDITIONS = ("Ready", "PodResizePending")
_SIZES = ("name", "resources", "allocatedResources")
_ANNOTATION_PREFIX = "muster.sh/"


def may_be_musters(pod: Json, scheduler_names: Collection[str]) -> bool:
    """False only for a pod that is neither a job's nor one to adopt."""
    metadata, spec = pod["metadata"], pod["spec"]
    if SLOT in (metadata.get("annotations") or ()):
        return True
    ours = spec["schedulerName"] in scheduler_names
    return ours and (not spec.get("nodeName") or bool(named_group(metadata)))


def reduce_pod(pod: Json) -> Json:
    source = pod["metadata"]
    metadata = _picked(source, "namespace", "name", "uid", "resourceVersion", "deletionTimestamp")
    if labels := source.get("labels"):
        metadata["labels"] = _shared_labels(tuple(labels.items()))
    marks = (source.get("annotations") or {}).items()
    if kept := {key: value for key, value in marks if key.startswith(_ANNOTATION_PREFIX)}:
        metadata["annotations"] = kept
    spec = reduce_template(pod)["spec"] | _picked(pod["spec"], *_SPEC)
    return cast(Json, SharedPod(metadata, spec, _status(pod.get("status") or {}), _shared))


def same_to_the_core(old: Json, new: Json) -> bool:
    """For two reduced versions of a pod. Most of what kubelets and controllers write is no news."""
    unversioned = {"resourceVersion": None}
    return bool(
        old["status"] == new["status"]
        and old["spec"] == new["spec"]
        and old["metadata"] | unversioned == new["metadata"] | unversioned
    )


def has_ended(pod: Json) -> bool:
    return (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")


def _status(status: Json) -> Json:
    reduced = _picked(status, *_STATUS)
    if conditions := status.get("conditions"):
        # A pod with no conditions at all would pass for a Ready one.
        read = [each for each in conditions if each["type"] in _CONDITIONS] or conditions[:1]
        reduced["conditions"] = [_picked(each, "type", "status", "reason") for each in read]
    for part in STATUS_LISTS:
        if status.get(part):
            reduced[part] = [_picked(each, *_SIZES) for each in status[part]]
    return reduced


def _picked(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys if key in source}


def _shared(part: Any) -> Any:
    return _shared_text(part) if isinstance(part, str) else _parsed(orjson.dumps(part).decode())


# A list has a controller's pods one after another, so small caches find most of what is equal.
_parsed = lru_cache(maxsize=256)(orjson.loads)


@lru_cache(maxsize=128)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {key: _shared_text(value) for key, value in labels}


@lru_cache(maxsize=2048)
def _shared_text(text: str) -> str:
    """Unlike `sys.intern`, this lets go of texts in every version of Python."""
    return text
