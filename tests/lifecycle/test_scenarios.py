"""The simulator's scenarios on the real stack give the same starts and evictions, in order.

The test plays the clock: it submits jobs, ends pods and lets victims exit when the simulator does.
"""

from collections import Counter
from pathlib import Path

import pytest

from muster.manifests import read_paths
from orchestrator.sandbox import NodeSpec, Sandbox
from scheduler.simulator import simulate, workload_of
from tests.support.batch import Batch, Temporal, job, task
from tests.support.service import Replica, set_up
from tests.support.stack import Kube
from tests.support.waiting import wait_for

pytestmark = pytest.mark.stack

SCENARIOS = Path(__file__).parents[1] / "simulator/scenarios"
GRACE = 30
ROOMY = {"cpu": "64", "memory": "256Gi", "resources": {"nvidia.com/gpu": "8"}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """A sandbox of its own, whose nodes each scenario cuts down to size."""
    nodes = [NodeSpec("n1", **ROOMY), NodeSpec("n2", **ROOMY), NodeSpec("probe", "0", "0")]
    directory = tmp_path_factory.mktemp("scenarios")
    with Sandbox(directory, nodes=nodes, without=["kube-scheduler"]) as sandbox:
        set_up(sandbox)
        yield Temporal(sandbox), Kube(sandbox), Replica(sandbox).start()


class Play:
    def __init__(self, stack, name, folder):
        self.temporal, self.kube, self.service = stack
        self.name, self.folder = name, folder
        self.log = folder / "log"
        self.log.touch()
        self.batches = {}
        self.objects = []

    def batch(self, namespace):
        if namespace not in self.batches:
            created = self.kube.create_namespace(f"{self.name}-{namespace}")
            self.batches[namespace] = Batch(self.temporal, self.kube, created, self.service)
        return self.batches[namespace]

    def set_stage(self, objects):
        sizes = {o["metadata"]["name"]: o["status"]["allocatable"] for o in objects if _is_node(o)}
        for node in ("n1", "n2"):
            empty = dict.fromkeys(["cpu", "memory", "pods", "nvidia.com/gpu"], "0")
            status = {"status": {"allocatable": empty | sizes.get(node, {})}}
            self.kube.patch("Node", node, status, subresource="status")
        for obj in (obj for obj in objects if not _is_node(obj)):
            if namespace := obj["metadata"].get("namespace"):
                obj["metadata"]["namespace"] = self.batch(namespace).namespace
            self.objects.append(self.kube.create(obj))
        self.let_the_scheduler_look()

    def submit(self, spec):
        document = spec.to_json()
        files = f"{self.folder}/{spec.name}"
        script = f"""
            pause() {{ until [ -e $1 ]; do sleep 0.1; done; }}
            trap 'echo preempt {spec.name} >> {self.log}; pause {files}.exit; exit' TERM
            echo start {spec.name} >> {self.log}; pause {files}.finish
        """
        for role in document["tasks"]:
            role["template"]["spec"]["containers"][0]["command"] = ["sh", "-c", script]
            role["template"]["spec"]["terminationGracePeriodSeconds"] = 600
        batch = self.batch(document.pop("namespace"))
        batch.start(document)
        wait_for(lambda: batch.status(spec.name))

    def let_the_scheduler_look(self):
        batch, probe = self.batch("probes"), task("true", cpu="0")
        probe["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "probe"}
        batch.result(batch.start(job(f"probe-{len(batch.handles)}", probe)))

    def happened(self):
        return Counter(self.log.read_text().splitlines())

    def clear(self):
        for batch in self.batches.values():
            batch.close()
        for obj in self.objects:
            kind, metadata = f"{obj['kind']}.{obj['apiVersion']}", obj["metadata"]
            self.kube.delete(kind, metadata["name"], metadata.get("namespace"))


def _is_node(obj):
    return obj["kind"] == "Node"


@pytest.mark.parametrize(
    "name",
    [
        "empty-node",
        "fractional-share",
        "namespace-quota",
        "over-eviction",
        "second-resource",
        "terminating-pod",
        "useless-eviction",
        "victim-retakes",
        "sharing/hold-goes-to-better-job",
        "sharing/max-running-jobs",
        "sharing/idle-cpu-blocks-nothing",
    ],
)
def test_the_real_stack_does_what_the_simulator_does(stack, name, tmp_path):
    bundle = read_paths([SCENARIOS / f"{name}.yaml"])
    submits = []
    for position, spec in enumerate(bundle.jobs):
        # Real jobs never arrive at the same instant, and the younger one loses less work.
        spec.annotations = spec.annotations or {}
        time = float(spec.annotations.get("muster.sh/sim-submit", 0)) + position / 64
        spec.annotations["muster.sh/sim-submit"] = str(time)
        submits.append((time, spec))
    events = simulate(workload_of(bundle.jobs, bundle.objects), until=1000).events
    exits = [(e["time"] + GRACE, e["job"]) for e in events if e["event"] == "preempt"]
    times = {*(e["time"] for e in events), *(time for time, _ in submits + exits)}
    play, expected = Play(stack, Path(name).name, tmp_path), Counter()
    try:
        play.set_stage(bundle.objects)
        for now in sorted(times):
            for time, victim in exits:
                if time == now:
                    (tmp_path / f"{victim}.exit").touch()
            for event in (event for event in events if event["time"] == now):
                if event["event"] == "finish":
                    (tmp_path / f"{event['job']}.finish").touch()
                else:
                    expected[f"{event['event']} {event['job']}"] += len(event["pods"])
            for time, spec in submits:
                if time == now:
                    play.submit(spec)
            wait_for(
                lambda: play.happened() >= expected, explain=lambda: (play.happened(), expected)
            )
            play.let_the_scheduler_look()
            assert play.happened() == expected, f"at second {now}"
    finally:
        play.clear()
