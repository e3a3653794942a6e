"""The reason for a pod, or for a controller's pods, that Muster does not manage."""

from collections import Counter
from typing import NamedTuple

from muster.models.advice import PlacedPods, Verdict
from muster.models.job import Job, Task
from muster.models.reasons import counted
from muster.values.base import Json
from orchestrator.backend.advice.advisor import Advisor
from scheduler.core.whatif.assessment import Assessment
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.kinds import Kind
from scheduler.records.pods import container_statuses

_STARTING = ("ContainerCreating", "PodInitializing")
_PROBLEMS_SHOWN = 3


class WorkloadType(NamedTuple):
    """What a `workload-type` in the reason route's path may refer to."""

    may_be_musters: bool
    """The name may be that of a Muster job, whatever manifest it was submitted as."""
    kind: Kind | None = None


_MUSTER_JOBS = (
    *("podgroup", "pg", "vcjob", "volcanojob", "batchjob", "jobset"),
    *("pytorchjob", "tfjob", "mpijob", "xgboostjob", "paddlejob", "jaxjob"),
)
TYPES = {
    "job": WorkloadType(True, Kind("batch/v1", "Job", "jobs")),
    "pod": WorkloadType(False, kinds.POD),
    **{
        name.lower(): WorkloadType(False, Kind("apps/v1", name, f"{name.lower()}s"))
        for name in ("Deployment", "StatefulSet", "ReplicaSet")
    },
    **dict.fromkeys(_MUSTER_JOBS, WorkloadType(True)),
}


async def pods_of(kube: KubeClient, workload: Json) -> list[Json]:
    if workload["kind"] == "Pod":
        return [workload]
    selector = {"labelSelector": _selector(workload["spec"]["selector"])}
    return (await kube.list(kinds.POD, workload["metadata"]["namespace"], selector))[0]


async def reason_for(advisor: Advisor, workload: Json, pods: list[Json]) -> Assessment:
    metadata, spec = workload["metadata"], workload["spec"]
    if workload["kind"] == "Pod":
        template, wanted = workload, int(_alive(workload))
    else:
        template, wanted = spec["template"], _wanted(workload)
    pods = [pod for pod in pods if _alive(pod)]
    unbound = [pod for pod in pods if not pod["spec"].get("nodeName")]
    bound = [pod for pod in pods if pod["spec"].get("nodeName")]
    missing = wanted - len(bound)
    # A real pod has what admission added to its template. Its node is not part of what it asks.
    model = next(iter(unbound + bound), template)
    asked = {key: value for key, value in model["spec"].items() if key != "nodeName"}
    if model is not workload and (pinned := template["spec"].get("nodeName")):
        asked["nodeName"] = pinned
    gates = asked.pop("schedulingGates", None)
    task = Task(
        name="main",
        replicas=missing if missing > 0 else max(wanted, 1),
        template={"metadata": model.get("metadata") or {}, "spec": asked},
    )
    advice = await advisor.outside(
        Job(name=metadata["name"], namespace=metadata["namespace"], tasks=[task]),
        asked.get("schedulerName", "default-scheduler") if missing > 0 else None,
        () if missing > 0 else bound,
    )
    advice.size = wanted
    on_node = Counter(pod["spec"]["nodeName"] for pod in bound)
    advice.placement = [PlacedPods(task="main", node=n, pods=on_node[n]) for n in sorted(on_node)]
    if bound and missing > 0:
        advice.notes.append(f"Of its {counted(wanted, 'pod')}, {len(bound)} already have a node.")
    if spec.get("suspend"):
        _say(advice, Verdict.HELD, "Suspended", "It is suspended, so it has no pods.")
    elif not wanted:
        _say(advice, Verdict.ENDED, "Ended", "It has ended or is scaled to 0, and needs no room.")
    elif missing <= 0:
        _say(advice, Verdict.PLACED, "Placed", f"It has nodes for its {counted(wanted, 'pod')}.")
    elif gates:
        names = ", ".join(gate["name"] for gate in gates)
        _say(advice, Verdict.HELD, "SchedulingGated", f"Scheduling gates hold it: {names}.")
    problems = Counter(filter(None, map(_problem, pods))).most_common(_PROBLEMS_SHOWN)
    advice.notes += [f"{counted(count, 'pod')}: {problem}" for problem, count in problems]
    advice.notes += [
        f"Its controller cannot create pods: {condition.get('message')}"
        for condition in (workload.get("status") or {}).get("conditions") or ()
        if (condition["type"], condition["status"]) == ("ReplicaFailure", "True")
    ]
    return advice


def _say(advice: Assessment, verdict: Verdict, reason: str, message: str) -> None:
    advice.verdict, advice.reason, advice.message = verdict, reason, message
    advice.schedulable, advice.largest_size = verdict is Verdict.PLACED, None


def _alive(pod: Json) -> bool:
    ended = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    return not ended and "deletionTimestamp" not in pod["metadata"]


def _wanted(workload: Json) -> int:
    """How many pods its controller wants at once."""
    spec, status = workload["spec"], workload.get("status") or {}
    if workload["kind"] != "Job":
        return int(spec.get("replicas", 1))
    conditions = status.get("conditions") or ()
    if any(
        each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions
    ):
        return 0
    parallelism = int(spec.get("parallelism", 1))
    left = spec.get("completions", parallelism) - status.get("succeeded", 0)
    return max(0, min(parallelism, int(left)))


def _selector(selector: Json) -> str:
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or ():
        key, operator = term["key"], term["operator"]
        if operator in ("In", "NotIn"):
            terms.append(f"{key} {operator.lower()} ({','.join(term['values'])})")
        else:
            terms.append(key if operator == "Exists" else f"!{key}")
    return ",".join(terms)


def _problem(pod: Json) -> str:
    """What its own scheduler or its kubelet says is wrong."""
    conditions = (pod.get("status") or {}).get("conditions") or ()
    stuck = [each for each in conditions if each.get("reason") in ("Unschedulable", "Undetermined")]
    stuck += [(each.get("state") or {}).get("waiting") or {} for each in container_statuses(pod)]
    for cause in stuck:
        if cause.get("reason") and cause["reason"] not in _STARTING:
            return ": ".join(filter(None, (cause["reason"], cause.get("message"))))[:300]
    return ""
