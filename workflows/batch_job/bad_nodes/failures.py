"""Where a job's pods have failed: retries keep off those nodes, and a bad node's cost nothing."""

from muster.models.job import Job
from workflows.batch_job.state import Charged, NodeFailure, PodRun, Tally

_REMEMBERED = 128
_NODES_TO_AVOID = 16
_REFUNDS = 3
"""For a gang, or for each of the pods that a sweep or a Kubernetes Job runs at once."""


class NodeFailures:
    """The failures that are still being retried, latest last."""

    def __init__(self, job: Job, tally: Tally) -> None:
        self._job = job
        self._tally = tally

    def note(self, run: PodRun) -> None:
        if node := run.seen.node:
            launch, failures = run.launch, self._tally.node_failures
            failures.append(NodeFailure(task=launch.task, index=launch.index, node=node))
            del failures[:-_REMEMBERED]

    def forget(self, task: str, index: int) -> None:
        """A piece of work has ended. What it cost the whole job may still be given back."""
        for failure in self._tally.node_failures:
            failure.ended |= (failure.task, failure.index) == (task, index)
        self._tally.node_failures[:] = [
            each
            for each in self._tally.node_failures
            if not each.ended or each.charged in ("job", "backoffLimit")
        ]

    def to_avoid(self) -> list[str]:
        nodes = (each.node for each in reversed(self._tally.node_failures) if not each.ended)
        return list(dict.fromkeys(nodes))[:_NODES_TO_AVOID]

    def latest_nodes(self, task: str) -> dict[int, str]:
        """By index."""
        failures = self._tally.node_failures
        return {each.index: each.node for each in failures if each.task == task and not each.ended}

    def charge(self, run: PodRun, account: Charged, bad_nodes: list[str]) -> bool:
        """Whether the failure that was just noted is to be counted."""
        last = next(reversed(self._tally.node_failures), None)
        if not last or (last.task, last.index) != (run.launch.task, run.launch.index):
            return True
        if last.charged is None and last.node == run.seen.node:
            last.charged = "nobody" if self._take_refund(last, bad_nodes) else account
        return last.charged != "nobody"

    def refunds(self, bad_nodes: list[str]) -> list[tuple[NodeFailure, Charged]]:
        """The failures that have turned out to be a node's, with what each was counted against."""
        found: list[tuple[NodeFailure, Charged]] = []
        for failure in self._tally.node_failures if bad_nodes else ():
            account = failure.charged
            if account and account != "nobody" and self._take_refund(failure, bad_nodes):
                failure.charged = "nobody"
                found.append((failure, account))
        return found

    def _take_refund(self, failure: NodeFailure, bad_nodes: list[str]) -> bool:
        job = self._job
        most = _REFUNDS * (job.size if job.sweep or job.independent_pods else 1)
        due = failure.node in bad_nodes and self._tally.refunds < most
        if due := due and job.rerunnable is not False:
            self._tally.refunds += 1
        return due
