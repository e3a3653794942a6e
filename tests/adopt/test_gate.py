"""Which PodGroups without pods may move to Inqueue."""

import pytest

from scheduler.adoption.gate import inqueue_obstacle
from scheduler.kube import kinds


def group(cpu, phase="Pending", namespace="team"):
    spec = {"minMember": 2, "minResources": {"cpu": cpu}}
    return {"metadata": {"namespace": namespace}, "spec": spec, "status": {"phase": phase}}


def quota(hard, used=None, **spec):
    return {"spec": {"hard": hard, **spec}, "status": {"used": used or {}}}


def obstacle(cpu, *others, queues=None, own_queues=None, quotas=None):
    objects = {
        kinds.QUEUE: queues or {},
        kinds.NAMESPACE_QUEUE: own_queues or {},
        kinds.RESOURCE_QUOTA: quotas or {},
    }
    found = inqueue_obstacle(group(cpu), "leaf", objects, others)
    return found and f"{found.reason}: {found.message}"


QUEUES = {
    "/leaf": {"spec": {"parent": "top"}},
    "/top": {"spec": {"parent": "leaf", "capability": {"cpu": "4"}}},
}
CPUS = {"team/q": quota({"requests.cpu": "4"}, {"requests.cpu": "1"})}


def test_an_ancestors_capability_holds_a_group_back_even_in_a_circle_of_queues():
    assert obstacle("4", queues=QUEUES) is None
    assert obstacle("4100m", queues=QUEUES) == (
        "QueueCapabilityExceeded: It needs 4100m cpu; queue top has a capability of 4."
    )


def test_a_namespaces_own_queue_hides_the_clusters():
    assert obstacle("5", queues=QUEUES, own_queues={"team/leaf": {}}) is None


def test_a_quota_counts_what_is_in_use():
    assert obstacle("3", quotas=CPUS) is None
    assert obstacle("4", quotas=CPUS) == (
        "QuotaExceeded: It needs 4 cpu; ResourceQuota team/q allows 4, of which 1 is in use."
    )
    assert "It needs 2 pods" in obstacle("1", quotas={"team/q": quota({"count/pods": "1"})})


def test_a_quota_counts_the_namespaces_groups_that_are_inqueue():
    assert obstacle("2", group("2"), group("2", "Inqueue", "other"), quotas=CPUS) is None
    assert "promised to PodGroups ahead" in obstacle("2", group("2", "Inqueue"), quotas=CPUS)


@pytest.mark.parametrize(
    "quotas",
    [
        {"other/q": quota({"cpu": "1"})},
        {"team/q": quota({"cpu": "1"}, scopes=["Terminating"])},
        {"team/q": quota({"memory": "1"}, {"memory": "2"})},
    ],
)
def test_a_quota_that_may_not_apply_is_left_out(quotas):
    assert obstacle("2", quotas=quotas) is None
