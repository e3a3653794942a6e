"""What can be done with jobs, in terms of Temporal, the view and the core."""

import asyncio
import builtins
import time
from collections.abc import Sequence
from contextlib import suppress

from temporalio.client import (
    WorkflowUpdateFailedError,
)

from activities.archive.history import mark_deleted
from activities.context import Context
from activities.podgroups.cleanup import abandon, purge
from activities.podgroups.owners import RPC_TIMEOUT, find_owner
from activities.pods.secret_env import SecretData, store_secret
from activities.validation.validator import JobValidator
from activities.volumes.claims import release_claims
from muster.errors import InvalidJob, JobConflict, JobNotFound, Unavailable
from muster.manifests.checks.names import is_name
from muster.models.changes import JobChange
from muster.models.history import ListedJob
from muster.models.job import Job
from muster.models.reasons import Reader, word
from muster.models.reports import NodeReport, QueueReport
from muster.models.status import JobStatus, Phase
from muster.values.base import Json
from orchestrator.backend.archiving import RecordKeeper, full_spec, listed
from orchestrator.backend.history import archived_spec, find_job, is_legal
from orchestrator.backend.recovery import why_stranded
from orchestrator.backend.submission import Submissions
from orchestrator.backend.temporal_calls import Handle, as_deleted, raise_refusal, temporal_errors
from scheduler.core import Scheduler
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.kube.lease import Election
from scheduler.protocol import WAITING, Mode
from scheduler.records.origin import Origin
from scheduler.records.reading import readable
from scheduler.records.record import Edit, JobRecord

_PATIENCE_SECONDS = 30.0
_EXPLAINED_IN_A_LIST = 500


class Jobs:
    """Submits, reads and controls jobs, for the API, the agent hub and the controllers."""

    def __init__(
        self, context: Context, validator: JobValidator, election: Election, task_queue: str
    ) -> None:
        self._context = context
        self._view = context.view
        self.submissions = Submissions(context, validator, task_queue)
        self.keeper = RecordKeeper(context)
        self._election = election
        self._task_queue = task_queue

    async def check(self, job: Job, origin: Origin) -> None:
        """Raise whatever would refuse the job. Changes nothing."""
        await self.submissions.check(job, origin)

    async def submit(
        self,
        job: Job,
        origin: Origin,
        warnings: Sequence[str] = (),
        secret: SecretData | None = None,
    ) -> tuple[JobStatus, bool]:
        """Returns the status, and whether this call started the job."""
        found, created = await self.submissions.submit(job, origin, warnings)
        if secret and isinstance(found, JobRecord) and not found.finished:
            await self._store_secret(found, secret)
        return await self._live_status(found) if isinstance(found, JobRecord) else found, created

    async def status(self, namespace: str, name: str, uid: str | None = None) -> JobStatus:
        run = await find_job(self._context, namespace, name, uid)
        return await self._live_status(run.record) if run.record else run.status

    def list(self, namespace: str | None = None) -> list[JobRecord]:
        return [
            record for record in self._view.jobs.values() if namespace in (None, record.namespace)
        ]

    async def briefs(self, records: Sequence[JobRecord]) -> builtins.list[ListedJob]:
        """Statuses for a list. Only the first few hundred waiting jobs get a live reason."""
        waiting = [record for record in records if _awaits_core(record)][:_EXPLAINED_IN_A_LIST]
        reasons = await self._reasons(waiting)
        reasons |= {r.key: found for r in records if (found := self._outside_reason(r))}
        brief: dict[str, object] = {"timeline": [], "results": []}
        return [listed(r, _status_of(r, brief | reasons.get(r.key, {}))) for r in records]

    async def wait(self, namespace: str, name: str, timeout: float) -> JobStatus:
        run = await find_job(self._context, namespace, name)
        if ended := await self._ended(run.record, timeout) if run.record else run.status:
            return ended
        return await self.status(namespace, name)

    async def spec(self, namespace: str, name: str, uid: str | None = None) -> Job:
        run = await find_job(self._context, namespace, name, uid)
        if run.record:
            with suppress(JobNotFound):
                return await full_spec(self._context, _own(run.record))
        return await archived_spec(self._context, run)

    async def cancel(self, namespace: str, name: str) -> JobStatus:
        """Returns once the job is stopping, or has ended."""
        run = await find_job(self._context, namespace, name)
        if run.record and run.record.fault and not (run.record.finished or run.record.adopted):
            # No workflow can close it. Its pods go with it, and the archive keeps its logs.
            await self._context.store.discard(run.record)
            return as_deleted(run.status)
        if not (record := run.record and _own(run.record)) or record.finished:
            return run.status
        # If its workflow has closed, the sweeper clears the job.
        with suppress(JobConflict), temporal_errors(""):
            await self._ask_to_stop(record)
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await self._view.until(record.key, lambda now: not now or _winding_up(now))
        current = self._view.jobs.get(record.key)
        return (current or record).status

    async def delete(self, namespace: str, name: str, *, keep_logs: bool = False) -> None:
        """Also removes the logs and volume claims of every run of the name. History stays."""
        context = self._context
        if is_name(name) and not await context.store.inspect(f"{namespace}/{name}"):
            had_claims = await release_claims(context.kube, namespace, name, doomed=None)
            if not keep_logs and await context.archive.find(namespace, name):
                database = context.archive.database
                return await database.write(mark_deleted, namespace, name, time.time())
            if had_claims:
                return None
        record = await self.record(namespace, name)
        if record.fault and not record.adoption.borrowed:
            if not keep_logs:
                await self.keeper.keep(record, deleted=True)
            await release_claims(context.kube, namespace, name, doomed=None)
            return await context.store.discard(record)
        record = await self._own_record(namespace, name)
        if not record.finished:
            # The finalizer keeps the PodGroup until its workflow has stopped the pods.
            await self.cancel(namespace, name)
            await self._ended(record, _PATIENCE_SECONDS)
        if not keep_logs:
            latest = self._view.jobs.get(record.key, record)
            await self.keeper.keep(latest if latest.uid == record.uid else record, deleted=True)
        await purge(self._context, record, claims=None)
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await self._view.until(record.key, lambda now: not now or now.uid != record.uid)
        return None

    async def cancel_elements(self, namespace: str, name: str, indexes: str) -> JobStatus:
        return await self._update(namespace, name, "cancel_elements", indexes)

    async def hold(self, namespace: str, name: str) -> JobStatus:
        return await self._update(namespace, name, "hold")

    async def release(self, namespace: str, name: str) -> JobStatus:
        return await self._update(namespace, name, "release")

    async def requeue(self, namespace: str, name: str) -> JobStatus:
        return await self._update(namespace, name, "requeue")

    async def checkpoint(self, namespace: str, name: str) -> JobStatus:
        """Only the scheduler reads it, so it goes on the record and not through the workflow."""
        record, now = readable(await self.record(namespace, name)), time.time()

        def note(current: JobRecord) -> Edit:
            if not current.allocation.active:
                raise JobConflict(f"job {record.key} is not running, so it has no work to save")
            return Edit(allocation=current.allocation.changed(checkpointed_at=now))

        await self._context.store.update(record.key, record.uid, note)
        return await self.status(namespace, name)

    async def modify(self, namespace: str, name: str, change: JobChange) -> JobStatus:
        return await self._update(namespace, name, "modify", change)

    async def queues(self) -> builtins.list[QueueReport]:
        return await self._view.query(lambda core: core.queues())

    async def nodes(self) -> builtins.list[NodeReport]:
        return await self._view.query(lambda core: core.nodes())

    async def _store_secret(self, record: JobRecord, secret: SecretData) -> None:
        try:
            same = await store_secret(self._context.kube, record, secret)
        except ApiError as error:
            if not (is_permanent(error) or exceeds_quota(error)):
                raise
            await self.cancel(record.namespace, record.name)
            raise InvalidJob(f"secretEnv: Kubernetes refuses the Secret: {error}") from error
        if not same:
            raise JobConflict(f"name: job {record.key} is active, with other values of secretEnv")

    async def record(self, namespace: str, name: str) -> JobRecord:
        if is_legal(namespace, name) and (
            record := await self._context.store.inspect(f"{namespace}/{name}")
        ):
            return record
        raise JobNotFound(f"no job named {name!r} in namespace {namespace!r}")

    async def _own_record(self, namespace: str, name: str) -> JobRecord:
        return _own(await self.record(namespace, name))

    async def _ended(self, record: JobRecord, timeout: float) -> JobStatus | None:
        def final(now: JobRecord | None) -> JobStatus | None:
            if now is None or now.uid != record.uid:
                return as_deleted(record.status)
            return _status_of(now, {}) if now.finished else None

        if record.finished:
            return final(record)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._view.until(record.key, final)
        return None

    async def _ask_to_stop(self, record: JobRecord) -> None:
        state, run = await find_owner(self._context.temporal, record.owner)
        if not why_stranded(state, run, self._task_queue):
            return await self._handle(record).cancel(rpc_timeout=RPC_TIMEOUT)
        await abandon(self._context, record, "it was cancelled while no workflow served it")
        if run:
            await self._handle(record).terminate(reason="Cancelled", rpc_timeout=RPC_TIMEOUT)
        return None

    async def _update(
        self, namespace: str, name: str, update: str, *arguments: object
    ) -> JobStatus:
        record = await self._own_record(namespace, name)
        ended = f"job {record.key} has ended, so it is too late to {update.partition('_')[0]} it"
        if record.finished:
            raise JobConflict(ended)
        if record.stranded:
            raise Unavailable(f"job {record.key} is stranded. {record.stranded}")
        try:
            with temporal_errors(ended):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._handle(record).execute_update(update, args=arguments)
        except WorkflowUpdateFailedError as failure:
            raise_refusal(failure.cause)
            raise JobConflict(ended) from failure
        except TimeoutError:
            raise Unavailable(f"job {record.key} did not answer; it may yet {update}") from None
        return await self.status(namespace, name)

    def _handle(self, record: JobRecord) -> Handle:
        owner = record.owner
        return self._context.temporal.get_workflow_handle(
            owner.workflow_id, first_execution_run_id=owner.first_run_id
        )

    async def _live_status(self, record: JobRecord) -> JobStatus:
        if (outside := self._outside_reason(record)) or not _awaits_core(record):
            return _status_of(record, outside)
        return _status_of(record, (await self._reasons([record]))[record.key])

    async def _reasons(self, waiting: Sequence[JobRecord]) -> dict[str, dict[str, object]]:
        def explain(core: Scheduler) -> dict[str, dict[str, object]]:
            return {record.key: self._reason(core, record) for record in waiting}

        reasons = await self._view.ask_unless_busy(explain) if waiting else None
        return reasons or {record.key: _last_told(record) for record in waiting}

    def _outside_reason(self, record: JobRecord) -> dict[str, object]:
        """What holds the job up, if it is nothing that the core decides."""
        obstacle = self._view.obstacle(record)
        return obstacle.to_json() if obstacle else self._volcanos_reason(record)

    def _volcanos_reason(self, record: JobRecord) -> dict[str, object]:
        """Why a handed-off job waits, until Volcano has bound a pod of it."""
        if record.mode is not Mode.VOLCANO or record.status.phase is not Phase.ADMITTED:
            return {}
        pods = self._view.live_pods_of(record.key).values()
        if not pods or any(pod.place for pod in pods):
            return {}
        group = record.raw.get("status") or {}
        conditions = sorted(
            record.conditions, key=lambda each: str(each.get("lastTransitionTime", ""))
        )
        if conditions and conditions[-1].get("type") == "Unschedulable":
            said = conditions[-1]
            return {
                "reason": said.get("reason") or "Unschedulable",
                "message": f"Volcano: {said.get('message', '')}",
            }
        if record.status.reason != "Admitted":
            return {}  # The status already has Volcano's reason, taken from a pod.
        phase = group.get("phase") or "Pending"
        message = f"Volcano has bound none of its {len(pods)} pods; its PodGroup is {phase}."
        return {"reason": "WaitingForVolcano", "message": message}

    def _reason(self, core: Scheduler, record: JobRecord) -> dict[str, object]:
        """Why a job waits now. One that was requeued also keeps the cause of that."""
        if not core.has_job(record.key):
            return {}
        explanation = core.explain(record.key, time.time())
        # A status reaches whoever may read its namespace. `why` shows more to those who may see it.
        message = word(explanation.message, Reader.of(record.namespace))
        reason = explanation.reason
        if self._election.leader is None:
            reason, message = "NoLeader", f"No replica is scheduling at the moment. {message}"
        if record.status.reason == WAITING[0]:
            return {"reason": reason, "message": message}
        return {"message": f"{record.status.message} {message}"}


def _status_of(record: JobRecord, changes: dict[str, object]) -> JobStatus:
    """A record has no results until the job ends, nor has a list, and neither must seem whole."""
    status = record.status.model_copy(update=changes)
    status.results_omitted = max(record.ended_pods - len(status.results), 0)
    return status


def _own(record: JobRecord) -> JobRecord:
    if readable(record).adopted:
        raise JobConflict(
            f"job {record.key} is made of another controller's pods, which Muster only "
            "schedules; use kubectl on them or on their owner"
        )
    return record


def _awaits_core(record: JobRecord) -> bool:
    queued = record.status.phase is Phase.QUEUED
    return queued and record.mode is Mode.MUSTER and record.request.eligible


def _last_told(record: JobRecord) -> dict[str, object]:
    """The reason that the leader last wrote for kubectl."""
    told: Json = next(iter(record.conditions), {})
    if told.get("type") != "Unschedulable" or told.get("message") in (None, WAITING[1]):
        return {"message": "The scheduler is in a long pass, and has yet to give a reason."}
    reason = told.get("reason") if record.status.reason == WAITING[0] else None
    return {"reason": reason or record.status.reason, "message": told["message"]}


def _winding_up(record: JobRecord) -> bool:
    return record.finished or record.status.phase is Phase.STOPPING
