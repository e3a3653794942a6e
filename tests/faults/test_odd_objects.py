"""Whatever stands in any field of an object or a record, the other jobs are scheduled."""

import copy
import json

import pytest

from muster.models.status import JobStatus
from scheduler.compression import pack
from scheduler.core import Grant, scheduling_view
from scheduler.core.model.plan import Place, Slot
from scheduler.live.mirror import JobSnapshot, Mirror
from scheduler.live.quarantine import Quarantine
from scheduler.protocol import Owner, SchedulingRequest
from scheduler.records import record as names
from scheduler.records.allocation import Allocation
from scheduler.records.pods import read_job_pod
from scheduler.records.reading import read_record
from tests.core.builders import Core, job, node, nodes, pod, queue, reservation

ODD = [
    None,
    "",
    "x",
    "0",
    "nan",
    "1e400",
    "9" * 5000,
    -1,
    0,
    2**62,
    1e308,
    True,
    [],
    [[]],
    {"a": 1},
]
NOW = 1_700_000_000


def variants(value, odd=ODD):
    """`value` with each of its parts in turn replaced by something odd."""
    yield from odd
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        for part in variants(value[key], odd):
            changed = copy.copy(value)
            changed[key] = part
            yield changed


def others_are_served(core):
    core.add(node("spare", taints=[{"key": "spare", "effect": "NoSchedule"}]))
    core.add(job("bystander", namespace="other", spec={"tolerations": [{"operator": "Exists"}]}))
    core.add(job("urgent", 2, cpu=4, priority=9, queue="q"), job("big", 9, cpu=4, queue="q"))
    granted = [d.job for d in core.schedule(NOW).decisions if isinstance(d, Grant)]
    for now in (NOW + 1, NOW + 1000):
        core.schedule(now)
        core.why("urgent", now), core.why("big", now)
        json.dumps(core.export_usage(now), allow_nan=False)
    core.queues(), core.nodes()
    return "other/bystander" in granted


MARKS = {
    "muster.sh/fair-share": "namespace",
    "muster.sh/fair-share-half-life": "1h",
    "muster.sh/sla-waiting-time": "1h",
    "muster.sh/order": "fifo",
}
AFFINITY = {"nodeGroupAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": ["a"]}}
QUEUE = queue("q", MARKS, weight=1, priority=1, parent="root", affinity=AFFINITY)
QUEUE["spec"] |= {"capability": {"cpu": "40"}, "deserved": {"cpu": "4"}}
WINDOW = {"start": "2023-11-14T22:20:00Z", "end": "2023-11-15T00:00:00Z", "drainBefore": "1h"}
NODE = node("n1")
NODE["metadata"]["annotations"] = {"muster.sh/gpus": '[{"memory": "8Gi"}]'}


@pytest.mark.parametrize(
    ("obj", "parts"),
    [
        (QUEUE, ["spec"]),
        (reservation("r", nodes=["n1"], queues=["q"], **WINDOW), ["spec"]),
        (NODE, ["status"]),
        (pod("p", "n1", annotations={"muster.sh/assigned-gpus": "0", "muster.sh/gpu": "1"}), []),
    ],
    ids=lambda each: each["kind"] if isinstance(each, dict) else "",
)
def test_an_odd_object(obj, parts):
    marks, texts = obj["metadata"]["annotations"] or {}, [o for o in ODD if isinstance(o, str)]
    odd = [obj | {part: each} for part in parts for each in variants(obj[part])]
    odd += [
        obj | {"metadata": obj["metadata"] | {"annotations": marks | {name: text}}}
        for name in marks
        for text in texts
    ]
    for each in odd:
        core = Core(*nodes(2), queue("q"))
        core.add(job("low", cpu=1, queue="q"), members={Slot("main", 0): Place("n1")})
        core.apply(each)
        assert others_are_served(core), each


def test_odd_usage():
    usage = {
        "version": 1,
        "time": NOW - 9,
        "groups": [["q", "a", 1.0]],
        "backfilled": {"a/b": ["c"]},
    }
    for each in variants(usage):
        core = Core(*nodes(2), queue("q", MARKS))
        core.import_usage(each)
        assert others_are_served(core), each


@pytest.mark.long
def test_an_odd_record_keeps_its_pod_charged():
    status = {"name": "a", "namespace": "default", "phase": "Running", "attempts": 1}
    entry = {"time": "2023-11-14T22:00:00Z", "phase": "Running", "reason": "", "message": ""}
    demand = {"main": {"slots": "0-1", "minimum": 1}}
    edit = names.Edit(
        Allocation().with_offer({Slot("main", 0): Place("n1")}, NOW).with_claim(),
        SchedulingRequest(submitted_at=NOW, demand=demand, minimum=1, setbacks=1),
        JobStatus(**status, timeline=[entry]),
        scheduling_view(job("a", 2, cpu=3, queue="q", minAvailable=1, runLimit=9)),
    )
    owner = Owner(namespace="n", workflow_id="w", run_id="r", first_run_id="r")
    good = edit.annotations() | {names.OWNER: pack(owner), names.MODE: "muster"}
    good |= {names.FORMAT: "1", names.SPEC_HASH: "0" * 32, names.TTL: "60", names.APPLIED: "1"}
    member = pod("a-main-0", "n1", cpu=3, uid="p")
    member["spec"]["schedulerName"] = "muster"
    member["metadata"] |= {
        "annotations": {"muster.sh/slot": "main/0", "muster.sh/round": "1"},
        "ownerReferences": [{"kind": "PodGroup", "name": "a", "uid": "1"}],
    }
    identity = {"name": "a", "namespace": "default", "uid": "1"}
    identity["creationTimestamp"] = entry["time"]
    faults = 0
    for name, text in good.items():
        odd = map(json.dumps, variants(json.loads(text))) if text[0] == "{" else map(str, ODD)
        for each in [*odd, "zlib:AAAA", "[" * 9999]:
            group = {"metadata": identity | {"annotations": good | {name: each}}}
            record = read_record(group | {"spec": {"queue": "q"}})
            assert record.fault is None or record.fault.startswith("muster.sh/"), (name, each)
            core, allowed = Core(*nodes(2), queue("q")), Quarantine(print).restrictions
            snapshot = record.key, record, [read_job_pod(member)], allowed("a", bool(record.fault))
            Mirror(core).update([], [JobSnapshot(*snapshot)])
            if record.fault:
                faults += 1
                assert {q.name: q.allocated for q in core.queues()}["q"]["cpu"] == "3", (name, each)
            assert others_are_served(core), (name, each)
    assert faults > 300


@pytest.mark.parametrize("mark", ["muster.sh/slot", "muster.sh/round", "muster.sh/assigned-gpus"])
def test_an_odd_pod_can_be_read(mark):
    marks = {"muster.sh/slot": "main/0", "muster.sh/round": "1"}
    owners = [{"kind": "PodGroup", "name": "a", "uid": "1"}]
    for text in ("9" * 5000, "main/" + "9" * 5000, "99", "²", ""):
        odd = pod("p", "n1", uid="p", ownerReferences=owners, annotations=marks | {mark: text})
        found = read_job_pod(odd)
        assert found is None or found.place == Place("n1")
