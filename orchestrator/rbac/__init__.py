"""The rights that Muster needs. The Helm chart grants these files, and `doctor` checks them."""

from importlib.resources import files
from typing import Literal

import yaml

from muster.values.base import Json

Scope = Literal["cluster", "managed", "system", "placeholders", "setup"]


def rules(scope: Scope) -> list[Json]:
    found: list[Json] = yaml.safe_load(files(__name__).joinpath(f"{scope}.yaml").read_text())
    return found
