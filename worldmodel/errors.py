"""Errors that are shown to the user without a traceback."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class UserError(Exception):
    """A mistake in what the user asked for. The message names the cause and the fix."""


class RunError(Exception):
    """A valid run that cannot go on: its loss diverged, or its simulator keeps failing."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} '{name}'. {hint}")


def check_format(found: int, supported: int, source: object) -> None:
    if found > supported:
        raise UserError(
            f"{source} has format {found}, but this version reads up to {supported}. "
            "Upgrade worldmodel."
        )


def describe(error: Exception) -> str:
    """An error in the user's own code as one line, with the place that it came from."""
    libraries = ("/torch/", str(Path(__file__).parent), "<frozen", "/importlib/", "/pydantic/")
    frames = traceback.extract_tb(error.__traceback__)
    places = [f for f in frames if not any(library in f.filename for library in libraries)]
    where = f" ({places[-1].filename}:{places[-1].lineno})" if places else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())}{where}"
