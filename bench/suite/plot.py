"""Draws the speed-ups as heat maps, in which losses are red and wins are blue."""

import math
import textwrap
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from bench.suite.results import MEASURES, Json
from bench.suite.table import EARLY, call_of, column_of, factor, is_grid

# Speed-ups, keyed by the heading of a line and then by that of a column.
Panel = dict[str, dict[str, float]]

# The colours are at their strongest from this factor on, for a win and a loss alike.
STRONGEST = 4
MEASURE_NAMES = {"median": "by the median", "mean": "by the mean, back to back"}
LINE_INCHES = 0.19
# The height of a panel's title and column headings, in lines.
MARGIN_LINES = 3
# The heading of a line is wrapped at this many characters.
HEADING_WIDTH = 34


def panels_of(case: Json) -> dict[str, Panel]:
    """A case with several calls has a panel for each comparison and measure. Any other case has one
    panel, with a line for each."""
    panels: dict[str, Panel] = {}
    for row in case["rows"]:
        for it in row["speedups"]:
            measures = [measure for measure in MEASURES if measure in it]
            for measure in measures:
                what = it["title"] + (f", {MEASURE_NAMES[measure]}" if len(measures) > 1 else "")
                if is_grid(case):
                    title, line = f"{case['title']}\n{what}", call_of(row)
                else:
                    title, line = case["title"], what
                cells = panels.setdefault(title, {}).setdefault(line, {})
                cells[column_of(row)] = it[measure]["speedup"]
    return panels


def draw(axes: Axes, title: str, panel: Panel) -> None:
    columns = list(dict.fromkeys(column for line in panel.values() for column in line))
    values = [[line.get(column, math.nan) for column in columns] for line in panel.values()]
    axes.pcolormesh(
        values, cmap="RdBu", norm=LogNorm(1 / STRONGEST, STRONGEST), edgecolors="white", lw=0.5
    )
    for y, line in enumerate(values):
        for x, value in enumerate(line):
            if math.isnan(value):
                continue
            is_dark = abs(math.log(value, STRONGEST)) > 0.6
            axes.text(
                x + 0.5,
                y + 0.5,
                factor(value),
                ha="center",
                va="center_baseline",
                color="white" if is_dark else "black",
                weight="bold" if value < 1 else "normal",
            )
    axes.set_xticks([x + 0.5 for x in range(len(columns))], columns)
    axes.set_yticks(
        [y + 0.5 for y in range(len(panel))], [textwrap.fill(it, HEADING_WIDTH) for it in panel]
    )
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.set_frame_on(False)
    axes.set_title(title, fontsize=8, weight="bold")


def lines_in(panel: Panel) -> int:
    """The height of a panel, whose lines all have room for the longest heading."""
    return len(panel) * max(len(textwrap.wrap(it, HEADING_WIDTH)) for it in panel)


def plot(results: Json, path: Path) -> None:
    panels = [it for case in results["cases"] for it in panels_of(case).items()]
    if not panels:
        path.unlink(missing_ok=True)
        return
    # Panels of similar height go side by side.
    panels.sort(key=lambda it: -lines_in(it[1]))
    pairs = [panels[at : at + 2] for at in range(0, len(panels), 2)]
    heights = [lines_in(pair[0][1]) + MARGIN_LINES for pair in pairs]
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 7}):
        figure = Figure(figsize=(10, LINE_INCHES * (sum(heights) + 1)), layout="constrained")
        figure.suptitle(
            "Speed-ups, by the median unless stated: blue is a win, and red is a loss. "
            f"{EARLY} MPI may return before the peer has called."
        )
        places = figure.add_gridspec(len(pairs), 2, height_ratios=heights)
        for place, (title, panel) in enumerate(panels):
            draw(figure.add_subfigure(places[divmod(place, 2)]).add_subplot(), title, panel)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
