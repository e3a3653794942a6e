"""Other people's data, which may not be copied here. It lies in `shared/`, beside the checkout."""

import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Finds a file or folder there. Without it a test is skipped, but in CI it fails."""

    def find(path):
        if not (found := SHARED / path).exists():
            give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            give_up(f"shared/{path} is not beside this checkout")
        return found

    return find
