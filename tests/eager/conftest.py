import pytest


@pytest.fixture
def scratch_ops(monkeypatch):
    """Ops that a test registers are gone after it."""
    from tfckpt.eager import dispatch, registry

    monkeypatch.setattr(registry, "_OPS", registry.all_ops())
    monkeypatch.setattr(dispatch, "_operations", {})
