"""One token of DistilGPT-2, with every weight matrix split among the ranks.

Each of the 6 layers sums 3 KiB twice, and the output layer sums the logits, which are 196 KiB."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from bench.pytorch.libraries import AllReduce
from bench.pytorch.model import load_model, random_tokens

HEAD_WIDTH = 64
# The sequence starts again after this many tokens.
LENGTH = 64


def share_of(whole: Tensor, dimension: int) -> Tensor:
    return whole.chunk(dist.get_world_size(), dimension)[dist.get_rank()].contiguous()


class Layer:
    """One rank's share of a layer's attention heads and hidden units, with its cached keys and
    values."""

    def __init__(self, block: Any, all_reduce: AllReduce) -> None:
        self.all_reduce = all_reduce
        self.norms = block.ln_1, block.ln_2
        attention, mlp = block.attn, block.mlp
        # The queries, keys and values are three groups of columns, and each group is split.
        self.qkv = share_of(attention.c_attn.weight.unflatten(1, (3, -1)), 2).flatten(1)
        self.qkv_bias = share_of(attention.c_attn.bias.view(3, -1), 1).flatten()
        self.out, self.out_bias = share_of(attention.c_proj.weight, 0), attention.c_proj.bias
        self.up, self.up_bias = share_of(mlp.c_fc.weight, 1), share_of(mlp.c_fc.bias, 0)
        self.down, self.down_bias = share_of(mlp.c_proj.weight, 0), mlp.c_proj.bias
        self.cache = torch.zeros(2, len(self.out) // HEAD_WIDTH, LENGTH, HEAD_WIDTH)

    def __call__(self, state: Tensor, position: int) -> Tensor:
        qkv = torch.addmm(self.qkv_bias, self.norms[0](state), self.qkv).view(3, -1, HEAD_WIDTH)
        self.cache[:, :, position] = qkv[1:]
        keys, values = self.cache[:, :, : position + 1]
        heads = functional.scaled_dot_product_attention(qkv[0, :, None], keys, values)
        part = heads.view(1, -1) @ self.out
        self.all_reduce(part)
        state = state + part + self.out_bias

        hidden = torch.addmm(self.up_bias, self.norms[1](state), self.up)
        part = functional.gelu(hidden, approximate="tanh") @ self.down
        self.all_reduce(part)
        result: Tensor = state + part + self.down_bias
        return result


class Token:
    """Computes the logits for the next token of a sequence. They must be the whole model's."""

    def __init__(self, all_reduce: AllReduce) -> None:
        model = load_model().requires_grad_(False)
        self.all_reduce = all_reduce
        self.body = model.transformer
        self.tokens = random_tokens(1, LENGTH)
        self.expected = model(self.tokens).logits[0]
        self.layers = [Layer(block, all_reduce) for block in self.body.h]
        self.head = share_of(model.lm_head.weight, 1)

    def prepare(self, iteration: int) -> None:
        self.position = iteration % LENGTH

    def call(self) -> None:
        state = self.body.wte(self.tokens[:, self.position]) + self.body.wpe.weight[self.position]
        for layer in self.layers:
            state = layer(state, self.position)
        self.logits = functional.linear(share_of(self.body.ln_f(state), 1), self.head)
        self.all_reduce(self.logits)

    def is_right(self, iteration: int, calls: int) -> bool:
        return torch.allclose(self.logits[0], self.expected[self.position], rtol=1e-4, atol=1e-3)
