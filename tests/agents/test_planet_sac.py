import numpy as np
import pytest
import torch
from helpers import (
    BOTH,
    CPU,
    DISCRETE,
    META,
    STATE,
    NoHostTensors,
    as_batch,
    feed,
    gradients,
    join,
    make_agent,
    make_episode,
    mixed_batch,
    relative_error,
    rows_of,
    shake,
)
from torch.testing import assert_close

import worldmodel
from worldmodel.agents.common.transitions import Transitions
from worldmodel.backend import Backend, compiler_fault
from worldmodel.data.pool import Pool
from worldmodel.data.steps import Spaces, select

NO_BONUS = "agent.exploration.novelty=0"
every_kind = pytest.mark.parametrize(
    "spaces", [STATE, DISCRETE, BOTH], ids=["state", "discrete", "both"]
)


@every_kind
def test_no_sac_gradient_can_reach_the_world_model(spaces):
    """Each optimiser takes only its own gradients, so this looks at what SAC is given."""
    agent = make_agent(spaces=spaces)
    groups, _ = agent.update_model(mixed_batch(spaces), agent.imagines)
    assert len(groups) == 2 and gradients(agent)["model"].any()
    assert not any(part.requires_grad for group in groups for part in group)
    sac_parameters = {p for name in ("actor", "critic") for p in agent.optimisers[name].parameters}
    assert not sac_parameters & set(agent.model.parameters())


def test_every_term_and_each_optimisers_gradient_norm_is_logged(tmp_path, no_media):
    worldmodel.train("preset=debug", "agent.model.overshooting=2", "steps=160", logdir=tmp_path)
    row = rows_of(tmp_path)[-2]
    terms = ["state", "reward", "continuation", "prior", "posterior", "overshooting", "kl"]
    assert [key for key in row if key.startswith("model/")] == [f"model/{term}" for term in terms]
    assert all(row[f"grad_norm/{name}"] > 0 for name in ("model", "critic", "actor"))


def posterior_of(agent, batch):
    return agent.model.loss_terms(batch).posterior.map(torch.Tensor.detach)


def targets_and_values(episode, n_step):
    """SAC's targets along an episode, and the soft value of each latent."""
    agent = make_agent(
        NO_BONUS, "agent.warm_up=0", f"agent.sac.n_step={n_step}", "agent.sac.discount=0.5"
    )
    shake(agent.components)
    batch = as_batch(episode)
    posterior = posterior_of(agent, batch)
    transitions = agent.transitions(batch, posterior)
    noise, features = torch.zeros(1, 2), agent.features(posterior, batch)[:, 0]
    values, _ = agent.sac.soft_value(agent.sac.critic.target, features, noise)
    assert values.abs().min() > 1e-3
    return agent.sac.target(transitions, noise), values.detach(), transitions.valid


@pytest.mark.parametrize("past", [0, 2])
def test_the_terminal_target_is_the_reward_alone(past):
    episode = make_episode(3, terminal=True, past=past)
    reward = torch.tensor(episode["reward"])
    targets, _, valid = targets_and_values(join(episode, make_episode(2)), n_step=3)
    assert targets[2] == reward[3]
    assert_close(targets[1], reward[2] + 0.5 * reward[3])
    assert valid.tolist() == [True] * 3 + [False] * (past + 1) + [True] * 2


def test_a_time_out_bootstraps_from_its_own_last_observation():
    episode = make_episode(3)
    reward = torch.tensor(episode["reward"])
    targets, values, _ = targets_and_values(join(episode, make_episode(2)), n_step=3)
    assert_close(targets[2], reward[3] + 0.5 * values[3])
    assert_close(targets[1], reward[2] + 0.5 * reward[3] + 0.25 * values[3])


@pytest.mark.parametrize("past", [0, 1])
def test_terminal_transitions_and_one_step_episodes_are_sampled_like_any_other(past):
    agent = make_agent(
        NO_BONUS, "agent.replay.recency=0", "agent.sac.n_step=1", "agent.model.normalise=false"
    )
    lengths = [1, 14, 3, 1]
    feed(
        agent,
        join(*(make_episode(n, terminal=True, past=past, seed=i) for i, n in enumerate(lengths))),
    )
    batch = agent.replay.sample(16_000, agent.settings.length)
    transitions = agent.transitions(batch, posterior_of(agent, batch))
    rewards, counts = transitions.reward[transitions.valid].unique(return_counts=True)
    terminal = torch.isin(
        rewards, transitions.reward[transitions.valid & (transitions.discount == 0)]
    )
    assert (len(rewards), terminal.sum()) == (sum(lengths), len(lengths))
    assert counts.min() > 0.88 * counts.max()


def test_a_transition_pairs_a_latent_with_the_action_taken_from_it():
    agent = make_agent("agent.warm_up=2", "agent.sac.n_step=1")
    batch = as_batch(make_episode(5))
    posterior = posterior_of(agent, batch)
    transitions = agent.transitions(batch, posterior)
    features = torch.cat([posterior.belief(), batch["state"]], -1)
    assert_close(transitions.features, features[2:-1, 0])
    assert_close(transitions.action, batch["action"][3:, 0])
    assert_close(transitions.next_features, features[3:, 0])


@every_kind
def test_acting_step_by_step_gives_the_training_latents(spaces):
    agent = make_agent(spaces=spaces)
    shake(agent.components)
    batch = mixed_batch(spaces)
    agent.model.track({key: value.flatten(0, 1) for key, value in batch.items()})
    trained = agent.model.observe(batch, torch.zeros(6, 3, 4))
    state = agent.initial_state(3)
    for time in range(6):
        step = {key: value[time].numpy() for key, value in batch.items()}
        action, state = agent.act(step, state, explore=False)
        assert_close(state, (trained.h[time], trained.s[time]))
        greedy = agent.sac.actor.act(agent.features(trained, batch)[time], explore=False)
        assert_close(torch.from_numpy(action), greedy)


@every_kind
@pytest.mark.parametrize("preset", ["debug", "cpu", "gpu", "paper"])
def test_sampling_updating_and_acting_run_on_the_meta_device(spaces, preset, adam_on_meta):
    """A stray CPU tensor, an .item() or a data-dependent shape would raise."""
    words = ["agent.model.overshooting=2", "agent.replay.random_steps=0", "agent.length=6"]
    agent = make_agent(*words, spaces=spaces, backend=Backend(META), preset=preset)
    feed(agent, make_episode(40, spaces))
    assert {value.device for value in agent.update().values()} == {META}
    step = {key: value[0] for key, value in mixed_batch(spaces, META).items()}
    with NoHostTensors():
        assert agent.update()
        action, _ = agent.policy(step, agent.initial_state(3), True, torch.ones((), device=META))
    assert action.device == META


@pytest.mark.parametrize(
    ("bf16", "compiles", "tolerance"),
    [(True, False, 0.05), (True, True, 0.05)],
)
def test_the_tuned_path_agrees_with_plain_fp32(bf16, compiles, tolerance):
    if compiles and (fault := compiler_fault(CPU)):
        pytest.skip(fault)
    found = []
    for backend in (Backend(CPU), Backend(CPU, bf16, compiles)):
        agent = make_agent("agent.sac_updates=1", spaces=BOTH, backend=backend)
        shake(agent.components)
        metrics = agent.learn(mixed_batch(BOTH))
        found.append((metrics, gradients(agent), list(agent.components.state_dict())))
    (metrics, plain, names), (tuned_metrics, tuned, tuned_names) = found
    assert tuned_names == names
    assert_close(tuned_metrics, metrics, rtol=tolerance, atol=tolerance / 10)
    errors = [relative_error(tuned[name], plain[name]) for name in plain]
    assert max(errors) < tolerance
    assert not bf16 or min(errors) > 0


@pytest.mark.parametrize("goes_on", [0.9, 0.1])
def test_imagined_transitions_respect_real_and_predicted_ends(goes_on):
    agent = make_agent(
        NO_BONUS, "agent.imagination={steps: 2, rollouts: 50}", "agent.sac.discount=0.5"
    )
    for head, output in (
        (agent.model.reward.network, 1),
        (agent.model.continuation, np.log(goes_on / (1 - goes_on))),
    ):
        torch.nn.init.zeros_(head[-1].weight)
        torch.nn.init.constant_(head[-1].bias, output)
    batch = mixed_batch(STATE)
    posterior = posterior_of(agent, batch)
    real = agent.transitions(batch, posterior)
    rows = agent.imagine(posterior, real)
    starts_at = torch.cdist(rows.features[:50], real.features).argmin(1)
    alive = real.valid[starts_at]
    assert 0 < alive.sum() < 50
    assert rows.valid.tolist() == [*alive.tolist(), *(alive & (goes_on > 0.5)).tolist()]
    expected = 1 + 0.5 * goes_on if goes_on > 0.5 else 1
    assert rows.reward[:50][alive].tolist() == pytest.approx([expected] * int(alive.sum()))


def test_sac_draws_only_from_the_latest_batches():
    torch.manual_seed(0)
    pool = Pool(Transitions._make, batches=3)
    for number in range(5):
        pool.add(Transitions(*torch.full((6, 4), number)))
        assert set(pool.sample(200).reward.tolist()) == set(range(max(0, number - 2), number + 1))


def test_training_starts_from_five_random_episodes():
    agent = make_agent("agent.replay.steps_per_update=2")
    episodes = join(*[make_episode(3)] * 5)
    feed(agent, select(episodes, slice(0, -1)))
    assert agent.update() is None
    agent.env_step = 20
    agent.observe(select(episodes, slice(-1, None)))
    assert len(list(iter(agent.update, None))) == 10


def test_exploration_noise_follows_its_schedule_and_is_clipped():
    words = [
        "agent.exploration={mode: noise, start: 5, end: 0.1, steps: 50}",
        "agent.replay.random_steps=0",
    ]
    agent = make_agent(*words)
    step = {key: value[:1].repeat(2000, 0) for key, value in make_episode(1).items()}
    action, _ = agent.act(step, agent.initial_state(2000), explore=True)
    assert np.abs(action).max() == 1
    assert np.mean(np.abs(action) == 1) == pytest.approx(0.84, abs=0.03)
    agent.env_step = 60
    action, _ = agent.act(step, agent.initial_state(2000), explore=True)
    assert action.std() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("discrete", [True, False])
def test_it_learns_a_task_that_needs_memory(tmp_path, discrete):
    result = worldmodel.train(
        "preset=debug",
        "env=gym:toy_envs:Recall-v0",
        "agent={batch: 16, adam.learning_rate: 3e-3, replay.steps_per_update: 3}",
        "agent.sac={layers: [32], batch: 64, learning_rate: 3e-3}",
        env={"kwargs": {"discrete": discrete}},
        eval={"every": 10_000, "episodes": 100},
        steps=1500,
        threads=1,
        logdir=tmp_path,
    )
    assert result.evaluation.mean_return >= 0.95


def test_the_scale_of_the_rewards_changes_nothing(tmp_path):
    def trained(prize):
        words = ["preset=debug", "env=gym:toy_envs:Recall-v0", f"env.kwargs.prize={prize}"]
        result = worldmodel.train(*words, steps=200, logdir=tmp_path / str(prize))
        return dict(worldmodel.load(result.logdir).agent.components.named_parameters())

    usual = trained(1.0)
    assert usual["reward.network.2.weight"].any()
    for prize in (2.0**-12, 2.0**20):  # powers of two, so that rounding is the same too
        assert_close(trained(prize), usual, atol=0, rtol=0)


@pytest.mark.parametrize(("size", "imagines"), [(32, True), (33, False)])
def test_sac_reads_the_state_beside_the_latent_and_imagines_only_a_small_one(size, imagines):
    spaces = Spaces({"state": (size,)}, 2, discrete=False)
    agent, batch = make_agent("agent.warm_up=0", spaces=spaces), mixed_batch(spaces)
    (real, *imagined), _ = agent.update_model(batch, agent.imagines)
    assert len(imagined) == imagines
    assert_close(real.features[:, agent.model.rssm.size :], batch["state"][:-1].flatten(0, 1))


def test_an_imagined_state_is_the_real_one_plus_the_predicted_change():
    agent, batch = make_agent("agent.imagination={steps: 2, rollouts: 5}"), mixed_batch(STATE)
    shake(agent.components)
    posterior = posterior_of(agent, batch)
    real = agent.transitions(batch, posterior)
    features = agent.imagine(posterior, real).features.unflatten(0, (2, 5))
    assert (features[0][:, None] == real.features).all(-1).any(1).all()
    latents, states = features.tensor_split([agent.model.rssm.size], -1)
    change = agent.model.decoder(latents)["state"].diff(dim=0)
    assert change.abs().mean() > 1e-3
    assert_close(states.diff(dim=0), change)


def without_noise(agent):
    agent.model.noise = lambda *shape: torch.zeros(*shape, agent.model.rssm.s_size)
    return agent


def test_a_sequence_that_carries_on_has_the_latents_of_an_unbroken_one():
    """From blank starts, a latent tells its place in a sequence, which a critic takes for value."""
    torch.manual_seed(0)
    words = ["agent.batch=1", "agent.carry_on=0.999999", "agent.adam.learning_rate=1e-30"]
    agent = without_noise(make_agent(*words, "agent.warm_up=2"))
    shake(agent.components)
    feed(agent, make_episode(500))
    batches, rows = [], []
    for number in range(33):
        batch = agent.cursors.sample(6)
        (real,), _ = agent.update_model(batch, imagines=False, carries_on=True)
        if number % 16 == 0:
            batches.append(batch)
            rows.append(real)
    whole = {key: torch.cat([each[key][:-1] for each in batches]) for key in batch}
    assert whole["is_first"].flatten().tolist() == [True] + [False] * 14
    unbroken = agent.features(agent.model.observe(whole, agent.model.noise(15, 1)), whole)
    assert_close(torch.cat([each.features for each in rows]), unbroken[:, 0])
    assert torch.cat([each.valid for each in rows]).tolist() == [False] * 2 + [True] * 13


def test_sequences_start_afresh_if_a_resumed_run_has_another_batch():
    first, second = (
        make_agent(f"agent.batch={batch}", "agent.replay.random_steps=0") for batch in (4, 3)
    )
    for agent in (first, second):
        feed(agent, make_episode(60))
    assert first.update()
    second.load_state_dict(second.state_dict() | {"carried": first.state_dict()["carried"]})
    assert second.cursors.sample(6)["is_first"][0].all()


@pytest.mark.parametrize("stops", [False, True])
def test_imagined_rows_leave_the_pool_once_an_episode_has_terminated(stops):
    agent = make_agent(f"agent.imagination.until_termination={stops}", "agent.pooled_batches=1")
    sizes = []
    for terminal in (False, True):
        feed(agent, make_episode(3, terminal=terminal))
        agent.learn(mixed_batch(STATE))
        sizes.append(len(agent.pool.state_dict()[-1]))
    real, imagined = 3 * 4, 3 * 8
    assert sizes == [real + imagined, real + imagined * (not stops)]


@pytest.mark.parametrize(
    ("words", "discount"),
    [
        ("env=gym:Pendulum-v1", 0.99),
        ("env=gym:Pendulum-v1 env.action_repeat=2", 0.98),
        ("env=dmc:walker-walk", 0.98),
        ("env=dmc:walker-walk env.action_repeat=1", 0.99),
    ],
)
def test_the_discount_follows_the_action_repeat(words, discount):
    assert make_agent(*words.split()).settings.sac.discount == discount
