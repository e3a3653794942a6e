"""Makes the archive's entry for a job, and sees that no record goes without leaving one."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from temporalio.client import WorkflowQueryFailedError, WorkflowQueryRejectedError

from activities.archive.health import ArchiveUnavailable
from activities.archive.history import SPEC, ArchiveEntry, add_entries, known_jobs, results_page
from activities.archive.identity import archive_id
from activities.archive.outbox import Outbox
from activities.archive.usage import UsageAccount
from activities.context import Context
from activities.podgroups.owners import RPC_TIMEOUT
from activities.podgroups.specs import read_spec
from activities.results import results_of
from muster.errors import JobNotFound, Unavailable
from muster.models.history import ListedJob
from muster.models.job import Job
from muster.models.status import JobStatus
from muster.values.base import Json
from orchestrator.backend.temporal_calls import as_deleted, temporal_errors
from scheduler.compression import pack
from scheduler.core.model.gpus import read_need
from scheduler.core.model.resources import Amounts, format_amounts, plus, pod_requests
from scheduler.kube.errors import ApiError
from scheduler.records.pods import JOB_LABEL
from scheduler.records.record import JobRecord

_PROJECT = "lsf.ibm.com/project"
_PATIENCE_SECONDS = 2.0


class RecordKeeper:
    """Turns records into the archive's entries, on any replica."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._database = context.archive.database
        self.outbox = Outbox(context.kube, context.system_namespace)
        self.kept: set[str] = set()
        """The finished jobs in the leader's view that the database is known to have."""

    async def keep(self, record: JobRecord, *, deleted: bool = False) -> None:
        """Before a record goes. It waits only a moment for the database, and else for etcd."""
        if not (record.finished or record.status.attempts):
            return None  # It was refused, or never got anywhere.
        pods = self._context.view.pods_of(record.key).values()
        if not deleted:
            await self._context.archive.collector.secure(filter(record.owns, pods))
            if archive_id(record) in self.kept or await self._is_known(record):
                return None
        entry = await self.entry(record, last_chance=True)
        entry.deleted = deleted
        if not self._database.health.problem:
            with suppress(ArchiveUnavailable, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    return await self.store([entry])
        await self.outbox.add(entry)
        return None

    async def store(self, entries: Sequence[ArchiveEntry]) -> None:
        await self._database.write(add_entries, entries)

    async def entry(self, record: JobRecord, *, last_chance: bool = False) -> ArchiveEntry:
        """Raises Unavailable if a part cannot be read just now."""
        status = record.status if record.finished else as_deleted(record.status)
        job = listed(record, status)
        job.finished_at = job.finished_at or datetime.now(UTC)
        pods = self._context.view.pods_of(record.key).values()
        job.nodes = list({pod.place.node for pod in pods if pod.place and record.owns(pod)})
        spec, documents = None, {}
        with _if_readable(last_chance):
            spec = await full_spec(self._context, record)
            documents[SPEC] = pack(spec)
        with _if_readable(last_chance):
            number: int | None = 0 if status.results_omitted or record.results.pages else None
            while number is not None:
                page = await results_of(self._context, record, number)
                documents[results_page(number)], number = pack(page), page.next
        labels = record.raw["metadata"].get("labels") or {}
        return ArchiveEntry(
            id=archive_id(record),
            status=job,
            account=self.account(record, spec),
            labels={key: value for key, value in labels.items() if key != JOB_LABEL},
            documents=documents,
        )

    def account(self, record: JobRecord, spec: Job | None) -> UsageAccount:
        marks = ((spec and spec.annotations) or {}) | (record.raw["metadata"].get("labels") or {})
        return UsageAccount(
            namespace=record.namespace,
            namespace_uid=self._context.archive.namespace_uid(record.namespace) or "",
            queue=record.status.queue or record.gang.queue or "",
            user=record.submitter,
            group=record.gang.group or "",
            project=marks.get(_PROJECT, ""),
        )

    async def _is_known(self, record: JobRecord) -> bool:
        with suppress(ArchiveUnavailable, TimeoutError):
            async with asyncio.timeout(0 if self._database.health.problem else _PATIENCE_SECONDS):
                return bool(await self._database.read(known_jobs, [archive_id(record)]))
        return False


@contextmanager
def _if_readable(last_chance: bool) -> Iterator[None]:
    """An entry goes without a part that is lost, but waits out an outage if it can."""
    try:
        yield
    except ApiError as error:
        if error.transient:
            raise
    except Unavailable:
        if not last_chance:
            raise
    except (JobNotFound, ValueError, WorkflowQueryFailedError, WorkflowQueryRejectedError):
        return


async def full_spec(context: Context, record: JobRecord) -> Job:
    """From the record, or else from the workflow: the first release stored none."""
    if job := await read_spec(context.kube, record):
        return job
    owner = record.owner
    if record.adopted or not owner.workflow_id:
        raise JobNotFound(f"job {record.key} has no spec")
    handle = context.temporal.get_workflow_handle(
        owner.workflow_id, run_id=record.status.run_id, first_execution_run_id=owner.first_run_id
    )
    with temporal_errors(f"Temporal no longer has the spec of job {record.key}", JobNotFound):
        return Job.model_validate(await handle.query("spec", rpc_timeout=RPC_TIMEOUT))


def listed(record: JobRecord, status: JobStatus) -> ListedJob:
    amounts: Amounts = {}
    for task in record.gang.tasks:
        amounts = plus(amounts, held_by(task.template), task.replicas)
    amounts.pop("pods", None)
    added = {"submitter": record.submitter, "resources": format_amounts(amounts)}
    return ListedJob.model_validate(vars(status) | added)


def held_by(pod: Json) -> Amounts:
    """What a pod or a template requests, with the GPUs that Muster assigns."""
    with suppress(ValueError):
        need = read_need((pod.get("metadata") or {}).get("annotations") or {})
        return pod_requests(pod) | (need.amounts if need else {})
    return pod_requests(pod)
