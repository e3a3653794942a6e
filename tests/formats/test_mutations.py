"""Whatever is done to a document, reading it gives a job that renders, or InvalidJob."""

import copy
import random

import pytest

from activities.rendering import build_companions, build_hook_pod, build_pod
from muster.errors import InvalidJob
from muster.manifests import read_job
from muster.manifests.profiles import apply_profile, read_profile
from tests.formats.builders import (
    FULL_PROFILE,
    MEMBER,
    batch,
    child,
    jobset,
    native,
    pod_group,
    read,
    task,
    template,
    together,
    training,
    volcano,
)

RICH = template(
    {"restartPolicy": "OnFailure", "nodeSelector": {"a": "b"}, "volumes": [{"name": "v"}]},
    {"labels": {"app": "x"}, "annotations": {"lsf.ibm.com/gpu": "num=2:gmem=4G"}},
    env=[{"name": "A", "value": "1"}],
    ports=[{"name": "pytorchjob-port", "containerPort": 80}],
    resources={"requests": {"cpu": 1}},
    volumeMounts=[{"name": "v", "mountPath": "/v"}],
)
RULE = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1]}}
SEEDS = [
    native(
        task("master", template=RICH, topology={"partition": {"size": 1, "required": 1}}),
        task("worker", 2, dependsOn={"name": ["master"]}, completions=3),
        plugins={"mpi": ["--implementation=Intel"], "pytorch": ["--nnodes=1:2"], "jax": []},
        policies=[{"event": "PodFailed", "action": "RestartJob", "timeout": "1m"}],
        volumes=[{"mountPath": "/a", "volumeClaim": {"accessModes": ["ReadWriteOnce"]}}],
        preExec={"command": ["true"]},
        beginTime="2030-01-01T00:00:00Z",
        dependsOn="done(a)",
        preemption={"protectAfterPercent": 50},
    ),
    native(sweep={"parameters": {"A": [1, 2]}, "indexes": "0-1"}, runLimit=60, profile="p"),
    volcano(task(template=RICH), plugins={"tensorflow": []}, networkTopology={"mode": "hard"}),
    together(
        batch(MEMBER, template=RICH, parallelism=2, podFailurePolicy={"rules": [RULE]}),
        pod_group(minMember=1, minResources={"memory": "1Gi"}),
    ),
    jobset(child("a", 2, 2), child("b"), coordinator={"replicatedJob": "b"}),
    training("PyTorchJob", {"Master": {"template": RICH}, "Worker": 2}, elasticPolicy={}),
    training("MPIJob", {"Launcher": 1, "Worker": 2}, runPolicy={"backoffLimit": 1}),
]
ODD = [
    *(None, True, 0, -1, 2, 1.5, 2**31, 10**30, float("nan"), b"x", "", " ", "0", "x:1", "\x00"),
    *("{", "A_b", "é", "worker", "a" * 300, [], [None], [[]], [{}], ["-"], {}, {"a": {}}, {1: 2}),
]


def slots(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from slots(value[key])


def mutate(document, rng):
    document = copy.deepcopy(document)
    for _ in range(rng.choice((1, 1, 2))):
        owner, key = rng.choice(list(slots(document)))
        owner[key] = copy.deepcopy(rng.choice(ODD))
    return document


def render(job):
    assert read(job.to_json()) == job
    for each in job.tasks:
        pod = build_pod(job, each, next(iter(job.indexes(each)), 0), 1)
        assert pod["metadata"]["labels"]["muster.sh/task"] == each.name
    if job.pre_exec:
        build_hook_pod(job, job.tasks[0], job.pre_exec, "pre", 1)
    build_companions(job)


@pytest.mark.parametrize("rounds", [250, pytest.param(10_000, marks=pytest.mark.long)])
@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_a_mutated_job_renders_or_is_refused(seed, rounds):
    rng, accepted = random.Random(seed), 0
    for _ in range(rounds):
        try:
            job, _ = read_job(mutate(SEEDS[seed], rng), suffix="abcde")
            if job.profile:
                job = apply_profile(job, read_profile(FULL_PROFILE))
        except InvalidJob as error:
            assert error.__cause__ is None, "a reader failed, rather than refused"
            continue
        render(job)
        accepted += 1
    assert 0 < accepted < rounds


@pytest.mark.parametrize("rounds", [250, pytest.param(10_000, marks=pytest.mark.long)])
def test_a_mutated_profile_applies_or_is_refused(rounds):
    rng, job, accepted = random.Random(0), read(native(task(replicas=2), profile="p")), 0
    for _ in range(rounds):
        try:
            accepted += apply_profile(job, read_profile(mutate(FULL_PROFILE, rng))).size == 2
        except InvalidJob as error:
            assert error.__cause__ is None, "a reader failed, rather than refused"
    assert 0 < accepted < rounds
