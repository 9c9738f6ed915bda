"""Which folder a command's run is in. The same experiment always has the same one."""

import hashlib
import json
import re
import zlib
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from worldmodel.errors import UserError
from worldmodel.runs.artifacts import local_path
from worldmodel.runs.folder import RunFolder, weights_files
from worldmodel.settings.layers import check
from worldmodel.settings.parsing import Flat, flatten, is_under, read_settings
from worldmodel.settings.schema import MACHINE_KEYS
from worldmodel.settings.secrets import redact

_IN_THE_NAME = ("agent.name", "env.name", "env.source", "seed")
_INCIDENTAL = ("steps", *MACHINE_KEYS, "env.workers", "checkpoint", "log", "wandb", "origin")


def run_folder(user: Flat) -> RunFolder:
    logdir = check(user).logdir
    if logdir:
        return RunFolder(Path(logdir).expanduser())
    run = default_folder(user, Path("runs"))
    if "env.source" in user and user["env.name"].count(":") == 1:
        # Nothing says whether this object is the task of an earlier run.
        paths = (Path(f"{run.path}-{number}") for number in count(1))
        return RunFolder(next(path for path in paths if not path.exists()))
    return run


def default_folder(user: Flat, root: Path) -> RunFolder:
    """Named after the settings. Fine-tuning from weights that have changed is another run."""
    run = RunFolder(root / _name(user, _canonical(user)))
    # Format 1 named a run after the settings as they were spelled.
    spelled = user | ({"format": 1} if "format" in user else {})
    if not run.saved_steps() and (stored := RunFolder(root / _name(user, spelled))).saved_steps():
        run = stored
    if (source := check(user).init.checkpoint) is None or not run.config.is_file():
        return run
    began_with, weights = read_settings(run.config).get("origin.init"), identify_weights(source)
    if weights is None:  # the source is gone, so go on with the latest run from it
        runs = [run.config, *root.glob(f"{run.path.name}-from-*/config.yaml")]
        return RunFolder(max(runs, key=lambda path: path.stat().st_mtime).parent)
    if began_with in (None, weights):
        return run
    return RunFolder(root / f"{run.path.name}-from-{weights}")


def identify_weights(source: str) -> str | None:
    """The step and checksum of a checkpoint, or None if it cannot be read."""
    with suppress(UserError):
        for path in weights_files(local_path(source)):
            with suppress(OSError, SafetensorError, KeyError), safe_open(path, "np") as file:
                facts = file.metadata() or {}
                checksum = facts.get("checksum") or f"{zlib.crc32(path.read_bytes()):08x}"
                return f"{facts['env_step']}-{checksum}"
    return None


def _canonical(user: Flat) -> Flat:
    """One spelling for each value: 2e2 is 200, and `velocity` is `[velocity]`."""
    checked = flatten(check(user).model_dump(mode="json"))
    values = {
        key: value
        if is_under(key, ["env.kwargs", "env.wrappers", "eval.env"])
        else _whole(checked.get(key, value))
        for key, value in user.items()
    }
    # A password could be guessed from its hash. A key could not, and may choose between tasks.
    return redact(values) | {k: v for k, v in values.items() if k.lower().endswith("key")}


def _whole(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _name(user: Flat, values: Flat) -> str:
    config = check(user)
    task = "restored" if config.init.checkpoint and "env.name" not in user else config.env.name
    name = f"{config.agent.name}-{task}-seed{config.seed}"
    if others := {k: v for k, v in values.items() if not is_under(k, _IN_THE_NAME + _INCIDENTAL)}:
        try:
            text = json.dumps(others, sort_keys=True, default=str)
        except TypeError:  # an environment's argument has keys that cannot be sorted
            text = repr(sorted(others.items()))
        name += f"-{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return re.sub(r"[^\w.-]", "-", name)
