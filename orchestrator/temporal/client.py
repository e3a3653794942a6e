"""Connects to Temporal."""

from collections.abc import Sequence

from temporalio.client import Client, Interceptor

from muster.errors import Unavailable
from orchestrator.settings import Settings
from orchestrator.temporal.codec import load_codec
from orchestrator.temporal.converter import DATA_CONVERTER, with_codec
from orchestrator.temporal.tls import tls_config


async def connect(settings: Settings, interceptors: Sequence[Interceptor] = ()) -> Client:
    key, codec = settings.temporal_api_key, settings.payload_codec
    try:
        return await Client.connect(
            settings.temporal_host,
            namespace=settings.temporal_namespace,
            data_converter=with_codec(load_codec(codec)) if codec else DATA_CONVERTER,
            interceptors=interceptors,
            tls=tls_config(settings),
            api_key=key.get_secret_value().strip() if key else None,
        )
    except RuntimeError as error:
        raise Unavailable(
            f"cannot reach Temporal at {settings.temporal_host} (TEMPORAL_HOST): {error}"
        ) from error
