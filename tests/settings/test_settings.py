import pytest
from hypothesis import given
from hypothesis import strategies as st

from worldmodel import UserError
from worldmodel.settings.layers import resolve
from worldmodel.settings.parsing import parse
from worldmodel.settings.yaml_text import dump_yaml, load_yaml


def configure(*sources, preset="cpu"):
    config = resolve({"preset": preset} | parse(sources))
    return config, config.agent.settings


def test_later_layers_win(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("env:\n  action_repeat: 3\n")
    cartpole = "env=dmc:cartpole-swingup"
    repeats = [
        configure("env=gym:CartPole-v1"),
        configure(cartpole),
        configure(cartpole, preset="paper"),
        configure(cartpole, file, preset="paper"),
        configure("env.action_repeat=5", cartpole, str(file), preset="paper"),
    ]
    assert [config.env.action_repeat for config, _ in repeats] == [1, 4, 8, 3, 5]


def test_words_as_people_and_sweeps_write_them():
    config, agent = configure(
        "steps=1e5", "--eval.every=20_000", "--compile=False", "--env.time_limit=None",
        "agent.sac.layers=[64, 64]", "agent.adam.learning_rate=3e-4", "env.kwargs.g=9.8",
        "env.obs=pixels", "env=gym:Pendulum-v1", "wandb.group=${HOME}", "logdir=007",
    )  # fmt: skip
    assert (config.steps, config.eval.every, config.compile) == (100_000, 20_000, False)
    assert (config.env.name, config.env.obs, config.env.kwargs) == (
        "gym:Pendulum-v1",
        "pixels",
        {"g": 9.8},
    )
    assert (config.logdir, config.wandb.group, config.env.time_limit) == ("007", "${HOME}", None)
    assert (agent.sac.layers, agent.adam.learning_rate) == ((64, 64), 3e-4)


@pytest.mark.parametrize(
    "text",
    [
        "env: gym:Pendulum-v1\nenv.obs: pixels\nsteps: 1e4\n",
        "\ufeff# café\r\nenv:\r\n  name: 'gym:Pendulum-v1'\r\n  obs: pixels \r\n\r\nsteps: 10_000",
        '{"env": {"name": "gym:Pendulum-v1", "obs": "pixels"}, "steps": "10000"}',
        "env: gym:Pendulum-v1\nenv.obs: pixels\nsteps: 10000.0\nwandb:\n  # project: off for now\n",
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    file = tmp_path / "mes réglages.yaml"
    file.write_bytes(text.encode())
    assert configure(file) == configure("env=gym:Pendulum-v1", "env.obs=pixels", "steps=10000")


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("stesp=5", "Unknown setting 'stesp'. Did you mean 'steps'"),
        ("evl.every=5", "'evl.every'. Did you mean 'eval.every'"),
        ("agent.sac.discont=1", "Did you mean 'agent.sac.discount'"),
        ("agent=planet", "Did you mean 'planet_sac'"),
        ("agent=no_such_module:Agent", "No module named 'no_such_module'"),
        ("agent=pathlib:Path", "not a subclass"),
        ("steps=-1", "steps=-1.*greater than 0"),
        ("steps=1.5", "steps=1.5"),
        ("agent.sac.discount=2", "agent.sac.discount=2"),
        ("agent.adam.learning_rate=.nan", "finite"),
        ("agent.warm_up=99", "^agent.length must be at least agent.warm_up"),
        ("device=gpu", "cuda:N"),
        ("eval=5", "eval.every"),
        ("env.obs=rgb", "'state', 'pixels' or 'both'"),
        ("agent.sac.layers=[1,", "Write lists as"),
        ("--steps", "key=value"),
    ],
)
def test_mistakes_are_named(word, message):
    with pytest.raises(UserError, match=message):
        configure(word)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"seed: 1\nseed: 2", "duplicate key"),
        (b"eval: {every: 1}\neval.every: 2", "'eval.every' is set twice"),
        (b"seed=1\nsteps=5", "key: value"),
        (b"- 1", "key: value"),
        (b"seed: [", "line 2"),
        (b"format: 3", "Upgrade"),
        ("seed: 1".encode("utf-16"), "UTF-8"),
        (b"#" * 2**21, "1 MiB"),
        (b"seed: " + b"[" * 200 + b"]" * 200, "nested more than"),
        (b"seed: &itself [*itself]", "nested more than"),
        (
            b"a0: &0 [1]\n"
            + b"".join(b"a%d: &%d [%s]\n" % (n + 1, n + 1, b"*%d," % n * 9) for n in range(9)),
            "values",
        ),
    ],
    ids=range(11),
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        configure(tmp_path / "bad.yaml")


def test_an_empty_heading_leaves_its_group_as_it_was(tmp_path):
    (tmp_path / "a.yaml").write_text("agent:\n  sac:\n  replay:\n    # capacity: 5\ninit:\n")
    (config, agent), (plain, plain_agent) = configure(tmp_path / "a.yaml"), configure()
    assert (config.init, agent) == (plain.init, plain_agent)


@pytest.mark.parametrize(
    "source",
    [
        "init.load=[*.bias, rssm]",
        "init.load=*.bias,rssm",
        "--init.load=['*.bias', 'rssm']",
        {"init": {"load": "*.bias, rssm"}},
    ],
)
def test_patterns_as_people_write_them(source):
    assert configure("init.checkpoint=007", source)[0].init.load == ("*.bias", "rssm")


_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
_SCALARS |= st.sampled_from(["1e5", "a${b", "2024-01-01", "1:30", "???", "no"])
_VALUES = st.recursive(
    _SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.text(), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(_VALUES)
def test_any_argument_is_read_back_as_it_was_saved(value):
    assert repr(load_yaml(dump_yaml({"value": value}))["value"]) == repr(value)


@pytest.mark.parametrize(
    ("agent", "key", "share"),
    [("dqn", "epsilon.steps", 0.2), ("planet_sac", "exploration.steps", 1)]
    + [(agent, "adam.decay_steps", 1) for agent in ("dqn", "a3c", "reinforce")],
)
def test_schedules_follow_the_steps(agent, key, share):
    group, name = key.split(".")
    for words in (["steps=5e6"], []):
        config, _ = configure(f"agent={agent}", *words)
        assert getattr(getattr(config.agent.settings, group), name) == share * config.steps


def test_one_key_of_a_group_leaves_the_agents_own_defaults_for_the_others():
    _, settings = configure("agent=dqn", "agent.replay.capacity=9", "agent.encoder.image_bits=4")
    assert (settings.replay.random_steps, settings.encoder.keypoints) == (1000, 0)
