"""Small jobs for the tests of the API."""

from tests.support.waiting import wait_for


def shell(script, name="main", cpu="100m"):
    resources = {"requests": {"cpu": cpu}}
    return {
        "name": name,
        "image": "busybox",
        "command": ["sh", "-c", script],
        "resources": resources,
    }


def job(name, script="true", *, replicas=1, cpu="100m", pod=None, **fields):
    spec = {
        "containers": [shell(script, cpu=cpu)],
        "terminationGracePeriodSeconds": 1,
        **(pod or {}),
    }
    task = {"name": "w", "replicas": replicas, "template": {"spec": spec}}
    return {"name": name, "tasks": [task], **fields}


def until_exists(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def reach(client, name, **expected):
    def reached():
        status = client.status(name)
        assert {field: getattr(status, field) for field in expected} == expected, status
        return status

    return wait_for(reached)
