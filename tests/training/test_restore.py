import json

import pytest
import torch
from helpers import STATE, fixed_schedules, make_agent, mixed_batch, weights_of

import worldmodel
from worldmodel import UserError
from worldmodel.cli import main

pytestmark = pytest.mark.usefixtures("no_media")
DEBUG = ("preset=debug", "device=cpu", "threads=1", "steps=160", "env.time_limit=20")
SHAPED = "env=gym:toy_envs:Shaped-v0"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """With sizes that are no preset's."""
    words = ["agent.model={rssm.deterministic: 11, activation: elu}", "agent.sac.layers=[7]"]
    return worldmodel.train(*DEBUG, SHAPED, *words, logdir=tmp_path_factory.mktemp("source")).logdir


def restore(source, folder, *words):
    """The names of the tensors that the new run started from the source's."""
    worldmodel.train(*DEBUG, *words, f"init.checkpoint={source}", seed=5, logdir=folder)
    saved, start = weights_of(source), weights_of(folder / "checkpoints/0")
    for name in ("count", "best_two", "worst_two"):  # the new task's rewards set the scale
        start.pop(f"reward.scale.{name}", None)
    loaded = {name for name in start if name in saved and torch.equal(start[name], saved[name])}
    return loaded, set(start)


def layers(names):
    return {name.rpartition(".")[0] for name in names}


def test_named_parts_come_with_their_sizes_and_statistics(source, tmp_path, capsys):
    loaded, names = restore(source, tmp_path, SHAPED, "init.load=[encoder,rssm]")
    assert loaded == {name for name in names if name.startswith(("encoder.", "rssm."))}
    assert "encoder.statistics.state.mean" in loaded
    settings = worldmodel.load(tmp_path).agent.settings
    assert (settings.model.rssm.deterministic, settings.model.activation) == (11, "elu")
    assert settings.sac.layers == (16,)
    table = (tmp_path / "history.txt").read_text()
    assert table in capsys.readouterr().err
    assert "afresh: not in init.load" in table


@pytest.mark.parametrize("form", ["", "checkpoints/160", "checkpoints/160/weights.safetensors"])
def test_by_default_everything_is_loaded_on_the_same_task(source, tmp_path, form):
    loaded, names = restore(source / form, tmp_path, SHAPED)
    assert loaded == names


def test_settings_that_leave_no_mark_on_a_shape_come_along_too(tmp_path):
    words = ["agent.model={normalise: false, rssm.min_std: 0.3, free_nats: 7}", "agent.batch=3"]
    source = worldmodel.train(*DEBUG, SHAPED, *words, logdir=tmp_path / "a").logdir
    restore(source, tmp_path / "b", SHAPED, "init.load=[encoder,rssm]")
    settings = worldmodel.load(tmp_path / "b").agent.settings
    assert (settings.model.normalise, settings.model.rssm.min_std) == (False, 0.3)
    assert (settings.model.free_nats, settings.batch) == (1, 4)


def test_a_pattern_brings_the_statistics_too(source, tmp_path):
    loaded, _ = restore(source, tmp_path, SHAPED, "init.load=[encoder.state.0.*, *.action_input]")
    assert layers(loaded) == {"encoder.state.0", "encoder.statistics.state", "rssm.action_input"}


CRITICS = [f"critic.{which}.twins.{twin}" for which in ("online", "target") for twin in (0, 1)]


@pytest.mark.parametrize(
    ("change", "afresh", "reason"),
    [
        (
            "action=matrix",
            {
                "rssm.action_input",
                "actor.network.2",
                "actor.average.2",
                *(f"{c}.0" for c in CRITICS),
            },
            "action",
        ),
        (
            "observation=tuple",
            {"encoder.statistics.state", "encoder.state.0", "decoder.state.2"}
            | {f"{reader}.0" for reader in ("actor.network", "actor.average", *CRITICS)},
            "observation",
        ),
    ],
)
def test_only_the_layers_that_touch_a_change_start_afresh(source, tmp_path, change, afresh, reason):
    loaded, names = restore(source, tmp_path, SHAPED, f"env.kwargs.{change}")
    assert layers(names - loaded) == afresh
    assert not layers(loaded) & afresh
    assert f"afresh: the {reason} changed" in (tmp_path / "history.txt").read_text()


def test_a_layer_that_fits_only_by_chance_starts_afresh(source, tmp_path):
    """Four choices take as many outputs as two Gaussians."""
    loaded, _ = restore(source, tmp_path, "env=gridworld:random")
    assert weights_of(source)["actor.network.2.weight"].shape == (4, 7)
    assert "actor.network.2.weight" not in loaded
    assert "actor.network.1.0.weight" in loaded


def test_from_state_to_pixels(source, tmp_path):
    loaded, _ = restore(
        source, tmp_path, SHAPED, "env.kwargs.observation=stack", "env.image_size=16"
    )
    assert "rssm.recurrent_gates.weight" in loaded
    assert not [name for name in loaded if name.startswith(("encoder", "rssm.embedding_input"))]


def test_from_the_planner_to_sac_with_the_task_and_its_pictures(tmp_path):
    task = ["env=gridworld:random", "env.obs=pixels", "env.image_size=24"]
    planner = worldmodel.train(*DEBUG, *task, agent="planet_cem", logdir=tmp_path / "cem").logdir
    for name, words in {"same": [], "other": ["env=gridworld:static"]}.items():
        loaded, names = restore(planner, tmp_path / name, *words)
        assert loaded == {name for name in names if not name.startswith(("actor.", "critic."))}
        assert "afresh: not in the checkpoint" in (tmp_path / name / "history.txt").read_text()
    assert worldmodel.inspect(tmp_path / "same")["env"] == "gridworld:random"


@pytest.mark.parametrize(
    ("agent", "frozen"),
    [
        ("planet_sac", "encoder,rssm"),
        ("planet_sac", "reward,critic,actor.log_temperature"),
        ("planet_sac", "*"),
        ("planet_cem", "encoder"),
        ("sac", "encoder,critic"),
        ("dqn", "critic.target,encoder"),
        ("reinforce", "actor"),
        ("a3c", "critic"),
    ],
)
def test_frozen_parts_stay_bit_identical_across_a_resume(tmp_path, agent, frozen):
    words = [*DEBUG, f"agent={agent}", "env=gym:Pendulum-v1"]
    before = weights_of(worldmodel.train(*words, logdir=tmp_path / "a").logdir)
    words += [f"init.checkpoint={tmp_path / 'a'}", f"init.freeze=[{frozen}]", "env.kwargs.g=30"]
    words += fixed_schedules(agent)
    worldmodel.train(*words, logdir=tmp_path / "whole", steps=240)
    worldmodel.train(*words, logdir=tmp_path / "cut")
    (tmp_path / "a").rename(tmp_path / "gone")  # so `init` cannot be applied again
    after = weights_of(worldmodel.train(*words, logdir=tmp_path / "cut", steps=240).logdir)
    torch.testing.assert_close(after, weights_of(tmp_path / "whole"), atol=0, rtol=0)
    held = {name for name in before if frozen == "*" or name.startswith(tuple(frozen.split(",")))}
    if agent in ("reinforce", "a3c"):  # their heads read the standardised state directly
        held |= {name for name in before if name.startswith("encoder.statistics.")}
    assert set(worldmodel.inspect(tmp_path / "cut")["frozen"]) == held
    assert all(torch.equal(before[name], after[name]) for name in held)
    moved = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert moved == {name.split(".")[0] for name in before.keys() - held}


def test_a_fresh_layer_of_a_frozen_part_learns(source, tmp_path):
    restore(source, tmp_path, SHAPED, "env.kwargs.action=matrix", "init.freeze=rssm")
    start, end = weights_of(tmp_path / "checkpoints/0"), weights_of(tmp_path)
    moved = [
        name
        for name in start
        if name.startswith("rssm") and not torch.equal(start[name], end[name])
    ]
    assert moved == ["rssm.action_input.weight"]


def test_frozen_parts_cost_no_backward_pass():
    agent = make_agent()
    agent.freeze(
        [name for name in agent.components.state_dict() if name.startswith(("enc", "rssm"))]
    )
    terms, _, posterior = agent.model.loss_terms(mixed_batch(STATE))
    assert terms["state"].requires_grad
    assert not any(part.requires_grad for part in posterior)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["init.load=[encoder,rsm]"], "'rsm', which matches no tensor.*Did you mean 'rssm'"),
        (["init.freeze=[rssm.nothing*]"], "init.freeze has .* matches no tensor"),
        (["init.load=[encoder]", "init.freeze=[rssm]"], "would stay random"),
        (["agent.model.rssm.deterministic=12"], "needs agent.model.rssm.deterministic=11, not 12"),
        (["agent=planet_cem", "init.load=[rssm,actor]"], "'actor', which matches no tensor"),
        (
            ["agent=sac", "init.load=[actor]"],
            r"actor.average.0.weight is \[7, 17\].*on the same task",
        ),
        (["init.checkpoint=nowhere"], "nowhere does not exist"),
        (["init.checkpoint=null", "init.load=[rssm]"], "need init.checkpoint"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(source, tmp_path, words, message):
    with pytest.raises(UserError, match=message):
        worldmodel.train(
            *DEBUG, SHAPED, f"init.checkpoint={source}", *words, logdir=tmp_path / "run"
        )
    assert not (tmp_path / "run").exists()


def test_a_checkpoints_own_environment_is_imported_only_on_request(source, tmp_path):
    with pytest.raises(UserError, match="If you trust it"):
        worldmodel.train(*DEBUG, f"init.checkpoint={source}", logdir=tmp_path)


def test_inspect(source, capsys):
    for options in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main(["inspect", str(source), *options])
    first, *text = capsys.readouterr().out.splitlines()
    facts = json.loads(first)
    assert (facts["env_step"], facts["format"], facts["agent"]) == (160, 2, "planet_sac")
    assert facts["components"]["rssm"]["rssm.recurrent_gates.weight"] == [33, 11]
    assert "checkpoints/160, return 60.0" in text
    assert ["rssm.recurrent_gates.weight", "[33,", "11]"] in [line.split() for line in text]


def test_a_head_that_reads_the_state_directly_brings_and_freezes_its_statistics(tmp_path):
    words = [*DEBUG, "agent=reinforce", "env=gym:Pendulum-v1"]
    first = worldmodel.train(*words, logdir=tmp_path / "a")
    init = {"checkpoint": first.logdir, "load": ["actor"], "freeze": ["actor"]}
    assert worldmodel.train(*words, init=init, logdir=tmp_path / "b").evaluation == first.evaluation


def test_the_action_repeat_comes_with_a_model_or_episodes_of_the_same_body(tmp_path):
    words = [*DEBUG, "env=dmc:cartpole-balance", "steps=30"]
    worldmodel.train(*words, agent="planet_cem", logdir=tmp_path / "a")
    for name, change, repeat in [
        ("b", ["init.checkpoint={}", "env=dmc:cartpole-swingup"], 8),
        ("c", ["data.episodes={}/episodes"], 8),
        ("d", ["init.checkpoint={}", "env=dmc:walker-walk"], 2),
    ]:
        worldmodel.train(
            *words, *(w.format(tmp_path / "a") for w in change), logdir=tmp_path / name
        )
        assert worldmodel.load(tmp_path / name).config.env.action_repeat == repeat
    assert "action_repeat was 8, not 2" in (tmp_path / "d/history.txt").read_text()
