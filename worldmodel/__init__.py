"""Model-based reinforcement learning, from `train` and `load` to `sweep` and `report`."""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from worldmodel.errors import RunError, UserError

if TYPE_CHECKING:
    from worldmodel.experiments.dreaming import dream
    from worldmodel.experiments.reports.reporting import report
    from worldmodel.experiments.sweeps.sweeping import sweep
    from worldmodel.inference.exporting import export
    from worldmodel.inference.loading import evaluate, load
    from worldmodel.runs.inspection import inspect
    from worldmodel.training.trainer import train

__all__ = [
    "RunError",
    "UserError",
    "dream",
    "evaluate",
    "export",
    "inspect",
    "load",
    "report",
    "sweep",
    "train",
]

# In a checkout, agents/ and configs/ lie beside this package; in a wheel, inside it.
_package = Path(__file__).parent
if not (_package / "agents").is_dir():
    __path__.append(str(_package.parent))

# An idle OpenMP thread spins 300,000 times before it sleeps, which makes two runs on the same cores
# a hundred times slower. The count is read once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")

_MODULES = {
    "train": "training.trainer",
    "evaluate": "inference.loading",
    "load": "inference.loading",
    "export": "inference.exporting",
    "inspect": "runs.inspection",
    "dream": "experiments.dreaming",
    "sweep": "experiments.sweeps.sweeping",
    "report": "experiments.reports.reporting",
}


def __getattr__(name: str) -> Any:
    # Imported on use, so that `--help` and simulator workers do not wait for torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'worldmodel' has no attribute {name!r}")
    return getattr(import_module(f"worldmodel.{_MODULES[name]}"), name)
