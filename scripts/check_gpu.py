"""Check and time the GPU path. It needs no network and no wandb, and stops at 9 minutes.

python scripts/check_gpu.py [checks] [timings]          both, unless one is named

It exits with 1 if a test fails (graphs are compared with eager code there), if a run gives up a
CUDA graph or its compiled code, or if a run learns too little.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import monotonic

import torch

ROOT = Path(__file__).resolve().parents[1]
DEADLINE = monotonic() + 540
# Random actions score under 100, and a sound run about 800.
MIN_CARTPOLE_RETURN = 500
PIXELS = "env=dmc:walker-walk env.obs=pixels"
# About 10M parameters with the SAC head, on 16 sequences of 64.
LARGE = (
    f"{PIXELS} preset=paper agent.batch=16 agent.length=64 agent.sac.batch=1024 "
    "agent.model.rssm.deterministic=640 agent.model.rssm.hidden=400 compile=false"
)


class CheckFailedError(Exception):
    pass


def run_python(words: str) -> None:
    done = subprocess.run(
        [sys.executable, *words.split()],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=max(0, DEADLINE - monotonic()),
    )
    print(done.stdout, end="")
    if done.returncode:
        raise CheckFailedError(f"exit status {done.returncode}")


def check_learning(words: str, min_return: float) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_python(f"-m worldmodel train {words} logdir={folder}")
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    latest = {key: value for line in lines for key, value in json.loads(line).items()}
    if latest["fallbacks"]:
        raise CheckFailedError("the run fell back to eager code")
    final = latest["eval/return"]
    if final < min_return:
        raise CheckFailedError(f"the return is {final:.0f}, below {min_return}")


def time_update(words: str) -> None:
    run_python(f"scripts/benchmarks/measure.py update device=cuda {words}")


CHECKS: dict[str, Callable[[], None]] = {
    "The machine": partial(run_python, "-m worldmodel doctor"),
    "Agents, graphs against eager code, checkpoints, resuming and rendering": partial(
        run_python,
        "-m pytest -q -p no:cacheprovider "
        "tests/backend/test_cuda.py tests/backend/test_on_device.py",
    ),
    "Learning cartpole-swingup": partial(
        check_learning, "env=dmc:cartpole-swingup steps=20000 device=cuda", MIN_CARTPOLE_RETURN
    ),
}
TIMINGS: dict[str, Callable[[], None]] = {
    "Seconds a 10M update, without graphs": partial(time_update, f"{LARGE} cuda_graphs=false"),
    "Seconds a 10M update, as graphs": partial(time_update, LARGE),
    "Seconds a default pixel update, as graphs": partial(time_update, PIXELS),
    "The same, compiled": partial(time_update, f"{PIXELS} compile=true"),
}


def run_all(steps: dict[str, Callable[[], None]]) -> list[str]:
    """Returns the failures."""
    failures = []
    for title, step in steps.items():
        print(f"\n== {title}", flush=True)
        start = monotonic()
        try:
            step()
        except (CheckFailedError, subprocess.TimeoutExpired) as error:
            failures.append(f"{title}: {error}")
        print(f"({monotonic() - start:.0f} s)", flush=True)
    return failures


def main(names: list[str]) -> None:
    parts = {"checks": CHECKS, "timings": TIMINGS}
    if set(names) - parts.keys():
        sys.exit(__doc__)
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU, so nothing was checked. `worldmodel doctor` says why.")
    if failures := [failure for name in names or parts for failure in run_all(parts[name])]:
        sys.exit("\n  ".join(["Failed:", *failures]))
    print("\nAll passed.")


if __name__ == "__main__":
    main(sys.argv[1:])
