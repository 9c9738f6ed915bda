"""Which code is running."""

import json
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

VERSION = "0.2.0.dev0"


@cache
def code_version() -> str:
    """Such as 0.2.0+1a2b3c4, with .dirty for uncommitted changes. A wheel has no commit."""
    return "+".join(filter(None, [VERSION, _commit()]))


def _commit() -> str:
    root = Path(__file__).resolve().parents[2]
    if (root / ".git").exists():
        command = ["git", "describe", "--always", "--dirty=.dirty", "--abbrev=7", "--exclude=*"]
        with suppress(OSError):
            return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip()
    with suppress(PackageNotFoundError):  # pip notes the commit of a git URL
        source = json.loads(distribution("worldmodel").read_text("direct_url.json") or "{}")
        return source.get("vcs_info", {}).get("commit_id", "")[:7]
    return ""
