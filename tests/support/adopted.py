"""An adopted gang with no cluster: its pods, its record, and the real core deciding."""

import copy
import itertools

from muster.models.job import Job
from muster.models.status import JobStatus, Phase
from scheduler.adoption.members import GangMembers, seat_id, slot_of
from scheduler.adoption.reconciler import AdoptedReconciler
from scheduler.adoption.spec import read_adopted_spec
from scheduler.compression import pack
from scheduler.core import Grant, Scheduler
from scheduler.live.mirror import JobSnapshot, Mirror
from scheduler.protocol import Owner, SchedulingRequest, Step
from scheduler.records import record
from scheduler.records.pods import ADOPTED, SLOT, read_adopted_pod
from scheduler.records.record import Adoption, Edit, JobRecord

KEY = "ns/gang"


class World:
    """One PodGroup, one node, and the steps that the activities would take."""

    def __init__(self, minimum, cpus):
        self.group = {"spec": {"minMember": minimum}}
        self.pods, self.now, self._serial = {}, 1000.0, itertools.count(1)
        self.mirror = Mirror(Scheduler())
        room = {"cpu": str(cpus), "pods": "100"}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"allocatable": room, "conditions": ready}
        node = {"kind": "Node", "metadata": {"name": "node"}, "spec": {}, "status": status}
        queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "spec": {}}
        self.mirror.update([(node, False), (queue | {"metadata": {"name": "default"}}, False)], [])
        blank = Edit(
            request=SchedulingRequest(submitted_at=0),
            status=JobStatus(name="gang", namespace="ns", phase=Phase.QUEUED),
            gang=Job(name="gang", namespace="ns", tasks=[]),
            adoption=Adoption(),
        )
        owner = Owner(namespace="n", workflow_id="w", run_id="", first_run_id="")
        self.annotations = blank.annotations() | {record.MODE: "muster", record.OWNER: pack(owner)}

    @property
    def record(self):
        metadata = {"name": "gang", "namespace": "ns", "uid": "g", "annotations": self.annotations}
        return JobRecord({"metadata": copy.deepcopy(metadata)})

    def add(self, cpu=1, owner="job"):
        number = next(self._serial)
        metadata = {
            "name": f"p{number}",
            "namespace": "ns",
            "uid": f"uid-{number}",
            "resourceVersion": str(number),
            "creationTimestamp": "2030-01-01T00:00:00Z",
            "annotations": {"scheduling.k8s.io/group-name": "gang"},
            "ownerReferences": [{"controller": True, "uid": owner}],
        }
        container = {"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}
        spec = {"schedulerName": "muster", "containers": [container]}
        pod = {"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}
        self.pods[metadata["name"]] = pod
        return pod

    def change(self, pod, **status):
        pod["status"] |= status
        pod["metadata"]["resourceVersion"] = str(next(self._serial))

    def delete(self, pod):
        if "nodeName" in pod["spec"]:
            pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:01:00Z"
        else:
            del self.pods[pod["metadata"]["name"]]

    def members(self):
        pods = [read_adopted_pod(copy.deepcopy(pod), ["muster"]) for pod in self.pods.values()]
        return GangMembers(pods, next(self._serial))

    def reconcile(self, act=None):
        reconciler = AdoptedReconciler(
            self.record, self.members(), read_adopted_spec(KEY, self.group, None, None), self.now
        )
        if act:
            act(reconciler)
        if edit := reconciler.conclude():
            self.annotations |= edit.annotations()
        return reconciler.step

    def schedule(self):
        self.sync()
        for decision in self.mirror.core.schedule(self.now).decisions:
            assert isinstance(decision, Grant)
            offer = self.record.allocation.with_offer(decision.members, self.now)
            self.annotations |= Edit(allocation=offer).annotations()

    def sync(self):
        live = [pod for pod in self.members().pods if pod.alive]
        self.mirror.update([], [JobSnapshot(KEY, self.record, live)])

    def seated(self):
        by_id = {seat_id(pod["metadata"]["uid"]): pod for pod in self.pods.values()}
        return {seat: by_id.get(each) for seat, each in self.record.adoption.seats.items()}

    def bind(self, most=None):
        waiting = [(s, p) for s, p in self.seated().items() if p and "nodeName" not in p["spec"]]
        for seat, pod in waiting[:most]:
            pod["spec"]["nodeName"] = self.record.allocation.active[slot_of(seat)].node
            pod["metadata"]["annotations"] |= {
                ADOPTED: f"gang/{pod['metadata']['uid']}",
                SLOT: seat,
            }

    def step(self):
        step = self.reconcile()
        if step is Step.ADMIT:
            self.reconcile(AdoptedReconciler.claim)
        elif step is Step.BIND:
            self.bind()
        elif step is Step.PREEMPT:
            slots = set(self.record.allocation.draining)
            for slot, pod in self.members().bound.items():
                if slot in slots:
                    self.delete(self.pods[pod.name])
            self.reconcile(lambda reconciler: reconciler.hand_over(slots, 0))
        return step

    def settle(self):
        for _ in range(20):
            before = copy.deepcopy(self.annotations)
            step = self.step()
            self.schedule()
            if not step and before == self.annotations:
                return sorted(pod.name for pod in self.members().bound.values())
        raise AssertionError("it never settles")
