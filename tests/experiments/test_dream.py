"""`dream`, and what `load` gives for one's own loop."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import AGENTS, make_episode
from PIL import Image

import worldmodel
from worldmodel import UserError
from worldmodel.cli import main
from worldmodel.envs.batch import EVALUATION_STREAM
from worldmodel.envs.env import Seeds
from worldmodel.experiments.horizon_errors import HorizonErrors
from worldmodel.training.previews import predict

pytestmark = pytest.mark.usefixtures("no_media")
PENDULUM = ("env=gym:Pendulum-v1", "env.time_limit=30", "env.action_repeat=3")


def train(folder, *words):
    return worldmodel.train("preset=debug", "steps=200", "threads=1", *words, logdir=folder)


def play(env, policy, seed):
    (observation, _), total, done = env.reset(seed=seed), 0, False
    policy.reset()
    while not done:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total, done = total + reward, terminated or truncated
    return total


@pytest.mark.parametrize("agent", [name for name in AGENTS if name != "planet_cem"])
def test_a_policy_in_ones_own_loop_scores_as_the_evaluation_did(tmp_path, agent):
    result = train(tmp_path, *PENDULUM, f"agent={agent}")
    run, score = worldmodel.load(tmp_path), pytest.approx(result.evaluation.mean_return, rel=1e-5)
    own = gymnasium.make("Pendulum-v1", max_episode_steps=30)
    policy = run.policy(own)
    play(own, policy, seed=5)  # whose memory must not outlast it
    assert play(own, policy, Seeds(0, EVALUATION_STREAM).of(0)) == score
    made = run.make_env()
    assert play(made, run.policy(made), seed=0) == score


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_pixels_and_discrete_actions(tmp_path, monkeypatch):
    result = train(tmp_path, "env=gridworld:random", "env.obs=both", "env.image_size=33")
    run = worldmodel.load(tmp_path)
    env = run.make_env()
    check_env(env)
    assert play(env, run.policy(env), seed=0) == result.evaluation.mean_return
    with pytest.raises(UserError, match="make_env"):
        run.policy(gymnasium.make("CartPole-v1"))

    monkeypatch.undo()
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["dream", str(result.files["checkpoint"]), "--horizon", "4", "--context", "2"])
    folder = tmp_path / "media/dream-200"
    names = {"dream.gif", "strip.png", "state.png", "errors.png", "errors.csv"}
    assert {path.name for path in folder.iterdir()} == names
    with Image.open(folder / "dream.gif") as video:
        assert video.width == 3 * video.height
    with pytest.raises(UserError, match="index from 0 to 3"):
        run.model.imagine(np.zeros(20), [4])


def test_encoding_imagining_and_decoding(tmp_path):
    result = train(tmp_path, *PENDULUM)
    run = worldmodel.load(tmp_path)
    model, (episode,) = run.model, run.play()
    assert episode["reward"].sum() == pytest.approx(result.evaluation.mean_return)
    latents = model.encode({"state": episode["state"].tolist(), "action": episode["action"]})
    future = model.imagine(latents[4], episode["action"][5:])
    assert latents.shape == (11, 20) and future.shape == (6, 20)
    # h follows from the past alone, so one imagined step has the h that filtering finds.
    np.testing.assert_allclose(future[0, 4:], latents[5, 4:], atol=1e-5)
    many = model.imagine(latents[[4, 4]], episode["action"][5:, None].repeat(2, 1))
    np.testing.assert_allclose(many[:, 1], future, atol=1e-5)
    assert not np.allclose(model.imagine(latents[4], episode["action"][5:], sample=True), future)
    shapes = {key: value.shape for key, value in model.decode(many).items()}
    assert shapes == {"state": (6, 2, 3), "reward": (6, 2), "termination": (6, 2)}
    assert model.decode(latents)["reward"].mean() < -1  # in the task's units

    before = predict(run.agent, episode, 3)["state"]
    episode["state"][3:] += 1
    np.testing.assert_array_equal(predict(run.agent, episode, 3)["state"], before)
    assert not np.allclose(predict(run.agent, episode, 4)["state"][3:], before[3:])

    for mistake, message in [
        (lambda: model.encode({"state": episode["state"]}), "no 'action'"),
        (lambda: model.encode(episode | {"action": episode["action"][1:]}), "10 of action"),
        (lambda: model.imagine(latents[0], np.zeros(5)), r"\(time, 1\)"),
        (lambda: model.imagine(latents[0], [[2.0]]), r"to \[-1, 1\]"),
        (lambda: run.policy(env := run.make_env())(env.reset()), "without the info"),
        (lambda: model.decode(np.zeros(3)), "has 20 numbers"),
        (lambda: run.policy(gymnasium.make("CartPole-v1")), "was trained on"),
        (lambda: worldmodel.dream(tmp_path, horizon=0), "--horizon"),
    ]:
        with pytest.raises(UserError, match=message):
            mistake()


def test_errors_by_horizon_compare_the_right_steps():
    episode = make_episode(6, terminal=True, past=1)
    episode["reward"] = np.arange(8.0)

    class Clock:
        """Its latent is the time, and how far it has imagined. It is out by 0.5 for each step."""

        def encode(self, steps):
            return np.array([[time, 0] for time in range(len(steps["reward"]))])

        def imagine(self, latents, actions):
            np.testing.assert_array_equal(actions[0], episode["action"][latents[:, 0] + 1])
            return (latents + 1)[None]

        def outcomes(self, latents):
            time, ahead = latents.T
            return {"reward": time + 0.5 * ahead, "termination": 0.75 * (time == 6)}

    errors = HorizonErrors.measure(Clock(), [episode], context=3, horizon=10)
    assert errors.predictions.tolist() == [4, 3, 2, 1]
    assert errors.reward.tolist() == [0.5, 1, 1.5, 2]
    assert errors.held_reward.tolist() == [1, 2, 3, 4]
    assert errors.missed_termination.tolist() == [0.25] * 4
    assert errors.termination == pytest.approx(0.25 / errors.predictions)


def test_a_model_with_no_simulator_dreams_of_its_files(tmp_path):
    train(tmp_path / "source", *PENDULUM, "agent=sac")
    with pytest.raises(UserError, match="has no world model"):
        worldmodel.dream(tmp_path / "source")
    train(tmp_path / "offline", f"data.episodes={tmp_path / 'source'}")
    result = worldmodel.dream(tmp_path / "offline", context=50, episodes=2, out=tmp_path / "out")
    assert result.errors.predictions.tolist() == [2]
