"""A counter that is kept in both Temporal and Kubernetes, so that a restore of either shows.

Temporal's copy is a workflow that no worker runs: its memo names the installation that the task
queue belongs to, and its signals are the count. Kubernetes' copy is a ConfigMap.
"""

import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from activities.podgroups.owners import RPC_TIMEOUT, describe
from muster.errors import MusterError
from muster.values.base import Model
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient

MARK_CONFIG_MAP = "muster-mark"
_MEMO = "musterMark"
_EVENTS_AT_START = 2
_SIGNALS_PER_RUN = 2000
_FIRST_POLL_WITHIN = timedelta(minutes=5)


class TaskQueueTaken(MusterError):
    """Another installation uses this Temporal namespace and task queue."""


class ProgressMark(Model):
    """How far one installation's data had got."""

    installation: str
    lineage: str
    """New for each Temporal that had no mark. Counts compare only within one lineage."""
    count: int = 0

    def is_behind(self, other: "ProgressMark | None") -> bool:
        return other is not None and self.lineage == other.lineage and self.count < other.count


class Marks:
    """Reads and advances both copies of the mark, and claims the task queue with Temporal's."""

    def __init__(
        self, kube: KubeClient, temporal: Client, system_namespace: str, task_queue: str
    ) -> None:
        self._kube = kube
        self._temporal = temporal
        self._namespace = system_namespace
        self._task_queue = task_queue
        self.workflow_id = f"muster-mark:{task_queue}"
        self._installation = ""

    async def claim(self) -> ProgressMark:
        """Return Temporal's mark, after making it this installation's. Raises TaskQueueTaken."""
        while True:
            run, mark = await self._read_run()
            await self._refuse_if_taken(run, mark)
            if not mark or mark.installation != await self._name():
                mark = ProgressMark(installation=await self._name(), lineage=uuid.uuid4().hex)
            elif run and _is_open(run) and run.history_length < _SIGNALS_PER_RUN:
                return mark
            if run and _is_open(run):
                handle = self._temporal.get_workflow_handle(run.id, run_id=run.run_id)
                try:
                    await handle.terminate(reason="Renewed", rpc_timeout=RPC_TIMEOUT)
                except RPCError as error:
                    if error.status is not RPCStatusCode.NOT_FOUND:  # Another replica came first.
                        raise
            with suppress(WorkflowAlreadyStartedError):
                await self._temporal.start_workflow(
                    "MusterMark",
                    id=self.workflow_id,
                    task_queue=self.workflow_id,
                    memo={_MEMO: mark.to_json()},
                    static_summary="Shows Muster a restore of its data. No worker runs it.",
                    rpc_timeout=RPC_TIMEOUT,
                )

    async def check_claim(self) -> None:
        """Raises as `claim` would, and changes nothing."""
        await self._refuse_if_taken(*await self._read_run())

    async def in_cluster(self) -> ProgressMark | None:
        stored = await self._kube.get(kinds.CONFIG_MAP, self._namespace, MARK_CONFIG_MAP)
        with suppress(ValidationError):
            return ProgressMark.model_validate_json(
                ((stored or {}).get("data") or {}).get("mark", "")
            )
        return None

    async def cluster_is_behind(self) -> bool:
        # Temporal's is read first, since it is advanced last.
        _, in_temporal = await self._read_run()
        in_cluster = await self.in_cluster()
        return bool(in_cluster and in_cluster.is_behind(in_temporal))

    async def store_in_cluster(self, mark: ProgressMark) -> None:
        data = {"data": {"mark": mark.model_dump_json()}}
        if await self._kube.get(kinds.CONFIG_MAP, self._namespace, MARK_CONFIG_MAP):
            await self._kube.patch(kinds.CONFIG_MAP, self._namespace, MARK_CONFIG_MAP, data)
        else:
            metadata = {"name": MARK_CONFIG_MAP, "namespace": self._namespace}
            await self._kube.create(kinds.CONFIG_MAP, {"metadata": metadata, **data})

    async def advance(self, mark: ProgressMark) -> None:
        """Cut short, it looks like a restore of Temporal, which costs only a look at each job."""
        await self.store_in_cluster(mark.model_copy(update={"count": mark.count + 1}))
        handle = self._temporal.get_workflow_handle(self.workflow_id)
        await handle.signal("advance", rpc_timeout=RPC_TIMEOUT)

    def open_jobs_query(self) -> str:
        queue = self._task_queue.replace("\\", "\\\\").replace("'", "\\'")
        return (
            "WorkflowType IN ('BatchJob', 'PodGang') AND ExecutionStatus = 'Running' "
            f"AND TaskQueue = '{queue}'"
        )

    async def _name(self) -> str:
        """A cluster has no id but that of its first namespace, which a restore of etcd keeps."""
        if not self._installation:
            first = await self._kube.request("GET", kinds.NAMESPACE.path(None, "kube-system"))
            self._installation = f"{self._namespace} in cluster {first['metadata']['uid']}"
        return self._installation

    async def _read_run(self) -> tuple[WorkflowExecutionDescription | None, ProgressMark | None]:
        run = await describe(self._temporal, self.workflow_id)
        if run is None:
            return None, None
        try:
            mark = ProgressMark.model_validate(await run.memo_value(_MEMO, None))
        except ValidationError:
            return run, None
        mark.count += run.history_length - _EVENTS_AT_START - (not _is_open(run))
        return run, mark

    async def _refuse_if_taken(
        self, run: WorkflowExecutionDescription | None, mark: ProgressMark | None
    ) -> None:
        if not (run and mark and _is_open(run)) or mark.installation == await self._name():
            return
        if run.start_time > datetime.now(UTC) - _FIRST_POLL_WITHIN or await self._is_in_use():
            raise TaskQueueTaken(
                f"another installation of Muster (namespace {mark.installation}) uses task queue "
                f"{self._task_queue} in Temporal namespace {self._temporal.namespace}, and the two "
                "would end each other's jobs. Give this one its own TEMPORAL_NAMESPACE, or else "
                "its own MUSTER_TASK_QUEUE. If the other is gone for good, run `temporal workflow "
                f"terminate -n {self._temporal.namespace} -w {self.workflow_id}`."
            )

    async def _is_in_use(self) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self._temporal.namespace,
            task_queue=TaskQueue(name=self._task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        service = self._temporal.workflow_service
        if (await service.describe_task_queue(request, timeout=RPC_TIMEOUT)).pollers:
            return True
        jobs = self._temporal.list_workflows(
            self.open_jobs_query(), limit=1, page_size=1, rpc_timeout=RPC_TIMEOUT
        )
        return await anext(jobs, None) is not None


def _is_open(run: WorkflowExecutionDescription) -> bool:
    return run.status is WorkflowExecutionStatus.RUNNING
