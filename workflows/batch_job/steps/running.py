"""The steps of a job that has room: bind its pods, monitor them, shrink and grow."""

import asyncio

from temporalio import workflow

from activities.payloads import BindInput, Bound, PreemptInput
from muster.models.job import Job
from muster.models.status import Phase
from scheduler.protocol import Mode
from workflows.batch_job.context import DELETED, SAFETY_SECONDS, JobContext
from workflows.batch_job.pod_events import PodEventHandler, pending_timeouts
from workflows.batch_job.state import Outcome
from workflows.batch_job.steps.waiting import admit_gang
from workflows.common import calls

_LARGEST_LOCAL_BIND = 64


async def bind_and_monitor(run: JobContext) -> Outcome:
    state, gang = run.state, run.gang
    if state.round.launched and (outcome := await _react(run)):
        return outcome
    while True:
        if outcome := run.interruption() or await _bind(run):
            return outcome
        if gang.doomed:
            await _preempt_some(run)
        gang.surrender_idle_slots()
        _note_progress(run)
        await run.store_news()
        await run.sleep(
            run.checked_at + SAFETY_SECONDS,
            state.tally.not_before,
            *(time for task in state.tally.tasks.values() for time in task.not_before.values()),
            *(delayed.due for delayed in state.round.delayed),
            *(time for _, _, time in pending_timeouts(gang)),
        )
        if outcome := await _react(run):
            return outcome


async def _bind(run: JobContext) -> Outcome | None:
    state, gang, now = run.state, run.gang, workflow.time()
    if run.ticket.mode is not Mode.MUSTER and run.eligible():
        state.round.slots = {task: set(wanted.slots) for task, wanted in gang.demand().items()}
    # postExec pods are not attempts, but each still needs a name of its own.
    attempt = state.status.attempts
    launches = gang.launch(state.round_number if state.ending else attempt, now)
    if not launches:
        return None
    wanted = BindInput(
        ticket=run.ticket,
        job=run.job.to_json(),
        round=state.round_number,
        attempt=attempt,
        launches=launches,
        first=not state.round.launched,
        revision=run.reporter.revision(),
    )
    state.round.launched = True
    summary = f"Start {len(launches)} pod{'s' * (len(launches) != 1)} of attempt {attempt}"
    # Which index runs in which slot of a pool must be in history before the pod exists.
    pooled = any(map(gang.ledger.is_pool, run.job.tasks))
    if pooled or len(launches) > _LARGEST_LOCAL_BIND or _may_wait(run.job):
        binding = asyncio.create_task(calls.ordinary("bind", wanted, Bound, summary))
        await workflow.wait_condition(lambda: binding.done() or bool(state.cancelled))
        if not binding.done():
            binding.cancel()  # Whatever it has created by then, the stop deletes.
            await asyncio.gather(binding, return_exceptions=True)
            return run.interruption()
        bound = binding.result()
    else:
        bound = await calls.local("bind", wanted, Bound, summary)
    state.pods_version = max(state.pods_version, bound.pods_version)
    run.woken = run.woken or bound.resumed
    if run.ticket.mode is Mode.MUSTER and state.round.clock_started_at is None:
        state.round.clock_started_at = workflow.time()
    if not bound.setback:
        return None
    return PodEventHandler(gang, state.tally, workflow.time()).to_setback(bound.setback, launches)


def _may_wait(job: Job) -> bool:
    """Whether its pods have scheduling gates or claims, which can take minutes to clear."""
    specs = [task.template.get("spec", {}) for task in job.tasks]
    volumes = (volume for spec in specs for volume in spec.get("volumes") or ())
    claims = any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in volumes)
    return claims or bool(job.volumes) or any(spec.get("schedulingGates") for spec in specs)


async def _react(run: JobContext) -> Outcome | None:
    state, gang = run.state, run.gang
    seen = await run.monitor()
    if seen.deleted:
        state.cancelled = DELETED
    if run.ticket.mode is Mode.MUSTER:
        state.round.slots = seen.active
    outcome = PodEventHandler(gang, state.tally, workflow.time()).to_pods(seen)
    if state.round.running:
        _note_start(run)
    if outcome:
        return outcome
    if seen.draining and seen.order:
        run.reporter.note(f"Shrunk: {seen.order.message}", seen.order.reason)
    if gang.doomed or seen.draining:
        await _preempt_some(run)
    elif gang.surrendered:
        await run.store_news()
    if seen.offered and not run.interruption():
        await admit_gang(run)
    return None


def _note_progress(run: JobContext) -> None:
    state, gang = run.state, run.gang
    if not state.round.running and gang.has_started(run.ticket.mode is not Mode.NATIVE):
        state.round.running, state.tally.setbacks, state.tally.avoid = True, 0, []
    if state.round.running:
        _note_start(run)
    phase = Phase.RUNNING if state.round.running else Phase.ADMITTED
    counts = gang.ledger.counts(gang.running)
    if stuck := gang.stuck_pod():
        name, pod = stuck
        run.reporter.enter(phase, pod.problem.split(":")[0], f"Pod {name}: {pod.problem}")
    elif state.ending:
        run.reporter.enter(phase, "PostExec", "Its postExec pod is running.")
    elif state.round.running:
        ended = counts.succeeded + counts.failed
        message = f"{counts.running} of {counts.total} pods are running"
        message += f", and {ended} have ended." if ended else "."
        run.reporter.enter(phase, "Running", message)


def _note_start(run: JobContext) -> None:
    status = run.state.status
    if status.phase is Phase.ADMITTED and not run.state.ending:
        run.reporter.enter(Phase.RUNNING, "Running", "Its pods have started.")
    if status.started_at is None:
        status.started_at = workflow.now()
        run.reporter.notify(run.job, "start")


async def _preempt_some(run: JobContext) -> None:
    pods, run.gang.doomed = run.gang.doomed, []
    await run.call_preempt(PreemptInput(report=run.report(), pods=pods), f"{len(pods)} pods")
    run.woken = True  # A pod that was never created sends no news.
