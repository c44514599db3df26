"""A small model and its training loop, which one process can run as a reference."""

import torch
import torch._dynamo  # Imported once here, instead of by the first optimizer of every rank.
from torch import nn

STEPS = 5
# The number of samples for each rank in each step.
BATCH = 4


def make_model():
    torch.manual_seed(0)
    layers = [nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 8)]
    return nn.Sequential(*layers).double()


def make_optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def batch(step, ranks):
    """The samples that some ranks see in a step."""
    seeds = [torch.Generator().manual_seed(100 * step + rank) for rank in ranks]
    return torch.cat([torch.randn(BATCH, 8, generator=it, dtype=torch.float64) for it in seeds])


def loss_of(model, samples):
    return nn.functional.mse_loss(model(samples), samples.flip(1))


def train(model, ranks, optimizer=None, steps=range(STEPS)):
    optimizer = optimizer or make_optimizer(model.parameters())
    for step in steps:
        optimizer.zero_grad()
        loss_of(model, batch(step, ranks)).backward()
        optimizer.step()
    return model


def assert_same_weights(model, expected, tolerance=1e-12):
    def whole(tensor):
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    actual = [whole(it) for it in model.parameters()]
    torch.testing.assert_close(actual, list(expected.parameters()), rtol=0, atol=tolerance)
