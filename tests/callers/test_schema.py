"""The published JSON Schemas."""

import json

import httpx
import pytest
import yaml
from jsonschema import Draft202012Validator

from muster.manifests import read_paths
from muster.schema import FOLDER, MODELS, json_schema
from tests.cli.running import EXAMPLES, muster
from tests.support.batch import job, task

JOB = Draft202012Validator(json_schema("job"))


@pytest.mark.parametrize("name", MODELS)
def test_the_file_the_command_and_the_api_agree(name, service):
    published = json.loads((FOLDER / f"{name}.json").read_text())
    assert published == json_schema(name), "run `python -m muster.schema`, and commit the result"
    Draft202012Validator.check_schema(published)
    assert muster("schema", name).json() == published
    assert httpx.get(f"{service.url}/schemas/{name}", trust_env=False).json() == published


@pytest.mark.parametrize("name", ["gang", "sweep", "pipeline", "pytorch/train", "pytorch/urgent"])
def test_examples_conform_as_written_and_as_read(name):
    path = EXAMPLES / f"{name}.yaml"
    written = [each for each in yaml.safe_load_all(path.read_text()) if "kind" not in each]
    for document in [*written, *(each.to_json() for each in read_paths([str(path)]).jobs)]:
        JOB.validate(document)


@pytest.mark.parametrize(
    "document",
    [{"tasks": [task()]}, job("a", minAvailible=1), job("a", task(replicas=-1)), {"name": "a"}],
)
def test_mistakes_do_not_conform(document):
    assert not JOB.is_valid(document)


def test_a_real_status_conforms(batch):
    status = batch.failure(batch.start(job("failing", task("exit 3"))))
    Draft202012Validator(json_schema("status")).validate(status)
