"""Excuses the failures that are a bad node's fault, and gives back what earlier ones cost."""

from activities.payloads import Seen
from muster.models.job import Job
from muster.models.policies import Event
from scheduler.protocol import Fate
from workflows.batch_job.bad_nodes.failures import NodeFailures
from workflows.batch_job.indexes import IndexTracker
from workflows.batch_job.state import Charged, PodRun, Tally


class Excuses:
    """Goes by one look at the job's pods and their nodes. A legacy job has no excuses."""

    def __init__(self, job: Job, tally: Tally, indexes: IndexTracker, legacy: bool) -> None:
        self._job = job
        self._tally = tally
        self._indexes = indexes
        self._legacy = legacy
        self._failures = NodeFailures(job, tally)
        self._bad_nodes: list[str] = []

    def take_in(self, seen: Seen, failed: list[PodRun]) -> None:
        """Puts the first of `failed` to fail first, since its peers only followed it."""
        if self._legacy:
            return
        failed.sort(key=lambda run: run.launch.unique_name(self._job.name) != seen.first_failed)
        self._bad_nodes = seen.bad_nodes or []
        self._give_back()

    def note_failure(self, run: PodRun) -> None:
        if run.seen.fate is Fate.FAILED and not self._legacy:
            self._failures.note(run)

    def note_end(self, run: PodRun) -> None:
        """Its index does not run again."""
        job, launch = self._job, run.launch
        if self._tally.node_failures and job.lists_work(job.task(launch.task)):
            self._failures.forget(launch.task, launch.index)

    def covers(self, event: Event, run: PodRun, account: Charged) -> bool:
        """Whether a bad node is to blame. If not, the failure is counted against `account`."""
        crashed = event is Event.POD_FAILED and run.seen.fate is Fate.FAILED
        return crashed and not self._failures.charge(run, account, self._bad_nodes)

    def _give_back(self) -> None:
        """Take back what was counted for failures on nodes that have since proved bad."""
        indexes = self._indexes
        for failure, account in self._failures.refunds(self._bad_nodes):
            progress, key = indexes.of(failure.task), failure.index
            if account == "job":
                self._tally.retries = max(self._tally.retries - 1, 0)
                continue
            counts = progress.retries
            if account == "backoffLimit":
                counts, key = progress.failures, indexes.child(failure.task, key)
            if counts.get(key):
                counts[key] -= 1
