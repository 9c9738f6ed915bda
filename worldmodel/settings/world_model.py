"""The world model, its loss and its planner."""

from typing import Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from worldmodel.settings import Fraction, Settings
from worldmodel.settings.networks import DecoderSettings, EncoderSettings, Style


class RssmSettings(Settings):
    deterministic: PositiveInt = 128
    """Size of h"""
    stochastic: PositiveInt = 32
    """Size of s"""
    hidden: PositiveInt = 128
    min_std: PositiveFloat = 0.1


class LossWeights(Settings):
    """Observation losses are half the squared error, summed over elements."""

    image: NonNegativeFloat = 0.1
    """On half the squared error, summed over elements"""
    state: NonNegativeFloat = 10.0
    """Likewise"""
    reward: NonNegativeFloat = 100.0
    continuation: NonNegativeFloat = 10.0
    prior: NonNegativeFloat = 0.8
    """The KL's pull on the prior"""
    posterior: NonNegativeFloat = 0.2
    """And on the posterior"""
    overshooting: NonNegativeFloat = 1.0


class WorldModelSettings(Style):
    encoder: EncoderSettings = EncoderSettings()
    rssm: RssmSettings = RssmSettings()
    decoder: DecoderSettings = DecoderSettings()
    heads: tuple[PositiveInt, ...] = (128,)
    """Hidden layers for reward and continuation"""
    weights: LossWeights = LossWeights()
    free_nats: NonNegativeFloat = 1.0
    overshooting: NonNegativeInt = 0
    """Furthest distance; off below 2"""
    normalise: bool = True
    """[Scale](architecture.md#scales) observations and rewards"""


class PlannerSettings(Settings):
    horizon: PositiveInt = 12
    """Decisions"""
    candidates: PositiveInt = 128
    elites: PositiveInt = 12
    iterations: PositiveInt = 3
    warm_start: Fraction = 1.0
    """How much of the previous plan the search starts from"""

    @model_validator(mode="after")
    def _has_enough_candidates(self) -> Self:
        if self.elites > self.candidates:
            raise ValueError("agent.planner.elites must not exceed agent.planner.candidates")
        return self
