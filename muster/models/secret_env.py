"""The values of jobs' `secretEnv`, which travel beside the jobs and never in them."""

from collections.abc import Mapping

from muster.values.base import Json

SECRET_TYPE = "muster.sh/secret-env"
COPY_OF = "muster.sh/copy-of"
"""Names a job of the same namespace, whose Secret supplies the values that are not given."""


def secret_name(job: str) -> str:
    return f"{job}-muster-env"


def values_document(values: Mapping[str, str], copy_of: str | None) -> Json:
    """One more document for a request that submits jobs."""
    metadata = {"name": "values", "annotations": {COPY_OF: copy_of} if copy_of else {}}
    header = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
    return {**header, "type": SECRET_TYPE, "stringData": dict(values)}
