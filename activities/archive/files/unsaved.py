"""Notices pods that went without their last save. It needs no archive, which may be the cause."""

from cachetools import LRUCache

from scheduler.live.view import ClusterView, Observer
from scheduler.records.pods import JobPod, missed_last_save

_REMEMBERED_JOBS = 20_000


class UnsavedPods(Observer):
    """Remembers one such pod of each job's latest round that had any, for its workflow to ask."""

    def __init__(self, view: ClusterView) -> None:
        self._first = LRUCache[str, tuple[int, str]](_REMEMBERED_JOBS)
        view.observers.append(self)
        # The first list may have come already, with pods that ended while no replica ran.
        for pod in view.all_pods():
            self.pod_replaced(None, pod)

    def pod_replaced(self, old: JobPod | None, new: JobPod | None) -> None:
        if old and not (new and new.uid == old.uid):
            self._note(old)
        if new and not new.alive:
            self._note(new)

    def _note(self, ended: JobPod) -> None:
        if missed_last_save(ended.raw) and self._first.get(ended.group_uid, (0,))[0] < ended.round:
            self._first[ended.group_uid] = ended.round, ended.name

    def first_of(self, job_uid: str, round_number: int) -> str | None:
        found, name = self._first.get(job_uid, (None, None))
        return name if found == round_number else None
