"""Seeded chaos: jobs of every kind arrive while the stack under them breaks in every way."""

import itertools
import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from temporalio.service import RPCError

from tests.reliability.proxy import Delay, Refuse, lose_reply
from tests.reliability.rig import LEASE_SECONDS
from tests.reliability.stories import tell
from tests.support.waiting import wait_for

KINDS = (
    *("plain", "urgent", "capped", "ssh", "retried", "failing", "elastic", "sweep", "hooks"),
    *("held", "requeued", "cancelled", "terminated", "dependent"),
)
REPLICA_FAULTS = ("kill_leader", "kill_follower", "stop_leader", "pause_leader", "pause_follower")
STACK_FAULTS = ("restart_api_server", "restart_temporal", "remove_node")
PROXY_FAULTS = ("answer_429", "answer_500", "lose_replies", "delay", "cut_watches", "answer_410")


class Faults:
    """Each returns when its fault has been lifted, which is before the service has recovered."""

    def __init__(self, rig, seed):
        self._rig = rig
        self._random = random.Random(seed)
        self._dice = random.Random(seed)

    def kill_leader(self):
        self._replace(self._leader(), self._rig.kill)

    def kill_follower(self):
        self._replace(self._rig.other(self._leader()), self._rig.kill)

    def stop_leader(self):
        self._replace(self._leader(), self._rig.stop)

    def pause_leader(self):
        self._pause(self._leader(), LEASE_SECONDS + 1)

    def pause_follower(self):
        self._pause(self._rig.other(self._leader()), 2)

    def restart_api_server(self):
        self._restart("kube-apiserver")

    def restart_temporal(self):
        self._restart("temporal")

    def remove_node(self):
        rig = self._rig
        node = rig.kube.get("Node", name := self._random.choice(rig.sandbox.nodes).name)
        rig.watcher.node_removed(name)
        rig.kube.delete("Node", name)
        self._last(2, 4)
        rig.kube.create(node | {"metadata": {"name": name, "labels": node["metadata"]["labels"]}})
        rig.watcher.node_restored(name)

    def answer_429(self):
        self._spoil(Refuse(429))

    def answer_500(self):
        self._spoil(Refuse(500))

    def lose_replies(self):
        self._spoil(lose_reply)

    def delay(self):
        self._spoil(Delay(self._random.uniform(1, 6)))

    def cut_watches(self):
        self._rig.proxy.end_watches()

    def answer_410(self):
        self._rig.proxy.end_watches(gone=True)

    def _leader(self):
        return self._rig.lease_writes()[-1].replica

    def _replace(self, name, end):
        end(name)
        self._rig.start(name)

    def _pause(self, name, shortest):
        self._rig.pause(name)
        self._last(shortest, 13)  # A workflow task times out after 10 s.
        self._rig.resume(name)

    def _restart(self, component):
        self._rig.sandbox.stop_component(component, kill=True)
        self._rig.sandbox.start_component(component)

    def _spoil(self, fault):
        share = self._random.choice([0.2, 0.5, 1.0])

        def rule(call):
            return fault if not call.watches and self._dice.random() < share else None

        with self._rig.proxy.applying(rule):
            self._last(1, 3)

    def _last(self, shortest, longest):
        time.sleep(self._random.uniform(shortest, longest))


def shuffled(names, count, chance):
    chosen = list(itertools.islice(itertools.cycle(names), count))
    chance.shuffle(chosen)
    return chosen


def make_stories(count, watcher, chance):
    stories = []
    for number, kind in enumerate(shuffled(KINDS, count, chance)):
        name = f"{kind}{number}"
        shape = {"size": chance.randint(1, 4), "cpus": chance.randint(1, 4)}
        shape["seconds"] = chance.choice([0.1, 0.5, 1, 2])
        # A job that is terminated before it has a record is never there to depend on.
        if kind == "dependent" and stories and stories[-1].acts != ["terminate"]:
            shape["dependsOn"] = f"ended({stories[-1].name})"
            del stories[-1].job["ttlSecondsAfterFinished"]
        stories.append(tell("plain" if kind == "dependent" else kind, name, watcher, **shape))
    return stories


def play_users(batch, stories, allowed, chance):
    """Starts as many jobs as `allowed()` says, and acts on each a few seconds later."""
    waiting, due = list(stories), []
    while waiting or due:
        try:
            if waiting and len(stories) - len(waiting) < allowed():
                waiting[0].start(batch)
                if (story := waiting.pop(0)).acts:
                    due.append((time.monotonic() + chance.uniform(0, 8), story))
                    due.sort(key=lambda entry: entry[0])
            if due and due[0][0] < time.monotonic():
                due[0][1].act(batch)
                del due[0]
        except RPCError:
            pass
        time.sleep(0.15)


def run_chaos(rig, batch, seed, jobs, faults):
    chance = random.Random(seed)
    stories = make_stories(jobs, rig.watcher, chance)
    rig.restore()
    began, done, injector = time.monotonic(), [], Faults(rig, seed)
    pods, processes = len(rig.watcher.pods_seen), len(rig.watcher.processes)
    epoch, spoiled = rig.lease()["leaseTransitions"], rig.proxy.faults_injected
    with ThreadPoolExecutor(1) as users:
        playing = users.submit(
            play_users, batch, stories, lambda: jobs * (len(done) + 2) / len(faults), chance
        )
        try:
            for fault in faults:
                getattr(injector, fault)()
                done.append(fault)
                print(f"{time.monotonic() - began:4.0f} s  {fault}", *rig.watcher.violations)
                rig.check()
                time.sleep(0.5)
        finally:
            done[:] = faults
        playing.result()
    rig.restore()

    open_stories = list(stories)
    while open_stories:  # Any backlog is fine while it shrinks. The safety timer must not help.

        def some_closed():
            return [story for story in open_stories[:40] if story.closed(batch)]

        def standing():
            return "\n".join(str(batch.status(story.name)) for story in open_stories[:5])

        for story in wait_for(some_closed, 180, explain=standing):
            open_stories.remove(story)
    for story in stories:
        story.check(batch, rig.watcher)
        if "ttlSecondsAfterFinished" not in story.job:
            rig.kube.delete("PodGroup", story.name, batch.namespace)
    wait_for(
        lambda: not rig.leftovers(batch.namespace),
        240,
        explain=lambda: str(rig.leftovers(batch.namespace)),
    )
    assert rig.watcher.violations == []
    print(
        f"seed {seed}: {jobs} jobs {dict(Counter(story.closes.name for story in stories))}, "
        f"{len(faults)} faults {dict(Counter(faults))}, "
        f"{rig.proxy.faults_injected - spoiled} spoiled requests, "
        f"{rig.lease()['leaseTransitions'] - epoch} new terms, "
        f"{len(rig.watcher.pods_seen) - pods} pods, "
        f"{len(rig.watcher.processes) - processes} processes, "
        f"longest partial gang {rig.watcher.longest_partial_gang:.1f} s, "
        f"{time.monotonic() - began:.0f} s"
    )


def test_short_chaos(rig, batch):
    faults = ["restart_api_server", "kill_leader", *PROXY_FAULTS, "remove_node", "restart_temporal"]
    run_chaos(rig, batch, seed=1, jobs=2 * len(KINDS), faults=faults)


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_long_chaos(rig, batch):
    seed = int(os.environ.get("CHAOS_SEED", "1"))
    every = (*PROXY_FAULTS, *REPLICA_FAULTS, *STACK_FAULTS, *PROXY_FAULTS)
    run_chaos(rig, batch, seed, jobs=504, faults=shuffled(every, 100, random.Random(seed)))
