import torch
from accelerate import Accelerator
from text import model_and_samples

accelerator = Accelerator(cpu=True)
model, samples = model_and_samples()
model, optimizer, loader = accelerator.prepare(
    model, torch.optim.SGD(model.parameters(), 0.01), torch.utils.data.DataLoader(samples, 2)
)
losses = []
for batch in loader:
    loss = model(**batch).loss
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    losses += accelerator.gather(loss.detach()).tolist()
accelerator.print("result:", losses)
accelerator.end_training()
