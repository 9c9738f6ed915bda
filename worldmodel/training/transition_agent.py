"""What `sac` and `dqn` share: replay read as n-step transitions between stacked frames."""

from pydantic import NonNegativeInt

from worldmodel.models.frames import Experience, FrameEncoder, FrameSettings
from worldmodel.models.networks import Tensors
from worldmodel.models.scaling import RewardScale
from worldmodel.training.agent import Context
from worldmodel.training.replay_agent import ReplayAgent, ReplaySettings


class TransitionSettings(FrameSettings):
    replay: ReplaySettings = ReplaySettings()
    shift: NonNegativeInt = 4
    """The largest random shift of an image, in pixels"""


class TransitionAgent(ReplayAgent):
    """A subclass puts `encoder` and `reward_scale` among its components."""

    def __init__(self, settings: TransitionSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.encoder = FrameEncoder(context.spaces.observations, settings)
        self.reward_scale = RewardScale()
        self._minibatches = context.backend.capture(self.minibatches)

    def initial_state(self, batch: int) -> Tensors:
        return self.encoder.blank_window(batch, self.context.backend.device)

    def track(self, steps: Tensors) -> None:
        if self.settings.normalise:
            self.encoder.track(steps)
            self.reward_scale.track(steps["reward"])

    def due_batches(self, count: int, rows: int, n_step: int, discount: float) -> list[Experience]:
        """`count` minibatches if an update is due, and otherwise none."""
        steps = self.next_batch(count * rows, self.encoder.frames + n_step)
        return [] if steps is None else self._minibatches(steps, count, discount)

    def minibatches(self, steps: Tensors, count: int, discount: float) -> list[Experience]:
        steps = steps | {"reward": self.reward_scale(steps["reward"])}
        with self.context.backend.autocast():
            experience = Experience.sampled(steps, self.encoder, discount, self.settings.shift)
        return experience.split(count)
