"""Keeps recurring jobs as Temporal Schedules, each of which starts BatchJob workflows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from temporalio import client
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.client import ScheduleOverlapPolicy as Overlap
from temporalio.converter import WorkflowSerializationContext
from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.payloads import VOUCHER_MEMO
from activities.podgroups.owners import RPC_TIMEOUT
from activities.podgroups.vouchers import Vouchers
from activities.validation.validator import JobValidator
from muster.errors import InvalidJob, JobNotFound
from muster.manifests import read_job
from muster.models.job import Job
from muster.models.schedules import Backfill, Recurrence, ScheduleStatus
from muster.models.wire import BadRequest
from muster.values.base import Json
from orchestrator.backend.temporal_calls import temporal_errors
from scheduler.concurrency import map_concurrently
from scheduler.records.origin import Origin

_PREFIX = "schedule/"
_MEMO = "musterSchedule"
_OVERLAP = {"Allow": Overlap.ALLOW_ALL, "Forbid": Overlap.SKIP, "Replace": Overlap.CANCEL_OTHER}
_time_zones = cache(available_timezones)
_SHORTEST_CATCH_UP_SECONDS = 10
"""Temporal's least."""
_MOST_BACKFILLED = 999
"""Temporal lists at most 1,000 due times."""


class Schedules:
    """Creates, lists, pauses and deletes the Schedules that Muster has made."""

    def __init__(self, context: Context, validator: JobValidator, task_queue: str) -> None:
        self._context = context
        self._validator = validator
        self._task_queue = task_queue
        self._vouchers = Vouchers(context)

    async def check(self, job: Job) -> Job:
        """Returns one of its runs. Raises whatever would refuse that now."""
        if job.secret_env:
            raise InvalidJob("secretEnv: a schedule keeps no values; refer to a Secret of your own")
        if job.schedule and (zone := job.schedule.time_zone) and zone not in _time_zones():
            raise InvalidJob(f"timeZone: {zone[:60]!r} is not a zone such as Europe/Paris")
        run = _sample_run(job)
        await self._validator.validate(run, self._context.mode)
        return run

    async def exists(self, job: Job) -> bool:
        with suppress(JobNotFound):
            return bool(await self.status(job.namespace, job.name))
        return False

    async def submit(self, job: Job, origin: Origin) -> tuple[ScheduleStatus, bool]:
        """Create the schedule or replace it. Returns its status, and whether it is new."""
        assert job.schedule
        schedule, suspend = await self._schedule(job, job.schedule, origin), job.schedule.suspend

        def replace(stored: client.ScheduleUpdateInput) -> client.ScheduleUpdate:
            if suspend is None:  # A file that does not say leaves a pause in force.
                schedule.state = stored.description.schedule.state
            return client.ScheduleUpdate(schedule)

        with self._calling(job.namespace, job.name) as handle:
            try:
                await self._context.temporal.create_schedule(
                    handle.id, schedule, rpc_timeout=RPC_TIMEOUT
                )
                created = True
            except client.ScheduleAlreadyRunningError:
                await handle.update(replace, rpc_timeout=RPC_TIMEOUT)
                created = False
        return await self.status(job.namespace, job.name), created

    async def names(self, namespace: str | None) -> list[tuple[str, str]]:
        """Each schedule's namespace and name."""
        with temporal_errors("no Temporal namespace"):
            entries = await self._context.temporal.list_schedules(rpc_timeout=RPC_TIMEOUT)
            ids = sorted([entry.id async for entry in entries if entry.id.startswith(_PREFIX)])
        keys = (each.removeprefix(_PREFIX).partition("/")[::2] for each in ids)
        return [key for key in keys if namespace in (None, key[0])]

    async def statuses(self, names: list[tuple[str, str]]) -> list[ScheduleStatus]:
        async def unless_deleted(key: tuple[str, str]) -> ScheduleStatus | None:
            with suppress(JobNotFound):
                return await self.status(*key)
            return None

        return list(filter(None, await map_concurrently(unless_deleted, names, limit=8)))

    async def status(self, namespace: str, name: str) -> ScheduleStatus:
        with self._calling(namespace, name) as handle:
            described = await handle.describe(rpc_timeout=RPC_TIMEOUT)
        schedule, info = described.schedule, described.info
        if not (written := await self._memo(schedule.action)):
            raise JobNotFound(f"Muster did not make the Temporal Schedule {handle.id}")
        paused = schedule.state.paused
        return ScheduleStatus(
            name=name,
            namespace=namespace,
            paused=paused,
            last_run=max((run.scheduled_at for run in info.recent_actions), default=None),
            next_run=None if paused else min(info.next_action_times, default=None),
            **written,
        )

    async def document(self, namespace: str, name: str) -> Json:
        """The job that each run is."""
        with self._calling(namespace, name) as handle:
            action: Any = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).schedule.action
        return (await self._decoded(action, action.args[0]) if action.args else None) or {}

    async def set_paused(self, namespace: str, name: str, paused: bool) -> ScheduleStatus:
        with self._calling(namespace, name) as handle:
            await (handle.pause if paused else handle.unpause)(rpc_timeout=RPC_TIMEOUT)
        return await self.status(namespace, name)

    async def backfill(self, namespace: str, name: str, period: Backfill) -> ScheduleStatus:
        """Every run of the period is made: in turn, unless the schedule lets runs overlap."""
        if period.end < period.start:
            raise BadRequest("the period ends before it starts")
        status = await self.status(namespace, name)
        overlap = Overlap.ALLOW_ALL if status.concurrency_policy == "Allow" else Overlap.BUFFER_ALL
        with self._calling(namespace, name) as handle:
            if not (count := await self._runs_due(handle.id, period)):
                raise BadRequest(f"no run of {status.cron!r} was due in the period")
            if count > _MOST_BACKFILLED:
                raise BadRequest(f"a backfill may make {_MOST_BACKFILLED} runs; split the period")
            wanted = client.ScheduleBackfill(period.start, period.end, overlap)
            await handle.backfill(wanted, rpc_timeout=RPC_TIMEOUT)
        return status

    async def delete(self, namespace: str, name: str) -> None:
        """Runs that have started go on."""
        with self._calling(namespace, name) as handle:
            await handle.delete(rpc_timeout=RPC_TIMEOUT)

    async def _runs_due(self, schedule_id: str, period: Backfill) -> int:
        temporal = self._context.temporal
        request = ListScheduleMatchingTimesRequest(
            namespace=temporal.namespace, schedule_id=schedule_id
        )
        # Unlike a backfill, the list leaves out its start.
        request.start_time.FromDatetime(period.start - timedelta(milliseconds=1))
        request.end_time.FromDatetime(period.end)
        due = await temporal.workflow_service.list_schedule_matching_times(
            request, timeout=RPC_TIMEOUT
        )
        return len(due.start_time)

    async def _schedule(self, job: Job, when: Recurrence, origin: Origin) -> client.Schedule:
        # Temporal adds each run's time to this id.
        run_id = _PREFIX + job.key
        written = when.model_dump(include={"cron", "time_zone", "concurrency_policy"})
        memo = {
            VOUCHER_MEMO: await self._vouchers.issue_standing(origin, run_id, _sample_run(job)),
            _MEMO: written | {"submitter": origin.submitter},
        }
        policy = client.SchedulePolicy(overlap=_OVERLAP[when.concurrency_policy])
        if when.starting_deadline is not None:
            late = max(when.starting_deadline, _SHORTEST_CATCH_UP_SECONDS)
            policy.catchup_window = timedelta(seconds=late)
        return client.Schedule(
            action=client.ScheduleActionStartWorkflow(
                "BatchJob", _run_document(job), id=run_id, task_queue=self._task_queue, memo=memo
            ),
            spec=client.ScheduleSpec(
                cron_expressions=when.expressions, time_zone_name=when.time_zone
            ),
            policy=policy,
            state=client.ScheduleState(paused=bool(when.suspend)),
        )

    async def _memo(self, action: Any) -> Json | None:
        if _MEMO not in (action.memo or {}):
            return None
        return await self._decoded(action, action.memo[_MEMO])

    async def _decoded(self, action: Any, payload: Any) -> Json | None:
        temporal = self._context.temporal
        sender = WorkflowSerializationContext(namespace=temporal.namespace, workflow_id=action.id)
        (value,) = await temporal.data_converter.with_context(sender).decode([payload])
        return value if isinstance(value, dict) else None

    @contextmanager
    def _calling(self, namespace: str, name: str) -> Iterator[client.ScheduleHandle]:
        with temporal_errors(f"no schedule named {name!r} in namespace {namespace!r}", JobNotFound):
            try:
                yield self._context.temporal.get_schedule_handle(f"{_PREFIX}{namespace}/{name}")
            except RPCError as error:
                if error.status is RPCStatusCode.INVALID_ARGUMENT:
                    raise InvalidJob(f"schedule: Temporal refuses it: {error.message}") from error
                raise


def _run_document(job: Job) -> Json:
    """Each run is a job of its own, so that runs may overlap and each keeps its status."""
    fields = {key: value for key, value in job.to_json().items() if key not in ("name", "schedule")}
    return {"generateName": f"{job.name}-", **fields}


def _sample_run(job: Job) -> Job:
    return read_job(_run_document(job), suffix="0" * 8)[0]
