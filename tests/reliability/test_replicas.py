"""Two replicas: who leads, who must not, and what each says of itself."""

import statistics
import time
from datetime import timedelta

import httpx
import pytest

from tests.reliability.proxy import Refuse
from tests.reliability.rig import LEASE_SECONDS
from tests.reliability.stories import tell
from tests.reliability.watcher import FOREVER
from tests.reliability.writes import decisions, side_effect
from tests.support.waiting import wait_for

QUICK = {"task_timeout": timedelta(seconds=4)}


def lists_jobs(replica):
    """The first thing that a new leader does."""
    return lambda call: (
        (call.replica, call.method, call.query.keys()) == (replica, "GET", {"limit"})
        and call.path.endswith("/podgroups")
        and call.query["limit"] != "1"
    )


def lease_reads(rig, replica, since):
    calls = (call for call in list(rig.proxy.calls) if call.time > since)
    return sum((c.replica, c.method, "/leases/" in c.path) == (replica, "GET", True) for c in calls)


def test_a_leader_that_wakes_from_a_pause_decides_nothing_and_its_offer_is_renewed(rig, batch):
    old, new = rig.restore()
    epoch = rig.lease()["leaseTransitions"]
    offered, waiting = (tell("plain", name, rig.watcher) for name in ("offered", "waiting"))
    with rig.proxy.holding(lists_jobs(new)) as first_list:
        # The old leader's offer is stored, the claim is lost, and the leader falls asleep.
        claims = ("offered", "store Admitted and allocation")
        with rig.proxy.holding(lambda call: side_effect(call) == claims) as claim:
            offered.start(batch, **QUICK)
            wait_for(lambda: claim.reached)
            rig.pause(old)
            wait_for(lambda: first_list.reached, what="the follower to take the Lease")
            claim.drop()
        assert rig.lease()["leaseTransitions"] > epoch
        waiting.start(batch, **QUICK)
        batch.until("waiting", "Queued")

        woke = time.monotonic()
        rig.resume(old)
        wait_for(lambda: lease_reads(rig, old, woke) >= 4, what="it to follow")
        batch.call("offered", "signal", "wake")
        wait_for(lambda: batch.call("offered", "query", "status")["phase"] == "Queued")
        assert batch.stored("offered", "allocation")["epoch"] == epoch
        assert batch.pods("offered") == {}, "an earlier epoch's offer is not claimed"
        assert decisions(call for call in list(rig.proxy.calls) if call.time > woke) == []
    for story in (offered, waiting):
        assert batch.result(story.name)["attempts"] == 1
    made = decisions(call for call in list(rig.proxy.calls) if call.time > woke)
    assert {(call.replica, side_effect(call)[0]) for call in made} == {
        (new, "offered"),
        (new, "waiting"),
    }


@pytest.mark.long
def test_a_leader_that_cannot_renew_stands_down_and_says_it_is_not_ready(rig, batch):
    old, new = rig.restore()

    def problems():
        url = f"{rig.replicas[old].url}/readyz"
        return httpx.get(url, trust_env=False, timeout=30).json()["problems"].keys()

    def watched(since):
        calls = list(rig.proxy.calls)
        return {c.path for c in calls if c.replica == old and c.watches and c.time > since}

    with rig.proxy.applying(lambda call: Refuse(500) if call.replica == old else None):
        rig.proxy.end_watches()
        wait_for(lambda: problems() == {"kubernetes", "watches"})
        wait_for(lambda: rig.leader() == new)
        deposed = time.monotonic()  # Some kinds are watched only by a leader.
    wait_for(lambda: not problems())
    with rig.proxy.holding(lambda call: call.replica == old and call.watches):
        kinds, cut = watched(since=deposed), time.monotonic()
        rig.proxy.end_watches()
        wait_for(lambda: watched(since=cut) == kinds)
        assert problems() == {"watches"}, "a watch that has had no answer is not following"


def test_a_deleted_lease_does_not_start_the_epochs_again(rig):
    old, _ = rig.restore()
    epoch = rig.lease()["leaseTransitions"]
    with rig.proxy.holding(lambda call: call.replica == old and "/leases" in call.path):
        rig.kube.delete("Lease", "muster-scheduler", "muster-system")
        wait_for(lambda: rig.kube.get("Lease", "muster-scheduler", "muster-system"))
        assert rig.lease()["leaseTransitions"] > epoch


def test_a_starting_api_servers_refusals_fail_no_job(rig, batch):
    rig.restore()
    refusals = [
        Refuse(403, 'pods "early-main-0" is forbidden: not yet ready to handle request'),
        Refuse(403, 'pods is forbidden: User "muster" cannot create resource "pods"', "Forbidden"),
        Refuse(404, "the server could not find the requested resource", "NotFound"),
    ]

    def rule(call):
        first_pod = side_effect(call) == ("early", "create pod main-0")
        return refusals.pop() if first_pod and refusals else None

    with rig.proxy.applying(rule):
        tell("plain", "early", rig.watcher).start(batch)
        assert batch.result("early")["attempts"] == 1 and not refusals


def test_a_history_replays_although_a_step_outlasted_its_workflow_task(rig, batch):
    rig.restore()
    story = tell("plain", "slow", rig.watcher)

    def tasks():
        events = batch.history("slow").events
        return sum(event.HasField("workflow_task_completed_event_attributes") for event in events)

    with rig.proxy.holding(lambda call: side_effect(call) == ("slow", "create PodGroup")):
        story.start(batch, task_timeout=timedelta(seconds=3))
        wait_for(lambda: tasks() >= 2)
    batch.result("slow")
    story.check(batch, rig.watcher)


def test_what_happens_while_a_bind_is_in_no_history_is_not_lost(rig, batch):
    """Wake-ups that piled up arrive together with the one that admits the gang again."""
    rig.restore()
    rig.create_queue("pair", cpus=2)
    ends = tell("plain", "ends", rig.watcher)
    shrinks = tell("elastic", "shrinks", rig.watcher, size=1, seconds=FOREVER, queue="pair")
    urgent = tell("urgent", "urgent", rig.watcher, size=1, queue="pair")
    senders = set()

    def binds(call):
        job, effect = side_effect(call)
        if wanted := job in ("ends", "shrinks") and effect.startswith("bind"):
            senders.add(call.replica)
        return wanted

    with rig.proxy.holding(binds, after=True):
        # Long enough that the worker does not record the claim while it waits.
        for story in (ends, shrinks):
            story.start(batch, task_timeout=timedelta(seconds=12))
        wait_for(lambda: len(rig.watcher.ran_to_the_end("ends")) == 2)
        wait_for(lambda: len(rig.watcher.alive("shrinks")) == 2)
        urgent.start(batch)
        wait_for(lambda: batch.stored("shrinks", "allocation")["draining"])
        for replica in senders:
            rig.kill(replica)
    rig.restore()
    assert batch.result("ends")["attempts"] == batch.result("urgent")["attempts"] == 1
    rig.watcher.release("shrinks")
    assert batch.result("shrinks")["attempts"] == 1


@pytest.mark.long
def test_a_step_is_repeated_although_the_dead_worker_had_stored_a_later_report(rig, batch):
    rig.restore()
    story = tell("plain", "overtaken", rig.watcher, size=1, seconds=FOREVER)
    senders = []

    def reports(call):
        if wanted := side_effect(call) == ("overtaken", "store Running"):
            senders.append(call.replica)
        return wanted

    def woken_during_the_bind():
        events = batch.history("overtaken").events
        kinds = [
            event.WhichOneof("attributes").removesuffix("_event_attributes") for event in events
        ]
        since = kinds[kinds.index("timer_started") :] if "timer_started" in kinds else []
        return "workflow_execution_signaled" in since and since[-1] == "workflow_task_started"

    with rig.proxy.holding(reports, after=True) as report:
        with rig.proxy.holding(lambda call: call.path.endswith("/binding"), after=True):
            story.start(batch, task_timeout=timedelta(seconds=6))
            wait_for(woken_during_the_bind)
        wait_for(lambda: report.reached)
        rig.kill(senders[0])
    rig.watcher.release("overtaken")
    assert batch.result("overtaken")["attempts"] == 1
    story.check(batch, rig.watcher)


@pytest.mark.long
def test_a_leader_that_is_stopped_frees_the_lease_and_its_steps_go_on_elsewhere(rig, batch):
    old, new = rig.restore()
    began = time.monotonic()
    stories = (tell("plain", f"handed{number}", rig.watcher) for number in range(16))

    def binds(call):
        return call.replica == old and call.path.endswith("/binding")

    with rig.proxy.holding(binds) as bind:
        started = []
        while not bind.reached:
            started.append(next(stories))
            started[-1].start(batch)
            wait_for(lambda: bind.reached or started[-1].closed(batch))
        process = rig.sandbox.component(old)
        process.ask_to_stop()
        wait_for(lambda: not process.running, what="it to exit although a step is stuck")
        rig.stop(old)
        last = [call for call in rig.lease_writes(began) if call.replica == old][-1]
        assert last.body["spec"]["holderIdentity"] is None
        assert rig.leader() == new
        for story in started:
            assert batch.result(story.name)["attempts"] == 1


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_time_from_a_leaders_death_to_the_next_decision(rig, batch):
    """Prints the times. The leader dies just after a renewal, which is the worst moment."""
    to_lease, to_offer = [], []
    for trial in range(10):
        old, new = rig.restore()
        story = tell("held", f"waits{trial}", rig.watcher)  # So that it needs an offer.
        with rig.proxy.holding(lambda c, old=old: c.replica == old and decisions([c])) as offer:
            story.start(batch)
            batch.until(story.name, "Held")
            story.act(batch)
            wait_for(lambda: offer.reached)
            since = time.monotonic()
            while not rig.lease_writes(since):
                time.sleep(0.005)
            died = time.monotonic()
            rig.kill(old)
            offer.drop()
        batch.result(story.name)
        first = decisions(call for call in list(rig.proxy.calls) if call.time > died)[0]
        assert first.replica == new
        to_lease.append(rig.lease_writes(died)[0].time - died)
        to_offer.append(first.time - died)
    print(f"Lease of {LEASE_SECONDS} s")
    for name, times in (("the Lease is taken", to_lease), ("the next offer", to_offer)):
        print(f"{name}: median {statistics.median(times):.2f} s, worst {max(times):.2f} s")
