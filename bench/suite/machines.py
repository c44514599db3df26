"""Makes the network namespaces that stand in for machines, and the links between them."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

from bench.suite.case import ROOT, Case, Link


@dataclass(frozen=True)
class Machine:
    address: str = "127.0.0.1"
    # The prefix that runs a command in this machine's network namespace.
    entry: tuple[str, ...] = ()
    # Its interfaces, if it has several.
    interfaces: str = ""


def run(command: str) -> None:
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)


def can_make_namespaces() -> bool:
    return os.geteuid() == 0 and all(map(shutil.which, ["ip", "sysctl"]))


def add_namespace(node: int, stack: ExitStack) -> str:
    name = f"huddle-bench-{os.getpid()}-{node}"
    run(f"ip netns add {name}")
    stack.callback(run, f"ip netns delete {name}")
    run(f"ip -n {name} link set lo up")
    return name


def start_delay_line(link: Link, names: list[str], stack: ExitStack) -> None:
    program = ROOT / "build/release/bench/delay_line"
    line = stack.enter_context(
        subprocess.Popen(
            [program, *names, str(500 * link.round_trip_ms), str(link.flow_rate)],
            stdout=subprocess.PIPE,
        )
    )
    stack.callback(line.terminate)
    if line.stdout is None or not line.stdout.readline():
        raise OSError("the delay line did not start")
    for name in names:
        # With packets of the usual size, the line could not keep up.
        run(f"ip -n {name} link set eth0 mtu 32000 txqueuelen 1000")


def linked_machines(link: Link, stack: ExitStack) -> list[Machine]:
    names = [add_namespace(node, stack) for node in range(2)]
    devices = [f"eth{number}" for number in range(link.count)]
    if link.round_trip_ms or link.flow_rate:
        start_delay_line(link, names, stack)
    else:
        for device in devices:
            run(f"ip -n {names[0]} link add {device} type veth peer name {device} netns {names[1]}")
    for node, name in enumerate(names):
        for number, device in enumerate(devices):
            run(f"ip -n {name} address add 10.77.{number}.{node + 1}/24 dev {device}")
            run(f"ip -n {name} link set {device} up")
            shape = f"tbf rate {link.rate} burst 256kb latency 50ms"
            run(f"tc -n {name} qdisc add dev {device} root {shape}")
    interfaces = ",".join(devices) if link.count > 1 else ""
    return [
        Machine(f"10.77.0.{node + 1}", ("ip", "netns", "exec", name), interfaces)
        for node, name in enumerate(names)
    ]


def machines_for(case: Case, stack: ExitStack) -> list[Machine]:
    if case.link:
        return linked_machines(case.link, stack)
    if not case.uses_sockets or not can_make_namespaces():
        return [Machine()] * case.nodes
    # Huddle switches to Reno on loopback, where BBR's pacing only slows a connection down. To be
    # fair, run every library in a namespace whose default is Reno.
    entry = ("ip", "netns", "exec", add_namespace(0, stack))
    run(f"{' '.join(entry)} sysctl net.ipv4.tcp_congestion_control=reno")
    return [Machine(entry=entry)] * case.nodes
