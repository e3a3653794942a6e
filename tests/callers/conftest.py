"""An application in a process of its own, which has only the `muster-client` wheel of Muster."""

import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import pytest

from tests.support.batch import Batch
from tests.support.service import ROOT


def build(source, folder, *options):
    """Unpacks the wheel, which without options is built from the sdist, and returns its folder."""
    command = [sys.executable, "-m", "build", "--no-isolation", *options, "-o", folder, source]
    subprocess.run(command, check=True, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(folder / "site")
    return folder / "site"


@pytest.fixture(scope="session")
def client_wheel(tmp_path_factory):
    return build(ROOT / "packaging/client", tmp_path_factory.mktemp("client"))


@pytest.fixture(scope="session")
def application(sandbox, client_wheel):
    command = [sys.executable, str(Path(__file__).with_name("app") / "main.py")]
    sandbox.spawn("app", command, env={**sandbox.env, "PYTHONPATH": str(client_wheel)})
    yield sandbox.component("app")
    sandbox.stop_component("app")


class Caller(Batch):
    """Drives the application's workflows, and watches their jobs."""

    def begin(self, workflow, *arguments, **options):
        name = f"{workflow}-{uuid.uuid4().hex[:8]}"
        self.handles[name] = self.temporal.run(
            self.temporal.client.start_workflow(
                workflow, args=arguments, id=name, task_queue="app", **options
            )
        )
        return name

    def status(self, name):
        return self.call(name, "describe") if name in self.handles else super().status(name)


@pytest.fixture
def caller(temporal, kube, namespace, service, application):
    driver = Caller(temporal, kube, namespace, service)
    yield driver
    driver.close()
    assert application.log_tail().strip() == "", "the SDK warned, or a workflow task failed"
