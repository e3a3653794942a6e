"""Disruption budgets are counted as Kubernetes' disruption controller counts them."""

import pytest

from muster.models.job import Job
from orchestrator.backend.advice.snapshot import simulator_input
from tests.core.builders import Core, Outcome, job, manifest, node, pod, task

DB = {"app": "db"}


def budget(labels=DB, status=None, **spec):
    spec["selector"] = {"matchLabels": labels}
    return manifest("policy/v1", "PodDisruptionBudget", "db", "default", spec=spec, status=status)


def lost(*items, size=4):
    """How many pods an elastic job on a node of 4 CPUs loses to urgent jobs that come in turn."""
    elastic = job("db", tasks=[task(replicas=size, minimum=1, labels=DB)], minAvailable=1)
    urgent = [job(f"urgent{n}", priority=9, at=100 * n) for n in (1, 2, 3)]
    return Outcome(node("n"), *items, elastic, *urgent).evicted.get("db", 0)


def foreign(name, ready):
    obj = pod(name, "n", cpu=0, labels=DB)
    obj["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
    return obj


@pytest.mark.parametrize(
    ("spec", "pods"),
    [
        ({"maxUnavailable": 1}, 1),
        ({"maxUnavailable": "26%"}, 2),
        ({"minAvailable": "51%"}, 1),
        ({"minAvailable": 2}, 2),
        ({"maxUnavailable": 9}, 3),
        ({}, 0),
    ],
)
def test_pods_that_an_elastic_job_has_lost_are_still_expected(spec, pods):
    assert lost(budget(**spec)) == pods


def test_pods_that_it_never_got_are_expected_too():
    assert lost(budget(maxUnavailable=3), size=6) == 1


@pytest.mark.parametrize("label", ["muster.sh/task", "volcano.sh/task-spec"])
def test_a_budget_may_select_by_the_labels_that_muster_adds(label):
    assert lost(budget({label: "main"}, maxUnavailable=0)) == 0


@pytest.mark.parametrize(("ready", "pods"), [(True, 1), (False, 0)])
def test_only_ready_pods_are_healthy_also_in_a_snapshot(ready, pods):
    objects = budget(minAvailable=4), foreign("theirs", ready)
    assert lost(*objects) == pods
    items = simulator_input(Core(*objects).snapshot(0), [])["items"]
    assert lost(*(item if "kind" in item else Job.model_validate(item) for item in items)) == pods


@pytest.mark.parametrize(("reason", "pods"), [("SufficientPods", 1), ("SyncFailed", 2)])
def test_the_scale_of_other_controllers_comes_from_the_status(reason, pods):
    status = {"expectedPods": 6, "conditions": [{"type": "DisruptionAllowed", "reason": reason}]}
    assert lost(budget(status=status, maxUnavailable=2), foreign("theirs", True)) == pods
