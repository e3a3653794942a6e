"""The leader's duty: store each request that the core decides on, and make its objects match."""

import asyncio
import logging
import time
from contextlib import suppress

from activities.context import Context
from muster.errors import InvalidJob, JobNotFound, Unavailable
from muster.values.base import Json
from orchestrator.controllers.autoscaler.placeholder_pods import PlaceholderPods
from orchestrator.controllers.autoscaler.provider import Provider, request_name
from orchestrator.controllers.autoscaler.provisioning_requests import ProvisioningRequests
from orchestrator.telemetry import metrics
from scheduler.concurrency import map_concurrently, run_together
from scheduler.core import Scheduler
from scheduler.core.model.scale_up import AutoscalerAnswer, ScaleUp, ScaleUpOutcome, ScaleUpPlan
from scheduler.kube.errors import ApiError
from scheduler.kube.lease import LeadershipLost
from scheduler.live.view import Observer
from scheduler.records.record import Edit, JobRecord
from scheduler.records.scale_up import stored_scale_up

log = logging.getLogger(__name__)

_TICK_SECONDS, _AFTER_ERROR_SECONDS = 1.0, 5.0
_SHORTEST_REST_SECONDS = 0.05
_REQUESTED, _UNAVAILABLE = "requested", "unavailable"


class NodeRequester(Observer):
    """Nothing is asked that is not stored first, and whatever is not stored is withdrawn."""

    def __init__(self, context: Context, setting: str | None) -> None:
        self._context, self._view, self._setting = context, context.view, setting
        self._urgent = asyncio.Event()
        self._changed = True
        self._busy: set[str] = set()
        self._settled: dict[str, ScaleUpPlan] = {}
        """The plans that the jobs' objects match, or are being made to."""
        self._failed: dict[str, tuple[ScaleUp, AutoscalerAnswer]] = {}
        """Requests that could not be made, which back off like those that are refused."""

    async def run(self) -> None:
        kube, namespace = self._context.kube, self._context.system_namespace
        providers: dict[str | None, Provider] = {
            "provisioning-request": ProvisioningRequests(kube, self._objects_changed),
            "placeholder-pods": PlaceholderPods(kube, self._objects_changed, namespace),
        }
        provider = providers.pop(self._setting, None)
        clearing = [_withdraw_all(each) for each in providers.values() if not await _cleared(each)]
        if provider is None:
            await run_together([*clearing, self._forget_all()])
            return
        for outcome in (_REQUESTED, _UNAVAILABLE):
            metrics.SCALE_UPS.labels(outcome)  # `rate()` misses a series' first step.
        try:
            watching = [watch.run() for watch in provider.watches.values()]
            await run_together([*clearing, *watching, self._keep_asking(provider)])
        finally:
            metrics.SCALE_UP_PODS.set(0)
            self._busy.clear()
            self._settled.clear()

    def job_changed(self, old: JobRecord | None, new: JobRecord | None) -> None:
        # A placeholder that outlives its job's start would have more nodes added.
        if old and old.scale_up and not (new and new.allocation.number == old.allocation.number):
            self._urgent.set()

    def pass_ended(self) -> None:
        self._changed = True

    def _objects_changed(self, job: str | None) -> None:
        self._changed = True
        self._settled.pop(job or "", None)

    async def _forget_all(self) -> None:
        async def forget(record: JobRecord) -> None:
            with suppress(Unavailable):  # With the setting off, it has no effect where it stays.
                await self._store(record, record.scale_up, None)

        records = self._view.jobs.values()
        await map_concurrently(forget, [r for r in records if r.scale_up and not r.finished])

    async def _keep_asking(self, provider: Provider) -> None:
        for watch in provider.watches.values():
            await watch.listed.wait()
        due = 0.0
        async with asyncio.TaskGroup() as tasks:
            while True:
                began = time.monotonic()
                if self._changed or self._urgent.is_set() or time.time() >= due:
                    self._changed = False
                    self._urgent.clear()
                    due = await self._review(provider, tasks)
                await asyncio.sleep(max(_SHORTEST_REST_SECONDS, min(time.monotonic() - began, 1)))
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._urgent.wait(), _TICK_SECONDS)

    async def _review(self, provider: Provider, tasks: asyncio.TaskGroup) -> float:
        """Starts the writes that each job needs. Returns when time alone next matters."""
        now, answers, busy = time.time(), self._answers(provider), set(self._busy)

        def decide(core: Scheduler) -> list[tuple[ScaleUp | None, ScaleUpPlan]]:
            current = {
                key: answer
                for key, (scale_up, answer) in answers.items()
                if core.has_job(key) and core.standing(key).scale_up == scale_up
            }
            return [(core.standing(p.job).scale_up, p) for p in core.scale_ups(now, current)]

        decided = {plan.job: (before, plan) for before, plan in await self._view.ask(decide)}
        for key in provider.jobs - decided.keys():
            decided[key] = None, ScaleUpPlan(key, None)
        self._settled = {key: plan for key, plan in self._settled.items() if key in decided}
        self._failed = {key: each for key, each in self._failed.items() if key in decided}
        for key, (before, plan) in decided.items():
            # What was decided while a job's write was under way may rest on its earlier state.
            if key not in busy and (before != plan.scale_up or self._settled.get(key) != plan):
                self._busy.add(key)
                self._settled[key] = plan
                tasks.create_task(self._carry_out(provider, before, plan))
        plans = [plan for _, plan in decided.values()]
        metrics.SCALE_UP_PODS.set(sum(each.pods for plan in plans for each in plan.wanted))
        times = (plan.scale_up.until for plan in plans if plan.scale_up)
        return min((each for each in times if each > now), default=float("inf"))

    def _answers(self, provider: Provider) -> dict[str, tuple[ScaleUp, AutoscalerAnswer]]:
        answers = {}
        for key in provider.jobs:
            record = self._view.jobs.get(key)
            if record and (scale_up := record.scale_up) and scale_up.is_open:
                answers[key] = scale_up, provider.answer(key, request_name(record, scale_up))
        stored = ((key, self._view.jobs.get(key), each) for key, each in self._failed.items())
        return answers | {
            key: each for key, record, each in stored if record and record.scale_up == each[0]
        }

    async def _carry_out(
        self, provider: Provider, before: ScaleUp | None, plan: ScaleUpPlan
    ) -> None:
        done = False
        try:
            done = await self._bring_about(provider, before, plan)
        except LeadershipLost:
            pass  # The election ends every duty.
        except Exception as error:  # One job's trouble must not hold up the others.
            expected = isinstance(error, Unavailable)
            log.warning("cannot ask for nodes for %s: %s", plan.job, error, exc_info=not expected)
            await asyncio.sleep(_AFTER_ERROR_SECONDS)
        finally:
            if not done:
                self._settled.pop(plan.job, None)
            self._busy.discard(plan.job)
            self._changed = True
            if done and plan.wanted:  # The job may have started meanwhile.
                self._urgent.set()

    async def _bring_about(
        self, provider: Provider, before: ScaleUp | None, plan: ScaleUpPlan
    ) -> bool:
        """False if the job has changed since the plan was made."""
        key, scale_up, record = plan.job, plan.scale_up, self._view.jobs.get(plan.job)
        self._context.election.require()
        try:
            stored = before == scale_up or bool(
                record and await self._store(record, before, scale_up)
            )
        finally:
            if not plan.wanted:  # Even if the record cannot be written.
                await provider.delete_all_but(key, [])
        if not (stored and record and scale_up and plan.wanted):
            return stored
        try:
            objects = _described(provider, record, scale_up, plan)
            await provider.delete_all_but(key, objects)
            self._context.election.require()
            await provider.create_missing(key, objects)
        except (InvalidJob, ApiError) as error:
            if isinstance(error, ApiError) and not _will_recur(error):
                raise
            cause = f"the request could not be made ({error})"
            self._failed[key] = scale_up, AutoscalerAnswer(ScaleUpOutcome.REFUSED, cause)
        return True

    async def _store(self, record: JobRecord, before: ScaleUp | None, new: ScaleUp | None) -> bool:
        def change(current: JobRecord) -> Edit | None:
            self._context.election.require()
            is_current = current.scale_up == before and not current.finished
            return Edit(scale_up=stored_scale_up(new)) if is_current else None

        try:
            stored = await self._context.store.update(record.key, record.uid, change)
        except JobNotFound:
            return False
        if stored.scale_up != new:
            return False
        if new and new.is_open and not (before and before.asked_at == new.asked_at):
            log.info("asking for nodes for %s: %s", record.key, dict(new.pods))
            metrics.SCALE_UPS.labels(_REQUESTED).inc()
        elif new and not new.is_open:
            log.info("no nodes for %s: %s", record.key, new.message)
            metrics.SCALE_UPS.labels(_UNAVAILABLE).inc()
        return True


async def _cleared(provider: Provider) -> bool:
    try:
        await provider.withdraw_all()
    except ApiError as error:
        log.warning("cannot withdraw the requests of an earlier MUSTER_AUTOSCALER: %s", error)
        return False
    return True


async def _withdraw_all(provider: Provider) -> None:
    while not await _cleared(provider):
        await asyncio.sleep(_AFTER_ERROR_SECONDS)


def _described(
    provider: Provider, record: JobRecord, scale_up: ScaleUp, plan: ScaleUpPlan
) -> list[Json]:
    """The job may have been changed, or replaced, while the core was deciding."""
    if not {each.task for each in plan.wanted} <= {task.name for task in record.gang.tasks}:
        raise Unavailable("its tasks have changed")
    return provider.describe(record, scale_up, plan.wanted)


def _will_recur(error: ApiError) -> bool:
    """A bare 404 is a missing CRD."""
    return error.refused or (error.code == 404 and not error.object_missing)
