"""A pod of another scheduler, about 7 kB as the API server lists it."""

from muster.values.base import Json

_REPLICAS = 10


def neighbour(number: int, node: str) -> Json:
    """Like a StatefulSet's, with labels and a claim of its own: the dearest usual kind."""
    app = f"service-{number // _REPLICAS}"
    name = f"{app}-{number % _REPLICAS}"
    labels = {
        "app.kubernetes.io/name": app,
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/version": "1.24.3",
        "controller-revision-hash": f"{app}-7d9f8b6c5d",
        "statefulset.kubernetes.io/pod-name": name,
        "apps.kubernetes.io/pod-index": str(number % _REPLICAS),
    }
    size = {"cpu": f"{10 + number // _REPLICAS % 50}m", "memory": "64Mi"}
    probe = {"httpGet": {"path": "/healthz", "port": 8080}}
    containers = [
        {
            "name": role,
            "image": f"example.com/{app}/{role}:1.24.3",
            "env": [{"name": f"SETTING_{n}", "value": f"{name}-value-{n}"} for n in range(12)],
            "resources": {"requests": size, "limits": size},
            "readinessProbe": probe,
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        }
        for role in ("server", "proxy")
    ]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
    return {
        "metadata": {
            "name": name,
            "namespace": "default",
            "labels": labels,
            "annotations": {"checksum/config": f"{number:064x}"},
        },
        "spec": {"nodeName": node, "containers": containers, "volumes": volumes},
    }
