import deepspeed
import torch
from regression import model_and_samples

model, samples = model_and_samples()
engine, *_ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), 0.01),
    config={"train_micro_batch_size_per_gpu": 8, "zero_optimization": {"stage": 2}},
)
rank = torch.distributed.get_rank()
losses = []
for inputs, targets in torch.utils.data.DataLoader(samples, 16):
    loss = torch.nn.functional.mse_loss(engine(inputs[rank::2]), targets[rank::2])
    engine.backward(loss)
    engine.step()
    losses.append(loss.item())
if rank == 0:
    print("result:", losses)
