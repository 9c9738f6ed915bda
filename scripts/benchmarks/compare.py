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
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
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
SBX_GROUPS = (1, 32)  # steps whose updates are made in one call
SEEDS = range(5)
# Tasks that no default was tuned on, with our action repeats.
UNTUNED_TASKS = {"walker-run": 2, "reacher-hard": 4}
CORES = len(os.sched_getaffinity(0))
ONE_CORE = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]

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
    for group in SBX_GROUPS if algorithm != "a2c" else ():
        yield f"SBX, in groups of {group}", peer("sbx", f"{algorithm} {group}")


def sac() -> Figures:
    words = (
        "agent=sac env=gym:Pendulum-v1 threads=1 agent.sac.n_step=1 agent.sac.bins=0 "
        "agent.sac.activation=relu agent.sac.layer_norm=false "
        "agent.replay.random_steps=100 agent.sac.layers=[256,256] agent.sac.batch=256 "
        "agent.sac.twins=min agent.sac.critic_updates=1 agent.replay.near_resets=0"
    )
    return steps_a_second("sac", in_groups(words))


def dqn() -> Figures:
    words = "agent=dqn env=gym:CartPole-v1 preset=paper precision=auto agent.replay.capacity=1e6"
    return steps_a_second("dqn", in_groups(words))


def in_groups(words: str) -> dict[str, str]:
    """An update a step, grouped as SBX's are."""
    return {
        f"ours, in groups of {group}": (
            f"{words} agent.gradient_steps={group} agent.replay.steps_per_update={group}"
        )
        for group in SBX_GROUPS
    }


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


def busy_process() -> Figures:
    """Seconds a compiled pixel update, beside a process that keeps one core busy."""
    words = "update env=dmc:walker-walk env.obs=pixels"
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield "default threads", measure(words)
            yield "one thread", measure(f"{words} threads=1")
        finally:
            busy.kill()


def swingup_from_state() -> Figures:
    """Mean seconds from the start of the command to an evaluation of 800.

    An empty cache has every core, for the peer too. The other rows have one.
    """
    words = "env=dmc:cartpole-swingup eval.every=5000"
    tuning = max(SB3_TUNINGS, key=lambda tuning: peer("sb3", f"sac {tuning}"))
    seconds = defaultdict(list)
    for seed in SEEDS:
        ours, task = f"{words} seed={seed}", f"cartpole-swingup 4 {seed}"
        with empty_cache() as variables:
            seconds["ours, empty cache"].append(ours_until(800, ours, variables))
            seconds["ours, warm cache"].append(ours_until(800, ours, variables, True))
        seconds["ours, eager"].append(ours_until(800, f"{ours} compile=false", {}, True))
        for group in SBX_GROUPS:
            sbx = peer_command("sbx", f"learn {group} {task}")
            with empty_cache() as variables:
                for name, one_core in (("empty", False), ("warm", True)):
                    taken = until(800, sbx, ALLOCATOR | variables, one_core)
                    seconds[f"SBX in groups of {group}, {name} cache"].append(taken)
        sb3 = peer_command("sb3", f"learn {task} {tuning}")
        seconds["Stable-Baselines3"].append(until(800, sb3, ALLOCATOR, True))
    return ((name, fmean(each)) for name, each in seconds.items())


def to_sbx_score() -> Figures:
    """Mean seconds on one core to the mean score that SBX's SAC has at 100k steps."""
    group = max(SBX_GROUPS, key=lambda group: peer("sbx", f"sac {group}"))
    for task, repeat in UNTUNED_TASKS.items():
        commands = [peer_command("sbx", f"learn {group} {task} {repeat} {seed}") for seed in SEEDS]
        curves = [list(evaluations(command, ALLOCATOR, True)) for command in commands]
        yield f"{task}, score", (goal := fmean(curve[-1][1] for curve in curves))
        # A seed of SBX's that never gets there counts as its whole run, which is in its favour.
        theirs = [min(first_reaching(goal, curve), curve[-1][0]) for curve in curves]
        yield f"{task}, SBX", fmean(theirs)
        words = f"env=dmc:{task} eval.every=5000"
        yield f"{task}, ours", fmean(ours_until(goal, f"{words} seed={s}", {}, True) for s in SEEDS)


@contextmanager
def empty_cache() -> Iterator[dict[str, str]]:
    # Inductor keeps its precompiled headers under TMPDIR, wherever the rest of its cache is.
    names = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR", "JAX_COMPILATION_CACHE_DIR")
    with tempfile.TemporaryDirectory() as folder:
        yield dict.fromkeys(names, folder) | {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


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
    pin = ONE_CORE if name == "sbx" else []  # JAX takes every core that it may
    return last_number(pin + peer_command(name, words), ALLOCATOR if tuned else {})


def peer_command(name: str, words: str) -> list[str]:
    python = HERE.parents[1] / f".venv-{'sheeprl' if name == 'sheeprl' else 'peers'}/bin/python"
    one_thread = ["OMP_NUM_THREADS=1"] if name == "sb3" else []
    return [
        "env",
        "--unset=GOMP_SPINCOUNT",  # ours costs a little on an idle machine
        # These two draw nothing, and Triton crashes if it loads after Mesa.
        f"MUJOCO_GL={'disable' if name in ('sb3', 'sbx') else 'egl'}",
        *one_thread,
        str(python),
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
    """The seconds until it reports this return, where it is stopped."""
    with closing(evaluations(command, variables, one_core)) as curve:
        seconds = first_reaching(goal, curve)
    print(f"    ({seconds:.0f} s)", flush=True)
    return seconds


def first_reaching(goal: float, curve: Iterable[tuple[float, float]]) -> float:
    return next((seconds for seconds, score in curve if score >= goal), math.inf)


def evaluations(
    command: list[str], variables: dict[str, str], one_core: bool
) -> Generator[tuple[float, float]]:
    """The seconds since its start and the return, of each one that the command reports."""
    start, lines = perf_counter(), []
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    pinned = ONE_CORE * one_core + command
    with subprocess.Popen(pinned, env=os.environ | variables, **options) as process:
        try:
            for line in process.stdout or ():
                lines.append(line)
                if found := re.search(r"Evaluation at step [\d,]+: return ([-\d.]+)", line):
                    yield perf_counter() - start, float(found[1])
            if process.wait():  # or a peer that is broken would seem slow
                sys.exit(f"{' '.join(command)} failed:\n{''.join(lines[-30:])}")
        finally:
            process.kill()


ROWS = {
    "model-state": lambda: world_model("state"),
    "model-pixels": lambda: world_model("pixels"),
    "matrix-rate": matrix_rate,
    "sac": sac,
    "dqn": dqn,
    "policy-gradients": policy_gradients,
    "workers": workers,
    "shared-cores": shared_cores,
    "busy-process": busy_process,
    "rendering": rendering,
    "replay": replay,
    "swingup-state": swingup_from_state,
    "sbx-score": to_sbx_score,
    "swingup-pixels": swingup_from_pixels,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    for row in parser.parse_args().rows or ROWS:
        print(row, flush=True)
        for label, figure in ROWS[row]():
            print(f"  {label}: {figure:.5g}", flush=True)
