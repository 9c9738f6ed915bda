import io
import re
from itertools import count

import pytest
from rich.console import Console

from worldmodel.runs import progress
from worldmodel.system import console


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_return_speed_and_time_left(monkeypatch, terminal):
    output, clock = io.StringIO(), count(step=1).__next__
    screen = Console(
        file=output, force_terminal=terminal, force_interactive=terminal, width=120, get_time=clock
    )
    for module in (console, progress):
        monkeypatch.setattr(module, "console", screen)
    monkeypatch.setattr(progress, "monotonic", count(step=20).__next__)
    with progress.Progress(9000) as shown:
        shown.latest_return = 12.5
        for step in (1000, 2000, 3000):
            shown.show(step)
    assert re.search(
        r"step 3,000/9,000  return 12.5  [\d,]+ steps/s  \d:\d\d:\d\d left", output.getvalue()
    )
    assert ("\x1b" in output.getvalue()) == terminal
