"""When a node's runs make it a suspect, and when they prove it bad."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise, takewhile
from math import comb
from typing import NamedTuple

from scheduler.health.evidence import Evidence, Fared, NodeRun, Tenants

_LEAST_JOBS = 3
_LEAST_OTHERS = 2
"""To bind several namespaces or users, so many jobs must be left without any one of them."""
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
        until = _end_of_pause(streak, _LEAST_JOBS)
        if _speak_for(scope, jobs):
            # Or a tenant that pins failing jobs to the node could keep the others off for ever.
            ends = (_end_of_pause(rest, _LEAST_OTHERS) for rest in _without_each(scope, streak))
            yield Suspicion(scope, min(ends, default=until))
        else:
            yield Suspicion(scope, until, tuple(jobs))


def _end_of_pause(streak: list[NodeRun], least: int) -> float:
    jobs, rescued = {run.uid for run in streak}, sum(r.fared is Fared.RESCUED for r in streak)
    doublings = max(len(jobs) - least, 0) + rescued
    return streak[-1].time + min(_FIRST_PAUSE * 2.0**doublings, _LONGEST_PAUSE)


def proof(evidence: Evidence, node: str, scope: Tenants) -> str | None:
    """Why the node is bad for these tenants, if it is.

    It must hold without any one of them, or one could add its own failures to others' bad luck.
    """

    def by(runs: list[NodeRun], least: int, among: Collection[Tenants] = ()) -> str | None:
        return _by_retries(evidence, node, scope, runs, least, among) or _by_trials(
            evidence, node, scope, runs
        )

    runs = _within(scope, evidence.by_node.get(node, []))
    reason = by(runs, _LEAST_JOBS)
    for rest in _without_each(scope, runs) if reason else ():
        if not by(rest, _LEAST_OTHERS, {run.tenant for run in rest}):
            return None
    return reason


def _without_each(scope: Tenants, runs: list[NodeRun]) -> Iterator[list[NodeRun]]:
    """The runs less those of one namespace or user, first of the one that has failed most."""
    failed = [run for run in runs if not run.good]
    parties = Counter(Tenants(run.namespace) for run in failed if scope.namespace is None)
    parties.update(Tenants(None, run.user) for run in failed if scope.user is None)
    for party, _ in parties.most_common():
        yield [run for run in runs if not party.covers(run.tenant)]


def _by_retries(
    evidence: Evidence,
    node: str,
    scope: Tenants,
    runs: list[NodeRun],
    least: int,
    among: Collection[Tenants],
) -> str | None:
    """A flaky job also succeeds on its retry, so the node must do much worse than the others."""
    if sum(run.fared is Fared.RESCUED for run in runs) < least:
        return None
    anyone, rescued, successes = evidence.baseline(scope, node, among), dict[str, NodeRun](), 0
    if anyone.succeeded < _LEAST_JOBS:
        return None
    for run in reversed(runs):
        successes += run.good
        if run.fared is not Fared.RESCUED or run.uid in rescued:
            continue
        rescued[run.uid] = run
        if len(rescued) < max(successes, least):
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
    if bursts < _LEAST_BURSTS:
        return None
    elsewhere = evidence.baseline(scope, node, {run.tenant for run in jobs}, since=times[0])
    if elsewhere.succeeded < len(jobs) or elsewhere.rate**bursts >= _BY_CHANCE:
        return None
    return f"{len(jobs)} jobs in a row failed there while others succeeded on other nodes"


def _speak_for(scope: Tenants, jobs: Collection[NodeRun]) -> bool:
    if len(jobs) < _LEAST_JOBS:
        return False
    namespaces, users = Counter(r.namespace for r in jobs), Counter(r.user for r in jobs)
    return all(
        named is not None or len(jobs) - max(counts.values()) >= _LEAST_OTHERS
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
