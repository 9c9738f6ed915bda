"""A GPU that cannot be used, shown with a mock of nvidia-smi."""

import os

import pytest
import torch

import worldmodel
from worldmodel import UserError
from worldmodel.backend.devices import choose_device
from worldmodel.doctor import examine


@pytest.fixture
def old_driver(tmp_path, monkeypatch):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'NVIDIA A100, 535.54'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.mark.parametrize(("build", "fix"), [("13.2", "CUDA 12.6 build"), (None, "a CUDA build")])
def test_a_gpu_that_torch_cannot_use_is_an_error(old_driver, tmp_path, monkeypatch, build, fix):
    monkeypatch.setattr(torch.version, "cuda", build)
    with pytest.raises(UserError, match=rf"A100 \(driver 535.54\).*{fix}.*device=cpu"):
        worldmodel.train("preset=debug", logdir=tmp_path / "run")
    assert fix in next(str(finding) for finding in examine() if not finding.ok)


def test_the_cpu_is_used_when_asked_for_or_when_the_job_has_no_gpu(old_driver, monkeypatch):
    assert choose_device("cpu").type == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose_device("auto").type == "cpu"


def test_a_card_with_no_kernels_names_the_build_that_has_them(monkeypatch):
    def launch(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(torch, "ones", launch)
    with pytest.raises(UserError, match=r"no kernel image.*CUDA 12\.6 build"):
        choose_device("cuda:7")
