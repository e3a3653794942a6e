"""Runs the operator's payload codec, such that a payload which it cannot read says so."""

import pkgutil
from collections.abc import Sequence
from typing import Self

from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DefaultPayloadConverter,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from muster.errors import MusterError

UNDECODABLE = b"muster/undecodable"
"""The encoding of the stand-in for such a payload. Its data is the cause."""

PLAIN = {
    converter.encoding.encode()
    for converter in DefaultPayloadConverter.default_encoding_payload_converters
}
_PROBE = Payload(metadata={"encoding": b"json/plain"}, data=b"0")


class GuardedCodec(PayloadCodec, WithSerializationContext):
    """Wraps a codec, whose error would otherwise fail a workflow's task for ever."""

    def __init__(self, codec: PayloadCodec) -> None:
        self._codec = codec

    def with_context(self, context: SerializationContext) -> Self:
        if isinstance(self._codec, WithSerializationContext):
            return type(self)(self._codec.with_context(context))
        return self

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._codec.encode(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return await self._codec.decode(payloads)
        except Exception:
            # A codec that cannot read its own output is in an outage, and Temporal must retry.
            await self._codec.decode(await self._codec.encode([_PROBE]))
        return [each for payload in payloads for each in await self._decode_alone(payload)]

    async def _decode_alone(self, payload: Payload) -> list[Payload]:
        if payload.metadata.get("encoding") in PLAIN:  # From before the codec was turned on.
            return [payload]
        try:
            return await self._codec.decode([payload])
        except Exception as error:
            cause = f"MUSTER_PAYLOAD_CODEC raised {type(error).__name__}; is the key the same?"
            return [Payload(metadata={"encoding": UNDECODABLE}, data=cause.encode())]


def load_codec(name: str) -> PayloadCodec:
    """`name` is `module:callable`."""
    try:
        codec = pkgutil.resolve_name(name)()
    except Exception as error:
        raise MusterError(f"MUSTER_PAYLOAD_CODEC: {name} failed: {error!r}") from error
    if not isinstance(codec, PayloadCodec):
        given = type(codec).__name__
        raise MusterError(f"MUSTER_PAYLOAD_CODEC: {name} gave a {given}, not a PayloadCodec")
    return codec
