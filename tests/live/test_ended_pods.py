"""What the view remembers of a pod that has ended."""

from unittest.mock import Mock

from scheduler.core import Scheduler
from scheduler.live.view import ClusterView
from scheduler.protocol import Fate
from scheduler.records.pods import ROUND, SLOT


def pod(phase):
    metadata = {"name": "pod", "namespace": "a", "uid": "pod"}
    metadata["annotations"] = {ROUND: "1", SLOT: "main/0"}
    metadata["ownerReferences"] = [{"kind": "PodGroup", "name": "job", "uid": "group"}]
    spec = {"schedulerName": "muster", "containers": [{"name": "main"}]}
    return {"metadata": metadata, "spec": spec, "status": {"phase": phase}}


def test_an_end_outlasts_the_pods_deletion_but_not_its_return_from_a_backup():
    view = ClusterView(None, Scheduler())
    view.jobs["a/job"] = Mock(finished=False, request=Mock(round=1))
    view.observers.append(observer := Mock())

    def after(phase, deleted=False):
        view._on_pod(pod(phase), deleted)
        _, newsworthy = observer.pod_changed.call_args.args
        return view.pods_of("a/job")["pod"].fate, newsworthy

    assert after("Succeeded") == (Fate.SUCCEEDED, True)
    assert after("Succeeded", deleted=True) == (Fate.SUCCEEDED, False)
    assert after("Pending") == (Fate.PENDING, True)
    assert after("Succeeded") == (Fate.SUCCEEDED, True)
