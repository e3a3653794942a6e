"""Waits on conditions. Timeouts are generous: they bound a failure, not a pass."""

import asyncio
import inspect
import time

from muster.errors import JobNotFound

DEFAULT_TIMEOUT = 90
# A job started through Temporal is unknown to the API until it has been queued.
NOT_YET = (AssertionError, LookupError, JobNotFound)


def wait_for(condition, timeout=DEFAULT_TIMEOUT, what=None, *, explain=None):
    """Returns the first truthy result of `condition()`.

    An error in NOT_YET only means to try again. On a timeout, the failure shows the last result
    or error, and what `explain()` returns.
    """
    __tracebackhide__ = True
    for pause in _pauses(timeout):
        try:
            if last := condition():
                return last
        except NOT_YET as error:
            last = error
        time.sleep(pause)
    raise _timed_out(condition, timeout, what, last, explain)


async def async_wait_for(condition, timeout=DEFAULT_TIMEOUT, what=None, *, explain=None):
    """`wait_for` that lets the event loop run. The condition may return an awaitable."""
    __tracebackhide__ = True
    for pause in _pauses(timeout):
        try:
            last = condition()
            if last := await last if inspect.isawaitable(last) else last:
                return last
        except NOT_YET as error:
            last = error
        await asyncio.sleep(pause)
    raise _timed_out(condition, timeout, what, last, explain)


def _pauses(timeout):
    deadline = time.monotonic() + timeout
    pause = 0.02
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 1.4, 0.25)
    yield 0


def _timed_out(condition, timeout, what, last, explain):
    if what is None:
        try:
            what = inspect.getsource(condition).strip()
        except (OSError, TypeError):
            what = repr(condition)
    details = f"\n{explain()}" if explain else ""
    return AssertionError(f"Waited {timeout} s for {what}; last saw {last!r}{details}")
