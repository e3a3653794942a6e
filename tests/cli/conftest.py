from contextlib import suppress

import pytest

from muster import Client, JobNotFound


@pytest.fixture(autouse=True)
def no_surroundings(monkeypatch, tmp_path):
    """Whatever server or sandbox the developer uses, these tests never find it."""
    for name in ("MUSTER_SERVER", "MUSTER_TOKEN", "MUSTER_NAMESPACE", "MUSTER_IMAGE", "KUBECONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MUSTER_SANDBOX_DIR", str(tmp_path / "sandbox"))


@pytest.fixture
def cluster(service, sandbox, namespace, monkeypatch, no_surroundings):
    """Points the commands at the shared service and a fresh namespace, and clears it afterwards."""
    monkeypatch.setenv("MUSTER_SERVER", service.url)
    monkeypatch.setenv("MUSTER_TOKEN", service.token)
    monkeypatch.setenv("MUSTER_NAMESPACE", namespace)
    monkeypatch.setenv("KUBECONFIG", str(sandbox.kubeconfig))
    yield
    with Client(service.url, service.token, namespace=namespace) as client:
        for job in client.jobs():
            with suppress(JobNotFound):
                client.delete(job.name)
