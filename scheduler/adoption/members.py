"""Sorts a gang's pods by what they need, and into tasks of one shape each."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

import orjson

from muster.errors import InvalidJob
from muster.lsf.gpus import request_gpus
from muster.manifests.checks.names import is_name
from muster.models.job import Job, Task
from muster.values.base import Json
from scheduler.adoption.spec import LSF_GPU, LSF_GPU_ALLOC, TASK_SPEC, AdoptedSpec, marks
from scheduler.core import gang_of, pod_requests, scheduling_view
from scheduler.core.model.gpus import ASSIGNED, NO_DEVICES, UNMASKED, VISIBLE_DEVICES
from scheduler.core.model.plan import Slot
from scheduler.protocol import Fate
from scheduler.records.pods import NO_SLOT, JobPod


class GangMembers:
    """An adopted gang's pods, sorted by their state. Every list is oldest first."""

    def __init__(self, pods: Iterable[JobPod], version: int) -> None:
        self.version = version
        self.pods = sorted((pod for pod in pods if pod.adopted), key=_age)
        self.by_seat_id = {seat_id(pod.uid): pod for pod in self.pods}
        self.live = [pod for pod in self.pods if pod.alive and not pod.deleting]
        self.waiting = [pod for pod in self.live if not (pod.place or pod.gated)]
        self.bound = {pod.slot: pod for pod in self.live if pod.slot != NO_SLOT}
        self.outside = [pod for pod in self.live if pod.place and pod.slot == NO_SLOT]
        """Members that something else placed, such as the Volcano that Muster replaced."""
        self.leaving = {
            pod.slot: pod for pod in self.pods if pod.alive and pod.deleting and pod.slot != NO_SLOT
        }

    @cached_property
    def succeeded(self) -> list[JobPod]:
        """Those of an earlier owner, such as a CronJob's last run, are not this gang's."""
        owners = {controller_of(pod.raw).get("uid") for pod in self.live}
        return [
            pod
            for pod in self.pods
            if pod.fate is Fate.SUCCEEDED
            and (not owners or controller_of(pod.raw).get("uid") in owners)
        ]

    def count(self, *fates: Fate) -> int:
        return sum(pod.fate in fates for pod in self.pods)


class Shapes:
    """The gang's tasks: those that have slots already, and one for each new shape that waits."""

    def __init__(self, members: GangMembers, spec: AdoptedSpec, kept: list[Task]) -> None:
        self.templates = {task.name: task.template for task in kept}
        self.waiting: dict[str, list[JobPod]] = {}
        self.refused: list[str] = []
        self._spec = spec
        self._problems: dict[str, str] = {}
        for slot, pod in members.bound.items():
            if slot.task not in self.templates:  # The record is newer than the pod.
                self._admit(pod, slot.task)
        for pod in members.waiting:
            if task := self._admit(pod):
                self.waiting.setdefault(task, []).append(pod)

    def _admit(self, pod: JobPod, name: str | None = None) -> str | None:
        try:
            template = self._reduced(pod.raw)
        except (InvalidJob, ValueError) as error:
            self.refused.append(f"Pod {pod.name}: {error}")
            return None
        labels = template["metadata"].pop("labels", {})
        digest = hashlib.sha256(orjson.dumps(template, option=orjson.OPT_SORT_KEYS)).hexdigest()
        name = name or f"{role_of(pod) or 'pod'}-{digest[:8]}"
        if name not in self.templates and name not in self._problems:
            template["metadata"]["labels"] = labels
            try:
                gang_of(Job(name="shape", tasks=[Task(name=name, template=template)]))
                self.templates[name] = template
            except InvalidJob as error:
                # The task is only Muster's grouping, so name the field as the pod has it.
                field = error.field.removeprefix(f"tasks[{name}].template").lstrip(".")
                self._problems[name] = f"{field}: {error.detail}" if field else error.detail
        if name in self._problems:
            self.refused.append(f"Pod {pod.name}: {self._problems[name]}")
            return None
        # Labels such as a pod's index differ within a task, which has only the shared ones.
        known = self.templates[name]
        shared = dict(sorted(known["metadata"].get("labels", {}).items() & labels.items()))
        self.templates[name] = known | {"metadata": known["metadata"] | {"labels": shared}}
        return name

    def _reduced(self, pod: Json) -> Json:
        metadata = {
            part: dict(pod["metadata"].get(part) or {}) for part in ("labels", "annotations")
        }
        spec = {part: value for part, value in pod["spec"].items() if part != "nodeName"}
        spec["volumes"] = [_claimed(volume, pod) for volume in spec.get("volumes") or ()]
        template = {"metadata": metadata, "spec": spec}
        gpus = marks(pod).get(LSF_GPU) or self._spec.gpus
        if gpus and not any(name.endswith("/gpu") for name in pod_requests(pod)):
            request_gpus(template, gpus, of_muster=True)  # Its resources can no longer change.
        if not all(map(_masks_gpus, (*spec.get("initContainers", ()), *spec["containers"]))):
            metadata["annotations"][UNMASKED] = "true"
        return scheduling_view(Job(name="shape", tasks=[Task(template=template)])).tasks[0].template


def role_of(pod: JobPod) -> str:
    role = marks(pod.raw).get(TASK_SPEC, "").lower()
    return role if is_name(role) else ""


def role_of_task(task: str) -> str:
    return task.rpartition("-")[0]


def count_roles(pods: Iterable[JobPod]) -> Counter[str]:
    return Counter(map(role_of, pods))


def controller_of(pod: Json) -> Json:
    references = pod["metadata"].get("ownerReferences") or ()
    return next((reference for reference in references if reference.get("controller")), {})


def seat_of(slot: Slot) -> str:
    return f"{slot.task}/{slot.number}"


def seat_id(uid: str) -> str:
    """Enough of a pod's UID to tell it from its gang, and short enough to store for thousands."""
    return uid[-12:]


def slot_of(seat: str) -> Slot:
    task, _, number = seat.rpartition("/")
    return Slot(task, int(number))


def _masks_gpus(container: Json) -> bool:
    """Whether it sees only assigned GPUs, whatever its image says."""
    variables = {variable["name"]: variable for variable in container.get("env", ())}
    if (variable := variables.get(VISIBLE_DEVICES)) is None:
        return False
    if source := variable.get("valueFrom"):
        path = source.get("fieldRef", {}).get("fieldPath")
        return path in (f"metadata.annotations['{name}']" for name in (ASSIGNED, LSF_GPU_ALLOC))
    return variable.get("value", "") in ("", "none", NO_DEVICES)


def _claimed(volume: Json, pod: Json) -> Json:
    """Kubernetes has made the claim of an existing pod's ephemeral volume."""
    if "ephemeral" not in volume:
        return volume
    claim = {"claimName": f"{pod['metadata']['name']}-{volume['name']}"}
    return {"name": volume["name"], "persistentVolumeClaim": claim}


def _age(pod: JobPod) -> tuple[str, int, str]:
    """Within a second, `worker-2` comes before `worker-10`."""
    return pod.raw["metadata"]["creationTimestamp"], len(pod.name), pod.name
