"""Jobs on private daemons, under a real Slurm that the test starts.

scripts/test-integration runs this in a network namespace of its own, so Slurm has only loopback.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from harness import SCRIPTS, WAIT_TIMEOUT, eventually, run_program, running

FREEZER = Path("/sys/fs/cgroup/freezer")
CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/cgroup
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@pytest.fixture
def slurm(monkeypatch):
    with contextlib.ExitStack() as stack:
        # The paths of pytest's own folders are too long for a Unix socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
        (folder / "cgroup.conf").write_text(
            "CgroupPlugin=cgroup/v1\n" if FREEZER.exists() else "IgnoreSystemd=yes\n"
        )
        (folder / "spool").mkdir()
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

        files = [f"--{it}-file={folder}/munge.{it}" for it in ("key", "log", "pid", "seed")]
        munged = ["munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(running(munged))
        eventually((folder / "munge.socket").exists)
        for program in ("slurmctld", "slurmd"):
            stack.enter_context(running([program, "-D"]))
        state = ["sinfo", "--noheader", "--format=%t"]
        eventually(lambda: subprocess.run(state, capture_output=True).stdout.strip() == b"idle")
        yield


class SlurmJob:
    def __init__(self, stack, folder):
        self.folder = folder
        folder.mkdir()
        script = Path(__file__).with_name("slurm_rank.py")
        command = ["srun", "-n2", "-J", folder.name, sys.executable, script, folder]
        # With the lane off, every call needs the daemon.
        self.srun = stack.enter_context(running(command, env={**os.environ, "HUDDLE_LANE": "off"}))
        self.expect_progress()
        self.id = run_program("squeue", "--noheader", "--format=%i", "--name", folder.name).strip()

    def step(self):
        path = self.folder / "step"
        return int(path.read_text()) if path.exists() else 0

    def expect_progress(self):
        target = self.step() + 20
        eventually(lambda: self.step() >= target or self.srun.poll() is not None)
        assert self.srun.poll() is None, self.srun.stdout.read()

    def expect_checkpoint(self, name):
        eventually(lambda: len(list(self.folder.glob(f"saved-{name}-*"))) == 2)


def daemons():
    return json.loads(run_program(SCRIPTS / "huddle", "status", "--json"))["daemons"]


def test_a_job_does_not_notice_that_another_is_signalled_suspended_and_cancelled(slurm, tmp_path):
    with contextlib.ExitStack() as stack:
        # The job that comes first is the one that would start a shared daemon.
        first, second = (SlurmJob(stack, tmp_path / name) for name in ("first", "second"))
        assert len(daemons()) == 2

        run_program("scancel", "--signal=USR1", first.id)
        first.expect_checkpoint("SIGUSR1")
        first.expect_progress()
        second.expect_progress()

        run_program("scontrol", "suspend", first.id)
        # Slurm sends SIGTSTP, and stops the job 2 s later.
        time.sleep(4)
        suspended_at = first.step()
        # This outlasts the timeout of both jobs' calls.
        time.sleep(7)
        second.expect_progress()
        assert first.step() == suspended_at
        run_program("scontrol", "resume", first.id)
        first.expect_progress()

        run_program("scancel", first.id)
        first.expect_checkpoint("SIGTERM")
        first.srun.wait(WAIT_TIMEOUT)
        eventually(lambda: first.id not in run_program("squeue", "-h", "--format=%i").split())
        second.expect_progress()
        assert len(daemons()) == 1

        (second.folder / "stop").touch()
        assert second.srun.communicate(timeout=WAIT_TIMEOUT)[0] == ""
        assert second.srun.returncode == 0
        assert not list(second.folder.glob("saved-*"))
