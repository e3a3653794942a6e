"""Every way in which a pod can end, for the sandbox and for a real kubelet."""

from muster import Client
from tests.support.batch import job
from tests.support.waiting import wait_for


def until_stopped(last="echo last"):
    """Only a first attempt waits."""
    trap = f"trap '{last}; exit 0' TERM"
    return f"[ $MUSTER_ATTEMPT = 1 ] || exit 0; {trap}; echo first; sleep 3600 & wait"


def end_in_every_way(batch, client, task):
    """Returns the names of jobs whose first pod has printed `first` and `last`, and has gone."""
    kube, namespace = batch.kube, batch.namespace
    small = {"cpu": "10m", "grace": 60}
    pod = "{}-main-0".format
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod("drained")}}
    stops = {
        "cancelled": client.cancel,
        "held": client.hold,
        "requeued": client.requeue,
        "terminated": lambda name: batch.call(name, "terminate"),
        "deleted": lambda name: kube.delete("Pod", pod(name), namespace),
        "ungrouped": lambda name: kube.delete("PodGroup", name, namespace),
        "drained": lambda name: kube.request(
            "POST", kube.path("Pod", pod(name), namespace, "eviction"), json=eviction
        ),
        "forced": lambda name: kube.delete("Pod", pod(name), namespace, grace=0),
        "killed": client.cancel,
    }
    scripts = {
        "forced": "echo first; echo last; exec sleep 3600",
        "killed": "trap 'echo last' TERM; echo first; while :; do sleep 0.2 & wait; done",
    }
    for name in stops:
        script = scripts.get(name, until_stopped())
        batch.start(job(name, task(script, **small | ({"grace": 2} if name in scripts else {}))))
    failing = "echo first; echo last; [ $MUSTER_ATTEMPT = 2 ]"
    alone = {
        "expired": job("", task("echo first; echo last", **small), ttlSecondsAfterFinished=0),
        "retried": job("", task(failing, **small), maxRetry=1, retryBackoff=0),
        "limited": job("", task(until_stopped(), **small), runLimit=8),
    }
    for name, document in alone.items():
        batch.start(document | {"name": name})
    for name, stop in stops.items():
        wait_for(lambda name=name: client.logs(name).startswith("first"))
        stop(name)
    for name in (*stops, *alone):
        wait_for(lambda name=name: client.status(name).attempts)
        wait_for(lambda name=name: not kube.get("Pod", pod(name), namespace), what=f"{name} to go")
    return [*stops, *alone]


def check_every_ending(batch, service, task):
    with Client(service.url, service.token, namespace=batch.namespace) as client:
        names = end_in_every_way(batch, client, task)
        logs = {name: client.logs(name, pod=f"{name}-main-0") for name in names}
    assert logs == dict.fromkeys(names, "first\nlast\n")


def check_endings_around_a_crash(batch, service, task, let_end):
    """The replica is killed while one pod stops, one ends and one runs on.

    `let_end(name)` makes `$WAIT` return in that job's pod.
    """
    stopping = until_stopped("echo stopping; eval $WAIT; echo last")
    batch.start(job("stopping", task(stopping, grace=200)))
    batch.start(job("ending", task("echo first; eval $WAIT; echo last"), ttlSecondsAfterFinished=0))
    with Client(service.url, service.token, namespace=batch.namespace) as client:
        for name in ("stopping", "ending"):
            wait_for(lambda name=name: client.logs(name) == "first\n")
        client.cancel("stopping")
        wait_for(lambda: client.logs("stopping") == "first\nstopping\n")
        service.kill()
        let_end("ending")
        service.start()
        wait_for(lambda: not batch.pods("ending"))
        let_end("stopping")
        wait_for(lambda: not batch.pods("stopping"))
        assert client.logs("ending") == "first\nlast\n"
        assert client.logs("stopping") == "first\nstopping\nlast\n"
