"""The CUDA tests on the stand-in, in a process of their own, as it cannot be uninstalled."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE = Path(__file__).parent


@pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")
@pytest.mark.skipif(torch.cuda.is_available(), reason="the same tests run on the real GPU")
def test_the_cuda_path_on_the_stand_in(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "cuda_stand_in.plugin", "--tb=short", "-q"]
    files = [HERE / "test_cuda.py", HERE / "test_on_device.py"]
    done = subprocess.run([*command, f"--basetemp={tmp_path}", *files], capture_output=True)
    output = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, output
    assert output.count("needs a GPU") == output.count("needs a GPU, not the stand-in")
