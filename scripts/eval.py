"""The same as `worldmodel eval`."""

import sys

from worldmodel.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
