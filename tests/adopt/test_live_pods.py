"""The core follows what a job's real pods are like now: their health, labels and size."""

import pytest

from muster.models.job import Job
from orchestrator.backend.advice.snapshot import simulator_input
from scheduler.core import Hold, Slot, Standing, gang_of
from scheduler.protocol import StopOrder
from scheduler.records.record import Edit
from tests.core.builders import Outcome, job, manifest, quota
from tests.support import batch as real
from tests.support.adopted import World

READY, UNREADY, PENDING = "ready", "unready", "pending"
WAITS = "InsufficientResources"


def put(world, obj):
    world.mirror.update([(obj, False)], [])


def running(*states, cpus=None, minimum=1):
    world = World(minimum=minimum, cpus=cpus or len(states))
    pods = [world.add() for _ in states]
    world.settle()
    for pod, state in zip(pods, states, strict=True):
        pod["metadata"]["labels"] = {"name": pod["metadata"]["name"]}
        become(world, pod, state)
    world.settle()
    return world, pods


def become(world, pod, state):
    conditions = [{"type": "Ready", "status": str(state == READY)}]
    world.change(pod, phase="Pending" if state == PENDING else "Running", conditions=conditions)


def protect(world, labels=None, **spec):
    spec["selector"] = {"matchLabels": labels or {}}
    put(world, manifest("policy/v1", "PodDisruptionBudget", "all", "ns", spec=spec))


def victims(world, cpu=1):
    """The numbers of the slots that an urgent job takes."""
    core, urgent = world.mirror.core, gang_of(job("urgent", cpu=cpu, priority=9))
    world.sync()
    core.set_job(urgent, Standing(0))
    holds = [each for each in core.schedule(world.now).decisions if isinstance(each, Hold)]
    return sorted(slot.number for hold in holds for e in hold.evictions for slot in e.slots)


@pytest.mark.parametrize(
    ("states", "spec", "taken"),
    [
        ([READY, READY, READY], {"maxUnavailable": 1}, [2]),
        ([READY, UNREADY, READY], {"minAvailable": 2}, [1]),
        ([READY, UNREADY, READY], {"minAvailable": 3}, []),
        ([READY, PENDING, READY], {"minAvailable": 3}, [1]),
        (
            [READY, UNREADY, READY],
            {"minAvailable": 3, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
            [1],
        ),
    ],
)
def test_which_pods_a_budget_lets_go(states, spec, taken):
    world, _ = running(*states)
    protect(world, **spec)
    assert victims(world) == taken


def test_a_budget_selects_by_each_pods_own_labels():
    world, _ = running(READY, READY, READY)
    protect(world, {"name": "p3"}, minAvailable=1)
    assert victims(world) == [1]


def test_a_blocked_job_is_tried_again_when_a_pod_becomes_ready():
    world, pods = running(UNREADY, UNREADY, READY)
    protect(world, minAvailable=2)
    assert victims(world) == []
    become(world, pods[0], READY)
    assert victims(world) == [1]


def test_an_evicted_pod_is_expected_until_its_owner_has_had_time_to_replace_it():
    world, _ = running(READY, READY, READY)
    protect(world, maxUnavailable=1)
    last = max(world.record.allocation.active)
    order = StopOrder(reason="Preempted", message="")
    evicted = world.record.allocation.with_eviction([last], order, world.now)
    world.annotations |= Edit(allocation=evicted).annotations()
    world.settle()
    del world.pods["p3"]
    world.settle()
    assert victims(world, cpu=2) == []
    world.now += 3600
    world.reconcile()
    assert victims(world, cpu=2) == [1]


def resize(world, pod, wanted, actual, pending=None):
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = str(wanted)
    status = {"name": "main", "resources": {"requests": {"cpu": str(actual)}}}
    conditions = [{"type": "PodResizePending", "status": "True", "reason": pending}]
    world.change(pod, containerStatuses=[status], conditions=conditions if pending else [])
    world.settle()


@pytest.mark.parametrize(
    ("wanted", "actual", "pending", "charged"),
    [
        (3, 3, None, "4"),
        ("500m", "500m", None, "1500m"),
        ("500m", 1, None, "2"),
        (3, 1, "Deferred", "4"),
        (99, 1, "Infeasible", "2"),
    ],
)
def test_a_resized_pod_is_charged_as_kube_scheduler_charges_it(wanted, actual, pending, charged):
    world, pods = running(READY, READY, cpus=8)
    resize(world, pods[0], wanted, actual, pending)
    (node,), (queue,) = world.mirror.core.nodes(), world.mirror.core.queues()
    assert (node.allocated["cpu"], queue.allocated["cpu"]) == (charged, charged)


def test_a_resize_counts_against_the_quota():
    world, pods = running(READY, cpus=8)
    put(world, quota({"cpu": "4"}, "ns"))
    resize(world, pods[0], 3, 3)
    world.mirror.core.set_job(gang_of(job("new", cpu=2, namespace="ns")), Standing(0))
    assert world.mirror.core.explain("ns/new", 0).reason == "QuotaExceeded"


def test_room_that_a_resize_frees_is_given_out():
    world, pods = running(READY, READY, minimum=2)
    world.mirror.core.set_job(gang_of(job("new", cpu="500m")), Standing(0))
    assert not world.mirror.core.schedule(0).decisions
    resize(world, pods[0], "500m", 1)
    pods[0]["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"] = "500m"
    world.sync()
    (grant,) = world.mirror.core.schedule(1).decisions
    assert (grant.job, list(grant.members)) == ("default/new", [Slot("main", 0)])


def test_a_snapshot_has_the_new_size():
    world, pods = running(READY, READY, cpus=4, minimum=2)
    put(world, manifest("v1", "Node", "node", status={"allocatable": {"cpu": "4", "pods": "9"}}))
    resize(world, pods[0], 3, 3)
    items = simulator_input(world.mirror.core.snapshot(world.now), [world.record])["items"]
    items = [item if "kind" in item else Job.model_validate(item) for item in items]
    assert Outcome(*items, job("new")).running == {"gang": 2}


def test_on_the_real_stack_a_resize_frees_room_and_a_budget_holds(batch, owners, cluster_object):
    spec = {"selector": {"matchLabels": {"muster.sh/task": "main"}}, "maxUnavailable": 1}
    owners.create("policy/v1", "PodDisruptionBudget", "budget", spec=spec)
    high = cluster_object("scheduling.k8s.io/v1", "PriorityClass", value=1000)
    owners.pod("big", cpu="4", priorityClassName=high)
    owners.running("big", 1)
    pods = real.task(replicas=4, cpu="2") | {"minAvailable": 1}
    batch.start(real.job("elastic", pods, minAvailable=1))
    owners.running("elastic", 4)
    for name in ("first", "second"):
        batch.start(real.job(name, real.task(cpu="2"), priority=9))
        batch.until(name, "Running" if name == "first" else "Queued")
    owners.until(lambda: owners.api(f"jobs/{batch.namespace}/second").json()["reason"] == WAITS)

    def report_size(cpu):
        """As a kubelet does, and the sandbox's agent does not."""
        path, size = "/status/containerStatuses/0/resources", {"requests": {"cpu": cpu}}
        patch = [{"op": "add", "path": path, "value": size}]
        owners.kube.patch("Pod", "big", patch, batch.namespace, how="json", subresource="status")

    report_size("4")
    smaller = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}}
    owners.kube.patch("Pod", "big", smaller, batch.namespace, how="strategic", subresource="resize")
    report_size("2")
    batch.until("second", "Running")
    assert len(owners.running("elastic", 3)) == 3
