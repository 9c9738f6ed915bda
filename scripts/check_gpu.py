"""Check and time the whole GPU path. It needs no network and no wandb, and stops at 8 minutes.

python scripts/check_gpu.py          with no GPU, it rehearses on the CPU at a small size
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from time import monotonic

import torch

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 470
PIXELS = "env=dmc:walker-walk env.obs=pixels"
# About 10M parameters with the SAC head, on 16 sequences of 64.
LARGE = (
    f"{PIXELS} preset=paper agent.batch=16 agent.length=64 agent.sac.batch=1024 "
    "agent.model.rssm.deterministic=640 agent.model.rssm.hidden=400 compile=false"
)


def steps(folder: str) -> dict[str, str]:
    small = "" if torch.cuda.is_available() else " preset=debug compile=false"
    time = "scripts/benchmarks/measure.py update"
    return {
        "The machine": "-m worldmodel doctor",
        "Agents, graphs, checkpoints, resuming and EGL": "-m pytest -q -p no:cacheprovider "
        "tests/training/test_cuda.py tests/training/test_on_device.py",
        "Seconds a 10M update, eager": f"{time} {LARGE} cuda_graphs=false{small}",
        "Seconds a 10M update, as graphs": f"{time} {LARGE}{small}",
        "A real run": f"-m worldmodel train {PIXELS} steps={300 if small else 20_000} "
        f"logdir={folder}{small}",
        "Seconds a default update, as graphs": f"{time} {PIXELS}{small}",
        "The same, compiled": f"{time} {PIXELS} compile=true{small}",
    }


def main() -> None:
    deadline, failed = monotonic() + SECONDS, []
    if not torch.cuda.is_available():
        print("There is no GPU, so this is a rehearsal and says nothing about one.")
    with tempfile.TemporaryDirectory() as folder:
        for title, words in steps(folder).items():
            print(f"\n== {title}", flush=True)
            start = monotonic()
            try:
                command = [sys.executable, *words.split()]
                subprocess.run(command, cwd=ROOT, check=True, timeout=max(0, deadline - start))
            except subprocess.SubprocessError as error:
                failed.append(f"{title} ({type(error).__name__})")
            print(f"({monotonic() - start:.0f} s)", flush=True)
    sys.exit(f"Failed: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
