"""The namespaces that Muster manages, and what the operator lets each of them use."""

import logging
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from muster.errors import InvalidJob, MusterError
from muster.manifests.parsing.decoding import load_documents
from muster.manifests.parsing.limits import MAX_PODS
from muster.manifests.parsing.problems import Reading
from muster.manifests.parsing.values import resolve
from muster.models import dependencies
from muster.models.job import Job
from muster.values.base import Json, Spec
from muster.values.duration import Duration
from scheduler.core.model.plan import Checked
from scheduler.core.policy.run_limits import RunLimits
from scheduler.records.record import JobRecord
from scheduler.tenancy.pod_security import PodRights, listed

log = logging.getLogger(__name__)

_HIGHEST_USER_PRIORITY = 1_000_000_000
_LONGEST_GRACE = 3600
"""Whoever preempts a pod waits that long for it."""
_KUBERNETES_OWN = ("kube-system", "kube-public", "kube-node-lease")


class NamespacePolicy(PodRights):
    """The queues, priorities and sizes that one namespace's jobs may ask for."""

    queues: list[str] = Field(default=["*"])
    reservations: list[str] = Field(default=["*"])
    priority_classes: list[str] = Field(default=["*"])
    max_priority: int | None = None
    queue_jumping: bool = False
    preemption_protection: bool = False
    max_pods_per_job: int = Field(default=MAX_PODS, ge=1, le=MAX_PODS)
    max_active_jobs: int | None = Field(default=None, ge=0)
    default_run_limit: Duration | None = Field(default=None, gt=0)
    max_run_limit: Duration | None = Field(default=None, gt=0)
    dependency_namespaces: list[str] = Field(default=[])

    def job_violations(self, job: Job, classes: Iterable[Json], to_save: int = 0) -> Iterator[str]:
        """`classes` are the cluster's PriorityClasses. Muster added `to_save` to the grace."""
        if job.size > self.max_pods_per_job:
            yield f"tasks: {job.size} pods at once (maxPodsPerJob is {self.max_pods_per_job})"
        if job.reservation and not listed(job.reservation, self.reservations):
            yield f"reservation: {job.reservation!r} (reservations: {_names(self.reservations)})"
        if job.sla_waiting_time is not None and not self.queue_jumping:
            yield "slaWaitingTime: moving to the front (queueJumping is false)"
        if not self.preemption_protection and _protects_itself(job):
            yield "preemption: protection from preemption (preemptionProtection is false)"
        specs = (task.template.get("spec") or {} for task in job.tasks)
        grace = max((spec.get("terminationGracePeriodSeconds") or 0 for spec in specs), default=0)
        if not self.preemption_protection and grace - to_save > _LONGEST_GRACE:
            over = f"{grace - to_save} is over {_LONGEST_GRACE}"
            yield f"terminationGracePeriodSeconds: {over} (preemptionProtection is false)"
        yield from self._priority_violations(job, list(classes))

    def _priority_violations(self, job: Job, classes: list[Json]) -> Iterator[str]:
        values = {each["metadata"]["name"]: each.get("value") or 0 for each in classes}
        # Admission puts the cluster's default class on every pod that names none.
        defaults = {each["metadata"]["name"] for each in classes if each.get("globalDefault")}
        specs = (task.template.get("spec") or {} for task in job.tasks)
        named = [job.priority_class_name, *(spec.get("priorityClassName") for spec in specs)]
        for name in dict.fromkeys(name for name in named if name and name not in defaults):
            if not self._allows_class(name):
                allowed = _names(self.priority_classes)
                yield f"priorityClassName: {name!r} (priorityClasses: {allowed})"
        if job.priority is None:
            return
        if self.max_priority is not None:
            highest = self.max_priority
        elif "*" in self.priority_classes:
            highest = _HIGHEST_USER_PRIORITY
        else:  # Else a number would get round the list of classes.
            usable = (name for name in values if name in defaults or self._allows_class(name))
            highest = max([0, *(values[name] for name in usable)])
        if job.priority > highest:
            yield f"priority: {job.priority} (maxPriority is {highest})"

    def _allows_class(self, name: str) -> bool:
        if name.startswith("system-"):
            return name in self.priority_classes
        return listed(name, self.priority_classes)


class _Document(Spec):
    defaults: NamespacePolicy | None = None
    namespaces: dict[str, NamespacePolicy | None]
    callers: dict[Annotated[str, Field(pattern="^(temporal|nexus):.")], list[str]] | None = None


def read_policies(data: bytes) -> dict[str, NamespacePolicy]:
    """By namespace name or pattern. Raises MusterError."""
    return _policies(_read_document(data))


def _read_document(data: bytes) -> _Document:
    with Reading("").locate():
        documents = load_documents(data)
    if len(documents) != 1:
        raise MusterError(f"the file must hold one YAML document, not {len(documents)}")
    try:
        return _Document.model_validate(resolve(documents[0]))
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'the file'}: {problem['msg']}"
            for problem in error.errors()
        )
        raise MusterError("; ".join(problems)) from error


def _policies(document: _Document) -> dict[str, NamespacePolicy]:
    defaults = document.defaults or NamespacePolicy()
    return {
        pattern: defaults.model_copy(update=own.model_dump(exclude_unset=True, by_alias=False))
        if own
        else defaults
        for pattern, own in document.namespaces.items()
    }


class Tenancy:
    """Follows the operator's file. With none, there are no tenants to keep from each other."""

    def __init__(self, system_namespace: str, file: Path | None = None) -> None:
        self._reserved = {system_namespace, *_KUBERNETES_OWN}
        self._file = file
        self._policies = {"*": NamespacePolicy(queue_jumping=True, preemption_protection=True)}
        self._callers: dict[str, list[str]] | None = None
        self._stamp: tuple[int, ...] | None = None
        self.problem: str | None = None
        """What is wrong with the file now. Its last good version stays in force."""
        self._refresh()
        if self.problem:
            raise MusterError(self.problem)

    @property
    def patterns(self) -> list[str]:
        self._refresh()
        return list(self._policies)

    @property
    def callers(self) -> dict[str, list[str]] | None:
        """The namespaces that each Nexus caller may use. None if the file ties no caller."""
        self._refresh()
        return self._callers

    def manages(self, namespace: str) -> bool:
        return self._find(namespace) is not None

    def lists(self, namespace: str) -> bool:
        """Whether the file makes a tenant of it, by more than `*`."""
        return listed(namespace, {*self.patterns} - {"*"})

    def policy(self, namespace: str) -> NamespacePolicy:
        """Raises InvalidJob for a namespace that Muster does not manage."""
        if policy := self._find(namespace):
            return policy
        if namespace in self._reserved:
            raise InvalidJob(f"namespace: Muster runs no jobs in {namespace}; choose another")
        raise InvalidJob(
            f"namespace: Muster does not manage {namespace}; "
            "its operator can add it to the tenancy policy"
        )

    def check_job(self, job: Job, classes: Iterable[Json], to_save: int = 0) -> None:
        """What a job asks of the scheduler, less its queue. `job.priority` is as submitted."""
        _refuse(job.namespace, self.policy(job.namespace).job_violations(job, classes, to_save))

    def check_queue(self, namespace: str, queue: Checked) -> None:
        """A tenant may be able to name its own Queues, so those are `namespace/name` here."""
        queues, own = self.policy(namespace).queues, queue.queue_scope == "Namespaced"
        name = f"{namespace}/{queue.queue}" if own else queue.queue
        if not listed(name, (each for each in queues if each == "*" or ("/" in each) == own)):
            _refuse(namespace, [f"{name!r} (queues: {_names(queues)})"], field="queue")

    def run_limits(self, namespace: str) -> list[RunLimits]:
        policy = self.policy(namespace)
        limits = RunLimits(f"namespace {namespace}", policy.default_run_limit, policy.max_run_limit)
        return [limits] if limits.default or limits.maximum else []

    def check_pod(self, namespace: str, pod: Json, where: str) -> None:
        """For pods that Muster creates with its own rights. `where` leads each message."""
        violations = self.policy(namespace).pod_violations(pod)
        _refuse(namespace, (f"{where}{violation}" for violation in violations))

    def check_claims(self, job: Job) -> None:
        policy = self.policy(job.namespace)
        violations = (
            f"volumes[{position}].volumeClaim.{violation}"
            for position, volume in enumerate(job.volumes or ())
            for violation in policy.claim_violations(volume.volume_claim or {})
        )
        _refuse(job.namespace, violations)

    def check_dependencies(self, job: Job) -> None:
        """A dependency tells whether a job exists and how it ended."""
        allowed = [job.namespace, *self.policy(job.namespace).dependency_namespaces]
        keys = dependencies.parse(job.depends_on).jobs(job.namespace) if job.depends_on else ()
        foreign = (key for key in sorted(keys) if not listed(key.partition("/")[0], allowed))
        _refuse(job.namespace, (f"dependsOn: {key} (dependencyNamespaces)" for key in foreign))

    def check_room(self, job: Job, records: Iterable[JobRecord]) -> None:
        limit = self.policy(job.namespace).max_active_jobs
        if limit is None:
            return
        others = (r for r in records if r.namespace == job.namespace and r.name != job.name)
        if sum(not record.finished for record in others) >= limit:
            _refuse(job.namespace, [f"namespace: one more job (maxActiveJobs is {limit})"])

    def _find(self, namespace: str) -> NamespacePolicy | None:
        """The namespace's own entry, else that of the longest pattern that matches."""
        self._refresh()
        if namespace in self._reserved:
            return None
        if namespace in self._policies:
            return self._policies[namespace]
        matches = sorted(pattern for pattern in self._policies if fnmatchcase(namespace, pattern))
        return self._policies[max(matches, key=len)] if matches else None

    def _refresh(self) -> None:
        if self._file is None:
            return
        try:
            stat = self._file.stat()
            stamp = stat.st_ino, stat.st_mtime_ns, stat.st_size
            if stamp != self._stamp:
                self._stamp = stamp
                document = _read_document(self._file.read_bytes())
                self._policies, self._callers = _policies(document), document.callers
                self.problem = None
        except (OSError, MusterError) as error:
            if isinstance(error, OSError):
                self._stamp = None
            problem = f"MUSTER_TENANCY_FILE {self._file}: {error}"
            if problem != self.problem:
                log.error("%s", problem)
            self.problem = problem


def _refuse(namespace: str, violations: Iterable[str], field: str = "") -> None:
    if found := list(violations):
        more = f"; and {len(found) - 5} more" if len(found) > 5 else ""
        raise InvalidJob(
            f"{'; '.join(found[:5])}{more}: "
            f"the tenancy policy of namespace {namespace} does not allow this",
            field=field,
        )


def _protects_itself(job: Job) -> bool:
    terms = job.preemption.model_dump(exclude_none=True, by_alias=False) if job.preemption else {}
    protections = terms.keys() - {"preemptable", "may_preempt", "delay"}
    return bool(protections) or terms.get("preemptable") is False


def _names(patterns: list[str]) -> str:
    return ", ".join(patterns) or "none"
