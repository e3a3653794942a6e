"""A PodGroup that is created with its grant, and what becomes of it when the create goes wrong."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from muster import Client
from tests.placement import dra
from tests.reliability.proxy import Hold, lose_reply
from tests.reliability.stories import tell
from tests.reliability.watcher import FOREVER
from tests.reliability.writes import side_effect
from tests.support.batch import story as phases
from tests.support.waiting import wait_for

STARTED_ONCE = [("Queued", "Queued"), ("Admitted", "Admitted")]


def creates_admitted(call):
    created = (side_effect(call)[1] or "") == "create PodGroup"
    return created and "provisional" in call.body["metadata"]["annotations"]["muster.sh/request"]


def effects(rig, story, since):
    calls = (call for call in list(rig.proxy.calls) if call.time > since)
    return [what for job, what in map(side_effect, calls) if job == story.name]


@contextmanager
def admitted_at_once(rig, batch, faults, kind="plain", **fields):
    """Starts jobs until the leader creates one admitted. `faults` meet its effects, once each."""
    leader, _ = rig.restore()
    chosen, faults = [], dict(faults)
    holds = [fault for fault in faults.values() if isinstance(fault, Hold)]

    def rule(call):
        job, effect = side_effect(call)
        if not chosen and creates_admitted(call):
            chosen.append(job)
        return faults.pop(effect, None) if job in chosen else None

    # The replica that takes a request runs the job's first steps.
    url = rig.replicas[leader].url
    with (
        rig.proxy.applying(rule),
        Client(url, rig.sandbox.token, namespace=batch.namespace) as api,
        ThreadPoolExecutor(1) as background,
    ):
        for number in range(20):
            story = tell(kind, f"job{number}", rig.watcher, **fields)
            story.job["ttlSecondsAfterFinished"] = 600
            batch.handles[story.name] = rig.temporal.client.get_workflow_handle(
                f"{batch.namespace}/{story.name}"
            )
            submitted = background.submit(api.submit, story.job)
            wait_for(lambda submitted=submitted: chosen or submitted.done())
            if chosen:
                try:
                    yield story, leader
                finally:
                    for hold in holds:
                        hold.release()
                return
            rig.watcher.release(story.name)
            batch.result(story.name)
    pytest.fail("no job was admitted as it was created")


def test_a_job_that_fits_is_bound_with_one_write_of_its_record(rig, batch):
    began = time.monotonic()
    with admitted_at_once(rig, batch, {}) as (story, _):
        status = batch.result(story.name)
    story.check(batch, rig.watcher)
    assert [what.partition(" main")[0] for what in effects(rig, story, began)[:6]] == [
        *("create PodGroup", "create Service"),
        *("create pod", "create pod", "bind pod", "bind pod"),
    ]
    assert (status["attempts"], phases(status)[:2]) == (1, STARTED_ONCE)
    created = next(call for call in reversed(rig.proxy.calls) if creates_admitted(call))
    # Events are named by their entries, so the workflow must not restate this one.
    assert status["timeline"][1]["time"] in str(created.body["metadata"]["annotations"])


@pytest.mark.long
@pytest.mark.parametrize("faults", [{}, {"create PodGroup": lose_reply}], ids=["kept", "revoked"])
def test_its_claims_are_allocated_before_any_pod_is_bound(rig, batch, faults):
    published = [dra.device_class(), dra.gpus(rig.sandbox.nodes[0].name, *"aa")]
    for each in (*published, dra.template("one", dra.request(), namespace=batch.namespace)):
        rig.kube.create(each)
    began = time.monotonic()
    with admitted_at_once(rig, batch, faults, "claimed") as (story, _):
        assert batch.result(story.name)["attempts"] == 1
    done = [what.partition(" main")[0] for what in effects(rig, story, began)]
    assert done[: done.index("bind pod")].count("allocate claim") >= 2
    assert ("offer" in done) == bool(faults)
    story.check(batch, rig.watcher)
    for each in published:
        rig.kube.delete(each["kind"], each["metadata"]["name"])


def test_a_create_that_lands_after_its_room_has_gone_starts_nothing(rig, batch):
    late = Hold()
    with admitted_at_once(rig, batch, {"create PodGroup": late}, "capped", size=4) as (story, _):
        rival = tell("capped", "rival", rig.watcher, size=4, seconds=FOREVER)
        rival.start(batch)
        batch.until("rival", "Running")
        late.release()
        batch.until(story.name, "Queued")
    assert batch.pods(story.name) == {}
    rig.watcher.release("rival")
    status = batch.result(story.name)
    assert (status["attempts"], phases(status)[:2]) == (1, STARTED_ONCE)
    assert batch.result("rival")["attempts"] == 1


def test_a_grant_whose_create_had_no_reply_is_revoked_and_made_again(rig, batch):
    began = time.monotonic()
    with admitted_at_once(rig, batch, {"create PodGroup": lose_reply}) as (story, _):
        assert batch.result(story.name)["attempts"] == 1
    revoked = ["create PodGroup", "evict", "store Queued and allocation", "offer"]
    assert effects(rig, story, began)[:4] == revoked
    story.check(batch, rig.watcher)


@pytest.mark.long
@pytest.mark.parametrize("effect", ["create PodGroup", "create pod main-1", "bind pod main-1"])
def test_a_leader_that_dies_after_a_write_costs_no_attempt(rig, batch, effect):
    reply = Hold(after=True)
    with admitted_at_once(rig, batch, {effect: reply}) as (story, leader):
        wait_for(lambda: reply.reached)
        rig.kill(leader)
        reply.drop()
    status = batch.result(story.name)
    assert (status["attempts"], phases(status)[:2]) == (1, STARTED_ONCE)
    story.check(batch, rig.watcher)


@pytest.mark.long
def test_a_pod_that_appears_during_the_revocation_ends_the_attempt(rig, batch):
    pod, closing = Hold(), Hold()
    faults = {"create pod main-0": pod, "evict": closing}
    with admitted_at_once(rig, batch, faults, size=1) as (story, leader):
        wait_for(lambda: pod.reached)
        rig.pause(leader)
        wait_for(lambda: closing.reached, what="the other replica to find no pod")
        pod.release()
        wait_for(lambda: batch.pods(story.name))
        closing.release()
        wait_for(lambda: batch.stored(story.name, "request").get("round") == 2)
        rig.resume(leader)
    status = batch.result(story.name)
    assert status["attempts"] == 2 and ("Queued", "GrantWithdrawn") in phases(status)
    story.check(batch, rig.watcher)
