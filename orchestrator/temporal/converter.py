"""Turns Muster's models into Temporal payloads and back."""

import dataclasses
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticJSONPlainPayloadConverter, pydantic_data_converter
from temporalio.converter import (
    CompositePayloadConverter,
    DefaultPayloadConverter,
    JSONPlainPayloadConverter,
)

from muster.values.base import Model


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
        except (KeyError, RuntimeError, ValueError):
            if type_hints:
                raise
            # An unreadable argument must fail its workflow, and not leave it running for ever.
            return [payload.data for payload in payloads]


DATA_CONVERTER = dataclasses.replace(pydantic_data_converter, payload_converter_class=_Converter)
