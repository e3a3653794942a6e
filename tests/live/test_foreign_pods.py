"""What a replica keeps of other schedulers' pods."""

import copy
import gc
import tracemalloc

import orjson
import pytest

from benchmarks.neighbours import neighbour
from scheduler.core import Scheduler
from scheduler.core.model.disruption import read_health
from scheduler.core.model.pod_shape import read_foreign
from scheduler.core.model.quotas import scope_of
from scheduler.core.model.resources import pod_limits, pod_requests
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.live.foreign_pods import reduce_pod
from scheduler.live.view import ClusterView, Observer
from scheduler.records.pods import ROUND, SCHEDULER_NAME, SLOT

NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "n", "uid": "n", "resourceVersion": "1"},
    "status": {"allocatable": {"cpu": "1000", "pods": "10000"}},
}
APART = {"labelSelector": {"matchLabels": {"a": "b"}}, "topologyKey": "zone"}
RESIZED = {"name": "server", "resources": {"requests": {"cpu": "3"}}, "restartCount": 1}
SIDECAR = {"name": "s", "restartPolicy": "Always", "ports": [{"containerPort": 80}]}


def pod(number=0, version=1):
    found = {"apiVersion": "v1", "kind": "Pod", **neighbour(number, "n")}
    found["metadata"] |= {"uid": f"{number:036}", "resourceVersion": str(version)}
    found["spec"]["schedulerName"] = "default-scheduler"
    found["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    return found


@pytest.mark.parametrize(
    ("part", "change"),
    [
        ("metadata", {"deletionTimestamp": "2026-01-01T00:00:00Z"}),
        ("metadata", {"annotations": {"muster.sh/gpu": "0.5", "muster.sh/assigned-gpus": "1"}}),
        ("spec", {"hostNetwork": True, "initContainers": [SIDECAR]}),
        ("spec", {"overhead": {"cpu": "1"}, "resources": {"limits": {"memory": "1Gi"}}}),
        ("spec", {"priorityClassName": "high", "activeDeadlineSeconds": 5}),
        (
            "spec",
            {
                "affinity": {
                    "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}
                }
            },
        ),
        ("status", {"conditions": [{"type": "PodScheduled", "status": "True"}]}),
        ("status", {"phase": "Pending"}),
        ("status", {"containerStatuses": [RESIZED]}),
        ("status", {"containerStatuses": [RESIZED], "resize": "Infeasible"}),
    ],
)
def test_the_core_reads_the_same_of_a_reduced_pod(part, change):
    whole = pod()
    whole[part] |= change
    reduced = reduce_pod(copy.deepcopy(whole))
    for read in (read_foreign, read_health, scope_of, pod_requests, pod_limits):
        assert read(reduced) == read(whole)


class Listing(KubeClient):
    """Serves prepared pages, so that only the reader's memory is traced."""

    def __init__(self, pods, version, size=20):
        self.bodies = [
            orjson.dumps(
                {
                    "metadata": {
                        "resourceVersion": str(version),
                        "continue": at + size < len(pods) and at // size + 1,
                    },
                    "items": pods[at : at + size],
                }
            )
            for at in range(0, len(pods), size)
        ]

    async def request(self, method, path, params):
        return orjson.loads(self.bodies[params.get("continue", 0)])


def view_of(kube):
    view = ClusterView(kube, Scheduler())
    view.watches[kinds.NODE].offer(NODE)
    view.ready.set()
    return view


async def pods_on_the_node(view):
    """As both cores count them."""
    cores = view._main, view._standby
    found = [await each.ask(lambda core: core.nodes()) for each in cores]
    assert found[0] == found[1]
    return int(found[0][0].allocated["pods"])


async def peak_bytes(first, count):
    """Through a first list, and a second in which every pod has a new version."""
    numbers = range(first, first + count)
    kube = Listing([pod(n) for n in numbers], 1)
    later = Listing([pod(n, version=2) for n in numbers[1:]], 2)
    view = view_of(kube)
    gc.collect()
    tracemalloc.start()
    try:
        await view.watches[kinds.POD].relist()
        assert await pods_on_the_node(view) == count
        kube.bodies = later.bodies
        await view.watches[kinds.POD].relist()
        assert await pods_on_the_node(view) == count - 1
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def test_one_more_pod_costs_under_5_kb():
    few, many = await peak_bytes(0, 100), await peak_bytes(1000, 1100)
    assert (many - few) / 1000 < 5000


async def test_only_a_change_that_the_core_reads_is_passed_on():
    view, observer, heard = view_of(None), Observer(), []
    observer.object_changed = lambda obj, deleted: heard.append(deleted)
    view.observers.append(observer)
    first, probed, unready, ended = (pod(version=version) for version in range(1, 5))
    probed["metadata"]["annotations"]["restarted"] = "now"
    probed["status"]["conditions"][0]["lastProbeTime"] = "2026-01-01T00:00:00Z"
    unready["status"]["conditions"][0]["status"] = "False"
    ended["status"]["phase"] = "Succeeded"
    for version, expected in ((first, [False]), (probed, []), (unready, [False]), (ended, [True])):
        heard.clear()
        view.watches[kinds.POD].offer(version)
        assert heard == expected
    assert await pods_on_the_node(view) == 0


async def test_a_list_that_breaks_off_is_made_good_by_the_next():
    kube = Listing([pod(n) for n in range(50)], 1)
    kube.bodies[2] = b"cut"
    view = view_of(kube)
    with pytest.raises(orjson.JSONDecodeError):
        await view.watches[kinds.POD].relist()
    assert not view.watches[kinds.POD].listed.is_set()
    kube.bodies = Listing([pod(n) for n in range(30, 60)], 2).bodies
    await view.watches[kinds.POD].relist()
    assert await pods_on_the_node(view) == 30


def jobs_pod(job, version):
    """Its job has no record, so it is charged as a stray."""
    found = pod(version=version)
    found["metadata"] |= {
        "annotations": {SLOT: "main/0", ROUND: "1"},
        "ownerReferences": [{"kind": "PodGroup", "name": job, "uid": job}],
    }
    found["spec"]["schedulerName"] = SCHEDULER_NAME
    return found


@pytest.mark.parametrize("heir", [pod(version=2), jobs_pod("a", 2), jobs_pod("z", 2)])
async def test_a_pod_that_takes_a_strays_name_is_charged(heir):
    view, heir = view_of(None), copy.deepcopy(heir)
    heir["metadata"]["uid"] = "heir"
    for version in (jobs_pod("m", 1), heir):
        view.watches[kinds.POD].offer(version)
        await view.ask(lambda core: None)
        assert await pods_on_the_node(view) == 1
    ended = heir | {"status": {"phase": "Succeeded"}}
    view.watches[kinds.POD].offer(ended | {"metadata": heir["metadata"] | {"resourceVersion": "3"}})
    await view.ask(lambda core: None)
    assert await pods_on_the_node(view) == 0


@pytest.mark.parametrize("change", [{"spec": pod()["spec"]}, {"status": {"phase": "Failed"}}])
async def test_a_pod_is_listed_as_unbound_until_it_is_bound_or_ends(change):
    view, first, second = view_of(None), pod(), pod(version=2)
    del first["spec"]["nodeName"], second["spec"]["nodeName"]
    view.watches[kinds.POD].offer(first)
    assert list(view.unbound_foreign_pods) == ["default/service-0-0"]
    view.watches[kinds.POD].offer(second | change)
    assert not view.unbound_foreign_pods
