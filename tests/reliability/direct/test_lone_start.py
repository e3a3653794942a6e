"""In a burst, a one-pod job's pod is created with its node set, and no late request starts it."""

import itertools
import time
from contextlib import contextmanager

import pytest

from activities.permits import BURST_JOBS
from scheduler.records.record import DIRECT_START
from tests.reliability.proxy import Hold, Refuse, lose_reply
from tests.reliability.watcher import FOREVER
from tests.reliability.writes import side_effect
from tests.support.batch import job
from tests.support.waiting import wait_for

MOST_JOBS = 20 * BURST_JOBS


def is_direct(call):
    return call.writes and call.path.endswith("/pods") and "nodeName" in call.body["spec"]


def goes_through(forward):
    return forward()


@contextmanager
def burst(rig, batch, fault, seconds=0.1):
    """Starts jobs until one's request meets the fault. Yields that job's name and call."""
    rig.restore()
    met, names = [], (f"lone{number}" for number in range(MOST_JOBS))

    def rule(call):
        if met or not is_direct(call):
            return None
        met.append(call)
        return fault

    with rig.proxy.applying(rule):
        try:
            while not met:
                some = list(itertools.islice(names, BURST_JOBS // 2))
                assert some, "no pod was created with its node"
                for name in some:
                    batch.start(job(name, rig.watcher.task(seconds=seconds, cpus=0)))
                wait_for(lambda some=some: met or all(map(batch.pods, some)))
            yield side_effect(met[0])[0], met[0]
        finally:
            if isinstance(fault, Hold):
                fault.release()


def fence(rig, batch, name):
    return rig.kube.get("PodGroup", name, batch.namespace)["metadata"]["annotations"][DIRECT_START]


def runs(rig, name):
    return [process for process in rig.watcher.processes if process.job == name]


def test_the_pod_takes_one_write_and_its_fence_none(rig, batch):
    began = time.monotonic()
    with burst(rig, batch, goes_through) as (name, _):
        assert batch.result(name)["attempts"] == 1
    calls = [call for call in list(rig.proxy.calls) if call.time > began]
    own = [call for call in calls if side_effect(call)[0] == name]
    assert not any(call.path.endswith("/binding") for call in own)
    patches = [call.body["metadata"].get("annotations") for call in own if call.method == "PATCH"]
    assert {DIRECT_START: "0 closed"} not in patches
    assert (fence(rig, batch, name), len(runs(rig, name))) == ("0 closed", 1)


@pytest.mark.long
@pytest.mark.parametrize("fault", [Refuse(403, "no node names"), Refuse(500), lose_reply])
def test_after_a_request_that_fails_the_job_runs_once(rig, batch, fault):
    with burst(rig, batch, fault) as (name, _):
        assert batch.result(name)["attempts"] == 1
    assert (fence(rig, batch, name), len(runs(rig, name))) == ("0 closed", 1)


@pytest.mark.long
@pytest.mark.parametrize("ending", ["cancel", "terminate"])
def test_a_request_that_arrives_after_the_job_has_ended_is_refused(rig, batch, ending):
    with burst(rig, batch, hold := Hold(), FOREVER) as (name, call):
        rig.kill(call.replica)
        batch.call(name, ending)
        batch.until(name, "Cancelled")
        hold.release()
        assert wait_for(lambda: call.status) == 403
    assert not batch.pods(name)


@pytest.mark.long
def test_a_request_that_lands_while_the_job_is_cleared_is_stopped_too(rig, batch):
    with burst(rig, batch, hold := Hold(), FOREVER) as (name, call):
        batch.call(name, "terminate")
        hold.release()
        assert wait_for(lambda: call.status) == 201
        batch.until(name, "Cancelled")
    assert not batch.running(name)


@pytest.mark.long
@pytest.mark.parametrize("landed", [False, True])
def test_another_replica_finishes_the_bind_of_one_that_died(rig, batch, landed):
    with burst(rig, batch, hold := Hold(after=landed)) as (name, call):
        wait_for(lambda: hold.reached)
        rig.kill(call.replica)
        assert batch.result(name)["phase"] == "Succeeded"
        rig.kube.delete("Pod", call.body["metadata"]["name"], batch.namespace, grace=0)
        hold.release()
        assert wait_for(lambda: call.status) == (201 if landed else 403)
    assert len(runs(rig, name)) == 1


@pytest.mark.long
def test_a_pod_whose_size_no_dry_run_has_shown_is_not_created_with_its_node(rig, batch):
    rig.restore()
    metadata, began = {"name": "limits", "namespace": batch.namespace}, time.monotonic()
    default = {"type": "Container", "defaultRequest": {"memory": "1Gi"}}
    specs = {"LimitRange": {"limits": [default]}, "ResourceQuota": {"hard": {"memory": "1Mi"}}}
    for kind, spec in specs.items():
        rig.kube.create({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec})
    wait_for(lambda: rig.kube.get("ResourceQuota", "limits", batch.namespace)["status"]["used"])
    names = {f"full{number}" for number in range(4 * BURST_JOBS)}
    for name in names:
        batch.start(job(name, rig.watcher.task(cpus=0)))

    def creates():
        calls = (call for call in list(rig.proxy.calls) if call.time > began)
        return [call for call in calls if call.writes and call.path.endswith("/pods")]

    wait_for(lambda: names <= {side_effect(call)[0] for call in creates()})
    assert not any(map(is_direct, creates()))


@pytest.mark.long
def test_a_bind_that_ends_before_its_request_leaves_a_stop_nothing_to_wait_for(rig, batch):
    rig.restore()
    began = time.monotonic()

    def rule(call):
        return Refuse(422) if call.writes and call.path.endswith("/secrets") else None

    def fences():
        calls = (call for call in list(rig.proxy.calls) if call.time > began and call.writes)
        marks = (call.body.get("metadata", {}).get("annotations") or {} for call in calls)
        return {each.get(DIRECT_START) for each in marks} - {None}

    with rig.proxy.applying(rule):
        names = [f"keyless{number}" for number in range(4 * BURST_JOBS)]
        for name in names:
            batch.start(job(name, rig.watcher.task(cpus=0), plugins={"ssh": []}))
        for name in names:
            batch.until(name, "Failed")
    assert fences() == {"0 open", "0 closed"}
