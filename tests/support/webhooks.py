"""Admission webhooks that do not work, each for one namespace of the sandbox."""

import socket
import uuid
from contextlib import contextmanager

from tests.support.waiting import wait_for

KIND = "ValidatingWebhookConfiguration"


@contextmanager
def dead_webhook(kube, namespace, resources, operations, hangs_for=None):
    """Its port is this process's own. It refuses connections, or takes them and says nothing."""
    name = f"dead-{uuid.uuid4().hex[:8]}"
    canary = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": name}}

    def in_force():
        path = kube.path("LimitRange", None, namespace)
        return (
            name
            in kube.http.post(path, json=canary, params={"dryRun": "All"}).text.partition(
                "failed calling webhook"
            )[2]
        )

    def webhook(title, port, seconds, resources, operations):
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources}
        return {
            "name": f"{title}.{name}.example.com",
            "clientConfig": {"url": f"https://127.0.0.1:{port.getsockname()[1]}/"},
            "rules": [rule | {"operations": operations}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "timeoutSeconds": seconds,
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    with socket.socket() as closed, socket.socket() as silent:
        closed.bind(("127.0.0.1", 0))
        silent.bind(("127.0.0.1", 0))
        silent.listen(1024)
        webhooks = [
            webhook("main", silent if hangs_for else closed, hangs_for or 5, resources, operations),
            webhook("canary", closed, 5, ["limitranges"], ["CREATE"]),
        ]
        metadata = {"name": name}
        version = "admissionregistration.k8s.io/v1"
        kube.create(
            {"apiVersion": version, "kind": KIND, "metadata": metadata, "webhooks": webhooks}
        )
        try:
            wait_for(in_force)
            yield
        finally:
            kube.delete(KIND, name)
            wait_for(lambda: not in_force())
