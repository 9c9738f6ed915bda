from contextlib import nullcontext

import pytest
import torch
from helpers import BOTH, STATE, as_batch, join, make_agent, make_episode, mixed_batch, shake
from torch.testing import assert_close

from worldmodel.data.steps import Spaces
from worldmodel.models.convolutions import Downsample, Upsample
from worldmodel.models.losses import weighted_sum
from worldmodel.models.scaling import RewardScale, Standardiser
from worldmodel.settings.networks import Layer
from worldmodel.training.previews import predict


def total(model, batch):
    return weighted_sum(model.loss_terms(batch).terms, model.loss_weights)


def shaken(*words, spaces=STATE):
    model = make_agent("agent.model.free_nats=0", *words, spaces=spaces).model
    shake(model)
    return model


def gradient(loss, module):
    parts = torch.autograd.grad(
        loss, list(module.parameters()), retain_graph=True, materialize_grads=True
    )
    return torch.nn.utils.parameters_to_vector(part.contiguous() for part in parts)


def posteriors(model, batch):
    noise = torch.zeros_like(model.noise(*batch["reward"].shape))
    return model.observe(batch, noise)


def test_a_reset_clears_h_as_well_as_s():
    model = make_agent().model
    later = make_episode(3, seed=2)
    later["action"][0] = 1  # as at the seam of replay, where a real action is stored
    joined = posteriors(model, as_batch(join(make_episode(4, seed=1), later)))
    alone = posteriors(model, as_batch(make_episode(3, seed=2)))
    assert_close(joined.map(lambda part: part[5:]), alone)


def test_the_gru_is_torchs():
    rssm = make_agent().model.rssm
    cell = torch.nn.GRUCell(16, 16)
    cell.weight_ih, cell.bias_ih = rssm.input_gates.weight, rssm.input_gates.bias
    cell.weight_hh, cell.bias_hh = rssm.recurrent_gates.weight, rssm.recurrent_gates.bias
    h, s, action = torch.randn(5, 16), torch.randn(5, 4), torch.randn(5, 2)
    inputs = rssm.input_nonlinearity(rssm.state_input(s) + rssm.action_input(action))
    assert_close(rssm.imagine(h, s, action, s).h, cell(inputs, h))


def test_the_loss_reaches_every_weight():
    model = make_agent("agent.model.free_nats=0", spaces=BOTH).model
    shake(model)
    total(model, mixed_batch(BOTH)).backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_free_nats_leave_the_prior_alone():
    model = make_agent("agent.model.free_nats=1000").model
    total(model, mixed_batch(STATE)).backward()
    assert not any(weight.grad.any() for weight in model.rssm.prior_network.parameters())


def test_steps_past_termination_train_the_model():
    model = make_agent().model
    batch = as_batch(make_episode(2, terminal=True, past=1))
    batch["state"].requires_grad_()
    terms, _, posterior = model.loss_terms(batch)
    assert torch.autograd.grad(weighted_sum(terms, model.loss_weights), batch["state"])[0][3].any()
    goes_on = model.continuation_probability(posterior.features()).flatten().detach()
    assert_close(terms["continuation"], -torch.cat([goes_on[:2], 1 - goes_on[2:]]).log().mean())


def test_overshooting_matches_rollouts_made_one_by_one(monkeypatch):
    model = make_agent("agent.model.overshooting=3", "agent.model.free_nats=0").model
    monkeypatch.setattr(model, "noise", lambda *shape: torch.zeros(*shape, 4))
    batch = mixed_batch(STATE)
    terms, _, posterior = model.loss_terms(batch)
    kls = []
    for row in range(3):
        for start in range(6):
            latent = posterior.map(lambda part, at=(start, row): part[at])
            for time in range(start + 1, min(start + 4, 6)):
                if batch["is_first"][time, row]:
                    break
                latent = model.rssm.imagine(*latent[:2], batch["action"][time, row], torch.zeros(4))
                seen = torch.distributions.Normal(
                    posterior.mean[time, row].detach(), posterior.std[time, row].detach()
                )
                foreseen = torch.distributions.Normal(latent.mean, latent.std)
                if time > start + 1:
                    kls.append(torch.distributions.kl_divergence(seen, foreseen).sum())
    expected = torch.stack(kls).mean()
    assert_close(terms["overshooting"], expected)
    assert_close(gradient(terms["overshooting"], model), gradient(expected, model))


def test_the_kl_pulls_the_prior_and_the_posterior_each_by_its_own_weight():
    silent = "agent.model.weights={state: 0, reward: 0, continuation: 0, prior: 3, posterior: 0.5}"
    model = shaken(silent)
    terms, metrics, posterior = model.loss_terms(mixed_batch(STATE))
    sides = [(posterior.mean, posterior.std), model.rssm.prior(posterior.h)]

    def kl(moving):
        normals = [
            torch.distributions.Normal(
                *(part if side == moving else part.detach() for part in parts)
            )
            for side, parts in zip(("posterior", "prior"), sides, strict=True)
        ]
        return torch.distributions.kl_divergence(*normals).sum(-1).mean()

    assert_close(metrics["model/kl"], kl("prior").detach())
    expected = gradient(3 * kl("prior") + 0.5 * kl("posterior"), model)
    assert_close(gradient(weighted_sum(terms, model.loss_weights), model), expected)


def test_reconstruction_is_half_the_squared_error_of_a_standardised_step():
    model, batch = shaken(spaces=BOTH), mixed_batch(BOTH)
    model.track({key: value.flatten(0, 1) for key, value in batch.items()})
    terms, _, posterior = model.loss_terms(batch)
    decoded, wanted = model.decoder(posterior.features()), model.encoder.standardise(batch)
    for key in ("image", "state"):
        errors = (decoded[key] - wanted[key]).flatten(2).square().sum(2)
        assert_close(terms[key], 0.5 * errors.mean())


def test_a_reward_is_predicted_on_arrival_in_scaled_units_and_never_just_after_a_reset():
    model, batch = shaken(), mixed_batch(STATE)
    model.reward.scale.track(torch.tensor([4.0]))
    terms, _, posterior = model.loss_terms(batch)
    errors = model.reward(posterior.features()) - batch["reward"] / 4
    assert_close(terms["reward"], 0.5 * errors[1:][~batch["is_first"][1:]].square().mean())


def test_terms_and_weights_must_match():
    with pytest.raises(KeyError, match="typo"):
        weighted_sum({"reward": torch.ones(())}, {"reward": 1, "typo": 1})


@pytest.mark.parametrize("preset", ["cpu", "gpu", "paper"])
@pytest.mark.parametrize("shape", [(8, 8, 1), (64, 64, 3), (84, 84, 6), (128, 128, 3)])
def test_images_of_any_size_are_decoded_at_that_size(preset, shape):
    spaces = Spaces({"image": shape}, 1, discrete=False)
    agent = make_agent(spaces=spaces, preset=preset, steps=1)
    assert predict(agent, make_episode(1, spaces), 1)["image"].shape == (2, *shape)


def test_the_paper_preset_has_planets_sizes():
    agent = make_agent(spaces=Spaces({"image": (64, 64, 3)}, 1, False), preset="paper", steps=1)
    model, settings = agent.model, agent.settings
    kernels = [tuple(w.shape) for w in model.parameters() if w.ndim == 4]
    assert kernels == [
        *[(32, 3, 4, 4), (64, 32, 4, 4), (128, 64, 4, 4), (256, 128, 4, 4)],
        *[(1024, 128, 5, 5), (128, 64, 5, 5), (64, 32, 6, 6), (32, 3, 6, 6)],
    ]
    assert (model.encoder.size, model.rssm.size, settings.batch, settings.length) == (
        1024,
        230,
        50,
        50,
    )
    levels = model.encoder.standardise(
        {"image": torch.arange(256, dtype=torch.uint8).expand(3, 64, 64, -1).permute(3, 1, 2, 0)}
    )
    assert len(levels["image"].unique()) == 2**5


def test_patch_layers_equal_convolutions():
    images, layer = torch.randn(2, 8, 8, 3), Layer(5, 4, 4)
    down, up = Downsample(3, layer), Upsample(layer, 3)
    kernel = down.map.weight.view(5, 4, 4, 3).permute(0, 3, 1, 2)
    coarse = torch.conv2d(images.permute(0, 3, 1, 2), kernel, down.map.bias, stride=4)
    assert_close(down(images), coarse.permute(0, 2, 3, 1))
    torch.nn.init.zeros_(up.map.bias)
    fine = torch.conv_transpose2d(
        coarse, up.map.weight.view(4, 4, 3, 5).permute(3, 2, 0, 1), stride=4
    )
    assert_close(up(down(images)), fine.permute(0, 2, 3, 1))


def test_statistics_in_chunks_equal_statistics_of_the_whole():
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(100, 4, generator=generator) * torch.tensor(
        [1e-6, 1, 1e6, 0]
    ) + torch.tensor([0, 3, 0, 0.1])
    standardiser = Standardiser((4,))
    for chunk in values.split([1, 30, 69]):
        standardiser.track(chunk)
    expected = (values - values.mean(0)) / values.std(0, correction=0)
    assert_close(standardiser(values)[:, :3], expected[:, :3], atol=1e-3, rtol=0)
    assert standardiser(values)[:, 3].abs().max() < 0.05
    assert_close(standardiser.invert(standardiser(values)), values, atol=1e-5, rtol=1e-4)


def test_rewards_are_scaled_by_the_largest_seen():
    scale = RewardScale()
    scale.track(torch.zeros(3))
    assert scale(torch.tensor(2.0)) == 2
    for rewards in ([-400.0, 1], [100.0]):
        scale.track(torch.tensor(rewards))
    assert scale(torch.tensor(100.0)) == 0.25


@pytest.mark.parametrize(("kernel", "stride"), [(5, 2), (6, 2), (4, 3), (3, 1), (2, 3)])
@pytest.mark.parametrize("outputs", [3, 9])
@pytest.mark.parametrize("side", [1, 4])
def test_upsampling_is_a_transposed_convolution(kernel, stride, outputs, side):
    layer, images = Upsample(Layer(5, kernel, stride), outputs), torch.randn(2, side, side, 5)
    expected = layer.map(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    torch.testing.assert_close(layer(images), expected)
    with torch.autocast("cpu", torch.bfloat16):  # which takes another form
        torch.testing.assert_close(layer(images).float(), expected, atol=0.03, rtol=0.03)


def test_weight_gradients_per_sequence_equal_those_per_step(monkeypatch):
    found = []
    for _ in range(2):
        agent = make_agent()
        shake(agent.components)
        loss = total(agent.model, mixed_batch(STATE))
        found.append(agent.optimisers["model"].gradients(loss))
        monkeypatch.setattr("worldmodel.models.world_model.unrolled", lambda *_: nullcontext())
    torch.testing.assert_close(*found)


def test_a_shrunk_image_is_its_block_means_and_returns_to_its_size():
    spaces = Spaces({"image": (9, 9, 2)}, 1, discrete=False)
    encoder = make_agent("agent.model.encoder.image_shrink=3", spaces=spaces).model.encoder
    images = torch.from_numpy(make_episode(3, spaces)["image"])
    encoder.track({"image": images})
    means = images.float().view(4, 3, 3, 3, 3, 2).mean((2, 4))
    found = encoder.invert(encoder.standardise({"image": images}))["image"]
    assert_close(found, means.repeat_interleave(3, 1).repeat_interleave(3, 2), atol=1e-3, rtol=0)
