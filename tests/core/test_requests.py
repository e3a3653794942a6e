"""Kubernetes' request arithmetic, and the job as the core reads it."""

import pytest

from muster.errors import InvalidJob
from muster.values.quantity import parse_quantity
from orchestrator.backend.advice.snapshot import simulator_input
from scheduler.core import format_amount, gang_of, pod_requests, scheduling_view
from scheduler.core.model.resources import pod_limits
from tests.core.builders import Core, job, manifest


def asks(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


def sidecar(cpu):
    return asks(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"containers": [asks("100m"), asks(0.5)]}, 600),
        ({"containers": [asks("1u")]}, 1),
        ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 2000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 0}}}]}, 0),
        ({"containers": [asks(1)], "initContainers": [asks(3), asks(2)]}, 3000),
        ({"containers": [asks(1)], "initContainers": [sidecar(1), asks(3)]}, 4000),
        ({"containers": [asks(1)], "initContainers": [asks(3), sidecar(1)]}, 3000),
        ({"containers": [asks(3)], "initContainers": [sidecar(1)]}, 4000),
        ({"containers": [asks(1)], "overhead": {"cpu": "250m"}}, 1250),
        ({"containers": [asks(1)], **asks(4), "overhead": {"cpu": 1}}, 5000),
        ({"containers": [{}], "resources": {"limits": {"cpu": 2}}}, 2000),
        ({"containers": [asks(1)], "resources": {"limits": {"cpu": 2}}}, 1000),
    ],
)
def test_cpu_request(spec, millis):
    requests = pod_requests({"spec": spec})
    assert (requests.get("cpu", 0), requests["pods"]) == (millis, 1)


def test_a_shrinking_container_holds_its_old_size():
    status = {"containerStatuses": [{"name": "a", "allocatedResources": {"cpu": "2"}}]}
    pod = {"spec": {"containers": [asks(1, name="a")]}, "status": status}
    assert pod_requests(pod)["cpu"] == 2000


INFEASIBLE = {
    "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]
}


@pytest.mark.parametrize("kind", ["container", "initContainer"])
@pytest.mark.parametrize(
    ("wanted", "status", "millis"),
    [(1, {}, 2000), (9, {}, 9000), (9, INFEASIBLE, 2000), (9, {"resize": "Infeasible"}, 2000)],
)
def test_a_resize_counts_unless_it_is_infeasible_also_in_a_snapshot(kind, wanted, status, millis):
    def sized(cpu):
        return {"name": "a", "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": cpu}}}

    spec = {f"{kind}s": [sized(wanted) | {"restartPolicy": "Always"}], "nodeName": "n"}
    pod = manifest("v1", "Pod", "p", spec=spec, status={f"{kind}Statuses": [sized(2)], **status})
    (copy,) = simulator_input(Core(pod).snapshot(0), [])["items"]
    for each in (pod, copy):
        assert (pod_requests(each)["cpu"], pod_limits(each)["limits.cpu"]) == (millis, millis)


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [("cpu", 1500, "1500m"), ("cpu", 2000, "2"), ("memory", 3 << 30, "3Gi"), ("memory", 7, "7")],
)
def test_amounts_are_written_as_exact_quantities(resource, amount, text):
    assert format_amount(resource, amount) == text
    assert parse_quantity(text) * (1000 if resource == "cpu" else 1) == amount


@pytest.mark.parametrize(
    "fields",
    [
        {"runLimit": "1h", "activeDeadline": "10m", "runningEstimate": "5m", "group": "g"},
        {"sweep": {"count": 9}, "runLimit": "1m", "minAvailable": 1},
        {"annotations": {"volcano.sh/preemptable": "false"}, "candidateNodes": ["n1"]},
    ],
)
def test_the_scheduling_view_keeps_what_the_core_reads_and_no_secrets(fields):
    spec = {"tolerations": [{"operator": "Exists"}], "terminationGracePeriodSeconds": 0}
    spec |= {"priorityClassName": "high", "preemptionPolicy": "Never"}
    whole = job("a", 3, gpu=1, on="n1", spec=spec, **fields)
    container = whole.tasks[0].template["spec"]["containers"][0]
    container |= {"command": ["hunter2"], "env": [{"name": "KEY", "value": "hunter2"}]}
    stored = scheduling_view(whole).model_dump_json(exclude_none=True)
    assert gang_of(type(whole).model_validate_json(stored)) == gang_of(whole)
    assert "hunter2" not in stored


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (job("a", cpu="lots"), "tasks.*main.*lots"),
        (job("a", cpu=-1), "cpu is negative"),
        (job("a", spec={"resourceClaims": [{"name": "gpu"}]}), "resourceClaims"),
    ],
)
def test_what_cannot_be_evaluated_is_refused_by_name(bad, named):
    with pytest.raises(InvalidJob, match=named):
        gang_of(bad)
