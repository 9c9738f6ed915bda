"""Optimiser, replay, exploration and batches."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from worldmodel.settings import Fraction, Settings
from worldmodel.settings.networks import FrameSettings
from worldmodel.settings.world_model import WorldModelSettings


class AdamSettings(Settings):
    learning_rate: PositiveFloat = 1e-3
    epsilon: PositiveFloat = 1e-8
    max_gradient_norm: PositiveFloat | None = None
    decay_steps: PositiveInt | None = None
    """Over this many environment steps, the rate falls linearly"""
    final_share: Fraction = 0.1
    """To this share of itself"""


class ReplaySettings(Settings):
    capacity: PositiveInt = 1_000_000
    """Records, one per decision. A 64x64 frame takes 12 KiB"""
    max_return: float | None = None
    """Episodes that score more are neither learned from nor saved"""
    random_episodes: NonNegativeInt = 5
    """Actions are random until this many episodes have ended"""
    random_steps: NonNegativeInt = 5_000
    """Or until this step"""
    steps_per_update: PositiveFloat = 8
    """Environment steps between updates"""


class Schedule(Settings):
    """Linear from `start` to `end` over `steps` environment steps."""

    start: NonNegativeFloat = 0.3
    """At step 0: the scale of Gaussian noise on an action, or the chance of a random choice"""
    end: NonNegativeFloat = 0.3
    """The same from `steps` on, changing linearly until then"""
    steps: PositiveInt = 100_000


class TransitionSettings(FrameSettings):
    replay: ReplaySettings = ReplaySettings()
    shift: NonNegativeInt = 4
    """The largest random shift of an image, in pixels"""


class ModelLearnerSettings(Settings):
    model: WorldModelSettings = WorldModelSettings()
    adam: AdamSettings = AdamSettings()
    replay: ReplaySettings = ReplaySettings()
    batch: PositiveInt = 16
    """Sequences in a model update"""
    length: Annotated[int, Field(ge=2)] = 12
    """Decisions in a sequence"""
