"""A report as one HTML file that needs nothing else."""

import base64
import html
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from worldmodel.experiments.outputs import Table

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
  max-width: 68rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }}
h2 {{ margin: 2rem 0 0; font-size: 1.2rem }}
p {{ color: #555; margin: .2rem 0 .8rem }}
img {{ max-width: 100%; zoom: .67 }}
section, details {{ overflow-x: auto }}
summary {{ cursor: pointer }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2rem .7rem; text-align: left; border-bottom: 1px solid #ddd }}
.number {{ text-align: right }}
ul {{ background: #fff6dd; padding: .6rem 1rem .6rem 2rem; max-height: 14rem; overflow-y: auto }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


class Section(NamedTuple):
    title: str
    caption: str
    figure: Path | None = None  # a PNG
    table: Table | None = None
    folded: bool = False


def write_page(path: Path, title: str, notes: Sequence[str], sections: Sequence[Section]) -> Path:
    items = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
    body = "\n".join([f"<ul>{items}</ul>" if notes else "", *map(_section, sections)])
    path.write_text(_PAGE.format(title=html.escape(title), body=body), encoding="utf-8")
    return path


def _section(section: Section) -> str:
    title = html.escape(section.title)
    parts = [f"<h2>{title}</h2>", f"<p>{html.escape(section.caption)}</p>"]
    if section.figure:
        data = base64.b64encode(section.figure.read_bytes()).decode()
        parts.append(f'<img alt="{title}" src="data:image/png;base64,{data}">')
    if table := section.table:
        summary = f"<summary>{len(table.rows):,} rows</summary>"
        parts.append(
            f"<details>{summary}{table.html()}</details>" if section.folded else table.html()
        )
    return "\n".join(["<section>", *parts, "</section>"])
