import pytest
import torch
from helpers import AGENTS, BOTH, make_agent

import worldmodel
from worldmodel import UserError
from worldmodel.experiments.sweeps.grid import expand
from worldmodel.settings.layers import resolve
from worldmodel.settings.parsing import parse

DEBUG = ("preset=debug", "device=cpu", "steps=120", "env=gym:toy_envs:Shaped-v0")


def widths(*sources):
    settings = resolve(parse(sources)).agent.settings
    return settings.model.rssm.deterministic, settings.sac.layers


@pytest.mark.parametrize("name", AGENTS)
def test_a_larger_size_grows_every_layer(name):
    small, large = (
        make_agent(f"agent={name}", f"agent.size={size}", spaces=BOTH, preset="cpu")
        for size in ("s", "m")
    )
    pairs = zip(small.components.named_parameters(), large.components.parameters(), strict=True)
    matrices = [(key, one, other) for (key, one), other in pairs if one.dim() > 1]
    assert matrices and [key for key, one, other in matrices if one.numel() >= other.numel()] == []
    assert all(
        large.optimisers[key].learning_rate < own.learning_rate
        for key, own in small.optimisers.items()
    )


def test_a_size_wins_over_earlier_widths_only(tmp_path):
    wide, sized = tmp_path / "wide.yaml", tmp_path / "sized.yaml"
    wide.write_text("agent.sac.layers: [7]")
    sized.write_text("agent.size: m")
    assert widths(wide, "agent.size=m") == widths(wide, sized) == (256, (256, 256))
    assert widths(wide, "agent.size=s") == (128, (128, 128))
    for sources in [sized, wide], [sized, "agent.sac.layers=[7]"]:
        assert widths(*sources) == (256, (7,))
    assert widths("agent.sac.layers=[7]", "agent.size=m") == (256, (7,))
    _, (run,) = expand(parse([wide]) | {"grid.seed": [0]}, {"agent.size": "m"}, tmp_path)
    assert widths(run.settings) == (256, (256, 256))


@pytest.mark.parametrize("size", ["big", "3", "[m]"])
def test_an_unknown_size_is_answered_with_the_known_ones(size):
    with pytest.raises(UserError, match=r"agent\.size.*'xl'"):
        widths(f"agent.size={size}")


@pytest.mark.usefixtures("no_media")
def test_a_run_keeps_its_size_and_hands_it_on(tmp_path):
    source = worldmodel.train(*DEBUG, "agent.size=m", logdir=tmp_path / "source").logdir
    with pytest.raises(UserError, match=r"agent\.size=m, not l"):
        worldmodel.train(*DEBUG, "agent.size=l", "steps=200", logdir=source)
    restoring = [
        *DEBUG,
        f"init.checkpoint={source}",
        "init.load=[encoder]",
        "init.freeze=[encoder]",
    ]
    with pytest.raises(UserError, match=r"other widths than agent\.size=s"):
        worldmodel.train(*restoring, "agent.size=s", logdir=tmp_path / "refused")
    tuned = worldmodel.train(*restoring, logdir=tmp_path / "tuned").logdir
    old, new = (worldmodel.load(each).agent for each in (source, tuned))
    assert new.settings == old.settings
    torch.testing.assert_close(new.model.encoder.state_dict(), old.model.encoder.state_dict())
    again = worldmodel.train(
        source / "config.yaml", *DEBUG, "agent.size=s", logdir=tmp_path / "again"
    )
    assert worldmodel.load(again.logdir).agent.settings.sac.layers == (16,)
