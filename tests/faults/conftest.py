import uuid

import httpx
import pytest

from muster import Client
from tests.support.batch import Batch


@pytest.fixture
def neighbour(temporal, kube, service):
    """Another tenant, whom the fault must leave alone."""
    name = kube.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    driver = Batch(temporal, kube, name, service)
    yield driver
    driver.close()
    kube.delete("Namespace", name)


@pytest.fixture
def client(service, namespace):
    with Client(service.url, service.token, namespace=namespace) as client:
        yield client


@pytest.fixture
def metric(service):
    def read(series):
        lines = httpx.get(f"{service.url}/metrics", trust_env=False).text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    return read
