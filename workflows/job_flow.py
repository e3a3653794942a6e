"""The JobFlow workflow: a pipeline whose jobs are its child workflows."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError, CancelledError, FailureError

from activities.payloads import VOUCHER_MEMO
from muster.errors import InvalidJob
from muster.manifests.checks.rules import find_cycle
from muster.manifests.parsing.problems import FieldError, validate
from muster.models.flows import Flow, FlowStatus, FlowStep, StepStatus
from muster.models.status import Phase
from muster.workflow import JobCancelled, JobError
from muster.workflow.children import start_child


@workflow.defn(name="JobFlow")
class JobFlow:
    """Starts each job once its targets have succeeded. A failure stops only what depends on it."""

    def __init__(self) -> None:
        self._status = FlowStatus(name="", namespace="", phase=Phase.RUNNING)
        self._steps: dict[str, StepStatus] = {}
        self._cause = ""

    @workflow.run
    async def run(self, *arguments: Any) -> FlowStatus:
        flow, status, info = _read(arguments), self._status, workflow.info()
        status.name, status.namespace = flow.name, flow.namespace
        status.workflow_id, status.submitted_at = info.workflow_id, info.workflow_start_time
        status.steps = [StepStatus(name=s.name, job=s.job.get("name", "")) for s in flow.steps]
        self._steps = {step.name: step for step in status.steps}
        self._count()
        running = [asyncio.create_task(self._run_step(step)) for step in flow.steps]
        try:
            await workflow.wait_condition(lambda: all(task.done() for task in running))
        except asyncio.CancelledError:
            for task in running:
                task.cancel()
            await workflow.wait_condition(lambda: all(task.done() for task in running))
            self._end(Phase.CANCELLED)
            raise CancelledError(status.message, status) from None
        if all(step.phase is Phase.SUCCEEDED for step in status.steps):
            self._end(Phase.SUCCEEDED)
            return status
        self._end(Phase.FAILED)
        raise ApplicationError(status.message, status, type="JobFailed", non_retryable=True)

    @workflow.query(name="status")
    def status(self) -> FlowStatus:
        return self._status

    async def _run_step(self, step: FlowStep) -> None:
        own, targets = self._steps[step.name], [self._steps[name] for name in step.depends_on]
        try:
            await workflow.wait_condition(lambda: all(each.phase.final for each in targets))
            if failed := [each.name for each in targets if each.phase is not Phase.SUCCEEDED]:
                raise JobCancelled(f"Not started, since step {failed[0]} did not succeed.")
            own.phase = Phase.RUNNING
            child_id = step_workflow_id(workflow.info().workflow_id, step.name)
            memo = {VOUCHER_MEMO: step.voucher} if step.voucher else {}
            job = await start_child(step.job, child_id, workflow.info().task_queue, memo=memo)
            own.message = (await job.result(all_results=False)).message
            own.phase = Phase.SUCCEEDED
        except asyncio.CancelledError:
            own.phase, own.message = Phase.CANCELLED, "The flow was cancelled."
        except FailureError as error:
            own.phase = Phase.CANCELLED if isinstance(error, JobCancelled) else Phase.FAILED
            ended = error.status if isinstance(error, JobError) else None
            # The error's own message may quote the log, which takes a right of its own.
            own.message = (ended.message if ended else error.message)[:400]
            how = f"failed: {own.message}" if own.phase is Phase.FAILED else "was cancelled."
            self._cause = self._cause or f" Job {own.job} {how}"
            self._status.failure = self._status.failure or (ended.failure if ended else None)
        self._count()

    def _count(self) -> None:
        status = self._status
        succeeded = sum(step.phase is Phase.SUCCEEDED for step in status.steps)
        status.reason = status.phase.value
        status.message = f"{succeeded} of its {len(status.steps)} jobs succeeded.{self._cause}"

    def _end(self, phase: Phase) -> None:
        self._status.phase, self._status.finished_at = phase, workflow.now()
        self._count()


def step_workflow_id(flow_id: str, step: str) -> str:
    return f"{flow_id}/{step}"


def _read(arguments: tuple[object, ...]) -> Flow:
    try:
        if len(arguments) != 1:
            raise InvalidJob(f"JobFlow takes one argument, the flow; it got {len(arguments)}")
        if isinstance(arguments[0], InvalidJob):
            raise arguments[0]
        flow = validate(Flow, arguments[0])
        targets = {step.name: step.depends_on for step in flow.steps}
        unknown = {name for names in targets.values() for name in names} - targets.keys()
        if len(targets) < len(flow.steps) or unknown or find_cycle(targets):
            cause = "names must differ, and dependsOn must name other steps with no cycle"
            raise FieldError("steps", cause)
    except InvalidJob as error:
        raise ApplicationError(str(error), type="InvalidJob", non_retryable=True) from None
    return flow
