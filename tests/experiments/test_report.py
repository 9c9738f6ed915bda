import csv
import json
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import worldmodel
from worldmodel.cli import main
from worldmodel.experiments.outputs import Table
from worldmodel.experiments.reports.statistics import interquartile_mean, mean_with_interval
from worldmodel.settings.layers import resolve
from worldmodel.settings.parsing import parse, read_yaml
from worldmodel.settings.yaml_text import dump_yaml


def make_run(folder, returns, *words, late=0):
    """Evaluated every 25,000 steps, at a second for each 1,000."""
    folder.mkdir(parents=True)
    config = resolve(parse(["steps=50000", *words])).model_dump(mode="json")
    (folder / "config.yaml").write_text(dump_yaml(config))
    rows = [{"env_step": 1000, "time": 1, "train/return": -1}]
    for count, value in enumerate(returns, 1):
        rows.append({"env_step": 25_000 * count + late, "time": 25 * count, "eval/return": value})
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Figures are laid out, but not rendered."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    return lambda **options: worldmodel.report(tmp_path, out=tmp_path / "out", **options)


def scores(result):
    return {
        (task, method): (seeds, mean)
        for task, method, _, seeds, mean, *_ in result.tables["scores"].rows
    }


CARTPOLE = "dmc:cartpole-swingup"


def test_seeds_are_averaged_and_groups_are_named_by_what_differs(tmp_path, report):
    for seed in range(3):
        make_run(tmp_path / f"a{seed}", [0, 100 * seed], f"seed={seed}", "agent.batch=8", late=seed)
        make_run(
            tmp_path / f"deep/b{seed}",
            [0, 500],
            f"seed={seed}",
            "agent.batch=9",
            f"log.every={seed + 1}",
        )
    make_run(tmp_path / "c", [0, 7], "agent=dqn")
    result = report()
    assert scores(result) == {
        (CARTPOLE, "dqn"): (1, 7),
        (CARTPOLE, "planet_sac batch=8"): (3, 100),
        (CARTPOLE, "planet_sac batch=9"): (3, 500),
    }
    assert result.notes == []
    assert [row[5] for row in result.tables["iqm"].rows] == pytest.approx([0.007, 0.1, 0.5])


@pytest.mark.parametrize(
    "change",
    [
        "env.obs=pixels",
        "env.time_limit=500",
        "env.kwargs.flat=true",
        "env.hide=[velocity]",
        "env.action_repeat=3",
        "env.image_size=32",
        "env.render=standard",
        "env.count=2",
        "steps=25000",
        "init.checkpoint=elsewhere",
        "data.episodes=files env=dmc:cartpole-swingup",
        "agent.sac.discount=0.5",
    ],
)
def test_runs_that_are_not_comparable_are_never_averaged(tmp_path, report, change):
    make_run(tmp_path / "a", [1, 1])
    make_run(tmp_path / "b", [3, 3], "seed=1", *change.split())
    assert sorted(scores(report()).values()) == [(1, 1), (1, 3)]


def test_a_size_names_the_widths_that_follow_from_it(tmp_path, report):
    runs = ["agent.size=s", "agent.size=m", "agent.size=m agent.model.heads=[7]"]
    for number, words in enumerate(runs):
        make_run(tmp_path / str(number), [0, number], *words.split())
    assert {method for _, method in scores(report())} == {
        "planet_sac size=s",
        "planet_sac size=m",
        "planet_sac model.heads=[7] size=m",
    }


def test_a_difference_is_averaged_over_only_on_request(tmp_path, report):
    for seed in range(2):
        make_run(tmp_path / str(seed), [0, seed], f"init.checkpoint=stand{seed}")
    result = report(ignore=["init.checkpoint"])
    assert scores(result) == {(CARTPOLE, "planet_sac"): (2, 0.5)}
    assert "init.checkpoint" in result.notes[0]
    with pytest.raises(worldmodel.UserError, match=r"Did you mean 'init\.checkpoint'"):
        report(ignore=["init.chekpoint"])


def test_whatever_is_not_scored_is_named(tmp_path, report):
    make_run(tmp_path / "whole", [10, 20])
    make_run(tmp_path / "copy", [10])
    make_run(tmp_path / "halfway", [90], "seed=1")
    make_run(tmp_path / "new", [], "seed=2")
    make_run(tmp_path / "damaged", [5, 5], "seed=3")
    make_run(tmp_path / "diverged", [5, float("nan")], "seed=4")
    (tmp_path / "damaged/config.yaml").write_text("{")
    with (tmp_path / "halfway/metrics.jsonl").open("a") as file:
        file.write('{"env_step": 50000, "time": 50, "eval/return": 9')
    result = report()
    assert scores(result) == {(CARTPOLE, "planet_sac"): (1, 20)}
    named = sorted(note.split()[0] for note in result.notes)
    assert named == ["copy", "damaged", "diverged", "halfway", "new"]
    assert scores(report(steps=25_000))[CARTPOLE, "planet_sac"][0] == 3


def test_a_common_step_compares_different_budgets(tmp_path, report):
    make_run(tmp_path / "long", [1, 2, 3, 4], "agent=a3c", "steps=100000")
    make_run(tmp_path / "short", [5, 6])
    assert "different steps" in report().notes[-1]
    result = report(steps=50_000)
    assert list(scores(result).values()) == [(1, 2), (1, 6)]
    assert result.notes == [f"env.count is 8 for a3c, 1 for planet_sac, on {CARTPOLE}."]
    with pytest.raises(worldmodel.UserError, match="not evaluated at step 30,000"):
        report(steps=30_000)


def test_an_aggregate_holds_only_methods_that_ran_all_its_tasks(tmp_path, report):
    make_run(tmp_path / "a", [0, 800])
    make_run(tmp_path / "b", [-10, 10, 5], "env=gym:Pendulum-v1", "env.obs=state", "steps=75000")
    make_run(tmp_path / "c", [0, 900], "agent=sac")
    result = report()
    ((_, method, _, tasks, _, iqm, *_),) = result.tables["iqm"].rows
    assert (method, tasks, iqm) == ("planet_sac", 2, pytest.approx((0.8 + 0.75) / 2))
    for said in ("env.action_repeat", "sac is not aggregated", "highest: gym:Pendulum-v1"):
        assert said in " ".join(result.notes)


def test_an_ablation_on_one_task_leaves_the_default_method_whole(tmp_path, report):
    make_run(tmp_path / "a", [0, 800])
    make_run(tmp_path / "b", [50, 51], "env=dmc:walker-walk", "env.hide=velocity")
    make_run(tmp_path / "c", [0, 900], "env.action_repeat=1")
    ((_, method, _, tasks, _, iqm, *_),) = report().tables["iqm"].rows
    assert (method, tasks, iqm) == ("planet_sac", 2, pytest.approx((0.8 + 0.051) / 2))


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_run_that_changed_a_setting_midway_stands_apart(tmp_path, report, stored_format):
    for seed in range(2):
        make_run(tmp_path / str(seed), [0, seed], f"seed={seed}", "agent.batch=9")
    changes = "Resuming from step 5\n  agent.batch: 8 -> 9\n  steps: 5 -> 50000\n"
    config = read_yaml(path := tmp_path / "0/config.yaml")
    if stored_format == 1:
        (tmp_path / "0/history.txt").write_text(changes)
        del config["origin"]
    else:
        config["origin"]["changes"] = [["agent.batch", "8", "9"], ["steps", "5", "50000"]]
    path.write_text(dump_yaml(config | {"format": stored_format}))
    assert {method for _, method in scores(report())} == {
        "planet_sac batch=8->9",
        "planet_sac batch=9",
    }


def test_published_curves_are_for_the_same_task_and_observation(tmp_path, report):
    make_run(tmp_path / "pixels", [1, 2], "env.obs=pixels")
    make_run(tmp_path / "changed", [1, 2], "env.time_limit=10")
    rows = report().tables["published"].rows
    assert {row[0] for row in rows} == {f"{CARTPOLE} env.obs=pixels"}
    assert ("DreamerV3", 50_000, 349.1) in [row[1:4] for row in rows]
    assert all("@" in row[-1] and row[2] <= 50_000 for row in rows)


def test_the_interquartile_mean_and_its_strata():
    value, low, high = interquartile_mean([np.array([0.0, 1, 2, 3]), np.array([4.0, 5, 6, 100])])
    assert low < value == 3.5 < high
    # Redrawing across tasks would give this an interval.
    assert interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    assert np.isnan(interquartile_mean([np.zeros(4), np.ones(1)]).low)


def test_an_interval_is_as_wide_as_theory_says():
    values = np.random.default_rng(0).normal(size=400)
    _, low, high = mean_with_interval(values)
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


class Parts(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


def test_the_command_writes_everything_and_names_stay_text(tmp_path, capsys):
    name = r"=1+1 <b>&_ $\frac$ 50%"
    make_run(tmp_path / name, [1, 2], {"init.checkpoint": name})
    make_run(tmp_path / "plain", [3, 4])
    out = tmp_path / "out"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["report", str(tmp_path), "--out", str(out), "--steps", "5e4"])
    assert str(out / "index.html") in capsys.readouterr().out
    for figure in ("steps", "time", "iqm"):
        assert (out / f"{figure}.png").read_bytes().startswith(b"\x89PNG")
        assert (out / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
    page = Parts((out / "index.html").read_text())
    assert name in page.text and "b" not in page.tags
    assert [link[:15] for link in page.links] == ["data:image/png;"] * 3
    assert f"'{name}" in [
        row["run"] for row in csv.DictReader((out / "runs.csv").read_text().splitlines())
    ]
    escaped = r"=1+1 \textless{}b\textgreater{}\&\_ \$\textbackslash{}frac\$ 50\%"
    assert escaped in (out / "runs.tex").read_text()


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1))
def test_any_text_is_one_cell(tmp_path_factory, text):
    table, folder = Table(["name", "value"], [(text, -1.5)]), tmp_path_factory.getbasetemp()
    with table.write_csv(folder / "table.csv").open(newline="", encoding="utf-8") as file:
        _, (name, value) = csv.reader(file)
    assert name in (text, f"'{text}") and name[0] not in "=+-@" and value == "-1.5"
    assert text in Parts(table.html()).text
    line = table.write_latex(folder / "table.tex").read_text(encoding="utf-8").split("\n")[4]
    assert line.count("&") - line.count(r"\&") == 1


def test_mistakes_are_named(tmp_path, report):
    with pytest.raises(worldmodel.UserError, match="holds no run"):
        report()
    with pytest.raises(worldmodel.UserError, match="is not a folder"):
        worldmodel.report(tmp_path / "missing", out=tmp_path)
    make_run(tmp_path / "run", [1, 2])
    (tmp_path / "out").touch()
    with pytest.raises(worldmodel.UserError, match="Choose another --out"):
        report()


def test_runs_of_different_code_are_pointed_out(tmp_path, report):
    for seed, version in enumerate(["0.2.0+aaaaaaa", "0.2.0+bbbbbbb"]):
        make_run(tmp_path / str(seed), [1, 2], f"seed={seed}", f"origin.versions=[{version}]")
    assert report().notes == [
        "The runs were made by different versions of the code: "
        "1 by 0.2.0+aaaaaaa; 1 by 0.2.0+bbbbbbb."
    ]


def test_published_state_scores_are_not_mixed_with_those_from_pixels(tmp_path, report):
    make_run(tmp_path / "run", [1, 2])
    rows = report().tables["published"].rows
    assert [round(row[3]) for row in rows if row[1:3] == ("MR.Q", 50_000)] == [795]


def test_any_logged_metric_is_reported_and_a_training_metric_is_averaged(tmp_path, report):
    make_run(tmp_path / "run", [1, 2])
    rows = [
        {"env_step": step, "time": 1, "train/info/cost": step // 1000 % 2}
        for step in range(1000, 50_001, 1000)
    ]
    rows.append({"env_step": 50_000, "time": 2, "eval/info/cost": 7})
    (tmp_path / "run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for metric, value in {"eval/info/cost": 7, "train/info/cost": 0.5}.items():
        result = report(metric=metric)
        assert scores(result) == {(CARTPOLE, "planet_sac"): (1, value)}
        assert metric in result.tables["scores"].columns and not result.tables["published"].rows
    with pytest.raises(worldmodel.UserError, match="Did you mean 'eval/info/cost'"):
        report(metric="eval/info/cots")


def test_the_probability_of_improvement_is_a_mean_over_tasks_with_ties_as_half(tmp_path, report):
    finals = {("dqn", CARTPOLE): [1, 3], ("sac", CARTPOLE): [3, 2]}
    finals |= {("dqn", "dmc:walker-walk"): [9, 8], ("sac", "dmc:walker-walk"): [1, 2]}
    for (agent, task), values in finals.items():
        for seed, value in enumerate(values):
            make_run(
                tmp_path / f"{agent}{task}{seed}",
                [0, value],
                f"agent={agent}",
                f"env={task}",
                f"seed={seed}",
            )
    ((*names, tasks, chance, low, high),) = report().tables["improvement"].rows
    assert (names, tasks, chance) == (["dqn", "sac"], 2, (1.5 / 4 + 1) / 2)
    assert 0.5 <= low < chance < high <= 1
