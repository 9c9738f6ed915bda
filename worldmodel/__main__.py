import sys
from pathlib import Path

# `python -m` puts the current folder first on the path, and it may be a stranger's run.
if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
    del sys.path[0]

from worldmodel.cli import main

main()
