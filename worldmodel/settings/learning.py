"""The optimiser, replay and exploration."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from worldmodel.settings import Fraction, Settings


class AdamSettings(Settings):
    learning_rate: PositiveFloat = 1e-3
    """Adam's learning rate, before any decay"""
    epsilon: PositiveFloat = 1e-8
    """Adam's epsilon, which is added to the root of the mean squared gradient"""
    max_gradient_norm: PositiveFloat | None = None
    """A longer gradient is scaled down to this norm. Unset: no clipping"""
    decay_steps: PositiveInt | None = None
    """Simulator steps over which the learning rate falls linearly. Unset: it stays"""
    final_share: Fraction = 0.1
    """The share of the learning rate that is left when its decay ends"""


class ReplaySettings(Settings):
    capacity: PositiveInt = 1_000_000
    """Decisions that replay holds. A 64x64 frame takes 12 KiB"""
    recency: Annotated[float, Field(ge=0, le=4)] = 0.0
    """How much new steps are favoured. At 1, half of all draws come from the newest quarter"""
    near_resets: Fraction = 0.0
    """The share of draws that begin near a reset, where episodes start and fail"""
    max_return: float | None = None
    """Episodes that score more are neither learned from nor saved"""
    random_episodes: NonNegativeInt = 5
    """Actions are random until this many episodes have ended"""
    random_steps: NonNegativeInt = 5_000
    """The step at which random actions end, however few episodes have"""
    steps_per_update: PositiveFloat = 8
    """Simulator steps between updates"""


class Schedule(Settings):
    """Linear from `start` to `end` over `steps` environment steps."""

    start: NonNegativeFloat = 0.3
    """At step 0, the deviation of noise on an action, or the chance of a random choice"""
    end: NonNegativeFloat = 0.3
    """The deviation or chance of exploration once its schedule has ended"""
    steps: PositiveInt = 100_000
    """Simulator steps over which exploration moves linearly from its start to its end"""
