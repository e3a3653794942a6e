"""Answers questions about a job from this replica's view, adding what the core does not know."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

import orjson

from activities.context import Context
from activities.validation.validator import JobValidator, spec_hash
from muster.errors import InvalidJob
from muster.models import dependencies
from muster.models.advice import Verdict
from muster.models.job import Job
from muster.models.reasons import OPERATOR, counted, sentences, word
from muster.models.status import Phase
from muster.values.base import Json
from orchestrator.backend.advice.pacing import PacedShadow, SlowAttempts
from orchestrator.backend.advice.shadow_runner import LONG_PASS, Estimator, ShadowRunner
from scheduler.core import gang_of
from scheduler.core.snapshot import Snapshot
from scheduler.core.whatif.assessment import Assessment, StartEstimate
from scheduler.core.whatif.dry_run import advise, dry_run
from scheduler.core.whatif.node_fit import dry_run_outside
from scheduler.kube import kinds
from scheduler.kube.lease import Election
from scheduler.live.queue_status import USAGE_CONFIG_MAP
from scheduler.protocol import WAITING, Mode
from scheduler.records.record import JobRecord

_NO_LEADER = "No replica is scheduling at the moment, so nothing starts until one takes over."
_OTHER_SCHEDULER = {Mode.NATIVE: "kube-scheduler", Mode.VOLCANO: "Volcano"}
_PROBLEMS_SHOWN = 3
_SEARCH_CPU_SECONDS = 0.3
"""What an answer may spend on finding victims for other jobs."""
_PARTIAL = f"{LONG_PASS} This answer leaves out what they may take or evict."


class Advisor:
    """Answers dry runs and `muster why`."""

    def __init__(self, context: Context, validator: JobValidator, election: Election) -> None:
        self._context = context
        self._view = context.view
        self._validator = validator
        self._election = election
        slow: SlowAttempts = {}
        self._runner = ShadowRunner("dry-run", slow, _SEARCH_CPU_SECONDS)
        self._estimator = Estimator(slow)

    async def snapshot(self) -> Snapshot:
        snapshot = await self._view.query(lambda core: core.snapshot(time.time()))
        if self._election.leading:
            return snapshot
        # Only the leader sees fair-share use build up, so the others read what it has saved.
        namespace = self._context.system_namespace
        saved = await self._context.kube.get(kinds.CONFIG_MAP, namespace, USAGE_CONFIG_MAP)
        with suppress(KeyError, TypeError, ValueError):
            return replace(snapshot, usage=orjson.loads((saved or {})["data"]["usage"]))
        return snapshot

    async def dry_run(self, job: Job, submitter: str) -> Assessment:
        """What submitting the job now would do. Raises whatever would refuse it."""
        mode = self._context.mode
        validated = await self._validator.validate(job, mode)
        if mode is Mode.MUSTER:
            gang = replace(gang_of(validated.gang, submitter), key=f"{job.key} (dry run)")
            snapshot = await self.snapshot()
            advice = await self._assess(
                snapshot, gang.key, lambda shadow: dry_run(shadow, snapshot, gang)
            )
        else:
            advice = await self.outside(validated.gang, _OTHER_SCHEDULER[mode])
        if hold := self._hold_on(validated.job):
            _set_aside(advice, *hold)
        elif mode is Mode.MUSTER and self._election.leader is None:
            advice.notes.append(_NO_LEADER)
            advice.estimated_start = StartEstimate(_NO_LEADER)
        elif mode is Mode.MUSTER:
            advice.estimated_start = _evident_start(advice) or await self._estimator.of_newcomer(
                snapshot, gang, f"{submitter} {spec_hash(job)}"
            )
        advice.warnings += validated.warnings
        holder = self._view.jobs.get(job.key)
        if holder and holder.status.phase is not Phase.CANCELLED:
            advice.warnings.append(
                f"name: job {job.key} exists ({holder.status.phase}); "
                "this answer is for one more like it, under another name"
            )
        return advice

    async def reason(self, record: JobRecord) -> Assessment:
        """Why a submitted job waits, or what it does instead."""
        snapshot, key, status = await self.snapshot(), record.key, record.status
        scheduled = key in snapshot.jobs and not record.finished
        pods = [pod for pod in self._view.live_pods_of(key).values() if record.owns(pod)]
        if scheduled:
            advice = await self._assess(snapshot, key, lambda shadow: advise(shadow, snapshot, key))
        else:
            scheduler = None if record.finished else _OTHER_SCHEDULER.get(record.mode)
            advice = await self.outside(record.gang, scheduler, [pod.raw for pod in pods])
            advice.queue = status.queue
        if record.finished:
            ended = f"It has ended ({status.phase}). {status.message}".strip()
            _overrule(advice, Verdict.ENDED, status.reason, ended)
        elif obstacle := self._view.obstacle(record):
            verdict = Verdict.PLACED if pods else Verdict.HELD
            _overrule(advice, verdict, obstacle.reason, obstacle.message)
        elif status.phase in (Phase.RUNNING, Phase.STOPPING) or (
            status.phase is Phase.ADMITTED and (scheduled or all(pod.place for pod in pods))
        ):
            _overrule(advice, Verdict.PLACED, status.reason, status.message)
        elif status.phase is Phase.HELD or not record.request.eligible:
            _set_aside(advice, status.reason, status.message)
        elif advice.verdict is Verdict.PLACED:
            advice.reason = "Granted"
            unstarted = "Its workflow has yet to start them, which takes Temporal."
            advice.message = sentences(advice.message, unstarted)
        elif scheduled:
            await self._time_the_wait(advice, record, snapshot)
        _note_problems(advice, [pod.problem for pod in pods if pod.problem])
        return advice

    async def outside(
        self, job: Job, scheduler: str | None, own_pods: Sequence[Json] = ()
    ) -> Assessment:
        """Whether pods that another scheduler places fit the nodes, were `own_pods` not there."""
        try:
            gang = gang_of(job)
        except InvalidJob as error:
            message = f"Muster cannot tell which nodes suit it: {error}."
            advice = Assessment(
                schedulable=False, verdict=Verdict.HELD, reason="CannotEvaluate", message=message
            )
        else:
            snapshot = await self.snapshot()
            advice = await self._runner.run(
                snapshot, lambda shadow: dry_run_outside(shadow, snapshot, gang, own_pods)
            )
        if scheduler:
            advice.estimated_start = StartEstimate(f"Its pods are placed by {scheduler}.")
        return advice

    async def _assess(
        self, snapshot: Snapshot, key: str, question: Callable[[PacedShadow], Assessment]
    ) -> Assessment:
        def answer(shadow: PacedShadow) -> Assessment:
            advice = question(shadow)
            if shadow.left_out:
                advice.notes.append(_PARTIAL)
            return advice

        return await self._runner.run(snapshot, answer, key)

    async def _time_the_wait(
        self, advice: Assessment, record: JobRecord, snapshot: Snapshot
    ) -> None:
        if record.status.reason != WAITING[0]:
            advice.notes.insert(0, record.status.message)
        if self._election.leader is None:
            advice.reason, advice.message = "NoLeader", sentences(_NO_LEADER, advice.message)
            advice.estimated_start = StartEstimate(_NO_LEADER)
        else:
            advice.estimated_start = _evident_start(advice) or await self._estimator.of_waiting(
                snapshot, record.key
            )

    def _hold_on(self, job: Job) -> tuple[str, str] | None:
        """What would keep a new job out of its queue."""
        if job.hold:
            return "Held", "It would be held until it is released."
        if job.begin_time and job.begin_time > datetime.now(UTC):
            return "BeginTime", f"It would be held until {job.begin_time.isoformat()}."
        if job.depends_on:
            condition, states = dependencies.parse(job.depends_on), {}
            for key in condition.jobs(job.namespace) & self._view.jobs.keys():
                status = self._view.jobs[key].status
                code = status.failure.exit_code if status.failure else None
                states[key] = dependencies.DependencyState(
                    status.phase, bool(status.started_at), code
                )
            verdict = condition.evaluate(states, job.namespace)
            if verdict is dependencies.Truth.NEVER:
                return "DependencyNeverMet", f"It would fail: {job.depends_on} cannot be met."
            if verdict is not dependencies.Truth.MET:
                return "Dependency", f"It would wait for {job.depends_on}."
        return None


def _evident_start(advice: Assessment) -> StartEstimate | None:
    if advice.verdict is Verdict.FITS:
        return StartEstimate("There is room now.", datetime.now(UTC))
    if advice.verdict is Verdict.NEVER_FITS:
        return StartEstimate("It cannot start until the nodes, a limit or the job change.")
    if _PARTIAL in advice.notes:
        return StartEstimate(LONG_PASS)
    return None


def _overrule(advice: Assessment, verdict: Verdict, reason: str, message: str) -> None:
    advice.verdict, advice.reason, advice.message = verdict, reason, message
    advice.schedulable = verdict is Verdict.PLACED
    advice.position = advice.estimated_start = advice.largest_size = None
    advice.notes, advice.preempts = [], []
    if verdict is not Verdict.PLACED:
        advice.placement = []


def _set_aside(advice: Assessment, reason: str, message: str) -> None:
    """For a job that is kept out of its queue: what the core said becomes a note."""
    never, largest = advice.verdict is Verdict.NEVER_FITS, advice.largest_size
    victims = counted(len(advice.preempts), "job")
    note = f"It would preempt {victims}." if advice.preempts else advice.message
    _overrule(advice, Verdict.NEVER_FITS if never else Verdict.HELD, reason, message)
    advice.notes, advice.largest_size = [sentences("If it were in its queue now:", note)], largest
    advice.estimated_start = StartEstimate("It is not in its queue yet.")


def _note_problems(advice: Assessment, problems: Sequence[str]) -> None:
    """Image pulls and the like, read from the pods, so they show even while Temporal is down."""
    commonest = Counter(problems).most_common(_PROBLEMS_SHOWN)
    for problem, pods in commonest:
        if pods > 1 or problem not in word(advice.message, OPERATOR):
            advice.notes.append(f"{counted(pods, 'pod')}: {problem}")
