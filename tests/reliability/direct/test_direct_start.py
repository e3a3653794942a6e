"""A sweep's pods are created with their node set, and no late request starts one."""

import time
from contextlib import contextmanager

import pytest

from activities.direct.start import FEWEST_PODS
from orchestrator import admission
from tests.reliability.proxy import Hold, Refuse, lose_reply
from tests.reliability.watcher import FOREVER
from tests.reliability.writes import side_effect
from tests.support.batch import job
from tests.support.waiting import wait_for

SIZE = FEWEST_PODS + 2
ADMISSION = "admissionregistration.k8s.io/v1"


def start_sweep(rig, batch, seconds=0.2):
    rig.restore()
    elements = rig.watcher.task(seconds=seconds, minimum=1)
    return batch.start(job("wide", elements, sweep={"count": SIZE, "maxParallel": SIZE}))


def writes(rig, verb, since):
    calls = (call for call in list(rig.proxy.calls) if call.time > since)
    return [call for call in calls if (side_effect(call)[1] or "").startswith(f"{verb} pod")]


@contextmanager
def meeting(rig, fault):
    """The first request that would start element 3 meets the fault. Yields a list of that call."""
    met = []

    def rule(call):
        wanted = side_effect(call) == ("wide", "create pod main-3")
        if wanted and not met and "nodeName" in call.body["spec"]:
            met.append(call)
            return fault
        return None

    with rig.proxy.applying(rule):
        try:
            yield met
        finally:
            if isinstance(fault, Hold):
                fault.release()


def assert_each_ran_once(rig, batch):
    assert batch.result("wide")["pods"]["succeeded"] == SIZE
    places = sorted(process.place for process in rig.watcher.processes)
    assert places == sorted(f"main/{index}" for index in range(SIZE))


def test_each_element_takes_one_write(rig, batch):
    began = time.monotonic()
    start_sweep(rig, batch)
    assert_each_ran_once(rig, batch)
    assert (len(writes(rig, "create", began)), writes(rig, "bind", began)) == (SIZE, [])


def test_a_refused_request_leaves_the_rest_to_the_usual_bind(rig, batch):
    began = time.monotonic()
    with meeting(rig, Refuse(403, "no node names")) as met:
        start_sweep(rig, batch)
        assert_each_ran_once(rig, batch)
    assert met
    assert 0 < len(writes(rig, "bind", began)) < SIZE


@pytest.mark.long
def test_a_lost_reply_starts_nothing_twice(rig, batch):
    with meeting(rig, lose_reply) as met:
        start_sweep(rig, batch)
        assert_each_ran_once(rig, batch)
    assert met


@pytest.mark.long
def test_elements_that_have_started_outlast_a_bind_that_fails_in_the_end(rig, batch):
    def rule(call):
        return Refuse(500) if side_effect(call) == ("wide", "create pod main-9") else None

    with rig.proxy.applying(rule):
        start_sweep(rig, batch)
        assert_each_ran_once(rig, batch)
    assert "wide-main-9-r1" in batch.pods("wide")


@pytest.mark.parametrize("ending", ["cancel", pytest.param("terminate", marks=pytest.mark.long)])
@pytest.mark.parametrize("sender", ["lives", pytest.param("dies", marks=pytest.mark.long)])
def test_a_request_that_arrives_after_the_job_has_ended_is_refused(rig, batch, ending, sender):
    with meeting(rig, hold := Hold()) as met:
        start_sweep(rig, batch, FOREVER)
        wait_for(lambda: hold.reached and rig.watcher.alive())
        if sender == "dies":
            rig.kill(met[0].replica)
        batch.call("wide", ending)
        batch.until("wide", "Cancelled")
        assert rig.watcher.alive() == []
        hold.release()
        assert wait_for(lambda: met[0].status) == 403
    assert "wide-main-3" not in batch.pods("wide")


@pytest.mark.long
def test_a_request_that_lands_while_the_job_stops_is_stopped_too(rig, batch):
    with meeting(rig, hold := Hold()) as met:
        start_sweep(rig, batch, FOREVER)
        wait_for(lambda: hold.reached)
        batch.call("wide", "cancel")
        batch.until("wide", "Stopping")
        hold.release()
        wait_for(lambda: met[0].status)
        batch.until("wide", "Cancelled")
    assert (rig.watcher.alive(), batch.running("wide")) == ([], {})


@pytest.mark.long
def test_another_replica_finishes_the_bind_of_one_that_died(rig, batch):
    with meeting(rig, hold := Hold()) as met:
        start_sweep(rig, batch)
        wait_for(lambda: hold.reached)
        rig.kill(met[0].replica)
        assert_each_ran_once(rig, batch)
        rig.kube.delete("Pod", "wide-main-3", batch.namespace, grace=0)
        hold.release()
        assert wait_for(lambda: met[0].status) == 403


@pytest.mark.parametrize(("label", "bindings"), [("muster.sh/job", SIZE), ("inject", 0)])
def test_a_pod_that_a_webhook_could_change_is_seen_before_it_starts(rig, batch, label, bindings):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    webhook = {
        "name": "inject.example.com",
        "clientConfig": {"service": {"namespace": batch.namespace, "name": "none"}},
        "failurePolicy": "Ignore",
        "rules": [rule | {"operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": batch.namespace}},
        "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind, began = "MutatingWebhookConfiguration", time.monotonic()
    metadata = {"name": batch.namespace}
    rig.kube.create(
        {"apiVersion": ADMISSION, "kind": kind, "metadata": metadata, "webhooks": [webhook]}
    )
    try:
        start_sweep(rig, batch)
        assert_each_ran_once(rig, batch)
    finally:
        rig.kube.delete(kind, batch.namespace)
    assert len(writes(rig, "bind", began)) == bindings


def test_without_the_policy_no_pod_is_created_with_its_node(rig, batch):
    def enforce(action):
        change = {"spec": {"validationActions": [action]}}
        rig.kube.patch(admission.BINDING.name, admission.DEADLINES, change)
        late = {"metadata": {"name": "late", "labels": {"muster.sh/create-by": "1"}}}
        late["spec"] = {"containers": [{"name": "main", "image": "none"}]}
        path = rig.kube.path("Pod", None, batch.namespace)
        code = 403 if action == "Deny" else 201
        wait_for(lambda: rig.kube.http.post(f"{path}?dryRun=All", json=late).status_code == code)

    began = time.monotonic()
    try:
        enforce("Audit")
        start_sweep(rig, batch)
        assert_each_ran_once(rig, batch)
    finally:
        enforce("Deny")
    assert len(writes(rig, "bind", began)) == SIZE
