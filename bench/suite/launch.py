"""Starts each entrant's ranks, with the daemons that they need, and tells them when to run."""

import os
import select
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

from bench.suite.case import ROOT, Case, Entrant, Trial
from bench.suite.machines import Machine

LONGEST_TURN_SECONDS = 300


class RunError(Exception):
    pass


class Launch:
    """The processes of one entrant. They sleep between their turns, and are terminated when `stack`
    is closed."""

    def __init__(
        self, case: Case, entrant: Entrant, machines: list[Machine], stack: ExitStack
    ) -> None:
        self.case = case
        self.entrant = entrant
        self.stack = stack
        # The directory is on a tmpfs, because the memory floor maps a file in it.
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        self.log = self.directory / "log"
        self.cpus = sorted(os.sched_getaffinity(0))
        self.orders = [self.pipe(f"{rank}.orders") for rank in range(case.ranks)]
        self.answers = [self.pipe(f"{rank}.times") for rank in range(case.ranks)]
        self.daemons: list[subprocess.Popen[bytes]] = []
        self.ranks = self.start_ranks(machines)
        versions = [self.line_from(pipe) for pipe in self.answers]
        self.version = " ".join(versions[0].split())

    def time(self, trial: Trial, method: str, calls: int) -> list[list[float]]:
        """Each rank's times in microseconds. bench/timers/main.cc describes the methods."""
        for pipe in self.orders:
            pipe.write(f"{trial.call} {trial.size} {method} {calls}\n".encode())
        # All lines are read before any is parsed, which would take a CPU from a rank.
        lines = [self.line_from(pipe) for pipe in self.answers]
        return [list(map(float, line.split())) for line in lines]

    def finish(self) -> None:
        """Lets the ranks exit by themselves. A terminated MPI leaves its files in /dev/shm."""
        for pipe in self.orders:
            pipe.close()
        with suppress(subprocess.TimeoutExpired):
            for rank in self.ranks:
                rank.wait(timeout=5)

    def pipe(self, name: str) -> FileIO:
        os.mkfifo(self.directory / name)
        # Opened for both reading and writing, so that neither side blocks in open().
        return self.stack.enter_context(FileIO(self.directory / name, "r+"))

    def line_from(self, pipe: FileIO) -> str:
        deadline = time.monotonic() + LONGEST_TURN_SECONDS
        line = b""
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        while not line.endswith(b"\n"):
            if waiting.poll(1000):
                line += pipe.read(1 << 16)
            elif time.monotonic() > deadline or any(it.poll() is not None for it in self.ranks):
                raise self.failure()
        return line.decode()

    def start(self, command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
        inherited = {key: value for key, value in os.environ.items() if key != "HUDDLE_LANE"}
        if self.entrant.baseline:
            inherited["LD_LIBRARY_PATH"] = str(self.entrant.baseline / "lib")
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                command,
                env=inherited | self.entrant.variables | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        return process

    def binding(self, place: int, is_bound: bool) -> list[str]:
        return ["taskset", "-c", str(self.cpus[place % len(self.cpus)])] if is_bound else []

    def program(self, machine: Machine) -> list[str]:
        arguments = [str(self.directory), machine.address, self.entrant.setting]
        if self.entrant.program == "torch":
            return [sys.executable, "-m", "bench.pytorch", *arguments]
        if self.entrant.program == "numpy" or self.entrant.setting == "mpi4py":
            return [sys.executable, "-m", "bench.arrays", *arguments]
        return [str(self.entrant.build / f"bench/time_{self.entrant.program}"), *arguments]

    def start_daemons(self, machines: list[Machine]) -> None:
        for node, machine in enumerate(machines):
            # If each node has one rank, a daemon is bound to the same CPU as its rank.
            binding = self.binding(node, self.entrant.is_bound and len(machines) == self.case.ranks)
            daemon = self.start(
                [
                    *machine.entry,
                    *binding,
                    str((self.entrant.baseline or self.entrant.build) / "bin/huddled"),
                    *("--socket", str(self.directory / f"{node}.sock")),
                    *("--listen", ":0" if machine.interfaces else f"{machine.address}:0"),
                    *("--metrics", "127.0.0.1:0"),
                ],
                {},
            )
            self.daemons.append(daemon)
            while self.log.read_text().count(" ready: ") <= node:
                if daemon.poll() is not None:
                    raise self.failure()
                time.sleep(0.01)

    def start_mpi(self, machine: Machine) -> list[subprocess.Popen[bytes]]:
        program = self.entrant.program
        prefix = ROOT / "build/mpi" / program
        command = [*machine.entry, str(prefix / "bin/mpiexec")]
        if program == "openmpi":
            command += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        else:
            command += ["-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1"]
        for rank in range(self.case.ranks):
            command += [":"] if rank else []
            command += ["-n", "1", *self.binding(rank, True), *self.program(machine)]
        variables = {"MPI4PY_LIBMPI": str(prefix / "lib/libmpi.so"), "OMP_NUM_THREADS": "1"}
        if program == "intelmpi":
            # Intel MPI finds its tuning files under its root. Binding the ranks is left to taskset.
            variables |= {"I_MPI_ROOT": str(prefix), "I_MPI_PIN": "0", "I_MPI_HYDRA_IFACE": "lo"}
        return [self.start(command, variables)]

    def start_ranks(self, machines: list[Machine]) -> list[subprocess.Popen[bytes]]:
        if self.entrant.program in ("openmpi", "mpich", "intelmpi"):
            return self.start_mpi(machines[0])
        if self.entrant.has_daemon:
            self.start_daemons(machines)
        ranks = []
        for rank in range(self.case.ranks):
            node = rank * len(machines) // self.case.ranks
            command = [*machines[node].entry, *self.binding(rank, self.entrant.is_bound)]
            variables = {
                "RANK": str(rank),
                "WORLD_SIZE": str(self.case.ranks),
                "HUDDLE_STORE": f"file://{self.directory}",
                "HUDDLE_SOCKET": str(self.directory / f"{node}.sock"),
                "GLOO_SOCKET_IFNAME": machines[node].interfaces or "lo",
                # torchrun sets this too.
                "OMP_NUM_THREADS": "1",
            }
            ranks.append(self.start(command + self.program(machines[node]), variables))
        return ranks

    def failure(self) -> RunError:
        who = f"{self.entrant.name} ({self.entrant.describe()})"
        return RunError(f"{who} failed in the case {self.case.name}:\n{self.log.read_text()}")
