"""Turns a workflow's argument into a job that owns its name, or follows the one that does."""

from contextlib import suppress
from datetime import timedelta

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from activities.payloads import VOUCHER_MEMO, FollowInput, Queued, QueueInput
from muster.errors import InvalidJob
from muster.manifests import read_job
from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from muster.workflow.children import scheduled_time
from scheduler.protocol import WAITING, WRITE_REFUSED, Owner
from workflows.batch_job import holds
from workflows.batch_job.reporter import Reporter
from workflows.batch_job.round_pods import RoundPods
from workflows.batch_job.state import WorkflowState
from workflows.common import calls
from workflows.common.undecodable import UndecodablePayload

WARNINGS_MEMO = "musterWarnings"
"""What the API was told while it read the job's manifest."""

TAKES_UP_MEMO = "musterTakesUp"
"""The UID of the record that this workflow was started to go on from."""

_MOST_WARNINGS = 20
_LONGEST_PAUSE = 300.0


def read_argument(arguments: tuple[object, ...], name: str = "") -> tuple[Job, list[str]]:
    """`name` is one that an earlier run of the workflow generated."""
    try:
        if len(arguments) != 1:
            raise InvalidJob(f"BatchJob takes one argument, the job; it got {len(arguments)}")
        if isinstance(arguments[0], UndecodablePayload):
            raise arguments[0]
        # The suffix is long enough that two runs of a schedule never get the same name. If they
        # did, the second would follow the first and run nothing.
        job, warnings = _read(arguments[0], suffix=(name or workflow.uuid4().hex[:8])[-8:])
        if job.schedule:
            raise InvalidJob("schedule: a workflow is one run; submit it with the CLI or the API")
    except InvalidJob as error:
        raise ApplicationError(str(error), type="InvalidJob", non_retryable=True) from None
    earlier = workflow.memo_value(WARNINGS_MEMO, None)
    if isinstance(earlier, list):
        warnings = list(dict.fromkeys([*map(str, earlier), *warnings]))
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"and {len(warnings) - _MOST_WARNINGS} more warnings"]
    return job, [warning[:400] for warning in warnings]


def _read(document: object, suffix: str) -> tuple[Job, list[str]]:
    """Every replay reads the argument again, and must get the job that the first reading gave."""
    if _takes_up():
        with suppress(ValidationError):  # It was accepted once, whatever the rules are now.
            return Job.model_validate(document), []
    if isinstance(document, dict) and "kind" not in document:
        # A native job that is accepted reads as it always has, and so costs no marker.
        with suppress(InvalidJob):
            return read_job(document, suffix=suffix)
    return read_job(document, suffix=suffix, legacy=not workflow.patched("readers-1"))


def _takes_up() -> str | None:
    uid = workflow.memo_value(TAKES_UP_MEMO, None)
    return uid if isinstance(uid, str) else None


def this_owner() -> Owner:
    info = workflow.info()
    return Owner(
        namespace=info.namespace,
        workflow_id=info.workflow_id,
        run_id=info.run_id,
        first_run_id=info.first_execution_run_id,
    )


async def queue(job: Job, state: WorkflowState, reporter: Reporter) -> Queued:
    state.status.scheduled_time = scheduled_time()
    hold = holds.current_hold(job, state, workflow.time())
    reporter.enter(Phase.HELD if hold else Phase.QUEUED, *(hold or WAITING))
    gang = RoundPods(job, state.round, state.tally, epilogue=False)
    voucher = (state.ticket and state.ticket.voucher) or workflow.memo_value(VOUCHER_MEMO, None)
    wanted = QueueInput(
        job=job.to_json(),
        owner=this_owner(),
        # A profile may add a hold, which the workflow has yet to see.
        request=reporter.request(gang, eligible=not hold and not job.profile),
        status=reporter.status(gang),
        voucher=voucher if isinstance(voucher, dict) else None,
        takes_up=None if state.ticket else _takes_up(),
        again=state.ticket is not None,
    )
    wanted.request.serial = 1
    queued = await _store(wanted, state)
    if queued.owned and queued.ticket.key == job.key:
        # After a crash the record may be ahead of this run, so only what was resolved is taken.
        resolved = ("queue", "priority", "run_limit", "mode", "warnings")
        for field in (*resolved, "uid", "submitter", "number", "title", "sweep"):
            setattr(state.status, field, getattr(queued.status, field))
        reporter.stored(wanted.request, queued.status)
    return queued


async def _store(wanted: QueueInput, state: WorkflowState) -> Queued:
    """Until the job has a record, only the workflow's status can say what it waits for."""
    status, pause = state.status, 1.0
    key = f"{status.namespace}/{status.name}"
    while True:
        try:
            queued = await calls.local("queue", wanted, Queued, f"Queue {key}")
        except ApplicationError as error:
            if error.type != WRITE_REFUSED:
                raise
            if state.cancelled:
                ended = {
                    "phase": Phase.CANCELLED,
                    "reason": "Cancelled",
                    "message": state.cancelled,
                }
                raise calls.RecordEnded(status.model_copy(update=ended)) from None
            message = f"Kubernetes does not let Muster store it: {error.message}"
            state.status = status.model_copy(update={"reason": WRITE_REFUSED, "message": message})
        else:
            state.status = status
            return queued
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: bool(state.cancelled), timeout=pause)
        pause = min(pause * 1.1, _LONGEST_PAUSE)


def reset_after_the_end(state: WorkflowState, stored: JobStatus | None) -> bool:
    """Whether this run is a reset, to a point in a job that another run has since ended."""
    info = workflow.info()
    ended_by_another = stored.run_id != info.run_id if stored else state.step == "finished"
    is_reset = info.run_id != info.original_execution_run_id
    again = is_reset and ended_by_another and not state.cancelled
    # A replay may have another run id, so there the marker alone decides.
    return (again or workflow.unsafe.is_replaying()) and workflow.patched("reset-again")


async def follow(state: WorkflowState, queued: Queued) -> JobStatus:
    state.status = queued.status
    while not state.status.phase.final:
        followed = FollowInput(ticket=queued.ticket, known=state.status)
        summary = "Follow the workflow that runs this job already"
        state.status = await calls.ordinary("follow", followed, JobStatus, summary, timedelta(7))
    return state.status
