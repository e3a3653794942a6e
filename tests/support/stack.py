"""Fixtures for one real sandbox, shared by the whole run and started on first use."""

import json
import shutil
import ssl
import uuid

import httpx
import pytest

from orchestrator.sandbox import Sandbox
from tests.support.waiting import wait_for

PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
    "apply": "application/apply-patch+yaml",
}


class KubeError(Exception):
    def __init__(self, response):
        super().__init__(f"{response.request.method} {response.url.path}: {response.text}")
        self.status = response.status_code


class Kube:
    """The API server in plain dicts.

    A kind is "Pod", or "Queue.scheduling.volcano.sh" where two groups share the name.
    """

    def __init__(self, sandbox, token=None):
        self.http = httpx.Client(
            base_url=sandbox.api_url,
            headers={"Authorization": f"Bearer {token or sandbox.token}"},
            verify=ssl.create_default_context(cafile=sandbox.ca_file),
            trust_env=False,
            timeout=90,
        )
        self._resources = {}

    def get(self, kind, name, namespace=None):
        """The object, or None if there is none."""
        response = self.http.get(self.path(kind, name, namespace))
        return None if response.status_code == 404 else _checked(response).json()

    def list(self, kind, namespace=None, *, labels="", fields=""):
        selectors = {"labelSelector": labels, "fieldSelector": fields}
        return self.request("GET", self.path(kind, None, namespace), params=selectors)["items"]

    def create(self, body, namespace=None):
        namespace = namespace or body.get("metadata", {}).get("namespace") or "default"
        return self.request("POST", self.path(_kind_of(body), None, namespace), json=body)

    def apply(self, body, namespace=None):
        metadata = body["metadata"]
        namespace = namespace or metadata.get("namespace")
        return self.patch(_kind_of(body), metadata["name"], body, namespace, how="apply")

    def patch(self, kind, name, body, namespace=None, *, how="merge", subresource=None):
        return self.request(
            "PATCH",
            self.path(kind, name, namespace, subresource),
            content=json.dumps(body),
            headers={"Content-Type": PATCH_TYPES[how]},
            params={"fieldManager": "tests", "force": "true"} if how == "apply" else {},
        )

    def delete(self, kind, name=None, namespace=None, *, grace=None):
        """Deletes one object, if it exists, or with no name all of the kind."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        response = self.http.request("DELETE", self.path(kind, name, namespace), json=options)
        if response.status_code != 404:
            _checked(response)

    def logs(self, pod, namespace, **options):
        path = self.path("Pod", pod, namespace, "log")
        return _checked(self.http.get(path, params=options)).text

    def token_for(self, service_account, namespace):
        path = self.path("ServiceAccount", service_account, namespace, "token")
        return self.request("POST", path, json={"spec": {}})["status"]["token"]

    def create_namespace(self, name):
        """Returns once pods can be created in it."""
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        self.apply(account, name)
        return name

    def request(self, method, path, **options):
        return _checked(self.http.request(method, path, **options)).json()

    def path(self, kind, name=None, namespace=None, subresource=None):
        root, plural, namespaced = self._resources.get(kind) or wait_for(
            lambda: self._discover()[kind], 30, f"the API server to serve {kind}"
        )
        namespace = namespace or (name and "default")
        scope = f"namespaces/{namespace}" if namespaced and namespace else None
        return "/".join(filter(None, [root, scope, plural, name, subresource]))

    def _discover(self):
        accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
        for base in ("/api", "/apis"):
            for group in self.request("GET", base, headers={"Accept": accept})["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    root = "/".join(filter(None, [base, name, version["version"]]))
                    for resource in version.get("resources", []):
                        kind = resource.get("responseKind", {}).get("kind")
                        entry = (root, resource["resource"], resource["scope"] == "Namespaced")
                        for key in (kind, f"{kind}.{name}", f"{kind}.{root.split('/', 2)[2]}"):
                            self._resources.setdefault(key, entry)
        return self._resources


def _kind_of(body):
    return f"{body['kind']}.{body['apiVersion']}"


def _checked(response):
    if response.is_error:
        raise KubeError(response)
    return response


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """Three nodes, node-0 to node-2, each with 4 CPUs and 8Gi."""
    with Sandbox(tmp_path_factory.mktemp("sandbox")) as running:
        yield running
        running.check()
    # The logs stay, for a look after a failure.
    for bulky in ("etcd", "temporal"):
        shutil.rmtree(running.directory / bulky)


@pytest.fixture(scope="session")
def kube(sandbox):
    client = Kube(sandbox)
    with client.http:
        yield client


@pytest.fixture
def namespace(sandbox, kube):
    """A fresh namespace. Afterwards its pods are killed, and nothing more can be made in it."""
    sandbox.check()
    name = kube.create_namespace(f"test-{uuid.uuid4().hex[:8]}")
    yield name
    kube.delete("Namespace", name)
    kube.delete("Pod", namespace=name, grace=0)
