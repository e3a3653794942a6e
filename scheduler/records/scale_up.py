"""A job's request to the autoscaler, as the leader stores it."""

from dataclasses import asdict

from pydantic import FiniteFloat, NonNegativeInt, ValidationError

from muster.values.base import Model
from scheduler.core.model.scale_up import ScaleUp, ScaleUpPhase


class _Stored(Model):
    phase: ScaleUpPhase
    asked_at: FiniteFloat
    since: FiniteFloat
    until: FiniteFloat
    pods: dict[str, NonNegativeInt]
    target: dict[str, NonNegativeInt]
    failures: NonNegativeInt = 0
    message: str = ""


def stored_scale_up(scale_up: ScaleUp | None) -> str:
    return _Stored(**asdict(scale_up)).model_dump_json() if scale_up else ""


def read_scale_up(text: str) -> ScaleUp | None:
    """A damaged one counts as none, so its objects are withdrawn and the job asks afresh."""
    try:
        return ScaleUp(**dict(_Stored.model_validate_json(text))) if text else None
    except ValidationError:
        return None
