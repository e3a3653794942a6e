"""What can be done with flows. Temporal alone holds them."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from temporalio.client import WorkflowExecution, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import WorkflowAlreadyStartedError

from activities.context import Context
from activities.podgroups.owners import RPC_TIMEOUT
from activities.podgroups.vouchers import Vouchers
from muster.errors import JobConflict, JobNotFound
from muster.manifests.readers.jobflow import FlowManifest
from muster.models.flows import Flow, FlowStatus
from muster.models.job import Job
from muster.models.status import Phase
from muster.values.base import Json
from orchestrator.backend.temporal_calls import Handle, temporal_errors
from scheduler.kube import kinds
from scheduler.records.origin import Origin, digest
from workflows.job_flow import step_workflow_id

_PREFIX = "flow/"
_MEMO = "musterFlow"
_MOST_LISTED = 1000
_PHASES = {
    WorkflowExecutionStatus.RUNNING: Phase.RUNNING,
    WorkflowExecutionStatus.COMPLETED: Phase.SUCCEEDED,
    WorkflowExecutionStatus.FAILED: Phase.FAILED,
}


class Flows:
    """Starts, reads and cancels JobFlow workflows. Their names work as jobs' do."""

    def __init__(self, context: Context, task_queue: str) -> None:
        self._context = context
        self._task_queue = task_queue
        self._vouchers = Vouchers(context)

    async def resolve(self, manifest: FlowManifest, warnings: list[str]) -> tuple[Flow, list[Job]]:
        stored = {}
        for name in manifest.missing:
            if found := await self._context.kube.get(kinds.JOB_TEMPLATE, manifest.namespace, name):
                stored[name] = found.get("spec") or {}
        return manifest.resolved(stored, warnings)

    async def is_submitted(self, flow: Flow, origin: Origin) -> bool:
        """Whether the name's last run answers this request. Raises if it is in the way."""
        try:
            with _found(flow.namespace, flow.name):
                last = await self._handle(flow.namespace, flow.name).describe(
                    rpc_timeout=RPC_TIMEOUT
                )
        except JobNotFound:
            return False
        memo, active = await _memo(last), _brief(last).phase is Phase.RUNNING
        answers = active or memo.get("request") == origin.request_id
        if answers and memo.get("spec") != _spec_hash(flow):
            raise JobConflict(
                f"name: flow {flow.key} has a different spec; choose another name, wait for its "
                f"end, or run `muster flows cancel {flow.key}`"
            )
        return answers

    async def submit(self, flow: Flow, jobs: list[Job], origin: Origin) -> tuple[FlowStatus, bool]:
        """Returns the status, and whether the flow is new."""
        while not await self.is_submitted(flow, origin):
            flow_id, vouched = _PREFIX + flow.key, flow.model_copy(deep=True)
            for step, job in zip(vouched.steps, jobs, strict=True):
                child = step_workflow_id(flow_id, step.name)
                step.voucher = await self._vouchers.issue_standing(origin, child, job)
            memo = {"spec": _spec_hash(flow), "request": origin.request_id}
            with suppress(WorkflowAlreadyStartedError), temporal_errors("no Temporal namespace"):
                await self._context.temporal.start_workflow(
                    "JobFlow",
                    vouched,
                    id=flow_id,
                    task_queue=self._task_queue,
                    memo={_MEMO: memo | {"submitter": origin.submitter}},
                    static_summary=f"{len(jobs)} jobs in {flow.namespace}",
                    rpc_timeout=RPC_TIMEOUT,
                )
                return await self.status(flow.namespace, flow.name), True
        return await self.status(flow.namespace, flow.name), False

    async def latest(self, namespace: str | None) -> list[FlowStatus]:
        """The latest run of each name, newest first."""
        prefix = f"{_PREFIX}{namespace}/" if namespace else _PREFIX
        query = f"WorkflowType = 'JobFlow' AND WorkflowId STARTS_WITH '{prefix}'"
        with temporal_errors("no Temporal namespace"):
            listing = self._context.temporal.list_workflows(
                query, limit=_MOST_LISTED, rpc_timeout=RPC_TIMEOUT
            )
            runs = sorted([run async for run in listing], key=lambda run: run.start_time)
        latest = {run.id: _brief(run) for run in runs}
        return sorted(latest.values(), key=lambda flow: str(flow.submitted_at), reverse=True)

    async def status(self, namespace: str, name: str) -> FlowStatus:
        handle = self._handle(namespace, name)
        with _found(namespace, name):
            run = await handle.describe(rpc_timeout=RPC_TIMEOUT)
            status: FlowStatus = await handle.query(
                "status", result_type=FlowStatus, rpc_timeout=RPC_TIMEOUT
            )
        status.submitter = (await _memo(run)).get("submitter")
        if _brief(run).phase.final and not status.phase.final:
            status.phase, status.reason = Phase.CANCELLED, "Terminated"
            status.finished_at = run.close_time
            for step in (step for step in status.steps if not step.phase.final):
                step.phase, step.message = Phase.CANCELLED, "The flow was terminated."
        return status

    async def wait(self, namespace: str, name: str, timeout: float) -> FlowStatus:
        with _found(namespace, name), suppress(TimeoutError, WorkflowFailureError):
            async with asyncio.timeout(timeout):
                await self._handle(namespace, name).result()
        return await self.status(namespace, name)

    async def cancel(self, namespace: str, name: str) -> FlowStatus:
        with suppress(JobNotFound), _found(namespace, name):  # It may have ended.
            await self._handle(namespace, name).cancel(rpc_timeout=RPC_TIMEOUT)
        return await self.wait(namespace, name, timeout=5)

    def _handle(self, namespace: str, name: str) -> Handle:
        return self._context.temporal.get_workflow_handle(f"{_PREFIX}{namespace}/{name}")


@contextmanager
def _found(namespace: str, name: str) -> Iterator[None]:
    with temporal_errors(f"no flow named {name!r} in namespace {namespace!r}", JobNotFound):
        yield


async def _memo(run: WorkflowExecution) -> Json:
    """Empty if it was written with a codec's key that has gone since."""
    memo = await run.memo_value(_MEMO, None)
    return memo if isinstance(memo, dict) else {}


def _spec_hash(flow: Flow) -> str:
    return digest(flow.model_dump_json())


def _brief(run: WorkflowExecution) -> FlowStatus:
    namespace, _, name = run.id.removeprefix(_PREFIX).partition("/")
    return FlowStatus(
        name=name,
        namespace=namespace,
        phase=_PHASES.get(run.status or WorkflowExecutionStatus.RUNNING, Phase.CANCELLED),
        workflow_id=run.id,
        submitted_at=run.start_time,
        finished_at=run.close_time,
    )
