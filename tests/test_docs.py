import re
import shlex
from pathlib import Path

import pytest
from helpers import AGENTS

import worldmodel
from worldmodel.cli import main
from worldmodel.config.layers import check
from worldmodel.config.parsing import flatten, parse
from worldmodel.config.schema import Config
from worldmodel.training.agent import agent_class_and_settings

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run_commands(page, change=lambda line: line):
    for line in "".join(blocks(page, "sh")).splitlines():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(change(line))[1:])


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks("usage.md", "python")
    exec(example, {})
    assert "'rssm'" in capsys.readouterr().out


def test_the_seventh_agent_learns_and_resumes(tmp_path, monkeypatch, no_media):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks("agents.md", "python")
    Path("my_agents.py").write_text(example)
    run_commands("agents.md")
    (whole,) = Path("runs").iterdir()
    with pytest.raises(worldmodel.UserError, match="If you trust it"):
        worldmodel.evaluate(whole)
    assert worldmodel.evaluate(whole, agent="my_agents:Climber").mean_return > 100
    for steps in (3000, 10_000):
        cut = worldmodel.train(whole / "config.yaml", steps=steps, logdir="cut")
    assert cut.evaluation == worldmodel.evaluate(whole, agent="my_agents:Climber")


def test_the_fine_tuning_tutorial(tmp_path, monkeypatch, no_media):
    monkeypatch.chdir(tmp_path)
    run_commands(
        "fine-tuning.md", lambda line: re.sub(r"(steps=\d)0000", r"\g<1>00 preset=debug", line)
    )
    model, head = (worldmodel.load(f"runs/{name}") for name in ("model", "head"))
    assert (model.env_step, head.env_step) == (200, 400)
    before, after = (loaded.agent.components.state_dict() for loaded in (model, head))
    same = {name for name in before if before[name].equal(after[name])}
    assert same == {name for name in before if name.startswith(("encoder.", "rssm."))}


@pytest.mark.parametrize("agent", [None, *AGENTS])
def test_the_settings_page_lists_every_setting_with_its_default(agent):
    defaults = flatten(Config().model_dump(mode="json", exclude={"format"}))
    if agent:
        settings = agent_class_and_settings(check({"agent.name": agent}))[1]
        defaults = flatten(settings.model_dump(mode="json"), "agent.")
    rows = []
    for section in (DOCS / "settings.md").read_text().split("\n## ")[2:]:
        if agent in (re.findall(r"`(\w+)`", section.splitlines()[0]) or [None]):
            rows += re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", section, re.MULTILINE)
    assert parse(f"{key}={value}" for key, value in rows) == defaults
