"""Keeps a job's whole spec with its record, so that the job can go on without its history.

A small spec is an annotation. A large one is a Secret, so that it burdens no write of the record.
"""

import base64
import logging
import zlib

from activities.pods.companions import create_owned
from activities.validation.validator import spec_hash
from muster.models.job import Job
from scheduler.compression import pack, unpack
from scheduler.kube import kinds
from scheduler.kube.client import KubeClient
from scheduler.kube.errors import ApiError, exceeds_quota, is_permanent
from scheduler.records.record import JOB_SPEC, JobRecord

log = logging.getLogger(__name__)

_LARGEST_ANNOTATION_BYTES = 8192
_IN_SECRET = "secret:"


def spec_annotation(job: Job) -> str:
    """The spec itself, or the name of the Secret that `store_large_spec` makes for it."""
    packed = pack(job)
    if len(packed.encode()) <= _LARGEST_ANNOTATION_BYTES:
        return packed
    return f"{_IN_SECRET}{job.name}-spec-{spec_hash(job)[:8]}"


async def store_large_spec(kube: KubeClient, record: JobRecord, job: Job) -> None:
    """A namespace that takes no Secret must not keep the job from running."""
    annotation = spec_annotation(job)
    if not annotation.startswith(_IN_SECRET):
        return
    metadata = {
        "name": annotation.removeprefix(_IN_SECRET),
        "namespace": record.namespace,
        "ownerReferences": [record.owner_reference()],
    }
    data = {"job": base64.b64encode(pack(job).encode()).decode()}
    try:
        secret = {"metadata": metadata, "immutable": True, "data": data}
        await create_owned(kube, kinds.SECRET, secret, record)
    except ApiError as error:
        if not (is_permanent(error) or exceeds_quota(error)):
            raise
        log.warning("only Temporal has the spec of job %s: %s", record.key, error)


async def read_spec(kube: KubeClient, record: JobRecord) -> Job | None:
    """None if the record has none, or has one that was never accepted for the job."""
    packed = record.annotations.get(JOB_SPEC, "")
    try:
        if packed.startswith(_IN_SECRET):
            secret = await kube.get(kinds.SECRET, record.namespace, packed.removeprefix(_IN_SECRET))
            packed = base64.b64decode((secret or {})["data"]["job"]).decode()
        job = Job.model_validate_json(unpack(packed))
    except (KeyError, ValueError, zlib.error):
        return None
    return job if spec_hash(job) in record.vetted and job.key == record.key else None
