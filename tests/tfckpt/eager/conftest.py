import pytest


@pytest.fixture
def scratch_ops(monkeypatch):
    """Ops that a test registers are gone after it."""
    from tfckpt.eager.core import dispatch
    from tfckpt.eager.opdef import registry

    monkeypatch.setattr(registry, "_OPS", registry.all_ops())
    monkeypatch.setattr(dispatch, "_operations", {})
