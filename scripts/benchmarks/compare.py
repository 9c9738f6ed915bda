"""Time us and the peers side by side, one process at a time. Run nothing else meanwhile.

make peers && .venv/bin/python scripts/benchmarks/compare.py [ROW ...]
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import torch

from worldmodel.backend.devices import is_fast_at_bf16
from worldmodel.runs.metrics import read_metrics

HERE = Path(__file__).resolve().parent
# What worldmodel sets for itself.
ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
    "GLIBC_TUNABLES": "glibc.malloc.mxfast=0",
}
# Emulated bf16 would only slow a peer down.
HAS_BF16 = is_fast_at_bf16(torch.device("cpu"))
SB3_TUNINGS = ["tuned", "tuned compiled", *["tuned bf16", "tuned bf16 compiled"] * HAS_BF16]
SEEDS = (0, 1, 2)
CORES = len(os.sched_getaffinity(0))

SHEEPRL = (
    f"env=dmc env.num_envs=1 env.sync_env=True env.capture_video=False num_threads={CORES} "
    "env.wrapper.domain_name=walker env.wrapper.task_name=walk env.action_repeat=2 "
    "algo.learning_starts=100 buffer.size=1000 buffer.memmap=False metric.log_level=0"
)
SHEEPRL_SEES = {
    "state": "env.wrapper.from_vectors=True env.wrapper.from_pixels=False "
    "algo.cnn_keys.encoder=[] algo.cnn_keys.decoder=[] algo.mlp_keys.encoder=[state]",
    "pixels": "env.wrapper.from_vectors=False env.wrapper.from_pixels=True",
}
PRECISION = f"fabric.precision={'bf16-mixed' if HAS_BF16 else '32-true'}"
COMPILED = "algo.compile.enabled=True algo.compile.mode=default"
PAPER_MODEL = "agent=planet_cem preset=paper env=dmc:walker-walk"
PLAIN = "threads=1 agent.activation=relu agent.layer_norm=false"

Figures = Iterator[tuple[str, float]]


def world_model(obs: str) -> Figures:
    """Seconds an update, at dreamer_v1's sizes, on 50 sequences of 16."""
    four = "[400,400,400,400]"
    ours = (
        f"update {PAPER_MODEL} env.obs={obs} agent.length=16 agent.model.heads=[400,400] "
        f"agent.model.encoder.state={four} agent.model.decoder.state={four} "
        f"agent.model.activation={'elu' if obs == 'state' else 'relu'} "
        "agent.model.encoder.image_bits=8"
    )
    theirs = (
        f"dreamer_v1 exp=dreamer_v1 {SHEEPRL} {SHEEPRL_SEES[obs]} algo.per_rank_sequence_length=16 "
        "algo.world_model.use_continues=True algo.world_model.discount_model.mlp_layers=2"
    )
    yield "ours", measure(ours)
    yield "ours, eager", measure(f"{ours} compile=false")
    yield "SheepRL as shipped", peer("sheeprl", f"{theirs} num_threads=1", tuned=False)
    yield "SheepRL, tuned", peer("sheeprl", f"{theirs} {PRECISION}")
    yield "SheepRL, tuned, compiled", peer("sheeprl", f"{theirs} {PRECISION} {COMPILED}")


def matrix_rate() -> Figures:
    yield "share", measure(f"share_of_matrix_rate {PAPER_MODEL} env.obs=pixels compile=false")


def steps_a_second(algorithm: str, ours: dict[str, str]) -> Figures:
    for name, words in ours.items():
        yield name, measure(f"steps_a_second {words}")
        yield f"{name}, eager", measure(f"steps_a_second {words} compile=false")
    yield "Stable-Baselines3 as shipped", peer("sb3", algorithm, tuned=False)
    for tuning in SB3_TUNINGS:
        yield f"Stable-Baselines3, {tuning}", peer("sb3", f"{algorithm} {tuning}")


def sac() -> Figures:
    words = (
        "agent=sac env=gym:Pendulum-v1 threads=1 agent.gradient_steps=1 agent.sac.n_step=1 "
        "agent.sac.activation=relu agent.sac.layer_norm=false agent.replay.steps_per_update=1 "
        "agent.replay.random_steps=100 agent.sac.layers=[256,256] agent.sac.batch=256 "
        "agent.sac.twins=min agent.sac.critic_updates=1"
    )
    return steps_a_second("sac", {"ours": words})


def dqn() -> Figures:
    words = "agent=dqn env=gym:CartPole-v1 preset=paper precision=auto agent.replay.capacity=1e6"
    return steps_a_second("dqn", {"ours": words})


def policy_gradients() -> Figures:
    words = f"env=gym:CartPole-v1 env.count=8 {PLAIN}"
    ours = {"a3c": f"agent=a3c agent.workers=1 {words}", "reinforce": f"agent=reinforce {words}"}
    return steps_a_second("a2c", ours)


def workers() -> Figures:
    """A3C's steps a second, with evaluation and start-up left out."""
    for count in (1, 2) * 3:
        with tempfile.TemporaryDirectory() as folder:
            words = f"agent=a3c env=gym:CartPole-v1 agent.workers={count} eval.every=1e9"
            subprocess.run(train(words, folder), check=True, capture_output=True)
            rows = [row for row in read_metrics(Path(folder, "metrics.jsonl")) if "updates" in row]
        steps, seconds = (rows[-1][key] - rows[9][key] for key in ("env_step", "time"))
        yield f"{count} workers", steps / seconds


def shared_cores() -> Figures:
    """Seconds an update, for a pixel run that takes every core: alone, then beside another."""
    words = "update env=dmc:walker-walk env.obs=pixels compile=false"
    yield "alone", measure(words)
    with ThreadPoolExecutor(2) as pool:
        yield "two at once", fmean(pool.map(measure, [words] * 2))


def swingup_from_state() -> Figures:
    """Seconds from the start of the command to an evaluation of 800, on one core."""
    words = "env=dmc:cartpole-swingup threads=1 eval.every=5000"
    with tempfile.TemporaryDirectory() as cache:
        # Inductor keeps its precompiled headers under TMPDIR, wherever the rest of its cache is.
        empty = dict.fromkeys(("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
        yield "ours, seed 0, cold", ours_until(800, f"{words} seed=0", empty, one_core=True)
        for name, options in {"warm": "", "eager": "compile=false"}.items():
            seconds = [ours_until(800, f"{words} seed={s} {options}", empty, True) for s in SEEDS]
            yield f"ours, {name}, mean", fmean(seconds)
    quickest = max(SB3_TUNINGS, key=lambda tuning: peer("sb3", f"sac {tuning}"))
    commands = [peer_command("sb3", f"swingup {seed} {quickest}") for seed in SEEDS]
    yield "Stable-Baselines3, mean", fmean(until(800, each, ALLOCATOR, True) for each in commands)


def swingup_from_pixels() -> Figures:
    """Seconds to 600. DreamerV3's published curve gets there at 100k steps: 25,000 updates."""
    words = "env=dmc:cartpole-swingup env.obs=pixels eval.every=5000"
    yield "ours, seed 0", ours_until(600, words, {})
    theirs = f"dreamer_v3_5 exp=dreamer_v3_5_dmc_walker_walk {SHEEPRL} {PRECISION}"
    yield "SheepRL DreamerV3, an estimate", 25_000 * peer("sheeprl", theirs)


def rendering() -> Figures:
    """Seconds a frame."""
    for task in ("cartpole-swingup", "walker-walk", "cheetah-run"):
        words = f"env=dmc:{task} env.obs=pixels"
        yield f"{task}, ours, simulated and recorded too", measure(f"collect {words}")
        yield f"{task}, ours, drawn only", measure(f"render {words}")
        yield f"{task}, physics.render", peer("dm_control", task)


def replay() -> Figures:
    for what in ("sample", "checkpoint"):
        for steps in ("1e5", "1e6"):
            words = f"env=dmc:walker-walk steps={steps} compile=false"
            yield f"{what}, state, {steps} steps", measure(f"{what} {words}")
            if what == "sample":
                yield f"{what}, pixels, {steps} steps", measure(f"{what} {words} env.obs=pixels")


def measure(words: str) -> float:
    return last_number([sys.executable, str(HERE / "measure.py"), *words.split(), "device=cpu"], {})


@cache
def peer(name: str, words: str, tuned: bool = True) -> float:
    return last_number(peer_command(name, words), ALLOCATOR if tuned else {})


def peer_command(name: str, words: str) -> list[str]:
    python = os.environ.get("PEERS_PYTHON", str(HERE.parents[1] / ".venv-peers/bin/python"))
    one_thread = ["OMP_NUM_THREADS=1"] if name == "sb3" else []
    return [
        "env",
        "--unset=GOMP_SPINCOUNT",  # ours costs a little on an idle machine
        "MUJOCO_GL=egl",
        *one_thread,
        python,
        str(HERE / f"peer_{name}.py"),
        *words.split(),
    ]


def train(words: str, folder: str) -> list[str]:
    settings = [*words.split(), "device=cpu", f"logdir={folder}"]
    return [sys.executable, "-m", "worldmodel", "train", *settings]


def last_number(command: list[str], variables: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, env=os.environ | variables, cwd=folder, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return float(done.stdout.split()[-1])


def ours_until(goal: float, words: str, variables: dict[str, str], one_core: bool = False) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return until(goal, train(words, folder), variables, one_core)


def until(goal: float, command: list[str], variables: dict[str, str], one_core: bool) -> float:
    """The seconds until it reports this return, where it is stopped; infinite if it never does."""
    pin = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if one_core else []
    start, reached, curve = perf_counter(), math.inf, []
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(pin + command, env=os.environ | variables, **options) as process:
        for line in process.stdout or ():
            if found := re.search(r"Evaluation at step [\d,]+: return ([-\d.]+)", line):
                curve.append(round(float(found[1])))
                if float(found[1]) >= goal:
                    reached = min(reached, perf_counter() - start)
                    process.kill()
    print(f"    ({reached:.0f} s; returns {curve})", flush=True)
    return reached


ROWS = {
    "model-state": lambda: world_model("state"),
    "model-pixels": lambda: world_model("pixels"),
    "matrix-rate": matrix_rate,
    "sac": sac,
    "dqn": dqn,
    "policy-gradients": policy_gradients,
    "workers": workers,
    "shared-cores": shared_cores,
    "rendering": rendering,
    "replay": replay,
    "swingup-state": swingup_from_state,
    "swingup-pixels": swingup_from_pixels,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    for row in parser.parse_args().rows or ROWS:
        print(row, flush=True)
        for label, figure in ROWS[row]():
            print(f"  {label}: {figure:.5g}", flush=True)
