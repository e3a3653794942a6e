"""A refusal says in attributes, as well as in words, which field is wrong and why."""

import pickle

import pytest

from muster import InvalidJob, workflow
from muster.manifests import read_job
from scheduler.core import Scheduler, gang_of

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "busybox"}]}}


def job(**fields):
    return read_job({"name": "a", "tasks": [{"template": TEMPLATE}], **fields}, suffix="")[0]


def test_a_reader_names_the_field():
    with pytest.raises(InvalidJob) as raised:
        job(maxRetry=-1)
    assert raised.value.field == "maxRetry"
    assert str(raised.value) == f"maxRetry: {raised.value.detail}"


def test_the_scheduler_gives_a_code_that_survives_pickling():
    with pytest.raises(InvalidJob) as raised:
        Scheduler().check(gang_of(job(queue="nowhere")))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.field, error.code) == ("queue", "QueueNotFound")
    assert str(error).startswith("queue: there is no queue 'nowhere'")


def test_a_workflows_refusal_has_the_attributes_too():
    error = workflow.InvalidJob("name: is required")
    assert (error.message, error.field, error.code) == ("name: is required", "", "")
