"""`inspect`: what a checkpoint holds."""

import math
import os
from dataclasses import asdict
from typing import Any

from worldmodel.runs.artifacts import local_path
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.runs.folder import TRAINING, RunFolder
from worldmodel.runs.metrics import evaluation_returns


def inspect(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Describe a weights file, a checkpoint folder, or a run and its newest checkpoint."""
    run = RunFolder(local_path(path))
    checkpoint = load_checkpoint(run.path)
    components: dict[str, dict[str, list[int]]] = {}
    for name, tensor in checkpoint.weights.items():
        components.setdefault(name.partition(".")[0], {})[name] = list(tensor.shape)
    returns = evaluation_returns(run.metrics) if run.path.is_dir() else {}
    return {
        "path": str(checkpoint.path),
        "format": checkpoint.format,
        "versions": checkpoint.settings.get("origin.versions", []),
        "env_step": checkpoint.env_step,
        "agent": checkpoint.settings["agent.name"],
        "env": checkpoint.settings["env.name"],
        "spaces": asdict(checkpoint.spaces),
        "has_training_state": checkpoint.path.with_name(TRAINING).exists(),
        "components": components,
        "frozen": checkpoint.frozen,
        "checkpoints": [
            {"env_step": step, "eval/return": returns.get(step)} for step in run.saved_steps()
        ],
    }


def describe(facts: dict[str, Any]) -> str:
    plain = ["path", "format", "versions", "env_step", "agent", "env", "spaces"]
    plain.append("has_training_state")
    lines = [f"{key}: {facts[key]}" for key in plain]
    for saved in facts["checkpoints"]:
        score = "" if saved["eval/return"] is None else f", return {saved['eval/return']:.1f}"
        lines.append(f"checkpoints/{saved['env_step']}{score}")
    for component, shapes in facts["components"].items():
        lines.append(f"\n{component}: {sum(map(math.prod, shapes.values())):,} numbers")
        width = max(map(len, shapes))
        for name, shape in shapes.items():
            lines.append(f"  {name:<{width}}  {shape}" + "  frozen" * (name in facts["frozen"]))
    return "\n".join(lines)
