"""What the steps of one workflow run share: the job, its state, and how to sleep and report."""

import math
from types import NoneType

from temporalio import workflow

from activities.payloads import (
    MonitorInput,
    PreemptInput,
    RecheckInput,
    Report,
    ResultsInput,
    Seen,
    Ticket,
)
from muster.models.files import files_lost
from muster.models.job import Job
from muster.models.status import Phase
from scheduler.protocol import ResultIndex
from workflows.batch_job.checkpoint import checkpoint_of
from workflows.batch_job.deadlines import time_limits
from workflows.batch_job.pod_events import PodEventHandler
from workflows.batch_job.reporter import Reporter
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import Outcome, WorkflowState
from workflows.common import calls
from workflows.common.timer import WakeTimer
from workflows.common.visibility import show

DELETED = "Its PodGroup was deleted."
SAFETY_SECONDS = 600.0
_BYTES_PER_TASK = 500_000


class ContinueAsNew(Exception):
    """The history is long enough: continue as new."""


class JobContext:
    """One job as its workflow's steps see it: its spec, state and current pods."""

    def __init__(self, job: Job, state: WorkflowState, reporter: Reporter) -> None:
        assert state.ticket
        self.job = job
        self.state = state
        self.reporter = reporter
        self.ticket: Ticket = state.ticket
        self.gang = self.new_gang()
        self.woken = state.generation > 0
        self.busy = True
        """False only while it sleeps, which is when a handler may change the job."""
        self.paused = False
        self.ticket.serial = self.ticket.serial or 0
        self._timer = WakeTimer()
        self._bytes_seen = 0
        self.checked_at = workflow.time()
        self._looked_at = workflow.time()

    def report(self) -> Report:
        return self._with_checkpoint(self.reporter.report(self.gang, self.eligible()))

    def _with_checkpoint(self, report: Report) -> Report:
        report.checkpoint = "" if report.status.phase.final else checkpoint_of(self.state)
        return report

    def eligible(self) -> bool:
        state = self.state
        open_phase = state.status.phase in (Phase.QUEUED, Phase.ADMITTED, Phase.RUNNING)
        rested = workflow.time() >= state.tally.not_before and not state.tally.obstructed
        return open_phase and state.step != "stopping" and rested

    def interruption(self) -> Outcome | None:
        """What ends the round from outside: its user, or a time limit."""
        state = self.state
        if state.cancelled:
            return Outcome(phase=Phase.CANCELLED, reason="Cancelled", message=state.cancelled)
        for time, outcome in time_limits(self.gang, state):
            if time <= workflow.time():
                return outcome
        if state.ending:
            return None
        if state.held and state.status.phase is not Phase.HELD:
            return Outcome(phase=Phase.HELD, reason="Held", message="Held until it is released.")
        if state.requeue_asked and state.step == "running":
            return Outcome(phase=Phase.QUEUED, reason="Requeued", message="Requeued on request.")
        return None

    def drop_cancelled_elements(self) -> Outcome | None:
        """Returns the sweep's end, if they were its last."""
        if not self.state.cancelled_elements:
            return None
        handler = PodEventHandler(self.gang, self.state.tally, workflow.time())
        return handler.to_cancelled_elements(self.state.cancelled_elements)

    def owes_epilogue(self, outcome: Outcome) -> bool:
        status = self.state.status
        # What a preExec pod has set up needs clearing even if the gang never starts.
        prepared = bool(self.job.pre_exec and status.attempts) and not self.ticket.legacy
        ran = (prepared or status.started_at is not None) and outcome.phase is not Phase.CANCELLED
        return bool(self.job.post_exec) and ran and not self.state.ending

    def new_gang(self) -> RoundPods:
        return RoundPods(
            self.job,
            self.state.round,
            self.state.tally,
            self.state.ending is not None,
            self.ticket.legacy,
        )

    async def store_news(self) -> None:
        if self.reporter.is_news(report := self.reporter.report(self.gang, self.eligible())):
            await calls.local("report", self._with_checkpoint(report), NoneType)
            self.mark_stored(report)

    def mark_stored(self, report: Report) -> None:
        self.gang.surrendered, self.ticket.serial = {}, report.request.serial
        self.reporter.stored(report.request, report.status)

    async def store_results(self, last: bool) -> None:
        tally, results = self.state.tally, self.gang.indexes.results
        while rows := results.next_page(last):
            # Without pages, results are read from the pods for as long as those last.
            if not (self.ticket.legacy or tally.pages_refused):
                page = ResultsInput(ticket=self.ticket, number=tally.result_pages.pages, rows=rows)
                summary = f"Store {len(rows)} results"
                if refusal := await calls.ordinary("store_results", page, str, summary):
                    tally.result_pages, tally.pages_refused = ResultIndex(), True
                    self.reporter.warn(f"results: most will go with their pods: {refusal}"[:400])
                else:
                    tally.result_pages.pages += 1
            results.forget(len(rows))

    async def sleep(self, *times: float) -> None:
        """Until a signal, the first of `times` that is still ahead, or a time limit."""
        await self.store_results(last=False)
        info = workflow.info()
        long = info.get_current_history_length() > calls.LONGEST_HISTORY
        if (long or info.is_continue_as_new_suggested()) and not self.state.cancelled:
            raise ContinueAsNew
        until = min((time for time in times if time > self._looked_at), default=math.inf)
        if self.state.step != "stopping":
            until = min([until, *(time for time, _ in time_limits(self.gang, self.state))])
        show(self.state.status, self.ticket)
        self.busy = False
        await self._timer.wait(lambda: self.woken, until)
        await workflow.wait_condition(lambda: not self.paused)
        self.busy, self._looked_at = True, workflow.time()
        # During an upgrade, a replica of release 0.1 takes this wake-up for any other.
        if self.state.recheck_asked and workflow.patched("recheck"):
            await self._recheck()

    async def _recheck(self) -> None:
        state, report = self.state, self.report()
        restored, state.recheck_asked = state.cluster_restored, False
        asked = RecheckInput(report=report, job=self.job.to_json(), cluster_restored=restored)
        pods_version = await calls.local("recheck", asked, int, "Check the job's record")
        self.mark_stored(report)
        if restored:
            state.pods_version, state.cluster_restored = pods_version, False

    async def monitor(self) -> Seen:
        if self._bytes_seen > _BYTES_PER_TASK:
            # The results of local steps go to Temporal in one message, until the task ends.
            self._bytes_seen = 0
            await workflow.sleep(0.001, summary="Save what has been seen")
        state, now = self.state, workflow.time()
        if state.step != "waiting":
            self.woken = False
        thorough = now >= self.checked_at + SAFETY_SECONDS
        if thorough:
            self.checked_at = now
        watched = MonitorInput(
            ticket=self.ticket,
            round=state.round_number,
            pods={name: run.seen.without_message() for name, run in state.round.pods.items()},
            pods_version=state.pods_version,
            thorough=thorough,
        )
        seen = await calls.local("monitor", watched, Seen)
        self.woken = self.woken or seen.more
        self._bytes_seen += seen.size
        if seen.unsaved:
            self.reporter.warn(files_lost(state.status.attempts, seen.unsaved))
        return seen

    async def call_preempt(self, order: PreemptInput, what: str) -> None:
        fence = await calls.ordinary("preempt", order, int, f"Stop {what}")
        self.state.pods_version = max(self.state.pods_version, fence)
        self.mark_stored(order.report)
