"""The user's own encoder, decoder, losses and subclasses."""

import pytest
import torch
from helpers import (
    BOTH,
    PIXELS,
    PLUGGED_IN,
    STATE,
    feed,
    fixed_schedules,
    make_agent,
    make_episode,
    rows_of,
    weights_of,
)

import worldmodel
from worldmodel import UserError
from worldmodel.settings.layers import resolve

pytestmark = pytest.mark.usefixtures("no_media")
OWN = [word for word in PLUGGED_IN if "toy_modules" in word]
NORM = "encoder.image.norm.running_mean"


@pytest.fixture(scope="module")
def plugged_in(tmp_path_factory):
    words = [*PLUGGED_IN, *fixed_schedules("planet_sac")]
    return worldmodel.train(*words, logdir=tmp_path_factory.mktemp("plugged"))


def test_they_train_and_their_terms_are_logged(plugged_in):
    start, end = weights_of(plugged_in.logdir / "checkpoints/0"), weights_of(plugged_in.logdir)
    for name in (
        NORM,
        "encoder.image.convolution.weight",
        "decoder.image.0.weight",
        "losses.ActionLoss.guess.weight",
    ):
        assert not torch.equal(start[name], end[name])
    row = rows_of(plugged_in.logdir)[-2]
    assert row["model/action"] > 0 and row["model/clock"] > 200
    assert end["encoder.image.norm.num_batches_tracked"] == row["updates"]


def test_the_encoder_sees_the_whole_image_and_terms_take_their_weights(plugged_in):
    model = worldmodel.load(plugged_in.logdir, *OWN).agent.model
    assert model.encoder.image.shape == (16, 16, 3)
    assert (model.loss_weights["action"], model.loss_weights["clock"]) == (3, 1)


def test_they_resume_exactly_and_are_scored_again(plugged_in, tmp_path):
    for steps in (160, 240):
        worldmodel.train(*PLUGGED_IN, *fixed_schedules("planet_sac"), steps=steps, logdir=tmp_path)
    torch.testing.assert_close(weights_of(tmp_path), weights_of(plugged_in.logdir), atol=0, rtol=0)
    assert worldmodel.evaluate(tmp_path, *OWN) == plugged_in.evaluation


@pytest.mark.parametrize("left_out", OWN)
def test_each_is_imported_only_when_named(plugged_in, tmp_path, left_out):
    words = [word for word in OWN if word != left_out]
    for attempt in (
        lambda: worldmodel.load(plugged_in.logdir, *words),
        lambda: worldmodel.train(*words, logdir=plugged_in.logdir),
        lambda: worldmodel.train(plugged_in.logdir / "config.yaml", *words, logdir=tmp_path),
        lambda: worldmodel.train(*words, init={"checkpoint": plugged_in.logdir}, logdir=tmp_path),
    ):
        with pytest.raises(UserError, match="If you trust it") as error:
            attempt()
        assert left_out in str(error.value)


def test_a_frozen_or_loaded_batch_norm_keeps_its_statistics(plugged_in, tmp_path):
    init = {"checkpoint": plugged_in.logdir, "load": ["encoder"], "freeze": ["encoder"]}
    worldmodel.train(
        *PIXELS, "agent.model.encoder.type=toy_modules:Encoder", init=init, logdir=tmp_path
    )
    run = worldmodel.load(plugged_in.logdir, *OWN)
    run.play(2)
    before = weights_of(plugged_in.logdir)[NORM]
    assert torch.equal(weights_of(tmp_path)[NORM], before)
    assert torch.equal(run.agent.components.state_dict()[NORM], before)


def test_an_rssm_goes_on_under_another_encoder(tmp_path):
    source = worldmodel.train(*PIXELS, steps=20, logdir=tmp_path / "a").logdir
    init = {"checkpoint": source, "load": ["rssm"]}
    worldmodel.train(
        *PIXELS,
        "agent.model.encoder.type=toy_modules:Encoder",
        steps=1,
        seed=1,
        init=init,
        logdir=tmp_path / "b",
    )
    before, after = weights_of(source), weights_of(tmp_path / "b/checkpoints/0")
    fresh = [
        name for name in before if name.startswith("rssm") and not before[name].equal(after[name])
    ]
    assert fresh == ["rssm.embedding_input.weight"]


@pytest.mark.parametrize("agent", ["sac", "dqn", "reinforce", "a3c"])
def test_the_baselines_take_an_encoder(tmp_path, agent):
    worldmodel.train(
        *PIXELS, "agent.encoder.type=toy_modules:Encoder", agent=agent, logdir=tmp_path
    )
    weights = weights_of(tmp_path)
    assert weights[NORM].any()
    assert agent != "dqn" or weights["critic.target.0.image.norm.running_mean"].any()


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("encoder.type=resnet", "use auto, keypoints, conv or module:Class"),
        ("encoder.type=toy_modules:Absent", "no attribute 'Absent'"),
        ("encoder.type=toy_modules:Unflattened", "Flatten it"),
        ("encoder.type=toy_modules:ChannelsFirst", r"fails on inputs .* \(.*toy_modules.py:\d+\)"),
        ("encoder.type=toy_modules:Decoder", "Cannot build the encoder"),
        ("losses=[torch.nn:Identity]", "must return a dict"),
        ("weights.acton=2", "'acton'. Did you mean 'action'"),
        ("losses=[]", "Unknown loss term in agent.model.weights 'action'"),
    ],
)
def test_mistakes_are_named_before_a_run_starts(tmp_path, word, message):
    with pytest.raises(UserError, match=message):
        worldmodel.train(*PLUGGED_IN, f"agent.model.{word}", logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_image_encoder_with_no_images_is_a_mistake(tmp_path):
    with pytest.raises(UserError, match="sees none"):
        worldmodel.train(*PLUGGED_IN, "env.obs=state", logdir=tmp_path)


@pytest.mark.parametrize("spaces", [STATE, BOTH], ids=["state", "pixels"])
@pytest.mark.parametrize("preset", ["debug", "cpu", "gpu", "paper"])
def test_a_subclass_with_no_changes_is_the_same_method(preset, spaces):
    configs, weights = [], []
    for name in ("planet_sac", "toy_agents:Same"):
        config = resolve({"agent.name": name, "preset": preset}, "image" in spaces.observations)
        configs.append((config.agent.settings, config.model_dump(exclude={"agent"})))
        small = ["agent={batch: 2, length: 6, sac.batch: 8, replay.random_steps: 0}"]
        agent = make_agent(f"agent={name}", *small, spaces=spaces, preset=preset)
        feed(agent, make_episode(40, spaces))
        assert agent.update()
        weights.append(agent.components.state_dict())
    assert configs[0] == configs[1]
    torch.testing.assert_close(*weights, atol=0, rtol=0)
