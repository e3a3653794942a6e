"""Kills the leader just before, and just after, each write of a request for nodes."""

import json
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.reliability.proxy import Hold
from tests.reliability.stories import tell
from tests.reliability.test_crashes import QUICK
from tests.support.autoscaler import CRD, LABEL, MODES, PlayedAutoscaler
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(1500)]

ASKING = {
    "provisioning-request": ("create podtemplates", "create provisioningrequests"),
    "placeholder-pods": ("create pods", "mark pods"),
}
WITHDRAWING = {
    "provisioning-request": ("delete provisioningrequests", "delete podtemplates"),
    "placeholder-pods": ("delete pods",),
}
REFUSED = "store Unavailable"


def write_of(call):
    """Such as ("train", "create podtemplates"), or (None, None) if it is of no request."""
    namespace, _, rest = call.path.partition("/namespaces/")[2].partition("/")
    plural, _, name = rest.partition("/")
    if not call.writes:
        return None, None
    if plural == "podgroups" and call.method == "PATCH":
        stored = call.body["metadata"].get("annotations", {}).get(LABEL)
        if stored is not None:
            return name, f"store {json.loads(stored)['phase'] if stored else 'nothing'}"
    elif plural in ("podtemplates", "provisioningrequests") or (
        (plural, namespace) == ("pods", "muster-system")
    ):
        verb = {"POST": "create", "PATCH": "mark", "DELETE": "delete"}[call.method]
        return (name or call.body["metadata"]["name"]).partition("-")[0], f"{verb} {plural}"
    return None, None


@contextmanager
def asking_by(rig, mode):
    rig.kube.apply(CRD)
    rig.reconfigure(MUSTER_AUTOSCALER=mode)
    try:
        rig.restore()
        yield
    finally:
        rig.reconfigure(MUSTER_AUTOSCALER="")


@pytest.mark.parametrize("mode", MODES)
def test_a_crash_at_each_write_of_a_request_for_nodes(rig, batch, mode):
    asking = ("store Requested", *ASKING[mode])
    phases = asking, ("store Provisioning", REFUSED), ("store nothing", *WITHDRAWING[mode])
    points = [(write, after) for phase in phases for write in phase for after in (False, True)]
    point_of = {f"gang{number}": point for number, point in enumerate(points)}
    holds = {job: Hold(after) for job, (_, after) in point_of.items()}
    crashed, autoscaler = set(), PlayedAutoscaler(rig.kube, batch.namespace)
    since, pool = time.monotonic(), {"pool": batch.namespace}

    def rule(call):
        job, write = write_of(call)
        is_due = job in point_of and job not in crashed and write == point_of[job][0]
        return holds[job] if is_due else None

    def crash_at(writes):
        """One kill serves every job that is held at one of these writes."""
        jobs = [job for job, (write, _) in point_of.items() if write in writes]
        wait_for(lambda: all(holds[job].reached for job in jobs), 300, explain=rig.log_tail)
        rig.kill(rig.leader())
        crashed.update(jobs)
        for job in jobs:
            holds[job].drop()
        rig.restore()

    stories = {job: tell("plain", job, rig.watcher, size=2) for job in point_of}
    refused = {job for job, (write, _) in point_of.items() if write == REFUSED}
    with asking_by(rig, mode), rig.proxy.applying(rule):
        for job, story in stories.items():
            selector = {"pool": "none"} if job in refused else pool
            story.job["tasks"][0]["template"]["spec"]["nodeSelector"] = selector
            story.start(batch, **QUICK)
        crash_at(phases[0])
        for job in stories:
            autoscaler.until_asked(job, 2)
            autoscaler.refuse(job, "no stock") if job in refused else autoscaler.agree(job)
        crash_at(phases[1])
        for job in stories:
            phase = "Unavailable" if job in refused else "Provisioning"
            wait_for(lambda job=job, p=phase: batch.stored(job, "scale-up")["phase"] == p)
        for job in refused:
            assert batch.stored(job, "scale-up")["failures"] == 1
            batch.call(job, "cancel")
        for node in rig.sandbox.nodes:
            rig.kube.patch("Node", node.name, {"metadata": {"labels": pool}})
        crash_at(phases[2])
        for job in stories.keys() - refused:
            wait_for(lambda job=job: stories[job].closed(batch), 300)
            stories[job].check(batch, rig.watcher)
        wait_for(lambda: not autoscaler.objects() and not rig.leftovers(batch.namespace), 240)

    created = [c for c in rig.proxy.calls if c.time > since and c.status == 201]
    made = Counter(write for write in map(write_of, created) if write[0])
    each = 2 if mode == "placeholder-pods" else 1
    creates = [write for write in ASKING[mode] if write.startswith("create")]
    assert made == {(job, write): each for job in stories for write in creates}
    assert crashed == point_of.keys()
