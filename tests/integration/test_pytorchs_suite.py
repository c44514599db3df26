"""Runs the tests of Gloo that come with PyTorch, in its distributed_test.py.

scripts/test-integration sets the variables that the suite reads, and HUDDLE_REPLACE_GLOO.
"""

import multiprocessing

import pytest
import torch.distributed as dist
from torch.testing._internal.distributed import distributed_test

assert dist.ProcessGroupGloo.__name__ == "ProcessGroupHuddle"

# These expect Gloo's words for a barrier that has timed out.
GLOOS_WORDING = [
    "test_barrier_timeout_full_group",
    "test_barrier_timeout_global",
    "test_barrier_timeout_group",
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_rank_0_timeout",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_wait_all_ranks",
]


class TestGloo(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        # PyTorch's own runner spawns the ranks, which adds an import of PyTorch to every test.
        self._start_processes(multiprocessing.get_context("fork").Process)

    def _check_return_codes(self, *args):
        if self._testMethodName not in GLOOS_WORDING:
            return super()._check_return_codes(*args)
        with pytest.raises(RuntimeError, match=r'not match "barrier .* timed out .* not called'):
            super()._check_return_codes(*args)
        pytest.xfail("Huddle words the timeout differently")
