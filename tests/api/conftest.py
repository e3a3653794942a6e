import uuid
from contextlib import ExitStack, suppress

import httpx
import pytest

from muster import Client, JobNotFound


@pytest.fixture
def client(service, namespace):
    """An administrator's client in a fresh namespace, whose jobs are removed afterwards."""
    with Client(service.url, service.token, namespace=namespace) as client:
        yield client
        for job in client.jobs():
            with suppress(JobNotFound):
                client.delete(job.name)


@pytest.fixture
def http(service):
    headers = {"Authorization": f"Bearer {service.token}"}
    with httpx.Client(base_url=service.url, headers=headers, trust_env=False, timeout=90) as http:
        yield http


@pytest.fixture
def user(service, kube, namespace):
    """Makes a client whose account has the given RBAC rules, in the namespace or everywhere."""

    def make(*rules, everywhere=()):
        name = f"user-{uuid.uuid4().hex[:8]}"
        kube.create(
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}, namespace
        )
        common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        for kind, granted in (("Role", rules), ("ClusterRole", everywhere)):
            kube.create({**common, "kind": kind, "rules": list(granted)}, namespace)
            binding = {"subjects": subjects, "roleRef": {"kind": kind, "name": name}}
            kube.create({**common, "kind": f"{kind}Binding", **binding}, namespace)
        token = kube.token_for(name, namespace)
        return clients.enter_context(Client(service.url, token, namespace=namespace))

    with ExitStack() as clients:
        yield make
