"""Bounded numbers and lenient text for the fields that people write."""

from typing import Annotated

from pydantic import BeforeValidator, Field

_INT32 = 2**31 - 1


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a whole number, not true or false")
    return value


def as_text(value: object) -> object:
    """Spell a number or boolean as YAML does: people leave `version: 2` unquoted."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


_WHOLE = BeforeValidator(_no_boolean)

Integer = Annotated[int, Field(ge=-_INT32 - 1, le=_INT32), _WHOLE]
Count = Annotated[int, Field(ge=0, le=_INT32), _WHOLE]
Positive = Annotated[int, Field(ge=1, le=_INT32), _WHOLE]
Percent = Annotated[float, Field(ge=0, le=100)]
Text = Annotated[str, BeforeValidator(as_text)]


def literal(text: str) -> str:
    """Protect a command, argument or variable's value from Kubernetes' `$(NAME)` expansion."""
    return text.replace("$", "$$")
