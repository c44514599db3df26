"""What bench/time-growth runs."""

import argparse

from bench.growth import nodes, ranks


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/time-growth")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, counts, purpose in [
        ("ranks", [8, 16, 64, 256], "CPU time and memory for each rank of one node"),
        ("cold", [8, 16, 64, 256], "the CPU time of calls for which all counts have cold caches"),
        ("nodes", [8, 64], "what an idle daemon costs in a group of so many nodes"),
        ("join", [64, 256, 1024], "the time to join through PyTorch's store, beside Gloo's"),
    ]:
        command = commands.add_parser(name, help=purpose)
        command.add_argument("counts", type=int, nargs="*", default=counts)
    commands.choices["ranks"].add_argument("--calls", default=ranks.CALLS, help="CALL:BYTES,...")
    commands.choices["join"].add_argument(
        "--only", default="huddle,gloo,lazy", help="lazy is Gloo with TORCH_GLOO_LAZY_INIT=1"
    )
    arguments = parser.parse_args()

    if arguments.command == "ranks":
        ranks.measure(arguments.counts, arguments.calls)
    elif arguments.command == "cold":
        ranks.measure_cold(arguments.counts)
    elif arguments.command == "nodes":
        nodes.measure(arguments.counts)
    else:
        # Only this one needs PyTorch.
        from bench.growth import join

        join.measure(arguments.counts, arguments.only.split(","))


main()
