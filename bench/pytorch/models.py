"""Whole steps of models. Weights and tokens are random, which does not affect the times."""

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel


class DdpStep:
    """Forward, backward and SGD for DistilGPT-2, of 82 million parameters, on 64 tokens a rank."""

    def __init__(self) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel

        torch.manual_seed(0)
        # eval() turns dropout off, so each rank can compute the others' gradients for the check.
        self.model = GPT2LMHeadModel(GPT2Config(n_layer=6)).eval()
        self.parallel = DistributedDataParallel(self.model, gradient_as_bucket_view=True)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        # The parameter that is checked is in the last layer, so its gradient is cheap to compute.
        self.watched = self.model.transformer.ln_f.weight

    def loss_of(self, model: torch.nn.Module, rank: int, iteration: int) -> Tensor:
        generator = torch.Generator().manual_seed(1000 * iteration + rank)
        tokens = torch.randint(self.model.config.vocab_size, (1, 64), generator=generator)
        loss: Tensor = model(tokens, labels=tokens).loss
        return loss

    def prepare(self, iteration: int) -> None:
        self.iteration = iteration
        ranks = range(dist.get_world_size())
        losses = torch.stack([self.loss_of(self.model, rank, iteration) for rank in ranks])
        (self.expected,) = torch.autograd.grad(losses.mean(), self.watched)

    def call(self) -> None:
        self.optimizer.zero_grad()
        torch.autograd.backward(self.loss_of(self.parallel, dist.get_rank(), self.iteration))
        self.optimizer.step()

    def is_right(self, iteration: int) -> bool:
        return torch.allclose(self.watched.grad, self.expected, rtol=1e-3, atol=1e-6)


class Layer:
    """One rank's share of a decoder layer's heads and hidden units. With ranks=1, all of them."""

    WIDTH, HEAD = 512, 64

    def __init__(self, seed: int, rank: int, ranks: int) -> None:
        generator = torch.Generator().manual_seed(seed)

        def weights(rows: int) -> Tensor:
            whole = torch.randn(rows, self.WIDTH, generator=generator) / self.WIDTH**0.5
            return whole.chunk(ranks)[rank].clone()

        self.is_split = ranks > 1
        self.query, self.key, self.value, self.out = (weights(self.WIDTH) for _ in range(4))
        self.up, self.down = weights(4 * self.WIDTH), weights(4 * self.WIDTH)
        self.keys = self.values = torch.empty(len(self.query) // self.HEAD, 0, self.HEAD)

    def total(self, part: Tensor) -> Tensor:
        if self.is_split:
            dist.all_reduce(part)
        return part

    def __call__(self, state: Tensor) -> Tensor:
        normal = functional.layer_norm(state, state.shape)
        query, key, value = (
            (it @ normal).view(-1, 1, self.HEAD) for it in (self.query, self.key, self.value)
        )
        self.keys, self.values = torch.cat([self.keys, key], 1), torch.cat([self.values, value], 1)
        heads = functional.scaled_dot_product_attention(query, self.keys, self.values)
        state = state + self.total(heads.flatten() @ self.out)
        hidden = functional.gelu(self.up @ functional.layer_norm(state, state.shape))
        return state + self.total(hidden @ self.down)


class Token:
    """One token through 8 tensor-parallel layers of width 512, which takes 16 allreduces."""

    def __init__(self) -> None:
        self.split = [Layer(seed, dist.get_rank(), dist.get_world_size()) for seed in range(8)]
        self.whole = [Layer(seed, 0, 1) for seed in range(8)]

    def through(self, layers: list[Layer]) -> Tensor:
        state = self.embedding
        for layer in layers:
            state = layer(state)
        return state

    def prepare(self, iteration: int) -> None:
        self.embedding = torch.randn(Layer.WIDTH, generator=torch.manual_seed(iteration))

    def call(self) -> None:
        self.state = self.through(self.split)

    def is_right(self, iteration: int) -> bool:
        return torch.allclose(self.state, self.through(self.whole), rtol=1e-3, atol=1e-3)
