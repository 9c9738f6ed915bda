import signal
from itertools import product

import pytest
import torch
from helpers import (
    AGENTS,
    CPU,
    PLUGGED_IN,
    rows_of,
    timeless_rows,
    weights_of,
)

import worldmodel
from worldmodel import backend
from worldmodel.backend import compiling
from worldmodel.backend.compiling import CompiledFunction, compile_kernels, compile_library
from worldmodel.backend.matmul import quicker_form
from worldmodel.backend.optimiser import Optimiser
from worldmodel.backend.tracing import trace
from worldmodel.settings.learning import AdamSettings

needs_compiler = pytest.mark.skipif(bool(backend.compiler_fault(CPU)), reason="needs a compiler")
pytestmark = pytest.mark.usefixtures("no_media")


def compiled(function, compiler):
    owner = backend.Backend(CPU)
    return CompiledFunction(function, compiler, owner.guards, owner.fall_back)


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setattr(backend, "compile_library", interpret)
    monkeypatch.setattr(backend, "compiler_fault", lambda _: None)


def assert_compiling_changes_nothing(folder, *words, atol=2e-5):
    for compiles in (False, True):
        worldmodel.train(
            *words, "device=cpu", "precision=fp32", compile=compiles, logdir=folder / str(compiles)
        )
    torch.testing.assert_close(
        weights_of(folder / "True"), weights_of(folder / "False"), atol=atol, rtol=1e-3
    )
    assert rows_of(folder / "True")[-2]["updates"] > 2


def interpret(traced, examples):
    """In place of the compiler, so that only the tracing is under test."""
    return torch.no_grad()(lambda tensors: traced.graph(*tensors))


@pytest.mark.parametrize("task", [["env=gym:CartPole-v1"], ["env=gym:toy_envs:Cameras-v0"]])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_traced_run_learns_what_an_eager_one_does(tmp_path, interpreted, agent, task):
    words = ["preset=debug", "env.image_size=16", "steps=150", f"agent={agent}", *task]
    if agent != "sac":
        words.append("agent.adam={epsilon: 1e-4, max_gradient_norm: 5, decay_steps: 100}")
    assert_compiling_changes_nothing(tmp_path, *words)


def test_so_does_one_with_plugged_in_modules(tmp_path, interpreted):
    assert_compiling_changes_nothing(tmp_path, *PLUGGED_IN, "agent.adam.epsilon=1e-2", atol=1e-4)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("Decayed", None),
        ("Timed", None),
        ("Annealed", "Annealed.env_step"),
        ("Counting", "Counting.calls"),
        ("Scheduled", "Schedule.weight"),
        ("Nested", "Nested.weights"),
        ("WithSgd", "WithSgd.sgd, from torch.optim"),
    ],
)
def test_a_changed_update_is_right_when_compiled(tmp_path, interpreted, fallbacks, name, reason):
    words = ["preset=debug", f"agent=toy_agents:{name}", "env=gym:CartPole-v1", "steps=240"]
    assert_compiling_changes_nothing(tmp_path, *words)
    assert reason is None or reason in fallbacks.pop()


@needs_compiler
def test_batch_norms_statistics_move_in_compiled_code():
    layers = [torch.nn.BatchNorm1d(3) for _ in range(2)]
    functions = [layers[0], compiled(layers[1], compile_library)]
    for batch in torch.randn(3, 8, 3):
        torch.testing.assert_close(*(function(batch) for function in functions))
    torch.testing.assert_close(*(layer.state_dict() for layer in layers))


@needs_compiler
@pytest.mark.parametrize("compiler", [compile_library, compile_kernels])
def test_compiled_code_changes_state_and_draws_as_eager_code_does(compiler):
    found = []
    for wrap in (lambda function: function, lambda function: compiled(function, compiler)):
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
        traced = trace(lambda tensors, function=function: [function(*tensors)], operands)
        torch.testing.assert_close(
            traced.graph(*operands)[0], function(*operands), check_stride=min(rows, columns) > 1
        )
        used.add(quicker_form(*operands))
    assert len(used) == (3 if bias == "none" else 1 if bias == "row" else 2)


@pytest.mark.parametrize(
    ("outputs", "mark"), [(1, "aten.sum"), (6, "aten.contiguous"), (32, "aten.mm")]
)
def test_a_product_with_a_bias_takes_its_quickest_form_too(outputs, mark):
    operands = [torch.randn(outputs), torch.randn(32, 32), torch.randn(32, outputs)]
    code = trace(lambda tensors: [torch.addmm(*tensors)], operands).graph.code
    assert mark in code
    assert "matmul" not in code


def test_a_scaled_product_is_traced_as_it_is():
    operands = [torch.randn(3), torch.randn(4, 5), torch.randn(5, 3)]
    traced = trace(lambda tensors: [torch.addmm(*tensors, beta=2, alpha=3)], operands)
    expected = torch.addmm(*operands, beta=2, alpha=3)
    torch.testing.assert_close(traced.graph(*operands)[0], expected)


def test_what_cannot_be_traced_says_so_once_and_runs_eagerly_once(fallbacks):
    calls = torch.zeros(())
    program = compiled(lambda x: x * calls.add_(1).item(), interpret)
    assert [program(torch.ones(())) for _ in range(2)] == [1, 2]
    assert "reads a tensor's value" in fallbacks.pop()


def test_ctrl_c_while_compiling_is_no_reason_to_go_on_eagerly(tmp_path, monkeypatch):
    def interrupted(*_):
        signal.raise_signal(signal.SIGINT)
        raise RuntimeError("g++ was interrupted")

    monkeypatch.setattr(backend, "compile_library", interrupted)
    monkeypatch.setattr(backend, "compiler_fault", lambda _: None)
    with pytest.raises(KeyboardInterrupt):
        worldmodel.train("preset=debug", "device=cpu", "compile=true", logdir=tmp_path)


@needs_compiler
def test_a_compiled_run_resumes_exactly_from_the_cache(tmp_path, monkeypatch, capsys):
    words = ["preset=debug", "agent=a3c", "env=gym:CartPole-v1", "device=cpu", "compile=true"]
    words.append("agent.adam.decay_steps=400")
    whole = worldmodel.train(*words, logdir=tmp_path / "whole")
    assert "Compiling" in capsys.readouterr().err
    libraries = {path: path.read_bytes() for path in compiling.cache_folder().glob("*.pt2")}
    for path, data in libraries.items():
        path.write_bytes(data[:-99])  # as a full disk or a crash might leave it
    monkeypatch.setattr(compiling, "_build_library", lambda *a: a[-1].write_bytes(libraries[a[-1]]))
    for steps in (200, 400):
        worldmodel.train(*words, steps=steps, logdir=tmp_path / "cut")
    torch.testing.assert_close(
        weights_of(tmp_path / "cut"), weights_of(whole.logdir), atol=0, rtol=0
    )
    assert timeless_rows(tmp_path / "cut") == timeless_rows(whole.logdir)
    assert worldmodel.evaluate(whole.logdir, device="cpu") == whole.evaluation
