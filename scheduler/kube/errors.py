"""The error of a failed request, and the API server's ways of refusing an object."""

from muster.errors import Unavailable


class ApiError(Unavailable):
    """A request failed. `code` is 0 when no answer came, so its effect is unknown."""

    def __init__(self, code: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason

    @property
    def transient(self) -> bool:
        return self.code in (0, 401, 408, 429) or self.code >= 500

    @property
    def webhook_failed(self) -> bool:
        """An admission webhook could not be called, so the write has certainly not landed."""
        return self.code == 500 and "failed calling webhook" in str(self)

    @property
    def refused(self) -> bool:
        """Kubernetes answered that it will not take the write, whichever version it is of."""
        return self.webhook_failed or not (self.transient or self.code in (404, 409))

    @property
    def object_missing(self) -> bool:
        """A bare 404 comes from a proxy or a server still starting, and says nothing of it."""
        return self.code == 404 and self.reason == "NotFound" and "not found" in str(self)

    @property
    def object_replaced(self) -> bool:
        """The request named a UID, and another object has the name by now."""
        return self.code == 409 and "UID" in str(self)


def exceeds_quota(error: ApiError) -> bool:
    """Room in a ResourceQuota comes back. A missing request ("failed quota") never does."""
    return error.code == 403 and "exceeded quota" in str(error)


def exceeds_pod_count(error: ApiError) -> bool:
    return exceeds_quota(error) and "count/pods" in str(error)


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
