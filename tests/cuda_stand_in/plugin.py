"""Importing this installs the stand-in for the rest of the process. It must come before torch."""

import ctypes
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path


def _load_driver():
    torch = Path(find_spec("torch").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "driver.so"), Path(__file__).with_name("driver.cpp")
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{torch}/include", f"-L{torch}/lib"]
        links = ["-lc10", "-ltorch_cpu", f"-Wl,-rpath,{torch}/lib"]
        subprocess.run(["g++", *flags, source, "-o", library, *links], check=True)
        return ctypes.CDLL(library)


_driver = _load_driver()  # torch looks its hooks up once, while it is imported

from cuda_stand_in.device import install  # noqa: E402

_driver.install_guard()  # and registers a guard of its own, which this replaces
install()
