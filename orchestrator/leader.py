"""What one replica does while it holds the Lease."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from functools import partial

from activities.context import Context
from activities.podgroups.marks import Marks, TaskQueueTaken
from orchestrator.backend.jobs import Jobs
from orchestrator.backend.schedules import Schedules
from orchestrator.controllers.adoption import Adopter, GroupGate, PodNotes
from orchestrator.controllers.archiver import Archiver
from orchestrator.controllers.auditor import Auditor
from orchestrator.controllers.autoscaler import NodeRequester
from orchestrator.controllers.caller_watch import CallerWatch
from orchestrator.controllers.claim_janitor import ClaimJanitor
from orchestrator.controllers.file_retention import FileRetention
from orchestrator.controllers.janitor import Janitor
from orchestrator.controllers.last_saves import LastSaves
from orchestrator.controllers.node_doctor import NodeDoctor
from orchestrator.controllers.pod_janitor import PodJanitor
from orchestrator.controllers.retention import Retention
from orchestrator.controllers.sweeper import Sweeper
from orchestrator.controllers.volcano_detector import VolcanoDetector
from orchestrator.controllers.volcano_jobs import VolcanoJobs
from orchestrator.controllers.watchdog import Watchdog
from orchestrator.settings import Settings
from orchestrator.telemetry import metrics
from orchestrator.telemetry.meter import Meter
from scheduler.concurrency import run_together
from scheduler.kube.lease import Election, LeadershipLost
from scheduler.live.events import EventRecorder
from scheduler.live.loop import SchedulerLoop
from scheduler.live.prober import WriteProber
from scheduler.live.queue_status import load_usage, publish_queue_status, save_usage
from scheduler.live.takeover import catch_up
from scheduler.live.view import ClusterView, Observer

log = logging.getLogger(__name__)

Duty = Callable[[], Coroutine[None, None, None]]
_RESTART_SECONDS = 2.0
_JOBS_PER_SECOND_AHEAD, _MOST_SECONDS_AHEAD = 1000, 2


async def lead(
    context: Context,
    election: Election,
    settings: Settings,
    jobs: Jobs,
    archiver: Archiver,
    schedules: Schedules,
) -> None:
    kube, view = context.kube, context.view
    await catch_up(kube, view, election.epoch)
    await view.settle()
    await load_usage(kube, view, settings.system_namespace)

    sweeper = Sweeper(context, settings.task_queue)
    marks = Marks(kube, context.temporal, settings.system_namespace, settings.task_queue)
    adopter = Adopter(context, settings.task_queue, sweeper.signal)
    waker = adopter.waker
    prober = WriteProber(kube, view, context.store)
    scheduling = (
        prober,
        SchedulerLoop(view, context.store, election, prober),
        waker,
        Meter(view),
        adopter,
        GroupGate(context),
        LastSaves(kube, view),
    )
    first: dict[str, Duty] = {type(part).__name__: part.run for part in scheduling}
    first["Archiver"] = partial(archiver.lead, waker)
    first["LogCollector"] = context.archive.collector.lead
    tending = (
        sweeper,
        Auditor(context, marks, sweeper, waker),
        VolcanoJobs(context, jobs, VolcanoDetector(context, settings)),
        CallerWatch(context, jobs),
        PodNotes(context, adopter),
        NodeRequester(context, settings.autoscaler),
        EventRecorder(kube, view, context.store),
        Janitor(context, waker, jobs.keeper, settings),
        PodJanitor(context, settings.force_delete_after),
        ClaimJanitor(context),
        NodeDoctor(context, settings),
        Watchdog(context),
    )
    later: dict[str, Duty] = {type(part).__name__: part.run for part in tending}
    later["Retention"] = Retention(context, settings.log_retention, settings.history_retention).run
    later["FileRetention"] = FileRetention(context, schedules, settings.file_retention).run
    later["Usage"] = partial(save_usage, kube, view, settings.system_namespace)
    later["QueueStatus"] = partial(publish_queue_status, kube, view, context.store)
    # Each duty begins with a look at every job, which would hold up a backlog's first grants.
    head_start = min(len(view.jobs) // _JOBS_PER_SECOND_AHEAD, _MOST_SECONDS_AHEAD)
    await run_together(
        [_perform(view, scheduling, first), _perform(view, tending, later, head_start)]
    )


async def _perform(
    view: ClusterView, parts: Sequence[Observer], duties: dict[str, Duty], delay: float = 0
) -> None:
    await asyncio.sleep(delay)
    view.observers.extend(parts)
    try:
        await run_together([_keep_up(name, duty) for name, duty in duties.items()])
    finally:
        for part in parts:
            view.observers.remove(part)


async def _keep_up(name: str, duty: Duty) -> None:
    """Whatever one duty trips over, the others go on, and it starts again from the view."""
    failures = metrics.DUTY_FAILURES.labels(name)
    while True:
        try:
            return await duty()
        except (LeadershipLost, TaskQueueTaken):
            raise
        except Exception:
            log.exception("%s failed, and starts again", name)
            failures.inc()
        await asyncio.sleep(_RESTART_SECONDS)
