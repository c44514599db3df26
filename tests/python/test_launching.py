"""Uses the installed package from fresh interpreters outside the checkout, with no daemon up."""

import contextlib
import re
import sys

from harness import (
    EXAMPLE,
    ON_LOOPBACK,
    SCRIPTS,
    TORCHRUN,
    eventually,
    joined_namespaces,
    output_of,
    python,
    run_program,
    running,
    sockets_in,
)


def assert_learned(output):
    assert float(re.search(r"epoch 5: test accuracy ([\d.]+)%", output)[1]) > 95, output


def test_the_example_trains_under_torchrun(outside):
    assert_learned(run_program(*TORCHRUN, *ON_LOOPBACK, "--nproc-per-node=2", EXAMPLE, **outside))


def test_the_example_trains_under_huddle_run(outside):
    job = [SCRIPTS / "huddle", "run", "-n", "2", "--nodes", "2", "--"]
    assert_learned(run_program(*job, sys.executable, EXAMPLE, **outside))


def test_two_agents_in_two_namespaces_train_together_on_private_daemons(outside):
    addresses = ["10.77.0.1", "10.77.0.2"]
    with joined_namespaces(addresses) as names, contextlib.ExitStack() as stack:
        agents = []
        for node, name in enumerate(names):
            cluster = ["--nnodes=2", f"--node-rank={node}", f"--master-addr={addresses[0]}"]
            command = ["ip", "netns", "exec", name, *TORCHRUN, *cluster, "--nproc-per-node=2"]
            agents.append(stack.enter_context(running([*command, EXAMPLE], **outside)))
        eventually(lambda: len(sockets_in(outside["cwd"])) == 2 or agents[0].poll() is not None)
        daemons = len(sockets_in(outside["cwd"]))
        outputs = [output_of(agent) for agent in agents]
    assert daemons == 2
    assert_learned(outputs[0])


def test_a_script_may_end_with_calls_pending_and_no_destroy(outside):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("huddle", store=dist.HashStore(), rank=0, world_size=1)
        kept = dist.irecv(torch.empty(3), 0)
        dist.irecv(torch.empty(3), 0, tag=1).get_future().then(lambda _: None)
        blocked = lambda _: dist.irecv(torch.empty(3), 0, tag=2).get_future().wait()
        dist.all_reduce(torch.ones(1 << 22), async_op=True).get_future().then(blocked)
        print("the end")
        """
    assert python(script, outside) == "the end\n"


def test_a_script_may_end_while_queued_calls_are_being_copied(outside):
    script = """
        import torch, torch.distributed as dist
        dist.init_process_group("huddle", store=dist.HashStore(), rank=0, world_size=1)
        strided = torch.ones(1 << 20, 2)[:, 0]
        for _ in range(2000):
            dist.all_reduce(strided, async_op=True)
        print("the end")
        """
    assert python(script, outside) == "the end\n"


def test_a_destructor_may_wait_for_queued_calls_while_python_shuts_down(outside):
    script = """
        import os, torch, torch.distributed as dist
        dist.init_process_group("huddle", store=dist.HashStore(), rank=0, world_size=1)

        class Waiter:
            def __init__(self):
                self.strided = torch.ones(1 << 20, 2)[:, 0]
                self.works = [dist.all_reduce(self.strided, async_op=True) for _ in range(100)]

            def __del__(self, write=os.write):
                self.works[-1].wait()
                write(1, b"the end")

        waiter = Waiter()
        """
    assert python(script, outside) == "the end"


def test_exit_handlers_may_use_futures_and_the_exit_waits_for_callbacks(outside):
    script = """
        import atexit, time, torch, torch.distributed as dist

        def slowly(_):
            time.sleep(2)
            try:
                dist.recv(torch.empty(3))
            except dist.DistBackendError:
                print("the end")

        @atexit.register
        def registered_before_the_backends():
            received = dist.irecv(torch.empty(3), 0).get_future()
            received.then(slowly)
            dist.isend(torch.ones(3), 0)
            received.wait()

        dist.init_process_group("huddle", store=dist.HashStore(), rank=0, world_size=1)
        """
    assert python(script, outside) == "the end\n"
