"""What the loop asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.config.layers import agent_class_path
from worldmodel.config.schema import Config, validate
from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.data.steps import Spaces, Steps
from worldmodel.errors import UserError
from worldmodel.settings import Settings
from worldmodel.training.backend import Backend
from worldmodel.training.optimiser import Optimiser

Metrics = Mapping[str, Tensor | float]


@dataclass(frozen=True)
class Context:
    """The run that an agent is part of."""

    spaces: Spaces
    backend: Backend
    env_count: int = 1
    steps: int = 0  # how many it will train for; zero when it is loaded only to act
    seed: int = 0
    episodes: EpisodeFolder | None = None
    action_repeat: int = 1


class Agent(ABC):
    """An agent owns its memory and its schedule. The loop hands it every step, and asks it to
    act and to update. What it puts in `components` and `optimisers` is checkpointed.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    # For each component, the settings that its tensors only make sense with.
    architecture: ClassVar[dict[str, tuple[str, ...]]] = {}
    # With more than one, copies of the agent train in processes of their own and share what the
    # optimisers change. `locks` lets only one of them step at a time.
    workers = 1
    locks = False

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.components = nn.ModuleDict()
        self.optimisers: dict[str, Optimiser] = {}
        self.env_step = 0  # the loop keeps it up to date

    def initial_state(self, batch: int) -> Any:
        """The recurrent state to pass to the first `act`."""
        return None

    @abstractmethod
    def act(self, step: Steps, state: Any, explore: bool) -> tuple[np.ndarray, Any]:
        """An action for each environment, and the next state. `is_first` resets a state."""

    @abstractmethod
    def observe(self, step: Steps) -> None:
        """Take note of one step of each training environment."""

    @abstractmethod
    def update(self) -> Metrics | None:
        """Do one update if one is due, and return its metrics. Called until it returns None."""

    def predict(self, steps: Steps, context: int) -> Steps:
        """An episode's observations as foreseen from its first `context` steps, given a model."""
        return {}


def to_tensors(steps: Steps, device: torch.device | None = None) -> dict[str, Tensor]:
    return {key: torch.as_tensor(value, device=device) for key, value in steps.items()}


def agent_class_and_settings(config: Config) -> tuple[type[Agent], Settings]:
    values = dict(config.agent)
    path = agent_class_path(values.pop("name"))
    module, _, name = path.partition(":")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot load agent={path}: {error}.") from error
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UserError(f"agent={path} is not a subclass of worldmodel.training.agent.Agent.")
    return found, validate(found.settings_class, values, "agent.")
