"""Kill real runs at random moments, restart them, and compare each with a run never stopped.

python scripts/kill_runs.py --kills 100 --seed 0
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import torch

from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.metrics import read_metrics

# Frequent checkpoints and a small replay, so that kills also land in saving and deleting.
COMMON = "preset=debug device=cpu threads=1 checkpoint.every=150 eval.every=700"
RUNS = [
    "agent=planet_sac env=dmc:walker-walk steps=4000 agent.replay.capacity=600",
    "agent=planet_cem env=gym:Pendulum-v1 steps=3000 env.count=2",
    "agent=sac env=gym:Hopper-v5 steps=4000 agent.replay.capacity=600",
    "agent=dqn env=gridworld:random steps=8000 agent.replay.capacity=600",
    "agent=reinforce env=gym:CartPole-v1 steps=8000",
    "agent=a3c env=gym:Acrobot-v1 steps=12000 env.count=4",
]
SIGNALS = [signal.SIGKILL] * 8 + [signal.SIGTERM, signal.SIGINT]
SHARE_IN_START_UP = 0.1
# About as many as it takes to get through a run; more would all land in its final video.
KILLS_PER_RUN = 9


def start(run: str, folder: Path) -> subprocess.Popen:
    words = [*COMMON.split(), *run.split(), f"logdir={folder}"]
    command = [sys.executable, "-m", "worldmodel", "train", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_training(process: subprocess.Popen) -> None:
    assert process.stdout is not None
    lines = []
    for line in process.stdout:
        if line.startswith("Running on"):
            return
        lines.append(line)
    sys.exit(f"A run did not start:\n{''.join(lines)}")


def run_whole(run: str, folder: Path) -> tuple[float, float]:
    """Returns the seconds that it took to start, and then to train."""
    began = time.monotonic()
    process = start(run, folder)
    wait_for_training(process)
    started = time.monotonic()
    process.communicate()
    return started - began, read_metrics(folder / "metrics.jsonl")[-2]["time"]


def run_with_kills(
    run: str, folder: Path, seconds: tuple[float, float], limit: int, rng: random.Random
) -> list[str]:
    """Restart until it ends by itself. Returns the signals that stopped it."""
    sent: list[str] = []
    while True:
        process, number = start(run, folder), rng.choice(SIGNALS)
        if rng.random() < SHARE_IN_START_UP:
            timeout = rng.uniform(0, seconds[0])
        else:
            wait_for_training(process)
            timeout = rng.uniform(0, seconds[1] / 3)
        try:
            output, _ = process.communicate(timeout=timeout if len(sent) < limit else None)
        except subprocess.TimeoutExpired:
            process.send_signal(number)
            process.communicate(timeout=15)
            sent.append(number.name)
            continue
        if process.returncode:
            sys.exit(f"A restarted run failed:\n{output}")
        return sent


def is_identical(first: Path, second: Path) -> bool:
    weights = [load_checkpoint(folder).weights for folder in (first, second)]
    rows = [
        [
            {key: value for key, value in row.items() if not key.startswith("time")}
            for row in read_metrics(folder / "metrics.jsonl")
        ]
        for folder in (first, second)
    ]
    same = (torch.equal(tensor, weights[1][name]) for name, tensor in weights[0].items())
    return all(same) and rows[0] == rows[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, kills, different = random.Random(options.seed), Counter[str](), 0
    seconds: dict[str, tuple[float, float]] = {}
    with tempfile.TemporaryDirectory() as root:
        for number, run in enumerate(cycle(RUNS)):
            if kills.total() >= options.kills:
                break
            whole, cut = Path(root, f"whole-{RUNS.index(run)}"), Path(root, f"cut-{number}")
            if run not in seconds:
                seconds[run] = run_whole(run, whole)
            limit = min(KILLS_PER_RUN, options.kills - kills.total())
            sent = run_with_kills(run, cut, seconds[run], limit, rng)
            kills.update(sent)
            identical = is_identical(whole, cut)
            different += not identical
            print(
                f"{run}: {len(sent)} kills, {'identical' if identical else 'DIFFERENT'}", flush=True
            )
    print(f"{kills.total()} kills {dict(kills)} in {number} runs, of which {different} differ")
    sys.exit(bool(different))


if __name__ == "__main__":
    main()
