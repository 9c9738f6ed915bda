"""The command line: a thin skin on the Python API."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import worldmodel
from worldmodel.errors import RunError, UserError
from worldmodel.runs.naming import run_folder
from worldmodel.settings.layers import check_agent
from worldmodel.settings.parsing import parse
from worldmodel.settings.secrets import reveal
from worldmodel.system.console import say

app = typer.Typer(
    help="Model-based reinforcement learning: a PlaNet world model with a SAC head.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
# Lets `--key=value`, which W&B sweeps write, through as a setting.
_TAKES_SETTINGS = {"ignore_unknown_options": True}


@app.command(context_settings=_TAKES_SETTINGS)
def train(
    settings: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE.yaml ...] [key=value ...]")
    ] = None,
) -> None:
    """Train an agent. The same command continues a run that was stopped.

    For example: worldmodel train env=dmc:walker-walk env.obs=pixels steps=1e5 logdir=runs/walk
    """
    user = reveal(parse(settings or []))
    # Before torch is imported, so that a typo is answered at once.
    if not run_folder(user).saved_steps():  # a resumed run brings its own agent
        check_agent(user)
    result = worldmodel.train(user)
    print(f"Final {result.evaluation or 'weights'} at step {result.env_step:,}")
    _list_files(result.files)


@app.command("eval", context_settings=_TAKES_SETTINGS)
def evaluate(
    path: Annotated[Path, typer.Argument(metavar="RUN_OR_CHECKPOINT")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]")] = None,
    episodes: Annotated[int | None, typer.Option(help="Default: the run's eval.episodes.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the run's seed.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    video: Annotated[Path | None, typer.Option(help="Film an episode, as .gif or .mp4.")] = None,
    save_episodes: Annotated[
        Path | None, typer.Option(help="A folder to write them to, for data.episodes.")
    ] = None,
) -> None:
    """Score a trained agent."""
    with redirect_stdout(sys.stderr):  # an environment that prints must not spoil the JSON
        result = worldmodel.evaluate(
            path,
            *settings or [],
            episodes=episodes,
            seed=seed,
            video=video,
            save_episodes=save_episodes,
        )
    print(json.dumps(result.as_dict()) if as_json else f"Mean {result}")


@app.command(context_settings=_TAKES_SETTINGS)
def export(
    path: Annotated[Path, typer.Argument(metavar="RUN_OR_CHECKPOINT")],
    out: Annotated[Path, typer.Option(help="The file to write: .onnx or .pt2.")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]")] = None,
) -> None:
    """Write a policy that takes raw observations, and runs without this package."""
    print(worldmodel.export(path, *settings or [], out=out))


@app.command(context_settings=_TAKES_SETTINGS)
def dream(
    path: Annotated[Path, typer.Argument(metavar="RUN_OR_CHECKPOINT")],
    settings: Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]")] = None,
    out: Annotated[Path | None, typer.Option(help="Default: media/dream-STEP in the run.")] = None,
    context: Annotated[int, typer.Option(help="Decisions that the model observes first.")] = 5,
    horizon: Annotated[int, typer.Option(help="Decisions that it then predicts.")] = 45,
    episodes: Annotated[int, typer.Option(help="Episodes to measure its errors on.")] = 5,
) -> None:
    """Show what a world model predicts from actions alone, beside what happened."""
    result = worldmodel.dream(
        path, *settings or [], out=out, context=context, horizon=horizon, episodes=episodes
    )
    print(result.errors)
    _list_files(result.files)


@app.command(context_settings=_TAKES_SETTINGS)
def sweep(
    settings: Annotated[list[str], typer.Argument(metavar="FILE.yaml [key=value ...]")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check and list runs.")] = False,
) -> None:
    """Train every combination in a grid, here or on Slurm. The same command finishes the rest.

    For example: worldmodel sweep 'grid.agent=[planet_sac,sac]' 'grid.seed=[0,1,2]' logdir=runs/two
    """
    result = worldmodel.sweep(*settings, dry_run=dry_run)
    print(result)
    if result.failures:
        raise typer.Exit(1)


@app.command()
def report(
    paths: Annotated[list[Path], typer.Argument(metavar="RUN_OR_FOLDER...")],
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    steps: Annotated[
        float | None, typer.Option(help="Compare at this step. Default: each run's last.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(help="A setting that runs may differ in and be averaged.")
    ] = None,
    metric: Annotated[str, typer.Option(help="Any key of metrics.jsonl.")] = "eval/return",
) -> None:
    """Compare runs: one HTML page, PNG and PDF figures, and CSV and LaTeX tables."""
    result = worldmodel.report(*paths, out=out, steps=steps, ignore=ignore or (), metric=metric)
    for note in result.notes:
        say(note)
    print(result)


@app.command()
def inspect(
    path: Annotated[Path, typer.Argument(metavar="RUN_OR_CHECKPOINT")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a checkpoint's step, format version, components and shapes."""
    from worldmodel.runs.inspection import describe

    facts = worldmodel.inspect(path)
    print(json.dumps(facts) if as_json else describe(facts))


@app.command()
def doctor() -> None:
    """Check the device, precision, compiler, renderer and W&B, and name the fix for each fault."""
    from worldmodel.doctor import examine

    for finding in examine():
        print(finding)


def _list_files(files: dict[str, Path]) -> None:
    for kind, path in files.items():
        print(f"  {kind}: {path}")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="worldmodel")
    except (UserError, RunError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
