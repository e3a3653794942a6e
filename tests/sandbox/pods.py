"""Builds pods and waits on them."""

import psutil

from tests.support.waiting import wait_for


def shell(script, name="main", env=None, **fields):
    variables = [
        {"name": key, "valueFrom" if isinstance(value, dict) else "value": value}
        for key, value in (env or {}).items()
    ]
    command = ["sh", "-c", script]
    return {"name": name, "image": "unused", "command": command, "env": variables, **fields}


class Pods:
    def __init__(self, kube, namespace):
        self.kube = kube
        self.namespace = namespace

    def run(self, name, *containers, metadata=None, **spec):
        spec = {"nodeName": "node-0", "restartPolicy": "Never", "containers": containers, **spec}
        return self.add("Pod", name, metadata, spec=spec)

    def add(self, kind, name, metadata=None, **fields):
        body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **(metadata or {})}}
        return self.kube.create(body | fields, self.namespace)

    def get(self, name):
        return self.kube.get("Pod", name, self.namespace)

    def status(self, name, condition):
        return wait_for(
            lambda: condition(status := self.get(name)["status"]) and status,
            what=f"the status of {name}",
            explain=lambda: self.get(name)["status"],
        )

    def running(self, name):
        return self.status(name, lambda status: status["phase"] == "Running")

    def ended(self, name):
        return self.status(name, lambda status: status["phase"] in ("Succeeded", "Failed"))

    def output(self, name, **options):
        """The log of a pod that must succeed."""
        status = self.ended(name)
        log = self.logs(name, **options)
        assert status["phase"] == "Succeeded", (log, status)
        return log

    def logs(self, name, **options):
        return self.kube.logs(name, self.namespace, **options)

    def processes(self, name):
        """The processes whose ids a running pod prints on its first line."""
        self.running(name)
        line = wait_for(lambda: self.logs(name)).splitlines()[0]
        return [psutil.Process(int(pid)) for pid in line.split()]

    def delete(self, name, grace=None):
        self.kube.delete("Pod", name, self.namespace, grace=grace)

    def warnings(self):
        events = self.kube.list("Event", self.namespace, fields="type=Warning")
        return {event["reason"]: event["message"] for event in events}


def terminated(status, index=0, key="containerStatuses"):
    return status[key][index]["state"]["terminated"]


def conditions(status):
    return {condition["type"]: condition["status"] for condition in status["conditions"]}


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_dead(processes):
    wait_for(lambda: not any(map(alive, processes)), explain=lambda: list(filter(alive, processes)))
