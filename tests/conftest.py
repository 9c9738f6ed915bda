import os

import pytest
import torch
from hypothesis import settings
from torch.utils._pytree import tree_leaves

from worldmodel.backend import Backend
from worldmodel.system import gl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has everything but a GPU, so there any other reason to skip is a failure."""
    report = yield
    is_strict = os.environ.get("WORLDMODEL_SKIP_ONLY_CUDA")
    if is_strict and report.skipped and "needs a GPU" not in str(report.longrepr):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.fixture(autouse=True)
def private_wandb(monkeypatch, tmp_path_factory):
    """No test may use the developer's W&B account, or send anything anywhere."""
    home = tmp_path_factory.getbasetemp() / "wandb-home"
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("NETRC", str(home / "netrc"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    (cache := tmp_path_factory.getbasetemp() / "cache").mkdir(exist_ok=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))


@pytest.fixture(autouse=True)
def fallbacks(monkeypatch):
    """Why any code fell back to running eagerly. A test that expects that takes the reasons out."""
    reasons, fall_back = [], Backend.fall_back
    monkeypatch.setattr(Backend, "fall_back", lambda *a: (reasons.append(a[1]), fall_back(*a)))
    yield reasons
    assert reasons == []


@pytest.fixture(scope="session")
def needs_gl():
    try:
        gl.backend()
    except gl.CannotRenderError as error:
        pytest.skip(str(error))


@pytest.fixture
def no_media(monkeypatch):
    """Filming and plotting take most of a tiny run's time."""
    monkeypatch.setattr("worldmodel.training.monitor.Monitor._films", lambda *_: False)
    monkeypatch.setattr("worldmodel.runs.media.write_learning_curve", lambda path, *_: path)
    monkeypatch.setattr("worldmodel.runs.media.write_state_prediction", lambda path, *_: path)


@pytest.fixture
def adam_on_meta(monkeypatch):
    """The fused kernel has no `meta` version, so this only checks where its arguments are."""

    def check(*arguments, **options):
        tensors = [leaf for leaf in tree_leaves([arguments, options]) if torch.is_tensor(leaf)]
        assert all(tensor.is_meta for tensor in tensors)

    monkeypatch.setattr(torch, "_fused_adam_", check)
