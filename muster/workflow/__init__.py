"""Runs jobs from the caller's own workflow: as children, or through a Nexus endpoint.

It needs no passthrough in the workflow sandbox, and sends and reads plain JSON, so any data
converter will do.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import workflow

from muster.workflow.children import require_service, start_child
from muster.workflow.errors import (
    InvalidJob,
    JobCancelled,
    JobConflict,
    JobError,
    JobFailed,
    NotAllowed,
    NotServed,
    ResultsIncomplete,
)
from muster.workflow.handle import JobHandle

with workflow.unsafe.imports_passed_through():
    from muster.models.job import Job
    from muster.models.status import JobStatus

__all__ = [
    "InvalidJob",
    "JobCancelled",
    "JobConflict",
    "JobError",
    "JobFailed",
    "JobHandle",
    "NotAllowed",
    "NotServed",
    "ResultsIncomplete",
    "run_job",
    "start_job",
]

_START_TIMEOUT = timedelta(seconds=60)


async def start_job(
    job: Job | Mapping[str, Any],
    *,
    id: str | None = None,
    task_queue: str = "muster",
    parent_close_policy: workflow.ParentClosePolicy = workflow.ParentClosePolicy.REQUEST_CANCEL,
    endpoint: str | None = None,
    start_timeout: timedelta | None = _START_TIMEOUT,
) -> JobHandle:
    """Start a job or a job manifest. Raises NotServed if no Muster answers in `start_timeout`.

    A child is cancelled when the caller's run closes, by default. With `endpoint` the job is a
    Nexus operation, to which `id`, `task_queue` and `parent_close_policy` do not apply.
    """
    document = dict(job) if isinstance(job, Mapping) else job.to_json()
    if endpoint:
        from muster.workflow.nexus import start_operation  # Older SDKs have no Nexus.

        return await start_operation(document, endpoint, start_timeout)
    if start_timeout:
        await require_service(task_queue, start_timeout)
    id = id or f"{workflow.info().workflow_id[:200]}/job-{workflow.uuid4().hex[:12]}"
    return await start_child(document, id, task_queue, parent_close_policy)


async def run_job(
    job: Job | Mapping[str, Any],
    *,
    id: str | None = None,
    task_queue: str = "muster",
    endpoint: str | None = None,
    start_timeout: timedelta | None = _START_TIMEOUT,
    all_results: bool = True,
) -> JobStatus:
    """`start_job`, then `result`."""
    started = await start_job(
        job, id=id, task_queue=task_queue, endpoint=endpoint, start_timeout=start_timeout
    )
    return await started.result(all_results=all_results)
