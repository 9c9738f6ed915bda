import os

import pytest
from hypothesis import settings

from worldmodel.envs import gl

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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


@pytest.fixture(scope="session")
def needs_gl():
    try:
        gl.backend()
    except gl.CannotRenderError as error:
        if os.environ.get("WORLDMODEL_REQUIRE_GL"):
            raise
        pytest.skip(str(error))
