"""Choosing the device. A GPU that is present but unusable is an error, never a slow CPU run."""

import os
import shutil
import subprocess
import warnings
from functools import cache

import torch

from worldmodel.errors import UserError

# CUDA 13 dropped drivers before 580 and cards before sm_75, and PyPI's torch is built with it.
_OLDER_BUILD = (
    "install torch's CUDA 12.6 build (see pytorch.org/get-started), which runs on drivers from "
    "525 and on cards such as the V100"
)
_OR_THE_CPU = "To train on the CPU instead, set device=cpu."


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    with warnings.catch_warnings(action="ignore"):  # the errors below say the same, with the fix
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if not count and (card := _visible_card()):
        raise UserError(f"torch cannot use this machine's {card}. {_driver_fix()} {_OR_THE_CPU}")
    if not count and name == "auto":
        return torch.device("cpu")
    if (index := int(name.partition(":")[2] or 0)) >= count:
        raise UserError(
            f"device={name}, but torch {torch.__version__} sees {count} CUDA devices. "
            "Set device=cpu, or run `worldmodel doctor`."
        )
    _check_runs_kernels(device := torch.device("cuda", index))
    return device


def is_fast_at_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def _visible_card() -> str | None:
    """The first GPU that NVIDIA's driver reports, unless this job was given none."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")  # the last: Slurm
    if hidden or shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode or not answer.stdout.strip():
        return None
    name, _, driver = answer.stdout.splitlines()[0].rpartition(", ")
    return f"{name} (driver {driver})"


def _driver_fix() -> str:
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA: install a CUDA build."
    return (
        f"torch {torch.__version__} needs a driver for CUDA {torch.version.cuda}. Check "
        f"CUDA_VISIBLE_DEVICES, update the driver (CUDA 13 needs 580), or {_OLDER_BUILD}."
    )


@cache
def _check_runs_kernels(device: torch.device) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones((), device=device).item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        fix = f"The card is too old or too new for this torch: for an old one, {_OLDER_BUILD}."
        raise UserError(
            f"torch {torch.__version__} cannot run on {device}: {cause}. "
            f"{fix if 'no kernel image' in cause else 'Check nvidia-smi.'} {_OR_THE_CPU}"
        ) from None
