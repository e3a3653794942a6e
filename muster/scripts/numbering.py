"""Gives each job its number, and finds the jobs that its dependencies mean."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from muster.errors import InvalidJob
from muster.manifests.parsing.problems import printable
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from muster.scripts.job import ScriptJob, renamed


def numbered(jobs: Sequence[ScriptJob], first: int, earlier: Sequence[JobStatus]) -> list[Job]:
    """`earlier` are the namespace's jobs, oldest first. A job may wait for those before it too."""
    known, result = list(earlier), []
    for number, each in enumerate(jobs, first):
        job = renamed(each.job, number)
        near = [one for one in known if one.namespace == job.namespace]
        job.depends_on = _condition(each, near)
        job.files_from = [
            one for name in job.files_from or () for one in _meant(name, near)
        ] or None
        identity = job.model_dump(include={"name", "namespace", "number", "title"}, by_alias=False)
        known.append(JobStatus(**identity, phase=Phase.QUEUED))
        result.append(job)
    return result


def _condition(job: ScriptJob, known: list[JobStatus]) -> str | None:
    parts = []
    if job.condition:
        parts.append(job.condition.expand(lambda name: _meant(name, known)).spell())
    if job.singleton:
        same = (each for each in known if each.title == job.job.title and not each.phase.final)
        parts += [f"ended({each.name})" for each in same]
    return " && ".join(f"({part})" if parts[1:] else part for part in parts) or None


def _meant(name: str, known: list[JobStatus]) -> list[str]:
    """A number is one job. A title is its latest job, and all of its jobs that have yet to end."""
    if "/" in name and not any(job.title == name for job in known):
        return [name]
    pattern = name.replace("[", "[[]").replace("?", "[?]")
    found = [job for job in known if str(job.number) == name] or [
        job for job in known if name == job.name or fnmatchcase(job.title or job.name, pattern)
    ]
    if not found:
        raise InvalidJob(printable(f"the dependency {name!r} matches no job in this namespace"))
    latest = {job.title or job.name: job.name for job in found}.values()
    return [job.name for job in found if not job.phase.final or job.name in latest]
