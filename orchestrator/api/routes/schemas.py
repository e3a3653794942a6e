"""The route that publishes the JSON Schemas. It takes no token, so that editors can read it."""

from functools import cache
from typing import Literal

from fastapi import APIRouter

from muster.schema import json_schema
from muster.values.base import Json

router = APIRouter(tags=["schemas"])
_schema = cache(json_schema)


@router.get("/schemas/{name}")
async def get_schema(name: Literal["job", "status", "change"]) -> Json:
    return _schema(name)
