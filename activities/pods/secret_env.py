"""The Secret that holds the values of a job's `secretEnv`.

No activity is ever given them, since history would keep them. The API stores them once the job's
record exists to own them, and `bind` waits for that.
"""

import asyncio

from activities.pods.companions import create_owned
from muster.errors import InvalidJob
from muster.models.job import Job
from muster.models.secret_env import SECRET_TYPE, secret_name
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.records.pods import JOB_LABEL
from scheduler.records.record import JobRecord

SecretData = dict[str, str]
"""Values in base64, by name."""

_PAUSES = (0.05, 0.1, 0.25, 0.5, *[1] * 20)
"""Time for a client to repeat its request at another replica, and well within a local activity."""


async def store_secret(kube: KubeClient, record: JobRecord, data: SecretData) -> bool:
    """False if the job has other values already."""
    metadata = {
        "name": secret_name(record.name),
        "namespace": record.namespace,
        "labels": {JOB_LABEL: record.name},
        "ownerReferences": [record.owner_reference()],
    }
    secret = {"metadata": metadata, "type": SECRET_TYPE, "immutable": True, "data": data}
    stored = await create_owned(kube, kinds.SECRET, secret, record)
    return bool(stored.get("data") == data)


async def read_secret(kube: KubeClient, record: JobRecord) -> SecretData | None:
    """An earlier run of the name may have left one, which is not this job's."""
    secret = await kube.get(kinds.SECRET, record.namespace, secret_name(record.name))
    owners = secret["metadata"].get("ownerReferences", ()) if secret else ()
    return secret["data"] if secret and any(o["uid"] == record.uid for o in owners) else None


async def await_secret(kube: KubeClient, job: Job, record: JobRecord) -> None:
    """Without it, the pods would hold their room for ever and never start."""
    for pause in _PAUSES:
        if not job.secret_env or await read_secret(kube, record):
            return
        await asyncio.sleep(pause)
    raise InvalidJob(f"secretEnv: Secret {secret_name(job.name)} is missing; submit the job again")
