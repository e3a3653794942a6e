"""Turns Muster's models into Temporal payloads and back."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter, pydantic_data_converter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    DefaultPayloadConverter,
    JSONPlainPayloadConverter,
    PayloadCodec,
)

from muster.values.base import Model
from orchestrator.temporal.codec import PLAIN, UNDECODABLE, GuardedCodec
from workflows.common.undecodable import UndecodablePayload


class _Json(PydanticJSONPlainPayloadConverter):
    """Writes plain JSON without nulls, which any SDK's default converter reads."""

    def to_payload(self, value: Any) -> Payload | None:
        if not isinstance(value, Model):
            return super().to_payload(value)
        data = value.model_dump_json(exclude_none=True).encode()
        return Payload(metadata={"encoding": self.encoding.encode()}, data=data)


# Shared, since each workflow makes a converter, and this one caches its type adapters.
_ENCODINGS = [
    _Json() if isinstance(encoding, JSONPlainPayloadConverter) else encoding
    for encoding in DefaultPayloadConverter.default_encoding_payload_converters
]


class _Converter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(*_ENCODINGS)

    def from_payloads(self, payloads: Any, type_hints: list[type] | None = None) -> list[Any]:
        try:
            return super().from_payloads(payloads, type_hints)
        except (KeyError, RuntimeError, ValueError) as error:
            refusal = UndecodablePayload(f"Muster cannot decode the payload: {_cause(payloads)}")
            if any(hint is not Any for hint in type_hints or ()):
                raise (refusal if isinstance(error, KeyError) else error) from None
            # An error here would leave a workflow running for ever, or drop a signal in silence.
            return [refusal for _ in payloads]


def _cause(payloads: Sequence[Payload]) -> str:
    for payload in payloads:
        encoding = payload.metadata.get("encoding", b"")
        if encoding == UNDECODABLE:
            return payload.data.decode(errors="replace")[:200]
        if encoding not in PLAIN:
            name = encoding.decode(errors="replace")[:60]
            return f"its encoding is {name!r}; set MUSTER_PAYLOAD_CODEC to the sender's codec"
    return "it is not valid JSON"


DATA_CONVERTER = dataclasses.replace(pydantic_data_converter, payload_converter_class=_Converter)


def with_codec(codec: PayloadCodec) -> DataConverter:
    """Failures' messages can quote a log, so they go through the codec too."""
    return dataclasses.replace(
        DATA_CONVERTER,
        payload_codec=GuardedCodec(codec),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
