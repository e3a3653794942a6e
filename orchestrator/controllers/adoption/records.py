"""Writes the first version of an adopted gang's record."""

import time
import uuid
from datetime import UTC, datetime

from activities.context import Context
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from scheduler.adoption.members import GangMembers, controller_of
from scheduler.adoption.reconciler import AdoptedReconciler
from scheduler.adoption.spec import AdoptedSpec
from scheduler.compression import pack
from scheduler.protocol import Mode, Owner, SchedulingRequest
from scheduler.records import record
from scheduler.records.allocation import Allocation
from scheduler.records.origin import namespace_submitter
from scheduler.records.record import Adoption, Edit, JobRecord, group_status, is_job


async def open_record(
    context: Context,
    key: str,
    group: Json | None,
    members: GangMembers,
    spec: AdoptedSpec,
    *,
    lone: bool,
) -> JobRecord:
    """On the PodGroup, which is made if there is none. One whose job has ended starts afresh."""
    namespace, name = key.split("/")
    earlier = JobRecord(group) if group and is_job(group) else None
    first, now = members.live[0].raw["metadata"], time.time()
    # Kubernetes rounds times down, which would put a new gang ahead of jobs that came before it.
    submitted = min(datetime.fromisoformat(first["creationTimestamp"]).timestamp() + 1, now)
    workflow_id = "" if lone else f"{key}/{uuid.uuid4().hex[:8]}"
    blank = Edit(
        allocation=earlier.allocation.cleared() if earlier else Allocation(),
        request=SchedulingRequest(submitted_at=submitted),
        status=JobStatus(
            name=name,
            namespace=namespace,
            phase=Phase.QUEUED,
            mode=Mode.MUSTER,
            workflow_id=workflow_id or None,
            submitted_at=datetime.fromtimestamp(submitted, UTC),
        ),
        gang=Job(name=name, namespace=namespace, tasks=[]),
        adoption=Adoption(borrowed=earlier.adoption.borrowed if earlier else bool(group)),
    )
    owner = Owner(
        namespace=context.temporal.namespace, workflow_id=workflow_id, run_id="", first_run_id=""
    )
    annotations = blank.annotations() | {
        record.FORMAT: record.FORMAT_VERSION,
        record.OWNER: pack(owner),
        record.SPEC_HASH: "",
        record.MODE: Mode.MUSTER.value,
        record.TTL: str(context.default_ttl),
        record.SUBMITTER: namespace_submitter(namespace),
    }
    identity = {"name": name, "namespace": namespace}
    draft = JobRecord({"metadata": {**identity, "uid": "", "annotations": annotations}})
    reconciler = AdoptedReconciler(draft, members, spec, now)
    annotations |= (reconciler.conclude() or blank).annotations()
    others = [
        f
        for f in (group or {"metadata": {}})["metadata"].get("finalizers", ())
        if f != record.FINALIZER
    ]
    change: Json = {
        "metadata": {"annotations": annotations, "finalizers": [*others, record.FINALIZER]}
    }
    if context.store.writes_status(Mode.MUSTER):
        change["status"] = group_status(reconciler.status, adopted=True)
    if group:
        return await context.store.take_over(group, change)
    change["metadata"] |= identity | {"ownerReferences": _owners(members, lone)}
    return await context.store.create(change | {"spec": _group_spec(spec)})


def _owners(members: GangMembers, lone: bool) -> list[Json]:
    """The PodGroup goes when these have."""
    pod = members.live[0].raw
    owners = [controller_of(each.raw) for each in members.live]
    if lone:
        owners = [{"apiVersion": "v1", "kind": "Pod", **pod["metadata"]}]
    unique = {owner["uid"]: owner for owner in owners} if all(owners) else {}
    parts = ("apiVersion", "kind", "name", "uid")
    return [{part: owner[part] for part in parts} for owner in unique.values()]


def _group_spec(spec: AdoptedSpec) -> Json:
    """The PodGroup's spec. It stays empty on a refusal, so a corrected annotation takes effect."""
    if spec.refusal:
        return {}
    fields = {"minMember": spec.minimum, "queue": spec.job.queue}
    name = spec.job.priority_class_name
    return fields | ({"priorityClassName": name} if name else {})
