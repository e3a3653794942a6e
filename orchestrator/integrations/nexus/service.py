"""The operations of the Nexus service. Each checks the caller's namespaces first."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

from nexusrpc import HandlerError, HandlerErrorType, OperationError, OperationErrorState
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from opentelemetry import trace
from temporalio import nexus
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import ApplicationError
from temporalio.nexus import WorkflowHandle, WorkflowRunOperationContext

from activities.context import Context
from activities.podgroups.owners import RPC_TIMEOUT
from activities.results import answer_query
from muster.errors import InvalidJob, JobConflict, JobNotFound, MusterError, Unavailable
from muster.manifests import read_job
from muster.manifests.checks.names import check_name
from muster.manifests.checks.workflow_start import check_workflow_start
from muster.manifests.parsing.problems import validate
from muster.models.changes import JobChange
from muster.models.job import Job
from muster.models.reasons import Reader
from muster.models.status import JobStatus, ResultQuery
from muster.models.wire import published_kind
from muster.values.base import Json, Spec
from orchestrator.backend.advice.advisor import Advisor
from orchestrator.backend.history import find_job
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.temporal_calls import temporal_errors
from orchestrator.integrations.nexus.callers import NexusCaller, identify
from orchestrator.integrations.nexus.tokens import NOT_A_TOKEN, workflow_id_for, workflow_id_in
from orchestrator.telemetry.tracing import read_context
from scheduler.records.origin import Origin, digest
from scheduler.records.record import JobRecord
from workflows.refused_call import RefusedCall

_SECONDS_TO_QUEUE = 4


class _Selector(Spec):
    """Names a job, or gives the token of the `run_job` operation that runs it."""

    name: str = ""
    namespace: str | None = None
    operation_token: str | None = None
    change: JobChange | None = None


class _Target(NamedTuple):
    caller: NexusCaller
    key: tuple[str, str]
    selector: _Selector
    elsewhere: JobStatus | None = None
    """The status of a `run_job` that has ended, follows another's job, or has no record yet."""


@service_handler(name="muster")
class NexusService:
    """`run_job` lasts as long as its job. The other operations answer at once."""

    def __init__(self, jobs: Jobs, advisor: Advisor, context: Context) -> None:
        self._jobs = jobs
        self._advisor = advisor
        self._context = context

    @nexus.workflow_run_operation
    async def run_job(self, call: WorkflowRunOperationContext, job: Any) -> WorkflowHandle[Any]:
        workflow_id = workflow_id_for(call.request_id)
        async with _answering():
            try:
                caller, read, origin, warnings = await self._read(call, job)
            except Unavailable:
                raise
            except MusterError as error:
                # Failing as a workflow gives the caller the same error as BatchJob's own refusals.
                refusal = [published_kind(error).__name__, str(error)]
                return await call.start_workflow(RefusedCall.run, args=refusal, id=workflow_id)
            origin.caller = caller.workflow
            memo = await self._jobs.submissions.memo(read, origin, warnings, workflow_id)
        with trace.use_span(trace.get_current_span(read_context(call.headers))):
            return await call.start_workflow("BatchJob", read.to_json(), id=workflow_id, memo=memo)

    @sync_operation
    async def submit(self, call: StartOperationContext, job: Any) -> Json:
        async with _answering():
            _, read, origin, warnings = await self._read(call, job)
            return (await self._jobs.submit(read, origin, warnings))[0].to_json()

    @sync_operation
    async def dry_run(self, call: StartOperationContext, job: Any) -> Json:
        async with _answering():
            caller, read, _, warnings = await self._read(call, job)
            advice = (await self._advisor.dry_run(read, caller.name)).worded(Reader(caller.may_use))
        advice.warnings = list(dict.fromkeys([*warnings, *advice.warnings]))
        return advice.to_json()

    @sync_operation
    async def why(self, call: StartOperationContext, selector: Any) -> Json:
        async with self._target(call, selector) as target:
            assessment = await self._advisor.reason(await self._jobs.record(*target.key))
            return assessment.worded(Reader(target.caller.may_use)).to_json()

    @sync_operation
    async def status(self, call: StartOperationContext, selector: Any) -> Json:
        async with _answering():
            target = await self._find(call, selector)
            if target.elsewhere:
                return target.elsewhere.to_json()
            run = await find_job(self._context, *target.key)
            return (await self._jobs.status(*target.key) if run.record else run.status).to_json()

    @sync_operation
    async def results(self, call: StartOperationContext, query: Any) -> Any:
        async with _answering():
            caller, wanted = await self._identify(call, query), validate(ResultQuery, query)
            check_name(wanted.namespace, "namespace")
            check_name(wanted.name, "name")
            caller.require(wanted.namespace)
            return await answer_query(self._context, wanted)

    @sync_operation
    async def cancel(self, call: StartOperationContext, selector: Any) -> Json:
        async with self._target(call, selector) as target:
            return (await self._jobs.cancel(*target.key)).to_json()

    @sync_operation
    async def hold(self, call: StartOperationContext, selector: Any) -> Json:
        async with self._target(call, selector) as target:
            return (await self._jobs.hold(*target.key)).to_json()

    @sync_operation
    async def release(self, call: StartOperationContext, selector: Any) -> Json:
        async with self._target(call, selector) as target:
            return (await self._jobs.release(*target.key)).to_json()

    @sync_operation
    async def requeue(self, call: StartOperationContext, selector: Any) -> Json:
        async with self._target(call, selector) as target:
            return (await self._jobs.requeue(*target.key)).to_json()

    @sync_operation
    async def modify(self, call: StartOperationContext, selector: Any) -> Json:
        async with self._target(call, selector) as target:
            if target.selector.change is None:
                raise InvalidJob("change: is required")
            return (await self._jobs.modify(*target.key, target.selector.change)).to_json()

    async def _read(
        self, call: StartOperationContext, document: object
    ) -> tuple[NexusCaller, Job, Origin, list[str]]:
        caller = await self._identify(call, document)
        # Temporal repeats a call with the same request id, which must then name the same job.
        origin = Origin(submitter=caller.name, request_id=digest(caller.name, call.request_id))
        suffix, namespace = origin.request_id[:8], caller.default_namespace
        job, warnings = read_job(document, suffix=suffix, namespace=namespace)
        caller.require(job.namespace)
        check_workflow_start(job)
        return caller, job, origin, warnings

    @asynccontextmanager
    async def _target(self, call: StartOperationContext, given: object) -> AsyncIterator[_Target]:
        """The job that the name has now, which for a token must be that operation's own."""
        async with _answering():
            target = await self._find(call, given)
            if status := target.elsewhere:
                job = f"job {status.namespace}/{status.name}"
                if status.phase.final:
                    raise JobConflict(f"{job} has ended")
                if status.workflow_id != workflow_id_in(target.selector.operation_token or ""):
                    raise JobConflict(f"{job}: workflow {status.workflow_id} runs it")
                raise Unavailable(f"{job} is not queued yet. {status.message}")
            yield target

    async def _find(self, call: StartOperationContext, given: object) -> _Target:
        caller, elsewhere = await self._identify(call, given), None
        selector = validate(_Selector, {"name": given} if isinstance(given, str) else given)
        if selector.operation_token:
            status, owns_name = await self._run_of(selector.operation_token)
            namespace, name = status.namespace, status.name
            elsewhere = None if owns_name else status
        else:
            namespace, _, name = selector.name.rpartition("/")
            namespace = namespace or selector.namespace or caller.default_namespace
        caller.require(namespace)
        return _Target(caller, (namespace, name), selector, elsewhere)

    async def _identify(self, call: StartOperationContext, argument: object) -> NexusCaller:
        if isinstance(argument, InvalidJob):  # It could not be decoded.
            raise InvalidJob(str(argument))
        with temporal_errors("the calling workflow has gone"):
            return await identify(self._context, call)

    async def _run_of(self, token: str) -> tuple[JobStatus, bool]:
        """Also returns whether the job is active, and its name's record is this workflow's."""
        if not (workflow_id := workflow_id_in(token)):
            raise JobNotFound(NOT_A_TOKEN)

        def is_its_own(record: JobRecord | None) -> bool:
            return bool(record and record.owner.workflow_id == workflow_id)

        status = await self._status_in(workflow_id)
        if status.phase.final or status.workflow_id != workflow_id:
            return status, False
        with suppress(TimeoutError):  # Its caller may be ahead of its record.
            async with asyncio.timeout(_SECONDS_TO_QUEUE):
                key = f"{status.namespace}/{status.name}"
                return status, await self._context.view.until(key, is_its_own)
        return await self._status_in(workflow_id), False

    async def _status_in(self, workflow_id: str) -> JobStatus:
        handle = self._context.temporal.get_workflow_handle(workflow_id)
        try:
            with temporal_errors("Temporal no longer has that run_job", JobNotFound):
                status: JobStatus = await handle.query(
                    "status", result_type=JobStatus, rpc_timeout=RPC_TIMEOUT
                )
        except WorkflowQueryFailedError:  # RefusedCall has no such query.
            raise JobConflict("that run_job was refused, and its result says why") from None
        return status


@asynccontextmanager
async def _answering() -> AsyncIterator[None]:
    """Temporal retries an outage. Any other error is final, with its name as the cause's type."""
    try:
        yield
    except Unavailable as error:
        raise HandlerError(str(error), type=HandlerErrorType.UNAVAILABLE) from None
    except MusterError as error:
        cause = ApplicationError(
            str(error), type=published_kind(error).__name__, non_retryable=True
        )
        raise OperationError(str(error), state=OperationErrorState.FAILED) from cause
