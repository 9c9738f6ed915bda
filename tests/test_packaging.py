import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {
    "worldmodel": "worldmodel",
    "agents": "worldmodel/agents",
    "configs": "worldmodel/configs",
}


def test_the_wheel_is_complete_and_runs_the_pixel_job_outside_the_checkout(needs_gl, tmp_path):
    source, site, expected = tmp_path / "source", tmp_path / "site", set()
    for name, installed in INSTALLED_AS.items():
        folder = shutil.copytree(
            ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
        )
        expected |= {f"{installed}/{path.relative_to(folder)}" for path in folder.rglob("*.*")}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)
    code = "import worldmodel as w; w.train('preset=debug', 'env.obs=pixels'); print(w.__path__)"
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout == f"{[str(site / 'worldmodel')]}\n", done.stderr


def test_only_the_backend_uses_torchs_private_names():
    files = [*ROOT.glob("worldmodel/**/*.py"), *ROOT.glob("agents/**/*.py")]
    users = {
        path.parent.name
        for path in files
        if re.search(r"\btorch(\.\w+)*(\.| import )_[^_]", path.read_text())
    }
    assert users == {"backend"}
