"""The same pod fates, played to Kubernetes' Job controller and to Muster, have the same results."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from muster.manifests import read_job
from muster.values.ranges import parse_ranges
from tests.support.batch import task
from tests.support.kubelet import is_ready, is_running, restarts_of
from tests.support.waiting import wait_for

INDEX = "batch.kubernetes.io/job-completion-index"
EXIT_CODES = [1, 3, 42]
MOST_MISHAPS = 5


def some_spec(rng, pod_spec):
    in_place = rng.random() < 0.25
    pod_spec = pod_spec | {"restartPolicy": "OnFailure" if in_place else "Never"}
    spec = {
        "template": task(spec=pod_spec)["template"],
        "parallelism": rng.randint(1, 3),
        "backoffLimit": rng.randint(0, 4),
    }
    mode = rng.choice(["Indexed", "Indexed", "NonIndexed", "work queue"])
    actions = ["Ignore", "Ignore", "Count", "FailJob"]
    if mode != "work queue":
        spec |= {"completionMode": mode, "completions": rng.randint(2, 4)}
    if mode == "Indexed" and not in_place and rng.random() < 0.5:
        actions.append("FailIndex")
        spec["backoffLimitPerIndex"] = rng.randint(0, 1)
        if rng.random() < 0.5:
            spec["maxFailedIndexes"] = rng.randint(0, 1)
        if rng.random() < 0.5:
            del spec["backoffLimit"]
    if mode == "Indexed" and rng.random() < 0.3:
        rule = rng.choice([{"succeededCount": 2}, {"succeededIndexes": "1"}])
        spec["successPolicy"] = {"rules": [rule]}
    if not in_place and rng.random() < 0.6:
        triggers = [
            {"onPodConditions": [{"type": "DisruptionTarget"}]},
            {"onExitCodes": {"operator": "In", "values": [42]}},
            {"onExitCodes": {"operator": "NotIn", "values": [1, 42]}},
        ]
        chosen = rng.sample(triggers, rng.randint(1, 3))
        spec["podFailurePolicy"] = {"rules": [{"action": rng.choice(actions)} | t for t in chosen]}
    return spec


class Side:
    """One system's run of the Job."""

    def __init__(self, batch, kubelet, labels):
        self.batch, self.kubelet, self.labels = batch, kubelet, labels
        self.ran, self.pods, self.live = {}, [], []

    def look(self):
        self.pods = self.kubelet.tend(self.batch.namespace, self.labels)
        self.live = sorted(filter(is_running, self.pods), key=identity)
        self.ran |= {pod["metadata"]["uid"]: identity(pod)[0] for pod in self.pods}

    def picture(self, outcome, failed_indexes):
        return {
            "outcome": outcome,
            "failed indexes": parse_ranges(failed_indexes or ""),
            "ran": Counter(self.ran.values()),
            "live": None if outcome else [identity(pod) for pod in self.live],
        }


def identity(pod):
    return pod["metadata"].get("annotations", {}).get(INDEX, ""), restarts_of(pod)


def controllers_picture(side, name, spec):
    """Fails until the controller has answered all that has happened."""
    side.look()
    status = side.batch.kube.get("Job.batch", name, side.batch.namespace)["status"]
    conditions = {each["type"] for each in status.get("conditions", ())}
    outcome = "Succeeded" if "Complete" in conditions else "Failed" * ("Failed" in conditions)
    if not outcome:
        ended = [pod for pod in side.pods if not is_running(pod)]
        assert not conditions and not any(pod["metadata"].get("finalizers") for pod in ended)
        assert not any(status.get("uncountedTerminatedPods", {}).values()), status
        assert status.get("ready") == sum(map(is_ready, side.live)) and side.live, status
        done = status.get("succeeded", 0) + len(parse_ranges(status.get("failedIndexes", "")))
        if "completions" in spec or not done:
            left = spec.get("completions", spec["parallelism"]) - done
            assert len(side.live) == min(spec["parallelism"], left), status
    return side.picture(outcome, status.get("failedIndexes"))


def musters_picture(side, name, spec):
    status = side.batch.status(name)
    side.look()
    outcome = status["phase"] if status["phase"] in ("Succeeded", "Failed") else ""
    per_index = "backoffLimitPerIndex" in spec
    return side.picture(outcome, status.get("failedIndexes") if per_index else None)


def play(seed, batch, kubelet):
    """Returns the outcome."""
    rng, name = random.Random(seed), f"seed-{seed}"
    spec = some_spec(rng, kubelet.here)
    manifest = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}
    # Muster counts a back-off from when it sees the failure, so its pause is shortened instead.
    native = read_job(manifest, suffix="", namespace=batch.namespace)[0].to_json()
    batch.start(native | {"retryBackoff": 0.01})
    batch.kube.create(manifest, batch.namespace)
    theirs = Side(batch, kubelet, f"job-name={name},!muster.sh/job")
    ours = Side(batch, kubelet, f"muster.sh/job={name}")
    story = []

    def agreed():
        expected = wait_for(lambda: controllers_picture(theirs, name, spec))

        def same():
            found = musters_picture(ours, name, spec)
            # The index whose failure ends the whole Job is listed by one and not by the other.
            ignored = {"failed indexes": []} if expected["outcome"] == "Failed" else {}
            assert found | ignored == expected | ignored
            return True

        wait_for(same, what=f"Muster to agree on seed {seed}", explain=lambda: f"{spec}\n{story}")
        return expected["outcome"]

    in_place = spec["template"]["spec"]["restartPolicy"] == "OnFailure"
    mishaps = ["drain", "delete", *(["restart"] * 3 if in_place else EXIT_CODES)]
    while not (outcome := agreed()):
        calm = sum(fate != 0 for _, fate in story) >= MOST_MISHAPS or rng.random() < 0.45
        at, fate = rng.randrange(len(theirs.live)), 0 if calm else rng.choice(mishaps)
        story.append((identity(theirs.live[at]), fate))
        for pod in (theirs.live[at], ours.live[at]):
            if fate == "restart":  # The change in readiness shows when the controller has seen it.
                kubelet.run(pod, restarts_of(pod) + 1, ready=not is_ready(pod))
            elif isinstance(fate, str):
                getattr(kubelet, fate)(pod)
            else:
                kubelet.end(pod, fate)
    return outcome


@pytest.mark.parametrize(
    "seeds",
    [range(8), *(pytest.param(range(n, n + 20), marks=pytest.mark.long) for n in (8, 28, 48))],
    ids=lambda seeds: f"{seeds.start}-{seeds.stop - 1}",
)
def test_they_agree_on_the_outcome_and_on_the_pods_that_ran(seeds, batch, kubelet):
    with ThreadPoolExecutor(len(seeds)) as pool:
        outcomes = set(pool.map(lambda seed: play(seed, batch, kubelet), seeds))
    assert outcomes == {"Succeeded", "Failed"}
