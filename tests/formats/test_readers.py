"""Volcano Jobs, Kubernetes Jobs with their PodGroups, and JobSets."""

import json

import pytest

from activities.rendering import build_companions, build_pod
from muster.errors import InvalidJob
from muster.manifests import read_bytes
from tests.formats.builders import (
    MEMBER,
    batch,
    child,
    env_of,
    jobset,
    manifest,
    pod_group,
    read,
    refusal,
    task,
    template,
    together,
    volcano,
    warnings_of,
)


def rules(owner):
    return [policy.to_json() for policy in owner.policies or ()]


def test_volcano_defaults():
    job = read(volcano(task("", 2), task("b", 3, minAvailable=1), runningEstimate="1h"))
    assert [each.name for each in job.tasks] == ["default0", "b"]
    assert (job.min_available, job.max_retry, job.on_pod_failure) == (3, 2, "Continue")
    assert job.running_estimate == 3600


def test_a_volcano_job_from_the_cluster_is_the_job_that_was_applied():
    stored = volcano(
        task(replicas=6, minAvailable=6, maxRetry=3),
        minAvailable=3,
        maxRetry=3,
        metadata={
            "uid": "52c9",
            "creationTimestamp": "2025-01-01T00:00:00Z",
            "managedFields": [{"fieldsV1": {"f:spec": {".": {}}}}],
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
        },
    ) | {"status": {"state": {"phase": "Running"}}}
    stored["spec"]["tasks"][0]["template"]["metadata"] = {"creationTimestamp": None}
    assert read(stored) == read(volcano(task(replicas=6), minAvailable=3))


def test_network_topology_and_partitions():
    parts = {"totalPartitions": 2, "partitionSize": 4, "networkTopology": {"mode": "soft"}}
    tier = {"mode": "hard", "highestTierAllowed": 2}
    job = read(volcano(task(replicas=8, partitionPolicy=parts), networkTopology=tier))
    assert job.topology.to_json() == {"required": 2}
    assert job.tasks[0].topology.to_json() == {"partition": {"size": 4, "preferred": 1}}


def test_illegal_names_map_visibly_and_stay_distinct():
    names = ["job1_q1", "job1.q1", "Job1_Q1", "job1-q1"]
    jobs = [read(volcano(metadata={"name": name})).name for name in names]
    assert len(set(jobs)) == 4 and all(job.startswith("job1-q1") for job in jobs)
    assert jobs[0] in warnings_of(volcano(metadata={"name": "job1_q1"}))


def test_generate_name():
    assert read(batch({"name": None, "generateName": "pi-"})).name == "pi-x7k2q"
    assert read(batch({"name": None, "generateName": "p" * 80})).name == "p" * 58 + "x7k2q"


def test_the_queue_is_the_first_match():
    marks = {"kueue.x-k8s.io/queue-name": "kueue"}
    inner = template(metadata={"annotations": {"volcano.sh/queue-name": "volcano"}})
    assert read(batch({"labels": marks})).queue == "kueue"
    assert read(batch({"labels": marks}, template=inner)).queue == "volcano"
    assert read(volcano(task(template=inner), queue="spec")).queue == "spec"


@pytest.mark.parametrize(
    ("spec", "replicas", "total"),
    [
        ({}, 1, 1),
        ({"parallelism": 3}, 3, 3),
        ({"completions": 5}, 1, 5),
        ({"parallelism": 3, "completions": 100}, 3, 100),
        ({"parallelism": 8, "completions": 2}, 2, 2),
    ],
)
def test_parallelism_is_the_gang(spec, replicas, total):
    job = read(batch(**spec))
    assert (job.size, job.min_available, job.tasks[0].total) == (replicas, replicas, total)
    assert (job.max_retry, job.on_pod_failure, job.restart_limit) == (6, "RestartPod", None)


def test_batch_controls():
    restarting = template({"restartPolicy": "OnFailure", "priorityClassName": "high"})
    job = read(batch(template=restarting, backoffLimit=2, activeDeadlineSeconds=60, suspend=True))
    assert (job.restart_limit, job.active_deadline, job.hold) == (1, 60, True)
    assert job.priority_class_name == "high"
    assert not read(batch({"labels": {"kueue.x-k8s.io/queue-name": "q"}}, suspend=True)).hold


def test_pod_failure_policy():
    written = [
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [75]}},
        {
            "action": "FailIndex",
            "onExitCodes": {"containerName": "main", "operator": "NotIn", "values": [1]},
        },
    ]
    spec = {"completionMode": "Indexed", "completions": 4, "backoffLimitPerIndex": 1}
    job = read(batch(podFailurePolicy={"rules": written}, **spec))
    assert (job.max_retry, job.retry_per_index) == (1, True)
    assert rules(job.tasks[0]) == [
        {"action": "TerminateJob", "exitCodes": [42]},
        {"action": "ReplacePod", "event": "PodEvicted"},
        {"action": "ReplacePod", "exitCodes": [75]},
        {"action": "Continue", "exitCodesExcept": [1], "container": "main"},
    ]


def test_a_batch_job_from_the_cluster_loses_the_old_controllers_labels():
    labels = {"batch.kubernetes.io/controller-uid": "1", "controller-uid": "1", "job-name": "train"}
    stored = batch(
        {"labels": labels},
        template=template(metadata={"labels": labels}),
        selector={"matchLabels": labels},
        completionMode="NonIndexed",
        suspend=False,
    )
    assert read(stored) == read(batch())


def test_a_pod_group_is_merged_and_its_resources_are_the_whole_gangs():
    group = pod_group(minMember=2, queue="q", minResources={"cpu": 3, "memory": "2Gi"})
    job = read(together(batch(MEMBER, parallelism=4), group))
    assert (job.min_available, job.queue) == (2, "q")
    resources = job.tasks[0].template["spec"]["containers"][0]["resources"]
    assert resources == {"requests": {"cpu": "1500m", "memory": "1Gi"}}


@pytest.mark.parametrize(("value", "minimum"), [(json.dumps({"minMember": 2}), 2), ("worker", 4)])
def test_task_spec_is_json_or_a_name(value, minimum):
    job = read(batch({"annotations": {"volcano.sh/task-spec": value}}, parallelism=4))
    assert job.min_available == minimum


def test_a_jobsets_pods_have_its_names_and_indexes():
    job = read(jobset(child("driver"), child("workers", 2, 3), network={"subdomain": "net"}))
    assert [(each.name, each.replicas) for each in job.tasks] == [("driver", 1), ("workers", 6)]
    pod = build_pod(job, job.tasks[1], 4, 1)
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("train-workers-1-1", "net")
    assert pod["metadata"]["annotations"]["jobset.sigs.k8s.io/job-global-index"] == "2"
    assert env_of(job, "workers", 4)["JOB_COMPLETION_INDEX"] == "1"
    assert [each["metadata"]["name"] for each in build_companions(job)] == ["net"]


def test_a_jobsets_policies():
    fatal = {"action": "FailJobSet", "targetReplicatedJobs": ["driver"]}
    job = read(
        jobset(
            child("driver"),
            child("workers", 2),
            failurePolicy={"maxRestarts": 3, "rules": [fatal]},
            successPolicy={"operator": "All", "targetReplicatedJobs": ["driver"]},
            startupPolicy={"startupPolicyOrder": "InOrder"},
        )
    )
    assert (job.max_retry, job.on_pod_failure) == (3, "RestartPod")
    assert rules(job.tasks[0]) == [
        {"event": "TaskFailed", "action": "TerminateJob"},
        {"event": "TaskCompleted", "action": "CompleteJob"},
    ]
    assert rules(job.tasks[1]) == [{"event": "TaskFailed", "action": "RestartJob"}]
    assert job.tasks[1].depends_on.name == ["driver"]


def test_kueue_slices_default_to_a_child_job():
    marks = {
        "kueue.x-k8s.io/podset-required-topology": "block",
        "kueue.x-k8s.io/podset-slice-required-topology": "rack",
    }
    topology = read(jobset(child("workers", 2, 4, marks))).tasks[0].topology
    assert topology.to_json() == {"required": "block", "partition": {"size": 4, "required": "rack"}}


def test_two_jobs_cannot_share_a_pod_group():
    both = together(batch(MEMBER), batch({**MEMBER, "name": "other"}), pod_group())
    with pytest.raises(InvalidJob, match="the PodGroup group also holds train"):
        read_bytes(json.dumps(both).encode())


REFUSED = [
    (volcano(minAvailable=5), "spec.minAvailable: 5 is more than"),
    (volcano(task(template=template(image=None))), "spec.tasks[0].template.spec.containers[0]"),
    (volcano(task(topologyPolicy="single-numa-node")), "does not place by NUMA node"),
    (volcano(metadata={"namespace": "A"}), "metadata.namespace: 'A' is not a legal name"),
    (volcano() | {"kind": "Jbo"}, "the job kinds are"),
    (volcano() | {"apiVersion": "batch/v2"}, "its apiVersion must be"),
    (batch(paralelism=2), "spec.paralelism: unknown field; did you mean 'parallelism'?"),
    (batch(template=template(image=None)), "spec.template.spec.containers[0].image"),
    (batch(successPolicy={"rules": [{"succeededIndexes": "1"}]}), "rules[0]: the task has no"),
    (together(batch(MEMBER), pod_group(minMember=3)), "spec.minMember: 3 is more than"),
    (pod_group(), "expected a job, not a PodGroup"),
    (manifest("batch/v1", "CronJob", {}), "spec.schedule: is required"),
    (jobset(child("a") | {"dependsOn": [{"name": "b", "status": "Done"}]}), "'Done'"),
]


@pytest.mark.parametrize(("document", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_a_refusal_names_the_field_as_it_was_written(document, message):
    assert message in refusal(document)
