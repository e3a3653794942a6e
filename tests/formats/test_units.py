"""Amounts that are valid quantities and cannot have been meant, such as memory `4096`."""

import pytest
from pydantic import ValidationError
from typer.testing import CliRunner

from muster.errors import InvalidJob
from muster.manifests import read_job
from muster.models.changes import JobChange
from muster.values.quantity import unit_mistake
from orchestrator.cli.app import app
from orchestrator.integrations.hub.request import read_request
from orchestrator.settings import Settings
from tests.formats.builders import native, template


@pytest.mark.parametrize(
    ("resource", "text", "meant"),
    [
        ("memory", "4096", "4Gi, 4096Mi or 4096M"),
        ("memory", "4000", "4000Mi or 4000M"),
        ("memory", "16", "16Gi or 16Mi"),
        ("memory", "0.5", "0.5Gi or 0.5Mi"),
        ("memory", "512m", "512Mi or 512M"),
        ("ephemeral-storage", "100", "100Gi or 100Mi"),
        ("cpu", "500M", "500m, or 500"),
    ],
)
def test_a_mistake_comes_with_the_likely_spellings(resource, text, meant):
    assert unit_mistake(resource, text).endswith(f"did you mean {meant}?")


@pytest.mark.parametrize(
    "text", ["0", "4Gi", "512M", "64Ki", "4294967296", "4e9", "1288490188800m"]
)
def test_a_unit_or_a_likely_number_of_bytes_is_taken_as_written(text):
    assert unit_mistake("memory", text) is None


@pytest.mark.parametrize("command", ["submit", "dryrun", "modify", "dev"])
def test_every_command_refuses_it(command):
    # The second bad option keeps the command from running, should the first be accepted.
    words = [command, "--memory", "4096", "--gpu", "none"]
    result = CliRunner().invoke(app, words, env={"COLUMNS": "200"})
    assert result.exit_code == 2 and "4096Mi" in result.output


def test_the_hub_its_default_a_change_and_gpu_memory_refuse_it():
    with pytest.raises(InvalidJob, match=r"^memory: .*4096Mi"):
        read_request(({"memory": 4096},))
    with pytest.raises(ValidationError, match="512Mi"):
        Settings(VOLCANO_SESSION_MEMORY="512m")
    with pytest.raises(InvalidJob, match=r"resources\.main\.limits\.memory: .*4096Mi"):
        JobChange(resources={"main": {"limits": {"memory": 4096}}}).check_units()
    shared = template() | {"metadata": {"annotations": {"muster.sh/gpu-memory": "8192"}}}
    with pytest.raises(InvalidJob, match=r"gpu-memory.*8Gi"):
        read_job(native({"template": shared}), suffix="")
    assert read_job(native({"template": shared}), suffix="", legacy=True)


def test_a_pod_template_keeps_its_meaning_and_gets_a_warning():
    resources = {"requests": {"memory": "4096"}}
    job, [warning] = read_job(native({"template": template(resources=resources)}), suffix="")
    assert job.tasks[0].template["spec"]["containers"][0]["resources"] == resources
    assert "4096Mi" in warning
