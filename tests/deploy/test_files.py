"""What can be checked of the container files and scripts without a Docker engine."""

import json
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support.service import ROOT


@pytest.mark.stack
def test_compose_is_valid_and_listens_on_loopback(program):
    command = [program("docker-compose"), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT))["services"].values()
    assert {port["host_ip"] for each in services for port in each.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for each in services for mount in each.get("volumes", ())]
    assert all(Path(mount["source"]).exists() for mount in mounts if mount["type"] == "bind")


@pytest.mark.stack
def test_compose_publishes_temporal_only_when_asked(program):
    def config(*more):
        files = [f"--file={name}" for name in ("docker-compose.yml", *more)]
        command = [program("docker-compose"), *files, "config", "--format", "json"]
        return json.loads(subprocess.check_output(command, cwd=ROOT))

    closed, opened = config(), config("infra/compose/publish-temporal.yaml")
    assert closed["networks"]["temporal"]["internal"]
    assert not opened["networks"]["temporal"].get("internal")
    for name in ("temporal", "temporal-ui"):
        service = closed["services"][name]
        assert "ports" not in service and list(service["networks"]) == ["temporal"]
        assert [port["host_ip"] for port in opened["services"][name]["ports"]] == ["127.0.0.1"]
    assert "temporal" not in closed["services"]["cluster"]["networks"]


@pytest.mark.stack
def test_the_scripts_pass_shellcheck(program):
    subprocess.run([program("shellcheck"), "-x", *ROOT.glob("infra/*/*.sh")], cwd=ROOT, check=True)


def test_the_image_gets_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    included = (ROOT / ".dockerignore").read_text().split()
    assert {f"!{name}" for name in [*packages, project["project"]["readme"]]} <= set(included)


def test_the_api_server_accepts_the_manifests_for_kind(kube, namespace):
    for name in ("temporal", "user"):
        for each in yaml.safe_load_all((ROOT / f"infra/kind/{name}.yaml").read_text()):
            each["metadata"].pop("namespace", None)
            path = kube.path(f"{each['kind']}.{each['apiVersion']}", None, namespace)
            options = {"dryRun": "All", "fieldValidation": "Strict"}
            kube.request("POST", path, json=each, params=options)
