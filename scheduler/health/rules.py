"""When a node's runs make it a suspect, and when they prove it bad."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise, takewhile
from math import comb
from typing import NamedTuple

from scheduler.health.evidence import Evidence, Fared, NodeRun, Tenants

_LEAST_JOBS = 3
_LEAST_ELEMENTS = 5
_LEAST_BURSTS = 4
_BY_CHANCE = 1e-4
"""How unlikely the failures must be on a node that is as good as the others."""
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 600.0


class Suspicion(NamedTuple):
    """A node that some jobs keep off for a while, until retries show whose fault it was."""

    scope: Tenants
    until: float
    only: tuple[NodeRun, ...] = ()
    """If set, it binds just the jobs of these runs, which have failed there themselves."""


def scopes_of(runs: list[NodeRun]) -> list[Tenants]:
    """Those that have failures among the runs, the widest first."""
    tenants = sorted({run.tenant for run in runs if run.fared in (Fared.FAILED, Fared.RESCUED)})
    wider = zip(*(tenant.and_wider() for tenant in tenants), strict=True)
    return list(dict.fromkeys(scope for level in wider for scope in level))


def suspicions(runs: list[NodeRun]) -> Iterator[Suspicion]:
    """A node that fails pods at once always has room, so waiting for proof would feed it."""
    for scope in scopes_of(runs):
        streak = _streak(_within(scope, runs))
        jobs = {run.uid: run for run in streak}.values()
        if len(jobs) < 2 and len({run.unit for run in streak}) < _LEAST_ELEMENTS:
            continue
        doublings = max(len(jobs) - _LEAST_JOBS, 0) + sum(r.fared is Fared.RESCUED for r in streak)
        until = streak[-1].time + min(_FIRST_PAUSE * 2.0**doublings, _LONGEST_PAUSE)
        if _speak_for(scope, jobs):
            yield Suspicion(scope, until)
        else:
            yield Suspicion(scope, until, tuple(jobs))


def proof(evidence: Evidence, node: str, scope: Tenants) -> str | None:
    """Why the node is bad for these tenants, if it is."""
    runs = _within(scope, evidence.by_node.get(node, []))
    return _by_retries(evidence, node, scope, runs) or _by_trials(evidence, node, scope, runs)


def _by_retries(evidence: Evidence, node: str, scope: Tenants, runs: list[NodeRun]) -> str | None:
    """A flaky job also succeeds on its retry, so the node must do much worse than the others."""
    if sum(run.fared is Fared.RESCUED for run in runs) < _LEAST_JOBS:
        return None
    anyone, rescued, successes = evidence.baseline(scope, node), dict[str, NodeRun](), 0
    if anyone.succeeded < _LEAST_JOBS:
        return None
    for run in reversed(runs):
        successes += run.good
        if run.fared is not Fared.RESCUED or run.uid in rescued:
            continue
        rescued[run.uid] = run
        if len(rescued) < successes or not _speak_for(scope, rescued.values()):
            continue
        theirs = evidence.baseline(scope, node, {each.tenant for each in rescued.values()})
        rate = max(anyone.rate, theirs.rate if theirs.failed else 0.0)
        chance = _at_least(len(rescued), len(rescued) + successes, rate)
        if chance < _BY_CHANCE:
            return f"{len(rescued)} jobs failed there and then succeeded on other nodes"
    return None


def _by_trials(evidence: Evidence, node: str, scope: Tenants, runs: list[NodeRun]) -> str | None:
    """For jobs without retries. Those that fail together may share a bug, so they count once."""
    jobs = list({run.uid: run for run in _streak(runs)}.values())
    times = sorted(run.time for run in jobs)
    bursts = 1 + sum(later - earlier >= _FIRST_PAUSE for earlier, later in pairwise(times))
    if bursts < _LEAST_BURSTS or not _speak_for(scope, jobs):
        return None
    elsewhere = evidence.baseline(scope, node, {run.tenant for run in jobs}, since=times[0])
    if elsewhere.succeeded < len(jobs) or elsewhere.rate**bursts >= _BY_CHANCE:
        return None
    return f"{len(jobs)} jobs in a row failed there while others succeeded on other nodes"


def _speak_for(scope: Tenants, jobs: Collection[NodeRun]) -> bool:
    """To bind several namespaces or users, two jobs must be left without any one of them."""
    if len(jobs) < _LEAST_JOBS:
        return False
    namespaces, users = Counter(r.namespace for r in jobs), Counter(r.user for r in jobs)
    return all(
        named is not None or len(jobs) - max(counts.values()) >= 2
        for named, counts in ((scope.namespace, namespaces), (scope.user, users))
    )


def _within(scope: Tenants, runs: list[NodeRun]) -> list[NodeRun]:
    return [run for run in runs if run.fared is not Fared.EXCUSED and scope.covers(run.tenant)]


def _streak(runs: list[NodeRun]) -> list[NodeRun]:
    """The failures since the last success."""
    return list(takewhile(lambda run: not run.good, reversed(runs)))[::-1]


def _at_least(failures: int, runs: int, rate: float) -> float:
    """The chance of so many failures or more."""
    return sum(
        comb(runs, n) * rate**n * (1 - rate) ** (runs - n) for n in range(failures, runs + 1)
    )
