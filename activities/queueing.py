"""Activities for a job that waits: joining the queue, changing, and coming back to it."""

from temporalio import activity

from activities.context import Context, expected, heartbeating, not_yet, reported
from activities.payloads import (
    EDITION,
    FollowInput,
    ModifyInput,
    Queued,
    QueueInput,
    Report,
    Ticket,
)
from activities.podgroups.build import group_spec, new_pod_group
from activities.podgroups.cleanup import abandon
from activities.podgroups.offers import first_offer_came
from activities.podgroups.owners import owner_has_closed
from activities.pods.companions import create_companions
from activities.validation.validator import JobValidator, ValidatedJob, spec_hash
from muster.errors import InvalidJob, JobConflict
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.protocol import WRITE_REFUSED
from scheduler.records.record import SPEC_HASH, Edit, JobRecord, group_status


def name_conflict(job: Job, holder: JobRecord) -> JobConflict | None:
    """A cancelled job gives up its name. Any other keeps it from a different spec."""
    if holder.adopted:
        return JobConflict(f"name: PodGroup {job.key} holds another controller's pods")
    if holder.status.phase is Phase.CANCELLED or holder.annotations[SPEC_HASH] == spec_hash(job):
        return None
    return JobConflict(
        f"name: job {job.key} exists ({holder.status.phase}) with a different spec; "
        f"choose another name, or run `muster delete -n {job.namespace} {job.name}`"
    )


class Queueing:
    """The activities that queue, requeue, modify and follow a job."""

    def __init__(self, context: Context, validator: JobValidator) -> None:
        self._context = context
        self._validator = validator

    @activity.defn(name="queue")
    async def queue(self, queued: QueueInput) -> Queued:
        """Check the job and create its PodGroup, which is the lock on its name."""
        try:
            return await self._queue(Job.model_validate(queued.job), queued)
        except (InvalidJob, JobConflict) as error:
            raise expected(type(error).__name__, str(error)) from None
        except ApiError as error:
            if error.webhook_failed:
                raise expected(WRITE_REFUSED, str(error)) from None
            raise

    @activity.defn(name="requeue")
    async def requeue(self, report: Report) -> None:
        """Clear the round that has stopped. The job keeps its submit time, and so its place."""

        def change(record: JobRecord) -> Edit:
            edit = reported(record, report)
            if record.request.round < report.request.round:
                edit.allocation, edit.applied = (
                    record.allocation.cleared(),
                    record.allocation.number,
                )
            return edit

        await self._context.update(report.ticket, change)

    @activity.defn(name="modify")
    async def modify(self, modified: ModifyInput) -> JobStatus:
        report = modified.report
        job = Job.model_validate(modified.job)
        try:
            if job.key != report.ticket.key:
                raise InvalidJob("name: a job keeps its name and namespace")
            validated = await self._validator.revalidate(job, report.ticket.mode)
        except InvalidJob as error:
            raise expected("InvalidJob", str(error)) from None

        def change(record: JobRecord) -> Edit:
            if record.allocation.claimed:
                raise expected("JobConflict", f"job {record.key} has been admitted")
            edit = reported(record, report)
            edit.status = _placed(report.status, validated)
            edit.gang, edit.spec = validated.gang, group_spec(validated.gang)
            edit.allocation = record.allocation.cleared()
            edit.vetted = _with_hash(record, job)
            return edit

        return (await self._context.update(report.ticket, change)).status

    @activity.defn(name="follow")
    async def follow(self, followed: FollowInput) -> JobStatus:
        """Wait for another workflow's job to change its phase."""
        known, ticket = followed.known, followed.ticket

        def news(record: JobRecord | None) -> JobStatus | None:
            if record is None or record.uid != ticket.uid:
                gone = {"reason": "Deleted", "message": "The job that it followed was deleted."}
                return known.model_copy(update={"phase": Phase.CANCELLED, **gone})
            return record.status if record.status.phase is not known.phase else None

        async with heartbeating():
            status = news(await self._context.store.read(ticket.key))
            status = status or await self._context.view.until(ticket.key, news)
        assert status
        return status

    async def _queue(self, job: Job, queued: QueueInput) -> Queued:
        context = self._context
        # Only a lost race, or a job that was submitted before, makes a read worth its cost.
        holder = await context.store.read(job.key) if job.key in context.view.jobs else None
        if holder and (answer := await self._meet_holder(job, queued, holder)):
            return answer
        validated = await self._validator.validate(job, context.mode)
        try:
            record = await self._create(job, queued, validated)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                if is_permanent(error):
                    raise InvalidJob(f"Kubernetes refuses the job's PodGroup: {error}") from error
                raise
            if await context.store.read(job.key) or not await context.kube.get(
                kinds.POD_GROUP, job.namespace, job.name
            ):
                raise not_yet(f"job {job.key} was created meanwhile") from None
            raise JobConflict(f"name: PodGroup {job.key} exists and is not Muster's") from None
        answer = await self._owned(validated.job, record)
        answer.offered = await first_offer_came(context.view, record)
        return answer

    async def _meet_holder(self, job: Job, queued: QueueInput, holder: JobRecord) -> Queued | None:
        """Returns None once the name is free."""
        context = self._context
        if holder.adopted and (conflict := name_conflict(job, holder)):
            raise conflict
        if holder.owner.run_id == queued.owner.run_id and not name_conflict(job, holder):
            resolved = (
                (await self._validator.validate(job, holder.mode)).job if job.profile else job
            )
            return await self._owned(resolved, holder)
        if not holder.finished and (
            holder.owner.workflow_id == queued.owner.workflow_id
            or await owner_has_closed(context.temporal, holder.owner)
        ):
            await abandon(context, holder, "its workflow ended without it")
            raise not_yet(f"an abandoned job {job.key} is being cleared")
        if holder.status.phase is Phase.CANCELLED:
            await context.store.delete(holder)
            return None
        if conflict := name_conflict(job, holder):
            raise conflict
        return Queued(ticket=self._ticket(holder), status=holder.status, owned=False)

    async def _create(self, job: Job, queued: QueueInput, validated: ValidatedJob) -> JobRecord:
        context = self._context
        status = _placed(queued.status, validated)
        status.mode, status.warnings = context.mode, [*status.warnings, *validated.warnings]
        ttl = validated.job.ttl_seconds_after_finished
        ttl = context.default_ttl if ttl is None else ttl
        pod_group = new_pod_group(queued, validated, status, context.mode, spec_hash(job), ttl)
        if context.store.hides_resources(context.mode, status):
            del pod_group["spec"]["minResources"]
        if context.store.writes_status(context.mode):
            pod_group["status"] = group_status(status)
        return await context.store.create(pod_group)

    async def _owned(self, job: Job, record: JobRecord) -> Queued:
        if job.profile and spec_hash(job) not in record.vetted:
            record = await self._context.update(
                self._ticket(record), lambda stored: Edit(vetted=_with_hash(stored, job))
            )
        if job.volumes and spec_hash(job) in record.vetted:
            # The scheduler places pods by their claims, so those cannot wait.
            try:
                await create_companions(self._context.kube, job, record, only=kinds.VOLUME_CLAIM)
            except ApiError as error:
                if not (is_permanent(error) or exceeds_quota(error)):
                    raise
                await self._context.store.discard(record)
                raise InvalidJob(f"volumes: Kubernetes refuses the claim: {error}") from error
        resolved = job.to_json() if job.profile else None
        return Queued(ticket=self._ticket(record), status=record.status, job=resolved)

    def _ticket(self, record: JobRecord) -> Ticket:
        return Ticket(
            key=record.key,
            uid=record.uid,
            mode=record.mode,
            search_attributes=self._context.search_attributes,
            edition=EDITION,
        )


def _with_hash(record: JobRecord, job: Job) -> list[str]:
    """Earlier specs stay: after a crash, the workflow may never learn that a change was stored."""
    return list(dict.fromkeys([spec_hash(job), *record.vetted]))[:16]


def _placed(status: JobStatus, validated: ValidatedJob) -> JobStatus:
    return status.model_copy(
        update={"queue": validated.gang.queue, "priority": validated.gang.priority}
    )
