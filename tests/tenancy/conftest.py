from tests.api.conftest import user

__all__ = ["user"]
