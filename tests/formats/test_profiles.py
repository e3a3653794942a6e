"""Application profiles."""

import json

import pytest

from muster.errors import InvalidJob
from muster.manifests import read_bytes
from muster.manifests.profiles import apply_profile, read_profile
from tests.formats.builders import FULL_PROFILE, native, profile, read, template


def job_with(container=None, replicas=1, **fields):
    own = {"spec": {"containers": [container]}} if container else None
    return read(native({"replicas": replicas, "template": own}, profile="p", **fields))


def test_a_job_may_leave_everything_to_its_profile():
    job = apply_profile(job_with(), read_profile(FULL_PROFILE))
    assert job.tasks[0].template["spec"]["containers"][0]["args"] == ["--default"]
    assert (job.queue, job.run_limit, job.max_retry, job.max_requeue) == ("night", 3600, 2, 5)
    assert job.preemption.to_json() == {"maxCount": 1, "protectAfterPercent": 80, "delay": "30s"}


def test_the_job_wins_but_for_the_requeue_cap():
    own = {
        "command": ["mine"],
        "env": [{"name": "B", "value": "2"}],
        "resources": {"requests": {"memory": "4Gi"}},
    }
    original = job_with(own, queue="day", maxRequeue=50, preemption={"maxCount": 9})
    read_once = read_profile(FULL_PROFILE)
    job = apply_profile(original, read_once)
    assert job.tasks[0].template["spec"]["containers"] == [
        {
            "name": "app",
            "image": "busybox",
            "command": ["mine"],
            "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            "resources": {"requests": {"cpu": "2", "memory": "4Gi"}},
        }
    ]
    assert (job.queue, job.max_requeue, job.preemption.max_count) == ("day", 5, 9)
    assert apply_profile(job, read_once) == job
    assert read_once == read_profile(FULL_PROFILE) and original.run_limit is None


def test_a_profile_from_a_file_is_stored_without_loss():
    text = json.dumps(FULL_PROFILE).replace('"value": "1"', '"value": 1.10')
    [stored] = read_bytes(f"---\n{text}".encode()).objects
    expected = json.loads(text.replace("1.10", '"1.10"'))
    assert read_profile(json.loads(json.dumps(stored))) == read_profile(expected)


def test_lsfs_placeholders_are_dropped():
    pod = template(
        metadata={"name": "__NAME_PLACEHOLDER__"},
        args=["-c", "__COMMAND_PLACEHOLDER__"],
        resources={"limits": {"memory": "__MEMORYLIMIT_PLACEHOLDER__"}},
    )
    result = read_profile(profile(template={"apiVersion": "v1", "kind": "Pod", **pod}))
    assert result.template == template(resources={"limits": {}})


def test_a_job_that_the_profile_cannot_complete_is_refused():
    with pytest.raises(InvalidJob, match="a job has 1, 2, 4 pods, not 3"):
        apply_profile(job_with(replicas=3), read_profile(FULL_PROFILE))
    with pytest.raises(InvalidJob, match=r"with the profile p: .*image: is required"):
        apply_profile(job_with(), read_profile(profile()))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"lsf": {"HOST_PRE_EXEC": "x"}}, "HOST_PRE_EXEC: is not supported: .* use PRE_EXEC"),
        ({"lsf": {"JOB_PREPROC_TIMEOUT": 5}}, "JOB_PREPROC_TIMEOUT: is not supported"),
        ({"defaults": {"runLimt": "1h"}}, "did you mean 'runLimit'"),
        ({"defaults": {"runLimit": "soon"}}, "spec.defaults.runLimit: 'soon'"),
        ({"size": [1]}, "did you mean 'sizes'"),
    ],
)
def test_a_bad_profile_is_refused_in_a_file_too(spec, message):
    with pytest.raises(InvalidJob, match=message):
        read_profile(profile(**spec))
    with pytest.raises(InvalidJob, match=message):
        read_bytes(json.dumps(profile(**spec)).encode())


@pytest.mark.parametrize(
    ("field", "default", "explicit"),
    [
        ("maxRetry", 3, 0),
        ("policies", [{"event": "PodFailed", "action": "RestartJob"}], []),
        ("requeueExitCodes", [75], []),
        ("ttlSecondsAfterFinished", 60, 0),
        ("priority", 5, 0),
        ("hold", True, False),
        ("rerunnable", True, False),
    ],
)
def test_an_explicit_zero_or_empty_value_wins(field, default, explicit):
    defaults = read_profile(profile(template=template(), defaults={field: default}))
    sent = read(
        job_with(**{field: explicit}).to_json()
    )  # As the API and then the workflow read it.
    assert apply_profile(sent, defaults).to_json()[field] == explicit
    assert apply_profile(read(job_with().to_json()), defaults).to_json()[field] == default


def test_the_profile_yields_where_it_would_overrule_the_job_by_another_field():
    resources = {
        "requests": {"memory": "8Gi", "cpu": "1"},
        "limits": {"cpu": "2", "nvidia.com/gpu": "4"},
    }
    probe = {"exec": {"command": ["true"]}}
    base = template({"priorityClassName": "low"}, resources=resources, livenessProbe=probe)
    own = {
        "resources": {"requests": {"cpu": "3", "nvidia.com/gpu": "1"}, "limits": {"memory": "1Gi"}},
        "livenessProbe": {"tcpSocket": {"port": 80}},
    }
    defaults = read_profile(profile(template=base, defaults={"priority": 1}))
    job = apply_profile(job_with(own, priorityClassName="high"), defaults)
    pod = job.tasks[0].template["spec"]
    both = {"cpu": "3", "memory": "1Gi", "nvidia.com/gpu": "1"}
    assert pod["containers"][0]["resources"] == {"requests": both, "limits": both}
    assert pod["containers"][0]["livenessProbe"] == own["livenessProbe"]
    assert job.priority is None and "priorityClassName" not in pod
