"""A cluster in miniature, whose pods' fates the judge sees and whose placement heeds it."""

import heapq
import itertools
from collections import Counter
from dataclasses import dataclass, field

from scheduler.core.placement import NodeRestrictions
from scheduler.core.policy.exclusions import NodeExclusions
from scheduler.health.evidence import Fared, NodeRun
from scheduler.health.judge import JudgeState, NodeJudge

PERIOD = 1800.0


def run(node, job, fared=Fared.FAILED, namespace="ml", user="ann", time=0.0, unit="0", **more):
    names = {"namespace": namespace, "user": user, "job": f"{namespace}/{job}"}
    return NodeRun(node=node, uid=names["job"], unit=unit, fared=fared, time=time, **names, **more)


def frame(judge, node, tag="j", tenants=(("ml", "ann"),) * 3, time=0.0):
    """Each tenant has a job that fails on the node and then succeeds, and one that just does."""
    for number, (namespace, user) in enumerate(tenants):
        who = {"namespace": namespace, "user": user, "time": time}
        judge.observe(run(node, f"{tag}{number}", **who))
        judge.observe(run("good", f"{tag}{number}", Fared.SUCCEEDED, retry=True, **who))
        judge.observe(run("good", f"{tag}{number}x", Fared.SUCCEEDED, **who))


def barred(judge, job="ml/new", user="ann", limit=2):
    exclusions = NodeExclusions(items=judge.exclusions(), limit=limit)
    found = exclusions.restrict(job, user, NodeRestrictions(), lambda _: True)
    return {node for nodes in found.barred for node in nodes.names}


@dataclass
class Work:
    name: str
    namespace: str = "ml"
    user: str = "ann"
    retries: int = 1
    broken: bool = False
    flaky: float = 0.0
    """The chance that its first try fails, anywhere."""
    at: float = 0.0
    failed_on: list = field(default_factory=list)
    succeeded: bool = False


class World:
    def __init__(self, random, nodes=8, slots=1, bad=(), seconds=30.0):
        self.random, self.slots, self.bad, self.seconds = random, slots, bad, seconds
        self.nodes, self.limit = [f"n{n}" for n in range(nodes)], nodes // 4
        self.judge = NodeJudge(JudgeState(), PERIOD)
        self.pods, self.set_aside = Counter(), []

    def play(self, jobs):
        waiting, busy, order = list(jobs), Counter(), itertools.count()
        events = [(job.at, next(order), None, None, False) for job in jobs]
        heapq.heapify(events)
        tidied = 0.0
        while events:
            now, _, job, node, fails = heapq.heappop(events)
            if job:
                busy[node] -= 1
                if self._ended(job, node, fails, now):
                    job.at = now + 1
                    waiting.insert(0, job)
            if now >= tidied + 5:
                tidied = now
                self.judge.tidy(now, self.nodes)
            self.judge.decide(now, self.limit)
            self.set_aside += [e for e in self.judge.exclusions() if e.state == "SetAside"]
            for job in [job for job in waiting if job.at <= now]:
                if sum(busy.values()) == self.slots * len(self.nodes):
                    break
                if node := self._place(job, busy):
                    waiting.remove(job)
                    busy[node] += 1
                    self.pods[node] += 1
                    flakes = not job.failed_on and self.random.random() < job.flaky
                    fails = node in self.bad or job.broken or flakes
                    lasts = self.random.uniform(0.5, 1) * (1 if fails else self.seconds)
                    heapq.heappush(events, (now + lasts, next(order), job, node, fails))
            due = any(job.at <= now + 1 for job in waiting)
            if due and not (events and events[0][0] <= now + 5):
                heapq.heappush(events, (now + 5, next(order), None, None, False))

    def _place(self, job, busy):
        """Packs, which sends the most pods to a bad node."""
        out = barred(self.judge, f"{job.namespace}/{job.name}", job.user, self.limit)
        assert len(out) <= self.limit
        free = [node for node in self.nodes if busy[node] < self.slots and node not in out]
        return min(free, key=lambda node: (node in job.failed_on, -busy[node]), default=None)

    def _ended(self, job, node, fails, now):
        fared = Fared.FAILED if fails else Fared.SUCCEEDED
        retry = bool(job.failed_on)
        self.judge.observe(run(node, job.name, fared, job.namespace, job.user, now, retry=retry))
        job.succeeded = not fails
        job.failed_on += [node] * fails
        return fails and len(job.failed_on) <= job.retries
