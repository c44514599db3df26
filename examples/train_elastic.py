"""Trains with DistributedDataParallel through the deaths and returns of ranks, with no restart.

    pip install scikit-learn
    python examples/train_elastic.py --ranks 4 --kills 5

A supervisor starts the ranks, kills one now and then, and starts a replacement. Whenever the set of
live ranks changes, it publishes that set in the store as the next generation. The ranks reconfigure
their process group for each generation, and go on from the state of the one that is furthest on.

It needs PyTorch 2.16. The model and the data are those of train_ddp.py.
"""

from __future__ import annotations

import argparse
import hashlib
import itertools
import json
import multiprocessing
import random
import statistics
import sys
import time
from dataclasses import dataclass, field
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from train_ddp import load, make_model

TIMEOUT = timedelta(seconds=30)


@dataclass
class State:
    """What a rank needs in order to go on. The dictionaries refer to the live tensors."""

    step: int = -1
    model: dict[str, Any] = field(default_factory=dict)
    optimizer: dict[str, Any] = field(default_factory=dict)


def regroup(store: dist.Store, generation: int, rank: int) -> None:
    """Makes the default process group consist of that generation's ranks."""
    members = json.loads(store.get(f"members/{generation}"))
    store.set(f"handle/{generation}/{rank}", dist._get_reconfigure_handle())
    handles = store.multi_get([f"handle/{generation}/{member}" for member in members])
    dist._reconfigure(generation, [handle.decode() for handle in handles]).wait()


def newest_state(own: State) -> State:
    """A failed step may have ended on some ranks only, and a replacement has no state at all."""
    steps = torch.empty(dist.get_world_size(), dtype=torch.int64)
    dist.all_gather_single(steps, torch.tensor([own.step]))
    if bool((steps == own.step).all()):
        return own
    shared = [own]
    dist.broadcast_object_list(shared, src=int(steps.argmax()), weights_only=False)
    return shared[0]


class Rank:
    def __init__(self, rank: int, options: argparse.Namespace, supervisor: Connection) -> None:
        self.rank = rank
        self.steps: int = options.steps
        self.supervisor = supervisor
        self.store = dist.TCPStore("127.0.0.1", options.port, timeout=TIMEOUT)
        self.data = load()[0]
        self.state = State()
        dist.init_process_group(
            options.backend,
            store=self.store,
            rank=rank,
            world_size=options.ranks,
            timeout=TIMEOUT,
            enable_reconfigure=True,
        )

    def run(self) -> None:
        self.supervisor.send(("ready",))
        for generation in itertools.count(self.supervisor.recv()):
            try:
                regroup(self.store, generation, self.rank)
                self.state = newest_state(self.state)
                if self.train(generation):
                    break
            except RuntimeError as error:
                self.supervisor.send(("failed", getattr(error, "culprit", None), str(error)))
                if dist.get_backend() == "gloo":
                    # Gloo tells only the ranks that were reading from the dead one. They pass the
                    # news on by dropping their connections, or the rest would wait out the timeout.
                    uuid = (self.rank + 1) << 32 | generation
                    dist._reconfigure(uuid, [dist._get_reconfigure_handle()]).wait()
        weights = b"".join(tensor.numpy().tobytes() for tensor in self.state.model.values())
        self.supervisor.send(("done", self.state.step, hashlib.sha256(weights).hexdigest()[:16]))
        dist.destroy_process_group()

    def train(self, generation: int) -> bool:
        """Trains until there is a next generation, or to the end. Returns whether it is the end."""
        # A step that fails leaves DDP's wrapper unusable, so each generation makes its own.
        torch.manual_seed(0)
        model = make_model()
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        if self.state.step >= 0:
            model.load_state_dict(self.state.model)
            optimizer.load_state_dict(self.state.optimizer)
        parallel = DistributedDataParallel(model, init_sync=False)

        for steps_taken in itertools.count(1):
            step = self.state.step + 1
            random_numbers = torch.Generator().manual_seed(step * 1000 + self.rank)
            batch = torch.randint(len(self.data), (16,), generator=random_numbers)
            images, labels = self.data[batch]
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(images), labels).backward()
            optimizer.step()
            self.state = State(step, model.state_dict(), optimizer.state_dict())
            if steps_taken == 1:
                self.supervisor.send(("stepped", generation, time.monotonic()))

            # All ranks must act on the supervisor's news at the same step.
            keys = [f"members/{generation + 1}", "no more kills"]
            news = torch.tensor([self.store.check([key]) for key in keys], dtype=torch.int32)
            dist.all_reduce(news, dist.ReduceOp.MAX)
            if news[0] or (news[1] and step + 1 >= self.steps):
                break
        return not news[0]


def run_rank(rank: int, options: argparse.Namespace, supervisor: Connection) -> None:
    torch.set_num_threads(1)
    Rank(rank, options, supervisor).run()


class Supervisor:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        options.port = self.store.port
        # A server that has imported PyTorch starts a rank in milliseconds.
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload(["train_ddp", "torch._dynamo"])
        self.ranks: dict[int, tuple[BaseProcess, Connection]] = {}
        self.generation = 0

    def admit(self, newcomers: list[int]) -> None:
        for rank in newcomers:
            own_end, its_end = self.processes.Pipe()
            arguments = (rank, self.options, its_end)
            process = self.processes.Process(target=run_rank, args=arguments, daemon=True)
            process.start()
            its_end.close()
            self.ranks[rank] = process, own_end
        self.collect("ready", newcomers)
        self.publish_members()
        for rank in newcomers:
            self.ranks[rank][1].send(self.generation)
        self.collect("stepped", list(self.ranks))

    def kill(self, rank: int) -> float:
        """Returns the seconds from the kill until every survivor has finished another step."""
        process, connection = self.ranks.pop(rank)
        print(f"killing rank {rank} (pid {process.pid})", flush=True)
        killed_at = time.monotonic()
        process.kill()
        process.join()
        connection.close()
        self.publish_members()
        reports = self.collect("stepped", list(self.ranks))
        return float(max(at for _, at in reports) - killed_at)

    def publish_members(self) -> None:
        self.generation += 1
        self.store.set(f"members/{self.generation}", json.dumps(sorted(self.ranks)))

    def collect(self, wanted: str, ranks: list[int]) -> list[tuple[Any, ...]]:
        """Waits for one report of a kind from each of the ranks."""
        awaited = [self.ranks[rank][1] for rank in ranks]
        reports, has_shown_error = [], False
        while awaited:
            for connection in wait(awaited):
                assert isinstance(connection, Connection)
                kind, *details = connection.recv()
                if kind == wanted:
                    reports.append(tuple(details))
                    awaited.remove(connection)
                elif not has_shown_error:
                    has_shown_error = True
                    print(f"  culprit {details[0]}: {details[1].splitlines()[0]}", flush=True)
        return reports

    def run(self) -> int:
        self.admit(list(range(self.options.ranks)))
        recoveries = []
        for _ in range(self.options.kills):
            time.sleep(random.uniform(0, 0.2))
            victim = random.choice(list(self.ranks))
            recoveries.append(self.kill(victim))
            self.admit([victim])
        self.store.set("no more kills", "")
        endings = self.collect("done", list(self.ranks))
        for process, _ in self.ranks.values():
            process.join()

        if recoveries:
            median, worst = statistics.median(recoveries) * 1000, max(recoveries) * 1000
            print(f"from a death to the next step: median {median:.0f} ms, at most {worst:.0f} ms")
        if len(set(endings)) != 1:
            print(f"the ranks differ in their steps or their weights: {endings}")
            return 1
        step, digest = endings[0]
        print(f"all {len(endings)} ranks end after {step + 1} steps with the weights {digest}")
        return 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Trains with DDP while ranks die and return.")
    parser.add_argument("--backend", default="huddle")
    parser.add_argument("--ranks", type=int, default=4, help="at least 2")
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100, help="the fewest steps to take")
    options = parser.parse_args()
    if options.ranks < 2:
        parser.error("--ranks must be at least 2, so that one survives each kill")
    return Supervisor(options).run()


if __name__ == "__main__":
    sys.exit(main())
