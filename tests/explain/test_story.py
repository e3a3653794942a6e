"""What `kubectl describe podgroup` shows of a waiting job, and what the wait costs its history."""

from temporalio.api.enums.v1 import EventType

from tests.support.batch import QUEUE, job, task
from tests.support.waiting import wait_for


def test_a_wait_is_told_on_the_podgroup_and_adds_nothing_to_history(batch, kube, queue, gate):
    def group(name):
        return kube.get("PodGroup", name, batch.namespace)

    def told(name, text):
        wait_for(lambda: text in (group(name) or {})["status"]["conditions"][0]["message"])

    def reasons(name):
        events = kube.list("Event", batch.namespace, fields=f"involvedObject.name={name}")
        assert all(e["involvedObject"]["uid"] == group(name)["metadata"]["uid"] for e in events)
        return [event["reason"] for event in events]

    capped = queue(capability={"cpu": "1"})
    batch.start(job("waiter", task(gate.script, cpu="3"), queue=capped))
    batch.start(job("bystander", task(cpu="5")))
    told("waiter", "capability of 1")
    told("bystander", "even in an empty cluster")
    history = batch.history("waiter").events
    untouched = group("bystander")["metadata"]["resourceVersion"]

    kube.patch(QUEUE, capped, {"spec": {"capability": {"cpu": "2"}}})
    told("waiter", "capability of 2")
    assert group("bystander")["metadata"]["resourceVersion"] == untouched
    assert batch.history("waiter").events == history
    # With no timer and no activity pending, only a signal can add to it, however long it waits.
    pending = (EventType.EVENT_TYPE_TIMER_STARTED, EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED)
    assert not [event for event in history if event.event_type in pending]

    kube.patch(QUEUE, capped, {"spec": {"capability": {"cpu": "3"}}})
    batch.until("waiter", "Running")
    gate.open()
    ended = batch.result("waiter")["reason"]
    story = ["Queued", "QueueCapabilityExceeded", "Admitted", "Running"]
    wait_for(lambda: reasons("waiter")[-1:] == [ended])
    assert reasons("waiter")[:4] == story
    assert group("waiter")["status"]["phase"] == "Completed"
