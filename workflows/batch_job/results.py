"""A job's results: the table that its status shows, and the rows that await a page."""

from muster.models.status import PodResult
from scheduler.protocol import ResultIndex
from workflows.batch_job.state import Tally

_TABLE_BYTES = 64 * 1024
_PAGE_BYTES = 256 * 1024
_ROW_OVERHEAD_BYTES = 80


class ResultTable:
    """Keeps every row until it is on a page, and the table within its size."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._measure()

    def add(self, row: PodResult) -> None:
        self._tally.unstored.append(row)
        self._unstored_bytes += _size(row)
        self._tally.results.append(row)
        self._table_bytes += _size(row)
        self._trim()

    def drop(self, task: str, index: int | None = None) -> None:
        """The task runs again, or one index of it, whose next row then outranks a stored one."""
        tally, stored = self._tally, self._tally.result_pages
        for rows in (tally.results, tally.unstored):
            rows[:] = [row for row in rows if row.task != task or index not in (None, row.index)]
        if stored.pages and index is None:
            stored.first_page[task] = stored.pages
            if all(stored.first_page.get(name) == stored.pages for name in tally.tasks):
                tally.result_pages = ResultIndex()  # Its pages are all void, and are used again.
                tally.page_resets += 1
        self._measure()

    def next_page(self, last: bool) -> list[PodResult]:
        """The rows to store now, if any. Only the `last` page may be less than full."""
        if self._unstored_bytes < _PAGE_BYTES and not last:
            return []
        rows, size = [], 0
        for row in self._tally.unstored:
            if size >= _PAGE_BYTES:
                break
            rows.append(row)
            size += _size(row)
        return rows

    def forget(self, count: int) -> None:
        """Let go of the first rows that await a page."""
        del self._tally.unstored[:count]
        self._measure()

    def _measure(self) -> None:
        self._table_bytes = sum(map(_size, self._tally.results))
        self._unstored_bytes = sum(map(_size, self._tally.unstored))
        self._trim()

    def _trim(self) -> None:
        """A failure displaces successes, the latest first."""
        results = self._tally.results
        while self._table_bytes > _TABLE_BYTES:
            successes = (at for at in reversed(range(len(results))) if results[at].succeeded)
            self._table_bytes -= _size(results.pop(next(successes, -1)))


def _size(row: PodResult) -> int:
    text = row.task + row.pod + (row.message or "")
    return _ROW_OVERHEAD_BYTES + len(text.encode())
