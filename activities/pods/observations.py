"""Reads from a pod what its job's workflow is told of it."""

from activities.payloads import PodObservation
from muster.models.files import KEEPER
from muster.models.status import PodResult
from muster.values.base import Json
from scheduler.health.silence import HUNG
from scheduler.protocol import Fate
from scheduler.records.pods import JobPod, container_statuses, failed_save


def observe(pod: JobPod) -> PodObservation:
    observation = PodObservation(
        fate=pod.fate,
        alive=pod.alive,
        node=pod.place.node if pod.place else None,
        ready=pod.ready,
        restarts=pod.restarts,
        problem=pod.problem,
        disrupted=pod.disrupted and not pod.alive,
        saving=pod.saving,
        held_to_save=pod.held_to_save,
    )
    if not pod.alive or pod.restarts:
        exits = _exits(pod.raw)
        observation.exit_codes = {name: end.get("exitCode", 0) for name, end in exits}
        observation.message = next((end["message"] for _, end in exits if end.get("message")), None)
        if pod.fate is Fate.FAILED:
            status = pod.raw["status"]
            cause = status if status.get("reason") or not exits else exits[0][1]
            observation.problem = cause.get("reason", "")
            observation.message = observation.message or status.get("message")
            if hung := (pod.raw["metadata"].get("annotations") or {}).get(HUNG):
                observation.problem, observation.message = f"Hung: {hung[:80]}", None
            if end := failed_save(pod.raw):
                _add_failed_save(observation, end)
    return observation


def result_of(pod: JobPod, index: int) -> PodResult:
    """The row of a pod that has ended."""
    seen = observe(pod)
    return PodResult(
        task=pod.slot.task,
        index=index,
        pod=pod.name,
        succeeded=pod.fate is Fate.SUCCEEDED,
        exit_code=next(iter((seen.exit_codes or {}).values()), None),
        message=seen.message,
    )


def _add_failed_save(observation: PodObservation, end: Json) -> None:
    """It is the pod's failure, unless the pod has one of its own."""
    codes = observation.exit_codes or {}
    if observation.problem in ("", "Completed") and not any(codes.values()):
        observation.exit_codes = {KEEPER: end["exitCode"], **codes}
        observation.problem = "ArtifactsNotSaved"
        last_line = (end.get("message") or "").strip().rpartition("\n")[2]
        observation.message = last_line or "Its last save was cut short."
    else:
        own = (observation.message or "").rstrip()
        observation.message = f"{own}\nIts artifacts were not saved.".lstrip()


def _exits(pod: Json) -> list[tuple[str, Json]]:
    """Containers' latest exits, the first failure first. A sidecar's end is nobody's fault."""
    sidecars = {c["name"] for c in pod["spec"].get("initContainers", ()) if c.get("restartPolicy")}
    exits = [
        (status["name"], end)
        for status in reversed(container_statuses(pod))
        if status["name"] not in sidecars
        and (
            end := status.get("state", {}).get("terminated")
            or status.get("lastState", {}).get("terminated")
        )
    ]
    return sorted(exits, key=lambda exit: _blame(exit[1]))


def _blame(end: Json) -> tuple[bool, str]:
    failed = end.get("exitCode", 0) != 0
    return not failed, (end.get("finishedAt") or "") if failed else ""
