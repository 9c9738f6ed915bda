"""The world model's update."""

from torch import Tensor

from worldmodel.models.networks import Tensors
from worldmodel.models.rssm import Latent
from worldmodel.models.world_model import WorldModel
from worldmodel.settings.learning import ModelLearnerSettings
from worldmodel.training.agent import Context
from worldmodel.training.optimiser import Optimiser

_STYLE = ("model.activation", "model.layer_norm")
MODEL_ARCHITECTURE = {
    "encoder": ("model.encoder", "model.normalise", *_STYLE),
    "rssm": ("model.rssm", "model.encoder", *_STYLE),
    "decoder": ("model.decoder", "model.rssm", *_STYLE),
    "reward": ("model.heads", "model.rssm", "model.normalise", *_STYLE),
    "continuation": ("model.heads", "model.rssm", *_STYLE),
}


class ModelLearner:
    def __init__(self, settings: ModelLearnerSettings, context: Context) -> None:
        spaces, self._backend = context.spaces, context.backend
        self.model = WorldModel(spaces.observations, spaces.action_size, settings.model)
        self.model.to(self._backend.device)
        self.optimiser = Optimiser(self.model.parameters(), settings.adam)

    def update(self, batch: Tensors) -> tuple[Latent, dict[str, Tensor]]:
        """Returns the posteriors with their gradient stopped."""
        with self._backend.autocast():
            if not self.optimiser.trainable:  # frozen: the latents are all that is wanted
                return self.model.infer(batch)[1], {}
            loss, posterior, terms = self.model.loss(batch)
        self.optimiser.minimise(loss)
        return posterior.map(Tensor.detach), {f"model/{key}": term for key, term in terms.items()}
