"""The activity that posts start and end notices to the operator's webhook."""

import httpx
from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.context import Context
from activities.payloads import Notice


class Notifications:
    def __init__(self, context: Context) -> None:
        self._url = context.notify_url

    @activity.defn(name="notify")
    async def notify(self, notice: Notice) -> None:
        if not self._url:
            return
        # Errors enter the job's history, so they leave out the URL, which may hold a secret.
        try:
            async with httpx.AsyncClient(timeout=5) as client:
                reply = await client.post(self._url, json=notice.to_json())
        except httpx.HTTPError as error:
            raise ApplicationError(f"the webhook did not answer ({type(error).__name__})") from None
        if not reply.is_success:
            lasting = reply.status_code < 500 and reply.status_code != 429
            raise ApplicationError(
                f"the webhook answered {reply.status_code}", non_retryable=lasting
            )
