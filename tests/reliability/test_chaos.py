"""Seeded chaos: jobs of every kind arrive while the stack under them breaks in every way."""

import itertools
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from tests.reliability.faults import (
    DATA_FAULTS,
    OBJECT_FAULTS,
    PROXY_FAULTS,
    REPLICA_FAULTS,
    STACK_FAULTS,
    Faults,
)
from tests.reliability.stories import tell
from tests.reliability.users import Users
from tests.support.waiting import wait_for

KINDS = (
    *("plain", "urgent", "capped", "ssh", "retried", "failing", "elastic", "sweep", "hooks"),
    *("held", "requeued", "cancelled", "terminated", "dependent"),
)
EVERY_FAULT = (*DATA_FAULTS, *OBJECT_FAULTS, *REPLICA_FAULTS, *STACK_FAULTS, *PROXY_FAULTS)
# A job whose record has expired, and whose workflow then comes back from a backup, may run again.
TTL_SECONDS = 90
DIRECT_STARTS = """
from activities import permits
from activities.direct import start
start.FEWEST_PODS, permits.BURST_JOBS = 2, 1
"""


def shuffled(names, count, chance):
    chosen = list(itertools.islice(itertools.cycle(names), count))
    chance.shuffle(chosen)
    return chosen


def make_stories(count, watcher, chance):
    stories = []
    for number, kind in enumerate(shuffled(KINDS, count, chance)):
        name = f"{kind}{number}"
        shape = {"size": chance.randint(1, 3), "cpus": chance.randint(1, 3)}
        shape["seconds"] = chance.choice([0.1, 0.5, 1, 2])
        shape["ttlSecondsAfterFinished"] = TTL_SECONDS
        # A job that is terminated before it has a record is never there to depend on.
        if kind == "dependent" and stories and stories[-1].acts != ["terminate"]:
            shape["dependsOn"] = f"ended({stories[-1].name})"
            del stories[-1].job["ttlSecondsAfterFinished"]
        stories.append(tell("plain" if kind == "dependent" else kind, name, watcher, **shape))
    return stories


def play(users, allowed, over):
    while not over.wait(0.1):
        users.step(allowed())


def wait_for_the_end(users):
    """Any backlog is fine while it shrinks. The workflows' safety timer must not help."""
    wait_for(lambda: users.idle, 300)
    left = users.still_open()
    while left:

        def progress(before=left):
            time.sleep(1)
            return [now] if before - (now := users.still_open()) else None

        left = wait_for(progress, 120, explain=lambda: users.describe(users.still_open()))[0]


def run_chaos(rig, batch, seed, jobs, faults):
    chance = random.Random(seed)
    users = Users(rig, batch, make_stories(jobs, rig.watcher, chance), chance)
    rig.restore()
    began, done, injector = time.monotonic(), [], Faults(rig, batch, users, seed)
    pods, processes = len(rig.watcher.pods_seen), len(rig.watcher.processes)
    epoch, spoiled = rig.lease()["leaseTransitions"], rig.proxy.faults_injected
    over = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        playing = thread.submit(play, users, lambda: jobs * (len(done) + 2) / len(faults), over)
        try:
            for fault in faults:
                getattr(injector, fault)()
                done.append(fault)
                waiting = len(users.still_open())
                print(f"{time.monotonic() - began:4.0f} s  {fault}: {waiting} open", flush=True)
                assert rig.watcher.violations == []
                assert not playing.done(), playing.result()
                rig.check()
                time.sleep(0.5)
            rig.restore()
            wait_for_the_end(users)
        finally:
            over.set()
        playing.result()
    print(f"{time.monotonic() - began:4.0f} s  every job has ended", flush=True)
    users.check_endings()
    rig.kube.delete("PodGroup", namespace=batch.namespace)
    users.check_histories()
    wait_for(
        lambda: not rig.leftovers(batch.namespace),
        240,
        explain=lambda: str(rig.leftovers(batch.namespace)),
    )
    assert rig.watcher.violations == []
    endings = Counter(story.closes.name for story in users.stories.values())
    print(
        f"seed {seed}: {jobs} jobs {dict(endings)}, "
        f"{len(faults)} faults {dict(Counter(faults))}, "
        f"{rig.proxy.faults_injected - spoiled} spoiled requests, "
        f"{rig.lease()['leaseTransitions'] - epoch} new terms, "
        f"{len(rig.watcher.pods_seen) - pods} pods, "
        f"{len(rig.watcher.processes) - processes} processes, "
        f"{users.histories} histories, "
        f"longest partial gang {rig.watcher.longest_partial_gang:.1f} s, "
        f"{time.monotonic() - began:.0f} s"
    )


def test_short_chaos(rig, batch):
    faults = ["restart_api_server", "kill_leader", *PROXY_FAULTS, "remove_node", *OBJECT_FAULTS]
    run_chaos(rig, batch, seed=1, jobs=2 * len(KINDS), faults=[*faults, "restart_temporal"])


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_long_chaos(rig, batch, tmp_path, request):
    """By default each fault strikes once, and those that lose or spoil data twice."""
    seed, jobs = int(os.environ.get("CHAOS_SEED", "1")), int(os.environ.get("CHAOS_JOBS", "500"))
    kinds = os.environ.get("CHAOS_KINDS", ",".join(EVERY_FAULT)).split(",")
    count = int(os.environ.get("CHAOS_FAULTS", len(EVERY_FAULT) + 6))
    mode = {"muster": nullcontext, "native": rig.in_native_mode}[os.getenv("CHAOS_MODE", "muster")]
    # These sweeps and bursts are small, and would never have their pods created with a node.
    (tmp_path / "sitecustomize.py").write_text(DIRECT_STARTS)
    path = rig.replicas["replica-a"].env["PYTHONPATH"]
    rig.reconfigure(PYTHONPATH=os.pathsep.join([path, str(tmp_path)]))
    request.addfinalizer(lambda: rig.reconfigure(PYTHONPATH=path))
    with mode():
        run_chaos(rig, batch, seed, jobs, shuffled(kinds, count, random.Random(seed)))
