"""Trains a digit classifier with DistributedDataParallel.

    pip install scikit-learn
    torchrun --nproc-per-node 2 examples/train_ddp.py

The only thing here that is specific to Huddle is the backend's name. The data comes with
scikit-learn: 1,797 images of 8 x 8 pixels from "Optical Recognition of Handwritten Digits", by
E. Alpaydin and C. Kaynak, in the UCI Machine Learning Repository.
"""

import argparse

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def load() -> tuple[TensorDataset, TensorDataset]:
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target)
    held_out = torch.arange(len(labels)) % 5 == 0
    return (
        TensorDataset(images[~held_out], labels[~held_out]),
        TensorDataset(images[held_out], labels[held_out]),
    )


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


@torch.inference_mode()
def accuracy(model: nn.Module, data: TensorDataset) -> float:
    images, labels = data[dist.get_rank() :: dist.get_world_size()]
    right = (model(images).argmax(dim=1) == labels).sum()
    dist.all_reduce(right)
    return right.item() / len(data)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a digit classifier with DDP.")
    parser.add_argument("--backend", default="huddle")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    dist.init_process_group(arguments.backend)
    torch.manual_seed(0)
    training, test = load()
    sampler = DistributedSampler(training)
    loader = DataLoader(training, batch_size=16, sampler=sampler)
    model = DistributedDataParallel(make_model())
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(arguments.epochs):
        sampler.set_epoch(epoch)
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
        score = accuracy(model.module, test)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: test accuracy {score:.1%}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
