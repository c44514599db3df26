"""Draws the results as an SVG plot."""

import math
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.suite.results import Json
from bench.suite.table import label_of


def style_of(name: str) -> dict[str, str]:
    if name.lower().startswith("huddle"):
        colour = "tab:cyan" if "private" in name else "tab:blue"
        return {"color": colour, "linestyle": ":" if "lane off" in name else "-", "marker": "o"}
    if "floor" in name:
        return {"color": "grey", "linestyle": "--"}
    colours = {"Open MPI": "tab:orange", "MPICH": "tab:green", "Gloo polling": "tab:pink"}
    return {"color": colours.get(name, "tab:red"), "marker": "s"}


def draw(axes: Axes, case: Json) -> None:
    """Draws one case. Times span six orders of magnitude, so each library is drawn as a speed
    relative to the fastest of the libraries that Huddle is compared with."""
    rows = case["rows"]
    peers = {rival for row in rows for it in row["speedups"] for rival in it["rivals"]}
    names = list(rows[0]["best"])
    times = [{name: it["median_us"] for name, it in row["best"].items()} for row in rows]
    fastest = [
        min((row[name] for name in peers or row if name in row), default=math.nan) for row in times
    ]
    is_sweep = len(rows) > 1 and len({row["call"] for row in rows}) == 1
    for name in names:
        speeds = [base / row.get(name, math.nan) for base, row in zip(fastest, times, strict=True)]
        style = style_of(name)
        if not is_sweep:
            style |= {"linestyle": "", "fillstyle": "none" if "lane off" in name else "full"}
        axes.plot(speeds, label=name, markersize=4, **style)
    labels = [label_of(row, case) for row in rows]
    slant = {"rotation": 45, "ha": "right"} if len(rows) > 6 else {}
    axes.set_xticks(range(len(rows)), labels, **slant)
    axes.set_yscale("log", base=2)
    # With a lower top, 1x would be the only tick.
    axes.set_ylim(top=max(axes.get_ylim()[1], 2.1))
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:.2g}x" if value < 1 else f"{value:g}x")
    axes.set_title(case["title"])
    axes.set_ylabel("speed over the fastest peer")
    axes.grid(alpha=0.3)
    axes.legend(fontsize=7)


def plot(results: Json, path: Path) -> None:
    cases = results["cases"]
    columns = min(2, len(cases))
    lines = math.ceil(len(cases) / columns)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}):
        figure = Figure(figsize=(5 * columns, 3.2 * lines), layout="constrained")
        for place, case in enumerate(cases, 1):
            draw(figure.add_subplot(lines, columns, place), case)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
