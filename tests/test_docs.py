import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest
from helpers import AGENTS, collect_with_minari, rows_of, weights_of

import worldmodel
from worldmodel.cli import main
from worldmodel.envs.batch import EVALUATION_STREAM
from worldmodel.envs.env import Seeds

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def run_commands(page, change=lambda line: line, only=""):
    for line in re.findall(
        r"^worldmodel .*", "".join(blocks(page, "sh")).replace("\\\n", ""), re.MULTILINE
    ):
        if re.search(only, line):
            with pytest.raises(SystemExit, match=r"^0$"):
                main(shlex.split(change(line))[1:])


def at_debug_size(line):
    return re.sub(r" steps=\d+", "", line) + " preset=debug steps=200" * (" train " in line)


def test_a_wrapped_minigrid_task_trains_and_its_success_is_plotted(tmp_path, monkeypatch, no_media):
    pytest.importorskip("minigrid")
    monkeypatch.chdir(tmp_path)
    run_commands("environments.md", at_debug_size, "doorkey")
    assert "eval/success_rate" in Path("figures/scores.csv").read_text()
    assert Path("figures/steps.png").stat().st_size


def test_an_atari_game_trains(tmp_path, monkeypatch, no_media):
    pytest.importorskip("ale_py")
    monkeypatch.chdir(tmp_path)
    run_commands("environments.md", at_debug_size, "atari")
    row = rows_of("runs/pong")[-2]
    assert (row["env_step"], row["decisions"]) == (200, 50) and row["model/image"] > 0


def test_minari_pre_trains_a_model_that_is_then_fine_tuned(tmp_path, monkeypatch, no_media):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collect_with_minari(gymnasium.make("Pendulum-v1"), "pendulum/random-v0")
    run_commands("data.md", at_debug_size, "pretrained")
    assert "afresh" not in Path("runs/tuned/history.txt").read_text()
    assert min(rows_of(f"runs/{name}")[-2]["updates"] for name in ("pretrained", "tuned")) > 0


def test_an_exported_policy_scores_the_same_without_the_package(tmp_path, monkeypatch, no_media):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    run_commands("export.md", at_debug_size)
    (example,) = blocks("export.md", "python")
    example = example.replace("seed=0", f"seed={Seeds(0, EVALUATION_STREAM).of(0)}")
    without = "import sys; sys.modules['worldmodel'] = sys.modules['torch'] = None\n"
    printed = subprocess.check_output([sys.executable, "-c", without + example])
    assert float(printed) == pytest.approx(
        worldmodel.evaluate("runs/pendulum").mean_return, rel=1e-4
    )


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks("usage.md", "python")), {})
    assert "(15, 3)" in capsys.readouterr().out


def test_the_sweep_and_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, *others = blocks("sweeps.md", "yaml")
    Path("compare.yaml").write_text(example)
    run_commands(
        "sweeps.md",
        lambda line: (
            f"{line} seed=0 preset=debug"
            if " sweep " in line
            else line.replace("compare", "compare-debug")
        ),
    )
    assert len(Path("figures/scores.csv").read_text().splitlines()) == 3
    Path("others.yaml").write_text("".join(others))
    assert len(worldmodel.sweep("others.yaml", dry_run=True).not_started) == 3


def test_the_readmes_commands(tmp_path, monkeypatch, no_media, needs_gl):
    monkeypatch.chdir(tmp_path)

    def small(line):
        line = re.sub(r" steps=\S+|#.*", "", line)
        if " sweep " in line:  # the test above runs one
            return f"{line} --dry-run"
        if " report " in line:
            return "worldmodel report runs --out figures"
        return f"{line} preset=debug" if " train " in line else line

    run_commands("../README.md", small)
    assert Path("figures/index.html").exists()


def test_every_link_leads_somewhere():
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in anchors, (page.name, name, anchor)


def test_the_seventh_agent_learns_and_resumes(tmp_path, monkeypatch, no_media):
    monkeypatch.chdir(tmp_path)
    *_, subclass, climber = blocks("extending.md", "python")
    Path("my_agents.py").write_text(subclass + climber)
    run_commands("extending.md", only="Climber")
    (whole,) = Path("runs").iterdir()
    with pytest.raises(worldmodel.UserError, match="If you trust it"):
        worldmodel.evaluate(whole)
    assert worldmodel.evaluate(whole, agent="my_agents:Climber").mean_return > 100
    for steps in (3000, 10_000):
        cut = worldmodel.train(
            whole / "config.yaml", "agent=my_agents:Climber", steps=steps, logdir="cut"
        )
    assert cut.evaluation == worldmodel.evaluate(whole, agent="my_agents:Climber")


def test_the_encoder_the_loss_and_the_subclass(tmp_path, monkeypatch, no_media):
    pytest.importorskip("torchvision")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "my_agents", raising=False)
    *models, subclass, climber = blocks("extending.md", "python")
    # With random weights, so that nothing is downloaded.
    Path("my_models.py").write_text("".join(models).replace('"DEFAULT"', "None"))
    Path("my_agents.py").write_text(subclass + climber)
    small = " preset=debug steps=160 env.time_limit=9"
    run_commands("extending.md", lambda line: line + small * (" train " in line))
    assert rows_of("runs/inverse")[-2]["model/inverse"] > 0
    start, end = weights_of("runs/resnet/checkpoints/0"), weights_of("runs/resnet")
    moved = {
        name
        for name in start
        if not start[name].equal(end[name]) and name.startswith("encoder.image")
    }
    assert moved == {"encoder.image.head.weight", "encoder.image.head.bias"}


@pytest.mark.parametrize("agent", AGENTS)
def test_every_logged_metric_is_explained(tmp_path, agent, no_media):
    words = [
        "preset=debug",
        "env=gridworld:random",
        "env.obs=both",
        "env.image_size=8",
        "steps=160",
    ]
    worldmodel.train(*words, agent=agent, logdir=tmp_path)
    page = (DOCS / "formats.md").read_text()
    assert {
        key
        for row in rows_of(tmp_path)
        for key in row
        if f"`{key}`" not in page and "/info/" not in key
    } == set()


def test_every_setting_has_help_text():
    rows = re.findall(
        r"^\| `(\S+)` \| `.*` \| (.*) \|$", (DOCS / "settings.md").read_text(), re.MULTILINE
    )
    assert len(rows) > 100
    assert [key for key, text in rows if len(text.split()) < 3] == []


def test_your_own_environment(tmp_path, monkeypatch, capsys, no_media):
    monkeypatch.chdir(tmp_path)
    Path("my_envs.py").write_text(*blocks("environments.md", "python"))
    run_commands(
        "environments.md", lambda line: line.replace("steps=5000", "preset=debug"), "Slide"
    )
    assert "Mean return -" in capsys.readouterr().out


def test_the_fine_tuning_tutorial(tmp_path, monkeypatch, no_media):
    monkeypatch.chdir(tmp_path)
    run_commands(
        "fine-tuning.md", lambda line: re.sub(r"(steps=\d)0000", r"\g<1>00 preset=debug", line)
    )
    run_commands("data.md", at_debug_size, "walker|runs/offline")
    model, head = (worldmodel.load(f"runs/{name}") for name in ("model", "head"))
    assert (model.env_step, head.env_step) == (200, 400)
    before, after = (loaded.agent.components.state_dict() for loaded in (model, head))
    same = {name for name in before if before[name].equal(after[name])}
    same.remove("reward.scale.worst_two")  # zeros, as the task has no penalty
    assert same == {name for name in before if name.startswith(("encoder.", "rssm."))}


def test_the_settings_page_is_what_make_docs_writes():
    page = runpy.run_path(DOCS.parent / "scripts/settings_page.py")["page"]()
    assert page == (DOCS / "settings.md").read_text()
