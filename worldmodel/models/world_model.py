"""The world model: an RSSM between an encoder and its heads, and every term of its loss."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from worldmodel.models.distributions import gaussian_kl
from worldmodel.models.extra_losses import ExtraLosses, LossInputs, Sizes
from worldmodel.models.losses import as_metrics, masked_mean
from worldmodel.models.networks import Tensors, mlp
from worldmodel.models.observations import Decoder, Encoder, Shapes
from worldmodel.models.precision import without_autocast
from worldmodel.models.rssm import Latent, Rssm, State, rollout
from worldmodel.models.scaling import RewardScale
from worldmodel.models.unrolling import unrolled
from worldmodel.settings.world_model import WorldModelSettings


class ModelLosses(NamedTuple):
    terms: Tensors  # unweighted, with the keys of `WorldModel.loss_weights`
    metrics: Tensors  # each term's mean, and the KL before free nats
    posterior: Latent


class RewardHead(nn.Module):
    def __init__(self, inputs: int, settings: WorldModelSettings) -> None:
        super().__init__()
        self.scale = RewardScale(settings.normalise, settings.robust_scales)
        self.network = mlp(inputs, settings.heads, 1, settings, gain=0.0)

    def forward(self, features: Tensor) -> Tensor:
        """The reward, in units of `scale`."""
        return self.network(features).squeeze(-1)

    def error(self, features: Tensor, reward: Tensor) -> Tensor:
        """Half the squared error. A robust scale lets rewards pass 1, so there it is Huber's."""
        predicted, scaled = self(features), self.scale(reward)
        if self.scale.robust:
            return F.huber_loss(predicted, scaled, reduction="none")
        return 0.5 * (predicted - scaled).square()


class WorldModel(nn.Module):
    """Its children are the components of a checkpoint. Batches are (time, batch, ...)."""

    def __init__(
        self, shapes: Shapes, actions: int, settings: WorldModelSettings, discrete: bool = False
    ) -> None:
        super().__init__()
        self.settings = settings
        self.encoder = Encoder(
            shapes, settings.encoder, settings, settings.normalise, settings.robust_scales
        )
        self.rssm = Rssm(self.encoder.size, actions, settings.rssm, settings)
        self.decoder = Decoder(self.rssm.size, self.encoder.shapes, settings.decoder, settings)
        self.reward = RewardHead(self.rssm.size, settings)
        self.continuation = mlp(self.rssm.size, settings.heads, 1, settings)

        names = [*shapes, "reward", "continuation", "prior", "posterior"]
        names += ["overshooting"] * (settings.overshooting > 1)
        self.loss_weights = {name: getattr(settings.weights, name) for name in names}
        if settings.losses:
            sizes = Sizes(self.rssm.size, self.encoder.size, self.encoder.shapes, actions, discrete)
            self.losses = ExtraLosses(settings, sizes)
            self.loss_weights |= self.losses.weights

    def loss_terms(
        self, batch: Tensors, env_step: Tensor | None = None, start: State | None = None
    ) -> ModelLosses:
        """`env_step` is for the user's own losses, and `start` is as in `observe`."""
        batch = batch | self.encoder.standardise(batch)
        embedding = self.encoder(batch)
        posterior = self.observe(batch, self.noise(*batch["reward"].shape), embedding, start)
        features = posterior.features()
        terms = self._reconstruction_errors(batch, features)

        # Just after a reset, the step that earned the reward has not been seen.
        errors = self.reward.error(features, batch["reward"])
        terms["reward"] = masked_mean(errors, ~_resets(batch, start))
        goes_on = ~(batch["is_terminal"] | batch["is_past_terminal"])
        logits = self.continuation(features).squeeze(-1)
        terms["continuation"] = F.binary_cross_entropy_with_logits(logits, goes_on.float())

        # KL balancing: one KL, with the gradient stopped on one side and then on the other.
        mean, std = self.rssm.prior(posterior.h)
        to_prior = gaussian_kl(posterior.mean.detach(), posterior.std.detach(), mean, std)
        to_posterior = gaussian_kl(posterior.mean, posterior.std, mean.detach(), std.detach())
        terms["prior"] = to_prior.clamp(min=self.settings.free_nats)
        terms["posterior"] = to_posterior.clamp(min=self.settings.free_nats)

        if self.settings.overshooting > 1:
            terms["overshooting"] = self._overshooting(batch, posterior)
        if self.settings.losses:
            terms |= self.losses(
                LossInputs.of(batch, features, embedding, env_step, self.losses.sizes)
            )
        return ModelLosses(terms, as_metrics("model", terms | {"kl": to_prior}), posterior)

    def track(self, steps: Tensors) -> None:
        """Take newly collected steps into the running statistics."""
        self.encoder.track(steps)
        self.reward.scale.track(steps["reward"])

    def noise(self, *shape: int) -> Tensor:
        return torch.randn(*shape, self.rssm.s_size, device=self.rssm.state_input.weight.device)

    def filter(self, h: Tensor, s: Tensor, step: Tensors, noise: Tensor) -> Latent:
        """The posterior after one more step of each environment."""
        inputs = self.rssm.project(step["action"], self.encoder(self.encoder.standardise(step)))
        return self.rssm.observe(h, s, *inputs, step["is_first"], noise)

    def observe(
        self,
        batch: Tensors,
        noise: Tensor,
        embedding: Tensor | None = None,
        start: State | None = None,
    ) -> Latent:
        """The posteriors of sequences, from `start` or else blank. Zero noise gives their means."""
        if embedding is None:
            embedding = self.encoder(self.encoder.standardise(batch))
        actions, embeddings = self.rssm.project(batch["action"], embedding)
        length, count = noise.shape[:2]
        (h, s), latents = start or self.rssm.initial(count), []
        with unrolled(self.rssm, length, count):
            for inputs in zip(actions, embeddings, _resets(batch, start), noise, strict=True):
                latents.append(self.rssm.observe(h, s, *inputs))
                h, s = latents[-1][:2]
        return Latent.stack(latents)

    def continuation_probability(self, features: Tensor) -> Tensor:
        return self.continuation(features).squeeze(-1).sigmoid()

    def reconstruct(self, features: Tensor) -> Tensors:
        """The observations that features stand for, in the task's own units."""
        decoded = self.encoder.invert(self.decoder(features))
        if "image" in decoded:
            decoded["image"] = decoded["image"].round().clamp(0, 255).byte()
        return decoded

    def predict(self, batch: Tensors, context: int) -> Tensors:
        """Observations as reconstructed for `context` steps, then foreseen from the actions."""
        known, actions = (
            {key: part[:context] for key, part in batch.items()},
            batch["action"][context:],
        )
        seen = self.observe(
            known, known["reward"].new_zeros(*known["reward"].shape, self.rssm.s_size)
        )
        foreseen, _ = rollout(
            self.rssm, seen.map(lambda part: part[-1]), len(actions), lambda t, _: actions[t]
        )
        return self.reconstruct(
            torch.stack([*seen.features(), *(each.features() for each in foreseen)])
        )

    def _reconstruction_errors(self, batch: Tensors, features: Tensor) -> Tensors:
        """Half the squared error, summed over an observation and averaged over steps."""
        decoded, steps = self.decoder(features), batch["reward"].numel()
        with without_autocast(features):  # which would copy every image to fp32
            return {
                key: F.mse_loss(
                    prediction.to(batch[key].dtype), batch[key], reduction="sum"
                ).float()
                * (0.5 / steps)
                for key, prediction in decoded.items()
            }

    def _overshooting(self, batch: Tensors, posterior: Latent) -> Tensor:
        """The mean KL from posteriors to priors rolled out over 2 or more steps of one episode."""
        latent, unbroken = posterior, torch.ones_like(batch["is_first"])
        kls, masks = [], []
        for distance in range(1, min(self.settings.overshooting, len(unbroken) - 1) + 1):
            # Row t now holds the prediction for step t + distance.
            unbroken = unbroken[:-1] & ~batch["is_first"][distance:]
            actions = batch["action"][distance:]
            noise = self.noise(*unbroken.shape)
            latent = self.rssm.imagine(latent.h[:-1], latent.s[:-1], actions, noise)
            mean, std = posterior.mean[distance:].detach(), posterior.std[distance:].detach()
            kls.append(gaussian_kl(mean, std, latent.mean, latent.std))
            masks.append(unbroken & (distance > 1))
        return masked_mean(torch.cat(kls).clamp(min=self.settings.free_nats), torch.cat(masks))


def _resets(batch: Tensors, start: State | None) -> Tensor:
    first = batch["is_first"]
    return first if start else torch.cat([torch.ones_like(first[:1]), first[1:]])
