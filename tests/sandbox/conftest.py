"""The fixture that the agent's tests share."""

import pytest

from tests.sandbox.pods import Pods


@pytest.fixture
def pods(kube, namespace):
    return Pods(kube, namespace)
