"""The parts of a submission that start their jobs later: schedules and flows."""

from dataclasses import dataclass, field

from muster.errors import InvalidJob, JobConflict
from muster.manifests import Bundle
from muster.models.flows import Flow
from muster.models.job import Job
from muster.models.schedules import ScheduleStatus
from muster.models.status import Phase
from muster.models.wire import SubmittedJob
from orchestrator.api.access import JOBS, Caller
from orchestrator.service import Service
from scheduler.concurrency import map_concurrently
from scheduler.records.origin import Origin


@dataclass
class Deferred:
    """Checked with the request's plain jobs, and submitted after them."""

    service: Service
    origin: Origin
    recurring: list[Job] = field(default_factory=list)
    flows: list[tuple[Flow, list[Job]]] = field(default_factory=list)

    async def take(self, bundle: Bundle, caller: Caller) -> None:
        """Move them out of the bundle. Raises whatever would refuse one, and changes nothing."""
        self.recurring = [job for job in bundle.jobs if job.schedule]
        bundle.jobs = [job for job in bundle.jobs if not job.schedule]
        for job in self.recurring:
            await self.service.schedules.check(job)
            if await self.service.schedules.exists(job):
                await caller.require("update", JOBS, job.namespace)
        for manifest in bundle.flows:
            flow, jobs = await self.service.flows.resolve(manifest, bundle.warnings)
            caller.access.writes.charge(caller.name, len(jobs))
            if not await self.service.flows.is_submitted(flow, self.origin):
                await map_concurrently(self._check, jobs, limit=8)
            self.flows.append((flow, jobs))

    async def submit(self) -> list[SubmittedJob]:
        submitted = [
            _as_job(*await self.service.schedules.submit(job, self.origin))
            for job in self.recurring
        ]
        for flow, jobs in self.flows:
            status, created = await self.service.flows.submit(flow, jobs, self.origin)
            submitted.append(SubmittedJob(**dict(status), created=created, kind="JobFlow"))
        return submitted

    async def _check(self, job: Job) -> None:
        try:
            await self.service.jobs.check(job, self.origin)
        except (InvalidJob, JobConflict) as error:
            raise type(error)(f"{job.key}: {error} (nothing was submitted)") from error


def _as_job(schedule: ScheduleStatus, created: bool) -> SubmittedJob:
    due = schedule.next_run
    when = f"Its next run is at {due:%Y-%m-%d %H:%M} UTC." if due else "No run is due."
    return SubmittedJob(
        name=schedule.name,
        namespace=schedule.namespace,
        phase=Phase.HELD,
        reason="Scheduled",
        message="It is paused." if schedule.paused else when,
        submitter=schedule.submitter,
        created=created,
        kind="Schedule",
    )
