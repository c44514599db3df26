"""Formats the results as Markdown tables."""

from bench.suite.results import Json


def size_of(count: int) -> str:
    for unit, name in ((1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= unit and count % unit == 0:
            return f"{count // unit} {name}"
    return f"{count} B"


def label_of(row: Json, case: Json) -> str:
    if all(it["call"] == "allreduce" for it in case["rows"]):
        return size_of(row["bytes"])
    return f"{row['call']}, {size_of(row['bytes'])}" if row["bytes"] else str(row["call"])


def number(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def time_cell(figures: Json) -> str:
    text = f"{number(figures['median_us'])} ({number(figures['p99_us'])})"
    share = figures.get("share_of_link")
    return f"{text}, {share:.0%} of the link" if share else text


def case_table(case: Json) -> str:
    # Keyed by the heading of a line, and then by a trial's label.
    cells: dict[str, dict[str, str]] = {}
    for row in case["rows"]:
        for name, figures in row["best"].items():
            cells.setdefault(name, {})[label_of(row, case)] = time_cell(figures)
    for row in case["rows"]:
        for it in row["speedups"]:
            heading = f"{it['entrant']} over {', '.join(it['rivals'])}"
            cells.setdefault(heading, {})[label_of(row, case)] = f"{number(it['speedup'])}x"

    labels = [label_of(row, case) for row in case["rows"]]
    grid = [["", *labels]]
    grid += [[name, *(line.get(label, "") for label in labels)] for name, line in cells.items()]
    if len(labels) > 6:
        grid = [list(column) for column in zip(*grid, strict=True)]
    grid.insert(1, ["---"] + ["---:"] * (len(grid[0]) - 1))
    return "".join(f"| {' | '.join(line)} |\n" for line in grid)


def tables(results: Json) -> str:
    machine = results["machine"]
    versions = sorted({version for case in results["cases"] for version in case["versions"]})
    text = (
        f"{machine['cpu']}, {machine['cpus']} CPUs, {results['rounds']} rounds: "
        f"{'; '.join(versions)}.\n"
        "Times are in microseconds, as median (p99). A speed-up below 1x means slower.\n"
    )
    return text + "".join(f"\n### {it['title']}\n\n{case_table(it)}" for it in results["cases"])
