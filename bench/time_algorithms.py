"""What bench/time-algorithms runs."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack

from bench.suite.case import ROOT
from bench.suite.machines import add_namespace, run

PROGRAMS = ROOT / "build/release/bin"
ALGORITHMS = {
    "allreduce": ("recursive_doubling", "halving_doubling", "ring_chunked"),
    "reduce": ("tree", "chain"),
    "broadcast": ("tree", "chain"),
    "allgather": ("bruck", "ring"),
    "reduce_scatter": ("direct", "ring"),
}
ROUNDS = 3
# A larger burst would let a small call pass at the speed of the CPU. With smaller packets than
# jumbo frames, the CPU could not keep up with the links.
SHAPE = "tbf rate 1gbit burst 20kb latency 50ms"
MTU = 9000


def start_nodes(count: int, directory: str, stack: ExitStack) -> None:
    switch = add_namespace(count, stack)
    run(f"ip -n {switch} link add hub up type bridge")
    for node in range(count):
        name = add_namespace(node, stack)
        run(f"ip -n {switch} link add port{node} up master hub type veth peer eth0 netns {name}")
        run(f"ip -n {name} address add 10.77.0.{node + 1}/24 dev eth0")
        run(f"ip -n {switch} link set port{node} mtu {MTU}")
        run(f"ip -n {name} link set eth0 mtu {MTU} up")
        run(f"tc -n {name} qdisc add dev eth0 root {SHAPE}")
        run(f"tc -n {switch} qdisc add dev port{node} root {SHAPE}")
        flags = f"--socket {directory}/{node} --listen :29600 --metrics off --log-level warn"
        command = ["ip", "netns", "exec", name, str(PROGRAMS / "huddled"), *flags.split()]
        daemon = stack.enter_context(subprocess.Popen(command))
        stack.callback(daemon.terminate)
        while not os.path.exists(f"{directory}/{node}"):
            if daemon.poll() is not None:
                sys.exit("a daemon did not start")


def time_sizes(nodes: int, directory: str, collective: str, algorithm: str) -> dict[int, float]:
    flags = f"--algorithm {algorithm} -b 16K -e 16M -f 4 --warmup 1 --iterations 3 --json"
    store = tempfile.mkdtemp(dir=directory)
    shared = {"WORLD_SIZE": str(nodes), "HUDDLE_STORE": f"file://{store}", "HUDDLE_JOB": store}
    ranks = [
        subprocess.Popen(
            [PROGRAMS / "huddle", "bench", collective, *flags.split()],
            env=os.environ | shared | {"RANK": str(rank), "HUDDLE_SOCKET": f"{directory}/{rank}"},
            stdout=subprocess.PIPE,
        )
        for rank in range(nodes)
    ]
    outputs = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode != 0 for rank in ranks):
        sys.exit(f"{collective} by {algorithm} failed")
    return {row["size"]: row["time"] for row in json.loads(outputs[0])["results"]}


def compare(nodes: int, directory: str, collective: str) -> None:
    rounds = defaultdict(list)
    for _ in range(ROUNDS):
        for algorithm in ALGORITHMS[collective]:
            rounds[algorithm].append(time_sizes(nodes, directory, collective, algorithm))
    sizes = list(rounds[ALGORITHMS[collective][0]][0])
    print(f"\n{f'{collective}, {nodes} nodes':24}", *(f"{size >> 10:>6} KiB" for size in sizes))
    for algorithm, times in rounds.items():
        medians = (statistics.median(it[size] for it in times) for size in sizes)
        print(f"{algorithm:24}", *(f"{median:10,.0f}" for median in medians), flush=True)


def main() -> None:
    for nodes in map(int, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
            start_nodes(nodes, directory, stack)
            for collective in ALGORITHMS:
                compare(nodes, directory, collective)


if __name__ == "__main__":
    main()
