"""How pods have fared on nodes, and how often they fail elsewhere."""

from collections import Counter, deque
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import NamedTuple

from muster.values.base import Model

STEADY_SECONDS = 600.0
"""A pod that has lasted this long counts as a success of its node."""
MEMORY_SECONDS = 86400.0
_RUNS_PER_JOB, _RUNS_PER_NODE, _RUNS_IN_ALL = 6, 96, 4000
_SUCCESSES_TO_FORGET = 24
_FIRST_TRIES = 100


class Fared(StrEnum):
    """How a pod did, and for a failure, what its retry showed."""

    SUCCEEDED = "Succeeded"
    STEADY = "Steady"
    """It is still running."""
    FAILED = "Failed"
    EXCUSED = "Excused"
    """It failed on another node too, or then succeeded on this one."""
    RESCUED = "Rescued"
    """It failed here, and then succeeded on another node."""


class Tenants(NamedTuple):
    """Some tenants' jobs. None stands for any."""

    namespace: str | None = None
    user: str | None = None

    def covers(self, other: "Tenants") -> bool:
        return self.namespace in (None, other.namespace) and self.user in (None, other.user)

    def and_wider(self) -> list["Tenants"]:
        return [Tenants(), Tenants(self.namespace), Tenants(None, self.user), self]


class NodeRun(Model):
    """One pod's run on a node."""

    node: str
    namespace: str
    user: str
    job: str
    """Its key."""
    uid: str
    unit: str
    """The task and index, which a retry shares."""
    fared: Fared
    time: float
    lasted: float = 0.0
    gang: bool = False
    retry: bool = False

    @property
    def tenant(self) -> Tenants:
        return Tenants(self.namespace, self.user)

    @property
    def good(self) -> bool:
        return self.fared in (Fared.SUCCEEDED, Fared.STEADY)


class Baseline(NamedTuple):
    """How first tries have fared on the other nodes that work."""

    succeeded: int
    failed: int

    @property
    def rate(self) -> float:
        """Never 0, and the less sure the fewer there are."""
        return (self.failed + 0.1) / (self.succeeded + self.failed + 1)


class Evidence:
    """The latest runs on each node on which a pod has failed, oldest first."""

    def __init__(self, runs: Iterable[NodeRun] = ()) -> None:
        self.by_node: dict[str, list[NodeRun]] = {}
        for run in runs:
            self.by_node.setdefault(run.node, []).append(run)
        self.changed = set(self.by_node)
        """The nodes whose runs have changed since its reader last emptied this."""
        self._first_tries: dict[Tenants, deque[NodeRun]] = {}
        self._failures: dict[str, list[NodeRun]] = {}
        self.prune(0.0)

    def add(self, run: NodeRun, repeated: bool = False) -> None:
        """A `repeated` run was counted when it became steady, and now only speaks of retries."""
        self._settle_earlier(run)
        if repeated:
            return
        self._count(run)
        if not run.good:
            self._failures.setdefault(run.uid, []).append(run)
        if not run.good or run.node in self.by_node:
            self._store(run.node, _trimmed([*self.by_node.get(run.node, ()), run]))

    def recall(self, successes: Iterable[NodeRun]) -> None:
        """Take in earlier successes, which may or may not have been added before the last save."""
        failures = [run for runs in self._failures.values() for run in runs]
        for run in sorted([*failures, *successes], key=lambda run: run.time):
            self._count(run)
            if run.good:
                self._settle_earlier(run)

    def baseline(
        self, scope: Tenants, without: str, among: Collection[Tenants] = (), since: float = 0.0
    ) -> Baseline:
        """A node on which nothing succeeds is left out: it may be another bad one."""
        latest = self._first_tries.get(scope, ())
        # Each tenant's own, which another cannot crowd out with successes.
        runs = [r for each in among for r in self._first_tries.get(each, ())] if among else latest
        working = {run.node for run in (*latest, *runs) if run.good} - {without}
        runs = [r for r in runs if r.node in working and r.time >= since]
        failed = sum(run.fared in (Fared.FAILED, Fared.RESCUED) for run in runs)
        return Baseline(sum(run.good for run in runs), failed)

    def forget(self, node: str, until: float) -> None:
        self._store(node, _trimmed([r for r in self.by_node.get(node, ()) if r.time > until]))

    def prune(self, now: float) -> None:
        """Drop what is old, and then the nodes with the oldest news while there is too much."""
        oldest = now - MEMORY_SECONDS
        for node in [node for node, runs in self.by_node.items() if runs[0].time < oldest]:
            self.forget(node, oldest)
        excess = sum(map(len, self.by_node.values())) - _RUNS_IN_ALL
        for node in sorted(self.by_node, key=lambda node: self.by_node[node][-1].time):
            if excess <= 0:
                break
            excess -= len(self.by_node[node])
            self._store(node, [])
        self._first_tries = {s: r for s, r in self._first_tries.items() if r[-1].time >= oldest}
        self._failures = {}
        for runs in self.by_node.values():
            for run in (run for run in runs if not run.good):
                self._failures.setdefault(run.uid, []).append(run)

    def _count(self, run: NodeRun) -> None:
        for scope in () if run.retry else run.tenant.and_wider():
            self._first_tries.setdefault(scope, deque(maxlen=_FIRST_TRIES)).append(run)

    def _settle_earlier(self, run: NodeRun) -> None:
        for earlier in self._failures.get(run.uid, ()):
            same_unit, same_node = earlier.unit == run.unit, earlier.node == run.node
            before = earlier.fared
            if not run.good:
                # Any member's crash shows that a gang fails without the earlier node's help.
                if (same_unit or run.gang) and not same_node and before is not Fared.RESCUED:
                    earlier.fared = run.fared = Fared.EXCUSED
            elif same_unit and (run.fared is Fared.SUCCEEDED or run.lasted > 2 * earlier.lasted):
                earlier.fared = Fared.EXCUSED if same_node else Fared.RESCUED
            if earlier.fared is not before:
                self.changed.add(earlier.node)

    def _store(self, node: str, runs: list[NodeRun]) -> None:
        if runs:
            self.by_node[node] = runs
        elif self.by_node.pop(node, None) is None:
            return
        self.changed.add(node)


def _trimmed(runs: list[NodeRun]) -> list[NodeRun]:
    """Whoever has the most runs loses one first, so that no job or tenant crowds out the rest."""
    if all(run.good for run in runs[-_SUCCESSES_TO_FORGET:]):
        return []
    own = [at for at, run in enumerate(runs) if run.uid == runs[-1].uid]
    if len(own) > _RUNS_PER_JOB:
        del runs[own[0]]
    if len(runs) > _RUNS_PER_NODE:
        largest = Counter(run.tenant for run in runs).most_common(1)[0][0]
        del runs[next(at for at, run in enumerate(runs) if run.tenant == largest)]
    return runs[next((at for at, run in enumerate(runs) if not run.good), len(runs)) :]
