"""Sets bad nodes aside, tries them again later, and puts them back."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from pydantic import Field

from muster.models.reports import NodeExclusion
from muster.values.base import Model
from scheduler.health import rules
from scheduler.health.evidence import MEMORY_SECONDS, Evidence, Fared, NodeRun, Tenants

_LONGEST_SECONDS = 86400.0


class NodeVerdict(Model):
    """A node that has been proved bad for some tenants. From `until` on, it is on trial."""

    node: str
    namespace: str | None = None
    user: str | None = None
    reason: str
    since: float
    until: float
    strikes: int = 1
    on_trial: bool = False

    @property
    def scope(self) -> Tenants:
        return Tenants(self.namespace, self.user)


class JudgeState(Model):
    """What the next leader needs."""

    verdicts: list[NodeVerdict] = Field(default_factory=list)
    runs: list[NodeRun] = Field(default_factory=list)


class NodeNotice(NamedTuple):
    """Something to tell operators of a node. It names no tenant."""

    node: str
    reason: str
    message: str


class NodeJudge:
    """Takes pods' runs, and says which jobs are to keep off which nodes."""

    def __init__(self, state: JudgeState, period: float, successes: Iterable[NodeRun] = ()) -> None:
        """A node is out for `period`, and twice as long each time that it fails its trial.

        `successes` are those from before now: retries may have succeeded while nobody led.
        """
        self._period = period
        self._verdicts = list(state.verdicts)
        self._evidence = Evidence(state.runs)
        self._evidence.recall(successes)
        self._suspicions: dict[str, list[rules.Suspicion]] = {}
        self._notices: list[NodeNotice] = []

    @property
    def state(self) -> JudgeState:
        runs = [run for runs in self._evidence.by_node.values() for run in runs]
        return JudgeState(verdicts=self._verdicts, runs=runs)

    def observe(self, run: NodeRun, repeated: bool = False) -> None:
        self._evidence.add(run, repeated)
        for verdict in list(self._verdicts) if run.good else ():
            tried = verdict.on_trial and run.time - run.lasted >= verdict.since
            if tried and verdict.node == run.node and verdict.scope.covers(run.tenant):
                self._verdicts.remove(verdict)
                self._notices.append(NodeNotice(run.node, "NodePutBack", "It passed its trial."))

    def put_back(self, node: str) -> None:
        """What is held against it is forgotten."""
        if any(verdict.node == node for verdict in self._verdicts):
            self._notices.append(NodeNotice(node, "NodePutBack", "An operator put it back."))
        self._forget(node)

    def tidy(self, now: float, nodes: Collection[str]) -> None:
        """Now and then: forget what is old, and nodes that have gone, and weigh the rest again."""
        for node in {*self._evidence.by_node, *(verdict.node for verdict in self._verdicts)}:
            if node not in nodes:
                self._forget(node)
        self._verdicts = [v for v in self._verdicts if now < v.until + MEMORY_SECONDS]
        self._evidence.prune(now)
        # Proof may have lacked only successes elsewhere, or room under the limit.
        by_node = self._evidence.by_node.items()
        doubted = (Fared.FAILED, Fared.RESCUED)
        self._evidence.changed.update(
            node for node, runs in by_node if sum(run.fared in doubted for run in runs) > 2
        )

    def decide(self, now: float, limit: int) -> list[NodeNotice]:
        """No job is to lose more than `limit` nodes. Returns what has happened since last time."""
        for verdict in self._verdicts:
            if not verdict.on_trial and now >= verdict.until:
                verdict.on_trial = True
                self._evidence.forget(verdict.node, now)
                message = "It takes pods again, and is put back once one succeeds."
                self._notices.append(NodeNotice(verdict.node, "NodeOnTrial", message))
        changed, self._evidence.changed = self._evidence.changed, set()
        for node in sorted(changed):
            runs = self._evidence.by_node.get(node, [])
            self._suspicions[node] = list(rules.suspicions(runs))
            for scope in rules.scopes_of(runs):
                self._weigh(node, scope, now, limit)
        self._suspicions = {
            node: lasting
            for node, found in self._suspicions.items()
            if (lasting := [each for each in found if each.until > now])
        }
        notices, self._notices = self._notices, []
        return notices

    def exclusions(self) -> list[NodeExclusion]:
        """The strongest first, since a job heeds only as many as the limit allows."""
        found = [
            NodeExclusion(
                node=verdict.node,
                state="OnTrial" if verdict.on_trial else "SetAside",
                namespace=verdict.namespace,
                user=verdict.user,
                reason=verdict.reason,
                until=None if verdict.on_trial else verdict.until,
            )
            for verdict in sorted(self._verdicts, key=lambda v: sum(map(bool, v.scope)))
        ]
        for node in sorted(self._suspicions):
            found += self._suspects(node)
        return found

    def _suspects(self, node: str) -> Iterator[NodeExclusion]:
        """Without those that a wider exclusion makes needless."""
        covered = [v.scope for v in self._verdicts if v.node == node and not v.on_trial]
        suspect = NodeExclusion(
            node=node, state="Suspect", reason="several pods in a row failed there"
        )
        for scope, _, only in self._suspicions[node]:
            if not (only or any(wider.covers(scope) for wider in covered)):
                covered.append(scope)
                yield suspect.model_copy(update=scope._asdict())
        jobs = {
            run.job
            for suspicion in self._suspicions[node]
            for run in suspicion.only
            if not any(wider.covers(run.tenant) for wider in covered)
        }
        if jobs:
            yield suspect.model_copy(update={"jobs": sorted(jobs)})

    def _weigh(self, node: str, scope: Tenants, now: float, limit: int) -> None:
        out = {v.node for v in self._verdicts if not v.on_trial and v.scope.covers(scope)}
        if node in out or len(out) >= limit:
            return
        if not (reason := rules.proof(self._evidence, node, scope)):
            return
        replaced = [v for v in self._verdicts if v.node == node and scope.covers(v.scope)]
        strikes = max((v.strikes + v.on_trial for v in replaced), default=1)
        seconds = min(self._period * 2.0 ** min(strikes - 1, 30), _LONGEST_SECONDS)
        verdict = NodeVerdict(
            node=node,
            namespace=scope.namespace,
            user=scope.user,
            reason=reason,
            since=now,
            until=now + max(seconds, self._period),
            strikes=strikes,
        )
        self._verdicts = [*(v for v in self._verdicts if v not in replaced), verdict]
        whom = "one user's" if scope.user else "one namespace's" if scope.namespace else "all"
        message = f"It is set aside for {whom} jobs, as {reason}."
        self._notices.append(NodeNotice(node, "NodeSetAside", message))

    def _forget(self, node: str) -> None:
        self._verdicts = [verdict for verdict in self._verdicts if verdict.node != node]
        self._evidence.forget(node, float("inf"))
