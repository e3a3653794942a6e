"""Empties a worker's cache of workflows whenever Temporal goes away.

Temporal may come back from a backup. The SDK would skip a cached workflow's events up to the id
that it had reached, and then write a history that cannot be replayed.
"""

import asyncio
from datetime import timedelta

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import HistoryEventFilterType
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

_LONG_POLL = timedelta(seconds=70)
_PAUSE_SECONDS = 0.2
_CONNECTION_LOST = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.INTERNAL,
)


async def evict_at_outages(worker: Worker, open_workflow_id: str) -> None:
    """It waits for a workflow that does not close, since a long poll misses no outage."""
    request = GetWorkflowExecutionHistoryRequest(
        namespace=worker.client.namespace,
        execution=WorkflowExecution(workflow_id=open_workflow_id),
        wait_new_event=True,
        history_event_filter_type=HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT,
    )
    service = worker.client.workflow_service
    while True:
        try:
            reply = await service.get_workflow_execution_history(request, timeout=_LONG_POLL)
            if not reply.history.events:
                continue
        except RPCError as error:
            if error.status in _CONNECTION_LOST:
                _evict_all(worker)
        await asyncio.sleep(_PAUSE_SECONDS)


def _evict_all(worker: Worker) -> None:
    # The SDK's only public way is a new worker, which would also cut every activity short.
    assert worker._workflow_worker
    for run_id in list(worker._workflow_worker._running_workflows):
        worker._bridge_worker.request_workflow_eviction(run_id)
