"""Matches the secret values in a request to the jobs that name them."""

import base64

from activities.context import Context
from activities.pods.secret_env import SecretData, read_secret
from muster.errors import InvalidJob
from muster.manifests import Bundle
from muster.manifests.checks.names import is_name
from muster.models.secret_env import COPY_OF, SECRET_TYPE
from muster.values.base import Json


async def take_secrets(context: Context, bundle: Bundle) -> dict[str, SecretData]:
    """By job. It takes their documents out of the bundle, and no message shows a value."""
    documents = [each for each in bundle.objects if each.get("type") == SECRET_TYPE]
    bundle.objects = [each for each in bundle.objects if each not in documents]
    given = {name: value for each in documents for name, value in _encoded(each).items()}
    if unused := given.keys() - {name for job in bundle.jobs for name in job.secret_env or ()}:
        raise InvalidJob(f"secretEnv: no job names {min(unused)[:80]!r}, whose value was sent")
    secrets = {}
    for job in (job for job in bundle.jobs if job.secret_env):
        known = await _copied(context, job.namespace, documents) | given
        if missing := [name for name in job.secret_env or () if name not in known]:
            raise InvalidJob(
                f"secretEnv: {job.key} came without a value for {missing[0]}; "
                f"copy it from your shell with --env {missing[0]}"
            )
        secrets[job.key] = {name: known[name] for name in job.secret_env or ()}
    return secrets


def _encoded(document: Json) -> SecretData:
    values = document.get("stringData", {})
    if not (isinstance(values, dict) and all(isinstance(each, str) for each in values.values())):
        raise InvalidJob("secretEnv: the Secret's stringData must map names to quoted text")
    return {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}


async def _copied(context: Context, namespace: str, documents: list[Json]) -> SecretData:
    """Whoever may run a job in a namespace can read its Secrets anyway."""
    for document in documents:
        source = document["metadata"].get("annotations", {}).get(COPY_OF, "")
        if is_name(source) and (record := await context.store.read(f"{namespace}/{source}")):
            return await read_secret(context.kube, record) or {}
    return {}
