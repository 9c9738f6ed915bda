"""What `sac` and `dqn` share: replay read as n-step transitions between stacked frames."""

from collections.abc import Callable

from worldmodel.models.frames import FrameEncoder
from worldmodel.models.networks import Tensors
from worldmodel.models.scaling import RewardScale
from worldmodel.training.agent import Context
from worldmodel.training.replay_agent import ReplayAgent

from ..settings import TransitionSettings
from .transitions import Discount, Experience


class TransitionAgent(ReplayAgent):
    """A subclass puts `encoder` and `reward_scale` among its components."""

    def __init__(self, settings: TransitionSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.encoder = FrameEncoder(
            context.spaces.observations, settings, context.spaces.mask_size
        ).to(context.backend.device)
        self.reward_scale = RewardScale(settings.normalise, settings.robust_scales).to(
            context.backend.device
        )
        self._draw = self._capture_sampling()

    def initial_state(self, batch: int) -> Tensors:
        return self.encoder.blank_window(batch, self.context.backend.device)

    def track(self, steps: Tensors) -> None:
        self.encoder.track(steps)
        self.reward_scale.track(steps["reward"])

    def draw_batches(
        self, count: int, rows: int, n_step: int, discount: Discount
    ) -> list[Experience]:
        return self._draw((count * rows, self.encoder.frames + n_step), count, discount)

    def minibatches(self, steps: Tensors, count: int, discount: Discount) -> list[Experience]:
        steps = steps | {"reward": self.reward_scale(steps["reward"])}
        with self.context.backend.autocast():
            experience = Experience.sampled(steps, self.encoder, discount, self.settings.shift)
        return experience.split(count)

    def _capture_sampling(self) -> Callable:
        """`minibatches` of a fresh sample: where that helps, the two as one captured call."""
        backend, sample = self.context.backend, self.replay.sample
        # On a CPU, compiled code would copy images a byte at a time.
        suits = backend.cuda_graphs or "image" not in self.context.spaces.observations
        if suits and self.replay.device == backend.device:
            return backend.capture(lambda shape, *rest: self.minibatches(sample(*shape), *rest))
        minibatches = backend.capture(self.minibatches)
        return lambda shape, *rest: minibatches(sample(*shape), *rest)
