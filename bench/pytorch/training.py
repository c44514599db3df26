"""Training steps of DistilGPT-2, which has 82 million parameters: forward, backward and SGD.

The learning rate is 0, and the steps alternate between two batches of random tokens. That takes as
long as real training, and means that the expected gradients need to be computed only once."""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from bench.pytorch.model import load_model, random_tokens


def loss_of(logits: Tensor, tokens: Tensor) -> Tensor:
    return functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())


class Step:
    """Checks a step by one parameter's gradient, which must be what a single process computes."""

    def __init__(self, sequences: int, length: int) -> None:
        self.model = load_model()
        self.batches = random_tokens(2, sequences, length)
        # In the first layer, so that its gradient depends on the whole of both passes.
        self.watched = self.model.transformer.h[0].ln_1.weight

    def expect_gradients(self) -> None:
        losses = (loss_of(self.model(it).logits, it) for it in self.batches)
        self.expected = [torch.autograd.grad(loss, self.watched)[0] for loss in losses]

    def prepare(self, iteration: int) -> None:
        self.batch = self.batches[iteration % 2]

    def is_right(self, iteration: int, calls: int) -> bool:
        expected = self.expected[iteration % 2]
        return bool((self.watched.grad - expected).norm() < 1e-3 * expected.norm())


class DdpStep(Step):
    """DistributedDataParallel, with 64 tokens on each rank."""

    def __init__(self) -> None:
        super().__init__(dist.get_world_size(), 64)
        self.expect_gradients()
        self.parallel = DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        if dist.get_backend() == "fake":
            # DDP needs an allreduce's future to hold the result, and the fake backend's is empty.
            self.parallel.register_comm_hook(None, noop_hook)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0)

    def call(self) -> None:
        own = self.batch[dist.get_rank()][None]
        self.optimizer.zero_grad()
        torch.autograd.backward(loss_of(self.parallel(own).logits, own))
        self.optimizer.step()


class Embedding(nn.Module):
    def __init__(self, tokens: nn.Embedding, positions: nn.Embedding) -> None:
        super().__init__()
        self.tokens, self.positions = tokens, positions

    def forward(self, tokens: Tensor) -> Tensor:
        state: Tensor = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return state


class PipelineStep(Step):
    """Two stages with the 1F1B schedule, on 4 microbatches of 32 tokens."""

    MICROBATCHES = 4
    # The second stage has only one of the 6 layers, since the output layer costs as much as five.
    FIRST_STAGE_LAYERS = 5

    def __init__(self) -> None:
        super().__init__(self.MICROBATCHES, 32)
        rank, body = dist.get_rank(), self.model.transformer
        if rank == 1:
            self.watched = body.ln_f.weight
        self.expect_gradients()
        parts = [
            nn.Sequential(Embedding(body.wte, body.wpe), *body.h[: self.FIRST_STAGE_LAYERS]),
            nn.Sequential(*body.h[self.FIRST_STAGE_LAYERS :], body.ln_f, self.model.lm_head),
        ]
        # The fake backend cannot pass shapes from stage to stage, so each is given examples.
        examples = [self.batches[0, :1]]
        for part in parts:
            examples.append(part(examples[-1]).detach().requires_grad_())
        stage = PipelineStage(
            parts[rank], rank, len(parts), torch.device("cpu"), examples[rank], examples[rank + 1]
        )
        self.schedule = Schedule1F1B(stage, self.MICROBATCHES, loss_of)
        self.optimizer = torch.optim.SGD(parts[rank].parameters(), lr=0)

    def call(self) -> None:
        self.optimizer.zero_grad()
        if dist.get_rank() == 0:
            self.schedule.step(self.batch)
        else:
            self.schedule.step(target=self.batch, return_outputs=False)
        self.optimizer.step()
