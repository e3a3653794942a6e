"""Application profiles: what a job leaves unsaid comes from the Profile that it names."""

import copy
from typing import Any

from muster.manifests import read_job
from muster.manifests.checks.templates import PLAIN_RESOURCES, check_complete
from muster.manifests.parsing import limits
from muster.manifests.parsing.problems import FieldError, Reading
from muster.manifests.parsing.values import tidy
from muster.manifests.readers.profile import Profile, parse_profile
from muster.models.job import Job
from muster.values.base import Json
from muster.values.pod_templates import first_container
from muster.values.quantity import parse_quantity

__all__ = ["Profile", "apply_profile", "read_profile"]

_LIST_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "volumes": "name",
    "volumeMounts": "mountPath",
    "imagePullSecrets": "name",
}
"""Lists that merge entry by entry. The job's other lists replace the profile's."""
_HANDLERS = ("livenessProbe", "readinessProbe", "startupProbe", "postStart", "preStop")
"""Each takes one kind of action, so the job's replaces the profile's whole."""


def read_profile(document: object) -> Profile:
    """Raises InvalidJob."""
    reading = Reading("Profile")
    with reading.locate():
        tidied = tidy(document, 2 * limits.MAX_JOB_BYTES, "is too large")
        if not isinstance(tidied, dict):
            raise FieldError("", "expected a mapping")
        return parse_profile(tidied, reading)


def apply_profile(job: Job, profile: Profile) -> Job:
    """A new, complete job. Whatever the job says wins. Raises InvalidJob."""
    with Reading(f"with the profile {profile.name}").locate():
        size = 1 if job.sweep else job.size
        if profile.sizes and size not in profile.sizes:
            allowed = ", ".join(map(str, profile.sizes))
            raise FieldError("tasks", f"a job has {allowed} pods, not {size}")
        defaults, template = copy.deepcopy((profile.defaults, profile.template))
        if job.priority_class_name:  # Either of these would outrank the job's own class.
            defaults.pop("priority", None)
            template.get("spec", {}).pop("priorityClassName", None)
        document = _merge(defaults, job.to_json())
        if (cap := profile.max_requeue) is not None:
            document["maxRequeue"] = min(cap, document.get("maxRequeue", cap))
        for position, task in enumerate(document["tasks"]):
            task["template"] = _merge_templates(copy.deepcopy(template), task["template"])
            check_complete(task["template"], f"tasks[{position}].template")
    return read_job(document, suffix="")[0]


def _merge_templates(base: Json, own: Json) -> Json:
    """The job's first container is the profile's first, unless its name says otherwise."""
    ours, theirs = first_container(own), first_container(base)
    names = [container.get("name") for container in base["spec"]["containers"]]
    if "name" in ours and ours["name"] in names:
        theirs = base["spec"]["containers"][names.index(ours["name"])]
    theirs["name"] = ours.setdefault("name", theirs.get("name", "main"))
    if "command" in ours:
        theirs.pop("args", None)
    merged: Json = _merge(base, own)
    return merged


def _merge(base: Any, own: Any, field: str = "") -> Any:
    if isinstance(base, dict) and isinstance(own, dict) and field not in _HANDLERS:
        if field == "resources":
            base = _yielding(base, own)
        return base | {key: _merge(base.get(key), value, key) for key, value in own.items()}
    if not isinstance(base, list) or not isinstance(own, list):
        return own
    if field == "tolerations":
        return [*(each for each in base if each not in own), *own]
    if field == "nodeSelectorTerms":  # Terms are alternatives, and a node must suit both sides.
        return [_both(one, other) for one in base for other in own] or base or own
    key = _LIST_KEYS.get(field)
    if key is None or not all(key in each for each in (*base, *own)):
        return own
    entries = {each[key]: each for each in base}
    for each in own:
        is_container = field in ("containers", "initContainers")
        entries[each[key]] = _merge(entries.get(each[key]), each) if is_container else each
    return list(entries.values())


def _yielding(base: Json, own: Json) -> Json:
    """The profile's resources, moved to the job's amount wherever the two could not both hold."""
    moved = copy.deepcopy(base)
    for side, other, stricter in (("requests", "limits", max), ("limits", "requests", min)):
        for name, amount in own.get(side, {}).items():
            if name in (amounts := moved.get(other, {})):
                # Kubernetes lets a request differ from its limit only for its own three resources.
                flexible = name in PLAIN_RESOURCES
                kept = stricter(amount, amounts[name], key=parse_quantity)
                amounts[name] = kept if flexible else amount
    return moved


def _both(one: Json, other: Json) -> Json:
    term = dict(one)
    for part, rules in other.items():
        term[part] = [*(rule for rule in one.get(part, ()) if rule not in rules), *rules]
    return term
