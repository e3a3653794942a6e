import pytest

from muster import Client
from tests.cli.conftest import cluster, no_surroundings  # noqa: F401


@pytest.fixture
def client(cluster, namespace):  # noqa: F811
    with Client(namespace=namespace) as connected:
        yield connected
