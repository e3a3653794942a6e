"""The native job: defaults, refusals and limits."""

import pytest

from muster.manifests import read_job
from tests.formats.builders import native, read, refusal, task, template, warnings_of


def test_defaults_are_filled_in():
    job = read({"name": "a", "tasks": [{"template": template()}, task("", 3, minAvailable=2)]})
    assert [(each.name, each.replicas) for each in job.tasks] == [("default0", 1), ("default1", 3)]
    assert (job.namespace, job.min_available) == ("default", 3)
    assert [job.task_minimum(each) for each in job.tasks] == [1, 2]


def test_the_default_namespace_is_only_for_a_job_that_names_none():
    assert read_job(native(), suffix="", namespace="ml")[0].key == "ml/train"
    assert read_job(native(namespace="own"), suffix="", namespace="ml")[0].key == "own/train"


@pytest.mark.parametrize(
    ("sweep", "replicas"),
    [
        ({"count": 5}, 5),
        ({"count": 100_000}, 256),
        ({"indexes": "1-100:2", "maxParallel": 10}, 10),
        ({"parameters": {"A": [1, 2], "B": ["x", "y", "z"]}}, 6),
    ],
)
def test_a_sweep_is_an_elastic_task(sweep, replicas):
    job = read(native(sweep=sweep))
    assert (job.tasks[0].replicas, job.min_available) == (replicas, 1)


def test_a_sweep_can_be_cut_down_to_its_failures():
    document = read(native(sweep={"parameters": {"A": [1, 2], "B": [3, 4, 5]}})).to_json()
    document["sweep"]["indexes"] = "1,5"
    job = read(document)
    assert job.tasks[0].replicas == 2
    assert [job.sweep.parameters_of(index) for index in job.indexes(job.tasks[0])] == [
        {"A": "1", "B": "4"},
        {"A": "2", "B": "5"},
    ]


def test_annotations_fill_only_the_fields_that_are_unset():
    annotations = {
        "muster.sh/run-limit": "1h30m",
        "muster.sh/topology-required": "example.com/rack",
        "volcano.sh/preemptable": False,
        "sla-waiting-time": "10m",
        "lsf.ibm.com/queue": "night",
        "lsf.ibm.com/fairshareGroup": "physics",
        "lsf.ibm.com/user": "ada",
    }
    job = read(native(annotations=annotations, group="own"))
    assert (job.run_limit, job.sla_waiting_time, job.queue, job.group) == (
        5400,
        600,
        "night",
        "own",
    )
    assert (job.topology.required, job.preemption.preemptable) == ("example.com/rack", False)
    assert job.labels == {"lsf.ibm.com/user": "ada"}


def with_template(**fields):
    return native(task(template=template(**fields)))


def policies(*rules):
    return native(policies=[{"action": "RestartJob", **rule} for rule in rules])


REFUSED = [
    (None, "not nothing"),
    ("train", "not a str"),
    ({}, "name: is required"),
    ({"name": "a", "tasks": []}, "tasks: a job has 1 to 256 tasks"),
    (native(minAvailible=1), "minAvailible: unknown field; did you mean 'minAvailable'?"),
    (native(task(replica=2)), "tasks[0].replica: unknown field; did you mean 'replicas'?"),
    (native(name="Job1_q1"), "such as 'job1-q1'"),
    (native(minAvailable=2), "minAvailable: 2 is more than the job's 1 replicas"),
    (native(minAvailable=0), "minAvailable: must be at least 1"),
    (native(task(replicas=3, minAvailable=3), minAvailable=2), "below the tasks' own minima"),
    (native(task(replicas=True)), "tasks[0].replicas: expected a whole number"),
    (native(task(replicas=-1)), "tasks[0].replicas: must be greater than or equal to 0"),
    (native(task(replicas=10_001)), "1 to 10,000 pods at once"),
    (native(task(completions=100_001)), "the limit is 100,000"),
    (native(task(), task()), "duplicate task name 'worker'"),
    (native(description="x" * 600_000), "at most 512 KiB"),
    (native(runLimit="soon"), "runLimit: 'soon' is not a duration"),
    (native(beginTime="2030-01-01T00:00:00"), "beginTime: needs a time zone"),
    (native(topology={"required": []}), "topology.required: must be a valid string"),
    (native(sweep={"parameters": {k: list(range(99)) for k in "ABCDEFGH"}}), "more than 100,000"),
    (native(sweep={"count": 3, "indexes": "3"}), "3 is past the last element, 2"),
    (native(task(replicas=2), sweep={"count": 3}), "use sweep.maxParallel"),
    (native(dependsOn="done(train)"), "train waits for itself"),
    (native(dependsOn="done(a"), "dependsOn: ends where ')' should follow"),
    (native(task("a", dependsOn={"name": ["a"]})), "cycle: a -> a"),
    (native(task("a", dependsOn={"name": ["b"]})), "no task is named 'b'"),
    (policies({"event": "PodFaild"}), "did you mean 'PodFailed'?"),
    (policies({"event": "PodFailed", "exitCode": 3}), "not both"),
    (policies({"exitCode": 0}), "0 is success"),
    (policies({"exitCode": 3}, {"exitCode": 3}), "policies[1]: duplicate exitCode 3"),
    (native(plugins={"pytroch": []}), "did you mean 'pytorch'?"),
    (native(plugins={"mpi": []}), "no task is named 'master'"),
    (native(plugins={"ssh": ["--ssh-private-key=x"]}), "would put a key in the job's history"),
    (native(name="j" * 60, plugins={"svc": []}), "would be over 63 characters"),
    (native(task(replicas=9000), plugins={"svc": []}), "--inject-hosts-env=false"),
    (native(annotations={"muster.sh/runlimit": "1h"}), "did you mean 'muster.sh/run-limit'?"),
    (native(task(template={})), "tasks[0].template: is required"),
    (native(task(template={"containers": []})), "it belongs under template.spec"),
    (with_template(image=None), "containers[0].image: is required"),
    (with_template(comand=["x"]), "containers[0].comand: unknown field; did you mean 'command'?"),
    (with_template(evn=[]), "did you mean 'env'?"),
    (with_template(command="ls -l"), "command: expected a list"),
    (with_template(nodeSelector={"a": "b"}), "it belongs in the pod's spec"),
    (with_template(resources={"cpu": 1}), "resources.cpu: unknown field"),
    (with_template(resources={"requests": {"memory": "4GB"}}), "requests.memory: '4GB'"),
    (with_template(resources={"requests": {"cpu": -1}}), "-1 is negative"),
    (with_template(resources={"limits": {"gpu": 1}}), "nvidia.com/gpu"),
    (with_template(resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}}), "above its limit"),
    (with_template(**{"\x1b[2J": 1}), r"\x1b[2J"),
    (with_template(args=["\ud800"]), "surrogate"),
    (with_template(**{f"novelty{n}": 1 for n in range(200)}), "over 100 other warnings"),
]


@pytest.mark.parametrize(("document", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_a_refusal_names_the_field_and_the_cause(document, message):
    assert message in refusal(document)


def test_a_newer_pod_field_passes_with_a_warning():
    document = native(task(template=template({"workloadRef": {"name": "x"}})))
    assert read(document).tasks[0].template["spec"]["workloadRef"] == {"name": "x"}
    assert "workloadRef" in warnings_of(document)


@pytest.mark.parametrize("name", ["j" * 63, "1st"])
def test_a_gang_whose_name_cannot_be_a_host_runs_without_peers(name):
    document = native(task(replicas=2), name=name)
    assert not read(document).has_peers
    assert "no peer names" in warnings_of(document)


def test_a_document_that_contains_itself_is_refused():
    document = native()
    document["tasks"].append(document)
    assert "nested more than 64 deep" in refusal(document)
