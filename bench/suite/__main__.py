"""Times Huddle beside Gloo, three MPIs and DeepSpeed, and checks every result.

It also times two "floors": minimal loops over shared memory and over a socket, which show what the
hardware allows."""

import argparse
import json
import os
import re
import signal
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bench.suite import c_cases, network_cases, torch_cases
from bench.suite.case import ROOT, Case
from bench.suite.launch import Launch, RunError
from bench.suite.machines import can_make_namespaces, machines_for
from bench.suite.results import Json, describe_machine
from bench.suite.rounds import run_trial
from bench.suite.table import tables

CASES = (*c_cases.CASES, *network_cases.CASES, *torch_cases.CASES)


def say(text: str) -> None:
    print(f"compare: {text}", file=sys.stderr)


def sizes_in(text: str) -> set[int]:
    found = [re.fullmatch(r"(\d+)([KM]?)", word) for word in text.upper().split(",")]
    if not all(found):
        raise argparse.ArgumentTypeError(f'"{text}" is not a list such as 8,64K,16M')
    return {int(it[1]) << {"": 0, "K": 10, "M": 20}[it[2]] for it in found if it}


def calls_in(text: str) -> set[str]:
    known = list(dict.fromkeys(trial.call for case in CASES for trial in case.trials))
    for name in text.split(","):
        if name not in known:
            raise argparse.ArgumentTypeError(f"there is no {name}; there are {', '.join(known)}")
    return set(text.split(","))


def parse() -> tuple[argparse.Namespace, list[Case]]:
    parser = argparse.ArgumentParser(
        "bench/compare",
        description=__doc__,
        epilog="cases:\n" + "\n".join(f"  {case.name:10}{case.title}" for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, all that need no GPU")
    parser.add_argument(
        "--rounds", type=int, help="how many times each library runs each size (21 in most cases)"
    )
    parser.add_argument("--sizes", type=sizes_in, help="run only these sizes, as in 8,64K,16M")
    parser.add_argument(
        "--calls", type=calls_in, help="run only these calls, as in allreduce,round_trip"
    )
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="run only the libraries whose names match"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / "build/bench",
        help="where to write the results (build/bench)",
    )
    parser.add_argument(
        "--baseline",
        type=Path,
        metavar="BUILD",
        help="also time the C library in this build/release of another checkout",
    )
    # These three are for the scripts that call this program.
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build/release", help=argparse.SUPPRESS
    )
    parser.add_argument("--no-plot", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--needs", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()

    known = [case.name for case in CASES]
    for name in options.cases:
        if name not in known:
            parser.error(f"there is no case called {name}; there are {', '.join(known)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for file in ("lib/libhuddle.so.0", "bin/huddled"):
        if options.baseline and not (options.baseline / file).exists():
            parser.error(f"--baseline: {options.baseline} has no {file}")
    try:
        wanted = re.compile(options.only, re.IGNORECASE)
    except re.error as error:
        parser.error(f"--only: {error}")

    cases = []
    for case in CASES:
        named = [it for it in case.entrants if wanted.search(it.name)]
        trials = tuple(
            trial
            for trial in case.trials
            if (not options.sizes or trial.size in options.sizes)
            and (not options.calls or trial.call in options.calls)
            and any(it.runs(trial) for it in named)
        )
        entrants = tuple(it for it in named if any(map(it.runs, trials)))
        is_chosen = case.name in options.cases if options.cases else not case.needs_gpu
        if not is_chosen or not trials:
            continue
        if case.link and os.geteuid() != 0:
            if not options.needs:
                say(f"skipping the case {case.name}, because network namespaces need root")
            continue
        chosen = replace(
            case, trials=trials, entrants=entrants, rounds=options.rounds or case.rounds
        )
        chosen = chosen.with_build(options.build)
        cases.append(chosen.with_baseline(options.baseline) if options.baseline else chosen)
    if not cases:
        parser.error("that leaves nothing to run. The cases with a shaped link need root")
    return options, cases


def needs_of(cases: list[Case]) -> set[str]:
    needs = {entrant.program for case in cases for entrant in case.entrants}
    needs |= {"namespaces" for case in cases if case.uses_sockets and os.geteuid() == 0}
    return needs


def run_case(case: Case) -> Json:
    say(case.title)
    if case.uses_sockets and not can_make_namespaces():
        say("with no namespace, Gloo and MPI use this machine's congestion control; BBR slows them")
    with ExitStack() as stack:
        machines = machines_for(case, stack)
        launches = [Launch(case, entrant, machines, stack) for entrant in case.entrants]
        rows = [run_trial(case, trial, launches) for trial in case.trials]
        for launch in launches:
            launch.finish()
    versions = sorted({launch.version for launch in launches})
    return {
        "name": case.name,
        "title": case.title,
        "rounds": case.rounds,
        "versions": versions,
        "rows": rows,
    }


def main() -> None:
    options, cases = parse()
    if options.needs:
        print("needs:", *sorted(needs_of(cases)))
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options.out.mkdir(parents=True, exist_ok=True)
    results: Json = {"machine": describe_machine(), "cases": []}
    for case in cases:
        results["cases"].append(run_case(case))
        (options.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
        (options.out / "results.md").write_text(tables(results))
        if not options.no_plot:
            # Imported this late because only the plot needs matplotlib.
            from bench.suite.plot import plot

            plot(results, options.out / "results.svg")
    print(tables(results))
    say(f"wrote the results in {options.out}")


try:
    main()
except (RunError, OSError) as error:
    sys.exit(f"compare: {error}")
except KeyboardInterrupt:
    sys.exit(130)
