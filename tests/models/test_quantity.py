"""Kubernetes quantities."""

from fractions import Fraction

import pytest

from muster.values.quantity import parse_quantity


@pytest.mark.parametrize(
    ("value", "amount"),
    [
        ("500m", Fraction(1, 2)),
        (0.1, Fraction(1, 10)),
        (2, 2),
        ("1.5Gi", 3 * 2**29),
        ("129e6", 129_000_000),
        ("1E", 10**18),
        ("1E3", 1000),
        ("1e-3", Fraction(1, 1000)),
        (".5k", 500),
        ("5.", 5),
        ("-1Ki", -1024),
        ("+100n", Fraction(1, 10**7)),
    ],
)
def test_amounts_are_exact(value, amount):
    assert parse_quantity(value) == amount


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("4GB", "write Gi"),
        ("1K", "write Ki"),
        ("2cores", "unknown unit"),
        ("", "not a quantity"),
        ("1 Gi", "not a quantity"),
        (float("nan"), "not a quantity"),
        ("1e999999999", "exponent"),
        ("9" * 5000, "too long"),
        (True, "not bool"),
        ([], "not list"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals_name_the_cause(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_quantity(value)
