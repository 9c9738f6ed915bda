import json
import os
import signal

import numpy as np
import pytest
import torch
from helpers import rows_of
from PIL import Image
from safetensors.torch import load_file, save_file

import worldmodel
from worldmodel import RunError, UserError
from worldmodel.runs.checkpoints import load_checkpoint
from worldmodel.training.loop import PHASES, Loop

PENDULUM = ("preset=debug", "env=gym:Pendulum-v1", "env.time_limit=50", "device=cpu", "threads=1")
COUNTER = ("preset=debug", "env=gym:toy_envs:Counter-v0", "device=cpu")


def weights(folder):
    return load_file(folder / "checkpoints/400/weights.safetensors")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return worldmodel.train(
        *PENDULUM, "checkpoint.every=300", logdir=tmp_path_factory.mktemp("run")
    )


def test_metrics_are_complete(trained):
    rows = rows_of(trained.logdir)
    for axis in ("env_step", "time"):
        assert [row[axis] for row in rows] == sorted(row[axis] for row in rows)
    assert [row["env_step"] for row in rows if "train/return" in row] == list(range(50, 401, 50))
    assert [row["env_step"] for row in rows if "eval/return" in row] == [200, 400]
    assert rows[-1]["eval/return"] == trained.evaluation.mean_return
    last = [row for row in rows if "updates" in row][-1]
    assert (last["env_step"], last["updates"]) == (400, 19)
    assert {"model/kl", "sac/critic_loss"} < last.keys()
    assert 0 < sum(last[f"time/{phase}"] for phase in PHASES) <= last["time"] + 0.01


def test_episode_files_match_the_logged_returns(trained):
    files = [np.load(path)["reward"] for path in sorted((trained.logdir / "episodes").iterdir())]
    saved = np.concatenate(files).reshape(-1, 51).sum(1).tolist()
    logged = [row["train/return"] for row in rows_of(trained.logdir) if "train/return" in row]
    assert saved == pytest.approx(logged, rel=1e-5)


def test_checkpoints_hold_named_components_and_optimiser_state(trained):
    assert sorted(path.name for path in (trained.logdir / "checkpoints").iterdir()) == [
        "200",
        "300",
        "400",
    ]
    components = {name.split(".")[0] for name in weights(trained.logdir)}
    assert components == {"encoder", "rssm", "decoder", "reward", "continuation", "actor", "critic"}
    state = load_checkpoint(trained.logdir, training=True).training["loop"]["optimisers"]["model"]
    assert state["steps"] == 19
    assert all(moment.any() for moment in state["moments"]["rssm.state_input.weight"])


def test_a_saved_agent_scores_as_it_did(trained):
    checkpoint = trained.files["checkpoint"]
    for path in (trained.logdir, checkpoint, checkpoint / "weights.safetensors"):
        assert worldmodel.evaluate(path, device="cpu", threads=1) == trained.evaluation
    assert worldmodel.load(trained.logdir / "checkpoints/300").env_step == 300


def test_an_evaluation_episode_does_not_depend_on_how_many_there_are(trained):
    few, many = (worldmodel.evaluate(trained.logdir, episodes=n, seed=3).returns for n in (3, 20))
    assert many[:3] == pytest.approx(few, rel=1e-4)
    assert len(set(many)) == 20


def test_the_saved_config_repeats_the_run_however_often_it_is_evaluated(trained, tmp_path):
    worldmodel.train(
        trained.logdir / "config.yaml", "eval={every: 70, episodes: 3}", logdir=tmp_path
    )
    torch.testing.assert_close(weights(tmp_path), weights(trained.logdir), atol=0, rtol=0)


@pytest.mark.parametrize(("name", "steps"), [("Cameras", 24), ("Counter", 8)])
def test_layers_see_what_only_the_environment_knows(tmp_path, name, steps):
    worldmodel.train("agent=sac", "steps=5", env=f"gym:toy_envs:{name}-v0", logdir=tmp_path)
    assert worldmodel.load(tmp_path).config.agent.settings.replay.steps_per_update == steps


def test_a_folder_that_holds_somebody_elses_files_is_refused(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match=r"already holds config\.yaml"):
        worldmodel.train(*PENDULUM, logdir=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "mistake",
    [
        "env=dmc:nothing-here",
        "agent.batch=0",
        "device=cuda:99",
        "env.kwargs.g=abc",
        {"env": "gym:FrozenLake-v1", "env.kwargs.map_name": "9x9"},
        {"env.kwargs.g": object()},
    ],
)
def test_a_mistake_leaves_no_folder(tmp_path, mistake):
    with pytest.raises(UserError):
        worldmodel.train(*PENDULUM, mistake, logdir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_pixel_run_with_several_environments(needs_gl, tmp_path):
    result = worldmodel.train("preset=debug", "env.obs=pixels", "env.count=2", logdir=tmp_path)
    with Image.open(result.files["eval/video"]) as video:
        assert (video.size, video.n_frames > 3) == ((256, 256), True)
    with Image.open(result.files["prediction/image"]) as video:
        assert video.size == (3 * 128, 128)
    assert [row for row in rows_of(tmp_path) if "updates" in row][-1]["time/rendering"] > 0


def test_a_state_run_needs_no_gl_and_a_pixel_run_says_so_at_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    with pytest.raises(UserError, match="MUJOCO_GL=disable"):
        worldmodel.train("preset=debug", "env.obs=pixels", logdir=tmp_path)
    result = worldmodel.train("preset=debug", logdir=tmp_path)
    assert set(result.files) == {"checkpoint", "best", "prediction/state", "curve"}
    assert "No video" in capsys.readouterr().err


def test_an_environments_own_images_are_trained_on(tmp_path):
    words = ["preset=debug", "env=gym:toy_envs:Cameras-v0", "env.image_size=16"]
    assert {"prediction/image", "prediction/state"} < worldmodel.train(
        *words, logdir=tmp_path
    ).files.keys()


def test_without_a_compiler_it_says_so_and_runs_eagerly(tmp_path, monkeypatch, capsys, fallbacks):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert worldmodel.train(*COUNTER, compile=True, logdir=tmp_path).env_step == 400
    assert "no C++ compiler" in capsys.readouterr().err
    assert "g++" in fallbacks.pop()


@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_saves_and_stops(tmp_path, monkeypatch, number, raised):
    advance, handler = Loop.advance, signal.getsignal(number)

    def interrupted(loop):
        if loop.env_step == 155:
            os.kill(os.getpid(), number)
        return advance(loop)

    monkeypatch.setattr(Loop, "advance", interrupted)
    with pytest.raises(raised):
        worldmodel.train(*PENDULUM, logdir=tmp_path)
    assert worldmodel.load(tmp_path).env_step == 155
    assert signal.getsignal(number) is handler


def test_a_simulator_that_keeps_failing_leaves_a_checkpoint(tmp_path):
    with pytest.raises(RunError, match="lost the simulator"):
        worldmodel.train(
            *COUNTER, "env.kwargs={fail_at: 5, fail_episodes: [9, 10, 11]}", logdir=tmp_path
        )
    assert worldmodel.load(tmp_path).env_step > 90
    assert sum(np.load(path)["is_last"].sum() for path in tmp_path.glob("episodes/*")) == 9


def test_divergence_is_named_and_never_saved(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        worldmodel.train(
            *PENDULUM, "agent.adam.learning_rate=1e30", "checkpoint.every=50", logdir=tmp_path
        )
    assert all(
        tensor.isfinite().all()
        for tensor in worldmodel.load(tmp_path).agent.components.state_dict().values()
    )


def test_code_that_a_checkpoint_names_is_imported_only_on_request(tmp_path):
    worldmodel.train(*COUNTER, "env.kwargs.terminate_at=4", logdir=tmp_path)
    with pytest.raises(UserError, match="If you trust it, add env=gym:toy_envs:Counter-v0"):
        worldmodel.evaluate(tmp_path)
    result = worldmodel.evaluate(tmp_path, env="gym:toy_envs:Counter-v0").as_dict()
    assert result.items() >= {"mean_return": 4, "lengths": [4], "success_rate": 1}.items()


def test_what_cannot_be_evaluated_is_named(trained, tmp_path):
    whole = (trained.files["checkpoint"] / "weights.safetensors").read_bytes()
    (tmp_path / "cut").write_bytes(whole[:-10])
    save_file({}, tmp_path / "newer", {"format": json.dumps(3)})
    cases = [
        ([tmp_path / "missing"], "does not exist"),
        ([tmp_path], "holds no checkpoint"),
        ([tmp_path / "cut"], "damaged"),
        ([tmp_path / "newer"], "Upgrade"),
        ([trained.logdir, "env=gym:CartPole-v1"], "trained on state 3"),
        ([trained.logdir, "agent.model.rssm.hidden=5"], "does not fit"),
    ]
    for arguments, message in cases:
        with pytest.raises(UserError, match=message):
            worldmodel.evaluate(*arguments)
