"""Says on a job's record whether requests that create its pods with their node set could land."""

from contextlib import suppress
from enum import StrEnum
from typing import NamedTuple


class FenceState(StrEnum):
    """Whether a bind may send requests, may no longer, or has none left that could land."""

    OPEN = "open"
    REVOKED = "revoked"
    CLOSED = "closed"


class Fence(NamedTuple):
    """The state of the latest bind that has used it, known by its workflow's revision."""

    revision: int = 0
    state: FenceState = FenceState.CLOSED

    @property
    def closed(self) -> bool:
        return self.state is FenceState.CLOSED

    @property
    def is_for_one_request(self) -> bool:
        """It was opened as the record was created, and is not closed yet."""
        return self.revision == ONE_REQUEST.revision and not self.closed

    def is_free_for(self, revision: int) -> bool:
        return self.closed and self.revision < revision

    def __str__(self) -> str:
        return f"{self.revision} {self.state}"


ONE_REQUEST = Fence(0, FenceState.OPEN)


def read_fence(text: str) -> Fence:
    revision, _, state = text.partition(" ")
    with suppress(ValueError):
        return Fence(int(revision), FenceState(state))
    return Fence()
