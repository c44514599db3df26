"""Runs the tests of Gloo that come with PyTorch, in its distributed_test.py.

scripts/test-integration sets the variables that the suite reads, and HUDDLE_REPLACE_GLOO.
"""

import multiprocessing

import torch.distributed as dist
from torch.testing._internal.distributed import distributed_test

assert dist.ProcessGroupGloo.__name__ == "ProcessGroupHuddle"


class TestGloo(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # PyTorch's own runner spawns the ranks, which adds an import of PyTorch to every test.
        self._start_processes(multiprocessing.get_context("fork").Process)
