"""A job's life: queue, admit gang, bind, monitor, preempt, requeue, finish."""

import math
from types import NoneType

from temporalio import workflow

from activities.payloads import (
    Admitted,
    BindInput,
    Bound,
    LogInput,
    MonitorInput,
    PreemptInput,
    Report,
    Seen,
    Ticket,
)
from muster.job import Job
from muster.status import JobStatus, Phase
from scheduler.protocol import Mode
from workflows import holds, steps
from workflows.alarm import Alarm
from workflows.gang import Gang
from workflows.limits import time_limits
from workflows.reactions import Reactions, pending_timeouts
from workflows.reporter import Reporter
from workflows.state import JobState, Outcome, Round

WAITING = "Queued", "Waiting for the scheduler. `muster status` gives the live reason."

_DELETED = "Its PodGroup was deleted."
_SAFETY_SECONDS = 600.0
_LARGEST_LOCAL_BIND = 64
_EVENTS_BEFORE_HANDOVER = 2000
_EVICTION_REASONS = ("Preempted", "Reclaimed", "OutranEstimate")


class Handover(Exception):
    """The history is long enough: continue as new."""


class Lifecycle:
    """Each step can be entered afresh from `state`, which is how continue-as-new resumes."""

    def __init__(self, job: Job, state: JobState, reporter: Reporter) -> None:
        assert state.ticket
        self.job = job
        self.state = state
        self.reporter = reporter
        self.gang = self._new_gang()
        self.woken = state.generation > 0
        self.busy = True
        """False only while it sleeps, which is when a handler may change the job."""
        self.paused = False
        self._ticket: Ticket = state.ticket
        self._alarm = Alarm()
        self._checked_at = workflow.time()
        self._looked_at = workflow.time()

    async def run(self) -> JobStatus:
        state = self.state
        while state.step != "finished":
            if state.step == "waiting":
                state.outcome = await self._wait_for_admission()
            if state.outcome is None:
                state.outcome = await self._bind_and_monitor()
            await self._preempt(state.outcome)
            if state.outcome.phase.final and not self._owes_epilogue(state.outcome):
                await self._finish(state.outcome)
            else:
                await self._requeue(state.outcome)
        return state.status

    # Waiting.

    async def _wait_for_admission(self) -> Outcome | None:
        """Returns None once the gang is admitted."""
        state = self.state
        while True:
            signalled, self.woken = self.woken, False
            outcome = self._interruption() or await holds.check_dependencies(self.job, state)
            if outcome:
                return outcome
            if not self._note_eligibility():
                if signalled and (await self._monitor()).deleted:
                    state.cancelled = _DELETED
            elif (signalled or self._ticket.mode is not Mode.MUSTER) and await self._admit_gang():
                return None
            if state.cancelled:
                continue
            await self._store_news()
            begin = self.job.begin_time.timestamp() if self.job.begin_time else 0
            await self._sleep(begin, state.tally.not_before)

    def _note_eligibility(self) -> bool:
        state, status, now = self.state, self.state.status, workflow.time()
        hold = None if state.ending else holds.current_hold(self.job, state, now)
        if hold and not (state.held and status.reason == "Aborted"):
            self.reporter.enter(Phase.HELD, *hold)
        elif not hold and status.phase is Phase.HELD:
            self.reporter.enter(Phase.QUEUED, *WAITING)
        if not hold and state.eligible_since is None:
            state.eligible_since = now
        return self._eligible()

    async def _admit_gang(self) -> bool:
        """Claim what the scheduler offers, at the start of a round or to grow."""
        state, before = self.state, self.state.status
        if state.step == "waiting":
            state.status = before.model_copy(deep=True)
            state.status.attempts += not state.ending
            self.reporter.enter(Phase.ADMITTED, "Admitted", "Its pods are starting.")
        report = self.report()
        admitted = await steps.local("admit_gang", report, Admitted)
        if admitted.deleted:
            state.cancelled = _DELETED
        if admitted.slots is None:
            state.status = before
            return False
        if state.step == "waiting":
            self.reporter.stored(report.request, report.status)
        state.step, state.round.slots = "running", admitted.slots
        if state.preempted_at is not None:
            state.preempted_seconds += workflow.time() - state.preempted_at
            state.preempted_at = None
        return True

    # Running.

    async def _bind_and_monitor(self) -> Outcome:
        state, gang = self.state, self.gang
        if state.round.launched and (outcome := await self._react()):
            return outcome
        while True:
            if outcome := self._interruption() or await self._bind():
                return outcome
            if gang.doomed:
                await self._preempt_some()
            gang.surrender_idle_slots()
            self._note_progress()
            await self._store_news()
            await self._sleep(
                self._checked_at + _SAFETY_SECONDS,
                state.tally.not_before,
                *(time for task in state.tally.tasks.values() for time in task.not_before.values()),
                *(delayed.due for delayed in state.round.delayed),
                *(time for _, _, time in pending_timeouts(gang)),
            )
            if outcome := await self._react():
                return outcome

    async def _bind(self) -> Outcome | None:
        state, gang, now = self.state, self.gang, workflow.time()
        if self._ticket.mode is not Mode.MUSTER and self._eligible():
            state.round.slots = {task: set(wanted.slots) for task, wanted in gang.demand().items()}
        # postExec pods are not attempts, but each still needs a name of its own.
        attempt = state.status.attempts
        launches = gang.launch(state.round_number if state.ending else attempt, now)
        if not launches:
            return None
        wanted = BindInput(
            ticket=self._ticket,
            job=self.job.to_json(),
            round=state.round_number,
            attempt=attempt,
            launches=launches,
            first=not state.round.launched,
        )
        state.round.launched = True
        summary = f"Start {len(launches)} pod{'s' * (len(launches) != 1)} of attempt {attempt}"
        # Which index runs in which slot of a pool must be in history before the pod exists.
        if len(launches) > _LARGEST_LOCAL_BIND or any(map(gang.ledger.is_pool, self.job.tasks)):
            bound = await steps.ordinary("bind", wanted, Bound, summary)
        else:
            bound = await steps.local("bind", wanted, Bound, summary)
        state.pods_version = max(state.pods_version, bound.pods_version)
        if self._ticket.mode is Mode.MUSTER and state.round.clock_started_at is None:
            state.round.clock_started_at = workflow.time()
        if not bound.setback:
            return None
        return Reactions(gang, state.tally, workflow.time()).to_setback(bound.setback, launches)

    async def _react(self) -> Outcome | None:
        state, gang = self.state, self.gang
        seen = await self._monitor()
        if seen.deleted:
            state.cancelled = _DELETED
        if self._ticket.mode is Mode.MUSTER:
            state.round.slots = seen.active
        outcome = Reactions(gang, state.tally, workflow.time()).to_pods(seen)
        if state.round.running:
            self._note_start()
        if outcome:
            return outcome
        if seen.draining and seen.order:
            self.reporter.note(f"Shrunk: {seen.order.message}", seen.order.reason)
        if gang.doomed or seen.draining:
            await self._preempt_some()
        elif gang.surrendered:
            await self._store_news()
        if seen.offered and not self._interruption():
            await self._admit_gang()
        return None

    async def _monitor(self) -> Seen:
        state, now = self.state, workflow.time()
        if state.step != "waiting":
            self.woken = False
        thorough = now >= self._checked_at + _SAFETY_SECONDS
        if thorough:
            self._checked_at = now
        watched = MonitorInput(
            ticket=self._ticket,
            round=state.round_number,
            pods={name: run.seen for name, run in state.round.pods.items()},
            pods_version=state.pods_version,
            thorough=thorough,
        )
        seen = await steps.local("monitor", watched, Seen)
        self.woken = self.woken or seen.more
        return seen

    def _note_progress(self) -> None:
        state, gang = self.state, self.gang
        if not state.round.running and gang.has_started(self._ticket.mode is Mode.MUSTER):
            state.round.running, state.tally.setbacks, state.tally.avoid = True, 0, []
        if state.round.running:
            self._note_start()
        phase = Phase.RUNNING if state.round.running else Phase.ADMITTED
        counts = gang.ledger.counts(gang.running)
        if stuck := gang.stuck_pod():
            name, pod = stuck
            self.reporter.enter(phase, pod.problem.split(":")[0], f"Pod {name}: {pod.problem}")
        elif state.ending:
            self.reporter.enter(phase, "PostExec", "Its postExec pod is running.")
        elif state.round.running:
            ended = counts.succeeded + counts.failed
            message = f"{counts.running} of {counts.total} pods are running"
            message += f", and {ended} have ended." if ended else "."
            self.reporter.enter(phase, "Running", message)

    def _note_start(self) -> None:
        status = self.state.status
        if status.phase is Phase.ADMITTED and not self.state.ending:
            self.reporter.enter(Phase.RUNNING, "Running", "Its pods have started.")
        if status.started_at is None:
            status.started_at = workflow.now()
            self.reporter.notify(self.job, "start")

    async def _preempt_some(self) -> None:
        pods, self.gang.doomed = self.gang.doomed, []
        await self._call_preempt(PreemptInput(report=self.report(), pods=pods), f"{len(pods)} pods")
        self.woken = True  # A pod that was never created sends no news.

    # Stopping.

    async def _preempt(self, outcome: Outcome) -> None:
        """Stop the round's pods, and wait until they have gone: attempts never overlap."""
        state = self.state
        if state.step != "stopping":
            alive = any(run.seen.alive for run in state.round.pods.values())
            admitted = state.step == "running"
            await self._read_log_tail(outcome)
            if admitted and not alive and self._ends_quietly(outcome):
                return
            state.step, state.round.pods = "stopping", {}
            if admitted:
                self.reporter.enter(Phase.STOPPING, outcome.reason, outcome.message)
            lists_work = any(t.completions is not None or self.job.sweep for t in self.job.tasks)
            keep = outcome.phase.final or lists_work or state.ending is not None
            order = PreemptInput(report=self.report(), keep_ended=keep and not state.cancelled)
            await self._call_preempt(order, f"the gang: {outcome.reason}")
        pause = 5.0
        while (seen := await self._monitor()).lingering:
            if outcome.blames_pod and seen.dead_nodes and self.job.rerunnable is not False:
                self._blame_node(outcome, seen.dead_nodes[0])
            pause = min(pause * 2, _SAFETY_SECONDS)
            await self._sleep(workflow.time() + pause)

    def _ends_quietly(self, outcome: Outcome) -> bool:
        ended = outcome.phase in (Phase.SUCCEEDED, Phase.FAILED)
        return ended and not self._owes_epilogue(outcome)

    def _blame_node(self, outcome: Outcome, node: str) -> None:
        """Members crash when a peer's node dies, well before Kubernetes reports the node."""
        self.state.tally.retries -= outcome.used_retry
        self.state.tally.failure = None
        outcome.phase, outcome.reason, outcome.pause = Phase.QUEUED, "NodeLost", 0.0
        outcome.message, outcome.blames_pod = f"Node {node} was lost.", False

    async def _read_log_tail(self, outcome: Outcome) -> None:
        failure = self.state.tally.failure
        if outcome.phase is Phase.SUCCEEDED or self.state.ending:
            return
        if failure and not failure.log_tail:
            wanted = LogInput(ticket=self._ticket, pod=failure.pod, container=failure.container)
            failure.log_tail = await steps.local("read_log_tail", wanted, str)

    async def _call_preempt(self, order: PreemptInput, what: str) -> None:
        fence = await steps.ordinary("preempt", order, int, f"Stop {what}")
        self.state.pods_version = max(self.state.pods_version, fence)
        self._mark_stored(order.report)

    async def _requeue(self, outcome: Outcome) -> None:
        state, now = self.state, workflow.time()
        if outcome.phase.final:
            state.ending = outcome
            self.reporter.enter(Phase.QUEUED, "PostExec", "Its postExec pod waits for room.")
        elif not (outcome.phase is Phase.HELD and state.status.phase is Phase.HELD):
            self.reporter.enter(outcome.phase, outcome.reason, outcome.message)
        if outcome.reason in _EVICTION_REASONS:
            state.status.preemptions += 1
            state.preempted_at = now
        if not state.ending:
            for task in self.job.tasks:
                self.gang.ledger.restart(task)
        for progress in state.tally.tasks.values():
            progress.launches, progress.not_before = {}, {}
        if outcome.phase is Phase.HELD and state.eligible_since is not None:
            state.eligible_seconds += now - state.eligible_since
            state.eligible_since = None
        state.held = state.held or outcome.reason == "Aborted"
        state.tally.not_before, state.requeue_asked = now + outcome.pause, False
        state.step, state.outcome, state.round = "waiting", None, Round()
        state.round_number += 1
        self.gang = self._new_gang()
        report = self.report()
        await steps.local("requeue", report, NoneType, outcome.reason)
        self._mark_stored(report)

    async def _finish(self, outcome: Outcome) -> None:
        state = self.state
        if state.ending and outcome.phase is not Phase.CANCELLED:
            if outcome.phase is Phase.FAILED:
                self.reporter.warn(f"postExec: {outcome.message}")
            outcome = state.ending
        if outcome.phase is Phase.SUCCEEDED:
            state.tally.failure = None
        message, failure = outcome.message, state.tally.failure
        if outcome.reason == "PodFailed" and failure and failure.pod not in message:
            message += f" Pod {failure.pod} exited with code {failure.exit_code}."
        self.reporter.enter(outcome.phase, outcome.reason, message)
        state.status.finished_at, state.round.pods = workflow.now(), {}
        report = self.report()
        state.step = "finished"
        await steps.local("finish", report, NoneType)

    # Shared by the steps.

    def report(self) -> Report:
        return self.reporter.report(self.gang, self._eligible())

    def _eligible(self) -> bool:
        state = self.state
        open_phase = state.status.phase in (Phase.QUEUED, Phase.ADMITTED, Phase.RUNNING)
        return open_phase and state.step != "stopping" and workflow.time() >= state.tally.not_before

    def _interruption(self) -> Outcome | None:
        """What ends the round from outside: its user, or a time limit."""
        state = self.state
        if state.cancelled:
            return Outcome(phase=Phase.CANCELLED, reason="Cancelled", message=state.cancelled)
        for time, outcome in time_limits(self.job, state):
            if time <= workflow.time():
                return outcome
        if state.ending:
            return None
        if state.held and state.status.phase is not Phase.HELD:
            return Outcome(phase=Phase.HELD, reason="Held", message="Held until it is released.")
        if state.requeue_asked and state.step == "running":
            return Outcome(phase=Phase.QUEUED, reason="Requeued", message="Requeued on request.")
        return None

    def _owes_epilogue(self, outcome: Outcome) -> bool:
        ran = self.state.status.started_at is not None and outcome.phase is not Phase.CANCELLED
        return bool(self.job.post_exec) and ran and not self.state.ending

    def _new_gang(self) -> Gang:
        return Gang(self.job, self.state.round, self.state.tally, self.state.ending is not None)

    async def _store_news(self) -> None:
        if self.reporter.is_news(report := self.report()):
            await steps.local("report", report, NoneType)
            self._mark_stored(report)

    def _mark_stored(self, report: Report) -> None:
        self.gang.surrendered = {}
        self.reporter.stored(report.request, report.status)

    async def _sleep(self, *times: float) -> None:
        """Until a signal, the first of `times` that is still ahead, or a time limit."""
        info = workflow.info()
        long = info.get_current_history_length() > _EVENTS_BEFORE_HANDOVER
        if (long or info.is_continue_as_new_suggested()) and not self.state.cancelled:
            raise Handover
        until = min((time for time in times if time > self._looked_at), default=math.inf)
        if self.state.step != "stopping":
            until = min([until, *(time for time, _ in time_limits(self.job, self.state))])
        self.reporter.show()
        self.busy = False
        await self._alarm.wait(lambda: self.woken, until)
        await workflow.wait_condition(lambda: not self.paused)
        self.busy, self._looked_at = True, workflow.time()
