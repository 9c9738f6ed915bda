"""`train`: from the user's settings to a finished run folder."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from worldmodel.errors import RunError
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.naming import run_folder
from worldmodel.settings.parsing import Source, parse
from worldmodel.system.console import say
from worldmodel.system.signals import Stop, Stopped
from worldmodel.training.evaluation import Evaluation
from worldmodel.training.loop import Loop
from worldmodel.training.monitor import Monitor, Session
from worldmodel.training.setup import set_up
from worldmodel.training.workers import WorkerPool


@dataclass(frozen=True)
class Result:
    """A finished run. `files` names its checkpoints, learning curve, video and predictions.

    With no simulator there is no `evaluation`.
    """

    logdir: Path
    env_step: int
    evaluation: Evaluation | None
    files: dict[str, Path]


def train(*sources: Source, **settings: Any) -> Result:
    """Train an agent, or go on with the run that is in its folder. Takes what the command line
    takes: YAML files and "key=value" strings, and also mappings and keyword arguments, nested or
    with dotted keys.

        train("env.obs=pixels", env="dmc:walker-walk", steps=100_000, eval={"episodes": 5})
    """
    user = parse([*sources, settings])
    run = run_folder(user)
    with ExitStack() as cleanup:
        resumed = None
        if run.saved_steps():
            cleanup.enter_context(run.lock())
            resumed = load_checkpoint(run.path, training=True)
        else:
            run.check_unused()
        setup = set_up(user, run, resumed, cleanup)
        state, stop = resumed and resumed.training, Stop()
        loop = Loop(setup.agent, setup.envs, stop)
        if state:
            loop.load_state_dict(state["loop"])
        else:
            loop.start()
        workers = WorkerPool(setup.config, loop, cleanup)
        session = Session(setup.config, run, loop, workers, setup.evaluator, stop)

        # Every mistake has shown by now, so the folder may be written to.
        if not resumed:
            cleanup.enter_context(run.lock())
            run.check_unused()
        say("\n".join(setup.notes))
        try:
            run.rewind(loop.env_step)
            if setup.record:
                run.note(setup.record, is_first=not resumed)
            monitor = Monitor(session, state, cleanup)
            evaluation = _run_to_the_end(session, monitor)
        except OSError as error:
            raise RunError(
                f"Cannot go on writing to {run.path}: {error}. Its checkpoints are whole. Once "
                "that is mended, the same command continues from the newest."
            ) from error
        return Result(run.path, loop.env_step, evaluation, monitor.files)


def _run_to_the_end(session: Session, monitor: Monitor) -> Evaluation | None:
    """However the loop ends, what was learned is saved, unless it was cut in half or diverged."""
    loop, workers, stop = session.loop, session.workers, session.stop
    with stop.listening(), monitor.progress:
        try:
            monitor.after_step([])  # whatever was still due when the run was stopped
            with workers.working():
                while loop.env_step < session.config.steps:
                    monitor.after_step(loop.advance() + workers.reports())
                monitor.after_step(workers.last_reports())
            evaluation = monitor.finish()
            stop.check()
            return evaluation
        except Stopped:
            if loop.can_be_saved:
                monitor.save()
            newest = monitor.saver.newest
            say(f"Stopped at step {loop.env_step:,}. The same command continues from {newest}")
        except Exception as error:
            # After a failed write, the metrics may lack a row that a checkpoint would vouch for.
            if loop.can_be_saved and not isinstance(error, OSError):
                with suppress(RunError, OSError):
                    monitor.save()
            say(f"The newest checkpoint is {monitor.saver.newest}")
            raise
    stop.exit()
