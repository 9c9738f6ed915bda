"""Setting each of a sweep's runs up, short of starting it, to find every mistake first."""

from contextlib import ExitStack, closing
from multiprocessing.connection import Connection

from worldmodel.errors import UserError
from worldmodel.experiments.sweeps.grid import Run
from worldmodel.settings.parsing import Flat
from worldmodel.system.processes import Child

# Enough to find the same mistakes, with one simulator and no GPU.
_SMALL: Flat = {"device": "cpu", "compile": False, "steps": 1, "seed": 0}
_SMALL |= {"eval.episodes": 1, "env.count": 1, "env.workers": 0}
_MISTAKES_SHOWN = 10


def preflight(runs: list[Run], is_local: bool) -> int:
    """Returns how many GPUs this machine has.

    It runs in a child, so that the process that waits for days holds neither torch nor GL.
    """
    with closing(Child("Checking the sweep", _examine, runs, is_local)) as child:
        return child.receive()


def _examine(pipe: Connection, runs: list[Run], is_local: bool) -> None:
    import torch

    checked: set[str] = set()
    mistakes: dict[str, str] = {}
    for run in runs:
        try:
            _check(run, is_local, checked)
        except UserError as error:
            mistakes.setdefault(str(error), run.label)
    if mistakes:
        lines = [f"{label}: {message}" for message, label in mistakes.items()]
        raise UserError("\n  ".join(["Nothing was started.", *lines[:_MISTAKES_SHOWN]]))
    pipe.send(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _check(run: Run, is_local: bool, checked: set[str]) -> None:
    from worldmodel.backend.devices import choose_device
    from worldmodel.system.gl import CannotRenderError
    from worldmodel.training.setup import set_up

    if is_local:
        choose_device(run.chosen.device)
    if run.folder.saved_steps():  # its settings have started a run before
        return
    run.folder.check_unused()
    settings = run.settings | _SMALL
    if repr(settings) not in checked:
        checked.add(repr(settings))
        try:
            with ExitStack() as cleanup:
                set_up(settings, run.folder, None, cleanup)
        except CannotRenderError:
            if is_local:  # a cluster's nodes may have the GL that its login node lacks
                raise
