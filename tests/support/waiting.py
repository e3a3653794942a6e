"""Waits on conditions. Timeouts are generous: they bound a failure, not a pass."""

import asyncio
import inspect
import time

DEFAULT_TIMEOUT = 90


def wait_for(condition, timeout=DEFAULT_TIMEOUT, what=None, *, explain=None):
    """Returns the first truthy result of `condition()`.

    An AssertionError or LookupError counts as "not yet". On a timeout, the failure shows the last
    result or error, and what `explain()` returns.
    """
    __tracebackhide__ = True
    for pause in _pauses(timeout):
        try:
            if last := condition():
                return last
        except (AssertionError, LookupError) as error:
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
        except (AssertionError, LookupError) as error:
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
