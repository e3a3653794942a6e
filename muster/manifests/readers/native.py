"""Reads the native job, and finishes every reader's job in the same way."""

import json
from collections.abc import Sized

from muster.manifests.checks import names, rules
from muster.manifests.checks.conform import conform
from muster.manifests.checks.plugins import check_plugins, plugin_options
from muster.manifests.checks.templates import check_complete, read_template
from muster.manifests.parsing import limits
from muster.manifests.parsing.problems import FieldError, Reading, validate
from muster.manifests.readers import short
from muster.manifests.readers.annotations import apply_annotations
from muster.manifests.readers.spreading import apply_spreading
from muster.models.job import Job
from muster.values.base import Json

TOO_LARGE = f"the job is too large: its JSON may be at most {limits.MAX_JOB_BYTES // 2**10} KiB"
_LISTING_PLUGINS = ("tensorflow", "mpi", "xgboost")
_MAX_VARIABLE = 120_000
"""Linux refuses to start a program with a variable over 128 KiB."""
_MAX_HOST_FILES = 900_000
"""A ConfigMap holds 1 MiB."""


def read_native(document: Json, reading: Reading) -> Job:
    defaults = {"namespace": reading.namespace or "default"}
    if short.is_short(document):
        document = short.expand(document, reading)
    if "generateName" in document:
        document = dict(document)
        defaults["name"] = generate_name(str(document.pop("generateName")), reading)
    if isinstance(tasks := document.get("tasks"), list):
        _check_task_count(tasks)
    job = validate(Job, defaults | document)
    for position, task in enumerate(job.tasks):
        task.template = read_template(task.template, f"tasks[{position}].template", reading)
    return job


def _check_task_count(tasks: Sized) -> None:
    if not 1 <= len(tasks) <= limits.MAX_TASKS:
        raise FieldError("tasks", f"a job has 1 to {limits.MAX_TASKS} tasks, not {len(tasks)}")


def generate_name(prefix: str, reading: Reading) -> str:
    return prefix[: max(names.MAX_NAME - len(reading.suffix), 0)] + reading.suffix


def finish(job: Job, reading: Reading) -> Job:
    """Fill in what the job leaves to defaults and annotations, then check it."""
    _check_task_count(job.tasks)
    for field in ("queue", "priority_class_name", "labels", "annotations", "plugins"):
        setattr(job, field, getattr(job, field) or None)
    for position, task in enumerate(job.tasks):
        task.name = task.name or f"default{position}"
    for position, volume in enumerate(job.volumes or ()):
        if volume.volume_claim is not None:
            path = f"volumes[{position}].volumeClaim"
            volume.volume_claim = conform(volume.volume_claim, "ClaimSpec", path, reading)
    apply_annotations(job, reading)
    if not reading.legacy:
        apply_spreading(job, reading)
    if job.profile is None:  # With a profile, an empty list is kept: it overrides the profile's.
        job.policies = job.policies or None
    elif "max_retry" not in job.model_fields_set:  # An annotation has named the profile.
        job.max_retry = None
    _size_sweep(job)
    job.min_available = job.minimum
    rules.check_job(job)
    if job.profile is None:
        for position, task in enumerate(job.tasks):
            check_complete(task.template, f"tasks[{position}].template")
    check_plugins(job, reading)
    _settle_peers(job, reading)
    text = json.dumps(job.to_json(), separators=(",", ":"), sort_keys=True)
    if len(text) > limits.MAX_JOB_BYTES:
        raise FieldError("", TOO_LARGE)
    return validate(Job, json.loads(text))


def _size_sweep(job: Job) -> None:
    if job.sweep is None:
        return
    if len(job.tasks) > 1:
        raise FieldError("sweep", f"a sweep has one task, not {len(job.tasks)}")
    task, sweep = job.tasks[0], job.sweep
    if task.completions is not None:
        raise FieldError("tasks[0].completions", "a sweep's elements already say how many pods run")
    if task.replicas > (sweep.max_parallel or 1):
        raise FieldError("tasks[0].replicas", "each element is one pod; use sweep.maxParallel")
    if max(job.min_available or 1, task.min_available or 1) > 1:
        raise FieldError("minAvailable", "must be 1 in a sweep, whose elements start one by one")
    sweep.max_parallel = sweep.max_parallel or limits.DEFAULT_MAX_PARALLEL
    task.replicas = min(sweep.max_parallel, rules.count_elements(sweep))
    job.min_available = 1


def _settle_peers(job: Job, reading: Reading) -> None:
    """Peer names are DNS labels. Where they cannot be, a job that did not ask goes without."""
    needing = job.plugins_needing_peers
    if needing and job.peers is False:
        raise FieldError("peers", f"the {needing[0]} plugin needs peer names")
    if not job.has_peers:
        return
    if job.sweep:
        raise FieldError("plugins" if needing else "peers", "a sweep's elements have no peers")
    longest = max((f"{job.name}-{task.name}-{task.total}" for task in job.tasks), key=len)
    spare = len("-0") if "jobset" in (job.plugins or ()) else 0
    if len(longest) + spare > names.MAX_NAME:
        cause = f"peer names such as {longest!r} would be over {names.MAX_NAME} characters"
    elif job.name[0].isdigit():
        cause = "the peers' Service needs a name that starts with a letter"
    else:
        _check_host_lists(job, len(longest) + len(job.name) + len('.:65535",'))
        return
    if needing or job.peers:
        raise FieldError("name", cause)
    job.peers = False
    reading.warn("name", f"pods get no peer names, since {cause}")


def _check_host_lists(job: Job, host_length: int) -> None:
    plugins = plugin_options(job)
    size = host_length * sum(task.total for task in job.tasks)
    in_variables = [name for name in _LISTING_PLUGINS if name in plugins]
    if "svc" in plugins and plugins["svc"]["inject-hosts-env"] == "true":
        in_variables.append("svc")
    if in_variables and size > _MAX_VARIABLE:
        hint = "; give svc the option --inject-hosts-env=false" if in_variables == ["svc"] else ""
        raise FieldError(
            "plugins", f"{in_variables[0]} lists more hosts than a variable holds{hint}"
        )
    if "svc" in plugins and size > _MAX_HOST_FILES:
        raise FieldError("plugins", "svc lists more hosts than a ConfigMap holds")
