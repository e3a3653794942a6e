"""The conventions that every Muster model shares: camelCase JSON and no empty fields."""

from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class Model(BaseModel):
    """Something Muster writes. Unknown fields are skipped, so old readers take newer output."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        validate_by_alias=True,
        serialize_by_alias=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class Spec(Model):
    """Something a user writes. An unknown field is an error, never silently dropped."""

    model_config = ConfigDict(extra="forbid")
