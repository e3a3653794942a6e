"""A queue's or a tenant's default and maximum run limits hold, whatever form a job takes."""

import pytest

from muster import InvalidJob
from scheduler.core.policy.run_limits import RunLimits, run_limit_under
from tests.core import builders
from tests.support.batch import FOREVER, QUEUE, job, task
from tests.support.waiting import wait_for

DEFAULT, MAXIMUM = "muster.sh/default-run-limit", "muster.sh/max-run-limit"


@pytest.fixture
def limited(cluster_object):
    def create(annotations, **spec):
        metadata = {"annotations": annotations}
        return cluster_object("scheduling.volcano.sh/v1beta1", "Queue", None, metadata, spec=spec)

    return create


@pytest.mark.parametrize(
    ("asked", "deadline", "expected"),
    [(None, None, 10), (50, None, 50), (5, None, 5), (None, 30, 50), (None, 900, 50)],
)
def test_the_strictest_default_applies_unless_the_job_has_said_more(asked, deadline, expected):
    limits = [RunLimits("a", 20, 50), RunLimits("b", 10, None), RunLimits("c", None, 60)]
    assert run_limit_under(limits, asked, deadline) == expected


def test_the_simulator_keeps_to_the_nearest_default_and_every_maximum():
    outcome = builders.Outcome(
        *builders.nodes(1),
        builders.queue("top", {DEFAULT: "10s", MAXIMUM: "1m"}),
        builders.queue("leaf", {DEFAULT: "30s", MAXIMUM: "1h"}, parent="top"),
        builders.job("abandoned", cpu=4, queue="leaf"),
        builders.job("next", cpu=4, queue="leaf", at=1),
        builders.job("greedy", queue="leaf", runLimit="2m"),
    )
    assert outcome.starts == {"abandoned": 0, "next": 30}


def test_an_abandoned_job_ends_in_every_form(batch, client, kube, limited):
    name, hook = limited({DEFAULT: "1s", MAXIMUM: "1h"}), {"command": ["sh", "-c", FOREVER]}
    client.submit(job("moved", hold=True))
    assert client.modify("moved", queue=name).run_limit == 1
    client.release("moved")
    batch.start(job("plain", queue=name))
    batch.start(job("sweep", queue=name, sweep={"count": 2}))
    batch.start(job("before", queue=name, sweep={"count": 2}, preExec=hook))
    batch.start(job("own", task("sleep 2"), queue=name, runLimit="10m"))
    pod = task(spec={"schedulerName": "muster", "restartPolicy": "Never"})["template"]
    metadata = {"name": "adopted", "annotations": {"scheduling.volcano.sh/queue-name": name}}
    kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, **pod}, batch.namespace)

    assert client.wait("moved").reason == "RunLimitExceeded"
    assert batch.failure("plain")["message"] == "It reached its run limit of 1s."
    assert batch.failure("sweep")["pods"]["failed"] == 2
    assert batch.failure("before")["reason"] == "RunLimitExceeded"
    assert batch.result("own")["runLimit"] == "10m"
    status = lambda: kube.get("Pod", "adopted", batch.namespace)["status"]  # noqa: E731
    wait_for(lambda: status()["reason"] == "DeadlineExceeded")


def test_a_longer_limit_is_refused_by_name(batch, client, kube, limited, tenancy):
    name = limited({MAXIMUM: "1h"})
    with pytest.raises(InvalidJob, match=f"runLimit: 2h is longer .* of queue {name}, 1h"):
        client.submit(job("long", queue=name, runLimit="2h"))
    client.submit(job("long", runLimit="2h", hold=True))
    with pytest.raises(InvalidJob, match="runLimit"):
        client.modify("long", queue=name)
    assert client.submit(job("silent", queue=name, hold=True)).run_limit == 3600

    tenancy.set(batch.namespace, defaultRunLimit="10m", maxRunLimit="30m")
    assert client.submit(job("tenant", queue=name, hold=True)).run_limit == 600
    with pytest.raises(InvalidJob, match=f"runLimit: .* of namespace {batch.namespace}, 30m"):
        client.submit(job("over", runLimit="45m"))
    metadata = {"name": "adopted", "annotations": {"muster.sh/run-limit": "45m"}}
    pod = task(spec={"schedulerName": "muster"})["template"] | {"metadata": metadata}
    kube.create({"apiVersion": "v1", "kind": "Pod", **pod}, batch.namespace)
    marks = lambda: kube.get("Pod", "adopted", batch.namespace)["metadata"]["annotations"]  # noqa: E731
    wait_for(lambda: "runLimit: 45m is longer" in marks()["muster.sh/pending-reason"])
    for each in ("long", "silent", "tenant"):
        client.cancel(each)


@pytest.mark.parametrize("annotation", [DEFAULT, MAXIMUM])
def test_a_limit_that_cannot_be_read_lets_no_job_in(client, kube, limited, annotation):
    parent = limited({annotation: "7d"})
    child = limited({}, parent=parent)
    with pytest.raises(InvalidJob, match=f"queue {parent} takes no jobs .* {annotation}: '7d'"):
        client.submit(job("unlimited", queue=child, hold=True))
    kube.patch(QUEUE, parent, {"metadata": {"annotations": {annotation: "168h"}}})
    wait_for(lambda: not any(each.warnings for each in client.queues() if each.name == parent))
    assert client.submit(job("limited", queue=child, hold=True)).run_limit == 168 * 3600
    client.cancel("limited")
