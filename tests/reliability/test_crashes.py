"""Kills a replica just before, and just after, each write that a job's life makes.

A clean run of each scenario lists its writes. Then each crash point gets a job of its own. The
proxy holds that job's request, or its reply, and the replica that sent it is killed. One kill
serves every job that is held at the time.
"""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Event

import pytest

from tests.placement import dra
from tests.reliability.proxy import Hold
from tests.reliability.stories import tell
from tests.reliability.watcher import FOREVER
from tests.reliability.writes import DECISIONS, side_effect
from tests.support.waiting import wait_for

SCENARIOS = (
    *("ssh", "retried", "failing", "sweep", "hooks", "held", "requeued", "cancelled"),
    *("terminated", "preempted", "shrunk"),
)
ARMED_AT_ONCE = 24
GATHER_SECONDS = 4
PATIENCE_SECONDS = 500
# A dead replica's workflow tasks wait this long. The default is 10 s.
QUICK = {"task_timeout": timedelta(seconds=6)}
ENDS = ("store Succeeded", "store Failed", "store Cancelled")
_numbers = itertools.count()


class Case:
    """One run of a scenario. A point is (which job, side effect, its nth time, after it)."""

    def __init__(self, rig, batch, scenario, point=None):
        self._rig, self._batch = rig, batch
        self.scenario, self.point = scenario, point
        self.name = f"{scenario}{next(_numbers)}"
        self.writes = []
        self.hold = Hold(after=bool(point and point[3]))
        self.held_by = None
        self.crashed = False
        self.stories = [tell(*story, rig.watcher, **fields) for *story, fields in self._plot()]

    def _plot(self):
        if self.scenario not in ("preempted", "shrunk"):
            seconds = FOREVER if self.scenario == "requeued" else 3  # To be seen running.
            return [(self.scenario, self.name, {"seconds": seconds})]
        # A queue with room for two pods keeps the preemptor away from other cases' jobs.
        victim = {"seconds": FOREVER, "queue": self.name}
        kind, size = ("plain", 2) if self.scenario == "preempted" else ("elastic", 1)
        return [
            (kind, self.name, victim | {"size": size}),
            ("urgent", f"{self.name}x", {"size": 1, "queue": self.name}),
        ]

    def intercept(self, job, effect, replica):
        role = [story.name for story in self.stories].index(job)
        nth = sum(write[:2] == (role, effect) for write in self.writes)
        self.writes.append((role, effect, nth))
        if self.point and self.writes[-1] == self.point[:3]:
            self.held_by = replica
            return self.hold
        return None

    def play(self):
        """Yields whenever it has to wait."""
        batch, watcher, first = self._batch, self._rig.watcher, self.stories[0]
        if len(self.stories) > 1:
            # A reclaim for another case would stop the victim whole, and change its writes.
            self._rig.create_queue(self.name, cpus=2, reclaimable=False)
        first.start(batch, **QUICK)
        if first.acts or len(self.stories) > 1:
            while not self._has_settled(first):
                yield
        if first.acts:
            first.act(batch)
        for preemptor in self.stories[1:]:
            preemptor.start(batch, **QUICK)
            while not self._has_ended(preemptor):
                yield
            watcher.release(first.name)
        for story in self.stories:
            while not (self._has_ended(story) and story.closed(batch)):
                yield
            story.check(batch, watcher)
            while batch.kube.get("PodGroup", story.name, batch.namespace):
                yield

    def _has_ended(self, story):
        role = self.stories.index(story)
        return any(write[0] == role and write[1].startswith(ENDS) for write in self.writes)

    def _has_settled(self, story):
        if not self._batch.kube.get("PodGroup", story.name, self._batch.namespace):
            return False
        status = self._batch.status(story.name)
        return status["phase"] == "Held" or status.get("pods", {}).get("running") == story.members


def run_cases(rig, cases):
    """Returns the number of kills."""
    by_job = {story.name: case for case in cases for story in case.stories}
    waiting, playing, kills, gathering_since = list(cases), {}, 0, None

    def rule(call):
        job, effect = side_effect(call)
        return by_job[job].intercept(job, effect, call.replica) if job in by_job else None

    rig.restore()
    with rig.proxy.applying(rule):
        while waiting or playing:
            now = time.monotonic()
            while waiting and sum(not case.crashed for case in playing) < ARMED_AT_ONCE:
                case = waiting.pop(0)
                playing[case] = case.play(), now
            for case, (steps, began) in list(playing.items()):
                if next(steps, "ended"):
                    del playing[case]
                assert now - began < PATIENCE_SECONDS, (case.name, case.point, case.writes)
            armed = [case for case in cases if case.point and not case.crashed]
            held = [case for case in armed if case.hold.reached]
            gathering_since = (gathering_since or now) if held else None
            everyone = all(case in held for case in armed if case in playing)
            if held and (everyone or now - gathering_since > GATHER_SECONDS):
                for replica in {case.held_by for case in held}:
                    rig.kill(replica)
                    kills += 1
                    for case in armed:
                        if case.held_by == replica:
                            case.hold.drop()
                            case.crashed = True
                print(f"{sum(case.crashed for case in cases)} of {len(cases)} have crashed")
                rig.restore()
            time.sleep(0.5)
    return kills


def crash_everywhere(rig, batch, scenarios, wanted=lambda effect: True):
    clean = [Case(rig, batch, scenario) for scenario in scenarios]
    run_cases(rig, clean)
    cases, beginnings = [], set()
    for run in clean:
        print(f"{run.scenario}: {', '.join(effect for _, effect, _ in run.writes)}")
        for count, write in enumerate(run.writes, 1):
            # Scenarios that begin alike share those crash points, and all share the clean-up.
            beginning = frozenset(run.writes[:count])
            earlier = (effect for role, effect, _ in run.writes[: count - 1] if role == write[0])
            if run is not clean[0] and any(effect.startswith(ENDS) for effect in earlier):
                continue
            if wanted(write[1]) and beginning not in beginnings:
                cases += [Case(rig, batch, run.scenario, (*write, after)) for after in (0, 1)]
            beginnings.add(beginning)
    # A held decision stops the leader's loop, so no job could get to a later point meanwhile.
    cases.sort(key=lambda case: case.point[1] in DECISIONS and 1 + DECISIONS.index(case.point[1]))
    began = time.monotonic()
    kills = run_cases(rig, cases)
    # A kill for another case can send a job down another path, past its own point.
    if strayed := [at for at, case in enumerate(cases) if not case.crashed]:
        for at in strayed:
            cases[at] = Case(rig, batch, cases[at].scenario, cases[at].point)
        kills += run_cases(rig, [cases[at] for at in strayed])
    wait_for(lambda: not rig.leftovers(batch.namespace), 240)

    missed = [case for case in cases if not case.crashed]
    print(
        f"{len(cases) - len(missed)} of {len(cases)} crash points, {kills} kills, "
        f"{time.monotonic() - began:.0f} s; by scenario",
        dict(Counter(case.scenario for case in cases if case.crashed)),
        f"not reached: {[(case.scenario, *case.point) for case in missed]}",
    )
    # How many updates of its status a job needs, and which pods are still alive when it stops,
    # depend on timing. Every other write must have been met.
    optional = ("store", "delete pod", "offer")
    assert [case.point for case in missed if not case.point[1].startswith(optional)] == []
    return {case.point[1] for case in cases if case.crashed}


def test_a_crash_at_each_write_that_starts_and_ends_a_gang(rig, batch):
    def by_workflow(effect):
        return effect not in DECISIONS and not effect.startswith("delete")

    crashed = crash_everywhere(rig, batch, ["plain"], by_workflow)
    assert crashed >= {"create PodGroup", "create pod main-1", "bind pod main-0"}


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_crash_at_each_write_that_allocates_devices(rig, batch):
    kube = rig.kube
    kube.create(dra.device_class())
    kube.create(dra.template("one", dra.request(), namespace=batch.namespace))
    for node in rig.sandbox.nodes:
        kube.create(dra.gpus(node.name, *"aaaaaaaa"))
    doubled = set()

    def held():
        claims = kube.list("ResourceClaim", batch.namespace)
        return Counter(device for claim in claims for device in dra.devices_of(claim))

    def look(done):
        while not done.wait(0.2):
            doubled.update(device for device, claims in held().items() if claims > 1)

    with ThreadPoolExecutor(1) as pool:
        looking = pool.submit(look, done := Event())
        try:
            crashed = crash_everywhere(
                rig, batch, ["claimed"], lambda e: "claim" in e or "bind" in e
            )
        finally:
            done.set()
        looking.result()
    assert crashed >= {f"{verb} claim main-{n}" for verb in ("mark", "allocate") for n in (0, 1)}
    assert not doubled
    wait_for(lambda: not held())


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_a_crash_at_each_write_of_every_scenario(rig, batch):
    crashed = crash_everywhere(rig, batch, SCENARIOS)
    assert crashed >= {*DECISIONS, "create Secret ssh", "delete pod main-0", "delete PodGroup"}
