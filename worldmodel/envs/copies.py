"""Whether several instances of an environment can run side by side.

The user's own may be a single rig, or clients of one simulator.
"""

from contextlib import ExitStack, closing
from enum import Enum, auto

import numpy as np

from worldmodel.data.steps import first_allowed
from worldmodel.envs.env import Env, Seeds
from worldmodel.errors import RunError, UserError
from worldmodel.settings.schema import EnvSettings

_PROBE_STREAM = 2
_PROBE_STEPS = 5


class Copies(Enum):
    INDEPENDENT = auto()
    SHARED = auto()  # a second one cannot start, or changes what the first sees
    UNKNOWN = auto()  # a seed does not repeat an episode, so there is no telling


def probe_copies(settings: EnvSettings) -> Copies:
    """Play a few steps alone, and again beside a second instance."""
    if settings.independent is not None:
        return Copies.INDEPENDENT if settings.independent else Copies.SHARED
    if settings.source is not None and not callable(settings.source):
        return Copies.SHARED  # the caller's one instance
    if not (settings.name.startswith(("gym:", "python:")) or settings.wrappers):
        return Copies.INDEPENDENT
    with closing(Env(settings, Seeds(0, _PROBE_STREAM))) as env:
        if env.simulator.repeatable:
            return Copies.INDEPENDENT
        alone = _play(env)
    try:
        if _play_afresh(settings, with_company=True) == alone:
            return Copies.INDEPENDENT
    except UserError:
        return Copies.SHARED
    return Copies.SHARED if _play_afresh(settings, with_company=False) == alone else Copies.UNKNOWN


def _play_afresh(settings: EnvSettings, with_company: bool) -> list[bytes]:
    with ExitStack() as cleanup:
        envs = [
            cleanup.enter_context(closing(Env(settings, Seeds(seed, _PROBE_STREAM))))
            for seed in range(1 + with_company)
        ]
        return _play(*envs)


def _play(env: Env, other: Env | None = None) -> list[bytes]:
    """All that `env` sees. Actions are small, as this may be a real machine."""
    spaces, seen = env.spaces, []
    step = theirs = spaces.blank_step()
    try:
        for _ in range(_PROBE_STEPS):
            step, _ = env.step(first_allowed(step, spaces))
            seen += [np.asarray(value).tobytes() for value in step.values()]
            if other:
                for _ in range(2):
                    last = np.flatnonzero(theirs.get("action_mask", np.ones(spaces.action_size)))[
                        -1
                    ]
                    theirs, _ = other.step(
                        np.asarray(last) if spaces.discrete else spaces.blank_action() + 0.1
                    )
    except RunError:
        seen.append(b"failed")
    return seen
