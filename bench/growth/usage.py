"""What processes have used, according to /proc."""

from collections.abc import Iterable
from pathlib import Path
from subprocess import Popen


def cpu_seconds(processes: Iterable[Popen[bytes]]) -> float:
    threads = (it for process in processes for it in Path(f"/proc/{process.pid}/task").iterdir())
    return sum(int((it / "schedstat").read_text().split()[0]) for it in threads) / 1e9


def kibibytes(process: Popen[bytes], file: str, field: str) -> int:
    lines = Path(f"/proc/{process.pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def shared_kibibytes(processes: Iterable[Popen[bytes]]) -> int:
    """The shared memory that they have touched, and all of their page tables."""
    return sum(
        kibibytes(it, "smaps_rollup", "Pss_Shmem") + kibibytes(it, "status", "VmPTE")
        for it in processes
    )


def descriptors(process: Popen[bytes]) -> int:
    return sum(1 for _ in Path(f"/proc/{process.pid}/fd").iterdir())
