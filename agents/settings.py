"""Each agent's `agent.*` keys. Apart from the agents, so that checking them needs no torch."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from worldmodel.settings import Fraction, Settings
from worldmodel.settings.learning import (
    AdamSettings,
    ModelLearnerSettings,
    Schedule,
    TransitionSettings,
)
from worldmodel.settings.networks import PolicySettings
from worldmodel.settings.sac import SacSettings
from worldmodel.settings.world_model import PlannerSettings


class Exploration(Schedule):
    """`sample` draws from the policy. `noise` perturbs its greedy action, on a linear schedule."""

    mode: Literal["sample", "noise"] = "sample"
    """From the policy; or `noise`, as scheduled above"""


class Imagination(Settings):
    """Rollouts in the model, per model update, that SAC learns from beside the real transitions."""

    steps: NonNegativeInt = 3
    """Length of a rollout in the model; 0 turns it off"""
    rollouts: PositiveInt = 96
    """Per model update"""


class PlanetSacSettings(ModelLearnerSettings):
    sac: SacSettings = SacSettings()
    exploration: Exploration = Exploration()
    imagination: Imagination = Imagination()
    warm_up: NonNegativeInt = 2
    """Latents that SAC skips at the start of a sequence"""
    sac_updates: NonNegativeInt = 4
    """Per model update; 0 trains the model alone"""
    pooled_batches: PositiveInt = 8
    """Model updates whose transitions SAC draws from"""

    @model_validator(mode="after")
    def _leaves_a_transition(self) -> Self:
        if self.warm_up > self.length - 2:
            raise ValueError("agent.length must be at least agent.warm_up + 2")
        return self


class PlanetCemSettings(ModelLearnerSettings):
    planner: PlannerSettings = PlannerSettings()
    exploration: Schedule = Schedule()


class ModelFreeSacSettings(TransitionSettings):
    sac: SacSettings = SacSettings()
    gradient_steps: PositiveInt = 4
    """Per update"""


class Epsilon(Schedule):
    start: Fraction = 1.0
    """The chance of a random action at step 0"""
    end: Fraction = 0.1
    """And from `steps` on"""
    steps: PositiveInt = 20_000


class DqnSettings(TransitionSettings):
    layers: tuple[PositiveInt, ...] = (128, 128)
    """Hidden layers"""
    duelling: bool = True
    bins: Annotated[int, Field(ge=2)] = 3
    """Per dimension of a continuous action"""
    adam: AdamSettings = AdamSettings()
    epsilon: Epsilon = Epsilon()
    batch: PositiveInt = 128
    gradient_steps: PositiveInt = 8
    """Per update"""
    discount: Fraction = 0.99
    n_step: PositiveInt = 3
    double: bool = True
    """Needs the target network"""
    target_network: bool = True
    target_every: PositiveInt = 100
    """Gradient steps between copies"""


class ReinforceSettings(PolicySettings):
    adam: AdamSettings = AdamSettings()
    episodes: PositiveInt = 1
    """Per update, at least"""
    discount: Fraction = 0.99
    baseline: bool = True
    entropy: NonNegativeFloat = 0.0
    """The bonus's weight"""


class A3cSettings(PolicySettings):
    adam: AdamSettings = AdamSettings()
    workers: Annotated[int, Field(ge=1, le=256)] = 2
    """Processes"""
    lock: bool = False
    rollout: PositiveInt = 20
    """Decisions per update, and the n of the longest n-step return"""
    discount: Fraction = 0.99
    entropy: NonNegativeFloat = 0.01
    """The bonus's weight"""
    critic_weight: NonNegativeFloat = 0.5
