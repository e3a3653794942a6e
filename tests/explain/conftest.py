from tests.api.conftest import client, http, user
from tests.cli.conftest import cluster, no_surroundings

__all__ = ["client", "cluster", "http", "no_surroundings", "user"]
