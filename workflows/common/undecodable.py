"""What a workflow gets in place of an argument that Muster cannot decode."""

from temporalio import workflow

from muster.errors import InvalidJob


class UndecodablePayload(InvalidJob):
    """The data converter passes this on as the argument, for its receiver to refuse."""


def was_undecodable(argument: object, marker: str) -> bool:
    """Recorded in history: a replay must refuse it too, even if it has been given the key since."""
    suspect = isinstance(argument, UndecodablePayload) or workflow.unsafe.is_replaying()
    return suspect and workflow.patched(marker)
