"""The control workflow of a gang whose pods another controller creates."""

import math

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.payloads import AdoptedStepInput, Progress
from muster.models.status import JobStatus, Phase
from scheduler.protocol import WAKE_SIGNAL, Step, Wake
from workflows.batch_job.reporter import Reporter
from workflows.batch_job.state import WorkflowState
from workflows.common import calls
from workflows.common.timer import WakeTimer

_LARGEST_LOCAL_STEP = 64
_EVENTS_BEFORE_HANDOVER = 2000


@workflow.defn(name="PodGang")
class PodGang:
    """Admits, binds and preempts the gang. The record holds all its state.

    Ending the workflow harms no pod: the leader starts it again when there is work to do.
    """

    @workflow.init
    def __init__(self, turn: AdoptedStepInput) -> None:
        namespace, name = turn.ticket.key.split("/")
        status = JobStatus(name=name, namespace=namespace, phase=Phase.QUEUED)
        self._state = WorkflowState(status=status, ticket=turn.ticket)
        self._turn = turn
        self._woken = False

    @workflow.run
    async def run(self, turn: AdoptedStepInput) -> JobStatus:
        alarm, step = WakeTimer(), Step.MONITOR
        while True:
            self._woken = False
            progress = await self._take(step)
            self._state.status = status = progress.status
            if not progress.step:
                Reporter(self._state).show()
            if status.phase.final and not self._woken:
                break
            if not progress.step:
                await alarm.wait(lambda: self._woken, progress.again_at or math.inf)
            step = progress.step or Step.MONITOR
            if workflow.info().get_current_history_length() > _EVENTS_BEFORE_HANDOVER:
                workflow.continue_as_new(self._turn)
        if status.phase is Phase.FAILED:
            raise ApplicationError(status.message, status, type="JobFailed", non_retryable=True)
        return status

    @workflow.signal(name=WAKE_SIGNAL)
    def wake(self, hint: Wake | None = None) -> None:
        self._turn.pods_version = max(self._turn.pods_version, hint.pods_version if hint else 0)
        self._woken = True

    @workflow.query(name="status")
    def status(self) -> JobStatus:
        return self._state.status

    async def _take(self, step: Step) -> Progress:
        pods = self._state.status.pods.total
        try:
            if step is Step.PREEMPT or (step is Step.BIND and pods > _LARGEST_LOCAL_STEP):
                return await calls.ordinary(
                    step.value, self._turn, Progress, self._state.status.reason
                )
            return await calls.local(step.value, self._turn, Progress)
        except calls.RecordEnded as ended:
            gone = {
                "phase": Phase.CANCELLED,
                "reason": "Deleted",
                "message": "Its PodGroup is gone.",
            }
            known = self._state.status
            return Progress(
                status=ended.status
                or (known if known.phase.final else known.model_copy(update=gone))
            )
