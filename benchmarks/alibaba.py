"""Measures GPU allocation on Alibaba's 2023 trace, through the simulator.

The trace and the protocol are those of Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import argparse
import csv
import json
import random
import statistics
from pathlib import Path

import numpy as np

from muster.models.job import Job
from scheduler.core import Config, PlacementConfig, gang_of
from scheduler.core.placement import Cluster, PlacementRequest
from scheduler.core.placement.scores.interface import Candidates, NodeScore
from scheduler.plugins import SCORES
from scheduler.simulator import simulate, workload_of

LOAD = 1.3
APART = 0.01
Row = dict[str, str]


class BestFit(NodeScore):
    """The paper's baseline: the least CPU and GPU left, each against the largest node's."""

    name = "best-fit"

    def score(self, candidates: Candidates) -> np.ndarray:
        largest = {
            name: candidates.inventory.empty.column(name).max() for name in ("cpu", "muster.sh/gpu")
        }
        return 1 - sum(candidates.free(name) / most for name, most in largest.items()) / 2


def thousandths(pod: Row) -> int:
    return int(pod["num_gpu"]) * int(pod["gpu_milli"])


def mixed(pods: list[Row], mix: str, models: list[str], draw: random.Random) -> list[Row]:
    """Other mixes, made by leaning on one kind of pod."""
    if mix == "models":
        return [
            pod | {"gpu_spec": draw.choice(models)} if draw.random() < 1 / 3 else pod
            for pod in pods
        ]
    times = {
        "trace": lambda pod: 1,
        "shared": lambda pod: 5 if 0 < thousandths(pod) < 1000 else 1,
        "multi": lambda pod: 8 if thousandths(pod) > 1000 else 1,
        "cpu": lambda pod: 1 if thousandths(pod) else 2,
    }[mix]
    return [pod for pod in pods for _ in range(times(pod))]


def arrivals(pods: list[Row], nodes: list[Row], mix: str, seed: int) -> list[Row]:
    """Shuffle, then add random draws until the demand would pass 130% of the GPUs."""
    draw = random.Random(seed)
    pods = mixed(
        pods, mix, [node["model"] for node in nodes for _ in range(int(node["gpu"]))], draw
    )
    order = draw.sample(pods, len(pods))
    left, chosen = LOAD * 1000 * sum(int(node["gpu"]) for node in nodes), []
    while True:
        pod = order.pop() if order else draw.choice(pods)
        if (left := left - thousandths(pod)) < 0:
            return chosen
        chosen.append(pod)


def node_of(row: Row) -> dict:
    gpus = json.dumps([{"model": row["model"]}] * int(row["gpu"]))
    sizes = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi", "pods": "1000"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": row["sn"], "annotations": {"muster.sh/gpus": gpus}},
        "status": {"allocatable": sizes},
    }


def job_of(row: Row, number: int) -> dict:
    requests = {"cpu": f"{row['cpu_milli']}m", "memory": f"{row['memory_mib']}Mi"}
    annotations = {}
    if thousandths(row):
        annotations["muster.sh/gpu"] = f"{thousandths(row) / 1000:g}"
        if row.get("gpu_spec"):
            annotations["muster.sh/gpu-model"] = row["gpu_spec"]
    container = {"name": "main", "image": "busybox", "resources": {"requests": requests}}
    template = {"metadata": {"annotations": annotations}, "spec": {"containers": [container]}}
    return {
        "name": f"pod-{number}",
        "annotations": {"muster.sh/sim-submit": f"{number * APART:.2f}"},
        "tasks": [{"name": "main", "template": template}],
    }


def allocation(pods: list[Row], nodes: list[Row], score: NodeScore) -> float:
    """The percentage of all GPUs that the started pods have."""
    jobs = [Job.model_validate(job_of(pod, number)) for number, pod in enumerate(pods)]
    workload = workload_of(jobs, [node_of(node) for node in nodes])
    config = Config(placement=PlacementConfig(scores=(score,)))
    events = simulate(workload, config, until=len(pods) * APART).events
    started = sum(thousandths(pods[int(event["job"].removeprefix("pod-"))]) for event in events)
    return started / 10 / sum(int(node["gpu"]) for node in nodes)


def allocation_direct(pods: list[Row], nodes: list[Row], score: NodeScore) -> float:
    """The same from placement alone, without queues, events or reasons for the pods that wait."""
    cluster, gangs, blocked, started = Cluster(PlacementConfig(scores=(score,))), {}, set(), 0
    for node in nodes:
        cluster.apply(node_of(node))
    for number, pod in enumerate(pods):
        kind = pod["cpu_milli"], pod["memory_mib"], thousandths(pod), pod.get("gpu_spec")
        if kind not in gangs:
            gangs[kind] = gang_of(Job.model_validate(job_of(pod, number)))
        key, gang = f"default/pod-{number}", gangs[kind]
        cluster.set_tasks(key, gang.tasks)
        request = PlacementRequest((cluster.task_request(key, "main", 1, [0], {}),), 1, gang.rules)
        if kind not in blocked and (found := cluster.placer.place(request, [cluster.now])):
            cluster.now.charge(cluster.pod_set(key, gang.tasks[0], found[0]))
            started += thousandths(pod)
        else:
            blocked.add(kind)
    return started / 10 / sum(int(node["gpu"]) for node in nodes)


def read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def main() -> None:
    scores = {score.name: score for score in (*SCORES, BestFit())}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=Path, help="openb_node_list_gpu_node.csv")
    parser.add_argument("pods", type=Path, help="openb_pod_list_default.csv, or another pod list")
    parser.add_argument("--score", choices=scores, default="fragmentation")
    parser.add_argument(
        "--mix", choices=("trace", "shared", "multi", "cpu", "models"), default="trace"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10))
    parser.add_argument("--direct", action="store_true", help="skip the simulator, for speed")
    parser.add_argument("--write", type=Path, help="only write seed 0 as input for muster simulate")
    options = parser.parse_args()
    nodes, pods = read(options.nodes), read(options.pods)
    if options.write:
        jobs = [job_of(pod, n) for n, pod in enumerate(arrivals(pods, nodes, options.mix, 0))]
        items = [*map(node_of, nodes), *jobs]
        options.write.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        return
    results, measure = [], allocation_direct if options.direct else allocation
    for seed in options.seeds:
        order = arrivals(pods, nodes, options.mix, seed)
        results.append(measure(order, nodes, scores[options.score]))
        print(f"seed {seed}: {results[-1]:.2f}%", flush=True)
    print(f"mean {statistics.fmean(results):.2f}%, from {min(results):.2f}% to {max(results):.2f}%")


if __name__ == "__main__":
    main()
