"""These tests break their stack, so they share one that no other test uses."""

import shutil
import uuid
from contextlib import closing

import pytest

from orchestrator.sandbox import NodeSpec, Sandbox
from tests.reliability.rig import Rig
from tests.support.batch import Batch

NODES = [NodeSpec(f"node-{number}", cpu="8") for number in range(4)]


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    if not shutil.which("bash"):
        pytest.skip("watched pods need bash")
    with (
        Sandbox(tmp_path_factory.mktemp("reliability"), nodes=NODES) as sandbox,
        closing(Rig(sandbox)) as running,
    ):
        yield running
    for bulky in ("etcd", "temporal"):
        shutil.rmtree(sandbox.directory / bulky)


@pytest.fixture
def batch(rig):
    """A fresh namespace. The test fails if the watcher saw a promise broken, or a program died."""
    namespace = rig.kube.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    rig.watcher.forget()
    driver = Batch(rig.temporal, rig.kube, namespace, rig)
    yield driver
    violations = list(rig.watcher.violations)
    if any(group["metadata"].get("finalizers") for group in rig.kube.list("PodGroup", namespace)):
        rig.restore()
        driver.close()
    assert violations == []
    rig.check()
