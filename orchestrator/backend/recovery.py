"""Finds the jobs that no workflow serves, and takes them up again from their records."""

from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from activities.podgroups.marks import Marks
from activities.podgroups.owners import RPC_TIMEOUT, OwnerState, find_owner, owner_state
from activities.podgroups.specs import read_spec
from muster.errors import MusterError, Unavailable
from muster.values.base import Model
from muster.workflow.children import SCHEDULED_TIME_MEMO
from orchestrator.settings import Settings
from orchestrator.setup import set_up_temporal
from orchestrator.temporal.client import connect
from scheduler.concurrency import map_concurrently
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.records.reading import read_record
from scheduler.records.record import JobRecord, is_job
from workflows.batch_job.steps.intake import TAKES_UP_MEMO

LOST = (
    "Temporal has no workflow for it, so nothing acts on it; any pods run on. If Temporal's data "
    "is gone for good, an operator takes it up again with `muster recover`."
)
_SAMPLE = 20


class Recovery(StrEnum):
    """What taking a job up came to."""

    TAKEN_UP = "TakenUp"
    READY = "Ready"
    BUSY = "Busy"
    NO_SPEC = "NoSpec"


class RecoveredJob(Model):
    """One line of `muster recover`."""

    namespace: str
    name: str
    result: Recovery


def why_stranded(
    state: OwnerState, run: WorkflowExecutionDescription | None, task_queue: str
) -> str:
    """Empty if this installation's workers can serve the job, or need not."""
    if state is OwnerState.RUNNING and run and run.task_queue != task_queue:
        return (
            f"Its workflow is on task queue {run.task_queue}, and MUSTER_TASK_QUEUE is "
            f"{task_queue}. An operator can set that back, or the job can be cancelled."
        )
    return LOST if state is OwnerState.LOST else ""


def has_workflow(record: JobRecord) -> bool:
    """Whether Temporal should be running one for it now."""
    return not (record.finished or record.fault or record.adopted)


async def list_records(kube: KubeClient) -> list[JobRecord]:
    pod_groups, _ = await kube.list(kinds.POD_GROUP)
    return [read_record(pod_group) for pod_group in pod_groups if is_job(pod_group)]


async def sample_owners(
    temporal: Client, records: Iterable[JobRecord]
) -> dict[str, tuple[OwnerState, WorkflowExecutionDescription | None]]:
    """By job, for the newest few: a wrong setting strands them all alike."""
    live = [record for record in records if not record.finished and record.owner.workflow_id]
    newest = sorted(live, key=lambda record: -record.request.submitted_at)[:_SAMPLE]
    found = await map_concurrently(lambda record: find_owner(temporal, record.owner), newest)
    return {record.key: each for record, each in zip(newest, found, strict=True)}


async def require_task_queue(
    temporal: Client, records: Iterable[JobRecord], task_queue: str
) -> None:
    """A workflow stays on the task queue that it was started on."""
    for key, (state, run) in (await sample_owners(temporal, records)).items():
        if state is OwnerState.RUNNING and run and run.task_queue != task_queue:
            raise MusterError(
                f"MUSTER_TASK_QUEUE is {task_queue}, but unfinished jobs such as {key} are on task "
                f"queue {run.task_queue}, where nothing would serve them. Set it back to "
                f"{run.task_queue} until they have ended or been cancelled."
            )


async def take_up(
    kube: KubeClient, temporal: Client, task_queue: str, record: JobRecord
) -> Recovery:
    """Start a workflow that goes on from the record. Its `queue` step makes it the owner."""
    if (job := await read_spec(kube, record)) is None:
        return Recovery.NO_SPEC
    with suppress(WorkflowAlreadyStartedError):
        await temporal.start_workflow(
            "BatchJob",
            job.to_json(),
            id=record.owner.workflow_id,
            task_queue=task_queue,
            memo={TAKES_UP_MEMO: record.uid, SCHEDULED_TIME_MEMO: record.status.scheduled_time},
            static_summary=f"Taken up from its record in {record.namespace}",
            rpc_timeout=RPC_TIMEOUT,
        )
        return Recovery.TAKEN_UP
    return Recovery.BUSY


async def recover(settings: Settings, dry_run: bool) -> list[RecoveredJob]:
    """Take up every unfinished job that Temporal does not know. It is safe to repeat."""
    kube = await KubeClient.connect(settings.kubeconfig)
    try:
        temporal = await connect(settings)
        if not dry_run:
            await set_up_temporal(temporal)
        await Marks(kube, temporal, settings.system_namespace, settings.task_queue).check_claim()

        async def recover_one(record: JobRecord) -> Recovery | None:
            if await owner_state(temporal, record.owner) is not OwnerState.LOST:
                return None
            if dry_run:
                return Recovery.READY if await read_spec(kube, record) else Recovery.NO_SPEC
            return await take_up(kube, temporal, settings.task_queue, record)

        records = list(filter(has_workflow, await list_records(kube)))
        results = await map_concurrently(recover_one, records, limit=8)
    except RPCError as error:
        raise Unavailable(f"Temporal did not answer: {error.message}") from error
    finally:
        await kube.close()
    return [
        RecoveredJob(namespace=record.namespace, name=record.name, result=result)
        for record, result in zip(records, results, strict=True)
        if result
    ]
