"""Notices that Temporal or etcd has been restored, and has every job look at its record again."""

import asyncio
import logging
import time
from contextlib import suppress

from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.podgroups.marks import Marks, ProgressMark
from activities.podgroups.owners import RPC_TIMEOUT
from activities.podgroups.vouchers import Vouchers
from muster.errors import Unavailable
from orchestrator.controllers.sweeper import Sweeper
from orchestrator.setup import add_search_attributes
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.errors import ApiError
from scheduler.live.view import Observer
from scheduler.live.waker import Waker
from scheduler.protocol import Wake
from scheduler.records.record import JobRecord

log = logging.getLogger(__name__)

_PERIOD_SECONDS = 2.0
_SECONDS_BETWEEN_LISTS = 10.0
_REST_FOR_EACH_SECOND_LISTING = 100
_SECONDS_TO_QUEUE = 5.0


class Auditor(Observer):
    """Advances the mark while jobs change, and acts when its two copies differ."""

    def __init__(self, context: Context, marks: Marks, sweeper: Sweeper, waker: Waker) -> None:
        self._context = context
        self._marks = marks
        self._sweeper = sweeper
        self._waker = waker
        self._vouchers = Vouchers(context)
        self._changed = True
        self._list_due = 0.0
        self._unmatched_runs: set[str] = set()

    async def run(self) -> None:
        while True:
            try:
                await self._compare_marks()
                if time.monotonic() >= self._list_due:
                    await self._wake_those_without_record()
                    # A backup from before the first submission must have the key too.
                    await self._vouchers.load_key()
            except (RPCError, Unavailable) as error:
                lasting = isinstance(error, ApiError) and not error.transient
                level = logging.WARNING if lasting else logging.DEBUG
                log.log(level, "cannot compare Temporal with Kubernetes: %s", error)
                if isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND:
                    self._sweeper.suspect_all()  # The namespace itself may be gone.
            await asyncio.sleep(_PERIOD_SECONDS)

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        self._changed = True

    async def _compare_marks(self) -> None:
        in_temporal, in_cluster = await self._marks.claim(), await self._marks.in_cluster()
        if in_cluster != in_temporal:
            await self._reconcile(in_cluster, in_temporal)
            await self._marks.store_in_cluster(in_temporal)
            self._changed = True
        elif self._changed:
            self._changed = False
            await self._marks.advance(in_temporal)

    async def _reconcile(self, in_cluster: ProgressMark | None, in_temporal: ProgressMark) -> None:
        view = self._context.view
        cluster_restored = bool(in_cluster and in_cluster.is_behind(in_temporal))
        temporal_restored = in_temporal.is_behind(in_cluster)
        if in_cluster:
            finding = "Temporal is not the one that served these jobs last"
            if cluster_restored or temporal_restored:
                finding = (
                    f"{'Kubernetes' if cluster_restored else 'Temporal'} has gone back in time"
                )
            log.warning("%s: every job is checked against its record", finding)
            if self._context.search_attributes:  # A workflow that sets a missing one stalls.
                await add_search_attributes(self._context.temporal)
        await view.watches[kinds.POD_GROUP].relist()
        records = [record for record in view.jobs.values() if not record.finished]
        adopted = [record for record in records if record.adopted]
        if cluster_restored:
            await map_concurrently(self._terminate, adopted, limit=8)
        for record in adopted:
            self._waker.pod_changed(record.key, True)
        # The list of workflows lags behind, and may not have been restored with them.
        open_ids = {record.owner.workflow_id for record in records}
        open_ids.update((await self._open_runs(started_before=time.time())).values())
        wake = Wake(recheck=True, cluster_restored=cluster_restored)
        await map_concurrently(
            lambda workflow_id: self._sweeper.wake(workflow_id, wake),
            sorted(open_ids - {""}),
            limit=8,
        )
        # A Temporal that has merely gone back is surely the right one, so nobody need say so.
        await self._sweeper.examine_all(take_up=temporal_restored)

    async def _terminate(self, record: JobRecord) -> None:
        """It waits for versions of pods that etcd no longer has. A wake-up starts a fresh one."""
        if workflow_id := record.owner.workflow_id:
            with suppress(RPCError):  # It may have ended.
                handle = self._context.temporal.get_workflow_handle(workflow_id)
                await handle.terminate(reason="etcd was restored", rpc_timeout=RPC_TIMEOUT)

    async def _wake_those_without_record(self) -> None:
        """A waiting workflow never polls, so it would not learn that its job has gone or ended."""
        began = time.monotonic()
        runs = await self._open_runs(started_before=time.time() - _SECONDS_TO_QUEUE)
        rest = (time.monotonic() - began) * _REST_FOR_EACH_SECOND_LISTING
        records = self._context.view.jobs.values()
        owners = {record.owner.workflow_id for record in records if not record.finished}
        unmatched = {run_id for run_id, workflow_id in runs.items() if workflow_id not in owners}
        # Only once each, since a follower rightly has no record of its own.
        await map_concurrently(
            lambda run_id: self._sweeper.wake(runs[run_id], Wake()),
            sorted(unmatched - self._unmatched_runs),
            limit=8,
        )
        self._unmatched_runs = unmatched
        self._list_due = began + min(max(rest, _SECONDS_BETWEEN_LISTS), 600)

    async def _open_runs(self, started_before: float) -> dict[str, str]:
        """Workflow ids by run id."""
        listed = self._context.temporal.list_workflows(
            self._marks.open_jobs_query(), rpc_timeout=RPC_TIMEOUT
        )
        return {
            run.run_id: run.id
            async for run in listed
            if run.start_time.timestamp() < started_before
        }
