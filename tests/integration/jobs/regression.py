"""A small regression, which the jobs of the other frameworks share."""

import torch


def model_and_samples():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))
    inputs = torch.randn(128, 32)
    return model, torch.utils.data.TensorDataset(inputs, inputs.sum(1, keepdim=True).sin())
