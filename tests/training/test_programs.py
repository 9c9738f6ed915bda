import signal
from itertools import product

import pytest
import torch
from helpers import (
    AGENTS,
    CPU,
    rows_of,
    timeless_rows,
    weights_of,
)

import worldmodel
from worldmodel.settings.learning import AdamSettings
from worldmodel.training import backend, programs
from worldmodel.training.optimiser import Optimiser
from worldmodel.training.products import quicker_form
from worldmodel.training.programs import Program, compile_kernels, compile_library
from worldmodel.training.recording import record

needs_compiler = pytest.mark.skipif(bool(backend.compiler_fault(CPU)), reason="needs a compiler")
pytestmark = pytest.mark.usefixtures("no_media")


def interpret(recorded, examples):
    """In place of the compiler, so that only the recording is under test."""
    return torch.no_grad()(lambda tensors: recorded.graph(*tensors))


@pytest.mark.parametrize("task", [["env=gym:CartPole-v1"], ["env=gym:toy_envs:Cameras-v0"]])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_recorded_run_learns_what_an_eager_one_does(tmp_path, monkeypatch, capsys, agent, task):
    monkeypatch.setattr(backend, "compile_library", interpret)
    monkeypatch.setattr(backend, "compiler_fault", lambda _: None)
    words = [
        "preset=debug",
        "device=cpu",
        "precision=fp32",
        "env.image_size=16",
        "steps=150",
        *task,
    ]
    if agent != "sac":
        words.append("agent.adam={epsilon: 1e-4, max_gradient_norm: 5, decay_steps: 100}")
    for compiles in (False, True):
        worldmodel.train(*words, agent=agent, compile=compiles, logdir=tmp_path / str(compiles))
    assert "failed" not in capsys.readouterr().err
    eager, recorded = (weights_of(tmp_path / name) for name in ("False", "True"))
    torch.testing.assert_close(recorded, eager, atol=2e-5, rtol=1e-3)
    assert rows_of(tmp_path / "True")[-2]["updates"] > 2


@needs_compiler
@pytest.mark.parametrize("compiler", [compile_library, compile_kernels])
def test_compiled_code_changes_state_and_draws_as_eager_code_does(compiler, capsys):
    found = []
    for wrap in (lambda function: function, lambda function: Program(function, compiler)):
        torch.manual_seed(0)
        layer = torch.nn.Linear(3, 2)
        optimiser = Optimiser(layer.parameters(), AdamSettings(learning_rate=0.1, decay_steps=3))

        def learn(batch, layer=layer, optimiser=optimiser):
            loss = (layer(batch["x"]) - torch.randn(4, 2)).square().mean()
            optimiser.minimise(loss)
            return {"loss": loss.detach(), "label": "same", "nothing": None}

        learn, results = wrap(learn), []
        for step in range(4):
            optimiser.decay(step)
            results.append(learn({"x": torch.randn(3, 4).T}))
        assert (results[-1]["label"], results[-1]["nothing"]) == ("same", None)
        found.append([[each["loss"] for each in results], optimiser.weights, optimiser.steps])
    assert "failed" not in capsys.readouterr().err
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("bias", ["none", "row", "whole"])
def test_every_form_of_a_product_is_the_same_product(bias):
    torch.manual_seed(0)
    used = set()
    for rows, inner, columns, flipped in product(*[(1, 2, 5, 16, 40)] * 3, (False, True)):
        left, right = torch.randn(rows, inner), torch.randn(inner, columns)
        added = {"none": [], "row": [torch.randn(columns)], "whole": [torch.randn(rows, columns)]}
        operands = [*added[bias], left, right.T.contiguous().T if flipped else right]
        function = torch.addmm if added[bias] else torch.mm
        recorded = record(lambda tensors, function=function: [function(*tensors)], operands)
        torch.testing.assert_close(
            recorded.graph(*operands)[0], function(*operands), check_stride=min(rows, columns) > 1
        )
        used.add(quicker_form(*operands))
    assert len(used) == (3 if bias == "none" else 1 if bias == "row" else 2)


@pytest.mark.parametrize(
    ("outputs", "mark"), [(1, "aten.sum"), (6, "aten.contiguous"), (32, "aten.mm")]
)
def test_a_product_with_a_bias_takes_its_quickest_form_too(outputs, mark):
    operands = [torch.randn(outputs), torch.randn(32, 32), torch.randn(32, outputs)]
    code = record(lambda tensors: [torch.addmm(*tensors)], operands).graph.code
    assert mark in code
    assert "matmul" not in code


def test_a_scaled_product_is_recorded_as_it_is():
    operands = [torch.randn(3), torch.randn(4, 5), torch.randn(5, 3)]
    recorded = record(lambda tensors: [torch.addmm(*tensors, beta=2, alpha=3)], operands)
    expected = torch.addmm(*operands, beta=2, alpha=3)
    torch.testing.assert_close(recorded.graph(*operands)[0], expected)


def test_what_cannot_be_recorded_says_so_once_and_runs_eagerly_once(capsys):
    calls = torch.zeros(())
    program = Program(lambda x: x * calls.add_(1).item(), interpret)
    assert [program(torch.ones(())) for _ in range(2)] == [1, 2]
    assert capsys.readouterr().err.count("Compilation failed") == 1


def test_ctrl_c_while_compiling_is_no_reason_to_go_on_eagerly(tmp_path, monkeypatch, capsys):
    def interrupted(*_):
        signal.raise_signal(signal.SIGINT)
        raise RuntimeError("g++ was interrupted")

    monkeypatch.setattr(backend, "compile_library", interrupted)
    monkeypatch.setattr(backend, "compiler_fault", lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        worldmodel.train("preset=debug", "device=cpu", "compile=true", logdir=tmp_path)
    assert "failed" not in capsys.readouterr().err


@needs_compiler
def test_a_compiled_run_resumes_exactly_from_the_cache(tmp_path, monkeypatch, capsys):
    words = ["preset=debug", "agent=a3c", "env=gym:CartPole-v1", "device=cpu", "compile=true"]
    words.append("agent.adam.decay_steps=400")
    whole = worldmodel.train(*words, logdir=tmp_path / "whole")
    assert "Compiling" in capsys.readouterr().err
    libraries = {path: path.read_bytes() for path in programs.cache_folder().glob("*.pt2")}
    for path, data in libraries.items():
        path.write_bytes(data[:-99])  # as a full disk or a crash might leave it
    monkeypatch.setattr(programs, "_build_library", lambda *a: a[-1].write_bytes(libraries[a[-1]]))
    for steps in (200, 400):
        worldmodel.train(*words, steps=steps, logdir=tmp_path / "cut")
    assert "failed" not in capsys.readouterr().err
    torch.testing.assert_close(
        weights_of(tmp_path / "cut"), weights_of(whole.logdir), atol=0, rtol=0
    )
    assert timeless_rows(tmp_path / "cut") == timeless_rows(whole.logdir)
    assert worldmodel.evaluate(whole.logdir, device="cpu") == whole.evaluation
