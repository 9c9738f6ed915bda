"""`wandb:ENTITY/PROJECT/NAME:ALIAS`: weights that a run has uploaded to W&B."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from worldmodel.errors import UserError
from worldmodel.system.machine import cache_folder

_PREFIX = "wandb:"


def local_path(source: str | os.PathLike[str]) -> Path:
    """Of a run or checkpoint, which is first downloaded if it is an artifact."""
    if str(source).startswith(_PREFIX):
        return _download(str(source).removeprefix(_PREFIX))
    return Path(source).expanduser()


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    return wandb


def has_credentials() -> bool:
    """Whether a key is configured. It neither prompts nor asks the server."""
    return bool(import_wandb().login(prompt=False, verify=False))


@cache  # so that an alias which moves meanwhile still means one version
def _download(name: str) -> Path:
    if not re.fullmatch(r"[^/:]+/[^/:]+/[^/:]+:[^/:]+", name):
        raise UserError(f"Write wandb:ENTITY/PROJECT/NAME:ALIAS, not wandb:{name}.")
    if not has_credentials():
        raise UserError(f"wandb:{name} needs credentials: run `wandb login`, or set WANDB_API_KEY.")
    try:
        artifact = import_wandb().Api().artifact(name)
        folder = cache_folder() / "artifacts" / re.sub(r"\W", "_", artifact.digest)
        return Path(artifact.download(root=str(folder)))
    except Exception as error:  # the client raises many kinds
        raise UserError(f"Cannot download wandb:{name}: {error}") from None
