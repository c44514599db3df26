"""Ray starts its own ranks."""

import os

import ray
import ray.train.torch
import torch
from regression import model_and_samples

model, samples = model_and_samples()


def train():
    parallel = ray.train.torch.prepare_model(model)
    optimizer = torch.optim.SGD(parallel.parameters(), 0.01)
    losses = []
    for inputs, targets in ray.train.torch.prepare_data_loader(
        torch.utils.data.DataLoader(samples, 8)
    ):
        loss = torch.nn.functional.mse_loss(parallel(inputs), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    if ray.train.get_context().get_world_rank() == 0:
        with open(os.environ["RESULT"], "w") as result:
            print("result:", losses, file=result)


os.environ["RESULT"] = os.path.abspath("result")
ray.init(num_cpus=4, include_dashboard=False, object_store_memory=200 << 20)
ray.train.torch.TorchTrainer(
    train,
    scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(storage_path=os.path.abspath("runs")),
).fit()
ray.shutdown()
with open(os.environ["RESULT"]) as result:
    print(result.read())
