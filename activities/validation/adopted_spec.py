"""Finds what an adopted gang asks for: reads its pods' owner, and checks the names."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

from cachetools import TTLCache

from activities.context import Context
from muster.errors import InvalidJob
from muster.models.job import Job, Task
from muster.values.base import Json
from scheduler.adoption.members import GangMembers, controller_of
from scheduler.adoption.spec import AdoptedSpec, marks, read_adopted_spec, uses_lsf
from scheduler.core import gang_of, scheduling_view
from scheduler.core.policy.run_limits import RunLimits, run_limit_under
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.kube.kinds import Kind
from scheduler.protocol import StopOrder
from scheduler.records.pods import JobPod

_OWNER_KINDS = {
    (kind.api_version, kind.name): kind
    for kind in (
        Kind("batch/v1", "Job", "jobs"),
        Kind("apps/v1", "ReplicaSet", "replicasets"),
        Kind("apps/v1", "StatefulSet", "statefulsets"),
        Kind("apps/v1", "DaemonSet", "daemonsets"),
    )
}
_REMEMBER_SECONDS = 5.0
_MOST_OWNERS = 10_000
_GRACE = "terminationGracePeriodSeconds"
_PREEMPTABLE = "volcano.sh/preemptable"


class AdoptedSpecReader:
    """Reads an adopted gang's spec, and checks it against the queues and the tenancy policy."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._owners: TTLCache[str, Json | None] = TTLCache(_MOST_OWNERS, _REMEMBER_SECONDS)

    async def owner_of(self, pod: Json) -> Json | None:
        """The metadata of a pod's controller. Raises InvalidJob if Muster may not read it."""
        reference = controller_of(pod)
        kind = _OWNER_KINDS.get((reference.get("apiVersion", ""), reference.get("kind", "")))
        if kind is None:
            return None
        with suppress(KeyError):
            return self._owners[reference["uid"]]
        try:
            found = await self._context.kube.get(
                kind, pod["metadata"]["namespace"], reference["name"]
            )
        except ApiError as error:
            if error.code == 403:  # Its annotations may make a gang of the pod, so do not guess.
                raise InvalidJob(f"owner: Muster cannot read it: {error}") from error
            raise
        same = found and found["metadata"]["uid"] == reference["uid"]
        owner = {"metadata": found["metadata"]} if found and same else None
        self._owners[reference["uid"]] = owner
        return owner

    async def read(
        self, key: str, group: Json | None, members: GangMembers | None = None
    ) -> AdoptedSpec:
        """A spec that cannot be accepted is returned too, with the cause in its `refusal`."""
        pods = (members.live or members.pods) if members else []
        # The gang ranks as its most important pod does.
        pod = max((p.raw for p in pods), key=lambda p: p["spec"].get("priority", 0), default=None)
        namespace, name = key.split("/")
        view, tenancy = self._context.view, self._context.tenancy
        spec, owner = AdoptedSpec(Job(name=name, namespace=namespace, tasks=[])), None
        try:
            owner = await self.owner_of(pod) if pod else None
            spec = read_adopted_spec(key, group, owner, pod)
            job = scheduling_view(spec.job.model_copy(update={"tasks": _ranks(pods)}))
            tenancy.check_job(job, view.objects[kinds.PRIORITY_CLASS].values())
            gang = gang_of(job)
            checked = view.rules.check(gang)
            tenancy.check_queue(namespace, checked)
            spec = _limited(
                spec, pod, [*tenancy.run_limits(namespace), *view.rules.run_limits(gang)]
            )
        except InvalidJob as error:
            reason = "InvalidQueue" if error.field == "queue" else "InvalidGang"
            refusal = StopOrder(reason=reason, message=str(error))
            job = spec.job.model_copy(update={"topology": None})
            lsf = uses_lsf(marks(owner) | marks(pod))
            return replace(spec, job=job, lsf=lsf, refusal=refusal)
        return replace(spec, job=spec.job.model_copy(update=checked._asdict()))


def _limited(spec: AdoptedSpec, pod: Json | None, limits: list[RunLimits]) -> AdoptedSpec:
    """Only the operator's word makes Muster end another controller's pods."""
    if limits:
        deadline = pod["spec"].get("activeDeadlineSeconds") if pod else None
        return replace(spec, run_limit=run_limit_under(limits, spec.run_limit, deadline))
    ignored = "runLimit: is ignored: only its owner ends a pod that Muster did not make"
    warnings = (*spec.warnings, ignored) if spec.run_limit else spec.warnings
    return replace(spec, run_limit=None, warnings=warnings)


def _ranks(pods: list[JobPod]) -> list[Task]:
    """Stand-ins for the pods, with only what the tenancy policy limits."""
    grace = max((pod.raw["spec"].get(_GRACE) or 0 for pod in pods), default=0)
    ranks = Counter(
        (pod.raw["spec"].get("priorityClassName"), marks(pod.raw).get(_PREEMPTABLE, ""))
        for pod in pods
    )
    return [
        Task(
            name=f"rank-{position}",
            replicas=count,
            template={
                "metadata": {"labels": {_PREEMPTABLE: preemptable}},
                "spec": {"containers": [{}], "priorityClassName": priority_class, _GRACE: grace},
            },
        )
        for position, ((priority_class, preemptable), count) in enumerate(
            ranks.items() or [((None, ""), 1)]
        )
    ]
