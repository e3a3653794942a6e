import pytest


@pytest.fixture(autouse=True)
def no_surroundings(monkeypatch, tmp_path):
    """Whatever server or sandbox the developer uses, these tests never find it."""
    for name in ("MUSTER_SERVER", "MUSTER_TOKEN", "MUSTER_NAMESPACE", "MUSTER_IMAGE", "KUBECONFIG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MUSTER_SANDBOX_DIR", str(tmp_path / "sandbox"))
