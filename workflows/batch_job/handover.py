"""Makes a workflow's state small enough to carry through continue-as-new."""

from scheduler.compression import pack
from workflows.batch_job.state import WorkflowState

_MESSAGES_BYTES = 256 * 1024
_DROPPED = "muster: its message was not kept, because too many failed pods awaited a policy"


def handed_over(state: WorkflowState) -> str:
    """Packed. A live pod's message has been acted on, and its next exit brings another."""
    awaiting = [delayed.run for delayed in state.round.delayed]
    for run in state.round.pods.values():
        if run.seen.alive or run.stopping:
            run.seen = run.seen.without_message()
        else:
            awaiting.append(run)
    awaiting += filter(None, (task.last_failed for task in state.tally.tasks.values()))
    room = _MESSAGES_BYTES
    for run in awaiting:
        room -= len((run.seen.message or "").encode())
        if room < 0 and run.seen.message:
            run.seen = run.seen.model_copy(update={"message": _DROPPED})
    return pack(state)
