"""The bounds on input, in one place."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple, TypeVar

T = TypeVar("T")

MAX_INPUT_BYTES = 64 * 2**20
MAX_DEPTH = 64
MAX_ALIAS_BYTES = 16 * 2**20
"""What YAML aliases may add to one input, counting VALUE_BYTES for each value."""
VALUE_BYTES = 16

MAX_JOB_BYTES = 512 * 2**10
MAX_WARNINGS = 100
MAX_MARKS = 1000
"""Labels, or annotations, on one job or template."""
MAX_TASKS = 256
MAX_PODS = 10_000
MAX_ELEMENTS = 100_000
DEFAULT_MAX_PARALLEL = 256


class OverBudget(Exception):
    """Parsing was given up. The text continues a sentence about the input."""


class Budget(NamedTuple):
    """How much of an input to parse, where its sender is not trusted with the server's time."""

    documents: int = sys.maxsize - 1
    """Each item of a list of documents counts as one."""
    values: int = sys.maxsize
    """Mappings, lists and scalars, those that aliases repeat included, but not keys."""

    def check(self, documents: int = 0, values: int = 0) -> None:
        if documents > self.documents:
            raise OverBudget(f"holds more than {self.documents:,} documents")
        if values > self.values:
            raise OverBudget(f"holds more than {self.values:,} values")

    def take(self, documents: Iterable[T]) -> list[T]:
        taken = list(islice(documents, self.documents + 1))
        self.check(documents=len(taken))
        return taken


UNLIMITED = Budget()
