"""The application's own `activities`, which Muster's must not shadow."""

from temporalio import activity


@activity.defn
async def shout(text: str) -> str:
    return text.upper()
