"""Works out who made a Nexus call, and which Kubernetes namespaces they may use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from nexusrpc.handler import StartOperationContext
from temporalio import nexus
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from activities.context import Context
from activities.podgroups.owners import RPC_TIMEOUT
from muster.models.wire import Forbidden
from scheduler.records.origin import CallingActivity, nexus_submitter, temporal_submitter

_LINK = re.compile(r"temporal:///namespaces/([^/]+)/workflows/([^/]+)/([^/]+)/history\?")
_EVENT_ID = re.compile(r"[?&]eventID=(\d{1,18})")
_UNREADABLE = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.INVALID_ARGUMENT,
)


@dataclass(frozen=True)
class NexusCaller:
    """A caller, with patterns of the namespaces that the tenancy policy ties it to."""

    name: str
    namespaces: Sequence[str]
    workflow: CallingActivity | None
    """The calling workflow, if its history proves that it is."""

    @property
    def default_namespace(self) -> str:
        """For jobs that name none."""
        only = self.namespaces[0] if len(self.namespaces) == 1 else "*"
        return only if set(only).isdisjoint("*?[") else "default"

    def may_use(self, namespace: str) -> bool:
        return any(fnmatchcase(namespace, pattern) for pattern in self.namespaces)

    def require(self, namespace: str) -> None:
        if not self.may_use(namespace):
            raise Forbidden(
                f"{self.name} may not use namespace {namespace}; see callers in the tenancy policy"
            )


async def identify(context: Context, call: StartOperationContext) -> NexusCaller:
    """A listed endpoint is the caller. Otherwise the calling namespace is, if that is proven."""
    callers, name = context.tenancy.callers, nexus_submitter(nexus.info().endpoint)
    proven = await _calling_workflow(context.temporal, call)
    if name not in (callers or ()) and proven and proven.nexus_namespace:
        name = temporal_submitter(proven.nexus_namespace)
    return NexusCaller(name, ["*"] if callers is None else callers.get(name, []), proven)


async def _calling_workflow(
    temporal: Client, call: StartOperationContext
) -> CallingActivity | None:
    """A caller can set the call's link to anything, so the linked history must hold this call."""
    url = next((link.url for link in call.inbound_links), "")
    if not ((link := _LINK.match(url)) and (event_id := _EVENT_ID.search(url))):
        return None
    namespace, workflow_id, run_id = map(unquote, link.groups())
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=namespace,
        execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
        maximum_page_size=16,
    )
    while True:
        try:
            page = await temporal.workflow_service.get_workflow_execution_history_reverse(
                request, timeout=RPC_TIMEOUT
            )
        except RPCError as error:
            if error.status in _UNREADABLE:
                return None
            raise
        for event in page.history.events:
            if event.event_id <= int(event_id[1]):
                scheduled = event.nexus_operation_scheduled_event_attributes
                if not (call.request_id and scheduled.request_id == call.request_id):
                    return None
                return CallingActivity(
                    workflow_id=workflow_id, run_id=run_id, waits=True, nexus_namespace=namespace
                )
        if not page.next_page_token:
            return None
        request.next_page_token, request.maximum_page_size = page.next_page_token, 256
