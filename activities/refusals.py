"""Tells apart the API server's ways of refusing an object."""

from scheduler.kube.client import ApiError


def exceeds_quota(error: ApiError) -> bool:
    """Room in a ResourceQuota comes back. A missing request ("failed quota") never does."""
    return error.code == 403 and "exceeded quota" in str(error)


def is_permanent(error: ApiError) -> bool:
    text = str(error)
    settling = (
        # A new namespace gets its default account, and a new quota its status, a moment later.
        'serviceaccount "default" not found' in text or "status unknown for quota" in text
    )
    return not (error.transient or settling or exceeds_quota(error) or error.code == 409)
