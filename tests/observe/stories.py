"""Things for the service to be observed doing."""

from tests.support.batch import job, task

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


def preempt_once(client, batch, queue=None, victim_script="exec sleep 3600"):
    """`victim` fills the cluster, makes way for `urgent`, and runs again."""
    client.submit(job("victim", task(victim_script, replicas=3, cpu="3"), queue=queue))
    batch.until("victim", "Running")
    client.submit(job("urgent", task("true", cpu="3"), queue=queue, priority=100))
    batch.until("urgent", "Succeeded")
    batch.until("victim", "Running", attempts=2)
