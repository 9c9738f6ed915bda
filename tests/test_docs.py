import re
from pathlib import Path

from worldmodel.agents.planet_sac import PlanetSacSettings
from worldmodel.config.parsing import flatten, parse
from worldmodel.config.schema import Config

DOCS = Path(__file__).parents[1] / "docs"


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (DOCS / "usage.md").read_text(), re.DOTALL)
    exec(example, {})
    assert "'rssm'" in capsys.readouterr().out


def test_the_settings_page_lists_every_setting_with_its_default():
    defaults = flatten(Config().model_dump(mode="json", exclude={"format"}))
    defaults |= flatten(PlanetSacSettings().model_dump(mode="json"), "agent.")
    rows = re.findall(
        r"^\| `([\w.]+)` \| `(.+?)` \|", (DOCS / "settings.md").read_text(), re.MULTILINE
    )
    assert parse(f"{key}={value}" for key, value in rows) == defaults
