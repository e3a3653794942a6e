"""Keeps a job's status, and reports it to Kubernetes and to the operator's webhook."""

import asyncio
from datetime import timedelta
from typing import Literal

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from activities.payloads import Notice, Report
from muster.models import timeline
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from scheduler.protocol import SchedulingRequest
from workflows.batch_job.holds import awaited_progress, outlasted_runs
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import WorkflowState
from workflows.common.calls import EVENTS_PER_RUN

_FAILED_INDEXES_LENGTH = 40_000
_MOST_WARNINGS = 50
"""Each refused `modify` signal adds one. Past this many, only the latest is kept."""


class Reporter:
    """Updates a job's status, and builds the reports that activities store on its PodGroup."""

    def __init__(self, state: WorkflowState) -> None:
        self._state = state
        self._notices: list[asyncio.Task[None]] = []
        self._stored: object = None

    def enter(self, phase: Phase, reason: str, message: str) -> None:
        timeline.enter(self._state.status, workflow.now(), phase, reason, message)

    def note(self, message: str, reason: str) -> None:
        timeline.note(self._state.status, workflow.now(), reason, message)

    def warn(self, warning: str) -> None:
        warnings, ticket = self._state.status.warnings, self._state.ticket
        if warning not in warnings:
            warnings.append(warning)
            if not (ticket and ticket.legacy):  # Its history has a report for each new warning.
                del warnings[_MOST_WARNINGS:-1]

    def status(self, gang: RoundPods) -> JobStatus:
        status, tally = self._state.status, self._state.tally
        if self._state.step == "finished":
            return status
        status.pods = gang.indexes.counts(gang.running)
        status.retries, status.failure = tally.retries, tally.failure
        status.results = sorted(tally.results, key=lambda row: (row.task, row.index))
        status.results_omitted = status.pods.succeeded + status.pods.failed - len(status.results)
        failed = gang.indexes.failed_indexes()
        if len(failed) > _FAILED_INDEXES_LENGTH:
            failed = failed[: failed.rindex(",", 0, _FAILED_INDEXES_LENGTH)]
            self.warn("failedIndexes: too many to list; it holds only the first of them")
        status.failed_indexes = failed or None
        return status

    def revision(self) -> int:
        events = workflow.info().get_current_history_length()
        return self._state.generation * EVENTS_PER_RUN + events

    def request(self, gang: RoundPods, eligible: bool) -> SchedulingRequest:
        state, status = self._state, self._state.status
        assert status.submitted_at
        request = SchedulingRequest(
            revision=self.revision(),
            round=state.round_number,
            submitted_at=status.submitted_at.timestamp(),
            eligible=eligible,
            avoid=list(dict.fromkeys([*state.tally.avoid, *gang.failures.to_avoid()])),
            setbacks=state.tally.setbacks,
            preemptions=status.preemptions,
            preempted_seconds=state.preempted_seconds,
            awaits=awaited_progress(state),
            outlasted=outlasted_runs(state),
        )
        unfinished = (gang.indexes.unfinished(task.name) < task.replicas for task in gang.job.tasks)
        if gang.epilogue or any(unfinished):
            request.demand, request.minimum = gang.demand(), gang.minimum()
        return request

    def report(self, gang: RoundPods, eligible: bool) -> Report:
        """The caller is to store it. The table of results is stored only at the end."""
        assert self._state.ticket
        status = self.status(gang)
        if not status.phase.final:
            status = status.model_copy(update={"results": [], "results_omitted": 0})
        ticket, request = self._state.ticket, self.request(gang, eligible)
        request.serial = (ticket.serial or 0) + 1
        return Report(
            ticket=ticket.model_copy(update={"writing": request.revision}),
            request=request,
            status=status,
            release=gang.surrendered,
            result_pages=self._state.tally.result_pages,
            pods_version=self._state.pods_version,
        )

    def is_news(self, report: Report) -> bool:
        return bool(report.release) or _substance(report.request, report.status) != self._stored

    def stored(self, request: SchedulingRequest, status: JobStatus) -> None:
        self._stored = _substance(request, status)

    def notify(self, job: Job, event: Literal["start", "end"]) -> None:
        """Send a notice in the background: a slow webhook must not hold up the job."""
        if job.notify and (job.notify.on_start if event == "start" else job.notify.on_end):
            status = self._state.status.model_copy(deep=True)
            notice = Notice(event=event, recipient=job.notify.recipient, status=status)
            self._notices.append(asyncio.create_task(self._send(notice)))

    async def drain(self) -> None:
        while self._notices:
            await self._notices.pop()

    async def _send(self, notice: Notice) -> None:
        try:
            await workflow.execute_activity(
                "notify",
                notice,
                start_to_close_timeout=timedelta(seconds=15),
                retry_policy=RetryPolicy(maximum_attempts=4),
                summary=f"Send the {notice.event} notice",
            )
        except ActivityError as error:
            self.warn(f"notify: the {notice.event} notice was not delivered: {error.cause}")


def _substance(request: SchedulingRequest, status: JobStatus) -> object:
    return request.model_dump(exclude={"revision", "serial", "setbacks"}), status.model_dump()
