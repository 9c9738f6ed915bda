"""Which actions a Gymnasium environment allows, from its observation or its `info`."""

from typing import Any

import numpy as np
from gymnasium import spaces

from worldmodel.data.steps import any_allowed
from worldmodel.envs.gym_observations import ObservationReader
from worldmodel.errors import UserError
from worldmodel.settings.schema import EnvSettings


class MaskReader:
    def __init__(
        self, reader: ObservationReader, actions: spaces.Space, settings: EnvSettings
    ) -> None:
        self._part, self._key = reader.mask, settings.action_mask
        self._is_required = self._key not in (None, EnvSettings().action_mask)
        self._size = int(actions.n) if isinstance(actions, spaces.Discrete) else None
        if self._is_required and self._size is None:
            raise UserError(f"env.action_mask needs Discrete actions, not {actions}.")

    def read(self, observation: Any, info: Any) -> np.ndarray | None:
        """None if there is no mask."""
        if self._size is None:
            return None
        given = self._part.pick(observation) if self._part else (info or {}).get(self._key)
        if given is None and self._is_required:
            raise UserError(f"env.action_mask={self._key} is in neither the observation nor info.")
        if given is not None and np.size(given) != self._size:
            raise UserError(
                f"{self._key} has {np.size(given)} entries, but there are {self._size} actions. If "
                "it is no mask, set env.action_mask=null."
            )
        return None if given is None else any_allowed(np.ravel(given) != 0)
