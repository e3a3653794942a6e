"""The activity that posts start and end notices to the operator's webhook."""

from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.context import Context
from activities.payloads import Notice

_LONGEST_PAUSE = 60.0
"""The job's workflow does not end before its last notice has been sent."""


class Notifications:
    """Tells the operator's webhook that a job has started or ended."""

    def __init__(self, context: Context) -> None:
        self._url = context.notify_url

    @activity.defn(name="notify")
    async def notify(self, notice: Notice) -> None:
        if not self._url:
            return
        import httpx  # Slow to import.

        # Errors enter the job's history, so they leave out the URL, which may hold a secret.
        try:
            async with httpx.AsyncClient(timeout=5) as client:
                reply = await client.post(self._url, json=notice.to_json())
        except httpx.HTTPError as error:
            raise ApplicationError(f"the webhook did not answer ({type(error).__name__})") from None
        if not reply.is_success:
            lasting = reply.status_code < 500 and reply.status_code != 429
            wait = reply.headers.get("Retry-After", "")
            pause = min(float(wait), _LONGEST_PAUSE) if wait.isdecimal() else 0
            raise ApplicationError(
                f"the webhook answered {reply.status_code}",
                non_retryable=lasting,
                next_retry_delay=timedelta(seconds=pause) if pause else None,
            )
