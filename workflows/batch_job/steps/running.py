"""The steps of a job that has room: bind its pods, monitor them, shrink and grow."""

import asyncio

from temporalio import workflow

from activities.payloads import BindInput, Bound, PreemptInput
from muster.models.job import Job
from muster.models.status import Phase
from scheduler.protocol import Fate, Mode
from workflows.batch_job.context import DELETED, SAFETY_SECONDS, JobContext
from workflows.batch_job.deadlines import past_run_limit
from workflows.batch_job.pod_events import PodEventHandler
from workflows.batch_job.policies import pending_timeouts
from workflows.batch_job.state import Outcome
from workflows.batch_job.steps.waiting import admit_gang
from workflows.common import calls
from workflows.common.lineage import pod_variables

_LARGEST_LOCAL_BIND = 64


async def bind_and_monitor(context: JobContext) -> Outcome:
    state, gang = context.state, context.gang
    if state.round.launched and (outcome := await _react(context)):
        return outcome
    while True:
        outcome = context.interruption() or context.drop_cancelled_elements()
        if outcome := outcome or await _bind(context):
            if outcome.reason == "RunLimitExceeded":
                return PodEventHandler(gang, state.tally, workflow.time()).to_run_limit(outcome)
            return outcome
        if gang.doomed:
            await _preempt_some(context)
        gang.surrender_idle_slots()
        _note_progress(context)
        await context.store_news()
        await context.sleep(
            context.checked_at + SAFETY_SECONDS,
            state.tally.not_before,
            state.round.regroup_by or 0.0,
            *(time for task in state.tally.tasks.values() for time in task.not_before.values()),
            *(delayed.due for delayed in state.round.delayed),
            *(time for _, _, time in pending_timeouts(gang)),
        )
        if outcome := await _react(context):
            return outcome


async def _bind(context: JobContext) -> Outcome | None:
    state, gang, now = context.state, context.gang, workflow.time()
    if context.ticket.mode is not Mode.MUSTER and context.eligible():
        state.round.slots = {task: set(wanted.slots) for task, wanted in gang.demand().items()}
    # postExec pods are not attempts, but each still needs a name of its own.
    attempt = state.status.attempts
    busy = gang.busy_slots()
    launches = gang.launch(state.round_number if state.ending else attempt, now)
    if not launches:
        return None
    wanted = BindInput(
        ticket=context.ticket,
        job=context.job.to_json(),
        round=state.round_number,
        attempt=attempt,
        launches=launches,
        first=not state.round.launched,
        busy=busy,
        run_limit_at=_run_limit_at(context, now) if context.job.warning_signal else None,
        variables=pod_variables(),
        revision=context.reporter.revision(),
    )
    state.round.launched = True
    summary = f"Start {len(launches)} pod{'s' * (len(launches) != 1)} of attempt {attempt}"
    # Which index runs in which slot of a pool must be in history before the pod exists.
    pooled = any(map(gang.indexes.is_pool, context.job.tasks))
    if pooled or len(launches) > _LARGEST_LOCAL_BIND or _may_wait(context.job, context.ticket.mode):
        binding = asyncio.create_task(calls.ordinary("bind", wanted, Bound, summary))
        await workflow.wait_condition(lambda: binding.done() or bool(state.cancelled))
        if not binding.done():
            binding.cancel()  # The preempt step deletes any pods that it has created.
            await asyncio.gather(binding, return_exceptions=True)
            return context.interruption()
        bound = binding.result()
    else:
        bound = await calls.local("bind", wanted, Bound, summary)
    state.pods_version = max(state.pods_version, bound.pods_version)
    context.woken = context.woken or bound.resumed
    if context.ticket.mode is Mode.MUSTER and state.round.clock_started_at is None:
        state.round.clock_started_at = workflow.time()
    if not bound.setback:
        if context.job.independent_pods and not (state.tally.active_since or gang.preparing):
            state.tally.active_since = workflow.time()
        return None
    handler = PodEventHandler(gang, state.tally, workflow.time())
    outcome = handler.to_setback(bound.setback, launches)
    state.tally.obstructed = bool(outcome) and bound.setback.reproducible
    return outcome


def _run_limit_at(context: JobContext, now: float) -> float | None:
    job, state = context.job, context.state
    limit = job.run_limit or state.status.run_limit
    start = now if job.sweep else state.round.clock_started_at or now
    # Under another scheduler the pods may yet wait for long, so they count from their own start.
    waits = context.ticket.mode is not Mode.MUSTER and job.run_limit
    return start + limit if limit and not waits else None


def _may_wait(job: Job, mode: Mode) -> bool:
    """Whether its pods have scheduling gates or claims, which can take minutes to clear."""
    specs = [task.template.get("spec", {}) for task in job.tasks]
    volumes = (volume for spec in specs for volume in spec.get("volumes") or ())
    claims = any("persistentVolumeClaim" in volume or "ephemeral" in volume for volume in volumes)
    claims |= mode is Mode.MUSTER and any(spec.get("resourceClaims") for spec in specs)
    return claims or bool(job.volumes) or any(spec.get("schedulingGates") for spec in specs)


async def _react(context: JobContext) -> Outcome | None:
    state, gang = context.state, context.gang
    seen = await context.monitor()
    if seen.deleted:
        state.cancelled = DELETED
    if context.ticket.mode is Mode.MUSTER:
        state.round.slots = seen.active
    if not gang.legacy and past_run_limit(gang, state, workflow.time()):
        # While this workflow was stuck, the leader had the kubelets keep the limit. No pod failed.
        changes = seen.changes.items()
        seen.changes = {name: pod for name, pod in changes if pod.problem != "DeadlineExceeded"}
    outcome = PodEventHandler(gang, state.tally, workflow.time()).to_pods(seen)
    if state.round.running:
        _note_start(context)
    if outcome:
        return outcome
    if seen.draining and seen.order:
        context.reporter.note(f"Shrunk: {seen.order.message}", seen.order.reason)
    if gang.doomed or seen.draining:
        await _preempt_some(context)
    elif gang.surrendered:
        await context.store_news()
    if seen.offered and not context.interruption():
        await admit_gang(context)
    return None


def _note_progress(context: JobContext) -> None:
    state, gang = context.state, context.gang
    if not state.round.running and gang.has_started(context.ticket.mode is not Mode.NATIVE):
        state.round.running, state.tally.setbacks, state.tally.avoid = True, 0, []
    if state.round.running:
        _note_start(context)
    phase = Phase.RUNNING if state.round.running else Phase.ADMITTED
    counts = gang.indexes.counts(gang.running)
    if stuck := gang.stuck_pod():
        name, pod = stuck
        context.reporter.enter(phase, pod.problem.split(":")[0], f"Pod {name}: {pod.problem}")
    elif state.ending:
        context.reporter.enter(phase, "PostExec", "Its postExec pod is running.")
    elif gang.preparing and any(run.seen.fate is not Fate.PENDING for run in gang.active):
        context.reporter.enter(phase, "PreExec", "Its preExec pod is running.")
    elif state.round.running:
        ended = counts.succeeded + counts.failed
        message = f"{counts.running} of {counts.total} pods are running"
        message += f", and {ended} have ended." if ended else "."
        paused = sum(len(task.not_before) for task in state.tally.tasks.values())
        if paused and context.job.independent_pods:
            message += f" {paused} failed, and will be replaced after a back-off."
        context.reporter.enter(phase, "Running", message)
    elif state.status.reason == "PreExec":
        context.reporter.enter(phase, "Admitted", "Its pods are starting.")


def _note_start(context: JobContext) -> None:
    status = context.state.status
    if status.phase is Phase.ADMITTED and not context.state.ending:
        context.reporter.enter(Phase.RUNNING, "Running", "Its pods have started.")
    if status.started_at is None:
        status.started_at = workflow.now()
        context.reporter.notify(context.job, "start")


async def _preempt_some(context: JobContext) -> None:
    pods, context.gang.doomed = context.gang.doomed, []
    await context.call_preempt(
        PreemptInput(report=context.report(), pods=pods), f"{len(pods)} pods"
    )
    # A pod that was never created causes no wake signal, so look again at once.
    context.woken = True
