"""Whether a part of the archive takes writes."""

import logging
import time

from muster.errors import Unavailable

log = logging.getLogger(__name__)


class ArchiveUnavailable(Unavailable):
    """The database or the store has failed. Jobs go on."""


class WriteHealth:
    """The outcome of the latest write. Reads say nothing: they work on a full disk."""

    def __init__(self, part: str) -> None:
        self._part = part
        self.problem = ""
        self.tried_at = -float("inf")

    def succeeded(self) -> None:
        if self.problem:
            log.info("the archive's %s works again", self._part)
        self.problem, self.tried_at = "", time.monotonic()

    def failed(self, error: BaseException, *, writing: bool) -> ArchiveUnavailable:
        cause = str(error).partition("\n")[0] or "no answer in time"
        problem = f"the archive's {self._part} has failed: {cause}"
        if writing:
            if not self.problem:
                log.warning("%s", problem)
            self.problem, self.tried_at = problem, time.monotonic()
        return ArchiveUnavailable(problem)
