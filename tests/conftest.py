"""Loads every module of tests/support as a plugin, so its fixtures are there for all tests."""

import signal
from pathlib import Path

import pytest

pytest_plugins = [
    f"tests.support.{module.stem}"
    for module in sorted(Path(__file__).with_name("support").glob("[!_]*.py"))
]
# The plugins import each other, so all must be registered before the first is loaded.
pytest.register_assert_rewrite(*pytest_plugins)

# A run in the background ignores SIGINT, and so would the programs that tests send Ctrl-C to.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """Tests that start a process in any other way are marked by hand."""
    for item in items:
        if {"sandbox", "rig"}.intersection(item.fixturenames):
            item.add_marker("stack")
