"""CronJobs and JobFlows, as they are read."""

import json

import pytest

from muster.errors import InvalidJob
from muster.manifests import read_bytes
from muster.models.schedules import Recurrence
from tests.formats.builders import batch, manifest, read, refusal, task, volcano, warnings_of

FLOW = "flow.volcano.sh/v1alpha1"


def cron_job(job, metadata=None, **spec):
    template = {"spec": job["spec"], "metadata": metadata}
    spec = {"schedule": "30 2 * * *", "jobTemplate": template, **spec}
    return manifest(job["apiVersion"], "CronJob", spec)


@pytest.mark.parametrize("job", [batch(parallelism=2), volcano(task(replicas=2))])
def test_a_cron_job_is_its_job_with_a_schedule(job):
    when = {"timeZone": "Asia/Tokyo", "concurrencyPolicy": "Forbid", "suspend": True}
    queue = {"labels": {"kueue.x-k8s.io/queue-name": "nights"}}
    found = read(cron_job(job, queue, startingDeadlineSeconds=60, **when)).to_json()
    assert found.pop("schedule") == {"cron": "30 2 * * *", "startingDeadline": "1m", **when}
    assert found == read(job | {"metadata": {"name": "train", **queue}}).to_json()


def test_faults_are_named_as_the_cron_job_spells_them():
    assert refusal(cron_job(batch(), schedule="61 * * * *")).startswith(
        "spec.schedule: '61' is not"
    )
    assert "timeZone" in refusal(cron_job(batch(), schedule="TZ=UTC 1 * * * *"))
    assert "five fields" in refusal(cron_job(batch(), schedule="0 0 2 * * *"))
    assert refusal(cron_job(batch(), concurrencyPolicy="forbid")).startswith(
        "spec.concurrencyPolicy"
    )
    assert refusal(cron_job(batch(paralelism=2))).startswith("spec.jobTemplate.spec.paralelism")
    assert refusal(cron_job(volcano(minAvailable=9))).startswith("spec.jobTemplate.spec.minAvail")
    assert "TTL" in warnings_of(cron_job(batch(), failedJobsHistoryLimit=1))


@pytest.mark.parametrize(
    ("cron", "expressions"),
    [
        ("*/5 9-17 ? JAN-jun Mon,fri", ["*/5 9-17 * jan-jun mon,fri"]),
        ("0 0 1,15 * 1", ["0 0 1,15 * *", "0 0 * * 1"]),
        ("@midnight", ["@daily"]),
    ],
)
def test_either_day_field_is_enough_as_in_cron(cron, expressions):
    assert Recurrence(cron=cron).expressions == expressions


def job_template(name, *tasks, **spec):
    return manifest(FLOW, "JobTemplate", volcano(*tasks, **spec)["spec"], {"name": name})


def read_flow(steps, *templates):
    return read_bytes(
        json.dumps([*templates, manifest(FLOW, "JobFlow", {"flows": steps})]).encode()
    )


def test_a_patch_merges_as_in_volcano_and_survives_the_trip_to_the_server():
    container = {"name": "main", "args": ["--fast"], "env": [{"name": "A", "value": "2"}]}
    patched = {"name": "worker", "replicas": 3, "template": {"spec": {"containers": [container]}}}
    patch = {
        "spec": {
            "queue": "quick",
            "tasks": [patched, task("extra")],
            "plugins": {"svc": ["--inject-hosts-env=false"]},
        }
    }
    base = job_template("a", plugins={"svc": ["--publish-not-ready-addresses=false"], "env": []})
    bundle = read_flow([{"name": "a", "patch": patch}], base, job_template("unused"))
    assert [each["metadata"]["name"] for each in bundle.unused] == ["unused"]
    flow, (job,) = read_bytes(json.dumps(bundle.documents).encode()).flows[0].resolved({}, [])
    assert (flow.key, job.name, job.queue) == ("default/train", "train-a", "quick")
    assert [(each.name, each.replicas) for each in job.tasks] == [("worker", 3), ("extra", 1)]
    assert job.tasks[0].template["spec"]["containers"] == [{"image": "busybox", **container}]
    assert len(job.plugins["svc"]) == 2


def test_unquoted_text_in_a_template_keeps_its_spelling():
    text = f"""
    apiVersion: {FLOW}
    kind: JobTemplate
    metadata: {{name: a}}
    spec: {{tasks: [{{replicas: 2, template: {{spec: {{containers: [{{args: [1.10]}}]}}}}}}]}}
    """
    (stored,) = read_bytes(text.encode()).objects[0]["spec"]["tasks"]
    assert stored == {"replicas": 2, "template": {"spec": {"containers": [{"args": ["1.10"]}]}}}


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([{"name": "a"}, {"name": "a"}], "two steps are named 'a'"),
        ([{"name": "a", "dependsOn": {"targets": ["b"]}}], "there is no step 'b'"),
        ([{"name": "a", "dependsOn": {"targets": ["a"]}}], "cycle"),
        (
            [{"name": "a", "dependsOn": {"probe": {"tcpSocketList": [{}]}}}],
            "probe: is not supported",
        ),
        ([{"name": "a", "patch": {"spec": {"minAvailable": 5}}}], "step a: spec.minAvailable"),
        ([{"name": "b"}], "'b' is neither in the input nor in namespace default"),
    ],
)
def test_a_bad_flow_is_refused_with_its_cause(steps, message):
    with pytest.raises(InvalidJob, match=message):
        read_flow(steps, job_template("a")).flows[0].resolved({}, [])


def test_a_flow_that_is_given_twice_is_refused():
    with pytest.raises(InvalidJob, match="twice"):
        read_flow([{"name": "a"}], manifest(FLOW, "JobFlow", {"flows": [{"name": "b"}]}))


def test_a_templates_annotation_that_its_job_would_have_read_is_warned_about():
    template = job_template("a")
    template["metadata"]["annotations"] = {"muster.sh/run-limit": "1h", "team": "a"}
    (warning,) = read_flow([{"name": "a"}], template).warnings
    assert "muster.sh/run-limit]: is ignored" in warning
