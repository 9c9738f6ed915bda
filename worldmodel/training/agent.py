"""What the loop asks of an agent."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from worldmodel.backend import Backend
from worldmodel.backend.optimiser import Optimiser
from worldmodel.data.dataset import Dataset
from worldmodel.data.episode_folder import EpisodeFolder
from worldmodel.data.packing import upload
from worldmodel.data.steps import Spaces, Steps
from worldmodel.errors import RunError, UserError
from worldmodel.models.freezing import freeze, mode_dependent
from worldmodel.models.world_model import WorldModel
from worldmodel.settings import Settings
from worldmodel.settings.layers import agent_class_path
from worldmodel.settings.schema import Config
from worldmodel.system.user_modules import import_class

Metrics = Mapping[str, Tensor | float]


@dataclass(frozen=True)
class Context:
    """The run that an agent is part of."""

    spaces: Spaces
    backend: Backend
    env_count: int = 1  # zero when nothing is collected
    steps: int = 0  # how many it will train for; zero when it is loaded only to act
    seed: int = 0
    min_steps_per_decision: int = 1  # the action repeat, unless an episode may end within it
    episodes: EpisodeFolder | None = None
    dataset: Dataset | None = None


class Agent(ABC):
    """An agent owns its memory and its schedule. The loop hands it every step, and asks it to
    act and to update. What it puts in `components` and `optimisers` is checkpointed, and
    so is its `state_dict`.
    """

    settings_class: ClassVar[type[Settings]] = Settings
    # Optional: for each component, the settings that its tensors only make sense with. If it is
    # empty, they are found by building the agent with each setting changed.
    architecture: ClassVar[dict[str, tuple[str, ...]]] = {}
    # With more than one, copies of the agent train in processes of their own and share what the
    # optimisers change. `locks` lets only one of them step at a time.
    workers = 1
    locks = False
    learns_from_files: ClassVar[bool] = False  # whether it uses `context.dataset`
    world_model: WorldModel | None = None  # what `dream` and the predictions in media/ show

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context
        self.components = nn.ModuleDict()
        self.optimisers: dict[str, Optimiser] = {}
        self.env_step = 0  # the loop keeps it up to date
        self.frozen: list[str] = []
        self.notes: list[str] = []  # shown when the run starts
        self._may_learn: set[nn.Module] = set()  # those that were built in training mode
        self._mode_dependent: list[nn.Module] = []
        context.backend.guards.roots = lambda: [
            self,
            *self.components.modules(),
            *self.optimisers.values(),
        ]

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

    def greedy(self, step: dict[str, Tensor], state: Any) -> tuple[Tensor, Any]:
        """For export: `act` without exploration, in tensors alone."""
        raise UserError(f"{type(self).__name__} has no policy network to export.")

    def start(self) -> None:  # noqa: B027
        """Called before a new run's first step, once `init.*` has been applied."""

    def state_dict(self) -> dict[str, Any]:
        """Whatever else a resumed run needs: tensors, arrays and plain values, in any nest."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Called in place of `start` when a run is resumed."""

    def end_episodes(self, mask: np.ndarray) -> None:  # noqa: B027
        """The masked environments could not be resumed: their latest step was a time-out."""

    def freeze(self, names: list[str]) -> None:
        tensors = self.components.state_dict(keep_vars=True)
        for name in names:
            freeze(tensors[name])
        self.frozen = names
        self._find_mode_dependent()

    def note_modes(self) -> None:
        """Called once it is built. Its components are then in eval mode, except in `update`."""
        self._may_learn = {module for module in self.components.modules() if module.training}
        for module in self._may_learn:
            module.training = False
        self._find_mode_dependent()

    def set_learning(self, is_learning: bool) -> None:
        for module in self._mode_dependent:
            module.training = is_learning

    def _find_mode_dependent(self) -> None:
        self._mode_dependent = [m for m in mode_dependent(self.components) if m in self._may_learn]


def to_tensors(steps: Steps, device: torch.device | None = None) -> dict[str, Tensor]:
    tensors = {key: torch.from_numpy(value) for key, value in steps.items()}
    return upload(tensors, device) if device else tensors


def fields_to_tensors(steps: Steps, keys: Iterable[str]) -> dict[str, Tensor]:
    """Only these: each argument slows a small compiled policy."""
    return {key: torch.from_numpy(steps[key]) for key in keys}


def check_actions(actions: np.ndarray, env_step: int) -> None:
    if actions.dtype.kind == "f" and not np.isfinite(actions).all():
        raise RunError(f"Training diverged: an action is not finite at step {env_step}.")


def build_agent(config: Config, context: Context) -> Agent:
    kind = agent_class(config)
    torch.manual_seed(context.seed)
    random.seed(context.seed)
    np.random.seed(context.seed % 2**32)  # noqa: NPY002  # for an agent of the user's
    agent = kind(config.agent.settings, context)
    check_registered(agent)
    agent.note_modes()
    return agent


def check_registered(agent: Agent) -> None:
    """A module that replaces another after `__init__` would be neither trained nor saved."""
    saved = set(agent.components.parameters())
    for name, optimiser in agent.optimisers.items():
        if not saved.issuperset(optimiser.parameters):
            raise UserError(
                f"self.optimisers['{name}'] trains parameters that are not in self.components. "
                "Put their module there or, after replacing one, build that Optimiser again."
            )
    for name, module in vars(agent).items():
        own = set(module.parameters()) if isinstance(module, nn.Module) else set()
        is_component = name in agent.components or own & saved
        if is_component and any(parameter.requires_grad for parameter in own - saved):
            raise UserError(
                f"self.{name} has parameters that would be neither trained nor saved. Put their "
                "module in self.components, and build the Optimiser that should train it again."
            )


def agent_class(config: Config) -> type[Agent]:
    found = import_class(path := agent_class_path(config.agent.name), "agent")
    if not (isinstance(found, type) and issubclass(found, Agent)):
        raise UserError(f"agent={path} is not a subclass of worldmodel.training.agent.Agent.")
    return found
