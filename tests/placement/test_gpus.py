"""GPUs by device: shares, memory, models, NVLink, quotas and the fragmentation score."""

import importlib.util
from pathlib import Path

import pytest

from scheduler.core import PlacementConfig, Standing
from scheduler.core.placement.scores.builtin import BinPack
from scheduler.core.placement.scores.fragmentation import Fragmentation
from tests.core import builders as core_builders
from tests.core.builders import Core, Outcome, queue, quota
from tests.placement.builders import job, node, places, resident

ROOT = Path(__file__).parents[2]
PAIRS = [{"nvlink": index // 2} for index in range(4)]


def given(core, *names):
    core.grants()
    return [at.gpus for name in names for at in places(core, name)]


@pytest.mark.parametrize(
    ("memory", "wanted", "fitting"),
    [
        ("46068Mi", {"gpu-memory": "2000Mi"}, 23),
        ("24Gi", {"gpu-memory": "8Gi"}, 3),
        ("24Gi", {"gpu": "0.0625"}, 16),
        ("24Gi", {"gpu": "0.34"}, 2),
        ("24Gi", {"gpu": "0.5", "gpu-memory": "12Gi"}, 2),
        ("24Gi", {"gpu": "1", "gpu-memory": "25Gi"}, 0),
        (None, {"gpu-memory": "1"}, 0),
    ],
)
def test_slices_add_up_exactly_on_each_gpu(memory, wanted, fitting):
    core = Core(node("n1", 64, [{"memory": memory}] * 2), job("a", 60, minimum=1, gpu=wanted))
    assert given(core, "a") == [(0,)] * fitting + [(1,)] * fitting


def test_shares_and_memory_draw_on_the_same_gpu():
    jobs = job("a", gpu=0.5), job("b", 2, gpu={"gpu-memory": "4Gi"}), job("c", gpu=0.01)
    core = Core(node("n1", 9, [{"memory": "16Gi"}]), *jobs)
    assert given(core, "a", "b", "c") == [(0,)] * 3
    assert "has no GPU with enough left" in core.why("c").message


def test_leftovers_of_two_gpus_are_not_one_gpu():
    core = Core(node("n1", 9, 2), job("a", 2, gpu=0.6), job("b", gpu=0.5), job("c", gpu=0.4))
    assert given(core, "a", "b", "c") == [(0,), (1,), (0,)]


@pytest.mark.parametrize(
    ("model", "gpus"), [("A100", [(1,)]), ("a10", [(0,)]), ("T4|A100", [(1,)]), ("H100", [])]
)
def test_a_model_is_matched_by_whole_words(model, gpus):
    listed = [{"model": "NVIDIA A10"}, {"model": "NVIDIA A100-SXM4-80GB"}]
    core = Core(node("n1", 4, listed), job("a", gpu={"gpu": 1, "gpu-model": model}))
    assert given(core, "a") == gpus


def test_nvlink_groups_stay_whole():
    core = Core(node("n1", 9, PAIRS), job("a", gpu=1), job("b", gpu=2), job("c", gpu=1))
    assert given(core, "a", "b", "c") == [(0,), (2, 3), (1,)]


def test_linked_gpus_are_preferred_or_required():
    nodes = node("n1", 1, [{"nvlink": 0}, {"nvlink": 1}]), node("n2", 9, PAIRS[:3])
    strict = job("b", gpu={"gpu": 2, "gpu-nvlink": "true"})
    core = Core(*nodes, job("a", gpu=2), strict, job("c", gpu=2))
    assert core.grants() == {"a": ["n2"], "c": ["n1"]}
    core.remove_job("default/c")
    assert "no 2 free GPUs in one NVLink group" in core.why("b").message


def test_a_restarted_core_knows_which_gpus_are_taken_whatever_arrives_first():
    machine = node("n1", 9, [{"memory": "8Gi"}] * 3)
    first = Core(machine, job("a", gpu={"gpu-memory": "6Gi"}))
    first.grants()
    stray = resident("stray", "n1")
    stray["metadata"]["annotations"] = {"muster.sh/gpu": "1", "muster.sh/assigned-gpus": "1"}
    core = Core(stray)
    core.set_job(first.gangs["a"], Standing(0, members=first.standing("default/a").members))
    core.add(machine, job("b", gpu=0.5))
    assert given(core, "b") == [(2,)]


def test_a_grant_is_not_confirmed_once_its_gpu_is_gone():
    core = Core(node("n1", 9, [{"model": "A"}] * 2), job("a", gpu={"gpu": 2, "gpu-model": "A"}))
    members = core.schedule(0).decisions[0].members
    assert core.confirm("default/a", members) is None
    core.add(node("n1", 9, [{"model": "A"}, {"model": "B"}]))
    assert core.confirm("default/a", members) == "Node n1 has no suitable GPU 1"


@pytest.mark.parametrize("memory", ["much", 81920, "81920"])
def test_a_bad_list_is_reported_and_the_node_stays_current(memory):
    core = Core(node("n1", 4, 1), job("a", gpu=1), job("b"))
    assert "muster.sh/gpus" in core.apply(node("n1", 4, [{"memory": memory}]))
    assert core.grants() == {"b": ["n1"]}


def test_device_plugin_gpus_and_listed_gpus_stay_apart():
    listed = node("listed", 9, 4)
    listed["status"]["allocatable"]["nvidia.com/gpu"] = "4"
    plain = core_builders.job("plain", gpu=1)
    core = Core(listed, core_builders.node("plugin", 64, gpu=8), plain, job("own", gpu=1))
    assert core.grants() == {"own": ["listed"], "plain": ["plugin"]}
    assert places(core, "plain")[0].gpus == ()


@pytest.mark.parametrize("resource", ["muster.sh/gpu", "nvidia.com/gpu"])
@pytest.mark.parametrize("wanted", [0.25, {"gpu-memory": "4Gi"}])
def test_shares_count_against_queues_and_quotas(resource, wanted):
    for limit in queue("default", capability={resource: 1}), quota({f"requests.{resource}": 1}):
        jobs = job("a", 3, gpu=wanted), job("b", 2, gpu=wanted), job("c", gpu=wanted)
        core = Core(node("n1", 64, [{"memory": "16Gi"}] * 4), limit, *jobs)
        assert core.grants().keys() == {"a", "c"}
        assert f"It needs 500m {resource}" in core.why("b").message
        assert core.queues()[0].allocated["muster.sh/gpu"] == "1"


def test_one_cap_covers_both_kinds_of_gpu():
    nodes = node("listed", 9, 4), core_builders.node("plugin", 9, gpu=4)
    jobs = job("a", gpu=0.5), core_builders.job("b", gpu=1), core_builders.job("c", gpu=1)
    core = Core(*nodes, queue("default", capability={"nvidia.com/gpu": 2}), *jobs)
    assert core.grants().keys() == {"a", "b"}


def test_preemption_clears_one_gpu_not_parts_of_two():
    low = [job(name, gpu=share) for name, share in zip("abc", (0.6, 0.6, 0.3), strict=True)]
    urgent = job("urgent", terms={"at": 10, "priority": 5}, gpu=1)
    outcome = Outcome(node("n1", 9, 2), *low, urgent)
    assert (outcome.starts["urgent"], outcome.evicted) == (40, {"b": 1})


@pytest.mark.parametrize("by_device", [True, False])
def test_a_cpu_pod_does_not_strand_gpus(by_device):
    def cluster(score):
        gpus = node("gpu", 8, 2) if by_device else core_builders.node("gpu", 8, gpu=2)
        core = Core(gpus, node("plain", 64), placement=PlacementConfig(scores=(score,)))
        core.add(job("a", cpu=4, gpu=1) if by_device else core_builders.job("a", cpu=4, gpu=1))
        core.add(job("b", cpu=2))
        return core.grants()["b"]

    assert (cluster(Fragmentation()), cluster(BinPack())) == (["plain"], ["gpu"])


@pytest.mark.long
def test_the_alibaba_trace_is_packed_as_well_as_by_fgd(shared):
    traces = shared("data/traces")
    spec = importlib.util.spec_from_file_location("alibaba", ROOT / "benchmarks/alibaba.py")
    spec.loader.exec_module(alibaba := importlib.util.module_from_spec(spec))
    nodes = alibaba.read(traces / "openb_node_list_gpu_node.csv")
    pods = alibaba.arrivals(alibaba.read(traces / "openb_pod_list_default.csv"), nodes, "trace", 0)
    assert alibaba.allocation(pods, nodes, Fragmentation()) >= 95.39
