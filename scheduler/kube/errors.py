"""Tells apart the API server's ways of refusing an object."""

from scheduler.kube.client import ApiError


def exceeds_quota(error: ApiError) -> bool:
    """Room in a ResourceQuota comes back. A missing request ("failed quota") never does."""
    return error.code == 403 and "exceeded quota" in str(error)


def is_permanent(error: ApiError) -> bool:
    text = str(error)
    starting = (
        # What an API server answers before its caches have filled. The last is about Muster's own
        # rights, so it is never the job's fault.
        "not yet ready to handle request" in text
        or (error.code == 404 and not error.object_missing)
        or (error.code == 403 and "cannot create resource" in text)
    )
    settling = (
        # A new namespace gets its default account, and a new quota its status, a moment later.
        'serviceaccount "default" not found' in text or "status unknown for quota" in text
    )
    return not (
        error.transient or starting or settling or exceeds_quota(error) or error.code == 409
    )
