"""Formats the results as Markdown tables."""

from bench.suite.results import MEASURES, Json

# A table's cells, keyed by the heading of a line and then by that of a column.
Cells = dict[str, dict[str, str]]

EARLY = "†"
LEGEND = f"""\
A size is the bytes in one block. A barrier has none, and is shown in the first column.
Times are in microseconds, as median (p99) of calls with barriers between them.
After a slash comes the mean of calls made back to back, or the speed-up by that mean.
A speed-up below 1x is a loss, and is **bold**.
{EARLY} marks a call in which MPI may return before the peer has called. Huddle never does.
"""


def size_of(count: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit and count % unit == 0:
            return f"{count // unit} {name}"
    return f"{count} B"


def call_of(row: Json) -> str:
    return f"{row['call']} {EARLY}" if row["rival_may_return_early"] else str(row["call"])


def column_of(row: Json) -> str:
    """A step of a model has no size."""
    return size_of(row["bytes"]) if row["bytes"] else call_of(row)


def is_grid(case: Json) -> bool:
    """Whether the case has several calls, each at some sizes."""
    return len({row["call"] for row in case["rows"] if row["bytes"]}) > 1


def number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def factor(speedup: float) -> str:
    """A loss is never rounded to 0 or to 1."""
    if speedup >= 1:
        return number(speedup)
    return f"{speedup:.1g}" if speedup < 0.01 else number(min(speedup, 0.99))


def time_cell(figures: Json) -> str:
    median = figures["median"]
    text = f"{number(median['us'])} ({number(median['p99_us'])})"
    if "share_of_link" in median:
        text += f", {median['share_of_link']:.0%} of the link"
    return f"{text} / {number(figures['mean']['us'])}" if "mean" in figures else text


def speedup_cell(speedups: Json) -> str:
    factors = [speedups[it]["speedup"] for it in MEASURES if it in speedups]
    return " / ".join(f"**{factor(it)}x**" if it < 1 else f"{factor(it)}x" for it in factors)


def table(corner: str, cells: Cells) -> str:
    columns = list(dict.fromkeys(column for line in cells.values() for column in line))
    grid = [[corner, *columns], ["---"] + ["---:"] * len(columns)]
    grid += [[name, *(line.get(it, "") for it in columns)] for name, line in cells.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in grid)


def times_table(rows: list[Json], corner: str = "", with_speedups: bool = False) -> str:
    cells: Cells = {}
    for row in rows:
        for name, figures in row["best"].items():
            cells.setdefault(name, {})[column_of(row)] = time_cell(figures)
    for row in rows if with_speedups else []:
        for it in row["speedups"]:
            cells.setdefault(it["title"], {})[column_of(row)] = speedup_cell(it)
    return table(corner, cells)


def speedup_grids(rows: list[Json]) -> list[str]:
    """A table of calls and sizes for each comparison."""
    grids: dict[str, Cells] = {}
    for row in rows:
        for it in row["speedups"]:
            line = grids.setdefault(it["title"], {}).setdefault(call_of(row), {})
            line[column_of(row)] = speedup_cell(it)
    return [f"{title}:\n\n{table('', cells)}" for title, cells in grids.items()]


def spread_tables(rows: list[Json]) -> list[str]:
    """A table for each trial whose back-to-back calls were also timed one by one."""
    texts = []
    for row in rows:
        spreads = {name: it["each"] for name, it in row["best"].items() if "each" in it}
        cells = {
            name: {
                "median": number(it["us"]),
                "mean": number(it["mean_us"]),
                "p99": number(it["p99_us"]),
                "p99.9": number(it["p99.9_us"]),
                "mean over median": f"{number(it['mean_us'] / it['us'])}x",
            }
            for name, it in spreads.items()
        }
        if cells:
            title = f"Each {row['call']} of {column_of(row)}, made back to back"
            texts.append(f"{title}:\n\n{table('', cells)}")
    return texts


def case_tables(case: Json) -> list[str]:
    rows = case["rows"]
    if not is_grid(case):
        return [times_table(rows, with_speedups=True), *spread_tables(rows)]
    times = [
        times_table([row for row in rows if call_of(row) == call], corner=call)
        for call in dict.fromkeys(map(call_of, rows))
    ]
    folded = ["<details><summary>The times</summary>\n", *times, "</details>\n"]
    return [*speedup_grids(rows), *spread_tables(rows), *folded]


def tables(results: Json) -> str:
    machine = results["machine"]
    versions = sorted({version for case in results["cases"] for version in case["versions"]})
    parts = [f"{machine['cpu']}, {machine['cpus']} CPUs: {'; '.join(versions)}.\n{LEGEND}"]
    for case in results["cases"]:
        parts += [f"### {case['title']}\n", *case_tables(case)]
    return "\n".join(parts)
