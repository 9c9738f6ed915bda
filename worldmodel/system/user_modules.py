"""Importing the modules that the user named, which may lie in the current folder.

That folder may be a stranger's run, so it is never put on `sys.path`, where any library's
`import dill` would find a file in it. It serves the named modules, and what those import.
"""

import inspect
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from worldmodel.errors import UserError, describe


class _CurrentFolder:
    def __init__(self) -> None:
        self.named: set[str] = set()
        self._served: dict[str, Path] = {}  # top-level modules, with their folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        folder = Path.cwd() if name in self.named else self._served.get(_importer())
        if path is not None or folder is None:
            return None
        if spec := PathFinder.find_spec(name, [str(folder)]):
            self._served[name] = folder
        return spec

    def invalidate_caches(self) -> None:
        PathFinder.invalidate_caches()


_FINDER = _CurrentFolder()


def allow_module(name: str) -> None:
    """Let this module be found in the current folder, if it is nowhere else."""
    _FINDER.named.add(name.partition(".")[0])
    if _FINDER not in sys.meta_path:
        sys.meta_path.append(_FINDER)


def import_named(name: str) -> ModuleType:
    allow_module(name)
    return import_module(name)


def import_class(path: str, setting: str) -> Any:
    """`path` is `module:Class`, and the value of `setting`."""
    module, _, name = path.partition(":")
    try:
        return getattr(import_named(module), name)
    except Exception as error:  # importing runs the user's own code
        hint = " Leave out the .py." * module.endswith(".py")
        raise UserError(f"Cannot load {setting}={path}: {describe(error)}.{hint}") from error


def import_optional(module: str, purpose: str, packages: str | None = None) -> ModuleType:
    """For a package that a plain install leaves out."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs a package ({error}). Run: pip install {packages or module}"
        ) from None


def named_modules() -> set[str]:
    return _FINDER.named


def _importer() -> str:
    """The top-level name of the module whose import is being answered."""
    frame, machinery = inspect.currentframe(), (__name__, "importlib", "_frozen_importlib")
    while frame and frame.f_globals.get("__name__", "").startswith(machinery):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "").partition(".")[0] if frame else ""
