"""What an autoscaler's answer, or its silence, makes of an open request."""

from dataclasses import replace

from muster.values.duration import format_duration
from scheduler.core.model.scale_up import AutoscalerAnswer, ScaleUp, ScaleUpOutcome, ScaleUpPhase

PATIENCE = 900.0
"""For an answer, and as long again for the nodes: the cluster autoscaler's time for a boot."""
_FIRST_PAUSE, _LONGEST_PAUSE = 60.0, 1800.0
_LONGEST_MESSAGE = 500


def answered(
    scale_up: ScaleUp, answer: AutoscalerAnswer, now: float, *, less_would_do: bool
) -> ScaleUp:
    """`less_would_do` says that the job waits to start, and asked for more than its minimum."""
    message = " ".join(answer.message.split())[:_LONGEST_MESSAGE]
    failed = replace(scale_up, failures=scale_up.failures + 1)
    agreed = scale_up.phase is ScaleUpPhase.PROVISIONING
    if answer.outcome is ScaleUpOutcome.REFUSED:
        return _backing_off(failed, message, now, pause=not less_would_do)
    if answer.outcome is ScaleUpOutcome.ACCEPTED and not agreed:
        phase = ScaleUpPhase.PROVISIONING
        return replace(scale_up, phase=phase, until=now + PATIENCE, message=message)
    if answer.outcome is not ScaleUpOutcome.EXPIRED and now < scale_up.until:
        return scale_up if agreed else replace(scale_up, message=message)
    if (agreed or answer.outcome is ScaleUpOutcome.EXPIRED) and not scale_up.failures:
        # Some of its nodes may be here, and must not go to others while it asks for the rest.
        phase = ScaleUpPhase.REQUESTED
        return replace(failed, phase=phase, asked_at=now, until=now + PATIENCE, message="")
    if answer.outcome is not ScaleUpOutcome.EXPIRED:
        silence = "the nodes did not all come" if agreed else "it did not agree"
        words = f" ({scale_up.message})" if scale_up.message else ""
        message = f"{silence} within {format_duration(PATIENCE)}{words}"
    return _backing_off(failed, message, now, pause=True)


def _backing_off(scale_up: ScaleUp, message: str, now: float, *, pause: bool) -> ScaleUp:
    seconds = min(_FIRST_PAUSE * 2.0 ** min(scale_up.failures - 1, 10), _LONGEST_PAUSE)
    until = now + seconds if pause else now
    return replace(scale_up, phase=ScaleUpPhase.UNAVAILABLE, until=until, message=message)
