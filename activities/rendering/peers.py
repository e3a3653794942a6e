"""The names by which a job's pods reach each other."""

from functools import lru_cache

from muster.manifests.checks.plugins import plugin_options, pods_per_job
from muster.models.job import Job, Task

SUBDOMAIN = "muster.sh/subdomain"
MAX_INLINE_PEERS = 256
"""Above this a pod does not carry the list of its peers, or a gang's size would be quadratic."""


def world_size(job: Job) -> int:
    return 1 if job.sweep else sum(task.total for task in job.tasks)


def rank(job: Job, task: Task, index: int) -> int:
    """The pod's place in the whole gang, counting through the tasks in order."""
    before = job.tasks[: [each.name for each in job.tasks].index(task.name)]
    return 0 if job.sweep else sum(each.total for each in before) + index


def subdomain(job: Job) -> str:
    """The name of the job's headless Service."""
    return plugin_options(job).get("jobset", {}).get("subdomain") or job.name


def service_selector(job: Job) -> dict[str, str]:
    """JobSets may share a subdomain, and then share its Service."""
    name = subdomain(job)
    return {"muster.sh/job": name} if name == job.name else {SUBDOMAIN: name}


def hosts(job: Job, task: Task) -> tuple[str, ...]:
    """Each pod's `<hostname>.<subdomain>`, by index. The template's own names win."""
    spec = task.template.get("spec", {})
    domain = spec.get("subdomain") or subdomain(job)
    prefix = f"{job.name}-{task.name}"
    return _hosts(prefix, domain, task.total, spec.get("hostname"), pods_per_job(job, task))


def hosts_of_role(job: Job, name: str) -> tuple[str, ...]:
    """Empty if the job has no such task."""
    return next((hosts(job, task) for task in job.tasks if task.name == name), ())


@lru_cache(maxsize=256)
def _hosts(
    prefix: str, domain: str, count: int, fixed: str | None, per_job: int | None
) -> tuple[str, ...]:
    if fixed:
        return (f"{fixed}.{domain}",) * count
    if per_job:
        return tuple(f"{prefix}-{at // per_job}-{at % per_job}.{domain}" for at in range(count))
    return tuple(f"{prefix}-{index}.{domain}" for index in range(count))
