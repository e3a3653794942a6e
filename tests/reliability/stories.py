"""Kinds of job, each with what its user does to it and the one way that it may end."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import WorkflowExecutionStatus as Closed
from temporalio.client import WorkflowFailureError
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from tests.placement.dra import from_template
from tests.reliability.rig import CAPPED_QUEUE
from tests.reliability.watcher import FOREVER
from tests.upgrade.replay import replay

_RPC = {"rpc_timeout": timedelta(seconds=5)}


@dataclass
class Story:
    job: dict
    members: int
    closes: Closed = Closed.COMPLETED
    retries: int = 0
    acts: list[str] = field(default_factory=list)
    """Still to come: `cancel`, `terminate`, or a signal."""

    @property
    def name(self):
        return self.job["name"]

    def start(self, batch, **options):
        """Safe to repeat after an RPCError, as are the acts."""
        batch.handles[self.name] = batch.temporal.client.get_workflow_handle(
            f"{batch.namespace}/{self.name}"
        )
        once = WorkflowIDReusePolicy.REJECT_DUPLICATE
        with suppress(WorkflowAlreadyStartedError):
            batch.start(self.job, id_reuse_policy=once, **_RPC, **options)

    def act(self, batch):
        handle, act = batch.handles[self.name], self.acts[0]
        ends = act in ("cancel", "terminate")
        try:
            batch.temporal.run(getattr(handle, act)(**_RPC) if ends else handle.signal(act, **_RPC))
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        del self.acts[0]

    def closed(self, batch):
        return batch.call(self.name, "describe").status is not Closed.RUNNING

    def check(self, batch, watcher):
        assert batch.call(self.name, "describe").status is self.closes, self._status(batch)
        status = self._status(batch)
        check_histories(batch, [batch.history(self.name)])
        if self.closes in (Closed.FAILED, Closed.COMPLETED):
            self.check_status(status, watcher)

    def check_status(self, status, watcher):
        if self.closes is Closed.FAILED:
            assert (status["reason"], status["failure"]["exitCode"]) == ("PodFailed", 3), status
        elif self.closes is Closed.COMPLETED:
            assert status["phase"] == "Succeeded" and status.get("retries", 0) <= self.retries, (
                status
            )
            attempt = None if "sweep" in self.job else status["attempts"]
            assert len(watcher.ran_to_the_end(self.name, attempt)) == self.members, status
        else:
            assert status["phase"] == "Cancelled", status

    def _status(self, batch):
        try:
            return batch.result(self.name)
        except WorkflowFailureError as error:
            return next(iter(error.cause.details), error.cause)


def check_histories(batch, histories):
    """No workflow task has raised, and today's code replays each run that it ended itself."""
    for history in histories:
        failures = (e.workflow_task_failed_event_attributes.failure for e in history.events)
        raised = [failure.message for failure in failures if failure.stack_trace]
        # The SDK takes 2 s without CPU, or a pause, for a deadlock, and runs the task again.
        assert [text for text in raised if "TMPRL1101" not in text] == [], history.workflow_id
    terminated = "workflow_execution_terminated_event_attributes"
    whole = [each for each in histories if not each.events[-1].HasField(terminated)]
    batch.temporal.run(replay(*whole), timeout=600)


def tell(kind, name, watcher, size=2, seconds=0.2, cpus=1, **fields):
    def task(replicas=size, seconds=seconds, **options):
        return watcher.task(replicas, seconds, cpus=cpus, **options)

    def story(task, members=size, job=None, **expected):
        document = {"name": name, "tasks": [task], "ttlSecondsAfterFinished": 1}
        return Story(document | (job or {}) | fields, members, **expected)

    match kind:
        case "plain":
            return story(task())
        case "urgent":
            return story(task(), job={"priority": 10})
        case "capped":
            capped = watcher.task(size, seconds, queue=CAPPED_QUEUE)
            return story(capped, job={"queue": CAPPED_QUEUE})
        case "ssh":
            return story(task(), job={"plugins": {"ssh": [], "svc": []}})
        case "claimed":
            claiming = task()
            claiming["template"]["spec"]["resourceClaims"] = from_template("one")
            return story(claiming)
        case "retried":
            first_fails = task(exit_code="MUSTER_ATTEMPT == 1 && MUSTER_INDEX == 0")
            return story(first_fails, job={"maxRetry": 1}, retries=1)
        case "failing":
            return story(task(exit_code=3), closes=Closed.FAILED)
        case "elastic":
            return story(task(2 * size, minimum=1), 2 * size, {"minAvailable": 1})
        case "sweep":
            return story(task(1), size + 1, {"sweep": {"count": size + 1, "maxParallel": 2}})
        case "hooks":
            hook = {"command": ["true"]}
            return story(task(minimum=1), job={"preExec": hook, "postExec": hook})
        case "held":
            return story(task(), job={"hold": True}, acts=["release"])
        case "requeued":
            once = f"$(( MUSTER_ATTEMPT == 1 ? {int(max(seconds, 20))} : 0 )).2"
            return story(task(seconds=once), acts=["requeue"])
        case "cancelled":
            return story(task(seconds=FOREVER), closes=Closed.CANCELED, acts=["cancel"])
        case "terminated":
            return story(task(seconds=FOREVER), closes=Closed.TERMINATED, acts=["terminate"])
    raise ValueError(kind)
