"""The world model, its losses and its planner."""

from typing import Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from worldmodel.errors import unknown
from worldmodel.settings import Fraction, Names, Settings
from worldmodel.settings.networks import DecoderSettings, EncoderSettings, LayerStyle


class RssmSettings(Settings):
    deterministic: PositiveInt = 128
    """Size of the GRU's state, h"""
    stochastic: PositiveInt = 32
    """Size of the Gaussian state, s"""
    hidden: PositiveInt = 128
    """Width of the RSSM's hidden layers"""
    min_std: PositiveFloat = 0.1
    """The least standard deviation of the prior and the posterior"""


class LossWeights(Settings):
    """Any further key is the weight of a term that one of `losses` returns."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, NonNegativeFloat] = Field(init=False)

    image: NonNegativeFloat = 0.1
    """Weight of the image's reconstruction: half the squared error, summed over pixels"""
    state: NonNegativeFloat = 10.0
    """Weight of the state's reconstruction: half the squared error, summed over its numbers"""
    reward: NonNegativeFloat = 100.0
    """Weight of half the squared error of the predicted reward; with `robust_scales`, Huber's"""
    continuation: NonNegativeFloat = 10.0
    """Weight of the cross-entropy of predicting that the episode goes on"""
    prior: NonNegativeFloat = 0.8
    """Weight of the KL term that pulls the prior towards the posterior"""
    posterior: NonNegativeFloat = 0.2
    """Weight of the KL term that pulls the posterior towards the prior"""
    overshooting: NonNegativeFloat = 1.0
    """Weight of the KL of predictions several steps ahead"""


class WorldModelSettings(LayerStyle):
    encoder: EncoderSettings = EncoderSettings()
    rssm: RssmSettings = RssmSettings()
    decoder: DecoderSettings = DecoderSettings()
    heads: tuple[PositiveInt, ...] = (128,)
    """Widths of the hidden layers that predict the reward, and the continuation"""
    losses: Names = ()
    """[Further losses](extending.md#a-loss), each `module:Class`"""
    weights: LossWeights = LossWeights()
    free_nats: NonNegativeFloat = 1.0
    """A step's KL has no gradient while it is below this"""
    overshooting: NonNegativeInt = 0
    """How many steps ahead latent overshooting predicts. Below 2, it is off"""
    normalise: bool = True
    """Whether observations and rewards are [scaled](architecture.md#scales) as they come"""
    robust_scales: bool = False
    """Whether scaling follows typical rewards, not the largest, and tames wild values"""

    @model_validator(mode="after")
    def _weighs_only_known_terms(self) -> Self:
        if self.weights.model_extra and not self.losses:
            name = min(self.weights.model_extra)
            raise unknown("loss term in agent.model.weights", name, LossWeights.model_fields)
        return self


class PlannerSettings(Settings):
    horizon: PositiveInt = 12
    """Decisions in a plan"""
    candidates: PositiveInt = 128
    """Plans that are drawn in each iteration of the search"""
    elites: PositiveInt = 12
    """The best plans, to which the next iteration's distribution is fitted"""
    iterations: PositiveInt = 3
    """Iterations of the search, at each decision"""
    warm_start: Fraction = 1.0
    """The share of the previous plan that the search starts from"""

    @model_validator(mode="after")
    def _has_enough_candidates(self) -> Self:
        if self.elites > self.candidates:
            raise ValueError("agent.planner.elites must not exceed agent.planner.candidates")
        return self
