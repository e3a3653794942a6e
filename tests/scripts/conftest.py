from tests.cli.conftest import cluster, no_surroundings  # noqa: F401
