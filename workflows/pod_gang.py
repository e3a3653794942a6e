"""The control workflow of a gang whose pods another controller creates."""

import math

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.payloads import AdoptedStepInput, Progress
from muster.models.status import JobStatus, Phase
from scheduler.protocol import WAKE_SIGNAL, Step, Wake
from workflows.common import calls
from workflows.common.timer import WakeTimer
from workflows.common.visibility import show

_LARGEST_LOCAL_STEP = 64


@workflow.defn(name="PodGang")
class PodGang:
    """Admits, binds and preempts the gang. The record holds all its state.

    Ending the workflow harms no pod: the leader starts it again when there is work to do.
    """

    @workflow.init
    def __init__(self, step_input: AdoptedStepInput) -> None:
        namespace, name = step_input.ticket.key.split("/")
        self._status = JobStatus(name=name, namespace=namespace, phase=Phase.QUEUED)
        self._input = step_input
        self._woken = False

    @workflow.run
    async def run(self, step_input: AdoptedStepInput) -> JobStatus:
        timer, step = WakeTimer(), Step.MONITOR
        while True:
            self._woken = False
            progress = await self._take(step)
            self._status = status = progress.status
            if not progress.step:
                show(status, self._input.ticket)
            if status.phase.final and not self._woken:
                break
            if not progress.step:
                await timer.wait(lambda: self._woken, progress.again_at or math.inf)
            step = progress.step or Step.MONITOR
            if workflow.info().get_current_history_length() > calls.LONGEST_HISTORY:
                workflow.continue_as_new(self._input)
        if status.phase is Phase.FAILED:
            raise ApplicationError(status.message, status, type="JobFailed", non_retryable=True)
        return status

    @workflow.signal(name=WAKE_SIGNAL)
    def wake(self, hint: Wake | None = None) -> None:
        self._input.pods_version = max(self._input.pods_version, hint.pods_version if hint else 0)
        self._woken = True

    @workflow.query(name="status")
    def status(self) -> JobStatus:
        return self._status

    async def _take(self, step: Step) -> Progress:
        pods = self._status.pods.total
        try:
            if step is Step.PREEMPT or (step is Step.BIND and pods > _LARGEST_LOCAL_STEP):
                return await calls.ordinary(step.value, self._input, Progress, self._status.reason)
            return await calls.local(step.value, self._input, Progress)
        except calls.RecordEnded as ended:
            gone = {
                "phase": Phase.CANCELLED,
                "reason": "Deleted",
                "message": "Its PodGroup is gone.",
            }
            known = self._status
            return Progress(
                status=ended.status
                or (known if known.phase.final else known.model_copy(update=gone))
            )
