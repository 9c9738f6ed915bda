"""Time each feature at small and large sizes, eagerly. Any settings are added to every case.

python scripts/benchmarks/sizes.py [key=value ...]
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from time import perf_counter

from measure import Bench

import worldmodel

BASE = ["env=dmc:walker-walk", "compile=false", *sys.argv[1:]]
CASES = [
    "",
    "agent.batch=4",
    "agent.batch=128",
    "agent.length=8",
    "agent.length=128",
    "env.obs=pixels env.image_size=32",
    "env.obs=pixels",
    "env.obs=pixels env.image_size=128",
    "env.count=16",
    "env.obs=pixels env.count=16",
    "env=dmc:humanoid-walk",
    "agent=planet_cem",
    "agent=planet_cem env.count=16",
]


def seconds(function: Callable[[], object]) -> str:
    start = perf_counter()
    function()
    return f"{perf_counter() - start:.2f}"


def command_line(*words: str) -> None:
    done = subprocess.run([sys.executable, "-m", "worldmodel", *words], capture_output=True)
    assert done.returncode == (2 if words[-1].endswith("typo=1") else 0), done.stderr


def time_steps() -> None:
    print("| Settings | Update, ms | Acting, ms | Collecting, ms |")
    for case in CASES:
        with ExitStack() as cleanup:
            bench = Bench([*BASE, *case.split()], cleanup, seconds=1)
            figures = [f"{1000 * what():.2f}" for what in (bench.update, bench.act, bench.collect)]
        print(f"| `{case}` | {' | '.join(figures)} |", flush=True)


def time_commands() -> None:
    print("| Work | Command line, s | Python, s |")
    for words in (["--help"], ["train", "typo=1"], ["train", "agent.typo=1"]):
        print(f"| {' '.join(words)} | {seconds(partial(command_line, *words))} | |")
    for obs, steps in (("state", 100_000), ("pixels", 30_000)):
        with tempfile.TemporaryDirectory() as root:
            run, idle = f"{root}/run", ["agent.replay.steps_per_update=1e9", "eval.every=1e9"]
            settings = [*BASE, f"env.obs={obs}", *idle, "eval.episodes=1"]
            worldmodel.train(*settings, steps=steps, logdir=run)
            evaluate = partial(worldmodel.evaluate, run, episodes=10)
            report(f"Evaluating 10 episodes, {obs}", ["eval", run, "--episodes=10"], evaluate)
            resume = [[f"logdir={run}", f"steps={steps + more}"] for more in (10, 20)]
            restore = [
                [*settings, f"init.checkpoint={run}", "steps=10", f"logdir={root}/{n}"]
                for n in "ab"
            ]
            for name, (first, second) in {
                f"Resuming at {steps:,}": resume,
                "Restoring": restore,
            }.items():
                report(
                    f"{name}, to the end of 10 steps, {obs}",
                    ["train", *first],
                    partial(worldmodel.train, *second),
                )


def report(work: str, words: list[str], function: Callable[[], object]) -> None:
    print(
        f"| {work} | {seconds(partial(command_line, *words))} | {seconds(function)} |", flush=True
    )


if __name__ == "__main__":
    time_steps()
    time_commands()
