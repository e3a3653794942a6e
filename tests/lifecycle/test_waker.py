"""Whom the leader wakes, as pure code."""

from types import SimpleNamespace

from scheduler.live.waker import Waker


def test_the_job_whose_wait_closes_a_cycle_is_woken():
    class Recording(Waker):
        def _behind(self, record):
            return False

        def _nudge(self, key):
            woken.append(key)

    woken, waker = [], Recording(None, None)
    for key, awaited in ("ab", "db", "bc", "ca"):
        request = SimpleNamespace(awaits={awaited: "Waiting"})
        old = SimpleNamespace(key=key, progress="Waiting", request=SimpleNamespace(awaits={}))
        new = SimpleNamespace(key=key, progress="Waiting", request=request, finished=False)
        waker.job_changed(old, new)
    assert woken == ["c"]
