"""Activities for a job that waits: joining the queue, changing, and coming back to it."""

from temporalio import activity

from activities.context import Context, expected, heartbeating, not_yet, reported
from activities.payloads import (
    EDITION,
    UNKNOWN_SERIAL,
    FollowInput,
    ModifyInput,
    Queued,
    QueueInput,
    Report,
    Ticket,
)
from activities.podgroups.build import group_spec, new_pod_group
from activities.podgroups.cleanup import abandon, close_after
from activities.podgroups.early_admission import create_record, revoke_unused
from activities.podgroups.names import (
    attach,
    earlier_runs_job,
    has_answered,
    name_conflict,
    same_workflow,
    vacate,
)
from activities.podgroups.offers import first_offer_came
from activities.podgroups.owners import OwnerState, change_of_owner, find_owner, owner_state
from activities.podgroups.specs import spec_annotation, store_large_spec
from activities.podgroups.vouchers import Vouchers
from activities.validation.validator import JobValidator, ValidatedJob, spec_hash
from activities.volumes.claims import changed_claim_warnings, create_claims
from muster.errors import InvalidJob, JobConflict
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.protocol import ABANDONED, WRITE_REFUSED, Owner
from scheduler.records.allocation import numbers_by_task
from scheduler.records.origin import Origin, Receipts, temporal_submitter
from scheduler.records.record import JOB_SPEC, Edit, JobRecord, group_status

_UNPROVEN = "submitter: the start's voucher is not valid for it, so it counts as any Temporal start"


class Queueing:
    """The activities that queue, requeue, modify and follow a job."""

    def __init__(self, context: Context, validator: JobValidator) -> None:
        self._context = context
        self._validator = validator
        self._vouchers = Vouchers(context)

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
            edit.vetted, edit.job_spec = _with_hash(record, job), spec_annotation(job)
            return edit

        await store_large_spec(self._context.kube, await self._context.read(report.ticket), job)
        return (await self._context.update(report.ticket, change)).status

    @activity.defn(name="follow")
    async def follow(self, followed: FollowInput) -> JobStatus:
        """Wait for another workflow's job to change its phase."""
        known, ticket = followed.known, followed.ticket

        def news(record: JobRecord | None) -> JobStatus | None:
            if record is None or record.uid != ticket.uid:
                gone = {"reason": "Deleted", "message": "The job that it followed has gone."}
                return known.model_copy(update={"phase": Phase.CANCELLED, **gone})
            return record.status if record.status.phase is not known.phase else None

        async with heartbeating():
            status = news(await self._context.store.read(ticket.key))
            status = status or await self._context.view.until(ticket.key, news)
        assert status
        return status

    async def _queue(self, job: Job, queued: QueueInput) -> Queued:
        context = self._context
        if queued.takes_up:
            return await self._take_up(job, queued)
        if (earlier := await earlier_runs_job(context, job.namespace, queued.owner)) and (
            earlier.key != job.key
        ):
            return Queued(ticket=self._ticket(earlier), status=earlier.status)
        origin = await self._vouchers.verify(queued, job)
        # Most names are free, so read the record only if the cache has one. If the cache is behind,
        # the create fails and the read happens then.
        holder = await context.store.read(job.key) if job.key in context.view.jobs else None
        if holder and (answer := await self._meet_holder(job, queued, origin, holder)):
            return answer
        if job.secret_env and origin is None:
            raise InvalidJob("secretEnv: a start through Temporal has no values; use secretKeyRef")
        validate = self._validator.revalidate if queued.again else self._validator.validate
        validated = await validate(job, context.mode)
        if holder:
            await vacate(context, holder, queued.owner)
        try:
            record, admitted = await self._create(job, queued, origin, validated, holder)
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
        answer = await self._owned(validated.job, queued, record)
        if admitted:
            answer.ticket.serial = record.request.serial
            answer.slots = numbers_by_task(record.allocation.active)
        else:
            answer.offered = await first_offer_came(context.view, record)
        return answer

    async def _take_up(self, job: Job, queued: QueueInput) -> Queued:
        holder = await self._context.store.read(job.key)
        if not (holder and holder.uid == queued.takes_up and spec_hash(job) in holder.vetted):
            raise JobConflict(f"job {job.key} has gone, so there is nothing to take up")
        if same_workflow(holder, queued.owner) or await self._take_over(job, queued, holder):
            return await self._owned(job, queued, await revoke_unused(self._context, holder))
        return Queued(ticket=self._ticket(holder), status=holder.status, owned=False)

    async def _take_over(self, job: Job, queued: QueueInput, holder: JobRecord) -> bool:
        """Make this workflow the owner of a job whose own workflow is lost."""
        context = self._context
        if (
            holder.finished
            or await owner_state(context.temporal, holder.owner) is not OwnerState.LOST
        ):
            return False

        def change(record: JobRecord) -> Edit:
            if record.owner != holder.owner or record.finished:
                raise not_yet(f"job {job.key} has just changed hands")
            edit = change_of_owner(record, queued.owner)
            if JOB_SPEC not in record.annotations and not job.profile:
                edit.job_spec = spec_annotation(job)
            return edit

        await context.store.update(holder.key, holder.uid, change)
        return True

    async def _meet_holder(
        self, job: Job, queued: QueueInput, origin: Origin | None, holder: JobRecord
    ) -> Queued | None:
        """Returns None if the holder has finished, and this job is to take its place."""
        context, me, conflict = self._context, queued.owner, name_conflict(job, holder)
        if holder.adopted and conflict:
            raise conflict
        if holder.finished:
            mine = me.run_id in (holder.owner.run_id, holder.status.run_id)
        else:
            mine = same_workflow(holder, me) and holder.status.reason != ABANDONED
        if not conflict and (mine or await self._take_over(job, queued, holder)):
            resolved = (
                (await self._validator.validate(job, holder.mode)).job if job.profile else job
            )
            return await self._owned(resolved, queued, await revoke_unused(context, holder))
        # A reset carries the first run's request, and is not a repeat of it.
        request = (
            origin.receipt(spec_hash(job)) if origin and me.run_id == me.first_run_id else None
        )
        if not (request and has_answered(holder, request)):
            if holder.finished:
                return None
            await self._clear_if_abandoned(holder, me)
            if conflict:
                raise conflict
            if request and not await attach(context, holder, request):
                raise not_yet(f"job {job.key} has just ended")
        return Queued(ticket=self._ticket(holder), status=holder.status, owned=False)

    async def _clear_if_abandoned(self, holder: JobRecord, me: Owner) -> None:
        """After a restore of etcd, the name may be held by a job that has in fact ended well."""
        if same_workflow(holder, me):
            await abandon(self._context, holder, "its workflow ended without it")
        else:
            state, run = await find_owner(self._context.temporal, holder.owner)
            if not (run and state is OwnerState.CLOSED):
                return
            await close_after(self._context, holder, run)
        raise not_yet(f"an abandoned job {holder.key} is being cleared")

    async def _create(
        self,
        job: Job,
        queued: QueueInput,
        origin: Origin | None,
        validated: ValidatedJob,
        predecessor: JobRecord | None,
    ) -> tuple[JobRecord, bool]:
        context = self._context
        status = _placed(queued.status, validated)
        status.mode, status.number, status.title = context.mode, job.number, job.title
        status.sweep = (job.resumes or job.name) if job.sweep else None
        warnings = [
            *status.warnings,
            *validated.warnings,
            *changed_claim_warnings(context.view, validated.job),
            *([_UNPROVEN] if queued.voucher and not origin else []),
        ]
        status.warnings = list(dict.fromkeys(warnings))
        ttl = validated.job.ttl_seconds_after_finished
        ttl = context.default_ttl if ttl is None else ttl
        receipts = predecessor.receipts.for_next_run() if predecessor else Receipts()
        status.submitter = temporal_submitter(context.temporal.namespace)
        if origin:
            status.submitter, ttl = origin.submitter, max(ttl, origin.least_ttl)
            receipts = receipts.adding(origin.receipt(spec_hash(job)))
        pod_group = new_pod_group(
            queued, validated, status, context.mode, spec_hash(job), ttl, receipts
        )
        if context.store.hides_resources(context.mode, status):
            del pod_group["spec"]["minResources"]
        if context.store.writes_status(context.mode):
            pod_group["status"] = group_status(status)
        return await create_record(context, validated, queued, pod_group)

    async def _owned(self, job: Job, queued: QueueInput, record: JobRecord) -> Queued:
        if job.profile and spec_hash(job) not in record.vetted:
            record = await self._context.update(
                self._ticket(record), lambda stored: Edit(vetted=_with_hash(stored, job))
            )
        if job.volumes and spec_hash(job) in record.vetted:
            # The scheduler places pods by their claims, so those cannot wait.
            try:
                await create_claims(self._context.kube, job)
            except ApiError as error:
                if not (is_permanent(error) or exceeds_quota(error)):
                    raise
                await self._context.store.discard(record)
                raise InvalidJob(f"volumes: Kubernetes refuses the claim: {error}") from error
        await store_large_spec(self._context.kube, record, job)
        ticket, resolved = self._ticket(record), job.to_json() if job.profile else None
        ticket.voucher = await self._vouchers.issue_accepted(record, queued.owner)
        ticket.serial = (
            record.request.serial if record.request == queued.request else UNKNOWN_SERIAL
        )
        return Queued(ticket=ticket, status=record.status, job=resolved)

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
    gang = validated.gang
    resolved = {"queue": gang.queue, "priority": gang.priority, "run_limit": validated.run_limit}
    return status.model_copy(update=resolved)
