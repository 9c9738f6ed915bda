"""Soft actor-critic's settings."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from worldmodel.settings import Fraction, Settings
from worldmodel.settings.networks import Style


class TemperatureSettings(Settings):
    initial: PositiveFloat = 0.1
    tune: bool = True
    continuous_entropy: float = -1.0
    """The target, per action dimension"""
    discrete_entropy: Fraction = 0.5
    """The target, as a share of a uniform policy's"""


class SacSettings(Style):
    layers: tuple[PositiveInt, ...] = (128, 128)
    """For the actor and each critic"""
    learning_rate: PositiveFloat = 2e-3
    batch: PositiveInt = 128
    discount: Fraction = 0.98
    """Per decision"""
    n_step: PositiveInt = 3
    polyak: Fraction = 0.98
    """The share of the target that an update keeps"""
    average: Fraction = 0.9975
    """The same for a running average of the actor, which takes the greedy action"""
    twins: Literal["mean", "min"] = "mean"
    """How the two critics' values are joined. `min` is the published, pessimistic way"""
    temperature: TemperatureSettings = TemperatureSettings()
