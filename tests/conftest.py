"""Loads every module of tests/support as a plugin, so its fixtures are there for all tests."""

from pathlib import Path

import pytest

pytest_plugins = [
    f"tests.support.{module.stem}"
    for module in sorted(Path(__file__).with_name("support").glob("[!_]*.py"))
]
# The plugins import each other, so all must be registered before the first is loaded.
pytest.register_assert_rewrite(*pytest_plugins)
