"""Soft actor-critic's settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from worldmodel.settings import Fraction, Settings
from worldmodel.settings.networks import LayerStyle

# Each discrete action has its own bins, which beyond this would take most of an update's time.
MAX_BINNED_CHOICES = 20


class TemperatureSettings(Settings):
    initial: PositiveFloat = 0.1
    """The weight of the entropy bonus at the start"""
    tune: bool = True
    """Whether the temperature is tuned, so that the policy's entropy meets its target"""
    continuous_entropy: float = -1.0
    """The target entropy of a continuous policy, for each dimension of the action"""
    discrete_entropy: Fraction = 0.5
    """The target entropy of a discrete policy, as a share of a uniform policy's"""


class SacSettings(LayerStyle):
    layers: tuple[PositiveInt, ...] = (128, 128)
    """Widths of the hidden layers of the actor, and of each critic"""
    learning_rate: PositiveFloat = 2e-3
    """Adam's learning rate for the actor, the critics and the temperature"""
    decay_steps: PositiveInt | None = None
    """Simulator steps over which that rate falls linearly to a tenth. Unset: it stays"""
    max_gradient_norm: PositiveFloat | None = None
    """The actor's and the critics' gradients are each clipped to this norm. Unset: no clipping"""
    action_scale: PositiveFloat = 1.0
    """What a critic multiplies a continuous action by, so that many features do not drown it"""
    critic_updates: PositiveInt = 1
    """Updates of the critics for each one of the actor's, after rising from 1"""
    early_horizon: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the discount's horizon that a run starts with, until a termination"""
    ramp_steps: PositiveInt = 40_000
    """Simulator steps over which the critics' updates and the horizon rise"""
    bins: Literal[0] | Annotated[int, Field(ge=16, le=1024)] = 0
    """Values whose chances a critic predicts. It predicts one number at 0, without `normalise`,
    or with over 20 discrete actions"""
    noise_hold: Fraction = 0.0
    """The chance of reusing exploration noise, until 50 positive rewards have been seen"""
    batch: PositiveInt = 128
    """Transitions in a SAC update"""
    discount: Fraction = 0.98
    """The discount for each decision"""
    n_step: PositiveInt = 3
    """Rewards that a critic's target sums before it bootstraps"""
    polyak: Fraction = 0.98
    """The share of the target critics' weights that an update keeps"""
    average: Fraction = 0.9975
    """The share that an update keeps of the averaged actor, which acts in evaluation"""
    twins: Literal["mean", "min", "auto"] = "mean"
    """How the critics are joined. `auto`: their `mean`, but `min` in targets after a termination"""
    temperature: TemperatureSettings = TemperatureSettings()
